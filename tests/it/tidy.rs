//! The repository's own rules.

use crate::support::{ROOT, Scratch, bash, find_program, skip};
use std::path::Path;

/// Each may use only those after it.
const LAYERS: [&str; 10] = ["main.rs", "cli", "mcp", "dispatch", "catalog", "exec", "shell", "schema", "util", "sys"];

/// Each file under these folders, by its path from the root, with its text.
fn files(folders: &[&str]) -> Vec<(String, String)> {
    let (mut pending, mut found): (Vec<_>, _) =
        (folders.iter().map(|name| Path::new(ROOT).join(name)).collect(), Vec::new());
    while let Some(path) = pending.pop() {
        if path.is_dir() && !path.ends_with("target") {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path
            .extension()
            .is_some_and(|kind| ["rs", "sh", "awk", "py", "mjs"].iter().any(|known| kind == *known))
        {
            found.push((
                path.strip_prefix(ROOT).unwrap().display().to_string(),
                std::fs::read_to_string(&path).unwrap(),
            ));
        }
    }
    assert!(!found.is_empty());
    found
}

/// The other tests run on the generated file, so they say nothing of sources that it lacks.
#[test]
fn the_generated_files_are_fresh() {
    if find_program("rustfmt").is_none() {
        return skip("needs rustfmt");
    }
    let scratch = Scratch::new();
    let mut command = scratch.command(bash());
    let ran =
        scratch.run(command.envs(std::env::vars_os()).arg(format!("{ROOT}/scripts/generate.sh")).arg("--check"), "");
    assert!(ran.status.success(), "{}", ran.stderr);
}

#[test]
fn no_source_file_is_long() {
    for (name, text) in files(&["src", "shim", "scripts", "tests"]) {
        assert!(text.lines().count() <= if name.starts_with("shim") { 450 } else { 500 }, "{name}");
    }
}

#[test]
fn each_folder_uses_only_those_below_it() {
    for (name, text) in files(&["src"]) {
        let parts: Vec<_> = name.split('/').collect();
        let layer = LAYERS.iter().position(|layer| *layer == parts[1]).expect(&name);
        for used in text.split("crate::").skip(1) {
            // A list in braces would hide its members from this test.
            let names = used.strip_prefix('{').map_or(used.split([':', ';']).next(), |list| list.split('}').next());
            for used in names.unwrap().split(',').map(|path| path.trim().split(':').next().unwrap()) {
                assert!(LAYERS[layer..].contains(&used), "{name} uses {used}");
            }
        }
        let product = text.split("#[cfg(test)]").next().unwrap();
        let escapes = if name.ends_with("mod.rs") && parts.len() == 3 { "super::" } else { "super::super" };
        assert!(!product.contains(escapes), "{name} leaves its folder by super");
    }
}

#[test]
fn only_shell_knows_the_shims_names_and_only_sys_is_unsafe() {
    for (name, text) in files(&["src"]) {
        assert!(name.starts_with("src/shell/") || !text.contains("_mcp_") && !text.contains("builtin "), "{name}");
        assert_eq!(text.matches("allow(unsafe_code)").count(), usize::from(name == "src/main.rs"), "{name}");
    }
    assert!(files(&["src/main.rs"])[0].1.contains("#[allow(unsafe_code)]\nmod sys;"));
}
