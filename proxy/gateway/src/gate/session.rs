//! The gate's steps that concern processes: who calls, under which session, and whether they still do.

use std::io;
use std::sync::Arc;

use postern_audit::{EndReason, Target};
use postern_os::{Exit, Instance, Status};
use postern_types::SessionId;

use super::Call;
use crate::authority::{CallSummary, Judged, Link};
use crate::config::Rules;
use crate::gateway::Gateway;
use crate::identify::{Caller, Peer, cannot_tell, find_work, unidentified};
use crate::refusal::{Refusal, Refused};

/// The caller is noted even while the vault is locked, but the lock is what it hears about.
pub(super) async fn identify(
    call: &mut Call,
    gateway: &Arc<Gateway>,
    peer: &Peer,
) -> Result<(Arc<Caller>, Arc<Rules>), Refusal> {
    let caller = peer.identify(gateway).await.inspect(|caller| call.set_caller(caller));
    let rules = gateway.rules()?;
    Ok((caller?, rules))
}

/// Finds the caller's session, or opens it and watches for its root to exit.
pub(super) async fn enter(
    call: &mut Call,
    gateway: &Arc<Gateway>,
    caller: &Arc<Caller>,
) -> Result<Link, Refusal> {
    let link = match gateway.with_authority(|authority| authority.find_session(caller))?? {
        Some(link) => link,
        None => open(gateway, caller).await?,
    };
    call.set_session(link.id);
    Ok(link)
}

async fn open(gateway: &Arc<Gateway>, caller: &Caller) -> Result<Link, Refusal> {
    let root = caller.root.instance.key;
    let work = find_work(root, caller.root.run.and_then(|run| gateway.runs.task(run))).await;
    let exit = Exit::watch(root).map_err(unidentified)?;
    let (link, is_new) = gateway.with_authority(|authority| authority.open_session(caller, work))??;
    if is_new {
        let (gateway, mut link) = (gateway.clone(), link.clone());
        tokio::spawn(async move {
            let id = link.id;
            tokio::select! {
                () = exit.wait() => drop(gateway.with_authority(|authority| authority.end_session(id, EndReason::ProcessExited))),
                () = link.ended() => {}
            }
        });
    }
    Ok(link)
}

impl Gateway {
    /// Ends a session whose root has exited or exec'd. The kernel tells of an exit, but not of an exec.
    /// If the root cannot be looked at, the session is kept and the error is returned.
    fn end_session_if_root_changed(&self, id: SessionId, root: Instance) -> io::Result<()> {
        let reason = match root.status()? {
            Status::Unchanged => return Ok(()),
            Status::Changed => EndReason::ProcessChanged,
            Status::Exited => EndReason::ProcessExited,
        };
        tracing::debug!(session = %id, %reason, "the session's root is no longer the process that it was");
        let _ = self.with_authority(|authority| authority.end_session(id, reason));
        Ok(())
    }

    pub(crate) fn check_root(&self, id: SessionId, root: Instance) {
        if let Err(error) = self.end_session_if_root_changed(id, root) {
            tracing::debug!(session = %id, "the session is kept, though its root could not be checked: {error}");
        }
    }
}

/// A person may have taken minutes. Is the root still the same, and does anyone still want the answer?
pub(super) fn recheck(gateway: &Gateway, peer: &Peer, judged: &Judged) -> Result<(), Refusal> {
    let caller = &judged.caller;
    let checked = gateway.end_session_if_root_changed(judged.session.id, caller.root.instance);
    judged.session.check()?;
    checked.map_err(cannot_tell)?;
    let is_there = caller.instance == caller.root.instance
        || caller.instance.status().map_err(cannot_tell)? == Status::Unchanged;
    if is_there && peer.is_connected().map_err(cannot_tell)? { Ok(()) } else { Err(Refusal::ClientGone) }
}

/// Answers an agent that asks about its own calls. Nothing leaves, so only a refusal is logged.
pub(crate) async fn recent_calls(
    gateway: &Arc<Gateway>,
    peer: &Peer,
    target: Option<Target>,
) -> Result<Vec<CallSummary>, Refused> {
    gateway.log.make_room().await;
    let mut call = Call::new(gateway)?;
    call.set_target(target);
    let calls = async {
        let (caller, _) = identify(&mut call, gateway, peer).await?;
        let session = enter(&mut call, gateway, &caller).await?;
        gateway.with_authority(|authority| authority.recent_calls(session.id))?
    };
    calls.await.map_err(|refusal| call.refuse(refusal))
}
