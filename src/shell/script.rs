//! What the shell says of itself when it starts a helper: settings, functions, declarations.
//!
//! None of it can change while the helper runs, since the shell does nothing but wait.

use super::Record;
use super::syntax::{self, Attributes};
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

pub const BEFORE_HOOK: &str = "mcp_before_tool_call";
pub const COMPLETER: &str = "mcp_complete";
pub const ROUTER: &str = "mcp_route_tool_call";

pub struct Script {
    pub mode: Mode,
    pub operands: Vec<String>,
    /// Its `$0`.
    pub path: String,
    pub helper: PathBuf,
    pub shim: PathBuf,
    pub bash: PathBuf,
    /// Its `BASH_VERSION`.
    pub bash_release: String,
    /// Its `MCP_*` variables, as fields.
    pub settings: Record,
    pub declarations: Vec<Declaration>,
    /// What `trap -p EXIT` printed, if the trap is ours to run.
    pub exit_trap: Option<Vec<u8>>,
    /// The directory of the call that it runs in, if any.
    pub outer_call_dir: Option<PathBuf>,
    /// Whether it is a fork of that call's own shell, and so has that call's variables.
    pub is_inside_call: bool,
    pub current_dir: PathBuf,
    /// The current directory when serving began, which differs in a nested call.
    pub start_dir: PathBuf,
    /// The log files that it has already reported.
    pub unwritable_logs: Vec<PathBuf>,
    functions: HashSet<String>,
    /// 302 for Bash 3.2.
    pub(super) bash_version: u32,
    /// How many variables of one name can hide each other: one for each of the script's running functions, and a global.
    pub(super) scopes: usize,
    /// The letters of `set` that the shim turned off for itself, and the author's code gets back.
    pub(super) flags_for_tools: String,
    /// Where `path` was when the shim was sourced.
    pub file: PathBuf,
    pub(super) has_errtrace: bool,
    pub(super) lane_descriptors: LaneDescriptors,
}

/// Which public function started the helper.
#[derive(PartialEq)]
pub enum Mode {
    Serve,
    Cli,
    ProcessRequest,
    Validate,
    /// A `handle_*` function, for this method.
    Handle(String),
}

pub struct Declaration {
    pub function: String,
    /// The script and the line.
    pub place: String,
    pub errexit: bool,
    pub words: Vec<String>,
}

pub(super) struct LaneDescriptors {
    pub jobs: i32,
    pub notices: i32,
    pub requests: i32,
    pub answers: i32,
    pub tickets: i32,
}

impl Script {
    /// None until `records` ends in the one that describes the script itself.
    pub fn decode(records: &mut Vec<Record>) -> Option<Script> {
        let script = records.pop_if(|record| record.kind == "script")?;
        let settings = records.pop().unwrap_or_default();
        let declaration = |record: &Record| Declaration {
            function: record.text("function").into(),
            place: record.text("place").into(),
            errexit: record.text("flags").contains('e'),
            words: record.word_texts(),
        };
        let bash_version = script.number("bash").unwrap_or_default();
        // Before Bash 4.1, a trace could go nowhere but into the result.
        let is_for_tools = |flag: &char| *flag == 'a' || *flag == 'x' && bash_version >= 401;
        let descriptor = |name| script.number(name).unwrap_or(-1);
        let is_set = |listing: &&[u8]| !listing.is_empty() && *listing != b"trap -- - EXIT\n";
        Some(Script {
            mode: match &*script.text("mode") {
                "serve" => Mode::Serve,
                "cli" => Mode::Cli,
                "request" => Mode::ProcessRequest,
                "validate" => Mode::Validate,
                method => Mode::Handle(method.into()),
            },
            operands: script.word_texts(),
            path: script.text("path").into(),
            helper: script.path("helper").unwrap_or_default(),
            shim: script.path("shim").unwrap_or_default(),
            bash: script.path("shell").unwrap_or_default(),
            bash_release: script.text("release").into(),
            declarations: records.iter().map(declaration).collect(),
            exit_trap: Some(script.bytes("exit_trap")).filter(is_set).map(Vec::from),
            outer_call_dir: script
                .path("call_dir")
                .or_else(|| Some(settings.path("MCP_CALL_TMPDIR")?.parent()?.into())),
            settings,
            is_inside_call: script.path("call_dir").is_some(),
            current_dir: script.path("current_dir").unwrap_or_default(),
            start_dir: script.path("start_dir").unwrap_or("/".into()),
            unwritable_logs: script.text("unwritable").lines().map(Into::into).collect(),
            functions: script
                .text("functions")
                .lines()
                .filter_map(|line| line.rsplit(' ').next())
                .map(Into::into)
                .collect(),
            bash_version,
            scopes: script.number("scopes").unwrap_or(1),
            flags_for_tools: script.text("flags").chars().filter(is_for_tools).collect(),
            file: script.path("file").unwrap_or_default(),
            has_errtrace: script.text("flags").contains('E') && script.path("call_dir").is_none(),
            lane_descriptors: LaneDescriptors {
                jobs: descriptor("jobs"),
                notices: descriptor("notices"),
                requests: descriptor("requests"),
                answers: descriptor("answers"),
                tickets: descriptor("tickets"),
            },
        })
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Knows only of the functions that we might call.
    pub fn defines(&self, function: &str) -> bool {
        self.functions.contains(function)
    }

    pub fn functions(&self) -> impl Iterator<Item = &str> {
        self.functions.iter().map(String::as_str)
    }
}

/// How the script has declared the variables that we asked about.
#[derive(Default)]
pub struct DeclaredVariables(HashMap<String, Attributes>);

impl DeclaredVariables {
    /// Takes the answer to `Order::Inspect`.
    pub fn add(&mut self, record: &Record) {
        self.0.extend(syntax::attributes(&record.text("declared")));
    }

    pub fn get(&self, name: &str) -> Option<&Attributes> {
        self.0.get(name)
    }
}
