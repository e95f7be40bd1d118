//! Each way of getting the real helper, followed through to a server that answers.

mod gateway;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::builds::{
    GREETER, VERSION, assert_greets, build, can_build_release, cargo, host_platform, release_binary, target_folder,
};
use crate::consumer::{Consumer, SHIM};
use crate::shell::{Verdict, copy_from_repository, git, have, read, write};
use crate::support::{self, Scratch};
use crate::upstream::Upstream;

/// Publishes the working tree and its release binary under `tag`.
fn release(upstream: &Upstream, tag: &str) {
    let shim = upstream.checkout().join("shim/mcpserver_core.sh");
    copy_from_repository(&upstream.checkout(), &["shim/mcpserver_core.sh", "mcpserver_core.rs"]);
    write(&shim, format!("{}# Released as {tag}.\n", read(&shim)));
    upstream.tag(tag);
    fs::create_dir_all(upstream.release_folder(tag).parent().unwrap()).unwrap();
    symlink(release_binary().parent().unwrap(), upstream.release_folder(tag)).unwrap();
}

/// Runs `server` with an empty `HOME`, and no programs but those in `bin`.
#[track_caller]
fn assert_serves_with_only(bin: &Path, server: &Path) {
    let user = Scratch::new();
    let home = user.path.join("home");
    fs::create_dir(&home).unwrap();
    let mut command = user.command(support::bash());
    assert_greets(command.arg(server).env_remove("MCP_CORE_BIN").env("PATH", bin).env("HOME", &home));
    assert_eq!(fs::read_dir(home).unwrap().count(), 0, "something was built or cached");
    user.assert_nothing_left();
}

#[test]
fn a_vendored_server_needs_only_bash_before_and_after_an_upgrade() {
    if !have(&["git", "curl"]) || !can_build_release() {
        return;
    }
    let consumer = Consumer::of(Upstream::empty());
    let (upstream, scratch) = (&consumer.upstream, &consumer.scratch);
    let assert_a_clone_serves = |clone: &str| {
        git(scratch, &["-C", "repository", "add", "--all"]);
        git(scratch, &["-C", "repository", "commit", "-m", "Vendor"]);
        git(scratch, &["clone", "repository", clone]);
        assert_serves_with_only(&consumer.outside("no-programs"), &consumer.outside(clone).join("server.sh"));
    };
    git(scratch, &["init", "repository"]);
    consumer.write("server.sh", format!("source \"${{0%/*}}/{SHIM}\"{GREETER}"));

    release(upstream, "v1.0.0");
    let (source, releases, platform) = (upstream.file_url(), upstream.releases_url(), host_platform());
    let options = ["--source", &source, "--version", "v1.0.0", "--releases", &releases, "--platform", &platform];
    consumer.vendor(&[&options[..], &["lib"]].concat()).succeeds();
    consumer.check().succeeds();
    assert_a_clone_serves("first");

    release(upstream, "v1.1.0");
    consumer.bump();
    consumer.check().fails_with("lib/mcpserver_core.sh: behind v1.1.0");
    consumer.vendor(&[]).succeeds();
    consumer.check().succeeds();
    assert!(consumer.read(SHIM).ends_with("# Released as v1.1.0.\n"));
    assert_a_clone_serves("second");
}

/// A debug build, since only the way that it arrives is under test.
fn cargo_install(scratch: &Scratch) -> Command {
    let mut command = cargo(scratch);
    command.args(["install", "--locked", "--debug", "--root"]).arg(&scratch.path);
    command
}

/// The helper is in the scratch folder's `bin`. The shim is first vendored alone, then put there too.
#[track_caller]
fn assert_the_installed_helper_serves(scratch: &Scratch, shim: &Path) {
    let bin = scratch.path.join("bin");
    let vendored = scratch.write("lib/mcpserver_core.sh", read(shim));
    let server = scratch.write("vendored.sh", format!("source '{}'{GREETER}", vendored.display()));
    assert_serves_with_only(&bin, &server);

    fs::rename(vendored, bin.join("mcpserver_core.sh")).unwrap();
    assert_serves_with_only(&bin, &scratch.write("one-file.sh", format!("source mcpserver_core.sh{GREETER}")));
}

/// The user's registry and settings, in a home where Cargo's clones do not outlast the test.
fn borrow_cargo_home(scratch: &Scratch) -> PathBuf {
    let default = || std::env::home_dir().unwrap().join(".cargo");
    let real = std::env::var_os("CARGO_HOME").map_or_else(default, PathBuf::from);
    let home = scratch.path.join("cargo-home");
    fs::create_dir(&home).unwrap();
    for name in ["registry", "config.toml"].into_iter().filter(|name| real.join(name).exists()) {
        symlink(real.join(name), home.join(name)).unwrap();
    }
    home
}

#[test]
fn cargo_installs_a_helper_from_git_and_from_the_package() {
    if !have(&["git", "tar"]) {
        return;
    }
    // One test, because both installs leave their binary at the same place in the target folder.
    let (scratch, upstream) = (Scratch::new(), Upstream::empty());
    let files = ["Cargo.toml", "Cargo.lock", "mcpserver_core.rs", "shim/mcpserver_core.sh"];
    copy_from_repository(&upstream.checkout(), &files);
    upstream.tag("v1.0.0");
    let from_git = ["--git", &upstream.file_url(), "--tag", "v1.0.0"];
    build(cargo_install(&scratch).args(from_git).env("CARGO_HOME", borrow_cargo_home(&scratch)));
    assert_the_installed_helper_serves(&scratch, Path::new(support::SHIM));

    let scratch = Scratch::new();
    let name = format!("mcpserver_core-{VERSION}");
    build(cargo(&scratch).args(["package", "--locked", "--allow-dirty", "--no-verify"]));
    let package = target_folder().join(format!("package/{name}.crate"));
    scratch.run(scratch.command("tar").arg("-xzf").arg(package), "").succeeds();
    let unpacked = scratch.path.join(name);
    build(cargo_install(&scratch).arg("--path").arg(&unpacked));
    assert_the_installed_helper_serves(&scratch, &unpacked.join("shim/mcpserver_core.sh"));
}
