//! Checks whether a vault is as new as the log beside it, as far as that can be told without the passphrase.

use postern_audit::{Folder, Report};
use postern_daemon::CommandError;
use postern_daemon::config::Home;
use postern_vault::SealedVault;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum VaultAge {
    Current,
    Older,
    /// The vault's header has no generation, and the log is one change past the vault's checkpoint. A spare,
    /// or a crash just after a change, looks the same as a copy from before that change.
    PossiblyOlder,
}

impl VaultAge {
    /// Compares the vault with the log. Returns `None` if the log has no readable vault, or no signed event.
    pub fn of(home: &Home, log: &Folder<'_>, report: &Report) -> Result<Option<Self>, CommandError> {
        // A change reaches the vault first, so a vault that is read after the log is never behind by accident.
        let Ok(SealedVault { public, .. }) = SealedVault::read(&home.vault()) else { return Ok(None) };
        let Some(signed) = report.checkpoint else { return Ok(None) };
        if report.identity != Some(public.log.identity) {
            return Ok(None);
        }
        let Some(logged) = log.generation_at(signed.seq)? else { return Ok(None) };
        let (at_least, at_most) = match public.generation {
            Some(generation) => (generation, generation),
            None => {
                let at_checkpoint = log.generation_at(public.checkpoint.seq)?.unwrap_or(0);
                (at_checkpoint, at_checkpoint.saturating_add(1))
            }
        };
        Ok(Some(if logged <= at_least {
            Self::Current
        } else if logged <= at_most {
            Self::PossiblyOlder
        } else {
            Self::Older
        }))
    }

    /// Returns the warning that is printed right after the log's own state.
    pub fn caveat(self) -> &'static str {
        match self {
            Self::Current => "",
            Self::Older => " as a log, BUT THE VAULT BESIDE IT IS AN OLDER COPY",
            Self::PossiblyOlder => " as a log, but the vault may be an older copy; `postern unlock` can tell",
        }
    }

    /// Fails if the vault is known to be an older copy.
    pub fn ensure_current(self) -> Result<(), CommandError> {
        if self == Self::Older {
            return Err(CommandError::refused(
                "the vault is an older copy: the log has changes that it lacks. Put the newest vault.json back, which \
                 vault.json.spare may still be; `postern unlock` lists what going on with this one would undo",
            ));
        }
        Ok(())
    }
}
