//! Turns a call's `mcp_progress` reports into steps that rise and do not flood.

use crate::shell::ProgressReport;
use crate::util::decimal::Decimal;
use crate::util::{json, log, text};
use serde_json::Value;
use std::fmt;
use std::time::{Duration, Instant};

/// After a burst, one step goes out per interval: always the newest.
const INTERVAL: Duration = Duration::from_millis(50);
const BURST: u32 = 20;

pub struct Step {
    pub done: Value,
    pub total: Option<Value>,
    pub message: String,
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let total = self.total.as_ref().map(|total| format!("/{total}")).unwrap_or_default();
        write!(out, "[{}{total}] {}", self.done, text::clip(&self.message, 1000))
    }
}

pub struct Throttle {
    highest: Option<Decimal>,
    held: Option<Step>,
    /// Each step that goes out moves this on by one interval.
    paid_until: Instant,
}

impl Throttle {
    pub fn new() -> Throttle {
        Throttle { highest: None, held: None, paid_until: Instant::now() }
    }

    /// Holds the report for `release`, unless it is wrong or does not rise.
    pub fn report(&mut self, ProgressReport { done, total, message }: ProgressReport) -> Option<()> {
        let (done, total) = (number(&done)?, if total.is_empty() { None } else { Some(number(&total)?) });
        self.highest = Some(Decimal::of(&done).filter(|done| Some(done) > self.highest.as_ref())?);
        self.held = Some(Step { done, total, message: text::clip(&message, 10_000).into() });
        Some(())
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.held.as_ref().and(self.paid_until.checked_sub(INTERVAL * BURST))
    }

    pub fn release(&mut self) -> Option<Step> {
        let now = Instant::now();
        let held = self.held.take_if(|_| self.paid_until <= now + INTERVAL * BURST)?;
        self.paid_until = self.paid_until.max(now) + INTERVAL;
        Some(held)
    }

    pub fn take_last(&mut self) -> Option<Step> {
        self.held.take()
    }
}

fn number(text: &str) -> Option<Value> {
    let number = json::parse_number(text);
    if number.is_none() {
        log::warn(format_args!("mcp_progress: its DONE or TOTAL is not a number"));
    }
    number
}
