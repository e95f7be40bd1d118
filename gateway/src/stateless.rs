//! The era of 2026-07-28: one process for each token, in which its questions and tasks resume.

use crate::endpoint::{Exchange, Outcome};
use crate::headers::{self, Mirrors, VERSION};
use crate::message::Message;
use crate::refusal::{self, Refusal};
use crate::routes::Routes;
use crate::server::Server;
use crate::{response, stream};
use hyper::{HeaderMap, StatusCode};
use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio::sync::Mutex;

pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
const REVISION: &str = "2026-07-28";
/// The server's tools may change at any request, but to list them for each call would double its cost.
const LIST_LIFETIME: Duration = Duration::from_secs(2);
/// The server's own tools, by which a client with no tasks follows one.
const TASK_TOOLS: [&str; 2] = ["task_status", "task_stop"];

pub struct SharedServer {
    server: Rc<Server>,
    /// With the time of the last reply to our `tools/list`.
    mirrors: RefCell<Option<(Instant, Mirrors)>>,
    /// Held by the one call that has the tools listed.
    listing: Mutex<()>,
}

pub fn is_named_in(headers: &HeaderMap) -> bool {
    headers.get(VERSION).is_some_and(|version| version == REVISION)
}

/// A request is cancelled if its client disconnects.
pub async fn post(exchange: &Exchange<'_>, message: &Message<'_>) -> Result<Outcome, Refusal> {
    if message.method.is_none() {
        return Err(Refusal::invalid("without a session the server sends no request, so it takes no response"));
    } else if message.id.is_none() {
        // The only one is a cancellation, and its id could be that of any client with this token.
        return Ok(Outcome::Now(response::empty(StatusCode::ACCEPTED)));
    }
    let has_capabilities = message.meta.get(CAPABILITIES_KEY).is_some_and(|value| value.starts_with('{'));
    let Some(version) = message.meta.string(VERSION_KEY).filter(|version| has_capabilities || version != REVISION)
    else {
        let reason =
            format!("Invalid params: _meta needs a string at {VERSION_KEY}, and an object at {CAPABILITIES_KEY}");
        return Err(Refusal::bad_request(refusal::INVALID_PARAMS, reason));
    };
    headers::check_standard(exchange.headers, &version, message)?;
    let shared = SharedServer::of(exchange)?;
    shared.server.check_room(1)?;
    if message.is("tools/call") {
        let _coming = shared.server.coming_calls.clone();
        shared.check_arguments(exchange.headers, message).await?;
        shared.server.check_room(1)?;
    }
    Ok(Outcome::Pending(shared.server.request_while_read(message, stream::open(Some(&exchange.reader))), error_status))
}

impl SharedServer {
    fn of(Exchange { gateway, caller, .. }: &Exchange) -> Result<Rc<SharedServer>, Refusal> {
        let mut current = caller.stateless.borrow_mut();
        if let Some(shared) = current.as_ref().filter(|shared| shared.server.is_running()) {
            return Ok(shared.clone());
        }
        let server = gateway.start_server(caller, Routes::default())?;
        let shared = SharedServer { server, mirrors: RefCell::default(), listing: Mutex::default() };
        Ok(current.insert(Rc::new(shared)).clone())
    }

    async fn check_arguments(&self, headers: &HeaderMap, call: &Message<'_>) -> Result<(), Refusal> {
        let arrival = Instant::now();
        if let Some(verdict) = self.known_verdict(headers, call, arrival) {
            return verdict;
        }
        let _listing = self.listing.lock().await;
        if let Some(verdict) = self.known_verdict(headers, call, arrival) {
            return verdict;
        }
        let reply = self.server.ask("tools/list", "").queue.recv().await;
        let mut mirrors = self.mirrors.take().map(|(_, mirrors)| mirrors).unwrap_or_default();
        mirrors.update(&reply.map(|reply| reply.json).unwrap_or_default());
        self.mirrors.borrow_mut().insert((Instant::now(), mirrors)).1.check(headers, call)
    }

    /// None if the tools must be listed first. A call is refused only by a list that is newer than itself.
    fn known_verdict(&self, headers: &HeaderMap, call: &Message, arrival: Instant) -> Option<Result<(), Refusal>> {
        let known = self.mirrors.borrow();
        let (listed, mirrors) = known.as_ref()?;
        if *listed > arrival {
            return Some(mirrors.check(headers, call));
        }
        let will_do = (listed.elapsed() < LIST_LIFETIME || is_follow_up(call)) && !mirrors.lacks_tool(call);
        will_do.then(|| mirrors.check(headers, call)).filter(Result::is_ok)
    }
}

/// Such a call starts nothing new, so any list will do. A new one would wait behind the server's running calls.
fn is_follow_up(call: &Message) -> bool {
    call.params.string("requestState").is_some()
        || call.params.string("name").is_some_and(|name| TASK_TOOLS.contains(&name.as_str()))
}

fn error_status(code: i64) -> StatusCode {
    match code {
        refusal::METHOD_NOT_FOUND => StatusCode::NOT_FOUND,
        refusal::MISSING_CAPABILITY | refusal::UNSUPPORTED_VERSION => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}
