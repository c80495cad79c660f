//! Holding a call against policy and the session's grants.

use std::sync::{Arc, Weak};

use postern_audit::{CallDispatched, Event, Facts, Target};
use postern_inspect::audit_facts;
use postern_policy::{Action, ApprovalState, Decision, PolicyRequest, RequiredApproval, Rule};
use postern_types::{CallId, Host};
use postern_vault::{Credential, HostKey, Secrets};

use super::prompt::{Asking, DetachReason, Reply, Ticket};
use super::session::{Grant, Session};
use super::{AuthState, GrantTarget, SessionHandle};
use crate::attribution::Caller;
use crate::refusal::RefusalReason;
use crate::snapshot::{ConfigSnapshot, Dependencies};

/// A call, whatever its protocol.
pub struct CallRequest {
    /// For the log.
    pub target: Target,
    /// For the person: with what the log leaves out.
    pub display: String,
    pub host: Host,
    pub port: u16,
    pub credential: Option<Arc<Credential>>,
    pub interpretations: Vec<Action>,
    /// Equal for like calls, and present only if repeating this one could do harm.
    pub fingerprint: Option<String>,
    /// The call that this one is a step of.
    pub part_of: Option<CallId>,
}

impl CallRequest {
    /// Adds what the readings tell of the call, and returns them as the log may keep them.
    pub fn audit_facts(&mut self, secrets: &Secrets) -> Facts {
        let facts =
            audit_facts::facts(&self.target, &self.interpretations, self.credential.as_deref(), secrets);
        if let (Target::Http { .. }, Some(words)) =
            (&self.target, audit_facts::describe(&self.interpretations))
        {
            self.display = format!("{}, {words}", self.display);
            let masked = audit_facts::interpretations(&self.target, &facts).unwrap_or_default();
            if let Target::Http { content, .. } = &mut self.target {
                *content = audit_facts::describe(&masked);
            }
        }
        facts
    }

    /// Whether both put the same question to policy and to a person, about the same credential.
    fn is_equivalent_to(&self, other: &Self) -> bool {
        self.grant_target() == other.grant_target()
            && self.interpretations == other.interpretations
            && self.fingerprint == other.fingerprint
    }

    pub(super) fn grant_target(&self) -> GrantTarget {
        self.credential.as_ref().map_or_else(
            || GrantTarget::Host(self.host.clone()),
            |credential| GrantTarget::Credential(credential.id),
        )
    }
}

/// A call before the gate, with what it has gathered so far.
pub(crate) struct CallContext {
    pub id: CallId,
    pub session: SessionHandle,
    pub caller: Arc<Caller>,
    pub description: CallRequest,
    /// The rules that the description was made from. The call is only ever allowed under these. The reference
    /// is weak so that a waiting call does not keep replaced secrets and connections alive.
    described_under: Weak<ConfigSnapshot>,
    /// The start of its body, once a card has needed it.
    pub preview: Option<String>,
    pub(super) ticket: Option<Ticket>,
    /// A call approval. It lives here and nowhere else, so no other call can spend it.
    pub(super) grant: Option<Grant>,
    pub(super) repeats: Option<CallId>,
    /// An SSH target's key that is not pinned, and whether a person has confirmed it.
    host_key: Option<(HostKey, bool)>,
    dispatch: Option<Dispatch>,
}

/// What is kept of a call's dispatch, so that the call can be checked when the rules change.
struct Dispatch {
    /// The version of the rules that last allowed the call.
    allowed_under: u64,
    dependencies: Dependencies,
    /// Names a dependency that has changed since.
    changed: Option<&'static str>,
}

impl CallContext {
    pub fn new(
        id: CallId,
        session: SessionHandle,
        caller: Arc<Caller>,
        description: CallRequest,
        snapshot: &Arc<ConfigSnapshot>,
    ) -> Self {
        Self {
            id,
            session,
            caller,
            description,
            described_under: Arc::downgrade(snapshot),
            preview: None,
            ticket: None,
            grant: None,
            repeats: None,
            host_key: None,
            dispatch: None,
        }
    }

    /// Moves the call to newer `rules`, under which it has this `description`. Returns false, and changes
    /// nothing, if that is no longer the call which the log and any card show.
    pub fn update_description(&mut self, description: &CallRequest, snapshot: &Arc<ConfigSnapshot>) -> bool {
        if !self.description.is_equivalent_to(description) {
            return false;
        }
        self.description.credential = description.credential.clone();
        self.described_under = Arc::downgrade(snapshot);
        true
    }

    pub fn ask_about_host_key(&mut self, key: HostKey) {
        self.host_key = Some((key, false));
    }

