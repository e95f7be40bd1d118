//! Finds what is wrong with a server before a client does. Each finding has its place and fix.

use super::parameter::Guard;
use super::shape::TOOL;
use super::{Catalog, call, settings};
use crate::catalog::tool::Tool;
use crate::schema;
use crate::shell::ROUTER;
use crate::util::{json, log};
use serde_json::Value;
use std::collections::HashSet;

#[derive(PartialEq, Clone, Copy)]
pub enum Level {
    /// Breaks a tool, or lets through what it should not, so a server says so on stderr too.
    Severe,
    Fault,
    Note,
}

pub fn findings(catalog: &Catalog) -> Vec<(Level, String)> {
    let mut findings: Vec<_> = severe(catalog).into_iter().map(|text| (Level::Severe, text)).collect();
    findings.extend(settings::near_misses(&catalog.script.settings).map(|text| (Level::Fault, text)));
    findings.extend(catalog.ignored().map(|text| (Level::Note, text)));
    for tool in catalog.tools() {
        let faults = tool_faults(catalog, tool).into_iter().map(|text| (Level::Fault, text));
        let notes = tool_notes(catalog, tool).into_iter().map(|text| (Level::Note, text));
        findings.extend(faults.chain(notes).map(|(level, text)| (level, placed(tool, &text))));
    }
    let mut functions: Vec<_> = catalog.script.functions().filter_map(|name| name.strip_prefix("tool_")).collect();
    functions.sort_unstable();
    for name in functions {
        if [Some(name), name.strip_suffix("_cancel")].iter().flatten().all(|name| catalog.named(name).is_empty()) {
            findings
                .push((Level::Note, format!("no tool declares the function tool_{name}, so no client can call it")));
        }
    }
    findings
}

pub fn no_function(tool: &Tool) -> String {
    let router = if tool.stands_for.is_none() { format!(" or {ROUTER}") } else { String::new() };
    format!("no function runs it; define {}{router} above the script's last line", tool.function())
}

/// Tells each severe finding on stderr, once for as long as it lasts.
#[derive(Default)]
pub struct LintReporter {
    generation: u64,
    told: HashSet<String>,
}

impl LintReporter {
    pub fn report(&mut self, catalog: &Catalog) {
        if std::mem::replace(&mut self.generation, catalog.generation) == catalog.generation {
            return;
        }

        let tell_if_new = |text: &String| {
            if !self.told.contains(text) {
                log::tell(text);
            }
        };
        self.told = severe(catalog).into_iter().inspect(tell_if_new).collect();
    }
}

fn placed(tool: &Tool, text: &str) -> String {
    format!(
        "{}: {} {}: {text}",
        tool.source,
        tool.kind(),
        if tool.name.is_empty() { &tool.position } else { &tool.name }
    )
}

fn severe(catalog: &Catalog) -> Vec<String> {
    let mut found: Vec<_> = catalog.startup_errors.iter().cloned().chain(catalog.read_errors()).collect();
    let config = catalog.config_file.as_ref().map_or("mcp_define_server".into(), |file| file.name());
    found.extend(catalog.config.faults.iter().map(|fault| format!("{config}: {fault}")));
    for tool in catalog.tools() {
        found.extend(severe_in_tool(catalog, tool).iter().map(|text| placed(tool, text)));
    }
    let (files, functions): (Vec<_>, Vec<_>) = catalog.resources.iter().partition(|resource| resource.file.is_some());
    for function in functions.iter().map(|resource| &resource.function).chain(&catalog.prompts) {
        let missing = function.command(&catalog.script).is_none().then(|| no_function(function));
        found.extend(function.limits(&catalog.settings).err().map(|text| placed(function, &text)));
        let ignored = function.input().ignored.iter();
        found.extend(function.warnings.iter().chain(ignored).chain(&missing).map(|text| placed(function, text)));
    }
    for (resource, path) in files.iter().filter_map(|resource| Some((resource, resource.file.as_ref()?))) {
        let (wanted, is_so) = if resource.is_template() { ("folder", path.is_dir()) } else { ("file", path.is_file()) };
        let missing = (!is_so).then(|| match path.exists() {
            true => format!(
                "{} is not a {wanted}; a folder needs {{+name}} in the URI, and a file no variable",
                path.display()
            ),
            false => format!("the {wanted} {} does not exist", path.display()),
        });
        found.extend(resource.function.warnings.iter().chain(&missing).map(|text| placed(&resource.function, text)));
    }
    found
}

