//! Helpers for byte streams.

use tokio::io::{AsyncRead, AsyncWrite};

/// A two-way byte stream that a task can own.
pub trait Io: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Io for T {}

/// Takes up to `available` bytes off the `remaining` length of a frame or body, and returns how many it took.
pub(crate) fn consume(remaining: &mut u64, available: usize) -> usize {
    let taken = usize::try_from(*remaining).map_or(available, |remaining| remaining.min(available));
    *remaining -= taken as u64;
    taken
}
