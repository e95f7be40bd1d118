//! mcpserver_core: the helper behind `mcpserver_core.sh`, which serves Bash functions
//! as Model Context Protocol tools. MIT licence; copyright the mcpserver_core authors.
//!
//! The shell forks itself and runs functions. This program decides everything else.

#![deny(unsafe_code)]

mod modes;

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

use crate::util::{json, log};
use std::process::ExitCode;

/// The shim carries the same stamp, and each refuses any other.
const VERSION: &str = env!("CARGO_PKG_VERSION");

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    let texts: Vec<_> = words.iter().map(|word| word.to_str().unwrap_or_default()).collect();
    let done = match texts[..] {
        ["--version"] => return modes::print(&format!("mcpserver_core {VERSION}\n")),
        _ if !json::is_faithful() => Err("rebuild this helper with the serde_json features \
            preserve_order and arbitrary_precision"
            .to_owned()),
        ["engine" | "ask" | "sweep" | "expire", stamp, ..] if stamp != VERSION => {
            Err(format!("this helper is version {VERSION}, but the shim is version {stamp}"))
        }
        ["engine", _, client, _] => modes::engine(client, words[3].as_ref()),
        ["ask", _] => return modes::ask(),
        ["sweep", _, _] => return modes::sweep(words[2].as_ref()),
        ["expire", _, pid] => return modes::expire(pid),
        _ => Err("this is the helper that mcpserver_core.sh starts. \
            Source that file in a Bash script, and run the script."
            .to_owned()),
    };
    if let Err(message) = &done {
        log::tell(message);
    }
    log::flush();
    ExitCode::from(if done.is_ok() { 0 } else { 2 })
}
