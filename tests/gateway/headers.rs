//! The headers and statuses of 2026-07-28.

use crate::client::{self, CAPABILITIES_KEY, Client, Era, MODERN, VERSION_KEY, acceptance};
use crate::support::{Gateway, Scratch, request_line, text, wait_until};
use crate::{ADA, BOB, Site, command, server};
use serde_json::json;

const MISMATCH: (u16, i64) = (400, -32020);

#[test]
fn the_standard_headers_must_match_the_body() {
    let site = Site::start(&[]);
    let client = site.client(ADA, Era::Stateless);
    let requests = [
        client.call("run", json!({"script": "touch ran"})),
        client.request(1, "resources/read", json!({"uri": "note://one"})),
        client.request(1, "prompts/get", json!({"name": "some"})),
        client.request(1, "tasks/get", json!({"taskId": "some"})),
    ];
    for request in requests {
        for (name, value) in request.headers.iter().filter(|(name, _)| name.to_lowercase().starts_with("mcp-")) {
            let with = |value| request.clone().with(name, value);
            for wrong in [request.clone().without(name), with("other"), with("é"), request.clone().and(name, value)] {
                assert_eq!(wrong.send().refusal(), MISMATCH, "{:?}", wrong.headers);
            }
        }
    }
    let twice =
        String::from_utf8(client.call("who", json!({})).body).unwrap().replace("{},", r#"{},"n\u0061me":"run","#);
    assert_eq!(client.call("who", json!({})).body(twice).send().refusal(), MISMATCH);
    assert!(!site.scratch.has("ran"));
    assert!(text(&client.call("who", json!({})).with("Mcp-Name", "=?base64?d2hv?=").send().reply()).starts_with("ada"));
    site.finish();
}

#[test]
fn a_marked_argument_must_match_its_header() {
    let site = Site::start(&[]);
    let client = site.client(ADA, Era::Stateless);
    let cases = [
        (json!({}), "Unrelated", "x", true),
        (json!({"region": "eu"}), "Region", "eu", true),
        (json!({"region": "eu"}), "REGION", "eu", true),
        (json!({"region": "eu"}), "Region", "EU", false),
        (json!({"region": "eu"}), "Unrelated", "eu", false),
        (json!({}), "Region", "eu", false),
        (json!({"region": ""}), "Region", "", true),
        (json!({"region": " Zoë"}), "Region", "=?base64?IFpvw6s=?=", true),
        (json!({"region": " Zoë"}), "Region", "=?base64?IFpvw6s?=", false),
        (json!({"region": "Zoë"}), "Region", "Zoë", false),
        (json!({"region": "42"}), "Region", "42.0", false),
        (json!({"count": 42}), "Count", "42", true),
        (json!({"count": 42}), "Count", "42.0", true),
        (json!({"count": 42}), "Count", "43", false),
        (json!({"count": 9007199254740993_u64}), "Count", "9007199254740992", false),
        (json!({"dry": true}), "Dry", "true", true),
        (json!({"dry": true}), "Dry", "True", false),
        (json!({"owner": {"id": "7"}}), "owner_id", "7", true),
        (json!({"owner": {"id": "7"}}), "owner_id", "8", false),
        (json!({"owner": r#"{"id": "7"}"#}), "Unrelated", "x", false),
        (json!({"owner": r#""\u007b\"id\": \"7\"}""#}), "Unrelated", "x", false),
        (json!({"region": null}), "Region", "null", false),
    ];
    for (arguments, name, value, is_accepted) in cases {
        let mut response = client.call("route", arguments.clone()).with(&format!("Mcp-Param-{name}"), value).send();
        match is_accepted {
            true => assert_eq!(text(&response.reply()), "routed", "{arguments} {value}"),
            false => assert_eq!(response.refusal(), MISMATCH, "{arguments} {value}"),
        }
    }
    site.finish();
}

#[test]
fn the_check_follows_a_changed_schema() {
    let tools = |header: &str| {
        let schema = json!({"type": "object", "properties": {"key": {"type": "string", "x-mcp-header": header}}});
        json!([{"name": "look", "inputSchema": schema}])
    };
    let scratch = Scratch::with_tools(tools("Old"));
    let server = scratch.script("tool_look() { echo seen; }\nrun_mcp_server");
    let gateway = Gateway::start(&scratch, &mut command(&scratch, &[], &server));
    let call = Client::connect(&gateway.address, ADA, Era::Stateless).call("look", json!({"key": "k"}));
    let status = |header| call.clone().with(header, "k").send().status;
    assert_eq!(status("Mcp-Param-Old"), 200);
    scratch.write("tools.json", json!({"tools": tools("Newer")}).to_string());
    assert_eq!(status("Mcp-Param-Newer"), 200);
    scratch.write("tools.json", json!({"tools": tools("Newest")}).to_string());
    wait_until("the old header is refused", || status("Mcp-Param-Newer") == 400);
}

/// A busy server would hold the list for 3 s, and these calls with it.
#[test]
fn a_call_that_follows_up_another_waits_for_no_list() {
    let scratch = Scratch::new();
    let gateway = Gateway::start(&scratch, command(&scratch, &[], &server(&scratch)).env("MCP_TRACE_FILE", "trace"));
    let site = Site { gateway, scratch };
    let client = site.client(ADA, Era::Stateless);
    let lists = || site.scratch.read("trace").matches("tools/list").count();
    let id = client.start_task("never")["taskId"].take();
    let asked = client.call("ask", json!({"text": "Sure?"})).send().reply();
    let before = lists();
    // The list grows old during this one.
    client.call("task_status", json!({"id": id, "wait": 2.1})).send().messages();
    client.call("task_status", json!({"id": id, "wait": 0})).send().messages();
    client.call("task_stop", json!({"id": id})).send().messages();
    assert_eq!(text(&client.request(2, "tools/call", acceptance("Sure?", &asked)).send().reply()), "confirmed Sure?");
    assert_eq!(lists(), before);

    // A made-up state does not get a new call past the check.
    let made_up = json!({"name": "route", "arguments": {"region": "eu"}, "requestState": "made up"});
    let made_up = client.request(3, "tools/call", made_up);
    assert_eq!(made_up.clone().with("Mcp-Param-Region", "eu").send().refusal(), (200, -32602));
    assert_eq!(made_up.send().refusal(), MISMATCH);
    site.finish();
}

#[test]
fn a_list_that_fails_lets_no_header_through_unchecked() {
    let scratch = Scratch::new();
    let gateway = Gateway::start(&scratch, command(&scratch, &[], &server(&scratch)).env("MCP_TOOLS_DIR", "providers"));
    let site = Site { gateway, scratch };
    let [ada, bob] = [ADA, BOB].map(|token| site.client(token, Era::Stateless));
    let route =
        |client: &Client, header| client.call("route", json!({"region": "eu"})).with("Mcp-Param-Region", header).send();
    assert_eq!(route(&ada, "eu").status, 200);
    site.scratch.write_executable("providers/broken", "#!/bin/sh\nexit 1\n");
    // A refusal always has the tools listed again.
    assert_eq!(route(&ada, "us").refusal(), MISMATCH);
    assert_eq!(route(&ada, "eu").status, 200);
    // His server has never listed them.
    assert_eq!(route(&bob, "us").refusal(), (502, -32603));
    assert_eq!(bob.text("echo", json!({"text": "no header"})), "no header");
    site.scratch.write_executable("providers/broken", "#!/bin/sh\n");
    assert_eq!(route(&bob, "eu").status, 200);
    site.finish();
}

#[test]
fn errors_have_their_statuses_and_their_requests_id() {
    let site = Site::start(&[]);
    let client = site.client(ADA, Era::Stateless);
    let list = client.request("mine", "tools/list", json!({}));
    let with_meta = |meta| list.clone().body(request_line("mine", "tools/list", json!({"_meta": meta})));
    let future = with_meta(json!({VERSION_KEY: "2099-01-01"})).with("MCP-Protocol-Version", "2099-01-01");
    let script = json!({"name": "run", "arguments": {"script": "mcp_request answer roots/list '{}'"}});
    let cases = [
        (client.request("mine", "no/such", json!({})), 404, -32601),
        (client.request("mine", "initialize", json!({})), 404, -32601),
        (client.request("mine", "tools/call", json!({"name": "absent"})), 200, -32602),
        (client.request("mine", "tools/call", script), 400, -32021),
        (future, 400, -32022),
        (with_meta(json!({VERSION_KEY: MODERN})), 400, -32602),
        (with_meta(json!({CAPABILITIES_KEY: {}})), 400, -32602),
        (list.clone().without("Mcp-Method"), 400, -32020),
    ];
    for (request, status, code) in cases {
        let mut response = request.send();
        let reply = response.reply();
        assert_eq!((response.status, &reply["error"]["code"], &reply["id"]), (status, &json!(code), &json!("mine")));
    }
    let response = list.with("Mcp-Session-Id", "ignored").send();
    assert!(response.status == 200 && !response.headers.contains_key("mcp-session-id"));
    // A client that probed for this era may still name it when it falls back.
    let fallback = client::initialize(&site.gateway.address, ADA, "2025-11-25").with("MCP-Protocol-Version", MODERN);
    assert!(fallback.send().headers.contains_key("mcp-session-id"));
    site.finish();
}
