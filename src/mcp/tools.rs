//! `tools/list` and `tools/call`.

use super::jsonrpc::RpcError;
use super::methods::{Context, Response};
use super::revision::{Body, Revision};
use super::server::Server;
use crate::catalog::Catalog;
use crate::catalog::call::ToolCall;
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

pub fn call(catalog: &Catalog, context: Context) -> Result<Response, RpcError> {
    let Context { mut params, revision, terms, .. } = context;
    let params = params.as_object_mut().ok_or_else(|| RpcError::params("Invalid params: expected an object"))?;
    let arguments = params.get_mut("arguments").map(Value::take).filter(|given| !given.is_null());
    let arguments = arguments.unwrap_or_else(|| json!({}));
    let name = params.get("name").and_then(Value::as_str);
    let name = name.ok_or_else(|| RpcError::params("Invalid params: name must be a string"))?;
    match ToolCall::admit(catalog, name, &arguments, terms) {
        Ok(call) => Ok(Response::Invoke(Handler::Tool(call), arguments)),
        Err(answer) => answer.map(Response::from).map_err(|refusal| revision.error(refusal)),
    }
}
