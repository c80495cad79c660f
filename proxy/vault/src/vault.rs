//! The open vault, and changes to it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use postern_audit::{Checkpoint, Event, LogKeys};
use postern_types::{CredentialId, LogId, file, random};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::file::{Key, Wrapping, encode, spare_of};
use crate::live::Live;
use crate::mask::KnownSecrets;
use crate::{Contents, Credential, Error, Managed, Passphrase, SealedVault, Secrets, UnlockKey, VaultHeader};

/// The gateway's places in the log. They move without a person, and without raising the generation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogCursors {
    /// Where an unlock starts to read, to learn about earlier sessions and calls.
    pub history_from: u64,
    /// The last event that the collector has taken.
    pub exported_through: u64,
    /// The collector has taken or refused every event up to this one. Without it, the export repeats some.
    #[serde(default)]
    pub answered_through: u64,
    /// From the first event that the collector refused for good to the last.
    pub refused: Option<postern_audit::Range>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Body {
    generation: u64,
    /// The event for this generation, so that it can still be logged after a crash.
    last_change: Option<Event>,
    identity_seed: Key,
    reading_seed: Key,
    fingerprint_key: Key,
    contents: Contents,
    marks: LogCursors,
}

/// The key that seals the vault, and its wrapping under the passphrase.
pub struct Keys {
    key: Key,
    wrapping: Wrapping,
}

impl Keys {
    /// With a new key, since an earlier copy of the vault and its passphrase would give away the old one.
    pub fn new(passphrase: &Passphrase) -> Result<Self, Error> {
        if passphrase.character_count() < 8 {
            let message =
                "the passphrase needs at least 8 characters: an agent can copy the vault and guess at it";
            return Err(Error::Invalid(message.into()));
        }
        let key = Zeroizing::new(random());
        Ok(Self { wrapping: Wrapping::new(passphrase, &key)?, key })
    }
}

pub struct Vault {
    path: PathBuf,
    keys: Keys,
    live: BTreeMap<CredentialId, Arc<Live>>,
    known: Arc<KnownSecrets>,
    body: Body,
    checkpoint: Checkpoint,
    log_keys: Arc<LogKeys>,
}

fn log_keys(log_id: LogId, body: &Body) -> Result<Arc<LogKeys>, Error> {
    let keys = LogKeys::from_seeds(log_id, &body.identity_seed, &body.reading_seed);
    keys.map(Arc::new).map_err(|error| Error::Invalid(error.to_string()))
}

impl Vault {
    /// A vault with new keys, at generation 0. It reaches the disk with its first change.
    pub fn new(path: &Path, passphrase: &Passphrase, contents: Contents) -> Result<Self, Error> {
        let [identity_seed, reading_seed, fingerprint_key] = [(); 3].map(|()| Zeroizing::new(random()));
        let marks = LogCursors::default();
        let body = Body {
            generation: 0,
            last_change: None,
            identity_seed,
            reading_seed,
            fingerprint_key,
            contents,
            marks,
        };
        let log_keys = log_keys(LogId::random(), &body)?;
        Ok(Self {
            path: path.to_owned(),
            keys: Keys::new(passphrase)?,
            live: BTreeMap::new(),
            known: Arc::default(),
            body,
            checkpoint: log_keys.first_checkpoint(),
            log_keys,
        })
    }

    /// Takes as long as Argon2id does.
    pub fn open(sealed: SealedVault, opener: UnlockKey<'_>) -> Result<Self, Error> {
        let (key, body) = sealed.unseal(opener)?;
        let SealedVault { public, path, wrapping, .. } = sealed;
        let Ok(body) = serde_json::from_slice::<Body>(&body) else {
            return Err(Error::Damaged { path, cause: "its contents cannot be parsed" });
        };
        Ok(Self {
            log_keys: log_keys(public.log.log_id, &body)?,
            path,
            keys: Keys { key, wrapping },
            live: body.contents.secrets.keys().map(|id| (*id, Arc::default())).collect(),
            known: Arc::default(),
            body,
            checkpoint: public.checkpoint,
        })
    }

    /// A test of the passphrase that does not touch the disk, and can run without holding the vault.
    pub fn passphrase_check(&self) -> impl FnOnce(&Passphrase) -> bool + use<> {
        let wrapping = self.keys.wrapping.clone();
        move |passphrase| wrapping.opens_with(passphrase)
    }

    pub fn contents(&self) -> &Contents {
        &self.body.contents
    }

    pub fn generation(&self) -> u64 {
        self.body.generation
    }

    pub fn last_change(&self) -> Option<&Event> {
        self.body.last_change.as_ref()
    }

    pub fn cursors(&self) -> LogCursors {
        self.body.marks
    }

    pub fn log_keys(&self) -> Arc<LogKeys> {
        self.log_keys.clone()
    }

    pub fn public(&self) -> VaultHeader {
        self.public_of(&self.body, self.checkpoint)
    }

    fn public_of(&self, body: &Body, checkpoint: Checkpoint) -> VaultHeader {
        let contents = &body.contents;
        VaultHeader {
            log: self.log_keys.public(),
            checkpoint,
            generation: Some(body.generation),
            ca_certificate: contents.ca().0.to_owned(),
            listen: contents.listen,
            agents: contents.agents.clone(),
            variables: contents.credentials().iter().flat_map(Credential::variables).collect(),
        }
    }

