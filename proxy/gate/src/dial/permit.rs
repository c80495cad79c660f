//! The proof that a call may reach its server.

use parking_lot::Mutex;
use postern_types::{CallId, SessionId};
use postern_vault::HostKey;

use crate::authority::{CallContext, Permit};
use crate::snapshot::ConfigSnapshot;

/// The loopback ports on which the gateway itself listens. No call may reach them.
#[derive(Default)]
pub struct OwnPorts(Mutex<Vec<u16>>);

impl OwnPorts {
    pub(crate) fn reserve(&self, port: u16) {
        self.0.lock().push(port);
    }

    pub(crate) fn contains(&self, port: u16) -> bool {
        self.0.lock().contains(&port)
    }
}

/// Permission to resolve a name and to dial it. It can only be made from the [`Permit`] of an allowed call.
#[derive(Clone, Copy)]
pub struct DialPermit<'a> {
    pub snapshot: &'a ConfigSnapshot,
    pub call_id: CallId,
    pub session_id: SessionId,
    /// A key that a person has just confirmed for this call, and that may not be pinned yet.
    pub confirmed_host_key: Option<&'a HostKey>,
    pub(super) own_ports: &'a OwnPorts,
}

impl<'a> DialPermit<'a> {
    pub(crate) fn new(
        _: &'a Permit,
        call: &'a CallContext,
        snapshot: &'a ConfigSnapshot,
        own_ports: &'a OwnPorts,
    ) -> Self {
        let confirmed_host_key = call.confirmed_host_key();
        Self { snapshot, call_id: call.id, session_id: call.session.id, confirmed_host_key, own_ports }
    }
}
