//! The tools, and the folders that the servers run in.
//!
//! Ours runs `server.sh`. An SDK peer lists `tools.json`, and answers a call by running the
//! tool's entry in `scripts.json` through `bash -c`, with the arguments' values, in the order
//! of their names, as `$1` onwards. Peers get every advantage: the lowest-level API of their
//! SDK, a blocking spawn, no validation, no process group and no call directory.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use crate::Result;
use crate::calls::{MEGABYTE, NINE, bulk_arguments, parse, prose};

pub const CATALOG_TOOLS: usize = 100;
const READ: &str = "cat greeting.txt";
const RESOURCES: &str = "mcp_tool greet Declared --read-only name; tool_greet() { echo hello; }
mcp_resource greet 'greet:///{name}' Declared; resource_greet() { echo hello; }
mcp_prompt greet Declared name; prompt_greet() { echo hello; }
mcp_resource files 'file:///{+path}' Declared --file ../Plain";
const FOLDER: &str = "mcp_resource files 'file:///{+path}' Declared --file files";
pub const PROVIDER_RESULT: &str = r#"{"content":[{"type":"text","text":"hello"}]}"#;

#[derive(Clone, Copy, Debug)]
pub enum Site {
    /// A handful of tools.
    Plain,
    /// The same, after sourcing 5,000 lines of functions.
    Library,
    /// The same among a hundred, in a tools file of 80 KB.
    Catalog,
    /// Ours only: `greet`, `read`, `confined` and `search`, declared with `mcp_tool`.
    Declared,
    /// Ours only: `greet`, as an executable provider.
    Provider,
    /// Ours only: `greet` as a tool, a template and a prompt, and the files of `Plain`.
    Resources,
    /// Ours only: a folder of this many files, as resources.
    Folder(usize),
}

impl Site {
    pub fn folder(self, scratch: &Path) -> PathBuf {
        scratch.join(format!("{self:?}"))
    }
}

