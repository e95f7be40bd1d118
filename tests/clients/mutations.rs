//! Whatever becomes of an entry or a config, `check` names it or no official client minds.
//!
//! The server leaves out what it names, so the clients must take all that it sends.

use crate::driver::{Driver, Sdk};
use crate::schemas::Validator;
use crate::support::{ROOT, Random, Scratch, Server, scale};
use crate::{LEGACY, MODERN};
use serde_json::{Value, json};

const CLIENTS: [(Sdk, bool); 7] = [
    (Sdk::TypeScript1, false),
    (Sdk::TypeScript2, false),
    (Sdk::TypeScript2, true),
    (Sdk::Python, false),
    (Sdk::Python, true),
    (Sdk::Rust, false),
    (Sdk::Rust, true),
];

const VALUES: &str = r##"[null, true, false, 0, -1, 1.5, "", "x", "object", "array", "required", "dark", "#/no", "(", "(?i)a", "a\\-",
    "a{", "X-Id", [], ["x"], [1], [null], [{}], {}, {"x": 1}, {"x": {}}, {"src": "x"}, {"type": "string"}, {"type": "object"}]"##;
const KEYS: &str = "title description annotations icons _meta execution taskSupport outputSchema $schema $ref $id id type \
    properties required items enum pattern nullable format minimum x-mcp-header sizes theme mimeType websiteUrl listChanged \
    subscribe logging completions tasks experimental extensions resources prompts instructions anyOf additionalProperties";

/// Replaces, removes or adds something at a random depth.
fn mutate(value: &mut Value, random: &mut Random) {
    let fresh = random.pick(&serde_json::from_str::<Vec<Value>>(VALUES).unwrap());
    match value {
        Value::Object(members) if members.is_empty() || random.below(4) == 0 => {
            members.insert(random.pick(&KEYS.split(' ').collect::<Vec<_>>()).into(), fresh);
        }
        Value::Object(members) => {
            let key = members.keys().nth(random.below(members.len())).unwrap().clone();
            match random.below(8) {
                0 => drop(members.shift_remove(&key)),
                1 => members[&key] = fresh,
                _ => mutate(&mut members[&key], random),
            }
        }
        Value::Array(items) if !items.is_empty() => {
            let index = random.below(items.len());
            mutate(&mut items[index], random);
        }
        _ => *value = fresh,
    }
}

fn real_entries(scratch: &Scratch) -> Vec<Value> {
    let listed = ["git-server.sh", "notes-api.sh"].map(|name| {
        let mut command = scratch.command(crate::support::bash());
        let ran = scratch.run(command.arg(format!("{ROOT}/docs/examples/{name}")).args(["list", "--json"]), "");
        ran.stdout.parse::<Value>().unwrap()["tools"].as_array().unwrap().clone()
    });
    let icons =
        json!([{"src": "https://example.com/a.png", "mimeType": "image/png", "sizes": ["48x48"], "theme": "dark"}]);
    let object = json!({"type": "object", "required": ["id"],
        "properties": {"id": {"type": "string", "pattern": "^a", "x-mcp-header": "Id"}, "n": {"type": "array", "items": {"minimum": 1}}}});
    let full = json!({"title": "T", "icons": icons, "execution": {"taskSupport": "forbidden"}, "_meta": {},
        "annotations": {"title": "T", "openWorldHint": false}, "inputSchema": object, "outputSchema": object});
    listed.into_iter().flatten().chain(vec![full; 8]).collect()
}

