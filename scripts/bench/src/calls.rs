//! The requests that are timed, each with its right answer.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::data::{self, MEDIUM_LOG, SMALL_LOG, log, log_name};
use crate::exchange::{Detour, Exchange};

const GREETING: &str = "Hello, world";
const TICKET: &str = "OPS-142";

pub fn greet() -> Exchange {
    Exchange::call("greet", json!({"name": "world"}), GREETING)
}

/// To any tool that prints a file.
pub fn print(tool: &str, lines: usize) -> Exchange {
    Exchange::call(tool, json!({"file": log_name(lines)}), &log(lines))
}

pub fn cat() -> Exchange {
    print("show", SMALL_LOG)
}

pub fn count(lines: usize) -> Exchange {
    let file = log_name(lines);
    Exchange::call("count", json!({"file": file}), &format!(r#"{{"file":"{file}","lines":{lines}}}"#))
}

/// The realistic tool, with a structured result.
pub fn search(millis: usize) -> Exchange {
    let (arguments, lines) = search_and_lines(millis);
    let expected = json!({"content": [{"type": "text"}], "structuredContent": {"ticket": TICKET, "lines": lines}});
    Exchange { expected, ..Exchange::call("search", arguments, "") }
}

/// The same search, by a tool that prints text.
pub fn classic_search(tool: &str) -> Exchange {
    let (arguments, lines) = search_and_lines(42);
    Exchange::call(tool, arguments, &format!("{TICKET}\n{lines}"))
}

fn search_and_lines(millis: usize) -> (Value, String) {
    let (query, limit) = (format!("IN {millis} MS"), 8);
    let log = log(MEDIUM_LOG);
    let mut lines: Vec<_> = log.lines().filter(|line| line.contains(&query.to_lowercase())).take(limit).collect();
    lines.reverse();
    let file = log_name(MEDIUM_LOG);
    let arguments =
        json!({"file": file, "fold": true, "limit": limit, "order": "newest", "query": query, "ticket": TICKET});
    (arguments, lines.join("\n"))
}

/// Five kinds of call, in turn.
pub fn mixed(calls: usize) -> Vec<Exchange> {
    let one = |n| match n % 5 {
        0 => greet(),
        1 => cat(),
        2 => search(n % 97),
        3 => count(MEDIUM_LOG),
        _ => print("show", MEDIUM_LOG),
    };
    (0..calls).map(one).collect()
}

pub fn ping() -> Exchange {
    Exchange::new("ping", json!({}), json!({}))
}

pub fn list_tools(count: usize) -> Exchange {
    Exchange::new("tools/list", json!({}), json!({"tools": vec![json!({"inputSchema": {"type": "object"}}); count]}))
}

pub fn list_notes(count: usize) -> Exchange {
    Exchange::new("resources/list", json!({}), json!({"resources": vec![json!({"mimeType": "text/markdown"}); count]}))
}

pub fn read(scheme: &str, lines: usize) -> Exchange {
    let uri = format!("{scheme}:///{}", log_name(lines));
    Exchange::new("resources/read", json!({"uri": uri}), json!({"contents": [{"uri": uri, "text": log(lines)}]}))
}

pub fn prompt() -> Exchange {
    let params = json!({"name": "welcome", "arguments": {"name": "world"}});
    Exchange::new("prompts/get", params, json!({"messages": [{"content": {"text": GREETING}}]}))
}

pub fn complete(prefix: &str) -> Exchange {
    let matches: Vec<_> = data::names().filter(|name| name.starts_with(prefix)).collect();
    Exchange::new(
        "completion/complete",
        json!({"ref": {"type": "ref/prompt", "name": "welcome"}, "argument": {"name": "name", "value": prefix}}),
        json!({"completion": {"values": matches[..matches.len().min(100)], "total": matches.len()}}),
    )
}

pub fn confirm() -> Exchange {
    Exchange::call("confirm", json!({}), "confirmed").by_way_of(Detour::Question(json!({"action": "accept"})))
}

pub fn form(lines: usize) -> Exchange {
    let answer = json!({"action": "accept", "content": {"note": log(lines)}});
    Exchange::call("form", json!({}), &log(lines)).by_way_of(Detour::Question(answer))
}

pub fn task(lines: usize) -> Exchange {
    print("task", lines).by_way_of(Detour::Task)
}

pub fn rows(lines: usize) -> Exchange {
    let rows: Value = (0..lines).map(|n| json!({"id": n, "request": data::log_entry(n)})).collect();
    Exchange::call("rows", json!({"file": log_name(lines)}), &rows.to_string())
}

pub fn progress(steps: usize) -> Exchange {
    Exchange::call("steps", json!({"total": steps}), &format!("{steps} steps")).by_way_of(Detour::Progress)
}

pub fn paths(count: usize) -> Exchange {
    let path_and_name = |(folder, name)| (format!("{folder}/{name}"), name);
    let (paths, names): (Vec<_>, Vec<String>) = (0..count).map(data::note).map(path_and_name).unzip();
    Exchange::call("names", json!({"files": paths}), &names.join("\n"))
}

pub fn attach(bytes: usize) -> Exchange {
    let image = json!({"type": "image", "mimeType": "image/png", "data": BASE64_STANDARD.encode(data::image(bytes))});
    let expected = json!({"content": [{"text": "attached"}, image]});
    Exchange { expected, ..Exchange::call("attach", json!({"file": data::image_name(bytes)}), "") }
}

/// A long string, to a tool that prints the length of its JSON.
pub fn weigh(lines: usize) -> Exchange {
    let arguments = json!({"text": log(lines)});
    let length = arguments.to_string().len();
    Exchange::call("weigh", arguments, &length.to_string())
}

pub fn unique_items(count: usize) -> Exchange {
    // A prime stride shuffles the ids, so that sorted input flatters no algorithm.
    let items: Vec<_> = (0..count).map(|n| json!({"id": n * 7919 % count, "tag": "item"})).collect();
    Exchange::call("import", json!({"items": items}), "imported")
}
