//! Checks a value against a compiled schema, in bounded time and stack.
//!
//! A first pass only decides. Only if it says no does a second collect defects.

use crate::schema::budget::{Budget, Exhausted};
use crate::schema::defects::{Class, Place, Report};
use crate::schema::{Members, NodeId, Rule, Schema};
use crate::util::decimal::Decimal;
use crate::util::{json, text};
use serde_json::{Map, Value};
use std::collections::HashMap;
use std::rc::Rc;

/// Subschemas within subschemas: enough for the deepest JSON that we parse.
const MAX_DEPTH: usize = 1500;
/// What applying one subschema takes from the budget.
const NODE_COST: usize = 6;

pub enum Rejection {
    /// The diagnostic, which says what is wrong with the value.
    Invalid(String),
    /// Why there is no verdict.
    Undecided(String),
}

/// `subject` is what a diagnostic calls the value as a whole.
pub fn check(schema: &Schema, value: &Value, subject: &str) -> Result<(), Rejection> {
    check_within(Budget::for_size(size(value)), schema, value, subject).unwrap_or_else(Exhausted::rejection)
}

/// Each of the two passes gets this budget.
pub(super) fn check_within(
    budget: Budget,
    schema: &Schema,
    value: &Value,
    subject: &str,
) -> Result<Result<(), Rejection>, Exhausted> {
    if let Some(cause) = schema.errors.first() {
        return Ok(Err(Rejection::Undecided(format!("The schema cannot be enforced: {cause}."))));
    }
    let mut run = Run { schema, budget: budget.clone(), verdicts: HashMap::new(), resources: Vec::new(), report: None };
    let root = Place::Root(subject);
    if run.node(0, value, &root, None)? {
        return Ok(Ok(()));
    }
    run.budget = budget;
    Ok(Err(Rejection::Invalid(run.explain(0, value, &root)?.wording())))
}

pub(super) fn fits(schema: &Schema, node: NodeId, value: &Value, budget: &mut Budget) -> Verdict {
    let mut run = Run { schema, budget: budget.clone(), verdicts: HashMap::new(), resources: Vec::new(), report: None };
    let verdict = run.node(node, value, &Place::Root(""), None);
    *budget = run.budget;
    verdict
}

impl Exhausted {
    pub(super) fn rejection(self) -> Result<(), Rejection> {
        Err(Rejection::Undecided("The check needs more work than its limit allows.".into()))
    }
}

pub(super) fn size(value: &Value) -> usize {
    16 + match value {
        Value::String(text) => text.len(),
        Value::Number(number) => number.as_str().len(),
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(members) => members.iter().map(|(key, v)| key.len() + size(v)).sum(),
        _ => 0,
    }
}

type Verdict = Result<bool, Exhausted>;
/// Which members or items some rule has looked at, if `unevaluated*` will ask.
type Seen<'a> = Option<&'a mut [bool]>;

/// A verdict and, once somebody has asked, its explanation.
type Remembered = (bool, Option<Rc<Report>>);

struct Run<'a> {
    schema: &'a Schema,
    budget: Budget,
    /// What each `$ref` said of each value, or recursive alternatives would multiply.
    verdicts: HashMap<(NodeId, *const Value), Remembered>,
    /// The resource of each node being applied: the dynamic scope.
    resources: Vec<usize>,
    /// Present while defects are wanted.
    report: Option<Report>,
}

