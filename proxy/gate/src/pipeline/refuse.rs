//! Refusing a connection on which no call can be read, in such a way that the log names its caller.

use std::convert::Infallible;
use std::sync::Arc;

use postern_audit::Target;
use postern_vault::Secrets;

use super::{Admitted, Connected, Protocol, admit};
use crate::Gate;
use crate::attribution::Peer;
use crate::authority::CallRequest;
use crate::dial::DialPermit;
use crate::refusal::{RefusalReason, RefusedCall};
use crate::snapshot::ConfigSnapshot;

/// Stands in for a call, and is refused whoever the caller is.
struct Unreadable {
    target: Option<Target>,
    reason: RefusalReason,
}

impl Protocol for Unreadable {
    type Connection = Infallible;

    fn target(&self, _: Option<&Secrets>) -> Option<Target> {
        self.target.clone()
    }

    async fn describe(&mut self, _: &ConfigSnapshot) -> Result<CallRequest, RefusalReason> {
        Err(self.reason.clone())
    }

    async fn preview(&mut self) -> String {
        String::new()
    }

    async fn connect(&mut self, _: DialPermit<'_>) -> Result<Connected<Infallible>, RefusalReason> {
        Err(self.reason.clone())
    }
}

/// Logs the refusal of a connection, with its caller.
pub async fn refuse(
    gate: &Arc<Gate>,
    peer: &Peer,
    target: Option<Target>,
    reason: RefusalReason,
) -> RefusedCall {
    // The future is boxed, or every idle connection would keep room for it.
    match Box::pin(admit(gate, peer, &mut Unreadable { target, reason })).await {
        Ok(Admitted { connection, .. }) => match connection {},
        Err(refused) => refused,
    }
}
