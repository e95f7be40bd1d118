//! Notices that a file has changed, for the price of a `stat`, and keeps JSON files parsed.

use crate::util::{json, log, words};
use serde_json::Value;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fs, io};

pub struct Watched {
    path: PathBuf,
    /// None before the first look, and an inner None for no file.
    stamp: Option<Option<[i64; 5]>>,
    /// A hash of the content, kept while the stamp is too fresh to be trusted alone.
    content: Option<u64>,
}

impl Watched {
    pub fn new(path: PathBuf) -> Watched {
        Watched { path, stamp: None, content: None }
    }

    /// True at the first look too.
    pub fn has_changed(&mut self) -> bool {
        let now = SystemTime::now();
        let file = fs::metadata(&self.path).ok().filter(fs::Metadata::is_file);
        let stamp = file
            .as_ref()
            .map(|file| [file.ino() as i64, file.size() as i64, file.mtime(), file.ctime(), file.ctime_nsec()]);
        // A second write within one tick of the file system's clock leaves the same stamp.
        let is_fresh = file.is_some_and(|file| {
            let tick = Duration::from_millis(if file.ctime_nsec() == 0 { 2100 } else { 30 });
            now < UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32) + tick
        });
        let before = self.content.filter(|_| stamp.is_some());
        let content = (is_fresh || before.is_some()).then(|| json::hash(fs::read(&self.path).ok()));
        self.content = content.filter(|_| is_fresh);
        self.stamp.replace(stamp) != Some(stamp) || before.is_some() && before != content
    }
}

pub struct Unreadable {
    /// The line for the log.
    pub summary: String,
    /// The cause and the fix, for the author.
    detail: String,
}

/// The one JSON object in a regular file.
pub fn read_object(path: &Path) -> Result<Value, Unreadable> {
    let unreadable = |summary, detail| Unreadable { summary: format!("{summary}: {}", path.display()), detail };
    let regular = fs::metadata(path)
        .and_then(|file| if file.is_file() { Ok(()) } else { Err(io::Error::other("not a regular file")) });
    regular.map_err(|error| {
        let place = std::path::absolute(path).unwrap_or_default();
        unreadable("File not found", format!("cannot be read at {}: {}", place.display(), words::reason(&error)))
    })?;
    let detail = match fs::read(path).map(json::parse) {
        Ok(Ok(value)) if value.is_object() => return Ok(value),
        Ok(Ok(value)) => {
            format!("holds a JSON {}; it must hold an object", json::type_name(&value))
        }
        Ok(Err(error)) => format!("is not JSON: {error}"),
        Err(error) => format!("cannot be read: {}", words::reason(&error)),
    };
    Err(unreadable("Not exactly one parseable JSON object", detail))
}

pub struct JsonFile {
    file: Watched,
    /// None before the first `refresh`.
    content: Option<Result<Value, Unreadable>>,
}

impl JsonFile {
    pub fn new(path: PathBuf) -> JsonFile {
        JsonFile { file: Watched::new(path), content: None }
    }

    /// Returns whether it had to be read again.
    pub fn refresh(&mut self) -> bool {
        let has_changed = self.file.has_changed();
        if has_changed {
            self.content = Some(read_object(&self.file.path));
        }
        has_changed
    }

    pub fn name(&self) -> String {
        self.file.path.display().to_string()
    }

    pub fn content(&self) -> Option<&Value> {
        self.content.as_ref()?.as_ref().ok()
    }

    /// Like `content`, for a request that fails without it, so the cause is logged.
    pub fn use_content(&self) -> Option<&Value> {
        self.content.as_ref()?.as_ref().map_err(|unreadable| log::error(format_args!("{}", unreadable.summary))).ok()
    }

    pub fn breakage(&self) -> Option<String> {
        Some(format!("{} {}", self.name(), self.content.as_ref()?.as_ref().err()?.detail))
    }
}
