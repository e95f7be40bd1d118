//! The headers of 2026-07-28 repeat parts of the body for a proxy to act on. These checks keep the two the same.

use crate::json::{self, Object};
use crate::message::Message;
use crate::refusal::{HEADER_MISMATCH, Refusal};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::{HeaderMap, StatusCode};
use std::collections::HashMap;

pub const SESSION: &str = "mcp-session-id";
pub const VERSION: &str = "mcp-protocol-version";
const METHOD: &str = "mcp-method";
const NAME: &str = "mcp-name";
const PARAM_PREFIX: &str = "mcp-param-";

/// For each tool, the arguments that its schema marks with `x-mcp-header`.
#[derive(Default)]
pub struct Mirrors {
    /// From the last list that the server gave.
    by_tool: HashMap<String, Vec<Mirror>>,
    /// One broken provider fails the list, though the other tools can still be called.
    has_list_failed: bool,
}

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
    /// Takes the response to `tools/list`.
    pub fn update(&mut self, response: &str) {
        let tools = Object::parse(response).unwrap_or_default().object("result").get("tools");
        let entry = |text| {
            let (tool, mut found) = (Object::parse(text).ok()?, Vec::new());
            collect(&tool.object("inputSchema"), &[], &mut found);
            Some((tool.string("name")?, found))
        };
        self.has_list_failed = tools.is_none();
        if let Some(tools) = tools {
            self.by_tool = json::array(tools).unwrap_or_default().into_iter().filter_map(entry).collect();
        }
    }

    /// Whether the server gave its list, without this call's tool.
    pub fn lacks_tool(&self, call: &Message) -> bool {
        !self.has_list_failed && self.of_tool(call).is_none()
    }

    pub fn check(&self, headers: &HeaderMap, call: &Message) -> Result<(), Refusal> {
        let mirrors = self.of_tool(call);
        let has_param = || headers.keys().any(|name| name.as_str().starts_with(PARAM_PREFIX));
        if mirrors.is_none() && self.has_list_failed && has_param() {
            let reason = "Cannot check the Mcp-Param headers, since the server's tools/list fails";
            return Err(Refusal::new(StatusCode::BAD_GATEWAY, reason));
        }
        for mirror in mirrors.into_iter().flatten() {
            let header = &mirror.header;
            compare(header, decoded(headers, header)?.as_deref(), mirror.argument(call)?, stands_for)?;
        }
        Ok(())
    }

    fn of_tool(&self, call: &Message) -> Option<&Vec<Mirror>> {
        self.by_tool.get(&call.params.string("name")?)
    }
}

impl Mirror {
    /// As JSON text. None if it is absent or null.
    fn argument<'a>(&self, call: &Message<'a>) -> Result<Option<&'a str>, Refusal> {
        let mut object = call.params.try_object("arguments").map_err(Refusal::unparsed)?;
        for parent in &self.parents {
            // The server reads JSON in a string, even twice over, where it wants an object.
            if object.string(parent).is_some_and(|text| text.contains(['{', '"'])) {
                return Err(mismatch(&self.header, &format!("needs {parent} as an object, not as JSON in a string")));
            }
            object = object.try_object(parent).map_err(Refusal::unparsed)?;
        }
        Ok(object.get(&self.key).filter(|text| *text != "null"))
    }
}

fn collect(schema: &Object, parents: &[String], found: &mut Vec<Mirror>) {
    let properties = schema.object("properties");
    for key in properties.keys() {
        let property = properties.object(key);
        collect(&property, &[parents, std::slice::from_ref(key)].concat(), found);
        let header = property.string("x-mcp-header").map(|name| PARAM_PREFIX.to_owned() + &name.to_ascii_lowercase());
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
