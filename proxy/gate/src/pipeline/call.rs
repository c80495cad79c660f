//! A call's record. However a call ends, even by being dropped, the log is told exactly once.

use std::sync::Arc;
use std::time::Instant;

use postern_audit::{CallDenied, CallOutcome, CallRequested, EndReason, Event, Observed, Target};
use postern_types::{CallId, Code, SessionId};
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::Gate;
use crate::attribution::{Caller, RefusalCount};
use crate::authority::{CallContext, CallRequest, DetachReason, SessionHandle};
use crate::refusal::{Delivery, RefusalReason, RefusedCall};
use crate::snapshot::{ConfigSnapshot, Dependencies};

pub struct Call {
    gate: Arc<Gate>,
    id: CallId,
    began: Instant,
    /// Only for a call that is refused before it has been described.
    undescribed: Option<Target>,
    caller: Option<Arc<Caller>>,
    /// With a token that makes a lock wait for this call's last event before it stops signing.
    session: Option<(SessionId, TaskTrackerToken)>,
    /// Present once `call.requested` has been logged.
    context: Option<CallContext>,
    delivery: Delivery,
    is_over: bool,
    remark: Option<&'static str>,
    /// Filled in by the adapter as the exchange goes on.
    pub observed: Observed,
}

impl Call {
    /// Refuses at once while the log cannot be written.
    pub(super) fn new(gate: &Arc<Gate>) -> Result<Self, RefusedCall> {
        let id = CallId::random();
        let refused = |error| RefusedCall {
            refusal: super::unavailable(error),
            call_id: id,
            delivery: Delivery::RetrySafe,
        };
        gate.log().check_writable().map_err(refused)?;
        Ok(Self {
            gate: gate.clone(),
            id,
            began: Instant::now(),
            undescribed: None,
            caller: None,
            session: None,
            context: None,
            delivery: Delivery::RetrySafe,
            is_over: false,
            remark: None,
            observed: Observed::default(),
        })
    }

    pub(super) fn set_target(&mut self, target: Option<Target>) {
        self.undescribed = target;
    }

    fn target(&self) -> Option<&Target> {
        self.context.as_ref().map(|context| &context.description.target).or(self.undescribed.as_ref())
    }

    pub(super) fn set_caller(&mut self, caller: &Arc<Caller>) {
        self.caller = Some(caller.clone());
    }

    pub(super) fn set_session(&mut self, id: SessionId) {
        self.session = Some((id, self.gate.track_call()));
    }

    pub(super) fn mark_possibly_sent(&mut self) {
        self.delivery = Delivery::StatusUnknown;
    }

    fn requested(&self) -> CallRequested {
        CallRequested {
            call_id: self.id,
            session_id: self.session.as_ref().map(|(id, _)| *id),
            caller: self.caller.as_ref().map(|caller| caller.process.clone()),
            target: self.target().cloned(),
            credential_id: None,
            fingerprint: None,
            repeats_call_id: None,
            part_of_call_id: None,
            facts: None,
        }
    }

    /// Logs the request, and makes the call ready to be judged.
    pub(super) fn described(
        &mut self,
        session: SessionHandle,
        caller: Arc<Caller>,
        mut description: CallRequest,
        snapshot: &Arc<ConfigSnapshot>,
    ) -> Result<(), RefusalReason> {
        // Masking can take a while, so it is done outside the gateway's lock.
        let facts = description.audit_facts(&snapshot.secrets);
        let logged = self.gate.with_authority(|authority| {
            let requested = CallRequested {
                target: Some(description.target.clone()),
                credential_id: description.credential.as_ref().map(|credential| credential.id),
                fingerprint: description.fingerprint.clone(),
                repeats_call_id: authority.repeated_by(&description),
                part_of_call_id: description.part_of,
                facts: Some(facts),
                ..self.requested()
            };
            authority.emit(Event::CallRequested(requested.into()));
        });
        logged.inspect_err(|_| self.set_target(Some(description.target.clone())))?;
        self.context = Some(CallContext::new(self.id, session, caller, description, snapshot));
        Ok(())
    }

