//! Resolves a path as the system would, and keeps it inside a folder.

use crate::util::text;
use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

/// Linux's own limits.
const MAX_LINKS: usize = 40;
const MAX_BYTES: usize = 4096;

/// `root` has no links in it. Links in `path` are followed, and what does not exist is taken as written.
///
/// An error completes a sentence about the path. It says nothing of what lies outside the root.
pub fn resolve(root: &Path, path: &str) -> Result<PathBuf, String> {
    let outside = || format!("is outside {}", root.display());
    if path.is_empty() || path.len() > MAX_BYTES || path.contains('\0') {
        return Err("is not a path".into());
    }
    let (mut resolved, mut links) = (root.to_owned(), 0);
    let mut pending: Vec<OsString> = parts_last_first(path.as_ref()).collect();
    while let Some(part) = pending.pop() {
        if part == ".." {
            resolved.pop();
            continue;
        }
        resolved.push(part);
        match fs::read_link(&resolved) {
            Ok(_) if links == MAX_LINKS => return Err("has too many links".into()),
            Ok(target) => {
                links += 1;
                resolved.pop();
                pending.extend(parts_last_first(&target));
            }
            // It is no link, or is not there.
            Err(error)
                if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            }
            Err(_) if !resolved.starts_with(root) => return Err(outside()),
            // What we cannot look at may be a link.
            Err(error) => return Err(format!("cannot be resolved: {}", text::reason(&error))),
        }
    }
    if resolved.starts_with(root) { Ok(resolved) } else { Err(outside()) }
}

fn parts_last_first(path: &Path) -> impl Iterator<Item = OsString> {
    path.components().rev().filter(|part| *part != Component::CurDir).map(|part| part.as_os_str().into())
}
