//! The loop and the queue.

pub mod engine;
pub mod queue;
