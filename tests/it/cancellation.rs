//! Cancelling calls, cancel hooks, and what happens to the processes that a tool starts.

use crate::support::{SHIM, Scratch, Server, call_line, find_program, is_alive, scale, signal, skip, text, wait_until};
use crate::{AWAIT, assert_holds};
use serde_json::json;
use std::os::unix::process::ExitStatusExt;

/// Starts call 0 of `t`, and waits until it has written a pid to the file `pid`.
fn start(body: &str) -> (Scratch, Server, i32) {
    let scratch = Scratch::with_names(&["t", "inner", "quick"]);
    let mut server = scratch.serve(&format!("{AWAIT}\ntool_quick() {{ echo quick; }}\n{body}"));
    server.send(call_line(0, "t", json!({"a": 1})));
    let pid = scratch.await_line("pid").parse().unwrap();
    (scratch, server, pid)
}

/// Cancels call 0. By the time the next call is answered, nothing of it may be left.
#[track_caller]
fn cancel(scratch: &Scratch, server: &mut Server, pid: i32) -> String {
    server.cancel(0);
    assert_eq!(server.text("quick", json!({})), "quick");
    assert!(!is_alive(pid));
    assert!(!scratch.has_call_directory());
    server.finish();
    scratch.assert_nothing_left();
    scratch.read("log")
}

const SLEEPER: &str = "sh -c 'echo $$ >pid; exec sleep 600'";

#[test]
fn running_and_queued_calls_are_cancelled_and_never_answered() {
    let (scratch, mut server, pid) = start(&format!("tool_t() {{ {SLEEPER}; }}; tool_inner() {{ : >made; }}"));
    server.send(call_line(1, "inner", json!({})));
    server.send(call_line(2, "quick", json!({})));
    server.cancel(1);
    server.cancel(0);
    assert_eq!(server.receive()["id"], 2);
    let log = cancel(&scratch, &mut server, pid);
    assert!(!scratch.has("made") && !log.contains("WARN"));
    assert_holds(&log, "[INFO] Cancelling in-flight tools/call 0 (t)");
    assert_holds(&log, "[INFO] Cancelled tools/call 0 (t)");
}

