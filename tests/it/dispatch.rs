//! Which function runs, in what surroundings, and the before-tool hook.

use crate::assert_holds;
use crate::support::{Scratch, Server, text};
use serde_json::json;

#[test]
fn only_a_declared_function_runs() {
    let scratch = Scratch::with_names(&["program", "alias", "get-user.v2"]);
    scratch.write_executable("bin/tool_program", "#!/bin/sh\necho ran");
    let mut server = scratch.serve(
        r#"PATH=$PWD/bin:$PATH
        tool_hidden() { echo ran; }
        tool_get-user.v2() { echo user; }
        shopt -s expand_aliases; alias tool_alias='echo ran' tool_get-user.v2='echo alias'"#,
    );
    for name in ["program", "alias", "hidden"] {
        assert_eq!(
            server.call(name, json!({}))["error"],
            json!({"code": -32601, "message": format!("Tool not found: {name}")})
        );
    }
    assert_eq!(server.text("get-user.v2", json!({})), "user");
}

#[test]
fn a_list_that_cannot_vouch_for_a_call_stops_it() {
    let entry = json!({"name": "t", "inputSchema": {"type": "object"}});
    let cases = [
        (json!([]), "the tool list at tools.json is missing or does not hold one JSON object."),
        (json!({"tools": [entry, 5]}), "the tool list at tools.json does not hold a usable tools list."),
        (json!({"tools": [entry, entry]}), "the tool list at tools.json declares it more than once."),
        (json!({"tools": [null, {"name": "t"}]}), "its entry in tools.json declares no inputSchema."),
    ];
    let scratch = Scratch::with_names(&[]);
    let mut server = scratch.serve("tool_t() { echo ran; }");
    for (list, cause) in cases {
        scratch.write("tools.json", list.to_string());
        assert_eq!(server.error_text("t", json!({})), format!("Cannot validate arguments for t: {cause}"));
    }
    scratch.write("tools.json", json!({"tools": {"any": entry}}).to_string());
    assert_eq!(server.text("t", json!({})), "ran");
    assert_eq!(server.request("tools/list", json!({}))["result"], json!({"tools": [entry]}));
}

#[test]
fn a_tool_runs_as_the_contract_says() {
    let cases = [
        ("false; echo on", Ok("on")),
        ("set -e; echo a; false; echo b", Err("a")),
        ("set -e; return 3", Err("")),
        ("echo a; exit 0", Ok("a")),
        ("echo a; exit 200", Err("a")),
        ("echo a; sh -c 'kill -KILL $PPID'", Err("a")),
        ("false | true", Err("")),
        ("[[ $- == *u* && $- != *[em]* ]]", Ok("")),
        ("read -r line || echo eof", Ok("eof")),
        ("echo a; trap 'echo bye' EXIT", Ok("a\nbye")),
        ("echo a; trap 'exit 4' EXIT", Err("a")),
        ("echo a; trap 'sleep 0.05; echo late' EXIT; exit", Ok("a\nlate")),
        ("sleep 0.01 & wait; echo waited", Ok("waited")),
        ("wait; echo waited", Ok("waited")),
        ("echo $((server == $$)) ${list[1]} $#", Ok("1 b 1")),
        ("echo $((counter += 1))", Ok("1")),
        ("echo $((counter += 1))", Ok("1")),
        ("cd \"$MCP_CALL_TMPDIR\"; ls -A; ls -ld . .. | cut -c1-10", Ok("drwx------\ndrwx------")),
        ("sh -c 'case $MCP_CALL_TMPDIR in \"$TMPDIR\"/mcp-call.*/tmp) echo shaped; esac'", Ok("shaped")),
        ("mkdir -p \"$MCP_CALL_TMPDIR/a/b\"; chmod 0 \"$MCP_CALL_TMPDIR/a/b\" \"$MCP_CALL_TMPDIR/a\"", Ok("")),
        (
            "for signal in INT QUIT TERM HUP PIPE; do $BASH -c \"trap exit $signal; kill -$signal \\$\\$; echo ignored $signal\"; done",
            Ok(""),
        ),
        ("compgen -v | grep -v '^_mcp_' | grep '^[a-z]' | xargs", Ok("counter list server")),
    ];
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve("server=$$ list=(a b) counter=0\ntool_t() { eval \"$(<body)\"; }");
    for (body, expected) in cases {
        scratch.write("body", body);
        match expected {
            Ok(text) => assert_eq!(server.text("t", json!({})), text, "{body}"),
            Err(text) => assert_eq!(server.error_text("t", json!({})), format!("Error executing t: {text}"), "{body}"),
        }
        assert!(!scratch.has_call_directory(), "{body}");
    }
    assert!(!scratch.read("log").contains("WARN"));
}

#[test]
fn a_tool_that_forks_nothing_still_waits_for_its_exit_trap() {
    let scratch = Scratch::with_names(&["t"]);
    let mut server =
        scratch.serve("tool_t() { trap 'for ((i = 0; i < 5000; i++)); do :; done; echo late; exit 2' EXIT; }");
    for _ in 0..5 {
        assert_eq!(server.error_text("t", json!({})), "Error executing t: late");
    }
}