    pub fn secrets(&self) -> Secrets {
        let contents = &self.body.contents;
        let all = contents.credentials().iter().filter_map(|credential| {
            Some((credential, contents.secrets.get(&credential.id)?, self.live.get(&credential.id)?.clone()))
        });
        Secrets::new(all, &self.known, &*self.body.fingerprint_key)
    }

    pub fn has_keychain(&self) -> bool {
        self.keys.wrapping.has_keychain()
    }

    /// Lets this key open the vault too, in place of any earlier one.
    pub fn set_keychain(&mut self, keychain_key: Option<&Key>) -> Result<(), Error> {
        self.keys.wrapping.set_keychain(keychain_key, &self.keys.key)?;
        self.save_with_spare(self.body.clone())
    }

    /// Removes the spare and any temporary copy, which would go on opening with the present passphrase after it
    /// has been replaced. The next change writes a new spare.
    pub fn remove_copies(&self) -> Result<(), Error> {
        if let Some(folder) = self.path.parent() {
            file::remove_temporary_files(folder)
                .map_err(|cause| Error::Io { path: folder.to_owned(), cause })?;
        }
        let path = spare_of(&self.path);
        file::remove(&path).map_err(|cause| Error::Io { path, cause })
    }

    /// Returns the keys that it had. The new ones reach the disk with the next change.
    pub fn replace_keys(&mut self, keys: Keys) -> Keys {
        std::mem::replace(&mut self.keys, keys)
    }

    /// Saves `contents` as `generation`, with the event that says what changed.
    pub fn change(&mut self, contents: Contents, generation: u64, event: Event) -> Result<(), Error> {
        // A token does not outlive the secret that it was obtained with. The same command may print a new one.
        let is_rotated =
            |id| matches!(&event, Event::CredentialRotated(change) if change.credential_id == id);
        let live = contents.secrets.iter().map(|(id, secret)| {
            let kept = self
                .live
                .get(id)
                .filter(|_| self.body.contents.secrets.get(id) == Some(secret) && !is_rotated(*id));
            (*id, kept.cloned().unwrap_or_default())
        });
        let live = live.collect();
        self.save_with_spare(Body { generation, last_change: Some(event), contents, ..self.body.clone() })?;
        self.live = live;
        Ok(())
    }

    /// Root's doing, and so no change of generation. It holds in memory even if it cannot be saved yet.
    pub fn set_managed(&mut self, managed: Managed) -> Result<(), Error> {
        self.body.contents.managed = managed;
        self.save_with_spare(self.body.clone())
    }

    /// Saves the refresh tokens that servers have replaced. No person did that, so the generation stays.
    pub fn save_renewals(&mut self) -> Result<(), Error> {
        let renewed = self.live.iter().filter_map(|(id, live)| Some((*id, live.renewed()?)));
        let unsaved: Vec<_> =
            renewed.filter(|(id, secret)| self.body.contents.secrets.get(id) != Some(secret)).collect();
        if unsaved.is_empty() {
            return Ok(());
        }
        let mut body = self.body.clone();
        body.contents.secrets.extend(unsaved);
        self.save_with_spare(body)
    }

    /// Whether a refresh token is on its way to a server, which may answer with the only one that works.
    pub fn is_renewing(&self) -> bool {
        let mut renewable =
            self.contents().credentials().iter().filter(|credential| credential.source().may_renew());
        renewable.any(|credential| self.live.get(&credential.id).is_some_and(|live| live.is_busy()))
    }

    fn save_with_spare(&mut self, body: Body) -> Result<(), Error> {
        let bytes = self.save(body, self.checkpoint)?;
        // The change has been made. A spare that is behind would still hold what the change took away.
        let spare = spare_of(&self.path);
        if let Err(error) = file::replace(&spare, &bytes) {
            tracing::warn!("cannot write {}: {error}", spare.display());
            if let Err(error) = file::remove(&spare) {
                tracing::warn!("cannot remove the outdated {}: {error}", spare.display());
            }
        }
        Ok(())
    }

    /// Seals the log's newest checkpoint, and the marks, unless they are sealed already.
    pub fn set_cursors(&mut self, checkpoint: Checkpoint, marks: LogCursors) -> Result<(), Error> {
        if (checkpoint, marks) != (self.checkpoint, self.body.marks) {
            self.save(Body { marks, ..self.body.clone() }, checkpoint)?;
        }
        Ok(())
    }

    fn save(&mut self, body: Body, checkpoint: Checkpoint) -> Result<Vec<u8>, Error> {
        let plain =
            Zeroizing::new(serde_json::to_vec(&body).map_err(|error| Error::Invalid(error.to_string()))?);
        let bytes = encode(&self.keys.key, &self.keys.wrapping, &self.public_of(&body, checkpoint), &plain)?;
        file::replace(&self.path, &bytes).map_err(|cause| Error::Io { path: self.path.clone(), cause })?;
        (self.body, self.checkpoint) = (body, checkpoint);
        Ok(bytes)
    }
}
