//! Draws a scenario's medians as an SVG bar chart.

use crate::lab::OURS;
use crate::measure::Row;

const WIDTH: usize = 640;
const ROW_HEIGHT: usize = 30;
const BARS_LEFT: f64 = 150.0;
const LONGEST_BAR: f64 = 400.0;

pub fn svg(title: &str, rows: &[Row]) -> String {
    let mut bars: Vec<_> = rows.iter().filter_map(|row| Some((&row.label, row.percentile(50)?))).collect();
    bars.sort_by(|a, b| a.1.total_cmp(&b.1));
    let slowest = bars.last().map_or(1.0, |bar| bar.1);
    let height = (bars.len() + 2) * ROW_HEIGHT;

    // It has a background of its own, so that it can be read on a dark page.
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="14">
<rect width="100%" height="100%" fill="white"/>
<text x="16" y="26" font-weight="bold">{title}: median, shorter is better</text>
"#
    );
    for (index, (label, millis)) in bars.into_iter().enumerate() {
        let top = (index + 1) * ROW_HEIGHT + 14;
        let baseline = top + 16;
        let length = LONGEST_BAR * millis / slowest;
        let (label_right, figure_left) = (BARS_LEFT - 8.0, BARS_LEFT + length + 8.0);
        let (label, colour) = match label.as_str() {
            OURS => ("mcpserver_core".into(), "#1f6feb"),
            other => (other.replace('&', "&amp;").replace('<', "&lt;"), "#afb8c1"),
        };
        svg += &format!(
            r#"<text x="{label_right}" y="{baseline}" text-anchor="end">{label}</text>
<rect x="{BARS_LEFT}" y="{top}" width="{length:.1}" height="22" fill="{colour}"/>
<text x="{figure_left:.1}" y="{baseline}">{millis:.2} ms</text>
"#
        );
    }
    svg + "</svg>\n"
}
