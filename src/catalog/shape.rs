//! What the protocol demands of an entry, a config and a result, as strictly as any official client does.

use crate::util::{json, text};
use Shape::{Any, Base64, Choice, Flag, Fraction, List, Map, Object, Plain, Text, Time, Whole};
use serde_json::Value;

pub enum Shape {
    Any,
    /// Any JSON with no null and no fraction in it, as 2026-07-28 wants in capabilities.
    Plain,
    Text,
    Flag,
    Whole,
    Fraction,
    Base64,
    Time,
    Choice(&'static [&'static str]),
    List(&'static Shape),
    /// An object whose members are all alike.
    Map(&'static Shape),
    /// The members that it must have, and those that it may. Others are allowed.
    Object(&'static [Member], &'static [Member]),
}

type Member = (&'static str, Shape);

const ANY_OBJECT: Shape = Map(&Any);
const ICONS: Shape = List(&Object(
    &[("src", Text)],
    &[("mimeType", Text), ("sizes", List(&Text)), ("theme", Choice(&["light", "dark"]))],
));

/// As an `inputSchema` must be, and before 2026-07-28 an `outputSchema` too.
pub const OBJECT_SCHEMA: Shape = Object(
    &[("type", Choice(&["object"]))],
    &[("$schema", Text), ("properties", Map(&ANY_OBJECT)), ("required", List(&Text))],
);

const HINTS: &[Member] = &[
    ("title", Text),
    ("readOnlyHint", Flag),
    ("destructiveHint", Flag),
    ("idempotentHint", Flag),
    ("openWorldHint", Flag),
];

pub const TOOL: Shape = Object(
    &[("name", Text), ("inputSchema", OBJECT_SCHEMA)],
    &[
        ("title", Text),
        ("description", Text),
        ("outputSchema", Any),
        ("annotations", Object(&[], HINTS)),
        ("icons", ICONS),
        ("execution", Object(&[], &[("taskSupport", Choice(&["forbidden", "optional", "required"]))])),
        ("_meta", Object(&[], &[("mcpserver/timeout", Any), ("mcpserver/maxOutputBytes", Any)])),
    ],
);

pub const RESOURCE: Shape = Object(
    &[("name", Text)],
    &[
        ("uri", Text),
        ("uriTemplate", Text),
        ("title", Text),
        ("description", Text),
        ("mimeType", Text),
        ("size", Whole),
        ("annotations", ANNOTATIONS),
        ("icons", ICONS),
        ("_meta", ANY_OBJECT),
    ],
);

const LISTED: Shape = Object(&[], &[("listChanged", Flag)]);

pub const CONFIG: Shape = Object(
    &[],
    &[
        ("protocolVersion", Any),
        ("instructions", Text),
        (
            "serverInfo",
            Object(
                &[("name", Text), ("version", Text)],
                &[("title", Text), ("description", Text), ("websiteUrl", Text), ("icons", ICONS)],
            ),
        ),
        (
            "capabilities",
            Object(
                &[],
                &[
                    ("tools", LISTED),
                    ("prompts", LISTED),
                    ("resources", Object(&[], &[("listChanged", Flag), ("subscribe", Flag)])),
                    ("logging", Map(&Plain)),
                    ("completions", Map(&Plain)),
                    ("tasks", ANY_OBJECT),
                    ("experimental", Map(&Map(&Plain))),
                    ("extensions", Map(&Map(&Plain))),
                ],
            ),
        ),
    ],
);

const RESULT: Shape = Object(&[("content", List(&BLOCK))], &[("isError", Flag), ("_meta", ANY_OBJECT)]);
const ANNOTATIONS: Shape =
    Object(&[], &[("audience", List(&Choice(&["user", "assistant"]))), ("priority", Fraction), ("lastModified", Time)]);
const BLOCK: Shape = Object(
    &[("type", Choice(&["text", "image", "audio", "resource", "resource_link"]))],
    &[("annotations", ANNOTATIONS), ("_meta", ANY_OBJECT)],
);
const TEXT_BLOCK: Shape = Object(&[("text", Text)], &[]);
const MEDIA_BLOCK: Shape = Object(&[("data", Base64), ("mimeType", Text)], &[]);
const LINK_BLOCK: Shape = Object(
    &[("uri", Text), ("name", Text)],
    &[("title", Text), ("description", Text), ("mimeType", Text), ("size", Whole), ("icons", ICONS)],
);
const OF_RESOURCE: &[Member] = &[("mimeType", Text), ("_meta", ANY_OBJECT)];
const TEXT_RESOURCE_BLOCK: Shape = Object(&[("resource", Object(&[("uri", Text), ("text", Text)], OF_RESOURCE))], &[]);
const BLOB_RESOURCE_BLOCK: Shape =
    Object(&[("resource", Object(&[("uri", Text), ("blob", Base64)], OF_RESOURCE))], &[]);

/// What other tool formats call our keys.
const SYNONYMS: [(&str, &str); 2] =
    [("inputSchema", "parameters params arguments args schema input"), ("serverInfo", "server info")];

/// The first thing that a client would refuse in a tool's result.
pub fn result_defect(result: &Value) -> Option<String> {
    let block_defect = |(index, block): (usize, &Value)| {
        let shape = match block["type"].as_str()? {
            "text" => &TEXT_BLOCK,
            "resource_link" => &LINK_BLOCK,
            "resource" if block["resource"].get("blob").is_some() => &BLOB_RESOURCE_BLOCK,
            "resource" => &TEXT_RESOURCE_BLOCK,
            _ => &MEDIA_BLOCK,
        };
        shape.defect(block).map(|defect| format!("content[{index}]{defect}"))
    };
    RESULT
        .describe_defect(result)
        .or_else(|| json::as_list(&result["content"]).iter().enumerate().find_map(block_defect))
}

/// The first thing that is wrong with a client's answer to a request of this method.
pub fn answer_defect(method: &str, result: &Value) -> Option<String> {
    const ELICITED: Shape = Object(&[("action", Choice(&["accept", "decline", "cancel"]))], &[]);
    const SAMPLED: Shape = Object(&[("role", Text), ("content", Any), ("model", Text)], &[]);
    const ROOTS: Shape = Object(&[("roots", List(&Object(&[("uri", Text)], &[])))], &[]);
    let shape = match method {
        "elicitation/create" => ELICITED,
        "sampling/createMessage" => SAMPLED,
        _ => ROOTS,
    };
    shape.describe_defect(result)
}

impl Shape {
    /// The first thing that does not fit, such as `icons[0] must be an object`.
    pub fn describe_defect(&self, value: &Value) -> Option<String> {
        let defect = self.defect(value)?;
        Some(defect.strip_prefix('.').map_or_else(|| format!("it{defect}"), Into::into))
    }

    /// Takes out each optional member that does not fit. Returns what was wrong with them.
    pub fn prune(&self, value: &mut Value, path: &str) -> Vec<String> {
        let (Object(_, optional), Value::Object(members)) = (self, value) else { return Vec::new() };
        let mut defects = Vec::new();
        for (name, shape) in *optional {
            let Some(member) = members.get_mut(*name) else { continue };
            defects.extend(shape.prune(member, &format!("{path}{name}.")));
            if let Some(defect) = shape.defect(member) {
                defects.push(format!("{path}{name}{defect}"));
                members.shift_remove(*name);
            }
        }
        defects
    }

    /// Each unknown key that was probably meant as a known one, with that.
    pub fn near_misses(&self, value: &Value, path: &str) -> Vec<String> {
        match (self, value) {
            (List(item), Value::Array(items)) => items.iter().flat_map(|value| item.near_misses(value, path)).collect(),
            (Object(..), Value::Object(members)) => {
                let of_member = |(key, member): (&String, &Value)| match self.members().find(|(name, _)| name == key) {
                    // The schema's compiler knows all of its keywords.
                    Some(("inputSchema", _)) => Vec::new(),
                    Some((_, shape)) => shape.near_misses(member, &format!("{path}{key}.")),
                    None => Vec::from_iter(
                        self.meant_by(key).map(|meant| format!("{path}{key} is not a key; write {path}{meant}")),
                    ),
                };
                members.iter().flat_map(of_member).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The member, or the member of a member, that `key` is most likely a slip for.
    pub fn meant_by(&self, key: &str) -> Option<String> {
        let plain = |name: &str| name.replace(['_', '-'], "").to_lowercase().trim_end_matches("hint").to_owned();
        let is_meant = |name: &&str| {
            let is_synonym =
                |(meant, others): &(&str, &str)| meant == name && others.split(' ').any(|other| other == key);
            plain(name) == plain(key) || name.rsplit('/').next() == Some(key) || SYNONYMS.iter().any(is_synonym)
        };
        let among = |shape: &Shape| {
            let names = || shape.members().map(|(name, _)| *name);
            names().find(is_meant).or_else(|| text::nearest(key, names()))
        };
        let mut inner = self.members().filter_map(|(name, shape)| Some(format!("{name}.{}", among(shape)?)));
        among(self).map(Into::into).or_else(|| inner.next())
    }

    fn members(&self) -> impl Iterator<Item = &'static Member> + use<> {
        let (required, optional): (&[_], &[_]) =
            if let Object(required, optional) = self { (required, optional) } else { (&[], &[]) };
        required.iter().chain(optional)
    }

    /// The rest of a sentence that begins with the value's path.
    fn defect(&self, value: &Value) -> Option<String> {
        let within = |name: &str, shape: &Shape, member| Some(format!(".{name}{}", shape.defect(member)?));
        let wanted = match (self, value) {
            (Plain, Value::Array(_)) => return List(&Plain).defect(value),
            (Plain, Value::Object(_)) => return Map(&Plain).defect(value),
            (Plain, _) if value.is_string() || value.is_boolean() || value.is_i64() => return None,
            (Any, _) | (Text, Value::String(_)) | (Flag, Value::Bool(_)) => return None,
            (Whole, _) if value.is_u64() => return None,
            (Fraction, _) if value.as_f64().is_some_and(|number| (0.0..=1.0).contains(&number)) => return None,
            (Base64, Value::String(text)) if is_base64(text) => return None,
            (Time, Value::String(text)) if is_time(text) => return None,
            (Choice(names), Value::String(text)) if names.contains(&text.as_str()) => return None,
            (List(item), Value::Array(items)) => {
                return items.iter().enumerate().find_map(|(at, value)| Some(format!("[{at}]{}", item.defect(value)?)));
            }
            (Map(shape), Value::Object(members)) => {
                return members.iter().find_map(|(name, member)| within(name, shape, member));
            }
            (Object(required, _), Value::Object(members)) => {
                let missing = required.iter().find(|(name, _)| !members.contains_key(*name));
                let missing = missing.map(|(name, _)| format!(".{name} is missing"));
                return missing
                    .or_else(|| self.members().find_map(|(name, shape)| within(name, shape, members.get(*name)?)));
            }
            (Plain, _) => "neither null nor a fraction".into(),
            (Text, _) => "a string".into(),
            (Flag, _) => "true or false".into(),
            (Whole, _) => "a whole number".into(),
            (Fraction, _) => "a number from 0 to 1".into(),
            (Base64, _) => "base64".into(),
            (Time, _) => "a time such as 2026-01-31T12:00:00Z".into(),
            (Choice(names), _) => format!("\"{}\"", names.join("\" or \"")),
            (List(_), _) => "an array".into(),
            (Map(_) | Object(..), _) => "an object".into(),
        };
        Some(format!(" must be {wanted}"))
    }
}

/// With line breaks or without, since `base64` wraps its lines.
fn is_base64(text: &str) -> bool {
    let digits = text.trim_end().trim_end_matches('=').bytes().filter(|byte| !byte.is_ascii_whitespace());
    digits.clone().count() % 4 != 1
        && digits.into_iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(&byte))
}

fn is_time(text: &str) -> bool {
    let form: String = text.chars().map(|c| if c.is_ascii_digit() { '0' } else { c }).collect();
    let zone = form.strip_prefix("0000-00-00T00:00:00").map(|rest| rest.trim_start_matches(['.', '0']));
    matches!(zone, Some("Z" | "+00:00" | "-00:00"))
}
