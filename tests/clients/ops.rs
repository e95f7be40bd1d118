//! The operations example, over a real database: for an official client, and under its own bats tests.

use crate::driver::{Driver, Sdk};
use crate::has_program;
use crate::support::{ROOT, Scratch, bash, error_text, skip, text};
use serde_json::json;

fn sql(scratch: &Scratch, statements: &str) -> String {
    let ran = scratch.run(scratch.command("sqlite3").args(["-cmd", ".timeout 5000", "jobs.db"]), statements);
    assert!(ran.status.success(), "{ran:?}");
    ran.stdout
}

fn operate(sdk: Sdk, modern: bool) {
    let Some(driver) = Driver::find(sdk, modern).filter(|_| has_program("sqlite3")) else { return };
    let scratch = Scratch::new();
    sql(&scratch, include_str!("../../docs/examples/ops/demo.sql"));
    let mut server = scratch.command(bash());
    server.arg(format!("{ROOT}/docs/examples/ops/server.sh")).env("OPS_DIR", &scratch.path);
    let mut client = driver.with_forms().connect(&scratch, &server);
    assert_eq!(client.revision == crate::MODERN, modern);
    assert_eq!(
        client.tool_names(),
        ["queues", "find_jobs", "retry", "purge", "await_drain", "search_logs", "task_status", "task_stop"]
    );

    assert_eq!(
        client.call("queues", json!({}))["result"]["structuredContent"]["queues"][0],
        json!({"name": "mail", "waiting": 0, "running": 0, "failed": 2})
    );
    assert_eq!(
        client.call("find_jobs", json!({"queue": "mail", "error": "timeout"}))["result"]["structuredContent"],
        json!({"jobs": [{"id": 2, "attempts": 3, "error": "timeout after 30 s"}]})
    );

    let runbook = include_str!("../../docs/examples/ops/runbooks/failed-jobs.md");
    assert_eq!(client.fetch("read", json!({"uri": "runbook:///failed-jobs.md"}))["contents"][0]["text"], runbook);
    let prompt = client.fetch("prompt", json!({"name": "triage", "arguments": {"queue": "mail"}}));
    assert_eq!(prompt["messages"][1]["content"]["resource"]["text"], runbook);

    let mail = || sql(&scratch, "SELECT id FROM jobs WHERE queue = 'mail' ORDER BY id");
    client.start_call("purge", json!({"queue": "mail"}));
    assert_eq!(client.expect("asked")["message"], "Delete 2 failed job(s) from mail for good?");
    client.order("answer", json!({"action": "decline"}));
    error_text(&client.reply());
    assert_eq!(mail(), "1\n2\n3\n");

    // While the question is open, one job is retried and another fails. Both are spared.
    client.start_call("purge", json!({"queue": "mail"}));
    client.expect("asked");
    sql(&scratch, "UPDATE jobs SET state = 'waiting' WHERE id = 2; UPDATE jobs SET state = 'failed' WHERE id = 1");
    client.order("answer", json!({"action": "accept", "content": {}}));
    assert_eq!(text(&client.reply()), "Deleted 1 job(s).");
    assert_eq!(mail(), "1\n2\n");

    // The queue cannot drain until this test finishes its jobs, so the call must become a task.
    let started = client.call("await_drain", json!({"queue": "reports"}));
    let id = &started["result"]["_meta"]["mcpserver/taskId"];
    assert!(id.is_string() && text(&started).contains("2 left"), "{started}");
    let running = text(&client.call("task_status", json!({"id": id, "wait": 0})));
    assert!(running.contains("is running"), "{running}");
    sql(&scratch, "UPDATE jobs SET state = 'done' WHERE id IN (4, 5)");
    assert_eq!(text(&client.call("task_status", json!({"id": id}))), "Drained, with 1 failed job(s).");
    client.close();
}

#[test]
fn a_legacy_client_operates_the_queue() {
    operate(Sdk::TypeScript1, false);
}

#[test]
fn a_modern_client_operates_the_queue() {
    operate(Sdk::TypeScript2, true);
}

#[test]
fn its_own_tests_pass() {
    if !(has_program("sqlite3") && has_program("bats")) {
        return;
    }
    let scratch = Scratch::new();
    let mut bats = scratch.command("bats");
    let ran = scratch.run(bats.arg(format!("{ROOT}/docs/examples/ops/server.bats")).env("OPS_BASH", bash()), "");
    assert!(ran.status.success(), "{}{}", ran.stdout, ran.stderr);
    if ran.stdout.contains("# skip") {
        skip("needs a sandbox");
    }
}
