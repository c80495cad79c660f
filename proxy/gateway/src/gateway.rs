//! The state that all of a gateway's tasks share, and the one lock that orders changes to authority.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use postern_audit::{EndReason, Event, LockCause, Log, PromptReason};
use postern_types::{BootId, FolderLock};
use postern_vault::{Public, Sealed, Vault};
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio_util::task::TaskTracker;

use crate::Failure;
use crate::admin::passkey::Ceremonies;
use crate::admin::{Biometrics, ThisMachine};
use crate::authority::Authority;
use crate::config::{Home, Rules};
use crate::console;
use crate::identify::{Agents, Runs};
use crate::refusal::Refusal;
use crate::telemetry::ExportProgress;

pub(crate) struct Gateway {
    pub home: Home,
    pub boot_id: BootId,
    pub log: Log,
    pub runs: Runs,
    /// Unset for a gateway that was opened for one command, and serves no proxy.
    pub proxy: OnceLock<SocketAddr>,
    /// Unset likewise. With the runtime for calls, to which the control socket hands SSH connections.
    pub ssh: OnceLock<(Arc<russh::server::Config>, Handle)>,
    /// Kept through a lock, so that calls can be refused inside TLS.
    pub ca: Ca,
    pub console: console::Server,
    pub ceremonies: Ceremonies,
    pub biometrics: Box<dyn Biometrics>,
    /// Open while unlocked. Held, on a thread that may block, for the whole of a change.
    pub vault: Mutex<Option<Vault>>,
    /// Wrong passphrases in a row. Held during an attempt, so that guesses cannot run side by side.
    pub wrong_passphrases: Mutex<u32>,
    /// Odd while unlocked.
    pub epoch: watch::Sender<u64>,
    /// Counts the calls that belong to a session.
    pub calls: TaskTracker,
    pub consoles: AtomicUsize,
    /// Set from the start of a stop until that has been logged.
    pub is_stopping: AtomicBool,
    pub prompted: Notify,
    pub export: ExportProgress,
    state: Mutex<State>,
    /// Last, so that it is released only after the log has been closed.
    home_lock: Arc<FolderLock>,
}

/// Unset until the vault is first opened.
#[derive(Default)]
pub(crate) struct Ca(Mutex<Option<Arc<postern_certs::Authority>>>);

impl Ca {
    pub fn get(&self) -> Option<Arc<postern_certs::Authority>> {
        self.0.lock().clone()
    }

    pub fn set(&self, ca: postern_certs::Authority) {
        *self.0.lock() = Some(ca.into());
    }
}

struct State {
    authority: Option<Authority>,
    /// Why an agent that finds the vault locked has lost its authority.
    reauth: Option<PromptReason>,
    public: Public,
    agents: Arc<Agents>,
}

impl Gateway {
    /// Opens the home, locked. None if another process has it.
    pub fn open(home: &Home) -> Result<Option<Arc<Self>>, Failure> {
        Self::open_with(home, Box::new(ThisMachine))
    }

    pub fn open_with(home: &Home, biometrics: Box<dyn Biometrics>) -> Result<Option<Arc<Self>>, Failure> {
        let log_keys = Sealed::read(&home.vault())?.public.log;
        let Some(home_lock) = home.lock(Some(log_keys))? else { return Ok(None) };
        // Read again, since the process that had the home until now may have changed it.
        let public = Sealed::read(&home.vault())?.public;
        let boot_id = BootId::random();
        Ok(Some(Arc::new(Self {
            home: home.clone(),
            boot_id,
            log: Log::open(&home.audit(), public.log, public.checkpoint, boot_id)?,
            runs: Runs::default(),
            proxy: OnceLock::new(),
            ssh: OnceLock::new(),
            ca: Ca::default(),
            console: console::Server::default(),
            ceremonies: Ceremonies::default(),
            biometrics,
            vault: None.into(),
            wrong_passphrases: 0.into(),
            epoch: watch::Sender::new(0),
            calls: TaskTracker::new(),
            consoles: 0.into(),
            is_stopping: false.into(),
            prompted: Notify::new(),
            export: ExportProgress::default(),
            state: State {
                authority: None,
                reauth: None,
                agents: Agents::new(&public.agents).into(),
                public,
            }
            .into(),
            home_lock,
        })))
    }

