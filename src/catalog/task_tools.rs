//! The two tools by which a client with no tasks follows a `--background` call.

use super::Tool;
use crate::util::json;
use serde_json::{Value, json};
use std::time::Duration;

pub const STATUS: &str = "task_status";
pub const STOP: &str = "task_stop";
const MAX_WAIT: f64 = 50.0;
const DEFAULT_WAIT: f64 = 20.0;

pub(super) fn entries() -> [Value; 2] {
    let id = json!({"type": "string", "description": "The task's id"});
    let wait = json!({"type": "number", "minimum": 0, "maximum": MAX_WAIT, "default": DEFAULT_WAIT, "description": "Seconds to wait for its end"});
    [
        json!({
            "name": STATUS,
            "description": "Wait for a background task. Gives its result or, if it is still running, its progress and new output",
            "inputSchema": {"type": "object", "properties": {"id": id, "wait": wait}, "required": ["id"]},
            "annotations": {"readOnlyHint": true},
        }),
        json!({
            "name": STOP,
            "description": "Stop a background task",
            "inputSchema": {"type": "object", "properties": {"id": id}, "required": ["id"]},
        }),
    ]
}

pub fn is_one(name: &str) -> bool {
    name == STATUS || name == STOP
}

/// The task's id, and how long to wait. An error is a diagnostic.
pub fn read_arguments(arguments: &Value) -> Result<(&str, Duration), String> {
    let id = arguments["id"].as_str().ok_or("Missing required parameter: id, as a string.")?;
    let wait =
        arguments.get("wait").filter(|wait| !wait.is_null()).map_or(Ok(DEFAULT_WAIT), |wait| json::plain(wait).parse());
    match wait {
        Ok(seconds) if (0.0..=MAX_WAIT).contains(&seconds) => Ok((id, Duration::from_secs_f64(seconds))),
        _ => Err(format!("Invalid value(s): wait must be a number of seconds from 0 to {MAX_WAIT}.")),
    }
}

pub(super) fn clashes(tools: &[Tool]) -> impl Iterator<Item = String> {
    let clashing = tools.iter().filter(|tool| is_one(&tool.name) && tools.iter().any(|tool| tool.is_background));
    clashing.map(|tool| {
        format!("{}: a server with a --background tool has its own {}; rename this one", tool.source, tool.name)
    })
}
