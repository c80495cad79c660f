//! Prompts: raising one, sharing it, and each way in which it ends.
//!
//! An approval id always stands for the call that its card was raised for. When only different calls are left
//! waiting, the prompt is withdrawn and they raise a new one. Any other change to a card raises its revision, and
//! an approval of an earlier revision is refused.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use postern_audit::{Approval, DenialCause, Event, PresenceEvidence, PromptReason, Scope};
use postern_policy::{RequiredApproval, Rule};
use postern_types::{ApprovalId, CallId, text};
use postern_vault::HostKey;
use serde::{Deserialize, Serialize};

use super::session::{DenialCooldown, Grant};
use super::waiting::{WaitingCall, WaitingCalls};
use super::{AuthState, CallContext, Card, GrantTarget, Step};
use crate::CommandError;
use crate::refusal::RefusalReason;

const HOLD: Duration = Duration::from_secs(60);
/// After so many denied calls within the hold, all others of the same cover are refused too.
const MAX_DENIALS: usize = 3;
const MAX_PROMPTS_PER_SESSION: usize = 64;
/// Beyond this a session may have only one, so that other agents cannot keep it from being asked about.
const MAX_PROMPTS: usize = 256;
/// Why a prompt is withdrawn when its call has gone and a different one waits.
const CALL_REPLACED: &str = "call_replaced";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::Display, strum::EnumString, strum::VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[strum(parse_err_ty = String, parse_err_fn = postern_types::expected_one_of::<Answer>)]
pub enum Answer {
    /// Grant what the card asks for.
    Approve,
    /// Grant only the call on the card.
    Once,
    /// Approve, and add a rule that lets any approved process read this host.
    Always,
    Deny,
    /// Deny, and add a rule that forbids this host.
    Never,
}

impl Answer {
    pub fn is_denial(self) -> bool {
        matches!(self, Self::Deny | Self::Never)
    }
}

/// An answer, with the card that it was given to.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct CardAnswer {
    pub approval_id: ApprovalId,
    pub answer: Answer,
    /// The revision of the card that was shown. Only a denial, or a program with a passphrase file, may leave
    /// it out.
    pub revision: Option<u64>,
}

pub(super) enum Reply {
    /// Look at the session's grants again.
    Retry,
    Once(CallId, Grant),
    /// The host key on the card is the right one.
    HostKey,
    Refused(RefusalReason),
}

/// What a person is to be asked.
pub(super) struct Asking {
    pub need: RequiredApproval,
    /// What rules out anything less.
    pub forbids: Vec<Rule>,
    /// If set, the question is whether this is the host's key.
    pub host_key: Option<HostKey>,
}

/// A waiting call's share in a prompt.
#[derive(Clone, Default)]
pub(super) struct Ticket(Arc<OnceLock<Reply>>);

impl Ticket {
    pub fn reply(&self) -> Option<&Reply> {
        self.0.get()
    }

    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DetachReason {
    /// Policy no longer asks this of the call.
    Decided,
    ClientGone,
}

pub(super) struct Prompt {
    pub approval: Approval,
    pub card: Card,
    grant_target: GrantTarget,
    need: RequiredApproval,
    waiting: WaitingCalls,
    reauth: Option<PromptReason>,
    deadline: Duration,
    ticket: Ticket,
}

impl Prompt {
    /// Adds a call to the card. The retry of a call that gave up shows nothing new, so the revision stays.
    fn join(&mut self, call: &mut CallContext) {
        if self.waiting.count() > 0 {
            self.card.revision += 1;
        }
        self.waiting.add(WaitingCall::new(call, self.card.shows(call)));
        call.ticket = Some(self.ticket.clone());
    }

    /// The card without what may change within one revision: the countdown, and which attempt at its call waits.
    fn revision_of_card(&self) -> Card {
        let mut card = self.card.clone();
        card.waiting_calls = self.waiting.count().max(1);
        card.other_calls = self.waiting.others().map(|call| call.logged.clone()).collect();
        if let Some(details) = &mut card.details {
            details.other_calls = self.waiting.others().map(|call| call.details.clone()).collect();
        }
        card
    }

