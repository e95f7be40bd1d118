//! Seeded garbage for each parser that we wrote. `MCP_TEST_SCALE` lengthens the runs.
//!
//! The helper under test is a debug build, so an overflow or a bad index ends it.

use crate::support::{Random, Scratch, request_line, scale};
use crate::validation::Validator;
use serde_json::{Value, json};

fn pieces(text: &'static str) -> Vec<&'static str> {
    text.split(' ').chain([" ", "é", "😀"]).collect()
}

#[test]
fn every_line_gets_exactly_one_answer_however_it_is_cut() {
    let (scratch, mut random) = (Scratch::with_names(&[]), Random::new(7));
    let mut server = scratch.serve("MCP_LOG_FILE=");
    let pieces = pieces(
        r#"{ } [ ] : , " \ \u \ud83d \ude00 \u00 "id" "jsonrpc" "$serde_json::private::Number" 1 1e999999999999999999999999999999999999999999 - . null"#,
    );
    for _ in 0..3000 * scale() {
        let mut line = (random.pick(&["", "{\"id\":", &"[".repeat(130)]).to_owned() + &random.text(&pieces, 12) + " ")
            .into_bytes();
        line.extend(random.pick(&[&b"\n"[..], b"\xff\n", b"\0\r\n"]));
        let (first, second) = line.split_at(random.below(line.len()));
        server.send_raw(first);
        server.send_raw(second);
        let code = server.receive()["error"]["code"].take();
        assert!(code == -32700 || code == -32600, "{line:?}");
    }
    server.finish();
}

#[test]
fn a_pattern_is_refused_or_matched_and_never_differently_from_ecma_262() {
    let (mut random, mut validator) = (Random::new(8), Validator::new());
    let pieces =
        pieces(r"a b ( ) [ ] { } ? * + | ^ $ . - , \ \u \x \p{ \c \b \d 1 99999999999999999999 D83D L ?< ?= ! : >");
    let mut verdicts = [0; 2];
    for _ in 0..1500 * scale() {
        let (pattern, text) = (random.text(&pieces, 8), random.text(&["a", "b", "1", "é", "-"], 4));
        validator.load(json!({"properties": {"p": {"pattern": pattern}}}));
        let verdict = validator.verdict(json!({"p": text}));
        // The oracle would not come back from such a count.
        if !verdict.contains("does not compile")
            && !pattern.contains("999")
            && let Ok(oracle) = regress::Regex::with_flags(&pattern, "u")
        {
            assert_eq!(verdict == "ran", crate::patterns::finds(&oracle, &text), "{pattern} on {text}: {verdict}");
            verdicts[usize::from(verdict == "ran")] += 1;
        }
    }
    assert!(verdicts.iter().all(|count| *count > 100 * scale()), "too few comparisons: {verdicts:?}");
}

fn value(random: &mut Random, keys: &[&str], depth: usize) -> Value {
    let leaves = r##"[true,false,null,0,-1,2,0.5,1e400,"","a","#","#a","#/$defs/a","#/a~/%é","../b#","//","string","integer",["a"],{}]"##;
    match random.below(if depth == 0 { 1 } else { 5 }) {
        0 => random.pick(&serde_json::from_str::<Vec<Value>>(leaves).unwrap()),
        1 => (0..random.below(4)).map(|_| value(random, keys, depth - 1)).collect(),
        _ => (0..random.below(4)).map(|_| (random.pick(keys), value(random, keys, depth - 1))).collect(),
    }
}

#[test]
fn any_schema_gives_a_verdict_and_its_negation_the_opposite() {
    let (mut random, mut validator) = (Random::new(9), Validator::new());
    let keywords = pieces(
        "a $ref $id $defs $anchor $dynamicRef $dynamicAnchor type enum const minimum multipleOf minLength maxItems uniqueItems \
         items prefixItems contains minContains properties patternProperties additionalProperties propertyNames required \
         dependencies allOf anyOf oneOf not if then else unevaluatedItems unevaluatedProperties",
    );
    let mut verdicts = [0; 2];
    for _ in 0..1500 * scale() {
        let (schema, sent) = (value(&mut random, &keywords, 4), value(&mut random, &["a", "b", "type"], 3));
        validator.load(json!({"$defs": {"it": {"$id": "urn:it", "allOf": [schema]}}, "properties": {"is": {"$ref": "urn:it"}, "not": {"not": {"$ref": "urn:it"}}}}));
        let [is, is_not] = ["is", "not"].map(|key| validator.verdict(json!({key: sent})));
        assert!(
            is.starts_with("Cannot validate") || (is == "ran") != (is_not == "ran"),
            "{schema} on {sent}: {is} / {is_not}"
        );
        assert!(!is.ends_with("(s): ."), "{schema} on {sent}: an empty diagnostic");
        verdicts[usize::from(is == "ran")] += usize::from(!is.starts_with("Cannot validate"));
    }
    assert!(verdicts.iter().all(|count| *count > 30 * scale()), "too few comparisons: {verdicts:?}");
}

#[test]
fn any_spec_and_pointer_assigns_or_fails_with_status_1() {
    let (scratch, mut random) = (Scratch::with_names(&["t"]), Random::new(10));
    let mut server =
        scratch.serve(r#"MCP_LOG_FILE=; tool_t() { mcp_args "$1" spec; mcp_args "$1" "$spec" 2>/dev/null; echo $?; }"#);
    let pieces = pieces("v v= v=/ : = / ~ ~0 ~1 0 - 99999999999999999999 o int array keys json ' [$(>pwned)] \n");
    for _ in 0..1500 * scale() {
        let spec = random.text(&pieces, 5);
        let status = server.text("t", json!({"spec": spec, "o": [{"~": 1}, "x"]}));
        assert!(status == "0" || status == "1", "{spec:?}: {status}");
    }
    assert!(!scratch.has("pwned"));
}

#[test]
fn any_command_line_or_declaration_ends_with_a_documented_status() {
    let (scratch, mut random) = (Scratch::new(), Random::new(11));
    let flags = pieces("-- - --n --list --no- --json --on = on 1 [ ] { } \" null");
    let parameters = pieces("p : ? = | [] integer flag object \" [ ] { } 1 {\"enum\":[1]} --");
    for _ in 0..150 * scale() {
        let mut command = scratch.script("mcp_tool t d n:integer? 'list:number[]?' on:flag \"$PARAMETER\"; tool_t() { :; }; run_mcp_cli call t \"$@\"");
        command.env(
            "PARAMETER",
            random.pick(&["p?", "p?", "p"]).to_owned() + &random.text(&parameters, 5).repeat(random.below(2)),
        );
        let ran = scratch
            .run(command.args((0..random.below(4)).map(|_| random.text(&flags, 3))), request_line(1, "", json!({})));
        assert!(matches!(ran.outcome().0, 0..=2) && !ran.stderr.contains("unexpectedly"), "{command:?}: {ran:?}");
    }
}
