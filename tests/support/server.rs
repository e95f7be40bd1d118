//! A running server, driven through its stdin and stdout as a client would.

use super::{PATIENCE, process, wait_until};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::sync::{Arc, Mutex};

pub struct Server {
    pub pid: i32,
    child: Child,
    input: Option<Box<dyn Write + Send>>,
    lines: Receiver<Vec<u8>>,
    stderr: Arc<Mutex<String>>,
    last_id: u64,
}

impl Server {
    pub fn start(command: &mut Command) -> Server {
        let mut child = process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()));
        let (input, output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        Server::attach(child, input, output)
    }

    /// For a command whose streams the caller has set, given the other ends of them.
    pub fn start_on(
        command: &mut Command,
        input: impl Write + Send + 'static,
        output: impl Read + Send + 'static,
    ) -> Server {
        let child = process::spawn(command);
        // The command holds the server's ends, which would keep ours from seeing EOF.
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        Server::attach(child, input, output)
    }

    fn attach(mut child: Child, input: impl Write + Send + 'static, output: impl Read + Send + 'static) -> Server {
        let (sender, lines) = sync_channel(100_000);
        std::thread::spawn(move || {
            BufReader::new(output).split(b'\n').map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let stderr = Arc::<Mutex<String>>::default();
        if let Some(stream) = child.stderr.take() {
            let (lines, stderr) = (BufReader::new(stream).split(b'\n').map_while(Result::ok), stderr.clone());
            std::thread::spawn(move || {
                lines.for_each(|line| *stderr.lock().unwrap() += &(String::from_utf8_lossy(&line) + "\n"))
            });
        }
        Server { pid: child.id() as i32, child, input: Some(Box::new(input)), lines, stderr, last_id: 1000 }
    }

    /// Returns false if the server no longer reads.
    pub fn try_send_raw(&mut self, bytes: &[u8]) -> bool {
        self.input.as_mut().is_some_and(|input| input.write_all(bytes).is_ok())
    }

    #[track_caller]
    pub fn send_raw(&mut self, bytes: impl AsRef<[u8]>) {
        assert!(self.try_send_raw(bytes.as_ref()), "the server does not read; stderr: {}", self.stderr());
    }

    #[track_caller]
    pub fn send(&mut self, line: impl ToString) {
        self.send_raw(line.to_string() + "\n");
    }

    /// The next line, or None once stdout has closed.
    #[track_caller]
    pub fn next_line(&mut self) -> Option<String> {
        match self.lines.recv_timeout(PATIENCE) {
            Ok(line) => Some(String::from_utf8(line).expect("stdout is UTF-8")),
            Err(RecvTimeoutError::Disconnected) => None,
            Err(RecvTimeoutError::Timeout) => panic!("no line came; stderr: {}", self.stderr()),
        }
    }

    #[track_caller]
    pub fn line(&mut self) -> String {
        let Some(line) = self.next_line() else { panic!("stdout closed; stderr: {}", self.stderr()) };
        line
    }

    #[track_caller]
    pub fn receive(&mut self) -> Value {
        parse(&self.line())
    }

    #[track_caller]
    pub fn exchange(&mut self, line: impl ToString) -> Value {
        self.send(line);
        self.receive()
    }

    /// Returns the whole reply, which must be the next message.
    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let reply = self.exchange(request_line(self.last_id, method, params));
        assert_eq!(reply["id"], self.last_id, "{reply:.500}");
        reply
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// The text of a call that must succeed.
    #[track_caller]
    pub fn text(&mut self, tool: &str, arguments: Value) -> String {
        text(&self.call(tool, arguments))
    }

    /// The text of a call that must give an error result.
    #[track_caller]
    pub fn error_text(&mut self, tool: &str, arguments: Value) -> String {
        error_text(&self.call(tool, arguments))
    }

    #[track_caller]
    pub fn cancel(&mut self, id: impl Into<Value>) {
        self.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id.into()}}));
    }

    /// Shows that the server lives, and has sent nothing else first.
    #[track_caller]
    pub fn ping(&mut self) {
        assert_eq!(self.request("ping", json!({}))["result"], json!({}));
    }

    pub fn close_input(&mut self) {
        self.input = None;
    }

    /// Waits for the server's own process, and returns the messages not yet received.
    #[track_caller]
    pub fn wait(&mut self) -> (ExitStatus, Vec<Value>) {
        wait_until("the server ends", || self.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap();
        let mut rest: Vec<_> = std::iter::from_fn(|| self.next_line()).collect();
        // A server that is ended by force may stop in the middle of a long line.
        rest.pop_if(|last| !status.success() && last.len() >= 4096 && !last.ends_with('}'));
        (status, rest.iter().map(|line| parse(line)).collect())
    }

    /// Closes stdin. The server must then exit with status 0 and say no more.
    #[track_caller]
    pub fn finish(&mut self) {
        self.close_input();
        let (status, rest) = self.wait();
        assert_eq!((status.code(), rest), (Some(0), Vec::new()), "stderr: {}", self.stderr());
    }

    /// What has arrived so far.
    pub fn stderr(&self) -> String {
        self.stderr.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn await_stderr(&self, part: &str) -> String {
        wait_until(&format!("stderr holds {part:?}"), || self.stderr().contains(part));
        self.stderr()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            // Its scratch folder lists the processes, which shows where one hangs, and then ends them.
            return eprintln!("stderr: {:.3000}", self.stderr());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
fn parse(line: &str) -> Value {
    let message: Value = serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line:.500}"));
    assert!(message["jsonrpc"] == "2.0" || message.is_array(), "not JSON-RPC: {line:.500}");
    message
}

pub fn request_line(id: impl Into<Value>, method: &str, params: Value) -> String {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params}).to_string()
}

pub fn call_line(id: impl Into<Value>, tool: &str, arguments: Value) -> String {
    request_line(id, "tools/call", json!({"name": tool, "arguments": arguments}))
}

/// The text of a reply that must be a successful result.
#[track_caller]
pub fn text(reply: &Value) -> String {
    text_of(reply, false)
}

/// The text of a reply that must be an error result.
#[track_caller]
pub fn error_text(reply: &Value) -> String {
    text_of(reply, true)
}

#[track_caller]
fn text_of(reply: &Value, is_error: bool) -> String {
    assert_eq!(reply["result"]["isError"], is_error, "{:.1000}", reply.to_string());
    reply["result"]["content"][0]["text"].as_str().unwrap().into()
}
