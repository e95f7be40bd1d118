//! A folder of executables as the source of tools.

use crate::assert_holds;
use crate::revisions::{initialize, modern};
use crate::support::{Scratch, Server, call_line, find_program, is_alive, skip};
use serde_json::{Value, json};

/// Writes a provider of one tool, whose call runs `body`.
fn provide(scratch: &Scratch, file: &str, list: &str, body: &str) {
    let script = format!(
        "#!/bin/sh\necho \"$# $1\" >>runs\ncase $1 in\nlist) {list};;\ninstructions) echo \" About {file}. \";;\n*) {body};;\nesac\n"
    );
    scratch.write_executable(&format!("tools/{file}"), script);
}

fn listing(name: &str) -> String {
    format!("echo '{{\"name\":\n\"{name}\"}}'")
}

fn serve(scratch: &Scratch) -> Server {
    scratch.serve("MCP_TOOLS_DIR=tools; mcp_tool own Mine; tool_own() { echo own; }; mcp_before_tool_call() { echo $1 >>hooks; cd /tmp; }")
}

fn names(server: &mut Server) -> Value {
    server.request("tools/list", json!({}))["result"]["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| tool["name"].clone())
        .collect()
}

#[test]
fn providers_are_listed_in_order_once_and_their_results_go_out_as_they_are() {
    let scratch = Scratch::new();
    let schema = r#"echo '{"name":"checked","inputSchema":{"type":"object","required":["a"]}}{"name":"second","x":1}'"#;
    provide(&scratch, "b", schema, r#"echo aside >&2; echo "{\"content\":[],\"got\":$2,\"_meta\":{\"k\":1}}""#);
    provide(&scratch, "../linked", &listing("first"), "false");
    std::os::unix::fs::symlink("../linked", scratch.path.join("tools/a")).unwrap();
    scratch.write("tools/notes.txt", "not executable");
    let mut server = scratch.serve("MCP_TOOLS_DIR=tools");
    let described = initialize(&mut server, "2025-06-18");
    assert_eq!(
        (&described["instructions"], &described["capabilities"]),
        (&json!("About ../linked.\n\nAbout b."), &json!({"tools": {"listChanged": true}}))
    );
    assert_eq!(names(&mut server), json!(["first", "checked", "second"]));
    assert_eq!(
        server.request("tools/list", json!({}))["result"]["tools"][2],
        json!({"name": "second", "x": 1, "inputSchema": {"type": "object", "properties": {}}})
    );
    let mut runs: Vec<_> = scratch.read("runs").lines().map(String::from).collect();
    runs.sort();
    assert_eq!(runs, ["2 instructions", "2 instructions", "2 list", "2 list"]);

    assert_eq!(
        server.call("checked", json!({"a": "'$x"}))["result"],
        json!({"content": [], "got": {"a": "'$x"}, "_meta": {"k": 1}})
    );
    assert_eq!(
        server.request("tools/call", modern(json!({"name": "second"})))["result"]["_meta"].as_object().unwrap().len(),
        2
    );
    assert_holds(&scratch.read("log"), "stderr: aside");
    assert_eq!(server.error_text("checked", json!({})), "Missing required parameter(s): a.");
    assert_holds(&server.error_text("second", json!({"a": "x".repeat(200_000)})), "its arguments are too large");
    assert_eq!(server.request("resources/templates/list", json!({}))["result"], json!({"resourceTemplates": []}));
}

#[test]
fn a_provider_in_bash_mcps_style_and_one_in_another_language_run_unchanged() {
    if find_program("jq").is_none() || find_program("perl").is_none() {
        return skip("needs jq and perl");
    }
    let scratch = Scratch::new();
    scratch.write_executable(
        "tools/sum.sh",
        r#"#!/usr/bin/env bash
        set -Eeuom pipefail
        case "$1" in
        list) jq -cn '{name: "sum", inputSchema: {type: "object", properties: {}, required: []}}' ;;
        sum) jq -c '{content: [{type: "text", text: (.a + .b | tostring)}], isError: false}' <<<"$2" ;;
        *) exit 1 ;;
        esac"#,
    );
    let perl = r#"#!/usr/bin/env perl
        print $ARGV[0] eq "list" ? '{"name":"perl"}' : '{"content":[{"type":"text","text":"camel"}],"isError":false}';"#;
    scratch.write_executable("tools/perl", perl);
    let mut server = serve(&scratch);
    assert_eq!([server.text("sum", json!({"a": 40, "b": 2})), server.text("perl", json!({}))], ["42", "camel"]);
    assert_eq!(scratch.read("hooks"), "sum\nperl\n");
}

