//! The one place that sleeps: until a stream, a job, a signal or a deadline needs something.

use super::{Dispatcher, Event, InvocationId};
use crate::shell::Mode;
use crate::sys::{self, Poll};
use crate::util::log;
use crate::util::writer::StreamWriter;
use std::fs::File;
use std::io::Read;

pub struct Engine {
    pub dispatcher: Dispatcher,
    /// The script's stdout.
    pub stdout: StreamWriter,
    signals: File,
    /// The signal that the shell is to die by.
    signal: Option<&'static str>,
}

impl Engine {
    pub fn new(dispatcher: Dispatcher, stdout: File, signals: File) -> Engine {
        Engine { dispatcher, stdout: StreamWriter::new(stdout), signals, signal: None }
    }

    /// Sleeps once, for what `poll` holds and for what we need, and serves the latter.
    pub fn sleep(&mut self, poll: &mut Poll) {
        self.heed_stdout();
        self.dispatcher.watch(poll);
        self.sleep_without_jobs(poll);
    }

    /// The same, for a caller that will not advance the dispatcher meanwhile. Only a signal or the shell's end disturbs it.
    pub fn sleep_without_jobs(&mut self, poll: &mut Poll) {
        poll.read(&self.signals);
        self.stdout.watch(poll);
        log::with_stderr(|stderr| stderr.watch(poll));
        self.dispatcher.runner.watch_shell(poll);
        poll.sleep();
        let mut signal = [0];
        if poll.can_read(&self.signals) && self.signals.read_exact(&mut signal).is_ok() {
            let known = sys::STOP_SIGNALS.iter().find(|(number, _)| *number == i32::from(signal[0]));
            self.stop(known.map(|(_, name)| *name));
        }
        self.stdout.resume(poll);
        log::with_stderr(|stderr| _ = stderr.resume(poll));
        self.dispatcher.runner.receive(poll);
        if self.dispatcher.runner.has_lost_shell() {
            self.stop(None);
        }
    }

    /// Runs until something happens. Empty once no invocation is left, and all output is written.
    pub fn next_events(&mut self) -> Vec<(InvocationId, Event)> {
        loop {
            let events = self.dispatcher.advance();
            if !events.is_empty() || self.dispatcher.is_idle() && !self.dispatcher.has_work() && self.is_flushed() {
                return events;
            }
            self.sleep(&mut Poll::new());
        }
    }

    pub fn run_to_end(&mut self) {
        while !self.next_events().is_empty() {}
    }

    /// Reads the tools, and waits for any providers to list theirs.
    pub fn load_catalog(&mut self) {
        self.dispatcher.catalog.refresh();
        self.run_to_end();
    }

    pub fn print(&mut self, text: String) {
        self.stdout.send(text);
        self.run_to_end();
    }

    /// Whether no output is left that is worth waiting for.
    pub fn is_flushed(&self) -> bool {
        // On the command line stderr is a person's. A host may never read it.
        let awaits_stderr = self.dispatcher.catalog.script.mode == Mode::Cli && !log::is_flushed();
        self.dispatcher.is_stopping() || self.stdout.is_flushed() && !awaits_stderr
    }

    /// Ends all that is left, and tells the shell how to go on.
    pub fn finish(mut self, status: u8) {
        self.heed_stdout();
        self.dispatcher.stop();
        self.run_to_end();
        self.dispatcher.runner.close();
        while self.dispatcher.runner.is_closing() {
            self.sleep(&mut Poll::new());
            self.dispatcher.advance();
        }
        log::flush();
        self.dispatcher.runner.dismiss_shell(status, self.signal);
    }

    fn heed_stdout(&mut self) {
        if self.stdout.is_broken() {
            self.stop(Some("PIPE"));
        }
    }

    fn stop(&mut self, signal: Option<&'static str>) {
        self.signal = self.signal.or(signal);
        self.dispatcher.stop();
    }
}
