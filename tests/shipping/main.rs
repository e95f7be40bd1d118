//! How the helper reaches its users: vendoring, releases, builds and containers.

#[path = "../support/mod.rs"]
mod support;

mod bare_root;
mod buildah;
mod builds;
mod consumer;
mod containers;
mod delivery;
mod lock_file;
mod macos;
mod release;
mod renovate;
mod shell;
mod upstream;
mod vendor_binaries;
mod vendor_check;
mod vendor_environment;
mod vendor_failures;
mod vendor_sources;
