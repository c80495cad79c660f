//! The one path that every call takes, whatever its protocol.

mod call;
mod refuse;
pub mod relay;
mod session;
mod waits;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

pub use call::Call;
use postern_audit::{Receipt, Target};
use postern_vault::Secrets;
pub use refuse::refuse;
pub use session::recent_calls;
use waits::WaitTracker;

use crate::Gate;
use crate::attribution::{Caller, Peer};
use crate::authority::{AuthState, CallContext, CallRequest, Permit, Step};
use crate::dial::DialPermit;
use crate::refusal::{RefusalReason, RefusedCall};
use crate::snapshot::{ConfigSnapshot, OpenedSecret};

/// How often a waiting call looks whether its client is still there.
const LIVENESS_INTERVAL: Duration = Duration::from_secs(1);

/// What an adapter does for the gate. Nothing else in an adapter touches the network before
/// [`admit`] has returned.
pub trait Protocol {
    type Connection;

    /// The call as the log may keep it. Without `secrets`, only what needs no masking.
    fn target(&self, secrets: Option<&Secrets>) -> Option<Target>;

    /// Called again whenever the rules change before the call is dispatched. Whatever the adapter keeps
    /// from it must be replaced each time.
    fn describe(
        &mut self,
        snapshot: &ConfigSnapshot,
    ) -> impl Future<Output = Result<CallRequest, RefusalReason>>;

    /// The start of what would be sent, for a card.
    fn preview(&mut self) -> impl Future<Output = String>;

    /// Reaches and verifies the server, and sends it nothing of the call.
    fn connect(
        &mut self,
        dial_permit: DialPermit<'_>,
    ) -> impl Future<Output = Result<Connected<Self::Connection>, RefusalReason>>;
}

pub struct Connected<C> {
    pub connection: C,
    pub address: SocketAddr,
    /// The fingerprint of an SSH target's verified key.
    pub host_key: Option<String>,
}

/// How much of a body a card shows, and how long it waits for that.
pub const PREVIEW_BYTES: usize = 400;
pub const PREVIEW_TIMEOUT: Duration = Duration::from_millis(300);

/// The start of a body. If that is not all of it, the text says how much it is. `size` is that of the whole body,
/// if it is known.
pub fn preview(bytes: &[u8], size: Option<u64>) -> String {
    let start = bytes.get(..PREVIEW_BYTES).unwrap_or(bytes);
    let text = String::from_utf8_lossy(start);
    match (start.len() as u64, size) {
        (shown, Some(size)) if shown == size => text.into_owned(),
        (0, Some(size)) => format!("[a body of {size} bytes follows, and has not arrived yet]"),
        (0, None) => "[a body follows, and has not arrived yet]".into(),
        (shown, Some(size)) => format!("{text}[…the first {shown} of {size} bytes]"),
        (shown, None) => format!("{text}[…the first {shown} bytes; the size is not known]"),
    }
}

/// A call whose dispatch is on disk, and which may now be sent.
pub struct Admitted<C> {
    pub call: Call,
    pub connection: C,
    pub secret: Option<OpenedSecret>,
    pub snapshot: Arc<ConfigSnapshot>,
}

pub async fn admit<P: Protocol>(
    gate: &Arc<Gate>,
    peer: &Peer,
    protocol: &mut P,
) -> Result<Admitted<P::Connection>, RefusedCall> {
    gate.log().wait_for_capacity().await;
    let mut call = Call::new(gate)?;
    match run_pipeline(&mut call, gate, peer, protocol).await {
        Ok((connection, receipt, snapshot)) => {
            call.mark_possibly_sent();
            Ok(Admitted { call, connection, secret: snapshot.open_secret(receipt), snapshot })
        }
        Err(refusal) => {
            let refused = call.refuse(refusal);
            // A refusal waits for nothing, so a client with many at hand would keep the thread to itself.
            tokio::task::yield_now().await;
            Err(refused)
        }
    }
}

async fn run_pipeline<P: Protocol>(
    call: &mut Call,
    gate: &Arc<Gate>,
    peer: &Peer,
    protocol: &mut P,
) -> Result<(P::Connection, Receipt, Arc<ConfigSnapshot>), RefusalReason> {
    // Identify.
    let (caller, snapshot) =
        session::identify(call, gate, peer).await.inspect_err(|_| call.set_target(protocol.target(None)))?;
    let waits = WaitTracker::default();
    waits.track(pin!(run_identified(call, gate, peer, protocol, (caller, snapshot), &waits))).await
}

