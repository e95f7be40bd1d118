//! Keep-alive clients of a Streamable HTTP server on loopback. Each makes one call at a time.

use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::exchange::Exchange;
use crate::measure::Trial;
use crate::process::{Launch, Process, poll_until};
use crate::protocol::{Era, Session, result_of};
use crate::{Result, procfs};

pub const MOST_CLIENTS: usize = 32;
const SAMPLE: Duration = Duration::from_millis(300);

pub fn token(client: usize) -> String {
    format!("only-for-the-benchmark-on-loopback-{client:02}")
}

/// Calls a second, from all the clients together.
pub fn throughput(launch: &Launch, era: Era, clients: usize, exchange: Exchange) -> Result<Trial> {
    let server = Server(Process::start(launch)?);
    let url = server.url()?;
    let connect = |client| Client::connect(launch, &url, era, client);
    let mut clients = (0..clients).map(connect).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move || {
        let _running = &server;
        let (start, exchange) = (Instant::now(), &exchange);
        let calls: Result<usize> = thread::scope(|scope| {
            let begin = |client| scope.spawn(move || Client::call_until(client, exchange, start + SAMPLE));
            let threads: Vec<_> = clients.iter_mut().map(begin).collect();
            threads.into_iter().map(|thread| thread.join().expect("a client does not panic")).sum()
        });
        Ok(calls? as f64 / start.elapsed().as_secs_f64())
    }))
}

/// Unlike one on stdio, it does not end with its input.
struct Server(Process);

impl Server {
    /// The port is read from the server's own socket, so that no other program can be called by mistake.
    fn url(&self) -> Result<String> {
        let port = poll_until("it to listen", || {
            // A faster look would slow its start.
            thread::sleep(Duration::from_millis(10));
            procfs::loopback_port(self.0.id()).map(Some).or(procfs::has_ended(self.0.id()).then_some(None))
        })?;
        Ok(format!("http://127.0.0.1:{}/mcp", port.ok_or("it ended without listening")?))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.signal(libc::SIGTERM);
    }
}

struct Client {
    agent: ureq::Agent,
    url: String,
    session: Session,
    headers: Vec<(&'static str, String)>,
}

impl Client {
    fn connect(launch: &Launch, url: &str, era: Era, number: usize) -> Result<Self> {
        // A limit on the whole call would make ureq start a thread to resolve the address.
        let patience = Some(launch.patience);
        let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let agent = config.timeout_recv_response(patience).timeout_recv_body(patience).build().new_agent();
        let headers = vec![
            ("accept", "application/json, text/event-stream".into()),
            ("authorization", format!("Bearer {}", token(number))),
            ("content-type", "application/json".into()),
            ("mcp-protocol-version", era.revision().into()),
        ];
        let mut client = Self { agent, url: url.into(), session: Session::new(era, None), headers };
        let (opening, notification) = client.session.opening();
        client.ask(&opening)?;
        if let Some(notification) = notification {
            client.post(&notification)?;
        }
        Ok(client)
    }

    fn call_until(&mut self, exchange: &Exchange, deadline: Instant) -> Result<usize> {
        let mut calls = 0;
        while Instant::now() < deadline {
            let request = self.session.begin(exchange);
            exchange.check(&self.ask(&request)?)?;
            calls += 1;
        }
        Ok(calls)
    }

    fn ask(&mut self, request: &Value) -> Result<Value> {
        let body = self.post(request)?;
        // In an event stream, the reply is the last event.
        let json = body.lines().rev().find_map(|line| line.strip_prefix("data:")).unwrap_or(&body);
        result_of(request, serde_json::from_str(json)?)
    }

    fn post(&mut self, message: &Value) -> Result<String> {
        let mut request = self.agent.post(&self.url);
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        for (name, value) in [("mcp-method", &message["method"]), ("mcp-name", &message["params"]["name"])] {
            if let (Era::Modern, Some(value)) = (self.session.era, value.as_str()) {
                request = request.header(name, value);
            }
        }
        let mut response = request.send(message.to_string())?;
        if message["method"] == "initialize"
            && let Some(id) = response.headers().get("mcp-session-id")
        {
            self.headers.push(("mcp-session-id", id.to_str()?.into()));
        }
        let body = response.body_mut().read_to_string()?;
        if !response.status().is_success() {
            return Err(format!("{}: {body:.300}", response.status()).into());
        }
        Ok(body)
    }
}
