//! A folder for one test: its launch folder and `HOME`, with its `TMPDIR` inside.

use super::{HELPER, SHIM, Server, bash, process, wait_until};
use serde_json::{Value, json};
use std::ffi::OsStr;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

/// Dropping it kills what the test left running, and removes the folder.
pub struct Scratch {
    pub path: PathBuf,
    name: String,
}

#[derive(Debug)]
pub struct Ran {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// The exit code and stdout, for comparing in one assertion.
    pub fn outcome(&self) -> (i32, &str) {
        (self.status.code().unwrap_or(-1), &self.stdout)
    }
}

impl Scratch {
    pub fn new() -> Scratch {
        // Not the pid, which runs in different pid namespaces can share.
        let name = format!("mcp-test-{:x}", RandomState::new().hash_one(()));
        let path = std::env::temp_dir().canonicalize().unwrap().join(&name);
        fs::create_dir_all(path.join("tmp")).unwrap();
        Scratch { path, name }
    }

    /// With a config file, and a tools file that declares these entries.
    pub fn with_tools(tools: Value) -> Scratch {
        let scratch = Scratch::new();
        scratch.write("config.json", "{}");
        scratch.write("tools.json", json!({"tools": tools}).to_string());
        scratch
    }

    /// With tools of these names, which take any arguments.
    pub fn with_names(names: &[&str]) -> Scratch {
        Scratch::with_tools(names.iter().map(|name| json!({"name": name, "inputSchema": {"type": "object"}})).collect())
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let _alone = process::FORKS.lock();
        fs::write(&path, content).unwrap();
        path
    }

    /// The file appears whole and already executable.
    pub fn write_executable(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let (draft, path) = (self.write("draft", content), self.path.join(name));
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o755)).unwrap();
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::rename(draft, &path).unwrap();
        path
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path.join(name)).unwrap_or_default()).into()
    }

    pub fn has(&self, name: &str) -> bool {
        self.path.join(name).exists()
    }

    /// Waits for a whole line in the file, and returns the file's text, trimmed.
    #[track_caller]
    pub fn await_line(&self, name: &str) -> String {
        wait_until(&format!("{name} is written"), || self.read(name).ends_with('\n'));
        self.read(name).trim().into()
    }

    /// A command in its own session, with the bare environment that hosts give.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.path).env_clear().env("MCP_TEST_MARK", &self.name);
        command.env("HOME", &self.path).env("TMPDIR", self.path.join("tmp")).env("MCP_CORE_BIN", HELPER);
        command.envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "MCP_CORE_FIFOS"));
        process::in_own_session(&mut command);
        command
    }

    /// The Bash under test, running `server.sh`: the `source` line, then `body`.
    pub fn script(&self, body: &str) -> Command {
        let mut command = self.command(bash());
        command.arg(self.write_executable("server.sh", format!("source '{SHIM}'\n{body}\n")));
        command
    }

    /// Starts a script of `body`, then `run_mcp_server`, that logs to the file `log`.
    pub fn serve(&self, body: &str) -> Server {
        Server::start(self.script(&format!("{body}\nrun_mcp_server")).env("MCP_LOG_FILE", self.path.join("log")))
    }

    /// Runs a script of `body` to its end.
    #[track_caller]
    pub fn run_script(&self, body: &str) -> Ran {
        self.run(&mut self.script(body), "")
    }

    /// Runs a command to its end, with `input` on its stdin.
    #[track_caller]
    pub fn run(&self, command: &mut Command, input: impl AsRef<[u8]>) -> Ran {
        let output = |name| fs::File::create(self.path.join(name)).unwrap();
        command.stdin(fs::File::open(self.write(".stdin", input)).unwrap());
        let mut child = process::spawn(command.stdout(output(".stdout")).stderr(output(".stderr")));
        wait_until("the command ends", || child.try_wait().unwrap().is_some());
        Ran { status: child.wait().unwrap(), stdout: self.read(".stdout"), stderr: self.read(".stderr") }
    }

    /// Every live process that descends from a command of this test.
    pub fn processes(&self) -> Vec<i32> {
        process::marked(&format!("MCP_TEST_MARK={}", self.name))
    }

    /// The names in `TMPDIR`.
    pub fn temporary_files(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path.join("tmp")).into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name().to_string_lossy().into()).collect()
    }

    /// Unlike `temporary_files`, this leaves out the FIFOs of lanes.
    pub fn has_call_directory(&self) -> bool {
        self.temporary_files().iter().any(|name| self.has(&format!("tmp/{name}/tmp")))
    }

    #[track_caller]
    pub fn assert_nothing_left(&self) {
        wait_until("no process is left", || self.processes().is_empty());
        assert_eq!(self.temporary_files(), [""; 0], "files are left in TMPDIR");
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let pids: Vec<_> = self.processes().iter().map(i32::to_string).collect();
            let listing =
                Command::new("ps").args(["-o", "pid,ppid,pgid,stat,wchan,args", "-p", &pids.join(",")]).output();
            eprintln!("{}", String::from_utf8_lossy(&listing.map(|output| output.stdout).unwrap_or_default()));
            let log = self.read("log");
            eprintln!(
                "end of the log: {:#?}",
                log.lines().skip(log.lines().count().saturating_sub(15)).collect::<Vec<_>>()
            );
        }
        for _ in 0..3 {
            self.processes().into_iter().for_each(|pid| process::signal(pid, libc::SIGKILL));
        }
        if fs::remove_dir_all(&self.path).is_err() {
            let _ = process::spawn(Command::new("chmod").args(["-R", "u+rwx"]).arg(&self.path).stderr(Stdio::null()))
                .wait();
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}
