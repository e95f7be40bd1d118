//! The life of one tool call or cancel hook, from waiting for a worker to leaving no trace.
//!
//! Whatever the cause, it ends in one order: cancel hook, TERM, KILL, then its files.

use crate::exec::capture::Capture;
use crate::exec::group::{Backoff, GRACE, Groups};
use crate::exec::lanes::{Lanes, News};
use crate::exec::pipe::{Direction, Pipe};
use crate::exec::root::Root;
use crate::exec::{attach, group, root};
use crate::shell::setup::Setup;
use crate::shell::{bash, forecast};
use crate::sys::Poll;
use crate::util::{log, words};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{io, mem};

pub use crate::exec::lanes::JobId;

/// How long what a tool leaves behind gets to finish or detach.
const SETTLE: Duration = Duration::from_millis(100);
/// A shell reports a process that was killed by KILL with this status.
const KILLED: i32 = 128 + libc::SIGKILL;

#[derive(Default)]
pub struct Task {
    /// The tool, as the log names it.
    pub name: String,
    /// Bash words, to which `arguments` is added as one more.
    pub command: String,
    pub arguments: String,
    /// Bash code that sets a declared tool's variables.
    pub variables: String,
    /// Set if the tool's `mcp_args` may be answered ahead.
    pub foreseeable: Option<forecast::Call>,
    pub has_before_hook: bool,
    pub cancel_hook: Option<String>,
    pub splits_stderr: bool,
    pub is_provider: bool,
    pub wants_progress: bool,
    pub timeout: Option<Duration>,
    /// Set if this is the cancel hook of that job. `command` is then its whole code.
    pub hook_of: Option<JobId>,
    /// The directory of that job.
    pub call_root: Option<PathBuf>,
}

pub enum Ending {
    Exited(i32),
    TimedOut(Duration),
    NotRun(String),
}

pub struct Outcome {
    pub ending: Ending,
    pub stdout: Capture,
    pub stderr: Capture,
    pub had_before_hook: bool,
    /// None unless the before-hook returned.
    pub hook_status: Option<i32>,
    pub attachments: Vec<u8>,
    hook_output: Capture,
}

