//! A pipe between us and a process of the shell, which opens its end by a path.

use crate::shell::{Direction, Endpoint};
use crate::sys;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::LazyLock;

pub struct Pipe {
    /// Never blocks.
    pub ours: File,
    /// Held so that the pipe does not look closed before the shell has opened it.
    pub theirs: Option<File>,
    pub endpoint: Endpoint,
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
        let (ours, theirs) = if direction == Direction::ToShell { (writer, reader) } else { (reader, writer) };
        sys::set_nonblocking(&ours)?;
        let is_fifo = fifo.is_some();
        let path = fifo.unwrap_or_else(|| format!("/proc/{}/fd/{}", *PID, ours.as_raw_fd()).into());
        Ok(Pipe { ours, theirs: Some(theirs), endpoint: Endpoint { path, direction, is_fifo } })
    }

    /// Where a FIFO was removed before the shell came to it, the shell has opened a new file.
    pub fn is_in_place(&self) -> bool {
        !self.endpoint.is_fifo || self.endpoint.path.metadata().is_ok_and(|file| file.file_type().is_fifo())
    }

    /// Of a pipe that we read: our end, if any other process can still write. May drop a byte.
    pub fn if_still_written(mut self) -> Option<File> {
        if self.endpoint.is_fifo {
            let _ = std::fs::remove_file(&self.endpoint.path);
        }
        self.theirs = None;
        (self.ours.read(&mut [0]).ok() != Some(0)).then_some(self.ours)
    }
}
