//! Keeps a job's output in bounded memory: all of it or, past a limit, its head and tail.

use crate::sys;
use crate::util::{json, text};
use std::fs::File;

/// Half of the longest reply, so each end holds all that could be sent of it.
const END: usize = 5 << 20;
/// A provider's result must be parsed whole before its texts can be cut.
const PROVIDER_END: usize = 16 << 20;
const MARKER_ROOM: usize = 64;

/// What the output is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Text,
    /// A provider's result.
    Json,
    /// It keeps its NULs.
    Bytes,
}

pub struct Capture {
    form: Form,
    bytes: Vec<u8>,
    /// How much is kept at each end.
    end: usize,
    /// How many bytes are missing after the first `end`.
    left_out: usize,
    has_grown_pipe: bool,
}

impl Default for Capture {
    fn default() -> Capture {
        Capture::new(Form::Text)
    }
}

impl Capture {
    pub fn new(form: Form) -> Capture {
        Capture {
            bytes: Vec::new(),
            form,
            end: if form == Form::Json { PROVIDER_END } else { END },
            left_out: 0,
            has_grown_pipe: false,
        }
    }

    /// Takes what the pipe holds now, and no more: a writer may never stop. Returns whether there was any.
    pub fn read(&mut self, pipe: &File) -> bool {
        let (start, waiting) = (self.bytes.len(), sys::unread(pipe));
        if waiting == 0 || sys::read_some(pipe, &mut self.bytes, waiting).is_err() {
            return false;
        }
        if self.bytes.len() >= 1 << 16 && !std::mem::replace(&mut self.has_grown_pipe, true) {
            sys::grow_pipe(pipe);
            // All at once: growing by steps copies the text, and has malloc fault in fresh pages each call.
            self.bytes.reserve(3 * END);
        }
        self.absorb(start);
        true
    }

    /// Drops the NULs among the bytes from `start` on, and the middle of what has grown too long.
    fn absorb(&mut self, start: usize) {
        if self.form != Form::Bytes && sys::find(0, &self.bytes[start..]).is_some() {
            let mut fresh = self.bytes.split_off(start);
            fresh.retain(|byte| *byte != 0);
            self.bytes.append(&mut fresh);
        }
        if self.bytes.len() > 2 * self.end + END {
            self.drop_middle(self.end);
        }
    }

    /// None if anything was left out.
    pub fn whole(&self) -> Option<&[u8]> {
        (self.left_out == 0).then_some(&self.bytes)
    }

    /// Both outputs, the second starting on a line of its own.
    pub fn followed_by(mut self, other: Capture) -> Capture {
        if self.bytes.is_empty() {
            return other;
        }
        self.bytes.extend((!other.bytes.is_empty() && !self.bytes.ends_with(b"\n")).then_some(b'\n'));
        self.bytes.extend(&other.bytes);
        if other.left_out > 0 {
            self.end = self.end.min(other.end);
            self.drop_middle(other.bytes.len() - other.end);
            self.left_out += other.left_out;
        }
        self
    }

    /// The text, without final newlines, in at most `bytes` bytes and `room` once escaped.
    pub fn into_text(mut self, bytes: usize, room: usize) -> String {
        self.bytes.truncate(self.bytes.iter().rposition(|byte| *byte != b'\n').map_or(0, |last| last + 1));
        let gap = (self.left_out > 0).then_some((self.end.min(self.bytes.len()), self.left_out));
        cut(&self.bytes, gap, bytes, room).unwrap_or_else(|| {
            String::from_utf8(self.bytes).unwrap_or_else(|error| text::decode(error.as_bytes()).into())
        })
    }

    /// What came after the first `seen` bytes, within the limits of `into_text`. Moves `seen` on.
    pub fn text_since(&self, seen: &mut usize, bytes: usize, room: usize) -> String {
        let (start, gap) = match seen.checked_sub(self.end).filter(|_| self.left_out > 0) {
            None => (*seen, (self.left_out > 0).then(|| (self.end - *seen, self.left_out))),
            Some(past) if past < self.left_out => (self.end, Some((0, self.left_out - past))),
            Some(_) => (*seen - self.left_out, None),
        };
        let fresh = &self.bytes[start..];
        // The rest of a last character may be yet to come.
        let unfinished =
            fresh[fresh.len().saturating_sub(3)..].utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let fresh = &fresh
            [..fresh.len() - unfinished.iter().next().filter(|byte| **byte >= 0xC0).map_or(0, |_| unfinished.len())];
        *seen = start + fresh.len() + self.left_out;
        cut(fresh, gap, bytes, room).unwrap_or_else(|| text::decode(fresh).into())
    }

    /// None if the text fits as it is.
    pub fn shorten(text: &str, bytes: usize, room: usize) -> Option<String> {
        cut(text.as_bytes(), None, bytes, room)
    }