pub fn write_all(scratch: &Path, shim: &Path) -> Result<()> {
    let declared = [
        ("greet", "name".into(), "echo hello".into()),
        ("read", "name".into(), READ.into()),
        ("printf", "name".into(), r#"printf 'Hello, %s' "$name""#.into()),
        ("cat", "file".into(), r#"cat "$file""#.into()),
        ("count", "file".into(), r#"mcp_json file="$file" lines:="$(wc -l <"$file")""#.into()),
        ("confined", "name".into(), format!("mcp_sandbox --read . -- {READ}")),
        ("search", nine_declarations(), print_variables()),
    ];
    let declare = |(name, parameters, body): (&str, String, String)| {
        format!("mcp_tool {name} Declared --read-only {parameters}\ntool_{name}() {{ {body}; }}\n")
    };
    let declared = declared.map(declare).concat();
    let sites = [
        (Site::Plain, serving(tools(), "")),
        (Site::Library, serving(tools(), "source ./library.sh; ")),
        (Site::Catalog, serving(padded(tools()), "")),
        (Site::Declared, vec![("tools.sh", declared)]),
        (Site::Provider, vec![("tools.sh", "MCP_TOOLS_DIR=providers".into())]),
        (Site::Resources, vec![("tools.sh", RESOURCES.into())]),
        (Site::Folder(1000), vec![("tools.sh", FOLDER.into())]),
        (Site::Folder(10_000), vec![("tools.sh", FOLDER.into())]),
    ];
    for (site, files) in sites {
        let folder = site.folder(scratch);
        fs::create_dir(&folder)?;
        fs::copy(shim, folder.join("mcpserver_core.sh")).map_err(|err| format!("{}: {err}", shim.display()))?;
        fs::write(folder.join("server.sh"), "source ./mcpserver_core.sh\nsource ./tools.sh\nrun_mcp_cli \"$@\"\n")?;
        fs::write(folder.join("greeting.txt"), "hello\n")?;
        for (name, content) in files {
            fs::write(folder.join(name), content)?;
        }
        if let Site::Folder(count) = site {
            for n in 0..count {
                let subfolder = folder.join(format!("files/{}", n / 100));
                fs::create_dir_all(&subfolder)?;
                fs::write(subfolder.join(format!("note {n}.md")), "")?;
            }
        }
    }

    let plain = Site::Plain.folder(scratch);
    fs::write(plain.join("dump.txt"), prose(4 * MEGABYTE))?;
    for bytes in [MEGABYTE, 10 * MEGABYTE] {
        fs::write(plain.join(format!("{bytes}.json")), bulk_arguments(bytes).to_string())?;
    }
    fs::write(Site::Library.folder(scratch).join("library.sh"), library())?;

    let providers = Site::Provider.folder(scratch).join("providers");
    fs::create_dir(&providers)?;
    fs::write(providers.join("greet"), provider())?;
    fs::set_permissions(providers.join("greet"), fs::Permissions::from_mode(0o755))?;
    Ok(())
}

struct Tool {
    /// Its entry in `tools.json`.
    entry: Value,
    /// The body of its `tool_*` function.
    function: String,
    /// What an SDK peer runs, where that differs.
    script: Option<String>,
}

fn tools() -> Vec<Tool> {
    let any = || json!({"type": "object"});
    let one = |name: &str, schema: Value| json!({"type": "object", "properties": {name: schema}, "required": [name]});
    let named = || one("name", json!({"type": "string"}));
    let item = one("id", json!({"type": "integer", "minimum": 0}));
    let items = one("items", json!({"type": "array", "items": item, "uniqueItems": true}));

    let names = NINE.map(|(name, ..)| name).join(" ");
    let with_mcp_args = format!(r#"local {names}; mcp_args "$1" {names} || return; {}"#, print_variables());
    let with_jq = NINE.map(|(name, ..)| format!(r#"{name}=$(jq -r .{name} <<<"$1"); "#)).concat() + &print_variables();

    vec![
        Tool::new("greet", named(), "echo hello"),
        Tool::new("read", named(), READ),
        Tool::new("printf", any(), r#"printf 'Hello, %s' "$1""#),
        Tool::new("cat", any(), r#"cat "$1""#),
        Tool::new("direct", any(), "cat"),
        Tool::new("count", any(), r#"printf '{"file":"%s","lines":%s}' "$1" "$(wc -l <"$1")""#),
        Tool::new("checked", nine_schema(), "echo hello"),
        Tool::new("unchecked", any(), "echo hello"),
        Tool::new("import", items, "echo hello"),
        Tool::new("dump", any(), "cat dump.txt"),
        Tool::new("weigh", one("text", json!({"type": "string"})), r#"echo "${#1}""#),
        Tool::new("hang", any(), "sh -c 'echo $$ >sleep.pid; exec sleep 30'"),
        Tool::new("nap", any(), "sleep 0.5; echo hello"),
        Tool::new("search", nine_schema(), &with_mcp_args).for_peers(r#"IFS='|'; echo "$*""#),
        Tool::new("search_jq", nine_schema(), &with_jq),
        Tool::new("wrap", named(), r#"local name; mcp_args "$1" name && mcp_json name="$name" count:=3"#)
            .for_peers(r#"printf '{"name":"%s","count":3}' "$1""#),
        Tool::new("wrap_jq", named(), r#"jq -c '{name, count: 3}' <<<"$1""#),
    ]
}

impl Tool {
    fn new(name: &str, schema: Value, function: &str) -> Self {
        let entry = json!({
            "name": name,
            "description": format!("The {name} tool, which only the benchmark has any use for."),
            "inputSchema": schema,
            "annotations": {"readOnlyHint": true},
        });
        Self { entry, function: function.into(), script: None }
    }

    fn for_peers(self, script: &str) -> Self {
        Self { script: Some(script.into()), ..self }
    }
}

fn padded(mut tools: Vec<Tool>) -> Vec<Tool> {
    let filler = |n| Tool::new(&format!("filler_{n}"), nine_schema(), "echo hello");
    tools.extend((tools.len()..CATALOG_TOOLS).map(filler));
    tools
}

/// The files that any server needs. `prelude` runs once in ours, and for each call in a peer.
fn serving(tools: Vec<Tool>, prelude: &str) -> Vec<(&'static str, String)> {
    let mut functions = format!("{prelude}\n");
    let mut scripts = Map::new();
    let mut entries = Vec::new();
    for Tool { entry, function, script } in tools {
        let name = entry["name"].as_str().expect("every tool has a name");
        functions += &format!("tool_{name}() {{ {function}; }}\n");
        scripts.insert(name.into(), format!("{prelude}{}", script.unwrap_or(function)).into());
        entries.push(entry);
    }
    vec![
        ("config.json", json!({"serverInfo": {"name": "bench", "version": "1"}}).to_string()),
        ("tools.json", json!({"tools": entries}).to_string()),
        ("tools.sh", functions),
        ("scripts.json", Value::Object(scripts).to_string()),
    ]
}

fn nine_schema() -> Value {
    let properties = NINE.iter().map(|&(name, kind, keywords, _)| {
        let mut schema = parse(keywords);
        schema["type"] = kind.into();
        schema["description"] = name.into();
        (name, schema)
    });
    json!({
        "type": "object",
        "properties": properties.collect::<Value>(),
        "required": NINE.map(|(name, ..)| name),
        "additionalProperties": false,
    })
}

fn nine_declarations() -> String {
    NINE.map(|(name, kind, keywords, _)| format!("'{name}:{kind} {keywords} {name}'")).join(" ")
}

fn print_variables() -> String {
    format!(r#"echo "{}""#, NINE.map(|(name, ..)| format!("${name}")).join("|"))
}

/// 500 functions of ten lines.
fn library() -> String {
    let function = |n| {
        format!(
            r#"helper_{n}() {{
    local path=$1 limit=${{2:-{n}}} line count=0
    [[ -r $path ]] || {{ echo "cannot read $path" >&2; return 1; }}
    while IFS= read -r line && ((count++ < limit)); do
        case $line in
            '#'* | '') continue ;;
            *) printf '%s: %s\n' "${{path##*/}}" "$line" ;;
        esac
    done <"$path"
}}
"#
        )
    };
    (0..500).map(function).collect()
}

/// It logs each run that is not a call, so that a needless `list` shows.
fn provider() -> String {
    format!(
        r#"#!/usr/bin/env bash
case $1 in
    greet) echo '{PROVIDER_RESULT}'; exit ;;
    list) echo '{{"name":"greet"}}' ;;
esac
echo "$1" >>provider.log
"#
    )
}
