//! The `MCP_*` variables of the script, checked.

use crate::shell::{DeclaredVariables, Record};
use crate::util::text;
use std::path::PathBuf;
use std::time::Duration;

/// Each call takes several of the 1,024 descriptors that `select` can watch.
const MAX_PARALLEL: usize = 32;

const NAMES: &str = "MCP_TOOLS_LIST_FILE MCP_CONFIG_FILE MCP_TOOLS_DIR MCP_CALL_TIMEOUT MCP_MAX_OUTPUT_BYTES \
    MCP_MAX_PARALLEL MCP_TOOL_STDERR MCP_LOOSE_ARGUMENTS MCP_LOG_FILE MCP_EXTRA_LOG_FILE MCP_LOG_STDERR MCP_CORE_BIN \
    MCP_TRACE_FILE MCP_CORE_FIFOS MCP_CALL_TMPDIR";
/// Claude Code exports this name, in milliseconds.
pub const OLD_TIMEOUT: &str = "MCP_TOOL_TIMEOUT";

pub const ENDS_IN_CR: &str = "ends in a carriage return; save its file with LF line ends, not CRLF";

pub struct Settings {
    /// These two are None while they have their default names.
    pub tools_file: Option<PathBuf>,
    pub config_file: Option<PathBuf>,
    pub tools_dir: Option<PathBuf>,
    pub log_files: Vec<PathBuf>,
    pub logs_to_stderr: bool,
    pub trace_file: Option<PathBuf>,
    pub timeout: Option<Duration>,
    pub max_output: Option<usize>,
    pub max_parallel: usize,
    pub logs_tool_stderr: bool,
    pub has_loose_arguments: bool,
    pub errors: Vec<String>,
}

impl Settings {
    pub fn read(variables: &Record) -> Settings {
        let path = |name: &str, default: &str| variables.path(name).filter(|path| path.as_os_str() != default);
        let with_cr = NAMES.split(' ').filter(|name| variables.bytes(name).ends_with(b"\r"));
        let errors = with_cr.map(|name| format!("{name} {ENDS_IN_CR}")).collect();
        let mut reader = Reader { variables, errors };
        Settings {
            tools_file: path("MCP_TOOLS_LIST_FILE", "tools.json"),
            config_file: path("MCP_CONFIG_FILE", "config.json"),
            tools_dir: variables.path("MCP_TOOLS_DIR"),
            log_files: ["MCP_LOG_FILE", "MCP_EXTRA_LOG_FILE"]
                .iter()
                .filter_map(|name| path(name, "/dev/null"))
                .collect(),
            trace_file: path("MCP_TRACE_FILE", "/dev/null"),
            logs_to_stderr: variables.text("MCP_LOG_STDERR") == "1",
            timeout: reader.parse("MCP_CALL_TIMEOUT", seconds),
            max_output: reader.parse("MCP_MAX_OUTPUT_BYTES", |text| count(text, usize::MAX)),
            max_parallel: reader.parse("MCP_MAX_PARALLEL", |text| count(text, MAX_PARALLEL)).unwrap_or(1),
            logs_tool_stderr: reader.parse("MCP_TOOL_STDERR", is_log).unwrap_or(false),
            has_loose_arguments: reader.parse("MCP_LOOSE_ARGUMENTS", is_one).unwrap_or(false),
            errors: reader.errors,
        }
    }
}

pub fn check_old_timeout(variables: &DeclaredVariables) -> Option<String> {
    let is_ours = variables.get(OLD_TIMEOUT).is_some_and(|old| !old.is_exported());
    is_ours.then(|| format!("{OLD_TIMEOUT} is not a setting; rename it to MCP_CALL_TIMEOUT"))
}

/// Each variable that was probably meant as a setting, with that.
pub fn near_misses(variables: &Record) -> impl Iterator<Item = String> {
    let is_other = |name: &str| NAMES.split(' ').chain([OLD_TIMEOUT, "MCP_TIMEOUT"]).any(|known| known == name);
    variables.names().filter(move |name| !is_other(name)).filter_map(|name| {
        let lacks_a_word = |known: &&str| {
            let (words, known): (Vec<_>, Vec<_>) = (name.split('_').collect(), known.split('_').collect());
            words.len() > 2 && words.len() + 1 == known.len() && words.iter().all(|word| known.contains(word))
        };
        let meant = text::nearest(&name, NAMES.split(' ')).or_else(|| NAMES.split(' ').find(lacks_a_word))?;
        Some(format!("{name} is not a setting; write {meant}"))
    })
}

struct Reader<'a> {
    variables: &'a Record,
    errors: Vec<String>,
}

impl Reader<'_> {
    /// None if the variable is empty or wrong.
    fn parse<T>(&mut self, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let text = Some(self.variables.text(name)).filter(|text| !text.is_empty())?;
        parse(&text).map_err(|rule| self.errors.push(format!("{name} {rule}"))).ok()
    }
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

fn is_one(text: &str) -> Result<bool, String> {
    matches!(text, "0" | "1").then_some(text == "1").ok_or_else(|| format!("must be 0 or 1, not '{text}'"))
}
