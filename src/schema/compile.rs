//! Compiles a schema into its rules.
//!
//! Nothing is fetched. A schema that compiles is enforced whole; one that
//! cannot be is refused, with its causes.

use super::pattern::Pattern;
use super::{Choices, Members, Node, NodeId, Relation, Rule, Schema};
use crate::util::decimal::Decimal;
use crate::util::{json, text, uri};
use serde_json::{Map, Value};
use std::cmp::Ordering;
use std::collections::HashMap;
use std::rc::Rc;

#[rustfmt::skip]
static RELATIONS: [Relation; 4] = [
    Relation { keyword: "minimum", broken_as: "below", holds: Ordering::is_ge },
    Relation { keyword: "maximum", broken_as: "above", holds: Ordering::is_le },
    Relation { keyword: "exclusiveMinimum", broken_as: "not above", holds: Ordering::is_gt },
    Relation { keyword: "exclusiveMaximum", broken_as: "not below", holds: Ordering::is_lt },
];

const TYPES: &str = "null boolean integer number string array object";
const SIZES: &str = "minLength maxLength minItems maxItems minProperties maxProperties";
pub(super) const HOLD_SCHEMAS: &str = "allOf anyOf oneOf not if then else items prefixItems contains \
    additionalItems unevaluatedItems additionalProperties unevaluatedProperties propertyNames";
pub(super) const HOLD_NAMED_SCHEMAS: &str =
    "properties patternProperties dependentSchemas dependencies $defs definitions";
const OTHER_KEYWORDS: &str = "$schema $id $ref $anchor $dynamicRef $dynamicAnchor $comment \
    $vocabulary type enum const minimum maximum exclusiveMinimum exclusiveMaximum multipleOf \
    pattern uniqueItems minContains maxContains required dependentRequired format title \
    description default examples deprecated readOnly writeOnly contentEncoding \
    contentMediaType contentSchema";
const NOT_IN_DRAFT_07: &str = "prefixItems unevaluatedItems unevaluatedProperties $dynamicRef \
    dependentRequired dependentSchemas minContains maxContains";

