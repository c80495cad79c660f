//! Where the open vault is kept while the gateway is unlocked.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use postern_gate::Gate;
use postern_gate::config::Home;
use postern_vault::{Vault, VaultHeader};

pub(crate) struct VaultStore {
    home: Home,
    slot: Mutex<Option<Vault>>,
    header: Mutex<VaultHeader>,
    gate: Arc<Gate>,
}

impl VaultStore {
    pub fn new(gate: Arc<Gate>, home: Home, header: VaultHeader) -> Self {
        Self { home, slot: Mutex::new(None), header: Mutex::new(header), gate }
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    /// Returns the vault's clear header. It has been authenticated only if the vault was opened since the start.
    pub fn header(&self) -> VaultHeader {
        self.header.lock().clone()
    }

    pub fn set_header(&self, header: VaultHeader) {
        let mut current = self.header.lock();
        self.gate.attribution().set_agents(&header.agents);
        *current = header;
    }

    /// Locks the slot, which is held for the whole of a change. Call it only on a thread that may block.
    ///
    /// The vault stays in the slot for a moment after a lock, until its last events have been signed.
    pub fn slot(&self) -> MutexGuard<'_, Option<Vault>> {
        self.slot.lock()
    }

    pub fn try_slot_for(&self, timeout: Duration) -> Option<MutexGuard<'_, Option<Vault>>> {
        self.slot.try_lock_for(timeout)
    }

    pub fn read_if_unlocked<T>(&self, read: impl FnOnce(&Vault) -> T) -> Option<T> {
        self.slot().as_ref().filter(|_| self.gate.is_unlocked()).map(read)
    }
}
