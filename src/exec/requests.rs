//! Answers the shim's small functions, in the running helper or in one started for the purpose.

use super::{attach, call_dir};
use crate::shell::{Answer, Field, Request, variables};
use crate::util::{json, json_file, text};
use serde_json::Value;

/// Takes what `Request::decode` returned.
pub fn answer(request: Result<Request, Answer>) -> Answer {
    request.and_then(fulfil).unwrap_or_else(|failure| failure)
}

fn fulfil(request: Request) -> Result<Answer, Answer> {
    let fails_as = |status, function| move |message| Answer::failure(status, function, message);
    let printing = |value: Value| Answer::printing(&json::text(&value));
    match request {
        Request::Args { document, targets, bash_version } => parse("the first argument", &document)
            .and_then(|document| variables::assign(&targets, &document, bash_version))
            .map(Answer::assigning)
            .map_err(fails_as(1, "mcp_args")),
        Request::Json { fields } => {
            fields.into_iter().map(member).collect::<Result<_, _>>().map(printing).map_err(fails_as(1, "mcp_json"))
        }
        Request::Message { call_dir, role, text } => attach::add_message(call_dir.as_deref(), &role, &text)
            .map(|()| Answer::success())
            .map_err(fails_as(2, "mcp_message")),
        Request::Question { function, .. } => Err(Answer::failure(2, &function, "this helper cannot wait".into())),
        Request::Attach { call_dir, path, mime, uri } => {
            attach::add(call_dir.as_deref(), &path, mime.as_deref(), uri.as_deref())
                .map(|()| Answer::success())
                .map_err(fails_as(1, "mcp_attach"))
        }
        Request::Response { id, result } => {
            let result = parse("result", &result).map(|result| json::text(&result));
            reply(&id, "result", result).map_err(fails_as(2, "create_response"))
        }
        Request::ErrorResponse { id, code, message, data } => {
            let data = data.map(|data| parse("data", &data)).transpose();
            let error = parse("code", &code).and_then(|code| Ok(json::error(code, &message, data?)));
            reply(&id, "error", error).map_err(fails_as(2, "create_error_response"))
        }
        Request::StateDir { path } if path.as_os_str().is_empty() => {
            Err(Answer::failure(2, "mcp_state_dir", "there is none outside a call; use it inside a tool".into()))
        }
        Request::StateDir { path } => {
            call_dir::make_on_demand(&path).map(|()| Answer::printing(&path.to_string_lossy())).map_err(|error| {
                Answer::failure(1, "mcp_state_dir", format!("cannot make {}: {}", path.display(), text::reason(&error)))
            })
        }
        Request::ReadJsonFile { path } => json_file::read_object(&path)
            .map(printing)
            .map_err(|unreadable| Answer::logging("ERROR", &unreadable.summary, 1)),
        Request::Notice { call_dir, record } => {
            Ok(call_dir.map_or_else(Answer::success, |call_dir| Answer::storing(&record, &call_dir)))
        }
    }
}

fn parse(what: &str, text: &str) -> Result<Value, String> {
    json::parse(text).map_err(|error| format!("{what} is not JSON: {error}"))
}

fn reply(id: &str, member: &str, body: Result<String, String>) -> Result<Answer, String> {
    Ok(Answer::printing(&json::envelope(&json::text(&parse("id", id)?), member, body?)))
}

fn member(Field { key, is_json, is_array, values }: Field) -> Result<(String, Value), String> {
    let convert = |text: String| if is_json { parse(&format!("the value of {key}"), &text) } else { Ok(text.into()) };
    let mut values = values.into_iter().map(convert).collect::<Result<Vec<Value>, _>>()?;
    Ok((key, if is_array { values.into() } else { values.pop().unwrap_or_default() }))
}
