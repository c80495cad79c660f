//! A call's record. However a call ends, even by being dropped, the log is told exactly once.

use std::sync::Arc;
use std::time::Instant;

use postern_audit::{CallDenied, CallOutcome, CallRequested, EndReason, Event, Observed, Target};
use postern_types::{CallId, Code, SessionId};
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::authority::{Description, Judged, Leaving, Link};
use crate::config::{Dependencies, Rules};
use crate::gateway::Gateway;
use crate::identify::{Caller, RefusalCount};
use crate::refusal::{Delivery, Refusal, Refused};

pub(crate) struct Call {
    gateway: Arc<Gateway>,
    id: CallId,
    began: Instant,
    /// Only for a call that is refused before it has been described.
    undescribed: Option<Target>,
    caller: Option<Arc<Caller>>,
    /// With a token that makes a lock wait for this call's last event before it stops signing.
    session: Option<(SessionId, TaskTrackerToken)>,
    /// Present once `call.requested` has been logged.
    judged: Option<Judged>,
    delivery: Delivery,
    is_over: bool,
    remark: Option<&'static str>,
    /// Filled in by the adapter as the exchange goes on.
    pub observed: Observed,
}

impl Call {
    /// Refuses at once while the log cannot be written.
    pub(super) fn new(gateway: &Arc<Gateway>) -> Result<Self, Refused> {
        let id = CallId::random();
        let refused = |error| Refused {
            refusal: super::unavailable(error),
            call_id: id,
            delivery: Delivery::RetrySafe,
        };
        gateway.log.admit_call().map_err(refused)?;
        Ok(Self {
            gateway: gateway.clone(),
            id,
            began: Instant::now(),
            undescribed: None,
            caller: None,
            session: None,
            judged: None,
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
        self.judged.as_ref().map(|judged| &judged.description.target).or(self.undescribed.as_ref())
    }

    pub(super) fn set_caller(&mut self, caller: &Arc<Caller>) {
        self.caller = Some(caller.clone());
    }

    pub(super) fn set_session(&mut self, id: SessionId) {
        self.session = Some((id, self.gateway.calls.token()));
    }

    pub(super) fn may_have_left(&mut self) {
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
        session: Link,
        caller: Arc<Caller>,
        mut description: Description,
        rules: &Arc<Rules>,
    ) -> Result<(), Refusal> {
        // Masking can take a while, so it is done outside the gateway's lock.
        let facts = description.complete(&rules.secrets);
        let logged = self.gateway.with_authority(|authority| {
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
        self.judged = Some(Judged::new(self.id, session, caller, description, rules));
        Ok(())
    }

    /// Fails only for a call that has not been described.
    pub(super) fn judged(&mut self) -> Result<&mut Judged, Refusal> {
        self.judged.as_mut().ok_or_else(|| Refusal::Forbidden("the call has not been described".into()))
    }

    /// Brings a waiting call up to date with the current rules, given how it is described under them.
    ///
    /// If it now reads differently, what the log and its card say about it is no longer true. Its record is then
    /// closed and it goes on under a new id, without any approval that was given to that one call.
    pub(super) fn describe_again(
        &mut self,
        description: Result<Description, Refusal>,
        rules: &Arc<Rules>,
    ) -> Result<(), Refusal> {
        let gateway = self.gateway.clone();
        let judged = self.judged()?;
        if description.as_ref().is_ok_and(|description| judged.update_description(description, rules)) {
            tracing::debug!(call = %judged.id, "the rules changed, and the call still reads the same");
            return Ok(());
        }
        super::step(&gateway, judged, |authority, judged| {
            authority.leave_prompt(judged, Leaving::Decided);
            Ok(())
        })?;
        let description = description?;
        let session = judged.session.clone();
        let caller = judged.caller.clone();
        let preview = judged.preview.take();

        let new_id = CallId::random();
        tracing::info!(call = %self.id, %new_id, "the rules changed, and the call is judged anew");
        let detail =
            format!("the settings or credentials changed while it waited, so it is judged anew as {new_id}");
        gateway.record(Event::CallFailedBeforeDispatch(Box::new(CallOutcome {
            call_id: self.id,
            session_id: session.id,
            observed: Observed::default(),
            duration_ms: Some(self.elapsed_ms()),
            code: None,
            detail: Some(detail),
        })));
        self.id = new_id;
        self.judged = None;
        self.described(session, caller, description, rules)?;
        self.judged()?.preview = preview;
        Ok(())
    }

    /// What the call was admitted with, for a later call that uses the same connection.
    pub fn dependencies(&self) -> Option<Dependencies> {
        self.judged.as_ref()?.dependencies().cloned()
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
    pub async fn interrupted(&mut self) -> Refusal {
        let Some(judged) = &mut self.judged else { return std::future::pending().await };
        loop {
            if self.delivery == Delivery::RetrySafe
                && let Err(refusal) = judged.check_dependencies()
            {
                tracing::info!(call = %self.id, "not sent: {refusal}");
                return refusal;
            }
            judged.session.changed().await;
            if let Err(refusal) =
                super::step(&self.gateway, judged, |authority, judged| authority.uphold(judged))
            {
                return refusal;
            }
        }
    }

    /// Does one step of an admitted call, unless the call loses its authority first.
    pub async fn unless_interrupted<T>(
        &mut self,
        step: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        tokio::select! {
            biased;
            refusal = self.interrupted() => Err(refusal),
            done = step => done,
        }
    }

    /// Does a step that comes between the record and the call's first byte, such as a login. If it fails, is
    /// interrupted or is dropped, the call is known not to have left.
    pub async fn prepare<T>(&mut self, step: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refused> {
        self.delivery = Delivery::RetrySafe;
        let prepared = self.unless_interrupted(step).await.map_err(|refusal| self.refuse(refusal))?;
        self.may_have_left();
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
    pub fn refuse_unsent(&mut self, refusal: Refusal) -> Refused {
        self.delivery = Delivery::RetrySafe;
        self.refuse(refusal)
    }

    pub fn refuse(&mut self, refusal: Refusal) -> Refused {
        self.end(Some(&refusal));
        if let Some(run) = self
            .caller
            .as_ref()
            .and_then(|caller| caller.root.run)
            .filter(|_| !matches!(refusal, Refusal::ClientGone))
        {
            let call = self.target().map(Target::to_string).unwrap_or_default();
            let host = self.target().map(|target| target.host().clone());
            self.gateway.runs.count_refusal(
                run,
                RefusalCount { code: refusal.code(), host, call, detail: refusal.to_string(), count: 1 },
            );
        }
        Refused { refusal, call_id: self.id, delivery: self.delivery }
    }

    fn end(&mut self, refusal: Option<&Refusal>) {
        if std::mem::replace(&mut self.is_over, true) {
            return;
        }
        let policy_digest = self.gateway.with_authority(|authority| {
            let judged = self.judged.as_mut()?;
            authority.leave_prompt(judged, Leaving::ClientGone);
            refusal.map(|_| authority.rules().policies.digest().to_owned())
        });
        if self.judged.is_none() {
            self.gateway.record(Event::CallRequested(self.requested().into()));
        }
        let denial = || refusal.map(|refusal| self.denial(refusal, policy_digest.ok().flatten()));
        self.outcome(refusal).or_else(denial).into_iter().for_each(|event| self.gateway.record(event));
        self.session = None;
    }

    /// The last event of a call that the gate did not itself turn down.
    fn outcome(&self, refusal: Option<&Refusal>) -> Option<Event> {
        let judged = self.judged.as_ref()?;
        let event = match (refusal, self.delivery) {
            (None, _) => Event::CallCompleted,
            // The server's answer is known, and it was the client that wanted no more of it.
            (Some(refusal), _) if self.observed.has_answer() && is_client_leaving(refusal) => {
                Event::CallCompleted
            }
            (Some(_), Delivery::StatusUnknown) => Event::CallOutcomeUnknown,
            (Some(Refusal::ClientGone), _) => Event::CallFailedBeforeDispatch,
            (Some(refusal), _)
                if judged.is_dispatched()
                    || matches!(refusal.code(), Code::UpstreamFailed | Code::AuditUnavailable) =>
            {
                Event::CallFailedBeforeDispatch
            }
            (Some(_), Delivery::RetrySafe) => return None,
        };
        Some(event(Box::new(CallOutcome {
            call_id: self.id,
            session_id: judged.session.id,
            observed: self.observed.clone(),
            duration_ms: Some(self.elapsed_ms()),
            code: refusal.filter(|refusal| !is_client_leaving(refusal)).map(Refusal::code),
            detail: refusal.map(Refusal::to_string).or(self.remark.map(String::from)),
        })))
    }

    fn denial(&self, refusal: &Refusal, policy_digest: Option<String>) -> Event {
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

fn is_client_leaving(refusal: &Refusal) -> bool {
    matches!(refusal, Refusal::ClientGone | Refusal::SessionEnded { reason: EndReason::ProcessExited, .. })
}

impl Drop for Call {
    fn drop(&mut self) {
        // Before it was described, nothing has been logged and nothing decided.
        if self.judged.is_some() {
            self.end(Some(&Refusal::ClientGone));
        }
    }
}
