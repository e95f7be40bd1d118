//! One tool: its entry as clients see it, its compiled schemas, and what runs it.

use super::parameter::Parameter;
use super::settings::{self, Settings};
use super::shape::{OBJECT_SCHEMA, TOOL};
use crate::schema::{self, Schema};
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
    /// `resource` or `prompt`, if it stands for the function of one: those take parameters as tools do.
    pub stands_for: Option<&'static str>,
    /// Whether `mcp_tool` declared it, and not JSON.
    pub is_inline: bool,
    /// What `mcp_tool` turns into shell variables.
    pub parameters: Vec<Parameter>,
    pub errexit: bool,
    /// Whether a call of it is a task.
    pub is_background: bool,
    /// What its `path` parameters must stay inside, if not the default.
    pub root: Option<PathBuf>,
    /// What its declaration probably does not mean.
    pub warnings: Vec<String>,
    input: OnceCell<Schema>,
    output: OnceCell<Schema>,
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

    /// Why a client would refuse its entry, and with it the whole list.
    pub fn defect(&self) -> Option<String> {
        TOOL.describe_defect(&self.entry)
    }

    /// The same, for its `outputSchema`.
    pub fn output_defect(&self) -> Option<String> {
        let schema = self.entry.get("outputSchema")?;
        let shape = if schema["type"] == "object" { OBJECT_SCHEMA.describe_defect(schema) } else { None };
        let not_object = (!schema.is_object()).then(|| "it must be an object".to_owned());
        not_object.or(shape).or_else(|| self.output()?.errors.first().cloned()).or_else(|| schema::unportable(schema))
    }

    /// As much of its entry as a client of that era can read. None if that is nothing.
    pub fn listed(&self, is_modern: bool) -> Option<String> {
        let Some(schema) = self.entry.get("outputSchema") else {
            return self.defect().is_none().then(|| json::text(&self.entry));
        };
        let mut entry = self.entry.clone();
        // Clients would refuse the result that gives a task's id, for lack of structured content.
        if self.is_background || self.output_defect().is_some() || !is_modern && schema["type"] != "object" {
            entry.as_object_mut()?.shift_remove("outputSchema");
        }
        self.defect().is_none().then(|| json::text(&entry))
    }

    /// The key that holds its schema in place of `inputSchema`.
    pub fn misnamed_schema(&self) -> Option<&str> {
        let keys = self.entry.as_object().filter(|_| self.entry["inputSchema"].is_null())?.keys();
        keys.map(String::as_str).find(|key| {
            *key != "inputSchema" && TOOL.meant_by(key).is_some_and(|meant| meant.starts_with("inputSchema"))
        })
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

    /// How many bytes of its text are kept.
    pub fn max_output(&self, settings: &Settings) -> usize {
        self.limits(settings).unwrap_or_default().max_output.unwrap_or(usize::MAX)
    }

    pub fn kind(&self) -> &'static str {
        self.stands_for.unwrap_or("tool")
    }

    pub fn function(&self) -> String {
        format!("{}_{}", self.kind(), self.name)
    }

    /// None if nothing runs it.
    pub fn command(&self, script: &Script) -> Option<Command> {
        let function = self.function();
        match &self.provider {
            Some(path) => Some(Command::Program { path: path.clone(), word: self.name.clone() }),
            None if script.defines(&function) => Some(Command::Function(function)),
            None => (self.stands_for.is_none() && script.defines(ROUTER)).then(|| Command::Router(self.name.clone())),
        }
    }
}
