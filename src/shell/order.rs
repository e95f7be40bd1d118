//! What we tell the server's shell, and what it and its lanes report.

use super::syntax::{quote, quote_path};
use super::{Record, STAMP, Script, frame};
use crate::sys::Pid;
use std::path::{Path, PathBuf};

const SERVER: &str = include_str!("server.sh");
const EXIT_TRAP: &str = include_str!("exit_trap.sh");
const LANE: &str = include_str!("lane.sh");
const CALL: &str = include_str!("call.sh");

pub enum Order<'a> {
    /// Comes before any file exists, so that the shell can have those with this prefix swept.
    Greet {
        prefix: &'a Path,
        /// Unless this is a nested call, which shares its server's.
        state_dir: &'a Path,
    },
    Describe {
        helper: Pid,
        shell: Pid,
        control: &'a Path,
    },
    /// Asks how these variables are declared, if they are.
    Inspect {
        names: &'a [&'a str],
    },
    /// `listing` is what the shell said of its trap. Sending that back spares it a fork.
    ChainExitTrap {
        listing: &'a [u8],
    },
    /// To use if the helper's file goes: this copy or, with None, a descriptor.
    KeepHelper {
        copy: Option<&'a Path>,
    },
    StartLane {
        number: u64,
        pipes: LanePipes<'a>,
        script: &'a Script,
    },
    /// What to return, or which signal to die by.
    Dismiss {
        status: u8,
        signal: Option<&'a str>,
    },
    /// Only ends a `read`.
    Nudge,
}

pub struct LanePipes<'a> {
    pub jobs: &'a Endpoint,
    pub reports: &'a Endpoint,
    pub notices: &'a Endpoint,
    pub requests: &'a Endpoint,
    pub answers: &'a Endpoint,
    pub tickets: &'a Endpoint,
}

impl Order<'_> {
    pub fn encode(&self) -> String {
        let code = match self {
            Order::Greet { prefix, state_dir } => {
                let (prefix, state_dir) = (quote_path(prefix), quote_path(state_dir));
                let paths = format!("_mcp_prefix={prefix};[[ -n $_mcp_state_dir ]]||_mcp_state_dir={state_dir}");
                return [STAMP, &compact(SERVER), &paths].map(frame).concat();
            }
            Order::Describe { helper, shell, control } => {
                format!("_mcp_pid={helper} _mcp_self={shell} _mcp_path={};_mcp_describe \"$@\"", quote_path(control))
            }
            Order::Inspect { names } => format!("_mcp_inspect {}", names.join(" ")),
            Order::ChainExitTrap { listing } => {
                // The trap's text can be longer than a frame.
                let append = |part| frame(&format!("_mcp_trap_text+={}", quote(part)));
                let chain = format!("_mcp_exit_trap=$_mcp_trap_text\n{}", compact(EXIT_TRAP));
                return frame("_mcp_trap_text=")
                    + &listing.chunks(512).map(append).collect::<String>()
                    + &frame(&chain);
            }
            Order::KeepHelper { copy: Some(path) } => format!("_mcp_spare_helper={}", quote_path(path)),
            Order::KeepHelper { copy: None } => "_mcp_hold_helper".into(),
            Order::StartLane { number, pipes, script } => {
                let functions = if *number == 1 { compact(LANE) + &compact(CALL) } else { String::new() };
                let fds = &script.lane_descriptors;
                let redirections = [
                    pipes.jobs.redirection(fds.jobs),
                    pipes.reports.redirection(1),
                    pipes.notices.redirection(fds.notices),
                    pipes.requests.redirection(fds.requests),
                    pipes.answers.redirection(fds.answers),
                    pipes.tickets.redirection(fds.tickets),
                ];
                format!("{functions}_mcp_start_lane {number} {}", quote(redirections.join(" ")))
            }
            Order::Dismiss { status, signal } => {
                format!("_mcp_result={status} _mcp_signal=${{_mcp_signal:-{}}}", signal.unwrap_or_default())
            }
            Order::Nudge => String::new(),
        };
        frame(&code)
    }
}

/// Without comments and indentation, which Bash would read at every start.
fn compact(source: &str) -> String {
    let lines = source.lines().map(str::trim_start).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.flat_map(|line| [line, "\n"]).collect()
}

pub enum Report {
    /// From the shell.
    Forked { lane: u64, pid: Pid },
    /// From a lane: this worker waits for a job.
    Ready { worker: Pid },
    /// From a lane: it has reaped its worker.
    Exited { status: i32 },
}

impl Report {
    pub fn decode(record: Record) -> Option<Report> {
        match record.kind.as_str() {
            "forked" => Some(Report::Forked { lane: record.number("lane")?, pid: record.number("pid")? }),
            "ready" => Some(Report::Ready { worker: record.number("worker")? }),
            "exited" => Some(Report::Exited { status: record.number("status")? }),
            _ => None,
        }
    }
}

/// Where and how the shell opens its end of a pipe.
pub struct Endpoint {
    pub path: PathBuf,
    pub direction: Direction,
    pub is_fifo: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    ToShell,
    FromShell,
    /// The shell opens it for reading too, so that writing can never give it SIGPIPE.
    FromShellWithoutSigpipe,
}

impl Endpoint {
    pub(super) fn redirection(&self, fd: i32) -> String {
        let path = quote_path(&self.path);
        let operator = match self.direction {
            Direction::ToShell => "<",
            Direction::FromShell => ">>",
            Direction::FromShellWithoutSigpipe => return format!("{fd}<>{path}"),
        };
        // Opening a FIFO both ways first keeps the real open from blocking if we have died.
        let first = if self.is_fifo { format!("{fd}<>{path} ") } else { String::new() };
        format!("{first}{fd}{operator}{path}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_embedded_bash_is_ascii_and_fits_in_a_pipe() {
        for code in [compact(SERVER), compact(EXIT_TRAP), compact(LANE) + &compact(CALL)] {
            assert!(code.is_ascii() && code.len() < 8192, "{}", code.len());
        }
    }
}
