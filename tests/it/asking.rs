//! A call asks its client, in both eras. Only a true answer to that very question is a yes.

use crate::assert_holds;
use crate::client::{Client, ERAS, TOOLS, running, yes};
use crate::revisions::modern;
use crate::support::{Scratch, Server, call_line, error_text, request_line, text, wait_until};
use serde_json::{Value, json};

fn dropping() -> Value {
    json!({"name": "drop", "arguments": {"table": "$(t)"}})
}

#[test]
fn only_an_acceptance_confirms_and_the_code_before_runs_once() {
    for revision in ["2025-06-18", ERAS[0], ERAS[1]] {
        let mut client = Client::start(revision, "");
        for (action, cause) in [("decline", "the user declined"), ("cancel", "the user cancelled")] {
            let asked = client.ask(dropping());
            let form = json!({"message": "Drop $(t)?", "requestedSchema": {"type": "object", "properties": {}}});
            assert_eq!(asked.first().1["params"], form);
            let failure = error_text(&client.conclude(&asked, json!({"action": action})));
            assert_eq!(failure, format!("Error executing drop: mcp_confirm: {cause}\n[exit status 1]"));
        }
        let asked = client.ask(dropping());
        assert_eq!(text(&client.conclude(&asked, yes())), "dropped");
        assert_eq!(["before", "after"].map(|name| client.scratch.read(name).len()), [3, 1]);
        client.server.finish();
        client.scratch.assert_nothing_left();
    }
}

#[test]
fn a_form_is_validated_and_sets_its_variables() {
    let code = r#"mcp_ask Who name:operand 'age:integer=7 {"minimum":1}' 'tags:a|b[]?' loud:flag
        echo "$name,$age,${tags[*]-},$loud""#;
    let cases = [
        (json!({"name": "$(a) 'b'", "tags": ["b", "a"]}), Ok("$(a) 'b',7,b a,")),
        (json!({"name": "n", "age": "3", "PATH": ""}), Ok("n,3,,")),
        (json!({"name": "n", "age": "a[$(touch hit)]"}), Err("age expected integer")),
        (json!({"name": "n", "age": 0}), Err("minimum")),
        (json!({"name": "-rf"}), Err("must not start with -")),
        (Value::Null, Err("name")),
    ];
    for revision in ERAS {
        let mut client = Client::start(revision, "");
        for (content, expected) in &cases {
            let asked = client.ask(running(code));
            assert_eq!(asked.first().1["params"]["requestedSchema"]["required"], json!(["name"]));
            let reply = client.conclude(&asked, json!({"action": "accept", "content": content}));
            match expected {
                Ok(output) => assert_eq!(text(&reply), *output),
                Err(cause) => [cause, "exit status 2"].iter().for_each(|part| assert_holds(&error_text(&reply), part)),
            }
        }
        assert_holds(&error_text(&client.run("mcp_ask Which file:path")), "a form has no object or path");
        assert!(!client.scratch.has("hit"));
    }
}

#[test]
fn requests_go_together_and_each_variable_gets_its_result() {
    let code = r#"mcp_request roots roots/list {} idea sampling/createMessage '{"messages":[],"maxTokens":1}'
        echo "$roots $idea""#;
    let (roots, idea) = (json!({"roots": []}), json!({"role": "assistant", "content": {}, "model": "m"}));
    for revision in ERAS {
        let mut client = Client::start(revision, "");
        let first = client.ask(running(code));
        assert_eq!(first.first().1["method"], "roots/list");
        // In 2026-07-28, what a retry leaves out is asked for again.
        client.answer(&first, roots.clone());
        let second = client.question(running(code));
        assert_eq!(second.first().1["method"], "sampling/createMessage");
        assert_eq!(text(&client.conclude(&second, idea.clone())), format!("{roots} {idea}"));
    }
}

#[test]
fn a_client_that_cannot_be_asked_is_not() {
    for (revision, capabilities) in [
        ("2025-03-26", json!({"elicitation": {}})),
        (ERAS[0], json!({"elicitation": {"url": {}}})),
        (ERAS[1], json!({})),
    ] {
        let mut client = Client::with(revision, "", capabilities);
        assert_eq!(text(&client.run("mcp_supports elicitation.form || echo no")), "no");
        assert_holds(&error_text(&client.run("mcp_confirm Sure || return")), "support elicitation\n[exit status 2]");
        assert_eq!(text(&client.run("mcp_request a roots/list {} 2>/dev/null || echo $?")), "2");
        let reply = client.run("mcp_request a roots/list {}");
        match client.is_modern {
            true => assert_eq!(reply["error"]["code"], -32021),
            false => assert_holds(&error_text(&reply), "does not support roots"),
        }
    }
    assert_eq!(text(&Client::start(ERAS[1], "").run("mcp_supports sampling && echo yes")), "yes");
}

