//! The lanes: subshells that each keep one worker forked ahead, and report on it.
//!
//! A lane is used only while it is known to be clean. One whose worker was killed
//! exits, so that no half-read job or half-asked question reaches the next call.

use crate::exec::group::{GRACE, Group, Groups, Session};
use crate::exec::pipe::{Direction, Pipe};
use crate::exec::root::Root;
use crate::exec::shell::Shell;
use crate::exec::{ask, root};
use crate::shell::forecast::{Call, Forecasts};
use crate::shell::setup::Setup;
use crate::sys::{Birth, Poll};
use crate::util::framing::Records;
use crate::util::{log, words};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// How often to check on a lane that has not yet reported, in case it died first.
const START_CHECK: Duration = Duration::from_millis(50);
/// After this many lanes die unused, a waiting job fails instead.
const MAX_FAILURES: usize = 8;
/// What the smallest pipe holds, less a job's frame.
const MAX_JOB: usize = 4096 - 6;

pub type JobId = u64;

pub enum News {
    /// The worker has been reaped.
    Exited(i32),
    /// The tool has returned, and nothing can follow: it has no EXIT trap and never forked.
    ReturnedAlone(i32),
    HookReturned(i32),
    Progress(String),
    LaneLost,
}

pub struct Lanes<'a> {
    pub shell: Shell,
    pub session: Session,
    setup: &'a Setup,
    lanes: Vec<Lane>,
    started: u64,
    /// The last lane whose pid the shell has told us. To leave sooner would give it SIGPIPE.
    heard: u64,
    /// Lanes that have died unused since the last job came.
    pub failures: usize,
    /// A lane was still forking when last heard. With a second, one can work while one forks.
    was_slow: bool,
    closed_at: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Asked for, and next checked on at this time.
    Starting(Instant),
    /// About to report its next worker.
    Forking,
    Idle(Group),
    Busy(JobId),
    /// Its job pipe is closed. It is killed if it is still there at this time.
    Closing(Instant),
}

struct Lane {
    number: u64,
    state: State,
    group: Option<Group>,
    worker: Option<Group>,
    birth: Option<Birth>,
    /// The directory of the job in hand, for long answers.
    root: Option<PathBuf>,
    has_worked: bool,
    forecasts: Forecasts,
    /// Only the lane writes here, so the end of it means that the lane is gone.
    reports: (Pipe, Records),
    jobs: Option<Pipe>,
    /// Tools write here without waiting.
    notices: (Pipe, Records),
    /// A tool takes the one ticket, asks, reads the answer, and puts the ticket back.
    questions: (Pipe, Records),
    answers: Pipe,
    ticket: Pipe,
    /// Where the pipes are FIFOs, their directory, until the lane has opened them.
    fifos: Option<Root>,
}

impl<'a> Lanes<'a> {
    pub fn new(setup: &'a Setup, shell: Shell, session: Session) -> Self {
        Lanes {
            shell,
            session,
            setup,
            lanes: Vec::new(),
            started: 0,
            heard: 0,
            failures: 0,
            was_slow: false,
            closed_at: None,
        }
    }

    /// Starts or ends lanes to suit the jobs that wait. Fails if they wait in vain.
    pub fn provide(&mut self, waiting: usize, wants_spare: bool) -> Result<(), String> {
        let count = |wanted: fn(&Lane) -> bool| self.lanes.iter().filter(|lane| wanted(lane)).count();
        let (open, busy) = (count(Lane::is_open), count(Lane::is_engaged));
        let is_warm = self.setup.is_serving() && self.closed_at.is_none();
        let warm = if is_warm { 1 + usize::from(self.was_slow && waiting > 0) } else { 0 };
        let wanted = warm.max(busy + waiting + usize::from(wants_spare));
        let mut failure = String::from("the server's shell could not start a process for it");
        for _ in open..wanted {
            if self.failures < MAX_FAILURES
                && !self.shell.is_gone()
                && let Err(error) = self.start()
            {
                failure = format!("its pipes could not be created: {}", words::reason(&error));
                self.failures = MAX_FAILURES;
            }
        }
        let surplus = open.saturating_sub(wanted.max(self.setup.max_parallel + 1));
        self.lanes
            .iter_mut()
            .rev()
            .filter(|lane| matches!(lane.state, State::Idle(_)))
            .take(surplus)
            .for_each(Lane::close);
        if waiting > 0 && !self.lanes.iter().any(|lane| lane.is_open() && !lane.is_engaged()) {
            return Err(failure);
        }
        Ok(())
    }

    pub fn idle_worker(&mut self) -> Option<Group> {
        self.lanes.iter_mut().find_map(|lane| match lane.state {
            State::Idle(worker) if lane.ticket.unread() == 1 => Some(worker),
            // Something was killed while it held the ticket.
            State::Idle(_) => {
                lane.close();
                None
            }
            _ => None,
        })
    }

