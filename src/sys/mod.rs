//! Safe wrappers for the system calls that `std` lacks.
//!
//! All `unsafe` is here, and so is every difference between Linux and macOS.

pub mod clock;
#[cfg(target_os = "linux")]
mod landlock;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
mod poll;
mod process;
#[cfg_attr(target_os = "linux", allow(dead_code))]
mod seatbelt;
#[cfg(target_os = "linux")]
mod seccomp;
mod session;
mod signals;

use libc::c_int;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{io, mem, ptr};

#[cfg(target_os = "linux")]
pub use landlock::{SYSTEM_PATHS, sandboxed};
#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(target_os = "macos")]
pub use macos::*;
pub use poll::Poll;
pub use process::{Pid, Process, group_of, processes, session_of, signal_group};
#[cfg(target_os = "macos")]
pub use seatbelt::{SYSTEM_PATHS, sandboxed};
pub use session::ChildSession;
pub use signals::{STOP_SIGNALS, catch_signals, ignore_signals, spawn_without_signals};

/// What a sandboxed program may reach. Paths that do not exist are passed over.
pub struct SandboxPolicy {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub has_network: bool,
}

/// Keeps every descriptor but the three streams from the next program. `listing` is a folder that names them.
fn close_others_on_exec(listing: &str) -> io::Result<()> {
    for entry in std::fs::read_dir(listing)? {
        if let Some(fd @ 3..) = entry?.file_name().to_str().and_then(|name| name.parse::<RawFd>().ok()) {
            // SAFETY: takes numbers.
            unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

fn timeval(micros: u64) -> libc::timeval {
    libc::timeval { tv_sec: (micros / 1_000_000) as _, tv_usec: (micros % 1_000_000) as _ }
}

fn checked(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Moves to a session of our own, beyond the reach of signals to the server's
/// group, and prepares for `Poll` and `write_briefly`.
pub fn detach() {
    // SAFETY: takes no arguments. It fails only if we lead a group, which serves as well.
    unsafe { libc::setsid() };
    let mut limit = open_files_rlimit();
    limit.rlim_cur = limit.rlim_max.min(MAX_SELECTED as _);
    // SAFETY: the pointer is to a live rlimit.
    unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) };
    // SAFETY: takes a number.
    let inherited = unsafe { libc::umask(0) };
    // SAFETY: takes a number. The author's mask must not lock us out of our own files.
    unsafe { libc::umask(inherited & 0o077) };
    extern "C" fn interrupt(_: c_int) {}
    signals::handle(libc::SIGALRM, interrupt as *const () as _);
    signals::handle(libc::SIGXFSZ, libc::SIG_IGN);
}

/// How many descriptors we may have open.
pub fn max_open_files() -> usize {
    open_files_rlimit().rlim_cur.min(MAX_SELECTED as _) as usize
}

fn open_files_rlimit() -> libc::rlimit {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live rlimit.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    limit
}

/// Whether nobody can ever read what is written to this pipe or socket.
pub fn has_no_reader(writer: &File) -> bool {
    let mut entry = libc::pollfd { fd: writer.as_raw_fd(), events: libc::POLLOUT, revents: 0 };
    // SAFETY: the pointer is to one live pollfd.
    unsafe { libc::poll(&mut entry, 1, 0) };
    entry.revents & (libc::POLLERR | libc::POLLHUP) != 0
}

/// A copy of a descriptor that the shell passed to us.
pub fn duplicate(fd: RawFd) -> io::Result<File> {
    // SAFETY: takes numbers, and fails on a descriptor that is not open.
    let copy = checked(unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3) })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(copy) })
}

/// Points stdout at stderr, so that a log file named /dev/stdout does no harm.
pub fn give_up_stdout() {
    // SAFETY: takes numbers. Descriptor 1 stays open, so `std` still has its stdout.
    unsafe { libc::dup2(2, 1) };
}

/// Writes what the reader takes within a moment. A timer ends the wait, since the
/// descriptor is shared with the client and its flags are not ours to change.
pub fn write_briefly(mut file: &File, bytes: &[u8]) -> io::Result<usize> {
    let set_timer = |micros| {
        let timer = libc::itimerval { it_interval: timeval(micros), it_value: timeval(micros) };
        // SAFETY: the pointer is to a live itimerval, and null declines the old one.
        unsafe { libc::setitimer(libc::ITIMER_REAL, &timer, ptr::null_mut()) };
    };
    set_timer(10_000);
    let written = io::Write::write(&mut file, bytes);
    set_timer(0);
    written
}

