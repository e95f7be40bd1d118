//! One token never sees another's state, result, question, task or session.

use crate::client::{Era, acceptance};
use crate::support::{error_text, text};
use crate::{ADA, BOB, ERAS, Site};
use serde_json::json;

#[test]
fn state_belongs_to_a_session_or_to_a_tokens_stateless_process() {
    let site = Site::start(&[]);
    let clients = [
        site.client(ADA, Era::Session),
        site.client(ADA, Era::Session),
        site.client(ADA, Era::Stateless),
        site.client(BOB, Era::Session),
        site.client(BOB, Era::Stateless),
    ];
    for (index, client) in clients.iter().enumerate() {
        assert_eq!(client.text("login", json!({})), "logged out");
        client.text("login", json!({"secret": index.to_string()}));
    }
    assert_eq!(clients.map(|client| client.text("login", json!({}))), ["0", "1", "2", "3", "4"]);
    assert_eq!(site.client(ADA, Era::Stateless).text("login", json!({})), "2");
    site.finish();
}

#[test]
fn a_sessions_id_is_nothing_without_its_token() {
    let site = Site::start(&[]);
    let ada = site.client(ADA, Era::Session);
    for request in [ada.call("who", json!({})), ada.bodiless("GET /mcp"), ada.bodiless("DELETE /mcp")] {
        let as_bob = request.with("Authorization", &format!("Bearer {BOB}"));
        // The same answer as for an id that never was.
        assert_eq!(as_bob.send().reply(), as_bob.clone().with("Mcp-Session-Id", "0").send().reply());
        assert_eq!(as_bob.send().status, 404);
    }
    assert!(ada.text("who", json!({})).starts_with("ada "));
    site.finish();
}

#[test]
fn a_call_cannot_be_cancelled_or_read_by_another_token() {
    for era in ERAS {
        let site = Site::start(&[]);
        let (ada, bob) = (site.client(ADA, era), site.client(BOB, era));
        let call = ada.call("wait", json!({"gate": "ada"})).start();
        site.await_call("ada");
        for id in [json!(1), json!("gateway-1"), json!("gateway-2")] {
            bob.tell(json!({"method": "notifications/cancelled", "params": {"requestId": id}}));
        }
        assert_eq!(bob.text("echo", json!({"text": "mine"})), "mine");
        site.open("ada");
        assert_eq!(text(&call.response().reply()), "passed ada");
        site.finish();
    }
}

#[test]
fn a_stateless_question_resumes_only_for_its_token() {
    let site = Site::start(&[]);
    let asked = site.client(ADA, Era::Stateless).call("ask", json!({"text": "Drop it?"})).send().reply();
    let retry = |token| site.client(token, Era::Stateless).request(2, "tools/call", acceptance("Drop it?", &asked));
    assert_eq!(retry(BOB).send().refusal(), (200, -32602));
    assert!(!site.scratch.has("confirmed"));
    assert_eq!(text(&retry(ADA).send().reply()), "confirmed Drop it?");
    site.finish();
}

#[test]
fn a_sessions_question_is_answered_only_in_that_session() {
    let site = Site::start(&[]);
    let ada = site.client(ADA, Era::Session);
    let mut call = ada.call("ask", json!({"text": "Drop it?"})).send();
    let id = call.event().unwrap()["id"].take();
    for other in [site.client(BOB, Era::Session), site.client(ADA, Era::Session)] {
        other.tell(json!({"id": id, "result": {"action": "accept"}}));
        other.server_pid();
    }
    ada.tell(json!({"id": id, "result": {"action": "decline"}}));
    assert!(error_text(&call.reply()).contains("declined"));
    site.finish();
}

#[test]
fn a_task_is_known_only_to_its_token() {
    for era in ERAS {
        let site = Site::start(&[]);
        let (ada, bob) = (site.client(ADA, era), site.client(BOB, era));
        let task = ada.start_task("job");
        for method in ["tasks/get", "tasks/cancel"] {
            assert_eq!(bob.request(1, method, task.clone()).send().refusal(), (200, -32602));
        }
        let status = bob.call("task_status", json!({"id": task["taskId"]})).send().reply();
        assert!(error_text(&status).starts_with("There is no task"));
        assert_eq!(ada.request(1, "tasks/get", task).send().reply()["result"]["status"], "working");
        site.finish();
    }
}
