//! `mcp_sandbox`: becomes a program that can reach only the paths that it was given.

use crate::sys::{self, SandboxPolicy};
use crate::util::{log, text};
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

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
    let mut given = Vec::new();
    let (mut policy, program, arguments) = parse(words, &mut given).map_err(|cause| (CANNOT_RUN, cause))?;
    let call_tmpdir = env::var_os("MCP_CALL_TMPDIR").map(PathBuf::from).filter(|path| path.is_absolute());
    let home = home_for(&given, call_tmpdir.as_deref());
    let home = home.map_err(|error| (CANNOT_RUN, format!("cannot make its home folder: {}", text::reason(&error))))?;
    let on_path = env::var_os("PATH").unwrap_or_default();
    let implied = sys::SYSTEM_PATHS.split(' ').map(PathBuf::from).chain(env::split_paths(&on_path));
    policy.read.extend(implied.filter(|path| path.is_absolute()));
    policy.write.extend(call_tmpdir.iter().cloned().chain(["/dev/null".into()]));

    let cannot_enforce = |error| (CANNOT_RUN, format!("it cannot be enforced here: {}", text::reason(&error)));
    let mut command = sys::sandboxed(&policy, program).map_err(cannot_enforce)?;
    command.args(arguments).envs(call_tmpdir.as_ref().map(|path| ("TMPDIR", path)));
    if let Some(home) = home {
        command.env("HOME", home).env_remove("XDG_CONFIG_HOME");
    }
    let error = command.exec();
    let status = if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
    Err((status, format!("cannot run {}: {}", program.display(), text::reason(&error))))
}

/// `given` gets each path both as it was written and as it resolves.
fn parse<'a>(
    mut words: &'a [OsString],
    given: &mut Vec<PathBuf>,
) -> Result<(SandboxPolicy, &'a OsString, &'a [OsString]), String> {
    let mut policy = SandboxPolicy { read: Vec::new(), write: Vec::new(), has_network: false };
    loop {
        words = match (words.first().and_then(|word| word.to_str()), words) {
            (Some("--"), [_, program, arguments @ ..]) => return Ok((policy, program, arguments)),
            (Some("--net"), [_, rest @ ..]) => {
                policy.has_network = true;
                rest
            }
            (Some(option @ ("--read" | "--write")), [_, path, rest @ ..]) => {
                let cannot_use = |error: io::Error| {
                    let is_new = option == "--write" && error.kind() == ErrorKind::NotFound;
                    let fix = if is_new { "; to make a file, give its folder" } else { "" };
                    format!("{option} {}: {}{fix}", path.display(), text::reason(&error))
                };
                given.extend(std::path::absolute(path));
                let path = Path::new(path).canonicalize().map_err(cannot_use)?;
                given.push(path.clone());
                (if option == "--read" { &mut policy.read } else { &mut policy.write }).push(path);
                rest
            }
            _ => return Err(USAGE.into()),
        };
    }
}

/// None to keep the real one. Programs such as git give up on settings that they can see but not read,
/// so this one holds only links to the given dot-files.
fn home_for(given: &[PathBuf], call_tmpdir: Option<&Path>) -> io::Result<Option<PathBuf>> {
    let named = PathBuf::from(env::var_os("HOME").unwrap_or_default());
    let homes: Vec<_> = named.canonicalize().into_iter().flat_map(|real| [real, named.clone()]).collect();
    let is_plain = |path: &&PathBuf| path.iter().all(|part| part != "..");
    let within =
        |path: &PathBuf| Some((homes.iter().find_map(|home| path.strip_prefix(home).ok())?.to_owned(), path.clone()));
    let mut settings: Vec<_> = given.iter().filter(is_plain).filter_map(within).collect();
    settings.retain(|(name, _)| name.as_os_str().as_encoded_bytes().starts_with(b"."));
    let folder = match call_tmpdir {
        _ if homes.first().is_some_and(|home| given.iter().any(|path| home.starts_with(path))) => return Ok(None),
        _ if settings.is_empty() => return Ok(Some(call_tmpdir.unwrap_or("/nonexistent".as_ref()).into())),
        Some(call_tmpdir) => call_tmpdir.join(format!(".home.{}", sys::random())),
        None => return Ok(None),
    };
    // A folder's link then stands for all within it.
    settings.sort();
    settings.dedup_by(|(inner, _), (outer, _)| inner.starts_with(outer));
    for (name, target) in settings {
        let link = folder.join(name);
        link.parent().map_or(Ok(()), fs::create_dir_all)?;
        std::os::unix::fs::symlink(target, link)?;
    }
    Ok(Some(folder))
}
