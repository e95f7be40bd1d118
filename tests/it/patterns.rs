//! The pattern matcher, against `regress`, an established ECMA-262 engine.

use crate::support::{Random, scale};
use crate::validation::Validator;
use serde_json::{Value, json};

/// Shows in one call that the pattern matches all of `yes` and none of `no`.
#[track_caller]
fn assert_sorts(validator: &mut Validator, pattern: &str, yes: Vec<String>, no: Vec<String>) {
    validator.load(
        json!({"properties": {"yes": {"items": {"pattern": pattern}}, "no": {"items": {"not": {"pattern": pattern}}}}}),
    );
    assert_eq!(validator.verdict(json!({"yes": yes, "no": no})), "ran", "{pattern}");
}

/// Not the default executor, which backtracks without end on some nested loops.
pub fn finds(oracle: &regress::Regex, text: &str) -> bool {
    regress::backends::find::<regress::backends::PikeVMExecutor>(oracle, text, 0).next().is_some()
}

fn generate(random: &mut Random, depth: usize) -> String {
    let atoms = [
        "a",
        "b",
        "A",
        "é",
        "😀",
        "-",
        ".",
        r"\d",
        r"\w",
        r"\W",
        r"\s",
        r"\S",
        "[ab]",
        "[^a]",
        "[a-zé]",
        r"[^\d\s]",
        "[]",
        "[^]",
        r"\n",
        r"\u00c9",
        r"\ud83d\ude00",
        r"\p{Lu}",
        r"\.",
    ];
    let term = |random: &mut Random| match random.below(if depth == 0 { 7 } else { 10 }) {
        0 => random.pick(&["^", "$", r"\b", r"\B"]).into(),
        7 => format!("({}{})", random.pick(&["?=", "?!", "?<=", "?<!"]), generate(random, depth - 1)),
        kind => {
            let atom = if kind > 7 {
                format!("({}{})", random.pick(&["", "?:"]), generate(random, depth - 1))
            } else {
                random.pick(&atoms).into()
            };
            atom + random.pick(&["", "", "", "*", "+", "?", "*?", "{2}", "{0,2}", "{1,4}", "{1,}"])
        }
    };
    let branches: Vec<String> =
        (0..1 + random.below(4) / 3).map(|_| (0..1 + random.below(3)).map(|_| term(random)).collect()).collect();
    branches.join("|")
}

#[test]
fn generated_patterns_agree_with_an_established_engine() {
    let (mut random, mut validator) = (Random::new(2), Validator::new());
    for _ in 0..1000 * scale() {
        let (pattern, any_case) = (generate(&mut random, 2), random.below(5) == 0);
        let oracle = regress::Regex::with_flags(&pattern, if any_case { "ui" } else { "u" }).unwrap();
        let texts = (0..30).map(|_| random.text(&["a", "a", "b", "A", "é", "É", "😀", "1", " ", "\n", "-", "."], 6));
        let (yes, no) = texts.partition(|text| finds(&oracle, text));
        assert_sorts(&mut validator, &format!("{}{pattern}", if any_case { "(?i)" } else { "" }), yes, no);
    }
}

#[test]
fn every_character_is_in_the_general_category_that_unicode_gives_it() {
    let everything: String = ('\0'..=char::MAX).collect();
    let (mut schemas, mut members) = (json!({}), json!({}));
    for category in "Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Zs Zl Zp Cc Cf Co Cn".split(' ')
    {
        let oracle = regress::Regex::with_flags(&format!(r"\p{{{category}}}+"), "u").unwrap();
        members[category] =
            oracle.find_iter(&everything).map(|found| &everything[found.range()]).collect::<String>().into();
        schemas[category] = json!({"pattern": format!(r"^\p{{{category}}}+$")});
    }
    let mut validator = Validator::new();
    validator.load(json!({"properties": schemas}));
    assert_eq!(validator.verdict(members), "ran");
}

#[test]
fn habits_from_jq_work() {
    let cases = [
        (r"^[[:alpha:]_][[:alnum:]]*$", "é1", "1a"),
        (r"^[^[:space:][:punct:]]+[[:^digit:]]$", "1a", "a!a"),
        (r"\Aab\z", "ab", "ab\n"),
        (r"\Aab\Z", "ab\n", "ab\n\n"),
        (r"(?i)^straße$", "STRAßE", "strasse"),
        (r"^a\-\_\/\#$", "a-_/#", "a"),
        (r"^[\w-.]+$", "a-.", "a,"),
        (r"^(?<name>a{,2})}]$", "aa}]", "aaa}]"),
        (r"^\w+$", "a_1", "é"),
    ];
    let mut validator = Validator::new();
    for (pattern, yes, no) in cases {
        assert_sorts(&mut validator, pattern, vec![yes.into()], vec![no.into()]);
    }
}

#[test]
fn hard_patterns_and_long_texts_get_the_true_answer() {
    let mut validator = Validator::new();
    for (pattern, length) in [
        ("^(a+)+$", 10_000),
        ("^(a|a)*$", 10_000),
        (r"^(\w+\s?){1,1000}$", 10_000),
        ("^(?=(a*)*$)a{1,65535}$", 60_000),
        ("^(?!-)[a-z-]+$", 10_000_000),
    ] {
        let text = "a".repeat(length);
        assert_sorts(&mut validator, pattern, vec![text.clone()], vec![text + "!"]);
    }
    let noise: String = {
        let mut random = Random::new(3);
        (0..20_000).map(|_| random.pick(&['a', 'b'])).collect()
    };
    validator.load(json!({"properties": {"p": {"pattern": "a[ab]{5000}c"}}}));
    crate::assert_holds(&validator.verdict(json!({"p": Value::from(noise)})), "needs more work than its limit allows");
}
