//! Follows `docs/guide.md` as a reader would, so that the page cannot drift from the product.
//!
//! A code block is a file if the line before it ends in "`NAME`:", and a session if it is marked
//! `console`. Any other is a snippet, which goes above the server's last line.

#[path = "../support/mod.rs"]
mod support;

use serde_json::{Value, json};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};
use support::{HELPER, ROOT, SHIM, Scratch, Server, bash, find_program, skip};

const GUIDE: &str = include_str!("../../docs/guide.md");
const SERVER: &str = "server/notes.sh";
/// What the guide calls the reader's home folder.
const HOME: &str = "/home/me";

#[test]
fn each_session_prints_what_the_guide_shows() {
    if has_program("jq") {
        Reader::new().follow(|session| !session.contains("$ bats ") && !session.contains("$ mcpb "));
    }
}

#[test]
fn the_bats_tests_pass() {
    if has_program("bats") {
        Reader::new().follow(|session| session.contains("$ chmod ") || session.contains("$ bats "));
    }
}

#[test]
fn the_scripts_pass_shellcheck() {
    if !has_program("shellcheck") {
        return;
    }
    let reader = Reader::new();
    reader.follow(|_| false);
    // The shim has its own lint, and SC1091 only says that it was not read.
    let mut shellcheck = reader.command("shellcheck");
    let ran = reader.home.run(shellcheck.args(["--exclude", "SC2154,SC1091", "notes.sh", "notes.bats"]), "");
    assert_eq!(ran.outcome(), (0, ""), "{}", ran.stderr);
}

#[test]
fn the_plugin_serves_by_its_manifest() {
    let reader = Reader::new();
    reader.follow(|_| false);
    let manifest: Value = serde_json::from_str(&reader.home.read("server/.claude-plugin/plugin.json")).unwrap();
    let host = Reader::with_empty_home();
    let folder = host.home.path.join("installed plugin");
    fs::rename(reader.home.path.join("server"), &folder).unwrap();
    host.assert_serves(&manifest["mcpServers"]["notes"], "${CLAUDE_PLUGIN_ROOT}", &folder);
}

#[test]
fn the_bundle_serves_by_its_manifest_once_unpacked() {
    let mcpb = Path::new(ROOT).join("target/clients/node_modules/.bin/mcpb");
    if !mcpb.exists() {
        return skip("needs scripts/install-clients.sh node");
    }
    if !has_program("node") {
        return;
    }
    let reader = Reader::new();
    symlink(&mcpb, reader.home.path.join("bin/mcpb")).unwrap();
    reader.follow(|session| session.contains("$ chmod ") || session.contains("$ mcpb "));

    let host = Reader::with_empty_home();
    let folder = host.home.path.join("installed bundle");
    let bundle = reader.home.path.join("server/notes.mcpb");
    let ran = host.home.run(host.home.command(&mcpb).arg("unpack").arg(bundle).arg(&folder), "");
    assert!(ran.status.success(), "{ran:?}");
    drop(reader);

    let manifest: Value = serde_json::from_str(&host.home.read("installed bundle/manifest.json")).unwrap();
    assert!(folder.join(manifest["server"]["entry_point"].as_str().unwrap()).is_file());
    host.assert_serves(&manifest["server"]["mcp_config"], "${__dirname}", &folder);
}

/// Someone with a home folder, whose `bash` is the one under test.
struct Reader {
    home: Scratch,
}

impl Reader {
    /// With our files vendored into `~/server`.
    fn new() -> Reader {
        let reader = Reader::with_empty_home();
        let os = if cfg!(target_os = "macos") { "darwin" } else { env::consts::OS };
        let helper = format!("server/mcpserver_core-{os}-{}", env::consts::ARCH);
        reader.home.write_executable(&helper, fs::read(HELPER).unwrap());
        reader.home.write("server/mcpserver_core.sh", fs::read(SHIM).unwrap());
        reader.home.write("server/mcpserver_core.rs", fs::read(format!("{ROOT}/mcpserver_core.rs")).unwrap());
        reader
    }

    fn with_empty_home() -> Reader {
        let home = Scratch::new();
        // Only a helper beside the script may serve: these hide one on `PATH`, and fail a build.
        for name in ["bin/mcpserver_core", "bin/cargo"] {
            home.write_executable(name, "#!/bin/sh\nexit 1\n");
        }
        symlink(bash(), home.path.join("bin/bash")).unwrap();
        Reader { home }
    }

