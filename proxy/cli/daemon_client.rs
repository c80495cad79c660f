//! A command's connection to the gateway.

use std::fs::File;
use std::io;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use postern_daemon::config::Home;
use postern_daemon::control::{Client, Operation, Status};
use postern_daemon::{CommandError, CommandErrorKind};
use postern_types::file;
use postern_vault::SealedVault;
use serde::de::DeserializeOwned;
use tokio::task::JoinHandle;

use crate::presence::Presence;
use crate::service::{Manager, Service};
use crate::timeouts::GATEWAY_TIMEOUT;
use crate::{output, program};

/// Runs `connecting`, and says what it waits for if that takes long enough for a person to wonder.
pub async fn with_wait_notice<T>(home: &Home, connecting: impl Future<Output = T>) -> T {
    let mut connecting = std::pin::pin!(connecting);
    if let Ok(connected) = tokio::time::timeout(Duration::from_secs(3), &mut connecting).await {
        return connected;
    }
    output::note(format!("waiting for the process that has {} open", home.state.display()));
    connecting.await
}

/// Sends operations to a home's gateway, and asks the person for proof when the gateway demands it.
pub struct DaemonClient {
    pub home: Home,
    pub presence: Presence,
    client: Option<Client>,
    /// The gateway that runs inside this process because no other was running.
    embedded_gateway: Option<JoinHandle<io::Result<()>>>,
}

impl DaemonClient {
    pub fn new(home: Home, presence: Presence) -> Self {
        Self { home, presence, client: None, embedded_gateway: None }
    }

    /// Connects if a gateway is running, and says whether one is.
    pub async fn connect(&mut self) -> Result<bool, CommandError> {
        self.client = with_wait_notice(&self.home, Client::connect(&self.home)).await?;
        if self.client.is_none() {
            SealedVault::read(&self.home.vault())?;
        }
        Ok(self.client.is_some())
    }

    /// Connects to a running gateway, and fails if there is none.
    pub async fn running(&mut self) -> Result<&mut Self, CommandError> {
        if !self.connect().await? {
            return Err(CommandError::failed(
                "no gateway is running; `postern approvals` in a terminal, `postern run` or `postern serve` starts one",
            ));
        }
        Ok(self)
    }

    /// Connects to a gateway that is starting. Returns `None` if `has_exited` returns true or time runs out.
    pub async fn await_gateway(
        &mut self,
        mut has_exited: impl FnMut() -> bool,
    ) -> Result<Option<Status>, CommandError> {
        let started = Instant::now();
        loop {
            // This is checked before connecting. A gateway may have exited because another command's gateway
            // started first, and that one is as good.
            let is_last_attempt = has_exited() || started.elapsed() > GATEWAY_TIMEOUT;
            if self.connect().await? {
                return self.call(Operation::Status).await.map(Some);
            }
            if is_last_attempt {
                return Ok(None);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Connects to the service's gateway once it has started.
    pub async fn await_service(&mut self) -> Result<Status, CommandError> {
        let diagnostics = Manager::NATIVE.diagnostics(&self.home);
        let error =
            CommandError::failed(format!("the service's gateway did not start; {diagnostics} says why"));
        self.await_gateway(|| false).await?.ok_or(error)
    }

    /// Connects, after starting the service, or else a gateway in the background, if none is running.
    pub async fn start(&mut self) -> Result<Status, CommandError> {
        if !self.connect().await? {
            if Service::start_if_installed(&self.home) {
                return self.await_service().await;
            }
            self.spawn_gateway(&[]).await?;
            output::note("started the gateway in the background");
        }
        self.call(Operation::Status).await
    }

    /// Starts `postern serve` with `options` as a detached process, and connects to it.
    pub async fn spawn_gateway(&mut self, options: &[&str]) -> Result<(), CommandError> {
        let path = self.home.diagnostics();
        let failed = |error| CommandError::failed(format!("cannot start the gateway: {error}"));
        let diagnostics = File::create(&path).map_err(failed)?;
        let mut command = Command::new(program::path()?);
        command.arg("serve").args(options).envs(self.home.variable()).current_dir("/");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(diagnostics);
        let mut gateway = postern_os::detach(&mut command).spawn().map_err(failed)?;
        if self.await_gateway(|| !matches!(gateway.try_wait(), Ok(None))).await?.is_some() {
            return Ok(());
        }
        let stderr = file::read_text(&path, 1 << 20).unwrap_or_default();
        let reason = match stderr.trim().trim_start_matches("postern: ") {
            "" => "it gave no reason",
            reason => reason,
        };
        Err(CommandError::failed(format!("the gateway did not start: {reason}")))
    }

    /// Returns the connection. If no gateway is running, one is opened inside this process.
    pub async fn client(&mut self) -> Result<&mut Client, CommandError> {
        let mut client = match self.client.take() {
            Some(client) => client,
            None => {
                let (client, embedded_gateway) =
                    with_wait_notice(&self.home, postern_daemon::connect_or_open(&self.home)).await?;
                self.embedded_gateway = embedded_gateway;
                client
            }
        };
        client.is_attended = !self.presence.has_file();
        Ok(self.client.insert(client))
    }

    /// Performs an operation that yields no items, and asks for the passphrase if it is needed.
    pub async fn call<T: DeserializeOwned>(&mut self, operation: Operation) -> Result<T, CommandError> {
        self.stream(operation, |_| Ok(())).await
    }

    /// Performs an operation, and passes each item that it yields to `on_item`.
    ///
    /// The first attempt carries no proof, so nobody is asked for a passphrase that is not needed, or to type it
    /// into a terminal that belongs to an agent.
    pub async fn stream<T: DeserializeOwned>(
        &mut self,
        operation: Operation,
        mut on_item: impl FnMut(&str) -> Result<(), CommandError>,
    ) -> Result<T, CommandError> {
        match self.client().await?.stream(operation.clone(), None, &mut on_item).await {
            Err(error) if error.kind == CommandErrorKind::NeedsProof => {
                // Release the files while a person types, so that a gateway can start meanwhile.
                if self.embedded_gateway.is_some() && !self.presence.is_known() {
                    self.close().await;
                }
                let proof = self.presence.proof("Passphrase: ")?;
                if self.presence.was_declined() {
                    return Err(CommandError::refused("no passphrase was given, and nothing was done"));
                }
                self.client().await?.stream(operation, Some(proof), on_item).await
            }
            answer => answer,
        }
    }

    /// Disconnects, and waits for a gateway inside this process to release its files.
    pub async fn close(&mut self) {
        self.client = None;
        if let Some(gateway) = self.embedded_gateway.take() {
            let _ = gateway.await;
        }
    }
}
