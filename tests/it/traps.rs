//! A tool's traps and hooks, and the state of the shell that they find.

use crate::support::{Scratch, call_line};
use serde_json::json;

const HOOKS: [&str; 2] = ["", "mcp_before_tool_call() { :; }"];

#[test]
fn a_listed_tool_is_never_a_cancel_hook() {
    let entry = r#"{"name":"order_cancel","inputSchema":{"type":"object"}}"#;
    let declarations = [
        "mcp_tool order_cancel Cancels --destructive".to_owned(),
        format!("mcp_define_tools '[{entry}]'"),
        "MCP_TOOLS_DIR=providers".into(),
    ];
    for declaration in declarations {
        let scratch = Scratch::new();
        scratch.write_executable("providers/p", format!("#!/bin/sh\n[ \"$1\" != list ] || echo '{entry}'"));
        let mut server = scratch.serve(&format!(
            "mcp_tool order Orders; mcp_tool slow Waits --timeout 0.1; mcp_tool slow_cancel Cancels; {declaration}
            tool_order() {{ echo >started; sleep 600; }}; tool_slow() {{ sleep 600; }}
            tool_order_cancel() {{ echo >ran; }}; tool_slow_cancel() {{ echo >ran; }}"
        ));
        server.request("tools/list", json!({}));
        server.send(call_line(1, "order", json!({})));
        scratch.await_line("started");
        server.cancel(1);
        assert!(server.error_text("slow", json!({})).contains("timed out"));
        server.finish();
        assert!(!scratch.has("ran"), "{declaration}");
    }
}

#[test]
fn a_tools_exit_trap_sees_its_parameters_however_it_ends() {
    let endings = [":", "return 1", "exit 2", "set -e; false", "echo $unset", "kill -TERM 0; sleep 600"];
    let surroundings = [
        "run_mcp_server",
        "export name=prod; run_mcp_server",
        "export name=prod; main() { local -x name=mine; run_mcp_server; }; main",
    ];
    for (hook, surrounding) in HOOKS.iter().flat_map(|hook| surroundings.map(|surrounding| (hook, surrounding))) {
        let scratch = Scratch::new();
        let mut server = crate::support::Server::start(&mut scratch.script(&format!(
            r#"{hook}
            mcp_tool t Works name ending 'padding?'
            tool_t() {{ trap 'echo "$name" >seen' EXIT; eval "$ending"; }}
            {surrounding}"#
        )));
        for (ending, size) in endings.iter().flat_map(|ending| [(ending, 0), (ending, 5000)]) {
            scratch.write("seen", "");
            server.call("t", json!({"name": "a", "ending": ending, "padding": "x".repeat(size)}));
            assert_eq!(scratch.read("seen"), "a\n", "{hook} {surrounding} {ending} {size}");
        }
    }
}