    /// If the job cannot be written, the lane closes, and reports its worker as killed.
    pub fn assign(&mut self, worker: Group, job: JobId, code: &str, call: Option<&Call>, root: Option<&Root>) {
        let Some(index) = self.lanes.iter().position(|lane| lane.state == State::Idle(worker)) else { return };
        let lane = &mut self.lanes[index];
        let code = lane.forecasts.preface(call, MAX_JOB.saturating_sub(code.len())) + code;
        lane.jobs.take_if(|pipe| pipe.ours.write_all(framed(&code).as_bytes()).is_err());
        (lane.state, lane.has_worked) = (State::Busy(job), true);
        lane.root = root.map(|root| root.path.clone());
        // Not every older Bash shows an EXIT trap in the way that `can_only_exit` looks for.
        lane.birth = (self.setup.bash_version >= (4, 4)).then(|| Birth::of(worker.id())).flatten();
        // Lanes take turns, so that the next job gets the worker that has had longest to get ready.
        self.lanes[index..].rotate_left(1);
    }

    pub fn close(&mut self) {
        self.closed_at = Some(Instant::now());
        self.lanes.iter_mut().filter(|lane| !matches!(lane.state, State::Starting(_))).for_each(Lane::close);
    }

    pub fn is_closing(&self) -> bool {
        let awaits_shell = self.heard < self.started && !self.shell.is_gone();
        (awaits_shell || !self.lanes.is_empty()) && self.closed_at.is_some_and(|closed_at| closed_at.elapsed() < GRACE)
    }

    /// A lane between jobs is left unread until a worker is wanted, which saves two wake-ups a call.
    pub fn watch(&self, poll: &mut Poll, wants_worker: bool) {
        self.shell.watch(poll);
        poll.until(self.closed_at.map(|closed_at| closed_at + GRACE));
        for lane in self.lanes.iter().filter(|lane| wants_worker || lane.state != State::Forking) {
            [&lane.reports, &lane.notices, &lane.questions].iter().for_each(|(pipe, _)| poll.read(&pipe.ours));
            if let State::Starting(deadline) | State::Closing(deadline) = lane.state {
                poll.until(Some(deadline));
            }
        }
    }

    pub fn receive(&mut self, poll: &Poll, has_job: bool) -> Vec<(JobId, News)> {
        let mut news = Vec::new();
        for (number, pid) in self.shell.receive(poll, has_job) {
            self.heard = number;
            let group = Group::led_by(pid, self.session);
            if let Some(lane) = self.lanes.iter_mut().find(|lane| lane.number == number) {
                lane.group = group;
                lane.reports.0.theirs.take_if(|_| group.is_none());
            }
        }
        self.was_slow = false;
        self.lanes.retain_mut(|lane| {
            let was_forking = lane.state == State::Forking && poll.can_read(&lane.reports.0.ours);
            let lives = lane.receive(poll, self.session, self.shell.is_gone(), &mut news);
            self.was_slow |= was_forking && lane.state == State::Forking;
            if self.closed_at.is_some() && !matches!(lane.state, State::Starting(_)) {
                lane.close();
            }
            self.failures += usize::from(!lives && !lane.has_worked);
            lives
        });
        news
    }

    fn start(&mut self) -> io::Result<()> {
        let fifos = self.shell.fifo_directory()?;
        let pipe = |direction, name: &str| Pipe::new(direction, fifos.as_ref().map(|root| root.path.join(name)));
        let inbound = |name| pipe(Direction::FromShell, name).map(|pipe| (pipe, Records::default()));
        let (reports, notices, questions) = (inbound("reports")?, inbound("notices")?, inbound("questions")?);
        let (jobs, answers) = (pipe(Direction::ToShell, "jobs")?, pipe(Direction::ToShell, "answers")?);
        let mut ticket = pipe(Direction::Both, "ticket")?;
        ticket.ours.write_all(b"\0")?;
        let pipes = [&jobs, &reports.0, &notices.0, &questions.0, &answers, &ticket];
        let descriptors = [0, 1].iter().chain(&self.setup.lane_descriptors);
        let redirections: Vec<_> = pipes.iter().zip(descriptors).map(|(pipe, fd)| pipe.redirection(*fd)).collect();
        self.started += 1;
        self.shell.start_lane(self.started, &redirections.join(" "));
        self.lanes.push(Lane {
            number: self.started,
            state: State::Starting(Instant::now() + START_CHECK),
            group: None,
            worker: None,
            birth: None,
            root: None,
            has_worked: false,
            forecasts: Forecasts::default(),
            jobs: Some(jobs),
            reports,
            notices,
            questions,
            answers,
            ticket,
            fifos,
        });
        Ok(())
    }
}

