//! Plumbing that knows nothing of MCP or Bash.

pub mod confine;
pub mod decimal;
pub mod files;
pub mod json;
pub mod json_file;
pub mod lines;
pub mod log;
pub mod media;
pub mod template;
pub mod text;
pub mod uri;
pub mod watched;
pub mod writer;
