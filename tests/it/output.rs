//! From the bytes that a tool prints to the text of its result.

use crate::support::{Random, Scratch, call_line, text};
use serde_json::json;

#[test]
fn text_is_what_was_printed() {
    let cases = [
        (r"echo a; echo b >&2; echo c >/dev/stderr; echo d >/dev/stdout", "a\nb\nc\nd"),
        (r"printf ' a \r\n\n\n'", " a \r"),
        (r"printf 'a\0b\n\0\n'", "ab"),
        (r"printf 'caf\xe9!'", "caf\u{fffd}!"),
        (r"printf '\xe2\x82'; sleep 0.05; printf '\xac'", "€"),
        (r"printf '\033[31mred\033[0m\t\001\r\177.'", "\x1b[31mred\x1b[0m\t\x01\r\x7f."),
        (r#"echo '{"a": 1}'"#, r#"{"a": 1}"#),
    ];
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve("tool_t() { . ./body; }");
    for (body, expected) in cases {
        scratch.write("body", body);
        server.send(call_line(1, "t", json!({})));
        let line = server.line();
        assert!(!line.contains(|c: char| c.is_ascii_control()), "{line:?}");
        assert_eq!(text(&line.parse().unwrap()), expected);
    }
}

/// Checks that `text` is the head and tail of `whole`, around a marker that counts the rest.
#[track_caller]
fn assert_cut_from(text: &str, whole: &str) {
    let (head, rest) = text.split_once("\n[... ").expect("a marker");
    let (count, tail) = rest.split_once(" bytes left out ...]\n").unwrap();
    assert!(whole.starts_with(head) && whole.ends_with(tail) && !head.is_empty() && !tail.is_empty());
    assert_eq!(head.len() + count.parse::<usize>().unwrap() + tail.len(), whole.len());
}

#[test]
fn a_reply_stays_under_ten_mebibytes_and_keeps_both_ends() {
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve("tool_t() { cat printed; }");
    let euros = "€".repeat(6 << 20);
    let texts = [
        format!("A{}Z", "0".repeat(20_000_000)),
        "\"".repeat(6 << 20),
        "\x01".repeat(2 << 20),
        format!("a{euros}"),
        format!("ab{}", &euros[..12 << 20]),
        euros,
    ];
    for whole in texts {
        scratch.write("printed", &whole);
        server.send(call_line(1, "t", json!({})));
        let line = server.line();
        assert!((9 << 20..10 << 20).contains(&line.len()), "{}", line.len());
        assert_cut_from(&text(&line.parse().unwrap()), &whole);
    }
    scratch.write("printed", vec![0xff; 6 << 20]);
    assert!((9 << 20..10 << 20).contains(&server.text("t", json!({})).len()));
    scratch.write("printed", "x".repeat(10_000_000));
    assert_eq!(server.text("t", json!({})).len(), 10_000_000);
}

#[test]
fn any_text_is_whole_up_to_the_output_limit_and_cut_between_characters_past_it() {
    let mut random = Random::new(1);
    let limits = [20, 129, 500];
    let entry = |limit| json!({"name": format!("t{limit}"), "inputSchema": {"type": "object"}, "_meta": {"mcpserver/maxOutputBytes": limit}});
    let scratch = Scratch::with_tools(limits.into_iter().map(entry).collect());
    let mut server = scratch.serve("mcp_route_tool_call() { cat printed; }");
    for _ in 0..150 {
        let (limit, whole) = (random.pick(&limits), random.text(&["a", "é", "€", "😀", "\"", "\n"], 400) + ".");
        scratch.write("printed", &whole);
        let text = server.text(&format!("t{limit}"), json!({}));
        if whole.len() <= limit {
            assert_eq!(text, whole);
        } else {
            assert_cut_from(&text, &whole);
            assert!(text.len() <= limit.max(60));
        }
    }
}
