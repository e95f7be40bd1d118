//! Notices that a file has changed, for the price of a `stat`.

use crate::util::json;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A longer file takes more than a tick to write.
const MAX_HASHED: u64 = 16 << 20;

pub struct Watched {
    pub path: PathBuf,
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
        let is_fresh = file.filter(|file| file.size() <= MAX_HASHED).is_some_and(|file| {
            let tick = Duration::from_millis(if file.ctime_nsec() == 0 { 2100 } else { 30 });
            now < UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32) + tick
        });
        let before = self.content.filter(|_| stamp.is_some());
        let content = (is_fresh || before.is_some()).then(|| json::hash(fs::read(&self.path).ok()));
        self.content = content.filter(|_| is_fresh);
        self.stamp.replace(stamp) != Some(stamp) || before.is_some() && before != content
    }
}
