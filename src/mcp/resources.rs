//! `resources/list`, `resources/templates/list` and `resources/read`.

use super::jsonrpc::RpcError;
use super::methods::{Context, Response};
use super::revision::Body;
use crate::catalog::{Catalog, Resource};
use crate::util::json;
use serde_json::Value;

/// One page, unless that would not fit in a reply: several clients read only the first.
pub fn list(catalog: &Catalog, context: Context) -> Result<Response, RpcError> {
    let start = match json::given(&context.params["cursor"]).filter(|cursor| *cursor != "") {
        Some(cursor) => cursor
            .as_str()
            .and_then(|start| start.parse().ok())
            .ok_or(RpcError::params("Invalid params: unknown cursor"))?,
        None => 0,
    };
    let (mut page, mut next) = (String::new(), None);
    for (index, entry) in catalog.resources.iter().flat_map(Resource::listed).enumerate().skip(start) {
        if page.len() > context.terms.max_reply_bytes / 10 * 9 {
            next = Some(index.to_string());
            break;
        }
        page.extend([if page.is_empty() { "" } else { "," }, &json::text(&entry)]);
    }
    let body = Body::list("resources", &format!("[{page}]"), context.revision);
    Ok(Response::Now(next.into_iter().fold(body, |body, cursor| body.with("nextCursor", cursor.into()))))
}

pub fn list_templates(catalog: &Catalog, context: Context) -> Result<Response, RpcError> {
    context.refuse_cursor()?;
    let entries = Value::from(catalog.template_entries());
    Ok(Response::Now(Body::list("resourceTemplates", &json::text(&entries), context.revision)))
}

pub fn read(catalog: &Catalog, context: Context) -> Result<Response, RpcError> {
    Response::of(catalog.read_resource(&context.text("/uri")?, context.terms), context.revision)
}
