//! What each request on the control socket does, and what it must prove first.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use postern_audit::{LockCause, Witness};
use postern_os::{Exit, privacy};
use postern_types::{SessionId, text};
use serde::Serialize;
use serde_json::value::RawValue;

use super::protocol::Request;
use super::{Connection, Operation, SignIn, Status, VaultState};
use crate::admin::{Asker, Present, statement_for};
use crate::authority::{Authority, Cover};
use crate::config::Rules;
use crate::gateway::Gateway;
use crate::inspect::workbench::Setup;
use crate::{Card, CardAnswer, Failure, FailureKind, threads};

pub(super) fn json(value: impl Serialize) -> Result<Box<RawValue>, Failure> {
    serde_json::value::to_raw_value(&value).map_err(Failure::unable)
}

impl Connection {
    pub async fn perform(
        &mut self,
        Request { operation, proof, signed, is_attended }: Request,
    ) -> Result<Box<RawValue>, Failure> {
        let asker = Asker {
            process: self.peer,
            operation: operation.command(),
            proof,
            touch_to: operation.touch_to().filter(|_| is_attended),
            statement: signed.as_ref().and_then(|_| operation.statement()),
            signed,
        };
        match operation {
            // These reveal nothing that the agent could use, or only narrow authority.
            Operation::Status => json(self.status()),
            Operation::Lock => json(self.lock().await?),
            Operation::Sessions => {
                json(self.gateway.with_authority(|authority| authority.session_views()).unwrap_or_default())
            }
            Operation::Revoke { session_id } => json(self.revoke(session_id).await?),
            Operation::Announce { task } => json(self.announce(task)?),
            Operation::Started { pid } => json(self.started(pid).await?),
            Operation::Refusals => json(self.gateway.runs.refusals(self.peer)),
            Operation::Ssh(destination) => json(self.ssh.replace(destination).map(drop)),
            Operation::Segment { name, from } => {
                let read = self.gateway.blocking(move |gateway| {
                    let _ = gateway.log.flush();
                    json(gateway.log.segment(name, from)?)
                });
                read.await
            }

            Operation::ServeConsole => json(self.gateway.console.start(&self.gateway)?),
            Operation::Challenge(operation) => json(self.challenge(asker, *operation).await?),
            Operation::Explain { call } => json(self.explain(&call)?),

            // These only read, so an open console is proof enough.
            Operation::Watch => json(self.watch().await?),
            Operation::Draft => json(self.reading(asker, |gateway, present| gateway.draft(&present)).await?),
            Operation::Passkeys => json(self.reading(asker, |gateway, _| gateway.passkeys()).await?),
            Operation::BeginEnrolment => {
                json(self.reading(asker, |gateway, _| gateway.begin_enrolment()).await?)
            }
            Operation::Log { filter, follow } => json(self.read_log(asker, filter, follow).await?),
            Operation::Trace { subject } => json(self.trace(asker, subject).await?),
            Operation::Timeline { filter, approval, before } => {
                json(self.timeline(asker, filter, approval, before).await?)
            }
            Operation::Tallies { since } => {
                json(self.in_archive(asker, move |archive| archive.tallies(since)).await?.0)
            }
            Operation::Usage => json(self.usage(asker).await?),

            // These need presence for some of what they do.
            Operation::Cards => json(self.cards(asker).await?),
            Operation::Answer(given) => json(self.answer(asker, given).await?),
            Operation::Policies => json(match self.gateway.rules() {
                Ok(rules) => Setup::in_force(&rules),
                Err(_) => {
                    self.proved(asker, |gateway, present| gateway.read_vault(&present, Setup::sealed_in)?)
                        .await?
                }
            }),
            Operation::Credentials => match self
                .gateway
                .with_authority(|authority| json(&authority.rules().credentials))
            {
                Ok(credentials) => credentials,
                Err(_) => json(self.proved(asker, |gateway, present| gateway.credentials(&present)).await?),
            },

            // These always do.
            Operation::Unlock { accept_rollback } => json(self.unlock(asker, accept_rollback).await?),
            Operation::CheckPassphrase => json(self.witness(asker).await.map(drop)?),
            Operation::ChangePassphrase { new } => json(
                self.proved(asker, move |gateway, present| gateway.change_passphrase(present, &new)).await?,
            ),
            Operation::CommandFailures => {
                json(self.proved(asker, |gateway, present| gateway.command_failures(&present)).await?)
            }
            Operation::RotateCa => json(self.proved(asker, Gateway::rotate_ca).await?),
            Operation::Enrol { label, made } => {
                json(self.proved(asker, move |gateway, present| gateway.enrol(present, &label, &made)).await?)
            }
            Operation::RemovePasskey { passkey_id } => json(
                self.proved(asker, move |gateway, present| gateway.remove_passkey(present, passkey_id))
                    .await?,
            ),
            Operation::CaCertificate => {
                json(self.proved(asker, |gateway, present| gateway.ca_certificate(&present)).await?)
            }
            Operation::Apply { digest } => {
                json(self.proved(asker, move |gateway, present| gateway.apply(present, &digest)).await?)
            }
            Operation::EditCredential(edit) => {
                json(self.proved(asker, |gateway, present| gateway.edit_credential(present, edit)).await?)
            }
            Operation::Prune { before, include_refused } => json(
                self.proved(asker, move |gateway, present| gateway.prune(present, before, include_refused))
                    .await?,
            ),
            Operation::OpenConsole => json(self.open_console(asker).await?),
            Operation::Allow { names } => json(self.allow(asker, &names).await?),
        }
    }

