//! The `MCP_*` variables of the script, checked.

use crate::shell::Record;
use std::path::PathBuf;
use std::time::Duration;

/// Each call takes several of the 1,024 descriptors that `select` can watch.
const MAX_PARALLEL: usize = 32;

pub struct Settings {
    /// These two are None while they have their default names.
    pub tools_file: Option<PathBuf>,
    pub config_file: Option<PathBuf>,
    pub tools_dir: Option<PathBuf>,
    pub log_files: Vec<PathBuf>,
    pub logs_to_stderr: bool,
    pub timeout: Option<Duration>,
    pub max_output: Option<usize>,
    pub max_parallel: usize,
    pub logs_tool_stderr: bool,
    pub errors: Vec<String>,
}

impl Settings {
    pub fn read(variables: &Record) -> Settings {
        let path = |name: &str, default: &str| variables.path(name).filter(|path| path.as_os_str() != default);
        let mut reader = Reader { variables, errors: Vec::new() };
        Settings {
            tools_file: path("MCP_TOOLS_LIST_FILE", "tools.json"),
            config_file: path("MCP_CONFIG_FILE", "config.json"),
            tools_dir: variables.path("MCP_TOOLS_DIR"),
            log_files: ["MCP_LOG_FILE", "MCP_EXTRA_LOG_FILE"]
                .iter()
                .filter_map(|name| path(name, "/dev/null"))
                .collect(),
            logs_to_stderr: variables.text("MCP_LOG_STDERR") == "1",
            timeout: reader.parse("MCP_TOOL_TIMEOUT", seconds),
            max_output: reader.parse("MCP_MAX_OUTPUT_BYTES", |text| count(text, usize::MAX)),
            max_parallel: reader.parse("MCP_MAX_PARALLEL", |text| count(text, MAX_PARALLEL)).unwrap_or(1),
            logs_tool_stderr: reader.parse("MCP_TOOL_STDERR", is_log).unwrap_or(false),
            errors: reader.errors,
        }
    }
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
