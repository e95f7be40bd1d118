//! Matches a regular expression in time linear in the text.
//!
//! A pattern becomes an automaton whose sets of states are cached as they are met.
//! Each lookaround is one more automaton, run over the whole text beforehand.

mod syntax;
mod unicode;

use crate::schema::budget::{Budget, Exhausted};
use crate::schema::pattern::syntax::{Ast, CharSet, Condition};
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

const MAX_INSTRUCTIONS: usize = 500_000;
/// Words of memory in one automaton's cache, after which it starts afresh.
const MAX_CACHED: usize = 1 << 20;

pub struct Pattern {
    pub source: String,
    /// Whether JavaScript reads it too.
    pub is_portable: bool,
    sets: Vec<CharSet>,
    /// Inner ones come before those that hold them.
    lookarounds: Vec<Automaton>,
    main: Automaton,
}

impl Pattern {
    pub fn compile(source: &str) -> Result<Pattern, String> {
        let parsed = syntax::parse(source)?;
        let mut room = MAX_INSTRUCTIONS;
        // A lookahead holds wherever its mirror image, read from the right, ends.
        let lookarounds = parsed.lookarounds.iter();
        let lookarounds = lookarounds.map(|(ahead, ast)| Automaton::new(ast, *ahead, &mut room));
        Ok(Pattern {
            lookarounds: lookarounds.collect::<Result<_, _>>()?,
            main: Automaton::new(&parsed.main, false, &mut room)?,
            source: source.to_owned(),
            is_portable: parsed.is_portable,
            sets: parsed.sets,
        })
    }

    pub fn is_match(&self, text: &str, budget: &mut Budget) -> Result<bool, Exhausted> {
        let mut subject = Subject { text, sets: &self.sets, lookarounds: Vec::new() };
        for automaton in &self.lookarounds {
            let mut holds = vec![0; text.len() / 8 + 1];
            automaton.scan(&subject, budget, |at| {
                holds[at / 8] |= 1 << (at % 8);
                false
            })?;
            subject.lookarounds.push(holds);
        }
        self.main.scan(&subject, budget, |_| true)
    }
}

struct Subject<'a> {
    text: &'a str,
    sets: &'a [CharSet],
    /// For each lookaround, a bit for each byte offset.
    lookarounds: Vec<Vec<u8>>,
}

impl Subject<'_> {
    fn meets(&self, condition: Condition, at: usize) -> bool {
        let bytes = self.text.as_bytes();
        let in_word = |at| bytes.get(at).is_some_and(|b: &u8| b.is_ascii_alphanumeric() || *b == b'_');
        match condition {
            Condition::Start => at == 0,
            Condition::End => at == bytes.len(),
            Condition::LastLineEnd => matches!(&bytes[at..], b"" | b"\n"),
            Condition::WordEdge => in_word(at.wrapping_sub(1)) != in_word(at),
            Condition::Lookaround(index) => self.lookarounds[index][at / 8] >> (at % 8) & 1 == 1,
        }
    }
}

/// The last field of each is the instruction that follows.
#[derive(Clone, Copy)]
enum Instruction {
    Accept,
    Take(usize, usize),
    /// Goes on if the condition with this bit is as stated.
    Test(usize, bool, usize),
    Fork(usize, usize),
}

#[derive(Default)]
struct Automaton {
    instructions: Vec<Instruction>,
    /// The optional rounds of `x{1,9}` are copies. For each instruction, the first of its copies.
    originals: Vec<usize>,
    start: usize,
    backwards: bool,
    conditions: Vec<Condition>,
    cache: RefCell<Cache>,
}

/// The next state times two, plus one if a match ends before the character.
type Move = u32;
const UNKNOWN: Move = Move::MAX;

