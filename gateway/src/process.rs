//! Starts, reaps and ends the servers' processes.

use crate::options::Options;
use crate::{log, sys};
use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::rc::Rc;
use std::time::Duration;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

const CALLER_VARIABLE: &str = "MCP_CALLER";
/// For our own streams, and for connections that are being turned away.
const SPARE_FILES: usize = 128;
/// How long a server has after the end of its input, after TERM, and after KILL. A cancel hook may take 2 s,
/// and its call 2 s more.
const STEPS: [(i32, Duration); 3] =
    [(0, Duration::from_secs(1)), (libc::SIGTERM, Duration::from_secs(5)), (libc::SIGKILL, Duration::from_secs(5))];
const POLL_INTERVAL: Duration = Duration::from_millis(5);

type Exits = RefCell<HashMap<u32, oneshot::Sender<ExitStatus>>>;

pub struct Launcher {
    command: Vec<OsString>,
    file_limit: sys::FileLimit,
    exits: Rc<Exits>,
}

pub struct Process {
    pub input: pipe::Sender,
    pub output: pipe::Receiver,
    pub exit: oneshot::Receiver<ExitStatus>,
    pub group: Group,
}

/// The leader's pid, forgotten once the group is empty, so that a reused one is never signalled.
pub struct Group(Option<u32>);

/// Finds a command that cannot run at the start, and not at the first request.
pub fn check_program(program: &OsStr) -> Result<(), String> {
    let fault = if program.as_bytes().contains(&b'/') {
        fault_of(program.as_ref())
    } else if let Some(folders) = std::env::var_os("PATH") {
        match std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| is_executable(path)) {
            Some(path) => fault_of(&path),
            None => Some("is not on PATH; for a file in this folder, put ./ before it".into()),
        }
    } else {
        None
    };
    fault.map_or(Ok(()), |fault| Err(format!("{program:?} {fault}")))
}

/// For a wrong first line the system says "No such file", or hands the script to `sh`.
fn fault_of(program: &Path) -> Option<String> {
    if let Err(error) = program.metadata() {
        return Some(format!("cannot be found: {error}"));
    } else if !is_executable(program) {
        return Some("is not an executable file; for a script, chmod +x it".into());
    }
    let mut line = Vec::new();
    BufReader::new(File::open(program).ok()?.take(4096)).read_until(b'\n', &mut line).ok()?;
    match &line[..] {
        [0xef, 0xbb, 0xbf, ..] => Some("starts with a byte order mark; save it without".into()),
        [b'#', b'!', .., b'\r', b'\n'] => Some("has CRLF line ends; save it with LF".into()),
        [b'#', b'!', rest @ ..] => {
            let interpreter = OsStr::from_bytes(rest.split(u8::is_ascii_whitespace).find(|word| !word.is_empty())?);
            (!is_executable(interpreter.as_ref())).then(|| format!("needs {interpreter:?}, which cannot be run"))
        }
        _ => None,
    }
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

impl Launcher {
    pub fn new(options: &Options) -> io::Result<Launcher> {
        let wanted = options.max_connections + 2 * options.max_processes + SPARE_FILES;
        let (file_limit, allowed) = sys::raise_file_limit(wanted)?;
        if allowed < wanted {
            log(format_args!(
                "--max-connections and --max-processes need {wanted} open files; ulimit allows {allowed}"
            ));
        }
        sys::adopt_orphans()?;
        let (exits, mut child_ended) = (Rc::<Exits>::default(), signal(SignalKind::child())?);
        let launcher = Launcher { command: options.command.clone(), file_limit, exits: exits.clone() };
        tokio::task::spawn_local(async move {
            while child_ended.recv().await.is_some() {
                for (pid, status) in std::iter::from_fn(sys::reap) {
                    if let Some(exit) = exits.borrow_mut().remove(&pid) {
                        _ = exit.send(status);
                    }
                }
            }
        });
        Ok(launcher)
    }

    pub fn start(&self, caller: Option<&str>) -> io::Result<Process> {
        let ((input, stdin), (stdout, output)) = (pipe::pipe()?, pipe::pipe()?);
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).env_remove(CALLER_VARIABLE).envs(caller.map(|name| (CALLER_VARIABLE, name)));
        command.stdin(Stdio::from(stdin.into_blocking_fd()?)).stdout(Stdio::from(stdout.into_blocking_fd()?));
        sys::isolate(&mut command, self.file_limit);
        let (pid, (report, exit)) = (command.spawn()?.id(), oneshot::channel());
        self.exits.borrow_mut().insert(pid, report);
        Ok(Process { input, output, exit, group: Group(Some(pid)) })
    }
}

impl Group {
    /// For a server whose input is closed. A busy one would first finish its calls, so it gets TERM at once.
    ///
    /// The server's helper is outside the group, and cleans up last. It has gone when the output is closed.
    pub async fn end(mut self, is_busy: bool, is_output_closed: impl Fn() -> bool) {
        for (signal, patience) in STEPS.into_iter().skip(is_busy.into()) {
            self.signal(signal);
            let deadline = Instant::now() + patience;
            while Instant::now() < deadline {
                self.signal(0);
                if self.0.is_none() && is_output_closed() {
                    return;
                }
                sleep(POLL_INTERVAL).await;
            }
        }
    }

    fn signal(&mut self, signal: i32) {
        self.0.take_if(|leader| !sys::signal_group(*leader, signal));
    }
}
