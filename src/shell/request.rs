//! What a script's functions ask of us or tell us, and how we answer.

use super::syntax::{is_identifier, quote};
use super::variables::{self, Target};
use super::{MAX_INLINE, Record, Records, Script, frame, shorten, write_file};
use crate::util::text;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Sent without waiting for an answer.
pub enum Notice {
    /// Wants a `Ticket`.
    Knock,
    /// Is done with the pipes that `Ticket::Granted` gave it.
    Release,
    BeforeHookReturned {
        status: i32,
    },
    /// The command has returned. Comes after `Stray` if the worker has a trap yet to run.
    Returned {
        status: i32,
    },
    Progress {
        job: u64,
        report: ProgressReport,
    },
    Stderr {
        line: String,
    },
    Unwritable {
        path: PathBuf,
    },
    Errexit {
        job: u64,
        site: ErrorSite,
    },
    Stray,
}

/// The command at which errexit ended a tool.
pub struct ErrorSite {
    pub function: String,
    /// None if it was a function's `return`, where Bash does not name the call.
    pub command: Option<String>,
    file: String,
    line: usize,
}

impl ErrorSite {
    /// `FILE:LINE`, unless Bash may have got it wrong, as it often does before 5.0.
    pub fn place(&self, script: &Script) -> Option<String> {
        let has_command = || {
            let source = Path::new(&self.file).is_file().then(|| std::fs::read(&self.file).ok())??;
            let line = text::decode(source.split(|byte| *byte == b'\n').nth(self.line.checked_sub(1)?)?);
            Some(line.contains(self.command.as_ref()?.split(' ').next()?))
        };
        (script.bash_version >= 500 || has_command()?).then(|| format!("{}:{}", self.file, self.line))
    }
}

/// The arguments of `mcp_progress`.
pub struct ProgressReport {
    pub done: String,
    pub total: String,
    pub message: String,
}

impl Notice {
    /// `call_dir` is where a long notice may have been stored.
    pub fn decode(record: Record, call_dir: Option<&Path>) -> Option<Notice> {
        let text = |name| record.text(name).into_owned();
        Some(match record.kind.as_str() {
            "knock" => Notice::Knock,
            "release" => Notice::Release,
            "hook" => Notice::BeforeHookReturned { status: record.number("status")? },
            "returned" => Notice::Returned { status: record.number("status")? },
            "progress" => {
                let report = ProgressReport { done: text("done"), total: text("total"), message: text("message") };
                Notice::Progress { job: record.number("job")?, report }
            }
            "stderr" => Notice::Stderr { line: text("line") },
            "unwritable" => Notice::Unwritable { path: record.path("path")? },
            "errexit" => {
                let is_return = |command: &String| command.split(' ').next() == Some("return");
                let (function, command) = (text("function"), Some(text("command")).filter(|it| !is_return(it)));
                let site = ErrorSite { function, command, file: text("file"), line: record.number("line")? };
                Notice::Errexit { job: record.number("job")?, site }
            }
            "stored" => {
                let path = call_dir?.join(stored_name(record.number("key")?));
                let stored = std::fs::read(&path).ok()?;
                let _ = std::fs::remove_file(path);
                return Notice::decode(Records::of(stored).next()?, None);
            }
            _ => Notice::Stray,
        })
    }
}

fn stored_name(key: u64) -> String {
    format!("notice.{key}")
}

/// One byte, so that each asker reads a whole one.
#[derive(Clone, Copy)]
pub enum Ticket {
    Granted = b'y' as isize,
    /// The asker is to start a helper of its own.
    Refused = b'n' as isize,
}

pub enum Request {
    Args {
        document: String,
        targets: Vec<Target>,
        bash_version: u32,
    },
    Json {
        fields: Vec<Field>,
    },
    /// With no `call_dir` there is no call, and the file is only checked.
    Attach {
        call_dir: Option<PathBuf>,
        path: PathBuf,
        mime: Option<String>,
    },
    Response {
        id: String,
        result: String,
    },
    ErrorResponse {
        id: String,
        code: String,
        message: String,
        data: Option<String>,
    },
    ReadJsonFile {
        path: PathBuf,
    },
    /// A notice that is too long for one write.
    Notice {
        call_dir: Option<PathBuf>,
        record: Record,
    },
}

/// One member for `mcp_json`.
pub struct Field {
    pub key: String,
    pub is_json: bool,
    pub is_array: bool,
    /// One, unless it is an array.
    pub values: Vec<String>,
}

impl Request {
    /// A request that is wrong or incomplete in itself gets its answer.
    pub fn decode(mut record: Record) -> Result<Request, Answer> {
        let (function, call_dir) = (record.kind.clone(), record.path("call_dir"));
        // The first word is the function's name again.
        record.words.drain(..record.words.len().min(1));
        if function == "notice" && !record.words.is_empty() {
            let kind = text::decode(&record.words.remove(0)).into();
            return Ok(Request::Notice { call_dir, record: Record { kind, fields: record.words, words: Vec::new() } });
        }
        let path = || PathBuf::from(OsStr::from_bytes(&record.words[0]));
        let optional = |rest: &[String]| rest.first().filter(|word| !word.is_empty()).cloned();
        let failure = |message| Answer::failure(1, &function, message);
        let take = std::mem::take::<String>;
        Ok(match (function.as_str(), &mut record.word_texts()[..]) {
            ("mcp_args", [document, specs @ ..]) => Request::Args {
                document: take(document),
                targets: variables::targets(specs, &record.text("declared")).map_err(failure)?,
                bash_version: record.number("bash").unwrap_or_default(),
            },
            ("mcp_json", words) => Request::Json { fields: fields(&record.text("ends"), words)? },
            ("mcp_attach", [_, rest @ ..]) if rest.len() < 2 => {
                Request::Attach { call_dir, path: path(), mime: optional(rest) }
            }
            ("create_response", [id, result, ..]) => Request::Response { id: take(id), result: take(result) },
            ("create_error_response", [id, code, message, rest @ ..]) => {
                Request::ErrorResponse { id: take(id), code: take(code), message: take(message), data: optional(rest) }
            }
            ("read_json_file", [_, ..]) => Request::ReadJsonFile { path: path() },
            _ => return Err(Answer::failure(2, &function, "wrong number of arguments".into())),
        })
    }
}

