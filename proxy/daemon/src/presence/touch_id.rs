//! Touch ID as proof of presence, and the key in the login Keychain with which it unlocks.
//!
//! The gateway asks for the fingerprint itself, so no other process can claim that there was one.

use postern_audit::Method;
use postern_gate::CommandError;
use postern_os::touch_id::Outcome;
use postern_vault::{SealedVault, UnlockKey, Vault};

use super::{Presence, Requester, VerifiedPresence, presence_evidence};

impl Presence {
    /// None if the person cancelled. Whatever else goes wrong leads to the passphrase, and to nothing weaker.
    pub(super) fn prove_by_touch(
        &self,
        requester: &Requester,
    ) -> Result<Option<VerifiedPresence>, CommandError> {
        let wish = requester.touch_id_reason.as_ref().ok_or_else(CommandError::needs_proof)?;
        let reason = format!("{wish} (asked by process {})", requester.process.pid);
        let is_on =
            match self.gate.with_authority(|authority| authority.snapshot().settings.presence.touch_id) {
                Ok(is_on) => is_on,
                Err(_locked) => SealedVault::read(&self.store.home().vault())?.has_keychain(),
            };
        match (is_on && self.biometrics.is_available()).then(|| self.biometrics.ask(&reason)) {
            Some(Outcome::Fingerprint) => {}
            Some(Outcome::Cancelled) => return Ok(None),
            _ => return Err(CommandError::needs_proof()),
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
