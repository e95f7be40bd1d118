//! The docs' own nginx files, in real nginx. Only their addresses and paths are replaced.

use crate::client::{self, Client, Era, acceptance};
use crate::http::Request;
use crate::support::{self, Gateway, Scratch, find_program, is_alive, signal, text, wait_until};
use crate::{Site, server};
use serde_json::{Value, json};
use std::collections::HashSet;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

const REPLICAS: &str = include_str!("../../docs/examples/http/nginx.conf");
const OAUTH: &str = include_str!("../../docs/examples/http/oauth.conf");
const HOST: &str = "mcp.example.com";
/// Enough that all going to one replica would happen once in millions of runs.
const TOKENS: usize = 24;

/// It listens on a Unix socket, since it cannot be told to pick a port.
struct Nginx<'a> {
    scratch: &'a Scratch,
    child: Child,
}

struct Reply {
    head: String,
    body: Value,
}

impl<'a> Nginx<'a> {
    /// None after a skip.
    fn start(scratch: &'a Scratch, file: &str, replacements: &[(&str, &str)]) -> Option<Nginx<'a>> {
        let program = find_program("nginx").or(Some(PathBuf::from("/usr/sbin/nginx")).filter(|path| path.exists()));
        let Some(program) = program.filter(|_| ["curl", "openssl"].map(find_program).iter().all(Option::is_some))
        else {
            support::skip("needs nginx, curl and openssl");
            return None;
        };
        let certify = format!(
            "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN={HOST} -addext subjectAltName=DNS:{HOST}"
        );
        assert!(scratch.run(scratch.command("openssl").args(certify.split(' ')), "").status.success());
        let folder = scratch.path.display().to_string();
        let listen = format!("listen unix:{folder}/https");
        let mut site = file.to_owned();
        for (from, to) in [("listen 443", &*listen), ("/etc/ssl/mcp", &folder)].iter().chain(replacements) {
            assert!(site.contains(from), "{from}");
            site = site.replace(from, to);
        }
        let paths =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};"));
        let main = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}\nhttp {{ access_log off; {}\n{site} }}",
            paths.concat()
        );
        let mut command = scratch.command(program);
        command.args(["-e", "log", "-p", &folder, "-c"]).arg(scratch.write("nginx.conf", main));
        let mut nginx = Nginx { scratch, child: support::spawn(&mut command) };
        wait_until("nginx listens", || {
            assert!(nginx.child.try_wait().unwrap().is_none(), "nginx has ended");
            scratch.has("nginx.pid")
        });
        Some(nginx)
    }

    fn curl(&self, request: &Request) -> Command {
        let (method, path) = request.target.split_once(' ').unwrap();
        let mut curl = self.scratch.command("curl");
        curl.args(["-sSiN", "--unix-socket", "https", "--cacert", "cert.pem", "-HExpect:", "-X", method]);
        curl.args(request.headers.iter().map(|(name, value)| format!("-H{name}: {value}")));
        if !request.body.is_empty() {
            curl.arg("--data-binary").arg(format!("@{}", self.scratch.write("body", &request.body).display()));
        }
        curl.arg(format!("https://{HOST}{path}"));
        curl
    }

    #[track_caller]
    fn send(&self, request: Request) -> Reply {
        let ran = self.scratch.run(&mut self.curl(&request), "");
        let (head, body) = ran.stdout.split_once("\r\n\r\n").unwrap_or_else(|| panic!("{ran:?}"));
        Reply { head: head.into(), body: serde_json::from_str(body).unwrap_or_else(|_| body.into()) }
    }

    #[track_caller]
    fn session(&self, token: &str) -> Client {
        let reply = self.send(client::initialize(HOST, token, "2025-11-25"));
        let id = reply.head.lines().find_map(|line| line.strip_prefix("mcp-session-id: ")).expect(&reply.head);
        Client { era: Era::Session, base: client::post(HOST, token).with("Mcp-Session-Id", id) }
    }
}

impl Drop for Nginx<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn token(number: usize) -> String {
    format!("{number}-0123456789abcdef")
}

