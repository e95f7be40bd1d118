// @generated from src/ by scripts/generate.sh. Edit those files, not this one.

//! mcpserver_core: the helper behind `mcpserver_core.sh`, which serves Bash functions
//! as Model Context Protocol tools. MIT licence; copyright the mcpserver_core authors.
//!
//! The shell forks itself and runs functions. This program decides everything else.
//!
//! Its parts, in order. Each folder uses only those after it.
//!
//! ```text
//! modes             The reasons for which the shim starts this program.
//! cli               `run_mcp_cli`: a command line turned into requests, and replies into text.
//!   flags           A tool's parameters as command-line flags, typed by its schema.
//! mcp               The Model Context Protocol.
//!   progress        Turns a call's `mcp_progress` reports into notifications that rise and do not flood.
//!   protocol        JSON-RPC, and all that differs between the revisions of MCP.
//!   server          Answers requests: takes them in order, starts calls, and announces changes.
//! dispatch          The loop and the queue.
//!   engine          The one loop: sleeps until a stream, a job, a signal or a deadline needs something.
//!   queue           Holds messages until their turn, and gathers the replies of a batch.
//! catalog           The server's description and its tools, however they were declared, kept up to date.
//!   call            One call: from its params to a task that may run, and from its outcome to a result.
//!   declare         Reads what a script declares inline: `mcp_tool`, `mcp_define_tools`, `mcp_define_server`.
//!   lint            Finds what is wrong with a server before a client does. Each finding has its place and fix.
//!   providers       A folder of executables that list and run their own tools.
//!   tool            One tool: its entry as clients see it, its compiled schemas, and what runs it.
//! exec              Runs Bash, and contains what it starts.
//!   ask             Answers the shim's small functions with Bash code, in which all data is quoted.
//!   attach          `mcp_attach`: a file becomes a content block, kept in the call's root until the call ends.
//!   capture         Keeps a job's output in bounded memory: all of it or, past a limit, its head and tail.
//!   group           The process groups that we may signal, and no others.
//!   job             The life of one tool call or cancel hook, from waiting for a worker to leaving no trace.
//!   lanes           The lanes: subshells that each keep one worker forked ahead, and report on it.
//!   nesting         How a call learns of the engines that its tool starts: each places a marker in the call's root.
//!   pipe            A pipe between us and a process of the shell, which opens its end by a path.
//!   root            A job's private directory, which lasts exactly as long as its processes may.
//!   runner          Runs jobs: gives each a worker, and carries what the lanes report to the job it concerns.
//!   shell           The conversation with the server's shell.
//! shell             All that Rust knows of Bash.
//!   arguments       Turns JSON values into assignments to shell variables, and refuses unsafe targets.
//!   bash            Bash's own syntax. No outside text reaches its parser except through `quote`.
//!   forecast        Sends the answer to `mcp_args` along with the job, for a tool that opens with it.
//!   setup           What the shell says of itself when it starts an engine: settings, functions, declarations.
//! schema            Compiles a JSON Schema, draft 2020-12 or draft-07, into a graph of rules.
//!   defects         Ranks what is wrong with a value, and words it for a model that will try again.
//!   pattern         Matches a regular expression in time linear in the text.
//!     syntax        Parses ECMA-262 regular expressions, with Unicode semantics and jq's habits.
//!     unicode       The character classes that a pattern can name.
//!   uri             The little of RFC 3986 that `$id`, `$ref` and `file:` addresses need.
//!   validate        Checks a value against a compiled schema, in bounded time and stack.
//! util              Plumbing.
//!   decimal         A JSON number, exactly, whatever its size.
//!   framing         Splits byte streams: the client's into lines, the shell's into records.
//!   json            Reads and writes JSON through serde_json, without losing or changing anything.
//!   log             The log, and everything else that goes to stderr. Neither may ever stop the server.
//!   outlet          Writes to a stream whose reader may stall, without ever waiting long for it.
//!   watched         Notices that a file has changed, for the price of a `stat`, and keeps JSON files parsed.
//!   words           Small helpers for text that people and models read.
//! sys               Safe wrappers for the system calls that `std` lacks. All `unsafe` is here,
//! ```

// A first start builds this file with the manifest and the locked versions below.
//
//manifest [package]
//manifest name = "mcpserver_core"
//manifest edition = "2024"
//manifest rust-version = "1.88"
//manifest [[bin]]
//manifest name = "mcpserver_core"
//manifest path = "mcpserver_core.rs"
//manifest test = false
//manifest [dependencies]
//manifest libc = "0.2"
//manifest serde_json = { version = "1", features = ["arbitrary_precision", "preserve_order"] }
//manifest [profile.release]
//manifest codegen-units = 1
//manifest lto = true
//manifest panic = "abort"
//manifest strip = true
//manifest [workspace]
//
//locked equivalent 1.0.3 00d174d5400e5e8fd687ad1049e2f578285fa914201b1af7e8b112a4546bd826
//locked foldhash 0.2.0 77ce24cb58228fbb8aa041425bb1050850ac19177686ea6e0f41a70416f56fdb
//locked hashbrown 0.17.2 735eaa21a6a5ffb2e84362faaeb90c05ba8e19797ca30428478cb6ea3a4921bc
//locked indexmap 2.15.0 79f7d9f3c5adb32b20c91a75e49ba642d67cf8a0c3df7432e685f2bfefa14b78
//locked itoa 1.0.19 3bd1574e617a9a6c1f8f8181bd7e841e1f20e4277607ef28945765188d6284d4
//locked libc 0.2.192 8cccbe505377e09edd634cc071be482879f2a2c6e8503a71693da34dba924308
//locked memchr 2.8.4 4566d79b1fa17cb1520b5ec00f8d8865b2121b8e2e27a6ebbac504f45d86eb36
//locked proc-macro2 1.0.113 00f528c9ee4b908f08eb962dc889d0131b4f10de6eecd9e83c18fbaee1bef229
//locked quote 1.0.47 1fbf4db142a473a8d80c26bbf18454ed458bf8d26c8219c331daecfdbd079001
//locked serde 1.0.230 8437a8b4601ee770ce0c773480d21c760ee62f8fd64acfa662c4ab70a984f7a9
//locked serde_core 1.0.230 10d1b8f4d9b0d838d1d99669695e4f1624eee663c864b8082bf19e9ee97d9d28
//locked serde_derive 1.0.230 b0ae7ca74a3d1f19b1f0505dd53c9be96d8f4b54175516764124da7422cfb85e
//locked serde_json 1.0.158 32677bed4724cf5acfc0a6e253be59bdf934239bd35e0e5f7c67966db69bf39a
//locked syn 3.0.15 6748d478e5cb88a3b8c8c10c8fc0923473780cb4dd5daab8a4218d868aa75347
//locked unicode-ident 1.0.27 a2c754d6c33795a1c324727428e5a7dedb5b06195f9890bdbcba760d3e246563
//locked zmij 1.0.23 29666d0abbfad1e3dc4dcf6144730dd3a3ab225bbbdac83319345b1b44ccfc1b

#![deny(unsafe_code)]

mod modes {
    //! The reasons for which the shim starts this program.

    use crate::catalog::{Catalog, call};
    use crate::dispatch::engine::Engine;
    use crate::exec::group::{Group, Groups, Session};
    use crate::exec::nesting::Marker;
    use crate::exec::shell::Shell;
    use crate::exec::{ask, group, root};
    use crate::mcp::protocol::{Message, Request};
    use crate::shell::setup::Setup;
    use crate::util::framing::Records;
    use crate::util::{json, log, words};
    use crate::{cli, sys};
    use std::io::{self, Read, Write};
    use std::path::Path;
    use std::process::ExitCode;

    /// Serves, or does the one thing that a public function or a command line asks.
    /// `client` is the descriptor of the shell's stdout; ours is the lifeline.
    pub fn engine(client: &str, tmpdir: &Path) -> Result<(), String> {
        let session = Session::current();
        sys::detach();
        let start = || {
            let client = sys::duplicate(client.parse().unwrap_or(-1))?;
            let signals = sys::catch_signals()?;
            let (shell, lists) = Shell::greet(tmpdir)?;
            io::Result::Ok((client, signals, shell, lists))
        };
        let (client, signals, mut shell, lists) =
            start().map_err(|error| format!("cannot start: {}", words::reason(&error)))?;
        let setup = Setup::parse(lists);
        shell.chain_exit_trap(&setup.exit_trap);
        log::configure(&setup.log_files, setup.logs_to_stderr);
        let catalog = Catalog::new(&setup);
        let is_check = setup.mode == "cli" && setup.operands.first().is_some_and(|word| word == "check");
        if !catalog.mistakes.is_empty() && !is_check {
            catalog.mistakes.iter().for_each(|mistake| log::tell(mistake));
            shell.dismiss(1, None);
            return Ok(());
        }
        let outer_root = setup.outer_root.as_deref().filter(|path| root::is_named_like_one(path));
        let _marker = outer_root.and_then(|root| Marker::place(root, &shell.prefix));
        let mut engine = Engine::new(&setup, catalog, shell, session, client, signals);
        let status = match setup.mode.as_str() {
            "serve" => engine.serve(),
            "cli" => cli::run(&mut engine, &setup),
            function => direct(&mut engine, function, &setup.operands),
        };
        engine.finish(status);
        Ok(())
    }

    /// One of the public functions that need the catalog.
    fn direct(engine: &mut Engine, function: &str, operands: &[String]) -> u8 {
        let operand = |index| operands.get(index).map_or("", String::as_str);
        match function {
            "request" => engine.server.receive(operand(0).as_bytes()),
            "validate" => {
                engine.load_catalog();
                let Err(diagnostic) = call::check_text(&engine.server.catalog, operand(0), operand(1)) else {
                    return 0;
                };
                engine.print(diagnostic);
                return 1;
            }
            method => {
                let Ok(id) = json::parse(operand(0)) else {
                    log::tell(&format!("the id must be JSON, and {} is not", words::clip(operand(0), 80)));
                    return 2;
                };
                let params = operands.get(1).map_or(Ok(serde_json::json!({})), json::parse);
                let request = Request { id, method: method.into(), params: params.unwrap_or_default() };
                engine.server.accept(Message::Request(request), 0);
            }
        }
        engine.run(Some);
        0
    }

    /// Answers one question from a shell that has no running engine to ask.
    pub fn ask() -> ExitCode {
        let mut bytes = Vec::new();
        let question = io::stdin().read_to_end(&mut bytes).ok().and_then(|_| Records::of(bytes).next_list());
        question.map_or(ExitCode::FAILURE, |question| print(&ask::answer(&question)))
    }

    /// Cleans up after an engine that was killed.
    pub fn sweep(prefix: &Path) -> ExitCode {
        sys::ignore_signals();
        root::sweep(prefix, Session::current(), group::GRACE);
        ExitCode::SUCCESS
    }

    /// Gives the author's EXIT handler its grace. Fails if it had to be killed.
    pub fn expire(pid: &str) -> ExitCode {
        sys::ignore_signals();
        let session = Session::current();
        let Some(handler) = pid.parse().ok().and_then(|pid| Group::led_by(pid, session)) else {
            return ExitCode::SUCCESS;
        };
        if group::wait_until(group::GRACE, || !handler.leader_lives()) {
            return ExitCode::SUCCESS;
        }
        Groups::new(session, [handler]).kill_and_wait();
        ExitCode::from(3)
    }

    pub fn print(text: &str) -> ExitCode {
        ExitCode::from(u8::from(io::stdout().write_all(text.as_bytes()).is_err()))
    }
}

mod cli {
    //! `run_mcp_cli`: a command line turned into requests, and replies into text.

    pub mod flags {
        //! A tool's parameters as command-line flags, typed by its schema.
        //!
        //! A value that fits no type stays text, for the validator to name.

        use crate::util::{json, words};
        use serde_json::{Map, Value};

        #[derive(Default)]
        pub struct Given<'a> {
            pub members: Map<String, Value>,
            /// JSON text, or `-` for stdin, in place of flags.
            pub document: Option<&'a str>,
            pub wants_json: bool,
            pub wants_help: bool,
        }

        pub fn parse<'a>(schema: &Value, words: &[&'a str]) -> Result<Given<'a>, String> {
            let parameters = parameters(schema);
            let find = |flag: &str| {
                let exact = parameters.iter().find(|(name, _)| *name == flag);
                exact.or_else(|| parameters.iter().find(|(name, _)| name.replace('_', "-") == flag.replace('_', "-")))
            };
            let others = &schema["additionalProperties"];
            let is_open = json::given(others).is_some()
                || schema.get("patternProperties").is_some()
                || others.is_null() && parameters.is_empty();
            let mut given = Given::default();
            let mut words = words.iter().copied().peekable();
            while let Some(word) = words.next() {
                let Some(flag) = word.strip_prefix("--").or((word == "-h").then_some("help")) else {
                    if given.document.replace(word).is_some() || !given.members.is_empty() {
                        return Err(format!("unexpected word {word}; give flags, or one JSON object"));
                    }
                    continue;
                };
                let (flag, mut text) = flag.split_once('=').map_or((flag, None), |(flag, text)| (flag, Some(text)));
                let negated = flag.strip_prefix("no-").and_then(find).filter(|_| text.is_none());
                let (name, forms) = match (find(flag), negated) {
                    (Some((name, forms)), _) => (*name, forms.clone()),
                    (None, Some((name, forms))) if allows(forms, "boolean") => {
                        text = Some("false");
                        (*name, forms.clone())
                    }
                    _ if matches!(word, "--json" | "--help" | "-h") => {
                        given.wants_json |= word == "--json";
                        given.wants_help |= word != "--json";
                        continue;
                    }
                    _ if is_open => (flag, self::forms(schema, [others])),
                    _ => {
                        let flags: Vec<_> = parameters.iter().map(|(name, _)| format!("--{name}")).collect();
                        return Err(unknown("flag", &format!("--{flag}"), flags.iter().map(String::as_str)));
                    }
                };
                let text = match text {
                    Some(text) => text,
                    None if !allows(&forms, "boolean") => words.next().ok_or(format!("--{flag} needs a value"))?,
                    None => words.next_if(|next| !next.starts_with("--")).unwrap_or("true"),
                };
                given.set(name, text, schema, &forms)?;
            }
            match given.document {
                Some(_) if !given.members.is_empty() => Err("give flags or one JSON object, not both".into()),
                _ => Ok(given),
            }
        }

        impl Given<'_> {
            fn set(&mut self, name: &str, text: &str, root: &Value, forms: &[&Value]) -> Result<(), String> {
                if !allows(forms, "array") {
                    let earlier = self.members.insert(name.into(), typed(text, forms));
                    return earlier.map_or(Ok(()), |_| Err(format!("--{name} is given twice, and is not a list")));
                }
                let item_forms = self::forms(root, forms.iter().map(|form| &form["items"]));
                let items = match typed(text, &item_forms) {
                    // `--ids '[1,2]'` is the whole list, where that cannot be meant as one item.
                    Value::String(_) if !allows(&item_forms, "string") && text.starts_with('[') => {
                        json::parse(text).map_or(vec![text.into()], |list| json::as_list(&list).to_vec())
                    }
                    item => vec![item],
                };
                if let Value::Array(list) = self.members.entry(name).or_insert(Value::Array(Vec::new())) {
                    list.extend(items);
                }
                Ok(())
            }
        }

        /// Each flag's synopsis and its explanation.
        pub fn describe(schema: &Value) -> Vec<(String, String)> {
            let row = |(name, forms): (&str, Vec<&Value>)| {
                let first = |keyword| forms.iter().find_map(|form| form.get(keyword)).map(json::plain);
                let is_list = allows(&forms, "array");
                let value =
                    if is_list { self::forms(schema, forms.iter().map(|form| &form["items"])) } else { forms.clone() };
                let mut kinds: Vec<_> = match choices(&value).map(json::plain).collect::<Vec<_>>() {
                    listed if listed.is_empty() => {
                        types(&value).filter(|kind| *kind != "null").map(|kind| kind.to_uppercase().into()).collect()
                    }
                    listed => listed,
                };
                kinds.dedup();
                let kinds = match kinds.join("|") {
                    kinds if kinds == "BOOLEAN" && first("default").as_deref() == Some("true") => {
                        format!(", --no-{name}")
                    }
                    kinds if kinds == "BOOLEAN" => String::new(),
                    kinds if kinds.is_empty() => " VALUE".into(),
                    kinds => format!(" {kinds}"),
                };
                let is_required = json::as_list(&schema["required"]).iter().any(|required| required == name);
                let notes = [
                    first("description").map(|text| text.replace('\n', " ")),
                    is_required.then(|| "(required)".into()),
                    is_list.then(|| "(repeatable)".into()),
                    first("default").map(|default| format!("(default: {default})")),
                ];
                (format!("--{name}{kinds}"), notes.into_iter().flatten().collect::<Vec<_>>().join(" "))
            };
            parameters(schema).into_iter().map(row).collect()
        }

        pub fn unknown<'a>(what: &str, word: &str, known: impl Iterator<Item = &'a str>) -> String {
            let known: Vec<_> = known.collect();
            let longer = known.iter().copied().find(|name| word.len() > 2 && name.starts_with(word));
            match words::nearest(word, known.iter().copied()).or(longer) {
                Some(meant) => format!("unknown {what} {word}; did you mean {meant}?"),
                None if known.is_empty() => format!("unknown {what} {word}; there are none"),
                None => {
                    format!("unknown {what} {word}; the choices are {}", words::listing(known.iter()))
                }
            }
        }

        fn parameters(schema: &Value) -> Vec<(&str, Vec<&Value>)> {
            let objects = forms(schema, [schema]).into_iter().filter_map(|form| form["properties"].as_object());
            let mut found: Vec<(&str, Vec<&Value>)> = Vec::new();
            for (name, property) in objects.flatten() {
                match found.iter_mut().find(|(known, _)| known == name) {
                    Some((_, known)) => known.extend(forms(schema, [property])),
                    None => found.push((name, forms(schema, [property]))),
                }
            }
            found
        }

        /// These schemas, and those that they refer to or offer as alternatives.
        fn forms<'a>(root: &'a Value, schemas: impl IntoIterator<Item = &'a Value>) -> Vec<&'a Value> {
            let mut forms: Vec<_> = schemas.into_iter().collect();
            for index in 0..256 {
                let Some(&form) = forms.get(index) else { break };
                forms.extend(form["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?)));
                forms.extend(["allOf", "anyOf", "oneOf"].iter().filter_map(|key| form[key].as_array()).flatten());
            }
            forms
        }

        fn types<'a>(forms: &[&'a Value]) -> impl Iterator<Item = &'a str> {
            forms.iter().flat_map(|form| json::as_list(&form["type"])).filter_map(Value::as_str)
        }

        fn choices<'a>(forms: &[&'a Value]) -> impl Iterator<Item = &'a Value> {
            forms.iter().flat_map(|form| form["enum"].as_array().into_iter().flatten().chain(form.get("const")))
        }

        fn allows(forms: &[&Value], kind: &str) -> bool {
            types(forms).any(|allowed| allowed == kind)
        }

        fn typed(text: &str, forms: &[&Value]) -> Value {
            let fits = |value: &Value| match value {
                Value::String(_) => false,
                Value::Null if allows(forms, "string") => false,
                Value::Number(_) if allows(forms, "integer") && (json::is_whole(value) || !allows(forms, "string")) => {
                    true
                }
                _ => allows(forms, json::type_name(value)) || types(forms).next().is_none(),
            };
            let listed = choices(forms).find(|choice| json::plain(choice) == text).cloned();
            listed.or_else(|| json::parse(text).ok().filter(fits)).unwrap_or_else(|| text.into())
        }
    }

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
                    json::parse(text).map_err(|error| {
                        format!("the arguments are not JSON: {error}; flags are written --name value")
                    })?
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
}

mod mcp {
    //! The Model Context Protocol.

    pub mod progress {
        //! Turns a call's `mcp_progress` reports into notifications that rise and do not flood.

        use crate::mcp::protocol;
        use crate::mcp::protocol::Revision;
        use crate::util::decimal::Decimal;
        use crate::util::{json, log, words};
        use serde_json::{Value, json};
        use std::time::{Duration, Instant};

        /// After a burst, one notification goes out per interval: always the newest.
        const INTERVAL: Duration = Duration::from_millis(50);
        const BURST: u32 = 20;

        pub struct Progress {
            token: Value,
            revision: Revision,
            highest: Option<Decimal>,
            held: Option<String>,
            /// Each notification moves this on by one interval.
            paid_until: Instant,
        }

        impl Progress {
            /// None unless the request asks for progress.
            pub fn new(params: &Value, revision: Revision) -> Option<Progress> {
                let token = Some(&params["_meta"]["progressToken"]).filter(|token| protocol::is_id(token))?.clone();
                Some(Progress { token, revision, highest: None, held: None, paid_until: Instant::now() })
            }

            /// `report` is DONE, TOTAL and MESSAGE, parted by tabs.
            pub fn report(&mut self, report: &str, hold: bool) -> Option<String> {
                let mut fields = report.splitn(3, '\t');
                let (done, total, message) = (fields.next()?, fields.next()?, fields.next()?);
                let mut params = json!({"progressToken": self.token, "progress": number(done)?});
                if !total.is_empty() {
                    params["total"] = number(total)?;
                }
                if !message.is_empty() && self.revision.has_progress_messages() {
                    params["message"] = words::clip(message, 10_000).into();
                }
                let done = Decimal::of(&params["progress"]);
                if done <= self.highest {
                    return None;
                }
                self.highest = done;
                self.held = Some(protocol::notification("notifications/progress", Some(params)));
                if hold { None } else { self.release() }
            }

            pub fn deadline(&self) -> Option<Instant> {
                self.held.as_ref().and(self.paid_until.checked_sub(INTERVAL * BURST))
            }

            pub fn release(&mut self) -> Option<String> {
                let now = Instant::now();
                let held = self.held.take_if(|_| self.paid_until <= now + INTERVAL * BURST)?;
                self.paid_until = self.paid_until.max(now) + INTERVAL;
                Some(held)
            }

            pub fn into_last(self) -> Option<String> {
                self.held
            }
        }

        /// Also takes what `bc` and `wc` print, such as `.5` and ` 07`.
        fn number(text: &str) -> Option<Value> {
            let loosely = || json::parse(text.trim().parse::<f64>().ok()?.to_string()).ok();
            let number = json::parse(text).ok().filter(Value::is_number).or_else(loosely);
            if number.is_none() {
                log::warn(format_args!("mcp_progress: {} is not a number", words::clip(text, 80)));
            }
            number
        }
    }

    pub mod protocol {
        //! JSON-RPC, and all that differs between the revisions of MCP.

        use crate::util::framing::Outline;
        use crate::util::{json, words};
        use serde_json::{Value, json};

        pub const MAX_REQUEST: usize = 64 << 20;
        /// The TypeScript clients hang up at 10 MiB, counting what follows in the same read.
        pub const MAX_REPLY: usize = (10 << 20) - (64 << 10);
        const MAX_BATCH: usize = 10_000;

        const PARSE_ERROR: i64 = -32700;
        const INVALID_REQUEST: i64 = -32600;
        pub const NOT_FOUND: i64 = -32601;
        const INVALID_PARAMS: i64 = -32602;
        const INTERNAL_ERROR: i64 = -32603;
        const UNSUPPORTED_VERSION: i64 = -32022;

        const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
        const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
        const SERVER_INFO_KEY: &str = "io.modelcontextprotocol/serverInfo";
        const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";

        /// A revision is its date, and dates sort as text.
        #[derive(Clone, Copy, PartialEq, PartialOrd)]
        pub struct Revision(&'static str);

        /// The revisions that open with `initialize`, oldest first.
        const LEGACY: [&str; 4] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];
        const NEWEST_LEGACY: &str = LEGACY[LEGACY.len() - 1];

        impl Revision {
            /// The stateless revision, which each request names for itself.
            pub const MODERN: Revision = Revision("2026-07-28");

            /// The newest legacy revision that is not after `version`.
            pub fn legacy(version: &Value) -> Revision {
                let version = version.as_str().unwrap_or(NEWEST_LEGACY);
                Revision(LEGACY.into_iter().rfind(|known| *known <= version).unwrap_or(LEGACY[0]))
            }

            /// The modern revision if the request names it, and None for a legacy request.
            pub fn of_request(params: &Value) -> Result<Option<Revision>, Fault> {
                let Some(version) = params["_meta"].get(VERSION_KEY) else { return Ok(None) };
                if !version.is_string() {
                    return Err(Fault::params(format!("Invalid params: {VERSION_KEY} must be a string")));
                }
                if version != Revision::MODERN.0 {
                    let data = json!({"supported": [Revision::MODERN.0], "requested": version});
                    return Err(Fault {
                        data: Some(data),
                        ..Fault::new(UNSUPPORTED_VERSION, "Unsupported protocol version")
                    });
                }
                match params["_meta"][CAPABILITIES_KEY] {
                    Value::Object(_) => Ok(Some(Revision::MODERN)),
                    _ => Err(Fault::params(format!("Invalid params: _meta needs an object at {CAPABILITIES_KEY}"))),
                }
            }

            pub fn has_batches(self) -> bool {
                self.0 == "2025-03-26"
            }

            pub fn has_progress_messages(self) -> bool {
                self.0 >= "2025-03-26"
            }

            pub fn unknown_tool_code(self) -> i64 {
                if self == Revision::MODERN { INVALID_PARAMS } else { NOT_FOUND }
            }
        }

        /// The version that `initialize` answers. `pin` is the config's `protocolVersion`.
        pub fn negotiate(params: &Value, pin: &Value) -> Value {
            let pin = json::given(pin).filter(|pin| *pin != Revision::MODERN.0);
            let newest = pin.and_then(Value::as_str).unwrap_or(NEWEST_LEGACY);
            match (params["protocolVersion"].as_str(), pin) {
                (Some(asked), _) if LEGACY.contains(&asked) && asked <= newest => asked.into(),
                (_, Some(pin)) => pin.clone(),
                (Some(_), None) => NEWEST_LEGACY.into(),
                (None, None) => LEGACY[0].into(),
            }
        }

        /// Turns a content block that the revision lacks into an embedded resource.
        pub fn adapt(block: &mut Value, revision: Revision) {
            let mut resource = match block["type"].as_str() {
                Some("audio") if revision.0 < "2025-03-26" => {
                    json!({"uri": "attachment:audio", "blob": block["data"]})
                }
                Some("resource_link") if revision.0 < "2025-06-18" => {
                    json!({"uri": block["uri"], "text": block["uri"]})
                }
                _ => return,
            };
            if block["type"] == "audio" {
                resource["mimeType"] = block["mimeType"].take();
            }
            *block = json!({"type": "resource", "resource": resource});
        }

        pub enum Message {
            Request(Request),
            /// The method and the params.
            Notification(String, Value),
            /// The id to answer under, and the answer.
            Invalid(Value, Fault),
            Batch(Vec<Message>),
        }

        pub struct Request {
            pub id: Value,
            pub method: String,
            pub params: Value,
        }

        pub struct Fault {
            pub code: i64,
            pub message: String,
            pub data: Option<Value>,
        }

        impl Message {
            /// The id of the reply, if it gets one.
            pub fn id(&self) -> Option<&Value> {
                match self {
                    Message::Request(Request { id, .. }) | Message::Invalid(id, _) => Some(id),
                    _ => None,
                }
            }
        }

        impl Fault {
            pub fn new(code: i64, message: impl Into<String>) -> Fault {
                Fault { code, message: message.into(), data: None }
            }

            pub fn params(message: impl Into<String>) -> Fault {
                Fault::new(INVALID_PARAMS, message)
            }

            pub fn internal(message: String) -> Fault {
                Fault::new(INTERNAL_ERROR, message)
            }
        }

        pub fn parse(line: &[u8], takes_batches: bool) -> Message {
            let unparsed = |why| Message::Invalid(Value::Null, Fault::new(PARSE_ERROR, format!("Parse error: {why}")));
            match json::parse(line) {
                Ok(Value::Array(members)) if takes_batches && members.len() > MAX_BATCH => {
                    invalid(Value::Null, &format!("a batch holds at most {MAX_BATCH} messages"))
                }
                Ok(Value::Array(members)) if takes_batches && !members.is_empty() => {
                    let member = |value| match classify(value) {
                        Message::Request(request) if request.method == "initialize" => {
                            invalid(request.id, "initialize cannot be batched")
                        }
                        message => message,
                    };
                    Message::Batch(members.into_iter().map(member).collect())
                }
                Ok(value) => classify(value),
                Err(json::Error::NotOne) => unparsed("Expected exactly one JSON document per line"),
                Err(error) if error.is_too_deep() => {
                    past_limit(&Outline::of(line), "JSON is nested more than 127 deep")
                }
                Err(_) => unparsed("Invalid JSON"),
            }
        }

        /// The refusal of a line that we will not parse, under its id if the outline shows one.
        pub fn past_limit(outline: &Outline, limit: &str) -> Message {
            let id = json::parse(outline.text()).ok().and_then(|top| top.get("id").filter(|id| is_id(id)).cloned());
            invalid(id.unwrap_or_default(), limit)
        }

        pub fn is_id(value: &Value) -> bool {
            value.is_string() || json::is_whole(value)
        }

        fn classify(value: Value) -> Message {
            let Value::Object(mut members) = value else {
                return invalid(Value::Null, "expected a JSON object");
            };
            let id = members.swap_remove("id");
            if members.get("jsonrpc").is_none_or(|version| version != "2.0") {
                return invalid(id.filter(is_id).unwrap_or_default(), "jsonrpc must be 2.0");
            }
            if id.as_ref().is_some_and(|id| !is_id(id)) {
                return invalid(Value::Null, "id must be a string or an integer");
            }
            let params = members.swap_remove("params").unwrap_or_else(|| json!({}));
            match (members.swap_remove("method"), id) {
                (Some(Value::String(method)), Some(id)) => Message::Request(Request { id, method, params }),
                (Some(Value::String(method)), None) => Message::Notification(method, params),
                (_, id) => invalid(id.unwrap_or_default(), "method must be a string"),
            }
        }

        fn invalid(id: Value, why: &str) -> Message {
            Message::Invalid(id, Fault::new(INVALID_REQUEST, format!("Invalid Request: {why}")))
        }

        /// The reply line, of at most `room` bytes unless the id alone is longer.
        pub fn reply(id: &Value, result: Result<String, Fault>, room: usize) -> String {
            let id = json::text(id);
            match result {
                Ok(result) if result.len() + id.len() + 40 <= room => json::envelope(&id, "result", result),
                Ok(result) => {
                    let message = format!("The result is too large to send: {} bytes", result.len());
                    json::envelope(&id, "error", json::error(INTERNAL_ERROR.into(), &message, None))
                }
                Err(Fault { code, message, data }) => {
                    let fits = json::escaped_size(message.as_bytes()) + id.len() + 100 <= room;
                    let message = if fits { message } else { words::clip(&message, room / 8).into_owned() };
                    json::envelope(
                        &id,
                        "error",
                        json::error(code.into(), &message, data.filter(|data| json::text(data).len() < room / 8)),
                    )
                }
            }
        }

        pub fn notification(method: &str, params: Option<Value>) -> String {
            let mut message = json!({"jsonrpc": "2.0", "method": method});
            if let Some(params) = params {
                message["params"] = params;
            }
            json::text(&message)
        }

        /// What a server says of itself.
        pub struct Profile {
            pub server_info: Value,
            pub capabilities: Value,
            pub instructions: Option<String>,
        }

        /// A result, as members and as members whose JSON is already written.
        pub struct Body<'a> {
            pub members: Value,
            pub listed: Option<(&'a str, &'a str)>,
        }

        impl From<Value> for Body<'_> {
            fn from(members: Value) -> Self {
                Body { members, listed: None }
            }
        }

        impl<'a> Body<'a> {
            pub fn list(member: &'a str, items: &'a str, revision: Revision) -> Self {
                let members = if revision == Revision::MODERN { uncached(json!({})) } else { json!({}) };
                Body { members, listed: Some((member, items)) }
            }

            /// The result's JSON, with what the revision wants in every result.
            pub fn text(mut self, revision: Revision, server_info: impl FnOnce() -> Value) -> String {
                if let (Revision::MODERN, Value::Object(members)) = (revision, &mut self.members) {
                    let mut meta = members.shift_remove("_meta").filter(Value::is_object).unwrap_or_default();
                    meta[SERVER_INFO_KEY] = server_info();
                    members.shift_insert(0, "resultType".into(), "complete".into());
                    members.shift_insert(1, "_meta".into(), meta);
                }
                let text = json::text(&self.members);
                let Some((member, items)) = self.listed else { return text };
                let others = &text[1..text.len() - 1];
                format!("{{{others}{}\"{member}\":{items}}}", if others.is_empty() { "" } else { "," })
            }
        }

        pub fn initialized(version: Value, profile: Profile) -> Value {
            let result = json!({"protocolVersion": version, "serverInfo": profile.server_info, "capabilities": profile.capabilities});
            instructed(result, profile)
        }

        pub fn discovered(profile: Profile) -> Value {
            let result = json!({"supportedVersions": [Revision::MODERN.0], "capabilities": profile.capabilities});
            uncached(instructed(result, profile))
        }

        fn instructed(mut result: Value, profile: Profile) -> Value {
            if let Some(instructions) = profile.instructions {
                result["instructions"] = instructions.into();
            }
            result
        }

        /// Files may change at any request, so nothing that we list is to be kept.
        fn uncached(mut result: Value) -> Value {
            result["ttlMs"] = 0.into();
            result["cacheScope"] = "private".into();
            result
        }

        /// For a list that we keep empty: the capability that covers it, and its result's member.
        pub fn empty_list(method: &str) -> Option<(&'static str, &'static str)> {
            match method {
                "resources/list" => Some(("resources", "resources")),
                "resources/templates/list" => Some(("resources", "resourceTemplates")),
                "prompts/list" => Some(("prompts", "prompts")),
                _ => None,
            }
        }

        pub fn acknowledge(subscription: &Value, tells_changes: bool) -> String {
            let honoured = if tells_changes { json!({"toolsListChanged": true}) } else { json!({}) };
            let params = json!({"_meta": {SUBSCRIPTION_KEY: subscription}, "notifications": honoured});
            notification("notifications/subscriptions/acknowledged", Some(params))
        }

        /// For a modern subscription or, with None, for a legacy client.
        pub fn list_changed(subscription: Option<&Value>) -> String {
            notification(
                "notifications/tools/list_changed",
                subscription.map(|id| json!({"_meta": {SUBSCRIPTION_KEY: id}})),
            )
        }

        /// A result and then a cancellation, which is what clients read as a clean end.
        pub fn end_subscription(id: &Value) -> [String; 2] {
            let result = json!({"resultType": "complete", "_meta": {SUBSCRIPTION_KEY: id}});
            let params = json!({"_meta": {SUBSCRIPTION_KEY: id}, "requestId": id});
            [reply(id, Ok(json::text(&result)), MAX_REPLY), notification("notifications/cancelled", Some(params))]
        }
    }

    pub mod server {
        //! Answers requests: takes them in order, starts calls, and announces changes.
        //!
        //! Each request is answered once, or not at all if it was cancelled.

        use crate::catalog::tool::Tool;
        use crate::catalog::{Catalog, call, lint};
        use crate::dispatch::queue::{Entry, Queue, Slot};
        use crate::exec::job::{JobId, Outcome};
        use crate::exec::runner::{Event, Runner};
        use crate::mcp::progress::Progress;
        use crate::mcp::protocol;
        use crate::mcp::protocol::{Body, Fault, Message, Request, Revision};
        use crate::shell::setup::Setup;
        use crate::sys::Poll;
        use crate::util::{json, log, words};
        use serde_json::{Value, json};
        use std::rc::Rc;
        use std::time::{Duration, Instant};

        /// How often to look for a changed list. One is announced once two looks agree.
        const LOOK_INTERVAL: Duration = Duration::from_millis(500);

        pub struct Server<'a> {
            pub catalog: Catalog<'a>,
            pub runner: Runner<'a>,
            /// Messages for the client.
            pub outbox: Vec<String>,
            /// Set while the client is not reading, so that nothing more piles up for it.
            pub is_congested: bool,
            /// The call that has just ended, as the log names it.
            pub ended_call: Option<String>,
            setup: &'a Setup,
            queue: Queue,
            calls: Vec<Call>,
            negotiated: Option<Revision>,
            /// Follows `initialize` as it arrives, where `negotiated` follows its answer.
            takes_batches: bool,
            listeners: Listeners,
            teller: lint::Teller,
            is_stopping: bool,
        }

        struct Call {
            job: JobId,
            slot: Slot,
            revision: Revision,
            tool: Rc<Tool>,
            label: String,
            progress: Option<Progress>,
            is_cancelled: bool,
        }

        /// Who is to hear of a changed list, and what they last heard of.
        #[derive(Default)]
        struct Listeners {
            legacy: bool,
            /// Each open `subscriptions/listen`, and whether it is told of changes.
            subscriptions: Vec<(Value, bool)>,
            next_look: Option<Instant>,
            announced: Option<u64>,
            last_seen: Option<u64>,
        }

        impl<'a> Server<'a> {
            pub fn new(setup: &'a Setup, catalog: Catalog<'a>, runner: Runner<'a>) -> Self {
                Server {
                    catalog,
                    runner,
                    outbox: Vec::new(),
                    is_congested: false,
                    ended_call: None,
                    setup,
                    queue: Queue::default(),
                    calls: Vec::new(),
                    negotiated: None,
                    takes_batches: false,
                    listeners: Listeners::default(),
                    teller: lint::Teller::default(),
                    is_stopping: false,
                }
            }

            /// Has a worker forked while we read the tools and name what is wrong with them.
            pub fn warm_up(&mut self) {
                self.runner.advance();
                self.refresh();
            }

            pub fn refresh(&mut self) {
                self.catalog.refresh(&mut self.runner);
                self.tell_faults();
            }

            pub fn receive(&mut self, line: &[u8]) {
                log::info(format_args!(
                    "Received: {}...",
                    words::start(&words::decode(&line[..line.len().min(400)]), 100)
                ));
                self.accept(protocol::parse(line, self.takes_batches), line.len());
            }

            /// Queues a message that took `size` bytes. Only a cancellation acts at once.
            pub fn accept(&mut self, message: Message, size: usize) {
                for entry in Entry::all(message, size) {
                    match &entry.message {
                        Message::Notification(method, params) if method == "notifications/cancelled" => {
                            self.cancel(&params["requestId"]);
                            continue;
                        }
                        Message::Request(request) if request.method == "initialize" => {
                            self.catalog.refresh_config();
                            let version = protocol::negotiate(&request.params, self.catalog.pin());
                            self.takes_batches = Revision::legacy(&version).has_batches();
                        }
                        _ => {}
                    }
                    self.queue.push(entry);
                }
            }

            /// Does what is due, and at most one queued request. Returns whether to call again.
            pub fn step(&mut self) -> bool {
                for event in self.runner.advance() {
                    match event {
                        Event::Progress(job, report) => {
                            let call = self.calls.iter_mut().find(|call| call.job == job);
                            if let Some(progress) = call.and_then(|call| call.progress.as_mut()) {
                                self.outbox.extend(progress.report(&report, self.is_congested));
                            }
                        }
                        Event::Ended(job, outcome) => self.conclude(job, *outcome),
                    }
                }
                if !self.outbox.is_empty() {
                    return true;
                }
                if self.is_stopping || self.is_congested {
                    return self.runner.has_news();
                }
                let waiting = self.calls.iter_mut().filter_map(|call| call.progress.as_mut());
                self.outbox.extend(waiting.filter_map(Progress::release));
                self.look_for_changes();
                let next = if self.is_next_due() { self.queue.pop() } else { self.queue.overdue_ping() };
                next.map(|entry| self.dispatch(entry)).is_some() || self.runner.has_news()
            }

            pub fn watch(&self, poll: &mut Poll) {
                self.runner.watch(poll);
                if !self.is_stopping && !self.is_congested {
                    poll.until(self.queue.ping_deadline());
                    poll.until(self.listeners.next_look);
                    self.calls.iter().for_each(|call| poll.until(call.progress.as_ref().and_then(Progress::deadline)));
                }
            }

            /// Stops dispatch for good, and ends every job as a cancellation does.
            pub fn stop(&mut self) {
                self.is_stopping = true;
                self.queue = Queue::default();
                self.calls.iter_mut().for_each(Call::cancel);
                self.runner.stop();
            }

            pub fn end_subscriptions(&mut self) {
                for (id, _) in std::mem::take(&mut self.listeners).subscriptions {
                    self.outbox.extend(protocol::end_subscription(&id).into_iter().filter(|_| !self.is_stopping));
                }
            }

            pub fn is_stopping(&self) -> bool {
                self.is_stopping
            }

            pub fn is_idle(&self) -> bool {
                self.runner.is_idle() && (self.queue.is_empty() || self.is_stopping)
            }

            pub fn wants_input(&self) -> bool {
                !self.is_stopping && !self.queue.is_full()
            }

            pub fn running_call(&self) -> Option<String> {
                self.calls.first().map(|call| call.label.clone())
            }

            /// Whether the oldest request may go now.
            fn is_next_due(&mut self) -> bool {
                let is_shared = self.calls.iter().all(|call| call.tool.is_read_only());
                if !is_shared || self.calls.len() >= self.setup.max_parallel {
                    return false;
                }
                let Some(entry) = self.queue.front() else { return false };
                let Message::Request(request) = &entry.message else { return true };
                if request.method == "ping" {
                    return true;
                }
                // Once each, or a provider that keeps changing would hold the queue for ever.
                if !std::mem::replace(&mut entry.has_refreshed, true) {
                    self.catalog.refresh(&mut self.runner);
                }
                let name = request.params["name"].as_str().filter(|_| request.method == "tools/call");
                let tool = name.and_then(|name| self.catalog.named(name).first());
                let is_settled = tool.is_some_and(|tool| tool.provider.is_none()) || !self.catalog.is_discovering();
                let is_due = is_settled && (self.calls.is_empty() || tool.is_none_or(|tool| tool.is_read_only()));
                self.tell_faults();
                is_due
            }

            fn dispatch(&mut self, Entry { message, slot, .. }: Entry) {
                match message {
                    Message::Request(request) => match Revision::of_request(&request.params) {
                        Ok(modern) => {
                            let shape = || self.negotiated.unwrap_or_else(|| Revision::legacy(self.catalog.pin()));
                            self.answer(request, modern.unwrap_or_else(shape), slot);
                        }
                        Err(fault) => self.reply(slot, Err(fault)),
                    },
                    Message::Invalid(_, fault) => self.reply(slot, Err(fault)),
                    Message::Notification(method, _) if method == "notifications/initialized" => {
                        log::info(format_args!("Client initialized"));
                        self.listeners.legacy = true;
                        self.start_looking();
                    }
                    Message::Notification(method, _) => log::info(format_args!("Received notification: {method}")),
                    Message::Batch(_) => {}
                }
            }

            fn answer(&mut self, request: Request, revision: Revision, slot: Slot) {
                let Request { method, params, .. } = request;
                let modern = revision == Revision::MODERN;
                let result = match method.as_str() {
                    "tools/call" => return self.start_call(params, revision, slot),
                    "ping" if !modern => Ok(json!({}).into()),
                    "initialize" if !modern => {
                        log::info(format_args!("Handling initialize request"));
                        let version = protocol::negotiate(&params, self.catalog.pin());
                        self.negotiated = Some(Revision::legacy(&version));
                        self.catalog.profile().map(|profile| protocol::initialized(version, profile).into())
                    }
                    "server/discover" if modern => {
                        self.catalog.profile().map(|profile| protocol::discovered(profile).into())
                    }
                    "subscriptions/listen" if modern && params["notifications"].is_object() => {
                        return self.listen(&params, slot);
                    }
                    "subscriptions/listen" if modern => {
                        Err(Fault::params("Invalid params: notifications must be an object"))
                    }
                    "tools/list" => {
                        log::info(format_args!("Handling tools/list request"));
                        // A client that has seen a passing state must hear of its end too.
                        self.listeners.announced.take_if(|heard| Some(*heard) != self.catalog.fingerprint());
                        match json::given(&params["cursor"]).filter(|cursor| *cursor != "") {
                            Some(_) => Err(Fault::params("Invalid params: unknown cursor; the list has one page")),
                            None => self.catalog.listing().map(|tools| Body::list("tools", tools, revision)),
                        }
                    }
                    _ => {
                        match protocol::empty_list(&method).filter(|(capability, _)| self.catalog.offers(capability)) {
                            Some((_, member)) => Ok(Body::list(member, "[]", revision)),
                            None => {
                                log::error(format_args!("Unknown method: {method}"));
                                Err(Fault::new(protocol::NOT_FOUND, format!("Method not found: {method}")))
                            }
                        }
                    }
                };
                self.reply(slot, self.render(result, revision));
            }

            fn start_call(&mut self, mut params: Value, revision: Revision, slot: Slot) {
                let progress = Progress::new(&params, revision).filter(|_| self.setup.reports_progress());
                match call::prepare(&self.catalog, &mut params, revision) {
                    Ok((tool, mut task)) => {
                        let label = format!("tools/call {} ({})", json::brief(&slot.id), tool.name);
                        task.wants_progress = progress.is_some();
                        let job = self.runner.start(task);
                        self.calls.push(Call { job, slot, revision, tool, label, progress, is_cancelled: false });
                    }
                    Err(answer) => self.reply(slot, self.render(answer, revision)),
                }
            }

            fn conclude(&mut self, job: JobId, outcome: Outcome) {
                let Some(index) = self.calls.iter().position(|call| call.job == job) else {
                    self.catalog.discovered(job, outcome, &mut self.runner);
                    return self.tell_faults();
                };
                let Call { slot, revision, tool, label, progress, is_cancelled, .. } = self.calls.remove(index);
                if is_cancelled {
                    log::info(format_args!("Cancelled {label}"));
                    self.outbox.extend(slot.fill(None));
                } else {
                    self.outbox.extend(progress.and_then(Progress::into_last));
                    let result = call::conclude(&tool, outcome, self.setup, revision, slot.room());
                    self.reply(slot, self.render(result, revision));
                }
                self.ended_call = Some(label);
            }

            fn render<'b>(
                &self,
                result: Result<impl Into<Body<'b>>, Fault>,
                revision: Revision,
            ) -> Result<String, Fault> {
                result.map(|body| body.into().text(revision, || self.catalog.server_info()))
            }

            fn reply(&mut self, slot: Slot, result: Result<String, Fault>) {
                let line = protocol::reply(&slot.id, result, slot.room());
                log::write("RESPONSE", format_args!("{}...", words::start(&line, 100)));
                self.outbox.extend(slot.fill(Some(line)));
            }

            fn cancel(&mut self, id: &Value) {
                let subscriptions = &mut self.listeners.subscriptions;
                if let Some(call) =
                    self.calls.iter_mut().find(|call| !call.is_cancelled && json::equal(&call.slot.id, id))
                {
                    call.cancel();
                    self.runner.cancel(call.job);
                } else if let Some(entry) = self.queue.withdraw(id) {
                    log::info(format_args!("Cancelled queued request {}", json::brief(id)));
                    self.outbox.extend(entry.slot.fill(None));
                } else if let Some(index) = subscriptions.iter().position(|(open, _)| json::equal(open, id)) {
                    subscriptions.remove(index);
                } else {
                    log::info(format_args!("Cancellation received with nothing in flight; dropped"));
                }
            }

            fn listen(&mut self, params: &Value, slot: Slot) {
                self.start_looking();
                let is_told = params["notifications"]["toolsListChanged"] == true && self.catalog.announces_changes();
                self.outbox.push(protocol::acknowledge(&slot.id, is_told));
                self.listeners.subscriptions.push((slot.id.clone(), is_told));
                self.outbox.extend(slot.fill(None));
            }

            fn start_looking(&mut self) {
                self.catalog.refresh_config();
                if self.listeners.next_look.is_none() && self.catalog.announces_changes() {
                    self.listeners.announced = self.catalog.fingerprint();
                    self.listeners.next_look = Some(Instant::now() + LOOK_INTERVAL);
                }
            }

            fn look_for_changes(&mut self) {
                let listeners = &mut self.listeners;
                if listeners.next_look.is_none_or(|due| Instant::now() < due) {
                    return;
                }
                let told = listeners.subscriptions.iter().filter(|(_, is_told)| *is_told).map(|(id, _)| Some(id));
                let told: Vec<_> = told.chain(listeners.legacy.then_some(None)).collect();
                listeners.next_look = (!told.is_empty()).then(|| Instant::now() + LOOK_INTERVAL);
                self.catalog.refresh(&mut self.runner);
                let seen = self.catalog.fingerprint();
                let is_steady = std::mem::replace(&mut listeners.last_seen, seen) == seen;
                if is_steady && seen.is_some() && seen != listeners.announced {
                    listeners.announced = seen;
                    self.outbox.extend(told.into_iter().map(protocol::list_changed));
                }
                self.tell_faults();
            }

            fn tell_faults(&mut self) {
                if self.setup.is_serving() && !self.is_stopping {
                    self.teller.tell(&self.catalog);
                }
            }
        }

        impl Call {
            fn cancel(&mut self) {
                if !std::mem::replace(&mut self.is_cancelled, true) {
                    log::info(format_args!("Cancelling in-flight {}", self.label));
                    self.progress = None;
                }
            }
        }
    }
}

mod dispatch {
    //! The loop and the queue.

    pub mod engine {
        //! The one loop: sleeps until a stream, a job, a signal or a deadline needs something.

        use crate::catalog::Catalog;
        use crate::exec::group::Session;
        use crate::exec::runner::Runner;
        use crate::exec::shell::Shell;
        use crate::mcp::protocol;
        use crate::mcp::server::Server;
        use crate::shell::setup::Setup;
        use crate::sys;
        use crate::sys::Poll;
        use crate::util::framing::{Line, Lines};
        use crate::util::outlet::Outlet;
        use crate::util::{json, log};
        use std::fs::File;
        use std::io::{ErrorKind, Read};
        use std::time::Instant;

        /// How many queued requests to answer before looking at the streams again.
        const STEPS_PER_TURN: usize = 64;

        pub struct Engine<'a> {
            pub server: Server<'a>,
            client: Outlet,
            input: Option<Input>,
            signals: File,
            /// The signal that the shell is to die by.
            signal: Option<&'static str>,
            /// Stderr is then a person's, and waited for like stdout. A host may never read it.
            is_cli: bool,
        }

        struct Input {
            file: File,
            lines: Lines,
            /// Whether the unfinished line was there when a call ended.
            outlived_call: bool,
        }

        impl<'a> Engine<'a> {
            pub fn new(
                setup: &'a Setup,
                catalog: Catalog<'a>,
                shell: Shell,
                session: Session,
                client: File,
                signals: File,
            ) -> Self {
                let server = Server::new(setup, catalog, Runner::new(setup, shell, session));
                Engine {
                    server,
                    client: Outlet::new(client),
                    input: None,
                    signals,
                    signal: None,
                    is_cli: setup.mode == "cli",
                }
            }

            pub fn serve(&mut self) -> u8 {
                log::info(format_args!("MCP Server starting..."));
                let lines = Lines::new(protocol::MAX_REQUEST);
                self.input = sys::duplicate(0).ok().map(|file| Input { file, lines, outlived_call: false });
                self.server.warm_up();
                self.run(Some);
                self.server.end_subscriptions();
                self.run(Some);
                log::info(format_args!("MCP Server shutting down"));
                0
            }

            /// Reads the tools, and waits for any providers to list theirs.
            pub fn load_catalog(&mut self) {
                self.server.refresh();
                self.run(Some);
            }

            pub fn print(&mut self, text: String) {
                self.client.send(text);
                self.run(Some);
            }

            /// All of stdin, unless a signal comes first.
            pub fn read_input(&mut self) -> Result<Vec<u8>, String> {
                let mut bytes = Vec::new();
                let Ok(stdin) = sys::duplicate(0) else { return Ok(bytes) };
                while !self.server.is_stopping() {
                    if self.turn(Some(&stdin), None) && !read_more(&stdin, &mut bytes) {
                        return Ok(bytes);
                    }
                    if bytes.len() > protocol::MAX_REQUEST {
                        return Err("the arguments are larger than 64 MiB".into());
                    }
                }
                Err("interrupted".into())
            }

            /// Runs until nothing is left to do. `route` sees each message for the client,
            /// and returns what to write in its place.
            pub fn run(&mut self, mut route: impl FnMut(String) -> Option<String>) {
                loop {
                    let mut steps = 0;
                    loop {
                        self.server.is_congested = self.client.is_congested();
                        let moved = self.server.step();
                        self.deliver(&mut route);
                        steps += 1;
                        if !moved || steps == STEPS_PER_TURN {
                            break;
                        }
                    }
                    if self.client.is_broken() {
                        self.stop(Some("PIPE"));
                    }
                    let is_drained =
                        self.input.is_none() && self.client.is_flushed() && (!self.is_cli || log::is_flushed());
                    if self.server.is_idle() && (is_drained || self.server.is_stopping()) {
                        return;
                    }
                    let input = self.input.take();
                    let wanted = input.as_ref().filter(|_| self.server.wants_input());
                    let has_input =
                        self.turn(wanted.map(|input| &input.file), (steps == STEPS_PER_TURN).then(Instant::now));
                    self.input = if has_input { input.and_then(|input| self.read(input)) } else { input };
                }
            }

            /// Ends the lanes, and tells the shell how to go on.
            pub fn finish(mut self, status: u8) {
                self.server.runner.lanes.close();
                self.run(Some);
                log::flush();
                self.server.runner.lanes.shell.dismiss(status, self.signal);
            }

            /// Sleeps once, and serves everything but `input`. Returns whether that can be read.
            fn turn(&mut self, input: Option<&File>, deadline: Option<Instant>) -> bool {
                let mut poll = Poll::new();
                poll.until(deadline);
                poll.read(&self.signals);
                input.inspect(|input| poll.read(input));
                self.client.watch(&mut poll);
                log::with_stderr(|stderr| stderr.watch(&mut poll));
                self.server.watch(&mut poll);
                poll.sleep();
                let mut signal = [0];
                if poll.can_read(&self.signals) && self.signals.read_exact(&mut signal).is_ok() {
                    let known = sys::STOP_SIGNALS.iter().find(|(number, _)| *number == i32::from(signal[0]));
                    self.stop(known.map(|(_, name)| *name));
                }
                self.client.resume(&poll);
                log::with_stderr(|stderr| _ = stderr.resume(&poll));
                self.server.runner.receive(&poll);
                if self.server.runner.lanes.shell.is_gone() {
                    self.stop(None);
                }
                input.is_some_and(|input| poll.can_read(input))
            }

            fn stop(&mut self, signal: Option<&'static str>) {
                self.signal = self.signal.or(signal);
                self.server.stop();
            }

            fn deliver(&mut self, route: &mut impl FnMut(String) -> Option<String>) {
                if let (Some(call), Some(input)) = (self.server.ended_call.take(), &mut self.input)
                    && !input.lines.pending().is_empty()
                    && !std::mem::replace(&mut input.outlived_call, true)
                {
                    let length = input.lines.pending_characters();
                    log::info(format_args!(
                        "Handing a partial line of {length} characters out of {call} to the read loop"
                    ));
                }
                for line in self.server.outbox.drain(..).filter_map(route) {
                    self.client.send(line + "\n");
                }
            }

            /// Returns the input, unless it has ended.
            fn read(&mut self, mut input: Input) -> Option<Input> {
                let is_open = read_more(&input.file, input.lines.buffer());
                while let Some(line) = input.lines.next() {
                    input.outlived_call = false;
                    self.submit(line);
                }
                if is_open {
                    return Some(input);
                }
                let (length, call) = (input.lines.pending_characters(), self.server.running_call());
                match input.lines.last() {
                    Line::Whole(text)
                        if length > 0 && (input.outlived_call || call.is_some()) && json::parse(text).is_err() =>
                    {
                        let during = call.map(|call| format!(" during {call}")).unwrap_or_default();
                        log::warn(format_args!("Discarding a partial line of {length} characters left by EOF{during}"));
                    }
                    line => self.submit(line),
                }
                None
            }

            fn submit(&mut self, line: Line) {
                match line {
                    Line::Whole([]) => {}
                    Line::Whole(text) => self.server.receive(text),
                    Line::TooLong(outline) => {
                        self.server.accept(protocol::past_limit(&outline, "the line is longer than 64 MiB"), 0);
                    }
                }
            }
        }

        /// Returns false at the end of the stream. Any lasting error is an end too.
        fn read_more(file: &File, buffer: &mut Vec<u8>) -> bool {
            match sys::read_some(file, buffer, 1 << 16) {
                Ok(count) => count > 0,
                Err(error) => matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted),
            }
        }
    }

    pub mod queue {
        //! Holds messages until their turn, and gathers the replies of a batch.

        use crate::mcp::protocol::{MAX_REPLY, Message};
        use crate::util::json;
        use serde_json::Value;
        use std::cell::RefCell;
        use std::collections::BTreeMap;
        use std::rc::Rc;
        use std::time::{Duration, Instant};

        const MAX_BYTES: usize = 64 << 20;
        /// What an entry takes beyond its text, and what a reply needs at least.
        const OVERHEAD: usize = 512;
        const PING_PATIENCE: Duration = Duration::from_secs(3);

        #[derive(Default)]
        pub struct Queue {
            /// By order of arrival.
            entries: BTreeMap<u64, Entry>,
            /// When each waiting ping is answered out of turn.
            pings: BTreeMap<u64, Instant>,
            arrivals: u64,
            bytes: usize,
        }

        pub struct Entry {
            pub message: Message,
            pub slot: Slot,
            pub has_refreshed: bool,
            bytes: usize,
        }

        /// The right to answer one request. Answering uses it up.
        pub struct Slot {
            pub id: Value,
            /// The replies so far. The last holder sends them.
            batch: Option<Rc<RefCell<String>>>,
        }

        impl Entry {
            /// One entry, or one for each member of a batch.
            pub fn all(message: Message, size: usize) -> Vec<Entry> {
                let (messages, batch) = match message {
                    Message::Batch(messages) => (messages, Some(Rc::default())),
                    message => (vec![message], None),
                };
                let bytes = OVERHEAD + size / messages.len();
                let entry = |message: Message| {
                    let id = message.id().cloned();
                    let slot = Slot { batch: id.as_ref().and(batch.clone()), id: id.unwrap_or_default() };
                    Entry { message, slot, has_refreshed: false, bytes }
                };
                messages.into_iter().map(entry).collect()
            }

            fn method(&self) -> Option<&str> {
                if let Message::Request(request) = &self.message { Some(&request.method) } else { None }
            }
        }

        impl Slot {
            /// How long the reply may be.
            pub fn room(&self) -> usize {
                let taken = |batch: &Rc<RefCell<String>>| batch.borrow().len() + OVERHEAD * Rc::strong_count(batch);
                MAX_REPLY.saturating_sub(self.batch.as_ref().map_or(0, taken)).max(OVERHEAD)
            }

            /// Takes the reply, if there is one, and returns the line that can now be sent.
            pub fn fill(self, reply: Option<String>) -> Option<String> {
                let Some(batch) = self.batch else { return reply };
                if let Some(reply) = reply {
                    batch.borrow_mut().extend([",", &reply]);
                }
                Some(format!("[{}]", Rc::into_inner(batch)?.borrow().get(1..)?))
            }
        }

        impl Queue {
            pub fn push(&mut self, entry: Entry) {
                self.arrivals += 1;
                self.bytes += entry.bytes;
                if entry.method() == Some("ping") {
                    self.pings.insert(self.arrivals, Instant::now() + PING_PATIENCE);
                }
                self.entries.insert(self.arrivals, entry);
            }

            pub fn front(&mut self) -> Option<&mut Entry> {
                self.entries.values_mut().next()
            }

            pub fn pop(&mut self) -> Option<Entry> {
                self.remove(*self.entries.keys().next()?)
            }

            pub fn ping_deadline(&self) -> Option<Instant> {
                self.pings.values().next().copied()
            }

            pub fn overdue_ping(&mut self) -> Option<Entry> {
                let (arrival, _) = self.pings.first_key_value().filter(|(_, due)| **due <= Instant::now())?;
                self.remove(*arrival)
            }

            /// Takes out the request with this id, if it can be cancelled.
            pub fn withdraw(&mut self, id: &Value) -> Option<Entry> {
                let matches = |entry: &Entry| {
                    json::equal(&entry.slot.id, id) && entry.method().is_some_and(|method| method != "initialize")
                };
                self.remove(*self.entries.iter().find(|(_, entry)| matches(entry))?.0)
            }

            pub fn is_empty(&self) -> bool {
                self.entries.is_empty()
            }

            pub fn is_full(&self) -> bool {
                self.bytes > MAX_BYTES
            }

            fn remove(&mut self, arrival: u64) -> Option<Entry> {
                self.pings.remove(&arrival);
                self.entries.remove(&arrival).inspect(|entry| self.bytes -= entry.bytes)
            }
        }
    }
}

mod catalog {
    //! The server's description and its tools, however they were declared, kept up to date.

    pub mod call {
        //! One call: from its params to a task that may run, and from its outcome to a result.

        use crate::catalog::tool::Tool;
        use crate::catalog::{Catalog, declare};
        use crate::exec::attach;
        use crate::exec::capture::Capture;
        use crate::exec::job::{Ending, Outcome, Task};
        use crate::mcp::protocol;
        use crate::mcp::protocol::{Fault, Revision};
        use crate::schema::validate;
        use crate::schema::validate::Rejection;
        use crate::shell::forecast::Call;
        use crate::shell::setup::{BEFORE_HOOK, Setup};
        use crate::shell::{arguments, bash};
        use crate::util::{json, log, words};
        use serde_json::{Value, json};
        use std::rc::Rc;

        /// Linux's limit on one argument of a program, less its NUL.
        const MAX_PROVIDER_ARGUMENTS: usize = (128 << 10) - 1;
        /// Room for all of a reply but its content and its id.
        const ENVELOPE: usize = 64 << 10;
        const UNDECIDED: &str = "they could not be evaluated against its schema.";

        /// A tool's result, which may be an error result, or else a JSON-RPC error.
        pub type Answer = Result<Value, Fault>;

        /// Nothing runs unless it comes from here. A call that must not run gets its answer.
        pub fn prepare(catalog: &Catalog, params: &mut Value, revision: Revision) -> Result<(Rc<Tool>, Task), Answer> {
            let refuse = |message: String| Err(Err(Fault::params(message)));
            let Some(params) = params.as_object_mut() else {
                return refuse("Invalid params: expected an object".into());
            };
            let arguments = params.get_mut("arguments").map(Value::take).filter(|given| !given.is_null());
            let Some(name) = params.get("name").and_then(Value::as_str) else {
                return refuse("Invalid params: name must be a string".into());
            };
            log::info(format_args!("Handling tools/call: {name}"));
            let declared = catalog.named(name);
            if !declared.first().map_or(bash::is_identifier(name), |tool| tool.has_callable_name()) {
                return refuse(format!("Invalid tool name: {name}"));
            }
            let reject = |diagnostic: String| {
                log::error(format_args!("Tool {name} argument validation failed: {diagnostic}"));
                Ok(failure(diagnostic))
            };
            check_list(catalog, name).map_err(reject)?;
            let Some((tool, command)) = declared.first().and_then(|tool| Some((tool, tool.command(catalog.setup)?)))
            else {
                return Err(Err(Fault::new(revision.unknown_tool_code(), format!("Tool not found: {name}"))));
            };
            if tool.provider.is_some() && declared.len() > 1 {
                return Err(Err(Fault::internal(format!("Tool name '{name}' duplicated ({})", catalog.clashes(name)))));
            }
            let arguments = arguments.unwrap_or_else(|| json!({}));
            check(catalog, name, &arguments).map_err(reject)?;
            let task = task(tool, command, arguments, catalog)
                .map_err(|cause| Ok(failure(format!("Cannot run {name}: {cause}."))))?;
            Ok((tool.clone(), task))
        }

        /// `validate_tool_arguments`: the diagnostic, if there is one.
        pub fn check_text(catalog: &Catalog, name: &str, arguments: &str) -> Result<(), String> {
            check_list(catalog, name)?;
            let arguments = json::parse(arguments).map_err(|_| cannot_validate(name, UNDECIDED));
            declaration(catalog, name).and(check(catalog, name, &arguments?))
        }

        fn cannot_validate(name: &str, cause: &str) -> String {
            format!("Cannot validate arguments for {name}: {cause}")
        }

        fn check_list(catalog: &Catalog, name: &str) -> Result<(), String> {
            let cause = |flaw| format!("the tool list at {} {flaw}.", catalog.list_name());
            catalog.list_flaw().map_or(Ok(()), |flaw| Err(cannot_validate(name, &cause(flaw))))
        }

        fn declaration<'a>(catalog: &'a Catalog, name: &str) -> Result<&'a Tool, String> {
            let list = catalog.list_name();
            let cause = match catalog.named(name) {
                [] => format!("the tool list at {list} does not declare it."),
                // A provider that takes a function tool's name does not put it out of use.
                [first, second, ..] if first.provider.is_some() == second.provider.is_some() => {
                    format!("the tool list at {list} declares it more than once.")
                }
                [tool, ..] if tool.entry["inputSchema"].is_null() => {
                    format!("its entry in {list} declares no inputSchema.")
                }
                [tool, ..] => return Ok(tool),
            };
            Err(cannot_validate(name, &cause))
        }

        fn check(catalog: &Catalog, name: &str, arguments: &Value) -> Result<(), String> {
            let tool = declaration(catalog, name)?;
            if !arguments.is_object() {
                return Err(format!("Invalid arguments: expected a JSON object, got {}.", json::type_name(arguments)));
            }
            validate::check(tool.input(), arguments, "arguments").map_err(|rejection| match rejection {
                Rejection::Invalid(diagnostic) => diagnostic,
                Rejection::Undecided(cause) => cannot_validate(name, &format!("{UNDECIDED} {cause}")),
            })
        }

        fn task(tool: &Tool, command: String, arguments: Value, catalog: &Catalog) -> Result<Task, String> {
            let setup = catalog.setup;
            if let Some(cause) = tool.output().and_then(|schema| schema.errors.first()) {
                return Err(format!("its outputSchema cannot be enforced: {cause}"));
            }
            let text = json::text(&arguments);
            if tool.provider.is_some() && text.len() > MAX_PROVIDER_ARGUMENTS {
                let length = text.len();
                return Err(format!(
                    "its arguments are too large: {length} bytes, where a provider's command line takes at most {MAX_PROVIDER_ARGUMENTS}"
                ));
            }
            let cancel_hook = format!("tool_{}_cancel", tool.name);
            // A listed tool may run only validated, and on its own arguments.
            let has_cancel_hook =
                setup.functions.contains(&cancel_hook) && catalog.named(&format!("{}_cancel", tool.name)).is_empty();
            let has_before_hook = setup.functions.contains(BEFORE_HOOK);
            let may_forecast = !has_before_hook && setup.is_serving() && setup.bash_version != arguments::NEEDS_PROBES;
            Ok(Task {
                name: tool.name.clone(),
                command,
                arguments: text,
                variables: declare::variables(&tool.parameters, &arguments, setup)?,
                foreseeable: tool.function(setup).filter(|_| may_forecast).map(|function| Call { function, arguments }),
                has_before_hook,
                cancel_hook: has_cancel_hook.then_some(cancel_hook),
                splits_stderr: setup.logs_tool_stderr || tool.provider.is_some() || tool.output().is_some(),
                is_provider: tool.provider.is_some(),
                timeout: tool.limits(setup)?.timeout,
                ..Task::default()
            })
        }

        /// `room` is how long the whole reply may be.
        pub fn conclude(tool: &Tool, mut outcome: Outcome, setup: &Setup, revision: Revision, room: usize) -> Answer {
            let limits = tool.limits(setup).unwrap_or_default();
            let mut fit = Fit {
                bytes: limits.max_output.unwrap_or(usize::MAX),
                room: room.saturating_sub(ENVELOPE).max(room / 2),
            };
            let name = &tool.name;
            let attached = attach::collect(&outcome.attachments, fit.room.saturating_sub(1024));
            fit.room = fit.room.saturating_sub(attached.as_ref().map_or(0, |_| outcome.attachments.len()));
            let mut result = match (&outcome.ending, outcome.hook_status) {
                (Ending::NotRun(cause), _) => failure(format!("Cannot run {name}: {cause}.")),
                (Ending::TimedOut(limit), _) => {
                    let heading = format!("Error executing {name}: timed out after {} seconds.", limit.as_secs_f64());
                    log::error(format_args!("Tool {name} timed out"));
                    failure(under(heading, fit.text(outcome.take_all_output())))
                }
                (&Ending::Exited(status), None) if outcome.had_before_hook => {
                    log::error(format_args!(
                        "Before-tool hook {BEFORE_HOOK} for tool {name} {} (status {status})",
                        if status > 128 { "was killed" } else { "exited" }
                    ));
                    failure(match status {
                        129.. => {
                            format!("{BEFORE_HOOK} was killed by signal {}; tool {name} did not run.", status - 128)
                        }
                        _ => under(
                            format!("{BEFORE_HOOK} ended the call instead of returning; tool {name} did not run."),
                            fit.text(outcome.take_all_output()),
                        ),
                    })
                }
                (_, Some(status @ 1..)) => {
                    log::error(format_args!("before-tool hook refused tool {name} (status {status})"));
                    failure(format!("Error executing {name}: {}", fit.text(outcome.take_all_output())))
                }
                (&Ending::Exited(status @ 1..), _) => {
                    log::error(format_args!("Tool {name} failed with exit code {status}"));
                    let output = fit.text(outcome.take_all_output());
                    if tool.provider.is_some() {
                        return Err(Fault::internal(format!("Tool '{name}' failed (exit {status}): {output}")));
                    }
                    failure(format!("Error executing {name}: {output}"))
                }
                _ => succeed(tool, outcome, fit, revision)?,
            };
            match (attached, &mut result["content"]) {
                (Ok(blocks), Value::Array(content)) => {
                    if !blocks.is_empty() {
                        content.retain(|block| block["text"] != "");
                    }
                    content.extend(blocks);
                    content.iter_mut().for_each(|block| protocol::adapt(block, revision));
                }
                (Ok(_), _) => {}
                (Err(cause), _) => result = failure(format!("Error executing {name}: {cause}")),
            }
            Ok(result)
        }

        fn succeed(tool: &Tool, outcome: Outcome, fit: Fit, revision: Revision) -> Answer {
            let Outcome { stdout, stderr, .. } = outcome;
            let name = &tool.name;
            let stderr = Fit { bytes: 64 << 10, ..fit }.text(stderr);
            if !stderr.is_empty() {
                log::info(format_args!("Tool {name} stderr: {stderr}"));
            }
            let result = match tool.provider {
                Some(_) => provided(tool, stdout, fit, revision)?,
                None if tool.output().is_some() => structured(tool, stdout, fit, revision),
                None => Ok(text_result(fit.text(stdout), false)),
            };
            Ok(result.unwrap_or_else(|cause| {
                log::error(format_args!("Tool {name} failed: {cause}"));
                failure(under(format!("Error executing {name}: {cause}"), stderr))
            }))
        }

        fn structured(tool: &Tool, stdout: Capture, fit: Fit, revision: Revision) -> Result<Value, String> {
            let too_large = || "its structured output is too large to fit in a reply; ask for less.".to_owned();
            let value = match json::parse(stdout.whole().ok_or_else(too_large)?) {
                Ok(value) => value,
                Err(error) => {
                    let heading = format!("its output is not JSON, as its outputSchema demands: {error}.");
                    return Err(under(heading, Fit { bytes: fit.bytes.min(2000), ..fit }.text(stdout)));
                }
            };
            check_output(tool, &value, revision)?;
            let text = json::text(&value);
            if text.len() > fit.bytes || text.len() + json::escaped_size(text.as_bytes()) > fit.room {
                return Err(too_large());
            }
            let mut result = text_result(text, false);
            result["structuredContent"] = value;
            Ok(result)
        }

        /// A provider prints its whole result, which goes out as it is but for the limits.
        fn provided(
            tool: &Tool,
            stdout: Capture,
            fit: Fit,
            revision: Revision,
        ) -> Result<Result<Value, String>, Fault> {
            let Some(printed) = stdout.whole() else {
                return Ok(Err("its result is too large to read.".into()));
            };
            let invalid =
                |detail: String| Fault::internal(format!("Tool '{}' returned invalid JSON:{detail}", tool.name));
            let mut result = json::parse(printed).map_err(|error| invalid(format!(" {error}")))?;
            if !result["content"].as_array().is_some_and(|blocks| blocks.iter().all(|block| block["type"].is_string()))
            {
                return Err(invalid(format!("\n{}", fit.text(stdout))));
            }
            if tool.output().is_some()
                && result["isError"] != true
                && let Err(cause) = check_output(tool, &result["structuredContent"], revision)
            {
                return Ok(Err(cause));
            }
            // Escaping again may shrink what was printed, or grow it, but at most sixfold.
            let excess =
                if printed.len() > fit.room / 6 { json::text(&result).len().saturating_sub(fit.room) } else { 0 };
            let blocks = result["content"].as_array_mut().into_iter().flatten();
            let texts = blocks.filter_map(|block| block.get_mut("text").filter(|text| text.is_string()));
            let mut texts: Vec<_> =
                texts.map(|text| (json::escaped_size(json::plain(text).as_bytes()), text)).collect();
            // Shortest first, each with an equal share of what is left, so that only the long ones are cut.
            texts.sort_by_key(|(size, _)| *size);
            let mut room = texts.iter().map(|(size, _)| size).sum::<usize>().saturating_sub(excess);
            for (sharers, (size, text)) in (1..=texts.len()).rev().zip(texts) {
                let share = size.min(room / sharers);
                room -= share;
                if let Some(shorter) =
                    Capture::shorten(&json::plain(text), fit.bytes, if share < size { share } else { usize::MAX })
                {
                    *text = shorter.into();
                }
            }
            Ok(Ok(result))
        }

        fn check_output(tool: &Tool, value: &Value, revision: Revision) -> Result<(), String> {
            let verdict = match tool.output() {
                _ if !value.is_object() && revision != Revision::MODERN => Err(Rejection::Invalid(format!(
                    "structuredContent must be a JSON object, not {}.",
                    words::clip(&json::brief(value), 80)
                ))),
                schema => schema.map_or(Ok(()), |schema| validate::check(schema, value, "output")),
            };
            verdict.map_err(|rejection| match rejection {
                Rejection::Invalid(diagnostic) => {
                    format!("its output does not match its outputSchema. {diagnostic}")
                }
                Rejection::Undecided(cause) => {
                    format!("its output could not be evaluated against its outputSchema. {cause}")
                }
            })
        }

        /// How much text may go out: in bytes as printed, and in bytes once escaped.
        #[derive(Clone, Copy)]
        struct Fit {
            bytes: usize,
            room: usize,
        }

        impl Fit {
            fn text(self, output: Capture) -> String {
                output.into_text(self.bytes, self.room)
            }
        }

        fn under(heading: String, mut text: String) -> String {
            text.insert_str(0, &(heading + if text.is_empty() { "" } else { "\n" }));
            text
        }

        fn failure(text: String) -> Value {
            text_result(text, true)
        }

        fn text_result(text: String, is_error: bool) -> Value {
            let mut result = json!({"content": [{"type": "text"}], "isError": is_error});
            // Set afterwards, since `json!` would copy it.
            result["content"][0]["text"] = text.into();
            result
        }
    }

    pub mod declare {
        //! Reads what a script declares inline: `mcp_tool`, `mcp_define_tools`, `mcp_define_server`.

        use crate::catalog::tool;
        use crate::catalog::tool::{Parameter, Tool};
        use crate::schema;
        use crate::schema::validate;
        use crate::schema::validate::Rejection;
        use crate::shell::arguments::Kind;
        use crate::shell::setup::Setup;
        use crate::shell::{arguments, setup};
        use crate::util::json;
        use serde_json::{Map, Value, json};

        #[derive(Default)]
        pub struct Declared {
            pub server: Option<Value>,
            pub tools: Vec<Tool>,
            /// True even for an empty list, which still stands in for the file.
            pub has_tools: bool,
            pub mistakes: Vec<String>,
        }

        pub fn read(setup: &Setup) -> Declared {
            let mut declared = Declared::default();
            for setup::Declaration { function, place, words } in &setup.declarations {
                declared.has_tools |= function != "mcp_define_server";
                let mut mistakes = Vec::new();
                let done = match function.as_str() {
                    "mcp_tool" => declared.tool(place, words, setup, &mut mistakes),
                    _ => declared.document(function, place, words),
                };
                mistakes.extend(done.err());
                declared.mistakes.extend(mistakes.iter().map(|mistake| format!("{place}: {function}: {mistake}")));
            }
            declared
        }

        impl Declared {
            fn document(&mut self, function: &str, place: &str, words: &[String]) -> Result<(), String> {
                let [text] = words else {
                    return Err("give it one argument: the JSON, in quotes".into());
                };
                let mut value = json::parse(text).map_err(|error| format!("its argument is not JSON: {error}"))?;
                if function == "mcp_define_server" {
                    self.server = Some(Some(value).filter(Value::is_object).ok_or("give it a JSON object")?);
                    return Ok(());
                }
                let Value::Array(entries) = value.get_mut("tools").map(Value::take).unwrap_or(value) else {
                    return Err("give it an array of tools, or {\"tools\": [...]}".into());
                };
                self.tools.extend(Tool::all(entries, place));
                Ok(())
            }

            fn tool(
                &mut self,
                place: &str,
                words: &[String],
                setup: &Setup,
                mistakes: &mut Vec<String>,
            ) -> Result<(), String> {
                let (name, description, rest) = match words {
                    [name, description, rest @ ..] if !description.starts_with("--") => (name, description, rest),
                    _ => return Err("give it a name and then a description".into()),
                };
                let mut entry = json!({"name": name, "description": description});
                let (mut properties, mut required, mut parameters) = (Map::new(), Vec::new(), Vec::<Parameter>::new());
                let mut rest = rest.iter();
                while let Some(word) = rest.next() {
                    if word.starts_with("--") {
                        mistakes.extend(option(&mut entry, word, &mut rest).err());
                        continue;
                    }
                    match parameter(word, setup) {
                        Ok((new, ..)) if parameters.iter().any(|known| known.variable == new.variable) => {
                            mistakes.push(format!("two parameters are named {}; rename one", new.variable));
                        }
                        Ok((new, schema, is_required)) => {
                            required.extend(is_required.then(|| new.name.clone()));
                            properties.insert(new.name.clone(), schema);
                            parameters.push(new);
                        }
                        Err(mistake) => mistakes.push(format!("parameter '{}': {mistake}", word.trim())),
                    }
                }
                entry["inputSchema"] = json!({"type": "object", "properties": properties});
                if !required.is_empty() {
                    entry["inputSchema"]["required"] = required.into();
                }
                entry["inputSchema"]["additionalProperties"] = false.into();
                let mut tool = Tool::new(entry, place, 0);
                tool.parameters = parameters;
                if !tool.has_callable_name() {
                    return Err(format!(
                        "the name '{name}' must start with a letter or _, and hold only letters, digits, _, - and ."
                    ));
                }
                if let Some(first) = self.tools.iter().find(|known| known.name == *name) {
                    return Err(format!(
                        "duplicate name {name}, first declared at {}; rename or remove one",
                        first.source
                    ));
                }
                self.tools.push(tool);
                Ok(())
            }
        }

        fn option<'a>(
            entry: &mut Value,
            word: &'a str,
            rest: &mut impl Iterator<Item = &'a String>,
        ) -> Result<(), String> {
            let (option, attached) = word.split_once('=').map_or((word, None), |(option, value)| (option, Some(value)));
            let mut value =
                || attached.or_else(|| rest.next().map(String::as_str)).ok_or(format!("{option} needs a value"));
            match option {
                "--read-only" if attached.is_none() => entry["annotations"]["readOnlyHint"] = true.into(),
                "--destructive" if attached.is_none() => entry["annotations"]["destructiveHint"] = true.into(),
                "--title" => entry["title"] = value()?.into(),
                "--timeout" => {
                    let seconds = setup::seconds(value()?).map_err(|rule| format!("--timeout {rule}"))?;
                    entry["_meta"][tool::TIMEOUT] = json::parse(seconds.as_secs_f64().to_string()).unwrap_or_default();
                }
                "--output" => {
                    let schema = json::parse(value()?).map_err(|error| format!("--output is not JSON: {error}"))?;
                    if schema["type"] != "object" {
                        return Err("the --output schema must have \"type\":\"object\"".into());
                    }
                    enforceable(&schema)?;
                    entry["outputSchema"] = schema;
                }
                _ => {
                    return Err(format!(
                        "unknown option {word}; use --read-only, --destructive, --title, --timeout or --output"
                    ));
                }
            }
            match (&entry["annotations"]["readOnlyHint"], &entry["annotations"]["destructiveHint"]) {
                (Value::Bool(true), Value::Bool(true)) => {
                    Err("a tool cannot be both --read-only and --destructive".into())
                }
                _ => Ok(()),
            }
        }

        /// Parses `name[:type][?|=default] [{keywords}] description`.
        /// Returns the parameter, its schema, and whether it is required.
        fn parameter(text: &str, setup: &Setup) -> Result<(Parameter, Value, bool), String> {
            let (name, rest) = take_word(text.trim(), ":?=");
            let (declared, rest) = rest.strip_prefix(':').map_or(("string", rest), |rest| take_word(rest, "?="));
            let variable = name.replace('-', "_");
            arguments::check_name(&variable)?;
            if setup.is_read_only(&variable) {
                return Err(format!("the script has a read-only variable {variable}; rename one of the two"));
            }
            let (base, is_list) = declared.strip_suffix("[]").map_or((declared, false), |base| (base, true));
            let (mut schema, kind) = match base {
                "string" | "number" | "boolean" | "object" => (json!({"type": base}), Kind::Text),
                "integer" => (json!({"type": base}), Kind::Int),
                "flag" => (json!({"type": "boolean"}), Kind::Flag),
                _ if base.contains('|') && base.split('|').all(|member| !member.is_empty()) => {
                    (json!({"type": "string", "enum": base.split('|').collect::<Vec<_>>()}), Kind::Text)
                }
                _ => {
                    return Err(format!(
                        "unknown type '{declared}'; use string, integer, number, boolean, flag, object or a|b|c, with or without []"
                    ));
                }
            };
            let is_text = schema["type"] == "string";
            if is_list {
                schema = json!({"type": "array", "items": schema});
            }
            let is_required = base != "flag" && !rest.starts_with(['?', '=']);
            let (default, rest) = match rest.strip_prefix('=') {
                Some(rest) => default(rest, is_text, is_list).map(|(value, rest)| (Some(value), rest))?,
                None => (None, rest.strip_prefix('?').unwrap_or(rest)),
            };
            if rest.starts_with(|c: char| !c.is_whitespace()) {
                return Err("write name[:type][?|=default], then a space, then the description".into());
            }
            let mut description = rest.trim();
            if description.strip_prefix('{').is_some_and(|inside| {
                inside.trim_start().starts_with(['"', '}']) || take_word(inside, ":}").1.starts_with(':')
            }) {
                let (keywords, rest) =
                    json::parse_start(description).map_err(|error| format!("its keywords are not JSON: {error}"))?;
                for (keyword, value) in keywords.as_object().into_iter().flatten() {
                    // On a list, what can only constrain a single value goes to its items.
                    let for_items = is_list && ITEM_KEYWORDS.split(' ').any(|known| known == keyword);
                    (if for_items { &mut schema["items"] } else { &mut schema })[keyword] = value.clone();
                }
                description = rest.trim();
            }
            if description.starts_with("= ") || ends_in_keywords(description) {
                return Err(
                    "write name[:type][?|=default] with no spaces, then any {keywords}, then the description".into()
                );
            }
            if !description.is_empty() {
                schema["description"] = description.into();
            }
            let compiled = enforceable(&schema)?;
            if let Some(default) = &default {
                schema["default"] = default.clone();
                if let Err(Rejection::Invalid(why) | Rejection::Undecided(why)) =
                    validate::check(&compiled, default, name)
                {
                    return Err(format!("its default does not fit. {why}"));
                }
            }
            Ok((Parameter { name: name.into(), variable, kind, is_list, default }, schema, is_required))
        }

        /// Keywords after the description would be taken for text, and enforce nothing.
        fn ends_in_keywords(description: &str) -> bool {
            let ending = description.find(" {").and_then(|start| json::parse(&description[start..]).ok());
            ending.is_some_and(|ending| ITEM_KEYWORDS.split(' ').any(|keyword| ending.get(keyword).is_some()))
        }

        const ITEM_KEYWORDS: &str = "enum pattern minLength maxLength format minimum maximum exclusiveMinimum \
            exclusiveMaximum multipleOf properties required additionalProperties";

        /// A default ends at a space, unless it is JSON in quotes, brackets or braces.
        fn default(text: &str, is_text: bool, is_list: bool) -> Result<(Value, &str), String> {
            let (value, rest) =
                if text.starts_with('"') || text.starts_with('[') && is_list || text.starts_with('{') && !is_text {
                    json::parse_start(text).map_err(|error| format!("its default is not JSON: {error}"))?
                } else {
                    match take_word(text, "") {
                        ("", rest) if is_list => (json!([]), rest),
                        (word, rest) => (json::parse(word).ok().filter(|_| !is_text).unwrap_or(word.into()), rest),
                    }
                };
            Ok((if is_list { json::as_list(&value).into() } else { value }, rest))
        }

        fn take_word<'a>(text: &'a str, ends: &str) -> (&'a str, &'a str) {
            text.split_at(text.find(|c: char| c.is_whitespace() || ends.contains(c)).unwrap_or(text.len()))
        }

        fn enforceable(schema: &Value) -> Result<schema::Schema, String> {
            let mut compiled = schema::compile(schema);
            compiled.errors.pop().map_or(Ok(compiled), |cause| Err(format!("its schema cannot be enforced: {cause}")))
        }

        /// Bash code that makes each parameter a variable of the call.
        pub fn variables(parameters: &[Parameter], given: &Value, setup: &Setup) -> Result<String, String> {
            if parameters.is_empty() {
                return Ok(String::new());
            }
            // Globals, since Bash may drop locals before an EXIT trap. Each scope may hold one of that name.
            let names = parameters.iter().map(|parameter| parameter.variable.as_str()).collect::<Vec<_>>().join(" ");
            let references =
                if setup.bash_version >= (4, 3) { format!("builtin unset -n {names};") } else { "".into() };
            let mut code = format!("{references}builtin unset -v {names}||builtin exit\n").repeat(setup.scopes);
            for Parameter { name, variable, kind, is_list, default } in parameters {
                let value = given.get(name).or(default.as_ref());
                let assign = if *is_list { arguments::list } else { arguments::scalar };
                code += &assign(variable, *kind, value).map_err(|problem| format!("{name} {problem}"))?;
                // Before 4.4, nounset takes an empty array for an unset one.
                if *is_list && arguments::items(value).is_empty() && setup.bash_version < (4, 4) {
                    code += "\nbuiltin set +u\n";
                }
            }
            Ok(code + "\n")
        }
    }

    pub mod lint {
        //! Finds what is wrong with a server before a client does. Each finding has its place and fix.

        use crate::catalog::Catalog;
        use crate::catalog::tool::Tool;
        use crate::shell::setup::ROUTER;
        use crate::util::{json, log};
        use serde_json::Value;
        use std::collections::HashSet;

        #[derive(PartialEq, Clone, Copy)]
        pub enum Level {
            /// Breaks a tool or the whole list, so a server says so on stderr too.
            Severe,
            Fault,
            Note,
        }

        pub fn findings(catalog: &Catalog) -> Vec<(Level, String)> {
            let broken = catalog.mistakes.iter().cloned().chain(catalog.breakages());
            let mut findings: Vec<_> = broken.map(|text| (Level::Severe, text)).collect();
            let info = catalog.server_info();
            if !info["name"].is_string() || !info["version"].is_string() {
                findings.push((
                    Level::Severe,
                    "serverInfo needs a name and a version, as strings, or clients refuse it".into(),
                ));
            }
            findings.extend(catalog.oversights().map(|text| (Level::Note, text)));
            for tool in catalog.tools() {
                let place =
                    format!("{}: tool {}", tool.source, if tool.name.is_empty() { &tool.position } else { &tool.name });
                let found = entry(tool).into_iter().map(|text| (Level::Severe, text)).chain(usage(catalog, tool));
                findings.extend(found.map(|(level, text)| (level, format!("{place}: {text}"))));
            }
            let mut functions: Vec<_> =
                catalog.setup.functions.iter().filter_map(|name| name.strip_prefix("tool_")).collect();
            functions.sort_unstable();
            for name in functions {
                if [Some(name), name.strip_suffix("_cancel")]
                    .iter()
                    .flatten()
                    .all(|name| catalog.named(name).is_empty())
                {
                    findings.push((
                        Level::Note,
                        format!("no tool declares the function tool_{name}, so no client can call it"),
                    ));
                }
            }
            findings
        }

        pub fn no_function(tool: &Tool) -> String {
            format!("no function runs it; define tool_{} or {ROUTER} above the script's last line", tool.name)
        }

        /// Tells each severe finding on stderr, once for as long as it lasts.
        #[derive(Default)]
        pub struct Teller {
            edition: u64,
            told: HashSet<String>,
        }

        impl Teller {
            pub fn tell(&mut self, catalog: &Catalog) {
                if std::mem::replace(&mut self.edition, catalog.edition) == catalog.edition {
                    return;
                }
                let severe = findings(catalog).into_iter().filter(|(level, _)| *level == Level::Severe);
                let tell_if_new = |text: &String| {
                    if !self.told.contains(text) {
                        log::tell(text);
                    }
                };
                self.told = severe.map(|(_, text)| text).inspect(tell_if_new).collect();
            }
        }

        /// What makes the official clients drop the whole list.
        fn entry(tool: &Tool) -> Vec<String> {
            let Some(entry) = tool.entry.as_object() else {
                return vec!["the entry is not an object, so clients drop the whole list; remove it".into()];
            };
            let mut fixes = Vec::new();
            let mut expect = |value: Option<&Value>, path: &str, kind: &str| {
                if value.is_some_and(|value| json::type_name(value) != kind) {
                    fixes.push(format!("{path} must be of type {kind}"));
                }
            };
            expect(Some(&tool.entry["name"]), "name", "string");
            let members = [
                ("title", "string"),
                ("description", "string"),
                ("annotations", "object"),
                ("_meta", "object"),
                ("icons", "array"),
            ];
            for (member, kind) in members {
                expect(entry.get(member), member, kind);
            }
            for hint in ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"] {
                expect(tool.entry["annotations"].get(hint), hint, "boolean");
            }
            let schemas =
                [("inputSchema", Some(&tool.entry["inputSchema"])), ("outputSchema", entry.get("outputSchema"))];
            let schemas = schemas.into_iter().filter_map(|(member, schema)| Some((member, schema?)));
            for (member, schema) in schemas.clone() {
                expect(schema.get("required"), &format!("{member}.required"), "array");
                expect(schema.get("properties"), &format!("{member}.properties"), "object");
                for (name, property) in
                    schema["properties"].as_object().into_iter().flatten().filter(|(_, p)| !p.is_object())
                {
                    expect(Some(property), &format!("{member}.properties.{name}"), "object");
                }
            }
            let untyped = schemas.filter(|(_, schema)| schema["type"] != "object");
            fixes.extend(untyped.map(|(member, _)| format!("{member} must have \"type\":\"object\"")));
            fixes.into_iter().map(|fix| fix + ", or clients drop the whole list").collect()
        }

        /// What makes this one tool fail, or check less than it seems to.
        fn usage(catalog: &Catalog, tool: &Tool) -> Vec<(Level, String)> {
            let mut found = Vec::new();
            for (member, schema) in [("inputSchema", Some(tool.input())), ("outputSchema", tool.output())] {
                let Some(schema) = schema else { continue };
                found.extend(
                    schema.errors.iter().map(|cause| (Level::Severe, format!("{member} cannot be enforced: {cause}"))),
                );
                found.extend(schema.oversights.iter().map(|text| (Level::Fault, format!("{member} {text}"))));
            }
            found.extend(tool.limits(catalog.setup).err().map(|text| (Level::Severe, text)));
            if let [first, later @ ..] = catalog.named(&tool.name)
                && later.iter().any(|later| std::ptr::eq(&**later, tool))
            {
                found.push((
                    Level::Severe,
                    format!("duplicate name, first declared in {}; rename or remove one", first.source),
                ));
            }
            if tool.name.is_empty() {
            } else if !tool.has_callable_name() {
                let rule =
                    "the name cannot be called; start with a letter or _, and use only letters, digits, _, - and .";
                found.push((Level::Severe, rule.into()));
            } else if tool.command(catalog.setup).is_none() {
                // Servers may share a tools file, and each define only some of its functions.
                found.push((
                    if tool.source == catalog.list_name() { Level::Fault } else { Level::Severe },
                    no_function(tool),
                ));
            }
            found
        }
    }

    pub mod providers {
        //! A folder of executables that list and run their own tools.
        //!
        //! Each is asked once, as a contained job, and again only when its file changes.

        use crate::catalog::tool;
        use crate::catalog::tool::Tool;
        use crate::exec::job::{Ending, JobId, Outcome, Task};
        use crate::exec::runner::Runner;
        use crate::util::watched::Watched;
        use crate::util::{json, log, words};
        use serde_json::json;
        use std::collections::BTreeMap;
        use std::fs;
        use std::os::unix::fs::PermissionsExt;
        use std::path::{Path, PathBuf};
        use std::rc::Rc;
        use std::time::Duration;

        const PATIENCE: Duration = Duration::from_secs(5);
        const MOST_AT_ONCE: usize = 8;

        pub struct Providers {
            folder: PathBuf,
            /// Why the folder cannot be read.
            failure: Option<String>,
            known: BTreeMap<PathBuf, Provider>,
            /// What else is in the folder.
            pub passed_over: Vec<PathBuf>,
        }

        struct Provider {
            file: Watched,
            /// What it has yet to answer, and the job that is asking.
            question: Option<Question>,
            job: Option<JobId>,
            tools: Result<Vec<Rc<Tool>>, String>,
            instructions: String,
        }

        #[derive(Clone, Copy, PartialEq)]
        enum Question {
            List,
            Instructions,
        }

        impl Providers {
            pub fn new(folder: &Path) -> Providers {
                // A hook may change directory before a provider runs.
                let folder = std::path::absolute(folder).unwrap_or(folder.into());
                Providers { folder, failure: None, known: BTreeMap::new(), passed_over: Vec::new() }
            }

            /// Returns whether anything has changed.
            pub fn refresh(&mut self, runner: &mut Runner) -> bool {
                let entries = fs::read_dir(&self.folder);
                // No folder means no tools.
                let failure = entries.as_ref().err().filter(|error| error.kind() != std::io::ErrorKind::NotFound);
                self.failure = failure.map(words::reason);
                let is_program = |file: fs::Metadata| file.is_file() && file.permissions().mode() & 0o111 != 0;
                let paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
                let (mut before, mut changed) = (std::mem::take(&mut self.known), false);
                let programs: Vec<_>;
                (programs, self.passed_over) = paths.partition(|path| fs::metadata(path).is_ok_and(is_program));
                for path in programs {
                    let mut provider = before.remove(&path).unwrap_or_else(|| Provider {
                        file: Watched::new(path.clone()),
                        question: None,
                        job: None,
                        tools: Ok(Vec::new()),
                        instructions: String::new(),
                    });
                    if provider.question.is_none() && provider.file.has_changed() {
                        provider.question = Some(Question::List);
                        changed = true;
                    }
                    self.known.insert(path, provider);
                }
                before.values().filter_map(|gone| gone.job).for_each(|job| runner.cancel(job));
                self.ask(runner);
                changed || !before.is_empty()
            }

            pub fn heard(&mut self, job: JobId, outcome: Outcome, runner: &mut Runner) {
                if let Some((path, provider)) = self.known.iter_mut().find(|(_, provider)| provider.job == Some(job)) {
                    provider.job = None;
                    // A failure that was not the provider's own is worth another try.
                    if let Ending::NotRun(_) = outcome.ending {
                        provider.file = Watched::new(path.clone());
                    }
                    let answer = printed(path, outcome);
                    if provider.question.take() == Some(Question::List) {
                        provider.tools = answer.and_then(|text| definitions(path, &text));
                        provider.instructions.clear();
                        provider.question = provider.tools.is_ok().then_some(Question::Instructions);
                    } else {
                        let report =
                            |why| log::info(format_args!("Provider {} has no instructions: {why}", path.display()));
                        provider.instructions = answer.map_err(report).unwrap_or_default().trim().into();
                    }
                }
                self.ask(runner);
            }

            pub fn is_busy(&self) -> bool {
                self.known.values().any(|provider| provider.question.is_some())
            }

            pub fn tools(&self) -> impl Iterator<Item = &Rc<Tool>> {
                self.known.values().flat_map(|provider| provider.tools.iter().flatten())
            }

            pub fn instructions(&self) -> impl Iterator<Item = &str> {
                self.known.values().map(|provider| provider.instructions.as_str()).filter(|text| !text.is_empty())
            }

            /// Each file that gave no list, with the reason.
            pub fn failures(&self) -> impl Iterator<Item = (String, &String)> {
                let files =
                    self.known.iter().filter_map(|(path, provider)| Some((path, provider.tools.as_ref().err()?)));
                self.failure
                    .iter()
                    .map(|why| (&self.folder, why))
                    .chain(files)
                    .map(|(path, why)| (path.display().to_string(), why))
            }

            fn ask(&mut self, runner: &mut Runner) {
                let asking = self.known.values().filter(|provider| provider.job.is_some()).count();
                let waiting =
                    self.known.iter_mut().filter(|(_, provider)| provider.question.is_some() && provider.job.is_none());
                for (path, provider) in waiting.take(MOST_AT_ONCE - asking) {
                    let word = if provider.question == Some(Question::List) { "list" } else { "instructions" };
                    if runner.is_stopping() {
                        return;
                    }
                    provider.job = Some(runner.start(Task {
                        name: path.display().to_string(),
                        command: tool::program(path, word, true),
                        splits_stderr: true,
                        is_provider: true,
                        timeout: Some(PATIENCE),
                        ..Task::default()
                    }));
                }
            }
        }

        fn printed(path: &Path, mut outcome: Outcome) -> Result<String, String> {
            match outcome.ending {
                Ending::Exited(0) => {
                    let stderr = outcome.stderr.into_text(4000, usize::MAX);
                    if !stderr.is_empty() {
                        log::info(format_args!("Provider {} stderr: {stderr}", path.display()));
                    }
                    Ok(words::decode(outcome.stdout.whole().ok_or("it printed too much")?).into())
                }
                Ending::Exited(status) => match outcome.take_all_output().into_text(4000, usize::MAX) {
                    output if output.is_empty() => Err(format!("exit status {status}")),
                    output => Err(output),
                },
                Ending::TimedOut(limit) => Err(format!("timed out after {} seconds, and was stopped", limit.as_secs())),
                Ending::NotRun(cause) => Err(cause),
            }
        }

        fn definitions(path: &Path, text: &str) -> Result<Vec<Rc<Tool>>, String> {
            let entries = json::parse_some(text.as_bytes(), usize::MAX);
            let mut entries = entries.map_err(|error| format!("invalid JSON (slurp failed): {error}"))?;
            for entry in &mut entries {
                if !entry.is_object() {
                    return Err(format!("cannot extract name: expected an object, got {}", json::type_name(entry)));
                }
                if entry["name"].as_str().is_none_or(|name| name.is_empty() || name.contains('\0')) {
                    return Err("missing name in definition".into());
                }
                if entry["inputSchema"].is_null() {
                    entry["inputSchema"] = json!({"type": "object"});
                }
            }
            let provided = |mut tool: Tool| {
                tool.provider = Some(path.into());
                Rc::new(tool)
            };
            Ok(Tool::all(entries, &path.display().to_string()).map(provided).collect())
        }
    }

    pub mod tool {
        //! One tool: its entry as clients see it, its compiled schemas, and what runs it.

        use crate::schema;
        use crate::schema::Schema;
        use crate::shell::arguments::Kind;
        use crate::shell::setup::{BEFORE_HOOK, ROUTER, Setup};
        use crate::shell::{bash, setup};
        use crate::util::json;
        use serde_json::Value;
        use std::cell::OnceCell;
        use std::path::{Path, PathBuf};
        use std::time::Duration;

        pub const TIMEOUT: &str = "mcpserver/timeout";
        const MAX_OUTPUT: &str = "mcpserver/maxOutputBytes";

        #[derive(Default)]
        pub struct Tool {
            /// Empty if the entry has none.
            pub name: String,
            pub entry: Value,
            /// The file or script line that declares it, and its place in that list.
            pub source: String,
            pub position: String,
            pub provider: Option<PathBuf>,
            /// What `mcp_tool` turns into shell variables.
            pub parameters: Vec<Parameter>,
            input: OnceCell<Schema>,
            output: OnceCell<Schema>,
        }

        pub struct Parameter {
            pub name: String,
            pub variable: String,
            pub kind: Kind,
            pub is_list: bool,
            pub default: Option<Value>,
        }

        #[derive(Default)]
        pub struct Limits {
            pub timeout: Option<Duration>,
            pub max_output: Option<usize>,
        }

        impl Tool {
            pub fn new(entry: Value, source: &str, index: usize) -> Tool {
                let name = entry["name"].as_str().unwrap_or_default().into();
                Tool {
                    name,
                    entry,
                    source: source.into(),
                    position: format!("number {}", index + 1),
                    ..Tool::default()
                }
            }

            pub fn all(entries: Vec<Value>, source: &str) -> impl Iterator<Item = Tool> {
                entries.into_iter().enumerate().map(move |(index, entry)| Tool::new(entry, source, index))
            }

            pub fn input(&self) -> &Schema {
                self.input.get_or_init(|| schema::compile(&self.entry["inputSchema"]))
            }

            pub fn output(&self) -> Option<&Schema> {
                let schema = self.entry.get("outputSchema").filter(|schema| !schema.is_null())?;
                Some(self.output.get_or_init(|| schema::compile(schema)))
            }

            pub fn description(&self) -> &str {
                self.entry["description"].as_str().unwrap_or_default()
            }

            pub fn is_read_only(&self) -> bool {
                self.entry["annotations"]["readOnlyHint"] == true
            }

            pub fn has_callable_name(&self) -> bool {
                self.provider.is_some()
                    || !self.name.starts_with(['-', '.']) && bash::is_identifier(&self.name.replace(['-', '.'], "_"))
            }

            /// The entry's own limits, or else the server's.
            pub fn limits(&self, setup: &Setup) -> Result<Limits, String> {
                let own = |key| self.entry["_meta"].get(key).map(json::plain);
                let wrong = |key| move |rule| format!("{key} in its _meta {rule}");
                let timeout = own(TIMEOUT).map(|text| setup::seconds(&text)).transpose().map_err(wrong(TIMEOUT))?;
                let bytes = own(MAX_OUTPUT)
                    .map(|text| setup::count(&text, usize::MAX))
                    .transpose()
                    .map_err(wrong(MAX_OUTPUT))?;
                Ok(Limits { timeout: timeout.or(setup.timeout), max_output: bytes.or(setup.max_output) })
            }

            /// Its own function, if the script defines one.
            pub fn function(&self, setup: &Setup) -> Option<String> {
                Some(format!("tool_{}", self.name))
                    .filter(|name| self.provider.is_none() && setup.functions.contains(name))
            }

            /// The words that run it, given its arguments after them. None if nothing does.
            pub fn command(&self, setup: &Setup) -> Option<String> {
                match (&self.provider, self.function(setup)) {
                    // A hook may leave an EXIT trap, which needs the shell to outlive the provider.
                    (Some(path), _) => Some(program(path, &self.name, !setup.functions.contains(BEFORE_HOOK))),
                    (None, Some(function)) => Some(bash::quote(function)),
                    (None, None) => {
                        setup.functions.contains(ROUTER).then(|| format!("{ROUTER} {}", bash::quote(&self.name)))
                    }
                }
            }
        }

        pub fn program(path: &Path, word: &str, replaces_shell: bool) -> String {
            format!(
                "{}{} {}",
                if replaces_shell { "builtin exec " } else { "" },
                bash::quote_path(path),
                bash::quote(word)
            )
        }
    }

    use crate::catalog::providers::Providers;
    use crate::catalog::tool::Tool;
    use crate::exec::job::{JobId, Outcome};
    use crate::exec::runner::Runner;
    use crate::mcp::protocol::{Fault, Profile};
    use crate::shell::setup::Setup;
    use crate::util::json;
    use crate::util::watched::JsonFile;
    use serde_json::{Value, json};
    use std::collections::HashMap;
    use std::rc::Rc;

    pub struct Catalog<'a> {
        pub setup: &'a Setup,
        /// Wrong settings and declarations. A server with any does not start.
        pub mistakes: Vec<String>,
        /// Goes up at every change.
        pub edition: u64,
        config_file: Option<JsonFile>,
        inline_config: Value,
        tools_file: Option<JsonFile>,
        /// The tools that functions run: from the file, or declared inline.
        own: Vec<Rc<Tool>>,
        providers: Option<Providers>,
        by_name: HashMap<String, Vec<Rc<Tool>>>,
        listing: String,
        fingerprint: u64,
        is_usable: bool,
    }

    impl<'a> Catalog<'a> {
        pub fn new(setup: &'a Setup) -> Self {
            let declared = declare::read(setup);
            let mut mistakes = [&setup.mistakes[..], &declared.mistakes].concat();
            if declared.has_tools && setup.tools_file.is_some() {
                mistakes.push(
                    "MCP_TOOLS_LIST_FILE is set, but the script declares its tools inline, which that \
                    variable cannot gate; drop one of the two"
                        .into(),
                );
            }
            // A server that declares its tools itself takes nothing from the folder it starts in.
            let uses_defaults = !declared.has_tools && setup.tools_dir.is_none();
            let file = |named: &Option<_>, default: &str| {
                named.clone().or(uses_defaults.then(|| default.into())).map(JsonFile::new)
            };
            let script = setup.script_name();
            let named =
                json!({"serverInfo": {"name": script.strip_suffix(".sh").unwrap_or(script), "version": "1.0.0"}});
            let mut catalog = Catalog {
                setup,
                mistakes,
                edition: 0,
                config_file: file(&setup.config_file, "config.json").filter(|_| declared.server.is_none()),
                inline_config: declared.server.unwrap_or(named),
                tools_file: file(&setup.tools_file, "tools.json").filter(|_| !declared.has_tools),
                own: declared.tools.into_iter().map(Rc::new).collect(),
                providers: setup.tools_dir.as_deref().map(Providers::new),
                by_name: HashMap::new(),
                listing: String::new(),
                fingerprint: 0,
                is_usable: true,
            };
            catalog.rebuild();
            catalog
        }

        /// Looks at the files, and has new or changed providers list their tools.
        pub fn refresh(&mut self, runner: &mut Runner) {
            self.refresh_config();
            let mut changed = self.providers.as_mut().is_some_and(|providers| providers.refresh(runner));
            if let Some(file) = &mut self.tools_file
                && file.refresh()
            {
                let entries: Vec<_> = match file.content().map(|content| &content["tools"]) {
                    Some(Value::Array(entries)) => entries.clone(),
                    Some(Value::Object(entries)) => entries.values().cloned().collect(),
                    other => other.and_then(json::given).cloned().into_iter().collect(),
                };
                self.own = Tool::all(entries, &file.name()).map(Rc::new).collect();
                changed = true;
            }
            if changed {
                self.rebuild();
            }
        }

        pub fn refresh_config(&mut self) {
            self.edition += u64::from(self.config_file.as_mut().is_some_and(JsonFile::refresh));
        }

        /// Takes what a provider printed when asked about itself.
        pub fn discovered(&mut self, job: JobId, outcome: Outcome, runner: &mut Runner) {
            if let Some(providers) = &mut self.providers {
                providers.heard(job, outcome, runner);
                self.rebuild();
            }
        }

        pub fn is_discovering(&self) -> bool {
            self.providers.as_ref().is_some_and(Providers::is_busy)
        }

        pub fn tools(&self) -> impl Iterator<Item = &Rc<Tool>> {
            self.own.iter().chain(self.providers.iter().flat_map(Providers::tools))
        }

        /// Every declaration of this name, functions first.
        pub fn named(&self, name: &str) -> &[Rc<Tool>] {
            self.by_name.get(name).map_or(&[], Vec::as_slice)
        }

        /// The value of `tools` in a list result.
        pub fn listing(&self) -> Result<&str, Fault> {
            if let Some(file) = self.tools_file.as_ref().filter(|file| file.use_content().is_none()) {
                return Err(Fault::internal(format!("Cannot read tools list: {}", file.name())));
            }
            let Some(providers) = &self.providers else { return Ok(&self.listing) };
            let failures: Vec<_> = providers.failures().map(|(file, reason)| format!("{file}: {reason}")).collect();
            if !failures.is_empty() {
                return Err(Fault::internal(format!("Tool listing failed: {}", failures.join(" "))));
            }
            let clashing =
                self.by_name.iter().filter(|(_, tools)| tools[1..].iter().any(|tool| tool.provider.is_some()));
            let mut clashes: Vec<_> = clashing.map(|(name, _)| self.clashes(name)).collect();
            clashes.sort();
            match clashes.is_empty() {
                true => Ok(&self.listing),
                false => Err(Fault::internal(format!("Duplicate tool names: {}", clashes.join(" ")))),
            }
        }

        /// Each later declaration of a name, beside the first.
        pub fn clashes(&self, name: &str) -> String {
            let tools = self.named(name);
            let clash = |later: &Rc<Tool>| format!("{name}:{},{}", later.source, tools[0].source);
            tools.iter().skip(1).map(clash).collect::<Vec<_>>().join(" ")
        }

        /// Stands for the list as a client would get it now. None while it is not whole.
        pub fn fingerprint(&self) -> Option<u64> {
            (!self.is_discovering() && self.trouble().is_none()).then_some(self.fingerprint)
        }

        pub fn list_name(&self) -> String {
            self.tools_file.as_ref().map_or_else(|| self.setup.script.clone(), JsonFile::name)
        }

        /// Why no call can be checked against the list, if none can.
        pub fn list_flaw(&self) -> Option<&'static str> {
            match &self.tools_file {
                Some(file) if file.use_content().is_none() => Some("is missing or does not hold one JSON object"),
                _ if !self.is_usable => Some("does not hold a usable tools list"),
                _ => None,
            }
        }

        /// Each file or provider that cannot be read, with the cause.
        pub fn breakages(&self) -> impl Iterator<Item = String> {
            self.config_file.iter().filter_map(JsonFile::breakage).chain(self.list_breakages())
        }

        /// What is passed over, and might have been meant as tools.
        pub fn oversights(&self) -> impl Iterator<Item = String> {
            let keyless =
                self.tools_file.iter().filter(|file| file.content().is_some_and(|all| all.get("tools").is_none()));
            let files = self.providers.iter().flat_map(|providers| &providers.passed_over);
            let files =
                files.map(|path| format!("{} is not a provider; if it is meant to be, chmod +x it", path.display()));
            keyless.map(|file| format!("{} declares nothing; list the tools under \"tools\"", file.name())).chain(files)
        }

        /// Why the list may lack a tool.
        pub fn trouble(&self) -> Option<String> {
            self.list_breakages().next()
        }

        pub fn profile(&self) -> Result<Profile, Fault> {
            if let Some(file) = self.config_file.as_ref().filter(|file| file.use_content().is_none()) {
                return Err(Fault::internal(format!("Cannot read server configuration: {}", file.name())));
            }
            let mut capabilities = json::given(&self.config()["capabilities"]).cloned().unwrap_or(json!({"tools": {}}));
            if self.providers.is_some() && capabilities.is_object() {
                if !capabilities["tools"].is_object() {
                    capabilities["tools"] = json!({});
                }
                capabilities["tools"]["listChanged"] = true.into();
            }
            let theirs = self.providers.iter().flat_map(Providers::instructions);
            let texts: Vec<_> = self.config()["instructions"].as_str().into_iter().chain(theirs).collect();
            let instructions = (!texts.is_empty()).then(|| texts.join("\n\n"));
            Ok(Profile { server_info: self.server_info(), capabilities, instructions })
        }

        pub fn server_info(&self) -> Value {
            json::given(&self.config()["serverInfo"])
                .cloned()
                .unwrap_or_else(|| json!({"name": "mcp-server", "version": "1.0.0"}))
        }

        pub fn pin(&self) -> &Value {
            &self.config()["protocolVersion"]
        }

        pub fn offers(&self, capability: &str) -> bool {
            self.providers.is_some() || json::given(&self.config()["capabilities"][capability]).is_some()
        }

        pub fn announces_changes(&self) -> bool {
            self.providers.is_some() || self.config()["capabilities"]["tools"]["listChanged"] == true
        }

        fn config(&self) -> &Value {
            self.config_file.as_ref().map_or(&self.inline_config, |file| file.content().unwrap_or(&Value::Null))
        }

        fn list_breakages(&self) -> impl Iterator<Item = String> {
            let providers = self.providers.iter().flat_map(Providers::failures);
            let providers = providers.map(|(file, reason)| format!("{file}: cannot list its tools: {reason}"));
            self.tools_file.iter().filter_map(JsonFile::breakage).chain(providers)
        }

        fn rebuild(&mut self) {
            let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
            for tool in self.tools().filter(|tool| !tool.name.is_empty()) {
                by_name.entry(tool.name.clone()).or_default().push(tool.clone());
            }
            let in_file = self.tools_file.as_ref().and_then(|file| json::given(&file.content()?["tools"]));
            self.listing = match in_file.filter(|_| self.providers.is_none()) {
                Some(tools) => json::text(tools),
                None => format!("[{}]", self.tools().map(|tool| json::text(&tool.entry)).collect::<Vec<_>>().join(",")),
            };
            self.is_usable = self.own.iter().all(|tool| tool.entry.is_object() || tool.entry.is_null());
            self.fingerprint = json::hash(&self.listing);
            self.by_name = by_name;
            self.edition += 1;
        }
    }
}

mod exec {
    //! Runs Bash, and contains what it starts.

    pub mod ask {
        //! Answers the shim's small functions with Bash code, in which all data is quoted.
        //!
        //! The code only assigns: `_mcp_status`, `_mcp_out` for stdout, `_mcp_error` for stderr,
        //! `_mcp_failure` for the log, and whatever variables `mcp_args` was asked to set.

        use crate::exec::attach;
        use crate::shell::{arguments, bash};
        use crate::util::{json, watched, words};
        use serde_json::{Map, Value};
        use std::ffi::OsStr;
        use std::os::unix::ffi::OsStrExt;
        use std::path::Path;

        /// `question` is a function's name, its arguments, and what `declare -p` printed.
        pub fn answer(question: &[Vec<u8>]) -> String {
            let texts: Vec<_> = question.iter().map(|field| words::decode(field)).collect();
            let texts: Vec<_> = texts.iter().map(AsRef::as_ref).collect();
            let [function, ref operands @ .., declared] = texts[..] else { return String::new() };
            let path = |index: usize| Path::new(OsStr::from_bytes(&question[1 + index]));
            let print = |line: String| format!("_mcp_out={}\n", bash::quote(line));
            let (done, failure_status) = match (function, operands) {
                ("mcp_args", [version, document, specs @ ..]) => (assign(document, specs, declared, version), 1),
                ("mcp_json", [ends, rest @ ..]) => (object(ends, rest).map(print), 1),
                // A running engine has acted on it. Any other has nobody to tell.
                ("notice", _) => (Ok(String::new()), 0),
                ("mcp_attach", [_, _, rest @ ..]) if rest.len() < 2 => {
                    (attach::add(path(0), path(1), rest.first().copied()).map(|()| String::new()), 1)
                }
                ("create_response", [id, result, ..]) => {
                    (reply(id, "result", parse("result", result).map(|result| json::text(&result))).map(print), 2)
                }
                ("create_error_response", [id, code, message, rest @ ..]) => {
                    (reply(id, "error", error(code, message, rest)).map(print), 2)
                }
                ("read_json_file", [_, ..]) => match watched::read_object(path(0)) {
                    Ok(object) => (Ok(print(json::text(&object))), 0),
                    Err(unreadable) => {
                        return format!("_mcp_status=1 _mcp_failure={}", bash::quote(unreadable.summary));
                    }
                },
                _ => (Err("wrong number of arguments".into()), 2),
            };
            match done {
                Ok(code) => "_mcp_status=0\n".to_owned() + &code,
                Err(message) => format!(
                    "_mcp_status={failure_status} _mcp_error={}",
                    bash::quote(format!("{function}: {message}").replace('\0', "\\0"))
                ),
            }
        }

        fn assign(document: &str, specs: &[&str], declared: &str, bash_version: &str) -> Result<String, String> {
            let document = parse("the first argument", document)?;
            let targets = arguments::targets(specs, declared)?;
            let assignments = arguments::assign(&targets, &document)?;
            Ok(if bash::version(bash_version) == arguments::NEEDS_PROBES {
                arguments::after_probes(&targets, assignments)
            } else {
                assignments
            })
        }

        fn parse(what: &str, text: &str) -> Result<Value, String> {
            json::parse(text).map_err(|error| format!("{what} is not JSON: {error}"))
        }

        fn reply(id: &str, member: &str, body: Result<String, String>) -> Result<String, String> {
            Ok(json::envelope(&json::text(&parse("id", id)?), member, body?))
        }

        fn error(code: &str, message: &str, rest: &[&str]) -> Result<String, String> {
            let data = rest.first().filter(|data| !data.is_empty()).map(|data| parse("data", data));
            Ok(json::error(parse("code", code)?, message, data.transpose()?))
        }

        /// `words` holds the fields, then the items of each array that they name. `ends` says where.
        fn object(ends: &str, words: &[&str]) -> Result<String, String> {
            let mut start = 0;
            let mut lists = ends.split(' ').map_while(|end| {
                let end = end.parse().ok()?;
                words.get(std::mem::replace(&mut start, end)..end)
            });
            let mut object = Map::new();
            for field in lists.next().unwrap_or_default() {
                let Some((key, text)) = field.split_once('=') else {
                    return Err(format!(
                        "{} is not key=text, key:=json, key@=array or key:@=array",
                        words::clip(field, 80)
                    ));
                };
                let (key, is_array) = key.strip_suffix('@').map_or((key, false), |key| (key, true));
                let (key, is_json) = key.strip_suffix(':').map_or((key, false), |key| (key, true));
                let convert = |text: &&str| {
                    if is_json { parse(&format!("the value of {key}"), text) } else { Ok((*text).into()) }
                };
                let value = if is_array {
                    let items = lists.next().filter(|_| bash::is_identifier(text));
                    let items = items.ok_or(format!("{} is not the name of an array", words::clip(text, 80)))?;
                    items.iter().map(convert).collect()
                } else {
                    convert(&text)
                };
                object.insert(key.into(), value?);
            }
            Ok(json::text(&object.into()))
        }
    }

    pub mod attach {
        //! `mcp_attach`: a file becomes a content block, kept in the call's root until the call ends.

        use crate::schema::uri;
        use crate::util::{json, words};
        use serde_json::{Value, json};
        use std::fs::File;
        use std::io::{self, Read, Write};
        use std::os::unix::ffi::OsStrExt;
        use std::path::Path;

        /// One block of JSON on each line.
        const FILE: &str = "attachments";
        /// More than any reply holds.
        const TOO_MUCH: u64 = 10 << 20;
        const TYPES: &str = "png=image/png jpg=image/jpeg jpeg=image/jpeg gif=image/gif webp=image/webp \
            svg=image/svg+xml bmp=image/bmp wav=audio/wav mp3=audio/mpeg ogg=audio/ogg flac=audio/flac \
            m4a=audio/mp4 txt=text/plain log=text/plain md=text/markdown csv=text/csv html=text/html \
            css=text/css js=text/javascript json=application/json xml=application/xml \
            yaml=application/yaml yml=application/yaml pdf=application/pdf zip=application/zip gz=application/gzip";

        /// With an empty `root` there is no call, and the file is only checked.
        pub fn add(root: &Path, path: &Path, mime: Option<&str>) -> Result<(), String> {
            if path == Path::new("/dev/stdin") || path == Path::new("/dev/fd/0") {
                return Err("cannot read stdin; give a file, or <(command)".into());
            }
            let bytes = read_start(path)
                .map_err(|error| format!("cannot read {}: {}", path.display(), words::reason(&error)))?;
            let line = json::text(&block(path, bytes, mime.filter(|mime| !mime.is_empty()))) + "\n";
            let refusal = format!(
                "{} is too large to attach; a reply holds under 10 MiB, and base64 adds a third.",
                path.display()
            );
            let fits = (line.len() as u64) < TOO_MUCH;
            if !root.as_os_str().is_empty() {
                // A refusal is recorded too, so that it fails the call whatever the tool does next.
                let line = if fits { line } else { json::text(&refusal.as_str().into()) + "\n" };
                let file = File::options().append(true).create(true).open(root.join(FILE));
                file.and_then(|mut file| file.write_all(line.as_bytes()))
                    .map_err(|error| format!("cannot keep the file: {}", words::reason(&error)))?;
            }
            if fits { Ok(()) } else { Err(refusal) }
        }

        pub fn read(root: &Path) -> Vec<u8> {
            read_start(&root.join(FILE)).unwrap_or_default()
        }

        /// The blocks in what `read` returned, if they fit in `room` bytes.
        pub fn collect(attached: &[u8], room: usize) -> Result<Vec<Value>, String> {
            if attached.len() > room {
                return Err("its attachments are too large to fit in a reply, which holds under 10 MiB.".into());
            }
            let blocks = json::parse_some(attached, usize::MAX).map_err(|_| "an attachment was not written whole.")?;
            match blocks.iter().find_map(Value::as_str) {
                Some(refusal) => Err(refusal.into()),
                None => Ok(blocks),
            }
        }

        fn read_start(path: &Path) -> io::Result<Vec<u8>> {
            let mut bytes = Vec::new();
            File::open(path)?.take(TOO_MUCH).read_to_end(&mut bytes)?;
            Ok(bytes)
        }

        fn block(path: &Path, bytes: Vec<u8>, mime: Option<&str>) -> Value {
            let extension = path.extension().map(|extension| extension.to_string_lossy().to_lowercase());
            let known = TYPES
                .split(' ')
                .filter_map(|pair| pair.split_once('='))
                .find(|(key, _)| Some(*key) == extension.as_deref());
            let mime = mime.or(known.map(|(_, mime)| mime)).unwrap_or("application/octet-stream");
            if let Some(kind @ ("image" | "audio")) = mime.split('/').next() {
                return json!({"type": kind, "data": base64(&bytes), "mimeType": mime});
            }
            let address = uri::encode(std::path::absolute(path).unwrap_or(path.into()).as_os_str().as_bytes());
            let is_text =
                mime.starts_with("text/") || ["json", "xml", "yaml"].iter().any(|format| mime.ends_with(format));
            let (member, content) = match str::from_utf8(&bytes) {
                Ok(text) if is_text => ("text", text.to_owned()),
                _ => ("blob", base64(&bytes)),
            };
            json!({"type": "resource", "resource": {"uri": format!("file://{address}"), "mimeType": mime, member: content}})
        }

        fn base64(bytes: &[u8]) -> String {
            const DIGITS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
            let mut text = String::with_capacity(bytes.len().div_ceil(3) * 4);
            for chunk in bytes.chunks(3) {
                let bits =
                    chunk.iter().zip([16, 8, 0]).fold(0, |bits, (byte, shift)| bits | usize::from(*byte) << shift);
                text.extend(
                    (0..4)
                        .map(|at| if at <= chunk.len() { char::from(DIGITS[bits >> (18 - 6 * at) & 63]) } else { '=' }),
                );
            }
            text
        }
    }

    pub mod capture {
        //! Keeps a job's output in bounded memory: all of it or, past a limit, its head and tail.

        use crate::sys;
        use crate::util::{json, words};
        use std::fs::File;

        /// Half of the longest reply, so each end holds all that could be sent of it.
        const END: usize = 5 << 20;
        /// A provider's result must be parsed whole before its texts can be cut.
        const PROVIDER_END: usize = 16 << 20;
        const MARKER_ROOM: usize = 64;

        pub struct Capture {
            bytes: Vec<u8>,
            /// How much is kept at each end.
            end: usize,
            /// How many bytes are missing after the first `end`.
            left_out: usize,
            has_grown_pipe: bool,
        }

        impl Default for Capture {
            fn default() -> Capture {
                Capture::new(false)
            }
        }

        impl Capture {
            pub fn new(is_provider: bool) -> Capture {
                Capture {
                    bytes: Vec::new(),
                    end: if is_provider { PROVIDER_END } else { END },
                    left_out: 0,
                    has_grown_pipe: false,
                }
            }

            /// Takes what the pipe holds now, and no more: a writer may never stop. NULs are dropped.
            pub fn read(&mut self, pipe: &File) {
                let (start, waiting) = (self.bytes.len(), sys::unread(pipe));
                if waiting == 0 || sys::read_some(pipe, &mut self.bytes, waiting).is_err() {
                    return;
                }
                if self.bytes.len() >= 1 << 16 && !std::mem::replace(&mut self.has_grown_pipe, true) {
                    sys::grow_pipe(pipe);
                    // All at once: growing by steps copies the text, and has malloc fault in fresh pages each call.
                    self.bytes.reserve(3 * END);
                }
                if sys::find(0, &self.bytes[start..]).is_some() {
                    let mut fresh = self.bytes.split_off(start);
                    fresh.retain(|byte| *byte != 0);
                    self.bytes.append(&mut fresh);
                }
                if self.bytes.len() > 2 * self.end + END {
                    self.drop_middle(self.end);
                }
            }

            /// None if anything was left out.
            pub fn whole(&self) -> Option<&[u8]> {
                (self.left_out == 0).then_some(&self.bytes)
            }

            /// Both outputs, the second starting on a line of its own.
            pub fn followed_by(mut self, other: Capture) -> Capture {
                if self.bytes.is_empty() {
                    return other;
                }
                self.bytes.extend((!other.bytes.is_empty() && !self.bytes.ends_with(b"\n")).then_some(b'\n'));
                self.bytes.extend(&other.bytes);
                if other.left_out > 0 {
                    self.end = self.end.min(other.end);
                    self.drop_middle(other.bytes.len() - other.end);
                    self.left_out += other.left_out;
                }
                self
            }

            /// The text, without final newlines, in at most `bytes` bytes and `room` once escaped.
            pub fn into_text(mut self, bytes: usize, room: usize) -> String {
                self.bytes.truncate(self.bytes.iter().rposition(|byte| *byte != b'\n').map_or(0, |last| last + 1));
                let gap = (self.left_out > 0).then_some((self.end.min(self.bytes.len()), self.left_out));
                cut(&self.bytes, gap, bytes, room).unwrap_or_else(|| {
                    String::from_utf8(self.bytes).unwrap_or_else(|error| words::decode(error.as_bytes()).into())
                })
            }

            /// None if the text fits as it is.
            pub fn shorten(text: &str, bytes: usize, room: usize) -> Option<String> {
                cut(text.as_bytes(), None, bytes, room)
            }

            fn drop_middle(&mut self, tail: usize) {
                self.left_out += self.bytes.drain(self.end..self.bytes.len() - tail).len();
            }
        }

        /// `gap` is where bytes are already missing, and how many.
        fn cut(text: &[u8], gap: Option<(usize, usize)>, bytes: usize, room: usize) -> Option<String> {
            if gap.is_none() && text.len() <= bytes && text.len().saturating_mul(6) <= room {
                return None;
            }
            // Each byte that is not UTF-8 can become the three of U+FFFD.
            let invalid: usize = str::from_utf8(text)
                .map_or_else(|_| text.utf8_chunks().map(|chunk| chunk.invalid().len()).sum(), |_| 0);
            if gap.is_none() && text.len() <= bytes && json::escaped_size(text) + 2 * invalid <= room {
                return None;
            }
            // A few invalid bytes, as at the sides of a gap, fit in the marker's room.
            let cost = |byte: &u8| {
                if invalid > 8 && !byte.is_ascii() { 3 } else { json::escaped_length(*byte) }
            };
            let within = |side: &mut dyn Iterator<Item = &u8>| {
                let mut left = room.saturating_sub(2 * MARKER_ROOM) / 2;
                let most = if bytes > 2 * MARKER_ROOM { bytes - MARKER_ROOM } else { bytes } / 2;
                side.take(most)
                    .take_while(|byte| left.checked_sub(cost(byte)).map(|rest| left = rest).is_some())
                    .count()
            };
            let (split, left_out) = gap.unwrap_or((0, 0));
            let is_inside = |at: usize| text.get(at).is_some_and(|byte| byte & 0xC0 == 0x80);
            let head = within(&mut text[..if gap.is_some() { split } else { text.len() }].iter());
            let tail = text.len() - within(&mut text[split.max(head)..].iter().rev());
            let head = (head.saturating_sub(3)..=head).rfind(|at| !is_inside(*at)).unwrap_or(head);
            let tail = (tail..=tail + 3).find(|at| !is_inside(*at)).unwrap_or(tail);
            let marker = format!("\n[... {} bytes left out ...]\n", left_out + tail - head);
            Some([words::decode(&text[..head]), marker.into(), words::decode(&text[tail..])].concat())
        }
    }

    pub mod group {
        //! The process groups that we may signal, and no others.
        //!
        //! A `Group` exists only for a group in the server's session that is not the server's own.

        use crate::exec::nesting;
        use crate::exec::nesting::Engine;
        use crate::sys;
        use crate::sys::{Pid, Process};
        use std::collections::HashSet;
        use std::path::PathBuf;
        use std::time::{Duration, Instant};

        /// What a hook, and then TERM, each get before KILL.
        pub const GRACE: Duration = Duration::from_secs(2);
        /// How much of that grace a job's own engines get before all that is below them has TERM too.
        const ENGINE_GRACE: Duration = Duration::from_millis(1500);
        /// KILL cannot be refused, but a process stuck in the kernel may still outlast it.
        pub const KILL_PATIENCE: Duration = Duration::from_secs(1);

        /// The server's session and process group.
        #[derive(Clone, Copy, Default)]
        pub struct Session {
            id: Pid,
            server: Pid,
        }

        impl Session {
            /// Must be taken before we leave that session.
            pub fn current() -> Session {
                Session { id: sys::session_of(0).unwrap_or(-1), server: sys::group_of(0).unwrap_or(-1) }
            }

            fn has(self, pid: Pid) -> bool {
                sys::session_of(pid) == Some(self.id)
            }
        }

        #[derive(Clone, Copy, PartialEq)]
        pub struct Group(Pid);

        impl Group {
            /// The group that this process leads.
            pub fn led_by(pid: Pid, session: Session) -> Option<Group> {
                Group::allowed(pid, session).filter(|group| group.leader_lives() && session.has(pid))
            }

            /// The group with this id, whose leader may be gone.
            pub fn within(id: Pid, session: Session) -> Option<Group> {
                let is_member = |process: &Process| process.group == id && session.has(process.pid);
                Group::allowed(id, session).filter(|_| sys::processes(session.id).iter().any(is_member))
            }

            fn allowed(id: Pid, session: Session) -> Option<Group> {
                (id > 1 && id != session.server && id != session.id).then_some(Group(id))
            }

            pub fn id(self) -> Pid {
                self.0
            }

            pub fn leader_lives(self) -> bool {
                sys::group_of(self.0) == Some(self.0)
            }
        }

        /// The groups of one job. Each is forgotten once it is empty, as its id may be reused.
        #[derive(Default)]
        pub struct Groups {
            pub session: Session,
            groups: Vec<Group>,
            /// The groups whose TERM is put off until `engines` have ended their calls.
            due: Vec<Group>,
            terminated_at: Option<Instant>,
            /// The job's own engines whose shells we have signalled.
            engines: Vec<Engine>,
            /// Where such engines place their markers.
            roots: Vec<PathBuf>,
            follows_descendants: bool,
            were_killed: bool,
        }

        impl Groups {
            pub fn new(session: Session, groups: impl IntoIterator<Item = Group>) -> Groups {
                Groups { session, groups: groups.into_iter().collect(), ..Groups::default() }
            }

            pub fn working_in(self, roots: impl IntoIterator<Item = PathBuf>) -> Groups {
                Groups { roots: roots.into_iter().collect(), ..self }
            }

            pub fn terminate(&mut self) {
                let processes = self.add_descendants();
                (self.due, self.terminated_at) = (self.groups.clone(), Some(Instant::now()));
                self.send_term(&processes);
            }

            pub fn kill(&mut self) {
                let processes = self.add_descendants();
                self.engines.extend(self.engines_among(&processes));
                self.due.clear();
                self.were_killed = true;
                self.signal(libc::SIGKILL);
            }

            /// The file prefixes of the job's own engines that have not cleaned up.
            pub fn unfinished_engines(&self) -> impl Iterator<Item = PathBuf> {
                self.engines.iter().filter_map(Engine::prefix)
            }

            pub fn kill_and_wait(&mut self) {
                self.kill();
                wait_until(KILL_PATIENCE, || self.are_empty());
            }

            /// Zombies do not count: where nothing reaps them, they stay for ever.
            pub fn are_empty(&mut self) -> bool {
                // A process that forks and exits can slip past one look, but hardly past two.
                for _ in 0..2 {
                    // One KILL can miss a group that is new, and on macOS a child that is being forked.
                    self.signal(if self.were_killed { libc::SIGKILL } else { 0 });
                    if self.groups.is_empty() {
                        return true;
                    }
                    let processes = sys::processes(self.session.id);
                    if self.follows_descendants {
                        self.adopt(&processes);
                    }
                    if self.terminated_at.is_some_and(|at| at.elapsed() > ENGINE_GRACE) {
                        self.send_term_except(&HashSet::new());
                    } else if !self.due.is_empty() && !self.engines.iter().any(Engine::is_running) {
                        self.send_term(&processes);
                    }
                    let members: Vec<_> = processes.iter().filter(|process| self.holds(process.group)).collect();
                    if members.is_empty() || members.iter().any(|member| !member.is_zombie) {
                        return false;
                    }
                }
                true
            }

            /// `timeout` and `set -m` put a tool's children in groups of their own. Returns what it saw.
            pub fn add_descendants(&mut self) -> Vec<Process> {
                self.follows_descendants = true;
                self.signal(0);
                let processes = if self.groups.is_empty() { Vec::new() } else { sys::processes(self.session.id) };
                self.adopt(&processes);
                processes
            }

            fn adopt(&mut self, processes: &[Process]) {
                let mut known = 0;
                while std::mem::replace(&mut known, self.groups.len()) < known {
                    let members = self.members(processes);
                    for child in processes.iter().filter(|process| members.contains(&process.parent)) {
                        // Only a group that a descendant founded: one that it merely joined is not the job's.
                        if child.group == child.pid && !self.holds(child.group) && self.session.has(child.pid) {
                            self.groups.extend(Group::allowed(child.group, self.session));
                        }
                    }
                }
            }

            fn members(&self, processes: &[Process]) -> HashSet<Pid> {
                processes.iter().filter(|process| self.holds(process.group)).map(|member| member.pid).collect()
            }

            /// A marker comes before its engine's first lane, so each lane among `processes` has one by now.
            fn engines_among(&self, processes: &[Process]) -> Vec<Engine> {
                let members = self.members(processes);
                let engines = self.roots.iter().flat_map(|root| nesting::engines(root));
                engines.filter(|engine| members.contains(&engine.shell)).collect()
            }

            /// Spares what is below an engine's shell. That shell passes TERM on to its helper,
            /// which needs its lanes for the cancel hooks.
            fn send_term(&mut self, processes: &[Process]) {
                let mut engines = self.engines_among(processes);
                let shells = engines.iter().filter(|engine| engine.is_running()).map(|engine| engine.shell);
                let spared = below(&shells.collect(), processes);
                engines.retain(|engine| !sys::group_of(engine.shell).is_some_and(|group| spared.contains(&group)));
                self.engines.extend(engines);
                self.send_term_except(&spared);
            }

            fn send_term_except(&mut self, spared: &HashSet<Pid>) {
                for group in self.due.extract_if(.., |group| !spared.contains(&group.0)) {
                    if self.groups.contains(&group) {
                        sys::signal_group(group.0, libc::SIGTERM);
                        // A stopped process does not act on TERM.
                        sys::signal_group(group.0, libc::SIGCONT);
                    }
                }
            }

            fn holds(&self, id: Pid) -> bool {
                self.groups.contains(&Group(id))
            }

            fn signal(&mut self, signal: libc::c_int) {
                self.groups.retain(|group| sys::signal_group(group.0, signal));
            }
        }

        /// The descendants of these processes, and the members of the groups that those founded.
        fn below(parents: &HashSet<Pid>, processes: &[Process]) -> HashSet<Pid> {
            let mut found = HashSet::new();
            loop {
                let known = found.len();
                for Process { pid, parent, group, .. } in processes {
                    if parents.contains(parent) || found.contains(parent) || found.contains(group) {
                        found.insert(*pid);
                    }
                }
                if found.len() == known {
                    return found;
                }
            }
        }

        /// When to look again for something that no event announces: soon, then less and less often.
        pub struct Backoff {
            pub next: Instant,
            pause: Duration,
        }

        impl Backoff {
            pub fn new() -> Backoff {
                Backoff { next: Instant::now(), pause: Duration::from_micros(200) }
            }

            pub fn is_due(&mut self) -> bool {
                let is_due = self.next <= Instant::now();
                if is_due {
                    self.next = Instant::now() + self.pause;
                    self.pause = (self.pause * 3 / 2).min(Duration::from_millis(20));
                }
                is_due
            }
        }

        /// Blocks until `is_done` or the limit. Returns whether it was done.
        pub fn wait_until(limit: Duration, mut is_done: impl FnMut() -> bool) -> bool {
            let (deadline, mut backoff) = (Instant::now() + limit, Backoff::new());
            while !(backoff.is_due() && is_done()) {
                if deadline <= Instant::now() {
                    return false;
                }
                std::thread::sleep(backoff.next.saturating_duration_since(Instant::now()));
            }
            true
        }
    }

    pub mod job {
        //! The life of one tool call or cancel hook, from waiting for a worker to leaving no trace.
        //!
        //! Whatever the cause, it ends in one order: cancel hook, TERM, KILL, then its files.

        use crate::exec::capture::Capture;
        use crate::exec::group::{Backoff, GRACE, Groups};
        use crate::exec::lanes::{Lanes, News};
        use crate::exec::pipe::{Direction, Pipe};
        use crate::exec::root::Root;
        use crate::exec::{attach, group, root};
        use crate::shell::setup::Setup;
        use crate::shell::{bash, forecast};
        use crate::sys::Poll;
        use crate::util::{log, words};
        use std::path::PathBuf;
        use std::time::{Duration, Instant};
        use std::{io, mem};

        pub use crate::exec::lanes::JobId;

        /// How long what a tool leaves behind gets to finish or detach.
        const SETTLE: Duration = Duration::from_millis(100);
        /// A shell reports a process that was killed by KILL with this status.
        const KILLED: i32 = 128 + libc::SIGKILL;

        #[derive(Default)]
        pub struct Task {
            /// The tool, as the log names it.
            pub name: String,
            /// Bash words, to which `arguments` is added as one more.
            pub command: String,
            pub arguments: String,
            /// Bash code that sets a declared tool's variables.
            pub variables: String,
            /// Set if the tool's `mcp_args` may be answered ahead.
            pub foreseeable: Option<forecast::Call>,
            pub has_before_hook: bool,
            pub cancel_hook: Option<String>,
            pub splits_stderr: bool,
            pub is_provider: bool,
            pub wants_progress: bool,
            pub timeout: Option<Duration>,
            /// Set if this is the cancel hook of that job. `command` is then its whole code.
            pub hook_of: Option<JobId>,
            /// The directory of that job.
            pub call_root: Option<PathBuf>,
        }

        pub enum Ending {
            Exited(i32),
            TimedOut(Duration),
            NotRun(String),
        }

        pub struct Outcome {
            pub ending: Ending,
            pub stdout: Capture,
            pub stderr: Capture,
            pub had_before_hook: bool,
            /// None unless the before-hook returned.
            pub hook_status: Option<i32>,
            pub attachments: Vec<u8>,
            hook_output: Capture,
        }

        impl Outcome {
            /// All that a failed job printed, but for a before-hook that let the tool run.
            pub fn take_all_output(&mut self) -> Capture {
                let mut output = mem::take(&mut self.stdout);
                if self.had_before_hook && self.hook_status != Some(0) {
                    output = mem::take(&mut self.hook_output).followed_by(output);
                }
                output.followed_by(mem::take(&mut self.stderr))
            }
        }

        #[derive(Clone, Copy, PartialEq)]
        enum Phase {
            Waiting,
            Running,
            /// The worker has exited, but its group is not empty.
            Settling,
            AwaitingHook,
            Terminating,
            Killing,
            Ended,
        }

        pub struct Job {
            pub id: JobId,
            task: Task,
            phase: Phase,
            deadline: Option<Instant>,
            /// When to look again whether the groups are empty; nothing announces that.
            backoff: Backoff,
            groups: Groups,
            root: Option<Root>,
            /// Stdout, stderr and the before-hook's output, where each has a pipe of its own.
            streams: [Option<(Pipe, Capture)>; 3],
            ending: Option<Ending>,
            hook_status: Option<i32>,
            /// The cancel hook's code until it is needed, then its task until it is taken.
            hook_code: Option<String>,
            hook: Option<Task>,
            has_forked: bool,
        }

        impl Job {
            pub fn new(id: JobId, task: Task) -> Job {
                Job {
                    id,
                    phase: Phase::Waiting,
                    deadline: task.timeout.and_then(|limit| Instant::now().checked_add(limit)),
                    backoff: Backoff::new(),
                    groups: Groups::default(),
                    root: None,
                    streams: Default::default(),
                    ending: None,
                    hook_status: None,
                    hook_code: None,
                    hook: None,
                    has_forked: true,
                    task,
                }
            }

            pub fn is_waiting(&self) -> bool {
                self.phase == Phase::Waiting
            }

            pub fn hook_of(&self) -> Option<JobId> {
                self.task.hook_of
            }

            pub fn may_need_hook(&self) -> bool {
                self.hook_code.is_some()
            }

            pub fn take_hook(&mut self) -> Option<Task> {
                self.hook.take()
            }

            /// Starts on an idle worker, if there is one.
            pub fn launch(&mut self, lanes: &mut Lanes, setup: &Setup) {
                let Some(worker) = lanes.idle_worker() else { return };
                let created = Root::create(&lanes.shell.prefix, worker);
                let code = match (created, self.task.hook_of) {
                    // A hook works in its call's directory. Its own only marks it for `root::sweep`.
                    (created, Some(_)) => {
                        self.root = created.ok();
                        Ok(format!("{}{}", redirect("</dev/null >/dev/null", setup), self.task.command))
                    }
                    (Ok(root), None) => self.code(root, lanes.shell.has_paths, setup),
                    (Err(error), None) => Err(error),
                };
                match code {
                    Ok(code) => {
                        let root = self.task.call_root.take().or_else(|| Some(self.root.as_ref()?.path.clone()));
                        self.groups = Groups::new(lanes.session, [worker]).working_in(root);
                        self.phase = Phase::Running;
                        lanes.assign(worker, self.id, &code, self.task.foreseeable.as_ref(), self.root.as_ref());
                        // A lone call is not worth the thread that this takes.
                        self.root.iter_mut().filter(|_| self.id > 1).for_each(Root::hold_open);
                    }
                    Err(error) => {
                        let (name, reason) = (&self.task.name, words::reason(&error));
                        let folder = lanes.shell.prefix.parent().unwrap_or(&lanes.shell.prefix).display();
                        log::error(format_args!(
                            "Tool {name} not run: cannot create its call directory in {folder}: {reason}"
                        ));
                        self.refuse("its call directory could not be created".into());
                    }
                }
            }

            /// Makes the job's pipes and files, and writes the Bash that readies its worker.
            fn code(&mut self, root: Root, has_paths: bool, setup: &Setup) -> io::Result<String> {
                let root = self.root.insert(root);
                let task = &mut self.task;
                for (index, is_wanted) in [true, task.splits_stderr, task.has_before_hook].into_iter().enumerate() {
                    if is_wanted {
                        let fifo = (!has_paths).then(|| root.path.join(format!("stream{index}")));
                        self.streams[index] =
                            Some((Pipe::new(Direction::FromShell, fifo)?, Capture::new(task.is_provider)));
                    }
                }
                let open = |fd: i32| self.streams[fd as usize - 1].as_ref().map(|(pipe, _)| pipe.redirection(fd));
                let streams =
                    format!("</dev/null {} {}", open(1).unwrap_or_default(), open(2).unwrap_or("2>&1".into()));
                let arguments = root.arguments(&mem::take(&mut task.arguments))?;
                if arguments.is_none() {
                    task.foreseeable = None;
                }
                let is_plain = arguments.is_some() && !task.has_before_hook && !setup.exports_or_traces;
                let run = |command: &str| match &arguments {
                    Some(word) if is_plain => format!("builtin set -- {command} {word}"),
                    Some(word) => format!("_mcp_arguments={word};builtin set -- _mcp_call {command}"),
                    None => format!("builtin set -- _mcp_call {command}"),
                };
                let call = format!("_mcp_root={} MCP_CALL_TMPDIR=$_mcp_root/tmp", bash::quote_path(&root.path));
                let mut code = format!("{}{call}", redirect(&streams, setup));
                if task.wants_progress {
                    code += " _mcp_wants_progress=1";
                }
                if let Some((pipe, _)) = &self.streams[2] {
                    code += &format!(
                        " _mcp_tool={} _mcp_hook_output={}",
                        bash::quote(&task.name),
                        bash::quote_path(&pipe.path)
                    );
                }
                // In a subshell, these versions would die of TERM without running the tool's EXIT trap.
                if ((4, 0)..(4, 3)).contains(&setup.bash_version) {
                    code += "\nbuiltin trap 'builtin exit 143' TERM;";
                }
                let variables = root::short_code(&root.path, "variables", mem::take(&mut task.variables))?;
                code += &match task.has_before_hook {
                    // They are set after the hook, so that it cannot change them by accident.
                    true => format!(" _mcp_variables={}\n", bash::quote(&variables)),
                    false => format!("\n{variables}"),
                };
                self.hook_code =
                    task.cancel_hook.as_ref().map(|hook| format!("{call}\n{variables}{}", run(&bash::quote(hook))));
                Ok(code + &run(&task.command))
            }

            pub fn refuse(&mut self, cause: String) {
                self.ending.get_or_insert(Ending::NotRun(cause));
                self.phase = Phase::Ended;
            }

            pub fn cancel(&mut self) {
                self.stop(Ending::NotRun("it was cancelled".into()));
            }

            pub fn watch(&self, poll: &mut Poll) {
                self.streams.iter().flatten().for_each(|(pipe, _)| poll.read(&pipe.ours));
                poll.until(self.deadline);
                if self.awaits_empty_groups() {
                    poll.until(Some(self.backoff.next));
                }
            }

            pub fn collect(&mut self, poll: &Poll) {
                for (pipe, capture) in self.streams.iter_mut().flatten().filter(|(pipe, _)| poll.can_read(&pipe.ours)) {
                    capture.read(&pipe.ours);
                }
            }

            pub fn hear(&mut self, news: News) {
                match news {
                    News::HookReturned(status) => self.hook_status = Some(status),
                    News::Exited(status) | News::ReturnedAlone(status) if self.phase == Phase::Running => {
                        self.ending = Some(Ending::Exited(status));
                        self.hook_code = None;
                        self.has_forked = matches!(news, News::Exited(_));
                        match self.task.hook_of {
                            _ if !self.has_forked => self.phase = Phase::Ended,
                            Some(_) => self.kill(),
                            None => self.enter(Phase::Settling, Some(SETTLE)),
                        }
                    }
                    News::Exited(_) => self.backoff = Backoff::new(),
                    // Nobody is left to report its status.
                    News::LaneLost if self.phase == Phase::Running => self.stop(Ending::Exited(KILLED)),
                    _ => {}
                }
            }

            pub fn hook_ended(&mut self, ending: &Ending) {
                let (hook, name) = (self.task.cancel_hook.as_deref().unwrap_or_default(), &self.task.name);
                match ending {
                    Ending::Exited(0) => {}
                    Ending::Exited(status) => {
                        log::warn(format_args!("Cancel hook {hook} for {name} exited with status {status}"))
                    }
                    Ending::TimedOut(_) => {
                        log::warn(format_args!("Cancel hook {hook} for {name} did not finish within 2s; killed"))
                    }
                    Ending::NotRun(cause) => {
                        log::warn(format_args!("Cancel hook {hook} for {name} did not run: {cause}"))
                    }
                }
                self.terminate();
            }

            /// Acts on the time that has passed. Returns whether the job is over.
            pub fn advance(&mut self) -> bool {
                let is_late = self.deadline.is_some_and(|deadline| deadline <= Instant::now());
                if self.awaits_empty_groups() && (self.backoff.is_due() || is_late) && self.groups.are_empty() {
                    self.phase = Phase::Ended;
                }
                match self.phase {
                    _ if !is_late => {}
                    Phase::Waiting | Phase::Running => {
                        self.stop(Ending::TimedOut(self.task.timeout.unwrap_or_default()))
                    }
                    Phase::Settling => self.terminate(),
                    Phase::Terminating => {
                        log::warn(format_args!("Tool {} ignored SIGTERM; process group killed", self.task.name));
                        self.kill();
                    }
                    Phase::Killing => self.phase = Phase::Ended,
                    Phase::AwaitingHook | Phase::Ended => {}
                }
                self.phase == Phase::Ended
            }

            /// Removes the job's files. Also returns the pipes that a detached process still holds.
            pub fn finish(mut self) -> (Outcome, Vec<Pipe>) {
                let mut still_open = Vec::new();
                let [stdout, stderr, hook_output] = self.streams.map(|stream| {
                    let Some((mut pipe, mut capture)) = stream else { return Capture::default() };
                    capture.read(&pipe.ours);
                    still_open.extend((self.has_forked && pipe.has_writers()).then_some(pipe));
                    capture
                });
                root::sweep_killed_engines(&self.groups);
                let root = self.root.take();
                let attachments = root.as_ref().filter(|_| self.has_forked).map(|root| attach::read(&root.path));
                drop(root);
                let outcome = Outcome {
                    ending: self.ending.unwrap_or(Ending::Exited(KILLED)),
                    had_before_hook: self.task.has_before_hook,
                    hook_status: self.hook_status,
                    attachments: attachments.unwrap_or_default(),
                    stdout,
                    stderr,
                    hook_output,
                };
                (outcome, still_open)
            }

            fn awaits_empty_groups(&self) -> bool {
                matches!(self.phase, Phase::Settling | Phase::Terminating | Phase::Killing)
            }

            fn stop(&mut self, ending: Ending) {
                self.ending.get_or_insert(ending);
                match (self.phase, self.hook_code.take()) {
                    (Phase::Waiting, _) => self.phase = Phase::Ended,
                    (Phase::Running, _) if self.task.hook_of.is_some() => self.kill(),
                    (Phase::Running, Some(command)) => {
                        let (hook_of, call_root) = (Some(self.id), self.root.as_ref().map(|root| root.path.clone()));
                        self.hook = Some(Task { command, timeout: Some(GRACE), hook_of, call_root, ..Task::default() });
                        // The hook may end the tool, and with it the only link to its other groups.
                        self.groups.add_descendants();
                        self.enter(Phase::AwaitingHook, None);
                    }
                    (Phase::Running | Phase::Settling, _) => self.terminate(),
                    _ => {}
                }
            }

            fn terminate(&mut self) {
                self.groups.terminate();
                self.enter(Phase::Terminating, Some(GRACE));
            }

            fn kill(&mut self) {
                self.groups.kill();
                self.enter(Phase::Killing, Some(group::KILL_PATIENCE));
            }

            fn enter(&mut self, phase: Phase, limit: Option<Duration>) {
                self.phase = phase;
                self.deadline = limit.map(|limit| Instant::now() + limit);
                self.backoff = Backoff::new();
            }
        }

        /// Bash that replaces the worker's streams, and so closes those of its lane.
        fn redirect(redirections: &str, setup: &Setup) -> String {
            match setup.functions.contains("exec") {
                true => format!("_mcp_redirect {}||builtin exit 129\n", bash::quote(redirections)),
                false => format!("\\exec {redirections}||builtin exit 129\n"),
            }
        }
    }

    pub mod lanes {
        //! The lanes: subshells that each keep one worker forked ahead, and report on it.
        //!
        //! A lane is used only while it is known to be clean. One whose worker was killed
        //! exits, so that no half-read job or half-asked question reaches the next call.

        use crate::exec::group::{GRACE, Group, Groups, Session};
        use crate::exec::pipe::{Direction, Pipe};
        use crate::exec::root::Root;
        use crate::exec::shell::Shell;
        use crate::exec::{ask, root};
        use crate::shell::forecast::{Call, Forecasts};
        use crate::shell::setup::Setup;
        use crate::sys::{Birth, Poll};
        use crate::util::framing::Records;
        use crate::util::{log, words};
        use std::io::{self, Write};
        use std::path::PathBuf;
        use std::time::{Duration, Instant};

        /// How often to check on a lane that has not yet reported, in case it died first.
        const START_CHECK: Duration = Duration::from_millis(50);
        /// After this many lanes die unused, a waiting job fails instead.
        const MAX_FAILURES: usize = 8;
        /// What the smallest pipe holds, less a job's frame.
        const MAX_JOB: usize = 4096 - 6;

        pub type JobId = u64;

        pub enum News {
            /// The worker has been reaped.
            Exited(i32),
            /// The tool has returned, and nothing can follow: it has no EXIT trap and never forked.
            ReturnedAlone(i32),
            HookReturned(i32),
            Progress(String),
            LaneLost,
        }

        pub struct Lanes<'a> {
            pub shell: Shell,
            pub session: Session,
            setup: &'a Setup,
            lanes: Vec<Lane>,
            started: u64,
            /// The last lane whose pid the shell has told us. To leave sooner would give it SIGPIPE.
            heard: u64,
            /// Lanes that have died unused since the last job came.
            pub failures: usize,
            /// A lane was still forking when last heard. With a second, one can work while one forks.
            was_slow: bool,
            closed_at: Option<Instant>,
        }

        #[derive(Clone, Copy, PartialEq)]
        enum State {
            /// Asked for, and next checked on at this time.
            Starting(Instant),
            /// About to report its next worker.
            Forking,
            Idle(Group),
            Busy(JobId),
            /// Its job pipe is closed. It is killed if it is still there at this time.
            Closing(Instant),
        }

        struct Lane {
            number: u64,
            state: State,
            group: Option<Group>,
            worker: Option<Group>,
            birth: Option<Birth>,
            /// The directory of the job in hand, for long answers.
            root: Option<PathBuf>,
            has_worked: bool,
            forecasts: Forecasts,
            /// Only the lane writes here, so the end of it means that the lane is gone.
            reports: (Pipe, Records),
            jobs: Option<Pipe>,
            /// Tools write here without waiting.
            notices: (Pipe, Records),
            /// A tool takes the one ticket, asks, reads the answer, and puts the ticket back.
            questions: (Pipe, Records),
            answers: Pipe,
            ticket: Pipe,
            /// Where the pipes are FIFOs, their directory, until the lane has opened them.
            fifos: Option<Root>,
        }

        impl<'a> Lanes<'a> {
            pub fn new(setup: &'a Setup, shell: Shell, session: Session) -> Self {
                Lanes {
                    shell,
                    session,
                    setup,
                    lanes: Vec::new(),
                    started: 0,
                    heard: 0,
                    failures: 0,
                    was_slow: false,
                    closed_at: None,
                }
            }

            /// Starts or ends lanes to suit the jobs that wait. Fails if they wait in vain.
            pub fn provide(&mut self, waiting: usize, wants_spare: bool) -> Result<(), String> {
                let count = |wanted: fn(&Lane) -> bool| self.lanes.iter().filter(|lane| wanted(lane)).count();
                let (open, busy) = (count(Lane::is_open), count(Lane::is_engaged));
                let is_warm = self.setup.is_serving() && self.closed_at.is_none();
                let warm = if is_warm { 1 + usize::from(self.was_slow && waiting > 0) } else { 0 };
                let wanted = warm.max(busy + waiting + usize::from(wants_spare));
                let mut failure = String::from("the server's shell could not start a process for it");
                for _ in open..wanted {
                    if self.failures < MAX_FAILURES
                        && !self.shell.is_gone()
                        && let Err(error) = self.start()
                    {
                        failure = format!("its pipes could not be created: {}", words::reason(&error));
                        self.failures = MAX_FAILURES;
                    }
                }
                let surplus = open.saturating_sub(wanted.max(self.setup.max_parallel + 1));
                self.lanes
                    .iter_mut()
                    .rev()
                    .filter(|lane| matches!(lane.state, State::Idle(_)))
                    .take(surplus)
                    .for_each(Lane::close);
                if waiting > 0 && !self.lanes.iter().any(|lane| lane.is_open() && !lane.is_engaged()) {
                    return Err(failure);
                }
                Ok(())
            }

            pub fn idle_worker(&mut self) -> Option<Group> {
                self.lanes.iter_mut().find_map(|lane| match lane.state {
                    State::Idle(worker) if lane.ticket.unread() == 1 => Some(worker),
                    // Something was killed while it held the ticket.
                    State::Idle(_) => {
                        lane.close();
                        None
                    }
                    _ => None,
                })
            }

            /// If the job cannot be written, the lane closes, and reports its worker as killed.
            pub fn assign(&mut self, worker: Group, job: JobId, code: &str, call: Option<&Call>, root: Option<&Root>) {
                let Some(index) = self.lanes.iter().position(|lane| lane.state == State::Idle(worker)) else { return };
                let lane = &mut self.lanes[index];
                let code = lane.forecasts.preface(call, MAX_JOB.saturating_sub(code.len())) + code;
                lane.jobs.take_if(|pipe| pipe.ours.write_all(framed(&code).as_bytes()).is_err());
                (lane.state, lane.has_worked) = (State::Busy(job), true);
                lane.root = root.map(|root| root.path.clone());
                // Not every older Bash shows an EXIT trap in the way that `can_only_exit` looks for.
                lane.birth = (self.setup.bash_version >= (4, 4)).then(|| Birth::of(worker.id())).flatten();
                // Lanes take turns, so that the next job gets the worker that has had longest to get ready.
                self.lanes[index..].rotate_left(1);
            }

            pub fn close(&mut self) {
                self.closed_at = Some(Instant::now());
                self.lanes.iter_mut().filter(|lane| !matches!(lane.state, State::Starting(_))).for_each(Lane::close);
            }

            pub fn is_closing(&self) -> bool {
                let awaits_shell = self.heard < self.started && !self.shell.is_gone();
                (awaits_shell || !self.lanes.is_empty())
                    && self.closed_at.is_some_and(|closed_at| closed_at.elapsed() < GRACE)
            }

            /// A lane between jobs is left unread until a worker is wanted, which saves two wake-ups a call.
            pub fn watch(&self, poll: &mut Poll, wants_worker: bool) {
                self.shell.watch(poll);
                poll.until(self.closed_at.map(|closed_at| closed_at + GRACE));
                for lane in self.lanes.iter().filter(|lane| wants_worker || lane.state != State::Forking) {
                    [&lane.reports, &lane.notices, &lane.questions].iter().for_each(|(pipe, _)| poll.read(&pipe.ours));
                    if let State::Starting(deadline) | State::Closing(deadline) = lane.state {
                        poll.until(Some(deadline));
                    }
                }
            }

            pub fn receive(&mut self, poll: &Poll, has_job: bool) -> Vec<(JobId, News)> {
                let mut news = Vec::new();
                for (number, pid) in self.shell.receive(poll, has_job) {
                    self.heard = number;
                    let group = Group::led_by(pid, self.session);
                    if let Some(lane) = self.lanes.iter_mut().find(|lane| lane.number == number) {
                        lane.group = group;
                        lane.reports.0.theirs.take_if(|_| group.is_none());
                    }
                }
                self.was_slow = false;
                self.lanes.retain_mut(|lane| {
                    let was_forking = lane.state == State::Forking && poll.can_read(&lane.reports.0.ours);
                    let lives = lane.receive(poll, self.session, self.shell.is_gone(), &mut news);
                    self.was_slow |= was_forking && lane.state == State::Forking;
                    if self.closed_at.is_some() && !matches!(lane.state, State::Starting(_)) {
                        lane.close();
                    }
                    self.failures += usize::from(!lives && !lane.has_worked);
                    lives
                });
                news
            }

            fn start(&mut self) -> io::Result<()> {
                let fifos = self.shell.fifo_directory()?;
                let pipe =
                    |direction, name: &str| Pipe::new(direction, fifos.as_ref().map(|root| root.path.join(name)));
                let inbound = |name| pipe(Direction::FromShell, name).map(|pipe| (pipe, Records::default()));
                let (reports, notices, questions) = (inbound("reports")?, inbound("notices")?, inbound("questions")?);
                let (jobs, answers) = (pipe(Direction::ToShell, "jobs")?, pipe(Direction::ToShell, "answers")?);
                let mut ticket = pipe(Direction::Both, "ticket")?;
                ticket.ours.write_all(b"\0")?;
                let pipes = [&jobs, &reports.0, &notices.0, &questions.0, &answers, &ticket];
                let descriptors = [0, 1].iter().chain(&self.setup.lane_descriptors);
                let redirections: Vec<_> =
                    pipes.iter().zip(descriptors).map(|(pipe, fd)| pipe.redirection(*fd)).collect();
                self.started += 1;
                self.shell.start_lane(self.started, &redirections.join(" "));
                self.lanes.push(Lane {
                    number: self.started,
                    state: State::Starting(Instant::now() + START_CHECK),
                    group: None,
                    worker: None,
                    birth: None,
                    root: None,
                    has_worked: false,
                    forecasts: Forecasts::default(),
                    jobs: Some(jobs),
                    reports,
                    notices,
                    questions,
                    answers,
                    ticket,
                    fifos,
                });
                Ok(())
            }
        }

        impl Lane {
            fn is_open(&self) -> bool {
                !matches!(self.state, State::Closing(_))
            }

            /// Whether it has a job that may yet run for long.
            fn is_engaged(&self) -> bool {
                matches!(self.state, State::Busy(_))
            }

            fn has_its_pipes(&self) -> bool {
                let pipes = [&self.reports.0, &self.notices.0, &self.questions.0, &self.answers, &self.ticket];
                pipes.into_iter().chain(&self.jobs).all(Pipe::is_in_place)
            }

            fn close(&mut self) {
                self.jobs = None;
                if self.is_open() {
                    self.state = State::Closing(Instant::now() + GRACE / 2);
                }
            }

            /// Returns whether the lane is still there.
            fn receive(
                &mut self,
                poll: &Poll,
                session: Session,
                shell_is_gone: bool,
                news: &mut Vec<(JobId, News)>,
            ) -> bool {
                let has_reports = poll.can_read(&self.reports.0.ours);
                let mut lives = !has_reports || self.reports.1.fill(&self.reports.0.ours);
                // After the reports are read, so that all that a worker said comes before its end.
                if has_reports || poll.can_read(&self.notices.0.ours) {
                    self.notices.1.fill(&self.notices.0.ours);
                    while let Some(notice) = self.notices.1.next() {
                        news.extend(self.notice(&notice));
                    }
                }
                if poll.can_read(&self.questions.0.ours) {
                    self.answer(news);
                }
                if self.fifos.is_some() && !self.has_its_pipes() {
                    self.close();
                }
                while let Some(report) = self.reports.1.next() {
                    news.extend(self.report(&words::decode(&report), session));
                }
                match self.state {
                    State::Starting(due) if due <= Instant::now() => {
                        match self.group {
                            Some(group) => lives &= !Groups::new(session, [group]).are_empty(),
                            // Its pid will never come, so the end of its reports must tell.
                            None if shell_is_gone => self.reports.0.theirs = None,
                            None => {}
                        }
                        self.state = State::Starting(Instant::now() + START_CHECK);
                    }
                    State::Closing(due) if due <= Instant::now() => {
                        Groups::new(session, self.group.into_iter().chain(self.worker)).kill();
                        lives = false;
                    }
                    State::Busy(job) if !lives => news.push((job, News::LaneLost)),
                    _ => {}
                }
                lives
            }

            fn report(&mut self, report: &str, session: Session) -> Option<(JobId, News)> {
                // The lane has opened its pipes.
                (self.reports.0.theirs, self.fifos) = (None, None);
                let (kind, number) = report.split_once(' ')?;
                let (number, state) = (number.parse().ok()?, self.state);
                if kind == "ready" {
                    self.worker = Group::led_by(number, session);
                    match self.worker {
                        Some(worker) if self.is_open() => self.state = State::Idle(worker),
                        _ => self.close(),
                    }
                    return None;
                }
                (self.worker, self.birth, self.root) = (None, None, None);
                if number > 128 || self.jobs.is_none() {
                    self.close();
                } else {
                    self.state = State::Forking;
                }
                if let State::Busy(job) = state { Some((job, News::Exited(number))) } else { None }
            }

            fn notice(&mut self, notice: &[u8]) -> Option<(JobId, News)> {
                let State::Busy(job) = self.state else { return None };
                let notice = words::decode(notice);
                let (kind, text) = notice.split_once(' ')?;
                let news = match kind {
                    "returned" if self.birth.take()?.can_only_exit() => {
                        let status = text.parse().ok()?;
                        self.state = State::Forking;
                        News::ReturnedAlone(status)
                    }
                    "hook" => News::HookReturned(text.parse().ok()?),
                    "progress" => News::Progress(text.into()),
                    "definitions" => {
                        self.forecasts.hear_definitions(text);
                        return None;
                    }
                    "log" => {
                        log::raw(format!("{text}\n"));
                        return None;
                    }
                    _ => return None,
                };
                Some((job, news))
            }

            /// An empty answer sends the asker to a helper process of its own.
            fn answer(&mut self, news: &mut Vec<(JobId, News)>) {
                self.questions.1.fill(&self.questions.0.ours);
                while let Some(question) = self.questions.1.next_list() {
                    if let [kind, notice, _] = &question[..]
                        && kind == b"notice"
                    {
                        news.extend(self.notice(notice));
                    }
                    let code = self
                        .root
                        .as_ref()
                        .and_then(|root| root::short_code(root, "answer", ask::answer(&question)).ok());
                    // Failure means that the asker is gone.
                    let _ = self.answers.ours.write_all(framed(&code.unwrap_or_default()).as_bytes());
                    self.forecasts.hear_question(&question);
                }
            }
        }

        /// Five digits of length, then the code. Bash counts characters, so it must be ASCII.
        fn framed(code: &str) -> String {
            format!("{:05}{code}\n", code.len() + 1)
        }
    }

    pub mod nesting {
        //! How a call learns of the engines that its tool starts: each places a marker in the call's root.
        //!
        //! The marker is a link to the engine's file prefix, named after its shell and its helper.

        use crate::sys;
        use crate::sys::Pid;
        use std::fs;
        use std::os::unix::fs::symlink;
        use std::os::unix::process::parent_id;
        use std::path::{Path, PathBuf};

        const STEM: &str = "engine.";

        pub struct Engine {
            pub shell: Pid,
            helper: Pid,
            marker: PathBuf,
        }

        impl Engine {
            /// None once it has cleaned up.
            pub fn prefix(&self) -> Option<PathBuf> {
                fs::read_link(&self.marker).ok()
            }

            pub fn is_running(&self) -> bool {
                self.prefix().is_some() && sys::group_of(self.helper).is_some()
            }
        }

        pub struct Marker(PathBuf);

        impl Marker {
            /// None if that call is over.
            pub fn place(root: &Path, prefix: &Path) -> Option<Marker> {
                let path = root.join(format!("{STEM}{}.{}", parent_id(), std::process::id()));
                symlink(prefix, &path).ok().map(|()| Marker(path))
            }
        }

        impl Drop for Marker {
            fn drop(&mut self) {
                let _ = fs::remove_file(&self.0);
            }
        }

        pub fn engines(root: &Path) -> Vec<Engine> {
            let engine = |entry: fs::DirEntry| {
                let name = entry.file_name();
                let (shell, helper) = name.to_str()?.strip_prefix(STEM)?.split_once('.')?;
                Some(Engine { shell: shell.parse().ok()?, helper: helper.parse().ok()?, marker: entry.path() })
            };
            fs::read_dir(root).into_iter().flatten().flatten().filter_map(engine).collect()
        }
    }

    pub mod pipe {
        //! A pipe between us and a process of the shell, which opens its end by a path.

        use crate::shell::bash;
        use crate::sys;
        use std::fs::File;
        use std::io::{self, Read};
        use std::os::fd::AsRawFd;
        use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
        use std::path::PathBuf;
        use std::sync::LazyLock;

        #[derive(Clone, Copy, PartialEq)]
        pub enum Direction {
            FromShell,
            ToShell,
            /// The shell reads and writes; we only write.
            Both,
        }

        pub struct Pipe {
            /// Never blocks.
            pub ours: File,
            /// Held so that the pipe does not look closed before the shell has opened it.
            pub theirs: Option<File>,
            pub path: PathBuf,
            direction: Direction,
            is_fifo: bool,
        }

        impl Pipe {
            /// A FIFO at that path or, with none, a pipe that is reached through /proc.
            pub fn new(direction: Direction, fifo: Option<PathBuf>) -> io::Result<Pipe> {
                static PID: LazyLock<u32> = LazyLock::new(std::process::id);
                let (reader, writer) = match &fifo {
                    None => sys::pipe()?,
                    Some(path) => {
                        sys::make_fifo(path)?;
                        let open = |write: bool| {
                            File::options().read(!write).write(write).custom_flags(libc::O_NONBLOCK).open(path)
                        };
                        (open(false)?, open(true)?)
                    }
                };
                let (ours, theirs) =
                    if direction == Direction::FromShell { (reader, writer) } else { (writer, reader) };
                sys::set_nonblocking(&ours)?;
                let is_fifo = fifo.is_some();
                let path = fifo.unwrap_or_else(|| format!("/proc/{}/fd/{}", *PID, ours.as_raw_fd()).into());
                Ok(Pipe { ours, theirs: Some(theirs), path, direction, is_fifo })
            }

            /// The Bash that opens the shell's end as this descriptor.
            pub fn redirection(&self, fd: i32) -> String {
                let path = bash::quote_path(&self.path);
                let operator = match self.direction {
                    Direction::FromShell => ">>",
                    Direction::ToShell => "<",
                    Direction::Both => "<>",
                };
                // Opening a FIFO both ways first keeps the real open from blocking if we have died.
                let first = if self.is_fifo { format!("{fd}<>{path} ") } else { String::new() };
                format!("{first}{fd}{operator}{path}")
            }

            /// Where a FIFO was removed before the shell came to it, the shell has opened a new file.
            pub fn is_in_place(&self) -> bool {
                self.path.metadata().is_ok_and(|file| file.file_type().is_fifo())
            }

            /// Of a pipe that we write to: how much is still to be read.
            pub fn unread(&self) -> usize {
                self.theirs.as_ref().map_or(0, sys::unread)
            }

            /// Of a pipe that we read: whether any other process can still write. May drop a byte.
            pub fn has_writers(&mut self) -> bool {
                self.theirs = None;
                self.ours.read(&mut [0]).ok() != Some(0)
            }
        }
    }

    pub mod root {
        //! A job's private directory, which lasts exactly as long as its processes may.
        //!
        //! Its name holds the engine's prefix and the job's process group, so that what
        //! a killed engine leaves behind can be found, and ended, from the prefix alone.

        use crate::exec::group;
        use crate::exec::group::{Group, Groups, Session};
        use crate::shell::bash;
        use crate::sys;
        use crate::util::{log, words};
        use std::fs::{self, DirBuilder, File, Permissions};
        use std::io::{self, ErrorKind, Write};
        use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
        use std::path::{Path, PathBuf};
        use std::sync::LazyLock;
        use std::sync::mpsc::{SyncSender, sync_channel};
        use std::time::Duration;

        /// Longer code goes by file: a job must fit in the smallest pipe, and Bash 3.2
        /// reads a pipe a byte at a time.
        const MAX_INLINE: usize = 1024;
        const STEM: &str = "mcp-call.";
        const PREFIX_DIGITS: usize = 10;

        pub struct Root {
            pub path: PathBuf,
            /// Keeps both directories' blocks allocated. See `hold_open`.
            handle: Option<File>,
        }

        /// How the names of this engine's roots begin.
        pub fn new_prefix(tmpdir: &Path) -> PathBuf {
            let tmpdir = std::path::absolute(tmpdir).unwrap_or(tmpdir.into());
            tmpdir.join(format!("{STEM}{:0PREFIX_DIGITS$x}", sys::random() >> (64 - 4 * PREFIX_DIGITS)))
        }

        /// Tests of a tool may point `MCP_CALL_TMPDIR` anywhere.
        pub fn is_named_like_one(path: &Path) -> bool {
            path.file_name().and_then(|name| name.to_str()).is_some_and(|name| name.starts_with(STEM))
        }

        impl Root {
            /// With `tmp` inside it, for `MCP_CALL_TMPDIR`.
            pub fn create(prefix: &Path, group: Group) -> io::Result<Root> {
                let root = Root::bare(prefix, group.id())?;
                DirBuilder::new().mode(0o700).create(root.path.join("tmp"))?;
                Ok(root)
            }

            /// `group` is 0 for a directory that no process belongs to.
            pub fn bare(prefix: &Path, group: sys::Pid) -> io::Result<Root> {
                let mut path = prefix.as_os_str().to_owned();
                path.push(format!("{:08x}{group:x}", sys::random() as u32));
                DirBuilder::new().mode(0o700).create(&path)?;
                Ok(Root { path: path.into(), handle: None })
            }

            /// A file system frees a removed directory's blocks when its last handle closes, and may
            /// wait for the disk then. With a handle open, that wait can be left to another thread.
            /// On Linux, one on the inner directory holds both.
            pub fn hold_open(&mut self) {
                let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
                self.handle = File::options().read(true).custom_flags(flags).open(self.path.join("tmp")).ok();
            }

            /// The arguments as a Bash word. Long ones go in a file instead, for the worker to read.
            pub fn arguments(&self, text: &str) -> io::Result<Option<String>> {
                let word =
                    (text.len() <= MAX_INLINE).then(|| bash::quote(text)).filter(|word| word.len() <= 2 * MAX_INLINE);
                if word.is_none() {
                    write(&self.path, "arguments", text)?;
                }
                Ok(word)
            }
        }

        /// Short Bash code that does what `code` does.
        pub fn short_code(root: &Path, name: &str, code: String) -> io::Result<String> {
            match code.len() {
                0..=MAX_INLINE => Ok(code),
                _ => Ok(format!("builtin . {}\n", write(root, name, &code)?)),
            }
        }

        /// Returns the file's path, quoted.
        fn write(root: &Path, name: &str, text: &str) -> io::Result<String> {
            let path = root.join(name);
            File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(&path)?
                .write_all(text.as_bytes())?;
            Ok(bash::quote_path(&path))
        }

        impl Drop for Root {
            fn drop(&mut self) {
                let path = &self.path;
                let removed = fs::remove_dir(path.join("tmp"))
                    .and_then(|()| fs::remove_dir(path))
                    .or_else(|_| fs::remove_dir_all(path))
                    .or_else(|_| {
                        unlock(path);
                        fs::remove_dir_all(path)
                    });
                if let Some(error) = removed.err().filter(|error| error.kind() != ErrorKind::NotFound) {
                    log::warn(format_args!(
                        "Cannot remove call directory {}: {}",
                        path.display(),
                        words::reason(&error)
                    ));
                }
                self.handle.take().into_iter().for_each(close_elsewhere);
            }
        }

        /// If that thread is behind, or could not start, the handle is closed here after all.
        fn close_elsewhere(handle: File) {
            static CLOSER: LazyLock<SyncSender<File>> = LazyLock::new(|| {
                let (sender, receiver) = sync_channel(32);
                sys::spawn_without_signals(move || {
                    for _first in &receiver {
                        // Several in a row cost much less than each alone.
                        std::thread::sleep(Duration::from_millis(1));
                        receiver.try_iter().for_each(drop);
                    }
                });
                sender
            });
            let _ = CLOSER.try_send(handle);
        }

        /// Gives back the permissions that a tool took from its directories. Follows no link.
        fn unlock(root: &Path) {
            let mut pending = vec![root.to_owned()];
            while let Some(path) = pending.pop() {
                if fs::symlink_metadata(&path).is_ok_and(|file| file.is_dir())
                    && fs::set_permissions(&path, Permissions::from_mode(0o700)).is_ok()
                {
                    pending.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()));
                }
            }
        }

        /// Ends the jobs of an engine that cannot do so itself, and removes their roots.
        pub fn sweep(prefix: &Path, session: Session, grace: Duration) {
            let stem = prefix.file_name().and_then(|name| name.to_str()).unwrap_or_default();
            let Some(folder) =
                prefix.parent().filter(|_| stem.starts_with(STEM) && stem.len() == STEM.len() + PREFIX_DIGITS)
            else {
                return;
            };
            let (mut roots, mut found) = (Vec::new(), Vec::new());
            for entry in [folder, Path::new("/tmp")].into_iter().flat_map(fs::read_dir).flatten().flatten() {
                if let Some(rest) = entry.file_name().to_str().and_then(|name| name.strip_prefix(stem))
                    && entry.metadata().is_ok_and(|file| file.is_dir() && file.uid() == sys::user())
                {
                    let id = rest.get(8..).and_then(|digits| sys::Pid::from_str_radix(digits, 16).ok());
                    found.extend(id.and_then(|id| Group::within(id, session)));
                    roots.push(Root { path: entry.path(), handle: None });
                }
            }
            let mut groups = Groups::new(session, found).working_in(roots.iter().map(|root| root.path.clone()));
            groups.terminate();
            if !group::wait_until(grace, || groups.are_empty()) {
                groups.kill_and_wait();
            }
            sweep_killed_engines(&groups);
        }

        /// Cleans up after the engines that were killed along with these groups.
        pub fn sweep_killed_engines(groups: &Groups) {
            groups.unfinished_engines().for_each(|prefix| sweep(&prefix, groups.session, Duration::ZERO));
        }
    }

    pub mod runner {
        //! Runs jobs: gives each a worker, and carries what the lanes report to the job it concerns.

        use crate::exec::group::Session;
        use crate::exec::job::{Job, JobId, Outcome, Task};
        use crate::exec::lanes::{Lanes, News};
        use crate::exec::pipe::Pipe;
        use crate::exec::shell::Shell;
        use crate::shell::setup::Setup;
        use crate::sys;
        use crate::sys::Poll;
        use std::collections::VecDeque;

        /// How many pipes of detached processes we keep draining. Beyond it, the oldest is closed.
        const MAX_DRAINED: usize = 128;

        pub enum Event {
            Progress(JobId, String),
            /// Nothing of the job is left: no process and no file.
            Ended(JobId, Box<Outcome>),
        }

        pub struct Runner<'a> {
            pub lanes: Lanes<'a>,
            setup: &'a Setup,
            jobs: Vec<Job>,
            last_id: JobId,
            events: Vec<Event>,
            drained: VecDeque<Pipe>,
            has_news: bool,
            is_stopping: bool,
        }

        impl<'a> Runner<'a> {
            pub fn new(setup: &'a Setup, shell: Shell, session: Session) -> Self {
                let (jobs, events, drained) = Default::default();
                let lanes = Lanes::new(setup, shell, session);
                Runner { lanes, setup, jobs, last_id: 0, events, drained, has_news: false, is_stopping: false }
            }

            pub fn start(&mut self, task: Task) -> JobId {
                self.last_id += 1;
                self.lanes.failures = 0;
                self.jobs.push(Job::new(self.last_id, task));
                self.has_news = true;
                self.last_id
            }

            pub fn cancel(&mut self, id: JobId) {
                self.jobs.iter_mut().filter(|job| job.id == id).for_each(Job::cancel);
                self.has_news = true;
            }

            /// Cancels every job. Their cancel hooks still run.
            pub fn stop(&mut self) {
                if !std::mem::replace(&mut self.is_stopping, true) {
                    self.jobs.iter_mut().filter(|job| job.hook_of().is_none()).for_each(Job::cancel);
                    self.has_news = true;
                }
            }

            pub fn is_stopping(&self) -> bool {
                self.is_stopping
            }

            pub fn is_idle(&self) -> bool {
                self.jobs.is_empty() && self.events.is_empty() && !self.lanes.is_closing()
            }

            /// Whether `advance` has work that no stream or deadline will announce.
            pub fn has_news(&self) -> bool {
                self.has_news
            }

            pub fn watch(&self, poll: &mut Poll) {
                poll.until(self.has_news.then(std::time::Instant::now));
                self.lanes.watch(poll, self.jobs.iter().any(Job::is_waiting));
                self.jobs.iter().for_each(|job| job.watch(poll));
                self.drained.iter().for_each(|pipe| poll.read(&pipe.ours));
            }

            /// Reads whatever the last sleep found ready.
            pub fn receive(&mut self, poll: &Poll) {
                self.jobs.iter_mut().for_each(|job| job.collect(poll));
                self.drained.retain(|pipe| {
                    !poll.can_read(&pipe.ours) || sys::read_some(&pipe.ours, &mut Vec::new(), 1 << 16).ok() != Some(0)
                });
                for (id, news) in self.lanes.receive(poll, !self.jobs.is_empty()) {
                    match (news, self.jobs.iter_mut().find(|job| job.id == id)) {
                        (News::Progress(report), _) => self.events.push(Event::Progress(id, report)),
                        (news, Some(job)) => job.hear(news),
                        (_, None) => {}
                    }
                }
            }

            /// Moves every job on as far as it can go.
            pub fn advance(&mut self) -> Vec<Event> {
                self.has_news = false;
                let mut index = 0;
                while let Some(job) = self.jobs.get_mut(index) {
                    if job.is_waiting() {
                        job.launch(&mut self.lanes, self.setup);
                    }
                    let has_ended = job.advance();
                    if let Some(hook) = job.take_hook() {
                        self.start(hook);
                    }
                    if has_ended {
                        let job = self.jobs.remove(index);
                        self.retire(job);
                    } else {
                        index += 1;
                    }
                }
                // A hook must find a worker even if the shell is killed, and so can fork no lane.
                let wants_spare = self.jobs.iter().any(Job::may_need_hook);
                let waiting = self.jobs.iter().filter(|job| job.is_waiting()).count();
                if let Err(cause) = self.lanes.provide(waiting, wants_spare) {
                    self.jobs.iter_mut().filter(|job| job.is_waiting()).for_each(|job| job.refuse(cause.clone()));
                    self.has_news = true;
                }
                std::mem::take(&mut self.events)
            }

            fn retire(&mut self, job: Job) {
                let (id, hook_of) = (job.id, job.hook_of());
                let (outcome, still_open) = job.finish();
                self.drained.extend(still_open);
                self.drained.drain(..self.drained.len().saturating_sub(MAX_DRAINED));
                match self.jobs.iter_mut().find(|job| Some(job.id) == hook_of) {
                    Some(call) => {
                        call.hook_ended(&outcome.ending);
                        self.has_news = true;
                    }
                    None => self.events.push(Event::Ended(id, Box::new(outcome))),
                }
            }
        }
    }

    pub mod shell {
        //! The conversation with the server's shell.
        //!
        //! We write to it on the lifeline, which only it reads, so the lifeline's closing
        //! tells either side that the other is gone, even by KILL.

        use crate::exec::pipe::{Direction, Pipe};
        use crate::exec::root;
        use crate::exec::root::Root;
        use crate::shell::bash;
        use crate::sys::{Pid, Poll};
        use crate::util::framing::Records;
        use crate::util::words;
        use crate::{VERSION, sys};
        use std::fs::File;
        use std::io::{self, Write};
        use std::path::{Path, PathBuf};
        use std::time::{Duration, Instant};

        const FIRST_NUDGE: Duration = Duration::from_millis(20);
        const LAST_NUDGE: Duration = Duration::from_millis(640);

        pub struct Shell {
            /// How the names of our directories begin.
            pub prefix: PathBuf,
            /// Whether the shell can open our pipes directly. If not, they are FIFOs.
            pub has_paths: bool,
            lifeline: Option<File>,
            /// Bash leaves a signal that comes just as it begins to `read` untrapped until the read
            /// returns. So an empty order follows each order. That starts a `read` too, so more follow,
            /// ever more slowly, and the last never comes during a job. This is when, and after what pause.
            nudge: Option<(Instant, Duration)>,
            control: (Pipe, Records),
        }

        impl Shell {
            /// Introduces us, and returns the lists in which the shell describes itself.
            pub fn greet(tmpdir: &Path) -> io::Result<(Shell, Vec<Vec<Vec<u8>>>)> {
                let mut lifeline = sys::duplicate(1)?;
                sys::give_up_stdout();
                let prefix = root::new_prefix(tmpdir);
                // Before any file exists, so that the shell can have them swept whenever we are killed.
                lifeline.write_all(format!("{VERSION}\0_mcp_prefix={}\0", bash::quote_path(&prefix)).as_bytes())?;
                let has_paths =
                    std::env::var_os("MCP_CORE_FIFOS").is_none_or(|set| set != "1") && sys::pipes_have_paths();
                let fifos = fifo_directory(&prefix, has_paths)?;
                let control = Pipe::new(Direction::FromShell, fifos.as_ref().map(|root| root.path.join("control")))?;
                let (pid, path, lifeline) = (std::process::id(), bash::quote_path(&control.path), Some(lifeline));
                let mut shell =
                    Shell { prefix, has_paths, lifeline, nudge: None, control: (control, Records::default()) };
                let parent = std::os::unix::process::parent_id();
                shell.say(&format!("_mcp_pid={pid} _mcp_self={parent} _mcp_path={path};_mcp_describe \"$@\""));
                let mut lists = Vec::new();
                while lists.len() < crate::shell::setup::LISTS {
                    if let Some(list) = shell.control.1.next_list() {
                        lists.push(list);
                        continue;
                    }
                    if shell.is_gone() {
                        return Err(io::Error::other("the shell has gone"));
                    }
                    let mut poll = Poll::new();
                    shell.watch(&mut poll);
                    poll.sleep();
                    shell.listen(&poll, false);
                }
                Ok((shell, lists))
            }

            pub fn fifo_directory(&self) -> io::Result<Option<Root>> {
                fifo_directory(&self.prefix, self.has_paths)
            }

            pub fn is_gone(&self) -> bool {
                self.lifeline.is_none()
            }

            pub fn watch(&self, poll: &mut Poll) {
                self.lifeline.iter().chain([&self.control.0.ours]).for_each(|file| poll.read(file));
                poll.until(self.nudge.map(|(due, _)| due));
            }

            /// Returns the number and the pid of each lane that the shell has forked.
            pub fn receive(&mut self, poll: &Poll, has_job: bool) -> Vec<(u64, Pid)> {
                self.listen(poll, has_job);
                let parse = |record: Vec<u8>| {
                    let (number, pid) =
                        words::decode(&record).split_once(' ').map(|(n, pid)| (n.parse(), pid.parse()))?;
                    number.ok().zip(pid.ok())
                };
                std::iter::from_fn(|| self.control.1.next()).filter_map(parse).collect()
            }

            pub fn chain_exit_trap(&mut self, listing: &[u8]) {
                if !listing.is_empty() {
                    self.say(&format!("_mcp_chain_exit_handler {}", bash::quote(listing)));
                }
            }

            pub fn start_lane(&mut self, number: u64, redirections: &str) {
                self.say(&format!("_mcp_start_lane {number} {}", bash::quote(redirections)));
            }

            /// Tells the shell what to return, or which signal to die by.
            pub fn dismiss(&mut self, status: u8, signal: Option<&str>) {
                self.say(&format!("_mcp_result={status} _mcp_signal=${{_mcp_signal:-{}}}", signal.unwrap_or_default()));
            }

            fn listen(&mut self, poll: &Poll, has_job: bool) {
                if poll.can_read(&self.control.0.ours) {
                    self.control.1.fill(&self.control.0.ours);
                }
                self.lifeline.take_if(|lifeline| poll.can_read(lifeline));
                if let Some((_, pause)) = self.nudge.filter(|(due, _)| *due <= Instant::now()) {
                    self.say("");
                    let next = LAST_NUDGE.min(pause * 2);
                    self.nudge = (pause < LAST_NUDGE || has_job).then(|| (Instant::now() + next, next));
                }
            }

            fn say(&mut self, code: &str) {
                self.nudge = Some((Instant::now() + FIRST_NUDGE, FIRST_NUDGE));
                self.lifeline.take_if(|lifeline| lifeline.write_all(format!("{code}\0").as_bytes()).is_err());
            }
        }

        /// A bad TMPDIR fails calls, with its cause, but must not keep us from saying so.
        fn fifo_directory(prefix: &Path, has_paths: bool) -> io::Result<Option<Root>> {
            let elsewhere = |_| Root::bare(&Path::new("/tmp").join(prefix.file_name().unwrap_or_default()), 0);
            (!has_paths).then(|| Root::bare(prefix, 0).or_else(elsewhere)).transpose()
        }
    }
}

mod shell {
    //! All that Rust knows of Bash.

    pub mod arguments {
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
                let (target, pointer) =
                    spec.split_once('=').map_or((spec, None), |(target, pointer)| (target, Some(pointer)));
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
                    Some(kind) => {
                        return Err(format!("unknown kind {kind} in {spec}; use int, flag, array, keys or json"));
                    }
                };
                Ok(Target {
                    name: name.into(),
                    flags: flags.map(String::from),
                    shape,
                    pointer: pointer.map(String::from),
                })
            }

            fn assign(&self, document: &Value) -> Result<String, String> {
                let Target { name, flags, shape, pointer } = self;
                let value = pointer.as_ref().map_or_else(|| document.get(name), |pointer| document.pointer(pointer));
                let was_array = flags.as_ref().is_some_and(|flags| flags.contains('a'));
                let assigned = match *shape {
                    Shape::Scalar(kind) if was_array => {
                        scalar(name, kind, value).map(|code| format!("{name}=() {code}"))
                    }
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
            let unsafe_kinds =
                [('r', "read-only"), ('A', "an associative array"), ('i', "an integer"), ('n', "a reference")];
            let found = unsafe_kinds.iter().find(|(flag, _)| flags.contains(*flag));
            found.map_or(Ok(()), |(_, kind)| Err(format!("{name} is {kind}; use a plain variable")))
        }

        fn is_pointer(text: &str) -> bool {
            (text.is_empty() || text.starts_with('/'))
                && text.split('~').skip(1).all(|rest| rest.starts_with(['0', '1']))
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
    }

    pub mod bash {
        //! Bash's own syntax. No outside text reaches its parser except through `quote`.

        use std::os::unix::ffi::OsStrExt;
        use std::path::Path;

        /// One word that expands to exactly these bytes, none of which may be NUL.
        ///
        /// The word is printable ASCII and newlines, so no locale can change how it parses.
        pub fn quote(text: impl AsRef<[u8]>) -> String {
            let text = text.as_ref();
            let is_plain = |byte: &u8| matches!(byte, b' '..=b'&' | b'('..=b'~' | b'\n');
            let needs_escapes = !text.iter().all(is_plain);
            let mut word = String::with_capacity(text.len() + 3);
            word += if needs_escapes { "$'" } else { "'" };
            for &byte in text {
                if is_plain(&byte) && !(needs_escapes && byte == b'\\') {
                    word.push(byte.into());
                } else {
                    word.push('\\');
                    word.extend([6, 3, 0].map(|shift| char::from(b'0' + (byte >> shift & 7))));
                }
            }
            word + "'"
        }

        pub fn quote_path(path: &Path) -> String {
            quote(path.as_os_str().as_bytes())
        }

        /// The major and minor numbers of `$BASH_VERSION`.
        pub fn version(text: &str) -> (u32, u32) {
            let mut numbers = text.split('.').map(|number| number.parse().unwrap_or(0));
            (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
        }

        pub fn is_identifier(name: &str) -> bool {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        }

        /// Each name in what `declare -p` printed, with its option letters.
        pub fn attributes(listing: &str) -> Vec<(&str, &str)> {
            // A value may hold newlines, and so lines that look like declarations.
            let (mut quote, mut is_escaped, mut previous) = (None, false, ' ');
            let ends_declaration = |c: char| {
                match (quote, c) {
                    _ if std::mem::take(&mut is_escaped) => {}
                    (None | Some('"' | '$'), '\\') => is_escaped = true,
                    (None, '\'') if previous == '$' => quote = Some('$'),
                    (None, '\'' | '"') => quote = Some(c),
                    (Some('\'' | '$'), '\'') | (Some('"'), '"') => quote = None,
                    _ => {}
                }
                previous = c;
                quote.is_none() && c == '\n'
            };
            let parse = |line| {
                let (flags, rest) = str::strip_prefix(line, "declare -")?.split_once(' ')?;
                Some((rest.split('=').next()?, flags))
            };
            listing.split(ends_declaration).filter_map(parse).collect()
        }
    }

    pub mod forecast {
        //! Sends the answer to `mcp_args` along with the job, for a tool that opens with it.
        //!
        //! Every worker of a lane starts in the same state. So if only fixed declarations come
        //! before a tool's `mcp_args`, each call asks what the first did, about the same variables.

        use crate::shell::arguments::Target;
        use crate::shell::{arguments, bash};
        use crate::util::words;
        use std::collections::HashMap;

        /// The body of the shim's `mcp_args`.
        const USUAL: &str = r#"_mcp_ask mcp_args "$BASH_VERSION" "$@""#;

        /// A call of a tool's own function, before which nothing else runs.
        pub struct Call {
            pub function: String,
            pub arguments: serde_json::Value,
        }

        /// What one lane has shown of its tools.
        #[derive(Default)]
        pub struct Forecasts {
            /// By function. None for one whose question cannot be foreseen.
            known: HashMap<String, Option<Vec<Target>>>,
            trial: Option<Trial>,
        }

        /// A function's first call.
        struct Trial {
            function: String,
            /// The specs that its text opens with, once that has been seen.
            specs: Option<String>,
        }

        impl Forecasts {
            /// At most `room` bytes of Bash to run before a job.
            pub fn preface(&mut self, call: Option<&Call>, room: usize) -> String {
                self.trial = None;
                call.and_then(|call| self.code(call)).filter(|code| code.len() <= room).unwrap_or_default()
            }

            fn code(&mut self, Call { function, arguments }: &Call) -> Option<String> {
                let Some(targets) = self.known.get(function) else {
                    self.known.insert(function.into(), None);
                    self.trial = Some(Trial { function: function.into(), specs: None });
                    return Some(format!("_mcp_show {}\n", bash::quote(function)));
                };
                // A value that cannot be assigned is left for the usual way to report.
                let answer = arguments::assign(targets.as_ref()?, arguments).ok()?;
                // It is good for one use, and then puts the usual function back.
                Some(format!("mcp_args(){{ {answer};mcp_args(){{ {USUAL};}};}}\n"))
            }

            /// `shown` is what `declare -f` printed for `mcp_args`, and then for the tool.
            pub fn hear_definitions(&mut self, shown: &str) {
                if let Some(trial) = &mut self.trial
                    && let Some((ours, tool)) = shown.split_once("\n}\n")
                    && commands(ours).eq([USUAL])
                {
                    trial.specs = opening_specs(tool);
                }
            }

            pub fn hear_question(&mut self, question: &[Vec<u8>]) {
                if let Some(Trial { function, specs: Some(expected) }) = self.trial.take()
                    && let [asker, _, _, specs @ .., declared] = question
                    && asker == b"mcp_args"
                    && specs.join(&b' ') == expected.as_bytes()
                {
                    let specs: Vec<_> = specs.iter().flat_map(|spec| str::from_utf8(spec)).collect();
                    self.known.insert(function, arguments::targets(&specs, &words::decode(declared)).ok());
                }
            }
        }

        /// The lines of a function's body. `declare -f` prints a command to a line, and no comments.
        fn commands(definition: &str) -> impl Iterator<Item = &str> {
            definition.lines().skip(2).map(|line| line.trim().trim_end_matches(';'))
        }

        /// Without their quotes. None unless `mcp_args` surely runs first, and in the worker itself.
        fn opening_specs(definition: &str) -> Option<String> {
            let is_declaration = |line: &str| line.strip_prefix("local ").is_some_and(are_fixed);
            let opening = commands(definition).find(|line| !is_declaration(line))?;
            let command = opening.split(" || ").flat_map(|part| part.split(" && ")).next()?;
            let specs = command.strip_prefix("mcp_args \"$1\" ").filter(|specs| are_fixed(specs))?;
            // In the background, it would leave the answer for a later `mcp_args` to take.
            let has_background = definition.split_whitespace().any(|word| word == "&");
            // Those of the whole function are expanded before its body runs.
            let has_redirections = definition.lines().any(|line| line.starts_with("} "));
            (!has_background && !has_redirections).then(|| specs.replace(['\'', '"'], ""))
        }

        /// Whether these are whole words that hold no expansion and no operator.
        fn are_fixed(words: &str) -> bool {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || " _-:=/.".contains(c);
            let mut quote = None;
            let is_fixed = |c: char| {
                quote = match (quote, c) {
                    (None, '\'' | '"') => Some(c),
                    (Some(open), _) if open == c => None,
                    _ => return is_plain(c),
                };
                true
            };
            words.replace("=()", "=").chars().all(is_fixed) && quote.is_none()
        }
    }

    pub mod setup {
        //! What the shell says of itself when it starts an engine: settings, functions, declarations.
        //!
        //! None of it can change while the engine runs, since the shell does nothing but wait.

        use crate::shell::bash;
        use crate::util::words;
        use std::collections::{HashMap, HashSet};
        use std::ffi::OsStr;
        use std::os::unix::ffi::OsStrExt;
        use std::path::PathBuf;
        use std::time::Duration;

        pub const BEFORE_HOOK: &str = "mcp_before_tool_call";
        pub const ROUTER: &str = "mcp_route_tool_call";
        /// The variables, the operands, the declarations, and three listings by builtins.
        pub const LISTS: usize = 4;
        /// Each lane takes several of the 1,024 descriptors that `select` can watch.
        const MAX_PARALLEL: usize = 32;

        #[derive(Default)]
        pub struct Setup {
            /// `serve`, `cli`, `request`, `validate`, or the method of a `handle_*` function.
            pub mode: String,
            pub operands: Vec<String>,
            pub script: String,
            pub bash_version: (u32, u32),
            pub scopes: usize,
            /// Whether `set -a` or `set -x` is on. The shim turns them on again only for the author's code.
            pub exports_or_traces: bool,
            /// Where a lane has its notices, questions, answers and ticket.
            pub lane_descriptors: Vec<i32>,
            /// What `trap -p EXIT` printed, if the author's handler is ours to run.
            pub exit_trap: Vec<u8>,
            pub functions: HashSet<String>,
            pub declarations: Vec<Declaration>,
            read_only: Vec<String>,
            /// These two are None while they have their default names.
            pub tools_file: Option<PathBuf>,
            pub config_file: Option<PathBuf>,
            pub tools_dir: Option<PathBuf>,
            /// The directory of the call that started this engine, if one did.
            pub outer_root: Option<PathBuf>,
            pub log_files: Vec<PathBuf>,
            pub logs_to_stderr: bool,
            pub timeout: Option<Duration>,
            pub max_output: Option<usize>,
            pub max_parallel: usize,
            pub logs_tool_stderr: bool,
            /// The settings that are wrong.
            pub mistakes: Vec<String>,
        }

        pub struct Declaration {
            pub function: String,
            /// The script and the line.
            pub place: String,
            pub words: Vec<String>,
        }

        impl Setup {
            pub fn parse(lists: Vec<Vec<Vec<u8>>>) -> Setup {
                let [variables, operands, declarations, listings] = lists.try_into().unwrap_or_default();
                let pairs = variables
                    .iter()
                    .filter_map(|pair| Some(pair.split_at(pair.iter().position(|byte| *byte == b'=')?)));
                let variables: HashMap<_, _> =
                    pairs.map(|(name, value)| (name, &value[1..])).filter(|(_, value)| !value.is_empty()).collect();
                let text =
                    |name: &str| variables.get(name.as_bytes()).map(|value| words::decode(value)).unwrap_or_default();
                let path = |name: &str, default: &str| {
                    let path = variables.get(name.as_bytes()).filter(|path| **path != default.as_bytes());
                    path.map(|path| PathBuf::from(OsStr::from_bytes(path)))
                };
                let texts = |list: Vec<Vec<u8>>| -> Vec<String> {
                    list.iter().map(|field| words::decode(field).into()).collect()
                };
                let [read_only, functions, exit_trap] = listings.try_into().unwrap_or_default();
                let mut mistakes = Vec::new();

                Setup {
                    mode: text("mode").into(),
                    operands: texts(operands),
                    script: text("script").into(),
                    bash_version: bash::version(&text("bash")),
                    exports_or_traces: text("flags").contains(['a', 'x']),
                    scopes: text("scopes").parse().unwrap_or(1),
                    lane_descriptors: text("descriptors").split(' ').filter_map(|fd| fd.parse().ok()).collect(),

                    exit_trap,
                    functions: words::decode(&functions)
                        .lines()
                        .filter_map(|line| line.rsplit(' ').next())
                        .map(Into::into)
                        .collect(),
                    declarations: Declaration::all(&texts(declarations)),
                    read_only: bash::attributes(&words::decode(&read_only))
                        .into_iter()
                        .map(|(name, _)| name.into())
                        .collect(),
                    tools_file: path("MCP_TOOLS_LIST_FILE", "tools.json"),
                    config_file: path("MCP_CONFIG_FILE", "config.json"),
                    tools_dir: path("MCP_TOOLS_DIR", ""),
                    outer_root: path("_mcp_root", "").or_else(|| Some(path("MCP_CALL_TMPDIR", "")?.parent()?.into())),
                    log_files: ["MCP_LOG_FILE", "MCP_EXTRA_LOG_FILE"]
                        .iter()
                        .filter_map(|name| path(name, "/dev/null"))
                        .collect(),
                    logs_to_stderr: text("MCP_LOG_STDERR") == "1",
                    timeout: setting("MCP_TOOL_TIMEOUT", text, seconds, &mut mistakes),
                    max_output: setting("MCP_MAX_OUTPUT_BYTES", text, |text| count(text, usize::MAX), &mut mistakes),
                    max_parallel: setting("MCP_MAX_PARALLEL", text, |text| count(text, MAX_PARALLEL), &mut mistakes)
                        .unwrap_or(1),
                    logs_tool_stderr: setting("MCP_TOOL_STDERR", text, is_log, &mut mistakes).unwrap_or(false),
                    mistakes,
                }
            }

            pub fn script_name(&self) -> &str {
                self.script.rsplit('/').next().unwrap_or_default()
            }

            pub fn is_serving(&self) -> bool {
                self.mode == "serve"
            }

            /// A public function prints its reply and nothing else.
            pub fn reports_progress(&self) -> bool {
                self.is_serving() || self.mode == "cli"
            }

            pub fn is_read_only(&self, variable: &str) -> bool {
                self.read_only.iter().any(|name| name == variable)
            }
        }

        impl Declaration {
            /// Each is a function, a place, a count, and that many words.
            fn all(mut fields: &[String]) -> Vec<Declaration> {
                let mut all = Vec::new();
                while let [function, place, count, rest @ ..] = fields
                    && let Some((words, rest)) = count.parse().ok().and_then(|count| rest.split_at_checked(count))
                {
                    all.push(Declaration { function: function.clone(), place: place.clone(), words: words.into() });
                    fields = rest;
                }
                all
            }
        }

        fn setting<S: AsRef<str>, T>(
            name: &str,
            text: impl Fn(&str) -> S,
            parse: impl Fn(&str) -> Result<T, String>,
            mistakes: &mut Vec<String>,
        ) -> Option<T> {
            let text = Some(text(name)).filter(|text| !text.as_ref().is_empty())?;
            parse(text.as_ref()).map_err(|rule| mistakes.push(format!("{name} {rule}"))).ok()
        }

        pub fn seconds(text: &str) -> Result<Duration, String> {
            let limit = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            limit
                .filter(|limit| !limit.is_zero())
                .ok_or_else(|| format!("must be a number of seconds above 0, not '{text}'"))
        }

        pub fn count(text: &str, most: usize) -> Result<usize, String> {
            text.trim().parse().ok().filter(|count| (1..=most).contains(count)).ok_or_else(|| match most {
                usize::MAX => format!("must be a whole number above 0, not '{text}'"),
                _ => format!("must be a whole number from 1 to {most}, not '{text}'"),
            })
        }

        fn is_log(text: &str) -> Result<bool, String> {
            matches!(text, "merge" | "log")
                .then_some(text == "log")
                .ok_or_else(|| format!("must be merge or log, not '{text}'"))
        }
    }
}

mod schema {
    //! Compiles a JSON Schema, draft 2020-12 or draft-07, into a graph of rules.
    //!
    //! Nothing is fetched. A schema that compiles is enforced whole; one that
    //! cannot be is refused, with its causes.

    pub mod defects {
        //! Ranks what is wrong with a value, and words it for a model that will try again.
        //!
        //! Only the most fundamental class of defect is reported, and only briefly.

        use crate::util::{json, words};
        use serde_json::Value;
        use std::fmt;
        use std::rc::Rc;

        const MOST_KEPT: usize = 100;
        const MOST_SHOWN: usize = 20;

        /// Most fundamental first.
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Class {
            Missing,
            Unknown,
            Type,
            Pattern,
            Range,
            Item,
            Enum,
            Size,
            Repeat,
            Content,
            Excluded,
        }

        /// Where a value is. Shown as `files[2].path`.
        pub enum Place<'a> {
            Root(&'a str),
            Member(&'a Place<'a>, &'a str),
            Item(&'a Place<'a>, usize),
            /// A member's name, rather than its value.
            Name(&'a Place<'a>, &'a str),
        }

        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
        enum Step {
            Member(String),
            Item(usize),
        }

        #[derive(Clone, PartialEq)]
        struct Defect {
            path: Vec<Step>,
            entry: String,
            /// A sentence to follow the list of entries.
            hint: Option<String>,
        }

        #[derive(Default)]
        pub struct Report {
            class: Option<Class>,
            /// The first defects of `class`, and how many more it has.
            kept: Vec<Defect>,
            more: usize,
            /// The defects of all classes.
            total: usize,
            /// The outermost value of a wrong type: its depth, and the types wanted.
            mistyped: Option<(usize, Rc<str>)>,
            /// The outermost value outside its `enum`: its path, and the members.
            unlisted: Option<(Vec<Step>, Rc<str>)>,
        }

        impl Report {
            pub fn add(&mut self, class: Class, at: &Place, entry: impl FnOnce() -> String) {
                self.record(class, || Defect { path: at.path(), entry: entry(), hint: None });
            }

            pub fn unknown(&mut self, at: &Place, allowed: Option<&str>) {
                self.record(Class::Unknown, || {
                    let hint = allowed.map(|allowed| match at {
                        Place::Member(Place::Root(_), _) => format!("Allowed parameters: {allowed}."),
                        _ => {
                            format!("Allowed parameters: {allowed} (in {}).", at.parent().unwrap_or(at))
                        }
                    });
                    Defect { path: at.path(), entry: at.to_string(), hint }
                });
            }

            pub fn wrong_type(&mut self, at: &Place, wanted: &Rc<str>, value: &Value) {
                self.note_mistyped(at.depth(), wanted);
                let class = if let Place::Item(..) = at { Class::Item } else { Class::Type };
                self.add(class, at, || {
                    let fraction = value.is_number() && wanted.split(" or ").any(|name| name == "integer");
                    let actual = if fraction { "number (non-integer)" } else { json::type_name(value) };
                    format!("{at} expected {wanted}, got {actual} ({})", json::brief(value))
                });
            }

            pub fn not_listed(&mut self, at: &Place, allowed: &Rc<str>, value: &Value) {
                if self.unlisted.as_ref().is_none_or(|(path, _)| at.depth() < path.len()) {
                    self.unlisted = Some((at.path(), allowed.clone()));
                }
                let class = if let Place::Item(..) = at { Class::Item } else { Class::Enum };
                self.add(class, at, || match value {
                    _ if class == Class::Item => {
                        format!("{at}={} (allowed: {allowed})", json::brief(value))
                    }
                    Value::String(raw) => {
                        format!("{at}=\"{}\" (allowed: {allowed})", words::clip(raw, json::BRIEF))
                    }
                    _ => format!("{at}=\"{}\" (allowed: {allowed})", json::brief(value)),
                });
            }

            /// Explains why no branch of an `anyOf` or `oneOf` matched, given each one's report.
            pub fn no_alternative(&mut self, at: &Place, value: &Value, branches: &[Report]) {
                let depth = at.depth();
                let wanted = |branch: &Report| branch.mistyped.clone().filter(|(d, _)| *d == depth);
                let fitting: Vec<_> = branches.iter().filter(|branch| wanted(branch).is_none()).collect();
                // A wrong tag, such as `kind`, says more than any number of missing members.
                let tag = |branch: &Report| branch.unlisted.clone().filter(|(path, _)| path.len() <= depth + 1);
                let Some(closest) = fitting.iter().min_by_key(|branch| (tag(branch).is_some(), branch.total)) else {
                    let wanted: Vec<_> = branches.iter().filter_map(wanted).collect();
                    let names = distinct(wanted.iter().flat_map(|(_, names)| names.split(" or ")), usize::MAX);
                    return self.wrong_type(at, &names.join(" or ").into(), value);
                };
                let tags: Vec<_> = fitting.iter().filter_map(|branch| tag(branch)).collect();
                if tags.len() == fitting.len() && tags.iter().all(|(path, _)| *path == tags[0].0) {
                    let allowed = distinct(tags.iter().map(|(_, allowed)| &**allowed), 200);
                    let allowed = words::listing(allowed.iter()).into();
                    match tags[0].0.get(depth) {
                        None => return self.not_listed(at, &allowed, value),
                        Some(Step::Member(name)) if value.get(name).is_some() => {
                            return self.not_listed(&Place::Member(at, name), &allowed, &value[name]);
                        }
                        Some(_) => {}
                    }
                }
                let hint = format!("That is for the closest of {} alternatives for {at}.", branches.len());
                self.merge(closest, (fitting.len() > 1).then_some(&hint));
            }

            pub fn absorb(&mut self, other: &Report) {
                self.merge(other, None);
            }

            /// What it costs to build or copy this report, in budget steps.
            pub fn weight(&self) -> usize {
                100 * self.kept.len()
            }

            pub fn wording(mut self) -> String {
                let (heading, separator) = match self.class {
                    Some(Class::Missing) => ("Missing required parameter(s)", ", "),
                    Some(Class::Unknown) => ("Unknown parameter(s)", ", "),
                    Some(Class::Type) => ("Invalid type(s)", "; "),
                    Some(Class::Range) => ("Out-of-range value(s)", "; "),
                    Some(Class::Item) => ("Invalid array item(s)", "; "),
                    Some(Class::Size) => ("Invalid length(s)", "; "),
                    Some(Class::Repeat) => ("Duplicate array item(s)", "; "),
                    _ => ("Invalid value(s)", "; "),
                };
                self.kept.sort_by(|a, b| a.path.cmp(&b.path));
                let mut length = 0;
                let has_room = |defect: &&Defect| {
                    let fits = length < 2000;
                    length += defect.entry.len();
                    fits
                };
                let shown: Vec<_> = self.kept.iter().take(MOST_SHOWN).take_while(has_room).collect();
                let entries: Vec<_> = shown.iter().map(|defect| defect.entry.as_str()).collect();
                let mut text = format!("{heading}: {}", entries.join(separator));
                match self.more.saturating_add(self.kept.len() - shown.len()) {
                    0 => text += ".",
                    more => text += &format!("{separator}and {more} more."),
                }
                for hint in distinct(shown.iter().filter_map(|defect| defect.hint.as_deref()), 3) {
                    text = text + " " + hint;
                }
                text
            }

            fn merge(&mut self, other: &Report, hint: Option<&String>) {
                let Some(class) = other.class else { return };
                for defect in &other.kept {
                    self.record(class, || Defect { hint: defect.hint.as_ref().or(hint).cloned(), ..defect.clone() });
                }
                self.total = self.total.saturating_add(other.total - other.kept.len());
                if self.class == other.class {
                    self.more = self.more.saturating_add(other.more);
                }
                if let Some((depth, wanted)) = &other.mistyped {
                    self.note_mistyped(*depth, wanted);
                }
                let both = [self.unlisted.take(), other.unlisted.clone()];
                self.unlisted = both.into_iter().flatten().min_by_key(|(path, _)| path.len());
            }

            fn note_mistyped(&mut self, depth: usize, wanted: &Rc<str>) {
                if self.mistyped.as_ref().is_none_or(|(outermost, _)| depth < *outermost) {
                    self.mistyped = Some((depth, wanted.clone()));
                }
            }

            fn record(&mut self, class: Class, defect: impl FnOnce() -> Defect) {
                self.total = self.total.saturating_add(1);
                if self.class.is_none_or(|reported| class < reported) {
                    (self.class, self.kept, self.more) = (Some(class), Vec::new(), 0);
                }
                if self.class != Some(class) {
                    return;
                }
                if self.kept.len() == MOST_KEPT {
                    self.more = self.more.saturating_add(1);
                    return;
                }
                let defect = defect();
                if !self.kept.contains(&defect) {
                    self.kept.push(defect);
                }
            }
        }

        fn distinct<'a>(texts: impl Iterator<Item = &'a str>, most: usize) -> Vec<&'a str> {
            let mut found = std::collections::HashSet::new();
            texts.filter(|text| found.insert(*text)).take(most).collect()
        }

        impl Place<'_> {
            fn parent(&self) -> Option<&Place<'_>> {
                match self {
                    Place::Root(_) => None,
                    Place::Member(parent, _) | Place::Item(parent, _) | Place::Name(parent, _) => Some(parent),
                }
            }

            fn depth(&self) -> usize {
                self.parent().map_or(0, |parent| parent.depth() + 1)
            }

            fn path(&self) -> Vec<Step> {
                let mut path = self.parent().map(Place::path).unwrap_or_default();
                path.extend(match self {
                    Place::Root(_) => None,
                    Place::Member(_, name) | Place::Name(_, name) => {
                        Some(Step::Member(words::clip(name, json::BRIEF).into()))
                    }
                    Place::Item(_, index) => Some(Step::Item(*index)),
                });
                path
            }
        }

        impl fmt::Display for Place<'_> {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                match self {
                    Place::Root(subject) => out.write_str(subject),
                    Place::Member(Place::Root(_), name) => out.write_str(&words::clip(name, json::BRIEF)),
                    Place::Member(parent, name) => {
                        write!(out, "{parent}.{}", words::clip(name, json::BRIEF))
                    }
                    Place::Item(parent, index) => write!(out, "{parent}[{index}]"),
                    Place::Name(parent, name) => {
                        write!(out, "the name of {}", Place::Member(parent, name))
                    }
                }
            }
        }
    }

    pub mod pattern {
        //! Matches a regular expression in time linear in the text.
        //!
        //! A pattern becomes an automaton whose sets of states are cached as they are met.
        //! Each lookaround is one more automaton, run over the whole text beforehand.

        pub mod syntax {
            //! Parses ECMA-262 regular expressions, with Unicode semantics and jq's habits.

            use crate::schema::pattern::unicode;
            use crate::schema::pattern::unicode::Property;

            const MAX_NESTING: usize = 200;
            /// With the four other conditions, they must fit in 64 bits.
            const MAX_LOOKAROUNDS: usize = 60;

            pub struct Parsed {
                pub main: Ast,
                pub sets: Vec<CharSet>,
                /// Each body, and whether it looks ahead.
                pub lookarounds: Vec<(bool, Ast)>,
            }

            pub enum Ast {
                Set(usize),
                Test(Condition, bool),
                Sequence(Vec<Ast>),
                Either(Vec<Ast>),
                Repeat(Box<Ast>, usize, Option<usize>),
            }

            #[derive(Clone, Copy, PartialEq)]
            pub enum Condition {
                Start,
                End,
                LastLineEnd,
                WordEdge,
                Lookaround(usize),
            }

            pub struct CharSet {
                parts: Vec<Part>,
                negated: bool,
                any_case: bool,
            }

            enum Part {
                Range(u32, u32),
                /// The characters that have the property or, if false, lack it.
                Class(Property, bool),
            }

            impl CharSet {
                pub fn contains(&self, c: char) -> bool {
                    let in_part = |part: &Part| match *part {
                        Part::Range(low, high) => self.in_some_case(c, |c| (low..=high).contains(&c.into())),
                        Part::Class(property, wanted) => self.in_some_case(c, |c| property.holds(c)) == wanted,
                    };
                    self.parts.iter().any(in_part) != self.negated
                }

                fn in_some_case(&self, c: char, test: impl Fn(char) -> bool) -> bool {
                    test(c) || self.any_case && unicode::other_cases(c).any(test)
                }
            }

            pub fn parse(source: &str) -> Result<Parsed, String> {
                let mut parser = Parser { rest: source, any_case: false, sets: Vec::new(), lookarounds: Vec::new() };
                parser.any_case = parser.eat("(?i)");
                let main = parser.either(0)?;
                if !parser.rest.is_empty() {
                    return Err("a ) closes nothing".into());
                }
                Ok(Parsed { main, sets: parser.sets, lookarounds: parser.lookarounds })
            }

            struct Parser<'a> {
                rest: &'a str,
                any_case: bool,
                sets: Vec<CharSet>,
                lookarounds: Vec<(bool, Ast)>,
            }

            impl<'a> Parser<'a> {
                fn either(&mut self, depth: usize) -> Result<Ast, String> {
                    let mut branches = Vec::new();
                    loop {
                        let mut parts = Vec::new();
                        while !self.rest.is_empty() && !self.rest.starts_with(['|', ')']) {
                            parts.push(self.term(depth)?);
                        }
                        branches.push(Ast::Sequence(parts));
                        if !self.eat("|") {
                            return Ok(if branches.len() == 1 { branches.remove(0) } else { Ast::Either(branches) });
                        }
                    }
                }

                fn term(&mut self, depth: usize) -> Result<Ast, String> {
                    let tests = [
                        ("^", Condition::Start, true),
                        ("\\A", Condition::Start, true),
                        ("$", Condition::End, true),
                        ("\\z", Condition::End, true),
                        ("\\Z", Condition::LastLineEnd, true),
                        ("\\b", Condition::WordEdge, true),
                        ("\\B", Condition::WordEdge, false),
                    ];
                    if let Some((_, condition, wanted)) = tests.iter().find(|(text, ..)| self.eat(text)) {
                        return Ok(Ast::Test(*condition, *wanted));
                    }
                    if self.quantifier().is_some() {
                        return Err("a quantifier has nothing to repeat".into());
                    }
                    let atom = if self.eat("(") {
                        self.group(depth + 1)?
                    } else if self.eat("[") {
                        self.bracket()?
                    } else if self.eat(".") {
                        self.set(vec![Part::Class(unicode::LINE_END, false)], false)
                    } else {
                        let part = self.part()?;
                        self.set(vec![part], false)
                    };
                    let Some((least, most)) = self.quantifier() else { return Ok(atom) };
                    if most.is_some_and(|most| most < least) {
                        return Err("the numbers in {} are out of order".into());
                    }
                    // Laziness changes which match is found, not whether there is one.
                    self.eat("?");
                    Ok(Ast::Repeat(Box::new(atom), least, most))
                }

                fn quantifier(&mut self) -> Option<(usize, Option<usize>)> {
                    let simple = [("*", 0, None), ("+", 1, None), ("?", 0, Some(1))];
                    if let Some((_, least, most)) = simple.iter().find(|(text, ..)| self.eat(text)) {
                        return Some((*least, *most));
                    }
                    let inside = self.rest.strip_prefix('{')?;
                    let length = inside.find(|c: char| !c.is_ascii_digit() && c != ',')?;
                    let rest = inside[length..].strip_prefix('}')?;
                    let (least, most) =
                        inside[..length].split_once(',').unwrap_or((&inside[..length], &inside[..length]));
                    if least.is_empty() && most.is_empty() || most.contains(',') {
                        return None;
                    }
                    self.rest = rest;
                    let count = |digits: &str| (!digits.is_empty()).then(|| digits.parse().unwrap_or(usize::MAX));
                    Some((count(least).unwrap_or(0), count(most)))
                }

                fn group(&mut self, depth: usize) -> Result<Ast, String> {
                    if depth > MAX_NESTING {
                        return Err(format!("groups nest more than {MAX_NESTING} deep"));
                    }
                    let kinds = [("?=", true, true), ("?!", true, false), ("?<=", false, true), ("?<!", false, false)];
                    let lookaround = kinds.iter().find(|(text, ..)| self.eat(text));
                    let outer_case = self.any_case;
                    if lookaround.is_none() {
                        if self.eat("?<") || self.eat("?P<") {
                            self.until('>')?;
                        } else if self.eat("?i:") {
                            self.any_case = true;
                        } else if !self.eat("?:") && self.rest.starts_with('?') {
                            let opening: String = self.rest.chars().take(2).collect();
                            return Err(format!("the group ({opening} is not supported"));
                        }
                    }
                    let body = self.either(depth)?;
                    self.any_case = outer_case;
                    if !self.eat(")") {
                        return Err("a ( is never closed".into());
                    }
                    let Some((_, ahead, wanted)) = lookaround else { return Ok(body) };
                    if self.lookarounds.len() == MAX_LOOKAROUNDS {
                        return Err(format!("it has more than {MAX_LOOKAROUNDS} lookarounds"));
                    }
                    self.lookarounds.push((*ahead, body));
                    Ok(Ast::Test(Condition::Lookaround(self.lookarounds.len() - 1), *wanted))
                }

                fn bracket(&mut self) -> Result<Ast, String> {
                    let negated = self.eat("^");
                    let mut parts = Vec::new();
                    while !self.eat("]") {
                        let first = self.bracket_part()?;
                        if self.rest.starts_with("-]") || !self.eat("-") {
                            parts.push(first);
                            continue;
                        }
                        match (first, self.bracket_part()?) {
                            (Part::Range(low, _), Part::Range(high, _)) if low <= high => {
                                parts.push(Part::Range(low, high))
                            }
                            (Part::Range(..), Part::Range(..)) => {
                                return Err("a range in [] is out of order".into());
                            }
                            // Beside a class, as in `[\w-.]`, the dash is itself.
                            (first, last) => parts.extend([first, single('-'), last]),
                        }
                    }
                    Ok(self.set(parts, negated))
                }

                fn bracket_part(&mut self) -> Result<Part, String> {
                    if let Some(inside) = self.rest.strip_prefix("[:") {
                        let bare = inside.strip_prefix('^').unwrap_or(inside);
                        let (name, rest) = bare.split_at(bare.bytes().take_while(u8::is_ascii_alphabetic).count());
                        if let Some(rest) = rest.strip_prefix(":]") {
                            self.rest = rest;
                            let class = unicode::posix(name).ok_or(format!("[:{name}:] is not a POSIX class"))?;
                            return Ok(Part::Class(class, bare == inside));
                        }
                    }
                    if self.eat("\\b") { Ok(single('\u{8}')) } else { self.part() }
                }

                /// One character or escape.
                fn part(&mut self) -> Result<Part, String> {
                    let first = self.next().ok_or("a [ is never closed")?;
                    if first != '\\' {
                        return Ok(single(first));
                    }
                    let letter = self.next().ok_or("it ends in a backslash")?;
                    let class = |property| Part::Class(property, letter.is_lowercase());
                    Ok(match letter {
                        'd' | 'D' => class(unicode::DIGIT),
                        'w' | 'W' => class(unicode::WORD),
                        's' | 'S' => class(unicode::SPACE),
                        'p' | 'P' if self.eat("{") => {
                            let name = self.until('}')?;
                            class(
                                unicode::property(name)
                                    .ok_or(format!("the class \\{letter}{{{name}}} is not supported"))?,
                            )
                        }
                        't' => single('\t'),
                        'n' => single('\n'),
                        'v' => single('\u{b}'),
                        'f' => single('\u{c}'),
                        'r' => single('\r'),
                        '0' if !self.rest.starts_with(|c: char| c.is_ascii_digit()) => single('\0'),
                        'c' if self.rest.starts_with(|c: char| c.is_ascii_alphabetic()) => {
                            single(self.next().map_or(0, u32::from) % 32)
                        }
                        'x' => single(self.hex(2)?),
                        'u' => single(self.code_point()?),
                        '1'..='9' | 'k' => {
                            return Err(format!("the backreference \\{letter} is not supported"));
                        }
                        _ if letter.is_ascii_alphanumeric() => {
                            return Err(format!("\\{letter} is not an escape"));
                        }
                        _ => single(letter),
                    })
                }

                fn code_point(&mut self) -> Result<u32, String> {
                    if self.eat("{") {
                        let code = self.hex(self.rest.find('}').unwrap_or(0))?;
                        self.eat("}");
                        return Ok(code);
                    }
                    let (high, after) = (self.hex(4)?, self.rest);
                    if (0xD800..0xDC00).contains(&high)
                        && self.eat("\\u")
                        && let Ok(low @ 0xDC00..0xE000) = self.hex(4)
                    {
                        return Ok(0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00));
                    }
                    self.rest = after;
                    Ok(high)
                }

                fn hex(&mut self, length: usize) -> Result<u32, String> {
                    let digits = self.rest.get(..length).filter(|digits| !digits.starts_with('+'));
                    let code = digits.and_then(|digits| u32::from_str_radix(digits, 16).ok());
                    let code =
                        code.filter(|code| *code <= char::MAX.into()).ok_or("a hexadecimal escape is malformed")?;
                    self.rest = &self.rest[length..];
                    Ok(code)
                }

                fn set(&mut self, parts: Vec<Part>, negated: bool) -> Ast {
                    self.sets.push(CharSet { parts, negated, any_case: self.any_case });
                    Ast::Set(self.sets.len() - 1)
                }

                fn until(&mut self, end: char) -> Result<&'a str, String> {
                    let (inside, rest) = self.rest.split_once(end).ok_or(format!("a {end} is missing"))?;
                    self.rest = rest;
                    Ok(inside)
                }

                fn eat(&mut self, text: &str) -> bool {
                    self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
                }

                fn next(&mut self) -> Option<char> {
                    let next = self.rest.chars().next()?;
                    self.rest = &self.rest[next.len_utf8()..];
                    Some(next)
                }
            }

            fn single(code: impl Into<u32> + Copy) -> Part {
                Part::Range(code.into(), code.into())
            }
        }

        pub mod unicode {
            //! The character classes that a pattern can name.

            use std::sync::LazyLock;

            #[derive(Clone, Copy)]
            pub enum Property {
                Test(fn(char) -> bool),
                /// The general categories whose short names start so, as `L` starts `Lu`.
                Category(&'static str),
            }
            use Property::{Category, Test};

            pub const DIGIT: Property = Test(|c| c.is_ascii_digit());
            pub const WORD: Property = Test(|c| c.is_ascii_alphanumeric() || c == '_');
            pub const SPACE: Property = Test(|c| c.is_whitespace() && c != '\u{85}' || c == '\u{feff}');
            pub const LINE_END: Property = Test(|c| matches!(c, '\n' | '\r' | '\u{2028}' | '\u{2029}'));

            impl Property {
                pub fn holds(self, c: char) -> bool {
                    match self {
                        Test(test) => test(c),
                        Category(prefix) => category(c).starts_with(prefix),
                    }
                }
            }

            /// The class that `\p{name}` stands for.
            pub fn property(name: &str) -> Option<Property> {
                let name = name.strip_prefix("General_Category=").or(name.strip_prefix("gc=")).unwrap_or(name);
                Some(match name {
                    "Any" => Test(|_| true),
                    "ASCII" => Test(|c| c.is_ascii()),
                    "ASCII_Hex_Digit" | "AHex" => Test(|c| c.is_ascii_hexdigit()),
                    "Alphabetic" | "Alpha" => Test(char::is_alphabetic),
                    "Lowercase" | "Lower" => Test(char::is_lowercase),
                    "Uppercase" | "Upper" => Test(char::is_uppercase),
                    "White_Space" | "space" => Test(char::is_whitespace),
                    "Cased_Letter" | "LC" => Test(|c| matches!(category(c), "Lu" | "Ll" | "Lt")),
                    _ => {
                        let names = CATEGORIES.split(' ').find(|names| names.split('=').any(|n| n == name))?;
                        Category(names.split('=').next()?)
                    }
                })
            }

            /// The class that `[:name:]` stands for. As in jq, these reach beyond ASCII.
            pub fn posix(name: &str) -> Option<Property> {
                fn visible(c: char) -> bool {
                    !c.is_whitespace() && !matches!(category(c), "Cc" | "Cn")
                }
                Some(match name {
                    "alpha" => Test(char::is_alphabetic),
                    "digit" => Category("Nd"),
                    "alnum" => Test(|c| c.is_alphabetic() || category(c) == "Nd"),
                    "word" => Test(|c| c.is_alphabetic() || matches!(category(c), "Nd" | "Pc" | "Mn" | "Mc" | "Me")),
                    "upper" => Test(char::is_uppercase),
                    "lower" => Test(char::is_lowercase),
                    "space" => Test(char::is_whitespace),
                    "blank" => Test(|c| c == '\t' || category(c) == "Zs"),
                    "punct" => Test(|c| c.is_ascii_punctuation() || category(c).starts_with('P')),
                    "cntrl" => Category("Cc"),
                    "graph" => Test(visible),
                    "print" => Test(|c| visible(c) || category(c) == "Zs"),
                    "xdigit" => Test(|c| c.is_ascii_hexdigit()),
                    "ascii" => Test(|c| c.is_ascii()),
                    _ => return None,
                })
            }

            pub fn other_cases(c: char) -> impl Iterator<Item = char> {
                fn sole(mut mapped: impl ExactSizeIterator<Item = char>) -> Option<char> {
                    mapped.next().filter(|_| mapped.len() == 0)
                }
                // The dotless i has a capital, but does not fold to it.
                let upper = sole(c.to_uppercase()).filter(|_| c != '\u{131}');
                let lower = sole(upper.unwrap_or(c).to_lowercase());
                [upper, lower, lower.and_then(|c| sole(c.to_uppercase())).filter(|_| c != '\u{131}')]
                    .into_iter()
                    .flatten()
            }

            fn category(c: char) -> &'static str {
                static STARTS: LazyLock<Vec<(u32, &str)>> = LazyLock::new(|| {
                    let names: Vec<_> = ('a'..='z').chain('A'..='D').zip(CATEGORIES.split(' ')).collect();
                    let lengths = RUNS.split(char::is_alphabetic).skip(1);
                    let mut next = 0;
                    let run = |(letter, length): (char, &str)| {
                        let start = next;
                        next += length.parse().unwrap_or(1);
                        Some((start, &names.iter().find(|(code, _)| *code == letter)?.1[..2]))
                    };
                    RUNS.chars().filter(char::is_ascii_alphabetic).zip(lengths).filter_map(run).collect()
                });
                STARTS[STARTS.partition_point(|(start, _)| *start <= c.into()) - 1].1
            }

            const CATEGORIES: &str = "Lu=Uppercase_Letter Ll=Lowercase_Letter Lt=Titlecase_Letter \
                Lm=Modifier_Letter Lo=Other_Letter Mn=Nonspacing_Mark Mc=Spacing_Mark Me=Enclosing_Mark \
                Nd=Decimal_Number=digit Nl=Letter_Number No=Other_Number Pc=Connector_Punctuation \
                Pd=Dash_Punctuation Ps=Open_Punctuation Pe=Close_Punctuation Pi=Initial_Punctuation \
                Pf=Final_Punctuation Po=Other_Punctuation Sm=Math_Symbol Sc=Currency_Symbol \
                Sk=Modifier_Symbol So=Other_Symbol Zs=Space_Separator Zl=Line_Separator \
                Zp=Paragraph_Separator Cc=Control=cntrl Cf=Format Cs=Surrogate Co=Private_Use \
                Cn=Unassigned L=Letter M=Mark=Combining_Mark N=Number P=Punctuation=punct S=Symbol \
                Z=Separator C=Other";

            /// The general category of every code point in Unicode 17.0, from U+0000 up, as runs:
            /// a letter (`a` to `z`, then `A` to `D`, in the order above) and a length, if not 1.
            const RUNS: &str = "\
                z32wr3tr3norsrmr2i10r2s3r2a26nroulub26nsosz33wrt4vruvepsAvuvsk2ubr2ukeqk3ra23sa7b24sb8abab\
                abababababababababababababababababababababababababab2abababababababab2abababababababababab\
                abababababababababababababa2babab3a2baba2ba3b2a4ba2ba3b3a2ba2bababa2bab2aba2ba3baba2b2eab3\
                e4acbacbacbabababababababab2ababababababababab2acbaba3babababababababababababababababababa\
                bababababababababababab7a2ba2b2aba4babababab69e2b26d18u4d12u14d5u7dudu17f112ababduabD2db3r\
                aD4u2ara3DaDa2ba17Da9b35ab2a3b3abababababababababababab5absaba2b2a51b48abababababababababa\
                babababababababvf5h2abababababababababababababababababababababababababababa2babababababab2\
                ababababababababababababababababababababababababababababababababababababababababababababab\
                abababDa38D2dr6b41rmD2v2tDf45mfrf2rf2rfD8e27D4e4r2D11A6s3r2tr2v2f11rAr3e32de10f21i10r4e2fe\
                99ref7Avf6d2f2vf4e2i10e3v2er14DAefe30f27D2e89f11eD14i10e33f9d2vr3dD2ft2e22f4df9df3df5D2r15\
                De25f3D2rDe11D5e24ue7A2D5f9e41df24Af32ge54fgfeg3f8g4fg2ef7e10f2r2i10rde15fg2De8D2e2D2e22De\
                7DeD3e4D2feg3f4D2g2D2g2feD8gD4e2De3f2D2i10e2t2k6vterfD2f2gDe6D4e2D2e22De7De2De2De2D2fDg3f2\
                D4f2D2f3D3fD7e4DeD7i10f2e3frD10f2gDe9De3De22De7De2De5D2feg3f5Df2gDg2fD2eD15e2f2D2i10rtD7ef\
                6Dfg2De8D2e2D2e22De7De2De5D2fegfgf4D2g2D2g2fD7f2gD4e2De3f2D2i10vek6D10feDe6D3e3De4D3e2DeDe\
                2D3e2D3e3D3e12D4g2fg2D3g3Dg3fD2eD6gD14i10k3v6tvD5fg3fe8De3De23De16D2fef3g4Df3Df4D7f2De3De2\
                D2e2f2D2i10D7rk7vefg2re8De3De23De10De5D2fegfg5Dfg2Dg2f2D7g2D5e3De2f2D2i10De2gD12f2g2e9De3D\
                e41f2eg3f4Dg3Dg3fevD4e3gk7e3f2D2i10k9ve6Dfg2De18D3e24De9DeD2e7D3fD4g3f3DfDg8D6i10D2g2rD12e\
                48fe2f7D4te6df8ri10r2D37e2DeDe5De24DeDe10fe2f9eD2e5DdDf7Di10D2e4D32ev3r15vrv3f2v6i10k10vfv\
                fvfnonog2e8De36D4f14gf5rf2e5f11Df36Dv8fv6Dv2r5v4r2D37e43g2f4gf6gf2g2f2ei10r6e6g2f2e4f3eg3e\
                2g7e3f4e13fg2f2g6fegi10g3fv2a38DaD5aD2b43rdb3e329De4D2e7DeDe4D2e41De4D2e33De4D2e7DeDe4D2e1\
                5De57De4D2e67D2f3r9k20D3e16v10D6a86D2b6D2me620vre17we26noD3e75r3j3e8D7e18f3gD9e19f2gr2D9e1\
                8f2D12e13De3Df2D12e52f2gf7g8fg2f11r3dr3tefD2i10D6k10D6r6mr4f3Afi10D6e35de53D7e5f2e34feD5e7\
                0D10e31Df3g4f2g3D4g2fg6f3D4vD3r2i10e30D2e5D11e44D4e26D6i10kD3v34e23f2g2fD2r2e53gfgf7Dfgfg2\
                f8g6f10D2fi10D6i10D6r7dr6D2f14hf31D2f12D20f4ge47fgf5gfg5fg2e8Dr2i10r7v10f9v9r3f2ge30gf4g2f\
                2gf3e2i10e44fgf2g3fgf3g2D8r4e36g8f8g2f2D3r5i10D3e3i10e30d6r2b9abD5a43D2a3r8D8f3rf13gf7e4fe\
                6fe2gf2eD5b44d63b13db34d37f64ababababababababababababababababababababababababababababababa\
                babababababababababababababababababababababababababababababababababababababababababababab9\
                ababababababababababababababababababababababababababababababababababababababababababababab\
                abababab9a8b6D2a6D2b8a8b8a8b6D2a6D2b8DaDaDaDab8a8b14D2b8c8b8c8b8c8b5Db2a4cubu3b3Db2a4cu3b4\
                D2b2a4Du3b8a5u3D2b3Db2a4cu2Dw11A5m6r2pqnp2qnpr8xyA5wr9pqr4l2r3snor11srlr10wA5DA10kdD2k6s3n\
                odk10s3noDd13D3t34D14f13h4fh3f12D15v2av4av2ba3b2a3bvav2sa5v6avavava4vba4be4bv2b2a2s5ab4vsv\
                2bvk16j35abj4kv2D4s5v5s2v4sv2sv2sv7sv31s2v2svsv31s268v8nonov20s2v7nov81sv30s25v40s6v72D22v\
                11D21k60v78k22v183sv9sv54s8v111sv248nononononononok30v44s5nos31nononononos16v256s131nonono\
                nonononononononos63nonos32nos258v48s21v2s6v39D2v138a48b48aba3b2abababa4bab2ab6d2a3babababa\
                bababababababababababababababababababababababababababababababababababababababababababababa\
                b2v6ababf3abD5r4kr2b38DbD5bD2e56D7drD14fe23D9e7De7De7De7De7De7De7De7Df32r2pqpqr3pqrpqr9mr2\
                mrpqr2pqnonononor5dr10m2r4mrnr13v2r3nonononomD34v26Dv89D12v214D26v16wr3vdejnononononov2non\
                ononomno2vj9f4g2md5v2j3derv2De86D2f2u2d2eme90rd3eD5e43De94Dv2k4v10e32v38D9ve16v31Dk10v30k8\
                vk15v32k10v39k15v320e6592v64e21013de1143D3v55D9e40d6r2e268dr3e16i10e2D20ababababababababab\
                ababababababababababababababefh3rf10rdababababababababababababababd2f2e70j10f2r6D8u23d9u2a\
                babababababab3abababababababababababababababababababababababababababababababdb8ababa2babab\
                ababdu2ababeabab3ababababababababababa5ba5babababababababa4baba2babababababababaD20d4abed2\
                be7fe3fe4fe23g2f2gv4fD3k6v2tvD6e52r4D8g2e50g16f2D8r2i10D6f18e6r3ere2fi10e28f8r2e23f11g2D11\
                re29D3f3ge47fg2f4g2f2g3r13Ddi10D4r2e5fde9i10e5De41f6g2f2g2f2D9e3fe8fgD2i10D2r4e16de6v3egfg\
                e50fef3e2f2e5f2efeD24e2dr2e11gf2g2r2ed2gfD10e6D2e6D2e6D9e7De7Db43ud4b9du2D4b80e35g2fg2fg2r\
                gfD2i10D6e11172D12e23D4e49D4B2048C6400e366D2e106D38b7D12b5D5efe10se13De5DeDe2De2De108u17v1\
                6e363onv16e64v2e54v8D32e12tv3f16r7norD6f16rm2l2nonononononononor2nor4l3r3Dr4mnononor3sms3D\
                rtr2D4e5De135D2ADr3tr3norsrmr2i10r2s3r2a26nroulub26nsosnornor2e10de45d2e31D3e6D2e6D2e6D2e3\
                D3t2suvt2Dvs4v2D10A3v2D2e12De26De19De2De15D2e14D34e123D5r3D4k45D3v9j53k4v17k2v3Dv13D3vD47v\
                45fD130e29D3e49D15fk27D4e32k4D9e20je8jD5e38f5D5e30Dre36D4e8rj5D42a40b40e78D2i10D6a36D4b36D\
                4e40D8e52D11ra11Da15Da7Da2Db11Db15Db7Db2D3e52D12e311D9e22D10e8D24d6Dd42Dd9D69e6D2eDe44De2D\
                3eD2e23Drk8e23v2k7e31D8k9D48e19De2D5k5e22k6D3re26D5re26D38e56D4k2e2k16D2k46ef3Df2D5f4e4De3\
                De29D2f3D4fk9D7r9D7e29k2re29k3D32e8ve28f2D4k5r7D9e54D3r7e22D2k8e19D5k8e18D7r4D12k7D80e73D5\
                5a51D13b51D7k6e36f4D8i10D6i10e4dea22D3f5mdb22D8s2D208k31De42Df2mD2e2D16e3de2D8rv8D33f6e29k\
                10eD8e22f11k4r5D22e18f4r4D38e21k7D20e23D9gfge53f15r7D4k20i10fe2f2eD9f3ge45g3f4g2f2r2Ar4fD1\
                0AD2e25D7i10D6f3e36f5gf8Di10r4eg2eD8e35fr2eD9f2ge48g3f9g2e4r4f4rgfi10erer3Dk20D11e18De25g3\
                f3g2fgf2r6fe2fD62e7DeDe4De15De10rD6e47fg3f8D5i10D6f2g2De8D2e2D2e22De7De2De5Df2eg2fg4D2g2D2\
                g3D2eD6gD5e5g2D2f7D3f5D11e10DeD2eDe38Deg3f6DgD2gDg4Dg2fgfefer2Dr2D8f2D29e53g3f8g2f3gfe4r5i\
                10r2Drfe3D30e48g3f6gfg4f2gf2e2reD8i10D166e47g3f4D2g4f2gf2r23e4f2D34e48g3f8g2fgf2r3eD11i10D\
                6r13D19e43fgfg2f6gferD6i10D6i20D28e27D2fgfg2f4gf5D4i10k2r3ve7D185e44g3f9gf2rD100a32b32i10k\
                9D12e8D2eD2e8De2De24g6Dg2D2f2gfegegfr3D9i10D70e8D2e39g3f4D2f2g4feregD27ef10e40f6gef4r8fD8e\
                f6g2f3e46f13gf2r3er5D13e73D7r10D86fgf3gfgD88e33rD14i10D6e9De37gf7Df6gfer5D10i10k19D3r2e30D\
                2f22Dgf7gf2gf2D73e7De2De38f6D3fDf2Df7efD8i10D6e6De2De32g5Df2Dg2fgfeD7i10D6e41de2D4i10D246e\
                19f2g2r2D7f2ege13De34g2f5D3g2fgfr13i10fD85eD15k21v8t4v17D13re922D102j111Dr5D11e196D2636e97\
                r2D13e1072A16fe6f15D10e3995D5e583D6841e30f12g3f3i10D1734e569D7e31Di10D4r2e79Di10D6e30D2f5r\
                D10e48f7r5v4d4rvD10i10Dk7De21D5e19D432d3e40d2r3i10D198a32b32k23r4D5a25D2b25D44e75D4feg55D7\
                f4d13D64d2rdfD11g2d2j3D9e7382D41e32D97e115D8701d4Dd7Dd2De291D15eD29e3D2eD14e4D8e396D2308e1\
                07D5e13D3e9D7e10D2vf2rA4D3932v240i10v3D3v436D6v23D15v16sD15f46D2f23D9v116D60v246D10v39D2v6\
                0g2f3v3g6A8f8v2f7v30f4v61D21v66f3vD122k20D12k20D12v87D9k25D135a26b26a26b7Db18a26b26aDa2D2a\
                D2a2D2a4Da8b4DbDb7Db11a26b26a2Da4D2a8Da7Db26a2Da4Da5DaD3a7Db26a26b26a26b26a26b26a26b26a26b\
                26a26b28D2a25sb25sb6a25sb25sb6a25sb25sb6a25sb25sb6a25sb25sb6abD2i50v512f55v4f50v8fv14fv2r5\
                D15f5Df15D1104b10eb20D6b6D213f7Df17D2f7Df2Df5D5d62D33fD112e45D3f7d7D2i10D4evD320e30fD17e44\
                f4i10D5tD464e27df4i10D214e30f2ei10D4rD192e31De3fe2fe7f2e5fD8edD224e7De4De2De15De197D2k9f7D\
                41a34b34f7dD4i10D4r2D785k59vk3tk4D76k45vk15D194e4De27De2DeD2eDe10De4DeDeD6eD4eDeDeDe3De2De\
                D2eDeDeDeDeDe2DeD2e4De7De4De4DeDe10De17D5e3De5De17D52s2D270v44D4v100D12v15D2v15Dv15Dv37D10\
                k13v161D56v29D13v44D4v9D7v2D14v6D154v251u5v729D3v17D3v13D3v218D6v12D4vD15v12D4v56D8v10D6v4\
                0D8v30D2v12D4v2D14s9D39v344D8v14D2v13D3v11D3v57DvD4v16D2v12D4v10D7v147Dv92i10vD1029e42720D\
                32e4382D2e5774D2e7473D15e622D2466e542D1506e4939D5e8490D707463AD30A96D128f240D65040C65534D2\
                C65534D2";
        }

        use crate::schema::pattern::syntax::{Ast, CharSet, Condition};
        use std::cell::RefCell;
        use std::collections::HashMap;
        use std::rc::Rc;

        const MAX_INSTRUCTIONS: usize = 500_000;
        /// Words of memory in one automaton's cache, after which it starts afresh.
        const MAX_CACHED: usize = 1 << 20;

        /// The work that a validation may still do, in steps of about 10 ns.
        pub struct Budget(usize);
        pub struct Exhausted;

        impl Budget {
            pub fn for_size(bytes: usize) -> Budget {
                Budget(3_000_000 + bytes.min(10_000_000) * 100)
            }

            pub fn left(&self) -> usize {
                self.0
            }

            pub fn spend(&mut self, steps: usize) -> Result<(), Exhausted> {
                self.0 = self.0.checked_sub(steps).ok_or(Exhausted)?;
                Ok(())
            }

            /// Spends for work already done. If that was too much, the next `spend` fails.
            pub fn owe(&mut self, steps: usize) {
                self.0 = self.0.saturating_sub(steps);
            }
        }

        pub struct Pattern {
            pub source: String,
            sets: Vec<CharSet>,
            /// Inner ones come before those that hold them.
            lookarounds: Vec<Automaton>,
            main: Automaton,
        }

        impl Pattern {
            pub fn compile(source: &str) -> Result<Pattern, String> {
                let parsed = syntax::parse(source)?;
                let mut room = MAX_INSTRUCTIONS;
                // A lookahead holds wherever its mirror image, read from the right, ends.
                let lookarounds = parsed.lookarounds.iter();
                let lookarounds = lookarounds.map(|(ahead, ast)| Automaton::new(ast, *ahead, &mut room));
                Ok(Pattern {
                    lookarounds: lookarounds.collect::<Result<_, _>>()?,
                    main: Automaton::new(&parsed.main, false, &mut room)?,
                    source: source.to_owned(),
                    sets: parsed.sets,
                })
            }

            pub fn is_match(&self, text: &str, budget: &mut Budget) -> Result<bool, Exhausted> {
                let mut subject = Subject { text, sets: &self.sets, lookarounds: Vec::new() };
                for automaton in &self.lookarounds {
                    let mut holds = vec![0; text.len() / 8 + 1];
                    automaton.scan(&subject, budget, |at| {
                        holds[at / 8] |= 1 << (at % 8);
                        false
                    })?;
                    subject.lookarounds.push(holds);
                }
                self.main.scan(&subject, budget, |_| true)
            }
        }

        struct Subject<'a> {
            text: &'a str,
            sets: &'a [CharSet],
            /// For each lookaround, a bit for each byte offset.
            lookarounds: Vec<Vec<u8>>,
        }

        impl Subject<'_> {
            fn meets(&self, condition: Condition, at: usize) -> bool {
                let bytes = self.text.as_bytes();
                let in_word = |at| bytes.get(at).is_some_and(|b: &u8| b.is_ascii_alphanumeric() || *b == b'_');
                match condition {
                    Condition::Start => at == 0,
                    Condition::End => at == bytes.len(),
                    Condition::LastLineEnd => matches!(&bytes[at..], b"" | b"\n"),
                    Condition::WordEdge => in_word(at.wrapping_sub(1)) != in_word(at),
                    Condition::Lookaround(index) => self.lookarounds[index][at / 8] >> (at % 8) & 1 == 1,
                }
            }
        }

        /// The last field of each is the instruction that follows.
        #[derive(Clone, Copy)]
        enum Instruction {
            Accept,
            Take(usize, usize),
            /// Goes on if the condition with this bit is as stated.
            Test(usize, bool, usize),
            Fork(usize, usize),
        }

        #[derive(Default)]
        struct Automaton {
            instructions: Vec<Instruction>,
            /// The optional rounds of `x{1,9}` are copies. For each instruction, the first of its copies.
            originals: Vec<usize>,
            start: usize,
            backwards: bool,
            conditions: Vec<Condition>,
            cache: RefCell<Cache>,
        }

        /// The next state times two, plus one if a match ends before the character.
        type Move = u32;
        const UNKNOWN: Move = Move::MAX;

        /// A state is the set of instructions that wait for the next character.
        #[derive(Default)]
        struct Cache {
            states: Vec<Rc<[usize]>>,
            ids: HashMap<Rc<[usize]>, usize>,
            /// For each state, its moves on ASCII where no condition holds.
            common: Vec<[Move; 128]>,
            rare: HashMap<(usize, u64, Option<char>), Move>,
            words: usize,
            /// When each instruction was last reached.
            reached: Vec<u64>,
            clock: u64,
        }

        impl Automaton {
            fn new(ast: &Ast, backwards: bool, room: &mut usize) -> Result<Automaton, String> {
                let mut automaton = Automaton { backwards, ..Automaton::default() };
                let accept = automaton.push(Instruction::Accept);
                automaton.start = automaton.emit(ast, accept, room)?;
                Ok(automaton)
            }

            /// Compiles `ast` to run before `next`, and returns where it starts.
            fn emit(&mut self, ast: &Ast, mut next: usize, room: &mut usize) -> Result<usize, String> {
                *room = room.checked_sub(1).ok_or("it repeats too much; use minLength and maxLength")?;
                match ast {
                    Ast::Set(set) => Ok(self.push(Instruction::Take(*set, next))),
                    Ast::Test(condition, wanted) => {
                        let known = self.conditions.iter().position(|known| known == condition);
                        let bit = known.unwrap_or(self.conditions.len());
                        self.conditions.extend(known.is_none().then_some(*condition));
                        Ok(self.push(Instruction::Test(bit, *wanted, next)))
                    }
                    Ast::Sequence(parts) if self.backwards => {
                        parts.iter().try_fold(next, |next, part| self.emit(part, next, room))
                    }
                    Ast::Sequence(parts) => parts.iter().try_rfold(next, |next, part| self.emit(part, next, room)),
                    Ast::Either(branches) => {
                        let first = self.emit(&branches[0], next, room)?;
                        branches[1..].iter().try_fold(first, |others, branch| {
                            let start = self.emit(branch, next, room)?;
                            Ok(self.push(Instruction::Fork(start, others)))
                        })
                    }
                    Ast::Repeat(body, least, most) => {
                        let exit = next;
                        let first = self.instructions.len();
                        for _ in *least..most.unwrap_or(*least) {
                            let copy = self.instructions.len();
                            let start = self.emit(body, next, room)?;
                            next = self.push(Instruction::Fork(start, exit));
                            if *most > least.checked_add(1) {
                                (copy..=next).for_each(|at| self.originals[at] = first + at - copy);
                            }
                        }
                        if most.is_none() {
                            next = self.push(Instruction::Accept);
                            self.instructions[next] = Instruction::Fork(self.emit(body, next, room)?, exit);
                        }
                        (0..*least).try_fold(next, |next, _| self.emit(body, next, room))
                    }
                }
            }

            fn push(&mut self, instruction: Instruction) -> usize {
                self.originals.push(self.instructions.len());
                self.instructions.push(instruction);
                self.instructions.len() - 1
            }

            /// Offers `enough` each offset where a match ends, until it says yes.
            fn scan(
                &self,
                subject: &Subject,
                budget: &mut Budget,
                mut enough: impl FnMut(usize) -> bool,
            ) -> Result<bool, Exhausted> {
                budget.spend(8 + subject.text.len() * (1 + self.conditions.len() / 4))?;
                let cache = &mut *self.cache.borrow_mut();
                let mut state = cache.state(Vec::new());
                let mut rest = subject.text.chars();
                loop {
                    let left = rest.as_str().len();
                    let (at, next) = match self.backwards {
                        true => (left, rest.next_back()),
                        false => (subject.text.len() - left, rest.next()),
                    };
                    let met = self.conditions.iter().rfold(0, |met, c| met << 1 | u64::from(subject.meets(*c, at)));
                    let mut step = *cache.slot(state, met, next);
                    if step == UNKNOWN {
                        if cache.words > MAX_CACHED {
                            let waiting = cache.states[state].to_vec();
                            *cache = Cache::default();
                            state = cache.state(waiting);
                        }
                        step = self.advance(
                            cache,
                            state,
                            met,
                            |set| next.is_some_and(|c| subject.sets[set].contains(c)),
                            budget,
                        )?;
                        *cache.slot(state, met, next) = step;
                    }
                    if step & 1 == 1 && enough(at) {
                        return Ok(true);
                    }
                    if next.is_none() {
                        return Ok(false);
                    }
                    state = step as usize / 2;
                }
            }

            /// Works out one move. A match may start anywhere, so every state holds `start`.
            fn advance(
                &self,
                cache: &mut Cache,
                state: usize,
                met: u64,
                takes: impl Fn(usize) -> bool,
                budget: &mut Budget,
            ) -> Result<Move, Exhausted> {
                cache.reached.resize(self.instructions.len(), 0);
                cache.clock += 1;
                cache.words += 6;
                let mut todo = [&cache.states[state][..], &[self.start]].concat();
                let (mut waiting, mut accepted) = (Vec::new(), false);
                budget.spend(50)?;
                while let Some(at) = todo.pop() {
                    budget.spend(2)?;
                    if std::mem::replace(&mut cache.reached[at], cache.clock) == cache.clock {
                        continue;
                    }
                    match self.instructions[at] {
                        Instruction::Accept => accepted = true,
                        Instruction::Take(set, next) => waiting.extend(takes(set).then_some(next)),
                        Instruction::Test(bit, wanted, next) => {
                            todo.extend(((met >> bit & 1 == 1) == wanted).then_some(next))
                        }
                        Instruction::Fork(first, second) => todo.extend([first, second]),
                    }
                }
                // The latest copy has the most rounds left, so it can match all that the others can.
                waiting.sort_unstable_by_key(|at| (self.originals[*at], usize::MAX - at));
                waiting.dedup_by_key(|at| self.originals[*at]);
                Ok(cache.state(waiting) as Move * 2 + Move::from(accepted))
            }
        }

        impl Cache {
            fn state(&mut self, waiting: Vec<usize>) -> usize {
                if let Some(id) = self.ids.get(&waiting[..]) {
                    return *id;
                }
                let waiting: Rc<[usize]> = waiting.into();
                self.words += 64 + waiting.len();
                self.ids.insert(waiting.clone(), self.states.len());
                self.states.push(waiting);
                self.common.push([UNKNOWN; 128]);
                self.states.len() - 1
            }

            fn slot(&mut self, state: usize, met: u64, next: Option<char>) -> &mut Move {
                match next {
                    Some(next) if met == 0 && next.is_ascii() => &mut self.common[state][next as usize],
                    _ => self.rare.entry((state, met, next)).or_insert(UNKNOWN),
                }
            }
        }
    }

    pub mod uri {
        //! The little of RFC 3986 that `$id`, `$ref` and `file:` addresses need.

        /// The base of a schema with no `$id`.
        pub const NAMELESS: &str = "schema:/";

        /// Resolves a reference, which has no fragment, against an absolute base.
        pub fn resolve(base: &str, reference: &str) -> String {
            if reference.split('/').next().is_some_and(|first| first.contains(':')) {
                return reference.to_owned();
            }
            let (scheme, rest) = base.split_once(':').unwrap_or(("", base));
            if reference.starts_with("//") {
                return format!("{scheme}:{reference}");
            }
            let host = rest.strip_prefix("//").map_or(0, |rest| 2 + rest.find('/').unwrap_or(rest.len()));
            let (host, path) = rest.split_at(host);
            let folder = path.rsplit_once('/').filter(|_| !reference.starts_with('/'));
            let joined = format!("{}/{}", folder.map_or("", |(folder, _)| folder), reference.trim_start_matches('/'));
            let mut segments = Vec::new();
            for segment in joined.split('/').skip(1) {
                match segment {
                    "." => {}
                    ".." => drop(segments.pop()),
                    _ => segments.push(segment),
                }
            }
            format!("{scheme}:{host}/{}", segments.join("/"))
        }

        pub fn decode(text: &str) -> String {
            let mut pieces = text.split('%');
            let mut bytes = Vec::from(pieces.next().unwrap_or_default());
            for piece in pieces {
                match piece.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
                    Some(byte) => bytes.extend([byte].iter().chain(&piece.as_bytes()[2..])),
                    None => bytes.extend(b"%".iter().chain(piece.as_bytes())),
                }
            }
            String::from_utf8_lossy(&bytes).into()
        }

        pub fn encode(path: &[u8]) -> String {
            let encode = |&byte: &u8| match byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
                true => char::from(byte).to_string(),
                false => format!("%{byte:02X}"),
            };
            path.iter().map(encode).collect()
        }
    }

    pub mod validate {
        //! Checks a value against a compiled schema, in bounded time and stack.
        //!
        //! A first pass only decides. Only if it says no does a second collect defects.

        use crate::schema::defects::{Class, Place, Report};
        use crate::schema::pattern::{Budget, Exhausted};
        use crate::schema::{Members, NodeId, Rule, Schema};
        use crate::util::decimal::Decimal;
        use crate::util::{json, words};
        use serde_json::{Map, Value};
        use std::collections::HashMap;
        use std::rc::Rc;

        /// Subschemas within subschemas: enough for the deepest JSON that we parse.
        const MAX_DEPTH: usize = 1500;
        /// What applying one subschema takes from the budget.
        const NODE_COST: usize = 6;

        pub enum Rejection {
            /// The diagnostic, which says what is wrong with the value.
            Invalid(String),
            /// Why there is no verdict.
            Undecided(String),
        }

        /// `subject` is what a diagnostic calls the value as a whole.
        pub fn check(schema: &Schema, value: &Value, subject: &str) -> Result<(), Rejection> {
            if let Some(cause) = schema.errors.first() {
                return Err(Rejection::Undecided(format!("The schema cannot be enforced: {cause}.")));
            }
            let mut run = Run {
                schema,
                budget: Budget::for_size(size(value)),
                verdicts: HashMap::new(),
                resources: Vec::new(),
                report: None,
            };
            let root = Place::Root(subject);
            let undecided = |Exhausted| Rejection::Undecided("The check needs more work than its limit allows.".into());
            if run.node(0, value, &root, None).map_err(undecided)? {
                return Ok(());
            }
            run.budget = Budget::for_size(size(value));
            Err(Rejection::Invalid(run.explain(0, value, &root).map_err(undecided)?.wording()))
        }

        fn size(value: &Value) -> usize {
            16 + match value {
                Value::String(text) => text.len(),
                Value::Number(number) => number.as_str().len(),
                Value::Array(items) => items.iter().map(size).sum(),
                Value::Object(members) => members.iter().map(|(key, v)| key.len() + size(v)).sum(),
                _ => 0,
            }
        }

        type Verdict = Result<bool, Exhausted>;
        /// Which members or items some rule has looked at, if `unevaluated*` will ask.
        type Seen<'a> = Option<&'a mut [bool]>;

        /// A verdict and, once somebody has asked, its explanation.
        type Remembered = (bool, Option<Rc<Report>>);

        struct Run<'a> {
            schema: &'a Schema,
            budget: Budget,
            /// What each `$ref` said of each value, or recursive alternatives would multiply.
            verdicts: HashMap<(NodeId, *const Value), Remembered>,
            /// The resource of each node being applied: the dynamic scope.
            resources: Vec<usize>,
            /// Present while defects are wanted.
            report: Option<Report>,
        }

        impl Run<'_> {
            fn node(&mut self, id: NodeId, value: &Value, at: &Place, seen: Seen) -> Verdict {
                self.budget.spend(NODE_COST)?;
                if self.resources.len() == MAX_DEPTH {
                    return Err(Exhausted);
                }
                self.resources.push(self.schema.nodes[id].resource);
                let verdict = self.rules(id, value, at, seen);
                self.resources.pop();
                verdict
            }

            fn rules(&mut self, id: NodeId, value: &Value, at: &Place, outer: Seen) -> Verdict {
                let node = &self.schema.nodes[id];
                let (unevaluated, length) = match value {
                    Value::Object(members) => (node.unevaluated_members, members.len()),
                    Value::Array(items) => (node.unevaluated_items, items.len()),
                    _ => (None, 0),
                };
                let mut seen = (unevaluated.is_some() || outer.is_some()).then(|| vec![false; length]);
                self.budget.spend(seen.as_ref().map_or(0, Vec::len))?;
                let mut valid = true;
                for rule in &node.rules {
                    valid &= self.rule(rule, value, at, seen.as_deref_mut())?;
                    // After a wrong type, other complaints are noise.
                    if !valid && (self.report.is_none() || matches!(rule, Rule::Type(..))) {
                        return Ok(false);
                    }
                }
                if let (Some(rest), Some(seen)) = (unevaluated, &mut seen) {
                    let fresh = |index: &usize| !seen[*index];
                    valid &= match value {
                        Value::Object(members) => {
                            let members = members.iter().enumerate().filter(|(index, _)| fresh(index));
                            self.all(members, |run, (_, (name, member))| {
                                run.member(rest, member, &Place::Member(at, name), None)
                            })?
                        }
                        _ => self.all((0..length).filter(fresh), |run, index| {
                            run.node(rest, &value[index], &Place::Item(at, index), None)
                        })?,
                    };
                    seen.fill(true);
                }
                // While explaining, what failed was still looked at, and is not also unknown.
                if let (Some(outer), Some(seen), true) = (outer, seen, valid || self.report.is_some()) {
                    outer.iter_mut().zip(seen).for_each(|(outer, seen)| *outer |= seen);
                }
                Ok(valid)
            }

            fn rule(&mut self, rule: &Rule, value: &Value, at: &Place, mut seen: Seen) -> Verdict {
                match (rule, value) {
                    (Rule::Items(prefix, rest), Value::Array(items)) => {
                        let nodes = prefix.iter().chain(rest.iter().cycle());
                        self.all(items.iter().zip(nodes).enumerate(), |run, (index, (item, node))| {
                            mark(&mut seen, index);
                            run.node(*node, item, &Place::Item(at, index), None)
                        })
                    }
                    (&Rule::Contains(node, least, most), Value::Array(items)) => {
                        let mut found = 0;
                        for (index, item) in items.iter().enumerate() {
                            if self.decide(node, item, at, None)? {
                                mark(&mut seen, index);
                                found += 1;
                            }
                        }
                        Ok(self.require((least..=most).contains(&found), Class::Content, at, || {
                            let (bound, limit) = if found < least { ("least", least) } else { ("most", most) };
                            format!("{at} has {found} item(s) that match contains; it needs at {bound} {limit}")
                        }))
                    }
                    (Rule::Members(rule), Value::Object(members)) => self.members(rule, members, at, seen),
                    (Rule::Names(node), Value::Object(members)) => {
                        self.all(members.keys(), |run, name| run.name(*node, name, at))
                    }
                    (Rule::Dependent(name, node), Value::Object(members)) if members.contains_key(name) => {
                        self.node(*node, value, at, seen)
                    }
                    (Rule::Also(node), _) => self.node(*node, value, at, seen),
                    (Rule::Ref(node), _) => self.reference(*node, value, at, seen),
                    (Rule::DynamicRef(anchor, fallback), _) => {
                        self.budget.spend(self.resources.len())?;
                        let anchors = &self.schema.dynamic_anchors;
                        let mut scope = self.resources.iter();
                        let outermost = scope.find_map(|id| anchors.get(&(*id, anchor.clone())));
                        self.node(*outermost.unwrap_or(fallback), value, at, seen)
                    }
                    (Rule::AnyOf(branches) | Rule::OneOf(branches), _) => {
                        self.alternatives(branches, matches!(rule, Rule::OneOf(_)), value, at, seen)
                    }
                    (Rule::Not(node, text), _) => {
                        let matched = self.decide(*node, value, at, None)?;
                        Ok(self.require(!matched, Class::Excluded, at, || {
                            format!("{at}={} must not match {text}", json::brief(value))
                        }))
                    }
                    (Rule::If(test, yes, no), _) => {
                        let holds = self.decide(*test, value, at, seen.as_deref_mut())?;
                        let branch = if holds { yes } else { no };
                        branch.map_or(Ok(true), |node| self.node(node, value, at, seen))
                    }
                    _ => self.assertion(rule, value, at),
                }
            }

            /// The rules that need no subschema. Kept out of the recursion's stack frames.
            #[inline(never)]
            fn assertion(&mut self, rule: &Rule, value: &Value, at: &Place) -> Verdict {
                let shown = || format!("{at}={}", json::brief(value));
                self.budget.spend(1 + value.as_number().map_or(0, |number| number.as_str().len()))?;
                Ok(match (rule, value) {
                    (Rule::Never, _) => {
                        self.require(false, Class::Excluded, at, || format!("{} is not allowed", shown()))
                    }
                    (Rule::Type(names, wanted), _) => {
                        let actual = json::type_name(value);
                        let fits = |name: &String| name == actual || name == "integer" && json::is_whole(value);
                        names.iter().any(fits) || self.fail(|report| report.wrong_type(at, wanted, value))
                    }
                    (Rule::Enum(choices), _) => {
                        let listed = match value {
                            Value::String(text) => {
                                self.budget.spend(text.len() / 16)?;
                                choices.strings.contains(text)
                            }
                            Value::Number(number) => choices.numbers.contains(&Decimal::parse(number.as_str())),
                            _ => {
                                self.budget.spend(choices.others.len())?;
                                choices.others.iter().any(|choice| json::equal(choice, value))
                            }
                        };
                        listed || self.fail(|report| report.not_listed(at, &choices.listing, value))
                    }
                    (Rule::Bound(relation, limit, text), Value::Number(number)) => {
                        let holds = (relation.holds)(Decimal::parse(number.as_str()).cmp(limit));
                        self.require(holds, Class::Range, at, || {
                            format!("{} {} {} {text}", shown(), relation.broken_as, relation.keyword)
                        })
                    }
                    (Rule::MultipleOf(step, text), Value::Number(number)) => {
                        let holds = Decimal::parse(number.as_str()).is_multiple_of(step);
                        self.require(holds, Class::Content, at, || format!("{} is not a multiple of {text}", shown()))
                    }
                    (&Rule::Size(keyword, limit), _) => {
                        let (size, unit) = match (keyword.split_at(3).1, value) {
                            ("Length", Value::String(text)) => {
                                self.budget.spend(text.len() / 64)?;
                                (text.chars().count(), "character(s)")
                            }
                            ("Items", Value::Array(items)) => (items.len(), "item(s)"),
                            ("Properties", Value::Object(members)) => (members.len(), "member(s)"),
                            _ => return Ok(true),
                        };
                        let holds = if keyword.starts_with("min") { size >= limit } else { size <= limit };
                        self.require(holds, Class::Size, at, || {
                            let side = if size < limit { "below" } else { "above" };
                            format!("{at} has {size} {unit}, {side} {keyword} {limit}")
                        })
                    }
                    (Rule::Pattern(pattern), Value::String(text)) => {
                        let holds = pattern.is_match(text, &mut self.budget)?;
                        self.require(holds, Class::Pattern, at, || {
                            let source = words::clip(&pattern.source, 1000);
                            format!("{} does not match pattern {source}", shown())
                        })
                    }
                    (Rule::Unique, Value::Array(items)) => {
                        self.budget.spend(size(value))?;
                        let mut firsts = HashMap::with_capacity(items.len());
                        self.all(items.iter().enumerate(), |run, (index, item)| {
                            let first = *firsts.entry(json::ByValue(item)).or_insert(index);
                            let place = Place::Item(at, index);
                            Ok(run.require(first == index, Class::Repeat, &place, || {
                                format!("{place}={} repeats {}", json::brief(item), Place::Item(at, first))
                            }))
                        })?
                    }
                    (Rule::Required(names, trigger), Value::Object(members))
                        if trigger.as_ref().is_none_or(|name| members.contains_key(name)) =>
                    {
                        self.budget.spend(2 * names.len())?;
                        self.all(names, |run, name| {
                            Ok(run.require(members.contains_key(name), Class::Missing, at, || {
                                let name = Place::Member(at, name);
                                match trigger {
                                    Some(by) => {
                                        format!("{name} (needed with {})", Place::Member(at, by))
                                    }
                                    None => name.to_string(),
                                }
                            }))
                        })?
                    }
                    _ => true,
                })
            }

            fn members(&mut self, rule: &Members, members: &Map<String, Value>, at: &Place, mut seen: Seen) -> Verdict {
                self.all(members.iter().enumerate(), |run, (index, (name, member))| {
                    run.budget.spend(3 + name.len() / 16)?;
                    let mut patterned = Vec::new();
                    for (pattern, node) in &rule.patterned {
                        patterned.extend(pattern.is_match(name, &mut run.budget)?.then_some(*node));
                    }
                    let named = rule.named.get(name).copied();
                    let other = rule.other.filter(|_| named.is_none() && patterned.is_empty());
                    run.all(named.into_iter().chain(patterned).chain(other), |run, node| {
                        mark(&mut seen, index);
                        run.member(node, member, &Place::Member(at, name), Some(&rule.listing))
                    })
                })
            }

            /// A member that no value could satisfy is reported as unknown.
            fn member(&mut self, node: NodeId, value: &Value, at: &Place, allowed: Option<&str>) -> Verdict {
                match self.schema.nodes[node].rules[..] {
                    [Rule::Never] => Ok(self.fail(|report| report.unknown(at, allowed))),
                    _ => self.node(node, value, at, None),
                }
            }

            fn name(&mut self, node: NodeId, name: &str, at: &Place) -> Verdict {
                self.budget.spend(name.len() / 16)?;
                // The name is a temporary, whose address the next name will reuse.
                let verdicts = std::mem::take(&mut self.verdicts);
                let verdict = self.node(node, &name.into(), &Place::Name(at, name), None);
                self.verdicts = verdicts;
                verdict
            }

            fn reference(&mut self, node: NodeId, value: &Value, at: &Place, seen: Seen) -> Verdict {
                if seen.is_some() || !self.schema.dynamic_anchors.is_empty() {
                    return self.node(node, value, at, seen);
                }
                let key = (node, value as *const Value);
                let (valid, explained) = match self.verdicts.get(&key) {
                    Some(known) => known.clone(),
                    None => {
                        let before = self.budget.left();
                        let valid = self.decide(node, value, at, None)?;
                        // A cheap verdict is cheaper to reach again than to keep.
                        if before - self.budget.left() > 8 * NODE_COST {
                            self.verdicts.insert(key, (valid, None));
                        }
                        (valid, None)
                    }
                };
                if valid || self.report.is_none() {
                    return Ok(valid);
                }
                let explained = match explained {
                    Some(report) => report,
                    None => Rc::new(self.explain(node, value, at)?),
                };
                if let Some(known) = self.verdicts.get_mut(&key) {
                    known.1 = Some(explained.clone());
                }
                self.budget.spend(explained.weight())?;
                Ok(self.fail(|report| report.absorb(&explained)))
            }

            fn alternatives(
                &mut self,
                branches: &[NodeId],
                only_one: bool,
                value: &Value,
                at: &Place,
                mut seen: Seen,
            ) -> Verdict {
                let mut matches = 0;
                for branch in branches {
                    matches += usize::from(self.decide(*branch, value, at, seen.as_deref_mut())?);
                    if matches > 0 && !only_one && seen.is_none() {
                        break;
                    }
                }
                if matches > 0 || self.report.is_none() {
                    return Ok(self.require(matches == 1 || matches > 1 && !only_one, Class::Excluded, at, || {
                        let value = json::brief(value);
                        format!("{at}={value} matches {matches} alternatives of oneOf; exactly one must match")
                    }));
                }
                if let Some(seen) = seen {
                    seen.fill(true);
                }
                let reports = branches.iter().map(|branch| self.explain(*branch, value, at));
                let reports = reports.collect::<Result<Vec<_>, _>>()?;
                Ok(self.fail(|report| report.no_alternative(at, value, &reports)))
            }

            /// Applies a node whose failure is not in itself a defect.
            fn decide(&mut self, node: NodeId, value: &Value, at: &Place, seen: Seen) -> Verdict {
                let report = self.report.take();
                let verdict = self.node(node, value, at, seen);
                self.report = report;
                verdict
            }

            fn explain(&mut self, node: NodeId, value: &Value, at: &Place) -> Result<Report, Exhausted> {
                self.budget.spend(10 * NODE_COST)?;
                let outer = self.report.replace(Report::default());
                self.node(node, value, at, None)?;
                Ok(std::mem::replace(&mut self.report, outer).unwrap_or_default())
            }

            /// Whether every item passes. Stops at a failure unless defects are wanted.
            fn all<T>(
                &mut self,
                items: impl IntoIterator<Item = T>,
                mut passes: impl FnMut(&mut Self, T) -> Verdict,
            ) -> Verdict {
                let mut valid = true;
                for item in items {
                    valid &= passes(self, item)?;
                    if !valid && self.report.is_none() {
                        break;
                    }
                }
                Ok(valid)
            }

            fn require(&mut self, holds: bool, class: Class, at: &Place, entry: impl FnOnce() -> String) -> bool {
                holds || self.fail(|report| report.add(class, at, entry))
            }

            fn fail(&mut self, record: impl FnOnce(&mut Report)) -> bool {
                if let Some(report) = &mut self.report {
                    let before = report.weight();
                    record(report);
                    self.budget.owe(report.weight().saturating_sub(before));
                }
                false
            }
        }

        fn mark(seen: &mut Seen, index: usize) {
            if let Some(seen) = seen {
                seen[index] = true;
            }
        }
    }

    use crate::schema::pattern::Pattern;
    use crate::util::decimal::Decimal;
    use crate::util::{json, words};
    use serde_json::{Map, Value};
    use std::cmp::Ordering;
    use std::collections::{HashMap, HashSet};
    use std::rc::Rc;

    pub type NodeId = usize;

    /// The root is node 0.
    #[derive(Default)]
    pub struct Schema {
        pub nodes: Vec<Node>,
        /// The `$dynamicAnchor`s, by resource and name, if a `$dynamicRef` needs them.
        pub dynamic_anchors: HashMap<(usize, String), NodeId>,
        /// Why the schema cannot be enforced.
        pub errors: Vec<String>,
        /// What is ignored although its author probably meant it to count.
        pub oversights: Vec<String>,
    }

    #[derive(Default)]
    pub struct Node {
        pub rules: Vec<Rule>,
        pub resource: usize,
        /// Applies to the members or items that no rule has looked at.
        pub unevaluated_members: Option<NodeId>,
        pub unevaluated_items: Option<NodeId>,
    }

    pub enum Rule {
        Never,
        Type(Vec<String>, Rc<str>),
        Enum(Choices),
        Bound(&'static Relation, Decimal, String),
        MultipleOf(Decimal, String),
        /// The keyword, such as `minLength`, and its limit.
        Size(&'static str, usize),
        Pattern(Rc<Pattern>),
        Unique,
        Items(Vec<NodeId>, Option<NodeId>),
        /// What to look for, and the least and most matches.
        Contains(NodeId, usize, usize),
        /// The names, and the member whose presence demands them, if any.
        Required(Vec<String>, Option<String>),
        Dependent(String, NodeId),
        Members(Members),
        Names(NodeId),
        Also(NodeId),
        Ref(NodeId),
        DynamicRef(String, NodeId),
        AnyOf(Vec<NodeId>),
        OneOf(Vec<NodeId>),
        Not(NodeId, String),
        If(NodeId, Option<NodeId>, Option<NodeId>),
    }

    pub struct Choices {
        pub strings: HashSet<String>,
        pub numbers: HashSet<Decimal>,
        pub others: Vec<Value>,
        pub listing: Rc<str>,
    }

    pub struct Members {
        pub named: HashMap<String, NodeId>,
        pub patterned: Vec<(Rc<Pattern>, NodeId)>,
        pub other: Option<NodeId>,
        pub listing: String,
    }

    pub struct Relation {
        pub keyword: &'static str,
        pub broken_as: &'static str,
        pub holds: fn(Ordering) -> bool,
    }

    #[rustfmt::skip]
    static RELATIONS: [Relation; 4] = [
        Relation { keyword: "minimum", broken_as: "below", holds: Ordering::is_ge },
        Relation { keyword: "maximum", broken_as: "above", holds: Ordering::is_le },
        Relation { keyword: "exclusiveMinimum", broken_as: "not above", holds: Ordering::is_gt },
        Relation { keyword: "exclusiveMaximum", broken_as: "not below", holds: Ordering::is_lt },
    ];

    const TYPES: &str = "null boolean integer number string array object";
    const SIZES: &str = "minLength maxLength minItems maxItems minProperties maxProperties";
    const HOLD_SCHEMAS: &str = "allOf anyOf oneOf not if then else items prefixItems contains \
        additionalItems unevaluatedItems additionalProperties unevaluatedProperties propertyNames";
    const HOLD_NAMED_SCHEMAS: &str = "properties patternProperties dependentSchemas dependencies $defs definitions";
    const OTHER_KEYWORDS: &str = "$schema $id $ref $anchor $dynamicRef $dynamicAnchor $comment \
        $vocabulary type enum const minimum maximum exclusiveMinimum exclusiveMaximum multipleOf \
        pattern uniqueItems minContains maxContains required dependentRequired format title \
        description default examples deprecated readOnly writeOnly contentEncoding \
        contentMediaType contentSchema";
    const NOT_IN_DRAFT_07: &str = "prefixItems unevaluatedItems unevaluatedProperties $dynamicRef \
        dependentRequired dependentSchemas minContains maxContains";

    fn among(names: &str, name: &str) -> bool {
        names.split(' ').any(|known| known == name)
    }

    pub fn compile(root: &Value) -> Schema {
        let mut compiler = Compiler::default();
        compiler.resources.push((uri::NAMELESS.to_owned(), root));
        compiler.index(root, Scope::default());
        compiler.node(root, String::new());
        while let Some((id, value)) = compiler.pending.pop() {
            compiler.current = id;
            compiler.schema.nodes[id] = compiler.build(value);
        }
        compiler.refuse_loops();
        compiler.schema
    }

    #[derive(Clone, Copy, Default)]
    struct Scope {
        resource: usize,
        draft_07: bool,
    }

    #[derive(Default)]
    struct Compiler<'a> {
        schema: Schema,
        resources: Vec<(String, &'a Value)>,
        anchors: HashMap<(usize, String), &'a Value>,
        scopes: HashMap<*const Value, Scope>,
        ids: HashMap<*const Value, NodeId>,
        /// Each node's JSON pointer, for messages.
        places: Vec<String>,
        /// A work list, so that a long chain of `$ref`s needs no deep stack.
        pending: Vec<(NodeId, &'a Value)>,
        current: NodeId,
    }

    impl<'a> Compiler<'a> {
        /// Finds every `$id` and anchor, since a reference may point ahead.
        fn index(&mut self, value: &'a Value, mut scope: Scope) {
            if let Some(dialect) = value["$schema"].as_str() {
                match dialect.split_once("://").map(|(_, rest)| rest.trim_end_matches('#')) {
                    Some("json-schema.org/draft/2020-12/schema") => scope.draft_07 = false,
                    Some("json-schema.org/draft-07/schema") => scope.draft_07 = true,
                    _ => self
                        .schema
                        .errors
                        .push(format!("unknown dialect {dialect}; remove $schema, or name 2020-12 or draft-07")),
                }
            }
            let only_a_ref = scope.draft_07 && value.get("$ref").is_some();
            let mut anchors = vec![value["$anchor"].as_str(), value["$dynamicAnchor"].as_str()];
            if let Some(id) = value["$id"].as_str().filter(|_| !only_a_ref) {
                let (address, anchor) = id.split_once('#').unwrap_or((id, ""));
                anchors.push(Some(anchor).filter(|anchor| !anchor.is_empty()));
                if !address.is_empty() {
                    let address = uri::resolve(&self.resources[scope.resource].0, address);
                    scope.resource = self.resources.len();
                    self.resources.push((address, value));
                }
            }
            for anchor in anchors.into_iter().flatten() {
                self.anchors.insert((scope.resource, anchor.to_owned()), value);
            }
            self.scopes.insert(value, scope);
            for (keyword, held) in value.as_object().into_iter().flatten() {
                match held {
                    Value::Object(named) if among(HOLD_NAMED_SCHEMAS, keyword) => {
                        named.values().for_each(|inner| self.index(inner, scope));
                    }
                    Value::Array(list) if among(HOLD_SCHEMAS, keyword) => {
                        list.iter().for_each(|inner| self.index(inner, scope));
                    }
                    Value::Object(_) if among(HOLD_SCHEMAS, keyword) => self.index(held, scope),
                    _ => {}
                }
            }
        }

        fn node(&mut self, value: &'a Value, place: String) -> NodeId {
            *self.ids.entry(value).or_insert_with(|| {
                self.pending.push((self.places.len(), value));
                self.places.push(place);
                self.schema.nodes.push(Node::default());
                self.places.len() - 1
            })
        }

        fn child(&mut self, value: &'a Value, path: &str) -> NodeId {
            self.node(value, format!("{}/{path}", self.places[self.current]))
        }

        fn placed(&self, text: &str) -> String {
            format!("at #{}, {text}", self.places[self.current])
        }

        fn refuse(&mut self, cause: &str) {
            self.schema.errors.push(self.placed(cause));
        }

        fn overlook(&mut self, oversight: &str) {
            self.schema.oversights.push(self.placed(oversight));
        }

        fn build(&mut self, value: &'a Value) -> Node {
            let scope = self.scopes.get(&(value as *const _)).copied().unwrap_or_default();
            let mut node = Node { resource: scope.resource, ..Node::default() };
            match value {
                Value::Bool(true) | Value::Null => {}
                Value::Bool(false) => node.rules.push(Rule::Never),
                Value::Object(members) => {
                    let keywords = self.keywords(members, scope);
                    self.assertions(&keywords, &mut node.rules);
                    self.array_rules(&keywords, &mut node.rules);
                    self.object_rules(&keywords, &mut node.rules);
                    self.applicators(&keywords, scope, &mut node.rules);
                    node.unevaluated_members = self.one(&keywords, "unevaluatedProperties");
                    node.unevaluated_items = self.one(&keywords, "unevaluatedItems");
                }
                _ => self.refuse("a schema must be an object, such as {\"type\":\"string\"}"),
            }
            node
        }

        /// The members that are keywords here.
        fn keywords(&mut self, members: &'a Map<String, Value>, scope: Scope) -> Keywords<'a> {
            let known = [SIZES, HOLD_SCHEMAS, HOLD_NAMED_SCHEMAS, OTHER_KEYWORDS];
            let known = || known.iter().flat_map(|names| names.split(' '));
            let only_a_ref = scope.draft_07 && members.contains_key("$ref");
            let mut keywords = HashMap::new();
            for (name, value) in members {
                if !known().any(|keyword| keyword == name) {
                    let longer = ["minimum", "maximum"].into_iter().find(|keyword| keyword[..3] == *name);
                    if let Some(meant) = longer.or_else(|| words::nearest(name, known())) {
                        self.overlook(&format!("{name} is not a keyword; write {meant}"));
                    }
                } else if scope.draft_07 && among(NOT_IN_DRAFT_07, name) {
                    self.overlook(&format!("draft-07 ignores {name}; remove $schema"));
                } else if (!only_a_ref || name == "$ref") && (!value.is_null() || name == "const") {
                    keywords.insert(name.as_str(), value);
                }
            }
            keywords
        }

        fn assertions(&mut self, keywords: &Keywords<'a>, rules: &mut Vec<Rule>) {
            if let Some(&declared) = keywords.get("type") {
                match strings(json::as_list(declared)).filter(|names| !names.is_empty()) {
                    Some(names) => {
                        for name in names.iter().filter(|name| !among(TYPES, name)) {
                            self.overlook(&format!("no value has type {name}; use one of {TYPES}"));
                        }
                        let wanted = names.join(" or ").into();
                        rules.push(Rule::Type(names, wanted));
                    }
                    None => self.overlook("type is ignored; give a name or a list of names"),
                }
            }
            let constant = keywords.get("const").map(|value| std::slice::from_ref(*value));
            for members in [self.list(keywords, "enum"), constant].into_iter().flatten() {
                rules.push(Rule::Enum(Choices {
                    strings: members.iter().filter_map(Value::as_str).map(Into::into).collect(),
                    numbers: members.iter().filter_map(Decimal::of).collect(),
                    others: members
                        .iter()
                        .filter(|member| !member.is_string() && !member.is_number())
                        .cloned()
                        .collect(),
                    listing: words::listing(members.iter().map(json::plain)).into(),
                }));
            }
            for relation in &RELATIONS {
                if let Some((limit, text)) = self.number(keywords, relation.keyword) {
                    rules.push(Rule::Bound(relation, limit, text));
                }
            }
            match self.number(keywords, "multipleOf") {
                Some((step, text)) if step.can_divide() => rules.push(Rule::MultipleOf(step, text)),
                Some(_) => self.refuse("multipleOf must be above 0, with at most 37 digits"),
                None => {}
            }
            for keyword in SIZES.split(' ') {
                rules.extend(self.count(keywords, keyword).map(|limit| Rule::Size(keyword, limit)));
            }
            match keywords.get("pattern") {
                Some(Value::String(source)) => rules.extend(self.pattern(source).map(Rule::Pattern)),
                Some(_) => self.refuse("pattern must be a string"),
                None => {}
            }
        }

        fn array_rules(&mut self, keywords: &Keywords<'a>, rules: &mut Vec<Rule>) {
            // A list under `items` can only mean a tuple, whatever the dialect.
            let (prefix, rest) = match keywords.get("items") {
                Some(Value::Array(_)) => ("items", "additionalItems"),
                _ => ("prefixItems", "items"),
            };
            let (prefix, rest) = (self.many(keywords, prefix), self.one(keywords, rest));
            if prefix.is_some() || rest.is_some() {
                rules.push(Rule::Items(prefix.unwrap_or_default(), rest));
            }
            if let Some(wanted) = self.one(keywords, "contains") {
                let least = self.count(keywords, "minContains").unwrap_or(1);
                let most = self.count(keywords, "maxContains").unwrap_or(usize::MAX);
                rules.push(Rule::Contains(wanted, least, most));
            }
            match keywords.get("uniqueItems") {
                Some(Value::Bool(true)) => rules.push(Rule::Unique),
                Some(Value::Bool(false)) | None => {}
                Some(_) => self.refuse("uniqueItems must be true or false"),
            }
        }

        fn object_rules(&mut self, keywords: &Keywords<'a>, rules: &mut Vec<Rule>) {
            if keywords.get("required").is_some_and(|value| value.is_boolean()) {
                self.overlook("required is ignored; list the name under the object's required");
            } else if let Some(names) = self.list(keywords, "required") {
                rules.extend(self.required(names, None));
            }
            for keyword in ["dependencies", "dependentRequired", "dependentSchemas"] {
                for (name, demand) in self.named(keywords, keyword) {
                    rules.extend(match demand {
                        Value::Array(names) => self.required(names, Some(name.clone())),
                        _ => {
                            let node = self.child(demand, &format!("{keyword}/{name}"));
                            Some(Rule::Dependent(name.clone(), node))
                        }
                    });
                }
            }
            let (mut named, mut patterned, mut allowed) = (HashMap::new(), Vec::new(), Vec::new());
            for (name, inner) in self.named(keywords, "properties") {
                named.insert(name.clone(), self.child(inner, &format!("properties/{name}")));
                allowed.extend((inner != false).then(|| name.clone()));
            }
            allowed.sort();
            for (source, inner) in self.named(keywords, "patternProperties") {
                let node = self.child(inner, &format!("patternProperties/{source}"));
                patterned.extend(self.pattern(source).map(|pattern| (pattern, node)));
                allowed.extend((inner != false).then(|| format!("names that match {source}")));
            }
            let other = self.one(keywords, "additionalProperties");
            if other.is_some() || !named.is_empty() || !patterned.is_empty() {
                let listing = words::listing(allowed.iter());
                rules.push(Rule::Members(Members { named, patterned, other, listing }));
            }
            rules.extend(self.one(keywords, "propertyNames").map(Rule::Names));
        }

        fn applicators(&mut self, keywords: &Keywords<'a>, scope: Scope, rules: &mut Vec<Rule>) {
            for keyword in ["$ref", "$dynamicRef"] {
                let Some(reference) = keywords.get(keyword) else { continue };
                let reference = json::plain(reference);
                let Some((target, anchor)) = self.resolve(&reference, scope) else {
                    self.refuse(&format!(
                        "{keyword} {reference} does not resolve; define it in this schema, \
                         as nothing is fetched"
                    ));
                    continue;
                };
                let node = self.node(target, reference.trim_start_matches('#').to_owned());
                if keyword == "$dynamicRef" && target["$dynamicAnchor"] == anchor {
                    self.compile_dynamic_anchors(&anchor);
                    rules.push(Rule::DynamicRef(anchor, node));
                } else {
                    rules.push(Rule::Ref(node));
                }
            }
            rules.extend(self.many(keywords, "allOf").into_iter().flatten().map(Rule::Also));
            rules.extend(self.many(keywords, "anyOf").map(Rule::AnyOf));
            rules.extend(self.many(keywords, "oneOf").map(Rule::OneOf));
            if let Some(node) = self.one(keywords, "not") {
                rules.push(Rule::Not(node, json::brief(keywords["not"])));
            }
            if let Some(node) = self.one(keywords, "if") {
                rules.push(Rule::If(node, self.one(keywords, "then"), self.one(keywords, "else")));
            }
        }

        /// Returns the schema referred to, and the reference's fragment.
        fn resolve(&mut self, reference: &str, scope: Scope) -> Option<(&'a Value, String)> {
            let (address, fragment) = reference.split_once('#').unwrap_or((reference, ""));
            let mut resource = scope.resource;
            if !address.is_empty() {
                let address = uri::resolve(&self.resources[resource].0, address);
                resource = self.resources.iter().position(|(known, _)| *known == address)?;
            }
            let fragment = uri::decode(fragment);
            let target = match self.anchors.get(&(resource, fragment.clone())) {
                Some(target) => target,
                None => self.resources[resource].1.pointer(&fragment)?,
            };
            // A pointer may lead under a keyword that we do not know.
            if !self.scopes.contains_key(&(target as *const _)) {
                self.index(target, Scope { resource, ..scope });
            }
            Some((target, fragment))
        }

        fn compile_dynamic_anchors(&mut self, name: &str) {
            for resource in 0..self.resources.len() {
                let key = (resource, name.to_owned());
                if let Some(&target) = self.anchors.get(&key)
                    && target["$dynamicAnchor"] == name
                {
                    let node = self.node(target, name.to_owned());
                    self.schema.dynamic_anchors.insert(key, node);
                }
            }
        }

        /// Refuses a schema that reaches itself without stepping into the value.
        fn refuse_loops(&mut self) {
            let edges = |node: &Node| node.rules.iter().flat_map(Rule::in_place).collect();
            let mut unwalked: Vec<Vec<NodeId>> = self.schema.nodes.iter().map(edges).collect();
            let mut on_path = vec![false; unwalked.len()];
            for start in 0..unwalked.len() {
                let mut path = vec![start];
                while let Some(&node) = path.last() {
                    on_path[node] = true;
                    match unwalked[node].pop() {
                        Some(next) if on_path[next] => {
                            self.current = node;
                            return self.refuse("$ref makes a loop that never ends; remove a link");
                        }
                        Some(next) => path.push(next),
                        None => {
                            on_path[node] = false;
                            path.pop();
                        }
                    }
                }
            }
        }

        fn one(&mut self, keywords: &Keywords<'a>, keyword: &str) -> Option<NodeId> {
            Some(self.child(keywords.get(keyword)?, keyword))
        }

        fn many(&mut self, keywords: &Keywords<'a>, keyword: &str) -> Option<Vec<NodeId>> {
            let list = self.list(keywords, keyword)?.iter().enumerate();
            // Zod writes an optional value with an alternative that nothing matches, and that explains nothing.
            let is_void = |inner: &Value| keyword == "anyOf" && *inner == serde_json::json!({"not": {}});
            let list =
                list.clone().filter(|(_, inner)| !is_void(inner) || list.clone().all(|(_, other)| is_void(other)));
            Some(list.map(|(at, inner)| self.child(inner, &format!("{keyword}/{at}"))).collect())
        }

        fn list(&mut self, keywords: &Keywords<'a>, keyword: &str) -> Option<&'a [Value]> {
            let list = keywords.get(keyword)?.as_array();
            if list.is_none() {
                self.refuse(&format!("{keyword} must be an array"));
            }
            list.map(Vec::as_slice)
        }

        fn named(&mut self, keywords: &Keywords<'a>, keyword: &str) -> Vec<Member<'a>> {
            match keywords.get(keyword) {
                Some(Value::Object(members)) => return members.iter().collect(),
                Some(Value::Array(list)) if list.is_empty() => {}
                Some(_) => self.refuse(&format!("{keyword} must be an object")),
                None => {}
            }
            Vec::new()
        }

        fn number(&mut self, keywords: &Keywords<'a>, keyword: &str) -> Option<(Decimal, String)> {
            let value = keywords.get(keyword)?;
            if !value.is_number() {
                self.overlook(&format!("{keyword} is ignored; make it a number"));
            }
            Some((Decimal::of(value)?, json::brief(value)))
        }

        fn count(&mut self, keywords: &Keywords<'a>, keyword: &str) -> Option<usize> {
            let count = self.number(keywords, keyword)?.0.to_count();
            if count.is_none() {
                self.refuse(&format!("{keyword} must be a whole number, 0 or more"));
            }
            count
        }

        fn required(&mut self, names: &[Value], trigger: Option<String>) -> Option<Rule> {
            let names = strings(names);
            if names.is_none() {
                self.refuse("required names must be strings");
            }
            Some(Rule::Required(names?, trigger))
        }

        fn pattern(&mut self, source: &str) -> Option<Rc<Pattern>> {
            let shown = words::clip(source, 200);
            Pattern::compile(source)
                .map_err(|cause| self.refuse(&format!("pattern {shown} does not compile: {cause}")))
                .map(Rc::new)
                .ok()
        }
    }

    type Keywords<'a> = HashMap<&'a str, &'a Value>;
    type Member<'a> = (&'a String, &'a Value);

    fn strings(values: &[Value]) -> Option<Vec<String>> {
        values.iter().map(|value| value.as_str().map(Into::into)).collect()
    }

    impl Rule {
        /// The nodes that this rule applies to the very value that it was given.
        fn in_place(&self) -> Vec<NodeId> {
            match self {
                Rule::Also(node) | Rule::Ref(node) => vec![*node],
                Rule::Not(node, _) | Rule::Dependent(_, node) => vec![*node],
                Rule::AnyOf(nodes) | Rule::OneOf(nodes) => nodes.clone(),
                Rule::If(test, yes, no) => [Some(*test), *yes, *no].into_iter().flatten().collect(),
                _ => Vec::new(),
            }
        }
    }
}

mod util {
    //! Plumbing.

    pub mod decimal {
        //! A JSON number, exactly, whatever its size.

        use serde_json::Value;
        use std::cmp::Ordering;

        /// The value is `digits` × 10^`exponent`. No digit at either end is a zero,
        /// so equal numbers are equal here, and zero has no digits.
        #[derive(PartialEq, Eq, Hash, Default)]
        pub struct Decimal {
            negative: bool,
            digits: String,
            exponent: i128,
        }

        impl Decimal {
            pub fn of(value: &Value) -> Option<Decimal> {
                value.as_number().map(|number| Decimal::parse(number.as_str()))
            }

            /// `number` must be valid JSON.
            pub fn parse(number: &str) -> Decimal {
                const FAR: i128 = i128::MAX / 4;
                let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
                let overflow = if exponent.starts_with('-') { -FAR } else { FAR };
                let exponent = exponent.parse().unwrap_or(overflow).clamp(-FAR, FAR);
                let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
                let mut digits = [whole, fraction].concat();
                let length = digits.trim_end_matches('0').len();
                let exponent = exponent + (digits.len() - length) as i128 - fraction.len() as i128;
                digits.truncate(length);
                digits.drain(..length - digits.trim_start_matches(['-', '0']).len());
                match digits.is_empty() {
                    true => Decimal::default(),
                    false => Decimal { negative: number.starts_with('-'), digits, exponent },
                }
            }

            pub fn is_whole(&self) -> bool {
                self.exponent >= 0
            }

            pub fn to_i64(&self) -> Option<i64> {
                let scale = 10_i128.checked_pow(self.exponent.try_into().ok()?)?;
                let size = if self.digits.is_empty() { 0 } else { self.digits.parse::<i128>().ok()? };
                (size.checked_mul(scale)? * if self.negative { -1 } else { 1 }).try_into().ok()
            }

            /// A whole number that is not negative. One beyond any real size is the largest.
            pub fn to_count(&self) -> Option<usize> {
                let count = self.to_i64().and_then(|count| count.try_into().ok());
                (self.is_whole() && !self.negative).then_some(count.unwrap_or(usize::MAX))
            }

            pub fn can_divide(&self) -> bool {
                !self.negative && (1..=37).contains(&self.digits.len())
            }

            /// `step` must be one that `can_divide`.
            pub fn is_multiple_of(&self, step: &Decimal) -> bool {
                // A divisor below 2^128 holds fewer than 128 twos or fives, so more zeros change nothing.
                let Ok(zeros) = usize::try_from((self.exponent - step.exponent).min(128)) else {
                    return self.digits.is_empty();
                };
                let divisor: u128 = step.digits.parse().unwrap_or(1);
                let digits = self.digits.bytes().map(|digit| digit - b'0').chain(std::iter::repeat_n(0, zeros));
                digits.fold(0, |rest, digit| (rest * 10 + u128::from(digit)) % divisor) == 0
            }
        }

        impl Ord for Decimal {
            fn cmp(&self, other: &Decimal) -> Ordering {
                fn size(number: &Decimal) -> (bool, i128, &str) {
                    (!number.digits.is_empty(), number.exponent + number.digits.len() as i128, &number.digits)
                }
                match (self.negative, other.negative) {
                    (false, false) => size(self).cmp(&size(other)),
                    (true, true) => size(other).cmp(&size(self)),
                    (negative, other) => other.cmp(&negative),
                }
            }
        }

        impl PartialOrd for Decimal {
            fn partial_cmp(&self, other: &Decimal) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }
    }

    pub mod framing {
        //! Splits byte streams: the client's into lines, the shell's into records.
        //!
        //! An unfinished piece is kept until the rest arrives, and no byte is searched twice.

        use crate::sys;
        use std::fs::File;
        use std::ops::Range;

        #[derive(Default)]
        struct Splitter {
            bytes: Vec<u8>,
            /// Where the unfinished piece starts, and how far it is known to go.
            start: usize,
            searched: usize,
        }

        impl Splitter {
            fn next(&mut self, delimiter: u8) -> Option<Range<usize>> {
                let found = sys::find(delimiter, &self.bytes[self.searched..]).map(|at| self.searched + at);
                let Some(end) = found else {
                    self.bytes.drain(..self.start);
                    (self.start, self.searched) = (0, self.bytes.len());
                    // Give back what one huge piece took.
                    self.bytes.shrink_to((4 * self.bytes.len()).max(1 << 18));
                    return None;
                };
                self.searched = end + 1;
                Some(std::mem::replace(&mut self.start, end + 1)..end)
            }
        }

        pub struct Lines {
            splitter: Splitter,
            limit: usize,
            /// What is kept of a line that has passed the limit.
            outline: Option<Outline>,
        }

        pub enum Line<'a> {
            Whole(&'a [u8]),
            TooLong(Outline),
        }

        impl Lines {
            pub fn new(limit: usize) -> Lines {
                Lines { splitter: Splitter::default(), limit, outline: None }
            }

            /// Where new bytes are to be appended.
            pub fn buffer(&mut self) -> &mut Vec<u8> {
                &mut self.splitter.bytes
            }

            pub fn next(&mut self) -> Option<Line<'_>> {
                let Some(range) = self.splitter.next(b'\n') else {
                    if self.outline.is_some() || self.pending().len() > self.limit {
                        self.outline.get_or_insert_default().feed(&std::mem::take(&mut self.splitter).bytes);
                    }
                    return None;
                };
                Some(self.line(range))
            }

            /// What is left at the end of the stream.
            pub fn last(&mut self) -> Line<'_> {
                self.line(self.splitter.start..self.splitter.bytes.len())
            }

            pub fn pending(&self) -> &[u8] {
                &self.splitter.bytes[self.splitter.start..]
            }

            pub fn pending_characters(&self) -> usize {
                crate::util::words::decode(self.pending()).chars().count()
            }

            fn line(&mut self, range: Range<usize>) -> Line<'_> {
                let line = &self.splitter.bytes[range];
                if self.outline.is_none() && line.len() <= self.limit {
                    return Line::Whole(line);
                }
                let mut outline = self.outline.take().unwrap_or_default();
                outline.feed(line);
                Line::TooLong(outline)
            }
        }

        /// The top level of a JSON text, with `null` for whatever is nested or long:
        /// enough to find the id of a request that is too large or too deep to parse.
        #[derive(Default)]
        pub struct Outline {
            text: Vec<u8>,
            depth: usize,
            /// Where the open string starts in `text`, and how long it is.
            string: Option<(usize, usize)>,
            is_escaped: bool,
        }

        impl Outline {
            const MAX_STRING: usize = 4096;
            const MAX_TEXT: usize = 1 << 16;

            pub fn of(text: &[u8]) -> Outline {
                let mut outline = Outline::default();
                outline.feed(text);
                outline
            }

            pub fn text(&self) -> &[u8] {
                &self.text
            }

            fn feed(&mut self, bytes: &[u8]) {
                for &byte in bytes {
                    let is_kept = self.depth <= 1 && self.text.len() < Self::MAX_TEXT;
                    if let Some((start, length)) = &mut self.string {
                        *length += 1;
                        self.text.extend((is_kept && *length <= Self::MAX_STRING).then_some(byte));
                        if byte == b'"' && !self.is_escaped {
                            if is_kept && *length > Self::MAX_STRING {
                                self.text.splice(*start.., *b"null");
                            }
                            self.string = None;
                        }
                        self.is_escaped = byte == b'\\' && !self.is_escaped;
                        continue;
                    }
                    match byte {
                        b'"' => self.string = Some((self.text.len(), 0)),
                        b'{' | b'[' => self.depth += 1,
                        b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                        _ => {}
                    }
                    match self.depth {
                        _ if !is_kept || byte.is_ascii_whitespace() => {}
                        2 => self.text.extend(b"null"),
                        _ => self.text.push(byte),
                    }
                }
            }
        }

        /// Records that each end in NUL, the one byte that Bash's own values never hold.
        #[derive(Default)]
        pub struct Records {
            splitter: Splitter,
            /// The list being read: its length, and the records so far.
            list: Option<(usize, Vec<Vec<u8>>)>,
        }

        impl Records {
            pub fn of(bytes: Vec<u8>) -> Records {
                Records { splitter: Splitter { bytes, ..Splitter::default() }, list: None }
            }

            /// Takes all that the pipe holds. Returns false once it has no writer left.
            pub fn fill(&mut self, pipe: &File) -> bool {
                sys::read_some(pipe, &mut self.splitter.bytes, 1 << 16).ok() != Some(0)
            }

            pub fn next(&mut self) -> Option<Vec<u8>> {
                self.splitter.next(0).map(|range| self.splitter.bytes[range].to_vec())
            }

            /// A list is a count, and that many records.
            pub fn next_list(&mut self) -> Option<Vec<Vec<u8>>> {
                loop {
                    if let Some((_, records)) = self.list.take_if(|(count, records)| records.len() == *count) {
                        return Some(records);
                    }
                    let record = self.next()?;
                    match &mut self.list {
                        Some((_, records)) => records.push(record),
                        None => {
                            self.list = Some((crate::util::words::decode(&record).parse().unwrap_or(0), Vec::new()))
                        }
                    }
                }
            }
        }
    }

    pub mod json {
        //! Reads and writes JSON through serde_json, without losing or changing anything.

        use crate::sys;
        use crate::util::decimal::Decimal;
        use crate::util::words;
        use serde_json::{Deserializer, Value};
        use std::borrow::Cow;
        use std::hash::{DefaultHasher, Hash, Hasher};
        use std::{fmt, io};

        /// How many characters of a value a message quotes.
        pub const BRIEF: usize = 200;

        pub enum Error {
            Syntax(serde_json::Error),
            /// No document, or several.
            NotOne,
        }

        impl Error {
            pub fn is_too_deep(&self) -> bool {
                self.to_string().starts_with("recursion limit")
            }
        }

        impl fmt::Display for Error {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                match self {
                    Error::Syntax(error) => error.fmt(out),
                    Error::NotOne => out.write_str("expected exactly one JSON document"),
                }
            }
        }

        /// Whether serde_json was built to keep the order of keys and the digits of numbers.
        pub fn is_faithful() -> bool {
            const PROBE: &str = r#"{"b":1.10,"a":0}"#;
            parse(PROBE).is_ok_and(|value| text(&value) == PROBE)
        }

        pub fn parse(source: impl AsRef<[u8]>) -> Result<Value, Error> {
            let mut documents = parse_some(source.as_ref(), 2)?;
            documents.pop().filter(|_| documents.is_empty()).ok_or(Error::NotOne)
        }

        /// Parses up to `most` documents that follow each other.
        pub fn parse_some(source: &[u8], most: usize) -> Result<Vec<Value>, Error> {
            let source = words::decode(source);
            let source = source.strip_prefix('\u{feff}').unwrap_or(&source);
            let mut decoy = None;
            let source = match source.contains("\\u") || source.contains("$serde_json") {
                true => Cow::Owned(mend(source, &mut decoy)),
                false => Cow::Borrowed(source),
            };
            let documents = Deserializer::from_str(&source).into_iter().take(most);
            let mut documents = documents.collect::<Result<Vec<_>, _>>().map_err(Error::Syntax)?;
            if let Some(decoy) = decoy {
                documents.iter_mut().for_each(|document| remove(document, &decoy));
            }
            Ok(documents)
        }

        /// Parses the value that `source` starts with, and returns what follows it too.
        pub fn parse_start(source: &str) -> Result<(Value, &str), Error> {
            let mut documents = Deserializer::from_str(source).into_iter::<Value>();
            documents.next().ok_or(Error::NotOne)?.map_err(Error::Syntax)?;
            let (document, rest) = source.split_at(documents.byte_offset());
            Ok((parse(document)?, rest))
        }

        /// Works around two habits of serde_json. It refuses half a surrogate pair, which
        /// becomes U+FFFD here. And it takes an object whose first key is one of its private
        /// tokens for something else, so a `decoy` key goes before any such key.
        fn mend(source: &str, decoy: &mut Option<String>) -> String {
            let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
            let (mut mended, mut rest) = (String::with_capacity(source.len()), source);
            let mut opening = None;
            while let Some(at) = rest.bytes().position(|byte| byte == b'"' || byte == b'\\') {
                mended += &rest[..at];
                rest = &rest[at..];
                let (length, replacement) = match (unit(rest), rest.get(6..).and_then(unit)) {
                    (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => (12, None),
                    (Some(0xD800..0xE000), _) => (6, Some("\\ufffd")),
                    _ if rest.starts_with("\\\"") || rest.starts_with("\\\\") => (2, None),
                    _ => (1, None),
                };
                mended += replacement.unwrap_or(&rest[..length]);
                let is_quote = rest.starts_with('"');
                rest = &rest[length..];
                match opening {
                    _ if !is_quote => {}
                    None => opening = Some(mended.len() - 1),
                    Some(start) => {
                        opening = None;
                        if is_token(&mended[start..]) && rest.trim_start().starts_with(':') {
                            let key = decoy.get_or_insert_with(|| format!("{:x}", sys::random()));
                            mended.insert_str(start, &format!("\"{key}\":0,"));
                        }
                    }
                }
            }
            mended + rest
        }

        fn is_token(literal: &str) -> bool {
            (24..200).contains(&literal.len())
                && serde_json::from_str::<String>(literal).is_ok_and(|key| key.starts_with("$serde_json::"))
        }

        fn remove(value: &mut Value, key: &str) {
            match value {
                Value::Array(items) => items.iter_mut().for_each(|item| remove(item, key)),
                Value::Object(members) => {
                    members.shift_remove(key);
                    members.values_mut().for_each(|member| remove(member, key));
                }
                _ => {}
            }
        }

        /// Compact JSON with no raw control character, DEL included.
        pub fn text(value: &Value) -> String {
            let text = serde_json::to_string(value).unwrap_or_default();
            if text.contains('\x7f') { text.replace('\x7f', "\\u007f") } else { text }
        }

        /// A JSON-RPC reply around JSON that is already written, without copying it.
        pub fn envelope(id: &str, member: &str, mut body: String) -> String {
            body.insert_str(0, &format!(r#"{{"jsonrpc":"2.0","id":{id},"{member}":"#));
            body + "}"
        }

        /// The `error` member of a JSON-RPC reply.
        pub fn error(code: Value, message: &str, data: Option<Value>) -> String {
            let mut error = serde_json::json!({"code": code, "message": message});
            if let Some(data) = data {
                error["data"] = data;
            }
            text(&error)
        }

        /// How many bytes `text` spends on this byte of a string.
        pub fn escaped_length(byte: u8) -> usize {
            let is_short = (byte == b'"') | (byte == b'\\') | (byte.wrapping_sub(8) < 6) & (byte != 11);
            let is_control = (byte < 32) | (byte == 0x7f);
            usize::from(1 + u8::from(is_short) + 5 * u8::from(is_control & !is_short))
        }

        pub fn escaped_size(bytes: &[u8]) -> usize {
            // Sums of 32 fit in a byte, which lets the compiler do many at once.
            let size = |chunk: &[u8]| chunk.iter().fold(0_u8, |sum, byte| sum + escaped_length(*byte) as u8);
            let chunks = bytes.chunks_exact(32);
            usize::from(size(chunks.remainder())) + chunks.map(|chunk| usize::from(size(chunk))).sum::<usize>()
        }

        /// A string as it is, and anything else as JSON.
        pub fn plain(value: &Value) -> Cow<'_, str> {
            value.as_str().map_or_else(|| text(value).into(), Cow::Borrowed)
        }

        /// JSON cut short for a message, in time that does not grow with the value.
        pub fn brief(value: &Value) -> String {
            let mut start = io::Cursor::new([0; 4 * BRIEF + 8]);
            // Running out of room is the point.
            let _ = serde_json::to_writer(&mut start, value);
            let start = words::decode(&start.get_ref()[..start.position() as usize]);
            words::clip(&start, BRIEF).replace('\x7f', "\\u007f")
        }

        pub fn type_name(value: &Value) -> &'static str {
            match value {
                Value::Null => "null",
                Value::Bool(_) => "boolean",
                Value::Number(_) => "number",
                Value::String(_) => "string",
                Value::Array(_) => "array",
                Value::Object(_) => "object",
            }
        }

        /// An array's items, or a lone value as one item.
        pub fn as_list(value: &Value) -> &[Value] {
            value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
        }

        /// The value, unless it is null or false, which jq reads as absent.
        pub fn given(value: &Value) -> Option<&Value> {
            Some(value).filter(|value| !matches!(value, Value::Null | Value::Bool(false)))
        }

        pub fn is_whole(value: &Value) -> bool {
            value.is_i64() || Decimal::of(value).is_some_and(|number| number.is_whole())
        }

        /// Equality as JSON Schema has it: `1` is `1.0`, and the order of keys is nothing.
        pub fn equal(a: &Value, b: &Value) -> bool {
            match (a, b) {
                (Value::Number(_), Value::Number(_)) => match (a.as_i64(), b.as_i64()) {
                    (Some(a), Some(b)) => a == b,
                    _ => Decimal::of(a) == Decimal::of(b),
                },
                (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| equal(a, b)),
                (Value::Object(a), Value::Object(b)) => {
                    a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| equal(a, b)))
                }
                _ => a == b,
            }
        }

        /// A hash key that compares as `equal` does.
        pub struct ByValue<'a>(pub &'a Value);

        impl Eq for ByValue<'_> {}

        impl PartialEq for ByValue<'_> {
            fn eq(&self, other: &Self) -> bool {
                equal(self.0, other.0)
            }
        }

        impl Hash for ByValue<'_> {
            fn hash<H: Hasher>(&self, hasher: &mut H) {
                std::mem::discriminant(self.0).hash(hasher);
                match self.0 {
                    Value::Number(_) => Decimal::of(self.0).hash(hasher),
                    Value::Array(items) => {
                        items.len().hash(hasher);
                        items.iter().for_each(|item| ByValue(item).hash(hasher));
                    }
                    Value::Object(members) => {
                        let hashes = members.iter().map(|(key, member)| hash((key, ByValue(member))));
                        hashes.fold(0, u64::wrapping_add).hash(hasher);
                    }
                    other => other.hash(hasher),
                }
            }
        }

        pub fn hash(value: impl Hash) -> u64 {
            let mut hasher = DefaultHasher::new();
            value.hash(&mut hasher);
            hasher.finish()
        }
    }

    pub mod log {
        //! The log, and everything else that goes to stderr. Neither may ever stop the server.

        use crate::sys;
        use crate::util::outlet::Outlet;
        use std::cell::{OnceCell, RefCell};
        use std::fmt;
        use std::fs::File;
        use std::io::Write;
        use std::os::unix::fs::OpenOptionsExt;
        use std::path::PathBuf;
        use std::time::{Duration, Instant};

        thread_local! {
            /// The log files, and whether lines are mirrored to stderr.
            static TARGETS: OnceCell<(Vec<PathBuf>, bool)> = const { OnceCell::new() };
            static STDERR: RefCell<Option<Outlet>> = RefCell::new(sys::duplicate(2).ok().map(Outlet::new));
        }

        pub fn configure(files: &[PathBuf], mirrors_to_stderr: bool) {
            // A host may give us a socket for stderr, which cannot be opened by a path.
            let is_stderr = |path: &PathBuf| {
                ["/dev/stderr", "/dev/stdout", "/dev/fd/2"].iter().any(|name| path.as_os_str() == *name)
            };
            let (streams, files): (Vec<_>, _) = files.iter().cloned().partition(is_stderr);
            TARGETS.with(|targets| drop(targets.set((files, mirrors_to_stderr || !streams.is_empty()))));
        }

        pub fn info(message: fmt::Arguments) {
            write("INFO", message);
        }

        pub fn warn(message: fmt::Arguments) {
            write("WARN", message);
        }

        pub fn error(message: fmt::Arguments) {
            write("ERROR", message);
        }

        pub fn write(level: &str, message: fmt::Arguments) {
            TARGETS.with(|targets| {
                let Some((files, mirror)) = targets.get().filter(|(files, mirror)| *mirror || !files.is_empty()) else {
                    return;
                };
                // A client's text must not be able to forge a line.
                let message = message.to_string().replace('\n', "\\n").replace('\r', "\\r").replace('\0', "\\0");
                let line = format!("[{}] [{level}] {message}\n", sys::timestamp());
                for path in files {
                    let file = File::options()
                        .append(true)
                        .create(true)
                        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
                        .open(path);
                    if file.and_then(|mut file| file.write_all(line.as_bytes())).is_err() {
                        raw(format!("mcp: cannot write log file {}\n", path.display()));
                    }
                }
                if *mirror {
                    raw(line);
                }
            });
        }

        /// Tells the server's author or operator something, whatever the log settings.
        pub fn tell(message: &str) {
            raw(format!("mcpserver_core: {message}\n"));
        }

        /// While nobody reads stderr, text is dropped rather than piled up.
        pub fn raw(text: String) {
            with_stderr(|stderr| {
                if !stderr.is_congested() {
                    stderr.send(text);
                }
            });
        }

        pub fn is_flushed() -> bool {
            STDERR.with_borrow(|stderr| stderr.as_ref().is_none_or(Outlet::is_flushed))
        }

        pub fn with_stderr(action: impl FnOnce(&mut Outlet)) {
            STDERR.with_borrow_mut(|stderr| stderr.as_mut().map(action));
        }

        /// Writes what is left for stderr, for as long as its reader keeps taking some.
        pub fn flush() {
            with_stderr(|stderr| {
                while !stderr.is_flushed() {
                    let mut poll = sys::Poll::new();
                    poll.until(Some(Instant::now() + Duration::from_millis(200)));
                    stderr.watch(&mut poll);
                    poll.sleep();
                    if !stderr.resume(&poll) {
                        stderr.abandon();
                    }
                }
            });
        }
    }

    pub mod outlet {
        //! Writes to a stream whose reader may stall, without ever waiting long for it.

        use crate::sys;
        use crate::sys::Poll;
        use std::collections::VecDeque;
        use std::fs::File;
        use std::io::ErrorKind;

        const CONGESTED: usize = 1 << 20;

        pub struct Outlet {
            file: File,
            backlog: VecDeque<String>,
            /// How much of the first text is written, and how much of them all is not.
            written: usize,
            unwritten: usize,
            is_broken: bool,
        }

        impl Outlet {
            pub fn new(file: File) -> Outlet {
                Outlet { file, backlog: VecDeque::new(), written: 0, unwritten: 0, is_broken: false }
            }

            pub fn send(&mut self, text: String) {
                if self.is_broken || text.is_empty() {
                    return;
                }
                self.unwritten += text.len();
                self.backlog.push_back(text);
                if self.backlog.len() == 1 {
                    self.write();
                }
            }

            pub fn watch(&self, poll: &mut Poll) {
                if !self.is_flushed() {
                    poll.write(&self.file);
                }
            }

            /// Returns whether the reader was ready for more.
            pub fn resume(&mut self, poll: &Poll) -> bool {
                let is_ready = poll.can_write(&self.file);
                if is_ready {
                    self.write();
                }
                is_ready
            }

            /// Drops what is unwritten, and all that is sent later.
            pub fn abandon(&mut self) {
                (self.backlog, self.unwritten, self.is_broken) = (VecDeque::new(), 0, true);
            }

            pub fn is_flushed(&self) -> bool {
                self.backlog.is_empty()
            }

            pub fn is_congested(&self) -> bool {
                self.unwritten > CONGESTED
            }

            pub fn is_broken(&self) -> bool {
                self.is_broken
            }

            fn write(&mut self) {
                while let Some(text) = self.backlog.front() {
                    let count = match sys::write_briefly(&self.file, &text.as_bytes()[self.written..]) {
                        Ok(count) => count,
                        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => 0,
                        Err(_) => return self.abandon(),
                    };
                    (self.written, self.unwritten) = (self.written + count, self.unwritten - count);
                    if self.written < text.len() {
                        return;
                    }
                    self.written = 0;
                    self.backlog.pop_front();
                }
            }
        }
    }

    pub mod watched {
        //! Notices that a file has changed, for the price of a `stat`, and keeps JSON files parsed.

        use crate::util::{json, log, words};
        use serde_json::Value;
        use std::os::unix::fs::MetadataExt;
        use std::path::{Path, PathBuf};
        use std::time::{Duration, SystemTime, UNIX_EPOCH};
        use std::{fs, io};

        pub struct Watched {
            path: PathBuf,
            /// None before the first look, and an inner None for no file.
            stamp: Option<Option<[i64; 5]>>,
            /// A hash of the content, kept while the stamp is too fresh to be trusted alone.
            content: Option<u64>,
        }

        impl Watched {
            pub fn new(path: PathBuf) -> Watched {
                Watched { path, stamp: None, content: None }
            }

            /// True at the first look too.
            pub fn has_changed(&mut self) -> bool {
                let now = SystemTime::now();
                let file = fs::metadata(&self.path).ok().filter(fs::Metadata::is_file);
                let stamp = file
                    .as_ref()
                    .map(|file| [file.ino() as i64, file.size() as i64, file.mtime(), file.ctime(), file.ctime_nsec()]);
                // A second write within one tick of the file system's clock leaves the same stamp.
                let is_fresh = file.is_some_and(|file| {
                    let tick = Duration::from_millis(if file.ctime_nsec() == 0 { 2100 } else { 30 });
                    now < UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32) + tick
                });
                let before = self.content.filter(|_| stamp.is_some());
                let content = (is_fresh || before.is_some()).then(|| json::hash(fs::read(&self.path).ok()));
                self.content = content.filter(|_| is_fresh);
                self.stamp.replace(stamp) != Some(stamp) || before.is_some() && before != content
            }
        }

        pub struct Unreadable {
            /// The line for the log.
            pub summary: String,
            /// The cause and the fix, for the author.
            detail: String,
        }

        /// The one JSON object in a regular file.
        pub fn read_object(path: &Path) -> Result<Value, Unreadable> {
            let unreadable = |summary, detail| Unreadable { summary: format!("{summary}: {}", path.display()), detail };
            let regular = fs::metadata(path)
                .and_then(|file| if file.is_file() { Ok(()) } else { Err(io::Error::other("not a regular file")) });
            regular.map_err(|error| {
                let place = std::path::absolute(path).unwrap_or_default();
                unreadable(
                    "File not found",
                    format!("cannot be read at {}: {}", place.display(), words::reason(&error)),
                )
            })?;
            let detail = match fs::read(path).map(json::parse) {
                Ok(Ok(value)) if value.is_object() => return Ok(value),
                Ok(Ok(value)) => {
                    format!("holds a JSON {}; it must hold an object", json::type_name(&value))
                }
                Ok(Err(error)) => format!("is not JSON: {error}"),
                Err(error) => format!("cannot be read: {}", words::reason(&error)),
            };
            Err(unreadable("Not exactly one parseable JSON object", detail))
        }

        pub struct JsonFile {
            file: Watched,
            /// None before the first `refresh`.
            content: Option<Result<Value, Unreadable>>,
        }

        impl JsonFile {
            pub fn new(path: PathBuf) -> JsonFile {
                JsonFile { file: Watched::new(path), content: None }
            }

            /// Returns whether it had to be read again.
            pub fn refresh(&mut self) -> bool {
                let has_changed = self.file.has_changed();
                if has_changed {
                    self.content = Some(read_object(&self.file.path));
                }
                has_changed
            }

            pub fn name(&self) -> String {
                self.file.path.display().to_string()
            }

            pub fn content(&self) -> Option<&Value> {
                self.content.as_ref()?.as_ref().ok()
            }

            /// Like `content`, for a request that fails without it, so the cause is logged.
            pub fn use_content(&self) -> Option<&Value> {
                self.content
                    .as_ref()?
                    .as_ref()
                    .map_err(|unreadable| log::error(format_args!("{}", unreadable.summary)))
                    .ok()
            }

            pub fn breakage(&self) -> Option<String> {
                Some(format!("{} {}", self.name(), self.content.as_ref()?.as_ref().err()?.detail))
            }
        }
    }

    pub mod words {
        //! Small helpers for text that people and models read.

        use std::borrow::Cow;

        /// Bytes as text, with U+FFFD for whatever is not UTF-8.
        pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
            // The strict check is several times faster, and nearly always passes.
            str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
        }

        pub fn start(text: &str, characters: usize) -> &str {
            text.char_indices().nth(characters).map_or(text, |(end, _)| &text[..end])
        }

        pub fn clip(text: &str, characters: usize) -> Cow<'_, str> {
            let kept = start(text, characters);
            if kept.len() < text.len() { format!("{kept}...").into() } else { text.into() }
        }

        /// Joins with commas, and counts what would make the list too long to read.
        pub fn listing(items: impl ExactSizeIterator<Item = impl AsRef<str>>) -> String {
            let (mut text, count) = (String::new(), items.len());
            for (index, item) in items.enumerate() {
                if text.len() > 1500 {
                    return format!("{text}, and {} more", count - index);
                }
                text += if index == 0 { "" } else { ", " };
                text += &clip(item.as_ref(), 1500);
            }
            text
        }

        /// The candidate that `word` is most likely a slip for, if any is close.
        pub fn nearest<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
            let letters = |text: &str| -> Vec<_> { start(text, 200).to_lowercase().chars().collect() };
            let word = letters(word);
            let scored = candidates.map(|candidate| (edits(&word, &letters(candidate)), candidate));
            let (distance, best) = scored.min_by_key(|(distance, _)| *distance)?;
            (distance <= if word.len() < 7 { 1 } else { 2 }).then_some(best)
        }

        /// How many letters must be added, dropped, changed or swapped to turn `a` into `b`.
        fn edits(a: &[char], b: &[char]) -> usize {
            let mut rows = vec![(0..=b.len()).collect::<Vec<_>>()];
            for i in 0..a.len() {
                let mut row = vec![i + 1];
                for j in 0..b.len() {
                    let mut best = (rows[i][j] + usize::from(a[i] != b[j])).min(rows[i][j + 1] + 1).min(row[j] + 1);
                    if i > 0 && j > 0 && a[i] == b[j - 1] && a[i - 1] == b[j] {
                        best = best.min(rows[i - 1][j - 1] + 1);
                    }
                    row.push(best);
                }
                rows.push(row);
            }
            rows[a.len()][b.len()]
        }

        /// An I/O error as a person would say it, without its number.
        pub fn reason(error: &std::io::Error) -> String {
            error.to_string().split(" (os error").next().unwrap_or_default().to_owned()
        }
    }
}

#[allow(unsafe_code)]
mod sys {
    //! Safe wrappers for the system calls that `std` lacks. All `unsafe` is here,
    //! and so is every difference between Linux and macOS.

    use libc::c_int;
    use std::ffi::CString;
    use std::fs::File;
    use std::hash::{BuildHasher, RandomState};
    use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;
    use std::sync::atomic::{AtomicI32, Ordering};
    use std::time::Instant;
    use std::{io, mem, ptr};

    pub use platform::{Birth, grow_pipe, pipes_have_paths, processes};

    pub type Pid = libc::pid_t;

    /// The signals that stop a server, with the names that Bash knows them by.
    pub const STOP_SIGNALS: [(c_int, &str); 4] =
        [(libc::SIGINT, "INT"), (libc::SIGTERM, "TERM"), (libc::SIGHUP, "HUP"), (libc::SIGPIPE, "PIPE")];

    /// What one sleep waits for and, afterwards, what is ready.
    ///
    /// This is select(2), because on macOS poll(2) misses the closing of a FIFO, and refuses some devices.
    pub struct Poll {
        readers: libc::fd_set,
        writers: libc::fd_set,
        end: RawFd,
        deadline: Option<Instant>,
    }

    impl Poll {
        pub fn new() -> Poll {
            // SAFETY: an fd_set is an array of integers, and all zeros is the empty set.
            let empty = unsafe { mem::zeroed() };
            Poll { readers: empty, writers: empty, end: 0, deadline: None }
        }

        /// On a pipe's writing end, this waits for the last reader to go.
        pub fn read(&mut self, file: &File) {
            self.end = self.end.max(insert(&mut self.readers, file) + 1);
        }

        pub fn write(&mut self, file: &File) {
            self.end = self.end.max(insert(&mut self.writers, file) + 1);
        }

        pub fn until(&mut self, deadline: Option<Instant>) {
            self.deadline = self.deadline.into_iter().chain(deadline).min();
        }

        /// After a signal nothing is ready, so callers check their deadlines either way.
        pub fn sleep(&mut self) {
            let mut timeout = self.deadline.map(|deadline| {
                // Round up, or the last microsecond is a busy loop. macOS refuses very long waits.
                let micros = deadline.saturating_duration_since(Instant::now()).as_nanos().div_ceil(1000);
                timeval(micros.min(86_400_000_000) as u64)
            });
            let timeout = timeout.as_mut().map_or(ptr::null_mut(), ptr::from_mut);
            // SAFETY: the sets and the timeout are exclusively borrowed, and `insert`
            // has kept `end` within the sets.
            if unsafe { libc::select(self.end, &mut self.readers, &mut self.writers, ptr::null_mut(), timeout) } < 0 {
                *self = Poll::new();
            }
        }

        pub fn can_read(&self, file: &File) -> bool {
            // SAFETY: the descriptor is below `end`, so within the set.
            file.as_raw_fd() < self.end && unsafe { libc::FD_ISSET(file.as_raw_fd(), &self.readers) }
        }

        pub fn can_write(&self, file: &File) -> bool {
            // SAFETY: as above.
            file.as_raw_fd() < self.end && unsafe { libc::FD_ISSET(file.as_raw_fd(), &self.writers) }
        }
    }

    fn insert(set: &mut libc::fd_set, file: &File) -> RawFd {
        let fd = file.as_raw_fd();
        assert!((fd as usize) < libc::FD_SETSIZE, "`detach` limits descriptors to what select takes");
        // SAFETY: the descriptor is within the set.
        unsafe { libc::FD_SET(fd, set) };
        fd
    }

    fn timeval(micros: u64) -> libc::timeval {
        libc::timeval { tv_sec: (micros / 1_000_000) as _, tv_usec: (micros % 1_000_000) as _ }
    }

    fn checked(result: c_int) -> io::Result<c_int> {
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
    }

    /// Moves to a session of our own, beyond the reach of signals to the server's
    /// group, and prepares for `Poll` and `write_briefly`.
    pub fn detach() {
        // SAFETY: takes no arguments. It fails only if we lead a group, which serves as well.
        unsafe { libc::setsid() };
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the pointer is to a live rlimit.
        unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
        limit.rlim_cur = limit.rlim_max.min(libc::FD_SETSIZE as _);
        // SAFETY: as above.
        unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) };
        // SAFETY: takes a number.
        let inherited = unsafe { libc::umask(0) };
        // SAFETY: takes a number. The author's mask must not lock us out of our own files.
        unsafe { libc::umask(inherited & 0o077) };
        extern "C" fn interrupt(_: c_int) {}
        handle(libc::SIGALRM, interrupt as *const () as _);
        handle(libc::SIGXFSZ, libc::SIG_IGN);
    }

    /// A copy of a descriptor that the shell passed to us.
    pub fn duplicate(fd: RawFd) -> io::Result<File> {
        // SAFETY: takes numbers, and fails on a descriptor that is not open.
        let copy = checked(unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(unsafe { File::from_raw_fd(copy) })
    }

    /// Points stdout at stderr, so that a log file named /dev/stdout does no harm.
    pub fn give_up_stdout() {
        // SAFETY: takes numbers. Descriptor 1 stays open, so `std` still has its stdout.
        unsafe { libc::dup2(2, 1) };
    }

    /// Writes what the reader takes within a moment. A timer ends the wait, since the
    /// descriptor is shared with the client and its flags are not ours to change.
    pub fn write_briefly(mut file: &File, bytes: &[u8]) -> io::Result<usize> {
        let set_timer = |micros| {
            let timer = libc::itimerval { it_interval: timeval(micros), it_value: timeval(micros) };
            // SAFETY: the pointer is to a live itimerval, and null declines the old one.
            unsafe { libc::setitimer(libc::ITIMER_REAL, &timer, ptr::null_mut()) };
        };
        set_timer(10_000);
        let written = io::Write::write(&mut file, bytes);
        set_timer(0);
        written
    }

    static SIGNAL_PIPE: AtomicI32 = AtomicI32::new(-1);

    /// Returns a pipe that receives the number of each INT, TERM or HUP sent to us.
    pub fn catch_signals() -> io::Result<File> {
        extern "C" fn forward(signal: c_int) {
            // SAFETY: write(2) is safe in a handler, and the byte outlives the call.
            unsafe { libc::write(SIGNAL_PIPE.load(Ordering::Relaxed), [signal as u8].as_ptr().cast(), 1) };
        }
        let (reader, writer) = pipe()?;
        set_nonblocking(&writer)?;
        SIGNAL_PIPE.store(writer.into_raw_fd(), Ordering::Relaxed);
        STOP_SIGNALS[..3].iter().for_each(|(signal, _)| handle(*signal, forward as *const () as _));
        Ok(reader)
    }

    pub fn ignore_signals() {
        STOP_SIGNALS.iter().for_each(|(signal, _)| handle(*signal, libc::SIG_IGN));
    }

    /// Without SA_RESTART, so that the signal ends a blocked call.
    fn handle(signal: c_int, handler: libc::sighandler_t) {
        // SAFETY: a sigaction of zeros has no flags and an empty mask.
        let mut action: libc::sigaction = unsafe { mem::zeroed() };
        action.sa_sigaction = handler;
        // SAFETY: the action is live, and each of our handlers is safe to run at any moment.
        unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
        // SAFETY: the action's mask is a live set.
        unsafe { libc::sigaddset(&mut action.sa_mask, signal) };
        // SAFETY: as above. The host may have started us with the signal blocked.
        unsafe { libc::sigprocmask(libc::SIG_UNBLOCK, &action.sa_mask, ptr::null_mut()) };
    }

    /// Starts a thread, if it can, that leaves every signal to the main one.
    pub fn spawn_without_signals(work: impl FnOnce() + Send + 'static) {
        // SAFETY: a signal set is plain integers.
        let [mut all, mut before]: [libc::sigset_t; 2] = unsafe { mem::zeroed() };
        // SAFETY: the set is live.
        unsafe { libc::sigfillset(&mut all) };
        // SAFETY: both sets are live. A new thread inherits the mask.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before) };
        let _ = std::thread::Builder::new().stack_size(64 << 10).spawn(work);
        // SAFETY: the set is live.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
    }

    /// The reading end, then the writing end.
    pub fn pipe() -> io::Result<(File, File)> {
        let (reader, writer) = io::pipe()?;
        Ok((OwnedFd::from(reader).into(), OwnedFd::from(writer).into()))
    }

    pub fn make_fifo(path: &Path) -> io::Result<()> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: the path ends in NUL and outlives the call.
        checked(unsafe { libc::mkfifo(path.as_ptr(), 0o600) }).map(drop)
    }

    pub fn set_nonblocking(file: &File) -> io::Result<()> {
        // SAFETY: takes numbers.
        checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) }).map(drop)
    }

    /// How many bytes wait in a pipe.
    pub fn unread(reader: &File) -> usize {
        let mut count: c_int = 0;
        // SAFETY: FIONREAD writes one int through the pointer.
        unsafe { libc::ioctl(reader.as_raw_fd(), libc::FIONREAD, &mut count) };
        count as usize
    }

    /// Appends what one read(2) gives, up to `most` bytes, without first zeroing the room.
    pub fn read_some(file: &File, buffer: &mut Vec<u8>, most: usize) -> io::Result<usize> {
        buffer.reserve(most);
        // SAFETY: the spare capacity is exclusively borrowed and holds `most` bytes.
        let count = unsafe { libc::read(file.as_raw_fd(), buffer.spare_capacity_mut().as_mut_ptr().cast(), most) };
        let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
        // SAFETY: read(2) has filled that many more bytes.
        unsafe { buffer.set_len(buffer.len() + count) };
        Ok(count)
    }

    /// Where `byte` first occurs, at libc's speed.
    pub fn find(byte: u8, bytes: &[u8]) -> Option<usize> {
        // SAFETY: the pointer and length come from one slice.
        let found = unsafe { libc::memchr(bytes.as_ptr().cast(), byte.into(), bytes.len()) };
        (!found.is_null()).then(|| found.addr() - bytes.as_ptr().addr())
    }

    /// Only `group::Group` may call this: it knows which groups are ours to signal.
    /// Returns whether the group exists. EPERM says that it does, and macOS says it of zombies.
    pub fn signal_group(group: Pid, signal: c_int) -> bool {
        assert!(group > 1, "0 and 1 would mean our own group and every process");
        // SAFETY: takes numbers.
        !checked(unsafe { libc::kill(-group, signal) }).is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
    }

    /// Pid 0 is this process.
    pub fn group_of(pid: Pid) -> Option<Pid> {
        // SAFETY: takes a number.
        checked(unsafe { libc::getpgid(pid) }).ok()
    }

    /// Pid 0 is this process.
    pub fn session_of(pid: Pid) -> Option<Pid> {
        // SAFETY: takes a number.
        checked(unsafe { libc::getsid(pid) }).ok()
    }

    pub fn user() -> u32 {
        // SAFETY: takes no arguments.
        unsafe { libc::geteuid() }
    }

    pub fn random() -> u64 {
        RandomState::new().hash_one(())
    }

    /// The local time, as `YYYY-MM-DD HH:MM:SS`.
    pub fn timestamp() -> String {
        // SAFETY: a tm is integers and a pointer that may be null.
        let mut at: libc::tm = unsafe { mem::zeroed() };
        // SAFETY: with a null pointer, time(2) only returns the time.
        let now = unsafe { libc::time(ptr::null_mut()) };
        // SAFETY: both pointers are to live values.
        unsafe { libc::localtime_r(&now, &mut at) };
        let (year, month) = (at.tm_year + 1900, at.tm_mon + 1);
        format!("{year}-{month:02}-{:02} {:02}:{:02}:{:02}", at.tm_mday, at.tm_hour, at.tm_min, at.tm_sec)
    }

    pub struct Process {
        pub pid: Pid,
        pub parent: Pid,
        pub group: Pid,
        pub is_zombie: bool,
    }

    #[cfg(target_os = "linux")]
    mod platform {
        use super::{Pid, Process, session_of};
        use std::fs::{self, File};
        use std::os::fd::AsRawFd;
        use std::os::unix::fs::FileExt;

        /// Whether the shell can open our pipes as /proc/PID/fd/N, which needs no disk.
        pub fn pipes_have_paths() -> bool {
            // SAFETY: this request takes no further argument.
            let visible = unsafe { libc::prctl(libc::PR_GET_DUMPABLE) } == 1;
            // A /proc from another pid namespace would name some other process.
            visible && fs::read_link("/proc/self").is_ok_and(|pid| pid.as_os_str() == &*std::process::id().to_string())
        }

        /// Lets a tool with much to say write more between our reads. Failure only costs time.
        pub fn grow_pipe(pipe: &File) {
            // SAFETY: takes numbers.
            unsafe { libc::fcntl(pipe.as_raw_fd(), libc::F_SETPIPE_SZ, 1 << 20) };
        }

        pub fn processes(session: Pid) -> Vec<Process> {
            let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
            let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
            let describe = |pid| {
                let status = Birth::of(pid)?.status()?;
                let mut fields = status.split(' ');
                let (state, parent, group) = (fields.next()?, fields.next()?, fields.next()?);
                // A process whose first thread has ended also shows as Z.
                let is_zombie = state == "Z" && fields.nth(14)? == "1";
                Some(Process { pid, parent: parent.parse().ok()?, group: group.parse().ok()?, is_zombie })
            };
            pids.filter(|pid| session_of(*pid) == Some(session)).filter_map(describe).collect()
        }

        /// A handle on one process that no later owner of its pid can answer for.
        pub struct Birth(File);

        impl Birth {
            pub fn of(pid: Pid) -> Option<Birth> {
                File::open(format!("/proc/{pid}/stat")).ok().map(Birth)
            }

            /// Whether this forked Bash has surely had no child and has no EXIT trap.
            ///
            /// Any reaped child would have had page faults. An EXIT trap makes Bash catch the
            /// fatal signals. A kernel that leaves these fields at 0 proves nothing.
            pub fn can_only_exit(&self) -> bool {
                const FORKED_WITHOUT_EXEC: u64 = 0x40;
                let bit = |signal: libc::c_int| 1 << (signal - 1);
                let status = self.status().unwrap_or_default();
                let field = |number: usize| status.split(' ').nth(number - 3)?.parse::<u64>().ok();
                let (flags, faults, childrens_faults, caught) = (field(9), field(10), field(11), field(34));
                flags.is_some_and(|flags| flags & FORKED_WITHOUT_EXEC != 0)
                    && faults > Some(0)
                    && childrens_faults == Some(0)
                    && caught.is_some_and(|caught| caught & !bit(libc::SIGINT) == bit(libc::SIGCHLD))
            }

            /// The fields of proc_pid_stat(5) from `state` on.
            fn status(&self) -> Option<String> {
                let mut line = [0; 512];
                let length = self.0.read_at(&mut line, 0).ok()?;
                Some(String::from_utf8_lossy(&line[..length]).rsplit_once(") ")?.1.to_owned())
            }
        }
    }

    #[cfg(target_os = "macos")]
    mod platform {
        use super::{Pid, Process, session_of};

        pub fn pipes_have_paths() -> bool {
            false
        }

        pub fn grow_pipe(_: &std::fs::File) {}

        /// Also the zombies of other sessions: here, nothing tells a zombie's session.
        pub fn processes(session: Pid) -> Vec<Process> {
            // SAFETY: with no buffer, the call only counts.
            let count = unsafe { libc::proc_listallpids(std::ptr::null_mut(), 0) };
            let mut pids: Vec<Pid> = vec![0; count.max(0) as usize + 64];
            // SAFETY: the size, in bytes, is the buffer's own.
            unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as _) };
            let describe = |pid| {
                // SAFETY: the structure is all integers.
                let mut info: libc::proc_bsdshortinfo = unsafe { std::mem::zeroed() };
                // Unlike the long form, this one describes other users' processes, such as `sudo`.
                let (form, with_zombies, size) = (libc::PROC_PIDT_SHORTBSDINFO, 1, size_of_val(&info) as _);
                // SAFETY: the pointer and the size are those of `info`.
                let filled = unsafe { libc::proc_pidinfo(pid, form, with_zombies, (&raw mut info).cast(), size) };
                let (parent, group) = (info.pbsi_ppid as _, info.pbsi_pgid as _);
                (filled == size).then_some(Process { pid, parent, group, is_zombie: info.pbsi_status == libc::SZOMB })
            };
            let may_belong = |pid: &Pid| *pid > 0 && session_of(*pid).is_none_or(|id| id == session);
            pids.into_iter().filter(may_belong).filter_map(describe).collect()
        }

        /// Nothing here can show that a process has had no children.
        pub struct Birth;

        impl Birth {
            pub fn of(_: Pid) -> Option<Birth> {
                Some(Birth)
            }

            pub fn can_only_exit(&self) -> bool {
                false
            }
        }
    }
}

use crate::util::{json, log};
use std::process::ExitCode;

/// The shim carries the same stamp, and each refuses any other.
const VERSION: &str = "0.1.0";

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    let texts: Vec<_> = words.iter().map(|word| word.to_str().unwrap_or_default()).collect();
    let done = match texts[..] {
        ["--version"] => return modes::print(&format!("mcpserver_core {VERSION}\n")),
        _ if !json::is_faithful() => Err("rebuild this helper with the serde_json features \
            preserve_order and arbitrary_precision"
            .to_owned()),
        ["engine" | "ask" | "sweep" | "expire", stamp, ..] if stamp != VERSION => {
            Err(format!("this helper is version {VERSION}, but the shim is version {stamp}"))
        }
        ["engine", _, client, _] => modes::engine(client, words[3].as_ref()),
        ["ask", _] => return modes::ask(),
        ["sweep", _, _] => return modes::sweep(words[2].as_ref()),
        ["expire", _, pid] => return modes::expire(pid),
        _ => Err("this is the helper that mcpserver_core.sh starts. \
            Source that file in a Bash script, and run the script."
            .to_owned()),
    };
    if let Err(message) = &done {
        log::tell(message);
    }
    log::flush();
    ExitCode::from(if done.is_ok() { 0 } else { 2 })
}
