//! Writes to a stream whose reader may stall, without ever waiting long for it.

use crate::sys;
use crate::sys::Poll;
use std::collections::VecDeque;
use std::fs::File;
use std::io::ErrorKind;

const CONGESTED: usize = 1 << 20;

pub struct StreamWriter {
    file: File,
    backlog: VecDeque<String>,
    /// How much of the first text is written, and how much of them all is not.
    written: usize,
    unwritten: usize,
    is_broken: bool,
}

impl StreamWriter {
    pub fn new(file: File) -> StreamWriter {
        StreamWriter { file, backlog: VecDeque::new(), written: 0, unwritten: 0, is_broken: false }
    }

    pub fn send(&mut self, text: String) {
        if self.is_broken || text.is_empty() {
            return;
        }
        if text.len() > CONGESTED {
            sys::grow_pipe(&self.file);
        }
        self.unwritten += text.len();
        self.backlog.push_back(text);
        if self.backlog.len() == 1 {
            self.write();
        }
    }

    pub fn watch(&self, poll: &mut Poll) {
        if !self.is_flushed() {
            poll.write(&self.file);
        }
    }

    /// Returns whether the reader was ready for more.
    pub fn resume(&mut self, poll: &Poll) -> bool {
        let is_ready = poll.can_write(&self.file);
        if is_ready {
            self.write();
        }
        is_ready
    }

    /// Drops what is unwritten, and all that is sent later.
    pub fn abandon(&mut self) {
        (self.backlog, self.unwritten, self.is_broken) = (VecDeque::new(), 0, true);
    }

    pub fn is_flushed(&self) -> bool {
        self.backlog.is_empty()
    }

    pub fn is_congested(&self) -> bool {
        self.unwritten > CONGESTED
    }

    /// Notices a reader that has gone, which otherwise only a write would.
    pub fn check_reader(&mut self) {
        if sys::has_no_reader(&self.file) {
            self.abandon();
        }
    }

    pub fn is_broken(&self) -> bool {
        self.is_broken
    }

    fn write(&mut self) {
        while let Some(text) = self.backlog.front() {
            let count = match sys::write_briefly(&self.file, &text.as_bytes()[self.written..]) {
                Ok(count) => count,
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => 0,
                Err(_) => return self.abandon(),
            };
            (self.written, self.unwritten) = (self.written + count, self.unwritten - count);
            if self.written < text.len() {
                return;
            }
            self.written = 0;
            self.backlog.pop_front();
        }
    }
}