/// A state is the set of instructions that wait for the next character.
#[derive(Default)]
struct Cache {
    states: Vec<Rc<[usize]>>,
    ids: HashMap<Rc<[usize]>, usize>,
    /// For each state, its moves on ASCII where no condition holds.
    common: Vec<[Move; 128]>,
    rare: HashMap<(usize, u64, Option<char>), Move>,
    words: usize,
    /// When each instruction was last reached.
    reached: Vec<u64>,
    clock: u64,
}

impl Automaton {
    fn new(ast: &Ast, backwards: bool, room: &mut usize) -> Result<Automaton, String> {
        let mut automaton = Automaton { backwards, ..Automaton::default() };
        let accept = automaton.push(Instruction::Accept);
        automaton.start = automaton.emit(ast, accept, room)?;
        Ok(automaton)
    }

    /// Compiles `ast` to run before `next`, and returns where it starts.
    fn emit(&mut self, ast: &Ast, mut next: usize, room: &mut usize) -> Result<usize, String> {
        *room = room.checked_sub(1).ok_or("it repeats too much; use minLength and maxLength")?;
        match ast {
            Ast::Set(set) => Ok(self.push(Instruction::Take(*set, next))),
            Ast::Test(condition, wanted) => {
                let known = self.conditions.iter().position(|known| known == condition);
                let bit = known.unwrap_or(self.conditions.len());
                self.conditions.extend(known.is_none().then_some(*condition));
                Ok(self.push(Instruction::Test(bit, *wanted, next)))
            }
            Ast::Sequence(parts) if self.backwards => {
                parts.iter().try_fold(next, |next, part| self.emit(part, next, room))
            }
            Ast::Sequence(parts) => parts.iter().try_rfold(next, |next, part| self.emit(part, next, room)),
            Ast::Either(branches) => {
                let first = self.emit(&branches[0], next, room)?;
                branches[1..].iter().try_fold(first, |others, branch| {
                    let start = self.emit(branch, next, room)?;
                    Ok(self.push(Instruction::Fork(start, others)))
                })
            }
            Ast::Repeat(body, least, most) => {
                let exit = next;
                let first = self.instructions.len();
                for _ in *least..most.unwrap_or(*least) {
                    let copy = self.instructions.len();
                    let start = self.emit(body, next, room)?;
                    next = self.push(Instruction::Fork(start, exit));
                    if *most > least.checked_add(1) {
                        (copy..=next).for_each(|at| self.originals[at] = first + at - copy);
                    }
                }
                if most.is_none() {
                    next = self.push(Instruction::Accept);
                    self.instructions[next] = Instruction::Fork(self.emit(body, next, room)?, exit);
                }
                (0..*least).try_fold(next, |next, _| self.emit(body, next, room))
            }
        }
    }

    fn push(&mut self, instruction: Instruction) -> usize {
        self.originals.push(self.instructions.len());
        self.instructions.push(instruction);
        self.instructions.len() - 1
    }

    /// Offers `enough` each offset where a match ends, until it says yes.
    fn scan(
        &self,
        subject: &Subject,
        budget: &mut Budget,
        mut enough: impl FnMut(usize) -> bool,
    ) -> Result<bool, Exhausted> {
        budget.spend(8 + subject.text.len() * (1 + self.conditions.len() / 4))?;
        let cache = &mut *self.cache.borrow_mut();
        let mut state = cache.state(Vec::new());
        let mut rest = subject.text.chars();
        loop {
            let left = rest.as_str().len();
            let (at, next) = match self.backwards {
                true => (left, rest.next_back()),
                false => (subject.text.len() - left, rest.next()),
            };
            let met = self.conditions.iter().rfold(0, |met, c| met << 1 | u64::from(subject.meets(*c, at)));
            let mut step = *cache.slot(state, met, next);
            if step == UNKNOWN {
                if cache.words > MAX_CACHED {
                    let waiting = cache.states[state].to_vec();
                    *cache = Cache::default();
                    state = cache.state(waiting);
                }
                step =
                    self.advance(cache, state, met, |set| next.is_some_and(|c| subject.sets[set].contains(c)), budget)?;
                *cache.slot(state, met, next) = step;
            }
            if step & 1 == 1 && enough(at) {
                return Ok(true);
            }
            if next.is_none() {
                return Ok(false);
            }
            state = step as usize / 2;
        }
    }

