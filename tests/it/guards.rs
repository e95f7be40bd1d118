//! The types that keep a model's text from being an option or leaving a folder, and loose arguments.

use crate::assert_holds;
use crate::support::{Random, Scratch, Server, error_text, find_program, scale, skip, text};
use serde_json::{Value, json};
use std::os::unix::fs::symlink;

#[test]
fn an_operand_is_one_harmless_word() {
    let scratch = Scratch::new();
    let tool = r#"mcp_tool t T 'one:operand=HEAD {"pattern":"^[^z]*$"}' 'many:operand[]?'; tool_t() { echo "$one" "${many[@]}"; }"#;
    let mut server = scratch.serve(tool);
    assert_eq!(server.text("t", json!({"many": ["a-b c", "é"]})), "HEAD a-b c é");
    let cases = [
        ("", "must not be empty"),
        ("-x", "must not start with -"),
        ("a\nb", "control"),
        ("a\u{7f}", "control"),
        ("\u{9b}", "control"),
    ];
    for (value, rule) in cases {
        assert_holds(&server.error_text("t", json!({"one": value})), rule);
        assert_holds(&server.error_text("t", json!({"many": ["a", value]})), "Invalid value(s): many[1]=");
    }
    assert_holds(&server.error_text("t", json!({"one": "z"})), "does not match pattern");
    let ran = scratch.run_script(&format!(r#"{tool}; validate_tool_arguments t '{{"one":"-x"}}'"#));
    assert_eq!(ran.outcome(), (1, r#"Invalid value(s): one="-x" must not start with -."#));
}

#[test]
fn a_path_resolves_as_python_has_it_and_never_leaves_its_root() {
    let Some(python) = find_program("python3") else { return skip("needs python3") };
    let (scratch, mut random) = (Scratch::new(), Random::new(17));
    ["notes/a/b/file", "notes/file", "notes-old/file", "secret/file"]
        .iter()
        .for_each(|name| _ = scratch.write(name, ""));
    let top = scratch.path.display().to_string();
    let links = [
        ("root", "notes".to_owned()),
        ("notes/up", "..".into()),
        ("notes/deep", "a/b".into()),
        ("notes/out", "../secret".into()),
        ("notes/absolute", format!("{top}/notes/a")),
        ("notes/dangling", "../secret/new".into()),
        ("notes/a/chain", "../deep/../missing".into()),
        ("secret/back", "../root".into()),
    ];
    links.iter().for_each(|(name, target)| symlink(target, scratch.path.join(name)).unwrap());
    let parts: Vec<_> =
        ". .. .. a a b file missing up deep out absolute dangling chain back notes notes-old root secret -x ~ é"
            .split(' ')
            .chain([""])
            .collect();
    let path = |_| {
        let start = random.pick(&["./", "", "", "", &format!("{top}/"), &format!("{top}/root/"), "/"]).to_owned();
        start + &(0..=random.below(5)).map(|_| random.pick(&parts)).collect::<Vec<_>>().join("/")
    };
    let paths: Vec<String> = (0..2000 * scale()).map(path).filter(|path| !path.is_empty()).collect();
    let resolver = "import os, sys\nfor path in sys.stdin.read().split('\\n'): print(os.path.realpath(os.path.join('notes', path)))";
    let resolved = scratch.run(scratch.command(python).args(["-X", "utf8", "-c", resolver]), paths.join("\n")).stdout;
    assert_eq!(resolved.lines().count(), paths.len());

    let mut server = scratch.serve(r#"MCP_LOG_FILE=; mcp_tool t T --root root file:path; tool_t() { echo "$file"; }"#);
    let mut counts = [0; 2];
    for (path, expected) in paths.iter().zip(resolved.lines()) {
        let (reply, is_inside) =
            (server.call("t", json!({"file": path})), format!("{expected}/").starts_with(&format!("{top}/notes/")));
        match is_inside {
            true => assert_eq!(text(&reply), expected, "{path}"),
            false => assert!(error_text(&reply).ends_with(&format!("is outside {top}/notes.")), "{path}: {reply}"),
        }
        counts[usize::from(is_inside)] += 1;
    }
    assert!(counts.iter().all(|count| *count > paths.len() / 5), "{counts:?}");
    symlink("loop", scratch.path.join("notes/loop")).unwrap();
    for (path, cause) in [
        ("loop/../out", "too many links"),
        ("", "not a path"),
        ("a\0", "not a path"),
        (&"x".repeat(300), "cannot be resolved"),
    ] {
        assert_holds(&server.error_text("t", json!({"file": path})), cause);
    }
}

#[test]
fn the_default_root_is_where_the_server_started_unless_that_is_the_top() {
    let scratch = Scratch::new();
    let tools = r#"mcp_tool t T 'files:path[]=.'; tool_t() { echo "${files[@]}"; }
        mcp_tool outer O; tool_outer() { cd /; run_mcp_cli call t; }; run_mcp_server"#;
    let (mut server, top) = (Server::start(&mut scratch.script(tools)), scratch.path.display());
    assert_eq!(server.text("t", json!({"files": ["a", "b/../c"]})), format!("{top}/a {top}/c"));
    assert_eq!(server.text("outer", json!({})), top.to_string());
    assert_holds(&server.error_text("t", json!({"files": ["a", ".."]})), "files[1]=\"..\" is outside");
    assert_holds(&Server::start(scratch.script(tools).current_dir("/")).error_text("t", json!({})), "--root DIR");
}

#[test]
fn a_refused_value_gets_its_one_fitting_reading() {
    let scratch = Scratch::new();
    let mut server = scratch.serve(
        r#"mcp_tool t T 'n:integer=5 {"minimum":1}' 'on:flag' 'ids:integer[]?' 'o:object?' 's?' 'r:operand=x'
        tool_t() { echo "$n|$on|${ids[*]}|$o|$s|$1"; }; mcp_tool needs N s; tool_needs() { :; }"#,
    );
    let cases = [
        (json!({"n": null, "s": null, "r": null}), "5|||||{}"),
        (json!({"n": "7", "on": "true", "s": "7"}), r#"7|true|||7|{"n":7,"on":true,"s":"7"}"#),
        (json!({"ids": "[1, \"2\"]", "o": "{\"a\":null}"}), r#"5||1 2|{"a":null}||{"ids":[1,2],"o":{"a":null}}"#),
    ];
    for (arguments, expected) in cases {
        assert_eq!(server.text("t", arguments), expected);
    }
    for arguments in [
        json!({"n": "0"}),
        json!({"n": "1.5"}),
        json!({"n": "null"}),
        json!({"on": "yes"}),
        json!({"s": 7}),
        json!({"x": null}),
    ] {
        server.error_text("t", arguments);
    }
    assert_holds(&server.error_text("needs", json!({"s": null})), "s expected string, got null");
}

#[test]
fn other_tools_get_loose_readings_only_by_the_setting_and_then_at_any_depth() {
    let either = json!({"anyOf": [
        {"properties": {"a": {"type": "integer"}, "b": {"type": "string"}}},
        {"properties": {"a": {"type": "string"}, "b": {"type": "integer"}}}]});
    let comment = json!({"type": "object", "properties": {"line": {"type": "integer"}, "side": {"type": "string"}}});
    let properties = json!({"list": {"items": {"$ref": "#/$defs/comment"}}, "either": either, "any": {"type": ["string", "integer", "null"]}});
    let scratch = Scratch::with_tools(
        json!([{"name": "t", "inputSchema": {"type": "object", "$defs": {"comment": comment}, "properties": properties}}]),
    );
    let loose = json!({"list": [{"line": "3", "side": null}], "any": "7", "either": {"a": "1", "b": 2}});
    scratch.serve(r#"tool_t() { echo "$1"; }"#).error_text("t", loose.clone());
    let mut server = scratch.serve(r#"MCP_LOOSE_ARGUMENTS=1; tool_t() { echo "$1"; }"#);
    assert_eq!(
        server.text("t", loose).parse::<Value>().unwrap(),
        json!({"list": [{"line": 3}], "any": "7", "either": {"a": "1", "b": 2}})
    );
    assert_holds(&server.error_text("t", json!({"either": {"a": "1", "b": "2"}})), "expected integer");
    let many = server.text("t", json!({"list": vec![json!({"line": "1"}); 50_000]}));
    assert_eq!(many.matches(r#"{"line":1}"#).count(), 50_000);
}

#[test]
fn a_declared_limit_holds_and_is_named_when_it_refuses() {
    let cases = [
        (r#"'x:integer {"maximum":5}'"#, json!({"x": "5"}), json!({"x": "9"}), "maximum"),
        (
            r#"'x:string[] {"anyOf":[{"pattern":"^a"},{"pattern":"^b"}]}'"#,
            json!({"x": ["a", "b"]}),
            json!({"x": ["z"]}),
            "x[0]",
        ),
        (r#"'x:string[] {"not":{"pattern":"^a"}}'"#, json!({"x": ["b"]}), json!({"x": ["b", "a"]}), "x[1]"),
        (r#"--entry '{"inputSchema":{"required":["y"]}}' x 'y?'"#, json!({"x": "", "y": ""}), json!({"y": ""}), "x"),
    ];
    for (words, good, bad, cause) in cases {
        let scratch = Scratch::new();
        let mut server = scratch.serve(&format!("mcp_tool t T {words}; tool_t() {{ echo ran; }}"));
        assert_eq!(server.text("t", good), "ran");
        assert_holds(&server.error_text("t", bad), cause);
    }
}
