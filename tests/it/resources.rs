//! Resources, templates, folders and subscriptions.

use crate::assert_holds;
use crate::revisions::{initialize, modern};
use crate::subscriptions::CHANGING;
use crate::support::{Ran, Random, Scratch, Server, scale};
use serde_json::{Value, json};
use std::fs;
use std::os::unix::fs::symlink;

const FOLDER: &str = "mcp_resource docs 'doc:///{+path}' Documents --file docs";

/// The reply to a legacy request, once a modern one has had the same but for what its era adds.
#[track_caller]
pub fn in_both_eras(server: &mut Server, method: &str, params: Value) -> Value {
    let (legacy, mut new) = (server.request(method, params.clone()), server.request(method, modern(params)));
    if let Some(result) = new.get_mut("result").and_then(Value::as_object_mut) {
        assert_eq!(result.remove("resultType"), Some("complete".into()));
        result.remove("_meta");
        let caching = (result.remove("ttlMs"), result.remove("cacheScope"));
        let is_cacheable = method.ends_with("/list") || method == "resources/read";
        assert_eq!(caching, is_cacheable.then(|| (json!(0), json!("private"))).unzip());
    }
    assert!(legacy["result"] == new["result"], "{:.500} is not {:.500}", legacy.to_string(), new.to_string());
    let mut error = legacy["error"].clone();
    if error["code"] == -32002 {
        error["code"] = (-32602).into();
    }
    assert_eq!(error, new["error"]);
    legacy
}

/// The message of a reply that must be an error with this code.
#[track_caller]
pub fn refusal(reply: &Value, code: i32) -> String {
    assert_eq!(reply["error"]["code"], code, "{:.500}", reply.to_string());
    reply["error"]["message"].as_str().unwrap().into()
}

/// Runs a script of `body` as a command.
#[track_caller]
pub fn run(scratch: &Scratch, body: &str, words: &[&str]) -> Ran {
    scratch.run(scratch.script(&format!("{body}\nrun_mcp_cli \"$@\"")).args(words), "")
}

#[track_caller]
fn read(server: &mut Server, uri: &str) -> Value {
    in_both_eras(server, "resources/read", json!({"uri": uri}))
}

#[track_caller]
fn assert_reads(server: &mut Server, uri: &str, mime: &str, key: &str, content: &str) {
    let reply = read(server, uri);
    assert_eq!(reply["result"], json!({"contents": [{"uri": uri, "mimeType": mime, key: content}]}), "{reply}");
}

#[track_caller]
fn assert_missing(server: &mut Server, uri: &str) {
    let expected = json!({"code": -32002, "message": "Resource not found", "data": {"uri": uri}});
    assert_eq!(read(server, uri)["error"], expected);
}

fn listed(server: &mut Server) -> Value {
    in_both_eras(server, "resources/list", json!({}))["result"]["resources"].take()
}

fn link(scratch: &Scratch, name: &str, target: &str) {
    symlink(target, scratch.path.join(name)).unwrap();
}

