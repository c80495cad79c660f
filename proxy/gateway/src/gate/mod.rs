//! The one path that every call takes, whatever its protocol.

mod call;
pub(crate) mod relay;
mod session;
mod waits;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use call::Call;
use postern_audit::{Receipt, Target};
use postern_types::{CallId, SessionId};
use postern_vault::{HostKey, Secrets};
pub(crate) use session::recent_calls;
use waits::WaitTracker;

use crate::authority::{Authority, Description, Judged, Permit, Step};
use crate::config::{OpenedSecret, Rules};
use crate::gateway::Gateway;
use crate::identify::{Caller, Peer};
use crate::network::OwnPorts;
use crate::refusal::{Refusal, Refused};

/// How often a waiting call looks whether its client is still there.
const PATROL: Duration = Duration::from_secs(1);

/// What an adapter does for the gate. Nothing else in an adapter touches the network before
/// [`admit`] has returned.
pub(crate) trait Protocol {
    type Connection;

    /// The call as the log may keep it. Without `secrets`, only what needs no masking.
    fn target(&self, secrets: Option<&Secrets>) -> Option<Target>;

    /// Called again whenever the rules change before the call is dispatched. Whatever the adapter keeps
    /// from it must be replaced each time.
    async fn describe(&mut self, rules: &Rules) -> Result<Description, Refusal>;

    /// The start of what would be sent, for a card.
    async fn preview(&mut self) -> String;

