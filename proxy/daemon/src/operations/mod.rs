//! What each request on the control socket does, and what it must prove first.

mod connection;
mod log_stream;
mod views;

use std::sync::Arc;

pub(crate) use connection::{Connection, SignIn, Transport};
use postern_audit::{LockCause, PresenceEvidence};
use postern_gate::authority::{AuthState, Card, CardAnswer, GrantTarget};
use postern_gate::limits::threads;
use postern_gate::snapshot::ConfigSnapshot;
use postern_gate::{CommandError, CommandErrorKind};
use postern_os::{Exit, privacy};
use postern_types::{SessionId, text};
use postern_workbench::PolicySetup;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::approval::statement_for;
use crate::presence::{Requester, VerifiedPresence};
use crate::protocol::{Operation, Request, Signed, Status, VaultState};
use crate::services::Services;

pub(crate) fn json(value: impl Serialize) -> Result<Box<RawValue>, CommandError> {
    serde_json::value::to_raw_value(&value).map_err(CommandError::failed)
}

impl Connection {
    pub async fn perform(
        &mut self,
        Request { operation, proof, signed, is_attended }: Request,
    ) -> Result<Box<RawValue>, CommandError> {
        let requester = Requester {
            process: self.peer,
            operation: operation.command(),
            proof,
            touch_id_reason: operation.touch_id_reason().filter(|_| is_attended),
            statement: signed.as_ref().and_then(|_| operation.statement()),
            signed,
            console_origin: self.console_origin.clone(),
        };
        match operation {
            // These reveal nothing that the agent could use, or only narrow authority.
            Operation::Status => json(self.status()),
            Operation::Lock => json(self.lock().await?),
            Operation::Sessions => json(
                self.services.gate.with_authority(|authority| authority.session_views()).unwrap_or_default(),
            ),
            Operation::Revoke { session_id } => json(self.revoke(session_id).await?),
            Operation::Announce { task } => json(self.announce(task)?),
            Operation::Started { pid } => json(self.started(pid).await?),
            Operation::Refusals => json(self.services.gate.attribution().runs().refusals(self.peer)),
            Operation::Segment { name, from } => {
                let read = self.services.blocking(move |services| {
                    let _ = services.gate.log().flush();
                    json(services.gate.log().segment(name, from)?)
                });
                read.await
            }

            // The control socket's server performs these itself, and a page may not ask for them.
            Operation::ServeConsole | Operation::Ssh(_) => {
                Err(CommandError::refused("that is done on the command line"))
            }
            Operation::Challenge(operation) => json(self.challenge(requester, *operation).await?),
            Operation::Explain { call } => json(self.explain(&call)?),

            // These only read, so an open console is proof enough.
            Operation::Watch => json(self.watch().await?),
            Operation::Draft => {
                json(self.reading(requester, |services, presence| services.vault.draft(&presence)).await?)
            }
            Operation::Passkeys => {
                json(self.reading(requester, |services, _| services.presence.passkeys()).await?)
            }
            Operation::BeginEnrolment => {
                let origin = requester.console_origin()?.to_owned();
                json(
                    self.reading(requester, move |services, _| services.presence.begin_enrolment(&origin))
                        .await?,
                )
            }
            Operation::Log { filter, follow } => json(self.read_log(requester, filter, follow).await?),
            Operation::Trace { subject } => json(self.trace(requester, subject).await?),
            Operation::Timeline { filter, approval, before } => {
                json(self.timeline(requester, filter, approval, before).await?)
            }
            Operation::Tallies { since } => {
                json(self.in_archive(requester, move |archive| archive.tallies(since)).await?.0)
            }
            Operation::Usage => json(self.usage(requester).await?),

            // These need presence for some of what they do.
            Operation::Cards => json(self.cards(requester).await?),
            Operation::Answer(given) => json(self.answer(requester, given).await?),
            Operation::Policies => json(match self.services.gate.snapshot() {
                Ok(snapshot) => PolicySetup::in_force(&snapshot),
                Err(_) => {
                    self.proved(requester, |services, presence| {
                        services.vault.read_vault(&presence, PolicySetup::sealed_in)?
                    })
                    .await?
                }
            }),
            Operation::Credentials => {
                match self.services.gate.with_authority(|authority| json(&authority.snapshot().credentials)) {
                    Ok(credentials) => credentials,
                    Err(_) => json(
                        self.proved(requester, |services, presence| services.vault.credentials(&presence))
                            .await?,
                    ),
                }
            }

            // These always do.
            Operation::Unlock { accept_rollback } => json(self.unlock(requester, accept_rollback).await?),
            Operation::CheckPassphrase => json(self.verify_presence(requester).await.map(drop)?),
            Operation::ChangePassphrase { new } => json(
                self.proved(requester, move |services, presence| {
                    services.vault.change_passphrase(presence, &new)
                })
                .await?,
            ),
            Operation::CommandFailures => json(
                self.proved(requester, |services, presence| services.vault.command_failures(&presence))
                    .await?,
            ),
            Operation::RotateCa => {
                json(self.proved(requester, |services, presence| services.vault.rotate_ca(presence)).await?)
            }
            Operation::Enrol { label, made } => json(self.enrol(requester, label, made).await?),
            Operation::RemovePasskey { passkey_id } => json(
                self.proved(requester, move |services, presence| {
                    services.vault.remove_passkey(presence, passkey_id)
                })
                .await?,
            ),
            Operation::CaCertificate => json(
                self.proved(requester, |services, presence| services.vault.ca_certificate(&presence)).await?,
            ),
            Operation::Apply { digest } => json(
                self.proved(requester, move |services, presence| services.vault.apply(presence, &digest))
                    .await?,
            ),
            Operation::EditCredential(edit) => json(
                self.proved(requester, |services, presence| services.vault.edit_credential(presence, edit))
                    .await?,
            ),
            Operation::Prune { before, include_refused } => json(
                self.proved(requester, move |services, presence| {
                    services.vault.prune(presence, before, include_refused)
                })
                .await?,
            ),
            Operation::OpenConsole => json(self.open_console(requester).await?),
            Operation::Allow { names } => json(self.allow(requester, &names).await?),
        }
    }