#[test]
fn every_client_lists_each_mutated_entry_that_check_passes() {
    let (scratch, mut random) = (Scratch::with_names(&[]), Random::new(13));
    let originals = real_entries(&scratch);
    let mutant = |number| {
        let mut entry = random.pick(&originals);
        entry["name"] = format!("t{number}").into();
        (0..=random.below(2)).for_each(|_| mutate(&mut entry, &mut random));
        entry
    };
    let entries: Vec<_> = (0..1500 * scale()).map(mutant).collect();
    scratch.write("tools.json", json!({"tools": entries}).to_string());
    let mut server = scratch.script("mcp_route_tool_call() { :; }; run_mcp_cli \"$@\" 2>/dev/null");
    let report = scratch.run(scratch.command(server.get_program()).args(server.get_args()).arg("check"), "").stdout;
    let faulted: std::collections::HashSet<_> =
        report.lines().filter_map(|line| line.strip_prefix("fault: tools.json: tool ")?.split(':').next()).collect();
    let names = entries.iter().filter_map(|entry| entry["name"].as_str()).filter(|name| name.starts_with('t'));
    let passed: Vec<_> = names.filter(|name| !faulted.contains(name)).collect();
    assert!(passed.len() > entries.len() / 5 && faulted.len() > entries.len() / 5, "{} passed", passed.len());

    for (sdk, modern) in CLIENTS {
        let Some(driver) = Driver::find(sdk, modern) else { return };
        let mut client = driver.connect(&scratch, &server);
        let listed: std::collections::HashSet<_> = client.tool_names().into_iter().collect();
        let dropped = passed.iter().find(|name| !listed.contains(**name));
        assert_eq!(dropped.map(|name| &entries[name[1..].parse::<usize>().unwrap()]), None, "{sdk:?} {modern}");
        client.close();
    }
    let mut server = Server::start(&mut server);
    for &revision in LEGACY.iter().chain(&[MODERN]) {
        let Some(validator) = Validator::find(revision) else { return };
        let list = server.request("tools/list", params_for(revision))["result"].take();
        assert_eq!(validator.defects(&scratch, vec![json!(["ListToolsResult", list])]), "", "{revision}");
    }
}

#[test]
fn every_client_connects_whatever_the_config() {
    let (scratch, mut random) = (Scratch::with_names(&["t"]), Random::new(14));
    let original = json!({"protocolVersion": "2025-11-25", "instructions": "Use it.",
        "serverInfo": {"name": "s", "version": "1", "title": "S", "websiteUrl": "https://example.com", "icons": [{"src": "data:,"}]},
        "capabilities": {"tools": {"listChanged": true}, "resources": {"listChanged": false}, "prompts": {}, "experimental": {"x": {}}}});
    let mut mutant = |changes| {
        let mut config = original.clone();
        (0..changes).for_each(|_| mutate(&mut config, &mut random));
        scratch.write("config.json", config.to_string());
        config
    };
    let command = || scratch.script("tool_t() { :; }; run_mcp_server 2>/dev/null");
    for (sdk, modern) in CLIENTS.repeat(3 * scale()) {
        let Some(driver) = Driver::find(sdk, modern) else { return };
        let mut config = mutant(6);
        // The drivers wait for a subscription to changes.
        config["capabilities"] =
            if config["capabilities"].is_object() { config["capabilities"].take() } else { json!({}) };
        config["capabilities"]["tools"] = json!({"listChanged": true});
        scratch.write("config.json", config.to_string());
        let mut client = driver.connect(&scratch, &command());
        assert_eq!(client.tool_names(), ["t"], "{sdk:?} {modern} {config}");
        client.close();
    }
    let mut server = Server::start(&mut command());
    for &revision in LEGACY.iter().chain(&[MODERN]) {
        let Some(validator) = Validator::find(revision) else { return };
        let (method, kind) =
            if revision == MODERN { ("server/discover", "DiscoverResult") } else { ("initialize", "InitializeResult") };
        let mut results = Vec::new();
        for _ in 0..200 * scale() {
            mutant(2);
            let result = server.request(method, params_for(revision))["result"].take();
            assert!(revision == MODERN || LEGACY.contains(&result["protocolVersion"].as_str().unwrap()), "{result}");
            results.push(json!([kind, result]));
        }
        assert_eq!(validator.defects(&scratch, results), "", "{revision}");
    }
}

fn params_for(revision: &str) -> Value {
    let meta =
        json!({"io.modelcontextprotocol/protocolVersion": MODERN, "io.modelcontextprotocol/clientCapabilities": {}});
    if revision == MODERN { json!({"_meta": meta}) } else { json!({"protocolVersion": revision}) }
}