    /// Fails only for a call that has not been described.
    pub(super) fn context(&mut self) -> Result<&mut CallContext, RefusalReason> {
        self.context
            .as_mut()
            .ok_or_else(|| RefusalReason::Forbidden("the call has not been described".into()))
    }

    /// Brings a waiting call up to date with the current rules, given how it is described under them.
    ///
    /// If it now reads differently, what the log and its card say about it is no longer true. Its record is then
    /// closed and it goes on under a new id, without any approval that was given to that one call.
    pub(super) fn describe_again(
        &mut self,
        description: Result<CallRequest, RefusalReason>,
        snapshot: &Arc<ConfigSnapshot>,
    ) -> Result<(), RefusalReason> {
        let gate = self.gate.clone();
        let context = self.context()?;
        if description.as_ref().is_ok_and(|description| context.update_description(description, snapshot)) {
            tracing::debug!(call = %context.id, "the rules changed, and the call still reads the same");
            return Ok(());
        }
        super::with_live_session(&gate, context, |authority, context| {
            authority.detach_from_prompt(context, DetachReason::Decided);
            Ok(())
        })?;
        let description = description?;
        let session = context.session.clone();
        let caller = context.caller.clone();
        let preview = context.preview.take();

        let new_id = CallId::random();
        tracing::info!(call = %self.id, %new_id, "the rules changed, and the call is judged anew");
        let detail =
            format!("the settings or credentials changed while it waited, so it is judged anew as {new_id}");
        gate.record(Event::CallFailedBeforeDispatch(Box::new(CallOutcome {
            call_id: self.id,
            session_id: session.id,
            observed: Observed::default(),
            duration_ms: Some(self.elapsed_ms()),
            code: None,
            detail: Some(detail),
        })));
        self.id = new_id;
        self.context = None;
        self.described(session, caller, description, snapshot)?;
        self.context()?.preview = preview;
        Ok(())
    }

    /// What the call was admitted with, for a later call that uses the same connection.
    pub fn dependencies(&self) -> Option<Dependencies> {
        self.context.as_ref()?.dependencies().cloned()
    }

    pub fn id(&self) -> CallId {
        self.id
    }

    pub fn elapsed_ms(&self) -> u64 {
        self.began.elapsed().as_millis().try_into().unwrap_or(u64::MAX)
    }

    /// Returns when the call has lost its authority: its session ended, or new rules no longer allow it.
    /// Until it may have left, a change to the settings or credentials that it was admitted with counts too.
    /// The adapter must then cut it.
    pub async fn interrupted(&mut self) -> RefusalReason {
        let Some(context) = &mut self.context else { return std::future::pending().await };
        loop {
            if self.delivery == Delivery::RetrySafe
                && let Err(refusal) = context.check_dependencies()
            {
                tracing::info!(call = %self.id, "not sent: {refusal}");
                return refusal;
            }
            context.session.changed().await;
            if let Err(refusal) = super::with_live_session(&self.gate, context, |authority, context| {
                authority.reauthorize(context)
            }) {
                return refusal;
            }
        }
    }

    /// Does one step of an admitted call, unless the call loses its authority first.
    pub async fn unless_interrupted<T>(
        &mut self,
        step: impl Future<Output = Result<T, RefusalReason>>,
    ) -> Result<T, RefusalReason> {
        tokio::select! {
            biased;
            refusal = self.interrupted() => Err(refusal),
            done = step => done,
        }
    }

    /// Does a step that comes between the record and the call's first byte, such as a login. If it fails, is
    /// interrupted or is dropped, the call is known not to have left.
    pub async fn prepare<T>(
        &mut self,
        step: impl Future<Output = Result<T, RefusalReason>>,
    ) -> Result<T, RefusedCall> {
        self.delivery = Delivery::RetrySafe;
        let prepared = self.unless_interrupted(step).await.map_err(|refusal| self.refuse(refusal))?;
        self.mark_possibly_sent();
        Ok(prepared)
    }

    pub fn complete(&mut self) {
        self.end(None);
    }

