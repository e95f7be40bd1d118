//! What only macOS runs: two calls that list processes. It has no answer to Linux's other questions.

use super::{Pid, Process};

/// select(2) refuses more.
pub const MAX_SELECTED: usize = libc::FD_SETSIZE;

/// Ends in zeros.
pub(super) fn all_pids() -> Vec<Pid> {
    // SAFETY: with no buffer, the call only counts.
    let count = unsafe { libc::proc_listallpids(std::ptr::null_mut(), 0) };
    let mut pids: Vec<Pid> = vec![0; count.max(0) as usize + 64];
    // SAFETY: the size, in bytes, is the buffer's own.
    unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as _) };
    pids
}

pub(super) fn describe(pid: Pid) -> Option<Process> {
    // SAFETY: the structure is all integers.
    let mut info: libc::proc_bsdshortinfo = unsafe { std::mem::zeroed() };
    // Unlike the long form, this one describes other users' processes, such as `sudo`.
    let (form, with_zombies, size) = (libc::PROC_PIDT_SHORTBSDINFO, 1, size_of_val(&info) as _);
    // SAFETY: the pointer and the size are those of `info`.
    let filled = unsafe { libc::proc_pidinfo(pid, form, with_zombies, (&raw mut info).cast(), size) };
    let (parent, group, is_zombie) = (info.pbsi_ppid as _, info.pbsi_pgid as _, info.pbsi_status == libc::SZOMB);
    (filled == size).then_some(Process { pid, parent, group, is_zombie, is_runnable: false })
}

pub fn pipes_have_paths() -> bool {
    false
}

pub fn grow_pipe(_: &std::fs::File) {}

pub fn reads_pipe(_: Pid) -> bool {
    false
}

pub fn newest_pid() -> Option<Pid> {
    None
}

pub fn are_cores_crowded() -> bool {
    false
}
