//! Bounds the work of one validation.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// The work that a validation may still do, in steps of about 10 ns.
#[derive(Clone)]
pub struct Budget {
    steps: usize,
    is_abandoned: Option<Arc<AtomicBool>>,
}

pub struct Exhausted;

impl Budget {
    pub fn of(steps: usize) -> Budget {
        Budget { steps, is_abandoned: None }
    }

    pub fn for_size(bytes: usize) -> Budget {
        Budget::of(3_000_000 + bytes.min(10_000_000) * 100)
    }

    /// It runs out as soon as another thread sets this flag.
    pub fn until(self, is_abandoned: Arc<AtomicBool>) -> Budget {
        Budget { is_abandoned: Some(is_abandoned), ..self }
    }

    pub fn left(&self) -> usize {
        self.steps
    }

    pub fn spend(&mut self, steps: usize) -> Result<(), Exhausted> {
        if self.is_abandoned.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            return Err(Exhausted);
        }
        self.steps = self.steps.checked_sub(steps).ok_or(Exhausted)?;
        Ok(())
    }

    /// Spends for work already done. If that was too much, the next `spend` fails.
    pub fn owe(&mut self, steps: usize) {
        self.steps = self.steps.saturating_sub(steps);
    }
}
