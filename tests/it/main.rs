//! The core suite. Every test drives a real Bash script, as a client or an author would.

#[path = "../support/mod.rs"]
mod support;
