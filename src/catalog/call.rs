//! One call: from its params to a task that may run, and from its outcome to a result.

use crate::catalog::tool::Tool;
use crate::catalog::{Catalog, declare};
use crate::exec::attach;
use crate::exec::capture::Capture;
use crate::exec::job::{Ending, Outcome, Task};
use crate::mcp::protocol;
use crate::mcp::protocol::{Fault, Revision};
use crate::schema::validate;
use crate::schema::validate::Rejection;
use crate::shell::forecast::Call;
use crate::shell::setup::{BEFORE_HOOK, Setup};
use crate::shell::{arguments, bash};
use crate::util::{json, log, words};
use serde_json::{Value, json};
use std::rc::Rc;

/// Linux's limit on one argument of a program, less its NUL.
const MAX_PROVIDER_ARGUMENTS: usize = (128 << 10) - 1;
/// Room for all of a reply but its content and its id.
const ENVELOPE: usize = 64 << 10;
const UNDECIDED: &str = "they could not be evaluated against its schema.";

/// A tool's result, which may be an error result, or else a JSON-RPC error.
pub type Answer = Result<Value, Fault>;

/// Nothing runs unless it comes from here. A call that must not run gets its answer.
pub fn prepare(catalog: &Catalog, params: &mut Value, revision: Revision) -> Result<(Rc<Tool>, Task), Answer> {
    let refuse = |message: String| Err(Err(Fault::params(message)));
    let Some(params) = params.as_object_mut() else {
        return refuse("Invalid params: expected an object".into());
    };
    let arguments = params.get_mut("arguments").map(Value::take).filter(|given| !given.is_null());
    let Some(name) = params.get("name").and_then(Value::as_str) else {
        return refuse("Invalid params: name must be a string".into());
    };
    log::info(format_args!("Handling tools/call: {name}"));
    let declared = catalog.named(name);
    if !declared.first().map_or(bash::is_identifier(name), |tool| tool.has_callable_name()) {
        return refuse(format!("Invalid tool name: {name}"));
    }
    let reject = |diagnostic: String| {
        log::error(format_args!("Tool {name} argument validation failed: {diagnostic}"));
        Ok(failure(diagnostic))
    };
    check_list(catalog, name).map_err(reject)?;
    let Some((tool, command)) = declared.first().and_then(|tool| Some((tool, tool.command(catalog.setup)?))) else {
        return Err(Err(Fault::new(revision.unknown_tool_code(), format!("Tool not found: {name}"))));
    };
    if tool.provider.is_some() && declared.len() > 1 {
        return Err(Err(Fault::internal(format!("Tool name '{name}' duplicated ({})", catalog.clashes(name)))));
    }
    let arguments = arguments.unwrap_or_else(|| json!({}));
    check(catalog, name, &arguments).map_err(reject)?;
    let task =
        task(tool, command, arguments, catalog).map_err(|cause| Ok(failure(format!("Cannot run {name}: {cause}."))))?;
    Ok((tool.clone(), task))
}

