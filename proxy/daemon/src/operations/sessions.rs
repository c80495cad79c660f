//! The operations on sessions and their cards.

use postern_gate::authority::{AuthState, Card, CardAnswer, SessionView};
use postern_gate::{CommandError, Gate};
use postern_types::{ProcessKey, SessionId};

use super::connection::Connection;
use crate::presence::Requester;

impl Connection {
    pub(super) fn sessions(&self) -> Vec<SessionView> {
        self.with_authority(|authority| authority.session_views()).unwrap_or_default()
    }

    pub(super) async fn revoke(&self, id: SessionId) -> Result<(), CommandError> {
        let roots = self.with_authority(|authority| authority.roots()).unwrap_or_default();
        let Some((_, root)) = roots.into_iter().find(|(session, _)| *session == id) else {
            return Err(CommandError::refused(format!(
                "{id} is not a live session; `postern sessions` lists them"
            )));
        };
        self.services.blocking(move |services| revoke_and_record(&services.gate, id, root.key)).await
    }

    /// Without presence, the cards come without their details.
    pub(super) async fn cards(&mut self, requester: Requester) -> Result<Vec<Card>, CommandError> {
        let has_proof = requester.proof.is_some();
        if has_proof {
            self.verify_presence(requester).await?;
        }
        // The cards are taken before the sign-in is checked, so that it cannot be given those of a later epoch.
        let mut cards = self.cards_in_scope();
        let was_signed_in = self.sign_in.is_some();
        let is_signed_in = self.current_sign_in().is_some();
        if was_signed_in && !is_signed_in {
            return Err(CommandError::locked());
        }
        if !has_proof && !is_signed_in {
            for card in &mut cards {
                card.details = None;
            }
        }
        Ok(cards)
    }

    /// Returns every card, or only those of its own run if this is the console of one.
    fn cards_in_scope(&self) -> Vec<Card> {
        let cards = self.with_authority(|authority| match self.sign_in().and_then(|sign_in| sign_in.run()) {
            Some(run) => authority.cards_below(run),
            None => authority.cards(),
        });
        cards.unwrap_or_default()
    }

    pub(super) async fn answer(
        &mut self,
        requester: Requester,
        given: CardAnswer,
    ) -> Result<Card, CommandError> {
        let sign_in = self.current_sign_in();
        if sign_in.as_ref().is_some_and(|sign_in| sign_in.run().is_some())
            && !self.cards_in_scope().iter().any(|card| card.approval_id == given.approval_id)
        {
            return Err(CommandError::refused("that card is not waiting in this run"));
        }
        let click = sign_in.map(|sign_in| sign_in.click_evidence());
        if click.is_some() {
            self.with_authority(AuthState::record_user_activity)?;
        }
        self.services.blocking(move |services| services.approvals.answer(requester, click, given)).await
    }
}

/// Returns once the revocation is on disk, so that it outlasts a crash.
fn revoke_and_record(gate: &Gate, id: SessionId, root: ProcessKey) -> Result<(), CommandError> {
    let descendants = postern_os::descendants(root);
    let mut exited = gate.with_authority(|authority| authority.barred_processes()).unwrap_or_default();
    exited.retain(|process| !postern_os::is_alive(*process));
    let known = descendants.as_deref().unwrap_or_default();
    if gate.with_authority(|authority| authority.revoke(id, known, exited)).is_err() {
        return Err(CommandError::refused(format!(
            "a lock has just ended {id}, so its processes have not been barred"
        )));
    }
    let done = format!("{id} is revoked for as long as this gateway runs");
    gate.log().flush().map_err(|error| CommandError::unrecorded(&done, &error))?;
    descendants.map(drop).map_err(|error| {
        CommandError::failed(format!(
            "{id} is revoked, but its child processes cannot be listed ({error}), so one that outlives its parent \
             could ask for a new session. `postern lock` stops all calls"
        ))
    })
}
