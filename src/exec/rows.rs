//! `mcp_rows`: tab-separated lines as a JSON array of objects.

use crate::util::{json, text};
use serde_json::{Map, Value};
use std::io::{self, Read};

const MAX_INPUT: u64 = 64 << 20;
const TYPES: [&str; 6] = ["string", "integer", "number", "boolean", "object", "json"];

struct Field<'a> {
    name: &'a str,
    kind: &'a str,
    /// Whether an empty value leaves it out.
    is_optional: bool,
}

/// An error has the status, and the cause.
pub fn convert(specs: &[&str]) -> Result<String, (u8, String)> {
    let fields = fields(specs).map_err(|cause| (2, cause))?;
    let mut bytes = Vec::new();
    let read = io::stdin().take(MAX_INPUT + 1).read_to_end(&mut bytes);
    if read.map_err(|error| (1, format!("cannot read stdin: {}", text::reason(&error))))? as u64 > MAX_INPUT {
        return Err((1, "its input is longer than 64 MiB".into()));
    }
    let input = text::decode(&bytes);
    // A lone newline is what `echo` and `<<<` make of nothing.
    let input = Some(input.trim_start_matches('\u{feff}')).filter(|input| *input != "\n").unwrap_or_default();
    // Empty lines at the end can be no rows of several fields.
    let input = if fields.len() > 1 { input.trim_end_matches(['\r', '\n']) } else { input };
    let mut rows = String::new();
    for (index, line) in input.lines().enumerate() {
        let row = row(line, &fields)
            .map_err(|cause| (1, format!("line {}, {}: {cause}", index + 1, json::brief(&line.into()))))?;
        rows.extend([if index == 0 { "" } else { "," }, &json::text(&row)]);
    }
    Ok(format!("[{rows}]\n"))
}

fn fields<'a>(specs: &[&'a str]) -> Result<Vec<Field<'a>>, String> {
    let mut fields = Vec::<Field>::new();
    for spec in specs {
        let (bare, is_optional) = spec.strip_suffix('?').map_or((*spec, false), |bare| (bare, true));
        let (name, kind) = bare.split_once(':').unwrap_or((bare, "string"));
        if name.is_empty() || !TYPES.contains(&kind) {
            return Err(format!("'{spec}' is not name[:type][?], with a type of {}", TYPES.join(", ")));
        } else if fields.iter().any(|known| known.name == name) {
            return Err(format!("{name} is named twice"));
        }
        fields.push(Field { name, kind, is_optional });
    }
    if fields.is_empty() { Err("name at least one field".into()) } else { Ok(fields) }
}

fn row(line: &str, fields: &[Field]) -> Result<Value, String> {
    let count = line.split('\t').count();
    if count != fields.len() {
        return Err(format!("it has {count} tab-separated value(s), not {}", fields.len()));
    }
    let given = fields.iter().zip(line.split('\t')).filter(|(field, text)| !field.is_optional || !text.is_empty());
    let member = |(field, text): (&Field, &str)| match value(text, field.kind) {
        Some(value) => Ok((field.name.to_owned(), value)),
        None if text.is_empty() => Err(format!("{0} is empty; to allow that, write {0}:{1}?", field.name, field.kind)),
        None => Err(format!("{} is not of type {}", field.name, field.kind)),
    };
    given.map(member).collect::<Result<Map<_, _>, _>>().map(Value::Object)
}

fn value(text: &str, kind: &str) -> Option<Value> {
    match (kind, text.trim()) {
        ("string", _) => Some(text.into()),
        ("boolean", "true" | "t" | "1") => Some(true.into()),
        ("boolean", "false" | "f" | "0") => Some(false.into()),
        ("integer", _) => json::parse_number(text).filter(json::is_whole),
        ("number", _) => json::parse_number(text),
        _ => json::parse(text).ok().filter(|value| kind == "json" || kind == "object" && value.is_object()),
    }
}
