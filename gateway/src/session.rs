//! The `initialize` era: a process for each session, which only its own token can find.

use crate::endpoint::{Exchange, Outcome};
use crate::headers::{self, SESSION, VERSION};
use crate::json::Object;
use crate::message::Message;
use crate::refusal::Refusal;
use crate::response::{self, Response};
use crate::routes::Routes;
use crate::server::Server;
use crate::stream::{self, Kind, Sender};
use crate::tokens;
use hyper::StatusCode;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

const REVISIONS: [&str; 4] = ["2024-11-05", WITH_BATCHES, "2025-06-18", "2025-11-25"];
const WITH_BATCHES: &str = "2025-03-26";
const MAX_BATCH: usize = 1000;

pub type Sessions = RefCell<HashMap<String, Session>>;

#[derive(Clone)]
pub struct Session {
    server: Rc<Server>,
    has_batches: bool,
}

/// Answers `initialize`. The reply is always plain JSON, since only a success may carry a session's id.
pub async fn start(exchange: &Exchange<'_>, request: &Message<'_>) -> Result<Outcome, Refusal> {
    let server = exchange.gateway.start_server(exchange.caller, Routes::for_session())?;
    let (sender, stream) = stream::open(Some(&exchange.reader));
    server.request(request, sender);
    // Nobody could reach a server whose id was never sent.
    let unclaimed = Rc::new(Cell::new(Some(server.clone())));
    let to_stop = unclaimed.clone();
    let mut stream = stream.on_drop(move || to_stop.take().iter().for_each(|server| server.stop()));
    let reply = loop {
        let reply = stream.queue.recv().await.expect("a request that cannot be cancelled is answered");
        if reply.kind != Kind::Interim {
            break reply;
        }
    };
    let id = (reply.kind == Kind::Result).then(tokens::secret);
    let revision = Object::parse(&reply.json).unwrap_or_default().object("result").string("protocolVersion");
    let mut response = response::whole(reply, error_status);
    if let Some(id) = id {
        unclaimed.take();
        response.headers_mut().insert(SESSION, id.parse().expect("hex is a header value"));
        let mut sessions = exchange.caller.sessions.borrow_mut();
        sessions.retain(|_, session| session.server.is_running());
        sessions.insert(id, Session { server, has_batches: revision.is_some_and(|name| name == WITH_BATCHES) });
    }
    Ok(Outcome::Now(response))
}

/// `text` is the message as it came. A request goes on if its client disconnects.
pub fn post(exchange: &Exchange, message: &Message, text: &str) -> Result<Outcome, Refusal> {
    let session = find(exchange)?;
    if !is_cancellation(message) {
        session.server.check_room(message.request_id().iter().len())?;
    }
    let (sender, stream) = stream::open(Some(&exchange.reader));
    session.forward(message, text, sender);
    Ok(match message.request_id() {
        Some(_) => Outcome::Pending(stream, error_status),
        None => Outcome::Now(response::empty(StatusCode::ACCEPTED)),
    })
}

/// The members go to the server one by one, and each response is an event, so that none waits in memory for the rest.
pub fn post_batch(exchange: &Exchange, texts: Vec<&str>) -> Result<Outcome, Refusal> {
    let session = exchange.headers.contains_key(SESSION).then(|| find(exchange)).transpose()?;
    let Some(session) = session.filter(|session| session.has_batches) else {
        return Err(Refusal::invalid(format!("only a session of {WITH_BATCHES} takes batches")));
    };
    if !(1..=MAX_BATCH).contains(&texts.len()) {
        return Err(Refusal::invalid(format!("a batch holds from 1 to {MAX_BATCH} messages")));
    }
    let messages = texts.iter().map(|text| Message::parse(text)).collect::<Result<Vec<_>, _>>()?;
    if messages.iter().any(|message| message.is("initialize")) {
        return Err(Refusal::invalid("initialize cannot be batched"));
    }
    let requests = messages.iter().filter_map(Message::request_id).count();
    session.server.check_room(requests)?;
    let (sender, stream) = stream::open(Some(&exchange.reader));
    messages.iter().zip(texts).for_each(|(message, text)| session.forward(message, text, sender.clone()));
    Ok(Outcome::Now(match requests {
        0 => response::empty(StatusCode::ACCEPTED),
        _ => response::events(None, stream, exchange.gateway.options.keep_alive),
    }))
}

/// Answers GET.
pub fn listen(exchange: &Exchange) -> Result<Response, Refusal> {
    let (Session { server, .. }, (sender, stream)) = (find(exchange)?, stream::open(Some(&exchange.reader)));
    server.routes.borrow_mut().listen(sender);
    let stream = stream.on_drop(move || server.activity.touch());
    Ok(response::events(None, stream, exchange.gateway.options.keep_alive))
}

/// Answers DELETE, once the session's process can be used for another.
pub async fn end(exchange: &Exchange<'_>) -> Result<Response, Refusal> {
    let Session { server, .. } = find(exchange)?;
    server.stop();
    server.gone().await;
    Ok(response::empty(StatusCode::NO_CONTENT))
}

impl Session {
    fn forward(&self, message: &Message, text: &str, sender: Sender) {
        if message.request_id().is_some() {
            self.server.request(message, sender);
        } else if is_cancellation(message) {
            let number = message.params.get("requestId").and_then(|id| self.server.routes.borrow().find(id));
            number.into_iter().for_each(|number| self.server.cancel(number));
        } else {
            self.server.send(text.into());
        }
    }
}

fn find(Exchange { caller, headers, .. }: &Exchange) -> Result<Session, Refusal> {
    let Ok(Some(id)) = headers::single(headers, SESSION) else {
        return Err(Refusal::invalid("send initialize, then its Mcp-Session-Id; or name a protocol version in _meta"));
    };
    if !headers::single(headers, VERSION).is_ok_and(|version| version.is_none_or(|name| REVISIONS.contains(&name))) {
        return Err(Refusal::invalid(format!("MCP-Protocol-Version must be one of {}", REVISIONS.join(", "))));
    }
    let session = caller.sessions.borrow().get(id).filter(|session| session.server.is_running()).cloned();
    session.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "The session is unknown or has ended; initialize again"))
}

fn is_cancellation(message: &Message) -> bool {
    message.is("notifications/cancelled") && message.id.is_none()
}

/// In this era a 404 would mean that the session has ended.
fn error_status(_code: i64) -> StatusCode {
    StatusCode::OK
}
