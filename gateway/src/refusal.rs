//! Why the gateway itself turns a request down: an HTTP status, and a JSON-RPC error for the body.

use crate::message;
use crate::response::{self, Response};
use hyper::StatusCode;
use hyper::header::{ALLOW, CONNECTION, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use std::fmt::Display;

const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
pub const METHOD_NOT_FOUND: i64 = -32601;
pub const INVALID_PARAMS: i64 = -32602;
pub const INTERNAL_ERROR: i64 = -32603;
pub const HEADER_MISMATCH: i64 = -32020;
pub const MISSING_CAPABILITY: i64 = -32021;
pub const UNSUPPORTED_VERSION: i64 = -32022;

pub struct Refusal {
    status: StatusCode,
    code: i64,
    reason: String,
    id: Option<String>,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: impl Into<String>) -> Refusal {
        let is_ours = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        Refusal {
            status,
            code: if is_ours { INTERNAL_ERROR } else { INVALID_REQUEST },
            reason: reason.into(),
            id: None,
        }
    }

    pub fn bad_request(code: i64, reason: String) -> Refusal {
        Refusal { code, ..Refusal::new(StatusCode::BAD_REQUEST, reason) }
    }

    pub fn invalid(why: impl Display) -> Refusal {
        Refusal::bad_request(INVALID_REQUEST, format!("Invalid Request: {why}"))
    }

    pub fn unparsed(why: impl Display) -> Refusal {
        Refusal::bad_request(PARSE_ERROR, format!("Parse error: {why}"))
    }

    pub fn answering(self, id: Option<&str>) -> Refusal {
        Refusal { id: id.filter(|id| message::is_id(id)).map(Into::into), ..self }
    }

    pub fn into_response(self) -> Response {
        let mut response = response::json(self.status, message::error(self.id.as_deref(), self.code, &self.reason));
        let headers: &[_] = match self.status {
            // A stranger does not get to keep a connection.
            StatusCode::UNAUTHORIZED => &[(WWW_AUTHENTICATE, "Bearer"), (CONNECTION, "close")],
            StatusCode::FORBIDDEN | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::REQUEST_TIMEOUT => {
                &[(CONNECTION, "close")]
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                &[(RETRY_AFTER, "1"), (CONNECTION, "close")]
            }
            StatusCode::METHOD_NOT_ALLOWED => &[(ALLOW, "POST")],
            _ => &[],
        };
        response
            .headers_mut()
            .extend(headers.iter().map(|(name, value)| (name.clone(), HeaderValue::from_static(value))));
        response
    }
}
