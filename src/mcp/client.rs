//! What a client has said of itself: once in `initialize`, or from 2026-07-28 in each request.

use super::jsonrpc::RpcError;
use super::revision::{CAPABILITIES_KEY, Revision};
use crate::shell::Level;
use serde_json::Value;

const LOG_LEVEL_KEY: &str = "io.modelcontextprotocol/logLevel";
/// Each job carries the names, so they are bounded.
const MAX_NAMES: usize = 32;
const MAX_NAME: usize = 64;

#[derive(Clone)]
pub struct Client {
    pub revision: Revision,
    /// Each capability, and each member of one, as `sampling` and `sampling.tools`.
    pub capabilities: Vec<String>,
    /// From 2026-07-28, the least severity that this request wants to hear of.
    pub log_level: Option<Level>,
}

impl Client {
    pub fn new(revision: Revision, declared: &Value) -> Client {
        let is_known = |name: &str| name != "elicitation" || revision.has_elicitation();
        let declared =
            || declared.as_object().into_iter().flatten().filter(|(name, value)| value.is_object() && is_known(name));
        let mut names: Vec<_> = declared().map(|(name, _)| name.clone()).collect();
        for (name, members) in declared().filter_map(|(name, value)| Some((name, value.as_object()?))) {
            names.extend(members.keys().map(|member| format!("{name}.{member}")));
            // Before there were modes, there were only forms.
            let has_modes = members.contains_key("form") || members.contains_key("url");
            names.extend((name == "elicitation" && !has_modes).then(|| "elicitation.form".into()));
        }
        names.retain(|name| name.len() <= MAX_NAME && name.bytes().all(|byte| byte.is_ascii_graphic()));
        names.sort_by_key(|name| name.starts_with("ex"));
        names.truncate(MAX_NAMES);
        Client { revision, capabilities: names, log_level: None }
    }

    /// None for a request that relies on `initialize`.
    pub fn of_request(params: &Value) -> Result<Option<Client>, RpcError> {
        let Some(revision) = Revision::of_request(params)? else { return Ok(None) };
        let log_level = params["_meta"].get(LOG_LEVEL_KEY).map(log_level).transpose()?;
        Ok(Some(Client { log_level, ..Client::new(revision, &params["_meta"][CAPABILITIES_KEY]) }))
    }

    pub fn supports(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|name| name == capability)
    }
}

pub fn log_level(name: &Value) -> Result<Level, RpcError> {
    let unknown =
        || RpcError::params(format!("Invalid params: the log level must be one of {}", Level::NAMES.join(", ")));
    name.as_str().and_then(Level::named).ok_or_else(unknown)
}
