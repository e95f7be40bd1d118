//! Turns JSON values into assignments to shell variables, and refuses unsafe targets.
//!
//! Each assignment ends in a space, so that several make one command.

use crate::shell::bash;
use crate::util::decimal::Decimal;
use crate::util::{json, words};
use serde_json::Value;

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
pub const NEEDS_PROBES: (u32, u32) = (4, 3);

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

/// `declared` is what `declare -p` printed about the variables.
pub fn targets(specs: &[&str], declared: &str) -> Result<Vec<Target>, String> {
    let attributes = bash::attributes(declared);
    specs.iter().map(|spec| Target::parse(spec, &attributes)).collect()
}

/// The assignments, or else the first reason to make none.
pub fn assign(targets: &[Target], document: &Value) -> Result<String, String> {
    targets.iter().map(|target| target.assign(document)).collect()
}

/// Tries out each variable that Bash did not list, and only then assigns.
pub fn after_probes(targets: &[Target], assignments: String) -> String {
    let probe = |Target { name, .. }: &Target| {
        let refusal = format!("_mcp_status=1 _mcp_error='mcp_args: {name} is an integer or a reference'");
        format!("elif ! {{ {name}=1+1&&[[ ! -R {name} && ${{{name}-}} == 1+1 ]];}} 2>&-;then {refusal}\n")
    };
    let probes: String = targets.iter().filter(|target| target.flags.is_none()).map(probe).collect();
    probes.strip_prefix("el").map(|probes| format!("{probes}else {assignments};fi")).unwrap_or(assignments)
}

impl Target {
    fn parse(spec: &str, attributes: &[(&str, &str)]) -> Result<Target, String> {
        let (target, pointer) = spec.split_once('=').map_or((spec, None), |(target, pointer)| (target, Some(pointer)));
        let (name, kind) = target.split_once(':').map_or((target, None), |(name, kind)| (name, Some(kind)));
        let flags = attributes.iter().find(|(known, _)| *known == name).map(|(_, flags)| *flags);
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

    fn assign(&self, document: &Value) -> Result<String, String> {
        let Target { name, flags, shape, pointer } = self;
        let value = pointer.as_ref().map_or_else(|| document.get(name), |pointer| document.pointer(pointer));
        let was_array = flags.as_ref().is_some_and(|flags| flags.contains('a'));
        let assigned = match *shape {
            Shape::Scalar(kind) if was_array => scalar(name, kind, value).map(|code| format!("{name}=() {code}")),
            Shape::Scalar(kind) => scalar(name, kind, value),
            Shape::Array => list(name, Kind::Text, value),
            Shape::Keys => keys(name, value),
        };
        assigned.map_err(|problem| format!("{} {problem}", pointer.as_ref().unwrap_or(name)))
    }
}

pub fn check_name(name: &str) -> Result<(), String> {
    if !bash::is_identifier(name) {
        return Err(format!("'{}' is not a variable name", words::clip(name, 80)));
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

/// The Bash that assigns the value to a plain variable.
pub fn scalar(name: &str, kind: Kind, value: Option<&Value>) -> Result<String, String> {
    Ok([name, "=", &word(kind, value)?, " "].concat())
}

fn word(kind: Kind, value: Option<&Value>) -> Result<String, String> {
    let text = match (kind, value) {
        (Kind::Json, Some(value)) => json::text(value).into(),
        (_, None | Some(Value::Null)) | (Kind::Flag, Some(Value::Bool(false))) => "".into(),
        (Kind::Int, Some(value)) => match Decimal::of(value).and_then(|number| number.to_i64()) {
            Some(number) => return Ok(number.to_string()),
            None => {
                return Err(format!("must be a whole number that fits in 64 bits, not {}", json::brief(value)));
            }
        },
        (Kind::Flag, Some(value)) if !value.is_boolean() => {
            return Err(format!("must be true or false, not {}", json::brief(value)));
        }
        (_, Some(value)) => json::plain(value),
    };
    quoted(&text)
}

/// The Bash that assigns the value to an array.
pub fn list(name: &str, kind: Kind, value: Option<&Value>) -> Result<String, String> {
    array(name, items(value).iter().map(|item| word(kind, Some(item))))
}

pub fn items(value: Option<&Value>) -> &[Value] {
    value.filter(|value| !value.is_null()).map_or(&[], json::as_list)
}

fn keys(name: &str, value: Option<&Value>) -> Result<String, String> {
    match value {
        None | Some(Value::Null) => array(name, std::iter::empty()),
        Some(Value::Object(members)) => array(name, members.keys().map(|key| quoted(key))),
        Some(other) => Err(format!("must be an object, not {}", json::brief(other))),
    }
}

fn array(name: &str, words: impl Iterator<Item = Result<String, String>>) -> Result<String, String> {
    let (mut whole, mut repairs) = (format!("{name}=("), String::new());
    for (index, word) in words.enumerate() {
        let word = word?;
        whole.extend([&word, " "]);
        // Between parentheses, Bash 3.2 garbles the two bytes that it uses as marks of its own.
        if word.contains(r"\001") || word.contains(r"\177") {
            repairs += &format!("{name}[{index}]={word} ");
        }
    }
    Ok(whole + ") " + &repairs)
}

fn quoted(text: &str) -> Result<String, String> {
    match text.contains('\0') {
        true => Err("holds a NUL character, which a Bash variable cannot".into()),
        false => Ok(bash::quote(text)),
    }
}
