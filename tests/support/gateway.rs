//! Builds and runs the HTTP gateway, on a loopback port that the system picks.

use super::{ROOT, Scratch, process, wait_until};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

pub struct Gateway {
    pub pid: i32,
    /// As `127.0.0.1:PORT`.
    pub address: String,
    child: Child,
    /// Its stdout and stderr.
    files: [PathBuf; 2],
}

impl Gateway {
    /// The gateway is a crate of its own, so the first test that needs it builds it.
    pub fn program() -> &'static Path {
        static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
        PROGRAM.get_or_init(|| {
            let target = Path::new(ROOT).join("target/gateway");
            let mut cargo = Command::new(env!("CARGO"));
            cargo.args(["build", "--locked", "--manifest-path", "gateway/Cargo.toml", "--target-dir"]).arg(&target);
            let built = process::spawn(cargo.current_dir(ROOT).stderr(Stdio::piped())).wait_with_output().unwrap();
            assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
            target.join("debug/mcpserver_http")
        })
    }

    /// With `flags`, in front of `server`, and with that one's environment.
    pub fn command(scratch: &Scratch, flags: &[&str], server: &Command) -> Command {
        let mut command = scratch.command(Gateway::program());
        command
            .args(["--listen", "127.0.0.1:0"])
            .args(flags)
            .arg("--")
            .arg(server.get_program())
            .args(server.get_args());
        command.envs(server.get_envs().filter_map(|(name, value)| Some((name, value?)))).stdin(Stdio::null());
        command
    }

    /// Returns once it listens.
    #[track_caller]
    pub fn start(scratch: &Scratch, command: &mut Command) -> Gateway {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let files = ["out", "err"].map(|stream| scratch.path.join(format!("gateway-{number}.{stream}")));
        let child =
            process::spawn(command.stdout(File::create(&files[0]).unwrap()).stderr(File::create(&files[1]).unwrap()));
        let mut gateway = Gateway { pid: child.id() as i32, address: String::new(), child, files };
        wait_until("the gateway listens", || {
            assert!(gateway.child.try_wait().unwrap().is_none(), "the gateway has ended");
            gateway.log().contains("/mcp\n")
        });
        gateway.address = gateway.log().split("listening on http://").nth(1).unwrap().split('/').next().unwrap().into();
        gateway
    }

    pub fn url(&self) -> String {
        format!("http://{}/mcp", self.address)
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(&self.files[0]).unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.files[1]).unwrap_or_default()).into()
    }

    #[track_caller]
    pub fn await_log(&self, part: &str) {
        wait_until(&format!("the log holds {part:?}"), || self.log().contains(part));
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_until("the gateway ends", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    /// Sends TERM. It must then exit with status 0.
    #[track_caller]
    pub fn stop(&mut self) {
        process::signal(self.pid, libc::SIGTERM);
        assert_eq!(self.wait().code(), Some(0));
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the gateway's log: {:.3000}", self.log());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
