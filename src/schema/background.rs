//! Moves a long validation to a thread, so that signals and cancellations still act.

use super::budget::{Budget, Exhausted};
use super::validate::{self, Rejection};
use super::{Schema, compile, loosen};
use crate::sys::{self, Poll};
use crate::util::text;
use serde_json::Value;
use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

/// About 2 ms, which is as long as the loop validates by itself.
const STEPS_IN_LOOP: usize = 200_000;
const STACK_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    Arguments,
    /// Arguments, as a model most likely meant them.
    LooseArguments,
    Output,
}

pub struct Checked {
    pub value: Value,
    pub verdict: Result<(), Rejection>,
}

/// Dropping it abandons the work.
pub enum Validation {
    Done(Option<Checked>),
    Running(Thread),
}

pub struct Thread {
    result: mpsc::Receiver<Checked>,
    /// Reaches its end when the thread does.
    pipe: File,
    is_abandoned: Arc<AtomicBool>,
}

impl Validation {
    /// `schema` was compiled from `source`.
    pub fn start(schema: &Schema, source: &Value, mut value: Value, reading: Reading) -> Validation {
        if let Ok(verdict) = check(Budget::of(STEPS_IN_LOOP), schema, &mut value, reading) {
            return Validation::Done(Some(Checked { value, verdict }));
        }
        Thread::spawn(source.clone(), value, reading).map(Validation::Running).unwrap_or_else(|error| {
            let cause = format!("The check needs a thread, which could not start: {}.", text::reason(&error));
            Validation::Done(Some(Checked { value: Value::Null, verdict: Err(Rejection::Undecided(cause)) }))
        })
    }

    /// For a handler that takes no arguments.
    pub fn passed() -> Validation {
        Validation::Done(Some(Checked { value: Value::Null, verdict: Ok(()) }))
    }

    pub fn watch(&self, poll: &mut Poll) {
        if let Validation::Running(thread) = self {
            poll.read(&thread.pipe);
        }
    }

    /// None until there is a verdict.
    pub fn take(&mut self) -> Option<Checked> {
        match self {
            Validation::Done(checked) => checked.take(),
            Validation::Running(thread) => thread.result.try_recv().ok(),
        }
    }
}

/// As `Reading::LooseArguments`, for a process that has nothing else to do meanwhile.
pub fn check_loosely(schema: &Schema, value: &mut Value) -> Result<(), Rejection> {
    check(Budget::for_size(validate::size(value)), schema, value, Reading::LooseArguments)
        .unwrap_or_else(Exhausted::rejection)
}

fn check(
    budget: Budget,
    schema: &Schema,
    value: &mut Value,
    reading: Reading,
) -> Result<Result<(), Rejection>, Exhausted> {
    let subject = if reading == Reading::Output { "output" } else { "arguments" };
    match validate::check_within(budget.clone(), schema, value, subject)? {
        Err(Rejection::Invalid(_)) if reading == Reading::LooseArguments => {
            loosen::loosen(schema, value, budget.clone())?;
            validate::check_within(budget, schema, value, subject)
        }
        verdict => Ok(verdict),
    }
}

impl Thread {
    fn spawn(source: Value, mut value: Value, reading: Reading) -> io::Result<Thread> {
        let ((sender, result), (pipe, writer)) = (mpsc::channel(), sys::pipe()?);
        let is_abandoned = Arc::<AtomicBool>::default();
        let budget = Budget::for_size(validate::size(&value)).until(is_abandoned.clone());
        sys::spawn_without_signals(STACK_BYTES, move || {
            // A compiled schema caches as it goes, so threads cannot share one.
            let verdict = check(budget, &compile(&source), &mut value, reading);
            let _ = sender.send(Checked { value, verdict: verdict.unwrap_or_else(Exhausted::rejection) });
            drop(writer);
        })?;
        Ok(Thread { result, pipe, is_abandoned })
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
    }
}
