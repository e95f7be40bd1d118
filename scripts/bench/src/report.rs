//! Prints a scenario's figures, and judges them against its targets.

use crate::lab::SDK_PEERS;
use crate::measure::Row;
use crate::scenarios::{Limit, Scenario, Target};

/// Returns whether every target was met.
pub fn print(scenario: &Scenario, rows: &[Row]) -> bool {
    println!("{}: {}", scenario.name, scenario.title);
    println!("  {:<24}{:>10}{:>10}{:>9}{:>12}", "", "p50", "p99", "samples", "first/this");
    let first = rows[0].percentile(50).unwrap_or(f64::NAN);
    for row in rows {
        match &row.samples {
            Ok(samples) => {
                let [p50, p99] = [50, 99].map(|percent| row.percentile(percent).unwrap_or(f64::NAN));
                let (count, ratio) = (samples.len(), first / p50);
                println!("  {:<24}{p50:>10.3}{p99:>10.3}{count:>9}{ratio:>12.3}", row.label);
            }
            Err(err) => println!("  {:<24}FAILED: {err}", row.label),
        }
    }

    let mut all_met = true;
    for target in scenario.targets {
        let (met, finding) = judge(target, rows).unwrap_or((false, "was not measured".into()));
        let verdict = if met { "met" } else { "MISSED" };
        println!("  {verdict:<7} p{} of {} {finding}", target.percentile, target.row);
        all_met &= met;
    }
    println!();
    all_met
}

fn judge(target: &Target, rows: &[Row]) -> Option<(bool, String)> {
    let figure = |label: &str| rows.iter().find(|row| row.label == label)?.percentile(target.percentile);
    let own = figure(target.row)?;
    let ratio_to = |other: &str, limit: f64| {
        let ratio = own / figure(other)?;
        Some((ratio <= limit, format!("is {ratio:.3} of {other} (target: {limit})")))
    };
    match target.limit {
        Limit::Millis(limit) => Some((own <= limit, format!("is {own:.3} ms (target: {limit})"))),
        Limit::MillisOver(limit, other) => {
            let extra = own - figure(other)?;
            Some((extra <= limit, format!("is {extra:.3} ms over {other} (target: {limit})")))
        }
        Limit::Times(limit, other) => ratio_to(other, limit),
        Limit::TimesFastestSdk(limit) => {
            let peers: Option<Vec<_>> = SDK_PEERS.iter().map(|peer| Some((figure(peer)?, peer))).collect();
            let (_, fastest) = peers?.into_iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
            ratio_to(fastest, limit)
        }
    }
}
