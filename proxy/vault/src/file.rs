//! The vault on disk: one JSON file with a clear header and a sealed body that authenticates it.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use argon2::{Algorithm, Argon2, Params, Version};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use postern_audit::{Checkpoint, PublicKeys};
use postern_types::{ConfineSettings, EnclaveWrappedKey, aead, file, format_version, random, sha256_hex};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use zeroize::Zeroizing;

use crate::{Credential, DatabaseLogin, Error, FORMAT, Passphrase, Placeholder, Variable};

pub(crate) type Key = Zeroizing<[u8; 32]>;

const MAX_FILE_BYTES: u64 = 64 << 20;

/// What a locked gateway, and a command without the passphrase, may know. An edit to it goes unnoticed
/// only until the vault is next opened.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VaultHeader {
    pub log: PublicKeys,
    /// How far the log had been signed, at most a second ago.
    pub checkpoint: Checkpoint,
    /// A copy of the sealed generation, by which `audit verify` detects a rollback. Version 0.1.0 wrote none.
    #[serde(default)]
    pub generation: Option<u64>,
    pub ca_certificate: String,
    pub listen: SocketAddr,
    pub agents: Vec<String>,
    pub variables: Vec<(Variable, Placeholder)>,
    /// The credentials that are subscriptions, which a run needs even while the vault is locked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subscriptions: Vec<Credential>,
    /// The placeholders that an agent gets within a database's URL.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub databases: Vec<DatabaseLogin>,
    /// A copy of the table in the applied settings, made at each save.
    #[serde(default)]
    pub confine: ConfineSettings,
}

/// What unwraps the vault's key.
#[derive(Clone, Copy)]
pub enum UnlockKey<'a> {
    Passphrase(&'a Passphrase),
    /// The vault's key itself, as the Secure Enclave has unwrapped it.
    Unwrapped(&'a Key),
}

/// The vault's key, sealed under a key that Argon2id derives from the passphrase.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct WrappedKey {
    memory_kib: u32,
    passes: u32,
    #[serde(with = "hex")]
    salt: [u8; 16],
    #[serde(with = "hex")]
    wrapped_key: Vec<u8>,
    /// The same key, wrapped for Touch ID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub for_enclave: Option<EnclaveWrappedKey>,
}

impl WrappedKey {
    pub fn new(passphrase: &Passphrase, key: &Key) -> Result<Self, Error> {
        // These costs are RFC 9106's choice for machines without gigabytes to spare.
        let mut wrapped = Self {
            memory_kib: 64 << 10,
            passes: 3,
            salt: random(),
            wrapped_key: Vec::new(),
            for_enclave: None,
        };
        let derived = wrapped
            .derive_key(&passphrase.spelling_to_seal())
            .ok_or_else(|| Error::Invalid("cannot derive a key from the passphrase".into()))?;
        wrapped.wrapped_key = seal(&derived, &**key, &[])?;
        Ok(wrapped)
    }

    fn derive_key(&self, passphrase: &str) -> Option<Key> {
        // The costs come from a file that the agent can edit, and must not exhaust the machine.
        let params = Params::new(self.memory_kib.min(1 << 20), self.passes.min(16), 4, None).ok()?;
        let mut key = Key::default();
        let argon2 = Argon2::new(Algorithm::Argon2id, Version::V0x13, params);
        argon2.hash_password_into(passphrase.as_bytes(), &self.salt, &mut *key).ok()?;
        Some(key)
    }

    pub fn opens_with(&self, passphrase: &Passphrase) -> bool {
        self.unwrap_key(UnlockKey::Passphrase(passphrase)).is_some()
    }

    fn unwrap_key(&self, unlock_key: UnlockKey<'_>) -> Option<Key> {
        let key = match unlock_key {
            UnlockKey::Passphrase(passphrase) => passphrase
                .spellings()
                .iter()
                .find_map(|spelling| unseal(&self.derive_key(spelling)?, &self.wrapped_key, &[])),
            UnlockKey::Unwrapped(key) => return Some(key.clone()),
        };
        key?.as_slice().try_into().ok().map(Zeroizing::new)
    }
}

fn seal(key: &Key, plaintext: &[u8], associated_data: &[u8]) -> Result<Vec<u8>, Error> {
    aead::seal(key, plaintext, associated_data)
        .ok_or_else(|| Error::Invalid("the vault is too large to seal".into()))
}

fn unseal(key: &Key, sealed: &[u8], associated_data: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
    aead::open(key, sealed, associated_data).map(Zeroizing::new)
}

#[derive(Serialize, Deserialize)]
struct StoredHeader {
    passphrase: WrappedKey,
    #[serde(flatten)]
    public: VaultHeader,
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    format: u32,
    header: Box<RawValue>,
    body: String,
    /// This checksum distinguishes damage from a wrong passphrase. Only the seal protects against an edit.
    sha256: String,
}

fn checksum(header: &RawValue, body: &str) -> String {
    sha256_hex([header.get(), body].concat())
}

/// A vault that has been read and not opened.
pub struct SealedVault {
    pub public: VaultHeader,
    pub(crate) path: PathBuf,
    pub(crate) wrapped: WrappedKey,
    envelope: Envelope,
}

