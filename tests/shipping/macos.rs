//! What can be learnt of the macOS binaries without running them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::builds::{release_tools, stand_in, whole_release};
use crate::shell::{Verdict, read};
use crate::support::Scratch;

const PROCESSORS: [(&str, &str); 2] = [("x86_64", "x86_64-macos"), ("aarch64", "arm64-macos")];

/// What the pinned toolchain's `llvm-objdump` says of a binary. `None` if the test must be skipped.
fn describe(processor: &str, options: &[&str]) -> Option<String> {
    let binary = whole_release()?.join(format!("mcpserver_core-darwin-{processor}"));
    let objdump = release_tools()?.join("rust/lib/rustlib/x86_64-unknown-linux-gnu/bin/llvm-objdump");
    let scratch = Scratch::new();
    Some(scratch.run(scratch.command(objdump).arg("--macho").args(options).arg(binary), "").succeeds().into())
}

/// The word after each `name` that opens a line.
fn values<'a>(headers: &'a str, name: &str) -> Vec<&'a str> {
    let lines = headers.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    lines.filter(|words| words.first() == Some(&name)).map(|words| words[1]).collect()
}

/// The symbols that a stub in TBD format 4 lists for `target`.
fn exports(stub: &Path, target: &str) -> BTreeSet<String> {
    let text = read(stub);
    let list = |text: &str| -> Vec<String> {
        let items = text.split(['[', ']']).nth(1).unwrap().split(',');
        items.map(|item| item.trim().trim_matches('\'').to_owned()).collect()
    };
    let groups = text.split("- targets:").skip(1).filter(|group| list(group).iter().any(|name| name == target));
    groups.filter_map(|group| group.split_once(" symbols:")).flat_map(|(_, symbols)| list(symbols)).collect()
}

#[test]
fn both_binaries_declare_macos_11_and_load_only_libsystem() {
    for (processor, _) in PROCESSORS {
        let Some(headers) = describe(processor, &["--private-headers"]) else { return };
        assert_eq!(values(&headers, "platform"), ["macos"], "{processor}");
        assert_eq!(values(&headers, "minos"), ["11.0"], "{processor}");
        assert_eq!(values(&headers, "name"), ["/usr/lib/dyld", "/usr/lib/libSystem.B.dylib"], "{processor}");
    }
}

/// The stub for macOS 11 is from a late release of it. What 10.15 had as well, 11.0 had.
#[test]
fn both_binaries_import_only_what_macos_11_has() {
    let Some(stubs) = stand_in("macos") else { return };
    let catalina = exports(&stubs.join("libSystem.10.tbd"), "x86_64-macos");
    for (processor, target) in PROCESSORS {
        let big_sur = exports(&stubs.join("libSystem.11.tbd"), target);
        let has = |symbol: &str| catalina.contains(symbol) && big_sur.contains(symbol);
        // These came with macOS 11 and 12.
        assert!(!has("_preadv") && !has("_backtrace_async"));

        let Some(tables) = describe(processor, &["--bind", "--lazy-bind", "--weak-bind"]) else { return };
        let bindings = tables.lines().filter(|line| line.starts_with("__"));
        let imports: BTreeSet<_> = bindings.map(|line| line.split_whitespace().last().unwrap()).collect();
        assert!(imports.contains("_setsid"), "{tables}");
        assert_eq!(imports.into_iter().filter(|symbol| !has(symbol)).collect::<Vec<_>>(), [""; 0], "{processor}");
    }
}

/// Arm Macs kill a program whose pages do not match its signature. The layout is that of xnu's `cs_blobs.h`.
#[test]
fn the_arm_binary_has_an_ad_hoc_signature_of_every_page() {
    const AD_HOC: usize = 2;
    const SHA256: u8 = 2;
    let Some(headers) = describe("aarch64", &["--private-headers"]) else { return };
    let command = headers.split_once("LC_CODE_SIGNATURE").expect("a signature").1;
    let file = fs::read(whole_release().unwrap().join("mcpserver_core-darwin-aarch64")).unwrap();
    let (code, signature) = file.split_at(values(command, "dataoff")[0].parse().unwrap());

    let word = |blob: &[u8], at: usize| u32::from_be_bytes(blob[at..at + 4].try_into().unwrap()) as usize;
    assert_eq!((word(signature, 0), word(signature, 12)), (0xfade_0cc0, 0), "a code directory comes first");
    let directory = &signature[word(signature, 16)..];
    assert_eq!((word(directory, 0), word(directory, 12) & AD_HOC, directory[37]), (0xfade_0c02, AD_HOC, SHA256));
    assert_eq!(word(directory, 32), code.len(), "it covers all that comes before it");
    let hashes = directory[word(directory, 16)..].chunks(32).take(word(directory, 28));
    let signed: Vec<String> = hashes.map(|hash| hash.iter().map(|byte| format!("{byte:02x}")).collect()).collect();

    let scratch = Scratch::new();
    let pages =
        code.chunks(1 << directory[39]).enumerate().map(|(index, page)| scratch.write(&index.to_string(), page));
    let sums = scratch.run(scratch.command("sha256sum").args(pages), "");
    assert_eq!(sums.succeeds().lines().map(|line| &line[..64]).collect::<Vec<_>>(), signed);
}
