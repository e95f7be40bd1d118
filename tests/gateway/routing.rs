//! Each message reaches the stream that it belongs on, as the server wrote it.

use crate::client::{Client, Era};
use crate::support::{Random, call_line, is_alive, scale, text, wait_until};
use crate::{ADA, ERAS, Site};
use serde_json::{Value, json};

const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";

fn log(data: &str) -> Value {
    json!({"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "info", "data": data}})
}

#[test]
fn requests_with_one_id_and_one_progress_token_never_cross() {
    for era in ERAS {
        let site = Site::start(&[]);
        let client = site.client(ADA, era);
        let mut calls = ["a", "b", "c"].map(|gate| (gate, client.call("talk", json!({"gate": gate})).send()));
        calls.rotate_left(1);
        calls.iter().for_each(|(gate, _)| site.open(gate));
        for (gate, call) in &mut calls {
            assert_eq!(call.headers["x-accel-buffering"], "no");
            assert_eq!(
                [call.event().unwrap(), call.event().unwrap()],
                ["before", "after"].map(|side| log(&format!("{side} {gate}")))
            );
            assert_eq!(
                call.event().unwrap()["params"],
                json!({"progressToken": 1, "progress": 1, "total": 2, "message": gate})
            );
            site.open(&format!("{gate}-end"));
            let reply = call.reply();
            assert_eq!((&reply["id"], text(&reply)), (&json!(1), format!("passed {gate}")));
        }
        site.finish();
    }
}

#[test]
fn ids_numbers_and_key_order_pass_unchanged() {
    let site = Site::start(&[]);
    let client = site.client(ADA, Era::Session);
    let value = r#"{"z":1.10,"a":[12345678901234567890123,-0.0],"":"\r\n"}"#;
    for id in ["0", "-7", "123456789012345678901234567890", r#""""#, r#""gateway-1""#, r#""\u00e9\"""#] {
        let params = format!("{{\"name\": \"raw\",\r\n\"arguments\": {{\"value\":\n{value}}}}}");
        let body = format!(
            "\u{feff}\n{{\"params\": {params},\n\"method\": \"tools/call\", \"id\": {id}, \"jsonrpc\": \"2.0\"}}\n"
        );
        let reply = client.base.clone().body(body).send().text();
        assert!(reply.starts_with(&format!(r#"{{"jsonrpc":"2.0","id":{id},"result":"#)), "{reply}");
        assert_eq!(text(&serde_json::from_str(&reply).unwrap()), format!(r#"{{"value":{value}}}"#));
    }
    site.finish();
}

#[test]
fn any_text_survives_as_an_id_a_token_and_an_argument() {
    let site = Site::start(&[]);
    let pieces = ["\"", "\\", ":", "\n", "\r", "é", "🦀", "\u{2028}", "data: ", "gateway-", "1", "}", ",", " "];
    let (clients, mut random) = (ERAS.map(|era| site.client(ADA, era)), Random::new(18));
    for round in 0..20 * scale() {
        let [id, token, said] = [(); 3].map(|()| random.text(&pieces, 8));
        let gate = format!("seen{round}");
        let script = format!("mcp_progress 1 2 '{said}.'; wait_at {gate}");
        let params = json!({"name": "run", "arguments": {"script": script}, "_meta": {"progressToken": token}});
        let mut call = random.pick(&clients).request(id.clone(), "tools/call", params).send();
        let step = call.event().unwrap()["params"].take();
        assert_eq!((&step["progressToken"], &step["message"]), (&json!(token), &json!(said + ".")));
        site.open(&gate);
        assert_eq!(call.reply()["id"], id);
    }
    site.finish();
}

#[test]
fn a_silent_call_turns_into_a_stream_of_comments() {
    let site = Site::start(&["--keep-alive", "0.02"]);
    let mut call = site.client(ADA, Era::Stateless).call("wait", json!({"gate": "quiet"})).send();
    for _ in 0..3 {
        assert_eq!(call.chunk().unwrap(), ": keep-alive\n\n");
    }
    site.open("quiet");
    assert_eq!(text(&call.reply()), "passed quiet");
    site.finish();
}

#[test]
fn a_stateless_disconnect_cancels_that_call_alone() {
    let site = Site::start(&[]);
    let client = site.client(ADA, Era::Stateless);
    let start = |tool, gate| (client.call(tool, json!({"gate": gate})).start(), site.await_call(gate));
    let (kept, _) = start("wait", "kept");
    // Before any header, and in the middle of a stream.
    for (tool, gate) in [("wait", "silent"), ("talk", "streaming")] {
        let (connection, pid) = start(tool, gate);
        drop(connection);
        wait_until("the call has gone", || !is_alive(pid));
    }
    assert_eq!(site.scratch.read("cancel-hook"), "ran\n");
    // Its id could be that of any client with this token.
    client.tell(json!({"method": "notifications/cancelled", "params": {"requestId": 1}}));
    site.open("kept");
    assert_eq!(text(&kept.response().reply()), "passed kept");
    site.finish();
}

#[test]
fn in_a_session_only_a_notification_cancels() {
    let site = Site::start(&[]);
    let client = site.client(ADA, Era::Session);
    let start = |id: Value, gate| {
        let request = client.request(id, "tools/call", json!({"name": "wait", "arguments": {"gate": gate}}));
        (request.start(), site.await_call(gate))
    };
    drop(start(json!(7), "left"));
    let (cancelled, pid) = start(json!("7"), "cancelled");
    client.tell(json!({"method": "notifications/cancelled", "params": {"requestId": "7"}}));
    assert_eq!(cancelled.response().messages(), [Value::Null; 0]);
    wait_until("the call has gone", || !is_alive(pid));
    site.open("left");
    assert_eq!(site.scratch.await_line("left.passed"), "passed left");
    site.finish();
}

#[test]
fn a_question_goes_on_its_calls_stream_or_else_on_the_get_stream() {
    let site = Site::start(&[]);
    let client = site.client(ADA, Era::Session);
    let mut calls = ["One?", "Two?"].map(|question| (question, client.call("ask", json!({"text": question})).send()));
    for (question, call) in calls.iter_mut().rev() {
        let asked = call.event().unwrap();
        assert_eq!(
            asked["params"],
            json!({"message": question, "requestedSchema": {"type": "object", "properties": {}}})
        );
        client.tell(json!({"id": asked["id"], "result": {"action": "accept"}}));
        assert_eq!(text(&call.reply()), format!("confirmed {question}"));
    }

    let left = client.call("ask", json!({"text": "Three?", "gate": "left"})).start();
    site.await_call("left");
    left.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    left.await_close();
    site.open("left");
    let mut listening = client.bodiless("GET /mcp").send();
    let asked = listening.event().unwrap();
    assert_eq!(asked["params"]["message"], "Three?");
    client.tell(json!({"method": "notifications/cancelled", "params": {"requestId": 1}}));
    assert_eq!(listening.event().unwrap()["params"], json!({"requestId": asked["id"]}));
    site.finish();
}

#[test]
fn the_get_stream_carries_changes_and_a_tasks_progress() {
    let site = Site::start(&[]);
    let client = site.client(ADA, Era::Session);
    client.request(1, "resources/subscribe", json!({"uri": "note://one"})).send().reply();
    // It waits for the stream.
    client.text("change", json!({}));
    let mut first = client.bodiless("GET /mcp").send();
    assert_eq!(first.event().unwrap()["params"], json!({"uri": "note://one"}));

    let mut second = client.bodiless("GET /mcp").send();
    assert_eq!(first.event(), None);
    client.start_task("job");
    site.open("job");
    assert_eq!(second.event().unwrap()["params"]["progressToken"], "job");
    assert_eq!(client.bodiless("DELETE /mcp").send().status, 204);
    assert_eq!(second.event(), None);
    site.finish();
}

#[test]
fn each_subscription_hears_its_own_and_ends_cleanly() {
    let site = Site::start(&[]);
    let client = site.client(ADA, Era::Stateless);
    let listen = |filter| {
        let mut stream = client.request("same", "subscriptions/listen", json!({"notifications": filter})).send();
        assert_eq!(
            stream.event().unwrap()["params"],
            json!({"_meta": {SUBSCRIPTION_KEY: "same"}, "notifications": filter})
        );
        stream
    };
    let (deaf, mut hearing) = (listen(json!({})), listen(json!({"resourceSubscriptions": ["note://one"]})));
    client.text("change", json!({}));
    assert_eq!(hearing.event().unwrap()["params"], json!({"uri": "note://one", "_meta": {SUBSCRIPTION_KEY: "same"}}));
    site.finish();
    for mut stream in [deaf, hearing] {
        let result = json!({"resultType": "complete", "_meta": {SUBSCRIPTION_KEY: "same"}});
        assert_eq!(stream.reply(), json!({"jsonrpc": "2.0", "id": "same", "result": result}));
    }
}

#[test]
fn a_session_of_2025_03_26_takes_batches() {
    let site = Site::start(&[]);
    let client = Client::in_session(&site.gateway.address, ADA, "2025-03-26");
    let batch = |members: &[&str]| client.base.clone().body(format!("[{}]", members.join(",\n"))).send();
    let cancel = r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":3}}"#;
    let [one, two] = [1, 2].map(|id| call_line(id, "echo", json!({"text": id.to_string()})));
    let replies = batch(&[&one, &call_line(3, "wait", json!({"gate": "never"})), cancel, &two]).messages();
    let mut replies: Vec<_> = replies.iter().map(|reply| format!("{} {}", reply["id"], text(reply))).collect();
    replies.sort();
    assert_eq!(replies, ["1 1", "2 2"]);
    assert_eq!(batch(&[cancel]).status, 202);

    let (run, initialize) =
        (call_line(1, "run", json!({"script": "touch ran"})), one.replace("tools/call", "initialize"));
    for members in [&[] as &[&str], &[&run, "7"], &[&run, &initialize], &[&*run; 1001]] {
        assert_eq!(batch(members).refusal(), (400, -32600));
    }
    client.server_pid();
    assert!(!site.scratch.has("ran"));
    site.finish();
}
