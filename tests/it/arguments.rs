//! `mcp_args` and `mcp_json`, served and called directly.

use crate::assert_holds;
use crate::support::{Random, Scratch, Server, scale};
use serde_json::{Value, json};

pub const NASTY: &[&str] = &[
    "'",
    "\"",
    "\\",
    "$(touch pwned)",
    "`touch pwned`",
    "a[$(touch pwned)]",
    "*",
    "?",
    "~",
    " ",
    "\n",
    "\t",
    "\r",
    "\x01",
    "\x7f",
    "\x1b",
    "é",
    "😀",
    "=",
    "@=",
    "%s",
    "-n",
    "!",
    "&",
    "\ndeclare -i text",
    "${x:=y}",
    "\u{feff}",
];

#[test]
fn any_value_goes_through_unchanged_and_nothing_runs() {
    let tool = r#"tool_t() {
        local text list names raw
        mcp_args "$1" text list:array || return
        mcp_args "$1" text names:keys=/object raw:json=/object || return
        mcp_json text="$text" list@=list object:="$raw" names@=names
    }"#;
    let utf8 = if cfg!(target_os = "macos") { "en_US.UTF-8" } else { "C.UTF-8" };
    for locale in ["C", utf8] {
        let (scratch, mut random) = (Scratch::with_names(&["t"]), Random::new(4));
        let mut server = Server::start(scratch.script(&format!("{tool}\nrun_mcp_server")).env("LC_ALL", locale));
        server.ping();
        for round in 0..150 * scale() {
            let text = random.text(NASTY, if round == 0 { 0 } else { 8 })
                + &NASTY.concat().repeat(if round == 1 { 20_000 } else { 0 });
            let list: Vec<_> = (0..random.below(4)).map(|_| random.text(NASTY, 3)).collect();
            let object: Value = list.iter().map(|key| (key.clone(), random.text(NASTY, 100))).collect();
            let names: Vec<_> = object.as_object().unwrap().keys().collect();
            let sent = json!({"text": text, "list": list, "object": object, "names": names});
            let mut answers = vec![server.text("t", sent.clone())];
            if round % 150 < 20 {
                let mut command = scratch.script(&format!("{tool}\ntool_t \"$(cat)\""));
                answers.push(scratch.run(command.env("LC_ALL", locale), sent.to_string()).stdout);
            }
            for answer in answers {
                assert!(
                    answer.parse::<Value>().is_ok_and(|answer| answer == sent),
                    "{locale}\nsent {:.900}\n got {answer:.900}",
                    sent.to_string()
                );
            }
        }
        assert!(!scratch.has("pwned"));
    }
}

