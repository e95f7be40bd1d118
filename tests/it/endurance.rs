//! Long runs, random faults and limits overrun. `MCP_TEST_SCALE` lengthens them.
#![cfg(target_os = "linux")]

use crate::support::{Random, Scratch, Server, call_line, is_alive, request_line, scale, signal, text, wait_until};
use libc::{SIGHUP, SIGINT, SIGKILL, SIGPIPE, SIGTERM};
use serde_json::{Value, json};
use std::time::Duration;

/// A number from /proc/PID/status, or 0 once the process has gone.
pub fn status_field(pid: i32, name: &str) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let field = status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().nth(1)?.parse().ok());
    field.unwrap_or(0)
}

#[test]
fn memory_and_descriptors_stay_flat_in_every_process() {
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve(r#"tool_t() { mcp_args "$1" n; echo "$n"; }"#);
    let mut run = |calls: usize| {
        let started = std::time::Instant::now();
        (0..calls).for_each(|n| assert_eq!(server.text("t", json!({"n": n})), n.to_string()));
        eprintln!("{calls} calls at {:?} each", started.elapsed() / calls as u32);
        // The shell, the helper and the lanes. Workers do not last.
        let pids = scratch
            .processes()
            .into_iter()
            .filter(|pid| *pid == server.pid || status_field(*pid, "PPid") == server.pid as usize);
        let usage =
            |pid| (pid, status_field(pid, "RssAnon"), std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count());
        pids.map(usage).collect::<Vec<_>>()
    };
    // Bash remembers the statuses of its last few thousand children.
    let before = run(2000 * scale().min(20));
    run(2000 * scale());
    let after = run(1000);
    for (pid, memory, files) in before {
        let &(_, memory_after, files_after) = after.iter().find(|usage| usage.0 == pid).expect("the same processes");
        // Up to 32 removed directories may be waiting to be closed.
        assert!(
            memory_after <= memory + 400 && files_after <= files + 60,
            "{memory} to {memory_after} KiB, {files} to {files_after} files"
        );
    }
}

#[test]
fn an_idle_server_does_not_wake() {
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve("tool_t() { :; }");
    crate::revisions::initialize(&mut server, "2025-11-25");
    server.text("t", json!({}));
    let wake_ups =
        || scratch.processes().into_iter().map(|pid| status_field(pid, "voluntary_ctxt_switches")).sum::<usize>();
    wait_until("nothing wakes for longer than any timer of ours", || {
        let before = wake_ups();
        std::thread::sleep(Duration::from_millis(1200));
        wake_ups() == before
    });
}

const TOOLS: &str = r#"
    MCP_CALL_TIMEOUT=0.25
    for name in quick fork sleep flood litter nested ask; do mcp_tool $name d --read-only id:integer; done
    tool_quick() { mcp_progress 1; mcp_json id:="$id"; }
    tool_fork() { sleep 0.003; tool_quick; }
    tool_sleep() { sleep 600; }
    tool_sleep_cancel() { :; }
    tool_flood() { printf '%0300000d' 0 >&2; tool_quick; }
    tool_litter() { : >"$MCP_CALL_TMPDIR/file"; sleep 600 & tool_quick; }
    tool_ask() { mcp_confirm Sure; : >approved; }
    mcp_tool task d --background --timeout 600 id:integer
    tool_task() { : >"$(mcp_state_dir)/file"; sleep 600; }
    tool_nested() { handle_tools_call 1 '{"name":"fork","arguments":{"id":0}}' >/dev/null; tool_quick; }
    trap 'echo >>handled' EXIT
    run_mcp_server"#;

const FAULTS: [&str; 11] = [
    "cancel",
    "eof",
    "signal",
    "signal group",
    "kill shell",
    "kill helper",
    "kill other",
    "stall",
    "delete tmpdir",
    "no file space",
    "process limit",
];

/// Sends a few calls, lets one fault strike at a random moment, and checks what came back.
fn round(seed: u64) {
    let mut random = Random::new(seed);
    let (scratch, bystanders) = (Scratch::new(), Scratch::new());
    let fault = FAULTS[seed as usize % FAULTS.len()];
    let bystander = Server::start(bystanders.command("sleep").arg("600"));
    // A neighbour in the server's own session, in a group of its own.
    let mut command =
        scratch.script(&format!("set -m; sleep 600 >/dev/null 2>&1 & set +m; echo $! >neighbour\n{TOOLS}"));
    command.env("MCP_MAX_PARALLEL", random.pick(&["1", "3"]));
    let ((stdin, input), (output, stdout)) = (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    command.stdin(stdin).stdout(stdout).stderr(std::process::Stdio::piped());
    let (mut server, _unread) = match fault {
        "stall" => (Server::start_on(&mut command, input, std::io::empty()), Some(output)),
        _ => (Server::start_on(&mut command, input, output), None),
    };
    let neighbour = scratch.await_line("neighbour").parse().unwrap();
    let calls = 1 + random.below(6);
    let capabilities = json!({"elicitation": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}});
    server.send(request_line(
        "hello",
        "initialize",
        json!({"protocolVersion": "2025-11-25", "capabilities": capabilities}),
    ));
    for id in 0..calls {
        let name = random.pick(&[
            "quick", "quick", "fork", "fork", "sleep", "flood", "litter", "nested", "ask", "ask", "task", "task",
        ]);
        let mut params = json!({"name": name, "arguments": {"id": id}});
        if name == "task" {
            params["task"] = json!({});
        }
        if random.pick(&[true, false]) {
            params = crate::revisions::modern(params);
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = capabilities.clone();
        }
        server.send(request_line(id, "tools/call", params));
    }
    let is_helper =
        |pid: &i32| std::fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|exe| exe.ends_with("mcpserver_core"));
    let is_ours = |pid: &i32| is_helper(pid) && status_field(*pid, "PPid") == server.pid as usize;
    let mut helper = None;
    wait_until("the helper runs", || {
        helper = scratch.processes().into_iter().find(is_ours);
        // Where pipes are FIFOs, a server cannot start without its first.
        helper.is_some() && (fault != "delete tmpdir" || scratch.processes().len() > 4)
    });
    let latest = random.pick(&[500, 5000, 30_000, 100_000]);
    std::thread::sleep(Duration::from_micros(random.below(latest) as u64));

    let (victim, stop) = (random.below(calls), random.pick(&[SIGINT, SIGTERM, SIGHUP, SIGPIPE]));
    let others: Vec<_> = scratch
        .processes()
        .into_iter()
        .filter(|pid| ![server.pid, neighbour].contains(pid) && Some(*pid) != helper)
        .collect();
    match fault {
        "cancel" => server.cancel(victim),
        "signal" => signal(server.pid, stop),
        "signal group" => signal(-server.pid, stop),
        "stall" => signal(server.pid, SIGTERM),
        "kill shell" => signal(server.pid, SIGKILL),
        "kill helper" => signal(helper.unwrap(), SIGKILL),
        "kill other" if !others.is_empty() => signal(random.pick(&others), SIGKILL),
        "delete tmpdir" => drop(std::fs::remove_dir_all(scratch.path.join("tmp"))),
        "no file space" => limit(&scratch.processes(), libc::RLIMIT_FSIZE as _, 0),
        "process limit" => limit(&others, libc::RLIMIT_NPROC as _, 0),
        _ => {}
    }
    server.close_input();
    scratch.write("log", format!("seed {seed}, {fault}"));
    let (status, replies) = server.wait();
    let context = format!("seed {seed}, {fault}, {status}");
    let mut answered: Vec<_> = replies.iter().filter_map(|reply| Some(reply["id"].as_u64()? as usize)).collect();
    answered.sort();
    assert!(answered.windows(2).all(|pair| pair[0] < pair[1]), "{context}: answered twice");
    for reply in replies.iter().filter(|reply| reply["result"]["isError"] == false) {
        assert!(text(reply).contains(&json!({"id": reply["id"]}).to_string()), "{context}: {reply}");
    }
    if status.success() {
        assert!(
            (0..calls).all(|id| answered.contains(&id) || fault == "cancel" && id == victim),
            "{context}: lost a call"
        );
    }
    let ends_server = ["signal", "signal group", "stall", "kill shell", "kill helper"].contains(&fault);
    assert!(status.success() || ends_server, "{context}");
    assert!(!scratch.has("approved"), "{context}");
    assert!(is_alive(neighbour) && is_alive(bystander.pid), "{context}");
    signal(neighbour, SIGKILL);
    wait_until(&format!("no process is left ({context})"), || scratch.processes().is_empty());
    assert!(scratch.temporary_files().is_empty(), "{context}: {:?}", scratch.temporary_files());
    assert!(scratch.read("handled").len() <= 1, "{context}");
}

