//! Bounds on what one agent can use up: threads, permits and lines of diagnostics.

mod keyed_semaphore;
pub mod threads;
pub mod warnings;

pub use keyed_semaphore::KeyedSemaphore;
