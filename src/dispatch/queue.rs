//! Holds messages until their turn, and gathers the replies of a batch.

use crate::mcp::protocol::{MAX_REPLY, Message};
use crate::util::json;
use serde_json::Value;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

const MAX_BYTES: usize = 64 << 20;
/// What an entry takes beyond its text, and what a reply needs at least.
const OVERHEAD: usize = 512;
const PING_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Queue {
    /// By order of arrival.
    entries: BTreeMap<u64, Entry>,
    /// When each waiting ping is answered out of turn.
    pings: BTreeMap<u64, Instant>,
    arrivals: u64,
    bytes: usize,
}

pub struct Entry {
    pub message: Message,
    pub slot: Slot,
    pub has_refreshed: bool,
    bytes: usize,
}

/// The right to answer one request. Answering uses it up.
pub struct Slot {
    pub id: Value,
    /// The replies so far. The last holder sends them.
    batch: Option<Rc<RefCell<String>>>,
}

impl Entry {
    /// One entry, or one for each member of a batch.
    pub fn all(message: Message, size: usize) -> Vec<Entry> {
        let (messages, batch) = match message {
            Message::Batch(messages) => (messages, Some(Rc::default())),
            message => (vec![message], None),
        };
        let bytes = OVERHEAD + size / messages.len();
        let entry = |message: Message| {
            let id = message.id().cloned();
            let slot = Slot { batch: id.as_ref().and(batch.clone()), id: id.unwrap_or_default() };
            Entry { message, slot, has_refreshed: false, bytes }
        };
        messages.into_iter().map(entry).collect()
    }

    fn method(&self) -> Option<&str> {
        if let Message::Request(request) = &self.message { Some(&request.method) } else { None }
    }
}

impl Slot {
    /// How long the reply may be.
    pub fn room(&self) -> usize {
        let taken = |batch: &Rc<RefCell<String>>| batch.borrow().len() + OVERHEAD * Rc::strong_count(batch);
        MAX_REPLY.saturating_sub(self.batch.as_ref().map_or(0, taken)).max(OVERHEAD)
    }

    /// Takes the reply, if there is one, and returns the line that can now be sent.
    pub fn fill(self, reply: Option<String>) -> Option<String> {
        let Some(batch) = self.batch else { return reply };
        if let Some(reply) = reply {
            batch.borrow_mut().extend([",", &reply]);
        }
        Some(format!("[{}]", Rc::into_inner(batch)?.borrow().get(1..)?))
    }
}

impl Queue {
    pub fn push(&mut self, entry: Entry) {
        self.arrivals += 1;
        self.bytes += entry.bytes;
        if entry.method() == Some("ping") {
            self.pings.insert(self.arrivals, Instant::now() + PING_PATIENCE);
        }
        self.entries.insert(self.arrivals, entry);
    }

    pub fn front(&mut self) -> Option<&mut Entry> {
        self.entries.values_mut().next()
    }

    pub fn pop(&mut self) -> Option<Entry> {
        self.remove(*self.entries.keys().next()?)
    }

    pub fn ping_deadline(&self) -> Option<Instant> {
        self.pings.values().next().copied()
    }

    pub fn overdue_ping(&mut self) -> Option<Entry> {
        let (arrival, _) = self.pings.first_key_value().filter(|(_, due)| **due <= Instant::now())?;
        self.remove(*arrival)
    }

    /// Takes out the request with this id, if it can be cancelled.
    pub fn withdraw(&mut self, id: &Value) -> Option<Entry> {
        let matches = |entry: &Entry| {
            json::equal(&entry.slot.id, id) && entry.method().is_some_and(|method| method != "initialize")
        };
        self.remove(*self.entries.iter().find(|(_, entry)| matches(entry))?.0)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes > MAX_BYTES
    }

    fn remove(&mut self, arrival: u64) -> Option<Entry> {
        self.pings.remove(&arrival);
        self.entries.remove(&arrival).inspect(|entry| self.bytes -= entry.bytes)
    }
}
