//! Answers requests: takes them in order, starts calls, and announces changes.
//!
//! Each request is answered once, or not at all if it was cancelled.

use crate::catalog::tool::Tool;
use crate::catalog::{Catalog, call, lint};
use crate::dispatch::queue::{Entry, Queue, Slot};
use crate::exec::job::{JobId, Outcome};
use crate::exec::runner::{Event, Runner};
use crate::mcp::progress::Progress;
use crate::mcp::protocol;
use crate::mcp::protocol::{Body, Fault, Message, Request, Revision};
use crate::shell::setup::Setup;
use crate::sys::Poll;
use crate::util::{json, log, words};
use serde_json::{Value, json};
use std::rc::Rc;
use std::time::{Duration, Instant};

/// How often to look for a changed list. One is announced once two looks agree.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

pub struct Server<'a> {
    pub catalog: Catalog<'a>,
    pub runner: Runner<'a>,
    /// Messages for the client.
    pub outbox: Vec<String>,
    /// Set while the client is not reading, so that nothing more piles up for it.
    pub is_congested: bool,
    /// The call that has just ended, as the log names it.
    pub ended_call: Option<String>,
    setup: &'a Setup,
    queue: Queue,
    calls: Vec<Call>,
    negotiated: Option<Revision>,
    /// Follows `initialize` as it arrives, where `negotiated` follows its answer.
    takes_batches: bool,
    listeners: Listeners,
    teller: lint::Teller,
    is_stopping: bool,
}

struct Call {
    job: JobId,
    slot: Slot,
    revision: Revision,
    tool: Rc<Tool>,
    label: String,
    progress: Option<Progress>,
    is_cancelled: bool,
}

/// Who is to hear of a changed list, and what they last heard of.
#[derive(Default)]
struct Listeners {
    legacy: bool,
    /// Each open `subscriptions/listen`, and whether it is told of changes.
    subscriptions: Vec<(Value, bool)>,
    next_look: Option<Instant>,
    announced: Option<u64>,
    last_seen: Option<u64>,
}

impl<'a> Server<'a> {
    pub fn new(setup: &'a Setup, catalog: Catalog<'a>, runner: Runner<'a>) -> Self {
        Server {
            catalog,
            runner,
            outbox: Vec::new(),
            is_congested: false,
            ended_call: None,
            setup,
            queue: Queue::default(),
            calls: Vec::new(),
            negotiated: None,
            takes_batches: false,
            listeners: Listeners::default(),
            teller: lint::Teller::default(),
            is_stopping: false,
        }
    }

    /// Has a worker forked while we read the tools and name what is wrong with them.
    pub fn warm_up(&mut self) {
        self.runner.advance();
        self.refresh();
    }

    pub fn refresh(&mut self) {
        self.catalog.refresh(&mut self.runner);
        self.tell_faults();
    }

    pub fn receive(&mut self, line: &[u8]) {
        log::info(format_args!("Received: {}...", words::start(&words::decode(&line[..line.len().min(400)]), 100)));
        self.accept(protocol::parse(line, self.takes_batches), line.len());
    }

    /// Queues a message that took `size` bytes. Only a cancellation acts at once.
    pub fn accept(&mut self, message: Message, size: usize) {
        for entry in Entry::all(message, size) {
            match &entry.message {
                Message::Notification(method, params) if method == "notifications/cancelled" => {
                    self.cancel(&params["requestId"]);
                    continue;
                }
                Message::Request(request) if request.method == "initialize" => {
                    self.catalog.refresh_config();
                    let version = protocol::negotiate(&request.params, self.catalog.pin());
                    self.takes_batches = Revision::legacy(&version).has_batches();
                }
                _ => {}
            }
            self.queue.push(entry);
        }
    }

    /// Does what is due, and at most one queued request. Returns whether to call again.
    pub fn step(&mut self) -> bool {
        for event in self.runner.advance() {
            match event {
                Event::Progress(job, report) => {
                    let call = self.calls.iter_mut().find(|call| call.job == job);
                    if let Some(progress) = call.and_then(|call| call.progress.as_mut()) {
                        self.outbox.extend(progress.report(&report, self.is_congested));
                    }
                }
                Event::Ended(job, outcome) => self.conclude(job, *outcome),
            }
        }
        if !self.outbox.is_empty() {
            return true;
        }
        if self.is_stopping || self.is_congested {
            return self.runner.has_news();
        }
        let waiting = self.calls.iter_mut().filter_map(|call| call.progress.as_mut());
        self.outbox.extend(waiting.filter_map(Progress::release));
        self.look_for_changes();
        let next = if self.is_next_due() { self.queue.pop() } else { self.queue.overdue_ping() };
        next.map(|entry| self.dispatch(entry)).is_some() || self.runner.has_news()
    }

