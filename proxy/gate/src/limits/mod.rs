//! Bounds on what one agent can use up: threads, permits and lines of diagnostics.

mod quota;
pub mod threads;
pub mod warnings;

pub use quota::KeyedSemaphore;
