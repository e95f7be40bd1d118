//! Framing, ids and JSON-RPC errors.

use crate::support::{Scratch, call_line, error_text, request_line, text};
use crate::{AWAIT, assert_holds};
use serde_json::{Value, json};

const ECHO: &str = r#"tool_echo() { printf %s "$1"; }"#;

#[test]
fn a_bad_line_gets_its_exact_error_and_the_server_carries_on() {
    let one_document = "Parse error: Expected exactly one JSON document per line";
    let (not_json, not_object) = ("Parse error: Invalid JSON", "Invalid Request: expected a JSON object");
    let (version, id) = ("Invalid Request: jsonrpc must be 2.0", "Invalid Request: id must be a string or an integer");
    let message = |members: &str| format!(r#"{{"jsonrpc":"2.0",{members}}}"#);
    let call = |params: &str| message(&format!(r#""id":1,"method":"tools/call","params":{params}"#));
    let mut cases: Vec<(String, &str, i32, &str)> = vec![
        (r#"{"id":"a","method":"ping"}"#.into(), r#""a""#, -32600, version),
        (r#"{"jsonrpc":2.0,"id":1,"method":"ping"}"#.into(), "1", -32600, version),
        (r#"{"jsonrpc":"1.0","method":"ping"}"#.into(), "null", -32600, version),
        (r#"{"id":1.5}"#.into(), "null", -32600, version),
        (message(r#""id":1,"method":7"#), "1", -32600, "Invalid Request: method must be a string"),
        (message(r#""id":1,"method":"no""#), "1", -32601, "Method not found: no"),
        (message(r#""id":1,"method":"ping\n""#), "1", -32601, r"Method not found: ping\n"),
        (message(r#""id":1,"method":"pi\u0000ng""#), "1", -32601, r"Method not found: pi\u0000ng"),
        (
            message(r#""id":1,"method":"notifications/initialized""#),
            "1",
            -32601,
            "Method not found: notifications/initialized",
        ),
        (call("{}"), "1", -32602, "Invalid params: name must be a string"),
        (call(r#"{"name":7}"#), "1", -32602, "Invalid params: name must be a string"),
        (call(r#"{"name":"a b"}"#), "1", -32602, "Invalid tool name: a b"),
        (call(r#"{"name":"a-b"}"#), "1", -32602, "Invalid tool name: a-b"),
        (call(r#"{"name":"echo\n"}"#), "1", -32602, r"Invalid tool name: echo\n"),
        (call(r#"{"name":"nope"}"#), "1", -32601, "Tool not found: nope"),
    ];
    cases.extend(["{", "nan", "01", "+1", ".5", "{} x"].map(|line| (line.into(), "null", -32700, not_json)));
    cases.extend(["{} {}", "  ", "\r"].map(|line| (line.into(), "null", -32700, one_document)));
    cases.extend(["[1,2]", "[]", "\"x\"", "5", "true", "null"].map(|line| (line.into(), "null", -32600, not_object)));
    cases.extend(
        ["null", "true", "1.5", "1.5e-400", "[]", "{}"]
            .map(|bad| (message(&format!(r#""id":{bad},"method":"ping""#)), "null", -32600, id)),
    );
    cases.extend(
        ["null", "false", "[]"].map(|params| (call(params), "1", -32602, "Invalid params: expected an object")),
    );
    let scratch = Scratch::with_names(&["echo"]);
    let mut server = scratch.serve(ECHO);
    for (line, id, code, message) in cases {
        server.send(&line);
        let expected = format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":{code},"message":"{message}"}}}}"#);
        assert_eq!(server.line(), expected, "{line}");
        server.ping();
    }
}

#[test]
fn ids_come_back_as_they_were_sent() {
    let scratch = Scratch::with_names(&[]);
    let mut server = scratch.serve("");
    let long = format!("\"{}\"", "x".repeat(140_000));
    for id in ["0", "-1", "4294967296", "9007199254740993", "1.0", "1e+2", r#""7""#, r#""a\"b""#, r#""""#, &long] {
        server.send(format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"ping"}}"#));
        assert_eq!(server.line(), format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{}}}}"#));
    }
    let name = "m".repeat(140_000);
    assert_eq!(server.request(&name, json!({}))["error"]["message"], format!("Method not found: {name}"));
    assert_eq!(server.call(&name, json!({}))["error"]["message"], format!("Tool not found: {name}"));
}

#[test]
fn notifications_and_empty_lines_get_no_answer_and_run_nothing() {
    let scratch = Scratch::with_names(&["touch"]);
    let mut server = scratch.serve("tool_touch() { : >touched; }");
    server.send_raw("\n\n");
    for method in ["tools/call", "ping", "notifications/initialized", "notifications/cancelled", "other"] {
        server.send(json!({"jsonrpc": "2.0", "method": method, "params": {"name": "touch"}}));
    }
    server.send_raw(format!("\u{feff}{}\r\n", request_line(1, "ping", json!({}))));
    assert_eq!(server.receive()["id"], 1);
    server.finish();
    assert!(!scratch.has("touched"));
    for line in ["[INFO] Client initialized", "[INFO] Received notification: other", "nothing in flight; dropped"] {
        assert_holds(&scratch.read("log"), line);
    }
}

#[test]
fn the_tool_gets_the_value_that_was_validated() {
    let scratch = Scratch::with_names(&["echo"]);
    let mut server = scratch.serve(ECHO);
    let token = r#"{"a":{"$serde_json::private::Number":"1"},"b":{"$serde_json::private::Number":"x","c":2}}"#;
    let cases = [
        (r#"{ "b": 1, "a": 1.10, "b": 9007199254740993, "z": -0 }"#, r#"{"b":9007199254740993,"a":1.10,"z":-0}"#),
        (r#"{"s":"\u00e9\/\u007f\u0001\u000a\u0000"}"#, r#"{"s":"é/\u007f\u0001\n\u0000"}"#),
        (r#"{"s":"\ud83d","t":"\ud83d\ude00\ude00\\ud83d"}"#, "{\"s\":\"\u{fffd}\",\"t\":\"😀\u{fffd}\\\\ud83d\"}"),
        (token, token),
        (&token.replace("$s", r"\u0024\u0073"), token),
        ("null", "{}"),
    ];
    for (sent, received) in cases {
        let line = format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"echo","arguments":{sent}}}}}"#
        );
        assert_eq!(text(&server.exchange(line)), received);
    }
    assert_eq!(text(&server.request("tools/call", json!({"name": "echo"}))), "{}");
    assert_eq!(error_text(&server.call("echo", json!([]))), "Invalid arguments: expected a JSON object, got array.");
}

#[test]
fn values_too_big_for_a_command_line_arrive_whole() {
    let tools = json!([{"name": "echo", "description": "d".repeat(300 << 10), "inputSchema": {"type": "object"}}]);
    let scratch = Scratch::with_tools(tools.clone());
    let mut server = scratch.serve(ECHO);
    assert!(server.request("tools/list", json!({}))["result"]["tools"] == tools);
    for size in [1000, 1016, 1017, 3 << 20] {
        let arguments = json!({"s": "'".repeat(size)});
        assert!(server.text("echo", arguments.clone()) == serde_json::to_string(&arguments).unwrap());
    }
}

#[test]
fn a_request_past_a_limit_is_refused_under_its_id() {
    let scratch = Scratch::with_names(&["echo"]);
    let mut server = scratch.serve(ECHO);
    let line = |value: String| {
        format!(
            r#"{{"method":"tools/call","params":{{"name":"echo","id":3,"arguments":{{"v":{value}}}}},"jsonrpc":"2.0","id":"last"}}"#
        )
    };
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert_holds(&text(&server.exchange(line(nested(124)))), "[[[]]]");
    for (value, limit) in
        [(nested(125), "127"), (nested(900_000), "127"), (format!("\"{}\"", "}\\\"".repeat(23 << 20)), "64 MiB")]
    {
        let reply = server.exchange(line(value));
        assert_eq!((&reply["id"], &reply["error"]["code"]), (&json!("last"), &json!(-32600)));
        assert_holds(&reply["error"]["message"].to_string(), limit);
        server.ping();
    }
}

#[test]
fn calls_sent_before_eof_are_all_answered_in_order() {
    let scratch = Scratch::with_names(&["slow"]);
    let mut server = scratch.serve("tool_slow() { sleep 0.1; echo ok; }");
    (0..3).for_each(|id| server.send(call_line(id, "slow", json!({}))));
    server.send_raw(request_line(3, "ping", json!({})));
    server.close_input();
    let (status, replies) = server.wait();
    assert_eq!(replies.iter().map(|reply| reply["id"].clone()).collect::<Value>(), json!([0, 1, 2, 3]));
    assert_eq!((status.code(), text(&replies[2])), (Some(0), "ok".into()));
    scratch.assert_nothing_left();
}

#[test]
fn a_line_begun_during_a_call_delays_only_itself() {
    let scratch = Scratch::with_names(&["echo"]);
    let mut server = scratch.serve(ECHO);
    server.send_raw(call_line(1, "echo", json!({})) + "\n" + r#"{"jsonrpc":"2.0","id":"é"#);
    assert_eq!(server.receive()["id"], 1);
    // This is logged after the reply.
    let line = "[INFO] Handing a partial line of 24 characters out of tools/call 1 (echo) to the read loop";
    crate::support::wait_until(line, || scratch.read("log").contains(line));
    assert_eq!(server.exchange(r#"","method":"ping"}"#)["id"], "é");
}

#[test]
fn a_fragment_at_eof_is_discarded_only_if_begun_during_a_call() {
    let scratch = Scratch::with_names(&["wait"]);
    let mut server = scratch.serve(&format!("{AWAIT}\ntool_wait() {{ await go; }}"));
    server.send_raw(call_line(1, "wait", json!({})) + "\n{\"secret");
    server.close_input();
    let warning = "[WARN] Discarding a partial line of 8 characters left by EOF during tools/call 1 (wait)";
    crate::support::wait_until("the warning", || scratch.read("log").contains(warning));
    scratch.write("go", "");
    assert_eq!(server.wait().1.len(), 1);
    assert!(!scratch.read("log").contains("secret"));

    let mut server = scratch.serve("");
    server.send_raw("{\"secret");
    server.close_input();
    assert_eq!(server.wait().1[0]["error"]["code"], -32700);
}
