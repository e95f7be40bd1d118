//! The servers under test, and the scratch folder that they run in.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, process, thread};

use crate::Result;
use crate::measure::Contender;
use crate::process::Launch;
use crate::site::{self, Site};
use crate::trials::Trial;

pub const OURS: &str = "ours";
pub const RMCP: &str = "rmcp";
const TYPESCRIPT: &str = "TypeScript SDK";
const PYTHON: &str = "Python SDK";
pub const SDK_PEERS: [&str; 3] = [RMCP, TYPESCRIPT, PYTHON];

/// The helper rereads a file that was written moments ago, which no installed server's is.
const FILES_AGE: Duration = Duration::from_millis(2100);

pub struct Peer {
    name: String,
    argv: Vec<String>,
}

impl Peer {
    pub fn from_command_line(name: &str, command: &str) -> Self {
        Self::new(name, &["bash", "-c", &format!("exec {command}")])
    }

    fn new(name: &str, argv: &[&str]) -> Self {
        Self { name: name.into(), argv: argv.iter().map(ToString::to_string).collect() }
    }
}

#[derive(Default)]
pub struct Setup {
    pub bash: Option<PathBuf>,
    pub fifos: bool,
    pub rmcp_only: bool,
}

pub struct Lab {
    setup: Setup,
    scratch: PathBuf,
    helper: String,
    sdk_peers: [Peer; 3],
    further_peers: Vec<Peer>,
}

impl Lab {
    pub fn prepare(further_peers: Vec<Peer>, setup: Setup) -> Result<Self> {
        let helper = env::var("MCP_CORE_BIN").map_err(|_| "MCP_CORE_BIN is not set")?;
        let root = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
        let installed = |path| format!("{root}/target/clients/{path}");
        let lab = Self {
            scratch: env::temp_dir().join(format!("mcp-bench.{}", process::id())),
            helper: std::path::absolute(helper)?.display().to_string(),
            sdk_peers: [
                Peer::new(RMCP, &[&installed("cargo/release/rmcp-peer")]),
                Peer::new(TYPESCRIPT, &["node", "--preserve-symlinks-main", &installed("typescript-peer.mjs")]),
                Peer::new(
                    PYTHON,
                    &[&installed("venv/bin/python"), &format!("{root}/scripts/bench/peers/python_peer.py")],
                ),
            ],
            further_peers,
            setup,
        };
        fs::create_dir(&lab.scratch)?;
        if let Some(bash) = &lab.setup.bash {
            std::os::unix::fs::symlink(fs::canonicalize(bash)?, lab.scratch.join("bash"))?;
        }
        site::write_all(&lab.scratch, &Path::new(root).join("shim/mcpserver_core.sh"))?;
        thread::sleep(FILES_AGE);
        Ok(lab)
    }

    /// A Bash in the site's folder, with no script yet.
    pub fn bash(&self, site: Site) -> Launch {
        let mut settings = vec![self.path(), ("MCP_CORE_BIN", self.helper.clone())];
        settings.extend(self.setup.fifos.then(|| ("MCP_CORE_FIFOS", "1".into())));
        Launch { argv: vec!["bash".into()], folder: site.folder(&self.scratch), settings }
    }

    /// The chosen Bash comes first.
    fn path(&self) -> (&'static str, String) {
        ("PATH", format!("{}:{}", self.scratch.display(), env::var("PATH").unwrap_or_default()))
    }

    pub fn ours(&self, site: Site) -> Launch {
        let mut launch = self.bash(site);
        launch.argv.push("server.sh".into());
        launch
    }

    pub fn rmcp(&self, site: Site) -> Launch {
        self.peer(&self.sdk_peers[0], site)
    }

    fn peer(&self, peer: &Peer, site: Site) -> Launch {
        Launch { argv: peer.argv.clone(), folder: site.folder(&self.scratch), settings: vec![self.path()] }
    }

    /// Ours and every peer, each on the same trial.
    pub fn everyone(&self, site: Site, trial: impl Fn(&Launch) -> Result<Trial>) -> Vec<Contender> {
        let mut contenders = vec![Contender { label: OURS.into(), trial: trial(&self.ours(site)) }];
        for peer in self.sdk_peers.iter().take(if self.setup.rmcp_only { 1 } else { 3 }).chain(&self.further_peers) {
            contenders.push(Contender { label: peer.name.clone(), trial: trial(&self.peer(peer, site)) });
        }
        contenders
    }

    pub fn is_further_peer(&self, label: &str) -> bool {
        self.further_peers.iter().any(|peer| peer.name == label)
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.scratch);
    }
}
