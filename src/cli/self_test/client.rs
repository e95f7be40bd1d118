//! The client of `self-test`: starts its server as a host would, and waits for nothing for long.

use crate::dispatch::Engine;
use crate::exec::group;
use crate::mcp;
use crate::shell::TEST_SERVER;
use crate::sys::{self, ChildSession, Poll};
use crate::util::writer::StreamWriter;
use crate::util::{json, text};
use serde_json::{Value, json};
use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{env, io};

const PATIENCE: Duration = Duration::from_secs(10);
/// No event announces that a process or a file has gone.
const PAUSE: Duration = Duration::from_millis(10);
/// The user's own settings stay away from this server.
const INHERITED: [&str; 5] = ["PATH", "LANG", "LC_ALL", "LC_CTYPE", "MCP_CORE_FIFOS"];

pub enum Failure {
    Fault(String),
    Unavailable(String),
}

impl From<String> for Failure {
    fn from(cause: String) -> Failure {
        Failure::Fault(cause)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        Failure::Fault(text::reason(&error))
    }
}

#[derive(Clone, Copy)]
pub enum Streams {
    Pipes,
    Sockets,
}

impl Streams {
    /// The reading end, then the writing end.
    fn pair(self) -> io::Result<(File, File)> {
        match self {
            Streams::Pipes => sys::pipe(),
            Streams::Sockets => UnixStream::pair().map(|(a, b)| (OwnedFd::from(a).into(), OwnedFd::from(b).into())),
        }
    }
}

pub struct Client<'a> {
    pub server: ChildSession,
    pub input: Option<StreamWriter>,
    pub output: Option<File>,
    /// None once the server and its helper have both closed it.
    errors: Option<File>,
    unread: Vec<u8>,
    said: Vec<u8>,
    tmpdir: PathBuf,
    deadline: Instant,
    engine: &'a mut Engine,
}

impl<'a> Client<'a> {
    pub fn start(engine: &'a mut Engine, folder: &Path, streams: Streams) -> io::Result<Client<'a>> {
        let tmpdir = folder.join("tmp");
        fs::create_dir(&tmpdir)?;
        fs::write(folder.join("server.sh"), TEST_SERVER)?;
        let ((stdin, input), (output, stdout), (errors, stderr)) = (streams.pair()?, streams.pair()?, sys::pipe()?);
        let script = &engine.dispatcher.catalog.script;
        let mut command = Command::new(&script.bash);
        command.arg("server.sh").arg(&script.shim).current_dir(folder).stdin(stdin).stdout(stdout).stderr(stderr);
        command.env_clear().envs(INHERITED.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        command.env("HOME", folder).env("TMPDIR", &tmpdir).env("MCP_CORE_BIN", &script.helper);
        Ok(Client {
            server: ChildSession::spawn(command)?,
            input: Some(StreamWriter::new(input)),
            output: Some(output),
            errors: Some(errors),
            unread: Vec::new(),
            said: Vec::new(),
            tmpdir,
            deadline: Instant::now() + PATIENCE,
            engine,
        })
    }

    pub fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.input.iter_mut().for_each(|input| input.send(json::text(&message) + "\n"));
    }

    /// The request's id is the tool's name.
    pub fn call(&mut self, tool: &str, arguments: Value) {
        let params = json!({"name": tool, "arguments": arguments, "_meta": {"progressToken": 1}});
        self.send(json!({"id": tool, "method": "tools/call", "params": params}));
    }

    pub fn receive(&mut self, what: &str) -> Result<Value, Failure> {
        self.wait_for(what, |client| client.unread.contains(&b'\n') || client.errors.is_none())?;
        let end = sys::find(b'\n', &self.unread).ok_or_else(|| format!("the server ended before {what}"))?;
        let line: Vec<_> = self.unread.drain(..=end).collect();
        json::parse(&line).map_err(|_| format!("expected {what}, got {}", text::decode(&line)).into())
    }

    /// The text of the next message, which must answer the call of this tool.
    pub fn result(&mut self, tool: &str) -> Result<String, Failure> {
        let reply = self.receive("a result")?;
        let text = reply["result"]["content"][0]["text"].as_str().filter(|_| reply["id"] == tool);
        Ok(text.ok_or_else(|| format!("expected a result, got {reply}"))?.into())
    }

    /// Returns how the server ended, if nothing is left of it.
    pub fn wait_for_clean_up(&mut self) -> Result<ExitStatus, Failure> {
        let mut status = None;
        self.wait_for("the server's processes to end", |client| {
            status = client.server.status();
            status.is_some()
        })?;
        self.wait_for("the helper to end", |client| client.errors.is_none())?;
        match fs::read_dir(&self.tmpdir)?.count() {
            0 => Ok(status.unwrap_or_default()),
            count => Err(format!("{count} file(s) are left in TMPDIR").into()),
        }
    }

    pub fn wait_for(&mut self, what: &str, mut is_so: impl FnMut(&mut Self) -> bool) -> Result<(), Failure> {
        while !is_so(self) {
            let mut poll = Poll::new();
            self.output.iter().chain(&self.errors).for_each(|stream| poll.read(stream));
            self.input.iter().for_each(|input| input.watch(&mut poll));
            poll.until(Some(Instant::now() + PAUSE));
            self.engine.sleep_without_jobs(&mut poll);
            if self.deadline <= Instant::now() || self.engine.dispatcher.is_stopping() {
                return Err(format!("waited {PATIENCE:?} for {what}").into());
            }
            self.input.iter_mut().for_each(|input| _ = input.resume(&poll));
            self.output.take_if(|output| poll.can_read(output) && !mcp::read_more(output, &mut self.unread));
            self.errors.take_if(|errors| poll.can_read(errors) && !mcp::read_more(errors, &mut self.said));
        }
        Ok(())
    }

    pub fn stderr(&self) -> String {
        text::decode(&self.said).trim().into()
    }
}

impl Drop for Client<'_> {
    /// The helper is in another session, and ends by itself once its shell has.
    fn drop(&mut self) {
        let mut errors = self.errors.take().filter(|errors| sys::set_nonblocking(errors).is_ok());
        group::wait_until(group::GRACE, || {
            self.server.kill_all();
            errors.take_if(|errors| !mcp::read_more(errors, &mut Vec::new()));
            self.server.status().is_some() && errors.is_none()
        });
    }
}
