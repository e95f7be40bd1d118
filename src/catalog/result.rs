//! From what a tool printed, and how it ended, to its result.

use super::call::ToolCall;
use super::{Catalog, Refusal, Tool, shape};
use crate::exec::{Capture, Ending, Leftovers, Outcome, attach};
use crate::schema::{Checked, Reading, Rejection, Validation};
use crate::shell::{BEFORE_HOOK, ErrorSite, Script};
use crate::util::{json, log};
use serde_json::{Value, json};

/// Room for all of a reply but its content and its id.
const ENVELOPE: usize = 64 << 10;

/// A tool's result, which may be an error result, or else a refusal.
pub type Answer = Result<Value, Refusal>;

/// A result whose structured content has yet to pass the tool's `outputSchema`.
pub struct Draft {
    result: Value,
    /// To show if it does not.
    stderr: String,
    attachments: Result<Vec<Value>, String>,
    leftovers: Leftovers,
}

pub fn draft(call: &ToolCall, mut outcome: Outcome, catalog: &Catalog) -> Result<Draft, Refusal> {
    let (tool, name) = (&*call.tool, &call.tool.name);
    let (attachments, fit) = Fit::beside_attachments(call, &outcome, catalog);
    let mut draft = Draft { result: Value::Null, stderr: String::new(), attachments, leftovers: outcome.leftovers };
    if let Some(text) = failure(tool, &mut outcome, fit, &catalog.script)? {
        return Ok(Draft { result: error_result(text), ..draft });
    }
    draft.stderr = Fit { printed: 64 << 10, ..fit }.text(outcome.stderr);
    if !draft.stderr.is_empty() {
        log::info(format_args!("Tool {name} stderr: {}", draft.stderr));
    }
    let result = match tool.provider {
        Some(_) => provided(tool, outcome.stdout, fit)?,
        None if tool.output().is_some() => structured(outcome.stdout, fit),
        None => Ok(text_result(fit.text(outcome.stdout), false)),
    };
    match result {
        Ok(result) => draft.result = result,
        Err(cause) => draft.fail(tool, cause),
    }
    Ok(draft)
}

impl Draft {
    /// None if there is nothing to validate. Otherwise its verdict is for `finish`.
    pub fn validate(&mut self, call: &ToolCall) -> Option<Validation> {
        let schema = call.tool.output().filter(|_| self.result["isError"] != true)?;
        let value = self.result["structuredContent"].take();
        Some(Validation::start(schema, &call.tool.entry["outputSchema"], value, Reading::Output))
    }

    pub fn finish(mut self, tool: &Tool, checked: Option<Checked>) -> Value {
        match checked.map(|Checked { value, verdict }| verdict.map(|()| value)) {
            None => {}
            Some(Ok(value)) => self.result["structuredContent"] = value,
            Some(Err(Rejection::Invalid(why))) => {
                self.fail(tool, format!("its output does not match its outputSchema. {why}"))
            }
            Some(Err(Rejection::Undecided(why))) => {
                self.fail(tool, format!("its output could not be evaluated against its outputSchema. {why}"))
            }
        }
        let blocks = match self.attachments {
            Ok(blocks) => blocks,
            Err(cause) => return error_result(format!("Error executing {}: {cause}", tool.name)),
        };
        let note = match self.leftovers {
            Leftovers::Printing => {
                Some("[output cut: the tool left processes that were still printing, which were stopped]")
            }
            Leftovers::Silent if tool.is_inline => Some("[the tool left processes running, which were stopped]"),
            _ => None,
        };
        let is_plain = tool.provider.is_none() && tool.output().is_none();
        if let Value::Array(content) = &mut self.result["content"] {
            match (note, content.first_mut().and_then(|block| block.get_mut("text")).filter(|_| is_plain)) {
                (Some(note), Some(Value::String(text))) => text.extend([if text.is_empty() { "" } else { "\n" }, note]),
                (note, _) => content.extend(note.map(|note| json!({"type": "text", "text": note}))),
            }
            content.retain(|block| blocks.is_empty() || block["text"] != "");
            // A tool has no roles, so a message is only its text.
            content
                .extend(blocks.into_iter().map(|mut block| block.get_mut("content").map(Value::take).unwrap_or(block)));
        }
        self.result
    }

    fn fail(&mut self, tool: &Tool, cause: String) {
        log::error(format_args!("Tool {} failed: its output cannot be used", tool.name));
        self.result =
            error_result(under(format!("Error executing {}: {cause}", tool.name), std::mem::take(&mut self.stderr)));
    }
}