/// `validate_tool_arguments`: the diagnostic, if there is one.
pub fn check_text(catalog: &Catalog, name: &str, arguments: &str) -> Result<(), String> {
    check_list(catalog, name)?;
    let arguments = json::parse(arguments).map_err(|_| cannot_validate(name, UNDECIDED));
    declaration(catalog, name).and(check(catalog, name, &arguments?))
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

fn check(catalog: &Catalog, name: &str, arguments: &Value) -> Result<(), String> {
    let tool = declaration(catalog, name)?;
    if !arguments.is_object() {
        return Err(format!("Invalid arguments: expected a JSON object, got {}.", json::type_name(arguments)));
    }
    validate::check(tool.input(), arguments, "arguments").map_err(|rejection| match rejection {
        Rejection::Invalid(diagnostic) => diagnostic,
        Rejection::Undecided(cause) => cannot_validate(name, &format!("{UNDECIDED} {cause}")),
    })
}

fn task(tool: &Tool, command: String, arguments: Value, catalog: &Catalog) -> Result<Task, String> {
    let setup = catalog.setup;
    if let Some(cause) = tool.output().and_then(|schema| schema.errors.first()) {
        return Err(format!("its outputSchema cannot be enforced: {cause}"));
    }
    let text = json::text(&arguments);
    if tool.provider.is_some() && text.len() > MAX_PROVIDER_ARGUMENTS {
        let length = text.len();
        return Err(format!(
            "its arguments are too large: {length} bytes, where a provider's command line takes at most {MAX_PROVIDER_ARGUMENTS}"
        ));
    }
    let cancel_hook = format!("tool_{}_cancel", tool.name);
    // A listed tool may run only validated, and on its own arguments.
    let has_cancel_hook =
        setup.functions.contains(&cancel_hook) && catalog.named(&format!("{}_cancel", tool.name)).is_empty();
    let has_before_hook = setup.functions.contains(BEFORE_HOOK);
    let may_forecast = !has_before_hook && setup.is_serving() && setup.bash_version != arguments::NEEDS_PROBES;
    Ok(Task {
        name: tool.name.clone(),
        command,
        arguments: text,
        variables: declare::variables(&tool.parameters, &arguments, setup)?,
        foreseeable: tool.function(setup).filter(|_| may_forecast).map(|function| Call { function, arguments }),
        has_before_hook,
        cancel_hook: has_cancel_hook.then_some(cancel_hook),
        splits_stderr: setup.logs_tool_stderr || tool.provider.is_some() || tool.output().is_some(),
        is_provider: tool.provider.is_some(),
        timeout: tool.limits(setup)?.timeout,
        ..Task::default()
    })
}

/// `room` is how long the whole reply may be.
pub fn conclude(tool: &Tool, mut outcome: Outcome, setup: &Setup, revision: Revision, room: usize) -> Answer {
    let limits = tool.limits(setup).unwrap_or_default();
    let mut fit =
        Fit { bytes: limits.max_output.unwrap_or(usize::MAX), room: room.saturating_sub(ENVELOPE).max(room / 2) };
    let name = &tool.name;
    let attached = attach::collect(&outcome.attachments, fit.room.saturating_sub(1024));
    fit.room = fit.room.saturating_sub(attached.as_ref().map_or(0, |_| outcome.attachments.len()));
    let mut result = match (&outcome.ending, outcome.hook_status) {
        (Ending::NotRun(cause), _) => failure(format!("Cannot run {name}: {cause}.")),
        (Ending::TimedOut(limit), _) => {
            let heading = format!("Error executing {name}: timed out after {} seconds.", limit.as_secs_f64());
            log::error(format_args!("Tool {name} timed out"));
            failure(under(heading, fit.text(outcome.take_all_output())))
        }
        (&Ending::Exited(status), None) if outcome.had_before_hook => {
            log::error(format_args!(
                "Before-tool hook {BEFORE_HOOK} for tool {name} {} (status {status})",
                if status > 128 { "was killed" } else { "exited" }
            ));
            failure(match status {
                129.. => format!("{BEFORE_HOOK} was killed by signal {}; tool {name} did not run.", status - 128),
                _ => under(
                    format!("{BEFORE_HOOK} ended the call instead of returning; tool {name} did not run."),
                    fit.text(outcome.take_all_output()),
                ),
            })
        }
        (_, Some(status @ 1..)) => {
            log::error(format_args!("before-tool hook refused tool {name} (status {status})"));
            failure(format!("Error executing {name}: {}", fit.text(outcome.take_all_output())))
        }
        (&Ending::Exited(status @ 1..), _) => {
            log::error(format_args!("Tool {name} failed with exit code {status}"));
            let output = fit.text(outcome.take_all_output());
            if tool.provider.is_some() {
                return Err(Fault::internal(format!("Tool '{name}' failed (exit {status}): {output}")));
            }
            failure(format!("Error executing {name}: {output}"))
        }
        _ => succeed(tool, outcome, fit, revision)?,
    };
    match (attached, &mut result["content"]) {
        (Ok(blocks), Value::Array(content)) => {
            if !blocks.is_empty() {
                content.retain(|block| block["text"] != "");
            }
            content.extend(blocks);
            content.iter_mut().for_each(|block| protocol::adapt(block, revision));
        }
        (Ok(_), _) => {}
        (Err(cause), _) => result = failure(format!("Error executing {name}: {cause}")),
    }
    Ok(result)
}

fn succeed(tool: &Tool, outcome: Outcome, fit: Fit, revision: Revision) -> Answer {
    let Outcome { stdout, stderr, .. } = outcome;
    let name = &tool.name;
    let stderr = Fit { bytes: 64 << 10, ..fit }.text(stderr);
    if !stderr.is_empty() {
        log::info(format_args!("Tool {name} stderr: {stderr}"));
    }
    let result = match tool.provider {
        Some(_) => provided(tool, stdout, fit, revision)?,
        None if tool.output().is_some() => structured(tool, stdout, fit, revision),
        None => Ok(text_result(fit.text(stdout), false)),
    };
    Ok(result.unwrap_or_else(|cause| {
        log::error(format_args!("Tool {name} failed: {cause}"));
        failure(under(format!("Error executing {name}: {cause}"), stderr))
    }))
}

fn structured(tool: &Tool, stdout: Capture, fit: Fit, revision: Revision) -> Result<Value, String> {
    let too_large = || "its structured output is too large to fit in a reply; ask for less.".to_owned();
    let value = match json::parse(stdout.whole().ok_or_else(too_large)?) {
        Ok(value) => value,
        Err(error) => {
            let heading = format!("its output is not JSON, as its outputSchema demands: {error}.");
            return Err(under(heading, Fit { bytes: fit.bytes.min(2000), ..fit }.text(stdout)));
        }
    };
    check_output(tool, &value, revision)?;
    let text = json::text(&value);
    if text.len() > fit.bytes || text.len() + json::escaped_size(text.as_bytes()) > fit.room {
        return Err(too_large());
    }
    let mut result = text_result(text, false);
    result["structuredContent"] = value;
    Ok(result)
}

/// A provider prints its whole result, which goes out as it is but for the limits.
fn provided(tool: &Tool, stdout: Capture, fit: Fit, revision: Revision) -> Result<Result<Value, String>, Fault> {
    let Some(printed) = stdout.whole() else {
        return Ok(Err("its result is too large to read.".into()));
    };
    let invalid = |detail: String| Fault::internal(format!("Tool '{}' returned invalid JSON:{detail}", tool.name));
    let mut result = json::parse(printed).map_err(|error| invalid(format!(" {error}")))?;
    if !result["content"].as_array().is_some_and(|blocks| blocks.iter().all(|block| block["type"].is_string())) {
        return Err(invalid(format!("\n{}", fit.text(stdout))));
    }
    if tool.output().is_some()
        && result["isError"] != true
        && let Err(cause) = check_output(tool, &result["structuredContent"], revision)
    {
        return Ok(Err(cause));
    }
    // Escaping again may shrink what was printed, or grow it, but at most sixfold.
    let excess = if printed.len() > fit.room / 6 { json::text(&result).len().saturating_sub(fit.room) } else { 0 };
    let blocks = result["content"].as_array_mut().into_iter().flatten();
    let texts = blocks.filter_map(|block| block.get_mut("text").filter(|text| text.is_string()));
    let mut texts: Vec<_> = texts.map(|text| (json::escaped_size(json::plain(text).as_bytes()), text)).collect();
    // Shortest first, each with an equal share of what is left, so that only the long ones are cut.
    texts.sort_by_key(|(size, _)| *size);
    let mut room = texts.iter().map(|(size, _)| size).sum::<usize>().saturating_sub(excess);
    for (sharers, (size, text)) in (1..=texts.len()).rev().zip(texts) {
        let share = size.min(room / sharers);
        room -= share;
        if let Some(shorter) =
            Capture::shorten(&json::plain(text), fit.bytes, if share < size { share } else { usize::MAX })
        {
            *text = shorter.into();
        }
    }
    Ok(Ok(result))
}

fn check_output(tool: &Tool, value: &Value, revision: Revision) -> Result<(), String> {
    let verdict = match tool.output() {
        _ if !value.is_object() && revision != Revision::MODERN => Err(Rejection::Invalid(format!(
            "structuredContent must be a JSON object, not {}.",
            words::clip(&json::brief(value), 80)
        ))),
        schema => schema.map_or(Ok(()), |schema| validate::check(schema, value, "output")),
    };
    verdict.map_err(|rejection| match rejection {
        Rejection::Invalid(diagnostic) => {
            format!("its output does not match its outputSchema. {diagnostic}")
        }
        Rejection::Undecided(cause) => {
            format!("its output could not be evaluated against its outputSchema. {cause}")
        }
    })
}

/// How much text may go out: in bytes as printed, and in bytes once escaped.
#[derive(Clone, Copy)]
struct Fit {
    bytes: usize,
    room: usize,
}

impl Fit {
    fn text(self, output: Capture) -> String {
        output.into_text(self.bytes, self.room)
    }
}

fn under(heading: String, mut text: String) -> String {
    text.insert_str(0, &(heading + if text.is_empty() { "" } else { "\n" }));
    text
}

fn failure(text: String) -> Value {
    text_result(text, true)
}

fn text_result(text: String, is_error: bool) -> Value {
    let mut result = json!({"content": [{"type": "text"}], "isError": is_error});
    // Set afterwards, since `json!` would copy it.
    result["content"][0]["text"] = text.into();
    result
}