    pub fn confirmed_host_key(&self) -> Option<&HostKey> {
        self.host_key.as_ref().filter(|(_, is_confirmed)| *is_confirmed).map(|(key, _)| key)
    }

    pub fn is_dispatched(&self) -> bool {
        self.dispatch.is_some()
    }

    /// None until the call has been dispatched.
    pub fn dependencies(&self) -> Option<&Dependencies> {
        self.dispatch.as_ref().map(|dispatch| &dispatch.dependencies)
    }

    /// Refuses to begin sending a dispatched call if [`AuthState::reauthorize`] has found it outdated.
    pub fn check_dependencies(&self) -> Result<(), RefusalReason> {
        match self.dispatch.as_ref().and_then(|dispatch| dispatch.changed) {
            Some(what) => Err(RefusalReason::Outdated(what)),
            None => Ok(()),
        }
    }
}

/// Policy's leave, with the approvals that it rests on. Only judging makes one.
pub(crate) struct Permit {
    need: RequiredApproval,
    permits: Vec<Rule>,
    authority: postern_audit::ApprovalRefs,
}

enum Verdict {
    Allowed(Permit),
    /// What is needed, and the rules that say so.
    Lacks(RequiredApproval, Vec<Rule>),
}

pub(crate) enum Step {
    Allowed(Permit),
    /// The rules have changed since the call was described, so it must be described again.
    Describe,
    /// A card is to be shown, and needs the start of the body first.
    Preview,
    /// A prompt has just been raised.
    Asked,
    Waiting,
}

impl AuthState {
    /// The like call with an unknown outcome, if there is one.
    pub fn repeated_by(&self, description: &CallRequest) -> Option<CallId> {
        self.history.unknown_like(description.fingerprint.as_ref()?)
    }

    /// Takes a call one step further. To be called again whenever its session signals a change.
    pub(crate) fn authorize(&mut self, call: &mut CallContext) -> Result<Step, RefusalReason> {
        match call.ticket.take_if(|ticket| ticket.reply().is_some()).as_ref().and_then(Ticket::reply) {
            Some(Reply::Refused(refusal)) => return Err(refusal.clone()),
            Some(Reply::Once(id, grant)) if *id == call.id => call.grant = Some(*grant),
            Some(Reply::HostKey) => {
                call.host_key.iter_mut().for_each(|(_, is_confirmed)| *is_confirmed = true)
            }
            _ => {}
        }
        let is_outdated = !std::ptr::eq(call.described_under.as_ptr(), Arc::as_ptr(&self.snapshot));
        // A call whose credential was removed or disabled is refused below, and does not go on without it.
        let credential = call.description.credential.as_ref();
        if is_outdated && credential.is_none_or(|credential| self.usable(credential).is_ok()) {
            return Ok(Step::Describe);
        }
        let settled = match self.decide(call) {
            Ok(Verdict::Lacks(need, forbids)) => {
                return self.ask(call, Asking { need, forbids, host_key: None });
            }
            Ok(Verdict::Allowed(permit)) => match self.unconfirmed_host_key(call) {
                None => Ok(Step::Allowed(permit)),
                host_key => {
                    return self
                        .ask(call, Asking { need: RequiredApproval::Call, forbids: Vec::new(), host_key });
                }
            },
            Err(refusal) => Err(refusal),
        };
        self.detach_from_prompt(call, DetachReason::Decided);
        settled
    }

    /// The key that a call has met, unless a person has confirmed it or has pinned one since.
    fn unconfirmed_host_key(&self, call: &CallContext) -> Option<HostKey> {
        let (key, _) = call.host_key.as_ref().filter(|(_, is_confirmed)| !is_confirmed)?;
        let access = self.snapshot.credential(call.description.credential.as_ref()?.id)?.ssh()?;
        access.host_keys.is_empty().then(|| key.clone())
    }

    /// Under the same rules a live session only gains grants, so a permit holds unless a like call has
    /// been lost since.
    pub(crate) fn decision_still_valid(&self, call: &CallContext) -> bool {
        call.repeats == self.repeated_by(&call.description)
    }

    /// Whether a call that is under way may go on. Nobody is asked in mid-stream.
    pub(crate) fn reauthorize(&self, call: &mut CallContext) -> Result<(), RefusalReason> {
        if call.dispatch.as_ref().is_some_and(|dispatch| dispatch.allowed_under == self.snapshot.version) {
            return Ok(());
        }
        match self.decide(call)? {
            Verdict::Allowed(_) => {
                if let Some(dispatch) = &mut call.dispatch {
                    dispatch.allowed_under = self.snapshot.version;
                    dispatch.changed = dispatch.dependencies.change_in(&self.snapshot.revision);
                }
                Ok(())
            }
            Verdict::Lacks(..) => Err(RefusalReason::Forbidden(
                "a change of policy now requires more approval for this call".into(),
            )),
        }
    }

