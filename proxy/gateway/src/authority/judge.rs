//! Holding a call against policy and the session's grants.

use std::sync::{Arc, Weak};

use postern_audit::{CallDispatched, Event, Facts, Target};
use postern_policy::{Action, CredentialFacts, Decision, Held, Need, Question, Rule};
use postern_types::{CallId, Host};
use postern_vault::{Credential, HostKey, Secrets};

use super::prompt::{Asking, Leaving, Reply, Ticket};
use super::session::{Grant, Session};
use super::{Authority, Cover, Link};
use crate::config::{Dependencies, Rules};
use crate::identify::Caller;
use crate::inspect::logged;
use crate::refusal::Refusal;

/// A call, whatever its protocol.
pub(crate) struct Description {
    /// For the log.
    pub target: Target,
    /// For the person: with what the log leaves out.
    pub shown: String,
    pub host: Host,
    pub port: u16,
    pub credential: Option<Arc<Credential>>,
    pub readings: Vec<Action>,
    /// Equal for like calls, and present only if repeating this one could do harm.
    pub fingerprint: Option<String>,
    /// The call that this one is a step of.
    pub part_of: Option<CallId>,
}

impl Description {
    /// Adds what the readings tell of the call, and returns them as the log may keep them.
    pub fn complete(&mut self, secrets: &Secrets) -> Facts {
        let facts = logged::facts(&self.target, &self.readings, self.credential.as_deref(), secrets);
        if let (Target::Http { .. }, Some(words)) = (&self.target, logged::in_words(&self.readings)) {
            self.shown = format!("{}, {words}", self.shown);
            let masked = logged::readings(&self.target, &facts).unwrap_or_default();
            if let Target::Http { content, .. } = &mut self.target {
                *content = logged::in_words(&masked);
            }
        }
        facts
    }

    /// Whether both put the same question to policy and to a person, about the same credential.
    fn is_equivalent_to(&self, other: &Self) -> bool {
        self.cover() == other.cover()
            && self.readings == other.readings
            && self.fingerprint == other.fingerprint
    }

    pub(super) fn cover(&self) -> Cover {
        self.credential
            .as_ref()
            .map_or_else(|| Cover::Host(self.host.clone()), |credential| Cover::Credential(credential.id))
    }
}

