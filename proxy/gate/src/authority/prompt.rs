//! Prompts: raising one, sharing it, and each way in which it ends.
//!
//! An approval id always stands for the call that its card was raised for. When only different calls are left
//! waiting, the prompt is withdrawn and they raise a new one. Any other change to a card raises its revision, and
//! an approval of an earlier revision is refused.

use std::time::Duration;

use postern_audit::{Approval, Event, PresenceEvidence, PromptReason, Scope};
use postern_policy::RequiredApproval;
use postern_types::{ApprovalId, CallId, GrantAccess, ProcessKey, SessionId, text};

use super::allowances::Allowance;
use super::approvers::ApproverPrompt;
use super::background::refuse_background_call;
use super::call::CallContext;
use super::card::{Card, Question, with_operation};
use super::grants::Grant;
use super::session::{DenialCooldown, Session};
use super::ticket::{Reply, Ticket};
use super::waiting::{WaitingCall, WaitingCalls};
use super::{AuthState, GrantTarget, Progress};
use crate::refusal::RefusalReason;

/// How long matching calls are refused after a denial, without a person being asked again.
const DENIAL_COOLDOWN: Duration = Duration::from_secs(60);
const MAX_PROMPTS_PER_SESSION: usize = 64;
/// Beyond this total, a session may have only one prompt, so that no agent can crowd out another's first.
const MAX_PROMPTS: usize = 256;
/// Why a prompt is withdrawn when its call has gone and a different one waits.
const CALL_REPLACED: &str = "call_replaced";
const NO_LONGER_NEEDED: &str = "no_longer_needed";

/// Why a call stops waiting on its prompt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DetachReason {
    /// Policy no longer requires this approval for the call.
    NoLongerNeeded,
    ClientGone,
}

/// A question that waits for a person's answer.
pub(super) struct Prompt {
    pub approval: Approval,
    pub card: Card,
    /// This is set if only named approvers can approve it.
    pub approvers: Option<Box<ApproverPrompt>>,
    grant_target: GrantTarget,
    need: RequiredApproval,
    /// The access that the call on the card lacks. The card may offer more.
    access: Option<GrantAccess>,
    waiting: WaitingCalls,
    /// Why the agent lost the approvals of its previous session, if this is its first prompt since.
    reauth: Option<PromptReason>,
    deadline: Duration,
    ticket: Ticket,
}

impl Prompt {
    /// Returns the call on the card, unless it has given up waiting.
    pub fn waiting_call_id(&self) -> Option<CallId> {
        self.waiting.on_card().map(|call| call.id)
    }

    /// Returns the approval that the log records if the card is answered with this scope and access.
    pub fn approval_of(&self, scope: Scope, access: Option<GrantAccess>) -> Approval {
        approval_on(&self.card, &self.grant_target, scope, access)
    }

    /// Whether `call`, which lacks `access`, would raise a card just like this one.
    fn was_raised_for(&self, call: &CallContext, access: Option<GrantAccess>) -> bool {
        self.access == access && self.card.shows(call)
    }

    /// Adds a call to the card. The retry of a call that gave up shows nothing new, so the revision stays.
    fn join(&mut self, call: &mut CallContext, access: Option<GrantAccess>) {
        if self.waiting.count() > 0 {
            self.card.revision += 1;
        }
        self.waiting.add(WaitingCall::new(call, access, self.was_raised_for(call, access)));
        call.ticket = Some(self.ticket.clone());
    }

    /// Returns the card without the parts that may change within one revision: the countdown, and which attempt at
    /// its call is waiting.
    pub fn stable_card(&self) -> Card {
        let mut card = self.card.clone();
        card.waiting_calls = self.waiting.count().max(1);
        card.uncovered_calls = self.waiting.count_beyond(card.access);
        card.others_have_several_credentials = self.waiting.others_have_several_credentials();
        card.other_calls = self.waiting.others().map(|call| call.logged.clone()).collect();
        if let Some(details) = &mut card.details {
            details.other_calls = self.waiting.others().map(|call| call.details.clone()).collect();
        }
        card
    }
}

