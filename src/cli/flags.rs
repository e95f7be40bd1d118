//! A tool's parameters as command-line flags, typed by its schema.
//!
//! A value that fits no type stays text, for the validator to name.

use crate::util::{json, text};
use serde_json::{Map, Value};

#[derive(Default)]
pub struct Given<'a> {
    pub members: Map<String, Value>,
    /// JSON text, or `-` for stdin, in place of flags.
    pub document: Option<&'a str>,
    pub wants_json: bool,
    pub wants_help: bool,
    /// The answer to every confirmation. `--no` wins over `--yes`.
    pub confirmation: Option<bool>,
}

pub fn parse<'a>(schema: &Value, words: &[&'a str]) -> Result<Given<'a>, String> {
    let parameters = parameters(schema);
    let find = |flag: &str| {
        let exact = parameters.iter().find(|(name, _)| *name == flag);
        exact.or_else(|| parameters.iter().find(|(name, _)| name.replace('_', "-") == flag.replace('_', "-")))
    };
    let others = &schema["additionalProperties"];
    let is_open = json::given(others).is_some()
        || schema.get("patternProperties").is_some()
        || others.is_null() && parameters.is_empty();
    let mut given = Given::default();
    let mut words = words.iter().copied().peekable();
    while let Some(word) = words.next() {
        let Some(flag) = word.strip_prefix("--").or((word == "-h").then_some("help")) else {
            if given.document.replace(word).is_some() || !given.members.is_empty() {
                return Err(format!("unexpected word {word}; give flags, or one JSON object"));
            }
            continue;
        };
        let (flag, mut text) = flag.split_once('=').map_or((flag, None), |(flag, text)| (flag, Some(text)));
        let negated = flag.strip_prefix("no-").and_then(find).filter(|_| text.is_none());
        let (name, forms) = match (find(flag), negated) {
            (Some((name, forms)), _) => (*name, forms.clone()),
            (None, Some((name, forms))) if allows(forms, "boolean") => {
                text = Some("false");
                (*name, forms.clone())
            }
            _ if matches!(word, "--json" | "--yes" | "--no" | "--help" | "-h") => {
                given.wants_json |= word == "--json";
                given.confirmation = confirmation(given.confirmation, word);
                given.wants_help |= matches!(word, "--help" | "-h");
                continue;
            }
            _ if is_open => (flag, self::forms(schema, [others])),
            _ => {
                let flags: Vec<_> = parameters.iter().map(|(name, _)| format!("--{name}")).collect();
                return Err(unknown("flag", &format!("--{flag}"), flags.iter().map(String::as_str)));
            }
        };
        let text = match text {
            Some(text) => text,
            None if !allows(&forms, "boolean") => words.next().ok_or(format!("--{flag} needs a value"))?,
            None => words.next_if(|next| !next.starts_with("--")).unwrap_or("true"),
        };
        given.set(name, text, schema, &forms)?;
    }
    match given.document {
        Some(_) if !given.members.is_empty() => Err("give flags or one JSON object, not both".into()),
        _ => Ok(given),
    }
}

impl Given<'_> {
    fn set(&mut self, name: &str, text: &str, root: &Value, forms: &[&Value]) -> Result<(), String> {
        if !allows(forms, "array") {
            let earlier = self.members.insert(name.into(), typed(text, forms));
            return earlier.map_or(Ok(()), |_| Err(format!("--{name} is given twice, and is not a list")));
        }
        let item_forms = self::forms(root, forms.iter().map(|form| &form["items"]));
        let items = match typed(text, &item_forms) {
            // `--ids '[1,2]'` is the whole list, where that cannot be meant as one item.
            Value::String(_) if !allows(&item_forms, "string") && text.starts_with('[') => {
                json::parse(text).map_or(vec![text.into()], |list| json::as_list(&list).to_vec())
            }
            item => vec![item],
        };
        if let Value::Array(list) = self.members.entry(name).or_insert(Value::Array(Vec::new())) {
            list.extend(items);
        }
        Ok(())
    }
}

