//! The slow builds, which share one target folder, and the scripts that make them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use serde_json::{Value, json};

use crate::shell::{Verdict, read, repository, script};
use crate::support::{self, Scratch, Server, spawn};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
const TARGET: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/shipping");

/// Follows a line that sources the shim.
pub const GREETER: &str = r#"
mcp_define_tools '[{"name": "greet", "inputSchema": {"type": "object"}}]'
tool_greet() { printf 'Hello, %s' "$1"; }
run_mcp_server
"#;

#[track_caller]
pub fn assert_greets(command: &mut Command) {
    let mut server = Server::start(command);
    assert_eq!(server.text("greet", json!({"z": 1, "a": 2})), r#"Hello, {"z":1,"a":2}"#);
    server.finish();
}

/// Gives a command the user's environment, where Cargo has its settings.
pub fn with_toolchain(mut command: Command) -> Command {
    command.envs(std::env::vars_os()).env("CARGO_TARGET_DIR", TARGET).env_remove("CARGO_BUILD_TARGET");
    command
}

pub fn cargo(scratch: &Scratch) -> Command {
    let mut command = with_toolchain(scratch.command(env!("CARGO")));
    command.current_dir(repository());
    command
}

/// Returns stdout. Has no deadline, as a build waits for every other in its folder.
#[track_caller]
pub fn build(command: &mut Command) -> String {
    let output =
        spawn(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped())).wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn target_folder() -> &'static Path {
    Path::new(TARGET)
}

pub fn host_platform() -> String {
    format!("{}-{}", std::env::consts::OS.replace("macos", "darwin"), std::env::consts::ARCH)
}

/// The folder that `scripts/install-<name>.sh` has filled. `None` if the test must be skipped.
fn installed(name: &str, variable: &str, marker: &str) -> Option<PathBuf> {
    let folder = std::env::var_os(variable).map_or(repository().join("target").join(name), PathBuf::from);
    let is_complete = folder.join(marker).exists();
    if !is_complete {
        support::skip(&format!("needs scripts/install-{name}.sh"));
    }
    is_complete.then_some(folder)
}

pub fn release_tools() -> Option<PathBuf> {
    installed("release-tools", "MCP_RELEASE_TOOLS", "installed.txt")
}

/// The folder of what stands in for `system`.
pub fn stand_in(system: &str) -> Option<PathBuf> {
    Some(installed("stand-ins", "MCP_TEST_STAND_INS", &format!("{system}/installed"))?.join(system))
}

/// Whether this machine's release binary can be built. If not, the test is reported as skipped.
pub fn can_build_release() -> bool {
    let scratch = Scratch::new();
    let musl = format!("{}-unknown-linux-musl", std::env::consts::ARCH);
    let library = build(with_toolchain(scratch.command("rustc")).args(["--print", "target-libdir", "--target", &musl]));
    cfg!(target_os = "macos") || Path::new(library.trim()).is_dir() || release_tools().is_some()
}

/// Builds where the script does by default, so that Cargo reuses what a run by hand has built.
fn build_release(options: &[&str], name: &str) -> PathBuf {
    let (scratch, folder) = (Scratch::new(), target_folder().join(name));
    if folder.exists() {
        fs::remove_dir_all(&folder).unwrap();
    }
    let mut command = with_toolchain(script(&scratch, "build-release.sh"));
    build(command.env_remove("CARGO_TARGET_DIR").args(options).arg(&folder));
    folder
}

/// This machine's release binary, built once. `SHA256SUMS` lies beside it.
pub fn release_binary() -> &'static Path {
    static BINARY: OnceLock<PathBuf> = OnceLock::new();
    BINARY.get_or_init(|| build_release(&[], "dist").join(format!("mcpserver_core-{}", host_platform())))
}

/// The folder of every release binary, built once. `None` if the test must be skipped.
pub fn whole_release() -> Option<&'static Path> {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    release_tools()?;
    Some(FOLDER.get_or_init(|| build_release(&["--all"], "dist-all")))
}

/// Verifies a folder's `SHA256SUMS`, and returns the names in it.
pub fn checksummed_files(folder: &Path) -> Vec<String> {
    let scratch = Scratch::new();
    let verify = ["-c", "sha256sum -c SHA256SUMS || shasum -a 256 -c SHA256SUMS"];
    scratch.run(scratch.command("sh").args(verify).current_dir(folder), "").succeeds();
    read(&folder.join("SHA256SUMS")).lines().map(|line| line[66..].to_owned()).collect()
}

#[test]
fn this_machines_release_binary_runs_and_has_a_checksum() {
    if !can_build_release() {
        return;
    }
    let (scratch, binary) = (Scratch::new(), release_binary());
    let version = scratch.run(scratch.command(binary).arg("--version"), "");
    assert_eq!(version.succeeds(), format!("mcpserver_core {VERSION}\n"));
    assert_eq!(checksummed_files(binary.parent().unwrap()), [format!("mcpserver_core-{}", host_platform())]);
}

#[test]
fn the_release_script_refuses_bad_arguments_and_any_toolchain_but_the_pinned_one() {
    let scratch = Scratch::new();
    let attempt = |arguments: &[&str]| {
        scratch.run(script(&scratch, "build-release.sh").args(arguments).env("MCP_RELEASE_TOOLS", "tools"), "")
    };
    for arguments in [&["--every"][..], &["dist", "--all"], &["--all", "--all"], &["one", "two"]] {
        attempt(arguments).fails_with("usage: build-release.sh");
    }
    attempt(&["--all", "dist"]).fails_with("run scripts/install-release-tools.sh");
    scratch.write("tools/installed.txt", "conda-forge rust=1.88.0\n");
    attempt(&["--all", "dist"]).fails_with("run scripts/install-release-tools.sh");
    assert!(!scratch.has("dist"));
}

#[test]
fn rustc_alone_builds_a_helper_that_serves() {
    let scratch = Scratch::new();
    let (deps, helper) = (scratch.path.join("deps"), scratch.path.join("helper"));
    fs::create_dir(&deps).unwrap();
    let messages = build(cargo(&scratch).args([
        "build",
        "--release",
        "--locked",
        "-plibc",
        "-pserde_json",
        "--message-format=json",
    ]));
    for message in messages.lines() {
        let message: Value = serde_json::from_str(message).unwrap();
        let files = message["filenames"].as_array().into_iter().flatten();
        for file in files.map(|file| Path::new(file.as_str().unwrap())) {
            if file.extension().is_some_and(|extension| extension == "rlib") {
                symlink(file, deps.join(file.file_name().unwrap())).unwrap();
            }
        }
    }

    let mut command = with_toolchain(script(&scratch, "build-rustc.sh"));
    // Cargo sets these for tests, but rustc alone would not have them.
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("CARGO_")) {
        command.env_remove(name);
    }
    build(command.args([&deps, &helper]));
    let server = scratch.write("server.sh", format!("source '{}'{GREETER}", support::SHIM));
    assert_greets(scratch.command(support::bash()).arg(server).env("MCP_CORE_BIN", helper));
}

#[test]
fn the_rustc_script_does_not_guess_among_dependencies() {
    let scratch = Scratch::new();
    let attempt = || scratch.run(script(&scratch, "build-rustc.sh").args([".", "helper"]), "");
    attempt().fails_with("one .rlib of libc, but holds 0");
    for name in ["liblibc.rlib", "libserde_json-1.rlib", "libserde_json-2.rlib"] {
        scratch.write(name, "");
    }
    attempt().fails_with("one .rlib of serde_json, but holds 2");
}
