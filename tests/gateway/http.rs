//! Just enough HTTP/1.1 to send what a library would refuse to, and to stall or hang up at a chosen moment.

use crate::support::PATIENCE;
use serde_json::Value;
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

#[derive(Clone)]
pub struct Request {
    pub address: String,
    /// The method and the path.
    pub target: &'static str,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

/// Dropping it disconnects.
pub struct Connection(pub BufReader<TcpStream>);

pub struct Response {
    pub status: u16,
    /// By their names in lower case.
    pub headers: HashMap<String, String>,
    pub connection: Connection,
}

impl Request {
    pub fn new(address: &str, target: &'static str) -> Request {
        Request { address: address.into(), target, headers: Vec::new(), body: Vec::new() }.with("Host", address)
    }

    pub fn with(self, name: &str, value: &str) -> Request {
        self.without(name).and(name, value)
    }

    /// Keeps any header of the same name.
    pub fn and(mut self, name: &str, value: &str) -> Request {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn without(mut self, name: &str) -> Request {
        self.headers.retain(|(other, _)| other != name);
        self
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Request {
        let body = body.into();
        let length = body.len().to_string();
        Request { body, ..self }.with("Content-Length", &length)
    }

    pub fn bytes(&self) -> Vec<u8> {
        let headers: String = self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        [format!("{} HTTP/1.1\r\n{headers}\r\n", self.target).as_bytes(), &self.body].concat()
    }

    /// Does not wait for the response.
    #[track_caller]
    pub fn start(&self) -> Connection {
        Connection::open(&self.address).write(&self.bytes())
    }

    #[track_caller]
    pub fn send(&self) -> Response {
        self.start().response()
    }
}

impl Connection {
    #[track_caller]
    pub fn open(address: &str) -> Connection {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Connection(BufReader::new(socket))
    }

    #[track_caller]
    pub fn write(mut self, bytes: &[u8]) -> Connection {
        self.0.get_mut().write_all(bytes).unwrap();
        self
    }

    #[track_caller]
    pub fn response(mut self) -> Response {
        let status = self.line().split(' ').nth(1).expect("a response").parse().unwrap();
        let mut headers = HashMap::new();
        while let Some((name, value)) = self.line().split_once(": ") {
            headers.insert(name.to_ascii_lowercase(), value.into());
        }
        Response { status, headers, connection: self }
    }

    /// Reads until the gateway closes it, and returns how many bytes came.
    #[track_caller]
    pub fn await_close(mut self) -> usize {
        let mut rest = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut rest) {
            assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
        }
        rest.len()
    }

    #[track_caller]
    fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    #[track_caller]
    fn text(&mut self, length: usize) -> String {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).unwrap();
        String::from_utf8(bytes).unwrap()
    }
}

impl Response {
    /// The body, which must be plain JSON.
    #[track_caller]
    pub fn text(&mut self) -> String {
        assert_eq!(self.headers["content-type"], "application/json");
        self.connection.text(self.headers["content-length"].parse().unwrap())
    }

    /// The next event or comment, each of which the gateway sends as one chunk. None at the end.
    #[track_caller]
    pub fn chunk(&mut self) -> Option<String> {
        assert_eq!((self.status, &*self.headers["content-type"]), (200, "text/event-stream"));
        let length = usize::from_str_radix(&self.connection.line(), 16).expect("a chunk");
        let chunk = self.connection.text(length);
        self.connection.line();
        (length > 0).then_some(chunk)
    }

    #[track_caller]
    pub fn event(&mut self) -> Option<Value> {
        let chunk = std::iter::from_fn(|| self.chunk()).find(|chunk| !chunk.starts_with(':'))?;
        let data = chunk.strip_prefix("event: message\ndata: ").and_then(|rest| rest.strip_suffix("\n\n")).unwrap();
        assert!(!data.contains(['\r', '\n']));
        Some(serde_json::from_str(data).unwrap())
    }

    /// All that is still to come, in either form.
    #[track_caller]
    pub fn messages(&mut self) -> Vec<Value> {
        match self.headers["content-type"] == "application/json" {
            true => vec![serde_json::from_str(&self.text()).unwrap()],
            false => std::iter::from_fn(|| self.event()).collect(),
        }
    }

    /// The one message that is still to come.
    #[track_caller]
    pub fn reply(&mut self) -> Value {
        let mut messages = self.messages();
        assert_eq!(messages.len(), 1, "{messages:?}");
        messages.remove(0)
    }

    /// The status and the error's code.
    #[track_caller]
    pub fn refusal(&mut self) -> (u16, i64) {
        let reply = self.reply();
        (self.status, reply["error"]["code"].as_i64().unwrap_or_else(|| panic!("not refused: {reply}")))
    }
}
