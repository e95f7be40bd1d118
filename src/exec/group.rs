//! The process groups that we may signal, and no others.
//!
//! A `Group` exists only for a group in the server's session that is not the server's own.

use crate::exec::nesting;
use crate::exec::nesting::InnerHelper;
use crate::sys;
use crate::sys::{Pid, Process, clock};
use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// What a hook, and then TERM, each get before KILL.
pub const GRACE: Duration = Duration::from_secs(2);
/// How much of that grace a job's own helpers get before all that is below them has TERM too.
const INNER_GRACE: Duration = Duration::from_millis(1500);
/// KILL cannot be refused, but a process stuck in the kernel may still outlast it.
pub const KILL_PATIENCE: Duration = Duration::from_secs(1);

/// The server's session and process group.
#[derive(Clone, Copy, Default)]
pub struct Session {
    id: Pid,
    server: Pid,
}

impl Session {
    /// Must be taken before we leave that session.
    pub fn current() -> Session {
        Session { id: sys::session_of(0).unwrap_or(-1), server: sys::group_of(0).unwrap_or(-1) }
    }

    fn has(self, pid: Pid) -> bool {
        sys::session_of(pid) == Some(self.id)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Group(Pid);

impl Group {
    /// The group that this process leads.
    pub fn led_by(pid: Pid, session: Session) -> Option<Group> {
        Group::allowed(pid, session).filter(|group| group.leader_lives() && session.has(pid))
    }

    /// The group with this id, whose leader may be gone.
    pub fn within(id: Pid, session: Session) -> Option<Group> {
        let is_member = |process: &Process| process.group == id && session.has(process.pid);
        Group::allowed(id, session).filter(|_| sys::processes(session.id).iter().any(is_member))
    }

    fn allowed(id: Pid, session: Session) -> Option<Group> {
        (id > 1 && id != session.server && id != session.id).then_some(Group(id))
    }

    pub fn id(self) -> Pid {
        self.0
    }

    pub fn leader_lives(self) -> bool {
        sys::group_of(self.0) == Some(self.0)
    }
}

/// The newest pid at some moment. Whatever starts later has a higher one, until pids wrap around.
#[derive(Clone, Copy)]
pub struct PidMark(Pid, Instant);

impl PidMark {
    /// Too short for pids to go all the way round.
    const LIFETIME: Duration = Duration::from_millis(20);
    const MAX_LOOKS: Pid = 64;

    /// None where the system does not tell.
    pub fn now() -> Option<PidMark> {
        Some(PidMark(sys::newest_pid()?, Instant::now()))
    }

    /// Whether surely no process that started since the mark is in this group.
    pub fn finds_none_in(self, group: Group) -> bool {
        let PidMark(mut seen, since) = self;
        // A member may fork and exit while we look, so go on until no pid is new.
        while let Some(newest) = sys::newest_pid().filter(|newest| (seen..=self.0 + Self::MAX_LOOKS).contains(newest)) {
            if newest == seen {
                return since.elapsed() < Self::LIFETIME;
            }
            if (seen + 1..=newest).any(|pid| sys::group_of(pid) == Some(group.0)) {
                return false;
            }
            seen = newest;
        }
        false
    }
}

/// The groups of one job. Each is forgotten once it is empty, as its id may be reused.
#[derive(Default)]
pub struct Groups {
    pub session: Session,
    groups: Vec<Group>,
    /// The groups whose TERM is put off until `helpers` have ended their calls.
    due: Vec<Group>,
    terminated_at: Option<Instant>,
    /// The job's own helpers whose shells we have signalled.
    helpers: Vec<InnerHelper>,
    /// Where such helpers place their markers.
    call_dirs: Vec<PathBuf>,
    follows_descendants: bool,
    were_killed: bool,
}

impl Groups {
    pub fn new(session: Session, groups: impl IntoIterator<Item = Group>) -> Groups {
        Groups { session, groups: groups.into_iter().collect(), ..Groups::default() }
    }

    pub fn working_in(self, call_dirs: impl IntoIterator<Item = PathBuf>) -> Groups {
        Groups { call_dirs: call_dirs.into_iter().collect(), ..self }
    }

    pub fn terminate(&mut self) {
        let processes = self.add_descendants();
        (self.due, self.terminated_at) = (self.groups.clone(), Some(clock::now()));
        self.send_term(&processes);
    }

    pub fn kill(&mut self) {
        let processes = self.add_descendants();
        self.helpers.extend(self.helpers_among(&processes));
        self.due.clear();
        self.were_killed = true;
        self.signal(libc::SIGKILL);
    }

    /// The file prefixes of the job's own helpers that have not cleaned up.
    pub fn unfinished_helpers(&self) -> impl Iterator<Item = PathBuf> {
        self.helpers.iter().filter_map(InnerHelper::prefix)
    }

    pub fn kill_and_wait(&mut self) {
        self.kill();
        wait_until(KILL_PATIENCE, || self.are_empty());
    }

    /// Zombies do not count: where nothing reaps them, they stay for ever.
    pub fn are_empty(&mut self) -> bool {
        // A process that forks and exits can slip past one look, but hardly past two.
        for _ in 0..2 {
            // One KILL can miss a group that is new, and on macOS a child that is being forked.
            self.signal(if self.were_killed { libc::SIGKILL } else { 0 });
            if self.groups.is_empty() {
                return true;
            }
            let processes = sys::processes(self.session.id);
            if self.follows_descendants {
                self.adopt(&processes);
            }
            if self.terminated_at.is_some_and(|at| at + INNER_GRACE <= clock::now()) {
                self.send_term_except(&HashSet::new());
            } else if !self.due.is_empty() && !self.helpers.iter().any(InnerHelper::is_running) {
                self.send_term(&processes);
            }
            let members: Vec<_> = processes.iter().filter(|process| self.holds(process.group)).collect();
            if members.is_empty() || members.iter().any(|member| !member.is_zombie) {
                return false;
            }
        }
        true
    }

    /// Whether a member is at work, or would be if it had a processor.
    pub fn are_busy(&self) -> bool {
        sys::processes(self.session.id).iter().any(|process| process.is_runnable && self.holds(process.group))
    }

    /// Whether a member may hold output that it has yet to pass on. A background job reads /dev/null.
    pub fn have_filter(&self) -> bool {
        self.members(&sys::processes(self.session.id)).into_iter().any(sys::reads_pipe)
    }

    /// `timeout` and `set -m` put a tool's children in groups of their own. Returns what it saw.
    pub fn add_descendants(&mut self) -> Vec<Process> {
        self.follows_descendants = true;
        self.signal(0);
        let processes = if self.groups.is_empty() { Vec::new() } else { sys::processes(self.session.id) };
        self.adopt(&processes);
        processes
    }

    fn adopt(&mut self, processes: &[Process]) {
        let mut known = 0;
        while std::mem::replace(&mut known, self.groups.len()) < known {
            let members = self.members(processes);
            for child in processes.iter().filter(|process| members.contains(&process.parent)) {
                // Only a group that a descendant founded: one that it merely joined is not the job's.
                if child.group == child.pid && !self.holds(child.group) && self.session.has(child.pid) {
                    self.groups.extend(Group::allowed(child.group, self.session));
                }
            }
        }
    }

    fn members(&self, processes: &[Process]) -> HashSet<Pid> {
        processes.iter().filter(|process| self.holds(process.group)).map(|member| member.pid).collect()
    }

    /// A marker comes before its helper's first lane, so each lane among `processes` has one by now.
    fn helpers_among(&self, processes: &[Process]) -> Vec<InnerHelper> {
        let members = self.members(processes);
        let helpers = self.call_dirs.iter().flat_map(|call_dir| nesting::inner_helpers(call_dir));
        helpers.filter(|helper| members.contains(&helper.shell)).collect()
    }

    /// Spares what is below an inner helper's shell. That shell passes TERM on to its helper,
    /// which needs its lanes for the cancel hooks.
    fn send_term(&mut self, processes: &[Process]) {
        let mut helpers = self.helpers_among(processes);
        let shells = helpers.iter().filter(|helper| helper.is_running()).map(|helper| helper.shell);
        let spared = below(&shells.collect(), processes);
        helpers.retain(|helper| !sys::group_of(helper.shell).is_some_and(|group| spared.contains(&group)));
        self.helpers.extend(helpers);
        self.send_term_except(&spared);
    }

    fn send_term_except(&mut self, spared: &HashSet<Pid>) {
        for group in self.due.extract_if(.., |group| !spared.contains(&group.0)) {
            if self.groups.contains(&group) {
                sys::signal_group(group.0, libc::SIGTERM);
                // A stopped process does not act on TERM.
                sys::signal_group(group.0, libc::SIGCONT);
            }
        }
    }

    fn holds(&self, id: Pid) -> bool {
        self.groups.contains(&Group(id))
    }

    fn signal(&mut self, signal: libc::c_int) {
        self.groups.retain(|group| sys::signal_group(group.0, signal));
    }
}

/// The descendants of these processes, and the members of the groups that those founded.
fn below(parents: &HashSet<Pid>, processes: &[Process]) -> HashSet<Pid> {
    let mut found = HashSet::new();
    loop {
        let known = found.len();
        for Process { pid, parent, group, .. } in processes {
            if parents.contains(parent) || found.contains(parent) || found.contains(group) {
                found.insert(*pid);
            }
        }
        if found.len() == known {
            return found;
        }
    }
}

/// When to look again for something that no event announces: soon, then less and less often.
pub struct Backoff {
    pub next: Instant,
    pause: Duration,
}

impl Backoff {
    pub fn new() -> Backoff {
        Backoff { next: Instant::now(), pause: Duration::from_micros(200) }
    }

    pub fn is_due(&mut self) -> bool {
        let is_due = self.next <= Instant::now();
        if is_due {
            self.next = Instant::now() + self.pause;
            self.pause = (self.pause * 3 / 2).min(Duration::from_millis(20));
        }
        is_due
    }
}

/// Blocks until `is_done` or the limit. Returns whether it was done.
pub fn wait_until(limit: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    let (deadline, mut backoff) = (clock::now() + limit, Backoff::new());
    while !(backoff.is_due() && is_done()) {
        if deadline <= clock::now() {
            return false;
        }
        std::thread::sleep(backoff.next.saturating_duration_since(Instant::now()));
    }
    true
}
