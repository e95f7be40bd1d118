//! One use of a handler: its turn, its validation, its job and its answer.

use super::progress::Throttle;
use super::schedule::{Access, Stage, Turn};
use super::{Event, InvocationId};
use crate::catalog::call::{self, ToolCall};
use crate::catalog::result::{self, Answer, Draft};
use crate::catalog::{Catalog, Listing};
use crate::exec::{JobId, Outcome, Runner};
use crate::schema::{Checked, Validation};
use crate::sys::Poll;
use serde_json::Value;

pub struct Invocation {
    pub id: InvocationId,
    pub progress: Throttle,
    reply_to: ReplyTo,
    handler: Handler,
    state: State,
}

pub enum Handler {
    Tool(ToolCall),
    /// A provider tells of itself.
    Listing(Listing),
}

impl Handler {
    /// As the log names it.
    pub fn name(&self) -> &str {
        match self {
            Handler::Tool(call) => &call.tool.name,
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
    CheckingOutput(Validation, Draft),
    Ended(Option<Answer>),
}

impl Invocation {
    pub fn new(id: InvocationId, handler: Handler, arguments: Value, reply_to: ReplyTo) -> Invocation {
        Invocation { id, progress: Throttle::new(), reply_to, handler, state: State::Queued(arguments) }
    }

    pub fn turn(&self) -> Turn {
        let access = match &self.handler {
            Handler::Tool(call) if call.tool.is_read_only() => Access::Shared,
            Handler::Tool(_) => Access::Exclusive,
            Handler::Listing(_) => Access::Background,
        };
        let stage = match self.state {
            State::Queued(_) => Stage::Queued,
            State::CheckingInput(_) => Stage::Starting,
            _ => Stage::Running,
        };
        Turn { access, stage }
    }

    pub fn runs(&self, job: JobId) -> bool {
        matches!(self.state, State::Running(own) if own == job)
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
    }

    /// Its turn has come.
    pub fn begin(&mut self, catalog: &Catalog) {
        let State::Queued(arguments) = &mut self.state else { return };
        self.state = State::CheckingInput(match &self.handler {
            Handler::Tool(call) => call::validate(&call.tool, arguments.take(), catalog),
            Handler::Listing(_) => Validation::Done(Some(Checked { value: Value::Null, verdict: Ok(()) })),
        });
    }

    /// Acts on a validation's verdict, if one has come.
    pub fn advance(&mut self, catalog: &Catalog, runner: &mut Runner) {
        let (State::CheckingInput(validation) | State::CheckingOutput(validation, _)) = &mut self.state else { return };
        let Some(checked) = validation.take() else { return };
        self.state = match (std::mem::replace(&mut self.state, State::Ended(None)), &self.handler) {
            (State::CheckingOutput(_, draft), Handler::Tool(call)) => {
                State::Ended(Some(Ok(draft.finish(&call.tool, Some(checked)))))
            }
            (_, Handler::Tool(call)) => match call.job(checked, catalog) {
                Ok(job) => State::Running(runner.start(job)),
                Err(answer) => State::Ended(Some(answer)),
            },
            (_, Handler::Listing(listing)) => State::Running(runner.start(listing.job())),
        };
    }

    /// Its job has ended.
    pub fn conclude(&mut self, outcome: Outcome, catalog: &mut Catalog) {
        self.state = match &self.handler {
            _ if self.reply_to == ReplyTo::Nobody => State::Ended(None),
            Handler::Tool(call) => after_tool(call, outcome, catalog),
            Handler::Listing(listing) => {
                catalog.listed(listing, outcome);
                State::Ended(None)
            }
        };
    }

    pub fn cancel(&mut self, runner: &mut Runner) {
        self.reply_to = ReplyTo::Nobody;
        match self.state {
            State::Running(job) => runner.cancel(job),
            _ => self.state = State::Ended(None),
        }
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
