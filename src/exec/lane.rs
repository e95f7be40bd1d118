//! One lane: a subshell that keeps a worker forked ahead, and reports on it.
//!
//! A lane is used only while it is known to be clean. One whose worker was killed
//! exits, so that no half-read job or half-made request reaches the next call.

use super::call_dir::CallDir;
use super::channel::Channel;
use super::group::{GRACE, Group, Groups, PidMark, Session};
use super::pipe::Pipe;
use super::question::Asker;
use super::server_shell::ServerShell;
use super::{Event, JobId};
use crate::shell::{self, Direction, ErrorSite, LanePipes, Notice, Order, Records, Report, Script};
use crate::sys::{Pid, Poll};
use crate::util::log;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// How often to check on a lane that has not yet reported, in case it died first.
const START_CHECK: Duration = Duration::from_millis(50);
/// How long a worker that has had its reply may take to exit, before another lane is wanted.
const EXIT_CHECK: Duration = Duration::from_millis(20);

pub enum News {
    /// The worker has been reaped.
    Exited(i32),
    /// The command has returned, and nothing can follow: the worker has no trap, and is alone in its group.
    ReturnedAlone(i32),
    BeforeHookReturned(i32),
    /// For whoever started the job.
    Event(Event),
    Errexit(ErrorSite),
    LaneLost,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Asked for, and next checked on at this time.
    Starting(Instant),
    /// About to report its next worker.
    Forking,
    Idle(Group),
    Busy,
    /// Its worker has only to exit. It counts as busy again at this time.
    Exiting(Instant),
    /// Its job pipe is closed. It is killed if it is still there at this time.
    Closing(Instant),
}

pub struct Lane {
    pub number: u64,
    pub has_worked: bool,
    state: State,
    session: Session,
    group: Option<Group>,
    worker: Option<Group>,
    job: Option<Assignment>,
    /// Only the lane writes here, so the end of it means that the lane is gone.
    reports: Pipe,
    records: Records,
    jobs: Option<Pipe>,
    channel: Channel,
    /// For the output of its next job.
    output: Option<Pipe>,
    outputs_made: u64,
    /// Where the pipes are FIFOs, their directory.
    fifos: Option<CallDir>,
}

pub struct Assignment {
    pub id: JobId,
    pub call_dir: PathBuf,
    /// Taken before the job could fork. None once an early reply is out of the question.
    pub mark: Option<PidMark>,
}

impl Lane {
    pub fn start(number: u64, shell: &mut ServerShell, script: &Script, session: Session) -> io::Result<Lane> {
        let fifos = shell.fifo_directory()?;
        let pipe = |direction, name: &str| Pipe::new(direction, fifos.as_ref().map(|folder| folder.path.join(name)));
        let (reports, mut jobs) = (pipe(Direction::FromShell, "reports")?, pipe(Direction::ToShell, "jobs")?);
        let (channel, output) = (Channel::open(number, pipe)?, pipe(Direction::FromShell, "1")?);
        jobs.ours.write_all(shell::point_output(&output.endpoint, script).as_bytes())?;
        let pipes = LanePipes {
            jobs: &jobs.endpoint,
            reports: &reports.endpoint,
            notices: &channel.notices.endpoint,
            requests: &channel.requests.endpoint,
            answers: &channel.answers.endpoint,
            tickets: &channel.tickets.endpoint,
        };
        shell.order(Order::StartLane { number, pipes, script });
        Ok(Lane {
            number,
            has_worked: false,
            state: State::Starting(Instant::now() + START_CHECK),
            session,
            group: None,
            worker: None,
            job: None,
            reports,
            records: Records::default(),
            jobs: Some(jobs),
            channel,
            output: Some(output),
            outputs_made: 1,
            fifos,
        })
    }

