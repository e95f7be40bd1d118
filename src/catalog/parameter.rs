//! The parameter syntax, `name[:type][?|=default] [{keywords}] description`, and the types that guard a shell.

use crate::schema::{self, Rejection, Schema};
use crate::shell::variables::{self, Kind};
use crate::util::{confine, json};
use serde_json::{Map, Value, json};
use std::path::Path;

const TYPES: &str = "string, operand, path, integer, number, boolean, flag, object";
const SYNTAX: &str = "write name[:type][?|=default] with no spaces, then any {keywords}, then the description";
/// The keywords that constrain values of one type only. On a list, all but those of arrays go to its items.
const KEYWORDS: [(&str, &str); 4] = [
    ("string", "pattern minLength maxLength"),
    ("number", "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf"),
    ("object", "properties required additionalProperties"),
    ("array", "items minItems maxItems uniqueItems"),
];

pub struct Parameter {
    pub name: String,
    pub variable: String,
    pub kind: Kind,
    pub guard: Guard,
    pub is_list: bool,
    pub default: Option<Value>,
}

/// What a value must be, beyond its schema.
#[derive(Clone, Copy, PartialEq)]
pub enum Guard {
    None,
    Operand,
    Path,
}

pub struct List {
    pub parameters: Vec<Parameter>,
    /// Of the object that holds them all.
    pub schema: Value,
    pub warnings: Vec<String>,
}

/// Leaves out each parameter that adds to `errors`.
pub fn read_all(specs: Vec<&str>, errors: &mut Vec<String>) -> List {
    let (mut properties, mut required) = (Map::new(), Vec::new());
    let (mut parameters, mut warnings) = (Vec::<Parameter>::new(), Vec::new());
    for spec in specs {
        let about = |text| format!("parameter '{}': {text}", spec.trim());
        match read(spec) {
            Ok((new, ..)) if parameters.iter().any(|known| known.variable == new.variable) => {
                errors.push(format!("two parameters are named {}; rename one", new.variable));
            }
            Ok((new, schema, is_required)) => {
                warnings.extend(idle_keyword(&schema, &new).map(about));
                required.extend(is_required.then(|| new.name.clone()));
                properties.insert(new.name.clone(), schema);
                parameters.push(new);
            }
            Err(error) => errors.push(about(error)),
        }
    }
    let mut schema = json!({"type": "object", "properties": properties});
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    schema["additionalProperties"] = false.into();
    List { parameters, schema, warnings }
}

pub fn looks_like_one(text: &str) -> bool {
    take_word(text, "").0.contains(':') && read(text).is_ok()
}

pub fn enforceable(schema: &Value) -> Result<Schema, String> {
    let mut compiled = schema::compile(schema);
    compiled.errors.pop().map_or(Ok(compiled), |cause| Err(format!("its schema cannot be enforced: {cause}")))
}

impl Parameter {
    /// What its variable gets in place of `value`, if that differs. An error is a diagnostic's entry.
    pub fn guard(&self, value: &Value, root: Option<&Path>) -> Result<Option<Value>, String> {
        let check = |place: String, item: &Value| {
            let checked = match (item.as_str(), root) {
                (None, _) => Err("must be a string".into()),
                (Some(path), Some(root)) if self.guard == Guard::Path => {
                    confine::resolve(root, path).and_then(|path| {
                        path.into_os_string().into_string().map_err(|_| "leads to a name that is not UTF-8".into())
                    })
                }
                (Some(text), _) => check_operand(text).map(|()| String::new()).map_err(Into::into),
            };
            checked.map(Value::from).map_err(|why: String| format!("{place}={} {why}", json::brief(item)))
        };
        let guarded = match value {
            _ if self.guard == Guard::None => return Ok(None),
            Value::Array(items) if self.is_list => {
                items.iter().enumerate().map(|(index, item)| check(format!("{}[{index}]", self.name), item)).collect()
            }
            _ => check(self.name.clone(), value),
        };
        guarded.map(|resolved| (self.guard == Guard::Path).then_some(resolved))
    }
}