    pub fn watch(&self, poll: &mut Poll) {
        self.runner.watch(poll);
        if !self.is_stopping && !self.is_congested {
            poll.until(self.queue.ping_deadline());
            poll.until(self.listeners.next_look);
            self.calls.iter().for_each(|call| poll.until(call.progress.as_ref().and_then(Progress::deadline)));
        }
    }

    /// Stops dispatch for good, and ends every job as a cancellation does.
    pub fn stop(&mut self) {
        self.is_stopping = true;
        self.queue = Queue::default();
        self.calls.iter_mut().for_each(Call::cancel);
        self.runner.stop();
    }

    pub fn end_subscriptions(&mut self) {
        for (id, _) in std::mem::take(&mut self.listeners).subscriptions {
            self.outbox.extend(protocol::end_subscription(&id).into_iter().filter(|_| !self.is_stopping));
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    pub fn is_idle(&self) -> bool {
        self.runner.is_idle() && (self.queue.is_empty() || self.is_stopping)
    }

    pub fn wants_input(&self) -> bool {
        !self.is_stopping && !self.queue.is_full()
    }

    pub fn running_call(&self) -> Option<String> {
        self.calls.first().map(|call| call.label.clone())
    }

    /// Whether the oldest request may go now.
    fn is_next_due(&mut self) -> bool {
        let is_shared = self.calls.iter().all(|call| call.tool.is_read_only());
        if !is_shared || self.calls.len() >= self.setup.max_parallel {
            return false;
        }
        let Some(entry) = self.queue.front() else { return false };
        let Message::Request(request) = &entry.message else { return true };
        if request.method == "ping" {
            return true;
        }
        // Once each, or a provider that keeps changing would hold the queue for ever.
        if !std::mem::replace(&mut entry.has_refreshed, true) {
            self.catalog.refresh(&mut self.runner);
        }
        let name = request.params["name"].as_str().filter(|_| request.method == "tools/call");
        let tool = name.and_then(|name| self.catalog.named(name).first());
        let is_settled = tool.is_some_and(|tool| tool.provider.is_none()) || !self.catalog.is_discovering();
        let is_due = is_settled && (self.calls.is_empty() || tool.is_none_or(|tool| tool.is_read_only()));
        self.tell_faults();
        is_due
    }

    fn dispatch(&mut self, Entry { message, slot, .. }: Entry) {
        match message {
            Message::Request(request) => match Revision::of_request(&request.params) {
                Ok(modern) => {
                    let shape = || self.negotiated.unwrap_or_else(|| Revision::legacy(self.catalog.pin()));
                    self.answer(request, modern.unwrap_or_else(shape), slot);
                }
                Err(fault) => self.reply(slot, Err(fault)),
            },
            Message::Invalid(_, fault) => self.reply(slot, Err(fault)),
            Message::Notification(method, _) if method == "notifications/initialized" => {
                log::info(format_args!("Client initialized"));
                self.listeners.legacy = true;
                self.start_looking();
            }
            Message::Notification(method, _) => log::info(format_args!("Received notification: {method}")),
            Message::Batch(_) => {}
        }
    }

    fn answer(&mut self, request: Request, revision: Revision, slot: Slot) {
        let Request { method, params, .. } = request;
        let modern = revision == Revision::MODERN;
        let result = match method.as_str() {
            "tools/call" => return self.start_call(params, revision, slot),
            "ping" if !modern => Ok(json!({}).into()),
            "initialize" if !modern => {
                log::info(format_args!("Handling initialize request"));
                let version = protocol::negotiate(&params, self.catalog.pin());
                self.negotiated = Some(Revision::legacy(&version));
                self.catalog.profile().map(|profile| protocol::initialized(version, profile).into())
            }
            "server/discover" if modern => self.catalog.profile().map(|profile| protocol::discovered(profile).into()),
            "subscriptions/listen" if modern && params["notifications"].is_object() => {
                return self.listen(&params, slot);
            }
            "subscriptions/listen" if modern => Err(Fault::params("Invalid params: notifications must be an object")),
            "tools/list" => {
                log::info(format_args!("Handling tools/list request"));
                // A client that has seen a passing state must hear of its end too.
                self.listeners.announced.take_if(|heard| Some(*heard) != self.catalog.fingerprint());
                match json::given(&params["cursor"]).filter(|cursor| *cursor != "") {
                    Some(_) => Err(Fault::params("Invalid params: unknown cursor; the list has one page")),
                    None => self.catalog.listing().map(|tools| Body::list("tools", tools, revision)),
                }
            }
            _ => match protocol::empty_list(&method).filter(|(capability, _)| self.catalog.offers(capability)) {
                Some((_, member)) => Ok(Body::list(member, "[]", revision)),
                None => {
                    log::error(format_args!("Unknown method: {method}"));
                    Err(Fault::new(protocol::NOT_FOUND, format!("Method not found: {method}")))
                }
            },
        };
        self.reply(slot, self.render(result, revision));
    }

    fn start_call(&mut self, mut params: Value, revision: Revision, slot: Slot) {
        let progress = Progress::new(&params, revision).filter(|_| self.setup.reports_progress());
        match call::prepare(&self.catalog, &mut params, revision) {
            Ok((tool, mut task)) => {
                let label = format!("tools/call {} ({})", json::brief(&slot.id), tool.name);
                task.wants_progress = progress.is_some();
                let job = self.runner.start(task);
                self.calls.push(Call { job, slot, revision, tool, label, progress, is_cancelled: false });
            }
            Err(answer) => self.reply(slot, self.render(answer, revision)),
        }
    }

    fn conclude(&mut self, job: JobId, outcome: Outcome) {
        let Some(index) = self.calls.iter().position(|call| call.job == job) else {
            self.catalog.discovered(job, outcome, &mut self.runner);
            return self.tell_faults();
        };
        let Call { slot, revision, tool, label, progress, is_cancelled, .. } = self.calls.remove(index);
        if is_cancelled {
            log::info(format_args!("Cancelled {label}"));
            self.outbox.extend(slot.fill(None));
        } else {
            self.outbox.extend(progress.and_then(Progress::into_last));
            let result = call::conclude(&tool, outcome, self.setup, revision, slot.room());
            self.reply(slot, self.render(result, revision));
        }
        self.ended_call = Some(label);
    }

    fn render<'b>(&self, result: Result<impl Into<Body<'b>>, Fault>, revision: Revision) -> Result<String, Fault> {
        result.map(|body| body.into().text(revision, || self.catalog.server_info()))
    }

    fn reply(&mut self, slot: Slot, result: Result<String, Fault>) {
        let line = protocol::reply(&slot.id, result, slot.room());
        log::write("RESPONSE", format_args!("{}...", words::start(&line, 100)));
        self.outbox.extend(slot.fill(Some(line)));
    }

    fn cancel(&mut self, id: &Value) {
        let subscriptions = &mut self.listeners.subscriptions;
        if let Some(call) = self.calls.iter_mut().find(|call| !call.is_cancelled && json::equal(&call.slot.id, id)) {
            call.cancel();
            self.runner.cancel(call.job);
        } else if let Some(entry) = self.queue.withdraw(id) {
            log::info(format_args!("Cancelled queued request {}", json::brief(id)));
            self.outbox.extend(entry.slot.fill(None));
        } else if let Some(index) = subscriptions.iter().position(|(open, _)| json::equal(open, id)) {
            subscriptions.remove(index);
        } else {
            log::info(format_args!("Cancellation received with nothing in flight; dropped"));
        }
    }

    fn listen(&mut self, params: &Value, slot: Slot) {
        self.start_looking();
        let is_told = params["notifications"]["toolsListChanged"] == true && self.catalog.announces_changes();
        self.outbox.push(protocol::acknowledge(&slot.id, is_told));
        self.listeners.subscriptions.push((slot.id.clone(), is_told));
        self.outbox.extend(slot.fill(None));
    }

    fn start_looking(&mut self) {
        self.catalog.refresh_config();
        if self.listeners.next_look.is_none() && self.catalog.announces_changes() {
            self.listeners.announced = self.catalog.fingerprint();
            self.listeners.next_look = Some(Instant::now() + LOOK_INTERVAL);
        }
    }

    fn look_for_changes(&mut self) {
        let listeners = &mut self.listeners;
        if listeners.next_look.is_none_or(|due| Instant::now() < due) {
            return;
        }
        let told = listeners.subscriptions.iter().filter(|(_, is_told)| *is_told).map(|(id, _)| Some(id));
        let told: Vec<_> = told.chain(listeners.legacy.then_some(None)).collect();
        listeners.next_look = (!told.is_empty()).then(|| Instant::now() + LOOK_INTERVAL);
        self.catalog.refresh(&mut self.runner);
        let seen = self.catalog.fingerprint();
        let is_steady = std::mem::replace(&mut listeners.last_seen, seen) == seen;
        if is_steady && seen.is_some() && seen != listeners.announced {
            listeners.announced = seen;
            self.outbox.extend(told.into_iter().map(protocol::list_changed));
        }
        self.tell_faults();
    }

    fn tell_faults(&mut self) {
        if self.setup.is_serving() && !self.is_stopping {
            self.teller.tell(&self.catalog);
        }
    }
}

impl Call {
    fn cancel(&mut self) {
        if !std::mem::replace(&mut self.is_cancelled, true) {
            log::info(format_args!("Cancelling in-flight {}", self.label));
            self.progress = None;
        }
    }
}
