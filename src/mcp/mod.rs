//! The Model Context Protocol.

pub mod progress;
pub mod protocol;
pub mod server;
