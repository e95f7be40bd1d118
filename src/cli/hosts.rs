//! `config HOST`: what a host needs in order to start this server.

use super::flags;
use crate::catalog::Catalog;
use crate::util::json;
use serde_json::{Value, json};
use std::os::unix::fs::PermissionsExt;

/// Each host, and the file that its set-up goes in.
const HOSTS: [(&str, &str); 6] = [
    ("claude", ".mcp.json, in your project"),
    ("codex", "~/.codex/config.toml"),
    ("gemini", "~/.gemini/settings.json"),
    ("cursor", "~/.cursor/mcp.json"),
    ("vscode", ".vscode/mcp.json, in your project"),
    ("mcpb", "manifest.json, beside the script"),
];

/// The text, and where it goes.
pub fn config(host: &str, catalog: &Catalog) -> Result<(String, &'static str), String> {
    let unknown = || flags::unknown("host", host, HOSTS.iter().map(|(name, _)| *name));
    let (_, place) = HOSTS.iter().find(|(name, _)| *name == host).ok_or_else(unknown)?;
    let path = catalog.script.file.canonicalize().ok().filter(|path| path.is_file());
    let path = path.ok_or("cannot tell where this script is; run it by its absolute path")?;
    let file = path.to_str().ok_or("a host cannot be given this script's path, since it is not UTF-8")?;
    // Hosts put the name in those of the tools, so they allow few characters.
    let name =
        json::plain(&catalog.server_info()["name"]).replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    let is_executable = path.metadata().is_ok_and(|file| file.permissions().mode() & 0o100 != 0);
    let (command, args) = if is_executable { (json!(file), json!([])) } else { (json!("bash"), json!([file])) };
    let config = match host {
        // TOML reads these strings and arrays as JSON writes them.
        "codex" => return Ok((format!("[mcp_servers.{name}]\ncommand = {command}\nargs = {args}\n"), place)),
        "vscode" => json!({"servers": {name: {"type": "stdio", "command": command, "args": args}}}),
        "mcpb" => manifest(&name, file.rsplit('/').next().unwrap_or_default(), catalog),
        _ => json!({"mcpServers": {name: {"command": command, "args": args}}}),
    };
    Ok((format!("{config:#}\n"), place))
}

fn manifest(name: &str, file: &str, catalog: &Catalog) -> Value {
    let info = catalog.server_info();
    let tools = catalog.tools().map(|tool| json!({"name": tool.name, "description": tool.description()}));
    json!({
        "manifest_version": "0.3",
        "name": name,
        "version": info["version"],
        "description": info.get("description").or(info.get("title")).unwrap_or(&info["name"]),
        "author": {"name": info["name"]},
        "server": {
            "type": "binary",
            "entry_point": file,
            "mcp_config": {"command": "bash", "args": [format!("${{__dirname}}/{file}")]},
        },
        "tools": tools.collect::<Value>(),
        "compatibility": {"platforms": ["darwin", "linux"]},
    })
}
