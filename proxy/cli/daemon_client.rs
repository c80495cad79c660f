//! A command's link to the gateway.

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

pub struct DaemonClient {
    pub home: Home,
    pub presence: Presence,
    client: Option<Client>,
    /// The gateway that this process opened because none was running.
    own_gateway: Option<JoinHandle<io::Result<()>>>,
}

impl DaemonClient {
    pub fn new(home: Home, presence: Presence) -> Self {
        Self { home, presence, client: None, own_gateway: None }
    }

    /// Connects if a gateway is running, and says whether one is.
    pub async fn connect(&mut self) -> Result<bool, CommandError> {
        self.client = with_wait_notice(&self.home, Client::connect(&self.home)).await?;
        if self.client.is_none() {
            SealedVault::read(&self.home.vault())?;
        }
        Ok(self.client.is_some())
    }

    /// For what only a running gateway can do.
    pub async fn running(&mut self) -> Result<&mut Self, CommandError> {
        match self.connect().await? {
            true => Ok(self),
            false => Err(CommandError::failed(
                "no gateway is running; `postern approvals` in a terminal, `postern run` or `postern serve` starts one",
            )),
        }
    }

    /// Connects to a gateway that is starting. None if it `has_exited`, or has not come up in time.
    pub async fn await_gateway(
        &mut self,
        mut has_exited: impl FnMut() -> bool,
    ) -> Result<Option<Status>, CommandError> {
        let began = Instant::now();
        loop {
            // Asked first: it may have lost the race to another command's gateway, which serves as well.
            let is_hopeless = has_exited() || began.elapsed() > GATEWAY_TIMEOUT;
            if self.connect().await? {
                return self.call(Operation::Status).await.map(Some);
            }
            if is_hopeless {
                return Ok(None);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    pub async fn await_service(&mut self) -> Result<Status, CommandError> {
        let diagnostics = Manager::OWN.diagnostics(&self.home);
        let failure =
            CommandError::failed(format!("the service's gateway did not start; {diagnostics} says why"));
        self.await_gateway(|| false).await?.ok_or(failure)
    }

    /// Connects, after starting the service, or else a gateway in the background, if none is running.
    pub async fn start(&mut self) -> Result<Status, CommandError> {
        if !self.connect().await? {
            if Service::wake(&self.home) {
                return self.await_service().await;
            }
            let path = self.home.diagnostics();
            let failed = |error| CommandError::failed(format!("cannot start the gateway: {error}"));
            let diagnostics = File::create(&path).map_err(failed)?;
            let mut command = Command::new(program::path()?);
            command.arg("serve").envs(self.home.variable()).current_dir("/");
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(diagnostics);
            let mut gateway = postern_os::detach(&mut command).spawn().map_err(failed)?;
            if self.await_gateway(|| !matches!(gateway.try_wait(), Ok(None))).await?.is_none() {
                let said = file::read_text(&path, 1 << 20).unwrap_or_default();
                let said = Some(said.trim().trim_start_matches("postern: ")).filter(|said| !said.is_empty());
                return Err(CommandError::failed(format!(
                    "the gateway did not start: {}",
                    said.unwrap_or("it gave no reason")
                )));
            }
            output::note("started the gateway in the background");
        }
        self.call(Operation::Status).await
    }

    pub async fn client(&mut self) -> Result<&mut Client, CommandError> {
        let mut client = match self.client.take() {
            Some(client) => client,
            None => {
                let client;
                (client, self.own_gateway) =
                    with_wait_notice(&self.home, postern_daemon::connect_or_open(&self.home)).await?;
                client
            }
        };
        client.is_attended = !self.presence.has_file();
        Ok(self.client.insert(client))
    }

    pub async fn call<T: DeserializeOwned>(&mut self, operation: Operation) -> Result<T, CommandError> {
        self.stream(operation, |_| Ok(())).await
    }

    /// Asks first without proof. So nobody is asked for a passphrase that is not needed, or to type it
    /// into a terminal that belongs to an agent.
    pub async fn stream<T: DeserializeOwned>(
        &mut self,
        operation: Operation,
        mut each: impl FnMut(&str) -> Result<(), CommandError>,
    ) -> Result<T, CommandError> {
        match self.client().await?.stream(operation.clone(), None, &mut each).await {
            Err(failure) if failure.kind == CommandErrorKind::NeedsProof => {
                // While a person types, the files are free for a gateway to start on.
                if self.own_gateway.is_some() && !self.presence.is_known() {
                    self.close().await;
                }
                let proof = self.presence.proof("Passphrase: ")?;
                if self.presence.was_declined() {
                    return Err(CommandError::refused("no passphrase was given, and nothing was done"));
                }
                self.client().await?.stream(operation, Some(proof), each).await
            }
            answer => answer,
        }
    }

    pub async fn close(&mut self) {
        self.client = None;
        if let Some(gateway) = self.own_gateway.take() {
            let _ = gateway.await;
        }
    }
}