#[test]
fn content_goes_out_exactly() {
    let cases = [
        (r"\n a\r\n\n\n", "", "text/plain", "text", "\n a\r\n\n\n"),
        ("", "", "text/plain", "text", ""),
        (r#"{"é":"\\"}"#, "--mime application/json", "application/json", "text", r#"{"é":"\"}"#),
        (r"a\0b\n", "", "application/octet-stream", "blob", "YQBiCg=="),
        (r"\377\376", "--mime=text/csv", "text/csv", "blob", "//4="),
        (r"\211PNG\r\n\032\n\0", "", "image/png", "blob", "iVBORw0KGgoA"),
        ("no picture", "--mime image/png", "text/plain", "text", "no picture"),
    ];
    let mut body = String::new();
    for (n, (format, options, ..)) in cases.iter().enumerate() {
        body += &format!("mcp_resource r{n} made:///{n} Made {options}\nresource_r{n}() {{ printf '{format}'; }}\n");
        body += &format!("mcp_resource f{n} kept:///{n} Kept {options} --file f{n}\nresource_r{n} >f{n}\n");
    }
    let scratch = Scratch::new();
    let mut server = scratch.serve(&body);
    for (n, (_, _, mime, key, content)) in cases.into_iter().enumerate() {
        assert_reads(&mut server, &format!("made:///{n}"), mime, key, content);
        assert_reads(&mut server, &format!("kept:///{n}"), mime, key, content);
    }
    server.finish();
    scratch.assert_nothing_left();
}

#[test]
fn status_44_is_not_found_and_any_other_a_failure() {
    let scratch = Scratch::new();
    let mut server = scratch.serve(
        r#"mcp_resource end 'end:///{code}' Ends
        resource_end() { echo out; echo err >&2; return "$code"; }
        mcp_resource stops stops:/// Stops
        resource_stops() { false; echo reached; }
        mcp_resource bare bare:/// Bare"#,
    );
    assert_missing(&mut server, "end:///44");
    assert_missing(&mut server, "other:///0");
    assert_holds(&refusal(&read(&mut server, "end:///3"), -32603), "out\nerr\n[exit status 3");
    assert!(!refusal(&read(&mut server, "stops:///"), -32603).contains("reached"));
    assert_holds(&refusal(&read(&mut server, "bare:///"), -32603), "resource_bare");
    assert_holds(&refusal(&in_both_eras(&mut server, "resources/read", json!({"uri": 1})), -32602), "uri");
}

#[test]
fn a_function_has_a_tools_limits_but_not_its_hook() {
    let scratch = Scratch::new();
    let mut server = scratch.serve(
        r#"MCP_MAX_OUTPUT_BYTES=8
        mcp_before_tool_call() { return 1; }
        mcp_resource noisy x:noisy Noisy
        resource_noisy() { echo aside >&2; echo body; : >"$MCP_CALL_TMPDIR/file"; }
        mcp_resource own x:own Own --entry '{"_meta":{"mcpserver/timeout":0.1}}'
        resource_own() { sleep 60; }
        mcp_resource long x:long Long
        resource_long() { printf head-and-tail; }"#,
    );
    assert_holds(&refusal(&read(&mut server, "x:own"), -32603), "timed out after 0.1 seconds");
    assert_reads(&mut server, "x:noisy", "text/plain", "text", "body\n");
    assert_reads(&mut server, "x:long", "text/plain", "text", "head\n[... 5 bytes left out ...]\ntail");
    server.finish();
    assert_holds(&scratch.read("log"), "resource_noisy stderr: aside");

    let mut server =
        scratch.serve("MCP_CALL_TIMEOUT=0.2; mcp_resource slow x:slow Slow; resource_slow() { sleep 60; }");
    assert_holds(&refusal(&read(&mut server, "x:slow"), -32603), "timed out after 0.2 seconds");
    server.finish();
    scratch.assert_nothing_left();
}

#[test]
fn a_template_sets_variables_that_are_safe_operands() {
    let scratch = Scratch::new();
    let mut server = scratch.serve(
        r#"mcp_resource blob 'git://{repo}/blob/{+path}' Blob --entry '{"title":"A file"}'
        resource_blob() { printf '%s|%s' "$repo" "$path"; }
        mcp_resource fixed git://a/blob/fixed Fixed
        resource_fixed() { printf plain; }"#,
    );
    for (uri, text) in [
        ("git://a/blob/b/c.txt", "a|b/c.txt"),
        ("git://a%2Fb/blob/%C3%A9%20$(id)+*", "a/b|é $(id)+*"),
        ("git://a..b/blob/%252e%252e/...", "a..b|%2e%2e/..."),
        ("git://a/blob/b//-c", "a|b//-c"),
        ("git://a/blob/fixed", "plain"),
    ] {
        assert_reads(&mut server, uri, "text/plain", "text", text);
    }
    for path in ["/b", "-rf", "%2Drf", "..", "../b", "b/..", "b/%2e%2E/c", "b%2F..%2Fc", "b%00c"] {
        assert_holds(&refusal(&read(&mut server, &format!("git://a/blob/{path}")), -32602), "path");
    }
    assert_holds(&refusal(&read(&mut server, "git://..%2Fa/blob/b"), -32602), "repo");
    for uri in ["git://a/b/blob/c", "git:///blob/c", "git://a/blob/", "git://a/blob/%zz", "git://a/blob/%ff"] {
        assert_missing(&mut server, uri);
    }
    assert_eq!(listed(&mut server), json!([{"uri": "git://a/blob/fixed", "name": "fixed", "description": "Fixed"}]));
    assert_eq!(
        in_both_eras(&mut server, "resources/templates/list", json!({}))["result"]["resourceTemplates"],
        json!([{"uriTemplate": "git://{repo}/blob/{+path}", "name": "blob", "description": "Blob", "title": "A file"}])
    );
}

#[test]
fn a_file_is_read_afresh_each_time() {
    let scratch = Scratch::new();
    scratch.write(".notes.md", "one\n");
    let mut server = scratch.serve("mcp_resource notes notes:///today Notes --file .notes.md");
    assert_reads(&mut server, "notes:///today", "text/markdown", "text", "one\n");
    scratch.write(".notes.md", "two");
    assert_reads(&mut server, "notes:///today", "text/markdown", "text", "two");
    fs::remove_file(scratch.path.join(".notes.md")).unwrap();
    assert_missing(&mut server, "notes:///today");
}

#[test]
fn a_folder_lists_what_it_serves() {
    let scratch = Scratch::new();
    for name in ["docs/a.md", "docs/sub/é 100%?#.txt", "docs/-x", "docs/.env", "docs/.git/config", "secret"] {
        scratch.write(name, name);
    }
    for (name, target) in [("in.md", "-x"), ("out", "../secret"), ("env", ".env"), ("again", "."), ("loop", "loop")] {
        link(&scratch, &format!("docs/{name}"), target);
    }
    let mut server = scratch.serve(FOLDER);
    let odd = "doc:///sub/%C3%A9%20100%25%3F%23.txt";
    let expected = json!([
        {"uri": "doc:///-x", "name": "-x", "description": "Documents"},
        {"uri": "doc:///a.md", "name": "a.md", "description": "Documents", "mimeType": "text/markdown"},
        {"uri": "doc:///in.md", "name": "in.md", "description": "Documents", "mimeType": "text/markdown"},
        {"uri": odd, "name": "sub/é 100%?#.txt", "description": "Documents", "mimeType": "text/plain"},
    ]);
    assert_eq!(listed(&mut server), expected);
    assert_reads(&mut server, "doc:///-x", "text/plain", "text", "docs/-x");
    assert_reads(&mut server, "doc:///in.md", "text/markdown", "text", "docs/-x");
    assert_reads(&mut server, odd, "text/plain", "text", "docs/sub/é 100%?#.txt");
    for name in ["out", "env", "loop", "sub", ".env", ".git/config", "../secret", "sub/../a.md", "none"] {
        assert_missing(&mut server, &format!("doc:///{name}"));
    }
    scratch.write("docs/z", "");
    assert_eq!(listed(&mut server)[4]["name"], "z");
}

#[test]
fn no_uri_reaches_a_dot_file_or_leaves_the_folder() {
    let scratch = Scratch::new();
    for name in ["f", "docs2/f", "docs/.f", "docs/.d/f", "docs/d/.f"] {
        scratch.write(name, "secret");
    }
    for name in ["docs/f", "docs/d/f"] {
        scratch.write(name, "public");
    }
    let root = scratch.path.to_str().unwrap();
    let links = [
        ("up", ".."),
        ("abs", root),
        ("out", "../f"),
        ("twin", "../docs2"),
        ("dot", ".f"),
        ("dots", ".d"),
        ("via", "none/../out"),
        ("same", "."),
        ("d/back", ".."),
    ];
    for (name, target) in links {
        link(&scratch, &format!("docs/{name}"), target);
    }
    let folders = ["..", "..", ".", "", "d", ".d", "docs", "docs2", "up", "abs", "twin", "dots", "same", "back", root];
    let (mut server, mut random, mut served) = (scratch.serve(FOLDER), Random::new(44), 0);
    for _ in 0..3000 * scale() {
        let mut path = String::new();
        for _ in 0..random.below(4) {
            path.extend([random.pick(&folders), random.pick(&["/", "/", "/", "/", "//", "\\", "\0/"])]);
        }
        path += random.pick(&["f", "f", "f", ".f", "out", "dot", "via"]);
        path += random.pick(&["", "", "", "", "/", "/.", "\0", "?", "#"]);
        let mut uri = String::from("doc:///");
        for byte in path.bytes() {
            uri += &match random.below(40) {
                0..4 => format!("%{byte:02x}"),
                4..8 => format!("%{byte:02X}"),
                8 => format!("%25{byte:02x}"),
                9 => format!("%c{:x}%{:x}", byte >> 6, 0x80 | byte & 63),
                _ => char::from(byte).into(),
            };
        }
        let reply = server.request("resources/read", json!({"uri": uri}));
        let is_public = reply["result"]["contents"][0]["text"] == "public";
        assert!(is_public || reply["error"]["code"] == -32002, "{uri:?}: {reply}");
        served += usize::from(is_public);
    }
    assert!(served > 100, "only {served} cases named a public file");
}

#[test]
fn a_fifo_is_not_a_file() {
    let scratch = Scratch::new();
    let mut server = scratch
        .serve(&format!("mkdir docs; mkfifo docs/pipe; mcp_resource pipe x:pipe Pipe --file docs/pipe\n{FOLDER}"));
    assert_missing(&mut server, "x:pipe");
    assert_missing(&mut server, "doc:///pipe");
    assert_eq!(listed(&mut server).as_array().unwrap().len(), 1);
    assert_eq!(server.request("resources/subscribe", json!({"uri": "x:pipe"}))["result"], json!({}));
    server.await_stderr("is not a file");
    server.finish();
}

#[test]
fn content_too_large_for_a_reply_is_an_error() {
    let scratch = Scratch::new();
    // The second is too large only as base64.
    for (name, size) in [("docs/huge", 1 << 30), ("docs/large", 8 << 20)] {
        fs::File::create(scratch.write(name, "")).unwrap().set_len(size).unwrap();
    }
    let mut server =
        scratch.serve(&format!("{FOLDER}\nmcp_resource r x:r Made; resource_r() {{ cat docs/large docs/large; }}"));
    for uri in ["doc:///huge", "doc:///large", "x:r"] {
        assert_holds(&refusal(&server.request("resources/read", json!({"uri": uri})), -32603), "large");
    }
    server.ping();
}

#[test]
fn a_list_has_pages_only_when_one_reply_cannot_hold_it() {
    let scratch = Scratch::new();
    let names: Vec<_> = (0..600).map(|n| format!("{n:03}")).collect();
    for name in &names {
        scratch.write(&format!("docs/{name}"), "");
    }
    let mut server = scratch.serve(FOLDER);
    let whole = in_both_eras(&mut server, "resources/list", json!({}))["result"].take();
    assert_eq!((whole["resources"].as_array().unwrap().len(), whole.get("nextCursor")), (600, None));
    for method in ["resources/list", "resources/templates/list"] {
        refusal(&in_both_eras(&mut server, method, json!({"cursor": "x"})), -32602);
    }

    let mut server = scratch.serve(&FOLDER.replace("Documents", &"x".repeat(20_000)));
    let first = server.request("resources/list", json!({}))["result"].take();
    let second = server.request("resources/list", modern(json!({"cursor": first["nextCursor"]})))["result"].take();
    assert!(first["nextCursor"].is_string() && second.get("nextCursor").is_none());
    let entries = [&first, &second].into_iter().flat_map(|page| page["resources"].as_array().unwrap());
    assert_eq!(entries.map(|entry| entry["name"].as_str().unwrap()).collect::<Vec<_>>(), names);
}

#[test]
fn capabilities_follow_the_declarations_and_no_json_file_is_needed() {
    let resources = json!({"subscribe": true});
    let cases = [
        ("mcp_resource r x:r R", json!({"resources": resources})),
        ("mcp_resource r 'x:{v}' R", json!({"resources": resources, "completions": {}})),
        ("mcp_prompt p P", json!({"prompts": {}, "completions": {}})),
        ("mcp_tool t T; tool_t() { :; }", json!({"tools": {}})),
        ("mcp_tool t T; tool_t() { :; }; mcp_resource r x:r R", json!({"tools": {}, "resources": resources})),
        (
            r#"mcp_define_server '{"capabilities":{"logging":{}}}'; mcp_resource r x:r R"#,
            json!({"logging": {}, "resources": resources}),
        ),
    ];
    let scratch = Scratch::new();
    for (body, expected) in cases {
        let mut server = scratch.serve(&format!("{body}\nresource_r() {{ :; }}; prompt_p() {{ :; }}"));
        assert_eq!(server.request("server/discover", modern(json!({})))["result"]["capabilities"], expected, "{body}");
        assert_eq!(initialize(&mut server, "2025-11-25")["capabilities"], expected, "{body}");
        for kind in ["resources", "prompts"] {
            let reply = in_both_eras(&mut server, &format!("{kind}/list"), json!({}));
            assert_eq!(reply["error"]["code"] == -32601, expected.get(kind).is_none(), "{body}");
        }
        server.finish();
        assert_eq!(server.stderr(), "");
    }
}

#[test]
fn a_server_with_no_tools_ignores_the_json_files_where_it_starts() {
    let scratch = Scratch::with_names(&["t"]);
    scratch.write("config.json", "broken");
    let mut server = scratch.serve("mcp_resource r x:r R --file tools.json");
    assert_eq!(initialize(&mut server, "2025-11-25")["serverInfo"]["name"], "server");
    assert_eq!(server.request("tools/list", json!({}))["result"], json!({"tools": []}));
}

#[test]
fn the_command_line_lists_and_reads() {
    let scratch = Scratch::new();
    scratch.write("docs/a.md", "no newline");
    scratch.write("docs/b", [0]);
    let run = |words: &[&str]| run(&scratch, CHANGING, words);
    assert_holds(&run(&["list"]).stdout, "Resources:\n  note:///a       Note\n  doc:///{+path}  Documents\n");
    let lists: Value = serde_json::from_str(&run(&["list", "--json"]).stdout).unwrap();
    assert_eq!(lists["resources"][1]["uri"], "doc:///a.md");
    assert_eq!(lists["resourceTemplates"][1]["uriTemplate"], "row:///{id}");
    assert_eq!(run(&["read", "doc:///a.md"]).outcome(), (0, "no newline"));
    assert_eq!(run(&["read", "row:///a%20b"]).outcome(), (0, "a b\n"));
    assert_holds(&run(&["read", "doc:///b"]).stderr, "--json");
    assert_holds(&run(&["read", "doc:///b", "--json"]).stdout, r#""blob":"AA==""#);
    assert_holds(&run(&["read", "row:///1", "--help"]).stdout, "Usage:");
    let failures: [(&[&str], _, _); 5] = [
        (&["read", "row:///1", "{}"], 2, "one URI"),
        (&["read", "doc:///none"], 1, "Resource not found: doc:///none"),
        (&["read", "row:///-1"], 1, "id"),
        (&["read"], 2, "read URI"),
        (&["read", "row:///1", "--id", "2"], 2, "--id"),
    ];
    for (words, status, part) in failures {
        let ran = run(words);
        assert_eq!(ran.outcome(), (status, ""), "{words:?}");
        assert_holds(&ran.stderr, part);
    }
}

#[test]
fn check_finds_each_wrong_declaration() {
    let scratch = Scratch::new();
    scratch.write("docs/a", "");
    assert_eq!(run(&scratch, FOLDER, &["check"]).outcome().0, 0);
    for (words, part) in [
        ("r x:r", "a name, a URI and then a description"),
        ("r notes.md R", "is not a URI"),
        ("r 'x:{?q}' R", "{?q} is not supported"),
        ("r 'x:{twice}/{twice}' R", "twice"),
        ("r 'x:{PATH}' R", "PATH"),
        ("r x:r R", "define resource_r"),
        ("r x:r R --mime", "--mime needs a value"),
        ("r x:r R --mime --file=docs/a", "--mime needs a value"),
        ("r x:r R --type a/b", "unknown option --type"),
        (r#"r x:r R --entry '{"uri":"x:s"}'"#, "neither the name nor the URI"),
        (r#"r x:r R --entry '{"size":"1"}'"#, "clients would refuse"),
        ("r 'x:{+v}' R --file none", "none does not exist"),
        ("r x:r R --file docs", "is not a file"),
        ("r 'x:{+v}' R --file docs/a", "is not a folder"),
        ("r 'x:{v}' R --file docs", "only {+name} for a folder"),
        ("r x:r R; mcp_resource s x:r S", "duplicate URI"),
        ("r x:r R; mcp_resource r x:s S", "duplicate name"),
    ] {
        let ran = run(&scratch, &format!("mcp_resource {words}"), &["check"]);
        assert_eq!(ran.outcome().0, 1, "{words}: {ran:?}");
        assert_holds(&ran.stdout, "server.sh:2");
        assert_holds(&ran.stdout, part);
    }
}
