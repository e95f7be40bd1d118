//! The server's description, as it can be sent: without what a client would refuse, or we would not serve.

use super::shape::CONFIG;
use crate::util::json;
use serde_json::{Value, json};

/// The revisions of MCP, oldest first. All but the last open with `initialize`.
pub const REVISIONS: [&str; 5] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"];

/// Capabilities whose methods we do not answer, each as the object that holds it and its key.
const NOT_SERVED: [(&str, &str); 2] = [("", "tasks"), ("/extensions", "io.modelcontextprotocol/tasks")];

#[derive(Default)]
pub struct Config {
    pub server_info: Value,
    pub capabilities: Value,
    pub instructions: Option<String>,
    /// The newest revision that `initialize` may answer.
    pub pinned_version: Option<&'static str>,
    pub faults: Vec<String>,
}

impl Config {
    /// `declared` are the capabilities that follow from what the script declares.
    pub fn read(given: &Value, declared: &Value) -> Config {
        // As in jq, null and false count as absent.
        let members = given.as_object().into_iter().flatten().filter(|(_, member)| json::given(member).is_some());
        let mut config: Value = members.map(|(key, member)| (key.clone(), member.clone())).collect();
        let mut faults = CONFIG.near_misses(&config, "");
        let mut server_info = json!({"name": "mcp-server", "version": "1.0.0"});
        for (key, default) in server_info.as_object().into_iter().flatten() {
            if let Some(info) = config.get_mut("serverInfo").filter(|info| info.is_object() && !info[key].is_string()) {
                faults.push(format!("serverInfo needs a {key}, as a string; {default} is sent instead"));
                info[key] = default.clone();
            }
        }
        faults.extend(CONFIG.prune(&mut config, "").into_iter().map(|defect| defect + ", so it is not sent"));
        config.get_mut("serverInfo").into_iter().for_each(|info| server_info = info.take());

        let pinned = REVISIONS.into_iter().find(|known| config["protocolVersion"] == *known);
        if let Some(unknown) = config.get("protocolVersion").filter(|_| pinned.is_none()) {
            faults.push(format!(
                "protocolVersion {unknown} is unknown, and ignored; use one of {}",
                REVISIONS.join(", ")
            ));
        }
        let mut capabilities = config.get_mut("capabilities").map_or(json!({}), Value::take);
        json::merge(&mut capabilities, declared.clone());
        for (holder, key) in NOT_SERVED {
            let holder = capabilities.pointer_mut(holder).and_then(Value::as_object_mut);
            if holder
                .filter(|holder| holder.get(key).and_then(json::given).is_some())
                .and_then(|it| it.shift_remove(key))
                .is_some()
            {
                faults.push(format!("the capability {key} is not one that this server has, so it is not sent"));
            }
        }
        let instructions = config["instructions"].as_str().map(Into::into);
        let pinned_version = pinned.filter(|pinned| Some(pinned) != REVISIONS.last());
        Config { server_info, capabilities, instructions, pinned_version, faults }
    }
}
