//! Timeouts, parallel calls and the other settings.

use crate::support::{Random, Scratch, call_line, is_alive, text};
use crate::{AWAIT, assert_holds};
use serde_json::json;

#[test]
fn a_bad_value_stops_the_server_at_start() {
    let scratch = Scratch::with_names(&[]);
    let settings = [
        "MCP_CALL_TIMEOUT=5s",
        "MCP_CALL_TIMEOUT=0",
        "MCP_CALL_TIMEOUT=nan",
        "MCP_MAX_OUTPUT_BYTES=-1",
        "MCP_MAX_PARALLEL=1.5",
        "MCP_MAX_PARALLEL=1000",
        "MCP_TOOL_STDERR=drop",
    ];
    for setting in settings {
        let ran = scratch.run(&mut scratch.script(&format!("{setting}\nrun_mcp_server")), call_line(1, "t", json!({})));
        assert_eq!(ran.outcome(), (1, ""));
        assert_holds(&ran.stderr, &format!("{} must be", setting.split('=').next().unwrap()));
    }
    scratch.assert_nothing_left();
}

#[test]
fn a_timeout_stops_the_call_as_a_cancellation_does_and_keeps_its_output() {
    let entry = |name, meta| json!({"name": name, "inputSchema": {"type": "object"}, "_meta": meta});
    let scratch = Scratch::with_tools(json!([
        entry("t", json!({})),
        entry("patient", json!({"mcpserver/timeout": 60})),
        entry("wrong", json!({"mcpserver/timeout": "soon"}))
    ]));
    let mut server = scratch.serve(
        r#"MCP_CALL_TIMEOUT=1.5
        tool_t() { echo so far; sleep 600 & echo $! >pid; wait; }
        tool_t_cancel() { echo >hook; }
        tool_patient() { sleep 1.7; echo done; }
        tool_wrong() { :; }"#,
    );
    assert_eq!(server.text("patient", json!({})), "done");
    assert_eq!(server.error_text("t", json!({})), "Error executing t: timed out after 1.5 seconds.\nso far");
    assert!(scratch.has("hook") && !is_alive(scratch.await_line("pid").parse().unwrap()));
    assert_holds(&server.error_text("wrong", json!({})), "mcpserver/timeout in its _meta must be a number of seconds");
}

#[test]
#[cfg(target_os = "linux")]
fn endless_output_is_timed_out_in_bounded_memory() {
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve("MCP_CALL_TIMEOUT=3; tool_t() { echo $_mcp_pid >helper; yes; }");
    let text = server.error_text("t", json!({}));
    assert!(text.starts_with("Error executing t: timed out after 3 seconds.\ny\ny\n") && text.contains("left out"));
    let peak = crate::endurance::status_field(scratch.await_line("helper").parse().unwrap(), "VmHWM");
    assert!(peak < 62_500, "{peak} KiB");
}

#[test]
fn stderr_can_be_kept_out_of_successful_results() {
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve(r#"MCP_TOOL_STDERR=log MCP_MAX_OUTPUT_BYTES=8; tool_t() { echo err >&2; mcp_args "$1" out; echo "$out"; [[ $out != bad ]]; }"#);
    assert_eq!(server.text("t", json!({"out": "good"})), "good");
    assert_holds(&scratch.read("log"), "Tool t stderr: err");
    assert_eq!(server.error_text("t", json!({"out": "bad"})), "Error executing t: bad\nerr");
    assert_eq!(server.text("t", json!({"out": "0123456789"})), "0123\n[... 2 bytes left out ...]\n6789");
}

#[test]
fn read_only_calls_overlap_and_cancelling_one_disturbs_no_other() {
    let scratch = Scratch::new();
    let mut server = scratch.serve(&format!(
        r#"{AWAIT}; MCP_MAX_PARALLEL=8
        mcp_tool read Reads --read-only id:integer
        tool_read() {{ echo >"started$id"; await go; echo "$id"; }}
        tool_read_cancel() {{ echo "$id $1" >hook; }}"#
    ));
    (0..9).for_each(|id| server.send(call_line(id, "read", json!({"id": id}))));
    (0..8).for_each(|id| _ = scratch.await_line(&format!("started{id}")));
    assert!(!scratch.has("started8"));
    server.cancel(3);
    scratch.await_line("started8");
    scratch.write("go", "");
    let mut answers: Vec<_> =
        (0..8).map(|_| server.receive()).map(|reply| format!("{}={}", reply["id"], text(&reply))).collect();
    answers.sort();
    assert_eq!(
        (answers.join(" "), scratch.await_line("hook")),
        ("0=0 1=1 2=2 4=4 5=5 6=6 7=7 8=8".into(), r#"3 {"id":3}"#.into())
    );
    server.finish();
    scratch.assert_nothing_left();
}

#[test]
fn a_writing_call_overlaps_nothing_and_keeps_its_place() {
    let (scratch, mut random) = (Scratch::new(), Random::new(5));
    let mut server = scratch.serve(
        r#"MCP_MAX_PARALLEL=4
        mcp_tool read Reads --read-only id:integer
        mcp_tool write Writes id:integer
        mcp_route_tool_call() { echo "$id" >>events; sleep 0.01; echo "$id" >>events; }"#,
    );
    let kinds: Vec<_> = (0..60).map(|_| random.pick(&["read", "read", "read", "write"])).collect();
    kinds.iter().enumerate().for_each(|(id, kind)| server.send(call_line(id, kind, json!({"id": id}))));
    server.close_input();
    assert_eq!(server.wait().1.len(), 60);
    let events: Vec<usize> = scratch.read("events").lines().map(|line| line.parse().unwrap()).collect();
    for id in (0..60).filter(|id| kinds[*id] == "write") {
        assert_eq!(events[2 * id..2 * id + 2], [id, id]);
        assert!(events[..2 * id].iter().all(|earlier| *earlier < id));
    }
}
