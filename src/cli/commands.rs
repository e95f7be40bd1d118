//! The commands of a script's command line.

use super::flags::{self, Given};
use super::hosts;
use super::terminal::Person;
use crate::catalog::call::ToolCall;
use crate::catalog::result::Answer;
use crate::catalog::{Catalog, Found, Refusal, Resource, Tool, lint};
use crate::dispatch::{Engine, Handler};
use crate::mcp::{self, MAX_REQUEST};
use crate::sys::{self, Poll};
use crate::util::{json, log};
use serde_json::{Value, json};
use std::rc::Rc;

const COMMANDS: [(&str, &str, &str); 9] = [
    ("serve", "", "Serve MCP on stdin and stdout"),
    ("list", "[--json]", "List the tools, resources and prompts"),
    ("help", "[NAME]", "Show this text, or the flags of a tool or a prompt"),
    ("call", "TOOL [JSON | - | --flag VALUE...] [--json] [--yes | --no]", "Call a tool"),
    ("read", "URI [--json] [--yes | --no]", "Read a resource"),
    ("prompt", "NAME [--flag VALUE...] [--json] [--yes | --no]", "Get a prompt"),
    ("check", "", "Find the faults in this server"),
    ("config", "HOST", "Print the set-up for claude, codex, gemini, cursor, vscode or mcpb"),
    ("self-test", "", "Try mcpserver_core on this machine, and print a report"),
];

/// Returns the exit status: 1 for an error result or a fault, 2 for wrong usage.
pub fn run(engine: &mut Engine) -> u8 {
    let described = engine.dispatcher.catalog.script.clone();
    let script = described.name();
    let words: Vec<_> = described.operands.iter().map(String::as_str).collect();
    engine.load_catalog();
    if let Some(error) = engine.dispatcher.catalog.list_error().filter(|_| words != ["check"]) {
        log::raw(format!("{script}: {error}\n"));
    }
    let is_ours = |word: &str| matches!(word, "--json" | "--yes" | "--no");
    let mut cli = Cli { engine, script };
    let status = match words[..] {
        []
        | ["help" | "--help" | "-h"]
        | [
            "list" | "check" | "config" | "call" | "read" | "prompt" | "help" | "serve" | "self-test",
            "--help" | "-h",
        ] => Ok(cli.usage()),
        ["help", name] => {
            cli.tool(name).or_else(|error| cli.prompt(name).or(Err(error))).map(|tool| cli.describe(&tool))
        }
        ["list"] => Ok(cli.list(false)),
        ["list", "--json"] => Ok(cli.list(true)),
        ["check"] => Ok(cli.check()),
        ["config", host] => hosts::config(host, cli.catalog()).map(|(text, place)| {
            log::raw(format!("This goes in {place}.\n"));
            cli.engine.print(text);
            0
        }),
        [command @ ("call" | "read" | "prompt"), ref rest @ ..] if rest.iter().any(|word| !is_ours(word)) => {
            // Ours come first where a parameter has the same name.
            let (ours, rest) = rest.split_at(rest.iter().take_while(|word| is_ours(word)).count());
            cli.invoke(command, rest[0], &rest[1..], ours)
        }
        [command, ..] => Err(match COMMANDS.iter().find(|(name, ..)| *name == command) {
            Some((name, operands, _)) => format!("usage: {script} {name} {operands}"),
            None if cli.tool(command).is_ok() => {
                format!("to call that tool, run: {script} call {command}")
            }
            None => flags::unknown("command", command, COMMANDS.iter().map(|(name, ..)| *name)),
        }),
    };
    let status = status.unwrap_or_else(|error| {
        log::raw(format!("{script}: {}\n", error.trim_end()));
        2
    });
    engine.run_to_end();
    status
}

struct Cli<'a> {
    engine: &'a mut Engine,
    script: &'a str,
}