fn limit(pids: &[i32], resource: i32, value: u64) {
    for pid in pids {
        let limit = libc::rlimit { rlim_cur: value, rlim_max: value };
        // SAFETY: the pointer is to a live rlimit, and null declines the old one.
        unsafe { libc::prlimit(*pid, resource as _, &limit, std::ptr::null_mut()) };
    }
}

#[test]
fn a_random_fault_at_a_random_moment_breaks_no_promise() {
    std::thread::scope(|scope| {
        for thread in 0..4 {
            scope.spawn(move || (thread..44 * scale() as u64).step_by(4).for_each(round));
        }
    });
}

#[test]
fn ten_times_each_limit_fits_in_capped_memory() {
    let scratch = Scratch::with_names(&["t", "flood"]);
    let mut server = scratch.serve(&format!(
        "{}\nulimit -v 400000\ntool_t() {{ await go; }}; tool_flood() {{ yes | head -c 105000000; true; }}",
        crate::AWAIT
    ));
    let megabyte = "x".repeat(1 << 20);
    server.send_raw(r#"{"params":""#);
    (0..640).for_each(|_| server.send_raw(&megabyte));
    assert_eq!(server.exchange(r#"","id":7}"#)["id"], 7);
    assert_eq!(server.exchange(format!(r#"{{"id":8,"params":{}{}}}"#, "[".repeat(1270), "]".repeat(1270)))["id"], 8);
    assert!(server.text("flood", json!({})).contains("left out"));

    // The queue fills behind a call, and the writer must wait until that call ends.
    server.send(call_line(0, "t", json!({})));
    let line = request_line(1, "unknown", Value::from(megabyte));
    for sent in 0..640 {
        server.send(&line);
        if sent == 63 {
            scratch.write("go", "");
        }
    }
    server.close_input();
    assert_eq!(server.wait().1.len(), 641);
}
