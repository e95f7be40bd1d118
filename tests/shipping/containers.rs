//! Our real Dockerfiles, built on stand-in bases, and the servers in them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::buildah::Images;
use crate::builds::{build, release_tools, target_folder, whole_release};
use crate::release::consumer_of_every_binary;
use crate::shell::{Verdict, have, read, repository};
use crate::support::{Gateway, Server, request_line, text};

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

/// Builds the default target and `http`. A call of `tool` must give `expected` in each.
#[track_caller]
fn assert_both_targets_serve(
    images: &Images,
    system: &str,
    context: &Path,
    options: &[String],
    [tool, expected]: [&str; 2],
) {
    images.build("server", &dockerfile(system), context, options);
    let mut server = Server::start(&mut images.run("server", &[]));
    assert_eq!(server.text(tool, json!({})), expected, "{system}");
    server.finish();

    images.build("http", &dockerfile(system), context, &[options, &["--target=http".into()]].concat());
    // A chroot shares our network, so the image's own address must give way to loopback.
    let mut command = images.run("http", &[]);
    let gateway = Gateway::start(&images.scratch, command.args(["--listen", "127.0.0.1:0"]).stdin(Stdio::null()));
    assert!(gateway.address.starts_with("127.0.0.1:"), "{}", gateway.address);
    let call = |token: &str| {
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        let headers = format!(
            "Authorization: Bearer {token}\nContent-Type: application/json\nAccept: application/json, text/event-stream\n\
             MCP-Protocol-Version: 2026-07-28\nMcp-Method: tools/call\nMcp-Name: {tool}\n"
        );
        let mut curl = images.scratch.command("curl");
        curl.args(["--silent", "--show-error", "--fail", "--header", "@-", &gateway.url(), "--data"]);
        images.scratch.run(curl.arg(request_line(1, "tools/call", json!({"name": tool, "_meta": meta}))), headers)
    };
    assert!(call("wrong").stderr.contains("401"), "{system}");
    let reply: Value = serde_json::from_str(call(gateway.stdout().trim()).succeeds()).unwrap();
    assert_eq!(text(&reply), expected, "{system}");
}

/// One test, since the Dockerfiles reuse the second build.
#[test]
fn a_release_is_the_same_when_built_elsewhere_and_both_images_build_from_source() {
    let Some(release) = whole_release().filter(|_| have(&["curl"])) else { return };
    let Some(images) = Images::with_bases(&["debian", "alpine"]) else { return };
    images.build_stand_in("rust", &repository().join("tests/shipping/fixtures/images"));

    // The source, the toolchain, HOME, CARGO_HOME and the target folder are all in other places.
    let mut volumes = toolchain_volumes();
    volumes.push(format!("--volume={}:/src:ro", repository().display()));
    let rebuild = "/src/scripts/build-release.sh --all /dist >&2 && cat /dist/SHA256SUMS";
    assert_eq!(build(images.shell("rust", &volumes).args(["sh", "-c", rebuild])), read(&release.join("SHA256SUMS")));

    for system in ["debian", "alpine"] {
        let options = [arguments(system, &["RUST_IMAGE=rust"]), toolchain_volumes()].concat();
        assert_both_targets_serve(&images, system, repository(), &options, ["system", "Linux x86_64"]);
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
    // As a download leaves it: not executable.
    let gateway = "mcpserver_http-linux-x86_64";
    consumer.write(&format!("lib/{gateway}"), fs::read(whole_release().unwrap().join(gateway)).unwrap());
    let vendored = |system| arguments(system, &["VENDOR_DIR=lib", "SERVER_DIR=my-server", "RUST_IMAGE=absent"]);
    for (system, expected) in [("debian", "linux-gnu, user 65534\n/usr/bin/jq"), ("alpine", "linux-musl, user 65534")] {
        assert_both_targets_serve(&images, system, &consumer.path(""), &vendored(system), ["describe", expected]);
    }

    fs::remove_file(consumer.path("lib/mcpserver_core-linux-x86_64")).unwrap();
    let mut command = images.build_command("broken", &dockerfile("alpine"), &consumer.path(""), &vendored("alpine"));
    let outcome = images.scratch.run(&mut command, "");
    assert!(!outcome.status.success() && outcome.stderr.contains("core-linux-x86_64: not found"), "{outcome:#?}");
}
