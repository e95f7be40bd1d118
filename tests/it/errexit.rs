//! A tool from `mcp_tool` stops at a failed command, and its result says which.

use crate::assert_holds;
use crate::support::{Scratch, error_text};
use serde_json::json;

#[test]
fn the_result_names_the_status_and_the_command_that_ended_the_tool() {
    let cases = [
        ("grep -q \"$name\" /dev/null", "[exit status 1, from `grep -q \"$name\" /dev/null` in tool_t"),
        ("echo a; helper", "a\n[exit status 2, from `sh -c 'exit 2'` in helper"),
        ("trap 'echo bye' EXIT; helper", "bye\n[exit status 2, from `sh -c 'exit 2'` in helper"),
        ("false | cat", "[exit status 1, from a pipeline (statuses 1 0) with `cat` in tool_t"),
        ("x=$(false)", "[exit status 1, from `x=$(false)` in tool_t"),
        ("returns", "[exit status 4, from a function called in tool_t"),
        ("mcp_json a:= 2>/dev/null", "[exit status 1, from `mcp_json` in tool_t"),
        ("mcp_json a:= 2>/dev/null || return 7", "[exit status 7]"),
        ("echo why; return 3", "why\n[exit status 3]"),
        ("exit 5", "[exit status 5]"),
        ("trap 'echo own' ERR; false", "own\n[exit status 1]"),
        ("set +e; false; return 6", "[exit status 6]"),
    ];
    for (body, start) in cases {
        let scratch = Scratch::new();
        let mut server = scratch.serve(&format!(
            "helper() {{ sh -c 'exit 2'; }}; returns() {{ return 4; }}\nmcp_tool t T name\ntool_t() {{\n{body}\necho >unreached\n}}"
        ));
        let text = server.error_text("t", json!({"name": "SECRET"}));
        assert!(
            text.starts_with(&format!("Error executing t: {start}")) && !scratch.has("unreached"),
            "{body}: {text}"
        );
        // A line is right or is left out, and Bash 5 always has it.
        let line = if body.contains("helper") { 2 } else { 5 };
        let has_line = text.ends_with(&format!("/server.sh:{line}]"));
        assert!(has_line || !text.contains(" at "), "{body}: {text}");
        assert!(
            has_line || start.ends_with(']') || !scratch.run_script("((BASH_VERSINFO > 4))").status.success(),
            "{text}"
        );
    }
}

#[test]
fn status_141_names_the_way_out() {
    let scratch = Scratch::new();
    let mut server = scratch.serve("mcp_tool t T; tool_t() { yes | head -n 1; }");
    assert_holds(&server.error_text("t", json!({})), "put `set +o pipefail` first in the tool");
}

#[test]
fn errexit_follows_the_declaration_however_the_tool_is_called() {
    let tools = r#"mcp_tool strict S; set +e; mcp_tool lenient L; set -e
        mcp_define_tools '[{"name":"json","inputSchema":{"type":"object"}}]'
        mcp_route_tool_call() { cd /nonexistent 2>/dev/null; echo "carried on"; }
        call() { handle_tools_call 1 "{\"name\":\"$1\"}"; }"#;
    let callers = [
        "call $t",
        "if call $t; then :; fi",
        "! call $t",
        "set +e; call $t",
        "echo \"$(call $t)\"",
        "eval 'call $t' || :",
    ];
    let scratch = Scratch::new();
    for (caller, hook) in
        callers.iter().flat_map(|caller| [(caller, ""), (caller, "mcp_before_tool_call() { false; true; }")])
    {
        let ran = scratch.run_script(&format!("{tools}\n{hook}\nfor t in strict lenient json; do {caller}; done"));
        let replies: Vec<serde_json::Value> = ran.stdout.lines().map(|line| line.parse().unwrap()).collect();
        assert_holds(&error_text(&replies[0]), "[exit status 1, from `cd /nonexistent");
        assert_eq!([1, 2].map(|at| crate::support::text(&replies[at])), ["carried on"; 2], "{caller}");
    }
}
