//! Reads what a script declares inline: `mcp_tool`, `mcp_define_tools`, `mcp_define_server`.

use super::settings;
use super::tool::{self, Parameter, Tool};
use crate::schema::{self, Rejection};
use crate::shell::variables::{self, Kind};
use crate::shell::{Declaration, DeclaredVariables, Script};
use crate::util::json;
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Declared {
    pub server: Option<Value>,
    pub tools: Vec<Tool>,
    /// True even for an empty list, which still stands in for the file.
    pub has_tools: bool,
    pub errors: Vec<String>,
}

pub fn read(script: &Script) -> Declared {
    let mut declared = Declared::default();
    for Declaration { function, place, words } in &script.declarations {
        declared.has_tools |= function != "mcp_define_server";
        let mut errors = Vec::new();
        let done = match function.as_str() {
            "mcp_tool" => declared.tool(place, words, &mut errors),
            _ => declared.document(function, place, words),
        };
        errors.extend(done.err());
        declared.errors.extend(errors.iter().map(|error| format!("{place}: {function}: {error}")));
    }
    declared
}

impl Declared {
    /// Asks which parameters share a name with a variable of the script, and notes those that may not.
    pub fn check_variables(&mut self, inspect: impl FnOnce(&[&str]) -> DeclaredVariables) -> DeclaredVariables {
        let parameters =
            || self.tools.iter().flat_map(|tool| tool.parameters.iter().map(move |it| (tool, &*it.variable)));
        let names: BTreeSet<_> = parameters().map(|(_, name)| name).collect();
        let variables = inspect(&Vec::from_iter(names));
        for (tool, name) in parameters().filter(|(_, name)| variables.get(name).is_some_and(|it| it.is_read_only())) {
            let place = &tool.source;
            self.errors
                .push(format!("{place}: mcp_tool: the script has a read-only variable {name}; rename one of the two"));
        }
        variables
    }

    fn document(&mut self, function: &str, place: &str, words: &[String]) -> Result<(), String> {
        let [text] = words else {
            return Err("give it one argument: the JSON, in quotes".into());
        };
        let mut value = json::parse(text).map_err(|error| format!("its argument is not JSON: {error}"))?;
        if function == "mcp_define_server" {
            self.server = Some(Some(value).filter(Value::is_object).ok_or("give it a JSON object")?);
            return Ok(());
        }
        let Value::Array(entries) = value.get_mut("tools").map(Value::take).unwrap_or(value) else {
            return Err("give it an array of tools, or {\"tools\": [...]}".into());
        };
        self.tools.extend(Tool::all(entries, place));
        Ok(())
    }

    fn tool(&mut self, place: &str, words: &[String], errors: &mut Vec<String>) -> Result<(), String> {
        let (name, description, rest) = match words {
            [name, description, rest @ ..] if !description.starts_with("--") => (name, description, rest),
            _ => return Err("give it a name and then a description".into()),
        };
        let mut entry = json!({"name": name, "description": description});
        let (mut properties, mut required, mut parameters) = (Map::new(), Vec::new(), Vec::<Parameter>::new());
        let mut rest = rest.iter();
        while let Some(word) = rest.next() {
            if word.starts_with("--") {
                errors.extend(option(&mut entry, word, &mut rest).err());
                continue;
            }
            match parameter(word) {
                Ok((new, ..)) if parameters.iter().any(|known| known.variable == new.variable) => {
                    errors.push(format!("two parameters are named {}; rename one", new.variable));
                }
                Ok((new, schema, is_required)) => {
                    required.extend(is_required.then(|| new.name.clone()));
                    properties.insert(new.name.clone(), schema);
                    parameters.push(new);
                }
                Err(error) => errors.push(format!("parameter '{}': {error}", word.trim())),
            }
        }
        entry["inputSchema"] = json!({"type": "object", "properties": properties});
        if !required.is_empty() {
            entry["inputSchema"]["required"] = required.into();
        }
        entry["inputSchema"]["additionalProperties"] = false.into();
        let mut tool = Tool::new(entry, place, 0);
        (tool.is_inline, tool.parameters) = (true, parameters);
        if !tool.has_callable_name() {
            return Err(format!(
                "the name '{name}' must start with a letter or _, and hold only letters, digits, _, - and ."
            ));
        }
        if let Some(first) = self.tools.iter().find(|known| known.name == *name) {
            return Err(format!("duplicate name {name}, first declared at {}; rename or remove one", first.source));
        }
        self.tools.push(tool);
        Ok(())
    }
}

fn option<'a>(entry: &mut Value, word: &'a str, rest: &mut impl Iterator<Item = &'a String>) -> Result<(), String> {
    let (option, attached) = word.split_once('=').map_or((word, None), |(option, value)| (option, Some(value)));
    let mut value = || attached.or_else(|| rest.next().map(String::as_str)).ok_or(format!("{option} needs a value"));
    match option {
        "--read-only" if attached.is_none() => entry["annotations"]["readOnlyHint"] = true.into(),
        "--destructive" if attached.is_none() => entry["annotations"]["destructiveHint"] = true.into(),
        "--title" => entry["title"] = value()?.into(),
        "--timeout" => {
            let seconds = settings::seconds(value()?).map_err(|rule| format!("--timeout {rule}"))?;
            entry["_meta"][tool::TIMEOUT] = json::parse(seconds.as_secs_f64().to_string()).unwrap_or_default();
        }
        "--output" => {
            let schema = json::parse(value()?).map_err(|error| format!("--output is not JSON: {error}"))?;
            if schema["type"] != "object" {
                return Err("the --output schema must have \"type\":\"object\"".into());
            }
            enforceable(&schema)?;
            entry["outputSchema"] = schema;
        }
        _ => {
            return Err(format!(
                "unknown option {word}; use --read-only, --destructive, --title, --timeout or --output"
            ));
        }
    }
    match (&entry["annotations"]["readOnlyHint"], &entry["annotations"]["destructiveHint"]) {
        (Value::Bool(true), Value::Bool(true)) => Err("a tool cannot be both --read-only and --destructive".into()),
        _ => Ok(()),
    }
}

