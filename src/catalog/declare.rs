//! Reads what a script declares inline: tools, resources, prompts and its own description.

use super::parameter::{self, Guard};
use super::resource::Resource;
use super::settings::{self, ENDS_IN_CR};
use super::tool::{self, Tool};
use crate::shell::{Declaration, DeclaredVariables, Mode, Script};
use crate::util::json;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::path::PathBuf;

const OPTIONS: &str =
    "--read-only, --destructive, --background, --title, --timeout, --returns, --output, --root or --entry";

#[derive(Default)]
pub struct Declared {
    pub server: Option<Value>,
    pub tools: Vec<Tool>,
    pub resources: Vec<Resource>,
    pub prompts: Vec<Tool>,
    /// True even for an empty list, which still stands in for the file.
    pub has_tools: bool,
    pub errors: Vec<String>,
}

pub fn read(script: &Script) -> Declared {
    let mut declared = Declared::default();
    for declaration @ Declaration { function, place, words, .. } in &script.declarations {
        declared.has_tools |= matches!(function.as_str(), "mcp_tool" | "mcp_define_tools");
        let mut errors = Vec::new();
        let done = match function.as_str() {
            "mcp_tool" | "mcp_prompt" | "mcp_resource" if words.last().is_some_and(|word| word.ends_with('\r')) => {
                Err(format!("its line {ENDS_IN_CR}"))
            }
            "mcp_tool" => tool(declaration, &mut errors).and_then(|tool| add(tool, &mut declared.tools)),
            "mcp_prompt" => prompt(declaration, &mut errors).and_then(|prompt| add(prompt, &mut declared.prompts)),
            "mcp_resource" => Resource::declare(declaration, &script.current_dir, &mut errors)
                .and_then(|resource| declared.add_resource(resource)),
            _ => declared.document(function, place, words),
        };
        errors.extend(done.err());
        declared.errors.extend(errors.iter().map(|error| format!("{place}: {function}: {error}")));
    }
    declared
}

impl Declared {
    pub fn variable_names(&self) -> Vec<&str> {
        let parameters = self.functions().flat_map(|tool| &tool.parameters);
        Vec::from_iter(parameters.map(|parameter| parameter.variable.as_str()).collect::<BTreeSet<_>>())
    }

    /// A model's value must not take the place of the author's, as in a guard that reads `$root`.
    pub fn check_variables(&mut self, variables: &DeclaredVariables, script: &Script) {
        // The variables of a test, or of an outer call, are not the server's.
        let is_starting = matches!(script.mode, Mode::Serve | Mode::Cli) && !script.is_inside_call;
        let mut errors = Vec::new();
        for tool in self.functions() {
            for name in tool.parameters.iter().map(|parameter| &parameter.variable) {
                let kind = match variables.get(name) {
                    Some(variable) if variable.is_read_only() => "read-only variable",
                    Some(variable) if variable.is_set && !variable.is_exported() && is_starting => "variable",
                    _ => continue,
                };
                let fix = "which its parameter would replace; rename one of the two";
                errors.push(format!("{}: mcp_{}: the script has a {kind} {name}, {fix}", tool.source, tool.kind()));
            }
        }
        self.errors.extend(errors);
    }

    /// The capabilities that follow from the declarations.
    pub fn capabilities(&self) -> Value {
        let can_complete = !self.prompts.is_empty() || self.resources.iter().any(Resource::is_template);
        let all = [
            (!self.resources.is_empty()).then(|| ("resources", json!({"subscribe": true}))),
            (!self.prompts.is_empty()).then(|| ("prompts", json!({}))),
            can_complete.then(|| ("completions", json!({}))),
        ];
        all.into_iter().flatten().collect()
    }

    fn functions(&self) -> impl Iterator<Item = &Tool> {
        self.tools.iter().chain(&self.prompts).chain(self.resources.iter().map(|resource| &*resource.function))
    }

