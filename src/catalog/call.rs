//! A call of a tool, from its name to a job that may run.

use super::parameter::Guard;
use super::result::{Answer, error_result};
use super::{Catalog, Refusal, Tool};
use crate::exec::{Form, JobSpec};
use crate::schema::{Checked, Reading, Rejection, Validation};
use crate::shell::variables::{self, Variable};
use crate::shell::{self, BEFORE_HOOK};
use crate::util::{json, log, text};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// Linux's limit on one argument of a program, less its NUL.
const MAX_PROVIDER_ARGUMENTS: usize = (128 << 10) - 1;
const UNDECIDED: &str = "they could not be evaluated against its schema.";

/// A call that the list allows. Its arguments have yet to pass the schema.
pub struct ToolCall {
    pub tool: Rc<Tool>,
    pub terms: Terms,
}

/// What the caller can take.
pub struct Terms {
    pub max_reply_bytes: usize,
    pub wants_progress: bool,
    /// Such as `sampling` and `elicitation.form`.
    pub capabilities: Vec<String>,
}

impl ToolCall {
    /// A call that must not run gets its answer.
    pub fn admit(catalog: &Catalog, name: &str, arguments: &Value, terms: Terms) -> Result<ToolCall, Answer> {
        log::info(format_args!("Handling tools/call: {}", text::clip(name, 200)));
        let declared = catalog.named(name);
        if !declared.first().map_or(shell::is_identifier(name), |tool| tool.has_callable_name()) {
            return Err(Err(Refusal::InvalidParams(format!("Invalid tool name: {name}"))));
        }
        check_list(catalog, name).map_err(|diagnostic| reject(name, diagnostic))?;
        let Some(tool) = declared.first().filter(|tool| tool.command(&catalog.script).is_some()) else {
            return Err(Err(Refusal::UnknownTool(format!("Tool not found: {name}"))));
        };
        if tool.provider.is_some() && declared.len() > 1 {
            return Err(Err(Refusal::Internal(format!("Tool name '{name}' duplicated ({})", catalog.clashes(name)))));
        }
        declaration(catalog, name).and(check_shape(arguments)).map_err(|diagnostic| reject(name, diagnostic))?;
        Ok(ToolCall { tool: tool.clone(), terms })
    }

    /// Takes the verdict of `validate`. A call that must not run gets its answer.
    pub fn job(&self, checked: Checked, catalog: &Catalog) -> Result<JobSpec, Answer> {
        let name = &self.tool.name;
        let resolved = conclude(&self.tool, &checked, catalog).map_err(|diagnostic| reject(name, diagnostic))?;
        let job = self.job_for(&checked.value, &resolved, catalog);
        job.map_err(|cause| Ok(error_result(format!("Cannot run {name}: {cause}."))))
    }

    pub(super) fn job_for(
        &self,
        arguments: &Value,
        resolved: &[Option<Value>],
        catalog: &Catalog,
    ) -> Result<JobSpec, String> {
        let (tool, script) = (&self.tool, &catalog.script);
        if let Some(cause) = tool.output().and_then(|schema| schema.errors.first()) {
            return Err(format!("its outputSchema cannot be enforced: {cause}"));
        }
        let text = json::text(arguments);
        if tool.provider.is_some() && text.len() > MAX_PROVIDER_ARGUMENTS {
            let length = text.len();
            return Err(format!(
                "its arguments are too large: {length} bytes, where a provider's command line takes at most {MAX_PROVIDER_ARGUMENTS}"
            ));
        }
        let variables = tool.parameters.iter().zip(resolved).map(|(parameter, resolved)| Variable {
            name: &parameter.variable,
            label: &parameter.name,
            kind: parameter.kind,
            is_list: parameter.is_list,
            value: resolved.as_ref().or(arguments.get(&parameter.name)).or(parameter.default.as_ref()),
        });
        // A listed tool is never a hook: it may run only validated, and on its own arguments.
        let is_tool = tool.stands_for.is_none();
        let cancel_hook =
            Some(format!("{}_cancel", tool.name)).filter(|name| is_tool && catalog.named(name).is_empty());
        Ok(JobSpec {
            name: tool.name.clone(),
            command: tool.command(script).ok_or("no function runs it")?,
            arguments: text,
            variables: variables::parameters(&variables.collect::<Vec<_>>(), script, &catalog.variables)?,
            has_before_hook: is_tool && script.defines(BEFORE_HOOK),
            cancel_hook: cancel_hook.map(|name| format!("tool_{name}")).filter(|function| script.defines(function)),
            splits_stderr: !is_tool
                || catalog.settings.logs_tool_stderr
                || tool.provider.is_some()
                || tool.output().is_some(),
            wants_progress: self.terms.wants_progress || tool.is_background,
            errexit: tool.errexit,
            capabilities: self.terms.capabilities.clone(),
            stdout: if tool.provider.is_some() { Form::Json } else { Form::Text },
            timeout: tool.limits(&catalog.settings)?.timeout,
            files: catalog.orphaned_files(),
        })
    }
}

