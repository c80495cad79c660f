//! A person's answer to a card, and the checks that it passes before it takes effect.

use postern_audit::{Approval, DenialCause, Event, PresenceEvidence, Scope};
use postern_types::ApprovalId;
use serde::{Deserialize, Serialize};

use super::AuthState;
use super::card::Card;
use super::prompt::Prompt;
use crate::CommandError;

/// What a person can say to a card.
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

/// Returns the approval that the log would record: that of the whole prompt, or with `once` that of its call.
fn approval_for(prompt: &Prompt, once: bool) -> Result<Approval, CommandError> {
    if !once {
        return Ok(prompt.approval.clone());
    }
    let call_id = prompt.waiting_call_id().ok_or_else(|| {
        CommandError::refused("the call on this card has given up waiting; approve the session or deny it")
    })?;
    Ok(Approval { scope: Scope::Call, access: None, call_id, ..prompt.approval.clone() })
}

impl AuthState {
    /// Returns the waiting prompt with this id, and its index in the list.
    fn find_prompt(&self, id: ApprovalId) -> Result<(usize, &Prompt), CommandError> {
        self.prompts.iter().enumerate().find(|(_, prompt)| prompt.approval.approval_id == id).ok_or_else(|| {
            CommandError::refused(format!(
                "{id} is not waiting: it was answered, expired or withdrawn, or a different call has taken its \
                 place. `postern approvals` shows what is"
            ))
        })
    }

    /// Finds the prompt that `given` answers. A denial lets nothing through, so it holds for any revision.
    fn answered_prompt(&self, given: CardAnswer) -> Result<&Prompt, CommandError> {
        let (_, prompt) = self.find_prompt(given.approval_id)?;
        if !given.answer.is_denial() && given.revision.is_some_and(|shown| shown != prompt.card.revision) {
            tracing::debug!(approval_id = %given.approval_id, "refusing an answer to a card that has changed");
            return Err(CommandError::refused(
                "the card has changed since it was shown, so nothing was approved; look at it again",
            ));
        }
        Ok(prompt)
    }

    /// Returns the card that `given` answers, or fails if it has gone or changed.
    pub fn answered_card(&self, given: CardAnswer) -> Result<Card, CommandError> {
        Ok(self.current_card(self.answered_prompt(given)?))
    }

    /// Returns what a passkey signs to give this answer: the approval, and the revision of its card.
    pub fn to_be_signed(&self, given: CardAnswer) -> Result<(Approval, Card), CommandError> {
        let prompt = self.answered_prompt(given)?;
        Ok((approval_for(prompt, given.answer == Answer::Once)?, prompt.stable_card()))
    }

    /// Denies a prompt on behalf of the process `pid`, and returns its card.
    pub fn deny(&mut self, id: ApprovalId, cause: DenialCause, pid: u32) -> Result<Card, CommandError> {
        let (index, _) = self.find_prompt(id)?;
        let prompt = self.prompts.remove(index);
        let card = self.current_card(&prompt);
        self.emit(Event::ApprovalDenied {
            approval: prompt.approval.clone(),
            cause: Some(cause),
            pid: Some(pid),
        });
        self.reject(prompt);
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
        let (index, prompt) = self.find_prompt(id)?;
        let card = self.current_card(prompt);
        if card.needs_verified && !evidence.method.is_verified() {
            return Err(CommandError::refused(
                "policy wants a verified person for this: use the passphrase, Touch ID or a passkey; a file or a click is not enough",
            ));
        }
        let approval = approval_for(prompt, once)?;
        let prompt = self.prompts.remove(index);
        self.approve(prompt, approval, evidence);
        Ok(card)
    }
}
