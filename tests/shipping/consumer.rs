//! A repository that vendors mcpserver_core.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::shell::{self, Verdict, script, snapshot};
use crate::support::{Ran, Scratch};
use crate::upstream::Upstream;

pub const LOCK: &str = ".mcp-sdk.lock";
pub const SHIM: &str = "lib/mcpserver_core.sh";
pub const CORE: &str = "lib/mcpserver_core.rs";
pub const LINUX_BINARY: &str = "lib/mcpserver_core-linux-x86_64";

pub struct Consumer {
    pub upstream: Upstream,
    pub scratch: Scratch,
}

impl Consumer {
    pub fn of(upstream: Upstream) -> Self {
        let scratch = Scratch::new();
        fs::create_dir(scratch.path.join("repository")).unwrap();
        Self { upstream, scratch }
    }

    /// Has vendored nothing yet. `None` if the test must be skipped.
    pub fn empty() -> Option<Self> {
        shell::have(&["git", "curl"]).then(|| Self::of(Upstream::with_two_releases()))
    }

    /// Has v1.0.0 and its Linux binary in `lib`. `None` if the test must be skipped.
    pub fn vendored() -> Option<Self> {
        let consumer = Self::empty()?;
        let arguments = ["--platform", "linux-x86_64", "lib"];
        consumer.vendor_first_release(&arguments).succeeds();
        Some(consumer)
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.outside("repository").join(file)
    }

    /// A place for the test's own files.
    pub fn outside(&self, name: &str) -> PathBuf {
        self.scratch.path.join(name)
    }

    pub fn read(&self, file: &str) -> String {
        shell::read(&self.path(file))
    }

    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        shell::write(&self.path(file), content);
    }

    pub fn edit_lock(&self, from: &str, to: &str) {
        let lock = self.read(LOCK);
        assert!(lock.contains(from), "no {from:?} in {lock}");
        self.write(LOCK, lock.replace(from, to));
    }

    /// What Renovate does.
    pub fn bump(&self) {
        self.edit_lock("version=v1.0.0", "version=v1.1.0");
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = script(&self.scratch, "vendor.sh");
        command.args(arguments).current_dir(self.path(""));
        command
    }

    /// Also asserts that no process or temporary file is left.
    pub fn run(&self, command: &mut Command) -> Ran {
        let outcome = self.scratch.run(command, "");
        self.scratch.assert_nothing_left();
        outcome
    }

    /// Also asserts that the repository stays as it was.
    #[track_caller]
    pub fn run_unchanged(&self, command: &mut Command) -> Ran {
        let before = snapshot(&self.path(""));
        let outcome = self.run(command);
        assert_eq!(snapshot(&self.path("")), before, "{outcome:#?}");
        outcome
    }

    pub fn vendor(&self, arguments: &[&str]) -> Ran {
        self.run(&mut self.command(arguments))
    }

    pub fn vendor_first_release(&self, arguments: &[&str]) -> Ran {
        let source = self.upstream.http_url();
        self.vendor(&[&["--source", &source, "--version", "v1.0.0"], arguments].concat())
    }

    #[track_caller]
    pub fn check(&self) -> Ran {
        self.run_unchanged(&mut self.command(&["--check"]))
    }

    #[track_caller]
    pub fn is_refused(&self, arguments: &[&str], message: &str) {
        self.run_unchanged(&mut self.command(arguments)).fails_with(message);
    }
}
