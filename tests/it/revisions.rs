//! Negotiation, batches and the stateless revision.

use crate::support::{Scratch, Server, call_line, request_line, text};
use serde_json::{Value, json};

const VERSION: &str = "io.modelcontextprotocol/protocolVersion";

/// The params of a 2026-07-28 request.
pub fn modern(mut params: Value) -> Value {
    params["_meta"][VERSION] = "2026-07-28".into();
    params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
    params
}

pub fn initialize(server: &mut Server, version: &str) -> Value {
    let result = server.request("initialize", json!({"protocolVersion": version}))["result"].take();
    server.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
    result
}

#[test]
fn initialize_echoes_what_it_can_and_honours_the_pin() {
    let cases = [
        (None, Some("2025-03-26"), "2025-03-26"),
        (None, Some("2099-01-01"), "2025-11-25"),
        (None, Some("2026-07-28"), "2025-11-25"),
        (None, None, "2024-11-05"),
        (Some("2025-06-18"), Some("2024-11-05"), "2024-11-05"),
        (Some("2025-06-18"), Some("2025-11-25"), "2025-06-18"),
        (Some("2025-06-18"), None, "2025-06-18"),
        (Some("2026-07-28"), Some("2026-07-28"), "2025-11-25"),
    ];
    let scratch = Scratch::with_names(&[]);
    let mut server = scratch.serve("");
    for (pin, asked, answer) in cases {
        scratch
            .write("config.json", json!({"protocolVersion": pin, "instructions": "Be kind.", "other": 1}).to_string());
        let expected = json!({"protocolVersion": answer, "serverInfo": {"name": "mcp-server", "version": "1.0.0"}, "capabilities": {"tools": {}}, "instructions": "Be kind."});
        assert_eq!(server.request("initialize", json!({"protocolVersion": asked}))["result"], expected);
    }
}