    /// What an approval would be about, as the log would have it.
    fn approval_for(&self, once: bool) -> Result<Approval, CommandError> {
        if !once {
            return Ok(self.approval.clone());
        }
        let call = self.waiting.on_card().ok_or_else(|| {
            CommandError::refused(
                "the call on this card has given up waiting; approve the session or deny it",
            )
        })?;
        Ok(Approval { scope: Scope::Call, call_id: call.id, ..self.approval.clone() })
    }
}

impl AuthState {
    pub(super) fn ask(&mut self, call: &mut CallContext, asking: Asking) -> Result<Step, RefusalReason> {
        let need = asking.need;
        let (session_id, grant_target) = (call.session.id, call.description.grant_target());
        let is_alike = |prompt: &Prompt| {
            (prompt.approval.session_id, &prompt.grant_target, prompt.need)
                == (session_id, &grant_target, need)
        };
        let is_own = |prompt: &Prompt| call.ticket.as_ref().is_some_and(|ticket| ticket.is(&prompt.ticket));
        if self.prompts.iter().any(|prompt| is_own(prompt) && is_alike(prompt)) {
            return Ok(Step::Waiting);
        }
        self.detach_from_prompt(call, DetachReason::Decided);
        if let Some(prompt) = self.prompts.iter_mut().find(|prompt| !need.is_per_call() && is_alike(prompt)) {
            if prompt.waiting.count() == 0 && !prompt.card.shows(call) {
                let id = prompt.approval.approval_id;
                self.withdraw_prompt(id, CALL_REPLACED);
            } else if call.preview.is_none() {
                return Ok(Step::Preview);
            } else {
                prompt.join(call);
                return Ok(Step::Waiting);
            }
        }
        self.check_holds(call, &grant_target)?;

        let session = self.session_of(call)?;
        let allowed = session
            .root
            .run
            .filter(|_| !need.is_per_call())
            .and_then(|run| Some((run, self.allowances.get(&run)?.get(&grant_target)?)));
        let allowed = allowed.filter(|(_, evidence)| evidence.method.is_verified() || !need.is_verified());
        let allowed = allowed.map(|(run, evidence)| (run, evidence.clone()));
        let timeout = Duration::from_secs(self.snapshot.settings.approval.timeout_seconds.into());
        if allowed.is_none() && !timeout.is_zero() {
            let own = self.prompts.iter().filter(|prompt| prompt.approval.session_id == session_id);
            if own.count() >= if self.prompts.len() < MAX_PROMPTS { MAX_PROMPTS_PER_SESSION } else { 1 } {
                return Err(RefusalReason::Limit("too many prompts are waiting for an answer"));
            }
            if call.preview.is_none() {
                return Ok(Step::Preview);
            }
        }

        let card = self.card(call, session, asking);
        let credential = call.description.credential.as_ref();
        let approval = Approval {
            approval_id: card.approval_id,
            session_id,
            call_id: call.id,
            scope: card.scope,
            credential_id: credential.map(|credential| credential.id),
            label: card.credential.clone(),
            host: credential.is_none().then(|| card.host.clone()),
        };
        let reauth = session.reauth.filter(|_| session.approved.is_none());
        let shown = if allowed.is_some() {
            format!("no card: allowed up front; {}", card.summary())
        } else if timeout.is_zero() {
            format!("no card: prompts do not wait; {}", card.summary())
        } else {
            card.summary()
        };
        self.emit(Event::ApprovalRequested { approval: approval.clone(), reason: card.reason, shown });
        let mut prompt = Prompt {
            approval: approval.clone(),
            card,
            grant_target,
            need,
            waiting: WaitingCalls::default(),
            reauth,
            deadline: self.now.elapsed + timeout,
            ticket: Ticket::default(),
        };
        prompt.join(call);
        match allowed {
            Some((run, evidence)) => {
                self.allowances.entry(run).or_default().remove(&prompt.grant_target);
                self.approve(prompt, approval, evidence);
            }
            None if timeout.is_zero() => {
                call.ticket = None;
                return Err(self.expire(prompt));
            }
            None => {
                self.prompts.push(prompt);
                return Ok(Step::Asked);
            }
        }
        self.authorize(call)
    }

    fn check_holds(&mut self, call: &CallContext, grant_target: &GrantTarget) -> Result<(), RefusalReason> {
        let Some(session) = self.sessions.get_mut(&call.session.id) else { return Ok(()) };
        session.cooldowns.retain(|cooldown| cooldown.until > self.now.elapsed);
        let cooldowns = || session.cooldowns.iter().filter(|cooldown| cooldown.grant_target == *grant_target);
        let same = cooldowns()
            .find(|cooldown| cooldown.call.as_ref().is_none_or(|denied| *denied == call.description.display));
        same.or_else(|| cooldowns().nth(MAX_DENIALS - 1))
            .map_or(Ok(()), |cooldown| Err(cooldown.refusal.clone()))
    }

