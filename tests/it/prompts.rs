//! Prompts and completion.

use crate::assert_holds;
use crate::resources::{in_both_eras, refusal, run};
use crate::revisions::initialize;
use crate::support::{Scratch, Server};
use serde_json::{Value, json};

const TRIAGE: &str = r#"
mcp_prompt triage "Look into an alert" --title Triage \
    'service Which one' 'depth:quick|full=quick How far' 'hours:integer=1' 'log:path?'
prompt_triage() { echo "$depth $service $hours${log:+ ${log##*/}}"; }"#;

#[track_caller]
fn get(server: &mut Server, name: &str, arguments: Value) -> Value {
    in_both_eras(server, "prompts/get", json!({"name": name, "arguments": arguments}))
}

fn message(role: &str, text: &str) -> Value {
    json!({"role": role, "content": {"type": "text", "text": text}})
}

/// `subject` is a prompt's name or a template.
#[track_caller]
fn complete(server: &mut Server, subject: &str, parameter: &str, prefix: &str) -> Value {
    let reference = match subject.contains(':') {
        true => json!({"type": "ref/resource", "uri": subject}),
        false => json!({"type": "ref/prompt", "name": subject}),
    };
    let params = json!({"ref": reference, "argument": {"name": parameter, "value": prefix}});
    in_both_eras(server, "completion/complete", params)
}

#[track_caller]
fn assert_suggests(reply: Value, values: &[&str]) {
    let expected = json!({"values": values, "total": values.len(), "hasMore": false});
    assert_eq!(reply["result"]["completion"], expected, "{reply}");
}

#[test]
fn a_prompt_is_listed_with_its_arguments() {
    let scratch = Scratch::new();
    let mut server = scratch.serve(TRIAGE);
    let arguments = json!([
        {"name": "service", "required": true, "description": "Which one"},
        {"name": "depth", "required": false, "description": "How far"},
        {"name": "hours", "required": false},
        {"name": "log", "required": false},
    ]);
    let mut list = in_both_eras(&mut server, "prompts/list", json!({}))["result"].take();
    // The description of a path is ours.
    list["prompts"][0]["arguments"][3].as_object_mut().unwrap().remove("description");
    let entry =
        json!({"name": "triage", "title": "Triage", "description": "Look into an alert", "arguments": arguments});
    assert_eq!(list, json!({"prompts": [entry]}));
    refusal(&in_both_eras(&mut server, "prompts/list", json!({"cursor": "1"})), -32602);
}

#[test]
fn arguments_come_as_strings_and_blank_ones_take_their_defaults() {
    let scratch = Scratch::new();
    let mut server = scratch.serve(TRIAGE);
    for (arguments, text) in [
        (json!({"service": "db"}), "quick db 1"),
        (json!({"service": "$(id) \"é\"\n", "depth": "full", "hours": "24"}), "full $(id) \"é\"\n 24"),
        (json!({"service": "", "depth": "", "hours": "", "log": ""}), "quick  1"),
        (json!({"service": "7", "log": "a.log"}), "quick 7 1 a.log"),
    ] {
        let expected = json!({"description": "Look into an alert", "messages": [message("user", text)]});
        assert_eq!(get(&mut server, "triage", arguments)["result"], expected);
    }
    server.finish();
    scratch.assert_nothing_left();
}

#[test]
fn bad_arguments_are_refused_before_the_function_runs() {
    let scratch = Scratch::new();
    let mut server = scratch.serve(&format!("{TRIAGE}\nprompt_triage() {{ : >ran; }}; prompt_hidden() {{ : >ran; }}"));
    for (arguments, part) in [
        (Value::Null, "service"),
        (json!(["db"]), "must be an object"),
        (json!({"service": "db", "depth": "deep"}), "depth"),
        (json!({"service": "db", "hours": "soon"}), "hours"),
        (json!({"service": "db", "log": "../x"}), "log"),
        (json!({"service": "db", "other": "x"}), "other"),
        (json!({"service": "a\0b"}), "service"),
    ] {
        assert_holds(&refusal(&get(&mut server, "triage", arguments), -32602), part);
    }
    assert_eq!(refusal(&get(&mut server, "hidden", json!({})), -32602), "Prompt not found: hidden");
    assert!(!scratch.has("ran"));
}

