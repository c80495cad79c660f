//! Telling a person what going on with an older copy of the vault would undo.

use std::collections::BTreeSet;

use postern_audit::{Entry, Event, Mismatch, Reader, TrustAnchors, verify};
use postern_gate::CommandError;
use postern_types::{CredentialId, PasskeyId};
use postern_vault::{Contents, Credential, Vault};

use super::VaultService;

impl VaultService {
    /// Describes a mismatch. If the vault is behind `logged_generation`, each further line names one thing
    /// that accepting it would undo.
    pub(super) fn describe_mismatch(
        &self,
        mismatch: &Mismatch,
        vault: &Vault,
        logged_generation: u64,
    ) -> Result<String, CommandError> {
        if logged_generation <= vault.generation() {
            return Ok(format!("{mismatch}."));
        }
        let keys = vault.log_keys();
        let folder = self.gate.log().folder().with_cache(&keys);
        let anchors = TrustAnchors { identity: Some(keys.public().identity), checkpoints: Vec::new() };
        let unattested_ranges = verify(&folder, &anchors)?.unattested_ranges();

        let mut changes = LaterChanges::new(vault.contents());
        Reader::new(keys, vault.public().checkpoint.seq + 1, unattested_ranges).each(&folder, |entry| {
            if !entry.unattested {
                changes.apply(&entry, vault.generation());
            }
        })?;
        let effects = changes.effects(logged_generation - vault.generation());
        if effects.is_empty() {
            return Ok(format!(
                "{mismatch}. The log shows no change to credentials, settings or keys that this copy lacks."
            ));
        }
        Ok(format!("{mismatch}. If you go on with this copy:\n  - {}", effects.join("\n  - ")))
    }
}

/// What an effect is about. A later effect on the same subject replaces an earlier one.
#[derive(PartialEq)]
enum Subject {
    Credential(CredentialId, Aspect),
    Passkey(PasskeyId),
    File(String),
    Passphrase,
    Ca,
}

#[derive(PartialEq)]
enum Aspect {
    Existence,
    Secret,
    Enabled,
    HostKeys,
}

/// The changes that the log has and an older vault lacks, each as the effect of undoing it.
struct LaterChanges<'a> {
    older: &'a Contents,
    effects: Vec<(Subject, String)>,
    generations: BTreeSet<u64>,
    /// An earlier rollback changed the vault in ways that no event of their own records.
    has_accepted_mismatch: bool,
}

impl<'a> LaterChanges<'a> {
    fn new(older: &'a Contents) -> Self {
        Self { older, effects: Vec::new(), generations: BTreeSet::new(), has_accepted_mismatch: false }
    }

    fn apply(&mut self, Entry { event, time, .. }: &Entry, older_generation: u64) {
        if let Some(generation) = generation_of(event) {
            if generation <= older_generation {
                return;
            }
            self.generations.insert(generation);
        }
        let when = time.strftime("%F %T UTC").to_string();
        match event {
            Event::PassphraseChanged(_) => {
                let effect = format!("the passphrase that was replaced on {when} opens the vault again");
                self.set(Subject::Passphrase, effect);
            }
            Event::CaRotated { .. } => {
                self.set(Subject::Ca, format!("the CA that was replaced on {when} is used again"));
            }
            Event::SettingsApplied { files, .. } => {
                for name in files {
                    let effect =
                        format!("the changes to {name}, last applied on {when}, are no longer in force");
                    self.set(Subject::File(name.clone()), effect);
                }
            }
            Event::PasskeyEnrolled { passkey, .. } => {
                let effect = format!("passkey {}, enrolled on {when}, is lost", passkey.label);
                self.set(Subject::Passkey(passkey.passkey_id), effect);
            }
            Event::PasskeyRemoved { removed_id, label, .. } => {
                if self.older.passkeys.iter().any(|passkey| passkey.passkey_id == *removed_id) {
                    let effect = format!("passkey {label}, removed on {when}, comes back");
                    self.set(Subject::Passkey(*removed_id), effect);
                } else {
                    self.clear(&Subject::Passkey(*removed_id));
                }
            }
            Event::CredentialRefreshed { credential_id, label, renewed: true, .. }
                if self.older_credential(*credential_id).is_some() =>
            {
                let effect =
                    format!("credential {label} may go back to a refresh token that was replaced on {when}");
                self.set(Subject::Credential(*credential_id, Aspect::Secret), effect);
            }
            Event::LogMismatchAccepted { .. } => self.has_accepted_mismatch = true,
            _ => self.apply_credential_change(event, &when),
        }
    }

