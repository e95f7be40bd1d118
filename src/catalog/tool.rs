//! One tool: its entry as clients see it, its compiled schemas, and what runs it.

use crate::schema;
use crate::schema::Schema;
use crate::shell::arguments::Kind;
use crate::shell::setup::{BEFORE_HOOK, ROUTER, Setup};
use crate::shell::{bash, setup};
use crate::util::json;
use serde_json::Value;
use std::cell::OnceCell;
use std::path::{Path, PathBuf};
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
            || !self.name.starts_with(['-', '.']) && bash::is_identifier(&self.name.replace(['-', '.'], "_"))
    }

    /// The entry's own limits, or else the server's.
    pub fn limits(&self, setup: &Setup) -> Result<Limits, String> {
        let own = |key| self.entry["_meta"].get(key).map(json::plain);
        let wrong = |key| move |rule| format!("{key} in its _meta {rule}");
        let timeout = own(TIMEOUT).map(|text| setup::seconds(&text)).transpose().map_err(wrong(TIMEOUT))?;
        let bytes =
            own(MAX_OUTPUT).map(|text| setup::count(&text, usize::MAX)).transpose().map_err(wrong(MAX_OUTPUT))?;
        Ok(Limits { timeout: timeout.or(setup.timeout), max_output: bytes.or(setup.max_output) })
    }

    /// Its own function, if the script defines one.
    pub fn function(&self, setup: &Setup) -> Option<String> {
        Some(format!("tool_{}", self.name)).filter(|name| self.provider.is_none() && setup.functions.contains(name))
    }

    /// The words that run it, given its arguments after them. None if nothing does.
    pub fn command(&self, setup: &Setup) -> Option<String> {
        match (&self.provider, self.function(setup)) {
            // A hook may leave an EXIT trap, which needs the shell to outlive the provider.
            (Some(path), _) => Some(program(path, &self.name, !setup.functions.contains(BEFORE_HOOK))),
            (None, Some(function)) => Some(bash::quote(function)),
            (None, None) => setup.functions.contains(ROUTER).then(|| format!("{ROUTER} {}", bash::quote(&self.name))),
        }
    }
}

pub fn program(path: &Path, word: &str, replaces_shell: bool) -> String {
    format!("{}{} {}", if replaces_shell { "builtin exec " } else { "" }, bash::quote_path(path), bash::quote(word))
}