/// `words` holds the fields and, at the second asking, the items of each array that they name.
/// `ends` then says where each part ends, counting the function's name.
fn fields(ends: &str, words: &[String]) -> Result<Vec<Field>, Answer> {
    let mut start = 0;
    let mut parts = ends.split(' ').map_while(|end| {
        let end = end.parse::<usize>().ok()?.checked_sub(1)?;
        words.get(std::mem::replace(&mut start, end)..end)
    });
    let parse = |field: &String| {
        let Some((key, value)) = field.split_once('=') else {
            return Err(format!("{} is not key=text, key:=json, key@=array or key:@=array", text::clip(field, 80)));
        };
        let (key, is_array) = key.strip_suffix('@').map_or((key, false), |key| (key, true));
        let (key, is_json) = key.strip_suffix(':').map_or((key, false), |key| (key, true));
        if is_array && !is_identifier(value) {
            return Err(format!("{} is not the name of an array", text::clip(value, 80)));
        }
        Ok(Field { key: key.into(), is_json, is_array, values: vec![value.into()] })
    };
    let fields = parts.next().unwrap_or(words).iter().map(parse).collect::<Result<Vec<_>, _>>();
    let mut fields = fields.map_err(|message| Answer::failure(1, "mcp_json", message))?;
    if ends.is_empty() && fields.iter().any(|field| field.is_array) {
        return Err(Answer::wanting_arrays(
            fields.iter().filter(|field| field.is_array).map(|field| &*field.values[0]),
        ));
    }
    fields.iter_mut().filter(|field| field.is_array).zip(parts).for_each(|(field, items)| field.values = items.into());
    Ok(fields)
}

/// Code that has the asking function assign, print and return.
pub struct Answer(String);

impl Answer {
    pub fn success() -> Answer {
        Answer::assigning(String::new())
    }

    pub fn printing(line: &str) -> Answer {
        let mut code = String::new();
        variables::assign_text(&mut code, "_mcp_output", line);
        Answer::then(code, r#"builtin printf '%s\n' "$_mcp_output"||builtin return"#)
    }

    /// `code` comes from `variables::assign`. What it leaves to do stands.
    pub fn assigning(mut code: String) -> Answer {
        code.insert_str(0, "_mcp_then='((1))'\n");
        Answer(code)
    }

    pub fn failure(status: u8, function: &str, message: String) -> Answer {
        let line = quote(format!("{function}: {message}").replace('\0', "\\0"));
        Answer::then(String::new(), &format!("builtin printf '%s\\n' {line} >&2||builtin true;builtin return {status}"))
    }

    /// Status 1, with the cause in the log alone.
    pub fn logged_failure(line: &str) -> Answer {
        Answer::then(String::new(), &format!("_mcp_log ERROR {};builtin return 1", quote(line)))
    }

    /// Leaves a notice in a file, and has the asker tell the running helper so.
    pub fn storing(notice: &Record, call_dir: &Path) -> Answer {
        let key = crate::sys::random();
        let content = [notice.kind.as_bytes(), &notice.fields.join(&0), b"", b""].join(&0);
        match write_file(call_dir, &stored_name(key), &content) {
            Ok(_) => Answer::then(String::new(), &format!("_mcp_notify stored key={key}")),
            Err(_) => Answer::success(),
        }
    }

    /// Has the asker ask again, with the items of these arrays after its words. `_mcp_ends` marks where.
    fn wanting_arrays<'a>(names: impl Iterator<Item = &'a str>) -> Answer {
        let append = |name| format!("builtin set -- \"$@\" ${{{name}[@]+\"${{{name}[@]}}\"}};_mcp_ends+=\" $#\";");
        let appends: String = names.map(append).collect();
        Answer::then(
            String::new(),
            &format!("builtin local IFS=' ' _mcp_ends=\"$#\";{appends}_mcp_ask \"$@\"||builtin return"),
        )
    }

    /// `last` runs once the asker has let go of the lane's pipes.
    fn then(mut code: String, last: &str) -> Answer {
        code.extend(["\n_mcp_then=", &quote(last)]);
        Answer(code)
    }

    /// For the stdout of a helper that was started to answer.
    pub fn into_code(self) -> String {
        self.0
    }

    /// For a lane's pipe. A long answer with nowhere to go is left out, so the asker starts a helper.
    pub fn encode(self, call_dir: Option<&Path>, lane: u64) -> String {
        let code = match call_dir {
            _ if self.0.len() <= MAX_INLINE => Some(self.0),
            // A cancel hook shares the folder from another lane. The file goes with its call, which a late asker can outlive.
            Some(folder) => shorten(self.0, 0, folder, &format!("answer{lane}"))
                .ok()
                .map(|code| code + " 2>/dev/null||builtin true"),
            None => None,
        };
        frame(&code.unwrap_or_default())
    }
}
