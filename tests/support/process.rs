//! Starts, finds and signals the processes of a test.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Mutex;

/// Held while writing a file and while forking: a child that briefly inherits
/// the open file would make executing it fail with ETXTBSY.
pub static FORKS: Mutex<()> = Mutex::new(());

pub fn in_own_session(command: &mut Command) {
    let prepare = || {
        // A runner started in the background may have these ignored, and Bash could not trap them.
        for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP] {
            // SAFETY: takes numbers, and is safe between fork and exec.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        // SAFETY: as above.
        unsafe { libc::setsid() };
        Ok(())
    };
    // SAFETY: the closure neither allocates nor takes a lock.
    unsafe { command.pre_exec(prepare) };
}

pub fn spawn(command: &mut Command) -> Child {
    let _alone = FORKS.lock();
    command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"))
}

/// A negative `pid` is a process group.
pub fn signal(pid: i32, signal: i32) {
    assert!(pid.abs() > 1);
    // SAFETY: takes numbers.
    unsafe { libc::kill(pid, signal) };
}

/// A zombie is not alive.
pub fn is_alive(pid: i32) -> bool {
    if cfg!(target_os = "linux") {
        let status = std::fs::read_to_string(format!("/proc/{pid}/stat"));
        return status.is_ok_and(|status| !status.contains(") Z ") && !status.contains(") X "));
    }
    // SAFETY: takes a number. macOS has no group for a zombie.
    unsafe { libc::getpgid(pid) > 0 }
}

/// The live processes that have `mark` in their environment.
pub fn marked(mark: &str) -> Vec<i32> {
    if cfg!(target_os = "linux") {
        let pids =
            std::fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let has_mark =
            |environment: Vec<u8>| environment.split(|byte| *byte == 0).any(|entry| entry == mark.as_bytes());
        return pids.filter(|pid| std::fs::read(format!("/proc/{pid}/environ")).is_ok_and(has_mark)).collect();
    }
    let listing = Command::new("/bin/ps").args(["-axEww", "-o", "pid=,command="]).output().unwrap();
    let listing = String::from_utf8_lossy(&listing.stdout);
    let lines = listing.lines().filter(|line| line.split(' ').any(|word| word == mark));
    lines.filter_map(|line| line.split_whitespace().next()?.parse().ok()).collect()
}
