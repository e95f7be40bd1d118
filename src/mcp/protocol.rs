//! JSON-RPC, and all that differs between the revisions of MCP.

use crate::util::framing::Outline;
use crate::util::{json, words};
use serde_json::{Value, json};

pub const MAX_REQUEST: usize = 64 << 20;
/// The TypeScript clients hang up at 10 MiB, counting what follows in the same read.
pub const MAX_REPLY: usize = (10 << 20) - (64 << 10);
const MAX_BATCH: usize = 10_000;

const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
pub const NOT_FOUND: i64 = -32601;
const INVALID_PARAMS: i64 = -32602;
const INTERNAL_ERROR: i64 = -32603;
const UNSUPPORTED_VERSION: i64 = -32022;

const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
const SERVER_INFO_KEY: &str = "io.modelcontextprotocol/serverInfo";
const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";

/// A revision is its date, and dates sort as text.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Revision(&'static str);

/// The revisions that open with `initialize`, oldest first.
const LEGACY: [&str; 4] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];
const NEWEST_LEGACY: &str = LEGACY[LEGACY.len() - 1];

impl Revision {
    /// The stateless revision, which each request names for itself.
    pub const MODERN: Revision = Revision("2026-07-28");

    /// The newest legacy revision that is not after `version`.
    pub fn legacy(version: &Value) -> Revision {
        let version = version.as_str().unwrap_or(NEWEST_LEGACY);
        Revision(LEGACY.into_iter().rfind(|known| *known <= version).unwrap_or(LEGACY[0]))
    }

    /// The modern revision if the request names it, and None for a legacy request.
    pub fn of_request(params: &Value) -> Result<Option<Revision>, Fault> {
        let Some(version) = params["_meta"].get(VERSION_KEY) else { return Ok(None) };
        if !version.is_string() {
            return Err(Fault::params(format!("Invalid params: {VERSION_KEY} must be a string")));
        }
        if version != Revision::MODERN.0 {
            let data = json!({"supported": [Revision::MODERN.0], "requested": version});
            return Err(Fault { data: Some(data), ..Fault::new(UNSUPPORTED_VERSION, "Unsupported protocol version") });
        }
        match params["_meta"][CAPABILITIES_KEY] {
            Value::Object(_) => Ok(Some(Revision::MODERN)),
            _ => Err(Fault::params(format!("Invalid params: _meta needs an object at {CAPABILITIES_KEY}"))),
        }
    }

    pub fn has_batches(self) -> bool {
        self.0 == "2025-03-26"
    }

    pub fn has_progress_messages(self) -> bool {
        self.0 >= "2025-03-26"
    }

    pub fn unknown_tool_code(self) -> i64 {
        if self == Revision::MODERN { INVALID_PARAMS } else { NOT_FOUND }
    }
}

/// The version that `initialize` answers. `pin` is the config's `protocolVersion`.
pub fn negotiate(params: &Value, pin: &Value) -> Value {
    let pin = json::given(pin).filter(|pin| *pin != Revision::MODERN.0);
    let newest = pin.and_then(Value::as_str).unwrap_or(NEWEST_LEGACY);
    match (params["protocolVersion"].as_str(), pin) {
        (Some(asked), _) if LEGACY.contains(&asked) && asked <= newest => asked.into(),
        (_, Some(pin)) => pin.clone(),
        (Some(_), None) => NEWEST_LEGACY.into(),
        (None, None) => LEGACY[0].into(),
    }
}

/// Turns a content block that the revision lacks into an embedded resource.
pub fn adapt(block: &mut Value, revision: Revision) {
    let mut resource = match block["type"].as_str() {
        Some("audio") if revision.0 < "2025-03-26" => {
            json!({"uri": "attachment:audio", "blob": block["data"]})
        }
        Some("resource_link") if revision.0 < "2025-06-18" => {
            json!({"uri": block["uri"], "text": block["uri"]})
        }
        _ => return,
    };
    if block["type"] == "audio" {
        resource["mimeType"] = block["mimeType"].take();
    }
    *block = json!({"type": "resource", "resource": resource});
}

pub enum Message {
    Request(Request),
    /// The method and the params.
    Notification(String, Value),
    /// The id to answer under, and the answer.
    Invalid(Value, Fault),
    Batch(Vec<Message>),
}

pub struct Request {
    pub id: Value,
    pub method: String,
    pub params: Value,
}

pub struct Fault {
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

impl Fault {
    pub fn new(code: i64, message: impl Into<String>) -> Fault {
        Fault { code, message: message.into(), data: None }
    }

    pub fn params(message: impl Into<String>) -> Fault {
        Fault::new(INVALID_PARAMS, message)
    }

