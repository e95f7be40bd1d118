//! The JSON files: as people save them, when they are broken, and when they change.

use crate::assert_holds;
use crate::revisions::{initialize, modern};
use crate::support::{Scratch, request_line};
use serde_json::json;

const ANNOUNCING: &str = r#"{"capabilities":{"tools":{"listChanged":true}}}"#;

fn tools(name: &str) -> String {
    json!({"tools": [{"name": name, "inputSchema": {"type": "object"}}]}).to_string()
}

#[test]
fn files_as_editors_save_them_read_like_clean_ones() {
    let scratch = Scratch::with_names(&["t"]);
    scratch.write("config.json", ANNOUNCING);
    let mut server = scratch.serve("");
    let mut answers =
        || ["initialize", "tools/list"].map(|method| server.request(method, json!({}))["result"].to_string());
    let clean = answers();
    for name in ["config.json", "tools.json"] {
        scratch.write(name, format!("\u{feff}{}", scratch.read(name).replace('{', "{\r\n\t").replace(',', ",\r\n  ")));
    }
    assert_eq!(answers(), clean);
}

#[test]
fn what_would_break_clients_is_named_on_stderr_at_start() {
    let cases = [
        ("tools.json", "{\n  \"tools\": [],\n}", "tools.json is not JSON: trailing comma at line 3 column 1"),
        ("config.json", r#"{"serverInfo":{"name":"x"}}"#, "serverInfo needs a version"),
        (
            "config.json",
            "{\n // note\n}",
            "config.json is not JSON: key must be a string at line 2 column 2; JSON allows no comments",
        ),
        (
            "tools.json",
            r#"{"tools":[{"name":"t","inputSchema":{}}]}"#,
            r#"tools.json: tool t: inputSchema.type is missing"#,
        ),
        ("tools.json", r#"{"tools":[{"inputSchema":{"type":"object"}}]}"#, "tool number 1: name is missing"),
        (
            "tools.json",
            r#"{"tools":[{"name":"t","description":null,"inputSchema":{"type":"object"}}]}"#,
            "description must be a string",
        ),
        (
            "tools.json",
            r#"{"tools":[{"name":"t","inputSchema":{"type":"object","properties":{"p":true}}}]}"#,
            "inputSchema.properties.p must be an object",
        ),
        (
            "tools.json",
            r#"{"tools":[{"name":"t","inputSchema":{"type":"object"},"outputSchema":{"type":"object","properties":{"p":{"pattern":"(?i)a"}}}}]}"#,
            "clients would refuse its outputSchema",
        ),
    ];
    for (name, content, finding) in cases {
        let scratch = Scratch::with_names(&[]);
        scratch.write(name, content);
        let ran = scratch.run_script("tool_t() { :; }; run_mcp_server");
        assert_eq!((ran.outcome(), ran.stderr.lines().count()), ((0, ""), 1), "{}", ran.stderr);
        assert_holds(&ran.stderr, finding);
    }
}

#[test]
fn even_two_writes_within_a_clock_tick_take_effect_at_the_next_request() {
    let scratch = Scratch::with_names(&[]);
    let mut server = scratch.serve("");
    for round in 100..400 {
        scratch.write("tools.json", tools(&format!("t{round}")));
        assert_eq!(server.request("tools/list", json!({}))["result"]["tools"][0]["name"], format!("t{round}"));
    }
}

#[test]
fn a_legacy_client_hears_of_a_change_but_not_of_a_half_written_file() {
    let scratch = Scratch::with_names(&["a"]);
    scratch.write("config.json", ANNOUNCING);
    let mut server = scratch.serve("");
    initialize(&mut server, "2025-11-25");
    server.ping();
    scratch.write("tools.json", &tools("b")[..20]);
    // Nobody asks, so this shows that the server has looked on its own.
    server.await_stderr("tools.json is not JSON");
    server.ping();
    scratch.write("tools.json", tools("b"));
    assert_eq!(server.line(), r#"{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}"#);
    server.finish();
}

#[test]
fn each_open_subscription_hears_of_a_change_and_is_ended_cleanly() {
    let scratch = Scratch::with_names(&["a"]);
    scratch.write("config.json", ANNOUNCING);
    let mut server = scratch.serve("");
    let meta = |id: &str| json!({"io.modelcontextprotocol/subscriptionId": id});
    for (id, wanted) in [("told", true), ("untold", false), ("cancelled", true)] {
        let filter = json!({"notifications": {"toolsListChanged": wanted, "promptsListChanged": true}});
        let honoured = if wanted { json!({"toolsListChanged": true}) } else { json!({}) };
        let acknowledgement = server.exchange(request_line(id, "subscriptions/listen", modern(filter)));
        assert_eq!(acknowledgement["method"], "notifications/subscriptions/acknowledged");
        assert_eq!(acknowledgement["params"], json!({"_meta": meta(id), "notifications": honoured}));
    }
    server.cancel("cancelled");
    server.ping();
    scratch.write("tools.json", tools("b"));
    assert_eq!(
        server.receive(),
        json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed", "params": {"_meta": meta("told")}})
    );
    server.close_input();
    let ending = |id| {
        [
            json!({"jsonrpc": "2.0", "id": id, "result": {"resultType": "complete", "_meta": meta(id)}}),
            json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"_meta": meta(id), "requestId": id}}),
        ]
    };
    assert_eq!(server.wait().1, [ending("told"), ending("untold")].concat());
}

#[test]
fn a_server_whose_folder_is_deleted_keeps_serving_what_it_had() {
    use crate::support::{HELPER, SHIM, Server, bash};
    for (launch, prefix) in [(".", "$HOME/plugin/"), ("plugin", "")] {
        let scratch = Scratch::new();
        scratch.write("plugin/mcpserver_core.sh", std::fs::read(SHIM).unwrap());
        scratch.write_executable("plugin/mcpserver_core", std::fs::read(HELPER).unwrap());
        scratch.write("plugin/config.json", r#"{"serverInfo":{"name":"kept","version":"1"}}"#);
        let entries = ["outer", "inner"].map(|name| json!({"name": name, "inputSchema": {"type": "object"}}));
        scratch.write("plugin/tools.json", json!({"tools": entries}).to_string());
        scratch.write("note.txt", "attached");
        let script = scratch.write(
            "plugin/server.sh",
            format!(
                r#"source ~/plugin/mcpserver_core.sh
                MCP_TOOLS_LIST_FILE={prefix}tools.json MCP_CONFIG_FILE={prefix}config.json
                tool_inner() {{ echo inner; }}
                tool_outer() {{ mcp_attach ~/note.txt && handle_tools_call 1 '{{"name":"inner"}}'; }}
                trap 'echo >~/trapped; sleep 600' EXIT
                run_mcp_server"#
            ),
        );
        let mut command = scratch.command(bash());
        let mut server =
            Server::start(command.arg(script).current_dir(scratch.path.join(launch)).env_remove("MCP_CORE_BIN"));
        let mut results = || {
            ["initialize", "tools/list", "tools/call"]
                .map(|method| server.request(method, json!({"name": "outer"}))["result"].take())
        };
        let before = results();
        assert_eq!(
            (&before[2]["isError"], &before[2]["content"][1]["resource"]["text"]),
            (&json!(false), &json!("attached"))
        );
        std::fs::remove_dir_all(scratch.path.join("plugin")).unwrap();
        assert_eq!(results(), before);
        server.finish();
        scratch.assert_nothing_left();
        assert!(scratch.has("trapped"));
    }
}
