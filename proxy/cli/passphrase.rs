//! `postern passphrase`.

use std::path::Path;

use postern_daemon::CommandError;
use postern_daemon::control::Operation;
use postern_vault::Passphrase;

use crate::daemon_client::DaemonClient;
use crate::output;
use crate::presence::{ask_secret, read_secret_file};

/// Changes the vault's passphrase. The new one is read from `file`, or else typed twice.
pub async fn change(daemon: &mut DaemonClient, file: Option<&Path>) -> Result<(), CommandError> {
    daemon.call::<()>(Operation::CheckPassphrase).await?;
    daemon.close().await;
    let new = match file {
        Some(path) => read_secret_file(path)?,
        None if daemon.presence.has_file() => {
            return Err(CommandError::failed("give the new passphrase with --new-passphrase-file"));
        }
        None => ask_secret("New passphrase (it cannot be recovered): ")?,
    };
    if file.is_none() && !Passphrase::new(&ask_secret("Once more: ")?).is_same_text(&Passphrase::new(&new)) {
        return Err(CommandError::refused("the two passphrases differ; nothing was changed"));
    }
    daemon.call::<()>(Operation::ChangePassphrase { new: Passphrase::new(&new) }).await?;
    output::line("Changed the passphrase. Copies of the vault from before still open with the old one.");
    Ok(())
}
