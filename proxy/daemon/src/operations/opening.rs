//! The operations behind a run's opening card. Only that run's own console may perform them.

use postern_audit::PresenceEvidence;
use postern_gate::CommandError;
use postern_gate::authority::{AuthState, OpeningCard, OpeningChoice};
use postern_types::Needs;

use super::connection::Connection;

impl Connection {
    pub(super) fn opening_card(&self, needs: &Needs) -> Result<OpeningCard, CommandError> {
        let info = self.services.gate.attribution().runs().info(self.peer);
        self.as_run_console(|authority, _| authority.opening_card(self.peer, &info, needs))
    }

    pub(super) fn answer_opening_card(&self, choices: Vec<OpeningChoice>) -> Result<(), CommandError> {
        self.as_run_console(|authority, click| authority.answer_opening_card(self.peer, choices, &click))
    }

    /// Runs `step` in the epoch in which this run signed in, and fails if that has ended.
    fn as_run_console<T>(
        &self,
        step: impl FnOnce(&mut AuthState, PresenceEvidence) -> T,
    ) -> Result<T, CommandError> {
        let is_announced = self.services.gate.attribution().runs().contains(self.peer);
        let Some(sign_in) = self.sign_in().filter(|sign_in| is_announced && sign_in.run() == Some(self.peer))
        else {
            return Err(CommandError::refused(
                "only a `postern run` that has the passphrase has an opening card",
            ));
        };
        let done = self.with_authority(|authority| {
            (authority.epoch() == sign_in.epoch()).then(|| step(authority, sign_in.click_evidence()))
        });
        done.ok().flatten().ok_or_else(|| {
            CommandError::refused(
                "the vault was locked meanwhile, so nothing was started; run the command again",
            )
        })
    }
}
