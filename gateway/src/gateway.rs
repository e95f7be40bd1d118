//! The callers, and the servers that run for them. A server is reached only through its own caller.

use crate::log;
use crate::options::{Auth, Options};
use crate::process::Launcher;
use crate::refusal::Refusal;
use crate::routes::Routes;
use crate::server::Server;
use crate::session::Sessions;
use crate::share::Share;
use crate::stateless::SharedServer;
use crate::stream::Backlog;
use crate::tokens::Credential;
use hyper::StatusCode;
use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::time::Duration;
use tokio::sync::watch;

const DRAIN_POLL: Duration = Duration::from_millis(10);

pub struct Gateway {
    pub options: Options,
    pub is_draining: watch::Sender<bool>,
    callers: Vec<Caller>,
    launcher: Launcher,
    servers: RefCell<Vec<Rc<Server>>>,
}

/// Whoever holds one token.
pub struct Caller {
    pub sessions: Sessions,
    pub stateless: RefCell<Option<Rc<SharedServer>>>,
    pub requests: Rc<Share>,
    pub backlog: Rc<Backlog>,
    processes: Rc<Share>,
    credential: Credential,
}

impl Gateway {
    pub fn new(options: Options, credentials: Vec<Credential>) -> io::Result<Gateway> {
        let processes = Share::divide("processes", options.max_processes, credentials.len());
        let requests = Share::divide("open requests", options.max_connections, credentials.len());
        let caller = |(credential, (processes, requests))| Caller {
            sessions: Sessions::default(),
            stateless: RefCell::default(),
            requests,
            backlog: Rc::new(Backlog::new(options.max_unread)),
            processes,
            credential,
        };
        Ok(Gateway {
            callers: credentials.into_iter().zip(processes.zip(requests)).map(caller).collect(),
            launcher: Launcher::new(&options)?,
            servers: RefCell::default(),
            is_draining: watch::Sender::new(false),
            options,
        })
    }

    pub fn caller(&self, token: Option<&str>) -> Option<&Caller> {
        if self.options.auth == Auth::None {
            return self.callers.first();
        }
        let presented = Credential::new(token?, None);
        // Every token is compared, so that the time does not tell which one matched.
        self.callers
            .iter()
            .fold(None, |found, caller| caller.credential.matches(&presented).then_some(caller).or(found))
    }

    pub fn start_server(&self, caller: &Caller, routes: Routes) -> Result<Rc<Server>, Refusal> {
        if *self.is_draining.borrow() {
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "The gateway is shutting down"));
        }
        let (permit, name) = (caller.processes.take()?, caller.credential.name.as_deref());
        let label = name.map_or("a server".into(), |name| format!("a server of {name}"));
        let process = self.launcher.start(name).map_err(|error| {
            log(format_args!("cannot start {label}: {:?}: {error}", self.options.command[0]));
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, format!("Cannot start the server: {error}"))
        })?;
        let server = Server::run(process, routes, self.options.idle_timeout, label, permit);
        let mut servers = self.servers.borrow_mut();
        servers.retain(|server| !server.is_gone());
        servers.push(server.clone());
        Ok(server)
    }

    /// Stops each server once it has answered its calls. That also ends its subscriptions and its GET stream.
    pub async fn drain(&self) {
        while self.servers.borrow().iter().any(|server| server.is_running()) {
            tokio::time::sleep(DRAIN_POLL).await;
            let servers = self.servers.borrow();
            servers.iter().filter(|server| !server.has_calls()).for_each(|server| server.stop());
        }
    }

    pub async fn stop_servers(&self) {
        let servers = self.servers.take();
        servers.iter().for_each(|server| server.stop());
        for server in servers {
            server.gone().await;
        }
    }
}
