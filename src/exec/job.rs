//! The life of one command, from waiting for a worker to leaving no trace.
//!
//! Whatever the cause, it ends in one order: cancel hook, TERM, KILL, then its files.

use super::call_dir::{self, CallDir};
use super::group::{self, Backoff, GRACE, Group, Groups, PidMark, Session};
use super::lane::{Assignment, Lane, News};
use super::pipe::Pipe;
use super::{Capture, Ending, Form, JobId, JobSpec, Leftovers, Outcome, ServerShell, attach};
use crate::shell::{self, Command, Direction, ErrorSite, Inputs, Mode, Script};
use crate::sys::{self, Poll, clock};
use crate::util::{log, text};
use std::fs::{self, File};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{io, mem};

/// How long what a command leaves behind gets to finish or detach.
const SETTLE: Duration = Duration::from_millis(100);
/// How long it gets while it is busy, and again after each piece of output.
const SETTLE_WHILE_ACTIVE: Duration = Duration::from_secs(1);
const MAX_SETTLE: Duration = Duration::from_secs(5);
/// A shell reports a process that was killed by KILL with this status.
const KILLED: i32 = 128 + libc::SIGKILL;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Waiting,
    Running,
    /// The outcome is known, but the worker has yet to be reaped. Its group is checked then, as ever.
    Exiting,
    /// The worker exited at this time, but its group is not empty.
    Settling {
        since: Instant,
        is_printing: bool,
    },
    AwaitingCancelHook,
    Terminating,
    Killing,
    Ended,
}

pub struct Job {
    pub id: JobId,
    spec: JobSpec,
    phase: Phase,
    deadline: Option<Instant>,
    /// Of its timeout, while that is paused.
    time_left: Option<Duration>,
    /// When to look again whether the groups are empty; nothing announces that.
    backoff: Backoff,
    groups: Groups,
    call_dir: Option<CallDir>,
    inputs: Option<Rc<Inputs>>,
    /// Stdout, stderr and the before-hook's output, where each has a pipe of its own.
    streams: [Option<(Pipe, Capture)>; 3],
    ending: Option<Ending>,
    hook_status: Option<i32>,
    leftovers: Leftovers,
    error_site: Option<ErrorSite>,
    has_given_outcome: bool,
    /// Due to be started for this job.
    cancel_hook: Option<CancelHook>,
    /// Set if this job is the cancel hook of another.
    cancelled: Option<CancelledCall>,
}

pub struct CancelHook {
    function: String,
    inputs: Rc<Inputs>,
    call: CancelledCall,
}

struct CancelledCall {
    id: JobId,
    call_dir: PathBuf,
}

impl CancelHook {
    pub fn into_job(self, id: JobId) -> Job {
        let spec =
            JobSpec { timeout: Some(GRACE), ..JobSpec::new(self.function.clone(), Command::Function(self.function)) };
        Job { inputs: Some(self.inputs), cancelled: Some(self.call), ..Job::new(id, spec) }
    }
}

