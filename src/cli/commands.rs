//! The commands of a script's command line.

use super::flags;
use crate::catalog::call::{Terms, ToolCall};
use crate::catalog::result::Answer;
use crate::catalog::{Catalog, Refusal, Tool, lint};
use crate::dispatch::{Engine, Event, Handler, Step};
use crate::mcp::{self, MAX_REPLY, MAX_REQUEST};
use crate::sys::{self, Poll};
use crate::util::{json, log, text};
use serde_json::Value;
use std::rc::Rc;

const COMMANDS: [(&str, &str, &str); 5] = [
    ("serve", "", "Serve MCP on stdin and stdout"),
    ("list", "[--json]", "List the tools"),
    ("help", "[TOOL]", "Show this text, or a tool's flags"),
    ("call", "TOOL [JSON | - | --flag VALUE...] [--json]", "Call a tool"),
    ("check", "", "Find the faults in this server"),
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
    let status = status.unwrap_or_else(|error| {
        log::raw(format!("{script}: {}\n", error.trim_end()));
        2
    });
    engine.run(drop);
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
        self.engine.print(format!("Usage: {} COMMAND\n\nCommands:\n{commands}\nTools:\n{tools}", self.script));
        0
    }

    fn summaries(&self) -> Vec<(String, String)> {
        let tools = self.catalog().tools().filter(|tool| !tool.name.is_empty());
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
        let text = match self.catalog().listing(true) {
            Ok(tools) if as_json => format!("{{\"tools\":{tools}}}\n"),
            Ok(_) => table("", &self.summaries()),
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

    fn call(&mut self, name: &str, words: &[&str], as_json: bool) -> Result<u8, String> {
        if self.catalog().list_error().is_some() && self.tool(name).is_err() {
            return Ok(1);
        }
        let tool = self.tool(name)?;
        let given = flags::parse(&tool.entry["inputSchema"], words)?;
        if given.wants_help {
            return Ok(self.describe(&tool));
        }
        if tool.command(&self.catalog().script).is_none() {
            log::raw(format!("{}: tool {name}: {}\n", self.script, lint::no_function(&tool)));
            return Ok(1);
        }
        let arguments: Value = match given.document {
            None => given.members.into(),
            Some(text) => {
                let text = if text == "-" { self.read_input()? } else { text.into() };
                json::parse(text)
                    .map_err(|error| format!("the arguments are not JSON: {error}; flags are written --name value"))?
            }
        };
        let result =
            match self.invoke(name, if arguments.is_null() { Value::Object(Default::default()) } else { arguments }) {
                Some(Ok(result)) => result,
                Some(Err(refusal)) => return Ok(self.refuse(refusal)),
                None => return Ok(1),
            };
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
        let catalog = self.catalog();
        let names = catalog.tools().map(|tool| tool.name.as_str());
        catalog.named(name).first().cloned().ok_or_else(|| flags::unknown("tool", name, names))
    }

    fn catalog(&self) -> &Catalog {
        &self.engine.dispatcher.catalog
    }

    /// None if a signal came first. Progress goes to stderr.
    fn invoke(&mut self, name: &str, arguments: Value) -> Option<Answer> {
        let terms = Terms { max_reply_bytes: MAX_REPLY, wants_progress: true };
        match ToolCall::admit(self.catalog(), name, &arguments, terms) {
            Ok(call) => self.engine.dispatcher.submit(Handler::Tool(call), arguments),
            Err(answer) => return Some(answer),
        };
        let mut answer = None;
        self.engine.run(|event| match event {
            Event::Progress(step) => show_progress(step),
            Event::Ended(ended) => answer = ended,
        });
        answer
    }

    fn refuse(&self, refusal: Refusal) -> u8 {
        let (Refusal::InvalidParams(message) | Refusal::UnknownTool(message) | Refusal::Internal(message)) = refusal;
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

fn show_progress(Step { done, total, message }: Step) {
    let total = total.map(|total| format!("/{total}")).unwrap_or_default();
    log::raw(format!("[{done}{total}] {}\n", text::clip(&message, 1000)));
}

fn table(indent: &str, rows: &[(String, String)]) -> String {
    let width = rows.iter().map(|(left, _)| left.chars().count()).max().unwrap_or(0).min(60);
    let line = |(left, right): &(String, String)| format!("{indent}{left:width$}  {right}");
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}
