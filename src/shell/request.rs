//! What a script's functions ask of us.

use super::syntax::is_identifier;
use super::variables::{self, Target};
use super::{Answer, Caller, Level, Record};
use crate::util::text;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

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
        uri: Option<String>,
    },
    Message {
        call_dir: Option<PathBuf>,
        role: String,
        text: String,
    },
    /// `mcp_confirm`, `mcp_ask` or `mcp_request`.
    Question {
        function: String,
        words: Vec<String>,
        caller: Option<Caller>,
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
    /// Empty outside a call.
    StateDir {
        path: PathBuf,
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
    /// A request that is wrong, or that the shell itself can see to, gets its answer.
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
        let notice = |kind: &str, fields: &[(&str, &str)]| {
            let fields = fields.iter().map(|(name, value)| format!("{name}={value}").into_bytes());
            let fields = fields.chain([[b"job=", record.bytes("job")].concat()]).collect();
            Request::Notice {
                call_dir: call_dir.clone(),
                record: Record { kind: kind.into(), fields, words: Vec::new() },
            }
        };
        Ok(match (function.as_str(), &mut record.word_texts()[..]) {
            ("mcp_args", [document, specs @ ..]) => Request::Args {
                document: take(document),
                targets: variables::targets(specs, &record.text("declared")).map_err(failure)?,
                bash_version: record.number("bash").unwrap_or_default(),
            },
            ("mcp_json", words) => Request::Json { fields: fields(&record.text("ends"), words)? },
            ("mcp_attach", [_, rest @ ..]) if rest.len() < 3 => Request::Attach {
                call_dir,
                path: path(),
                mime: optional(rest),
                uri: optional(rest.get(1..).unwrap_or_default()),
            },
            ("mcp_message", [role, text]) => Request::Message { call_dir, role: take(role), text: take(text) },
            ("mcp_confirm" | "mcp_ask" | "mcp_request", words) => {
                Request::Question { words: words.into(), caller: Caller::decode(&record), function }
            }
            ("mcp_notify", [level, message]) => match Level::named(&level.to_lowercase()) {
                None => {
                    return Err(Answer::failure(
                        2,
                        &function,
                        format!("the level must be one of {}", Level::NAMES.join(", ")),
                    ));
                }
                Some(level) if call_dir.is_none() => {
                    return Err(Answer::logging(&level.name().to_uppercase(), message, 0));
                }
                Some(level) => notice("log", &[("level", level.name()), ("message", message)]),
            },
            ("mcp_resource_changed", [uri]) => notice("changed", &[("uri", uri)]),
            ("create_response", [id, result, ..]) => Request::Response { id: take(id), result: take(result) },
            ("create_error_response", [id, code, message, rest @ ..]) => {
                Request::ErrorResponse { id: take(id), code: take(code), message: take(message), data: optional(rest) }
            }
            ("mcp_state_dir", [_]) => Request::StateDir { path: path() },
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
