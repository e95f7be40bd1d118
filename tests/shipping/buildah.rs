//! Builds and runs images with Buildah, which needs no engine. Nothing is pulled: each base is a stand-in.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::builds::{build, stand_in};
use crate::shell::{have, repository};
use crate::support::{self, Scratch};

/// Buildah's own limits are higher than a sandbox may allow.
const SETTINGS: [&str; 3] = ["--pull-never", "--ulimit=nofile=4096:4096", "--ulimit=nproc=16384:16384"];

/// A store of images, which goes with the test.
pub struct Images {
    pub scratch: Scratch,
}

impl Images {
    /// Has a stand-in base under each of these names. `None` if the test must be skipped.
    pub fn with_bases(systems: &[&str]) -> Option<Images> {
        let images = have(&["buildah", "unshare"]).then(|| Images { scratch: Scratch::new() })?;
        if !images.scratch.run(images.scratch.command("unshare").args(["--mount", "true"]), "").status.success() {
            support::skip("needs root's right to make mount namespaces");
            return None;
        }
        for system in systems {
            images.build_stand_in(system, &stand_in(system)?);
        }
        Some(images)
    }

    pub fn build_stand_in(&self, name: &str, context: &Path) {
        self.build(name, &format!("tests/shipping/fixtures/images/{name}.Dockerfile"), context, &[]);
    }

    #[track_caller]
    pub fn build(&self, name: &str, dockerfile: &str, context: &Path, options: &[String]) {
        build(&mut self.build_command(name, dockerfile, context, options));
    }

    pub fn build_command(&self, name: &str, dockerfile: &str, context: &Path, options: &[String]) -> Command {
        let mut command = self.buildah("build");
        command.args(SETTINGS).args(["--tag", name, "--file"]).arg(repository().join(dockerfile));
        command.args(options).arg(context);
        command
    }

    /// Runs the command's further arguments in a new container.
    pub fn shell(&self, image: &str, options: &[String]) -> Command {
        let container = build(self.buildah("from").args(SETTINGS).arg(image));
        let mut command = self.buildah("run");
        // The mark, by which a test finds its processes.
        command.arg(format!("--env=MCP_TEST_MARK={}", self.scratch.path.file_name().unwrap().display()));
        command.args(options).args([container.trim(), "--"]);
        command
    }

    /// As `docker run -i` would. Buildah takes the image's user and environment, but not its entry point.
    pub fn run(&self, image: &str, options: &[String]) -> Command {
        let details: Value =
            serde_json::from_str(&build(self.buildah("inspect").args(["--type=image", image]))).unwrap();
        let entry_point = details["OCIv1"]["config"]["Entrypoint"].as_array().unwrap();
        let mut command = self.shell(image, options);
        command.args(entry_point.iter().map(|word| word.as_str().unwrap()));
        command
    }

    fn buildah(&self, action: &str) -> Command {
        let mut command = self.scratch.command("buildah");
        command.arg("--root").arg(self.scratch.path.join("store")).arg("--runroot").arg(self.scratch.path.join("run"));
        command.args(["--storage-driver=vfs", action]).env("BUILDAH_ISOLATION", "chroot");
        command
    }
}
