//! Turns signals into events of the loop.

use super::{pipe, set_nonblocking};
use libc::c_int;
use std::fs::File;
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicI32, Ordering};
use std::{io, mem, ptr};

/// The signals that stop a server, with the names that Bash knows them by.
pub const STOP_SIGNALS: [(c_int, &str); 4] =
    [(libc::SIGINT, "INT"), (libc::SIGTERM, "TERM"), (libc::SIGHUP, "HUP"), (libc::SIGPIPE, "PIPE")];

static SIGNAL_PIPE: AtomicI32 = AtomicI32::new(-1);

/// Returns a pipe that receives the number of each INT, TERM or HUP sent to us.
pub fn catch_signals() -> io::Result<File> {
    extern "C" fn forward(signal: c_int) {
        // SAFETY: write(2) is safe in a handler, and the byte outlives the call.
        unsafe { libc::write(SIGNAL_PIPE.load(Ordering::Relaxed), [signal as u8].as_ptr().cast(), 1) };
    }
    let (reader, writer) = pipe()?;
    set_nonblocking(&writer)?;
    SIGNAL_PIPE.store(writer.into_raw_fd(), Ordering::Relaxed);
    STOP_SIGNALS[..3].iter().for_each(|(signal, _)| handle(*signal, forward as *const () as _));
    Ok(reader)
}

pub fn ignore_signals() {
    STOP_SIGNALS.iter().for_each(|(signal, _)| handle(*signal, libc::SIG_IGN));
}

/// Without SA_RESTART, so that the signal ends a blocked call.
pub(super) fn handle(signal: c_int, handler: libc::sighandler_t) {
    // SAFETY: a sigaction of zeros has no flags and an empty mask.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    action.sa_sigaction = handler;
    // SAFETY: the action is live, and each of our handlers is safe to run at any moment.
    unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
    // SAFETY: the action's mask is a live set.
    unsafe { libc::sigaddset(&mut action.sa_mask, signal) };
    // SAFETY: as above. The host may have started us with the signal blocked.
    unsafe { libc::sigprocmask(libc::SIG_UNBLOCK, &action.sa_mask, ptr::null_mut()) };
}

/// Starts a thread that leaves every signal to the main one.
pub fn spawn_without_signals(stack_bytes: usize, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    // SAFETY: a signal set is plain integers.
    let [mut all, mut before]: [libc::sigset_t; 2] = unsafe { mem::zeroed() };
    // SAFETY: the set is live.
    unsafe { libc::sigfillset(&mut all) };
    // SAFETY: both sets are live. A new thread inherits the mask.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before) };
    let spawned = std::thread::Builder::new().stack_size(stack_bytes).spawn(work);
    // SAFETY: the set is live.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
    spawned.map(drop)
}