impl Job {
    pub fn new(id: JobId, spec: JobSpec) -> Job {
        Job {
            id,
            phase: Phase::Waiting,
            deadline: spec.timeout.and_then(|limit| clock::now().checked_add(limit)),
            time_left: None,
            backoff: Backoff::new(),
            groups: Groups::default(),
            call_dir: None,
            inputs: None,
            streams: Default::default(),
            ending: None,
            hook_status: None,
            leftovers: Leftovers::None,
            error_site: None,
            has_given_outcome: false,
            cancel_hook: None,
            cancelled: None,
            spec,
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.phase == Phase::Waiting
    }

    pub fn has_ended(&self) -> bool {
        self.phase == Phase::Ended
    }

    pub fn stdout(&self) -> Option<&Capture> {
        self.streams[0].as_ref().map(|(_, capture)| capture)
    }

    pub fn cancel_hook_of(&self) -> Option<JobId> {
        self.cancelled.as_ref().map(|call| call.id)
    }

    pub fn may_need_cancel_hook(&self) -> bool {
        self.phase == Phase::Running && self.spec.cancel_hook.is_some()
    }

    pub fn take_cancel_hook(&mut self) -> Option<CancelHook> {
        self.cancel_hook.take()
    }

    /// `lane` has an idle worker.
    pub fn launch(&mut self, lane: &mut Lane, shell: &ServerShell, script: &Script, session: Session) {
        let (Some(worker), Some(output)) = (lane.idle_worker(), lane.take_output()) else { return };
        self.streams[0] = Some((output, Capture::new(self.spec.stdout)));
        // An early reply costs CPU time, and saves waiting only if a core is free to carry it.
        // macOS has no early reply, and with FIFOs we test what it runs.
        let mark = if shell.uses_fifos || sys::are_cores_crowded() { None } else { PidMark::now() };
        match self.prepare(worker, mark.is_some(), shell, script) {
            Ok((message, call_dir)) => {
                self.groups = Groups::new(session, [worker]).working_in([call_dir.clone()]);
                self.enter(Phase::Running, self.spec.timeout);
                lane.assign(Assignment { id: self.id, call_dir, mark }, &message);
                // A lone call is not worth the thread that this takes.
                self.call_dir.iter_mut().filter(|_| script.mode == Mode::Serve).for_each(CallDir::hold_open);
            }
            Err(error) => {
                let (name, reason) = (&self.spec.name, text::reason(&error));
                let folder = shell.prefix.parent().unwrap_or(&shell.prefix).display();
                log::error(format_args!("Tool {name} not run: cannot create its call directory in {folder}: {reason}"));
                lane.close();
                self.refuse("its call directory could not be created".into());
            }
        }
    }

    /// Makes the job's files and pipes. Returns the message for its worker, and the directory that it works in.
    fn prepare(
        &mut self,
        worker: Group,
        reports_return: bool,
        shell: &ServerShell,
        script: &Script,
    ) -> io::Result<(String, PathBuf)> {
        let (created, spec) = (CallDir::create(&shell.prefix, worker), &mut self.spec);
        let call_dir = match &self.cancelled {
            // It works in its call's directory. Its own only marks it for `call_dir::sweep`.
            Some(call) => {
                self.call_dir = created.ok();
                call.call_dir.clone()
            }
            None => self.call_dir.insert(created?).path.clone(),
        };
        spec.files.drain(..).try_for_each(|(name, content)| fs::write(call_dir.join(name), content))?;
        for (index, is_wanted) in [(1, spec.splits_stderr), (2, spec.has_before_hook)] {
            if is_wanted {
                let fifo = shell.uses_fifos.then(|| call_dir.join(format!("stream{index}")));
                self.streams[index] = Some((Pipe::new(Direction::FromShell, fifo)?, Capture::new(Form::Text)));
            }
        }
        let inputs = match self.inputs.take() {
            Some(inputs) => inputs,
            None => Inputs::new(&mem::take(&mut spec.arguments), mem::take(&mut spec.variables), &call_dir)?.into(),
        };
        let endpoint = |index: usize| self.streams[index].as_ref().map(|(pipe, _)| &pipe.endpoint);
        let job = shell::Job {
            id: self.id,
            command: &spec.command,
            inputs: self.inputs.insert(inputs),
            call_dir: &call_dir,
            stderr: endpoint(1),
            before_hook: endpoint(2).map(|output| (spec.name.as_str(), output)),
            wants_progress: spec.wants_progress,
            reports_return,
            errexit: spec.errexit,
            capabilities: &spec.capabilities,
        };
        Ok((job.encode(script)?, call_dir))
    }

    pub fn refuse(&mut self, cause: String) {
        self.ending.get_or_insert(Ending::NotRun(cause));
        self.phase = Phase::Ended;
    }

    pub fn cancel(&mut self, cause: &'static str) {
        self.stop(Ending::Stopped(cause));
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        match self.phase {
            Phase::Running if is_paused => {
                self.time_left =
                    self.deadline.take().map(|due| due.saturating_duration_since(clock::now())).or(self.time_left);
            }
            Phase::Running => {
                self.deadline = self.time_left.take().and_then(|left| clock::now().checked_add(left)).or(self.deadline)
            }
            _ => {}
        }
    }

    pub fn watch(&self, poll: &mut Poll) {
        self.streams.iter().flatten().for_each(|(pipe, _)| poll.read(&pipe.ours));
        poll.until(self.deadline);
        if self.awaits_empty_groups() {
            poll.until(Some(self.backoff.next));
        }
    }

    pub fn collect(&mut self, poll: &Poll) {
        let has_printed = self.read_streams(|pipe| poll.can_read(pipe));
        if let (Phase::Settling { since, .. }, true) = (self.phase, has_printed) {
            self.phase = Phase::Settling { since, is_printing: true };
            self.deadline = Some((since + MAX_SETTLE).min(clock::now() + SETTLE_WHILE_ACTIVE));
        }
    }

    pub fn hear(&mut self, news: News) {
        match (news, self.phase) {
            (News::BeforeHookReturned(status), _) => self.hook_status = Some(status),
            (News::Errexit(site), _) => _ = self.error_site.get_or_insert(site),
            (News::ReturnedAlone(status), Phase::Running) => {
                self.ending = Some(Ending::Exited(status));
                self.enter(Phase::Exiting, None);
            }
            (News::Exited(status), Phase::Running | Phase::Exiting) => {
                self.ending.get_or_insert(Ending::Exited(status));
                if self.cancelled.is_some() {
                    return self.kill();
                }
                // What comes from now on is not the command's own.
                self.read_streams(|_| true);
                self.enter(Phase::Settling { since: clock::now(), is_printing: false }, Some(SETTLE));
            }
            (News::Exited(_), _) => self.backoff = Backoff::new(),
            // Nobody is left to report its status.
            (News::LaneLost, Phase::Running | Phase::Exiting) => self.stop(Ending::Exited(KILLED)),
            _ => {}
        }
    }

    pub fn cancel_hook_ended(&mut self, ending: &Ending) {
        let (hook, name) = (self.spec.cancel_hook.as_deref().unwrap_or_default(), &self.spec.name);
        match ending {
            Ending::Exited(0) | Ending::Stopped(_) => {}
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

    /// Acts on the time that has passed.
    pub fn advance(&mut self) {
        let is_late = self.deadline.is_some_and(|deadline| deadline <= clock::now());
        if self.awaits_empty_groups() && (self.backoff.is_due() || is_late) && self.groups.are_empty() {
            self.phase = Phase::Ended;
        }
        match self.phase {
            _ if !is_late => {}
            Phase::Waiting | Phase::Running => self.stop(Ending::TimedOut(self.spec.timeout.unwrap_or_default())),
            Phase::Settling { since, is_printing: false } if self.groups.have_filter() => {
                self.phase = Phase::Settling { since, is_printing: true };
                self.deadline = Some(since + SETTLE_WHILE_ACTIVE);
            }
            // On a loaded machine, it may not yet have had its turn.
            Phase::Settling { since, .. } if clock::now() < since + SETTLE_WHILE_ACTIVE && self.groups.are_busy() => {
                self.deadline = Some(clock::now() + SETTLE);
            }
            Phase::Settling { is_printing, .. } => {
                self.leftovers = if is_printing { Leftovers::Printing } else { Leftovers::Silent };
                log::tell(&format!(
                    "{} left processes running, which were stopped; wait for them, or start them with setsid",
                    self.spec.name
                ));
                self.terminate();
            }
            Phase::Terminating => {
                log::warn(format_args!("Tool {} ignored SIGTERM; process group killed", self.spec.name));
                self.kill();
            }
            Phase::Killing => self.phase = Phase::Ended,
            Phase::Exiting | Phase::AwaitingCancelHook | Phase::Ended => {}
        }
    }

    /// Once, as soon as nothing can change it. Removes the job's files.
    pub fn take_outcome(&mut self) -> Option<Outcome> {
        if !matches!(self.phase, Phase::Exiting | Phase::Ended) || mem::replace(&mut self.has_given_outcome, true) {
            return None;
        }
        self.read_streams(|_| true);
        let [stdout, stderr, hook_output] = self
            .streams
            .each_mut()
            .map(|stream| stream.as_mut().map(|(_, capture)| mem::take(capture)).unwrap_or_default());
        call_dir::sweep_killed_helpers(&self.groups);
        Some(Outcome {
            ending: self.ending.take().unwrap_or(Ending::Exited(KILLED)),
            had_before_hook: self.spec.has_before_hook,
            hook_status: self.hook_status,
            attachments: self.call_dir.take().map(|call_dir| attach::read(&call_dir.path)).unwrap_or_default(),
            leftovers: self.leftovers,
            error_site: self.error_site.take(),
            stdout,
            stderr,
            hook_output,
        })
    }

    /// The pipes that a detached process still holds.
    pub fn into_open_pipes(self) -> impl Iterator<Item = File> {
        self.streams.into_iter().flatten().filter_map(|(pipe, _)| pipe.if_still_written())
    }

    /// Returns whether anything came.
    fn read_streams(&mut self, is_ready: impl Fn(&File) -> bool) -> bool {
        let ready = self.streams.iter_mut().flatten().filter(|(pipe, _)| is_ready(&pipe.ours));
        ready.fold(false, |has_read, (pipe, capture)| capture.read(&pipe.ours) | has_read)
    }

    fn awaits_empty_groups(&self) -> bool {
        matches!(self.phase, Phase::Settling { .. } | Phase::Terminating | Phase::Killing)
    }

    fn stop(&mut self, ending: Ending) {
        self.ending.get_or_insert(ending);
        match (self.phase, &self.spec.cancel_hook, &self.inputs, &self.call_dir) {
            (Phase::Waiting, ..) => self.phase = Phase::Ended,
            (Phase::Running, ..) if self.cancelled.is_some() => self.kill(),
            (Phase::Running, Some(function), Some(inputs), Some(call_dir)) => {
                let call = CancelledCall { id: self.id, call_dir: call_dir.path.clone() };
                self.cancel_hook = Some(CancelHook { function: function.clone(), inputs: inputs.clone(), call });
                // The hook may end the tool, and with it the only link to its other groups.
                self.groups.add_descendants();
                self.enter(Phase::AwaitingCancelHook, None);
            }
            (Phase::Running | Phase::Exiting | Phase::Settling { .. }, ..) => self.terminate(),
            _ => {}
        }
    }

    fn terminate(&mut self) {
        // The grace starts before the signal, so that nothing can see the one without the other.
        self.enter(Phase::Terminating, Some(GRACE));
        self.groups.terminate();
    }

    fn kill(&mut self) {
        self.enter(Phase::Killing, Some(group::KILL_PATIENCE));
        self.groups.kill();
    }

    fn enter(&mut self, phase: Phase, limit: Option<Duration>) {
        self.phase = phase;
        self.deadline = limit.and_then(|limit| clock::now().checked_add(limit));
        self.backoff = Backoff::new();
    }
}
