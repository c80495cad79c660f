//! Touch ID as proof of presence, and the key in the login Keychain with which it unlocks.
//!
//! The gateway asks for the fingerprint itself, so no other process can claim that there was one.

use postern_audit::Method;
use postern_os::keychain::{self, Key};
use postern_os::touch_id::{self, Outcome};
use postern_types::random;
use postern_vault::{Opener, Sealed, Vault};

use super::witness;
use super::{Asker, Present};
use crate::Failure;
use crate::config::Files;
use crate::gateway::Gateway;

/// The sensor and the Keychain. It is a trait so that what follows is tested on machines that have neither.
pub(crate) trait Biometrics: Send + Sync {
    fn is_available(&self) -> bool;
    fn ask(&self, reason: &str) -> Outcome;
    fn load(&self, name: &str) -> Result<Option<Key>, keychain::Error>;
    /// Without a key, deletes the one that is there.
    fn store(&self, name: &str, key: Option<&Key>) -> Result<(), keychain::Error>;
}

pub(crate) struct ThisMachine;

impl Biometrics for ThisMachine {
    fn is_available(&self) -> bool {
        touch_id::availability().is_ok()
    }

    fn ask(&self, reason: &str) -> Outcome {
        touch_id::ask(reason)
    }

    fn load(&self, name: &str) -> Result<Option<Key>, keychain::Error> {
        keychain::load(name)
    }

    fn store(&self, name: &str, key: Option<&Key>) -> Result<(), keychain::Error> {
        key.map_or_else(|| keychain::delete(name), |key| keychain::store(name, key))
    }
}

impl Gateway {
    /// None if the person cancelled. Whatever else goes wrong leads to the passphrase, and to nothing weaker.
    pub(super) fn prove_by_touch(&self, asker: &Asker) -> Result<Option<Present>, Failure> {
        let wish = asker.touch_to.as_ref().ok_or_else(Failure::needs_proof)?;
        let reason = format!("{wish} (asked by process {})", asker.process.pid);
        let is_on = match self.with_authority(|authority| authority.rules().settings.presence.touch_id) {
            Ok(is_on) => is_on,
            Err(_locked) => Sealed::read(&self.home.vault())?.has_keychain(),
        };
        match (is_on && self.biometrics.is_available()).then(|| self.biometrics.ask(&reason)) {
            Some(Outcome::Fingerprint) => {}
            Some(Outcome::Cancelled) => return Ok(None),
            _ => return Err(Failure::needs_proof()),
        }
        let opened = if self.is_unlocked() { None } else { Some(self.open_with_keychain()?) };
        self.present(asker, witness(Method::TouchId), opened).map(Some)
    }

    fn open_with_keychain(&self) -> Result<Vault, Failure> {
        let key = self.biometrics.load(&self.public().log.log_id.to_string());
        let key = key.inspect_err(|error| tracing::warn!("Touch ID cannot unlock: {error}")).ok().flatten();
        match Vault::open(
            Sealed::read(&self.home.vault())?,
            Opener::Keychain(&key.ok_or_else(Failure::needs_proof)?),
        ) {
            Err(postern_vault::Error::WrongPassphrase) => Err(Failure::needs_proof()),
            opened => Ok(opened?),
        }
    }

