//! `vendor.sh --check` names every file that has drifted, and writes nothing.

use std::fs;

use crate::consumer::{CORE, Consumer, LINUX_BINARY, SHIM};
use crate::shell::{Verdict, copy_from_repository, set_mode};
use crate::support::HELPER;

#[test]
fn each_drifted_file_is_named_and_a_plain_run_repairs_it() {
    let Some(consumer) = Consumer::vendored() else { return };
    consumer.vendor(&["other"]).succeeds();
    consumer.write(CORE, "core v1.0.0\r\n");
    fs::remove_file(consumer.path(LINUX_BINARY)).unwrap();
    set_mode(&consumer.path(SHIM), 0o644);
    set_mode(&consumer.path("other/mcpserver_core-linux-x86_64"), 0o644);

    let outcome = consumer.check();
    assert_eq!(outcome.status.code(), Some(1));
    assert_eq!(
        outcome.stderr,
        "lib/mcpserver_core.sh: no longer executable\n\
         lib/mcpserver_core.rs: edited\n\
         lib/mcpserver_core-linux-x86_64: missing\n\
         other/mcpserver_core-linux-x86_64: no longer executable\n\
         vendor.sh: the vendored files are not v1.0.0; run vendor.sh without --check\n"
    );

    let repair = consumer.vendor(&[]);
    assert!(repair.succeeds().contains("Wrote lib/mcpserver_core.rs (was edited)"));
    consumer.check().succeeds();
}

#[test]
fn a_helper_that_the_lock_does_not_pin_is_named_and_fails_unless_it_fits_the_shim() {
    let Some(consumer) = Consumer::empty() else { return };
    copy_from_repository(&consumer.upstream.checkout(), &["shim/mcpserver_core.sh", "mcpserver_core.rs"]);
    consumer.upstream.tag("v1.0.0");
    consumer.vendor_first_release(&["lib"]).succeeds();
    for stray in ["lib/mcpserver_core", LINUX_BINARY] {
        consumer.write(stray, b"\x7fELF\0 0.1.0+1\0");
        consumer.check().fails_with(&format!("{stray}: not built from v1.0.0, yet the shim may run it; delete it"));
        consumer.run_unchanged(&mut consumer.command(&[])).warns(&format!("{stray} is never updated"));
        consumer.write(stray, fs::read(HELPER).unwrap());
        consumer.vendor(&["--check"]).warns(&format!("{stray} is never updated"));
        fs::remove_file(consumer.path(stray)).unwrap();
    }
}

#[test]
fn a_missing_folder_is_not_created() {
    let Some(consumer) = Consumer::vendored() else { return };
    fs::remove_dir_all(consumer.path("lib")).unwrap();
    consumer.check().fails_with("lib/mcpserver_core.sh: missing");
    assert!(!consumer.path("lib").exists());
}

#[test]
fn after_a_bump_every_file_is_behind() {
    let Some(consumer) = Consumer::vendored() else { return };
    consumer.bump();
    let outcome = consumer.check();
    for file in [SHIM, CORE, LINUX_BINARY] {
        outcome.fails_with(&format!("{file}: behind v1.1.0"));
    }
}

#[test]
fn a_bump_that_changes_no_file_still_needs_the_lock_resolved() {
    let Some(consumer) = Consumer::empty() else { return };
    consumer.upstream.tag_sources("v1.1.0", "v1.0.0");
    consumer.vendor_first_release(&["lib"]).succeeds();
    consumer.bump();
    consumer.check().fails_with(".mcp-sdk.lock: has no hash for mcpserver_core.sh of v1.1.0");
}
