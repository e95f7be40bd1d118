//! `mcp_prompt`: a function that prints a message, with parameters as a tool has them.

use super::call::Terms;
use super::function::{Found, FunctionCall, Product};
use super::{Catalog, Refusal, Tool};
use crate::util::{json, text};
use serde_json::{Value, json};
use std::rc::Rc;

impl Catalog {
    /// What `prompts/list` has of each.
    pub fn prompt_entries(&self) -> Vec<Value> {
        self.prompts.iter().map(|prompt| entry(prompt)).collect()
    }

    pub fn prompt(&self, name: &str) -> Result<&Rc<Tool>, Refusal> {
        let found = self.prompts.iter().find(|prompt| prompt.name == name);
        found.ok_or_else(|| Refusal::InvalidParams(format!("Prompt not found: {name}")))
    }

    pub fn get_prompt(&self, name: &str, arguments: Value, terms: Terms) -> Result<Found, Refusal> {
        let prompt = self.prompt(name)?;
        let mut arguments = match arguments {
            Value::Null => Default::default(),
            Value::Object(arguments) => arguments,
            _ => return Err(Refusal::InvalidParams("Invalid params: arguments must be an object".into())),
        };
        if let Some((name, _)) =
            arguments.iter().find(|(_, value)| value.as_str().is_some_and(|text| text.contains('\0')))
        {
            return Err(Refusal::InvalidParams(format!(
                "Invalid value(s): {} must not hold NUL.",
                text::clip(name, 200)
            )));
        }
        // Hosts send a field that was left blank as an empty string.
        arguments.retain(|name, value| value != "" || is_required(prompt, name));
        Ok(Found::Call(FunctionCall::new(prompt, terms, Product::Prompt), arguments.into()))
    }
}

fn entry(prompt: &Tool) -> Value {
    let argument = |name: &str| {
        let mut argument = json!({"name": name, "required": is_required(prompt, name)});
        if let Some(description) = prompt.entry["inputSchema"]["properties"][name].get("description") {
            argument["description"] = description.clone();
        }
        argument
    };
    let kept = ["name", "title", "description", "icons", "_meta"].into_iter();
    let mut entry: Value = kept.filter_map(|key| Some((key, prompt.entry.get(key)?.clone()))).collect();
    entry["arguments"] = prompt.parameters.iter().map(|parameter| argument(&parameter.name)).collect();
    entry
}

fn is_required(prompt: &Tool, name: &str) -> bool {
    json::as_list(&prompt.entry["inputSchema"]["required"]).iter().any(|required| required == name)
}
