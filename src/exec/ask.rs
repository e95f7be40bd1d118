//! Answers the shim's small functions with Bash code, in which all data is quoted.
//!
//! The code only assigns: `_mcp_status`, `_mcp_out` for stdout, `_mcp_error` for stderr,
//! `_mcp_failure` for the log, and whatever variables `mcp_args` was asked to set.

use crate::exec::attach;
use crate::shell::{arguments, bash};
use crate::util::{json, watched, words};
use serde_json::{Map, Value};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// `question` is a function's name, its arguments, and what `declare -p` printed.
pub fn answer(question: &[Vec<u8>]) -> String {
    let texts: Vec<_> = question.iter().map(|field| words::decode(field)).collect();
    let texts: Vec<_> = texts.iter().map(AsRef::as_ref).collect();
    let [function, ref operands @ .., declared] = texts[..] else { return String::new() };
    let path = |index: usize| Path::new(OsStr::from_bytes(&question[1 + index]));
    let print = |line: String| format!("_mcp_out={}\n", bash::quote(line));
    let (done, failure_status) = match (function, operands) {
        ("mcp_args", [version, document, specs @ ..]) => (assign(document, specs, declared, version), 1),
        ("mcp_json", [ends, rest @ ..]) => (object(ends, rest).map(print), 1),
        // A running engine has acted on it. Any other has nobody to tell.
        ("notice", _) => (Ok(String::new()), 0),
        ("mcp_attach", [_, _, rest @ ..]) if rest.len() < 2 => {
            (attach::add(path(0), path(1), rest.first().copied()).map(|()| String::new()), 1)
        }
        ("create_response", [id, result, ..]) => {
            (reply(id, "result", parse("result", result).map(|result| json::text(&result))).map(print), 2)
        }
        ("create_error_response", [id, code, message, rest @ ..]) => {
            (reply(id, "error", error(code, message, rest)).map(print), 2)
        }
        ("read_json_file", [_, ..]) => match watched::read_object(path(0)) {
            Ok(object) => (Ok(print(json::text(&object))), 0),
            Err(unreadable) => {
                return format!("_mcp_status=1 _mcp_failure={}", bash::quote(unreadable.summary));
            }
        },
        _ => (Err("wrong number of arguments".into()), 2),
    };
    match done {
        Ok(code) => "_mcp_status=0\n".to_owned() + &code,
        Err(message) => format!(
            "_mcp_status={failure_status} _mcp_error={}",
            bash::quote(format!("{function}: {message}").replace('\0', "\\0"))
        ),
    }
}

fn assign(document: &str, specs: &[&str], declared: &str, bash_version: &str) -> Result<String, String> {
    let document = parse("the first argument", document)?;
    let targets = arguments::targets(specs, declared)?;
    let assignments = arguments::assign(&targets, &document)?;
    Ok(if bash::version(bash_version) == arguments::NEEDS_PROBES {
        arguments::after_probes(&targets, assignments)
    } else {
        assignments
    })
}

fn parse(what: &str, text: &str) -> Result<Value, String> {
    json::parse(text).map_err(|error| format!("{what} is not JSON: {error}"))
}

fn reply(id: &str, member: &str, body: Result<String, String>) -> Result<String, String> {
    Ok(json::envelope(&json::text(&parse("id", id)?), member, body?))
}

fn error(code: &str, message: &str, rest: &[&str]) -> Result<String, String> {
    let data = rest.first().filter(|data| !data.is_empty()).map(|data| parse("data", data));
    Ok(json::error(parse("code", code)?, message, data.transpose()?))
}

/// `words` holds the fields, then the items of each array that they name. `ends` says where.
fn object(ends: &str, words: &[&str]) -> Result<String, String> {
    let mut start = 0;
    let mut lists = ends.split(' ').map_while(|end| {
        let end = end.parse().ok()?;
        words.get(std::mem::replace(&mut start, end)..end)
    });
    let mut object = Map::new();
    for field in lists.next().unwrap_or_default() {
        let Some((key, text)) = field.split_once('=') else {
            return Err(format!("{} is not key=text, key:=json, key@=array or key:@=array", words::clip(field, 80)));
        };
        let (key, is_array) = key.strip_suffix('@').map_or((key, false), |key| (key, true));
        let (key, is_json) = key.strip_suffix(':').map_or((key, false), |key| (key, true));
        let convert = |text: &&str| {
            if is_json { parse(&format!("the value of {key}"), text) } else { Ok((*text).into()) }
        };
        let value = if is_array {
            let items = lists.next().filter(|_| bash::is_identifier(text));
            let items = items.ok_or(format!("{} is not the name of an array", words::clip(text, 80)))?;
            items.iter().map(convert).collect()
        } else {
            convert(&text)
        };
        object.insert(key.into(), value?);
    }
    Ok(json::text(&object.into()))
}