/// A session approval without an access covers only the process, so it names neither a credential nor a host.
fn approval_on(
    card: &Card,
    grant_target: &GrantTarget,
    scope: Scope,
    access: Option<GrantAccess>,
) -> Approval {
    let mut approval = Approval {
        approval_id: card.approval_id,
        session_id: card.session_id,
        call_id: card.call_id,
        scope,
        access,
        credential_id: None,
        label: None,
        host: None,
        local_port: None,
    };
    match grant_target {
        _ if scope == Scope::Session && access.is_none() => {}
        GrantTarget::Credential(id) => {
            approval.credential_id = Some(*id);
            approval.label = card.credential.clone();
        }
        GrantTarget::Host(host) => approval.host = Some(host.clone()),
        GrantTarget::LocalService(host, port) => {
            approval.host = Some(host.clone());
            approval.local_port = Some(*port);
        }
    }
    approval
}

impl AuthState {
    /// Makes `call` wait on a prompt for `question`, which is raised unless the call can share one. Returns `None`
    /// if an `--allow` has answered the question at once, so that the call must be judged again.
    pub(super) fn ask(
        &mut self,
        call: &mut CallContext,
        question: Question,
    ) -> Result<Option<Progress>, RefusalReason> {
        let Question { need, access, .. } = question;
        let grant_target = call.request.grant_target(question.credential.as_deref());
        let run = self.session_of(&call.session)?.root.run;
        if let Some(allowance) = run.and_then(|run| self.allowances.take(run, &grant_target, access, need)) {
            self.use_allowance(call, question, allowance)?;
            return Ok(None);
        }
        refuse_background_call(call)?;
        if let Some(progress) = self.join_prompt(call, &grant_target, need, access) {
            return Ok(Some(progress));
        }
        if let Some(session) = self.sessions.get_mut(&call.session.id) {
            let shown = with_operation(&call.request.display, call.request.sentence().as_deref());
            session.check_cooldowns(&grant_target, &shown, self.now.elapsed)?;
        }

        // Named approvers are not at this machine, so they are asked even if nobody is.
        let timeout = if need.approvers() > 0 {
            self.approver_timeout(call.session.id)?
        } else if self.session_of(&call.session)?.root.is_unattended {
            return self.refuse_unattended(call, question);
        } else {
            Duration::from_secs(self.snapshot.settings.approval.timeout_seconds.into())
        };
        if !timeout.is_zero() {
            self.check_prompt_limit(call.session.id)?;
            if call.preview.is_none() {
                return Ok(Some(Progress::NeedsPreview));
            }
        }
        let groups = question.groups.clone();
        let mut prompt = self.new_prompt(call, self.session_of(&call.session)?, question, timeout);
        self.await_approvers(&mut prompt, call, groups);
        prompt.join(call, access);
        if timeout.is_zero() {
            self.log_prompt(&prompt, "no card: prompts do not wait; ");
            call.ticket = None;
            return Err(self.expire(prompt));
        }
        self.log_prompt(&prompt, "");
        self.prompts.push(prompt);
        Ok(Some(Progress::PromptRaised))
    }

    /// Logs a prompt that expires at once, and refuses the call, which has nobody to ask.
    fn refuse_unattended(
        &mut self,
        call: &mut CallContext,
        question: Question,
    ) -> Result<Option<Progress>, RefusalReason> {
        let can_be_allowed = !question.need.is_per_call() && !question.need.is_verified();
        let rules = question.forbids.clone();
        let mut prompt = self.new_prompt(call, self.session_of(&call.session)?, question, Duration::ZERO);
        prompt.join(call, prompt.access);
        call.ticket = None;
        self.log_prompt(&prompt, "no card: the run is unattended; ");
        let access = prompt.card.access.unwrap_or(call.request.access());
        let refusal = RefusalReason::NobodyToAsk {
            approval_id: prompt.approval.approval_id,
            allow_name: can_be_allowed.then(|| prompt.card.allow_name(access)),
            rules,
        };
        self.expire(prompt);
        Err(refusal)
    }

