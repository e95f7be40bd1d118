//! Reads and writes JSON through serde_json, without losing or changing anything.

use crate::sys;
use crate::util::decimal::Decimal;
use crate::util::text;
use serde_json::{Deserializer, Value};
use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::{fmt, io};

/// How many characters of a value a message quotes.
pub const BRIEF: usize = 200;

/// Parsed, a value or a key takes up to 300 bytes, however short its text.
pub const MAX_VALUES: usize = 1_000_000;

pub enum Error {
    Syntax(serde_json::Error),
    /// No document, or several.
    NotOne,
    Comment(serde_json::Error),
    TooManyValues,
}

impl Error {
    pub fn is_too_deep(&self) -> bool {
        self.to_string().starts_with("recursion limit")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Error::Syntax(error) => error.fmt(out),
            Error::Comment(error) => write!(out, "{error}; JSON allows no comments"),
            Error::NotOne => out.write_str("expected exactly one JSON document"),
            Error::TooManyValues => write!(out, "it holds more than {MAX_VALUES} values and keys"),
        }
    }
}

/// Whether serde_json was built to keep the order of keys and the digits of numbers.
pub fn is_faithful() -> bool {
    const PROBE: &str = r#"{"b":1.10,"a":0}"#;
    parse(PROBE).is_ok_and(|value| text(&value) == PROBE)
}

pub fn parse(source: impl AsRef<[u8]>) -> Result<Value, Error> {
    let mut documents = parse_some(source.as_ref(), 2)?;
    documents.pop().filter(|_| documents.is_empty()).ok_or(Error::NotOne)
}

/// Parses up to `most` documents that follow each other.
pub fn parse_some(source: &[u8], most: usize) -> Result<Vec<Value>, Error> {
    if source.len() > MAX_VALUES && count_values(source) > MAX_VALUES {
        return Err(Error::TooManyValues);
    }
    let source = text::decode(source);
    let source = source.strip_prefix('\u{feff}').unwrap_or(&source);
    let mut decoy = None;
    let source = match source.contains("\\u") || source.contains("$serde_json") {
        true => Cow::Owned(mend(source, &mut decoy)),
        false => Cow::Borrowed(source),
    };
    let documents = Deserializer::from_str(&source).into_iter().take(most.min(MAX_VALUES));
    let mut documents = documents.collect::<Result<Vec<_>, _>>().map_err(|error| {
        let line = source.split('\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
        let rest = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
        if ["//", "/*", "#"].iter().any(|mark| rest.starts_with(mark)) {
            Error::Comment(error)
        } else {
            Error::Syntax(error)
        }
    })?;
    if let Some(decoy) = decoy {
        documents.iter_mut().for_each(|document| remove(document, &decoy));
    }
    Ok(documents)
}

/// Counts the marks that come before a value or a key, as far as it takes to tell whether they are too many.
pub fn count_values(source: &[u8]) -> usize {
    let is_mark = |byte: &u8| (*byte == b',') | (*byte == b':') | (*byte | 0x20 == b'{');
    // With those inside strings, which is many times faster, and nearly always enough.
    let count_in = |chunk: &[u8]| usize::from(chunk.iter().fold(0, |sum, byte| sum + u8::from(is_mark(byte))));
    let at_most = source.chunks(128).map(count_in).sum();
    if at_most <= MAX_VALUES {
        return at_most;
    }
    let (mut in_string, mut is_escaped) = (false, false);
    let counts = |byte: &&u8| {
        in_string ^= **byte == b'"' && !is_escaped;
        is_escaped = **byte == b'\\' && !is_escaped;
        !in_string && is_mark(byte)
    };
    source.iter().filter(counts).take(MAX_VALUES + 1).count()
}

/// Parses the value that `source` starts with, and returns what follows it too.
pub fn parse_start(source: &str) -> Result<(Value, &str), Error> {
    let mut documents = Deserializer::from_str(source).into_iter::<Value>();
    documents.next().ok_or(Error::NotOne)?.map_err(Error::Syntax)?;
    let (document, rest) = source.split_at(documents.byte_offset());
    Ok((parse(document)?, rest))
}

/// Works around two habits of serde_json. It refuses half a surrogate pair, which
/// becomes U+FFFD here. And it takes an object whose first key is one of its private
/// tokens for something else, so a `decoy` key goes before any such key.
fn mend(source: &str, decoy: &mut Option<String>) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let (mut mended, mut rest) = (String::with_capacity(source.len()), source);
    let mut opening = None;
    while let Some(at) = rest.bytes().position(|byte| byte == b'"' || byte == b'\\') {
        mended += &rest[..at];
        rest = &rest[at..];
        let (length, replacement) = match (unit(rest), rest.get(6..).and_then(unit)) {
            (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => (12, None),
            (Some(0xD800..0xE000), _) => (6, Some("\\ufffd")),
            _ if rest.starts_with("\\\"") || rest.starts_with("\\\\") => (2, None),
            _ => (1, None),
        };
        mended += replacement.unwrap_or(&rest[..length]);
        let is_quote = rest.starts_with('"');
        rest = &rest[length..];
        match opening {
            _ if !is_quote => {}
            None => opening = Some(mended.len() - 1),
            Some(start) => {
                opening = None;
                if is_token(&mended[start..]) && rest.trim_start().starts_with(':') {
                    let key = decoy.get_or_insert_with(|| format!("{:x}", sys::random()));
                    mended.insert_str(start, &format!("\"{key}\":0,"));
                }
            }
        }
    }
    mended + rest
}

fn is_token(literal: &str) -> bool {
    (24..200).contains(&literal.len())
        && serde_json::from_str::<String>(literal).is_ok_and(|key| key.starts_with("$serde_json::"))
}

fn remove(value: &mut Value, key: &str) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| remove(item, key)),
        Value::Object(members) => {
            members.shift_remove(key);
            members.values_mut().for_each(|member| remove(member, key));
        }
        _ => {}
    }
}

