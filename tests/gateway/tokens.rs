//! The token file, and keeping tokens from tools and logs.

use crate::client::{Client, Era};
use crate::support::{Gateway, Scratch, bash, find_program, skip};
use crate::{ADA, BOB, NAMELESS, Site, command, server};
use serde_json::json;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

fn caller(gateway: &Gateway, token: &str) -> String {
    let text = Client::connect(&gateway.address, token, Era::Stateless).text("who", json!({}));
    text.rsplit_once(' ').unwrap().0.into()
}

#[test]
fn a_file_is_read_as_people_save_it() {
    let scratch = Scratch::new();
    let lines = [&format!("\u{feff}  {ADA}\tAda Løv  # since May"), "", " # bob:", &format!("{BOB} $(bob)"), NAMELESS];
    for ending in ["\n", "\r\n", "\r"] {
        scratch.write("saved", lines.join(ending));
        let mut gateway =
            Gateway::start(&scratch, &mut Gateway::command(&scratch, &["--tokens", "saved"], &server(&scratch)));
        assert_eq!([ADA, BOB, NAMELESS].map(|token| caller(&gateway, token)), ["Ada Løv", "$(bob)", "nobody"]);
        gateway.stop();
    }
}

#[test]
fn a_wrong_file_is_refused_by_line_and_never_quoted() {
    let scratch = Scratch::new();
    let utf16 = ADA.encode_utf16().flat_map(u16::to_le_bytes);
    let cases: [(Vec<u8>, _); 8] = [
        ("# none\n\n".into(), "holds no token"),
        (format!("{ADA}\nabcdef\n").into(), "line 2: a token has at least 16 characters"),
        (format!("ada {ADA}\n").into(), "line 1: a token has at least 16 characters, and comes before its name"),
        (format!("{ADA} a\r\n\r\n{ADA} b\r\n").into(), "line 3: line 1 has the same token"),
        (format!("{ADA},ada\n").into(), "line 1: a token holds only"),
        (format!("{ADA} a\0b\n").into(), "line 1: the name holds a control character"),
        (format!("{ADA} {BOB}\n{BOB}\n").into(), "line 1: the name holds a token"),
        ([0xff, 0xfe].into_iter().chain(utf16).collect(), "is not UTF-8"),
    ];
    let files = cases.into_iter().map(|(content, error)| ("wrong", content, error));
    for (path, content, error) in files.chain([(ADA, Vec::new(), "cannot read the --tokens file: No such file")]) {
        scratch.write("wrong", content);
        let ran = scratch.run(&mut Gateway::command(&scratch, &["--tokens", path], &server(&scratch)), "");
        assert_eq!(ran.outcome(), (1, ""));
        assert!(ran.stderr.contains(error) && !ran.stderr.contains("abcdef"), "{}", ran.stderr);
    }
}

#[test]
fn with_no_file_a_new_token_is_printed_once() {
    let scratch = Scratch::new();
    let start = || Gateway::start(&scratch, &mut Gateway::command(&scratch, &[], &server(&scratch)));
    let (mut one, other) = (start(), start());
    let token = one.stdout().trim().to_owned();
    assert_eq!((token.len(), caller(&one, &token)), (48, "nobody".into()));
    assert_eq!(Client::connect(&other.address, &token, Era::Stateless).call("who", json!({})).send().status, 401);
    one.stop();
    assert_eq!(one.stdout(), format!("{token}\n"));
    assert!(!one.log().contains(&token));
}

#[test]
fn a_tool_inherits_no_token_no_descriptor_and_no_other_callers_name() {
    let scratch = Scratch::new();
    let inner = command(&scratch, &[], &server(&scratch));
    let mut outer = scratch.command(bash());
    outer.args(["-c", r#"exec "$@" 37<tokens"#, "-"]).arg(inner.get_program()).args(inner.get_args());
    let site = Site { gateway: Gateway::start(&scratch, outer.env("MCP_CALLER", "root")), scratch };
    assert_eq!([ADA, NAMELESS].map(|token| caller(&site.gateway, token)), ["ada", "nobody"]);
    let script = "env; set; { cat <&37; } 2>/dev/null || echo closed";
    let seen = site.client(ADA, Era::Session).text("run", json!({"script": script}));
    assert!(
        seen.ends_with("closed") && seen.contains("MCP_CALLER=ada") && !seen.contains("0123456789abcdef"),
        "{seen}"
    );
    site.finish();
}

/// The recipe of the docs: root opens the file, and the gateway runs as a user who cannot.
#[test]
fn tokens_on_stdin_are_out_of_the_servers_reach() {
    // SAFETY: takes nothing.
    if unsafe { libc::geteuid() } != 0 || find_program("setpriv").is_none() {
        return skip("needs root and setpriv");
    }
    let scratch = Scratch::new();
    let tokens = scratch.write("tokens", format!("{ADA} ada\n"));
    fs::set_permissions(&tokens, fs::Permissions::from_mode(0o600)).unwrap();
    let program = scratch.write_executable("gateway", fs::read(Gateway::program()).unwrap());
    // A stand-in, since that user may not reach the checkout.
    let probe = "for file in tokens /proc/$PPID/fd/0 /proc/$PPID/environ /proc/$PPID/mem; do
        if (: <$file) 2>/dev/null; then echo opened $file; else echo denied; fi
    done >&2; echo probed >&2";
    let mut command: Command = scratch.command("setpriv");
    command.args(["--reuid", "65534", "--regid", "65534", "--clear-groups"]).arg(program);
    command.args(["--listen", "127.0.0.1:0", "--tokens", "-", "--", "/bin/sh", "-c", probe]);
    let mut gateway = Gateway::start(&scratch, command.stdin(File::open(tokens).unwrap()));
    Client::connect(&gateway.address, ADA, Era::Stateless).request(1, "tools/list", json!({})).send();
    gateway.await_log("probed");
    assert_eq!(gateway.log().matches("denied").count(), 4);
    gateway.stop();
}
