//! Processes, their groups and their sessions.

use super::{all_pids, checked, describe};
use libc::c_int;

pub type Pid = libc::pid_t;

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

/// May include other sessions' zombies: on macOS, nothing tells a zombie's session.
pub fn processes(session: Pid) -> Vec<Process> {
    let may_belong = |pid: &Pid| *pid > 0 && session_of(*pid).is_none_or(|id| id == session);
    all_pids().into_iter().filter(may_belong).filter_map(describe).collect()
}

pub struct Process {
    pub pid: Pid,
    pub parent: Pid,
    pub group: Pid,
    pub is_zombie: bool,
    /// Running, or waiting only for a processor or a disk. False where the system does not tell.
    pub is_runnable: bool,
}