    /// Reaches and verifies the server, and sends it nothing of the call.
    async fn connect(&mut self, leave: Leave<'_>) -> Result<Reached<Self::Connection>, Refusal>;
}

pub(crate) struct Reached<C> {
    pub connection: C,
    pub address: SocketAddr,
    /// The fingerprint of an SSH target's verified key.
    pub host_key: Option<String>,
}

/// How much of a body a card shows, and how long it waits for that.
pub(crate) const PREVIEW_BYTES: usize = 400;
pub(crate) const PREVIEW_PATIENCE: Duration = Duration::from_millis(300);

/// The start of a body. If that is not all of it, the text says how much it is. `size` is that of the whole body,
/// if it is known.
pub(crate) fn preview(bytes: &[u8], size: Option<u64>) -> String {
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

/// Leave to look up a name and dial it. Only an allowed call is given one.
#[derive(Clone, Copy)]
pub(crate) struct Leave<'a> {
    pub rules: &'a Rules,
    pub own_ports: OwnPorts,
    pub call_id: CallId,
    pub session_id: SessionId,
    /// A key that a person has just confirmed for this call, and that may not be pinned yet.
    pub confirmed_host_key: Option<&'a HostKey>,
    _permit: &'a Permit,
}

/// A call whose dispatch is on disk, and which may now be sent.
pub(crate) struct Admitted<C> {
    pub call: Call,
    pub connection: C,
    pub secret: Option<OpenedSecret>,
    pub rules: Arc<Rules>,
}

pub(crate) async fn admit<P: Protocol>(
    gateway: &Arc<Gateway>,
    peer: &Peer,
    protocol: &mut P,
) -> Result<Admitted<P::Connection>, Refused> {
    gateway.log.make_room().await;
    let mut call = Call::new(gateway)?;
    match pass(&mut call, gateway, peer, protocol).await {
        Ok((connection, receipt, rules)) => {
            call.may_have_left();
            Ok(Admitted { call, connection, secret: rules.open_secret(receipt), rules })
        }
        Err(refusal) => {
            let refused = call.refuse(refusal);
            // A refusal waits for nothing, so a client with many at hand would keep the thread to itself.
            tokio::task::yield_now().await;
            Err(refused)
        }
    }
}

async fn pass<P: Protocol>(
    call: &mut Call,
    gateway: &Arc<Gateway>,
    peer: &Peer,
    protocol: &mut P,
) -> Result<(P::Connection, Receipt, Arc<Rules>), Refusal> {
    // Identify.
    let (caller, rules) = session::identify(call, gateway, peer)
        .await
        .inspect_err(|_| call.set_target(protocol.target(None)))?;
    let waits = WaitTracker::default();
    waits.track(pin!(pass_identified(call, gateway, peer, protocol, (caller, rules), &waits))).await
}

async fn pass_identified<P: Protocol>(
    call: &mut Call,
    gateway: &Arc<Gateway>,
    peer: &Peer,
    protocol: &mut P,
    (caller, rules): (Arc<Caller>, Arc<Rules>),
    waits: &WaitTracker,
) -> Result<(P::Connection, Receipt, Arc<Rules>), Refusal> {
    // Describe.
    let describing =
        async { Ok((session::enter(call, gateway, &caller).await?, protocol.describe(&rules).await?)) };
    let (session, description) =
        describing.await.inspect_err(|_: &Refusal| call.set_target(protocol.target(Some(&rules.secrets))))?;
    call.described(session, caller, description, &rules)?;
    // A call that waits must not keep rules alive that have been replaced.
    drop(rules);

    loop {
        // Decide, and ask.
        let (permit, rules) = decide(call, gateway, peer, protocol).await?;
        let judged = call.judged()?;

        // Connect.
        gateway.log.admit_call().map_err(unavailable)?;
        let mut session = judged.session.clone();
        let leave = Leave {
            rules: &rules,
            own_ports: [gateway.proxy.get().map(SocketAddr::port), gateway.console.port()],
            call_id: judged.id,
            session_id: session.id,
            confirmed_host_key: judged.confirmed_host_key(),
            _permit: &permit,
        };
        let reached = tokio::select! {
            reached = protocol.connect(leave) => reached,
            () = session.ended() => continue,
        };
        let Reached { connection, address, host_key } = match reached {
            Err(Refusal::HostKeyUnknown(key)) => {
                judged.ask_about_host_key(*key);
                continue;
            }
            reached => reached?,
        };

        // Recheck, and record in the same step, so that nothing can come between the two.
        // A call that has not waited since it was identified is spared a second look at its process.
        if waits.has_waited() {
            session::recheck(gateway, peer, judged)?;
        }
        let recorded = step(gateway, judged, |authority, judged| {
            // Rules that changed meanwhile may no longer trust this server, or allow this address.
            let is_unchanged = Arc::ptr_eq(authority.rules(), &rules) && authority.is_as_judged(judged);
            Ok(is_unchanged.then(|| {
                let (used, dispatched) = authority.dispatch(judged, permit, address, host_key);
                gateway.log.dispatch(used, dispatched)
            }))
        })?;
        let Some(pending) = recorded else { continue };
        let receipt = pending.durable().await.map_err(unavailable)?;
        judged.session.check()?;
        return Ok((connection, receipt, rules));
    }
}

/// Returns once policy allows the call, having asked a person if it had to. The rules that it returns are
/// those under which the call was last described.
async fn decide(
    call: &mut Call,
    gateway: &Gateway,
    peer: &Peer,
    protocol: &mut impl Protocol,
) -> Result<(Permit, Arc<Rules>), Refusal> {
    loop {
        let judged = call.judged()?;
        match step(gateway, judged, |authority, judged| {
            Ok((authority.judge(judged)?, authority.rules().clone()))
        })? {
            (Step::Allowed(permit), rules) => return Ok((permit, rules)),
            (Step::Describe, rules) => {
                // Boxed, or every call would carry room for a step that few of them take.
                call.describe_again(Box::pin(protocol.describe(&rules)).await, &rules)?;
                continue;
            }
            (Step::Preview, _) => {
                judged.preview = Some(protocol.preview().await);
                continue;
            }
            (Step::Asked, _) => gateway.prompted.notify_one(),
            (Step::Waiting, _) => {}
        }
        while tokio::time::timeout(PATROL, judged.session.changed()).await.is_err() {
            session::recheck(gateway, peer, judged)?;
        }
        judged.session.check()?;
        session::recheck(gateway, peer, judged)?;
    }
}

/// One step under the gateway's lock, for a call whose session has not ended.
fn step<T>(
    gateway: &Gateway,
    judged: &mut Judged,
    step: impl FnOnce(&mut Authority, &mut Judged) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let stepped =
        gateway.with_authority(|authority| judged.session.check().and_then(|()| step(authority, judged)));
    // The end of the call's own session says more than that the vault is locked.
    stepped.or_else(|locked| judged.session.check().and(Err(locked)))?
}

fn unavailable(error: postern_audit::Error) -> Refusal {
    Refusal::AuditUnavailable(error.to_string())
}
