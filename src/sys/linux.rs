//! What only Linux has: /proc.

use super::{Pid, Process};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::sync::LazyLock;

/// How many descriptors we give select(2).
pub const MAX_SELECTED: usize = 4096;

/// Whether the shell can open our pipes as /proc/PID/fd/N, which needs no disk.
pub fn pipes_have_paths() -> bool {
    // SAFETY: this request takes no further argument.
    let visible = unsafe { libc::prctl(libc::PR_GET_DUMPABLE) } == 1;
    // A /proc from another pid namespace would name some other process.
    visible && fs::read_link("/proc/self").is_ok_and(|pid| pid.as_os_str() == &*std::process::id().to_string())
}

/// Lets a writer with much to say write more between reads. Failure only costs time.
pub fn grow_pipe(pipe: &File) {
    // SAFETY: takes numbers.
    unsafe { libc::fcntl(pipe.as_raw_fd(), libc::F_SETPIPE_SZ, 1 << 20) };
}

pub(super) fn all_pids() -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub(super) fn describe(pid: Pid) -> Option<Process> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The fields of proc_pid_stat(5) from `state` on.
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    let (state, parent, group) = (fields.next()?, fields.next()?, fields.next()?);
    // A process whose first thread has ended also shows as Z.
    let is_zombie = state == "Z" && fields.nth(14)? == "1";
    Some(Process {
        pid,
        parent: parent.parse().ok()?,
        group: group.parse().ok()?,
        is_zombie,
        is_runnable: matches!(state, "R" | "D"),
    })
}

/// The pid that was given out last. Pids rise until they wrap around.
pub fn newest_pid() -> Option<Pid> {
    static FILE: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/sys/kernel/ns_last_pid").ok());
    read_number(FILE.as_ref()?, 0)
}

/// Whether the machine has several runnable threads for each of its cores.
pub fn are_cores_crowded() -> bool {
    const PER_CORE: i32 = 4;
    static FILE: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/loadavg").ok());
    // The threads are the whole machine's, while libc may count only the cores that we can use.
    static CORES: LazyLock<i32> =
        LazyLock::new(|| fs::read_to_string("/proc/stat").unwrap_or_default().matches("\ncpu").count() as i32);
    // Three averages come first.
    let runnable = FILE.as_ref().and_then(|file| read_number(file, 3)).unwrap_or(0);
    runnable > PER_CORE && runnable > PER_CORE * *CORES
}

fn read_number(file: &File, field: usize) -> Option<i32> {
    let mut line = [0; 64];
    let length = file.read_at(&mut line, 0).ok()?;
    str::from_utf8(&line[..length]).ok()?.split([' ', '/', '\n']).nth(field)?.parse().ok()
}

/// Whether the process has a pipe for its stdin.
pub fn reads_pipe(pid: Pid) -> bool {
    fs::metadata(format!("/proc/{pid}/fd/0")).is_ok_and(|stdin| stdin.file_type().is_fifo())
}
