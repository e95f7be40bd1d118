//! The right to answer one request. Answering uses it up.

use super::jsonrpc::{MAX_REPLY, Message};
use crate::util::json;
use serde_json::{Value, json};
use std::cell::RefCell;
use std::rc::Rc;

/// What a reply needs at least.
const MIN_REPLY: usize = 512;

pub struct Slot {
    pub id: Value,
    /// The replies of its batch so far. The last holder sends them.
    batch: Option<Rc<RefCell<String>>>,
}

impl Slot {
    /// The message, or each member of a batch, with its slot.
    pub fn for_each_in(message: Message) -> Vec<(Message, Slot)> {
        let (messages, batch) = match message {
            Message::Batch(messages) => (messages, Some(Rc::default())),
            message => (vec![message], None),
        };
        let with_slot = |message: Message| {
            let id = message.id().cloned();
            (message, Slot { batch: id.as_ref().and(batch.clone()), id: id.unwrap_or_default() })
        };
        messages.into_iter().map(with_slot).collect()
    }

    /// Names the request in the params of a message that belongs to it, if it came through the HTTP gateway.
    /// That has a stream for each request, and could not otherwise tell whose a log line or a question is.
    pub fn tag(slot: Option<&Slot>, mut params: Value) -> Value {
        if let Some(slot) = slot.filter(|slot| slot.id.as_str().is_some_and(|id| id.starts_with("gateway-"))) {
            json::merge(&mut params, json!({"_meta": {"mcpserver/requestId": slot.id}}));
        }
        params
    }

    pub fn max_reply_bytes(&self) -> usize {
        let taken = |batch: &Rc<RefCell<String>>| batch.borrow().len() + MIN_REPLY * Rc::strong_count(batch);
        MAX_REPLY.saturating_sub(self.batch.as_ref().map_or(0, taken)).max(MIN_REPLY)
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
