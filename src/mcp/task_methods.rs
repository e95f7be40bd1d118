//! `tasks/*`, in the form of 2025-11-25 and in that of the extension to 2026-07-28.

use super::jsonrpc::{NOT_FOUND, RpcError};
use super::methods::{Context, Response};
use super::revision::{self, Body, Revision};
use super::server::Server;
use super::tasks::{Ending, Form, Task};
use crate::catalog::Tool;
use crate::util::{json, text};
use serde_json::{Value, json};

const EXTENSION: &str = "io.modelcontextprotocol/tasks";
pub const RELATED_KEY: &str = "io.modelcontextprotocol/related-task";
const POLL_INTERVAL_MS: u32 = 1000;

/// What a server with tasks adds to its capabilities.
pub fn capabilities(revision: Revision) -> Value {
    match revision {
        Revision::MODERN => json!({"extensions": {EXTENSION: {}}}),
        Revision::WITH_TASKS => json!({"tasks": {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}}),
        _ => json!({}),
    }
}

/// The form that a client can take, if it `asks` for a task or does not.
pub fn form_for(revision: Revision, capabilities: &[String], asks: bool) -> Form {
    match revision {
        Revision::MODERN if capabilities.iter().any(|name| name.strip_prefix("extensions.") == Some(EXTENSION)) => {
            Form::Extension
        }
        Revision::WITH_TASKS if asks => Form::Experimental,
        _ => Form::Tools,
    }
}

/// Refuses a call whose form clashes with the tool's `taskSupport`.
pub fn check_form(tool: &Tool, form: Form, revision: Revision) -> Result<(), RpcError> {
    let clash = |verb| Err(RpcError::new(NOT_FOUND, format!("Tool {} {verb} be called as a task", tool.name)));
    let lacks_task = tool.is_background && form == Form::Tools && tool.entry["execution"]["taskSupport"] == "required";
    match revision {
        _ if form == Form::Experimental && !tool.is_background => clash("cannot"),
        Revision::WITH_TASKS if lacks_task => clash("must"),
        Revision::MODERN if lacks_task => Err(RpcError::missing_capabilities(capabilities(revision))),
        _ => Ok(()),
    }
}

pub fn created(mut fields: Value, form: Form) -> Body {
    if form == Form::Experimental {
        return json!({"task": fields}).into();
    }
    fields["resultType"] = "task".into();
    Body::typed(fields)
}

/// None if this revision has no such method.
pub fn respond(server: &mut Server, method: &str, context: &Context) -> Option<Result<Response, RpcError>> {
    let revision = context.revision;
    let act: fn(&mut Server, usize, &Context) -> Result<Response, RpcError> = match (method, revision) {
        ("tasks/get", Revision::MODERN | Revision::WITH_TASKS) => get,
        ("tasks/cancel", Revision::MODERN | Revision::WITH_TASKS) => cancel,
        ("tasks/update", Revision::MODERN) => update,
        ("tasks/result", Revision::WITH_TASKS) => |_, task, _| Ok(Response::TaskResult(task)),
        ("tasks/list", Revision::WITH_TASKS) => return Some(context.refuse_cursor().map(|()| list(server, revision))),
        _ => return None,
    };
    if form_for(revision, &context.terms.capabilities, true) == Form::Tools {
        return Some(Err(RpcError::missing_capabilities(capabilities(revision))));
    }
    Some(context.text("/taskId").and_then(|id| match server.find_task(&id) {
        Some(task) => act(server, task, context),
        None => Err(RpcError::params(format!("Invalid params: there is no task {}", text::clip(&id, 100)))),
    }))
}

/// The reply to `tasks/result`, for a task that has ended.
pub fn related_result(task: &Task, revision: Revision) -> Result<Body, RpcError> {
    let Some(Ending::Answered(result)) = &task.ending else {
        return Err(RpcError::internal("The task was cancelled".into()));
    };
    Ok(revision::body(result.clone()?, revision).with("_meta", json!({RELATED_KEY: {"taskId": task.id}})))
}

impl Server<'_> {
    pub(super) fn describe_task(&self, index: usize, revision: Revision) -> Value {
        let (task, is_modern) = (&self.tasks[index], revision == Revision::MODERN);
        let status = match &task.ending {
            None if self.call_of(index).is_some_and(|call| self.pending[call].question.is_some()) => "input_required",
            None => "working",
            Some(Ending::Cancelled) => "cancelled",
            Some(Ending::Answered(Ok(result))) if is_modern || result["isError"] != true => "completed",
            Some(Ending::Answered(_)) => "failed",
        };
        let (ttl, interval) = if is_modern { ("ttlMs", "pollIntervalMs") } else { ("ttl", "pollInterval") };
        let mut fields = json!({
            "taskId": task.id,
            "status": status,
            "createdAt": task.created,
            "lastUpdatedAt": task.updated,
            ttl: null,
            interval: POLL_INTERVAL_MS,
        });
        // Some clients show only this of a task that has failed.
        let message = match &task.ending {
            None => task.progress.as_deref(),
            Some(Ending::Answered(Err(error))) => Some(&*error.message),
            Some(Ending::Answered(Ok(result))) if status == "failed" => result["content"][0]["text"].as_str(),
            Some(_) => None,
        };
        if let Some(message) = message {
            fields["statusMessage"] = text::clip(message.trim_end(), 2000).into();
        }
        fields
    }
}

fn get(server: &mut Server, task: usize, context: &Context) -> Result<Response, RpcError> {
    let mut fields = server.describe_task(task, context.revision);
    let question = server.call_of(task).and_then(|call| server.pending[call].question.as_ref());
    match (&server.tasks[task].ending, question) {
        _ if context.revision != Revision::MODERN => {}
        (Some(Ending::Answered(Ok(result))), _) => {
            fields["result"] = result.clone();
            fields["result"]["resultType"] = "complete".into();
        }
        (Some(Ending::Answered(Err(error))), _) => {
            fields["error"] = json!({"code": error.code, "message": error.message})
        }
        (None, Some(question)) => fields["inputRequests"] = question.requests_by_id(),
        _ => {}
    }
    Ok(fields.into())
}

fn cancel(server: &mut Server, task: usize, context: &Context) -> Result<Response, RpcError> {
    let has_ended = server.tasks[task].ending.is_some();
    server.cancel_task(task);
    match context.revision {
        Revision::MODERN => Ok(json!({}).into()),
        _ if has_ended => Err(RpcError::params("Invalid params: the task has already ended")),
        revision => Ok(server.describe_task(task, revision).into()),
    }
}

fn update(server: &mut Server, task: usize, context: &Context) -> Result<Response, RpcError> {
    let responses = json::given(&context.params["inputResponses"]).and_then(Value::as_object);
    let responses = responses.ok_or(RpcError::params("Invalid params: inputResponses must be an object"))?;
    let taken = server.call_of(task).map_or(Ok(()), |call| server.hear_task_responses(call, responses));
    taken.map(|()| json!({}).into()).map_err(|why| RpcError::params(format!("Invalid params: {why}")))
}

fn list(server: &Server, revision: Revision) -> Response {
    let known = (0..server.tasks.len()).filter(|task| server.tasks[*task].is_announced);
    json!({"tasks": known.map(|task| server.describe_task(task, revision)).collect::<Value>()}).into()
}
