//! Every way for a server to end, and the author's EXIT handler.

use crate::assert_holds;
use crate::support::{Random, Scratch, Server, call_line, is_alive, scale, signal};
use libc::{SIGHUP, SIGINT, SIGKILL, SIGPIPE, SIGTERM, SIGUSR1};
use serde_json::json;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

const TOOL: &str = r#"
    tool_t() { trap 'echo trap >>order' EXIT; echo "$_mcp_pid" >helper; sh -c 'echo $$ >pid; exec sleep 600'; }
    tool_t_cancel() { echo "hook $1" >>order; }"#;
const HANDLER: &str = r#"trap 'echo "handler $? $(ls tmp)" >>order' EXIT"#;

fn mid_call(body: &str) -> (Scratch, Server) {
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve(body);
    server.send(call_line(1, "t", json!({"a": 1})));
    server.send(call_line(2, "t", json!({"queued": 1})));
    scratch.await_line("pid");
    (scratch, server)
}

#[test]
fn a_signal_tears_down_in_one_order_and_the_shell_dies_by_it() {
    for number in [SIGINT, SIGTERM, SIGHUP, SIGPIPE] {
        for sign in [1, -1] {
            let (scratch, mut server) = mid_call(&format!("{TOOL}\n{HANDLER}\ntrap 'echo replaced >>order' INT TERM"));
            signal(sign * server.pid, number);
            let (status, replies) = server.wait();
            assert_eq!((status.signal(), replies), (Some(number), Vec::new()), "{sign} {status}");
            assert_eq!(scratch.read("order"), format!("hook {{\"a\":1}}\ntrap\nhandler {} \n", 128 + number));
            assert!(!is_alive(scratch.await_line("pid").parse().unwrap()));
            scratch.assert_nothing_left();
        }
    }
}

#[test]
fn an_idle_server_dies_by_a_signal_to_all_its_processes() {
    let scratch = Scratch::with_names(&[]);
    let mut server = scratch.serve(HANDLER);
    server.ping();
    scratch.processes().into_iter().for_each(|pid| signal(pid, SIGTERM));
    assert_eq!(server.wait().0.signal(), Some(SIGTERM));
    scratch.assert_nothing_left();
    assert_eq!(scratch.read("order"), "handler 143 \n");
}

/// Each order makes the shell begin a `read`, which can put off a signal that comes just then.
#[test]
fn a_signal_is_not_lost_among_the_helpers_orders() {
    let (scratch, mut random) = (Scratch::with_names(&[]), Random::new(11));
    for _ in 0..60 * scale() {
        let mut server = scratch.serve("");
        server.ping();
        std::thread::sleep(Duration::from_micros(19_000 + random.below(3000) as u64));
        signal(server.pid, SIGTERM);
        assert_eq!(server.wait().0.signal(), Some(SIGTERM));
    }
}

#[test]
fn a_second_signal_does_not_cut_the_teardown_short() {
    let (scratch, mut server) = mid_call(&format!(
        "{TOOL}\n{}\n{HANDLER}\ntool_t_cancel() {{ echo >began; await go; echo hook >>order; }}",
        crate::AWAIT
    ));
    signal(server.pid, SIGTERM);
    scratch.await_line("began");
    signal(-server.pid, SIGINT);
    scratch.write("go", "");
    assert_eq!(server.wait().0.signal(), Some(SIGTERM));
    assert_eq!(scratch.read("order"), "hook\ntrap\nhandler 143 \n");
}

#[test]
fn kill_of_the_shell_or_the_helper_leaves_nothing() {
    let tool = r#"tool_t() { trap '' TERM; : >"$MCP_CALL_TMPDIR/f"; echo "$_mcp_pid" >helper; sleep 600 & echo $! >pid; wait; }"#;
    std::thread::scope(|scope| {
        for target in ["shell", "group", "helper"] {
            scope.spawn(move || {
                let (scratch, mut server) = mid_call(&format!("{tool}\n{HANDLER}"));
                let helper = scratch.await_line("helper").parse().unwrap();
                signal(
                    if target == "helper" {
                        helper
                    } else if target == "group" {
                        -server.pid
                    } else {
                        server.pid
                    },
                    SIGKILL,
                );
                let (status, replies) = server.wait();
                assert!(!status.success() && replies.is_empty());
                scratch.assert_nothing_left();
                assert_eq!(scratch.read("order"), if target == "helper" { "handler 1 \n" } else { "" });
            });
        }
    });
}