    /// Brings the Keychain into line with the setting. Only a typed passphrase puts a key there, and it
    /// makes a new one each time, which also mends one that was lost.
    pub(super) fn tend_keychain(&self, vault: &mut Vault, method: Method) {
        let is_on =
            Files(vault.contents().files.clone()).settings().is_ok_and(|settings| settings.presence.touch_id);
        let name = vault.public().log.log_id.to_string();
        let tended = if !is_on && vault.has_keychain() {
            let unwrapped = vault.set_keychain(None).map_err(Failure::from);
            self.biometrics.store(&name, None).map_err(Failure::unable).and(unwrapped)
        } else if is_on && method == Method::Passphrase && self.biometrics.is_available() {
            let key = Key::new(random());
            self.biometrics
                .store(&name, Some(&key))
                .map_err(Failure::unable)
                .and_then(|()| Ok(vault.set_keychain(Some(&key))?))
        } else {
            Ok(())
        };
        if let Err(failure) = tended {
            tracing::warn!("cannot set Touch ID up for unlocking, or take it away: {failure}");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;
    use postern_audit::{LockCause, Reader};
    use postern_vault::Passphrase;

    use super::*;
    use crate::FailureKind;
    use crate::admin::Proof;
    use crate::config::Home;

    struct Mac {
        answer: Outcome,
        asked: Vec<String>,
        key: Option<Key>,
    }

    impl Biometrics for Arc<Mutex<Mac>> {
        fn is_available(&self) -> bool {
            true
        }

        fn ask(&self, reason: &str) -> Outcome {
            let mut mac = self.lock();
            mac.asked.push(reason.into());
            mac.answer.clone()
        }

        fn load(&self, _: &str) -> Result<Option<Key>, keychain::Error> {
            Ok(self.lock().key.clone())
        }

        fn store(&self, _: &str, key: Option<&Key>) -> Result<(), keychain::Error> {
            self.lock().key = key.cloned();
            Ok(())
        }
    }

    #[test]
    fn only_a_fingerprint_with_the_keychains_key_unlocks_and_the_passphrase_always_does() {
        let folder = tempfile::tempdir().unwrap();
        let (home, settings) = (Home::at(folder.path()), folder.path().join("config.toml"));
        let typed = || Proof { passphrase: Passphrase::new("long enough"), from_file: false };
        std::fs::write(&settings, "[sessions]\nagents = []\n").unwrap();
        crate::init(&home, || Ok::<_, Failure>(typed())).unwrap();
        let mac = Arc::new(Mutex::new(Mac { answer: Outcome::Fingerprint, asked: Vec::new(), key: None }));
        // A child that another test is starting holds the lock of `init` until it execs.
        let pause = |_: &_| std::thread::sleep(std::time::Duration::from_millis(10));
        let open = |_| Gateway::open_with(&home, Box::new(mac.clone())).unwrap();
        let gateway = (0..1000).inspect(pause).find_map(open).unwrap();
        let process = postern_os::instance(std::process::id()).unwrap().key;
        let asker = |proof| Asker {
            process,
            operation: "unlock",
            proof,
            touch_to: Some("unlock the vault".into()),
            signed: None,
            statement: None,
        };
        let unlock = |proof| {
            gateway.lock(LockCause::Command);
            gateway
                .prove(&asker(proof))
                .and_then(|present| gateway.unlock(present, None))
                .map_err(|failure| failure.kind)
        };

        assert_eq!(
            (unlock(None), mac.lock().asked.len()),
            (Err(FailureKind::NeedsProof), 0),
            "not before a typed passphrase"
        );
        unlock(Some(typed())).unwrap();
        unlock(None).unwrap();
        assert_eq!(mac.lock().asked, [format!("unlock the vault (asked by process {})", process.pid)]);
        for (answer, kind) in [
            (Outcome::Cancelled, FailureKind::Refused),
            (Outcome::Fallback, FailureKind::NeedsProof),
            (Outcome::Failed("wrong finger".into()), FailureKind::NeedsProof),
        ] {
            mac.lock().answer = answer;
            assert_eq!(unlock(None), Err(kind));
        }
        mac.lock().answer = Outcome::Fingerprint;
        mac.lock().key = Some(Key::default());
        assert_eq!(unlock(None), Err(FailureKind::NeedsProof), "a fingerprint alone opens nothing");
        unlock(Some(typed())).unwrap();
        unlock(None).unwrap();

        std::fs::write(&settings, "[sessions]\nagents = []\n[presence]\ntouch_id = false\n").unwrap();
        let touched = || gateway.prove(&asker(None)).unwrap();
        let (keys, _) = gateway.open_evidence(&touched()).unwrap();
        gateway.apply(touched(), &gateway.draft(&touched()).unwrap().digest).unwrap();
        assert!(mac.lock().key.is_none() && gateway.prove(&asker(None)).is_err() && unlock(None).is_err());

        let mut unlocks = Vec::new();
        let note = |entry: postern_audit::Entry| {
            if let postern_audit::Event::VaultUnlocked { change, .. } = entry.event {
                unlocks.push(change.witness.method);
            }
        };
        Reader::new(keys, 1, Vec::new()).each(&gateway.log.folder(), note).unwrap();
        assert_eq!(unlocks, [Method::Passphrase, Method::TouchId, Method::Passphrase, Method::TouchId]);
    }
}
