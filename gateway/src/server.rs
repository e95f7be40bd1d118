//! One running stdio server. Whatever becomes of it, each request that it took is answered or cancelled.

use crate::idle::Activity;
use crate::message::{self, Message};
use crate::process::Process;
use crate::refusal::Refusal;
use crate::routes::Routes;
use crate::share::Permit;
use crate::stream::{self, Sender, Stream};
use crate::{json, log};
use hyper::StatusCode;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, watch};

const MAX_LINE: u64 = 64 << 20;
/// Past either of these the server is not keeping up, and gets nothing new.
const MAX_UNWRITTEN: usize = 16 << 20;
const MAX_OPEN_REQUESTS: usize = 10_000;

pub struct Server {
    pub routes: RefCell<Routes>,
    pub activity: Activity,
    /// Each clone stands for a call that has been let in, and is about to be sent.
    pub coming_calls: Rc<()>,
    input: mpsc::UnboundedSender<String>,
    unwritten: Cell<usize>,
    phase: watch::Sender<Phase>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    Stopping,
    Gone,
}

impl Server {
    /// `label` names it in the log. The permit is held until its processes have gone.
    pub fn run(process: Process, routes: Routes, idle_timeout: Duration, label: String, permit: Permit) -> Rc<Server> {
        let (input, lines) = mpsc::unbounded_channel();
        let server = Rc::new(Server {
            routes: RefCell::new(routes),
            activity: Activity::new(idle_timeout),
            coming_calls: Rc::default(),
            input,
            unwritten: Cell::new(0),
            phase: watch::Sender::new(Phase::Running),
        });
        tokio::task::spawn_local(server.clone().supervise(process, lines, label, permit));
        server
    }

    pub fn is_running(&self) -> bool {
        *self.phase.borrow() == Phase::Running
    }

    pub fn is_gone(&self) -> bool {
        *self.phase.borrow() == Phase::Gone
    }

    pub fn has_calls(&self) -> bool {
        self.routes.borrow().has_calls() || Rc::strong_count(&self.coming_calls) > 1
    }

    pub fn stop(&self) {
        if self.is_running() {
            self.phase.send_replace(Phase::Stopping);
        }
    }

    pub async fn gone(&self) {
        _ = self.phase.subscribe().wait_for(|phase| *phase == Phase::Gone).await;
    }

    /// Whether it can take this many more requests.
    pub fn check_room(&self, requests: usize) -> Result<(), Refusal> {
        if self.unwritten.get() > MAX_UNWRITTEN || self.routes.borrow().len() + requests > MAX_OPEN_REQUESTS {
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, "Too many requests are waiting for this server"));
        }
        Ok(())
    }

    /// Returns the number by which to cancel it.
    pub fn request(&self, request: &Message, sender: Sender) -> u64 {
        let (number, line) = self.routes.borrow_mut().add(request, sender);
        self.send(line);
        if self.is_gone() {
            self.routes.borrow_mut().fail_all();
        }
        number
    }

    /// A stateless request of the gateway's own. `members` are its params but for `_meta`, each followed by a comma.
    pub fn ask(self: &Rc<Self>, method: &str, members: &str) -> Stream {
        const META: &str = r#"{"io.modelcontextprotocol/protocolVersion":"2026-07-28",
            "io.modelcontextprotocol/clientCapabilities":{"extensions":{"io.modelcontextprotocol/tasks":{}}}}"#;
        let text = message::request("0", &json::quote(method), &format!(r#"{{{members}"_meta":{META}}}"#));
        let Ok(request) = Message::parse(&text) else { unreachable!("our own request is well-formed") };
        self.request_while_read(&request, stream::open(None))
    }

    /// Dropping the stream cancels the request.
    pub fn request_while_read(self: &Rc<Self>, request: &Message, (sender, stream): (Sender, Stream)) -> Stream {
        let (number, server) = (self.request(request, sender), self.clone());
        stream.on_drop(move || server.cancel(number))
    }

    pub fn cancel(&self, number: u64) {
        let line = self.routes.borrow_mut().cancel(number);
        line.into_iter().for_each(|line| self.send(line));
    }

    pub fn send(&self, message: String) {
        let line = json::on_one_line(message) + "\n";
        self.unwritten.update(|bytes| bytes + line.len());
        self.activity.touch();
        _ = self.input.send(line);
    }

    async fn supervise(
        self: Rc<Self>,
        Process { input, output, mut exit, group }: Process,
        lines: mpsc::UnboundedReceiver<String>,
        label: String,
        permit: Permit,
    ) {
        let (server, mut phase) = (self.clone(), self.phase.subscribe());
        let reader = tokio::task::spawn_local(async move { server.read(output).await });
        let mut status = None;
        // Leaving this closes the server's input.
        tokio::select! {
            () = self.write(input, lines) => {}
            () = Activity::until_idle(&self) => {}
            _ = phase.wait_for(|phase| *phase != Phase::Running) => {}
            ended = &mut exit => status = ended.ok(),
        }
        self.stop();
        group.end(self.has_calls(), || reader.is_finished()).await;
        reader.abort();
        match status.or(exit.try_recv().ok()) {
            Some(status) if self.has_calls() => {
                log(format_args!("{label} ended with {status}, before it had answered"))
            }
            Some(status) if !status.success() => log(format_args!("{label} ended with {status}")),
            _ => {}
        }
        drop(permit);
        self.routes.borrow_mut().fail_all();
        self.phase.send_replace(Phase::Gone);
    }

    async fn write(&self, mut input: pipe::Sender, mut lines: mpsc::UnboundedReceiver<String>) {
        while let Some(line) = lines.recv().await
            && input.write_all(line.as_bytes()).await.is_ok()
        {
            self.unwritten.update(|bytes| bytes - line.len());
        }
    }

    async fn read(&self, output: pipe::Receiver) {
        let mut output = BufReader::with_capacity(64 << 10, output);
        loop {
            let mut line = Vec::new();
            _ = (&mut output).take(MAX_LINE).read_until(b'\n', &mut line).await;
            if line.len() as u64 == MAX_LINE {
                log(format_args!("a server wrote a line of 64 MiB or more, and is being stopped"));
                break;
            } else if line.pop() != Some(b'\n') {
                break;
            }
            match String::from_utf8(line).map(json::on_one_line) {
                Ok(text) if text.trim().is_empty() || self.take(&text) => {}
                _ => log(format_args!("a server wrote a line that is not JSON-RPC; it was dropped")),
            }
        }
        self.stop();
    }

    /// Returns whether it was a message.
    fn take(&self, text: &str) -> bool {
        let Ok(message) = Message::parse(text) else { return false };
        if message.method.is_some() {
            self.routes.borrow_mut().deliver(&message, text);
        } else if self.routes.borrow_mut().deliver_response(&message) {
            self.activity.note_result(&message.members.object("result"));
        }
        true
    }
}
