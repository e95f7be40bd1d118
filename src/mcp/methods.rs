//! The methods that we answer, and what each needs before it can be.

use super::inbox::Need;
use super::jsonrpc::{NOT_FOUND, Request, RpcError};
use super::revision::{self, Body, Revision};
use super::server::Server;
use super::tasks::Form;
use super::{client, lifecycle, prompts, resources, subscriptions, task_methods, tools};
use crate::catalog::call::Terms;
use crate::catalog::{Catalog, Found, Refusal, task_tools};
use crate::dispatch::Handler;
use crate::shell::COMPLETER;
use crate::util::{json, log, text};
use serde_json::{Value, json};
use std::time::Duration;

/// A request whose turn has come.
pub struct Context<'a> {
    pub id: &'a Value,
    pub params: Value,
    pub revision: Revision,
    pub terms: Terms,
}

pub enum Response {
    Now(Body),
    /// The reply is the answer of this handler, to these arguments.
    Invoke(Handler, Value),
    /// The same, as a task.
    StartTask(Handler, Value, Form),
    /// The reply tells of the task with this id, after at most this long. With None, it stops the task.
    WatchTask(String, Option<Duration>),
    /// The reply is the result of the task at this index.
    TaskResult(usize),
    /// The request stays open, and the method has kept its id.
    Open,
}

impl From<Value> for Response {
    fn from(result: Value) -> Response {
        Response::Now(result.into())
    }
}

impl Response {
    pub fn of(found: Result<Found, Refusal>, revision: Revision) -> Result<Response, RpcError> {
        match found.map_err(|refusal| revision.error(refusal))? {
            Found::Result(result) => Ok(Response::Now(revision::body(result, revision))),
            Found::Call(call, arguments) => Ok(Response::Invoke(Handler::Function(call), arguments)),
        }
    }
}

impl Context<'_> {
    /// The string at this JSON pointer in the params.
    pub fn text(&self, pointer: &str) -> Result<String, RpcError> {
        let missing =
            || RpcError::params(format!("Invalid params: {} must be a string", pointer[1..].replace('/', ".")));
        self.params.pointer(pointer).and_then(Value::as_str).map(Into::into).ok_or_else(missing)
    }

    /// For a list that is never long enough for a second page.
    pub fn refuse_cursor(&self) -> Result<(), RpcError> {
        match json::given(&self.params["cursor"]).filter(|cursor| *cursor != "") {
            Some(_) => Err(RpcError::params("Invalid params: unknown cursor; the list has one page")),
            None => Ok(()),
        }
    }
}

pub fn respond(server: &mut Server, method: &str, context: Context) -> Result<Response, RpcError> {
    let is_modern = context.revision == Revision::MODERN;
    if method.starts_with("tasks/")
        && server.catalog().has_tasks
        && let Some(response) = task_methods::respond(server, method, &context)
    {
        return response;
    }
    let offers = |capability| server.catalog().offers(capability);
    match method {
        "ping" if !is_modern => Ok(json!({}).into()),
        "initialize" if !is_modern => lifecycle::initialize(server.catalog(), context),
        "server/discover" => lifecycle::discover(server.catalog(), context),
        "subscriptions/listen" if is_modern => subscriptions::listen(server, context),
        "tools/list" => tools::list(server, context),
        "tools/call" => tools::call(server, context),
        "resources/list" if offers("resources") => resources::list(server.catalog(), context),
        "resources/templates/list" if offers("resources") => resources::list_templates(server.catalog(), context),
        "resources/read" if offers("resources") => resources::read(server.catalog(), context),
        "resources/subscribe" if offers("resources") && !is_modern => subscriptions::subscribe(server, context),
        "resources/unsubscribe" if offers("resources") && !is_modern => subscriptions::unsubscribe(server, context),
        "prompts/list" if offers("prompts") => prompts::list(server.catalog(), context),
        "prompts/get" if offers("prompts") => prompts::get(server.catalog(), context),
        "completion/complete" if offers("completions") => prompts::complete(server.catalog(), context),
        "logging/setLevel" if offers("logging") && !is_modern => {
            server.log_level = client::log_level(&context.params["level"])?;
            Ok(json!({}).into())
        }
        _ => {
            log::error(format_args!("Unknown method: {}", text::clip(method, 200)));
            Err(RpcError::new(NOT_FOUND, format!("Method not found: {method}")))
        }
    }
}

/// Such a request keeps its place in the queue, however long it waits.
pub fn runs_bash(Request { method, params, .. }: &Request, catalog: &Catalog) -> bool {
    match method.as_str() {
        "tools/call" => !(params["name"].as_str().is_some_and(task_tools::is_one) && catalog.has_tasks),
        "prompts/get" => true,
        "resources/read" => catalog.resource_runs_bash(params["uri"].as_str().unwrap_or_default()),
        "completion/complete" => catalog.script.defines(COMPLETER),
        _ => false,
    }
}

/// Whether it may be answered `input_required`.
pub fn can_ask(method: &str) -> bool {
    matches!(method, "tools/call" | "prompts/get" | "resources/read")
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
