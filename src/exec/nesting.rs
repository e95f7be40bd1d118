//! How a call learns of the helpers that its tool starts: each places a marker in its directory.
//!
//! The marker is a link to the inner helper's file prefix, named after its pid and its shell's.

use crate::sys;
use crate::sys::Pid;
use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};

const STEM: &str = "helper.";

pub struct InnerHelper {
    pub shell: Pid,
    helper: Pid,
    marker: PathBuf,
}

impl InnerHelper {
    /// None once it has cleaned up.
    pub fn prefix(&self) -> Option<PathBuf> {
        fs::read_link(&self.marker).ok()
    }

    pub fn is_running(&self) -> bool {
        self.prefix().is_some() && sys::group_of(self.helper).is_some()
    }
}

pub struct Marker(PathBuf);

impl Marker {
    /// None if that call is over.
    pub fn place(call_dir: &Path, prefix: &Path) -> Option<Marker> {
        let path = call_dir.join(format!("{STEM}{}.{}", parent_id(), std::process::id()));
        symlink(prefix, &path).ok().map(|()| Marker(path))
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

pub fn inner_helpers(call_dir: &Path) -> Vec<InnerHelper> {
    let parse = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let (shell, helper) = name.to_str()?.strip_prefix(STEM)?.split_once('.')?;
        Some(InnerHelper { shell: shell.parse().ok()?, helper: helper.parse().ok()?, marker: entry.path() })
    };
    fs::read_dir(call_dir).into_iter().flatten().flatten().filter_map(parse).collect()
}
