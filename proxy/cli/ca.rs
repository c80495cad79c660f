//! `postern ca`: replacing the local CA, and trusting it for clients that ignore `SSL_CERT_FILE`.

use clap::Subcommand;
use postern_daemon::CommandError;
use postern_daemon::control::Operation;
use postern_os::trust::{self, STORE};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::daemon_client::DaemonClient;
use crate::output::{self, count};

#[derive(Subcommand)]
pub enum CaCommand {
    /// Add the CA to the login Keychain, or on Linux to the machine's trust store
    Trust,
    /// Take out every CA of Postern's that you have added, older ones too
    Untrust,
    /// Replace the CA and its key; agents that are running must be restarted
    Rotate,
}

pub async fn perform(daemon: &mut DaemonClient, command: CaCommand) -> Result<(), CommandError> {
    match command {
        CaCommand::Trust => add_to_store(daemon).await,
        CaCommand::Untrust => remove_all_from_store(),
        CaCommand::Rotate => rotate(daemon).await,
    }
}

/// Returns Postern's CAs that this user trusts, in DER. They are found by name and not through a vault, which
/// may have a newer one by now, or be gone.
pub fn trusted() -> Result<Vec<Vec<u8>>, CommandError> {
    let all = trust::list()
        .map_err(|error| CommandError::failed(format!("cannot read the trust store: {error}")))?;
    Ok(all.into_iter().filter(|certificate| postern_certs::is_local_ca(certificate)).collect())
}

/// Converts the CA's certificate from PEM to DER.
pub fn der(pem: &str) -> Result<Vec<u8>, CommandError> {
    let certificate = CertificateDer::from_pem_slice(pem.as_bytes());
    Ok(certificate.map_err(|_| CommandError::failed("the vault holds no CA certificate"))?.to_vec())
}

async fn add_to_store(daemon: &mut DaemonClient) -> Result<(), CommandError> {
    let certificate = der(&daemon.call::<String>(Operation::CaCertificate).await?)?;
    daemon.close().await;
    daemon.presence.forget();
    let question = format!("Whoever can open this vault could then pose as any site. Add its CA to {STORE}?");
    if !daemon.presence.confirm(&question)? {
        return Err(CommandError::refused("nothing was trusted"));
    }
    trust::add(&certificate)
        .map_err(|error| CommandError::failed(format!("cannot trust the CA: {error}")))?;
    output::line(format!("Added the CA to {STORE}. `postern ca untrust` takes it out."));
    if trusted()?.iter().any(|other| *other != certificate) {
        output::note(
            "another CA of Postern's is trusted as well; to keep only this one, run `postern ca untrust` \
             and then `postern ca trust`",
        );
    }
    Ok(())
}

async fn rotate(daemon: &mut DaemonClient) -> Result<(), CommandError> {
    daemon.call::<()>(Operation::RotateCa).await?;
    output::line("Replaced the CA. Restart the agents that are running: they may know only the old one.");
    if !trusted()?.is_empty() {
        output::note(format!(
            "an older CA is still in {STORE}; run `postern ca untrust` and then `postern ca trust`"
        ));
    }
    Ok(())
}

fn remove_all_from_store() -> Result<(), CommandError> {
    let certificates = trusted()?;
    for certificate in &certificates {
        trust::remove(certificate)
            .map_err(|error| CommandError::failed(format!("cannot untrust the CA: {error}")))?;
    }
    output::line(match certificates.len() {
        0 => "You have trusted no CA of Postern's.".into(),
        number => format!("Took {} out of {STORE}.", count(number, "certificate")),
    });
    Ok(())
}
