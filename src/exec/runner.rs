//! Runs jobs: gives each a worker, and carries what the lanes report to the job it concerns.

use super::group::Session;
use super::job::Job;
use super::lane::News;
use super::lanes::Lanes;
use super::question::Reply;
use super::{Capture, Event, JobId, JobSpec, ServerShell, call_dir};
use crate::shell::{BEFORE_HOOK, Script};
use crate::sys::{self, Poll};
use std::collections::VecDeque;
use std::fs::File;
use std::rc::Rc;

/// A lane's eight descriptors, and a job's: both ends of two pipes, its directory, and an asker.
const FILES_PER_LANE: usize = 14;
/// A lane that only runs cancel hooks.
const FILES_PER_SPARE: usize = 11;
/// Our streams, and what we inherit or open for a moment.
const OTHER_FILES: usize = 32;

pub struct Runner {
    lanes: Lanes,
    capacity: usize,
    jobs: Vec<Job>,
    last_id: JobId,
    events: Vec<(JobId, Event)>,
    /// Pipes that detached processes hold. Beyond `max_drained`, the oldest is closed.
    drained: VecDeque<File>,
    max_drained: usize,
    has_work: bool,
}

impl Runner {
    pub fn new(shell: ServerShell, script: Rc<Script>, session: Session, max_parallel: usize) -> Runner {
        let (files, max_drained) = (sys::max_open_files(), (sys::max_open_files() / 8).min(128));
        let free = files.saturating_sub(OTHER_FILES + max_drained + call_dir::max_unclosed());
        let has_cancel_hooks = script.functions().any(|name| name.ends_with("_cancel"));
        let for_hooks = usize::from(has_cancel_hooks) * FILES_PER_SPARE + usize::from(script.defines(BEFORE_HOOK)) * 2;
        let capacity = (free / (FILES_PER_LANE + for_hooks)).max(1);
        let lanes_per_job = 1 + usize::from(has_cancel_hooks);
        let lanes = Lanes::new(shell, script, session, max_parallel * lanes_per_job + 1, capacity * lanes_per_job);
        let (jobs, events, drained) = Default::default();
        Runner { lanes, capacity, jobs, last_id: 0, events, drained, max_drained, has_work: false }
    }

    /// How many jobs can run at once, each with a lane to spare for its cancel hook.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn start(&mut self, spec: JobSpec) -> JobId {
        self.add(|id| Job::new(id, spec))
    }

    /// Its cancel hook still runs, and it still ends with an event.
    pub fn cancel(&mut self, id: JobId, cause: &'static str) {
        self.jobs.iter_mut().filter(|job| job.id == id).for_each(|job| job.cancel(cause));
        self.has_work = true;
    }

    /// What the job has printed so far.
    pub fn stdout(&self, id: JobId) -> Option<&Capture> {
        self.jobs.iter().find(|job| job.id == id)?.stdout()
    }

    /// Stops or restarts the job's timeout.
    pub fn set_paused(&mut self, id: JobId, is_paused: bool) {
        self.jobs.iter_mut().filter(|job| job.id == id).for_each(|job| job.set_paused(is_paused));
    }

    /// Whether `advance` has work that no stream or deadline will announce.
    pub fn has_work(&self) -> bool {
        self.has_work
    }

    pub fn has_lost_shell(&self) -> bool {
        self.lanes.shell.is_gone()
    }

    /// Begins to end the lanes. No job may be running.
    pub fn close(&mut self) {
        self.lanes.close();
    }

    pub fn is_closing(&self) -> bool {
        !self.jobs.is_empty() || self.lanes.is_closing()
    }

    /// Tells the shell what to return, or which signal to die by.
    pub fn dismiss_shell(&mut self, status: u8, signal: Option<&str>) {
        self.lanes.shell.dismiss(status, signal, &self.lanes.script);
    }

    pub fn watch_shell(&self, poll: &mut Poll) {
        self.lanes.shell.watch(poll);
    }

    pub fn watch(&self, poll: &mut Poll) {
        self.lanes.watch(poll);
        self.jobs.iter().for_each(|job| job.watch(poll));
        self.drained.iter().for_each(|pipe| poll.read(pipe));
    }

    /// Reads whatever the last sleep found ready.
    pub fn receive(&mut self, poll: &Poll) {
        self.jobs.iter_mut().for_each(|job| job.collect(poll));
        self.drained
            .retain(|pipe| !poll.can_read(pipe) || sys::read_some(pipe, &mut Vec::new(), 1 << 16).ok() != Some(0));
        let (news, open_pipes) = self.lanes.receive(poll, !self.jobs.is_empty());
        self.drain(open_pipes);
        for (id, news) in news {
            match (news, self.jobs.iter_mut().find(|job| job.id == id)) {
                // A cancel hook has nobody to ask.
                (News::Event(Event::Question(asker, _)), Some(job)) if job.cancel_hook_of().is_some() => {
                    asker.reply(Reply::Failed("the call has been cancelled".into()));
                }
                (News::Event(event), job) => {
                    self.events.push((job.and_then(|job| job.cancel_hook_of()).unwrap_or(id), event))
                }
                (news, Some(job)) => job.hear(news),
                (_, None) => {}
            }
        }
    }

    /// Moves every job on as far as it can go.
    pub fn advance(&mut self) -> Vec<(JobId, Event)> {
        self.has_work = false;
        let mut index = 0;
        while let Some(job) = self.jobs.get_mut(index) {
            let session = self.lanes.session;
            if job.is_waiting()
                && let Some((lane, shell, script)) = self.lanes.next_idle()
            {
                job.launch(lane, shell, script, session);
            }
            job.advance();
            let (id, cancel_hook_of, has_ended) = (job.id, job.cancel_hook_of(), job.has_ended());
            let (cancel_hook, outcome) = (job.take_cancel_hook(), job.take_outcome());
            if let Some(cancel_hook) = cancel_hook {
                self.add(|id| cancel_hook.into_job(id));
            }
            match (outcome, self.jobs.iter_mut().find(|job| Some(job.id) == cancel_hook_of)) {
                (Some(outcome), Some(call)) => {
                    call.cancel_hook_ended(&outcome.ending);
                    self.has_work = true;
                }
                (outcome, _) => self.events.extend(outcome.map(|outcome| (id, Event::Ended(outcome.into())))),
            }
            if has_ended {
                let job = self.jobs.remove(index);
                self.drain(job.into_open_pipes());
            } else {
                index += 1;
            }
        }
        self.provide_lanes();
        std::mem::take(&mut self.events)
    }

    fn add(&mut self, job: impl FnOnce(JobId) -> Job) -> JobId {
        self.last_id += 1;
        self.lanes.failures = 0;
        self.jobs.push(job(self.last_id));
        self.has_work = true;
        self.last_id
    }

    fn provide_lanes(&mut self) {
        // A cancel hook must find a worker even if the shell is killed, and so can fork no lane.
        let spares = self.jobs.iter().filter(|job| job.may_need_cancel_hook()).count();
        let waiting = self.jobs.iter().filter(|job| job.is_waiting()).count();
        if let Err(cause) = self.lanes.provide(waiting, spares) {
            self.jobs.iter_mut().filter(|job| job.is_waiting()).for_each(|job| job.refuse(cause.clone()));
            self.has_work = true;
        }
    }

    fn drain(&mut self, pipes: impl IntoIterator<Item = File>) {
        self.drained.extend(pipes);
        self.drained.drain(..self.drained.len().saturating_sub(self.max_drained));
    }
}