/// An error completes a sentence about the text.
pub fn check_operand(text: &str) -> Result<(), &'static str> {
    match text {
        "" => Err("must not be empty"),
        _ if text.starts_with('-') => Err("must not start with -"),
        _ if text.contains(char::is_control) => Err("must not hold a control character"),
        _ => Ok(()),
    }
}

/// Returns the parameter, its schema, and whether it is required.
fn read(spec: &str) -> Result<(Parameter, Value, bool), String> {
    let (name, rest) = take_word(spec.trim(), ":?=");
    let (declared, rest) = rest.strip_prefix(':').map_or(("string", rest), |rest| take_word(rest, "?="));
    let variable = name.replace('-', "_");
    variables::check_name(&variable)?;
    let (base, is_list) = declared.strip_suffix("[]").map_or((declared, false), |base| (base, true));
    let (mut schema, kind, guard) = match base {
        "string" | "number" | "boolean" | "object" => (json!({"type": base}), Kind::Text, Guard::None),
        "operand" => (json!({"type": "string"}), Kind::Text, Guard::Operand),
        "path" => (json!({"type": "string"}), Kind::Text, Guard::Path),
        "integer" => (json!({"type": base}), Kind::Int, Guard::None),
        "flag" => (json!({"type": "boolean"}), Kind::Flag, Guard::None),
        _ if base.contains('|') && base.split('|').all(|member| !member.is_empty()) => {
            (json!({"type": "string", "enum": base.split('|').collect::<Vec<_>>()}), Kind::Text, Guard::None)
        }
        _ => return Err(format!("unknown type '{declared}'; use {TYPES} or a|b|c, with or without []")),
    };
    let is_text = schema["type"] == "string";
    if is_list {
        schema = json!({"type": "array", "items": schema});
    }
    let is_required = base != "flag" && !rest.starts_with(['?', '=']);
    let (default, rest) = match rest.strip_prefix('=') {
        Some(rest) => read_default(rest, is_text, is_list).map(|(value, rest)| (Some(value), rest))?,
        None => (None, rest.strip_prefix('?').unwrap_or(rest)),
    };
    if rest.starts_with(|c: char| !c.is_whitespace()) {
        return Err(SYNTAX.into());
    }
    let description = read_keywords(rest.trim(), &mut schema, is_list)?;
    if description.starts_with(['=', ':', '?', '|']) || description.starts_with("[]") || has_keywords(description) {
        return Err(SYNTAX.into());
    }
    if !description.is_empty() {
        schema["description"] = description.into();
    }
    let compiled = enforceable(&schema)?;
    let parameter = Parameter { name: name.into(), variable, kind, guard, is_list, default };
    if let Some(default) = &parameter.default {
        schema["default"] = default.clone();
        if let Err(Rejection::Invalid(why) | Rejection::Undecided(why)) = schema::check(&compiled, default, name) {
            return Err(format!("its default does not fit. {why}"));
        }
        // The root is not known yet, but no root admits these.
        let is_astray =
            |path: &Value| path == "" || path.as_str().is_some_and(|path| Path::new(path).starts_with(".."));
        if guard == Guard::Operand {
            parameter.guard(default, None).map_err(|why| format!("its default does not fit: {why}"))?;
        } else if guard == Guard::Path && json::as_list(default).iter().any(is_astray) {
            return Err("its default must be a path inside the root, such as .".into());
        }
    }
    Ok((parameter, schema, is_required))
}

/// Adds the keywords that `text` may start with to the schema, and returns the rest.
fn read_keywords<'a>(text: &'a str, schema: &mut Value, is_list: bool) -> Result<&'a str, String> {
    let opens_object =
        |inside: &str| inside.trim_start().starts_with(['"', '\'', '}']) || take_word(inside, ":}").1.starts_with(':');
    if !text.strip_prefix('{').is_some_and(opens_object) {
        return Ok(text);
    }
    let (keywords, rest) = json::parse_start(text).map_err(|error| format!("its keywords are not JSON: {error}"))?;
    for (keyword, value) in keywords.as_object().into_iter().flatten() {
        match (keyword.as_str(), value) {
            ("items", Value::Bool(true)) if is_list => {}
            ("items", Value::Object(_)) if is_list => json::merge(&mut schema["items"], value.clone()),
            ("items", _) if is_list => return Err("its items must be an object of keywords".into()),
            _ if is_list && is_for_items(keyword) => schema["items"][keyword] = value.clone(),
            _ => schema[keyword] = value.clone(),
        }
    }
    Ok(rest.trim())
}

