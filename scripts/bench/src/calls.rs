//! The calls that are timed: their arguments, and the text that each must return.

use serde_json::{Value, json};

use crate::client::Exchange;

pub const MEGABYTE: usize = 1_000_000;
pub const GREETING: &str = "hello";

/// The parameters of a typical real tool: name, type, further keywords, and a value to send.
pub const NINE: [(&str, &str, &str, &str); 9] = [
    ("author", "string", r#"{"minLength":1}"#, r#""Ada Lovelace""#),
    ("branch", "string", r#"{"pattern":"^[A-Za-z0-9._/-]+$"}"#, r#""main""#),
    ("closed", "boolean", "{}", "false"),
    ("glob", "string", r#"{"maxLength":200}"#, r#""src/*.rs""#),
    ("limit", "integer", r#"{"minimum":1,"maximum":100}"#, "20"),
    ("mode", "string", r#"{"enum":["oneline","short","full"]}"#, r#""oneline""#),
    ("page", "integer", r#"{"minimum":1}"#, "2"),
    ("query", "string", "{}", r#""fix the parser""#),
    ("verbose", "boolean", "{}", "true"),
];

pub fn greet() -> Exchange {
    call("greet", json!({"name": "world"}), GREETING)
}

/// A tool that runs one program.
pub fn read(tool: &'static str) -> Exchange {
    call(tool, json!({"name": "world"}), GREETING)
}

pub fn printf() -> Exchange {
    call("printf", json!({"name": "world"}), "Hello, world")
}

pub fn cat(tool: &'static str) -> Exchange {
    call(tool, json!({"file": "greeting.txt"}), GREETING)
}

pub fn count() -> Exchange {
    call("count", json!({"file": "greeting.txt"}), r#"{"file":"greeting.txt","lines":1}"#)
}

/// Nine arguments, to a tool that ignores them.
pub fn ignore_nine(tool: &'static str) -> Exchange {
    call(tool, nine_arguments(), GREETING)
}

/// Nine arguments, to a tool that prints them.
pub fn print_nine(tool: &'static str) -> Exchange {
    call(tool, nine_arguments(), "Ada Lovelace|main|false|src/*.rs|20|oneline|2|fix the parser|true")
}

/// A tool that wraps its argument in a JSON object.
pub fn wrap(tool: &'static str) -> Exchange {
    call(tool, json!({"name": "world"}), r#"{"name":"world","count":3}"#)
}

/// A resource that prints the greeting, or is a file that holds it.
pub fn read_greeting(uri: &'static str) -> Exchange {
    Exchange::Read { uri, text: format!("{GREETING}\n") }
}

pub fn read_dump() -> Exchange {
    Exchange::Read { uri: "file:///dump.txt", text: prose(4 * MEGABYTE) }
}

pub fn nap() -> Exchange {
    call("nap", json!({}), GREETING)
}

pub fn dump() -> Exchange {
    call("dump", json!({}), &prose(4 * MEGABYTE))
}

/// A string of `bytes`, to a tool that prints the length of its JSON.
pub fn weigh(bytes: usize) -> Exchange {
    call("weigh", bulk_arguments(bytes), &bulk_length(bytes))
}

pub fn bulk_length(bytes: usize) -> String {
    bulk_arguments(bytes).to_string().len().to_string()
}

pub fn unique_items(count: usize) -> Exchange {
    // A prime stride shuffles the ids, so that sorted input flatters no algorithm.
    let items: Vec<_> = (0..count).map(|n| json!({"id": n * 7919 % count, "tag": "item"})).collect();
    call("import", json!({"items": items}), GREETING)
}

pub fn bulk_arguments(bytes: usize) -> Value {
    json!({"text": prose(bytes)})
}

/// Text like a log's, with the quotes, tabs, newlines and accents that JSON has to look at.
pub fn prose(bytes: usize) -> String {
    let line = |n: usize| format!("{n}\tGET \"/café/{}\" answered in {} ms, from the cache\n", n * 7919, n % 97);
    let mut text = String::new();
    for n in 0.. {
        if text.len() >= bytes {
            break;
        }
        text += &line(n);
    }
    text
}

fn nine_arguments() -> Value {
    NINE.iter().map(|(name, .., value)| (*name, parse(value))).collect()
}

fn call(tool: &'static str, arguments: Value, text: &str) -> Exchange {
    Exchange::Call { tool, arguments, text: text.into() }
}

pub fn parse(json: &str) -> Value {
    serde_json::from_str(json).expect("the table holds JSON")
}