/// Parses `name[:type][?|=default] [{keywords}] description`.
/// Returns the parameter, its schema, and whether it is required.
fn parameter(text: &str) -> Result<(Parameter, Value, bool), String> {
    let (name, rest) = take_word(text.trim(), ":?=");
    let (declared, rest) = rest.strip_prefix(':').map_or(("string", rest), |rest| take_word(rest, "?="));
    let variable = name.replace('-', "_");
    variables::check_name(&variable)?;
    let (base, is_list) = declared.strip_suffix("[]").map_or((declared, false), |base| (base, true));
    let (mut schema, kind) = match base {
        "string" | "number" | "boolean" | "object" => (json!({"type": base}), Kind::Text),
        "integer" => (json!({"type": base}), Kind::Int),
        "flag" => (json!({"type": "boolean"}), Kind::Flag),
        _ if base.contains('|') && base.split('|').all(|member| !member.is_empty()) => {
            (json!({"type": "string", "enum": base.split('|').collect::<Vec<_>>()}), Kind::Text)
        }
        _ => {
            return Err(format!(
                "unknown type '{declared}'; use string, integer, number, boolean, flag, object or a|b|c, with or without []"
            ));
        }
    };
    let is_text = schema["type"] == "string";
    if is_list {
        schema = json!({"type": "array", "items": schema});
    }
    let is_required = base != "flag" && !rest.starts_with(['?', '=']);
    let (default, rest) = match rest.strip_prefix('=') {
        Some(rest) => default(rest, is_text, is_list).map(|(value, rest)| (Some(value), rest))?,
        None => (None, rest.strip_prefix('?').unwrap_or(rest)),
    };
    if rest.starts_with(|c: char| !c.is_whitespace()) {
        return Err("write name[:type][?|=default], then a space, then the description".into());
    }
    let mut description = rest.trim();
    if description
        .strip_prefix('{')
        .is_some_and(|inside| inside.trim_start().starts_with(['"', '}']) || take_word(inside, ":}").1.starts_with(':'))
    {
        let (keywords, rest) =
            json::parse_start(description).map_err(|error| format!("its keywords are not JSON: {error}"))?;
        for (keyword, value) in keywords.as_object().into_iter().flatten() {
            // On a list, what can only constrain a single value goes to its items.
            let for_items = is_list && ITEM_KEYWORDS.split(' ').any(|known| known == keyword);
            (if for_items { &mut schema["items"] } else { &mut schema })[keyword] = value.clone();
        }
        description = rest.trim();
    }
    if description.starts_with("= ") || ends_in_keywords(description) {
        return Err("write name[:type][?|=default] with no spaces, then any {keywords}, then the description".into());
    }
    if !description.is_empty() {
        schema["description"] = description.into();
    }
    let compiled = enforceable(&schema)?;
    if let Some(default) = &default {
        schema["default"] = default.clone();
        if let Err(Rejection::Invalid(why) | Rejection::Undecided(why)) = schema::check(&compiled, default, name) {
            return Err(format!("its default does not fit. {why}"));
        }
    }
    Ok((Parameter { name: name.into(), variable, kind, is_list, default }, schema, is_required))
}

/// Keywords after the description would be taken for text, and enforce nothing.
fn ends_in_keywords(description: &str) -> bool {
    let ending = description.find(" {").and_then(|start| json::parse(&description[start..]).ok());
    ending.is_some_and(|ending| ITEM_KEYWORDS.split(' ').any(|keyword| ending.get(keyword).is_some()))
}

const ITEM_KEYWORDS: &str = "enum pattern minLength maxLength format minimum maximum exclusiveMinimum \
    exclusiveMaximum multipleOf properties required additionalProperties";

/// A default ends at a space, unless it is JSON in quotes, brackets or braces.
fn default(text: &str, is_text: bool, is_list: bool) -> Result<(Value, &str), String> {
    let (value, rest) =
        if text.starts_with('"') || text.starts_with('[') && is_list || text.starts_with('{') && !is_text {
            json::parse_start(text).map_err(|error| format!("its default is not JSON: {error}"))?
        } else {
            match take_word(text, "") {
                ("", rest) if is_list => (json!([]), rest),
                (word, rest) => (json::parse(word).ok().filter(|_| !is_text).unwrap_or(word.into()), rest),
            }
        };
    Ok((if is_list { json::as_list(&value).into() } else { value }, rest))
}

fn take_word<'a>(text: &'a str, ends: &str) -> (&'a str, &'a str) {
    text.split_at(text.find(|c: char| c.is_whitespace() || ends.contains(c)).unwrap_or(text.len()))
}

fn enforceable(schema: &Value) -> Result<schema::Schema, String> {
    let mut compiled = schema::compile(schema);
    compiled.errors.pop().map_or(Ok(compiled), |cause| Err(format!("its schema cannot be enforced: {cause}")))
}
