//! Tests against other people's code: the official clients and the official schemas.
//!
//! `scripts/install-clients.sh` installs what they need. Without it they skip, and say so.

#[path = "../support/mod.rs"]
mod support;

mod asking;
mod driver;
mod fixture;
mod lifecycle;
mod mutations;
mod notes_api;
mod ops;
mod plugin;
mod schemas;

use std::path::{Path, PathBuf};

const LEGACY: &[&str] = &["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];
const MODERN: &str = "2026-07-28";

/// A file that `scripts/install-clients.sh` makes, or None after a skip.
fn installed(name: &str) -> Option<PathBuf> {
    let path = Path::new(support::ROOT).join("target/clients").join(name);
    if !path.exists() {
        support::skip("needs scripts/install-clients.sh");
    }
    path.exists().then_some(path)
}

/// Whether a program is on `PATH`; false after a skip.
fn has_program(name: &str) -> bool {
    let found = support::find_program(name).is_some();
    if !found {
        support::skip(&format!("needs {name}"));
    }
    found
}