async fn run_identified<P: Protocol>(
    call: &mut Call,
    gate: &Arc<Gate>,
    peer: &Peer,
    protocol: &mut P,
    (caller, snapshot): (Arc<Caller>, Arc<ConfigSnapshot>),
    waits: &WaitTracker,
) -> Result<(P::Connection, Receipt, Arc<ConfigSnapshot>), RefusalReason> {
    // Describe.
    let describing = async {
        Ok((session::find_or_open_session(call, gate, &caller).await?, protocol.describe(&snapshot).await?))
    };
    let (session, description) = describing
        .await
        .inspect_err(|_: &RefusalReason| call.set_target(protocol.target(Some(&snapshot.secrets))))?;
    call.described(session, caller, description, &snapshot)?;
    // A call that waits must not keep rules alive that have been replaced.
    drop(snapshot);

    loop {
        // Decide, and ask.
        let (permit, snapshot) = decide(call, gate, peer, protocol).await?;
        let context = call.context()?;

        // Connect.
        gate.log().check_writable().map_err(unavailable)?;
        let mut session = context.session.clone();
        let dial_permit = DialPermit::new(&permit, context, &snapshot, gate.own_ports());
        let reached = tokio::select! {
            reached = protocol.connect(dial_permit) => reached,
            () = session.ended() => continue,
        };
        let Connected { connection, address, host_key } = match reached {
            Err(RefusalReason::HostKeyUnknown(key)) => {
                context.ask_about_host_key(*key);
                continue;
            }
            reached => reached?,
        };

        // Recheck, and record in the same step, so that nothing can come between the two.
        // A call that has not waited since it was identified is spared a second look at its process.
        if waits.has_waited() {
            session::recheck(gate, peer, context)?;
        }
        let recorded = with_live_session(gate, context, |authority, context| {
            // Rules that changed meanwhile may no longer trust this server, or allow this address.
            let is_unchanged =
                Arc::ptr_eq(authority.snapshot(), &snapshot) && authority.decision_still_valid(context);
            Ok(is_unchanged.then(|| {
                let (used, dispatched) = authority.dispatch(context, permit, address, host_key);
                gate.log().dispatch(used, dispatched)
            }))
        })?;
        let Some(pending) = recorded else { continue };
        let receipt = pending.durable().await.map_err(unavailable)?;
        context.session.check()?;
        return Ok((connection, receipt, snapshot));
    }
}

/// Returns once policy allows the call, having asked a person if it had to. The rules that it returns are
/// those under which the call was last described.
async fn decide(
    call: &mut Call,
    gate: &Gate,
    peer: &Peer,
    protocol: &mut impl Protocol,
) -> Result<(Permit, Arc<ConfigSnapshot>), RefusalReason> {
    loop {
        let context = call.context()?;
        match with_live_session(gate, context, |authority, context| {
            Ok((authority.authorize(context)?, authority.snapshot().clone()))
        })? {
            (Step::Allowed(permit), snapshot) => return Ok((permit, snapshot)),
            (Step::Describe, snapshot) => {
                // Boxed, or every call would carry room for a step that few of them take.
                call.describe_again(Box::pin(protocol.describe(&snapshot)).await, &snapshot)?;
                continue;
            }
            (Step::Preview, _) => {
                context.preview = Some(protocol.preview().await);
                continue;
            }
            (Step::Asked, _) => gate.announce_prompt(),
            (Step::Waiting, _) => {}
        }
        while tokio::time::timeout(LIVENESS_INTERVAL, context.session.changed()).await.is_err() {
            session::recheck(gate, peer, context)?;
        }
        context.session.check()?;
        session::recheck(gate, peer, context)?;
    }
}

/// One step under the gateway's lock, for a call whose session has not ended.
fn with_live_session<T>(
    gate: &Gate,
    context: &mut CallContext,
    step: impl FnOnce(&mut AuthState, &mut CallContext) -> Result<T, RefusalReason>,
) -> Result<T, RefusalReason> {
    let stepped =
        gate.with_authority(|authority| context.session.check().and_then(|()| step(authority, context)));
    // The end of the call's own session says more than that the vault is locked.
    stepped.or_else(|locked| context.session.check().and(Err(locked)))?
}

fn unavailable(error: postern_audit::Error) -> RefusalReason {
    RefusalReason::AuditUnavailable(error.to_string())
}
