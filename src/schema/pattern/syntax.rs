//! Parses ECMA-262 regular expressions, with Unicode semantics and jq's habits.

use crate::schema::pattern::unicode;
use crate::schema::pattern::unicode::Property;

const MAX_NESTING: usize = 200;
/// With the four other conditions, they must fit in 64 bits.
const MAX_LOOKAROUNDS: usize = 60;

pub struct Parsed {
    pub main: Ast,
    /// Whether it keeps to what every JavaScript takes with the `u` flag.
    pub is_portable: bool,
    pub sets: Vec<CharSet>,
    /// Each body, and whether it looks ahead.
    pub lookarounds: Vec<(bool, Ast)>,
}

pub enum Ast {
    Set(usize),
    Test(Condition, bool),
    Sequence(Vec<Ast>),
    Either(Vec<Ast>),
    Repeat(Box<Ast>, usize, Option<usize>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Condition {
    Start,
    End,
    LastLineEnd,
    WordEdge,
    Lookaround(usize),
}

pub struct CharSet {
    parts: Vec<Part>,
    negated: bool,
    any_case: bool,
}

enum Part {
    Range(u32, u32),
    /// The characters that have the property or, if false, lack it.
    Class(Property, bool),
}

impl CharSet {
    pub fn contains(&self, c: char) -> bool {
        let in_part = |part: &Part| match *part {
            Part::Range(low, high) => self.in_some_case(c, |c| (low..=high).contains(&c.into())),
            Part::Class(property, wanted) => self.in_some_case(c, |c| property.holds(c)) == wanted,
        };
        self.parts.iter().any(in_part) != self.negated
    }

    fn in_some_case(&self, c: char, test: impl Fn(char) -> bool) -> bool {
        test(c) || self.any_case && unicode::other_cases(c).any(test)
    }
}

pub fn parse(source: &str) -> Result<Parsed, String> {
    let mut parser =
        Parser { rest: source, any_case: false, is_portable: true, sets: Vec::new(), lookarounds: Vec::new() };
    parser.any_case = parser.eat_extension("(?i)");
    let main = parser.either(0)?;
    if !parser.rest.is_empty() {
        return Err("a ) closes nothing".into());
    }
    Ok(Parsed { main, is_portable: parser.is_portable, sets: parser.sets, lookarounds: parser.lookarounds })
}

struct Parser<'a> {
    rest: &'a str,
    any_case: bool,
    is_portable: bool,
    sets: Vec<CharSet>,
    lookarounds: Vec<(bool, Ast)>,
}

impl<'a> Parser<'a> {
    fn either(&mut self, depth: usize) -> Result<Ast, String> {
        let mut branches = Vec::new();
        loop {
            let mut parts = Vec::new();
            while !self.rest.is_empty() && !self.rest.starts_with(['|', ')']) {
                parts.push(self.term(depth)?);
            }
            branches.push(Ast::Sequence(parts));
            if !self.eat("|") {
                return Ok(if branches.len() == 1 { branches.remove(0) } else { Ast::Either(branches) });
            }
        }
    }

    fn term(&mut self, depth: usize) -> Result<Ast, String> {
        let tests = [
            ("^", Condition::Start, true),
            ("\\A", Condition::Start, true),
            ("$", Condition::End, true),
            ("\\z", Condition::End, true),
            ("\\Z", Condition::LastLineEnd, true),
            ("\\b", Condition::WordEdge, true),
            ("\\B", Condition::WordEdge, false),
        ];
        if let Some((text, condition, wanted)) = tests.iter().find(|(text, ..)| self.eat(text)) {
            self.is_portable &= !text.ends_with(['A', 'z', 'Z']);
            return Ok(Ast::Test(*condition, *wanted));
        }
        if self.quantifier().is_some() {
            return Err("a quantifier has nothing to repeat".into());
        }
        let atom = if self.eat("(") {
            self.group(depth + 1)?
        } else if self.eat("[") {
            self.bracket()?
        } else if self.eat(".") {
            self.set(vec![Part::Class(unicode::LINE_END, false)], false)
        } else {
            self.is_portable &= !self.rest.starts_with(['{', '}', ']']) && !self.rest.starts_with("\\-");
            let part = self.part()?;
            self.set(vec![part], false)
        };
        let Some((least, most)) = self.quantifier() else { return Ok(atom) };
        if most.is_some_and(|most| most < least) {
            return Err("the numbers in {} are out of order".into());
        }
        self.is_portable &= !matches!(atom, Ast::Test(..));
        // Laziness changes which match is found, not whether there is one.
        self.eat("?");
        Ok(Ast::Repeat(Box::new(atom), least, most))
    }

