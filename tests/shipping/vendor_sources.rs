//! `vendor.sh` copies a tag's shim and core.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use crate::consumer::{CORE, Consumer, LINUX_BINARY, LOCK, SHIM};
use crate::shell::{Verdict, git, have, link_programs, mode, snapshot};
use crate::support::find_program;

#[test]
fn each_folder_gets_the_tagged_files_whatever_its_name() {
    let Some(consumer) = Consumer::empty() else { return };
    let folders = ["lib", "plugins/a b/shared", "$(touch x);*", "été#1", "./-n", "."];
    consumer.vendor_first_release(&folders).succeeds();

    for folder in folders {
        for (name, content, permissions) in
            [("mcpserver_core.sh", "shim v1.0.0\n", 0o755), ("mcpserver_core.rs", "core v1.0.0\n", 0o644)]
        {
            let file = format!("{folder}/{name}");
            assert_eq!(consumer.read(&file), content);
            assert_eq!(mode(&consumer.path(&file)), permissions, "{file}");
        }
    }
    assert_eq!(snapshot(&consumer.path("")).len(), folders.len() * 2 + 1);
    consumer.check().succeeds();
}

#[test]
fn the_source_is_any_git_url() {
    let Some(consumer) = Consumer::vendored() else { return };
    let upstream = &consumer.upstream;
    let bundle = consumer.outside("sdk.bundle");
    upstream.git(&["bundle", "create", bundle.to_str().unwrap(), "--all"]);
    let path = upstream.checkout().display().to_string();
    let releases = upstream.releases_url();

    for source in [&upstream.file_url(), &path, "../sdk.bundle"] {
        fs::remove_file(consumer.path(SHIM)).unwrap();
        consumer.vendor(&["--source", source, "--releases", &releases]).succeeds();
        assert_eq!(consumer.read(SHIM), "shim v1.0.0\n");
        assert!(consumer.read(LOCK).contains(&format!("source={source}\n")));
    }
}

#[test]
fn with_no_arguments_it_follows_the_lock() {
    let Some(consumer) = Consumer::vendored() else { return };
    consumer.bump();
    consumer.vendor(&[]).succeeds();
    assert_eq!(consumer.read(SHIM), "shim v1.1.0\n");
    assert_eq!(consumer.read(CORE), "core v1.1.0\n");
    assert_eq!(consumer.read(LINUX_BINARY), "linux-x86_64 v1.1.0\n");
    assert!(consumer.read(LOCK).contains("\nresolved=v1.1.0\n"));
}

#[test]
fn arguments_add_folders_once_and_replace_the_version() {
    let Some(consumer) = Consumer::vendored() else { return };
    let absolute = consumer.path("more").display().to_string();
    consumer.vendor(&["--version=v1.1.0", "./lib/", "more", &absolute]).succeeds();

    let lock = consumer.read(LOCK);
    let folders: Vec<_> = lock.lines().filter(|line| line.starts_with("folder=")).collect();
    assert_eq!(folders, ["folder=lib", "folder=more"]);
    assert_eq!(consumer.read(SHIM), "shim v1.1.0\n");
    assert_eq!(consumer.read("more/mcpserver_core.sh"), "shim v1.1.0\n");
}

#[test]
fn a_second_run_touches_nothing() {
    let Some(consumer) = Consumer::vendored() else { return };
    let inodes = || [SHIM, LOCK].map(|file| fs::metadata(consumer.path(file)).unwrap().ino());
    let before = inodes();
    let outcome = consumer.run_unchanged(&mut consumer.command(&[]));
    assert_eq!(outcome.succeeds(), "Vendored mcpserver_core v1.0.0.\n");
    assert_eq!(inodes(), before);
}

#[test]
fn a_git_hook_or_setting_changes_neither_the_files_nor_the_consumers_git() {
    let Some(consumer) = Consumer::vendored() else { return };
    git(&consumer.scratch, &["init", "--quiet", "repository"]);
    let before = snapshot(&consumer.path(".git"));
    consumer.bump();

    let mut command = consumer.command(&[]);
    command.envs([
        ("GIT_DIR", ".git"),
        ("GIT_WORK_TREE", "."),
        ("GIT_OBJECT_DIRECTORY", ".git/objects"),
        ("GIT_CONFIG_PARAMETERS", "'core.autocrlf=true'"),
    ]);
    consumer.run(&mut command).succeeds();
    assert_eq!(consumer.read(SHIM), "shim v1.1.0\n");
    assert_eq!(snapshot(&consumer.path(".git")), before);
}

#[test]
fn busybox_tools_are_enough_with_either_hash_program() {
    if !have(&["busybox", "shasum"]) {
        return;
    }
    let applets = ["cat", "chmod", "cmp", "grep", "mkdir", "mktemp", "mv", "rm", "sed", "tr"];
    // macOS before 15 has shasum, but no sha256sum.
    for (hash_applet, hash_program) in [(&["sha256sum"][..], &[][..]), (&[], &["shasum"])] {
        let Some(consumer) = Consumer::vendored() else { return };
        let bin = consumer.outside("bin");
        link_programs(&bin, &[&["git", "curl"], hash_program].concat());
        for applet in applets.iter().chain(hash_applet) {
            symlink(find_program("busybox").unwrap(), bin.join(applet)).unwrap();
        }
        consumer.bump();
        consumer.run(consumer.command(&[]).env("PATH", &bin)).succeeds();
        assert_eq!(consumer.read(LINUX_BINARY), "linux-x86_64 v1.1.0\n");
        consumer.check().succeeds();
    }
}
