//! The shim shares the author's shell, whatever state that is in.

use crate::assert_holds;
use crate::support::{SHIM, Scratch, Server, bash, call_line};
use serde_json::json;
use std::os::unix::fs::PermissionsExt;

#[test]
fn everything_works_under_hostile_settings() {
    let builtins = "printf echo read eval exec exit return kill wait trap set shopt local declare export unset \
        command cd test true : shift break continue disown readonly source . type [";
    let shadows: String = builtins
        .split_whitespace()
        .map(|name| format!("function {name} {{ builtin echo 'shadow {name}' >>\"$HOME/tripped\"; }}\n"))
        .collect();
    let settings = [
        "set -euCx",
        "set -E; trap 'builtin echo ERR $LINENO $BASH_COMMAND >>tripped' ERR; shopt -s inherit_errexit 2>/dev/null || true",
        "set -afm +B; shopt -s nullglob nocasematch extglob failglob",
        "IFS=0123456789_/e PATH=/nonexistent TMOUT=1",
        "IFS=$'\\n\\t'",
        "IFS=",
        "umask 0777",
        "export LC_ALL=C.UTF-8 2>/dev/null",
        "exec 3>a 4>a 5>a 6>a 7>a 8>a 9>a 41>a 43>a 200>a",
        &shadows,
    ];
    for setting in settings {
        let scratch = Scratch::with_names(&["t", "inner", "sleep"]);
        ["pid", "hook", "handler", "tripped"].iter().for_each(|name| _ = scratch.write(name, ""));
        let mut command = scratch.script(&format!(
            r#"tool_t() {{ builtin local -i n; ! mcp_args "$1" s n 2>/dev/null && a=(1 '') && [[ $(mcp_json a@=a) == *'["1",""]'* ]] && mcp_args "$1" s && mcp_progress 1 && log INFO x && mcp_json s="$s" && handle_tools_call 1 '{{"name":"inner"}}'; }}
            tool_inner() {{ builtin return 3; }}
            tool_sleep() {{ builtin echo >>pid; /bin/sleep 600; }}
            tool_sleep_cancel() {{ builtin echo >>hook; }}
            mcp_before_tool_call() {{ builtin true; }}
            trap 'builtin echo >>handler' EXIT
            {setting}
            run_mcp_server"#
        ));
        let mut server = Server::start(&mut command);
        server.ping();
        if setting.contains("TMOUT") {
            std::thread::sleep(std::time::Duration::from_millis(1200));
        }
        let inner = r#"{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"Error executing inner: "}],"isError":true}}"#;
        for value in ["é *".to_owned(), "é *".repeat(1000)] {
            assert_eq!(server.text("t", json!({"s": value})), format!("{{\"s\":\"{value}\"}}\n{inner}"), "{setting}");
        }
        server.send(call_line(1, "sleep", json!({})));
        scratch.await_line("pid");
        server.cancel(1);
        server.finish();
        assert_eq!(
            ["hook", "handler", "tripped", "a"].map(|name| scratch.read(name)),
            ["\n", "\n", "", ""],
            "{setting}"
        );
        assert!(setting.contains("-euCx") || server.stderr().is_empty(), "{setting}: {}", server.stderr());
        scratch.assert_nothing_left();
    }
}

#[test]
fn a_tool_keeps_the_authors_descriptors_and_has_none_that_reach_the_client() {
    let scratch = Scratch::with_names(&["t"]);
    let mut server = scratch.serve(
        r#"exec 9>mine
        for ((fd = 3; fd < 255; fd++)); do [[ ! -e /dev/fd/$fd || $fd == 39 || $fd == 40 ]] || inherited[fd]=1; done
        tool_t() {
            echo kept >&9
            for fd in $_mcp_lifeline $_mcp_notices $_mcp_requests $_mcp_answers $_mcp_tickets; do inherited[fd]=1; done
            for ((fd = 3; fd < 255; fd++)); do
                [[ ! -p /dev/fd/$fd && ! -S /dev/fd/$fd || -n ${inherited[fd]-} ]] || echo "leaked $fd"
            done
        }"#,
    );
    assert_eq!((server.text("t", json!({})), scratch.read("mine")), ("".into(), "kept\n".into()));
}

