//! Lets a request in or not, reads its body, and finds its era.

use crate::gateway::{Caller, Gateway};
use crate::headers::{self, SESSION};
use crate::message::Message;
use crate::refusal::Refusal;
use crate::response::{self, EVENTS, JSON, Response};
use crate::stream::{Hangup, Reader, Stream};
use crate::{hosts, json, session, stateless};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use hyper::{HeaderMap, Method, Request, StatusCode};

pub const PATH: &str = "/mcp";
const HEALTH_PATH: &str = "/health";

/// A request that has been let in.
pub struct Exchange<'a> {
    pub gateway: &'a Gateway,
    pub caller: &'a Caller,
    pub headers: &'a HeaderMap,
    pub reader: Reader,
}

/// What becomes of a POST. It borrows nothing, so that a long call does not keep its body.
pub enum Outcome {
    Now(Response),
    /// The function gives the status for an error's code.
    Pending(Stream, fn(i64) -> StatusCode),
}

pub async fn respond(gateway: &Gateway, request: Request<Incoming>, hangup: &Hangup) -> Response {
    match request.uri().path() {
        PATH => admit(gateway, request, hangup).await.unwrap_or_else(Refusal::into_response),
        // A load balancer has no token, and its own idea of Host.
        HEALTH_PATH => response::json(StatusCode::OK, r#"{"status":"ok"}"#.into()),
        _ => Refusal::new(StatusCode::NOT_FOUND, format!("The MCP endpoint is {PATH}")).into_response(),
    }
}

async fn admit(gateway: &Gateway, request: Request<Incoming>, hangup: &Hangup) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let headers = &head.headers;
    hosts::check(headers, &gateway.options.allowed_hosts)?;
    let unknown = || Refusal::new(StatusCode::UNAUTHORIZED, "Send a valid token, as Authorization: Bearer TOKEN");
    let caller = gateway.caller(bearer_token(headers)).ok_or_else(unknown)?;
    let permit = caller.requests.take()?;
    let reader = Reader { backlog: caller.backlog.clone(), hangup: hangup.clone() };
    let exchange = Exchange { gateway, caller, headers, reader };
    let has_session = headers.contains_key(SESSION) && !stateless::is_named_in(headers);
    let mut response = match head.method {
        Method::POST => post(&exchange, body).await?,
        Method::GET if has_session => check_accepts(headers, &[EVENTS]).and_then(|()| session::listen(&exchange))?,
        Method::DELETE if has_session => session::end(&exchange).await?,
        _ => return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "Use POST, or GET or DELETE with a session")),
    };
    response.body_mut().permit = Some(permit);
    Ok(response)
}

async fn post(exchange: &Exchange<'_>, body: Incoming) -> Result<Response, Refusal> {
    if !media_types(exchange.headers, CONTENT_TYPE.as_str()).eq([JSON]) {
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, format!("Content-Type must be {JSON}")));
    }
    check_accepts(exchange.headers, &[JSON, EVENTS])?;
    let text = read_body(exchange.gateway, body).await?;
    let outcome = dispatch(exchange, text.strip_prefix('\u{feff}').unwrap_or(&text)).await?;
    drop(text);
    Ok(match outcome {
        Outcome::Now(response) => response,
        Outcome::Pending(stream, status) => {
            response::to_request(stream, exchange.gateway.options.keep_alive, status).await
        }
    })
}

async fn dispatch(exchange: &Exchange<'_>, text: &str) -> Result<Outcome, Refusal> {
    if text.trim_start().starts_with('[') {
        return session::post_batch(exchange, json::array(text).map_err(Refusal::unparsed)?);
    }
    let message = Message::parse(text)?;
    let outcome = if message.meta.get(stateless::VERSION_KEY).is_some() {
        stateless::post(exchange, &message).await
    } else if message.is("initialize") && message.id.is_some() {
        session::start(exchange, &message).await
    } else if stateless::is_named_in(exchange.headers) {
        stateless::post(exchange, &message).await
    } else {
        session::post(exchange, &message, text)
    };
    outcome.map_err(|refusal| refusal.answering(message.request_id()))
}

async fn read_body(Gateway { options, .. }: &Gateway, body: Incoming) -> Result<String, Refusal> {
    let too_large =
        || Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, format!("The body is larger than {} bytes", options.max_body));
    if body.size_hint().lower() > options.max_body as u64 {
        return Err(too_large());
    }
    let (mut body, mut bytes) = (Limited::new(body, options.max_body), Vec::new());
    // Not `collect`, which would keep a whole read buffer for each small chunk.
    let read = async {
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| match error.is::<LengthLimitError>() {
                true => too_large(),
                false => Refusal::unparsed(error),
            })?;
            bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        }
        Ok(())
    };
    let too_slow = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "The body did not arrive in time");
    tokio::time::timeout(options.client_timeout, read).await.map_err(too_slow)??;
    String::from_utf8(bytes).map_err(|_| Refusal::unparsed("the body is not UTF-8"))
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers::single(headers, AUTHORIZATION.as_str()).ok()??.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim_start())
}

fn check_accepts(headers: &HeaderMap, needed: &[&str]) -> Result<(), Refusal> {
    let is_accepted = |needed: &&str| {
        let covers = |range: String| {
            range == *needed || range == "*/*" || range.strip_suffix('*').is_some_and(|kind| needed.starts_with(kind))
        };
        media_types(headers, ACCEPT.as_str()).any(covers)
    };
    if headers.contains_key(ACCEPT) && !needed.iter().all(is_accepted) {
        return Err(Refusal::new(StatusCode::NOT_ACCEPTABLE, format!("Accept must list {}", needed.join(" and "))));
    }
    Ok(())
}

/// Without their parameters.
fn media_types(headers: &HeaderMap, name: &str) -> impl Iterator<Item = String> {
    let items = headers.get_all(name).into_iter().flat_map(|value| value.to_str().unwrap_or_default().split(','));
    items.map(|item| item.split(';').next().unwrap_or_default().trim().to_ascii_lowercase())
}
