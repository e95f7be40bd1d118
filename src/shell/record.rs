//! The one format in which the shell writes to us.
//!
//! Each field ends in NUL, the one byte that Bash's values never hold. A record is its kind,
//! then fields of `name=value`, then an empty field. After `words=N` come N fields of any text.

use crate::sys;
use crate::util::lines::Splitter;
use crate::util::text;
use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::FromStr;

#[derive(Default)]
pub struct Record {
    pub(super) kind: String,
    pub(super) fields: Vec<Vec<u8>>,
    pub(super) words: Vec<Vec<u8>>,
}

impl Record {
    /// Empty if there is no such field.
    pub fn bytes(&self, name: &str) -> &[u8] {
        let value = self.fields.iter().find_map(|field| field.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
        value.unwrap_or_default()
    }

    pub fn text(&self, name: &str) -> Cow<'_, str> {
        text::decode(self.bytes(name))
    }

    pub fn names(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.fields.iter().filter_map(|field| field.split(|byte| *byte == b'=').next()).map(text::decode)
    }

    /// None if the field is empty.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        Some(self.bytes(name)).filter(|path| !path.is_empty()).map(|path| OsStr::from_bytes(path).into())
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.text(name).parse().ok()
    }

    pub(super) fn word_texts(&self) -> Vec<String> {
        self.words.iter().map(|word| text::decode(word).into()).collect()
    }
}

/// The records of one stream. An unfinished one is kept until the rest arrives.
#[derive(Default)]
pub struct Records {
    splitter: Splitter,
    unfinished: Option<Record>,
    words_due: usize,
}

impl Records {
    pub fn of(bytes: Vec<u8>) -> Records {
        let mut records = Records::default();
        records.splitter.bytes = bytes;
        records
    }

    /// Takes what the pipe holds. Returns false once it has no writer left.
    pub fn fill(&mut self, pipe: &File) -> bool {
        sys::read_some(pipe, &mut self.splitter.bytes, 1 << 16).ok() != Some(0)
    }
}

impl Iterator for Records {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        loop {
            let range = self.splitter.next(0)?;
            let field = &self.splitter.bytes[range];
            match &mut self.unfinished {
                None if field.is_empty() => {}
                None => self.unfinished = Some(Record { kind: text::decode(field).into(), ..Record::default() }),
                Some(record) if self.words_due > 0 => {
                    self.words_due -= 1;
                    record.words.push(field.into());
                }
                Some(_) if field.is_empty() => return self.unfinished.take(),
                Some(record) => match field.strip_prefix(b"words=") {
                    Some(count) => self.words_due = text::decode(count).parse().unwrap_or(0),
                    None => record.fields.push(field.into()),
                },
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_read_the_same_wherever_the_stream_is_cut() {
        let stream = b"stray text\0\0knock\0\0ask\0a=b=c\0words=3\0\0words=9\0x\0after=1\0\0";
        for cut in 0..stream.len() {
            let mut records = Records::of(stream[..cut].into());
            let mut read: Vec<_> = records.by_ref().collect();
            records.splitter.bytes.extend(&stream[cut..]);
            read.extend(records);
            assert_eq!(read.iter().map(|record| &*record.kind).collect::<Vec<_>>(), ["stray text", "knock", "ask"]);
            assert_eq!(read[2].word_texts(), ["", "words=9", "x"]);
            assert_eq!((&*read[2].text("a"), read[2].number("after"), read[2].path("none")), ("b=c", Some(1), None));
        }
    }
}
