//! Changes to what is in force, and among them those to settings and policies.

use aws_lc_rs::digest::{SHA256, digest};
use postern_audit::{Change, Event, LockCause, Witness};
use postern_certs::{Authority, NewAuthority};
use postern_types::{Host, file};
use postern_vault::{Contents, Keys, Passphrase, Vault};

use super::Present;
use super::lock::write_trust_files;
use crate::config::{Draft, Files, REMEMBERED, Rules, managed};
use crate::gateway::Gateway;
use crate::{Failure, FailureKind};

/// Puts validated files into the vault's contents, and gives the event for that.
pub(super) fn adopt(contents: &mut Contents, files: Files, change: Change) -> Result<Event, Failure> {
    let (settings, policy_digest) =
        (files.settings()?, managed::bind(files.policies()?, &contents.managed)?.digest().to_owned());
    let event =
        Event::SettingsApplied { policy_digest, files: files.against(&contents.files).changed, change };
    contents.listen = settings.proxy.listen.unwrap_or(contents.listen);
    (contents.agents, contents.files) = (settings.sessions.agents, files.0);
    Ok(event)
}

impl Gateway {
    /// Saves a change, logs it and puts it in force. If the log fails just then, the event waits in its
    /// queue and in the vault, and no call is sent before it has been written. [`Gateway::confirm_logged`]
    /// reports that, once the caller has done whatever else the change needs.
    pub(super) fn change(
        &self,
        vault: &mut Vault,
        witness: Witness,
        edit: impl FnOnce(&mut Contents, Change) -> Result<Event, Failure>,
    ) -> Result<(), Failure> {
        let (mut contents, generation) = (vault.contents().clone(), vault.generation() + 1);
        let event = edit(&mut contents, Change { generation, witness })?;
        vault.change(contents, generation, event.clone())?;
        let (rules, made) = match self.is_unlocked().then(|| Rules::of(vault)).transpose() {
            Ok(rules) => (rules, Ok(())),
            Err(failure) => {
                // Nothing goes on under rules that a person has replaced.
                self.end_epoch(LockCause::Fault);
                (None, Err(failure))
            }
        };
        self.set_public(vault.public());
        let _ = self.log.record_change_with(generation, || match rules {
            Some(rules) => self.put_in_force(rules, event),
            None => self.log.append(event),
        });
        self.seal_marks(vault);
        made
    }

    /// Fails if a change that has been saved is not in the log on disk.
    pub(super) fn confirm_logged(&self) -> Result<(), Failure> {
        self.log.flush().map_err(|error| Failure::unrecorded("the change is saved in the vault", &error))
    }

    /// Takes what the managed folder has now into the vault. If that is new, gives the rules and their event.
    pub(super) fn take_managed(&self, vault: &mut Vault) -> Result<Option<(Rules, Event)>, Failure> {
        let managed = managed::reread(&vault.contents().managed);
        if managed == vault.contents().managed {
            return Ok(None);
        }
        let (files, problem) = (managed.files.keys().cloned().collect(), managed::trouble(&managed));
        // If the disk fails, it is saved with the next mark, and no call is sent meanwhile.
        if let Err(error) = vault.set_managed(managed) {
            tracing::warn!("the managed policies are in force, but not saved yet: {error}");
        }
        let rules = Rules::of(vault)?;
        let event = Event::PolicyReloaded { policy_digest: rules.policies.digest().into(), files, problem };
        Ok(Some((rules, event)))
    }

    /// Puts a change in the managed folder in force. If that fails, nothing goes on under the old rules.
    pub(crate) fn reload_managed(&self) {
        let mut slot = self.vault.lock();
        match slot.as_mut().filter(|_| self.is_unlocked()).map(|vault| self.take_managed(vault)) {
            Some(Ok(Some((rules, event)))) => self.put_in_force(rules, event),
            Some(Err(failure)) => {
                tracing::error!("cannot put the managed policies in force: {failure}");
                self.end_epoch(LockCause::Fault);
            }
            Some(Ok(None)) | None => {}
        }
    }

