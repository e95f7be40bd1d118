//! What would fail in a host is named by `check`, and is never sent.

use crate::assert_holds;
use crate::support::{SHIM, Scratch, Server, bash};
use serde_json::{Value, json};

fn check(scratch: &Scratch, body: &str) -> (i32, String) {
    let ran = scratch.run_script(&format!("mcp_route_tool_call() {{ echo ran; }}\n{body}\nrun_mcp_cli check"));
    (ran.outcome().0, ran.stdout)
}

fn entry(extra: Value) -> Value {
    let mut entry = json!({"name": "t", "inputSchema": {"type": "object"}});
    entry.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    entry
}

#[test]
fn an_entry_that_clients_refuse_is_named_and_the_others_are_listed() {
    let scratch = Scratch::with_tools(json!([entry(json!({"icons": ["x.png"]})), entry(json!({"name": "good"}))]));
    let finding = "tools.json: tool t: icons[0] must be an object";
    let (status, report) = check(&scratch, "");
    assert!(status == 1 && report.contains(finding), "{report}");
    let mut server = scratch.serve("mcp_route_tool_call() { :; }");
    assert_eq!(server.request("tools/list", json!({}))["result"]["tools"], json!([entry(json!({"name": "good"}))]));
    server.await_stderr(finding);
}

