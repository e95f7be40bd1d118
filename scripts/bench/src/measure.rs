//! Samples the contenders in short alternating blocks, so that the machine's moods hit all alike.

use std::thread;
use std::time::{Duration, Instant};

use crate::Result;
use crate::trials::Trial;

/// Cuts short the blocks of a very slow contender.
const LONGEST_BLOCK: Duration = Duration::from_millis(300);
/// Lets the last contender finish what it does after answering, so that the next does not pay for it.
const SETTLE: Duration = Duration::from_millis(10);

pub struct Contender {
    pub label: String,
    pub trial: Result<Trial>,
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub rounds: usize,
    /// Samples that a contender gives in each round.
    pub block: usize,
    /// Idle time before each sample.
    pub pause: Duration,
}

pub struct Row {
    pub label: String,
    /// In rising order; or the first failure, after which the contender was dropped.
    pub samples: Result<Vec<f64>>,
}

impl Row {
    /// By nearest rank.
    pub fn percentile(&self, percent: usize) -> Option<f64> {
        let samples = self.samples.as_ref().ok()?;
        Some(samples[(samples.len() * percent).div_ceil(100) - 1])
    }
}

pub fn interleave(mut contenders: Vec<Contender>, plan: Plan, quick: bool) -> Vec<Row> {
    let rounds = if quick { plan.rounds.div_ceil(5) } else { plan.rounds };
    let warm_up = plan.rounds.div_ceil(10);
    let mut kept = vec![Vec::new(); contenders.len()];
    for round in 0..warm_up + rounds {
        for turn in 0..contenders.len() {
            let index = (round + turn) % contenders.len();
            let Ok(trial) = &mut contenders[index].trial else {
                continue;
            };
            match block(trial, plan) {
                Ok(_) if round < warm_up => {}
                Ok(samples) => kept[index].extend(samples),
                Err(err) => contenders[index].trial = Err(err),
            }
        }
    }
    let rows = contenders.into_iter().zip(kept).map(|(contender, mut samples)| {
        samples.sort_by(f64::total_cmp);
        Row { label: contender.label, samples: contender.trial.map(|_| samples) }
    });
    rows.collect()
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
