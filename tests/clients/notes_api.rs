//! The one-file example wraps an HTTP API, here one on loopback, for an official client.

use crate::driver::{Driver, Sdk};
use crate::has_program;
use crate::support::{PATIENCE, ROOT, Scratch, bash, error_text, text};
use serde_json::json;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

#[test]
fn each_tool_makes_its_request_and_5_mb_come_back_whole() {
    let Some(driver) = Driver::find(Sdk::TypeScript2, true).filter(|_| has_program("curl")) else { return };
    let long_note: String = (0..250_000).map(|n| format!("\nline {n:06}: \"café\"")).collect();
    assert!(long_note.len() >= 5_000_000);
    // The tool, its arguments, the request that they must become, and the API's answer.
    let cases = [
        ("list_notes", json!({}), "GET /notes", r#"["1","long"]"#),
        ("list_notes", json!({"search": "a&b"}), "GET /notes?search=a%26b", "[]"),
        ("create_note", json!({"title": "Tea"}), r#"POST /notes {"title":"Tea"}"#, r#"{"id":"2"}"#),
        ("get_note", json!({"id": "long"}), "GET /notes/long", &long_note),
        ("delete_note", json!({"id": "2"}), "DELETE /notes/2", "deleted"),
    ];
    let answers = cases.iter().map(|case| ("200 OK", case.3.to_owned()));
    let (url, requests) = serve_http(answers.chain([("404 Not Found", "no such note".into())]).collect());

    let scratch = Scratch::new();
    let mut server = scratch.command(bash());
    server.arg(format!("{ROOT}/docs/examples/notes-api.sh")).env("NOTES_URL", url);
    let mut client = driver.connect(&scratch, &server);
    assert_eq!(client.tool_names(), ["list_notes", "get_note", "create_note", "delete_note"]);

    // Were this sent, the API would be one answer ahead below.
    let refusal = error_text(&client.call("get_note", json!({"id": "../secrets"})));
    assert!(refusal.contains("does not match pattern"), "{refusal}");

    for (tool, arguments, request, answer) in cases {
        let got = text(&client.call(tool, arguments));
        assert!(got == answer, "{request} gave {} bytes: {got:.200}", got.len());
        assert_eq!(requests.recv_timeout(PATIENCE).unwrap(), request);
    }
    let failure = error_text(&client.call("get_note", json!({"id": "2"})));
    assert!(failure.contains("no such note") && failure.contains("404"), "{failure}");
    client.close();
}

/// Gives each status and body in turn. Returns its URL, and the requests as `METHOD TARGET BODY`.
fn serve_http(answers: Vec<(&'static str, String)>) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (sender, requests) = channel();
    std::thread::spawn(move || {
        for (status, answer) in answers {
            let mut stream = BufReader::new(listener.accept().unwrap().0);
            let head: Vec<_> = (&mut stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
            let mut body = String::new();
            (&mut stream).take(length.unwrap_or(0)).read_to_string(&mut body).unwrap();
            sender.send(head[0].replace("HTTP/1.1", &body).trim_end().to_owned()).unwrap();
            write!(stream.get_mut(), "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{answer}", answer.len()).unwrap();
        }
    });
    (url, requests)
}
