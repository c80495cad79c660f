//! When a gateway that was started for unattended runs stops.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use postern_gate::CommandError;
use postern_types::ProcessKey;
use tokio_util::sync::CancellationToken;

/// Tracks the runs that use the gateway. Several jobs may share one, so only the last to leave ends it.
#[derive(Default)]
pub(crate) struct Lifetime {
    ends_with_runs: AtomicBool,
    runs: Mutex<HashSet<ProcessKey>>,
    over: CancellationToken,
}

impl Lifetime {
    /// Makes the gateway stop once its last run has left. Otherwise it stops only when it is told to.
    pub fn end_with_runs(&self) {
        self.ends_with_runs.store(true, Ordering::Relaxed);
    }

    /// Keeps the gateway running for `run`. Fails if it has already begun to stop.
    pub fn join(&self, run: ProcessKey) -> Result<(), CommandError> {
        let mut runs = self.runs.lock();
        if self.over.is_cancelled() {
            return Err(CommandError::failed("the gateway is stopping; run the command again"));
        }
        runs.insert(run);
        Ok(())
    }

    /// Notes that `run` has ended, and returns whether the gateway stops now.
    pub fn leave(&self, run: ProcessKey) -> bool {
        let mut runs = self.runs.lock();
        if runs.remove(&run) && self.ends_with_runs.load(Ordering::Relaxed) {
            // A run inside the sandbox of this one has died with it, which may not have been noticed yet.
            runs.retain(|other| postern_os::is_alive(*other));
            if runs.is_empty() {
                tracing::info!("the last run has ended, so the gateway stops");
                self.over.cancel();
            }
        }
        self.over.is_cancelled()
    }

    pub async fn ended(&self) {
        self.over.cancelled().await;
    }
}
