//! The same questions, as macOS answers them.

use super::{Pid, Process, SandboxPolicy, close_others_on_exec, session_of};
use std::ffi::{OsStr, OsString};
use std::process::Command;

/// What any program needs to read.
pub const SYSTEM_PATHS: &str = "/usr /bin /sbin /System/Library /System/Cryptexes /System/Volumes/Preboot /Library/Apple \
    /Library/Developer /Applications/Xcode.app /opt/homebrew /opt/local /nix/store /etc /etc/resolv.conf \
    /var/db/dyld /var/db/timezone /var/select /dev/zero /dev/random /dev/urandom";

/// select(2) refuses more.
pub const MAX_SELECTED: usize = libc::FD_SETSIZE;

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

pub fn reads_pipe(_: Pid) -> bool {
    false
}

pub fn newest_pid() -> Option<Pid> {
    None
}

/// A command that confines itself and then becomes `program`. Paths go as parameters, never as profile text.
pub fn sandboxed(policy: &SandboxPolicy, program: &OsStr) -> std::io::Result<Command> {
    const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";
    std::fs::metadata(SANDBOX_EXEC)?;
    let mut command = Command::new(SANDBOX_EXEC);
    let mut profile = String::from(
        "(version 1)(deny default)(allow process-fork sysctl-read file-read-metadata)\
        (allow signal (target same-sandbox))(allow file-read* (literal \"/\"))\
        (allow mach-lookup (global-name \"com.apple.system.opendirectoryd.libinfo\"))",
    );
    let read = policy.read.iter().map(|path| (path, "file-read* process-exec"));
    let write = policy.write.iter().map(|path| (path, "file-read* file-write* process-exec"));
    for (index, (path, rights)) in read.chain(write).enumerate() {
        let Ok(path) = path.canonicalize() else { continue };
        profile += &format!("(allow {rights} (subpath (param \"P{index}\")))");
        let mut parameter = OsString::from(format!("-DP{index}="));
        parameter.push(path);
        command.arg(parameter);
    }
    if policy.has_network {
        profile += "(allow network* system-socket mach-lookup)";
    }
    close_others_on_exec("/dev/fd")?;
    command.args(["-p", &profile, "--"]).arg(program);
    Ok(command)
}
