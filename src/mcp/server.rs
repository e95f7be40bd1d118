//! Takes messages in order, and turns the events of their invocations into replies.
//!
//! Each request is answered once, or not at all if it was cancelled.

use super::asking;
use super::client::Client;
use super::inbox::{Entry, Inbox, Need};
use super::jsonrpc::{self, Message, Request, RpcError};
use super::methods::{self, Context, Response};
use super::pending::{Pending, Requester};
use super::revision::{Body, Revision};
use super::slot::Slot;
use super::subscriptions::Subscriptions;
use super::tasks::Task;
use super::trace::Trace;
use crate::catalog::Catalog;
use crate::catalog::call::Terms;
use crate::catalog::lint::LintReporter;
use crate::dispatch::Engine;
use crate::shell::{Level, Mode};
use crate::sys::Poll;
use crate::util::{json, log, text};
use serde_json::Value;
use std::rc::Rc;

/// How many messages to answer before looking at the streams again.
const STEPS_PER_TURN: usize = 64;

pub struct Server<'a> {
    pub(super) engine: &'a mut Engine,
    pub(super) subscriptions: Subscriptions,
    /// The call that has just ended, as the log names it.
    pub(super) ended_call: Option<String>,
    inbox: Inbox,
    pub(super) pending: Vec<Pending>,
    pub(super) tasks: Vec<Task>,
    pub(super) has_lost_input: bool,
    pub(super) trace: Trace,
    /// The least severity that a client of `initialize` hears of.
    pub(super) log_level: Level,
    negotiated: Option<Rc<Client>>,
    lint: LintReporter,
}

impl<'a> Server<'a> {
    pub fn new(engine: &'a mut Engine) -> Self {
        let (subscriptions, inbox, pending, lint) = Default::default();
        let Catalog { settings, script, .. } = &engine.dispatcher.catalog;
        let trace = Trace::open(settings.trace_file.as_deref().filter(|_| script.mode == Mode::Serve));
        Server {
            engine,
            tasks: Vec::new(),
            has_lost_input: false,
            trace,
            subscriptions,
            ended_call: None,
            inbox,
            pending,
            log_level: Level::INFO,
            negotiated: None,
            lint,
        }
    }

    pub fn receive(&mut self, line: &[u8]) {
        self.trace.record("in", line);
        let message =
            jsonrpc::parse(line, self.negotiated.as_ref().is_some_and(|client| client.revision.has_batches()));
        log::info(format_args!("Received: {message}"));
        self.accept(message, line.len());
    }

    /// Queues a message that took `bytes`. What concerns a call in flight acts at once.
    pub fn accept(&mut self, message: Message, bytes: usize) {
        let members = Slot::for_each_in(message);
        let bytes = bytes / members.len();
        for (message, slot) in members {
            let Some((message, slot)) = self.act_at_once(message, slot) else { continue };
            let runs_bash =
                matches!(&message, Message::Request(request) if methods::runs_bash(request, self.catalog()));
            self.inbox.push(
                Entry::new(message, slot, self.negotiated.clone(), bytes),
                runs_bash,
                self.engine.dispatcher.has_room(),
            );
        }
    }

    /// Answers all that it has accepted.
    pub fn run(&mut self) {
        loop {
            let mut poll = Poll::new();
            self.work(&mut poll);
            if self.is_idle() {
                return;
            }
            self.engine.sleep(&mut poll);
        }
    }