    /// The shell has told us its pid.
    pub fn forked(&mut self, pid: Pid) {
        self.group = Group::led_by(pid, self.session);
        self.reports.theirs.take_if(|_| self.group.is_none());
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.state, State::Starting(_))
    }

    pub fn is_open(&self) -> bool {
        !matches!(self.state, State::Closing(_))
    }

    /// Whether it has a job that may yet run for long.
    pub fn is_busy(&self) -> bool {
        self.state == State::Busy
    }

    pub fn is_between_workers(&self) -> bool {
        matches!(self.state, State::Forking | State::Exiting(_))
    }

    pub fn idle_worker(&self) -> Option<Group> {
        if let State::Idle(worker) = self.state { Some(worker) } else { None }
    }

    /// The pipe that its idle worker prints to. `assign` or `close` must follow.
    pub fn take_output(&mut self) -> Option<Pipe> {
        self.output.take()
    }

    /// If the job cannot be written, the lane closes, and reports its worker as killed.
    pub fn assign(&mut self, job: Assignment, message: &str) {
        self.job = Some(job);
        self.send(message);
        (self.state, self.has_worked) = (State::Busy, true);
    }

    /// The next worker finds this message waiting, and opens its pipe before any call needs that.
    fn open_output(&mut self, script: &Script) -> io::Result<()> {
        self.outputs_made += 1;
        let fifo = self.fifos.as_ref().map(|folder| folder.path.join(self.outputs_made.to_string()));
        let output = Pipe::new(Direction::FromShell, fifo)?;
        self.send(&shell::point_output(&output.endpoint, script));
        self.output = Some(output);
        Ok(())
    }

    fn send(&mut self, message: &str) {
        self.jobs.take_if(|pipe| pipe.ours.write_all(message.as_bytes()).is_err());
    }

    pub fn close(&mut self) {
        self.jobs = None;
        if self.is_open() {
            self.state = State::Closing(Instant::now() + GRACE / 2);
        }
    }

    /// The pipe that a late asker may be writing to, which must be drained until it is done.
    pub fn into_open_pipe(self) -> Option<File> {
        self.channel.requests.if_still_written()
    }

    pub fn watch(&self, poll: &mut Poll) {
        self.channel.watch(poll);
        poll.read(&self.reports.ours);
        if let State::Starting(due) | State::Exiting(due) | State::Closing(due) = self.state {
            poll.until(Some(due));
        }
    }

    /// Returns whether the lane is still there.
    pub fn receive(
        &mut self,
        poll: &Poll,
        script: &Script,
        shell_is_gone: bool,
        news: &mut Vec<(JobId, News)>,
    ) -> bool {
        let has_report = poll.can_read(&self.reports.ours);
        let mut lives = !has_report || self.records.fill(&self.reports.ours);
        // After the reports are read, so that all that a worker said comes before its end.
        let call_dir = self.job.as_ref().map(|job| job.call_dir.as_path());
        for notice in self.channel.receive(poll, has_report, call_dir) {
            news.extend(self.hear_notice(notice));
        }
        if self.is_starting() && !self.pipes().all(|pipe| pipe.is_in_place()) {
            self.close();
        }
        while let Some(record) = self.records.next() {
            news.extend(Report::decode(record).and_then(|report| self.hear_report(report, script)));
        }
        match self.state {
            State::Idle(_) if !self.channel.is_clean() => self.close(),
            State::Starting(due) if due <= Instant::now() => {
                match self.group {
                    Some(group) => lives &= !Groups::new(self.session, [group]).are_empty(),
                    // Its pid will never come, so the end of its reports must tell.
                    None if shell_is_gone => self.reports.theirs = None,
                    None => {}
                }
                self.state = State::Starting(Instant::now() + START_CHECK);
            }
            State::Exiting(due) if due <= Instant::now() => self.state = State::Busy,
            State::Closing(due) if lives && due <= Instant::now() => {
                Groups::new(self.session, self.group.into_iter().chain(self.worker)).kill();
                lives = false;
            }
            _ => {}
        }
        news.extend(self.job.take_if(|_| !lives).map(|job| (job.id, News::LaneLost)));
        lives
    }

    fn pipes(&mut self) -> impl Iterator<Item = &mut Pipe> {
        self.channel.pipes().into_iter().chain([&mut self.reports]).chain(&mut self.jobs)
    }

    fn hear_report(&mut self, report: Report, script: &Script) -> Option<(JobId, News)> {
        // The lane has opened its pipes.
        self.pipes().for_each(|pipe| pipe.theirs = None);
        match report {
            Report::Ready { worker } => {
                self.worker = Group::led_by(worker, self.session);
                match self.worker.filter(|_| self.is_open()) {
                    Some(worker) => self.state = State::Idle(worker),
                    None => self.close(),
                }
                None
            }
            Report::Exited { status } => {
                self.worker = None;
                if status > 128 || self.jobs.is_none() || self.open_output(script).is_err() {
                    self.close();
                } else {
                    self.state = State::Forking;
                }
                self.job.take().map(|job| (job.id, News::Exited(status)))
            }
            Report::Forked { .. } => None,
        }
    }

    fn hear_notice(&mut self, notice: Notice) -> Option<(JobId, News)> {
        match &notice {
            Notice::Stderr { line } => log::raw(format!("{line}\n")),
            Notice::Unwritable { path } => log::report_unwritable(path),
            _ => {}
        }
        let job = self.job.as_mut()?;
        let news = match notice {
            Notice::Returned { status }
                if self.state == State::Busy && job.mark.take()?.finds_none_in(self.worker?) =>
            {
                self.state = State::Exiting(Instant::now() + EXIT_CHECK);
                News::ReturnedAlone(status)
            }
            Notice::BeforeHookReturned { status } => News::BeforeHookReturned(status),
            Notice::Progress { job: id, report } if id == job.id => News::Event(Event::Progress(report)),
            Notice::Log { job: id, level, message } if id == job.id => News::Event(Event::Log(level, message)),
            Notice::ResourceChanged { uri } => News::Event(Event::ResourceChanged(uri)),
            Notice::Question { job: id, key } if id == job.id => Asker::find(&job.call_dir, key)
                .map(|(asker, question)| News::Event(Event::Question(asker, question)))?,
            Notice::Errexit { job: id, site } if id == job.id => News::Errexit(site),
            Notice::Stray => {
                job.mark = None;
                return None;
            }
            _ => return None,
        };
        Some((job.id, news))
    }
}
