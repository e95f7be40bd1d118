//! The reasons for which the shim starts this program.

use crate::catalog::{Catalog, call};
use crate::dispatch::engine::Engine;
use crate::exec::group::{Group, Groups, Session};
use crate::exec::nesting::Marker;
use crate::exec::shell::Shell;
use crate::exec::{ask, group, root};
use crate::mcp::protocol::{Message, Request};
use crate::shell::setup::Setup;
use crate::util::framing::Records;
use crate::util::{json, log, words};
use crate::{cli, sys};
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::ExitCode;

/// Serves, or does the one thing that a public function or a command line asks.
/// `client` is the descriptor of the shell's stdout; ours is the lifeline.
pub fn engine(client: &str, tmpdir: &Path) -> Result<(), String> {
    let session = Session::current();
    sys::detach();
    let start = || {
        let client = sys::duplicate(client.parse().unwrap_or(-1))?;
        let signals = sys::catch_signals()?;
        let (shell, lists) = Shell::greet(tmpdir)?;
        io::Result::Ok((client, signals, shell, lists))
    };
    let (client, signals, mut shell, lists) =
        start().map_err(|error| format!("cannot start: {}", words::reason(&error)))?;
    let setup = Setup::parse(lists);
    shell.chain_exit_trap(&setup.exit_trap);
    log::configure(&setup.log_files, setup.logs_to_stderr);
    let catalog = Catalog::new(&setup);
    let is_check = setup.mode == "cli" && setup.operands.first().is_some_and(|word| word == "check");
    if !catalog.mistakes.is_empty() && !is_check {
        catalog.mistakes.iter().for_each(|mistake| log::tell(mistake));
        shell.dismiss(1, None);
        return Ok(());
    }
    let outer_root = setup.outer_root.as_deref().filter(|path| root::is_named_like_one(path));
    let _marker = outer_root.and_then(|root| Marker::place(root, &shell.prefix));
    let mut engine = Engine::new(&setup, catalog, shell, session, client, signals);
    let status = match setup.mode.as_str() {
        "serve" => engine.serve(),
        "cli" => cli::run(&mut engine, &setup),
        function => direct(&mut engine, function, &setup.operands),
    };
    engine.finish(status);
    Ok(())
}

/// One of the public functions that need the catalog.
fn direct(engine: &mut Engine, function: &str, operands: &[String]) -> u8 {
    let operand = |index| operands.get(index).map_or("", String::as_str);
    match function {
        "request" => engine.server.receive(operand(0).as_bytes()),
        "validate" => {
            engine.load_catalog();
            let Err(diagnostic) = call::check_text(&engine.server.catalog, operand(0), operand(1)) else {
                return 0;
            };
            engine.print(diagnostic);
            return 1;
        }
        method => {
            let Ok(id) = json::parse(operand(0)) else {
                log::tell(&format!("the id must be JSON, and {} is not", words::clip(operand(0), 80)));
                return 2;
            };
            let params = operands.get(1).map_or(Ok(serde_json::json!({})), json::parse);
            let request = Request { id, method: method.into(), params: params.unwrap_or_default() };
            engine.server.accept(Message::Request(request), 0);
        }
    }
    engine.run(Some);
    0
}

/// Answers one question from a shell that has no running engine to ask.
pub fn ask() -> ExitCode {
    let mut bytes = Vec::new();
    let question = io::stdin().read_to_end(&mut bytes).ok().and_then(|_| Records::of(bytes).next_list());
    question.map_or(ExitCode::FAILURE, |question| print(&ask::answer(&question)))
}

/// Cleans up after an engine that was killed.
pub fn sweep(prefix: &Path) -> ExitCode {
    sys::ignore_signals();
    root::sweep(prefix, Session::current(), group::GRACE);
    ExitCode::SUCCESS
}

/// Gives the author's EXIT handler its grace. Fails if it had to be killed.
pub fn expire(pid: &str) -> ExitCode {
    sys::ignore_signals();
    let session = Session::current();
    let Some(handler) = pid.parse().ok().and_then(|pid| Group::led_by(pid, session)) else {
        return ExitCode::SUCCESS;
    };
    if group::wait_until(group::GRACE, || !handler.leader_lives()) {
        return ExitCode::SUCCESS;
    }
    Groups::new(session, [handler]).kill_and_wait();
    ExitCode::from(3)
}

pub fn print(text: &str) -> ExitCode {
    ExitCode::from(u8::from(io::stdout().write_all(text.as_bytes()).is_err()))
}
