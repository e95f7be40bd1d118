//! Splits a byte stream at a delimiter, and a client's into lines of bounded length.
//!
//! An unfinished piece is kept until the rest arrives, and no byte is searched twice.

use crate::sys;
use std::ops::Range;

#[derive(Default)]
pub struct Splitter {
    /// New bytes are to be appended here.
    pub bytes: Vec<u8>,
    /// Where the unfinished piece starts, and how far it is known to go.
    start: usize,
    searched: usize,
}

impl Splitter {
    /// Where in `bytes` the next whole piece is.
    pub fn next(&mut self, delimiter: u8) -> Option<Range<usize>> {
        let found = sys::find(delimiter, &self.bytes[self.searched..]).map(|at| self.searched + at);
        let Some(end) = found else {
            self.bytes.drain(..self.start);
            (self.start, self.searched) = (0, self.bytes.len());
            // Give back what one huge piece took.
            self.bytes.shrink_to((4 * self.bytes.len()).max(1 << 18));
            return None;
        };
        self.searched = end + 1;
        Some(std::mem::replace(&mut self.start, end + 1)..end)
    }
}

pub struct Lines {
    splitter: Splitter,
    limit: usize,
    /// What is kept of a line that has passed the limit.
    outline: Option<Outline>,
}

pub enum Line<'a> {
    Whole(&'a [u8]),
    TooLong(Outline),
}

impl Lines {
    pub fn new(limit: usize) -> Lines {
        Lines { splitter: Splitter::default(), limit, outline: None }
    }

    /// Where new bytes are to be appended.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.splitter.bytes
    }

    pub fn next(&mut self) -> Option<Line<'_>> {
        let Some(range) = self.splitter.next(b'\n') else {
            if self.outline.is_some() || self.pending().len() > self.limit {
                self.outline.get_or_insert_default().feed(&std::mem::take(&mut self.splitter).bytes);
            }
            return None;
        };
        Some(self.line(range))
    }

    /// What is left at the end of the stream.
    pub fn last(&mut self) -> Line<'_> {
        self.line(self.splitter.start..self.splitter.bytes.len())
    }

    pub fn pending(&self) -> &[u8] {
        &self.splitter.bytes[self.splitter.start..]
    }

    pub fn pending_characters(&self) -> usize {
        crate::util::text::decode(self.pending()).chars().count()
    }

    fn line(&mut self, range: Range<usize>) -> Line<'_> {
        let line = &self.splitter.bytes[range];
        if self.outline.is_none() && line.len() <= self.limit {
            return Line::Whole(line);
        }
        let mut outline = self.outline.take().unwrap_or_default();
        outline.feed(line);
        Line::TooLong(outline)
    }
}

/// The top level of a JSON text, with `null` for whatever is nested or long:
/// enough to find the id of a request that is too large or too deep to parse.
#[derive(Default)]
pub struct Outline {
    text: Vec<u8>,
    depth: usize,
    /// Where the open string starts in `text`, and how long it is.
    string: Option<(usize, usize)>,
    is_escaped: bool,
}

impl Outline {
    const MAX_STRING: usize = 4096;
    const MAX_TEXT: usize = 1 << 16;

    pub fn of(text: &[u8]) -> Outline {
        let mut outline = Outline::default();
        outline.feed(text);
        outline
    }

    pub fn text(&self) -> &[u8] {
        &self.text
    }

    fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let is_kept = self.depth <= 1 && self.text.len() < Self::MAX_TEXT;
            if let Some((start, length)) = &mut self.string {
                *length += 1;
                self.text.extend((is_kept && *length <= Self::MAX_STRING).then_some(byte));
                if byte == b'"' && !self.is_escaped {
                    if is_kept && *length > Self::MAX_STRING {
                        self.text.splice(*start.., *b"null");
                    }
                    self.string = None;
                }
                self.is_escaped = byte == b'\\' && !self.is_escaped;
                continue;
            }
            match byte {
                b'"' => self.string = Some((self.text.len(), 0)),
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            match self.depth {
                _ if !is_kept || byte.is_ascii_whitespace() => {}
                2 => self.text.extend(b"null"),
                _ => self.text.push(byte),
            }
        }
    }
}
