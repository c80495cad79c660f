//! A person's answer to a prompt, and what it changes for good.

use postern_audit::{Assertion, DenialCause, Method, Scope, Witness};
use postern_types::ApprovalId;

use super::{Asker, Signed, passkey};
use crate::gateway::Gateway;
use crate::{Answer, Card, Failure};

/// What a passkey signs to give this answer.
pub(crate) fn statement_for(card: &Card, answer: Answer) -> String {
    let scope = if answer == Answer::Once { Scope::Call } else { card.scope };
    passkey::statement(card.approval_id, card.session_id, card.call_id, scope, &passkey::sha256(card))
}

impl Gateway {
    /// Finds out who answers, with no more proof than the answer needs. `click` is that of an open console.
    pub(crate) fn ask_for_answer(
        &self,
        asker: Asker,
        click: Option<Witness>,
        id: ApprovalId,
        answer: Answer,
    ) -> Result<Card, Failure> {
        let pid = asker.process.pid;
        let deny = |cause| {
            self.with_authority(|authority| authority.deny(id, cause, pid)).map_err(|_| Failure::locked())?
        };
        if click.is_none() && answer == Answer::Deny {
            return deny(DenialCause::Command).map(|card| Card { details: None, ..card });
        }
        if click.is_none() {
            self.refuse_agents(&asker)?;
        }
        let card =
            self.with_authority(|authority| authority.waiting_card(id)).map_err(|_| Failure::locked())??;
        let is_enough = asker.proof.is_none()
            && asker.signed.is_none()
            && (!card.needs_verified || matches!(answer, Answer::Deny | Answer::Never));
        if let Some(click) = click.filter(|_| is_enough) {
            return self.answer(id, answer, click, pid);
        }
        let shown =
            self.with_authority(|authority| authority.shown_card(id)).map_err(|_| Failure::locked())??;
        let touch_to = asker.touch_to.as_ref().map(|_| shown.in_a_dialog(answer));
        let asker = Asker { touch_to, statement: Some(statement_for(&card, answer)), ..asker };
        match self.prove_unless_cancelled(&asker)? {
            Some(present) => {
                let mut witness = present.witness();
                if let (Method::Passkey, Some(Signed { nonce, response })) = (witness.method, asker.signed) {
                    let (card_sha256, origin) = (passkey::sha256(&card), self.console_origin()?);
                    witness.assertion =
                        Some(Box::new(Assertion { approval_id: id, card_sha256, nonce, origin, response }));
                }
                self.answer(id, answer, witness, pid)
            }
            None => deny(DenialCause::UserCancelled)
                .and(Err(Failure::refused("Touch ID was cancelled, so the call was denied"))),
        }
    }

    /// Returns the card that was answered. `pid` is the process through which the person acted.
    pub(crate) fn answer(
        &self,
        id: ApprovalId,
        answer: Answer,
        witness: Witness,
        pid: u32,
    ) -> Result<Card, Failure> {
        let is_for_good = matches!(answer, Answer::Always | Answer::Never);
        let answered = self.with_authority(|authority| {
            if is_for_good && !authority.waiting_card(id)?.offers_rule {
                return Err(Failure::refused("only a read without a credential can be answered for good"));
            }
            match answer {
                Answer::Deny | Answer::Never if witness.method == Method::PassphraseFile => {
                    authority.deny(id, DenialCause::Command, pid)
                }
                Answer::Deny | Answer::Never => authority.deny(id, DenialCause::Person, pid),
                _ => authority.grant(id, answer == Answer::Once, witness.clone()),
            }
        });
        let card = Card { details: None, ..answered.map_err(|_| Failure::locked())?? };
        match (answer, &card.host_key, &card.credential) {
            _ if is_for_good => self.remember(witness, &card.host, answer == Answer::Always)?,
            (Answer::Approve | Answer::Once, Some(key), Some(label)) => {
                self.pin_first(witness, label, key.clone())?
            }
            _ => {}
        }
        Ok(card)
    }
}
