//! Asks for consent before a rotation drops a part of a credential.

use postern_daemon::control::{CredentialEdit, Operation};
use postern_daemon::{CommandError, CommandErrorKind};
use postern_vault::Credential;

use crate::daemon_client::DaemonClient;
use crate::output;

/// Sends an edit. If it is a rotation that would drop a part, names the part and goes on only with consent.
pub async fn send_with_consent(
    daemon: &mut DaemonClient,
    mut edit: CredentialEdit,
) -> Result<Credential, CommandError> {
    let loss = match daemon.call(Operation::EditCredential(edit.clone())).await {
        Err(error) if error.kind == CommandErrorKind::NeedsConsent => error,
        result => return result,
    };
    // Release the files while a person decides, so that a gateway can start meanwhile.
    daemon.close().await;
    output::note(&loss);
    if !daemon.presence.confirm("Rotate all the same?")? {
        return Err(CommandError::refused("nothing was changed"));
    }
    if let CredentialEdit::Rotate { accept_loss, .. } = &mut edit {
        *accept_loss = true;
    }
    daemon.call(Operation::EditCredential(edit)).await
}
