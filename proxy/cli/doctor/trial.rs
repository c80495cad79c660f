//! A gateway of the doctor's own, with a throwaway vault.

use std::path::Path;
use std::process::Stdio;

use postern_daemon::CommandError;
use postern_daemon::config::Home;
use postern_daemon::control::Operation;
use postern_types::{SessionId, file};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::daemon_client::DaemonClient;
use crate::presence::Presence;

/// With no listed agents, it can be unlocked when a coding agent runs the doctor.
const SETTINGS: &str = "[sessions]\nagents = []\n";

pub struct Trial {
    pub daemon: DaemonClient,
    gateway: Child,
    folder: TempDir,
}

/// Returns a command of this binary that uses `home`.
pub fn postern(home: &Home, arguments: &[&str]) -> Result<Command, CommandError> {
    let mut command = Command::new(crate::program::path()?);
    command.args(arguments).envs(home.variable()).stdin(Stdio::null()).kill_on_drop(true);
    Ok(command)
}

impl Trial {
    /// Starts and unlocks it. That is refused below `postern run`.
    pub async fn start() -> Result<Self, CommandError> {
        let folder =
            tempfile::Builder::new().prefix("postern-doctor-").tempdir().map_err(CommandError::failed)?;
        let home = Home::at(&folder.path().join("postern"));
        file::create_private_folder(&home.state).map_err(CommandError::failed)?;
        let passphrase = SessionId::random().to_string();
        for (name, text) in [("config.toml", SETTINGS), ("passphrase", &passphrase)] {
            file::replace(&home.state.join(name), text.as_bytes()).map_err(CommandError::failed)?;
        }
        let mut init = postern(&home, &["init", "--passphrase-file", "passphrase"])?;
        let init = init.current_dir(&home.state).output().await.map_err(CommandError::failed)?;
        if !init.status.success() {
            return Err(CommandError::failed(String::from_utf8_lossy(&init.stderr).trim()));
        }
        let gateway = postern(&home, &["serve", "--listen", "127.0.0.1:0"])?.stderr(Stdio::null()).spawn();
        let gateway = gateway.map_err(CommandError::failed)?;
        let presence = Presence::new(Some(home.state.join("passphrase")));
        let mut daemon = DaemonClient::new(home, presence);
        let started = daemon.await_gateway(|| false).await?;
        started.ok_or_else(|| CommandError::failed("a temporary gateway did not start"))?;
        daemon.call::<()>(Operation::Unlock { accept_rollback: false }).await?;
        Ok(Self { daemon, gateway, folder })
    }

    /// A folder beside the gateway's home, which is removed with it.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub async fn stop(mut self) -> Result<(), CommandError> {
        self.gateway.kill().await.map_err(CommandError::failed)
    }
}
