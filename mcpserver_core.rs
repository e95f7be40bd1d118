// @generated from src/ by scripts/generate.sh. Edit those files, not this one.

//! mcpserver_core: the helper behind `mcpserver_core.sh`, which serves Bash functions
//! as Model Context Protocol tools. MIT licence; copyright the mcpserver_core authors.
//!
//! The shell forks itself and runs functions. This program decides everything else.
//!
//! Its parts, in order. Each folder uses only those after it.
//!
//! ```text
//! cli               What a script asks for other than serving: the command line, and the functions for tests.
//!   commands        The commands of a script's command line.
//!   flags           A tool's parameters as command-line flags, typed by its schema.
//!   functions       `process_request`, `validate_tool_arguments` and the `handle_*` functions. Each returns its status.
//!   hosts           `config HOST`: what a host needs in order to start this server.
//!   self_test       `self-test`: tries a built-in server on this machine, and prints a report that names nobody.
//!     client        The client of `self-test`: starts its server as a host would, and waits for nothing for long.
//!   terminal        Runs one invocation for a person: its progress goes to stderr, and its questions to the terminal.
//! mcp               The Model Context Protocol: JSON-RPC, the revisions, and a file for each family of methods.
//!   asking          Puts a call's question to the client, and takes only its true answer.
//!   client          What a client has said of itself: once in `initialize`, or from 2026-07-28 in each request.
//!   inbox           The messages that wait for their turn.
//!   jsonrpc         JSON-RPC: messages parsed once, at the edge, and replies written.
//!   lifecycle       `initialize` and `server/discover`: what a server says of itself.
//!   methods         The methods that we answer, and what each needs before it can be.
//!   pending         A request that waits for its invocation, and what the client hears of that meanwhile.
//!   prompts         `prompts/list`, `prompts/get`, and `completion/complete`, which serves templates too.
//!   resources       `resources/list`, `resources/templates/list` and `resources/read`.
//!   revision        All that differs between the revisions of MCP.
//!   server          Takes messages in order, and turns the events of their invocations into replies.
//!   slot            The right to answer one request. Answering uses it up.
//!   stdio           The stdio transport: a line for each message, until the input ends or the client has gone.
//!   subscriptions   Tells clients of both eras that the list of tools, or a resource, has changed.
//!   task_methods    `tasks/*`, in the form of 2025-11-25 and in that of the extension to 2026-07-28.
//!   tasks           A `--background` call outlives its request as a task.
//!   tools           `tools/list` and `tools/call`.
//!   trace           `MCP_TRACE_FILE`: every message both ways, as a line of JSON.
//! dispatch          Takes invocations in turn, and tells what becomes of them as events.
//!   engine          The one place that sleeps: until a stream, a job, a signal or a deadline needs something.
//!   invocation      One use of a handler: its turn, its validation, its job and its answer.
//!   progress        Turns a call's `mcp_progress` reports into steps that rise and do not flood.
//!   queue           Holds messages until their turn, or until a deadline lets them go out of turn.
//!   schedule        Which invocation may start next.
//! catalog           What the server offers, however it was declared, kept up to date.
//!   call            A call of a tool, from its name to a job that may run.
//!   completion      Suggests values for a parameter of a prompt or a template.
//!   config          The server's description, as it can be sent: without what a client would refuse, or we would not serve.
//!   declare         Reads what a script declares inline: tools, resources, prompts and its own description.
//!   form            `mcp_confirm`, `mcp_ask` and `mcp_request`: from their words to a question, and from its reply to variables.
//!   function        A call of the function behind a resource, a prompt or a completion. It runs as a read-only tool does.
//!   lint            Finds what is wrong with a server before a client does. Each finding has its place and fix.
//!   parameter       The parameter syntax, `name[:type][?|=default] [{keywords}] description`, and the types that guard a shell.
//!   prompt          `mcp_prompt`: a function that prints a message, with parameters as a tool has them.
//!   providers       A folder of executables that list and run their own tools.
//!   resource        `mcp_resource`: a URI or a template, served by a function, a file or a folder.
//!   result          From what a tool printed, and how it ended, to its result.
//!   settings        The `MCP_*` variables of the script, checked.
//!   shape           What the protocol demands of an entry, a config and a result, as strictly as any official client does.
//!   task_tools      The two tools by which a client with no tasks follows a `--background` call.
//!   tool            One tool: its entry as clients see it, its compiled schemas, and what runs it.
//! exec              Runs jobs in forks of the script's shell, and contains what they start.
//!   attach          `mcp_attach`: a file becomes a content block, kept in the call's directory until the call ends.
//!   call_dir        A job's private directory, which lasts exactly as long as its processes may.
//!   capture         Keeps a job's output in bounded memory: all of it or, past a limit, its head and tail.
//!   channel         The pipes on which a lane's calls send notices and make requests.
//!   group           The process groups that we may signal, and no others.
//!   job             The life of one command, from waiting for a worker to leaving no trace.
//!   lane            One lane: a subshell that keeps a worker forked ahead, and reports on it.
//!   lanes           Keeps as many lanes as the jobs need, and no more than our descriptors allow.
//!   nesting         How a call learns of the helpers that its tool starts: each places a marker in its directory.
//!   pipe            A pipe between us and a process of the shell, which opens its end by a path.
//!   question        Carries a question from a process of a call to the running helper, and the reply back.
//!   requests        Answers the shim's small functions, in the running helper or in one started for the purpose.
//!   rows            `mcp_rows`: tab-separated lines as a JSON array of objects.
//!   runner          Runs jobs: gives each a worker, and carries what the lanes report to the job it concerns.
//!   sandbox         `mcp_sandbox`: becomes a program that can reach only the paths that it was given.
//!   server_shell    The conversation with the server's shell.
//! shell             All that Rust knows of Bash: the messages, the quoting, and the Bash that a running helper needs.
//!   answer          How we answer a script's functions.
//!   job             What a worker is told: its streams, its variables and its command.
//!   notice          What the processes of a call tell us without waiting.
//!   order           What we tell the server's shell, and what it and its lanes report.
//!   record          The one format in which the shell writes to us.
//!   request         What a script's functions ask of us.
//!   script          What the shell says of itself when it starts a helper: settings, functions, declarations.
//!   syntax          Bash's own syntax. No outside text reaches its parser except through `quote`.
//!   variables       Turns JSON values into assignments to shell variables, and refuses unsafe targets.
//! schema            JSON Schema, draft 2020-12 and draft-07: a schema is a graph of rules.
//!   background      Moves a long validation to a thread, so that signals and cancellations still act.
//!   budget          Bounds the work of one validation.
//!   compile         Compiles a schema into its rules.
//!   defects         Ranks what is wrong with a value, and words it for a model that will try again.
//!   loosen          Reads a refused value as a model most likely meant it: `null` as absent, and `"7"` as 7.
//!   pattern         Matches a regular expression in time linear in the text.
//!     syntax        Parses ECMA-262 regular expressions, with Unicode semantics and jq's habits.
//!     unicode       The character classes that a pattern can name.
//!   portable        Finds what we can enforce but Ajv cannot compile. A TypeScript client compiles each `outputSchema` with it.
//!   validate        Checks a value against a compiled schema, in bounded time and stack.
//! util              Plumbing that knows nothing of MCP or Bash.
//!   confine         Resolves a path as the system would, and keeps it inside a folder.
//!   decimal         A JSON number, exactly, whatever its size.
//!   files           Writes the files that one process of a call leaves for another.
//!   json            Reads and writes JSON through serde_json, without losing or changing anything.
//!   json_file       A file that holds one JSON object, kept parsed and up to date.
//!   lines           Splits a byte stream at a delimiter, and a client's into lines of bounded length.
//!   log             The log, and everything else that goes to stderr. Neither may ever stop the server.
//!   media           Media types, and bytes as JSON can hold them.
//!   template        URI templates with `{name}` for one segment, and at most one `{+name}` for any number.
//!   text            Small helpers for text that people and models read.
//!   uri             The little of RFC 3986 that `$id`, `$ref` and `file:` addresses need.
//!   watched         Notices that a file has changed, for the price of a `stat`.
//!   writer          Writes to a stream whose reader may stall, without ever waiting long for it.
//! sys               Safe wrappers for the system calls that `std` lacks.
//!   clock           The time by which promised deadlines are kept.
//!   landlock        Confines this process, and all that it starts, by landlock(7).
//!   linux           What only Linux has: /proc.
//!   macos           What only macOS runs: two calls that list processes. It has no answer to Linux's other questions.
//!   poll            Sleeps until a descriptor is ready or a deadline has come.
//!   process         Processes, their groups and their sessions.
//!   seatbelt        Confines a program by macOS's sandbox-exec(1). Linux compiles and tests this too.
//!   seccomp         Refuses, by seccomp(2), the system calls that would get round Landlock.
//!   session         A child in a session of its own, which ends with all that it started.
//!   signals         Turns signals into events of the loop.
//! ```

// A first start builds this file with the script, the manifest and the locked versions below.
//
//build # Builds the helper at a first start. The shim runs this with: SOURCE CACHE BUILDS ENTRY
//build # Copies with the same content share a build, and Cargo's own lock makes two starts share it too.
//build set -e
//build PATH=$PATH:/usr/bin:/bin:~/.cargo/bin
//build umask 077
//build mkdir -p "$2"
//build [[ -O $2 ]] || { echo "mcpserver_core: the cache $2 belongs to another user"; exit 1; }
//build chmod 700 "$2"
//build mkdir -p "$4"
//build draft=$(mktemp -d "$4/draft.XXXXXX")
//build cp -p "$1" "$draft/mcpserver_core.rs"
//build build=$3/build-$(cksum <"$draft/mcpserver_core.rs" | tr ' ' -)
//build # In a group of its own and deaf to a closed stderr, it outlives a host that gives up.
//build set -m
//build (
//build     trap '' HUP PIPE
//build     trap 'rm -rf "$draft"' EXIT
//build     cd "$draft"
//build     if [[ ! -x $build/mcpserver_core ]]; then
//build         command -v cargo >/dev/null || exit 1
//build         echo "mcpserver_core: building the helper, once, in $build" || true
//build         sed -n 's|^//manifest ||p' mcpserver_core.rs | tr -d '\r' >Cargo.toml
//build         tr -d '\r' <mcpserver_core.rs | awk 'BEGIN { print "version = 4" } $1 == "//locked" {
//build             printf "[[package]]\nname = \"%s\"\nversion = \"%s\"\nchecksum = \"%s\"\n", $2, $3, $4
//build             print "source = \"registry+https://github.com/rust-lang/crates.io-index\""
//build         }' >Cargo.lock
//build         mkdir -p "$build"
//build         ln Cargo.toml Cargo.lock mcpserver_core.rs "$build" 2>/dev/null || true
//build         cd "$build"
//build         unset CARGO_BUILD_TARGET
//build         cargo build --release --target-dir target 2>&1 |
//build             while IFS= read -r line; do printf '%s\n' "$line" || true; done
//build         ((PIPESTATUS[0] == 0))
//build         cp "$(find target -type f -path '*/release/mcpserver_core')" "$draft/built"
//build         mv -f "$draft/built" mcpserver_core
//build     fi
//build     ln -s "$build/mcpserver_core" "$draft/link"
//build     mv -f "$draft/link" "$4/mcpserver_core"
//build     mv -f "$draft/mcpserver_core.rs" "$4/time"
//build ) &
//build set +m
//build wait $!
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
//manifest [workspace]
//manifest # A host is waiting. This builds in well under half the time of the release's profile.
//manifest [profile]
//manifest release = { opt-level = 2, lto = "off", panic = "abort", strip = true }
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

mod cli {
    //! What a script asks for other than serving: the command line, and the functions for tests.

    pub mod commands {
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
                let row = |name: &str, entry: &Value| {
                    (name.to_owned(), json::plain(&entry["description"]).lines().take(1).collect())
                };
                let tables: [(_, Vec<_>); 2] = [
                    (
                        "Resources",
                        self.catalog()
                            .resources
                            .iter()
                            .map(|resource| row(resource.address(), &resource.entry))
                            .collect(),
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
                        Some(text) => {
                            self.engine.print(format!("{}{text}\n", if is_assistants { "[assistant] " } else { "" }))
                        }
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
                    Refusal::InvalidParams(message) | Refusal::UnknownTool(message) | Refusal::Internal(message) => {
                        message
                    }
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
    }

    mod flags {
        //! A tool's parameters as command-line flags, typed by its schema.
        //!
        //! A value that fits no type stays text, for the validator to name.

        use crate::util::{json, text};
        use serde_json::{Map, Value};

        #[derive(Default)]
        pub struct Given<'a> {
            pub members: Map<String, Value>,
            /// JSON text, or `-` for stdin, in place of flags.
            pub document: Option<&'a str>,
            pub wants_json: bool,
            pub wants_help: bool,
            /// The answer to every confirmation. `--no` wins over `--yes`.
            pub confirmation: Option<bool>,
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
                    _ if matches!(word, "--json" | "--yes" | "--no" | "--help" | "-h") => {
                        given.wants_json |= word == "--json";
                        given.confirmation = confirmation(given.confirmation, word);
                        given.wants_help |= matches!(word, "--help" | "-h");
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
            match text::nearest(word, known.iter().copied()).or(longer) {
                Some(meant) => format!("unknown {what} {word}; did you mean {meant}?"),
                None if known.is_empty() => format!("unknown {what} {word}; there are none"),
                None => {
                    format!("unknown {what} {word}; the choices are {}", text::listing(known.iter()))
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

        /// The answer to every confirmation, once this word too has been read.
        pub fn confirmation(so_far: Option<bool>, word: &str) -> Option<bool> {
            match word {
                "--no" => Some(false),
                "--yes" => so_far.or(Some(true)),
                _ => so_far,
            }
        }
    }

    pub mod functions {
        //! `process_request`, `validate_tool_arguments` and the `handle_*` functions. Each returns its status.

        use crate::catalog::call;
        use crate::dispatch::Engine;
        use crate::mcp::{Message, Request, Server};
        use crate::sys::Poll;
        use crate::util::{json, log, text};
        use serde_json::json;

        pub fn process_request(engine: &mut Engine, line: &str) -> u8 {
            let mut server = Server::new(engine);
            server.receive(line.as_bytes());
            server.run();
            0
        }

        pub fn handle(engine: &mut Engine, method: &str, id: &str, params: Option<&str>) -> u8 {
            let Ok(id) = json::parse(id) else {
                log::tell(&format!("the id must be JSON, and {} is not", text::clip(id, 80)));
                return 2;
            };
            let params = params.map_or(Ok(json!({})), json::parse).unwrap_or_default();
            let mut server = Server::new(engine);
            server.accept(Message::Request(Request { id, method: method.into(), params }), 0);
            server.run();
            0
        }

        pub fn validate(engine: &mut Engine, tool: &str, arguments: &str) -> u8 {
            engine.load_catalog();
            let verdict =
                call::validate_text(&engine.dispatcher.catalog, tool, arguments).and_then(|(tool, mut validation)| {
                    while !engine.dispatcher.is_stopping() {
                        if let Some(checked) = validation.take() {
                            return call::conclude(&tool, &checked, &engine.dispatcher.catalog).map(drop);
                        }
                        let mut poll = Poll::new();
                        validation.watch(&mut poll);
                        engine.sleep(&mut poll);
                    }
                    Err(String::new())
                });
            verdict.map_err(|diagnostic| engine.print(diagnostic)).is_err().into()
        }
    }

    mod hosts {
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
            let name = json::plain(&catalog.server_info()["name"])
                .replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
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
    }

    pub mod self_test {
        //! `self-test`: tries a built-in server on this machine, and prints a report that names nobody.

        mod client {
            //! The client of `self-test`: starts its server as a host would, and waits for nothing for long.

            use crate::dispatch::Engine;
            use crate::exec::group;
            use crate::mcp;
            use crate::shell::TEST_SERVER;
            use crate::sys::{self, ChildSession, Poll};
            use crate::util::writer::StreamWriter;
            use crate::util::{json, text};
            use serde_json::{Value, json};
            use std::fs::{self, File};
            use std::os::fd::OwnedFd;
            use std::os::unix::net::UnixStream;
            use std::path::{Path, PathBuf};
            use std::process::{Command, ExitStatus};
            use std::time::{Duration, Instant};
            use std::{env, io};

            const PATIENCE: Duration = Duration::from_secs(10);
            /// No event announces that a process or a file has gone.
            const PAUSE: Duration = Duration::from_millis(10);
            /// The user's own settings stay away from this server.
            const INHERITED: [&str; 5] = ["PATH", "LANG", "LC_ALL", "LC_CTYPE", "MCP_CORE_FIFOS"];

            pub enum Failure {
                Fault(String),
                Unavailable(String),
            }

            impl From<String> for Failure {
                fn from(cause: String) -> Failure {
                    Failure::Fault(cause)
                }
            }

            impl From<io::Error> for Failure {
                fn from(error: io::Error) -> Failure {
                    Failure::Fault(text::reason(&error))
                }
            }

            #[derive(Clone, Copy)]
            pub enum Streams {
                Pipes,
                Sockets,
            }

            impl Streams {
                /// The reading end, then the writing end.
                fn pair(self) -> io::Result<(File, File)> {
                    match self {
                        Streams::Pipes => sys::pipe(),
                        Streams::Sockets => {
                            UnixStream::pair().map(|(a, b)| (OwnedFd::from(a).into(), OwnedFd::from(b).into()))
                        }
                    }
                }
            }

            pub struct Client<'a> {
                pub server: ChildSession,
                pub input: Option<StreamWriter>,
                pub output: Option<File>,
                /// None once the server and its helper have both closed it.
                errors: Option<File>,
                unread: Vec<u8>,
                said: Vec<u8>,
                tmpdir: PathBuf,
                deadline: Instant,
                engine: &'a mut Engine,
            }

            impl<'a> Client<'a> {
                pub fn start(engine: &'a mut Engine, folder: &Path, streams: Streams) -> io::Result<Client<'a>> {
                    let tmpdir = folder.join("tmp");
                    fs::create_dir(&tmpdir)?;
                    fs::write(folder.join("server.sh"), TEST_SERVER)?;
                    let ((stdin, input), (output, stdout), (errors, stderr)) =
                        (streams.pair()?, streams.pair()?, sys::pipe()?);
                    let script = &engine.dispatcher.catalog.script;
                    let mut command = Command::new(&script.bash);
                    command
                        .arg("server.sh")
                        .arg(&script.shim)
                        .current_dir(folder)
                        .stdin(stdin)
                        .stdout(stdout)
                        .stderr(stderr);
                    command.env_clear().envs(INHERITED.iter().filter_map(|name| Some((name, env::var_os(name)?))));
                    command.env("HOME", folder).env("TMPDIR", &tmpdir).env("MCP_CORE_BIN", &script.helper);
                    Ok(Client {
                        server: ChildSession::spawn(command)?,
                        input: Some(StreamWriter::new(input)),
                        output: Some(output),
                        errors: Some(errors),
                        unread: Vec::new(),
                        said: Vec::new(),
                        tmpdir,
                        deadline: Instant::now() + PATIENCE,
                        engine,
                    })
                }

                pub fn send(&mut self, mut message: Value) {
                    message["jsonrpc"] = "2.0".into();
                    self.input.iter_mut().for_each(|input| input.send(json::text(&message) + "\n"));
                }

                /// The request's id is the tool's name.
                pub fn call(&mut self, tool: &str, arguments: Value) {
                    let params = json!({"name": tool, "arguments": arguments, "_meta": {"progressToken": 1}});
                    self.send(json!({"id": tool, "method": "tools/call", "params": params}));
                }

                pub fn receive(&mut self, what: &str) -> Result<Value, Failure> {
                    self.wait_for(what, |client| client.unread.contains(&b'\n') || client.errors.is_none())?;
                    let end =
                        sys::find(b'\n', &self.unread).ok_or_else(|| format!("the server ended before {what}"))?;
                    let line: Vec<_> = self.unread.drain(..=end).collect();
                    json::parse(&line).map_err(|_| format!("expected {what}, got {}", text::decode(&line)).into())
                }

                /// The text of the next message, which must answer the call of this tool.
                pub fn result(&mut self, tool: &str) -> Result<String, Failure> {
                    let reply = self.receive("a result")?;
                    let text = reply["result"]["content"][0]["text"].as_str().filter(|_| reply["id"] == tool);
                    Ok(text.ok_or_else(|| format!("expected a result, got {reply}"))?.into())
                }

                /// Returns how the server ended, if nothing is left of it.
                pub fn wait_for_clean_up(&mut self) -> Result<ExitStatus, Failure> {
                    let mut status = None;
                    self.wait_for("the server's processes to end", |client| {
                        status = client.server.status();
                        status.is_some()
                    })?;
                    self.wait_for("the helper to end", |client| client.errors.is_none())?;
                    match fs::read_dir(&self.tmpdir)?.count() {
                        0 => Ok(status.unwrap_or_default()),
                        count => Err(format!("{count} file(s) are left in TMPDIR").into()),
                    }
                }

                pub fn wait_for(
                    &mut self,
                    what: &str,
                    mut is_so: impl FnMut(&mut Self) -> bool,
                ) -> Result<(), Failure> {
                    while !is_so(self) {
                        let mut poll = Poll::new();
                        self.output.iter().chain(&self.errors).for_each(|stream| poll.read(stream));
                        self.input.iter().for_each(|input| input.watch(&mut poll));
                        poll.until(Some(Instant::now() + PAUSE));
                        self.engine.sleep_without_jobs(&mut poll);
                        if self.deadline <= Instant::now() || self.engine.dispatcher.is_stopping() {
                            return Err(format!("waited {PATIENCE:?} for {what}").into());
                        }
                        self.input.iter_mut().for_each(|input| _ = input.resume(&poll));
                        self.output
                            .take_if(|output| poll.can_read(output) && !mcp::read_more(output, &mut self.unread));
                        self.errors.take_if(|errors| poll.can_read(errors) && !mcp::read_more(errors, &mut self.said));
                    }
                    Ok(())
                }

                pub fn stderr(&self) -> String {
                    text::decode(&self.said).trim().into()
                }
            }

            impl Drop for Client<'_> {
                /// The helper is in another session, and ends by itself once its shell has.
                fn drop(&mut self) {
                    let mut errors = self.errors.take().filter(|errors| sys::set_nonblocking(errors).is_ok());
                    group::wait_until(group::GRACE, || {
                        self.server.kill_all();
                        errors.take_if(|errors| !mcp::read_more(errors, &mut Vec::new()));
                        self.server.status().is_some() && errors.is_none()
                    });
                }
            }
        }

        use crate::dispatch::Engine;
        use crate::exec::call_dir::CallDir;
        use crate::shell::{STAMP, Script};
        use crate::sys;
        use crate::util::{json, text};
        use client::{Client, Failure, Streams};
        use serde_json::json;
        use std::os::unix::process::ExitStatusExt;
        use std::path::{Path, PathBuf};
        use std::{env, fs};

        type Check = fn(&mut Client) -> Result<(), Failure>;

        /// Each gets a server of its own. Hosts written for Node.js give it sockets, and others pipes.
        const CHECKS: [(&str, Streams, Check); 10] = [
            ("call over pipes", Streams::Pipes, call),
            ("call over sockets", Streams::Sockets, call),
            ("question", Streams::Pipes, question),
            ("cancellation", Streams::Pipes, cancellation),
            ("clean-up after EOF", Streams::Pipes, end_of_input),
            ("clean-up after TERM", Streams::Pipes, |client| signal(client, libc::SIGTERM)),
            ("clean-up after KILL", Streams::Pipes, |client| signal(client, libc::SIGKILL)),
            ("clean-up after closed pipes", Streams::Pipes, hang_up),
            ("clean-up after closed sockets", Streams::Sockets, hang_up),
            ("sandbox", Streams::Pipes, sandbox),
        ];

        /// Returns 1 if a check fails. `prefix` is how the names of our directories begin.
        pub fn run(engine: &mut Engine, prefix: &Path, uses_fifos: bool) -> u8 {
            let script = engine.dispatcher.catalog.script.clone();
            let pipes = if uses_fifos { "FIFOs" } else { "pipes through /proc" };
            engine.print(format!(
                "mcpserver_core {STAMP} on {}\nBash {}, {pipes}\n",
                sys::system_name(),
                script.bash_release
            ));
            if let Err(error) = CallDir::bare(prefix, 0) {
                engine.print(format!("{:13}start: cannot write to TMPDIR: {}\n", "FAILED", text::reason(&error)));
                return 1;
            }
            let mut status = 0;
            for (name, streams, check) in CHECKS {
                let (verdict, cause) = match try_server(engine, prefix, streams, check) {
                    _ if engine.dispatcher.is_stopping() => return 1,
                    Ok(()) => ("ok", String::new()),
                    Err(Failure::Unavailable(cause)) => ("unavailable", format!(": {cause}")),
                    Err(Failure::Fault(cause)) => {
                        status = 1;
                        ("FAILED", format!(": {cause}"))
                    }
                };
                let cause = without_paths(cause, prefix, &script).replace('\n', " | ");
                engine.print(format!("{verdict:13}{name}{}\n", text::clip(&cause, 500)));
            }
            status
        }

        fn try_server(engine: &mut Engine, prefix: &Path, streams: Streams, check: Check) -> Result<(), Failure> {
            let folder = CallDir::bare(prefix, 0)?;
            let mut client = Client::start(engine, &folder.path, streams)?;
            let greeting = json!({
                "protocolVersion": "2025-06-18",
                "capabilities": {"elicitation": {}},
                "clientInfo": {"name": "self-test", "version": "1"},
            });
            client.send(json!({"id": "greeting", "method": "initialize", "params": greeting}));
            let result = client.receive("the reply to initialize").and_then(|_| {
                client.send(json!({"method": "notifications/initialized"}));
                check(&mut client)
            });
            result.map_err(|failure| match (failure, client.stderr()) {
                (Failure::Fault(cause), said) if !said.is_empty() => format!("{cause}; stderr: {said}").into(),
                (failure, _) => failure,
            })
        }

        /// The long text is more than any pipe holds.
        fn call(client: &mut Client) -> Result<(), Failure> {
            for text in ["it's \"é\" $(a) \\\n*".to_owned(), "word ".repeat(20_000) + "."] {
                client.call("shout", json!({"text": text}));
                expect(&client.result("shout")?, &json::text(&json!({"loud": text.to_ascii_uppercase()})))?;
            }
            Ok(())
        }

        fn question(client: &mut Client) -> Result<(), Failure> {
            client.call("ask", json!({}));
            let question = client.receive("a question")?;
            if question["method"] != "elicitation/create" {
                return Err(format!("expected a question, got {question}").into());
            }
            client.send(json!({"id": question["id"], "result": {"action": "accept", "content": {}}}));
            expect(&client.result("ask")?, "confirmed")
        }

        fn cancellation(client: &mut Client) -> Result<(), Failure> {
            let (children, call_dir) = hold(client)?;
            client.send(json!({"method": "notifications/cancelled", "params": {"requestId": "hold"}}));
            client.wait_for("the call's processes to end", |client| {
                !client.server.members().iter().any(|pid| children.contains(pid))
            })?;
            client.wait_for("the call's directory to go", |_| !call_dir.exists())?;
            client.call("shout", json!({"text": "next"}));
            expect(&client.result("shout")?, r#"{"loud":"NEXT"}"#)
        }

        fn end_of_input(client: &mut Client) -> Result<(), Failure> {
            cancellation(client)?;
            client.input = None;
            expect(&client.wait_for_clean_up()?.to_string(), "exit status: 0")
        }

        fn signal(client: &mut Client, signal: i32) -> Result<(), Failure> {
            hold(client)?;
            client.server.signal_leader(signal);
            let status = client.wait_for_clean_up()?;
            (status.signal() == Some(signal))
                .then_some(())
                .ok_or_else(|| format!("the server ended with {status}").into())
        }

        fn hang_up(client: &mut Client) -> Result<(), Failure> {
            hold(client)?;
            (client.input, client.output) = (None, None);
            client.wait_for_clean_up().map(drop)
        }

        fn sandbox(client: &mut Client) -> Result<(), Failure> {
            client.call("confine", json!({}));
            let said = client.result("confine")?;
            match said.split_once("it cannot be enforced here: ").and_then(|(_, cause)| cause.lines().next()) {
                Some(cause) => Err(Failure::Unavailable(cause.into())),
                None => expect(&said, "open"),
            }
        }

        /// Starts a call that does not end. Returns its children and its directory, having seen them.
        fn hold(client: &mut Client) -> Result<([sys::Pid; 2], PathBuf), Failure> {
            client.call("hold", json!({}));
            let progress = client.receive("progress")?;
            let words: Vec<_> = progress["params"]["message"].as_str().unwrap_or_default().splitn(3, ' ').collect();
            let [first, second, call_dir] = words[..] else {
                return Err(format!("expected progress, got {progress}").into());
            };
            let children = [first, second].map(|pid| pid.parse().unwrap_or(0));
            let members = client.server.members();
            if !children.iter().all(|child| members.contains(child)) || !fs::exists(Path::new(call_dir).join("held"))? {
                return Err("the call's processes or files cannot be found while it runs".to_owned().into());
            }
            Ok((children, call_dir.into()))
        }

        fn expect(actual: &str, expected: &str) -> Result<(), Failure> {
            let differs = || format!("expected {}, got {actual}", text::clip(expected, 40)).into();
            (actual == expected).then_some(()).ok_or_else(differs)
        }

        /// Hides each path that the server was given, or that leads to one. Any of them may hold a user's name.
        fn without_paths(mut report: String, prefix: &Path, script: &Script) -> String {
            let mut given: Vec<_> = [prefix, &script.bash, &script.shim, &script.helper].map(PathBuf::from).into();
            given.iter_mut().for_each(|file| _ = file.pop());
            given.extend(
                ["HOME", "PATH"]
                    .iter()
                    .filter_map(env::var_os)
                    .flat_map(|list| Vec::from_iter(env::split_paths(&list))),
            );
            given.extend(given.iter().flat_map(fs::canonicalize).collect::<Vec<_>>());
            given.retain(|path| path.is_absolute() && path.parent().is_some());
            // The longest first, since it may hold a shorter one.
            given.sort_by_key(|path| path.as_os_str().len());
            given.iter().rev().for_each(|path| report = report.replace(&*path.to_string_lossy(), "..."));
            report
        }
    }

    mod terminal {
        //! Runs one invocation for a person: its progress goes to stderr, and its questions to the terminal.

        use super::flags;
        use crate::catalog::call::Terms;
        use crate::catalog::result::Answer;
        use crate::dispatch::{Engine, Event, Handler};
        use crate::exec::question::{Question, Reply};
        use crate::mcp::{self, MAX_REPLY};
        use crate::sys::{self, Poll};
        use crate::util::{json, log, text};
        use serde_json::{Map, Value, json};
        use std::fs::File;
        use std::io::IsTerminal;

        pub struct Person {
            /// We have no controlling terminal, so this is the script's stdin or stderr.
            terminal: Option<File>,
            /// From `--yes` or `--no`.
            confirmation: Option<bool>,
        }

        impl Person {
            pub fn new(confirmation: Option<bool>) -> Person {
                Person { terminal: [0, 2].into_iter().flat_map(sys::duplicate).find(File::is_terminal), confirmation }
            }

            pub fn terms(&self) -> Terms {
                let can_answer = self.terminal.is_some() || self.confirmation.is_some();
                let capabilities =
                    ["elicitation", "elicitation.form"].into_iter().filter(|_| can_answer).map(Into::into).collect();
                Terms { max_reply_bytes: MAX_REPLY, wants_progress: true, capabilities }
            }

            /// None if a signal came first.
            pub fn invoke(&self, engine: &mut Engine, handler: Handler, arguments: Value) -> Option<Answer> {
                let id = engine.dispatcher.submit(handler, arguments);
                loop {
                    for (_, event) in engine.next_events().into_iter().filter(|(from, _)| *from == id) {
                        match event {
                            Event::Progress(step) => log::raw(format!("{step}\n")),
                            Event::Log(level, message) => log::raw(format!("[{}] {message}\n", level.name())),
                            Event::Ask(Question { requests, .. }) => {
                                let results = requests
                                    .iter()
                                    .map(|(key, request)| Ok((key.clone(), self.answer(engine, &request["params"])?)));
                                let reply = results
                                    .collect::<Result<_, &str>>()
                                    .map_or_else(|cause| Reply::Failed(cause.into()), Reply::Results);
                                engine.dispatcher.answer(id, reply);
                            }
                            Event::ResourceChanged(_) | Event::Withdrawn => {}
                            Event::Ended(answer) => return answer,
                        }
                    }
                }
            }

            fn answer(&self, engine: &mut Engine, params: &Value) -> Result<Value, &'static str> {
                let form = params.get("requestedSchema").ok_or("on the command line, only forms can be answered")?;
                let (message, fields) =
                    (json::plain(&params["message"]), form["properties"].as_object().cloned().unwrap_or_default());
                if self.confirmation == Some(false) {
                    return Ok(json!({"action": "decline"}));
                } else if fields.is_empty() && self.confirmation == Some(true) {
                    return Ok(json!({"action": "accept"}));
                }
                let terminal =
                    self.terminal.as_ref().ok_or("there is no terminal to ask on; --yes confirms without one")?;
                // A model's text must not be able to redraw the question.
                let shown = |text: &str| text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}");
                let mut prompt = |text: String| read_line(engine, terminal, shown(&text));
                if fields.is_empty() {
                    let is_yes = prompt(format!("{message} [y/N] "))
                        .map(|line| ["y", "yes"].contains(&&*line.trim().to_lowercase()));
                    return Ok(
                        json!({"action": is_yes.map_or("cancel", |is_yes| if is_yes { "accept" } else { "decline" })}),
                    );
                }
                let (mut content, mut heading) = (Map::new(), format!("{message}\n"));
                for ((name, field), (synopsis, help)) in fields.iter().zip(flags::describe(form)) {
                    let question =
                        format!("{}{} {help}", std::mem::take(&mut heading), synopsis.trim_start_matches('-'));
                    let Some(line) = prompt(format!("{}: ", question.trim_end())) else {
                        return Ok(json!({"action": "cancel"}));
                    };
                    let value = match (field["type"].as_str(), line.as_str()) {
                        (_, "") => continue,
                        (Some("boolean"), "y" | "yes" | "n" | "no") => line.starts_with('y').into(),
                        (Some("array"), _) => line.split(',').map(str::trim).collect(),
                        _ => line.into(),
                    };
                    content.insert(name.clone(), value);
                }
                Ok(json!({"action": "accept", "content": content}))
            }
        }

        /// None at the end of the input, or if a signal comes first.
        fn read_line(engine: &mut Engine, mut terminal: &File, prompt: String) -> Option<String> {
            if std::io::Write::write_all(&mut terminal, prompt.as_bytes()).is_err() {
                log::raw(prompt);
            }
            let mut bytes = Vec::new();
            while !bytes.ends_with(b"\n") {
                let mut poll = Poll::new();
                poll.read(terminal);
                engine.sleep_without_jobs(&mut poll);
                if engine.dispatcher.is_stopping() || poll.can_read(terminal) && !mcp::read_more(terminal, &mut bytes) {
                    return None;
                }
            }
            Some(text::decode(&bytes).trim_end_matches(['\r', '\n']).into())
        }
    }
}

mod mcp {
    //! The Model Context Protocol: JSON-RPC, the revisions, and a file for each family of methods.

    mod asking {
        //! Puts a call's question to the client, and takes only its true answer.
        //!
        //! Before 2026-07-28 we send requests. From then on the call's request is answered `input_required`,
        //! and its worker waits behind a secret state, good for one retry of that same request.

        use super::client::Client;
        use super::jsonrpc::{self, MAX_REPLY, Request, RpcError};
        use super::pending::Pending;
        use super::revision::{Body, Revision};
        use super::server::Server;
        use super::slot::Slot;
        use super::task_methods::RELATED_KEY;
        use super::tasks::{FIRST_WAIT, Form};
        use crate::catalog::answer_defect;
        use crate::exec::question::{Question, Reply};
        use crate::sys::{self, clock};
        use crate::util::{json, text};
        use serde_json::{Map, Value, json};

        /// By convention, how a client says that the user refused a sampling request.
        const USER_REFUSED: i64 = -1;

        pub struct OpenQuestion {
            /// Those that have no result yet.
            requests: Map<String, Value>,
            results: Map<String, Value>,
            /// With a request's key after it, that request's id.
            id_prefix: String,
            /// What the retry must show, once we have answered `input_required`.
            state: Option<String>,
            /// Whether it has gone out as requests of ours.
            is_sent: bool,
        }

        impl Server<'_> {
            pub(super) fn ask(&mut self, index: usize, Question { mut requests, is_general }: Question) {
                let is_task = self.is_known_task(&self.pending[index]);
                let call = &mut self.pending[index];
                let missing: Vec<_> =
                    requests.values().map(needed_capability).filter(|name| !call.client.supports(name)).collect();
                if is_general && !missing.is_empty() {
                    call.missing_capabilities = missing.clone();
                }
                let obstacle = match missing.first() {
                    Some(name) => Some(format!(
                        "the client cannot be asked: it does not support {}",
                        name.trim_end_matches(".form")
                    )),
                    None if call.slot.is_none() && !is_task => {
                        Some("the client is no longer waiting for this call".into())
                    }
                    None => requests.values_mut().find_map(|request| adapt(request, call.client.revision)),
                };
                if let Some(cause) = obstacle {
                    return self.engine.dispatcher.answer(call.invocation, Reply::Failed(cause));
                }
                self.put(
                    index,
                    OpenQuestion {
                        requests,
                        results: Map::new(),
                        id_prefix: sys::secret(),
                        state: None,
                        is_sent: false,
                    },
                );
            }

            /// Takes a response. One to no open request, such as a late or repeated one, is dropped.
            pub(super) fn hear_response(&mut self, id: &Value, outcome: Result<Value, Value>) {
                let Some((prefix, key)) = id.as_str().and_then(|id| id.split_once(':')) else { return };
                let Some(index) = self.asking(|question| question.id_prefix == prefix) else { return };
                let Some(question) = self.pending[index].question.as_mut().filter(|question| question.is_sent) else {
                    return;
                };
                let Some(request) = question.requests.shift_remove(key) else { return };
                let reply = match outcome {
                    Ok(result) => match defect(&request, &result) {
                        Some(defect) => Reply::Failed(format!("the client's answer is malformed: {defect}")),
                        None => {
                            question.results.insert(key.into(), result);
                            if !question.requests.is_empty() {
                                return;
                            }
                            Reply::Results(std::mem::take(&mut question.results))
                        }
                    },
                    Err(error) if error["code"] == USER_REFUSED => Reply::Refused,
                    Err(error) => Reply::Failed(format!(
                        "the client could not ask: {}",
                        text::clip(&json::plain(&error["message"]), 500)
                    )),
                };
                self.settle(index, reply);
            }

            /// Takes the answers of `tasks/update`. Those to no open request are dropped, and one that is malformed fails all.
            pub(super) fn hear_task_responses(
                &mut self,
                index: usize,
                given: &Map<String, Value>,
            ) -> Result<(), String> {
                let Some(question) = &mut self.pending[index].question else { return Ok(()) };
                question.take_results(question.check(|key| given.get(&question.id(key)))?);
                if question.requests.is_empty() {
                    let results = std::mem::take(&mut question.results);
                    self.settle(index, Reply::Results(results));
                }
                Ok(())
            }

            /// A task's question waits for a request that can carry it.
            pub(super) fn put_held_question(&mut self, index: usize) {
                if let Some(question) = self.pending[index].question.take_if(|question| !question.is_sent) {
                    self.put(index, question);
                }
            }

            /// Takes a retry that has a `requestState`. If that is refused, the call goes on waiting.
            pub(super) fn resume(&mut self, request: Request, client: Client, slot: Slot) {
                let (index, responses) = match self.find_retried(&request) {
                    Ok(found) => found,
                    Err(why) => {
                        return self.reply(
                            slot,
                            client.revision,
                            Err(RpcError::params(format!("Invalid params: {why}"))),
                        );
                    }
                };
                let call = &mut self.pending[index];
                let Some(mut question) = call.question.take() else { return };
                (call.slot, call.client, call.progress_token) =
                    (Some(slot), client, Pending::progress_token(&request.params));
                question.take_results(responses);
                match question.requests.is_empty() {
                    true => self.settle(index, Reply::Results(question.results)),
                    false => self.put(index, question),
                }
            }

            /// Forgets the call's question, and tells the client of any request of ours that is still open.
            pub(super) fn withdraw(&mut self, index: usize) {
                let call = &mut self.pending[index];
                let Some(question) = call.question.take().filter(|question| question.is_sent) else { return };
                let params = |key| Slot::tag(self.carrier(index), json!({"requestId": question.id(key)}));
                let cancellation = |key| jsonrpc::notification("notifications/cancelled", Some(params(key)));
                self.send(question.requests.keys().map(cancellation).collect::<Vec<_>>());
            }

            /// For when no answer can come any more.
            pub(super) fn abandon_questions(&mut self) {
                for index in 0..self.pending.len() {
                    if self.pending[index].question.is_some() {
                        self.withdraw(index);
                        let cause = "it was cancelled, since the input ended before its question was answered";
                        self.engine.dispatcher.abort(self.pending[index].invocation, cause);
                    }
                }
            }

            fn settle(&mut self, index: usize, reply: Reply) {
                self.withdraw(index);
                self.engine.dispatcher.answer(self.pending[index].invocation, reply);
                // The time that the person took does not count against a request that waits on a task.
                if let Some(task) = self.task_of(&self.pending[index]) {
                    self.tasks[task].due = self.tasks[task].due.max(clock::now() + FIRST_WAIT);
                }
            }

            fn put(&mut self, index: usize, mut question: OpenQuestion) {
                let task = self.task_of(&self.pending[index]).map(|task| &self.tasks[task]);
                let related = task
                    .filter(|task| task.form == Form::Experimental || !task.waiters.is_empty())
                    .map(|task| json!({"taskId": task.id}));
                let call = &mut self.pending[index];
                if let Some(slot) = call.slot.take_if(|_| call.client.revision == Revision::MODERN) {
                    question.state = Some(sys::secret());
                    let result = json!({"resultType": "input_required", "inputRequests": question.requests, "requestState": question.state});
                    self.reply(slot, Revision::MODERN, Ok(Body::typed(result)));
                } else if call.slot.is_some() || related.is_some() {
                    for (key, request) in &question.requests {
                        let mut params = Slot::tag(self.carrier(index), request["params"].clone());
                        related
                            .iter()
                            .for_each(|related| json::merge(&mut params, json!({"_meta": {RELATED_KEY: related}})));
                        self.send([json::text(
                            &json!({"jsonrpc": "2.0", "id": question.id(key), "method": request["method"], "params": params}),
                        )]);
                    }
                    question.is_sent = true;
                }
                self.pending[index].question = Some(question);
            }

            /// The open request that waits on this call, if there is one.
            fn carrier(&self, index: usize) -> Option<&Slot> {
                let call = &self.pending[index];
                call.slot.as_ref().or_else(|| self.tasks[self.task_of(call)?].waiters.last())
            }

            fn asking(&self, is_meant: impl Fn(&OpenQuestion) -> bool) -> Option<usize> {
                self.pending.iter().position(|call| call.question.as_ref().is_some_and(&is_meant))
            }

            /// The call that a retry is for, and the answers in it that were asked for.
            fn find_retried(&self, request: &Request) -> Result<(usize, Map<String, Value>), String> {
                let index = request.params["requestState"]
                    .as_str()
                    .and_then(|state| self.asking(|question| question.state.as_deref() == Some(state)));
                let index = index.filter(|index| {
                    self.pending[*index].slot.is_none() && self.pending[*index].digest == digest(request)
                });
                let index =
                    index.ok_or("the requestState is unknown, used or expired, or belongs to another request")?;
                let given = match request.params.get("inputResponses") {
                    None => return Ok((index, Map::new())),
                    Some(given) => given.as_object().ok_or("inputResponses must be an object")?,
                };
                let question = self.pending[index].question.as_ref();
                Ok((index, question.map_or(Ok(Map::new()), |question| question.check(|key| given.get(key)))?))
            }
        }

        impl OpenQuestion {
            pub fn requests_by_id(&self) -> Value {
                self.requests.iter().map(|(key, request)| (self.id(key), request.clone())).collect()
            }

            /// The results that `given` has for its requests, unless one is malformed.
            fn check<'a>(&self, given: impl Fn(&String) -> Option<&'a Value>) -> Result<Map<String, Value>, String> {
                let answered = self.requests.iter().filter_map(|(key, request)| Some((key, request, given(key)?)));
                let checked = answered.map(|(key, request, result)| match defect(request, result) {
                    Some(defect) => Err(format!("in inputResponses.{key}, {defect}")),
                    None => Ok((key.clone(), result.clone())),
                });
                checked.collect()
            }

            fn take_results(&mut self, results: Map<String, Value>) {
                self.requests.retain(|key, _| !results.contains_key(key));
                self.results.extend(results);
            }

            fn id(&self, key: &String) -> String {
                format!("{}:{key}", self.id_prefix)
            }
        }

        /// Stands for what a request asks for, which its retry must repeat.
        pub fn digest(Request { method, params, .. }: &Request) -> u64 {
            let arguments = params["arguments"]
                .as_object()
                .filter(|members| !members.is_empty())
                .map(|_| json::ByValue(&params["arguments"]));
            json::hash((method, params["name"].as_str(), params["uri"].as_str(), arguments))
        }

        fn needed_capability(request: &Value) -> &'static str {
            match (request["method"].as_str(), &request["params"]) {
                (Some("elicitation/create"), params) if params["mode"] == "url" => "elicitation.url",
                (Some("elicitation/create"), _) => "elicitation.form",
                (Some("sampling/createMessage"), params) if params.get("tools").is_some() => "sampling.tools",
                (Some("sampling/createMessage"), _) => "sampling",
                _ => "roots",
            }
        }

        /// Gives a request what this revision wants in it. Returns why that cannot be done, if so.
        fn adapt(request: &mut Value, revision: Revision) -> Option<String> {
            let params = request.get_mut("params")?.as_object_mut()?;
            if params.get("mode").is_some_and(|mode| mode == "url") && revision != Revision::MODERN {
                params.entry("elicitationId").or_insert_with(|| sys::secret().into());
            }
            let mut fields =
                params.get("requestedSchema").and_then(|form| form["properties"].as_object()).into_iter().flatten();
            if !revision.has_multiple_choice() && fields.any(|(_, field)| field["type"] == "array") {
                return Some(format!("the client cannot be asked: forms of {} have no lists", revision.0));
            }
            (json::text(request).len() > MAX_REPLY / 2).then(|| "the question is too large to send".into())
        }

        fn defect(request: &Value, result: &Value) -> Option<String> {
            answer_defect(request["method"].as_str().unwrap_or_default(), result)
        }
    }

    mod client {
        //! What a client has said of itself: once in `initialize`, or from 2026-07-28 in each request.

        use super::jsonrpc::RpcError;
        use super::revision::{CAPABILITIES_KEY, Revision};
        use crate::shell::Level;
        use serde_json::Value;

        const LOG_LEVEL_KEY: &str = "io.modelcontextprotocol/logLevel";
        /// Each job carries the names, so they are bounded.
        const MAX_NAMES: usize = 32;
        const MAX_NAME: usize = 64;

        #[derive(Clone)]
        pub struct Client {
            pub revision: Revision,
            /// Each capability, and each member of one, as `sampling` and `sampling.tools`.
            pub capabilities: Vec<String>,
            /// From 2026-07-28, the least severity that this request wants to hear of.
            pub log_level: Option<Level>,
        }

        impl Client {
            pub fn new(revision: Revision, declared: &Value) -> Client {
                let is_known = |name: &str| name != "elicitation" || revision.has_elicitation();
                let declared = || {
                    declared
                        .as_object()
                        .into_iter()
                        .flatten()
                        .filter(|(name, value)| value.is_object() && is_known(name))
                };
                let mut names: Vec<_> = declared().map(|(name, _)| name.clone()).collect();
                for (name, members) in declared().filter_map(|(name, value)| Some((name, value.as_object()?))) {
                    names.extend(members.keys().map(|member| format!("{name}.{member}")));
                    // Before there were modes, there were only forms.
                    let has_modes = members.contains_key("form") || members.contains_key("url");
                    names.extend((name == "elicitation" && !has_modes).then(|| "elicitation.form".into()));
                }
                names.retain(|name| name.len() <= MAX_NAME && name.bytes().all(|byte| byte.is_ascii_graphic()));
                names.sort_by_key(|name| name.starts_with("ex"));
                names.truncate(MAX_NAMES);
                Client { revision, capabilities: names, log_level: None }
            }

            /// None for a request that relies on `initialize`.
            pub fn of_request(params: &Value) -> Result<Option<Client>, RpcError> {
                let Some(revision) = Revision::of_request(params)? else { return Ok(None) };
                let log_level = params["_meta"].get(LOG_LEVEL_KEY).map(log_level).transpose()?;
                Ok(Some(Client { log_level, ..Client::new(revision, &params["_meta"][CAPABILITIES_KEY]) }))
            }

            pub fn supports(&self, capability: &str) -> bool {
                self.capabilities.iter().any(|name| name == capability)
            }
        }

        pub fn log_level(name: &Value) -> Result<Level, RpcError> {
            let unknown = || {
                RpcError::params(format!("Invalid params: the log level must be one of {}", Level::NAMES.join(", ")))
            };
            name.as_str().and_then(Level::named).ok_or_else(unknown)
        }
    }

    mod inbox {
        //! The messages that wait for their turn.

        use super::client::Client;
        use super::jsonrpc::Message;
        use super::slot::Slot;
        use crate::catalog::Catalog;
        use crate::dispatch::Queue;
        use crate::sys::clock;
        use crate::util::json;
        use serde_json::Value;
        use std::rc::Rc;
        use std::time::{Duration, Instant};

        /// What an entry takes beyond its text.
        const OVERHEAD: usize = 512;
        /// After this, a message that runs no Bash goes out of turn.
        const MAX_WAIT: Duration = Duration::from_secs(3);

        #[derive(Default)]
        pub struct Inbox {
            queue: Queue<Entry>,
            /// Their turn has come, but providers have yet to list their tools. They hold up the queue.
            awaiting_providers: Queue<(Entry, Need)>,
        }

        pub struct Entry {
            pub message: Message,
            pub slot: Slot,
            /// What the last `initialize` before it agreed on.
            pub negotiated: Option<Rc<Client>>,
            bytes: usize,
            /// Its params while it waits: parsed, they can take 55 times as much.
            packed: Option<String>,
        }

        /// How much of the providers' work a request needs done.
        #[derive(Clone, Copy, PartialEq)]
        pub enum Need {
            Nothing,
            FirstAnswers,
            /// Those that failed have had another try, too.
            Retries,
        }

        impl Need {
            pub fn is_met(self, catalog: &Catalog) -> bool {
                match self {
                    Need::Nothing => true,
                    Need::FirstAnswers => !catalog.is_discovering(),
                    Need::Retries => !catalog.awaits_providers(),
                }
            }
        }

        impl Entry {
            pub fn new(message: Message, slot: Slot, negotiated: Option<Rc<Client>>, bytes: usize) -> Entry {
                Entry { message, slot, negotiated, bytes: OVERHEAD + bytes, packed: None }
            }

            fn params(&mut self) -> Option<&mut Value> {
                match &mut self.message {
                    Message::Request(request) => Some(&mut request.params),
                    Message::Notification(_, params) => Some(params),
                    _ => None,
                }
            }

            fn pack(mut self) -> Entry {
                self.packed = self.params().map(|params| json::text(&params.take()).into_boxed_str().into());
                self
            }

            fn unpack(mut self) -> Entry {
                if let (Some(text), Some(params)) = (self.packed.take(), self.params()) {
                    *params = json::parse(text).unwrap_or_default();
                }
                self
            }

            fn can_be_cancelled_as(&self, id: &Value) -> bool {
                matches!(&self.message, Message::Request(request) if request.method != "initialize" && json::equal(&request.id, id))
            }
        }

        impl Inbox {
            /// Unless it `has_room` and is first, it will have to wait.
            pub fn push(&mut self, entry: Entry, runs_bash: bool, has_room: bool) {
                let (bytes, entry) = (entry.bytes, if has_room && self.is_empty() { entry } else { entry.pack() });
                self.queue.push(entry, bytes, (!runs_bash).then(|| clock::now() + MAX_WAIT));
            }

            /// The oldest, if `has_room` and nothing holds it up, or else one that has waited long enough.
            pub fn pop(&mut self, has_room: bool) -> Option<Entry> {
                let is_due = has_room && self.awaiting_providers.is_empty();
                (if is_due { self.queue.pop() } else { self.queue.pop_overdue(clock::now()) }).map(Entry::unpack)
            }

            pub fn await_providers(&mut self, entry: Entry, need: Need) {
                let bytes = entry.bytes;
                self.awaiting_providers.push((entry.pack(), need), bytes, None);
            }

            /// One that `await_providers` took, and that need wait no longer.
            pub fn pop_provided(&mut self, catalog: &Catalog) -> Option<Entry> {
                self.awaiting_providers.withdraw(|(_, need)| need.is_met(catalog)).map(|(entry, _)| entry.unpack())
            }

            /// Takes out the request with this id, if it can be cancelled.
            pub fn withdraw(&mut self, id: &Value) -> Option<Slot> {
                let waiting = self.awaiting_providers.withdraw(|(entry, _)| entry.can_be_cancelled_as(id));
                let entry = waiting
                    .map(|(entry, _)| entry)
                    .or_else(|| self.queue.withdraw(|entry| entry.can_be_cancelled_as(id)));
                entry.map(|entry| entry.slot)
            }

            pub fn next_deadline(&self) -> Option<Instant> {
                self.queue.next_deadline()
            }

            pub fn is_empty(&self) -> bool {
                self.queue.is_empty() && self.awaiting_providers.is_empty()
            }

            pub fn is_full(&self) -> bool {
                self.queue.is_full() || self.awaiting_providers.is_full()
            }
        }
    }

    mod jsonrpc {
        //! JSON-RPC: messages parsed once, at the edge, and replies written.

        use crate::util::lines::Outline;
        use crate::util::{json, text};
        use serde_json::{Value, json};
        use std::fmt;

        pub const MAX_REQUEST: usize = 64 << 20;
        /// The TypeScript clients hang up at 10 MiB, counting what follows in the same read.
        pub const MAX_REPLY: usize = (10 << 20) - (64 << 10);
        const MAX_BATCH: usize = 10_000;

        const PARSE_ERROR: i64 = -32700;
        const INVALID_REQUEST: i64 = -32600;
        pub const NOT_FOUND: i64 = -32601;
        pub const INVALID_PARAMS: i64 = -32602;
        const INTERNAL_ERROR: i64 = -32603;
        pub const RESOURCE_NOT_FOUND: i64 = -32002;
        const MISSING_CAPABILITY: i64 = -32021;
        pub const UNSUPPORTED_VERSION: i64 = -32022;

        pub enum Message {
            Request(Request),
            /// The method and the params.
            Notification(String, Value),
            /// The id to answer under, and the answer.
            Invalid(Value, RpcError),
            /// The client's answer to a request: its id, and its result or its error.
            Response(Value, Result<Value, Value>),
            Batch(Vec<Message>),
        }

        pub struct Request {
            pub id: Value,
            pub method: String,
            pub params: Value,
        }

        #[derive(Clone)]
        pub struct RpcError {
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

        /// As the log names it: with none of its values, which may be secret.
        impl fmt::Display for Message {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                match self {
                    Message::Request(Request { id, method, .. }) => {
                        write!(out, "{} {}", text::clip(method, 200), json::brief(id))
                    }
                    Message::Notification(method, _) => write!(out, "{}", text::clip(method, 200)),
                    Message::Invalid(_, error) => write!(out, "an invalid message ({})", error.message),
                    Message::Response(..) => write!(out, "a response"),
                    Message::Batch(messages) => write!(out, "a batch of {}", messages.len()),
                }
            }
        }

        impl RpcError {
            pub fn missing_capabilities(required: Value) -> RpcError {
                let data = Some(serde_json::json!({"requiredCapabilities": required}));
                RpcError { data, ..RpcError::new(MISSING_CAPABILITY, "Missing required client capability") }
            }

            pub fn new(code: i64, message: impl Into<String>) -> RpcError {
                RpcError { code, message: message.into(), data: None }
            }

            pub fn params(message: impl Into<String>) -> RpcError {
                RpcError::new(INVALID_PARAMS, message)
            }

            pub fn internal(message: String) -> RpcError {
                RpcError::new(INTERNAL_ERROR, message)
            }
        }

        pub fn parse(line: &[u8], takes_batches: bool) -> Message {
            let unparsed =
                |why| Message::Invalid(Value::Null, RpcError::new(PARSE_ERROR, format!("Parse error: {why}")));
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
                Err(error @ json::Error::TooManyValues) => past_limit(&Outline::of(line), &error.to_string()),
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
            if !members.contains_key("method") && (members.contains_key("result") || members.contains_key("error")) {
                let is_valid = members.get("jsonrpc").is_some_and(|version| version == "2.0");
                let mut take = |key| members.swap_remove(key).filter(|value| !value.is_null());
                let (id, result, error) =
                    (take("id").unwrap_or_default(), take("result").filter(|_| is_valid), take("error"));
                return Message::Response(id, error.map_or(Ok(result.unwrap_or_default()), Err));
            }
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
            Message::Invalid(id, RpcError::new(INVALID_REQUEST, format!("Invalid Request: {why}")))
        }

        /// The reply line, of at most `max_bytes` bytes unless the id alone is longer.
        pub fn reply(id: &Value, result: Result<String, RpcError>, max_bytes: usize) -> String {
            let id = json::text(id);
            match result {
                Ok(result) if result.len() + id.len() + 40 <= max_bytes => json::envelope(&id, "result", result),
                Ok(result) => {
                    let message = format!("The result is too large to send: {} bytes", result.len());
                    json::envelope(&id, "error", json::error(INTERNAL_ERROR.into(), &message, None))
                }
                Err(RpcError { code, message, data }) => {
                    let fits = json::escaped_size(message.as_bytes()) + id.len() + 100 <= max_bytes;
                    let message = if fits { message } else { text::clip(&message, max_bytes / 8).into_owned() };
                    json::envelope(
                        &id,
                        "error",
                        json::error(code.into(), &message, data.filter(|data| json::text(data).len() < max_bytes / 8)),
                    )
                }
            }
        }

        /// The reply to a request whose id could not be read, in the revisions that leave it out.
        pub fn reply_without_id(RpcError { code, message, data }: RpcError) -> String {
            format!(r#"{{"jsonrpc":"2.0","error":{}}}"#, json::error(code.into(), &message, data))
        }

        pub fn notification(method: &str, params: Option<Value>) -> String {
            let mut message = json!({"jsonrpc": "2.0", "method": method});
            if let Some(params) = params {
                message["params"] = params;
            }
            json::text(&message)
        }
    }

    mod lifecycle {
        //! `initialize` and `server/discover`: what a server says of itself.

        use super::jsonrpc::RpcError;
        use super::methods::{Context, Response};
        use super::revision::{self, Revision};
        use super::task_methods;
        use crate::catalog::{Catalog, Profile};
        use crate::util::{json, log};
        use serde_json::{Value, json};

        pub fn initialize(catalog: &Catalog, context: Context) -> Result<Response, RpcError> {
            log::info(format_args!("Handling initialize request"));
            let revision = Revision::negotiate(&context.params, catalog.pinned_version());
            let profile = profile(catalog, revision)?;
            let result = json!({"protocolVersion": revision.0, "serverInfo": profile.server_info, "capabilities": profile.capabilities});
            Ok(with_instructions(result, profile).into())
        }

        pub fn discover(catalog: &Catalog, context: Context) -> Result<Response, RpcError> {
            if context.revision != Revision::MODERN {
                return Err(RpcError::params(format!("Invalid params: _meta needs {}", revision::VERSION_KEY)));
            }
            let profile = profile(catalog, context.revision)?;
            let result = json!({"supportedVersions": [Revision::MODERN.0], "capabilities": profile.capabilities});
            Ok(revision::uncached(with_instructions(result, profile)).into())
        }

        fn profile(catalog: &Catalog, revision: Revision) -> Result<Profile, RpcError> {
            let mut profile = catalog.profile().map_err(|refusal| revision.error(refusal))?;
            if catalog.has_tasks {
                json::merge(&mut profile.capabilities, task_methods::capabilities(revision));
            }
            Ok(profile)
        }

        fn with_instructions(mut result: Value, profile: Profile) -> Value {
            if let Some(instructions) = profile.instructions {
                result["instructions"] = instructions.into();
            }
            result
        }
    }

    mod methods {
        //! The methods that we answer, and what each needs before it can be.

        use super::inbox::Need;
        use super::jsonrpc::{NOT_FOUND, Request, RpcError};
        use super::revision::{self, Body, Revision};
        use super::server::Server;
        use super::tasks::Form;
        use super::{client, lifecycle, prompts, resources, subscriptions, task_methods, tools};
        use crate::catalog::call::Terms;
        use crate::catalog::{Catalog, Found, Refusal, task_tools};
        use crate::dispatch::Handler;
        use crate::shell::COMPLETER;
        use crate::util::{json, log, text};
        use serde_json::{Value, json};
        use std::time::Duration;

        /// A request whose turn has come.
        pub struct Context<'a> {
            pub id: &'a Value,
            pub params: Value,
            pub revision: Revision,
            pub terms: Terms,
        }

        pub enum Response {
            Now(Body),
            /// The reply is the answer of this handler, to these arguments.
            Invoke(Handler, Value),
            /// The same, as a task.
            StartTask(Handler, Value, Form),
            /// The reply tells of the task with this id, after at most this long. With None, it stops the task.
            WatchTask(String, Option<Duration>),
            /// The reply is the result of the task at this index.
            TaskResult(usize),
            /// The request stays open, and the method has kept its id.
            Open,
        }

        impl From<Value> for Response {
            fn from(result: Value) -> Response {
                Response::Now(result.into())
            }
        }

        impl Response {
            pub fn of(found: Result<Found, Refusal>, revision: Revision) -> Result<Response, RpcError> {
                match found.map_err(|refusal| revision.error(refusal))? {
                    Found::Result(result) => Ok(Response::Now(revision::body(result, revision))),
                    Found::Call(call, arguments) => Ok(Response::Invoke(Handler::Function(call), arguments)),
                }
            }
        }

        impl Context<'_> {
            /// The string at this JSON pointer in the params.
            pub fn text(&self, pointer: &str) -> Result<String, RpcError> {
                let missing =
                    || RpcError::params(format!("Invalid params: {} must be a string", pointer[1..].replace('/', ".")));
                self.params.pointer(pointer).and_then(Value::as_str).map(Into::into).ok_or_else(missing)
            }

            /// For a list that is never long enough for a second page.
            pub fn refuse_cursor(&self) -> Result<(), RpcError> {
                match json::given(&self.params["cursor"]).filter(|cursor| *cursor != "") {
                    Some(_) => Err(RpcError::params("Invalid params: unknown cursor; the list has one page")),
                    None => Ok(()),
                }
            }
        }

        pub fn respond(server: &mut Server, method: &str, context: Context) -> Result<Response, RpcError> {
            let is_modern = context.revision == Revision::MODERN;
            if method.starts_with("tasks/")
                && server.catalog().has_tasks
                && let Some(response) = task_methods::respond(server, method, &context)
            {
                return response;
            }
            let offers = |capability| server.catalog().offers(capability);
            match method {
                "ping" if !is_modern => Ok(json!({}).into()),
                "initialize" if !is_modern => lifecycle::initialize(server.catalog(), context),
                "server/discover" => lifecycle::discover(server.catalog(), context),
                "subscriptions/listen" if is_modern => subscriptions::listen(server, context),
                "tools/list" => tools::list(server, context),
                "tools/call" => tools::call(server, context),
                "resources/list" if offers("resources") => resources::list(server.catalog(), context),
                "resources/templates/list" if offers("resources") => {
                    resources::list_templates(server.catalog(), context)
                }
                "resources/read" if offers("resources") => resources::read(server.catalog(), context),
                "resources/subscribe" if offers("resources") && !is_modern => subscriptions::subscribe(server, context),
                "resources/unsubscribe" if offers("resources") && !is_modern => {
                    subscriptions::unsubscribe(server, context)
                }
                "prompts/list" if offers("prompts") => prompts::list(server.catalog(), context),
                "prompts/get" if offers("prompts") => prompts::get(server.catalog(), context),
                "completion/complete" if offers("completions") => prompts::complete(server.catalog(), context),
                "logging/setLevel" if offers("logging") && !is_modern => {
                    server.log_level = client::log_level(&context.params["level"])?;
                    Ok(json!({}).into())
                }
                _ => {
                    log::error(format_args!("Unknown method: {}", text::clip(method, 200)));
                    Err(RpcError::new(NOT_FOUND, format!("Method not found: {method}")))
                }
            }
        }

        /// Such a request keeps its place in the queue, however long it waits.
        pub fn runs_bash(Request { method, params, .. }: &Request, catalog: &Catalog) -> bool {
            match method.as_str() {
                "tools/call" => !(params["name"].as_str().is_some_and(task_tools::is_one) && catalog.has_tasks),
                "prompts/get" => true,
                "resources/read" => catalog.resource_runs_bash(params["uri"].as_str().unwrap_or_default()),
                "completion/complete" => catalog.script.defines(COMPLETER),
                _ => false,
            }
        }

        /// Whether it may be answered `input_required`.
        pub fn can_ask(method: &str) -> bool {
            matches!(method, "tools/call" | "prompts/get" | "resources/read")
        }

        pub fn need(Request { method, params, .. }: &Request, catalog: &Catalog) -> Need {
            match method.as_str() {
                "initialize" | "server/discover" | "subscriptions/listen" => Need::FirstAnswers,
                "tools/list" => Need::Retries,
                "tools/call" => match catalog.named(params["name"].as_str().unwrap_or_default()).first() {
                    Some(tool) if tool.provider.is_none() => Need::Nothing,
                    Some(_) => Need::FirstAnswers,
                    None => Need::Retries,
                },
                _ => Need::Nothing,
            }
        }
    }

    mod pending {
        //! A request that waits for its invocation, and what the client hears of that meanwhile.

        use super::asking::OpenQuestion;
        use super::client::Client;
        use super::jsonrpc::{self, RpcError};
        use super::revision::{self, Body, Revision};
        use super::server::Server;
        use super::slot::Slot;
        use crate::catalog::result::Answer;
        use crate::dispatch::{Event, Handler, InvocationId, Step};
        use crate::shell::Level;
        use crate::sys::clock;
        use crate::util::{json, log, text};
        use serde_json::{Value, json};

        const MAX_LOG_MESSAGE: usize = 100_000;

        pub struct Pending {
            pub invocation: InvocationId,
            /// None while the invocation outlives its request: as a task, or between `input_required` and the retry.
            pub slot: Option<Slot>,
            pub client: Client,
            /// As the log names it.
            pub label: String,
            pub progress_token: Option<Value>,
            pub question: Option<OpenQuestion>,
            /// Of the request, where a retry could follow.
            pub digest: u64,
            /// What `mcp_request` needed in vain.
            pub missing_capabilities: Vec<&'static str>,
            pub is_cancelled: bool,
        }

        /// Who made a request, and how to answer it.
        pub struct Requester {
            pub slot: Slot,
            pub client: Client,
            pub method: String,
            pub progress_token: Option<Value>,
            pub digest: u64,
        }

        impl Pending {
            /// Has a later request take over the wait.
            pub fn serve(&mut self, Requester { slot, client, progress_token, digest, .. }: Requester) {
                (self.slot, self.client, self.progress_token, self.digest) =
                    (Some(slot), client, progress_token, digest);
            }

            pub fn progress_token(params: &Value) -> Option<Value> {
                Some(&params["_meta"]["progressToken"]).filter(|token| jsonrpc::is_id(token)).cloned()
            }

            pub fn note_cancelled(&mut self) {
                if !std::mem::replace(&mut self.is_cancelled, true) {
                    log::info(format_args!("Cancelling in-flight {}", self.label));
                }
            }

            fn progress_notification(
                &self,
                Step { done, total, message }: Step,
                lasting_token: Option<Value>,
            ) -> Option<String> {
                let token = self.slot.as_ref().and(self.progress_token.clone()).or(lasting_token)?;
                let mut params = json!({"progressToken": token, "progress": done});
                if let Some(total) = total {
                    params["total"] = total;
                }
                if !message.is_empty() && self.client.revision.has_progress_messages() {
                    params["message"] = message.into();
                }
                Some(jsonrpc::notification("notifications/progress", Some(params)))
            }

            fn result(&self, answer: Answer) -> Result<Body, RpcError> {
                let revision = self.client.revision;
                let has_failed = answer.as_ref().map_or(true, |result| result["isError"] == true);
                if has_failed && revision == Revision::MODERN && !self.missing_capabilities.is_empty() {
                    let mut required = json!({});
                    for name in &self.missing_capabilities {
                        let nested = name
                            .trim_end_matches(".form")
                            .rsplit('.')
                            .fold(json!({}), |inner, part| json!({part: inner}));
                        json::merge(&mut required, nested);
                    }
                    return Err(RpcError::missing_capabilities(required));
                }
                answer.map(|result| revision::body(result, revision)).map_err(|refusal| revision.error(refusal))
            }
        }

        impl Server<'_> {
            pub(super) fn invoke(&mut self, handler: Handler, arguments: Value, requester: Requester) -> &mut Pending {
                let (Requester { slot, client, method, progress_token, digest }, index) =
                    (requester, self.pending.len());
                self.pending.push(Pending {
                    label: format!("{method} {} ({})", json::brief(&slot.id), handler.name()),
                    invocation: self.engine.dispatcher.submit(handler, arguments),
                    slot: Some(slot),
                    client,
                    progress_token,
                    question: None,
                    digest,
                    missing_capabilities: Vec::new(),
                    is_cancelled: false,
                });
                &mut self.pending[index]
            }

            pub(super) fn cancel_call(&mut self, index: usize) {
                self.pending[index].note_cancelled();
                self.withdraw(index);
                self.engine.dispatcher.cancel(self.pending[index].invocation);
            }

            pub(super) fn deliver(&mut self, invocation: InvocationId, event: Event) {
                let Some(index) = self.pending.iter().position(|call| call.invocation == invocation) else { return };
                match event {
                    Event::Progress(step) => {
                        let task = self.task_of(&self.pending[index]).map(|task| &mut self.tasks[task]);
                        let lasting_token = task.and_then(|task| {
                            (task.progress, task.updated) = (Some(step.to_string()), clock::utc());
                            task.progress_token.clone()
                        });
                        self.send(self.pending[index].progress_notification(step, lasting_token));
                    }
                    Event::Log(level, message) => self.send(self.log_notification(index, level, &message)),
                    Event::ResourceChanged(uri) => self.send(self.subscriptions.updates_of(&uri)),
                    Event::Ask(question) => self.ask(index, question),
                    Event::Withdrawn => self.withdraw(index),
                    Event::Ended(answer) => {
                        self.withdraw(index);
                        let mut call = self.pending.remove(index);
                        let answer = self.end_task(&call, answer);
                        match (call.slot.take(), answer) {
                            (Some(slot), Some(answer)) => self.reply(slot, call.client.revision, call.result(answer)),
                            (slot, _) => {
                                log::info(format_args!(
                                    "{} {}",
                                    if call.is_cancelled { "Cancelled" } else { "Ended" },
                                    call.label
                                ));
                                self.send(slot.and_then(|slot| slot.fill(None)));
                            }
                        }
                        self.ended_call = Some(call.label);
                    }
                }
            }

            /// None if the client does not want it, or is not reading.
            fn log_notification(&self, index: usize, level: Level, message: &str) -> Option<String> {
                let call = &self.pending[index];
                let least =
                    if call.client.revision == Revision::MODERN { call.client.log_level? } else { self.log_level };
                let is_heard = call.slot.is_some()
                    && !call.is_cancelled
                    && self.is_serving()
                    && !self.engine.stdout.is_congested();
                let params = || json!({"level": level.name(), "data": text::clip(message, MAX_LOG_MESSAGE)});
                (is_heard && level >= least).then(|| {
                    jsonrpc::notification("notifications/message", Some(Slot::tag(call.slot.as_ref(), params())))
                })
            }
        }
    }

    mod prompts {
        //! `prompts/list`, `prompts/get`, and `completion/complete`, which serves templates too.

        use super::jsonrpc::RpcError;
        use super::methods::{Context, Response};
        use super::revision::Body;
        use crate::catalog::{Catalog, Subject};
        use crate::util::json;
        use serde_json::Value;

        pub fn list(catalog: &Catalog, context: Context) -> Result<Response, RpcError> {
            context.refuse_cursor()?;
            Ok(Response::Now(Body::list("prompts", &json::text(&catalog.prompt_entries().into()), context.revision)))
        }

        pub fn get(catalog: &Catalog, mut context: Context) -> Result<Response, RpcError> {
            let (name, arguments) = (context.text("/name")?, context.params.get_mut("arguments").map(Value::take));
            Response::of(catalog.get_prompt(&name, arguments.unwrap_or_default(), context.terms), context.revision)
        }

        pub fn complete(catalog: &Catalog, mut context: Context) -> Result<Response, RpcError> {
            let is_prompt = context.text("/ref/type")? == "ref/prompt";
            let name = context.text(if is_prompt { "/ref/name" } else { "/ref/uri" })?;
            let subject = if is_prompt { Subject::Prompt(&name) } else { Subject::Template(&name) };
            let (parameter, prefix) = (context.text("/argument/name")?, context.text("/argument/value")?);
            context.terms.capabilities.clear();
            Response::of(catalog.complete(subject, &parameter, &prefix, context.terms), context.revision)
        }
    }

    mod resources {
        //! `resources/list`, `resources/templates/list` and `resources/read`.

        use super::jsonrpc::RpcError;
        use super::methods::{Context, Response};
        use super::revision::Body;
        use crate::catalog::{Catalog, Resource};
        use crate::util::json;
        use serde_json::Value;

        /// One page, unless that would not fit in a reply: several clients read only the first.
        pub fn list(catalog: &Catalog, context: Context) -> Result<Response, RpcError> {
            let start = match json::given(&context.params["cursor"]).filter(|cursor| *cursor != "") {
                Some(cursor) => cursor
                    .as_str()
                    .and_then(|start| start.parse().ok())
                    .ok_or(RpcError::params("Invalid params: unknown cursor"))?,
                None => 0,
            };
            let (mut page, mut next) = (String::new(), None);
            for (index, entry) in catalog.resources.iter().flat_map(Resource::listed).enumerate().skip(start) {
                if page.len() > context.terms.max_reply_bytes / 10 * 9 {
                    next = Some(index.to_string());
                    break;
                }
                page.extend([if page.is_empty() { "" } else { "," }, &json::text(&entry)]);
            }
            let body = Body::list("resources", &format!("[{page}]"), context.revision);
            Ok(Response::Now(next.into_iter().fold(body, |body, cursor| body.with("nextCursor", cursor.into()))))
        }

        pub fn list_templates(catalog: &Catalog, context: Context) -> Result<Response, RpcError> {
            context.refuse_cursor()?;
            let entries = Value::from(catalog.template_entries());
            Ok(Response::Now(Body::list("resourceTemplates", &json::text(&entries), context.revision)))
        }

        pub fn read(catalog: &Catalog, context: Context) -> Result<Response, RpcError> {
            Response::of(catalog.read_resource(&context.text("/uri")?, context.terms), context.revision)
        }
    }

    mod revision {
        //! All that differs between the revisions of MCP.

        use super::jsonrpc::{INVALID_PARAMS, NOT_FOUND, RESOURCE_NOT_FOUND, RpcError, UNSUPPORTED_VERSION};
        use crate::catalog::{REVISIONS, Refusal};
        use crate::util::json;
        use serde_json::{Value, json};

        pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
        pub const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
        const SERVER_INFO_KEY: &str = "io.modelcontextprotocol/serverInfo";

        /// A revision is its date, and dates sort as text.
        #[derive(Clone, Copy, PartialEq, PartialOrd)]
        pub struct Revision(pub &'static str);

        /// The revisions that open with `initialize`, oldest first.
        const LEGACY: &[&str] = REVISIONS.split_last().unwrap().1;
        const NEWEST_LEGACY: &str = LEGACY[LEGACY.len() - 1];

        impl Revision {
            /// The one that has tasks of its own.
            pub const WITH_TASKS: Revision = Revision("2025-11-25");
            /// The stateless revision, which each request names for itself.
            pub const MODERN: Revision = Revision(REVISIONS[LEGACY.len()]);

            /// For a client that has not shaken hands. `pinned` is the config's `protocolVersion`.
            pub fn assumed(pinned: Option<&'static str>) -> Revision {
                Revision(pinned.unwrap_or(NEWEST_LEGACY))
            }

            /// What `initialize` answers.
            pub fn negotiate(params: &Value, pinned: Option<&'static str>) -> Revision {
                let (asked, newest) = (params["protocolVersion"].as_str(), Revision::assumed(pinned).0);
                let known = LEGACY.iter().find(|known| asked == Some(known) && **known <= newest);
                Revision(known.unwrap_or(if asked.is_none() && pinned.is_none() { &LEGACY[0] } else { &newest }))
            }

            /// The modern revision if the request names it, and None for a legacy request.
            pub fn of_request(params: &Value) -> Result<Option<Revision>, RpcError> {
                let Some(version) = params["_meta"].get(VERSION_KEY) else { return Ok(None) };
                if !version.is_string() {
                    return Err(RpcError::params(format!("Invalid params: {VERSION_KEY} must be a string")));
                }
                if version != Revision::MODERN.0 {
                    let data = json!({"supported": [Revision::MODERN.0], "requested": version});
                    return Err(RpcError {
                        data: Some(data),
                        ..RpcError::new(UNSUPPORTED_VERSION, "Unsupported protocol version")
                    });
                }
                match params["_meta"][CAPABILITIES_KEY] {
                    Value::Object(_) => Ok(Some(Revision::MODERN)),
                    _ => Err(RpcError::params(format!("Invalid params: _meta needs an object at {CAPABILITIES_KEY}"))),
                }
            }

            pub fn has_batches(self) -> bool {
                self.0 == "2025-03-26"
            }

            /// Before this, an error for an unreadable request has JSON-RPC's `"id":null`.
            pub fn omits_unknown_ids(self) -> bool {
                self.0 >= "2025-11-25"
            }

            pub fn has_elicitation(self) -> bool {
                self.0 >= "2025-06-18"
            }

            pub fn has_multiple_choice(self) -> bool {
                self.0 >= "2025-11-25"
            }

            pub fn has_progress_messages(self) -> bool {
                self.0 >= "2025-03-26"
            }

            /// Gives a result a form that this revision has.
            fn adapt(self, mut result: Value) -> Value {
                if let Some(members) = result.as_object_mut().filter(|_| self != Revision::MODERN)
                    && members.get("structuredContent").is_some_and(|content| !content.is_object())
                {
                    members.shift_remove("structuredContent");
                }
                let blocks = result.get_mut("content").and_then(Value::as_array_mut);
                blocks.into_iter().flatten().for_each(|block| adapt_block(block, self));
                let messages = result.get_mut("messages").and_then(Value::as_array_mut);
                messages
                    .into_iter()
                    .flatten()
                    .filter_map(|message| message.get_mut("content"))
                    .for_each(|block| adapt_block(block, self));
                result
            }

            pub fn error(self, refusal: Refusal) -> RpcError {
                match refusal {
                    Refusal::UnknownTool(message) if self != Revision::MODERN => RpcError::new(NOT_FOUND, message),
                    Refusal::UnknownTool(message) | Refusal::InvalidParams(message) => {
                        RpcError::new(INVALID_PARAMS, message)
                    }
                    Refusal::NotFound(uri) => {
                        let code = if self == Revision::MODERN { INVALID_PARAMS } else { RESOURCE_NOT_FOUND };
                        RpcError { data: Some(json!({"uri": uri})), ..RpcError::new(code, "Resource not found") }
                    }
                    Refusal::Internal(message) => RpcError::internal(message),
                }
            }
        }

        /// Turns a content block that the revision lacks into an embedded resource.
        fn adapt_block(block: &mut Value, revision: Revision) {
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

        /// A result, as members and as one member whose JSON is already written.
        pub struct Body {
            members: Value,
            written: Option<(&'static str, String)>,
            /// Whether we have given it a `resultType`. A provider's does not count.
            is_typed: bool,
        }

        impl From<Value> for Body {
            fn from(members: Value) -> Body {
                Body { members, written: None, is_typed: false }
            }
        }

        impl Body {
            pub fn list(member: &'static str, items: &str, revision: Revision) -> Body {
                let members = if revision == Revision::MODERN { uncached(json!({})) } else { json!({}) };
                Body { members, written: Some((member, items.into())), is_typed: false }
            }

            pub fn typed(members: Value) -> Body {
                Body { is_typed: true, ..members.into() }
            }

            pub fn with(mut self, key: &str, value: Value) -> Body {
                self.members[key] = value;
                self
            }

            pub fn is_error(&self) -> bool {
                self.members["isError"] == true
            }

            /// The result's JSON, with what the revision wants in every result.
            pub fn text(mut self, revision: Revision, server_info: impl FnOnce() -> Value) -> String {
                if let (Revision::MODERN, Value::Object(members)) = (revision, &mut self.members) {
                    let mut meta = members.shift_remove("_meta").filter(Value::is_object).unwrap_or_default();
                    meta[SERVER_INFO_KEY] = server_info();
                    let kind = members.shift_remove("resultType").filter(|_| self.is_typed);
                    members.shift_insert(0, "resultType".into(), kind.unwrap_or("complete".into()));
                    members.shift_insert(1, "_meta".into(), meta);
                }
                let text = json::text(&self.members);
                let Some((member, items)) = self.written else { return text };
                let others = &text[1..text.len() - 1];
                format!("{{{others}{}\"{member}\":{items}}}", if others.is_empty() { "" } else { "," })
            }
        }

        /// A handler's result, as this revision has it.
        pub fn body(result: Value, revision: Revision) -> Body {
            let is_read = revision == Revision::MODERN && result.get("contents").is_some();
            revision.adapt(if is_read { uncached(result) } else { result }).into()
        }

        /// Files may change at any request, so nothing that we list is to be kept.
        pub fn uncached(mut result: Value) -> Value {
            result["ttlMs"] = 0.into();
            result["cacheScope"] = "private".into();
            result
        }
    }

    mod server {
        //! Takes messages in order, and turns the events of their invocations into replies.
        //!
        //! Each request is answered once, or not at all if it was cancelled.

        use super::asking;
        use super::client::Client;
        use super::inbox::{Entry, Inbox, Need};
        use super::jsonrpc::{self, Message, Request, RpcError};
        use super::methods::{self, Context, Response};
        use super::pending::{Pending, Requester};
        use super::revision::{Body, Revision};
        use super::slot::Slot;
        use super::subscriptions::Subscriptions;
        use super::tasks::Task;
        use super::trace::Trace;
        use crate::catalog::Catalog;
        use crate::catalog::call::Terms;
        use crate::catalog::lint::LintReporter;
        use crate::dispatch::Engine;
        use crate::shell::{Level, Mode};
        use crate::sys::Poll;
        use crate::util::{json, log, text};
        use serde_json::Value;
        use std::rc::Rc;

        /// How many messages to answer before looking at the streams again.
        const STEPS_PER_TURN: usize = 64;

        pub struct Server<'a> {
            pub(super) engine: &'a mut Engine,
            pub(super) subscriptions: Subscriptions,
            /// The call that has just ended, as the log names it.
            pub(super) ended_call: Option<String>,
            inbox: Inbox,
            pub(super) pending: Vec<Pending>,
            pub(super) tasks: Vec<Task>,
            pub(super) has_lost_input: bool,
            pub(super) trace: Trace,
            /// The least severity that a client of `initialize` hears of.
            pub(super) log_level: Level,
            negotiated: Option<Rc<Client>>,
            lint: LintReporter,
        }

        impl<'a> Server<'a> {
            pub fn new(engine: &'a mut Engine) -> Self {
                let (subscriptions, inbox, pending, lint) = Default::default();
                let Catalog { settings, script, .. } = &engine.dispatcher.catalog;
                let trace = Trace::open(settings.trace_file.as_deref().filter(|_| script.mode == Mode::Serve));
                Server {
                    engine,
                    tasks: Vec::new(),
                    has_lost_input: false,
                    trace,
                    subscriptions,
                    ended_call: None,
                    inbox,
                    pending,
                    log_level: Level::INFO,
                    negotiated: None,
                    lint,
                }
            }

            pub fn receive(&mut self, line: &[u8]) {
                self.trace.record("in", line);
                let message =
                    jsonrpc::parse(line, self.negotiated.as_ref().is_some_and(|client| client.revision.has_batches()));
                log::info(format_args!("Received: {message}"));
                self.accept(message, line.len());
            }

            /// Queues a message that took `bytes`. What concerns a call in flight acts at once.
            pub fn accept(&mut self, message: Message, bytes: usize) {
                let members = Slot::for_each_in(message);
                let bytes = bytes / members.len();
                for (message, slot) in members {
                    let Some((message, slot)) = self.act_at_once(message, slot) else { continue };
                    let runs_bash =
                        matches!(&message, Message::Request(request) if methods::runs_bash(request, self.catalog()));
                    self.inbox.push(
                        Entry::new(message, slot, self.negotiated.clone(), bytes),
                        runs_bash,
                        self.engine.dispatcher.has_room(),
                    );
                }
            }

            /// Answers all that it has accepted.
            pub fn run(&mut self) {
                loop {
                    let mut poll = Poll::new();
                    self.work(&mut poll);
                    if self.is_idle() {
                        return;
                    }
                    self.engine.sleep(&mut poll);
                }
            }

            /// Does what is due, and tells `poll` when there will be more.
            pub(super) fn work(&mut self, poll: &mut Poll) {
                if (0..STEPS_PER_TURN).all(|_| self.step()) {
                    poll.until(Some(std::time::Instant::now()));
                }
                if !self.is_stopping() && !self.engine.stdout.is_congested() {
                    poll.until(self.inbox.next_deadline());
                    poll.until(self.subscriptions.next_look);
                    poll.until(self.next_task_report());
                }
            }

            pub(super) fn is_idle(&self) -> bool {
                self.pending.is_empty() && self.inbox.is_empty() && self.engine.is_flushed()
            }

            pub(super) fn is_stopping(&self) -> bool {
                self.engine.dispatcher.is_stopping()
            }

            /// Ends what would wait for the client. Each request that has been read still gets its turn.
            pub(super) fn note_input_lost(&mut self) {
                self.has_lost_input = true;
                self.abandon_questions();
                if self.inbox.is_empty() {
                    self.abandon_tasks();
                }
            }

            pub(super) fn wants_input(&self) -> bool {
                !self.is_stopping() && !self.inbox.is_full()
            }

            pub(super) fn running_call(&self) -> Option<&str> {
                self.pending.first().map(|call| call.label.as_str())
            }

            pub(super) fn catalog(&self) -> &Catalog {
                &self.engine.dispatcher.catalog
            }

            pub(super) fn send(&mut self, lines: impl IntoIterator<Item = String>) {
                for line in lines {
                    self.trace.record("out", line.as_bytes());
                    self.engine.stdout.send(line + "\n");
                }
            }

            /// Returns a message that has to wait its turn.
            fn act_at_once(&mut self, message: Message, slot: Slot) -> Option<(Message, Slot)> {
                match message {
                    Message::Notification(method, params) if method == "notifications/cancelled" => {
                        self.cancel(&params["requestId"])
                    }
                    Message::Response(id, outcome) => self.hear_response(&id, outcome),
                    Message::Request(request) => {
                        match request.params.get("requestState").map(|_| Client::of_request(&request.params)) {
                            Some(Ok(Some(client))) if methods::can_ask(&request.method) => {
                                self.resume(request, client, slot)
                            }
                            _ => {
                                self.negotiate(&request);
                                return Some((Message::Request(request), slot));
                            }
                        }
                    }
                    message => return Some((message, slot)),
                }
                None
            }

            /// Delivers events, and takes at most one message. Returns whether to call again.
            fn step(&mut self) -> bool {
                if self.is_stopping() {
                    self.inbox = Inbox::default();
                    self.pending.iter_mut().for_each(Pending::note_cancelled);
                }
                self.engine.dispatcher.holds_progress = self.engine.stdout.is_congested();
                for (invocation, event) in self.engine.dispatcher.advance() {
                    self.deliver(invocation, event);
                }
                // While the client is not reading, nothing more may pile up for it.
                if self.is_stopping() || self.engine.stdout.is_congested() {
                    return self.engine.dispatcher.has_work();
                }
                let lines = self.subscriptions.look(&mut self.engine.dispatcher.catalog);
                self.send(lines);
                self.report_due_tasks();
                let has_taken = self.take_next();
                if self.is_serving() {
                    self.lint.report(&self.engine.dispatcher.catalog);
                }
                has_taken || self.engine.dispatcher.has_work()
            }

            fn take_next(&mut self) -> bool {
                let dispatcher = &mut self.engine.dispatcher;
                if let Some(entry) = self.inbox.pop_provided(&dispatcher.catalog) {
                    self.answer(entry);
                    return true;
                }
                let Some(entry) = self.inbox.pop(dispatcher.has_room()) else { return false };
                if let Message::Request(request) = &entry.message
                    && request.method != "ping"
                {
                    // Once each, or a provider that keeps changing would hold the queue for ever.
                    dispatcher.catalog.refresh();
                    let need = methods::need(request, &dispatcher.catalog);
                    if need == Need::Retries {
                        dispatcher.catalog.retry_providers();
                    }
                    if !need.is_met(&dispatcher.catalog) {
                        self.inbox.await_providers(entry, need);
                        return true;
                    }
                }
                self.answer(entry);
                true
            }

            fn answer(&mut self, Entry { message, slot, negotiated, .. }: Entry) {
                let legacy = negotiated
                    .as_ref()
                    .map_or_else(|| Revision::assumed(self.catalog().pinned_version()), |client| client.revision);
                match message {
                    Message::Request(request) => match Client::of_request(&request.params) {
                        Ok(client) => {
                            let client = client.or_else(|| negotiated.as_deref().cloned());
                            self.respond(request, client.unwrap_or_else(|| Client::new(legacy, &Value::Null)), slot);
                        }
                        Err(error) => self.reply(slot, legacy, Err(error)),
                    },
                    Message::Invalid(Value::Null, error) if negotiated.is_some() && legacy.omits_unknown_ids() => {
                        log::write("RESPONSE", format_args!("error {}", error.code));
                        self.send(slot.fill(Some(jsonrpc::reply_without_id(error))));
                    }
                    Message::Invalid(_, error) => self.reply(slot, legacy, Err(error)),
                    Message::Notification(method, _) if method == "notifications/initialized" => {
                        log::info(format_args!("Client initialized"));
                        self.engine.dispatcher.catalog.refresh_config();
                        self.subscriptions.add_legacy_client(&self.engine.dispatcher.catalog);
                    }
                    Message::Notification(method, _) => {
                        log::info(format_args!("Received notification: {}", text::clip(&method, 200)))
                    }
                    Message::Response(..) | Message::Batch(_) => {}
                }
            }

            fn respond(&mut self, request: Request, mut client: Client, slot: Slot) {
                // A public function prints its reply and nothing else.
                client.capabilities.retain(|_| self.is_serving());
                let progress_token = Pending::progress_token(&request.params).filter(|_| self.is_serving());
                let (revision, capabilities) = (client.revision, client.capabilities.clone());
                let digest =
                    if revision == Revision::MODERN && !capabilities.is_empty() { asking::digest(&request) } else { 0 };
                let terms = Terms {
                    max_reply_bytes: slot.max_reply_bytes(),
                    wants_progress: progress_token.is_some(),
                    capabilities,
                };
                let Request { id, method, params } = request;
                let response = methods::respond(self, &method, Context { id: &id, params, revision, terms });
                let requester = Requester { slot, client, method, progress_token, digest };
                match response {
                    Ok(Response::Now(body)) => self.reply(requester.slot, revision, Ok(body)),
                    Ok(Response::Invoke(handler, arguments)) => _ = self.invoke(handler, arguments, requester),
                    Ok(Response::StartTask(handler, arguments, form)) => {
                        self.start_task(handler, arguments, form, requester)
                    }
                    Ok(Response::WatchTask(task, wait)) => self.watch_task(&task, wait, requester),
                    Ok(Response::TaskResult(task)) => self.await_task(task, requester.slot, revision),
                    Ok(Response::Open) => self.send(requester.slot.fill(None)),
                    Err(error) => self.reply(requester.slot, revision, Err(error)),
                }
            }

            pub(super) fn reply(&mut self, slot: Slot, revision: Revision, result: Result<Body, RpcError>) {
                match &result {
                    Ok(body) if body.is_error() => {
                        log::write("RESPONSE", format_args!("{}: error result", json::brief(&slot.id)))
                    }
                    Ok(_) => log::write("RESPONSE", format_args!("{}: result", json::brief(&slot.id))),
                    Err(error) => {
                        log::write("RESPONSE", format_args!("{}: error {}", json::brief(&slot.id), error.code))
                    }
                }
                let result = result.map(|body| body.text(revision, || self.catalog().server_info()));
                let line = jsonrpc::reply(&slot.id, result, slot.max_reply_bytes());
                self.send(slot.fill(Some(line)));
            }

            /// As `initialize` arrives, since it decides how the very next line is read.
            fn negotiate(&mut self, request: &Request) {
                if request.method == "initialize" && matches!(Revision::of_request(&request.params), Ok(None)) {
                    self.engine.dispatcher.catalog.refresh_config();
                    let revision = Revision::negotiate(&request.params, self.catalog().pinned_version());
                    self.negotiated = Some(Client::new(revision, &request.params["capabilities"]).into());
                }
            }

            fn cancel(&mut self, id: &Value) {
                let has_id = |slot: &Slot| json::equal(&slot.id, id);
                let waiter =
                    self.tasks.iter_mut().find_map(|task| task.waiters.extract_if(.., |slot| has_id(slot)).next());
                if let Some(slot) = waiter {
                    self.send(slot.fill(None));
                } else if let Some(index) = self.pending.iter().position(|call| {
                    call.slot.as_ref().is_some_and(has_id) && (!call.is_cancelled || self.is_known_task(call))
                }) {
                    // A request that only waits on a task does not take that with it.
                    match self.is_known_task(&self.pending[index]).then(|| self.pending[index].slot.take()) {
                        Some(slot) => self.send(slot.and_then(|slot| slot.fill(None))),
                        None => self.cancel_call(index),
                    }
                } else if let Some(slot) = self.inbox.withdraw(id) {
                    log::info(format_args!("Cancelled queued request {}", json::brief(id)));
                    self.send(slot.fill(None));
                } else if !self.subscriptions.cancel(id) {
                    log::info(format_args!("Cancellation received with nothing in flight; dropped"));
                }
            }

            pub(super) fn is_serving(&self) -> bool {
                self.catalog().script.mode == Mode::Serve
            }
        }
    }

    mod slot {
        //! The right to answer one request. Answering uses it up.

        use super::jsonrpc::{MAX_REPLY, Message};
        use crate::util::json;
        use serde_json::{Value, json};
        use std::cell::RefCell;
        use std::rc::Rc;

        /// What a reply needs at least.
        const MIN_REPLY: usize = 512;

        pub struct Slot {
            pub id: Value,
            /// The replies of its batch so far. The last holder sends them.
            batch: Option<Rc<RefCell<String>>>,
        }

        impl Slot {
            /// The message, or each member of a batch, with its slot.
            pub fn for_each_in(message: Message) -> Vec<(Message, Slot)> {
                let (messages, batch) = match message {
                    Message::Batch(messages) => (messages, Some(Rc::default())),
                    message => (vec![message], None),
                };
                let with_slot = |message: Message| {
                    let id = message.id().cloned();
                    (message, Slot { batch: id.as_ref().and(batch.clone()), id: id.unwrap_or_default() })
                };
                messages.into_iter().map(with_slot).collect()
            }

            /// Names the request in the params of a message that belongs to it, if it came through the HTTP gateway.
            /// That has a stream for each request, and could not otherwise tell whose a log line or a question is.
            pub fn tag(slot: Option<&Slot>, mut params: Value) -> Value {
                if let Some(slot) = slot.filter(|slot| slot.id.as_str().is_some_and(|id| id.starts_with("gateway-"))) {
                    json::merge(&mut params, json!({"_meta": {"mcpserver/requestId": slot.id}}));
                }
                params
            }

            pub fn max_reply_bytes(&self) -> usize {
                let taken = |batch: &Rc<RefCell<String>>| batch.borrow().len() + MIN_REPLY * Rc::strong_count(batch);
                MAX_REPLY.saturating_sub(self.batch.as_ref().map_or(0, taken)).max(MIN_REPLY)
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
    }

    mod stdio {
        //! The stdio transport: a line for each message, until the input ends or the client has gone.

        use super::jsonrpc::{self, MAX_REQUEST};
        use super::server::Server;
        use crate::dispatch::Engine;
        use crate::sys::{self, Poll};
        use crate::util::lines::{Line, Lines};
        use crate::util::{json, log};
        use std::fs::File;
        use std::io::ErrorKind;
        use std::time::{Duration, Instant};

        /// How often to check that the client is there, while its input cannot tell us.
        const CLIENT_CHECK: Duration = Duration::from_millis(50);

        pub fn serve(engine: &mut Engine) {
            log::info(format_args!("MCP Server starting..."));
            // A worker is forked while we read the tools.
            engine.dispatcher.advance();
            engine.dispatcher.catalog.refresh();
            let mut server = Server::new(engine);
            let mut input =
                sys::duplicate(0).ok().map(|file| Input { file, lines: Lines::new(MAX_REQUEST), outlived_call: false });
            loop {
                let mut poll = Poll::new();
                server.work(&mut poll);
                if let (Some(call), Some(input)) = (server.ended_call.take(), &mut input) {
                    input.note_end_of(&call);
                }
                if input.is_none() {
                    server.note_input_lost();
                }
                if server.is_idle() && (input.is_none() || server.is_stopping()) {
                    break;
                }
                match input.as_ref().filter(|_| server.wants_input()) {
                    Some(input) => poll.read(&input.file),
                    None => {
                        server.engine.stdout.check_reader();
                        poll.until(Some(Instant::now() + CLIENT_CHECK));
                    }
                }
                server.engine.sleep(&mut poll);
                input.take_if(|input| poll.can_read(&input.file) && !input.read(&mut server));
            }
            if !server.is_stopping() {
                let endings = std::mem::take(&mut server.subscriptions).end();
                server.send(endings);
                server.run();
            }
            log::info(format_args!("MCP Server shutting down"));
        }

        /// Returns false at the end of the stream. Any lasting error is an end too.
        pub fn read_more(file: &File, buffer: &mut Vec<u8>) -> bool {
            match sys::read_some(file, buffer, 1 << 16) {
                Ok(count) => count > 0,
                Err(error) => matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted),
            }
        }

        struct Input {
            file: File,
            lines: Lines,
            /// Whether the unfinished line was there when a call ended.
            outlived_call: bool,
        }

        impl Input {
            fn note_end_of(&mut self, call: &str) {
                if !self.lines.pending().is_empty() && !std::mem::replace(&mut self.outlived_call, true) {
                    let length = self.lines.pending_characters();
                    log::info(format_args!(
                        "Handing a partial line of {length} characters out of {call} to the read loop"
                    ));
                }
            }

            /// Returns false once the input has ended.
            fn read(&mut self, server: &mut Server) -> bool {
                let is_open = read_more(&self.file, self.lines.buffer());
                while let Some(line) = self.lines.next() {
                    self.outlived_call = false;
                    submit(line, server);
                }
                if is_open {
                    return true;
                }
                let (length, call) = (self.lines.pending_characters(), server.running_call());
                match self.lines.last() {
                    Line::Whole(text)
                        if length > 0 && (self.outlived_call || call.is_some()) && json::parse(text).is_err() =>
                    {
                        let during = call.map(|call| format!(" during {call}")).unwrap_or_default();
                        log::warn(format_args!("Discarding a partial line of {length} characters left by EOF{during}"));
                    }
                    line => submit(line, server),
                }
                false
            }
        }

        fn submit(line: Line, server: &mut Server) {
            match line {
                Line::Whole([]) => {}
                Line::Whole(text) => server.receive(text),
                Line::TooLong(outline) => {
                    server.trace.record("in", b"[a line longer than 64 MiB]");
                    server.accept(jsonrpc::past_limit(&outline, "the line is longer than 64 MiB"), 0);
                }
            }
        }
    }

    mod subscriptions {
        //! Tells clients of both eras that the list of tools, or a resource, has changed.

        use super::jsonrpc::{self, MAX_REPLY, RpcError, notification};
        use super::methods::{Context, Response};
        use super::server::Server;
        use crate::catalog::{Catalog, Refusal};
        use crate::util::json;
        use crate::util::watched::Watched;
        use serde_json::{Value, json};
        use std::collections::{BTreeMap, BTreeSet};
        use std::time::{Duration, Instant};

        const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";
        /// How often to look for changes. A changed list is announced once two looks agree.
        const LOOK_INTERVAL: Duration = Duration::from_millis(500);
        /// For all listeners together.
        const MAX_URIS: usize = 10_000;
        const MAX_URI: usize = 8192;

        /// Who is to hear of what, and what they last heard of.
        #[derive(Default)]
        pub struct Subscriptions {
            pub next_look: Option<Instant>,
            /// The client of `initialize`.
            legacy: Listener,
            /// Each open `subscriptions/listen`, by its id.
            open: Vec<(Value, Listener)>,
            /// The files behind the URIs that anyone listens to.
            files: BTreeMap<String, Watched>,
            announced: Option<u64>,
            last_seen: Option<u64>,
        }

        #[derive(Default)]
        struct Listener {
            hears_of_tools: bool,
            uris: BTreeSet<String>,
        }

        pub fn listen(server: &mut Server, Context { id, params, .. }: Context) -> Result<Response, RpcError> {
            let wanted = &params["notifications"];
            if !wanted.is_object() {
                return Err(RpcError::params("Invalid params: notifications must be an object"));
            }
            let (catalog, subscriptions) = (&server.engine.dispatcher.catalog, &mut server.subscriptions);
            let uris = wanted["resourceSubscriptions"].as_array().into_iter().flatten().filter_map(Value::as_str);
            let uris = uris.filter(|uri| uri.len() <= MAX_URI && catalog.has_resource(uri)).take(subscriptions.room());
            let hears_of_tools = wanted["toolsListChanged"] == true && catalog.announces_changes();
            let listener = Listener { hears_of_tools, uris: uris.map(Into::into).collect() };
            let tools = hears_of_tools.then_some(("toolsListChanged", true.into()));
            let resources = (!listener.uris.is_empty()).then(|| ("resourceSubscriptions", json!(listener.uris)));
            let granted: Value = tools.into_iter().chain(resources).collect();
            listener.uris.iter().for_each(|uri| subscriptions.watch(uri, catalog));
            subscriptions.start_looking(catalog);
            subscriptions.open.push((id.clone(), listener));
            let params = json!({"_meta": {SUBSCRIPTION_KEY: id}, "notifications": granted});
            server.send([notification("notifications/subscriptions/acknowledged", Some(params))]);
            Ok(Response::Open)
        }

        pub fn subscribe(server: &mut Server, context: Context) -> Result<Response, RpcError> {
            let (uri, catalog, subscriptions) =
                (context.text("/uri")?, &server.engine.dispatcher.catalog, &mut server.subscriptions);
            if uri.len() > MAX_URI || !catalog.has_resource(&uri) {
                return Err(context.revision.error(Refusal::NotFound(uri)));
            } else if subscriptions.room() == 0 {
                return Err(RpcError::params(format!(
                    "Invalid params: at most {MAX_URIS} resources can be subscribed to"
                )));
            }
            subscriptions.watch(&uri, catalog);
            subscriptions.legacy.uris.insert(uri);
            subscriptions.start_looking(catalog);
            Ok(json!({}).into())
        }

        pub fn unsubscribe(server: &mut Server, context: Context) -> Result<Response, RpcError> {
            server.subscriptions.legacy.uris.remove(&context.text("/uri")?);
            server.subscriptions.forget_unheard_files();
            Ok(json!({}).into())
        }

        impl Subscriptions {
            pub fn add_legacy_client(&mut self, catalog: &Catalog) {
                self.start_looking(catalog);
                self.legacy.hears_of_tools = catalog.announces_changes();
            }

            /// Returns whether there was one with this id.
            pub fn cancel(&mut self, id: &Value) -> bool {
                let found =
                    self.open.iter().position(|(open, _)| json::equal(open, id)).map(|index| self.open.remove(index));
                found.inspect(|_| self.forget_unheard_files()).is_some()
            }

            /// A client that has seen a passing state must hear of its end too.
            pub fn saw_list(&mut self, fingerprint: Option<u64>) {
                self.announced.take_if(|heard| Some(*heard) != fingerprint);
            }

            /// The notifications that this resource has changed.
            pub fn updates_of(&self, uri: &str) -> Vec<String> {
                let listeners = self.listeners().filter(|(_, listener)| listener.uris.contains(uri));
                listeners
                    .map(|(id, _)| notice("notifications/resources/updated", id, Some(json!({"uri": uri}))))
                    .collect()
            }

            /// Looks for changes if it is time to, and returns the notifications.
            pub fn look(&mut self, catalog: &mut Catalog) -> Vec<String> {
                if self.next_look.is_none_or(|due| Instant::now() < due) {
                    return Vec::new();
                }
                let look = |(uri, file): (&String, &mut Watched)| {
                    // A link may have been pointed elsewhere, even out of the folder.
                    file.path = catalog.resource_file(uri).unwrap_or_default();
                    file.has_changed().then(|| uri.clone())
                };
                let changed: Vec<_> = self.files.iter_mut().filter_map(look).collect();
                let mut lines: Vec<_> = changed.iter().flat_map(|uri| self.updates_of(uri)).collect();
                let hears_of_tools = self.listeners().any(|(_, listener)| listener.hears_of_tools);
                self.next_look = (hears_of_tools || !self.files.is_empty()).then(|| Instant::now() + LOOK_INTERVAL);
                if hears_of_tools && self.has_list_changed(catalog) {
                    let listeners = self.listeners().filter(|(_, listener)| listener.hears_of_tools);
                    lines.extend(listeners.map(|(id, _)| notice("notifications/tools/list_changed", id, None)));
                }
                lines
            }

            /// For each, a result and then a cancellation, which is what clients read as a clean end.
            pub fn end(self) -> impl Iterator<Item = String> {
                self.open.into_iter().flat_map(|(id, _)| {
                    let result = json!({"resultType": "complete", "_meta": {SUBSCRIPTION_KEY: id}});
                    let params = json!({"_meta": {SUBSCRIPTION_KEY: id}, "requestId": id});
                    [
                        jsonrpc::reply(&id, Ok(json::text(&result)), MAX_REPLY),
                        notification("notifications/cancelled", Some(params)),
                    ]
                })
            }

            fn has_list_changed(&mut self, catalog: &mut Catalog) -> bool {
                catalog.refresh();
                let seen = catalog.fingerprint();
                let is_steady = std::mem::replace(&mut self.last_seen, seen) == seen;
                is_steady && seen.is_some() && std::mem::replace(&mut self.announced, seen) != seen
            }

            fn listeners(&self) -> impl Iterator<Item = (Option<&Value>, &Listener)> {
                self.open.iter().map(|(id, listener)| (Some(id), listener)).chain([(None, &self.legacy)])
            }

            fn room(&self) -> usize {
                MAX_URIS.saturating_sub(self.listeners().map(|(_, listener)| listener.uris.len()).sum())
            }

            fn watch(&mut self, uri: &str, catalog: &Catalog) {
                if let Some(mut file) = catalog.resource_file(uri).map(Watched::new) {
                    file.has_changed();
                    self.files.entry(uri.into()).or_insert(file);
                }
            }

            fn forget_unheard_files(&mut self) {
                let mut files = std::mem::take(&mut self.files);
                files.retain(|uri, _| self.listeners().any(|(_, listener)| listener.uris.contains(uri)));
                self.files = files;
            }

            /// Before a new listener to the tools is added.
            fn start_looking(&mut self, catalog: &Catalog) {
                if !self.listeners().any(|(_, listener)| listener.hears_of_tools) {
                    self.announced = catalog.fingerprint();
                }
                if catalog.announces_changes() || !self.files.is_empty() {
                    self.next_look.get_or_insert(Instant::now() + LOOK_INTERVAL);
                }
            }
        }

        fn notice(method: &str, subscription: Option<&Value>, mut params: Option<Value>) -> String {
            if let Some(id) = subscription {
                params.get_or_insert_default()["_meta"] = json!({SUBSCRIPTION_KEY: id});
            }
            notification(method, params)
        }
    }

    mod task_methods {
        //! `tasks/*`, in the form of 2025-11-25 and in that of the extension to 2026-07-28.

        use super::jsonrpc::{NOT_FOUND, RpcError};
        use super::methods::{Context, Response};
        use super::revision::{self, Body, Revision};
        use super::server::Server;
        use super::tasks::{Ending, Form, Task};
        use crate::catalog::Tool;
        use crate::util::{json, text};
        use serde_json::{Value, json};

        const EXTENSION: &str = "io.modelcontextprotocol/tasks";
        pub const RELATED_KEY: &str = "io.modelcontextprotocol/related-task";
        const POLL_INTERVAL_MS: u32 = 1000;

        /// What a server with tasks adds to its capabilities.
        pub fn capabilities(revision: Revision) -> Value {
            match revision {
                Revision::MODERN => json!({"extensions": {EXTENSION: {}}}),
                Revision::WITH_TASKS => {
                    json!({"tasks": {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}})
                }
                _ => json!({}),
            }
        }

        /// The form that a client can take, if it `asks` for a task or does not.
        pub fn form_for(revision: Revision, capabilities: &[String], asks: bool) -> Form {
            match revision {
                Revision::MODERN
                    if capabilities.iter().any(|name| name.strip_prefix("extensions.") == Some(EXTENSION)) =>
                {
                    Form::Extension
                }
                Revision::WITH_TASKS if asks => Form::Experimental,
                _ => Form::Tools,
            }
        }

        /// Refuses a call whose form clashes with the tool's `taskSupport`.
        pub fn check_form(tool: &Tool, form: Form, revision: Revision) -> Result<(), RpcError> {
            let clash = |verb| Err(RpcError::new(NOT_FOUND, format!("Tool {} {verb} be called as a task", tool.name)));
            let lacks_task =
                tool.is_background && form == Form::Tools && tool.entry["execution"]["taskSupport"] == "required";
            match revision {
                _ if form == Form::Experimental && !tool.is_background => clash("cannot"),
                Revision::WITH_TASKS if lacks_task => clash("must"),
                Revision::MODERN if lacks_task => Err(RpcError::missing_capabilities(capabilities(revision))),
                _ => Ok(()),
            }
        }

        pub fn created(mut fields: Value, form: Form) -> Body {
            if form == Form::Experimental {
                return json!({"task": fields}).into();
            }
            fields["resultType"] = "task".into();
            Body::typed(fields)
        }

        /// None if this revision has no such method.
        pub fn respond(server: &mut Server, method: &str, context: &Context) -> Option<Result<Response, RpcError>> {
            let revision = context.revision;
            let act: fn(&mut Server, usize, &Context) -> Result<Response, RpcError> = match (method, revision) {
                ("tasks/get", Revision::MODERN | Revision::WITH_TASKS) => get,
                ("tasks/cancel", Revision::MODERN | Revision::WITH_TASKS) => cancel,
                ("tasks/update", Revision::MODERN) => update,
                ("tasks/result", Revision::WITH_TASKS) => |_, task, _| Ok(Response::TaskResult(task)),
                ("tasks/list", Revision::WITH_TASKS) => {
                    return Some(context.refuse_cursor().map(|()| list(server, revision)));
                }
                _ => return None,
            };
            if form_for(revision, &context.terms.capabilities, true) == Form::Tools {
                return Some(Err(RpcError::missing_capabilities(capabilities(revision))));
            }
            Some(context.text("/taskId").and_then(|id| match server.find_task(&id) {
                Some(task) => act(server, task, context),
                None => Err(RpcError::params(format!("Invalid params: there is no task {}", text::clip(&id, 100)))),
            }))
        }

        /// The reply to `tasks/result`, for a task that has ended.
        pub fn related_result(task: &Task, revision: Revision) -> Result<Body, RpcError> {
            let Some(Ending::Answered(result)) = &task.ending else {
                return Err(RpcError::internal("The task was cancelled".into()));
            };
            Ok(revision::body(result.clone()?, revision).with("_meta", json!({RELATED_KEY: {"taskId": task.id}})))
        }

        impl Server<'_> {
            pub(super) fn describe_task(&self, index: usize, revision: Revision) -> Value {
                let (task, is_modern) = (&self.tasks[index], revision == Revision::MODERN);
                let status = match &task.ending {
                    None if self.call_of(index).is_some_and(|call| self.pending[call].question.is_some()) => {
                        "input_required"
                    }
                    None => "working",
                    Some(Ending::Cancelled) => "cancelled",
                    Some(Ending::Answered(Ok(result))) if is_modern || result["isError"] != true => "completed",
                    Some(Ending::Answered(_)) => "failed",
                };
                let (ttl, interval) = if is_modern { ("ttlMs", "pollIntervalMs") } else { ("ttl", "pollInterval") };
                let mut fields = json!({
                    "taskId": task.id,
                    "status": status,
                    "createdAt": task.created,
                    "lastUpdatedAt": task.updated,
                    ttl: null,
                    interval: POLL_INTERVAL_MS,
                });
                // Some clients show only this of a task that has failed.
                let message = match &task.ending {
                    None => task.progress.as_deref(),
                    Some(Ending::Answered(Err(error))) => Some(&*error.message),
                    Some(Ending::Answered(Ok(result))) if status == "failed" => result["content"][0]["text"].as_str(),
                    Some(_) => None,
                };
                if let Some(message) = message {
                    fields["statusMessage"] = text::clip(message.trim_end(), 2000).into();
                }
                fields
            }
        }

        fn get(server: &mut Server, task: usize, context: &Context) -> Result<Response, RpcError> {
            let mut fields = server.describe_task(task, context.revision);
            let question = server.call_of(task).and_then(|call| server.pending[call].question.as_ref());
            match (&server.tasks[task].ending, question) {
                _ if context.revision != Revision::MODERN => {}
                (Some(Ending::Answered(Ok(result))), _) => {
                    fields["result"] = result.clone();
                    fields["result"]["resultType"] = "complete".into();
                }
                (Some(Ending::Answered(Err(error))), _) => {
                    fields["error"] = json!({"code": error.code, "message": error.message})
                }
                (None, Some(question)) => fields["inputRequests"] = question.requests_by_id(),
                _ => {}
            }
            Ok(fields.into())
        }

        fn cancel(server: &mut Server, task: usize, context: &Context) -> Result<Response, RpcError> {
            let has_ended = server.tasks[task].ending.is_some();
            server.cancel_task(task);
            match context.revision {
                Revision::MODERN => Ok(json!({}).into()),
                _ if has_ended => Err(RpcError::params("Invalid params: the task has already ended")),
                revision => Ok(server.describe_task(task, revision).into()),
            }
        }

        fn update(server: &mut Server, task: usize, context: &Context) -> Result<Response, RpcError> {
            let responses = json::given(&context.params["inputResponses"]).and_then(Value::as_object);
            let responses = responses.ok_or(RpcError::params("Invalid params: inputResponses must be an object"))?;
            let taken = server.call_of(task).map_or(Ok(()), |call| server.hear_task_responses(call, responses));
            taken.map(|()| json!({}).into()).map_err(|why| RpcError::params(format!("Invalid params: {why}")))
        }

        fn list(server: &Server, revision: Revision) -> Response {
            let known = (0..server.tasks.len()).filter(|task| server.tasks[*task].is_announced);
            json!({"tasks": known.map(|task| server.describe_task(task, revision)).collect::<Value>()}).into()
        }
    }

    mod tasks {
        //! A `--background` call outlives its request as a task.
        //!
        //! The task's `Pending` lasts while it runs. A request that waits on it lends that its slot, so progress,
        //! questions and the result reach the client as any call's do. `task_methods.rs` has the protocol's own methods.

        use super::jsonrpc::RpcError;
        use super::pending::{Pending, Requester};
        use super::revision::{self, Body, Revision};
        use super::server::Server;
        use super::slot::Slot;
        use super::task_methods;
        use crate::catalog::Refusal;
        use crate::catalog::result::{Answer, error_result};
        use crate::catalog::task_tools::{STATUS, STOP};
        use crate::dispatch::{Handler, InvocationId};
        use crate::sys::{self, clock};
        use crate::util::text;
        use serde_json::{Value, json};
        use std::time::{Duration, Instant};

        /// How long a call waits for its result, before it gives a task's id instead.
        pub const FIRST_WAIT: Duration = Duration::from_secs(5);
        const MAX_RESULTS: usize = 64;
        const MAX_UNFINISHED: usize = 256;
        const ID_KEY: &str = "mcpserver/taskId";

        /// How the client follows a task.
        #[derive(Clone, Copy, PartialEq)]
        pub enum Form {
            /// By `task_status` and `task_stop`.
            Tools,
            /// By the methods of 2025-11-25.
            Experimental,
            /// By the extension to 2026-07-28.
            Extension,
        }

        pub struct Task {
            pub id: String,
            pub invocation: InvocationId,
            pub form: Form,
            pub created: String,
            pub updated: String,
            /// In 2025-11-25, that of its first request stays valid.
            pub progress_token: Option<Value>,
            /// Its newest step.
            pub progress: Option<String>,
            /// None while it runs.
            pub ending: Option<Ending>,
            /// Requests for `tasks/result`.
            pub waiters: Vec<Slot>,
            /// When the request that it has borrowed must be answered.
            pub due: Instant,
            /// Whether the client has its id.
            pub is_announced: bool,
            /// How many bytes of its output the client has had.
            seen: usize,
        }

        pub enum Ending {
            Answered(Result<Value, RpcError>),
            Cancelled,
        }

        impl Server<'_> {
            pub(super) fn start_task(&mut self, handler: Handler, arguments: Value, form: Form, requester: Requester) {
                let revision = requester.client.revision;
                if self.pending.iter().filter(|call| self.task_of(call).is_some()).count() >= MAX_UNFINISHED {
                    let refusal = format!(
                        "Cannot run {}: {MAX_UNFINISHED} tasks are unfinished; wait for one, or stop one.",
                        handler.name()
                    );
                    let result = if form == Form::Experimental {
                        Err(RpcError::internal(refusal))
                    } else {
                        Ok(error_result(refusal).into())
                    };
                    return self.reply(requester.slot, revision, result);
                }
                let call = self.invoke(handler, arguments, requester);
                let (invocation, slot) = (call.invocation, call.slot.take_if(|_| form != Form::Tools));
                let progress_token = call.progress_token.clone().filter(|_| form == Form::Experimental);
                self.tasks.push(Task {
                    progress_token,
                    id: sys::secret(),
                    invocation,
                    form,
                    created: clock::utc(),
                    updated: clock::utc(),
                    progress: None,
                    ending: None,
                    waiters: Vec::new(),
                    due: clock::now() + FIRST_WAIT,
                    is_announced: slot.is_some(),
                    seen: 0,
                });
                if let Some(slot) = slot {
                    let fields = self.describe_task(self.tasks.len() - 1, revision);
                    self.reply(slot, revision, Ok(task_methods::created(fields, form)));
                }
            }

            /// `task_status`, or with no `wait`, `task_stop`.
            pub(super) fn watch_task(&mut self, id: &str, wait: Option<Duration>, requester: Requester) {
                let revision = requester.client.revision;
                let Some(task) = self.find_task(id) else {
                    let unknown = format!(
                        "There is no task {}. Only the last {MAX_RESULTS} results are kept, and none over a restart.",
                        text::clip(id, 100)
                    );
                    return self.reply(requester.slot, revision, Ok(error_result(unknown).into()));
                };
                let Some(index) = self.call_of(task) else {
                    let result = match &self.tasks[task].ending {
                        Some(Ending::Answered(_)) if wait.is_none() => {
                            Ok(note(id, format!("had already ended. {STATUS} gives its result.")))
                        }
                        _ => self.tasks[task].result(),
                    };
                    return self.reply(requester.slot, revision, result.map(|result| revision::body(result, revision)));
                };
                // One request waits at a time.
                self.report_task(task, index);
                if wait.is_none() {
                    self.cancel_task(task);
                }
                self.tasks[task].due = clock::now() + wait.unwrap_or(2 * FIRST_WAIT);
                self.pending[index].serve(requester);
                self.put_held_question(index);
            }

            /// `tasks/result`.
            pub(super) fn await_task(&mut self, task: usize, slot: Slot, revision: Revision) {
                match self.call_of(task).filter(|_| self.tasks[task].ending.is_none()) {
                    Some(index) => {
                        self.tasks[task].waiters.push(slot);
                        self.put_held_question(index);
                    }
                    None => self.reply(slot, revision, task_methods::related_result(&self.tasks[task], revision)),
                }
            }

            pub(super) fn cancel_task(&mut self, task: usize) {
                if let Some(index) = self.call_of(task).filter(|_| self.tasks[task].ending.is_none()) {
                    (self.tasks[task].ending, self.tasks[task].updated) = (Some(Ending::Cancelled), clock::utc());
                    self.cancel_call(index);
                }
            }

            /// Keeps the answer of a task that the client knows of, and returns what a waiting request is to get.
            pub(super) fn end_task(&mut self, call: &Pending, answer: Option<Answer>) -> Option<Answer> {
                let Some(mut task) = self.task_of(call).map(|task| self.tasks.remove(task)) else { return answer };
                if !task.is_announced {
                    return answer;
                }
                let answered = answer
                    .map(|answer| Ending::Answered(answer.map_err(|refusal| call.client.revision.error(refusal))));
                (task.ending, task.updated) = (task.ending.or(answered).or(Some(Ending::Cancelled)), clock::utc());
                for slot in std::mem::take(&mut task.waiters) {
                    self.reply(slot, call.client.revision, task_methods::related_result(&task, call.client.revision));
                }
                let result = call.slot.as_ref().filter(|_| !self.is_stopping()).map(|_| task.result());
                // At the back, so that the results are in the order of their ending.
                self.tasks.push(task);
                let ended: Vec<_> = (0..self.tasks.len()).filter(|task| self.call_of(*task).is_none()).collect();
                ended.first().filter(|_| ended.len() > MAX_RESULTS).map(|oldest| self.tasks.remove(*oldest));
                result.map(|result| result.map_err(|error| Refusal::Internal(error.message)))
            }

            /// Answers the requests that have waited long enough.
            pub(super) fn report_due_tasks(&mut self) {
                while let Some((task, index, _)) = self.watched_tasks().find(|(.., due)| *due <= clock::now()) {
                    if self.has_lost_input && !self.tasks[task].is_announced {
                        self.tasks.remove(task);
                        self.engine
                            .dispatcher
                            .abort(self.pending[index].invocation, "it was cancelled, since the input ended");
                    } else {
                        self.report_task(task, index);
                    }
                }
            }

            pub(super) fn next_task_report(&self) -> Option<Instant> {
                self.watched_tasks().map(|(.., due)| due).min()
            }

            /// For when nobody can ask about them any more.
            pub(super) fn abandon_tasks(&mut self) {
                for task in 0..self.tasks.len() {
                    if self.tasks[task].is_announced {
                        self.cancel_task(task);
                    }
                }
            }

            pub(super) fn find_task(&self, id: &str) -> Option<usize> {
                self.tasks.iter().position(|task| task.id == id)
            }

            pub(super) fn task_of(&self, call: &Pending) -> Option<usize> {
                self.tasks.iter().position(|task| task.invocation == call.invocation)
            }

            pub(super) fn is_known_task(&self, call: &Pending) -> bool {
                self.task_of(call).is_some_and(|task| self.tasks[task].is_announced)
            }

            pub(super) fn call_of(&self, task: usize) -> Option<usize> {
                self.pending.iter().position(|call| call.invocation == self.tasks[task].invocation)
            }

            /// Each task and call with a waiting request, and its deadline. None runs while a person is being asked.
            fn watched_tasks(&self) -> std::vec::IntoIter<(usize, usize, Instant)> {
                let watched = self.pending.iter().enumerate().filter(|(_, call)| {
                    call.slot.is_some() && call.question.is_none() && (!call.is_cancelled || self.is_known_task(call))
                });
                let timed = |(index, call)| self.task_of(call).map(|task| (task, index, self.tasks[task].due));
                watched.filter_map(timed).collect::<Vec<_>>().into_iter()
            }

            /// Tells a waiting request, if there is one, how far the task has come.
            fn report_task(&mut self, task: usize, index: usize) {
                let (task, call) = (&mut self.tasks[task], &mut self.pending[index]);
                let Some(slot) = call.slot.take() else { return };
                task.is_announced = true;
                let output =
                    self.engine.dispatcher.output_since(task.invocation, &mut task.seen, slot.max_reply_bytes() / 2);
                let state = if output.is_some() { "running" } else { "waiting for its turn" };
                let mut text = format!("is {state}. Call {STATUS} with this id for its result, or {STOP} to stop it.");
                text.extend(task.progress.iter().map(|step| format!("\nProgress: {step}")));
                text.extend(
                    output
                        .filter(|output| !output.is_empty())
                        .map(|output| format!("\nNew output:\n{}", output.trim_end_matches('\n'))),
                );
                let (body, revision) = (Body::from(note(&task.id, text)), call.client.revision);
                self.reply(slot, revision, Ok(body));
            }
        }

        impl Task {
            fn result(&self) -> Result<Value, RpcError> {
                match &self.ending {
                    Some(Ending::Answered(result)) => result.clone(),
                    _ => Ok(note(&self.id, "was cancelled.".into())),
                }
            }
        }

        /// A result that tells of a task.
        fn note(id: &str, text: String) -> Value {
            json!({"content": [{"type": "text", "text": format!("Task {id} {text}")}], "isError": false, "_meta": {ID_KEY: id}})
        }
    }

    mod tools {
        //! `tools/list` and `tools/call`.

        use super::jsonrpc::RpcError;
        use super::methods::{Context, Response};
        use super::revision::{Body, Revision};
        use super::server::Server;
        use super::task_methods;
        use crate::catalog::call::ToolCall;
        use crate::catalog::result::error_result;
        use crate::catalog::task_tools;
        use crate::dispatch::Handler;
        use crate::util::log;
        use serde_json::{Value, json};

        pub fn list(server: &mut Server, context: Context) -> Result<Response, RpcError> {
            log::info(format_args!("Handling tools/list request"));
            server.subscriptions.saw_list(server.catalog().fingerprint());
            context.refuse_cursor()?;
            let revision = context.revision;
            let tools =
                server.catalog().listing(revision == Revision::MODERN).map_err(|refusal| revision.error(refusal))?;
            Ok(Response::Now(Body::list("tools", tools, revision)))
        }

        pub fn call(server: &Server, context: Context) -> Result<Response, RpcError> {
            let (catalog, has_tasks) = (server.catalog(), server.is_serving() && server.catalog().has_tasks);
            let Context { mut params, revision, terms, .. } = context;
            let params =
                params.as_object_mut().ok_or_else(|| RpcError::params("Invalid params: expected an object"))?;
            let arguments = params.get_mut("arguments").map(Value::take).filter(|given| !given.is_null());
            let arguments = arguments.unwrap_or_else(|| json!({}));
            let name = params.get("name").and_then(Value::as_str);
            let name = name.ok_or_else(|| RpcError::params("Invalid params: name must be a string"))?;
            if has_tasks && task_tools::is_one(name) {
                return Ok(match task_tools::read_arguments(&arguments) {
                    Ok((id, wait)) => Response::WatchTask(id.into(), Some(wait).filter(|_| name == task_tools::STATUS)),
                    Err(diagnostic) => error_result(diagnostic).into(),
                });
            }
            let form =
                task_methods::form_for(revision, &terms.capabilities, params.get("task").is_some_and(Value::is_object));
            match ToolCall::admit(catalog, name, &arguments, terms) {
                Ok(call) if has_tasks => {
                    task_methods::check_form(&call.tool, form, revision).map(|()| match call.tool.is_background {
                        true => Response::StartTask(Handler::Tool(call), arguments, form),
                        false => Response::Invoke(Handler::Tool(call), arguments),
                    })
                }
                Ok(call) => Ok(Response::Invoke(Handler::Tool(call), arguments)),
                Err(answer) => answer.map(Response::from).map_err(|refusal| revision.error(refusal)),
            }
        }
    }

    mod trace {
        //! `MCP_TRACE_FILE`: every message both ways, as a line of JSON.

        use crate::sys::clock;
        use crate::util::{json, log, text};
        use std::fs::{File, Permissions};
        use std::io::{self, Write};
        use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
        use std::path::Path;

        pub struct Trace(Option<File>);

        impl Trace {
            pub fn open(path: Option<&Path>) -> Trace {
                let open = |path| {
                    // A FIFO that nobody reads must not hold up the server.
                    let file = File::options()
                        .append(true)
                        .create(true)
                        .mode(0o600)
                        .custom_flags(libc::O_NONBLOCK)
                        .open(path)?;
                    if file.metadata()?.is_file() {
                        file.set_permissions(Permissions::from_mode(0o600))?;
                    }
                    Ok(file)
                };
                Trace(path.and_then(|path| open(path).inspect_err(report).ok()))
            }

            /// A line that is not JSON goes under `text`.
            pub fn record(&mut self, direction: &str, line: &[u8]) {
                let Some(file) = &mut self.0 else { return };
                let content = match str::from_utf8(line).ok().filter(|line| {
                    json::count_values(line.as_bytes()) <= json::MAX_VALUES
                        && serde_json::from_str::<serde_json::Value>(line).is_ok()
                }) {
                    Some(line) => format!("\"message\":{}", line.replace('\r', "")),
                    None => format!("\"text\":{}", json::text(&text::decode(line).into())),
                };
                let entry = format!("{{\"time\":\"{}\",\"direction\":\"{direction}\",{content}}}\n", clock::utc());
                if file.write_all(entry.as_bytes()).inspect_err(report).is_err() {
                    self.0 = None;
                }
            }
        }

        fn report(error: &io::Error) {
            log::tell(&format!("cannot write MCP_TRACE_FILE: {}", text::reason(error)));
        }
    }

    pub use jsonrpc::{MAX_REPLY, MAX_REQUEST, Message, Request};
    pub use server::Server;
    pub use stdio::{read_more, serve};
}

mod dispatch {
    //! Takes invocations in turn, and tells what becomes of them as events.
    //!
    //! An invocation knows nothing of the request that caused it, so it can outlive that.

    mod engine {
        //! The one place that sleeps: until a stream, a job, a signal or a deadline needs something.

        use super::{Dispatcher, Event, InvocationId};
        use crate::shell::Mode;
        use crate::sys::{self, Poll};
        use crate::util::log;
        use crate::util::writer::StreamWriter;
        use std::fs::File;
        use std::io::Read;

        pub struct Engine {
            pub dispatcher: Dispatcher,
            /// The script's stdout.
            pub stdout: StreamWriter,
            signals: File,
            /// The signal that the shell is to die by.
            signal: Option<&'static str>,
        }

        impl Engine {
            pub fn new(dispatcher: Dispatcher, stdout: File, signals: File) -> Engine {
                Engine { dispatcher, stdout: StreamWriter::new(stdout), signals, signal: None }
            }

            /// Sleeps once, for what `poll` holds and for what we need, and serves the latter.
            pub fn sleep(&mut self, poll: &mut Poll) {
                self.heed_stdout();
                self.dispatcher.watch(poll);
                self.sleep_without_jobs(poll);
            }

            /// The same, for a caller that will not advance the dispatcher meanwhile. Only a signal or the shell's end disturbs it.
            pub fn sleep_without_jobs(&mut self, poll: &mut Poll) {
                poll.read(&self.signals);
                self.stdout.watch(poll);
                log::with_stderr(|stderr| stderr.watch(poll));
                self.dispatcher.runner.watch_shell(poll);
                poll.sleep();
                let mut signal = [0];
                if poll.can_read(&self.signals) && self.signals.read_exact(&mut signal).is_ok() {
                    let known = sys::STOP_SIGNALS.iter().find(|(number, _)| *number == i32::from(signal[0]));
                    self.stop(known.map(|(_, name)| *name));
                }
                self.stdout.resume(poll);
                log::with_stderr(|stderr| _ = stderr.resume(poll));
                self.dispatcher.runner.receive(poll);
                if self.dispatcher.runner.has_lost_shell() {
                    self.stop(None);
                }
            }

            /// Runs until something happens. Empty once no invocation is left, and all output is written.
            pub fn next_events(&mut self) -> Vec<(InvocationId, Event)> {
                loop {
                    let events = self.dispatcher.advance();
                    if !events.is_empty()
                        || self.dispatcher.is_idle() && !self.dispatcher.has_work() && self.is_flushed()
                    {
                        return events;
                    }
                    self.sleep(&mut Poll::new());
                }
            }

            pub fn run_to_end(&mut self) {
                while !self.next_events().is_empty() {}
            }

            /// Reads the tools, and waits for any providers to list theirs.
            pub fn load_catalog(&mut self) {
                self.dispatcher.catalog.refresh();
                self.run_to_end();
            }

            pub fn print(&mut self, text: String) {
                self.stdout.send(text);
                self.run_to_end();
            }

            /// Whether no output is left that is worth waiting for.
            pub fn is_flushed(&self) -> bool {
                // On the command line stderr is a person's. A host may never read it.
                let awaits_stderr = self.dispatcher.catalog.script.mode == Mode::Cli && !log::is_flushed();
                self.dispatcher.is_stopping() || self.stdout.is_flushed() && !awaits_stderr
            }

            /// Ends all that is left, and tells the shell how to go on.
            pub fn finish(mut self, status: u8) {
                self.heed_stdout();
                self.dispatcher.stop();
                self.run_to_end();
                self.dispatcher.runner.close();
                while self.dispatcher.runner.is_closing() {
                    self.sleep(&mut Poll::new());
                    self.dispatcher.advance();
                }
                log::flush();
                self.dispatcher.runner.dismiss_shell(status, self.signal);
            }

            fn heed_stdout(&mut self) {
                if self.stdout.is_broken() {
                    self.stop(Some("PIPE"));
                }
            }

            fn stop(&mut self, signal: Option<&'static str>) {
                self.signal = self.signal.or(signal);
                self.dispatcher.stop();
            }
        }
    }

    mod invocation {
        //! One use of a handler: its turn, its validation, its job and its answer.

        use super::progress::Throttle;
        use super::schedule::{Access, Stage, Turn};
        use super::{Event, InvocationId};
        use crate::catalog::call::{self, ToolCall};
        use crate::catalog::result::{self, Answer, Draft};
        use crate::catalog::{Catalog, FunctionCall, Listing};
        use crate::exec::question::{Asker, Question, Reply};
        use crate::exec::{JobId, Outcome, Runner};
        use crate::schema::Validation;
        use crate::sys::{Poll, clock};
        use serde_json::Value;
        use std::collections::VecDeque;
        use std::mem;
        use std::time::{Duration, Instant};

        /// How long a question may go unanswered.
        const MAX_WAIT: Duration = Duration::from_secs(600);
        /// How often to check that whoever asked is still there.
        const ASKER_CHECK: Duration = Duration::from_millis(200);

        pub struct Invocation {
            pub id: InvocationId,
            pub progress: Throttle,
            reply_to: ReplyTo,
            handler: Handler,
            state: State,
            /// Those of its processes that have yet to have their question put.
            askers: VecDeque<(Asker, Question)>,
            is_stopping: bool,
        }

        pub enum Handler {
            Tool(ToolCall),
            /// For a resource, a prompt or a completion.
            Function(FunctionCall),
            /// A provider tells of itself.
            Listing(Listing),
        }

        impl Handler {
            /// As the log names it.
            pub fn name(&self) -> &str {
                match self {
                    Handler::Tool(call) => &call.tool.name,
                    Handler::Function(function) => &function.call.tool.name,
                    Handler::Listing(_) => "a provider",
                }
            }
        }

        #[derive(PartialEq)]
        pub enum ReplyTo {
            /// Whoever submitted it.
            Caller,
            Catalog,
            /// It was cancelled.
            Nobody,
        }

        enum State {
            /// With its arguments.
            Queued(Value),
            CheckingInput(Validation),
            Running(JobId),
            /// Its job lives, and is stopped at this time unless an answer comes.
            AwaitingClient(JobId, Asker, Instant),
            /// The asker gets the reply once the invocation has its turn again.
            Resuming(JobId, Asker, Reply),
            CheckingOutput(Validation, Draft),
            Ended(Option<Answer>),
        }

        impl Invocation {
            pub fn new(id: InvocationId, handler: Handler, arguments: Value, reply_to: ReplyTo) -> Invocation {
                Invocation {
                    id,
                    progress: Throttle::new(),
                    reply_to,
                    handler,
                    state: State::Queued(arguments),
                    askers: VecDeque::new(),
                    is_stopping: false,
                }
            }

            pub fn turn(&self) -> Turn {
                let access = match &self.handler {
                    Handler::Tool(call) if call.tool.is_background => Access::Task,
                    Handler::Tool(call) if call.tool.is_read_only() => Access::Shared,
                    Handler::Tool(_) => Access::Exclusive,
                    Handler::Function(_) => Access::Shared,
                    Handler::Listing(_) => Access::Background,
                };
                let stage = match self.state {
                    State::Queued(_) => Stage::Queued,
                    State::CheckingInput(_) => Stage::Starting,
                    State::AwaitingClient(..) => Stage::Waiting,
                    State::Resuming(..) => Stage::Resuming,
                    _ => Stage::Running,
                };
                Turn { access, stage }
            }

            pub fn job(&self) -> Option<JobId> {
                match self.state {
                    State::Running(job) | State::AwaitingClient(job, ..) | State::Resuming(job, ..) => Some(job),
                    _ => None,
                }
            }

            /// What a tool has printed past the first `seen` bytes. None until it starts.
            pub fn output_since(
                &self,
                seen: &mut usize,
                room: usize,
                catalog: &Catalog,
                runner: &Runner,
            ) -> Option<String> {
                let Handler::Tool(call) = &self.handler else { return None };
                let bytes = call.tool.max_output(&catalog.settings);
                let printed =
                    self.job().and_then(|job| runner.stdout(job)).map(|stdout| stdout.text_since(seen, bytes, room));
                (!matches!(self.state, State::Queued(_))).then(|| printed.unwrap_or_default())
            }

            pub fn has_ended(&self) -> bool {
                matches!(self.state, State::Ended(_))
            }

            pub fn into_answer(self) -> Option<Answer> {
                if let State::Ended(answer) = self.state { answer } else { None }
            }

            /// The step that is due, if any. The last always is, once the invocation has ended.
            pub fn take_progress(&mut self, holds_progress: bool) -> Option<(InvocationId, Event)> {
                let step = match self.state {
                    State::Ended(_) => self.progress.take_last(),
                    _ if holds_progress => None,
                    _ => self.progress.release(),
                };
                step.filter(|_| self.reply_to == ReplyTo::Caller).map(|step| (self.id, Event::Progress(step)))
            }

            pub fn watch(&self, poll: &mut Poll, holds_progress: bool) {
                poll.until(self.progress.deadline().filter(|_| !holds_progress));
                if let State::CheckingInput(validation) | State::CheckingOutput(validation, _) = &self.state {
                    validation.watch(poll);
                }
                poll.until(matches!(self.state, State::AwaitingClient(..)).then(|| Instant::now() + ASKER_CHECK));
            }

            /// Its turn has come.
            pub fn begin(&mut self, catalog: &Catalog, runner: &mut Runner) {
                self.state = match (mem::replace(&mut self.state, State::Ended(None)), &self.handler) {
                    (State::Resuming(job, asker, reply), _) => {
                        runner.set_paused(job, false);
                        asker.reply(reply);
                        State::Running(job)
                    }
                    (State::Queued(arguments), Handler::Tool(call)) => {
                        State::CheckingInput(call::validate(&call.tool, arguments, catalog))
                    }
                    (State::Queued(arguments), Handler::Function(call)) => {
                        State::CheckingInput(call.validate(arguments, catalog))
                    }
                    (State::Queued(_), Handler::Listing(_)) => State::CheckingInput(Validation::passed()),
                    (state, _) => state,
                };
            }

            pub fn add_asker(&mut self, asker: Asker, question: Question) {
                self.askers.push_back((asker, question));
            }

            /// Puts its next question if it `may_wait`, or gives up on the one in hand. Returns the event of that.
            pub fn attend_askers(&mut self, may_wait: bool, runner: &mut Runner) -> Option<Event> {
                match self.state {
                    State::Running(job) => {
                        while let Some((asker, question)) = self.askers.pop_front() {
                            if self.is_stopping || self.reply_to != ReplyTo::Caller {
                                asker.reply(Reply::Failed("there is nobody to ask".into()));
                            } else if !may_wait {
                                asker.reply(Reply::Failed("too many calls are waiting for an answer".into()));
                            } else {
                                runner.set_paused(job, true);
                                self.state = State::AwaitingClient(job, asker, clock::now() + MAX_WAIT);
                                return Some(Event::Ask(question));
                            }
                        }
                        None
                    }
                    State::AwaitingClient(_, _, due) if due <= clock::now() => {
                        self.stop("it was cancelled, since nobody answered its question within 10 minutes", runner);
                        Some(Event::Withdrawn)
                    }
                    State::AwaitingClient(job, ref asker, _) if asker.is_gone() => {
                        runner.set_paused(job, false);
                        self.state = State::Running(job);
                        Some(Event::Withdrawn)
                    }
                    _ => None,
                }
            }

            pub fn answer(&mut self, reply: Reply) {
                self.state = match mem::replace(&mut self.state, State::Ended(None)) {
                    State::AwaitingClient(job, asker, _) => State::Resuming(job, asker, reply),
                    state => state,
                };
            }

            /// Acts on a validation's verdict, if one has come.
            pub fn advance(&mut self, catalog: &Catalog, runner: &mut Runner) {
                let (State::CheckingInput(validation) | State::CheckingOutput(validation, _)) = &mut self.state else {
                    return;
                };
                let Some(checked) = validation.take() else { return };
                self.state = match (mem::replace(&mut self.state, State::Ended(None)), &self.handler) {
                    (State::CheckingOutput(_, draft), Handler::Tool(call)) => {
                        State::Ended(Some(Ok(draft.finish(&call.tool, Some(checked)))))
                    }
                    (_, Handler::Tool(call)) => match call.job(checked, catalog) {
                        Ok(job) => State::Running(runner.start(job)),
                        Err(answer) => State::Ended(Some(answer)),
                    },
                    (_, Handler::Function(call)) => match call.job(checked, catalog) {
                        Ok(job) => State::Running(runner.start(job)),
                        Err(refusal) => State::Ended(Some(Err(refusal))),
                    },
                    (_, Handler::Listing(listing)) => State::Running(runner.start(listing.job())),
                };
            }

            /// Its job has ended.
            pub fn conclude(&mut self, outcome: Outcome, catalog: &mut Catalog) {
                self.state = match &self.handler {
                    _ if self.reply_to == ReplyTo::Nobody => State::Ended(None),
                    Handler::Tool(call) => after_tool(call, outcome, catalog),
                    Handler::Function(call) => State::Ended(Some(call.conclude(outcome, catalog))),
                    Handler::Listing(listing) => {
                        catalog.listed(listing, outcome);
                        State::Ended(None)
                    }
                };
            }

            pub fn cancel(&mut self, runner: &mut Runner) {
                self.reply_to = ReplyTo::Nobody;
                self.stop("it was cancelled", runner);
            }

            /// Its answer gives the cause. An asker gets no reply, so the code after its question never runs.
            pub fn stop(&mut self, cause: &'static str, runner: &mut Runner) {
                self.is_stopping = true;
                self.job().into_iter().for_each(|job| runner.cancel(job, cause));
                let answer = || Ok(result::error_result(format!("Error executing {}: {cause}.", self.handler.name())));
                self.state = self
                    .job()
                    .map_or_else(|| State::Ended((self.reply_to == ReplyTo::Caller).then(answer)), State::Running);
            }
        }

        fn after_tool(call: &ToolCall, outcome: Outcome, catalog: &Catalog) -> State {
            match result::draft(call, outcome, catalog) {
                Ok(mut draft) => match draft.validate(call) {
                    Some(validation) => State::CheckingOutput(validation, draft),
                    None => State::Ended(Some(Ok(draft.finish(&call.tool, None)))),
                },
                Err(refusal) => State::Ended(Some(Err(refusal))),
            }
        }
    }

    mod progress {
        //! Turns a call's `mcp_progress` reports into steps that rise and do not flood.

        use crate::shell::ProgressReport;
        use crate::util::decimal::Decimal;
        use crate::util::{json, log, text};
        use serde_json::Value;
        use std::fmt;
        use std::time::{Duration, Instant};

        /// After a burst, one step goes out per interval: always the newest.
        const INTERVAL: Duration = Duration::from_millis(50);
        const BURST: u32 = 20;

        pub struct Step {
            pub done: Value,
            pub total: Option<Value>,
            pub message: String,
        }

        impl fmt::Display for Step {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                let total = self.total.as_ref().map(|total| format!("/{total}")).unwrap_or_default();
                write!(out, "[{}{total}] {}", self.done, text::clip(&self.message, 1000))
            }
        }

        pub struct Throttle {
            highest: Option<Decimal>,
            held: Option<Step>,
            /// Each step that goes out moves this on by one interval.
            paid_until: Instant,
        }

        impl Throttle {
            pub fn new() -> Throttle {
                Throttle { highest: None, held: None, paid_until: Instant::now() }
            }

            /// Holds the report for `release`, unless it is wrong or does not rise.
            pub fn report(&mut self, ProgressReport { done, total, message }: ProgressReport) -> Option<()> {
                let (done, total) = (number(&done)?, if total.is_empty() { None } else { Some(number(&total)?) });
                self.highest = Some(Decimal::of(&done).filter(|done| Some(done) > self.highest.as_ref())?);
                self.held = Some(Step { done, total, message: text::clip(&message, 10_000).into() });
                Some(())
            }

            pub fn deadline(&self) -> Option<Instant> {
                self.held.as_ref().and(self.paid_until.checked_sub(INTERVAL * BURST))
            }

            pub fn release(&mut self) -> Option<Step> {
                let now = Instant::now();
                let held = self.held.take_if(|_| self.paid_until <= now + INTERVAL * BURST)?;
                self.paid_until = self.paid_until.max(now) + INTERVAL;
                Some(held)
            }

            pub fn take_last(&mut self) -> Option<Step> {
                self.held.take()
            }
        }

        fn number(text: &str) -> Option<Value> {
            let number = json::parse_number(text);
            if number.is_none() {
                log::warn(format_args!("mcp_progress: its DONE or TOTAL is not a number"));
            }
            number
        }
    }

    mod queue {
        //! Holds messages until their turn, or until a deadline lets them go out of turn.

        use std::collections::BTreeMap;
        use std::time::Instant;

        const MAX_BYTES: usize = 64 << 20;

        pub struct Queue<T> {
            /// By order of arrival, each with its size.
            entries: BTreeMap<u64, (T, usize)>,
            deadlines: BTreeMap<u64, Instant>,
            arrivals: u64,
            bytes: usize,
        }

        impl<T> Default for Queue<T> {
            fn default() -> Self {
                Queue { entries: BTreeMap::new(), deadlines: BTreeMap::new(), arrivals: 0, bytes: 0 }
            }
        }

        impl<T> Queue<T> {
            /// A later entry may not have an earlier deadline.
            pub fn push(&mut self, entry: T, bytes: usize, deadline: Option<Instant>) {
                self.arrivals += 1;
                self.bytes += bytes;
                self.deadlines.extend(deadline.map(|deadline| (self.arrivals, deadline)));
                self.entries.insert(self.arrivals, (entry, bytes));
            }

            pub fn pop(&mut self) -> Option<T> {
                self.remove(*self.entries.keys().next()?)
            }

            pub fn next_deadline(&self) -> Option<Instant> {
                self.deadlines.values().next().copied()
            }

            pub fn pop_overdue(&mut self, now: Instant) -> Option<T> {
                self.remove(*self.deadlines.first_key_value().filter(|(_, deadline)| **deadline <= now)?.0)
            }

            /// Takes out the oldest entry that matches.
            pub fn withdraw(&mut self, matches: impl Fn(&T) -> bool) -> Option<T> {
                self.remove(*self.entries.iter().find(|(_, (entry, _))| matches(entry))?.0)
            }

            pub fn is_empty(&self) -> bool {
                self.entries.is_empty()
            }

            pub fn is_full(&self) -> bool {
                self.bytes > MAX_BYTES
            }

            fn remove(&mut self, arrival: u64) -> Option<T> {
                self.deadlines.remove(&arrival);
                let (entry, bytes) = self.entries.remove(&arrival)?;
                self.bytes -= bytes;
                Some(entry)
            }
        }
    }

    mod schedule {
        //! Which invocation may start next.
        //!
        //! Those in the foreground start in their order. Shared ones may overlap, and an exclusive one runs alone.

        const MAX_BACKGROUND: usize = 8;

        #[derive(Clone, Copy, PartialEq, Debug)]
        pub enum Access {
            Exclusive,
            Shared,
            /// Holds up none in the foreground, and waits for none.
            Background,
            /// The same, but counted apart, since it may run for minutes.
            Task,
        }

        impl Access {
            fn is_foreground(self) -> bool {
                matches!(self, Access::Exclusive | Access::Shared)
            }
        }

        #[derive(Clone, Copy, PartialEq, Debug)]
        pub enum Stage {
            Queued,
            /// It has its turn, but still holds its parsed arguments, which may be large.
            Starting,
            Running,
            /// For a person. It keeps its lane, and holds up nothing.
            Waiting,
            /// It has its answer and its lane, and wants another turn.
            Resuming,
        }

        #[derive(Clone, Copy, Debug)]
        pub struct Turn {
            pub access: Access,
            pub stage: Stage,
        }

        #[derive(Clone, Copy)]
        pub struct Limits {
            pub shared: usize,
            /// Of every kind together.
            pub total: usize,
        }

        /// `turns` are oldest first.
        pub fn next(turns: &[Turn], limits: Limits) -> Option<usize> {
            let has_free_lane = turns.iter().filter(|turn| turn.stage != Stage::Queued).count() < limits.total;
            let active = || turns.iter().filter(|turn| matches!(turn.stage, Stage::Starting | Stage::Running));
            let foreground = || active().filter(|turn| turn.access.is_foreground());
            let is_due = |turn: &Turn| turn.stage == Stage::Resuming || turn.stage == Stage::Queued && has_free_lane;
            let fits = |index: &usize| match turns[*index].access {
                Access::Shared => can_share(foreground(), limits),
                _ => foreground().next().is_none(),
            };
            // A lane stays for the foreground.
            let most = MAX_BACKGROUND.min(limits.total - 1).max(1);
            let next_of = |access| {
                let first = turns.iter().position(|turn| is_due(turn) && turn.access == access);
                first.filter(|_| active().filter(|turn| turn.access == access).count() < most)
            };
            let first = turns.iter().position(|turn| is_due(turn) && turn.access.is_foreground());
            first.filter(fits).or_else(|| next_of(Access::Background)).or_else(|| next_of(Access::Task))
        }

        /// Whether one more could follow these without waiting, if it were shared.
        pub fn has_room(turns: &[Turn], limits: Limits) -> bool {
            can_share(turns.iter().filter(|turn| turn.access.is_foreground() && turn.stage != Stage::Waiting), limits)
        }

        fn can_share<'a>(mut turns: impl Iterator<Item = &'a Turn> + Clone, limits: Limits) -> bool {
            turns.clone().count() < limits.shared
                && turns.all(|turn| turn.access == Access::Shared && turn.stage == Stage::Running)
        }
    }

    pub use engine::Engine;
    pub use invocation::Handler;
    pub use progress::Step;
    pub use queue::Queue;

    use crate::catalog::Catalog;
    use crate::catalog::result::Answer;
    use crate::exec::question::{Question, Reply};
    use crate::exec::{self, Runner};
    use crate::shell::Level;
    use crate::sys::Poll;
    use crate::util::log;
    use invocation::{Invocation, ReplyTo};
    use schedule::{Limits, Stage, Turn};
    use serde_json::Value;

    pub type InvocationId = u64;

    /// How many invocations may wait for an answer at once.
    const MAX_WAITING: usize = 64;

    pub enum Event {
        Progress(Step),
        Log(Level, String),
        ResourceChanged(String),
        /// It waits for `Dispatcher::answer`.
        Ask(Question),
        /// It no longer does.
        Withdrawn,
        /// The last event. None if it was cancelled.
        Ended(Option<Answer>),
    }

    pub struct Dispatcher {
        pub catalog: Catalog,
        /// Set while the caller cannot keep up. Only the newest step is kept meanwhile.
        pub holds_progress: bool,
        runner: Runner,
        limits: Limits,
        /// Oldest first.
        invocations: Vec<Invocation>,
        last_id: InvocationId,
        has_work: bool,
        is_stopping: bool,
    }

    impl Dispatcher {
        pub fn new(catalog: Catalog, runner: Runner) -> Dispatcher {
            let limits = Limits { shared: catalog.settings.max_parallel, total: runner.capacity() };
            Dispatcher {
                catalog,
                holds_progress: false,
                runner,
                limits,
                invocations: Vec::new(),
                last_id: 0,
                has_work: false,
                is_stopping: false,
            }
        }

        pub fn submit(&mut self, handler: Handler, arguments: Value) -> InvocationId {
            self.add(handler, arguments, ReplyTo::Caller)
        }

        /// It still ends with an event, once nothing of it is left.
        pub fn cancel(&mut self, id: InvocationId) {
            for invocation in self.invocations.iter_mut().filter(|invocation| invocation.id == id) {
                invocation.cancel(&mut self.runner);
            }
            self.has_work = true;
        }

        /// Ends it as `cancel` does, but with an answer that gives the cause.
        pub fn abort(&mut self, id: InvocationId, cause: &'static str) {
            self.invocations
                .iter_mut()
                .filter(|invocation| invocation.id == id)
                .for_each(|invocation| invocation.stop(cause, &mut self.runner));
            self.has_work = true;
        }

        pub fn answer(&mut self, id: InvocationId, reply: Reply) {
            if let Some(invocation) = self.invocations.iter_mut().find(|invocation| invocation.id == id) {
                invocation.answer(reply);
            }
            self.has_work = true;
        }

        /// What it has printed past the first `seen` bytes, in `room` bytes of JSON. None until it starts.
        pub fn output_since(&self, id: InvocationId, seen: &mut usize, room: usize) -> Option<String> {
            self.invocations.iter().find(|invocation| invocation.id == id)?.output_since(
                seen,
                room,
                &self.catalog,
                &self.runner,
            )
        }

        /// Cancels everything, for good.
        pub fn stop(&mut self) {
            if !std::mem::replace(&mut self.is_stopping, true) {
                self.invocations.iter_mut().for_each(|invocation| invocation.cancel(&mut self.runner));
                self.has_work = true;
            }
        }

        pub fn is_stopping(&self) -> bool {
            self.is_stopping
        }

        pub fn is_idle(&self) -> bool {
            self.invocations.is_empty()
        }

        /// Whether the next request may have its turn.
        pub fn has_room(&self) -> bool {
            schedule::has_room(&self.turns(), self.limits)
        }

        /// Whether `advance` has work that no stream or deadline will announce.
        pub fn has_work(&self) -> bool {
            self.has_work || self.runner.has_work() || self.catalog.has_listing_due() && !self.is_stopping
        }

        /// Moves every invocation on as far as it can go.
        pub fn advance(&mut self) -> Vec<(InvocationId, Event)> {
            self.has_work = false;
            let mut events = Vec::new();
            while let Some(listing) = self.catalog.next_listing().filter(|_| !self.is_stopping) {
                self.add(Handler::Listing(listing), Value::Null, ReplyTo::Catalog);
            }
            while let Some(index) = schedule::next(&self.turns(), self.limits) {
                self.invocations[index].begin(&self.catalog, &mut self.runner);
            }
            self.invocations.iter_mut().for_each(|invocation| invocation.advance(&self.catalog, &mut self.runner));
            for (job, event) in self.runner.advance() {
                let Some(invocation) = self.invocations.iter_mut().find(|invocation| invocation.job() == Some(job))
                else {
                    continue;
                };
                match event {
                    exec::Event::Progress(report) => {
                        invocation.progress.report(report);
                        events.extend(invocation.take_progress(self.holds_progress));
                    }
                    exec::Event::Log(level, message) if self.catalog.offers("logging") => {
                        events.push((invocation.id, Event::Log(level, message)))
                    }
                    exec::Event::Log(level, message) => {
                        log::write(&level.name().to_uppercase(), format_args!("{message}"))
                    }
                    exec::Event::ResourceChanged(uri) => events.push((invocation.id, Event::ResourceChanged(uri))),
                    exec::Event::Question(asker, question) => invocation.add_asker(asker, question),
                    exec::Event::Ended(outcome) => {
                        invocation.conclude(*outcome, &mut self.catalog);
                        invocation.advance(&self.catalog, &mut self.runner);
                    }
                }
            }
            events.extend(
                self.invocations.iter_mut().filter_map(|invocation| invocation.take_progress(self.holds_progress)),
            );
            self.attend_askers(&mut events);
            for invocation in self.invocations.extract_if(.., |invocation| invocation.has_ended()) {
                self.has_work = true;
                events.push((invocation.id, Event::Ended(invocation.into_answer())));
            }
            events
        }

        fn attend_askers(&mut self, events: &mut Vec<(InvocationId, Event)>) {
            let mut waiting =
                self.invocations.iter().filter(|invocation| invocation.turn().stage == Stage::Waiting).count();
            // One lane stays for the calls that do not wait.
            let most = MAX_WAITING.min(self.limits.total - 1).max(1);
            for invocation in &mut self.invocations {
                if let Some(event) = invocation.attend_askers(waiting < most, &mut self.runner) {
                    waiting += usize::from(matches!(event, Event::Ask(_)));
                    events.push((invocation.id, event));
                    self.has_work = true;
                }
            }
        }

        fn watch(&self, poll: &mut Poll) {
            poll.until(self.has_work().then(std::time::Instant::now));
            self.runner.watch(poll);
            self.invocations.iter().for_each(|invocation| invocation.watch(poll, self.holds_progress));
        }

        fn add(&mut self, handler: Handler, arguments: Value, reply_to: ReplyTo) -> InvocationId {
            self.last_id += 1;
            let mut invocation = Invocation::new(self.last_id, handler, arguments, reply_to);
            if self.is_stopping {
                invocation.cancel(&mut self.runner);
            }
            self.invocations.push(invocation);
            self.has_work = true;
            self.last_id
        }

        fn turns(&self) -> Vec<Turn> {
            self.invocations.iter().map(Invocation::turn).collect()
        }
    }
}

mod catalog {
    //! What the server offers, however it was declared, kept up to date.

    pub mod call {
        //! A call of a tool, from its name to a job that may run.

        use super::parameter::Guard;
        use super::result::{Answer, error_result};
        use super::{Catalog, Refusal, Tool};
        use crate::exec::{Form, JobSpec};
        use crate::schema::{Checked, Reading, Rejection, Validation};
        use crate::shell::variables::{self, Variable};
        use crate::shell::{self, BEFORE_HOOK};
        use crate::util::{json, log, text};
        use serde_json::Value;
        use std::path::{Path, PathBuf};
        use std::rc::Rc;

        /// Linux's limit on one argument of a program, less its NUL.
        const MAX_PROVIDER_ARGUMENTS: usize = (128 << 10) - 1;
        const UNDECIDED: &str = "they could not be evaluated against its schema.";

        /// A call that the list allows. Its arguments have yet to pass the schema.
        pub struct ToolCall {
            pub tool: Rc<Tool>,
            pub terms: Terms,
        }

        /// What the caller can take.
        pub struct Terms {
            pub max_reply_bytes: usize,
            pub wants_progress: bool,
            /// Such as `sampling` and `elicitation.form`.
            pub capabilities: Vec<String>,
        }

        impl ToolCall {
            /// A call that must not run gets its answer.
            pub fn admit(catalog: &Catalog, name: &str, arguments: &Value, terms: Terms) -> Result<ToolCall, Answer> {
                log::info(format_args!("Handling tools/call: {}", text::clip(name, 200)));
                let declared = catalog.named(name);
                if !declared.first().map_or(shell::is_identifier(name), |tool| tool.has_callable_name()) {
                    return Err(Err(Refusal::InvalidParams(format!("Invalid tool name: {name}"))));
                }
                check_list(catalog, name).map_err(|diagnostic| reject(name, diagnostic))?;
                let Some(tool) = declared.first().filter(|tool| tool.command(&catalog.script).is_some()) else {
                    return Err(Err(Refusal::UnknownTool(format!("Tool not found: {name}"))));
                };
                if tool.provider.is_some() && declared.len() > 1 {
                    return Err(Err(Refusal::Internal(format!(
                        "Tool name '{name}' duplicated ({})",
                        catalog.clashes(name)
                    ))));
                }
                declaration(catalog, name)
                    .and(check_shape(arguments))
                    .map_err(|diagnostic| reject(name, diagnostic))?;
                Ok(ToolCall { tool: tool.clone(), terms })
            }

            /// Takes the verdict of `validate`. A call that must not run gets its answer.
            pub fn job(&self, checked: Checked, catalog: &Catalog) -> Result<JobSpec, Answer> {
                let name = &self.tool.name;
                let resolved =
                    conclude(&self.tool, &checked, catalog).map_err(|diagnostic| reject(name, diagnostic))?;
                let job = self.job_for(&checked.value, &resolved, catalog);
                job.map_err(|cause| Ok(error_result(format!("Cannot run {name}: {cause}."))))
            }

            pub(super) fn job_for(
                &self,
                arguments: &Value,
                resolved: &[Option<Value>],
                catalog: &Catalog,
            ) -> Result<JobSpec, String> {
                let (tool, script) = (&self.tool, &catalog.script);
                if let Some(cause) = tool.output().and_then(|schema| schema.errors.first()) {
                    return Err(format!("its outputSchema cannot be enforced: {cause}"));
                }
                let text = json::text(arguments);
                if tool.provider.is_some() && text.len() > MAX_PROVIDER_ARGUMENTS {
                    let length = text.len();
                    return Err(format!(
                        "its arguments are too large: {length} bytes, where a provider's command line takes at most {MAX_PROVIDER_ARGUMENTS}"
                    ));
                }
                let variables = tool.parameters.iter().zip(resolved).map(|(parameter, resolved)| Variable {
                    name: &parameter.variable,
                    label: &parameter.name,
                    kind: parameter.kind,
                    is_list: parameter.is_list,
                    value: resolved.as_ref().or(arguments.get(&parameter.name)).or(parameter.default.as_ref()),
                });
                // A listed tool is never a hook: it may run only validated, and on its own arguments.
                let is_tool = tool.stands_for.is_none();
                let cancel_hook =
                    Some(format!("{}_cancel", tool.name)).filter(|name| is_tool && catalog.named(name).is_empty());
                Ok(JobSpec {
                    name: tool.name.clone(),
                    command: tool.command(script).ok_or("no function runs it")?,
                    arguments: text,
                    variables: variables::parameters(&variables.collect::<Vec<_>>(), script, &catalog.variables)?,
                    has_before_hook: is_tool && script.defines(BEFORE_HOOK),
                    cancel_hook: cancel_hook
                        .map(|name| format!("tool_{name}"))
                        .filter(|function| script.defines(function)),
                    splits_stderr: !is_tool
                        || catalog.settings.logs_tool_stderr
                        || tool.provider.is_some()
                        || tool.output().is_some(),
                    wants_progress: self.terms.wants_progress || tool.is_background,
                    errexit: tool.errexit,
                    capabilities: self.terms.capabilities.clone(),
                    stdout: if tool.provider.is_some() { Form::Json } else { Form::Text },
                    timeout: tool.limits(&catalog.settings)?.timeout,
                    files: catalog.orphaned_files(),
                })
            }
        }

        /// Its verdict is for `conclude`.
        pub fn validate(tool: &Tool, arguments: Value, catalog: &Catalog) -> Validation {
            let is_loose = tool.is_inline || catalog.settings.has_loose_arguments;
            let reading = if is_loose { Reading::LooseArguments } else { Reading::Arguments };
            Validation::start(tool.input(), &tool.entry["inputSchema"], arguments, reading)
        }

        /// `validate_tool_arguments`. An error is the diagnostic.
        pub fn validate_text(catalog: &Catalog, name: &str, arguments: &str) -> Result<(Rc<Tool>, Validation), String> {
            check_list(catalog, name)?;
            let arguments = json::parse(arguments).map_err(|_| cannot_validate(name, UNDECIDED))?;
            let tool = declaration(catalog, name)?;
            check_shape(&arguments).map(|()| (tool.clone(), validate(tool, arguments, catalog)))
        }

        /// Applies the guards to arguments that fit the schema. Returns each parameter's path, where it is one.
        pub fn conclude(tool: &Tool, checked: &Checked, catalog: &Catalog) -> Result<Vec<Option<Value>>, String> {
            match &checked.verdict {
                Ok(()) => {}
                Err(Rejection::Invalid(diagnostic)) => return Err(diagnostic.clone()),
                Err(Rejection::Undecided(cause)) => {
                    return Err(cannot_validate(&tool.name, &format!("{UNDECIDED} {cause}")));
                }
            }
            let mut resolved = Vec::new();
            for parameter in &tool.parameters {
                let Some(value) = checked.value.get(&parameter.name).or(parameter.default.as_ref()) else {
                    resolved.push(None);
                    continue;
                };
                let root = (parameter.guard == Guard::Path).then(|| root(tool, catalog)).transpose();
                let root = root.map_err(|cause| cannot_validate(&tool.name, &format!("{cause}.")))?;
                resolved.push(
                    parameter.guard(value, root.as_deref()).map_err(|entry| format!("Invalid value(s): {entry}."))?,
                );
            }
            Ok(resolved)
        }

        /// The folder that the tool's paths must stay inside, with no links in it.
        pub(super) fn root(tool: &Tool, catalog: &Catalog) -> Result<PathBuf, String> {
            let given = catalog.script.start_dir.join(tool.root.as_deref().unwrap_or(".".as_ref()));
            match given.canonicalize() {
                Ok(root) if root == Path::new("/") && tool.root.as_ref().is_none_or(|root| root.is_relative()) => Err(
                    "the server started in /, which would allow every path; give its mcp_tool an absolute --root DIR"
                        .into(),
                ),
                Ok(root) if root.is_dir() => Ok(root),
                Ok(root) => Err(format!("its root {} is not a folder", root.display())),
                Err(error) => Err(format!("its root {} cannot be used: {}", given.display(), text::reason(&error))),
            }
        }

        fn reject(name: &str, diagnostic: String) -> Answer {
            log::error(format_args!("Tool {name} argument validation failed"));
            Ok(error_result(diagnostic))
        }

        fn cannot_validate(name: &str, cause: &str) -> String {
            format!("Cannot validate arguments for {name}: {cause}")
        }

        fn check_list(catalog: &Catalog, name: &str) -> Result<(), String> {
            let cause = |flaw| format!("the tool list at {} {flaw}.", catalog.list_name());
            catalog.list_flaw().map_or(Ok(()), |flaw| Err(cannot_validate(name, &cause(flaw))))
        }

        fn declaration<'a>(catalog: &'a Catalog, name: &str) -> Result<&'a Rc<Tool>, String> {
            let list = catalog.list_name();
            let cause = match catalog.named(name) {
                [] => format!("the tool list at {list} does not declare it."),
                // A provider that takes a function tool's name does not put it out of use.
                [first, second, ..] if first.provider.is_some() == second.provider.is_some() => {
                    format!("the tool list at {list} declares it more than once.")
                }
                [tool, ..] if tool.entry["inputSchema"].is_null() => {
                    let fix = tool
                        .misnamed_schema()
                        .map(|key| format!(" Rename its key {key} to inputSchema."))
                        .unwrap_or_default();
                    format!(
                        "its entry in {} declares no inputSchema.{fix}",
                        if tool.provider.is_some() { &tool.source } else { &list }
                    )
                }
                [tool, ..] => return Ok(tool),
            };
            Err(cannot_validate(name, &cause))
        }

        fn check_shape(arguments: &Value) -> Result<(), String> {
            match arguments {
                Value::Object(_) => Ok(()),
                _ => Err(format!("Invalid arguments: expected a JSON object, got {}.", json::type_name(arguments))),
            }
        }
    }

    mod completion {
        //! Suggests values for a parameter of a prompt or a template.

        use super::call::Terms;
        use super::function::{Found, FunctionCall, Product};
        use super::{Catalog, Refusal};
        use crate::shell::COMPLETER;
        use crate::util::json;
        use serde_json::{Value, json};

        const MAX_VALUES: usize = 100;
        const MAX_PREFIX: usize = 1000;

        pub enum Subject<'a> {
            Prompt(&'a str),
            Template(&'a str),
        }

        impl Catalog {
            /// An enum and a folder complete by themselves. The rest is for the script's `mcp_complete`.
            pub fn complete(
                &self,
                subject: Subject,
                parameter: &str,
                prefix: &str,
                terms: Terms,
            ) -> Result<Found, Refusal> {
                let refuse = |why: String| Refusal::InvalidParams(format!("Invalid params: {why}"));
                if prefix.len() > MAX_PREFIX || prefix.contains(['\0', '\n']) {
                    return Err(refuse(format!("the value must be one line of at most {MAX_PREFIX} bytes")));
                }
                let starting = |values: Vec<String>| {
                    Ok(Found::Result(result(
                        values.iter().map(|value| &**value).filter(|value| value.starts_with(prefix)),
                    )))
                };
                let function = match subject {
                    Subject::Prompt(name) => self.prompt(name)?,
                    Subject::Template(uri) => match self.resources.iter().find(|resource| resource.address() == uri) {
                        Some(folder) if folder.file.is_some() && folder.template.variables == [parameter] => {
                            return starting(folder.files());
                        }
                        Some(resource) => &resource.function,
                        None => return Err(refuse(format!("there is no template {uri}"))),
                    },
                };
                let Some(schema) = function.entry["inputSchema"]["properties"].get(parameter) else {
                    return Err(refuse(format!("{} has no parameter {parameter}", function.name)));
                };
                match schema["enum"].as_array() {
                    Some(members) => starting(members.iter().map(|member| json::plain(member).into()).collect()),
                    None if !self.script.defines(COMPLETER) => starting(Vec::new()),
                    None => {
                        let product = Product::Completions { parameter: parameter.into(), prefix: prefix.into() };
                        Ok(Found::Call(FunctionCall::new(function, terms, product), Value::Null))
                    }
                }
            }
        }

        pub(super) fn result<'a>(mut values: impl Iterator<Item = &'a str>) -> Value {
            let first: Vec<_> = values.by_ref().take(MAX_VALUES).collect();
            let total = first.len() + values.count();
            json!({"completion": {"values": first, "total": total, "hasMore": total > MAX_VALUES}})
        }
    }

    mod config {
        //! The server's description, as it can be sent: without what a client would refuse, or we would not serve.

        use super::shape::CONFIG;
        use crate::util::json;
        use serde_json::{Value, json};

        /// The revisions of MCP, oldest first. All but the last open with `initialize`.
        pub const REVISIONS: [&str; 5] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"];

        /// Capabilities whose methods we do not answer, each as the object that holds it and its key.
        const NOT_SERVED: [(&str, &str); 2] = [("", "tasks"), ("/extensions", "io.modelcontextprotocol/tasks")];

        #[derive(Default)]
        pub struct Config {
            pub server_info: Value,
            pub capabilities: Value,
            pub instructions: Option<String>,
            /// The newest revision that `initialize` may answer.
            pub pinned_version: Option<&'static str>,
            pub faults: Vec<String>,
        }

        impl Config {
            /// `declared` are the capabilities that follow from what the script declares.
            pub fn read(given: &Value, declared: &Value) -> Config {
                // As in jq, null and false count as absent.
                let members =
                    given.as_object().into_iter().flatten().filter(|(_, member)| json::given(member).is_some());
                let mut config: Value = members.map(|(key, member)| (key.clone(), member.clone())).collect();
                let mut faults = CONFIG.near_misses(&config, "");
                let mut server_info = json!({"name": "mcp-server", "version": "1.0.0"});
                for (key, default) in server_info.as_object().into_iter().flatten() {
                    if let Some(info) =
                        config.get_mut("serverInfo").filter(|info| info.is_object() && !info[key].is_string())
                    {
                        faults.push(format!("serverInfo needs a {key}, as a string; {default} is sent instead"));
                        info[key] = default.clone();
                    }
                }
                faults.extend(CONFIG.prune(&mut config, "").into_iter().map(|defect| defect + ", so it is not sent"));
                config.get_mut("serverInfo").into_iter().for_each(|info| server_info = info.take());

                let pinned = REVISIONS.into_iter().find(|known| config["protocolVersion"] == *known);
                if let Some(unknown) = config.get("protocolVersion").filter(|_| pinned.is_none()) {
                    faults.push(format!(
                        "protocolVersion {unknown} is unknown, and ignored; use one of {}",
                        REVISIONS.join(", ")
                    ));
                }
                let mut capabilities = config.get_mut("capabilities").map_or(json!({}), Value::take);
                json::merge(&mut capabilities, declared.clone());
                for (holder, key) in NOT_SERVED {
                    let holder = capabilities.pointer_mut(holder).and_then(Value::as_object_mut);
                    if holder
                        .filter(|holder| holder.get(key).and_then(json::given).is_some())
                        .and_then(|it| it.shift_remove(key))
                        .is_some()
                    {
                        faults.push(format!("the capability {key} is not one that this server has, so it is not sent"));
                    }
                }
                let instructions = config["instructions"].as_str().map(Into::into);
                let pinned_version = pinned.filter(|pinned| Some(pinned) != REVISIONS.last());
                Config { server_info, capabilities, instructions, pinned_version, faults }
            }
        }
    }

    mod declare {
        //! Reads what a script declares inline: tools, resources, prompts and its own description.

        use super::parameter::{self, Guard};
        use super::resource::Resource;
        use super::settings::{self, ENDS_IN_CR};
        use super::tool::{self, Tool};
        use crate::shell::{Declaration, DeclaredVariables, Mode, Script};
        use crate::util::json;
        use serde_json::{Value, json};
        use std::collections::BTreeSet;
        use std::path::PathBuf;

        const OPTIONS: &str =
            "--read-only, --destructive, --background, --title, --timeout, --returns, --output, --root or --entry";

        #[derive(Default)]
        pub struct Declared {
            pub server: Option<Value>,
            pub tools: Vec<Tool>,
            pub resources: Vec<Resource>,
            pub prompts: Vec<Tool>,
            /// True even for an empty list, which still stands in for the file.
            pub has_tools: bool,
            pub errors: Vec<String>,
        }

        pub fn read(script: &Script) -> Declared {
            let mut declared = Declared::default();
            for declaration @ Declaration { function, place, words, .. } in &script.declarations {
                declared.has_tools |= matches!(function.as_str(), "mcp_tool" | "mcp_define_tools");
                let mut errors = Vec::new();
                let done = match function.as_str() {
                    "mcp_tool" | "mcp_prompt" | "mcp_resource"
                        if words.last().is_some_and(|word| word.ends_with('\r')) =>
                    {
                        Err(format!("its line {ENDS_IN_CR}"))
                    }
                    "mcp_tool" => tool(declaration, &mut errors).and_then(|tool| add(tool, &mut declared.tools)),
                    "mcp_prompt" => {
                        prompt(declaration, &mut errors).and_then(|prompt| add(prompt, &mut declared.prompts))
                    }
                    "mcp_resource" => Resource::declare(declaration, &script.current_dir, &mut errors)
                        .and_then(|resource| declared.add_resource(resource)),
                    _ => declared.document(function, place, words),
                };
                errors.extend(done.err());
                declared.errors.extend(errors.iter().map(|error| format!("{place}: {function}: {error}")));
            }
            declared
        }

        impl Declared {
            pub fn variable_names(&self) -> Vec<&str> {
                let parameters = self.functions().flat_map(|tool| &tool.parameters);
                Vec::from_iter(parameters.map(|parameter| parameter.variable.as_str()).collect::<BTreeSet<_>>())
            }

            /// A model's value must not take the place of the author's, as in a guard that reads `$root`.
            pub fn check_variables(&mut self, variables: &DeclaredVariables, script: &Script) {
                // The variables of a test, or of an outer call, are not the server's.
                let is_starting = matches!(script.mode, Mode::Serve | Mode::Cli) && !script.is_inside_call;
                let mut errors = Vec::new();
                for tool in self.functions() {
                    for name in tool.parameters.iter().map(|parameter| &parameter.variable) {
                        let kind = match variables.get(name) {
                            Some(variable) if variable.is_read_only() => "read-only variable",
                            Some(variable) if variable.is_set && !variable.is_exported() && is_starting => "variable",
                            _ => continue,
                        };
                        let fix = "which its parameter would replace; rename one of the two";
                        errors.push(format!(
                            "{}: mcp_{}: the script has a {kind} {name}, {fix}",
                            tool.source,
                            tool.kind()
                        ));
                    }
                }
                self.errors.extend(errors);
            }

            /// The capabilities that follow from the declarations.
            pub fn capabilities(&self) -> Value {
                let can_complete = !self.prompts.is_empty() || self.resources.iter().any(Resource::is_template);
                let all = [
                    (!self.resources.is_empty()).then(|| ("resources", json!({"subscribe": true}))),
                    (!self.prompts.is_empty()).then(|| ("prompts", json!({}))),
                    can_complete.then(|| ("completions", json!({}))),
                ];
                all.into_iter().flatten().collect()
            }

            fn functions(&self) -> impl Iterator<Item = &Tool> {
                self.tools.iter().chain(&self.prompts).chain(self.resources.iter().map(|resource| &*resource.function))
            }

            fn add_resource(&mut self, resource: Resource) -> Result<(), String> {
                check_name(&resource.function, self.resources.iter().map(|known| &*known.function))?;
                if let Some(first) = self.resources.iter().find(|known| known.address() == resource.address()) {
                    return Err(format!("duplicate URI, first declared at {}", first.function.source));
                }
                self.resources.push(resource);
                Ok(())
            }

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
        }

        fn tool(declaration: &Declaration, errors: &mut Vec<String>) -> Result<Tool, String> {
            let (name, description, rest) = match &declaration.words[..] {
                [name, description, rest @ ..] if !description.starts_with("--") => (name, description, rest),
                _ => return Err("give it a name and then a description".into()),
            };
            let mut options =
                Options { entry: json!({"name": name, "description": description}), ..Options::default() };
            let (mut specs, mut rest) = (Vec::new(), rest.iter());
            while let Some(word) = rest.next() {
                match word.starts_with('-') {
                    true => errors.extend(options.read(word, &mut rest).err()),
                    false => specs.push(word.as_str()),
                }
            }
            let parameter::List { parameters, schema, mut warnings } = parameter::read_all(specs, errors);
            let Options { mut entry, extra, root, returns, is_background } = options;
            if !returns.is_empty() {
                errors.extend(entry.get("outputSchema").map(|_| "give --returns or --output, not both".into()));
                let output = parameter::read_all(returns.iter().map(String::as_str).collect(), errors);
                warnings.extend(output.warnings);
                entry["outputSchema"] = output.schema;
            }
            if is_background {
                entry["execution"]["taskSupport"] = "optional".into();
            }
            entry["inputSchema"] = schema;
            let mut required = entry["inputSchema"]["required"].as_array().cloned().unwrap_or_default();
            extra.into_iter().for_each(|extra| json::merge(&mut entry, extra));
            // A merge replaces arrays, and must not make a parameter optional.
            if let Some(Value::Array(names)) = entry.pointer_mut("/inputSchema/required") {
                required.retain(|name| !names.contains(name));
                names.splice(..0, required);
            }
            if root.is_some() && !parameters.iter().any(|parameter| parameter.guard == Guard::Path) {
                errors.push("--root confines only parameters of type path, and there is none".into());
            }
            if parameter::looks_like_one(description) {
                warnings.push("its description looks like a parameter; the description comes first".into());
            }
            let mut tool = Tool::new(entry, &declaration.place, 0);
            (tool.is_inline, tool.is_background, tool.errexit) = (true, is_background, declaration.errexit);
            (tool.parameters, tool.root, tool.warnings) = (parameters, root, warnings);
            errors.extend(tool.defect().map(|defect| format!("clients would refuse its entry: {defect}")));
            Ok(tool)
        }

        fn prompt(declaration: &Declaration, errors: &mut Vec<String>) -> Result<Tool, String> {
            let mut prompt = tool(declaration, errors)?;
            prompt.stands_for = Some("prompt");
            match ["annotations", "outputSchema", "execution"].iter().any(|key| prompt.entry.get(key).is_some()) {
                true => Err("its only options are --title, --timeout, --root and --entry".into()),
                false => Ok(prompt),
            }
        }

        fn add(tool: Tool, known: &mut Vec<Tool>) -> Result<(), String> {
            check_name(&tool, known.iter()).map(|()| known.push(tool))
        }

        fn check_name<'a>(new: &Tool, mut known: impl Iterator<Item = &'a Tool>) -> Result<(), String> {
            let name = &new.name;
            if !new.has_callable_name() {
                return Err(format!(
                    "the name '{name}' must start with a letter or _, and hold only letters, digits, _, - and ."
                ));
            }
            match known.find(|known| known.name == *name) {
                Some(first) => {
                    Err(format!("duplicate name {name}, first declared at {}; rename or remove one", first.source))
                }
                None => Ok(()),
            }
        }

        pub(super) fn option_name(word: &str) -> &str {
            word.split_once('=').map_or(word, |(name, _)| name)
        }

        /// What follows its `=`, or else the next word, unless that is another option. Never empty.
        pub(super) fn option_value<'a>(word: &'a str, rest: &mut impl Iterator<Item = &'a String>) -> Option<&'a str> {
            let next = || rest.next().map(String::as_str).filter(|next| !next.starts_with("--"));
            word.split_once('=').map(|(_, value)| value).or_else(next).filter(|value| !value.is_empty())
        }

        /// The options of one `mcp_tool`.
        #[derive(Default)]
        struct Options {
            entry: Value,
            /// To merge into the finished entry.
            extra: Vec<Value>,
            root: Option<PathBuf>,
            /// The members of its output, in the parameter syntax.
            returns: Vec<String>,
            is_background: bool,
        }

        impl Options {
            fn read<'a>(&mut self, word: &'a str, rest: &mut impl Iterator<Item = &'a String>) -> Result<(), String> {
                let (option, is_bare) = (option_name(word), !word.contains('='));
                let mut value = || option_value(word, rest).ok_or(format!("{option} needs a value"));
                let object = |text| match json::parse(text) {
                    Ok(object @ Value::Object(_)) => Ok(object),
                    Ok(_) => Err(format!("{option} must be a JSON object")),
                    Err(error) => Err(format!("{option} is not JSON: {error}")),
                };
                let entry = &mut self.entry;
                match option {
                    "--read-only" if is_bare => entry["annotations"]["readOnlyHint"] = true.into(),
                    "--destructive" if is_bare => entry["annotations"]["destructiveHint"] = true.into(),
                    "--background" if is_bare => self.is_background = true,
                    "--returns" => self.returns.push(value()?.into()),
                    "--title" => entry["title"] = value()?.into(),
                    "--timeout" => {
                        let seconds = settings::seconds(value()?).map_err(|rule| format!("--timeout {rule}"))?;
                        entry["_meta"][tool::TIMEOUT] =
                            json::parse(seconds.as_secs_f64().to_string()).unwrap_or_default();
                    }
                    "--output" => {
                        let schema = object(value()?)?;
                        parameter::enforceable(&schema)?;
                        entry["outputSchema"] = schema;
                    }
                    "--root" => self.root = Some(value()?.into()),
                    "--entry" => match object(value()?)? {
                        extra if extra.get("name").is_some() => return Err("--entry cannot change the name".into()),
                        extra => self.extra.push(extra),
                    },
                    _ => return Err(format!("unknown option {word}; use {OPTIONS}")),
                }
                match (&entry["annotations"]["readOnlyHint"], &entry["annotations"]["destructiveHint"]) {
                    (Value::Bool(true), Value::Bool(true)) => {
                        Err("a tool cannot be both --read-only and --destructive".into())
                    }
                    _ => Ok(()),
                }
            }
        }
    }

    pub mod form {
        //! `mcp_confirm`, `mcp_ask` and `mcp_request`: from their words to a question, and from its reply to variables.
        //!
        //! This runs in a helper that the call has started, which waits for the reply.

        use super::parameter::{self, Guard, Parameter};
        use crate::exec::question::{self, Question, Reply};
        use crate::schema::{self, Rejection};
        use crate::shell::variables::{self, Kind};
        use crate::shell::{Answer, Caller};
        use crate::util::{json, text};
        use serde_json::{Map, Value, json};

        const ELICIT: &str = "elicitation/create";
        const METHODS: [&str; 3] = [ELICIT, "sampling/createMessage", "roots/list"];
        /// The key of a lone question.
        const KEY: &str = "answer";

        const DECLINED: u8 = 1;
        const UNANSWERED: u8 = 2;

        pub fn ask(function: &str, words: &[String], caller: Option<&Caller>) -> Answer {
            let asked = match (function, words) {
                ("mcp_confirm", [message]) => ask_form(message, &[], caller),
                ("mcp_ask", [message, specs @ ..]) => ask_form(message, specs, caller),
                ("mcp_request", [_, _, _, ..]) if words.len().is_multiple_of(3) => request(words, caller),
                _ => Err((UNANSWERED, "wrong number of arguments".into())),
            };
            asked.unwrap_or_else(|(status, reason)| Answer::failure(status, function, reason))
        }

        type Asked<T> = Result<T, (u8, String)>;

        fn ask_form(message: &str, specs: &[String], caller: Option<&Caller>) -> Asked<Answer> {
            let mut errors = Vec::new();
            let parameter::List { parameters, mut schema, .. } =
                parameter::read_all(specs.iter().map(String::as_str).collect(), &mut errors);
            let is_unfit = |parameter: &&Parameter| {
                let field = &schema["properties"][&parameter.name];
                field["type"] == "object"
                    || parameter.guard == Guard::Path
                    || parameter.is_list && field["items"].get("enum").is_none()
            };
            errors.extend(
                parameters
                    .iter()
                    .filter(is_unfit)
                    .map(|it| format!("{}: a form has no object or path, and no list but a|b[]", it.name)),
            );
            if let Some(error) = errors.pop() {
                return Err((UNANSWERED, error));
            }
            // The protocol's forms have no such keyword.
            schema.as_object_mut().map(|schema| schema.shift_remove("additionalProperties"));
            let params = json!({"message": message, "requestedSchema": schema});
            let mut results =
                exchange(Map::from_iter([(KEY.into(), json!({"method": ELICIT, "params": params}))]), false, caller)?;
            let result = results.get_mut(KEY).map(Value::take).unwrap_or_default();
            refusal(&result).map_or(Ok(()), |reason| Err((DECLINED, reason)))?;
            let mut values = Map::new();
            for parameter in &parameters {
                let Some(value) = result["content"].get(&parameter.name).or(parameter.default.as_ref()) else {
                    continue;
                };
                parameter.guard(value, None).map_err(|why| (UNANSWERED, format!("the answer does not fit: {why}")))?;
                values.insert(parameter.variable.clone(), value.clone());
            }
            let spec = |parameter: &Parameter| match parameter.kind {
                _ if parameter.is_list => format!("{}:array", parameter.variable),
                Kind::Int => format!("{}:int", parameter.variable),
                Kind::Flag => format!("{}:flag", parameter.variable),
                Kind::Text | Kind::Json => parameter.variable.clone(),
            };
            let specs: Vec<_> = parameters.iter().map(spec).collect();
            Ok(if specs.is_empty() {
                Answer::success()
            } else {
                Answer::reading(&json::text(&values.into()), &specs, Answer::success())
            })
        }

        fn request(words: &[String], caller: Option<&Caller>) -> Asked<Answer> {
            let mut requests = Map::new();
            for triple in words.chunks(3) {
                let (variable, method, params) = (&triple[0], &triple[1], &triple[2]);
                variables::check_name(variable).map_err(|why| (UNANSWERED, why))?;
                if !METHODS.contains(&method.as_str()) {
                    return Err((UNANSWERED, format!("unknown method {method}; use {}", METHODS.join(", "))));
                }
                let params = match json::parse(params) {
                    Ok(params @ Value::Object(_)) => params,
                    _ => return Err((UNANSWERED, format!("the params of {variable} must be a JSON object"))),
                };
                if requests.insert(variable.clone(), json!({"method": method, "params": params})).is_some() {
                    return Err((UNANSWERED, format!("{variable} is named twice")));
                }
            }
            let (specs, forms): (Vec<_>, Vec<_>) = requests
                .iter()
                .map(|(key, it)| (format!("{key}:json"), (it["method"] == ELICIT).then(|| key.clone())))
                .unzip();
            let results = exchange(requests, true, caller)?;
            let refused = forms.iter().flatten().find_map(|key| refusal(results.get(key)?));
            let last = refused.map_or_else(Answer::success, |reason| Answer::failure(DECLINED, "mcp_request", reason));
            Ok(Answer::reading(&json::text(&results.into()), &specs, last))
        }

        /// Every form that was accepted comes back fitting its schema.
        fn exchange(
            requests: Map<String, Value>,
            is_general: bool,
            caller: Option<&Caller>,
        ) -> Asked<Map<String, Value>> {
            let caller = caller.ok_or((UNANSWERED, "there is no call, and so no client to ask".into()))?;
            let mut results = match question::ask(caller, Question { requests: requests.clone(), is_general }) {
                Ok(Reply::Results(results)) => results,
                Ok(Reply::Refused) => return Err((DECLINED, "the user declined".into())),
                Ok(Reply::Failed(cause)) => return Err((UNANSWERED, cause)),
                Err(error) => return Err((UNANSWERED, format!("the call cannot ask: {}", text::reason(&error)))),
            };
            for (key, result) in results.iter_mut().filter(|(_, result)| result["action"] == "accept") {
                let Some(form) = requests.get(key).and_then(|request| request["params"].get("requestedSchema")) else {
                    continue;
                };
                let mut content = json::given(&result["content"]).cloned().unwrap_or_else(|| json!({}));
                if let Err(Rejection::Invalid(why) | Rejection::Undecided(why)) =
                    schema::check_loosely(&schema::compile(form), &mut content)
                {
                    return Err((UNANSWERED, format!("the answer does not fit. {why}")));
                }
                result["content"] = content;
            }
            Ok(results)
        }

        /// None only for a clear yes.
        fn refusal(result: &Value) -> Option<String> {
            match result["action"].as_str() {
                Some("accept") => None,
                Some("decline") => Some("the user declined".into()),
                _ => Some("the user cancelled".into()),
            }
        }
    }

    mod function {
        //! A call of the function behind a resource, a prompt or a completion. It runs as a read-only tool does.

        use super::call::{self, Terms, ToolCall};
        use super::result::{self, Answer, Fit};
        use super::{Catalog, Refusal, Tool, completion};
        use crate::exec::{Capture, Ending, Form, JobSpec, Leftovers, Outcome};
        use crate::schema::{Checked, Validation};
        use crate::shell::Command;
        use crate::util::{json, log, media};
        use serde_json::{Value, json};
        use std::rc::Rc;

        /// The status by which a resource's function says that there is no such thing.
        const NOT_FOUND: i32 = 44;

        pub struct FunctionCall {
            pub call: ToolCall,
            product: Product,
        }

        /// What becomes of its output.
        pub enum Product {
            Resource { uri: String, mime: Option<String> },
            Prompt,
            Completions { parameter: String, prefix: String },
        }

        impl FunctionCall {
            pub(super) fn new(tool: &Rc<Tool>, terms: Terms, product: Product) -> FunctionCall {
                FunctionCall { call: ToolCall { tool: tool.clone(), terms }, product }
            }

            pub fn validate(&self, arguments: Value, catalog: &Catalog) -> Validation {
                match self.product {
                    Product::Completions { .. } => Validation::passed(),
                    _ => call::validate(&self.call.tool, arguments, catalog),
                }
            }

            pub fn job(&self, checked: Checked, catalog: &Catalog) -> Result<JobSpec, Refusal> {
                let tool = &self.call.tool;
                if let Product::Completions { parameter, prefix } = &self.product {
                    let command = Command::Completer { name: tool.name.clone(), parameter: parameter.clone() };
                    let (arguments, timeout) = (prefix.clone(), catalog.settings.timeout);
                    return Ok(JobSpec {
                        arguments,
                        timeout,
                        splits_stderr: true,
                        ..JobSpec::new(tool.name.clone(), command)
                    });
                }
                let resolved = call::conclude(tool, &checked, catalog).map_err(Refusal::InvalidParams)?;
                let job = self.call.job_for(&checked.value, &resolved, catalog);
                let job =
                    job.map_err(|cause| Refusal::Internal(format!("Cannot run {}: {cause}.", tool.function())))?;
                Ok(JobSpec {
                    stdout: if matches!(self.product, Product::Prompt) { Form::Text } else { Form::Bytes },
                    ..job
                })
            }

            pub fn conclude(&self, mut outcome: Outcome, catalog: &Catalog) -> Answer {
                let tool = &self.call.tool;
                let (attachments, fit) = Fit::beside_attachments(&self.call, &outcome, catalog);
                match (&self.product, &outcome.ending) {
                    (Product::Resource { uri, .. }, Ending::Exited(NOT_FOUND)) => {
                        return Err(Refusal::NotFound(uri.clone()));
                    }
                    // That is how `compgen` and `grep` say that nothing matches.
                    (Product::Completions { .. }, Ending::Exited(1)) => outcome.ending = Ending::Exited(0),
                    _ => {}
                }
                let failed = |cause: &str| Refusal::Internal(format!("Error executing {}: {cause}", tool.name));
                if let Some(text) =
                    result::failure(tool, &mut outcome, Fit { printed: 64 << 10, ..fit }, &catalog.script)?
                {
                    return Err(Refusal::Internal(text));
                } else if outcome.leftovers == Leftovers::Printing {
                    return Err(failed("it left processes that were still printing, so its output is not whole."));
                }
                let stderr = Fit { printed: 64 << 10, ..fit }.text(outcome.stderr);
                if !stderr.is_empty() {
                    log::info(format_args!("{} stderr: {stderr}", tool.function()));
                }
                match &self.product {
                    Product::Resource { uri, mime } => {
                        let bytes =
                            outcome.stdout.whole().ok_or_else(|| failed("its content is too large to send."))?;
                        let cut =
                            media::as_text(bytes).and_then(|text| Capture::shorten(text, fit.printed, usize::MAX));
                        Ok(contents(uri, cut.map_or_else(|| bytes.to_vec(), String::into_bytes), mime.as_deref()))
                    }
                    Product::Prompt => {
                        let printed = Some(fit.text(outcome.stdout)).filter(|text| !text.is_empty());
                        let blocks = printed.map(|text| json!({"type": "text", "text": text})).into_iter();
                        let as_message = |block: Value| {
                            if block.get("role").is_some() { block } else { json!({"role": "user", "content": block}) }
                        };
                        let messages: Vec<_> =
                            blocks.chain(attachments.map_err(|cause| failed(&cause))?).map(as_message).collect();
                        Ok(json!({"description": json::plain(&tool.entry["description"]), "messages": messages}))
                    }
                    Product::Completions { .. } => {
                        // The marker of a cut would pass for a value.
                        let printed = outcome.stdout.into_text(usize::MAX, usize::MAX);
                        Ok(completion::result(printed.lines().filter(|line| !line.is_empty())))
                    }
                }
            }
        }

        /// The result of `resources/read`.
        pub(super) fn contents(uri: &str, bytes: Vec<u8>, mime: Option<&str>) -> Value {
            // Piece by piece, since `json!` would copy the content.
            let mut result = json!({"contents": [null]});
            result["contents"][0] = media::contents(uri, bytes, mime);
            result
        }

        /// What a request comes to: its result, or a call with its arguments.
        pub enum Found {
            Result(Value),
            Call(FunctionCall, Value),
        }
    }

    pub mod lint {
        //! Finds what is wrong with a server before a client does. Each finding has its place and fix.

        use super::parameter::Guard;
        use super::shape::TOOL;
        use super::{Catalog, call, settings};
        use crate::catalog::tool::Tool;
        use crate::schema;
        use crate::shell::ROUTER;
        use crate::util::{json, log};
        use serde_json::Value;
        use std::collections::HashSet;

        #[derive(PartialEq, Clone, Copy)]
        pub enum Level {
            /// Breaks a tool, or lets through what it should not, so a server says so on stderr too.
            Severe,
            Fault,
            Note,
        }

        pub fn findings(catalog: &Catalog) -> Vec<(Level, String)> {
            let mut findings: Vec<_> = severe(catalog).into_iter().map(|text| (Level::Severe, text)).collect();
            findings.extend(settings::near_misses(&catalog.script.settings).map(|text| (Level::Fault, text)));
            findings.extend(catalog.ignored().map(|text| (Level::Note, text)));
            for tool in catalog.tools() {
                let faults = tool_faults(catalog, tool).into_iter().map(|text| (Level::Fault, text));
                let notes = tool_notes(catalog, tool).into_iter().map(|text| (Level::Note, text));
                findings.extend(faults.chain(notes).map(|(level, text)| (level, placed(tool, &text))));
            }
            let mut functions: Vec<_> =
                catalog.script.functions().filter_map(|name| name.strip_prefix("tool_")).collect();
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
            let router = if tool.stands_for.is_none() { format!(" or {ROUTER}") } else { String::new() };
            format!("no function runs it; define {}{router} above the script's last line", tool.function())
        }

        /// Tells each severe finding on stderr, once for as long as it lasts.
        #[derive(Default)]
        pub struct LintReporter {
            generation: u64,
            told: HashSet<String>,
        }

        impl LintReporter {
            pub fn report(&mut self, catalog: &Catalog) {
                if std::mem::replace(&mut self.generation, catalog.generation) == catalog.generation {
                    return;
                }

                let tell_if_new = |text: &String| {
                    if !self.told.contains(text) {
                        log::tell(text);
                    }
                };
                self.told = severe(catalog).into_iter().inspect(tell_if_new).collect();
            }
        }

        fn placed(tool: &Tool, text: &str) -> String {
            format!(
                "{}: {} {}: {text}",
                tool.source,
                tool.kind(),
                if tool.name.is_empty() { &tool.position } else { &tool.name }
            )
        }

        fn severe(catalog: &Catalog) -> Vec<String> {
            let mut found: Vec<_> = catalog.startup_errors.iter().cloned().chain(catalog.read_errors()).collect();
            let config = catalog.config_file.as_ref().map_or("mcp_define_server".into(), |file| file.name());
            found.extend(catalog.config.faults.iter().map(|fault| format!("{config}: {fault}")));
            for tool in catalog.tools() {
                found.extend(severe_in_tool(catalog, tool).iter().map(|text| placed(tool, text)));
            }
            let (files, functions): (Vec<_>, Vec<_>) =
                catalog.resources.iter().partition(|resource| resource.file.is_some());
            for function in functions.iter().map(|resource| &resource.function).chain(&catalog.prompts) {
                let missing = function.command(&catalog.script).is_none().then(|| no_function(function));
                found.extend(function.limits(&catalog.settings).err().map(|text| placed(function, &text)));
                let ignored = function.input().ignored.iter();
                found
                    .extend(function.warnings.iter().chain(ignored).chain(&missing).map(|text| placed(function, text)));
            }
            for (resource, path) in files.iter().filter_map(|resource| Some((resource, resource.file.as_ref()?))) {
                let (wanted, is_so) =
                    if resource.is_template() { ("folder", path.is_dir()) } else { ("file", path.is_file()) };
                let missing = (!is_so).then(|| match path.exists() {
                    true => format!(
                        "{} is not a {wanted}; a folder needs {{+name}} in the URI, and a file no variable",
                        path.display()
                    ),
                    false => format!("the {wanted} {} does not exist", path.display()),
                });
                found.extend(
                    resource.function.warnings.iter().chain(&missing).map(|text| placed(&resource.function, text)),
                );
            }
            found
        }

        fn severe_in_tool(catalog: &Catalog, tool: &Tool) -> Vec<String> {
            let mut found = tool.warnings.clone();
            found.extend(TOOL.near_misses(&tool.entry, ""));
            found.extend(
                tool.defect().map(|defect| format!("{defect}. Clients would refuse the list, so it is left out")),
            );
            for (member, schema) in [("inputSchema", Some(tool.input())), ("outputSchema", tool.output())] {
                let Some(schema) = schema else { continue };
                found.extend(schema.errors.iter().map(|cause| format!("{member} cannot be enforced: {cause}")));
                found.extend(schema.ignored.iter().map(|text| format!("{member} {text}")));
            }
            let is_told = tool.output().is_some_and(|schema| !schema.errors.is_empty());
            let output_defect = tool.output_defect().filter(|_| !is_told);
            found.extend(
                output_defect
                    .map(|defect| format!("clients would refuse its outputSchema, so that is not listed: {defect}")),
            );
            found.extend(tool.limits(&catalog.settings).err());
            if let [first, later @ ..] = catalog.named(&tool.name)
                && later.iter().any(|later| std::ptr::eq(&**later, tool))
            {
                found.push(format!("duplicate name, first declared in {}; rename or remove one", first.source));
            }
            if tool.name.is_empty() {
            } else if !tool.has_callable_name() {
                found.push(
                    "the name cannot be called; start with a letter or _, and use only letters, digits, _, - and ."
                        .into(),
                );
            } else if tool.command(&catalog.script).is_none() && !is_in_shared_file(catalog, tool) {
                found.push(no_function(tool));
            }
            found
        }

        /// Servers may share a tools file, and each define only some of its functions.
        fn is_in_shared_file(catalog: &Catalog, tool: &Tool) -> bool {
            tool.source == catalog.list_name()
        }

        fn tool_faults(catalog: &Catalog, tool: &Tool) -> Vec<String> {
            let mut found = header_faults(&tool.entry["inputSchema"]);
            if tool.has_callable_name() && tool.command(&catalog.script).is_none() && is_in_shared_file(catalog, tool) {
                found.push(no_function(tool));
            }
            if tool.entry["execution"]["taskSupport"] == "required" && !tool.is_background {
                found.push(
                    "execution.taskSupport is required, but it does not run as a task, so clients will not call it"
                        .into(),
                );
            }
            found
        }

        /// Clients drop a tool whose `x-mcp-header` could not be a header.
        fn header_faults(input: &Value) -> Vec<String> {
            let mut names = HashSet::new();
            let is_token = |name: &str| {
                name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
            };
            let mut is_wrong = |place: &str, schema: &Value| {
                let Some(header) = schema.get("x-mcp-header") else { return false };
                let is_property =
                    place != "#" && place.split('/').skip(1).step_by(2).all(|keyword| keyword == "properties");
                let name = header.as_str().filter(|name| !name.is_empty() && is_token(name));
                let is_simple = matches!(schema["type"].as_str(), Some("string" | "integer" | "boolean"));
                !(is_property && is_simple && name.is_some_and(|name| names.insert(name.to_ascii_lowercase())))
            };
            let wrong = schema::subschemas(input).into_iter().filter(|(place, schema)| is_wrong(place, schema));
            let rule = "x-mcp-header must be a unique header name, on a string, integer or boolean property";
            wrong.map(|(place, _)| format!("inputSchema at {place}, {rule}")).collect()
        }

        fn tool_notes(catalog: &Catalog, tool: &Tool) -> Vec<String> {
            let input = &tool.entry["inputSchema"];
            let mut disliked = Vec::new();
            disliked.extend(
                ["anyOf", "oneOf", "allOf"]
                    .iter()
                    .filter(|key| input.get(key).is_some())
                    .map(|key| format!("{key} at the top of an inputSchema")),
            );
            for (place, schema) in schema::subschemas(input) {
                let is_bare = json::as_list(&schema["type"]).contains(&"array".into()) && schema.get("items").is_none();
                disliked.extend(is_bare.then(|| format!("an array with no items, as at {place}")));
            }
            disliked.extend(tool.name.contains('.').then(|| "a dot in a name".into()));
            let is_odd = |c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c);
            disliked
                .extend(tool.name.contains(is_odd).then(|| "a name with more than letters, digits, _ and -".into()));
            disliked.extend((tool.name.chars().count() > 64).then(|| "a name of over 64 characters".into()));
            let mut notes: Vec<_> = disliked.iter().map(|what| format!("some hosts refuse {what}")).collect();
            if !catalog.named(&format!("{}_cancel", tool.name)).is_empty() {
                notes.push(format!("{}_cancel is a tool, so it is not this one's cancel hook", tool.name));
            }
            for name in tool.parameters.iter().map(|parameter| &parameter.variable) {
                let is_exported = catalog.variables.get(name).is_some_and(|variable| variable.is_exported());
                notes.extend(
                    is_exported.then(|| format!("its parameter {name} replaces the exported variable of that name")),
                );
            }
            let has_path = tool.parameters.iter().any(|parameter| parameter.guard == Guard::Path);
            notes.extend(has_path.then(|| call::root(tool, catalog).err()).flatten());
            notes
        }
    }

    mod parameter {
        //! The parameter syntax, `name[:type][?|=default] [{keywords}] description`, and the types that guard a shell.

        use crate::schema::{self, Rejection, Schema};
        use crate::shell::variables::{self, Kind};
        use crate::util::{confine, json};
        use serde_json::{Map, Value, json};
        use std::path::Path;

        const TYPES: &str = "string, operand, path, integer, number, boolean, flag, object";
        const SYNTAX: &str = "write name[:type][?|=default] with no spaces, then any {keywords}, then the description";
        /// The keywords that constrain values of one type only. On a list, all but those of arrays go to its items.
        const KEYWORDS: [(&str, &str); 4] = [
            ("string", "pattern minLength maxLength"),
            ("number", "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf"),
            ("object", "properties required additionalProperties"),
            ("array", "items minItems maxItems uniqueItems"),
        ];

        pub struct Parameter {
            pub name: String,
            pub variable: String,
            pub kind: Kind,
            pub guard: Guard,
            pub is_list: bool,
            pub default: Option<Value>,
        }

        /// What a value must be, beyond its schema.
        #[derive(Clone, Copy, PartialEq)]
        pub enum Guard {
            None,
            Operand,
            Path,
        }

        pub struct List {
            pub parameters: Vec<Parameter>,
            /// Of the object that holds them all.
            pub schema: Value,
            pub warnings: Vec<String>,
        }

        /// Leaves out each parameter that adds to `errors`.
        pub fn read_all(specs: Vec<&str>, errors: &mut Vec<String>) -> List {
            let (mut properties, mut required) = (Map::new(), Vec::new());
            let (mut parameters, mut warnings) = (Vec::<Parameter>::new(), Vec::new());
            for spec in specs {
                let about = |text| format!("parameter '{}': {text}", spec.trim());
                match read(spec) {
                    Ok((new, ..)) if parameters.iter().any(|known| known.variable == new.variable) => {
                        errors.push(format!("two parameters are named {}; rename one", new.variable));
                    }
                    Ok((new, schema, is_required)) => {
                        warnings.extend(idle_keyword(&schema, &new).map(about));
                        required.extend(is_required.then(|| new.name.clone()));
                        properties.insert(new.name.clone(), schema);
                        parameters.push(new);
                    }
                    Err(error) => errors.push(about(error)),
                }
            }
            let mut schema = json!({"type": "object", "properties": properties});
            if !required.is_empty() {
                schema["required"] = required.into();
            }
            schema["additionalProperties"] = false.into();
            List { parameters, schema, warnings }
        }

        pub fn looks_like_one(text: &str) -> bool {
            take_word(text, "").0.contains(':') && read(text).is_ok()
        }

        pub fn enforceable(schema: &Value) -> Result<Schema, String> {
            let mut compiled = schema::compile(schema);
            compiled.errors.pop().map_or(Ok(compiled), |cause| Err(format!("its schema cannot be enforced: {cause}")))
        }

        impl Parameter {
            /// What its variable gets in place of `value`, if that differs. An error is a diagnostic's entry.
            pub fn guard(&self, value: &Value, root: Option<&Path>) -> Result<Option<Value>, String> {
                let check = |place: String, item: &Value| {
                    let checked = match (item.as_str(), root) {
                        (None, _) => Err("must be a string".into()),
                        (Some(path), Some(root)) if self.guard == Guard::Path => {
                            confine::resolve(root, path).and_then(|path| {
                                path.into_os_string()
                                    .into_string()
                                    .map_err(|_| "leads to a name that is not UTF-8".into())
                            })
                        }
                        (Some(text), _) => check_operand(text).map(|()| String::new()).map_err(Into::into),
                    };
                    checked.map(Value::from).map_err(|why: String| format!("{place}={} {why}", json::brief(item)))
                };
                let guarded = match value {
                    _ if self.guard == Guard::None => return Ok(None),
                    Value::Array(items) if self.is_list => items
                        .iter()
                        .enumerate()
                        .map(|(index, item)| check(format!("{}[{index}]", self.name), item))
                        .collect(),
                    _ => check(self.name.clone(), value),
                };
                guarded.map(|resolved| (self.guard == Guard::Path).then_some(resolved))
            }
        }

        /// An error completes a sentence about the text.
        pub fn check_operand(text: &str) -> Result<(), &'static str> {
            match text {
                "" => Err("must not be empty"),
                _ if text.starts_with('-') => Err("must not start with -"),
                _ if text.contains(char::is_control) => Err("must not hold a control character"),
                _ => Ok(()),
            }
        }

        /// Returns the parameter, its schema, and whether it is required.
        fn read(spec: &str) -> Result<(Parameter, Value, bool), String> {
            let (name, rest) = take_word(spec.trim(), ":?=");
            let (declared, rest) = rest.strip_prefix(':').map_or(("string", rest), |rest| take_word(rest, "?="));
            let variable = name.replace('-', "_");
            variables::check_name(&variable)?;
            let (base, is_list) = declared.strip_suffix("[]").map_or((declared, false), |base| (base, true));
            let (mut schema, kind, guard) = match base {
                "string" | "number" | "boolean" | "object" => (json!({"type": base}), Kind::Text, Guard::None),
                "operand" => (json!({"type": "string"}), Kind::Text, Guard::Operand),
                "path" => (json!({"type": "string"}), Kind::Text, Guard::Path),
                "integer" => (json!({"type": base}), Kind::Int, Guard::None),
                "flag" => (json!({"type": "boolean"}), Kind::Flag, Guard::None),
                _ if base.contains('|') && base.split('|').all(|member| !member.is_empty()) => {
                    (json!({"type": "string", "enum": base.split('|').collect::<Vec<_>>()}), Kind::Text, Guard::None)
                }
                _ => return Err(format!("unknown type '{declared}'; use {TYPES} or a|b|c, with or without []")),
            };
            let is_text = schema["type"] == "string";
            if is_list {
                schema = json!({"type": "array", "items": schema});
            }
            let is_required = base != "flag" && !rest.starts_with(['?', '=']);
            let (default, rest) = match rest.strip_prefix('=') {
                Some(rest) => read_default(rest, is_text, is_list).map(|(value, rest)| (Some(value), rest))?,
                None => (None, rest.strip_prefix('?').unwrap_or(rest)),
            };
            if rest.starts_with(|c: char| !c.is_whitespace()) {
                return Err(SYNTAX.into());
            }
            let description = read_keywords(rest.trim(), &mut schema, is_list)?;
            if description.starts_with(['=', ':', '?', '|'])
                || description.starts_with("[]")
                || has_keywords(description)
            {
                return Err(SYNTAX.into());
            }
            if !description.is_empty() {
                schema["description"] = description.into();
            }
            let compiled = enforceable(&schema)?;
            let parameter = Parameter { name: name.into(), variable, kind, guard, is_list, default };
            if let Some(default) = &parameter.default {
                schema["default"] = default.clone();
                if let Err(Rejection::Invalid(why) | Rejection::Undecided(why)) =
                    schema::check(&compiled, default, name)
                {
                    return Err(format!("its default does not fit. {why}"));
                }
                // The root is not known yet, but no root admits these.
                let is_astray =
                    |path: &Value| path == "" || path.as_str().is_some_and(|path| Path::new(path).starts_with(".."));
                if guard == Guard::Operand {
                    parameter.guard(default, None).map_err(|why| format!("its default does not fit: {why}"))?;
                } else if guard == Guard::Path && json::as_list(default).iter().any(is_astray) {
                    return Err("its default must be a path inside the root, such as .".into());
                }
            }
            Ok((parameter, schema, is_required))
        }

        /// Adds the keywords that `text` may start with to the schema, and returns the rest.
        fn read_keywords<'a>(text: &'a str, schema: &mut Value, is_list: bool) -> Result<&'a str, String> {
            let opens_object = |inside: &str| {
                inside.trim_start().starts_with(['"', '\'', '}']) || take_word(inside, ":}").1.starts_with(':')
            };
            if !text.strip_prefix('{').is_some_and(opens_object) {
                return Ok(text);
            }
            let (keywords, rest) =
                json::parse_start(text).map_err(|error| format!("its keywords are not JSON: {error}"))?;
            for (keyword, value) in keywords.as_object().into_iter().flatten() {
                match (keyword.as_str(), value) {
                    ("items", Value::Bool(true)) if is_list => {}
                    ("items", Value::Object(_)) if is_list => json::merge(&mut schema["items"], value.clone()),
                    ("items", _) if is_list => return Err("its items must be an object of keywords".into()),
                    _ if is_list && is_for_items(keyword) => schema["items"][keyword] = value.clone(),
                    _ => schema[keyword] = value.clone(),
                }
            }
            Ok(rest.trim())
        }

        fn constrained_type(keyword: &str) -> Option<&'static str> {
            KEYWORDS
                .iter()
                .find(|(_, keywords)| keywords.split(' ').any(|known| known == keyword))
                .map(|(kind, _)| *kind)
        }

        fn is_for_items(keyword: &str) -> bool {
            matches!(keyword, "enum" | "const" | "format" | "not" | "allOf" | "anyOf" | "oneOf")
                || constrained_type(keyword).is_some_and(|kind| kind != "array")
        }

        /// Keywords within the description would be taken for text, and enforce nothing.
        fn has_keywords(description: &str) -> bool {
            let is_keyword = |key: &str| key == "enum" || constrained_type(key).is_some() && key != "items";
            let first_key = |inside| {
                str::trim_start(inside)
                    .strip_prefix('"')?
                    .split_once('"')
                    .filter(|(_, rest)| rest.trim_start().starts_with(':'))
            };
            description.match_indices('{').any(|(start, _)| match json::parse_start(&description[start..]) {
                Ok((object, _)) => object.as_object().into_iter().flatten().any(|(key, _)| is_keyword(key)),
                Err(_) => first_key(&description[start + 1..]).is_some_and(|(key, _)| is_keyword(key)),
            })
        }

        /// A keyword that does nothing, most often for want of `:integer` or `[]`.
        fn idle_keyword(schema: &Value, parameter: &Parameter) -> Option<String> {
            if schema.get("default").is_some() && parameter.default.is_none() {
                return Some("the keyword default sets no variable; write name=default".into());
            }
            [schema, &schema["items"]].into_iter().find_map(|schema| {
                let declared = schema["type"].as_str()?;
                let applies = |kind| kind == declared || kind == "number" && declared == "integer";
                let keyword =
                    schema.as_object()?.keys().find(|key| constrained_type(key).is_some_and(|kind| !applies(kind)))?;
                Some(format!("{keyword} does nothing for the type {declared}"))
            })
        }

        /// A default ends at a space, unless it is in quotes, or is JSON in brackets or braces.
        fn read_default(text: &str, is_text: bool, is_list: bool) -> Result<(Value, &str), String> {
            let typed = |word: &str| json::parse(word).ok().filter(|_| !is_text).unwrap_or(word.into());
            let (value, rest) = if let Some(quoted) = text.strip_prefix('\'') {
                quoted.split_once('\'').map(|(word, rest)| (typed(word), rest)).ok_or("its default has no closing '")?
            } else if text.starts_with('"') || text.starts_with('[') && is_list || text.starts_with('{') && !is_text {
                json::parse_start(text).map_err(|error| format!("its default is not JSON: {error}"))?
            } else {
                let is_unclosed = |word: &str, pair: &str| {
                    pair.chars().next().is_some_and(|open| word.contains(open))
                        && !pair.chars().last().is_some_and(|close| word.contains(close))
                };
                match take_word(text, "") {
                    ("", rest) if is_list => (json!([]), rest),
                    (word, rest)
                        if !rest.is_empty()
                            && (word.ends_with('\\')
                                || ["()", "[]", "{}", "“”", "‘’"].iter().any(|pair| is_unclosed(word, pair))) =>
                    {
                        return Err(format!(
                            "its default ends at the first space, as {word}; put it in \"double quotes\""
                        ));
                    }
                    (word, rest) => (typed(word), rest),
                }
            };
            Ok((if is_list { json::as_list(&value).into() } else { value }, rest))
        }

        fn take_word<'a>(text: &'a str, ends: &str) -> (&'a str, &'a str) {
            text.split_at(text.find(|c: char| c.is_whitespace() || ends.contains(c)).unwrap_or(text.len()))
        }
    }

    mod prompt {
        //! `mcp_prompt`: a function that prints a message, with parameters as a tool has them.

        use super::call::Terms;
        use super::function::{Found, FunctionCall, Product};
        use super::{Catalog, Refusal, Tool};
        use crate::util::{json, text};
        use serde_json::{Value, json};
        use std::rc::Rc;

        impl Catalog {
            /// What `prompts/list` has of each.
            pub fn prompt_entries(&self) -> Vec<Value> {
                self.prompts.iter().map(|prompt| entry(prompt)).collect()
            }

            pub fn prompt(&self, name: &str) -> Result<&Rc<Tool>, Refusal> {
                let found = self.prompts.iter().find(|prompt| prompt.name == name);
                found.ok_or_else(|| Refusal::InvalidParams(format!("Prompt not found: {name}")))
            }

            pub fn get_prompt(&self, name: &str, arguments: Value, terms: Terms) -> Result<Found, Refusal> {
                let prompt = self.prompt(name)?;
                let mut arguments = match arguments {
                    Value::Null => Default::default(),
                    Value::Object(arguments) => arguments,
                    _ => return Err(Refusal::InvalidParams("Invalid params: arguments must be an object".into())),
                };
                if let Some((name, _)) =
                    arguments.iter().find(|(_, value)| value.as_str().is_some_and(|text| text.contains('\0')))
                {
                    return Err(Refusal::InvalidParams(format!(
                        "Invalid value(s): {} must not hold NUL.",
                        text::clip(name, 200)
                    )));
                }
                // Hosts send a field that was left blank as an empty string.
                arguments.retain(|name, value| value != "" || is_required(prompt, name));
                Ok(Found::Call(FunctionCall::new(prompt, terms, Product::Prompt), arguments.into()))
            }
        }

        fn entry(prompt: &Tool) -> Value {
            let argument = |name: &str| {
                let mut argument = json!({"name": name, "required": is_required(prompt, name)});
                if let Some(description) = prompt.entry["inputSchema"]["properties"][name].get("description") {
                    argument["description"] = description.clone();
                }
                argument
            };
            let kept = ["name", "title", "description", "icons", "_meta"].into_iter();
            let mut entry: Value = kept.filter_map(|key| Some((key, prompt.entry.get(key)?.clone()))).collect();
            entry["arguments"] = prompt.parameters.iter().map(|parameter| argument(&parameter.name)).collect();
            entry
        }

        fn is_required(prompt: &Tool, name: &str) -> bool {
            json::as_list(&prompt.entry["inputSchema"]["required"]).iter().any(|required| required == name)
        }
    }

    mod providers {
        //! A folder of executables that list and run their own tools.
        //!
        //! Each is asked once, as a contained job, and again when its file changes or it has failed.

        use super::Tool;
        use crate::exec::{Ending, Form, JobSpec, Outcome};
        use crate::shell::Command;
        use crate::sys::clock;
        use crate::util::watched::Watched;
        use crate::util::{json, log, text};
        use serde_json::json;
        use std::collections::BTreeMap;
        use std::fs;
        use std::io::{BufRead, BufReader, Read};
        use std::os::unix::fs::PermissionsExt;
        use std::path::{Path, PathBuf};
        use std::rc::Rc;
        use std::time::{Duration, Instant};

        const LISTING_TIMEOUT: Duration = Duration::from_secs(5);
        /// The pause before a failed provider is asked again unprompted. It doubles at each failure.
        const FIRST_PAUSE: Duration = Duration::from_secs(1);
        const MAX_PAUSE: Duration = Duration::from_secs(300);

        pub struct Providers {
            folder: PathBuf,
            /// Why the folder cannot be read.
            failure: Option<String>,
            known: BTreeMap<PathBuf, Provider>,
            /// What else is in the folder.
            pub passed_over: Vec<PathBuf>,
            last_serial: u64,
        }

        struct Provider {
            file: Watched,
            /// What it has yet to answer, and the serial of the listing that is asking.
            question: Option<Question>,
            asking: Option<u64>,
            tools: Result<Vec<Rc<Tool>>, String>,
            instructions: String,
            /// Once it has failed: when to ask again, and after what pause.
            retry: Option<(Instant, Duration)>,
            /// A request wants its tools, so it gets another try if the one in hand fails.
            is_wanted: bool,
            /// Its last `list` timed out, so nobody waits for the next.
            is_slow: bool,
        }

        impl Provider {
            fn is_due(&self) -> bool {
                self.question.is_some() && self.asking.is_none()
            }
        }

        #[derive(Clone, Copy, PartialEq)]
        enum Question {
            List,
            Instructions,
        }

        /// One question to one provider.
        pub struct Listing {
            path: PathBuf,
            question: Question,
            serial: u64,
        }

        impl Listing {
            pub fn job(&self) -> JobSpec {
                let word = if self.question == Question::List { "list" } else { "instructions" };
                let command = Command::Program { path: self.path.clone(), word: word.into() };
                let job = JobSpec::new(self.path.display().to_string(), command);
                JobSpec { splits_stderr: true, stdout: Form::Json, timeout: Some(LISTING_TIMEOUT), ..job }
            }
        }

        impl Providers {
            pub fn new(folder: &Path) -> Providers {
                // A hook may change directory before a provider runs.
                let folder = std::path::absolute(folder).unwrap_or(folder.into());
                Providers { folder, failure: None, known: BTreeMap::new(), passed_over: Vec::new(), last_serial: 0 }
            }

            /// Returns whether anything has changed.
            pub fn refresh(&mut self) -> bool {
                let entries = fs::read_dir(&self.folder);
                // No folder means no tools.
                let failure = entries.as_ref().err().filter(|error| error.kind() != std::io::ErrorKind::NotFound);
                self.failure = failure.map(text::reason);
                let is_program = |file: fs::Metadata| file.is_file() && file.permissions().mode() & 0o111 != 0;
                let paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
                let (mut before, mut changed) = (std::mem::take(&mut self.known), false);
                let programs: Vec<_>;
                (programs, self.passed_over) = paths.partition(|path| fs::metadata(path).is_ok_and(is_program));
                for path in programs {
                    let mut provider = before.remove(&path).unwrap_or_else(|| Provider {
                        file: Watched::new(path.clone()),
                        question: None,
                        asking: None,
                        tools: Ok(Vec::new()),
                        instructions: String::new(),
                        retry: None,
                        is_wanted: false,
                        is_slow: false,
                    });
                    if provider.question.is_none() && provider.file.has_changed() {
                        (provider.question, provider.retry, provider.is_slow) = (Some(Question::List), None, false);
                        changed = true;
                    } else if provider.retry.is_some_and(|(due, _)| due <= clock::now()) {
                        provider.question.get_or_insert(Question::List);
                    }
                    self.known.insert(path, provider);
                }
                changed || !before.is_empty()
            }

            pub fn retry(&mut self) {
                for provider in self.known.values_mut() {
                    provider.is_wanted = provider.question == Some(Question::List);
                    if provider.tools.is_err() {
                        provider.question.get_or_insert(Question::List);
                    }
                }
            }

            pub fn has_listing_due(&self) -> bool {
                self.known.values().any(Provider::is_due)
            }

            pub fn next_listing(&mut self) -> Option<Listing> {
                let (path, provider) = self.known.iter_mut().find(|(_, provider)| provider.is_due())?;
                self.last_serial += 1;
                provider.asking = Some(self.last_serial);
                Some(Listing { path: path.clone(), question: provider.question?, serial: self.last_serial })
            }

            pub fn listed(&mut self, Listing { path, question, serial }: &Listing, outcome: Outcome) {
                let Some(provider) = self.known.get_mut(path).filter(|provider| provider.asking == Some(*serial))
                else {
                    return;
                };
                (provider.question, provider.asking) = (None, None);
                let has_timed_out = matches!(outcome.ending, Ending::TimedOut(_));
                let answer = printed(path, outcome);
                if *question == Question::Instructions {
                    let report =
                        |why| log::info(format_args!("Provider {} has no instructions: {why}", path.display()));
                    provider.instructions = answer.map_err(report).unwrap_or_default().trim().into();
                    provider.retry = None;
                    return;
                }
                provider.tools =
                    answer.and_then(|text| definitions(path, &text)).map_err(|why| why + encoding_hint(path));
                provider.instructions.clear();
                provider.is_slow = has_timed_out;
                let is_wanted = std::mem::take(&mut provider.is_wanted);
                if provider.tools.is_ok() {
                    provider.question = Some(Question::Instructions);
                } else {
                    let pause = provider.retry.map_or(FIRST_PAUSE, |(_, pause)| MAX_PAUSE.min(pause * 2));
                    provider.retry = Some((clock::now() + pause, pause));
                    provider.question = (is_wanted && !has_timed_out).then_some(Question::List);
                }
            }

            pub fn is_discovering(&self) -> bool {
                self.known.values().any(|provider| provider.question.is_some() && provider.retry.is_none())
            }

            pub fn is_busy(&self) -> bool {
                self.known.values().any(|provider| provider.question.is_some() && !provider.is_slow)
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
        }

        fn printed(path: &Path, mut outcome: Outcome) -> Result<String, String> {
            match outcome.ending {
                Ending::Exited(0) => {
                    let stderr = outcome.stderr.into_text(4000, usize::MAX);
                    if !stderr.is_empty() {
                        log::info(format_args!("Provider {} stderr: {stderr}", path.display()));
                    }
                    Ok(text::decode(outcome.stdout.whole().ok_or("it printed too much")?).into())
                }
                Ending::Exited(status) => match outcome.take_all_output().into_text(4000, usize::MAX) {
                    output if output.is_empty() => Err(format!("exit status {status}")),
                    output => Err(output),
                },
                Ending::TimedOut(limit) => Err(format!("timed out after {} seconds, and was stopped", limit.as_secs())),
                Ending::Stopped(cause) => Err(cause.into()),
                Ending::NotRun(cause) => Err(cause),
            }
        }

        /// The system's own errors for a script that an editor has saved so are obscure.
        fn encoding_hint(path: &Path) -> &'static str {
            let mut line = Vec::new();
            let _ = fs::File::open(path).and_then(|file| BufReader::new(file.take(4096)).read_until(b'\n', &mut line));
            match &line[..] {
                [b'#', .., b'\r', b'\n'] => " (it has CRLF line ends; save it with LF)",
                [0xef, 0xbb, 0xbf, ..] => " (it starts with a byte order mark; save it without)",
                _ => "",
            }
        }

        fn definitions(path: &Path, text: &str) -> Result<Vec<Rc<Tool>>, String> {
            let entries = json::parse_some(text.as_bytes(), usize::MAX);
            let entries = entries.map_err(|error| format!("invalid JSON (slurp failed): {error}"))?;
            for entry in &entries {
                if !entry.is_object() {
                    return Err(format!("cannot extract name: expected an object, got {}", json::type_name(entry)));
                }
                if entry["name"].as_str().is_none_or(|name| name.is_empty() || name.contains('\0')) {
                    return Err("missing name in definition".into());
                }
            }
            let provided = |mut tool: Tool| {
                tool.provider = Some(path.into());
                if tool.entry["inputSchema"].is_null() && tool.misnamed_schema().is_none() {
                    tool.entry["inputSchema"] = json!({"type": "object", "properties": {}});
                }
                Rc::new(tool)
            };
            Ok(Tool::all(entries, &path.display().to_string()).map(provided).collect())
        }
    }

    mod resource {
        //! `mcp_resource`: a URI or a template, served by a function, a file or a folder.

        use super::call::Terms;
        use super::declare::{option_name, option_value};
        use super::function::{self, Found, FunctionCall, Product};
        use super::parameter::{self, List};
        use super::{Catalog, Refusal, Tool, shape};
        use crate::shell::Declaration;
        use crate::util::template::Template;
        use crate::util::{confine, json, media, text};
        use serde_json::{Value, json};
        use std::fs::{self, File};
        use std::io::{self, Read};
        use std::os::unix::fs::OpenOptionsExt;
        use std::path::{Path, PathBuf};
        use std::rc::Rc;

        /// More than any reply holds.
        const MAX_FILE: u64 = 10 << 20;

        pub struct Resource {
            /// As clients see it.
            pub entry: Value,
            /// Its name, its place and its variables.
            pub(super) function: Rc<Tool>,
            pub(super) template: Template,
            /// A file or, for a template, a folder.
            pub(super) file: Option<PathBuf>,
        }

        impl Resource {
            pub(super) fn declare(
                declaration: &Declaration,
                current_dir: &Path,
                errors: &mut Vec<String>,
            ) -> Result<Resource, String> {
                let (name, uri, description, options) = match &declaration.words[..] {
                    [name, uri, description, options @ ..] if !description.starts_with("--") => {
                        (name, uri, description, options)
                    }
                    _ => return Err("give it a name, a URI and then a description".into()),
                };
                let has_scheme = uri.split_once(':').is_some_and(|(scheme, _)| {
                    scheme.starts_with(|c: char| c.is_ascii_alphabetic())
                        && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
                });
                if !has_scheme || uri.contains(char::is_whitespace) {
                    return Err(format!("'{uri}' is not a URI, such as notes:///today; write a space as %20"));
                }
                let template = Template::parse(uri).map_err(|cause| format!("in its URI, {cause}"))?;
                let key = if template.variables.is_empty() { "uri" } else { "uriTemplate" };
                let (mut entry, mut file) = (json!({key: uri, "name": name, "description": description}), None);
                let mut options = options.iter();
                while let Some(word) = options.next() {
                    let option = option_name(word);
                    match (option, option_value(word, &mut options)) {
                        ("--mime", Some(mime)) => entry["mimeType"] = mime.into(),
                        ("--file", Some(path)) => file = Some(current_dir.join(path)),
                        ("--entry", Some(text)) => match json::parse(text) {
                            Ok(extra)
                                if extra.is_object() && ["name", key].iter().all(|key| extra.get(key).is_none()) =>
                            {
                                json::merge(&mut entry, extra)
                            }
                            _ => {
                                return Err(
                                    "--entry must be a JSON object that changes neither the name nor the URI".into()
                                );
                            }
                        },
                        ("--mime" | "--file" | "--entry", None) => return Err(format!("{option} needs a value")),
                        _ => return Err(format!("unknown option {word}; use --mime, --file or --entry")),
                    }
                }
                if file.is_some() && template.variables.len() > usize::from(template.spanning.is_some()) {
                    return Err("with --file, the URI has no variable for a file, or only {+name} for a folder".into());
                }
                errors.extend(
                    shape::RESOURCE
                        .describe_defect(&entry)
                        .map(|defect| format!("clients would refuse its entry: {defect}")),
                );
                let specs: Vec<_> = template
                    .variables
                    .iter()
                    .filter(|_| file.is_none())
                    .map(|name| format!("{name}:operand"))
                    .collect();
                let List { parameters, schema, .. } =
                    parameter::read_all(specs.iter().map(String::as_str).collect(), errors);
                let mut function = Tool::new(json!({"name": name, "inputSchema": schema}), &declaration.place, 0);
                // Its own limits are there.
                function.entry["_meta"] = entry["_meta"].clone();
                (function.stands_for, function.is_inline) = (Some("resource"), true);
                (function.parameters, function.errexit) = (parameters, declaration.errexit);
                function.warnings = shape::RESOURCE.near_misses(&entry, "");
                Ok(Resource { entry, function: function.into(), template, file })
            }

            pub fn is_template(&self) -> bool {
                !self.template.variables.is_empty()
            }

            pub fn address(&self) -> &str {
                self.entry[if self.is_template() { "uriTemplate" } else { "uri" }].as_str().unwrap_or_default()
            }

            /// What `resources/list` has of it: itself, or the files of its folder.
            pub fn listed(&self) -> Vec<Value> {
                if !self.is_template() {
                    return vec![self.entry.clone()];
                }
                let entry = |name: String| {
                    let mut entry = json!({"uri": self.template.expand(&name), "name": name, "description": self.entry["description"]});
                    if let Some(mime) = self.mime().or(media::type_by_name(name.as_ref())) {
                        entry["mimeType"] = mime.into();
                    }
                    entry
                };
                self.files().into_iter().map(entry).collect()
            }

            /// The files of its folder, in order. Links to folders are not followed, so the walk ends.
            pub(super) fn files(&self) -> Vec<String> {
                let Some(root) = self.file.as_ref().and_then(|folder| folder.canonicalize().ok()) else {
                    return Vec::new();
                };
                let (mut pending, mut files) = (vec![String::new()], Vec::new());
                while let Some(folder) = pending.pop() {
                    for entry in fs::read_dir(root.join(&folder)).into_iter().flatten().flatten() {
                        let Some(name) = entry.file_name().into_string().ok().filter(|name| !name.starts_with('.'))
                        else {
                            continue;
                        };
                        let (path, Ok(kind)) = (folder.clone() + &name, entry.file_type()) else { continue };
                        if kind.is_dir() {
                            pending.push(path + "/");
                        } else if kind.is_file()
                            || kind.is_symlink() && within(&root, &path).is_some_and(|path| path.is_file())
                        {
                            files.push(path);
                        }
                    }
                }
                files.sort_unstable();
                files
            }

            fn mime(&self) -> Option<&str> {
                self.entry["mimeType"].as_str()
            }

            fn path(&self, values: &[String]) -> Option<PathBuf> {
                let file = self.file.as_ref()?.canonicalize().ok()?;
                if let Some(name) = values.first() { within(&file, name) } else { Some(file) }
            }
        }

        impl Catalog {
            pub fn read_resource(&self, uri: &str, terms: Terms) -> Result<Found, Refusal> {
                let not_found = || Refusal::NotFound(uri.into());
                let (resource, values) = self.resource_at(uri).ok_or_else(not_found)?;
                if resource.file.is_some() {
                    let path = resource.path(&values).ok_or_else(not_found)?;
                    let cannot_read = |error| Refusal::Internal(format!("Cannot read {uri}: {}", text::reason(&error)));
                    let bytes = read_regular_file(&path).map_err(cannot_read)?.ok_or_else(not_found)?;
                    // A link has the type that it is listed with, or else its target's.
                    let named =
                        values.first().map(Path::new).or(resource.file.as_deref()).and_then(media::type_by_name);
                    let mime = resource.mime().or(named).or(media::type_by_name(&path));
                    return Ok(Found::Result(function::contents(uri, bytes, mime)));
                }
                let variables = resource.template.variables.iter().zip(values);
                if let Some((name, _)) =
                    variables.clone().find(|(_, value)| value.split('/').any(|segment| segment == ".."))
                {
                    return Err(Refusal::InvalidParams(format!(
                        "Invalid value(s): {name} must not have a .. segment."
                    )));
                }
                if let Some((name, _)) = variables.clone().find(|(_, value)| value.starts_with('/')) {
                    return Err(Refusal::InvalidParams(format!("Invalid value(s): {name} must not start with /.")));
                }
                let product = Product::Resource { uri: uri.into(), mime: resource.mime().map(Into::into) };
                Ok(Found::Call(FunctionCall::new(&resource.function, terms, product), variables.collect()))
            }

            /// What `resources/templates/list` has of each template.
            pub fn template_entries(&self) -> Vec<Value> {
                self.resources
                    .iter()
                    .filter(|resource| resource.is_template())
                    .map(|resource| resource.entry.clone())
                    .collect()
            }

            pub fn has_resource(&self, uri: &str) -> bool {
                self.resource_at(uri).is_some()
            }

            pub fn resource_runs_bash(&self, uri: &str) -> bool {
                self.resource_at(uri).is_some_and(|(resource, _)| resource.file.is_none())
            }

            /// The file behind this URI, which need not exist.
            pub fn resource_file(&self, uri: &str) -> Option<PathBuf> {
                let (resource, values) = self.resource_at(uri)?;
                if values.is_empty() { resource.file.clone() } else { resource.path(&values) }
            }

            /// A plain URI comes before any template, and templates come in their order.
            fn resource_at(&self, uri: &str) -> Option<(&Resource, Vec<String>)> {
                let among = |are_templates: bool| {
                    let mut resources =
                        self.resources.iter().filter(|resource| resource.is_template() == are_templates);
                    resources.find_map(|resource| Some((resource, resource.template.matches(uri)?)))
                };
                among(false).or_else(|| among(true))
            }
        }

        /// None if the path, as asked for or as it resolves, leaves the folder or has a dot-file in it.
        fn within(root: &Path, name: &str) -> Option<PathBuf> {
            let is_plain =
                |path: &Path| path.iter().all(|part| !part.as_encoded_bytes().starts_with(b".")) && path.is_relative();
            confine::resolve(root, name)
                .ok()
                .filter(|path| is_plain(name.as_ref()) && path.strip_prefix(root).is_ok_and(is_plain))
        }

        /// None if there is no regular file there. A FIFO must not block us, nor a new link lead us away.
        fn read_regular_file(path: &Path) -> io::Result<Option<Vec<u8>>> {
            let Some(length) = fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|file| file.len()) else {
                return Ok(None);
            };
            let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path)?;
            let mut bytes = Vec::with_capacity(length.min(MAX_FILE) as usize + 1);
            if length < MAX_FILE && file.take(MAX_FILE).read_to_end(&mut bytes)? < MAX_FILE as usize {
                return Ok(Some(bytes));
            }
            Err(io::Error::other("it is too large for a reply, which holds under 10 MiB"))
        }
    }

    pub mod result {
        //! From what a tool printed, and how it ended, to its result.

        use super::call::ToolCall;
        use super::{Catalog, Refusal, Tool, shape};
        use crate::exec::{Capture, Ending, Leftovers, Outcome, attach};
        use crate::schema::{Checked, Reading, Rejection, Validation};
        use crate::shell::{BEFORE_HOOK, ErrorSite, Script};
        use crate::util::{json, log};
        use serde_json::{Value, json};

        /// Room for all of a reply but its content and its id.
        const ENVELOPE: usize = 64 << 10;

        /// A tool's result, which may be an error result, or else a refusal.
        pub type Answer = Result<Value, Refusal>;

        /// A result whose structured content has yet to pass the tool's `outputSchema`.
        pub struct Draft {
            result: Value,
            /// To show if it does not.
            stderr: String,
            attachments: Result<Vec<Value>, String>,
            leftovers: Leftovers,
        }

        pub fn draft(call: &ToolCall, mut outcome: Outcome, catalog: &Catalog) -> Result<Draft, Refusal> {
            let (tool, name) = (&*call.tool, &call.tool.name);
            let (attachments, fit) = Fit::beside_attachments(call, &outcome, catalog);
            let mut draft =
                Draft { result: Value::Null, stderr: String::new(), attachments, leftovers: outcome.leftovers };
            if let Some(text) = failure(tool, &mut outcome, fit, &catalog.script)? {
                return Ok(Draft { result: error_result(text), ..draft });
            }
            draft.stderr = Fit { printed: 64 << 10, ..fit }.text(outcome.stderr);
            if !draft.stderr.is_empty() {
                log::info(format_args!("Tool {name} stderr: {}", draft.stderr));
            }
            let result = match tool.provider {
                Some(_) => provided(tool, outcome.stdout, fit)?,
                None if tool.output().is_some() => structured(outcome.stdout, fit),
                None => Ok(text_result(fit.text(outcome.stdout), false)),
            };
            match result {
                Ok(result) => draft.result = result,
                Err(cause) => draft.fail(tool, cause),
            }
            Ok(draft)
        }

        impl Draft {
            /// None if there is nothing to validate. Otherwise its verdict is for `finish`.
            pub fn validate(&mut self, call: &ToolCall) -> Option<Validation> {
                let schema = call.tool.output().filter(|_| self.result["isError"] != true)?;
                let value = self.result["structuredContent"].take();
                Some(Validation::start(schema, &call.tool.entry["outputSchema"], value, Reading::Output))
            }

            pub fn finish(mut self, tool: &Tool, checked: Option<Checked>) -> Value {
                match checked.map(|Checked { value, verdict }| verdict.map(|()| value)) {
                    None => {}
                    Some(Ok(value)) => self.result["structuredContent"] = value,
                    Some(Err(Rejection::Invalid(why))) => {
                        self.fail(tool, format!("its output does not match its outputSchema. {why}"))
                    }
                    Some(Err(Rejection::Undecided(why))) => {
                        self.fail(tool, format!("its output could not be evaluated against its outputSchema. {why}"))
                    }
                }
                let blocks = match self.attachments {
                    Ok(blocks) => blocks,
                    Err(cause) => return error_result(format!("Error executing {}: {cause}", tool.name)),
                };
                let note = match self.leftovers {
                    Leftovers::Printing => {
                        Some("[output cut: the tool left processes that were still printing, which were stopped]")
                    }
                    Leftovers::Silent if tool.is_inline => {
                        Some("[the tool left processes running, which were stopped]")
                    }
                    _ => None,
                };
                let is_plain = tool.provider.is_none() && tool.output().is_none();
                if let Value::Array(content) = &mut self.result["content"] {
                    match (note, content.first_mut().and_then(|block| block.get_mut("text")).filter(|_| is_plain)) {
                        (Some(note), Some(Value::String(text))) => {
                            text.extend([if text.is_empty() { "" } else { "\n" }, note])
                        }
                        (note, _) => content.extend(note.map(|note| json!({"type": "text", "text": note}))),
                    }
                    content.retain(|block| blocks.is_empty() || block["text"] != "");
                    // A tool has no roles, so a message is only its text.
                    content.extend(
                        blocks.into_iter().map(|mut block| block.get_mut("content").map(Value::take).unwrap_or(block)),
                    );
                }
                self.result
            }

            fn fail(&mut self, tool: &Tool, cause: String) {
                log::error(format_args!("Tool {} failed: its output cannot be used", tool.name));
                self.result = error_result(under(
                    format!("Error executing {}: {cause}", tool.name),
                    std::mem::take(&mut self.stderr),
                ));
            }
        }

        /// The text of the error result, unless the tool ran and returned 0.
        pub(super) fn failure(
            tool: &Tool,
            outcome: &mut Outcome,
            fit: Fit,
            script: &Script,
        ) -> Result<Option<String>, Refusal> {
            let name = &tool.name;
            Ok(Some(match (&outcome.ending, outcome.hook_status) {
                (Ending::NotRun(cause), _) => format!("Cannot run {name}: {cause}."),
                (Ending::Stopped(cause), _) => {
                    under(format!("Error executing {name}: {cause}."), fit.text(outcome.take_all_output()))
                }
                (Ending::TimedOut(limit), _) => {
                    let heading = format!("Error executing {name}: timed out after {} seconds.", limit.as_secs_f64());
                    log::error(format_args!("Tool {name} timed out"));
                    under(heading, fit.text(outcome.take_all_output()))
                }
                (&Ending::Exited(status), None) if outcome.had_before_hook => {
                    let how = if status > 128 { "was killed" } else { "exited" };
                    log::error(format_args!("Before-tool hook {BEFORE_HOOK} for tool {name} {how} (status {status})"));
                    match status {
                        129.. => {
                            format!("{BEFORE_HOOK} was killed by signal {}; tool {name} did not run.", status - 128)
                        }
                        _ => under(
                            format!("{BEFORE_HOOK} ended the call instead of returning; tool {name} did not run."),
                            fit.text(outcome.take_all_output()),
                        ),
                    }
                }
                (_, Some(status @ 1..)) => {
                    log::error(format_args!("before-tool hook refused tool {name} (status {status})"));
                    format!("Error executing {name}: {}", fit.text(outcome.take_all_output()))
                }
                (&Ending::Exited(status @ 1..), _) => {
                    log::error(format_args!("Tool {name} failed with exit code {status}"));
                    let output = fit.text(outcome.take_all_output());
                    if tool.provider.is_some() {
                        return Err(Refusal::Internal(format!("Tool '{name}' failed (exit {status}): {output}")));
                    }
                    if !tool.is_inline {
                        return Ok(Some(format!("Error executing {name}: {output}")));
                    }
                    let separator = if output.is_empty() { "" } else { "\n" };
                    format!(
                        "Error executing {name}: {output}{separator}[{}]",
                        describe_exit(status, outcome.error_site.as_ref(), script)
                    )
                }
                _ => return Ok(None),
            }))
        }

        fn describe_exit(status: i32, site: Option<&ErrorSite>, script: &Script) -> String {
            let mut text = format!("exit status {status}");
            if let Some(site) = site {
                let command =
                    site.command.as_ref().map_or("a function called".into(), |command| format!("`{command}`"));
                // Bash names the last simple command that it started, which need not be the one that failed.
                let relation = match site.statuses.as_str() {
                    statuses if statuses.contains(' ') => format!("from a pipeline (statuses {statuses}) with"),
                    "0" => "from or after".into(),
                    _ => "from".into(),
                };
                text += &format!(", {relation} {command} in {}", site.function);
                text.extend(site.place(script).map(|place| format!(" at {place}")));
            }
            if status == 128 + libc::SIGPIPE {
                text += ". That is SIGPIPE: a command such as head stopped reading, which pipefail counts as a failure. \
                    To allow it, put `set +o pipefail` first in the tool";
            }
            text
        }

        fn structured(stdout: Capture, fit: Fit) -> Result<Value, String> {
            let too_large = || "its structured output is too large to fit in a reply; ask for less.".to_owned();
            let value = match json::parse(stdout.whole().ok_or_else(too_large)?) {
                Ok(value) => value,
                Err(error) => {
                    let heading = format!("its output is not JSON, as its outputSchema demands: {error}.");
                    return Err(under(heading, Fit { printed: fit.printed.min(2000), ..fit }.text(stdout)));
                }
            };
            let text = json::text(&value);
            if text.len() > fit.printed || text.len() + json::escaped_size(text.as_bytes()) > fit.escaped {
                return Err(too_large());
            }
            let mut result = text_result(text, false);
            result["structuredContent"] = value;
            Ok(result)
        }

        /// A provider prints its whole result, which goes out as it is but for the limits.
        fn provided(tool: &Tool, stdout: Capture, fit: Fit) -> Result<Result<Value, String>, Refusal> {
            let Some(printed) = stdout.whole() else {
                return Ok(Err("its result is too large to read.".into()));
            };
            let invalid =
                |detail: String| Refusal::Internal(format!("Tool '{}' returned invalid JSON:{detail}", tool.name));
            let mut result = json::parse(printed).map_err(|error| invalid(format!(" {error}")))?;
            if let Some(defect) = shape::result_defect(&result) {
                log::error(format_args!("Provider {} returned a result that clients refuse: {defect}", tool.source));
                return Err(invalid(format!("\n{}\n[from {}: {defect}]", fit.text(stdout), tool.source)));
            }
            // Escaping again may shrink what was printed, or grow it, but at most sixfold.
            let excess =
                if printed.len() > fit.escaped / 6 { json::text(&result).len().saturating_sub(fit.escaped) } else { 0 };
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
                    Capture::shorten(&json::plain(text), fit.printed, if share < size { share } else { usize::MAX })
                {
                    *text = shorter.into();
                }
            }
            Ok(Ok(result))
        }

        /// How much text may go out: in bytes as printed, and in bytes once escaped.
        #[derive(Clone, Copy)]
        pub(super) struct Fit {
            pub printed: usize,
            pub escaped: usize,
        }

        impl Fit {
            /// The attachments, and what they leave for text.
            pub fn beside_attachments(
                call: &ToolCall,
                outcome: &Outcome,
                catalog: &Catalog,
            ) -> (Result<Vec<Value>, String>, Fit) {
                let printed = call.tool.max_output(&catalog.settings);
                let escaped = call.terms.max_reply_bytes.saturating_sub(ENVELOPE).max(call.terms.max_reply_bytes / 2);
                let attachments = attach::collect(&outcome.attachments, escaped.saturating_sub(1024));
                let taken = attachments.as_ref().map_or(0, |_| outcome.attachments.len());
                (attachments, Fit { printed, escaped: escaped.saturating_sub(taken) })
            }

            pub fn text(self, output: Capture) -> String {
                output.into_text(self.printed, self.escaped)
            }
        }

        fn under(heading: String, mut text: String) -> String {
            text.insert_str(0, &(heading + if text.is_empty() { "" } else { "\n" }));
            text
        }

        pub fn error_result(text: String) -> Value {
            text_result(text, true)
        }

        fn text_result(text: String, is_error: bool) -> Value {
            let mut result = json!({"content": [{"type": "text"}], "isError": is_error});
            // Set afterwards, since `json!` would copy it.
            result["content"][0]["text"] = text.into();
            result
        }
    }

    mod settings {
        //! The `MCP_*` variables of the script, checked.

        use crate::shell::{DeclaredVariables, Record};
        use crate::util::text;
        use std::path::PathBuf;
        use std::time::Duration;

        /// Each call takes several of the 1,024 descriptors that `select` can watch.
        const MAX_PARALLEL: usize = 32;

        const NAMES: &str = "MCP_TOOLS_LIST_FILE MCP_CONFIG_FILE MCP_TOOLS_DIR MCP_CALL_TIMEOUT MCP_MAX_OUTPUT_BYTES \
            MCP_MAX_PARALLEL MCP_TOOL_STDERR MCP_LOOSE_ARGUMENTS MCP_LOG_FILE MCP_EXTRA_LOG_FILE MCP_LOG_STDERR MCP_CORE_BIN \
            MCP_TRACE_FILE MCP_CORE_FIFOS MCP_CALL_TMPDIR";
        /// Claude Code exports this name, in milliseconds.
        pub const OLD_TIMEOUT: &str = "MCP_TOOL_TIMEOUT";

        pub const ENDS_IN_CR: &str = "ends in a carriage return; save its file with LF line ends, not CRLF";

        pub struct Settings {
            /// These two are None while they have their default names.
            pub tools_file: Option<PathBuf>,
            pub config_file: Option<PathBuf>,
            pub tools_dir: Option<PathBuf>,
            pub log_files: Vec<PathBuf>,
            pub logs_to_stderr: bool,
            pub trace_file: Option<PathBuf>,
            pub timeout: Option<Duration>,
            pub max_output: Option<usize>,
            pub max_parallel: usize,
            pub logs_tool_stderr: bool,
            pub has_loose_arguments: bool,
            pub errors: Vec<String>,
        }

        impl Settings {
            pub fn read(variables: &Record) -> Settings {
                let path = |name: &str, default: &str| variables.path(name).filter(|path| path.as_os_str() != default);
                let with_cr = NAMES.split(' ').filter(|name| variables.bytes(name).ends_with(b"\r"));
                let errors = with_cr.map(|name| format!("{name} {ENDS_IN_CR}")).collect();
                let mut reader = Reader { variables, errors };
                Settings {
                    tools_file: path("MCP_TOOLS_LIST_FILE", "tools.json"),
                    config_file: path("MCP_CONFIG_FILE", "config.json"),
                    tools_dir: variables.path("MCP_TOOLS_DIR"),
                    log_files: ["MCP_LOG_FILE", "MCP_EXTRA_LOG_FILE"]
                        .iter()
                        .filter_map(|name| path(name, "/dev/null"))
                        .collect(),
                    trace_file: path("MCP_TRACE_FILE", "/dev/null"),
                    logs_to_stderr: variables.text("MCP_LOG_STDERR") == "1",
                    timeout: reader.parse("MCP_CALL_TIMEOUT", seconds),
                    max_output: reader.parse("MCP_MAX_OUTPUT_BYTES", |text| count(text, usize::MAX)),
                    max_parallel: reader.parse("MCP_MAX_PARALLEL", |text| count(text, MAX_PARALLEL)).unwrap_or(1),
                    logs_tool_stderr: reader.parse("MCP_TOOL_STDERR", is_log).unwrap_or(false),
                    has_loose_arguments: reader.parse("MCP_LOOSE_ARGUMENTS", is_one).unwrap_or(false),
                    errors: reader.errors,
                }
            }
        }

        pub fn check_old_timeout(variables: &DeclaredVariables) -> Option<String> {
            let is_ours = variables.get(OLD_TIMEOUT).is_some_and(|old| !old.is_exported());
            is_ours.then(|| format!("{OLD_TIMEOUT} is not a setting; rename it to MCP_CALL_TIMEOUT"))
        }

        /// Each variable that was probably meant as a setting, with that.
        pub fn near_misses(variables: &Record) -> impl Iterator<Item = String> {
            let is_other = |name: &str| NAMES.split(' ').chain([OLD_TIMEOUT, "MCP_TIMEOUT"]).any(|known| known == name);
            variables.names().filter(move |name| !is_other(name)).filter_map(|name| {
                let lacks_a_word = |known: &&str| {
                    let (words, known): (Vec<_>, Vec<_>) = (name.split('_').collect(), known.split('_').collect());
                    words.len() > 2 && words.len() + 1 == known.len() && words.iter().all(|word| known.contains(word))
                };
                let meant = text::nearest(&name, NAMES.split(' ')).or_else(|| NAMES.split(' ').find(lacks_a_word))?;
                Some(format!("{name} is not a setting; write {meant}"))
            })
        }

        struct Reader<'a> {
            variables: &'a Record,
            errors: Vec<String>,
        }

        impl Reader<'_> {
            /// None if the variable is empty or wrong.
            fn parse<T>(&mut self, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
                let text = Some(self.variables.text(name)).filter(|text| !text.is_empty())?;
                parse(&text).map_err(|rule| self.errors.push(format!("{name} {rule}"))).ok()
            }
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

        fn is_one(text: &str) -> Result<bool, String> {
            matches!(text, "0" | "1").then_some(text == "1").ok_or_else(|| format!("must be 0 or 1, not '{text}'"))
        }
    }

    mod shape {
        //! What the protocol demands of an entry, a config and a result, as strictly as any official client does.

        use crate::util::{json, text};
        use Shape::{Any, Base64, Choice, Flag, Fraction, List, Map, Object, Plain, Text, Time, Whole};
        use serde_json::Value;

        pub enum Shape {
            Any,
            /// Any JSON with no null and no fraction in it, as 2026-07-28 wants in capabilities.
            Plain,
            Text,
            Flag,
            Whole,
            Fraction,
            Base64,
            Time,
            Choice(&'static [&'static str]),
            List(&'static Shape),
            /// An object whose members are all alike.
            Map(&'static Shape),
            /// The members that it must have, and those that it may. Others are allowed.
            Object(&'static [Member], &'static [Member]),
        }

        type Member = (&'static str, Shape);

        const ANY_OBJECT: Shape = Map(&Any);
        const ICONS: Shape = List(&Object(
            &[("src", Text)],
            &[("mimeType", Text), ("sizes", List(&Text)), ("theme", Choice(&["light", "dark"]))],
        ));

        /// As an `inputSchema` must be, and before 2026-07-28 an `outputSchema` too.
        pub const OBJECT_SCHEMA: Shape = Object(
            &[("type", Choice(&["object"]))],
            &[("$schema", Text), ("properties", Map(&ANY_OBJECT)), ("required", List(&Text))],
        );

        const HINTS: &[Member] = &[
            ("title", Text),
            ("readOnlyHint", Flag),
            ("destructiveHint", Flag),
            ("idempotentHint", Flag),
            ("openWorldHint", Flag),
        ];

        pub const TOOL: Shape = Object(
            &[("name", Text), ("inputSchema", OBJECT_SCHEMA)],
            &[
                ("title", Text),
                ("description", Text),
                ("outputSchema", Any),
                ("annotations", Object(&[], HINTS)),
                ("icons", ICONS),
                ("execution", Object(&[], &[("taskSupport", Choice(&["forbidden", "optional", "required"]))])),
                ("_meta", Object(&[], &[("mcpserver/timeout", Any), ("mcpserver/maxOutputBytes", Any)])),
            ],
        );

        pub const RESOURCE: Shape = Object(
            &[("name", Text)],
            &[
                ("uri", Text),
                ("uriTemplate", Text),
                ("title", Text),
                ("description", Text),
                ("mimeType", Text),
                ("size", Whole),
                ("annotations", ANNOTATIONS),
                ("icons", ICONS),
                ("_meta", ANY_OBJECT),
            ],
        );

        const LISTED: Shape = Object(&[], &[("listChanged", Flag)]);

        pub const CONFIG: Shape = Object(
            &[],
            &[
                ("protocolVersion", Any),
                ("instructions", Text),
                (
                    "serverInfo",
                    Object(
                        &[("name", Text), ("version", Text)],
                        &[("title", Text), ("description", Text), ("websiteUrl", Text), ("icons", ICONS)],
                    ),
                ),
                (
                    "capabilities",
                    Object(
                        &[],
                        &[
                            ("tools", LISTED),
                            ("prompts", LISTED),
                            ("resources", Object(&[], &[("listChanged", Flag), ("subscribe", Flag)])),
                            ("logging", Map(&Plain)),
                            ("completions", Map(&Plain)),
                            ("tasks", ANY_OBJECT),
                            ("experimental", Map(&Map(&Plain))),
                            ("extensions", Map(&Map(&Plain))),
                        ],
                    ),
                ),
            ],
        );

        const RESULT: Shape = Object(&[("content", List(&BLOCK))], &[("isError", Flag), ("_meta", ANY_OBJECT)]);
        const ANNOTATIONS: Shape = Object(
            &[],
            &[("audience", List(&Choice(&["user", "assistant"]))), ("priority", Fraction), ("lastModified", Time)],
        );
        const BLOCK: Shape = Object(
            &[("type", Choice(&["text", "image", "audio", "resource", "resource_link"]))],
            &[("annotations", ANNOTATIONS), ("_meta", ANY_OBJECT)],
        );
        const TEXT_BLOCK: Shape = Object(&[("text", Text)], &[]);
        const MEDIA_BLOCK: Shape = Object(&[("data", Base64), ("mimeType", Text)], &[]);
        const LINK_BLOCK: Shape = Object(
            &[("uri", Text), ("name", Text)],
            &[("title", Text), ("description", Text), ("mimeType", Text), ("size", Whole), ("icons", ICONS)],
        );
        const OF_RESOURCE: &[Member] = &[("mimeType", Text), ("_meta", ANY_OBJECT)];
        const TEXT_RESOURCE_BLOCK: Shape =
            Object(&[("resource", Object(&[("uri", Text), ("text", Text)], OF_RESOURCE))], &[]);
        const BLOB_RESOURCE_BLOCK: Shape =
            Object(&[("resource", Object(&[("uri", Text), ("blob", Base64)], OF_RESOURCE))], &[]);

        /// What other tool formats call our keys.
        const SYNONYMS: [(&str, &str); 2] =
            [("inputSchema", "parameters params arguments args schema input"), ("serverInfo", "server info")];

        /// The first thing that a client would refuse in a tool's result.
        pub fn result_defect(result: &Value) -> Option<String> {
            let block_defect = |(index, block): (usize, &Value)| {
                let shape = match block["type"].as_str()? {
                    "text" => &TEXT_BLOCK,
                    "resource_link" => &LINK_BLOCK,
                    "resource" if block["resource"].get("blob").is_some() => &BLOB_RESOURCE_BLOCK,
                    "resource" => &TEXT_RESOURCE_BLOCK,
                    _ => &MEDIA_BLOCK,
                };
                shape.defect(block).map(|defect| format!("content[{index}]{defect}"))
            };
            RESULT
                .describe_defect(result)
                .or_else(|| json::as_list(&result["content"]).iter().enumerate().find_map(block_defect))
        }

        /// The first thing that is wrong with a client's answer to a request of this method.
        pub fn answer_defect(method: &str, result: &Value) -> Option<String> {
            const ELICITED: Shape = Object(&[("action", Choice(&["accept", "decline", "cancel"]))], &[]);
            const SAMPLED: Shape = Object(&[("role", Text), ("content", Any), ("model", Text)], &[]);
            const ROOTS: Shape = Object(&[("roots", List(&Object(&[("uri", Text)], &[])))], &[]);
            let shape = match method {
                "elicitation/create" => ELICITED,
                "sampling/createMessage" => SAMPLED,
                _ => ROOTS,
            };
            shape.describe_defect(result)
        }

        impl Shape {
            /// The first thing that does not fit, such as `icons[0] must be an object`.
            pub fn describe_defect(&self, value: &Value) -> Option<String> {
                let defect = self.defect(value)?;
                Some(defect.strip_prefix('.').map_or_else(|| format!("it{defect}"), Into::into))
            }

            /// Takes out each optional member that does not fit. Returns what was wrong with them.
            pub fn prune(&self, value: &mut Value, path: &str) -> Vec<String> {
                let (Object(_, optional), Value::Object(members)) = (self, value) else { return Vec::new() };
                let mut defects = Vec::new();
                for (name, shape) in *optional {
                    let Some(member) = members.get_mut(*name) else { continue };
                    defects.extend(shape.prune(member, &format!("{path}{name}.")));
                    if let Some(defect) = shape.defect(member) {
                        defects.push(format!("{path}{name}{defect}"));
                        members.shift_remove(*name);
                    }
                }
                defects
            }

            /// Each unknown key that was probably meant as a known one, with that.
            pub fn near_misses(&self, value: &Value, path: &str) -> Vec<String> {
                match (self, value) {
                    (List(item), Value::Array(items)) => {
                        items.iter().flat_map(|value| item.near_misses(value, path)).collect()
                    }
                    (Object(..), Value::Object(members)) => {
                        let of_member =
                            |(key, member): (&String, &Value)| match self.members().find(|(name, _)| name == key) {
                                // The schema's compiler knows all of its keywords.
                                Some(("inputSchema", _)) => Vec::new(),
                                Some((_, shape)) => shape.near_misses(member, &format!("{path}{key}.")),
                                None => Vec::from_iter(
                                    self.meant_by(key)
                                        .map(|meant| format!("{path}{key} is not a key; write {path}{meant}")),
                                ),
                            };
                        members.iter().flat_map(of_member).collect()
                    }
                    _ => Vec::new(),
                }
            }

            /// The member, or the member of a member, that `key` is most likely a slip for.
            pub fn meant_by(&self, key: &str) -> Option<String> {
                let plain =
                    |name: &str| name.replace(['_', '-'], "").to_lowercase().trim_end_matches("hint").to_owned();
                let is_meant = |name: &&str| {
                    let is_synonym =
                        |(meant, others): &(&str, &str)| meant == name && others.split(' ').any(|other| other == key);
                    plain(name) == plain(key) || name.rsplit('/').next() == Some(key) || SYNONYMS.iter().any(is_synonym)
                };
                let among = |shape: &Shape| {
                    let names = || shape.members().map(|(name, _)| *name);
                    names().find(is_meant).or_else(|| text::nearest(key, names()))
                };
                let mut inner = self.members().filter_map(|(name, shape)| Some(format!("{name}.{}", among(shape)?)));
                among(self).map(Into::into).or_else(|| inner.next())
            }

            fn members(&self) -> impl Iterator<Item = &'static Member> + use<> {
                let (required, optional): (&[_], &[_]) =
                    if let Object(required, optional) = self { (required, optional) } else { (&[], &[]) };
                required.iter().chain(optional)
            }

            /// The rest of a sentence that begins with the value's path.
            fn defect(&self, value: &Value) -> Option<String> {
                let within = |name: &str, shape: &Shape, member| Some(format!(".{name}{}", shape.defect(member)?));
                let wanted = match (self, value) {
                    (Plain, Value::Array(_)) => return List(&Plain).defect(value),
                    (Plain, Value::Object(_)) => return Map(&Plain).defect(value),
                    (Plain, _) if value.is_string() || value.is_boolean() || value.is_i64() => return None,
                    (Any, _) | (Text, Value::String(_)) | (Flag, Value::Bool(_)) => return None,
                    (Whole, _) if value.is_u64() => return None,
                    (Fraction, _) if value.as_f64().is_some_and(|number| (0.0..=1.0).contains(&number)) => return None,
                    (Base64, Value::String(text)) if is_base64(text) => return None,
                    (Time, Value::String(text)) if is_time(text) => return None,
                    (Choice(names), Value::String(text)) if names.contains(&text.as_str()) => return None,
                    (List(item), Value::Array(items)) => {
                        return items
                            .iter()
                            .enumerate()
                            .find_map(|(at, value)| Some(format!("[{at}]{}", item.defect(value)?)));
                    }
                    (Map(shape), Value::Object(members)) => {
                        return members.iter().find_map(|(name, member)| within(name, shape, member));
                    }
                    (Object(required, _), Value::Object(members)) => {
                        let missing = required.iter().find(|(name, _)| !members.contains_key(*name));
                        let missing = missing.map(|(name, _)| format!(".{name} is missing"));
                        return missing.or_else(|| {
                            self.members().find_map(|(name, shape)| within(name, shape, members.get(*name)?))
                        });
                    }
                    (Plain, _) => "neither null nor a fraction".into(),
                    (Text, _) => "a string".into(),
                    (Flag, _) => "true or false".into(),
                    (Whole, _) => "a whole number".into(),
                    (Fraction, _) => "a number from 0 to 1".into(),
                    (Base64, _) => "base64".into(),
                    (Time, _) => "a time such as 2026-01-31T12:00:00Z".into(),
                    (Choice(names), _) => format!("\"{}\"", names.join("\" or \"")),
                    (List(_), _) => "an array".into(),
                    (Map(_) | Object(..), _) => "an object".into(),
                };
                Some(format!(" must be {wanted}"))
            }
        }

        /// With line breaks or without, since `base64` wraps its lines.
        fn is_base64(text: &str) -> bool {
            let digits = text.trim_end().trim_end_matches('=').bytes().filter(|byte| !byte.is_ascii_whitespace());
            digits.clone().count() % 4 != 1
                && digits.into_iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(&byte))
        }

        fn is_time(text: &str) -> bool {
            let form: String = text.chars().map(|c| if c.is_ascii_digit() { '0' } else { c }).collect();
            let zone = form.strip_prefix("0000-00-00T00:00:00").map(|rest| rest.trim_start_matches(['.', '0']));
            matches!(zone, Some("Z" | "+00:00" | "-00:00"))
        }
    }

    pub mod task_tools {
        //! The two tools by which a client with no tasks follows a `--background` call.

        use super::Tool;
        use crate::util::json;
        use serde_json::{Value, json};
        use std::time::Duration;

        pub const STATUS: &str = "task_status";
        pub const STOP: &str = "task_stop";
        const MAX_WAIT: f64 = 50.0;
        const DEFAULT_WAIT: f64 = 20.0;

        pub(super) fn entries() -> [Value; 2] {
            let id = json!({"type": "string", "description": "The task's id"});
            let wait = json!({"type": "number", "minimum": 0, "maximum": MAX_WAIT, "default": DEFAULT_WAIT, "description": "Seconds to wait for its end"});
            [
                json!({
                    "name": STATUS,
                    "description": "Wait for a background task. Gives its result or, if it is still running, its progress and new output",
                    "inputSchema": {"type": "object", "properties": {"id": id, "wait": wait}, "required": ["id"]},
                    "annotations": {"readOnlyHint": true},
                }),
                json!({
                    "name": STOP,
                    "description": "Stop a background task",
                    "inputSchema": {"type": "object", "properties": {"id": id}, "required": ["id"]},
                }),
            ]
        }

        pub fn is_one(name: &str) -> bool {
            name == STATUS || name == STOP
        }

        /// The task's id, and how long to wait. An error is a diagnostic.
        pub fn read_arguments(arguments: &Value) -> Result<(&str, Duration), String> {
            let id = arguments["id"].as_str().ok_or("Missing required parameter: id, as a string.")?;
            let wait = arguments
                .get("wait")
                .filter(|wait| !wait.is_null())
                .map_or(Ok(DEFAULT_WAIT), |wait| json::plain(wait).parse());
            match wait {
                Ok(seconds) if (0.0..=MAX_WAIT).contains(&seconds) => Ok((id, Duration::from_secs_f64(seconds))),
                _ => Err(format!("Invalid value(s): wait must be a number of seconds from 0 to {MAX_WAIT}.")),
            }
        }

        pub(super) fn clashes(tools: &[Tool]) -> impl Iterator<Item = String> {
            let clashing =
                tools.iter().filter(|tool| is_one(&tool.name) && tools.iter().any(|tool| tool.is_background));
            clashing.map(|tool| {
                format!("{}: a server with a --background tool has its own {}; rename this one", tool.source, tool.name)
            })
        }
    }

    mod tool {
        //! One tool: its entry as clients see it, its compiled schemas, and what runs it.

        use super::parameter::Parameter;
        use super::settings::{self, Settings};
        use super::shape::{OBJECT_SCHEMA, TOOL};
        use crate::schema::{self, Schema};
        use crate::shell::{self, Command, ROUTER, Script};
        use crate::util::json;
        use serde_json::Value;
        use std::cell::OnceCell;
        use std::path::PathBuf;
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
            /// `resource` or `prompt`, if it stands for the function of one: those take parameters as tools do.
            pub stands_for: Option<&'static str>,
            /// Whether `mcp_tool` declared it, and not JSON.
            pub is_inline: bool,
            /// What `mcp_tool` turns into shell variables.
            pub parameters: Vec<Parameter>,
            pub errexit: bool,
            /// Whether a call of it is a task.
            pub is_background: bool,
            /// What its `path` parameters must stay inside, if not the default.
            pub root: Option<PathBuf>,
            /// What its declaration probably does not mean.
            pub warnings: Vec<String>,
            input: OnceCell<Schema>,
            output: OnceCell<Schema>,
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

            /// Why a client would refuse its entry, and with it the whole list.
            pub fn defect(&self) -> Option<String> {
                TOOL.describe_defect(&self.entry)
            }

            /// The same, for its `outputSchema`.
            pub fn output_defect(&self) -> Option<String> {
                let schema = self.entry.get("outputSchema")?;
                let shape = if schema["type"] == "object" { OBJECT_SCHEMA.describe_defect(schema) } else { None };
                let not_object = (!schema.is_object()).then(|| "it must be an object".to_owned());
                not_object
                    .or(shape)
                    .or_else(|| self.output()?.errors.first().cloned())
                    .or_else(|| schema::unportable(schema))
            }

            /// As much of its entry as a client of that era can read. None if that is nothing.
            pub fn listed(&self, is_modern: bool) -> Option<String> {
                let Some(schema) = self.entry.get("outputSchema") else {
                    return self.defect().is_none().then(|| json::text(&self.entry));
                };
                let mut entry = self.entry.clone();
                // Clients would refuse the result that gives a task's id, for lack of structured content.
                if self.is_background || self.output_defect().is_some() || !is_modern && schema["type"] != "object" {
                    entry.as_object_mut()?.shift_remove("outputSchema");
                }
                self.defect().is_none().then(|| json::text(&entry))
            }

            /// The key that holds its schema in place of `inputSchema`.
            pub fn misnamed_schema(&self) -> Option<&str> {
                let keys = self.entry.as_object().filter(|_| self.entry["inputSchema"].is_null())?.keys();
                keys.map(String::as_str).find(|key| {
                    *key != "inputSchema" && TOOL.meant_by(key).is_some_and(|meant| meant.starts_with("inputSchema"))
                })
            }

            pub fn description(&self) -> &str {
                self.entry["description"].as_str().unwrap_or_default()
            }

            pub fn is_read_only(&self) -> bool {
                self.entry["annotations"]["readOnlyHint"] == true
            }

            pub fn has_callable_name(&self) -> bool {
                self.provider.is_some()
                    || !self.name.starts_with(['-', '.']) && shell::is_identifier(&self.name.replace(['-', '.'], "_"))
            }

            /// The entry's own limits, or else the server's.
            pub fn limits(&self, settings: &Settings) -> Result<Limits, String> {
                let own = |key| self.entry["_meta"].get(key).map(json::plain);
                let wrong = |key| move |rule| format!("{key} in its _meta {rule}");
                let timeout = own(TIMEOUT).map(|text| settings::seconds(&text)).transpose().map_err(wrong(TIMEOUT))?;
                let bytes = own(MAX_OUTPUT)
                    .map(|text| settings::count(&text, usize::MAX))
                    .transpose()
                    .map_err(wrong(MAX_OUTPUT))?;
                Ok(Limits { timeout: timeout.or(settings.timeout), max_output: bytes.or(settings.max_output) })
            }

            /// How many bytes of its text are kept.
            pub fn max_output(&self, settings: &Settings) -> usize {
                self.limits(settings).unwrap_or_default().max_output.unwrap_or(usize::MAX)
            }

            pub fn kind(&self) -> &'static str {
                self.stands_for.unwrap_or("tool")
            }

            pub fn function(&self) -> String {
                format!("{}_{}", self.kind(), self.name)
            }

            /// None if nothing runs it.
            pub fn command(&self, script: &Script) -> Option<Command> {
                let function = self.function();
                match &self.provider {
                    Some(path) => Some(Command::Program { path: path.clone(), word: self.name.clone() }),
                    None if script.defines(&function) => Some(Command::Function(function)),
                    None => (self.stands_for.is_none() && script.defines(ROUTER))
                        .then(|| Command::Router(self.name.clone())),
                }
            }
        }
    }

    pub use completion::Subject;
    pub use config::REVISIONS;
    pub use function::{Found, FunctionCall};
    pub use providers::Listing;
    pub use resource::Resource;
    pub use shape::answer_defect;
    pub use tool::Tool;

    use crate::exec::Outcome;
    use crate::shell::{DeclaredVariables, ROUTER, Script};
    use crate::util::json;
    use crate::util::json_file::JsonFile;
    use config::Config;
    use providers::Providers;
    use serde_json::{Value, json};
    use settings::Settings;
    use std::collections::HashMap;
    use std::rc::Rc;

    /// Why a request gets no result. The text is for the client.
    pub enum Refusal {
        InvalidParams(String),
        UnknownTool(String),
        /// No resource has this URI.
        NotFound(String),
        Internal(String),
    }

    /// What a server says of itself.
    pub struct Profile {
        pub server_info: Value,
        pub capabilities: Value,
        pub instructions: Option<String>,
    }

    pub struct Catalog {
        pub script: Rc<Script>,
        pub settings: Settings,
        pub resources: Vec<Resource>,
        pub prompts: Vec<Rc<Tool>>,
        /// Whether any tool is `--background`.
        pub has_tasks: bool,
        /// Wrong settings and declarations. A server with any does not start.
        pub startup_errors: Vec<String>,
        /// Goes up at every change.
        generation: u64,
        /// Those that share a name with a parameter.
        variables: DeclaredVariables,
        config_file: Option<JsonFile>,
        config: Config,
        /// The capabilities that follow from the declarations.
        capabilities: Value,
        tools_file: Option<JsonFile>,
        /// The tools that functions run: from the file, or declared inline.
        own: Vec<Rc<Tool>>,
        providers: Option<Providers>,
        by_name: HashMap<String, Vec<Rc<Tool>>>,
        /// For the revisions that open with `initialize`, and for the stateless one.
        listings: [String; 2],
        fingerprint: u64,
        is_usable: bool,
    }

    impl Catalog {
        /// `inspect` asks the shell about variables.
        pub fn new(script: Rc<Script>, inspect: impl FnOnce(&[&str]) -> DeclaredVariables) -> Self {
            let settings = Settings::read(&script.settings);
            let mut declared = declare::read(&script);
            let mut names = declared.variable_names();
            names.extend(script.settings.path(settings::OLD_TIMEOUT).map(|_| settings::OLD_TIMEOUT));
            let variables = inspect(&names);
            declared.check_variables(&variables, &script);
            let mut startup_errors = [&settings.errors[..], &declared.errors].concat();
            startup_errors.extend(task_tools::clashes(&declared.tools));
            startup_errors.extend(settings::check_old_timeout(&variables));
            if declared.has_tools && settings.tools_file.is_some() {
                startup_errors.push(
                    "MCP_TOOLS_LIST_FILE is set, but the script declares its tools inline, which that \
                    variable cannot gate; drop one of the two"
                        .into(),
                );
            }
            // A server that declares all that it has takes nothing from the folder it starts in.
            let has_other_things = !declared.resources.is_empty() || !declared.prompts.is_empty();
            let has_tool_functions = script.defines(ROUTER) || script.functions().any(|name| name.starts_with("tool_"));
            let uses_defaults =
                !declared.has_tools && settings.tools_dir.is_none() && (has_tool_functions || !has_other_things);
            let mut capabilities = json!({});
            if settings.tools_dir.is_some() {
                capabilities["tools"] = json!({"listChanged": true});
            } else if uses_defaults || declared.has_tools || settings.tools_file.is_some() {
                capabilities["tools"] = json!({});
            }
            json::merge(&mut capabilities, declared.capabilities());
            let file = |named: &Option<_>, default: &str| {
                named
                    .clone()
                    .or(uses_defaults.then(|| default.into()))
                    .map(|path| JsonFile::new(path, script.outer_call_dir.as_deref()))
            };
            let name = script.name();
            let named = json!({"serverInfo": {"name": name.strip_suffix(".sh").unwrap_or(name), "version": "1.0.0"}});
            let mut catalog = Catalog {
                startup_errors,
                generation: 0,
                variables,
                config_file: file(&settings.config_file, "config.json").filter(|_| declared.server.is_none()),
                config: Config::read(&declared.server.unwrap_or(named), &capabilities),
                capabilities,
                has_tasks: declared.tools.iter().any(|tool| tool.is_background),
                resources: declared.resources,
                prompts: declared.prompts.into_iter().map(Rc::new).collect(),
                tools_file: file(&settings.tools_file, "tools.json").filter(|_| !declared.has_tools),
                own: declared.tools.into_iter().map(Rc::new).collect(),
                providers: settings.tools_dir.as_deref().map(Providers::new),
                by_name: HashMap::new(),
                listings: Default::default(),
                fingerprint: 0,
                is_usable: true,
                settings,
                script,
            };
            catalog.rebuild();
            catalog
        }

        /// Looks at the files, and notes which providers are due to list their tools.
        pub fn refresh(&mut self) {
            self.refresh_config();
            let mut changed = self.providers.as_mut().is_some_and(Providers::refresh);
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
            if let Some(file) = &mut self.config_file
                && file.refresh()
            {
                self.config = Config::read(file.content().unwrap_or(&Value::Null), &self.capabilities);
                self.generation += 1;
            }
        }

        /// Has the providers that failed to list their tools try once more.
        pub fn retry_providers(&mut self) {
            self.providers.iter_mut().for_each(Providers::retry);
        }

        pub fn has_listing_due(&self) -> bool {
            self.providers.as_ref().is_some_and(Providers::has_listing_due)
        }

        /// What to ask a provider next. Its outcome is for `listed`.
        pub fn next_listing(&mut self) -> Option<Listing> {
            self.providers.as_mut()?.next_listing()
        }

        pub fn listed(&mut self, listing: &Listing, outcome: Outcome) {
            if let Some(providers) = &mut self.providers {
                providers.listed(listing, outcome);
                self.rebuild();
            }
        }

        /// Whether a new or changed provider has yet to answer.
        pub fn is_discovering(&self) -> bool {
            self.providers.as_ref().is_some_and(Providers::is_discovering)
        }

        /// Whether any provider has yet to answer, if only at a second try.
        pub fn awaits_providers(&self) -> bool {
            self.providers.as_ref().is_some_and(Providers::is_busy)
        }

        /// For the helpers that a call starts, which can no longer read these files either.
        fn orphaned_files(&self) -> Vec<(String, String)> {
            self.tools_file.iter().chain(&self.config_file).filter_map(JsonFile::orphaned_copy).collect()
        }

        pub fn tools(&self) -> impl Iterator<Item = &Rc<Tool>> {
            self.own.iter().chain(self.providers.iter().flat_map(Providers::tools))
        }

        /// Every declaration of this name, functions first.
        pub fn named(&self, name: &str) -> &[Rc<Tool>] {
            self.by_name.get(name).map_or(&[], Vec::as_slice)
        }

        /// The value of `tools` in a list result.
        pub fn listing(&self, is_modern: bool) -> Result<&str, Refusal> {
            let listing = &self.listings[usize::from(is_modern)];
            if let Some(file) = self.tools_file.as_ref().filter(|file| file.use_content().is_none()) {
                return Err(Refusal::Internal(format!("Cannot read tools list: {}", file.name())));
            }
            let Some(providers) = &self.providers else { return Ok(listing) };
            let failures: Vec<_> = providers.failures().map(|(file, reason)| format!("{file}: {reason}")).collect();
            if !failures.is_empty() {
                return Err(Refusal::Internal(format!("Tool listing failed: {}", failures.join(" "))));
            }
            let clashing =
                self.by_name.iter().filter(|(_, tools)| tools[1..].iter().any(|tool| tool.provider.is_some()));
            let mut clashes: Vec<_> = clashing.map(|(name, _)| self.clashes(name)).collect();
            clashes.sort();
            match clashes.is_empty() {
                true => Ok(listing),
                false => Err(Refusal::Internal(format!("Duplicate tool names: {}", clashes.join(" ")))),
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
            (!self.is_discovering() && self.list_error().is_none()).then_some(self.fingerprint)
        }

        pub fn list_name(&self) -> String {
            self.tools_file.as_ref().map_or_else(|| self.script.path.clone(), JsonFile::name)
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
        pub fn read_errors(&self) -> impl Iterator<Item = String> {
            self.config_file.iter().filter_map(JsonFile::read_error).chain(self.list_errors())
        }

        /// What is passed over, and might have been meant as tools.
        pub fn ignored(&self) -> impl Iterator<Item = String> {
            let keyless =
                self.tools_file.iter().filter(|file| file.content().is_some_and(|all| all.get("tools").is_none()));
            let files = self.providers.iter().flat_map(|providers| &providers.passed_over);
            let files =
                files.map(|path| format!("{} is not a provider; if it is meant to be, chmod +x it", path.display()));
            keyless.map(|file| format!("{} declares nothing; list the tools under \"tools\"", file.name())).chain(files)
        }

        /// Why the list may lack a tool.
        pub fn list_error(&self) -> Option<String> {
            self.list_errors().next()
        }

        pub fn profile(&self) -> Result<Profile, Refusal> {
            if let Some(file) = self.config_file.as_ref().filter(|file| file.use_content().is_none()) {
                return Err(Refusal::Internal(format!("Cannot read server configuration: {}", file.name())));
            }
            let theirs = self.providers.iter().flat_map(Providers::instructions);
            let texts: Vec<_> = self.config.instructions.as_deref().into_iter().chain(theirs).collect();
            let instructions = (!texts.is_empty()).then(|| texts.join("\n\n"));
            Ok(Profile {
                server_info: self.server_info(),
                capabilities: self.config.capabilities.clone(),
                instructions,
            })
        }

        pub fn server_info(&self) -> Value {
            self.config.server_info.clone()
        }

        pub fn pinned_version(&self) -> Option<&'static str> {
            self.config.pinned_version
        }

        pub fn offers(&self, capability: &str) -> bool {
            // Servers on bash_mcp answer these with empty lists.
            self.config.capabilities.get(capability).is_some()
                || self.providers.is_some() && matches!(capability, "resources" | "prompts")
        }

        pub fn announces_changes(&self) -> bool {
            self.config.capabilities["tools"]["listChanged"] == true
        }

        fn list_errors(&self) -> impl Iterator<Item = String> {
            let providers = self.providers.iter().flat_map(Providers::failures);
            let providers = providers.map(|(file, reason)| format!("{file}: cannot list its tools: {reason}"));
            self.tools_file.iter().filter_map(JsonFile::read_error).chain(providers)
        }

        fn rebuild(&mut self) {
            let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
            for tool in self.tools().filter(|tool| !tool.name.is_empty()) {
                by_name.entry(tool.name.clone()).or_default().push(tool.clone());
            }
            self.listings = [false, true].map(|is_modern| {
                let ours =
                    self.has_tasks.then(task_tools::entries).into_iter().flatten().map(|entry| json::text(&entry));
                format!(
                    "[{}]",
                    self.tools().filter_map(|tool| tool.listed(is_modern)).chain(ours).collect::<Vec<_>>().join(",")
                )
            });
            self.is_usable = self.own.iter().all(|tool| tool.entry.is_object() || tool.entry.is_null());
            self.fingerprint = json::hash(&self.listings);
            self.by_name = by_name;
            self.generation += 1;
        }
    }
}

mod exec {
    //! Runs jobs in forks of the script's shell, and contains what they start.

    pub mod attach {
        //! `mcp_attach`: a file becomes a content block, kept in the call's directory until the call ends.

        use crate::util::{json, media, text, uri};
        use serde_json::{Value, json};
        use std::fs::File;
        use std::io::{self, Read, Write};
        use std::os::unix::ffi::OsStrExt;
        use std::path::Path;

        /// One block of JSON on each line.
        const FILE: &str = "attachments";
        /// More than any reply holds.
        const TOO_MUCH: u64 = 10 << 20;
        /// With no `call_dir` there is no call, and the file is only checked.
        pub fn add(call_dir: Option<&Path>, path: &Path, mime: Option<&str>, uri: Option<&str>) -> Result<(), String> {
            if path == Path::new("/dev/stdin") || path == Path::new("/dev/fd/0") {
                return Err("cannot read stdin; give a file, or <(command)".into());
            }
            let bytes = read_start(path)
                .map_err(|error| format!("cannot read {}: {}", path.display(), text::reason(&error)))?;
            let line = json::text(&block(path, bytes, mime, uri)) + "\n";
            let refusal = format!(
                "{} is too large to attach; a reply holds under 10 MiB, and base64 adds a third.",
                path.display()
            );
            let fits = (line.len() as u64) < TOO_MUCH;
            if let Some(call_dir) = call_dir {
                // A refusal is recorded too, so that it fails the call whatever the tool does next.
                let line = if fits { line } else { json::text(&refusal.as_str().into()) + "\n" };
                append(call_dir, &line)?;
            }
            if fits { Ok(()) } else { Err(refusal) }
        }

        /// `mcp_message`. In the file, a message is a block within a role.
        pub fn add_message(call_dir: Option<&Path>, role: &str, text: &str) -> Result<(), String> {
            if !matches!(role, "user" | "assistant") {
                return Err(format!("the role must be user or assistant, not {}", text::clip(role, 80)));
            }
            let line = json::text(&json!({"role": role, "content": {"type": "text", "text": text}})) + "\n";
            call_dir.map_or(Ok(()), |call_dir| append(call_dir, &line))
        }

        fn append(call_dir: &Path, line: &str) -> Result<(), String> {
            let file = File::options().append(true).create(true).open(call_dir.join(FILE));
            file.and_then(|mut file| file.write_all(line.as_bytes()))
                .map_err(|error| format!("cannot keep it: {}", text::reason(&error)))
        }

        pub fn read(call_dir: &Path) -> Vec<u8> {
            read_start(&call_dir.join(FILE)).unwrap_or_default()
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

        fn block(path: &Path, bytes: Vec<u8>, mime: Option<&str>, uri: Option<&str>) -> Value {
            let named = mime.or(media::type_by_name(path));
            // A host passes an image on to its model, which refuses the whole conversation if the type is wrong.
            match (media::image_type(&bytes).filter(|_| mime.is_none_or(|mime| mime.starts_with("image/"))), named) {
                (Some(mime), _) => json!({"type": "image", "data": media::base64(&bytes), "mimeType": mime}),
                (_, Some(mime)) if mime.starts_with("audio/") => {
                    json!({"type": "audio", "data": media::base64(&bytes), "mimeType": mime})
                }
                _ => {
                    let own = || {
                        format!(
                            "file://{}",
                            uri::encode(std::path::absolute(path).unwrap_or(path.into()).as_os_str().as_bytes())
                        )
                    };
                    json!({"type": "resource", "resource": media::contents(&uri.map_or_else(own, Into::into), bytes, named)})
                }
            }
        }
    }

    pub mod call_dir {
        //! A job's private directory, which lasts exactly as long as its processes may.
        //!
        //! Its name holds the helper's prefix and the job's process group, so that what
        //! a killed helper leaves behind can be found, and ended, from the prefix alone.

        use crate::exec::group;
        use crate::exec::group::{Group, Groups, Session};
        use crate::sys;
        use crate::util::{log, text};
        use std::fs::{self, DirBuilder, File, Permissions};
        use std::io::{self, ErrorKind};
        use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
        use std::path::{Path, PathBuf};
        use std::sync::LazyLock;
        use std::sync::mpsc::{SyncSender, sync_channel};
        use std::time::Duration;

        const STEM: &str = "mcp-call.";
        const PREFIX_DIGITS: usize = 10;

        pub struct CallDir {
            pub path: PathBuf,
            /// Keeps both directories' blocks allocated. See `hold_open`.
            handle: Option<File>,
        }

        /// How the names of this helper's directories begin.
        pub fn new_prefix(tmpdir: &Path) -> PathBuf {
            let tmpdir = std::path::absolute(tmpdir).unwrap_or(tmpdir.into());
            tmpdir.join(format!("{STEM}{:0PREFIX_DIGITS$x}", sys::random() >> (64 - 4 * PREFIX_DIGITS)))
        }

        /// Tests of a tool may point `MCP_CALL_TMPDIR` anywhere.
        pub fn is_named_like_one(path: &Path) -> bool {
            path.file_name().and_then(|name| name.to_str()).is_some_and(|name| name.starts_with(STEM))
        }

        impl CallDir {
            /// With `tmp` inside it, for `MCP_CALL_TMPDIR`.
            pub fn create(prefix: &Path, group: Group) -> io::Result<CallDir> {
                let call_dir = CallDir::bare(prefix, group.id())?;
                DirBuilder::new().mode(0o700).create(call_dir.path.join("tmp"))?;
                Ok(call_dir)
            }

            /// `group` is 0 for a directory that no process belongs to.
            pub fn bare(prefix: &Path, group: sys::Pid) -> io::Result<CallDir> {
                let path = new_name(prefix, group);
                DirBuilder::new().mode(0o700).create(&path)?;
                Ok(CallDir { path, handle: None })
            }

            /// One that `make_on_demand` may make later.
            pub fn reserve(prefix: &Path) -> CallDir {
                CallDir { path: new_name(prefix, 0), handle: None }
            }

            /// A file system frees a removed directory's blocks when its last handle closes, and may
            /// wait for the disk then. With a handle open, that wait can be left to another thread.
            /// On Linux, one on the inner directory holds both.
            pub fn hold_open(&mut self) {
                let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
                self.handle = File::options().read(true).custom_flags(flags).open(self.path.join("tmp")).ok();
            }
        }

        fn new_name(prefix: &Path, group: sys::Pid) -> PathBuf {
            let mut path = prefix.as_os_str().to_owned();
            path.push(format!("{:08x}{group:x}", sys::random() as u32));
            path.into()
        }

        /// Another user may have taken the name.
        pub(super) fn make_on_demand(path: &Path) -> io::Result<()> {
            let is_ours = || fs::symlink_metadata(path).is_ok_and(|file| file.is_dir() && file.uid() == sys::user());
            DirBuilder::new().mode(0o700).create(path).or_else(|error| if is_ours() { Ok(()) } else { Err(error) })
        }

        impl Drop for CallDir {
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
                        text::reason(&error)
                    ));
                }
                self.handle.take().into_iter().for_each(close_elsewhere);
            }
        }

        /// How many handles may wait for that thread.
        pub(super) fn max_unclosed() -> usize {
            (sys::max_open_files() / 32).min(32)
        }

        /// If that thread is behind, or could not start, the handle is closed here after all.
        fn close_elsewhere(handle: File) {
            static CLOSER: LazyLock<SyncSender<File>> = LazyLock::new(|| {
                let (sender, receiver) = sync_channel(max_unclosed());
                let _ = sys::spawn_without_signals(64 << 10, move || {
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
        fn unlock(call_dir: &Path) {
            let mut pending = vec![call_dir.to_owned()];
            while let Some(path) = pending.pop() {
                if fs::symlink_metadata(&path).is_ok_and(|file| file.is_dir())
                    && fs::set_permissions(&path, Permissions::from_mode(0o700)).is_ok()
                {
                    pending.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()));
                }
            }
        }

        /// Ends the jobs of a helper that cannot do so itself, and removes their directories.
        pub fn sweep(prefix: &Path, session: Session, grace: Duration) {
            let stem = prefix.file_name().and_then(|name| name.to_str()).unwrap_or_default();
            let Some(folder) =
                prefix.parent().filter(|_| stem.starts_with(STEM) && stem.len() == STEM.len() + PREFIX_DIGITS)
            else {
                return;
            };
            let directories = || {
                let entries = [folder, Path::new("/tmp")].into_iter().flat_map(fs::read_dir).flatten().flatten();
                entries.filter_map(|entry| {
                    let name = entry.file_name();
                    let digits = name.to_str()?.strip_prefix(stem)?.get(8..)?;
                    entry.metadata().ok().filter(|file| file.is_dir() && file.uid() == sys::user())?;
                    Some((entry.path(), sys::Pid::from_str_radix(digits, 16).ok()?))
                })
            };
            let (paths, ids): (Vec<_>, Vec<_>) = directories().unzip();
            let found = ids.into_iter().filter_map(|id| Group::within(id, session));
            let mut groups = Groups::new(session, found).working_in(paths);
            groups.terminate();
            if !group::wait_until(grace, || groups.are_empty()) {
                groups.kill_and_wait();
            }
            sweep_killed_helpers(&groups);
            // Listed again, since a job may have made the state directory meanwhile.
            directories().for_each(|(path, _)| drop(CallDir { path, handle: None }));
        }

        /// Cleans up after the helpers that were killed along with these groups.
        pub fn sweep_killed_helpers(groups: &Groups) {
            groups.unfinished_helpers().for_each(|prefix| sweep(&prefix, groups.session, Duration::ZERO));
        }
    }

    mod capture {
        //! Keeps a job's output in bounded memory: all of it or, past a limit, its head and tail.

        use crate::sys;
        use crate::util::{json, text};
        use std::fs::File;

        /// Half of the longest reply, so each end holds all that could be sent of it.
        const END: usize = 5 << 20;
        /// A provider's result must be parsed whole before its texts can be cut.
        const PROVIDER_END: usize = 16 << 20;
        const MARKER_ROOM: usize = 64;

        /// What the output is for.
        #[derive(Clone, Copy, PartialEq)]
        pub enum Form {
            Text,
            /// A provider's result.
            Json,
            /// It keeps its NULs.
            Bytes,
        }

        pub struct Capture {
            form: Form,
            bytes: Vec<u8>,
            /// How much is kept at each end.
            end: usize,
            /// How many bytes are missing after the first `end`.
            left_out: usize,
            has_grown_pipe: bool,
        }

        impl Default for Capture {
            fn default() -> Capture {
                Capture::new(Form::Text)
            }
        }

        impl Capture {
            pub fn new(form: Form) -> Capture {
                Capture {
                    bytes: Vec::new(),
                    form,
                    end: if form == Form::Json { PROVIDER_END } else { END },
                    left_out: 0,
                    has_grown_pipe: false,
                }
            }

            /// Takes what the pipe holds now, and no more: a writer may never stop. Returns whether there was any.
            pub fn read(&mut self, pipe: &File) -> bool {
                let (start, waiting) = (self.bytes.len(), sys::unread(pipe));
                if waiting == 0 || sys::read_some(pipe, &mut self.bytes, waiting).is_err() {
                    return false;
                }
                if self.bytes.len() >= 1 << 16 && !std::mem::replace(&mut self.has_grown_pipe, true) {
                    sys::grow_pipe(pipe);
                    // All at once: growing by steps copies the text, and has malloc fault in fresh pages each call.
                    self.bytes.reserve(3 * END);
                }
                self.absorb(start);
                true
            }

            /// Drops the NULs among the bytes from `start` on, and the middle of what has grown too long.
            fn absorb(&mut self, start: usize) {
                if self.form != Form::Bytes && sys::find(0, &self.bytes[start..]).is_some() {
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
                    String::from_utf8(self.bytes).unwrap_or_else(|error| text::decode(error.as_bytes()).into())
                })
            }

            /// What came after the first `seen` bytes, within the limits of `into_text`. Moves `seen` on.
            pub fn text_since(&self, seen: &mut usize, bytes: usize, room: usize) -> String {
                let (start, gap) = match seen.checked_sub(self.end).filter(|_| self.left_out > 0) {
                    None => (*seen, (self.left_out > 0).then(|| (self.end - *seen, self.left_out))),
                    Some(past) if past < self.left_out => (self.end, Some((0, self.left_out - past))),
                    Some(_) => (*seen - self.left_out, None),
                };
                let fresh = &self.bytes[start..];
                // The rest of a last character may be yet to come.
                let unfinished = fresh[fresh.len().saturating_sub(3)..]
                    .utf8_chunks()
                    .last()
                    .map_or(&[][..], |chunk| chunk.invalid());
                let fresh = &fresh[..fresh.len()
                    - unfinished.iter().next().filter(|byte| **byte >= 0xC0).map_or(0, |_| unfinished.len())];
                *seen = start + fresh.len() + self.left_out;
                cut(fresh, gap, bytes, room).unwrap_or_else(|| text::decode(fresh).into())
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
            Some([text::decode(&text[..head]), marker.into(), text::decode(&text[tail..])].concat())
        }
    }

    mod channel {
        //! The pipes on which a lane's calls send notices and make requests.
        //!
        //! One asker at a time may use `requests` and `answers`, and none waits for another: each knock
        //! gets a ticket, which grants or refuses. So an asker that is killed, or is late, harms nobody.

        use super::pipe::Pipe;
        use super::requests;
        use crate::shell::{Answer, Direction, Notice, Records, Request, Ticket};
        use crate::sys::Poll;
        use std::io::{self, Write};
        use std::path::Path;

        pub struct Channel {
            pub notices: Pipe,
            pub requests: Pipe,
            pub answers: Pipe,
            /// The grant waits here while nobody has it, which saves its taker a round trip.
            pub tickets: Pipe,
            lane: u64,
            notice_records: Records,
            request_records: Records,
            is_claimed: bool,
            has_refused: bool,
        }

        impl Channel {
            pub fn open(lane: u64, pipe: impl Fn(Direction, &str) -> io::Result<Pipe>) -> io::Result<Channel> {
                let mut channel = Channel {
                    notices: pipe(Direction::FromShellWithoutSigpipe, "notices")?,
                    requests: pipe(Direction::FromShellWithoutSigpipe, "requests")?,
                    answers: pipe(Direction::ToShell, "answers")?,
                    tickets: pipe(Direction::ToShell, "tickets")?,
                    lane,
                    notice_records: Records::default(),
                    request_records: Records::default(),
                    is_claimed: false,
                    has_refused: false,
                };
                channel.issue(Ticket::Granted);
                Ok(channel)
            }

            pub fn pipes(&mut self) -> [&mut Pipe; 4] {
                [&mut self.notices, &mut self.requests, &mut self.answers, &mut self.tickets]
            }

            /// Whether it is surely as it was when new, and so fit for another call.
            pub fn is_clean(&self) -> bool {
                !self.is_claimed && !self.has_refused
            }

            pub fn watch(&self, poll: &mut Poll) {
                poll.read(&self.notices.ours);
                poll.read(&self.requests.ours);
            }

            /// Serves knocks and requests, and returns the other notices. `flush` reads those even unannounced.
            pub fn receive(&mut self, poll: &Poll, flush: bool, call_dir: Option<&Path>) -> Vec<Notice> {
                let mut notices = Vec::new();
                let has_requests = poll.can_read(&self.requests.ours);
                if flush || has_requests || poll.can_read(&self.notices.ours) {
                    self.notice_records.fill(&self.notices.ours);
                }
                while let Some(record) = self.notice_records.next() {
                    match Notice::decode(record, call_dir) {
                        Some(Notice::Knock) if self.is_claimed => {
                            self.has_refused = true;
                            self.issue(Ticket::Refused);
                        }
                        Some(Notice::Knock) => self.is_claimed = true,
                        Some(Notice::Release) => {
                            self.is_claimed = false;
                            self.issue(Ticket::Granted);
                        }
                        notice => notices.extend(notice),
                    }
                }
                if has_requests {
                    self.request_records.fill(&self.requests.ours);
                }
                for record in &mut self.request_records {
                    let answer = match Request::decode(record) {
                        Ok(Request::Notice { record, .. }) => {
                            notices.extend(Notice::decode(record, None));
                            Answer::success()
                        }
                        request => requests::answer(request),
                    };
                    // Failure means that the asker is gone.
                    let _ = self.answers.ours.write_all(answer.encode(call_dir, self.lane).as_bytes());
                }
                notices
            }

            fn issue(&mut self, ticket: Ticket) {
                // Failure means that the askers are gone, or that the pipe is full of tickets.
                let _ = self.tickets.ours.write(&[ticket as u8]);
            }
        }
    }

    pub mod group {
        //! The process groups that we may signal, and no others.
        //!
        //! A `Group` exists only for a group in the server's session that is not the server's own.

        use crate::exec::nesting;
        use crate::exec::nesting::InnerHelper;
        use crate::sys;
        use crate::sys::{Pid, Process, clock};
        use std::collections::HashSet;
        use std::path::PathBuf;
        use std::time::{Duration, Instant};

        /// What a hook, and then TERM, each get before KILL.
        pub const GRACE: Duration = Duration::from_secs(2);
        /// How much of that grace a job's own helpers get before all that is below them has TERM too.
        const INNER_GRACE: Duration = Duration::from_millis(1500);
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

        /// The newest pid at some moment. Whatever starts later has a higher one, until pids wrap around.
        #[derive(Clone, Copy)]
        pub struct PidMark(Pid, Instant);

        impl PidMark {
            /// Too short for pids to go all the way round.
            const LIFETIME: Duration = Duration::from_millis(20);
            const MAX_LOOKS: Pid = 64;

            /// None where the system does not tell.
            pub fn now() -> Option<PidMark> {
                Some(PidMark(sys::newest_pid()?, Instant::now()))
            }

            /// Whether surely no process that started since the mark is in this group.
            pub fn finds_none_in(self, group: Group) -> bool {
                let PidMark(mut seen, since) = self;
                // A member may fork and exit while we look, so go on until no pid is new.
                while let Some(newest) =
                    sys::newest_pid().filter(|newest| (seen..=self.0 + Self::MAX_LOOKS).contains(newest))
                {
                    if newest == seen {
                        return since.elapsed() < Self::LIFETIME;
                    }
                    if (seen + 1..=newest).any(|pid| sys::group_of(pid) == Some(group.0)) {
                        return false;
                    }
                    seen = newest;
                }
                false
            }
        }

        /// The groups of one job. Each is forgotten once it is empty, as its id may be reused.
        #[derive(Default)]
        pub struct Groups {
            pub session: Session,
            groups: Vec<Group>,
            /// The groups whose TERM is put off until `helpers` have ended their calls.
            due: Vec<Group>,
            terminated_at: Option<Instant>,
            /// The job's own helpers whose shells we have signalled.
            helpers: Vec<InnerHelper>,
            /// Where such helpers place their markers.
            call_dirs: Vec<PathBuf>,
            follows_descendants: bool,
            were_killed: bool,
        }

        impl Groups {
            pub fn new(session: Session, groups: impl IntoIterator<Item = Group>) -> Groups {
                Groups { session, groups: groups.into_iter().collect(), ..Groups::default() }
            }

            pub fn working_in(self, call_dirs: impl IntoIterator<Item = PathBuf>) -> Groups {
                Groups { call_dirs: call_dirs.into_iter().collect(), ..self }
            }

            pub fn terminate(&mut self) {
                let processes = self.add_descendants();
                (self.due, self.terminated_at) = (self.groups.clone(), Some(clock::now()));
                self.send_term(&processes);
            }

            pub fn kill(&mut self) {
                let processes = self.add_descendants();
                self.helpers.extend(self.helpers_among(&processes));
                self.due.clear();
                self.were_killed = true;
                self.signal(libc::SIGKILL);
            }

            /// The file prefixes of the job's own helpers that have not cleaned up.
            pub fn unfinished_helpers(&self) -> impl Iterator<Item = PathBuf> {
                self.helpers.iter().filter_map(InnerHelper::prefix)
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
                    if self.terminated_at.is_some_and(|at| at + INNER_GRACE <= clock::now()) {
                        self.send_term_except(&HashSet::new());
                    } else if !self.due.is_empty() && !self.helpers.iter().any(InnerHelper::is_running) {
                        self.send_term(&processes);
                    }
                    let members: Vec<_> = processes.iter().filter(|process| self.holds(process.group)).collect();
                    if members.is_empty() || members.iter().any(|member| !member.is_zombie) {
                        return false;
                    }
                }
                true
            }

            /// Whether a member is at work, or would be if it had a processor.
            pub fn are_busy(&self) -> bool {
                sys::processes(self.session.id).iter().any(|process| process.is_runnable && self.holds(process.group))
            }

            /// Whether a member may hold output that it has yet to pass on. A background job reads /dev/null.
            pub fn have_filter(&self) -> bool {
                self.members(&sys::processes(self.session.id)).into_iter().any(sys::reads_pipe)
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

            /// A marker comes before its helper's first lane, so each lane among `processes` has one by now.
            fn helpers_among(&self, processes: &[Process]) -> Vec<InnerHelper> {
                let members = self.members(processes);
                let helpers = self.call_dirs.iter().flat_map(|call_dir| nesting::inner_helpers(call_dir));
                helpers.filter(|helper| members.contains(&helper.shell)).collect()
            }

            /// Spares what is below an inner helper's shell. That shell passes TERM on to its helper,
            /// which needs its lanes for the cancel hooks.
            fn send_term(&mut self, processes: &[Process]) {
                let mut helpers = self.helpers_among(processes);
                let shells = helpers.iter().filter(|helper| helper.is_running()).map(|helper| helper.shell);
                let spared = below(&shells.collect(), processes);
                helpers.retain(|helper| !sys::group_of(helper.shell).is_some_and(|group| spared.contains(&group)));
                self.helpers.extend(helpers);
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
            let (deadline, mut backoff) = (clock::now() + limit, Backoff::new());
            while !(backoff.is_due() && is_done()) {
                if deadline <= clock::now() {
                    return false;
                }
                std::thread::sleep(backoff.next.saturating_duration_since(Instant::now()));
            }
            true
        }
    }

    mod job {
        //! The life of one command, from waiting for a worker to leaving no trace.
        //!
        //! Whatever the cause, it ends in one order: cancel hook, TERM, KILL, then its files.

        use super::call_dir::{self, CallDir};
        use super::group::{self, Backoff, GRACE, Group, Groups, PidMark, Session};
        use super::lane::{Assignment, Lane, News};
        use super::pipe::Pipe;
        use super::{Capture, Ending, Form, JobId, JobSpec, Leftovers, Outcome, ServerShell, attach};
        use crate::shell::{self, Command, Direction, ErrorSite, Inputs, Mode, Script};
        use crate::sys::{self, Poll, clock};
        use crate::util::{log, text};
        use std::fs::{self, File};
        use std::path::PathBuf;
        use std::rc::Rc;
        use std::time::{Duration, Instant};
        use std::{io, mem};

        /// How long what a command leaves behind gets to finish or detach.
        const SETTLE: Duration = Duration::from_millis(100);
        /// How long it gets while it is busy, and again after each piece of output.
        const SETTLE_WHILE_ACTIVE: Duration = Duration::from_secs(1);
        const MAX_SETTLE: Duration = Duration::from_secs(5);
        /// A shell reports a process that was killed by KILL with this status.
        const KILLED: i32 = 128 + libc::SIGKILL;

        #[derive(Clone, Copy, PartialEq)]
        enum Phase {
            Waiting,
            Running,
            /// The outcome is known, but the worker has yet to be reaped. Its group is checked then, as ever.
            Exiting,
            /// The worker exited at this time, but its group is not empty.
            Settling {
                since: Instant,
                is_printing: bool,
            },
            AwaitingCancelHook,
            Terminating,
            Killing,
            Ended,
        }

        pub struct Job {
            pub id: JobId,
            spec: JobSpec,
            phase: Phase,
            deadline: Option<Instant>,
            /// Of its timeout, while that is paused.
            time_left: Option<Duration>,
            /// When to look again whether the groups are empty; nothing announces that.
            backoff: Backoff,
            groups: Groups,
            call_dir: Option<CallDir>,
            inputs: Option<Rc<Inputs>>,
            /// Stdout, stderr and the before-hook's output, where each has a pipe of its own.
            streams: [Option<(Pipe, Capture)>; 3],
            ending: Option<Ending>,
            hook_status: Option<i32>,
            leftovers: Leftovers,
            error_site: Option<ErrorSite>,
            has_given_outcome: bool,
            /// Due to be started for this job.
            cancel_hook: Option<CancelHook>,
            /// Set if this job is the cancel hook of another.
            cancelled: Option<CancelledCall>,
        }

        pub struct CancelHook {
            function: String,
            inputs: Rc<Inputs>,
            call: CancelledCall,
        }

        struct CancelledCall {
            id: JobId,
            call_dir: PathBuf,
        }

        impl CancelHook {
            pub fn into_job(self, id: JobId) -> Job {
                let spec = JobSpec {
                    timeout: Some(GRACE),
                    ..JobSpec::new(self.function.clone(), Command::Function(self.function))
                };
                Job { inputs: Some(self.inputs), cancelled: Some(self.call), ..Job::new(id, spec) }
            }
        }

        impl Job {
            pub fn new(id: JobId, spec: JobSpec) -> Job {
                Job {
                    id,
                    phase: Phase::Waiting,
                    deadline: spec.timeout.and_then(|limit| clock::now().checked_add(limit)),
                    time_left: None,
                    backoff: Backoff::new(),
                    groups: Groups::default(),
                    call_dir: None,
                    inputs: None,
                    streams: Default::default(),
                    ending: None,
                    hook_status: None,
                    leftovers: Leftovers::None,
                    error_site: None,
                    has_given_outcome: false,
                    cancel_hook: None,
                    cancelled: None,
                    spec,
                }
            }

            pub fn is_waiting(&self) -> bool {
                self.phase == Phase::Waiting
            }

            pub fn has_ended(&self) -> bool {
                self.phase == Phase::Ended
            }

            pub fn stdout(&self) -> Option<&Capture> {
                self.streams[0].as_ref().map(|(_, capture)| capture)
            }

            pub fn cancel_hook_of(&self) -> Option<JobId> {
                self.cancelled.as_ref().map(|call| call.id)
            }

            pub fn may_need_cancel_hook(&self) -> bool {
                self.phase == Phase::Running && self.spec.cancel_hook.is_some()
            }

            pub fn take_cancel_hook(&mut self) -> Option<CancelHook> {
                self.cancel_hook.take()
            }

            /// `lane` has an idle worker.
            pub fn launch(&mut self, lane: &mut Lane, shell: &ServerShell, script: &Script, session: Session) {
                let (Some(worker), Some(output)) = (lane.idle_worker(), lane.take_output()) else { return };
                self.streams[0] = Some((output, Capture::new(self.spec.stdout)));
                // An early reply costs CPU time, and saves waiting only if a core is free to carry it.
                // macOS has no early reply, and with FIFOs we test what it runs.
                let mark = if shell.uses_fifos || sys::are_cores_crowded() { None } else { PidMark::now() };
                match self.prepare(worker, mark.is_some(), shell, script) {
                    Ok((message, call_dir)) => {
                        self.groups = Groups::new(session, [worker]).working_in([call_dir.clone()]);
                        self.enter(Phase::Running, self.spec.timeout);
                        lane.assign(Assignment { id: self.id, call_dir, mark }, &message);
                        // A lone call is not worth the thread that this takes.
                        self.call_dir.iter_mut().filter(|_| script.mode == Mode::Serve).for_each(CallDir::hold_open);
                    }
                    Err(error) => {
                        let (name, reason) = (&self.spec.name, text::reason(&error));
                        let folder = shell.prefix.parent().unwrap_or(&shell.prefix).display();
                        log::error(format_args!(
                            "Tool {name} not run: cannot create its call directory in {folder}: {reason}"
                        ));
                        lane.close();
                        self.refuse("its call directory could not be created".into());
                    }
                }
            }

            /// Makes the job's files and pipes. Returns the message for its worker, and the directory that it works in.
            fn prepare(
                &mut self,
                worker: Group,
                reports_return: bool,
                shell: &ServerShell,
                script: &Script,
            ) -> io::Result<(String, PathBuf)> {
                let (created, spec) = (CallDir::create(&shell.prefix, worker), &mut self.spec);
                let call_dir = match &self.cancelled {
                    // It works in its call's directory. Its own only marks it for `call_dir::sweep`.
                    Some(call) => {
                        self.call_dir = created.ok();
                        call.call_dir.clone()
                    }
                    None => self.call_dir.insert(created?).path.clone(),
                };
                spec.files.drain(..).try_for_each(|(name, content)| fs::write(call_dir.join(name), content))?;
                for (index, is_wanted) in [(1, spec.splits_stderr), (2, spec.has_before_hook)] {
                    if is_wanted {
                        let fifo = shell.uses_fifos.then(|| call_dir.join(format!("stream{index}")));
                        self.streams[index] = Some((Pipe::new(Direction::FromShell, fifo)?, Capture::new(Form::Text)));
                    }
                }
                let inputs = match self.inputs.take() {
                    Some(inputs) => inputs,
                    None => {
                        Inputs::new(&mem::take(&mut spec.arguments), mem::take(&mut spec.variables), &call_dir)?.into()
                    }
                };
                let endpoint = |index: usize| self.streams[index].as_ref().map(|(pipe, _)| &pipe.endpoint);
                let job = shell::Job {
                    id: self.id,
                    command: &spec.command,
                    inputs: self.inputs.insert(inputs),
                    call_dir: &call_dir,
                    stderr: endpoint(1),
                    before_hook: endpoint(2).map(|output| (spec.name.as_str(), output)),
                    wants_progress: spec.wants_progress,
                    reports_return,
                    errexit: spec.errexit,
                    capabilities: &spec.capabilities,
                };
                Ok((job.encode(script)?, call_dir))
            }

            pub fn refuse(&mut self, cause: String) {
                self.ending.get_or_insert(Ending::NotRun(cause));
                self.phase = Phase::Ended;
            }

            pub fn cancel(&mut self, cause: &'static str) {
                self.stop(Ending::Stopped(cause));
            }

            pub fn set_paused(&mut self, is_paused: bool) {
                match self.phase {
                    Phase::Running if is_paused => {
                        self.time_left = self
                            .deadline
                            .take()
                            .map(|due| due.saturating_duration_since(clock::now()))
                            .or(self.time_left);
                    }
                    Phase::Running => {
                        self.deadline =
                            self.time_left.take().and_then(|left| clock::now().checked_add(left)).or(self.deadline)
                    }
                    _ => {}
                }
            }

            pub fn watch(&self, poll: &mut Poll) {
                self.streams.iter().flatten().for_each(|(pipe, _)| poll.read(&pipe.ours));
                poll.until(self.deadline);
                if self.awaits_empty_groups() {
                    poll.until(Some(self.backoff.next));
                }
            }

            pub fn collect(&mut self, poll: &Poll) {
                let has_printed = self.read_streams(|pipe| poll.can_read(pipe));
                if let (Phase::Settling { since, .. }, true) = (self.phase, has_printed) {
                    self.phase = Phase::Settling { since, is_printing: true };
                    self.deadline = Some((since + MAX_SETTLE).min(clock::now() + SETTLE_WHILE_ACTIVE));
                }
            }

            pub fn hear(&mut self, news: News) {
                match (news, self.phase) {
                    (News::BeforeHookReturned(status), _) => self.hook_status = Some(status),
                    (News::Errexit(site), _) => _ = self.error_site.get_or_insert(site),
                    (News::ReturnedAlone(status), Phase::Running) => {
                        self.ending = Some(Ending::Exited(status));
                        self.enter(Phase::Exiting, None);
                    }
                    (News::Exited(status), Phase::Running | Phase::Exiting) => {
                        self.ending.get_or_insert(Ending::Exited(status));
                        if self.cancelled.is_some() {
                            return self.kill();
                        }
                        // What comes from now on is not the command's own.
                        self.read_streams(|_| true);
                        self.enter(Phase::Settling { since: clock::now(), is_printing: false }, Some(SETTLE));
                    }
                    (News::Exited(_), _) => self.backoff = Backoff::new(),
                    // Nobody is left to report its status.
                    (News::LaneLost, Phase::Running | Phase::Exiting) => self.stop(Ending::Exited(KILLED)),
                    _ => {}
                }
            }

            pub fn cancel_hook_ended(&mut self, ending: &Ending) {
                let (hook, name) = (self.spec.cancel_hook.as_deref().unwrap_or_default(), &self.spec.name);
                match ending {
                    Ending::Exited(0) | Ending::Stopped(_) => {}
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

            /// Acts on the time that has passed.
            pub fn advance(&mut self) {
                let is_late = self.deadline.is_some_and(|deadline| deadline <= clock::now());
                if self.awaits_empty_groups() && (self.backoff.is_due() || is_late) && self.groups.are_empty() {
                    self.phase = Phase::Ended;
                }
                match self.phase {
                    _ if !is_late => {}
                    Phase::Waiting | Phase::Running => {
                        self.stop(Ending::TimedOut(self.spec.timeout.unwrap_or_default()))
                    }
                    Phase::Settling { since, is_printing: false } if self.groups.have_filter() => {
                        self.phase = Phase::Settling { since, is_printing: true };
                        self.deadline = Some(since + SETTLE_WHILE_ACTIVE);
                    }
                    // On a loaded machine, it may not yet have had its turn.
                    Phase::Settling { since, .. }
                        if clock::now() < since + SETTLE_WHILE_ACTIVE && self.groups.are_busy() =>
                    {
                        self.deadline = Some(clock::now() + SETTLE);
                    }
                    Phase::Settling { is_printing, .. } => {
                        self.leftovers = if is_printing { Leftovers::Printing } else { Leftovers::Silent };
                        log::tell(&format!(
                            "{} left processes running, which were stopped; wait for them, or start them with setsid",
                            self.spec.name
                        ));
                        self.terminate();
                    }
                    Phase::Terminating => {
                        log::warn(format_args!("Tool {} ignored SIGTERM; process group killed", self.spec.name));
                        self.kill();
                    }
                    Phase::Killing => self.phase = Phase::Ended,
                    Phase::Exiting | Phase::AwaitingCancelHook | Phase::Ended => {}
                }
            }

            /// Once, as soon as nothing can change it. Removes the job's files.
            pub fn take_outcome(&mut self) -> Option<Outcome> {
                if !matches!(self.phase, Phase::Exiting | Phase::Ended)
                    || mem::replace(&mut self.has_given_outcome, true)
                {
                    return None;
                }
                self.read_streams(|_| true);
                let [stdout, stderr, hook_output] = self
                    .streams
                    .each_mut()
                    .map(|stream| stream.as_mut().map(|(_, capture)| mem::take(capture)).unwrap_or_default());
                call_dir::sweep_killed_helpers(&self.groups);
                Some(Outcome {
                    ending: self.ending.take().unwrap_or(Ending::Exited(KILLED)),
                    had_before_hook: self.spec.has_before_hook,
                    hook_status: self.hook_status,
                    attachments: self.call_dir.take().map(|call_dir| attach::read(&call_dir.path)).unwrap_or_default(),
                    leftovers: self.leftovers,
                    error_site: self.error_site.take(),
                    stdout,
                    stderr,
                    hook_output,
                })
            }

            /// The pipes that a detached process still holds.
            pub fn into_open_pipes(self) -> impl Iterator<Item = File> {
                self.streams.into_iter().flatten().filter_map(|(pipe, _)| pipe.if_still_written())
            }

            /// Returns whether anything came.
            fn read_streams(&mut self, is_ready: impl Fn(&File) -> bool) -> bool {
                let ready = self.streams.iter_mut().flatten().filter(|(pipe, _)| is_ready(&pipe.ours));
                ready.fold(false, |has_read, (pipe, capture)| capture.read(&pipe.ours) | has_read)
            }

            fn awaits_empty_groups(&self) -> bool {
                matches!(self.phase, Phase::Settling { .. } | Phase::Terminating | Phase::Killing)
            }

            fn stop(&mut self, ending: Ending) {
                self.ending.get_or_insert(ending);
                match (self.phase, &self.spec.cancel_hook, &self.inputs, &self.call_dir) {
                    (Phase::Waiting, ..) => self.phase = Phase::Ended,
                    (Phase::Running, ..) if self.cancelled.is_some() => self.kill(),
                    (Phase::Running, Some(function), Some(inputs), Some(call_dir)) => {
                        let call = CancelledCall { id: self.id, call_dir: call_dir.path.clone() };
                        self.cancel_hook =
                            Some(CancelHook { function: function.clone(), inputs: inputs.clone(), call });
                        // The hook may end the tool, and with it the only link to its other groups.
                        self.groups.add_descendants();
                        self.enter(Phase::AwaitingCancelHook, None);
                    }
                    (Phase::Running | Phase::Exiting | Phase::Settling { .. }, ..) => self.terminate(),
                    _ => {}
                }
            }

            fn terminate(&mut self) {
                // The grace starts before the signal, so that nothing can see the one without the other.
                self.enter(Phase::Terminating, Some(GRACE));
                self.groups.terminate();
            }

            fn kill(&mut self) {
                self.enter(Phase::Killing, Some(group::KILL_PATIENCE));
                self.groups.kill();
            }

            fn enter(&mut self, phase: Phase, limit: Option<Duration>) {
                self.phase = phase;
                self.deadline = limit.and_then(|limit| clock::now().checked_add(limit));
                self.backoff = Backoff::new();
            }
        }
    }

    mod lane {
        //! One lane: a subshell that keeps a worker forked ahead, and reports on it.
        //!
        //! A lane is used only while it is known to be clean. One whose worker was killed
        //! exits, so that no half-read job or half-made request reaches the next call.

        use super::call_dir::CallDir;
        use super::channel::Channel;
        use super::group::{GRACE, Group, Groups, PidMark, Session};
        use super::pipe::Pipe;
        use super::question::Asker;
        use super::server_shell::ServerShell;
        use super::{Event, JobId};
        use crate::shell::{self, Direction, ErrorSite, LanePipes, Notice, Order, Records, Report, Script};
        use crate::sys::{Pid, Poll};
        use crate::util::log;
        use std::fs::File;
        use std::io::{self, Write};
        use std::path::PathBuf;
        use std::time::{Duration, Instant};

        /// How often to check on a lane that has not yet reported, in case it died first.
        const START_CHECK: Duration = Duration::from_millis(50);
        /// How long a worker that has had its reply may take to exit, before another lane is wanted.
        const EXIT_CHECK: Duration = Duration::from_millis(20);

        pub enum News {
            /// The worker has been reaped.
            Exited(i32),
            /// The command has returned, and nothing can follow: the worker has no trap, and is alone in its group.
            ReturnedAlone(i32),
            BeforeHookReturned(i32),
            /// For whoever started the job.
            Event(Event),
            Errexit(ErrorSite),
            LaneLost,
        }

        #[derive(Clone, Copy, PartialEq)]
        enum State {
            /// Asked for, and next checked on at this time.
            Starting(Instant),
            /// About to report its next worker.
            Forking,
            Idle(Group),
            Busy,
            /// Its worker has only to exit. It counts as busy again at this time.
            Exiting(Instant),
            /// Its job pipe is closed. It is killed if it is still there at this time.
            Closing(Instant),
        }

        pub struct Lane {
            pub number: u64,
            pub has_worked: bool,
            state: State,
            session: Session,
            group: Option<Group>,
            worker: Option<Group>,
            job: Option<Assignment>,
            /// Only the lane writes here, so the end of it means that the lane is gone.
            reports: Pipe,
            records: Records,
            jobs: Option<Pipe>,
            channel: Channel,
            /// For the output of its next job.
            output: Option<Pipe>,
            outputs_made: u64,
            /// Where the pipes are FIFOs, their directory.
            fifos: Option<CallDir>,
        }

        pub struct Assignment {
            pub id: JobId,
            pub call_dir: PathBuf,
            /// Taken before the job could fork. None once an early reply is out of the question.
            pub mark: Option<PidMark>,
        }

        impl Lane {
            pub fn start(number: u64, shell: &mut ServerShell, script: &Script, session: Session) -> io::Result<Lane> {
                let fifos = shell.fifo_directory()?;
                let pipe =
                    |direction, name: &str| Pipe::new(direction, fifos.as_ref().map(|folder| folder.path.join(name)));
                let (reports, mut jobs) = (pipe(Direction::FromShell, "reports")?, pipe(Direction::ToShell, "jobs")?);
                let (channel, output) = (Channel::open(number, pipe)?, pipe(Direction::FromShell, "1")?);
                jobs.ours.write_all(shell::point_output(&output.endpoint, script).as_bytes())?;
                let pipes = LanePipes {
                    jobs: &jobs.endpoint,
                    reports: &reports.endpoint,
                    notices: &channel.notices.endpoint,
                    requests: &channel.requests.endpoint,
                    answers: &channel.answers.endpoint,
                    tickets: &channel.tickets.endpoint,
                };
                shell.order(Order::StartLane { number, pipes, script });
                Ok(Lane {
                    number,
                    has_worked: false,
                    state: State::Starting(Instant::now() + START_CHECK),
                    session,
                    group: None,
                    worker: None,
                    job: None,
                    reports,
                    records: Records::default(),
                    jobs: Some(jobs),
                    channel,
                    output: Some(output),
                    outputs_made: 1,
                    fifos,
                })
            }

            /// The shell has told us its pid.
            pub fn forked(&mut self, pid: Pid) {
                self.group = Group::led_by(pid, self.session);
                self.reports.theirs.take_if(|_| self.group.is_none());
            }

            pub fn is_starting(&self) -> bool {
                matches!(self.state, State::Starting(_))
            }

            pub fn is_open(&self) -> bool {
                !matches!(self.state, State::Closing(_))
            }

            /// Whether it has a job that may yet run for long.
            pub fn is_busy(&self) -> bool {
                self.state == State::Busy
            }

            pub fn is_between_workers(&self) -> bool {
                matches!(self.state, State::Forking | State::Exiting(_))
            }

            pub fn idle_worker(&self) -> Option<Group> {
                if let State::Idle(worker) = self.state { Some(worker) } else { None }
            }

            /// The pipe that its idle worker prints to. `assign` or `close` must follow.
            pub fn take_output(&mut self) -> Option<Pipe> {
                self.output.take()
            }

            /// If the job cannot be written, the lane closes, and reports its worker as killed.
            pub fn assign(&mut self, job: Assignment, message: &str) {
                self.job = Some(job);
                self.send(message);
                (self.state, self.has_worked) = (State::Busy, true);
            }

            /// The next worker finds this message waiting, and opens its pipe before any call needs that.
            fn open_output(&mut self, script: &Script) -> io::Result<()> {
                self.outputs_made += 1;
                let fifo = self.fifos.as_ref().map(|folder| folder.path.join(self.outputs_made.to_string()));
                let output = Pipe::new(Direction::FromShell, fifo)?;
                self.send(&shell::point_output(&output.endpoint, script));
                self.output = Some(output);
                Ok(())
            }

            fn send(&mut self, message: &str) {
                self.jobs.take_if(|pipe| pipe.ours.write_all(message.as_bytes()).is_err());
            }

            pub fn close(&mut self) {
                self.jobs = None;
                if self.is_open() {
                    self.state = State::Closing(Instant::now() + GRACE / 2);
                }
            }

            /// The pipe that a late asker may be writing to, which must be drained until it is done.
            pub fn into_open_pipe(self) -> Option<File> {
                self.channel.requests.if_still_written()
            }

            pub fn watch(&self, poll: &mut Poll) {
                self.channel.watch(poll);
                poll.read(&self.reports.ours);
                if let State::Starting(due) | State::Exiting(due) | State::Closing(due) = self.state {
                    poll.until(Some(due));
                }
            }

            /// Returns whether the lane is still there.
            pub fn receive(
                &mut self,
                poll: &Poll,
                script: &Script,
                shell_is_gone: bool,
                news: &mut Vec<(JobId, News)>,
            ) -> bool {
                let has_report = poll.can_read(&self.reports.ours);
                let mut lives = !has_report || self.records.fill(&self.reports.ours);
                // After the reports are read, so that all that a worker said comes before its end.
                let call_dir = self.job.as_ref().map(|job| job.call_dir.as_path());
                for notice in self.channel.receive(poll, has_report, call_dir) {
                    news.extend(self.hear_notice(notice));
                }
                if self.is_starting() && !self.pipes().all(|pipe| pipe.is_in_place()) {
                    self.close();
                }
                while let Some(record) = self.records.next() {
                    news.extend(Report::decode(record).and_then(|report| self.hear_report(report, script)));
                }
                match self.state {
                    State::Idle(_) if !self.channel.is_clean() => self.close(),
                    State::Starting(due) if due <= Instant::now() => {
                        match self.group {
                            Some(group) => lives &= !Groups::new(self.session, [group]).are_empty(),
                            // Its pid will never come, so the end of its reports must tell.
                            None if shell_is_gone => self.reports.theirs = None,
                            None => {}
                        }
                        self.state = State::Starting(Instant::now() + START_CHECK);
                    }
                    State::Exiting(due) if due <= Instant::now() => self.state = State::Busy,
                    State::Closing(due) if lives && due <= Instant::now() => {
                        Groups::new(self.session, self.group.into_iter().chain(self.worker)).kill();
                        lives = false;
                    }
                    _ => {}
                }
                news.extend(self.job.take_if(|_| !lives).map(|job| (job.id, News::LaneLost)));
                lives
            }

            fn pipes(&mut self) -> impl Iterator<Item = &mut Pipe> {
                self.channel.pipes().into_iter().chain([&mut self.reports]).chain(&mut self.jobs)
            }

            fn hear_report(&mut self, report: Report, script: &Script) -> Option<(JobId, News)> {
                // The lane has opened its pipes.
                self.pipes().for_each(|pipe| pipe.theirs = None);
                match report {
                    Report::Ready { worker } => {
                        self.worker = Group::led_by(worker, self.session);
                        match self.worker.filter(|_| self.is_open()) {
                            Some(worker) => self.state = State::Idle(worker),
                            None => self.close(),
                        }
                        None
                    }
                    Report::Exited { status } => {
                        self.worker = None;
                        if status > 128 || self.jobs.is_none() || self.open_output(script).is_err() {
                            self.close();
                        } else {
                            self.state = State::Forking;
                        }
                        self.job.take().map(|job| (job.id, News::Exited(status)))
                    }
                    Report::Forked { .. } => None,
                }
            }

            fn hear_notice(&mut self, notice: Notice) -> Option<(JobId, News)> {
                match &notice {
                    Notice::Stderr { line } => log::raw(format!("{line}\n")),
                    Notice::Unwritable { path } => log::report_unwritable(path),
                    _ => {}
                }
                let job = self.job.as_mut()?;
                let news = match notice {
                    Notice::Returned { status }
                        if self.state == State::Busy && job.mark.take()?.finds_none_in(self.worker?) =>
                    {
                        self.state = State::Exiting(Instant::now() + EXIT_CHECK);
                        News::ReturnedAlone(status)
                    }
                    Notice::BeforeHookReturned { status } => News::BeforeHookReturned(status),
                    Notice::Progress { job: id, report } if id == job.id => News::Event(Event::Progress(report)),
                    Notice::Log { job: id, level, message } if id == job.id => News::Event(Event::Log(level, message)),
                    Notice::ResourceChanged { uri } => News::Event(Event::ResourceChanged(uri)),
                    Notice::Question { job: id, key } if id == job.id => Asker::find(&job.call_dir, key)
                        .map(|(asker, question)| News::Event(Event::Question(asker, question)))?,
                    Notice::Errexit { job: id, site } if id == job.id => News::Errexit(site),
                    Notice::Stray => {
                        job.mark = None;
                        return None;
                    }
                    _ => return None,
                };
                Some((job.id, news))
            }
        }
    }

    mod lanes {
        //! Keeps as many lanes as the jobs need, and no more than our descriptors allow.

        use super::JobId;
        use super::group::{GRACE, Session};
        use super::lane::{Lane, News};
        use super::server_shell::ServerShell;
        use crate::shell::{Mode, Report, Script};
        use crate::sys::{Poll, clock};
        use crate::util::text;
        use std::fs::File;
        use std::rc::Rc;
        use std::time::{Duration, Instant};

        /// After this many lanes die unused, a waiting job fails instead.
        const MAX_FAILURES: usize = 8;
        /// How long the lanes that a burst of calls needed outlast it.
        const IDLE_LIMIT: Duration = Duration::from_secs(10);

        pub struct Lanes {
            /// Dropped before `shell`, so that their directories go before that may exit.
            lanes: Vec<Lane>,
            pub shell: ServerShell,
            pub script: Rc<Script>,
            pub session: Session,
            /// The most that may be open.
            capacity: usize,
            /// Lanes that have died unused since the last job came.
            pub failures: usize,
            /// How many are kept once they are idle.
            kept: usize,
            started: u64,
            /// The last lane whose pid the shell has told us. To leave sooner would give it SIGPIPE.
            heard: u64,
            /// Until then they are kept. Afterwards one is enough.
            kept_until: Option<Instant>,
            closed_at: Option<Instant>,
        }

        impl Lanes {
            pub fn new(
                shell: ServerShell,
                script: Rc<Script>,
                session: Session,
                kept: usize,
                capacity: usize,
            ) -> Lanes {
                let (lanes, failures, started, heard) = Default::default();
                Lanes {
                    shell,
                    script,
                    session,
                    capacity,
                    failures,
                    kept,
                    lanes,
                    started,
                    heard,
                    kept_until: None,
                    closed_at: None,
                }
            }

            /// Starts or ends lanes to suit the jobs that wait. Fails if they wait in vain.
            pub fn provide(&mut self, waiting: usize, spares: usize) -> Result<(), String> {
                let count = |wanted: fn(&Lane) -> bool| self.lanes.iter().filter(|lane| wanted(lane)).count();
                let (open, busy) = (count(Lane::is_open), count(Lane::is_busy));
                let is_warm = self.script.mode == Mode::Serve && self.closed_at.is_none();
                // With a second lane, one can work while the other forks.
                let is_behind = waiting > 0 && count(Lane::is_between_workers) > 0;
                let warm = if is_warm { 1 + usize::from(is_behind) } else { 0 };
                let wanted = warm.max(busy + waiting + spares).min(self.capacity);
                let mut failure = None;
                for _ in open..wanted {
                    if self.failures < MAX_FAILURES
                        && !self.shell.is_gone()
                        && let Err(error) = self.start()
                    {
                        failure = Some(format!("its pipes could not be created: {}", text::reason(&error)));
                        self.failures = MAX_FAILURES;
                    }
                }
                let now = clock::now();
                self.kept_until =
                    if busy > 0 { Some(now + IDLE_LIMIT) } else { self.kept_until.filter(|until| now < *until) };
                let surplus = open.saturating_sub(wanted.max(self.kept_until.map_or(0, |_| self.kept)));
                self.lanes
                    .iter_mut()
                    .rev()
                    .filter(|lane| lane.idle_worker().is_some())
                    .take(surplus)
                    .for_each(Lane::close);
                if waiting > 0
                    && busy < self.capacity
                    && !self.lanes.iter().any(|lane| lane.is_open() && !lane.is_busy())
                {
                    return Err(failure.unwrap_or("the server's shell could not start a process for it".into()));
                }
                Ok(())
            }

            /// Lanes take turns, so that a job gets the worker that has had longest to get ready.
            pub fn next_idle(&mut self) -> Option<(&mut Lane, &ServerShell, &Script)> {
                let index = self.lanes.iter().position(|lane| lane.idle_worker().is_some())?;
                self.lanes[index..].rotate_left(1);
                Some((self.lanes.last_mut()?, &self.shell, &self.script))
            }

            pub fn close(&mut self) {
                self.closed_at = Some(Instant::now());
                self.lanes.iter_mut().filter(|lane| !lane.is_starting()).for_each(Lane::close);
            }

            pub fn is_closing(&self) -> bool {
                let awaits_shell = self.heard < self.started && !self.shell.is_gone();
                (awaits_shell || !self.lanes.is_empty())
                    && self.closed_at.is_some_and(|closed_at| closed_at.elapsed() < GRACE)
            }

            pub fn watch(&self, poll: &mut Poll) {
                poll.until(self.closed_at.map(|closed_at| closed_at + GRACE));
                poll.until(self.kept_until.filter(|_| self.lanes.len() > 1));
                self.lanes.iter().for_each(|lane| lane.watch(poll));
            }

            /// Also returns the pipes of lanes that have gone, which some process still holds.
            pub fn receive(&mut self, poll: &Poll, has_job: bool) -> (Vec<(JobId, News)>, Vec<File>) {
                for report in self.shell.receive(poll, has_job) {
                    if let Report::Forked { lane: number, pid } = report {
                        self.heard = number;
                        self.lanes.iter_mut().filter(|lane| lane.number == number).for_each(|lane| lane.forked(pid));
                    }
                }
                let mut news = Vec::new();
                let gone = self.lanes.extract_if(.., |lane| {
                    let lives = lane.receive(poll, &self.script, self.shell.is_gone(), &mut news);
                    if self.closed_at.is_some() && !lane.is_starting() {
                        lane.close();
                    }
                    self.failures += usize::from(!lives && !lane.has_worked);
                    !lives
                });
                let open_pipes = gone.filter_map(Lane::into_open_pipe).collect();
                (news, open_pipes)
            }

            fn start(&mut self) -> std::io::Result<()> {
                self.lanes.push(Lane::start(self.started + 1, &mut self.shell, &self.script, self.session)?);
                self.started += 1;
                Ok(())
            }
        }
    }

    pub mod nesting {
        //! How a call learns of the helpers that its tool starts: each places a marker in its directory.
        //!
        //! The marker is a link to the inner helper's file prefix, named after its pid and its shell's.

        use crate::sys;
        use crate::sys::Pid;
        use std::fs;
        use std::os::unix::fs::symlink;
        use std::os::unix::process::parent_id;
        use std::path::{Path, PathBuf};

        const STEM: &str = "helper.";

        pub struct InnerHelper {
            pub shell: Pid,
            helper: Pid,
            marker: PathBuf,
        }

        impl InnerHelper {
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
            pub fn place(call_dir: &Path, prefix: &Path) -> Option<Marker> {
                let path = call_dir.join(format!("{STEM}{}.{}", parent_id(), std::process::id()));
                symlink(prefix, &path).ok().map(|()| Marker(path))
            }
        }

        impl Drop for Marker {
            fn drop(&mut self) {
                let _ = fs::remove_file(&self.0);
            }
        }

        pub fn inner_helpers(call_dir: &Path) -> Vec<InnerHelper> {
            let parse = |entry: fs::DirEntry| {
                let name = entry.file_name();
                let (shell, helper) = name.to_str()?.strip_prefix(STEM)?.split_once('.')?;
                Some(InnerHelper { shell: shell.parse().ok()?, helper: helper.parse().ok()?, marker: entry.path() })
            };
            fs::read_dir(call_dir).into_iter().flatten().flatten().filter_map(parse).collect()
        }
    }

    mod pipe {
        //! A pipe between us and a process of the shell, which opens its end by a path.

        use crate::shell::{Direction, Endpoint};
        use crate::sys;
        use std::fs::File;
        use std::io::{self, Read};
        use std::os::fd::AsRawFd;
        use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
        use std::path::PathBuf;
        use std::sync::LazyLock;

        pub struct Pipe {
            /// Never blocks.
            pub ours: File,
            /// Held so that the pipe does not look closed before the shell has opened it.
            pub theirs: Option<File>,
            pub endpoint: Endpoint,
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
                let (ours, theirs) = if direction == Direction::ToShell { (writer, reader) } else { (reader, writer) };
                sys::set_nonblocking(&ours)?;
                let is_fifo = fifo.is_some();
                let path = fifo.unwrap_or_else(|| format!("/proc/{}/fd/{}", *PID, ours.as_raw_fd()).into());
                Ok(Pipe { ours, theirs: Some(theirs), endpoint: Endpoint { path, direction, is_fifo } })
            }

            /// Where a FIFO was removed before the shell came to it, the shell has opened a new file.
            pub fn is_in_place(&self) -> bool {
                !self.endpoint.is_fifo || self.endpoint.path.metadata().is_ok_and(|file| file.file_type().is_fifo())
            }

            /// Of a pipe that we read: our end, if any other process can still write. May drop a byte.
            pub fn if_still_written(mut self) -> Option<File> {
                if self.endpoint.is_fifo {
                    let _ = std::fs::remove_file(&self.endpoint.path);
                }
                self.theirs = None;
                (self.ours.read(&mut [0]).ok() != Some(0)).then_some(self.ours)
            }
        }
    }

    pub mod question {
        //! Carries a question from a process of a call to the running helper, and the reply back.
        //!
        //! Both go by file. The asker waits on a FIFO of its own, so any number can wait at once.

        use crate::shell::Caller;
        use crate::sys::{self, Poll};
        use crate::util::{files, json};
        use serde_json::{Map, Value, json};
        use std::fs::{self, File};
        use std::io::{self, Write};
        use std::os::unix::fs::OpenOptionsExt;
        use std::path::{Path, PathBuf};
        use std::time::{Duration, Instant};

        pub struct Question {
            /// By key, each a `method` and its `params`.
            pub requests: Map<String, Value>,
            /// Whether the author wrote the requests, and so chose to need what they need.
            pub is_general: bool,
        }

        pub enum Reply {
            /// Under the requests' keys.
            Results(Map<String, Value>),
            /// The person said no, in a way that gave no result.
            Refused,
            /// Why there is no answer.
            Failed(String),
        }

        /// A process that waits for its reply.
        pub struct Asker {
            fifo: File,
            file: PathBuf,
        }

        /// Blocks until there is a reply, or the call has ended.
        pub fn ask(caller: &Caller, Question { requests, is_general }: Question) -> io::Result<Reply> {
            let key = sys::random();
            let (file, fifo_path) = paths(&caller.call_dir, key);
            fs::write(&file, json::text(&json!({"requests": requests, "is_general": is_general})))?;
            sys::make_fifo(&fifo_path)?;
            let fifo = File::options().read(true).write(true).open(&fifo_path)?;
            caller.announce_question(key)?;
            while sys::unread(&fifo) == 0 {
                fs::metadata(&fifo_path)?;
                let mut poll = Poll::new();
                poll.read(&fifo);
                poll.until(Some(Instant::now() + Duration::from_secs(1)));
                poll.sleep();
            }
            let reply = json::parse(fs::read(&file)?).unwrap_or_default();
            [file, fifo_path].iter().try_for_each(fs::remove_file)?;
            Ok(match (reply["results"].as_object(), reply["failed"].as_str()) {
                (Some(results), _) => Reply::Results(results.clone()),
                _ if reply["refused"] == true => Reply::Refused,
                (_, cause) => Reply::Failed(cause.unwrap_or("its answer could not be read").into()),
            })
        }

        impl Asker {
            /// None if it has gone already.
            pub fn find(call_dir: &Path, key: u64) -> Option<(Asker, Question)> {
                let (file, fifo) = paths(call_dir, key);
                let fifo = File::options().write(true).custom_flags(libc::O_NONBLOCK).open(fifo).ok()?;
                let (mut stored, asker) =
                    (fs::read(&file).ok().and_then(|text| json::parse(text).ok()), Asker { fifo, file });
                let Some(Value::Object(requests)) =
                    stored.as_mut().and_then(|stored| stored.get_mut("requests")).map(Value::take)
                else {
                    asker.reply(Reply::Failed("the question could not be read".into()));
                    return None;
                };
                Some((asker, Question { requests, is_general: stored?["is_general"] == true }))
            }

            pub fn is_gone(&self) -> bool {
                sys::has_no_reader(&self.fifo)
            }

            pub fn reply(mut self, reply: Reply) {
                let reply = match reply {
                    Reply::Results(results) => json!({"results": results}),
                    Reply::Refused => json!({"refused": true}),
                    Reply::Failed(cause) => json!({"failed": cause}),
                };
                // Without the file, the asker fails.
                let _ = files::write_private(&self.file, json::text(&reply).as_bytes());
                let _ = self.fifo.write(b"!");
            }
        }

        fn paths(call_dir: &Path, key: u64) -> (PathBuf, PathBuf) {
            (call_dir.join(format!("question.{key}")), call_dir.join(format!("asker.{key}")))
        }
    }

    pub mod requests {
        //! Answers the shim's small functions, in the running helper or in one started for the purpose.

        use super::{attach, call_dir};
        use crate::shell::{Answer, Field, Request, variables};
        use crate::util::{json, json_file, text};
        use serde_json::Value;

        /// Takes what `Request::decode` returned.
        pub fn answer(request: Result<Request, Answer>) -> Answer {
            request.and_then(fulfil).unwrap_or_else(|failure| failure)
        }

        fn fulfil(request: Request) -> Result<Answer, Answer> {
            let fails_as = |status, function| move |message| Answer::failure(status, function, message);
            let printing = |value: Value| Answer::printing(&json::text(&value));
            match request {
                Request::Args { document, targets, bash_version } => parse("the first argument", &document)
                    .and_then(|document| variables::assign(&targets, &document, bash_version))
                    .map(Answer::assigning)
                    .map_err(fails_as(1, "mcp_args")),
                Request::Json { fields } => fields
                    .into_iter()
                    .map(member)
                    .collect::<Result<_, _>>()
                    .map(printing)
                    .map_err(fails_as(1, "mcp_json")),
                Request::Message { call_dir, role, text } => attach::add_message(call_dir.as_deref(), &role, &text)
                    .map(|()| Answer::success())
                    .map_err(fails_as(2, "mcp_message")),
                Request::Question { function, .. } => {
                    Err(Answer::failure(2, &function, "this helper cannot wait".into()))
                }
                Request::Attach { call_dir, path, mime, uri } => {
                    attach::add(call_dir.as_deref(), &path, mime.as_deref(), uri.as_deref())
                        .map(|()| Answer::success())
                        .map_err(fails_as(1, "mcp_attach"))
                }
                Request::Response { id, result } => {
                    let result = parse("result", &result).map(|result| json::text(&result));
                    reply(&id, "result", result).map_err(fails_as(2, "create_response"))
                }
                Request::ErrorResponse { id, code, message, data } => {
                    let data = data.map(|data| parse("data", &data)).transpose();
                    let error = parse("code", &code).and_then(|code| Ok(json::error(code, &message, data?)));
                    reply(&id, "error", error).map_err(fails_as(2, "create_error_response"))
                }
                Request::StateDir { path } if path.as_os_str().is_empty() => Err(Answer::failure(
                    2,
                    "mcp_state_dir",
                    "there is none outside a call; use it inside a tool".into(),
                )),
                Request::StateDir { path } => call_dir::make_on_demand(&path)
                    .map(|()| Answer::printing(&path.to_string_lossy()))
                    .map_err(|error| {
                        Answer::failure(
                            1,
                            "mcp_state_dir",
                            format!("cannot make {}: {}", path.display(), text::reason(&error)),
                        )
                    }),
                Request::ReadJsonFile { path } => json_file::read_object(&path)
                    .map(printing)
                    .map_err(|unreadable| Answer::logging("ERROR", &unreadable.summary, 1)),
                Request::Notice { call_dir, record } => {
                    Ok(call_dir.map_or_else(Answer::success, |call_dir| Answer::storing(&record, &call_dir)))
                }
            }
        }

        fn parse(what: &str, text: &str) -> Result<Value, String> {
            json::parse(text).map_err(|error| format!("{what} is not JSON: {error}"))
        }

        fn reply(id: &str, member: &str, body: Result<String, String>) -> Result<Answer, String> {
            Ok(Answer::printing(&json::envelope(&json::text(&parse("id", id)?), member, body?)))
        }

        fn member(Field { key, is_json, is_array, values }: Field) -> Result<(String, Value), String> {
            let convert =
                |text: String| if is_json { parse(&format!("the value of {key}"), &text) } else { Ok(text.into()) };
            let mut values = values.into_iter().map(convert).collect::<Result<Vec<Value>, _>>()?;
            Ok((key, if is_array { values.into() } else { values.pop().unwrap_or_default() }))
        }
    }

    pub mod rows {
        //! `mcp_rows`: tab-separated lines as a JSON array of objects.

        use crate::util::{json, text};
        use serde_json::{Map, Value};
        use std::io::{self, Read};

        const MAX_INPUT: u64 = 64 << 20;
        const TYPES: [&str; 6] = ["string", "integer", "number", "boolean", "object", "json"];

        struct Field<'a> {
            name: &'a str,
            kind: &'a str,
            /// Whether an empty value leaves it out.
            is_optional: bool,
        }

        /// An error has the status, and the cause.
        pub fn convert(specs: &[&str]) -> Result<String, (u8, String)> {
            let fields = fields(specs).map_err(|cause| (2, cause))?;
            let mut bytes = Vec::new();
            let read = io::stdin().take(MAX_INPUT + 1).read_to_end(&mut bytes);
            if read.map_err(|error| (1, format!("cannot read stdin: {}", text::reason(&error))))? as u64 > MAX_INPUT {
                return Err((1, "its input is longer than 64 MiB".into()));
            }
            let input = text::decode(&bytes);
            // A lone newline is what `echo` and `<<<` make of nothing.
            let input = Some(input.trim_start_matches('\u{feff}')).filter(|input| *input != "\n").unwrap_or_default();
            // Empty lines at the end can be no rows of several fields.
            let input = if fields.len() > 1 { input.trim_end_matches(['\r', '\n']) } else { input };
            let mut rows = String::new();
            for (index, line) in input.lines().enumerate() {
                let row = row(line, &fields)
                    .map_err(|cause| (1, format!("line {}, {}: {cause}", index + 1, json::brief(&line.into()))))?;
                rows.extend([if index == 0 { "" } else { "," }, &json::text(&row)]);
            }
            Ok(format!("[{rows}]\n"))
        }

        fn fields<'a>(specs: &[&'a str]) -> Result<Vec<Field<'a>>, String> {
            let mut fields = Vec::<Field>::new();
            for spec in specs {
                let (bare, is_optional) = spec.strip_suffix('?').map_or((*spec, false), |bare| (bare, true));
                let (name, kind) = bare.split_once(':').unwrap_or((bare, "string"));
                if name.is_empty() || !TYPES.contains(&kind) {
                    return Err(format!("'{spec}' is not name[:type][?], with a type of {}", TYPES.join(", ")));
                } else if fields.iter().any(|known| known.name == name) {
                    return Err(format!("{name} is named twice"));
                }
                fields.push(Field { name, kind, is_optional });
            }
            if fields.is_empty() { Err("name at least one field".into()) } else { Ok(fields) }
        }

        fn row(line: &str, fields: &[Field]) -> Result<Value, String> {
            let count = line.split('\t').count();
            if count != fields.len() {
                return Err(format!("it has {count} tab-separated value(s), not {}", fields.len()));
            }
            let given =
                fields.iter().zip(line.split('\t')).filter(|(field, text)| !field.is_optional || !text.is_empty());
            let member = |(field, text): (&Field, &str)| match value(text, field.kind) {
                Some(value) => Ok((field.name.to_owned(), value)),
                None if text.is_empty() => {
                    Err(format!("{0} is empty; to allow that, write {0}:{1}?", field.name, field.kind))
                }
                None => Err(format!("{} is not of type {}", field.name, field.kind)),
            };
            given.map(member).collect::<Result<Map<_, _>, _>>().map(Value::Object)
        }

        fn value(text: &str, kind: &str) -> Option<Value> {
            match (kind, text.trim()) {
                ("string", _) => Some(text.into()),
                ("boolean", "true" | "t" | "1") => Some(true.into()),
                ("boolean", "false" | "f" | "0") => Some(false.into()),
                ("integer", _) => json::parse_number(text).filter(json::is_whole),
                ("number", _) => json::parse_number(text),
                _ => json::parse(text).ok().filter(|value| kind == "json" || kind == "object" && value.is_object()),
            }
        }
    }

    mod runner {
        //! Runs jobs: gives each a worker, and carries what the lanes report to the job it concerns.

        use super::group::Session;
        use super::job::Job;
        use super::lane::News;
        use super::lanes::Lanes;
        use super::question::Reply;
        use super::{Capture, Event, JobId, JobSpec, ServerShell, call_dir};
        use crate::shell::{BEFORE_HOOK, Script};
        use crate::sys::{self, Poll};
        use std::collections::VecDeque;
        use std::fs::File;
        use std::rc::Rc;

        /// A lane's eight descriptors, and a job's: both ends of two pipes, its directory, and an asker.
        const FILES_PER_LANE: usize = 14;
        /// A lane that only runs cancel hooks.
        const FILES_PER_SPARE: usize = 11;
        /// Our streams, and what we inherit or open for a moment.
        const OTHER_FILES: usize = 32;

        pub struct Runner {
            lanes: Lanes,
            capacity: usize,
            jobs: Vec<Job>,
            last_id: JobId,
            events: Vec<(JobId, Event)>,
            /// Pipes that detached processes hold. Beyond `max_drained`, the oldest is closed.
            drained: VecDeque<File>,
            max_drained: usize,
            has_work: bool,
        }

        impl Runner {
            pub fn new(shell: ServerShell, script: Rc<Script>, session: Session, max_parallel: usize) -> Runner {
                let (files, max_drained) = (sys::max_open_files(), (sys::max_open_files() / 8).min(128));
                let free = files.saturating_sub(OTHER_FILES + max_drained + call_dir::max_unclosed());
                let has_cancel_hooks = script.functions().any(|name| name.ends_with("_cancel"));
                let for_hooks =
                    usize::from(has_cancel_hooks) * FILES_PER_SPARE + usize::from(script.defines(BEFORE_HOOK)) * 2;
                let capacity = (free / (FILES_PER_LANE + for_hooks)).max(1);
                let lanes_per_job = 1 + usize::from(has_cancel_hooks);
                let lanes =
                    Lanes::new(shell, script, session, max_parallel * lanes_per_job + 1, capacity * lanes_per_job);
                let (jobs, events, drained) = Default::default();
                Runner { lanes, capacity, jobs, last_id: 0, events, drained, max_drained, has_work: false }
            }

            /// How many jobs can run at once, each with a lane to spare for its cancel hook.
            pub fn capacity(&self) -> usize {
                self.capacity
            }

            pub fn start(&mut self, spec: JobSpec) -> JobId {
                self.add(|id| Job::new(id, spec))
            }

            /// Its cancel hook still runs, and it still ends with an event.
            pub fn cancel(&mut self, id: JobId, cause: &'static str) {
                self.jobs.iter_mut().filter(|job| job.id == id).for_each(|job| job.cancel(cause));
                self.has_work = true;
            }

            /// What the job has printed so far.
            pub fn stdout(&self, id: JobId) -> Option<&Capture> {
                self.jobs.iter().find(|job| job.id == id)?.stdout()
            }

            /// Stops or restarts the job's timeout.
            pub fn set_paused(&mut self, id: JobId, is_paused: bool) {
                self.jobs.iter_mut().filter(|job| job.id == id).for_each(|job| job.set_paused(is_paused));
            }

            /// Whether `advance` has work that no stream or deadline will announce.
            pub fn has_work(&self) -> bool {
                self.has_work
            }

            pub fn has_lost_shell(&self) -> bool {
                self.lanes.shell.is_gone()
            }

            /// Begins to end the lanes. No job may be running.
            pub fn close(&mut self) {
                self.lanes.close();
            }

            pub fn is_closing(&self) -> bool {
                !self.jobs.is_empty() || self.lanes.is_closing()
            }

            /// Tells the shell what to return, or which signal to die by.
            pub fn dismiss_shell(&mut self, status: u8, signal: Option<&str>) {
                self.lanes.shell.dismiss(status, signal, &self.lanes.script);
            }

            pub fn watch_shell(&self, poll: &mut Poll) {
                self.lanes.shell.watch(poll);
            }

            pub fn watch(&self, poll: &mut Poll) {
                self.lanes.watch(poll);
                self.jobs.iter().for_each(|job| job.watch(poll));
                self.drained.iter().for_each(|pipe| poll.read(pipe));
            }

            /// Reads whatever the last sleep found ready.
            pub fn receive(&mut self, poll: &Poll) {
                self.jobs.iter_mut().for_each(|job| job.collect(poll));
                self.drained.retain(|pipe| {
                    !poll.can_read(pipe) || sys::read_some(pipe, &mut Vec::new(), 1 << 16).ok() != Some(0)
                });
                let (news, open_pipes) = self.lanes.receive(poll, !self.jobs.is_empty());
                self.drain(open_pipes);
                for (id, news) in news {
                    match (news, self.jobs.iter_mut().find(|job| job.id == id)) {
                        // A cancel hook has nobody to ask.
                        (News::Event(Event::Question(asker, _)), Some(job)) if job.cancel_hook_of().is_some() => {
                            asker.reply(Reply::Failed("the call has been cancelled".into()));
                        }
                        (News::Event(event), job) => {
                            self.events.push((job.and_then(|job| job.cancel_hook_of()).unwrap_or(id), event))
                        }
                        (news, Some(job)) => job.hear(news),
                        (_, None) => {}
                    }
                }
            }

            /// Moves every job on as far as it can go.
            pub fn advance(&mut self) -> Vec<(JobId, Event)> {
                self.has_work = false;
                let mut index = 0;
                while let Some(job) = self.jobs.get_mut(index) {
                    let session = self.lanes.session;
                    if job.is_waiting()
                        && let Some((lane, shell, script)) = self.lanes.next_idle()
                    {
                        job.launch(lane, shell, script, session);
                    }
                    job.advance();
                    let (id, cancel_hook_of, has_ended) = (job.id, job.cancel_hook_of(), job.has_ended());
                    let (cancel_hook, outcome) = (job.take_cancel_hook(), job.take_outcome());
                    if let Some(cancel_hook) = cancel_hook {
                        self.add(|id| cancel_hook.into_job(id));
                    }
                    match (outcome, self.jobs.iter_mut().find(|job| Some(job.id) == cancel_hook_of)) {
                        (Some(outcome), Some(call)) => {
                            call.cancel_hook_ended(&outcome.ending);
                            self.has_work = true;
                        }
                        (outcome, _) => self.events.extend(outcome.map(|outcome| (id, Event::Ended(outcome.into())))),
                    }
                    if has_ended {
                        let job = self.jobs.remove(index);
                        self.drain(job.into_open_pipes());
                    } else {
                        index += 1;
                    }
                }
                self.provide_lanes();
                std::mem::take(&mut self.events)
            }

            fn add(&mut self, job: impl FnOnce(JobId) -> Job) -> JobId {
                self.last_id += 1;
                self.lanes.failures = 0;
                self.jobs.push(job(self.last_id));
                self.has_work = true;
                self.last_id
            }

            fn provide_lanes(&mut self) {
                // A cancel hook must find a worker even if the shell is killed, and so can fork no lane.
                let spares = self.jobs.iter().filter(|job| job.may_need_cancel_hook()).count();
                let waiting = self.jobs.iter().filter(|job| job.is_waiting()).count();
                if let Err(cause) = self.lanes.provide(waiting, spares) {
                    self.jobs.iter_mut().filter(|job| job.is_waiting()).for_each(|job| job.refuse(cause.clone()));
                    self.has_work = true;
                }
            }

            fn drain(&mut self, pipes: impl IntoIterator<Item = File>) {
                self.drained.extend(pipes);
                self.drained.drain(..self.drained.len().saturating_sub(self.max_drained));
            }
        }
    }

    pub mod sandbox {
        //! `mcp_sandbox`: becomes a program that can reach only the paths that it was given.

        use crate::sys::{self, SandboxPolicy};
        use crate::util::{log, text};
        use std::ffi::OsString;
        use std::io::{self, ErrorKind};
        use std::os::unix::process::CommandExt;
        use std::path::{Path, PathBuf};
        use std::{env, fs};

        const USAGE: &str = "usage: mcp_sandbox [--read PATH]... [--write PATH]... [--net] -- COMMAND...";
        const CANNOT_RUN: u8 = 126;
        const NOT_FOUND: u8 = 127;

        /// Returns only if the program did not run.
        pub fn run(words: &[OsString]) -> u8 {
            let Err((status, cause)) = become_program(words);
            log::raw(format!("mcp_sandbox: {cause}\n"));
            status
        }

        fn become_program(words: &[OsString]) -> Result<std::convert::Infallible, (u8, String)> {
            let mut given = Vec::new();
            let (mut policy, program, arguments) = parse(words, &mut given).map_err(|cause| (CANNOT_RUN, cause))?;
            let call_tmpdir = env::var_os("MCP_CALL_TMPDIR").map(PathBuf::from).filter(|path| path.is_absolute());
            let home = home_for(&given, call_tmpdir.as_deref());
            let home =
                home.map_err(|error| (CANNOT_RUN, format!("cannot make its home folder: {}", text::reason(&error))))?;
            let on_path = env::var_os("PATH").unwrap_or_default();
            let implied = sys::SYSTEM_PATHS.split(' ').map(PathBuf::from).chain(env::split_paths(&on_path));
            policy.read.extend(implied.filter(|path| path.is_absolute()));
            policy.write.extend(call_tmpdir.iter().cloned().chain(["/dev/null".into()]));

            let cannot_enforce = |error| (CANNOT_RUN, format!("it cannot be enforced here: {}", text::reason(&error)));
            let mut command = sys::sandboxed(&policy, program).map_err(cannot_enforce)?;
            command.args(arguments).envs(call_tmpdir.as_ref().map(|path| ("TMPDIR", path)));
            if let Some(home) = home {
                command.env("HOME", home).env_remove("XDG_CONFIG_HOME");
            }
            let error = command.exec();
            let status = if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
            Err((status, format!("cannot run {}: {}", program.display(), text::reason(&error))))
        }

        /// `given` gets each path both as it was written and as it resolves.
        fn parse<'a>(
            mut words: &'a [OsString],
            given: &mut Vec<PathBuf>,
        ) -> Result<(SandboxPolicy, &'a OsString, &'a [OsString]), String> {
            let mut policy = SandboxPolicy { read: Vec::new(), write: Vec::new(), has_network: false };
            loop {
                words = match (words.first().and_then(|word| word.to_str()), words) {
                    (Some("--"), [_, program, arguments @ ..]) => return Ok((policy, program, arguments)),
                    (Some("--net"), [_, rest @ ..]) => {
                        policy.has_network = true;
                        rest
                    }
                    (Some(option @ ("--read" | "--write")), [_, path, rest @ ..]) => {
                        let cannot_use = |error: io::Error| {
                            let is_new = option == "--write" && error.kind() == ErrorKind::NotFound;
                            let fix = if is_new { "; to make a file, give its folder" } else { "" };
                            format!("{option} {}: {}{fix}", path.display(), text::reason(&error))
                        };
                        given.extend(std::path::absolute(path));
                        let path = Path::new(path).canonicalize().map_err(cannot_use)?;
                        given.push(path.clone());
                        (if option == "--read" { &mut policy.read } else { &mut policy.write }).push(path);
                        rest
                    }
                    _ => return Err(USAGE.into()),
                };
            }
        }

        /// None to keep the real one. Programs such as git give up on settings that they can see but not read,
        /// so this one holds only links to the given dot-files.
        fn home_for(given: &[PathBuf], call_tmpdir: Option<&Path>) -> io::Result<Option<PathBuf>> {
            let named = PathBuf::from(env::var_os("HOME").unwrap_or_default());
            let homes: Vec<_> = named.canonicalize().into_iter().flat_map(|real| [real, named.clone()]).collect();
            let is_plain = |path: &&PathBuf| path.iter().all(|part| part != "..");
            let within = |path: &PathBuf| {
                Some((homes.iter().find_map(|home| path.strip_prefix(home).ok())?.to_owned(), path.clone()))
            };
            let mut settings: Vec<_> = given.iter().filter(is_plain).filter_map(within).collect();
            settings.retain(|(name, _)| name.as_os_str().as_encoded_bytes().starts_with(b"."));
            let folder = match call_tmpdir {
                _ if homes.first().is_some_and(|home| given.iter().any(|path| home.starts_with(path))) => {
                    return Ok(None);
                }
                _ if settings.is_empty() => return Ok(Some(call_tmpdir.unwrap_or("/nonexistent".as_ref()).into())),
                Some(call_tmpdir) => call_tmpdir.join(format!(".home.{}", sys::random())),
                None => return Ok(None),
            };
            // A folder's link then stands for all within it.
            settings.sort();
            settings.dedup_by(|(inner, _), (outer, _)| inner.starts_with(outer));
            for (name, target) in settings {
                let link = folder.join(name);
                link.parent().map_or(Ok(()), fs::create_dir_all)?;
                std::os::unix::fs::symlink(target, link)?;
            }
            Ok(Some(folder))
        }
    }

    mod server_shell {
        //! The conversation with the server's shell.
        //!
        //! We write to it on the lifeline, which only it reads, so the lifeline's closing
        //! tells either side that the other is gone, even by KILL.

        use super::call_dir::{self, CallDir};
        use super::pipe::Pipe;
        use crate::shell::{DeclaredVariables, Direction, Mode, Order, Record, Records, Report, Script};
        use crate::sys::{self, Pid, Poll};
        use std::fs::{self, File};
        use std::io::{self, Write};
        use std::path::{Path, PathBuf};
        use std::time::{Duration, Instant};

        const FIRST_NUDGE: Duration = Duration::from_millis(20);
        const LAST_NUDGE: Duration = Duration::from_millis(640);

        pub struct ServerShell {
            /// How the names of our directories begin.
            pub prefix: PathBuf,
            /// Otherwise the shell opens our pipes directly.
            pub uses_fifos: bool,
            /// For `mcp_state_dir`.
            _state_dir: CallDir,
            /// Holds a copy of this program, where a descriptor cannot stand for it.
            spare_helper: Option<CallDir>,
            /// Its end lets the shell exit, so it is dropped after every directory.
            lifeline: Option<File>,
            /// Bash leaves a signal that comes just as it begins to `read` untrapped until the read
            /// returns. So an empty order follows each order. That starts a `read` too, so more follow,
            /// ever more slowly, and the last never comes during a job. This is when, and after what pause.
            nudge: Option<(Instant, Duration)>,
            control: Pipe,
            records: Records,
        }

        impl ServerShell {
            /// Introduces us, and has the shell describe itself.
            pub fn greet(tmpdir: &Path) -> io::Result<(ServerShell, Script)> {
                let mut lifeline = sys::duplicate(1)?;
                sys::give_up_stdout();
                let prefix = call_dir::new_prefix(tmpdir);
                let state_dir = CallDir::reserve(&prefix);
                lifeline.write_all(Order::Greet { prefix: &prefix, state_dir: &state_dir.path }.encode().as_bytes())?;
                let uses_fifos =
                    std::env::var_os("MCP_CORE_FIFOS").is_some_and(|set| set == "1") || !sys::pipes_have_paths();
                let fifos = uses_fifos.then(|| private_directory(&prefix)).transpose()?;
                let control =
                    Pipe::new(Direction::FromShell, fifos.as_ref().map(|folder| folder.path.join("control")))?;
                let (path, records, lifeline) = (control.endpoint.path.clone(), Records::default(), Some(lifeline));
                let mut shell = ServerShell {
                    prefix,
                    uses_fifos,
                    _state_dir: state_dir,
                    lifeline,
                    nudge: None,
                    control,
                    records,
                    spare_helper: None,
                };
                let (helper, parent) = (std::process::id() as Pid, std::os::unix::process::parent_id() as Pid);
                shell.order(Order::Describe { helper, shell: parent, control: &path });
                let script = shell.await_records(Script::decode).ok_or(io::Error::other("the shell has gone"))?;
                if let Some(listing) = &script.exit_trap {
                    shell.order(Order::ChainExitTrap { listing });
                }
                if script.mode == Mode::Serve {
                    shell.keep_helper(&script.helper);
                }
                Ok((shell, script))
            }

            /// Only before the first lane, whose reports would be lost.
            pub fn inspect(&mut self, names: &[&str]) -> DeclaredVariables {
                let mut declared = DeclaredVariables::default();
                for names in names.chunks(200) {
                    self.order(Order::Inspect { names });
                    self.await_records(Vec::pop).inspect(|record| declared.add(record));
                }
                declared
            }

            pub fn is_gone(&self) -> bool {
                self.lifeline.is_none()
            }

            /// Tells the shell what to return, or which signal to die by.
            pub fn dismiss(&mut self, status: u8, signal: Option<&str>, script: &Script) {
                self.order(Order::Dismiss { status, signal });
                // The spare is to time the script's EXIT trap, and then removes itself.
                if script.exit_trap.is_some() && !self.is_gone() && !script.helper.exists() {
                    std::mem::forget(self.spare_helper.take());
                }
            }

            pub(super) fn order(&mut self, order: Order) {
                self.nudge = Some((Instant::now() + FIRST_NUDGE, FIRST_NUDGE));
                self.lifeline.take_if(|lifeline| lifeline.write_all(order.encode().as_bytes()).is_err());
            }

            pub(super) fn fifo_directory(&self) -> io::Result<Option<CallDir>> {
                self.uses_fifos.then(|| private_directory(&self.prefix)).transpose()
            }

            pub(super) fn watch(&self, poll: &mut Poll) {
                self.lifeline.iter().chain([&self.control.ours]).for_each(|file| poll.read(file));
                poll.until(self.nudge.map(|(due, _)| due));
            }

            pub(super) fn receive(&mut self, poll: &Poll, has_job: bool) -> Vec<Report> {
                self.listen(poll, has_job);
                self.records.by_ref().filter_map(Report::decode).collect()
            }

            /// Reads until `decode` has enough. None if the shell goes first.
            fn await_records<T>(&mut self, decode: impl Fn(&mut Vec<Record>) -> Option<T>) -> Option<T> {
                let mut records = Vec::new();
                while !self.is_gone() {
                    let mut poll = Poll::new();
                    self.watch(&mut poll);
                    poll.sleep();
                    self.listen(&poll, false);
                    records.extend(&mut self.records);
                    if let Some(decoded) = decode(&mut records) {
                        return Some(decoded);
                    }
                }
                None
            }

            /// Calls start this program too, and an update may delete it while we serve.
            fn keep_helper(&mut self, helper: &Path) {
                if !self.uses_fifos {
                    return self.order(Order::KeepHelper { copy: None });
                }
                let (Ok(folder), Ok(helper)) = (private_directory(&self.prefix), helper.canonicalize()) else { return };
                let copy = folder.path.join("mcpserver_core");
                if fs::hard_link(&helper, &copy).is_ok() || fs::copy(&helper, &copy).is_ok() {
                    self.order(Order::KeepHelper { copy: Some(&copy) });
                    self.spare_helper = Some(folder);
                }
            }

            fn listen(&mut self, poll: &Poll, has_job: bool) {
                if poll.can_read(&self.control.ours) {
                    self.records.fill(&self.control.ours);
                }
                self.lifeline.take_if(|lifeline| poll.can_read(lifeline));
                if let Some((_, pause)) = self.nudge.filter(|(due, _)| *due <= Instant::now()) {
                    self.order(Order::Nudge);
                    let next = LAST_NUDGE.min(pause * 2);
                    self.nudge = (pause < LAST_NUDGE || has_job).then(|| (Instant::now() + next, next));
                }
            }
        }

        /// A bad TMPDIR fails calls, with its cause, but must not keep us from saying so.
        fn private_directory(prefix: &Path) -> io::Result<CallDir> {
            let elsewhere = |_| CallDir::bare(&Path::new("/tmp").join(prefix.file_name().unwrap_or_default()), 0);
            CallDir::bare(prefix, 0).or_else(elsewhere)
        }
    }

    pub use capture::{Capture, Form};
    pub use runner::Runner;
    pub use server_shell::ServerShell;

    use crate::shell::{Command, ErrorSite, Level, ProgressReport};
    use question::{Asker, Question};
    use std::mem;
    use std::time::Duration;

    pub type JobId = u64;

    /// What to run, and how.
    pub struct JobSpec {
        /// As the log names it.
        pub name: String,
        pub command: Command,
        pub arguments: String,
        /// From `shell::variables::parameters`.
        pub variables: String,
        pub has_before_hook: bool,
        pub cancel_hook: Option<String>,
        pub splits_stderr: bool,
        pub wants_progress: bool,
        pub errexit: bool,
        /// What its client has declared.
        pub capabilities: Vec<String>,
        pub stdout: Form,
        pub timeout: Option<Duration>,
        /// The name and content of each file to put in the call's directory.
        pub files: Vec<(String, String)>,
    }

    impl JobSpec {
        pub fn new(name: String, command: Command) -> JobSpec {
            JobSpec {
                name,
                command,
                arguments: String::new(),
                variables: String::new(),
                has_before_hook: false,
                cancel_hook: None,
                splits_stderr: false,
                wants_progress: false,
                errexit: false,
                capabilities: Vec::new(),
                stdout: Form::Text,
                timeout: None,
                files: Vec::new(),
            }
        }
    }

    pub enum Event {
        Progress(ProgressReport),
        Log(Level, String),
        ResourceChanged(String),
        Question(Asker, Question),
        /// Its output is final, and nothing of it is left: no file, and no process but an exiting worker.
        Ended(Box<Outcome>),
    }

    pub enum Ending {
        Exited(i32),
        TimedOut(Duration),
        /// We ended it, for this reason.
        Stopped(&'static str),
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
        pub leftovers: Leftovers,
        pub error_site: Option<ErrorSite>,
        hook_output: Capture,
    }

    /// What we had to stop after the command had ended by itself.
    #[derive(Clone, Copy, PartialEq)]
    pub enum Leftovers {
        None,
        Silent,
        /// They were printing, so output may be missing.
        Printing,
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
}

mod shell {
    //! All that Rust knows of Bash: the messages, the quoting, and the Bash that a running helper needs.
    //!
    //! The shell writes records, and reads Bash in which all data is quoted. Nothing outside
    //! this folder writes Bash, or knows a private name of the shim.

    mod answer {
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
                Answer::then(
                    String::new(),
                    &format!("builtin printf '%s\\n' {line} >&2||builtin true;builtin return {status}"),
                )
            }

            pub fn logging(level: &str, line: &str, status: u8) -> Answer {
                Answer::then(
                    String::new(),
                    &format!("_mcp_log {} {};builtin return {status}", quote(level), quote(line)),
                )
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
                let append =
                    |name| format!("builtin set -- \"$@\" ${{{name}[@]+\"${{{name}[@]}}\"}};_mcp_ends+=\" $#\";");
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
    }

    mod job {
        //! What a worker is told: its streams, its variables and its command.

        use super::syntax::{quote, quote_path};
        use super::{COMPLETER, Endpoint, MAX_INLINE, ROUTER, Script, frame, shorten, write_file};
        use std::io;
        use std::path::{Path, PathBuf};

        /// What the smallest pipe holds, less room for the `point_output` before it.
        const MAX_JOB: usize = 3072;

        /// It gets the arguments as one more word.
        pub enum Command {
            Function(String),
            /// The script's router, for this tool.
            Router(String),
            /// The script's `mcp_complete`, for this parameter of this prompt or resource.
            Completer {
                name: String,
                parameter: String,
            },
            Program {
                path: PathBuf,
                word: String,
            },
        }

        /// A call's arguments and variables, as short code that any of its jobs can run.
        pub struct Inputs {
            arguments: String,
            variables: String,
        }

        impl Inputs {
            /// `variables` comes from `variables::parameters`. What is long goes in files in `call_dir`.
            pub fn new(json: &str, variables: String, call_dir: &Path) -> io::Result<Inputs> {
                let word = (json.len() <= MAX_INLINE).then(|| quote(json)).filter(|word| word.len() <= 2 * MAX_INLINE);
                let arguments = match word {
                    Some(word) => word,
                    None => format!("$(<{})", write_file(call_dir, "arguments", json.as_bytes())?),
                };
                Ok(Inputs { arguments, variables: shorten(variables, MAX_INLINE, call_dir, "variables")? })
            }
        }

        /// A worker's first message, which it obeys while it waits for its job.
        pub fn point_output(pipe: &Endpoint, script: &Script) -> String {
            frame(&redirect(pipe, 1, " 2>&1", script))
        }

        /// Code that fails unless it leaves `pipe` at `fd`.
        fn redirect(pipe: &Endpoint, fd: i32, copies: &str, script: &Script) -> String {
            let streams = pipe.redirection(fd) + copies;
            let code = if script.defines("exec") {
                format!("_mcp_redirect {}", quote(streams))
            } else {
                format!("\\exec {streams}")
            };
            // In place of a FIFO that has been removed, Bash makes a file, and the output would be lost.
            if pipe.is_fifo { format!("{code}&&[[ -p /dev/fd/{fd} ]]") } else { code }
        }

        pub struct Job<'a> {
            /// Comes back in the job's notices.
            pub id: u64,
            pub command: &'a Command,
            pub inputs: &'a Inputs,
            pub call_dir: &'a Path,
            /// With None, it goes with stdout.
            pub stderr: Option<&'a Endpoint>,
            /// The tool's name, and where the hook's output goes.
            pub before_hook: Option<(&'a str, &'a Endpoint)>,
            pub wants_progress: bool,
            /// Whether the worker is to say so as the command returns, ahead of its exit.
            pub reports_return: bool,
            pub errexit: bool,
            /// For `mcp_supports`.
            pub capabilities: &'a [String],
        }

        impl Job<'_> {
            pub fn encode(&self, script: &Script) -> io::Result<String> {
                let mut code =
                    self.stderr.map(|pipe| redirect(pipe, 2, "", script) + "||builtin exit 129\n").unwrap_or_default();
                code += &format!("_mcp_job_id={} _mcp_call_dir={}", self.id, quote_path(self.call_dir));
                code.extend([" MCP_CALL_TMPDIR=$_mcp_call_dir/tmp _mcp_arguments=", &self.inputs.arguments]);
                if self.wants_progress {
                    code += " _mcp_wants_progress=1";
                }
                if self.reports_return {
                    code += " _mcp_reports_return=1";
                }
                if !self.capabilities.is_empty() {
                    code.extend([" _mcp_capabilities=", &quote(self.capabilities.join(" "))]);
                }
                let flags = &script.flags_for_tools;
                // The lane has set our ERR trap, and `errtrace` to pass it down.
                let untrap = if script.has_errtrace {
                    "builtin trap - ERR;builtin set"
                } else {
                    "builtin trap - ERR;builtin set +E"
                };
                let set = if self.errexit && self.before_hook.is_none() { "builtin set -e" } else { untrap };
                code.extend(["\n", set, " -- ", &self.command_words()]);
                let mut prepare = self.inputs.variables.clone();
                if self.errexit && self.before_hook.is_some() {
                    prepare += "\n_mcp_trap_errors;builtin set -e";
                }
                if !flags.is_empty() {
                    prepare += &format!("\nbuiltin set -{flags}");
                }
                code += &match self.before_hook {
                    None => format!("\n{prepare}"),
                    // Put off, so that the hook cannot change a parameter by accident.
                    Some((tool, output)) => format!(
                        "\n_mcp_tool={} _mcp_hook_output={} _mcp_hook_flags={flags};_mcp_prepare(){{ ((1))\n{prepare}\n}}",
                        quote(tool),
                        quote_path(&output.path)
                    ),
                };
                Ok(frame(&shorten(code, MAX_JOB, self.call_dir, &format!("job{}", self.id))?))
            }

            fn command_words(&self) -> String {
                match self.command {
                    Command::Function(name) => quote(name),
                    Command::Router(tool) => format!("{ROUTER} {}", quote(tool)),
                    Command::Completer { name, parameter } => {
                        format!("{COMPLETER} {} {}", quote(name), quote(parameter))
                    }
                    Command::Program { path, word } => {
                        // A hook may leave an EXIT trap, which needs the shell to outlive the program.
                        let exec = if self.before_hook.is_some() { "" } else { "builtin exec " };
                        format!("{exec}{} {}", quote_path(path), quote(word))
                    }
                }
            }
        }
    }

    mod notice {
        //! What the processes of a call tell us without waiting.

        use super::{Record, Records, Script};
        use crate::sys;
        use crate::util::text;
        use std::io::{self, Write};
        use std::path::{Path, PathBuf};

        pub enum Notice {
            /// Wants a `Ticket`.
            Knock,
            /// Is done with the pipes that `Ticket::Granted` gave it.
            Release,
            BeforeHookReturned {
                status: i32,
            },
            /// The command has returned. Comes after `Stray` if the worker has a trap yet to run.
            Returned {
                status: i32,
            },
            Progress {
                job: u64,
                report: ProgressReport,
            },
            Stderr {
                line: String,
            },
            Unwritable {
                path: PathBuf,
            },
            Errexit {
                job: u64,
                site: ErrorSite,
            },
            Log {
                job: u64,
                level: Level,
                message: String,
            },
            ResourceChanged {
                uri: String,
            },
            /// A helper waits with a question, in files that have this key in their names.
            Question {
                job: u64,
                key: u64,
            },
            Stray,
        }

        /// The severity of `mcp_notify`, as syslog has them.
        #[derive(Clone, Copy, PartialEq, PartialOrd)]
        pub struct Level(usize);

        impl Level {
            pub const NAMES: [&str; 8] =
                ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];
            pub const INFO: Level = Level(1);

            pub fn named(name: &str) -> Option<Level> {
                Level::NAMES.iter().position(|known| *known == name).map(Level)
            }

            pub fn name(self) -> &'static str {
                Level::NAMES[self.0]
            }
        }

        /// The call that started this helper, and the way to the helper that runs it.
        pub struct Caller {
            pub call_dir: PathBuf,
            job: u64,
            notices: i32,
        }

        impl Caller {
            pub(super) fn decode(record: &Record) -> Option<Caller> {
                Some(Caller {
                    call_dir: record.path("call_dir")?,
                    job: record.number("job")?,
                    notices: record.number("notices")?,
                })
            }

            pub fn announce_question(&self, key: u64) -> io::Result<()> {
                sys::duplicate(self.notices)?
                    .write_all(format!("\0\0question\0job={}\0key={key}\0\0", self.job).as_bytes())
            }
        }

        /// The command at which errexit ended a tool.
        pub struct ErrorSite {
            pub function: String,
            /// None if it was a function's `return`, where Bash does not name the call.
            pub command: Option<String>,
            /// `PIPESTATUS`, with spaces between.
            pub statuses: String,
            file: String,
            line: usize,
        }

        impl ErrorSite {
            /// `FILE:LINE`, unless Bash may have got it wrong, as it often does before 5.0.
            pub fn place(&self, script: &Script) -> Option<String> {
                let has_command = || {
                    let source = Path::new(&self.file).is_file().then(|| std::fs::read(&self.file).ok())??;
                    let line = text::decode(source.split(|byte| *byte == b'\n').nth(self.line.checked_sub(1)?)?);
                    Some(line.contains(self.command.as_ref()?.split(' ').next()?))
                };
                (script.bash_version >= 500 || has_command()?).then(|| format!("{}:{}", self.file, self.line))
            }
        }

        /// The arguments of `mcp_progress`.
        pub struct ProgressReport {
            pub done: String,
            pub total: String,
            pub message: String,
        }

        impl Notice {
            /// `call_dir` is where a long notice may have been stored.
            pub fn decode(record: Record, call_dir: Option<&Path>) -> Option<Notice> {
                let text = |name| record.text(name).into_owned();
                Some(match record.kind.as_str() {
                    "knock" => Notice::Knock,
                    "release" => Notice::Release,
                    "hook" => Notice::BeforeHookReturned { status: record.number("status")? },
                    "returned" => Notice::Returned { status: record.number("status")? },
                    "progress" => {
                        let report =
                            ProgressReport { done: text("done"), total: text("total"), message: text("message") };
                        Notice::Progress { job: record.number("job")?, report }
                    }
                    "stderr" => Notice::Stderr { line: text("line") },
                    "log" => Notice::Log {
                        job: record.number("job")?,
                        level: Level::named(&text("level"))?,
                        message: text("message"),
                    },
                    "changed" => Notice::ResourceChanged { uri: text("uri") },
                    "question" => Notice::Question { job: record.number("job")?, key: record.number("key")? },
                    "unwritable" => Notice::Unwritable { path: record.path("path")? },
                    "errexit" => {
                        let is_return = |command: &String| command.split(' ').next() == Some("return");
                        let (function, command) = (text("function"), Some(text("command")).filter(|it| !is_return(it)));
                        let site = ErrorSite {
                            function,
                            command,
                            statuses: text("statuses"),
                            file: text("file"),
                            line: record.number("line")?,
                        };
                        Notice::Errexit { job: record.number("job")?, site }
                    }
                    "stored" => {
                        let path = call_dir?.join(stored_name(record.number("key")?));
                        let stored = std::fs::read(&path).ok()?;
                        let _ = std::fs::remove_file(path);
                        return Notice::decode(Records::of(stored).next()?, None);
                    }
                    _ => Notice::Stray,
                })
            }
        }

        pub(super) fn stored_name(key: u64) -> String {
            format!("notice.{key}")
        }

        /// One byte, so that each asker reads a whole one.
        #[derive(Clone, Copy)]
        pub enum Ticket {
            Granted = b'y' as isize,
            /// The asker is to start a helper of its own.
            Refused = b'n' as isize,
        }
    }

    mod order {
        //! What we tell the server's shell, and what it and its lanes report.

        use super::syntax::{quote, quote_path};
        use super::{Record, STAMP, Script, frame};
        use crate::sys::Pid;
        use std::path::{Path, PathBuf};

        const SERVER: &str = r##"# shellcheck shell=bash disable=SC2034,SC2154
# What the server's shell does while a helper runs: it follows orders, and ends as it is told.

# _mcp_follow_orders OPERAND...
# Sets _mcp_result once the helper has gone, or dies by a signal.
_mcp_follow_orders() {
    builtin local _mcp_pid='' _mcp_self='' _mcp_prefix='' _mcp_signal='' _mcp_exit_trap='' _mcp_path
    builtin local _mcp_control="${_mcp_fds[2]}" _mcp_spare_helper="${_mcp_spare_helper-}"
    builtin local _mcp_state_dir="${_mcp_call_dir:+${_mcp_state_dir-}}"
    _mcp_result=
    builtin trap '_mcp_on_signal INT' INT
    builtin trap '_mcp_on_signal TERM' TERM
    builtin trap '_mcp_on_signal HUP' HUP
    builtin trap '_mcp_on_signal PIPE' PIPE
    for (( ; ; )); do
        if _mcp_receive "$_mcp_lifeline"; then
            builtin eval "$REPLY"
        elif (($? <= 128)); then
            builtin break
        fi
    done
    _mcp_finish
}

# `read` resumes after a trap, so this tells the helper, which ends the calls and then us.
_mcp_on_signal() {
    _mcp_signal=${_mcp_signal:-$1}
    [[ -z $_mcp_pid ]] || builtin kill -TERM "$_mcp_pid" 2>/dev/null || builtin true
}

# _mcp_describe OPERAND...
# Opens the control pipe at _mcp_path, and writes the script's declarations, settings and state to it.
_mcp_describe() {
    builtin local IFS=' ' _mcp_name
    builtin local -a _mcp_record
    _mcp_record=(${_mcp_declarations[@]+"${_mcp_declarations[@]}"} settings)
    for _mcp_name in "${!MCP_@}"; do
        _mcp_record+=("$_mcp_name=${!_mcp_name-}")
    done
    _mcp_redirect "$_mcp_control<>\"\$2\" $_mcp_control>>\"\$2\"" "$_mcp_path" || _mcp_path=
    # If its FIFO has been removed or will not open, the helper would wait for ever.
    [[ -p $_mcp_path ]] || { _mcp_drop_lifeline; builtin return 0; }
    {
        builtin printf '%s\0' "${_mcp_record[@]}" '' script "mode=$_mcp_mode" "path=$0" "helper=$_mcp_helper" \
            "file=$_mcp_script" "shim=$_mcp_shim" "shell=${BASH-}" "release=${BASH_VERSION-}" "jobs=$_mcp_lifeline" \
            "bash=$_mcp_bash" "flags=$_mcp_flags" "scopes=$((${#FUNCNAME[@]} - 4))" "call_dir=${_mcp_call_dir-}" \
            "notices=${_mcp_fds[4]}" "requests=${_mcp_fds[5]}" "answers=${_mcp_fds[6]}" "tickets=${_mcp_fds[7]}" \
            "current_dir=$PWD" "start_dir=${_mcp_start_dir:-$PWD}" "unwritable=${_mcp_unwritable-}" "words=$#" "$@"
        builtin printf functions=
        # Each line is a write, so list only what matters where Bash was built with compgen.
        builtin compgen -A function tool_ 2>/dev/null || builtin declare -F
        [[ -z ${_mcp_declarations+set} ]] || builtin compgen -A function resource_ 2>/dev/null
        [[ -z ${_mcp_declarations+set} ]] || builtin compgen -A function prompt_ 2>/dev/null
        builtin declare -F mcp_before_tool_call mcp_route_tool_call mcp_complete exec || builtin true
        builtin printf '\0exit_trap='
        # A subshell is shown its parent's trap, which is the parent's to run.
        [[ $_mcp_mode != serve || $BASH_SUBSHELL != 0 || $_mcp_self != "$$" ]] || builtin trap -p EXIT
        builtin printf '\0\0'
    } >&"$_mcp_control" || _mcp_drop_unwritten
    [[ -z $_mcp_signal ]] || _mcp_on_signal "$_mcp_signal"
}

# _mcp_inspect VARIABLE...
_mcp_inspect() {
    builtin printf 'variables\0declared='
    builtin declare -p -- "$@" 2>/dev/null || builtin true
    builtin printf '\0\0'
} >&"$_mcp_control"

# Linux can execute a deleted file through a descriptor.
_mcp_hold_helper() {
    _mcp_redirect "${_mcp_fds[1]}<\"\$2\"" "$_mcp_helper" && _mcp_spare_helper=/dev/fd/${_mcp_fds[1]}
    builtin return 0
}

# The helper, if it is still there, takes this as the order to end everything.
_mcp_drop_lifeline() {
    builtin local _mcp_job="$_mcp_pid"
    _mcp_pid=
    _mcp_redirect "$_mcp_lifeline<&- $_mcp_control>&-"
    [[ -z $_mcp_job ]] || builtin wait "$_mcp_job" 2>/dev/null || builtin true
}

_mcp_finish() {
    builtin local _mcp_code=''
    _mcp_drop_lifeline
    [[ ! -x $_mcp_spare_helper || $_mcp_helper -ef $_mcp_spare_helper ]] || _mcp_helper=$_mcp_spare_helper
    if [[ -z $_mcp_result ]]; then
        _mcp_result=1
        "$_mcp_helper" sweep "$_mcp_stamp" "$_mcp_prefix" </dev/null >&2 || builtin true
        _mcp_tell 'mcpserver_core: the helper ended unexpectedly'
    fi
    case $_mcp_signal in
    HUP) _mcp_code=129 ;; INT) _mcp_code=130 ;; PIPE) _mcp_code=141 ;; TERM) _mcp_code=143 ;;
    esac
    [[ -z $_mcp_exit_trap ]] || _mcp_run_exit_trap "${_mcp_code:-$_mcp_result}"
    _mcp_redirect "${_mcp_fds[1]}<&-"
    builtin trap - INT TERM HUP PIPE
    [[ -n $_mcp_signal ]] || builtin return 0
    [[ -z $_mcp_self ]] || builtin kill -s "$_mcp_signal" "$_mcp_self"
    # Process 1 cannot be killed, nor can a shell that started with the signal ignored.
    builtin exit "${_mcp_code:-143}"
}
"##;
        const EXIT_TRAP: &str = r##"# shellcheck shell=bash disable=SC2034,SC2154
# Runs the script's own EXIT trap after our clean-up. _mcp_exit_trap is what `trap -p EXIT` printed.

# The shell is ending for a reason that we do not trap.
_mcp_on_exit() {
    builtin local _mcp_code="$?"
    [[ ${BASHPID-$$} == "$$" && -n ${_mcp_lifeline-} ]] || builtin return 0
    _mcp_drop_lifeline
    _mcp_run_exit_trap "$_mcp_code"
}

# _mcp_run_exit_trap STATUS
_mcp_run_exit_trap() {
    builtin local _mcp_job _mcp_jobs _mcp_code=0
    builtin trap - EXIT
    builtin eval "builtin set -- $1 $_mcp_exit_trap"
    # A signal can find stderr closed, and the trap must run even so.
    builtin true >&2 || _mcp_redirect '2>/dev/null'
    _mcp_jobs=$(builtin jobs -p)
    builtin set -m
    (
        builtin set +m
        builtin trap - ERR
        builtin declare -F jobs >/dev/null || builtin eval 'function jobs { _mcp_list_jobs "$@"; }'
        _mcp_exit_trap=$4 _mcp_code=$1
        builtin set --
        _mcp_return "$_mcp_code"
        builtin eval "$_mcp_exit_trap"
    ) </dev/null >&2 &
    _mcp_job=$!
    builtin set +m
    { "$_mcp_helper" expire "$_mcp_stamp" "$_mcp_job" "$_mcp_prefix" </dev/null >&2 || _mcp_code=$?; } 2>/dev/null
    if ((_mcp_code == 3)); then
        builtin wait "$_mcp_job" 2>/dev/null || builtin true
        _mcp_log WARN 'Chained caller EXIT trap did not finish within 2s; killed'
        _mcp_tell "mcpserver_core: the script's EXIT trap was killed after 2 s: $4"
    else
        builtin wait "$_mcp_job" 2>/dev/null ||
            _mcp_log WARN "Chained caller EXIT trap failed with status $?"
    fi
}

# A subshell has no job table, so this adds the script's pids to `jobs -p`.
_mcp_list_jobs() {
    [[ $* != *p* || $* == *[s%]* || -z $_mcp_jobs ]] || builtin printf '%s\n' "$_mcp_jobs"
    builtin jobs "$@"
}

_mcp_return() { builtin return "$1"; }

builtin trap _mcp_on_exit EXIT
"##;
        const LANE: &str = r##"# shellcheck shell=bash disable=SC2034,SC2154
# A lane keeps one worker forked ahead. A worker runs one job, and every job in the same way.

# _mcp_start_lane NUMBER REDIRECTIONS
# Without `set -m`, Bash 3.2 would start the lane with INT and QUIT ignored for good.
_mcp_start_lane() {
    builtin local _mcp_streams="</dev/null $2 $_mcp_control>&-" _mcp_stderr="${_mcp_stderr-}"
    # Only where it is needed, since a detached process would hold it open.
    if [[ -z ${_mcp_call_dir-} && (${MCP_LOG_STDERR-} == 1 || $_mcp_flags == *x*) ]]; then
        _mcp_stderr=${_mcp_fds[3]}
        _mcp_streams="$_mcp_stderr>&2 $_mcp_streams"
    fi
    [[ -z ${_mcp_is_guarding-} ]] || _mcp_streams+=' 39>&- 40>&-'
    # Disowning one job has Bash set up a large table of statuses. Disowning all does not.
    builtin local _mcp_disowned=-a
    ! builtin jobs %% >/dev/null 2>&1 || _mcp_disowned=%%
    builtin set -m
    builtin eval "(_mcp_lane) $_mcp_streams 2>/dev/null &"
    builtin set +m
    builtin printf '%s\0' forked "lane=$1" "pid=$!" '' 1>&"$_mcp_control" 2>/dev/null || _mcp_drop_unwritten
    builtin disown "$_mcp_disowned" 2>/dev/null || builtin true
}

# Jobs come on the descriptor that was the lifeline, and reports go to stdout.
# Each starts by ending any text that the author's DEBUG or RETURN trap has printed there.
_mcp_lane() {
    ((_mcp_bash < 503 || $# > 0)) || _mcp_regain_errexit
    builtin local _mcp_code _mcp_woken='' _mcp_options _mcp_restore_options REPLY
    _mcp_set_up_lane
    builtin trap - EXIT
    # For jobs with errexit, which are the most. Any other undoes this.
    _mcp_trap_errors
    builtin set -m
    for (( ; ; )); do
        # Written out, so that no function of ours returns after the tool and fires its RETURN trap.
        # Each command here costs every call some page faults, and a function costs several times that.
        (
            _mcp_set_up_worker
            # The first message points the output at a new pipe. The second is the job.
            builtin read -rd '' -u "$_mcp_lifeline" "$_mcp_exactly" 5 &&
                builtin read -rd '' -u "$_mcp_lifeline" "$_mcp_exactly" "$REPLY" && builtin eval "$REPLY" &&
                builtin read -rd '' -u "$_mcp_lifeline" "$_mcp_exactly" 5 &&
                builtin read -rd '' -u "$_mcp_lifeline" "$_mcp_exactly" "$REPLY" || builtin exit 129
            # Sets variables (by _mcp_prepare if a hook comes first), and leaves the command in "$@".
            builtin eval "$REPLY"
            [[ -z $_mcp_hook_output ]] || _mcp_run_before_hook
            # Not inside `eval`, where Bash 5.2 meets a tool's `set -e` with an internal error.
            "$@" "$_mcp_arguments"
            {
                _mcp_code=$?
                [[ $- != *x* ]] || _mcp_end_trace
                # With no trap listed first, this may let the helper reply before we have exited.
                [[ -z $_mcp_reports_return ]] ||
                    { builtin trap -p EXIT DEBUG; builtin printf '\0\0returned\0status=%s\0\0' "$_mcp_code"; } \
                        >&"$_mcp_notices" || _mcp_drop_unwritten
            } 2>&-
            builtin exit "$_mcp_code"
        ) >&2 &
        builtin printf '\0\0ready\0worker=%s\0\0' "$!"
        builtin wait "$!"
        _mcp_code=$?
        [[ -z $_mcp_woken ]] || while [[ -n $_mcp_woken ]]; do
            _mcp_woken=
            builtin wait "$!"
            _mcp_code=$?
        done
        builtin printf '\0\0exited\0status=%s\0\0' "$_mcp_code" || builtin exit 0
        # A worker that was killed may have left half a job behind.
        [[ $_mcp_code -le 128 && $_mcp_mode == serve ]] || builtin exit 0
        # Disown before any loop, or Bash allocates its 512 KiB table of exit statuses.
        builtin disown -a
    done
}

# Under `if eval ...` or `if source ...`, Bash 5.3 drops errexit and ERR in every inner eval, but not in a callback.
# Returns if ERR works. Otherwise it runs the lane, which never returns.
_mcp_regain_errexit() {
    builtin trap 'builtin return 0' ERR
    builtin false
    builtin mapfile -c 1 -C '_mcp_lane </dev/null' <<<''
}

_mcp_set_up_lane() {
    _mcp_notices=${_mcp_fds[4]} _mcp_requests=${_mcp_fds[5]} _mcp_answers=${_mcp_fds[6]} _mcp_tickets=${_mcp_fds[7]}
    _mcp_call_dir='' _mcp_wants_progress='' _mcp_capabilities='' _mcp_hook_output='' _mcp_is_guarding=''
    _mcp_reports_return='' _mcp_is_old=''
    ((_mcp_bash >= 404)) || _mcp_is_old=1
    builtin unset _mcp_arguments TMOUT
    builtin export MCP_CALL_TMPDIR=
    _mcp_start_dir=${_mcp_start_dir:-$PWD} _mcp_worker_level=$((BASH_SUBSHELL + 1))
    # A tool may change directory.
    [[ ${MCP_LOG_FILE:-/} == /* ]] || MCP_LOG_FILE=$PWD/$MCP_LOG_FILE
    [[ ${MCP_EXTRA_LOG_FILE:-/} == /* ]] || MCP_EXTRA_LOG_FILE=$PWD/$MCP_EXTRA_LOG_FILE
    builtin set +m
    # Handlers, where ignoring them would be inherited by tools.
    builtin trap _mcp_woken=1 INT TERM HUP
    # This comes of our own writes, and to wait again could bring another.
    builtin trap 'builtin true' PIPE
    # The author's trace must not go into results.
    [[ $_mcp_flags != *x* || $_mcp_bash -lt 401 ]] || BASH_XTRACEFD=${BASH_XTRACEFD:-$_mcp_stderr}
    if builtin declare -F mcp_before_tool_call >/dev/null; then
        _mcp_options=$SHELLOPTS:${BASHOPTS-}
        # `set` first, since even `set +o posix` changes options of `shopt`.
        _mcp_restore_options=$'\n'$(builtin set +o && builtin shopt -p)
        _mcp_restore_options=${_mcp_restore_options//$'\n'/$'\nbuiltin '}
    fi
    _mcp_forget_last_job
    builtin disown -a
}

# Leaves in $! a process that has ended, since a tool's trap may kill it.
_mcp_forget_last_job() {
    builtin true &
    builtin wait "$!"
}

# A fork's first function call costs page faults, which this pays before the job arrives.
_mcp_set_up_worker() {
    builtin set +m
    [[ -z $_mcp_is_old ]] || _mcp_set_up_old_worker
}

_mcp_set_up_old_worker() {
    # Here $! can be the worker itself.
    _mcp_forget_last_job
    # In a subshell, these versions would die of TERM without running the tool's EXIT trap.
    ((_mcp_bash < 400 || _mcp_bash > 402)) || builtin trap 'builtin exit 143' TERM
    # In 4.2 and 4.3, the first trap that a subshell sets takes away an inherited ERR trap.
    _mcp_trap_errors
}

_mcp_run_before_hook() {
    # The hook's own `set -e` must not turn its `return 1` into an exit.
    builtin trap '[[ ${FUNCNAME[0]} != _mcp_run_before_hook ]] || builtin set +e' ERR
    [[ -z $_mcp_hook_flags ]] || builtin set "-$_mcp_hook_flags"
    mcp_before_tool_call "$_mcp_tool" "$_mcp_arguments" >>"$_mcp_hook_output" 2>&1
    {
        _mcp_code=$?
        builtin trap - ERR RETURN
        [[ $- != *x* ]] || _mcp_end_trace
        builtin set +e
        [[ -n ${BASHOPTS-} && $SHELLOPTS:$BASHOPTS == "$_mcp_options" ]] ||
            { builtin eval "$_mcp_restore_options"; _mcp_drop_unwritten; }
    } 2>&-
    builtin printf '\0\0hook\0status=%s\0\0' "$_mcp_code" >&"$_mcp_notices"
    ((_mcp_code == 0)) || builtin exit "$_mcp_code"
    _mcp_prepare
}

_mcp_end_trace() {
    builtin set +x
    _mcp_drop_unwritten
}
"##;
        const CALL: &str = r##"# shellcheck shell=bash disable=SC2034,SC2154
# How the processes of a call reach the running helper. One that has outlived its call does not try.

# _mcp_notify KIND NAME=VALUE...
# A notice must be one write that no other can split (512 bytes on macOS). A longer one goes as a request.
_mcp_notify() {
    builtin local IFS=' '
    builtin local _mcp_text="$*"
    if [[ ! -d $_mcp_call_dir ]]; then
        builtin return 0
    elif [[ ${#_mcp_text} -lt 120 && $_mcp_text != *$'\n'* ]]; then
        builtin printf '%s\0' '' '' "$@" "job=$_mcp_job_id" '' >&"$_mcp_notices" || builtin true
    else
        _mcp_text=
        _mcp_ask notice "$@" "job=$_mcp_job_id" || builtin true
    fi
}

# _mcp_ask_in_call FUNCTION ARGUMENT...
# Each knock gets a ticket at once. Only "y" gives us the pipes; with any other, we go unanswered.
# shellcheck disable=SC2015
_mcp_ask_in_call() {
    [[ -d $_mcp_call_dir ]] && builtin printf '\0\0knock\0\0' >&"$_mcp_notices" &&
        builtin read -r -n 1 -u "$_mcp_tickets" && [[ $REPLY == y ]] &&
        _mcp_print_request "$@" >&"$_mcp_requests" && _mcp_receive "$_mcp_answers" &&
        builtin eval "$REPLY" && builtin printf '\0\0release\0\0' >&"$_mcp_notices" || builtin true
}

_mcp_trap_errors() {
    builtin trap '_mcp_on_error $? "$BASH_COMMAND" "${PIPESTATUS[@]}"' ERR
    builtin set -E
}

# _mcp_on_error STATUS COMMAND PIPE_STATUS...
# The ERR trap of a tool that runs with errexit. Tells where it ended, in the author's own code.
_mcp_on_error() {
    [[ $- == *e* ]] || builtin return 0
    builtin local _mcp_command="$2" _mcp_depth=1 IFS=' '
    while [[ ${FUNCNAME[_mcp_depth]} != _mcp_lane &&
        (" ${FUNCNAME[_mcp_depth]} $_mcp_command" == *[!a-z]_mcp_* || $_mcp_command == 'builtin return'*) ]]; do
        _mcp_command=${FUNCNAME[_mcp_depth]} _mcp_depth=$((_mcp_depth + 1))
    done
    if [[ $BASH_SUBSHELL == "$_mcp_worker_level" && ${FUNCNAME[_mcp_depth]} != _mcp_lane ]]; then
        _mcp_notify errexit "command=${_mcp_command:0:300}" "function=${FUNCNAME[_mcp_depth]}" \
            "file=${BASH_SOURCE[_mcp_depth]-}" "line=${BASH_LINENO[_mcp_depth - 1]}" "statuses=${*:3}"
    fi
    # Under `if eval ...` or `if source ...`, Bash would carry on.
    builtin exit "$1"
}
"##;

        pub enum Order<'a> {
            /// Comes before any file exists, so that the shell can have those with this prefix swept.
            Greet {
                prefix: &'a Path,
                /// Unless this is a nested call, which shares its server's.
                state_dir: &'a Path,
            },
            Describe {
                helper: Pid,
                shell: Pid,
                control: &'a Path,
            },
            /// Asks how these variables are declared, if they are.
            Inspect {
                names: &'a [&'a str],
            },
            /// `listing` is what the shell said of its trap. Sending that back spares it a fork.
            ChainExitTrap {
                listing: &'a [u8],
            },
            /// To use if the helper's file goes: this copy or, with None, a descriptor.
            KeepHelper {
                copy: Option<&'a Path>,
            },
            StartLane {
                number: u64,
                pipes: LanePipes<'a>,
                script: &'a Script,
            },
            /// What to return, or which signal to die by.
            Dismiss {
                status: u8,
                signal: Option<&'a str>,
            },
            /// Only ends a `read`.
            Nudge,
        }

        pub struct LanePipes<'a> {
            pub jobs: &'a Endpoint,
            pub reports: &'a Endpoint,
            pub notices: &'a Endpoint,
            pub requests: &'a Endpoint,
            pub answers: &'a Endpoint,
            pub tickets: &'a Endpoint,
        }

        impl Order<'_> {
            pub fn encode(&self) -> String {
                let code = match self {
                    Order::Greet { prefix, state_dir } => {
                        let (prefix, state_dir) = (quote_path(prefix), quote_path(state_dir));
                        let paths =
                            format!("_mcp_prefix={prefix};[[ -n $_mcp_state_dir ]]||_mcp_state_dir={state_dir}");
                        return [STAMP, &compact(SERVER), &paths].map(frame).concat();
                    }
                    Order::Describe { helper, shell, control } => {
                        format!(
                            "_mcp_pid={helper} _mcp_self={shell} _mcp_path={};_mcp_describe \"$@\"",
                            quote_path(control)
                        )
                    }
                    Order::Inspect { names } => format!("_mcp_inspect {}", names.join(" ")),
                    Order::ChainExitTrap { listing } => {
                        // The trap's text can be longer than a frame.
                        let append = |part| frame(&format!("_mcp_trap_text+={}", quote(part)));
                        let chain = format!("_mcp_exit_trap=$_mcp_trap_text\n{}", compact(EXIT_TRAP));
                        return frame("_mcp_trap_text=")
                            + &listing.chunks(512).map(append).collect::<String>()
                            + &frame(&chain);
                    }
                    Order::KeepHelper { copy: Some(path) } => format!("_mcp_spare_helper={}", quote_path(path)),
                    Order::KeepHelper { copy: None } => "_mcp_hold_helper".into(),
                    Order::StartLane { number, pipes, script } => {
                        let functions = if *number == 1 { compact(LANE) + &compact(CALL) } else { String::new() };
                        let fds = &script.lane_descriptors;
                        let redirections = [
                            pipes.jobs.redirection(fds.jobs),
                            pipes.reports.redirection(1),
                            pipes.notices.redirection(fds.notices),
                            pipes.requests.redirection(fds.requests),
                            pipes.answers.redirection(fds.answers),
                            pipes.tickets.redirection(fds.tickets),
                        ];
                        format!("{functions}_mcp_start_lane {number} {}", quote(redirections.join(" ")))
                    }
                    Order::Dismiss { status, signal } => {
                        format!("_mcp_result={status} _mcp_signal=${{_mcp_signal:-{}}}", signal.unwrap_or_default())
                    }
                    Order::Nudge => String::new(),
                };
                frame(&code)
            }
        }

        /// Without comments and indentation, which Bash would read at every start.
        fn compact(source: &str) -> String {
            let lines = source.lines().map(str::trim_start).filter(|line| !line.is_empty() && !line.starts_with('#'));
            lines.flat_map(|line| [line, "\n"]).collect()
        }

        pub enum Report {
            /// From the shell.
            Forked { lane: u64, pid: Pid },
            /// From a lane: this worker waits for a job.
            Ready { worker: Pid },
            /// From a lane: it has reaped its worker.
            Exited { status: i32 },
        }

        impl Report {
            pub fn decode(record: Record) -> Option<Report> {
                match record.kind.as_str() {
                    "forked" => Some(Report::Forked { lane: record.number("lane")?, pid: record.number("pid")? }),
                    "ready" => Some(Report::Ready { worker: record.number("worker")? }),
                    "exited" => Some(Report::Exited { status: record.number("status")? }),
                    _ => None,
                }
            }
        }

        /// Where and how the shell opens its end of a pipe.
        pub struct Endpoint {
            pub path: PathBuf,
            pub direction: Direction,
            pub is_fifo: bool,
        }

        #[derive(Clone, Copy, PartialEq)]
        pub enum Direction {
            ToShell,
            FromShell,
            /// The shell opens it for reading too, so that writing can never give it SIGPIPE.
            FromShellWithoutSigpipe,
        }

        impl Endpoint {
            pub(super) fn redirection(&self, fd: i32) -> String {
                let path = quote_path(&self.path);
                let operator = match self.direction {
                    Direction::ToShell => "<",
                    Direction::FromShell => ">>",
                    Direction::FromShellWithoutSigpipe => return format!("{fd}<>{path}"),
                };
                // Opening a FIFO both ways first keeps the real open from blocking if we have died.
                let first = if self.is_fifo { format!("{fd}<>{path} ") } else { String::new() };
                format!("{first}{fd}{operator}{path}")
            }
        }
    }

    mod record {
        //! The one format in which the shell writes to us.
        //!
        //! Each field ends in NUL, the one byte that Bash's values never hold. A record is its kind,
        //! then fields of `name=value`, then an empty field. After `words=N` come N fields of any text.

        use crate::sys;
        use crate::util::lines::Splitter;
        use crate::util::text;
        use std::borrow::Cow;
        use std::ffi::OsStr;
        use std::fs::File;
        use std::os::unix::ffi::OsStrExt;
        use std::path::PathBuf;
        use std::str::FromStr;

        #[derive(Default)]
        pub struct Record {
            pub(super) kind: String,
            pub(super) fields: Vec<Vec<u8>>,
            pub(super) words: Vec<Vec<u8>>,
        }

        impl Record {
            /// Empty if there is no such field.
            pub fn bytes(&self, name: &str) -> &[u8] {
                let value =
                    self.fields.iter().find_map(|field| field.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
                value.unwrap_or_default()
            }

            pub fn text(&self, name: &str) -> Cow<'_, str> {
                text::decode(self.bytes(name))
            }

            pub fn names(&self) -> impl Iterator<Item = Cow<'_, str>> {
                self.fields.iter().filter_map(|field| field.split(|byte| *byte == b'=').next()).map(text::decode)
            }

            /// None if the field is empty.
            pub fn path(&self, name: &str) -> Option<PathBuf> {
                Some(self.bytes(name)).filter(|path| !path.is_empty()).map(|path| OsStr::from_bytes(path).into())
            }

            pub(super) fn number<T: FromStr>(&self, name: &str) -> Option<T> {
                self.text(name).parse().ok()
            }

            pub(super) fn word_texts(&self) -> Vec<String> {
                self.words.iter().map(|word| text::decode(word).into()).collect()
            }
        }

        /// The records of one stream. An unfinished one is kept until the rest arrives.
        #[derive(Default)]
        pub struct Records {
            splitter: Splitter,
            unfinished: Option<Record>,
            words_due: usize,
        }

        impl Records {
            pub fn of(bytes: Vec<u8>) -> Records {
                let mut records = Records::default();
                records.splitter.bytes = bytes;
                records
            }

            /// Takes what the pipe holds. Returns false once it has no writer left.
            pub fn fill(&mut self, pipe: &File) -> bool {
                sys::read_some(pipe, &mut self.splitter.bytes, 1 << 16).ok() != Some(0)
            }
        }

        impl Iterator for Records {
            type Item = Record;

            fn next(&mut self) -> Option<Record> {
                loop {
                    let range = self.splitter.next(0)?;
                    let field = &self.splitter.bytes[range];
                    match &mut self.unfinished {
                        None if field.is_empty() => {}
                        None => {
                            self.unfinished = Some(Record { kind: text::decode(field).into(), ..Record::default() })
                        }
                        Some(record) if self.words_due > 0 => {
                            self.words_due -= 1;
                            record.words.push(field.into());
                        }
                        Some(_) if field.is_empty() => return self.unfinished.take(),
                        Some(record) => match field.strip_prefix(b"words=") {
                            Some(count) => self.words_due = text::decode(count).parse().unwrap_or(0),
                            None => record.fields.push(field.into()),
                        },
                    }
                }
            }
        }
    }

    mod request {
        //! What a script's functions ask of us.

        use super::syntax::is_identifier;
        use super::variables::{self, Target};
        use super::{Answer, Caller, Level, Record};
        use crate::util::text;
        use std::ffi::OsStr;
        use std::os::unix::ffi::OsStrExt;
        use std::path::PathBuf;

        pub enum Request {
            Args {
                document: String,
                targets: Vec<Target>,
                bash_version: u32,
            },
            Json {
                fields: Vec<Field>,
            },
            /// With no `call_dir` there is no call, and the file is only checked.
            Attach {
                call_dir: Option<PathBuf>,
                path: PathBuf,
                mime: Option<String>,
                uri: Option<String>,
            },
            Message {
                call_dir: Option<PathBuf>,
                role: String,
                text: String,
            },
            /// `mcp_confirm`, `mcp_ask` or `mcp_request`.
            Question {
                function: String,
                words: Vec<String>,
                caller: Option<Caller>,
            },
            Response {
                id: String,
                result: String,
            },
            ErrorResponse {
                id: String,
                code: String,
                message: String,
                data: Option<String>,
            },
            /// Empty outside a call.
            StateDir {
                path: PathBuf,
            },
            ReadJsonFile {
                path: PathBuf,
            },
            /// A notice that is too long for one write.
            Notice {
                call_dir: Option<PathBuf>,
                record: Record,
            },
        }

        /// One member for `mcp_json`.
        pub struct Field {
            pub key: String,
            pub is_json: bool,
            pub is_array: bool,
            /// One, unless it is an array.
            pub values: Vec<String>,
        }

        impl Request {
            /// A request that is wrong, or that the shell itself can see to, gets its answer.
            pub fn decode(mut record: Record) -> Result<Request, Answer> {
                let (function, call_dir) = (record.kind.clone(), record.path("call_dir"));
                // The first word is the function's name again.
                record.words.drain(..record.words.len().min(1));
                if function == "notice" && !record.words.is_empty() {
                    let kind = text::decode(&record.words.remove(0)).into();
                    return Ok(Request::Notice {
                        call_dir,
                        record: Record { kind, fields: record.words, words: Vec::new() },
                    });
                }
                let path = || PathBuf::from(OsStr::from_bytes(&record.words[0]));
                let optional = |rest: &[String]| rest.first().filter(|word| !word.is_empty()).cloned();
                let failure = |message| Answer::failure(1, &function, message);
                let take = std::mem::take::<String>;
                let notice = |kind: &str, fields: &[(&str, &str)]| {
                    let fields = fields.iter().map(|(name, value)| format!("{name}={value}").into_bytes());
                    let fields = fields.chain([[b"job=", record.bytes("job")].concat()]).collect();
                    Request::Notice {
                        call_dir: call_dir.clone(),
                        record: Record { kind: kind.into(), fields, words: Vec::new() },
                    }
                };
                Ok(match (function.as_str(), &mut record.word_texts()[..]) {
                    ("mcp_args", [document, specs @ ..]) => Request::Args {
                        document: take(document),
                        targets: variables::targets(specs, &record.text("declared")).map_err(failure)?,
                        bash_version: record.number("bash").unwrap_or_default(),
                    },
                    ("mcp_json", words) => Request::Json { fields: fields(&record.text("ends"), words)? },
                    ("mcp_attach", [_, rest @ ..]) if rest.len() < 3 => Request::Attach {
                        call_dir,
                        path: path(),
                        mime: optional(rest),
                        uri: optional(rest.get(1..).unwrap_or_default()),
                    },
                    ("mcp_message", [role, text]) => Request::Message { call_dir, role: take(role), text: take(text) },
                    ("mcp_confirm" | "mcp_ask" | "mcp_request", words) => {
                        Request::Question { words: words.into(), caller: Caller::decode(&record), function }
                    }
                    ("mcp_notify", [level, message]) => match Level::named(&level.to_lowercase()) {
                        None => {
                            return Err(Answer::failure(
                                2,
                                &function,
                                format!("the level must be one of {}", Level::NAMES.join(", ")),
                            ));
                        }
                        Some(level) if call_dir.is_none() => {
                            return Err(Answer::logging(&level.name().to_uppercase(), message, 0));
                        }
                        Some(level) => notice("log", &[("level", level.name()), ("message", message)]),
                    },
                    ("mcp_resource_changed", [uri]) => notice("changed", &[("uri", uri)]),
                    ("create_response", [id, result, ..]) => Request::Response { id: take(id), result: take(result) },
                    ("create_error_response", [id, code, message, rest @ ..]) => Request::ErrorResponse {
                        id: take(id),
                        code: take(code),
                        message: take(message),
                        data: optional(rest),
                    },
                    ("mcp_state_dir", [_]) => Request::StateDir { path: path() },
                    ("read_json_file", [_, ..]) => Request::ReadJsonFile { path: path() },
                    _ => return Err(Answer::failure(2, &function, "wrong number of arguments".into())),
                })
            }
        }

        /// `words` holds the fields and, at the second asking, the items of each array that they name.
        /// `ends` then says where each part ends, counting the function's name.
        fn fields(ends: &str, words: &[String]) -> Result<Vec<Field>, Answer> {
            let mut start = 0;
            let mut parts = ends.split(' ').map_while(|end| {
                let end = end.parse::<usize>().ok()?.checked_sub(1)?;
                words.get(std::mem::replace(&mut start, end)..end)
            });
            let parse = |field: &String| {
                let Some((key, value)) = field.split_once('=') else {
                    return Err(format!(
                        "{} is not key=text, key:=json, key@=array or key:@=array",
                        text::clip(field, 80)
                    ));
                };
                let (key, is_array) = key.strip_suffix('@').map_or((key, false), |key| (key, true));
                let (key, is_json) = key.strip_suffix(':').map_or((key, false), |key| (key, true));
                if is_array && !is_identifier(value) {
                    return Err(format!("{} is not the name of an array", text::clip(value, 80)));
                }
                Ok(Field { key: key.into(), is_json, is_array, values: vec![value.into()] })
            };
            let fields = parts.next().unwrap_or(words).iter().map(parse).collect::<Result<Vec<_>, _>>();
            let mut fields = fields.map_err(|message| Answer::failure(1, "mcp_json", message))?;
            if ends.is_empty() && fields.iter().any(|field| field.is_array) {
                return Err(Answer::wanting_arrays(
                    fields.iter().filter(|field| field.is_array).map(|field| &*field.values[0]),
                ));
            }
            fields
                .iter_mut()
                .filter(|field| field.is_array)
                .zip(parts)
                .for_each(|(field, items)| field.values = items.into());
            Ok(fields)
        }
    }

    mod script {
        //! What the shell says of itself when it starts a helper: settings, functions, declarations.
        //!
        //! None of it can change while the helper runs, since the shell does nothing but wait.

        use super::Record;
        use super::syntax::{self, Attributes};
        use std::collections::{HashMap, HashSet};
        use std::path::PathBuf;

        pub const BEFORE_HOOK: &str = "mcp_before_tool_call";
        pub const COMPLETER: &str = "mcp_complete";
        pub const ROUTER: &str = "mcp_route_tool_call";

        pub struct Script {
            pub mode: Mode,
            pub operands: Vec<String>,
            /// Its `$0`.
            pub path: String,
            pub helper: PathBuf,
            pub shim: PathBuf,
            pub bash: PathBuf,
            /// Its `BASH_VERSION`.
            pub bash_release: String,
            /// Its `MCP_*` variables, as fields.
            pub settings: Record,
            pub declarations: Vec<Declaration>,
            /// What `trap -p EXIT` printed, if the trap is ours to run.
            pub exit_trap: Option<Vec<u8>>,
            /// The directory of the call that it runs in, if any.
            pub outer_call_dir: Option<PathBuf>,
            /// Whether it is a fork of that call's own shell, and so has that call's variables.
            pub is_inside_call: bool,
            pub current_dir: PathBuf,
            /// The current directory when serving began, which differs in a nested call.
            pub start_dir: PathBuf,
            /// The log files that it has already reported.
            pub unwritable_logs: Vec<PathBuf>,
            functions: HashSet<String>,
            /// 302 for Bash 3.2.
            pub(super) bash_version: u32,
            /// How many variables of one name can hide each other: one for each of the script's running functions, and a global.
            pub(super) scopes: usize,
            /// The letters of `set` that the shim turned off for itself, and the author's code gets back.
            pub(super) flags_for_tools: String,
            /// Where `path` was when the shim was sourced.
            pub file: PathBuf,
            pub(super) has_errtrace: bool,
            pub(super) lane_descriptors: LaneDescriptors,
        }

        /// Which public function started the helper.
        #[derive(PartialEq)]
        pub enum Mode {
            Serve,
            Cli,
            ProcessRequest,
            Validate,
            /// A `handle_*` function, for this method.
            Handle(String),
        }

        pub struct Declaration {
            pub function: String,
            /// The script and the line.
            pub place: String,
            pub errexit: bool,
            pub words: Vec<String>,
        }

        pub(super) struct LaneDescriptors {
            pub jobs: i32,
            pub notices: i32,
            pub requests: i32,
            pub answers: i32,
            pub tickets: i32,
        }

        impl Script {
            /// None until `records` ends in the one that describes the script itself.
            pub fn decode(records: &mut Vec<Record>) -> Option<Script> {
                let script = records.pop_if(|record| record.kind == "script")?;
                let settings = records.pop().unwrap_or_default();
                let declaration = |record: &Record| Declaration {
                    function: record.text("function").into(),
                    place: record.text("place").into(),
                    errexit: record.text("flags").contains('e'),
                    words: record.word_texts(),
                };
                let bash_version = script.number("bash").unwrap_or_default();
                // Before Bash 4.1, a trace could go nowhere but into the result.
                let is_for_tools = |flag: &char| *flag == 'a' || *flag == 'x' && bash_version >= 401;
                let descriptor = |name| script.number(name).unwrap_or(-1);
                let is_set = |listing: &&[u8]| !listing.is_empty() && *listing != b"trap -- - EXIT\n";
                Some(Script {
                    mode: match &*script.text("mode") {
                        "serve" => Mode::Serve,
                        "cli" => Mode::Cli,
                        "request" => Mode::ProcessRequest,
                        "validate" => Mode::Validate,
                        method => Mode::Handle(method.into()),
                    },
                    operands: script.word_texts(),
                    path: script.text("path").into(),
                    helper: script.path("helper").unwrap_or_default(),
                    shim: script.path("shim").unwrap_or_default(),
                    bash: script.path("shell").unwrap_or_default(),
                    bash_release: script.text("release").into(),
                    declarations: records.iter().map(declaration).collect(),
                    exit_trap: Some(script.bytes("exit_trap")).filter(is_set).map(Vec::from),
                    outer_call_dir: script
                        .path("call_dir")
                        .or_else(|| Some(settings.path("MCP_CALL_TMPDIR")?.parent()?.into())),
                    settings,
                    is_inside_call: script.path("call_dir").is_some(),
                    current_dir: script.path("current_dir").unwrap_or_default(),
                    start_dir: script.path("start_dir").unwrap_or("/".into()),
                    unwritable_logs: script.text("unwritable").lines().map(Into::into).collect(),
                    functions: script
                        .text("functions")
                        .lines()
                        .filter_map(|line| line.rsplit(' ').next())
                        .map(Into::into)
                        .collect(),
                    bash_version,
                    scopes: script.number("scopes").unwrap_or(1),
                    flags_for_tools: script.text("flags").chars().filter(is_for_tools).collect(),
                    file: script.path("file").unwrap_or_default(),
                    has_errtrace: script.text("flags").contains('E') && script.path("call_dir").is_none(),
                    lane_descriptors: LaneDescriptors {
                        jobs: descriptor("jobs"),
                        notices: descriptor("notices"),
                        requests: descriptor("requests"),
                        answers: descriptor("answers"),
                        tickets: descriptor("tickets"),
                    },
                })
            }

            pub fn name(&self) -> &str {
                self.path.rsplit('/').next().unwrap_or_default()
            }

            /// Knows only of the functions that we might call.
            pub fn defines(&self, function: &str) -> bool {
                self.functions.contains(function)
            }

            pub fn functions(&self) -> impl Iterator<Item = &str> {
                self.functions.iter().map(String::as_str)
            }
        }

        /// How the script has declared the variables that we asked about.
        #[derive(Default)]
        pub struct DeclaredVariables(HashMap<String, Attributes>);

        impl DeclaredVariables {
            /// Takes the answer to `Order::Inspect`.
            pub fn add(&mut self, record: &Record) {
                self.0.extend(syntax::attributes(&record.text("declared")));
            }

            pub fn get(&self, name: &str) -> Option<&Attributes> {
                self.0.get(name)
            }
        }
    }

    mod syntax {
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

        pub fn is_identifier(name: &str) -> bool {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        }

        pub struct Attributes {
            /// As `declare` spells them.
            pub(super) flags: String,
            pub is_set: bool,
        }

        impl Attributes {
            pub fn is_read_only(&self) -> bool {
                self.flags.contains('r')
            }

            pub fn is_exported(&self) -> bool {
                self.flags.contains('x')
            }
        }

        /// Each variable in what `declare -p` printed.
        pub fn attributes(listing: &str) -> Vec<(String, Attributes)> {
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
                Some((rest.split('=').next()?.into(), Attributes { flags: flags.into(), is_set: rest.contains('=') }))
            };
            listing.split(ends_declaration).filter_map(parse).collect()
        }
    }

    pub mod variables {
        //! Turns JSON values into assignments to shell variables, and refuses unsafe targets.
        //!
        //! Each assignment ends in a space, so that several make one command.

        use super::syntax::{self, Attributes, quote};
        use super::{BEFORE_HOOK, DeclaredVariables, Script};
        use crate::util::decimal::Decimal;
        use crate::util::{json, text};
        use serde_json::Value;
        use std::borrow::Cow;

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
        const NEEDS_PROBES: u32 = 403;
        /// In a multibyte locale, Bash expands a word in time that grows with its length squared.
        const MAX_WORD: usize = 2048;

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

        /// One parameter of a call.
        pub struct Variable<'a> {
            pub name: &'a str,
            /// What an error calls it.
            pub label: &'a str,
            pub kind: Kind,
            pub is_list: bool,
            pub value: Option<&'a Value>,
        }

        /// Code that makes each one a plain global of the worker. Bash may drop locals before an EXIT trap.
        pub fn parameters(
            variables: &[Variable],
            script: &Script,
            declared: &DeclaredVariables,
        ) -> Result<String, String> {
            let is_unknown = script.defines(BEFORE_HOOK) || script.bash_version == NEEDS_PROBES;
            let taken = variables
                .iter()
                .map(|variable| variable.name)
                .filter(|name| is_unknown || declared.get(name).is_some());
            let mut code = unset(&taken.collect::<Vec<_>>().join(" "), script);
            for &Variable { name, label, kind, is_list, value } in variables {
                let assign = if is_list { assign_list } else { assign_scalar };
                assign(&mut code, name, kind, value).map_err(|problem| format!("{label} {problem}"))?;
                // Before 4.4, nounset takes an empty array for an unset one.
                if is_list && items(value).is_empty() && script.bash_version < 404 {
                    code += "\nbuiltin set +u\n";
                }
            }
            Ok(code)
        }

        /// Each `unset` takes away one variable of each name, attributes and all, and may uncover another.
        fn unset(names: &str, script: &Script) -> String {
            let references =
                if script.bash_version >= 403 { format!("builtin unset -n {names};") } else { String::new() };
            // One more, for a variable that was set for the length of a command, as in `name=x main`.
            format!("{references}builtin unset -v {names}||builtin exit\n").repeat(if names.is_empty() {
                0
            } else {
                script.scopes + 1
            })
        }

        /// `declared` is what `declare -p` printed about the variables.
        pub(super) fn targets(specs: &[String], declared: &str) -> Result<Vec<Target>, String> {
            let attributes = syntax::attributes(declared);
            specs.iter().map(|spec| Target::parse(spec, &attributes)).collect()
        }

        /// The assignments of `mcp_args`, or else the first reason to make none.
        pub fn assign(targets: &[Target], document: &Value, bash_version: u32) -> Result<String, String> {
            let mut code = String::new();
            targets.iter().try_for_each(|target| target.assign(&mut code, document))?;
            Ok(if bash_version == NEEDS_PROBES { after_probes(targets, code) } else { code })
        }

        /// Tries out each variable that Bash did not list, and only then assigns.
        fn after_probes(targets: &[Target], assignments: String) -> String {
            let probe = |Target { name, .. }: &Target| {
                let refusal = format!(
                    "_mcp_then='builtin echo mcp_args: {name} is an integer, an associative array or a reference >&2;builtin return 1'"
                );
                // An integer takes the value as arithmetic, and an associative array takes the subscript as text.
                format!("elif ! {{ {name}=1+1&&[[ ! -R {name} && ${{{name}[1-1]-}} == 1+1 ]];}} 2>&-;then {refusal}\n")
            };
            let probes: String = targets.iter().filter(|target| target.flags.is_none()).map(probe).collect();
            probes.strip_prefix("el").map(|probes| format!("{probes}else {assignments}\nfi")).unwrap_or(assignments)
        }

        impl Target {
            fn parse(spec: &str, attributes: &[(String, Attributes)]) -> Result<Target, String> {
                let (target, pointer) =
                    spec.split_once('=').map_or((spec, None), |(target, pointer)| (target, Some(pointer)));
                let (name, kind) = target.split_once(':').map_or((target, None), |(name, kind)| (name, Some(kind)));
                let flags = attributes.iter().find(|(known, _)| known == name).map(|(_, known)| known.flags.as_str());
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

            fn assign(&self, code: &mut String, document: &Value) -> Result<(), String> {
                let Target { name, flags, shape, pointer } = self;
                let value = pointer.as_ref().map_or_else(|| document.get(name), |pointer| document.pointer(pointer));
                let was_array = flags.as_ref().is_some_and(|flags| flags.contains('a'));
                let assigned = match *shape {
                    Shape::Scalar(kind) => {
                        code.extend(was_array.then(|| format!("{name}=() ")));
                        assign_scalar(code, name, kind, value)
                    }
                    Shape::Array => assign_list(code, name, Kind::Text, value),
                    Shape::Keys => assign_keys(code, name, value),
                };
                assigned.map_err(|problem| format!("{} {problem}", pointer.as_ref().unwrap_or(name)))
            }
        }

        pub fn check_name(name: &str) -> Result<(), String> {
            if !syntax::is_identifier(name) {
                return Err(format!("'{}' is not a variable name", text::clip(name, 80)));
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

        fn assign_scalar(code: &mut String, name: &str, kind: Kind, value: Option<&Value>) -> Result<(), String> {
            assign_text(code, name, &convert(kind, value)?);
            Ok(())
        }

        /// The text may not hold NUL.
        pub(super) fn assign_text(code: &mut String, name: &str, text: &str) {
            if text.len() <= MAX_WORD {
                return code.extend([name, "=", &quote(text), " "]);
            }
            *code += "\nbuiltin printf -v _mcp_text %s";
            text.as_bytes().chunks(MAX_WORD).for_each(|part| code.extend([" ", &quote(part)]));
            code.extend(["\n", name, "=$_mcp_text _mcp_text= "]);
        }

        fn convert(kind: Kind, value: Option<&Value>) -> Result<Cow<'_, str>, String> {
            without_nul(match (kind, value) {
                (Kind::Json, Some(value)) => json::text(value).into(),
                (_, None | Some(Value::Null)) | (Kind::Flag, Some(Value::Bool(false))) => "".into(),
                (Kind::Int, Some(value)) => match Decimal::of(value).and_then(|number| number.to_i64()) {
                    Some(number) => number.to_string().into(),
                    None => {
                        return Err(format!("must be a whole number that fits in 64 bits, not {}", json::brief(value)));
                    }
                },
                (Kind::Flag, Some(value)) if !value.is_boolean() => {
                    return Err(format!("must be true or false, not {}", json::brief(value)));
                }
                (_, Some(value)) => json::plain(value),
            })
        }

        fn without_nul(text: Cow<str>) -> Result<Cow<str>, String> {
            if text.contains('\0') {
                Err("holds a NUL character, which a Bash variable cannot".into())
            } else {
                Ok(text)
            }
        }

        fn assign_list(code: &mut String, name: &str, kind: Kind, value: Option<&Value>) -> Result<(), String> {
            assign_array(code, name, items(value).iter().map(|item| convert(kind, Some(item))))
        }

        fn items(value: Option<&Value>) -> &[Value] {
            value.filter(|value| !value.is_null()).map_or(&[], json::as_list)
        }

        fn assign_keys(code: &mut String, name: &str, value: Option<&Value>) -> Result<(), String> {
            match value {
                None | Some(Value::Null) => assign_array(code, name, std::iter::empty()),
                Some(Value::Object(members)) => {
                    assign_array(code, name, members.keys().map(|key| without_nul(key.into())))
                }
                Some(other) => Err(format!("must be an object, not {}", json::brief(other))),
            }
        }

        fn assign_array<'a>(
            code: &mut String,
            name: &str,
            items: impl Iterator<Item = Result<Cow<'a, str>, String>>,
        ) -> Result<(), String> {
            let (mut word_start, mut apart) = (code.len(), Vec::new());
            code.extend([name, "=("]);
            for (index, item) in items.enumerate() {
                let item = item?;
                // To Bash, all that is between the parentheses is one word.
                if code.len() - word_start > MAX_WORD {
                    word_start = code.len();
                    code.extend([")\n", name, "+=("]);
                }
                // There, Bash 3.2 garbles the two bytes that it uses as marks of its own.
                if item.len() > MAX_WORD || item.contains(['\x01', '\x7f']) {
                    apart.push((index, item));
                    *code += "'' ";
                } else {
                    code.extend([&quote(&*item), " "]);
                }
            }
            *code += ") ";
            apart.iter().for_each(|(index, item)| assign_text(code, &format!("{name}[{index}]"), item));
            Ok(())
        }
    }

    pub use answer::Answer;
    pub use job::{Command, Inputs, Job, point_output};
    pub use notice::{Caller, ErrorSite, Level, Notice, ProgressReport, Ticket};
    pub use order::{Direction, Endpoint, LanePipes, Order, Report};
    pub use record::{Record, Records};
    pub use request::{Field, Request};
    pub use script::{BEFORE_HOOK, COMPLETER, Declaration, DeclaredVariables, Mode, ROUTER, Script};
    pub use syntax::is_identifier;

    use crate::util::files;
    use std::io;
    use std::path::Path;

    /// The version, and a checksum of this folder and the shim. The shim has the same, and each refuses any other.
    pub const STAMP: &str = concat!("0.3.1", "+1527860424");

    /// The server that `self-test` tries.
    pub const TEST_SERVER: &str = r##"# shellcheck shell=bash disable=SC1090
# The server that `self-test` tries. Its argument is the shim, and it runs in a folder of its own.

source "$1"

mcp_tool shout 'Reads and writes JSON around a program' 'text What to shout'
tool_shout() {
    local text
    mcp_args "$1" text
    mcp_json loud="$(printf %s "$text" | LC_ALL=C tr '[:lower:]' '[:upper:]')"
}

mcp_tool ask 'Asks a question'
tool_ask() { mcp_confirm 'Go on?' && echo confirmed; }

mcp_tool hold 'Makes files and two children, one in a process group of its own, and names those'
tool_hold() {
    : >"$MCP_CALL_TMPDIR/held"
    : >"$(mcp_state_dir)/held"
    sleep 60 &
    local first=$!
    set -m
    sleep 60 &
    mcp_progress 1 2 "$first $! $MCP_CALL_TMPDIR"
    wait
}

mcp_tool confine 'Reads and writes in the sandbox'
tool_confine() {
    echo open >open
    echo secret >secret
    mcp_sandbox --read open -- cat open
    if mcp_sandbox --read open -- cat secret 2>/dev/null; then echo 'it read a file that it was not given'; fi
    if mcp_sandbox --read open -- tee open </dev/null 2>/dev/null; then echo 'it wrote a file given for reading'; fi
}

run_mcp_server
"##;

    /// Longer code goes by file: a message must fit in the smallest pipe, and Bash 3.2 reads a pipe a byte at a time.
    const MAX_INLINE: usize = 1024;

    /// Five digits of length, then the code. Bash counts characters, so it must be ASCII.
    fn frame(code: &str) -> String {
        format!("{:05}{code}\n", code.len() + 1)
    }

    /// At most about `most` bytes of Bash that do what `code` does.
    fn shorten(code: String, most: usize, folder: &Path, name: &str) -> io::Result<String> {
        if code.len() <= most {
            Ok(code)
        } else {
            Ok(format!("builtin . {}", write_file(folder, name, code.as_bytes())?))
        }
    }

    /// Returns the file's path, quoted.
    fn write_file(folder: &Path, name: &str, content: &[u8]) -> io::Result<String> {
        let path = folder.join(name);
        files::write_private(&path, content)?;
        Ok(syntax::quote_path(&path))
    }
}

mod schema {
    //! JSON Schema, draft 2020-12 and draft-07: a schema is a graph of rules.

    mod background {
        //! Moves a long validation to a thread, so that signals and cancellations still act.

        use super::budget::{Budget, Exhausted};
        use super::validate::{self, Rejection};
        use super::{Schema, compile, loosen};
        use crate::sys::{self, Poll};
        use crate::util::text;
        use serde_json::Value;
        use std::fs::File;
        use std::io;
        use std::sync::atomic::{AtomicBool, Ordering};
        use std::sync::{Arc, mpsc};

        /// About 2 ms, which is as long as the loop validates by itself.
        const STEPS_IN_LOOP: usize = 200_000;
        const STACK_BYTES: usize = 8 << 20;

        #[derive(Clone, Copy, PartialEq)]
        pub enum Reading {
            Arguments,
            /// Arguments, as a model most likely meant them.
            LooseArguments,
            Output,
        }

        pub struct Checked {
            pub value: Value,
            pub verdict: Result<(), Rejection>,
        }

        /// Dropping it abandons the work.
        pub enum Validation {
            Done(Option<Checked>),
            Running(Thread),
        }

        pub struct Thread {
            result: mpsc::Receiver<Checked>,
            /// Reaches its end when the thread does.
            pipe: File,
            is_abandoned: Arc<AtomicBool>,
        }

        impl Validation {
            /// `schema` was compiled from `source`.
            pub fn start(schema: &Schema, source: &Value, mut value: Value, reading: Reading) -> Validation {
                if let Ok(verdict) = check(Budget::of(STEPS_IN_LOOP), schema, &mut value, reading) {
                    return Validation::Done(Some(Checked { value, verdict }));
                }
                Thread::spawn(source.clone(), value, reading).map(Validation::Running).unwrap_or_else(|error| {
                    let cause = format!("The check needs a thread, which could not start: {}.", text::reason(&error));
                    Validation::Done(Some(Checked { value: Value::Null, verdict: Err(Rejection::Undecided(cause)) }))
                })
            }

            /// For a handler that takes no arguments.
            pub fn passed() -> Validation {
                Validation::Done(Some(Checked { value: Value::Null, verdict: Ok(()) }))
            }

            pub fn watch(&self, poll: &mut Poll) {
                if let Validation::Running(thread) = self {
                    poll.read(&thread.pipe);
                }
            }

            /// None until there is a verdict.
            pub fn take(&mut self) -> Option<Checked> {
                match self {
                    Validation::Done(checked) => checked.take(),
                    Validation::Running(thread) => thread.result.try_recv().ok(),
                }
            }
        }

        /// As `Reading::LooseArguments`, for a process that has nothing else to do meanwhile.
        pub fn check_loosely(schema: &Schema, value: &mut Value) -> Result<(), Rejection> {
            check(Budget::for_size(validate::size(value)), schema, value, Reading::LooseArguments)
                .unwrap_or_else(Exhausted::rejection)
        }

        fn check(
            budget: Budget,
            schema: &Schema,
            value: &mut Value,
            reading: Reading,
        ) -> Result<Result<(), Rejection>, Exhausted> {
            let subject = if reading == Reading::Output { "output" } else { "arguments" };
            match validate::check_within(budget.clone(), schema, value, subject)? {
                Err(Rejection::Invalid(_)) if reading == Reading::LooseArguments => {
                    loosen::loosen(schema, value, budget.clone())?;
                    validate::check_within(budget, schema, value, subject)
                }
                verdict => Ok(verdict),
            }
        }

        impl Thread {
            fn spawn(source: Value, mut value: Value, reading: Reading) -> io::Result<Thread> {
                let ((sender, result), (pipe, writer)) = (mpsc::channel(), sys::pipe()?);
                let is_abandoned = Arc::<AtomicBool>::default();
                let budget = Budget::for_size(validate::size(&value)).until(is_abandoned.clone());
                sys::spawn_without_signals(STACK_BYTES, move || {
                    // A compiled schema caches as it goes, so threads cannot share one.
                    let verdict = check(budget, &compile(&source), &mut value, reading);
                    let _ = sender.send(Checked { value, verdict: verdict.unwrap_or_else(Exhausted::rejection) });
                    drop(writer);
                })?;
                Ok(Thread { result, pipe, is_abandoned })
            }
        }

        impl Drop for Thread {
            fn drop(&mut self) {
                self.is_abandoned.store(true, Ordering::Relaxed);
            }
        }
    }

    mod budget {
        //! Bounds the work of one validation.

        use std::sync::Arc;
        use std::sync::atomic::{AtomicBool, Ordering};

        /// The work that a validation may still do, in steps of about 10 ns.
        #[derive(Clone)]
        pub struct Budget {
            steps: usize,
            is_abandoned: Option<Arc<AtomicBool>>,
        }

        pub struct Exhausted;

        impl Budget {
            pub fn of(steps: usize) -> Budget {
                Budget { steps, is_abandoned: None }
            }

            pub fn for_size(bytes: usize) -> Budget {
                Budget::of(3_000_000 + bytes.min(10_000_000) * 100)
            }

            /// It runs out as soon as another thread sets this flag.
            pub fn until(self, is_abandoned: Arc<AtomicBool>) -> Budget {
                Budget { is_abandoned: Some(is_abandoned), ..self }
            }

            pub fn left(&self) -> usize {
                self.steps
            }

            pub fn spend(&mut self, steps: usize) -> Result<(), Exhausted> {
                if self.is_abandoned.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)) {
                    return Err(Exhausted);
                }
                self.steps = self.steps.checked_sub(steps).ok_or(Exhausted)?;
                Ok(())
            }

            /// Spends for work already done. If that was too much, the next `spend` fails.
            pub fn owe(&mut self, steps: usize) {
                self.steps = self.steps.saturating_sub(steps);
            }
        }
    }

    mod compile {
        //! Compiles a schema into its rules.
        //!
        //! Nothing is fetched. A schema that compiles is enforced whole; one that
        //! cannot be is refused, with its causes.

        use super::pattern::Pattern;
        use super::{Choices, Members, Node, NodeId, Relation, Rule, Schema};
        use crate::util::decimal::Decimal;
        use crate::util::{json, text, uri};
        use serde_json::{Map, Value};
        use std::cmp::Ordering;
        use std::collections::HashMap;
        use std::rc::Rc;

        #[rustfmt::skip]
        static RELATIONS: [Relation; 4] = [
            Relation { keyword: "minimum", broken_as: "below", holds: Ordering::is_ge },
            Relation { keyword: "maximum", broken_as: "above", holds: Ordering::is_le },
            Relation { keyword: "exclusiveMinimum", broken_as: "not above", holds: Ordering::is_gt },
            Relation { keyword: "exclusiveMaximum", broken_as: "not below", holds: Ordering::is_lt },
        ];

        const TYPES: &str = "null boolean integer number string array object";
        const SIZES: &str = "minLength maxLength minItems maxItems minProperties maxProperties";
        pub(super) const HOLD_SCHEMAS: &str = "allOf anyOf oneOf not if then else items prefixItems contains \
            additionalItems unevaluatedItems additionalProperties unevaluatedProperties propertyNames";
        pub(super) const HOLD_NAMED_SCHEMAS: &str =
            "properties patternProperties dependentSchemas dependencies $defs definitions";
        const OTHER_KEYWORDS: &str = "$schema $id $ref $anchor $dynamicRef $dynamicAnchor $comment \
            $vocabulary type enum const minimum maximum exclusiveMinimum exclusiveMaximum multipleOf \
            pattern uniqueItems minContains maxContains required dependentRequired format title \
            description default examples deprecated readOnly writeOnly contentEncoding \
            contentMediaType contentSchema";
        const NOT_IN_DRAFT_07: &str = "prefixItems unevaluatedItems unevaluatedProperties $dynamicRef \
            dependentRequired dependentSchemas minContains maxContains";

        pub(super) fn among(names: &str, name: &str) -> bool {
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
                self.schema.ignored.push(self.placed(oversight));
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
                        if let Some(meant) = longer.or_else(|| text::nearest(name, known())) {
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
                        listing: text::listing(members.iter().map(json::plain)).into(),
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
                    let listing = text::listing(allowed.iter());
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
                let shown = text::clip(source, 200);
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

    mod defects {
        //! Ranks what is wrong with a value, and words it for a model that will try again.
        //!
        //! Only the most fundamental class of defect is reported, and only briefly.

        use crate::util::{json, text};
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
                        format!("{at}=\"{}\" (allowed: {allowed})", text::clip(raw, json::BRIEF))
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
                    let allowed = text::listing(allowed.iter()).into();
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
                        Some(Step::Member(text::clip(name, json::BRIEF).into()))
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
                    Place::Member(Place::Root(_), name) => out.write_str(&text::clip(name, json::BRIEF)),
                    Place::Member(parent, name) => {
                        write!(out, "{parent}.{}", text::clip(name, json::BRIEF))
                    }
                    Place::Item(parent, index) => write!(out, "{parent}[{index}]"),
                    Place::Name(parent, name) => {
                        write!(out, "the name of {}", Place::Member(parent, name))
                    }
                }
            }
        }
    }

    mod loosen {
        //! Reads a refused value as a model most likely meant it: `null` as absent, and `"7"` as 7.
        //!
        //! A value that fits is never changed, nor is one that could be read in two ways.

        use super::budget::{Budget, Exhausted};
        use super::{NodeId, Rule, Schema, validate};
        use crate::util::json;
        use serde_json::{Map, Value};

        /// Schemas within schemas. Far less than the validator allows, since both use the stack at once.
        const MAX_DEPTH: usize = 300;

        pub fn loosen(schema: &Schema, value: &mut Value, budget: Budget) -> Result<(), Exhausted> {
            Loosener { schema, budget, depth: 0, values_left: json::MAX_VALUES }.fit(0, value).map(drop)
        }

        struct Loosener<'a> {
            schema: &'a Schema,
            budget: Budget,
            depth: usize,
            /// What strings turn into is bounded like a request.
            values_left: usize,
        }

        impl Loosener<'_> {
            /// Returns whether the value fits in the end.
            fn fit(&mut self, node: NodeId, value: &mut Value) -> Result<bool, Exhausted> {
                if self.fits(node, value)? {
                    return Ok(true);
                }
                self.depth = Some(self.depth + 1).filter(|depth| *depth <= MAX_DEPTH).ok_or(Exhausted)?;
                let fits = match value {
                    Value::String(text) => match self.parse(text)? {
                        Some(mut reading) => {
                            let fits = self.fit(node, &mut reading)?;
                            // Then the diagnostic names the limit that it breaks, not its type.
                            if fits || self.wants_type_of(node, &reading) {
                                *value = reading;
                            }
                            fits
                        }
                        None => false,
                    },
                    Value::Array(_) | Value::Object(_) => {
                        self.schema.nodes[node].rules.iter().try_for_each(|rule| self.apply(node, rule, value))?;
                        self.fits(node, value)?
                    }
                    _ => false,
                };
                self.depth -= 1;
                Ok(fits)
            }

            fn wants_type_of(&self, node: NodeId, reading: &Value) -> bool {
                self.schema.nodes[node].rules.iter().any(|rule| {
                    matches!(rule, Rule::Type(names, _) if validate::has_type(reading, names) && !names.iter().any(|name| name == "string"))
                })
            }

            fn apply(&mut self, node: NodeId, rule: &Rule, value: &mut Value) -> Result<(), Exhausted> {
                match (rule, &mut *value) {
                    (Rule::Members(rule), Value::Object(members)) => self.members(node, rule, members),
                    (Rule::Items(prefix, rest), Value::Array(items)) => {
                        let nodes = prefix.iter().chain(rest.iter().cycle());
                        items.iter_mut().zip(nodes).try_for_each(|(item, node)| self.fit(*node, item).map(drop))
                    }
                    (Rule::Dependent(name, _), Value::Object(members)) if !members.contains_key(name) => Ok(()),
                    (Rule::Also(node) | Rule::Ref(node) | Rule::DynamicRef(_, node) | Rule::Dependent(_, node), _) => {
                        self.fit(*node, value).map(drop)
                    }
                    (Rule::If(test, yes, no), _) => {
                        let branch = if self.fits(*test, value)? { yes } else { no };
                        branch.iter().try_for_each(|node| self.fit(*node, value).map(drop))
                    }
                    (Rule::AnyOf(branches) | Rule::OneOf(branches), _) => self.alternatives(branches, value),
                    _ => Ok(()),
                }
            }

            fn members(
                &mut self,
                node: NodeId,
                rule: &super::Members,
                members: &mut Map<String, Value>,
            ) -> Result<(), Exhausted> {
                let rules = &self.schema.nodes[node].rules;
                let is_required =
                    |name| rules.iter().any(|rule| matches!(rule, Rule::Required(names, None) if names.contains(name)));
                let mut kept = Vec::new();
                for (name, member) in members.iter_mut() {
                    let mut nodes = Vec::from_iter(rule.named.get(name).copied());
                    for (pattern, node) in &rule.patterned {
                        nodes.extend(pattern.is_match(name, &mut self.budget)?.then_some(*node));
                    }
                    // An unknown member stays, to be named as such.
                    let is_allowed = |node: &NodeId| !matches!(self.schema.nodes[*node].rules[..], [Rule::Never]);
                    nodes.extend(rule.other.filter(is_allowed).filter(|_| nodes.is_empty()));
                    let fits = nodes.into_iter().try_fold(true, |all, node| Ok(self.fit(node, member)? && all))?;
                    kept.push(fits || !member.is_null() || is_required(name));
                }
                let mut kept = kept.into_iter();
                members.retain(|_, _| kept.next().unwrap_or(true));
                Ok(())
            }

            fn alternatives(&mut self, branches: &[NodeId], value: &mut Value) -> Result<(), Exhausted> {
                let (mut only, mut is_ambiguous) = (None, false);
                for branch in branches {
                    self.budget.spend(validate::size(value))?;
                    let mut reading = value.clone();
                    if self.fit(*branch, &mut reading)? {
                        is_ambiguous |= only.as_ref().is_some_and(|other| *other != reading);
                        only = Some(reading);
                    }
                }
                only.filter(|_| !is_ambiguous).into_iter().for_each(|reading| *value = reading);
                Ok(())
            }

            fn parse(&mut self, text: &str) -> Result<Option<Value>, Exhausted> {
                self.budget.spend(10 + text.len())?;
                let Some(left) = self.values_left.checked_sub(json::count_values(text.as_bytes())) else {
                    return Ok(None);
                };
                let reading = json::parse(text).ok().filter(|reading| !reading.is_string() && !reading.is_null());
                Ok(reading.inspect(|_| self.values_left = left))
            }

            fn fits(&mut self, node: NodeId, value: &Value) -> Result<bool, Exhausted> {
                validate::fits(self.schema, node, value, &mut self.budget)
            }
        }
    }

    mod pattern {
        //! Matches a regular expression in time linear in the text.
        //!
        //! A pattern becomes an automaton whose sets of states are cached as they are met.
        //! Each lookaround is one more automaton, run over the whole text beforehand.

        mod syntax {
            //! Parses ECMA-262 regular expressions, with Unicode semantics and jq's habits.

            use crate::schema::pattern::unicode;
            use crate::schema::pattern::unicode::Property;

            const MAX_NESTING: usize = 200;
            /// With the four other conditions, they must fit in 64 bits.
            const MAX_LOOKAROUNDS: usize = 60;

            pub struct Parsed {
                pub main: Ast,
                /// Whether it keeps to what every JavaScript takes with the `u` flag.
                pub is_portable: bool,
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
                let mut parser = Parser {
                    rest: source,
                    any_case: false,
                    is_portable: true,
                    sets: Vec::new(),
                    lookarounds: Vec::new(),
                };
                parser.any_case = parser.eat_extension("(?i)");
                let main = parser.either(0)?;
                if !parser.rest.is_empty() {
                    return Err("a ) closes nothing".into());
                }
                Ok(Parsed { main, is_portable: parser.is_portable, sets: parser.sets, lookarounds: parser.lookarounds })
            }

            struct Parser<'a> {
                rest: &'a str,
                any_case: bool,
                is_portable: bool,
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
                    if let Some((text, condition, wanted)) = tests.iter().find(|(text, ..)| self.eat(text)) {
                        self.is_portable &= !text.ends_with(['A', 'z', 'Z']);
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
                        self.is_portable &= !self.rest.starts_with(['{', '}', ']']) && !self.rest.starts_with("\\-");
                        let part = self.part()?;
                        self.set(vec![part], false)
                    };
                    let Some((least, most)) = self.quantifier() else { return Ok(atom) };
                    if most.is_some_and(|most| most < least) {
                        return Err("the numbers in {} are out of order".into());
                    }
                    self.is_portable &= !matches!(atom, Ast::Test(..));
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
                    self.is_portable &= !least.is_empty();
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
                        if self.eat("?<") || self.eat_extension("?P<") {
                            self.until('>')?;
                        } else if self.eat_extension("?i:") {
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
                            (first, last) => {
                                self.is_portable = false;
                                parts.extend([first, single('-'), last]);
                            }
                        }
                    }
                    Ok(self.set(parts, negated))
                }

                fn bracket_part(&mut self) -> Result<Part, String> {
                    if let Some(inside) = self.rest.strip_prefix("[:") {
                        let bare = inside.strip_prefix('^').unwrap_or(inside);
                        let (name, rest) = bare.split_at(bare.bytes().take_while(u8::is_ascii_alphabetic).count());
                        if let Some(rest) = rest.strip_prefix(":]") {
                            (self.rest, self.is_portable) = (rest, false);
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
                        _ => {
                            self.is_portable &= r"^$\.*+?()[]{}|/-".contains(letter);
                            single(letter)
                        }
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

                fn eat_extension(&mut self, text: &str) -> bool {
                    let is_there = self.eat(text);
                    self.is_portable &= !is_there;
                    is_there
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

        mod unicode {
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

        use crate::schema::budget::{Budget, Exhausted};
        use crate::schema::pattern::syntax::{Ast, CharSet, Condition};
        use std::cell::RefCell;
        use std::collections::HashMap;
        use std::rc::Rc;

        const MAX_INSTRUCTIONS: usize = 500_000;
        /// Words of memory in one automaton's cache, after which it starts afresh.
        const MAX_CACHED: usize = 1 << 20;

        pub struct Pattern {
            pub source: String,
            /// Whether JavaScript reads it too.
            pub is_portable: bool,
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
                    is_portable: parsed.is_portable,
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

    mod portable {
        //! Finds what we can enforce but Ajv cannot compile. A TypeScript client compiles each `outputSchema` with it.

        use super::compile::{HOLD_NAMED_SCHEMAS, HOLD_SCHEMAS, among};
        use super::pattern::Pattern;
        use crate::util::json;
        use serde_json::Value;

        const NUMBERS: &str = "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength minItems \
            maxItems minProperties maxProperties";
        const LISTS: &str = "enum required allOf anyOf oneOf";
        const TEXTS: &str = "$id $ref $anchor $comment $schema format pattern";
        const TYPES: &str = "null boolean integer number string array object";

        /// The schema and each within it, with its JSON pointer.
        pub fn subschemas(root: &Value) -> Vec<(String, &Value)> {
            let (mut found, mut next) = (vec![("#".to_owned(), root)], 0);
            while let Some((place, schema)) = found.get(next).cloned() {
                next += 1;
                for (keyword, held) in schema.as_object().into_iter().flatten() {
                    match held {
                        Value::Object(named) if among(HOLD_NAMED_SCHEMAS, keyword) => {
                            let schemas =
                                named.iter().filter(|(_, inner)| keyword != "dependencies" || !inner.is_array());
                            found.extend(schemas.map(|(name, inner)| (format!("{place}/{keyword}/{name}"), inner)));
                        }
                        Value::Array(list) if among(HOLD_SCHEMAS, keyword) => {
                            found.extend(
                                list.iter().enumerate().map(|(at, inner)| (format!("{place}/{keyword}/{at}"), inner)),
                            );
                        }
                        _ if among(HOLD_SCHEMAS, keyword) => found.push((format!("{place}/{keyword}"), held)),
                        _ => {}
                    }
                }
            }
            found
        }

        /// The first such thing, with its place.
        pub fn unportable(root: &Value) -> Option<String> {
            subschemas(root).into_iter().find_map(|(place, schema)| {
                let Some(keywords) = schema.as_object() else {
                    return (!schema.is_boolean()).then(|| format!("{place} is not a schema"));
                };
                let (keyword, _) = keywords.iter().find(|(keyword, value)| !is_portable(keyword, value, schema))?;
                Some(format!("at {place}, {keyword} is not standard JSON Schema with JavaScript's patterns"))
            })
        }

        fn is_portable(keyword: &str, value: &Value, schema: &Value) -> bool {
            let is_pattern = |source: &str| Pattern::compile(source).is_ok_and(|pattern| pattern.is_portable);
            match (keyword, value) {
                ("id" | "$async", _) => false,
                ("nullable", _) => value.is_boolean() && schema.get("type").is_some(),
                ("uniqueItems", _) => value.is_boolean(),
                ("type", _) => {
                    json::as_list(value).iter().all(|name| name.as_str().is_some_and(|name| among(TYPES, name)))
                }
                ("enum", Value::Array(members)) => !members.is_empty(),
                ("pattern", Value::String(source)) => is_pattern(source),
                ("patternProperties", Value::Object(named)) => named.keys().all(|source| is_pattern(source)),
                _ if among(NUMBERS, keyword) => value.is_number(),
                _ if among(LISTS, keyword) => value.is_array(),
                _ if among(TEXTS, keyword) => value.is_string(),
                _ => !among(HOLD_NAMED_SCHEMAS, keyword) || value.is_object(),
            }
        }
    }

    mod validate {
        //! Checks a value against a compiled schema, in bounded time and stack.
        //!
        //! A first pass only decides. Only if it says no does a second collect defects.

        use crate::schema::budget::{Budget, Exhausted};
        use crate::schema::defects::{Class, Place, Report};
        use crate::schema::{Members, NodeId, Rule, Schema};
        use crate::util::decimal::Decimal;
        use crate::util::{json, text};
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
            check_within(Budget::for_size(size(value)), schema, value, subject).unwrap_or_else(Exhausted::rejection)
        }

        /// Each of the two passes gets this budget.
        pub(super) fn check_within(
            budget: Budget,
            schema: &Schema,
            value: &Value,
            subject: &str,
        ) -> Result<Result<(), Rejection>, Exhausted> {
            if let Some(cause) = schema.errors.first() {
                return Ok(Err(Rejection::Undecided(format!("The schema cannot be enforced: {cause}."))));
            }
            let mut run =
                Run { schema, budget: budget.clone(), verdicts: HashMap::new(), resources: Vec::new(), report: None };
            let root = Place::Root(subject);
            if run.node(0, value, &root, None)? {
                return Ok(Ok(()));
            }
            run.budget = budget;
            Ok(Err(Rejection::Invalid(run.explain(0, value, &root)?.wording())))
        }

        pub(super) fn fits(schema: &Schema, node: NodeId, value: &Value, budget: &mut Budget) -> Verdict {
            let mut run =
                Run { schema, budget: budget.clone(), verdicts: HashMap::new(), resources: Vec::new(), report: None };
            let verdict = run.node(node, value, &Place::Root(""), None);
            *budget = run.budget;
            verdict
        }

        impl Exhausted {
            pub(super) fn rejection(self) -> Result<(), Rejection> {
                Err(Rejection::Undecided("The check needs more work than its limit allows.".into()))
            }
        }

        pub(super) fn size(value: &Value) -> usize {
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
                        has_type(value, names) || self.fail(|report| report.wrong_type(at, wanted, value))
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
                            let source = text::clip(&pattern.source, 1000);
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

        pub(super) fn has_type(value: &Value, names: &[String]) -> bool {
            let actual = json::type_name(value);
            names.iter().any(|name| name == actual || name == "integer" && json::is_whole(value))
        }
    }

    use crate::util::decimal::Decimal;
    use pattern::Pattern;
    use serde_json::Value;
    use std::cmp::Ordering;
    use std::collections::{HashMap, HashSet};
    use std::rc::Rc;

    pub use background::{Checked, Reading, Validation, check_loosely};
    pub use compile::compile;
    pub use portable::{subschemas, unportable};
    pub use validate::{Rejection, check};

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
        pub ignored: Vec<String>,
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
}

mod util {
    //! Plumbing that knows nothing of MCP or Bash.

    pub mod confine {
        //! Resolves a path as the system would, and keeps it inside a folder.

        use crate::util::text;
        use std::ffi::OsString;
        use std::fs;
        use std::io::ErrorKind;
        use std::path::{Component, Path, PathBuf};

        /// Linux's own limits.
        const MAX_LINKS: usize = 40;
        const MAX_BYTES: usize = 4096;

        /// `root` has no links in it. Links in `path` are followed, and what does not exist is taken as written.
        ///
        /// An error completes a sentence about the path. It says nothing of what lies outside the root.
        pub fn resolve(root: &Path, path: &str) -> Result<PathBuf, String> {
            let outside = || format!("is outside {}", root.display());
            if path.is_empty() || path.len() > MAX_BYTES || path.contains('\0') {
                return Err("is not a path".into());
            }
            let (mut resolved, mut links) = (root.to_owned(), 0);
            let mut pending: Vec<OsString> = parts_last_first(path.as_ref()).collect();
            while let Some(part) = pending.pop() {
                if part == ".." {
                    resolved.pop();
                    continue;
                }
                resolved.push(part);
                match fs::read_link(&resolved) {
                    Ok(_) if links == MAX_LINKS => return Err("has too many links".into()),
                    Ok(target) => {
                        links += 1;
                        resolved.pop();
                        pending.extend(parts_last_first(&target));
                    }
                    // It is no link, or is not there.
                    Err(error)
                        if matches!(
                            error.kind(),
                            ErrorKind::InvalidInput | ErrorKind::NotFound | ErrorKind::NotADirectory
                        ) => {}
                    Err(_) if !resolved.starts_with(root) => return Err(outside()),
                    // What we cannot look at may be a link.
                    Err(error) => return Err(format!("cannot be resolved: {}", text::reason(&error))),
                }
            }
            if resolved.starts_with(root) { Ok(resolved) } else { Err(outside()) }
        }

        fn parts_last_first(path: &Path) -> impl Iterator<Item = OsString> {
            path.components().rev().filter(|part| *part != Component::CurDir).map(|part| part.as_os_str().into())
        }
    }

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

    pub mod files {
        //! Writes the files that one process of a call leaves for another.

        use std::fs::{self, File};
        use std::io::{self, Write};
        use std::os::unix::fs::OpenOptionsExt;
        use std::path::Path;

        /// Always a new file, since ext4 sends a truncated one to the disk.
        pub fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
            let _ = fs::remove_file(path);
            File::options().write(true).create_new(true).mode(0o600).open(path)?.write_all(content)
        }
    }

    pub mod json {
        //! Reads and writes JSON through serde_json, without losing or changing anything.

        use crate::sys;
        use crate::util::decimal::Decimal;
        use crate::util::text;
        use serde_json::{Deserializer, Value};
        use std::borrow::Cow;
        use std::hash::{DefaultHasher, Hash, Hasher};
        use std::{fmt, io};

        /// How many characters of a value a message quotes.
        pub const BRIEF: usize = 200;

        /// Parsed, a value or a key takes up to 300 bytes, however short its text.
        pub const MAX_VALUES: usize = 1_000_000;

        pub enum Error {
            Syntax(serde_json::Error),
            /// No document, or several.
            NotOne,
            Comment(serde_json::Error),
            TooManyValues,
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
                    Error::Comment(error) => write!(out, "{error}; JSON allows no comments"),
                    Error::NotOne => out.write_str("expected exactly one JSON document"),
                    Error::TooManyValues => write!(out, "it holds more than {MAX_VALUES} values and keys"),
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
            if source.len() > MAX_VALUES && count_values(source) > MAX_VALUES {
                return Err(Error::TooManyValues);
            }
            let source = text::decode(source);
            let source = source.strip_prefix('\u{feff}').unwrap_or(&source);
            let mut decoy = None;
            let source = match source.contains("\\u") || source.contains("$serde_json") {
                true => Cow::Owned(mend(source, &mut decoy)),
                false => Cow::Borrowed(source),
            };
            let documents = Deserializer::from_str(&source).into_iter().take(most.min(MAX_VALUES));
            let mut documents = documents.collect::<Result<Vec<_>, _>>().map_err(|error| {
                let line = source.split('\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
                let rest = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
                if ["//", "/*", "#"].iter().any(|mark| rest.starts_with(mark)) {
                    Error::Comment(error)
                } else {
                    Error::Syntax(error)
                }
            })?;
            if let Some(decoy) = decoy {
                documents.iter_mut().for_each(|document| remove(document, &decoy));
            }
            Ok(documents)
        }

        /// Counts the marks that come before a value or a key, as far as it takes to tell whether they are too many.
        pub fn count_values(source: &[u8]) -> usize {
            let is_mark = |byte: &u8| (*byte == b',') | (*byte == b':') | (*byte | 0x20 == b'{');
            // With those inside strings, which is many times faster, and nearly always enough.
            let count_in = |chunk: &[u8]| usize::from(chunk.iter().fold(0, |sum, byte| sum + u8::from(is_mark(byte))));
            let at_most = source.chunks(128).map(count_in).sum();
            if at_most <= MAX_VALUES {
                return at_most;
            }
            let (mut in_string, mut is_escaped) = (false, false);
            let counts = |byte: &&u8| {
                in_string ^= **byte == b'"' && !is_escaped;
                is_escaped = **byte == b'\\' && !is_escaped;
                !in_string && is_mark(byte)
            };
            source.iter().filter(counts).take(MAX_VALUES + 1).count()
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
            let start = text::decode(&start.get_ref()[..start.position() as usize]);
            text::clip(&start, BRIEF).replace('\x7f', "\\u007f")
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

        /// Objects are merged member by member, and anything else is replaced.
        pub fn merge(target: &mut Value, addition: Value) {
            match (target, addition) {
                (Value::Object(members), Value::Object(added)) => {
                    added.into_iter().for_each(|(key, value)| merge(members.entry(key).or_insert(Value::Null), value));
                }
                (target, addition) => *target = addition,
            }
        }

        /// Also takes what `bc` and `wc` print, such as `.5` and ` 07`, and loses no digit.
        pub fn parse_number(text: &str) -> Option<Value> {
            let text = text.trim();
            let (sign, digits) =
                text.strip_prefix('-').map_or(("", text.strip_prefix('+').unwrap_or(text)), |digits| ("-", digits));
            let bare = digits.trim_start_matches('0').trim_end_matches('.');
            let zero = if bare.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "0" };
            let is_numeral = digits.trim_start_matches('.').starts_with(|c: char| c.is_ascii_digit());
            parse(format!("{sign}{zero}{bare}")).ok().filter(|value| is_numeral && value.is_number())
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

    pub mod json_file {
        //! A file that holds one JSON object, kept parsed and up to date.

        use crate::util::watched::Watched;
        use crate::util::{json, log, text};
        use serde_json::Value;
        use std::path::{Path, PathBuf};
        use std::{fs, io};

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
                unreadable("File not found", format!("cannot be read at {}: {}", place.display(), text::reason(&error)))
            })?;
            let detail = match fs::read(path).map(json::parse) {
                Ok(Ok(value)) if value.is_object() => return Ok(value),
                Ok(Ok(value)) => {
                    format!("holds a JSON {}; it must hold an object", json::type_name(&value))
                }
                Ok(Err(error)) => format!("is not JSON: {error}"),
                Err(error) => format!("cannot be read: {}", text::reason(&error)),
            };
            Err(unreadable("Not exactly one parseable JSON object", detail))
        }

        /// A file that vanishes along with its folder, as in a plugin's update, keeps its last content.
        pub struct JsonFile {
            file: Watched,
            /// None before the first `refresh`.
            content: Option<Result<Value, Unreadable>>,
            /// What it held before it became unreadable.
            last_good: Option<Value>,
            has_lost_folder: bool,
        }

        impl JsonFile {
            /// `copies` is a folder in which another process may have left its `orphaned_copy`.
            pub fn new(path: PathBuf, copies: Option<&Path>) -> JsonFile {
                let last_good = copies.and_then(|folder| read_object(&folder.join(copy_name(&path))).ok());
                JsonFile { file: Watched::new(path), content: None, last_good, has_lost_folder: false }
            }

            /// Returns whether the content may have changed.
            pub fn refresh(&mut self) -> bool {
                let has_changed = self.file.has_changed();
                if has_changed {
                    let fresh = read_object(&self.file.path);
                    let is_readable = fresh.is_ok();
                    let before = self.content.replace(fresh).and_then(Result::ok);
                    self.last_good = before.or(self.last_good.take()).filter(|_| !is_readable);
                    self.has_lost_folder = false;
                }
                let is_folder_gone =
                    |_: &mut _| Path::new(".").join(&self.file.path).with_file_name("").canonicalize().is_err();
                let Some(kept) = self.last_good.take_if(is_folder_gone) else { return has_changed };
                (self.content, self.has_lost_folder) = (Some(Ok(kept)), true);
                true
            }

            /// A file name and the content, once only we have that.
            pub fn orphaned_copy(&self) -> Option<(String, String)> {
                let content = self.content().filter(|_| self.has_lost_folder)?;
                Some((copy_name(&self.file.path), json::text(content)))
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

            pub fn read_error(&self) -> Option<String> {
                Some(format!("{} {}", self.name(), self.content.as_ref()?.as_ref().err()?.detail))
            }
        }

        fn copy_name(path: &Path) -> String {
            format!("copy.{:x}", json::hash(path))
        }
    }

    pub mod lines {
        //! Splits a byte stream at a delimiter, and a client's into lines of bounded length.
        //!
        //! An unfinished piece is kept until the rest arrives, and no byte is searched twice.

        use crate::sys;
        use std::ops::Range;

        #[derive(Default)]
        pub struct Splitter {
            /// New bytes are to be appended here.
            pub bytes: Vec<u8>,
            /// Where the unfinished piece starts, and how far it is known to go.
            start: usize,
            searched: usize,
        }

        impl Splitter {
            /// Where in `bytes` the next whole piece is.
            pub fn next(&mut self, delimiter: u8) -> Option<Range<usize>> {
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
                crate::util::text::decode(self.pending()).chars().count()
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
    }

    pub mod log {
        //! The log, and everything else that goes to stderr. Neither may ever stop the server.

        use crate::sys;
        use crate::util::writer::StreamWriter;
        use std::cell::{OnceCell, RefCell};
        use std::fmt;
        use std::fs::File;
        use std::io::Write;
        use std::os::unix::fs::OpenOptionsExt;
        use std::path::{Path, PathBuf};
        use std::time::{Duration, Instant};

        thread_local! {
            /// The log files, and whether lines are mirrored to stderr.
            static TARGETS: OnceCell<(Vec<PathBuf>, bool)> = const { OnceCell::new() };
            static UNWRITABLE: RefCell<Vec<PathBuf>> = const { RefCell::new(Vec::new()) };
            static STDERR: RefCell<Option<StreamWriter>> = RefCell::new(sys::duplicate(2).ok().map(StreamWriter::new));
        }

        /// `unwritable` are the files that have been reported already.
        pub fn configure(files: Vec<PathBuf>, mirrors_to_stderr: bool, unwritable: Vec<PathBuf>) {
            UNWRITABLE.set(unwritable);
            // A host may give us a socket for stderr, which cannot be opened by a path.
            let is_stderr = |path: &PathBuf| {
                ["/dev/stderr", "/dev/stdout", "/dev/fd/2"].iter().any(|name| path.as_os_str() == *name)
            };
            let (streams, files): (Vec<_>, _) = files.into_iter().partition(is_stderr);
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
                        .mode(0o600)
                        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
                        .open(path);
                    if file.and_then(|mut file| file.write_all(line.as_bytes())).is_err() {
                        report_unwritable(path);
                    }
                }
                if *mirror {
                    raw(line);
                }
            });
        }

        /// Once for each file.
        pub fn report_unwritable(path: &Path) {
            if !UNWRITABLE.with_borrow(|reported| reported.iter().any(|known| known == path)) {
                UNWRITABLE.with_borrow_mut(|reported| reported.push(path.into()));
                raw(format!("mcp: cannot write log file {}\n", path.display()));
            }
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
            STDERR.with_borrow(|stderr| stderr.as_ref().is_none_or(StreamWriter::is_flushed))
        }

        pub fn with_stderr(action: impl FnOnce(&mut StreamWriter)) {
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

    pub mod media {
        //! Media types, and bytes as JSON can hold them.

        use serde_json::{Value, json};
        use std::path::Path;

        const TYPES: &str = "png=image/png jpg=image/jpeg jpeg=image/jpeg gif=image/gif webp=image/webp \
            svg=image/svg+xml bmp=image/bmp wav=audio/wav mp3=audio/mpeg ogg=audio/ogg flac=audio/flac \
            m4a=audio/mp4 txt=text/plain log=text/plain md=text/markdown csv=text/csv html=text/html \
            css=text/css js=text/javascript json=application/json xml=application/xml \
            yaml=application/yaml yml=application/yaml pdf=application/pdf zip=application/zip gz=application/gzip";

        pub fn type_by_name(path: &Path) -> Option<&'static str> {
            let extension = path.extension()?.to_str()?.to_lowercase();
            TYPES
                .split(' ')
                .filter_map(|pair| pair.split_once('='))
                .find(|(key, _)| *key == extension)
                .map(|(_, mime)| mime)
        }

        /// A resource's contents: text if they are UTF-8, and else a blob. The bytes overrule a `named` type of image.
        pub fn contents(uri: &str, bytes: Vec<u8>, named: Option<&str>) -> Value {
            let is_checkable =
                |mime: &&str| matches!(mime.strip_prefix("image/"), Some("png" | "jpeg" | "jpg" | "gif" | "webp"));
            let mime = named.filter(|mime| !is_checkable(mime)).or(image_type(&bytes));
            let text = if bytes.contains(&0) {
                Err(bytes)
            } else {
                String::from_utf8(bytes).map_err(|error| error.into_bytes())
            };
            let (plain, key, content) = match text {
                Ok(text) => ("text/plain", "text", text),
                Err(bytes) => ("application/octet-stream", "blob", base64(&bytes)),
            };
            let mut contents = json!({"uri": uri, "mimeType": mime.unwrap_or(plain)});
            contents[key] = content.into();
            contents
        }

        pub fn as_text(bytes: &[u8]) -> Option<&str> {
            str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
        }

        /// The four types that every model takes, by their first bytes.
        pub fn image_type(bytes: &[u8]) -> Option<&'static str> {
            match bytes {
                [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => Some("image/png"),
                [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
                // A GIF's signature is plain text, but no GIF is free of NULs.
                [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', rest @ ..] if rest.contains(&0) => Some("image/gif"),
                [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
                _ => None,
            }
        }

        pub fn base64(bytes: &[u8]) -> String {
            const DIGITS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
            let digits = |&[first, second, third]: &[u8; 3]| {
                let bits = u32::from_be_bytes([0, first, second, third]) as usize;
                [18, 12, 6, 0].map(|shift| DIGITS[bits >> shift & 63])
            };
            let (triples, rest) = bytes.as_chunks();
            let mut text = Vec::with_capacity(triples.len() + 1);
            text.extend(triples.iter().map(digits));
            if !rest.is_empty() {
                let mut last = digits(&std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0)));
                last[rest.len() + 1..].fill(b'=');
                text.push(last);
            }
            String::from_utf8(text.into_flattened()).unwrap_or_default()
        }
    }

    pub mod template {
        //! URI templates with `{name}` for one segment, and at most one `{+name}` for any number.

        use crate::util::uri;

        pub struct Template {
            /// One more than there are variables: the text before each, and after the last.
            literals: Vec<String>,
            pub variables: Vec<String>,
            /// Which variable may span segments.
            pub spanning: Option<usize>,
        }

        impl Template {
            pub fn parse(text: &str) -> Result<Template, String> {
                let mut parts = text.split('{');
                let mut template = Template {
                    literals: parts.next().into_iter().map(Into::into).collect(),
                    variables: Vec::new(),
                    spanning: None,
                };
                for part in parts {
                    let (expression, literal) = part.split_once('}').ok_or("a { is never closed")?;
                    let name = expression.strip_prefix('+').unwrap_or(expression);
                    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
                        return Err(format!("{{{expression}}} is not supported; write {{name}} or {{+name}}"));
                    } else if template.literals.last().is_some_and(String::is_empty) {
                        return Err(format!("nothing comes before {{{expression}}} to tell where it starts"));
                    } else if name != expression && template.spanning.replace(template.variables.len()).is_some() {
                        return Err("only one variable may be written {+name}".into());
                    }
                    template.variables.push(name.into());
                    template.literals.push(literal.into());
                }
                if template.literals.iter().any(|literal| literal.contains('}')) {
                    Err("a } closes nothing".into())
                } else {
                    Ok(template)
                }
            }

            /// Each variable's value, decoded. One that spans segments, or else the last, takes what the others leave.
            pub fn matches(&self, uri: &str) -> Option<Vec<String>> {
                let mut rest = uri.strip_prefix(&self.literals[0])?;
                let Some(last) = self.variables.len().checked_sub(1) else { return rest.is_empty().then(Vec::new) };
                rest = rest.strip_suffix(&self.literals[last + 1])?;
                let (greedy, mut values) = (self.spanning.unwrap_or(last), vec![""; last + 1]);
                for (value, literal) in values.iter_mut().zip(&self.literals[1..]).take(greedy) {
                    (*value, rest) = rest.split_once(literal)?;
                }
                for (value, literal) in values.iter_mut().zip(&self.literals).skip(greedy + 1).rev() {
                    (rest, *value) = rest.rsplit_once(literal)?;
                }
                values[greedy] = rest;
                let fits = |(index, value): &(usize, &str)| {
                    !value.is_empty() && (self.spanning == Some(*index) || !value.contains('/'))
                };
                values.into_iter().enumerate().map(|pair| uri::decode_strictly(Some(pair).filter(fits)?.1)).collect()
            }

            /// For a template of one variable.
            pub fn expand(&self, value: &str) -> String {
                self.literals.join(&uri::encode(value.as_bytes()))
            }
        }
    }

    pub mod text {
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

        /// None unless every escape is whole, and the result is UTF-8.
        pub fn decode_strictly(text: &str) -> Option<String> {
            let mut parts = text.split('%');
            let mut bytes = Vec::from(parts.next()?);
            for part in parts {
                let (digits, rest) = part.split_at_checked(2).filter(|(digits, _)| !digits.starts_with('+'))?;
                bytes.push(u8::from_str_radix(digits, 16).ok()?);
                bytes.extend(rest.as_bytes());
            }
            String::from_utf8(bytes).ok()
        }
    }

    pub mod watched {
        //! Notices that a file has changed, for the price of a `stat`.

        use crate::util::json;
        use std::fs;
        use std::os::unix::fs::MetadataExt;
        use std::path::PathBuf;
        use std::time::{Duration, SystemTime, UNIX_EPOCH};

        /// A longer file takes more than a tick to write.
        const MAX_HASHED: u64 = 16 << 20;

        pub struct Watched {
            pub path: PathBuf,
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
                let is_fresh = file.filter(|file| file.size() <= MAX_HASHED).is_some_and(|file| {
                    let tick = Duration::from_millis(if file.ctime_nsec() == 0 { 2100 } else { 30 });
                    now < UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32) + tick
                });
                let before = self.content.filter(|_| stamp.is_some());
                let content = (is_fresh || before.is_some()).then(|| json::hash(fs::read(&self.path).ok()));
                self.content = content.filter(|_| is_fresh);
                self.stamp.replace(stamp) != Some(stamp) || before.is_some() && before != content
            }
        }
    }

    pub mod writer {
        //! Writes to a stream whose reader may stall, without ever waiting long for it.

        use crate::sys;
        use crate::sys::Poll;
        use std::collections::VecDeque;
        use std::fs::File;
        use std::io::ErrorKind;

        const CONGESTED: usize = 1 << 20;

        pub struct StreamWriter {
            file: File,
            backlog: VecDeque<String>,
            /// How much of the first text is written, and how much of them all is not.
            written: usize,
            unwritten: usize,
            is_broken: bool,
        }

        impl StreamWriter {
            pub fn new(file: File) -> StreamWriter {
                StreamWriter { file, backlog: VecDeque::new(), written: 0, unwritten: 0, is_broken: false }
            }

            pub fn send(&mut self, text: String) {
                if self.is_broken || text.is_empty() {
                    return;
                }
                if text.len() > CONGESTED {
                    sys::grow_pipe(&self.file);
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

            /// Notices a reader that has gone, which otherwise only a write would.
            pub fn check_reader(&mut self) {
                if sys::has_no_reader(&self.file) {
                    self.abandon();
                }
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
}

#[allow(unsafe_code)]
mod sys {
    //! Safe wrappers for the system calls that `std` lacks.
    //!
    //! All `unsafe` is here, and so is every difference between Linux and macOS.

    pub mod clock {
        //! The time by which promised deadlines are kept.
        //!
        //! In a debug build, `MCP_TEST_CLOCK` stops it: the length of that file is then the time, in milliseconds.

        use std::ffi::OsString;
        use std::sync::LazyLock;
        use std::time::{Duration, Instant, SystemTime};

        /// The file, and its time zero. That lies a day ahead, so that no sleep takes its deadlines for past.
        static TEST_CLOCK: LazyLock<Option<(OsString, Instant)>> =
            LazyLock::new(|| Some((std::env::var_os("MCP_TEST_CLOCK")?, Instant::now() + Duration::from_secs(86_400))));

        pub fn now() -> Instant {
            match test_clock() {
                Some((file, zero)) => {
                    *zero + Duration::from_millis(std::fs::metadata(file).map_or(0, |file| file.len()))
                }
                None => Instant::now(),
            }
        }

        /// The date and time in UTC, as RFC 3339 has it.
        pub fn utc() -> String {
            let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            // SAFETY: a `tm` is integers and a pointer, for which zero will do.
            let mut time: libc::tm = unsafe { std::mem::zeroed() };
            // SAFETY: both pointers are to live values.
            unsafe { libc::gmtime_r(&(since.as_secs() as _), &mut time) };
            let date = format!("{}-{:02}-{:02}", time.tm_year + 1900, time.tm_mon + 1, time.tm_mday);
            format!("{date}T{:02}:{:02}:{:02}.{:03}Z", time.tm_hour, time.tm_min, time.tm_sec, since.subsec_millis())
        }

        /// When to wake and see whether a test has moved the time.
        pub(super) fn next_tick() -> Option<Instant> {
            test_clock().map(|_| Instant::now() + Duration::from_millis(2))
        }

        fn test_clock() -> Option<&'static (OsString, Instant)> {
            if cfg!(debug_assertions) { TEST_CLOCK.as_ref() } else { None }
        }
    }

    #[cfg(target_os = "linux")]
    mod landlock {
        //! Confines this process, and all that it starts, by landlock(7).

        use super::{SandboxPolicy, checked, close_others_on_exec, seccomp};
        use std::ffi::OsStr;
        use std::fs::File;
        use std::io;
        use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
        use std::os::unix::fs::OpenOptionsExt;
        use std::path::Path;
        use std::process::Command;

        /// What any program needs to read. `resolv.conf` is often a link out of `/etc`.
        pub const SYSTEM_PATHS: &str = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /etc /etc/resolv.conf \
            /dev/zero /dev/random /dev/urandom /sys/devices/system/cpu /proc/cpuinfo /proc/meminfo";

        const EXECUTE: u64 = 1;
        const WRITE_FILE: u64 = 1 << 1;
        const READ_FILE: u64 = 1 << 2;
        const READ_DIR: u64 = 1 << 3;
        const MAKE_DEVICES: u64 = 1 << 6 | 1 << 11;
        const TRUNCATE: u64 = 1 << 14;
        const IOCTL_DEVICE: u64 = 1 << 15;
        /// The rights that apply to what is not a folder.
        const ON_FILES: u64 = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEVICE;
        const SCOPE_SIGNALS: u64 = 1 << 1;

        #[repr(C)]
        struct RulesetAttributes {
            files: u64,
            network: u64,
            scoped: u64,
        }

        #[repr(C, packed)]
        struct PathBeneath {
            allowed: u64,
            parent: i32,
        }

        /// Confines this process. The command is for it to become.
        pub fn sandboxed(policy: &SandboxPolicy, program: &OsStr) -> io::Result<Command> {
            let version = create_ruleset(None)
                .map_err(|_| io::Error::other("the kernel has no Landlock, or it is turned off"))?;
            // Each version knows more rights, and refuses those that it does not know.
            let handled = (1 << [13, 14, 15, 15].get(version as usize - 1).unwrap_or(&16)) - 1;
            let attributes =
                RulesetAttributes { files: handled, network: 0, scoped: if version >= 6 { SCOPE_SIGNALS } else { 0 } };
            // SAFETY: the descriptor is new, so nothing else owns it.
            let ruleset = unsafe { OwnedFd::from_raw_fd(create_ruleset(Some(&attributes))?) };
            policy.read.iter().try_for_each(|path| allow(&ruleset, path, EXECUTE | READ_FILE | READ_DIR))?;
            policy.write.iter().try_for_each(|path| allow(&ruleset, path, handled & !MAKE_DEVICES))?;
            close_others_on_exec("/proc/self/fd")?;
            // SAFETY: takes numbers, each as wide as the kernel reads it.
            checked(unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize) })?;
            drop_capabilities()?;
            // SAFETY: takes numbers.
            checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) } as _)?;
            seccomp::install(policy.has_network, handled & TRUNCATE != 0)?;
            Ok(Command::new(program))
        }

        /// With None, returns the version of Landlock instead.
        fn create_ruleset(attributes: Option<&RulesetAttributes>) -> io::Result<i32> {
            let (pointer, size, flags) =
                attributes.map_or((std::ptr::null(), 0, 1), |it| (&raw const *it, size_of_val(it), 0));
            // SAFETY: the pointer and the size are those of one live structure, or null and 0.
            checked(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, pointer, size, flags) } as _)
        }

        fn allow(ruleset: &OwnedFd, path: &Path, rights: u64) -> io::Result<()> {
            const PATH_BENEATH: i32 = 1;
            let Ok(file) = File::options().read(true).custom_flags(libc::O_PATH).open(path) else { return Ok(()) };
            let allowed = if file.metadata()?.is_dir() { rights } else { rights & ON_FILES };
            let rule = PathBeneath { allowed, parent: file.as_raw_fd() };
            // SAFETY: the pointer is to a live rule of that type.
            let added =
                unsafe { libc::syscall(libc::SYS_landlock_add_rule, ruleset.as_raw_fd(), PATH_BENEATH, &rule, 0) };
            checked(added as _).map(drop)
        }

        /// Root keeps only its say over files, which Landlock bounds. Loading a module would get past it.
        fn drop_capabilities() -> io::Result<()> {
            const VERSION_3: u32 = 0x2008_0522;
            /// CHOWN, DAC_OVERRIDE, FOWNER and FSETID.
            const KEPT: u32 = 0b11011;
            let (mut header, mut sets) = ([VERSION_3, 0], [0_u32; 6]);
            // SAFETY: in this version, the kernel reads two words of header and writes six of sets.
            checked(unsafe { libc::syscall(libc::SYS_capget, &mut header, &mut sets) } as _)?;
            let sets = [sets[0] & KEPT, sets[1] & KEPT, 0, 0, 0, 0];
            // SAFETY: as above, but it reads them.
            checked(unsafe { libc::syscall(libc::SYS_capset, &mut header, &sets) } as _).map(drop)
        }
    }

    #[cfg(target_os = "linux")]
    mod linux {
        //! What only Linux has: /proc.

        use super::{Pid, Process};
        use std::fs::{self, File};
        use std::os::fd::AsRawFd;
        use std::os::unix::fs::{FileExt, FileTypeExt};
        use std::sync::LazyLock;

        /// How many descriptors we give select(2).
        pub const MAX_SELECTED: usize = 4096;

        /// Whether the shell can open our pipes as /proc/PID/fd/N, which needs no disk.
        pub fn pipes_have_paths() -> bool {
            // SAFETY: this request takes no further argument.
            let visible = unsafe { libc::prctl(libc::PR_GET_DUMPABLE) } == 1;
            // A /proc from another pid namespace would name some other process.
            visible && fs::read_link("/proc/self").is_ok_and(|pid| pid.as_os_str() == &*std::process::id().to_string())
        }

        /// Lets a writer with much to say write more between reads. Failure only costs time.
        pub fn grow_pipe(pipe: &File) {
            // SAFETY: takes numbers.
            unsafe { libc::fcntl(pipe.as_raw_fd(), libc::F_SETPIPE_SZ, 1 << 20) };
        }

        pub(super) fn all_pids() -> Vec<Pid> {
            let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
        }

        pub(super) fn describe(pid: Pid) -> Option<Process> {
            let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
            let stat = String::from_utf8_lossy(&stat);
            // The fields of proc_pid_stat(5) from `state` on.
            let mut fields = stat.rsplit_once(") ")?.1.split(' ');
            let (state, parent, group) = (fields.next()?, fields.next()?, fields.next()?);
            // A process whose first thread has ended also shows as Z.
            let is_zombie = state == "Z" && fields.nth(14)? == "1";
            Some(Process {
                pid,
                parent: parent.parse().ok()?,
                group: group.parse().ok()?,
                is_zombie,
                is_runnable: matches!(state, "R" | "D"),
            })
        }

        /// The pid that was given out last. Pids rise until they wrap around.
        pub fn newest_pid() -> Option<Pid> {
            static FILE: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/sys/kernel/ns_last_pid").ok());
            read_number(FILE.as_ref()?, 0)
        }

        /// Whether the machine has several runnable threads for each of its cores.
        pub fn are_cores_crowded() -> bool {
            const PER_CORE: i32 = 4;
            static FILE: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/loadavg").ok());
            // The threads are the whole machine's, while libc may count only the cores that we can use.
            static CORES: LazyLock<i32> =
                LazyLock::new(|| fs::read_to_string("/proc/stat").unwrap_or_default().matches("\ncpu").count() as i32);
            // Three averages come first.
            let runnable = FILE.as_ref().and_then(|file| read_number(file, 3)).unwrap_or(0);
            runnable > PER_CORE && runnable > PER_CORE * *CORES
        }

        fn read_number(file: &File, field: usize) -> Option<i32> {
            let mut line = [0; 64];
            let length = file.read_at(&mut line, 0).ok()?;
            str::from_utf8(&line[..length]).ok()?.split([' ', '/', '\n']).nth(field)?.parse().ok()
        }

        /// Whether the process has a pipe for its stdin.
        pub fn reads_pipe(pid: Pid) -> bool {
            fs::metadata(format!("/proc/{pid}/fd/0")).is_ok_and(|stdin| stdin.file_type().is_fifo())
        }
    }

    #[cfg(target_os = "macos")]
    mod macos {
        //! What only macOS runs: two calls that list processes. It has no answer to Linux's other questions.

        use super::{Pid, Process};

        /// select(2) refuses more.
        pub const MAX_SELECTED: usize = libc::FD_SETSIZE;

        /// Ends in zeros.
        pub(super) fn all_pids() -> Vec<Pid> {
            // SAFETY: with no buffer, the call only counts.
            let count = unsafe { libc::proc_listallpids(std::ptr::null_mut(), 0) };
            let mut pids: Vec<Pid> = vec![0; count.max(0) as usize + 64];
            // SAFETY: the size, in bytes, is the buffer's own.
            unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as _) };
            pids
        }

        pub(super) fn describe(pid: Pid) -> Option<Process> {
            // SAFETY: the structure is all integers.
            let mut info: libc::proc_bsdshortinfo = unsafe { std::mem::zeroed() };
            // Unlike the long form, this one describes other users' processes, such as `sudo`.
            let (form, with_zombies, size) = (libc::PROC_PIDT_SHORTBSDINFO, 1, size_of_val(&info) as _);
            // SAFETY: the pointer and the size are those of `info`.
            let filled = unsafe { libc::proc_pidinfo(pid, form, with_zombies, (&raw mut info).cast(), size) };
            let (parent, group, is_zombie) =
                (info.pbsi_ppid as _, info.pbsi_pgid as _, info.pbsi_status == libc::SZOMB);
            (filled == size).then_some(Process { pid, parent, group, is_zombie, is_runnable: false })
        }

        pub fn pipes_have_paths() -> bool {
            false
        }

        pub fn grow_pipe(_: &std::fs::File) {}

        pub fn reads_pipe(_: Pid) -> bool {
            false
        }

        pub fn newest_pid() -> Option<Pid> {
            None
        }

        pub fn are_cores_crowded() -> bool {
            false
        }
    }

    mod poll {
        //! Sleeps until a descriptor is ready or a deadline has come.

        use super::{MAX_SELECTED, clock, timeval};
        use std::fs::File;
        use std::os::fd::{AsRawFd, RawFd};
        use std::ptr;
        use std::time::Instant;

        /// A bit for each descriptor. `fd_set` is the same, but may be shorter than the kernel allows.
        type Set = [u64; MAX_SELECTED / 64];

        /// What one sleep waits for and, afterwards, what is ready.
        ///
        /// This is select(2), because on macOS poll(2) misses the closing of a FIFO, and refuses some devices.
        pub struct Poll {
            readers: Set,
            writers: Set,
            end: RawFd,
            deadline: Option<Instant>,
        }

        impl Poll {
            pub fn new() -> Poll {
                let empty = [0; MAX_SELECTED / 64];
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
                self.until(clock::next_tick());
                let mut timeout = self.deadline.map(|deadline| {
                    // Round up, or the last microsecond is a busy loop. macOS refuses very long waits.
                    let micros = deadline.saturating_duration_since(Instant::now()).as_nanos().div_ceil(1000);
                    timeval(micros.min(86_400_000_000) as u64)
                });
                let timeout = timeout.as_mut().map_or(ptr::null_mut(), ptr::from_mut);
                let (readers, writers) = (self.readers.as_mut_ptr().cast(), self.writers.as_mut_ptr().cast());
                // SAFETY: the sets and the timeout are exclusively borrowed, and `insert`
                // has kept `end` within the sets.
                if unsafe { libc::select(self.end, readers, writers, ptr::null_mut(), timeout) } < 0 {
                    *self = Poll::new();
                }
            }

            pub fn can_read(&self, file: &File) -> bool {
                contains(&self.readers, file)
            }

            pub fn can_write(&self, file: &File) -> bool {
                contains(&self.writers, file)
            }
        }

        /// `detach` limits descriptors to what fits.
        fn insert(set: &mut Set, file: &File) -> RawFd {
            let fd = file.as_raw_fd();
            set[fd as usize / 64] |= 1 << (fd % 64);
            fd
        }

        fn contains(set: &Set, file: &File) -> bool {
            set[file.as_raw_fd() as usize / 64] >> (file.as_raw_fd() % 64) & 1 == 1
        }
    }

    mod process {
        //! Processes, their groups and their sessions.

        use super::{all_pids, checked, describe};
        use libc::c_int;

        pub type Pid = libc::pid_t;

        /// Only `group::Group` may call this: it knows which groups are ours to signal.
        /// Returns whether the group exists. EPERM says that it does, and macOS says it of zombies.
        pub fn signal_group(group: Pid, signal: c_int) -> bool {
            assert!(group > 1, "0 and 1 would mean our own group and every process");
            // SAFETY: takes numbers.
            !checked(unsafe { libc::kill(-group, signal) })
                .is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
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

        /// May include other sessions' zombies: on macOS, nothing tells a zombie's session.
        pub fn processes(session: Pid) -> Vec<Process> {
            let may_belong = |pid: &Pid| *pid > 0 && session_of(*pid).is_none_or(|id| id == session);
            all_pids().into_iter().filter(may_belong).filter_map(describe).collect()
        }

        pub struct Process {
            pub pid: Pid,
            pub parent: Pid,
            pub group: Pid,
            pub is_zombie: bool,
            /// Running, or waiting only for a processor or a disk. False where the system does not tell.
            pub is_runnable: bool,
        }
    }

    #[cfg_attr(target_os = "linux", allow(dead_code))]
    mod seatbelt {
        //! Confines a program by macOS's sandbox-exec(1). Linux compiles and tests this too.

        use super::{SandboxPolicy, close_others_on_exec};
        use std::ffi::{OsStr, OsString};
        use std::io;
        use std::process::Command;

        /// What any program needs to read.
        pub const SYSTEM_PATHS: &str = "/usr /bin /sbin /System/Library /System/Cryptexes /System/Volumes/Preboot /Library/Apple \
            /Library/Developer /Applications/Xcode.app /opt/homebrew /opt/local /nix/store /etc /etc/resolv.conf \
            /var/db/dyld /var/db/timezone /var/select /dev/zero /dev/random /dev/urandom";

        const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";
        const BASE_PROFILE: &str = "(version 1)(deny default)(allow process-fork sysctl-read file-read-metadata)\
            (allow signal (target same-sandbox))(allow file-read* (literal \"/\"))\
            (allow mach-lookup (global-name \"com.apple.system.opendirectoryd.libinfo\"))";

        /// A command that confines itself and then becomes `program`.
        pub fn sandboxed(policy: &SandboxPolicy, program: &OsStr) -> io::Result<Command> {
            std::fs::metadata(SANDBOX_EXEC).map_err(|_| io::Error::other("the system has no sandbox-exec"))?;
            close_others_on_exec("/dev/fd")?;
            let mut command = Command::new(SANDBOX_EXEC);
            command.args(arguments(policy, program));
            Ok(command)
        }

        /// Paths go as parameters, never as profile text. The kernel matches them with links resolved.
        fn arguments(policy: &SandboxPolicy, program: &OsStr) -> Vec<OsString> {
            let (mut words, mut profile) = (Vec::new(), String::from(BASE_PROFILE));
            let read = policy.read.iter().map(|path| (path, "file-read* process-exec"));
            let write = policy.write.iter().map(|path| (path, "file-read* file-write* process-exec"));
            for (index, (path, rights)) in read.chain(write).enumerate() {
                let Ok(path) = path.canonicalize() else { continue };
                profile += &format!("(allow {rights} (subpath (param \"P{index}\")))");
                let mut parameter = OsString::from(format!("-DP{index}="));
                parameter.push(path);
                words.push(parameter);
            }
            if policy.has_network {
                profile += "(allow network* system-socket mach-lookup)";
            }
            words.extend(["-p".into(), profile.into(), "--".into(), program.into()]);
            words
        }
    }

    #[cfg(target_os = "linux")]
    mod seccomp {
        //! Refuses, by seccomp(2), the system calls that would get round Landlock.

        use super::checked;
        use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};
        use std::io;

        /// Offsets in `seccomp_data`. Only an argument's low half counts, which comes first on both processors.
        const NUMBER: u32 = 0;
        const ARCHITECTURE: u32 = 4;
        const ARGUMENTS: u32 = 16;
        /// Calls of the x32 ABI have other numbers, from here up.
        const X32: u32 = 0x4000_0000;

        /// `guards_truncation` is whether Landlock does.
        pub fn install(has_network: bool, guards_truncation: bool) -> io::Result<()> {
            let architecture = match std::env::consts::ARCH {
                "x86_64" => 0xC000_003E,
                "aarch64" => 0xC000_00B7,
                other => return Err(io::Error::other(format!("there is no filter for {other}"))),
            };
            let absent = refuse(libc::ENOSYS);
            let mut program = vec![load(ARCHITECTURE), jump(BPF_JEQ, architecture, 1, 0), absent];
            program.extend([load(NUMBER), jump(BPF_JGE, X32, 0, 1), absent]);
            // A ring makes sockets unseen, and `openat2` keeps its flags where no filter can read them.
            program.extend(
                [libc::SYS_io_uring_setup, libc::SYS_openat2].into_iter().flat_map(|call| deny(call, libc::ENOSYS)),
            );
            // This one types into the terminal.
            program.extend(deny_if(libc::SYS_ioctl, 1, !0, libc::TIOCSTI as _));
            let truncates_unwritten =
                |call, flags| deny_if(call, flags, 3 | libc::O_TRUNC as u32, libc::O_TRUNC as u32);
            program.extend(truncates_unwritten(libc::SYS_openat, 2));
            #[cfg(target_arch = "x86_64")]
            program.extend(truncates_unwritten(libc::SYS_open, 1));
            if !guards_truncation {
                program.extend(deny(libc::SYS_truncate, libc::EACCES));
            }
            if !has_network {
                program.extend(
                    [libc::SYS_socket, libc::SYS_connect].into_iter().flat_map(|call| deny(call, libc::EACCES)),
                );
                // A pair of datagram sockets can send to any address. For Unix sockets, raw means datagram.
                program.extend(deny_if(libc::SYS_socketpair, 1, 0xe, libc::SOCK_DGRAM as u32));
            }
            program.push(statement(BPF_RET, libc::SECCOMP_RET_ALLOW));
            let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
            // SAFETY: the pointer is to a live program, which the kernel copies.
            checked(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &program) })
                .map(drop)
        }

        fn deny(call: c_long, errno: i32) -> [sock_filter; 3] {
            [load(NUMBER), jump(BPF_JEQ, call as u32, 0, 1), refuse(errno)]
        }

        /// Refuses the call if that argument, masked, has this value.
        fn deny_if(call: c_long, argument: u32, mask: u32, value: u32) -> [sock_filter; 6] {
            let (load_argument, apply_mask) = (load(ARGUMENTS + 8 * argument), statement(BPF_ALU | BPF_AND, mask));
            [
                load(NUMBER),
                jump(BPF_JEQ, call as u32, 0, 4),
                load_argument,
                apply_mask,
                jump(BPF_JEQ, value, 0, 1),
                refuse(libc::EACCES),
            ]
        }

        fn load(offset: u32) -> sock_filter {
            statement(BPF_LD | BPF_W | BPF_ABS, offset)
        }

        fn refuse(errno: i32) -> sock_filter {
            statement(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32)
        }

        fn statement(code: u32, k: u32) -> sock_filter {
            sock_filter { code: code as u16, jt: 0, jf: 0, k }
        }

        /// Skips `jt` instructions if the test holds, and `jf` if not.
        fn jump(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
            sock_filter { code: (BPF_JMP | test) as u16, jt, jf, k }
        }
    }

    mod session {
        //! A child in a session of its own, which ends with all that it started.

        use super::{Pid, checked, processes, session_of};
        use std::io;
        use std::os::unix::process::CommandExt;
        use std::process::{Child, Command, ExitStatus};

        /// The child is reaped only once its session is empty. Until then its pid, the session's id, cannot be reused.
        pub struct ChildSession {
            leader: Child,
            status: Option<ExitStatus>,
        }

        impl ChildSession {
            pub fn spawn(mut command: Command) -> io::Result<ChildSession> {
                // SAFETY: takes no arguments.
                let leave_session = || checked(unsafe { libc::setsid() }).map(drop);
                // SAFETY: the closure neither allocates nor takes a lock.
                unsafe { command.pre_exec(leave_session) };
                Ok(ChildSession { leader: command.spawn()?, status: None })
            }

            /// Without zombies.
            pub fn members(&self) -> Vec<Pid> {
                let id = self.leader.id() as Pid;
                let listed = if self.status.is_none() { processes(id) } else { Vec::new() };
                let live = listed.iter().filter(|process| !process.is_zombie).map(|process| process.pid);
                live.filter(|pid| session_of(*pid) == Some(id)).collect()
            }

            pub fn signal_leader(&self, signal: libc::c_int) {
                if self.status.is_none() {
                    // SAFETY: takes numbers.
                    unsafe { libc::kill(self.leader.id() as Pid, signal) };
                }
            }

            pub fn kill_all(&self) {
                self.signal_leader(libc::SIGKILL);
                for pid in self.members() {
                    // SAFETY: takes numbers.
                    unsafe { libc::kill(pid, libc::SIGKILL) };
                }
            }

            /// How the leader ended, once every member has.
            pub fn status(&mut self) -> Option<ExitStatus> {
                if self.members().is_empty() {
                    self.status = self.leader.try_wait().ok()?;
                }
                self.status
            }
        }
    }

    mod signals {
        //! Turns signals into events of the loop.

        use super::{pipe, set_nonblocking};
        use libc::c_int;
        use std::fs::File;
        use std::os::fd::IntoRawFd;
        use std::sync::atomic::{AtomicI32, Ordering};
        use std::{io, mem, ptr};

        /// The signals that stop a server, with the names that Bash knows them by.
        pub const STOP_SIGNALS: [(c_int, &str); 4] =
            [(libc::SIGINT, "INT"), (libc::SIGTERM, "TERM"), (libc::SIGHUP, "HUP"), (libc::SIGPIPE, "PIPE")];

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
        pub(super) fn handle(signal: c_int, handler: libc::sighandler_t) {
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

        /// Starts a thread that leaves every signal to the main one.
        pub fn spawn_without_signals(stack_bytes: usize, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
            // SAFETY: a signal set is plain integers.
            let [mut all, mut before]: [libc::sigset_t; 2] = unsafe { mem::zeroed() };
            // SAFETY: the set is live.
            unsafe { libc::sigfillset(&mut all) };
            // SAFETY: both sets are live. A new thread inherits the mask.
            unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before) };
            let spawned = std::thread::Builder::new().stack_size(stack_bytes).spawn(work);
            // SAFETY: the set is live.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
            spawned.map(drop)
        }
    }

    use libc::c_int;
    use std::ffi::{CStr, CString};
    use std::fs::File;
    use std::hash::{BuildHasher, RandomState};
    use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
    use std::os::unix::ffi::OsStrExt;
    use std::path::{Path, PathBuf};
    use std::{io, mem, ptr};

    #[cfg(target_os = "linux")]
    pub use landlock::{SYSTEM_PATHS, sandboxed};
    #[cfg(target_os = "linux")]
    pub use linux::*;
    #[cfg(target_os = "macos")]
    pub use macos::*;
    pub use poll::Poll;
    pub use process::{Pid, Process, group_of, processes, session_of, signal_group};
    #[cfg(target_os = "macos")]
    pub use seatbelt::{SYSTEM_PATHS, sandboxed};
    pub use session::ChildSession;
    pub use signals::{STOP_SIGNALS, catch_signals, ignore_signals, spawn_without_signals};

    /// What a sandboxed program may reach. Paths that do not exist are passed over.
    pub struct SandboxPolicy {
        pub read: Vec<PathBuf>,
        pub write: Vec<PathBuf>,
        pub has_network: bool,
    }

    /// Keeps every descriptor but the three streams from the next program. `listing` is a folder that names them.
    fn close_others_on_exec(listing: &str) -> io::Result<()> {
        for entry in std::fs::read_dir(listing)? {
            if let Some(fd @ 3..) = entry?.file_name().to_str().and_then(|name| name.parse::<RawFd>().ok()) {
                // SAFETY: takes numbers.
                unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
            }
        }
        Ok(())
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
        let mut limit = open_files_rlimit();
        limit.rlim_cur = limit.rlim_max.min(MAX_SELECTED as _);
        // SAFETY: the pointer is to a live rlimit.
        unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) };
        // SAFETY: takes a number.
        let inherited = unsafe { libc::umask(0) };
        // SAFETY: takes a number. The author's mask must not lock us out of our own files.
        unsafe { libc::umask(inherited & 0o077) };
        extern "C" fn interrupt(_: c_int) {}
        signals::handle(libc::SIGALRM, interrupt as *const () as _);
        signals::handle(libc::SIGXFSZ, libc::SIG_IGN);
    }

    /// How many descriptors we may have open.
    pub fn max_open_files() -> usize {
        open_files_rlimit().rlim_cur.min(MAX_SELECTED as _) as usize
    }

    fn open_files_rlimit() -> libc::rlimit {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the pointer is to a live rlimit.
        unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
        limit
    }

    /// Whether nobody can ever read what is written to this pipe or socket.
    pub fn has_no_reader(writer: &File) -> bool {
        let mut entry = libc::pollfd { fd: writer.as_raw_fd(), events: libc::POLLOUT, revents: 0 };
        // SAFETY: the pointer is to one live pollfd.
        unsafe { libc::poll(&mut entry, 1, 0) };
        entry.revents & (libc::POLLERR | libc::POLLHUP) != 0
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

    pub fn user() -> u32 {
        // SAFETY: takes no arguments.
        unsafe { libc::geteuid() }
    }

    /// The kernel, its release and the processor, but not the machine's name.
    pub fn system_name() -> String {
        // SAFETY: a utsname is arrays of characters.
        let mut names: libc::utsname = unsafe { mem::zeroed() };
        // SAFETY: the pointer is to a live utsname.
        unsafe { libc::uname(&mut names) };
        // SAFETY: each array ends in NUL.
        let text = |name: &[libc::c_char]| unsafe { CStr::from_ptr(name.as_ptr()) }.to_string_lossy().into_owned();
        format!("{} {} {}", text(&names.sysname), text(&names.release), text(&names.machine))
    }

    /// 128 bits that nobody can guess, in hexadecimal.
    pub fn secret() -> String {
        // The libc crate does not declare this for musl, which has it.
        unsafe extern "C" {
            fn getentropy(buffer: *mut libc::c_void, length: usize) -> c_int;
        }
        let mut bytes = [0_u8; 16];
        // SAFETY: the pointer and the length are those of `bytes`.
        let status = unsafe { getentropy(bytes.as_mut_ptr().cast(), bytes.len()) };
        assert_eq!(status, 0, "the system gives no random bytes");
        format!("{:032x}", u128::from_le_bytes(bytes))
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
}

use catalog::Catalog;
use dispatch::{Dispatcher, Engine};
use exec::group::{self, Group, Groups, Session};
use exec::nesting::Marker;
use exec::{Runner, ServerShell, call_dir};
use shell::{Mode, Records, Request, STAMP};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;
use util::{json, log, text};

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    let texts: Vec<_> = words.iter().map(|word| word.to_str().unwrap_or_default()).collect();
    let status = match texts[..] {
        ["--version"] => Ok(print(concat!("mcpserver_core ", "0.3.1", "\n"))),
        _ if !json::is_faithful() => {
            Err("rebuild this helper with the serde_json features preserve_order and arbitrary_precision".to_owned())
        }
        ["sandbox", STAMP, ..] => Ok(exec::sandbox::run(&words[2..])),
        ["rows", STAMP, ref fields @ ..] => Ok(rows(fields)),
        ["engine" | "sandbox" | "rows" | "answer" | "sweep" | "expire", stamp, ..] if stamp != STAMP => {
            Err(format!("this helper is version {STAMP}, but the shim is version {stamp}"))
        }
        ["engine", _, stdout, _] => {
            run_engine(stdout, words[3].as_ref()).map_err(|error| format!("cannot start: {}", text::reason(&error)))
        }
        ["answer", _] => Ok(answer()),
        ["sweep", _, _] => Ok(sweep(words[2].as_ref())),
        ["expire", _, pid, _] => Ok(expire(pid, words[3].as_ref())),
        _ => Err("this is the helper that mcpserver_core.sh starts. Source that file in a Bash script.".to_owned()),
    };
    let status = status.map_err(|message| log::tell(&message)).unwrap_or(2);
    log::flush();
    status.into()
}

/// Serves, or does the one thing that a public function or a command line asks.
/// `stdout` is the descriptor of the shell's stdout; ours is the lifeline.
fn run_engine(stdout: &str, tmpdir: &Path) -> io::Result<u8> {
    let session = Session::current();
    sys::detach();
    let (stdout, signals) = (sys::duplicate(stdout.parse().unwrap_or(-1))?, sys::catch_signals()?);
    let (mut shell, script) = ServerShell::greet(tmpdir)?;
    let script = Rc::new(script);
    let catalog = Catalog::new(script.clone(), |names| shell.inspect(names));
    let absolute = |paths: &[PathBuf]| paths.iter().map(|path| script.current_dir.join(path)).collect::<Vec<_>>();
    log::configure(
        absolute(&catalog.settings.log_files),
        catalog.settings.logs_to_stderr,
        absolute(&script.unwritable_logs),
    );
    let operand = |index: usize| script.operands.get(index).map(String::as_str);
    let is_diagnosis = script.mode == Mode::Cli && matches!(operand(0), Some("check" | "self-test"));
    if !catalog.startup_errors.is_empty() && !is_diagnosis {
        catalog.startup_errors.iter().for_each(|error| log::tell(error));
        shell.dismiss(1, None, &script);
        return Ok(0);
    }
    let outer_call_dir = script.outer_call_dir.as_deref().filter(|path| call_dir::is_named_like_one(path));
    let _marker = outer_call_dir.and_then(|call_dir| Marker::place(call_dir, &shell.prefix));
    let (prefix, uses_fifos) = (shell.prefix.clone(), shell.uses_fifos);
    let runner = Runner::new(shell, script.clone(), session, catalog.settings.max_parallel);
    let mut engine = Engine::new(Dispatcher::new(catalog, runner), stdout, signals);
    let first = operand(0).unwrap_or_default();
    let status = match &script.mode {
        Mode::Serve => {
            mcp::serve(&mut engine);
            0
        }
        Mode::Cli if script.operands == ["self-test"] => cli::self_test::run(&mut engine, &prefix, uses_fifos),
        Mode::Cli => cli::commands::run(&mut engine),
        Mode::ProcessRequest => cli::functions::process_request(&mut engine, first),
        Mode::Validate => cli::functions::validate(&mut engine, first, operand(1).unwrap_or_default()),
        Mode::Handle(method) => cli::functions::handle(&mut engine, method, first, operand(1)),
    };
    engine.finish(status);
    Ok(0)
}

/// Answers one request from a shell that no running helper answers.
fn answer() -> u8 {
    let mut bytes = Vec::new();
    let record = io::stdin().read_to_end(&mut bytes).ok().and_then(|_| Records::of(bytes).next());
    let answer = match record.map(Request::decode) {
        Some(Ok(Request::Question { function, words, caller })) => {
            catalog::form::ask(&function, &words, caller.as_ref())
        }
        Some(request) => exec::requests::answer(request),
        None => return 1,
    };
    print(&answer.into_code())
}

fn rows(fields: &[&str]) -> u8 {
    exec::rows::convert(fields).map(|rows| print(&rows)).unwrap_or_else(|(status, cause)| {
        log::raw(format!("mcp_rows: {cause}\n"));
        status
    })
}

/// Cleans up after a helper that was killed.
fn sweep(prefix: &Path) -> u8 {
    sys::ignore_signals();
    call_dir::sweep(prefix, Session::current(), group::GRACE);
    0
}

/// Gives the script's EXIT trap its grace. Returns 3 if it had to be killed.
fn expire(pid: &str, prefix: &Path) -> u8 {
    sys::ignore_signals();
    let session = Session::current();
    if std::env::args_os()
        .next()
        .is_some_and(|own| own.as_encoded_bytes().starts_with(prefix.as_os_str().as_encoded_bytes()))
    {
        call_dir::sweep(prefix, session, group::GRACE);
    }
    let Some(trap) = pid.parse().ok().and_then(|pid| Group::led_by(pid, session)) else { return 0 };
    if group::wait_until(group::GRACE, || !trap.leader_lives()) {
        return 0;
    }
    Groups::new(session, [trap]).kill_and_wait();
    3
}

fn print(text: &str) -> u8 {
    let mut stdout = io::stdout();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).is_err().into()
}
