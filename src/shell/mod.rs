//! All that Rust knows of Bash: the messages, the quoting, and the Bash that a running helper needs.
//!
//! The shell writes records, and reads Bash in which all data is quoted. Nothing outside
//! this folder writes Bash, or knows a private name of the shim.

mod answer;
mod job;
mod notice;
mod order;
mod record;
mod request;
mod script;
mod syntax;
pub mod variables;

pub use answer::Answer;
pub use job::{Command, Inputs, Job, point_output};
pub use notice::{Caller, ErrorSite, Level, Notice, ProgressReport, Ticket};
pub use order::{Direction, Endpoint, LanePipes, Order, Report};
pub use record::{Record, Records};
pub use request::{Field, Request};
pub use script::{BEFORE_HOOK, COMPLETER, Declaration, DeclaredVariables, Mode, ROUTER, Script};
pub use syntax::is_identifier;

use crate::util::files;
use std::io;
use std::path::Path;

/// The version, and a checksum of this folder and the shim. The shim has the same, and each refuses any other.
pub const STAMP: &str = concat!(env!("CARGO_PKG_VERSION"), "+@WIRE@");

/// The server that `self-test` tries.
pub const TEST_SERVER: &str = include_str!("self_test.sh");

/// Longer code goes by file: a message must fit in the smallest pipe, and Bash 3.2 reads a pipe a byte at a time.
const MAX_INLINE: usize = 1024;

/// Five digits of length, then the code. Bash counts characters, so it must be ASCII.
fn frame(code: &str) -> String {
    format!("{:05}{code}\n", code.len() + 1)
}

/// At most about `most` bytes of Bash that do what `code` does.
fn shorten(code: String, most: usize, folder: &Path, name: &str) -> io::Result<String> {
    if code.len() <= most { Ok(code) } else { Ok(format!("builtin . {}", write_file(folder, name, code.as_bytes())?)) }
}

/// Returns the file's path, quoted.
fn write_file(folder: &Path, name: &str, content: &[u8]) -> io::Result<String> {
    let path = folder.join(name);
    files::write_private(&path, content)?;
    Ok(syntax::quote_path(&path))
}
