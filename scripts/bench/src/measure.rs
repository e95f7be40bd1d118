//! Samples the contenders in short alternating blocks, so that the machine's moods hit all alike.

use std::time::{Duration, Instant};
use std::{fmt, thread};

use crate::Result;

/// Cuts short the blocks of a very slow contender.
const LONGEST_BLOCK: Duration = Duration::from_millis(300);
/// Lets the last contender finish what it does after answering, so that the next does not pay for it.
const SETTLE: Duration = Duration::from_millis(10);

/// Takes one checked sample each time it is called.
pub type Trial = Box<dyn FnMut() -> Result<f64>>;

pub struct Contender {
    label: String,
    trial: Result<Trial>,
}

impl Contender {
    pub fn new(label: &str, trial: Result<Trial>) -> Self {
        Self { label: label.into(), trial }
    }
}

#[derive(Clone, Copy)]
pub struct Plan {
    /// Rounds whose samples are dropped.
    pub warm_up: usize,
    pub rounds: usize,
    /// Samples that a contender gives in each round.
    pub block: usize,
    /// Idle time before each sample.
    pub pause: Duration,
}

impl Plan {
    pub const fn new(rounds: usize, block: usize) -> Self {
        Self { warm_up: rounds.div_ceil(10), rounds, block, pause: Duration::ZERO }
    }
}

pub struct Figures {
    pub label: String,
    /// In rising order; or the first failure, after which the contender was dropped.
    pub samples: Result<Vec<f64>>,
}

impl Figures {
    /// By nearest rank.
    pub fn percentile(&self, percent: usize) -> Option<f64> {
        let samples = self.samples.as_ref().ok()?;
        Some(samples[(samples.len() * percent).div_ceil(100) - 1])
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:<14}", self.label)?;
        let [p50, p99] = [50, 99].map(|percent| self.percentile(percent).unwrap_or(f64::NAN));
        match &self.samples {
            Ok(samples) => write!(f, "p50 {p50:>9.3}   p99 {p99:>9.3} {:>6} samples", samples.len()),
            Err(err) => write!(f, "FAILED: {err}"),
        }
    }
}

pub fn interleave(mut contenders: Vec<Contender>, plan: Plan, quick: bool) -> Vec<Figures> {
    let rounds = if quick { plan.rounds.div_ceil(5) } else { plan.rounds };
    let mut kept = vec![Vec::new(); contenders.len()];
    for round in 0..plan.warm_up + rounds {
        for turn in 0..contenders.len() {
            let index = (round + turn) % contenders.len();
            let Ok(trial) = &mut contenders[index].trial else {
                continue;
            };
            match block(trial, plan) {
                Ok(_) if round < plan.warm_up => {}
                Ok(samples) => kept[index].extend(samples),
                Err(err) => contenders[index].trial = Err(err),
            }
        }
    }
    let figures = contenders.into_iter().zip(kept).map(|(contender, mut samples)| {
        samples.sort_by(f64::total_cmp);
        Figures { label: contender.label, samples: contender.trial.map(|_| samples) }
    });
    figures.collect()
}

fn block(trial: &mut Trial, plan: Plan) -> Result<Vec<f64>> {
    thread::sleep(SETTLE);
    // The first of a run follows another contender's work, so it is not back to back.
    if plan.block > 1 && plan.pause.is_zero() {
        trial()?;
    }
    let start = Instant::now();
    let mut samples = Vec::new();
    while samples.len() < plan.block && start.elapsed() < LONGEST_BLOCK {
        thread::sleep(plan.pause);
        samples.push(trial()?);
    }
    Ok(samples)
}
