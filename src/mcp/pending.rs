//! A request that waits for its invocation, and what the client hears of that meanwhile.

use super::asking::OpenQuestion;
use super::client::Client;
use super::jsonrpc::{self, RpcError};
use super::revision::{self, Body, Revision};
use super::server::Server;
use super::slot::Slot;
use crate::catalog::result::Answer;
use crate::dispatch::{Event, Handler, InvocationId, Step};
use crate::shell::Level;
use crate::sys::clock;
use crate::util::{json, log, text};
use serde_json::{Value, json};

const MAX_LOG_MESSAGE: usize = 100_000;

pub struct Pending {
    pub invocation: InvocationId,
    /// None while the invocation outlives its request: as a task, or between `input_required` and the retry.
    pub slot: Option<Slot>,
    pub client: Client,
    /// As the log names it.
    pub label: String,
    pub progress_token: Option<Value>,
    pub question: Option<OpenQuestion>,
    /// Of the request, where a retry could follow.
    pub digest: u64,
    /// What `mcp_request` needed in vain.
    pub missing_capabilities: Vec<&'static str>,
    pub is_cancelled: bool,
}

/// Who made a request, and how to answer it.
pub struct Requester {
    pub slot: Slot,
    pub client: Client,
    pub method: String,
    pub progress_token: Option<Value>,
    pub digest: u64,
}

impl Pending {
    /// Has a later request take over the wait.
    pub fn serve(&mut self, Requester { slot, client, progress_token, digest, .. }: Requester) {
        (self.slot, self.client, self.progress_token, self.digest) = (Some(slot), client, progress_token, digest);
    }

    pub fn progress_token(params: &Value) -> Option<Value> {
        Some(&params["_meta"]["progressToken"]).filter(|token| jsonrpc::is_id(token)).cloned()
    }

    pub fn note_cancelled(&mut self) {
        if !std::mem::replace(&mut self.is_cancelled, true) {
            log::info(format_args!("Cancelling in-flight {}", self.label));
        }
    }

    fn progress_notification(
        &self,
        Step { done, total, message }: Step,
        lasting_token: Option<Value>,
    ) -> Option<String> {
        let token = self.slot.as_ref().and(self.progress_token.clone()).or(lasting_token)?;
        let mut params = json!({"progressToken": token, "progress": done});
        if let Some(total) = total {
            params["total"] = total;
        }
        if !message.is_empty() && self.client.revision.has_progress_messages() {
            params["message"] = message.into();
        }
        Some(jsonrpc::notification("notifications/progress", Some(params)))
    }

    fn result(&self, answer: Answer) -> Result<Body, RpcError> {
        let revision = self.client.revision;
        let has_failed = answer.as_ref().map_or(true, |result| result["isError"] == true);
        if has_failed && revision == Revision::MODERN && !self.missing_capabilities.is_empty() {
            let mut required = json!({});
            for name in &self.missing_capabilities {
                let nested =
                    name.trim_end_matches(".form").rsplit('.').fold(json!({}), |inner, part| json!({part: inner}));
                json::merge(&mut required, nested);
            }
            return Err(RpcError::missing_capabilities(required));
        }
        answer.map(|result| revision::body(result, revision)).map_err(|refusal| revision.error(refusal))
    }
}

impl Server<'_> {
    pub(super) fn invoke(&mut self, handler: Handler, arguments: Value, requester: Requester) -> &mut Pending {
        let (Requester { slot, client, method, progress_token, digest }, index) = (requester, self.pending.len());
        self.pending.push(Pending {
            label: format!("{method} {} ({})", json::brief(&slot.id), handler.name()),
            invocation: self.engine.dispatcher.submit(handler, arguments),
            slot: Some(slot),
            client,
            progress_token,
            question: None,
            digest,
            missing_capabilities: Vec::new(),
            is_cancelled: false,
        });
        &mut self.pending[index]
    }

    pub(super) fn cancel_call(&mut self, index: usize) {
        self.pending[index].note_cancelled();
        self.withdraw(index);
        self.engine.dispatcher.cancel(self.pending[index].invocation);
    }

    pub(super) fn deliver(&mut self, invocation: InvocationId, event: Event) {
        let Some(index) = self.pending.iter().position(|call| call.invocation == invocation) else { return };
        match event {
            Event::Progress(step) => {
                let task = self.task_of(&self.pending[index]).map(|task| &mut self.tasks[task]);
                let lasting_token = task.and_then(|task| {
                    (task.progress, task.updated) = (Some(step.to_string()), clock::utc());
                    task.progress_token.clone()
                });
                self.send(self.pending[index].progress_notification(step, lasting_token));
            }
            Event::Log(level, message) => self.send(self.log_notification(index, level, &message)),
            Event::ResourceChanged(uri) => self.send(self.subscriptions.updates_of(&uri)),
            Event::Ask(question) => self.ask(index, question),
            Event::Withdrawn => self.withdraw(index),
            Event::Ended(answer) => {
                self.withdraw(index);
                let mut call = self.pending.remove(index);
                let answer = self.end_task(&call, answer);
                match (call.slot.take(), answer) {
                    (Some(slot), Some(answer)) => self.reply(slot, call.client.revision, call.result(answer)),
                    (slot, _) => {
                        log::info(format_args!(
                            "{} {}",
                            if call.is_cancelled { "Cancelled" } else { "Ended" },
                            call.label
                        ));
                        self.send(slot.and_then(|slot| slot.fill(None)));
                    }
                }
                self.ended_call = Some(call.label);
            }
        }
    }

    /// None if the client does not want it, or is not reading.
    fn log_notification(&self, index: usize, level: Level, message: &str) -> Option<String> {
        let call = &self.pending[index];
        let least = if call.client.revision == Revision::MODERN { call.client.log_level? } else { self.log_level };
        let is_heard =
            call.slot.is_some() && !call.is_cancelled && self.is_serving() && !self.engine.stdout.is_congested();
        let params = || json!({"level": level.name(), "data": text::clip(message, MAX_LOG_MESSAGE)});
        (is_heard && level >= least)
            .then(|| jsonrpc::notification("notifications/message", Some(Slot::tag(call.slot.as_ref(), params()))))
    }
}
