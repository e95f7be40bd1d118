//! Draws rows as an SVG bar chart on one scale: a bar for each p50, and a whisker to its p99.

use crate::lab::OURS;
use crate::report::{Row, number};

const WIDTH: usize = 720;
const LINE_HEIGHT: usize = 20;
const BARS_LEFT: f64 = 140.0;
const LONGEST_WHISKER: f64 = 470.0;

pub fn svg(rows: &[Row]) -> String {
    let tails = rows.iter().flat_map(|row| &row.figures).filter_map(|figures| figures.percentile(99));
    let scale = LONGEST_WHISKER / tails.fold(f64::MIN_POSITIVE, f64::max);
    let mut body = String::new();
    let mut y = 26;
    for row in rows {
        y += LINE_HEIGHT * 3 / 2;
        body += &format!("<text x=\"16\" y=\"{y}\" font-weight=\"bold\">{}</text>\n", plain(&row.scenario.title));
        for figures in &row.figures {
            let (Some(p50), Some(p99)) = (figures.percentile(50), figures.percentile(99)) else { continue };
            y += LINE_HEIGHT;
            let (label, colour) = match figures.label.as_str() {
                OURS => ("mcpserver_core".into(), "#1f6feb"),
                other => (plain(other), "#afb8c1"),
            };
            let (bar, whisker, top, middle) = (p50 * scale, p99 * scale, y - 12, y - 5);
            let (label_right, figure_left) = (BARS_LEFT - 8.0, BARS_LEFT + whisker + 8.0);
            let (p50, p99) = (number(p50), number(p99));
            body += &format!(
                r#"<text x="{label_right}" y="{y}" text-anchor="end">{label}</text>
<rect x="{BARS_LEFT}" y="{top}" width="{bar:.1}" height="14" fill="{colour}"/>
<path d="M{BARS_LEFT} {middle}h{whisker:.1}m0 -4v8" stroke="{colour}"/>
<text x="{figure_left:.1}" y="{y}">{p50} ({p99})</text>
"#
            );
        }
    }
    let height = y + LINE_HEIGHT;
    // It has a background of its own, so that it can be read on a dark page.
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="16" y="26">Milliseconds for a call. The bar is p50, and the whisker p99. Shorter is better.</text>
{body}</svg>
"#
    )
}

fn plain(markdown: &str) -> String {
    markdown.replace('`', "").replace('&', "&amp;").replace('<', "&lt;")
}
