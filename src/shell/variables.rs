//! Turns JSON values into assignments to shell variables, and refuses unsafe targets.
//!
//! Each assignment ends in a space, so that several make one command.

use super::syntax::{self, Attributes, quote};
use super::{BEFORE_HOOK, DeclaredVariables, Script};
use crate::util::decimal::Decimal;
use crate::util::{json, text};
use serde_json::Value;
use std::borrow::Cow;

/// Variables that steer Bash, or the programs that it starts.
const RESERVED: &str = "_ auto_resume histchars CDPATH CHILD_MAX COLUMNS COMPREPLY COPROC DIRSTACK \
    EMACS ENV EPOCHREALTIME EPOCHSECONDS EUID EXECIGNORE FCEDIT FIGNORE FUNCNAME FUNCNEST GLOBIGNORE \
    GLOBSORT GROUPS HISTCMD HISTCONTROL HISTFILE HISTFILESIZE HISTIGNORE HISTSIZE HISTTIMEFORMAT HOME \
    HOSTFILE HOSTNAME HOSTTYPE IFS IGNOREEOF INPUTRC LANG LINENO LINES MACHTYPE MAIL MAILCHECK \
    MAILPATH MAPFILE OLDPWD OPTARG OPTERR OPTIND OSTYPE PATH PIPESTATUS POSIXLY_CORRECT PPID \
    PROMPT_COMMAND PROMPT_DIRTRIM PS0 PS1 PS2 PS3 PS4 PWD RANDOM REPLY SECONDS SHELL SHELLOPTS SHLVL \
    SRANDOM TEXTDOMAIN TEXTDOMAINDIR TIMEFORMAT TMOUT TMPDIR UID";
const RESERVED_PREFIXES: [&str; 8] = ["BASH", "COMP_", "READLINE_", "LC_", "LD_", "DYLD_", "MCP_", "_mcp_"];
/// This version does not list a variable that is declared but not yet set.
const NEEDS_PROBES: u32 = 403;
/// In a multibyte locale, Bash expands a word in time that grows with its length squared.
const MAX_WORD: usize = 2048;

#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    Int,
    Flag,
    Json,
}

/// One spec of `mcp_args`: a variable that is safe to assign, and where its value is.
pub struct Target {
    name: String,
    /// The variable's attributes as `declare` spells them, or None if Bash did not list it.
    flags: Option<String>,
    shape: Shape,
    pointer: Option<String>,
}

enum Shape {
    Scalar(Kind),
    Array,
    Keys,
}

/// One parameter of a call.
pub struct Variable<'a> {
    pub name: &'a str,
    /// What an error calls it.
    pub label: &'a str,
    pub kind: Kind,
    pub is_list: bool,
    pub value: Option<&'a Value>,
}

/// Code that makes each one a plain global of the worker. Bash may drop locals before an EXIT trap.
pub fn parameters(variables: &[Variable], script: &Script, declared: &DeclaredVariables) -> Result<String, String> {
    let is_unknown = script.defines(BEFORE_HOOK) || script.bash_version == NEEDS_PROBES;
    let taken =
        variables.iter().map(|variable| variable.name).filter(|name| is_unknown || declared.get(name).is_some());
    let mut code = unset(&taken.collect::<Vec<_>>().join(" "), script);
    for &Variable { name, label, kind, is_list, value } in variables {
        let assign = if is_list { assign_list } else { assign_scalar };
        assign(&mut code, name, kind, value).map_err(|problem| format!("{label} {problem}"))?;
        // Before 4.4, nounset takes an empty array for an unset one.
        if is_list && items(value).is_empty() && script.bash_version < 404 {
            code += "\nbuiltin set +u\n";
        }
    }
    Ok(code)
}

/// Each `unset` takes away one variable of each name, attributes and all, and may uncover another.
fn unset(names: &str, script: &Script) -> String {
    let references = if script.bash_version >= 403 { format!("builtin unset -n {names};") } else { String::new() };
    // One more, for a variable that was set for the length of a command, as in `name=x main`.
    format!("{references}builtin unset -v {names}||builtin exit\n").repeat(if names.is_empty() {
        0
    } else {
        script.scopes + 1
    })
}

/// `declared` is what `declare -p` printed about the variables.
pub(super) fn targets(specs: &[String], declared: &str) -> Result<Vec<Target>, String> {
    let attributes = syntax::attributes(declared);
    specs.iter().map(|spec| Target::parse(spec, &attributes)).collect()
}

