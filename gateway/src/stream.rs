//! Carries messages from a server to one HTTP response. Sending never waits, so a slow reader holds up nobody.
//!
//! Each message counts against its token until the socket has taken it. Past the limit, the connection with
//! the oldest unread message is closed.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use tokio::sync::{Notify, mpsc};

/// What a waiting message takes beyond its text.
const OVERHEAD: usize = 256;

/// Notifying it closes a connection.
pub type Hangup = Rc<Notify>;

/// The messages that one token has yet to read.
pub struct Backlog {
    limit: usize,
    bytes: Cell<usize>,
    last_number: Cell<u64>,
    messages: RefCell<BTreeMap<u64, (usize, Hangup)>>,
}

/// Dropping it takes a message off its backlog.
pub struct Charge(Rc<Backlog>, u64);

/// Where a request's replies will be read.
#[derive(Clone)]
pub struct Reader {
    pub backlog: Rc<Backlog>,
    pub hangup: Hangup,
}

pub struct Delivery {
    pub json: String,
    pub kind: Kind,
    pub charge: Option<Charge>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A notification, or a request of the server's.
    Interim,
    Result,
    Error(i64),
    /// Our error, for a server that has gone.
    ServerEnded,
}

/// The stream ends when its last sender is dropped.
#[derive(Clone)]
pub struct Sender {
    queue: mpsc::UnboundedSender<Delivery>,
    reader: Option<Reader>,
}

pub struct Stream {
    pub queue: mpsc::UnboundedReceiver<Delivery>,
    on_drop: Option<Box<dyn FnOnce()>>,
}

/// With no reader, it is for the gateway's own requests.
pub fn open(reader: Option<&Reader>) -> (Sender, Stream) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Sender { queue: sender, reader: reader.cloned() }, Stream { queue: receiver, on_drop: None })
}

impl Sender {
    pub fn is_open(&self) -> bool {
        !self.queue.is_closed()
    }

    pub fn send(&self, json: String, kind: Kind) {
        if self.is_open() {
            let charge = self.reader.as_ref().map(|reader| reader.charge(json.len() + OVERHEAD));
            _ = self.queue.send(Delivery { json, kind, charge });
        }
    }
}

impl Stream {
    /// Runs `action` once nobody reads the stream, whether it was finished or not.
    pub fn on_drop(mut self, action: impl FnOnce() + 'static) -> Stream {
        self.on_drop = Some(Box::new(action));
        self
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Some(action) = self.on_drop.take() {
            action();
        }
    }
}

impl Backlog {
    pub fn new(limit: usize) -> Backlog {
        Backlog { limit, bytes: Cell::new(0), last_number: Cell::new(0), messages: RefCell::default() }
    }
}

impl Reader {
    fn charge(&self, bytes: usize) -> Charge {
        let backlog = &self.backlog;
        let mut messages = backlog.messages.borrow_mut();
        // The new message is not counted yet, so that one of any size can be sent.
        while backlog.bytes.get() > backlog.limit
            && let Some((_, (oldest, hangup))) = messages.pop_first()
        {
            backlog.bytes.update(|total| total - oldest);
            hangup.notify_one();
        }
        backlog.bytes.update(|total| total + bytes);
        backlog.last_number.update(|number| number + 1);
        messages.insert(backlog.last_number.get(), (bytes, self.hangup.clone()));
        Charge(backlog.clone(), backlog.last_number.get())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if let Some((bytes, _)) = self.0.messages.borrow_mut().remove(&self.1) {
            self.0.bytes.update(|total| total - bytes);
        }
    }
}
