//! Unlocking and locking, and the use of the vault's keys in between.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use postern_audit::{Change, Event, LockCause, Method};
use postern_types::file;
use postern_vault::{Contents, Marks, Sealed, Vault};

use super::Present;
use crate::Failure;
use crate::authority::{Authority, Era, History};
use crate::config::{Files, Home, Rules};
use crate::gateway::Gateway;

/// How long a lock lets the calls that it cut write their outcomes, while these can still be signed.
const DRAIN: Duration = Duration::from_millis(500);

/// Writes the CA's certificate and the bundle for clients, as the vault has them.
pub(super) fn write_trust_files(home: &Home, contents: &Contents) -> Result<(), Failure> {
    let (certificate, _) = contents.ca();
    let bundle = postern_certs::bundle(certificate, &Files(contents.files.clone()).roots());
    for (path, text) in [(home.ca_certificate(), certificate), (home.ca_bundle(), &bundle)] {
        file::update(&path, text).map_err(Failure::file("write", &path))?;
    }
    Ok(())
}

/// A person's wish to go on although the vault and the log disagree.
#[derive(Clone, Copy)]
struct Acceptance<'a> {
    method: Method,
    /// The description that they have been shown.
    shown: &'a str,
}

impl Gateway {
    /// The vault that `present` opened, unless the one on disk has moved on since.
    fn opened_by(&self, present: Present) -> Result<Vault, Failure> {
        let checkpoint = Sealed::read(&self.home.vault())?.public.checkpoint;
        let vault = present.opened.filter(|vault| vault.public().checkpoint == checkpoint);
        vault.ok_or_else(|| Failure::refused("the vault was locked or changed meanwhile; try again"))
    }

    /// Compares log and vault in both directions, and starts signing. Returns the newer of their
    /// generations, and whether the log is whole. A mismatch is accepted only if the person was shown its description.
    fn reconcile(&self, vault: &Vault, acceptance: Option<Acceptance<'_>>) -> Result<(u64, bool), Failure> {
        self.log.flush()?;
        let (logged, mismatch) = self.log.compare(
            &vault.log_keys(),
            vault.public().checkpoint,
            vault.generation(),
            vault.marks().history_from,
        )?;
        if let Some(mismatch) = &mismatch {
            let description = self.describe_mismatch(mismatch, vault, logged)?;
            if acceptance.is_none_or(|acceptance| acceptance.shown != description) {
                self.log.append(Event::LogMismatchFound { description: description.replace('\n', " ") });
                return Err(match acceptance {
                    Some(_) => Failure::needs_consent(description),
                    None => Failure::refused(format!(
                        "{description}\nCalls stay blocked. Find out why (`postern audit verify`), and put the right \
                         files back; or go on from here with `postern unlock --accept-rollback`, which is recorded"
                    )),
                });
            }
        }
        let is_whole = mismatch.is_none();
        self.log.attest(vault.log_keys(), mismatch.zip(acceptance.map(|acceptance| acceptance.method)))?;
        // A crash came between saving the last change and logging it.
        if let Some(event) = vault.last_change().filter(|_| is_whole && logged < vault.generation()) {
            self.log
                .record_change(vault.generation(), event.clone())
                .inspect_err(|_| drop(self.log.stop_signing()))?;
        }
        Ok((logged.max(vault.generation()), is_whole))
    }

    /// Runs `work` on the open vault. A locked gateway opens it for this alone, and stays locked.
    pub(super) fn with_vault<T>(
        &self,
        present: Present,
        work: impl FnOnce(&mut Vault) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut slot = self.vault.lock();
        self.close_if_locked(&mut slot);
        if let Some(vault) = slot.as_mut() {
            self.log.flush()?;
            return self.change_and_confirm(vault, work);
        }
        let mut vault = self.opened_by(present)?;
        self.reconcile(&vault, None)?;
        let result = self.change_and_confirm(&mut vault, work);
        self.close(vault);
        result
    }

    fn change_and_confirm<T>(
        &self,
        vault: &mut Vault,
        work: impl FnOnce(&mut Vault) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let generation = vault.generation();
        let done = work(vault)?;
        if vault.generation() != generation {
            self.confirm_logged()?;
        }
        Ok(done)
    }

    /// Looks into the vault without changing it or the log, even while the two disagree.
    pub(crate) fn read_vault<T>(
        &self,
        present: &Present,
        read: impl FnOnce(&Vault) -> T,
    ) -> Result<T, Failure> {
        let slot = self.vault.lock();
        slot.as_ref().or(present.opened.as_ref()).map(read).ok_or_else(Failure::locked)
    }

    pub(crate) fn ca_certificate(&self, present: &Present) -> Result<String, Failure> {
        self.read_vault(present, |vault| vault.contents().ca().0.to_owned())
    }

    /// With `shown_mismatch`, the person accepts a mismatch that has this description. Any other one fails as
    /// [`crate::FailureKind::NeedsConsent`], with the description to show them.
    pub(crate) fn unlock(&self, present: Present, shown_mismatch: Option<&str>) -> Result<(), Failure> {
        let mut slot = self.vault.lock();
        self.close_if_locked(&mut slot);
        if slot.is_some() {
            return Ok(());
        }
        let (witness, method) = (present.witness(), present.witness().method);
        let mut vault = self.opened_by(present)?;
        let acceptance = shown_mismatch.map(|shown| Acceptance { method, shown });
        let (generation, is_whole) = self.reconcile(&vault, acceptance)?;
        match self.prepare_epoch(&mut vault, Change { generation: generation + 1, witness }, is_whole) {
            Ok(authority) => {
                self.begin_epoch(authority);
                self.tend_keychain(&mut vault, method);
                *slot = Some(vault);
                Ok(())
            }
            Err(failure) => {
                self.close(vault);
                Err(failure)
            }
        }
    }

