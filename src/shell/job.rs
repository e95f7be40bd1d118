//! What a worker is told: its streams, its variables and its command.

use super::syntax::{quote, quote_path};
use super::{COMPLETER, Endpoint, MAX_INLINE, ROUTER, Script, frame, shorten, write_file};
use std::io;
use std::path::{Path, PathBuf};

/// What the smallest pipe holds, less room for the `point_output` before it.
const MAX_JOB: usize = 3072;

/// It gets the arguments as one more word.
pub enum Command {
    Function(String),
    /// The script's router, for this tool.
    Router(String),
    /// The script's `mcp_complete`, for this parameter of this prompt or resource.
    Completer {
        name: String,
        parameter: String,
    },
    Program {
        path: PathBuf,
        word: String,
    },
}

/// A call's arguments and variables, as short code that any of its jobs can run.
pub struct Inputs {
    arguments: String,
    variables: String,
}

impl Inputs {
    /// `variables` comes from `variables::parameters`. What is long goes in files in `call_dir`.
    pub fn new(json: &str, variables: String, call_dir: &Path) -> io::Result<Inputs> {
        let word = (json.len() <= MAX_INLINE).then(|| quote(json)).filter(|word| word.len() <= 2 * MAX_INLINE);
        let arguments = match word {
            Some(word) => word,
            None => format!("$(<{})", write_file(call_dir, "arguments", json.as_bytes())?),
        };
        Ok(Inputs { arguments, variables: shorten(variables, MAX_INLINE, call_dir, "variables")? })
    }
}

/// A worker's first message, which it obeys while it waits for its job.
pub fn point_output(pipe: &Endpoint, script: &Script) -> String {
    frame(&redirect(pipe, 1, " 2>&1", script))
}

/// Code that fails unless it leaves `pipe` at `fd`.
fn redirect(pipe: &Endpoint, fd: i32, copies: &str, script: &Script) -> String {
    let streams = pipe.redirection(fd) + copies;
    let code =
        if script.defines("exec") { format!("_mcp_redirect {}", quote(streams)) } else { format!("\\exec {streams}") };
    // In place of a FIFO that has been removed, Bash makes a file, and the output would be lost.
    if pipe.is_fifo { format!("{code}&&[[ -p /dev/fd/{fd} ]]") } else { code }
}

pub struct Job<'a> {
    /// Comes back in the job's notices.
    pub id: u64,
    pub command: &'a Command,
    pub inputs: &'a Inputs,
    pub call_dir: &'a Path,
    /// With None, it goes with stdout.
    pub stderr: Option<&'a Endpoint>,
    /// The tool's name, and where the hook's output goes.
    pub before_hook: Option<(&'a str, &'a Endpoint)>,
    pub wants_progress: bool,
    /// Whether the worker is to say so as the command returns, ahead of its exit.
    pub reports_return: bool,
    pub errexit: bool,
    /// For `mcp_supports`.
    pub capabilities: &'a [String],
}

impl Job<'_> {
    pub fn encode(&self, script: &Script) -> io::Result<String> {
        let mut code =
            self.stderr.map(|pipe| redirect(pipe, 2, "", script) + "||builtin exit 129\n").unwrap_or_default();
        code += &format!("_mcp_job_id={} _mcp_call_dir={}", self.id, quote_path(self.call_dir));
        code.extend([" MCP_CALL_TMPDIR=$_mcp_call_dir/tmp _mcp_arguments=", &self.inputs.arguments]);
        if self.wants_progress {
            code += " _mcp_wants_progress=1";
        }
        if self.reports_return {
            code += " _mcp_reports_return=1";
        }
        if !self.capabilities.is_empty() {
            code.extend([" _mcp_capabilities=", &quote(self.capabilities.join(" "))]);
        }
        let flags = &script.flags_for_tools;
        // The lane has set our ERR trap, and `errtrace` to pass it down.
        let untrap =
            if script.has_errtrace { "builtin trap - ERR;builtin set" } else { "builtin trap - ERR;builtin set +E" };
        let set = if self.errexit && self.before_hook.is_none() { "builtin set -e" } else { untrap };
        code.extend(["\n", set, " -- ", &self.command_words()]);
        let mut prepare = self.inputs.variables.clone();
        if self.errexit && self.before_hook.is_some() {
            prepare += "\n_mcp_trap_errors;builtin set -e";
        }
        if !flags.is_empty() {
            prepare += &format!("\nbuiltin set -{flags}");
        }
        code += &match self.before_hook {
            None => format!("\n{prepare}"),
            // Put off, so that the hook cannot change a parameter by accident.
            Some((tool, output)) => format!(
                "\n_mcp_tool={} _mcp_hook_output={} _mcp_hook_flags={flags};_mcp_prepare(){{ ((1))\n{prepare}\n}}",
                quote(tool),
                quote_path(&output.path)
            ),
        };
        Ok(frame(&shorten(code, MAX_JOB, self.call_dir, &format!("job{}", self.id))?))
    }

    fn command_words(&self) -> String {
        match self.command {
            Command::Function(name) => quote(name),
            Command::Router(tool) => format!("{ROUTER} {}", quote(tool)),
            Command::Completer { name, parameter } => format!("{COMPLETER} {} {}", quote(name), quote(parameter)),
            Command::Program { path, word } => {
                // A hook may leave an EXIT trap, which needs the shell to outlive the program.
                let exec = if self.before_hook.is_some() { "" } else { "builtin exec " };
                format!("{exec}{} {}", quote_path(path), quote(word))
            }
        }
    }
}
