//! Runs the repository's scripts and the programs that they need.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{self, Ran, Scratch, find_program};

pub fn repository() -> &'static Path {
    Path::new(support::ROOT)
}

/// A command that runs one of `scripts/` on the Bash under test.
pub fn script(scratch: &Scratch, name: &str) -> Command {
    let mut command = scratch.command(support::bash());
    command.arg(repository().join("scripts").join(name));
    command
}

/// Whether every program is installed. If not, the test is reported as skipped.
pub fn have(programs: &[&str]) -> bool {
    let missing = programs.iter().find(|program| find_program(program).is_none());
    if let Some(program) = missing {
        support::skip(&format!("{program} is not installed"));
    }
    missing.is_none()
}

/// Links installed programs into `folder`, to make a `PATH` that has no others.
pub fn link_programs(folder: &Path, programs: &[&str]) {
    fs::create_dir_all(folder).unwrap();
    for program in programs {
        symlink(find_program(program).expect(program), folder.join(program)).unwrap();
    }
}

/// Writes a stand-in for a program, and returns a `PATH` that prefers it.
pub fn mock_program(scratch: &Scratch, name: &str, body: &str) -> String {
    scratch.write_executable(&format!("mocks/{name}"), format!("#!/bin/sh\n{body}\n"));
    format!("{}/mocks:{}", scratch.path.display(), std::env::var("PATH").unwrap())
}

pub fn write(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

pub fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// Copies files of this repository to the same places under `folder`.
pub fn copy_from_repository(folder: &Path, files: &[&str]) {
    for file in files {
        fs::create_dir_all(folder.join(file).parent().unwrap()).unwrap();
        fs::copy(repository().join(file), folder.join(file)).unwrap();
    }
}

pub fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

pub fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

/// The mode and content of every file under `folder`.
pub fn snapshot(folder: &Path) -> BTreeMap<PathBuf, (u32, String)> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.append(&mut snapshot(&path));
        } else {
            files.insert(path.clone(), (mode(&path), fs::read(&path).unwrap().escape_ascii().to_string()));
        }
    }
    files
}

pub fn git(scratch: &Scratch, arguments: &[&str]) {
    let author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"];
    scratch.run(scratch.command("git").args(author).args(arguments), "").succeeds();
}

/// Assertions on a command that has run. A message is a part of its stderr.
pub trait Verdict {
    /// Returns stdout.
    fn succeeds(&self) -> &str;
    fn warns(&self, message: &str);
    fn fails_with(&self, message: &str);
}

impl Verdict for Ran {
    #[track_caller]
    fn succeeds(&self) -> &str {
        assert!(self.status.success(), "{self:#?}");
        &self.stdout
    }

    #[track_caller]
    fn warns(&self, message: &str) {
        assert!(self.status.success() && self.stderr.contains(message), "expected {message:?}: {self:#?}");
    }

    #[track_caller]
    fn fails_with(&self, message: &str) {
        assert!(self.status.code() == Some(1) && self.stderr.contains(message), "expected {message:?}: {self:#?}");
    }
}
