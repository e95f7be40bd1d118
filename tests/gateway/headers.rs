//! The headers and statuses of 2026-07-28.

use crate::client::{self, CAPABILITIES_KEY, Client, Era, MODERN, VERSION_KEY};
use crate::support::{Gateway, Scratch, request_line, text, wait_until};
use crate::{ADA, Site, command};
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