    /// Takes a call off its prompt. A session prompt outlives a client that gives up, for the retry.
    pub(crate) fn detach_from_prompt(&mut self, call: &mut CallContext, why: DetachReason) {
        let Some(ticket) = call.ticket.take() else { return };
        let Some(prompt) = self.prompts.iter_mut().find(|prompt| prompt.ticket.is(&ticket)) else { return };
        prompt.waiting.remove(call.id);
        let id = prompt.approval.approval_id;
        if prompt.waiting.on_card().is_some() {
            prompt.card.revision += 1;
        } else if prompt.waiting.count() > 0 {
            self.withdraw_prompt(id, CALL_REPLACED);
        } else if why == DetachReason::Decided {
            self.withdraw_prompt(id, "no_longer_needed");
        } else if prompt.need.is_per_call() {
            self.withdraw_prompt(id, "client_gone");
        }
    }

    fn withdraw_prompt(&mut self, id: ApprovalId, cause: &str) {
        tracing::debug!(approval_id = %id, cause, "withdrawing a prompt");
        self.withdraw_prompts(cause, |prompt| prompt.approval.approval_id == id);
    }

    pub(super) fn withdraw_prompts(&mut self, cause: &str, which: impl Fn(&Prompt) -> bool) {
        for prompt in self.prompts.extract_if(.., |prompt| which(prompt)).collect::<Vec<_>>() {
            self.emit(Event::ApprovalWithdrawn { approval: prompt.approval.clone(), cause: cause.into() });
            self.close(prompt, Reply::Retry);
        }
    }

    pub(super) fn withdraw_prompts_for_unusable_credentials(&mut self) {
        let snapshot = self.snapshot.clone();
        let is_unusable = |id| snapshot.credential(id).is_none_or(|credential| credential.disabled.is_some());
        self.withdraw_prompts("credential_changed", |prompt| {
            prompt.approval.credential_id.is_some_and(is_unusable)
        });
    }

    pub(super) fn expire_prompts(&mut self) {
        let now = self.now.elapsed;
        for prompt in self.prompts.extract_if(.., |prompt| prompt.deadline <= now).collect::<Vec<_>>() {
            self.expire(prompt);
        }
    }

    fn expire(&mut self, prompt: Prompt) -> RefusalReason {
        self.emit(Event::ApprovalExpired(prompt.approval.clone()));
        let refusal =
            RefusalReason::Expired { approval_id: prompt.approval.approval_id, reauth: prompt.reauth };
        self.close(prompt, Reply::Refused(refusal.clone()));
        refusal
    }

    /// Waking has every call of the session judged again, so it is done only if one waits for this.
    fn close(&self, prompt: Prompt, reply: Reply) {
        let _ = prompt.ticket.0.set(reply);
        if let Some(session) =
            self.sessions.get(&prompt.approval.session_id).filter(|_| prompt.waiting.count() > 0)
        {
            session.wake();
        }
    }

    pub fn cards(&self) -> Vec<Card> {
        self.prompts.iter().map(|prompt| self.current_card(prompt)).collect()
    }

    fn current_card(&self, prompt: &Prompt) -> Card {
        let mut card = prompt.revision_of_card();
        card.expires_in_seconds = prompt.deadline.saturating_sub(self.now.elapsed).as_secs();
        card.waiting_calls = prompt.waiting.count();
        card.call_is_waiting = card.waiting_calls > 0;
        if let Some(call) = prompt.waiting.on_card() {
            card.call_id = call.id;
            card.caller = call.caller.process.clone();
        }
        card
    }

    fn position(&self, id: ApprovalId) -> Result<(usize, &Prompt), CommandError> {
        self.prompts.iter().enumerate().find(|(_, prompt)| prompt.approval.approval_id == id).ok_or_else(|| {
            CommandError::refused(format!(
                "{id} is not waiting: it was answered, expired or withdrawn, or a different call has taken its \
                 place. `postern approvals` shows what is"
            ))
        })
    }

    /// Finds the prompt that `given` answers. A denial lets nothing through, so it holds for any revision.
    fn answered_prompt(&self, given: CardAnswer) -> Result<&Prompt, CommandError> {
        let (_, prompt) = self.position(given.approval_id)?;
        if !given.answer.is_denial() && given.revision.is_some_and(|shown| shown != prompt.card.revision) {
            tracing::debug!(approval_id = %given.approval_id, "refusing an answer to a card that has changed");
            return Err(CommandError::refused(
                "the card has changed since it was shown, so nothing was approved; look at it again",
            ));
        }
        Ok(prompt)
    }

