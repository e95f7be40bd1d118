//! A whole release: its binaries, and their way to a user who has no Rust.

use std::fs;
use std::os::unix::fs::symlink;

use crate::builds::{GREETER, VERSION, assert_greets, checksummed_files, whole_release};
use crate::consumer::{Consumer, LINUX_BINARY, LOCK, SHIM};
use crate::shell::{Verdict, copy_from_repository, have, link_programs};
use crate::support::{self, Scratch};
use crate::upstream::Upstream;

const HELPERS: [&str; 4] = [
    "mcpserver_core-darwin-aarch64",
    "mcpserver_core-darwin-x86_64",
    "mcpserver_core-linux-aarch64",
    "mcpserver_core-linux-x86_64",
];
const GATEWAYS: [&str; 2] = ["mcpserver_http-linux-aarch64", "mcpserver_http-linux-x86_64"];

/// Has the working tree and every real binary in `lib`, from a loopback release. `None` if the test must be skipped.
pub fn consumer_of_every_binary() -> Option<Consumer> {
    let release = whole_release()?;
    let consumer = have(&["git", "curl"]).then(|| Consumer::of(Upstream::empty()))?;
    let upstream = &consumer.upstream;
    copy_from_repository(&upstream.checkout(), &["shim/mcpserver_core.sh", "mcpserver_core.rs"]);
    upstream.tag("v1.0.0");
    fs::create_dir_all(upstream.release_folder("v1.0.0").parent().unwrap()).unwrap();
    symlink(release, upstream.release_folder("v1.0.0")).unwrap();
    consumer.vendor_first_release(&["--platform", "all", "lib"]).succeeds();
    Some(consumer)
}

#[test]
fn every_binary_has_a_checksum_and_those_for_linux_are_static() {
    let Some(release) = whole_release() else { return };
    let names = checksummed_files(release);
    assert_eq!(names, [&HELPERS[..], &GATEWAYS].concat());
    for name in names.iter().filter(|name| name.contains("-linux-")) {
        // The offsets are those of elf(5).
        const INTERPRETER: usize = 3;
        let file = fs::read(release.join(name)).unwrap();
        let half = |at: usize| usize::from(u16::from_le_bytes([file[at], file[at + 1]]));
        assert_eq!(half(18), if name.ends_with("x86_64") { 62 } else { 183 }, "the processor of {name}");
        assert!((0..half(56)).all(|index| half(half(32) + index * half(54)) != INTERPRETER), "{name} needs a loader");
    }
}

#[test]
fn the_arm_gateway_starts_under_emulation() {
    let Some(release) = whole_release().filter(|_| have(&["qemu-aarch64-static"])) else { return };
    let scratch = Scratch::new();
    let outcome =
        scratch.run(scratch.command("qemu-aarch64-static").arg(release.join(GATEWAYS[0])).arg("--version"), "");
    assert_eq!(outcome.succeeds(), format!("mcpserver_http {VERSION}\n"));
}

#[test]
fn four_small_helpers_are_vendored_and_one_serves_with_no_other_program() {
    let Some(consumer) = consumer_of_every_binary() else { return };
    consumer.check().succeeds();
    for name in HELPERS {
        let vendored = fs::read(consumer.path("lib").join(name)).unwrap();
        assert!(vendored.len() <= 2_000_000, "{name} has {} bytes", vendored.len());
        assert!(vendored == fs::read(whole_release().unwrap().join(name)).unwrap(), "{name}");
    }

    consumer.write("server.sh", format!("source \"${{0%/*}}/{SHIM}\"{GREETER}"));
    link_programs(&consumer.outside("no-programs"), &[]);
    let mut command = consumer.scratch.command(support::bash());
    command.arg(consumer.path("server.sh")).env_remove("MCP_CORE_BIN").env("PATH", consumer.outside("no-programs"));
    assert_greets(&mut command);
    assert!(!consumer.scratch.has(".cache"), "something was built");
    consumer.scratch.assert_nothing_left();
}

/// Starts from the fixture and the files beside it, and from nothing that today's script wrote.
#[test]
fn a_repository_with_a_lock_of_format_1_checks_and_upgrades() {
    let Some(consumer) = Consumer::empty() else { return };
    let lock = include_str!("fixtures/format-1.lock").replace("@SOURCE@", &consumer.upstream.http_url());
    consumer.write(LOCK, lock.replace("@RELEASES@", &consumer.upstream.releases_url()));
    for folder in ["lib", "plugins/a b"] {
        for (suffix, kind) in [(".sh", "shim"), (".rs", "core"), ("-linux-x86_64", "linux-x86_64")] {
            let file = format!("repository/{folder}/mcpserver_core{suffix}");
            consumer.scratch.write_executable(&file, format!("{kind} v1.0.0\n"));
        }
    }
    consumer.check().succeeds();

    consumer.bump();
    consumer.check().fails_with("plugins/a b/mcpserver_core.sh: behind v1.1.0");
    consumer.vendor(&[]).succeeds();
    consumer.check().succeeds();
    assert_eq!(consumer.read("plugins/a b/mcpserver_core.sh"), "shim v1.1.0\n");
    assert_eq!(consumer.read(LINUX_BINARY), "linux-x86_64 v1.1.0\n");
}
