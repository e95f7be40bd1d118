//! `self-test`: tries a built-in server on this machine, and prints a report that names nobody.

mod client;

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
    engine.print(format!("mcpserver_core {STAMP} on {}\nBash {}, {pipes}\n", sys::system_name(), script.bash_release));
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
    (status.signal() == Some(signal)).then_some(()).ok_or_else(|| format!("the server ended with {status}").into())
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
    let [first, second, call_dir] = words[..] else { return Err(format!("expected progress, got {progress}").into()) };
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
        ["HOME", "PATH"].iter().filter_map(env::var_os).flat_map(|list| Vec::from_iter(env::split_paths(&list))),
    );
    given.extend(given.iter().flat_map(fs::canonicalize).collect::<Vec<_>>());
    given.retain(|path| path.is_absolute() && path.parent().is_some());
    // The longest first, since it may hold a shorter one.
    given.sort_by_key(|path| path.as_os_str().len());
    given.iter().rev().for_each(|path| report = report.replace(&*path.to_string_lossy(), "..."));
    report
}