#[test]
fn two_replicas_keep_each_tokens_sessions_questions_and_tasks() {
    assert!(include_str!("../../docs/http.md").contains(REPLICAS), "the page shows another file");
    let scratch = Scratch::new();
    scratch.write("tokens", (0..TOKENS).map(|number| token(number) + "\n").collect::<String>());
    let mut replicas = ["one", "two"].map(|name| {
        let mut command = Gateway::command(&scratch, &["--tokens", "tokens", "--allow-host", HOST], &server(&scratch));
        Gateway::start(&scratch, command.env("REPLICA", name))
    });
    let addresses = [("127.0.0.1:8081", &*replicas[0].address), ("127.0.0.1:8082", &replicas[1].address)];
    let Some(nginx) = Nginx::start(&scratch, REPLICAS, &addresses) else { return };
    let replica = |client: &Client| text(&nginx.send(client.call("run", json!({"script": "echo $REPLICA"}))).body);
    let clients: Vec<_> = (0..TOKENS).map(|number| Client::connect(HOST, &token(number), Era::Stateless)).collect();

    let mut used = HashSet::new();
    for (number, client) in clients.iter().enumerate() {
        let name = replica(client);
        assert_eq!(replica(&nginx.session(&token(number))), name);
        used.insert(name);
        let asked = nginx.send(client.call("ask", json!({"text": "Go?"}))).body;
        assert_eq!(text(&nginx.send(client.request(2, "tools/call", acceptance("Go?", &asked))).body), "confirmed Go?");
        let task = json!({"taskId": nginx.send(client.call("job", json!({"gate": "job"}))).body["result"]["taskId"]});
        assert_eq!(nginx.send(client.request(3, "tasks/cancel", task)).body["result"]["resultType"], "complete");
    }
    assert_eq!(used.len(), 2);

    let routed = clients[0].call("route", json!({"owner": {"id": "7"}})).with("Mcp-Param-owner_id", "7");
    assert_eq!(text(&nginx.send(routed).body), "routed");
    let long = "x".repeat(3_000_000);
    assert!(text(&nginx.send(clients[0].call("echo", json!({"text": long}))).body) == long);

    // An event arrives while its call runs, and a disconnect gets through as a cancellation.
    let mut curl = nginx.curl(&clients[0].call("talk", json!({"gate": "streamed"})));
    let mut curl = support::spawn(curl.args(["-o", "streamed"]).stderr(Stdio::null()));
    wait_until("the event has come", || scratch.read("streamed").contains("before streamed"));
    let call = scratch.await_line("streamed.reached").parse().unwrap();
    signal(curl.id() as i32, libc::SIGKILL);
    curl.wait().unwrap();
    wait_until("the call has gone", || !is_alive(call));

    replicas[0].stop();
    assert!(clients.iter().all(|client| replica(client) == "two"));
    replicas[1].stop();
    drop(nginx);
    scratch.assert_nothing_left();
}

#[test]
fn an_oauth_proxy_gives_each_user_a_token_of_the_gateways() {
    let site = Site::start(&["--allow-host", HOST]);
    let users =
        site.scratch.write("users", format!("ada@example.com {};\nbob@example.com {};\n", crate::ADA, crate::BOB));
    let socket = format!("unix:{}/verifier", site.scratch.path.display());
    let verifier = format!(
        r#"server {{ listen {socket}; location / {{
            if ($http_authorization ~ "^Bearer access-(\w+)$") {{ add_header X-User $1@example.com; return 200; }}
            return 401;
        }} }}"#
    );
    let replacements = [
        ("127.0.0.1:8081", &*site.gateway.address),
        ("127.0.0.1:4180", &format!("{socket}:")),
        ("/etc/nginx/mcp-users", users.to_str().unwrap()),
    ];
    let Some(nginx) = Nginx::start(&site.scratch, &format!("{OAUTH}{verifier}"), &replacements) else { return };
    let who = |token: &str| nginx.send(Client::connect(HOST, token, Era::Stateless).call("who", json!({})));
    for user in ["ada", "bob"] {
        assert!(text(&who(&format!("access-{user}")).body).starts_with(user));
    }
    assert!(who("access-eve").head.starts_with("HTTP/1.1 401"));
    let refused = who(crate::ADA).head;
    assert!(refused.starts_with("HTTP/1.1 401") && refused.contains("resource_metadata="), "{refused}");
    let metadata = nginx.send(Request::new(HOST, "GET /.well-known/oauth-protected-resource"));
    assert_eq!(metadata.body["resource"], format!("https://{HOST}/mcp"));
    drop(nginx);
    site.finish();
}
