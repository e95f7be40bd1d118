//! `--background` tools: through two plain tools, and as either form of the protocol's tasks.

use crate::assert_holds;
use crate::client::{Client, ERAS, yes};
use crate::support::{Scratch, error_text, text, wait_until};
use serde_json::{Value, json};

const BUILD: &str = r#"mcp_tool build d --background code; tool_build() { sh -c 'echo $PPID' >pid; eval "$code"; }"#;

fn building(code: &str) -> Value {
    json!({"name": "build", "arguments": {"code": code}})
}

fn status(id: &Value, wait: u64) -> Value {
    json!({"name": "task_status", "arguments": {"id": id, "wait": wait}})
}

/// Starts a task for a client that has none, and lets its first wait pass.
fn detach(client: &mut Client, code: &str) -> (Value, String) {
    client.send("tools/call", building(code));
    client.scratch.await_line("pid");
    client.set_clock(5);
    let reply = client.server.receive();
    (reply["result"]["_meta"]["mcpserver/taskId"].clone(), text(&reply))
}

/// A client that takes tasks in its era's own form.
fn with_tasks(revision: &str) -> Client {
    Client::with(revision, BUILD, json!({"elicitation": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}}))
}

fn create(client: &mut Client, code: &str) -> Value {
    let mut params = building(code);
    params["task"] = json!({});
    let result = client.request("tools/call", params)["result"].take();
    let task = if client.is_modern { &result } else { &result["task"] };
    assert_eq!(task["status"], "working", "{result}");
    json!({"taskId": task["taskId"]})
}

fn await_status(client: &mut Client, task: &Value, status: &str) -> Value {
    let mut result = Value::Null;
    wait_until(status, || {
        result = client.request("tasks/get", task.clone())["result"].take();
        result["status"] == status
    });
    result
}

#[test]
fn a_quick_one_is_a_plain_call_and_a_slow_one_is_followed_by_tools() {
    for revision in ["2024-11-05", ERAS[0], ERAS[1]] {
        let mut client = Client::start(revision, BUILD);
        let listed = client.request("tools/list", json!({}));
        assert_eq!([3, 4].map(|at| listed["result"]["tools"][at]["name"].clone()), ["task_status", "task_stop"]);
        let (id, first) = detach(&mut client, "await one; echo a; mcp_progress 1 2 Half; await two; echo b; await end");
        assert_holds(&first, &format!("Task {} is running. Call task_status", id.as_str().unwrap()));
        assert_eq!(text(&client.run("echo other")), "other");
        assert_eq!(text(&client.request("tools/call", building("echo quick"))), "quick");

        for (file, output) in [("one", "a"), ("two", "b")] {
            client.scratch.write(file, "");
            let mut seen = String::new();
            wait_until("the output comes", || {
                seen += &text(&client.request("tools/call", status(&id, 0)));
                seen.contains("New output") && seen.contains("Progress: [1/2] Half")
            });
            assert!(
                seen.matches("New output").count() == 1 && seen.contains(&format!("New output:\n{output}")),
                "{seen}"
            );
        }
        // Cancelling a wait leaves the task alone.
        client.send("tools/call", status(&id, 50));
        client.sync();
        client.server.cancel(client.last_id - 1);
        client.send("tools/call", status(&id, 50));
        client.sync();
        client.scratch.write("end", "");
        assert_eq!(text(&client.server.receive()), "a\nb");
        assert_eq!(text(&client.request("tools/call", status(&id, 0))), "a\nb");
        assert_holds(&error_text(&client.request("tools/call", status(&id, 51))), "from 0 to 50");
        assert_holds(&error_text(&client.request("tools/call", status(&"other".into(), 0))), "There is no task other");
        client.server.finish();
    }
}

#[test]
fn a_stop_or_the_end_of_input_leaves_nothing() {
    let mut client = Client::start(ERAS[0], BUILD);
    let (id, _) = detach(&mut client, "sleep 600; echo >after");
    assert_holds(
        &text(&client.request("tools/call", json!({"name": "task_stop", "arguments": {"id": id}}))),
        "was cancelled",
    );
    client.await_end_of_worker();

    for is_detached in [true, false] {
        let mut client = Client::start(ERAS[0], BUILD);
        client.send("tools/call", building("sleep 600"));
        client.scratch.await_line("pid");
        if is_detached {
            client.set_clock(5);
            client.server.receive();
        }
        client.server.close_input();
        client.set_clock(5);
        let (status, replies) = client.server.wait();
        assert!(status.success() && replies.len() == usize::from(!is_detached));
        client.scratch.assert_nothing_left();
    }
}

#[test]
fn a_question_waits_for_the_next_look() {
    for revision in ERAS {
        let mut client = Client::start(revision, BUILD);
        let (id, _) = detach(&mut client, "await go; mcp_confirm Sure; echo confirmed");
        client.scratch.write("go", "");
        let asked = client.ask(status(&id, 50));
        client.set_clock(100);
        assert_eq!(text(&client.conclude(&asked, yes())), "confirmed");
    }
}

