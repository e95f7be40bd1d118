//! One use of a handler: its turn, its validation, its job and its answer.

use super::progress::Throttle;
use super::schedule::{Access, Stage, Turn};
use super::{Event, InvocationId};
use crate::catalog::call::{self, ToolCall};
use crate::catalog::result::{self, Answer, Draft};
use crate::catalog::{Catalog, FunctionCall, Listing};
use crate::exec::question::{Asker, Question, Reply};
use crate::exec::{JobId, Outcome, Runner};
use crate::schema::Validation;
use crate::sys::{Poll, clock};
use serde_json::Value;
use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

/// How long a question may go unanswered.
const MAX_WAIT: Duration = Duration::from_secs(600);
/// How often to check that whoever asked is still there.
const ASKER_CHECK: Duration = Duration::from_millis(200);

pub struct Invocation {
    pub id: InvocationId,
    pub progress: Throttle,
    reply_to: ReplyTo,
    handler: Handler,
    state: State,
    /// Those of its processes that have yet to have their question put.
    askers: VecDeque<(Asker, Question)>,
    is_stopping: bool,
}

pub enum Handler {
    Tool(ToolCall),
    /// For a resource, a prompt or a completion.
    Function(FunctionCall),
    /// A provider tells of itself.
    Listing(Listing),
}

impl Handler {
    /// As the log names it.
    pub fn name(&self) -> &str {
        match self {
            Handler::Tool(call) => &call.tool.name,
            Handler::Function(function) => &function.call.tool.name,
            Handler::Listing(_) => "a provider",
        }
    }
}

#[derive(PartialEq)]
pub enum ReplyTo {
    /// Whoever submitted it.
    Caller,
    Catalog,
    /// It was cancelled.
    Nobody,
}

enum State {
    /// With its arguments.
    Queued(Value),
    CheckingInput(Validation),
    Running(JobId),
    /// Its job lives, and is stopped at this time unless an answer comes.
    AwaitingClient(JobId, Asker, Instant),
    /// The asker gets the reply once the invocation has its turn again.
    Resuming(JobId, Asker, Reply),
    CheckingOutput(Validation, Draft),
    Ended(Option<Answer>),
}

impl Invocation {
    pub fn new(id: InvocationId, handler: Handler, arguments: Value, reply_to: ReplyTo) -> Invocation {
        Invocation {
            id,
            progress: Throttle::new(),
            reply_to,
            handler,
            state: State::Queued(arguments),
            askers: VecDeque::new(),
            is_stopping: false,
        }
    }

    pub fn turn(&self) -> Turn {
        let access = match &self.handler {
            Handler::Tool(call) if call.tool.is_background => Access::Task,
            Handler::Tool(call) if call.tool.is_read_only() => Access::Shared,
            Handler::Tool(_) => Access::Exclusive,
            Handler::Function(_) => Access::Shared,
            Handler::Listing(_) => Access::Background,
        };
        let stage = match self.state {
            State::Queued(_) => Stage::Queued,
            State::CheckingInput(_) => Stage::Starting,
            State::AwaitingClient(..) => Stage::Waiting,
            State::Resuming(..) => Stage::Resuming,
            _ => Stage::Running,
        };
        Turn { access, stage }
    }

    pub fn job(&self) -> Option<JobId> {
        match self.state {
            State::Running(job) | State::AwaitingClient(job, ..) | State::Resuming(job, ..) => Some(job),
            _ => None,
        }
    }

