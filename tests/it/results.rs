//! Progress, attachments and structured output.

use crate::revisions::initialize;
use crate::support::{Scratch, Server, request_line, text};
use crate::{AWAIT, assert_holds};
use serde_json::{Value, json};

fn call_with_token(server: &mut Server) {
    server.send(request_line(1, "tools/call", json!({"name": "t", "_meta": {"progressToken": 0}})));
}

/// The params of each notification up to the reply.
fn progress_until_reply(server: &mut Server) -> Vec<Value> {
    std::iter::repeat_with(|| server.receive()).map_while(|message| message.get("params").cloned()).collect()
}

#[test]
fn progress_arrives_while_the_tool_runs_rises_and_stops_with_the_result() {
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve(&format!(
        r#"{AWAIT}
        tool_t() {{
            mcp_progress .5 ' 10' $'two\nlines'; await go
            mcp_progress 0.5; mcp_progress nonsense; (mcp_progress 2)
            set -m; (await later; mcp_progress 3; echo >reported) &
        }}"#
    ));
    call_with_token(&mut server);
    assert_eq!(
        server.receive()["params"],
        json!({"progressToken": 0, "progress": 0.5, "total": 10, "message": "two\nlines"})
    );
    scratch.write("go", "");
    assert_eq!(progress_until_reply(&mut server), [json!({"progressToken": 0, "progress": 2})]);
    scratch.write("later", "");
    scratch.await_line("reported");
    assert_eq!(server.text("t", json!({})), "");
    initialize(&mut server, "2024-11-05");
    call_with_token(&mut server);
    assert_eq!(server.receive()["params"], json!({"progressToken": 0, "progress": 0.5, "total": 10}));
}

#[test]
fn a_flood_of_progress_is_throttled_and_ends_on_its_last_value() {
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve("tool_t() { for ((i = 1; i <= 20000; i++)); do mcp_progress $i; done; }");
    call_with_token(&mut server);
    let progress = progress_until_reply(&mut server);
    assert!(progress.len() < 2000 && progress[progress.len() - 1]["progress"] == 20000, "{}", progress.len());
}

#[test]
fn messages_from_parallel_subshells_arrive_whole_and_stay_text() {
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve(
        r#"MCP_LOG_STDERR=1
        tool_t() {
            for job in 1 2 3 4; do
                for ((i = 0; i < 50; i++)); do mcp_progress $i 50 $'a\nreturned 7\nhook 1'; log LONG "$(printf %05000d 0)"; done &
            done
            wait; log INFO over
        }"#,
    );
    call_with_token(&mut server);
    let reply = std::iter::repeat_with(|| server.receive())
        .find(|message| message["params"]["message"] != "a\nreturned 7\nhook 1");
    assert_eq!(text(&reply.unwrap()), "");
    let whole = format!("[LONG] {}", "0".repeat(5000));
    assert_eq!(server.await_stderr("[INFO] over").lines().filter(|line| line.ends_with(&whole)).count(), 200);
}

#[test]
fn attachments_follow_the_text_in_a_form_that_the_revision_has() {
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve(
        r#"tool_t() {
            echo text; printf '\211PNG\r\n\032\n' >a.PNG; printf ab >b.wav; echo é >'c d.txt'
            mcp_attach a.PNG; (mcp_attach b.wav); mcp_attach 'c d.txt'; mcp_attach b.wav application/x-thing
            rm a.PNG b.wav
        }"#,
    );
    let resource = |resource| json!({"type": "resource", "resource": resource});
    let mut expected = json!([
        {"type": "text", "text": "text"},
        {"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"},
        {"type": "audio", "data": "YWI=", "mimeType": "audio/wav"},
        resource(json!({"uri": format!("file://{}/c%20d.txt", scratch.path.display()), "mimeType": "text/plain", "text": "é\n"})),
        resource(json!({"uri": format!("file://{}/b.wav", scratch.path.display()), "mimeType": "application/x-thing", "text": "ab"})),
    ]);
    assert_eq!(server.call("t", json!({}))["result"]["content"], expected);
    initialize(&mut server, "2024-11-05");
    expected[2] = resource(json!({"uri": "attachment:audio", "blob": "YWI=", "mimeType": "audio/wav"}));
    assert_eq!(server.call("t", json!({}))["result"]["content"], expected);
}

