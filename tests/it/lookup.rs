//! Finding the helper, building it at first start, and refusing a wrong one.

use crate::assert_holds;
use crate::support::{HELPER, Ran, SHIM, Scratch, Server, bash, find_program, signal};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

const CALLED: (i32, &str) = (0, "hello\n");

/// A server beside its own copy of the shim. Its `PATH` has only `bin` and the tools of a build.
fn vendored() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("plugin/mcpserver_core.sh", std::fs::read(SHIM).unwrap());
    scratch.write(
        "server.sh",
        "source plugin/mcpserver_core.sh\nmcp_tool t T; tool_t() { echo hello; }\nrun_mcp_cli call t",
    );
    std::fs::create_dir(scratch.path.join("bin")).unwrap();
    scratch
}

fn command(scratch: &Scratch) -> Command {
    let mut command = scratch.command(bash());
    command.arg("server.sh").env_remove("MCP_CORE_BIN").env("PATH", scratch.path.join("bin"));
    command
}

fn start(scratch: &Scratch) -> Ran {
    scratch.run(&mut command(scratch), "")
}

/// A helper that notes its name in the file `used`.
fn wrapper(name: &str) -> String {
    format!("#!/bin/sh\necho {name} >used\nexec '{HELPER}' \"$@\"\n")
}

#[test]
fn the_first_helper_in_the_documented_order_is_used() {
    let scratch = vendored();
    let platform =
        format!("plugin/mcpserver_core-{}-{}", std::env::consts::OS.replace("macos", "darwin"), std::env::consts::ARCH);
    for name in ["bin/mcpserver_core", "plugin/mcpserver_core", &platform, "chosen"] {
        scratch.write_executable(name, wrapper(name));
        let ran = scratch.run(command(&scratch).env("MCP_CORE_BIN", if name == "chosen" { name } else { "" }), "");
        assert_eq!((ran.outcome(), scratch.await_line("used")), (CALLED, name.into()));
    }
}

#[test]
fn each_bash_of_macos_picks_its_release_binary() {
    let scratch = vendored();
    for (host_type, arch) in [("arm64", "aarch64"), ("arm", "aarch64"), ("aarch64", "aarch64"), ("x86_64", "x86_64")] {
        scratch.write_executable(&format!("plugin/mcpserver_core-darwin-{arch}"), wrapper(arch));
        let ran = scratch.run(command(&scratch).env("OSTYPE", "darwin24").env("HOSTTYPE", host_type), "");
        assert_eq!((ran.outcome(), scratch.await_line("used")), (CALLED, arch.into()));
    }
}

#[test]
fn a_linked_shim_looks_beside_its_target() {
    let scratch = vendored();
    std::fs::rename(scratch.path.join("plugin"), scratch.path.join("real")).unwrap();
    scratch.write_executable("real/mcpserver_core", wrapper("real"));
    scratch.write("plugin/keep", "");
    std::os::unix::fs::symlink("../real/mcpserver_core.sh", scratch.path.join("plugin/mcpserver_core.sh")).unwrap();
    assert_eq!(start(&scratch).outcome(), CALLED);
}

#[test]
fn a_bundle_without_file_modes_serves_by_its_manifest() {
    let scratch = vendored();
    let helper = scratch.write("plugin/mcpserver_core", std::fs::read(HELPER).unwrap());
    let tool = "mcp_tool t T; tool_t() { echo hello | mcp_rows word; }";
    scratch.write("server.sh", format!("source plugin/mcpserver_core.sh\n{tool}\nrun_mcp_cli \"$@\""));
    let manifest = scratch.run(command(&scratch).args(["config", "mcpb"]), "").stdout;
    let manifest: serde_json::Value = serde_json::from_str(&manifest).unwrap();
    let expected = serde_json::json!({"command": "bash", "args": ["${__dirname}/server.sh"]});
    assert_eq!(manifest["server"]["mcp_config"], expected);

    let mut server = Server::start(&mut command(&scratch));
    assert_holds(&server.text("t", serde_json::json!({})), r#"{"word":"hello"}"#);
    server.finish();
    assert_eq!((server.stderr(), helper.metadata().unwrap().mode() & 0o111), (String::new(), 0));
    scratch.assert_nothing_left();
}

#[test]
fn a_helper_without_its_mode_is_copied_once_for_each_content() {
    let scratch = vendored();
    let mut inodes = Vec::new();
    for name in ["old", "old", "new"] {
        // An archive can give each release the same time, and these have the same size.
        let text = wrapper(name).replace("exec", "ls -i \"$0\" >inode; exec").replace("ls", "/bin/ls");
        let file = std::fs::File::options().write(true).open(scratch.write("plugin/mcpserver_core", text)).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
        assert_eq!((start(&scratch).outcome(), scratch.await_line("used")), (CALLED, name.into()));
        inodes.push(scratch.read("inode"));
    }
    assert!(inodes[0] == inodes[1] && inodes[1] != inodes[2], "{inodes:?}");
    let cache = scratch.path.join(".cache/mcpserver_core");
    assert_eq!((cache.metadata().unwrap().mode() & 0o777, cache.read_dir().unwrap().count()), (0o700, 2));
}

#[test]
fn with_no_cache_the_copy_goes_only_to_a_private_folder_in_tmpdir() {
    let scratch = vendored();
    scratch.write(".cache", "not a folder");
    scratch.write("plugin/mcpserver_core", wrapper("unpacked"));
    assert_eq!(start(&scratch).outcome(), CALLED);
    let folder = scratch.path.join("tmp").join(&scratch.temporary_files()[0]);
    let refused = || {
        let ran = start(&scratch);
        assert_eq!(ran.outcome(), (127, ""));
        assert_holds(&ran.stderr, "plugin/mcpserver_core; run chmod +x on it");
    };
    for mode in [0o770, 0o707] {
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(mode)).unwrap();
        refused();
    }
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o700)).unwrap();
    let owner = folder.metadata().unwrap().uid();
    // Only root can give a folder away.
    if std::os::unix::fs::chown(&folder, Some(owner + 1), None).is_ok() {
        refused();
        std::os::unix::fs::chown(&folder, Some(owner), None).unwrap();
    }
    std::fs::rename(&folder, scratch.path.join("elsewhere")).unwrap();
    std::os::unix::fs::symlink("../elsewhere", &folder).unwrap();
    refused();
}

