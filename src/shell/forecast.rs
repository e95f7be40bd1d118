//! Sends the answer to `mcp_args` along with the job, for a tool that opens with it.
//!
//! Every worker of a lane starts in the same state. So if only fixed declarations come
//! before a tool's `mcp_args`, each call asks what the first did, about the same variables.

use crate::shell::arguments::Target;
use crate::shell::{arguments, bash};
use crate::util::words;
use std::collections::HashMap;

/// The body of the shim's `mcp_args`.
const USUAL: &str = r#"_mcp_ask mcp_args "$BASH_VERSION" "$@""#;

/// A call of a tool's own function, before which nothing else runs.
pub struct Call {
    pub function: String,
    pub arguments: serde_json::Value,
}

/// What one lane has shown of its tools.
#[derive(Default)]
pub struct Forecasts {
    /// By function. None for one whose question cannot be foreseen.
    known: HashMap<String, Option<Vec<Target>>>,
    trial: Option<Trial>,
}

/// A function's first call.
struct Trial {
    function: String,
    /// The specs that its text opens with, once that has been seen.
    specs: Option<String>,
}

impl Forecasts {
    /// At most `room` bytes of Bash to run before a job.
    pub fn preface(&mut self, call: Option<&Call>, room: usize) -> String {
        self.trial = None;
        call.and_then(|call| self.code(call)).filter(|code| code.len() <= room).unwrap_or_default()
    }

    fn code(&mut self, Call { function, arguments }: &Call) -> Option<String> {
        let Some(targets) = self.known.get(function) else {
            self.known.insert(function.into(), None);
            self.trial = Some(Trial { function: function.into(), specs: None });
            return Some(format!("_mcp_show {}\n", bash::quote(function)));
        };
        // A value that cannot be assigned is left for the usual way to report.
        let answer = arguments::assign(targets.as_ref()?, arguments).ok()?;
        // It is good for one use, and then puts the usual function back.
        Some(format!("mcp_args(){{ {answer};mcp_args(){{ {USUAL};}};}}\n"))
    }

    /// `shown` is what `declare -f` printed for `mcp_args`, and then for the tool.
    pub fn hear_definitions(&mut self, shown: &str) {
        if let Some(trial) = &mut self.trial
            && let Some((ours, tool)) = shown.split_once("\n}\n")
            && commands(ours).eq([USUAL])
        {
            trial.specs = opening_specs(tool);
        }
    }

    pub fn hear_question(&mut self, question: &[Vec<u8>]) {
        if let Some(Trial { function, specs: Some(expected) }) = self.trial.take()
            && let [asker, _, _, specs @ .., declared] = question
            && asker == b"mcp_args"
            && specs.join(&b' ') == expected.as_bytes()
        {
            let specs: Vec<_> = specs.iter().flat_map(|spec| str::from_utf8(spec)).collect();
            self.known.insert(function, arguments::targets(&specs, &words::decode(declared)).ok());
        }
    }
}

/// The lines of a function's body. `declare -f` prints a command to a line, and no comments.
fn commands(definition: &str) -> impl Iterator<Item = &str> {
    definition.lines().skip(2).map(|line| line.trim().trim_end_matches(';'))
}

/// Without their quotes. None unless `mcp_args` surely runs first, and in the worker itself.
fn opening_specs(definition: &str) -> Option<String> {
    let is_declaration = |line: &str| line.strip_prefix("local ").is_some_and(are_fixed);
    let opening = commands(definition).find(|line| !is_declaration(line))?;
    let command = opening.split(" || ").flat_map(|part| part.split(" && ")).next()?;
    let specs = command.strip_prefix("mcp_args \"$1\" ").filter(|specs| are_fixed(specs))?;
    // In the background, it would leave the answer for a later `mcp_args` to take.
    let has_background = definition.split_whitespace().any(|word| word == "&");
    // Those of the whole function are expanded before its body runs.
    let has_redirections = definition.lines().any(|line| line.starts_with("} "));
    (!has_background && !has_redirections).then(|| specs.replace(['\'', '"'], ""))
}

/// Whether these are whole words that hold no expansion and no operator.
fn are_fixed(words: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || " _-:=/.".contains(c);
    let mut quote = None;
    let is_fixed = |c: char| {
        quote = match (quote, c) {
            (None, '\'' | '"') => Some(c),
            (Some(open), _) if open == c => None,
            _ => return is_plain(c),
        };
        true
    };
    words.replace("=()", "=").chars().all(is_fixed) && quote.is_none()
}
