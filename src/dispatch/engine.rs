//! The one loop: sleeps until a stream, a job, a signal or a deadline needs something.

use crate::catalog::Catalog;
use crate::exec::group::Session;
use crate::exec::runner::Runner;
use crate::exec::shell::Shell;
use crate::mcp::protocol;
use crate::mcp::server::Server;
use crate::shell::setup::Setup;
use crate::sys;
use crate::sys::Poll;
use crate::util::framing::{Line, Lines};
use crate::util::outlet::Outlet;
use crate::util::{json, log};
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::time::Instant;

/// How many queued requests to answer before looking at the streams again.
const STEPS_PER_TURN: usize = 64;

pub struct Engine<'a> {
    pub server: Server<'a>,
    client: Outlet,
    input: Option<Input>,
    signals: File,
    /// The signal that the shell is to die by.
    signal: Option<&'static str>,
    /// Stderr is then a person's, and waited for like stdout. A host may never read it.
    is_cli: bool,
}

struct Input {
    file: File,
    lines: Lines,
    /// Whether the unfinished line was there when a call ended.
    outlived_call: bool,
}

impl<'a> Engine<'a> {
    pub fn new(
        setup: &'a Setup,
        catalog: Catalog<'a>,
        shell: Shell,
        session: Session,
        client: File,
        signals: File,
    ) -> Self {
        let server = Server::new(setup, catalog, Runner::new(setup, shell, session));
        Engine { server, client: Outlet::new(client), input: None, signals, signal: None, is_cli: setup.mode == "cli" }
    }

    pub fn serve(&mut self) -> u8 {
        log::info(format_args!("MCP Server starting..."));
        let lines = Lines::new(protocol::MAX_REQUEST);
        self.input = sys::duplicate(0).ok().map(|file| Input { file, lines, outlived_call: false });
        self.server.warm_up();
        self.run(Some);
        self.server.end_subscriptions();
        self.run(Some);
        log::info(format_args!("MCP Server shutting down"));
        0
    }

    /// Reads the tools, and waits for any providers to list theirs.
    pub fn load_catalog(&mut self) {
        self.server.refresh();
        self.run(Some);
    }

    pub fn print(&mut self, text: String) {
        self.client.send(text);
        self.run(Some);
    }

    /// All of stdin, unless a signal comes first.
    pub fn read_input(&mut self) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::new();
        let Ok(stdin) = sys::duplicate(0) else { return Ok(bytes) };
        while !self.server.is_stopping() {
            if self.turn(Some(&stdin), None) && !read_more(&stdin, &mut bytes) {
                return Ok(bytes);
            }
            if bytes.len() > protocol::MAX_REQUEST {
                return Err("the arguments are larger than 64 MiB".into());
            }
        }
        Err("interrupted".into())
    }

    /// Runs until nothing is left to do. `route` sees each message for the client,
    /// and returns what to write in its place.
    pub fn run(&mut self, mut route: impl FnMut(String) -> Option<String>) {
        loop {
            let mut steps = 0;
            loop {
                self.server.is_congested = self.client.is_congested();
                let moved = self.server.step();
                self.deliver(&mut route);
                steps += 1;
                if !moved || steps == STEPS_PER_TURN {
                    break;
                }
            }
            if self.client.is_broken() {
                self.stop(Some("PIPE"));
            }
            let is_drained = self.input.is_none() && self.client.is_flushed() && (!self.is_cli || log::is_flushed());
            if self.server.is_idle() && (is_drained || self.server.is_stopping()) {
                return;
            }
            let input = self.input.take();
            let wanted = input.as_ref().filter(|_| self.server.wants_input());
            let has_input = self.turn(wanted.map(|input| &input.file), (steps == STEPS_PER_TURN).then(Instant::now));
            self.input = if has_input { input.and_then(|input| self.read(input)) } else { input };
        }
    }

    /// Ends the lanes, and tells the shell how to go on.
    pub fn finish(mut self, status: u8) {
        self.server.runner.lanes.close();
        self.run(Some);
        log::flush();
        self.server.runner.lanes.shell.dismiss(status, self.signal);
    }

    /// Sleeps once, and serves everything but `input`. Returns whether that can be read.
    fn turn(&mut self, input: Option<&File>, deadline: Option<Instant>) -> bool {
        let mut poll = Poll::new();
        poll.until(deadline);
        poll.read(&self.signals);
        input.inspect(|input| poll.read(input));
        self.client.watch(&mut poll);
        log::with_stderr(|stderr| stderr.watch(&mut poll));
        self.server.watch(&mut poll);
        poll.sleep();
        let mut signal = [0];
        if poll.can_read(&self.signals) && self.signals.read_exact(&mut signal).is_ok() {
            let known = sys::STOP_SIGNALS.iter().find(|(number, _)| *number == i32::from(signal[0]));
            self.stop(known.map(|(_, name)| *name));
        }
        self.client.resume(&poll);
        log::with_stderr(|stderr| _ = stderr.resume(&poll));
        self.server.runner.receive(&poll);
        if self.server.runner.lanes.shell.is_gone() {
            self.stop(None);
        }
        input.is_some_and(|input| poll.can_read(input))
    }

    fn stop(&mut self, signal: Option<&'static str>) {
        self.signal = self.signal.or(signal);
        self.server.stop();
    }

    fn deliver(&mut self, route: &mut impl FnMut(String) -> Option<String>) {
        if let (Some(call), Some(input)) = (self.server.ended_call.take(), &mut self.input)
            && !input.lines.pending().is_empty()
            && !std::mem::replace(&mut input.outlived_call, true)
        {
            let length = input.lines.pending_characters();
            log::info(format_args!("Handing a partial line of {length} characters out of {call} to the read loop"));
        }
        for line in self.server.outbox.drain(..).filter_map(route) {
            self.client.send(line + "\n");
        }
    }

    /// Returns the input, unless it has ended.
    fn read(&mut self, mut input: Input) -> Option<Input> {
        let is_open = read_more(&input.file, input.lines.buffer());
        while let Some(line) = input.lines.next() {
            input.outlived_call = false;
            self.submit(line);
        }
        if is_open {
            return Some(input);
        }
        let (length, call) = (input.lines.pending_characters(), self.server.running_call());
        match input.lines.last() {
            Line::Whole(text)
                if length > 0 && (input.outlived_call || call.is_some()) && json::parse(text).is_err() =>
            {
                let during = call.map(|call| format!(" during {call}")).unwrap_or_default();
                log::warn(format_args!("Discarding a partial line of {length} characters left by EOF{during}"));
            }
            line => self.submit(line),
        }
        None
    }

    fn submit(&mut self, line: Line) {
        match line {
            Line::Whole([]) => {}
            Line::Whole(text) => self.server.receive(text),
            Line::TooLong(outline) => {
                self.server.accept(protocol::past_limit(&outline, "the line is longer than 64 MiB"), 0);
            }
        }
    }
}

/// Returns false at the end of the stream. Any lasting error is an end too.
fn read_more(file: &File, buffer: &mut Vec<u8>) -> bool {
    match sys::read_some(file, buffer, 1 << 16) {
        Ok(count) => count > 0,
        Err(error) => matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted),
    }
}
