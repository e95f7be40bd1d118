//! The servers in `docs/examples`, and the one in the README.

use crate::assert_holds;
use crate::support::{ROOT, SHIM, Scratch, Server, bash, find_program, skip};
use serde_json::json;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::Command;

fn example(scratch: &Scratch, name: &str) -> Command {
    let mut command = scratch.command(bash());
    command.arg(format!("{ROOT}/docs/examples/{name}"));
    command
}

#[test]
fn every_example_passes_check_and_the_small_ones_answer() {
    let scratch = Scratch::new();
    for name in ["hello.sh", "git-server.sh", "notes-api.sh", "classic/server.sh", "providers/server.sh"] {
        let ran = scratch.run(example(&scratch, name).arg("check"), "");
        assert!(ran.status.success() && ran.stdout.lines().count() == 1, "{name}: {ran:?}");
    }
    scratch.write("two", "a\nb\n");
    let call = |name, words: &str| scratch.run(example(&scratch, name).arg("call").args(words.split(' ')), "").stdout;
    assert_eq!(call("hello.sh", "greet --name Ada"), "Hello, Ada\n");
    assert_eq!(call("classic/server.sh", "count_lines --path two"), "2\n");
    assert!(call("providers/server.sh", "now").ends_with("Z\n"));
}

#[test]
fn the_readmes_first_server_works_from_a_link_or_a_test_and_satisfies_shellcheck() {
    let readme = std::fs::read_to_string(format!("{ROOT}/README.md")).unwrap();
    let script = readme.split("```bash\n").nth(1).unwrap().split("```").next().unwrap();
    let scratch = Scratch::new();
    scratch.write("mcpserver_core.sh", std::fs::read(SHIM).unwrap());
    let (hello, link) = (scratch.write("hello.sh", script), scratch.write("bin/keep", "").with_file_name("link"));
    std::os::unix::fs::symlink("../hello.sh", &link).unwrap();
    let test = scratch.write("tests/test.sh", "source ./hello.sh");
    for start in [&hello, &link, &test] {
        let mut server = Server::start(scratch.command(bash()).arg(start));
        assert_eq!(server.text("greet", json!({"name": "Ada"})), "Hello, Ada");
    }
    let Some(shellcheck) = find_program("shellcheck") else { return skip("needs shellcheck") };
    scratch.write("hello.sh", script.replace("\nmcp_tool", "\nMCP_CALL_TIMEOUT=5\nmcp_tool"));
    for (folder, path) in [(".", "hello.sh"), ("tests", "../hello.sh")] {
        let mut command = scratch.command(&shellcheck);
        let ran = scratch.run(command.current_dir(scratch.path.join(folder)).args(["-x", "-f", "gcc", path]), "");
        assert!(ran.stdout.lines().count() == 1 && ran.stdout.contains("[SC2154]"), "{}", ran.stdout);
    }
}

#[test]
fn the_git_server_reads_a_repository_with_no_jq() {
    let Some(git) = find_program("git") else { return skip("needs git") };
    let scratch = Scratch::new();
    scratch.write("repo/a b.txt", "Needle\n");
    scratch.write("repo/dot.png", b"\x89PNG\r\n\x1a\n");
    let set_up = "cd repo; git init -qb main; git add .; git -c user.name=T -c user.email=t@example.com commit -qm First; echo more >>'a b.txt'";
    assert!(scratch.run(scratch.command(bash()).args(["-ec", set_up]), "").status.success());
    scratch.write("bin/keep", "");
    for program in
        [git, find_program("cat").unwrap(), find_program("dirname").unwrap(), find_program("readlink").unwrap()]
    {
        std::os::unix::fs::symlink(&program, scratch.path.join("bin").join(program.file_name().unwrap())).unwrap();
    }
    let mut server = Server::start(
        example(&scratch, "git-server.sh").current_dir(scratch.path.join("repo")).env("PATH", scratch.path.join("bin")),
    );
    assert!(server.text("history", json!({})).ends_with(" First"));
    assert_holds(&server.text("diff", json!({"paths": ["a b.txt"]})), "+more");
    assert_holds(&server.error_text("diff", json!({"since": "--output=x"})), "must not start with -");
    assert_eq!(
        server.call("status", json!({}))["result"]["structuredContent"],
        json!({"branch": "main", "clean": false, "changed": ["a b.txt"]})
    );
    assert_eq!(server.text("file", json!({"path": "a b.txt"})), "Needle");
    assert_eq!(
        server.call("file", json!({"path": "dot.png"}))["result"]["content"],
        json!([{"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"}])
    );
    assert_eq!(
        server.text("search", json!({"text": "needle", "ignore-case": true})),
        "refs/heads/main:a b.txt:1:Needle"
    );
}

#[test]
fn the_notes_client_works_from_the_command_line() {
    if find_program("curl").is_none() {
        return skip("needs curl");
    }
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    // Answers with the request's first line and body, or for the note `big` with 5 MB.
    std::thread::spawn(move || {
        for stream in listener.incoming().take(4).flatten() {
            let mut reader = BufReader::new(&stream);
            let head: Vec<_> =
                reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
            let mut body = head[0].replace("HTTP/1.1", "");
            reader.take(length.unwrap_or(0)).read_to_string(&mut body).unwrap();
            let status = if body.starts_with("DELETE") { "404 Not Found" } else { "200 OK" };
            let body = if body.contains("/big") { "n".repeat(5_000_000) } else { body };
            write!(&stream, "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        }
    });
    let scratch = Scratch::new();
    let call = |words: &str| {
        scratch.run(example(&scratch, "notes-api.sh").env("NOTES_URL", &url).arg("call").args(words.split(' ')), "")
    };
    assert_eq!(call("list_notes --search a&b").stdout, "GET /notes?search=a%26b \n");
    assert_eq!(call("create_note --title T").stdout, "POST /notes {\"title\":\"T\"}\n");
    assert_eq!(call("get_note --id big").stdout.len(), 5_000_001);
    assert_holds(&call("delete_note --id 7").stderr, "404");
    assert_holds(&call("get_note --id ../x").stderr, "does not match pattern");
}
