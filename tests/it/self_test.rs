//! `self-test`: that it passes here, and that it notices each thing that we break.

use crate::assert_holds;
use crate::support::{HELPER, ROOT, Ran, SHIM, Scratch, Server, bash, find_program, signal, wait_until};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

/// The documented line for someone with no server, beside a shim that ends in `sabotage`.
fn command(scratch: &Scratch, sabotage: &str) -> Command {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/reference.md")).unwrap();
    let line = page.lines().find_map(|line| line.strip_prefix("bash -c '")?.strip_suffix("self-test'")).unwrap();
    let shim = std::fs::read_to_string(SHIM).unwrap();
    // Its server starts with a bare environment, and needs the mark by which we find what is left.
    let mark = scratch.run_script("declare -p MCP_TEST_MARK").stdout;
    scratch.write("mcpserver_core.sh", format!("{shim}\nif [[ $0 == server.sh ]]; then {mark}{sabotage}\nfi"));
    let mut command = scratch.command(bash());
    command.args(["-c", &format!("{line}self-test")]);
    command
}

/// The names of the checks with this verdict.
fn checks<'a>(ran: &'a Ran, verdict: &str) -> Vec<&'a str> {
    ran.stdout.lines().filter_map(|line| line.strip_prefix(verdict)?.trim().split(':').next()).collect()
}

#[track_caller]
fn assert_passed(ran: &Ran) {
    let passed = checks(ran, "ok").len() + usize::from(checks(ran, "unavailable") == ["sandbox"]);
    assert_eq!((ran.status.code(), passed, ran.stdout.lines().count(), &*ran.stderr), (Some(0), 10, 12, ""), "{ran:?}");
}

#[test]
fn it_passes_with_no_server_and_names_the_bash_and_the_pipe_mode() {
    let scratch = Scratch::new();
    let version = scratch.run_script("printf %s \"$BASH_VERSION\"").stdout;
    let usual = if cfg!(target_os = "linux") { "pipes through /proc" } else { "FIFOs" };
    for (fifos, mode) in [("", usual), ("1", "FIFOs")] {
        let ran = scratch.run(command(&scratch, "").env("MCP_CORE_FIFOS", fifos), "");
        assert_passed(&ran);
        assert!(ran.stdout.starts_with(concat!("mcpserver_core ", env!("CARGO_PKG_VERSION"), "+")), "{ran:?}");
        assert_holds(&ran.stdout, &format!("\nBash {version}, {mode}\n"));
        scratch.assert_nothing_left();
    }
}

#[test]
fn nothing_of_the_script_runs_and_its_settings_and_faults_do_not_count() {
    let scratch = Scratch::new();
    scratch.write_executable("tools/provider", "#!/bin/sh\n: >~/ran");
    let body = r#"export MCP_TOOLS_DIR=$PWD/tools MCP_MAX_OUTPUT_BYTES=5 MCP_MAX_PARALLEL=wrong MCP_LOG_FILE=$PWD/log
        mcp_before_tool_call() { : >~/ran; }
        mcp_tool shout S; tool_shout() { : >~/ran; }
        tr() { : >~/ran; }; export -f tr
        IFS=x; set -C
        run_mcp_cli "$@""#;
    assert_passed(&scratch.run(scratch.script(body).arg("self-test"), ""));
    assert!(!scratch.has("ran") && !scratch.read("log").contains("shout"));
    scratch.assert_nothing_left();
}