    /// Does what is due, and tells `poll` when there will be more.
    pub(super) fn work(&mut self, poll: &mut Poll) {
        if (0..STEPS_PER_TURN).all(|_| self.step()) {
            poll.until(Some(std::time::Instant::now()));
        }
        if !self.is_stopping() && !self.engine.stdout.is_congested() {
            poll.until(self.inbox.next_deadline());
            poll.until(self.subscriptions.next_look);
            poll.until(self.next_task_report());
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.pending.is_empty() && self.inbox.is_empty() && self.engine.is_flushed()
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.engine.dispatcher.is_stopping()
    }

    /// Ends what would wait for the client. Each request that has been read still gets its turn.
    pub(super) fn note_input_lost(&mut self) {
        self.has_lost_input = true;
        self.abandon_questions();
        if self.inbox.is_empty() {
            self.abandon_tasks();
        }
    }

    pub(super) fn wants_input(&self) -> bool {
        !self.is_stopping() && !self.inbox.is_full()
    }

    pub(super) fn running_call(&self) -> Option<&str> {
        self.pending.first().map(|call| call.label.as_str())
    }

    pub(super) fn catalog(&self) -> &Catalog {
        &self.engine.dispatcher.catalog
    }

    pub(super) fn send(&mut self, lines: impl IntoIterator<Item = String>) {
        for line in lines {
            self.trace.record("out", line.as_bytes());
            self.engine.stdout.send(line + "\n");
        }
    }

    /// Returns a message that has to wait its turn.
    fn act_at_once(&mut self, message: Message, slot: Slot) -> Option<(Message, Slot)> {
        match message {
            Message::Notification(method, params) if method == "notifications/cancelled" => {
                self.cancel(&params["requestId"])
            }
            Message::Response(id, outcome) => self.hear_response(&id, outcome),
            Message::Request(request) => {
                match request.params.get("requestState").map(|_| Client::of_request(&request.params)) {
                    Some(Ok(Some(client))) if methods::can_ask(&request.method) => self.resume(request, client, slot),
                    _ => {
                        self.negotiate(&request);
                        return Some((Message::Request(request), slot));
                    }
                }
            }
            message => return Some((message, slot)),
        }
        None
    }

    /// Delivers events, and takes at most one message. Returns whether to call again.
    fn step(&mut self) -> bool {
        if self.is_stopping() {
            self.inbox = Inbox::default();
            self.pending.iter_mut().for_each(Pending::note_cancelled);
        }
        self.engine.dispatcher.holds_progress = self.engine.stdout.is_congested();
        for (invocation, event) in self.engine.dispatcher.advance() {
            self.deliver(invocation, event);
        }
        // While the client is not reading, nothing more may pile up for it.
        if self.is_stopping() || self.engine.stdout.is_congested() {
            return self.engine.dispatcher.has_work();
        }
        let lines = self.subscriptions.look(&mut self.engine.dispatcher.catalog);
        self.send(lines);
        self.report_due_tasks();
        let has_taken = self.take_next();
        if self.is_serving() {
            self.lint.report(&self.engine.dispatcher.catalog);
        }
        has_taken || self.engine.dispatcher.has_work()
    }

    fn take_next(&mut self) -> bool {
        let dispatcher = &mut self.engine.dispatcher;
        if let Some(entry) = self.inbox.pop_provided(&dispatcher.catalog) {
            self.answer(entry);
            return true;
        }
        let Some(entry) = self.inbox.pop(dispatcher.has_room()) else { return false };
        if let Message::Request(request) = &entry.message
            && request.method != "ping"
        {
            // Once each, or a provider that keeps changing would hold the queue for ever.
            dispatcher.catalog.refresh();
            let need = methods::need(request, &dispatcher.catalog);
            if need == Need::Retries {
                dispatcher.catalog.retry_providers();
            }
            if !need.is_met(&dispatcher.catalog) {
                self.inbox.await_providers(entry, need);
                return true;
            }
        }
        self.answer(entry);
        true
    }

    fn answer(&mut self, Entry { message, slot, negotiated, .. }: Entry) {
        let legacy = negotiated
            .as_ref()
            .map_or_else(|| Revision::assumed(self.catalog().pinned_version()), |client| client.revision);
        match message {
            Message::Request(request) => match Client::of_request(&request.params) {
                Ok(client) => {
                    let client = client.or_else(|| negotiated.as_deref().cloned());
                    self.respond(request, client.unwrap_or_else(|| Client::new(legacy, &Value::Null)), slot);
                }
                Err(error) => self.reply(slot, legacy, Err(error)),
            },
            Message::Invalid(Value::Null, error) if negotiated.is_some() && legacy.omits_unknown_ids() => {
                log::write("RESPONSE", format_args!("error {}", error.code));
                self.send(slot.fill(Some(jsonrpc::reply_without_id(error))));
            }
            Message::Invalid(_, error) => self.reply(slot, legacy, Err(error)),
            Message::Notification(method, _) if method == "notifications/initialized" => {
                log::info(format_args!("Client initialized"));
                self.engine.dispatcher.catalog.refresh_config();
                self.subscriptions.add_legacy_client(&self.engine.dispatcher.catalog);
            }
            Message::Notification(method, _) => {
                log::info(format_args!("Received notification: {}", text::clip(&method, 200)))
            }
            Message::Response(..) | Message::Batch(_) => {}
        }
    }

    fn respond(&mut self, request: Request, mut client: Client, slot: Slot) {
        // A public function prints its reply and nothing else.
        client.capabilities.retain(|_| self.is_serving());
        let progress_token = Pending::progress_token(&request.params).filter(|_| self.is_serving());
        let (revision, capabilities) = (client.revision, client.capabilities.clone());
        let digest =
            if revision == Revision::MODERN && !capabilities.is_empty() { asking::digest(&request) } else { 0 };
        let terms =
            Terms { max_reply_bytes: slot.max_reply_bytes(), wants_progress: progress_token.is_some(), capabilities };
        let Request { id, method, params } = request;
        let response = methods::respond(self, &method, Context { id: &id, params, revision, terms });
        let requester = Requester { slot, client, method, progress_token, digest };
        match response {
            Ok(Response::Now(body)) => self.reply(requester.slot, revision, Ok(body)),
            Ok(Response::Invoke(handler, arguments)) => _ = self.invoke(handler, arguments, requester),
            Ok(Response::StartTask(handler, arguments, form)) => self.start_task(handler, arguments, form, requester),
            Ok(Response::WatchTask(task, wait)) => self.watch_task(&task, wait, requester),
            Ok(Response::TaskResult(task)) => self.await_task(task, requester.slot, revision),
            Ok(Response::Open) => self.send(requester.slot.fill(None)),
            Err(error) => self.reply(requester.slot, revision, Err(error)),
        }
    }

    pub(super) fn reply(&mut self, slot: Slot, revision: Revision, result: Result<Body, RpcError>) {
        match &result {
            Ok(body) if body.is_error() => {
                log::write("RESPONSE", format_args!("{}: error result", json::brief(&slot.id)))
            }
            Ok(_) => log::write("RESPONSE", format_args!("{}: result", json::brief(&slot.id))),
            Err(error) => log::write("RESPONSE", format_args!("{}: error {}", json::brief(&slot.id), error.code)),
        }
        let result = result.map(|body| body.text(revision, || self.catalog().server_info()));
        let line = jsonrpc::reply(&slot.id, result, slot.max_reply_bytes());
        self.send(slot.fill(Some(line)));
    }

    /// As `initialize` arrives, since it decides how the very next line is read.
    fn negotiate(&mut self, request: &Request) {
        if request.method == "initialize" && matches!(Revision::of_request(&request.params), Ok(None)) {
            self.engine.dispatcher.catalog.refresh_config();
            let revision = Revision::negotiate(&request.params, self.catalog().pinned_version());
            self.negotiated = Some(Client::new(revision, &request.params["capabilities"]).into());
        }
    }

    fn cancel(&mut self, id: &Value) {
        let has_id = |slot: &Slot| json::equal(&slot.id, id);
        let waiter = self.tasks.iter_mut().find_map(|task| task.waiters.extract_if(.., |slot| has_id(slot)).next());
        if let Some(slot) = waiter {
            self.send(slot.fill(None));
        } else if let Some(index) = self
            .pending
            .iter()
            .position(|call| call.slot.as_ref().is_some_and(has_id) && (!call.is_cancelled || self.is_known_task(call)))
        {
            // A request that only waits on a task does not take that with it.
            match self.is_known_task(&self.pending[index]).then(|| self.pending[index].slot.take()) {
                Some(slot) => self.send(slot.and_then(|slot| slot.fill(None))),
                None => self.cancel_call(index),
            }
        } else if let Some(slot) = self.inbox.withdraw(id) {
            log::info(format_args!("Cancelled queued request {}", json::brief(id)));
            self.send(slot.fill(None));
        } else if !self.subscriptions.cancel(id) {
            log::info(format_args!("Cancellation received with nothing in flight; dropped"));
        }
    }

    pub(super) fn is_serving(&self) -> bool {
        self.catalog().script.mode == Mode::Serve
    }
}