fn constrained_type(keyword: &str) -> Option<&'static str> {
    KEYWORDS.iter().find(|(_, keywords)| keywords.split(' ').any(|known| known == keyword)).map(|(kind, _)| *kind)
}

fn is_for_items(keyword: &str) -> bool {
    matches!(keyword, "enum" | "const" | "format" | "not" | "allOf" | "anyOf" | "oneOf")
        || constrained_type(keyword).is_some_and(|kind| kind != "array")
}

/// Keywords within the description would be taken for text, and enforce nothing.
fn has_keywords(description: &str) -> bool {
    let is_keyword = |key: &str| key == "enum" || constrained_type(key).is_some() && key != "items";
    let first_key = |inside| {
        str::trim_start(inside)
            .strip_prefix('"')?
            .split_once('"')
            .filter(|(_, rest)| rest.trim_start().starts_with(':'))
    };
    description.match_indices('{').any(|(start, _)| match json::parse_start(&description[start..]) {
        Ok((object, _)) => object.as_object().into_iter().flatten().any(|(key, _)| is_keyword(key)),
        Err(_) => first_key(&description[start + 1..]).is_some_and(|(key, _)| is_keyword(key)),
    })
}

/// A keyword that does nothing, most often for want of `:integer` or `[]`.
fn idle_keyword(schema: &Value, parameter: &Parameter) -> Option<String> {
    if schema.get("default").is_some() && parameter.default.is_none() {
        return Some("the keyword default sets no variable; write name=default".into());
    }
    [schema, &schema["items"]].into_iter().find_map(|schema| {
        let declared = schema["type"].as_str()?;
        let applies = |kind| kind == declared || kind == "number" && declared == "integer";
        let keyword =
            schema.as_object()?.keys().find(|key| constrained_type(key).is_some_and(|kind| !applies(kind)))?;
        Some(format!("{keyword} does nothing for the type {declared}"))
    })
}

/// A default ends at a space, unless it is in quotes, or is JSON in brackets or braces.
fn read_default(text: &str, is_text: bool, is_list: bool) -> Result<(Value, &str), String> {
    let typed = |word: &str| json::parse(word).ok().filter(|_| !is_text).unwrap_or(word.into());
    let (value, rest) = if let Some(quoted) = text.strip_prefix('\'') {
        quoted.split_once('\'').map(|(word, rest)| (typed(word), rest)).ok_or("its default has no closing '")?
    } else if text.starts_with('"') || text.starts_with('[') && is_list || text.starts_with('{') && !is_text {
        json::parse_start(text).map_err(|error| format!("its default is not JSON: {error}"))?
    } else {
        let is_unclosed = |word: &str, pair: &str| {
            pair.chars().next().is_some_and(|open| word.contains(open))
                && !pair.chars().last().is_some_and(|close| word.contains(close))
        };
        match take_word(text, "") {
            ("", rest) if is_list => (json!([]), rest),
            (word, rest)
                if !rest.is_empty()
                    && (word.ends_with('\\')
                        || ["()", "[]", "{}", "“”", "‘’"].iter().any(|pair| is_unclosed(word, pair))) =>
            {
                return Err(format!("its default ends at the first space, as {word}; put it in \"double quotes\""));
            }
            (word, rest) => (typed(word), rest),
        }
    };
    Ok((if is_list { json::as_list(&value).into() } else { value }, rest))
}

fn take_word<'a>(text: &'a str, ends: &str) -> (&'a str, &'a str) {
    text.split_at(text.find(|c: char| c.is_whitespace() || ends.contains(c)).unwrap_or(text.len()))
}