    /// The card that `given` answers, unless it has gone or changed.
    pub fn answered_card(&self, given: CardAnswer) -> Result<Card, CommandError> {
        Ok(self.current_card(self.answered_prompt(given)?))
    }

    /// What a passkey signs to give this answer: the approval, and the revision of its card.
    pub fn to_be_signed(&self, given: CardAnswer) -> Result<(Approval, Card), CommandError> {
        let prompt = self.answered_prompt(given)?;
        Ok((prompt.approval_for(given.answer == Answer::Once)?, prompt.revision_of_card()))
    }

    /// Denies a prompt on behalf of the process `pid`, and returns its card.
    pub fn deny(&mut self, id: ApprovalId, cause: DenialCause, pid: u32) -> Result<Card, CommandError> {
        let prompt = self.prompts.remove(self.position(id)?.0);
        let card = self.current_card(&prompt);
        self.emit(Event::ApprovalDenied {
            approval: prompt.approval.clone(),
            cause: Some(cause),
            pid: Some(pid),
        });
        self.cooldown(prompt);
        Ok(card)
    }

    /// Approves a prompt, or with `once` only the call on its card, and returns that card. The caller has checked
    /// with [`AuthState::answered_card`], in the same step, that the card is the one that was shown.
    pub fn grant(
        &mut self,
        id: ApprovalId,
        once: bool,
        evidence: PresenceEvidence,
    ) -> Result<Card, CommandError> {
        let (index, prompt) = self.position(id)?;
        let card = self.current_card(prompt);
        if card.needs_verified && !evidence.method.is_verified() {
            return Err(CommandError::refused(
                "policy wants a verified person for this: use the passphrase, Touch ID or a passkey; a file or a click is not enough",
            ));
        }
        let approval = prompt.approval_for(once)?;
        let prompt = self.prompts.remove(index);
        self.approve(prompt, approval, evidence);
        Ok(card)
    }

    fn cooldown(&mut self, prompt: Prompt) {
        let refusal =
            RefusalReason::Denied { approval_id: prompt.approval.approval_id, reauth: prompt.reauth };
        if let Some(session) = self.sessions.get_mut(&prompt.approval.session_id) {
            let call =
                prompt.card.details.clone().filter(|_| prompt.need.is_per_call()).map(|details| details.call);
            session.cooldowns.push(DenialCooldown {
                grant_target: prompt.grant_target.clone(),
                call,
                until: self.now.elapsed + HOLD,
                refusal: refusal.clone(),
            });
        }
        self.close(prompt, Reply::Refused(refusal));
    }

    fn approve(&mut self, prompt: Prompt, approval: Approval, evidence: PresenceEvidence) {
        let Some(session) = self.sessions.get_mut(&prompt.approval.session_id) else { return };
        let grant =
            Grant { approval_id: prompt.approval.approval_id, verified: evidence.method.is_verified() };
        let reply = match approval.scope {
            Scope::Session => {
                let covering = grant.or_stronger(session.grants.get(&prompt.grant_target).copied());
                session.grants.insert(prompt.grant_target.clone(), covering);
                session.approved = Some(grant.or_stronger(session.approved));
                Reply::Retry
            }
            Scope::Call if prompt.card.host_key.is_some() => Reply::HostKey,
            Scope::Call => Reply::Once(approval.call_id, grant),
        };
        // Calls that wait on other prompts may now need less.
        session.wake();
        // A call approval never stands in for approving the process. The card said that it does both.
        if session.approved.is_none() {
            let (approval_id, reason) =
                (ApprovalId::random(), prompt.reauth.unwrap_or(PromptReason::NewSession));
            session.approved = Some(Grant { approval_id, ..grant });
            let approval = Approval {
                approval_id,
                scope: Scope::Session,
                credential_id: None,
                label: None,
                host: None,
                ..approval
            };
            let shown = format!(
                "on the card of {}: {}",
                grant.approval_id,
                text::shorten(&prompt.card.root.program.path, 200)
            );
            self.emit(Event::ApprovalRequested { approval: approval.clone(), reason, shown });
            self.emit(Event::ApprovalApproved {
                approval,
                evidence: PresenceEvidence { assertion: None, ..evidence.clone() },
            });
        }
        // The session's other cards no longer approve the process.
        for other in &mut self.prompts {
            if other.approval.session_id == approval.session_id && other.card.approves_process {
                other.card.approves_process = false;
                other.card.revision += 1;
            }
        }
        self.emit(Event::ApprovalApproved { approval, evidence });
        self.close(prompt, reply);
    }
}
