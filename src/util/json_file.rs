//! A file that holds one JSON object, kept parsed and up to date.

use crate::util::watched::Watched;
use crate::util::{json, log, text};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::{fs, io};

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
        unreadable("File not found", format!("cannot be read at {}: {}", place.display(), text::reason(&error)))
    })?;
    let detail = match fs::read(path).map(json::parse) {
        Ok(Ok(value)) if value.is_object() => return Ok(value),
        Ok(Ok(value)) => {
            format!("holds a JSON {}; it must hold an object", json::type_name(&value))
        }
        Ok(Err(error)) => format!("is not JSON: {error}"),
        Err(error) => format!("cannot be read: {}", text::reason(&error)),
    };
    Err(unreadable("Not exactly one parseable JSON object", detail))
}

/// A file that vanishes along with its folder, as in a plugin's update, keeps its last content.
pub struct JsonFile {
    file: Watched,
    /// None before the first `refresh`.
    content: Option<Result<Value, Unreadable>>,
    /// What it held before it became unreadable.
    last_good: Option<Value>,
    has_lost_folder: bool,
}

impl JsonFile {
    /// `copies` is a folder in which another process may have left its `orphaned_copy`.
    pub fn new(path: PathBuf, copies: Option<&Path>) -> JsonFile {
        let last_good = copies.and_then(|folder| read_object(&folder.join(copy_name(&path))).ok());
        JsonFile { file: Watched::new(path), content: None, last_good, has_lost_folder: false }
    }

    /// Returns whether the content may have changed.
    pub fn refresh(&mut self) -> bool {
        let has_changed = self.file.has_changed();
        if has_changed {
            let fresh = read_object(&self.file.path);
            let is_readable = fresh.is_ok();
            let before = self.content.replace(fresh).and_then(Result::ok);
            self.last_good = before.or(self.last_good.take()).filter(|_| !is_readable);
            self.has_lost_folder = false;
        }
        let is_folder_gone =
            |_: &mut _| Path::new(".").join(&self.file.path).with_file_name("").canonicalize().is_err();
        let Some(kept) = self.last_good.take_if(is_folder_gone) else { return has_changed };
        (self.content, self.has_lost_folder) = (Some(Ok(kept)), true);
        true
    }

    /// A file name and the content, once only we have that.
    pub fn orphaned_copy(&self) -> Option<(String, String)> {
        let content = self.content().filter(|_| self.has_lost_folder)?;
        Some((copy_name(&self.file.path), json::text(content)))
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

    pub fn read_error(&self) -> Option<String> {
        Some(format!("{} {}", self.name(), self.content.as_ref()?.as_ref().err()?.detail))
    }
}

fn copy_name(path: &Path) -> String {
    format!("copy.{:x}", json::hash(path))
}