    /// Turns an allowance into a session approval. The log gets a prompt for it, although nobody is shown a card.
    fn use_allowance(
        &mut self,
        call: &mut CallContext,
        question: Question,
        allowance: Allowance,
    ) -> Result<(), RefusalReason> {
        self.detach_from_prompt(call, DetachReason::NoLongerNeeded);
        let mut prompt = self.new_prompt(call, self.session_of(&call.session)?, question, Duration::ZERO);
        prompt.approval = prompt.approval_of(Scope::Session, Some(allowance.access));
        prompt.join(call, prompt.access);
        self.log_prompt(&prompt, "no card: allowed up front; ");
        let approval = prompt.approval.clone();
        self.approve(prompt, approval, allowance.evidence);
        Ok(())
    }

    /// Keeps the call on its prompt, or adds it to one that asks the same. Returns `None` if it needs a new one.
    fn join_prompt(
        &mut self,
        call: &mut CallContext,
        grant_target: &GrantTarget,
        need: RequiredApproval,
        access: Option<GrantAccess>,
    ) -> Option<Progress> {
        let session_id = call.session.id;
        let asks_the_same = |prompt: &Prompt| {
            prompt.approval.session_id == session_id
                && prompt.grant_target == *grant_target
                && prompt.need == need
        };
        if call.ticket.is_some()
            && self
                .prompts
                .iter()
                .any(|prompt| asks_the_same(prompt) && prompt.waiting.contains(call.id, access))
        {
            return Some(Progress::Waiting);
        }
        self.detach_from_prompt(call, DetachReason::NoLongerNeeded);
        if need.is_per_call() {
            return None;
        }
        let prompt = self.prompts.iter_mut().find(|prompt| asks_the_same(prompt))?;
        if prompt.waiting.count() == 0 && !prompt.was_raised_for(call, access) {
            let id = prompt.approval.approval_id;
            self.withdraw_prompt(id, CALL_REPLACED);
            return None;
        }
        if call.preview.is_none() {
            return Some(Progress::NeedsPreview);
        }
        prompt.join(call, access);
        Some(Progress::Waiting)
    }

    fn check_prompt_limit(&self, session_id: SessionId) -> Result<(), RefusalReason> {
        let limit = if self.prompts.len() < MAX_PROMPTS { MAX_PROMPTS_PER_SESSION } else { 1 };
        let open = self.prompts.iter().filter(|prompt| prompt.approval.session_id == session_id).count();
        if open >= limit {
            return Err(RefusalReason::Limit("too many cards are waiting for an answer"));
        }
        Ok(())
    }

    fn new_prompt(
        &self,
        call: &CallContext,
        session: &Session,
        question: Question,
        timeout: Duration,
    ) -> Prompt {
        let Question { need, access, .. } = question;
        let grant_target = call.request.grant_target(question.credential.as_deref());
        let card = self.new_card(call, session, question);
        Prompt {
            approval: approval_on(&card, &grant_target, card.scope, card.access),
            card,
            approvers: None,
            grant_target,
            need,
            access,
            waiting: WaitingCalls::default(),
            reauth: session.reauth.filter(|_| session.process_grant.is_none()),
            deadline: self.now.elapsed + timeout,
            ticket: Ticket::default(),
        }
    }

    /// Logs that approval was requested. `prefix` says why no card is shown, if none is.
    fn log_prompt(&mut self, prompt: &Prompt, prefix: &str) {
        let approval = prompt.approval.clone();
        tracing::debug!(approval_id = %approval.approval_id, call = %approval.call_id, "a call needs approval");
        let shown = format!("{prefix}{}", prompt.card.summary());
        self.emit(Event::ApprovalRequested { approval, reason: prompt.card.reason, shown });
    }

