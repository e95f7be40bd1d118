//! The conversation with the server's shell.
//!
//! We write to it on the lifeline, which only it reads, so the lifeline's closing
//! tells either side that the other is gone, even by KILL.

use super::call_dir::{self, CallDir};
use super::pipe::Pipe;
use crate::shell::{Direction, Mode, Order, Records, Report, Script};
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
    pub(super) uses_fifos: bool,
    lifeline: Option<File>,
    /// Bash leaves a signal that comes just as it begins to `read` untrapped until the read
    /// returns. So an empty order follows each order. That starts a `read` too, so more follow,
    /// ever more slowly, and the last never comes during a job. This is when, and after what pause.
    nudge: Option<(Instant, Duration)>,
    control: Pipe,
    records: Records,
    /// Holds a copy of this program, where a descriptor cannot stand for it.
    spare_helper: Option<CallDir>,
}

impl ServerShell {
    /// Introduces us, and has the shell describe itself.
    pub fn greet(tmpdir: &Path) -> io::Result<(ServerShell, Script)> {
        let mut lifeline = sys::duplicate(1)?;
        sys::give_up_stdout();
        let prefix = call_dir::new_prefix(tmpdir);
        lifeline.write_all(Order::Greet { prefix: &prefix }.encode().as_bytes())?;
        let uses_fifos = std::env::var_os("MCP_CORE_FIFOS").is_some_and(|set| set == "1") || !sys::pipes_have_paths();
        let fifos = uses_fifos.then(|| private_directory(&prefix)).transpose()?;
        let control = Pipe::new(Direction::FromShell, fifos.as_ref().map(|folder| folder.path.join("control")))?;
        let (path, records, lifeline) = (control.endpoint.path.clone(), Records::default(), Some(lifeline));
        let mut shell = ServerShell { prefix, uses_fifos, lifeline, nudge: None, control, records, spare_helper: None };
        let (helper, parent) = (std::process::id() as Pid, std::os::unix::process::parent_id() as Pid);
        shell.order(Order::Describe { helper, shell: parent, control: &path });
        let script = shell.await_description()?;
        if let Some(listing) = &script.exit_trap {
            shell.order(Order::ChainExitTrap { listing });
        }
        if script.mode == Mode::Serve {
            shell.keep_helper(&script.helper);
        }
        Ok((shell, script))
    }

    pub fn is_gone(&self) -> bool {
        self.lifeline.is_none()
    }

    pub fn order(&mut self, order: Order) {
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

    fn await_description(&mut self) -> io::Result<Script> {
        let mut records = Vec::new();
        while !self.is_gone() {
            let mut poll = Poll::new();
            self.watch(&mut poll);
            poll.sleep();
            self.listen(&poll, false);
            records.extend(&mut self.records);
            if let Some(script) = Script::decode(&mut records) {
                return Ok(script);
            }
        }
        Err(io::Error::other("the shell has gone"))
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
