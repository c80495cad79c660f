//! Running work that waits for the disk or for Argon2id.

use postern_gate::CommandError;

/// Runs `work` on a thread that may block. A panic in it becomes an error.
pub(crate) async fn run<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, CommandError> + Send + 'static,
) -> Result<T, CommandError> {
    tokio::task::spawn_blocking(work).await.map_err(CommandError::failed)?
}
