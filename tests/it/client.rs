//! A client that can be asked, in either era.

use crate::AWAIT;
use crate::revisions::modern;
use crate::support::{Scratch, Server, is_alive, request_line, wait_until};
use serde_json::{Value, json};

const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub const ERAS: [&str; 2] = ["2025-11-25", "2026-07-28"];
pub const TOOLS: &str = r#"
    export MCP_TEST_CLOCK=$PWD/clock
    mcp_tool drop d 'table=t'
    tool_drop() {
        echo >>before; sh -c 'echo $PPID' >pid
        mcp_confirm "Drop $table?" || return
        echo >>after; echo dropped
    }
    mcp_tool run d code; tool_run() { eval "$code"; }"#;

/// A client of either era, so that each test is written once.
pub struct Client {
    pub server: Server,
    pub scratch: Scratch,
    pub is_modern: bool,
    capabilities: Value,
    pub last_id: u64,
}

/// A call that waits for an answer.
pub struct Asked {
    pub id: u64,
    params: Value,
    /// By key, or by id before 2026-07-28.
    requests: Value,
    pub state: Value,
}

impl Client {
    pub fn start(revision: &str, body: &str) -> Client {
        Client::with(revision, body, json!({"elicitation": {}, "sampling": {}, "roots": {}}))
    }

    pub fn with(revision: &str, body: &str, capabilities: Value) -> Client {
        let (scratch, is_modern) = (Scratch::new(), revision == ERAS[1]);
        let mut server = scratch.serve(&format!("{AWAIT}\n{TOOLS}\n{body}"));
        if !is_modern {
            server.request("initialize", json!({"protocolVersion": revision, "capabilities": capabilities}));
        }
        Client { server, scratch, is_modern, capabilities, last_id: 0 }
    }

    pub fn send(&mut self, method: &str, mut params: Value) {
        if self.is_modern {
            params = modern(params);
            params["_meta"][CAPABILITIES] = self.capabilities.clone();
        }
        self.last_id += 1;
        self.server.send(request_line(self.last_id, method, params));
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        self.send(method, params);
        self.server.receive()
    }

    /// Returns once the server has taken all that was sent.
    pub fn sync(&mut self) {
        self.request("tools/list", json!({}))["result"]["tools"].as_array().unwrap();
    }

    pub fn run(&mut self, code: &str) -> Value {
        self.request("tools/call", running(code))
    }

    pub fn ask(&mut self, params: Value) -> Asked {
        self.send("tools/call", params.clone());
        self.question(params)
    }

    pub fn question(&mut self, params: Value) -> Asked {
        let mut message = self.server.receive();
        let requests = match message["id"].as_str() {
            Some(id) => json!({id: message}),
            None => message["result"]["inputRequests"].take(),
        };
        assert!(requests.is_object(), "{message}");
        Asked { id: self.last_id, params, requests, state: message["result"]["requestState"].clone() }
    }

    pub fn answer(&mut self, asked: &Asked, result: Value) {
        let key = asked.first().0;
        if self.is_modern {
            let mut params = asked.params.clone();
            (params["requestState"], params["inputResponses"]) = (asked.state.clone(), json!({key: result}));
            self.send("tools/call", params);
        } else {
            self.server.send(json!({"jsonrpc": "2.0", "id": key, "result": result}));
        }
    }

    pub fn conclude(&mut self, asked: &Asked, result: Value) -> Value {
        self.answer(asked, result);
        self.server.receive()
    }

    pub fn set_clock(&self, seconds: u64) {
        let clock = std::fs::File::options().append(true).create(true).open(self.scratch.path.join("clock"));
        clock.unwrap().set_len(seconds * 1000).unwrap();
    }

    pub fn await_end_of_worker(&self) {
        let pid = self.scratch.await_line("pid").parse().unwrap();
        wait_until("the worker has gone", || !is_alive(pid) && !self.scratch.has_call_directory());
        assert!(!self.scratch.has("after"));
    }
}

impl Asked {
    pub fn first(&self) -> (&String, &Value) {
        self.requests.as_object().unwrap().iter().next().unwrap()
    }
}

pub fn running(code: &str) -> Value {
    json!({"name": "run", "arguments": {"code": code}})
}

pub fn yes() -> Value {
    json!({"action": "accept"})
}