    /// A change that follows from a prompt's answer, and so is made only while unlocked.
    pub(super) fn change_unlocked(
        &self,
        witness: Witness,
        edit: impl FnOnce(&mut Contents, Change) -> Result<Event, Failure>,
    ) -> Result<(), Failure> {
        let mut slot = self.vault.lock();
        let vault = slot.as_mut().filter(|_| self.is_unlocked()).ok_or_else(Failure::locked)?;
        self.log.flush()?;
        self.change(vault, witness, edit)?;
        self.confirm_logged()
    }

    pub(crate) fn change_passphrase(&self, present: Present, new: &Passphrase) -> Result<(), Failure> {
        let (keys, witness) = (Keys::new(new)?, present.witness());
        self.with_vault(present, |vault| {
            vault.remove_copies()?;
            let (generation, old) = (vault.generation(), vault.replace_keys(keys));
            let method = witness.method;
            let changed = self.change(vault, witness, |_, change| Ok(Event::PassphraseChanged(change)));
            if vault.generation() == generation {
                vault.replace_keys(old);
            }
            self.tend_keychain(vault, method);
            changed
        })
    }

    pub(crate) fn rotate_ca(&self, present: Present) -> Result<(), Failure> {
        let (NewAuthority { certificate, key }, witness) = (Authority::generate()?, present.witness());
        let (ca, sha256) = (Authority::new(&key)?, hex::encode(digest(&SHA256, certificate.as_bytes())));
        self.with_vault(present, |vault| {
            self.change(vault, witness, |contents, change| {
                contents.set_ca(certificate, key);
                Ok(Event::CaRotated { sha256, change })
            })?;
            self.ca.set(ca);
            write_trust_files(&self.home, vault.contents())
        })
    }

    pub(crate) fn draft(&self, present: &Present) -> Result<Draft, Failure> {
        let files = Files::read(&self.home)?;
        self.read_vault(present, |vault| files.against(&vault.contents().files))
    }

    /// Applies the files on disk, if they are still those of the draft with this `digest`.
    pub(crate) fn apply(&self, present: Present, digest: &str) -> Result<(), Failure> {
        let (files, witness) = (Files::read(&self.home)?, present.witness());
        self.with_vault(present, |vault| {
            if files.against(&vault.contents().files).digest != digest {
                return Err(Failure::refused(
                    "the files changed after the difference was shown; nothing was applied. \
                     Look at the difference again",
                ));
            }
            let method = witness.method;
            self.change(vault, witness, |contents, change| adopt(contents, files, change))?;
            self.tend_keychain(vault, method);
            write_trust_files(&self.home, vault.contents())
        })
    }

    /// Adds the rule behind "always" or "never" to the text in force. Whatever else the file on disk
    /// holds by now is not applied with it.
    pub(crate) fn remember(&self, witness: Witness, host: &Host, allow: bool) -> Result<(), Failure> {
        let rule = if allow { postern_policy::always_rule(host) } else { postern_policy::never_rule(host) };
        let changed = self.change_unlocked(witness, |contents, change| {
            let mut files = Files(contents.files.clone());
            files.0.entry(REMEMBERED.into()).or_default().push_str(&format!("\n{rule}"));
            adopt(contents, files, change)
        });
        if changed.as_ref().is_err_and(|failure| failure.kind != FailureKind::Unrecorded) {
            return changed;
        }
        // Also on disk, or the next `apply` would take the rule out again.
        let path = self.home.config.join(REMEMBERED);
        let text = match file::read_text(&path, 1 << 20) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(String::new()),
            text => text,
        };
        text.and_then(|text| file::replace(&path, format!("{text}\n{rule}").as_bytes()))
            .map_err(Failure::file("write", &path))?;
        changed
    }
}
