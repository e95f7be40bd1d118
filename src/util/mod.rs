//! Plumbing.

pub mod decimal;
pub mod framing;
pub mod json;
pub mod log;
pub mod outlet;
pub mod watched;
pub mod words;
