//! `initialize` and `server/discover`: what a server says of itself.

use super::jsonrpc::RpcError;
use super::methods::{Context, Response};
use super::revision::{self, Revision};
use super::task_methods;
use crate::catalog::{Catalog, Profile};
use crate::util::{json, log};
use serde_json::{Value, json};

pub fn initialize(catalog: &Catalog, context: Context) -> Result<Response, RpcError> {
    log::info(format_args!("Handling initialize request"));
    let revision = Revision::negotiate(&context.params, catalog.pinned_version());
    let profile = profile(catalog, revision)?;
    let result =
        json!({"protocolVersion": revision.0, "serverInfo": profile.server_info, "capabilities": profile.capabilities});
    Ok(with_instructions(result, profile).into())
}

pub fn discover(catalog: &Catalog, context: Context) -> Result<Response, RpcError> {
    if context.revision != Revision::MODERN {
        return Err(RpcError::params(format!("Invalid params: _meta needs {}", revision::VERSION_KEY)));
    }
    let profile = profile(catalog, context.revision)?;
    let result = json!({"supportedVersions": [Revision::MODERN.0], "capabilities": profile.capabilities});
    Ok(revision::uncached(with_instructions(result, profile)).into())
}

fn profile(catalog: &Catalog, revision: Revision) -> Result<Profile, RpcError> {
    let mut profile = catalog.profile().map_err(|refusal| revision.error(refusal))?;
    if catalog.has_tasks {
        json::merge(&mut profile.capabilities, task_methods::capabilities(revision));
    }
    Ok(profile)
}

fn with_instructions(mut result: Value, profile: Profile) -> Value {
    if let Some(instructions) = profile.instructions {
        result["instructions"] = instructions.into();
    }
    result
}