    fn apply_credential_change(&mut self, event: &Event, when: &str) {
        let Some(change) = event.credential_change() else { return };
        let id = change.credential_id;
        let older = self.older_credential(id);
        if matches!(event, Event::CredentialRemoved(_)) {
            self.effects
                .retain(|(subject, _)| !matches!(subject, Subject::Credential(other, _) if *other == id));
        }
        let is_disabled = older.is_some_and(|credential| credential.disabled.is_some());
        let (aspect, effect) = match (event, older) {
            (Event::CredentialAdded(_), None) => (Aspect::Existence, format!("added on {when}, is lost")),
            (_, None) => return,
            (Event::CredentialRemoved(_), _) => (Aspect::Existence, format!("removed on {when}, comes back")),
            (Event::CredentialRotated(_), _) => {
                (Aspect::Secret, format!("rotated on {when}, goes back to its earlier secret"))
            }
            (Event::CredentialPinned(_), _) => {
                (Aspect::HostKeys, format!("pinned on {when}, goes back to its earlier host keys"))
            }
            (Event::CredentialDisabled(_), _) if !is_disabled => {
                (Aspect::Enabled, format!("disabled on {when}, is enabled again"))
            }
            (Event::CredentialEnabled(_), _) if is_disabled => {
                (Aspect::Enabled, format!("enabled on {when}, is disabled again"))
            }
            (Event::CredentialDisabled(_) | Event::CredentialEnabled(_), _) => {
                return self.clear(&Subject::Credential(id, Aspect::Enabled));
            }
            _ => return,
        };
        let binding = older.map_or_else(|| change.binding.clone(), Credential::binding);
        self.set(
            Subject::Credential(id, aspect),
            format!("credential {} ({binding}), {effect}", change.label),
        );
    }

    fn older_credential(&self, id: CredentialId) -> Option<&'a Credential> {
        self.older.credentials().iter().find(|credential| credential.id == id)
    }

    fn set(&mut self, subject: Subject, effect: String) {
        self.clear(&subject);
        self.effects.push((subject, effect));
    }

    fn clear(&mut self, subject: &Subject) {
        self.effects.retain(|(other, _)| other != subject);
    }

    /// `missed_generations` is the number of changes that the log must have for the list to be complete.
    fn effects(self, missed_generations: u64) -> Vec<String> {
        let mut effects: Vec<_> = self.effects.into_iter().map(|(_, effect)| effect).collect();
        let doubt = if self.has_accepted_mismatch {
            "another rollback was accepted since this copy was made"
        } else if (self.generations.len() as u64) < missed_generations {
            "part of the log since this copy was made is pruned, lost or unattested"
        } else {
            return effects;
        };
        let labels: Vec<_> = self.older.credentials().iter().map(|one| one.label.as_str()).collect();
        let held = if labels.is_empty() { "none".to_owned() } else { labels.join(", ") };
        effects
            .push(format!("more may be undone, because {doubt}. The credentials in this copy are: {held}"));
        effects
    }
}

/// The generation to which this event brought the vault, if it records a change.
fn generation_of(event: &Event) -> Option<u64> {
    match event {
        Event::VaultUnlocked { change, .. }
        | Event::PassphraseChanged(change)
        | Event::CaRotated { change, .. }
        | Event::PasskeyEnrolled { change, .. }
        | Event::PasskeyRemoved { change, .. }
        | Event::SettingsApplied { change, .. } => Some(change.generation),
        other => other.credential_change().map(|credential| credential.change.generation),
    }
}
