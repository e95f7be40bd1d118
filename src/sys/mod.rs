//! Safe wrappers for the system calls that `std` lacks. All `unsafe` is here,
//! and so is every difference between Linux and macOS.

use libc::c_int;
use std::ffi::CString;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Instant;
use std::{io, mem, ptr};

pub use platform::{Birth, grow_pipe, pipes_have_paths, processes};

pub type Pid = libc::pid_t;

/// The signals that stop a server, with the names that Bash knows them by.
pub const STOP_SIGNALS: [(c_int, &str); 4] =
    [(libc::SIGINT, "INT"), (libc::SIGTERM, "TERM"), (libc::SIGHUP, "HUP"), (libc::SIGPIPE, "PIPE")];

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
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live rlimit.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    limit.rlim_cur = limit.rlim_max.min(libc::FD_SETSIZE as _);
    // SAFETY: as above.
    unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) };
    // SAFETY: takes a number.
    let inherited = unsafe { libc::umask(0) };
    // SAFETY: takes a number. The author's mask must not lock us out of our own files.
    unsafe { libc::umask(inherited & 0o077) };
    extern "C" fn interrupt(_: c_int) {}
    handle(libc::SIGALRM, interrupt as *const () as _);
    handle(libc::SIGXFSZ, libc::SIG_IGN);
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
fn handle(signal: c_int, handler: libc::sighandler_t) {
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

/// Starts a thread, if it can, that leaves every signal to the main one.
pub fn spawn_without_signals(work: impl FnOnce() + Send + 'static) {
    // SAFETY: a signal set is plain integers.
    let [mut all, mut before]: [libc::sigset_t; 2] = unsafe { mem::zeroed() };
    // SAFETY: the set is live.
    unsafe { libc::sigfillset(&mut all) };
    // SAFETY: both sets are live. A new thread inherits the mask.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before) };
    let _ = std::thread::Builder::new().stack_size(64 << 10).spawn(work);
    // SAFETY: the set is live.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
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

/// Only `group::Group` may call this: it knows which groups are ours to signal.
/// Returns whether the group exists. EPERM says that it does, and macOS says it of zombies.
pub fn signal_group(group: Pid, signal: c_int) -> bool {
    assert!(group > 1, "0 and 1 would mean our own group and every process");
    // SAFETY: takes numbers.
    !checked(unsafe { libc::kill(-group, signal) }).is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
}

/// Pid 0 is this process.
pub fn group_of(pid: Pid) -> Option<Pid> {
    // SAFETY: takes a number.
    checked(unsafe { libc::getpgid(pid) }).ok()
}

/// Pid 0 is this process.
pub fn session_of(pid: Pid) -> Option<Pid> {
    // SAFETY: takes a number.
    checked(unsafe { libc::getsid(pid) }).ok()
}

pub fn user() -> u32 {
    // SAFETY: takes no arguments.
    unsafe { libc::geteuid() }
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

pub struct Process {
    pub pid: Pid,
    pub parent: Pid,
    pub group: Pid,
    pub is_zombie: bool,
}

#[cfg(target_os = "linux")]
mod platform {
    use super::{Pid, Process, session_of};
    use std::fs::{self, File};
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::FileExt;

    /// Whether the shell can open our pipes as /proc/PID/fd/N, which needs no disk.
    pub fn pipes_have_paths() -> bool {
        // SAFETY: this request takes no further argument.
        let visible = unsafe { libc::prctl(libc::PR_GET_DUMPABLE) } == 1;
        // A /proc from another pid namespace would name some other process.
        visible && fs::read_link("/proc/self").is_ok_and(|pid| pid.as_os_str() == &*std::process::id().to_string())
    }

    /// Lets a tool with much to say write more between our reads. Failure only costs time.
    pub fn grow_pipe(pipe: &File) {
        // SAFETY: takes numbers.
        unsafe { libc::fcntl(pipe.as_raw_fd(), libc::F_SETPIPE_SZ, 1 << 20) };
    }

    pub fn processes(session: Pid) -> Vec<Process> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let describe = |pid| {
            let status = Birth::of(pid)?.status()?;
            let mut fields = status.split(' ');
            let (state, parent, group) = (fields.next()?, fields.next()?, fields.next()?);
            // A process whose first thread has ended also shows as Z.
            let is_zombie = state == "Z" && fields.nth(14)? == "1";
            Some(Process { pid, parent: parent.parse().ok()?, group: group.parse().ok()?, is_zombie })
        };
        pids.filter(|pid| session_of(*pid) == Some(session)).filter_map(describe).collect()
    }

    /// A handle on one process that no later owner of its pid can answer for.
    pub struct Birth(File);

    impl Birth {
        pub fn of(pid: Pid) -> Option<Birth> {
            File::open(format!("/proc/{pid}/stat")).ok().map(Birth)
        }

        /// Whether this forked Bash has surely had no child and has no EXIT trap.
        ///
        /// Any reaped child would have had page faults. An EXIT trap makes Bash catch the
        /// fatal signals. A kernel that leaves these fields at 0 proves nothing.
        pub fn can_only_exit(&self) -> bool {
            const FORKED_WITHOUT_EXEC: u64 = 0x40;
            let bit = |signal: libc::c_int| 1 << (signal - 1);
            let status = self.status().unwrap_or_default();
            let field = |number: usize| status.split(' ').nth(number - 3)?.parse::<u64>().ok();
            let (flags, faults, childrens_faults, caught) = (field(9), field(10), field(11), field(34));
            flags.is_some_and(|flags| flags & FORKED_WITHOUT_EXEC != 0)
                && faults > Some(0)
                && childrens_faults == Some(0)
                && caught.is_some_and(|caught| caught & !bit(libc::SIGINT) == bit(libc::SIGCHLD))
        }

        /// The fields of proc_pid_stat(5) from `state` on.
        fn status(&self) -> Option<String> {
            let mut line = [0; 512];
            let length = self.0.read_at(&mut line, 0).ok()?;
            Some(String::from_utf8_lossy(&line[..length]).rsplit_once(") ")?.1.to_owned())
        }
    }
}

#[cfg(target_os = "macos")]
mod platform {
    use super::{Pid, Process, session_of};

    pub fn pipes_have_paths() -> bool {
        false
    }

    pub fn grow_pipe(_: &std::fs::File) {}

    /// Also the zombies of other sessions: here, nothing tells a zombie's session.
    pub fn processes(session: Pid) -> Vec<Process> {
        // SAFETY: with no buffer, the call only counts.
        let count = unsafe { libc::proc_listallpids(std::ptr::null_mut(), 0) };
        let mut pids: Vec<Pid> = vec![0; count.max(0) as usize + 64];
        // SAFETY: the size, in bytes, is the buffer's own.
        unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as _) };
        let describe = |pid| {
            // SAFETY: the structure is all integers.
            let mut info: libc::proc_bsdshortinfo = unsafe { std::mem::zeroed() };
            // Unlike the long form, this one describes other users' processes, such as `sudo`.
            let (form, with_zombies, size) = (libc::PROC_PIDT_SHORTBSDINFO, 1, size_of_val(&info) as _);
            // SAFETY: the pointer and the size are those of `info`.
            let filled = unsafe { libc::proc_pidinfo(pid, form, with_zombies, (&raw mut info).cast(), size) };
            let (parent, group) = (info.pbsi_ppid as _, info.pbsi_pgid as _);
            (filled == size).then_some(Process { pid, parent, group, is_zombie: info.pbsi_status == libc::SZOMB })
        };
        let may_belong = |pid: &Pid| *pid > 0 && session_of(*pid).is_none_or(|id| id == session);
        pids.into_iter().filter(may_belong).filter_map(describe).collect()
    }

    /// Nothing here can show that a process has had no children.
    pub struct Birth;

    impl Birth {
        pub fn of(_: Pid) -> Option<Birth> {
            Some(Birth)
        }

        pub fn can_only_exit(&self) -> bool {
            false
        }
    }
}
