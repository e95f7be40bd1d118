//! The headers of 2026-07-28 repeat parts of the body for a proxy to act on. These checks keep the two the same.

use crate::json::{self, Object};
use crate::message::Message;
use crate::refusal::{HEADER_MISMATCH, Refusal};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::HeaderMap;
use std::collections::HashMap;

pub const SESSION: &str = "mcp-session-id";
pub const VERSION: &str = "mcp-protocol-version";
const METHOD: &str = "mcp-method";
const NAME: &str = "mcp-name";

/// For each tool, the arguments that its schema marks with `x-mcp-header`.
pub struct Mirrors(HashMap<String, Vec<Mirror>>);

struct Mirror {
    header: String,
    /// The keys of the objects that hold the argument.
    parents: Vec<String>,
    key: String,
}

/// A repeated header is refused, since a proxy may have read the other one.
pub fn single<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, Refusal> {
    let mut values = headers.get_all(name).into_iter();
    match (values.next(), values.next()) {
        (None, _) => Ok(None),
        (Some(value), None) => value.to_str().map(Some).map_err(|_| mismatch(name, "is not ASCII")),
        _ => Err(mismatch(name, "is repeated")),
    }
}

pub fn check_standard(headers: &HeaderMap, version: &str, request: &Message) -> Result<(), Refusal> {
    let method = request.method.as_deref().unwrap_or_default();
    compare(VERSION, single(headers, VERSION)?, Some(version), str::eq)?;
    compare(METHOD, single(headers, METHOD)?, Some(method), str::eq)?;
    let key = match method {
        "tools/call" | "prompts/get" => "name",
        "resources/read" => "uri",
        "tasks/get" | "tasks/update" | "tasks/cancel" => "taskId",
        _ => return Ok(()),
    };
    compare(NAME, decoded(headers, NAME)?.as_deref(), request.params.get(key), stands_for)
}

impl Mirrors {
    /// From the response to `tools/list`.
    pub fn of_list(response: &str) -> Mirrors {
        let tools = Object::parse(response).unwrap_or_default().object("result").get("tools").unwrap_or("[]");
        let entry = |text| {
            let (tool, mut found) = (Object::parse(text).ok()?, Vec::new());
            collect(&tool.object("inputSchema"), &[], &mut found);
            Some((tool.string("name")?, found))
        };
        Mirrors(json::array(tools).unwrap_or_default().into_iter().filter_map(entry).collect())
    }

    pub fn knows_tool(&self, call: &Message) -> bool {
        self.of_tool(call).is_some()
    }

    pub fn check(&self, headers: &HeaderMap, call: &Message) -> Result<(), Refusal> {
        for Mirror { header, parents, key } in self.of_tool(call).into_iter().flatten() {
            let parent = call.params.try_object("arguments");
            let parent = parent.and_then(|top| parents.iter().try_fold(top, |object, key| object.try_object(key)));
            let argument = parent.map_err(Refusal::unparsed)?.get(key);
            compare(header, decoded(headers, header)?.as_deref(), argument.filter(|text| *text != "null"), stands_for)?;
        }
        Ok(())
    }

    fn of_tool(&self, call: &Message) -> Option<&Vec<Mirror>> {
        self.0.get(&call.params.string("name")?)
    }
}

fn collect(schema: &Object, parents: &[String], found: &mut Vec<Mirror>) {
    let properties = schema.object("properties");
    for key in properties.keys() {
        let property = properties.object(key);
        collect(&property, &[parents, std::slice::from_ref(key)].concat(), found);
        let header = property.string("x-mcp-header").map(|name| format!("mcp-param-{}", name.to_ascii_lowercase()));
        found.extend(header.map(|header| Mirror { header, parents: parents.into(), key: key.clone() }));
    }
}

fn decoded(headers: &HeaderMap, name: &str) -> Result<Option<String>, Refusal> {
    let Some(value) = single(headers, name)? else { return Ok(None) };
    let Some(encoded) = value.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?=")) else {
        return Ok(Some(value.into()));
    };
    let text = BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    text.map(Some).ok_or_else(|| mismatch(name, "is not the base64 of UTF-8 text"))
}

fn compare(
    name: &str,
    header: Option<&str>,
    body: Option<&str>,
    is_same: fn(&str, &str) -> bool,
) -> Result<(), Refusal> {
    match (header, body) {
        (None, None) => Ok(()),
        (Some(header), Some(body)) if is_same(header, body) => Ok(()),
        (None, Some(_)) => Err(mismatch(name, "is missing")),
        (Some(_), _) => Err(mismatch(name, "differs from the body")),
    }
}

/// Whether a header's text stands for this JSON value. `42` and `42.0` are one number.
fn stands_for(header: &str, value: &str) -> bool {
    const MAX_SAFE_INTEGER: f64 = 9_007_199_254_740_991.0;
    let number = |text| serde_json::from_str(text).ok().filter(|number: &f64| number.abs() <= MAX_SAFE_INTEGER);
    match value.starts_with('"') {
        true => json::string(value).is_some_and(|text| text == header),
        false => header == value || number(value).is_some_and(|value| Some(value) == number(header)),
    }
}

fn mismatch(name: &str, fault: &str) -> Refusal {
    Refusal::bad_request(HEADER_MISMATCH, format!("Header mismatch: {name} {fault}"))
}
