//! The messages that wait for their turn.

use super::client::Client;
use super::jsonrpc::Message;
use super::slot::Slot;
use crate::catalog::Catalog;
use crate::dispatch::Queue;
use crate::sys::clock;
use crate::util::json;
use serde_json::Value;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// What an entry takes beyond its text.
const OVERHEAD: usize = 512;
/// After this, a message that runs no Bash goes out of turn.
const MAX_WAIT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Inbox {
    queue: Queue<Entry>,
    /// Their turn has come, but providers have yet to list their tools. They hold up the queue.
    awaiting_providers: Queue<(Entry, Need)>,
}

pub struct Entry {
    pub message: Message,
    pub slot: Slot,
    /// What the last `initialize` before it agreed on.
    pub negotiated: Option<Rc<Client>>,
    bytes: usize,
    /// Its params while it waits: parsed, they can take 55 times as much.
    packed: Option<String>,
}

/// How much of the providers' work a request needs done.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Nothing,
    FirstAnswers,
    /// Those that failed have had another try, too.
    Retries,
}

impl Need {
    pub fn is_met(self, catalog: &Catalog) -> bool {
        match self {
            Need::Nothing => true,
            Need::FirstAnswers => !catalog.is_discovering(),
            Need::Retries => !catalog.awaits_providers(),
        }
    }
}

impl Entry {
    pub fn new(message: Message, slot: Slot, negotiated: Option<Rc<Client>>, bytes: usize) -> Entry {
        Entry { message, slot, negotiated, bytes: OVERHEAD + bytes, packed: None }
    }

    fn params(&mut self) -> Option<&mut Value> {
        match &mut self.message {
            Message::Request(request) => Some(&mut request.params),
            Message::Notification(_, params) => Some(params),
            _ => None,
        }
    }

    fn pack(mut self) -> Entry {
        self.packed = self.params().map(|params| json::text(&params.take()).into_boxed_str().into());
        self
    }

    fn unpack(mut self) -> Entry {
        if let (Some(text), Some(params)) = (self.packed.take(), self.params()) {
            *params = json::parse(text).unwrap_or_default();
        }
        self
    }

    fn can_be_cancelled_as(&self, id: &Value) -> bool {
        matches!(&self.message, Message::Request(request) if request.method != "initialize" && json::equal(&request.id, id))
    }
}

impl Inbox {
    /// Unless it `has_room` and is first, it will have to wait.
    pub fn push(&mut self, entry: Entry, runs_bash: bool, has_room: bool) {
        let (bytes, entry) = (entry.bytes, if has_room && self.is_empty() { entry } else { entry.pack() });
        self.queue.push(entry, bytes, (!runs_bash).then(|| clock::now() + MAX_WAIT));
    }

    /// The oldest, if `has_room` and nothing holds it up, or else one that has waited long enough.
    pub fn pop(&mut self, has_room: bool) -> Option<Entry> {
        let is_due = has_room && self.awaiting_providers.is_empty();
        (if is_due { self.queue.pop() } else { self.queue.pop_overdue(clock::now()) }).map(Entry::unpack)
    }

    pub fn await_providers(&mut self, entry: Entry, need: Need) {
        let bytes = entry.bytes;
        self.awaiting_providers.push((entry.pack(), need), bytes, None);
    }

    /// One that `await_providers` took, and that need wait no longer.
    pub fn pop_provided(&mut self, catalog: &Catalog) -> Option<Entry> {
        self.awaiting_providers.withdraw(|(_, need)| need.is_met(catalog)).map(|(entry, _)| entry.unpack())
    }

    /// Takes out the request with this id, if it can be cancelled.
    pub fn withdraw(&mut self, id: &Value) -> Option<Slot> {
        let waiting = self.awaiting_providers.withdraw(|(entry, _)| entry.can_be_cancelled_as(id));
        let entry =
            waiting.map(|(entry, _)| entry).or_else(|| self.queue.withdraw(|entry| entry.can_be_cancelled_as(id)));
        entry.map(|entry| entry.slot)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.queue.next_deadline()
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.awaiting_providers.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.queue.is_full() || self.awaiting_providers.is_full()
    }
}
