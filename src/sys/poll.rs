//! Sleeps until a descriptor is ready or a deadline has come.

use super::{clock, timeval};
use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::time::Instant;
use std::{mem, ptr};

/// What one sleep waits for and, afterwards, what is ready.
///
/// This is select(2), because on macOS poll(2) misses the closing of a FIFO, and refuses some devices.
pub struct Poll {
    readers: libc::fd_set,
    writers: libc::fd_set,
    end: RawFd,
    deadline: Option<Instant>,
}

impl Poll {
    pub fn new() -> Poll {
        // SAFETY: an fd_set is an array of integers, and all zeros is the empty set.
        let empty = unsafe { mem::zeroed() };
        Poll { readers: empty, writers: empty, end: 0, deadline: None }
    }

    /// On a pipe's writing end, this waits for the last reader to go.
    pub fn read(&mut self, file: &File) {
        self.end = self.end.max(insert(&mut self.readers, file) + 1);
    }

    pub fn write(&mut self, file: &File) {
        self.end = self.end.max(insert(&mut self.writers, file) + 1);
    }

    pub fn until(&mut self, deadline: Option<Instant>) {
        self.deadline = self.deadline.into_iter().chain(deadline).min();
    }

    /// After a signal nothing is ready, so callers check their deadlines either way.
    pub fn sleep(&mut self) {
        self.until(clock::next_tick());
        let mut timeout = self.deadline.map(|deadline| {
            // Round up, or the last microsecond is a busy loop. macOS refuses very long waits.
            let micros = deadline.saturating_duration_since(Instant::now()).as_nanos().div_ceil(1000);
            timeval(micros.min(86_400_000_000) as u64)
        });
        let timeout = timeout.as_mut().map_or(ptr::null_mut(), ptr::from_mut);
        // SAFETY: the sets and the timeout are exclusively borrowed, and `insert`
        // has kept `end` within the sets.
        if unsafe { libc::select(self.end, &mut self.readers, &mut self.writers, ptr::null_mut(), timeout) } < 0 {
            *self = Poll::new();
        }
    }

    pub fn can_read(&self, file: &File) -> bool {
        // SAFETY: the descriptor is below `end`, so within the set.
        file.as_raw_fd() < self.end && unsafe { libc::FD_ISSET(file.as_raw_fd(), &self.readers) }
    }

    pub fn can_write(&self, file: &File) -> bool {
        // SAFETY: as above.
        file.as_raw_fd() < self.end && unsafe { libc::FD_ISSET(file.as_raw_fd(), &self.writers) }
    }
}

fn insert(set: &mut libc::fd_set, file: &File) -> RawFd {
    let fd = file.as_raw_fd();
    assert!((fd as usize) < libc::FD_SETSIZE, "`detach` limits descriptors to what select takes");
    // SAFETY: the descriptor is within the set.
    unsafe { libc::FD_SET(fd, set) };
    fd
}
