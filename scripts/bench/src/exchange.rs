//! A request, and the only answer that counts.

use serde_json::{Value, json};

use crate::Result;

#[derive(Clone)]
pub struct Exchange {
    pub method: &'static str,
    pub params: Value,
    /// The result may have further members, and its strings a final newline.
    pub expected: Value,
    /// What must happen on the way to the result.
    pub detour: Option<Detour>,
}

#[derive(Clone)]
pub enum Detour {
    /// The server asks, and this is the answer.
    Question(Value),
    Task,
    Progress,
}

impl Exchange {
    pub fn new(method: &'static str, params: Value, expected: Value) -> Self {
        Self { method, params, expected, detour: None }
    }

    pub fn call(tool: &str, arguments: Value, text: &str) -> Self {
        Self::new("tools/call", json!({"name": tool, "arguments": arguments}), json!({"content": [{"text": text}]}))
    }

    pub fn by_way_of(self, detour: Detour) -> Self {
        Self { detour: Some(detour), ..self }
    }

    pub fn check(&self, result: &Value) -> Result<()> {
        if result["isError"] == true || !fits(result, &self.expected) {
            return Err(format!("wrong result: {:.300}", result.to_string()).into());
        }
        Ok(())
    }
}

fn fits(got: &Value, expected: &Value) -> bool {
    match (got, expected) {
        (Value::Object(_), Value::Object(members)) => members.iter().all(|(key, value)| fits(&got[key], value)),
        (Value::Array(got), Value::Array(items)) => {
            got.len() == items.len() && got.iter().zip(items).all(|(got, item)| fits(got, item))
        }
        (Value::String(got), Value::String(text)) => got.trim_end_matches('\n') == text.trim_end_matches('\n'),
        _ => got == expected,
    }
}
