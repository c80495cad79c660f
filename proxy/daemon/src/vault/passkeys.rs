//! Adding passkeys to the vault, and removing them.

use postern_audit::{Event, Passkey};
use postern_gate::CommandError;
use postern_types::PasskeyId;

use super::VaultService;
use crate::presence::VerifiedPresence;

const MAX_PASSKEYS: usize = 16;

impl VaultService {
    pub(crate) fn add_passkey(
        &self,
        presence: VerifiedPresence,
        passkey: Passkey,
    ) -> Result<(), CommandError> {
        self.change_unlocked(presence.evidence(), |contents, change| {
            if contents.passkeys.len() >= MAX_PASSKEYS {
                return Err(CommandError::refused(format!(
                    "{MAX_PASSKEYS} passkeys are enrolled; remove one first"
                )));
            }
            contents.passkeys.push(passkey.clone());
            Ok(Event::PasskeyEnrolled { passkey, change })
        })
    }

    pub(crate) fn remove_passkey(
        &self,
        presence: VerifiedPresence,
        id: PasskeyId,
    ) -> Result<(), CommandError> {
        self.change_unlocked(presence.evidence(), |contents, change| {
            let removed = contents.passkeys.extract_if(.., |passkey| passkey.passkey_id == id).next();
            Ok(Event::PasskeyRemoved {
                removed_id: id,
                label: removed.ok_or_else(|| CommandError::refused("there is no such passkey"))?.label,
                change,
            })
        })
    }
}