/// The reading end, then the writing end.
pub fn pipe() -> io::Result<(File, File)> {
    let (reader, writer) = io::pipe()?;
    Ok((OwnedFd::from(reader).into(), OwnedFd::from(writer).into()))
}

pub fn make_fifo(path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path ends in NUL and outlives the call.
    checked(unsafe { libc::mkfifo(path.as_ptr(), 0o600) }).map(drop)
}

pub fn set_nonblocking(file: &File) -> io::Result<()> {
    // SAFETY: takes numbers.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) }).map(drop)
}

/// How many bytes wait in a pipe.
pub fn unread(reader: &File) -> usize {
    let mut count: c_int = 0;
    // SAFETY: FIONREAD writes one int through the pointer.
    unsafe { libc::ioctl(reader.as_raw_fd(), libc::FIONREAD, &mut count) };
    count as usize
}

/// Appends what one read(2) gives, up to `most` bytes, without first zeroing the room.
pub fn read_some(file: &File, buffer: &mut Vec<u8>, most: usize) -> io::Result<usize> {
    buffer.reserve(most);
    // SAFETY: the spare capacity is exclusively borrowed and holds `most` bytes.
    let count = unsafe { libc::read(file.as_raw_fd(), buffer.spare_capacity_mut().as_mut_ptr().cast(), most) };
    let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
    // SAFETY: read(2) has filled that many more bytes.
    unsafe { buffer.set_len(buffer.len() + count) };
    Ok(count)
}

/// Where `byte` first occurs, at libc's speed.
pub fn find(byte: u8, bytes: &[u8]) -> Option<usize> {
    // SAFETY: the pointer and length come from one slice.
    let found = unsafe { libc::memchr(bytes.as_ptr().cast(), byte.into(), bytes.len()) };
    (!found.is_null()).then(|| found.addr() - bytes.as_ptr().addr())
}

pub fn user() -> u32 {
    // SAFETY: takes no arguments.
    unsafe { libc::geteuid() }
}

/// The kernel, its release and the processor, but not the machine's name.
pub fn system_name() -> String {
    // SAFETY: a utsname is arrays of characters.
    let mut names: libc::utsname = unsafe { mem::zeroed() };
    // SAFETY: the pointer is to a live utsname.
    unsafe { libc::uname(&mut names) };
    // SAFETY: each array ends in NUL.
    let text = |name: &[libc::c_char]| unsafe { CStr::from_ptr(name.as_ptr()) }.to_string_lossy().into_owned();
    format!("{} {} {}", text(&names.sysname), text(&names.release), text(&names.machine))
}

/// 128 bits that nobody can guess, in hexadecimal.
pub fn secret() -> String {
    // The libc crate does not declare this for musl, which has it.
    unsafe extern "C" {
        fn getentropy(buffer: *mut libc::c_void, length: usize) -> c_int;
    }
    let mut bytes = [0_u8; 16];
    // SAFETY: the pointer and the length are those of `bytes`.
    let status = unsafe { getentropy(bytes.as_mut_ptr().cast(), bytes.len()) };
    assert_eq!(status, 0, "the system gives no random bytes");
    format!("{:032x}", u128::from_le_bytes(bytes))
}

pub fn random() -> u64 {
    RandomState::new().hash_one(())
}

/// The local time, as `YYYY-MM-DD HH:MM:SS`.
pub fn timestamp() -> String {
    // SAFETY: a tm is integers and a pointer that may be null.
    let mut at: libc::tm = unsafe { mem::zeroed() };
    // SAFETY: with a null pointer, time(2) only returns the time.
    let now = unsafe { libc::time(ptr::null_mut()) };
    // SAFETY: both pointers are to live values.
    unsafe { libc::localtime_r(&now, &mut at) };
    let (year, month) = (at.tm_year + 1900, at.tm_mon + 1);
    format!("{year}-{month:02}-{:02} {:02}:{:02}:{:02}", at.tm_mday, at.tm_hour, at.tm_min, at.tm_sec)
}