    /// Takes a call off its prompt. A session prompt outlives a client that gives up, so that a retry can use the
    /// answer.
    pub(crate) fn detach_from_prompt(&mut self, call: &mut CallContext, reason: DetachReason) {
        let Some(ticket) = call.ticket.take() else { return };
        let Some(prompt) = self.prompts.iter_mut().find(|prompt| prompt.ticket.is_same_as(&ticket)) else {
            return;
        };
        prompt.waiting.remove(call.id);
        let id = prompt.approval.approval_id;
        if prompt.waiting.on_card().is_some() {
            prompt.card.revision += 1;
        } else if prompt.waiting.count() > 0 {
            self.withdraw_prompt(id, CALL_REPLACED);
        } else if reason == DetachReason::NoLongerNeeded {
            self.withdraw_prompt(id, NO_LONGER_NEEDED);
        } else if prompt.need.is_per_call() {
            self.withdraw_prompt(id, "client_gone");
        }
    }

    fn withdraw_prompt(&mut self, id: ApprovalId, cause: &str) {
        tracing::debug!(approval_id = %id, cause, "withdrawing a prompt");
        self.withdraw_prompts(cause, |prompt| prompt.approval.approval_id == id);
    }

    pub(super) fn withdraw_prompts(&mut self, cause: &str, is_affected: impl Fn(&Prompt) -> bool) {
        for prompt in self.prompts.extract_if(.., |prompt| is_affected(prompt)).collect::<Vec<_>>() {
            self.emit(Event::ApprovalWithdrawn { approval: prompt.approval.clone(), cause: cause.into() });
            self.close(prompt, Reply::Retry);
        }
    }

    pub(super) fn withdraw_prompts_for_unusable_credentials(&mut self) {
        let snapshot = self.snapshot.clone();
        let is_unusable = |id| snapshot.credential(id).is_none_or(|credential| credential.disabled.is_some());
        self.withdraw_prompts(
            "credential_changed",
            |prompt| matches!(prompt.grant_target, GrantTarget::Credential(id) if is_unusable(id)),
        );
    }

    pub(super) fn expire_prompts(&mut self) {
        let now = self.now.elapsed;
        for prompt in self.prompts.extract_if(.., |prompt| prompt.deadline <= now).collect::<Vec<_>>() {
            self.expire(prompt);
        }
    }

    pub(super) fn expire(&mut self, prompt: Prompt) -> RefusalReason {
        self.emit(Event::ApprovalExpired(prompt.approval.clone()));
        let approval_id = prompt.approval.approval_id;
        let refusal = match prompt.approvers {
            Some(_) => RefusalReason::ApproversSilent { approval_id },
            None => RefusalReason::Expired { approval_id, reauth: prompt.reauth },
        };
        self.close(prompt, Reply::Refused(refusal.clone()));
        refusal
    }

    /// Gives `reply` to the prompt's calls. Waking a session has all its calls judged again, so that is done only
    /// if one of them waits on this prompt.
    pub(super) fn close(&self, prompt: Prompt, reply: Reply) {
        prompt.ticket.set_reply(reply);
        if prompt.waiting.count() > 0
            && let Some(session) = self.sessions.get(&prompt.approval.session_id)
        {
            session.wake();
        }
    }

    /// Returns the card of each waiting prompt, oldest first.
    pub fn cards(&self) -> Vec<Card> {
        self.prompts.iter().map(|prompt| self.current_card(prompt)).collect()
    }

    /// Returns the cards of the sessions below `run`, including those of the runs that are nested in it.
    pub fn cards_below(&self, run: ProcessKey) -> Vec<Card> {
        let is_below = |prompt: &&Prompt| {
            let session = self.sessions.get(&prompt.approval.session_id);
            session.is_some_and(|session| session.root.run_lineage.contains(&run))
        };
        self.prompts.iter().filter(is_below).map(|prompt| self.current_card(prompt)).collect()
    }

