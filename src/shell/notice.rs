//! What the processes of a call tell us without waiting.

use super::{Record, Records, Script};
use crate::sys;
use crate::util::text;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub enum Notice {
    /// Wants a `Ticket`.
    Knock,
    /// Is done with the pipes that `Ticket::Granted` gave it.
    Release,
    BeforeHookReturned {
        status: i32,
    },
    /// The command has returned. Comes after `Stray` if the worker has a trap yet to run.
    Returned {
        status: i32,
    },
    Progress {
        job: u64,
        report: ProgressReport,
    },
    Stderr {
        line: String,
    },
    Unwritable {
        path: PathBuf,
    },
    Errexit {
        job: u64,
        site: ErrorSite,
    },
    Log {
        job: u64,
        level: Level,
        message: String,
    },
    ResourceChanged {
        uri: String,
    },
    /// A helper waits with a question, in files that have this key in their names.
    Question {
        job: u64,
        key: u64,
    },
    Stray,
}

/// The severity of `mcp_notify`, as syslog has them.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Level(usize);

impl Level {
    pub const NAMES: [&str; 8] = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];
    pub const INFO: Level = Level(1);

    pub fn named(name: &str) -> Option<Level> {
        Level::NAMES.iter().position(|known| *known == name).map(Level)
    }

    pub fn name(self) -> &'static str {
        Level::NAMES[self.0]
    }
}

/// The call that started this helper, and the way to the helper that runs it.
pub struct Caller {
    pub call_dir: PathBuf,
    job: u64,
    notices: i32,
}

impl Caller {
    pub(super) fn decode(record: &Record) -> Option<Caller> {
        Some(Caller {
            call_dir: record.path("call_dir")?,
            job: record.number("job")?,
            notices: record.number("notices")?,
        })
    }

    pub fn announce_question(&self, key: u64) -> io::Result<()> {
        sys::duplicate(self.notices)?.write_all(format!("\0\0question\0job={}\0key={key}\0\0", self.job).as_bytes())
    }
}

/// The command at which errexit ended a tool.
pub struct ErrorSite {
    pub function: String,
    /// None if it was a function's `return`, where Bash does not name the call.
    pub command: Option<String>,
    /// `PIPESTATUS`, with spaces between.
    pub statuses: String,
    file: String,
    line: usize,
}

impl ErrorSite {
    /// `FILE:LINE`, unless Bash may have got it wrong, as it often does before 5.0.
    pub fn place(&self, script: &Script) -> Option<String> {
        let has_command = || {
            let source = Path::new(&self.file).is_file().then(|| std::fs::read(&self.file).ok())??;
            let line = text::decode(source.split(|byte| *byte == b'\n').nth(self.line.checked_sub(1)?)?);
            Some(line.contains(self.command.as_ref()?.split(' ').next()?))
        };
        (script.bash_version >= 500 || has_command()?).then(|| format!("{}:{}", self.file, self.line))
    }
}

/// The arguments of `mcp_progress`.
pub struct ProgressReport {
    pub done: String,
    pub total: String,
    pub message: String,
}

impl Notice {
    /// `call_dir` is where a long notice may have been stored.
    pub fn decode(record: Record, call_dir: Option<&Path>) -> Option<Notice> {
        let text = |name| record.text(name).into_owned();
        Some(match record.kind.as_str() {
            "knock" => Notice::Knock,
            "release" => Notice::Release,
            "hook" => Notice::BeforeHookReturned { status: record.number("status")? },
            "returned" => Notice::Returned { status: record.number("status")? },
            "progress" => {
                let report = ProgressReport { done: text("done"), total: text("total"), message: text("message") };
                Notice::Progress { job: record.number("job")?, report }
            }
            "stderr" => Notice::Stderr { line: text("line") },
            "log" => Notice::Log {
                job: record.number("job")?,
                level: Level::named(&text("level"))?,
                message: text("message"),
            },
            "changed" => Notice::ResourceChanged { uri: text("uri") },
            "question" => Notice::Question { job: record.number("job")?, key: record.number("key")? },
            "unwritable" => Notice::Unwritable { path: record.path("path")? },
            "errexit" => {
                let is_return = |command: &String| command.split(' ').next() == Some("return");
                let (function, command) = (text("function"), Some(text("command")).filter(|it| !is_return(it)));
                let site = ErrorSite {
                    function,
                    command,
                    statuses: text("statuses"),
                    file: text("file"),
                    line: record.number("line")?,
                };
                Notice::Errexit { job: record.number("job")?, site }
            }
            "stored" => {
                let path = call_dir?.join(stored_name(record.number("key")?));
                let stored = std::fs::read(&path).ok()?;
                let _ = std::fs::remove_file(path);
                return Notice::decode(Records::of(stored).next()?, None);
            }
            _ => Notice::Stray,
        })
    }
}

pub(super) fn stored_name(key: u64) -> String {
    format!("notice.{key}")
}

/// One byte, so that each asker reads a whole one.
#[derive(Clone, Copy)]
pub enum Ticket {
    Granted = b'y' as isize,
    /// The asker is to start a helper of its own.
    Refused = b'n' as isize,
}
