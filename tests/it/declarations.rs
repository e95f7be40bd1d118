//! Tools declared in the script: `mcp_tool`, `mcp_define_*` and the router.

use crate::arguments::NASTY;
use crate::assert_holds;
use crate::support::{Random, Scratch};
use serde_json::json;

#[test]
fn a_declaration_becomes_a_schema_and_its_parameters_variables() {
    let scratch = Scratch::new();
    let mut server = scratch.serve(
        r#"shopt -s localvar_inherit 2>/dev/null || true; declare -ix who=1; export limit=exported
        mcp_tool t "Does it" --read-only --title Title --timeout 2.5 \
            'who  Whose {really}' 'limit:integer=20 {"minimum":1} How many' 'format:a|b=a' 'dry-run:flag' 'ok:boolean?' \
            'paths:string[]? {"minLength":1,"maxItems":3}' 'ids:integer[]=[1, 2]' 'greeting="hello there" Hi' 'extra:object?'
        tool_t() { printf '[%s]' "$who" "$limit" "$format" "$dry_run" "$ok" "${paths[@]}" "${ids[@]}" "$greeting" "$extra" "$1"; env | grep '^limit=[0-9]' || true; }"#,
    );
    let properties = json!({
        "who": {"type": "string", "description": "Whose {really}"},
        "limit": {"type": "integer", "minimum": 1, "description": "How many", "default": 20},
        "format": {"type": "string", "enum": ["a", "b"], "default": "a"},
        "dry-run": {"type": "boolean"},
        "ok": {"type": "boolean"},
        "paths": {"type": "array", "items": {"type": "string", "minLength": 1}, "maxItems": 3},
        "ids": {"type": "array", "items": {"type": "integer"}, "default": [1, 2]},
        "greeting": {"type": "string", "description": "Hi", "default": "hello there"},
        "extra": {"type": "object"},
    });
    let entry = json!({"name": "t", "description": "Does it", "annotations": {"readOnlyHint": true}, "title": "Title", "_meta": {"mcpserver/timeout": 2.5},
        "inputSchema": {"type": "object", "properties": properties, "required": ["who"], "additionalProperties": false}});
    assert_eq!(server.request("tools/list", json!({}))["result"]["tools"], json!([entry]));
    assert_eq!(server.text("t", json!({"who": "1+1"})), r#"[1+1][20][a][][][1][2][hello there][][{"who":"1+1"}]"#);
    let all = json!({"who": "", "limit": 3.0, "format": "b", "dry-run": true, "ok": false, "paths": ["a b", "*"], "ids": [], "greeting": "", "extra": {"a": 1}});
    assert_eq!(server.text("t", all.clone()), format!(r#"[][3][b][true][false][a b][*][][{{"a":1}}][{all}]"#));
    assert_holds(&server.error_text("t", json!({"who": "a\0"})), "who holds a NUL");
    assert_holds(
        &server.error_text("t", json!({"who": "", "limit": 1e30})),
        "limit must be a whole number that fits in 64 bits",
    );
}

#[test]
fn any_text_reaches_a_parameter_unchanged_whatever_the_hook_assigns() {
    let (scratch, mut random) = (Scratch::new(), Random::new(6));
    let mut server = scratch.serve(
        r#"mcp_tool t Echoes text 'list:string[]'
        mcp_before_tool_call() { text=clobbered; }
        tool_t() { printf '%s|' "$text" "${list[@]}"; }"#,
    );
    for _ in 0..200 {
        let most = random.pick(&[2, 8, 400]);
        let texts: Vec<_> = (0..1 + random.below(4)).map(|_| random.text(NASTY, most)).collect();
        assert_eq!(server.text("t", json!({"text": texts[0], "list": texts[1..]})), texts.join("|") + "|");
    }
    assert!(!scratch.has("pwned"));
}

#[test]
fn a_mistake_stops_the_server_and_names_its_line() {
    let cases = [
        ("mcp_tool t", "a name and then a description"),
        ("mcp_tool 'a b' d", "the name 'a b'"),
        ("mcp_tool t d 'n:int How many'", "unknown type 'int'"),
        (r#"mcp_tool t d 'n Name {"pattern":"^a$"}.'"#, "then any {keywords}"),
        (r#"mcp_tool t d 'n {"maxLength":9} {"pattern":"^a$"} Name'"#, "then any {keywords}"),
        (r#"mcp_tool t d 'n Name {"pattern":"^\d+$"}'"#, "then any {keywords}"),
        ("mcp_tool t d n:path=../out", "a path inside the root"),
        ("mcp_tool t d n:path=", "a path inside the root"),
        ("mcp_tool t d 'n:integer=x'", "its default does not fit"),
        ("mcp_tool t d 'n:a|b=c'", "(allowed: a, b)"),
        ("mcp_tool t d 'n?=1'", "write name[:type][?|=default]"),
        ("mcp_tool t d 'n {\"pattern\":\"(\"}'", "does not compile"),
        ("mcp_tool t d 'n {minimum:1}'", "its keywords are not JSON"),
        ("mcp_tool t d 'n:integer How many {\"minimum\":1}'", "then any {keywords}, then the description"),
        ("mcp_tool t d 'n:integer = 5 How many'", "with no spaces"),
        ("mcp_tool t d a-b a_b", "two parameters are named a_b"),
        ("mcp_tool t d PATH", "PATH is reserved"),
        ("readonly n=1; mcp_tool t d n", "read-only variable n"),
        ("mcp_tool t d --readonly", "unknown option --readonly"),
        ("mcp_tool t d --timeout", "--timeout needs a value"),
        ("mcp_tool t d --output '[]'", "must be a JSON object"),
        (r#"mcp_tool t d "since='1 hour ago Since""#, "its default has no closing '"),
        ("mcp_tool t d 'since=“1 hour” Since'", "its default ends at the first space"),
        (r"mcp_tool t d 'since=1\ hour Since'", "its default ends at the first space"),
        ("mcp_tool t d 'list:string[]=(a b) Some'", "its default ends at the first space"),
        ("mcp_tool t d 'n :integer How many'", "with no spaces"),
        ("mcp_tool t d 'n =5 How many'", "with no spaces"),
        ("mcp_tool t d 'n ? How many'", "with no spaces"),
        (r#"mcp_tool t d "n {'minLength':1}""#, "its keywords are not JSON"),
        (r#"mcp_tool t d 'x:string[] {"items":false,"minLength":1}'"#, "its items must be an object"),
        (r#"mcp_tool t d 'x:string[] {"items":[],"minLength":1}'"#, "its items must be an object"),
        ("mcp_tool t d -read-only", "unknown option -read-only"),
        ("mcp_tool t d --title --read-only", "--title needs a value"),
        ("mcp_tool t d r:operand=-x", "must not start with -"),
        ("mcp_tool t d --root '' f:path", "--root needs a value"),
        ("mcp_tool t d --root /tmp file", "--root confines only parameters of type path"),
        (r#"mcp_tool t d --entry '{"icons":["x.png"]}'"#, "icons[0] must be an object"),
        (r#"mcp_tool t d --entry '{"name":"u"}'"#, "cannot change the name"),
        ("mcp_tool t d --read-only\r", "save its file with LF"),
        ("mcp_tool t d root; root=/srv", "has a variable root, which its parameter would replace"),
        ("mcp_tool t d; mcp_tool t d", "duplicate name t"),
        ("mcp_define_tools '[{'", "is not JSON"),
        ("mcp_define_tools '{}'", "an array of tools"),
        ("mcp_define_server '[]'", "a JSON object"),
    ];
    let scratch = Scratch::new();
    for (declaration, cause) in cases {
        let ran = scratch.run_script(&format!("\n{declaration}\nrun_mcp_server"));
        assert_eq!(ran.outcome(), (1, ""), "{declaration}");
        assert_holds(&ran.stderr, "server.sh:3: mcp_");
        assert_holds(&ran.stderr, cause);
    }
}

#[test]
fn a_declaration_with_no_function_is_named_at_start() {
    let scratch = Scratch::new();
    assert_holds(
        &scratch.run_script("mcp_tool t T; t() { :; }; run_mcp_server").stderr,
        "server.sh:2: tool t: no function runs it",
    );
}

#[test]
fn inline_tools_add_up_and_ignore_the_files_of_the_launch_folder() {
    let scratch = Scratch::with_names(&["stranger"]);
    scratch.write("config.json", r#"{"serverInfo":{"name":"stranger"}}"#);
    let body = r#"mcp_define_tools '[{"name":"a","inputSchema":{"type":"object"}}]'
        mcp_define_tools '{"tools":[{"name":"b","inputSchema":{"type":"object"}}]}'
        mcp_tool c Third
        tool_b() { echo function; }
        mcp_route_tool_call() { echo "routed $1 $2"; }"#;
    let mut server = scratch.serve(body);
    assert_eq!(server.request("initialize", json!({}))["result"]["serverInfo"]["name"], "server");
    assert_eq!(["a", "b", "c"].map(|name| server.text(name, json!({}))), ["routed a {}", "function", "routed c {}"]);
    assert_eq!(server.call("stranger", json!({}))["error"]["code"], -32601);

    let mut server = scratch.serve(&format!("{body}\nmcp_define_server '{{\"serverInfo\":{{\"name\":\"mine\"}}}}'"));
    assert_eq!(server.request("initialize", json!({}))["result"]["serverInfo"]["name"], "mine");
    let gated = scratch.run_script(&format!("{body}\nMCP_TOOLS_LIST_FILE=empty.json\nrun_mcp_server"));
    assert_eq!(gated.outcome(), (1, ""));
    assert_holds(&gated.stderr, "MCP_TOOLS_LIST_FILE");
}

#[test]
fn a_declaration_means_what_it_seems_to() {
    let scratch = Scratch::new();
    let mut server = scratch.serve(
        r#"mcp_tool t T "since='1 hour ago' Since" 'x:string[]? {"items":true,"minLength":1}' --read-only \
            --entry '{"annotations":{"idempotentHint":true},"inputSchema":{"additionalProperties":true}}'
        tool_t() { echo "$since $1"; }"#,
    );
    let entry = server.request("tools/list", json!({}))["result"]["tools"][0].take();
    assert_eq!(entry["annotations"], json!({"readOnlyHint": true, "idempotentHint": true}));
    assert_eq!(
        entry["inputSchema"]["properties"]["x"],
        json!({"type": "array", "items": {"type": "string", "minLength": 1}})
    );
    assert_eq!(server.text("t", json!({"extra": 1})), r#"1 hour ago {"extra":1}"#);
    assert_eq!(server.stderr(), "");
}

#[test]
fn a_slip_that_still_serves_is_named_at_start() {
    let cases = [
        (r#"d 'n {"minimum":1}'"#, "minimum does nothing for the type string"),
        (r#"d 'n {"maxItems":1}'"#, "maxItems does nothing for the type string"),
        (r#"d 'n:integer {"maximum":"5"}'"#, "maximum is ignored; make it a number"),
        (r#"d 'n {"maxlength":5}'"#, "maxlength is not a keyword; write maxLength"),
        (r#"d 'n? {"default":"a"}'"#, "write name=default"),
        ("'n:integer How many'", "its description looks like a parameter"),
    ];
    for (words, warning) in cases {
        let ran = Scratch::new().run_script(&format!("mcp_tool t {words}; tool_t() {{ :; }}; run_mcp_server"));
        assert_eq!((ran.outcome(), ran.stderr.lines().count()), ((0, ""), 1), "{}", ran.stderr);
        assert_holds(&ran.stderr, "server.sh:2: tool t: ");
        assert_holds(&ran.stderr, warning);
    }
}
