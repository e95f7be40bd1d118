//! Sleeps until a descriptor is ready or a deadline has come.

use super::{MAX_SELECTED, clock, timeval};
use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr;
use std::time::Instant;

/// A bit for each descriptor. `fd_set` is the same, but may be shorter than the kernel allows.
type Set = [u64; MAX_SELECTED / 64];

/// What one sleep waits for and, afterwards, what is ready.
///
/// This is select(2), because on macOS poll(2) misses the closing of a FIFO, and refuses some devices.
pub struct Poll {
    readers: Set,
    writers: Set,
    end: RawFd,
    deadline: Option<Instant>,
}

impl Poll {
    pub fn new() -> Poll {
        let empty = [0; MAX_SELECTED / 64];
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
        let (readers, writers) = (self.readers.as_mut_ptr().cast(), self.writers.as_mut_ptr().cast());
        // SAFETY: the sets and the timeout are exclusively borrowed, and `insert`
        // has kept `end` within the sets.
        if unsafe { libc::select(self.end, readers, writers, ptr::null_mut(), timeout) } < 0 {
            *self = Poll::new();
        }
    }

    pub fn can_read(&self, file: &File) -> bool {
        contains(&self.readers, file)
    }

    pub fn can_write(&self, file: &File) -> bool {
        contains(&self.writers, file)
    }
}

/// `detach` limits descriptors to what fits.
fn insert(set: &mut Set, file: &File) -> RawFd {
    let fd = file.as_raw_fd();
    set[fd as usize / 64] |= 1 << (fd % 64);
    fd
}

fn contains(set: &Set, file: &File) -> bool {
    set[file.as_raw_fd() as usize / 64] >> (file.as_raw_fd() % 64) & 1 == 1
}
