//! One tool: its entry as clients see it, its compiled schemas, and what runs it.

use super::settings::{self, Settings};
use crate::schema::{self, Schema};
use crate::shell::variables::Kind;
use crate::shell::{self, Command, ROUTER, Script};
use crate::util::json;
use serde_json::Value;
use std::cell::OnceCell;
use std::path::PathBuf;
use std::time::Duration;

pub const TIMEOUT: &str = "mcpserver/timeout";
const MAX_OUTPUT: &str = "mcpserver/maxOutputBytes";

#[derive(Default)]
pub struct Tool {
    /// Empty if the entry has none.
    pub name: String,
    pub entry: Value,
    /// The file or script line that declares it, and its place in that list.
    pub source: String,
    pub position: String,
    pub provider: Option<PathBuf>,
    /// Whether `mcp_tool` declared it, and not JSON.
    pub is_inline: bool,
    /// What `mcp_tool` turns into shell variables.
    pub parameters: Vec<Parameter>,
    input: OnceCell<Schema>,
    output: OnceCell<Schema>,
}

pub struct Parameter {
    pub name: String,
    pub variable: String,
    pub kind: Kind,
    pub is_list: bool,
    pub default: Option<Value>,
}

#[derive(Default)]
pub struct Limits {
    pub timeout: Option<Duration>,
    pub max_output: Option<usize>,
}

impl Tool {
    pub fn new(entry: Value, source: &str, index: usize) -> Tool {
        let name = entry["name"].as_str().unwrap_or_default().into();
        Tool { name, entry, source: source.into(), position: format!("number {}", index + 1), ..Tool::default() }
    }

    pub fn all(entries: Vec<Value>, source: &str) -> impl Iterator<Item = Tool> {
        entries.into_iter().enumerate().map(move |(index, entry)| Tool::new(entry, source, index))
    }

    pub fn input(&self) -> &Schema {
        self.input.get_or_init(|| schema::compile(&self.entry["inputSchema"]))
    }

    pub fn output(&self) -> Option<&Schema> {
        let schema = self.entry.get("outputSchema").filter(|schema| !schema.is_null())?;
        Some(self.output.get_or_init(|| schema::compile(schema)))
    }

    pub fn description(&self) -> &str {
        self.entry["description"].as_str().unwrap_or_default()
    }

    pub fn is_read_only(&self) -> bool {
        self.entry["annotations"]["readOnlyHint"] == true
    }

    pub fn has_callable_name(&self) -> bool {
        self.provider.is_some()
            || !self.name.starts_with(['-', '.']) && shell::is_identifier(&self.name.replace(['-', '.'], "_"))
    }

    /// The entry's own limits, or else the server's.
    pub fn limits(&self, settings: &Settings) -> Result<Limits, String> {
        let own = |key| self.entry["_meta"].get(key).map(json::plain);
        let wrong = |key| move |rule| format!("{key} in its _meta {rule}");
        let timeout = own(TIMEOUT).map(|text| settings::seconds(&text)).transpose().map_err(wrong(TIMEOUT))?;
        let bytes =
            own(MAX_OUTPUT).map(|text| settings::count(&text, usize::MAX)).transpose().map_err(wrong(MAX_OUTPUT))?;
        Ok(Limits { timeout: timeout.or(settings.timeout), max_output: bytes.or(settings.max_output) })
    }

    /// None if nothing runs it.
    pub fn command(&self, script: &Script) -> Option<Command> {
        let function = format!("tool_{}", self.name);
        match &self.provider {
            Some(path) => Some(Command::Program { path: path.clone(), word: self.name.clone() }),
            None if script.defines(&function) => Some(Command::Function(function)),
            None => script.defines(ROUTER).then(|| Command::Router(self.name.clone())),
        }
    }
}
