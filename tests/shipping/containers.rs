//! Our real Dockerfiles, built on stand-in bases, and the servers in them.

use std::fs;
use std::path::PathBuf;

use serde_json::json;

use crate::buildah::Images;
use crate::builds::{build, release_tools, target_folder, whole_release};
use crate::release::consumer_of_every_binary;
use crate::shell::{read, repository};
use crate::support::Server;

/// Leaves out jq where the stand-in has no such package.
fn arguments(system: &str, others: &[&str]) -> Vec<String> {
    let base = format!("BASE_IMAGE={system}");
    let jq = (system == "alpine").then_some("WITH_JQ=0");
    others.iter().copied().chain([&*base]).chain(jq).map(|argument| format!("--build-arg={argument}")).collect()
}

fn dockerfile(system: &str) -> String {
    format!("scripts/docker/{system}.Dockerfile")
}

/// What the stand-in Rust image needs. Its target folder is shared, so each binary is compiled there once.
fn toolchain_volumes() -> Vec<String> {
    let cargo_home = std::env::var_os("CARGO_HOME").map_or(std::env::home_dir().unwrap().join(".cargo"), PathBuf::from);
    let target = target_folder().join("in-image");
    fs::create_dir_all(&target).unwrap();
    [(release_tools().unwrap(), "/opt/tools:ro"), (cargo_home, "/usr/local/cargo"), (target, "/var/target")]
        .map(|(outside, inside)| format!("--volume={}:{inside}", outside.display()))
        .into()
}

/// One test, since the Dockerfiles reuse the second build.
#[test]
fn a_release_is_the_same_when_built_elsewhere_and_both_images_build_from_source() {
    let Some(release) = whole_release() else { return };
    let Some(images) = Images::with_bases(&["debian", "alpine"]) else { return };
    images.build_stand_in("rust", &repository().join("tests/shipping/fixtures/images"));

    // The source, the toolchain, HOME, CARGO_HOME and the target folder are all in other places.
    let mut volumes = toolchain_volumes();
    volumes.push(format!("--volume={}:/src:ro", repository().display()));
    let rebuild = "/src/scripts/build-release.sh --all /dist >&2 && cat /dist/SHA256SUMS";
    assert_eq!(build(images.shell("rust", &volumes).args(["sh", "-c", rebuild])), read(&release.join("SHA256SUMS")));

    for system in ["debian", "alpine"] {
        let options = [arguments(system, &["RUST_IMAGE=rust"]), toolchain_volumes()].concat();
        images.build("server", &dockerfile(system), repository(), &options);
        let mut server = Server::start(&mut images.run("server", &[]));
        assert_eq!(server.text("system", json!({})), "Linux x86_64", "{system}");
        server.finish();
    }
}

const DESCRIBER: &str = r#"
source mcpserver_core.sh
mcp_tool describe "Say what this system has"
tool_describe() {
    echo "$OSTYPE, user $(id -u)"
    for program in jq cargo rustc; do command -v "$program" || true; done
}
run_mcp_server
"#;

/// No image has the name in `RUST_IMAGE`, so a build that needs it fails.
#[test]
fn both_images_build_from_vendored_binaries_with_no_rust() {
    let Some(consumer) = consumer_of_every_binary() else { return };
    let Some(images) = Images::with_bases(&["debian", "alpine"]) else { return };
    consumer.write("my-server/server.sh", DESCRIBER);
    let vendored = |system| arguments(system, &["VENDOR_DIR=lib", "SERVER_DIR=my-server", "RUST_IMAGE=absent"]);
    for (system, expected) in [("debian", "linux-gnu, user 65534\n/usr/bin/jq"), ("alpine", "linux-musl, user 65534")] {
        images.build("server", &dockerfile(system), &consumer.path(""), &vendored(system));
        let mut server = Server::start(&mut images.run("server", &[]));
        assert_eq!(server.text("describe", json!({})), expected);
        server.finish();
    }

    fs::remove_file(consumer.path("lib/mcpserver_core-linux-x86_64")).unwrap();
    let mut command = images.build_command("broken", &dockerfile("alpine"), &consumer.path(""), &vendored("alpine"));
    let outcome = images.scratch.run(&mut command, "");
    assert!(!outcome.status.success() && outcome.stderr.contains("core-linux-x86_64: not found"), "{outcome:#?}");
}