    /// Runs `work`, which may block, once presence has been proved.
    pub async fn proved<T: Send + 'static>(
        &self,
        requester: Requester,
        work: impl FnOnce(&Services, VerifiedPresence) -> Result<T, CommandError> + Send + 'static,
    ) -> Result<T, CommandError> {
        self.services.blocking(move |services| work(services, services.presence.prove(&requester)?)).await
    }

    /// As [`Connection::proved`], for what changes nothing.
    pub async fn reading<T: Send + 'static>(
        &mut self,
        requester: Requester,
        work: impl FnOnce(&Services, VerifiedPresence) -> Result<T, CommandError> + Send + 'static,
    ) -> Result<T, CommandError> {
        match self.open_console_now().map(|console| VerifiedPresence::of_console(console.click())) {
            Some(presence) => self.services.blocking(move |services| work(services, presence)).await,
            None => self.proved(requester, work).await,
        }
    }

    async fn challenge(
        &self,
        requester: Requester,
        operation: Operation,
    ) -> Result<serde_json::Value, CommandError> {
        let statement = match operation {
            Operation::Answer(given) => self.unlocked(|authority| statement_for(authority, given))??.text,
            other => other.statement().ok_or_else(CommandError::needs_proof)?,
        };
        self.services
            .blocking(move |services| {
                services
                    .presence
                    .refuse_agents(&requester)
                    .and_then(|()| services.presence.challenge(&requester, &statement))
            })
            .await
    }

    async fn enrol(&self, requester: Requester, label: String, made: Signed) -> Result<(), CommandError> {
        let origin = requester.console_origin()?.to_owned();
        self.proved(requester, move |services, presence| {
            let passkey = services.presence.finish_enrolment(&origin, &label, &made)?;
            services.vault.add_passkey(presence, passkey)
        })
        .await
    }

    async fn verify_presence(&self, requester: Requester) -> Result<PresenceEvidence, CommandError> {
        self.proved(requester, |_, presence| Ok(presence.evidence())).await
    }

    pub(crate) fn unlocked<T>(&self, step: impl FnOnce(&mut AuthState) -> T) -> Result<T, CommandError> {
        self.services.gate.with_authority(step).map_err(|_| CommandError::locked())
    }

    pub(crate) fn status(&self) -> Status {
        let (services, public) = (&self.services, self.services.store.header());
        let counts =
            services.gate.with_authority(|authority| (authority.roots().len(), authority.cards().len())).ok();
        let (sessions, waiting) = counts.unwrap_or_default();
        // Each by itself: a borrow that lasted until the next lock is taken could deadlock with a change of epoch.
        let epoch = services.gate.epoch();
        let log_failure = services.gate.log().health().borrow().failure.as_ref().map(ToString::to_string);
        let policy_failure =
            services.gate.with_authority(|authority| authority.snapshot().managed_problem.clone());
        Status {
            state: if counts.is_some() { VaultState::Unlocked } else { VaultState::Locked },
            proxy: services.proxy_address().unwrap_or(public.listen),
            ca_bundle: services.home().ca_bundle(),
            ca_certificate: services.home().ca_certificate(),
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            boot_id: services.gate.boot_id(),
            epoch,
            sessions,
            waiting,
            consoles: services.open_consoles.count(),
            log_failure,
            policy_failure: policy_failure.ok().flatten(),
            export_failure: services.export.failure(),
            export_refused: services.export.refusal(),
            credential_failure: services
                .gate
                .snapshot()
                .ok()
                .and_then(|snapshot| snapshot.command_failures.summary()),
            local_network_failure: privacy::local_network_failure(),
            folder_failure: privacy::folder_failure(),
            variables: public.variables,
        }
    }

    async fn lock(&self) -> Result<(), CommandError> {
        // Authority ends now, even if no thread is free to wipe the keys.
        self.services.gate.end_epoch(LockCause::Command);
        let wiping = self.services.blocking(|services| {
            services.vault.sync();
            let done = "the vault is locked and every session has ended";
            services.gate.log().flush().map_err(|error| CommandError::unrecorded(done, &error))
        });
        wiping.await
    }

    async fn unlock(&mut self, requester: Requester, accept_rollback: bool) -> Result<(), CommandError> {
        let shown = accept_rollback.then(|| self.shown_mismatch.clone());
        let outcome = self
            .proved(requester, move |services, presence| services.vault.unlock(presence, shown.as_deref()))
            .await;
        if let Err(CommandError { kind: CommandErrorKind::NeedsConsent, message }) = &outcome {
            self.shown_mismatch.clone_from(message);
        }
        outcome
    }

    async fn revoke(&self, id: SessionId) -> Result<(), CommandError> {
        let roots = self.services.gate.with_authority(|authority| authority.roots()).unwrap_or_default();
        let root = roots.into_iter().find(|(session, _)| *session == id).map(|(_, root)| root.key);
        let root = root.ok_or_else(|| {
            CommandError::refused(format!("{id} is not a live session; `postern sessions` lists them"))
        })?;
        let revoking = self.services.blocking(move |services| {
            // The root is barred even if its descendants cannot be listed: they are refused for their ancestor.
            let descendants = postern_os::descendants(root).unwrap_or_default();
            let mut exited =
                services.gate.with_authority(|authority| authority.barred_processes()).unwrap_or_default();
            exited.retain(|process| !postern_os::is_alive(*process));
            services.gate.with_authority(|authority| authority.revoke(id, &descendants, exited)).map_err(
                |_| {
                    CommandError::refused(format!(
                        "a lock has just ended {id}, so its processes have not been barred"
                    ))
                },
            )?;
            // On disk before the command returns, so that it outlasts a crash.
            let done = format!("{id} is revoked for as long as this gateway runs");
            services.gate.log().flush().map_err(|error| CommandError::unrecorded(&done, &error))
        });
        revoking.await
    }

    async fn open_console(&mut self, requester: Requester) -> Result<(), CommandError> {
        let method = self.verify_presence(requester).await?.method;
        self.console = Some(
            SignIn::new(
                self.services.open_consoles.open(),
                self.unlocked(|authority| authority.epoch())?,
                method,
            )
            .into(),
        );
        Ok(())
    }

    /// This connection's console, if that was opened in the present epoch.
    pub(crate) fn open_console_now(&mut self) -> Option<Arc<SignIn>> {
        let epoch = self.services.gate.with_authority(|authority| authority.epoch()).ok();
        self.console.take_if(|console| Some(console.epoch) != epoch);
        self.console.clone()
    }

    async fn cards(&mut self, requester: Requester) -> Result<Vec<Card>, CommandError> {
        let is_proved = match requester.proof {
            Some(_) => self.verify_presence(requester).await.map(|_| true)?,
            None => false,
        };
        // Before the console is checked, so that it cannot be given the cards of a later epoch.
        let mut cards = self.services.gate.with_authority(|authority| authority.cards()).unwrap_or_default();
        let (was_console, is_console) = (self.console.is_some(), self.open_console_now().is_some());
        if was_console && !is_console {
            return Err(CommandError::locked());
        }
        if !is_proved && !is_console {
            cards.iter_mut().for_each(|card| card.details = None);
        }
        Ok(cards)
    }

    async fn answer(&mut self, requester: Requester, given: CardAnswer) -> Result<Card, CommandError> {
        let click = self.open_console_now().map(|console| console.click());
        if click.is_some() {
            self.unlocked(AuthState::record_user_activity)?;
        }
        self.services
            .blocking(move |services| services.approvals.ask_for_answer(requester, click, given))
            .await
    }

    fn announce(&self, task: Option<String>) -> Result<(), CommandError> {
        let (services, run) = (self.services.clone(), self.peer);
        let exit = Exit::watch(run).map_err(CommandError::failed)?;
        if services
            .gate
            .attribution()
            .runs()
            .announce(run, task.map(|task| text::shorten(&task, 256).into_owned()))
        {
            tokio::spawn(async move {
                exit.wait().await;
                services.gate.attribution().runs().forget(run);
                let _ = services.gate.with_authority(|authority| authority.forget_run(run));
            });
        }
        Ok(())
    }

    async fn started(&self, pid: u32) -> Result<(), CommandError> {
        // Reading a process's arguments can wait on a hung mount, and must not take a thread that `lock` needs.
        let lineage = threads::PROCESSES.run(move || postern_os::lineage(pid)).await.flatten();
        let command =
            lineage.into_iter().flatten().next().filter(|process| process.parent_pid == self.peer.pid);
        let command = command
            .ok_or_else(|| CommandError::refused(format!("process {pid} is not a live child of this run")))?;
        self.services.gate.attribution().runs().start(self.peer, command.instance.key);
        Ok(())
    }

    async fn allow(&self, requester: Requester, names: &[String]) -> Result<(), CommandError> {
        let evidence = self.verify_presence(requester).await?;
        self.unlocked(|authority| {
            let covers =
                names.iter().map(|name| cover_named(name, authority.snapshot())).collect::<Result<_, _>>()?;
            authority.allow(self.peer, covers, &evidence);
            Ok(())
        })?
    }
}

fn cover_named(name: &str, snapshot: &ConfigSnapshot) -> Result<GrantTarget, CommandError> {
    if let Some(credential) = snapshot.credentials.iter().find(|credential| credential.label.as_str() == name)
    {
        return Ok(GrantTarget::Credential(credential.id));
    }
    // A bare word is more likely a mistyped label than a host.
    let host = name.parse().ok().filter(|host| name.contains(['.', ':']) || snapshot.may_be_private(host));
    host.map(GrantTarget::Host).ok_or_else(|| {
        CommandError::refused(format!(
            "--allow {name}: that is neither a credential's label nor a host such as api.example.com"
        ))
    })
}
