//! The official JSON Schema Test Suite.
//!
//! Each schema is some tool's `outputSchema` in the stateless revision, the one place
//! where any schema can stand at the root, unchanged, and judge any value.

use crate::revisions::modern;
use crate::support::{Scratch, shared_data};
use serde_json::{Value, json};
use std::path::Path;

/// Returns how many cases passed, and how many were refused for needing another document.
fn run(folder: &Path, dialect: Option<&str>) -> (usize, usize) {
    let scratch = Scratch::with_names(&[]);
    let mut server = scratch.serve(r#"tool_t() { mcp_args "$1" data:json; printf %s "$data"; }"#);
    let (mut passed, mut refused) = (0, 0);
    for file in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file()) {
        for mut group in serde_json::from_slice::<Vec<Value>>(&std::fs::read(&file).unwrap()).unwrap() {
            if let (Some(dialect), Some(schema)) = (dialect, group["schema"].as_object_mut()) {
                schema.insert("$schema".into(), dialect.into());
            }
            scratch.write(
                "tools.json",
                json!({"tools": [{"name": "t", "inputSchema": {}, "outputSchema": group["schema"]}]}).to_string(),
            );
            for case in group["tests"].as_array().unwrap() {
                let reply =
                    server.request("tools/call", modern(json!({"name": "t", "arguments": {"data": case["data"]}})));
                let text = reply["result"]["content"][0]["text"].as_str().unwrap();
                if text.contains("cannot be enforced")
                    && (text.contains("nothing is fetched") || text.contains("unknown dialect"))
                {
                    refused += 1;
                    continue;
                }
                let place = format!("{}: {}: {}: {text}", file.display(), group["description"], case["description"]);
                assert_eq!(reply["result"]["isError"], case["valid"] == false, "{place}");
                assert!(case["valid"] == true || text.contains("does not match its outputSchema"), "{place}");
                passed += 1;
            }
        }
    }
    (passed, refused)
}

#[test]
fn draft_2020_12() {
    let Some(suite) = shared_data("json-schema-test-suite/draft2020-12") else { return };
    assert_eq!(run(&suite, None), (1246, 53));
    assert_eq!(run(&suite.join("optional"), None), (96, 0));
}

#[test]
fn draft_07() {
    let Some(suite) = shared_data("json-schema-test-suite/draft7") else { return };
    let dialect = Some("http://json-schema.org/draft-07/schema#");
    assert_eq!(run(&suite, dialect), (900, 27));
    assert_eq!(run(&suite.join("optional"), dialect), (96, 0));
}
