//! A server written for bash-mcp-sdk runs beside copies of our two files, away from the checkout.

use crate::driver::{Driver, Sdk};
use crate::has_program;
use crate::support::{ROOT, SHIM, Scratch, bash, error_text, is_alive, text, wait_until};
use serde_json::json;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

#[test]
fn the_first_start_builds_the_helper_and_the_clients_use_it() {
    if !has_program("jq") {
        return;
    }
    let scratch = Scratch::new();
    let mut server = install(&scratch);

    // Python goes first, as its client has no timeout for the build to run into.
    for sdk in [Sdk::Python, Sdk::TypeScript1, Sdk::TypeScript2] {
        let Some(driver) = Driver::find(sdk, false) else { return };
        let mut client = driver.connect(&scratch, &server);
        assert!(scratch.has("cache/mcpserver_core"), "the helper came from elsewhere");
        assert_eq!(client.tool_names(), ["shout", "doze"]);
        assert_eq!(text(&client.call("shout", json!({"phrase": "it works"}))), "IT WORKS!");
        assert_eq!(error_text(&client.call("shout", json!({}))), "Missing required parameter(s): phrase.");

        scratch.write("sleep.pid", "");
        client.start_call("doze", json!({"seconds": 120}));
        let sleep = scratch.await_line("sleep.pid").parse().unwrap();
        client.cancel();
        wait_until("the tool's sleep is gone", || !is_alive(sleep));
        client.close();

        // From here on, another build would fail.
        server.env("CARGO_HOME", scratch.path.join("no-crates"));
    }
    assert_eq!(scratch.read("plugin/server.log").matches("[INFO] Shouting IT WORKS\n").count(), 3);
}

fn install(scratch: &Scratch) -> Command {
    let tool = |name: &str, parameter: &str, kind: &str| {
        let schema = json!({"type": "object", "properties": {parameter: {"type": kind}}, "required": [parameter]});
        json!({"name": name, "inputSchema": schema})
    };
    let tools = json!({"tools": [tool("shout", "phrase", "string"), tool("doze", "seconds", "integer")]});
    let config = json!({"protocolVersion": "2024-11-05", "serverInfo": {"name": "plugin", "version": "1.0.0"}});
    scratch.write("plugin/tools.json", tools.to_string());
    scratch.write("plugin/config.json", config.to_string());
    scratch.write("plugin/mcpserver_core.sh", fs::read(SHIM).unwrap());
    scratch.write("plugin/mcpserver_core.rs", fs::read(format!("{ROOT}/mcpserver_core.rs")).unwrap());

    let mut server = scratch.command(bash());
    server.arg(scratch.write("plugin/server.sh", include_str!("server.sh")));
    server.env_remove("MCP_CORE_BIN").env("XDG_CACHE_HOME", scratch.path.join("cache"));
    // A helper that the developer has installed would be found before a build is tried.
    let path = env::var_os("PATH").unwrap();
    let folders = env::split_paths(&path).filter(|folder| !folder.join("mcpserver_core").exists());
    server.env("PATH", env::join_paths(folders).unwrap());
    // The scratch HOME has no toolchain. The real one has the crates too, as it built this test.
    for (name, default) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
        server.env(name, env::var_os(name).map_or_else(|| env::home_dir().unwrap().join(default), PathBuf::from));
    }
    server.env("CARGO_NET_OFFLINE", "true");
    // Unoptimised, the build takes seconds.
    server.env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0").env("CARGO_PROFILE_RELEASE_LTO", "off");
    server
}
