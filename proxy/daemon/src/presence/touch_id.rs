//! Touch ID as proof of presence, and the key in the login Keychain with which it unlocks.
//!
//! The gateway asks for the fingerprint itself, so no other process can claim that there was one.

use postern_audit::Method;
use postern_gate::CommandError;
use postern_os::touch_id::Outcome;
use postern_vault::{SealedVault, UnlockKey, Vault};

use super::{Presence, Requester, VerifiedPresence, presence_evidence};

impl Presence {
    /// Returns `None` if the person cancelled. Whatever else goes wrong leads to the passphrase, and to nothing weaker.
    pub(super) fn verify_fingerprint(
        &self,
        requester: &Requester,
    ) -> Result<Option<VerifiedPresence>, CommandError> {
        let action = requester.touch_id_reason.as_ref().ok_or_else(CommandError::needs_proof)?;
        let reason = format!("{action} (asked by process {})", requester.process.pid);
        let is_enabled =
            match self.gate.with_authority(|authority| authority.snapshot().settings.presence.touch_id) {
                Ok(is_enabled) => is_enabled,
                Err(_locked) => SealedVault::read(&self.store.home().vault())?.has_keychain(),
            };
        if !is_enabled || !self.biometrics.is_available() {
            return Err(CommandError::needs_proof());
        }
        match self.biometrics.ask(&reason) {
            Outcome::Fingerprint => {}
            Outcome::Cancelled => return Ok(None),
            Outcome::Fallback | Outcome::Failed(_) | Outcome::Unavailable(_) => {
                tracing::debug!("Touch ID gave no fingerprint, so the passphrase is asked for");
                return Err(CommandError::needs_proof());
            }
        }
        let opened = if self.gate.is_unlocked() { None } else { Some(self.open_with_keychain()?) };
        self.accept_proof(requester, presence_evidence(Method::TouchId), opened).map(Some)
    }

    fn open_with_keychain(&self) -> Result<Vault, CommandError> {
        let key = self.biometrics.load(&self.store.header().log.log_id.to_string());
        let key = key.inspect_err(|error| tracing::warn!("Touch ID cannot unlock: {error}")).ok().flatten();
        match Vault::open(
            SealedVault::read(&self.store.home().vault())?,
            UnlockKey::Keychain(&key.ok_or_else(CommandError::needs_proof)?),
        ) {
            Err(postern_vault::Error::WrongPassphrase) => Err(CommandError::needs_proof()),
            opened => Ok(opened?),
        }
    }
}
