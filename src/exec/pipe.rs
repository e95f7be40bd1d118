//! A pipe between us and a process of the shell, which opens its end by a path.

use crate::shell::bash;
use crate::sys;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::LazyLock;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    FromShell,
    ToShell,
    /// The shell reads and writes; we only write.
    Both,
}

pub struct Pipe {
    /// Never blocks.
    pub ours: File,
    /// Held so that the pipe does not look closed before the shell has opened it.
    pub theirs: Option<File>,
    pub path: PathBuf,
    direction: Direction,
    is_fifo: bool,
}

impl Pipe {
    /// A FIFO at that path or, with none, a pipe that is reached through /proc.
    pub fn new(direction: Direction, fifo: Option<PathBuf>) -> io::Result<Pipe> {
        static PID: LazyLock<u32> = LazyLock::new(std::process::id);
        let (reader, writer) = match &fifo {
            None => sys::pipe()?,
            Some(path) => {
                sys::make_fifo(path)?;
                let open =
                    |write: bool| File::options().read(!write).write(write).custom_flags(libc::O_NONBLOCK).open(path);
                (open(false)?, open(true)?)
            }
        };
        let (ours, theirs) = if direction == Direction::FromShell { (reader, writer) } else { (writer, reader) };
        sys::set_nonblocking(&ours)?;
        let is_fifo = fifo.is_some();
        let path = fifo.unwrap_or_else(|| format!("/proc/{}/fd/{}", *PID, ours.as_raw_fd()).into());
        Ok(Pipe { ours, theirs: Some(theirs), path, direction, is_fifo })
    }

    /// The Bash that opens the shell's end as this descriptor.
    pub fn redirection(&self, fd: i32) -> String {
        let path = bash::quote_path(&self.path);
        let operator = match self.direction {
            Direction::FromShell => ">>",
            Direction::ToShell => "<",
            Direction::Both => "<>",
        };
        // Opening a FIFO both ways first keeps the real open from blocking if we have died.
        let first = if self.is_fifo { format!("{fd}<>{path} ") } else { String::new() };
        format!("{first}{fd}{operator}{path}")
    }

    /// Where a FIFO was removed before the shell came to it, the shell has opened a new file.
    pub fn is_in_place(&self) -> bool {
        self.path.metadata().is_ok_and(|file| file.file_type().is_fifo())
    }

    /// Of a pipe that we write to: how much is still to be read.
    pub fn unread(&self) -> usize {
        self.theirs.as_ref().map_or(0, sys::unread)
    }

    /// Of a pipe that we read: whether any other process can still write. May drop a byte.
    pub fn has_writers(&mut self) -> bool {
        self.theirs = None;
        self.ours.read(&mut [0]).ok() != Some(0)
    }
}
