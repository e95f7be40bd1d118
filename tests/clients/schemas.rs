//! Every kind of message that we send fits its revision's official schema, by Python's jsonschema.

use crate::support::{ROOT, Scratch, Server, request_line, shared_data};
use crate::{LEGACY, MODERN, fixture, installed};
use serde_json::{Value, json};
use std::path::PathBuf;

#[test]
fn legacy_messages() {
    for &revision in LEGACY {
        let Some(validator) = Validator::find(revision) else { return };
        let scratch = Scratch::new();
        let mut wire = Wire::start(&scratch, revision);

        let info = json!({"name": "tests", "version": "1"});
        let hello = json!({"protocolVersion": revision, "capabilities": {}, "clientInfo": info});
        assert_eq!(wire.result("InitializeResult", "initialize", hello.clone())["protocolVersion"], revision);
        wire.server.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        wire.result("EmptyResult", "ping", json!({}));
        wire.use_tools(&scratch);

        if revision == "2025-03-26" {
            let batch = [request_line(1, "ping", json!({})), request_line(2, "absent", json!({}))];
            wire.server.send(format!("[{}]", batch.join(",")));
            assert_eq!(wire.receive("JSONRPCBatchResponse").as_array().unwrap().len(), 2);
        }
        scratch.write("config.json", "not JSON");
        wire.error(-32603, "initialize", hello);
        wire.server.finish();
        assert_eq!(validator.defects(&scratch, wire.checks), "", "in {revision}");
    }
}