pub(super) fn among(names: &str, name: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

pub fn compile(root: &Value) -> Schema {
    let mut compiler = Compiler::default();
    compiler.resources.push((uri::NAMELESS.to_owned(), root));
    compiler.index(root, Scope::default());
    compiler.node(root, String::new());
    while let Some((id, value)) = compiler.pending.pop() {
        compiler.current = id;
        compiler.schema.nodes[id] = compiler.build(value);
    }
    compiler.refuse_loops();
    compiler.schema
}

#[derive(Clone, Copy, Default)]
struct Scope {
    resource: usize,
    draft_07: bool,
}

#[derive(Default)]
struct Compiler<'a> {
    schema: Schema,
    resources: Vec<(String, &'a Value)>,
    anchors: HashMap<(usize, String), &'a Value>,
    scopes: HashMap<*const Value, Scope>,
    ids: HashMap<*const Value, NodeId>,
    /// Each node's JSON pointer, for messages.
    places: Vec<String>,
    /// A work list, so that a long chain of `$ref`s needs no deep stack.
    pending: Vec<(NodeId, &'a Value)>,
    current: NodeId,
}

impl<'a> Compiler<'a> {
    /// Finds every `$id` and anchor, since a reference may point ahead.
    fn index(&mut self, value: &'a Value, mut scope: Scope) {
        if let Some(dialect) = value["$schema"].as_str() {
            match dialect.split_once("://").map(|(_, rest)| rest.trim_end_matches('#')) {
                Some("json-schema.org/draft/2020-12/schema") => scope.draft_07 = false,
                Some("json-schema.org/draft-07/schema") => scope.draft_07 = true,
                _ => self
                    .schema
                    .errors
                    .push(format!("unknown dialect {dialect}; remove $schema, or name 2020-12 or draft-07")),
            }
        }
        let only_a_ref = scope.draft_07 && value.get("$ref").is_some();
        let mut anchors = vec![value["$anchor"].as_str(), value["$dynamicAnchor"].as_str()];
        if let Some(id) = value["$id"].as_str().filter(|_| !only_a_ref) {
            let (address, anchor) = id.split_once('#').unwrap_or((id, ""));
            anchors.push(Some(anchor).filter(|anchor| !anchor.is_empty()));
            if !address.is_empty() {
                let address = uri::resolve(&self.resources[scope.resource].0, address);
                scope.resource = self.resources.len();
                self.resources.push((address, value));
            }
        }
        for anchor in anchors.into_iter().flatten() {
            self.anchors.insert((scope.resource, anchor.to_owned()), value);
        }
        self.scopes.insert(value, scope);
        for (keyword, held) in value.as_object().into_iter().flatten() {
            match held {
                Value::Object(named) if among(HOLD_NAMED_SCHEMAS, keyword) => {
                    named.values().for_each(|inner| self.index(inner, scope));
                }
                Value::Array(list) if among(HOLD_SCHEMAS, keyword) => {
                    list.iter().for_each(|inner| self.index(inner, scope));
                }
                Value::Object(_) if among(HOLD_SCHEMAS, keyword) => self.index(held, scope),
                _ => {}
            }
        }
    }

    fn node(&mut self, value: &'a Value, place: String) -> NodeId {
        *self.ids.entry(value).or_insert_with(|| {
            self.pending.push((self.places.len(), value));
            self.places.push(place);
            self.schema.nodes.push(Node::default());
            self.places.len() - 1
        })
    }

    fn child(&mut self, value: &'a Value, path: &str) -> NodeId {
        self.node(value, format!("{}/{path}", self.places[self.current]))
    }

    fn placed(&self, text: &str) -> String {
        format!("at #{}, {text}", self.places[self.current])
    }

    fn refuse(&mut self, cause: &str) {
        self.schema.errors.push(self.placed(cause));
    }

    fn overlook(&mut self, oversight: &str) {
        self.schema.ignored.push(self.placed(oversight));
    }

    fn build(&mut self, value: &'a Value) -> Node {
        let scope = self.scopes.get(&(value as *const _)).copied().unwrap_or_default();
        let mut node = Node { resource: scope.resource, ..Node::default() };
        match value {
            Value::Bool(true) | Value::Null => {}
            Value::Bool(false) => node.rules.push(Rule::Never),
            Value::Object(members) => {
                let keywords = self.keywords(members, scope);
                self.assertions(&keywords, &mut node.rules);
                self.array_rules(&keywords, &mut node.rules);
                self.object_rules(&keywords, &mut node.rules);
                self.applicators(&keywords, scope, &mut node.rules);
                node.unevaluated_members = self.one(&keywords, "unevaluatedProperties");
                node.unevaluated_items = self.one(&keywords, "unevaluatedItems");
            }
            _ => self.refuse("a schema must be an object, such as {\"type\":\"string\"}"),
        }
        node
    }

    /// The members that are keywords here.
    fn keywords(&mut self, members: &'a Map<String, Value>, scope: Scope) -> Keywords<'a> {
        let known = [SIZES, HOLD_SCHEMAS, HOLD_NAMED_SCHEMAS, OTHER_KEYWORDS];
        let known = || known.iter().flat_map(|names| names.split(' '));
        let only_a_ref = scope.draft_07 && members.contains_key("$ref");
        let mut keywords = HashMap::new();
        for (name, value) in members {
            if !known().any(|keyword| keyword == name) {
                let longer = ["minimum", "maximum"].into_iter().find(|keyword| keyword[..3] == *name);
                if let Some(meant) = longer.or_else(|| text::nearest(name, known())) {
                    self.overlook(&format!("{name} is not a keyword; write {meant}"));
                }
            } else if scope.draft_07 && among(NOT_IN_DRAFT_07, name) {
                self.overlook(&format!("draft-07 ignores {name}; remove $schema"));
            } else if (!only_a_ref || name == "$ref") && (!value.is_null() || name == "const") {
                keywords.insert(name.as_str(), value);
            }
        }
        keywords
    }

    fn assertions(&mut self, keywords: &Keywords<'a>, rules: &mut Vec<Rule>) {
        if let Some(&declared) = keywords.get("type") {
            match strings(json::as_list(declared)).filter(|names| !names.is_empty()) {
                Some(names) => {
                    for name in names.iter().filter(|name| !among(TYPES, name)) {
                        self.overlook(&format!("no value has type {name}; use one of {TYPES}"));
                    }
                    let wanted = names.join(" or ").into();
                    rules.push(Rule::Type(names, wanted));
                }
                None => self.overlook("type is ignored; give a name or a list of names"),
            }
        }
        let constant = keywords.get("const").map(|value| std::slice::from_ref(*value));
        for members in [self.list(keywords, "enum"), constant].into_iter().flatten() {
            rules.push(Rule::Enum(Choices {
                strings: members.iter().filter_map(Value::as_str).map(Into::into).collect(),
                numbers: members.iter().filter_map(Decimal::of).collect(),
                others: members.iter().filter(|member| !member.is_string() && !member.is_number()).cloned().collect(),
                listing: text::listing(members.iter().map(json::plain)).into(),
            }));
        }
        for relation in &RELATIONS {
            if let Some((limit, text)) = self.number(keywords, relation.keyword) {
                rules.push(Rule::Bound(relation, limit, text));
            }
        }
        match self.number(keywords, "multipleOf") {
            Some((step, text)) if step.can_divide() => rules.push(Rule::MultipleOf(step, text)),
            Some(_) => self.refuse("multipleOf must be above 0, with at most 37 digits"),
            None => {}
        }
        for keyword in SIZES.split(' ') {
            rules.extend(self.count(keywords, keyword).map(|limit| Rule::Size(keyword, limit)));
        }
        match keywords.get("pattern") {
            Some(Value::String(source)) => rules.extend(self.pattern(source).map(Rule::Pattern)),
            Some(_) => self.refuse("pattern must be a string"),
            None => {}
        }
    }

    fn array_rules(&mut self, keywords: &Keywords<'a>, rules: &mut Vec<Rule>) {
        // A list under `items` can only mean a tuple, whatever the dialect.
        let (prefix, rest) = match keywords.get("items") {
            Some(Value::Array(_)) => ("items", "additionalItems"),
            _ => ("prefixItems", "items"),
        };
        let (prefix, rest) = (self.many(keywords, prefix), self.one(keywords, rest));
        if prefix.is_some() || rest.is_some() {
            rules.push(Rule::Items(prefix.unwrap_or_default(), rest));
        }
        if let Some(wanted) = self.one(keywords, "contains") {
            let least = self.count(keywords, "minContains").unwrap_or(1);
            let most = self.count(keywords, "maxContains").unwrap_or(usize::MAX);
            rules.push(Rule::Contains(wanted, least, most));
        }
        match keywords.get("uniqueItems") {
            Some(Value::Bool(true)) => rules.push(Rule::Unique),
            Some(Value::Bool(false)) | None => {}
            Some(_) => self.refuse("uniqueItems must be true or false"),
        }
    }

    fn object_rules(&mut self, keywords: &Keywords<'a>, rules: &mut Vec<Rule>) {
        if keywords.get("required").is_some_and(|value| value.is_boolean()) {
            self.overlook("required is ignored; list the name under the object's required");
        } else if let Some(names) = self.list(keywords, "required") {
            rules.extend(self.required(names, None));
        }
        for keyword in ["dependencies", "dependentRequired", "dependentSchemas"] {
            for (name, demand) in self.named(keywords, keyword) {
                rules.extend(match demand {
                    Value::Array(names) => self.required(names, Some(name.clone())),
                    _ => {
                        let node = self.child(demand, &format!("{keyword}/{name}"));
                        Some(Rule::Dependent(name.clone(), node))
                    }
                });
            }
        }
        let (mut named, mut patterned, mut allowed) = (HashMap::new(), Vec::new(), Vec::new());
        for (name, inner) in self.named(keywords, "properties") {
            named.insert(name.clone(), self.child(inner, &format!("properties/{name}")));
            allowed.extend((inner != false).then(|| name.clone()));
        }
        allowed.sort();
        for (source, inner) in self.named(keywords, "patternProperties") {
            let node = self.child(inner, &format!("patternProperties/{source}"));
            patterned.extend(self.pattern(source).map(|pattern| (pattern, node)));
            allowed.extend((inner != false).then(|| format!("names that match {source}")));
        }
        let other = self.one(keywords, "additionalProperties");
        if other.is_some() || !named.is_empty() || !patterned.is_empty() {
            let listing = text::listing(allowed.iter());
            rules.push(Rule::Members(Members { named, patterned, other, listing }));
        }
        rules.extend(self.one(keywords, "propertyNames").map(Rule::Names));
    }

    fn applicators(&mut self, keywords: &Keywords<'a>, scope: Scope, rules: &mut Vec<Rule>) {
        for keyword in ["$ref", "$dynamicRef"] {
            let Some(reference) = keywords.get(keyword) else { continue };
            let reference = json::plain(reference);
            let Some((target, anchor)) = self.resolve(&reference, scope) else {
                self.refuse(&format!(
                    "{keyword} {reference} does not resolve; define it in this schema, \
                     as nothing is fetched"
                ));
                continue;
            };
            let node = self.node(target, reference.trim_start_matches('#').to_owned());
            if keyword == "$dynamicRef" && target["$dynamicAnchor"] == anchor {
                self.compile_dynamic_anchors(&anchor);
                rules.push(Rule::DynamicRef(anchor, node));
            } else {
                rules.push(Rule::Ref(node));
            }
        }
        rules.extend(self.many(keywords, "allOf").into_iter().flatten().map(Rule::Also));
        rules.extend(self.many(keywords, "anyOf").map(Rule::AnyOf));
        rules.extend(self.many(keywords, "oneOf").map(Rule::OneOf));
        if let Some(node) = self.one(keywords, "not") {
            rules.push(Rule::Not(node, json::brief(keywords["not"])));
        }
        if let Some(node) = self.one(keywords, "if") {
            rules.push(Rule::If(node, self.one(keywords, "then"), self.one(keywords, "else")));
        }
    }

    /// Returns the schema referred to, and the reference's fragment.
    fn resolve(&mut self, reference: &str, scope: Scope) -> Option<(&'a Value, String)> {
        let (address, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let mut resource = scope.resource;
        if !address.is_empty() {
            let address = uri::resolve(&self.resources[resource].0, address);
            resource = self.resources.iter().position(|(known, _)| *known == address)?;
        }
        let fragment = uri::decode(fragment);
        let target = match self.anchors.get(&(resource, fragment.clone())) {
            Some(target) => target,
            None => self.resources[resource].1.pointer(&fragment)?,
        };
        // A pointer may lead under a keyword that we do not know.
        if !self.scopes.contains_key(&(target as *const _)) {
            self.index(target, Scope { resource, ..scope });
        }
        Some((target, fragment))
    }

    fn compile_dynamic_anchors(&mut self, name: &str) {
        for resource in 0..self.resources.len() {
            let key = (resource, name.to_owned());
            if let Some(&target) = self.anchors.get(&key)
                && target["$dynamicAnchor"] == name
            {
                let node = self.node(target, name.to_owned());
                self.schema.dynamic_anchors.insert(key, node);
            }
        }
    }

    /// Refuses a schema that reaches itself without stepping into the value.
    fn refuse_loops(&mut self) {
        let edges = |node: &Node| node.rules.iter().flat_map(Rule::in_place).collect();
        let mut unwalked: Vec<Vec<NodeId>> = self.schema.nodes.iter().map(edges).collect();
        let mut on_path = vec![false; unwalked.len()];
        for start in 0..unwalked.len() {
            let mut path = vec![start];
            while let Some(&node) = path.last() {
                on_path[node] = true;
                match unwalked[node].pop() {
                    Some(next) if on_path[next] => {
                        self.current = node;
                        return self.refuse("$ref makes a loop that never ends; remove a link");
                    }
                    Some(next) => path.push(next),
                    None => {
                        on_path[node] = false;
                        path.pop();
                    }
                }
            }
        }
    }

    fn one(&mut self, keywords: &Keywords<'a>, keyword: &str) -> Option<NodeId> {
        Some(self.child(keywords.get(keyword)?, keyword))
    }

    fn many(&mut self, keywords: &Keywords<'a>, keyword: &str) -> Option<Vec<NodeId>> {
        let list = self.list(keywords, keyword)?.iter().enumerate();
        // Zod writes an optional value with an alternative that nothing matches, and that explains nothing.
        let is_void = |inner: &Value| keyword == "anyOf" && *inner == serde_json::json!({"not": {}});
        let list = list.clone().filter(|(_, inner)| !is_void(inner) || list.clone().all(|(_, other)| is_void(other)));
        Some(list.map(|(at, inner)| self.child(inner, &format!("{keyword}/{at}"))).collect())
    }

    fn list(&mut self, keywords: &Keywords<'a>, keyword: &str) -> Option<&'a [Value]> {
        let list = keywords.get(keyword)?.as_array();
        if list.is_none() {
            self.refuse(&format!("{keyword} must be an array"));
        }
        list.map(Vec::as_slice)
    }

    fn named(&mut self, keywords: &Keywords<'a>, keyword: &str) -> Vec<Member<'a>> {
        match keywords.get(keyword) {
            Some(Value::Object(members)) => return members.iter().collect(),
            Some(Value::Array(list)) if list.is_empty() => {}
            Some(_) => self.refuse(&format!("{keyword} must be an object")),
            None => {}
        }
        Vec::new()
    }

    fn number(&mut self, keywords: &Keywords<'a>, keyword: &str) -> Option<(Decimal, String)> {
        let value = keywords.get(keyword)?;
        if !value.is_number() {
            self.overlook(&format!("{keyword} is ignored; make it a number"));
        }
        Some((Decimal::of(value)?, json::brief(value)))
    }

    fn count(&mut self, keywords: &Keywords<'a>, keyword: &str) -> Option<usize> {
        let count = self.number(keywords, keyword)?.0.to_count();
        if count.is_none() {
            self.refuse(&format!("{keyword} must be a whole number, 0 or more"));
        }
        count
    }

    fn required(&mut self, names: &[Value], trigger: Option<String>) -> Option<Rule> {
        let names = strings(names);
        if names.is_none() {
            self.refuse("required names must be strings");
        }
        Some(Rule::Required(names?, trigger))
    }

    fn pattern(&mut self, source: &str) -> Option<Rc<Pattern>> {
        let shown = text::clip(source, 200);
        Pattern::compile(source)
            .map_err(|cause| self.refuse(&format!("pattern {shown} does not compile: {cause}")))
            .map(Rc::new)
            .ok()
    }
}

type Keywords<'a> = HashMap<&'a str, &'a Value>;
type Member<'a> = (&'a String, &'a Value);

fn strings(values: &[Value]) -> Option<Vec<String>> {
    values.iter().map(|value| value.as_str().map(Into::into)).collect()
}

impl Rule {
    /// The nodes that this rule applies to the very value that it was given.
    fn in_place(&self) -> Vec<NodeId> {
        match self {
            Rule::Also(node) | Rule::Ref(node) => vec![*node],
            Rule::Not(node, _) | Rule::Dependent(_, node) => vec![*node],
            Rule::AnyOf(nodes) | Rule::OneOf(nodes) => nodes.clone(),
            Rule::If(test, yes, no) => [Some(*test), *yes, *no].into_iter().flatten().collect(),
            _ => Vec::new(),
        }
    }
}