    pub fn home_lock(&self) -> &FolderLock {
        &self.home_lock
    }

    /// Runs `step` on the present epoch's authority, and hands its events to the log before any other
    /// step can run: the order of the log is the order of the decisions.
    pub fn with_authority<T>(&self, step: impl FnOnce(&mut Authority) -> T) -> Result<T, Refusal> {
        let mut state = self.state.lock();
        // Checked here, so that not even the first call after waking can get ahead of the lock.
        if let Some(cause) =
            state.authority.as_mut().and_then(|authority| authority.advance_to(postern_os::now()))
        {
            self.end_epoch_in(&mut state, cause);
        }
        let reauth = state.reauth;
        let authority = state.authority.as_mut().ok_or(Refusal::Locked { reauth })?;
        let result = step(authority);
        authority.take_events().for_each(|event| self.log.append(event));
        Ok(result)
    }

    pub fn rules(&self) -> Result<Arc<Rules>, Refusal> {
        self.with_authority(|authority| authority.rules().clone())
    }

    /// Logs an event of a call, locked or not.
    pub fn record(&self, event: Event) {
        let mut event = Some(event);
        let _ = self.with_authority(|authority| event.take().map(|event| authority.emit(event)));
        event.into_iter().for_each(|event| self.log.append(event));
    }

    /// Logs `event` and replaces the rules in one step, so that no call after it in the log ran under the old.
    pub fn put_in_force(&self, rules: Rules, event: Event) {
        let mut state = self.state.lock();
        self.log.append(event);
        if let Some(authority) = &mut state.authority {
            authority.set_rules(rules.into());
            authority.take_events().for_each(|event| self.log.append(event));
        }
    }

    pub fn is_unlocked(&self) -> bool {
        self.with_authority(|_| ()).is_ok()
    }

    pub fn begin_epoch(&self, mut authority: Authority) {
        let mut state = self.state.lock();
        authority.take_events().for_each(|event| self.log.append(event));
        self.epoch.send_replace(authority.epoch());
        state.authority = Some(authority);
    }

    /// Ends all authority at once. The keys go with [`Gateway::tend_vault`].
    pub fn end_epoch(&self, cause: LockCause) {
        self.end_epoch_in(&mut self.state.lock(), cause);
    }

    fn end_epoch_in(&self, state: &mut State, cause: LockCause) {
        let Some(authority) = state.authority.take() else { return };
        let reason = if cause == LockCause::GatewayStopped {
            EndReason::GatewayStopped
        } else {
            EndReason::VaultLocked
        };
        let epoch = authority.epoch() + 1;
        state.reauth = crate::refusal::reauth_after(reason);
        self.log.append(Event::VaultLocked { epoch, cause });
        authority.end(reason).into_iter().for_each(|event| self.log.append(event));
        self.epoch.send_replace(epoch);
    }

    pub fn note_restart(&self) {
        self.state.lock().reauth = Some(PromptReason::GatewayRestarted);
    }

    /// The vault's clear header. It has been authenticated if the vault was opened since the start.
    pub fn public(&self) -> Public {
        self.state.lock().public.clone()
    }

    pub fn set_public(&self, public: Public) {
        let mut state = self.state.lock();
        (state.agents, state.public) = (Agents::new(&public.agents).into(), public);
    }

    pub fn agents(&self) -> Arc<Agents> {
        self.state.lock().agents.clone()
    }

    /// As [`Gateway::blocking`], for work that has no result.
    pub async fn in_background(self: &Arc<Self>, work: impl FnOnce(&Self) + Send + 'static) {
        let gateway = self.clone();
        let _ = tokio::task::spawn_blocking(move || work(&gateway)).await;
    }

    /// Runs `work` on a thread that may wait for the disk or for Argon2id.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let gateway = self.clone();
        tokio::task::spawn_blocking(move || work(&gateway)).await.map_err(Failure::unable)?
    }
}
