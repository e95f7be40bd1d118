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

/// Some distributions package static glibc apart. Without it, the test is reported as skipped.
pub fn can_build_release() -> bool {
    if !cfg!(all(target_os = "linux", target_env = "gnu")) {
        return true;
    }
    let scratch = Scratch::new();
    let library = scratch.run(scratch.command("cc").arg("-print-file-name=libc.a"), "");
    let found = library.stdout.starts_with('/');
    if !found {
        support::skip("static glibc (libc.a) is not installed");
    }
    found
}

/// This machine's release binary, built once. `SHA256SUMS` lies beside it.
pub fn release_binary() -> &'static Path {
    static BINARY: OnceLock<PathBuf> = OnceLock::new();
    BINARY.get_or_init(|| {
        let (scratch, folder) = (Scratch::new(), target_folder().join("dist"));
        if folder.exists() {
            fs::remove_dir_all(&folder).unwrap();
        }
        build(with_toolchain(script(&scratch, "build-release.sh")).arg(&folder));
        folder.join(format!("mcpserver_core-{}", host_platform()))
    })
}

#[test]
fn the_release_binary_is_small_and_has_a_checksum() {
    if !can_build_release() {
        return;
    }
    let (scratch, binary) = (Scratch::new(), release_binary());
    let bytes = fs::metadata(binary).unwrap().len();
    assert!(bytes <= 2_000_000, "{bytes} bytes");
    let version = scratch.run(scratch.command(binary).arg("--version"), "");
    assert_eq!(version.succeeds(), format!("mcpserver_core {VERSION}\n"));

    let sums = binary.with_file_name("SHA256SUMS");
    assert_eq!(read(&sums)[64..], format!("  mcpserver_core-{}\n", host_platform()));
    let verify = ["-c", "sha256sum -c SHA256SUMS || shasum -a 256 -c SHA256SUMS"];
    scratch.run(scratch.command("sh").args(verify).current_dir(sums.parent().unwrap()), "").succeeds();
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