#[test]
fn only_a_proper_cancellation_of_that_id_counts() {
    let (scratch, mut server, _) = start("tool_t() { echo $$ >pid; await go; echo done; }");
    server.cancel("0");
    server.send(r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":7}"#);
    server.send(r#"{"jsonrpc":"2.0","id":5,"method":"notifications/cancelled","params":{"requestId":0}}"#);
    server.send(r#"{"method":"notifications/cancelled","params":{"requestId":0}}"#);
    wait_until("all are read", || scratch.read("log").matches("Received:").count() == 5);
    scratch.write("go", "");
    assert_eq!(text(&server.receive()), "done");
}

#[test]
fn the_cancel_hook_runs_first_and_then_the_tools_exit_trap() {
    let (scratch, mut server, pid) = start(&format!(
        r#"tool_t() {{ trap 'echo trap >>order' EXIT; echo note >"$MCP_CALL_TMPDIR/n"; {SLEEPER}; }}
        tool_t_cancel() {{
            false; cat; echo noise; echo noise >&2
            kill -0 "$(<pid)" && echo "$1 $(<"$MCP_CALL_TMPDIR/n")" >>order
            sleep 600 &
            return 7
        }}"#
    ));
    let log = cancel(&scratch, &mut server, pid);
    assert_eq!((scratch.read("order"), server.stderr()), ("{\"a\":1} note\ntrap\n".into(), "".into()));
    assert_holds(&log, "[WARN] Cancel hook tool_t_cancel for t exited with status 7");
}

#[test]
fn a_wedged_hook_and_a_deaf_child_are_each_killed_after_their_grace() {
    let (scratch, mut server, pid) =
        start(&format!("tool_t() {{ (trap '' TERM; {SLEEPER}) & wait; }}; tool_t_cancel() {{ sleep 600; }}"));
    let log = cancel(&scratch, &mut server, pid);
    assert_holds(&log, "[WARN] Cancel hook tool_t_cancel for t did not finish within 2s; killed");
    assert_holds(&log, "[WARN] Tool t ignored SIGTERM; process group killed");
}

#[test]
fn cancelling_reaches_every_process_of_the_call_without_needing_kill() {
    let bodies = [
        format!("tool_t() {{ set -m; {SLEEPER} & wait; }}"),
        format!("tool_t() {{ set -m; (set -m; {SLEEPER} & wait) & wait; }}"),
        format!("mcp_before_tool_call() {{ [[ $1 != t ]] || {SLEEPER}; }}; tool_t() {{ :; }}"),
        format!("mcp_before_tool_call() {{ :; }}; tool_t() {{ {SLEEPER} & wait; }}"),
        "tool_t() { sh -c 'echo $$ >pid; kill -STOP 0'; }".into(),
    ];
    for body in bodies {
        let (scratch, mut server, pid) = start(&body);
        assert!(!cancel(&scratch, &mut server, pid).contains("WARN"), "{body}");
    }
}

/// `inner.sh` defines these tools when it is sourced, and is their command line when it is run.
fn write_inner_script(scratch: &Scratch, tools: &str) {
    scratch.write("inner.sh", format!("source '{SHIM}'\n{tools}\n[[ $# == 0 ]] || run_mcp_cli \"$@\""));
}

/// The ways in which a tool can call the tool `inner` of `inner.sh`.
fn inner_calls() -> [String; 4] {
    [
        r#"source ./inner.sh; tool_t() { handle_tools_call 1 '{"name":"inner"}'; }"#,
        r#"source ./inner.sh; tool_t() { run_mcp_cli call inner; }"#,
        r#"tool_t() { "$BASH" inner.sh call inner; }"#,
        r#"tool_t() { set -m; "$BASH" inner.sh call inner & wait; }"#,
    ]
    .map(|outer| format!("tool_quick() {{ echo quick; }}\n{outer}"))
}

#[test]
fn an_inner_call_ends_in_its_own_order_before_the_outer_one() {
    for (deafness, count) in [("", 4), ("trap '' TERM;", 1)] {
        let scratch = Scratch::with_names(&["t", "inner", "quick"]);
        let tools = format!(
            r#"tool_inner() {{ {deafness} {SLEEPER}; }}
            tool_inner_cancel() {{ kill -0 "$(<pid)" && echo hook >hook; }}"#
        );
        write_inner_script(&scratch, &tools);
        for outer in inner_calls().iter().take(count) {
            ["pid", "hook"].iter().for_each(|name| _ = scratch.write(name, ""));
            let mut server = scratch.serve(outer);
            server.send(call_line(0, "t", json!({})));
            cancel(&scratch, &mut server, scratch.await_line("pid").parse().unwrap());
            assert_eq!(scratch.read("hook"), "hook\n", "{outer}");
        }
    }
}

/// The inner tool's first command stops the server, while the lane for its hook is still starting.
#[test]
fn an_inner_cancel_hook_runs_however_soon_the_end_comes() {
    let scratch = Scratch::with_names(&["t", "inner"]);
    let tools = r#"tool_inner() { kill -TERM "$SERVER"; sleep 600; }; tool_inner_cancel() { echo hook >hook; }"#;
    write_inner_script(&scratch, tools);
    for outer in inner_calls().iter().cycle().take(40 * scale()) {
        scratch.write("hook", "");
        let mut server = scratch.serve(&format!("export SERVER=$$; {outer}"));
        server.send(call_line(0, "t", json!({})));
        assert_eq!(server.wait().0.signal(), Some(libc::SIGTERM));
        scratch.assert_nothing_left();
        assert_eq!(scratch.read("hook"), "hook\n", "{outer}");
    }
}

#[test]
fn an_inner_engine_holds_back_no_term_for_longer_than_its_calls_last() {
    let job = format!("set -m; {SLEEPER} & set +m");
    let mut bodies = vec![
        format!("{job}; run_mcp_cli call inner"),
        format!("{job}; run_mcp_cli call quick || :; echo >started; wait"),
        // Its helper is killed, and so leaves its marker.
        format!("tool_inner() {{ kill -KILL $_mcp_pid; }}; run_mcp_cli call inner; {job}; echo >started; wait"),
    ];
    if find_program("setsid").is_some() {
        bodies.push(format!(r#"{job}; setsid "$BASH" inner.sh call inner & await started; wait"#));
    } else {
        skip("its detached engine needs setsid");
    }
    for body in bodies {
        let scratch = Scratch::with_names(&["t", "inner", "quick"]);
        let inner = format!("{AWAIT}\ntool_inner() {{ echo >started; await go; }}; tool_quick() {{ echo quick; }}");
        write_inner_script(&scratch, &inner);
        let mut server = scratch.serve(&format!("{inner}\ntool_t() {{ {body}; }}"));
        server.send(call_line(0, "t", json!({})));
        let pid = scratch.await_line("pid").parse().unwrap();
        scratch.await_line("started");
        server.cancel(0);
        assert_eq!(server.text("quick", json!({})), "quick");
        assert!(!is_alive(pid) && !scratch.read("log").contains("WARN"), "{body}");
    }
}

#[test]
fn a_wedged_inner_hook_leaves_the_other_processes_their_term() {
    let (scratch, mut server, pid) = start(
        r#"tool_t() {
            set -m; sh -c 'trap "echo >cleaned" TERM; echo $$ >pid; sleep 600 & wait' & set +m
            run_mcp_cli call inner
        }
        tool_inner() { echo >started; sleep 600; }; tool_inner_cancel() { sleep 600; }"#,
    );
    scratch.await_line("started");
    cancel(&scratch, &mut server, pid);
    assert!(scratch.has("cleaned"));
}

#[test]
fn an_engine_in_the_background_of_another_runs_its_cancel_hook_too() {
    let scratch = Scratch::with_names(&["t", "inner"]);
    let tools = r#"tool_inner() { echo >"started-$NAME"; sleep 600; }; tool_inner_cancel() { echo "$NAME" >>hooks; }"#;
    write_inner_script(&scratch, tools);
    let mut server = scratch.serve(
        r#"source ./inner.sh
        tool_t() { set -m; NAME=back "$BASH" inner.sh call inner & set +m; NAME=front; run_mcp_cli call inner; }"#,
    );
    server.send(call_line(0, "t", json!({})));
    scratch.await_line("started-back");
    scratch.await_line("started-front");
    server.cancel(0);
    server.finish();
    scratch.assert_nothing_left();
    assert_eq!(scratch.read("hooks"), "front\nback\n");
}

#[test]
fn what_a_tool_leaves_in_its_group_is_gone_before_the_reply() {
    let closing = "for ((fd = 0; fd < 256; fd++)); do eval \"exec $fd>&-\"; done";
    for leftover in [
        format!("{SLEEPER} &"),
        format!("({SLEEPER} &)"),
        format!("({closing}; {SLEEPER} &)"),
        format!("(trap '' TERM; {SLEEPER}) &"),
    ] {
        let (_scratch, mut server, pid) =
            start(&format!("tool_t() {{ {leftover}\nwhile [[ ! -s pid ]]; do :; done; echo ok; }}"));
        assert_eq!(text(&server.receive()), "ok");
        assert!(!is_alive(pid), "{leftover}");
    }
}

#[test]
fn a_process_substitution_gets_time_to_flush() {
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve("tool_t() { echo through > >(tee copy); }");
    // The time is only 100 ms, which a busy machine can keep `tee` waiting.
    let mut attempts = (0..3).map(|_| (server.text("t", json!({})), scratch.read("copy")));
    assert!(attempts.any(|(text, copy)| text == "through" && copy == "through\n"));
}

#[test]
fn a_detached_process_outlives_its_call_but_cannot_write_into_a_later_one() {
    if find_program("setsid").is_none() {
        return skip("needs setsid");
    }
    let (scratch, mut server, pid) = start(
        r#"tool_t() { setsid sh -c 'echo $$ >pid; until [ -e go ]; do sleep 0.01; done; seq 100000; echo >wrote; exec sleep 600' & await pid; }
        tool_inner() { : >go; await wrote; echo mine; }"#,
    );
    assert_eq!(text(&server.receive()), "");
    assert_eq!(server.text("inner", json!({})), "mine");
    server.finish();
    assert!(is_alive(pid));
    signal(pid, libc::SIGKILL);
    scratch.assert_nothing_left();
}

#[test]
fn the_server_outlives_any_of_its_lanes_and_workers() {
    let scratch = Scratch::with_names(&["t", "helper"]);
    let mut server = scratch.serve(r#"tool_t() { printf %s "$1"; }; tool_helper() { echo "$_mcp_pid"; }"#);
    let helper: i32 = server.text("helper", json!({})).parse().unwrap();
    for round in 0..20 {
        // A stopped worker leaves its job unread, for the next one to find.
        let others: Vec<_> =
            scratch.processes().into_iter().filter(|pid| ![helper, server.pid].contains(pid)).collect();
        others.iter().for_each(|pid| signal(*pid, libc::SIGSTOP));
        server.send(call_line(round, "t", json!({"stale": round})));
        others.iter().enumerate().for_each(|(index, pid)| {
            signal(*pid, if (round >> index) & 1 == 0 { libc::SIGKILL } else { libc::SIGCONT })
        });
        assert_eq!(server.receive()["id"], round);
        let mut replies = (0..5).map(|_| server.call("t", json!({"fresh": round})));
        assert_eq!(
            text(&replies.find(|reply| reply["result"]["isError"] == false).unwrap()),
            format!("{{\"fresh\":{round}}}")
        );
    }
    server.finish();
    scratch.assert_nothing_left();
}

#[test]
fn every_parallel_call_gets_its_cancel_hook_at_once_with_its_own_answers() {
    let scratch = Scratch::new();
    let mut server = scratch.serve(&format!(
        r#"{AWAIT}; ulimit -n 256; MCP_MAX_PARALLEL=32
        mcp_tool t T --read-only n:integer text
        tool_t() {{ echo >>started; while :; do mcp_args "$1" x=/text; done; }}
        tool_t_cancel() {{ mcp_args "$1" y=/text; [[ $y != "$text" ]] || echo >>hooked; await go; }}"#
    ));
    (0..7).for_each(|n| server.send(call_line(n, "t", json!({"n": n, "text": "x".repeat(2000)}))));
    wait_until("all run", || scratch.read("started").len() == 7);
    signal(server.pid, libc::SIGTERM);
    wait_until("all hooks run", || scratch.read("hooked").len() == 7);
    scratch.write("go", "");
    server.wait();
    scratch.assert_nothing_left();
}