/// Its verdict is for `conclude`.
pub fn validate(tool: &Tool, arguments: Value, catalog: &Catalog) -> Validation {
    let is_loose = tool.is_inline || catalog.settings.has_loose_arguments;
    let reading = if is_loose { Reading::LooseArguments } else { Reading::Arguments };
    Validation::start(tool.input(), &tool.entry["inputSchema"], arguments, reading)
}

/// `validate_tool_arguments`. An error is the diagnostic.
pub fn validate_text(catalog: &Catalog, name: &str, arguments: &str) -> Result<(Rc<Tool>, Validation), String> {
    check_list(catalog, name)?;
    let arguments = json::parse(arguments).map_err(|_| cannot_validate(name, UNDECIDED))?;
    let tool = declaration(catalog, name)?;
    check_shape(&arguments).map(|()| (tool.clone(), validate(tool, arguments, catalog)))
}

/// Applies the guards to arguments that fit the schema. Returns each parameter's path, where it is one.
pub fn conclude(tool: &Tool, checked: &Checked, catalog: &Catalog) -> Result<Vec<Option<Value>>, String> {
    match &checked.verdict {
        Ok(()) => {}
        Err(Rejection::Invalid(diagnostic)) => return Err(diagnostic.clone()),
        Err(Rejection::Undecided(cause)) => return Err(cannot_validate(&tool.name, &format!("{UNDECIDED} {cause}"))),
    }
    let mut resolved = Vec::new();
    for parameter in &tool.parameters {
        let Some(value) = checked.value.get(&parameter.name).or(parameter.default.as_ref()) else {
            resolved.push(None);
            continue;
        };
        let root = (parameter.guard == Guard::Path).then(|| root(tool, catalog)).transpose();
        let root = root.map_err(|cause| cannot_validate(&tool.name, &format!("{cause}.")))?;
        resolved.push(parameter.guard(value, root.as_deref()).map_err(|entry| format!("Invalid value(s): {entry}."))?);
    }
    Ok(resolved)
}

/// The folder that the tool's paths must stay inside, with no links in it.
pub(super) fn root(tool: &Tool, catalog: &Catalog) -> Result<PathBuf, String> {
    let given = catalog.script.start_dir.join(tool.root.as_deref().unwrap_or(".".as_ref()));
    match given.canonicalize() {
        Ok(root) if root == Path::new("/") && tool.root.as_ref().is_none_or(|root| root.is_relative()) => {
            Err("the server started in /, which would allow every path; give its mcp_tool an absolute --root DIR"
                .into())
        }
        Ok(root) if root.is_dir() => Ok(root),
        Ok(root) => Err(format!("its root {} is not a folder", root.display())),
        Err(error) => Err(format!("its root {} cannot be used: {}", given.display(), text::reason(&error))),
    }
}

fn reject(name: &str, diagnostic: String) -> Answer {
    log::error(format_args!("Tool {name} argument validation failed"));
    Ok(error_result(diagnostic))
}

fn cannot_validate(name: &str, cause: &str) -> String {
    format!("Cannot validate arguments for {name}: {cause}")
}

fn check_list(catalog: &Catalog, name: &str) -> Result<(), String> {
    let cause = |flaw| format!("the tool list at {} {flaw}.", catalog.list_name());
    catalog.list_flaw().map_or(Ok(()), |flaw| Err(cannot_validate(name, &cause(flaw))))
}

fn declaration<'a>(catalog: &'a Catalog, name: &str) -> Result<&'a Rc<Tool>, String> {
    let list = catalog.list_name();
    let cause = match catalog.named(name) {
        [] => format!("the tool list at {list} does not declare it."),
        // A provider that takes a function tool's name does not put it out of use.
        [first, second, ..] if first.provider.is_some() == second.provider.is_some() => {
            format!("the tool list at {list} declares it more than once.")
        }
        [tool, ..] if tool.entry["inputSchema"].is_null() => {
            let fix =
                tool.misnamed_schema().map(|key| format!(" Rename its key {key} to inputSchema.")).unwrap_or_default();
            format!(
                "its entry in {} declares no inputSchema.{fix}",
                if tool.provider.is_some() { &tool.source } else { &list }
            )
        }
        [tool, ..] => return Ok(tool),
    };
    Err(cannot_validate(name, &cause))
}

fn check_shape(arguments: &Value) -> Result<(), String> {
    match arguments {
        Value::Object(_) => Ok(()),
        _ => Err(format!("Invalid arguments: expected a JSON object, got {}.", json::type_name(arguments))),
    }
}
