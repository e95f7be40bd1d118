//! A child in a session of its own, which ends with all that it started.

use super::{Pid, checked, processes, session_of};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};

/// The child is reaped only once its session is empty. Until then its pid, the session's id, cannot be reused.
pub struct ChildSession {
    leader: Child,
    status: Option<ExitStatus>,
}

impl ChildSession {
    pub fn spawn(mut command: Command) -> io::Result<ChildSession> {
        // SAFETY: takes no arguments.
        let leave_session = || checked(unsafe { libc::setsid() }).map(drop);
        // SAFETY: the closure neither allocates nor takes a lock.
        unsafe { command.pre_exec(leave_session) };
        Ok(ChildSession { leader: command.spawn()?, status: None })
    }

    /// Without zombies.
    pub fn members(&self) -> Vec<Pid> {
        let id = self.leader.id() as Pid;
        let listed = if self.status.is_none() { processes(id) } else { Vec::new() };
        let live = listed.iter().filter(|process| !process.is_zombie).map(|process| process.pid);
        live.filter(|pid| session_of(*pid) == Some(id)).collect()
    }

    pub fn signal_leader(&self, signal: libc::c_int) {
        if self.status.is_none() {
            // SAFETY: takes numbers.
            unsafe { libc::kill(self.leader.id() as Pid, signal) };
        }
    }

    pub fn kill_all(&self) {
        self.signal_leader(libc::SIGKILL);
        for pid in self.members() {
            // SAFETY: takes numbers.
            unsafe { libc::kill(pid, libc::SIGKILL) };
        }
    }

    /// How the leader ended, once every member has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        if self.members().is_empty() {
            self.status = self.leader.try_wait().ok()?;
        }
        self.status
    }
}
