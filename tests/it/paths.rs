//! A tool runs in the same way on every path.

use crate::support::{Scratch, Server};
use serde_json::{Value, json};

/// Each body, whether it fails, and its text.
const TOOLS: [(&str, bool, &str); 14] = [
    (r#"echo "$name $# ${#list[@]} ${list[1]}""#, false, "it's é 1 2 b c"),
    (r#"local text; mcp_args "$1" text=/name; mcp_json text="$text""#, false, r#"{"text":"it's é"}"#),
    (r#"echo "$(mcp_json list@=list)" | cat"#, false, r#"{"list":["a","b c"]}"#),
    (r#"trap 'echo "bye $name"' EXIT; echo hi"#, false, "hi\nbye it's é"),
    (r#"local mine=x; trap 'echo "returned $mine"' RETURN"#, false, "returned x"),
    ("echo out; echo err >&2; return 3", true, "out\nerr"),
    (r#"trap 'echo "$name"' EXIT; set -e; false; echo unreached"#, true, "it's é"),
    ("echo before; exit 0", false, "before"),
    (r#"echo "${FUNCNAME[*]:0:2} ${-//[BhE]/}"; trap -p RETURN DEBUG EXIT"#, false, "tool_t _mcp_lane eu"),
    ("kill -0 $! 2>/dev/null || echo dead; jobs; wait", false, "dead"),
    ("read -r line || echo eof", false, "eof"),
    ("env | grep -c '^_mcp\\|^name=' || ls -A \"$MCP_CALL_TMPDIR\"", false, "0"),
    ("eval say; echo \"$global\"", false, "aliased\nunexported"),
    ("echo a > >(cat); sleep 0.01 &", false, "a"),
];

#[test]
fn every_path_gives_the_same_results() {
    let scratch = Scratch::new();
    for (body, fails, expected) in TOOLS {
        let mut results: Vec<Value> = Vec::new();
        for (hook, fifos) in
            ["", "mcp_before_tool_call() { echo dropped; }"].iter().flat_map(|hook| [(hook, "0"), (hook, "1")])
        {
            let mut command = scratch.script(&format!(
                r#"{hook}
                global=unexported; shopt -s expand_aliases; alias say='echo aliased'
                mcp_tool t T name 'list:string[]' padding
                tool_t() {{ {body}
                }}
                case ${{1-}} in direct) handle_tools_call 1 "$(cat)" ;; *) run_mcp_cli "$@" ;; esac"#
            ));
            let mut server = Server::start(command.env("MCP_CORE_FIFOS", fifos));
            for padding in [0, 0, 1100, 70_000] {
                let arguments = json!({"name": "it's é", "list": ["a", "b c"], "padding": "x".repeat(padding)});
                results.push(server.call("t", arguments.clone())["result"].take());
                let run = |words: &[&str], input: &Value| -> Value {
                    let mut command = scratch.command(crate::support::bash());
                    command.arg(scratch.path.join("server.sh")).args(words).env("MCP_CORE_FIFOS", fifos);
                    scratch.run(&mut command, input.to_string()).stdout.parse().unwrap()
                };
                results.push(run(&["direct"], &json!({"name": "t", "arguments": arguments}))["result"].take());
                results.push(run(&["call", "t", "-", "--json"], &arguments));
            }
            server.finish();
        }
        let text = results[0]["content"][0]["text"].as_str().unwrap();
        assert!(
            results[0]["isError"] == fails && if fails { text.contains(expected) } else { text == expected },
            "{body}: {text}"
        );
        results.iter().enumerate().for_each(|(path, result)| assert_eq!(*result, results[0], "{body}: path {path}"));
    }
    scratch.assert_nothing_left();
}
