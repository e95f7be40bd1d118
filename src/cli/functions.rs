//! `process_request`, `validate_tool_arguments` and the `handle_*` functions. Each returns its status.

use crate::catalog::call;
use crate::dispatch::Engine;
use crate::mcp::{Message, Request, Server};
use crate::sys::Poll;
use crate::util::{json, log, text};
use serde_json::json;

pub fn process_request(engine: &mut Engine, line: &str) -> u8 {
    let mut server = Server::new(engine);
    server.receive(line.as_bytes());
    server.run();
    0
}

pub fn handle(engine: &mut Engine, method: &str, id: &str, params: Option<&str>) -> u8 {
    let Ok(id) = json::parse(id) else {
        log::tell(&format!("the id must be JSON, and {} is not", text::clip(id, 80)));
        return 2;
    };
    let params = params.map_or(Ok(json!({})), json::parse).unwrap_or_default();
    let mut server = Server::new(engine);
    server.accept(Message::Request(Request { id, method: method.into(), params }), 0);
    server.run();
    0
}

pub fn validate(engine: &mut Engine, tool: &str, arguments: &str) -> u8 {
    engine.load_catalog();
    let verdict =
        call::validate_text(&engine.dispatcher.catalog, tool, arguments).and_then(|(tool, mut validation)| {
            while !engine.dispatcher.is_stopping() {
                if let Some(checked) = validation.take() {
                    return call::conclude(&tool, &checked, &engine.dispatcher.catalog).map(drop);
                }
                let mut poll = Poll::new();
                validation.watch(&mut poll);
                engine.sleep(&mut poll);
            }
            Err(String::new())
        });
    verdict.map_err(|diagnostic| engine.print(diagnostic)).is_err().into()
}