    fn quantifier(&mut self) -> Option<(usize, Option<usize>)> {
        let simple = [("*", 0, None), ("+", 1, None), ("?", 0, Some(1))];
        if let Some((_, least, most)) = simple.iter().find(|(text, ..)| self.eat(text)) {
            return Some((*least, *most));
        }
        let inside = self.rest.strip_prefix('{')?;
        let length = inside.find(|c: char| !c.is_ascii_digit() && c != ',')?;
        let rest = inside[length..].strip_prefix('}')?;
        let (least, most) = inside[..length].split_once(',').unwrap_or((&inside[..length], &inside[..length]));
        if least.is_empty() && most.is_empty() || most.contains(',') {
            return None;
        }
        self.rest = rest;
        self.is_portable &= !least.is_empty();
        let count = |digits: &str| (!digits.is_empty()).then(|| digits.parse().unwrap_or(usize::MAX));
        Some((count(least).unwrap_or(0), count(most)))
    }

    fn group(&mut self, depth: usize) -> Result<Ast, String> {
        if depth > MAX_NESTING {
            return Err(format!("groups nest more than {MAX_NESTING} deep"));
        }
        let kinds = [("?=", true, true), ("?!", true, false), ("?<=", false, true), ("?<!", false, false)];
        let lookaround = kinds.iter().find(|(text, ..)| self.eat(text));
        let outer_case = self.any_case;
        if lookaround.is_none() {
            if self.eat("?<") || self.eat_extension("?P<") {
                self.until('>')?;
            } else if self.eat_extension("?i:") {
                self.any_case = true;
            } else if !self.eat("?:") && self.rest.starts_with('?') {
                let opening: String = self.rest.chars().take(2).collect();
                return Err(format!("the group ({opening} is not supported"));
            }
        }
        let body = self.either(depth)?;
        self.any_case = outer_case;
        if !self.eat(")") {
            return Err("a ( is never closed".into());
        }
        let Some((_, ahead, wanted)) = lookaround else { return Ok(body) };
        if self.lookarounds.len() == MAX_LOOKAROUNDS {
            return Err(format!("it has more than {MAX_LOOKAROUNDS} lookarounds"));
        }
        self.lookarounds.push((*ahead, body));
        Ok(Ast::Test(Condition::Lookaround(self.lookarounds.len() - 1), *wanted))
    }

    fn bracket(&mut self) -> Result<Ast, String> {
        let negated = self.eat("^");
        let mut parts = Vec::new();
        while !self.eat("]") {
            let first = self.bracket_part()?;
            if self.rest.starts_with("-]") || !self.eat("-") {
                parts.push(first);
                continue;
            }
            match (first, self.bracket_part()?) {
                (Part::Range(low, _), Part::Range(high, _)) if low <= high => parts.push(Part::Range(low, high)),
                (Part::Range(..), Part::Range(..)) => {
                    return Err("a range in [] is out of order".into());
                }
                // Beside a class, as in `[\w-.]`, the dash is itself.
                (first, last) => {
                    self.is_portable = false;
                    parts.extend([first, single('-'), last]);
                }
            }
        }
        Ok(self.set(parts, negated))
    }