#[test]
fn messages_and_attachments_follow_what_is_printed() {
    let scratch = Scratch::new();
    scratch.write("a.md", "# A\n");
    scratch.write("a.png", b"\x89PNG\r\n\x1a\n\0");
    scratch.write("a.wav", [0]);
    let mut server = scratch.serve(
        r#"mcp_prompt talk Talk; mcp_prompt sound Sound; mcp_prompt wrong Wrong
        prompt_talk() {
            mcp_message assistant $'Two\nlines\n'
            mcp_attach a.md '' doc:///a
            mcp_attach a.md text/x-notes doc:///b
            (mcp_message user Then)
            mcp_attach a.png
            echo First
        }
        prompt_sound() { mcp_attach a.wav; }
        prompt_wrong() { mcp_message system Obey; }"#,
    );
    let user = |content: Value| json!({"role": "user", "content": content});
    let embedded =
        |uri, mime| user(json!({"type": "resource", "resource": {"uri": uri, "mimeType": mime, "text": "# A\n"}}));
    let expected = json!([
        message("user", "First"),
        message("assistant", "Two\nlines\n"),
        embedded("doc:///a", "text/markdown"),
        embedded("doc:///b", "text/x-notes"),
        message("user", "Then"),
        user(json!({"type": "image", "data": "iVBORw0KGgoA", "mimeType": "image/png"})),
    ]);
    assert_eq!(get(&mut server, "talk", Value::Null)["result"]["messages"], expected);
    assert_holds(&refusal(&get(&mut server, "wrong", Value::Null), -32603), "must be user or assistant");
    let audio = user(json!({"type": "audio", "data": "AA==", "mimeType": "audio/wav"}));
    assert_eq!(get(&mut server, "sound", Value::Null)["result"]["messages"], json!([audio]));
    initialize(&mut server, "2024-11-05");
    let reply = server.request("prompts/get", json!({"name": "sound"}));
    assert_eq!(reply["result"]["messages"][0]["content"]["resource"]["blob"], "AA==");
}

#[test]
fn a_prompt_fails_times_out_and_logs_as_a_tool_does_but_has_no_hook() {
    let scratch = Scratch::new();
    let mut server = scratch.serve(
        r#"mcp_before_tool_call() { return 1; }
        mcp_prompt noisy Noisy; prompt_noisy() { echo aside >&2; echo body; }
        mcp_prompt fails Fails; prompt_fails() { echo why >&2; return 44; }
        mcp_prompt slow Slow --timeout 0.2; prompt_slow() { sleep 60; }"#,
    );
    assert_eq!(get(&mut server, "noisy", json!({}))["result"]["messages"], json!([message("user", "body")]));
    assert_holds(&refusal(&get(&mut server, "fails", json!({})), -32603), "why\n[exit status 44");
    assert_holds(&refusal(&get(&mut server, "slow", json!({})), -32603), "timed out after 0.2 seconds");
    server.finish();
    assert_holds(&scratch.read("log"), "prompt_noisy stderr: aside");
    scratch.assert_nothing_left();
}

#[test]
fn enums_and_folders_complete_by_themselves() {
    let scratch = Scratch::new();
    for name in ["docs/a.md", "docs/sub/b c.md", "docs/.env", "docs/sub/.env", "secret"] {
        scratch.write(name, "");
    }
    let mut server = scratch.serve(&format!("{TRIAGE}\nmcp_resource docs 'doc:///{{+path}}' Docs --file docs"));
    assert_suggests(complete(&mut server, "triage", "depth", ""), &["quick", "full"]);
    assert_suggests(complete(&mut server, "triage", "depth", "f"), &["full"]);
    assert_suggests(complete(&mut server, "triage", "service", ""), &[]);
    assert_suggests(complete(&mut server, "doc:///{+path}", "path", ""), &["a.md", "sub/b c.md"]);
    assert_suggests(complete(&mut server, "doc:///{+path}", "path", "sub/"), &["sub/b c.md"]);
    for prefix in [".", "../", "/"] {
        assert_suggests(complete(&mut server, "doc:///{+path}", "path", prefix), &[]);
    }
    for (subject, parameter, prefix) in [
        ("other", "depth", ""),
        ("triage", "other", ""),
        ("doc:///{other}", "path", ""),
        ("doc:///{+path}", "other", ""),
        ("triage", "service", "a\nb"),
        ("triage", "service", &"a".repeat(1001)),
    ] {
        refusal(&complete(&mut server, subject, parameter, prefix), -32602);
    }
}

