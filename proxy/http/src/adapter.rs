//! The state that all HTTP connections share.

use std::sync::Arc;

use postern_certs::CurrentAuthority;
use postern_gate::Gate;
use postern_gate::attribution::{Peer, SLOTS, Slot};
use postern_gate::refusal::RefusalReason;
use postern_gate::tokens::{RenewalStore, TokenProvider};

use crate::pool::Pool;

/// The HTTP adapter's state. Pass it to [`serve`](crate::serve).
pub struct Adapter {
    gate: Arc<Gate>,
    ca: Arc<CurrentAuthority>,
    pool: Arc<Pool>,
    tokens: Arc<TokenProvider>,
}

impl Adapter {
    /// Creates the adapter. `ca` issues the certificates that clients see, and `renewals` stores renewed
    /// tokens.
    pub fn new(gate: Arc<Gate>, ca: Arc<CurrentAuthority>, renewals: Arc<dyn RenewalStore>) -> Self {
        let pool = Arc::new(Pool::default());
        // An idle connection may hold the upstream proxy's password, so it must be gone when a lock returns.
        let pool_to_retire = pool.clone();
        gate.on_snapshot_retired(move |version| pool_to_retire.retire_through(version));
        let tokens = Arc::new(TokenProvider::new(gate.clone(), renewals));
        Self { gate, ca, pool, tokens }
    }

    /// Closes the connections to servers that have been idle for too long. Call it regularly.
    pub fn evict_idle_connections(&self) {
        self.pool.evict_idle();
    }

    pub(crate) fn gate(&self) -> &Arc<Gate> {
        &self.gate
    }

    pub(crate) fn ca(&self) -> &CurrentAuthority {
        &self.ca
    }

    pub(crate) fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    /// Returns the provider of the short-lived tokens that this adapter injects.
    pub fn tokens(&self) -> &Arc<TokenProvider> {
        &self.tokens
    }
}

/// One connection to the proxy port.
pub(crate) struct Client {
    pub adapter: Arc<Adapter>,
    pub peer: Peer,
    _slot: Slot,
}

impl Client {
    pub fn new(adapter: Arc<Adapter>, peer: Peer, slot: Slot) -> Arc<Self> {
        Arc::new(Self { adapter, peer, _slot: slot })
    }

    pub fn gate(&self) -> &Arc<Gate> {
        &self.adapter.gate
    }

    /// Takes a further slot, for a stream that needs a connection to a server of its own.
    pub async fn take_slot(&self) -> Result<Slot, RefusalReason> {
        SLOTS.take(self.gate().attribution(), &self.peer).await
    }
}
