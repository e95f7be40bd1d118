//! The least of a client on stdio. Its clock runs from the first byte sent to the last byte
//! received, so building the request and checking the answer are never timed.

use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::Result;
use crate::exchange::{Detour, Exchange};
use crate::process::{Launch, Process};
use crate::protocol::{Era, Session, result_of};

/// Between two looks at a task of 2026-07-28, where no request waits for the result.
const POLL_INTERVAL: Duration = Duration::from_micros(200);

pub struct Client {
    pub server: Process,
    pub session: Session,
    /// When the last line came.
    heard: Instant,
}

impl Client {
    pub fn connect(launch: &Launch, session: Session) -> Result<Self> {
        let mut client = Self { server: Process::start(launch)?, session, heard: Instant::now() };
        let (opening, notification) = client.session.opening();
        client.ask(&opening)?;
        if let Some(notification) = notification {
            client.send(&notification)?;
        }
        Ok(client)
    }

    pub fn time(&mut self, exchange: &Exchange) -> Result<Duration> {
        let request = self.session.begin(exchange);
        let line = format!("{request}\n");
        let start = Instant::now();
        self.server.send(&line)?;
        let first = self.receive()?;
        let result = match &exchange.detour {
            None => result_of(&request, first)?,
            Some(Detour::Question(answer)) => self.answer(&request, first, answer)?,
            Some(Detour::Task) => self.follow_task(&result_of(&request, first)?)?,
            Some(Detour::Progress) => self.hear_progress(&request, first)?,
        };
        exchange.check(&result)?;
        Ok(self.heard - start)
    }

    /// Sends all the requests at once, and returns how long all the answers took.
    pub fn time_together(&mut self, exchanges: &[Exchange]) -> Result<Duration> {
        let requests: Vec<_> = exchanges.iter().map(|exchange| self.session.begin(exchange)).collect();
        let lines: String = requests.iter().map(|request| format!("{request}\n")).collect();
        let start = Instant::now();
        self.server.send(&lines)?;
        let lines = requests.iter().map(|_| self.server.read_through(b'\n')).collect::<Result<Vec<_>>>()?;
        let elapsed = start.elapsed();

        let replies = lines.iter().map(|line| serde_json::from_slice(line));
        let mut replies = replies.collect::<serde_json::Result<Vec<Value>>>()?;
        replies.sort_by_key(|reply| reply["id"].as_u64());
        for ((exchange, request), reply) in exchanges.iter().zip(&requests).zip(replies) {
            exchange.check(&result_of(request, reply)?)?;
        }
        Ok(elapsed)
    }

    pub fn send(&mut self, message: &Value) -> Result<()> {
        self.server.send(&format!("{message}\n"))
    }

    fn receive(&mut self) -> Result<Value> {
        let line = self.server.read_through(b'\n')?;
        self.heard = Instant::now();
        Ok(serde_json::from_slice(&line)?)
    }

    fn ask(&mut self, request: &Value) -> Result<Value> {
        self.send(request)?;
        result_of(request, self.receive()?)
    }

    fn answer(&mut self, request: &Value, question: Value, answer: &Value) -> Result<Value> {
        if self.session.era == Era::Legacy {
            if question["method"] != "elicitation/create" {
                return Err(lacks("question", &question));
            }
            self.send(&json!({"jsonrpc": "2.0", "id": question["id"], "result": answer}))?;
            return result_of(request, self.receive()?);
        }
        let interim = result_of(request, question)?;
        let key = interim["inputRequests"].as_object().and_then(|questions| questions.keys().next());
        let mut params = request["params"].clone();
        params["inputResponses"] = json!({key.ok_or_else(|| lacks("question", &interim))?: answer});
        params["requestState"] = interim["requestState"].clone();
        let retry = self.session.request("tools/call", params);
        self.ask(&retry)
    }

    fn follow_task(&mut self, created: &Value) -> Result<Value> {
        let (task, method) = match self.session.era {
            Era::Legacy => (&created["task"], "tasks/result"),
            Era::Modern => (created, "tasks/get"),
        };
        let id = task["taskId"].as_str().ok_or_else(|| lacks("task", created))?;
        let deadline = Instant::now() + self.server.patience;
        while Instant::now() < deadline {
            let request = self.session.request(method, json!({"taskId": id}));
            let mut state = self.ask(&request)?;
            match state["status"].as_str() {
                None => return Ok(state),
                Some("working") => thread::sleep(POLL_INTERVAL),
                Some(_) => return Ok(state["result"].take()),
            }
        }
        Err("the task never ended".into())
    }

    fn hear_progress(&mut self, request: &Value, mut message: Value) -> Result<Value> {
        if message["params"]["progress"] != 1 {
            return Err(lacks("first step", &message));
        }
        while message["method"] == "notifications/progress" {
            message = self.receive()?;
        }
        result_of(request, message)
    }
}

fn lacks(what: &str, message: &Value) -> crate::Error {
    format!("no {what} in {:.300}", message.to_string()).into()
}