    /// For a call whose answer is known, although the exchange did not run its whole course.
    pub fn complete_with(&mut self, remark: &'static str) {
        self.remark = Some(remark);
        self.complete();
    }

    /// For an adapter that is certain that no byte of an admitted call was written.
    pub fn refuse_unsent(&mut self, refusal: RefusalReason) -> RefusedCall {
        self.delivery = Delivery::RetrySafe;
        self.refuse(refusal)
    }

    pub fn refuse(&mut self, refusal: RefusalReason) -> RefusedCall {
        self.end(Some(&refusal));
        if let Some(run) = self
            .caller
            .as_ref()
            .and_then(|caller| caller.root.run)
            .filter(|_| !matches!(refusal, RefusalReason::ClientGone))
        {
            let call = self.target().map(Target::to_string).unwrap_or_default();
            let host = self.target().map(|target| target.host().clone());
            self.gate.attribution().runs().count_refusal(
                run,
                RefusalCount { code: refusal.code(), host, call, detail: refusal.to_string(), count: 1 },
            );
        }
        RefusedCall { refusal, call_id: self.id, delivery: self.delivery }
    }

    fn end(&mut self, refusal: Option<&RefusalReason>) {
        if std::mem::replace(&mut self.is_over, true) {
            return;
        }
        let policy_digest = self.gate.with_authority(|authority| {
            let context = self.context.as_mut()?;
            authority.detach_from_prompt(context, DetachReason::ClientGone);
            refusal.map(|_| authority.snapshot().policies.digest().to_owned())
        });
        if self.context.is_none() {
            self.gate.record(Event::CallRequested(self.requested().into()));
        }
        let denial = || refusal.map(|refusal| self.denial(refusal, policy_digest.ok().flatten()));
        self.outcome(refusal).or_else(denial).into_iter().for_each(|event| self.gate.record(event));
        self.session = None;
    }

    /// The last event of a call that the gate did not itself turn down.
    fn outcome(&self, refusal: Option<&RefusalReason>) -> Option<Event> {
        let context = self.context.as_ref()?;
        let event = match (refusal, self.delivery) {
            (None, _) => Event::CallCompleted,
            // The server's answer is known, and it was the client that wanted no more of it.
            (Some(refusal), _) if self.observed.has_answer() && is_client_leaving(refusal) => {
                Event::CallCompleted
            }
            (Some(_), Delivery::StatusUnknown) => Event::CallOutcomeUnknown,
            (Some(RefusalReason::ClientGone), _) => Event::CallFailedBeforeDispatch,
            (Some(refusal), _)
                if context.is_dispatched()
                    || matches!(refusal.code(), Code::UpstreamFailed | Code::AuditUnavailable) =>
            {
                Event::CallFailedBeforeDispatch
            }
            (Some(_), Delivery::RetrySafe) => return None,
        };
        Some(event(Box::new(CallOutcome {
            call_id: self.id,
            session_id: context.session.id,
            observed: self.observed.clone(),
            duration_ms: Some(self.elapsed_ms()),
            code: refusal.filter(|refusal| !is_client_leaving(refusal)).map(RefusalReason::code),
            detail: refusal.map(RefusalReason::to_string).or(self.remark.map(String::from)),
        })))
    }

    fn denial(&self, refusal: &RefusalReason, policy_digest: Option<String>) -> Event {
        Event::CallDenied(Box::new(CallDenied {
            call_id: self.id,
            session_id: self.session.as_ref().map(|(id, _)| *id).or(refusal.session_id()),
            target: self.target().cloned(),
            code: refusal.code(),
            detail: refusal.to_string(),
            policies: refusal.policies(),
            policy_digest,
            cause: refusal.cause(),
        }))
    }
}

fn is_client_leaving(refusal: &RefusalReason) -> bool {
    matches!(
        refusal,
        RefusalReason::ClientGone | RefusalReason::SessionEnded { reason: EndReason::ProcessExited, .. }
    )
}

impl Drop for Call {
    fn drop(&mut self) {
        // Before it was described, nothing has been logged and nothing decided.
        if self.context.is_some() {
            self.end(Some(&RefusalReason::ClientGone));
        }
    }
}
