//! A child that is started as a host starts a server, and spoken to in lines under a deadline.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use crate::Result;

/// All that the official clients pass on to a server.
const HOST_VARIABLES: [&str; 6] = ["HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"];
const PATIENCE: Duration = Duration::from_secs(20);

/// How to start a process.
#[derive(Clone)]
pub struct Launch {
    pub argv: Vec<String>,
    pub folder: PathBuf,
    /// Variables on top of the host's, as in a server's configuration entry.
    settings: Vec<(&'static str, String)>,
    /// How long it may be silent.
    pub patience: Duration,
}

impl Launch {
    pub fn new(argv: &[&str], folder: PathBuf) -> Self {
        Self { argv: argv.iter().map(ToString::to_string).collect(), folder, settings: Vec::new(), patience: PATIENCE }
    }

    pub fn with(mut self, variable: &'static str, value: impl ToString) -> Self {
        self.settings.push((variable, value.to_string()));
        self
    }
}

pub struct Process {
    child: Child,
    stdout: BufReader<ChildStdout>,
    pub patience: Duration,
}

impl Process {
    pub fn start(launch: &Launch) -> Result<Self> {
        let mut command = Command::new(&launch.argv[0]);
        command
            .args(&launch.argv[1..])
            .current_dir(&launch.folder)
            .env_clear()
            .envs(env::vars_os().filter(|(name, _)| HOST_VARIABLES.iter().any(|host| name == host)))
            .envs(launch.settings.iter().cloned())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        // SAFETY: the closure only calls setsid(2), which is async-signal-safe.
        unsafe { command.pre_exec(|| checked(libc::setsid()).map(drop)) };
        let mut child = command.spawn().map_err(|err| format!("cannot start {}: {err}", launch.argv[0]))?;

        let stdin = child.stdin.as_ref().expect("stdin is piped");
        // SAFETY: the descriptor is open, and F_SETFL takes no pointer.
        checked(unsafe { libc::fcntl(stdin.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) })?;
        let stdout = BufReader::with_capacity(1 << 16, child.stdout.take().expect("stdout is piped"));
        Ok(Self { child, stdout, patience: launch.patience })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Signals the child's own process group.
    pub fn signal(&self, signal: libc::c_int) {
        // SAFETY: kill(2) takes no pointer. Only `drop` reaps the child, so the group is still its own.
        unsafe { libc::kill(-self.child.id().cast_signed(), signal) };
    }

    pub fn send(&mut self, lines: &str) -> Result<()> {
        let stdin = self.child.stdin.as_mut().expect("stdin is open until drop");
        let mut rest = lines.as_bytes();
        while !rest.is_empty() {
            match stdin.write(rest) {
                Ok(written) => rest = &rest[written..],
                Err(err) if err.kind() == ErrorKind::WouldBlock => wait_for(stdin, libc::POLLOUT, self.patience)?,
                Err(err) => return Err(err.into()),
            }
        }
        Ok(())
    }

    /// Reads up to and including the next `end` byte.
    pub fn read_through(&mut self, end: u8) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.last() != Some(&end) {
            if self.stdout.buffer().is_empty() {
                wait_for(self.stdout.get_ref(), libc::POLLIN, self.patience)?;
            }
            let taken = self.stdout.fill_buf()?.read_until(end, &mut bytes)?;
            if taken == 0 {
                return Err("it closed its output".into());
            }
            self.stdout.consume(taken);
        }
        Ok(bytes)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        if poll_until("it to exit", || self.child.try_wait().transpose()).is_err() {
            self.signal(libc::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

/// Waits for a change that no descriptor announces.
pub fn poll_until<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        if let Some(found) = probe() {
            return Ok(found);
        }
        thread::sleep(Duration::from_micros(50));
    }
    Err(format!("gave up waiting for {what}").into())
}

fn wait_for(stream: &impl AsRawFd, events: libc::c_short, patience: Duration) -> Result<()> {
    let mut entry = libc::pollfd { fd: stream.as_raw_fd(), events, revents: 0 };
    // SAFETY: the pointer is to one live entry, which poll(2) does not keep.
    match checked(unsafe { libc::poll(&raw mut entry, 1, patience.as_millis() as libc::c_int) })? {
        0 => Err(format!("it was silent for {patience:?}").into()),
        _ => Ok(()),
    }
}

fn checked(status: libc::c_int) -> io::Result<libc::c_int> {
    match status {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(status),
    }
}
