//! A call of a tool, from its name to a job that may run.

use super::result::{Answer, error_result};
use super::{Catalog, Refusal, Tool};
use crate::exec::JobSpec;
use crate::schema::{Rejection, Validation};
use crate::shell::variables::{self, Variable};
use crate::shell::{self, BEFORE_HOOK};
use crate::util::{json, log};
use serde_json::Value;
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
#[derive(Clone, Copy)]
pub struct Terms {
    pub max_reply_bytes: usize,
    pub wants_progress: bool,
    /// Otherwise structured content must be an object.
    pub takes_any_structure: bool,
}

impl ToolCall {
    /// A call that must not run gets its answer.
    pub fn admit(catalog: &Catalog, name: &str, arguments: &Value, terms: Terms) -> Result<ToolCall, Answer> {
        log::info(format_args!("Handling tools/call: {name}"));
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

    pub fn rejected(&self, rejection: Rejection) -> Answer {
        reject(&self.tool.name, diagnostic(&self.tool.name, rejection))
    }

    /// `arguments` have passed the schema.
    pub fn job(&self, arguments: &Value, catalog: &Catalog) -> Result<JobSpec, String> {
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
        let variables = tool.parameters.iter().map(|parameter| Variable {
            name: &parameter.variable,
            label: &parameter.name,
            kind: parameter.kind,
            is_list: parameter.is_list,
            value: arguments.get(&parameter.name).or(parameter.default.as_ref()),
        });
        // A listed tool is never a hook: it may run only validated, and on its own arguments.
        let cancel_hook = Some(format!("{}_cancel", tool.name)).filter(|name| catalog.named(name).is_empty());
        Ok(JobSpec {
            name: tool.name.clone(),
            command: tool.command(script).ok_or("no function runs it")?,
            arguments: text,
            variables: variables::parameters(&variables.collect::<Vec<_>>(), script, &catalog.variables)?,
            has_before_hook: script.defines(BEFORE_HOOK),
            cancel_hook: cancel_hook.map(|name| format!("tool_{name}")).filter(|function| script.defines(function)),
            splits_stderr: catalog.settings.logs_tool_stderr || tool.provider.is_some() || tool.output().is_some(),
            wants_progress: self.terms.wants_progress,
            timeout: tool.limits(&catalog.settings)?.timeout,
            files: catalog.orphaned_files(),
        })
    }
}

pub fn validate(tool: &Tool, arguments: Value) -> Validation {
    Validation::start(tool.input(), &tool.entry["inputSchema"], arguments, "arguments")
}

/// `validate_tool_arguments`. An error is the diagnostic.
pub fn validate_text(catalog: &Catalog, name: &str, arguments: &str) -> Result<Validation, String> {
    check_list(catalog, name)?;
    let arguments = json::parse(arguments).map_err(|_| cannot_validate(name, UNDECIDED))?;
    let tool = declaration(catalog, name)?;
    check_shape(&arguments).map(|()| validate(tool, arguments))
}

pub fn diagnostic(name: &str, rejection: Rejection) -> String {
    match rejection {
        Rejection::Invalid(diagnostic) => diagnostic,
        Rejection::Undecided(cause) => cannot_validate(name, &format!("{UNDECIDED} {cause}")),
    }
}

fn reject(name: &str, diagnostic: String) -> Answer {
    log::error(format_args!("Tool {name} argument validation failed: {diagnostic}"));
    Ok(error_result(diagnostic))
}

fn cannot_validate(name: &str, cause: &str) -> String {
    format!("Cannot validate arguments for {name}: {cause}")
}

fn check_list(catalog: &Catalog, name: &str) -> Result<(), String> {
    let cause = |flaw| format!("the tool list at {} {flaw}.", catalog.list_name());
    catalog.list_flaw().map_or(Ok(()), |flaw| Err(cannot_validate(name, &cause(flaw))))
}

fn declaration<'a>(catalog: &'a Catalog, name: &str) -> Result<&'a Tool, String> {
    let list = catalog.list_name();
    let cause = match catalog.named(name) {
        [] => format!("the tool list at {list} does not declare it."),
        // A provider that takes a function tool's name does not put it out of use.
        [first, second, ..] if first.provider.is_some() == second.provider.is_some() => {
            format!("the tool list at {list} declares it more than once.")
        }
        [tool, ..] if tool.entry["inputSchema"].is_null() => {
            format!("its entry in {list} declares no inputSchema.")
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
