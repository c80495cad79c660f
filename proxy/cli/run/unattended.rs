//! `postern run --unattended`: a job with nobody to ask, and with a gateway that lasts only as long as it does.

use postern_daemon::CommandError;
use postern_daemon::config::Home;
use postern_daemon::control::{Client, Operation, Status, gateway_process};
use postern_os::Exit;

use crate::daemon_client::DaemonClient;
use crate::output;
use crate::timeouts::GATEWAY_TIMEOUT;

/// Any free port will do, so jobs with different homes can share a machine.
const GATEWAY_OPTIONS: [&str; 3] = ["--end-with-runs", "--listen", "127.0.0.1:0"];

/// Reads the passphrase, and refuses a job that has none or could not keep it from the command.
fn read_passphrase(daemon: &mut DaemonClient, is_unconfined: bool) -> Result<(), CommandError> {
    if !daemon.presence.has_file() {
        return Err(CommandError::refused(
            "--unattended needs --passphrase-file, since nobody can type the passphrase",
        ));
    }
    if is_unconfined && let Some(file) = daemon.presence.stored_file() {
        return Err(CommandError::refused(format!(
            "an unconfined command could read {}. Leave out --unconfined, or give the passphrase through a pipe, \
             as in `--passphrase-file <(command)`",
            file.display()
        )));
    }
    // This empties a pipe even if the gateway turns out to be unlocked.
    daemon.presence.proof("")?;
    Ok(())
}

/// Announces the run to the gateway that is running, or else to a new one.
pub(super) async fn start(
    daemon: &mut DaemonClient,
    announce: Operation,
    is_unconfined: bool,
) -> Result<Status, CommandError> {
    read_passphrase(daemon, is_unconfined)?;
    if daemon.connect().await? {
        if daemon.call::<()>(announce.clone()).await.is_ok() {
            return daemon.call(Operation::Status).await;
        }
        // The gateway of another job is stopping.
        wait_for_exit(&daemon.home).await;
    }
    daemon.spawn_gateway(&GATEWAY_OPTIONS).await?;
    daemon.call::<()>(announce).await?;
    daemon.call(Operation::Status).await
}

/// If this was the last run of a gateway that ends with its runs, waits until that has closed its log.
pub(super) async fn finish(home: &Home) {
    let Ok(Some(mut client)) = Client::connect(home).await else { return };
    // A gateway that stops may close the connection before it has answered.
    if client.call(Operation::Leave, None).await.unwrap_or(true) {
        wait_for_exit(home).await;
    }
}

async fn wait_for_exit(home: &Home) {
    if let Ok(Some(gateway)) = gateway_process(home).await
        && let Ok(exit) = Exit::watch(gateway)
        && tokio::time::timeout(GATEWAY_TIMEOUT, exit.wait()).await.is_err()
    {
        output::note(format!("the gateway (pid {}) has not stopped; `postern stop` ends it", gateway.pid));
    }
}
