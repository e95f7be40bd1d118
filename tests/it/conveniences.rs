//! `--returns`, `mcp_rows`, `mcp_state_dir`, `MCP_TRACE_FILE` and `config`.

use crate::assert_holds;
use crate::support::{Random, Scratch, Server, call_line, signal};
use serde_json::{Value, json};
use std::os::unix::fs::PermissionsExt;

fn mode(path: impl AsRef<std::path::Path>) -> u32 {
    std::fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn returns_builds_an_output_schema_that_is_enforced() {
    let scratch = Scratch::new();
    let mut server = scratch.serve(
        r#"mcp_tool t T --returns 'count:integer How many' --returns 'rows:object[]?' n
        tool_t() { mcp_json count:="$n" rows:="$(printf 'a\t1\n' | mcp_rows name size:integer)"; }"#,
    );
    let schema = server.request("tools/list", json!({}))["result"]["tools"][0]["outputSchema"].take();
    assert_eq!(
        (&schema["required"], &schema["properties"]["count"]["description"]),
        (&json!(["count"]), &json!("How many"))
    );
    let expected = json!({"count": 2, "rows": [{"name": "a", "size": 1}]});
    assert_eq!(server.call("t", json!({"n": "2"}))["result"]["structuredContent"], expected);
    assert_holds(&server.error_text("t", json!({"n": "true"})), "count expected integer");
}

#[test]
fn rows_are_typed_and_a_line_that_does_not_fit_is_named() {
    let cases = [
        ("a", "", 0, "[]"),
        ("a", "\n", 0, "[]"),
        ("a b", "1\t\r\n\r\n\n", 0, r#"[{"a":"1","b":""}]"#),
        ("a b:integer", "\u{feff} x\t 007\r\n\t-1", 0, r#"[{"a":" x","b":7},{"a":"","b":-1}]"#),
        ("a:number b:boolean c:json", "-.5\t0\t[null]\n", 0, r#"[{"a":-0.5,"b":false,"c":[null]}]"#),
        ("a:integer 'b:integer?'", "12345678901234567890123\t\n", 0, r#"[{"a":12345678901234567890123}]"#),
        ("a b", "1\t2\n1\t2\t3\n", 1, r#"line 2, "1\t2\t3": it has 3 tab-separated value(s), not 2"#),
        ("a:integer", "1\n1.5\n", 1, "line 2, \"1.5\": a is not of type integer"),
        ("a:number", ".\n", 1, "not of type number"),
        ("a b:number", "1\t\n", 1, "write b:number?"),
        ("a:int", "", 2, "with a type of string, integer"),
        ("a a", "", 2, "a is named twice"),
    ];
    let scratch = Scratch::new();
    for (fields, input, status, expected) in cases {
        let ran = scratch.run(&mut scratch.script(&format!("mcp_rows {fields}")), input);
        assert_eq!(
            (ran.outcome().0, ran.stdout.trim_end()),
            (status, if status == 0 { expected } else { "" }),
            "{input:?}"
        );
        assert_holds(&ran.stderr, if status == 0 { "" } else { expected });
    }
    let mut random = Random::new(15);
    let mut text = || random.text(&["a", " ", "\"", "\\", "$(x)", "é", "😀", "\u{1}", "null", "1"], 5);
    let rows: Vec<_> = (0..2000).map(|_| (text(), text())).collect();
    let input: String = rows.iter().map(|(a, b)| format!("{a}\t{b}\n")).collect();
    let output: Value = scratch.run(&mut scratch.script("mcp_rows a b"), input).stdout.parse().unwrap();
    assert_eq!(output, rows.iter().map(|(a, b)| json!({"a": a, "b": b})).collect::<Value>());
}

#[test]
fn state_is_private_and_lasts_exactly_as_long_as_the_server() {
    let tools = r#"mcp_tool add A; tool_add() { state=$(mcp_state_dir); printf x >>"$state/n"; echo "$state"; }
        mcp_tool nested N; tool_nested() { handle_tools_call 1 '{"name":"add"}' >/dev/null; cat "$(mcp_state_dir)/n"; }"#;
    for ending in [0, libc::SIGTERM, libc::SIGKILL] {
        let scratch = Scratch::new();
        let mut server = scratch.serve(tools);
        assert_eq!(mode(server.text("add", json!({}))), 0o700);
        assert_eq!([(); 2].map(|()| server.text("nested", json!({}))), ["xx", "xxx"]);
        if ending == 0 {
            server.finish()
        } else {
            signal(server.pid, ending)
        }
        server.wait();
        scratch.assert_nothing_left();
    }
    assert_holds(&Scratch::new().run_script("mcp_state_dir").stderr, "use it inside a tool");
}

#[test]
fn state_that_is_first_made_after_the_helper_was_killed_goes_too() {
    let scratch = Scratch::new();
    let mut server = scratch.serve(
        r#"mcp_tool t T
        tool_t() { trap 'mcp_state_dir >made' EXIT; sleep 60 & echo "$_mcp_pid" >helper; wait; }"#,
    );
    server.send(call_line(1, "t", json!({})));
    signal(scratch.await_line("helper").parse().unwrap(), libc::SIGKILL);
    server.wait();
    assert_holds(&scratch.read("made"), "mcp-call.");
    scratch.assert_nothing_left();
}

#[test]
fn the_trace_has_every_message_whole_in_a_private_file() {
    let scratch = Scratch::new();
    let trace = scratch.write("trace", "");
    let mut server = scratch.serve(r#"MCP_TRACE_FILE=trace; mcp_tool t T a; tool_t() { echo "$a"; }"#);
    let long = "é".repeat(100_000);
    let replies = [server.call("t", json!({"a": long})), server.exchange("not \"JSON")];
    server.finish();
    let lines: Vec<Value> = scratch.read("trace").lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(lines.iter().map(|line| line["direction"].clone()).collect::<Vec<_>>(), ["in", "out", "in", "out"]);
    assert_eq!(
        (&lines[0]["message"]["params"]["arguments"]["a"], &lines[2]["text"]),
        (&json!(long), &json!("not \"JSON"))
    );
    assert_eq!([1, 3].map(|at| lines[at]["message"].clone()), replies);
    let shape = lines[0]["time"].as_str().unwrap().replace(|c: char| c.is_ascii_digit(), "0");
    assert_eq!((shape.as_str(), mode(trace)), ("0000-00-00T00:00:00.000Z", 0o600));

    let mut server = scratch.serve("MCP_TRACE_FILE=missing/trace; mcp_define_tools []");
    server.ping();
    server.await_stderr("cannot write MCP_TRACE_FILE");
}

#[test]
fn the_printed_set_up_starts_the_server_from_anywhere() {
    let scratch = Scratch::new();
    scratch.script("mcp_tool t T; tool_t() { echo ran; }; cd /; run_mcp_cli \"$@\"");
    scratch.write("my \"ops\".sh", scratch.read("server.sh"));
    let config =
        |host| scratch.run(scratch.command(crate::support::bash()).args(["./my \"ops\".sh", "config", host]), "");
    for (host, key) in
        [("claude", "mcpServers"), ("gemini", "mcpServers"), ("cursor", "mcpServers"), ("vscode", "servers")]
    {
        let entry = config(host).stdout.parse::<Value>().unwrap()[key]["my--ops-"].take();
        let mut command = scratch.command(entry["command"].as_str().unwrap());
        command.current_dir("/").args(entry["args"].as_array().unwrap().iter().flat_map(Value::as_str));
        assert_eq!(Server::start(&mut command).text("t", json!({})), "ran");
    }
    let toml = format!(
        "[mcp_servers.my--ops-]\ncommand = \"bash\"\nargs = [\"{}/my \\\"ops\\\".sh\"]\n",
        scratch.path.display()
    );
    assert_eq!(config("codex").outcome(), (0, &*toml));
    assert_holds(&config("claud").stderr, "claude");
}
