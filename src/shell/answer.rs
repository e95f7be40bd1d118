//! How we answer a script's functions.

use super::notice::stored_name;
use super::syntax::quote;
use super::{MAX_INLINE, Record, frame, shorten, variables, write_file};
use std::path::Path;

/// Code that has the asking function assign, print and return.
pub struct Answer(String);

impl Answer {
    pub fn success() -> Answer {
        Answer::assigning(String::new())
    }

    pub fn printing(line: &str) -> Answer {
        let mut code = String::new();
        variables::assign_text(&mut code, "_mcp_output", line);
        Answer::then(code, r#"builtin printf '%s\n' "$_mcp_output"||builtin return"#)
    }

    /// `code` comes from `variables::assign`. What it leaves to do stands.
    pub fn assigning(mut code: String) -> Answer {
        code.insert_str(0, "_mcp_then='((1))'\n");
        Answer(code)
    }

    pub fn failure(status: u8, function: &str, message: String) -> Answer {
        let line = quote(format!("{function}: {message}").replace('\0', "\\0"));
        Answer::then(String::new(), &format!("builtin printf '%s\\n' {line} >&2||builtin true;builtin return {status}"))
    }

    pub fn logging(level: &str, line: &str, status: u8) -> Answer {
        Answer::then(String::new(), &format!("_mcp_log {} {};builtin return {status}", quote(level), quote(line)))
    }

    /// Has the asker read this JSON as `mcp_args` does, and then give the answer `last`, which may not assign.
    pub fn reading(json: &str, specs: &[String], last: Answer) -> Answer {
        let mut code = String::new();
        variables::assign_text(&mut code, "_mcp_output", json);
        let specs: Vec<_> = specs.iter().map(quote).collect();
        let read = format!("_mcp_ask mcp_args \"$_mcp_output\" {}||builtin return 2", specs.join(" "));
        Answer::then(code, &format!("{read}\n{}\nbuiltin eval \"$_mcp_then\"", last.0))
    }

    /// Leaves a notice in a file, and has the asker tell the running helper so.
    pub fn storing(notice: &Record, call_dir: &Path) -> Answer {
        let key = crate::sys::random();
        let content = [notice.kind.as_bytes(), &notice.fields.join(&0), b"", b""].join(&0);
        match write_file(call_dir, &stored_name(key), &content) {
            Ok(_) => Answer::then(String::new(), &format!("_mcp_notify stored key={key}")),
            Err(_) => Answer::success(),
        }
    }

    /// Has the asker ask again, with the items of these arrays after its words. `_mcp_ends` marks where.
    pub(super) fn wanting_arrays<'a>(names: impl Iterator<Item = &'a str>) -> Answer {
        let append = |name| format!("builtin set -- \"$@\" ${{{name}[@]+\"${{{name}[@]}}\"}};_mcp_ends+=\" $#\";");
        let appends: String = names.map(append).collect();
        Answer::then(
            String::new(),
            &format!("builtin local IFS=' ' _mcp_ends=\"$#\";{appends}_mcp_ask \"$@\"||builtin return"),
        )
    }

    /// `last` runs once the asker has let go of the lane's pipes.
    fn then(mut code: String, last: &str) -> Answer {
        code.extend(["\n_mcp_then=", &quote(last)]);
        Answer(code)
    }

    /// For the stdout of a helper that was started to answer.
    pub fn into_code(self) -> String {
        self.0
    }

    /// For a lane's pipe. A long answer with nowhere to go is left out, so the asker starts a helper.
    pub fn encode(self, call_dir: Option<&Path>, lane: u64) -> String {
        let code = match call_dir {
            _ if self.0.len() <= MAX_INLINE => Some(self.0),
            // A cancel hook shares the folder from another lane. The file goes with its call, which a late asker can outlive.
            Some(folder) => shorten(self.0, 0, folder, &format!("answer{lane}"))
                .ok()
                .map(|code| code + " 2>/dev/null||builtin true"),
            None => None,
        };
        frame(&code.unwrap_or_default())
    }
}