#[test]
fn a_failed_call_gets_bash_mcps_error() {
    let cases = [
        ("echo out; echo err >&2; exec >&-; exit 3", "Tool 't' failed (exit 3): out\nerr"),
        ("echo words", "Tool 't' returned invalid JSON: "),
        (r#"echo '{"content":["bare"]}'"#, "Tool 't' returned invalid JSON:\n{"),
        ("echo {}", "Tool 't' returned invalid JSON:\n{}"),
    ];
    let scratch = Scratch::new();
    let mut server = scratch.serve("MCP_TOOLS_DIR=tools");
    assert_eq!(names(&mut server), json!([]));
    for (body, message) in cases {
        provide(&scratch, "p", &listing("t"), body);
        let error = server.call("t", json!({}))["error"].take();
        assert!(error["code"] == -32603 && error["message"].as_str().unwrap().starts_with(message), "{error}");
    }
}

#[test]
fn a_bad_list_fails_the_listing_but_no_other_tool() {
    let cases = [
        ("echo broken >&2; exit 1", "Tool listing failed: DIR/z: broken"),
        ("echo '{'", "Tool listing failed: DIR/z: invalid JSON (slurp failed): "),
        ("echo '[]'", "Tool listing failed: DIR/z: cannot extract name: "),
        ("echo '{}'", "Tool listing failed: DIR/z: missing name in definition"),
        ("echo $$ >pid; exec sleep 600", "Tool listing failed: DIR/z: timed out"),
        (&listing("own"), "Duplicate tool names: own:DIR/z,"),
        (&listing("twice").repeat(2).replace("'echo", "';echo"), "Duplicate tool names: twice:DIR/z,DIR/z"),
    ];
    let scratch = Scratch::new();
    provide(&scratch, "a", &listing("good"), r#"echo '{"content":[]}'"#);
    let mut server = scratch.serve("MCP_TOOLS_DIR=tools; mcp_tool own Mine; tool_own() { echo own; }");
    let folder = scratch.path.join("tools").display().to_string();
    for (list, message) in cases {
        provide(&scratch, "z", list, "false");
        assert_eq!(server.text("own", json!({})), "own");
        let error = server.request("tools/list", json!({}))["error"].take();
        assert!(
            error["code"] == -32603 && error["message"].as_str().unwrap().starts_with(&message.replace("DIR", &folder)),
            "{error}"
        );
        assert_eq!(
            (server.text("own", json!({})), &server.call("good", json!({}))["result"]),
            ("own".into(), &json!({"content": []}))
        );
    }
    assert!(!is_alive(scratch.await_line("pid").parse().unwrap()));
    server.await_stderr("z: cannot list its tools: timed out");
    assert_eq!(
        server.call("twice", json!({}))["error"]["message"],
        format!("Tool name 'twice' duplicated (twice:{folder}/z,{folder}/z)")
    );
}

#[test]
fn limits_and_containment_apply_to_providers() {
    let scratch = Scratch::new();
    provide(&scratch, "a", &listing("slow"), "echo $$ >pid; exec sleep 600");
    provide(
        &scratch,
        "b",
        &listing("big"),
        r#"printf '{"content":[{"type":"text","text":"%012000000d"},{"type":"text","text":"short"}],"isError":false}' 0"#,
    );
    let mut server = scratch.serve("MCP_TOOLS_DIR=tools");
    server.send(call_line(1, "slow", json!({})));
    let pid = scratch.await_line("pid").parse().unwrap();
    server.cancel(1);
    let content = server.call("big", json!({}))["result"]["content"].take();
    let cut = content[0]["text"].as_str().unwrap();
    assert!(cut.contains("bytes left out") && cut.len() > 10_000_000 && content[1]["text"] == "short");
    assert!(!is_alive(pid));
    assert_holds(&scratch.serve("MCP_TOOLS_DIR=tools MCP_CALL_TIMEOUT=0.1").error_text("slow", json!({})), "timed out");
}

#[test]
fn adding_or_removing_a_provider_is_announced() {
    let scratch = Scratch::new();
    let mut server = serve(&scratch);
    initialize(&mut server, "2025-11-25");
    server.ping();
    provide(&scratch, "p", &listing("new"), "false");
    assert_eq!(server.receive()["method"], "notifications/tools/list_changed");
    assert_eq!(names(&mut server), json!(["own", "new"]));
    std::fs::remove_file(scratch.path.join("tools/p")).unwrap();
    assert_eq!(server.receive()["method"], "notifications/tools/list_changed");
    assert_eq!(names(&mut server), json!(["own"]));
    server.finish();
    scratch.assert_nothing_left();
}

#[test]
fn a_list_that_failed_is_tried_again() {
    let scratch = Scratch::new();
    provide(&scratch, "p", &format!("[ -e up ] || exit 1; {}", listing("t")), r#"echo '{"content":[]}'"#);
    let mut servers = [(); 3].map(|()| serve(&scratch));
    crate::revisions::initialize(&mut servers[2], "2025-11-25");
    for server in &mut servers {
        assert_eq!(server.request("tools/list", json!({}))["error"]["code"], -32603);
    }
    scratch.write("up", "");
    assert_eq!(names(&mut servers[0]), json!(["own", "t"]));
    assert_eq!(servers[1].call("t", json!({}))["result"], json!({"content": []}));
    assert_eq!(servers[2].receive()["method"], "notifications/tools/list_changed");
}

#[test]
fn a_result_that_clients_refuse_is_an_error_that_names_the_provider() {
    let cases = [
        (r#"{"content":[{"type":"text"}]}"#, "content[0].text is missing"),
        (r#"{"content":[{"type":"text","text":1}]}"#, "content[0].text must be a string"),
        (r#"{"content":[{"type":"image","data":"*","mimeType":"image/png"}]}"#, "content[0].data must be base64"),
        (r#"{"content":[{"type":"resource","resource":{"uri":"a:b"}}]}"#, "content[0].resource.text is missing"),
        (r#"{"content":[{"type":"video"}]}"#, "content[0].type must be"),
        (r#"{"content":[],"isError":null}"#, "isError must be true or false"),
    ];
    let scratch = Scratch::new();
    provide(&scratch, "p", &listing("t"), "cat ~/result");
    let mut server = serve(&scratch);
    for (result, defect) in cases {
        scratch.write("result", result);
        let error = server.call("t", json!({}))["error"].take();
        assert_eq!(error["code"], -32603);
        assert_holds(error["message"].as_str().unwrap(), &format!("/tools/p: {defect}"));
    }
}