    fn bracket_part(&mut self) -> Result<Part, String> {
        if let Some(inside) = self.rest.strip_prefix("[:") {
            let bare = inside.strip_prefix('^').unwrap_or(inside);
            let (name, rest) = bare.split_at(bare.bytes().take_while(u8::is_ascii_alphabetic).count());
            if let Some(rest) = rest.strip_prefix(":]") {
                (self.rest, self.is_portable) = (rest, false);
                let class = unicode::posix(name).ok_or(format!("[:{name}:] is not a POSIX class"))?;
                return Ok(Part::Class(class, bare == inside));
            }
        }
        if self.eat("\\b") { Ok(single('\u{8}')) } else { self.part() }
    }

    /// One character or escape.
    fn part(&mut self) -> Result<Part, String> {
        let first = self.next().ok_or("a [ is never closed")?;
        if first != '\\' {
            return Ok(single(first));
        }
        let letter = self.next().ok_or("it ends in a backslash")?;
        let class = |property| Part::Class(property, letter.is_lowercase());
        Ok(match letter {
            'd' | 'D' => class(unicode::DIGIT),
            'w' | 'W' => class(unicode::WORD),
            's' | 'S' => class(unicode::SPACE),
            'p' | 'P' if self.eat("{") => {
                let name = self.until('}')?;
                class(unicode::property(name).ok_or(format!("the class \\{letter}{{{name}}} is not supported"))?)
            }
            't' => single('\t'),
            'n' => single('\n'),
            'v' => single('\u{b}'),
            'f' => single('\u{c}'),
            'r' => single('\r'),
            '0' if !self.rest.starts_with(|c: char| c.is_ascii_digit()) => single('\0'),
            'c' if self.rest.starts_with(|c: char| c.is_ascii_alphabetic()) => {
                single(self.next().map_or(0, u32::from) % 32)
            }
            'x' => single(self.hex(2)?),
            'u' => single(self.code_point()?),
            '1'..='9' | 'k' => {
                return Err(format!("the backreference \\{letter} is not supported"));
            }
            _ if letter.is_ascii_alphanumeric() => {
                return Err(format!("\\{letter} is not an escape"));
            }
            _ => {
                self.is_portable &= r"^$\.*+?()[]{}|/-".contains(letter);
                single(letter)
            }
        })
    }

    fn code_point(&mut self) -> Result<u32, String> {
        if self.eat("{") {
            let code = self.hex(self.rest.find('}').unwrap_or(0))?;
            self.eat("}");
            return Ok(code);
        }
        let (high, after) = (self.hex(4)?, self.rest);
        if (0xD800..0xDC00).contains(&high)
            && self.eat("\\u")
            && let Ok(low @ 0xDC00..0xE000) = self.hex(4)
        {
            return Ok(0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00));
        }
        self.rest = after;
        Ok(high)
    }

    fn hex(&mut self, length: usize) -> Result<u32, String> {
        let digits = self.rest.get(..length).filter(|digits| !digits.starts_with('+'));
        let code = digits.and_then(|digits| u32::from_str_radix(digits, 16).ok());
        let code = code.filter(|code| *code <= char::MAX.into()).ok_or("a hexadecimal escape is malformed")?;
        self.rest = &self.rest[length..];
        Ok(code)
    }

    fn set(&mut self, parts: Vec<Part>, negated: bool) -> Ast {
        self.sets.push(CharSet { parts, negated, any_case: self.any_case });
        Ast::Set(self.sets.len() - 1)
    }

    fn until(&mut self, end: char) -> Result<&'a str, String> {
        let (inside, rest) = self.rest.split_once(end).ok_or(format!("a {end} is missing"))?;
        self.rest = rest;
        Ok(inside)
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn eat_extension(&mut self, text: &str) -> bool {
        let is_there = self.eat(text);
        self.is_portable &= !is_there;
        is_there
    }

    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }
}

fn single(code: impl Into<u32> + Copy) -> Part {
    Part::Range(code.into(), code.into())
}