    fn add_resource(&mut self, resource: Resource) -> Result<(), String> {
        check_name(&resource.function, self.resources.iter().map(|known| &*known.function))?;
        if let Some(first) = self.resources.iter().find(|known| known.address() == resource.address()) {
            return Err(format!("duplicate URI, first declared at {}", first.function.source));
        }
        self.resources.push(resource);
        Ok(())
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
}

fn tool(declaration: &Declaration, errors: &mut Vec<String>) -> Result<Tool, String> {
    let (name, description, rest) = match &declaration.words[..] {
        [name, description, rest @ ..] if !description.starts_with("--") => (name, description, rest),
        _ => return Err("give it a name and then a description".into()),
    };
    let mut options = Options { entry: json!({"name": name, "description": description}), ..Options::default() };
    let (mut specs, mut rest) = (Vec::new(), rest.iter());
    while let Some(word) = rest.next() {
        match word.starts_with('-') {
            true => errors.extend(options.read(word, &mut rest).err()),
            false => specs.push(word.as_str()),
        }
    }
    let parameter::List { parameters, schema, mut warnings } = parameter::read_all(specs, errors);
    let Options { mut entry, extra, root, returns, is_background } = options;
    if !returns.is_empty() {
        errors.extend(entry.get("outputSchema").map(|_| "give --returns or --output, not both".into()));
        let output = parameter::read_all(returns.iter().map(String::as_str).collect(), errors);
        warnings.extend(output.warnings);
        entry["outputSchema"] = output.schema;
    }
    if is_background {
        entry["execution"]["taskSupport"] = "optional".into();
    }
    entry["inputSchema"] = schema;
    let mut required = entry["inputSchema"]["required"].as_array().cloned().unwrap_or_default();
    extra.into_iter().for_each(|extra| json::merge(&mut entry, extra));
    // A merge replaces arrays, and must not make a parameter optional.
    if let Some(Value::Array(names)) = entry.pointer_mut("/inputSchema/required") {
        required.retain(|name| !names.contains(name));
        names.splice(..0, required);
    }
    if root.is_some() && !parameters.iter().any(|parameter| parameter.guard == Guard::Path) {
        errors.push("--root confines only parameters of type path, and there is none".into());
    }
    if parameter::looks_like_one(description) {
        warnings.push("its description looks like a parameter; the description comes first".into());
    }
    let mut tool = Tool::new(entry, &declaration.place, 0);
    (tool.is_inline, tool.is_background, tool.errexit) = (true, is_background, declaration.errexit);
    (tool.parameters, tool.root, tool.warnings) = (parameters, root, warnings);
    errors.extend(tool.defect().map(|defect| format!("clients would refuse its entry: {defect}")));
    Ok(tool)
}

fn prompt(declaration: &Declaration, errors: &mut Vec<String>) -> Result<Tool, String> {
    let mut prompt = tool(declaration, errors)?;
    prompt.stands_for = Some("prompt");
    match ["annotations", "outputSchema", "execution"].iter().any(|key| prompt.entry.get(key).is_some()) {
        true => Err("its only options are --title, --timeout, --root and --entry".into()),
        false => Ok(prompt),
    }
}

fn add(tool: Tool, known: &mut Vec<Tool>) -> Result<(), String> {
    check_name(&tool, known.iter()).map(|()| known.push(tool))
}

fn check_name<'a>(new: &Tool, mut known: impl Iterator<Item = &'a Tool>) -> Result<(), String> {
    let name = &new.name;
    if !new.has_callable_name() {
        return Err(format!(
            "the name '{name}' must start with a letter or _, and hold only letters, digits, _, - and ."
        ));
    }
    match known.find(|known| known.name == *name) {
        Some(first) => Err(format!("duplicate name {name}, first declared at {}; rename or remove one", first.source)),
        None => Ok(()),
    }
}

pub(super) fn option_name(word: &str) -> &str {
    word.split_once('=').map_or(word, |(name, _)| name)
}

/// What follows its `=`, or else the next word, unless that is another option. Never empty.
pub(super) fn option_value<'a>(word: &'a str, rest: &mut impl Iterator<Item = &'a String>) -> Option<&'a str> {
    let next = || rest.next().map(String::as_str).filter(|next| !next.starts_with("--"));
    word.split_once('=').map(|(_, value)| value).or_else(next).filter(|value| !value.is_empty())
}

/// The options of one `mcp_tool`.
#[derive(Default)]
struct Options {
    entry: Value,
    /// To merge into the finished entry.
    extra: Vec<Value>,
    root: Option<PathBuf>,
    /// The members of its output, in the parameter syntax.
    returns: Vec<String>,
    is_background: bool,
}

impl Options {
    fn read<'a>(&mut self, word: &'a str, rest: &mut impl Iterator<Item = &'a String>) -> Result<(), String> {
        let (option, is_bare) = (option_name(word), !word.contains('='));
        let mut value = || option_value(word, rest).ok_or(format!("{option} needs a value"));
        let object = |text| match json::parse(text) {
            Ok(object @ Value::Object(_)) => Ok(object),
            Ok(_) => Err(format!("{option} must be a JSON object")),
            Err(error) => Err(format!("{option} is not JSON: {error}")),
        };
        let entry = &mut self.entry;
        match option {
            "--read-only" if is_bare => entry["annotations"]["readOnlyHint"] = true.into(),
            "--destructive" if is_bare => entry["annotations"]["destructiveHint"] = true.into(),
            "--background" if is_bare => self.is_background = true,
            "--returns" => self.returns.push(value()?.into()),
            "--title" => entry["title"] = value()?.into(),
            "--timeout" => {
                let seconds = settings::seconds(value()?).map_err(|rule| format!("--timeout {rule}"))?;
                entry["_meta"][tool::TIMEOUT] = json::parse(seconds.as_secs_f64().to_string()).unwrap_or_default();
            }
            "--output" => {
                let schema = object(value()?)?;
                parameter::enforceable(&schema)?;
                entry["outputSchema"] = schema;
            }
            "--root" => self.root = Some(value()?.into()),
            "--entry" => match object(value()?)? {
                extra if extra.get("name").is_some() => return Err("--entry cannot change the name".into()),
                extra => self.extra.push(extra),
            },
            _ => return Err(format!("unknown option {word}; use {OPTIONS}")),
        }
        match (&entry["annotations"]["readOnlyHint"], &entry["annotations"]["destructiveHint"]) {
            (Value::Bool(true), Value::Bool(true)) => Err("a tool cannot be both --read-only and --destructive".into()),
            _ => Ok(()),
        }
    }
}
