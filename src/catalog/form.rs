//! `mcp_confirm`, `mcp_ask` and `mcp_request`: from their words to a question, and from its reply to variables.
//!
//! This runs in a helper that the call has started, which waits for the reply.

use super::parameter::{self, Guard, Parameter};
use crate::exec::question::{self, Question, Reply};
use crate::schema::{self, Rejection};
use crate::shell::variables::{self, Kind};
use crate::shell::{Answer, Caller};
use crate::util::{json, text};
use serde_json::{Map, Value, json};

const ELICIT: &str = "elicitation/create";
const METHODS: [&str; 3] = [ELICIT, "sampling/createMessage", "roots/list"];
/// The key of a lone question.
const KEY: &str = "answer";

const DECLINED: u8 = 1;
const UNANSWERED: u8 = 2;

pub fn ask(function: &str, words: &[String], caller: Option<&Caller>) -> Answer {
    let asked = match (function, words) {
        ("mcp_confirm", [message]) => ask_form(message, &[], caller),
        ("mcp_ask", [message, specs @ ..]) => ask_form(message, specs, caller),
        ("mcp_request", [_, _, _, ..]) if words.len().is_multiple_of(3) => request(words, caller),
        _ => Err((UNANSWERED, "wrong number of arguments".into())),
    };
    asked.unwrap_or_else(|(status, reason)| Answer::failure(status, function, reason))
}

type Asked<T> = Result<T, (u8, String)>;

fn ask_form(message: &str, specs: &[String], caller: Option<&Caller>) -> Asked<Answer> {
    let mut errors = Vec::new();
    let parameter::List { parameters, mut schema, .. } =
        parameter::read_all(specs.iter().map(String::as_str).collect(), &mut errors);
    let is_unfit = |parameter: &&Parameter| {
        let field = &schema["properties"][&parameter.name];
        field["type"] == "object"
            || parameter.guard == Guard::Path
            || parameter.is_list && field["items"].get("enum").is_none()
    };
    errors.extend(
        parameters
            .iter()
            .filter(is_unfit)
            .map(|it| format!("{}: a form has no object or path, and no list but a|b[]", it.name)),
    );
    if let Some(error) = errors.pop() {
        return Err((UNANSWERED, error));
    }
    // The protocol's forms have no such keyword.
    schema.as_object_mut().map(|schema| schema.shift_remove("additionalProperties"));
    let params = json!({"message": message, "requestedSchema": schema});
    let mut results =
        exchange(Map::from_iter([(KEY.into(), json!({"method": ELICIT, "params": params}))]), false, caller)?;
    let result = results.get_mut(KEY).map(Value::take).unwrap_or_default();
    refusal(&result).map_or(Ok(()), |reason| Err((DECLINED, reason)))?;
    let mut values = Map::new();
    for parameter in &parameters {
        let Some(value) = result["content"].get(&parameter.name).or(parameter.default.as_ref()) else { continue };
        parameter.guard(value, None).map_err(|why| (UNANSWERED, format!("the answer does not fit: {why}")))?;
        values.insert(parameter.variable.clone(), value.clone());
    }
    let spec = |parameter: &Parameter| match parameter.kind {
        _ if parameter.is_list => format!("{}:array", parameter.variable),
        Kind::Int => format!("{}:int", parameter.variable),
        Kind::Flag => format!("{}:flag", parameter.variable),
        Kind::Text | Kind::Json => parameter.variable.clone(),
    };
    let specs: Vec<_> = parameters.iter().map(spec).collect();
    Ok(if specs.is_empty() {
        Answer::success()
    } else {
        Answer::reading(&json::text(&values.into()), &specs, Answer::success())
    })
}

fn request(words: &[String], caller: Option<&Caller>) -> Asked<Answer> {
    let mut requests = Map::new();
    for triple in words.chunks(3) {
        let (variable, method, params) = (&triple[0], &triple[1], &triple[2]);
        variables::check_name(variable).map_err(|why| (UNANSWERED, why))?;
        if !METHODS.contains(&method.as_str()) {
            return Err((UNANSWERED, format!("unknown method {method}; use {}", METHODS.join(", "))));
        }
        let params = match json::parse(params) {
            Ok(params @ Value::Object(_)) => params,
            _ => return Err((UNANSWERED, format!("the params of {variable} must be a JSON object"))),
        };
        if requests.insert(variable.clone(), json!({"method": method, "params": params})).is_some() {
            return Err((UNANSWERED, format!("{variable} is named twice")));
        }
    }
    let (specs, forms): (Vec<_>, Vec<_>) =
        requests.iter().map(|(key, it)| (format!("{key}:json"), (it["method"] == ELICIT).then(|| key.clone()))).unzip();
    let results = exchange(requests, true, caller)?;
    let refused = forms.iter().flatten().find_map(|key| refusal(results.get(key)?));
    let last = refused.map_or_else(Answer::success, |reason| Answer::failure(DECLINED, "mcp_request", reason));
    Ok(Answer::reading(&json::text(&results.into()), &specs, last))
}

/// Every form that was accepted comes back fitting its schema.
fn exchange(requests: Map<String, Value>, is_general: bool, caller: Option<&Caller>) -> Asked<Map<String, Value>> {
    let caller = caller.ok_or((UNANSWERED, "there is no call, and so no client to ask".into()))?;
    let mut results = match question::ask(caller, Question { requests: requests.clone(), is_general }) {
        Ok(Reply::Results(results)) => results,
        Ok(Reply::Refused) => return Err((DECLINED, "the user declined".into())),
        Ok(Reply::Failed(cause)) => return Err((UNANSWERED, cause)),
        Err(error) => return Err((UNANSWERED, format!("the call cannot ask: {}", text::reason(&error)))),
    };
    for (key, result) in results.iter_mut().filter(|(_, result)| result["action"] == "accept") {
        let Some(form) = requests.get(key).and_then(|request| request["params"].get("requestedSchema")) else {
            continue;
        };
        let mut content = json::given(&result["content"]).cloned().unwrap_or_else(|| json!({}));
        if let Err(Rejection::Invalid(why) | Rejection::Undecided(why)) =
            schema::check_loosely(&schema::compile(form), &mut content)
        {
            return Err((UNANSWERED, format!("the answer does not fit. {why}")));
        }
        result["content"] = content;
    }
    Ok(results)
}

/// None only for a clear yes.
fn refusal(result: &Value) -> Option<String> {
    match result["action"].as_str() {
        Some("accept") => None,
        Some("decline") => Some("the user declined".into()),
        _ => Some("the user cancelled".into()),
    }
}
