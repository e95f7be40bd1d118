//! `mcp_sandbox`: becomes a program that can reach only the paths that it was given.

use crate::sys::{self, SandboxPolicy};
use crate::util::{log, text};
use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

const USAGE: &str = "usage: mcp_sandbox [--read PATH]... [--write PATH]... [--net] -- COMMAND...";
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Returns only if the program did not run.
pub fn run(words: &[OsString]) -> u8 {
    let Err((status, cause)) = become_program(words);
    log::raw(format!("mcp_sandbox: {cause}\n"));
    status
}

fn become_program(words: &[OsString]) -> Result<std::convert::Infallible, (u8, String)> {
    let (mut policy, program, arguments) = parse(words).map_err(|cause| (CANNOT_RUN, cause))?;
    let has_home = env::var_os("HOME").is_some_and(|home| shows_settings(&policy, home.as_ref()));
    let call_tmpdir = env::var_os("MCP_CALL_TMPDIR").map(PathBuf::from).filter(|path| path.is_absolute());
    let on_path = env::var_os("PATH").unwrap_or_default();
    let implied = sys::SYSTEM_PATHS.split(' ').map(PathBuf::from).chain(env::split_paths(&on_path));
    policy.read.extend(implied.filter(|path| path.is_absolute()));
    policy.write.extend(call_tmpdir.iter().cloned().chain(["/dev/null".into()]));

    let cannot_enforce = |error| (CANNOT_RUN, format!("it cannot be enforced here: {}", text::reason(&error)));
    let mut command = sys::sandboxed(&policy, program).map_err(cannot_enforce)?;
    command.args(arguments).envs(call_tmpdir.as_ref().map(|path| ("TMPDIR", path)));
    // Programs such as git give up on settings that they can see but not read.
    if !has_home {
        command.env("HOME", call_tmpdir.unwrap_or("/nonexistent".into())).env_remove("XDG_CONFIG_HOME");
    }
    let error = command.exec();
    let status = if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
    Err((status, format!("cannot run {}: {}", program.display(), text::reason(&error))))
}

fn parse(mut words: &[OsString]) -> Result<(SandboxPolicy, &OsString, &[OsString]), String> {
    let mut policy = SandboxPolicy { read: Vec::new(), write: Vec::new(), has_network: false };
    loop {
        words = match (words.first().and_then(|word| word.to_str()), words) {
            (Some("--"), [_, program, arguments @ ..]) => return Ok((policy, program, arguments)),
            (Some("--net"), [_, rest @ ..]) => {
                policy.has_network = true;
                rest
            }
            (Some(option @ ("--read" | "--write")), [_, path, rest @ ..]) => {
                let cannot_use = |error| format!("{option} {}: {}", path.display(), text::reason(&error));
                let path = Path::new(path).canonicalize().map_err(cannot_use)?;
                (if option == "--read" { &mut policy.read } else { &mut policy.write }).push(path);
                rest
            }
            _ => return Err(USAGE.into()),
        };
    }
}

/// Whether a given path is the home folder, holds it, or is one of its dot-files.
fn shows_settings(policy: &SandboxPolicy, home: &Path) -> bool {
    let Ok(home) = home.canonicalize() else { return false };
    let is_dot_file =
        |path: &PathBuf| path.strip_prefix(&home).is_ok_and(|rest| rest.to_string_lossy().starts_with('.'));
    policy.read.iter().chain(&policy.write).any(|path| home.starts_with(path) || is_dot_file(path))
}
