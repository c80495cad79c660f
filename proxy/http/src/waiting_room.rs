//! Room for the few connections that are open without a slot, while they ask for one or are being rejected.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

const MAX_UNSLOTTED: usize = 48;

pub(crate) struct WaitingRoom {
    places: Arc<Semaphore>,
    /// This is cancelled and replaced whenever the room is full.
    crowded: Mutex<CancellationToken>,
}

/// The place is free again once this is dropped.
pub(crate) struct WaitingPlace {
    _permit: OwnedSemaphorePermit,
    crowded: CancellationToken,
}

impl WaitingRoom {
    pub fn new() -> Self {
        Self { places: Semaphore::new(MAX_UNSLOTTED).into(), crowded: Mutex::default() }
    }

    /// Waits for a place. If there is none, the connections that have been rejected are told to leave.
    pub async fn enter(&self) -> Option<WaitingPlace> {
        if self.places.available_permits() == 0 {
            tracing::debug!("too many connections have no slot, so the rejected ones are closed early");
            std::mem::take(&mut *self.crowded.lock()).cancel();
        }
        let permit = self.places.clone().acquire_owned().await.ok()?;
        Some(WaitingPlace { _permit: permit, crowded: self.crowded.lock().clone() })
    }
}

impl WaitingPlace {
    /// Returns once a new connection needs this place.
    pub async fn needed(&self) {
        self.crowded.cancelled().await;
    }
}