    /// Writes each file and snippet in the guide's order, and runs the chosen sessions on the way.
    fn follow(&self, is_chosen: impl Fn(&str) -> bool) {
        let mut differences = String::new();
        for block in blocks() {
            match block {
                Block::File { name, text } => drop(self.home.write(&format!("server/{name}"), text)),
                Block::Snippet(text) => {
                    let script = self.home.read(SERVER);
                    let (start, last_line) = script.trim_end().rsplit_once('\n').unwrap();
                    self.home.write(SERVER, format!("{start}\n{text}{last_line}\n"));
                }
                Block::Session(shown) if is_chosen(shown) => {
                    let printed = self.replay(shown);
                    if self.comparable(&printed) != self.comparable(shown) {
                        differences += &format!("\nThe guide shows:\n{shown}\nIt printed:\n{printed}");
                    }
                }
                Block::Session(_) => {}
            }
        }
        assert!(differences.is_empty(), "{differences}");
    }

    /// Runs a session's commands, and returns what a terminal would show.
    fn replay(&self, session: &str) -> String {
        let mut printed = String::new();
        for line in session.lines().filter_map(|line| line.strip_prefix("$ ")) {
            let ran = self.home.run(self.command(bash()).arg("-c").arg(format!("exec 2>&1\n{line}")), "");
            printed += &format!("$ {line}\n{}", ran.stdout.replace(self.home.path.to_str().unwrap(), HOME));
        }
        printed
    }

    /// Before Bash 5, an error result may not give the line that failed.
    fn comparable(&self, session: &str) -> String {
        let version = self.home.run(self.command(bash()).args(["-c", "echo $BASH_VERSINFO"]), "");
        let is_old = version.stdout.trim().parse::<u32>().unwrap() < 5;
        let lines = session.lines().map(|line| match line.split_once(" at ./notes.sh") {
            Some((start, _)) if is_old && line.starts_with("[exit status") => format!("{start}]\n"),
            _ => format!("{line}\n"),
        });
        lines.collect()
    }

    /// Starts the server as a host would, with `variable` in its set-up standing for `folder`.
    fn assert_serves(&self, setup: &Value, variable: &str, folder: &Path) {
        let expand = |word: &Value| word.as_str().unwrap().replace(variable, folder.to_str().unwrap());
        self.home.write("notes/plan.txt", "Ship it\n");
        let mut command = self.command(expand(&setup["command"]));
        command.args(setup["args"].as_array().unwrap().iter().map(expand)).current_dir("/");
        let mut server = Server::start(&mut command);
        let client = json!({"name": "host", "version": "1"});
        let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
        assert_eq!(server.request("initialize", hello)["result"]["serverInfo"]["version"], "1.0.0");
        assert_eq!(server.text("search", json!({"text": "Ship"})), "plan.txt:Ship it");
        assert_eq!(server.text("sizes", json!({})), r#"{"notes":[{"file":"plan.txt","lines":1}]}"#);
        server.finish();
    }

    fn command(&self, program: impl Into<PathBuf>) -> Command {
        let path = env::var_os("PATH").unwrap();
        let folders = [self.home.path.join("bin")].into_iter().chain(env::split_paths(&path));
        let mut command = self.home.command(program.into());
        command.current_dir(self.home.path.join("server")).env_remove("MCP_CORE_BIN");
        command.env("PATH", env::join_paths(folders).unwrap());
        command
    }
}

enum Block {
    File { name: &'static str, text: &'static str },
    Snippet(&'static str),
    Session(&'static str),
}

fn blocks() -> Vec<Block> {
    let pieces: Vec<_> = GUIDE.split("```").collect();
    assert!(pieces.len() > 1 && pieces.len() % 2 == 1, "the guide's fences do not pair up");
    let block = |pair: &[&'static str]| {
        let (language, text) = pair[1].split_once('\n').unwrap();
        let name = pair[0].trim_end().strip_suffix("`:").and_then(|prose| prose.rsplit('`').next());
        match (language, name) {
            ("console", _) => Block::Session(text),
            (_, Some(name)) => Block::File { name, text },
            ("bash", None) => Block::Snippet(text),
            _ => panic!("nothing tests this block of the guide:\n{text}"),
        }
    };
    pieces.chunks(2).filter(|pair| pair.len() == 2).map(block).collect()
}

/// Whether a program is on `PATH`; false after a skip.
fn has_program(name: &str) -> bool {
    let found = find_program(name).is_some();
    if !found {
        skip(&format!("needs {name}"));
    }
    found
}
