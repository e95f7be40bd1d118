//! The messages of a client in either era, whatever carries them.

use serde_json::{Value, json};

use crate::Result;
use crate::exchange::{Detour, Exchange};

#[derive(Clone, Copy, PartialEq)]
pub enum Era {
    Legacy,
    Modern,
}

impl Era {
    pub fn revision(self) -> &'static str {
        match self {
            Self::Legacy => "2025-11-25",
            Self::Modern => "2026-07-28",
        }
    }
}

pub struct Session {
    pub era: Era,
    capabilities: Value,
    last_id: u64,
}

impl Session {
    /// It declares only what the detour needs.
    pub fn new(era: Era, detour: Option<&Detour>) -> Self {
        let capabilities = match (detour, era) {
            (Some(Detour::Question(_)), _) => json!({"elicitation": {}}),
            (Some(Detour::Task), Era::Modern) => json!({"extensions": {"io.modelcontextprotocol/tasks": {}}}),
            _ => json!({}),
        };
        Self { era, capabilities, last_id: 0 }
    }

    /// The first request, and the notification that follows its reply.
    pub fn opening(&mut self) -> (Value, Option<Value>) {
        if self.era == Era::Modern {
            return (self.request("server/discover", json!({})), None);
        }
        let params = json!({
            "protocolVersion": self.era.revision(),
            "capabilities": self.capabilities,
            "clientInfo": {"name": "bench", "version": "1"},
        });
        (self.request("initialize", params), Some(notification("notifications/initialized", json!({}))))
    }

    pub fn begin(&mut self, exchange: &Exchange) -> Value {
        let mut params = exchange.params.clone();
        match (&exchange.detour, self.era) {
            (Some(Detour::Task), Era::Legacy) => params["task"] = json!({}),
            (Some(Detour::Progress), _) => params["_meta"]["progressToken"] = "bench".into(),
            _ => {}
        }
        self.request(exchange.method, params)
    }

    pub fn request(&mut self, method: &str, mut params: Value) -> Value {
        if self.era == Era::Modern {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = self.era.revision().into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = self.capabilities.clone();
        }
        self.last_id += 1;
        let mut request = json!({"jsonrpc": "2.0", "id": self.last_id, "method": method});
        request["params"] = params;
        request
    }
}

pub fn notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}

/// The result in `reply`, which must answer `request`.
pub fn result_of(request: &Value, mut reply: Value) -> Result<Value> {
    if reply["id"] != request["id"] || !reply["result"].is_object() {
        return Err(format!("wrong reply: {:.300}", reply.to_string()).into());
    }
    Ok(reply["result"].take())
}
