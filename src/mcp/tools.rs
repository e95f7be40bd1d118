//! `tools/list` and `tools/call`.

use super::jsonrpc::RpcError;
use super::methods::{Context, Response};
use super::revision::{Body, Revision};
use super::server::Server;
use super::task_methods;
use crate::catalog::call::ToolCall;
use crate::catalog::result::error_result;
use crate::catalog::task_tools;
use crate::dispatch::Handler;
use crate::util::log;
use serde_json::{Value, json};

pub fn list(server: &mut Server, context: Context) -> Result<Response, RpcError> {
    log::info(format_args!("Handling tools/list request"));
    server.subscriptions.saw_list(server.catalog().fingerprint());
    context.refuse_cursor()?;
    let revision = context.revision;
    let tools = server.catalog().listing(revision == Revision::MODERN).map_err(|refusal| revision.error(refusal))?;
    Ok(Response::Now(Body::list("tools", tools, revision)))
}

pub fn call(server: &Server, context: Context) -> Result<Response, RpcError> {
    let (catalog, has_tasks) = (server.catalog(), server.is_serving() && server.catalog().has_tasks);
    let Context { mut params, revision, terms, .. } = context;
    let params = params.as_object_mut().ok_or_else(|| RpcError::params("Invalid params: expected an object"))?;
    let arguments = params.get_mut("arguments").map(Value::take).filter(|given| !given.is_null());
    let arguments = arguments.unwrap_or_else(|| json!({}));
    let name = params.get("name").and_then(Value::as_str);
    let name = name.ok_or_else(|| RpcError::params("Invalid params: name must be a string"))?;
    if has_tasks && task_tools::is_one(name) {
        return Ok(match task_tools::read_arguments(&arguments) {
            Ok((id, wait)) => Response::WatchTask(id.into(), Some(wait).filter(|_| name == task_tools::STATUS)),
            Err(diagnostic) => error_result(diagnostic).into(),
        });
    }
    let form = task_methods::form_for(revision, &terms.capabilities, params.get("task").is_some_and(Value::is_object));
    match ToolCall::admit(catalog, name, &arguments, terms) {
        Ok(call) if has_tasks => {
            task_methods::check_form(&call.tool, form, revision).map(|()| match call.tool.is_background {
                true => Response::StartTask(Handler::Tool(call), arguments, form),
                false => Response::Invoke(Handler::Tool(call), arguments),
            })
        }
        Ok(call) => Ok(Response::Invoke(Handler::Tool(call), arguments)),
        Err(answer) => answer.map(Response::from).map_err(|refusal| revision.error(refusal)),
    }
}
