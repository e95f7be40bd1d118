//! The steps of docs/migration.md for servers that are older than bash-mcp-sdk 1.0.

use crate::assert_holds;
use crate::support::{ROOT, SHIM, Scratch, Server, bash};
use serde_json::json;

fn page() -> String {
    std::fs::read_to_string(format!("{ROOT}/docs/migration.md")).unwrap()
}

#[test]
fn a_server_that_validated_nothing_is_refused_and_mended_as_described() {
    let schema = json!({"type": "object", "properties": {"limit": {"type": "integer"}}});
    let scratch = Scratch::with_tools(json!([{"name": "find", "inputSchema": schema}]));
    let tools = r#"tool_find() { echo "$1"; }; tool_unlisted() { :; }"#;
    let mut server = scratch.serve(tools);
    let refusal = "Invalid type(s): limit expected integer, got null";
    assert_holds(&server.error_text("find", json!({"limit": null})), refusal);
    assert_holds(&page(), refusal);
    assert_eq!(server.call("unlisted", json!({}))["error"]["message"], "Tool not found: unlisted");
    server.finish();

    let mut server = scratch.serve(&format!("MCP_LOOSE_ARGUMENTS=1\n{tools}"));
    assert_eq!(server.text("find", json!({"limit": null})), "{}");
    server.finish();
    assert_holds(&scratch.run_script(&format!("{tools}\nrun_mcp_cli check")).stdout, "tool_unlisted");
}

#[test]
fn a_server_with_the_habits_of_mcp_server_bash_sdk_serves_after_the_documented_opening() {
    let page = page();
    let section = page.split("## From mcp-server-bash-sdk").nth(1).unwrap();
    let opening = section.split("```").nth(1).unwrap().strip_prefix("bash\n").unwrap();
    let body = r#"
        API_KEY=$(grep '^key=' /dev/null)
        tool_rate() {
            echo 'Looking it up' >&2
            grep none /dev/null | cat && echo "$(<"$SCRIPT_DIR/assets/rating")$UNSET"
        }
        run_mcp_server "$@""#;
    let scratch = Scratch::new();
    scratch.write("app/mcpserver_core.sh", std::fs::read(SHIM).unwrap());
    scratch.write("app/assets/config.json", r#"{"serverInfo": {"name": "films", "version": "1"}}"#);
    scratch.write("app/assets/tools.json", r#"{"tools": [{"name": "rate", "inputSchema": {"type": "object"}}]}"#);
    scratch.write("app/assets/rating", "PG");
    let script = |opening: &str| {
        let mut command = scratch.command(bash());
        command.arg(scratch.write("app/server.sh", format!("{opening}{body}")));
        command
    };

    let ran = scratch.run(&mut script(&opening.replace("set +euo pipefail", "")), "");
    assert_eq!((ran.outcome(), &*ran.stderr), ((1, ""), ""));
    let mut server = Server::start(&mut script(opening));
    assert_eq!(server.request("initialize", json!({}))["result"]["serverInfo"]["name"], "films");
    assert_eq!(server.text("rate", json!({})), "PG");
    server.finish();
    assert_holds(&scratch.read("app/logs/server.log"), "Looking it up");
}
