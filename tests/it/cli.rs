//! `run_mcp_cli`.

use crate::assert_holds;
use crate::support::{Ran, Scratch, Server, signal};
use serde_json::json;
use std::os::unix::process::ExitStatusExt;

const SERVER: &str = r#"
    mcp_tool echo "Prints its arguments" 'text? Any text' 'count:integer=1' 'dry-run:flag' 'ids:integer[]?' 'tags:string[]?' 'options:object?' 'mode:a|b?'
    tool_echo() { echo "$1"; }
    mcp_tool fail Fails
    mcp_tool lone "Has no function"
    tool_fail() { mcp_progress 1 2 half; echo why; return 1; }
    mcp_tool sleep Sleeps
    tool_sleep() { echo >started; sleep 600; }
    tool_sleep_cancel() { echo >hook; }
    mcp_tool big Floods
    tool_big() { printf '%03000000d' 0; [[ ! -e fail ]]; }
    run_mcp_cli "$@""#;

fn run(scratch: &Scratch, words: &str) -> Ran {
    scratch.run(scratch.script(SERVER).args(words.split(' ')), r#"{"text":"piped"}"#)
}

#[test]
fn flags_are_typed_by_the_schema() {
    let cases = [
        ("", "{}"),
        (" --text 007 --count 7", r#"{"text":"007","count":7}"#),
        (" --text=--json --dry-run --mode a", r#"{"text":"--json","dry-run":true,"mode":"a"}"#),
        (" --dry_run false --text true", r#"{"dry-run":false,"text":"true"}"#),
        (" --no-dry-run --count -1", r#"{"dry-run":false,"count":-1}"#),
        (" --ids 1 --ids [2,3] --tags [x] --options {\"a\":1}", r#"{"ids":[1,2,3],"tags":["[x]"],"options":{"a":1}}"#),
        (" {\"count\":2}", r#"{"count":2}"#),
        (" -", r#"{"text":"piped"}"#),
        (" --json", r#"{"content":[{"type":"text","text":"{}"}],"isError":false}"#),
    ];
    let scratch = Scratch::new();
    for (words, printed) in cases {
        let ran = run(&scratch, &format!("call echo{words}"));
        assert_eq!((ran.outcome(), &*ran.stderr), ((0, &*format!("{printed}\n")), ""), "{words}");
    }
    scratch.assert_nothing_left();
}

#[test]
fn what_is_not_a_result_goes_to_stderr_with_its_status() {
    let cases = [
        ("call fail", 1, "[1/2] half\nError executing fail: why\n"),
        ("call echo --count many", 1, "count expected integer"),
        ("call echo --count 1.5", 1, "got number (non-integer) (1.5)"),
        ("call lone", 1, "define tool_lone"),
        ("call ecoh", 2, "unknown tool ecoh; did you mean echo?"),
        ("help ecoh", 2, "did you mean echo?"),
        ("call echo --cuont 1", 2, "unknown flag --cuont; did you mean --count?"),
        ("call echo --count", 2, "--count needs a value"),
        ("call echo --count 1 --count 2", 2, "given twice"),
        ("call echo {", 2, "not JSON"),
        ("call echo {} --count 1", 2, "not both"),
        ("call", 2, "usage: server.sh call TOOL"),
        ("lsit", 2, "unknown command lsit; did you mean list?"),
        ("echo", 2, "server.sh call echo"),
    ];
    let scratch = Scratch::new();
    for (words, status, message) in cases {
        let ran = run(&scratch, words);
        assert_eq!(ran.outcome(), (status, ""), "{words}");
        assert_holds(&ran.stderr, message);
    }
}

#[test]
fn help_and_lists_come_from_the_schemas() {
    let cases = [
        ("--help", "Usage: server.sh COMMAND"),
        ("list", "echo   Prints its arguments\nfail   Fails\n"),
        ("list --json", r#"{"tools":[{"name":"echo","#),
        ("help echo", "--count INTEGER   (default: 1)"),
        ("call echo --help", "--ids INTEGER     (repeatable)"),
    ];
    let scratch = Scratch::new();
    for (words, part) in cases {
        let ran = run(&scratch, words);
        assert_eq!((ran.outcome().0, &*ran.stderr), (0, ""));
        assert_holds(&ran.stdout, part);
    }
    for words in [&[][..], &["serve"]] {
        assert_eq!(Server::start(scratch.script(SERVER).args(words)).text("echo", json!({})), "{}");
    }
}

#[test]
fn ctrl_c_cancels_and_a_closed_pipe_is_quiet() {
    let scratch = Scratch::new();
    let mut call = Server::start(scratch.script(SERVER).args(["call", "sleep"]));
    scratch.await_line("started");
    signal(-call.pid, libc::SIGINT);
    assert_eq!(call.wait().0.signal(), Some(libc::SIGINT));
    assert!(scratch.has("hook"));
    scratch.assert_nothing_left();

    let ran =
        scratch.run(scratch.command(crate::support::bash()).args(["-c", "$BASH server.sh call big | head -c 3"]), "");
    assert_eq!((&*ran.stdout, &*ran.stderr), ("000", ""));
}

#[test]
fn an_error_text_waits_for_a_slow_reader() {
    let scratch = Scratch::new();
    scratch.write("fail", "");
    scratch.script(SERVER);
    let pager = "$BASH server.sh call big 2>&1 | { read -r -n 1; sleep 0.5; cat; }";
    assert!(scratch.run(scratch.command(crate::support::bash()).args(["-c", pager]), "").stdout.len() > 3_000_000);
}

#[test]
fn every_command_names_a_broken_tools_file() {
    let scratch = Scratch::new();
    scratch.write("tools.json", "{,}");
    for (words, status) in [("list", 1), ("call t", 1), ("help", 0)] {
        let ran = scratch.run_script(&format!("run_mcp_cli {words}"));
        assert_eq!(ran.outcome().0, status);
        assert_holds(&ran.stderr, "tools.json is not JSON: key must be a string at line 1 column 2");
    }
}

#[test]
fn check_finds_every_fault_in_one_run() {
    let object = |properties| json!({"type": "object", "properties": properties});
    let scratch = Scratch::with_tools(json!([
        {"name": "a", "inputSchema": object(json!({"p": {"pattern": "("}, "q": {"$ref": "#/no"}, "r": {"minimun": 1, "x-mine": 1}}))},
        {"name": "a", "inputSchema": object(json!({}))},
        {"name": "lonely", "inputSchema": {"type": "array"}},
    ]));
    scratch.write("config.json", "{,}");
    let ran = scratch.run_script(
        "MCP_MAX_PARALLEL=x\ntool_a() { :; }; tool_a_cancel() { :; }; tool_spare() { :; }\nrun_mcp_cli check",
    );
    let findings = [
        "fault: MCP_MAX_PARALLEL must be",
        "fault: config.json is not JSON: key must be a string at line 1 column 2",
        "fault: tools.json: tool a: inputSchema cannot be enforced: at #/properties/p, pattern (",
        "at #/properties/q, $ref #/no does not resolve",
        "at #/properties/r, minimun is not a keyword; write minimum",
        "tool a: duplicate name",
        "tool lonely: inputSchema.type must be \"object\"",
        "note: tools.json: tool lonely: some hosts refuse an array with no items",
        "tool lonely: no function runs it; define tool_lonely",
        "note: no tool declares the function tool_spare",
        "3 tool(s), 8 fault(s)",
    ];
    findings.iter().for_each(|finding| assert_holds(&ran.stdout, finding));
    assert_eq!((ran.outcome().0, ran.stdout.lines().count()), (1, findings.len()));
    assert_eq!(
        scratch.run_script("mcp_tool a A; tool_a() { :; }; tool_spare() { :; }; run_mcp_cli check").outcome().0,
        0
    );
}