fn severe_in_tool(catalog: &Catalog, tool: &Tool) -> Vec<String> {
    let mut found = tool.warnings.clone();
    found.extend(TOOL.near_misses(&tool.entry, ""));
    found.extend(tool.defect().map(|defect| format!("{defect}. Clients would refuse the list, so it is left out")));
    for (member, schema) in [("inputSchema", Some(tool.input())), ("outputSchema", tool.output())] {
        let Some(schema) = schema else { continue };
        found.extend(schema.errors.iter().map(|cause| format!("{member} cannot be enforced: {cause}")));
        found.extend(schema.ignored.iter().map(|text| format!("{member} {text}")));
    }
    let is_told = tool.output().is_some_and(|schema| !schema.errors.is_empty());
    let output_defect = tool.output_defect().filter(|_| !is_told);
    found.extend(
        output_defect.map(|defect| format!("clients would refuse its outputSchema, so that is not listed: {defect}")),
    );
    found.extend(tool.limits(&catalog.settings).err());
    if let [first, later @ ..] = catalog.named(&tool.name)
        && later.iter().any(|later| std::ptr::eq(&**later, tool))
    {
        found.push(format!("duplicate name, first declared in {}; rename or remove one", first.source));
    }
    if tool.name.is_empty() {
    } else if !tool.has_callable_name() {
        found.push(
            "the name cannot be called; start with a letter or _, and use only letters, digits, _, - and .".into(),
        );
    } else if tool.command(&catalog.script).is_none() && !is_in_shared_file(catalog, tool) {
        found.push(no_function(tool));
    }
    found
}

/// Servers may share a tools file, and each define only some of its functions.
fn is_in_shared_file(catalog: &Catalog, tool: &Tool) -> bool {
    tool.source == catalog.list_name()
}

fn tool_faults(catalog: &Catalog, tool: &Tool) -> Vec<String> {
    let mut found = header_faults(&tool.entry["inputSchema"]);
    if tool.has_callable_name() && tool.command(&catalog.script).is_none() && is_in_shared_file(catalog, tool) {
        found.push(no_function(tool));
    }
    if tool.entry["execution"]["taskSupport"] == "required" && !tool.is_background {
        found.push(
            "execution.taskSupport is required, but it does not run as a task, so clients will not call it".into(),
        );
    }
    found
}

/// Clients drop a tool whose `x-mcp-header` could not be a header.
fn header_faults(input: &Value) -> Vec<String> {
    let mut names = HashSet::new();
    let is_token =
        |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte));
    let mut is_wrong = |place: &str, schema: &Value| {
        let Some(header) = schema.get("x-mcp-header") else { return false };
        let is_property = place != "#" && place.split('/').skip(1).step_by(2).all(|keyword| keyword == "properties");
        let name = header.as_str().filter(|name| !name.is_empty() && is_token(name));
        let is_simple = matches!(schema["type"].as_str(), Some("string" | "integer" | "boolean"));
        !(is_property && is_simple && name.is_some_and(|name| names.insert(name.to_ascii_lowercase())))
    };
    let wrong = schema::subschemas(input).into_iter().filter(|(place, schema)| is_wrong(place, schema));
    let rule = "x-mcp-header must be a unique header name, on a string, integer or boolean property";
    wrong.map(|(place, _)| format!("inputSchema at {place}, {rule}")).collect()
}

fn tool_notes(catalog: &Catalog, tool: &Tool) -> Vec<String> {
    let input = &tool.entry["inputSchema"];
    let mut disliked = Vec::new();
    disliked.extend(
        ["anyOf", "oneOf", "allOf"]
            .iter()
            .filter(|key| input.get(key).is_some())
            .map(|key| format!("{key} at the top of an inputSchema")),
    );
    for (place, schema) in schema::subschemas(input) {
        let is_bare = json::as_list(&schema["type"]).contains(&"array".into()) && schema.get("items").is_none();
        disliked.extend(is_bare.then(|| format!("an array with no items, as at {place}")));
    }
    disliked.extend(tool.name.contains('.').then(|| "a dot in a name".into()));
    let is_odd = |c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c);
    disliked.extend(tool.name.contains(is_odd).then(|| "a name with more than letters, digits, _ and -".into()));
    disliked.extend((tool.name.chars().count() > 64).then(|| "a name of over 64 characters".into()));
    let mut notes: Vec<_> = disliked.iter().map(|what| format!("some hosts refuse {what}")).collect();
    if !catalog.named(&format!("{}_cancel", tool.name)).is_empty() {
        notes.push(format!("{}_cancel is a tool, so it is not this one's cancel hook", tool.name));
    }
    for name in tool.parameters.iter().map(|parameter| &parameter.variable) {
        let is_exported = catalog.variables.get(name).is_some_and(|variable| variable.is_exported());
        notes.extend(is_exported.then(|| format!("its parameter {name} replaces the exported variable of that name")));
    }
    let has_path = tool.parameters.iter().any(|parameter| parameter.guard == Guard::Path);
    notes.extend(has_path.then(|| call::root(tool, catalog).err()).flatten());
    notes
}