/// The assignments of `mcp_args`, or else the first reason to make none.
pub fn assign(targets: &[Target], document: &Value, bash_version: u32) -> Result<String, String> {
    let mut code = String::new();
    targets.iter().try_for_each(|target| target.assign(&mut code, document))?;
    Ok(if bash_version == NEEDS_PROBES { after_probes(targets, code) } else { code })
}

/// Tries out each variable that Bash did not list, and only then assigns.
fn after_probes(targets: &[Target], assignments: String) -> String {
    let probe = |Target { name, .. }: &Target| {
        let refusal = format!(
            "_mcp_then='builtin echo mcp_args: {name} is an integer, an associative array or a reference >&2;builtin return 1'"
        );
        // An integer takes the value as arithmetic, and an associative array takes the subscript as text.
        format!("elif ! {{ {name}=1+1&&[[ ! -R {name} && ${{{name}[1-1]-}} == 1+1 ]];}} 2>&-;then {refusal}\n")
    };
    let probes: String = targets.iter().filter(|target| target.flags.is_none()).map(probe).collect();
    probes.strip_prefix("el").map(|probes| format!("{probes}else {assignments}\nfi")).unwrap_or(assignments)
}

impl Target {
    fn parse(spec: &str, attributes: &[(String, Attributes)]) -> Result<Target, String> {
        let (target, pointer) = spec.split_once('=').map_or((spec, None), |(target, pointer)| (target, Some(pointer)));
        let (name, kind) = target.split_once(':').map_or((target, None), |(name, kind)| (name, Some(kind)));
        let flags = attributes.iter().find(|(known, _)| known == name).map(|(_, known)| known.flags.as_str());
        check_name(name).and(check_attributes(name, flags.unwrap_or_default()))?;
        if let Some(pointer) = pointer.filter(|pointer| !is_pointer(pointer)) {
            return Err(format!("{pointer} is not a JSON pointer, such as /options/dry-run"));
        }
        let shape = match kind {
            None => Shape::Scalar(Kind::Text),
            Some("int") => Shape::Scalar(Kind::Int),
            Some("flag") => Shape::Scalar(Kind::Flag),
            Some("json") => Shape::Scalar(Kind::Json),
            Some("array") => Shape::Array,
            Some("keys") => Shape::Keys,
            Some(kind) => return Err(format!("unknown kind {kind} in {spec}; use int, flag, array, keys or json")),
        };
        Ok(Target { name: name.into(), flags: flags.map(String::from), shape, pointer: pointer.map(String::from) })
    }

    fn assign(&self, code: &mut String, document: &Value) -> Result<(), String> {
        let Target { name, flags, shape, pointer } = self;
        let value = pointer.as_ref().map_or_else(|| document.get(name), |pointer| document.pointer(pointer));
        let was_array = flags.as_ref().is_some_and(|flags| flags.contains('a'));
        let assigned = match *shape {
            Shape::Scalar(kind) => {
                code.extend(was_array.then(|| format!("{name}=() ")));
                assign_scalar(code, name, kind, value)
            }
            Shape::Array => assign_list(code, name, Kind::Text, value),
            Shape::Keys => assign_keys(code, name, value),
        };
        assigned.map_err(|problem| format!("{} {problem}", pointer.as_ref().unwrap_or(name)))
    }
}

pub fn check_name(name: &str) -> Result<(), String> {
    if !syntax::is_identifier(name) {
        return Err(format!("'{}' is not a variable name", text::clip(name, 80)));
    }
    let might_be_reserved = !name.starts_with(|c: char| c.is_ascii_lowercase() && c != 'a' && c != 'h');
    match might_be_reserved
        && (RESERVED.split(' ').any(|own| own == name)
            || RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
    {
        true => Err(format!("{name} is reserved by Bash or the server; use another name")),
        false => Ok(()),
    }
}

fn check_attributes(name: &str, flags: &str) -> Result<(), String> {
    let unsafe_kinds = [('r', "read-only"), ('A', "an associative array"), ('i', "an integer"), ('n', "a reference")];
    let found = unsafe_kinds.iter().find(|(flag, _)| flags.contains(*flag));
    found.map_or(Ok(()), |(_, kind)| Err(format!("{name} is {kind}; use a plain variable")))
}

fn is_pointer(text: &str) -> bool {
    (text.is_empty() || text.starts_with('/')) && text.split('~').skip(1).all(|rest| rest.starts_with(['0', '1']))
}

fn assign_scalar(code: &mut String, name: &str, kind: Kind, value: Option<&Value>) -> Result<(), String> {
    assign_text(code, name, &convert(kind, value)?);
    Ok(())
}

/// The text may not hold NUL.
pub(super) fn assign_text(code: &mut String, name: &str, text: &str) {
    if text.len() <= MAX_WORD {
        return code.extend([name, "=", &quote(text), " "]);
    }
    *code += "\nbuiltin printf -v _mcp_text %s";
    text.as_bytes().chunks(MAX_WORD).for_each(|part| code.extend([" ", &quote(part)]));
    code.extend(["\n", name, "=$_mcp_text _mcp_text= "]);
}

fn convert(kind: Kind, value: Option<&Value>) -> Result<Cow<'_, str>, String> {
    without_nul(match (kind, value) {
        (Kind::Json, Some(value)) => json::text(value).into(),
        (_, None | Some(Value::Null)) | (Kind::Flag, Some(Value::Bool(false))) => "".into(),
        (Kind::Int, Some(value)) => match Decimal::of(value).and_then(|number| number.to_i64()) {
            Some(number) => number.to_string().into(),
            None => return Err(format!("must be a whole number that fits in 64 bits, not {}", json::brief(value))),
        },
        (Kind::Flag, Some(value)) if !value.is_boolean() => {
            return Err(format!("must be true or false, not {}", json::brief(value)));
        }
        (_, Some(value)) => json::plain(value),
    })
}