impl Lane {
    fn is_open(&self) -> bool {
        !matches!(self.state, State::Closing(_))
    }

    /// Whether it has a job that may yet run for long.
    fn is_engaged(&self) -> bool {
        matches!(self.state, State::Busy(_))
    }

    fn has_its_pipes(&self) -> bool {
        let pipes = [&self.reports.0, &self.notices.0, &self.questions.0, &self.answers, &self.ticket];
        pipes.into_iter().chain(&self.jobs).all(Pipe::is_in_place)
    }

    fn close(&mut self) {
        self.jobs = None;
        if self.is_open() {
            self.state = State::Closing(Instant::now() + GRACE / 2);
        }
    }

    /// Returns whether the lane is still there.
    fn receive(&mut self, poll: &Poll, session: Session, shell_is_gone: bool, news: &mut Vec<(JobId, News)>) -> bool {
        let has_reports = poll.can_read(&self.reports.0.ours);
        let mut lives = !has_reports || self.reports.1.fill(&self.reports.0.ours);
        // After the reports are read, so that all that a worker said comes before its end.
        if has_reports || poll.can_read(&self.notices.0.ours) {
            self.notices.1.fill(&self.notices.0.ours);
            while let Some(notice) = self.notices.1.next() {
                news.extend(self.notice(&notice));
            }
        }
        if poll.can_read(&self.questions.0.ours) {
            self.answer(news);
        }
        if self.fifos.is_some() && !self.has_its_pipes() {
            self.close();
        }
        while let Some(report) = self.reports.1.next() {
            news.extend(self.report(&words::decode(&report), session));
        }
        match self.state {
            State::Starting(due) if due <= Instant::now() => {
                match self.group {
                    Some(group) => lives &= !Groups::new(session, [group]).are_empty(),
                    // Its pid will never come, so the end of its reports must tell.
                    None if shell_is_gone => self.reports.0.theirs = None,
                    None => {}
                }
                self.state = State::Starting(Instant::now() + START_CHECK);
            }
            State::Closing(due) if due <= Instant::now() => {
                Groups::new(session, self.group.into_iter().chain(self.worker)).kill();
                lives = false;
            }
            State::Busy(job) if !lives => news.push((job, News::LaneLost)),
            _ => {}
        }
        lives
    }

    fn report(&mut self, report: &str, session: Session) -> Option<(JobId, News)> {
        // The lane has opened its pipes.
        (self.reports.0.theirs, self.fifos) = (None, None);
        let (kind, number) = report.split_once(' ')?;
        let (number, state) = (number.parse().ok()?, self.state);
        if kind == "ready" {
            self.worker = Group::led_by(number, session);
            match self.worker {
                Some(worker) if self.is_open() => self.state = State::Idle(worker),
                _ => self.close(),
            }
            return None;
        }
        (self.worker, self.birth, self.root) = (None, None, None);
        if number > 128 || self.jobs.is_none() {
            self.close();
        } else {
            self.state = State::Forking;
        }
        if let State::Busy(job) = state { Some((job, News::Exited(number))) } else { None }
    }

    fn notice(&mut self, notice: &[u8]) -> Option<(JobId, News)> {
        let State::Busy(job) = self.state else { return None };
        let notice = words::decode(notice);
        let (kind, text) = notice.split_once(' ')?;
        let news = match kind {
            "returned" if self.birth.take()?.can_only_exit() => {
                let status = text.parse().ok()?;
                self.state = State::Forking;
                News::ReturnedAlone(status)
            }
            "hook" => News::HookReturned(text.parse().ok()?),
            "progress" => News::Progress(text.into()),
            "definitions" => {
                self.forecasts.hear_definitions(text);
                return None;
            }
            "log" => {
                log::raw(format!("{text}\n"));
                return None;
            }
            _ => return None,
        };
        Some((job, news))
    }

    /// An empty answer sends the asker to a helper process of its own.
    fn answer(&mut self, news: &mut Vec<(JobId, News)>) {
        self.questions.1.fill(&self.questions.0.ours);
        while let Some(question) = self.questions.1.next_list() {
            if let [kind, notice, _] = &question[..]
                && kind == b"notice"
            {
                news.extend(self.notice(notice));
            }
            let code =
                self.root.as_ref().and_then(|root| root::short_code(root, "answer", ask::answer(&question)).ok());
            // Failure means that the asker is gone.
            let _ = self.answers.ours.write_all(framed(&code.unwrap_or_default()).as_bytes());
            self.forecasts.hear_question(&question);
        }
    }
}

/// Five digits of length, then the code. Bash counts characters, so it must be ASCII.
fn framed(code: &str) -> String {
    format!("{:05}{code}\n", code.len() + 1)
}
