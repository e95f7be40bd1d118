//! Runs Bash, and contains what it starts.

pub mod ask;
pub mod attach;
pub mod capture;
pub mod group;
pub mod job;
pub mod lanes;
pub mod nesting;
pub mod pipe;
pub mod root;
pub mod runner;
pub mod shell;
