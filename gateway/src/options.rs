//! The command line, checked.

use crate::hosts;
use lexopt::{Arg, Error, Parser};
use std::ffi::OsString;
use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

const HELP: &str = "\
Usage: mcpserver_http [OPTION...] -- COMMAND [ARGUMENT...]

Serves the stdio MCP server COMMAND at /mcp, with a process for each caller.

  --listen ADDRESS          An IP address and a port (127.0.0.1:8080)
  --tokens FILE             Bearer tokens, one a line, each with an optional name
                            after it; - reads stdin (a new token, printed once)
  --no-auth                 Ask for no token; only on loopback
  --allow-host NAME         A further name for Host and Origin; may be repeated
  --max-processes COUNT     Server processes (256)
  --max-connections COUNT   Open connections (1024)
  --max-body BYTES          The size of a request (4194304)
  --max-unread BYTES        Replies that one token has yet to read (67108864)
  --client-timeout SECONDS  To send headers, to send a body, or to read on (30)
  --idle-timeout SECONDS    Until an unused process ends (1800)
  --keep-alive SECONDS      Between comments on a quiet stream (15)
  --drain SECONDS           For calls to finish after TERM (5)
  --help, --version
";

pub struct Options {
    pub listen: SocketAddr,
    pub auth: Auth,
    pub allowed_hosts: Vec<String>,
    pub max_processes: usize,
    pub max_connections: usize,
    pub max_body: usize,
    pub max_unread: usize,
    pub client_timeout: Duration,
    pub idle_timeout: Duration,
    pub keep_alive: Duration,
    pub drain: Duration,
    /// Never empty.
    pub command: Vec<OsString>,
}

#[derive(PartialEq)]
pub enum Auth {
    NewToken,
    File(PathBuf),
    None,
}

impl Options {
    pub fn parse() -> Result<Options, Error> {
        let mut options = Options {
            listen: SocketAddr::from(([127, 0, 0, 1], 8080)),
            auth: Auth::NewToken,
            allowed_hosts: Vec::new(),
            max_processes: 256,
            max_connections: 1024,
            max_body: 4 << 20,
            max_unread: 64 << 20,
            client_timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_secs(1800),
            keep_alive: Duration::from_secs(15),
            drain: Duration::from_secs(5),
            command: Vec::new(),
        };
        let mut parser = Parser::from_env();
        while let Some(argument) = parser.next()? {
            match argument {
                Arg::Value(program) => options.command = [program].into_iter().chain(parser.raw_args()?).collect(),
                Arg::Short('h') | Arg::Long("help") => print_and_exit(HELP),
                Arg::Long("version") => print_and_exit(concat!("mcpserver_http ", env!("CARGO_PKG_VERSION"), "\n")),
                Arg::Long(name) => options.set(&format!("--{name}"), &mut parser)?,
                Arg::Short(_) => return Err(argument.unexpected()),
            }
        }
        if options.command.is_empty() {
            return Err("name the server to run, as in: mcpserver_http -- ./server.sh".into());
        }
        if options.auth == Auth::None && !options.listen.ip().is_loopback() {
            return Err(format!("--no-auth is accepted only on loopback, not on {}", options.listen).into());
        }
        Ok(options)
    }

    fn set(&mut self, flag: &str, parser: &mut Parser) -> Result<(), Error> {
        let value = FlagValue { flag, parser };
        match flag {
            "--tokens" | "--no-auth" if self.auth != Auth::NewToken => {
                return Err("give either --tokens or --no-auth, and only once".into());
            }
            "--tokens" => self.auth = Auth::File(value.parser.value()?.into()),
            "--no-auth" => self.auth = Auth::None,
            "--listen" => {
                self.listen = value.parse("an IP address and a port, as in 127.0.0.1:8080", |text| text.parse().ok())?
            }
            "--allow-host" => self.allowed_hosts.push(value.parse("a name, as in mcp.example.com", hosts::bare_name)?),
            "--max-processes" => self.max_processes = value.count()?,
            "--max-connections" => self.max_connections = value.count()?,
            "--max-body" => self.max_body = value.count()?,
            "--max-unread" => self.max_unread = value.count()?,
            "--client-timeout" => self.client_timeout = value.seconds(0.001)?,
            "--idle-timeout" => self.idle_timeout = value.seconds(0.001)?,
            "--keep-alive" => self.keep_alive = value.seconds(0.001)?,
            "--drain" => self.drain = value.seconds(0.0)?,
            _ => return Err(Error::UnexpectedOption(flag.into())),
        }
        Ok(())
    }
}

struct FlagValue<'a> {
    flag: &'a str,
    parser: &'a mut Parser,
}

impl FlagValue<'_> {
    fn parse<T>(self, wanted: &str, read: impl Fn(&str) -> Option<T>) -> Result<T, Error> {
        let text = self.parser.value()?;
        text.to_str().and_then(read).ok_or_else(|| format!("{} takes {wanted}, not {text:?}", self.flag).into())
    }

    fn count(self) -> Result<usize, Error> {
        let read = |text: &str| text.parse::<u32>().ok().filter(|count| *count > 0).map(|count| count as usize);
        self.parse(&format!("a whole number from 1 to {}", u32::MAX), read)
    }

    fn seconds(self, least: f64) -> Result<Duration, Error> {
        const MOST: f64 = 1e8;
        let read = |text: &str| text.parse().ok().filter(|seconds| (least..=MOST).contains(seconds));
        self.parse(&format!("a number of seconds from {least} to {MOST}"), read).map(Duration::from_secs_f64)
    }
}

fn print_and_exit(text: &str) -> ! {
    std::process::exit(std::io::stdout().write_all(text.as_bytes()).is_err().into())
}
