//! A `--background` call outlives its request as a task.
//!
//! The task's `Pending` lasts while it runs. A request that waits on it lends that its slot, so progress,
//! questions and the result reach the client as any call's do. `task_methods.rs` has the protocol's own methods.

use super::jsonrpc::RpcError;
use super::pending::{Pending, Requester};
use super::revision::{self, Body, Revision};
use super::server::Server;
use super::slot::Slot;
use super::task_methods;
use crate::catalog::Refusal;
use crate::catalog::result::{Answer, error_result};
use crate::catalog::task_tools::{STATUS, STOP};
use crate::dispatch::{Handler, InvocationId};
use crate::sys::{self, clock};
use crate::util::text;
use serde_json::{Value, json};
use std::time::{Duration, Instant};

/// How long a call waits for its result, before it gives a task's id instead.
pub const FIRST_WAIT: Duration = Duration::from_secs(5);
const MAX_RESULTS: usize = 64;
const MAX_UNFINISHED: usize = 256;
const ID_KEY: &str = "mcpserver/taskId";

/// How the client follows a task.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// By `task_status` and `task_stop`.
    Tools,
    /// By the methods of 2025-11-25.
    Experimental,
    /// By the extension to 2026-07-28.
    Extension,
}

pub struct Task {
    pub id: String,
    pub invocation: InvocationId,
    pub form: Form,
    pub created: String,
    pub updated: String,
    /// In 2025-11-25, that of its first request stays valid.
    pub progress_token: Option<Value>,
    /// Its newest step.
    pub progress: Option<String>,
    /// None while it runs.
    pub ending: Option<Ending>,
    /// Requests for `tasks/result`.
    pub waiters: Vec<Slot>,
    /// When the request that it has borrowed must be answered.
    pub due: Instant,
    /// Whether the client has its id.
    pub is_announced: bool,
    /// How many bytes of its output the client has had.
    seen: usize,
}

pub enum Ending {
    Answered(Result<Value, RpcError>),
    Cancelled,
}

