//! Reads a refused value as a model most likely meant it: `null` as absent, and `"7"` as 7.
//!
//! A value that fits is never changed, nor is one that could be read in two ways.

use super::budget::{Budget, Exhausted};
use super::{NodeId, Rule, Schema, validate};
use crate::util::json;
use serde_json::{Map, Value};

/// Schemas within schemas. Far less than the validator allows, since both use the stack at once.
const MAX_DEPTH: usize = 300;

pub fn loosen(schema: &Schema, value: &mut Value, budget: Budget) -> Result<(), Exhausted> {
    Loosener { schema, budget, depth: 0, values_left: json::MAX_VALUES }.fit(0, value).map(drop)
}

struct Loosener<'a> {
    schema: &'a Schema,
    budget: Budget,
    depth: usize,
    /// What strings turn into is bounded like a request.
    values_left: usize,
}

impl Loosener<'_> {
    /// Returns whether the value fits in the end.
    fn fit(&mut self, node: NodeId, value: &mut Value) -> Result<bool, Exhausted> {
        if self.fits(node, value)? {
            return Ok(true);
        }
        self.depth = Some(self.depth + 1).filter(|depth| *depth <= MAX_DEPTH).ok_or(Exhausted)?;
        let fits = match value {
            Value::String(text) => match self.parse(text)? {
                Some(mut reading) => {
                    let fits = self.fit(node, &mut reading)?;
                    // Then the diagnostic names the limit that it breaks, not its type.
                    if fits || self.wants_type_of(node, &reading) {
                        *value = reading;
                    }
                    fits
                }
                None => false,
            },
            Value::Array(_) | Value::Object(_) => {
                self.schema.nodes[node].rules.iter().try_for_each(|rule| self.apply(node, rule, value))?;
                self.fits(node, value)?
            }
            _ => false,
        };
        self.depth -= 1;
        Ok(fits)
    }

    fn wants_type_of(&self, node: NodeId, reading: &Value) -> bool {
        self.schema.nodes[node].rules.iter().any(|rule| {
            matches!(rule, Rule::Type(names, _) if validate::has_type(reading, names) && !names.iter().any(|name| name == "string"))
        })
    }

    fn apply(&mut self, node: NodeId, rule: &Rule, value: &mut Value) -> Result<(), Exhausted> {
        match (rule, &mut *value) {
            (Rule::Members(rule), Value::Object(members)) => self.members(node, rule, members),
            (Rule::Items(prefix, rest), Value::Array(items)) => {
                let nodes = prefix.iter().chain(rest.iter().cycle());
                items.iter_mut().zip(nodes).try_for_each(|(item, node)| self.fit(*node, item).map(drop))
            }
            (Rule::Dependent(name, _), Value::Object(members)) if !members.contains_key(name) => Ok(()),
            (Rule::Also(node) | Rule::Ref(node) | Rule::DynamicRef(_, node) | Rule::Dependent(_, node), _) => {
                self.fit(*node, value).map(drop)
            }
            (Rule::If(test, yes, no), _) => {
                let branch = if self.fits(*test, value)? { yes } else { no };
                branch.iter().try_for_each(|node| self.fit(*node, value).map(drop))
            }
            (Rule::AnyOf(branches) | Rule::OneOf(branches), _) => self.alternatives(branches, value),
            _ => Ok(()),
        }
    }

    fn members(
        &mut self,
        node: NodeId,
        rule: &super::Members,
        members: &mut Map<String, Value>,
    ) -> Result<(), Exhausted> {
        let rules = &self.schema.nodes[node].rules;
        let is_required =
            |name| rules.iter().any(|rule| matches!(rule, Rule::Required(names, None) if names.contains(name)));
        let mut kept = Vec::new();
        for (name, member) in members.iter_mut() {
            let mut nodes = Vec::from_iter(rule.named.get(name).copied());
            for (pattern, node) in &rule.patterned {
                nodes.extend(pattern.is_match(name, &mut self.budget)?.then_some(*node));
            }
            // An unknown member stays, to be named as such.
            let is_allowed = |node: &NodeId| !matches!(self.schema.nodes[*node].rules[..], [Rule::Never]);
            nodes.extend(rule.other.filter(is_allowed).filter(|_| nodes.is_empty()));
            let fits = nodes.into_iter().try_fold(true, |all, node| Ok(self.fit(node, member)? && all))?;
            kept.push(fits || !member.is_null() || is_required(name));
        }
        let mut kept = kept.into_iter();
        members.retain(|_, _| kept.next().unwrap_or(true));
        Ok(())
    }

    fn alternatives(&mut self, branches: &[NodeId], value: &mut Value) -> Result<(), Exhausted> {
        let (mut only, mut is_ambiguous) = (None, false);
        for branch in branches {
            self.budget.spend(validate::size(value))?;
            let mut reading = value.clone();
            if self.fit(*branch, &mut reading)? {
                is_ambiguous |= only.as_ref().is_some_and(|other| *other != reading);
                only = Some(reading);
            }
        }
        only.filter(|_| !is_ambiguous).into_iter().for_each(|reading| *value = reading);
        Ok(())
    }

    fn parse(&mut self, text: &str) -> Result<Option<Value>, Exhausted> {
        self.budget.spend(10 + text.len())?;
        let Some(left) = self.values_left.checked_sub(json::count_values(text.as_bytes())) else { return Ok(None) };
        let reading = json::parse(text).ok().filter(|reading| !reading.is_string() && !reading.is_null());
        Ok(reading.inspect(|_| self.values_left = left))
    }

    fn fits(&mut self, node: NodeId, value: &Value) -> Result<bool, Exhausted> {
        validate::fits(self.schema, node, value, &mut self.budget)
    }
}
