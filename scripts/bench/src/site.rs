//! The folders that the servers run in.
//!
//! Ours runs `server.sh`, with its tools from `servers/`. An SDK peer lists `tools.json`, and answers
//! a call by running the `argv` of the tool's entry in `commands.json`. To that it adds the arguments'
//! values in the order of their names, or with `takesJson` all of them as JSON. With `structured`,
//! it returns the output as `structuredContent` too.
//!
//! Peers get every advantage: the lowest-level API of their SDK, no validation, no process group,
//! no call directory and no login. They block on the child, which is fastest for one call at a time,
//! unless `PEER_OVERLAP` is set.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::data::{self, IMAGE_BYTES, LARGE_LOG, LOG_LINES};
use crate::{Result, calls, http};
use Site::{Classic, Direct, Features, Files, Library, Notes, Provider, Tools};

pub const CLASSIC_TOOLS: usize = 100;

const TOOLS: &str = include_str!("../servers/tools.sh");
const CLASSIC: &str = include_str!("../servers/classic.sh");
const FEATURES: &str = include_str!("../servers/features.sh");

/// The peers' versions of `servers/tools.sh`.
const PEER_SCRIPTS: [(&str, &str); 4] = [
    ("greet", r#"printf 'Hello, %s' "$1""#),
    ("show", r#"cat "$1""#),
    ("count", r#"printf '{"file":"%s","lines":%s}' "$1" "$(wc -l <"$1")""#),
    (
        "search",
        r#"[[ $2 != true ]] || fold=-i; [[ $4 == oldest ]] || reverse=-r
        lines=$(grep -F $fold -m "$3" -e "$5" "$1" | sort -n $reverse)
        lines=${lines//\\/\\\\}; lines=${lines//\"/\\\"}; lines=${lines//$'\t'/\\t}; lines=${lines//$'\n'/\\n}
        printf '{"ticket":"%s","lines":"%s"}' "$6" "$lines""#,
    ),
];

const PROVIDER: &str = r#"#!/usr/bin/env bash
case $1 in
    list) echo '{"name":"greet"}' ;;
    greet) echo '{"content":[{"type":"text","text":"Hello, world"}]}' ;;
esac
"#;

#[derive(Clone, Copy, Debug)]
pub enum Site {
    /// `servers/tools.sh`.
    Tools,
    /// The same after sourcing 5,000 lines of functions, which a peer must do for each call.
    Library,
    /// The same, but a peer starts `cat` with no shell.
    Direct,
    /// `servers/classic.sh`, among a hundred tools in a `tools.json`.
    Classic,
    /// The logs of `Tools`, as `--file` resources.
    Files,
    /// Ours only: `servers/features.sh`.
    Features,
    /// Ours only: `greet`, as an executable provider.
    Provider,
    /// Ours only: a folder of this many files, as resources.
    Notes(usize),
}

impl Site {
    pub const ALL: [Self; 9] = [Tools, Library, Direct, Classic, Files, Features, Provider, Notes(1000), Notes(10_000)];

    pub fn folder(self, scratch: &Path) -> PathBuf {
        scratch.join(format!("{self:?}"))
    }

    pub fn write(self, scratch: &Path, root: &Path) -> Result<()> {
        let folder = self.folder(scratch);
        let write = |name: &str, content: &[u8]| {
            let path = folder.join(name);
            fs::create_dir_all(path.parent().expect("it is in the folder"))?;
            fs::write(path, content)
        };
        write("server.sh", b"source ./mcpserver_core.sh\nsource ./tools.sh\nrun_mcp_cli \"$@\"\n")?;
        write("mcpserver_core.sh", &fs::read(root.join("shim/mcpserver_core.sh"))?)?;
        write("tools.sh", self.script().as_bytes())?;
        write("tools.json", json!({"tools": self.entries()}).to_string().as_bytes())?;
        write("commands.json", self.commands().to_string().as_bytes())?;
        for lines in LOG_LINES {
            write(&data::log_name(lines), data::log(lines).as_bytes())?;
        }
        let write_notes = |count| {
            (0..count).map(data::note).try_for_each(|(subfolder, name)| write(&format!("{subfolder}/{name}"), b""))
        };
        match self {
            Tools => {
                write("mcpserver_core.rs", &fs::read(root.join("mcpserver_core.rs"))?)?;
                write("tokens", (0..http::MOST_CLIENTS).map(|n| http::token(n) + "\n").collect::<String>().as_bytes())?;
                fs::set_permissions(folder.join("tokens"), fs::Permissions::from_mode(0o600))?;
            }
            Library => write("library.sh", data::library().as_bytes())?,
            Classic => {
                write("config.json", b"{}")?;
                write("arguments.json", calls::weigh(LARGE_LOG).params["arguments"].to_string().as_bytes())?;
            }
            Features => {
                write("names.txt", data::names().map(|name| name + "\n").collect::<String>().as_bytes())?;
                IMAGE_BYTES.into_iter().try_for_each(|bytes| write(&data::image_name(bytes), &data::image(bytes)))?;
                write_notes(1000)?;
            }
            Provider => {
                write("providers/greet", PROVIDER.as_bytes())?;
                fs::set_permissions(folder.join("providers/greet"), fs::Permissions::from_mode(0o755))?;
            }
            Notes(count) => write_notes(count)?,
            Direct | Files => {}
        }
        Ok(())
    }

    fn script(self) -> String {
        match self {
            Tools | Direct => TOOLS.into(),
            Library => format!("source ./library.sh\n{TOOLS}"),
            Classic => CLASSIC.into(),
            Files => "mcp_resource files 'file:///{+path}' Files --file .".into(),
            Features => FEATURES.into(),
            Provider => "MCP_TOOLS_DIR=providers".into(),
            Notes(_) => "mcp_resource notes 'note:///{+path}' Notes --file notes".into(),
        }
    }

    fn entries(self) -> Vec<Value> {
        let entry = |name: &str, properties: Value| {
            let schema = json!({"type": "object", "properties": properties});
            json!({"name": name, "description": "Only the benchmark has a use for it.", "inputSchema": schema})
        };
        match self {
            Tools | Library | Direct => PEER_SCRIPTS.map(|(name, _)| entry(name, json!({}))).into(),
            Classic => {
                let item = json!({"properties": {"id": {"type": "integer", "minimum": 0}}, "required": ["id"]});
                let mut entries = vec![
                    entry("search_jq", search_properties()),
                    entry("search_args", search_properties()),
                    entry("weigh", json!({"text": {"type": "string"}})),
                    entry("import", json!({"items": {"type": "array", "items": item, "uniqueItems": true}})),
                ];
                let filler = |n| entry(&format!("filler_{n}"), search_properties());
                entries.extend((entries.len()..CLASSIC_TOOLS).map(filler));
                entries
            }
            Files | Features | Provider | Notes(_) => Vec::new(),
        }
    }

    fn commands(self) -> Value {
        let command = |name, argv: &[&str]| {
            (name, json!({"argv": argv, "takesJson": name == "search_jq", "structured": name == "search"}))
        };
        let in_bash = |name, script: String| command(name, &["bash", "-c", &script, "bash"]);
        let after = |prelude| PEER_SCRIPTS.map(|(name, script)| in_bash(name, format!("{prelude}{script}"))).into();
        let commands: Vec<_> = match self {
            Tools => after(""),
            Library => after("source ./library.sh; "),
            Direct => vec![command("show", &["cat"])],
            Classic => vec![in_bash("search_jq", format!("{CLASSIC}tool_search_jq \"$1\""))],
            Files | Features | Provider | Notes(_) => Vec::new(),
        };
        commands.into_iter().collect()
    }
}

fn search_properties() -> Value {
    json!({
        "file": {"type": "string", "description": "Which log"},
        "fold": {"type": "boolean", "description": "Ignore case"},
        "limit": {"type": "integer", "minimum": 1, "description": "How many lines"},
        "order": {"type": "string", "enum": ["oldest", "newest"], "description": "Which come first"},
        "query": {"type": "string", "minLength": 1, "description": "The text to find"},
        "ticket": {"type": "string", "pattern": "^[A-Z]+-\\d+$", "description": "What this is for"},
    })
}