#[test]
fn a_forged_malformed_or_repeated_retry_approves_nothing_and_loses_nothing() {
    let mut client = Client::start(ERAS[1], "");
    let asked = client.ask(dropping());
    let retry = |changes: Value| {
        let mut params = dropping();
        (params["requestState"], params["inputResponses"]) = (asked.state.clone(), json!({"answer": yes()}));
        changes.as_object().unwrap().iter().for_each(|(key, value)| params[key] = value.clone());
        params
    };
    let forgeries = [
        json!({"requestState": "0".repeat(32)}),
        json!({"requestState": ""}),
        json!({"requestState": [asked.state]}),
        json!({"arguments": {"table": "other"}}),
        json!({"name": "run"}),
        json!({"inputResponses": [yes()]}),
        json!({"inputResponses": {"answer": {"action": "yes"}}}),
        json!({"inputResponses": {"answer": "accept"}}),
    ];
    for changes in forgeries {
        client.send("tools/call", retry(changes.clone()));
        assert_eq!(client.server.receive()["error"]["code"], -32602, "{changes}");
    }
    // Neither a response of the old kind nor an answer with no state is used.
    client
        .server
        .send(json!({"jsonrpc": "2.0", "id": format!("{}:answer", asked.state.as_str().unwrap()), "result": yes()}));
    let mut stateless = dropping();
    stateless["inputResponses"] = json!({"answer": yes()});
    assert_ne!(client.ask(stateless).state, asked.state);
    assert!(!client.scratch.has("after"));

    assert_eq!(text(&client.conclude(&asked, yes())), "dropped");
    assert_eq!(client.conclude(&asked, yes())["error"]["code"], -32602);
    client.server.finish();
    client.scratch.assert_nothing_left();
    assert_eq!(client.scratch.read("after"), "\n");
}

#[test]
fn a_stray_malformed_or_repeated_response_approves_nothing() {
    let mut client = Client::start(ERAS[0], "");
    let bodies = [
        json!({"jsonrpc": "2.0", "result": {"action": "Accept"}}),
        json!({"jsonrpc": "2.0", "result": true}),
        json!({"jsonrpc": "1.0", "result": yes()}),
        json!({"jsonrpc": "2.0", "result": yes(), "error": {"code": 1, "message": "no"}}),
    ];
    let mut earlier = vec![json!(0), json!(1), json!(":answer")];
    for mut body in bodies {
        body["id"] = client.ask(dropping()).first().0.as_str().into();
        earlier.iter().for_each(|id| client.server.send(json!({"jsonrpc": "2.0", "id": id, "result": yes()})));
        assert_holds(&error_text(&client.server.exchange(&body)), "[exit status 2]");
        earlier.push(body["id"].take());
    }
    assert!(!client.scratch.has("after"));
}

#[test]
fn a_waiting_call_holds_up_none_and_resumes_in_its_turn_with_its_time_left() {
    for revision in ERAS {
        let mut client = Client::start(revision, "MCP_CALL_TIMEOUT=100");
        let asked = client.ask(dropping());
        client.set_clock(599);
        client.send("tools/call", running("echo >started; await go; [[ ! -e after ]]; echo alone"));
        client.scratch.await_line("started");
        client.answer(&asked, yes());
        client.server.cancel("nothing");
        wait_until("the answer has been read", || client.scratch.read("log").contains("nothing in flight"));
        client.scratch.write("go", "");
        assert_eq!([(); 2].map(|()| text(&client.server.receive())), ["alone", "dropped"]);

        let asked = client.ask(running("mcp_confirm Sure; echo >resumed; sleep 600"));
        client.answer(&asked, yes());
        client.scratch.await_line("resumed");
        client.set_clock(700);
        assert_holds(&error_text(&client.server.receive()), "100");
    }
}

#[test]
fn a_call_that_is_never_answered_ends_after_ten_minutes() {
    for revision in ERAS {
        let mut client = Client::start(revision, "");
        let asked = client.ask(dropping());
        client.set_clock(600);
        client.await_end_of_worker();
        if client.is_modern {
            assert_eq!(client.conclude(&asked, yes())["error"]["code"], -32602);
        } else {
            assert_eq!(client.server.receive()["params"]["requestId"], **asked.first().0);
            assert_holds(&error_text(&client.conclude(&asked, yes())), "within 10 minutes");
        }
        client.server.finish();
    }
}

