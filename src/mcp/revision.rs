//! All that differs between the revisions of MCP.

use super::jsonrpc::{INVALID_PARAMS, NOT_FOUND, RESOURCE_NOT_FOUND, RpcError, UNSUPPORTED_VERSION};
use crate::catalog::{REVISIONS, Refusal};
use crate::util::json;
use serde_json::{Value, json};

pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
const SERVER_INFO_KEY: &str = "io.modelcontextprotocol/serverInfo";

/// A revision is its date, and dates sort as text.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Revision(pub &'static str);

/// The revisions that open with `initialize`, oldest first.
const LEGACY: &[&str] = REVISIONS.split_last().unwrap().1;
const NEWEST_LEGACY: &str = LEGACY[LEGACY.len() - 1];

impl Revision {
    /// The one that has tasks of its own.
    pub const WITH_TASKS: Revision = Revision("2025-11-25");
    /// The stateless revision, which each request names for itself.
    pub const MODERN: Revision = Revision(REVISIONS[LEGACY.len()]);

    /// For a client that has not shaken hands. `pinned` is the config's `protocolVersion`.
    pub fn assumed(pinned: Option<&'static str>) -> Revision {
        Revision(pinned.unwrap_or(NEWEST_LEGACY))
    }

    /// What `initialize` answers.
    pub fn negotiate(params: &Value, pinned: Option<&'static str>) -> Revision {
        let (asked, newest) = (params["protocolVersion"].as_str(), Revision::assumed(pinned).0);
        let known = LEGACY.iter().find(|known| asked == Some(known) && **known <= newest);
        Revision(known.unwrap_or(if asked.is_none() && pinned.is_none() { &LEGACY[0] } else { &newest }))
    }

    /// The modern revision if the request names it, and None for a legacy request.
    pub fn of_request(params: &Value) -> Result<Option<Revision>, RpcError> {
        let Some(version) = params["_meta"].get(VERSION_KEY) else { return Ok(None) };
        if !version.is_string() {
            return Err(RpcError::params(format!("Invalid params: {VERSION_KEY} must be a string")));
        }
        if version != Revision::MODERN.0 {
            let data = json!({"supported": [Revision::MODERN.0], "requested": version});
            return Err(RpcError {
                data: Some(data),
                ..RpcError::new(UNSUPPORTED_VERSION, "Unsupported protocol version")
            });
        }
        match params["_meta"][CAPABILITIES_KEY] {
            Value::Object(_) => Ok(Some(Revision::MODERN)),
            _ => Err(RpcError::params(format!("Invalid params: _meta needs an object at {CAPABILITIES_KEY}"))),
        }
    }

    pub fn has_batches(self) -> bool {
        self.0 == "2025-03-26"
    }

    /// Before this, an error for an unreadable request has JSON-RPC's `"id":null`.
    pub fn omits_unknown_ids(self) -> bool {
        self.0 >= "2025-11-25"
    }

    pub fn has_elicitation(self) -> bool {
        self.0 >= "2025-06-18"
    }

    pub fn has_multiple_choice(self) -> bool {
        self.0 >= "2025-11-25"
    }

    pub fn has_progress_messages(self) -> bool {
        self.0 >= "2025-03-26"
    }

    /// Gives a result a form that this revision has.
    fn adapt(self, mut result: Value) -> Value {
        if let Some(members) = result.as_object_mut().filter(|_| self != Revision::MODERN)
            && members.get("structuredContent").is_some_and(|content| !content.is_object())
        {
            members.shift_remove("structuredContent");
        }
        let blocks = result.get_mut("content").and_then(Value::as_array_mut);
        blocks.into_iter().flatten().for_each(|block| adapt_block(block, self));
        let messages = result.get_mut("messages").and_then(Value::as_array_mut);
        messages
            .into_iter()
            .flatten()
            .filter_map(|message| message.get_mut("content"))
            .for_each(|block| adapt_block(block, self));
        result
    }

    pub fn error(self, refusal: Refusal) -> RpcError {
        match refusal {
            Refusal::UnknownTool(message) if self != Revision::MODERN => RpcError::new(NOT_FOUND, message),
            Refusal::UnknownTool(message) | Refusal::InvalidParams(message) => RpcError::new(INVALID_PARAMS, message),
            Refusal::NotFound(uri) => {
                let code = if self == Revision::MODERN { INVALID_PARAMS } else { RESOURCE_NOT_FOUND };
                RpcError { data: Some(json!({"uri": uri})), ..RpcError::new(code, "Resource not found") }
            }
            Refusal::Internal(message) => RpcError::internal(message),
        }
    }
}

/// Turns a content block that the revision lacks into an embedded resource.
fn adapt_block(block: &mut Value, revision: Revision) {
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

/// A result, as members and as one member whose JSON is already written.
pub struct Body {
    members: Value,
    written: Option<(&'static str, String)>,
    /// Whether we have given it a `resultType`. A provider's does not count.
    is_typed: bool,
}

impl From<Value> for Body {
    fn from(members: Value) -> Body {
        Body { members, written: None, is_typed: false }
    }
}

impl Body {
    pub fn list(member: &'static str, items: &str, revision: Revision) -> Body {
        let members = if revision == Revision::MODERN { uncached(json!({})) } else { json!({}) };
        Body { members, written: Some((member, items.into())), is_typed: false }
    }

    pub fn typed(members: Value) -> Body {
        Body { is_typed: true, ..members.into() }
    }

    pub fn with(mut self, key: &str, value: Value) -> Body {
        self.members[key] = value;
        self
    }

    pub fn is_error(&self) -> bool {
        self.members["isError"] == true
    }

    /// The result's JSON, with what the revision wants in every result.
    pub fn text(mut self, revision: Revision, server_info: impl FnOnce() -> Value) -> String {
        if let (Revision::MODERN, Value::Object(members)) = (revision, &mut self.members) {
            let mut meta = members.shift_remove("_meta").filter(Value::is_object).unwrap_or_default();
            meta[SERVER_INFO_KEY] = server_info();
            let kind = members.shift_remove("resultType").filter(|_| self.is_typed);
            members.shift_insert(0, "resultType".into(), kind.unwrap_or("complete".into()));
            members.shift_insert(1, "_meta".into(), meta);
        }
        let text = json::text(&self.members);
        let Some((member, items)) = self.written else { return text };
        let others = &text[1..text.len() - 1];
        format!("{{{others}{}\"{member}\":{items}}}", if others.is_empty() { "" } else { "," })
    }
}

/// A handler's result, as this revision has it.
pub fn body(result: Value, revision: Revision) -> Body {
    let is_read = revision == Revision::MODERN && result.get("contents").is_some();
    revision.adapt(if is_read { uncached(result) } else { result }).into()
}

/// Files may change at any request, so nothing that we list is to be kept.
pub fn uncached(mut result: Value) -> Value {
    result["ttlMs"] = 0.into();
    result["cacheScope"] = "private".into();
    result
}