/// The text of the error result, unless the tool ran and returned 0.
pub(super) fn failure(
    tool: &Tool,
    outcome: &mut Outcome,
    fit: Fit,
    script: &Script,
) -> Result<Option<String>, Refusal> {
    let name = &tool.name;
    Ok(Some(match (&outcome.ending, outcome.hook_status) {
        (Ending::NotRun(cause), _) => format!("Cannot run {name}: {cause}."),
        (Ending::Stopped(cause), _) => {
            under(format!("Error executing {name}: {cause}."), fit.text(outcome.take_all_output()))
        }
        (Ending::TimedOut(limit), _) => {
            let heading = format!("Error executing {name}: timed out after {} seconds.", limit.as_secs_f64());
            log::error(format_args!("Tool {name} timed out"));
            under(heading, fit.text(outcome.take_all_output()))
        }
        (&Ending::Exited(status), None) if outcome.had_before_hook => {
            let how = if status > 128 { "was killed" } else { "exited" };
            log::error(format_args!("Before-tool hook {BEFORE_HOOK} for tool {name} {how} (status {status})"));
            match status {
                129.. => format!("{BEFORE_HOOK} was killed by signal {}; tool {name} did not run.", status - 128),
                _ => under(
                    format!("{BEFORE_HOOK} ended the call instead of returning; tool {name} did not run."),
                    fit.text(outcome.take_all_output()),
                ),
            }
        }
        (_, Some(status @ 1..)) => {
            log::error(format_args!("before-tool hook refused tool {name} (status {status})"));
            format!("Error executing {name}: {}", fit.text(outcome.take_all_output()))
        }
        (&Ending::Exited(status @ 1..), _) => {
            log::error(format_args!("Tool {name} failed with exit code {status}"));
            let output = fit.text(outcome.take_all_output());
            if tool.provider.is_some() {
                return Err(Refusal::Internal(format!("Tool '{name}' failed (exit {status}): {output}")));
            }
            if !tool.is_inline {
                return Ok(Some(format!("Error executing {name}: {output}")));
            }
            let separator = if output.is_empty() { "" } else { "\n" };
            format!(
                "Error executing {name}: {output}{separator}[{}]",
                describe_exit(status, outcome.error_site.as_ref(), script)
            )
        }
        _ => return Ok(None),
    }))
}

fn describe_exit(status: i32, site: Option<&ErrorSite>, script: &Script) -> String {
    let mut text = format!("exit status {status}");
    if let Some(site) = site {
        let command = site.command.as_ref().map_or("a function called".into(), |command| format!("`{command}`"));
        // Bash names the last simple command that it started, which need not be the one that failed.
        let relation = match site.statuses.as_str() {
            statuses if statuses.contains(' ') => format!("from a pipeline (statuses {statuses}) with"),
            "0" => "from or after".into(),
            _ => "from".into(),
        };
        text += &format!(", {relation} {command} in {}", site.function);
        text.extend(site.place(script).map(|place| format!(" at {place}")));
    }
    if status == 128 + libc::SIGPIPE {
        text += ". That is SIGPIPE: a command such as head stopped reading, which pipefail counts as a failure. \
            To allow it, put `set +o pipefail` first in the tool";
    }
    text
}

fn structured(stdout: Capture, fit: Fit) -> Result<Value, String> {
    let too_large = || "its structured output is too large to fit in a reply; ask for less.".to_owned();
    let value = match json::parse(stdout.whole().ok_or_else(too_large)?) {
        Ok(value) => value,
        Err(error) => {
            let heading = format!("its output is not JSON, as its outputSchema demands: {error}.");
            return Err(under(heading, Fit { printed: fit.printed.min(2000), ..fit }.text(stdout)));
        }
    };
    let text = json::text(&value);
    if text.len() > fit.printed || text.len() + json::escaped_size(text.as_bytes()) > fit.escaped {
        return Err(too_large());
    }
    let mut result = text_result(text, false);
    result["structuredContent"] = value;
    Ok(result)
}

/// A provider prints its whole result, which goes out as it is but for the limits.
fn provided(tool: &Tool, stdout: Capture, fit: Fit) -> Result<Result<Value, String>, Refusal> {
    let Some(printed) = stdout.whole() else {
        return Ok(Err("its result is too large to read.".into()));
    };
    let invalid = |detail: String| Refusal::Internal(format!("Tool '{}' returned invalid JSON:{detail}", tool.name));
    let mut result = json::parse(printed).map_err(|error| invalid(format!(" {error}")))?;
    if let Some(defect) = shape::result_defect(&result) {
        log::error(format_args!("Provider {} returned a result that clients refuse: {defect}", tool.source));
        return Err(invalid(format!("\n{}\n[from {}: {defect}]", fit.text(stdout), tool.source)));
    }
    // Escaping again may shrink what was printed, or grow it, but at most sixfold.
    let excess =
        if printed.len() > fit.escaped / 6 { json::text(&result).len().saturating_sub(fit.escaped) } else { 0 };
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
            Capture::shorten(&json::plain(text), fit.printed, if share < size { share } else { usize::MAX })
        {
            *text = shorter.into();
        }
    }
    Ok(Ok(result))
}

/// How much text may go out: in bytes as printed, and in bytes once escaped.
#[derive(Clone, Copy)]
pub(super) struct Fit {
    pub printed: usize,
    pub escaped: usize,
}

impl Fit {
    /// The attachments, and what they leave for text.
    pub fn beside_attachments(
        call: &ToolCall,
        outcome: &Outcome,
        catalog: &Catalog,
    ) -> (Result<Vec<Value>, String>, Fit) {
        let printed = call.tool.max_output(&catalog.settings);
        let escaped = call.terms.max_reply_bytes.saturating_sub(ENVELOPE).max(call.terms.max_reply_bytes / 2);
        let attachments = attach::collect(&outcome.attachments, escaped.saturating_sub(1024));
        let taken = attachments.as_ref().map_or(0, |_| outcome.attachments.len());
        (attachments, Fit { printed, escaped: escaped.saturating_sub(taken) })
    }

    pub fn text(self, output: Capture) -> String {
        output.into_text(self.printed, self.escaped)
    }
}

fn under(heading: String, mut text: String) -> String {
    text.insert_str(0, &(heading + if text.is_empty() { "" } else { "\n" }));
    text
}

pub fn error_result(text: String) -> Value {
    text_result(text, true)
}

fn text_result(text: String, is_error: bool) -> Value {
    let mut result = json!({"content": [{"type": "text"}], "isError": is_error});
    // Set afterwards, since `json!` would copy it.
    result["content"][0]["text"] = text.into();
    result
}
