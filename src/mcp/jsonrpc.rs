//! JSON-RPC: messages parsed once, at the edge, and replies written.

use crate::util::lines::Outline;
use crate::util::{json, text};
use serde_json::{Value, json};
use std::fmt;

pub const MAX_REQUEST: usize = 64 << 20;
/// The TypeScript clients hang up at 10 MiB, counting what follows in the same read.
pub const MAX_REPLY: usize = (10 << 20) - (64 << 10);
const MAX_BATCH: usize = 10_000;

const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
pub const NOT_FOUND: i64 = -32601;
pub const INVALID_PARAMS: i64 = -32602;
const INTERNAL_ERROR: i64 = -32603;
pub const RESOURCE_NOT_FOUND: i64 = -32002;
const MISSING_CAPABILITY: i64 = -32021;
pub const UNSUPPORTED_VERSION: i64 = -32022;

pub enum Message {
    Request(Request),
    /// The method and the params.
    Notification(String, Value),
    /// The id to answer under, and the answer.
    Invalid(Value, RpcError),
    /// The client's answer to a request: its id, and its result or its error.
    Response(Value, Result<Value, Value>),
    Batch(Vec<Message>),
}

pub struct Request {
    pub id: Value,
    pub method: String,
    pub params: Value,
}

#[derive(Clone)]
pub struct RpcError {
    pub code: i64,
    pub message: String,
    pub data: Option<Value>,
}

impl Message {
    /// The id of the reply, if it gets one.
    pub fn id(&self) -> Option<&Value> {
        match self {
            Message::Request(Request { id, .. }) | Message::Invalid(id, _) => Some(id),
            _ => None,
        }
    }
}

/// As the log names it: with none of its values, which may be secret.
impl fmt::Display for Message {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Message::Request(Request { id, method, .. }) => {
                write!(out, "{} {}", text::clip(method, 200), json::brief(id))
            }
            Message::Notification(method, _) => write!(out, "{}", text::clip(method, 200)),
            Message::Invalid(_, error) => write!(out, "an invalid message ({})", error.message),
            Message::Response(..) => write!(out, "a response"),
            Message::Batch(messages) => write!(out, "a batch of {}", messages.len()),
        }
    }
}

impl RpcError {
    pub fn missing_capabilities(required: Value) -> RpcError {
        let data = Some(serde_json::json!({"requiredCapabilities": required}));
        RpcError { data, ..RpcError::new(MISSING_CAPABILITY, "Missing required client capability") }
    }

    pub fn new(code: i64, message: impl Into<String>) -> RpcError {
        RpcError { code, message: message.into(), data: None }
    }

    pub fn params(message: impl Into<String>) -> RpcError {
        RpcError::new(INVALID_PARAMS, message)
    }

    pub fn internal(message: String) -> RpcError {
        RpcError::new(INTERNAL_ERROR, message)
    }
}

pub fn parse(line: &[u8], takes_batches: bool) -> Message {
    let unparsed = |why| Message::Invalid(Value::Null, RpcError::new(PARSE_ERROR, format!("Parse error: {why}")));
    match json::parse(line) {
        Ok(Value::Array(members)) if takes_batches && members.len() > MAX_BATCH => {
            invalid(Value::Null, &format!("a batch holds at most {MAX_BATCH} messages"))
        }
        Ok(Value::Array(members)) if takes_batches && !members.is_empty() => {
            let member = |value| match classify(value) {
                Message::Request(request) if request.method == "initialize" => {
                    invalid(request.id, "initialize cannot be batched")
                }
                message => message,
            };
            Message::Batch(members.into_iter().map(member).collect())
        }
        Ok(value) => classify(value),
        Err(json::Error::NotOne) => unparsed("Expected exactly one JSON document per line"),
        Err(error) if error.is_too_deep() => past_limit(&Outline::of(line), "JSON is nested more than 127 deep"),
        Err(error @ json::Error::TooManyValues) => past_limit(&Outline::of(line), &error.to_string()),
        Err(_) => unparsed("Invalid JSON"),
    }
}

/// The refusal of a line that we will not parse, under its id if the outline shows one.
pub fn past_limit(outline: &Outline, limit: &str) -> Message {
    let id = json::parse(outline.text()).ok().and_then(|top| top.get("id").filter(|id| is_id(id)).cloned());
    invalid(id.unwrap_or_default(), limit)
}

pub fn is_id(value: &Value) -> bool {
    value.is_string() || json::is_whole(value)
}

fn classify(value: Value) -> Message {
    let Value::Object(mut members) = value else {
        return invalid(Value::Null, "expected a JSON object");
    };
    if !members.contains_key("method") && (members.contains_key("result") || members.contains_key("error")) {
        let is_valid = members.get("jsonrpc").is_some_and(|version| version == "2.0");
        let mut take = |key| members.swap_remove(key).filter(|value| !value.is_null());
        let (id, result, error) = (take("id").unwrap_or_default(), take("result").filter(|_| is_valid), take("error"));
        return Message::Response(id, error.map_or(Ok(result.unwrap_or_default()), Err));
    }
    let id = members.swap_remove("id");
    if members.get("jsonrpc").is_none_or(|version| version != "2.0") {
        return invalid(id.filter(is_id).unwrap_or_default(), "jsonrpc must be 2.0");
    }
    if id.as_ref().is_some_and(|id| !is_id(id)) {
        return invalid(Value::Null, "id must be a string or an integer");
    }
    let params = members.swap_remove("params").unwrap_or_else(|| json!({}));
    match (members.swap_remove("method"), id) {
        (Some(Value::String(method)), Some(id)) => Message::Request(Request { id, method, params }),
        (Some(Value::String(method)), None) => Message::Notification(method, params),
        (_, id) => invalid(id.unwrap_or_default(), "method must be a string"),
    }
}

fn invalid(id: Value, why: &str) -> Message {
    Message::Invalid(id, RpcError::new(INVALID_REQUEST, format!("Invalid Request: {why}")))
}

/// The reply line, of at most `max_bytes` bytes unless the id alone is longer.
pub fn reply(id: &Value, result: Result<String, RpcError>, max_bytes: usize) -> String {
    let id = json::text(id);
    match result {
        Ok(result) if result.len() + id.len() + 40 <= max_bytes => json::envelope(&id, "result", result),
        Ok(result) => {
            let message = format!("The result is too large to send: {} bytes", result.len());
            json::envelope(&id, "error", json::error(INTERNAL_ERROR.into(), &message, None))
        }
        Err(RpcError { code, message, data }) => {
            let fits = json::escaped_size(message.as_bytes()) + id.len() + 100 <= max_bytes;
            let message = if fits { message } else { text::clip(&message, max_bytes / 8).into_owned() };
            json::envelope(
                &id,
                "error",
                json::error(code.into(), &message, data.filter(|data| json::text(data).len() < max_bytes / 8)),
            )
        }
    }
}

/// The reply to a request whose id could not be read, in the revisions that leave it out.
pub fn reply_without_id(RpcError { code, message, data }: RpcError) -> String {
    format!(r#"{{"jsonrpc":"2.0","error":{}}}"#, json::error(code.into(), &message, data))
}

pub fn notification(method: &str, params: Option<Value>) -> String {
    let mut message = json!({"jsonrpc": "2.0", "method": method});
    if let Some(params) = params {
        message["params"] = params;
    }
    json::text(&message)
}