    fn drop_middle(&mut self, tail: usize) {
        self.left_out += self.bytes.drain(self.end..self.bytes.len() - tail).len();
    }
}

/// `gap` is where bytes are already missing, and how many.
fn cut(text: &[u8], gap: Option<(usize, usize)>, bytes: usize, room: usize) -> Option<String> {
    if gap.is_none() && text.len() <= bytes && text.len().saturating_mul(6) <= room {
        return None;
    }
    // Each byte that is not UTF-8 can become the three of U+FFFD.
    let invalid: usize =
        str::from_utf8(text).map_or_else(|_| text.utf8_chunks().map(|chunk| chunk.invalid().len()).sum(), |_| 0);
    if gap.is_none() && text.len() <= bytes && json::escaped_size(text) + 2 * invalid <= room {
        return None;
    }
    // A few invalid bytes, as at the sides of a gap, fit in the marker's room.
    let cost = |byte: &u8| {
        if invalid > 8 && !byte.is_ascii() { 3 } else { json::escaped_length(*byte) }
    };
    let within = |side: &mut dyn Iterator<Item = &u8>| {
        let mut left = room.saturating_sub(2 * MARKER_ROOM) / 2;
        let most = if bytes > 2 * MARKER_ROOM { bytes - MARKER_ROOM } else { bytes } / 2;
        side.take(most).take_while(|byte| left.checked_sub(cost(byte)).map(|rest| left = rest).is_some()).count()
    };
    let (split, left_out) = gap.unwrap_or((0, 0));
    let is_inside = |at: usize| text.get(at).is_some_and(|byte| byte & 0xC0 == 0x80);
    let head = within(&mut text[..if gap.is_some() { split } else { text.len() }].iter());
    let tail = text.len() - within(&mut text[split.max(head)..].iter().rev());
    let head = (head.saturating_sub(3)..=head).rfind(|at| !is_inside(*at)).unwrap_or(head);
    let tail = (tail..=tail + 3).find(|at| !is_inside(*at)).unwrap_or(tail);
    let marker = format!("\n[... {} bytes left out ...]\n", left_out + tail - head);
    Some([text::decode(&text[..head]), marker.into(), text::decode(&text[tail..])].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn captured(bytes: &[u8]) -> Capture {
        let mut capture = Capture::default();
        for chunk in bytes.chunks(1 << 20) {
            let start = capture.bytes.len();
            capture.bytes.extend(chunk);
            capture.absorb(start);
        }
        capture
    }

    #[test]
    fn text_loses_only_nuls_and_final_newlines() {
        assert_eq!(captured(b"\na\0b\xff\n\n").into_text(usize::MAX, usize::MAX), "\nab\u{fffd}");
        let both = captured(b"out").followed_by(captured(b"err\n"));
        assert_eq!(both.into_text(usize::MAX, usize::MAX), "out\nerr");
    }

    #[test]
    fn a_cut_splits_no_character_and_accounts_for_every_byte() {
        let text = "aé😀\"\n".repeat(200) + "z";
        for limit in (1..text.len()).step_by(7) {
            let cut = captured(text.as_bytes()).into_text(limit, usize::MAX);
            let (head, rest) = cut.split_once("\n[... ").unwrap();
            let (count, tail) = rest.split_once(" bytes left out ...]\n").unwrap();
            assert!(text.starts_with(head) && text.ends_with(tail) && head.len() + tail.len() <= limit, "{limit}");
            assert_eq!(head.len() + count.parse::<usize>().unwrap() + tail.len(), text.len());
            let escaped = captured(text.as_bytes()).into_text(usize::MAX, limit + 200);
            assert!(json::escaped_size(escaped.as_bytes()) <= limit + 200, "{limit}");
        }
    }

    #[test]
    fn each_look_gives_what_is_new_and_counts_what_is_lost() {
        let mut seen = 0;
        assert_eq!(captured(b"a\xf0\x9f").text_since(&mut seen, 100, 1000), "a");
        assert_eq!(captured("a😀b".as_bytes()).text_since(&mut seen, 100, 1000), "😀b");
        let (capture, total) = (captured(&[&vec![b'x'; 8 * END][..], b"tail"].concat()), 8 * END + 4);
        for (mut seen, head) in [(6, "xxxx"), (2 * END, ""), (total - 100, "xxxx")] {
            let expected = format!("{head}\n[... {} bytes left out ...]\ntail", total - seen - head.len() - 4);
            assert_eq!((capture.text_since(&mut seen, 8, usize::MAX), seen), (expected, total));
        }
    }

    #[test]
    fn endless_output_keeps_its_two_ends_in_bounded_memory() {
        let capture = captured(&[&b"head"[..], &vec![b'x'; 8 * END], b"tail"].concat());
        assert!(capture.whole().is_none() && capture.bytes.len() <= 3 * END);
        assert_eq!(capture.into_text(8, usize::MAX), format!("head\n[... {} bytes left out ...]\ntail", 8 * END));
    }
}
