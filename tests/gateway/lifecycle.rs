//! Servers that idle, die or are told to stop, and a gateway that does.

use crate::client::{self, Client, Era, acceptance};
use crate::support::{Gateway, Scratch, find_program, is_alive, signal, skip, text, wait_until};
use crate::{ADA, BOB, ERAS, NAMELESS, Site, command, server};
use serde_json::json;
use std::net::TcpStream;

/// Returns once a server that was used after all the others has ended for want of use, twice over.
fn pass_idle_periods(site: &Site) {
    for _ in 0..2 {
        let pid = site.client(NAMELESS, Era::Stateless).server_pid();
        wait_until("an idle server ends", || !is_alive(pid));
    }
}

fn site_of(script: &str, flags: &[&str]) -> Site {
    let scratch = Scratch::new();
    let server = scratch.script(script);
    Site { gateway: Gateway::start(&scratch, &mut command(&scratch, flags, &server)), scratch }
}

#[test]
fn an_idle_server_ends_unless_a_stream_a_call_or_a_question_is_open() {
    let site = Site::start(&["--idle-timeout", "3"]);
    let idle = site.client(ADA, Era::Session);
    let listening = site.client(ADA, Era::Session);
    let stream = listening.bodiless("GET /mcp").send();
    let call = site.client(BOB, Era::Stateless).call("wait", json!({"gate": "long"})).start();
    let asking = site.client(ADA, Era::Stateless);
    let asked = asking.call("ask", json!({"text": "Sure?"})).send().reply();
    pass_idle_periods(&site);

    assert_eq!(idle.call("who", json!({})).send().status, 404);
    assert_eq!(text(&asking.request(2, "tools/call", acceptance("Sure?", &asked)).send().reply()), "confirmed Sure?");
    site.open("long");
    assert_eq!(text(&call.response().reply()), "passed long");
    let pid = listening.server_pid();
    drop(stream);
    wait_until("the session ends after its stream", || !is_alive(pid));
    site.finish();
}

#[test]
fn a_task_in_any_form_keeps_its_server_until_it_ends() {
    let site = Site::start(&["--idle-timeout", "3"]);
    let old = Client::in_session(&site.gateway.address, BOB, "2025-06-18");
    let interim = old.call("job", json!({"gate": "job"})).start();
    let native = ERAS.map(|era| {
        let client = site.client(ADA, era);
        let id = client.start_task("job")["taskId"].take();
        (client, id)
    });
    // So many that the gateway forgets the ended ones early.
    let busy = &native[1].0;
    for _ in 0..1100 {
        let id = busy.call("quick", json!({})).send().reply()["result"]["taskId"].take();
        assert_eq!(busy.text("task_status", json!({"id": id})), "done");
    }
    let id = interim.response().reply()["result"]["_meta"]["mcpserver/taskId"].take();
    pass_idle_periods(&site);

    ["job", "job-end"].iter().for_each(|gate| site.open(gate));
    let finish = |(client, id): (Client, _)| {
        let messages = client.call("task_status", json!({"id": id})).send().messages();
        assert_eq!(text(messages.last().unwrap()), "finished job");
        client.server_pid()
    };
    let pids: Vec<_> = native.into_iter().chain([(old, id)]).map(finish).collect();
    wait_until("the servers end after their tasks", || !pids.iter().any(|pid| is_alive(*pid)));
    site.finish();
}

#[test]
fn a_server_that_dies_fails_only_its_own_requests() {
    for era in ERAS {
        let site = Site::start(&[]);
        let [ada, bob] = [ADA, BOB].map(|token| site.client(token, era));
        let pid = ada.server_pid();
        let bobs = bob.call("wait", json!({"gate": "bob"})).start();
        let silent = ada.call("wait", json!({"gate": "silent"})).start();
        let mut streaming = ada.call("talk", json!({"gate": "streaming"})).send();
        streaming.event();
        let calls = ["silent", "streaming"].map(|gate| site.await_call(gate));
        signal(pid, libc::SIGKILL);

        assert_eq!(silent.response().refusal(), (502, -32603));
        assert_eq!(streaming.refusal(), (200, -32603));
        assert!(!calls.into_iter().any(is_alive));
        site.gateway.await_log("a server of ada ended with signal: 9");
        match era {
            Era::Session => assert_eq!(ada.call("who", json!({})).send().status, 404),
            Era::Stateless => assert_ne!(ada.server_pid(), pid),
        }
        site.open("bob");
        assert_eq!(text(&bobs.response().reply()), "passed bob");
        site.finish();
    }
}

#[test]
fn a_server_that_cannot_start_says_why_in_the_log_and_holds_no_place() {
    let site = site_of("echo stray; echo 'no database' >&2; exit 3", &["--max-processes", "1"]);
    for _ in 0..2 {
        let mut response = client::initialize(&site.gateway.address, ADA, "2025-11-25").send();
        assert!(response.refusal() == (502, -32603) && !response.headers.contains_key("mcp-session-id"));
        assert_eq!(site.client(ADA, Era::Stateless).call("who", json!({})).send().refusal(), (502, -32603));
    }
    for part in ["no database", "not JSON-RPC", "a server of ada ended with exit status: 3"] {
        site.gateway.await_log(part);
    }
    site.finish();
}

