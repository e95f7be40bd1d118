//! Keeps as many lanes as the jobs need, and no more than our descriptors allow.

use super::JobId;
use super::group::{GRACE, Session};
use super::lane::{Lane, News};
use super::server_shell::ServerShell;
use crate::shell::{Mode, Report, Script};
use crate::sys::{Poll, clock};
use crate::util::text;
use std::fs::File;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// After this many lanes die unused, a waiting job fails instead.
const MAX_FAILURES: usize = 8;
/// How long the lanes that a burst of calls needed outlast it.
const IDLE_LIMIT: Duration = Duration::from_secs(10);

pub struct Lanes {
    /// Dropped before `shell`, so that their directories go before that may exit.
    lanes: Vec<Lane>,
    pub shell: ServerShell,
    pub script: Rc<Script>,
    pub session: Session,
    /// The most that may be open.
    capacity: usize,
    /// Lanes that have died unused since the last job came.
    pub failures: usize,
    /// How many are kept once they are idle.
    kept: usize,
    started: u64,
    /// The last lane whose pid the shell has told us. To leave sooner would give it SIGPIPE.
    heard: u64,
    /// Until then they are kept. Afterwards one is enough.
    kept_until: Option<Instant>,
    closed_at: Option<Instant>,
}

impl Lanes {
    pub fn new(shell: ServerShell, script: Rc<Script>, session: Session, kept: usize, capacity: usize) -> Lanes {
        let (lanes, failures, started, heard) = Default::default();
        Lanes {
            shell,
            script,
            session,
            capacity,
            failures,
            kept,
            lanes,
            started,
            heard,
            kept_until: None,
            closed_at: None,
        }
    }

    /// Starts or ends lanes to suit the jobs that wait. Fails if they wait in vain.
    pub fn provide(&mut self, waiting: usize, spares: usize) -> Result<(), String> {
        let count = |wanted: fn(&Lane) -> bool| self.lanes.iter().filter(|lane| wanted(lane)).count();
        let (open, busy) = (count(Lane::is_open), count(Lane::is_busy));
        let is_warm = self.script.mode == Mode::Serve && self.closed_at.is_none();
        // With a second lane, one can work while the other forks.
        let is_behind = waiting > 0 && count(Lane::is_between_workers) > 0;
        let warm = if is_warm { 1 + usize::from(is_behind) } else { 0 };
        let wanted = warm.max(busy + waiting + spares).min(self.capacity);
        let mut failure = None;
        for _ in open..wanted {
            if self.failures < MAX_FAILURES
                && !self.shell.is_gone()
                && let Err(error) = self.start()
            {
                failure = Some(format!("its pipes could not be created: {}", text::reason(&error)));
                self.failures = MAX_FAILURES;
            }
        }
        let now = clock::now();
        self.kept_until = if busy > 0 { Some(now + IDLE_LIMIT) } else { self.kept_until.filter(|until| now < *until) };
        let surplus = open.saturating_sub(wanted.max(self.kept_until.map_or(0, |_| self.kept)));
        self.lanes.iter_mut().rev().filter(|lane| lane.idle_worker().is_some()).take(surplus).for_each(Lane::close);
        if waiting > 0 && busy < self.capacity && !self.lanes.iter().any(|lane| lane.is_open() && !lane.is_busy()) {
            return Err(failure.unwrap_or("the server's shell could not start a process for it".into()));
        }
        Ok(())
    }

    /// Lanes take turns, so that a job gets the worker that has had longest to get ready.
    pub fn next_idle(&mut self) -> Option<(&mut Lane, &ServerShell, &Script)> {
        let index = self.lanes.iter().position(|lane| lane.idle_worker().is_some())?;
        self.lanes[index..].rotate_left(1);
        Some((self.lanes.last_mut()?, &self.shell, &self.script))
    }

    pub fn close(&mut self) {
        self.closed_at = Some(Instant::now());
        self.lanes.iter_mut().filter(|lane| !lane.is_starting()).for_each(Lane::close);
    }

    pub fn is_closing(&self) -> bool {
        let awaits_shell = self.heard < self.started && !self.shell.is_gone();
        (awaits_shell || !self.lanes.is_empty()) && self.closed_at.is_some_and(|closed_at| closed_at.elapsed() < GRACE)
    }

    pub fn watch(&self, poll: &mut Poll) {
        poll.until(self.closed_at.map(|closed_at| closed_at + GRACE));
        poll.until(self.kept_until.filter(|_| self.lanes.len() > 1));
        self.lanes.iter().for_each(|lane| lane.watch(poll));
    }

    /// Also returns the pipes of lanes that have gone, which some process still holds.
    pub fn receive(&mut self, poll: &Poll, has_job: bool) -> (Vec<(JobId, News)>, Vec<File>) {
        for report in self.shell.receive(poll, has_job) {
            if let Report::Forked { lane: number, pid } = report {
                self.heard = number;
                self.lanes.iter_mut().filter(|lane| lane.number == number).for_each(|lane| lane.forked(pid));
            }
        }
        let mut news = Vec::new();
        let gone = self.lanes.extract_if(.., |lane| {
            let lives = lane.receive(poll, &self.script, self.shell.is_gone(), &mut news);
            if self.closed_at.is_some() && !lane.is_starting() {
                lane.close();
            }
            self.failures += usize::from(!lives && !lane.has_worked);
            !lives
        });
        let open_pipes = gone.filter_map(Lane::into_open_pipe).collect();
        (news, open_pipes)
    }

    fn start(&mut self) -> std::io::Result<()> {
        self.lanes.push(Lane::start(self.started + 1, &mut self.shell, &self.script, self.session)?);
        self.started += 1;
        Ok(())
    }
}
