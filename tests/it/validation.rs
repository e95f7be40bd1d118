//! What the validator says, and that it says it in bounded time.

use crate::assert_holds;
use crate::support::{Scratch, Server};
use serde_json::{Value, json};

/// Checks values against schemas, one server for all.
pub struct Validator {
    pub scratch: Scratch,
    pub server: Server,
}

impl Validator {
    pub fn new() -> Validator {
        let scratch = Scratch::with_names(&[]);
        let server = scratch.serve("tool_t() { echo ran; }; tool_other() { echo ran; }");
        Validator { scratch, server }
    }

    pub fn load(&mut self, schema: Value) {
        let tools = json!([{"name": "t", "inputSchema": schema}, {"name": "other", "inputSchema": {"type": "object"}}]);
        self.scratch.write("tools.json", json!({"tools": tools}).to_string());
    }

    /// The diagnostic, or `ran`.
    pub fn verdict(&mut self, arguments: Value) -> String {
        let result = self.server.call("t", arguments)["result"].take();
        let text = result["content"][0]["text"].as_str().unwrap();
        assert_eq!(result["isError"], text != "ran");
        text.into()
    }

    /// The verdict on one property, `p`.
    fn on(&mut self, schema: Value, value: Value) -> String {
        self.load(json!({"type": "object", "properties": {"p": schema}}));
        self.verdict(json!({"p": value}))
    }
}

#[test]
fn the_most_fundamental_defect_is_reported_first_with_all_its_offenders() {
    let mut validator = Validator::new();
    validator.load(json!({"type": "object", "required": ["z", "a"], "additionalProperties": false, "properties": {
        "z": {"type": ["integer", "string"]}, "a": {"type": "boolean"}, "s": {"pattern": "^[a-z]+$"},
        "n": {"minimum": 5, "exclusiveMinimum": 5}, "l": {"items": {"type": "string", "enum": ["x", "y"]}},
        "e": {"enum": ["x", 1, null, [1]]}}}));
    let mut arguments = json!({"y": 1, "x": 1, "s": "A", "n": 1, "l": ["x", 2, "q"], "e": "a\"b"});
    let steps = [
        ("Missing required parameter(s): z, a.", json!({"z": 1.5, "a": null})),
        ("Unknown parameter(s): x, y. Allowed parameters: a, e, l, n, s, z.", json!({"x": "drop", "y": "drop"})),
        (
            "Invalid type(s): a expected boolean, got null (null); z expected integer or string, got number (non-integer) (1.5).",
            json!({"a": false, "z": 1}),
        ),
        ("Invalid value(s): s=\"A\" does not match pattern ^[a-z]+$.", json!({"s": 7})),
        ("Out-of-range value(s): n=1 below minimum 5; n=1 not above exclusiveMinimum 5.", json!({"n": "1"})),
        ("Invalid array item(s): l[1] expected string, got number (2); l[2]=\"q\" (allowed: x, y).", json!({"l": []})),
        ("Invalid value(s): e=\"a\"b\" (allowed: x, 1, null, [1]).", json!({"e": ["x", 1]})),
        ("Invalid value(s): e=\"[\"x\",1]\" (allowed: x, 1, null, [1]).", json!({"e": 1.0})),
        ("ran", json!({})),
    ];
    for (expected, repair) in steps {
        assert_eq!(validator.verdict(arguments.clone()), expected);
        let members = arguments.as_object_mut().unwrap();
        members.extend(repair.as_object().unwrap().clone());
        members.retain(|_, value| value != "drop");
    }
}

