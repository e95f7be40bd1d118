//! What a script prints before it serves must not reach the client, and nothing else may be diverted.

use crate::support::{SHIM, Scratch, Server, bash};
use serde_json::json;

fn start(scratch: &Scratch, header: &str, body: &str, arguments: &[&str]) -> Server {
    let script = scratch.write_executable("server.sh", format!("{header}\nsource '{SHIM}'\n{body}\n"));
    Server::start(scratch.command(bash()).arg(script).args(arguments))
}

#[test]
fn stray_output_of_a_server_goes_to_stderr() {
    let cases: [(&str, &str, &[&str]); 15] = [
        ("", "run_mcp_server", &[]),
        ("", "first() { shift; }\nall() { find . -type f; }\nrun_mcp_server", &[]),
        ("", "top() { docker exec c ps | awk '{print $0}'; }\nrun_mcp_server", &[]),
        ("", "run_mcp_server \"$@\" # serve\n\n# The end.", &[]),
        ("", "  run_mcp_cli \"$@\";", &[]),
        ("", "true; run_mcp_cli serve", &[]),
        ("", "main() {\n    run_mcp_server\n}\nmain \"$@\"", &[]),
        ("", "main() { run_mcp_cli \"$@\"; }; main \"$@\"", &[]),
        ("", "if [[ \"${BASH_SOURCE[0]}\" == \"$0\" ]]; then\n    run_mcp_server\nfi", &[]),
        ("", "[[ ${BASH_SOURCE[0]} != \"$0\" ]] || run_mcp_cli \"$@\"", &[]),
        ("", "run_mcp_cli \"$@\"", &["serve"]),
        ("", "case $1 in\nserve) run_mcp_server ;;\nesac", &["serve"]),
        ("", "pod() { kubectl exec \"$@\"; }\nrun_mcp_server", &[]),
        ("# Tools for Redshift", "run_mcp_server", &[]),
        ("IFS=$'\\n\\t'", "first() { shift; }\nrun_mcp_server 2>&2", &["serve"]),
    ];
    let scratch = Scratch::with_names(&["t"]);
    let body = "printf starting; trap 'echo bye' EXIT\nmcp_before_tool_call() { echo hook; }\ntool_t() { echo a; echo b >&2; }";
    for (header, last, arguments) in cases {
        let mut server = start(&scratch, header, &format!("{body}\n{last}"), arguments);
        server.send(crate::support::call_line(1, "t", json!({})));
        let reply = server.line();
        assert!(reply.starts_with('{') && reply.contains(r#""a\nb""#), "{last}: {reply}");
        server.finish();
        assert_eq!(server.await_stderr("bye"), "startingbye\n");
    }
}

#[test]
fn a_scripts_own_commands_and_tests_keep_their_stdout() {
    let cases: [(&str, &str, &[&str]); 13] = [
        ("", "# run_mcp_server", &[]),
        ("", "run_mcp_cli list", &[]),
        ("", "run_mcp_server", &["status"]),
        ("shift", "run_mcp_server", &["status"]),
        ("set -- serve", "run_mcp_server", &["status"]),
        ("", "case ${1-} in\nserve)\n    run_mcp_server\n    ;;\nesac", &[]),
        ("", "if [[ ${1-} == serve ]]; then run_mcp_server; fi", &[]),
        ("", "serve() { run_mcp_server; }; case ${1:-status} in serve) serve ;; esac", &[]),
        ("", "if [[ -n ${AS_MCP-} ]]; then\n    run_mcp_server\nfi", &[]),
        ("", "serve() { run_mcp_server; }; main() { :; }\nmain \"$@\"", &[]),
        ("", "true | run_mcp_server", &[]),
        ("", "reply=$(true |\n    run_mcp_server\n)", &[]),
        ("", "cat >other.sh <<END\nrun_mcp_server\nEND", &[]),
    ];
    let scratch = Scratch::with_names(&[]);
    for (header, last, arguments) in cases {
        assert_eq!(start(&scratch, header, &format!("echo mine\n{last}"), arguments).line(), "mine", "{header} {last}");
    }
    scratch.script("run_mcp_server() { :; }\nrun_mcp_server");
    let test = scratch.write("test.sh", "source ./server.sh; echo mine");
    assert_eq!(Server::start(scratch.command(bash()).arg(test)).line(), "mine");
    assert_eq!(scratch.run_script("echo mine\nrun_mcp_server").stdout, "mine\n");
}

#[test]
fn replies_reach_the_client_when_the_script_starts_itself_again() {
    let restarts = [
        r#"A=1 "$BASH" "$0" "$@"; exit"#,
        r#"A=1 "$BASH" "$0" "$@" 2>>errors; exit"#,
        r#"A=1 exec "$BASH" "$0""#,
        "exec env A=1 \\\n    \"$BASH\" \"$0\" \"$@\"",
        r#"env -i A=1 MCP_CORE_BIN="$MCP_CORE_BIN" "$BASH" "${BASH_SOURCE[0]}" "$@"; exit"#,
        r#"A=1 exec "$BASH" "$HOME/server.sh" serve"#,
        r#"A=1 "$BASH" "$HOME/server.sh"; exit"#,
        r#"A=1 "$BASH" "$0" "$@" | tee copy; exit"#,
    ];
    let scratch = Scratch::with_names(&[]);
    for restart in restarts {
        let mut server = start(&scratch, "", &format!("if [[ -z ${{A-}} ]]; then\n{restart}\nfi\nrun_mcp_server"), &[]);
        server.ping();
        server.finish();
    }
}

#[test]
fn replies_follow_the_scripts_own_plumbing() {
    let scratch = Scratch::with_names(&[]);
    let bodies = [
        "run_mcp_server 2>>errors | tee copy",
        "exec > >(tee copy)\nrun_mcp_server",
        "main() { run_mcp_server; }; main \"$@\" | tee copy",
        "{ run_mcp_server; } | tee copy",
    ];
    for body in bodies {
        scratch.write("copy", "");
        let mut server = start(&scratch, "", body, &[]);
        server.ping();
        server.finish();
        assert!(scratch.read("copy").contains("result"), "{body}");
    }
}

#[test]
fn a_program_that_the_script_leaves_running_holds_no_stream_of_the_host() {
    let scratch = Scratch::with_names(&[]);
    let header = r#"a=$(dirname "$0") b=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")"#;
    let body =
        "echo stray; sleep 600 </dev/null >/dev/null 2>&1 &\n[[ ${BASH_SOURCE[0]} != \"$0\" ]] || run_mcp_server";
    scratch.write("server.sh", format!("{header}\nsource '{SHIM}'\n{body}"));
    let ran =
        scratch.run(scratch.command(bash()).args(["-c", r#"true | { "$BASH" server.sh | wc -c; } 2>&1 | cat"#]), "");
    assert_eq!(ran.stdout.split_whitespace().collect::<Vec<_>>(), ["stray", "0"]);
}
