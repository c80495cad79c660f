//! A person's answer to a prompt, and what it changes for good.

use postern_audit::{Assertion, DenialCause, Method, Witness};

use super::{Asker, Signed, passkey};
use crate::authority::Authority;
use crate::gateway::Gateway;
use crate::{Answer, Card, CardAnswer, Failure};

/// What a passkey signs to give an answer.
#[derive(PartialEq, Eq)]
pub(crate) struct Statement {
    pub text: String,
    card_sha256: String,
}

/// Fails if the card has gone, or has changed since it was shown.
pub(crate) fn statement_for(authority: &Authority, given: CardAnswer) -> Result<Statement, Failure> {
    let (approval, card) = authority.to_be_signed(given)?;
    let card_sha256 = passkey::sha256(&card);
    let text = passkey::statement(
        approval.approval_id,
        approval.session_id,
        approval.call_id,
        approval.scope,
        &card_sha256,
    );
    Ok(Statement { text, card_sha256 })
}

impl Gateway {
    /// Finds out who answers, with no more proof than the answer needs. `click` is that of an open console.
    pub(crate) fn ask_for_answer(
        &self,
        asker: Asker,
        click: Option<Witness>,
        given: CardAnswer,
    ) -> Result<Card, Failure> {
        let CardAnswer { approval_id: id, answer, .. } = given;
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
        let found = self.with_authority(|authority| {
            Ok::<_, Failure>((authority.answered_card(given)?, statement_for(authority, given)?))
        });
        let (card, statement) = found.map_err(|_| Failure::locked())??;
        let is_enough =
            asker.proof.is_none() && asker.signed.is_none() && (!card.needs_verified || answer.is_denial());
        if let Some(click) = click.filter(|_| is_enough) {
            return self.answer(given, click, None, pid);
        }
        let touch_to = asker.touch_to.as_ref().map(|_| card.in_a_dialog(answer));
        let asker = Asker { touch_to, statement: Some(statement.text.clone()), ..asker };
        match self.prove_unless_cancelled(&asker)? {
            Some(present) => {
                let mut witness = present.witness();
                let (Method::Passkey, Some(Signed { nonce, response })) = (witness.method, asker.signed)
                else {
                    return self.answer(given, witness, None, pid);
                };
                let (card_sha256, origin) = (statement.card_sha256.clone(), self.console_origin()?);
                witness.assertion =
                    Some(Box::new(Assertion { approval_id: id, card_sha256, nonce, origin, response }));
                self.answer(given, witness, Some(statement), pid)
            }
            None => deny(DenialCause::UserCancelled)
                .and(Err(Failure::refused("Touch ID was cancelled, so the call was denied"))),
        }
    }

    /// Returns the card that was answered. `pid` is the process through which the person acted, and `signed` is
    /// what a passkey signed. Proof takes time, so the card is checked again in the step that answers it.
    fn answer(
        &self,
        given: CardAnswer,
        witness: Witness,
        signed: Option<Statement>,
        pid: u32,
    ) -> Result<Card, Failure> {
        let CardAnswer { approval_id: id, answer, .. } = given;
        let is_for_good = matches!(answer, Answer::Always | Answer::Never);
        let answered = self.with_authority(|authority| {
            if signed.is_some() && signed != Some(statement_for(authority, given)?) {
                return Err(Failure::refused("the card changed while it was being signed; look at it again"));
            }
            let card = authority.answered_card(given)?;
            if is_for_good && !card.offers_rule {
                return Err(Failure::refused("only a read without a credential can be answered for good"));
            }
            match answer {
                Answer::Deny | Answer::Never if witness.method == Method::PassphraseFile => {
                    authority.deny(id, DenialCause::Command, pid)
                }
                Answer::Deny | Answer::Never => authority.deny(id, DenialCause::Person, pid),
                _ if given.revision.is_none() && witness.method != Method::PassphraseFile => Err(Failure::refused(
                    "this answer does not say which card was shown; give it again with the gateway's version of Postern",
                )),
                _ => {
                    let shown = given.revision.map(|_| card.request_in_words());
                    authority.grant(id, answer == Answer::Once, Witness { shown, ..witness.clone() })
                }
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