    /// Runs `work`, which may block, once presence has been proved.
    pub async fn proved<T: Send + 'static>(
        &self,
        asker: Asker,
        work: impl FnOnce(&Gateway, Present) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        self.gateway.blocking(move |gateway| work(gateway, gateway.prove(&asker)?)).await
    }

    /// As [`Connection::proved`], for what changes nothing.
    pub async fn reading<T: Send + 'static>(
        &mut self,
        asker: Asker,
        work: impl FnOnce(&Gateway, Present) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        match self.open_console_now().map(|console| Present::of_console(console.click())) {
            Some(present) => self.gateway.blocking(move |gateway| work(gateway, present)).await,
            None => self.proved(asker, work).await,
        }
    }

    async fn challenge(&self, asker: Asker, operation: Operation) -> Result<serde_json::Value, Failure> {
        let statement = match operation {
            Operation::Answer(given) => self.unlocked(|authority| statement_for(authority, given))??.text,
            other => other.statement().ok_or_else(Failure::needs_proof)?,
        };
        self.gateway
            .blocking(move |gateway| {
                gateway.refuse_agents(&asker).and_then(|()| gateway.challenge(&statement))
            })
            .await
    }

    async fn witness(&self, asker: Asker) -> Result<Witness, Failure> {
        self.proved(asker, |_, present| Ok(present.witness())).await
    }

    pub(super) fn unlocked<T>(&self, step: impl FnOnce(&mut Authority) -> T) -> Result<T, Failure> {
        self.gateway.with_authority(step).map_err(|_| Failure::locked())
    }

    pub(super) fn status(&self) -> Status {
        let (gateway, public) = (&self.gateway, self.gateway.public());
        let counts =
            gateway.with_authority(|authority| (authority.roots().len(), authority.cards().len())).ok();
        let (sessions, waiting) = counts.unwrap_or_default();
        // Each by itself: a borrow that lasted until the next lock is taken could deadlock with a change of epoch.
        let epoch = *gateway.epoch.borrow();
        let log_failure = gateway.log.health().borrow().failure.as_ref().map(ToString::to_string);
        let policy_failure = gateway.with_authority(|authority| authority.rules().managed_trouble.clone());
        Status {
            state: if counts.is_some() { VaultState::Unlocked } else { VaultState::Locked },
            proxy: gateway.proxy.get().copied().unwrap_or(public.listen),
            ca_bundle: gateway.home.ca_bundle(),
            ca_certificate: gateway.home.ca_certificate(),
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            boot_id: gateway.boot_id,
            epoch,
            sessions,
            waiting,
            consoles: gateway.consoles.load(Ordering::Relaxed),
            log_failure,
            policy_failure: policy_failure.ok().flatten(),
            export_failure: gateway.export.failure(),
            export_refused: gateway.export.refusal(),
            credential_failure: gateway.rules().ok().and_then(|rules| rules.command_failures.summary()),
            local_network_failure: privacy::local_network_failure(),
            folder_failure: privacy::folder_failure(),
            variables: public.variables,
        }
    }

    async fn lock(&self) -> Result<(), Failure> {
        // Authority ends now, even if no thread is free to wipe the keys.
        self.gateway.end_epoch(LockCause::Command);
        let wiping = self.gateway.blocking(|gateway| {
            gateway.tend_vault();
            let done = "the vault is locked and every session has ended";
            gateway.log.flush().map_err(|error| Failure::unrecorded(done, &error))
        });
        wiping.await
    }

    async fn unlock(&mut self, asker: Asker, accept_rollback: bool) -> Result<(), Failure> {
        let shown = accept_rollback.then(|| self.shown_mismatch.clone());
        let outcome =
            self.proved(asker, move |gateway, present| gateway.unlock(present, shown.as_deref())).await;
        if let Err(Failure { kind: FailureKind::NeedsConsent, message }) = &outcome {
            self.shown_mismatch.clone_from(message);
        }
        outcome
    }

    async fn revoke(&self, id: SessionId) -> Result<(), Failure> {
        let roots = self.gateway.with_authority(|authority| authority.roots()).unwrap_or_default();
        let root = roots.into_iter().find(|(session, _)| *session == id).map(|(_, root)| root.key);
        let root = root.ok_or_else(|| {
            Failure::refused(format!("{id} is not a live session; `postern sessions` lists them"))
        })?;
        let revoking = self.gateway.blocking(move |gateway| {
            // The root is barred even if its descendants cannot be listed: they are refused for their ancestor.
            let descendants = postern_os::descendants(root).unwrap_or_default();
            let mut exited =
                gateway.with_authority(|authority| authority.barred_processes()).unwrap_or_default();
            exited.retain(|process| !postern_os::is_alive(*process));
            gateway.with_authority(|authority| authority.revoke(id, &descendants, exited)).map_err(|_| {
                Failure::refused(format!("a lock has just ended {id}, so its processes have not been barred"))
            })?;
            // On disk before the command returns, so that it outlasts a crash.
            let done = format!("{id} is revoked for as long as this gateway runs");
            gateway.log.flush().map_err(|error| Failure::unrecorded(&done, &error))
        });
        revoking.await
    }

    async fn open_console(&mut self, asker: Asker) -> Result<(), Failure> {
        let method = self.witness(asker).await?.method;
        self.console =
            Some(SignIn::new(&self.gateway, self.unlocked(|authority| authority.epoch())?, method).into());
        Ok(())
    }

    /// This connection's console, if that was opened in the present epoch.
    pub(super) fn open_console_now(&mut self) -> Option<Arc<SignIn>> {
        let epoch = self.gateway.with_authority(|authority| authority.epoch()).ok();
        self.console.take_if(|console| Some(console.epoch) != epoch);
        self.console.clone()
    }

    async fn cards(&mut self, asker: Asker) -> Result<Vec<Card>, Failure> {
        let is_proved = match asker.proof {
            Some(_) => self.witness(asker).await.map(|_| true)?,
            None => false,
        };
        // Before the console is checked, so that it cannot be given the cards of a later epoch.
        let mut cards = self.gateway.with_authority(|authority| authority.cards()).unwrap_or_default();
        let (was_console, is_console) = (self.console.is_some(), self.open_console_now().is_some());
        if was_console && !is_console {
            return Err(Failure::locked());
        }
        if !is_proved && !is_console {
            cards.iter_mut().for_each(|card| card.details = None);
        }
        Ok(cards)
    }

    async fn answer(&mut self, asker: Asker, given: CardAnswer) -> Result<Card, Failure> {
        let click = self.open_console_now().map(|console| console.click());
        if click.is_some() {
            self.unlocked(Authority::person_acted)?;
        }
        self.gateway.blocking(move |gateway| gateway.ask_for_answer(asker, click, given)).await
    }

    fn announce(&self, task: Option<String>) -> Result<(), Failure> {
        let (gateway, run) = (self.gateway.clone(), self.peer);
        let exit = Exit::watch(run).map_err(Failure::unable)?;
        if gateway.runs.announce(run, task.map(|task| text::shorten(&task, 256).into_owned())) {
            tokio::spawn(async move {
                exit.wait().await;
                gateway.runs.forget(run);
                let _ = gateway.with_authority(|authority| authority.forget_run(run));
            });
        }
        Ok(())
    }

    async fn started(&self, pid: u32) -> Result<(), Failure> {
        // Reading a process's arguments can wait on a hung mount, and must not take a thread that `lock` needs.
        let lineage = threads::PROCESSES.run(move || postern_os::lineage(pid)).await.flatten();
        let command =
            lineage.into_iter().flatten().next().filter(|process| process.parent_pid == self.peer.pid);
        let command = command
            .ok_or_else(|| Failure::refused(format!("process {pid} is not a live child of this run")))?;
        self.gateway.runs.start(self.peer, command.instance.key);
        Ok(())
    }

    async fn allow(&self, asker: Asker, names: &[String]) -> Result<(), Failure> {
        let witness = self.witness(asker).await?;
        self.unlocked(|authority| {
            let covers =
                names.iter().map(|name| cover_named(name, authority.rules())).collect::<Result<_, _>>()?;
            authority.allow(self.peer, covers, &witness);
            Ok(())
        })?
    }
}

fn cover_named(name: &str, rules: &Rules) -> Result<Cover, Failure> {
    if let Some(credential) = rules.credentials.iter().find(|credential| credential.label.as_str() == name) {
        return Ok(Cover::Credential(credential.id));
    }
    // A bare word is more likely a mistyped label than a host.
    let host = name.parse().ok().filter(|host| name.contains(['.', ':']) || rules.may_be_private(host));
    host.map(Cover::Host).ok_or_else(|| {
        Failure::refused(format!(
            "--allow {name}: that is neither a credential's label nor a host such as api.example.com"
        ))
    })
}
