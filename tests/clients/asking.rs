//! Each official client answers questions, reads a template, gets a prompt and completes arguments.

use crate::MODERN;
use crate::driver::{Client, Driver, Sdk, cases};
use crate::support::{Scratch, error_text, text};
use serde_json::{Value, json};
use std::process::Command;

/// The legacy revisions that have elicitation.
const LEGACY: &[&str] = &["2025-06-18", "2025-11-25"];

/// Each step adds a line to `steps`, which shows what ran and how often.
const SERVER: &str = r#"
step() { echo "$*" >>steps; }

mcp_tool drop "Drop a table" --destructive 'table Which one'
tool_drop() {
    step before
    mcp_confirm "Drop table $table?" || return
    step after
    echo "dropped $table"
}

mcp_tool book "Book a table"
tool_book() {
    step before
    mcp_ask "Who is coming?" 'guest Whose name' 'seats:integer How many' 'outside:boolean On the terrace' \
        'meal:lunch|dinner=dinner Which meal' || return
    step between
    mcp_confirm "Book $meal for $guest?" || return
    step after
    echo "$guest, $seats, $outside, $meal"
}

mcp_resource note 'note://team/{topic}' "A note" --mime text/markdown
resource_note() {
    case $topic in
    absent) return 44 ;;
    private) step before; mcp_confirm "Share the note?" || return ;;
    esac
    echo "All about $topic"
}

mcp_prompt triage "Look into an alert" 'service Which one' 'depth:quick|full=quick How far to go'
prompt_triage() {
    if [[ $depth == full ]]; then step before; mcp_confirm "Take the time?" || return; fi
    echo "Do a $depth triage of $service."
}

mcp_complete() {
    case $1/$2 in
    note/topic) compgen -W 'backups billing deploys' -- "$3" ;;
    triage/service) compgen -W 'api auth web' -- "$3" ;;
    esac
}

run_mcp_server
"#;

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
        let mut client = driver.with_forms().over(transport).connect(&scratch, &server(&scratch, revision));
        assert_eq!(client.revision, revision);

        confirms(&mut client);
        declines(&mut client);
        fills_in_a_form(&mut client);
        reads_a_template(&mut client, sdk);
        gets_a_prompt(&mut client);
        answers_a_resource_and_a_prompt(&mut client);
        completes(&mut client);
        client.close();
    }
}

fn server(scratch: &Scratch, revision: &str) -> Command {
    let config = json!({
        "protocolVersion": revision,
        "serverInfo": {"name": "asking", "version": "1.0.0"},
        "capabilities": {"tools": {"listChanged": true}},
    });
    scratch.script(&format!("mcp_define_server '{config}'{SERVER}"))
}

/// Expects the question `message`, answers it, and gives its form.
#[track_caller]
fn answer(client: &mut Client, message: &str, answer: Value) -> Value {
    let question = client.expect("asked");
    assert_eq!(question["message"], message);
    client.order("answer", answer);
    question["requestedSchema"].clone()
}

fn accept() -> Value {
    json!({"action": "accept", "content": {}})
}

/// The steps that ran since the last look.
fn take_steps(client: &Client) -> String {
    let steps = client.scratch.read("steps");
    client.scratch.write("steps", "");
    steps.lines().collect::<Vec<_>>().join(" ")
}

fn confirms(client: &mut Client) {
    client.start_call("drop", json!({"table": "users"}));
    assert_eq!(client.expect("asked")["message"], "Drop table users?");
    assert_eq!(take_steps(client), "before");
    client.order("answer", accept());
    assert_eq!(text(&client.reply()), "dropped users");
    assert_eq!(take_steps(client), "after");
}

fn declines(client: &mut Client) {
    for (action, reason) in [("decline", "declined"), ("cancel", "cancelled")] {
        client.start_call("drop", json!({"table": "users"}));
        answer(client, "Drop table users?", json!({"action": action}));
        let error = error_text(&client.reply());
        assert!(error.contains(reason), "{error}");
        assert_eq!(take_steps(client), "before");
    }
}

fn fills_in_a_form(client: &mut Client) {
    client.start_call("book", json!({}));
    let content = json!({"guest": "Zoë \"Z\" 🦀", "seats": 4, "outside": true});
    let form = answer(client, "Who is coming?", json!({"action": "accept", "content": content}));
    assert_eq!(form["required"], json!(["guest", "seats", "outside"]));
    assert_eq!(form["properties"]["seats"], json!({"type": "integer", "description": "How many"}));
    assert_eq!(form["properties"]["meal"]["enum"], json!(["lunch", "dinner"]));

    answer(client, "Book dinner for Zoë \"Z\" 🦀?", accept());
    assert_eq!(text(&client.reply()), "Zoë \"Z\" 🦀, 4, true, dinner");
    assert_eq!(take_steps(client), "before between after");
}

fn reads_a_template(client: &mut Client, sdk: Sdk) {
    let listed = client.fetch("templates", Value::Null);
    assert_eq!(listed["resourceTemplates"][0]["uriTemplate"], "note://team/{topic}");

    let uri = "note://team/on%20call";
    assert_eq!(
        client.fetch("read", json!({"uri": uri}))["contents"],
        json!([{"uri": uri, "mimeType": "text/markdown", "text": "All about on call\n"}])
    );

    client.order("read", json!({"uri": "note://team/absent"}));
    // TypeScript 2 turns the old code into the new one.
    let is_new = client.revision == MODERN || matches!(sdk, Sdk::TypeScript2);
    assert_eq!(client.expect("refused"), if is_new { -32602 } else { -32002 });
}

fn gets_a_prompt(client: &mut Client) {
    let listed = client.fetch("prompts", Value::Null);
    assert_eq!(
        listed["prompts"][0]["arguments"][0],
        json!({"name": "service", "description": "Which one", "required": true})
    );

    assert_eq!(
        client.fetch("prompt", json!({"name": "triage", "arguments": {"service": "api"}}))["messages"],
        json!([{"role": "user", "content": {"type": "text", "text": "Do a quick triage of api."}}])
    );
}

fn answers_a_resource_and_a_prompt(client: &mut Client) {
    client.order("read", json!({"uri": "note://team/private"}));
    answer(client, "Share the note?", accept());
    assert_eq!(client.expect("result")["contents"][0]["text"], "All about private\n");
    assert_eq!(take_steps(client), "before");

    client.order("prompt", json!({"name": "triage", "arguments": {"service": "api", "depth": "full"}}));
    answer(client, "Take the time?", accept());
    assert_eq!(client.expect("result")["messages"][0]["content"]["text"], "Do a full triage of api.");
    assert_eq!(take_steps(client), "before");
}

fn completes(client: &mut Client) {
    let mut values = |reference: &Value, name: &str, prefix: &str| {
        let params = json!({"ref": reference, "argument": {"name": name, "value": prefix}});
        client.fetch("complete", params)["completion"]["values"].clone()
    };
    let prompt = json!({"type": "ref/prompt", "name": "triage"});
    assert_eq!(values(&prompt, "service", "a"), json!(["api", "auth"]));
    assert_eq!(values(&prompt, "depth", "f"), json!(["full"]));
    let template = json!({"type": "ref/resource", "uri": "note://team/{topic}"});
    assert_eq!(values(&template, "topic", "b"), json!(["backups", "billing"]));
}