impl Server<'_> {
    pub(super) fn start_task(&mut self, handler: Handler, arguments: Value, form: Form, requester: Requester) {
        let revision = requester.client.revision;
        if self.pending.iter().filter(|call| self.task_of(call).is_some()).count() >= MAX_UNFINISHED {
            let refusal = format!(
                "Cannot run {}: {MAX_UNFINISHED} tasks are unfinished; wait for one, or stop one.",
                handler.name()
            );
            let result = if form == Form::Experimental {
                Err(RpcError::internal(refusal))
            } else {
                Ok(error_result(refusal).into())
            };
            return self.reply(requester.slot, revision, result);
        }
        let call = self.invoke(handler, arguments, requester);
        let (invocation, slot) = (call.invocation, call.slot.take_if(|_| form != Form::Tools));
        let progress_token = call.progress_token.clone().filter(|_| form == Form::Experimental);
        self.tasks.push(Task {
            progress_token,
            id: sys::secret(),
            invocation,
            form,
            created: clock::utc(),
            updated: clock::utc(),
            progress: None,
            ending: None,
            waiters: Vec::new(),
            due: clock::now() + FIRST_WAIT,
            is_announced: slot.is_some(),
            seen: 0,
        });
        if let Some(slot) = slot {
            let fields = self.describe_task(self.tasks.len() - 1, revision);
            self.reply(slot, revision, Ok(task_methods::created(fields, form)));
        }
    }

    /// `task_status`, or with no `wait`, `task_stop`.
    pub(super) fn watch_task(&mut self, id: &str, wait: Option<Duration>, requester: Requester) {
        let revision = requester.client.revision;
        let Some(task) = self.find_task(id) else {
            let unknown = format!(
                "There is no task {}. Only the last {MAX_RESULTS} results are kept, and none over a restart.",
                text::clip(id, 100)
            );
            return self.reply(requester.slot, revision, Ok(error_result(unknown).into()));
        };
        let Some(index) = self.call_of(task) else {
            let result = match &self.tasks[task].ending {
                Some(Ending::Answered(_)) if wait.is_none() => {
                    Ok(note(id, format!("had already ended. {STATUS} gives its result.")))
                }
                _ => self.tasks[task].result(),
            };
            return self.reply(requester.slot, revision, result.map(|result| revision::body(result, revision)));
        };
        // One request waits at a time.
        self.report_task(task, index);
        if wait.is_none() {
            self.cancel_task(task);
        }
        self.tasks[task].due = clock::now() + wait.unwrap_or(2 * FIRST_WAIT);
        self.pending[index].serve(requester);
        self.put_held_question(index);
    }

    /// `tasks/result`.
    pub(super) fn await_task(&mut self, task: usize, slot: Slot, revision: Revision) {
        match self.call_of(task).filter(|_| self.tasks[task].ending.is_none()) {
            Some(index) => {
                self.tasks[task].waiters.push(slot);
                self.put_held_question(index);
            }
            None => self.reply(slot, revision, task_methods::related_result(&self.tasks[task], revision)),
        }
    }

    pub(super) fn cancel_task(&mut self, task: usize) {
        if let Some(index) = self.call_of(task).filter(|_| self.tasks[task].ending.is_none()) {
            (self.tasks[task].ending, self.tasks[task].updated) = (Some(Ending::Cancelled), clock::utc());
            self.cancel_call(index);
        }
    }

    /// Keeps the answer of a task that the client knows of, and returns what a waiting request is to get.
    pub(super) fn end_task(&mut self, call: &Pending, answer: Option<Answer>) -> Option<Answer> {
        let Some(mut task) = self.task_of(call).map(|task| self.tasks.remove(task)) else { return answer };
        if !task.is_announced {
            return answer;
        }
        let answered =
            answer.map(|answer| Ending::Answered(answer.map_err(|refusal| call.client.revision.error(refusal))));
        (task.ending, task.updated) = (task.ending.or(answered).or(Some(Ending::Cancelled)), clock::utc());
        for slot in std::mem::take(&mut task.waiters) {
            self.reply(slot, call.client.revision, task_methods::related_result(&task, call.client.revision));
        }
        let result = call.slot.as_ref().filter(|_| !self.is_stopping()).map(|_| task.result());
        // At the back, so that the results are in the order of their ending.
        self.tasks.push(task);
        let ended: Vec<_> = (0..self.tasks.len()).filter(|task| self.call_of(*task).is_none()).collect();
        ended.first().filter(|_| ended.len() > MAX_RESULTS).map(|oldest| self.tasks.remove(*oldest));
        result.map(|result| result.map_err(|error| Refusal::Internal(error.message)))
    }

    /// Answers the requests that have waited long enough.
    pub(super) fn report_due_tasks(&mut self) {
        while let Some((task, index, _)) = self.watched_tasks().find(|(.., due)| *due <= clock::now()) {
            if self.has_lost_input && !self.tasks[task].is_announced {
                self.tasks.remove(task);
                self.engine.dispatcher.abort(self.pending[index].invocation, "it was cancelled, since the input ended");
            } else {
                self.report_task(task, index);
            }
        }
    }

    pub(super) fn next_task_report(&self) -> Option<Instant> {
        self.watched_tasks().map(|(.., due)| due).min()
    }

    /// For when nobody can ask about them any more.
    pub(super) fn abandon_tasks(&mut self) {
        for task in 0..self.tasks.len() {
            if self.tasks[task].is_announced {
                self.cancel_task(task);
            }
        }
    }

    pub(super) fn find_task(&self, id: &str) -> Option<usize> {
        self.tasks.iter().position(|task| task.id == id)
    }

    pub(super) fn task_of(&self, call: &Pending) -> Option<usize> {
        self.tasks.iter().position(|task| task.invocation == call.invocation)
    }

    pub(super) fn is_known_task(&self, call: &Pending) -> bool {
        self.task_of(call).is_some_and(|task| self.tasks[task].is_announced)
    }

    pub(super) fn call_of(&self, task: usize) -> Option<usize> {
        self.pending.iter().position(|call| call.invocation == self.tasks[task].invocation)
    }

    /// Each task and call with a waiting request, and its deadline. None runs while a person is being asked.
    fn watched_tasks(&self) -> std::vec::IntoIter<(usize, usize, Instant)> {
        let watched = self.pending.iter().enumerate().filter(|(_, call)| {
            call.slot.is_some() && call.question.is_none() && (!call.is_cancelled || self.is_known_task(call))
        });
        let timed = |(index, call)| self.task_of(call).map(|task| (task, index, self.tasks[task].due));
        watched.filter_map(timed).collect::<Vec<_>>().into_iter()
    }

    /// Tells a waiting request, if there is one, how far the task has come.
    fn report_task(&mut self, task: usize, index: usize) {
        let (task, call) = (&mut self.tasks[task], &mut self.pending[index]);
        let Some(slot) = call.slot.take() else { return };
        task.is_announced = true;
        let output = self.engine.dispatcher.output_since(task.invocation, &mut task.seen, slot.max_reply_bytes() / 2);
        let state = if output.is_some() { "running" } else { "waiting for its turn" };
        let mut text = format!("is {state}. Call {STATUS} with this id for its result, or {STOP} to stop it.");
        text.extend(task.progress.iter().map(|step| format!("\nProgress: {step}")));
        text.extend(
            output
                .filter(|output| !output.is_empty())
                .map(|output| format!("\nNew output:\n{}", output.trim_end_matches('\n'))),
        );
        let (body, revision) = (Body::from(note(&task.id, text)), call.client.revision);
        self.reply(slot, revision, Ok(body));
    }
}

impl Task {
    fn result(&self) -> Result<Value, RpcError> {
        match &self.ending {
            Some(Ending::Answered(result)) => result.clone(),
            _ => Ok(note(&self.id, "was cancelled.".into())),
        }
    }
}

/// A result that tells of a task.
fn note(id: &str, text: String) -> Value {
    json!({"content": [{"type": "text", "text": format!("Task {id} {text}")}], "isError": false, "_meta": {ID_KEY: id}})
}