/// A call before the gate, with what it has gathered so far.
pub(crate) struct Judged {
    pub id: CallId,
    pub session: Link,
    pub caller: Arc<Caller>,
    pub description: Description,
    /// The rules that the description was made from. The call is only ever allowed under these. The reference
    /// is weak so that a waiting call does not keep replaced secrets and connections alive.
    described_under: Weak<Rules>,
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

impl Judged {
    pub fn new(
        id: CallId,
        session: Link,
        caller: Arc<Caller>,
        description: Description,
        rules: &Arc<Rules>,
    ) -> Self {
        Self {
            id,
            session,
            caller,
            description,
            described_under: Arc::downgrade(rules),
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
    pub fn update_description(&mut self, description: &Description, rules: &Arc<Rules>) -> bool {
        if !self.description.is_equivalent_to(description) {
            return false;
        }
        self.description.credential = description.credential.clone();
        self.described_under = Arc::downgrade(rules);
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

    /// Refuses to begin sending a dispatched call if [`Authority::uphold`] has found it outdated.
    pub fn check_dependencies(&self) -> Result<(), Refusal> {
        match self.dispatch.as_ref().and_then(|dispatch| dispatch.changed) {
            Some(what) => Err(Refusal::Outdated(what)),
            None => Ok(()),
        }
    }
}

/// Policy's leave, with the approvals that it rests on. Only judging makes one.
pub(crate) struct Permit {
    need: Need,
    permits: Vec<Rule>,
    authority: postern_audit::Authority,
}

enum Verdict {
    Allowed(Permit),
    /// What is needed, and the rules that say so.
    Lacks(Need, Vec<Rule>),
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

impl Authority {
    /// The like call with an unknown outcome, if there is one.
    pub fn repeated_by(&self, description: &Description) -> Option<CallId> {
        self.history.unknown_like(description.fingerprint.as_ref()?)
    }

    /// Takes a call one step further. To be called again whenever its session signals a change.
    pub fn judge(&mut self, call: &mut Judged) -> Result<Step, Refusal> {
        match call.ticket.take_if(|ticket| ticket.reply().is_some()).as_ref().and_then(Ticket::reply) {
            Some(Reply::Refused(refusal)) => return Err(refusal.clone()),
            Some(Reply::Once(id, grant)) if *id == call.id => call.grant = Some(*grant),
            Some(Reply::HostKey) => {
                call.host_key.iter_mut().for_each(|(_, is_confirmed)| *is_confirmed = true)
            }
            _ => {}
        }
        let is_outdated = !std::ptr::eq(call.described_under.as_ptr(), Arc::as_ptr(&self.rules));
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
                    return self.ask(call, Asking { need: Need::Call, forbids: Vec::new(), host_key });
                }
            },
            Err(refusal) => Err(refusal),
        };
        self.leave_prompt(call, Leaving::Decided);
        settled
    }

    /// The key that a call has met, unless a person has confirmed it or has pinned one since.
    fn unconfirmed_host_key(&self, call: &Judged) -> Option<HostKey> {
        let (key, _) = call.host_key.as_ref().filter(|(_, is_confirmed)| !is_confirmed)?;
        let access = self.rules.credential(call.description.credential.as_ref()?.id)?.ssh()?;
        access.host_keys.is_empty().then(|| key.clone())
    }

    /// Under the same rules a live session only gains grants, so a permit holds unless a like call has
    /// been lost since.
    pub fn is_as_judged(&self, call: &Judged) -> bool {
        call.repeats == self.repeated_by(&call.description)
    }

    /// Whether a call that is under way may go on. Nobody is asked in mid-stream.
    pub fn uphold(&self, call: &mut Judged) -> Result<(), Refusal> {
        if call.dispatch.as_ref().is_some_and(|dispatch| dispatch.allowed_under == self.rules_version) {
            return Ok(());
        }
        match self.decide(call)? {
            Verdict::Allowed(_) => {
                if let Some(dispatch) = &mut call.dispatch {
                    dispatch.allowed_under = self.rules_version;
                    dispatch.changed = dispatch.dependencies.change_in(&self.rules.revision);
                }
                Ok(())
            }
            Verdict::Lacks(..) => {
                Err(Refusal::Forbidden("a change of policy now requires more approval for this call".into()))
            }
        }
    }

    fn decide(&self, call: &mut Judged) -> Result<Verdict, Refusal> {
        let session = self.session_of(call)?;
        if !call.is_dispatched() {
            call.repeats = self.repeated_by(&call.description);
        }
        let Description { host, port, readings, credential, .. } = &call.description;
        let credential = credential.as_ref().map(|credential| self.usable(credential)).transpose()?;
        let question = Question {
            root: &session.root.process.program,
            caller: &call.caller.process.program,
            host,
            port: *port,
            credential: credential.map(|credential| CredentialFacts {
                label: credential.label.as_str(),
                kind: credential.kind(),
                per_call: credential.per_call,
            }),
            repeats_unknown_call: call.repeats.is_some(),
            readings,
        };
        let (process, covering) = (session.approved, session.grants.get(&call.description.cover()).copied());
        let verified = |grant: Option<Grant>| grant.map(|grant| grant.verified);
        let held =
            Held { process: verified(process), session: verified(covering), call: verified(call.grant) };
        match self.rules.policies.decide(&question, held) {
            Decision::Allow { need, permits } => {
                let (relied_on, beside) = match need {
                    Need::None => (None, None),
                    Need::Process => (process, None),
                    Need::Session | Need::SessionVerified => (covering, None),
                    Need::Call | Need::CallVerified => (call.grant, covering.or(process)),
                };
                let [approval_id, session_approval_id] =
                    [relied_on, beside].map(|grant| grant.map(|grant| grant.approval_id));
                let authority = postern_audit::Authority {
                    call_id: call.id,
                    session_id: call.session.id,
                    approval_id,
                    session_approval_id,
                };
                Ok(Verdict::Allowed(Permit { need, permits, authority }))
            }
            Decision::Ask { need, forbids } => Ok(Verdict::Lacks(need, forbids)),
            Decision::Deny { forbids } => Err(Refusal::Policy(forbids)),
            Decision::Error { message } => Err(Refusal::Forbidden(message)),
        }
    }

    pub(super) fn session_of(&self, call: &Judged) -> Result<&Session, Refusal> {
        call.session.check()?;
        self.sessions.get(&call.session.id).ok_or(Refusal::Locked { reauth: None })
    }

    /// The credential as it is now, which may differ from when the call was described.
    fn usable(&self, described: &Credential) -> Result<&Credential, Refusal> {
        let label = &described.label;
        match self.rules.credential(described.id) {
            None => Err(Refusal::Forbidden(format!("the credential {label} has been removed"))),
            Some(credential) => match credential.disabled {
                Some(generation) => Err(Refusal::CredentialDisabled {
                    label: label.to_string(),
                    credential_id: credential.id,
                    generation,
                }),
                None => Ok(credential),
            },
        }
    }

    /// Spends a permit on the events that record the call's dispatch.
    pub fn dispatch(
        &mut self,
        call: &mut Judged,
        permit: Permit,
        address: std::net::SocketAddr,
        host_key: Option<String>,
    ) -> (Option<Event>, CallDispatched) {
        let Permit { need, permits, authority } = permit;
        let dependencies = Dependencies::new(
            self.rules.revision.clone(),
            call.description.host.clone(),
            call.description.credential.as_ref().map(|credential| credential.id),
            call.confirmed_host_key().cloned(),
        );
        call.dispatch = Some(Dispatch { allowed_under: self.rules_version, dependencies, changed: None });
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
            needed: need.as_str().into(),
            policies: permits.into_iter().map(|rule| rule.name).collect(),
            policy_digest: self.rules.policies.digest().into(),
            address,
            host_key,
        };
        (used, dispatched)
    }
}