/// Compact JSON with no raw control character, DEL included.
pub fn text(value: &Value) -> String {
    let text = serde_json::to_string(value).unwrap_or_default();
    if text.contains('\x7f') { text.replace('\x7f', "\\u007f") } else { text }
}

/// A JSON-RPC reply around JSON that is already written, without copying it.
pub fn envelope(id: &str, member: &str, mut body: String) -> String {
    body.insert_str(0, &format!(r#"{{"jsonrpc":"2.0","id":{id},"{member}":"#));
    body + "}"
}

/// The `error` member of a JSON-RPC reply.
pub fn error(code: Value, message: &str, data: Option<Value>) -> String {
    let mut error = serde_json::json!({"code": code, "message": message});
    if let Some(data) = data {
        error["data"] = data;
    }
    text(&error)
}

/// How many bytes `text` spends on this byte of a string.
pub fn escaped_length(byte: u8) -> usize {
    let is_short = (byte == b'"') | (byte == b'\\') | (byte.wrapping_sub(8) < 6) & (byte != 11);
    let is_control = (byte < 32) | (byte == 0x7f);
    usize::from(1 + u8::from(is_short) + 5 * u8::from(is_control & !is_short))
}

pub fn escaped_size(bytes: &[u8]) -> usize {
    // Sums of 32 fit in a byte, which lets the compiler do many at once.
    let size = |chunk: &[u8]| chunk.iter().fold(0_u8, |sum, byte| sum + escaped_length(*byte) as u8);
    let chunks = bytes.chunks_exact(32);
    usize::from(size(chunks.remainder())) + chunks.map(|chunk| usize::from(size(chunk))).sum::<usize>()
}

/// A string as it is, and anything else as JSON.
pub fn plain(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| text(value).into(), Cow::Borrowed)
}

/// JSON cut short for a message, in time that does not grow with the value.
pub fn brief(value: &Value) -> String {
    let mut start = io::Cursor::new([0; 4 * BRIEF + 8]);
    // Running out of room is the point.
    let _ = serde_json::to_writer(&mut start, value);
    let start = text::decode(&start.get_ref()[..start.position() as usize]);
    text::clip(&start, BRIEF).replace('\x7f', "\\u007f")
}

pub fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// An array's items, or a lone value as one item.
pub fn as_list(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// Objects are merged member by member, and anything else is replaced.
pub fn merge(target: &mut Value, addition: Value) {
    match (target, addition) {
        (Value::Object(members), Value::Object(added)) => {
            added.into_iter().for_each(|(key, value)| merge(members.entry(key).or_insert(Value::Null), value));
        }
        (target, addition) => *target = addition,
    }
}

/// Also takes what `bc` and `wc` print, such as `.5` and ` 07`, and loses no digit.
pub fn parse_number(text: &str) -> Option<Value> {
    let text = text.trim();
    let (sign, digits) =
        text.strip_prefix('-').map_or(("", text.strip_prefix('+').unwrap_or(text)), |digits| ("-", digits));
    let bare = digits.trim_start_matches('0').trim_end_matches('.');
    let zero = if bare.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "0" };
    let is_numeral = digits.trim_start_matches('.').starts_with(|c: char| c.is_ascii_digit());
    parse(format!("{sign}{zero}{bare}")).ok().filter(|value| is_numeral && value.is_number())
}

/// The value, unless it is null or false, which jq reads as absent.
pub fn given(value: &Value) -> Option<&Value> {
    Some(value).filter(|value| !matches!(value, Value::Null | Value::Bool(false)))
}

pub fn is_whole(value: &Value) -> bool {
    value.is_i64() || Decimal::of(value).is_some_and(|number| number.is_whole())
}

/// Equality as JSON Schema has it: `1` is `1.0`, and the order of keys is nothing.
pub fn equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(_), Value::Number(_)) => match (a.as_i64(), b.as_i64()) {
            (Some(a), Some(b)) => a == b,
            _ => Decimal::of(a) == Decimal::of(b),
        },
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| equal(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| equal(a, b)))
        }
        _ => a == b,
    }
}

/// A hash key that compares as `equal` does.
pub struct ByValue<'a>(pub &'a Value);

impl Eq for ByValue<'_> {}

impl PartialEq for ByValue<'_> {
    fn eq(&self, other: &Self) -> bool {
        equal(self.0, other.0)
    }
}

impl Hash for ByValue<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        std::mem::discriminant(self.0).hash(hasher);
        match self.0 {
            Value::Number(_) => Decimal::of(self.0).hash(hasher),
            Value::Array(items) => {
                items.len().hash(hasher);
                items.iter().for_each(|item| ByValue(item).hash(hasher));
            }
            Value::Object(members) => {
                let hashes = members.iter().map(|(key, member)| hash((key, ByValue(member))));
                hashes.fold(0, u64::wrapping_add).hash(hasher);
            }
            other => other.hash(hasher),
        }
    }
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
