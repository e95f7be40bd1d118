//! A job's private directory, which lasts exactly as long as its processes may.
//!
//! Its name holds the helper's prefix and the job's process group, so that what
//! a killed helper leaves behind can be found, and ended, from the prefix alone.

use crate::exec::group;
use crate::exec::group::{Group, Groups, Session};
use crate::sys;
use crate::util::{log, text};
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

const STEM: &str = "mcp-call.";
const PREFIX_DIGITS: usize = 10;

pub struct CallDir {
    pub path: PathBuf,
    /// Keeps both directories' blocks allocated. See `hold_open`.
    handle: Option<File>,
}

/// How the names of this helper's directories begin.
pub fn new_prefix(tmpdir: &Path) -> PathBuf {
    let tmpdir = std::path::absolute(tmpdir).unwrap_or(tmpdir.into());
    tmpdir.join(format!("{STEM}{:0PREFIX_DIGITS$x}", sys::random() >> (64 - 4 * PREFIX_DIGITS)))
}

/// Tests of a tool may point `MCP_CALL_TMPDIR` anywhere.
pub fn is_named_like_one(path: &Path) -> bool {
    path.file_name().and_then(|name| name.to_str()).is_some_and(|name| name.starts_with(STEM))
}

impl CallDir {
    /// With `tmp` inside it, for `MCP_CALL_TMPDIR`.
    pub fn create(prefix: &Path, group: Group) -> io::Result<CallDir> {
        let call_dir = CallDir::bare(prefix, group.id())?;
        DirBuilder::new().mode(0o700).create(call_dir.path.join("tmp"))?;
        Ok(call_dir)
    }

    /// `group` is 0 for a directory that no process belongs to.
    pub fn bare(prefix: &Path, group: sys::Pid) -> io::Result<CallDir> {
        let path = new_name(prefix, group);
        DirBuilder::new().mode(0o700).create(&path)?;
        Ok(CallDir { path, handle: None })
    }

    /// One that `make_on_demand` may make later.
    pub fn reserve(prefix: &Path) -> CallDir {
        CallDir { path: new_name(prefix, 0), handle: None }
    }

    /// A file system frees a removed directory's blocks when its last handle closes, and may
    /// wait for the disk then. With a handle open, that wait can be left to another thread.
    /// On Linux, one on the inner directory holds both.
    pub fn hold_open(&mut self) {
        let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
        self.handle = File::options().read(true).custom_flags(flags).open(self.path.join("tmp")).ok();
    }
}

fn new_name(prefix: &Path, group: sys::Pid) -> PathBuf {
    let mut path = prefix.as_os_str().to_owned();
    path.push(format!("{:08x}{group:x}", sys::random() as u32));
    path.into()
}

/// Another user may have taken the name.
pub(super) fn make_on_demand(path: &Path) -> io::Result<()> {
    let is_ours = || fs::symlink_metadata(path).is_ok_and(|file| file.is_dir() && file.uid() == sys::user());
    DirBuilder::new().mode(0o700).create(path).or_else(|error| if is_ours() { Ok(()) } else { Err(error) })
}

impl Drop for CallDir {
    fn drop(&mut self) {
        let path = &self.path;
        let removed = fs::remove_dir(path.join("tmp"))
            .and_then(|()| fs::remove_dir(path))
            .or_else(|_| fs::remove_dir_all(path))
            .or_else(|_| {
                unlock(path);
                fs::remove_dir_all(path)
            });
        if let Some(error) = removed.err().filter(|error| error.kind() != ErrorKind::NotFound) {
            log::warn(format_args!("Cannot remove call directory {}: {}", path.display(), text::reason(&error)));
        }
        self.handle.take().into_iter().for_each(close_elsewhere);
    }
}

/// How many handles may wait for that thread.
pub(super) fn max_unclosed() -> usize {
    (sys::max_open_files() / 32).min(32)
}

/// If that thread is behind, or could not start, the handle is closed here after all.
fn close_elsewhere(handle: File) {
    static CLOSER: LazyLock<SyncSender<File>> = LazyLock::new(|| {
        let (sender, receiver) = sync_channel(max_unclosed());
        let _ = sys::spawn_without_signals(64 << 10, move || {
            for _first in &receiver {
                // Several in a row cost much less than each alone.
                std::thread::sleep(Duration::from_millis(1));
                receiver.try_iter().for_each(drop);
            }
        });
        sender
    });
    let _ = CLOSER.try_send(handle);
}

/// Gives back the permissions that a tool took from its directories. Follows no link.
fn unlock(call_dir: &Path) {
    let mut pending = vec![call_dir.to_owned()];
    while let Some(path) = pending.pop() {
        if fs::symlink_metadata(&path).is_ok_and(|file| file.is_dir())
            && fs::set_permissions(&path, Permissions::from_mode(0o700)).is_ok()
        {
            pending.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
}

/// Ends the jobs of a helper that cannot do so itself, and removes their directories.
pub fn sweep(prefix: &Path, session: Session, grace: Duration) {
    let stem = prefix.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let Some(folder) = prefix.parent().filter(|_| stem.starts_with(STEM) && stem.len() == STEM.len() + PREFIX_DIGITS)
    else {
        return;
    };
    let directories = || {
        let entries = [folder, Path::new("/tmp")].into_iter().flat_map(fs::read_dir).flatten().flatten();
        entries.filter_map(|entry| {
            let name = entry.file_name();
            let digits = name.to_str()?.strip_prefix(stem)?.get(8..)?;
            entry.metadata().ok().filter(|file| file.is_dir() && file.uid() == sys::user())?;
            Some((entry.path(), sys::Pid::from_str_radix(digits, 16).ok()?))
        })
    };
    let (paths, ids): (Vec<_>, Vec<_>) = directories().unzip();
    let found = ids.into_iter().filter_map(|id| Group::within(id, session));
    let mut groups = Groups::new(session, found).working_in(paths);
    groups.terminate();
    if !group::wait_until(grace, || groups.are_empty()) {
        groups.kill_and_wait();
    }
    sweep_killed_helpers(&groups);
    // Listed again, since a job may have made the state directory meanwhile.
    directories().for_each(|(path, _)| drop(CallDir { path, handle: None }));
}

/// Cleans up after the helpers that were killed along with these groups.
pub fn sweep_killed_helpers(groups: &Groups) {
    groups.unfinished_helpers().for_each(|prefix| sweep(&prefix, groups.session, Duration::ZERO));
}
