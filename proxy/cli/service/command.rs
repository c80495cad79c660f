//! `postern service`: installs, removes and reports on the service.

use clap::Subcommand;
use postern_daemon::CommandError;
use postern_daemon::config::Home;
use postern_daemon::control::{Status, gateway_process};
use postern_types::file;
use postern_vault::SealedVault;

use super::{Manager, Service, State};
use crate::daemon_client::DaemonClient;
use crate::{output, stop};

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

pub async fn perform(
    daemon: &mut DaemonClient,
    command: ServiceCommand,
    json: bool,
) -> Result<(), CommandError> {
    let service = Service::of(&daemon.home)?;
    match command {
        ServiceCommand::Install { print: Some(manager) } => {
            output::lines(&service.definition.text(manager)?);
            Ok(())
        }
        ServiceCommand::Install { print: None } => install(&service, daemon).await,
        ServiceCommand::Uninstall => uninstall(&service),
        ServiceCommand::Status => status(&service, &daemon.home, json),
    }
}

fn status(service: &Service, home: &Home, json: bool) -> Result<(), CommandError> {
    let (state, pid) = service.state()?;
    if json {
        output::json(&serde_json::json!({
            "state": state, "manager": Manager::NATIVE, "file": service.file.to_string_lossy(), "pid": pid,
        }));
    } else {
        output::line(service.describe(state, pid));
    }
    if state != State::Running {
        return Err(CommandError::refused(service.advice(state, home)));
    }
    Ok(())
}

async fn install(service: &Service, daemon: &mut DaemonClient) -> Result<(), CommandError> {
    // Without a vault the service would start and stop for ever, so a missing one is an error here.
    SealedVault::read(&daemon.home.vault())?;
    let (state, _) = service.state()?;
    if state == State::OtherHome {
        return Err(CommandError::refused(format!(
            "{}; {}",
            service.describe(state, None),
            service.advice(state, &daemon.home)
        )));
    }
    Manager::NATIVE.check_reachable()?;
    let text = service.definition.text(Manager::NATIVE)?;
    if state != State::NotInstalled {
        Manager::NATIVE.unload()?;
    }
    let write_error = |error| service.file_error("write", error);
    if let Some(folder) = service.file.parent() {
        std::fs::create_dir_all(folder).map_err(write_error)?;
    }
    file::replace(&service.file, text.as_bytes()).map_err(write_error)?;
    Manager::NATIVE.enable(&service.file)?;
    stop_other_gateway(&daemon.home).await?;
    Manager::NATIVE.start(&service.file)?;
    let Status { proxy, .. } = daemon.await_service().await?;
    output::line(format!("Installed {}.", service.file.display()));
    output::line(format!("The gateway listens on {proxy}, locked; `postern unlock` lets calls through."));
    Ok(())
}

fn uninstall(service: &Service) -> Result<(), CommandError> {
    if !service.file.exists() {
        output::line("No service is installed.");
        return Ok(());
    }
    // Without a manager nothing is running. The file must still go, or the next login would start the service.
    if Manager::NATIVE.check_reachable().is_ok() {
        Manager::NATIVE.unload()?;
    }
    std::fs::remove_file(&service.file).map_err(|error| service.file_error("remove", error))?;
    output::line(format!("Removed {}. The vault and the log are untouched.", service.file.display()));
    Ok(())
}

/// Stops a gateway that a command started. It has the home's files open, and the service needs them.
async fn stop_other_gateway(home: &Home) -> Result<(), CommandError> {
    let Some(gateway) = gateway_process(home).await? else { return Ok(()) };
    stop::terminate(gateway).await?;
    let pid = gateway.pid;
    output::note(format!("stopped the gateway that was running (pid {pid}), which ended its sessions"));
    Ok(())
}
