//! Finds what is wrong with a server before a client does. Each finding has its place and fix.

use crate::catalog::Catalog;
use crate::catalog::tool::Tool;
use crate::shell::ROUTER;
use crate::util::{json, log};
use serde_json::Value;
use std::collections::HashSet;

#[derive(PartialEq, Clone, Copy)]
pub enum Level {
    /// Breaks a tool or the whole list, so a server says so on stderr too.
    Severe,
    Fault,
    Note,
}

pub fn findings(catalog: &Catalog) -> Vec<(Level, String)> {
    let broken = catalog.startup_errors.iter().cloned().chain(catalog.read_errors());
    let mut findings: Vec<_> = broken.map(|text| (Level::Severe, text)).collect();
    let info = catalog.server_info();
    if !info["name"].is_string() || !info["version"].is_string() {
        findings
            .push((Level::Severe, "serverInfo needs a name and a version, as strings, or clients refuse it".into()));
    }
    findings.extend(catalog.ignored().map(|text| (Level::Note, text)));
    for tool in catalog.tools() {
        let place = format!("{}: tool {}", tool.source, if tool.name.is_empty() { &tool.position } else { &tool.name });
        let found = entry(tool).into_iter().map(|text| (Level::Severe, text)).chain(usage(catalog, tool));
        findings.extend(found.map(|(level, text)| (level, format!("{place}: {text}"))));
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
    format!("no function runs it; define tool_{} or {ROUTER} above the script's last line", tool.name)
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
        let severe = findings(catalog).into_iter().filter(|(level, _)| *level == Level::Severe);
        let tell_if_new = |text: &String| {
            if !self.told.contains(text) {
                log::tell(text);
            }
        };
        self.told = severe.map(|(_, text)| text).inspect(tell_if_new).collect();
    }
}

/// What makes the official clients drop the whole list.
fn entry(tool: &Tool) -> Vec<String> {
    let Some(entry) = tool.entry.as_object() else {
        return vec!["the entry is not an object, so clients drop the whole list; remove it".into()];
    };
    let mut fixes = Vec::new();
    let mut expect = |value: Option<&Value>, path: &str, kind: &str| {
        if value.is_some_and(|value| json::type_name(value) != kind) {
            fixes.push(format!("{path} must be of type {kind}"));
        }
    };
    expect(Some(&tool.entry["name"]), "name", "string");
    let members = [
        ("title", "string"),
        ("description", "string"),
        ("annotations", "object"),
        ("_meta", "object"),
        ("icons", "array"),
    ];
    for (member, kind) in members {
        expect(entry.get(member), member, kind);
    }
    for hint in ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"] {
        expect(tool.entry["annotations"].get(hint), hint, "boolean");
    }
    let schemas = [("inputSchema", Some(&tool.entry["inputSchema"])), ("outputSchema", entry.get("outputSchema"))];
    let schemas = schemas.into_iter().filter_map(|(member, schema)| Some((member, schema?)));
    for (member, schema) in schemas.clone() {
        expect(schema.get("required"), &format!("{member}.required"), "array");
        expect(schema.get("properties"), &format!("{member}.properties"), "object");
        for (name, property) in schema["properties"].as_object().into_iter().flatten().filter(|(_, p)| !p.is_object()) {
            expect(Some(property), &format!("{member}.properties.{name}"), "object");
        }
    }
    let untyped = schemas.filter(|(_, schema)| schema["type"] != "object");
    fixes.extend(untyped.map(|(member, _)| format!("{member} must have \"type\":\"object\"")));
    fixes.into_iter().map(|fix| fix + ", or clients drop the whole list").collect()
}

/// What makes this one tool fail, or check less than it seems to.
fn usage(catalog: &Catalog, tool: &Tool) -> Vec<(Level, String)> {
    let mut found = Vec::new();
    for (member, schema) in [("inputSchema", Some(tool.input())), ("outputSchema", tool.output())] {
        let Some(schema) = schema else { continue };
        found
            .extend(schema.errors.iter().map(|cause| (Level::Severe, format!("{member} cannot be enforced: {cause}"))));
        found.extend(schema.ignored.iter().map(|text| (Level::Fault, format!("{member} {text}"))));
    }
    found.extend(tool.limits(&catalog.settings).err().map(|text| (Level::Severe, text)));
    if let [first, later @ ..] = catalog.named(&tool.name)
        && later.iter().any(|later| std::ptr::eq(&**later, tool))
    {
        found
            .push((Level::Severe, format!("duplicate name, first declared in {}; rename or remove one", first.source)));
    }
    if tool.name.is_empty() {
    } else if !tool.has_callable_name() {
        let rule = "the name cannot be called; start with a letter or _, and use only letters, digits, _, - and .";
        found.push((Level::Severe, rule.into()));
    } else if tool.command(&catalog.script).is_none() {
        // Servers may share a tools file, and each define only some of its functions.
        found.push((if tool.source == catalog.list_name() { Level::Fault } else { Level::Severe }, no_function(tool)));
    }
    found
}
