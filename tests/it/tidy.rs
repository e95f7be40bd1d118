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
    for (name, text) in files(&["src", "gateway", "shim", "scripts", "tests"]) {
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

#[test]
fn the_reference_has_every_function_setting_and_command() {
    let reference = read("docs/reference.md");
    let (shim, settings) = (read("shim/mcpserver_core.sh"), read("src/catalog/settings.rs"));
    let functions = shim.lines().filter_map(|line| Some(line.split_once("() {")?.0));
    let functions = functions.filter(|name| !name.starts_with("_mcp_") && !name.contains(' '));
    let settings = settings.split("const NAMES: &str = \"").nth(1).unwrap().split('"').next().unwrap();
    let settings = settings.split_whitespace().filter(|name| name.starts_with("MCP_"));
    let help = Scratch::new().run_script("mcp_tool t T\nrun_mcp_cli help").stdout;
    let commands = help.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let commands = commands.filter(|name| name.starts_with(char::is_lowercase) && *name != "t");
    for names in [functions.collect::<Vec<_>>(), settings.collect(), commands.collect()] {
        assert!(names.len() >= 8, "too few found: {names:?}\n{help}");
        for name in names {
            // An entry opens a table's row or a paragraph.
            let mut entries = reference.lines().filter_map(|line| line.trim_start_matches("| ").strip_prefix('`'));
            assert!(entries.any(|entry| entry.split([' ', '`']).next() == Some(name)), "no entry for {name}");
        }
    }
}

#[test]
fn links_between_pages_resolve() {
    let docs = Path::new(ROOT).join("docs").read_dir().unwrap();
    let docs = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let mut broken = Vec::new();
    for page in docs.filter(|name| name.ends_with(".md")).chain(["README.md".into(), "CHANGELOG.md".into()]) {
        let text = prose(&read(&page));
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let here = Path::new(ROOT).join(&page);
            let target = if file.is_empty() { here } else { here.with_file_name(file) };
            if !target.exists() || !anchor.is_empty() && !has_anchor(&target, anchor) {
                broken.push(format!("{page}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

fn read(name: &str) -> String {
    std::fs::read_to_string(Path::new(ROOT).join(name)).unwrap()
}

/// Markdown without its fenced code.
fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

/// GitHub makes an anchor of a heading in lower case, with hyphens for spaces and no other punctuation.
fn has_anchor(page: &Path, anchor: &str) -> bool {
    prose(&std::fs::read_to_string(page).unwrap()).lines().filter(|line| line.starts_with('#')).any(|heading| {
        let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "") == anchor
    })
}