#[test]
fn modern_messages() {
    let Some(validator) = Validator::find(MODERN) else { return };
    let scratch = Scratch::new();
    let mut wire = Wire::start(&scratch, MODERN);

    wire.result("DiscoverResult", "server/discover", json!({}));
    wire.send("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    wire.receive("SubscriptionsAcknowledgedNotification");
    wire.use_tools(&scratch);

    let from_the_future = json!({"_meta": {VERSION: "2099-01-01", CAPABILITIES: {}}});
    wire.server.send(request_line(1, "tools/list", from_the_future));
    wire.receive("UnsupportedProtocolVersionError");
    scratch.write("config.json", "not JSON");
    wire.error(-32603, "server/discover", json!({}));

    wire.server.close_input();
    wire.receive("SubscriptionsListenResultResponse");
    wire.receive("CancelledNotification");
    wire.server.finish();
    assert_eq!(validator.defects(&scratch, wire.checks), "");
}

#[test]
fn the_validator_can_fail() {
    for &revision in LEGACY.iter().chain(&[MODERN]) {
        let Some(validator) = Validator::find(revision) else { return };
        let textless = json!(["CallToolResult", {"resultType": "complete", "content": [{"type": "text"}]}]);
        let defects = validator.defects(&Scratch::new(), vec![textless]);
        assert!(defects.starts_with("not a CallToolResult, at $.content[0]"), "in {revision}: {defects}");
    }
}

const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";

/// A conversation that files each message under the schema's types that it must fit.
struct Wire {
    server: Server,
    revision: &'static str,
    last_id: u64,
    checks: Vec<Value>,
}

impl Wire {
    fn start(scratch: &Scratch, revision: &'static str) -> Wire {
        let server = Server::start(&mut fixture::server(scratch, revision));
        Wire { server, revision, last_id: 100, checks: Vec::new() }
    }

    /// Draws out the messages that both eras have.
    fn use_tools(&mut self, scratch: &Scratch) {
        self.result("ListToolsResult", "tools/list", json!({}));

        let audio = if self.revision == LEGACY[0] { "resource" } else { "audio" };
        // The tool, its arguments, whether it fails, and the type of its last content.
        let calls = [
            ("greet", json!({"name": "Ada"}), false, "text"),
            ("greet", json!({"name": 1}), true, "text"),
            ("fail", json!({}), true, "text"),
            ("overrun", json!({}), true, "text"),
            ("measure", json!({}), false, "text"),
            ("attach", json!({"file": "a.png"}), false, "image"),
            ("attach", json!({"file": "a.wav"}), false, audio),
            ("attach", json!({"file": "a.pdf"}), false, "resource"),
            ("attach", json!({"file": "a.txt"}), false, "resource"),
        ];
        for (tool, arguments, is_error, content) in calls {
            let result = self.result("CallToolResult", "tools/call", json!({"name": tool, "arguments": arguments}));
            assert_eq!(result["isError"], is_error, "{result}");
            assert_eq!(result["content"].as_array().unwrap().last().unwrap()["type"], content, "{result}");
        }

        self.send("tools/call", json!({"name": "report", "_meta": {"progressToken": "token"}}));
        self.receive("ProgressNotification");
        scratch.write("progress-seen", "");
        self.receive_result("CallToolResult");

        self.error(-32601, "absent", json!({}));
        self.error(-32602, "tools/call", json!({"name": 1}));
        self.error(if self.revision == MODERN { -32602 } else { -32601 }, "tools/call", json!({"name": "absent"}));
        self.server.send(json!({"jsonrpc": "1.0", "id": 1, "method": "ping"}));
        self.receive_error(-32600);

        // Unless 2025-11-25 is agreed, JSON-RPC requires a null id here. No MCP schema allows one, so it goes unchecked.
        let mut unreadable = self.server.exchange("{");
        assert_eq!(unreadable["error"]["code"], -32700);
        if self.revision != "2025-11-25" {
            assert_eq!(unreadable.as_object_mut().unwrap().insert("id".into(), 0.into()), Some(Value::Null));
        }
        self.checks.push(json!([self.error_type(), unreadable]));

        fixture::change_list(scratch);
        self.receive("ToolListChangedNotification");
    }

    #[track_caller]
    fn result(&mut self, type_name: &str, method: &str, params: Value) -> Value {
        self.send(method, params);
        self.receive_result(type_name)
    }

    #[track_caller]
    fn error(&mut self, code: i32, method: &str, params: Value) {
        self.send(method, params);
        self.receive_error(code);
    }

    fn send(&mut self, method: &str, mut params: Value) {
        if self.revision == MODERN {
            params["_meta"][VERSION] = MODERN.into();
            params["_meta"][CAPABILITIES] = json!({});
        }
        self.last_id += 1;
        self.server.send(request_line(self.last_id, method, params));
    }

    #[track_caller]
    fn receive_result(&mut self, type_name: &str) -> Value {
        let reply = self.receive("JSONRPCResponse");
        assert!(reply["id"] == self.last_id && reply["result"].is_object(), "{reply}");
        self.checks.push(json!([type_name, reply["result"]]));
        reply["result"].clone()
    }

    #[track_caller]
    fn receive_error(&mut self, code: i32) {
        let reply = self.receive(self.error_type());
        assert_eq!(reply["error"]["code"], code, "{reply}");
    }

    #[track_caller]
    fn receive(&mut self, type_name: &str) -> Value {
        let message = self.server.receive();
        self.checks.extend([json!(["JSONRPCMessage", message]), json!([type_name, message])]);
        message
    }

    fn error_type(&self) -> &'static str {
        if self.revision < "2025-11-25" { "JSONRPCError" } else { "JSONRPCErrorResponse" }
    }
}

pub struct Validator {
    python: PathBuf,
    schema: PathBuf,
}

impl Validator {
    /// None after a skip.
    pub fn find(revision: &str) -> Option<Validator> {
        let schema = shared_data("mcp-schema")?.join(format!("{revision}.json"));
        Some(Validator { python: installed("venv/bin/python")?, schema })
    }

    /// One line for each way in which a `[type name, value]` does not fit.
    pub fn defects(&self, scratch: &Scratch, checks: Vec<Value>) -> String {
        let mut command = scratch.command(&self.python);
        command.arg(format!("{ROOT}/tests/clients/validate.py")).arg(&self.schema);
        let ran = scratch.run(&mut command, Value::from(checks).to_string());
        assert!(ran.status.success(), "{}", ran.stderr);
        ran.stdout
    }
}
