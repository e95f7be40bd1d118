//! Tests of `mcpserver_http`, over loopback, in front of real Bash servers.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod client;
mod headers;
mod http;
mod isolation;
mod lifecycle;
mod limits;
mod nginx;
mod routing;
mod storm;
mod tokens;

use client::{Client, Era};
use std::process::Command;
use support::{Gateway, Scratch};

const ADA: &str = "ada-0123456789abcdef";
const BOB: &str = "bob-0123456789abcdef";
/// Its line in the file has no name.
const NAMELESS: &str = "any-0123456789abcdef";
const ERAS: [Era; 2] = [Era::Session, Era::Stateless];

/// A gateway in front of `tools.sh`, with the three tokens.
struct Site {
    gateway: Gateway,
    scratch: Scratch,
}

impl Site {
    fn start(flags: &[&str]) -> Site {
        let scratch = Scratch::new();
        let gateway = Gateway::start(&scratch, &mut command(&scratch, flags, &server(&scratch)));
        Site { gateway, scratch }
    }

    fn client(&self, token: &str, era: Era) -> Client {
        Client::connect(&self.gateway.address, token, era)
    }

    /// Lets the calls that wait at this gate go on.
    fn open(&self, gate: &str) {
        self.scratch.write(&format!("{gate}.open"), "");
    }

    /// Waits until a call is at this gate, and returns its pid.
    #[track_caller]
    fn await_call(&self, gate: &str) -> i32 {
        self.scratch.await_line(&format!("{gate}.reached")).parse().unwrap()
    }

    /// TERM must leave no process and no file, and the log must hold no token.
    #[track_caller]
    fn finish(mut self) {
        self.gateway.stop();
        assert_eq!(self.scratch.processes(), [0; 0]);
        self.scratch.assert_nothing_left();
        assert!(!(self.gateway.log() + &self.gateway.stdout()).contains("0123456789abcdef"));
    }
}

fn server(scratch: &Scratch) -> Command {
    scratch.script(concat!(include_str!("tools.sh"), "run_mcp_server"))
}

fn command(scratch: &Scratch, flags: &[&str], server: &Command) -> Command {
    scratch.write("tokens", format!("{ADA} ada\n{BOB} bob\n{NAMELESS}\n"));
    Gateway::command(scratch, &[&["--tokens", "tokens"], flags].concat(), server)
}