    pub fn internal(message: String) -> Fault {
        Fault::new(INTERNAL_ERROR, message)
    }
}

pub fn parse(line: &[u8], takes_batches: bool) -> Message {
    let unparsed = |why| Message::Invalid(Value::Null, Fault::new(PARSE_ERROR, format!("Parse error: {why}")));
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
    Message::Invalid(id, Fault::new(INVALID_REQUEST, format!("Invalid Request: {why}")))
}

/// The reply line, of at most `room` bytes unless the id alone is longer.
pub fn reply(id: &Value, result: Result<String, Fault>, room: usize) -> String {
    let id = json::text(id);
    match result {
        Ok(result) if result.len() + id.len() + 40 <= room => json::envelope(&id, "result", result),
        Ok(result) => {
            let message = format!("The result is too large to send: {} bytes", result.len());
            json::envelope(&id, "error", json::error(INTERNAL_ERROR.into(), &message, None))
        }
        Err(Fault { code, message, data }) => {
            let fits = json::escaped_size(message.as_bytes()) + id.len() + 100 <= room;
            let message = if fits { message } else { words::clip(&message, room / 8).into_owned() };
            json::envelope(
                &id,
                "error",
                json::error(code.into(), &message, data.filter(|data| json::text(data).len() < room / 8)),
            )
        }
    }
}

pub fn notification(method: &str, params: Option<Value>) -> String {
    let mut message = json!({"jsonrpc": "2.0", "method": method});
    if let Some(params) = params {
        message["params"] = params;
    }
    json::text(&message)
}

/// What a server says of itself.
pub struct Profile {
    pub server_info: Value,
    pub capabilities: Value,
    pub instructions: Option<String>,
}

/// A result, as members and as members whose JSON is already written.
pub struct Body<'a> {
    pub members: Value,
    pub listed: Option<(&'a str, &'a str)>,
}

impl From<Value> for Body<'_> {
    fn from(members: Value) -> Self {
        Body { members, listed: None }
    }
}

impl<'a> Body<'a> {
    pub fn list(member: &'a str, items: &'a str, revision: Revision) -> Self {
        let members = if revision == Revision::MODERN { uncached(json!({})) } else { json!({}) };
        Body { members, listed: Some((member, items)) }
    }

    /// The result's JSON, with what the revision wants in every result.
    pub fn text(mut self, revision: Revision, server_info: impl FnOnce() -> Value) -> String {
        if let (Revision::MODERN, Value::Object(members)) = (revision, &mut self.members) {
            let mut meta = members.shift_remove("_meta").filter(Value::is_object).unwrap_or_default();
            meta[SERVER_INFO_KEY] = server_info();
            members.shift_insert(0, "resultType".into(), "complete".into());
            members.shift_insert(1, "_meta".into(), meta);
        }
        let text = json::text(&self.members);
        let Some((member, items)) = self.listed else { return text };
        let others = &text[1..text.len() - 1];
        format!("{{{others}{}\"{member}\":{items}}}", if others.is_empty() { "" } else { "," })
    }
}

pub fn initialized(version: Value, profile: Profile) -> Value {
    let result =
        json!({"protocolVersion": version, "serverInfo": profile.server_info, "capabilities": profile.capabilities});
    instructed(result, profile)
}

pub fn discovered(profile: Profile) -> Value {
    let result = json!({"supportedVersions": [Revision::MODERN.0], "capabilities": profile.capabilities});
    uncached(instructed(result, profile))
}

fn instructed(mut result: Value, profile: Profile) -> Value {
    if let Some(instructions) = profile.instructions {
        result["instructions"] = instructions.into();
    }
    result
}

/// Files may change at any request, so nothing that we list is to be kept.
fn uncached(mut result: Value) -> Value {
    result["ttlMs"] = 0.into();
    result["cacheScope"] = "private".into();
    result
}

/// For a list that we keep empty: the capability that covers it, and its result's member.
pub fn empty_list(method: &str) -> Option<(&'static str, &'static str)> {
    match method {
        "resources/list" => Some(("resources", "resources")),
        "resources/templates/list" => Some(("resources", "resourceTemplates")),
        "prompts/list" => Some(("prompts", "prompts")),
        _ => None,
    }
}

pub fn acknowledge(subscription: &Value, tells_changes: bool) -> String {
    let honoured = if tells_changes { json!({"toolsListChanged": true}) } else { json!({}) };
    let params = json!({"_meta": {SUBSCRIPTION_KEY: subscription}, "notifications": honoured});
    notification("notifications/subscriptions/acknowledged", Some(params))
}

/// For a modern subscription or, with None, for a legacy client.
pub fn list_changed(subscription: Option<&Value>) -> String {
    notification("notifications/tools/list_changed", subscription.map(|id| json!({"_meta": {SUBSCRIPTION_KEY: id}})))
}

/// A result and then a cancellation, which is what clients read as a clean end.
pub fn end_subscription(id: &Value) -> [String; 2] {
    let result = json!({"resultType": "complete", "_meta": {SUBSCRIPTION_KEY: id}});
    let params = json!({"_meta": {SUBSCRIPTION_KEY: id}, "requestId": id});
    [reply(id, Ok(json::text(&result)), MAX_REPLY), notification("notifications/cancelled", Some(params))]
}