#[test]
fn each_call_draws_its_own_random_numbers() {
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve("tool_t() { echo $RANDOM $RANDOM; }");
    let drawn: std::collections::HashSet<_> = (0..20).map(|_| server.text("t", json!({}))).collect();
    assert!(drawn.len() > 15, "{drawn:?}");
}

#[test]
fn a_relative_tmpdir_gives_an_absolute_directory_and_a_missing_one_an_error() {
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve(r#"TMPDIR=tmp; tool_t() { echo "$MCP_CALL_TMPDIR"; }"#);
    assert!(server.text("t", json!({})).starts_with(&format!("{}/tmp/mcp-call.", scratch.path.display())));
    std::fs::remove_dir_all(scratch.path.join("tmp")).unwrap();
    assert_eq!(server.error_text("t", json!({})), "Cannot run t: its call directory could not be created.");
    assert_holds(&scratch.read("log"), "[ERROR] Tool t not run: cannot create its call directory in ");
    std::fs::create_dir(scratch.path.join("tmp")).unwrap();
    server.text("t", json!({}));
}

#[test]
fn the_hook_decides_whether_the_tool_runs() {
    let ended = "mcp_before_tool_call ended the call instead of returning; tool t did not run.";
    let cases = [
        ("echo out; echo err >&2", Ok("ran {}")),
        ("arguments=x func_name=y; set -- a b", Ok("ran {}")),
        ("greeting=changed; cd /; PATH=; printf() { :; }; set() { :; }; exec >/dev/null", Ok("changed {}")),
        ("set -efx +u -o noclobber; shopt -s nullglob extglob", Ok("ran {}")),
        ("trap 'echo bye' EXIT", Ok("ran {}\nbye")),
        ("echo \"no $1 $2\"; echo err >&2; return 3", Err("Error executing t: no t {}\nerr".to_owned())),
        ("set -e; echo no; return 3", Err("Error executing t: no".into())),
        ("set -eE; echo no; return 3", Err("Error executing t: no".into())),
        ("set -e; false; echo unreached", Err(ended.into())),
        ("exit 0", Err(ended.into())),
        ("echo why; exit 3", Err(format!("{ended}\nwhy"))),
        ("sh -c 'kill -KILL $PPID'", Err("mcp_before_tool_call was killed by signal 9; tool t did not run.".into())),
    ];
    let scratch = Scratch::with_names(&["t"]);
    for (body, expected) in cases {
        let mut server = scratch.serve(&format!(
            r#"greeting=ran
            mcp_before_tool_call() {{ {body}; }}
            tool_t() {{ false; [[ $- == *u* && $- != *[efxCm]* ]] && ! shopt -q nullglob && echo "$greeting $1"; }}"#
        ));
        match expected {
            Ok(text) => assert_eq!(server.text("t", json!({})), text, "{body}"),
            Err(text) => assert_eq!(server.error_text("t", json!({})), text, "{body}"),
        }
        server.finish();
    }
    assert_holds(&scratch.read("log"), "[ERROR] before-tool hook refused tool t (status 3)");
    assert_holds(
        &scratch.read("log"),
        "[ERROR] Before-tool hook mcp_before_tool_call for tool t was killed (status 137)",
    );
}

#[test]
fn the_hook_sees_only_valid_calls_and_their_whole_arguments() {
    let scratch = Scratch::with_tools(json!([{"name": "t", "inputSchema": {"type": "object", "required": ["s"]}}]));
    let mut server = scratch.serve(r#"mcp_before_tool_call() { echo "${#2}" >>hooks; }; tool_t() { echo "${#1}"; }"#);
    server.error_text("t", json!({}));
    assert_eq!(server.text("t", json!({"s": "x".repeat(200_000)})), "200008");
    assert_eq!(scratch.read("hooks"), "200008\n");
}

#[test]
fn a_lane_that_loses_a_fifo_as_it_starts_is_replaced() {
    let scratch = Scratch::with_names(&["t"]);
    for fifo in ["reports", "notices", "requests", "jobs", "answers", "tickets"] {
        let mut command = scratch.script(&format!(
            r#"tool_t() {{ local a; mcp_args "$1" a; echo "$a"; }}
            set -T; trap '[[ ${{FUNCNAME[0]-}} != _mcp_start_lane || -e {fifo} ]] || mv tmp/*/{fifo} .' DEBUG
            run_mcp_server"#
        ));
        let mut server = Server::start(command.env("MCP_CORE_FIFOS", "1"));
        assert_eq!(server.text("t", json!({"a": fifo})), fifo);
        server.finish();
        assert!(scratch.has(fifo));
        scratch.assert_nothing_left();
    }
}

#[test]
fn a_worker_that_loses_the_fifo_for_its_output_gives_no_empty_result() {
    let scratch = Scratch::with_names(&["t"]);
    let mut command = scratch.script(
        r#"tool_t() { echo whole; }
        set -T; trap '[[ ${FUNCNAME[0]-} != _mcp_start_lane || -e 1 ]] || mv tmp/*/1 .' DEBUG
        run_mcp_server"#,
    );
    let mut server = Server::start(command.env("MCP_CORE_FIFOS", "1"));
    let first = server.call("t", json!({}));
    assert!(first["result"]["isError"] == true || text(&first) == "whole", "{first}");
    assert_eq!(server.text("t", json!({})), "whole");
    server.finish();
    assert!(scratch.has("1"));
    scratch.assert_nothing_left();
}