#[test]
fn the_tools_and_the_methods_of_2025_11_25_follow_the_same_task() {
    let mut client = with_tasks(ERAS[0]);
    let task = json!({"taskId": detach(&mut client, "await go; mcp_confirm Sure; echo confirmed").0});
    client.scratch.write("go", "");
    await_status(&mut client, &task, "input_required");
    client.send("tasks/result", task);
    let asked = client.question(Value::Null);
    assert_eq!(text(&client.conclude(&asked, yes())), "confirmed");

    let mut params = building("await step; mcp_progress 1");
    (params["task"], params["_meta"]) = (json!({}), json!({"progressToken": "first"}));
    let id = client.request("tools/call", params)["result"]["task"]["taskId"].take();
    client.request("tools/call", status(&id, 0));
    client.scratch.write("step", "");
    assert_eq!(client.server.receive()["params"]["progressToken"], "first");
}

#[test]
fn a_task_of_2025_11_25_gives_its_result_when_asked() {
    let mut client = with_tasks(ERAS[0]);
    let task = create(&mut client, "await go; mcp_confirm Sure; echo no; false");
    client.send("tasks/result", task.clone());
    client.scratch.write("go", "");
    let asked = client.question(Value::Null);
    assert_eq!(asked.first().1["params"]["_meta"]["io.modelcontextprotocol/related-task"], task);
    await_status(&mut client, &task, "input_required");
    let reply = client.conclude(&asked, yes());
    assert_holds(&error_text(&reply), "no\n[exit status 1");
    assert_eq!(client.request("tasks/result", task.clone())["result"], reply["result"]);
    let listed = client.request("tasks/list", json!({}))["result"]["tasks"][0].take();
    assert_eq!((&listed["status"], &listed["statusMessage"]), (&json!("failed"), &json!(error_text(&reply))));
    assert_eq!(client.request("tasks/cancel", task)["error"]["code"], -32602);

    let task = create(&mut client, "sleep 600");
    assert_eq!(client.request("tasks/cancel", task.clone())["result"]["status"], "cancelled");
    assert!(client.request("tasks/result", task)["error"].is_object());
    assert_eq!(client.request("tools/call", json!({"name": "drop", "task": {}}))["error"]["code"], -32601);
}

#[test]
fn a_task_of_the_extension_holds_its_question_and_its_result() {
    let mut client = with_tasks(ERAS[1]);
    let task = create(&mut client, "mcp_confirm One; mcp_confirm Two; echo confirmed");
    let update = |key: &str, result| json!({"taskId": task["taskId"], "inputResponses": {key: result}});
    let mut keys = vec!["answer".to_owned()];
    for message in ["One", "Two"] {
        let requests = await_status(&mut client, &task, "input_required")["inputRequests"].take();
        let (key, request) = requests.as_object().unwrap().iter().next().unwrap();
        assert_eq!(request["params"]["message"], message);
        keys.iter()
            .for_each(|stale| assert!(client.request("tasks/update", update(stale, yes()))["result"].is_object()));
        assert_eq!(client.request("tasks/update", update(key, json!({"action": "yes"})))["error"]["code"], -32602);
        // Putting the question in another way changes no key.
        client.ask(status(&task["taskId"], 0));
        assert_eq!(client.request("tasks/get", task.clone())["result"]["inputRequests"], requests);
        client.request("tasks/update", update(key, yes()));
        keys.push(key.clone());
    }
    assert_eq!(text(&await_status(&mut client, &task, "completed")), "confirmed");
    assert_eq!(client.request("tasks/get", json!({"taskId": "other"}))["error"]["code"], -32602);
    assert_eq!(Client::start(ERAS[1], BUILD).request("tasks/get", task)["error"]["code"], -32021);
}

#[test]
fn eight_run_at_once_and_the_last_64_results_are_kept() {
    let mut client = with_tasks(ERAS[1]);
    let tasks: Vec<_> = (0..65).map(|_| create(&mut client, "echo >>started; await go")).collect();
    wait_until("eight run", || client.scratch.read("started").len() == 8);
    assert_eq!(text(&client.run("wc -l <started")).trim(), "8");
    client.scratch.write("go", "");
    wait_until("the oldest result has gone", || {
        let replies: Vec<_> = tasks.iter().map(|task| client.request("tasks/get", task.clone())).collect();
        let count =
            |pointer, value: Value| replies.iter().filter(|reply| reply.pointer(pointer) == Some(&value)).count();
        (count("/result/status", "completed".into()), count("/error/code", json!(-32602))) == (64, 1)
    });
}

#[test]
fn with_no_server_it_runs_in_the_foreground_and_its_tools_names_are_taken() {
    let scratch = Scratch::new();
    assert_eq!(scratch.run_script(&format!("{BUILD}\nrun_mcp_cli call build --code 'echo a'")).outcome(), (0, "a\n"));
    assert_holds(
        &scratch.run_script(&format!("{BUILD}\nmcp_tool task_stop d; run_mcp_server")).stderr,
        "rename this one",
    );
}
