//! Runs the official conformance suite against `server.sh`, through `mcpserver_http`.
//!
//! `scripts/install-conformance.sh` installs the suite. Without it that is skipped, and says so.
//! Where we differ from the suite, what we do instead is checked over stdio.

#[path = "../support/mod.rs"]
mod support;

use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use support::{Gateway, ROOT, Scratch, Server};

const MODERN: &str = "2026-07-28";
const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";

/// The checks that need not succeed, each with the status that it may have.
const ACCEPTED: &[(&str, &str)] = &[
    // The suite sends answers with no state. We never use those, and ask again.
    ("sep-2322-ignore-unexpected-params", "WARNING"),
    // The server's lists are fixed, so it does not declare `listChanged`.
    ("sep-2575-server-sends-prompts-list-changed-on-subscription", "SKIPPED"),
    ("sep-2575-server-sends-tools-list-changed-on-subscription", "SKIPPED"),
    // A background tool is a task from its start, so it cannot ask first.
    ("sep-2663-mrtr-synchronous-before-task-creation", "FAILURE"),
    // A tool function cannot raise a protocol error. Even its crash is an error result.
    ("sep-2663-tasks-get-status-failed", "FAILURE"),
    // The suite skips this for every server.
    ("tasks-status-notifications", "SKIPPED"),
];

#[test]
fn the_required_scenarios_of_2025_11_25_pass() {
    assert_conforms("2025-11-25", 30, &["json-schema-2020-12", "server-session-lifecycle"]);
}

#[test]
fn the_required_scenarios_of_2026_07_28_pass_and_those_of_headers_and_tasks() {
    let unscored = [
        "json-schema-2020-12",
        "http-header-validation",
        "http-custom-header-server-validation",
        "tasks-capability-negotiation",
        "tasks-dispatch-and-envelope",
        "tasks-lifecycle",
        "tasks-mrtr-composition",
        "tasks-mrtr-input",
        "tasks-request-headers",
        "tasks-request-state-removal",
        "tasks-required-task-error",
        "tasks-status-notifications",
        "tasks-wire-fields",
    ];
    assert_conforms(MODERN, 37, &unscored);
}

/// The exchange that the suite warns about, but with the state that a client would send back.
#[test]
fn extra_answers_are_ignored_over_stdio() {
    let scratch = Scratch::new();
    let mut server = Server::start(&mut server(&scratch));
    let mut call = modern_call("test_input_required_result_elicitation");
    call["inputResponses"] = json!({
        "user_name": {"action": "accept", "content": {"name": "Alice"}},
        "unknown_extra_key": {"action": "accept", "content": {"foo": "bar"}},
    });
    let mut asked = server.request("tools/call", call.clone())["result"].take();
    assert_eq!(asked["resultType"], "input_required");
    call["requestState"] = asked["requestState"].take();
    assert_eq!(support::text(&server.request("tools/call", call)), "Hello, Alice!");
    server.finish();
}

/// The suite wants this question before the task. It comes within it.
#[test]
fn a_task_asks_and_uses_the_answer_over_stdio() {
    let scratch = Scratch::new();
    let mut server = Server::start(&mut server(&scratch));
    let mut task = start_task(&mut server, "test_tool_with_task");
    let asking = await_status(&mut server, &task, "input_required");
    let key = asking["inputRequests"].as_object().unwrap().keys().next().unwrap();
    task["inputResponses"] = json!({key: {"action": "accept", "content": {"name": "Alice"}}});
    assert_eq!(server.request("tasks/update", task.clone())["result"]["resultType"], "complete");
    assert_eq!(support::text(&await_status(&mut server, &task, "completed")), "Hello, Alice!");
    server.finish();
}

/// The suite wants this task to be `failed`.
#[test]
fn a_task_that_crashes_has_an_error_result_over_stdio() {
    let scratch = Scratch::new();
    let mut server = Server::start(&mut server(&scratch));
    let task = start_task(&mut server, "protocol_error_job");
    assert_eq!(await_status(&mut server, &task, "completed")["result"]["isError"], true);
    server.finish();
}

/// Returns the params that name the task.
fn start_task(server: &mut Server, tool: &str) -> Value {
    let mut call = modern_call(tool);
    call["_meta"][CAPABILITIES]["extensions"] = json!({"io.modelcontextprotocol/tasks": {}});
    json!({"taskId": server.request("tools/call", call.clone())["result"]["taskId"], "_meta": call["_meta"]})
}

