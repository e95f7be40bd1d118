//! A call of the function behind a resource, a prompt or a completion. It runs as a read-only tool does.

use super::call::{self, Terms, ToolCall};
use super::result::{self, Answer, Fit};
use super::{Catalog, Refusal, Tool, completion};
use crate::exec::{Capture, Ending, Form, JobSpec, Leftovers, Outcome};
use crate::schema::{Checked, Validation};
use crate::shell::Command;
use crate::util::{json, log, media};
use serde_json::{Value, json};
use std::rc::Rc;

/// The status by which a resource's function says that there is no such thing.
const NOT_FOUND: i32 = 44;

pub struct FunctionCall {
    pub call: ToolCall,
    product: Product,
}

/// What becomes of its output.
pub enum Product {
    Resource { uri: String, mime: Option<String> },
    Prompt,
    Completions { parameter: String, prefix: String },
}

impl FunctionCall {
    pub(super) fn new(tool: &Rc<Tool>, terms: Terms, product: Product) -> FunctionCall {
        FunctionCall { call: ToolCall { tool: tool.clone(), terms }, product }
    }

    pub fn validate(&self, arguments: Value, catalog: &Catalog) -> Validation {
        match self.product {
            Product::Completions { .. } => Validation::passed(),
            _ => call::validate(&self.call.tool, arguments, catalog),
        }
    }

    pub fn job(&self, checked: Checked, catalog: &Catalog) -> Result<JobSpec, Refusal> {
        let tool = &self.call.tool;
        if let Product::Completions { parameter, prefix } = &self.product {
            let command = Command::Completer { name: tool.name.clone(), parameter: parameter.clone() };
            let (arguments, timeout) = (prefix.clone(), catalog.settings.timeout);
            return Ok(JobSpec { arguments, timeout, splits_stderr: true, ..JobSpec::new(tool.name.clone(), command) });
        }
        let resolved = call::conclude(tool, &checked, catalog).map_err(Refusal::InvalidParams)?;
        let job = self.call.job_for(&checked.value, &resolved, catalog);
        let job = job.map_err(|cause| Refusal::Internal(format!("Cannot run {}: {cause}.", tool.function())))?;
        Ok(JobSpec { stdout: if matches!(self.product, Product::Prompt) { Form::Text } else { Form::Bytes }, ..job })
    }

    pub fn conclude(&self, mut outcome: Outcome, catalog: &Catalog) -> Answer {
        let tool = &self.call.tool;
        let (attachments, fit) = Fit::beside_attachments(&self.call, &outcome, catalog);
        match (&self.product, &outcome.ending) {
            (Product::Resource { uri, .. }, Ending::Exited(NOT_FOUND)) => return Err(Refusal::NotFound(uri.clone())),
            // That is how `compgen` and `grep` say that nothing matches.
            (Product::Completions { .. }, Ending::Exited(1)) => outcome.ending = Ending::Exited(0),
            _ => {}
        }
        let failed = |cause: &str| Refusal::Internal(format!("Error executing {}: {cause}", tool.name));
        if let Some(text) = result::failure(tool, &mut outcome, Fit { printed: 64 << 10, ..fit }, &catalog.script)? {
            return Err(Refusal::Internal(text));
        } else if outcome.leftovers == Leftovers::Printing {
            return Err(failed("it left processes that were still printing, so its output is not whole."));
        }
        let stderr = Fit { printed: 64 << 10, ..fit }.text(outcome.stderr);
        if !stderr.is_empty() {
            log::info(format_args!("{} stderr: {stderr}", tool.function()));
        }
        match &self.product {
            Product::Resource { uri, mime } => {
                let bytes = outcome.stdout.whole().ok_or_else(|| failed("its content is too large to send."))?;
                let cut = media::as_text(bytes).and_then(|text| Capture::shorten(text, fit.printed, usize::MAX));
                Ok(contents(uri, cut.map_or_else(|| bytes.to_vec(), String::into_bytes), mime.as_deref()))
            }
            Product::Prompt => {
                let printed = Some(fit.text(outcome.stdout)).filter(|text| !text.is_empty());
                let blocks = printed.map(|text| json!({"type": "text", "text": text})).into_iter();
                let as_message = |block: Value| {
                    if block.get("role").is_some() { block } else { json!({"role": "user", "content": block}) }
                };
                let messages: Vec<_> =
                    blocks.chain(attachments.map_err(|cause| failed(&cause))?).map(as_message).collect();
                Ok(json!({"description": json::plain(&tool.entry["description"]), "messages": messages}))
            }
            Product::Completions { .. } => {
                // The marker of a cut would pass for a value.
                let printed = outcome.stdout.into_text(usize::MAX, usize::MAX);
                Ok(completion::result(printed.lines().filter(|line| !line.is_empty())))
            }
        }
    }
}

/// The result of `resources/read`.
pub(super) fn contents(uri: &str, bytes: Vec<u8>, mime: Option<&str>) -> Value {
    // Piece by piece, since `json!` would copy the content.
    let mut result = json!({"contents": [null]});
    result["contents"][0] = media::contents(uri, bytes, mime);
    result
}

/// What a request comes to: its result, or a call with its arguments.
pub enum Found {
    Result(Value),
    Call(FunctionCall, Value),
}
