//! JSON Schema, draft 2020-12 and draft-07: a schema is a graph of rules.

mod background;
mod budget;
mod compile;
mod defects;
mod loosen;
mod pattern;
mod portable;
mod validate;

use crate::util::decimal::Decimal;
use pattern::Pattern;
use serde_json::Value;
use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

pub use background::{Checked, Reading, Validation, check_loosely};
pub use compile::compile;
pub use portable::{subschemas, unportable};
pub use validate::{Rejection, check};

pub type NodeId = usize;

/// The root is node 0.
#[derive(Default)]
pub struct Schema {
    pub nodes: Vec<Node>,
    /// The `$dynamicAnchor`s, by resource and name, if a `$dynamicRef` needs them.
    pub dynamic_anchors: HashMap<(usize, String), NodeId>,
    /// Why the schema cannot be enforced.
    pub errors: Vec<String>,
    /// What is ignored although its author probably meant it to count.
    pub ignored: Vec<String>,
}

#[derive(Default)]
pub struct Node {
    pub rules: Vec<Rule>,
    pub resource: usize,
    /// Applies to the members or items that no rule has looked at.
    pub unevaluated_members: Option<NodeId>,
    pub unevaluated_items: Option<NodeId>,
}

pub enum Rule {
    Never,
    Type(Vec<String>, Rc<str>),
    Enum(Choices),
    Bound(&'static Relation, Decimal, String),
    MultipleOf(Decimal, String),
    /// The keyword, such as `minLength`, and its limit.
    Size(&'static str, usize),
    Pattern(Rc<Pattern>),
    Unique,
    Items(Vec<NodeId>, Option<NodeId>),
    /// What to look for, and the least and most matches.
    Contains(NodeId, usize, usize),
    /// The names, and the member whose presence demands them, if any.
    Required(Vec<String>, Option<String>),
    Dependent(String, NodeId),
    Members(Members),
    Names(NodeId),
    Also(NodeId),
    Ref(NodeId),
    DynamicRef(String, NodeId),
    AnyOf(Vec<NodeId>),
    OneOf(Vec<NodeId>),
    Not(NodeId, String),
    If(NodeId, Option<NodeId>, Option<NodeId>),
}

pub struct Choices {
    pub strings: HashSet<String>,
    pub numbers: HashSet<Decimal>,
    pub others: Vec<Value>,
    pub listing: Rc<str>,
}

pub struct Members {
    pub named: HashMap<String, NodeId>,
    pub patterned: Vec<(Rc<Pattern>, NodeId)>,
    pub other: Option<NodeId>,
    pub listing: String,
}

pub struct Relation {
    pub keyword: &'static str,
    pub broken_as: &'static str,
    pub holds: fn(Ordering) -> bool,
}
