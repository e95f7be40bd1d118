//! Each official client, in each revision that it can speak and over each transport, goes from connecting to closing.

use crate::driver::{Client, Driver, Sdk, cases};
use crate::support::{Scratch, error_text, is_alive, text, wait_until};
use crate::{LEGACY, MODERN, fixture};
use serde_json::{Value, json};

#[test]
fn typescript_1() {
    run(Sdk::TypeScript1, LEGACY);
}

#[test]
fn typescript_2_legacy() {
    run(Sdk::TypeScript2, LEGACY);
}

#[test]
fn typescript_2_modern() {
    run(Sdk::TypeScript2, &[MODERN]);
}

#[test]
fn python_legacy() {
    run(Sdk::Python, LEGACY);
}

#[test]
fn python_modern() {
    run(Sdk::Python, &[MODERN]);
}

#[test]
fn rmcp_legacy() {
    run(Sdk::Rust, LEGACY);
}

#[test]
fn rmcp_modern() {
    run(Sdk::Rust, &[MODERN]);
}

fn run(sdk: Sdk, revisions: &[&str]) {
    for (revision, transport) in cases(revisions) {
        let Some(driver) = Driver::find(sdk, revision == MODERN) else { return };
        // Shown only with a failure.
        println!("{sdk:?} in {revision} over {transport:?}");
        let scratch = Scratch::new();
        let mut client = driver.over(transport).connect(&scratch, &fixture::server(&scratch, revision));
        assert_eq!(client.revision, revision);

        assert_eq!(client.tool_names(), fixture::TOOLS);
        calls(&mut client);
        gets_errors(&mut client);
        accepts_structured_output(&mut client);
        accepts_an_image(&mut client);
        sees_progress_only_before_the_result(&mut client);
        cancels(&mut client);
        sees_the_list_change(&mut client);
        client.close();
    }
}

fn calls(client: &mut Client) {
    assert_eq!(text(&client.call("greet", json!({"name": "Zoë \"Z\" 🦀"}))), "Hello, Zoë \"Z\" 🦀");
}

fn gets_errors(client: &mut Client) {
    assert_eq!(error_text(&client.call("fail", json!({}))), "Error executing fail: out of paper");
    assert_eq!(error_text(&client.call("greet", json!({}))), "Missing required parameter(s): name.");

    client.start_call("absent", json!({}));
    assert_eq!(client.expect("refused"), if client.revision == MODERN { -32602 } else { -32601 });
}

fn accepts_structured_output(client: &mut Client) {
    let expected = json!({"unit": "cm", "length": 42});
    let reply = client.call("measure", json!({}));
    assert_eq!(reply["result"]["structuredContent"], expected);
    assert_eq!(serde_json::from_str::<Value>(&text(&reply)).unwrap(), expected);
}

fn accepts_an_image(client: &mut Client) {
    let reply = client.call("attach", json!({"file": "chart.png"}));
    assert_eq!(text(&reply), "attached");
    assert_eq!(
        reply["result"]["content"][1],
        json!({"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="})
    );
}

fn sees_progress_only_before_the_result(client: &mut Client) {
    client.start_call("report", json!({}));
    let step = client.expect("progress");
    assert_eq!((step["progress"].as_f64(), step["total"].as_f64()), (Some(1.0), Some(2.0)));
    // Progress had no message in the first revision.
    if client.revision != LEGACY[0] {
        assert_eq!(step["message"], "halfway");
    }
    client.scratch.write("progress-seen", "");
    assert_eq!(text(&client.reply()), "finished");

    client.scratch.write("result-seen", "");
    client.scratch.await_line("late-progress");
    // Late progress would come ahead of this call's result.
    calls(client);
}

fn cancels(client: &mut Client) {
    client.start_call("hang", json!({}));
    let sleep = client.scratch.await_line("sleep.pid").parse().unwrap();
    client.cancel();
    assert_eq!(client.scratch.await_line("cancelled"), "hook ran");
    wait_until("the tool's sleep is gone", || !is_alive(sleep));
    calls(client);
}

fn sees_the_list_change(client: &mut Client) {
    fixture::change_list(client.scratch);
    client.expect("changed");
    assert_eq!(client.tool_names(), [&fixture::TOOLS[..], &["added"]].concat());
    assert_eq!(text(&client.call("added", json!({}))), "newly declared");
}
