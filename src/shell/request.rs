//! What a script's functions ask of us or tell us, and how we answer.

use super::syntax::{is_identifier, quote};
use super::variables::{self, Target};
use super::{MAX_INLINE, Record, Records, frame, shorten, write_file};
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
    Stray,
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
    /// A request that is wrong in itself gets its answer.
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
            ("mcp_json", words) => Request::Json { fields: fields(&record.text("ends"), words).map_err(failure)? },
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

/// `words` holds the fields, then the items of each array that they name. `ends` says where.
fn fields(ends: &str, words: &[String]) -> Result<Vec<Field>, String> {
    let mut start = 0;
    let mut lists = ends.split(' ').map_while(|end| {
        let end = end.parse().ok()?;
        words.get(std::mem::replace(&mut start, end)..end)
    });
    let given = lists.next().unwrap_or_default();
    let parse = |field: &String| {
        let Some((key, value)) = field.split_once('=') else {
            return Err(format!("{} is not key=text, key:=json, key@=array or key:@=array", text::clip(field, 80)));
        };
        let (key, is_array) = key.strip_suffix('@').map_or((key, false), |key| (key, true));
        let (key, is_json) = key.strip_suffix(':').map_or((key, false), |key| (key, true));
        let values = match is_array {
            true => lists.next().filter(|_| is_identifier(value)).map(<[_]>::to_vec),
            false => Some(vec![value.into()]),
        };
        let values = values.ok_or_else(|| format!("{} is not the name of an array", text::clip(value, 80)))?;
        Ok(Field { key: key.into(), is_json, is_array, values })
    };
    given.iter().map(parse).collect()
}

/// Code that has the asking function print, assign and return.
pub struct Answer(String);

impl Answer {
    pub fn success() -> Answer {
        Answer("_mcp_status=0 ".into())
    }

    pub fn printing(line: &str) -> Answer {
        let mut answer = Answer::success();
        variables::assign_text(&mut answer.0, "_mcp_stdout_line", line);
        answer
    }

    /// `code` comes from `variables::assign`.
    pub fn assigning(mut code: String) -> Answer {
        code.insert_str(0, "_mcp_status=0\n");
        Answer(code)
    }

    pub fn failure(status: u8, function: &str, message: String) -> Answer {
        let line = format!("{function}: {message}").replace('\0', "\\0");
        Answer(format!("_mcp_status={status} _mcp_stderr_line={}", quote(line)))
    }

    /// Status 1, with the cause in the log alone.
    pub fn logged_failure(line: &str) -> Answer {
        Answer(format!("_mcp_status=1 _mcp_log_line={}", quote(line)))
    }

    /// Leaves a notice in a file, and has the asker tell the running helper so.
    pub fn storing(notice: &Record, call_dir: &Path) -> Answer {
        let key = crate::sys::random();
        let content = [notice.kind.as_bytes(), &notice.fields.join(&0), b"", b""].join(&0);
        match write_file(call_dir, &stored_name(key), &content) {
            Ok(_) => Answer(format!("_mcp_status=0;_mcp_notify stored key={key}")),
            Err(_) => Answer::success(),
        }
    }

    /// For the stdout of a helper that was started to answer.
    pub fn into_code(self) -> String {
        self.0
    }

    /// For a lane's pipe. A long answer with nowhere to go is left out, so the asker starts a helper.
    pub fn encode(self, call_dir: Option<&Path>) -> String {
        let code = match call_dir {
            Some(folder) => shorten(self.0, MAX_INLINE, folder, "answer").ok(),
            None => Some(self.0).filter(|code| code.len() <= MAX_INLINE),
        };
        frame(&code.unwrap_or_default())
    }
}
