//! What a tool leaves running when it returns, and subshells that use our functions at awkward moments.

use crate::support::{Scratch, is_alive, scale, wait_until};
use crate::{AWAIT, assert_holds};
use serde_json::json;

#[test]
fn a_filter_on_the_output_may_finish() {
    let scratch = Scratch::with_names(&["t"]);
    let mut server =
        scratch.serve(r#"tool_t() { exec > >(while read -r l; do echo "$(date +%Y) $l"; done); seq 500; }"#);
    let text = server.text("t", json!({}));
    let numbers: Vec<usize> = text.lines().map(|line| line[5..].parse().unwrap()).collect();
    assert_eq!(numbers, (1..=500).collect::<Vec<_>>());
    assert_eq!(server.stderr(), "");
}

#[test]
#[cfg(target_os = "linux")]
fn a_slow_filter_finishes_or_the_result_says_that_it_was_cut() {
    let scratch = Scratch::with_names(&["slow", "stuck"]);
    let mut server = scratch
        .serve("tool_slow() { exec > >(sleep 0.2; cat); seq 3; }; tool_stuck() { exec > >(sleep 600; cat); seq 3; }");
    let text = server.text("slow", json!({}));
    assert!(text == "1\n2\n3" || text.starts_with("[output cut: "), "{text}");
    assert!(server.text("stuck", json!({})).starts_with("[output cut: "));
}

#[test]
fn a_job_that_is_stopped_is_not_passed_over_in_silence() {
    let scratch = Scratch::new();
    let mut server = scratch.serve(
        r#"mcp_tool inline I; mcp_tool structured S --output '{"type":"object"}'
        mcp_define_tools '[{"name":"json","inputSchema":{"type":"object"}}]'
        mcp_route_tool_call() { nohup sleep 600 & echo '{}'; }"#,
    );
    let note = "[the tool left processes running, which were stopped]";
    assert_eq!(server.text("inline", json!({})), format!("{{}}\n{note}"));
    assert_eq!(server.text("json", json!({})), "{}");
    let content = server.call("structured", json!({}))["result"]["content"].take();
    assert_eq!(content, json!([{"type": "text", "text": "{}"}, {"type": "text", "text": note}]));
    for name in ["inline", "json", "structured"] {
        server.await_stderr(&format!("{name} left processes running, which were stopped; wait for them, or"));
    }
}

#[test]
fn a_child_that_bash_does_not_count_as_a_job_is_gone_before_the_reply() {
    let sleeper = "sh -c 'echo $$ >pid; echo up; exec sleep 600'";
    let bodies = [
        format!(
            "shopt -s lastpipe 2>/dev/null || {{ ({sleeper} &) | read -r l; return; }}; {sleeper} | {{ read -r l; return; }}"
        ),
        format!("read -r l < <({sleeper})"),
        format!("l=$({sleeper} >/dev/null 2>&1 &); until [[ -s pid ]]; do :; done"),
    ];
    for body in bodies {
        let scratch = Scratch::with_names(&["t"]);
        let mut server = scratch.serve(&format!("tool_t() {{ {body}; }}"));
        for _ in 0..3 {
            scratch.write("pid", "");
            server.call("t", json!({}));
            assert!(!is_alive(scratch.await_line("pid").parse().unwrap()), "{body}");
        }
        server.finish();
        scratch.assert_nothing_left();
    }
}

#[test]
fn a_job_that_outlives_its_call_can_still_use_our_functions() {
    let (scratch, calls) = (Scratch::with_names(&["t"]), 300 * scale());
    let mut server = scratch.serve(
        r#"MCP_LOG_FILE= big=$(printf %070000d 0)
        tool_t() {
            mcp_args "$1" n; ((n % 10)) && big=
            set -m; { mcp_json n:="$n" big="$big" | cut -d , -f 1; mcp_json n:="$n" p="${big:0:2000}" | cut -d , -f 1; echo done; } >"out/$n" 2>&1 </dev/null &
        }"#,
    );
    scratch.write("out/0", "");
    (0..calls).for_each(|n| assert_eq!(server.text("t", json!({"n": n})), ""));
    for n in 0..calls {
        wait_until(&format!("job {n} is done"), || scratch.read(&format!("out/{n}")).ends_with("done\n"));
        assert_eq!(scratch.read(&format!("out/{n}")), format!("{{\"n\":{n}\n{{\"n\":{n}\ndone\n"));
    }
    server.finish();
    scratch.assert_nothing_left();
}

#[test]
fn subshells_that_ask_at_once_each_get_their_own_answer() {
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve(
        r#"tool_t() {
            for job in 1 2 3 4; do
                for ((i = 0; i < 30; i++)); do mcp_args "$1" "v=/$job"; [[ $v == "$job"* ]] || echo "wrong $v"; done &
            done
            wait; mcp_json a=b
        }"#,
    );
    let arguments = json!({"1": "1", "2": "2".repeat(5000), "3": "3", "4": "4".repeat(2000)});
    assert_eq!(server.text("t", arguments), r#"{"a":"b"}"#);
}

/// A DEBUG trap halts the victim before its Nth command inside `mcp_json`, for every N.
#[test]
fn a_subshell_that_is_stuck_or_killed_at_any_point_of_asking_holds_up_no_other() {
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve(&format!(
        r#"{AWAIT}
        halt() {{ echo >halted; exec sleep 600; }}
        tool_t() {{
            mcp_args "$1" steps; rm -f halted
            (set -T; trap '((--steps)) || halt' DEBUG; mcp_json victim=1 >/dev/null; trap - DEBUG; echo >through; halt) &
            await halted; mcp_json while=stuck
            {{ kill -KILL $!; wait; }} 2>/dev/null
            mcp_json after=killed; mcp_json and=again
        }}"#
    ));
    for steps in (1..200).take_while(|_| !scratch.has("through")) {
        let text = server.text("t", json!({"steps": steps}));
        assert_holds(&text, "{\"while\":\"stuck\"}\n");
        assert!(text.ends_with("{\"after\":\"killed\"}\n{\"and\":\"again\"}"), "{steps}: {text}");
    }
    assert!(scratch.has("through"));
}
