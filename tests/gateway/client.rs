//! Makes the requests of a well-behaved MCP client, for a test to send or to spoil.

use crate::http::Request;
use crate::support::text;
use serde_json::{Value, json};

pub const MODERN: &str = "2026-07-28";
pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Era {
    Session,
    Stateless,
}

#[derive(Clone)]
pub struct Client {
    pub era: Era,
    /// A POST with the headers that all its requests have.
    pub base: Request,
}

impl Client {
    #[track_caller]
    pub fn connect(address: &str, token: &str, era: Era) -> Client {
        match era {
            Era::Session => Client::in_session(address, token, "2025-11-25"),
            Era::Stateless => Client { era, base: post(address, token).with("MCP-Protocol-Version", MODERN) },
        }
    }

    #[track_caller]
    pub fn in_session(address: &str, token: &str, revision: &str) -> Client {
        let mut response = initialize(address, token, revision).send();
        assert_eq!(response.reply()["result"]["protocolVersion"], revision);
        let base = post(address, token).with("Mcp-Session-Id", &response.headers["mcp-session-id"]);
        let client = Client { era: Era::Session, base: base.with("MCP-Protocol-Version", revision) };
        client.tell(json!({"method": "notifications/initialized"}));
        client
    }

    pub fn request(&self, id: impl Into<Value>, method: &str, mut params: Value) -> Request {
        let mut request = self.base.clone();
        if self.era == Era::Stateless {
            let meta = &mut params["_meta"];
            meta[VERSION_KEY] = MODERN.into();
            meta["io.modelcontextprotocol/logLevel"] = "info".into();
            meta[CAPABILITIES_KEY] = json!({"elicitation": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}});
            request = request.with("Mcp-Method", method);
            if let Some(name) = ["name", "uri", "taskId"].iter().find_map(|key| params[key].as_str()) {
                request = request.with("Mcp-Name", name);
            }
        }
        request.body(json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params}).to_string())
    }

    /// Every call has the same id and the same progress token.
    pub fn call(&self, tool: &str, arguments: Value) -> Request {
        self.request(1, "tools/call", json!({"name": tool, "arguments": arguments, "_meta": {"progressToken": 1}}))
    }

    /// The text of a call that must succeed.
    #[track_caller]
    pub fn text(&self, tool: &str, arguments: Value) -> String {
        text(&self.call(tool, arguments).send().reply())
    }

    /// The pid of the shell of the server that answers it.
    #[track_caller]
    pub fn server_pid(&self) -> i32 {
        self.text("who", json!({})).rsplit(' ').next().unwrap().parse().unwrap()
    }

    /// Sends a notification or a response.
    #[track_caller]
    pub fn tell(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        assert_eq!(self.base.clone().body(message.to_string()).send().status, 202);
    }

    /// Starts `job` as a task, and returns the params that name it.
    #[track_caller]
    pub fn start_task(&self, gate: &str) -> Value {
        let params = json!({"name": "job", "arguments": {"gate": gate}, "task": {}, "_meta": {"progressToken": "job"}});
        let result = self.request(1, "tools/call", params).send().reply()["result"].take();
        json!({"taskId": result.get("task").unwrap_or(&result)["taskId"].as_str().unwrap()})
    }

    pub fn bodiless(&self, target: &'static str) -> Request {
        Request { target, ..self.base.clone() }
    }
}

pub fn post(address: &str, token: &str) -> Request {
    Request::new(address, "POST /mcp")
        .with("Authorization", &format!("Bearer {token}"))
        .with("Content-Type", "application/json")
        .with("Accept", "application/json, text/event-stream")
}

pub fn initialize(address: &str, token: &str, revision: &str) -> Request {
    let params = json!({"protocolVersion": revision, "capabilities": {"elicitation": {}}});
    post(address, token).body(crate::support::request_line(0, "initialize", params))
}

/// The params that retry a call of `ask`, and accept the question in `asked`.
pub fn acceptance(question: &str, asked: &Value) -> Value {
    let key = asked["result"]["inputRequests"].as_object().unwrap().keys().next().unwrap();
    json!({
        "name": "ask",
        "arguments": {"text": question},
        "inputResponses": {key: {"action": "accept"}},
        "requestState": asked["result"]["requestState"],
    })
}