    /// Works out one move. A match may start anywhere, so every state holds `start`.
    fn advance(
        &self,
        cache: &mut Cache,
        state: usize,
        met: u64,
        takes: impl Fn(usize) -> bool,
        budget: &mut Budget,
    ) -> Result<Move, Exhausted> {
        cache.reached.resize(self.instructions.len(), 0);
        cache.clock += 1;
        cache.words += 6;
        let mut todo = [&cache.states[state][..], &[self.start]].concat();
        let (mut waiting, mut accepted) = (Vec::new(), false);
        budget.spend(50)?;
        while let Some(at) = todo.pop() {
            budget.spend(2)?;
            if std::mem::replace(&mut cache.reached[at], cache.clock) == cache.clock {
                continue;
            }
            match self.instructions[at] {
                Instruction::Accept => accepted = true,
                Instruction::Take(set, next) => waiting.extend(takes(set).then_some(next)),
                Instruction::Test(bit, wanted, next) => todo.extend(((met >> bit & 1 == 1) == wanted).then_some(next)),
                Instruction::Fork(first, second) => todo.extend([first, second]),
            }
        }
        // The latest copy has the most rounds left, so it can match all that the others can.
        waiting.sort_unstable_by_key(|at| (self.originals[*at], usize::MAX - at));
        waiting.dedup_by_key(|at| self.originals[*at]);
        Ok(cache.state(waiting) as Move * 2 + Move::from(accepted))
    }
}

impl Cache {
    fn state(&mut self, waiting: Vec<usize>) -> usize {
        if let Some(id) = self.ids.get(&waiting[..]) {
            return *id;
        }
        let waiting: Rc<[usize]> = waiting.into();
        self.words += 64 + waiting.len();
        self.ids.insert(waiting.clone(), self.states.len());
        self.states.push(waiting);
        self.common.push([UNKNOWN; 128]);
        self.states.len() - 1
    }

    fn slot(&mut self, state: usize, met: u64, next: Option<char>) -> &mut Move {
        match next {
            Some(next) if met == 0 && next.is_ascii() => &mut self.common[state][next as usize],
            _ => self.rare.entry((state, met, next)).or_insert(UNKNOWN),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, text: &str, steps: usize) -> Option<bool> {
        Pattern::compile(pattern).unwrap().is_match(text, &mut Budget::of(steps)).ok()
    }

    #[test]
    fn a_pattern_searches_by_characters() {
        let cases = [
            ("b+", "abbc", true),
            ("^b", "ab", false),
            ("a$", "a\n", false),
            ("^.{2}$", "é😀", true),
            (r"\w", "é", false),
            (r"\bcat\b", "a cat.", true),
            (r"^(?=.*\d)(?!.*x)", "a1", true),
            (r"^(?=.*\d)(?!.*x)", "x1", false),
            ("(?<=a)b", "cb", false),
            ("^(a|bc){2,3}$", "abca", true),
            ("^(a|bc){2,3}$", "aaaa", false),
        ];
        for (pattern, text, expected) in cases {
            assert_eq!(matches(pattern, text, 100_000), Some(expected), "{pattern} on {text:?}");
        }
    }

    #[test]
    fn work_is_linear_where_backtracking_would_explode_and_stops_at_the_budget() {
        let text = "a".repeat(100_000) + "!";
        assert_eq!(matches("^(a+)+$", &text, 2 * text.len()), Some(false));
        assert_eq!(matches("^(a+)+$", &text, text.len() / 2), None);
    }

    #[test]
    fn what_cannot_be_matched_in_linear_time_is_refused() {
        for pattern in [r"(a)\1", "(a{1000}){1000}", "("] {
            assert!(Pattern::compile(pattern).is_err(), "{pattern}");
        }
    }
}
