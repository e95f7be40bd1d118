//! `vendor.sh --platform` copies release binaries.

use std::fs;

use crate::consumer::{Consumer, LINUX_BINARY, LOCK};
use crate::shell::{Verdict, mock_program, mode, write};

const MAC_BINARY: &str = "lib/mcpserver_core-darwin-aarch64";

#[test]
fn platforms_are_repeatable_and_take_the_usual_spellings() {
    let Some(consumer) = Consumer::empty() else { return };
    let arguments = ["--platform", "macOS-arm64", "--platform=linux-amd64", "lib"];
    consumer.vendor_first_release(&arguments).succeeds();

    assert_eq!(consumer.read(MAC_BINARY), "darwin-aarch64 v1.0.0\n");
    assert_eq!(consumer.read(LINUX_BINARY), "linux-x86_64 v1.0.0\n");
    assert_eq!(mode(&consumer.path(MAC_BINARY)), 0o755);
    let platforms = "platform=darwin-aarch64\nplatform=linux-x86_64\n";
    assert!(consumer.read(LOCK).contains(platforms));
}

#[test]
fn all_takes_every_binary_of_the_release_and_names_those_it_lacks() {
    let Some(consumer) = Consumer::vendored() else { return };
    let binaries = || consumer.read(LOCK).matches("sha256.mcpserver_core-").count();
    consumer.vendor(&["--platform", "all"]).warns("v1.0.0 has no binary for darwin-x86_64");
    assert_eq!(binaries(), 2);

    let others = ["linux-aarch64", "darwin-x86_64"];
    consumer.upstream.publish_binaries("v1.0.0", "v1.0.0", &others);
    consumer.vendor(&["--platform", "all"]).succeeds();
    assert_eq!(binaries(), 4);
    assert_eq!(consumer.read("lib/mcpserver_core-darwin-x86_64"), "darwin-x86_64 v1.0.0\n");
}

#[test]
fn a_binary_that_cannot_be_verified_is_refused() {
    let Some(consumer) = Consumer::vendored() else { return };
    consumer.bump();
    consumer.is_refused(&["--platform", "linux-aarch64"], "lists no binary for linux-aarch64");

    let release = consumer.upstream.release_folder("v1.1.0");
    let binary = release.join("mcpserver_core-linux-x86_64");
    write(&binary, "cut sh");
    consumer.is_refused(&[], "mcpserver_core-linux-x86_64 does not match its checksum");
    fs::remove_file(&binary).unwrap();
    consumer.is_refused(&[], "could not download");
    fs::remove_file(release.join("SHA256SUMS")).unwrap();
    consumer.is_refused(&[], "/v1.1.0/SHA256SUMS");
}

#[test]
fn a_local_source_needs_to_be_told_where_the_binaries_are() {
    let Some(consumer) = Consumer::vendored() else { return };
    consumer.is_refused(&["--source", &consumer.upstream.file_url()], "give --releases URL");
}

#[test]
fn an_ssh_source_has_its_binaries_over_https_or_needs_to_be_told_where() {
    let Some(consumer) = Consumer::vendored() else { return };
    let path = mock_program(&consumer.scratch, "curl", "exit 22");
    let (same_host, github, unknown) = (
        "https://example.invalid/me/sdk/releases/download/v1.0.0/SHA256SUMS",
        "https://github.com/me/sdk/releases/download/v1.0.0/SHA256SUMS",
        "keeps its binaries; give --releases URL",
    );
    for (source, message) in [
        ("git@example.invalid:me/sdk.git", same_host),
        ("ssh://git@example.invalid/me/sdk", same_host),
        ("ssh://git@ssh.github.com:443/me/sdk.git", github),
        ("git@ssh.github.com:me/sdk.git", github),
        ("ssh://git@example.invalid:2222/me/sdk.git", unknown),
        ("ssh://git@[::1]/me/sdk.git", unknown),
        ("ssh://git@example.invalid/~me/sdk.git", unknown),
        ("git@example.invalid:/srv/sdk.git", unknown),
        ("git@alias:me/sdk.git", unknown),
    ] {
        let local = format!("'url.{}.insteadOf={source}'", consumer.upstream.file_url());
        let mut command = consumer.command(&["--source", source]);
        command.env("PATH", &path).env("GIT_CONFIG_PARAMETERS", local).env("GIT_ALLOW_PROTOCOL", "file");
        consumer.run(&mut command).fails_with(message);
    }
}

#[test]
fn a_binary_dropped_from_the_lock_is_named_and_kept() {
    let Some(consumer) = Consumer::vendored() else { return };
    consumer.edit_lock("platform=linux-x86_64\n", "");
    consumer.vendor(&[]).warns("lib/mcpserver_core-linux-x86_64 is never updated");
    assert_eq!(consumer.read(LINUX_BINARY), "linux-x86_64 v1.0.0\n");
    assert!(!consumer.read(LOCK).contains("linux"));
}
