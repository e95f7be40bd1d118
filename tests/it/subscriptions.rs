//! Clients of both eras hear that a resource has changed.

use crate::resources::refusal;
use crate::revisions::{initialize, modern};
use crate::support::{Scratch, Server, request_line};
use serde_json::json;
use std::fs;

const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
pub const CHANGING: &str = r#"
mcp_resource note note:///a Note --file note.txt
mcp_resource docs 'doc:///{+path}' Documents --file docs
mcp_resource row 'row:///{id}' Row
resource_row() { echo "$id"; }
mcp_tool touch Touch uri
tool_touch() { mcp_resource_changed "$uri"; }"#;

/// In one step, so that it is one change.
fn replace(scratch: &Scratch, name: &str, content: &str) {
    fs::rename(scratch.write("draft", content), scratch.path.join(name)).unwrap();
}

#[track_caller]
fn assert_updated(server: &mut Server, uri: &str, subscription: Option<&str>) {
    let mut expected = json!({"jsonrpc": "2.0", "method": "notifications/resources/updated", "params": {"uri": uri}});
    if let Some(id) = subscription {
        expected["params"]["_meta"] = json!({SUBSCRIPTION: id});
    }
    assert_eq!(server.receive(), expected);
}

/// Has a tool announce a change, which these listeners and no others must hear of.
#[track_caller]
fn touch(server: &mut Server, uri: &str, listeners: &[Option<&str>]) {
    server.send(request_line(1, "tools/call", modern(json!({"name": "touch", "arguments": {"uri": uri}}))));
    for listener in listeners {
        assert_updated(server, uri, *listener);
    }
    assert_eq!(server.receive()["result"]["isError"], false);
}

#[test]
fn a_legacy_client_hears_of_changes_until_it_unsubscribes() {
    let scratch = Scratch::new();
    scratch.write("note.txt", "");
    scratch.write("docs/old", "");
    let mut server = scratch.serve(CHANGING);
    initialize(&mut server, "2025-11-25");
    for uri in ["note:///a", "doc:///new", "row:///1", "row:///1"] {
        assert_eq!(server.request("resources/subscribe", json!({"uri": uri}))["result"], json!({}));
    }
    refusal(&server.request("resources/subscribe", json!({"uri": "other:///"})), -32002);
    touch(&mut server, "row:///1", &[None]);
    touch(&mut server, "row:///2", &[]);
    replace(&scratch, "note.txt", "changed");
    assert_updated(&mut server, "note:///a", None);
    replace(&scratch, "docs/new", "made");
    assert_updated(&mut server, "doc:///new", None);

    std::os::unix::fs::symlink("old", scratch.path.join("docs/latest")).unwrap();
    server.request("resources/subscribe", json!({"uri": "doc:///latest"}));
    std::os::unix::fs::symlink("../note.txt", scratch.path.join("link")).unwrap();
    fs::rename(scratch.path.join("link"), scratch.path.join("docs/latest")).unwrap();
    assert_updated(&mut server, "doc:///latest", None);
    refusal(&server.request("resources/read", json!({"uri": "row:///%2Fetc"})), -32602);

    for uri in ["doc:///new", "row:///1", "row:///never"] {
        assert_eq!(server.request("resources/unsubscribe", json!({"uri": uri}))["result"], json!({}));
    }
    touch(&mut server, "row:///1", &[]);
    replace(&scratch, "docs/new", "unheard");
    fs::remove_file(scratch.path.join("note.txt")).unwrap();
    assert_updated(&mut server, "note:///a", None);
    server.finish();
}

#[test]
fn each_modern_listener_hears_of_its_own_until_it_cancels() {
    let scratch = Scratch::new();
    scratch.write("note.txt", "");
    scratch.write("docs/a", "");
    let mut server = scratch.serve(CHANGING);
    for (id, file) in [("one", "doc:///a"), ("two", "note:///a")] {
        let wanted = json!({"resourceSubscriptions": [file, "row:///1", "other:///"], "promptsListChanged": true});
        let first = server.exchange(request_line(id, "subscriptions/listen", modern(json!({"notifications": wanted}))));
        assert_eq!(first["method"], "notifications/subscriptions/acknowledged");
        let granted = json!({"resourceSubscriptions": [file, "row:///1"]});
        assert_eq!(first["params"], json!({"_meta": {SUBSCRIPTION: id}, "notifications": granted}));
    }
    refusal(&server.request("resources/subscribe", modern(json!({"uri": "row:///1"}))), -32601);
    touch(&mut server, "row:///1", &[Some("one"), Some("two")]);
    replace(&scratch, "docs/a", "changed");
    assert_updated(&mut server, "doc:///a", Some("one"));

    server.cancel("one");
    touch(&mut server, "row:///1", &[Some("two")]);
    replace(&scratch, "docs/a", "unheard");
    replace(&scratch, "note.txt", "changed");
    assert_updated(&mut server, "note:///a", Some("two"));
    server.close_input();
    let (status, rest) = server.wait();
    assert!(status.success() && rest.len() == 2, "{rest:?}");
    assert_eq!((&rest[0]["id"], &rest[1]["params"]["requestId"]), (&json!("two"), &json!("two")));
}
