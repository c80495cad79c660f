//! Asking before a rotation drops a part of a credential.

use postern_gateway::control::{CredentialEdit, Operation};
use postern_gateway::{Failure, FailureKind};
use postern_vault::Credential;

use crate::link::Link;
use crate::output;

/// Sends an edit. If it is a rotation that would drop a part, names the part and goes on only with consent.
pub async fn send_with_consent(link: &mut Link, mut edit: CredentialEdit) -> Result<Credential, Failure> {
    let loss = match link.call(Operation::EditCredential(edit.clone())).await {
        Err(failure) if failure.kind == FailureKind::NeedsConsent => failure,
        done => return done,
    };
    // While a person thinks, the files are free for a gateway to start on.
    link.close().await;
    output::note(&loss);
    if !link.presence.confirm("Rotate all the same?")? {
        return Err(Failure::refused("nothing was changed"));
    }
    if let CredentialEdit::Rotate { accept_loss, .. } = &mut edit {
        *accept_loss = true;
    }
    link.call(Operation::EditCredential(edit)).await
}
