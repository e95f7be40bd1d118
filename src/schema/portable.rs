//! Finds what we can enforce but Ajv cannot compile. A TypeScript client compiles each `outputSchema` with it.

use super::compile::{HOLD_NAMED_SCHEMAS, HOLD_SCHEMAS, among};
use super::pattern::Pattern;
use crate::util::json;
use serde_json::Value;

const NUMBERS: &str = "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength minItems \
    maxItems minProperties maxProperties";
const LISTS: &str = "enum required allOf anyOf oneOf";
const TEXTS: &str = "$id $ref $anchor $comment $schema format pattern";
const TYPES: &str = "null boolean integer number string array object";

/// The schema and each within it, with its JSON pointer.
pub fn subschemas(root: &Value) -> Vec<(String, &Value)> {
    let (mut found, mut next) = (vec![("#".to_owned(), root)], 0);
    while let Some((place, schema)) = found.get(next).cloned() {
        next += 1;
        for (keyword, held) in schema.as_object().into_iter().flatten() {
            match held {
                Value::Object(named) if among(HOLD_NAMED_SCHEMAS, keyword) => {
                    let schemas = named.iter().filter(|(_, inner)| keyword != "dependencies" || !inner.is_array());
                    found.extend(schemas.map(|(name, inner)| (format!("{place}/{keyword}/{name}"), inner)));
                }
                Value::Array(list) if among(HOLD_SCHEMAS, keyword) => {
                    found.extend(list.iter().enumerate().map(|(at, inner)| (format!("{place}/{keyword}/{at}"), inner)));
                }
                _ if among(HOLD_SCHEMAS, keyword) => found.push((format!("{place}/{keyword}"), held)),
                _ => {}
            }
        }
    }
    found
}

/// The first such thing, with its place.
pub fn unportable(root: &Value) -> Option<String> {
    subschemas(root).into_iter().find_map(|(place, schema)| {
        let Some(keywords) = schema.as_object() else {
            return (!schema.is_boolean()).then(|| format!("{place} is not a schema"));
        };
        let (keyword, _) = keywords.iter().find(|(keyword, value)| !is_portable(keyword, value, schema))?;
        Some(format!("at {place}, {keyword} is not standard JSON Schema with JavaScript's patterns"))
    })
}

fn is_portable(keyword: &str, value: &Value, schema: &Value) -> bool {
    let is_pattern = |source: &str| Pattern::compile(source).is_ok_and(|pattern| pattern.is_portable);
    match (keyword, value) {
        ("id" | "$async", _) => false,
        ("nullable", _) => value.is_boolean() && schema.get("type").is_some(),
        ("uniqueItems", _) => value.is_boolean(),
        ("type", _) => json::as_list(value).iter().all(|name| name.as_str().is_some_and(|name| among(TYPES, name))),
        ("enum", Value::Array(members)) => !members.is_empty(),
        ("pattern", Value::String(source)) => is_pattern(source),
        ("patternProperties", Value::Object(named)) => named.keys().all(|source| is_pattern(source)),
        _ if among(NUMBERS, keyword) => value.is_number(),
        _ if among(LISTS, keyword) => value.is_array(),
        _ if among(TEXTS, keyword) => value.is_string(),
        _ => !among(HOLD_NAMED_SCHEMAS, keyword) || value.is_object(),
    }
}