#[test]
fn an_attachment_that_cannot_be_sent_says_so() {
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve("tool_t() { . ./body; }");
    scratch.write("five.png", [&b"\x89PNG\r\n\x1a\n"[..], &vec![1; 5 << 20]].concat());
    let cases = [
        ("echo a | mcp_attach /dev/stdin", "cannot read stdin"),
        ("mcp_attach missing.png", "mcp_attach: cannot read missing.png"),
        ("mcp_attach /dev/zero 2>/dev/null; true", "/dev/zero is too large to attach"),
        ("mcp_attach five.png; mcp_attach five.png", "attachments are too large"),
    ];
    for (body, cause) in cases {
        scratch.write("body", body);
        assert_holds(&server.error_text("t", json!({})), cause);
    }
    scratch.write("body", "mcp_attach five.png; printf '%09000000d' 0");
    let reply = server.call("t", json!({}));
    assert!(
        text(&reply).contains("left out")
            && reply["result"]["content"][1]["type"] == "image"
            && reply.to_string().len() < 10 << 20
    );
    assert_eq!(scratch.run_script("mcp_attach five.png; mcp_progress 1; mcp_attach missing.png").outcome(), (1, ""));
}

#[test]
fn structured_output_is_checked_and_sent_twice() {
    let schema = json!({"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}});
    let scratch =
        Scratch::with_tools(json!([{"name": "t", "inputSchema": {"type": "object"}, "outputSchema": schema}]));
    let mut server = scratch.serve("tool_t() { echo aside >&2; . ./body; }");
    scratch.write("body", r#"echo '{ "n": 1 }'"#);
    let expected =
        json!({"content": [{"type": "text", "text": "{\"n\":1}"}], "isError": false, "structuredContent": {"n": 1}});
    assert_eq!(server.call("t", json!({}))["result"], expected);
    assert_holds(&scratch.read("log"), "Tool t stderr: aside");
    let cases = [
        ("echo out; false", "Error executing t: out\naside"),
        ("echo words", "its output is not JSON"),
        (
            "mcp_json n=1",
            "its output does not match its outputSchema. Invalid type(s): n expected integer, got string (\"1\").\naside",
        ),
        (r#"printf '{"n":1,"s":"%06000000d"}' 0"#, "too large"),
    ];
    for (body, cause) in cases {
        scratch.write("body", body);
        let reply = server.call("t", json!({}));
        assert_holds(&crate::support::error_text(&reply), cause);
        assert!(reply["result"].get("structuredContent").is_none());
    }
}

#[test]
fn only_four_kinds_of_file_are_images_and_their_bytes_say_which() {
    let cases: [(&str, &[u8], &str, &str); 10] = [
        ("a.jpg", b"\x89PNG\r\n\x1a\n", "image", "image/png"),
        ("a.png image/png", b"\xff\xd8\xff\xe0", "image", "image/jpeg"),
        ("a", b"GIF89a\x01\0", "image", "image/gif"),
        ("a.txt", b"RIFF\0\0\0\0WEBPVP8 ", "image", "image/webp"),
        ("a.svg", b"<svg/>", "text", "image/svg+xml"),
        ("a.bmp", b"BM\0\0", "blob", "image/bmp"),
        ("a.png", b"", "text", "text/plain"),
        ("a.png image/png", b"\xff\xfe", "blob", "application/octet-stream"),
        ("a.png application/octet-stream", b"\x89PNG\r\n\x1a\n", "blob", "application/octet-stream"),
        ("fix.sh", "echo é\n".as_bytes(), "text", "text/plain"),
    ];
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve(r#"tool_t() { mcp_args "$1" words; mcp_attach $words; }"#);
    for (words, bytes, form, mime) in cases {
        scratch.write(words.split(' ').next().unwrap(), bytes);
        let block = server.call("t", json!({"words": words}))["result"]["content"][0].take();
        let (is_right, holder) = if form == "image" {
            (block["type"] == form, &block)
        } else {
            (block["resource"][form].is_string(), &block["resource"])
        };
        assert!(is_right && holder["mimeType"] == mime, "{words}: {block}");
    }
}
