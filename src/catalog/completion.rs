//! Suggests values for a parameter of a prompt or a template.

use super::call::Terms;
use super::function::{Found, FunctionCall, Product};
use super::{Catalog, Refusal};
use crate::shell::COMPLETER;
use crate::util::json;
use serde_json::{Value, json};

const MAX_VALUES: usize = 100;
const MAX_PREFIX: usize = 1000;

pub enum Subject<'a> {
    Prompt(&'a str),
    Template(&'a str),
}

impl Catalog {
    /// An enum and a folder complete by themselves. The rest is for the script's `mcp_complete`.
    pub fn complete(&self, subject: Subject, parameter: &str, prefix: &str, terms: Terms) -> Result<Found, Refusal> {
        let refuse = |why: String| Refusal::InvalidParams(format!("Invalid params: {why}"));
        if prefix.len() > MAX_PREFIX || prefix.contains(['\0', '\n']) {
            return Err(refuse(format!("the value must be one line of at most {MAX_PREFIX} bytes")));
        }
        let starting = |values: Vec<String>| {
            Ok(Found::Result(result(values.iter().map(|value| &**value).filter(|value| value.starts_with(prefix)))))
        };
        let function = match subject {
            Subject::Prompt(name) => self.prompt(name)?,
            Subject::Template(uri) => match self.resources.iter().find(|resource| resource.address() == uri) {
                Some(folder) if folder.file.is_some() && folder.template.variables == [parameter] => {
                    return starting(folder.files());
                }
                Some(resource) => &resource.function,
                None => return Err(refuse(format!("there is no template {uri}"))),
            },
        };
        let Some(schema) = function.entry["inputSchema"]["properties"].get(parameter) else {
            return Err(refuse(format!("{} has no parameter {parameter}", function.name)));
        };
        match schema["enum"].as_array() {
            Some(members) => starting(members.iter().map(|member| json::plain(member).into()).collect()),
            None if !self.script.defines(COMPLETER) => starting(Vec::new()),
            None => {
                let product = Product::Completions { parameter: parameter.into(), prefix: prefix.into() };
                Ok(Found::Call(FunctionCall::new(function, terms, product), Value::Null))
            }
        }
    }
}

pub(super) fn result<'a>(mut values: impl Iterator<Item = &'a str>) -> Value {
    let first: Vec<_> = values.by_ref().take(MAX_VALUES).collect();
    let total = first.len() + values.count();
    json!({"completion": {"values": first, "total": total, "hasMore": total > MAX_VALUES}})
}
