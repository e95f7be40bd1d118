//! The gateway is a workspace of its own, which Cargo must find inside the repository.

use std::process::Stdio;

use super::{borrow_cargo_home, cargo_install};
use crate::builds::build;
use crate::shell::{Verdict, copy_from_repository, have, repository};
use crate::support::{Gateway, Scratch};
use crate::upstream::Upstream;

#[test]
fn cargo_installs_the_gateway_from_git() {
    if !have(&["git", "curl"]) {
        return;
    }
    let (scratch, upstream) = (Scratch::new(), Upstream::empty());
    let files = ["Cargo.toml", "Cargo.lock", "mcpserver_core.rs", "gateway/Cargo.toml", "gateway/Cargo.lock"];
    copy_from_repository(&upstream.checkout(), &files);
    let (sources, copy) = (repository().join("gateway/src"), upstream.checkout().join("gateway"));
    scratch.run(scratch.command("cp").arg("-R").args([sources, copy]), "").succeeds();
    upstream.tag("v1.0.0");

    let mut install = cargo_install(&scratch);
    install.args(["--git", &upstream.file_url(), "--tag", "v1.0.0", "mcpserver_http"]);
    build(install.env("CARGO_HOME", borrow_cargo_home(&scratch)).env("CARGO_PROFILE_DEV_OPT_LEVEL", "0"));

    let mut command = scratch.command(scratch.path.join("bin/mcpserver_http"));
    let mut gateway = Gateway::start(&scratch, command.args(["--listen", "127.0.0.1:0", "cat"]).stdin(Stdio::null()));
    let health = format!("http://{}/health", gateway.address);
    scratch.run(scratch.command("curl").args(["--silent", "--show-error", "--fail", &health]), "").succeeds();
    gateway.stop();
}