impl SealedVault {
    /// Reads the file and checks its format and checksum. The header is not authenticated until the vault is opened.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let damaged = |cause| Error::Damaged { path: path.to_owned(), cause };
        let text = file::read_text(path, MAX_FILE_BYTES).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound if spare_path(path).exists() => damaged("it is missing"),
            io::ErrorKind::NotFound => Error::Missing(path.to_owned()),
            io::ErrorKind::InvalidData => damaged("it is not text"),
            _ => Error::Io { path: path.to_owned(), cause },
        })?;
        let unreadable = |_| damaged("it cannot be parsed");
        match format_version(text.as_bytes()).map_err(unreadable)? {
            1..=FORMAT => {}
            0 => return Err(damaged("it names no format")),
            format => return Err(Error::Newer(format)),
        }
        let envelope: Envelope = serde_json::from_str(&text).map_err(unreadable)?;
        if envelope.sha256 != checksum(&envelope.header, &envelope.body) {
            return Err(damaged("its checksum does not match"));
        }
        let StoredHeader { passphrase, public } =
            serde_json::from_str(envelope.header.get()).map_err(unreadable)?;
        Ok(Self { public, path: path.to_owned(), wrapped: passphrase, envelope })
    }

    /// Returns the keys of the log that the vault at `path` belongs to. They are most likely the `expected` ones, and
    /// a file that has those, written as Postern writes them, is not parsed.
    pub fn log_keys_at(path: &Path, expected: PublicKeys) -> Result<PublicKeys, Error> {
        if let Ok(bytes) = file::read_bytes(path, MAX_FILE_BYTES)
            && let Ok(keys) = serde_json::to_vec(&expected)
            && memchr::memmem::find(&bytes, &keys).is_some()
        {
            return Ok(expected);
        }
        Ok(Self::read(path)?.public.log)
    }

    /// The copy of the vault's key that the Secure Enclave can unwrap, if Touch ID has been set up.
    pub fn enclave_copy(&self) -> Option<EnclaveWrappedKey> {
        self.wrapped.for_enclave.clone()
    }

    pub(crate) fn unseal(&self, unlock_key: UnlockKey<'_>) -> Result<(Key, Zeroizing<Vec<u8>>), Error> {
        let key = self.wrapped.unwrap_key(unlock_key).ok_or(Error::WrongPassphrase)?;
        let sealed = BASE64_STANDARD.decode(&self.envelope.body).unwrap_or_default();
        let body = unseal(&key, &sealed, self.envelope.header.get().as_bytes());
        Ok((key, body.ok_or(Error::Damaged { path: self.path.clone(), cause: "its seal does not hold" })?))
    }
}

/// The spare is a copy of the vault as of its last change, from which a person can restore a damaged one.
pub(crate) fn spare_path(path: &Path) -> PathBuf {
    path.with_added_extension("spare")
}

/// Seals `body`, and returns the bytes of the whole vault file.
pub(crate) fn encode(
    key: &Key,
    wrapped: &WrappedKey,
    public: &VaultHeader,
    body: &[u8],
) -> Result<Vec<u8>, Error> {
    let invalid = |error: serde_json::Error| Error::Invalid(error.to_string());
    let header = StoredHeader { passphrase: wrapped.clone(), public: public.clone() };
    let header = serde_json::value::to_raw_value(&header).map_err(invalid)?;
    let body = BASE64_STANDARD.encode(seal(key, body, header.get().as_bytes())?);
    serde_json::to_vec(&Envelope { format: FORMAT, sha256: checksum(&header, &body), header, body })
        .map_err(invalid)
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMPOSED: &str = "cr\u{e8}me br\u{fb}l\u{e9}e";
    const DECOMPOSED: &str = "cre\u{300}me bru\u{302}le\u{301}e";
    const MIXED: &str = "cr\u{e8}me bru\u{302}l\u{e9}e";

    /// Wraps a key under exactly these bytes, as version 0.1.0 did, but at the lowest cost.
    fn sealed_with(spelling: &str) -> WrappedKey {
        let mut wrapped = WrappedKey {
            memory_kib: 32,
            passes: 1,
            salt: [0; 16],
            wrapped_key: Vec::new(),
            for_enclave: None,
        };
        wrapped.wrapped_key = seal(&wrapped.derive_key(spelling).unwrap(), &[7; 32], &[]).unwrap();
        wrapped
    }

    #[test]
    fn a_passphrase_opens_the_vault_however_its_accents_are_composed() {
        for set in [COMPOSED, DECOMPOSED, MIXED] {
            let wrapped = sealed_with(&Passphrase::new(set).spelling_to_seal());
            for typed in [COMPOSED, DECOMPOSED, MIXED] {
                assert!(wrapped.opens_with(&Passphrase::new(typed)), "{set:?} and {typed:?}");
            }
            assert!(!wrapped.opens_with(&Passphrase::new("creme brulee")));
        }
    }

    #[test]
    fn a_vault_that_used_the_keychain_still_opens() {
        let mut stored = serde_json::to_value(sealed_with(COMPOSED)).unwrap();
        stored["for_keychain"] = "00ff".into();
        let wrapped: WrappedKey = serde_json::from_value(stored).unwrap();
        assert!(wrapped.opens_with(&Passphrase::new(COMPOSED)) && wrapped.for_enclave.is_none());
    }

    #[test]
    fn a_vault_that_was_sealed_with_the_typed_bytes_still_opens() {
        for (sealed, typed) in [(MIXED, MIXED), (DECOMPOSED, COMPOSED), (COMPOSED, DECOMPOSED)] {
            assert!(sealed_with(sealed).opens_with(&Passphrase::new(typed)), "{sealed:?} and {typed:?}");
        }
    }
}