    pub(super) fn current_card(&self, prompt: &Prompt) -> Card {
        let mut card = prompt.stable_card();
        card.expires_in_seconds = prompt.deadline.saturating_sub(self.now.elapsed).as_secs();
        card.waiting_calls = prompt.waiting.count();
        card.call_is_waiting = card.waiting_calls > 0;
        if let Some(call) = prompt.waiting.on_card() {
            card.call_id = call.id;
            card.caller = call.caller.process.clone();
        }
        card
    }

    /// Refuses the calls of a denied prompt, and starts the cooldown for matching ones.
    pub(super) fn reject(&mut self, prompt: Prompt) {
        let refusal =
            RefusalReason::Denied { approval_id: prompt.approval.approval_id, reauth: prompt.reauth };
        if let Some(session) = self.sessions.get_mut(&prompt.approval.session_id) {
            let call = match &prompt.card.details {
                Some(details) if prompt.need.is_per_call() => {
                    Some(with_operation(&details.call, details.operation.as_deref()))
                }
                _ => None,
            };
            session.add_cooldown(DenialCooldown {
                grant_target: prompt.grant_target.clone(),
                call,
                until: self.now.elapsed + DENIAL_COOLDOWN,
                refusal: refusal.clone(),
            });
        }
        self.close(prompt, Reply::Refused(refusal));
    }

    /// Grants `approval`, which is one that [`Prompt::approval_of`] has returned.
    pub(super) fn approve(&mut self, prompt: Prompt, approval: Approval, evidence: PresenceEvidence) {
        let Some(session) = self.sessions.get_mut(&prompt.approval.session_id) else { return };
        let grant =
            Grant { approval_id: prompt.approval.approval_id, verified: evidence.method.is_verified() };
        let reply = match approval.scope {
            Scope::Session => {
                session.add_grant(prompt.grant_target.clone(), approval.access, grant);
                Reply::Retry
            }
            Scope::Call if prompt.card.host_key.is_some() => Reply::HostKeyConfirmed,
            Scope::Call => Reply::Once(approval.call_id, grant),
        };
        // Calls that wait on other prompts may now need less.
        session.wake();
        // A call approval never stands in for approving the process. The card said that the answer does both,
        // so the process gets an approval of its own.
        if session.process_grant.is_none() {
            let approval_id = ApprovalId::random();
            session.process_grant = Some(Grant { approval_id, ..grant });
            self.log_process_approval(&prompt, Approval { approval_id, ..approval.clone() }, &evidence);
        }
        // The session's other cards no longer approve the process.
        for other in &mut self.prompts {
            if other.approval.session_id == approval.session_id && other.card.approves_process {
                other.card.approves_process = false;
                other.card.revision += 1;
            }
        }
        let session_id = approval.session_id;
        self.emit(Event::ApprovalApproved { approval, evidence });
        self.close(prompt, reply);
        // A card that asked only about the process has nothing left to ask.
        self.withdraw_prompts(NO_LONGER_NEEDED, |other| {
            other.approval.session_id == session_id && other.card.is_for_process_only()
        });
    }

    /// Logs the approval of a process that was given on the card of `prompt`, together with that of one call.
    fn log_process_approval(&mut self, prompt: &Prompt, approval: Approval, evidence: &PresenceEvidence) {
        let approval = Approval {
            scope: Scope::Session,
            access: None,
            credential_id: None,
            label: None,
            host: None,
            ..approval
        };
        let reason = prompt.reauth.unwrap_or(PromptReason::NewSession);
        let program = text::shorten(&prompt.card.root.program.path, 200);
        let shown = format!("on the card of {}: {program}", prompt.approval.approval_id);
        self.emit(Event::ApprovalRequested { approval: approval.clone(), reason, shown });
        let evidence = PresenceEvidence { assertion: None, ..evidence.clone() };
        self.emit(Event::ApprovalApproved { approval, evidence });
    }
}
