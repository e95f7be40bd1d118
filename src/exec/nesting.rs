//! How a call learns of the engines that its tool starts: each places a marker in the call's root.
//!
//! The marker is a link to the engine's file prefix, named after its shell and its helper.

use crate::sys;
use crate::sys::Pid;
use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};

const STEM: &str = "engine.";

pub struct Engine {
    pub shell: Pid,
    helper: Pid,
    marker: PathBuf,
}

impl Engine {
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
    pub fn place(root: &Path, prefix: &Path) -> Option<Marker> {
        let path = root.join(format!("{STEM}{}.{}", parent_id(), std::process::id()));
        symlink(prefix, &path).ok().map(|()| Marker(path))
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

pub fn engines(root: &Path) -> Vec<Engine> {
    let engine = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let (shell, helper) = name.to_str()?.strip_prefix(STEM)?.split_once('.')?;
        Some(Engine { shell: shell.parse().ok()?, helper: helper.parse().ok()?, marker: entry.path() })
    };
    fs::read_dir(root).into_iter().flatten().flatten().filter_map(engine).collect()
}
