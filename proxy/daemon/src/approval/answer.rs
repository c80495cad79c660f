//! A person's answer to a card, and what it changes permanently.

use postern_audit::{Assertion, DenialCause, Method, PresenceEvidence};
use postern_gate::CommandError;
use postern_gate::authority::{Answer, AuthState, Card, CardAnswer};

use super::Approvals;
use crate::presence::{Requester, passkey};
use crate::protocol::{Signed, json_digest};

/// What a passkey signs to give an answer.
#[derive(PartialEq, Eq)]
pub(crate) struct Statement {
    pub text: String,
    card_sha256: String,
}

/// Returns the statement for an answer. Fails if the card has gone, or has changed since it was shown.
pub(crate) fn statement_for(authority: &AuthState, given: CardAnswer) -> Result<Statement, CommandError> {
    let (approval, card) = authority.to_be_signed(given)?;
    let card_sha256 = json_digest(&card);
    Ok(Statement { text: passkey::approval_statement(&approval, &card_sha256), card_sha256 })
}

/// Returns true for "always" and "never", which add a rule to the policy.
fn is_permanent(answer: Answer) -> bool {
    matches!(answer, Answer::Always | Answer::Never)
}

impl Approvals {
    /// Takes an answer, demanding no more proof than it needs, and returns the card without its details.
    ///
    /// `click` is the evidence of an open console, if the answer came from one.
    pub(crate) fn answer(
        &self,
        requester: Requester,
        click: Option<PresenceEvidence>,
        given: CardAnswer,
    ) -> Result<Card, CommandError> {
        let CardAnswer { approval_id, answer, .. } = given;
        let pid = requester.process.pid;
        let deny = |cause| self.with_authority(|authority| authority.deny(approval_id, cause, pid));
        if click.is_none() {
            // Anyone may deny, since that only narrows authority.
            if answer == Answer::Deny {
                return Ok(Card { details: None, ..deny(DenialCause::Command)? });
            }
            self.presence.refuse_agents(&requester)?;
        }
        let (card, statement) = self.with_authority(|authority| {
            Ok((authority.answered_card(given)?, statement_for(authority, given)?))
        })?;
        let has_proof = requester.proof.is_some() || requester.signed.is_some();
        if let Some(click) = click
            && !has_proof
            && (!card.needs_verified || answer.is_denial())
        {
            return self.apply(given, click, None, pid);
        }

        let touch_id_reason = requester.touch_id_reason.as_ref().map(|_| card.dialog_text(answer));
        let requester = Requester { touch_id_reason, statement: Some(statement.text.clone()), ..requester };
        let Some(presence) = self.presence.verify_unless_cancelled(&requester)? else {
            deny(DenialCause::UserCancelled)?;
            return Err(CommandError::refused("Touch ID was cancelled, so the call was denied"));
        };
        let mut evidence = presence.evidence();
        let (Method::Passkey, Some(Signed { nonce, response })) = (evidence.method, requester.signed.clone())
        else {
            return self.apply(given, evidence, None, pid);
        };
        let card_sha256 = statement.card_sha256.clone();
        let origin = requester.console_origin()?.to_owned();
        evidence.assertion = Some(Box::new(Assertion { approval_id, card_sha256, nonce, origin, response }));
        self.apply(given, evidence, Some(statement), pid)
    }

    /// Gives the answer to the gate, and then saves the rule or the host key that follows from it.
    ///
    /// `pid` is the process through which the person acted, and `signed` is what a passkey signed.
    fn apply(
        &self,
        given: CardAnswer,
        evidence: PresenceEvidence,
        signed: Option<Statement>,
        pid: u32,
    ) -> Result<Card, CommandError> {
        let card =
            self.with_authority(|authority| grant_or_deny(authority, given, &evidence, signed, pid))?;
        let card = Card { details: None, ..card };
        if is_permanent(given.answer) {
            self.vault.add_remembered_rule(evidence, &card.host, given.answer == Answer::Always)?;
        } else if !given.answer.is_denial()
            && let (Some(key), Some(label)) = (&card.host_key, &card.credential)
        {
            self.vault.pin_first_host_key(evidence, label, key.clone())?;
        }
        Ok(card)
    }

    fn with_authority<T>(
        &self,
        step: impl FnOnce(&mut AuthState) -> Result<T, CommandError>,
    ) -> Result<T, CommandError> {
        self.gate.with_authority(step).map_err(|_| CommandError::locked())?
    }
}

/// Proving presence takes time, so the card is checked again here, in the same step that answers it.
fn grant_or_deny(
    authority: &mut AuthState,
    given: CardAnswer,
    evidence: &PresenceEvidence,
    signed: Option<Statement>,
    pid: u32,
) -> Result<Card, CommandError> {
    if signed.is_some() && signed != Some(statement_for(authority, given)?) {
        return Err(CommandError::refused("the card changed while it was being signed; look at it again"));
    }
    let card = authority.answered_card(given)?;
    if is_permanent(given.answer) && !card.offers_rule {
        return Err(CommandError::refused("only a read without a credential can be answered for good"));
    }
    let is_from_script = evidence.method == Method::PassphraseFile;
    if given.answer.is_denial() {
        let cause = if is_from_script { DenialCause::Command } else { DenialCause::Person };
        return authority.deny(given.approval_id, cause, pid);
    }
    if given.revision.is_none() && !is_from_script {
        return Err(CommandError::refused(
            "this answer does not say which card was shown; give it again with the gateway's version of Postern",
        ));
    }
    let shown = given.revision.map(|_| card.describe_request());
    authority.grant(given.approval_id, given.answer, PresenceEvidence { shown, ..evidence.clone() })
}
