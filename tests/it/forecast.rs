//! `mcp_args` in a tool that opens with it, whose later jobs bring the answer along.

use crate::arguments::NASTY;
use crate::support::{Random, Scratch, scale};
use serde_json::{Value, json};

#[test]
fn a_tool_that_opens_with_mcp_args_soon_needs_no_round_trip() {
    let specs = "text number:int=/n 'list:array' global";
    let openings = [
        format!("local text='' number; local -a list=()\nmcp_args \"$1\" {specs} || return"),
        format!("# A comment\nmcp_args \"$1\" {specs}"),
        format!("local text number list; mcp_args \"$1\" {specs} || {{ echo failed; return 1; }}"),
    ];
    for opening in openings {
        let scratch = Scratch::with_names(&["t"]);
        let mut server = scratch.serve(&format!(
            r#"IFS=$'\n\t'; shopt -s extglob nocasematch
            eval "usual$(declare -f _mcp_question)"
            _mcp_question() {{ echo -n 'asked ' >&2; usual_mcp_question "$@"; }}
            tool_t() {{
                {opening}
                echo "$text|$number|${{list[1]}}|$global"
            }}"#
        ));
        let mut asked = 0;
        for round in 0..10 {
            let arguments = json!({"text": format!("it's {round}"), "n": round, "list": ["a", "é"], "global": false});
            let answer = server.text("t", arguments);
            assert_eq!(answer.trim_start_matches("asked "), format!("it's {round}|{round}|é|false"));
            asked += usize::from(answer.starts_with("asked"));
        }
        // Once in each lane. Bash 4.3 has to try its variables out each time.
        let is_exempt = scratch.run_script("echo $BASH_VERSION").stdout.starts_with("4.3");
        assert!((1..=2).contains(&asked) || is_exempt, "{opening}: {asked}");
    }
}

/// Whatever comes before, in or after its first `mcp_args`, a tool's later calls give what a first would.
#[test]
fn what_a_tool_asked_before_never_changes_an_answer() {
    let preludes = [
        ":",
        "set -a",
        "readonly -f mcp_args",
        "declare -i b",
        r#"mcp_args() { _mcp_ask mcp_args "$BASH_VERSION" "$@" && echo ✓; }"#,
        "mcp_before_tool_call() { [[ $2 != *odd* ]] || readonly b; }",
        "eval \"own_$(declare -f mcp_args)\"; mcp_args() { echo wrapped; own_mcp_args \"$@\"; }",
    ];
    let declarations = [
        "local a b",
        "local a=1 b=2",
        "local -x a; local -a b=()",
        "local a; local -i b",
        "local a; local -r b=1",
        "local a b; [[ $1 != *odd* ]] || local -i b",
        "local a b $(if [[ $1 == *odd* ]]; then echo -n x=$1; fi)",
        "local a b; set -- '{\"a\":1}'",
        "local a b x=\"\nmcp_args \\\"$1\\\" a\n\"",
        "local a b; set -e",
    ];
    let questions = [
        r#"mcp_args "$1" a b"#,
        r#"mcp_args "$1" a b:array || return"#,
        r#"mcp_args "$1" a:int b:json && echo fine"#,
        r#"mcp_args "$1" 'a=/x y' b=/a || { echo failed; }"#,
        r#"mcp_args "$1" a "$(if [[ $1 == *odd* ]]; then echo b; else echo b=/a; fi)""#,
        r#"mcp_args "${1/odd/changed}" a b"#,
        r#"mcp_args "$1" a b | cat"#,
        r#"mcp_args "$1" a b || { :; } & wait"#,
        r#"(mcp_args "$1" a b)"#,
        r#"if ! mcp_args "$1" a b; then return 1; fi | cat"#,
    ];
    let redirections = ["", r#"3>"log$(mcp_args '{}' a b)""#, r#"3>"log$(mcp_args "$1" z=/b)""#];
    let (scratch, mut random) = (Scratch::with_names(&["t"]), Random::new(21));
    // Each oddity alone, and then mixtures.
    let choices = [&preludes[..], &declarations, &questions, &redirections];
    let alone = (0..choices.len()).flat_map(|part| (1..choices[part].len()).map(move |choice| Some((part, choice))));
    for oddity in alone.chain(vec![None; 20 * scale()]) {
        let [prelude, declaration, question, redirection] = std::array::from_fn(|part| match oddity {
            Some((odd, choice)) => choices[part][if odd == part { choice } else { 0 }],
            None => choices[part][random.below(2) * random.below(choices[part].len())],
        });
        let tool = format!(
            r#"{prelude}
            tool_t() {{
                {declaration}
                {question}
                echo "status $?"; declare -p a b 2>/dev/null
                local c; mcp_args "$1" c=/b; declare -p c
            }} {redirection}"#
        );
        let mut server = scratch.serve(&tool);
        server.ping();
        for _ in 0..5 {
            let a = if random.below(2) == 0 { json!(7) } else { random.text(NASTY, 4).into() };
            let arguments = json!({"a": a, "b": random.pick(&["odd", "w[$(touch pwned)]"]), "x y": 1});
            scratch.write("params", json!({"name": "t", "arguments": arguments}).to_string());
            // Each `handle_tools_call` is an engine of its own, with no earlier call to go by.
            let first = scratch.run_script(&format!("{tool}\nhandle_tools_call 1 \"$(<params)\"")).stdout;
            assert_eq!(server.call("t", arguments)["result"], first.parse::<Value>().unwrap()["result"], "{tool}");
        }
        server.finish();
    }
    assert!(!scratch.has("pwned"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_job_with_its_answer_fits_in_the_smallest_pipe() {
    use std::os::fd::AsRawFd;
    let scratch = Scratch::new();
    let mut server = scratch.serve(
        r#"mcp_tool t d a
        tool_t() { local x; mcp_args "$1" x=/a; echo "$x"; }"#,
    );
    // Lanes start as they are needed, so shrink their job pipes before each call.
    for quotes in (200..330).step_by(5) {
        for pid in scratch.processes() {
            if let Ok(stdin) = std::fs::File::options().read(true).write(true).open(format!("/proc/{pid}/fd/0")) {
                // SAFETY: takes numbers, and fails on what is not a pipe.
                unsafe { libc::fcntl(stdin.as_raw_fd(), libc::F_SETPIPE_SZ, 4096) };
            }
        }
        let text = "\"".repeat(quotes) + &"é".repeat(84);
        assert_eq!(server.text("t", json!({"a": text})), text);
    }
}
