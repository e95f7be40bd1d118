//! Runs the official conformance suite against `server.sh`, through an HTTP gateway.
//!
//! `scripts/install-conformance.sh` installs both. Without them the suite is skipped, and says so.
//! What the gateway answers by itself is checked over stdio. It loses tasks, so those go through `bridge.mjs`.

#[path = "../support/mod.rs"]
mod support;

use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use support::{ROOT, Scratch, Server};

const MODERN: &str = "2026-07-28";
const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";

/// The checks that need not succeed, each with the status that it may have.
const ACCEPTED: &[(&str, &str)] = &[
    // The gateway does not look at Host or Origin.
    ("localhost-host-rebinding-rejected", "FAILURE"),
    // The suite sends answers with no state. We never use those, and ask again.
    ("sep-2322-ignore-unexpected-params", "WARNING"),
    // The server's lists are fixed, so it does not declare `listChanged`.
    ("sep-2575-server-sends-prompts-list-changed-on-subscription", "SKIPPED"),
    ("sep-2575-server-sends-tools-list-changed-on-subscription", "SKIPPED"),
    // A background tool is a task from its start, so it cannot ask first.
    ("sep-2663-mrtr-synchronous-before-task-creation", "FAILURE"),
    // A tool function cannot raise a protocol error. Even its crash is an error result.
    ("sep-2663-tasks-get-status-failed", "FAILURE"),
    // Headers belong to the HTTP front, and the bridge checks none.
    ("tasks-headers-reject-mismatched-method", "FAILURE"),
    ("sep-2663-server-rejects-mismatched-mcp-name-on-tasks-get", "FAILURE"),
    // The suite skips this for every server.
    ("tasks-status-notifications", "SKIPPED"),
];

#[derive(PartialEq)]
enum Scenarios {
    Required,
    Tasks,
}

#[test]
fn the_required_scenarios_of_2025_11_25_pass() {
    assert_conforms("2025-11-25", Scenarios::Required, 30);
}

#[test]
fn the_required_scenarios_of_2026_07_28_pass() {
    assert_conforms(MODERN, Scenarios::Required, 37);
}

#[test]
fn the_scenarios_of_tasks_pass() {
    assert_conforms(MODERN, Scenarios::Tasks, 10);
}

/// The gateway swaps our state for its own, so the suite's altered one never reaches us.
#[test]
fn an_altered_state_is_refused_over_stdio() {
    let scratch = Scratch::new();
    let mut server = serve(&scratch);
    let mut call = modern_call("test_input_required_result_tampered_state");
    let asked = server.request("tools/call", call.clone())["result"].take();
    let state = asked["requestState"].as_str().unwrap();
    let key = asked["inputRequests"].as_object().unwrap().keys().next().unwrap();
    call["inputResponses"] = json!({key: {"action": "accept", "content": {"ok": true}}});

    call["requestState"] = format!("{state}-TAMPERED").into();
    assert_eq!(server.request("tools/call", call.clone())["error"]["code"], -32602);
    call["requestState"] = state.into();
    assert_eq!(support::text(&server.request("tools/call", call)), "Confirmed.");
    server.finish();
}

/// The gateway refuses these requests before they reach us.
#[test]
fn incomplete_metadata_is_refused_over_stdio() {
    let scratch = Scratch::new();
    let mut server = serve(&scratch);
    for params in [json!({}), json!({"_meta": {CAPABILITIES: {}}}), json!({"_meta": {VERSION: MODERN}})] {
        let reply = server.request("server/discover", params.clone());
        assert_eq!(reply["error"]["code"], -32602, "{params} got {reply}");
    }
    server.finish();
}

/// The exchange that the suite warns about, but with the state that a client would send back.
#[test]
fn extra_answers_are_ignored_over_stdio() {
    let scratch = Scratch::new();
    let mut server = serve(&scratch);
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
    let mut server = serve(&scratch);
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
    let mut server = serve(&scratch);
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

fn assert_conforms(revision: &str, which: Scenarios, scenario_count: usize) {
    // The suite waits under a second for some replies, so its runs must not compete.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let scratch = Scratch::new();
    let Some(installed) = installed(&scratch) else { return };
    let Some(mut command) = in_namespaces(&scratch) else { return };
    command.arg(support::bash()).arg(beside("run.sh")).arg(&installed).args([r#"exec "$SHELL" "$SERVER""#, revision]);
    let scenarios = scenarios(&installed, revision, &which);
    assert_eq!(scenarios.len(), scenario_count, "{scenarios:?}");
    if which == Scenarios::Tasks {
        command.args(&scenarios);
    }
    let ran = scratch.run(command.env("SHELL", support::bash()).env("SERVER", beside("server.sh")), "");
    assert!(ran.status.success(), "{ran:#?}");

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

/// From the suite's own file: its `server` list, or the `tasks-*` among those that it does not score.
fn scenarios(installed: &Path, revision: &str, which: &Scenarios) -> Vec<String> {
    let path = installed.join(format!("node_modules/@modelcontextprotocol/conformance/requirements/{revision}.yaml"));
    let text = fs::read_to_string(path).unwrap();
    if *which == Scenarios::Tasks {
        let unscored = text.lines().filter_map(|line| line.strip_prefix("  - scenario: "));
        return unscored.filter(|name| name.starts_with("tasks-")).map(String::from).collect();
    }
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

/// An `unshare` that lacks only its program, or None after a skip.
fn in_namespaces(scratch: &Scratch) -> Option<Command> {
    let unshare = |options: &[&str]| {
        let mut command = scratch.command("unshare");
        command.args(options).args(["--net", "--pid", "--fork", "--mount-proc", "--kill-child"]);
        command
    };
    let works = |options: &&[&str]| {
        support::find_program("unshare").is_some()
            && scratch.run(unshare(options).args(["ip", "link", "set", "lo", "up"]), "").status.success()
    };
    let command = [&[][..], &["--map-root-user"]].into_iter().find(works).map(unshare);
    if command.is_none() {
        support::skip("needs unshare, ip, and the right to make network and pid namespaces");
    }
    command
}

fn beside(name: &str) -> PathBuf {
    Path::new(ROOT).join("tests/conformance").join(name)
}

fn serve(scratch: &Scratch) -> Server {
    Server::start(scratch.command(support::bash()).arg(beside("server.sh")))
}

fn modern_call(tool: &str) -> Value {
    json!({"name": tool, "arguments": {}, "_meta": {VERSION: MODERN, CAPABILITIES: {"elicitation": {}}}})
}