impl Cli<'_> {
    fn usage(&mut self) -> u8 {
        let commands = COMMANDS.map(|(name, operands, what)| (format!("{name} {operands}"), what.into()));
        let (commands, tools) = (table("  ", &commands), table("  ", &self.summaries()));
        let tools = if tools.is_empty() { tools } else { format!("\nTools:\n{tools}") };
        self.engine.print(format!(
            "Usage: {} COMMAND\n\nCommands:\n{commands}{tools}{}",
            self.script,
            self.other_tables()
        ));
        0
    }

    fn summaries(&self) -> Vec<(String, String)> {
        let tools = self.catalog().tools().filter(|tool| !tool.name.is_empty());
        tools.map(|tool| (tool.name.clone(), tool.description().lines().take(1).collect())).collect()
    }

    fn describe(&mut self, tool: &Tool) -> u8 {
        let usage = format!(
            "Usage: {} {} {} [JSON | - | FLAGS] [--json] [--yes | --no]\n",
            self.script,
            tool.stands_for.unwrap_or("call"),
            tool.name
        );
        let flags = table("  ", &flags::describe(&tool.entry["inputSchema"]));
        let flags = if flags.is_empty() { flags } else { format!("Flags:\n{flags}") };
        let parts = [usage.trim_end(), tool.description(), flags.trim_end()];
        let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        self.engine.print(parts.join("\n\n") + "\n");
        0
    }

    fn list(&mut self, as_json: bool) -> u8 {
        let text = match self.catalog().listing(true) {
            Ok(tools) if as_json => format!("{{\"tools\":{tools}{}}}\n", self.other_lists()),
            Ok(_) => (table("", &self.summaries()) + &self.other_tables()).trim_start_matches('\n').into(),
            Err(refusal) => return self.refuse(refusal),
        };
        self.engine.print(text);
        0
    }

    fn check(&mut self) -> u8 {
        let findings = lint::findings(self.catalog());
        let faults = findings.iter().filter(|(level, _)| *level != lint::Level::Note).count();
        let mut report = String::new();
        for (level, text) in findings {
            report += &format!("{}: {text}\n", if level == lint::Level::Note { "note" } else { "fault" });
        }
        self.engine.print(format!("{report}{} tool(s), {faults} fault(s)\n", self.summaries().len()));
        u8::from(faults > 0)
    }

    /// The resources and prompts, as members of a JSON object.
    fn other_lists(&self) -> String {
        let resources = &self.catalog().resources;
        let lists: [(_, Vec<_>); 3] = [
            ("resources", resources.iter().flat_map(Resource::listed).collect()),
            ("resourceTemplates", self.catalog().template_entries()),
            ("prompts", self.catalog().prompt_entries()),
        ];
        let member = |(key, list): (_, Vec<_>)| format!(",\"{key}\":{}", json::text(&list.into()));
        lists.into_iter().filter(|(_, list)| !list.is_empty()).map(member).collect()
    }

    fn other_tables(&self) -> String {
        let row =
            |name: &str, entry: &Value| (name.to_owned(), json::plain(&entry["description"]).lines().take(1).collect());
        let tables: [(_, Vec<_>); 2] = [
            (
                "Resources",
                self.catalog().resources.iter().map(|resource| row(resource.address(), &resource.entry)).collect(),
            ),
            ("Prompts", self.catalog().prompts.iter().map(|prompt| row(&prompt.name, &prompt.entry)).collect()),
        ];
        tables
            .iter()
            .filter(|(_, rows)| !rows.is_empty())
            .map(|(title, rows)| format!("\n{title}:\n{}", table("  ", rows)))
            .collect()
    }

    /// `call`, `read` and `prompt`. `ours` are the options that came before the name.
    fn invoke(&mut self, command: &str, name: &str, words: &[&str], ours: &[&str]) -> Result<u8, String> {
        let tool = match command {
            "read" => None,
            "prompt" => Some(self.prompt(name)?),
            _ if self.catalog().list_error().is_some() && self.tool(name).is_err() => return Ok(1),
            _ => Some(self.tool(name)?),
        };
        let no_flags = json!({"additionalProperties": false});
        let given = flags::parse(tool.as_ref().map_or(&no_flags, |tool| &tool.entry["inputSchema"]), words)?;
        match &tool {
            None if given.wants_help => return Ok(self.usage()),
            None if given.document.is_some() => return Err("read takes one URI, and no arguments".into()),
            Some(tool) if given.wants_help => return Ok(self.describe(tool)),
            Some(tool) if tool.command(&self.catalog().script).is_none() => {
                log::raw(format!("{}: {} {name}: {}\n", self.script, tool.kind(), lint::no_function(tool)));
                return Ok(1);
            }
            _ => {}
        }
        let (as_json, person) = (
            given.wants_json || ours.contains(&"--json"),
            Person::new(ours.iter().copied().fold(given.confirmation, flags::confirmation)),
        );
        let arguments = self.arguments(given)?;
        let result = match self.answer(command, name, arguments, &person) {
            Some(Ok(result)) => result,
            Some(Err(refusal)) => return Ok(self.refuse(refusal)),
            None => return Ok(1),
        };
        if as_json {
            self.engine.print(json::text(&result) + "\n")
        } else {
            self.show(&result)
        }
        Ok((result["isError"] == true).into())
    }

    fn arguments(&mut self, given: Given) -> Result<Value, String> {
        let Some(text) = given.document else { return Ok(given.members.into()) };
        let text = if text == "-" { self.read_input()? } else { text.into() };
        let arguments = json::parse(text)
            .map_err(|error| format!("the arguments are not JSON: {error}; flags are written --name value"))?;
        Ok(if arguments.is_null() { json!({}) } else { arguments })
    }

    /// None if a signal came first.
    fn answer(&mut self, command: &str, name: &str, arguments: Value, person: &Person) -> Option<Answer> {
        let found = match command {
            "read" => self.catalog().read_resource(name, person.terms()),
            "prompt" => self.catalog().get_prompt(name, arguments, person.terms()),
            _ => match ToolCall::admit(self.catalog(), name, &arguments, person.terms()) {
                Ok(call) => return person.invoke(self.engine, Handler::Tool(call), arguments),
                Err(answer) => return Some(answer),
            },
        };
        match found {
            Ok(Found::Call(call, arguments)) => person.invoke(self.engine, Handler::Function(call), arguments),
            Ok(Found::Result(result)) => Some(Ok(result)),
            Err(refusal) => Some(Err(refusal)),
        }
    }

    fn show(&mut self, result: &Value) {
        let list = |key| result[key].as_array().into_iter().flatten();
        for contents in list("contents") {
            match contents["text"].as_str() {
                Some(text) => self.engine.print(text.into()),
                None => log::raw("[binary content: see it with --json]\n".into()),
            }
        }
        let messages = list("messages").map(|message| (&message["content"], message["role"] == "assistant"));
        for (block, is_assistants) in list("content").map(|block| (block, false)).chain(messages) {
            match block["text"].as_str() {
                Some("") => {}
                Some(text) if result["isError"] == true => log::raw(format!("{text}\n")),
                Some(text) => self.engine.print(format!("{}{text}\n", if is_assistants { "[assistant] " } else { "" })),
                None => log::raw(format!("[{} content: see it with --json]\n", json::plain(&block["type"]))),
            }
        }
    }

    fn prompt(&self, name: &str) -> Result<Rc<Tool>, String> {
        let names = self.catalog().prompts.iter().map(|prompt| prompt.name.as_str());
        self.catalog().prompt(name).cloned().map_err(|_| flags::unknown("prompt", name, names))
    }

    fn tool(&self, name: &str) -> Result<Rc<Tool>, String> {
        let catalog = self.catalog();
        let names = catalog.tools().map(|tool| tool.name.as_str());
        catalog.named(name).first().cloned().ok_or_else(|| flags::unknown("tool", name, names))
    }

    fn catalog(&self) -> &Catalog {
        &self.engine.dispatcher.catalog
    }

    fn refuse(&self, refusal: Refusal) -> u8 {
        let message = match refusal {
            Refusal::InvalidParams(message) | Refusal::UnknownTool(message) | Refusal::Internal(message) => message,
            Refusal::NotFound(uri) => format!("Resource not found: {uri}"),
        };
        log::raw(format!("{}: {message}\n", self.script));
        1
    }

    /// All of stdin, unless a signal comes first.
    fn read_input(&mut self) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::new();
        let Ok(stdin) = sys::duplicate(0) else { return Ok(bytes) };
        while !self.engine.dispatcher.is_stopping() {
            let mut poll = Poll::new();
            poll.read(&stdin);
            self.engine.sleep(&mut poll);
            if poll.can_read(&stdin) && !mcp::read_more(&stdin, &mut bytes) {
                return Ok(bytes);
            }
            if bytes.len() > MAX_REQUEST {
                return Err("the arguments are larger than 64 MiB".into());
            }
        }
        Err("interrupted".into())
    }
}

fn table(indent: &str, rows: &[(String, String)]) -> String {
    let width = rows.iter().map(|(left, _)| left.chars().count()).max().unwrap_or(0).min(60);
    let line = |(left, right): &(String, String)| format!("{indent}{left:width$}  {right}");
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}