#[test]
fn a_missing_or_wrong_helper_ends_the_server_at_once_with_the_fix() {
    let refused = |scratch: &Scratch, fix: &str| {
        let ran = start(scratch);
        assert_eq!(ran.outcome(), (127, ""), "{}", ran.stderr);
        assert_holds(&ran.stderr, fix);
        scratch.assert_nothing_left();
    };
    let scratch = vendored();
    refused(&scratch, "put mcpserver_core.rs there and install Rust");
    scratch.write_executable("plugin/mcpserver_core", b"\xcf\xfa\xed\xfe\0\0\0\0\x7fELF");
    refused(&scratch, "did not start. Replace it with version");
    scratch.write_executable("plugin/mcpserver_core", "#!/bin/sh\nprintf '9.9.9\\000touch pwned\\000'");
    refused(&scratch, "did not start");
    scratch.write_executable("plugin/mcpserver_core", wrapper("right"));
    scratch.write(
        "plugin/mcpserver_core.sh",
        scratch.read("plugin/mcpserver_core.sh").replace("\n_mcp_stamp=", "\n_mcp_stamp=9"),
    );
    refused(&scratch, "but the shim is version 9");
    let stamp = format!("\n_mcp_stamp={}+", env!("CARGO_PKG_VERSION"));
    let other_wire = std::fs::read_to_string(SHIM).unwrap().replace(&stamp, &format!("{stamp}0"));
    scratch.write("plugin/mcpserver_core.sh", other_wire);
    refused(&scratch, concat!("but the shim is version ", env!("CARGO_PKG_VERSION"), "+0"));
    assert!(!scratch.has("pwned"));
}

#[test]
fn with_no_helper_the_functions_give_no_verdict() {
    let scratch = Scratch::new();
    for call in [
        "validate_tool_arguments t {}",
        "process_request {}",
        "create_response 1 {}",
        "read_json_file x",
        "mcp_json a=1",
    ] {
        assert_eq!(
            scratch.run(scratch.script(call).env("MCP_CORE_BIN", "/nonexistent"), "").outcome(),
            (127, ""),
            "{call}"
        );
    }
}

/// Cargo itself is a stand-in here, so that the cache's rules can be tested quickly.
/// The `clients` target makes a real first-start build.
#[test]
fn a_build_is_cached_shared_redone_after_an_edit_and_survives_an_impatient_host() {
    let scratch = vendored();
    let source = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/mcpserver_core.rs")).unwrap();
    scratch.write("plugin/mcpserver_core.rs", &source);
    let cargo = format!(
        "#!{}\n{}\npwd >>~/builds; cat; await ~/go; echo Compiling\nmkdir -p target/release; cp '{HELPER}' target/release/",
        bash().display(),
        crate::AWAIT
    );
    scratch.write_executable("bin/cargo", cargo);
    std::os::unix::fs::symlink(find_program("sleep").unwrap(), scratch.path.join("bin/sleep")).unwrap();

    let impatient = Server::start(&mut command(&scratch));
    let build = scratch.await_line("builds");
    signal(-impatient.pid, libc::SIGKILL);
    drop(impatient);
    scratch.write("go", "");
    scratch.assert_nothing_left();
    let ran = start(&scratch);
    assert_eq!((ran.outcome(), &*ran.stderr), (CALLED, ""));
    assert!(build.starts_with(&format!("{}/.cache/mcpserver_core/", scratch.path.display())));
    let mode = scratch.path.join(".cache/mcpserver_core").metadata().unwrap().mode();
    assert_eq!((mode & 0o777, scratch.read("builds").lines().count()), (0o700, 1));

    for (text, age, builds) in [(source.clone(), 100, 1), (source + "// edited\n", 200, 2)] {
        let file = std::fs::File::options().write(true).open(scratch.write("plugin/mcpserver_core.rs", text)).unwrap();
        file.set_modified(std::time::SystemTime::now() - std::time::Duration::from_secs(age)).unwrap();
        assert_eq!((start(&scratch).outcome(), scratch.read("builds").lines().count()), (CALLED, builds));
    }
}
