//! mcpserver_core: the helper behind `mcpserver_core.sh`, which serves Bash functions
//! as Model Context Protocol tools. MIT licence; copyright the mcpserver_core authors.
//!
//! The shell forks itself and runs functions. This program decides everything else.

#![deny(unsafe_code)]

mod cli;

mod mcp;

mod dispatch;

mod catalog;

mod exec;

mod shell;

mod schema;

mod util;

#[allow(unsafe_code)]
mod sys;

use catalog::Catalog;
use dispatch::{Dispatcher, Engine};
use exec::group::{self, Group, Groups, Session};
use exec::nesting::Marker;
use exec::{Runner, ServerShell, call_dir};
use shell::{Mode, Records, Request, STAMP};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;
use util::{json, log, text};

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    let texts: Vec<_> = words.iter().map(|word| word.to_str().unwrap_or_default()).collect();
    let status = match texts[..] {
        ["--version"] => Ok(print(concat!("mcpserver_core ", env!("CARGO_PKG_VERSION"), "\n"))),
        _ if !json::is_faithful() => {
            Err("rebuild this helper with the serde_json features preserve_order and arbitrary_precision".to_owned())
        }
        ["sandbox", STAMP, ..] => Ok(exec::sandbox::run(&words[2..])),
        ["rows", STAMP, ref fields @ ..] => Ok(rows(fields)),
        ["engine" | "sandbox" | "rows" | "answer" | "sweep" | "expire", stamp, ..] if stamp != STAMP => {
            Err(format!("this helper is version {STAMP}, but the shim is version {stamp}"))
        }
        ["engine", _, stdout, _] => {
            run_engine(stdout, words[3].as_ref()).map_err(|error| format!("cannot start: {}", text::reason(&error)))
        }
        ["answer", _] => Ok(answer()),
        ["sweep", _, _] => Ok(sweep(words[2].as_ref())),
        ["expire", _, pid, _] => Ok(expire(pid, words[3].as_ref())),
        _ => Err("this is the helper that mcpserver_core.sh starts. Source that file in a Bash script.".to_owned()),
    };
    let status = status.map_err(|message| log::tell(&message)).unwrap_or(2);
    log::flush();
    status.into()
}

/// Serves, or does the one thing that a public function or a command line asks.
/// `stdout` is the descriptor of the shell's stdout; ours is the lifeline.
fn run_engine(stdout: &str, tmpdir: &Path) -> io::Result<u8> {
    let session = Session::current();
    sys::detach();
    let (stdout, signals) = (sys::duplicate(stdout.parse().unwrap_or(-1))?, sys::catch_signals()?);
    let (mut shell, script) = ServerShell::greet(tmpdir)?;
    let script = Rc::new(script);
    let catalog = Catalog::new(script.clone(), |names| shell.inspect(names));
    let absolute = |paths: &[PathBuf]| paths.iter().map(|path| script.current_dir.join(path)).collect::<Vec<_>>();
    log::configure(
        absolute(&catalog.settings.log_files),
        catalog.settings.logs_to_stderr,
        absolute(&script.unwritable_logs),
    );
    let operand = |index: usize| script.operands.get(index).map(String::as_str);
    let is_diagnosis = script.mode == Mode::Cli && matches!(operand(0), Some("check" | "self-test"));
    if !catalog.startup_errors.is_empty() && !is_diagnosis {
        catalog.startup_errors.iter().for_each(|error| log::tell(error));
        shell.dismiss(1, None, &script);
        return Ok(0);
    }
    let outer_call_dir = script.outer_call_dir.as_deref().filter(|path| call_dir::is_named_like_one(path));
    let _marker = outer_call_dir.and_then(|call_dir| Marker::place(call_dir, &shell.prefix));
    let (prefix, uses_fifos) = (shell.prefix.clone(), shell.uses_fifos);
    let runner = Runner::new(shell, script.clone(), session, catalog.settings.max_parallel);
    let mut engine = Engine::new(Dispatcher::new(catalog, runner), stdout, signals);
    let first = operand(0).unwrap_or_default();
    let status = match &script.mode {
        Mode::Serve => {
            mcp::serve(&mut engine);
            0
        }
        Mode::Cli if script.operands == ["self-test"] => cli::self_test::run(&mut engine, &prefix, uses_fifos),
        Mode::Cli => cli::commands::run(&mut engine),
        Mode::ProcessRequest => cli::functions::process_request(&mut engine, first),
        Mode::Validate => cli::functions::validate(&mut engine, first, operand(1).unwrap_or_default()),
        Mode::Handle(method) => cli::functions::handle(&mut engine, method, first, operand(1)),
    };
    engine.finish(status);
    Ok(0)
}

/// Answers one request from a shell that no running helper answers.
fn answer() -> u8 {
    let mut bytes = Vec::new();
    let record = io::stdin().read_to_end(&mut bytes).ok().and_then(|_| Records::of(bytes).next());
    let answer = match record.map(Request::decode) {
        Some(Ok(Request::Question { function, words, caller })) => {
            catalog::form::ask(&function, &words, caller.as_ref())
        }
        Some(request) => exec::requests::answer(request),
        None => return 1,
    };
    print(&answer.into_code())
}

fn rows(fields: &[&str]) -> u8 {
    exec::rows::convert(fields).map(|rows| print(&rows)).unwrap_or_else(|(status, cause)| {
        log::raw(format!("mcp_rows: {cause}\n"));
        status
    })
}

/// Cleans up after a helper that was killed.
fn sweep(prefix: &Path) -> u8 {
    sys::ignore_signals();
    call_dir::sweep(prefix, Session::current(), group::GRACE);
    0
}

/// Gives the script's EXIT trap its grace. Returns 3 if it had to be killed.
fn expire(pid: &str, prefix: &Path) -> u8 {
    sys::ignore_signals();
    let session = Session::current();
    if std::env::args_os()
        .next()
        .is_some_and(|own| own.as_encoded_bytes().starts_with(prefix.as_os_str().as_encoded_bytes()))
    {
        call_dir::sweep(prefix, session, group::GRACE);
    }
    let Some(trap) = pid.parse().ok().and_then(|pid| Group::led_by(pid, session)) else { return 0 };
    if group::wait_until(group::GRACE, || !trap.leader_lives()) {
        return 0;
    }
    Groups::new(session, [trap]).kill_and_wait();
    3
}

fn print(text: &str) -> u8 {
    let mut stdout = io::stdout();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).is_err().into()
}
