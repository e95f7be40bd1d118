//! `prompts/list`, `prompts/get`, and `completion/complete`, which serves templates too.

use super::jsonrpc::RpcError;
use super::methods::{Context, Response};
use super::revision::Body;
use crate::catalog::{Catalog, Subject};
use crate::util::json;
use serde_json::Value;

pub fn list(catalog: &Catalog, context: Context) -> Result<Response, RpcError> {
    context.refuse_cursor()?;
    Ok(Response::Now(Body::list("prompts", &json::text(&catalog.prompt_entries().into()), context.revision)))
}

pub fn get(catalog: &Catalog, mut context: Context) -> Result<Response, RpcError> {
    let (name, arguments) = (context.text("/name")?, context.params.get_mut("arguments").map(Value::take));
    Response::of(catalog.get_prompt(&name, arguments.unwrap_or_default(), context.terms), context.revision)
}

pub fn complete(catalog: &Catalog, mut context: Context) -> Result<Response, RpcError> {
    let is_prompt = context.text("/ref/type")? == "ref/prompt";
    let name = context.text(if is_prompt { "/ref/name" } else { "/ref/uri" })?;
    let subject = if is_prompt { Subject::Prompt(&name) } else { Subject::Template(&name) };
    let (parameter, prefix) = (context.text("/argument/name")?, context.text("/argument/value")?);
    context.terms.capabilities.clear();
    Response::of(catalog.complete(subject, &parameter, &prefix, context.terms), context.revision)
}