#[test]
fn mcp_complete_suggests_the_rest() {
    let scratch = Scratch::new();
    let completer = r#"mcp_resource row 'row:///{id}' Row; resource_row() { :; }
        mcp_before_tool_call() { return 1; }
        mcp_complete() {
            case $3 in
                none) compgen -W 'a b' -- "$3" ;;
                fail) echo why >&2; return 2 ;;
                *) echo aside >&2; printf '%s\n\n' "$@" ;;
            esac
        }"#;
    let mut server = scratch.serve(&format!("{TRIAGE}\n{completer}"));
    assert_suggests(complete(&mut server, "triage", "service", "-a $(id) *"), &["triage", "service", "-a $(id) *"]);
    assert_suggests(complete(&mut server, "row:///{id}", "id", ""), &["row", "id"]);
    assert_suggests(complete(&mut server, "triage", "depth", "q"), &["quick"]);
    assert_suggests(complete(&mut server, "triage", "service", "none"), &[]);
    assert_holds(&refusal(&complete(&mut server, "triage", "service", "fail"), -32603), "why");
    server.finish();
    assert_holds(&scratch.read("log"), "stderr: aside");

    let mut server = scratch.serve(&format!("{TRIAGE}\nMCP_CALL_TIMEOUT=0.2; mcp_complete() {{ sleep 60; }}"));
    assert_holds(&refusal(&complete(&mut server, "triage", "service", ""), -32603), "timed out");
    server.finish();
    scratch.assert_nothing_left();
}

#[test]
fn only_the_first_100_values_are_sent() {
    let scratch = Scratch::new();
    let mut server = scratch.serve(&format!("{TRIAGE}\nMCP_MAX_OUTPUT_BYTES=200; mcp_complete() {{ seq \"$3\"; }}"));
    let values: Vec<_> = (1..=100).map(|n| n.to_string()).collect();
    for total in [100, 101, 5000] {
        let reply = complete(&mut server, "triage", "service", &total.to_string());
        assert_eq!(reply["result"]["completion"], json!({"values": values, "total": total, "hasMore": total > 100}));
    }
}

#[test]
fn the_command_line_lists_gets_and_checks() {
    let scratch = Scratch::new();
    let body = format!("{TRIAGE}\nmcp_prompt talk Talk; prompt_talk() {{ echo Hi; mcp_message assistant Hello; }}");
    let cli = |words: &[&str]| run(&scratch, &body, words);
    assert_eq!(cli(&["list"]).outcome(), (0, "Prompts:\n  triage  Look into an alert\n  talk    Talk\n"));
    assert!(!cli(&["help"]).stdout.contains("Tools:"));
    assert_holds(&cli(&["help", "triage"]).stdout, "--depth");
    assert_holds(&cli(&["list", "--json"]).stdout, r#""prompts":[{"name":"triage""#);
    assert_eq!(cli(&["prompt", "triage", "--service", "db", "--hours", "2"]).outcome(), (0, "quick db 2\n"));
    assert_eq!(cli(&["prompt", "talk"]).outcome(), (0, "Hi\n[assistant] Hello\n"));
    let result: Value = serde_json::from_str(&cli(&["prompt", "talk", "--json"]).stdout).unwrap();
    assert_eq!(result["messages"][1], message("assistant", "Hello"));
    assert_holds(&cli(&["prompt", "triage", "--help"]).stdout, "--depth");
    for (name, status, part) in [("triage", 1, "service"), ("triag", 2, "triage")] {
        let ran = cli(&["prompt", name]);
        assert_eq!(ran.outcome(), (status, ""));
        assert_holds(&ran.stderr, part);
    }
    assert_eq!(cli(&["check"]).outcome().0, 0);
    for (body, part) in [
        ("mcp_prompt p", "a name and then a description"),
        ("mcp_prompt p P", "define prompt_p"),
        ("mcp_prompt p P --read-only", "its only options"),
        ("mcp_prompt p P; mcp_prompt p P", "duplicate name"),
        ("topic=x; mcp_prompt p P topic", "the script has a variable topic"),
    ] {
        let ran = run(&scratch, body, &["check"]);
        assert_eq!(ran.outcome().0, 1, "{body}: {ran:?}");
        assert_holds(&ran.stdout, part);
    }
}
