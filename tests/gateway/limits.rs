//! Past each limit the answer is quick, and nobody else suffers.

use crate::client::{self, Client, Era};
use crate::http::{Connection, Request};
use crate::support::{Gateway, Scratch, call_line, text, wait_until};
use crate::{ADA, BOB, ERAS, NAMELESS, Site, command};
use serde_json::json;

#[test]
fn a_large_body_gets_413() {
    let site = Site::start(&["--max-body", "100000"]);
    let call = site.client(ADA, Era::Stateless).call("who", json!({}));
    let padded = |length| [&call.body[..], &vec![b' '; length - call.body.len()]].concat();
    assert_eq!(call.clone().body(padded(100_000)).send().status, 200);
    assert_eq!(call.clone().body(padded(100_001)).send().status, 413);
    // From a client that sends it all before it reads, and from one that has yet to send it.
    assert_eq!(call.clone().body(padded(8_000_000)).send().status, 413);
    assert_eq!(call.clone().with("Content-Length", "9000000000").send().status, 413);
    let chunks = format!("2710\r\n{}\r\n", " ".repeat(10_000)).repeat(11);
    let chunked = call.clone().body(chunks).without("Content-Length").with("Transfer-Encoding", "chunked");
    assert_eq!(chunked.send().status, 413);
    assert_eq!(call.with("Padding", &"x".repeat(200_000)).send().status, 431);
    site.finish();
}

#[test]
fn no_token_takes_all_the_processes() {
    let site = Site::start(&["--max-processes", "4"]);
    let initialize = |token| client::initialize(&site.gateway.address, token, "2025-11-25").send();
    let [first, second] = [(); 2].map(|()| site.client(ADA, Era::Session));
    let refused = initialize(ADA);
    assert_eq!((refused.status, &*refused.headers["retry-after"]), (429, "1"));
    assert_eq!(site.client(ADA, Era::Stateless).call("who", json!({})).send().status, 429);
    assert_eq!([BOB, BOB, NAMELESS, NAMELESS].map(|token| initialize(token).status), [200, 429, 200, 503]);
    second.server_pid();
    for session in [first, second] {
        assert_eq!(session.bodiless("DELETE /mcp").send().status, 204);
    }
    assert_eq!(initialize(ADA).status, 200);
    site.finish();
}

#[test]
fn no_token_takes_all_the_connections() {
    let site = Site::start(&["--max-connections", "6"]);
    let [ada, bob] = [ADA, BOB].map(|token| site.client(token, Era::Stateless));
    let listen = |client: &Client| client.request(1, "subscriptions/listen", json!({"notifications": {}})).send();
    let streams = [&ada, &ada, &ada, &bob].map(listen);
    assert!(streams.iter().all(|stream| stream.status == 200));
    assert_eq!(listen(&ada).status, 429);

    let health = Request::new(&site.gateway.address, "GET /health");
    let mut idle = Vec::new();
    wait_until("the connections run out", || {
        let response = health.send();
        let status = response.status;
        idle.push(response);
        status == 503
    });
    assert!(idle.len() <= 3);
    drop((idle, streams));
    wait_until("there is room again", || listen(&ada).status == 200);
    site.finish();
}

#[test]
fn a_client_that_stalls_is_dropped() {
    let site = Site::start(&["--client-timeout", "2"]);
    let client = site.client(ADA, Era::Stateless);
    let mut long_call = client.call("talk", json!({"gate": "long"})).send();
    let bytes = client.call("who", json!({})).bytes();
    let connect = |bytes| Connection::open(&site.gateway.address).write(bytes);
    let (silent, in_headers, in_body) = (connect(b""), connect(&bytes[..40]), connect(&bytes[..bytes.len() - 1]));
    assert_eq!((silent.await_close(), in_headers.await_close(), in_body.response().status), (0, 0, 408));
    // A client that waits for us is not stalling.
    ["long", "long-end"].iter().for_each(|gate| site.open(gate));
    assert_eq!(text(long_call.messages().last().unwrap()), "passed long");
    site.finish();
}

#[test]
fn a_reader_that_stalls_is_dropped_and_its_call_is_cancelled() {
    let site = Site::start(&["--client-timeout", "2", "--max-unread", "2000000000"]);
    let script = "trap 'echo yes >cancelled' EXIT; line=$(printf %099999d 0)
        for ((i = 0; i < 9000; i++)); do mcp_notify info $line; sleep 0.01; done";
    let stalled = site.client(ADA, Era::Stateless).call("run", json!({"script": script})).send();
    site.scratch.await_line("cancelled");
    stalled.connection.await_close();
    site.finish();
}

#[test]
fn slow_readers_hold_up_nobody_and_take_bounded_memory() {
    const SIZE: usize = 9_000_000;
    for era in ERAS {
        let site = Site::start(&["--max-unread", "20000000", "--client-timeout", "600"]);
        let [ada, bob] = [ADA, BOB].map(|token| site.client(token, era));
        let big = |client: &Client| client.call("big", json!({"size": 9})).send();
        let mut bobs = big(&bob);
        let mut adas = [(); 5].map(|()| big(&ada)).into_iter();
        assert_eq!(ada.text("echo", json!({"text": "next"})), "next");
        // Her oldest have made room, and nothing of Bob's has.
        for dropped in adas.by_ref().take(3) {
            assert!(dropped.connection.await_close() < SIZE);
        }
        for mut kept in adas {
            assert_eq!(text(&kept.reply()).len(), SIZE);
        }
        assert_eq!(text(&bobs.reply()).len(), SIZE);
        site.finish();
    }
}

#[test]
fn a_server_that_reads_nothing_gets_no_more() {
    let scratch = Scratch::new();
    let reply = r#"{"jsonrpc":"2.0","id":"gateway-1","result":{"protocolVersion":"2025-03-26"}}"#;
    let server = scratch.script(&format!("read -r; echo '{reply}'; exec sleep 600"));
    let site = Site { gateway: Gateway::start(&scratch, &mut command(&scratch, &[], &server)), scratch };
    let [by_size, by_count] = [(); 2].map(|()| Client::in_session(&site.gateway.address, ADA, "2025-03-26"));
    let admitted = |client: &Client, members: &[&str]| {
        let request = client.base.clone().body(format!("[{}]", members.join(",")));
        let statuses: Vec<_> = (0..12).map(|_| request.send().status).collect();
        statuses.iter().position(|status| *status == 429)
    };
    assert_eq!(admitted(&by_size, &[&call_line(1, "echo", json!({"text": "x".repeat(4_000_000)}))]), Some(5));
    assert_eq!(admitted(&by_count, &[&*call_line(1, "who", json!({})); 1000]), Some(10));
    site.finish();
}
