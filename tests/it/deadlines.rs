//! The promised deadlines, to the millisecond, against a clock that the test moves.
//!
//! Only a debug build of the helper heeds that clock.
#![cfg(debug_assertions)]

use crate::support::{Scratch, Server, call_line, error_text, is_alive, request_line, text, wait_until};
use crate::{AWAIT, assert_holds};
use serde_json::json;

struct Timed {
    server: Server,
    scratch: Scratch,
}

impl Timed {
    /// Starts call 0 of `t` at time 0, and waits for the file `pid`.
    fn call(body: &str) -> (Timed, i32) {
        let scratch = Scratch::with_names(&["t"]);
        let mut server = scratch.serve(&format!("{AWAIT}\nexport MCP_TEST_CLOCK=$PWD/clock\n{body}"));
        server.send(call_line(0, "t", json!({})));
        let pid = scratch.await_line("pid").parse().unwrap();
        (Timed { server, scratch }, pid)
    }

    /// Returns once the helper has acted on the new time.
    fn set(&mut self, milliseconds: u64) {
        let clock = std::fs::File::options().append(true).create(true).open(self.scratch.path.join("clock"));
        clock.unwrap().set_len(milliseconds).unwrap();
        self.sync();
    }

    /// Each of these is logged as it is read, and the loop does all that is due between two reads.
    fn sync(&mut self) {
        for _ in 0..2 {
            let count = || self.scratch.read("log").matches("nothing in flight").count();
            let before = count();
            self.server.cancel("nothing");
            wait_until("the helper has gone round", || count() > before);
        }
    }

    /// The log gains this line at that time, and not a millisecond sooner.
    #[track_caller]
    fn assert_logs_at(&mut self, milliseconds: u64, line: &str) {
        self.set(milliseconds - 1);
        assert!(!self.scratch.read("log").contains(line), "{line} came early");
        self.set(milliseconds);
        wait_until(line, || self.scratch.read("log").contains(line));
    }
}

const DEAF: &str = r#"sh -c 'trap "echo >termed" TERM; echo $$ >pid; while :; do sleep 0.01; done'"#;

#[test]
fn a_request_that_runs_no_bash_waits_three_seconds() {
    let (mut timed, _) = Timed::call("tool_t() { echo $$ >pid; await go; }");
    timed.server.send(call_line(1, "t", json!({})));
    for (id, method) in (2..).zip(["tools/list", "ping", "initialize", "unknown"]) {
        timed.server.send(request_line(id, method, json!({})));
    }
    timed.server.send(r#"{"id":6}"#);
    timed.sync();
    timed.assert_logs_at(3000, "[RESPONSE]");
    assert_eq!([(); 5].map(|()| timed.server.receive()["id"].take()), [2, 3, 4, 5, 6]);
    timed.scratch.write("go", "");
    assert_eq!([(); 2].map(|()| timed.server.receive()["id"].take()), [0, 1]);
}

#[test]
fn a_timeout_a_cancel_hook_and_term_each_get_their_time() {
    let (mut timed, pid) = Timed::call(&format!(
        "MCP_CALL_TIMEOUT=7; tool_t() {{ {DEAF}; }}; tool_t_cancel() {{ echo >hooked; sleep 600; }}"
    ));
    timed.set(6999);
    assert!(!timed.scratch.has("hooked"));
    timed.set(7000);
    timed.scratch.await_line("hooked");
    timed.assert_logs_at(9000, "Cancel hook tool_t_cancel for t did not finish within 2s; killed");
    timed.scratch.await_line("termed");
    assert!(is_alive(pid));
    timed.assert_logs_at(11_000, "ignored SIGTERM; process group killed");
    assert_holds(&error_text(&timed.server.receive()), "timed out after 7 seconds");
    assert!(!is_alive(pid));
}

/// Returns once the worker, whose pid is in `worker`, has been reaped.
fn leaving(leftover: &str) -> (Timed, i32) {
    let (mut timed, pid) = Timed::call(&format!("tool_t() {{ sh -c 'echo $PPID' >worker; {leftover} & await pid; }}"));
    let worker: i32 = timed.scratch.await_line("worker").parse().unwrap();
    wait_until("the worker is gone", || !is_alive(worker));
    // The lane forks its next worker only after it has reported the last.
    wait_until("the lane has reported", || timed.scratch.processes().len() >= 5);
    timed.sync();
    (timed, pid)
}

#[test]
fn a_quiet_leftover_gets_a_tenth_of_a_second() {
    let (mut timed, pid) = leaving("sh -c 'echo $$ >pid; exec sleep 600'");
    timed.set(99);
    assert!(is_alive(pid));
    timed.set(100);
    assert_eq!(text(&timed.server.receive()), "");
}

#[test]
fn a_leftover_that_keeps_printing_gets_five_seconds_and_the_result_says_that_it_was_cut() {
    use std::io::Write;
    let (mut timed, pid) =
        leaving("mkfifo fifo; sh -c 'echo $$ >pid; while read -r l; do echo $l; echo >$l; done' <>fifo");
    let mut fifo = std::fs::File::options().write(true).open(timed.scratch.path.join("fifo")).unwrap();
    for time in [999, 1998, 2997, 3996, 4995, 4999] {
        writeln!(fifo, "{time}").unwrap();
        timed.scratch.await_line(&time.to_string());
        timed.sync();
        timed.set(time);
    }
    assert!(is_alive(pid));
    timed.set(5000);
    assert_holds(&text(&timed.server.receive()), "4995\n4999\n[output cut: ");
}

#[test]
fn the_scripts_exit_trap_gets_two_seconds() {
    let (mut timed, _) =
        Timed::call("tool_t() { echo $$ >pid; }; trap 'echo >trapped; await go; echo >alive; sleep 600' EXIT");
    timed.server.receive();
    timed.server.close_input();
    timed.scratch.await_line("trapped");
    // The helper that times the trap has read the clock once it sleeps.
    wait_until("the trap is timed", || {
        let read = |pid, name| std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
        let is_timing = |pid| read(pid, "cmdline").contains("\0expire\0") && read(pid, "stat").contains(") S ");
        !cfg!(target_os = "linux") || timed.scratch.processes().into_iter().any(is_timing)
    });
    let clock = std::fs::File::create(timed.scratch.path.join("clock")).unwrap();
    clock.set_len(1999).unwrap();
    timed.scratch.write("go", "");
    timed.scratch.await_line("alive");
    assert!(!timed.server.stderr().contains("killed"));
    clock.set_len(3999).unwrap();
    timed.server.await_stderr("EXIT trap was killed after 2 s");
}

#[test]
fn the_lanes_of_a_burst_end_after_ten_idle_seconds() {
    let scratch = Scratch::new();
    let server = scratch.serve(&format!(
        "{AWAIT}\nexport MCP_TEST_CLOCK=$PWD/clock; MCP_MAX_PARALLEL=4
        mcp_tool slow Slow --read-only; tool_slow() {{ echo >>started; await go; }}"
    ));
    let mut timed = Timed { server, scratch };
    (2..6).for_each(|id| timed.server.send(call_line(id, "slow", json!({}))));
    wait_until("all run", || timed.scratch.read("started").len() == 4);
    timed.scratch.write("go", "");
    (2..6).for_each(|_| _ = timed.server.receive());
    // The shell and the helper, and each lane with its worker.
    timed.set(9999);
    wait_until("four lanes are kept", || timed.scratch.processes().len() >= 2 + 2 * 4);
    timed.set(10_000);
    wait_until("one lane is left", || timed.scratch.processes().len() == 2 + 2);
    assert_eq!(timed.server.text("slow", json!({})), "");
}
