//! The stdio transport: a line for each message, until the input ends or the client has gone.

use super::jsonrpc::{self, MAX_REQUEST};
use super::server::Server;
use crate::dispatch::Engine;
use crate::sys::{self, Poll};
use crate::util::lines::{Line, Lines};
use crate::util::{json, log};
use std::fs::File;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

/// How often to check that the client is there, while its input cannot tell us.
const CLIENT_CHECK: Duration = Duration::from_millis(50);

pub fn serve(engine: &mut Engine) {
    log::info(format_args!("MCP Server starting..."));
    // A worker is forked while we read the tools.
    engine.dispatcher.advance();
    engine.dispatcher.catalog.refresh();
    let mut server = Server::new(engine);
    let mut input =
        sys::duplicate(0).ok().map(|file| Input { file, lines: Lines::new(MAX_REQUEST), outlived_call: false });
    loop {
        let mut poll = Poll::new();
        server.work(&mut poll);
        if let (Some(call), Some(input)) = (server.ended_call.take(), &mut input) {
            input.note_end_of(&call);
        }
        if input.is_none() {
            server.note_input_lost();
        }
        if server.is_idle() && (input.is_none() || server.is_stopping()) {
            break;
        }
        match input.as_ref().filter(|_| server.wants_input()) {
            Some(input) => poll.read(&input.file),
            None => {
                server.engine.stdout.check_reader();
                poll.until(Some(Instant::now() + CLIENT_CHECK));
            }
        }
        server.engine.sleep(&mut poll);
        input.take_if(|input| poll.can_read(&input.file) && !input.read(&mut server));
    }
    if !server.is_stopping() {
        let endings = std::mem::take(&mut server.subscriptions).end();
        server.send(endings);
        server.run();
    }
    log::info(format_args!("MCP Server shutting down"));
}

/// Returns false at the end of the stream. Any lasting error is an end too.
pub fn read_more(file: &File, buffer: &mut Vec<u8>) -> bool {
    match sys::read_some(file, buffer, 1 << 16) {
        Ok(count) => count > 0,
        Err(error) => matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted),
    }
}

struct Input {
    file: File,
    lines: Lines,
    /// Whether the unfinished line was there when a call ended.
    outlived_call: bool,
}

impl Input {
    fn note_end_of(&mut self, call: &str) {
        if !self.lines.pending().is_empty() && !std::mem::replace(&mut self.outlived_call, true) {
            let length = self.lines.pending_characters();
            log::info(format_args!("Handing a partial line of {length} characters out of {call} to the read loop"));
        }
    }

    /// Returns false once the input has ended.
    fn read(&mut self, server: &mut Server) -> bool {
        let is_open = read_more(&self.file, self.lines.buffer());
        while let Some(line) = self.lines.next() {
            self.outlived_call = false;
            submit(line, server);
        }
        if is_open {
            return true;
        }
        let (length, call) = (self.lines.pending_characters(), server.running_call());
        match self.lines.last() {
            Line::Whole(text) if length > 0 && (self.outlived_call || call.is_some()) && json::parse(text).is_err() => {
                let during = call.map(|call| format!(" during {call}")).unwrap_or_default();
                log::warn(format_args!("Discarding a partial line of {length} characters left by EOF{during}"));
            }
            line => submit(line, server),
        }
        false
    }
}

fn submit(line: Line, server: &mut Server) {
    match line {
        Line::Whole([]) => {}
        Line::Whole(text) => server.receive(text),
        Line::TooLong(outline) => {
            server.trace.record("in", b"[a line longer than 64 MiB]");
            server.accept(jsonrpc::past_limit(&outline, "the line is longer than 64 MiB"), 0);
        }
    }
}