impl Outcome {
    /// All that a failed job printed, but for a before-hook that let the tool run.
    pub fn take_all_output(&mut self) -> Capture {
        let mut output = mem::take(&mut self.stdout);
        if self.had_before_hook && self.hook_status != Some(0) {
            output = mem::take(&mut self.hook_output).followed_by(output);
        }
        output.followed_by(mem::take(&mut self.stderr))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Waiting,
    Running,
    /// The worker has exited, but its group is not empty.
    Settling,
    AwaitingHook,
    Terminating,
    Killing,
    Ended,
}

pub struct Job {
    pub id: JobId,
    task: Task,
    phase: Phase,
    deadline: Option<Instant>,
    /// When to look again whether the groups are empty; nothing announces that.
    backoff: Backoff,
    groups: Groups,
    root: Option<Root>,
    /// Stdout, stderr and the before-hook's output, where each has a pipe of its own.
    streams: [Option<(Pipe, Capture)>; 3],
    ending: Option<Ending>,
    hook_status: Option<i32>,
    /// The cancel hook's code until it is needed, then its task until it is taken.
    hook_code: Option<String>,
    hook: Option<Task>,
    has_forked: bool,
}

impl Job {
    pub fn new(id: JobId, task: Task) -> Job {
        Job {
            id,
            phase: Phase::Waiting,
            deadline: task.timeout.and_then(|limit| Instant::now().checked_add(limit)),
            backoff: Backoff::new(),
            groups: Groups::default(),
            root: None,
            streams: Default::default(),
            ending: None,
            hook_status: None,
            hook_code: None,
            hook: None,
            has_forked: true,
            task,
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.phase == Phase::Waiting
    }

    pub fn hook_of(&self) -> Option<JobId> {
        self.task.hook_of
    }

    pub fn may_need_hook(&self) -> bool {
        self.hook_code.is_some()
    }

    pub fn take_hook(&mut self) -> Option<Task> {
        self.hook.take()
    }

    /// Starts on an idle worker, if there is one.
    pub fn launch(&mut self, lanes: &mut Lanes, setup: &Setup) {
        let Some(worker) = lanes.idle_worker() else { return };
        let created = Root::create(&lanes.shell.prefix, worker);
        let code = match (created, self.task.hook_of) {
            // A hook works in its call's directory. Its own only marks it for `root::sweep`.
            (created, Some(_)) => {
                self.root = created.ok();
                Ok(format!("{}{}", redirect("</dev/null >/dev/null", setup), self.task.command))
            }
            (Ok(root), None) => self.code(root, lanes.shell.has_paths, setup),
            (Err(error), None) => Err(error),
        };
        match code {
            Ok(code) => {
                let root = self.task.call_root.take().or_else(|| Some(self.root.as_ref()?.path.clone()));
                self.groups = Groups::new(lanes.session, [worker]).working_in(root);
                self.phase = Phase::Running;
                lanes.assign(worker, self.id, &code, self.task.foreseeable.as_ref(), self.root.as_ref());
                // A lone call is not worth the thread that this takes.
                self.root.iter_mut().filter(|_| self.id > 1).for_each(Root::hold_open);
            }
            Err(error) => {
                let (name, reason) = (&self.task.name, words::reason(&error));
                let folder = lanes.shell.prefix.parent().unwrap_or(&lanes.shell.prefix).display();
                log::error(format_args!("Tool {name} not run: cannot create its call directory in {folder}: {reason}"));
                self.refuse("its call directory could not be created".into());
            }
        }
    }

    /// Makes the job's pipes and files, and writes the Bash that readies its worker.
    fn code(&mut self, root: Root, has_paths: bool, setup: &Setup) -> io::Result<String> {
        let root = self.root.insert(root);
        let task = &mut self.task;
        for (index, is_wanted) in [true, task.splits_stderr, task.has_before_hook].into_iter().enumerate() {
            if is_wanted {
                let fifo = (!has_paths).then(|| root.path.join(format!("stream{index}")));
                self.streams[index] = Some((Pipe::new(Direction::FromShell, fifo)?, Capture::new(task.is_provider)));
            }
        }
        let open = |fd: i32| self.streams[fd as usize - 1].as_ref().map(|(pipe, _)| pipe.redirection(fd));
        let streams = format!("</dev/null {} {}", open(1).unwrap_or_default(), open(2).unwrap_or("2>&1".into()));
        let arguments = root.arguments(&mem::take(&mut task.arguments))?;
        if arguments.is_none() {
            task.foreseeable = None;
        }
        let is_plain = arguments.is_some() && !task.has_before_hook && !setup.exports_or_traces;
        let run = |command: &str| match &arguments {
            Some(word) if is_plain => format!("builtin set -- {command} {word}"),
            Some(word) => format!("_mcp_arguments={word};builtin set -- _mcp_call {command}"),
            None => format!("builtin set -- _mcp_call {command}"),
        };
        let call = format!("_mcp_root={} MCP_CALL_TMPDIR=$_mcp_root/tmp", bash::quote_path(&root.path));
        let mut code = format!("{}{call}", redirect(&streams, setup));
        if task.wants_progress {
            code += " _mcp_wants_progress=1";
        }
        if let Some((pipe, _)) = &self.streams[2] {
            code +=
                &format!(" _mcp_tool={} _mcp_hook_output={}", bash::quote(&task.name), bash::quote_path(&pipe.path));
        }
        // In a subshell, these versions would die of TERM without running the tool's EXIT trap.
        if ((4, 0)..(4, 3)).contains(&setup.bash_version) {
            code += "\nbuiltin trap 'builtin exit 143' TERM;";
        }
        let variables = root::short_code(&root.path, "variables", mem::take(&mut task.variables))?;
        code += &match task.has_before_hook {
            // They are set after the hook, so that it cannot change them by accident.
            true => format!(" _mcp_variables={}\n", bash::quote(&variables)),
            false => format!("\n{variables}"),
        };
        self.hook_code =
            task.cancel_hook.as_ref().map(|hook| format!("{call}\n{variables}{}", run(&bash::quote(hook))));
        Ok(code + &run(&task.command))
    }

    pub fn refuse(&mut self, cause: String) {
        self.ending.get_or_insert(Ending::NotRun(cause));
        self.phase = Phase::Ended;
    }

    pub fn cancel(&mut self) {
        self.stop(Ending::NotRun("it was cancelled".into()));
    }

    pub fn watch(&self, poll: &mut Poll) {
        self.streams.iter().flatten().for_each(|(pipe, _)| poll.read(&pipe.ours));
        poll.until(self.deadline);
        if self.awaits_empty_groups() {
            poll.until(Some(self.backoff.next));
        }
    }

    pub fn collect(&mut self, poll: &Poll) {
        for (pipe, capture) in self.streams.iter_mut().flatten().filter(|(pipe, _)| poll.can_read(&pipe.ours)) {
            capture.read(&pipe.ours);
        }
    }

    pub fn hear(&mut self, news: News) {
        match news {
            News::HookReturned(status) => self.hook_status = Some(status),
            News::Exited(status) | News::ReturnedAlone(status) if self.phase == Phase::Running => {
                self.ending = Some(Ending::Exited(status));
                self.hook_code = None;
                self.has_forked = matches!(news, News::Exited(_));
                match self.task.hook_of {
                    _ if !self.has_forked => self.phase = Phase::Ended,
                    Some(_) => self.kill(),
                    None => self.enter(Phase::Settling, Some(SETTLE)),
                }
            }
            News::Exited(_) => self.backoff = Backoff::new(),
            // Nobody is left to report its status.
            News::LaneLost if self.phase == Phase::Running => self.stop(Ending::Exited(KILLED)),
            _ => {}
        }
    }

    pub fn hook_ended(&mut self, ending: &Ending) {
        let (hook, name) = (self.task.cancel_hook.as_deref().unwrap_or_default(), &self.task.name);
        match ending {
            Ending::Exited(0) => {}
            Ending::Exited(status) => {
                log::warn(format_args!("Cancel hook {hook} for {name} exited with status {status}"))
            }
            Ending::TimedOut(_) => {
                log::warn(format_args!("Cancel hook {hook} for {name} did not finish within 2s; killed"))
            }
            Ending::NotRun(cause) => log::warn(format_args!("Cancel hook {hook} for {name} did not run: {cause}")),
        }
        self.terminate();
    }

    /// Acts on the time that has passed. Returns whether the job is over.
    pub fn advance(&mut self) -> bool {
        let is_late = self.deadline.is_some_and(|deadline| deadline <= Instant::now());
        if self.awaits_empty_groups() && (self.backoff.is_due() || is_late) && self.groups.are_empty() {
            self.phase = Phase::Ended;
        }
        match self.phase {
            _ if !is_late => {}
            Phase::Waiting | Phase::Running => self.stop(Ending::TimedOut(self.task.timeout.unwrap_or_default())),
            Phase::Settling => self.terminate(),
            Phase::Terminating => {
                log::warn(format_args!("Tool {} ignored SIGTERM; process group killed", self.task.name));
                self.kill();
            }
            Phase::Killing => self.phase = Phase::Ended,
            Phase::AwaitingHook | Phase::Ended => {}
        }
        self.phase == Phase::Ended
    }

    /// Removes the job's files. Also returns the pipes that a detached process still holds.
    pub fn finish(mut self) -> (Outcome, Vec<Pipe>) {
        let mut still_open = Vec::new();
        let [stdout, stderr, hook_output] = self.streams.map(|stream| {
            let Some((mut pipe, mut capture)) = stream else { return Capture::default() };
            capture.read(&pipe.ours);
            still_open.extend((self.has_forked && pipe.has_writers()).then_some(pipe));
            capture
        });
        root::sweep_killed_engines(&self.groups);
        let root = self.root.take();
        let attachments = root.as_ref().filter(|_| self.has_forked).map(|root| attach::read(&root.path));
        drop(root);
        let outcome = Outcome {
            ending: self.ending.unwrap_or(Ending::Exited(KILLED)),
            had_before_hook: self.task.has_before_hook,
            hook_status: self.hook_status,
            attachments: attachments.unwrap_or_default(),
            stdout,
            stderr,
            hook_output,
        };
        (outcome, still_open)
    }

    fn awaits_empty_groups(&self) -> bool {
        matches!(self.phase, Phase::Settling | Phase::Terminating | Phase::Killing)
    }

    fn stop(&mut self, ending: Ending) {
        self.ending.get_or_insert(ending);
        match (self.phase, self.hook_code.take()) {
            (Phase::Waiting, _) => self.phase = Phase::Ended,
            (Phase::Running, _) if self.task.hook_of.is_some() => self.kill(),
            (Phase::Running, Some(command)) => {
                let (hook_of, call_root) = (Some(self.id), self.root.as_ref().map(|root| root.path.clone()));
                self.hook = Some(Task { command, timeout: Some(GRACE), hook_of, call_root, ..Task::default() });
                // The hook may end the tool, and with it the only link to its other groups.
                self.groups.add_descendants();
                self.enter(Phase::AwaitingHook, None);
            }
            (Phase::Running | Phase::Settling, _) => self.terminate(),
            _ => {}
        }
    }

    fn terminate(&mut self) {
        self.groups.terminate();
        self.enter(Phase::Terminating, Some(GRACE));
    }

    fn kill(&mut self) {
        self.groups.kill();
        self.enter(Phase::Killing, Some(group::KILL_PATIENCE));
    }

    fn enter(&mut self, phase: Phase, limit: Option<Duration>) {
        self.phase = phase;
        self.deadline = limit.map(|limit| Instant::now() + limit);
        self.backoff = Backoff::new();
    }
}

/// Bash that replaces the worker's streams, and so closes those of its lane.
fn redirect(redirections: &str, setup: &Setup) -> String {
    match setup.functions.contains("exec") {
        true => format!("_mcp_redirect {}||builtin exit 129\n", bash::quote(redirections)),
        false => format!("\\exec {redirections}||builtin exit 129\n"),
    }
}