#[test]
fn probes_are_refused_under_their_own_ids_and_the_server_goes_on() {
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve("");
    assert_eq!(server.exchange(r#"{"jsonrpc":"2.0","id":1,"method":"server/discover"}"#)["error"]["code"], -32602);
    initialize(&mut server, "2025-11-25");
    for probe in ["resources/list", "resources/templates/list", "prompts/list", "subscriptions/listen"] {
        assert_eq!(server.request(probe, json!({}))["error"]["code"], -32601);
    }
    assert_eq!(server.request("tools/list", json!({"cursor": "x"}))["error"]["code"], -32602);
    assert_eq!(server.request("tools/list", json!({"cursor": null}))["result"]["tools"][0]["name"], "t");
    scratch.write("config.json", r#"{"capabilities":{"tools":{},"prompts":{}}}"#);
    assert_eq!(server.request("prompts/list", json!({}))["result"], json!({"prompts": []}));
}

#[test]
fn each_request_chooses_its_era() {
    let scratch = Scratch::with_names(&["t"]);
    scratch.write(
        "config.json",
        r#"{"protocolVersion":"2024-11-05","serverInfo":{"name":"demo","version":"1"},"instructions":"Greets."}"#,
    );
    let mut server = scratch.serve("tool_t() { echo Hi; }");
    let complete = |mut result: Value| {
        result["resultType"] = "complete".into();
        result["_meta"] = json!({"io.modelcontextprotocol/serverInfo": {"name": "demo", "version": "1"}});
        result
    };
    let called = json!({"content": [{"type": "text", "text": "Hi"}], "isError": false});
    let cases = [
        ("tools/call", called.clone()),
        (
            "server/discover",
            json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, "instructions": "Greets.", "ttlMs": 0, "cacheScope": "private"}),
        ),
        (
            "tools/list",
            json!({"tools": [{"name": "t", "inputSchema": {"type": "object"}}], "ttlMs": 0, "cacheScope": "private"}),
        ),
    ];
    for (method, result) in cases {
        assert_eq!(server.request(method, modern(json!({"name": "t"})))["result"], complete(result));
        assert_eq!(server.request("tools/call", json!({"name": "t", "_meta": {"progressToken": 1}}))["result"], called);
    }
    for (method, code) in
        [("ping", -32601), ("initialize", -32601), ("tools/call", -32602), ("subscriptions/listen", -32602)]
    {
        assert_eq!(server.request(method, modern(json!({"name": "unknown"})))["error"]["code"], code, "{method}");
    }
    assert_eq!(server.request("tools/list", json!({"_meta": {VERSION: "2026-07-28"}}))["error"]["code"], -32602);
    for version in ["2099-01-01", "2025-11-25"] {
        let expected = json!({"code": -32022, "message": "Unsupported protocol version", "data": {"supported": ["2026-07-28"], "requested": version}});
        assert_eq!(server.request("tools/list", json!({"_meta": {VERSION: version}}))["error"], expected);
    }
}

#[test]
fn only_2025_03_26_takes_batches() {
    let scratch = Scratch::with_names(&["t", "sleep"]);
    let mut server = scratch.serve("tool_t() { echo Hi; }; tool_sleep() { echo >started; sleep 600; }");
    let (note, ping) = (r#"{"jsonrpc":"2.0","method":"note"}"#, request_line(2, "ping", json!({})));
    initialize(&mut server, "2025-06-18");
    assert_eq!(server.exchange(format!("[{ping}]"))["error"]["code"], -32600);

    let handshake = request_line(0, "initialize", json!({"protocolVersion": "2025-03-26"}));
    assert_eq!(
        server.exchange(format!("{handshake}\n[{},{note},{ping},7,{handshake}]", call_line(1, "t", json!({}))))["id"],
        0
    );
    let replies = server.receive();
    assert_eq!((text(&replies[0]), &replies[1]["id"], replies.as_array().unwrap().len()), ("Hi".into(), &json!(2), 4));
    assert_eq!([&replies[2]["error"]["code"], &replies[3]["error"]["code"]], [-32600, -32600]);
    server.send(format!("[{note},{note}]"));
    assert_eq!(server.exchange("[]")["error"]["code"], -32600);
    assert_eq!(server.exchange(format!("[{}]", vec!["1"; 100_000].join(",")))["error"]["code"], -32600);

    server.send(format!("[{},{ping}]", call_line(1, "sleep", json!({}))));
    scratch.await_line("started");
    server.cancel(1);
    assert_eq!(server.receive(), json!([{"jsonrpc": "2.0", "id": 2, "result": {}}]));
}

#[test]
fn a_batch_of_large_results_still_fits_in_one_line() {
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve("tool_t() { printf '%07000000d' 0; }");
    initialize(&mut server, "2025-03-26");
    server.send(format!("[{}]", [1, 2, 3].map(|id| call_line(id, "t", json!({}))).join(",")));
    let line = server.line();
    assert!(line.len() < 10 << 20);
    let replies: Vec<Value> = serde_json::from_str(&line).unwrap();
    assert_eq!(replies.iter().map(|reply| text(reply).contains("left out")).collect::<Vec<_>>(), [false, true, true]);
}

#[test]
fn an_unreadable_id_is_left_out_from_2025_11_25_and_a_response_gets_no_reply() {
    let scratch = Scratch::with_names(&[]);
    let mut server = scratch.serve("");
    for (revision, id) in [("2025-06-18", Some(&Value::Null)), ("2025-11-25", None)] {
        initialize(&mut server, revision);
        for line in ["{", r#"{"jsonrpc":"2.0","id":1.5,"method":"ping"}"#] {
            assert_eq!(server.exchange(line).get("id"), id, "{revision}");
        }
        server.send(r#"{"jsonrpc":"2.0","id":1,"result":{}}"#);
        server.send(r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"m"}}"#);
        server.ping();
    }
}

#[test]
fn each_revision_gets_as_much_of_an_array_output_as_it_can_read() {
    let scratch = Scratch::new();
    let tool = r#"mcp_tool t T --output '{"type":"array","items":{"type":"integer"}}'; tool_t() { echo '[1]'; }"#;
    assert_eq!(scratch.run_script(&format!("{tool}; run_mcp_cli check")).outcome(), (0, "1 tool(s), 0 fault(s)\n"));
    let mut server = scratch.serve(tool);
    for (params, is_modern) in [(json!({"name": "t"}), false), (modern(json!({"name": "t"})), true)] {
        let entry = server.request("tools/list", params.clone())["result"]["tools"][0].take();
        assert_eq!((&entry["name"], entry.get("outputSchema").is_some()), (&json!("t"), is_modern));
        let reply = server.request("tools/call", params);
        assert_eq!(crate::support::text(&reply), "[1]");
        assert_eq!(reply["result"].get("structuredContent"), is_modern.then_some(&json!([1])));
    }
}
