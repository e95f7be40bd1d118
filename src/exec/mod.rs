//! Runs jobs in forks of the script's shell, and contains what they start.

pub mod attach;
pub mod call_dir;
mod capture;
mod channel;
pub mod group;
mod job;
mod lane;
mod lanes;
pub mod nesting;
mod pipe;
pub mod question;
pub mod requests;
pub mod rows;
mod runner;
pub mod sandbox;
mod server_shell;

pub use capture::{Capture, Form};
pub use runner::Runner;
pub use server_shell::ServerShell;

use crate::shell::{Command, ErrorSite, Level, ProgressReport};
use question::{Asker, Question};
use std::mem;
use std::time::Duration;

pub type JobId = u64;

/// What to run, and how.
pub struct JobSpec {
    /// As the log names it.
    pub name: String,
    pub command: Command,
    pub arguments: String,
    /// From `shell::variables::parameters`.
    pub variables: String,
    pub has_before_hook: bool,
    pub cancel_hook: Option<String>,
    pub splits_stderr: bool,
    pub wants_progress: bool,
    pub errexit: bool,
    /// What its client has declared.
    pub capabilities: Vec<String>,
    pub stdout: Form,
    pub timeout: Option<Duration>,
    /// The name and content of each file to put in the call's directory.
    pub files: Vec<(String, String)>,
}

impl JobSpec {
    pub fn new(name: String, command: Command) -> JobSpec {
        JobSpec {
            name,
            command,
            arguments: String::new(),
            variables: String::new(),
            has_before_hook: false,
            cancel_hook: None,
            splits_stderr: false,
            wants_progress: false,
            errexit: false,
            capabilities: Vec::new(),
            stdout: Form::Text,
            timeout: None,
            files: Vec::new(),
        }
    }
}

pub enum Event {
    Progress(ProgressReport),
    Log(Level, String),
    ResourceChanged(String),
    Question(Asker, Question),
    /// Its output is final, and nothing of it is left: no file, and no process but an exiting worker.
    Ended(Box<Outcome>),
}

pub enum Ending {
    Exited(i32),
    TimedOut(Duration),
    /// We ended it, for this reason.
    Stopped(&'static str),
    NotRun(String),
}

pub struct Outcome {
    pub ending: Ending,
    pub stdout: Capture,
    pub stderr: Capture,
    pub had_before_hook: bool,
    /// None unless the before-hook returned.
    pub hook_status: Option<i32>,
    pub attachments: Vec<u8>,
    pub leftovers: Leftovers,
    pub error_site: Option<ErrorSite>,
    hook_output: Capture,
}

/// What we had to stop after the command had ended by itself.
#[derive(Clone, Copy, PartialEq)]
pub enum Leftovers {
    None,
    Silent,
    /// They were printing, so output may be missing.
    Printing,
}

impl Outcome {
    /// All that a failed job printed, but for a before-hook that let the tool run.
    pub fn take_all_output(&mut self) -> Capture {
        let mut output = mem::take(&mut self.stdout);
        if self.had_before_hook && self.hook_status != Some(0) {
            output = mem::take(&mut self.hook_output).followed_by(output);
        }
        output.followed_by(mem::take(&mut self.stderr))
    }
}
