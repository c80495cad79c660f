//! Room for connections and streams, shared out so that no agent can take it all.
//!
//! A slot stands for two descriptors: one towards the client and one towards a server. Most slots go to
//! whoever comes. Only when those are gone is it worth asking who calls, and each agent gets a share of the rest.

use std::sync::{Arc, LazyLock};

use postern_types::ProcessKey;
use rustix::process::{Resource, getrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Attribution, Peer};
use crate::limits::KeyedSemaphore;
use crate::refusal::RefusalReason;

const MAX_SLOTS: u64 = 8192;
const MAX_IDLE: u64 = 1024;
/// The descriptors that are set aside for the log, the vault, the control socket and connections without a slot.
const SPARE_DESCRIPTORS: u64 = 128;
/// This many agents can each have a full share of the reserve.
const SHARES: usize = 8;
const FULL: RefusalReason = RefusalReason::Limit("too many connections and streams are open");

/// The slots are global, because the limit on descriptors applies to the whole process.
pub static SLOTS: LazyLock<Slots> = LazyLock::new(|| {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let idle = (descriptors / 16).min(MAX_IDLE);
    let slots = (descriptors.saturating_sub(SPARE_DESCRIPTORS + idle) / 2).clamp(1, MAX_SLOTS);
    if slots < MAX_SLOTS {
        tracing::info!("the limit of {descriptors} open files allows only {slots} connections at once");
    }
    let reserved = slots as usize / 4;
    Slots {
        idle: idle as usize,
        common: Semaphore::new(slots as usize - reserved).into(),
        reserve: Semaphore::new(reserved).into(),
        shares: KeyedSemaphore::new(reserved.div_ceil(SHARES)),
    }
});

pub struct Slots {
    /// How many connections to servers may be kept with no call on them.
    pub idle: usize,
    common: Arc<Semaphore>,
    reserve: Arc<Semaphore>,
    shares: KeyedSemaphore<ProcessKey>,
}

/// Room for one connection or stream. Dropping it frees that room.
pub struct Slot {
    _permit: OwnedSemaphorePermit,
    _share: Option<OwnedSemaphorePermit>,
}

impl Slot {
    /// Takes a slot from the caller's own pool, if one is free.
    pub fn among(slots: &Arc<Semaphore>) -> Option<Self> {
        Some(Self { _permit: slots.clone().try_acquire_owned().ok()?, _share: None })
    }
}

impl Slots {
    /// Takes a slot that is open to anyone, if one is free.
    pub fn common(&self) -> Option<Slot> {
        Slot::among(&self.common)
    }

    /// Takes a common slot, or else identifies the caller and takes one from its share of the reserve.
    pub async fn take(&self, attribution: &Arc<Attribution>, peer: &Peer) -> Result<Slot, RefusalReason> {
        if let Some(slot) = self.common() {
            return Ok(slot);
        }
        tracing::debug!("no common slot is free, so the connection needs one from its agent's share");
        // Only a few connections can ask at once, and others cannot be accepted while those wait.
        peer.never_wait_for_run();
        let root = &peer.identify(attribution).await?.root;
        let share =
            self.shares.of(root.run.unwrap_or(root.instance.key)).try_acquire_owned().map_err(|_| FULL)?;
        Ok(Slot { _share: Some(share), ..Slot::among(&self.reserve).ok_or(FULL)? })
    }
}
