//! The format of `.mcp-sdk.lock`, in a consumer's repository and in this one.

use crate::consumer::{Consumer, LOCK, SHIM};
use crate::shell::{Verdict, copy_from_repository, have, read, snapshot, write};
use crate::support::{self, Scratch};

/// Consumers have committed locks like this one: every release must read it.
fn format_1(consumer: &Consumer) -> String {
    include_str!("fixtures/format-1.lock")
        .replace("@SOURCE@", &consumer.upstream.http_url())
        .replace("@RELEASES@", &consumer.upstream.releases_url())
}

#[test]
fn a_first_run_writes_format_1() {
    let Some(consumer) = Consumer::empty() else { return };
    let releases = consumer.upstream.releases_url();
    let arguments = ["--releases", &releases, "--platform", "linux-x86_64", "lib", "plugins/a b"];
    consumer.vendor_first_release(&arguments).succeeds();
    assert_eq!(consumer.read(LOCK), format_1(&consumer));
}

#[test]
fn format_1_is_read_however_an_editor_saved_it() {
    let Some(consumer) = Consumer::empty() else { return };
    let lock = format_1(&consumer);
    let variants = [
        ("as written", lock.clone()),
        ("CRLF", lock.replace('\n', "\r\n")),
        ("byte order mark", format!("\u{feff}{lock}")),
        ("no final newline", lock.trim_end().to_owned()),
        ("spaces", lock.replace('=', " = ").replace('\n', " \t\n")),
        ("quotes", lock.replace('=', "=\"").replace('\n', "\"\n")),
    ];
    for (name, variant) in variants {
        consumer.write(LOCK, &variant);
        consumer.vendor(&[]).succeeds();
        assert_eq!(consumer.read(LOCK), lock, "{name}");
        consumer.write(LOCK, &variant);
        consumer.check().succeeds();
    }
}

#[test]
fn comments_and_unknown_keys_survive_an_upgrade() {
    let Some(consumer) = Consumer::vendored() else { return };
    consumer.edit_lock("version=v1.0.0\n", "\n  # Ask first.\r\nversion=v1.0.0 # Tested.\nowner=ops\n");
    consumer.vendor(&["--version", "v1.1.0"]).warns("line 5: ignoring the unknown key 'owner'");
    let kept = "\n\n  # Ask first.\nversion=v1.1.0 # Tested.\nowner=ops\n";
    assert!(consumer.read(LOCK).contains(kept), "{}", consumer.read(LOCK));
}

#[test]
fn a_bad_line_is_named() {
    let Some(consumer) = Consumer::vendored() else { return };
    let lock = consumer.read(LOCK);
    let cases = [
        ("<<<<<<< HEAD", "line 1: expected key=value"),
        ("touch ran", "line 1: expected key=value"),
        ("# Old Mac\rfolder=lib", "with LF or CRLF"),
        ("version=v1.1.0", "line 3: version= is given twice"),
        ("version=$(touch ran)", "'$(touch ran)' is not a tag"),
        ("folder=../beside", "correct line 1 of .mcp-sdk.lock"),
        ("platform=../x", "unknown platform '../x'"),
        ("sha256.mcpserver_core.sh=abc", "'abc' is not a SHA-256"),
        ("format=2", "copy a newer vendor.sh"),
    ];
    for (line, message) in cases {
        consumer.write(LOCK, format!("{line}\n{lock}"));
        consumer.is_refused(&[], message);
    }
}

#[test]
fn the_lock_is_never_run() {
    let Some(consumer) = Consumer::vendored() else { return };
    consumer.edit_lock("format=1\n", "note=$(touch ran) `touch ran`\nPATH=\nformat=1\n");
    consumer.run_unchanged(&mut consumer.command(&[])).succeeds();
}

#[test]
fn a_lock_from_bash_mcp_sdk_is_taken_over() {
    let Some(consumer) = Consumer::empty() else { return };
    let hash = "0123456789abcdef".repeat(4);
    consumer.write(LOCK, format!("# The SDK.\nversion=v3.0.0\nsha256={hash}\n"));
    consumer.write(SHIM, "the old library\n");
    consumer.is_refused(&[], "pins bash-mcp-sdk v3.0.0; to switch, give --source");

    consumer.vendor_first_release(&["lib"]).succeeds();
    let lock = consumer.read(LOCK);
    assert!(lock.starts_with("# The SDK.\nversion=v1.0.0\nsource="), "{lock}");
    assert!(!lock.contains(&hash), "{lock}");
    assert_eq!(consumer.read(SHIM), "shim v1.0.0\n");
    consumer.check().succeeds();
}

#[test]
fn our_own_lock_pins_the_version_and_both_files() {
    if !have(&["diff"]) {
        return;
    }
    let scratch = Scratch::new();
    let root = &scratch.path.join("repository");
    copy_from_repository(root, &["scripts/update-lock.sh", "scripts/vendor.sh"]);
    let files = [
        ("Cargo.toml", "[package]\nversion = \"1.0.0\"\n"),
        ("shim/mcpserver_core.sh", "shim v1.0.0\n"),
        ("mcpserver_core.rs", "core v1.0.0\n"),
    ];
    for (file, content) in files {
        write(&root.join(file), content);
    }
    let update_lock = |arguments: &[&str]| {
        let script = root.join("scripts/update-lock.sh");
        scratch.run(scratch.command(support::bash()).arg(script).args(arguments), "")
    };

    update_lock(&["--check"]).fails_with("is stale");
    update_lock(&[]).succeeds();
    update_lock(&["--check"]).succeeds();
    let lock = read(&root.join(LOCK));
    let pins: Vec<_> = lock.lines().skip(1).collect();
    let expected: Vec<_> = include_str!("fixtures/format-1.lock")
        .lines()
        .filter(|line| line.contains("=v1.0.0") || line.contains("_core.") || *line == "format=1")
        .collect();
    assert_eq!(pins, expected);

    for (file, content) in files {
        write(&root.join(file), content.replace("1.0.0", "1.0.1"));
        let before = snapshot(root);
        update_lock(&["--check"]).fails_with("run scripts/update-lock.sh");
        assert_eq!(snapshot(root), before);
        write(&root.join(file), content);
    }
}
