//! The account that an SSH key logs in to, and the keys by which its host is known.

use std::fmt;
use std::str::FromStr;

use postern_types::{CredentialId, Host};
use serde::{Deserialize, Serialize};

use crate::Error;

/// A public key that identifies an SSH host, or a certificate authority for hosts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostKey {
    /// The key in OpenSSH's form, without a comment.
    pub key: String,
    /// The key's type and SHA-256 digest.
    pub fingerprint: String,
    /// Whether the key signs host certificates, rather than being a host's own key.
    pub is_authority: bool,
}

impl fmt::Display for HostKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_authority { "one certified by " } else { "" }, self.fingerprint)
    }
}

/// An account on an SSH host. It is parsed from, and displayed as, `USER@HOST[:PORT]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SshAccess {
    pub user: String,
    pub host: Host,
    pub port: u16,
    /// The credential for the host through which this one is reached.
    pub jump: Option<CredentialId>,
    pub public_key: String,
    pub certificate: Option<String>,
    /// The pinned host keys. There are none until a person has confirmed one.
    pub host_keys: Vec<HostKey>,
}

impl SshAccess {
    /// An account's name appears in suggested commands, so it must mean nothing to a shell.
    pub fn check_user(user: &str) -> Result<(), Error> {
        let is_plain = (1..=128).contains(&user.len())
            && user.chars().all(|c| c.is_alphanumeric() || "-_.@+".contains(c));
        if is_plain && !user.starts_with('-') {
            Ok(())
        } else {
            Err(Error::Invalid("an account's name has letters, digits and -_.@+".into()))
        }
    }

    /// Formats `USER@HOST[:PORT]`, leaving out the default port.
    pub fn address(user: &str, host: &Host, port: u16) -> String {
        if port == 22 {
            format!("{user}@{}", host.in_url())
        } else {
            format!("{user}@{}:{port}", host.in_url())
        }
    }
}

impl FromStr for SshAccess {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (user, host) = text
            .rsplit_once('@')
            .ok_or_else(|| Error::Invalid("expected USER@HOST or USER@HOST:PORT".into()))?;
        Self::check_user(user)?;
        let (host, port) = Host::with_port(host).map_err(|error| Error::Invalid(error.to_string()))?;
        Ok(Self {
            user: user.to_owned(),
            host,
            port: port.unwrap_or(22),
            jump: None,
            public_key: String::new(),
            certificate: None,
            host_keys: Vec::new(),
        })
    }
}

impl fmt::Display for SshAccess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Self::address(&self.user, &self.host, self.port))
    }
}
