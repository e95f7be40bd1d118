//! The system calls that the standard library lacks, and the only `unsafe`.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

/// Keeps tools from reading our memory, and from inheriting a descriptor such as that of `--tokens /dev/fd/3`.
pub fn guard_secrets() -> io::Result<()> {
    let open = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    for descriptor in open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(|number| *number > 2) {
        // SAFETY: takes numbers.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    #[cfg(target_os = "linux")]
    // SAFETY: takes numbers.
    check(unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong) })?;
    Ok(())
}

/// Makes the servers' orphans ours to reap, as they are for pid 1. An unreaped one would keep its group alive.
pub fn adopt_orphans() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    // SAFETY: takes numbers.
    check(unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong) })?;
    Ok(())
}

/// The limit on open files that we were started with.
#[derive(Clone, Copy)]
pub struct FileLimit(libc::rlimit);

/// Raises the limit on open files towards `wanted`. Returns the old one, and how many are allowed now.
pub fn raise_file_limit(wanted: usize) -> io::Result<(FileLimit, usize)> {
    let mut old = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live value, and is not kept.
    check(unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut old) })?;
    let new = libc::rlimit { rlim_cur: (wanted as libc::rlim_t).min(old.rlim_max).max(old.rlim_cur), ..old };
    // SAFETY: as above.
    check(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &new) })?;
    Ok((FileLimit(old), new.rlim_cur.try_into().unwrap_or(usize::MAX)))
}

/// Starts the command in a session of its own, so that neither Ctrl-C nor a tool's `kill 0` reaches another.
pub fn isolate(command: &mut Command, FileLimit(files): FileLimit) {
    let prepare = move || {
        // SAFETY: takes nothing, and is safe between fork and exec.
        check(unsafe { libc::setsid() })?;
        // SAFETY: the pointer is to a live value, and is not kept.
        check(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &files) })
    };
    // SAFETY: the closure neither allocates nor takes a lock.
    unsafe { command.pre_exec(prepare) };
}

/// Returns whether the group has a member that we may signal. Signal 0 only asks that.
pub fn signal_group(leader: u32, signal: i32) -> bool {
    assert!(leader > 1);
    // SAFETY: takes numbers.
    unsafe { libc::killpg(leader as libc::pid_t, signal) == 0 }
}

/// Reaps a child that has ended, if there is one.
pub fn reap() -> Option<(u32, ExitStatus)> {
    let mut status = 0;
    // SAFETY: the pointer is to a live value, and is not kept.
    let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
    (pid > 0).then(|| (pid as u32, ExitStatus::from_raw(status)))
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
