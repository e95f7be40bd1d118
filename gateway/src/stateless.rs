//! The era of 2026-07-28: one process for each token, in which its questions and tasks resume.

use crate::endpoint::{Exchange, Outcome};
use crate::headers::{self, Mirrors, VERSION};
use crate::message::Message;
use crate::refusal::{self, Refusal};
use crate::routes::Routes;
use crate::server::Server;
use crate::{response, stream};
use hyper::{HeaderMap, StatusCode};
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio::sync::Mutex;

pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
const REVISION: &str = "2026-07-28";
/// The server's tools may change at any request, but to list them for each call would double its cost.
const LIST_LIFETIME: Duration = Duration::from_secs(2);

pub struct SharedServer {
    server: Rc<Server>,
    /// With the time at which the server listed them. Locked while it does.
    mirrors: Mutex<Option<(Instant, Mirrors)>>,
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
        Ok(current.insert(Rc::new(SharedServer { server, mirrors: Mutex::default() })).clone())
    }

    /// A call is refused only by a list that is newer than itself.
    async fn check_arguments(&self, headers: &HeaderMap, call: &Message<'_>) -> Result<(), Refusal> {
        let arrival = Instant::now();
        let mut known = self.mirrors.lock().await;
        if let Some((listed, mirrors)) = &*known {
            let verdict = mirrors.check(headers, call);
            if *listed > arrival || listed.elapsed() < LIST_LIFETIME && verdict.is_ok() && mirrors.knows_tool(call) {
                return verdict;
            }
        }
        let reply = self.server.ask("tools/list", "").queue.recv().await;
        let mirrors = Mirrors::of_list(&reply.map(|reply| reply.json).unwrap_or_default());
        known.insert((Instant::now(), mirrors)).1.check(headers, call)
    }
}

fn error_status(code: i64) -> StatusCode {
    match code {
        refusal::METHOD_NOT_FOUND => StatusCode::NOT_FOUND,
        refusal::MISSING_CAPABILITY | refusal::UNSUPPORTED_VERSION => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}