#[test]
fn a_server_that_exits_quietly_with_a_call_open_is_in_the_log() {
    let site = site_of("read -r", &[]);
    assert_eq!(client::initialize(&site.gateway.address, ADA, "2025-11-25").send().refusal(), (502, -32603));
    site.gateway.await_log("a server of ada ended with exit status: 0, before it had answered");
    site.finish();
}

#[test]
fn an_abandoned_initialize_leaves_no_process() {
    let site = site_of("echo $$ >pid; sleep 600", &[]);
    let connection = client::initialize(&site.gateway.address, ADA, "2025-11-25").start();
    site.scratch.await_line("pid");
    drop(connection);
    wait_until("only the gateway is left", || site.scratch.processes().iter().all(|pid| *pid == site.gateway.pid));
    site.finish();
}

#[test]
fn delete_ends_the_session_with_its_calls() {
    let site = Site::start(&[]);
    let client = site.client(ADA, Era::Session);
    let shell = client.server_pid();
    let call = client.call("wait", json!({"gate": "never"})).start();
    let worker = site.await_call("never");
    assert_eq!(client.bodiless("DELETE /mcp").send().status, 204);
    assert!(!is_alive(shell) && !is_alive(worker) && site.scratch.has("cancel-hook"));
    assert_eq!(call.response().refusal(), (502, -32603));
    assert_eq!(client.bodiless("DELETE /mcp").send().status, 404);
    site.finish();
}

#[test]
fn term_lets_calls_finish_and_takes_no_more() {
    let mut site = Site::start(&["--drain", "600"]);
    let calls = ERAS.map(|era| {
        let gate = format!("{era:?}");
        let call = site.client(ADA, era).call("wait", json!({"gate": gate})).start();
        site.await_call(&gate);
        (call, gate)
    });
    drop((site.client(BOB, Era::Session).call("wait", json!({"gate": "left"})).start(), site.await_call("left")));
    let mut listening = site.client(BOB, Era::Session).bodiless("GET /mcp").send();
    signal(site.gateway.pid, libc::SIGTERM);
    assert_eq!(listening.event(), None);
    assert!(TcpStream::connect(&site.gateway.address).is_err());

    for (call, gate) in calls {
        site.open(&gate);
        assert_eq!(text(&call.response().reply()), format!("passed {gate}"));
    }
    site.open("left");
    assert_eq!(site.gateway.wait().code(), Some(0));
    assert_eq!((site.scratch.read("left.passed"), site.scratch.processes()), ("passed left\n".into(), vec![]));
}

#[test]
fn the_drains_end_or_a_second_signal_cancels_what_is_left() {
    for drain in ["0.1", "600"] {
        let mut site = Site::start(&["--drain", drain]);
        let call = site.client(ADA, Era::Stateless).call("wait", json!({"gate": "never"})).start();
        site.await_call("never");
        signal(site.gateway.pid, libc::SIGINT);
        if drain == "600" {
            site.gateway.await_log("draining");
            signal(site.gateway.pid, libc::SIGTERM);
        }
        assert_eq!(call.response().refusal(), (502, -32603));
        assert_eq!(site.gateway.wait().code(), Some(0));
        assert!(site.scratch.has("cancel-hook") && site.scratch.processes().is_empty());
        site.scratch.assert_nothing_left();
    }
}

#[test]
fn a_server_that_ignores_term_is_killed_with_its_children() {
    let site = site_of("trap '' TERM; sleep 600 & echo $! >pid; wait", &["--drain", "0"]);
    let _call = site.client(ADA, Era::Stateless).call("who", json!({})).start();
    site.scratch.await_line("pid");
    site.finish();
}

#[test]
fn the_servers_of_a_killed_gateway_end_by_themselves() {
    let site = Site::start(&[]);
    site.client(BOB, Era::Session).start_task("job");
    site.client(BOB, Era::Stateless).server_pid();
    let _call = site.client(ADA, Era::Stateless).call("wait", json!({"gate": "never"})).start();
    site.await_call("never");
    signal(site.gateway.pid, libc::SIGKILL);
    site.scratch.assert_nothing_left();
}

#[test]
fn as_pid_1_it_reaps_orphans_and_obeys_term() {
    let scratch = Scratch::new();
    let unshare = || {
        let mut command = scratch.command("unshare");
        command.args(["--pid", "--fork", "--mount-proc", "--kill-child"]);
        command
    };
    if find_program("unshare").is_none() || !scratch.run(unshare().arg("true"), "").status.success() {
        return skip("needs unshare, and the right to make a pid namespace");
    }
    let inner = command(&scratch, &[], &server(&scratch));
    let mut gateway = Gateway::start(&scratch, unshare().arg(inner.get_program()).args(inner.get_args()));
    let client = Client::connect(&gateway.address, ADA, Era::Stateless);
    let run = |script: &str| client.text("run", json!({"script": script}));
    assert_eq!(run("cat /proc/1/comm"), "mcpserver_http");
    let orphan = run("(sleep 0.01 & echo $!)");
    wait_until("the orphan is reaped", || run(&format!("test -e /proc/{orphan} || echo reaped")) == "reaped");
    assert_eq!(run("kill -TERM 1; echo sent"), "sent");
    assert_eq!(gateway.wait().code(), Some(0));
    scratch.assert_nothing_left();
}
