//! Turns a call's `mcp_progress` reports into notifications that rise and do not flood.

use crate::mcp::protocol;
use crate::mcp::protocol::Revision;
use crate::util::decimal::Decimal;
use crate::util::{json, log, words};
use serde_json::{Value, json};
use std::time::{Duration, Instant};

/// After a burst, one notification goes out per interval: always the newest.
const INTERVAL: Duration = Duration::from_millis(50);
const BURST: u32 = 20;

pub struct Progress {
    token: Value,
    revision: Revision,
    highest: Option<Decimal>,
    held: Option<String>,
    /// Each notification moves this on by one interval.
    paid_until: Instant,
}

impl Progress {
    /// None unless the request asks for progress.
    pub fn new(params: &Value, revision: Revision) -> Option<Progress> {
        let token = Some(&params["_meta"]["progressToken"]).filter(|token| protocol::is_id(token))?.clone();
        Some(Progress { token, revision, highest: None, held: None, paid_until: Instant::now() })
    }

    /// `report` is DONE, TOTAL and MESSAGE, parted by tabs.
    pub fn report(&mut self, report: &str, hold: bool) -> Option<String> {
        let mut fields = report.splitn(3, '\t');
        let (done, total, message) = (fields.next()?, fields.next()?, fields.next()?);
        let mut params = json!({"progressToken": self.token, "progress": number(done)?});
        if !total.is_empty() {
            params["total"] = number(total)?;
        }
        if !message.is_empty() && self.revision.has_progress_messages() {
            params["message"] = words::clip(message, 10_000).into();
        }
        let done = Decimal::of(&params["progress"]);
        if done <= self.highest {
            return None;
        }
        self.highest = done;
        self.held = Some(protocol::notification("notifications/progress", Some(params)));
        if hold { None } else { self.release() }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.held.as_ref().and(self.paid_until.checked_sub(INTERVAL * BURST))
    }

    pub fn release(&mut self) -> Option<String> {
        let now = Instant::now();
        let held = self.held.take_if(|_| self.paid_until <= now + INTERVAL * BURST)?;
        self.paid_until = self.paid_until.max(now) + INTERVAL;
        Some(held)
    }

    pub fn into_last(self) -> Option<String> {
        self.held
    }
}

/// Also takes what `bc` and `wc` print, such as `.5` and ` 07`.
fn number(text: &str) -> Option<Value> {
    let loosely = || json::parse(text.trim().parse::<f64>().ok()?.to_string()).ok();
    let number = json::parse(text).ok().filter(Value::is_number).or_else(loosely);
    if number.is_none() {
        log::warn(format_args!("mcp_progress: {} is not a number", words::clip(text, 80)));
    }
    number
}
