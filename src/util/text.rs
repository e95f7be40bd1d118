//! Small helpers for text that people and models read.

use std::borrow::Cow;

/// Bytes as text, with U+FFFD for whatever is not UTF-8.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    // The strict check is several times faster, and nearly always passes.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

pub fn start(text: &str, characters: usize) -> &str {
    text.char_indices().nth(characters).map_or(text, |(end, _)| &text[..end])
}

pub fn clip(text: &str, characters: usize) -> Cow<'_, str> {
    let kept = start(text, characters);
    if kept.len() < text.len() { format!("{kept}...").into() } else { text.into() }
}

/// Joins with commas, and counts what would make the list too long to read.
pub fn listing(items: impl ExactSizeIterator<Item = impl AsRef<str>>) -> String {
    let (mut text, count) = (String::new(), items.len());
    for (index, item) in items.enumerate() {
        if text.len() > 1500 {
            return format!("{text}, and {} more", count - index);
        }
        text += if index == 0 { "" } else { ", " };
        text += &clip(item.as_ref(), 1500);
    }
    text
}

/// The candidate that `word` is most likely a slip for, if any is close.
pub fn nearest<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let letters = |text: &str| -> Vec<_> { start(text, 200).to_lowercase().chars().collect() };
    let word = letters(word);
    let scored = candidates.map(|candidate| (edits(&word, &letters(candidate)), candidate));
    let (distance, best) = scored.min_by_key(|(distance, _)| *distance)?;
    (distance <= if word.len() < 7 { 1 } else { 2 }).then_some(best)
}

/// How many letters must be added, dropped, changed or swapped to turn `a` into `b`.
fn edits(a: &[char], b: &[char]) -> usize {
    let mut rows = vec![(0..=b.len()).collect::<Vec<_>>()];
    for i in 0..a.len() {
        let mut row = vec![i + 1];
        for j in 0..b.len() {
            let mut best = (rows[i][j] + usize::from(a[i] != b[j])).min(rows[i][j + 1] + 1).min(row[j] + 1);
            if i > 0 && j > 0 && a[i] == b[j - 1] && a[i - 1] == b[j] {
                best = best.min(rows[i - 1][j - 1] + 1);
            }
            row.push(best);
        }
        rows.push(row);
    }
    rows[a.len()][b.len()]
}

/// An I/O error as a person would say it, without its number.
pub fn reason(error: &std::io::Error) -> String {
    error.to_string().split(" (os error").next().unwrap_or_default().to_owned()
}
