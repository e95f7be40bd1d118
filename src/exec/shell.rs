//! The conversation with the server's shell.
//!
//! We write to it on the lifeline, which only it reads, so the lifeline's closing
//! tells either side that the other is gone, even by KILL.

use crate::exec::pipe::{Direction, Pipe};
use crate::exec::root;
use crate::exec::root::Root;
use crate::shell::bash;
use crate::sys::{Pid, Poll};
use crate::util::framing::Records;
use crate::util::words;
use crate::{VERSION, sys};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const FIRST_NUDGE: Duration = Duration::from_millis(20);
const LAST_NUDGE: Duration = Duration::from_millis(640);

pub struct Shell {
    /// How the names of our directories begin.
    pub prefix: PathBuf,
    /// Whether the shell can open our pipes directly. If not, they are FIFOs.
    pub has_paths: bool,
    lifeline: Option<File>,
    /// Bash leaves a signal that comes just as it begins to `read` untrapped until the read
    /// returns. So an empty order follows each order. That starts a `read` too, so more follow,
    /// ever more slowly, and the last never comes during a job. This is when, and after what pause.
    nudge: Option<(Instant, Duration)>,
    control: (Pipe, Records),
}

impl Shell {
    /// Introduces us, and returns the lists in which the shell describes itself.
    pub fn greet(tmpdir: &Path) -> io::Result<(Shell, Vec<Vec<Vec<u8>>>)> {
        let mut lifeline = sys::duplicate(1)?;
        sys::give_up_stdout();
        let prefix = root::new_prefix(tmpdir);
        // Before any file exists, so that the shell can have them swept whenever we are killed.
        lifeline.write_all(format!("{VERSION}\0_mcp_prefix={}\0", bash::quote_path(&prefix)).as_bytes())?;
        let has_paths = std::env::var_os("MCP_CORE_FIFOS").is_none_or(|set| set != "1") && sys::pipes_have_paths();
        let fifos = fifo_directory(&prefix, has_paths)?;
        let control = Pipe::new(Direction::FromShell, fifos.as_ref().map(|root| root.path.join("control")))?;
        let (pid, path, lifeline) = (std::process::id(), bash::quote_path(&control.path), Some(lifeline));
        let mut shell = Shell { prefix, has_paths, lifeline, nudge: None, control: (control, Records::default()) };
        let parent = std::os::unix::process::parent_id();
        shell.say(&format!("_mcp_pid={pid} _mcp_self={parent} _mcp_path={path};_mcp_describe \"$@\""));
        let mut lists = Vec::new();
        while lists.len() < crate::shell::setup::LISTS {
            if let Some(list) = shell.control.1.next_list() {
                lists.push(list);
                continue;
            }
            if shell.is_gone() {
                return Err(io::Error::other("the shell has gone"));
            }
            let mut poll = Poll::new();
            shell.watch(&mut poll);
            poll.sleep();
            shell.listen(&poll, false);
        }
        Ok((shell, lists))
    }

    pub fn fifo_directory(&self) -> io::Result<Option<Root>> {
        fifo_directory(&self.prefix, self.has_paths)
    }

    pub fn is_gone(&self) -> bool {
        self.lifeline.is_none()
    }

    pub fn watch(&self, poll: &mut Poll) {
        self.lifeline.iter().chain([&self.control.0.ours]).for_each(|file| poll.read(file));
        poll.until(self.nudge.map(|(due, _)| due));
    }

    /// Returns the number and the pid of each lane that the shell has forked.
    pub fn receive(&mut self, poll: &Poll, has_job: bool) -> Vec<(u64, Pid)> {
        self.listen(poll, has_job);
        let parse = |record: Vec<u8>| {
            let (number, pid) = words::decode(&record).split_once(' ').map(|(n, pid)| (n.parse(), pid.parse()))?;
            number.ok().zip(pid.ok())
        };
        std::iter::from_fn(|| self.control.1.next()).filter_map(parse).collect()
    }

    pub fn chain_exit_trap(&mut self, listing: &[u8]) {
        if !listing.is_empty() {
            self.say(&format!("_mcp_chain_exit_handler {}", bash::quote(listing)));
        }
    }

    pub fn start_lane(&mut self, number: u64, redirections: &str) {
        self.say(&format!("_mcp_start_lane {number} {}", bash::quote(redirections)));
    }

    /// Tells the shell what to return, or which signal to die by.
    pub fn dismiss(&mut self, status: u8, signal: Option<&str>) {
        self.say(&format!("_mcp_result={status} _mcp_signal=${{_mcp_signal:-{}}}", signal.unwrap_or_default()));
    }

    fn listen(&mut self, poll: &Poll, has_job: bool) {
        if poll.can_read(&self.control.0.ours) {
            self.control.1.fill(&self.control.0.ours);
        }
        self.lifeline.take_if(|lifeline| poll.can_read(lifeline));
        if let Some((_, pause)) = self.nudge.filter(|(due, _)| *due <= Instant::now()) {
            self.say("");
            let next = LAST_NUDGE.min(pause * 2);
            self.nudge = (pause < LAST_NUDGE || has_job).then(|| (Instant::now() + next, next));
        }
    }

    fn say(&mut self, code: &str) {
        self.nudge = Some((Instant::now() + FIRST_NUDGE, FIRST_NUDGE));
        self.lifeline.take_if(|lifeline| lifeline.write_all(format!("{code}\0").as_bytes()).is_err());
    }
}

/// A bad TMPDIR fails calls, with its cause, but must not keep us from saying so.
fn fifo_directory(prefix: &Path, has_paths: bool) -> io::Result<Option<Root>> {
    let elsewhere = |_| Root::bare(&Path::new("/tmp").join(prefix.file_name().unwrap_or_default()), 0);
    (!has_paths).then(|| Root::bare(prefix, 0).or_else(elsewhere)).transpose()
}
