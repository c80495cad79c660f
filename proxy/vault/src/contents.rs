//! What a person has put into the vault, and the rules that keep it consistent.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use aws_lc_rs::digest::{SHA256, digest};
use postern_audit::Passkey;
use postern_types::{ConfineSettings, CredentialId};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{Access, Credential, Error, Label, Secret, SecretQuery, Variable};

/// The managed folder, as it was last read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Managed {
    /// The last set that was valid, so that a broken file drops no `forbid` even across a restart.
    pub files: BTreeMap<String, String>,
    /// The `config.toml` and the extra roots of that set.
    #[serde(default)]
    pub settings: BTreeMap<String, String>,
    /// Why the folder's current files were rejected, if they were.
    pub problem: Option<String>,
    /// The policies or the settings were rejected, and the last valid set has none to take their place.
    #[serde(default)]
    pub lacks_fallback: bool,
}

/// The credentials, keys and settings in the vault.
///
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
    /// Creates contents that have a CA and nothing else.
    pub fn new(listen: SocketAddr, ca_certificate: String, ca_key: Zeroizing<String>) -> Self {
        Self {
            files: BTreeMap::new(),
            managed: Managed::default(),
            passkeys: Vec::new(),
            listen,
            agents: Vec::new(),
            ca_certificate,
            ca_key,
            credentials: Vec::new(),
            secrets: BTreeMap::new(),
        }
    }

    /// The CA's certificate and private key, in PEM.
    pub fn ca(&self) -> (&str, &str) {
        (&self.ca_certificate, &self.ca_key)
    }

    pub fn set_ca(&mut self, certificate: String, key: Zeroizing<String>) {
        self.ca_certificate = certificate;
        self.ca_key = key;
    }

    /// The `[confine]` table of the applied settings. It is read from their text, which every version keeps.
    pub(crate) fn confine_settings(&self) -> ConfineSettings {
        self.files.get("config.toml").and_then(|text| ConfineSettings::from_config(text)).unwrap_or_default()
    }

    pub fn credentials(&self) -> &[Credential] {
        &self.credentials
    }

    /// A value that changes when the credential's stored secret does. It must never leave memory.
    pub fn secret_digest(&self, id: CredentialId) -> Option<Vec<u8>> {
        Some(digest(&SHA256, self.secrets.get(&id)?.as_bytes()).as_ref().to_vec())
    }

    /// Returns, for each query, the credentials that have its secret.
    pub fn holders_of(&self, queries: &[SecretQuery]) -> Vec<Vec<CredentialId>> {
        let stored: Vec<_> =
            self.secrets.iter().map(|(id, secret)| (*id, SecretQuery::new(secret, None))).collect();
        let holders = |query| stored.iter().filter(|(_, own)| own == query).map(|(id, _)| *id).collect();
        queries.iter().map(holders).collect()
    }

    /// Finds a credential by its label or id.
    pub fn credential_mut(&mut self, name: &str) -> Result<&mut Credential, Error> {
        self.credentials
            .iter_mut()
            .find(|credential| credential.is_named(name))
            .ok_or_else(|| Error::NoCredential(name.into()))
    }

    /// Adds a credential. Fails if it is not valid, conflicts with another, or names a jump host that is not there.
    pub fn add(&mut self, credential: Credential, secret: Secret) -> Result<(), Error> {
        credential.check()?;
        self.check_no_conflict(&credential)?;
        // A jump host must exist before the credentials behind it, so there can be no loop.
        if let Some(jump) = credential.jump()
            && !self.credentials.iter().any(|other| other.id == jump && other.ssh().is_some())
        {
            return Err(Error::Invalid("a jump host is named by an SSH credential".into()));
        }
        self.set_secret(credential.id, secret)?;
        self.credentials.push(credential);
        Ok(())
    }

    /// Two credentials may not share a label, an id, a login or a variable.
    fn check_no_conflict(&self, new: &Credential) -> Result<(), Error> {
        self.check_label_is_unused(&new.label)?;
        for existing in &self.credentials {
            let label = &existing.label;
            if existing.id == new.id {
                return Err(Error::Invalid(format!("the credential {label} has the same id")));
            }
            if matches!(new.access, Access::Ssh(_) | Access::Proxy { .. })
                && existing.binding() == new.binding()
            {
                let binding = existing.binding();
                return Err(Error::Invalid(format!("the credential {label} already logs in to {binding}")));
            }
        }
        new.variables().iter().try_for_each(|(variable, _)| self.check_variable_is_unused(variable))
    }

    pub fn check_label_is_unused(&self, label: &Label) -> Result<(), Error> {
        if self.credentials.iter().any(|existing| existing.label == *label) {
            return Err(Error::Invalid(format!(
                "a credential {label} exists; `postern credential rotate {label}` replaces its secret"
            )));
        }
        Ok(())
    }

    /// Fails if the variable is another credential's, or one that programs need.
    pub fn check_variable_is_unused(&self, variable: &Variable) -> Result<(), Error> {
        variable.check_is_not_reserved()?;
        let has_it = |existing: &&Credential| existing.variables().iter().any(|(taken, _)| taken == variable);
        match self.credentials.iter().find(has_it) {
            Some(Credential { label, .. }) => Err(Error::Invalid(format!(
                "the variable {variable} already belongs to the credential {label}; give this one another variable"
            ))),
            None => Ok(()),
        }
    }

    /// Stores a credential's secret. Fails if the secret contains one of this vault's placeholders.
    pub fn set_secret(&mut self, id: CredentialId, secret: Secret) -> Result<(), Error> {
        let mut placeholders = self.credentials.iter().filter_map(Credential::placeholder);
        if placeholders.any(|placeholder| secret.0.contains(placeholder.as_str())) {
            return Err(Error::Invalid("that is one of Postern's placeholders, not a secret".into()));
        }
        self.secrets.insert(id, secret.0);
        Ok(())
    }

    /// Removes a credential and its secret. Fails if it is the jump host of another.
    pub fn remove(&mut self, id: CredentialId) -> Result<(), Error> {
        if let Some(dependent) = self.credentials.iter().find(|other| other.jump() == Some(id)) {
            return Err(Error::Invalid(format!(
                "it is the jump host of {}; remove that first, or disable this one",
                dependent.label
            )));
        }
        self.credentials.retain(|credential| credential.id != id);
        self.secrets.remove(&id);
        Ok(())
    }
}