#[test]
fn each_keyword_says_what_is_wrong_where_and_what_is_allowed() {
    let shape = |kind: &str, size: &str| json!({"type": "object", "required": ["kind", size], "properties": {"kind": {"const": kind}, size: {"type": "number"}}});
    let shapes = json!({"oneOf": [shape("circle", "radius"), shape("square", "side")]}).to_string();
    let cases = [
        (r#"{"type":"integer"}"#, r#""5""#, r#"Invalid type(s): p expected integer, got string ("5")."#),
        (r#"{"type":"array"}"#, r#""[1]""#, r#"Invalid type(s): p expected array, got string ("[1]")."#),
        (r#"{"type":"string"}"#, "null", "Invalid type(s): p expected string, got null (null)."),
        (r#"{"type":["string","null"]}"#, "null", "ran"),
        (r#"{"type":"integer"}"#, "1.5e3", "ran"),
        (
            r#"{"type":"integer"}"#,
            "4503599627370496.5",
            "Invalid type(s): p expected integer, got number (non-integer) (4503599627370496.5).",
        ),
        (
            r#"{"type":"integer"}"#,
            "1.5e-400",
            "Invalid type(s): p expected integer, got number (non-integer) (1.5e-400).",
        ),
        (r#"{"type":"text"}"#, r#""a""#, r#"Invalid type(s): p expected text, got string ("a")."#),
        (r#"{"type":[],"minimum":"9","exclusiveMinimum":true,"required":true,"format":"email"}"#, "1", "ran"),
        (
            r#"{"maximum":9007199254740992}"#,
            "9007199254740993",
            "Out-of-range value(s): p=9007199254740993 above maximum 9007199254740992.",
        ),
        (r#"{"exclusiveMaximum":-1}"#, "-1.0", "Out-of-range value(s): p=-1.0 not below exclusiveMaximum -1."),
        (r#"{"multipleOf":0.01}"#, "19.99", "ran"),
        (r#"{"multipleOf":0.01}"#, "19.999", "Invalid value(s): p=19.999 is not a multiple of 0.01."),
        (r#"{"maxLength":1}"#, r#""😀é""#, "Invalid length(s): p has 2 character(s), above maxLength 1."),
        (r#"{"minItems":1}"#, "[]", "Invalid length(s): p has 0 item(s), below minItems 1."),
        (
            r#"{"uniqueItems":true}"#,
            r#"[{"a":1,"b":2},{"b":2.0,"a":1}]"#,
            r#"Duplicate array item(s): p[1]={"b":2.0,"a":1} repeats p[0]."#,
        ),
        (
            r#"{"contains":{"const":1}}"#,
            "[2]",
            "Invalid value(s): p has 0 item(s) that match contains; it needs at least 1.",
        ),
        (r#"{"items":[{"type":"string"}]}"#, "[1,2]", "Invalid array item(s): p[0] expected string, got number (1)."),
        (r#"{"items":{"required":["path"]}}"#, r#"[{"path":1},{}]"#, "Missing required parameter(s): p[1].path."),
        (
            r#"{"additionalProperties":{"type":"boolean"}}"#,
            r#"{"x":1}"#,
            "Invalid type(s): p.x expected boolean, got number (1).",
        ),
        (
            r#"{"properties":{"a":true},"additionalProperties":false}"#,
            r#"{"b":1}"#,
            "Unknown parameter(s): p.b. Allowed parameters: a (in p).",
        ),
        (
            r#"{"allOf":[{"properties":{"a":{"type":"null"}}}],"unevaluatedProperties":false}"#,
            r#"{"a":1}"#,
            "Invalid type(s): p.a expected null, got number (1).",
        ),
        (r#"{"dependentRequired":{"a":["b"]}}"#, r#"{"a":1}"#, "Missing required parameter(s): p.b (needed with p.a)."),
        (
            r#"{"propertyNames":{"maxLength":1}}"#,
            r#"{"ab":1}"#,
            "Invalid length(s): the name of p.ab has 2 character(s), above maxLength 1.",
        ),
        (r#"{"not":{"const":1}}"#, "1", r#"Invalid value(s): p=1 must not match {"const":1}."#),
        (
            r#"{"anyOf":[{"type":"string"},{"type":"null"}]}"#,
            "1",
            "Invalid type(s): p expected string or null, got number (1).",
        ),
        (
            r#"{"anyOf":[{"type":"string","minLength":2},{"type":"null"}]}"#,
            r#""a""#,
            "Invalid length(s): p has 1 character(s), below minLength 2.",
        ),
        (r#"{"anyOf":[{"not":{}},{"type":"string"}]}"#, "1", "Invalid type(s): p expected string, got number (1)."),
        (r#"{"oneOf":[{},{}]}"#, "1", "Invalid value(s): p=1 matches 2 alternatives of oneOf; exactly one must match."),
        (
            &shapes,
            r#"{"kind":"square","radius":1}"#,
            "Missing required parameter(s): p.side. That is for the closest of 2 alternatives for p.",
        ),
        (&shapes, r#"{"kind":"oval"}"#, r#"Invalid value(s): p.kind="oval" (allowed: circle, square)."#),
        (
            r##"{"$ref":"#/properties/p/$defs/n","$defs":{"n":{"type":"integer"}}}"##,
            r#""x""#,
            r#"Invalid type(s): p expected integer, got string ("x")."#,
        ),
        (r#"{"pattern":"^(?!-)[a-z-]+$"}"#, r#""a-b""#, "ran"),
        (
            r#"{"pattern":"^(?!-)[a-z-]+$"}"#,
            r#""-a""#,
            r#"Invalid value(s): p="-a" does not match pattern ^(?!-)[a-z-]+$."#,
        ),
    ];
    let mut validator = Validator::new();
    for (schema, value, expected) in cases {
        assert_eq!(validator.on(schema.parse().unwrap(), value.parse().unwrap()), expected, "{schema}");
    }
}

#[test]
fn absent_arguments_are_an_empty_object_with_no_defaults_filled_in() {
    let schema = json!({"type": "object", "required": ["a"], "properties": {"b": {"default": 1}}});
    let scratch = Scratch::with_tools(json!([{"name": "t", "inputSchema": schema}]));
    let mut server = scratch.serve(r#"tool_t() { echo "$1"; }"#);
    assert_eq!(server.error_text("t", Value::Null), "Missing required parameter(s): a.");
    assert_eq!(server.text("t", json!({"a": null})), r#"{"a":null}"#);
}

#[test]
fn diagnostics_stay_short() {
    let mut validator = Validator::new();
    let many = validator.on(json!({"items": {"type": "string"}}), (0..100_000).collect());
    assert!(
        many.starts_with("Invalid array item(s): p[0] expected string, got number (0); p[1] ")
            && many.ends_with("; and 99980 more.")
    );
    let huge = validator.on(json!({"enum": (0..5000).collect::<Value>()}), "x".repeat(1 << 20).into());
    assert!(many.len() < 1000 && huge.len() < 2000, "{huge}");
}

#[test]
fn a_schema_that_cannot_be_enforced_fails_only_its_own_tool_and_is_named() {
    let cases = [
        (json!({"$ref": "https://example.com/schema"}), "$ref https://example.com/schema does not resolve"),
        (json!({"$ref": "#/$defs/missing"}), "does not resolve"),
        (json!({"allOf": [{"$ref": "#/properties/p"}]}), "loop"),
        (json!({"$schema": "http://json-schema.org/draft-04/schema#"}), "unknown dialect"),
        (json!({"pattern": "("}), "at #/properties/p, pattern ( does not compile"),
        (json!({"pattern": r"(a)\1"}), r"backreference \1"),
        (json!({"pattern": r"\p{Script=Greek}"}), r"\p{Script=Greek} is not supported"),
        (json!({"pattern": "(a{1000}){1000}"}), "repeats too much"),
        (json!({"pattern": "(".repeat(100_000)}), "nest"),
        (json!({"enum": "a"}), "enum must be an array"),
        (json!("string"), "a schema must be an object"),
    ];
    for (schema, cause) in cases {
        let mut validator = Validator::new();
        validator.load(json!({"type": "object", "properties": {"p": schema}}));
        let verdict = validator.verdict(json!({}));
        assert!(
            verdict.starts_with("Cannot validate arguments for t: they could not be evaluated against its schema.")
        );
        assert_holds(&verdict, cause);
        assert_eq!(validator.server.text("other", json!({})), "ran");
        validator.server.await_stderr(cause);
    }
}

#[test]
fn no_schema_or_value_can_make_the_check_run_away() {
    let mut validator = Validator::new();
    let chain = |length: usize, link: fn(Value) -> Value, extra: Value| {
        let mut definitions: Value =
            (0..length).map(|at| (at.to_string(), link(json!({"$ref": format!("#/$defs/{}", at + 1)})))).collect();
        definitions[length.to_string()] = json!({"required": ["never"]});
        json!({"$defs": definitions, "$ref": "#/$defs/0", "unevaluatedProperties": extra})
    };
    let doubling = |next: Value| json!({"anyOf": [next, next]});
    validator.load(chain(60, doubling, Value::Null));
    assert_holds(&validator.verdict(json!({})), "Missing required parameter(s): never.");
    assert_eq!(validator.verdict(json!({"never": 1})), "ran");
    for schema in [chain(60, doubling, false.into()), chain(20_000, |next| next, Value::Null)] {
        validator.load(schema);
        assert_holds(&validator.verdict(json!({})), "needs more work than its limit allows");
    }
    let branch = |tag| json!({"properties": {"next": {"$ref": "#"}, "tag": {"const": tag}}});
    validator.load(json!({"anyOf": [branch(1), branch(2), branch(3)]}));
    assert_eq!(validator.verdict((0..120).fold(json!({}), |next, _| json!({"next": next, "tag": 3}))), "ran");
    assert_eq!(validator.on(json!({"items": {"enum": (0..2000).collect::<Value>()}}), vec![1; 20_000].into()), "ran");
    assert_eq!(validator.on(json!({"uniqueItems": true}), (0..200_000).collect()), "ran");
}
