//! Prints figures as a Markdown table, and judges them against their targets.

use crate::lab::{OURS, RMCP};
use crate::lineups::BASELINE;
use crate::measure::Figures;
use crate::scenarios::{Scenario, Target};

pub struct Row<'a> {
    pub scenario: &'a Scenario,
    pub figures: Vec<Figures>,
}

/// A column that no row fills is left out.
pub fn markdown(rows: &[Row]) -> String {
    let mut labels = Vec::new();
    for figures in rows.iter().flat_map(|row| &row.figures) {
        if !labels.contains(&&figures.label) {
            labels.push(&figures.label);
        }
    }
    let column = |heading: &str, rule: &str, cell: &dyn Fn(&Row) -> String| -> Vec<String> {
        [heading.into(), rule.into()].into_iter().chain(rows.iter().map(cell)).collect()
    };
    let mut columns = vec![column("Work", "---", &|row| row.scenario.title.clone())];
    columns.extend(labels.iter().map(|label| column(label, "--:", &|row| row.cell(label))));
    columns.push(column("Ratio", "--:", &|row| row.with_tail(|percent| row.ratio(percent), |r| format!("{r:.2}"))));
    columns.push(column("Target", "---", &|row| row.verdicts()));
    columns.retain(|column| column[2..].iter().any(|cell| !cell.is_empty()));

    let line = |index: usize| columns.iter().map(|column| format!("| {} ", column[index])).collect::<String>() + "|\n";
    (0..rows.len() + 2).map(line).collect()
}

/// Three significant digits, or a whole number.
pub fn number(value: f64) -> String {
    let decimals = [100.0, 10.0, 0.1].iter().take_while(|&&limit| value < limit).count();
    format!("{value:.decimals$}")
}

impl Row<'_> {
    pub fn missed(&self) -> bool {
        self.scenario.targets.iter().any(|&target| self.meets(target) == Some(false))
    }

    fn figure(&self, label: &str, percent: usize) -> Option<f64> {
        self.figures.iter().find(|figures| figures.label == label)?.percentile(percent)
    }

    fn reference(&self, percent: usize) -> Option<f64> {
        self.figure(RMCP, percent).or(self.figure(BASELINE, percent))
    }

    fn ratio(&self, percent: usize) -> Option<f64> {
        Some(self.figure(OURS, percent)? / self.reference(percent)?)
    }

    fn cell(&self, label: &str) -> String {
        if self.figures.iter().any(|figures| figures.label == label && figures.samples.is_err()) {
            return "**failed**".into();
        }
        self.with_tail(|percent| self.figure(label, percent), number)
    }

    /// Only a row with a target for p99 has enough samples to show one.
    fn with_tail(&self, figure: impl Fn(usize) -> Option<f64>, show: fn(f64) -> String) -> String {
        let has_tail = self.scenario.targets.iter().any(|target| matches!(target, Target::P99(_)));
        match (figure(50), figure(99)) {
            (Some(p50), Some(p99)) if has_tail => format!("{} ({})", show(p50), show(p99)),
            (p50, _) => p50.map(show).unwrap_or_default(),
        }
    }

    /// Targets that could not be judged are left out.
    fn verdicts(&self) -> String {
        let verdict = |&target: &Target| {
            let words = match target {
                Target::AtMost(ratio) => format!("≤ {ratio}"),
                Target::P99(ratio) => format!("p99 ≤ {ratio}"),
                Target::AtLeast(ratio, RMCP) => format!("≥ {ratio}"),
                Target::AtLeast(ratio, peer) => format!("≥ {ratio} × {peer}"),
                Target::Over(millis) => format!("≤ {millis} more"),
                Target::Under(limit, label) => format!("{label} ≤ {limit}"),
            };
            Some(if self.meets(target)? { words } else { format!("{words} **missed**") })
        };
        self.scenario.targets.iter().filter_map(verdict).collect::<Vec<_>>().join(", ")
    }

    fn meets(&self, target: Target) -> Option<bool> {
        Some(match target {
            Target::AtMost(ratio) => self.ratio(50)? <= ratio,
            Target::P99(ratio) => self.ratio(99)? <= ratio,
            Target::AtLeast(ratio, peer) => self.figure(OURS, 50)? >= ratio * self.figure(peer, 50)?,
            Target::Over(millis) => self.figure(OURS, 50)? <= millis + self.reference(50)?,
            Target::Under(limit, label) => self.figure(label, 50)? <= limit,
        })
    }
}