fn without_nul(text: Cow<str>) -> Result<Cow<str>, String> {
    if text.contains('\0') { Err("holds a NUL character, which a Bash variable cannot".into()) } else { Ok(text) }
}

fn assign_list(code: &mut String, name: &str, kind: Kind, value: Option<&Value>) -> Result<(), String> {
    assign_array(code, name, items(value).iter().map(|item| convert(kind, Some(item))))
}

fn items(value: Option<&Value>) -> &[Value] {
    value.filter(|value| !value.is_null()).map_or(&[], json::as_list)
}

fn assign_keys(code: &mut String, name: &str, value: Option<&Value>) -> Result<(), String> {
    match value {
        None | Some(Value::Null) => assign_array(code, name, std::iter::empty()),
        Some(Value::Object(members)) => assign_array(code, name, members.keys().map(|key| without_nul(key.into()))),
        Some(other) => Err(format!("must be an object, not {}", json::brief(other))),
    }
}

fn assign_array<'a>(
    code: &mut String,
    name: &str,
    items: impl Iterator<Item = Result<Cow<'a, str>, String>>,
) -> Result<(), String> {
    let (mut word_start, mut apart) = (code.len(), Vec::new());
    code.extend([name, "=("]);
    for (index, item) in items.enumerate() {
        let item = item?;
        // To Bash, all that is between the parentheses is one word.
        if code.len() - word_start > MAX_WORD {
            word_start = code.len();
            code.extend([")\n", name, "+=("]);
        }
        // There, Bash 3.2 garbles the two bytes that it uses as marks of its own.
        if item.len() > MAX_WORD || item.contains(['\x01', '\x7f']) {
            apart.push((index, item));
            *code += "'' ";
        } else {
            code.extend([&quote(&*item), " "]);
        }
    }
    *code += ") ";
    apart.iter().for_each(|(index, item)| assign_text(code, &format!("{name}[{index}]"), item));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn code(spec: &str, declared: &str, document: Value) -> Result<String, String> {
        assign(&targets(&[spec.into()], declared)?, &document, 502)
    }

    #[test]
    fn each_kind_has_its_assignment_or_its_refusal() {
        let cases = [
            ("v", "", json!(false), Ok("v='false' ")),
            ("v", "declare -a v", json!(null), Ok("v=() v='' ")),
            ("v:int", "", json!(2e3), Ok("v='2000' ")),
            ("v:array", "", json!(["a", "\x01"]), Ok(r"v=('a' '' ) v[1]=$'\001' ")),
            ("v:int", "", json!("1+1"), Err("v must be a whole number that fits in 64 bits, not \"1+1\"")),
            ("v", "declare -i v", json!("x"), Err("v is an integer; use a plain variable")),
            ("IFS=/v", "", json!("x"), Err("IFS is reserved by Bash or the server; use another name")),
        ];
        for (spec, declared, value, expected) in cases {
            assert_eq!(code(spec, declared, json!({"v": value})), expected.map(Into::into).map_err(Into::into));
        }
    }

    #[test]
    fn no_word_is_long_however_long_the_value() {
        let code = code("v", "", json!({"v": "'".repeat(100_000)})).unwrap();
        assert!(code.split(' ').all(|word| word.len() < 5 * MAX_WORD) && code.matches(r"\047").count() == 100_000);
    }
}
