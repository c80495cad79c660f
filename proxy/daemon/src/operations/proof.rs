//! The ways in which an operation demands presence, and the operations on consoles and passkeys.

use std::sync::Arc;

use postern_audit::{Method, Passkey, PresenceEvidence};
use postern_gate::CommandError;
use serde_json::Value;

use super::connection::{Connection, ConsoleScope, SignIn};
use crate::approval::statement_for;
use crate::presence::{Requester, VerifiedPresence};
use crate::protocol::{Operation, Signed};
use crate::services::Services;

impl Connection {
    /// Runs `work`, which may block, once presence has been proved.
    pub(super) async fn with_presence<T: Send + 'static>(
        &self,
        requester: Requester,
        work: impl FnOnce(&Services, VerifiedPresence) -> Result<T, CommandError> + Send + 'static,
    ) -> Result<T, CommandError> {
        self.services.blocking(move |services| work(services, services.presence.verify(&requester)?)).await
    }

    /// Does the same as [`Connection::with_presence`], but accepts an open console too. `work` must change nothing.
    pub(super) async fn with_read_access<T: Send + 'static>(
        &mut self,
        requester: Requester,
        work: impl FnOnce(&Services, VerifiedPresence) -> Result<T, CommandError> + Send + 'static,
    ) -> Result<T, CommandError> {
        let Some(sign_in) = self.unlimited_sign_in() else {
            return self.with_presence(requester, work).await;
        };
        let presence = VerifiedPresence::of_console(sign_in.click_evidence());
        self.services.blocking(move |services| work(services, presence)).await
    }

    pub(super) async fn verify_presence(
        &self,
        requester: Requester,
    ) -> Result<PresenceEvidence, CommandError> {
        self.with_presence(requester, |_, presence| Ok(presence.evidence())).await
    }

    pub(super) async fn open_console(&mut self, requester: Requester) -> Result<(), CommandError> {
        let method = self.verify_presence(requester).await?.method;
        self.start_sign_in(ConsoleScope::Everything { _counted: self.services.open_consoles.open() }, method)
    }

    pub(super) async fn open_run_console(&mut self, requester: Requester) -> Result<(), CommandError> {
        let method = self.verify_presence(requester).await?.method;
        self.start_sign_in(ConsoleScope::Run(self.peer), method)
    }

    fn start_sign_in(&mut self, scope: ConsoleScope, method: Method) -> Result<(), CommandError> {
        let epoch = self.with_authority(|authority| authority.epoch())?;
        self.sign_in = Some(Arc::new(SignIn::new(scope, epoch, method)));
        Ok(())
    }

    /// Returns this connection's sign-in, unless that is limited to the cards of one run.
    pub(super) fn unlimited_sign_in(&mut self) -> Option<Arc<SignIn>> {
        self.current_sign_in().filter(|sign_in| sign_in.run().is_none())
    }

    /// Returns this connection's sign-in. One from an earlier epoch is dropped instead, unless it is a run's. That
    /// one stays, so that the run is told of the lock and is never shown the cards of others.
    pub(super) fn current_sign_in(&mut self) -> Option<Arc<SignIn>> {
        let epoch = self.with_authority(|authority| authority.epoch()).ok();
        let is_current = |sign_in: &Arc<SignIn>| Some(sign_in.epoch()) == epoch;
        self.sign_in.take_if(|sign_in| !is_current(sign_in) && sign_in.run().is_none());
        self.sign_in.clone().filter(is_current)
    }

    /// Returns the challenge that a passkey must sign to prove presence for `operation`.
    pub(super) async fn challenge(
        &self,
        requester: Requester,
        operation: Operation,
    ) -> Result<Value, CommandError> {
        let statement = match operation {
            Operation::Answer(given) => {
                self.with_authority(|authority| statement_for(authority, given))??.text
            }
            other => other.statement().ok_or_else(CommandError::needs_proof)?,
        };
        self.services
            .blocking(move |services| {
                services.presence.refuse_agents(&requester)?;
                services.presence.challenge(&requester, &statement)
            })
            .await
    }

    pub(super) async fn passkeys(&mut self, requester: Requester) -> Result<Vec<Passkey>, CommandError> {
        self.with_read_access(requester, |services, _| services.presence.passkeys()).await
    }

    pub(super) async fn begin_enrolment(&mut self, requester: Requester) -> Result<Value, CommandError> {
        let origin = requester.console_origin()?.to_owned();
        self.with_read_access(requester, move |services, _| services.presence.begin_enrolment(&origin)).await
    }

    pub(super) async fn enrol(
        &self,
        requester: Requester,
        label: String,
        made: Signed,
    ) -> Result<(), CommandError> {
        let origin = requester.console_origin()?.to_owned();
        self.with_presence(requester, move |services, presence| {
            let passkey = services.presence.finish_enrolment(&origin, &label, &made)?;
            services.vault.add_passkey(presence, passkey)
        })
        .await
    }
}
