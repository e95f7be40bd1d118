//! The Model Context Protocol: JSON-RPC, the revisions, and a file for each family of methods.

mod asking;
mod client;
mod inbox;
mod jsonrpc;
mod lifecycle;
mod methods;
mod pending;
mod prompts;
mod resources;
mod revision;
mod server;
mod slot;
mod stdio;
mod subscriptions;
mod task_methods;
mod tasks;
mod tools;
mod trace;

pub use jsonrpc::{MAX_REPLY, MAX_REQUEST, Message, Request};
pub use server::Server;
pub use stdio::{read_more, serve};
