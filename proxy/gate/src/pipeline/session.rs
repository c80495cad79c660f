//! The gate's steps that concern processes: who calls, under which session, and whether they still do.

use std::sync::Arc;

use postern_audit::{EndReason, Target};
use postern_os::{Exit, Status};

use super::Call;
use crate::Gate;
use crate::attribution::{Caller, Peer, find_workspace, inspection_failed, unidentified};
use crate::authority::{CallContext, CallSummary, SessionHandle};
use crate::refusal::{RefusalReason, RefusedCall};
use crate::snapshot::ConfigSnapshot;

/// The caller is noted even while the vault is locked, but the lock is what it hears about.
pub(super) async fn identify(
    call: &mut Call,
    gate: &Arc<Gate>,
    peer: &Peer,
) -> Result<(Arc<Caller>, Arc<ConfigSnapshot>), RefusalReason> {
    let caller = peer.identify(gate.attribution()).await.inspect(|caller| call.set_caller(caller));
    let snapshot = gate.snapshot()?;
    Ok((caller?, snapshot))
}

/// Finds the caller's session, or opens it and watches for its root to exit.
pub(super) async fn find_or_open_session(
    call: &mut Call,
    gate: &Arc<Gate>,
    caller: &Arc<Caller>,
) -> Result<SessionHandle, RefusalReason> {
    let handle = match gate.with_authority(|authority| authority.find_session(caller))?? {
        Some(handle) => handle,
        None => open(gate, caller).await?,
    };
    call.set_session(handle.id);
    Ok(handle)
}

async fn open(gate: &Arc<Gate>, caller: &Caller) -> Result<SessionHandle, RefusalReason> {
    let root = caller.root.instance.key;
    let work =
        find_workspace(root, caller.root.run.and_then(|run| gate.attribution().runs().task(run))).await;
    let exit = Exit::watch(root).map_err(unidentified)?;
    let (handle, is_new) = gate.with_authority(|authority| authority.open_session(caller, work))??;
    if is_new {
        let (gate, mut handle) = (gate.clone(), handle.clone());
        tokio::spawn(async move {
            let id = handle.id;
            tokio::select! {
                () = exit.wait() => drop(gate.with_authority(|authority| authority.end_session(id, EndReason::ProcessExited))),
                () = handle.ended() => {}
            }
        });
    }
    Ok(handle)
}

/// A person may have taken minutes. Is the root still the same, and does anyone still want the answer?
pub(super) fn recheck(gate: &Gate, peer: &Peer, context: &CallContext) -> Result<(), RefusalReason> {
    let caller = &context.caller;
    let checked = gate.end_session_if_root_changed(context.session.id, caller.root.instance);
    context.session.check()?;
    checked.map_err(inspection_failed)?;
    let is_there = caller.instance == caller.root.instance
        || caller.instance.status().map_err(inspection_failed)? == Status::Unchanged;
    if is_there && peer.is_connected().map_err(inspection_failed)? {
        Ok(())
    } else {
        Err(RefusalReason::ClientGone)
    }
}

/// Answers an agent that asks about its own calls. Nothing leaves, so only a refusal is logged.
pub async fn recent_calls(
    gate: &Arc<Gate>,
    peer: &Peer,
    target: Option<Target>,
) -> Result<Vec<CallSummary>, RefusedCall> {
    gate.log().wait_for_capacity().await;
    let mut call = Call::new(gate)?;
    call.set_target(target);
    let calls = async {
        let (caller, _) = identify(&mut call, gate, peer).await?;
        let session = find_or_open_session(&mut call, gate, &caller).await?;
        gate.with_authority(|authority| authority.recent_calls(session.id))?
    };
    calls.await.map_err(|refusal| call.refuse(refusal))
}
