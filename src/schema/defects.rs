//! Ranks what is wrong with a value, and words it for a model that will try again.
//!
//! Only the most fundamental class of defect is reported, and only briefly.

use crate::util::{json, text};
use serde_json::Value;
use std::fmt;
use std::rc::Rc;

const MOST_KEPT: usize = 100;
const MOST_SHOWN: usize = 20;

/// Most fundamental first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Missing,
    Unknown,
    Type,
    Pattern,
    Range,
    Item,
    Enum,
    Size,
    Repeat,
    Content,
    Excluded,
}

/// Where a value is. Shown as `files[2].path`.
pub enum Place<'a> {
    Root(&'a str),
    Member(&'a Place<'a>, &'a str),
    Item(&'a Place<'a>, usize),
    /// A member's name, rather than its value.
    Name(&'a Place<'a>, &'a str),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Member(String),
    Item(usize),
}

#[derive(Clone, PartialEq)]
struct Defect {
    path: Vec<Step>,
    entry: String,
    /// A sentence to follow the list of entries.
    hint: Option<String>,
}

#[derive(Default)]
pub struct Report {
    class: Option<Class>,
    /// The first defects of `class`, and how many more it has.
    kept: Vec<Defect>,
    more: usize,
    /// The defects of all classes.
    total: usize,
    /// The outermost value of a wrong type: its depth, and the types wanted.
    mistyped: Option<(usize, Rc<str>)>,
    /// The outermost value outside its `enum`: its path, and the members.
    unlisted: Option<(Vec<Step>, Rc<str>)>,
}

impl Report {
    pub fn add(&mut self, class: Class, at: &Place, entry: impl FnOnce() -> String) {
        self.record(class, || Defect { path: at.path(), entry: entry(), hint: None });
    }

    pub fn unknown(&mut self, at: &Place, allowed: Option<&str>) {
        self.record(Class::Unknown, || {
            let hint = allowed.map(|allowed| match at {
                Place::Member(Place::Root(_), _) => format!("Allowed parameters: {allowed}."),
                _ => {
                    format!("Allowed parameters: {allowed} (in {}).", at.parent().unwrap_or(at))
                }
            });
            Defect { path: at.path(), entry: at.to_string(), hint }
        });
    }

    pub fn wrong_type(&mut self, at: &Place, wanted: &Rc<str>, value: &Value) {
        self.note_mistyped(at.depth(), wanted);
        let class = if let Place::Item(..) = at { Class::Item } else { Class::Type };
        self.add(class, at, || {
            let fraction = value.is_number() && wanted.split(" or ").any(|name| name == "integer");
            let actual = if fraction { "number (non-integer)" } else { json::type_name(value) };
            format!("{at} expected {wanted}, got {actual} ({})", json::brief(value))
        });
    }

    pub fn not_listed(&mut self, at: &Place, allowed: &Rc<str>, value: &Value) {
        if self.unlisted.as_ref().is_none_or(|(path, _)| at.depth() < path.len()) {
            self.unlisted = Some((at.path(), allowed.clone()));
        }
        let class = if let Place::Item(..) = at { Class::Item } else { Class::Enum };
        self.add(class, at, || match value {
            _ if class == Class::Item => {
                format!("{at}={} (allowed: {allowed})", json::brief(value))
            }
            Value::String(raw) => {
                format!("{at}=\"{}\" (allowed: {allowed})", text::clip(raw, json::BRIEF))
            }
            _ => format!("{at}=\"{}\" (allowed: {allowed})", json::brief(value)),
        });
    }

    /// Explains why no branch of an `anyOf` or `oneOf` matched, given each one's report.
    pub fn no_alternative(&mut self, at: &Place, value: &Value, branches: &[Report]) {
        let depth = at.depth();
        let wanted = |branch: &Report| branch.mistyped.clone().filter(|(d, _)| *d == depth);
        let fitting: Vec<_> = branches.iter().filter(|branch| wanted(branch).is_none()).collect();
        // A wrong tag, such as `kind`, says more than any number of missing members.
        let tag = |branch: &Report| branch.unlisted.clone().filter(|(path, _)| path.len() <= depth + 1);
        let Some(closest) = fitting.iter().min_by_key(|branch| (tag(branch).is_some(), branch.total)) else {
            let wanted: Vec<_> = branches.iter().filter_map(wanted).collect();
            let names = distinct(wanted.iter().flat_map(|(_, names)| names.split(" or ")), usize::MAX);
            return self.wrong_type(at, &names.join(" or ").into(), value);
        };
        let tags: Vec<_> = fitting.iter().filter_map(|branch| tag(branch)).collect();
        if tags.len() == fitting.len() && tags.iter().all(|(path, _)| *path == tags[0].0) {
            let allowed = distinct(tags.iter().map(|(_, allowed)| &**allowed), 200);
            let allowed = text::listing(allowed.iter()).into();
            match tags[0].0.get(depth) {
                None => return self.not_listed(at, &allowed, value),
                Some(Step::Member(name)) if value.get(name).is_some() => {
                    return self.not_listed(&Place::Member(at, name), &allowed, &value[name]);
                }
                Some(_) => {}
            }
        }
        let hint = format!("That is for the closest of {} alternatives for {at}.", branches.len());
        self.merge(closest, (fitting.len() > 1).then_some(&hint));
    }

    pub fn absorb(&mut self, other: &Report) {
        self.merge(other, None);
    }

    /// What it costs to build or copy this report, in budget steps.
    pub fn weight(&self) -> usize {
        100 * self.kept.len()
    }

    pub fn wording(mut self) -> String {
        let (heading, separator) = match self.class {
            Some(Class::Missing) => ("Missing required parameter(s)", ", "),
            Some(Class::Unknown) => ("Unknown parameter(s)", ", "),
            Some(Class::Type) => ("Invalid type(s)", "; "),
            Some(Class::Range) => ("Out-of-range value(s)", "; "),
            Some(Class::Item) => ("Invalid array item(s)", "; "),
            Some(Class::Size) => ("Invalid length(s)", "; "),
            Some(Class::Repeat) => ("Duplicate array item(s)", "; "),
            _ => ("Invalid value(s)", "; "),
        };
        self.kept.sort_by(|a, b| a.path.cmp(&b.path));
        let mut length = 0;
        let has_room = |defect: &&Defect| {
            let fits = length < 2000;
            length += defect.entry.len();
            fits
        };
        let shown: Vec<_> = self.kept.iter().take(MOST_SHOWN).take_while(has_room).collect();
        let entries: Vec<_> = shown.iter().map(|defect| defect.entry.as_str()).collect();
        let mut text = format!("{heading}: {}", entries.join(separator));
        match self.more.saturating_add(self.kept.len() - shown.len()) {
            0 => text += ".",
            more => text += &format!("{separator}and {more} more."),
        }
        for hint in distinct(shown.iter().filter_map(|defect| defect.hint.as_deref()), 3) {
            text = text + " " + hint;
        }
        text
    }

    fn merge(&mut self, other: &Report, hint: Option<&String>) {
        let Some(class) = other.class else { return };
        for defect in &other.kept {
            self.record(class, || Defect { hint: defect.hint.as_ref().or(hint).cloned(), ..defect.clone() });
        }
        self.total = self.total.saturating_add(other.total - other.kept.len());
        if self.class == other.class {
            self.more = self.more.saturating_add(other.more);
        }
        if let Some((depth, wanted)) = &other.mistyped {
            self.note_mistyped(*depth, wanted);
        }
        let both = [self.unlisted.take(), other.unlisted.clone()];
        self.unlisted = both.into_iter().flatten().min_by_key(|(path, _)| path.len());
    }

    fn note_mistyped(&mut self, depth: usize, wanted: &Rc<str>) {
        if self.mistyped.as_ref().is_none_or(|(outermost, _)| depth < *outermost) {
            self.mistyped = Some((depth, wanted.clone()));
        }
    }

    fn record(&mut self, class: Class, defect: impl FnOnce() -> Defect) {
        self.total = self.total.saturating_add(1);
        if self.class.is_none_or(|reported| class < reported) {
            (self.class, self.kept, self.more) = (Some(class), Vec::new(), 0);
        }
        if self.class != Some(class) {
            return;
        }
        if self.kept.len() == MOST_KEPT {
            self.more = self.more.saturating_add(1);
            return;
        }
        let defect = defect();
        if !self.kept.contains(&defect) {
            self.kept.push(defect);
        }
    }
}

fn distinct<'a>(texts: impl Iterator<Item = &'a str>, most: usize) -> Vec<&'a str> {
    let mut found = std::collections::HashSet::new();
    texts.filter(|text| found.insert(*text)).take(most).collect()
}

impl Place<'_> {
    fn parent(&self) -> Option<&Place<'_>> {
        match self {
            Place::Root(_) => None,
            Place::Member(parent, _) | Place::Item(parent, _) | Place::Name(parent, _) => Some(parent),
        }
    }

    fn depth(&self) -> usize {
        self.parent().map_or(0, |parent| parent.depth() + 1)
    }

    fn path(&self) -> Vec<Step> {
        let mut path = self.parent().map(Place::path).unwrap_or_default();
        path.extend(match self {
            Place::Root(_) => None,
            Place::Member(_, name) | Place::Name(_, name) => Some(Step::Member(text::clip(name, json::BRIEF).into())),
            Place::Item(_, index) => Some(Step::Item(*index)),
        });
        path
    }
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Place::Root(subject) => out.write_str(subject),
            Place::Member(Place::Root(_), name) => out.write_str(&text::clip(name, json::BRIEF)),
            Place::Member(parent, name) => {
                write!(out, "{parent}.{}", text::clip(name, json::BRIEF))
            }
            Place::Item(parent, index) => write!(out, "{parent}[{index}]"),
            Place::Name(parent, name) => {
                write!(out, "the name of {}", Place::Member(parent, name))
            }
        }
    }
}
