//! Requests that are large or slow to check, and a host's low limits.

use crate::assert_holds;
use crate::support::{Random, Scratch, Server, call_line, error_text, signal, text, wait_until};
use serde_json::json;
use std::os::unix::process::ExitStatusExt;

#[test]
#[cfg(target_os = "linux")]
fn requests_of_many_small_values_fit_in_memory_or_are_refused() {
    let scratch = Scratch::with_names(&["t", "wait", "helper"]);
    let mut server = scratch.serve(&format!(
        r#"{}; ulimit -v 1048576
        tool_t() {{ echo "${{#1}}"; }}; tool_wait() {{ await go; }}; tool_helper() {{ echo "$_mcp_pid"; }}"#,
        crate::AWAIT
    ));
    let line = |item: &str, count| {
        call_line(7, "t", json!({"v": "?"})).replace("\"?\"", &format!("[{}0]", item.repeat(count)))
    };
    let nested = format!("{}{},", "[".repeat(100), "]".repeat(100));
    for (item, count) in [("1,", 8 << 20), ("{},", 5 << 20), (&nested, 80_000)] {
        let reply = server.exchange(line(item, count));
        assert_eq!((&reply["id"], &reply["error"]["code"]), (&json!(7), &json!(-32600)));
        assert_holds(reply["error"]["message"].as_str().unwrap(), "more than 1000000 values and keys");
    }
    assert_eq!(server.text("t", json!({"v": "[{:,\"".repeat(400_000)})), "2400008");

    server.send(call_line(1, "wait", json!({})));
    (0..13).for_each(|_| server.send(line("1,", 1 << 19)));
    (0..2).for_each(|_| server.send(line(&nested, 9800)));
    server.cancel(1);
    (0..13).for_each(|_| assert_eq!(text(&server.receive()), "1048585"));
    (0..2).for_each(|_| assert_eq!(text(&server.receive()), "1969809"));
    let peak = crate::endurance::status_field(server.text("helper", json!({})).parse().unwrap(), "VmHWM");
    assert!(peak < 512 << 10, "{peak} KiB");
}

/// Each check takes seconds, and would log its verdict if it were not stopped first.
#[test]
fn a_long_validation_holds_up_neither_a_cancellation_nor_a_signal() {
    let mut random = Random::new(14);
    let long: String = (0..3_000_000).map(|_| random.pick(&['a', 'b'])).collect();
    let schema = json!({"type": "object", "properties": {"s": {"pattern": "^[ab]*a[ab]{20}c$"}}});
    let scratch = Scratch::with_tools(json!([
        {"name": "input", "inputSchema": schema},
        {"name": "output", "inputSchema": {"type": "object"}, "outputSchema": schema},
    ]));
    for (tool, sign) in [("input", "Handling tools/call"), ("output", "stderr: printed")] {
        scratch.write("log", "");
        let mut server = scratch.serve(r#"mcp_route_tool_call() { echo "$2"; echo printed >&2; }"#);
        let begin = |server: &mut Server, count| {
            server.send(call_line(1, tool, json!({"s": long})));
            wait_until("the check has begun", || scratch.read("log").matches(sign).count() == count);
        };
        begin(&mut server, 1);
        server.cancel(1);
        server.ping();
        begin(&mut server, 2);
        signal(server.pid, libc::SIGTERM);
        let (status, replies) = server.wait();
        assert_eq!((status.signal(), replies), (Some(libc::SIGTERM), Vec::new()));
        assert!(!scratch.read("log").contains("failed"));
    }
    let mut server = scratch.serve("mcp_route_tool_call() { echo ran; }");
    assert_eq!(server.text("input", json!({"s": format!("{}a{}c", &long[..20_000], "b".repeat(20))})), "ran");
    assert_holds(&error_text(&server.call("input", json!({"s": &long[..20_000]}))), "does not match pattern");
}

/// In quadratic time, each of these would outlast the test's patience.
#[test]
fn a_long_text_of_apostrophes_reaches_its_variables() {
    let scratch = Scratch::new();
    let mut command = scratch.script(
        r#"mcp_tool t T 'text?' 'list:string[]?'
        tool_t() { mcp_args "$1" again=/text; LC_ALL=C; printf %s "$text" "$again" "${list[@]}" | tr -d -c "'" | wc -c; }
        run_mcp_server"#,
    );
    let mut server =
        Server::start(command.env("LC_ALL", if cfg!(target_os = "macos") { "en_US.UTF-8" } else { "C.UTF-8" }));
    assert_eq!(server.text("t", json!({"text": "'".repeat(9_000_000)})).trim(), "18000000");
    assert_eq!(server.text("t", json!({"list": vec!["'".repeat(1000); 6000]})).trim(), "6000000");
}

#[test]
fn many_parallel_calls_all_succeed_under_a_low_limit_on_open_files() {
    for limit in [64, 256] {
        let scratch = Scratch::new();
        let mut server = scratch.serve(&format!(
            r#"ulimit -n {limit}; MCP_MAX_PARALLEL=32 MCP_TOOL_STDERR=log
            mcp_tool t T --read-only n:integer; mcp_before_tool_call() {{ :; }}
            tool_t() {{ sleep 0.02; echo "$n"; }}; tool_t_cancel() {{ :; }}"#
        ));
        (0..96).for_each(|n| server.send(call_line(n, "t", json!({"n": n}))));
        for _ in 0..96 {
            let reply = server.receive();
            assert_eq!(text(&reply), reply["id"].to_string());
        }
        server.finish();
    }
}
