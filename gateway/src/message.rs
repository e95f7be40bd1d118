//! A JSON-RPC message, read just far enough to route it.

use crate::json::{self, Object};
use crate::refusal::{self, Refusal};

/// An id is kept while its request is open.
const MAX_ID: usize = 1024;
/// A parsed member takes ten times its text, and is kept while its request waits for the server to list or start.
const MAX_MEMBERS: usize = 1000;

pub struct Message<'a> {
    pub members: Object<'a>,
    /// As JSON text. None in a notification.
    pub id: Option<&'a str>,
    /// None in a response.
    pub method: Option<String>,
    pub params: Object<'a>,
    pub meta: Object<'a>,
}

impl<'a> Message<'a> {
    pub fn parse(text: &'a str) -> Result<Message<'a>, Refusal> {
        let members = Object::parse(text).map_err(|error| match error.is_data() {
            true => Refusal::invalid("expected a JSON object"),
            false => Refusal::unparsed(error),
        })?;
        let (id, method) = (members.get("id"), members.string("method"));
        if method.is_some() && id.is_some_and(|id| !is_id(id)) {
            return Err(Refusal::invalid(format!("id must be a string or an integer, of at most {MAX_ID} bytes")));
        }
        let is_response = members.get("method").is_none() && members.get("result").or(members.get("error")).is_some();
        if members.string("jsonrpc").is_none_or(|version| version != "2.0") {
            return Err(Refusal::invalid("jsonrpc must be 2.0").answering(id));
        } else if method.is_none() && !is_response {
            return Err(Refusal::invalid("method must be a string").answering(id));
        }
        let unreadable = |error| Refusal::unparsed(error).answering(id);
        let params = members.try_object("params").map_err(unreadable)?;
        let meta = params.try_object("_meta").map_err(unreadable)?;
        if [&members, &params, &meta].iter().any(|object| object.keys().count() > MAX_MEMBERS) {
            let why = format!("a message, its params and their _meta each have at most {MAX_MEMBERS} members");
            return Err(Refusal::invalid(why).answering(id));
        }
        Ok(Message { members, id, method, params, meta })
    }

    pub fn is(&self, method: &str) -> bool {
        self.method.as_deref() == Some(method)
    }

    /// The id, if it awaits a response.
    pub fn request_id(&self) -> Option<&'a str> {
        self.id.filter(|_| self.method.is_some())
    }

    /// Its params, with `value` at `key` in their `_meta`. With None that member goes, and an empty `_meta` too.
    pub fn params_with_meta(&self, key: &str, value: Option<&str>) -> String {
        let meta = self.meta.with(key, value);
        self.params.with("_meta", Some(meta.as_str()).filter(|meta| *meta != "{}"))
    }

    pub fn with_params(&self, params: &str) -> String {
        self.members.with("params", Some(params))
    }
}

pub fn is_id(text: &str) -> bool {
    text.len() <= MAX_ID && (text.starts_with('"') || text.parse().is_ok_and(|number: f64| number.fract() == 0.0))
}

/// `7` and `"7"` differ, but two spellings of one string do not.
pub fn is_same_id(one: &str, other: &str) -> bool {
    one == other || json::string(one).is_some_and(|one| Some(one) == json::string(other))
}

/// All three are JSON text.
pub fn request(id: &str, method: &str, params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":{method},"params":{params}}}"#)
}

pub fn error(id: Option<&str>, code: i64, message: &str) -> String {
    let id = id.map(|id| format!(r#""id":{id},"#)).unwrap_or_default();
    format!(r#"{{"jsonrpc":"2.0",{id}"error":{{"code":{code},"message":{}}}}}"#, json::quote(message))
}

pub fn server_ended(id: &str) -> String {
    error(Some(id), refusal::INTERNAL_ERROR, "The server's process ended before it answered")
}
