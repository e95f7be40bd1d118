//! Who gets in, and what is refused before a server hears of it.

use crate::client::{self, Client, Era};
use crate::http::Request;
use crate::support::{Gateway, Scratch, text};
use crate::{ADA, BOB, Site, server};
use serde_json::json;

#[test]
fn every_request_needs_a_known_token() {
    let site = Site::start(&[]);
    let session = site.client(ADA, Era::Session);
    let wrong = ["", "Bearer", "Bearer ", ADA, &format!("Basic {ADA}"), &format!("Bearer {ADA}x"), "Bearer ada-0123"];
    for request in [session.call("who", json!({})), session.bodiless("GET /mcp"), session.bodiless("DELETE /mcp")] {
        let spoiled = wrong.iter().map(|value| request.clone().with("Authorization", value));
        let twice = request.clone().and("Authorization", &format!("Bearer {BOB}"));
        for request in spoiled.chain([request.clone().without("Authorization"), twice]) {
            let response = request.send();
            assert_eq!((response.status, &*response.headers["www-authenticate"]), (401, "Bearer"));
        }
    }
    let relaxed = session.call("who", json!({})).with("Authorization", &format!("bearer  {ADA}"));
    assert!(text(&relaxed.send().reply()).starts_with("ada "));
    site.finish();
}

#[test]
fn host_and_origin_are_checked() {
    let site = Site::start(&["--allow-host", "MCP.example.com"]);
    let call = site.client(ADA, Era::Stateless).call("who", json!({}));
    let cases = [
        ("Host", "localhost:1", 200),
        ("Host", "[::1]:1", 200),
        ("Host", "192.0.2.7:8080", 200),
        ("Host", "mcp.EXAMPLE.com", 200),
        ("Host", "evil.example", 403),
        ("Host", "localhost.evil.example", 403),
        ("Host", "127.0.0.1.evil.example", 403),
        ("Host", "evil.mcp.example.com", 403),
        ("Host", "evil.example@localhost", 403),
        ("Host", "", 403),
        ("Origin", "http://localhost:3000", 200),
        ("Origin", "http://127.0.0.1", 200),
        ("Origin", "https://mcp.example.com", 200),
        ("Origin", "http://192.0.2.7", 403),
        ("Origin", "https://evil.example", 403),
        ("Origin", "https://evil.example/localhost", 403),
        ("Origin", "null", 403),
        ("Origin", "", 403),
    ];
    for (name, value, status) in cases {
        assert_eq!(call.clone().with(name, value).send().status, status, "{name}: {value}");
    }
    assert_eq!(call.clone().without("Host").send().status, 403);
    assert_eq!(call.and("Host", "evil.example").send().status, 403);
    site.finish();
}

#[test]
fn health_needs_no_token_and_starts_no_server() {
    let site = Site::start(&[]);
    let mut response = Request::new(&site.gateway.address, "GET /health").with("Host", "balancer").send();
    assert_eq!((response.status, response.reply()), (200, json!({"status": "ok"})));
    assert_eq!(Request::new(&site.gateway.address, "GET /").send().status, 404);
    assert!(site.scratch.processes().iter().all(|pid| *pid == site.gateway.pid));
    site.finish();
}

#[test]
fn with_no_auth_anyone_on_loopback_gets_in_but_no_web_page() {
    let scratch = Scratch::new();
    let gateway = Gateway::start(&scratch, &mut Gateway::command(&scratch, &["--no-auth"], &server(&scratch)));
    let call = Client::connect(&gateway.address, "", Era::Stateless).call("who", json!({})).without("Authorization");
    assert!(text(&call.send().reply()).starts_with("nobody "));
    assert_eq!(call.with("Origin", "https://evil.example").send().status, 403);
    assert_eq!(gateway.stdout(), "");
}

