//! A folder of executables that list and run their own tools.
//!
//! Each is asked once, as a contained job, and again when its file changes or it has failed.

use super::Tool;
use crate::exec::{Ending, Form, JobSpec, Outcome};
use crate::shell::Command;
use crate::sys::clock;
use crate::util::watched::Watched;
use crate::util::{json, log, text};
use serde_json::json;
use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

const LISTING_TIMEOUT: Duration = Duration::from_secs(5);
/// The pause before a failed provider is asked again unprompted. It doubles at each failure.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(300);

pub struct Providers {
    folder: PathBuf,
    /// Why the folder cannot be read.
    failure: Option<String>,
    known: BTreeMap<PathBuf, Provider>,
    /// What else is in the folder.
    pub passed_over: Vec<PathBuf>,
    last_serial: u64,
}

struct Provider {
    file: Watched,
    /// What it has yet to answer, and the serial of the listing that is asking.
    question: Option<Question>,
    asking: Option<u64>,
    tools: Result<Vec<Rc<Tool>>, String>,
    instructions: String,
    /// Once it has failed: when to ask again, and after what pause.
    retry: Option<(Instant, Duration)>,
    /// A request wants its tools, so it gets another try if the one in hand fails.
    is_wanted: bool,
    /// Its last `list` timed out, so nobody waits for the next.
    is_slow: bool,
}

