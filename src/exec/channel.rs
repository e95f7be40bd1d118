//! The pipes on which a lane's calls send notices and make requests.
//!
//! One asker at a time may use `requests` and `answers`, and none waits for another: each knock
//! gets a ticket, which grants or refuses. So an asker that is killed, or is late, harms nobody.

use super::pipe::Pipe;
use super::requests;
use crate::shell::{Answer, Direction, Notice, Records, Request, Ticket};
use crate::sys::Poll;
use std::io::{self, Write};
use std::path::Path;

pub struct Channel {
    pub notices: Pipe,
    pub requests: Pipe,
    pub answers: Pipe,
    /// The grant waits here while nobody has it, which saves its taker a round trip.
    pub tickets: Pipe,
    lane: u64,
    notice_records: Records,
    request_records: Records,
    is_claimed: bool,
    has_refused: bool,
}

impl Channel {
    pub fn open(lane: u64, pipe: impl Fn(Direction, &str) -> io::Result<Pipe>) -> io::Result<Channel> {
        let mut channel = Channel {
            notices: pipe(Direction::FromShellWithoutSigpipe, "notices")?,
            requests: pipe(Direction::FromShellWithoutSigpipe, "requests")?,
            answers: pipe(Direction::ToShell, "answers")?,
            tickets: pipe(Direction::ToShell, "tickets")?,
            lane,
            notice_records: Records::default(),
            request_records: Records::default(),
            is_claimed: false,
            has_refused: false,
        };
        channel.issue(Ticket::Granted);
        Ok(channel)
    }

    pub fn pipes(&mut self) -> [&mut Pipe; 4] {
        [&mut self.notices, &mut self.requests, &mut self.answers, &mut self.tickets]
    }

    /// Whether it is surely as it was when new, and so fit for another call.
    pub fn is_clean(&self) -> bool {
        !self.is_claimed && !self.has_refused
    }

    pub fn watch(&self, poll: &mut Poll) {
        poll.read(&self.notices.ours);
        poll.read(&self.requests.ours);
    }

    /// Serves knocks and requests, and returns the other notices. `flush` reads those even unannounced.
    pub fn receive(&mut self, poll: &Poll, flush: bool, call_dir: Option<&Path>) -> Vec<Notice> {
        let mut notices = Vec::new();
        let has_requests = poll.can_read(&self.requests.ours);
        if flush || has_requests || poll.can_read(&self.notices.ours) {
            self.notice_records.fill(&self.notices.ours);
        }
        while let Some(record) = self.notice_records.next() {
            match Notice::decode(record, call_dir) {
                Some(Notice::Knock) if self.is_claimed => {
                    self.has_refused = true;
                    self.issue(Ticket::Refused);
                }
                Some(Notice::Knock) => self.is_claimed = true,
                Some(Notice::Release) => {
                    self.is_claimed = false;
                    self.issue(Ticket::Granted);
                }
                notice => notices.extend(notice),
            }
        }
        if has_requests {
            self.request_records.fill(&self.requests.ours);
        }
        for record in &mut self.request_records {
            let answer = match Request::decode(record) {
                Ok(Request::Notice { record, .. }) => {
                    notices.extend(Notice::decode(record, None));
                    Answer::success()
                }
                request => requests::answer(request),
            };
            // Failure means that the asker is gone.
            let _ = self.answers.ours.write_all(answer.encode(call_dir, self.lane).as_bytes());
        }
        notices
    }

    fn issue(&mut self, ticket: Ticket) {
        // Failure means that the askers are gone, or that the pipe is full of tickets.
        let _ = self.tickets.ours.write(&[ticket as u8]);
    }
}