#[test]
fn a_server_in_a_read_only_folder_with_spaces_runs_in_a_stripped_environment() {
    let scratch = Scratch::with_names(&["t"]);
    let script = scratch.write(
        "My Tools (1)/server.sh",
        r#"here=$(dirname "$0")
        MCP_TOOLS_LIST_FILE=$here/../tools.json MCP_LOG_FILE=/nonexistent/log
        source "$here/mcpserver_core.sh"
        tool_t() { echo "${PWD##*/} $1"; }
        run_mcp_server"#,
    );
    scratch.write("My Tools (1)/mcpserver_core.sh", std::fs::read(SHIM).unwrap());
    std::os::unix::fs::symlink(crate::support::HELPER, script.with_file_name("mcpserver_core")).unwrap();
    let (launch, tmpdir) = (scratch.write("launch/keep", ""), scratch.write("it's a tmp/keep", ""));
    for file in [&script, &launch] {
        std::fs::set_permissions(file.parent().unwrap(), std::fs::Permissions::from_mode(0o555)).unwrap();
    }
    for tmpdir in [None, tmpdir.parent()] {
        let mut command = scratch.command(bash());
        command
            .arg(&script)
            .current_dir(launch.parent().unwrap())
            .env_remove("HOME")
            .env_remove("MCP_CORE_BIN")
            .env_remove("TMPDIR");
        let mut server = Server::start(command.envs(tmpdir.map(|path| ("TMPDIR", path))));
        assert_eq!(server.text("t", json!({"s": "é"})), r#"launch {"s":"é"}"#);
        server.await_stderr("mcp: cannot write log file /nonexistent/log");
        server.finish();
    }
}

#[test]
fn too_low_a_limit_on_open_files_is_named() {
    let scratch = Scratch::with_names(&["t"]);
    let call = call_line(0, "t", json!({})) + "\n";
    for limit in [20, 41, 45, 48, 64] {
        let mut command = scratch.script(&format!("ulimit -n {limit}; tool_t() {{ echo ran; }}; run_mcp_server"));
        let ran = scratch.run(&mut command, &call);
        if limit < 64 {
            let complaint = "mcpserver_core: cannot open descriptor 48; raise the limit on open files, ulimit -n\n";
            assert_eq!((ran.outcome(), ran.stderr.as_str()), ((127, ""), complaint));
        } else {
            assert_holds(&ran.stdout, r#""text":"ran""#);
        }
    }
    // As a host would set it: before the `source` line, and with a pipe to guard.
    scratch.script("run_mcp_server");
    let host = r#"ulimit -n 30; true | "$BASH" server.sh | cat"#;
    let ran = scratch.run(scratch.command(bash()).args(["-c", host]), "");
    assert_holds(&ran.stderr, "cannot open descriptor 48; raise the limit on open files");
}

#[test]
fn a_tool_that_restricts_its_shell_keeps_its_status_and_gets_no_text_of_ours() {
    let closing = r#"for ((fd = 3; fd < 64; fd++)); do eval "exec $fd>&-"; done"#;
    for restriction in ["set -r", "set -er", "ulimit -n 20", closing, &format!("set -e; {closing}")] {
        let scratch = Scratch::with_names(&["t"]);
        let mut server = scratch
            .serve(&format!(r#"tool_t() {{ mcp_args "$1" status; {restriction}; echo ran; return "$status"; }}"#));
        for _ in 0..3 {
            assert_eq!(server.text("t", json!({"status": 0})), "ran", "{restriction}");
            assert_eq!(server.error_text("t", json!({"status": 3})), "Error executing t: ran", "{restriction}");
        }
    }
}

#[test]
fn a_restricted_shell_gets_past_neither_the_hook_nor_the_checks_of_mcp_args() {
    let scratch = Scratch::with_names(&["t", "refused"]);
    let mut server = scratch.serve(
        r#"mcp_before_tool_call() { set -r; [[ $1 == t ]]; }
        tool_t() { local -i n=0; mcp_args "$1" undeclared; mcp_args "$1" n || echo "$undeclared"; }
        tool_refused() { echo ran; }"#,
    );
    for _ in 0..3 {
        // On macOS, messages of Bash's may follow: see docs/platforms.md.
        let text = server.text("t", json!({"undeclared": "fine", "n": "1+1"}));
        assert_holds(&text, "mcp_args: n is an integer; use a plain variable\nfine");
        assert_holds(&server.error_text("refused", json!({})), "Error executing refused: ");
    }
}
