//! `MCP_TRACE_FILE`: every message both ways, as a line of JSON.

use crate::sys::clock;
use crate::util::{json, log, text};
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

pub struct Trace(Option<File>);

impl Trace {
    pub fn open(path: Option<&Path>) -> Trace {
        let open = |path| {
            // A FIFO that nobody reads must not hold up the server.
            let file =
                File::options().append(true).create(true).mode(0o600).custom_flags(libc::O_NONBLOCK).open(path)?;
            if file.metadata()?.is_file() {
                file.set_permissions(Permissions::from_mode(0o600))?;
            }
            Ok(file)
        };
        Trace(path.and_then(|path| open(path).inspect_err(report).ok()))
    }

    /// A line that is not JSON goes under `text`.
    pub fn record(&mut self, direction: &str, line: &[u8]) {
        let Some(file) = &mut self.0 else { return };
        let content = match str::from_utf8(line).ok().filter(|line| {
            json::count_values(line.as_bytes()) <= json::MAX_VALUES
                && serde_json::from_str::<serde_json::Value>(line).is_ok()
        }) {
            Some(line) => format!("\"message\":{}", line.replace('\r', "")),
            None => format!("\"text\":{}", json::text(&text::decode(line).into())),
        };
        let entry = format!("{{\"time\":\"{}\",\"direction\":\"{direction}\",{content}}}\n", clock::utc());
        if file.write_all(entry.as_bytes()).inspect_err(report).is_err() {
            self.0 = None;
        }
    }
}

fn report(error: &io::Error) {
    log::tell(&format!("cannot write MCP_TRACE_FILE: {}", text::reason(error)));
}
