//! Secrets in memory. They have no `Debug`, `Display` or `Serialize`, and are wiped when dropped.

use std::collections::BTreeMap;
use std::sync::Arc;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use postern_audit::Receipt;
use postern_types::{CredentialId, Host, Origin};
use zeroize::Zeroizing;

use crate::live::Live;
use crate::mask::{KnownSecrets, SecretKind};
use crate::{Access, AwsKey, Credential, Error, Masker, OauthSecrets, Source};

/// Masking something shorter would garble ordinary responses.
const MIN_LENGTH: usize = 4;

/// A secret on its way into the vault.
pub struct Secret(pub(crate) Zeroizing<String>);

impl Secret {
    pub const MAX_LENGTH: u64 = 16 << 10;

    /// A private key, which the caller has parsed.
    pub fn key(text: Zeroizing<String>) -> Self {
        Self(text)
    }

    /// One that has several parts.
    pub fn of_parts(parts: &impl serde::Serialize) -> Result<Self, Error> {
        serde_json::to_string(parts)
            .map(|json| Self(json.into()))
            .map_err(|_| Error::Invalid("the secret cannot be stored".into()))
    }

    /// A token or password. Blank space around it, such as the newline of `echo`, is no part of it.
    pub fn token(text: &str) -> Result<Self, Error> {
        let token = text.trim();
        let problem = if token.is_empty() {
            "the secret is empty"
        } else if token.len() < MIN_LENGTH {
            "the secret is shorter than 4 characters"
        } else if token.len() as u64 > Self::MAX_LENGTH {
            "the secret is longer than 16 KiB"
        } else if token.contains(char::is_control) {
            "the secret has several lines or a control character; give the token alone"
        } else {
            return Ok(Self(Zeroizing::new(token.to_owned())));
        };
        Err(Error::Invalid(problem.into()))
    }
}

/// The parts that a server could repeat of a secret that goes into requests, or signs them.
pub(crate) fn parts_to_send(credential: &Credential, secret: &Zeroizing<String>) -> Vec<Zeroizing<String>> {
    match serde_json::from_str::<AwsKey>(secret).ok().filter(|_| credential.signs()) {
        Some(key) => key.session_token.into_iter().chain([key.secret_access_key]).collect(),
        None => vec![secret.clone()],
    }
}

/// The parts that a server could repeat of a secret as the vault stores it.
pub(crate) fn stored_parts(credential: &Credential, secret: &Zeroizing<String>) -> Vec<Zeroizing<String>> {
    match (credential.source(), serde_json::from_str::<OauthSecrets>(secret)) {
        (Source::Vault, _) if credential.ssh().is_none() => parts_to_send(credential, secret),
        (Source::Oauth(_), Ok(parts)) => parts.refresh_token.into_iter().chain(parts.client_secret).collect(),
        // A private key or a command is never sent, so no server can echo it.
        _ => Vec::new(),
    }
}

/// A secret that one recorded dispatch has opened.
pub struct UnsealedSecret {
    pub(crate) secret: Arc<Zeroizing<String>>,
    pub(crate) credential: Arc<Credential>,
    pub(crate) live: Arc<Live>,
    pub(crate) known: Arc<KnownSecrets>,
}

impl UnsealedSecret {
    pub fn expose(&self) -> &str {
        &self.secret
    }

    /// Another secret of the same credential.
    pub(crate) fn with_secret(&self, secret: &Arc<Zeroizing<String>>) -> Self {
        Self {
            secret: secret.clone(),
            credential: self.credential.clone(),
            live: self.live.clone(),
            known: self.known.clone(),
        }
    }
}

/// The secrets of an open vault.
pub struct Secrets {
    stored: BTreeMap<CredentialId, UnsealedSecret>,
    known: Arc<KnownSecrets>,
    proxies: Vec<(Origin, Zeroizing<String>)>,
    fingerprint_key: hmac::Key,
}

impl Secrets {
    pub(crate) fn new<'a>(
        all: impl Iterator<Item = (&'a Credential, &'a Zeroizing<String>, Arc<Live>)>,
        known: &Arc<KnownSecrets>,
        key: &[u8],
    ) -> Self {
        let (mut stored, mut proxies) = (BTreeMap::new(), Vec::new());
        for (credential, secret, live) in all {
            if let (Access::Proxy { proxy, user }, None) = (&credential.access, credential.disabled) {
                let pair = BASE64_STANDARD.encode(format!("{user}:{}", **secret));
                proxies.push((proxy.clone(), format!("Basic {pair}").into()));
            }
            known.remember(credential, SecretKind::Stored, stored_parts(credential, secret));
            let opened = UnsealedSecret {
                secret: Arc::new(secret.clone()),
                credential: Arc::new(credential.clone()),
                live,
                known: known.clone(),
            };
            stored.insert(credential.id, opened);
        }
        Self {
            stored,
            known: known.clone(),
            proxies,
            fingerprint_key: hmac::Key::new(hmac::HMAC_SHA256, key),
        }
    }

    /// The secret whose use `receipt` records, if it records one. A receipt opens it once.
    pub fn open(&self, receipt: Receipt) -> Option<UnsealedSecret> {
        self.stored.get(&receipt.credential_id()?).map(|stored| stored.with_secret(&stored.secret))
    }

    /// Returns a masker for one response from `host`, or None if no credential concerns that host. It masks
    /// every secret and token that the host has been given, or has issued, since the vault was unlocked.
    pub fn masker_for(&self, host: &Host) -> Option<Masker> {
        Masker::for_host(&self.known, host)
    }

    /// The `Proxy-Authorization` for the upstream proxy at `origin`. It is part of reaching a server, and
    /// so the one secret that opens without a receipt.
    pub fn for_proxy(&self, origin: &Origin) -> Option<&str> {
        self.proxies.iter().find(|(proxy, _)| proxy == origin).map(|(_, value)| value.as_str())
    }

    /// `text` without any secret that is held.
    pub fn mask(&self, text: &str) -> String {
        let mut bytes = text.as_bytes().to_vec();
        self.known.mask(&mut bytes);
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// `text` without any stored secret, and without anything else that looks like a token.
    pub fn redact(&self, text: &str) -> String {
        crate::redact::tokens(&self.mask(text))
    }

    /// As [`Secrets::redact`], and without what a command announces as a password.
    pub fn redact_command(&self, command: &str) -> String {
        crate::redact::command(&self.mask(command))
    }

    /// A digest that lets the log match up like calls without holding their queries, or letting a
    /// reader guess at them.
    pub fn fingerprint(&self, call: &str) -> String {
        hex::encode(hmac::sign(&self.fingerprint_key, call.as_bytes()).as_ref().split_at(16).0)
    }
}