#[test]
fn a_client_that_cancels_or_vanishes_leaves_nothing() {
    let mut client = Client::start(ERAS[0], "");
    let asked = client.ask(dropping());
    client.server.cancel(asked.id);
    assert_eq!(client.conclude(&asked, yes())["method"], "notifications/cancelled");
    client.await_end_of_worker();
    client.server.finish();

    for revision in ERAS {
        let mut client = Client::start(revision, "");
        client.ask(dropping());
        // This one asks only once the input has ended.
        client.send("tools/call", running("await go; mcp_confirm Sure; echo >after"));
        client.server.close_input();
        client.scratch.write("go", "");
        assert!(client.server.wait().0.success());
        client.scratch.assert_nothing_left();
        assert!(!client.scratch.has("after"));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn sixty_four_may_wait_and_the_next_is_refused() {
    let mut client = Client::start(ERAS[1], "ulimit -n 2048");
    let waiting: Vec<_> = (0..64).map(|_| client.ask(dropping())).collect();
    assert_holds(&error_text(&client.run("mcp_confirm Sure")), "too many calls are waiting");
    for asked in waiting.iter().rev() {
        assert_eq!(text(&client.conclude(asked, yes())), "dropped");
    }
}

#[test]
fn subshells_take_turns_and_a_prompt_or_a_resource_may_ask() {
    let body = r#"mcp_prompt p d; prompt_p() { mcp_ask Which topic; echo "$topic"; }
        mcp_resource r a://b d; resource_r() { prompt_p; }"#;
    let mut client = Client::start(ERAS[0], body);
    let first = client.ask(running("for n in 1 2; do mcp_confirm $n 2>/dev/null && echo $n & done; wait"));
    client.answer(&first, json!({"action": "decline"}));
    let second = client.question(Value::Null);
    assert_eq!(text(&client.conclude(&second, yes())), second.first().1["params"]["message"]);
    for (method, place) in [("prompts/get", "/messages/0/content/text"), ("resources/read", "/contents/0/text")] {
        client.send(method, json!({"name": "p", "uri": "a://b"}));
        let asked = client.question(Value::Null);
        let reply = client.conclude(&asked, json!({"action": "accept", "content": {"topic": "tea"}}));
        assert_eq!(reply["result"].pointer(place).and_then(Value::as_str).map(str::trim), Some("tea"));
    }
}

#[test]
fn log_notifications_need_the_capability_and_the_clients_level() {
    let code = "mcp_notify debug low; mcp_notify error \"$(printf '%0300d' 0)\"";
    let mut client = Client::start(ERAS[0], "");
    assert_eq!(text(&client.run(code)), "");
    assert_holds(&client.scratch.read("log"), "[DEBUG] low");
    assert_holds(&error_text(&client.run("mcp_notify loud a")), "the level must be one of");

    let mut server = Client::start(ERAS[0], r#"mcp_define_server '{"capabilities":{"logging":{}}}'"#);
    let server = &mut server.server;
    let heard = |server: &mut Server, line: String| {
        server.send(line);
        let notices = std::iter::repeat_with(|| server.receive()).take(3).take_while(|it| it["id"].is_null());
        notices.map(|mut notice| notice["params"].take()).collect::<Vec<_>>()
    };
    let both = [json!({"level": "debug", "data": "low"}), json!({"level": "error", "data": "0".repeat(300)})];
    assert_eq!(heard(server, call_line(1, "run", json!({"code": code}))), both[1..]);
    server.request("logging/setLevel", json!({"level": "debug"}));
    assert_eq!(heard(server, call_line(2, "run", json!({"code": code}))), both);
    let mut params = modern(running(code));
    assert_eq!(heard(server, request_line(3, "tools/call", params.clone())), both[..0]);
    params["_meta"]["io.modelcontextprotocol/logLevel"] = "warning".into();
    assert_eq!(heard(server, request_line(4, "tools/call", params)), both[1..]);
}

#[test]
fn the_command_line_asks_on_a_terminal_or_takes_yes() {
    let scratch = Scratch::new();
    let script = |words: &[&str]| {
        let mut command = scratch.script(&format!("{TOOLS}\nrun_mcp_cli \"$@\""));
        command.args(words);
        command
    };
    let form = ["call", "run", "--code", "mcp_ask Who name age:integer=7; echo $name $age", "--yes"];
    // A pipe is no person.
    assert_holds(&scratch.run(&mut script(&["call", "drop"]), "y\n").stderr, "[exit status 2]");
    assert_holds(&scratch.run(&mut script(&form), "Ada\n\n").stderr, "no terminal");
    assert_eq!(scratch.run(&mut script(&["call", "drop", "--yes"]), "").outcome(), (0, "dropped\n"));

    assert_holds(&scratch.run(&mut script(&["call", "--no", "drop", "--yes"]), "").stderr, "the user declined");

    let drop: &[&str] = &["call", "drop"];
    for (words, typed, output) in
        [(drop, "y\n", Some("dropped")), (drop, "\n", None), (&form, "Ada\n\n", Some("Ada 7"))]
    {
        let ((master, terminal), (reader, stdout)) = (crate::streams::open_terminal(), std::io::pipe().unwrap());
        let mut cli = Server::start_on(
            script(words).stdin(terminal).stdout(stdout).stderr(std::process::Stdio::piped()),
            master,
            reader,
        );
        cli.send_raw(typed);
        assert_eq!(cli.next_line().as_deref(), output);
        assert_eq!(cli.wait().0.success(), output.is_some());
    }
}
