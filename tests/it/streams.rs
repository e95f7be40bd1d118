//! The streams that real hosts give: sockets, stalled readers, closed ends, terminals.

use crate::support::{Scratch, Server, call_line, is_alive, request_line, signal, text, wait_until};
use serde_json::json;
use std::io::{self, BufRead, BufReader};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;

const TOOLS: &str = r#"
    tool_big() { printf '%03000000d' 0; }
    tool_sleep() { sh -c 'echo $$ >pid; exec sleep 600'; }
    run_mcp_server"#;

#[test]
fn sockets_work_and_keep_their_flags() {
    for nonblocking in [false, true] {
        let scratch = Scratch::with_names(&["big"]);
        let (ours, theirs) = UnixStream::pair().unwrap();
        theirs.set_nonblocking(nonblocking).unwrap();
        let end = || OwnedFd::from(theirs.try_clone().unwrap());
        let mut command = scratch.script(&format!("echo stray\n{TOOLS}"));
        command.stdin(end()).stdout(end()).stderr(Stdio::piped());
        let mut server = Server::start_on(&mut command, ours.try_clone().unwrap(), ours);
        assert_eq!(server.text("big", json!({})).len(), 3_000_000);
        // SAFETY: takes numbers.
        assert_eq!(unsafe { libc::fcntl(theirs.as_raw_fd(), libc::F_GETFL) } & libc::O_NONBLOCK != 0, nonblocking);
    }
}

#[test]
fn a_client_that_stops_reading_holds_up_neither_cancellation_nor_shutdown() {
    let scratch = Scratch::with_names(&["big", "sleep"]);
    let ((stdin, input), (_unread, stdout), (_unread_too, stderr)) =
        (io::pipe().unwrap(), io::pipe().unwrap(), io::pipe().unwrap());
    let mut command = scratch.script(&format!("MCP_LOG_STDERR=1 MCP_MAX_OUTPUT_BYTES=200000\n{TOOLS}"));
    let mut server = Server::start_on(command.stdin(stdin).stdout(stdout).stderr(stderr), input, io::empty());
    server.send(request_line(0, &"long".repeat(50_000), json!({})));
    server.send(call_line(1, "big", json!({})));
    server.send(call_line(2, "sleep", json!({})));
    let pid = scratch.await_line("pid").parse().unwrap();
    server.cancel(2);
    wait_until("the tool is gone", || !is_alive(pid));
    signal(server.pid, libc::SIGTERM);
    assert_eq!(server.wait().0.signal(), Some(libc::SIGTERM));
    scratch.assert_nothing_left();
}

#[test]
fn a_slow_reader_loses_no_reply_at_eof() {
    let scratch = Scratch::with_names(&["big"]);
    let ((stdin, input), (output, stdout)) = (io::pipe().unwrap(), io::pipe().unwrap());
    let mut server = Server::start_on(
        scratch.script(TOOLS).env("MCP_LOG_FILE", "log").stdin(stdin).stdout(stdout),
        input,
        io::empty(),
    );
    (0..4).for_each(|id| server.send(call_line(id, "big", json!({}))));
    server.close_input();
    wait_until("the first reply is made", || scratch.read("log").contains("RESPONSE"));
    let lengths: Vec<_> =
        BufReader::new(output).lines().map(|line| text(&line.unwrap().parse().unwrap()).len()).collect();
    assert_eq!(lengths, [3_000_000; 4]);
    assert_eq!(server.wait().0.code(), Some(0));
}

#[test]
fn a_client_that_closes_its_end_ends_the_server_by_sigpipe() {
    let scratch = Scratch::with_names(&["big"]);
    let ((stdin, input), (_, stdout)) = (io::pipe().unwrap(), io::pipe().unwrap());
    let mut server = Server::start_on(scratch.script(TOOLS).stdin(stdin).stdout(stdout), input, io::empty());
    server.send(call_line(1, "big", json!({})));
    assert_eq!(server.wait().0.signal(), Some(libc::SIGPIPE));
    scratch.assert_nothing_left();
}

/// Its master, and the terminal itself.
pub fn open_terminal() -> (std::fs::File, OwnedFd) {
    let (mut master, mut terminal) = (0, 0);
    // SAFETY: the two pointers are to live integers, and the rest may be null.
    assert_eq!(
        unsafe {
            libc::openpty(&mut master, &mut terminal, std::ptr::null_mut(), std::ptr::null_mut(), std::ptr::null_mut())
        },
        0
    );
    // SAFETY: both descriptors are new, and nothing else owns them.
    unsafe { (std::fs::File::from_raw_fd(master), OwnedFd::from_raw_fd(terminal)) }
}

#[test]
fn a_tool_may_write_to_the_terminal_and_one_that_reads_it_can_be_cancelled() {
    let (master, terminal) = open_terminal();
    let scratch = Scratch::with_names(&["write", "prompt"]);
    let mut command = scratch.script(
        r#"tool_write() { echo copied >/dev/tty; }
        tool_prompt() { sh -c 'echo $PPID' >pid; read -r x </dev/tty; }
        run_mcp_server"#,
    );
    let ((stdin, input), (output, stdout)) = (io::pipe().unwrap(), io::pipe().unwrap());
    let take_terminal = || {
        // SAFETY: takes numbers, and is safe between fork and exec.
        unsafe { libc::ioctl(2, libc::TIOCSCTTY as _, 0) };
        Ok(())
    };
    // SAFETY: the closure neither allocates nor takes a lock.
    unsafe { command.stdin(stdin).stdout(stdout).stderr(terminal).pre_exec(take_terminal) };
    let mut server = Server::start_on(&mut command, input, output);
    server.send(call_line(1, "prompt", json!({})));
    let pid = scratch.await_line("pid").parse().unwrap();
    server.ping();
    server.cancel(1);
    assert_eq!(server.text("write", json!({})), "");
    assert!(!is_alive(pid));
    assert_eq!(BufReader::new(&master).lines().next().unwrap().unwrap(), "copied");
    // SAFETY: takes a number.
    assert_eq!(unsafe { libc::tcgetpgrp(master.as_raw_fd()) }, server.pid, "a worker took the terminal");
    server.finish();
}

#[test]
fn a_host_that_closes_both_streams_during_a_call_ends_the_server() {
    for is_socket in [false, true] {
        let scratch = Scratch::with_names(&["sleep"]);
        let pair = || -> (OwnedFd, OwnedFd) {
            match is_socket {
                true => UnixStream::pair().map(|(reader, writer)| (reader.into(), writer.into())).unwrap(),
                false => io::pipe().map(|(reader, writer)| (reader.into(), writer.into())).unwrap(),
            }
        };
        let ((stdin, input), (output, stdout)) = (pair(), pair());
        let mut command = scratch.script(TOOLS);
        let mut server = Server::start_on(command.stdin(stdin).stdout(stdout), std::fs::File::from(input), io::empty());
        server.send(call_line(1, "sleep", json!({})));
        scratch.await_line("pid");
        server.close_input();
        drop(output);
        assert_eq!(server.wait().0.signal(), Some(libc::SIGPIPE));
        scratch.assert_nothing_left();
    }
}
