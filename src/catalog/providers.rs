//! A folder of executables that list and run their own tools.
//!
//! Each is asked once, as a contained job, and again only when its file changes.

use crate::catalog::tool;
use crate::catalog::tool::Tool;
use crate::exec::job::{Ending, JobId, Outcome, Task};
use crate::exec::runner::Runner;
use crate::util::watched::Watched;
use crate::util::{json, log, words};
use serde_json::json;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(5);
const MOST_AT_ONCE: usize = 8;

pub struct Providers {
    folder: PathBuf,
    /// Why the folder cannot be read.
    failure: Option<String>,
    known: BTreeMap<PathBuf, Provider>,
    /// What else is in the folder.
    pub passed_over: Vec<PathBuf>,
}

struct Provider {
    file: Watched,
    /// What it has yet to answer, and the job that is asking.
    question: Option<Question>,
    job: Option<JobId>,
    tools: Result<Vec<Rc<Tool>>, String>,
    instructions: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Question {
    List,
    Instructions,
}

impl Providers {
    pub fn new(folder: &Path) -> Providers {
        // A hook may change directory before a provider runs.
        let folder = std::path::absolute(folder).unwrap_or(folder.into());
        Providers { folder, failure: None, known: BTreeMap::new(), passed_over: Vec::new() }
    }

    /// Returns whether anything has changed.
    pub fn refresh(&mut self, runner: &mut Runner) -> bool {
        let entries = fs::read_dir(&self.folder);
        // No folder means no tools.
        let failure = entries.as_ref().err().filter(|error| error.kind() != std::io::ErrorKind::NotFound);
        self.failure = failure.map(words::reason);
        let is_program = |file: fs::Metadata| file.is_file() && file.permissions().mode() & 0o111 != 0;
        let paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
        let (mut before, mut changed) = (std::mem::take(&mut self.known), false);
        let programs: Vec<_>;
        (programs, self.passed_over) = paths.partition(|path| fs::metadata(path).is_ok_and(is_program));
        for path in programs {
            let mut provider = before.remove(&path).unwrap_or_else(|| Provider {
                file: Watched::new(path.clone()),
                question: None,
                job: None,
                tools: Ok(Vec::new()),
                instructions: String::new(),
            });
            if provider.question.is_none() && provider.file.has_changed() {
                provider.question = Some(Question::List);
                changed = true;
            }
            self.known.insert(path, provider);
        }
        before.values().filter_map(|gone| gone.job).for_each(|job| runner.cancel(job));
        self.ask(runner);
        changed || !before.is_empty()
    }

    pub fn heard(&mut self, job: JobId, outcome: Outcome, runner: &mut Runner) {
        if let Some((path, provider)) = self.known.iter_mut().find(|(_, provider)| provider.job == Some(job)) {
            provider.job = None;
            // A failure that was not the provider's own is worth another try.
            if let Ending::NotRun(_) = outcome.ending {
                provider.file = Watched::new(path.clone());
            }
            let answer = printed(path, outcome);
            if provider.question.take() == Some(Question::List) {
                provider.tools = answer.and_then(|text| definitions(path, &text));
                provider.instructions.clear();
                provider.question = provider.tools.is_ok().then_some(Question::Instructions);
            } else {
                let report = |why| log::info(format_args!("Provider {} has no instructions: {why}", path.display()));
                provider.instructions = answer.map_err(report).unwrap_or_default().trim().into();
            }
        }
        self.ask(runner);
    }

    pub fn is_busy(&self) -> bool {
        self.known.values().any(|provider| provider.question.is_some())
    }

    pub fn tools(&self) -> impl Iterator<Item = &Rc<Tool>> {
        self.known.values().flat_map(|provider| provider.tools.iter().flatten())
    }

    pub fn instructions(&self) -> impl Iterator<Item = &str> {
        self.known.values().map(|provider| provider.instructions.as_str()).filter(|text| !text.is_empty())
    }

    /// Each file that gave no list, with the reason.
    pub fn failures(&self) -> impl Iterator<Item = (String, &String)> {
        let files = self.known.iter().filter_map(|(path, provider)| Some((path, provider.tools.as_ref().err()?)));
        self.failure
            .iter()
            .map(|why| (&self.folder, why))
            .chain(files)
            .map(|(path, why)| (path.display().to_string(), why))
    }

    fn ask(&mut self, runner: &mut Runner) {
        let asking = self.known.values().filter(|provider| provider.job.is_some()).count();
        let waiting =
            self.known.iter_mut().filter(|(_, provider)| provider.question.is_some() && provider.job.is_none());
        for (path, provider) in waiting.take(MOST_AT_ONCE - asking) {
            let word = if provider.question == Some(Question::List) { "list" } else { "instructions" };
            if runner.is_stopping() {
                return;
            }
            provider.job = Some(runner.start(Task {
                name: path.display().to_string(),
                command: tool::program(path, word, true),
                splits_stderr: true,
                is_provider: true,
                timeout: Some(PATIENCE),
                ..Task::default()
            }));
        }
    }
}

fn printed(path: &Path, mut outcome: Outcome) -> Result<String, String> {
    match outcome.ending {
        Ending::Exited(0) => {
            let stderr = outcome.stderr.into_text(4000, usize::MAX);
            if !stderr.is_empty() {
                log::info(format_args!("Provider {} stderr: {stderr}", path.display()));
            }
            Ok(words::decode(outcome.stdout.whole().ok_or("it printed too much")?).into())
        }
        Ending::Exited(status) => match outcome.take_all_output().into_text(4000, usize::MAX) {
            output if output.is_empty() => Err(format!("exit status {status}")),
            output => Err(output),
        },
        Ending::TimedOut(limit) => Err(format!("timed out after {} seconds, and was stopped", limit.as_secs())),
        Ending::NotRun(cause) => Err(cause),
    }
}

fn definitions(path: &Path, text: &str) -> Result<Vec<Rc<Tool>>, String> {
    let entries = json::parse_some(text.as_bytes(), usize::MAX);
    let mut entries = entries.map_err(|error| format!("invalid JSON (slurp failed): {error}"))?;
    for entry in &mut entries {
        if !entry.is_object() {
            return Err(format!("cannot extract name: expected an object, got {}", json::type_name(entry)));
        }
        if entry["name"].as_str().is_none_or(|name| name.is_empty() || name.contains('\0')) {
            return Err("missing name in definition".into());
        }
        if entry["inputSchema"].is_null() {
            entry["inputSchema"] = json!({"type": "object"});
        }
    }
    let provided = |mut tool: Tool| {
        tool.provider = Some(path.into());
        Rc::new(tool)
    };
    Ok(Tool::all(entries, &path.display().to_string()).map(provided).collect())
}