#[test]
fn a_near_miss_is_named_with_the_key_that_was_meant() {
    let entries = [
        (json!({"descripton": "d"}), "descripton is not a key; write description"),
        (json!({"output_schema": {}}), "output_schema is not a key; write outputSchema"),
        (
            json!({"annotations": {"read_only": true}}),
            "annotations.read_only is not a key; write annotations.readOnlyHint",
        ),
        (json!({"destructiveHint": true}), "destructiveHint is not a key; write annotations.destructiveHint"),
        (json!({"_meta": {"mcpserver/timout": 1}}), "write _meta.mcpserver/timeout"),
        (json!({"timeout": 1}), "write _meta.mcpserver/timeout"),
    ];
    for (extra, finding) in entries {
        let (status, report) = check(&Scratch::with_tools(json!([entry(extra)])), "");
        assert!(status == 1 && report.contains(finding), "{report}");
    }
    let others = [
        (r#"mcp_define_server '{"server_info":{}}'"#, "server_info is not a key; write serverInfo"),
        (r#"mcp_define_server '{"name":"s"}'"#, "name is not a key; write serverInfo.name"),
        (
            r#"mcp_define_server '{"capabilities":{"tools":{"list_changed":true}}}'"#,
            "write capabilities.tools.listChanged",
        ),
        ("MCP_MAX_PARALEL=2", "MCP_MAX_PARALEL is not a setting; write MCP_MAX_PARALLEL"),
        ("MCP_TOOLS_FILE=x", "MCP_TOOLS_FILE is not a setting; write MCP_TOOLS_LIST_FILE"),
    ];
    for (body, finding) in others {
        let (status, report) = check(&Scratch::with_names(&[]), body);
        assert!(status == 1 && report.contains(finding), "{report}");
    }
    let theirs = "MCP_DEBUG=1 MCP_NOTES_CONFIG=x; export MCP_TIMEOUT=5 MCP_TOOL_TIMEOUT=60000";
    assert_eq!(
        check(&Scratch::with_tools(json!([entry(json!({"x-mine": 1}))])), theirs),
        (0, "1 tool(s), 0 fault(s)\n".into())
    );
}

#[test]
fn a_schema_under_the_wrong_key_makes_its_tool_uncallable() {
    for key in ["input_schema", "parameters", "inputschema"] {
        let wrong = json!({"name": "t", key: {"type": "object", "required": ["a"]}});
        let (in_file, provided) = (Scratch::with_tools(json!([wrong])), Scratch::new());
        provided.write_executable(
            "tools/p",
            format!("#!/bin/sh\n[ $1 = list ] && echo '{wrong}' || echo '{{\"content\":[]}}'"),
        );
        for (scratch, body) in [(in_file, "tool_t() { :; }"), (provided, "MCP_TOOLS_DIR=tools")] {
            let mut server = scratch.serve(body);
            assert_holds(&server.error_text("t", json!({})), &format!("Rename its key {key} to inputSchema."));
            server.await_stderr(&format!("{key} is not a key; write inputSchema"));
        }
    }
}

#[test]
fn what_only_some_hosts_refuse_is_a_note() {
    let schema = json!({"type": "object", "anyOf": [{}], "properties": {"a": {"type": ["array", "null"]}}});
    let tools = json!([
        entry(json!({"inputSchema": schema})),
        entry(json!({"name": "a.b"})),
        entry(json!({"name": "n".repeat(65)}))
    ]);
    let inline = "export token=x; mcp_tool a A token; mcp_tool a_cancel C";
    let reports = [check(&Scratch::with_tools(tools), ""), check(&Scratch::new(), inline)];
    let notes = [
        "anyOf at the top",
        "no items, as at #/properties/a",
        "a dot in a name",
        "over 64",
        "not this one's cancel hook",
        "the exported variable",
    ];
    assert_eq!([reports[0].0, reports[1].0], [0, 0]);
    let lines: Vec<_> =
        reports.iter().flat_map(|(_, report)| report.lines()).filter(|line| line.starts_with("note: ")).collect();
    assert_eq!(lines.len(), notes.len());
    lines.iter().zip(notes).for_each(|(line, note)| assert_holds(line, note));
}

#[test]
fn a_config_offers_what_we_serve_in_a_version_that_exists() {
    let cases = [
        (json!({"capabilities": {}}), json!({"tools": {}}), 0),
        (json!({"capabilities": {"tools": true}}), json!({"tools": {}}), 1),
        (
            json!({"capabilities": {"tasks": {"list": {}}, "experimental": {"x": {}}}}),
            json!({"experimental": {"x": {}}, "tools": {}}),
            1,
        ),
        (json!({"protocolVersion": "2025-06-08"}), json!({"tools": {}}), 1),
    ];
    for (config, capabilities, status) in cases {
        let scratch = Scratch::with_names(&[]);
        scratch.write("config.json", config.to_string());
        assert_eq!(check(&scratch, "").0, status, "{config}");
        let result = scratch.serve("").request("initialize", json!({"protocolVersion": "2025-11-25"}))["result"].take();
        assert_eq!((&result["protocolVersion"], &result["capabilities"]), (&json!("2025-11-25"), &capabilities));
    }
    let scratch = Scratch::with_names(&[]);
    scratch.write(
        "config.json",
        r#"{"capabilities":{"resources":{"subscribe":true},"prompts":{},"logging":{},"completions":{}}}"#,
    );
    let mut server = scratch.serve("");
    let offered = server.request("initialize", json!({}))["result"]["capabilities"].take();
    let methods = [
        ("/resources", "resources/read"),
        ("/resources/subscribe", "resources/subscribe"),
        ("/prompts", "prompts/get"),
        ("/logging", "logging/setLevel"),
        ("/completions", "completion/complete"),
    ];
    for (capability, method) in methods {
        assert_eq!(
            server.request(method, json!({}))["error"]["code"] != -32601,
            offered.pointer(capability).is_some(),
            "{method}"
        );
    }
}

#[test]
fn a_bound_that_is_not_a_number_is_ignored_but_named_at_start() {
    let scratch = Scratch::with_tools(json!([entry(
        json!({"inputSchema": {"type": "object", "properties": {"n": {"maximum": "5"}}}})
    )]));
    let mut server = scratch.serve("tool_t() { echo ran; }");
    server.await_stderr("at #/properties/n, maximum is ignored; make it a number");
    assert_eq!(server.text("t", json!({"n": 9})), "ran");
}

#[test]
fn the_timeouts_old_name_stops_the_server_unless_it_is_exported() {
    let scratch = Scratch::new();
    let ran = scratch.run_script("mcp_tool t T; MCP_TOOL_TIMEOUT=5; run_mcp_server");
    assert_eq!(
        (ran.outcome(), &*ran.stderr),
        ((1, ""), "mcpserver_core: MCP_TOOL_TIMEOUT is not a setting; rename it to MCP_CALL_TIMEOUT\n")
    );
    let mut command =
        scratch.script(r#"mcp_tool t T; tool_t() { sleep 0.05; echo "$MCP_TOOL_TIMEOUT"; }; run_mcp_server"#);
    assert_eq!(Server::start(command.env("MCP_TOOL_TIMEOUT", "0.001")).text("t", json!({})), "0.001");
}

#[test]
fn crlf_is_named_wherever_we_get_to_speak() {
    let scratch = Scratch::new();
    let script = scratch.write("crlf.sh", format!("source '{SHIM}' # ours\r\ntool_t() {{\r\n:\r\n}}\r\n"));
    assert_holds(&scratch.run(scratch.command(bash()).arg(script), "").stderr, "crlf.sh has CRLF line ends");
    assert_holds(
        &scratch.run_script("mcp_tool t T; MCP_LOG_FILE=log\r\nrun_mcp_server").stderr,
        "MCP_LOG_FILE ends in a carriage return",
    );
    scratch.write_executable("tools/p", "#!/bin/sh\r\necho '{\"name\":\"t\"}'\r\n");
    assert_holds(&check(&scratch, "MCP_TOOLS_DIR=tools").1, "it has CRLF line ends");

    scratch.write("shim.sh", std::fs::read_to_string(SHIM).unwrap().replace('\n', "\r\n"));
    let script =
        scratch.write("clean.sh", "source ./shim.sh\nmcp_tool t T; tool_t() { mcp_json a=b; }\nrun_mcp_cli call t");
    let ran = scratch.run(scratch.command(bash()).arg(script), "");
    assert_eq!((ran.outcome(), &*ran.stderr), ((0, "{\"a\":\"b\"}\n"), ""));
}
