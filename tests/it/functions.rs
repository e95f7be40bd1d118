//! bash-mcp-sdk's public functions and logging, with no server, and nested inside a tool.

use crate::assert_holds;
use crate::support::{SHIM, Scratch, call_line};
use serde_json::json;

const GREETED: &str = r#"{"content":[{"type":"text","text":"hi {}"}],"isError":false}"#;

/// Each command, its status and its stdout.
fn cases() -> Vec<(&'static str, i32, String)> {
    let result = |id: &str, result: &str| format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"result\":{result}}}\n");
    let error = |id: &str, error: &str| format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"error\":{error}}}\n");
    let cannot = "Cannot validate arguments for";
    vec![
        (r#"create_response '"a"' '{ "b": 1.0, "a": 2 }'"#, 0, result("\"a\"", r#"{"b":1.0,"a":2}"#)),
        ("create_response 1 '{'", 2, "".into()),
        ("create_response 1 ''", 2, "".into()),
        ("create_error_response 1 1 m '{'", 2, "".into()),
        ("create_response a '{}'", 2, "".into()),
        (r#"create_error_response null -5 'a "b"' ''"#, 0, error("null", r#"{"code":-5,"message":"a \"b\""}"#)),
        ("create_error_response 1 -5 m '[1]'", 0, error("1", r#"{"code":-5,"message":"m","data":[1]}"#)),
        ("create_error_response 1 -5 m '['", 2, "".into()),
        ("read_json_file config.json", 0, "{}\n".into()),
        ("read_json_file /dev/null", 1, "".into()),
        ("read_json_file two.json", 1, "".into()),
        ("validate_tool_arguments greet '{}'", 0, "".into()),
        ("validate_tool_arguments greet null", 1, "Invalid arguments: expected a JSON object, got null.".into()),
        (
            "validate_tool_arguments greet '{'",
            1,
            format!("{cannot} greet: they could not be evaluated against its schema."),
        ),
        ("validate_tool_arguments x '{}'", 1, format!("{cannot} x: the tool list at tools.json does not declare it.")),
        (
            "MCP_TOOLS_LIST_FILE=two.json validate_tool_arguments x '{}'",
            1,
            format!("{cannot} x: the tool list at two.json is missing or does not hold one JSON object."),
        ),
        (r#"process_request '{"jsonrpc":"2.0","id":1,"method":"ping"}'"#, 0, result("1", "{}")),
        (r#"process_request '{"jsonrpc":"2.0","method":"ping"}'"#, 0, "".into()),
        (
            "process_request ''",
            0,
            error("null", r#"{"code":-32700,"message":"Parse error: Expected exactly one JSON document per line"}"#),
        ),
        (
            "handle_initialize 1 '{}'",
            0,
            result(
                "1",
                r#"{"protocolVersion":"2024-11-05","serverInfo":{"name":"mcp-server","version":"1.0.0"},"capabilities":{"tools":{}}}"#,
            ),
        ),
        (
            "MCP_CONFIG_FILE=no.json handle_initialize 1 '{}'",
            0,
            error("1", r#"{"code":-32603,"message":"Cannot read server configuration: no.json"}"#),
        ),
        ("MCP_TOOLS_LIST_FILE=config.json handle_tools_list null", 0, result("null", r#"{"tools":[]}"#)),
        (
            "MCP_TOOLS_LIST_FILE=two.json handle_tools_list 1",
            0,
            error("1", r#"{"code":-32603,"message":"Cannot read tools list: two.json"}"#),
        ),
        (r#"handle_tools_call '[1]' '{"name":"greet"}'"#, 0, result("[1]", GREETED)),
        (
            r#"TMPDIR=/nonexistent handle_tools_call 1 '{"name":"greet"}'"#,
            0,
            result(
                "1",
                r#"{"content":[{"type":"text","text":"Cannot run greet: its call directory could not be created."}],"isError":true}"#,
            ),
        ),
    ]
}

#[test]
fn each_function_gives_the_same_answer_alone_and_inside_a_tool() {
    let scratch = Scratch::with_names(&["greet", "outer"]);
    scratch.write("two.json", "{} {}");
    let tools = r#"tool_greet() { echo "hi $1"; }; tool_outer() { . ./command >out 2>/dev/null; echo $?; }"#;
    let mut server = scratch.serve(tools);
    server.ping();
    for (command, status, stdout) in cases() {
        scratch.write("command", command);
        assert_eq!(
            (server.text("outer", json!({})), scratch.read("out")),
            (status.to_string(), stdout.clone()),
            "{command}"
        );
        let ran = scratch.run_script(&format!("{tools}\n{command}"));
        assert_eq!(ran.outcome(), (status, &*stdout), "{command}: {}", ran.stderr);
    }
    server.finish();
    scratch.assert_nothing_left();
}

#[test]
fn a_direct_dispatch_changes_nothing_in_its_caller() {
    let scratch = Scratch::with_names(&["greet"]);
    let body = r#"
        tool_greet() { cat; echo "hi $1"; leaked=1; cd /; }
        trap 'echo trapped' EXIT
        state() { echo "$- $PWD ${leaked-} ${MCP_CALL_TMPDIR-}"; trap -p; jobs; }
        state >before
        handle_tools_call 1 '{"name":"greet"}'
        state >after
        cat"#;
    let ran = scratch.run(&mut scratch.script(body), "unread\n");
    assert_eq!(ran.stdout, format!("{{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{GREETED}}}\nunread\ntrapped\n"));
    assert_eq!((scratch.read("after"), ran.stderr), (scratch.read("before"), "".into()));
}

#[test]
fn many_direct_dispatches_in_a_row_all_succeed() {
    let scratch = Scratch::with_names(&["greet"]);
    let ran = scratch.run_script(
        r#"tool_greet() { :; }; for ((i = 0; i < 300; i++)); do handle_tools_call 1 '{"name":"greet"}'; done"#,
    );
    assert_eq!((ran.outcome().0, ran.stdout.matches("false").count(), &*ran.stderr), (0, 300, ""));
}

#[test]
fn sourcing_is_silent_repeatable_and_exports_nothing() {
    let scratch = Scratch::new();
    let ran = scratch.run_script(&format!(
        r#"again() {{ MCP_CONFIG_FILE=''; source '{SHIM}'; }}; again; again
        trap -p; env | grep -E '^(_mcp|MCP_(TOOLS|CONFIG|LOG|EXTRA))' || true
        [[ $- == *e*u* && -o pipefail ]]
        echo "$MCP_TOOLS_LIST_FILE $MCP_CONFIG_FILE $MCP_LOG_FILE [$MCP_EXTRA_LOG_FILE] $MCP_LOG_STDERR""#
    ));
    assert_eq!((ran.outcome(), &*ran.stderr), ((0, "tools.json config.json /dev/null [] 0\n"), ""));
}

#[test]
fn a_nested_call_has_a_directory_of_its_own_and_runs_the_hook_again() {
    let scratch = Scratch::with_names(&["outer", "inner"]);
    let mut server = scratch.serve(
        r#"mcp_before_tool_call() { echo "$1" >>hooks; }
        tool_hidden() { echo ran; }
        tool_inner() { echo "$MCP_CALL_TMPDIR" >inner; }
        tool_outer() {
            handle_tools_call 1 '{"name":"inner"}' >/dev/null
            [[ -d $MCP_CALL_TMPDIR && $(<inner) != "$MCP_CALL_TMPDIR" && ! -e $(<inner) ]] || return
            handle_tools_call 2 '{"name":"hidden"}'
        }"#,
    );
    assert_holds(&server.text("outer", json!({})), "Tool not found: hidden");
    assert_eq!(scratch.read("hooks"), "outer\ninner\n");
}

/// The line after its time, which must be well formed.
fn untimed(line: &str) -> &str {
    let shape: String = line[..22].chars().map(|c| if c.is_ascii_digit() { '0' } else { c }).collect();
    assert_eq!(shape, "[0000-00-00 00:00:00] ");
    &line[22..]
}

#[test]
fn log_writes_one_line_to_each_target_and_needs_no_helper() {
    let scratch = Scratch::new();
    scratch.write("logs/extra", "");
    let ran = scratch.run_script(
        r#"MCP_CORE_BIN=/nonexistent MCP_LOG_FILE=main PROJECT_ROOT=$PWD/logs
        _configure_extra_log_file ''; _configure_extra_log_file missing/extra
        [[ -z $MCP_EXTRA_LOG_FILE ]]
        _configure_extra_log_file extra; env | grep -c "^MCP_EXTRA_LOG_FILE=$PWD/logs/extra"
        MCP_LOG_STDERR=1 log ANY $'a\nb\r%s'
        MCP_LOG_FILE=/nonexistent/log MCP_EXTRA_LOG_FILE='' log INFO lost"#,
    );
    let (folder, main) = (scratch.path.display(), scratch.read("main"));
    let expected = [
        format!("[WARN] log_file parent directory does not exist: {folder}/logs/missing — extra log file disabled"),
        format!("[INFO] Extra log file configured: {folder}/logs/extra"),
        r"[ANY] a\nb\r%s".into(),
    ];
    assert_eq!(main.lines().map(untimed).collect::<Vec<_>>(), expected);
    assert_eq!(scratch.read("logs/extra").lines().map(untimed).collect::<Vec<_>>(), expected[1..]);
    assert_eq!(
        (ran.outcome(), untimed(&ran.stderr)),
        ((0, "1\n"), "[ANY] a\\nb\\r%s\nmcp: cannot write log file /nonexistent/log\n")
    );
}

#[test]
fn a_long_message_is_logged_whole_on_one_line() {
    let scratch = Scratch::new();
    let message = "é line\r\n".repeat(10_000);
    let mut command = scratch.script(r#"MCP_LOG_FILE=log; log INFO "$(cat)""#);
    assert!(scratch.run(command.env("LC_ALL", "C.UTF-8"), &message).status.success());
    assert!(
        untimed(&scratch.read("log"))
            == format!("[INFO] {}\n", message.trim_end_matches('\n').replace('\r', r"\r").replace('\n', r"\n"))
    );
}

#[test]
fn the_server_logs_each_step_and_no_client_can_forge_a_line() {
    let scratch = Scratch::with_names(&["fail"]);
    let mut server = scratch.serve("tool_fail() { return 3; }");
    let line = call_line(1, "fail", json!({"padding": "p".repeat(50)}));
    server.exchange(&line);
    server.request("a\n[2000-01-01 00:00:00] [INFO] forged", json!({}));
    server.finish();
    let log = scratch.read("log");
    let lines: Vec<_> = log.lines().map(untimed).collect();
    let expected = [
        "[INFO] MCP Server starting...",
        "[INFO] Received: tools/call 1",
        "[INFO] Handling tools/call: fail",
        "[ERROR] Tool fail failed with exit code 3",
        "[RESPONSE] 1: error result",
    ];
    assert_eq!(lines[..5], expected);
    assert_eq!(lines[6], r"[ERROR] Unknown method: a\n[2000-01-01 00:00:00] [INFO] forged");
    assert_eq!(lines[8..], ["[INFO] MCP Server shutting down"]);
}

#[test]
fn a_tools_mirrored_log_goes_to_the_servers_stderr_not_its_result() {
    let scratch = Scratch::with_names(&["outer", "inner"]);
    let mut server = scratch.serve(
        r#"MCP_LOG_STDERR=1
        tool_inner() { log INFO from-inner; }
        tool_outer() { log INFO from-outer; handle_tools_call 1 '{"name":"inner"}' >/dev/null; echo ok; }"#,
    );
    assert_eq!(server.text("outer", json!({})), "ok");
    server.await_stderr("[INFO] from-outer");
    server.await_stderr("[INFO] from-inner");
}

#[test]
fn a_new_log_is_private_and_our_lines_hold_no_values() {
    use std::os::unix::fs::PermissionsExt;
    for first in ["", "log INFO mine"] {
        let scratch = Scratch::new();
        let mut server = scratch.serve(&format!(
            r#"umask 022; {first}
            mcp_tool t T 'token {{"maxLength":6}}' 'file:path?'; tool_t() {{ echo "$token"; mcp_progress "$token"; }}
            mcp_tool s S token --output '{{"type":"object","required":["a"],"additionalProperties":false}}'
            tool_s() {{ echo "$token"; }}"#
        ));
        let calls = [
            ("t", json!({"token": "SECRET"})),
            ("t", json!({"token": "SECRET and more"})),
            ("t", json!({"token": "", "file": "/SECRET"})),
            ("s", json!({"token": "SECRET"})),
            ("s", json!({"token": r#"{"a":"SECRET"}"#})),
        ];
        for (tool, arguments) in calls {
            server.request("tools/call", json!({"name": tool, "arguments": arguments}));
        }
        server.exchange(r#"{"token":"SECRET""#);
        server.finish();
        let log = scratch.read("log");
        assert!(!log.contains("SECRET") && log.matches("[RESPONSE]").count() == 6, "{log}");
        assert_eq!(scratch.path.join("log").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn a_relative_log_stays_where_it_is_and_an_unwritable_one_is_reported_once() {
    let scratch = Scratch::with_names(&["t"]);
    scratch.write("repo/keep", "");
    let mut server = scratch.serve(
        "MCP_LOG_FILE=relative.log MCP_EXTRA_LOG_FILE=missing/log; log INFO a; cd repo; log INFO b; cd ..
        tool_t() { cd repo; log INFO inside; log INFO again; }",
    );
    (0..3).for_each(|_| assert_eq!(server.text("t", json!({})), ""));
    server.finish();
    assert!(scratch.read("relative.log").matches("inside").count() == 3 && !scratch.has("repo/relative.log"));
    assert_eq!(server.await_stderr("cannot write"), "mcp: cannot write log file missing/log\n");
}