#[test]
fn a_malformed_request_gets_its_status_and_the_session_carries_on() {
    let site = Site::start(&[]);
    let session = site.client(ADA, Era::Session);
    let ping = session.request(1, "ping", json!({}));
    let body = |text: &str| ping.clone().body(text);
    let long_id = session.request("x".repeat(2000), "ping", json!({}));
    let wide: serde_json::Value = (0..1001).map(|key| (key.to_string(), 0)).collect();
    let cases = [
        ("wide params", session.request(1, "ping", wide.clone()), (400, -32600)),
        ("wide _meta", session.request(1, "ping", json!({"_meta": wide})), (400, -32600)),
        ("a form", ping.clone().with("Content-Type", "text/plain"), (415, -32600)),
        ("no type", ping.clone().without("Content-Type"), (415, -32600)),
        ("no events", ping.clone().with("Accept", "application/json"), (406, -32600)),
        ("no session", ping.clone().without("Mcp-Session-Id"), (400, -32600)),
        ("unknown session", ping.clone().with("Mcp-Session-Id", "0"), (404, -32600)),
        ("unknown revision", ping.clone().with("MCP-Protocol-Version", "2020-01-01"), (400, -32600)),
        ("PUT", session.bodiless("PUT /mcp"), (405, -32600)),
        ("GET with no session", session.bodiless("GET /mcp").without("Mcp-Session-Id"), (405, -32600)),
        (
            "stateless DELETE",
            session.bodiless("DELETE /mcp").with("MCP-Protocol-Version", client::MODERN),
            (405, -32600),
        ),
        ("empty", body(""), (400, -32700)),
        ("not JSON", body("{"), (400, -32700)),
        ("not UTF-8", ping.clone().body(*b"\"\xff\""), (400, -32700)),
        ("two messages", body(r#"{"jsonrpc":"2.0","method":"a"} {"jsonrpc":"2.0","method":"b"}"#), (400, -32700)),
        ("half a surrogate as a key", body(r#"{"jsonrpc":"2.0","method":"a","params":{"\ud800":1}}"#), (400, -32700)),
        ("not an object", body("7"), (400, -32600)),
        ("no version", body(r#"{"id":1,"method":"ping"}"#), (400, -32600)),
        ("no method", body(r#"{"jsonrpc":"2.0","id":1}"#), (400, -32600)),
        ("null id", body(r#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#), (400, -32600)),
        ("fractional id", body(r#"{"jsonrpc":"2.0","id":1.5,"method":"ping"}"#), (400, -32600)),
        ("long id", long_id, (400, -32600)),
        ("a batch", body(r#"[{"jsonrpc":"2.0","id":1,"method":"ping"}]"#), (400, -32600)),
        ("unknown method", session.request(1, "no/such", json!({})), (200, -32601)),
    ];
    for (name, request, refusal) in cases {
        assert_eq!(request.send().refusal(), refusal, "{name}");
    }
    let deep =
        format!(r#"{{"jsonrpc":"2.0","id":9,"method":"ping","params":{}{}}}"#, "[".repeat(9999), "]".repeat(9999));
    assert_eq!(body(&deep).send().reply()["id"], 9);
    let relaxed = ping.with("Content-Type", "Application/JSON; charset=utf-8").with("Accept", "*/*");
    assert_eq!(relaxed.without("MCP-Protocol-Version").send().reply()["result"], json!({}));
    site.finish();
}

#[test]
fn a_mistake_on_the_command_line_is_named() {
    let scratch = Scratch::new();
    scratch.write("plain.sh", "");
    scratch.write_executable("crlf.sh", "#!/usr/bin/env bash\r\n");
    scratch.write_executable("bom.sh", "\u{feff}#!/bin/sh\n");
    scratch.write_executable("moved.sh", "#! /no/bash -e\n");
    // Each fails before anything listens.
    let cases = [
        ("", 2, "name the server to run"),
        ("--no-auth --listen 192.0.2.1:0 -- true", 2, "--no-auth is accepted only on loopback"),
        ("--no-auth --tokens file -- true", 2, "either --tokens or --no-auth"),
        ("--listen 8080 -- true", 2, "--listen takes an IP address and a port"),
        ("--allow-host https://mcp.example.com -- true", 2, "--allow-host takes a name"),
        ("--allow-host mcp.example.com:443 -- true", 2, "--allow-host takes a name"),
        ("--allow-host * -- true", 2, "--allow-host takes a name"),
        ("--max-body 0 -- true", 2, "--max-body takes a whole number"),
        ("--drain NaN -- true", 2, "--drain takes a number of seconds"),
        ("--port 1 -- true", 2, "--port"),
        ("-- ./plain.sh", 1, "\"./plain.sh\" is not an executable file"),
        ("-- ./absent.sh", 1, "\"./absent.sh\" cannot be found"),
        ("-- ./crlf.sh", 1, "has CRLF line ends"),
        ("-- ./bom.sh", 1, "starts with a byte order mark"),
        ("-- ./moved.sh", 1, "needs \"/no/bash\""),
        ("-- plain.sh", 1, "\"plain.sh\" is not on PATH"),
    ];
    for (arguments, code, error) in cases {
        let mut command = scratch.command(Gateway::program());
        let ran = scratch.run(command.args(["--listen", "127.0.0.1:0"]).args(arguments.split_whitespace()), "");
        assert_eq!(ran.outcome(), (code, ""), "{arguments}");
        assert!(ran.stderr.contains(error), "{arguments}: {}", ran.stderr);
    }
}

#[test]
fn the_docs_have_every_flag_and_the_version_is_the_helpers() {
    let scratch = Scratch::new();
    let output = |flag| scratch.run(scratch.command(Gateway::program()).arg(flag), "").stdout;
    assert_eq!(output("--version"), concat!("mcpserver_http ", env!("CARGO_PKG_VERSION"), "\n"));
    let help = output("--help");
    let flags: Vec<_> = help.lines().filter_map(|line| line.strip_prefix("  --")?.split(' ').next()).collect();
    assert!(flags.len() > 10, "{help}");
    for flag in flags.into_iter().filter(|flag| *flag != "help,") {
        assert!(include_str!("../../docs/http.md").contains(&format!("| `--{flag}")), "--{flag}");
    }
}
