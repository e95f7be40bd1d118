//! HTTP responses: one JSON object, or server-sent events.

use crate::share::Permit;
use crate::stream::{Charge, Delivery, Kind, Stream};
use bytes::Buf;
use hyper::StatusCode;
use hyper::body::{Frame, SizeHint};
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue};
use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::time::{Instant, Sleep, sleep, timeout};

pub const JSON: &str = "application/json";
pub const EVENTS: &str = "text/event-stream";
const COMMENT: &str = ": keep-alive\n\n";

pub type Response = hyper::Response<Body>;

#[derive(Default)]
pub struct Body {
    first: Option<Chunk>,
    rest: Option<Events>,
    /// Held until the response ends.
    pub permit: Option<Permit>,
}

struct Events {
    stream: Stream,
    keep_alive: Duration,
    next_comment: Pin<Box<Sleep>>,
}

/// hyper drops it once the socket has taken all of it.
pub struct Chunk {
    text: String,
    written: usize,
    _charge: Option<Charge>,
}

pub fn empty(status: StatusCode) -> Response {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

pub fn json(status: StatusCode, text: String) -> Response {
    of(status, JSON, Chunk::new(text, None), None)
}

/// A response as plain JSON. `error_status` gives the status for an error's code.
pub fn whole(Delivery { json, kind, charge }: Delivery, error_status: fn(i64) -> StatusCode) -> Response {
    let status = match kind {
        Kind::Error(code) => error_status(code),
        Kind::ServerEnded => StatusCode::BAD_GATEWAY,
        Kind::Result | Kind::Interim => StatusCode::OK,
    };
    of(status, JSON, Chunk::new(json, charge), None)
}

/// Plain JSON if the request's first message is its response, and comes before a proxy would give up.
pub async fn to_request(mut stream: Stream, keep_alive: Duration, error_status: fn(i64) -> StatusCode) -> Response {
    match timeout(keep_alive, stream.queue.recv()).await {
        Ok(Some(delivery)) if delivery.kind != Kind::Interim => whole(delivery, error_status),
        first => events(first.ok().flatten(), stream, keep_alive),
    }
}

pub fn events(first: Option<Delivery>, stream: Stream, keep_alive: Duration) -> Response {
    // Some proxies and clients pass the headers on only with the first bytes of the body.
    let first = first.map_or_else(Chunk::comment, Chunk::event);
    let rest = Events { stream, keep_alive, next_comment: Box::pin(sleep(keep_alive)) };
    let mut response = of(StatusCode::OK, EVENTS, first, Some(rest));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

fn of(status: StatusCode, media_type: &'static str, first: Chunk, rest: Option<Events>) -> Response {
    let mut response = empty(status);
    *response.body_mut() = Body { first: Some(first), rest, permit: None };
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

impl hyper::body::Body for Body {
    type Data = Chunk;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Chunk>, Infallible>>> {
        let chunk = match (self.first.take(), &mut self.rest) {
            (None, Some(events)) => ready!(events.poll_next(context)),
            (first, _) => first,
        };
        Poll::Ready(chunk.map(|chunk| Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_none() && self.rest.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match self.rest {
            Some(_) => SizeHint::default(),
            None => SizeHint::with_exact(self.first.as_ref().map_or(0, Chunk::remaining) as u64),
        }
    }
}

impl Events {
    fn poll_next(&mut self, context: &mut Context) -> Poll<Option<Chunk>> {
        if let Poll::Ready(delivery) = self.stream.queue.poll_recv(context) {
            return Poll::Ready(delivery.map(Chunk::event));
        }
        ready!(self.next_comment.as_mut().poll(context));
        self.next_comment.as_mut().reset(Instant::now() + self.keep_alive);
        Poll::Ready(Some(Chunk::comment()))
    }
}

impl Chunk {
    fn new(text: String, charge: Option<Charge>) -> Chunk {
        Chunk { text, written: 0, _charge: charge }
    }

    fn event(Delivery { json, charge, .. }: Delivery) -> Chunk {
        Chunk::new(["event: message\ndata: ", &json, "\n\n"].concat(), charge)
    }

    fn comment() -> Chunk {
        Chunk::new(COMMENT.into(), None)
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.text.len() - self.written
    }

    fn chunk(&self) -> &[u8] {
        &self.text.as_bytes()[self.written..]
    }

    fn advance(&mut self, count: usize) {
        self.written += count;
    }
}