impl Run<'_> {
    fn node(&mut self, id: NodeId, value: &Value, at: &Place, seen: Seen) -> Verdict {
        self.budget.spend(NODE_COST)?;
        if self.resources.len() == MAX_DEPTH {
            return Err(Exhausted);
        }
        self.resources.push(self.schema.nodes[id].resource);
        let verdict = self.rules(id, value, at, seen);
        self.resources.pop();
        verdict
    }

    fn rules(&mut self, id: NodeId, value: &Value, at: &Place, outer: Seen) -> Verdict {
        let node = &self.schema.nodes[id];
        let (unevaluated, length) = match value {
            Value::Object(members) => (node.unevaluated_members, members.len()),
            Value::Array(items) => (node.unevaluated_items, items.len()),
            _ => (None, 0),
        };
        let mut seen = (unevaluated.is_some() || outer.is_some()).then(|| vec![false; length]);
        self.budget.spend(seen.as_ref().map_or(0, Vec::len))?;
        let mut valid = true;
        for rule in &node.rules {
            valid &= self.rule(rule, value, at, seen.as_deref_mut())?;
            // After a wrong type, other complaints are noise.
            if !valid && (self.report.is_none() || matches!(rule, Rule::Type(..))) {
                return Ok(false);
            }
        }
        if let (Some(rest), Some(seen)) = (unevaluated, &mut seen) {
            let fresh = |index: &usize| !seen[*index];
            valid &= match value {
                Value::Object(members) => {
                    let members = members.iter().enumerate().filter(|(index, _)| fresh(index));
                    self.all(members, |run, (_, (name, member))| {
                        run.member(rest, member, &Place::Member(at, name), None)
                    })?
                }
                _ => self.all((0..length).filter(fresh), |run, index| {
                    run.node(rest, &value[index], &Place::Item(at, index), None)
                })?,
            };
            seen.fill(true);
        }
        // While explaining, what failed was still looked at, and is not also unknown.
        if let (Some(outer), Some(seen), true) = (outer, seen, valid || self.report.is_some()) {
            outer.iter_mut().zip(seen).for_each(|(outer, seen)| *outer |= seen);
        }
        Ok(valid)
    }

    fn rule(&mut self, rule: &Rule, value: &Value, at: &Place, mut seen: Seen) -> Verdict {
        match (rule, value) {
            (Rule::Items(prefix, rest), Value::Array(items)) => {
                let nodes = prefix.iter().chain(rest.iter().cycle());
                self.all(items.iter().zip(nodes).enumerate(), |run, (index, (item, node))| {
                    mark(&mut seen, index);
                    run.node(*node, item, &Place::Item(at, index), None)
                })
            }
            (&Rule::Contains(node, least, most), Value::Array(items)) => {
                let mut found = 0;
                for (index, item) in items.iter().enumerate() {
                    if self.decide(node, item, at, None)? {
                        mark(&mut seen, index);
                        found += 1;
                    }
                }
                Ok(self.require((least..=most).contains(&found), Class::Content, at, || {
                    let (bound, limit) = if found < least { ("least", least) } else { ("most", most) };
                    format!("{at} has {found} item(s) that match contains; it needs at {bound} {limit}")
                }))
            }
            (Rule::Members(rule), Value::Object(members)) => self.members(rule, members, at, seen),
            (Rule::Names(node), Value::Object(members)) => {
                self.all(members.keys(), |run, name| run.name(*node, name, at))
            }
            (Rule::Dependent(name, node), Value::Object(members)) if members.contains_key(name) => {
                self.node(*node, value, at, seen)
            }
            (Rule::Also(node), _) => self.node(*node, value, at, seen),
            (Rule::Ref(node), _) => self.reference(*node, value, at, seen),
            (Rule::DynamicRef(anchor, fallback), _) => {
                self.budget.spend(self.resources.len())?;
                let anchors = &self.schema.dynamic_anchors;
                let mut scope = self.resources.iter();
                let outermost = scope.find_map(|id| anchors.get(&(*id, anchor.clone())));
                self.node(*outermost.unwrap_or(fallback), value, at, seen)
            }
            (Rule::AnyOf(branches) | Rule::OneOf(branches), _) => {
                self.alternatives(branches, matches!(rule, Rule::OneOf(_)), value, at, seen)
            }
            (Rule::Not(node, text), _) => {
                let matched = self.decide(*node, value, at, None)?;
                Ok(self.require(!matched, Class::Excluded, at, || {
                    format!("{at}={} must not match {text}", json::brief(value))
                }))
            }
            (Rule::If(test, yes, no), _) => {
                let holds = self.decide(*test, value, at, seen.as_deref_mut())?;
                let branch = if holds { yes } else { no };
                branch.map_or(Ok(true), |node| self.node(node, value, at, seen))
            }
            _ => self.assertion(rule, value, at),
        }
    }

    /// The rules that need no subschema. Kept out of the recursion's stack frames.
    #[inline(never)]
    fn assertion(&mut self, rule: &Rule, value: &Value, at: &Place) -> Verdict {
        let shown = || format!("{at}={}", json::brief(value));
        self.budget.spend(1 + value.as_number().map_or(0, |number| number.as_str().len()))?;
        Ok(match (rule, value) {
            (Rule::Never, _) => self.require(false, Class::Excluded, at, || format!("{} is not allowed", shown())),
            (Rule::Type(names, wanted), _) => {
                has_type(value, names) || self.fail(|report| report.wrong_type(at, wanted, value))
            }
            (Rule::Enum(choices), _) => {
                let listed = match value {
                    Value::String(text) => {
                        self.budget.spend(text.len() / 16)?;
                        choices.strings.contains(text)
                    }
                    Value::Number(number) => choices.numbers.contains(&Decimal::parse(number.as_str())),
                    _ => {
                        self.budget.spend(choices.others.len())?;
                        choices.others.iter().any(|choice| json::equal(choice, value))
                    }
                };
                listed || self.fail(|report| report.not_listed(at, &choices.listing, value))
            }
            (Rule::Bound(relation, limit, text), Value::Number(number)) => {
                let holds = (relation.holds)(Decimal::parse(number.as_str()).cmp(limit));
                self.require(holds, Class::Range, at, || {
                    format!("{} {} {} {text}", shown(), relation.broken_as, relation.keyword)
                })
            }
            (Rule::MultipleOf(step, text), Value::Number(number)) => {
                let holds = Decimal::parse(number.as_str()).is_multiple_of(step);
                self.require(holds, Class::Content, at, || format!("{} is not a multiple of {text}", shown()))
            }
            (&Rule::Size(keyword, limit), _) => {
                let (size, unit) = match (keyword.split_at(3).1, value) {
                    ("Length", Value::String(text)) => {
                        self.budget.spend(text.len() / 64)?;
                        (text.chars().count(), "character(s)")
                    }
                    ("Items", Value::Array(items)) => (items.len(), "item(s)"),
                    ("Properties", Value::Object(members)) => (members.len(), "member(s)"),
                    _ => return Ok(true),
                };
                let holds = if keyword.starts_with("min") { size >= limit } else { size <= limit };
                self.require(holds, Class::Size, at, || {
                    let side = if size < limit { "below" } else { "above" };
                    format!("{at} has {size} {unit}, {side} {keyword} {limit}")
                })
            }
            (Rule::Pattern(pattern), Value::String(text)) => {
                let holds = pattern.is_match(text, &mut self.budget)?;
                self.require(holds, Class::Pattern, at, || {
                    let source = text::clip(&pattern.source, 1000);
                    format!("{} does not match pattern {source}", shown())
                })
            }
            (Rule::Unique, Value::Array(items)) => {
                self.budget.spend(size(value))?;
                let mut firsts = HashMap::with_capacity(items.len());
                self.all(items.iter().enumerate(), |run, (index, item)| {
                    let first = *firsts.entry(json::ByValue(item)).or_insert(index);
                    let place = Place::Item(at, index);
                    Ok(run.require(first == index, Class::Repeat, &place, || {
                        format!("{place}={} repeats {}", json::brief(item), Place::Item(at, first))
                    }))
                })?
            }
            (Rule::Required(names, trigger), Value::Object(members))
                if trigger.as_ref().is_none_or(|name| members.contains_key(name)) =>
            {
                self.budget.spend(2 * names.len())?;
                self.all(names, |run, name| {
                    Ok(run.require(members.contains_key(name), Class::Missing, at, || {
                        let name = Place::Member(at, name);
                        match trigger {
                            Some(by) => {
                                format!("{name} (needed with {})", Place::Member(at, by))
                            }
                            None => name.to_string(),
                        }
                    }))
                })?
            }
            _ => true,
        })
    }

    fn members(&mut self, rule: &Members, members: &Map<String, Value>, at: &Place, mut seen: Seen) -> Verdict {
        self.all(members.iter().enumerate(), |run, (index, (name, member))| {
            run.budget.spend(3 + name.len() / 16)?;
            let mut patterned = Vec::new();
            for (pattern, node) in &rule.patterned {
                patterned.extend(pattern.is_match(name, &mut run.budget)?.then_some(*node));
            }
            let named = rule.named.get(name).copied();
            let other = rule.other.filter(|_| named.is_none() && patterned.is_empty());
            run.all(named.into_iter().chain(patterned).chain(other), |run, node| {
                mark(&mut seen, index);
                run.member(node, member, &Place::Member(at, name), Some(&rule.listing))
            })
        })
    }

    /// A member that no value could satisfy is reported as unknown.
    fn member(&mut self, node: NodeId, value: &Value, at: &Place, allowed: Option<&str>) -> Verdict {
        match self.schema.nodes[node].rules[..] {
            [Rule::Never] => Ok(self.fail(|report| report.unknown(at, allowed))),
            _ => self.node(node, value, at, None),
        }
    }

    fn name(&mut self, node: NodeId, name: &str, at: &Place) -> Verdict {
        self.budget.spend(name.len() / 16)?;
        // The name is a temporary, whose address the next name will reuse.
        let verdicts = std::mem::take(&mut self.verdicts);
        let verdict = self.node(node, &name.into(), &Place::Name(at, name), None);
        self.verdicts = verdicts;
        verdict
    }

    fn reference(&mut self, node: NodeId, value: &Value, at: &Place, seen: Seen) -> Verdict {
        if seen.is_some() || !self.schema.dynamic_anchors.is_empty() {
            return self.node(node, value, at, seen);
        }
        let key = (node, value as *const Value);
        let (valid, explained) = match self.verdicts.get(&key) {
            Some(known) => known.clone(),
            None => {
                let before = self.budget.left();
                let valid = self.decide(node, value, at, None)?;
                // A cheap verdict is cheaper to reach again than to keep.
                if before - self.budget.left() > 8 * NODE_COST {
                    self.verdicts.insert(key, (valid, None));
                }
                (valid, None)
            }
        };
        if valid || self.report.is_none() {
            return Ok(valid);
        }
        let explained = match explained {
            Some(report) => report,
            None => Rc::new(self.explain(node, value, at)?),
        };
        if let Some(known) = self.verdicts.get_mut(&key) {
            known.1 = Some(explained.clone());
        }
        self.budget.spend(explained.weight())?;
        Ok(self.fail(|report| report.absorb(&explained)))
    }

    fn alternatives(
        &mut self,
        branches: &[NodeId],
        only_one: bool,
        value: &Value,
        at: &Place,
        mut seen: Seen,
    ) -> Verdict {
        let mut matches = 0;
        for branch in branches {
            matches += usize::from(self.decide(*branch, value, at, seen.as_deref_mut())?);
            if matches > 0 && !only_one && seen.is_none() {
                break;
            }
        }
        if matches > 0 || self.report.is_none() {
            return Ok(self.require(matches == 1 || matches > 1 && !only_one, Class::Excluded, at, || {
                let value = json::brief(value);
                format!("{at}={value} matches {matches} alternatives of oneOf; exactly one must match")
            }));
        }
        if let Some(seen) = seen {
            seen.fill(true);
        }
        let reports = branches.iter().map(|branch| self.explain(*branch, value, at));
        let reports = reports.collect::<Result<Vec<_>, _>>()?;
        Ok(self.fail(|report| report.no_alternative(at, value, &reports)))
    }

    /// Applies a node whose failure is not in itself a defect.
    fn decide(&mut self, node: NodeId, value: &Value, at: &Place, seen: Seen) -> Verdict {
        let report = self.report.take();
        let verdict = self.node(node, value, at, seen);
        self.report = report;
        verdict
    }

    fn explain(&mut self, node: NodeId, value: &Value, at: &Place) -> Result<Report, Exhausted> {
        self.budget.spend(10 * NODE_COST)?;
        let outer = self.report.replace(Report::default());
        self.node(node, value, at, None)?;
        Ok(std::mem::replace(&mut self.report, outer).unwrap_or_default())
    }

    /// Whether every item passes. Stops at a failure unless defects are wanted.
    fn all<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut passes: impl FnMut(&mut Self, T) -> Verdict,
    ) -> Verdict {
        let mut valid = true;
        for item in items {
            valid &= passes(self, item)?;
            if !valid && self.report.is_none() {
                break;
            }
        }
        Ok(valid)
    }

    fn require(&mut self, holds: bool, class: Class, at: &Place, entry: impl FnOnce() -> String) -> bool {
        holds || self.fail(|report| report.add(class, at, entry))
    }

    fn fail(&mut self, record: impl FnOnce(&mut Report)) -> bool {
        if let Some(report) = &mut self.report {
            let before = report.weight();
            record(report);
            self.budget.owe(report.weight().saturating_sub(before));
        }
        false
    }
}

fn mark(seen: &mut Seen, index: usize) {
    if let Some(seen) = seen {
        seen[index] = true;
    }
}

pub(super) fn has_type(value: &Value, names: &[String]) -> bool {
    let actual = json::type_name(value);
    names.iter().any(|name| name == actual || name == "integer" && json::is_whole(value))
}