    /// What a tool has printed past the first `seen` bytes. None until it starts.
    pub fn output_since(&self, seen: &mut usize, room: usize, catalog: &Catalog, runner: &Runner) -> Option<String> {
        let Handler::Tool(call) = &self.handler else { return None };
        let bytes = call.tool.max_output(&catalog.settings);
        let printed = self.job().and_then(|job| runner.stdout(job)).map(|stdout| stdout.text_since(seen, bytes, room));
        (!matches!(self.state, State::Queued(_))).then(|| printed.unwrap_or_default())
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state, State::Ended(_))
    }

    pub fn into_answer(self) -> Option<Answer> {
        if let State::Ended(answer) = self.state { answer } else { None }
    }

    /// The step that is due, if any. The last always is, once the invocation has ended.
    pub fn take_progress(&mut self, holds_progress: bool) -> Option<(InvocationId, Event)> {
        let step = match self.state {
            State::Ended(_) => self.progress.take_last(),
            _ if holds_progress => None,
            _ => self.progress.release(),
        };
        step.filter(|_| self.reply_to == ReplyTo::Caller).map(|step| (self.id, Event::Progress(step)))
    }

    pub fn watch(&self, poll: &mut Poll, holds_progress: bool) {
        poll.until(self.progress.deadline().filter(|_| !holds_progress));
        if let State::CheckingInput(validation) | State::CheckingOutput(validation, _) = &self.state {
            validation.watch(poll);
        }
        poll.until(matches!(self.state, State::AwaitingClient(..)).then(|| Instant::now() + ASKER_CHECK));
    }

    /// Its turn has come.
    pub fn begin(&mut self, catalog: &Catalog, runner: &mut Runner) {
        self.state = match (mem::replace(&mut self.state, State::Ended(None)), &self.handler) {
            (State::Resuming(job, asker, reply), _) => {
                runner.set_paused(job, false);
                asker.reply(reply);
                State::Running(job)
            }
            (State::Queued(arguments), Handler::Tool(call)) => {
                State::CheckingInput(call::validate(&call.tool, arguments, catalog))
            }
            (State::Queued(arguments), Handler::Function(call)) => {
                State::CheckingInput(call.validate(arguments, catalog))
            }
            (State::Queued(_), Handler::Listing(_)) => State::CheckingInput(Validation::passed()),
            (state, _) => state,
        };
    }

    pub fn add_asker(&mut self, asker: Asker, question: Question) {
        self.askers.push_back((asker, question));
    }

    /// Puts its next question if it `may_wait`, or gives up on the one in hand. Returns the event of that.
    pub fn attend_askers(&mut self, may_wait: bool, runner: &mut Runner) -> Option<Event> {
        match self.state {
            State::Running(job) => {
                while let Some((asker, question)) = self.askers.pop_front() {
                    if self.is_stopping || self.reply_to != ReplyTo::Caller {
                        asker.reply(Reply::Failed("there is nobody to ask".into()));
                    } else if !may_wait {
                        asker.reply(Reply::Failed("too many calls are waiting for an answer".into()));
                    } else {
                        runner.set_paused(job, true);
                        self.state = State::AwaitingClient(job, asker, clock::now() + MAX_WAIT);
                        return Some(Event::Ask(question));
                    }
                }
                None
            }
            State::AwaitingClient(_, _, due) if due <= clock::now() => {
                self.stop("it was cancelled, since nobody answered its question within 10 minutes", runner);
                Some(Event::Withdrawn)
            }
            State::AwaitingClient(job, ref asker, _) if asker.is_gone() => {
                runner.set_paused(job, false);
                self.state = State::Running(job);
                Some(Event::Withdrawn)
            }
            _ => None,
        }
    }

    pub fn answer(&mut self, reply: Reply) {
        self.state = match mem::replace(&mut self.state, State::Ended(None)) {
            State::AwaitingClient(job, asker, _) => State::Resuming(job, asker, reply),
            state => state,
        };
    }

    /// Acts on a validation's verdict, if one has come.
    pub fn advance(&mut self, catalog: &Catalog, runner: &mut Runner) {
        let (State::CheckingInput(validation) | State::CheckingOutput(validation, _)) = &mut self.state else { return };
        let Some(checked) = validation.take() else { return };
        self.state = match (mem::replace(&mut self.state, State::Ended(None)), &self.handler) {
            (State::CheckingOutput(_, draft), Handler::Tool(call)) => {
                State::Ended(Some(Ok(draft.finish(&call.tool, Some(checked)))))
            }
            (_, Handler::Tool(call)) => match call.job(checked, catalog) {
                Ok(job) => State::Running(runner.start(job)),
                Err(answer) => State::Ended(Some(answer)),
            },
            (_, Handler::Function(call)) => match call.job(checked, catalog) {
                Ok(job) => State::Running(runner.start(job)),
                Err(refusal) => State::Ended(Some(Err(refusal))),
            },
            (_, Handler::Listing(listing)) => State::Running(runner.start(listing.job())),
        };
    }

    /// Its job has ended.
    pub fn conclude(&mut self, outcome: Outcome, catalog: &mut Catalog) {
        self.state = match &self.handler {
            _ if self.reply_to == ReplyTo::Nobody => State::Ended(None),
            Handler::Tool(call) => after_tool(call, outcome, catalog),
            Handler::Function(call) => State::Ended(Some(call.conclude(outcome, catalog))),
            Handler::Listing(listing) => {
                catalog.listed(listing, outcome);
                State::Ended(None)
            }
        };
    }

    pub fn cancel(&mut self, runner: &mut Runner) {
        self.reply_to = ReplyTo::Nobody;
        self.stop("it was cancelled", runner);
    }

    /// Its answer gives the cause. An asker gets no reply, so the code after its question never runs.
    pub fn stop(&mut self, cause: &'static str, runner: &mut Runner) {
        self.is_stopping = true;
        self.job().into_iter().for_each(|job| runner.cancel(job, cause));
        let answer = || Ok(result::error_result(format!("Error executing {}: {cause}.", self.handler.name())));
        self.state =
            self.job().map_or_else(|| State::Ended((self.reply_to == ReplyTo::Caller).then(answer)), State::Running);
    }
}

fn after_tool(call: &ToolCall, outcome: Outcome, catalog: &Catalog) -> State {
    match result::draft(call, outcome, catalog) {
        Ok(mut draft) => match draft.validate(call) {
            Some(validation) => State::CheckingOutput(validation, draft),
            None => State::Ended(Some(Ok(draft.finish(&call.tool, None)))),
        },
        Err(refusal) => State::Ended(Some(Err(refusal))),
    }
}