#[test]
fn each_kind_converts_as_documented_and_each_mistake_is_named() {
    let document = r#"{"s":"a\n\n","no":false,"yes":true,"nil":null,"n":3.0,"big":9223372036854775808,"low":-9223372036854775808,"o":{"a/b":[1,"x"]},"z":"a\u0000"}"#;
    let cases = [
        ("v=/s", Ok("[a\n\n]")),
        ("v=/no", Ok("[false]")),
        ("v=/nil", Ok("[]")),
        ("v", Ok("[]")),
        ("v=/o", Ok(r#"[{"a/b":[1,"x"]}]"#)),
        ("v:int=/n", Ok("[3]")),
        ("v:int=/low", Ok("[-9223372036854775808]")),
        ("v:int", Ok("[]")),
        ("v:flag=/yes", Ok("[true]")),
        ("v:flag=/no", Ok("[]")),
        ("v:array=/o/a~1b", Ok("[1][x]")),
        ("v:array=/n", Ok("[3.0]")),
        ("v:array=/nil", Ok("")),
        ("v:keys=/o", Ok("[a/b]")),
        ("v:json=/nil", Ok("[null]")),
        ("v:json=/z", Ok(r#"["a\u0000"]"#)),
        ("v:json", Ok("[]")),
        ("v:int=/big", Err("/big must be a whole number")),
        ("v:int=/s", Err("/s must be a whole number")),
        ("v:flag=/s", Err("/s must be true or false")),
        ("v:keys=/s", Err("/s must be an object")),
        ("v=/z", Err("NUL")),
        ("v:float", Err("unknown kind float")),
        ("v=s", Err("s is not a JSON pointer")),
        ("'v[$(touch pwned)]'", Err("is not a variable name")),
        ("v=/s PATH=/s", Err("PATH is reserved")),
        ("BASH_ENV", Err("BASH_ENV is reserved")),
        ("MCP_LOG_FILE", Err("MCP_LOG_FILE is reserved")),
        ("number=/s", Err("number is an integer")),
        ("fixed=/s", Err("fixed is read-only")),
    ];
    let tool = r#"readonly fixed=1
        tool_t() {
            local -i number; local v item; v=(old old)
            eval "mcp_args \"\$1\" $(<spec)" || { echo "status $? ${v[*]}"; return; }
            for item in ${v[@]+"${v[@]}"}; do printf '[%s]' "$item"; done
        }"#;
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve(tool);
    server.ping();
    for (spec, expected) in cases {
        scratch.write("spec", spec);
        let direct = scratch.run_script(&format!("{tool}\ntool_t '{document}' 2>&1")).stdout;
        for answer in [server.text("t", document.parse().unwrap()), direct] {
            match expected {
                Ok(values) => assert_eq!(answer, values, "{spec}"),
                Err(cause) => {
                    assert!(answer.contains(cause) && answer.contains("status 1 old old"), "{spec}: {answer}")
                }
            }
        }
    }
    assert!(!scratch.has("pwned"));
}

#[test]
fn associative_arrays_and_references_are_refused_where_bash_has_them() {
    let scratch = Scratch::new();
    for (option, kind) in [("-A", "an associative array"), ("-n", "a reference")] {
        let ran =
            scratch.run_script(&format!("declare {option} v 2>/dev/null || exit 9\nmcp_args '{{\"v\":\"PATH\"}}' v"));
        assert!(ran.outcome().0 == 9 || ran.outcome().0 == 1 && ran.stderr.contains(kind), "{ran:?}");
    }
}

#[test]
fn mcp_json_builds_one_object_or_says_why_not() {
    let cases = [
        ("", 0, "{}\n"),
        ("a=1 b:=1 'c d=x=y' e= a=2", 0, "{\"a\":\"2\",\"b\":1,\"c d\":\"x=y\",\"e\":\"\"}\n"),
        (
            "a@=words b:@=values c@=none d=x@=words",
            0,
            "{\"a\":[\"x y\",\"\"],\"b\":[1,{}],\"c\":[],\"d\":\"x@=words\"}\n",
        ),
        ("a:=x", 1, "the value of a is not JSON"),
        ("a:='1,\"b\":2'", 1, "the value of a is not JSON"),
        ("a:@=words", 1, "the value of a is not JSON"),
        ("a", 1, "a is not key=text"),
        ("'a@=x[$(touch pwned)]'", 1, "is not the name of an array"),
    ];
    let scratch = Scratch::new();
    for (fields, status, expected) in cases {
        let ran = scratch.run_script(&format!("words=('x y' '') values=(1 '{{}}') none=()\nmcp_json {fields}"));
        assert_eq!(ran.outcome(), (status, if status == 0 { expected } else { "" }), "{fields}");
        assert_holds(&ran.stderr, if status == 0 { "" } else { expected });
    }
    assert!(!scratch.has("pwned"));
}

#[test]
fn in_a_call_they_start_no_helper_even_from_subshells() {
    let scratch = Scratch::with_names(&["t"]);
    let helper = scratch
        .write_executable("helper", format!("#!/bin/sh\necho >>starts\nexec '{}' \"$@\"", crate::support::HELPER));
    let mut command = scratch.script(
        r#"tool_t() { for ((i = 0; i < 30; i++)); do mcp_args "$1" v; v=$(mcp_json v="$v"); done; echo "${#v}"; }
        run_mcp_server"#,
    );
    let mut server = Server::start(command.env("MCP_CORE_BIN", helper));
    for size in [1, 5000] {
        assert_eq!(server.text("t", json!({"v": "x".repeat(size)})), (size + 8).to_string());
    }
    assert_eq!(scratch.read("starts"), "\n");
}
