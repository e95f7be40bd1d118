//! The conversation with the server's shell.
//!
//! We write to it on the lifeline, which only it reads, so the lifeline's closing
//! tells either side that the other is gone, even by KILL.

use super::call_dir::{self, CallDir};
use super::pipe::Pipe;
use crate::shell::{DeclaredVariables, Direction, Mode, Order, Record, Records, Report, Script};
use crate::sys::{self, Pid, Poll};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const FIRST_NUDGE: Duration = Duration::from_millis(20);
const LAST_NUDGE: Duration = Duration::from_millis(640);

pub struct ServerShell {
    /// How the names of our directories begin.
    pub prefix: PathBuf,
    /// Otherwise the shell opens our pipes directly.
    pub uses_fifos: bool,
    /// For `mcp_state_dir`.
    _state_dir: CallDir,
    /// Holds a copy of this program, where a descriptor cannot stand for it.
    spare_helper: Option<CallDir>,
    /// Its end lets the shell exit, so it is dropped after every directory.
    lifeline: Option<File>,
    /// Bash leaves a signal that comes just as it begins to `read` untrapped until the read
    /// returns. So an empty order follows each order. That starts a `read` too, so more follow,
    /// ever more slowly, and the last never comes during a job. This is when, and after what pause.
    nudge: Option<(Instant, Duration)>,
    control: Pipe,
    records: Records,
}

impl ServerShell {
    /// Introduces us, and has the shell describe itself.
    pub fn greet(tmpdir: &Path) -> io::Result<(ServerShell, Script)> {
        let mut lifeline = sys::duplicate(1)?;
        sys::give_up_stdout();
        let prefix = call_dir::new_prefix(tmpdir);
        let state_dir = CallDir::reserve(&prefix);
        lifeline.write_all(Order::Greet { prefix: &prefix, state_dir: &state_dir.path }.encode().as_bytes())?;
        let uses_fifos = std::env::var_os("MCP_CORE_FIFOS").is_some_and(|set| set == "1") || !sys::pipes_have_paths();
        let fifos = uses_fifos.then(|| private_directory(&prefix)).transpose()?;
        let control = Pipe::new(Direction::FromShell, fifos.as_ref().map(|folder| folder.path.join("control")))?;
        let (path, records, lifeline) = (control.endpoint.path.clone(), Records::default(), Some(lifeline));
        let mut shell = ServerShell {
            prefix,
            uses_fifos,
            _state_dir: state_dir,
            lifeline,
            nudge: None,
            control,
            records,
            spare_helper: None,
        };
        let (helper, parent) = (std::process::id() as Pid, std::os::unix::process::parent_id() as Pid);
        shell.order(Order::Describe { helper, shell: parent, control: &path });
        let script = shell.await_records(Script::decode).ok_or(io::Error::other("the shell has gone"))?;
        if let Some(listing) = &script.exit_trap {
            shell.order(Order::ChainExitTrap { listing });
        }
        if script.mode == Mode::Serve {
            shell.keep_helper(&script.helper);
        }
        Ok((shell, script))
    }

    /// Only before the first lane, whose reports would be lost.
    pub fn inspect(&mut self, names: &[&str]) -> DeclaredVariables {
        let mut declared = DeclaredVariables::default();
        for names in names.chunks(200) {
            self.order(Order::Inspect { names });
            self.await_records(Vec::pop).inspect(|record| declared.add(record));
        }
        declared
    }

    pub fn is_gone(&self) -> bool {
        self.lifeline.is_none()
    }

    /// Tells the shell what to return, or which signal to die by.
    pub fn dismiss(&mut self, status: u8, signal: Option<&str>, script: &Script) {
        self.order(Order::Dismiss { status, signal });
        // The spare is to time the script's EXIT trap, and then removes itself.
        if script.exit_trap.is_some() && !self.is_gone() && !script.helper.exists() {
            std::mem::forget(self.spare_helper.take());
        }
    }

    pub(super) fn order(&mut self, order: Order) {
        self.nudge = Some((Instant::now() + FIRST_NUDGE, FIRST_NUDGE));
        self.lifeline.take_if(|lifeline| lifeline.write_all(order.encode().as_bytes()).is_err());
    }

    pub(super) fn fifo_directory(&self) -> io::Result<Option<CallDir>> {
        self.uses_fifos.then(|| private_directory(&self.prefix)).transpose()
    }

    pub(super) fn watch(&self, poll: &mut Poll) {
        self.lifeline.iter().chain([&self.control.ours]).for_each(|file| poll.read(file));
        poll.until(self.nudge.map(|(due, _)| due));
    }

    pub(super) fn receive(&mut self, poll: &Poll, has_job: bool) -> Vec<Report> {
        self.listen(poll, has_job);
        self.records.by_ref().filter_map(Report::decode).collect()
    }

    /// Reads until `decode` has enough. None if the shell goes first.
    fn await_records<T>(&mut self, decode: impl Fn(&mut Vec<Record>) -> Option<T>) -> Option<T> {
        let mut records = Vec::new();
        while !self.is_gone() {
            let mut poll = Poll::new();
            self.watch(&mut poll);
            poll.sleep();
            self.listen(&poll, false);
            records.extend(&mut self.records);
            if let Some(decoded) = decode(&mut records) {
                return Some(decoded);
            }
        }
        None
    }

    /// Calls start this program too, and an update may delete it while we serve.
    fn keep_helper(&mut self, helper: &Path) {
        if !self.uses_fifos {
            return self.order(Order::KeepHelper { copy: None });
        }
        let (Ok(folder), Ok(helper)) = (private_directory(&self.prefix), helper.canonicalize()) else { return };
        let copy = folder.path.join("mcpserver_core");
        if fs::hard_link(&helper, &copy).is_ok() || fs::copy(&helper, &copy).is_ok() {
            self.order(Order::KeepHelper { copy: Some(&copy) });
            self.spare_helper = Some(folder);
        }
    }

    fn listen(&mut self, poll: &Poll, has_job: bool) {
        if poll.can_read(&self.control.ours) {
            self.records.fill(&self.control.ours);
        }
        self.lifeline.take_if(|lifeline| poll.can_read(lifeline));
        if let Some((_, pause)) = self.nudge.filter(|(due, _)| *due <= Instant::now()) {
            self.order(Order::Nudge);
            let next = LAST_NUDGE.min(pause * 2);
            self.nudge = (pause < LAST_NUDGE || has_job).then(|| (Instant::now() + next, next));
        }
    }
}

/// A bad TMPDIR fails calls, with its cause, but must not keep us from saying so.
fn private_directory(prefix: &Path) -> io::Result<CallDir> {
    let elsewhere = |_| CallDir::bare(&Path::new("/tmp").join(prefix.file_name().unwrap_or_default()), 0);
    CallDir::bare(prefix, 0).or_else(elsewhere)
}
