//! The methods that we answer, and what each needs before it can be.

use super::inbox::Need;
use super::jsonrpc::{NOT_FOUND, Request, RpcError};
use super::revision::{Body, Revision};
use super::server::Server;
use super::{lifecycle, subscriptions, tools};
use crate::catalog::Catalog;
use crate::dispatch::Handler;
use crate::util::{log, text};
use serde_json::{Value, json};

/// A request whose turn has come.
pub struct Context<'a> {
    pub id: &'a Value,
    pub params: Value,
    pub revision: Revision,
    pub max_reply_bytes: usize,
    pub wants_progress: bool,
}

pub enum Response {
    Now(Body),
    /// The reply is the answer of this handler, to these arguments.
    Invoke(Handler, Value),
    /// The request stays open, and the method has kept its id.
    Open,
}

impl From<Value> for Response {
    fn from(result: Value) -> Response {
        Response::Now(result.into())
    }
}

pub fn respond(server: &mut Server, method: &str, context: Context) -> Result<Response, RpcError> {
    let is_modern = context.revision == Revision::MODERN;
    let empty_list = |member| Ok(Response::Now(Body::list(member, "[]", context.revision)));
    match method {
        "ping" if !is_modern => Ok(json!({}).into()),
        "initialize" if !is_modern => lifecycle::initialize(server.catalog(), context),
        "server/discover" => lifecycle::discover(server.catalog(), context),
        "subscriptions/listen" if is_modern => subscriptions::listen(server, context),
        "tools/list" => tools::list(server, context),
        "tools/call" => tools::call(server.catalog(), context),
        "resources/list" if server.catalog().offers("resources") => empty_list("resources"),
        "resources/templates/list" if server.catalog().offers("resources") => empty_list("resourceTemplates"),
        "prompts/list" if server.catalog().offers("prompts") => empty_list("prompts"),
        "resources/read" if server.catalog().offers("resources") && !is_modern => {
            Err(RpcError::new(-32002, "Resource not found"))
        }
        "resources/read" if server.catalog().offers("resources") => Err(RpcError::params("Resource not found")),
        "prompts/get" if server.catalog().offers("prompts") => Err(RpcError::params("Prompt not found")),
        _ => {
            log::error(format_args!("Unknown method: {}", text::clip(method, 200)));
            Err(RpcError::new(NOT_FOUND, format!("Method not found: {method}")))
        }
    }
}

/// Such a request keeps its place in the queue, however long it waits.
pub fn runs_bash(method: &str) -> bool {
    method == "tools/call"
}

pub fn need(Request { method, params, .. }: &Request, catalog: &Catalog) -> Need {
    match method.as_str() {
        "initialize" | "server/discover" | "subscriptions/listen" => Need::FirstAnswers,
        "tools/list" => Need::Retries,
        "tools/call" => match catalog.named(params["name"].as_str().unwrap_or_default()).first() {
            Some(tool) if tool.provider.is_none() => Need::Nothing,
            Some(_) => Need::FirstAnswers,
            None => Need::Retries,
        },
        _ => Need::Nothing,
    }
}
