//! What the shell says of itself when it starts an engine: settings, functions, declarations.
//!
//! None of it can change while the engine runs, since the shell does nothing but wait.

use crate::shell::bash;
use crate::util::words;
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

pub const BEFORE_HOOK: &str = "mcp_before_tool_call";
pub const ROUTER: &str = "mcp_route_tool_call";
/// The variables, the operands, the declarations, and three listings by builtins.
pub const LISTS: usize = 4;
/// Each lane takes several of the 1,024 descriptors that `select` can watch.
const MAX_PARALLEL: usize = 32;

#[derive(Default)]
pub struct Setup {
    /// `serve`, `cli`, `request`, `validate`, or the method of a `handle_*` function.
    pub mode: String,
    pub operands: Vec<String>,
    pub script: String,
    pub bash_version: (u32, u32),
    pub scopes: usize,
    /// Whether `set -a` or `set -x` is on. The shim turns them on again only for the author's code.
    pub exports_or_traces: bool,
    /// Where a lane has its notices, questions, answers and ticket.
    pub lane_descriptors: Vec<i32>,
    /// What `trap -p EXIT` printed, if the author's handler is ours to run.
    pub exit_trap: Vec<u8>,
    pub functions: HashSet<String>,
    pub declarations: Vec<Declaration>,
    read_only: Vec<String>,
    /// These two are None while they have their default names.
    pub tools_file: Option<PathBuf>,
    pub config_file: Option<PathBuf>,
    pub tools_dir: Option<PathBuf>,
    /// The directory of the call that started this engine, if one did.
    pub outer_root: Option<PathBuf>,
    pub log_files: Vec<PathBuf>,
    pub logs_to_stderr: bool,
    pub timeout: Option<Duration>,
    pub max_output: Option<usize>,
    pub max_parallel: usize,
    pub logs_tool_stderr: bool,
    /// The settings that are wrong.
    pub mistakes: Vec<String>,
}

pub struct Declaration {
    pub function: String,
    /// The script and the line.
    pub place: String,
    pub words: Vec<String>,
}

impl Setup {
    pub fn parse(lists: Vec<Vec<Vec<u8>>>) -> Setup {
        let [variables, operands, declarations, listings] = lists.try_into().unwrap_or_default();
        let pairs =
            variables.iter().filter_map(|pair| Some(pair.split_at(pair.iter().position(|byte| *byte == b'=')?)));
        let variables: HashMap<_, _> =
            pairs.map(|(name, value)| (name, &value[1..])).filter(|(_, value)| !value.is_empty()).collect();
        let text = |name: &str| variables.get(name.as_bytes()).map(|value| words::decode(value)).unwrap_or_default();
        let path = |name: &str, default: &str| {
            let path = variables.get(name.as_bytes()).filter(|path| **path != default.as_bytes());
            path.map(|path| PathBuf::from(OsStr::from_bytes(path)))
        };
        let texts =
            |list: Vec<Vec<u8>>| -> Vec<String> { list.iter().map(|field| words::decode(field).into()).collect() };
        let [read_only, functions, exit_trap] = listings.try_into().unwrap_or_default();
        let mut mistakes = Vec::new();

        Setup {
            mode: text("mode").into(),
            operands: texts(operands),
            script: text("script").into(),
            bash_version: bash::version(&text("bash")),
            exports_or_traces: text("flags").contains(['a', 'x']),
            scopes: text("scopes").parse().unwrap_or(1),
            lane_descriptors: text("descriptors").split(' ').filter_map(|fd| fd.parse().ok()).collect(),

            exit_trap,
            functions: words::decode(&functions)
                .lines()
                .filter_map(|line| line.rsplit(' ').next())
                .map(Into::into)
                .collect(),
            declarations: Declaration::all(&texts(declarations)),
            read_only: bash::attributes(&words::decode(&read_only)).into_iter().map(|(name, _)| name.into()).collect(),
            tools_file: path("MCP_TOOLS_LIST_FILE", "tools.json"),
            config_file: path("MCP_CONFIG_FILE", "config.json"),
            tools_dir: path("MCP_TOOLS_DIR", ""),
            outer_root: path("_mcp_root", "").or_else(|| Some(path("MCP_CALL_TMPDIR", "")?.parent()?.into())),
            log_files: ["MCP_LOG_FILE", "MCP_EXTRA_LOG_FILE"]
                .iter()
                .filter_map(|name| path(name, "/dev/null"))
                .collect(),
            logs_to_stderr: text("MCP_LOG_STDERR") == "1",
            timeout: setting("MCP_TOOL_TIMEOUT", text, seconds, &mut mistakes),
            max_output: setting("MCP_MAX_OUTPUT_BYTES", text, |text| count(text, usize::MAX), &mut mistakes),
            max_parallel: setting("MCP_MAX_PARALLEL", text, |text| count(text, MAX_PARALLEL), &mut mistakes)
                .unwrap_or(1),
            logs_tool_stderr: setting("MCP_TOOL_STDERR", text, is_log, &mut mistakes).unwrap_or(false),
            mistakes,
        }
    }

    pub fn script_name(&self) -> &str {
        self.script.rsplit('/').next().unwrap_or_default()
    }

    pub fn is_serving(&self) -> bool {
        self.mode == "serve"
    }

    /// A public function prints its reply and nothing else.
    pub fn reports_progress(&self) -> bool {
        self.is_serving() || self.mode == "cli"
    }

    pub fn is_read_only(&self, variable: &str) -> bool {
        self.read_only.iter().any(|name| name == variable)
    }
}

impl Declaration {
    /// Each is a function, a place, a count, and that many words.
    fn all(mut fields: &[String]) -> Vec<Declaration> {
        let mut all = Vec::new();
        while let [function, place, count, rest @ ..] = fields
            && let Some((words, rest)) = count.parse().ok().and_then(|count| rest.split_at_checked(count))
        {
            all.push(Declaration { function: function.clone(), place: place.clone(), words: words.into() });
            fields = rest;
        }
        all
    }
}

fn setting<S: AsRef<str>, T>(
    name: &str,
    text: impl Fn(&str) -> S,
    parse: impl Fn(&str) -> Result<T, String>,
    mistakes: &mut Vec<String>,
) -> Option<T> {
    let text = Some(text(name)).filter(|text| !text.as_ref().is_empty())?;
    parse(text.as_ref()).map_err(|rule| mistakes.push(format!("{name} {rule}"))).ok()
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let limit = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    limit.filter(|limit| !limit.is_zero()).ok_or_else(|| format!("must be a number of seconds above 0, not '{text}'"))
}

pub fn count(text: &str, most: usize) -> Result<usize, String> {
    text.trim().parse().ok().filter(|count| (1..=most).contains(count)).ok_or_else(|| match most {
        usize::MAX => format!("must be a whole number above 0, not '{text}'"),
        _ => format!("must be a whole number from 1 to {most}, not '{text}'"),
    })
}

fn is_log(text: &str) -> Result<bool, String> {
    matches!(text, "merge" | "log")
        .then_some(text == "log")
        .ok_or_else(|| format!("must be merge or log, not '{text}'"))
}
