//! `postern service`: the gateway as a LaunchAgent or a systemd user unit.

mod definition;
mod manager;

use std::path::PathBuf;

use clap::Subcommand;
use definition::Definition;
pub use manager::Manager;
use postern_daemon::CommandError;
use postern_daemon::config::Home;
use postern_daemon::control::{Status, gateway_process};
use postern_types::file;
use serde::{Deserialize, Serialize};

use crate::daemon_client::DaemonClient;
use crate::{output, program, stop};

/// What is wrong with a gateway that has the `no_new_privs` flag.
pub const NO_NEW_PRIVILEGES: &str = "it runs with NoNewPrivileges, under which a credential's command cannot use a setgid program such as `op`";

#[derive(Subcommand)]
pub enum ServiceCommand {
    /// Start the gateway now and at every login, locked; after an upgrade, restart it
    Install {
        /// Only print the LaunchAgent or the unit
        #[arg(long, value_name = "MANAGER")]
        print: Option<Manager>,
    },
    /// Stop the service and remove it; the vault and the log stay
    Uninstall,
    /// Say whether the service is installed and running
    Status,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum State {
    NotInstalled,
    /// It is installed for another `POSTERN_HOME`.
    OtherHome,
    /// It names another binary, or was written by another version.
    Outdated,
    Stopped,
    Running,
}

/// This user's service, as it bears on one home.
pub struct Service {
    pub file: PathBuf,
    definition: Definition,
}

pub async fn perform(
    daemon: &mut DaemonClient,
    command: ServiceCommand,
    json: bool,
) -> Result<(), CommandError> {
    let service = Service::of(&daemon.home)?;
    match command {
        ServiceCommand::Install { print: Some(manager) } => output::lines(&service.definition.text(manager)?),
        ServiceCommand::Install { print: None } => service.install(daemon).await?,
        ServiceCommand::Uninstall => service.uninstall()?,
        ServiceCommand::Status => {
            let (state, pid) = service.state()?;
            match json {
                true => output::json(&serde_json::json!({
                    "state": state, "manager": Manager::OWN, "file": service.file.to_string_lossy(), "pid": pid,
                })),
                false => output::line(service.describe(state, pid)),
            }
            if state != State::Running {
                return Err(CommandError::refused(service.advice(state, &daemon.home)));
            }
        }
    }
    Ok(())
}

impl Service {
    pub fn of(home: &Home) -> Result<Self, CommandError> {
        Ok(Self { file: Manager::OWN.file()?, definition: Definition::new(&program::path()?, home)? })
    }

    fn failed(&self, verb: &str, error: std::io::Error) -> CommandError {
        CommandError::failed(format!("cannot {verb} {}: {error}", self.file.display()))
    }

    pub fn state(&self) -> Result<(State, Option<u32>), CommandError> {
        let installed = match file::read_text(&self.file, 1 << 20) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                return Ok((State::NotInstalled, None));
            }
            read => read.map_err(|error| self.failed("read", error))?,
        };
        if !self.definition.has_home_of(Manager::OWN, &installed) {
            return Ok((State::OtherHome, None));
        }
        Ok(match Manager::OWN.pid() {
            pid if installed != self.definition.text(Manager::OWN)? => (State::Outdated, pid),
            None => (State::Stopped, None),
            pid => (State::Running, pid),
        })
    }

    pub fn describe(&self, state: State, pid: Option<u32>) -> String {
        let file = self.file.display();
        match state {
            State::NotInstalled => "no service is installed".into(),
            State::OtherHome => format!("the service in {file} is for another POSTERN_HOME"),
            State::Outdated if pid.is_some_and(postern_os::has_no_new_privileges) => {
                format!(
                    "the service in {file} is not the one that this binary installs, and {NO_NEW_PRIVILEGES}"
                )
            }
            State::Outdated => format!("the service in {file} is not the one that this binary installs"),
            State::Stopped => format!("the service in {file} is not running"),
            State::Running => format!("the service in {file} is running (pid {})", pid.unwrap_or_default()),
        }
    }

    /// How to get from `state` to a running service.
    pub fn advice(&self, state: State, home: &Home) -> String {
        match state {
            State::OtherHome => {
                "a user has one service; to move it here, run `postern service uninstall` first".into()
            }
            State::Stopped => format!(
                "run `postern service install` to start it; {} says why it stopped",
                Manager::OWN.diagnostics(home)
            ),
            _ => "run `postern service install` to have this binary's gateway started at every login".into(),
        }
    }

    /// Starts the service if it is this home's, since a gateway beside it would keep it from starting.
    pub fn wake(home: &Home) -> bool {
        Self::of(home).is_ok_and(|service| {
            matches!(service.state(), Ok((State::Stopped | State::Running, _)))
                && Manager::OWN.start(&service.file).is_ok()
        })
    }

    /// Whether this home's service runs as the process `pid`.
    pub fn runs_as(home: &Home, pid: u32) -> bool {
        Self::of(home).and_then(|service| service.state()).is_ok_and(|(_, running)| running == Some(pid))
    }

    async fn install(&self, daemon: &mut DaemonClient) -> Result<(), CommandError> {
        // This fails without a vault, for want of which the service would start and stop for ever.
        postern_vault::SealedVault::read(&daemon.home.vault())?;
        let (state, _) = self.state()?;
        if state == State::OtherHome {
            return Err(CommandError::refused(format!(
                "{}; {}",
                self.describe(state, None),
                self.advice(state, &daemon.home)
            )));
        }
        Manager::OWN.reach()?;
        let text = self.definition.text(Manager::OWN)?;
        if state != State::NotInstalled {
            Manager::OWN.withdraw()?;
        }
        let created = self.file.parent().map_or(Ok(()), std::fs::create_dir_all);
        created
            .and_then(|()| file::replace(&self.file, text.as_bytes()))
            .map_err(|error| self.failed("write", error))?;
        Manager::OWN.enable(&self.file)?;
        stop_other_gateway(&daemon.home).await?;
        Manager::OWN.start(&self.file)?;
        let Status { proxy, .. } = daemon.await_service().await?;
        output::line(format!("Installed {}.", self.file.display()));
        output::line(format!("The gateway listens on {proxy}, locked; `postern unlock` lets calls through."));
        Ok(())
    }

    fn uninstall(&self) -> Result<(), CommandError> {
        if !self.file.exists() {
            output::line("No service is installed.");
            return Ok(());
        }
        // Without a manager nothing runs, and the file alone would start it at the next login.
        if Manager::OWN.reach().is_ok() {
            Manager::OWN.withdraw()?;
        }
        std::fs::remove_file(&self.file).map_err(|error| self.failed("remove", error))?;
        output::line(format!("Removed {}. The vault and the log are untouched.", self.file.display()));
        Ok(())
    }
}

/// A gateway that a command started has the home, which the service needs.
async fn stop_other_gateway(home: &Home) -> Result<(), CommandError> {
    let Some(gateway) = gateway_process(home).await? else { return Ok(()) };
    stop::terminate(gateway).await?;
    let pid = gateway.pid;
    output::note(format!("stopped the gateway that was running (pid {pid}), which ended its sessions"));
    Ok(())
}