impl Provider {
    fn is_due(&self) -> bool {
        self.question.is_some() && self.asking.is_none()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Question {
    List,
    Instructions,
}

/// One question to one provider.
pub struct Listing {
    path: PathBuf,
    question: Question,
    serial: u64,
}

impl Listing {
    pub fn job(&self) -> JobSpec {
        let word = if self.question == Question::List { "list" } else { "instructions" };
        let command = Command::Program { path: self.path.clone(), word: word.into() };
        let job = JobSpec::new(self.path.display().to_string(), command);
        JobSpec { splits_stderr: true, stdout: Form::Json, timeout: Some(LISTING_TIMEOUT), ..job }
    }
}

impl Providers {
    pub fn new(folder: &Path) -> Providers {
        // A hook may change directory before a provider runs.
        let folder = std::path::absolute(folder).unwrap_or(folder.into());
        Providers { folder, failure: None, known: BTreeMap::new(), passed_over: Vec::new(), last_serial: 0 }
    }

    /// Returns whether anything has changed.
    pub fn refresh(&mut self) -> bool {
        let entries = fs::read_dir(&self.folder);
        // No folder means no tools.
        let failure = entries.as_ref().err().filter(|error| error.kind() != std::io::ErrorKind::NotFound);
        self.failure = failure.map(text::reason);
        let is_program = |file: fs::Metadata| file.is_file() && file.permissions().mode() & 0o111 != 0;
        let paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
        let (mut before, mut changed) = (std::mem::take(&mut self.known), false);
        let programs: Vec<_>;
        (programs, self.passed_over) = paths.partition(|path| fs::metadata(path).is_ok_and(is_program));
        for path in programs {
            let mut provider = before.remove(&path).unwrap_or_else(|| Provider {
                file: Watched::new(path.clone()),
                question: None,
                asking: None,
                tools: Ok(Vec::new()),
                instructions: String::new(),
                retry: None,
                is_wanted: false,
                is_slow: false,
            });
            if provider.question.is_none() && provider.file.has_changed() {
                (provider.question, provider.retry, provider.is_slow) = (Some(Question::List), None, false);
                changed = true;
            } else if provider.retry.is_some_and(|(due, _)| due <= clock::now()) {
                provider.question.get_or_insert(Question::List);
            }
            self.known.insert(path, provider);
        }
        changed || !before.is_empty()
    }

    pub fn retry(&mut self) {
        for provider in self.known.values_mut() {
            provider.is_wanted = provider.question == Some(Question::List);
            if provider.tools.is_err() {
                provider.question.get_or_insert(Question::List);
            }
        }
    }

    pub fn has_listing_due(&self) -> bool {
        self.known.values().any(Provider::is_due)
    }

    pub fn next_listing(&mut self) -> Option<Listing> {
        let (path, provider) = self.known.iter_mut().find(|(_, provider)| provider.is_due())?;
        self.last_serial += 1;
        provider.asking = Some(self.last_serial);
        Some(Listing { path: path.clone(), question: provider.question?, serial: self.last_serial })
    }

    pub fn listed(&mut self, Listing { path, question, serial }: &Listing, outcome: Outcome) {
        let Some(provider) = self.known.get_mut(path).filter(|provider| provider.asking == Some(*serial)) else {
            return;
        };
        (provider.question, provider.asking) = (None, None);
        let has_timed_out = matches!(outcome.ending, Ending::TimedOut(_));
        let answer = printed(path, outcome);
        if *question == Question::Instructions {
            let report = |why| log::info(format_args!("Provider {} has no instructions: {why}", path.display()));
            provider.instructions = answer.map_err(report).unwrap_or_default().trim().into();
            provider.retry = None;
            return;
        }
        provider.tools = answer.and_then(|text| definitions(path, &text)).map_err(|why| why + encoding_hint(path));
        provider.instructions.clear();
        provider.is_slow = has_timed_out;
        let is_wanted = std::mem::take(&mut provider.is_wanted);
        if provider.tools.is_ok() {
            provider.question = Some(Question::Instructions);
        } else {
            let pause = provider.retry.map_or(FIRST_PAUSE, |(_, pause)| MAX_PAUSE.min(pause * 2));
            provider.retry = Some((clock::now() + pause, pause));
            provider.question = (is_wanted && !has_timed_out).then_some(Question::List);
        }
    }

    pub fn is_discovering(&self) -> bool {
        self.known.values().any(|provider| provider.question.is_some() && provider.retry.is_none())
    }

    pub fn is_busy(&self) -> bool {
        self.known.values().any(|provider| provider.question.is_some() && !provider.is_slow)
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
}

fn printed(path: &Path, mut outcome: Outcome) -> Result<String, String> {
    match outcome.ending {
        Ending::Exited(0) => {
            let stderr = outcome.stderr.into_text(4000, usize::MAX);
            if !stderr.is_empty() {
                log::info(format_args!("Provider {} stderr: {stderr}", path.display()));
            }
            Ok(text::decode(outcome.stdout.whole().ok_or("it printed too much")?).into())
        }
        Ending::Exited(status) => match outcome.take_all_output().into_text(4000, usize::MAX) {
            output if output.is_empty() => Err(format!("exit status {status}")),
            output => Err(output),
        },
        Ending::TimedOut(limit) => Err(format!("timed out after {} seconds, and was stopped", limit.as_secs())),
        Ending::Stopped(cause) => Err(cause.into()),
        Ending::NotRun(cause) => Err(cause),
    }
}

/// The system's own errors for a script that an editor has saved so are obscure.
fn encoding_hint(path: &Path) -> &'static str {
    let mut line = Vec::new();
    let _ = fs::File::open(path).and_then(|file| BufReader::new(file.take(4096)).read_until(b'\n', &mut line));
    match &line[..] {
        [b'#', .., b'\r', b'\n'] => " (it has CRLF line ends; save it with LF)",
        [0xef, 0xbb, 0xbf, ..] => " (it starts with a byte order mark; save it without)",
        _ => "",
    }
}

fn definitions(path: &Path, text: &str) -> Result<Vec<Rc<Tool>>, String> {
    let entries = json::parse_some(text.as_bytes(), usize::MAX);
    let entries = entries.map_err(|error| format!("invalid JSON (slurp failed): {error}"))?;
    for entry in &entries {
        if !entry.is_object() {
            return Err(format!("cannot extract name: expected an object, got {}", json::type_name(entry)));
        }
        if entry["name"].as_str().is_none_or(|name| name.is_empty() || name.contains('\0')) {
            return Err("missing name in definition".into());
        }
    }
    let provided = |mut tool: Tool| {
        tool.provider = Some(path.into());
        if tool.entry["inputSchema"].is_null() && tool.misnamed_schema().is_none() {
            tool.entry["inputSchema"] = json!({"type": "object", "properties": {}});
        }
        Rc::new(tool)
    };
    Ok(Tool::all(entries, &path.display().to_string()).map(provided).collect())
}
