//! All that Rust knows of Bash.

pub mod arguments;
pub mod bash;
pub mod forecast;
pub mod setup;
