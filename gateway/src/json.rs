//! JSON objects read one level at a time, so that all we do not edit passes through byte for byte.

use indexmap::IndexMap;
use serde_json::value::RawValue;

/// Members in their order, each as JSON text. Of a repeated key the last counts, as it does in the server.
#[derive(Default)]
pub struct Object<'a>(IndexMap<String, &'a str>);

impl<'a> Object<'a> {
    pub fn parse(text: &'a str) -> serde_json::Result<Object<'a>> {
        let members: IndexMap<String, &RawValue> = serde_json::from_str(text)?;
        Ok(Object(members.into_iter().map(|(key, value)| (key, value.get())).collect()))
    }

    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.0.get(key).copied()
    }

    pub fn string(&self, key: &str) -> Option<String> {
        string(self.get(key)?)
    }

    /// Empty if there is no object at `key`.
    pub fn object(&self, key: &str) -> Object<'a> {
        self.try_object(key).unwrap_or_default()
    }

    /// For a client's JSON, where a key that we cannot read must not hide from us what the server will see.
    pub fn try_object(&self, key: &str) -> serde_json::Result<Object<'a>> {
        self.get(key).filter(|text| text.starts_with('{')).map_or_else(|| Ok(Object::default()), Object::parse)
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// Its text with the JSON `value` in place of the member `key`, or with None, without that member.
    pub fn with(&self, key: &str, value: Option<&str>) -> String {
        let mut text = String::from("{");
        for (name, old) in &self.0 {
            let Some(value) = (if name == key { value } else { Some(*old) }) else { continue };
            text.reserve(name.len() + value.len() + 8);
            text.extend([if text.len() > 1 { "," } else { "" }, &quote(name), ":", value]);
        }
        text + "}"
    }
}

pub fn array(text: &str) -> serde_json::Result<Vec<&str>> {
    Ok(serde_json::from_str::<Vec<&RawValue>>(text)?.into_iter().map(RawValue::get).collect())
}

pub fn string(text: &str) -> Option<String> {
    serde_json::from_str(text).ok()
}

pub fn quote(text: &str) -> String {
    serde_json::to_string(text).expect("a string can be written")
}

/// Both stdio and SSE end a message at a line break. In valid JSON one is only ever white space.
pub fn on_one_line(text: String) -> String {
    let bytes = text.as_bytes();
    if bytes.contains(&b'\n') || bytes.contains(&b'\r') { text.replace(['\n', '\r'], " ") } else { text }
}
