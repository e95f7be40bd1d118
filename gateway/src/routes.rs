//! Sorts the one stream of a stdio server into the streams of its requests.
//!
//! Each request goes out under an id of ours, `"gateway-N"`, so two with the same id never cross. All that the
//! server says of a request names that id: as `id`, in the progress token, as the subscription's id, or at `TAG_KEY`.

use crate::json;
use crate::message::{self, Message};
use crate::stream::{Kind, Sender};
use std::collections::{BTreeMap, VecDeque};

/// The server tags the log notifications and questions of a request whose id starts like this.
const ID_PREFIX: &str = "gateway-";
const TAG_KEY: &str = "mcpserver/requestId";
const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";
const PROGRESS_KEY: &str = "progressToken";
const CANCELLED: &str = "notifications/cancelled";
/// The bytes of messages that wait for a session's GET stream.
const MAX_HELD: usize = 256 << 10;

#[derive(Default)]
pub struct Routes {
    open: BTreeMap<u64, Route>,
    last_number: u64,
    /// None for a stateless server, whose messages all belong to a request.
    session: Option<SessionStream>,
}

struct Route {
    /// The client's, as JSON text.
    id: String,
    sender: Sender,
    is_subscription: bool,
}

/// For what belongs to no request, or to one whose client has disconnected.
#[derive(Default)]
struct SessionStream {
    sender: Option<Sender>,
    held: VecDeque<String>,
    held_bytes: usize,
}

impl Routes {
    pub fn for_session() -> Routes {
        Routes { session: Some(SessionStream::default()), ..Routes::default() }
    }

    pub fn len(&self) -> usize {
        self.open.len()
    }

    /// Unlike a subscription, a call will end by itself.
    pub fn has_calls(&self) -> bool {
        self.open.values().any(|route| !route.is_subscription)
    }

    pub fn is_in_use(&self) -> bool {
        !self.open.is_empty() || self.session.as_ref().is_some_and(|stream| stream.open_sender().is_some())
    }

    /// Returns the request's number, and its line for the server.
    pub fn add(&mut self, request: &Message, sender: Sender) -> (u64, String) {
        self.last_number += 1;
        let (number, id) = (self.last_number, request.id.unwrap_or("null").into());
        self.open.insert(number, Route { id, sender, is_subscription: request.is("subscriptions/listen") });
        // Ours holds the client's, since a task of 2025-11-25 reports progress after its request has ended.
        let token = request.meta.get(PROGRESS_KEY).map(|token| match message::is_id(token) {
            true => request.params_with_meta(PROGRESS_KEY, Some(&json::quote(&format!("{ID_PREFIX}{number}:{token}")))),
            false => request.params_with_meta(PROGRESS_KEY, None),
        });
        let params = token.as_deref().or(request.members.get("params")).unwrap_or("{}");
        (number, message::request(&our_id(number), request.members.get("method").unwrap_or("null"), params))
    }

    /// The oldest open request that the client gave this id.
    pub fn find(&self, id: &str) -> Option<u64> {
        self.open.iter().find(|(_, route)| message::is_same_id(&route.id, id)).map(|(number, _)| *number)
    }

    /// Ends a request's stream. If it was open, returns the line that tells the server.
    pub fn cancel(&mut self, number: u64) -> Option<String> {
        self.open.remove(&number)?;
        Some(format!(r#"{{"jsonrpc":"2.0","method":"{CANCELLED}","params":{{"requestId":{}}}}}"#, our_id(number)))
    }

    /// Takes the place of any earlier GET stream, whose connection may have died unseen.
    pub fn listen(&mut self, sender: Sender) {
        if let Some(stream) = &mut self.session {
            stream.held.drain(..).for_each(|json| sender.send(json, Kind::Interim));
            (stream.sender, stream.held_bytes) = (Some(sender), 0);
        }
    }

    /// Fails every open request, and ends every stream.
    pub fn fail_all(&mut self) {
        for route in std::mem::take(&mut self.open).into_values() {
            route.sender.send(message::server_ended(&route.id), Kind::ServerEnded);
        }
        self.session = None;
    }

    /// Returns whether the response was to an open request.
    pub fn deliver_response(&mut self, response: &Message) -> bool {
        let Some(route) = response.id.and_then(number_in).and_then(|number| self.open.remove(&number)) else {
            return false;
        };
        let mut json = response.members.with("id", Some(&route.id));
        if route.is_subscription
            && let Ok(members) = json::Object::parse(&json)
        {
            let result = members.object("result");
            let meta = result.object("_meta").with(SUBSCRIPTION_KEY, Some(&route.id));
            json = members.with("result", Some(&result.with("_meta", Some(&meta))));
        }
        let code = response.members.object("error").get("code").and_then(|code| code.parse().ok());
        route.sender.send(json, code.map_or(Kind::Result, Kind::Error));
        true
    }

    /// Takes a notification, or a request of the server's. `text` is its line.
    pub fn deliver(&mut self, message: &Message, text: &str) {
        let route = |id: &str| self.open.get(&number_in(id)?);
        let (route, json, outlives_stream) = if let Some(id) = message.meta.get(SUBSCRIPTION_KEY) {
            let Some(route) = route(id) else { return };
            (Some(route), message.with_params(&message.params_with_meta(SUBSCRIPTION_KEY, Some(&route.id))), false)
        } else if let Some(id) = message.meta.get(TAG_KEY) {
            let is_question = message.id.is_some() || message.is(CANCELLED);
            (route(id), message.with_params(&message.params_with_meta(TAG_KEY, None)), is_question)
        } else if message.is("notifications/progress") {
            let token = message.params.string(PROGRESS_KEY).unwrap_or_default();
            let Some((id, token)) = token.split_once(':') else { return };
            let route = route(&json::quote(id));
            // With no route it is a task's, or it crossed a cancellation, after which a client ignores it.
            (route, message.with_params(&message.params.with(PROGRESS_KEY, Some(token))), route.is_none())
        } else {
            (None, text.into(), true)
        };
        match (route.filter(|route| route.sender.is_open()), &mut self.session) {
            (Some(route), _) => route.sender.send(json, Kind::Interim),
            (None, Some(stream)) if outlives_stream => stream.send(json),
            (None, _) => {}
        }
    }
}

impl SessionStream {
    fn open_sender(&self) -> Option<&Sender> {
        self.sender.as_ref().filter(|sender| sender.is_open())
    }

    fn send(&mut self, json: String) {
        if let Some(sender) = self.open_sender() {
            return sender.send(json, Kind::Interim);
        }
        while self.held_bytes > MAX_HELD
            && let Some(oldest) = self.held.pop_front()
        {
            self.held_bytes -= oldest.len();
        }
        self.held_bytes += json.len();
        self.held.push_back(json);
    }
}

fn our_id(number: u64) -> String {
    format!(r#""{ID_PREFIX}{number}""#)
}

fn number_in(id: &str) -> Option<u64> {
    json::string(id)?.strip_prefix(ID_PREFIX)?.parse().ok()
}
