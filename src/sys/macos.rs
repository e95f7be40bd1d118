//! The same questions, as macOS answers them.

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
        (filled == size).then_some(Process {
            pid,
            parent,
            group,
            is_zombie: info.pbsi_status == libc::SZOMB,
            is_runnable: false,
        })
    };
    let may_belong = |pid: &Pid| *pid > 0 && session_of(*pid).is_none_or(|id| id == session);
    pids.into_iter().filter(may_belong).filter_map(describe).collect()
}

pub fn newest_pid() -> Option<Pid> {
    None
}