fn await_status(server: &mut Server, task: &Value, status: &str) -> Value {
    let mut state = Value::Null;
    support::wait_until(&format!("the task is {status}"), || {
        state = server.request("tasks/get", task.clone())["result"].take();
        state["status"] == status
    });
    state
}

/// `unscored` are scenarios that the suite runs for this revision, but does not require.
fn assert_conforms(revision: &str, required_count: usize, unscored: &[&str]) {
    // The suite waits under a second for some replies, so its runs must not compete.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let scratch = Scratch::new();
    let Some(installed) = installed(&scratch) else { return };
    let package = installed.join("node_modules/@modelcontextprotocol/conformance");
    let mut scenarios = required_scenarios(&package, revision);
    assert_eq!(scenarios.len(), required_count, "{scenarios:?}");
    scenarios.extend(unscored.iter().map(|name| name.to_string()));

    // The suite cannot send a token.
    let mut gateway = Gateway::start(&scratch, &mut Gateway::command(&scratch, &["--no-auth"], &server(&scratch)));
    let mut suite = scratch.command(installed.join("node"));
    suite.arg(package.join("dist/index.js")).args(["server", "--url", &gateway.url(), "--output-dir", "results"]);
    let ran = scratch.run(suite.args(["--requirements", revision]), "");
    assert!(ran.status.success(), "{ran:#?}");
    gateway.stop();
    scratch.assert_nothing_left();

    let mut faults = Vec::new();
    for scenario in scenarios {
        let checks = saved_checks(&scratch, &scenario).unwrap_or_else(|| panic!("{scenario} did not run: {ran:#?}"));
        let checks: Vec<_> = checks.iter().filter(|check| check["status"] != "INFO").collect();
        assert!(!checks.is_empty(), "{scenario} checked nothing");
        let unmet = checks.into_iter().filter(|check| !is_accepted(check));
        faults.extend(unmet.map(|check| format!("{scenario}: {check:#}")));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn is_accepted(check: &Value) -> bool {
    check["status"] == "SUCCESS" || ACCEPTED.iter().any(|(id, status)| check["id"] == *id && check["status"] == *status)
}

/// The `server` list of the suite's own file.
fn required_scenarios(package: &Path, revision: &str) -> Vec<String> {
    let text = fs::read_to_string(package.join(format!("requirements/{revision}.yaml"))).unwrap();
    let lines = text.lines().skip_while(|line| *line != "server:").skip(1);
    lines.map_while(|line| line.strip_prefix("  - ")).map(String::from).collect()
}

/// Each scenario's folder is `server-<scenario>-<time>`.
fn saved_checks(scratch: &Scratch, scenario: &str) -> Option<Vec<Value>> {
    let prefix = format!("server-{scenario}-");
    let is_its = |name: &str| name.strip_prefix(&prefix).is_some_and(|time| time.starts_with(char::is_numeric));
    let mut folders = fs::read_dir(scratch.path.join("results")).ok()?.flatten();
    let folder = folders.find(|folder| is_its(&folder.file_name().to_string_lossy()))?;
    serde_json::from_slice(&fs::read(folder.path().join("checks.json")).ok()?).ok()
}

/// The folder that `scripts/install-conformance.sh` fills, or None after a skip.
fn installed(scratch: &Scratch) -> Option<PathBuf> {
    let folder = Path::new(ROOT).join("target/conformance");
    let pins = fs::read(Path::new(ROOT).join("scripts/conformance/package-lock.json")).unwrap();
    let node = folder.join("node");
    let is_new_enough = "process.exit(parseInt(process.versions.node) >= 22 ? 0 : 1)";
    let is_ready = fs::read(folder.join("node_modules/installed.json")).is_ok_and(|copy| copy == pins)
        && node.exists()
        && scratch.run(scratch.command(node).args(["-e", is_new_enough]), "").status.success();
    if !is_ready {
        support::skip("needs scripts/install-conformance.sh, run with Node.js 22");
    }
    is_ready.then_some(folder)
}

fn server(scratch: &Scratch) -> Command {
    let mut command = scratch.command(support::bash());
    command.arg(Path::new(ROOT).join("tests/conformance/server.sh"));
    command
}

fn modern_call(tool: &str) -> Value {
    json!({"name": tool, "arguments": {}, "_meta": {VERSION: MODERN, CAPABILITIES: {"elicitation": {}}}})
}