#[test]
fn each_broken_part_fails_its_own_checks() {
    let (clean_up, eof) = ("clean-up after", "clean-up after EOF");
    let cases: [(&str, &[&str], usize, &str); 5] = [
        ("tr() { cat; }", &["call", "cancellation", eof], 4, r#"expected {"loud":"NEXT"}, got {"loud":"next"}"#),
        ("mcp_confirm() { return 2; }", &["question"], 1, "expected a question, got "),
        (": >\"$TMPDIR/litter\"", &[clean_up], 5, "1 file(s) are left in TMPDIR"),
        (r#"mcp_sandbox() { shift 3; "$@"; }"#, &["sandbox"], 1, "it read a file that it was not given"),
        ("echo Hello; exit", &[""], 10, "expected the reply to initialize, got Hello"),
    ];
    for (sabotage, names, count, cause) in cases {
        let scratch = Scratch::new();
        let ran = scratch.run(&mut command(&scratch, sabotage), "");
        let failed = checks(&ran, "FAILED");
        assert_eq!((ran.status.code(), failed.len()), (Some(1), count), "{sabotage}: {ran:?}");
        assert!(failed.iter().all(|check| names.iter().any(|name| check.starts_with(name))), "{sabotage}: {ran:?}");
        assert_holds(&ran.stdout, cause);
        scratch.assert_nothing_left();
    }
}

#[test]
fn a_system_with_no_sandbox_is_no_failure() {
    let scratch = Scratch::new();
    let refusal = "mcp_sandbox() { echo 'mcp_sandbox: it cannot be enforced here: none' >&2; return 126; }";
    let ran = scratch.run(&mut command(&scratch, refusal), "");
    assert_passed(&ran);
    assert_holds(&ran.stdout, "unavailable  sandbox: none\n");
}

/// In one server, the call names a child that is an orphan in a group of its own, which no cancellation reaches.
#[test]
fn a_process_that_stays_fails_in_bounded_time_and_is_ended() {
    let scratch = Scratch::new();
    let (sleep, once) = (find_program("sleep").unwrap(), scratch.path.join("once"));
    let sabotage = format!(
        "mcp_state_dir() {{ echo .; mkdir '{}' 2>/dev/null || return 0; set -m; '{}' 60 &>/dev/null & echo $! >stray; }}
        mcp_progress() {{ [[ ! -e stray ]] || set -- 1 2 \"$(<stray) ${{3#* }}\"; _mcp_notify progress done=1 total=2 \"message=$3\"; }}",
        once.display(),
        sleep.display()
    );
    let ran = scratch.run(&mut command(&scratch, &sabotage), "");
    assert_eq!((ran.status.code(), checks(&ran, "FAILED")), (Some(1), vec!["cancellation"]), "{ran:?}");
    assert_holds(&ran.stdout, "waited 10s for the call's processes to end");
    scratch.assert_nothing_left();
}

#[test]
fn a_failure_names_none_of_the_users_folders() {
    let scratch = Scratch::new();
    let helper = scratch.write_executable("Ada King/plugin/helper", std::fs::read(HELPER).unwrap());
    scratch.write("Ada King/temporary/keep", "");
    let mut command =
        command(&scratch, r#"echo "$PWD $(pwd -P) $MCP_CORE_BIN $BASH_SOURCE $PATH ${TOKEN-}" >&2; exit"#);
    let path = format!("/opt/Ada King/bin:{}", std::env::var("PATH").unwrap());
    command.env("MCP_CORE_BIN", helper).env("TMPDIR", scratch.path.join("Ada King/temporary")).env("PATH", path);
    let ran = scratch.run(command.env("TOKEN", "King"), "");
    assert_holds(&ran.stdout, "the server ended before the reply to initialize; stderr: .../");
    assert!(!ran.stdout.contains("King") && !ran.stdout.contains("mcp-test"), "{ran:?}");

    let ran = scratch.run(command.env("TMPDIR", "/nonexistent/King"), "");
    assert_eq!((ran.status.code(), checks(&ran, "FAILED")), (Some(1), vec!["start"]), "{ran:?}");
    assert!(!ran.stdout.contains("King"), "{ran:?}");
}

#[test]
fn a_signal_ends_it_and_its_server() {
    let scratch = Scratch::new();
    let stall = format!("sleep 60 & echo >'{}/stalled'; wait", scratch.path.display());
    let mut running = Server::start(&mut command(&scratch, &stall));
    wait_until("its server stalls", || scratch.has("stalled"));
    signal(running.pid, libc::SIGTERM);
    while let Some(line) = running.next_line() {
        assert!(!line.contains("FAILED"), "{line}");
    }
    assert_eq!(running.wait().0.signal(), Some(libc::SIGTERM));
    scratch.assert_nothing_left();
}
