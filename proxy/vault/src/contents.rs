//! What a person has put into the vault, and the rules that keep it consistent.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use aws_lc_rs::digest::{SHA256, digest};
use postern_audit::Passkey;
use postern_types::CredentialId;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{Credential, Error, Secret};

/// The managed policies, as they were last read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Managed {
    /// The last set that was valid, so that a broken file drops no `forbid` even across a restart.
    pub files: BTreeMap<String, String>,
    /// Why what is in the folder now was not taken.
    pub problem: Option<String>,
}

/// A person's change to these raises the generation. Managed policies and renewed refresh tokens do not.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contents {
    /// The applied text of `config.toml`, of the policies and of the extra roots, by name.
    pub files: BTreeMap<String, String>,
    #[serde(default)]
    pub managed: Managed,
    #[serde(default)]
    pub passkeys: Vec<Passkey>,
    pub listen: SocketAddr,
    pub agents: Vec<String>,
    ca_certificate: String,
    ca_key: Zeroizing<String>,
    credentials: Vec<Credential>,
    pub(crate) secrets: BTreeMap<CredentialId, Zeroizing<String>>,
}

impl Contents {
    pub fn new(listen: SocketAddr, ca_certificate: String, ca_key: Zeroizing<String>) -> Self {
        let (files, managed, passkeys, agents, credentials, secrets) = Default::default();
        Self { files, managed, passkeys, listen, agents, ca_certificate, ca_key, credentials, secrets }
    }

    /// The CA's certificate and private key, in PEM.
    pub fn ca(&self) -> (&str, &str) {
        (&self.ca_certificate, &self.ca_key)
    }

    pub fn set_ca(&mut self, certificate: String, key: Zeroizing<String>) {
        (self.ca_certificate, self.ca_key) = (certificate, key);
    }

    pub fn credentials(&self) -> &[Credential] {
        &self.credentials
    }

    /// A value that changes when the credential's stored secret does. It must never leave memory.
    pub fn secret_digest(&self, id: CredentialId) -> Option<Vec<u8>> {
        Some(digest(&SHA256, self.secrets.get(&id)?.as_bytes()).as_ref().to_vec())
    }

    /// Finds a credential by its label or id.
    pub fn credential_mut(&mut self, name: &str) -> Result<&mut Credential, Error> {
        self.credentials
            .iter_mut()
            .find(|one| one.is_named(name))
            .ok_or_else(|| Error::NoCredential(name.into()))
    }

    pub fn add(&mut self, credential: Credential, secret: Secret) -> Result<(), Error> {
        credential.check()?;
        let label = &credential.label;
        for other in &self.credentials {
            if other.label == *label || other.id == credential.id {
                let message = format!(
                    "a credential {label} exists; `postern credential rotate {label}` replaces its secret"
                );
                return Err(Error::Invalid(message));
            }
            if credential.sites().is_empty() && other.binding() == credential.binding() {
                return Err(Error::Invalid(format!(
                    "the credential {} already logs in to {}",
                    other.label,
                    other.binding()
                )));
            }
            let theirs = other.variables();
            if let Some((name, _)) =
                credential.variables().iter().find(|(name, _)| theirs.iter().any(|(taken, _)| taken == name))
            {
                return Err(Error::Invalid(format!(
                    "the variable {name} already belongs to the credential {}",
                    other.label
                )));
            }
        }
        // A jump host must exist before the credentials behind it, so there can be no loop.
        if let Some(jump) = credential.ssh().and_then(|access| access.jump)
            && !self.credentials.iter().any(|other| other.id == jump && other.ssh().is_some())
        {
            return Err(Error::Invalid("a jump host is named by an SSH credential".into()));
        }
        self.set_secret(credential.id, secret)?;
        self.credentials.push(credential);
        Ok(())
    }

    pub fn set_secret(&mut self, id: CredentialId, secret: Secret) -> Result<(), Error> {
        if self
            .credentials
            .iter()
            .filter_map(Credential::placeholder)
            .any(|placeholder| secret.0.contains(placeholder.as_str()))
        {
            return Err(Error::Invalid("that is one of Postern's placeholders, not a secret".into()));
        }
        self.secrets.insert(id, secret.0);
        Ok(())
    }

    pub fn remove(&mut self, id: CredentialId) -> Result<(), Error> {
        if let Some(behind) =
            self.credentials.iter().find(|other| other.ssh().is_some_and(|access| access.jump == Some(id)))
        {
            return Err(Error::Invalid(format!(
                "it is the jump host of {}; remove that first, or disable this one",
                behind.label
            )));
        }
        self.credentials.retain(|credential| credential.id != id);
        self.secrets.remove(&id);
        Ok(())
    }
}