    fn prepare_epoch(
        &self,
        vault: &mut Vault,
        change: Change,
        log_is_whole: bool,
    ) -> Result<Authority, Failure> {
        let rules = Arc::new(match self.take_managed(vault)? {
            Some((rules, reloaded)) => {
                self.log.append(reloaded);
                rules
            }
            None => Rules::of(vault)?,
        });
        let ca = postern_certs::Authority::new(vault.contents().ca().1)?;
        write_trust_files(&self.home, vault.contents())?;
        let host_boot_id = postern_os::host_boot_id().map_err(Failure::unable)?;
        let era = Era { host_boot_id, boot_id: self.boot_id, epoch: *self.epoch.borrow() + 1 };

        let (history, history_from) = self.recall(vault, &era, log_is_whole)?;

        // An unlock counts as a change, so that any copy of the vault from before it shows as older.
        let (generation, policy_digest) = (change.generation, rules.policies.digest().to_owned());
        let event = Event::VaultUnlocked { epoch: era.epoch, policy_digest, change };
        vault.change(vault.contents().clone(), generation, event.clone())?;
        self.log.record_change(generation, event)?;
        vault.mark(self.log.health().borrow().checkpoint, Marks { history_from, ..vault.marks() })?;
        self.export.load(vault.marks());
        self.ca.set(ca);
        Ok(Authority::new(era, rules, history, postern_os::now()))
    }

    /// Learns the recent past from the log, and writes what a gateway that died left unwritten. Also returns
    /// the first event that is still remembered.
    fn recall(&self, vault: &Vault, era: &Era, log_is_whole: bool) -> Result<(History, u64), Failure> {
        let (keys, folder) = (vault.log_keys(), self.log.folder());
        let saved = self.log.saved_projection(&keys).filter(|_| log_is_whole);
        let saved = saved.and_then(|(seq, state)| Some((serde_json::from_slice(&state).ok()?, seq + 1)));
        let (mut history, from) = saved.unwrap_or_else(|| (History::default(), vault.marks().history_from));
        let mut reader = self.log.reader(keys, from)?;
        let mut catch_up = |history: &mut History| {
            reader.each(&folder, |entry| {
                if !entry.unattested {
                    history.learn(&entry.event, entry.boot_id, Some((entry.seq, entry.time)));
                }
            })
        };
        catch_up(&mut history)?;
        history.loose_ends(era, log_is_whole).into_iter().for_each(|event| self.log.append(event));
        self.log.flush()?;
        catch_up(&mut history)?;

        let family = |root| {
            postern_os::descendants(root)
                .into_iter()
                .flatten()
                .chain(postern_os::is_alive(root).then_some(root))
                .collect()
        };
        let history_from =
            history.settle(era, Timestamp::now(), family).unwrap_or(self.log.health().borrow().last_seq + 1);
        self.log.project(Box::new(history.clone()), reader)?;
        Ok((history, history_from))
    }

    /// Returns once no key but the CA's is left. Authority has ended before that.
    pub(crate) fn lock(&self, cause: LockCause) {
        self.end_epoch(cause);
        self.tend_vault();
    }

    /// Seals the log's newest checkpoint in the vault, or wipes the keys if the epoch has ended.
    pub(crate) fn tend_vault(&self) {
        let mut slot = self.vault.lock();
        self.close_if_locked(&mut slot);
        slot.iter_mut().for_each(|vault| self.seal_marks(vault));
    }

    fn close_if_locked(&self, slot: &mut Option<Vault>) {
        let Some(vault) = slot.take_if(|_| !self.is_unlocked()) else { return };
        let give_up = Instant::now() + DRAIN;
        // A refresh has a deadline of its own, and what it brings back cannot be had again.
        while vault.is_renewing() || !self.calls.is_empty() && Instant::now() < give_up {
            std::thread::sleep(Duration::from_millis(2));
        }
        if self.is_stopping.load(Ordering::Relaxed) {
            self.record_stop();
        }
        self.close(vault);
    }

    fn close(&self, mut vault: Vault) {
        // What cannot be written now is kept, and vouched for at the next unlock.
        let _ = self.log.stop_signing();
        self.seal_marks(&mut vault);
    }

    pub(super) fn seal_marks(&self, vault: &mut Vault) {
        let checkpoint = self.log.health().borrow().checkpoint;
        let marked = vault.mark(checkpoint, self.export.applied_to(vault.marks()));
        if let Err(error) = vault.save_renewals().and(marked) {
            tracing::debug!("cannot bring the vault up to date: {error}");
        }
    }

    /// Puts refresh tokens that servers have replaced on disk. If the vault is being closed, that does it.
    pub(crate) async fn save_renewals(self: &Arc<Self>) -> Result<(), Failure> {
        self.blocking(|gateway| {
            while gateway.is_unlocked() {
                if let Some(mut slot) = gateway.vault.try_lock_for(Duration::from_millis(20)) {
                    return Ok(slot.as_mut().ok_or_else(Failure::locked)?.save_renewals()?);
                }
            }
            Err(Failure::locked())
        })
        .await
    }

    /// Logs the gateway's stop, once.
    pub(crate) fn record_stop(&self) {
        if self.is_stopping.swap(false, Ordering::Relaxed) {
            self.log.append(Event::GatewayStopped {});
        }
    }
}
