//! `run_mcp_cli`: a command line turned into requests, and replies into text.

pub mod flags;

use crate::catalog::lint;
use crate::catalog::tool::Tool;
use crate::dispatch::engine::Engine;
use crate::mcp::protocol::{Message, Request};
use crate::shell::setup::Setup;
use crate::util::{json, log, words};
use serde_json::{Value, json};
use std::rc::Rc;

const COMMANDS: [(&str, &str, &str); 5] = [
    ("serve", "", "Serve MCP on stdin and stdout"),
    ("list", "[--json]", "List the tools"),
    ("help", "[TOOL]", "Show this text, or a tool's flags"),
    ("call", "TOOL [JSON | - | --flag VALUE...] [--json]", "Call a tool"),
    ("check", "", "Find the faults in this server"),
];

/// Returns the exit status: 1 for an error result or a fault, 2 for wrong usage.
pub fn run(engine: &mut Engine, setup: &Setup) -> u8 {
    let script = setup.script_name();
    let words: Vec<_> = setup.operands.iter().map(String::as_str).collect();
    engine.load_catalog();
    if let Some(trouble) = engine.server.catalog.trouble().filter(|_| words != ["check"]) {
        log::raw(format!("{script}: {trouble}\n"));
    }
    let mut cli = Cli { engine, script };
    let status = match words[..] {
        [] | ["help" | "--help" | "-h"] | ["list" | "check" | "call" | "help" | "serve", "--help" | "-h"] => {
            Ok(cli.usage())
        }
        ["help", name] => cli.tool(name).map(|tool| cli.describe(&tool)),
        ["list"] => Ok(cli.list(false)),
        ["list", "--json"] => Ok(cli.list(true)),
        ["check"] => Ok(cli.check()),
        ["call", "--json", name, ref rest @ ..] => cli.call(name, rest, true),
        ["call", name, ref rest @ ..] if name != "--json" => cli.call(name, rest, false),
        [command, ..] => Err(match COMMANDS.iter().find(|(name, ..)| *name == command) {
            Some((name, operands, _)) => format!("usage: {script} {name} {operands}"),
            None if cli.tool(command).is_ok() => {
                format!("to call that tool, run: {script} call {command}")
            }
            None => flags::unknown("command", command, COMMANDS.iter().map(|(name, ..)| *name)),
        }),
    };
    status.unwrap_or_else(|mistake| {
        log::raw(format!("{script}: {}\n", mistake.trim_end()));
        2
    })
}

struct Cli<'a, 'b> {
    engine: &'a mut Engine<'b>,
    script: &'a str,
}

impl Cli<'_, '_> {
    fn usage(&mut self) -> u8 {
        let commands = COMMANDS.map(|(name, operands, what)| (format!("{name} {operands}"), what.into()));
        let (commands, tools) = (table("  ", &commands), table("  ", &self.summaries()));
        self.engine.print(format!("Usage: {} COMMAND\n\nCommands:\n{commands}\nTools:\n{tools}", self.script));
        0
    }

    fn summaries(&self) -> Vec<(String, String)> {
        let tools = self.engine.server.catalog.tools().filter(|tool| !tool.name.is_empty());
        tools.map(|tool| (tool.name.clone(), tool.description().lines().take(1).collect())).collect()
    }

    fn describe(&mut self, tool: &Tool) -> u8 {
        let usage = format!("Usage: {} call {} [JSON | - | FLAGS] [--json]\n", self.script, tool.name);
        let flags = table("  ", &flags::describe(&tool.entry["inputSchema"]));
        let flags = if flags.is_empty() { flags } else { format!("Flags:\n{flags}") };
        let parts = [usage.trim_end(), tool.description(), flags.trim_end()];
        let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        self.engine.print(parts.join("\n\n") + "\n");
        0
    }

    fn list(&mut self, as_json: bool) -> u8 {
        let Some(result) = self.request("tools/list", json!({})) else { return 1 };
        self.engine.print(if as_json { json::text(&result) + "\n" } else { table("", &self.summaries()) });
        0
    }

    fn check(&mut self) -> u8 {
        let findings = lint::findings(&self.engine.server.catalog);
        let faults = findings.iter().filter(|(level, _)| *level != lint::Level::Note).count();
        let mut report = String::new();
        for (level, text) in findings {
            report += &format!("{}: {text}\n", if level == lint::Level::Note { "note" } else { "fault" });
        }
        self.engine.print(format!("{report}{} tool(s), {faults} fault(s)\n", self.summaries().len()));
        u8::from(faults > 0)
    }

    fn call(&mut self, name: &str, words: &[&str], as_json: bool) -> Result<u8, String> {
        if self.engine.server.catalog.trouble().is_some() && self.tool(name).is_err() {
            return Ok(1);
        }
        let tool = self.tool(name)?;
        let given = flags::parse(&tool.entry["inputSchema"], words)?;
        if given.wants_help {
            return Ok(self.describe(&tool));
        }
        if tool.command(self.engine.server.catalog.setup).is_none() {
            log::raw(format!("{}: tool {name}: {}\n", self.script, lint::no_function(&tool)));
            return Ok(1);
        }
        let arguments = match given.document {
            None => given.members.into(),
            Some(text) => {
                let text = if text == "-" { self.engine.read_input()? } else { text.into() };
                json::parse(text)
                    .map_err(|error| format!("the arguments are not JSON: {error}; flags are written --name value"))?
            }
        };
        let mut params = json!({"name": name, "_meta": {"progressToken": 1}});
        params["arguments"] = arguments;
        let Some(result) = self.request("tools/call", params) else { return Ok(1) };
        let failed = result["isError"] == true;
        if as_json || given.wants_json {
            self.engine.print(json::text(&result) + "\n");
            return Ok(failed.into());
        }
        for block in json::as_list(&result["content"]) {
            match block["text"].as_str() {
                Some("") => {}
                Some(text) if failed => log::raw(format!("{text}\n")),
                Some(text) => self.engine.print(format!("{text}\n")),
                None => log::raw(format!("[{} content: see it with --json]\n", json::plain(&block["type"]))),
            }
        }
        Ok(failed.into())
    }

    fn tool(&self, name: &str) -> Result<Rc<Tool>, String> {
        let catalog = &self.engine.server.catalog;
        let names = catalog.tools().map(|tool| tool.name.as_str());
        catalog.named(name).first().cloned().ok_or_else(|| flags::unknown("tool", name, names))
    }

    /// Returns the result. Progress and errors go to stderr.
    fn request(&mut self, method: &str, params: Value) -> Option<Value> {
        let request = Request { id: 1.into(), method: method.into(), params };
        self.engine.server.accept(Message::Request(request), 0);
        let mut result = None;
        self.engine.run(|line| {
            let mut message = json::parse(line).ok()?;
            if let Some(progress) = message.get("params") {
                let total = progress.get("total").map(|total| format!("/{total}")).unwrap_or_default();
                let text = words::clip(progress["message"].as_str().unwrap_or_default(), 1000);
                log::raw(format!("[{}{total}] {text}\n", progress["progress"]));
            } else if let Some(error) = message["error"]["message"].as_str() {
                log::raw(format!("{}: {error}\n", self.script));
            }
            result = message.get_mut("result").map(Value::take);
            None
        });
        result
    }
}

fn table(indent: &str, rows: &[(String, String)]) -> String {
    let width = rows.iter().map(|(left, _)| left.chars().count()).max().unwrap_or(0).min(60);
    let line = |(left, right): &(String, String)| format!("{indent}{left:width$}  {right}");
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}
