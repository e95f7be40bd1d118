//! `tools/list` and `tools/call`.

use super::jsonrpc::RpcError;
use super::methods::{Context, Response};
use super::revision::{Body, Revision};
use super::server::Server;
use crate::catalog::Catalog;
use crate::catalog::call::{Terms, ToolCall};
use crate::dispatch::Handler;
use crate::util::{json, log};
use serde_json::{Value, json};

pub fn list(server: &mut Server, Context { params, revision, .. }: Context) -> Result<Response, RpcError> {
    log::info(format_args!("Handling tools/list request"));
    server.subscriptions.saw_list(server.catalog().fingerprint());
    if json::given(&params["cursor"]).is_some_and(|cursor| cursor != "") {
        return Err(RpcError::params("Invalid params: unknown cursor; the list has one page"));
    }
    let tools = server.catalog().listing(revision == Revision::MODERN).map_err(|refusal| revision.error(refusal))?;
    Ok(Response::Now(Body::list("tools", tools, revision)))
}

pub fn call(catalog: &Catalog, context: Context) -> Result<Response, RpcError> {
    let Context { mut params, revision, max_reply_bytes, wants_progress, .. } = context;
    let params = params.as_object_mut().ok_or_else(|| RpcError::params("Invalid params: expected an object"))?;
    let arguments = params.get_mut("arguments").map(Value::take).filter(|given| !given.is_null());
    let arguments = arguments.unwrap_or_else(|| json!({}));
    let name = params.get("name").and_then(Value::as_str);
    let name = name.ok_or_else(|| RpcError::params("Invalid params: name must be a string"))?;
    let terms = Terms { max_reply_bytes, wants_progress };
    match ToolCall::admit(catalog, name, &arguments, terms) {
        Ok(call) => Ok(Response::Invoke(Handler::Tool(call), arguments)),
        Err(answer) => answer.map(Response::from).map_err(|refusal| revision.error(refusal)),
    }
}
