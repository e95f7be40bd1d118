//! Runs jobs: gives each a worker, and carries what the lanes report to the job it concerns.

use crate::exec::group::Session;
use crate::exec::job::{Job, JobId, Outcome, Task};
use crate::exec::lanes::{Lanes, News};
use crate::exec::pipe::Pipe;
use crate::exec::shell::Shell;
use crate::shell::setup::Setup;
use crate::sys;
use crate::sys::Poll;
use std::collections::VecDeque;

/// How many pipes of detached processes we keep draining. Beyond it, the oldest is closed.
const MAX_DRAINED: usize = 128;

pub enum Event {
    Progress(JobId, String),
    /// Nothing of the job is left: no process and no file.
    Ended(JobId, Box<Outcome>),
}

pub struct Runner<'a> {
    pub lanes: Lanes<'a>,
    setup: &'a Setup,
    jobs: Vec<Job>,
    last_id: JobId,
    events: Vec<Event>,
    drained: VecDeque<Pipe>,
    has_news: bool,
    is_stopping: bool,
}

impl<'a> Runner<'a> {
    pub fn new(setup: &'a Setup, shell: Shell, session: Session) -> Self {
        let (jobs, events, drained) = Default::default();
        let lanes = Lanes::new(setup, shell, session);
        Runner { lanes, setup, jobs, last_id: 0, events, drained, has_news: false, is_stopping: false }
    }

    pub fn start(&mut self, task: Task) -> JobId {
        self.last_id += 1;
        self.lanes.failures = 0;
        self.jobs.push(Job::new(self.last_id, task));
        self.has_news = true;
        self.last_id
    }

    pub fn cancel(&mut self, id: JobId) {
        self.jobs.iter_mut().filter(|job| job.id == id).for_each(Job::cancel);
        self.has_news = true;
    }

    /// Cancels every job. Their cancel hooks still run.
    pub fn stop(&mut self) {
        if !std::mem::replace(&mut self.is_stopping, true) {
            self.jobs.iter_mut().filter(|job| job.hook_of().is_none()).for_each(Job::cancel);
            self.has_news = true;
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty() && self.events.is_empty() && !self.lanes.is_closing()
    }

    /// Whether `advance` has work that no stream or deadline will announce.
    pub fn has_news(&self) -> bool {
        self.has_news
    }

    pub fn watch(&self, poll: &mut Poll) {
        poll.until(self.has_news.then(std::time::Instant::now));
        self.lanes.watch(poll, self.jobs.iter().any(Job::is_waiting));
        self.jobs.iter().for_each(|job| job.watch(poll));
        self.drained.iter().for_each(|pipe| poll.read(&pipe.ours));
    }

    /// Reads whatever the last sleep found ready.
    pub fn receive(&mut self, poll: &Poll) {
        self.jobs.iter_mut().for_each(|job| job.collect(poll));
        self.drained.retain(|pipe| {
            !poll.can_read(&pipe.ours) || sys::read_some(&pipe.ours, &mut Vec::new(), 1 << 16).ok() != Some(0)
        });
        for (id, news) in self.lanes.receive(poll, !self.jobs.is_empty()) {
            match (news, self.jobs.iter_mut().find(|job| job.id == id)) {
                (News::Progress(report), _) => self.events.push(Event::Progress(id, report)),
                (news, Some(job)) => job.hear(news),
                (_, None) => {}
            }
        }
    }

    /// Moves every job on as far as it can go.
    pub fn advance(&mut self) -> Vec<Event> {
        self.has_news = false;
        let mut index = 0;
        while let Some(job) = self.jobs.get_mut(index) {
            if job.is_waiting() {
                job.launch(&mut self.lanes, self.setup);
            }
            let has_ended = job.advance();
            if let Some(hook) = job.take_hook() {
                self.start(hook);
            }
            if has_ended {
                let job = self.jobs.remove(index);
                self.retire(job);
            } else {
                index += 1;
            }
        }
        // A hook must find a worker even if the shell is killed, and so can fork no lane.
        let wants_spare = self.jobs.iter().any(Job::may_need_hook);
        let waiting = self.jobs.iter().filter(|job| job.is_waiting()).count();
        if let Err(cause) = self.lanes.provide(waiting, wants_spare) {
            self.jobs.iter_mut().filter(|job| job.is_waiting()).for_each(|job| job.refuse(cause.clone()));
            self.has_news = true;
        }
        std::mem::take(&mut self.events)
    }

    fn retire(&mut self, job: Job) {
        let (id, hook_of) = (job.id, job.hook_of());
        let (outcome, still_open) = job.finish();
        self.drained.extend(still_open);
        self.drained.drain(..self.drained.len().saturating_sub(MAX_DRAINED));
        match self.jobs.iter_mut().find(|job| Some(job.id) == hook_of) {
            Some(call) => {
                call.hook_ended(&outcome.ending);
                self.has_news = true;
            }
            None => self.events.push(Event::Ended(id, Box::new(outcome))),
        }
    }
}
