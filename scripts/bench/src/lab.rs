//! The servers under test, and the scratch folder that they run in.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, process, thread};

use crate::Result;
use crate::measure::{Contender, Trial};
use crate::process::Launch;
use crate::site::Site;

pub const OURS: &str = "Ours";
pub const RMCP: &str = "`rmcp`";
pub const TYPESCRIPT: &str = "TypeScript";
pub const PYTHON: &str = "Python";

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// The helper rereads a file that was written moments ago, which no installed server's is.
const FILES_AGE: Duration = Duration::from_millis(2100);

/// What the command line says of the servers.
#[derive(Default)]
pub struct Setup {
    pub bash: Option<PathBuf>,
    pub fifos: bool,
    pub helper: Option<PathBuf>,
    pub gateway: Option<PathBuf>,
    pub rmcp_only: bool,
    /// Names, and commands for Bash to exec.
    pub further_peers: Vec<(String, String)>,
}

pub struct Lab {
    pub setup: Setup,
    scratch: PathBuf,
    helper: String,
    /// Every server's `PATH`. It starts with a folder that holds only the Bash to use.
    path: String,
}

impl Lab {
    pub fn prepare(setup: Setup) -> Result<Self> {
        let host_path = env::var("PATH")?;
        let on_path = || env::split_paths(&host_path).map(|folder| folder.join("bash")).find(|bash| bash.is_file());
        let bash = existing(&setup.bash.clone().or_else(on_path).ok_or("there is no bash on PATH")?)?;
        let helper = given_or_built(setup.helper.as_deref(), ".", "mcpserver_core")?;
        let scratch = env::temp_dir().join(format!("mcp-bench.{}", process::id()));
        fs::create_dir(&scratch)?;
        let lab = Self { setup, helper, path: format!("{}/bin:{host_path}", scratch.display()), scratch };

        fs::create_dir(lab.scratch.join("bin"))?;
        symlink(bash, lab.scratch.join("bin/bash"))?;
        for site in Site::ALL {
            site.write(&lab.scratch, Path::new(ROOT))?;
        }
        thread::sleep(FILES_AGE);
        Ok(lab)
    }

    /// A Bash in the site's folder, with no script yet.
    pub fn bash(&self, site: Site) -> Launch {
        self.with_our_settings(site, &["bash"])
    }

    pub fn ours(&self, site: Site) -> Launch {
        self.with_our_settings(site, &["bash", "server.sh"])
    }

    pub fn rmcp(&self, site: Site) -> Launch {
        self.launch(site, &[&installed("cargo/release/rmcp-peer")])
    }

    /// Ours and every peer on stdio, each on the same trial.
    pub fn everyone(&self, site: Site, trial: impl Fn(&Launch) -> Result<Trial>) -> Vec<Contender> {
        let mut servers = vec![(OURS, self.ours(site)), (RMCP, self.rmcp(site))];
        servers.extend(self.slow_peers(site, &[]));
        for (name, command) in &self.setup.further_peers {
            servers.push((name, self.launch(site, &["bash", "-c", &format!("exec {command}")])));
        }
        servers.iter().map(|(label, launch)| Contender::new(label, trial(launch))).collect()
    }

    /// Ours behind the gateway, and the SDK peers, each on a free loopback port.
    pub fn everyone_on_http(&self, trial: impl Fn(&Launch) -> Result<Trial>) -> Vec<Contender> {
        let site = Site::Tools;
        let ours = given_or_built(self.setup.gateway.as_deref(), "gateway", "mcpserver_http").and_then(|gateway| {
            let argv = [&gateway, "--listen", "127.0.0.1:0", "--tokens", "tokens", "--", "bash", "server.sh"];
            trial(&self.with_our_settings(site, &argv))
        });
        let mut peers = vec![(RMCP, self.launch(site, &[&installed("cargo/release/rmcp-http-peer")]))];
        peers.extend(self.slow_peers(site, &["--http"]));
        let peers = peers.iter().map(|(label, launch)| Contender::new(label, trial(launch)));
        [Contender::new(OURS, ours)].into_iter().chain(peers).collect()
    }

    fn slow_peers(&self, site: Site, flags: &[&str]) -> Vec<(&'static str, Launch)> {
        if self.setup.rmcp_only {
            return Vec::new();
        }
        let launch = |argv: &[&str]| self.launch(site, &[argv, flags].concat());
        vec![
            (TYPESCRIPT, launch(&["node", "--preserve-symlinks-main", &installed("typescript-peer.mjs")])),
            (PYTHON, launch(&[&installed("venv/bin/python"), &format!("{ROOT}/scripts/bench/peers/python_peer.py")])),
        ]
    }

    fn with_our_settings(&self, site: Site, argv: &[&str]) -> Launch {
        let launch = self.launch(site, argv).with("MCP_CORE_BIN", &self.helper);
        if self.setup.fifos { launch.with("MCP_CORE_FIFOS", 1) } else { launch }
    }

    fn launch(&self, site: Site, argv: &[&str]) -> Launch {
        Launch::new(argv, site.folder(&self.scratch)).with("PATH", &self.path)
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.scratch);
    }
}

fn installed(path: &str) -> String {
    format!("{ROOT}/target/clients/{path}")
}

/// The program that an option gave, or else a release build of the crate in `folder`.
fn given_or_built(given: Option<&Path>, folder: &str, program: &str) -> Result<String> {
    if let Some(path) = given {
        return existing(path);
    }
    let (manifest, target) = (format!("{ROOT}/{folder}/Cargo.toml"), format!("{ROOT}/target/{folder}"));
    let build = ["build", "--quiet", "--locked", "--release", "--manifest-path", &manifest, "--target-dir", &target];
    if !Command::new("cargo").args(build).status()?.success() {
        return Err(format!("cannot build {program}").into());
    }
    existing(&Path::new(&target).join("release").join(program))
}

fn existing(path: &Path) -> Result<String> {
    Ok(fs::canonicalize(path).map_err(|err| format!("{}: {err}", path.display()))?.display().to_string())
}
