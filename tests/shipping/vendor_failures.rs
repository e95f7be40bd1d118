//! A run of `vendor.sh` that fails or is interrupted leaves the old files whole.

use std::fs;

use crate::consumer::{Consumer, LOCK, SHIM};
use crate::shell::{Verdict, mock_program};
use crate::support::find_program;

#[test]
fn bad_arguments_are_named() {
    let Some(consumer) = Consumer::vendored() else { return };
    let cases: [(&[&str], &str); 12] = [
        (&["--force"], "unknown option '--force'"),
        (&["--version"], "--version needs a value"),
        (&["--source", "--check"], "--source needs a value"),
        (&["--version", "main"], "'main' is not a tag of the form vX.Y.Z"),
        (&["--version", "v9.9.9"], "could not fetch the tag v9.9.9"),
        (&["--source", "http://me:secret@127.0.0.1/sdk"], "holds a login"),
        (&["--platform", "windows-x86_64"], "unknown platform 'windows-x86_64'"),
        (&[""], "a folder's name is empty"),
        (&["../beside"], "must be inside"),
        (&[&consumer.outside("beside").display().to_string()], "must be inside"),
        (&["a\nversion=v1.1.0"], "the lock cannot hold the folder"),
        (&["a #b"], "the lock cannot hold the folder"),
    ];
    for (arguments, message) in cases {
        consumer.is_refused(arguments, message);
    }
}

#[test]
fn a_first_run_says_what_it_lacks() {
    let Some(consumer) = Consumer::empty() else { return };
    consumer.is_refused(&["--check"], "there is no .mcp-sdk.lock in");
    consumer.is_refused(&["lib"], "give --source URL --version vX.Y.Z\n");
    consumer.vendor_first_release(&[]).fails_with("give DIR...\n");
    assert!(consumer.vendor(&["--help"]).succeeds().starts_with("Usage: vendor.sh"));
}

#[test]
fn a_source_is_never_an_option_for_git() {
    let Some(consumer) = Consumer::vendored() else { return };
    consumer.edit_lock(&consumer.upstream.http_url(), "--upload-pack=touch ran;");
    consumer.is_refused(&[], "could not fetch");
}

#[test]
fn only_a_tag_with_both_files_is_a_release() {
    let Some(consumer) = Consumer::vendored() else { return };
    consumer.upstream.git(&["branch", "v3.0.0"]);
    fs::remove_file(consumer.upstream.checkout().join("mcpserver_core.rs")).unwrap();
    consumer.upstream.tag("v2.0.0");
    consumer.is_refused(&["--version", "v2.0.0"], "has no mcpserver_core.rs");
    consumer.is_refused(&["--version", "v3.0.0"], "could not fetch the tag v3.0.0");
}

#[test]
fn a_moved_tag_is_refused_until_the_pin_is_dropped() {
    let Some(consumer) = Consumer::vendored() else { return };
    consumer.upstream.tag_sources("v1.0.0", "moved");
    for arguments in [&[][..], &["--check"], &["--version", "v1.0.0", "lib"]] {
        consumer.is_refused(arguments, "mcpserver_core.sh of v1.0.0 has changed");
    }
    consumer.edit_lock("resolved=v1.0.0\n", "");
    consumer.vendor(&[]).succeeds();
    assert_eq!(consumer.read(SHIM), "shim moved\n");
}

#[test]
fn a_replaced_binary_is_refused_even_with_new_checksums() {
    let Some(consumer) = Consumer::vendored() else { return };
    consumer.upstream.publish_binaries("v1.0.0", "replaced", &["linux-x86_64"]);
    consumer.is_refused(&[], "mcpserver_core-linux-x86_64 of v1.0.0 has changed");
}

#[test]
fn a_later_folder_that_cannot_be_written_spares_the_earlier_ones() {
    let Some(consumer) = Consumer::vendored() else { return };
    consumer.bump();
    consumer.write("file", "");
    consumer.write("taken/mcpserver_core.rs/notes", "");
    consumer.is_refused(&["file/lib"], "could not create the folder file/lib");
    consumer.is_refused(&["taken"], "taken/mcpserver_core.rs is a folder");
}

#[test]
fn a_full_disk_spares_the_old_files() {
    let Some(consumer) = Consumer::vendored() else { return };
    consumer.bump();
    let path = mock_program(&consumer.scratch, "cat", "printf half; exit 1");
    consumer.run_unchanged(consumer.command(&[]).env("PATH", path)).fails_with("could not write lib/mcpserver_core.sh");
}

#[test]
fn a_signal_before_the_renames_changes_nothing() {
    // vendor.sh runs git to fetch, and chmod on a new file that is not yet in place.
    for program in ["git", "chmod"] {
        let Some(consumer) = Consumer::vendored() else { return };
        consumer.bump();
        for signal in ["HUP", "INT", "TERM"] {
            let interrupt = format!("kill -s {signal} $PPID $$");
            let path = mock_program(&consumer.scratch, program, &interrupt);
            let outcome = consumer.run_unchanged(consumer.command(&[]).env("PATH", path));
            assert_ne!(outcome.status.code(), Some(0), "{signal} in {program}");
        }
    }
}

#[test]
fn a_signal_during_the_renames_lets_them_finish() {
    let Some(consumer) = Consumer::vendored() else { return };
    consumer.bump();
    let mv = find_program("mv").unwrap();
    let interrupt = format!("kill -s TERM $PPID $$; exec {} \"$@\"", mv.display());
    let path = mock_program(&consumer.scratch, "mv", &interrupt);
    consumer.run(consumer.command(&[]).env("PATH", path)).succeeds();
    assert!(consumer.read(LOCK).contains("resolved=v1.1.0"));
    consumer.check().succeeds();
}
