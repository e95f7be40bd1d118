//! A server laid out as in our images, in a root with only BusyBox, a static Bash
//! and the release binary. It is process 1, not root, and can write only to `TMPDIR`.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::json;

use crate::builds::{can_build_release, release_binary};
use crate::shell::{Verdict, have, repository, set_mode};
use crate::support::{self, Scratch, Server, call_line, find_program, wait_until};

const TEST_SERVER: &str = "tests/shipping/fixtures/bare-server.sh";

fn in_new_namespaces(scratch: &Scratch) -> Command {
    let mut command = scratch.command("unshare");
    command.args(["--mount", "--pid", "--fork", "--kill-child"]).env_remove("MCP_CORE_BIN");
    command
}

/// `None` if the test must be skipped.
fn start(server_file: &str) -> Option<(Scratch, Server)> {
    if !have(&["busybox", "bash-static", "unshare", "chroot"]) || !can_build_release() {
        return None;
    }
    let scratch = Scratch::new();
    if !scratch.run(in_new_namespaces(&scratch).arg("true"), "").status.success() {
        support::skip("needs root's right to make mount and pid namespaces");
        return None;
    }

    let root = scratch.path.join("root");
    for folder in ["", "bin", "dev", "proc", "server", "tmp", "usr", "usr/local", "usr/local/bin"] {
        fs::create_dir(root.join(folder)).unwrap();
        set_mode(&root.join(folder), 0o755);
    }
    let helper = format!("usr/local/bin/{}", release_binary().file_name().unwrap().display());
    for (from, to) in [
        (find_program("busybox").unwrap(), "bin/busybox"),
        (find_program("bash-static").unwrap(), "bin/bash"),
        (release_binary().into(), &helper),
        (support::SHIM.into(), "usr/local/bin/mcpserver_core.sh"),
        (repository().join(server_file), "server/server.sh"),
    ] {
        scratch.write_executable(&format!("root/{to}"), fs::read(from).unwrap());
    }
    let applets = scratch.run(scratch.command("busybox").arg("--list"), "");
    for applet in applets.succeeds().lines().filter(|name| !["busybox", "bash"].contains(name)) {
        symlink("busybox", root.join("bin").join(applet)).unwrap();
    }
    scratch.write("root/dev/null", "");
    symlink("/proc/self/fd", root.join("dev/fd")).unwrap();
    set_mode(&scratch.path.join("tmp"), 0o1777);

    let mut command = in_new_namespaces(&scratch);
    command.arg("sh").arg(repository().join("tests/shipping/fixtures/enter-root.sh"));
    let server = Server::start(command.args(["root", "tmp", "bash", "/server/server.sh"]));
    Some((scratch, server))
}

/// The pid that process 1 of the root has outside it.
fn process_one(scratch: &Scratch, server: &Server) -> i32 {
    let is_child = |pid: &i32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.contains(&format!("\nPPid:\t{}\n", server.pid))
    };
    scratch.processes().into_iter().find(is_child).unwrap()
}

/// The `stat` line of every process in the root, zombies included.
fn process_table(scratch: &Scratch, server: &Server) -> Vec<String> {
    let entries = fs::read_dir(format!("/proc/{}/root/proc", process_one(scratch, server))).unwrap();
    entries.filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("stat")).ok()).collect()
}

fn start_hanging_call(scratch: &Scratch, server: &mut Server) {
    server.send(call_line(1, "hang", json!({})));
    scratch.await_line("tmp/started");
    wait_until("the tool's child runs", || process_table(scratch, server).concat().contains("(sleep)"));
}

#[test]
fn calls_work_for_a_user_who_is_not_root_on_a_read_only_root() {
    let Some((scratch, mut server)) = start(TEST_SERVER) else { return };
    let description = server.text("describe", json!({}));
    assert_eq!(description, "pid 1, user 65534\ntouch: /server/file: Read-only file system");
    server.finish();
    scratch.assert_nothing_left();
}

#[test]
fn cancellation_runs_the_hook_and_ends_the_tool() {
    let Some((scratch, mut server)) = start(TEST_SERVER) else { return };
    start_hanging_call(&scratch, &mut server);
    server.cancel(1);
    server.ping();
    scratch.await_line("tmp/cancelled");
    wait_until("the tool's child is reaped", || !process_table(&scratch, &server).concat().contains("(sleep)"));
    assert!(server.text("describe", json!({})).starts_with("pid 1"));
    server.finish();
}

#[test]
fn term_runs_the_hook_and_ends_process_one() {
    let Some((scratch, mut server)) = start(TEST_SERVER) else { return };
    start_hanging_call(&scratch, &mut server);
    support::signal(process_one(&scratch, &server), libc::SIGTERM);
    assert_eq!(server.wait().0.code(), Some(143));
    for marker in ["tmp/started", "tmp/cancelled"] {
        fs::remove_file(scratch.path.join(marker)).expect(marker);
    }
    scratch.assert_nothing_left();
}

#[test]
fn orphans_do_not_pile_up_as_zombies() {
    let Some((scratch, mut server)) = start(TEST_SERVER) else { return };
    for _ in 0..100 {
        server.text("orphan", json!({}));
    }
    wait_until("every zombie is reaped", || !process_table(&scratch, &server).concat().contains(") Z "));
    server.finish();
}

#[test]
fn the_default_server_of_the_images_answers() {
    let Some((_scratch, mut server)) = start("scripts/docker/example/server.sh") else { return };
    assert_eq!(server.text("system", json!({})), format!("Linux {}", std::env::consts::ARCH));
    server.finish();
}
