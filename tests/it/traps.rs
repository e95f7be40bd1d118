//! A tool's traps and hooks, and the state of the shell that they find.

use crate::assert_holds;
use crate::support::{Scratch, Server, call_line};
use serde_json::json;

const HOOKS: [&str; 2] = ["", "mcp_before_tool_call() { :; }"];

#[test]
fn a_listed_tool_is_never_a_cancel_hook() {
    let entry = r#"{"name":"order_cancel","inputSchema":{"type":"object"}}"#;
    let declarations = [
        "mcp_tool order_cancel Cancels --destructive".to_owned(),
        format!("mcp_define_tools '[{entry}]'"),
        "MCP_TOOLS_DIR=providers".into(),
    ];
    for declaration in declarations {
        let scratch = Scratch::new();
        scratch.write_executable("providers/p", format!("#!/bin/sh\n[ \"$1\" != list ] || echo '{entry}'"));
        let mut server = scratch.serve(&format!(
            "mcp_tool order Orders; mcp_tool slow Waits --timeout 0.1; mcp_tool slow_cancel Cancels; {declaration}
            tool_order() {{ echo >started; sleep 600; }}; tool_slow() {{ sleep 600; }}
            tool_order_cancel() {{ echo >ran; }}; tool_slow_cancel() {{ echo >ran; }}"
        ));
        server.request("tools/list", json!({}));
        server.send(call_line(1, "order", json!({})));
        scratch.await_line("started");
        server.cancel(1);
        assert!(server.error_text("slow", json!({})).contains("timed out"));
        server.finish();
        assert!(!scratch.has("ran"), "{declaration}");
    }
}

#[test]
fn a_tools_exit_trap_sees_its_parameters_however_it_ends() {
    let endings = [":", "return 1", "exit 2", "set -e; false", "echo $unset", "kill -TERM 0; sleep 600"];
    let surroundings = [
        "run_mcp_server",
        "export name=prod; run_mcp_server",
        "export name=prod; main() { local -x name=mine; run_mcp_server; }; main",
    ];
    for (hook, surrounding) in HOOKS.iter().flat_map(|hook| surroundings.map(|surrounding| (hook, surrounding))) {
        let scratch = Scratch::new();
        let mut server = Server::start(&mut scratch.script(&format!(
            r#"{hook}
            mcp_tool t Works name ending 'padding?'
            tool_t() {{ trap 'echo "$name" >seen' EXIT; eval "$ending"; }}
            {surrounding}"#
        )));
        for (ending, size) in endings.iter().flat_map(|ending| [(ending, 0), (ending, 5000)]) {
            scratch.write("seen", "");
            server.call("t", json!({"name": "a", "ending": ending, "padding": "x".repeat(size)}));
            assert_eq!(scratch.read("seen"), "a\n", "{hook} {surrounding} {ending} {size}");
        }
    }
}

#[test]
fn a_return_trap_fires_for_its_own_function_alone() {
    let cleans_up = r#"local tmp; tmp=$(mktemp); trap 'rm "$tmp"' RETURN"#;
    for hook in HOOKS.map(String::from).into_iter().chain([format!("mcp_before_tool_call() {{ {cleans_up}; }}")]) {
        let scratch = Scratch::new();
        let mut server =
            scratch.serve(&format!("{hook}\nmcp_tool t T text; tool_t() {{ {cleans_up}; mcp_json n:=${{#text}}; }}"));
        for size in [1000, 1100, 100_000] {
            assert_eq!(server.text("t", json!({"text": "x".repeat(size)})), json!({"n": size}).to_string(), "{hook}");
        }
        server.finish();
        scratch.assert_nothing_left();
    }
}

#[test]
fn the_last_background_pid_is_no_live_process() {
    let scratch = Scratch::with_names(&["t"]);
    let tool = "tool_t() { trap 'kill $! 2>/dev/null && echo killed; true' EXIT; return 1; }";
    let mut server = scratch.serve(tool);
    for _ in 0..5 {
        assert_eq!(server.error_text("t", json!({})), "Error executing t: ");
    }
    server.finish();
    assert_holds(&scratch.run_script(&format!(r#"{tool}; handle_tools_call 1 '{{"name":"t"}}'"#)).stdout, r#"t: ""#);
}

#[test]
fn posix_mode_serves_or_is_refused_clearly() {
    let scratch = Scratch::new();
    let is_new = scratch.run_script("((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 501))").status.success();
    for rest in HOOKS.into_iter().chain(["trap 'true' EXIT"]) {
        let script = format!(
            "mcp_tool t T a; tool_t() {{ [[ -o posix ]] && mcp_json a=$a; }}; {rest}\nset -o posix; run_mcp_server"
        );
        let ran = scratch.run(&mut scratch.script(&script), call_line(1, "t", json!({"a": "b"})));
        if is_new {
            assert_eq!((ran.outcome().0, &*ran.stderr), (0, ""));
            assert_eq!(crate::support::text(&ran.stdout.parse().unwrap()), r#"{"a":"b"}"#);
        } else {
            let refusal =
                "mcpserver_core: before Bash 5.1, it cannot start under set -o posix; set that inside the tools\n";
            assert_eq!((ran.outcome(), &*ran.stderr), ((127, ""), refusal));
        }
    }
}

#[test]
fn a_tool_has_the_scripts_options_whatever_the_hook_does() {
    let hooks = HOOKS.into_iter().chain(["mcp_before_tool_call() { shopt -u expand_aliases dotglob; set +C -f; }"]);
    for hook in hooks {
        let scratch = Scratch::with_names(&["t"]);
        let mut server = scratch.serve(&format!(
            "{hook}\nshopt -s expand_aliases dotglob; set +e -C; alias say='echo aliased'
            options() {{ shopt -p; set +o; }}; options >options
            tool_t() {{ eval say; options | diff options -; }}"
        ));
        assert_eq!(server.text("t", json!({})), "aliased", "{hook}");
    }
}

#[test]
fn a_return_trap_that_prints_in_every_function_hangs_no_call() {
    for hook in HOOKS {
        let scratch = Scratch::new();
        let ran = scratch.run_script(&format!(
            "{hook}\nmcp_tool t T; tool_t() {{ echo >ran; return 3; }}
            set -T; trap 'echo returned' RETURN; run_mcp_cli call t"
        ));
        assert!(scratch.has("ran") && ran.stderr.contains("[exit status 3]"), "{ran:?}");
        scratch.assert_nothing_left();
    }
}