#[test]
fn the_cancel_hook_runs_even_when_the_shell_is_killed() {
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve(TOOL);
    server.send(call_line(1, "t", json!({})));
    // The shell, the helper, the tool's `sleep`, and two lanes with a worker each.
    crate::support::wait_until("a spare worker waits", || scratch.has("pid") && scratch.processes().len() == 7);
    signal(server.pid, SIGKILL);
    scratch.assert_nothing_left();
    assert_eq!(scratch.read("order"), "hook {}\ntrap\n");
}

#[test]
fn a_signal_that_we_do_not_trap_still_runs_the_handler_and_leaves_nothing() {
    let (scratch, mut server) = mid_call(&format!("{TOOL}\ntrap 'echo bye; echo >handled' EXIT"));
    signal(server.pid, SIGUSR1);
    let (status, replies) = server.wait();
    assert_eq!((status.signal(), replies), (Some(SIGUSR1), Vec::new()));
    scratch.await_line("handled");
    scratch.assert_nothing_left();
}

#[test]
fn the_exit_handler_runs_with_stderr_closed() {
    let scratch = Scratch::with_names(&[]);
    scratch.run_script("trap 'echo bye; echo >handled' EXIT\nrun_mcp_server 2>&-");
    assert!(scratch.has("handled"));
}

#[test]
fn a_server_whose_first_fifo_is_removed_ends() {
    let scratch = Scratch::with_names(&[]);
    let mut command = scratch.script(
        r#"set -T; trap '[[ ${FUNCNAME[0]-} != _mcp_describe ]] || rm -f "$_mcp_path"' DEBUG
        run_mcp_server"#,
    );
    assert_eq!(scratch.run(command.env("MCP_CORE_FIFOS", "1"), "").outcome(), (1, ""));
    scratch.assert_nothing_left();
}

#[test]
fn the_exit_handler_runs_once_off_the_protocol_and_changes_no_status() {
    let scratch = Scratch::with_names(&[]);
    let cases = [
        (r#"trap 'false; cat; echo "it'\''s $?"' EXIT"#, "it's 0\nafter\n", ""),
        ("trap 'echo bye; exit 3' EXIT", "bye\nafter\n", "[WARN] Chained caller EXIT trap failed with status 3"),
        (
            "trap 'sleep 600' EXIT",
            "mcpserver_core: the script's EXIT trap was killed after 2 s: sleep 600\nafter\n",
            "[WARN] Chained caller EXIT trap did not finish within 2s; killed",
        ),
    ];
    for (trap, stderr, logged) in cases {
        let ran = scratch.run_script(&format!("MCP_LOG_FILE=log\n{trap}\nrun_mcp_server\necho after >&2"));
        assert_eq!((ran.outcome(), &*ran.stderr), ((0, ""), stderr));
        assert_holds(&scratch.read("log"), logged);
        scratch.assert_nothing_left();
    }
}

#[test]
fn a_server_in_a_subshell_leaves_the_parents_trap_to_the_parent() {
    let scratch = Scratch::with_names(&[]);
    let ran = scratch.run_script("trap 'echo parent' EXIT\n(run_mcp_server)\necho | run_mcp_server\necho after");
    assert_eq!((ran.outcome(), &*ran.stderr), ((0, "after\nparent\n"), ""));
}

#[test]
fn the_authors_background_jobs_are_left_alone() {
    let scratch = Scratch::with_names(&[]);
    let ran = scratch
        .run_script("sleep 600 & job=$!\nrun_mcp_server\n[[ $(jobs -p) == \"$job\" ]] && kill $job && echo mine");
    assert_eq!(ran.outcome(), (0, "mine\n"));
}

#[test]
fn the_exit_trap_can_end_the_scripts_jobs() {
    for trap in ["kill $(jobs -p)", "jobs -rp | xargs kill", "for job in `jobs -p -r`; do kill $job; done"] {
        let scratch = Scratch::with_names(&["t"]);
        let mut server = scratch.serve(&format!("sleep 600 & sleep 600 &\ntrap '{trap}' EXIT; tool_t() {{ :; }}"));
        server.text("t", json!({}));
        server.finish();
        scratch.assert_nothing_left();
    }
}
