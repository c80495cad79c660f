//! A person's answer to a prompt, and what it changes for good.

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

/// Fails if the card has gone, or has changed since it was shown.
pub(crate) fn statement_for(authority: &AuthState, given: CardAnswer) -> Result<Statement, CommandError> {
    let (approval, card) = authority.to_be_signed(given)?;
    let card_sha256 = json_digest(&card);
    let text = passkey::statement(
        approval.approval_id,
        approval.session_id,
        approval.call_id,
        approval.scope,
        &card_sha256,
    );
    Ok(Statement { text, card_sha256 })
}

impl Approvals {
    /// Finds out who answers, with no more proof than the answer needs. `click` is that of an open console.
    pub(crate) fn ask_for_answer(
        &self,
        requester: Requester,
        click: Option<PresenceEvidence>,
        given: CardAnswer,
    ) -> Result<Card, CommandError> {
        let CardAnswer { approval_id: id, answer, .. } = given;
        let pid = requester.process.pid;
        let deny = |cause| {
            self.gate
                .with_authority(|authority| authority.deny(id, cause, pid))
                .map_err(|_| CommandError::locked())?
        };
        if click.is_none() && answer == Answer::Deny {
            return deny(DenialCause::Command).map(|card| Card { details: None, ..card });
        }
        if click.is_none() {
            self.presence.refuse_agents(&requester)?;
        }
        let found = self.gate.with_authority(|authority| {
            Ok::<_, CommandError>((authority.answered_card(given)?, statement_for(authority, given)?))
        });
        let (card, statement) = found.map_err(|_| CommandError::locked())??;
        let is_enough = requester.proof.is_none()
            && requester.signed.is_none()
            && (!card.needs_verified || answer.is_denial());
        if let Some(click) = click.filter(|_| is_enough) {
            return self.answer(given, click, None, pid);
        }
        let touch_id_reason = requester.touch_id_reason.as_ref().map(|_| card.dialog_text(answer));
        let requester = Requester { touch_id_reason, statement: Some(statement.text.clone()), ..requester };
        match self.presence.prove_unless_cancelled(&requester)? {
            Some(presence) => {
                let mut evidence = presence.evidence();
                let (Method::Passkey, Some(Signed { nonce, response })) =
                    (evidence.method, requester.signed.clone())
                else {
                    return self.answer(given, evidence, None, pid);
                };
                let (card_sha256, origin) =
                    (statement.card_sha256.clone(), requester.console_origin()?.to_owned());
                evidence.assertion =
                    Some(Box::new(Assertion { approval_id: id, card_sha256, nonce, origin, response }));
                self.answer(given, evidence, Some(statement), pid)
            }
            None => deny(DenialCause::UserCancelled)
                .and(Err(CommandError::refused("Touch ID was cancelled, so the call was denied"))),
        }
    }

    /// Returns the card that was answered. `pid` is the process through which the person acted, and `signed` is
    /// what a passkey signed. Proof takes time, so the card is checked again in the step that answers it.
    fn answer(
        &self,
        given: CardAnswer,
        evidence: PresenceEvidence,
        signed: Option<Statement>,
        pid: u32,
    ) -> Result<Card, CommandError> {
        let CardAnswer { approval_id: id, answer, .. } = given;
        let is_for_good = matches!(answer, Answer::Always | Answer::Never);
        let answered = self.gate.with_authority(|authority| {
            if signed.is_some() && signed != Some(statement_for(authority, given)?) {
                return Err(CommandError::refused("the card changed while it was being signed; look at it again"));
            }
            let card = authority.answered_card(given)?;
            if is_for_good && !card.offers_rule {
                return Err(CommandError::refused("only a read without a credential can be answered for good"));
            }
            match answer {
                Answer::Deny | Answer::Never if evidence.method == Method::PassphraseFile => {
                    authority.deny(id, DenialCause::Command, pid)
                }
                Answer::Deny | Answer::Never => authority.deny(id, DenialCause::Person, pid),
                _ if given.revision.is_none() && evidence.method != Method::PassphraseFile => Err(CommandError::refused(
                    "this answer does not say which card was shown; give it again with the gateway's version of Postern",
                )),
                _ => {
                    let shown = given.revision.map(|_| card.describe_request());
                    authority.grant(id, answer == Answer::Once, PresenceEvidence { shown, ..evidence.clone() })
                }
            }
        });
        let card = Card { details: None, ..answered.map_err(|_| CommandError::locked())?? };
        match (answer, &card.host_key, &card.credential) {
            _ if is_for_good => self.vault.remember(evidence, &card.host, answer == Answer::Always)?,
            (Answer::Approve | Answer::Once, Some(key), Some(label)) => {
                self.vault.pin_first(evidence, label, key.clone())?
            }
            _ => {}
        }
        Ok(card)
    }
}