    fn decide(&self, call: &mut CallContext) -> Result<Verdict, RefusalReason> {
        let session = self.session_of(call)?;
        if !call.is_dispatched() {
            call.repeats = self.repeated_by(&call.description);
        }
        let CallRequest { host, port, interpretations, credential, .. } = &call.description;
        let credential = credential.as_ref().map(|credential| self.usable(credential)).transpose()?;
        let credential_facts = credential.map(Credential::facts);
        let request = PolicyRequest {
            root: &session.root.process.program,
            caller: &call.caller.process.program,
            host,
            port: *port,
            credential: credential_facts.as_ref(),
            repeats_unknown_call: call.repeats.is_some(),
            interpretations,
        };
        let (process, covering) =
            (session.approved, session.grants.get(&call.description.grant_target()).copied());
        let verified = |grant: Option<Grant>| grant.map(|grant| grant.verified);
        let held = ApprovalState {
            process: verified(process),
            session: verified(covering),
            call: verified(call.grant),
        };
        match self.snapshot.policies.decide(&request, held) {
            Decision::Allow { need, permits } => {
                let (relied_on, beside) = match need {
                    RequiredApproval::None => (None, None),
                    RequiredApproval::Process => (process, None),
                    RequiredApproval::Session | RequiredApproval::SessionVerified => (covering, None),
                    RequiredApproval::Call | RequiredApproval::CallVerified => {
                        (call.grant, covering.or(process))
                    }
                };
                let [approval_id, session_approval_id] =
                    [relied_on, beside].map(|grant| grant.map(|grant| grant.approval_id));
                let authority = postern_audit::ApprovalRefs {
                    call_id: call.id,
                    session_id: call.session.id,
                    approval_id,
                    session_approval_id,
                };
                Ok(Verdict::Allowed(Permit { need, permits, authority }))
            }
            Decision::Ask { need, forbids } => Ok(Verdict::Lacks(need, forbids)),
            Decision::Deny { forbids } => Err(RefusalReason::Policy(forbids)),
            Decision::Error { message } => Err(RefusalReason::Forbidden(message)),
        }
    }

    pub(super) fn session_of(&self, call: &CallContext) -> Result<&Session, RefusalReason> {
        call.session.check()?;
        self.sessions.get(&call.session.id).ok_or(RefusalReason::Locked { reauth: None })
    }

    /// The credential as it is now, which may differ from when the call was described.
    fn usable(&self, described: &Credential) -> Result<&Credential, RefusalReason> {
        let label = &described.label;
        match self.snapshot.credential(described.id) {
            None => Err(RefusalReason::Forbidden(format!("the credential {label} has been removed"))),
            Some(credential) => match credential.disabled {
                Some(generation) => Err(RefusalReason::CredentialDisabled {
                    label: label.to_string(),
                    credential_id: credential.id,
                    generation,
                }),
                None => Ok(credential),
            },
        }
    }

    /// Spends a permit on the events that record the call's dispatch.
    pub(crate) fn dispatch(
        &mut self,
        call: &mut CallContext,
        permit: Permit,
        address: std::net::SocketAddr,
        host_key: Option<String>,
    ) -> (Option<Event>, CallDispatched) {
        let Permit { need, permits, authority } = permit;
        let dependencies = Dependencies::new(
            self.snapshot.revision.clone(),
            call.description.host.clone(),
            call.description.credential.as_ref().map(|credential| credential.id),
            call.confirmed_host_key().cloned(),
        );
        call.dispatch = Some(Dispatch { allowed_under: self.snapshot.version, dependencies, changed: None });
        self.history.dispatched(call.id);
        let credential = call.description.credential.as_deref();
        let used = credential.map(|credential| Event::CredentialUsed {
            authority,
            credential_id: credential.id,
            label: credential.label.as_str().into(),
            channel: call.description.target.channel().into(),
            kind: credential.kind().into(),
        });
        let dispatched = CallDispatched {
            authority,
            credential_id: credential.map(|credential| credential.id),
            needed: need.into_str().into(),
            policies: permits.into_iter().map(|rule| rule.name).collect(),
            policy_digest: self.snapshot.policies.digest().into(),
            address,
            host_key,
        };
        (used, dispatched)
    }
}
