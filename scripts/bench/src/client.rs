//! The least of an MCP client. Its clock runs from the first byte sent to the last byte
//! received, so building and checking messages is never timed.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::Result;
use crate::process::{Launch, Process};

#[derive(Clone, Copy)]
pub enum Era {
    Legacy,
    Modern,
}

/// A request, and the only answer that counts.
#[derive(Clone)]
pub enum Exchange {
    Ping,
    List { tools: usize },
    Call { tool: &'static str, arguments: Value, text: String },
    Read { uri: &'static str, text: String },
    Prompt { name: &'static str, text: &'static str },
    ListResources { count: usize },
}

impl Exchange {
    fn method_and_params(&self) -> (&'static str, Value) {
        match self {
            Self::Ping => ("ping", json!({})),
            Self::List { .. } => ("tools/list", json!({})),
            Self::Call { tool, arguments, .. } => ("tools/call", json!({"name": tool, "arguments": arguments})),
            Self::Read { uri, .. } => ("resources/read", json!({"uri": uri})),
            Self::Prompt { name, .. } => ("prompts/get", json!({"name": name, "arguments": {"name": "world"}})),
            Self::ListResources { .. } => ("resources/list", json!({})),
        }
    }

    fn check(&self, result: &Value) -> Result<()> {
        let right = match self {
            Self::Ping => *result == json!({}),
            Self::List { tools } => result["tools"].as_array().map(Vec::len) == Some(*tools),
            Self::Read { text, .. } => result["contents"][0]["text"] == **text,
            Self::Prompt { text, .. } => result["messages"][0]["content"]["text"] == *text,
            Self::ListResources { count } => result["resources"].as_array().map(Vec::len) == Some(*count),
            Self::Call { text, .. } => {
                let got = result["content"][0]["text"].as_str();
                result["isError"] != true && got.map(str::trim_end) == Some(text.trim_end())
            }
        };
        if !right {
            return Err(format!("wrong result: {:.200}", result.to_string()).into());
        }
        Ok(())
    }
}

pub struct Client {
    pub server: Process,
    era: Era,
    last_id: u64,
}

impl Client {
    pub fn connect(launch: &Launch, era: Era) -> Result<Self> {
        let mut client = Self { server: Process::start(launch)?, era, last_id: 0 };
        let (id, opening) = match era {
            Era::Modern => client.request("server/discover", json!({})),
            Era::Legacy => {
                let info = json!({"name": "bench", "version": "1"});
                let params = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info});
                client.request("initialize", params)
            }
        };
        client.server.send(&opening)?;
        take_result(&client.server.read_through(b'\n')?, &mut vec![id])?;
        if let Era::Legacy = era {
            client.notify("notifications/initialized", json!({}))?;
        }
        Ok(client)
    }

    /// Sends `copies` of the request at once, and returns how long all the answers took.
    pub fn time(&mut self, exchange: &Exchange, copies: usize) -> Result<Duration> {
        let (mut ids, lines): (Vec<u64>, String) = (0..copies)
            .map(|_| {
                let (method, params) = exchange.method_and_params();
                self.request(method, params)
            })
            .unzip();

        let start = Instant::now();
        self.server.send(&lines)?;
        let replies: Result<Vec<_>> = (0..copies).map(|_| self.server.read_through(b'\n')).collect();
        let elapsed = start.elapsed();

        for reply in replies? {
            exchange.check(&take_result(&reply, &mut ids)?)?;
        }
        Ok(elapsed)
    }

    /// Returns a new id, and the line to send.
    pub fn request(&mut self, method: &str, mut params: Value) -> (u64, String) {
        if let Era::Modern = self.era {
            params["_meta"] = json!({
                "io.modelcontextprotocol/protocolVersion": "2026-07-28",
                "io.modelcontextprotocol/clientCapabilities": {},
            });
        }
        self.last_id += 1;
        let mut request = json!({"jsonrpc": "2.0", "id": self.last_id, "method": method});
        request["params"] = params;
        (self.last_id, format!("{request}\n"))
    }

    pub fn notify(&mut self, method: &str, params: Value) -> Result<()> {
        let notification = json!({"jsonrpc": "2.0", "method": method, "params": params});
        self.server.send(&format!("{notification}\n"))
    }
}

/// Returns the result in `line`, which must answer one of the `awaited` ids, and strikes that id.
fn take_result(line: &[u8], awaited: &mut Vec<u64>) -> Result<Value> {
    let mut reply: Value = serde_json::from_slice(line)?;
    match awaited.iter().position(|&id| reply["id"] == id) {
        Some(index) if reply["result"].is_object() => {
            awaited.swap_remove(index);
            Ok(reply["result"].take())
        }
        _ => Err(format!("wrong reply: {:.200}", reply.to_string()).into()),
    }
}
