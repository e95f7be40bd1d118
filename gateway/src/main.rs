//! Serves a stdio MCP server over Streamable HTTP, with a process for each caller.
//!
//! One thread runs everything, so state needs no locks. A request goes from `listener` through `endpoint` to
//! `session` or `stateless`, and then to a `server`, whose messages come back through a `stream`.

#![deny(unsafe_code)]

mod endpoint;
mod gateway;
mod headers;
mod hosts;
mod idle;
mod json;
mod listener;
mod message;
mod options;
mod process;
mod refusal;
mod response;
mod routes;
mod server;
mod session;
mod share;
mod stateless;
mod stream;
#[allow(unsafe_code)]
mod sys;
mod tokens;

use gateway::Gateway;
use options::{Auth, Options};
use std::io::{self, Write};
use std::process::ExitCode;
use std::rc::Rc;
use tokens::Credential;
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};

fn main() -> ExitCode {
    let options = match Options::parse() {
        Ok(options) => options,
        Err(error) => {
            log(format_args!("{error}\nSee mcpserver_http --help."));
            return ExitCode::from(2);
        }
    };
    match run(options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log(format_args!("{error}"));
            ExitCode::FAILURE
        }
    }
}

/// A log that nobody reads any more is no reason to stop serving.
fn log(line: std::fmt::Arguments) {
    _ = io::stderr().write_all(format!("mcpserver_http: {line}\n").as_bytes());
}

fn run(options: Options) -> Result<(), String> {
    process::check_program(&options.command[0])?;
    let new_token = tokens::secret();
    let credentials = match &options.auth {
        Auth::File(path) => tokens::read(path)?,
        Auth::NewToken | Auth::None => vec![Credential::new(&new_token, None)],
    };
    let cannot_start = |error: io::Error| format!("cannot start: {error}");
    sys::guard_secrets().map_err(cannot_start)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
    tokio::task::LocalSet::new().block_on(&runtime, async {
        let mut signals = StopSignals::watch().map_err(cannot_start)?;
        let gateway = Rc::new(Gateway::new(options, credentials).map_err(cannot_start)?);
        let address = gateway.options.listen;
        let socket = listener::bind(address).map_err(|error| format!("cannot listen on {address}: {error}"))?;
        announce(&gateway, &socket, &new_token).map_err(cannot_start)?;
        let connections = listener::serve(&gateway, socket, signals.next()).await;

        gateway.is_draining.send_replace(true);
        log(format_args!("draining"));
        let finished = async { tokio::join!(gateway.drain(), connections.closed()) };
        tokio::select! {
            _ = tokio::time::timeout(gateway.options.drain, finished) => {}
            () = signals.next() => {}
        }
        gateway.stop_servers().await;
        connections.flush().await;
        Ok(())
    })
}

fn announce(gateway: &Gateway, socket: &TcpListener, new_token: &str) -> io::Result<()> {
    if gateway.options.auth == Auth::NewToken {
        // Not on stderr, which is the log and which the servers inherit.
        log(format_args!("no --tokens file, so this run's bearer token follows on stdout"));
        writeln!(io::stdout(), "{new_token}")?;
    }
    log(format_args!("listening on http://{}{}", socket.local_addr()?, endpoint::PATH));
    Ok(())
}

struct StopSignals([Signal; 2]);

impl StopSignals {
    fn watch() -> io::Result<StopSignals> {
        Ok(StopSignals([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
