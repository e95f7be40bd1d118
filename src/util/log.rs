//! The log, and everything else that goes to stderr. Neither may ever stop the server.

use crate::sys;
use crate::util::writer::StreamWriter;
use std::cell::{OnceCell, RefCell};
use std::fmt;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

thread_local! {
    /// The log files, and whether lines are mirrored to stderr.
    static TARGETS: OnceCell<(Vec<PathBuf>, bool)> = const { OnceCell::new() };
    static UNWRITABLE: RefCell<Vec<PathBuf>> = const { RefCell::new(Vec::new()) };
    static STDERR: RefCell<Option<StreamWriter>> = RefCell::new(sys::duplicate(2).ok().map(StreamWriter::new));
}

/// `unwritable` are the files that have been reported already.
pub fn configure(files: Vec<PathBuf>, mirrors_to_stderr: bool, unwritable: Vec<PathBuf>) {
    UNWRITABLE.set(unwritable);
    // A host may give us a socket for stderr, which cannot be opened by a path.
    let is_stderr =
        |path: &PathBuf| ["/dev/stderr", "/dev/stdout", "/dev/fd/2"].iter().any(|name| path.as_os_str() == *name);
    let (streams, files): (Vec<_>, _) = files.into_iter().partition(is_stderr);
    TARGETS.with(|targets| drop(targets.set((files, mirrors_to_stderr || !streams.is_empty()))));
}

pub fn info(message: fmt::Arguments) {
    write("INFO", message);
}

pub fn warn(message: fmt::Arguments) {
    write("WARN", message);
}

pub fn error(message: fmt::Arguments) {
    write("ERROR", message);
}

pub fn write(level: &str, message: fmt::Arguments) {
    TARGETS.with(|targets| {
        let Some((files, mirror)) = targets.get().filter(|(files, mirror)| *mirror || !files.is_empty()) else {
            return;
        };
        // A client's text must not be able to forge a line.
        let message = message.to_string().replace('\n', "\\n").replace('\r', "\\r").replace('\0', "\\0");
        let line = format!("[{}] [{level}] {message}\n", sys::timestamp());
        for path in files {
            let file = File::options()
                .append(true)
                .create(true)
                .mode(0o600)
                .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
                .open(path);
            if file.and_then(|mut file| file.write_all(line.as_bytes())).is_err() {
                report_unwritable(path);
            }
        }
        if *mirror {
            raw(line);
        }
    });
}

/// Once for each file.
pub fn report_unwritable(path: &Path) {
    if !UNWRITABLE.with_borrow(|reported| reported.iter().any(|known| known == path)) {
        UNWRITABLE.with_borrow_mut(|reported| reported.push(path.into()));
        raw(format!("mcp: cannot write log file {}\n", path.display()));
    }
}

/// Tells the server's author or operator something, whatever the log settings.
pub fn tell(message: &str) {
    raw(format!("mcpserver_core: {message}\n"));
}

/// While nobody reads stderr, text is dropped rather than piled up.
pub fn raw(text: String) {
    with_stderr(|stderr| {
        if !stderr.is_congested() {
            stderr.send(text);
        }
    });
}

pub fn is_flushed() -> bool {
    STDERR.with_borrow(|stderr| stderr.as_ref().is_none_or(StreamWriter::is_flushed))
}

pub fn with_stderr(action: impl FnOnce(&mut StreamWriter)) {
    STDERR.with_borrow_mut(|stderr| stderr.as_mut().map(action));
}

/// Writes what is left for stderr, for as long as its reader keeps taking some.
pub fn flush() {
    with_stderr(|stderr| {
        while !stderr.is_flushed() {
            let mut poll = sys::Poll::new();
            poll.until(Some(Instant::now() + Duration::from_millis(200)));
            stderr.watch(&mut poll);
            poll.sleep();
            if !stderr.resume(&poll) {
                stderr.abandon();
            }
        }
    });
}