/// Each flag's synopsis and its explanation.
pub fn describe(schema: &Value) -> Vec<(String, String)> {
    let row = |(name, forms): (&str, Vec<&Value>)| {
        let first = |keyword| forms.iter().find_map(|form| form.get(keyword)).map(json::plain);
        let is_list = allows(&forms, "array");
        let value = if is_list { self::forms(schema, forms.iter().map(|form| &form["items"])) } else { forms.clone() };
        let mut kinds: Vec<_> = match choices(&value).map(json::plain).collect::<Vec<_>>() {
            listed if listed.is_empty() => {
                types(&value).filter(|kind| *kind != "null").map(|kind| kind.to_uppercase().into()).collect()
            }
            listed => listed,
        };
        kinds.dedup();
        let kinds = match kinds.join("|") {
            kinds if kinds == "BOOLEAN" && first("default").as_deref() == Some("true") => format!(", --no-{name}"),
            kinds if kinds == "BOOLEAN" => String::new(),
            kinds if kinds.is_empty() => " VALUE".into(),
            kinds => format!(" {kinds}"),
        };
        let is_required = json::as_list(&schema["required"]).iter().any(|required| required == name);
        let notes = [
            first("description").map(|text| text.replace('\n', " ")),
            is_required.then(|| "(required)".into()),
            is_list.then(|| "(repeatable)".into()),
            first("default").map(|default| format!("(default: {default})")),
        ];
        (format!("--{name}{kinds}"), notes.into_iter().flatten().collect::<Vec<_>>().join(" "))
    };
    parameters(schema).into_iter().map(row).collect()
}

pub fn unknown<'a>(what: &str, word: &str, known: impl Iterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.collect();
    let longer = known.iter().copied().find(|name| word.len() > 2 && name.starts_with(word));
    match text::nearest(word, known.iter().copied()).or(longer) {
        Some(meant) => format!("unknown {what} {word}; did you mean {meant}?"),
        None if known.is_empty() => format!("unknown {what} {word}; there are none"),
        None => {
            format!("unknown {what} {word}; the choices are {}", text::listing(known.iter()))
        }
    }
}

fn parameters(schema: &Value) -> Vec<(&str, Vec<&Value>)> {
    let objects = forms(schema, [schema]).into_iter().filter_map(|form| form["properties"].as_object());
    let mut found: Vec<(&str, Vec<&Value>)> = Vec::new();
    for (name, property) in objects.flatten() {
        match found.iter_mut().find(|(known, _)| known == name) {
            Some((_, known)) => known.extend(forms(schema, [property])),
            None => found.push((name, forms(schema, [property]))),
        }
    }
    found
}

/// These schemas, and those that they refer to or offer as alternatives.
fn forms<'a>(root: &'a Value, schemas: impl IntoIterator<Item = &'a Value>) -> Vec<&'a Value> {
    let mut forms: Vec<_> = schemas.into_iter().collect();
    for index in 0..256 {
        let Some(&form) = forms.get(index) else { break };
        forms.extend(form["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?)));
        forms.extend(["allOf", "anyOf", "oneOf"].iter().filter_map(|key| form[key].as_array()).flatten());
    }
    forms
}

fn types<'a>(forms: &[&'a Value]) -> impl Iterator<Item = &'a str> {
    forms.iter().flat_map(|form| json::as_list(&form["type"])).filter_map(Value::as_str)
}

fn choices<'a>(forms: &[&'a Value]) -> impl Iterator<Item = &'a Value> {
    forms.iter().flat_map(|form| form["enum"].as_array().into_iter().flatten().chain(form.get("const")))
}

fn allows(forms: &[&Value], kind: &str) -> bool {
    types(forms).any(|allowed| allowed == kind)
}

fn typed(text: &str, forms: &[&Value]) -> Value {
    let fits = |value: &Value| match value {
        Value::String(_) => false,
        Value::Null if allows(forms, "string") => false,
        Value::Number(_) if allows(forms, "integer") && (json::is_whole(value) || !allows(forms, "string")) => true,
        _ => allows(forms, json::type_name(value)) || types(forms).next().is_none(),
    };
    let listed = choices(forms).find(|choice| json::plain(choice) == text).cloned();
    listed.or_else(|| json::parse(text).ok().filter(fits)).unwrap_or_else(|| text.into())
}

/// The answer to every confirmation, once this word too has been read.
pub fn confirmation(so_far: Option<bool>, word: &str) -> Option<bool> {
    match word {
        "--no" => Some(false),
        "--yes" => so_far.or(Some(true)),
        _ => so_far,
    }
}
