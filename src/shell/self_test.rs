//! The Bash that `self-test` needs: its server, and a job that tells how to start one.

use super::Command;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub const SERVER: &str = include_str!("self_test.sh");

/// What the script's own shell runs on.
pub struct Setup {
    pub bash: PathBuf,
    pub bash_version: String,
    pub shim: PathBuf,
    /// How the names of our directories begin.
    pub prefix: PathBuf,
    pub uses_fifos: bool,
}

impl Setup {
    /// The command and the argument of a job that prints what `decode` takes.
    pub fn job() -> (Command, &'static str) {
        let code = r#"builtin printf '%s\0' "$BASH" "$BASH_VERSION" "$_mcp_shim" "$_mcp_prefix" "$_mcp_path""#;
        (Command::Function("eval".into()), code)
    }

    pub fn decode(output: &[u8]) -> Option<Setup> {
        let fields: Vec<_> = output.split(|byte| *byte == 0).map(OsStr::from_bytes).collect();
        let [bash, version, shim, prefix, control_pipe, _] = fields[..] else { return None };
        Some(Setup {
            bash: bash.into(),
            bash_version: version.to_string_lossy().into(),
            shim: shim.into(),
            prefix: prefix.into(),
            uses_fifos: !control_pipe.as_bytes().starts_with(b"/proc/"),
        })
    }
}
