//! Takes invocations in turn, and tells what becomes of them as events.
//!
//! An invocation knows nothing of the request that caused it, so it can outlive that.

mod engine;
mod invocation;
mod progress;
mod queue;
mod schedule;

pub use engine::Engine;
pub use invocation::Handler;
pub use progress::Step;
pub use queue::Queue;

use crate::catalog::Catalog;
use crate::catalog::result::Answer;
use crate::exec::question::{Question, Reply};
use crate::exec::{self, Runner};
use crate::shell::Level;
use crate::sys::Poll;
use crate::util::log;
use invocation::{Invocation, ReplyTo};
use schedule::{Limits, Stage, Turn};
use serde_json::Value;

pub type InvocationId = u64;

/// How many invocations may wait for an answer at once.
const MAX_WAITING: usize = 64;

pub enum Event {
    Progress(Step),
    Log(Level, String),
    ResourceChanged(String),
    /// It waits for `Dispatcher::answer`.
    Ask(Question),
    /// It no longer does.
    Withdrawn,
    /// The last event. None if it was cancelled.
    Ended(Option<Answer>),
}

pub struct Dispatcher {
    pub catalog: Catalog,
    /// Set while the caller cannot keep up. Only the newest step is kept meanwhile.
    pub holds_progress: bool,
    runner: Runner,
    limits: Limits,
    /// Oldest first.
    invocations: Vec<Invocation>,
    last_id: InvocationId,
    has_work: bool,
    is_stopping: bool,
}

impl Dispatcher {
    pub fn new(catalog: Catalog, runner: Runner) -> Dispatcher {
        let limits = Limits { shared: catalog.settings.max_parallel, total: runner.capacity() };
        Dispatcher {
            catalog,
            holds_progress: false,
            runner,
            limits,
            invocations: Vec::new(),
            last_id: 0,
            has_work: false,
            is_stopping: false,
        }
    }

    pub fn submit(&mut self, handler: Handler, arguments: Value) -> InvocationId {
        self.add(handler, arguments, ReplyTo::Caller)
    }

    /// It still ends with an event, once nothing of it is left.
    pub fn cancel(&mut self, id: InvocationId) {
        for invocation in self.invocations.iter_mut().filter(|invocation| invocation.id == id) {
            invocation.cancel(&mut self.runner);
        }
        self.has_work = true;
    }

    /// Ends it as `cancel` does, but with an answer that gives the cause.
    pub fn abort(&mut self, id: InvocationId, cause: &'static str) {
        self.invocations
            .iter_mut()
            .filter(|invocation| invocation.id == id)
            .for_each(|invocation| invocation.stop(cause, &mut self.runner));
        self.has_work = true;
    }

    pub fn answer(&mut self, id: InvocationId, reply: Reply) {
        if let Some(invocation) = self.invocations.iter_mut().find(|invocation| invocation.id == id) {
            invocation.answer(reply);
        }
        self.has_work = true;
    }

    /// What it has printed past the first `seen` bytes, in `room` bytes of JSON. None until it starts.
    pub fn output_since(&self, id: InvocationId, seen: &mut usize, room: usize) -> Option<String> {
        self.invocations.iter().find(|invocation| invocation.id == id)?.output_since(
            seen,
            room,
            &self.catalog,
            &self.runner,
        )
    }

    /// Cancels everything, for good.
    pub fn stop(&mut self) {
        if !std::mem::replace(&mut self.is_stopping, true) {
            self.invocations.iter_mut().for_each(|invocation| invocation.cancel(&mut self.runner));
            self.has_work = true;
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    pub fn is_idle(&self) -> bool {
        self.invocations.is_empty()
    }

    /// Whether the next request may have its turn.
    pub fn has_room(&self) -> bool {
        schedule::has_room(&self.turns(), self.limits)
    }

    /// Whether `advance` has work that no stream or deadline will announce.
    pub fn has_work(&self) -> bool {
        self.has_work || self.runner.has_work() || self.catalog.has_listing_due() && !self.is_stopping
    }

    /// Moves every invocation on as far as it can go.
    pub fn advance(&mut self) -> Vec<(InvocationId, Event)> {
        self.has_work = false;
        let mut events = Vec::new();
        while let Some(listing) = self.catalog.next_listing().filter(|_| !self.is_stopping) {
            self.add(Handler::Listing(listing), Value::Null, ReplyTo::Catalog);
        }
        while let Some(index) = schedule::next(&self.turns(), self.limits) {
            self.invocations[index].begin(&self.catalog, &mut self.runner);
        }
        self.invocations.iter_mut().for_each(|invocation| invocation.advance(&self.catalog, &mut self.runner));
        for (job, event) in self.runner.advance() {
            let Some(invocation) = self.invocations.iter_mut().find(|invocation| invocation.job() == Some(job)) else {
                continue;
            };
            match event {
                exec::Event::Progress(report) => {
                    invocation.progress.report(report);
                    events.extend(invocation.take_progress(self.holds_progress));
                }
                exec::Event::Log(level, message) if self.catalog.offers("logging") => {
                    events.push((invocation.id, Event::Log(level, message)))
                }
                exec::Event::Log(level, message) => log::write(&level.name().to_uppercase(), format_args!("{message}")),
                exec::Event::ResourceChanged(uri) => events.push((invocation.id, Event::ResourceChanged(uri))),
                exec::Event::Question(asker, question) => invocation.add_asker(asker, question),
                exec::Event::Ended(outcome) => {
                    invocation.conclude(*outcome, &mut self.catalog);
                    invocation.advance(&self.catalog, &mut self.runner);
                }
            }
        }
        events
            .extend(self.invocations.iter_mut().filter_map(|invocation| invocation.take_progress(self.holds_progress)));
        self.attend_askers(&mut events);
        for invocation in self.invocations.extract_if(.., |invocation| invocation.has_ended()) {
            self.has_work = true;
            events.push((invocation.id, Event::Ended(invocation.into_answer())));
        }
        events
    }

    fn attend_askers(&mut self, events: &mut Vec<(InvocationId, Event)>) {
        let mut waiting =
            self.invocations.iter().filter(|invocation| invocation.turn().stage == Stage::Waiting).count();
        // One lane stays for the calls that do not wait.
        let most = MAX_WAITING.min(self.limits.total - 1).max(1);
        for invocation in &mut self.invocations {
            if let Some(event) = invocation.attend_askers(waiting < most, &mut self.runner) {
                waiting += usize::from(matches!(event, Event::Ask(_)));
                events.push((invocation.id, event));
                self.has_work = true;
            }
        }
    }

    fn watch(&self, poll: &mut Poll) {
        poll.until(self.has_work().then(std::time::Instant::now));
        self.runner.watch(poll);
        self.invocations.iter().for_each(|invocation| invocation.watch(poll, self.holds_progress));
    }

    fn add(&mut self, handler: Handler, arguments: Value, reply_to: ReplyTo) -> InvocationId {
        self.last_id += 1;
        let mut invocation = Invocation::new(self.last_id, handler, arguments, reply_to);
        if self.is_stopping {
            invocation.cancel(&mut self.runner);
        }
        self.invocations.push(invocation);
        self.has_work = true;
        self.last_id
    }

    fn turns(&self) -> Vec<Turn> {
        self.invocations.iter().map(Invocation::turn).collect()
    }
}
