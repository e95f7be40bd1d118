//! The repository's own rules.

use crate::support::ROOT;

fn read(name: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/{name}")).unwrap()
}

#[test]
fn the_versions_agree() {
    let version = env!("CARGO_PKG_VERSION");
    assert!(read("mcpserver_core.rs").contains(&format!("const VERSION: &str = \"{version}\";")));
    assert!(read("shim/mcpserver_core.sh").contains(&format!("\n_mcp_version={version}\n")));
}

#[test]
fn a_first_start_builds_with_the_tested_manifest_and_versions() {
    let (source, manifest) = (read("mcpserver_core.rs"), read("Cargo.toml"));
    for line in source.lines().filter_map(|line| line.strip_prefix("//manifest ")).filter(|line| *line != "[workspace]")
    {
        assert!(manifest.lines().any(|known| known == line), "Cargo.toml lacks {line}");
    }
    let lock = read("Cargo.lock");
    let locked = lock.split("[[package]]").filter_map(|package| {
        let field = |key: &str| package.lines().find_map(|line| line.strip_prefix(key)?.split('"').nth(1));
        Some(format!(
            "//locked {} {} {}",
            field("name").filter(|name| *name != "regress")?,
            field("version")?,
            field("checksum")?
        ))
    });
    assert_eq!(
        source.lines().filter(|line| line.starts_with("//locked")).collect::<Vec<_>>(),
        locked.collect::<Vec<_>>()
    );
}
