//! What a script asks for other than serving: the command line, and the functions for tests.

pub mod commands;
mod flags;
pub mod functions;
mod hosts;
pub mod self_test;
mod terminal;
