//! `postern stop`. It works by signals, so it also ends a gateway that no longer answers.

use std::time::Duration;

use postern_daemon::config::Home;
use postern_daemon::control::gateway_process;
use postern_daemon::{CommandError, LastBoot};
use postern_os::Exit;
use postern_types::ProcessKey;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};

use crate::daemon_client::with_wait_notice;
use crate::output;
use crate::service::{Manager, Service};

/// How long a gateway may take to stop before it is killed. The service's definition allows the same.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn stop(home: &Home) -> Result<(), CommandError> {
    let Some(gateway) = with_wait_notice(home, gateway_process(home)).await? else {
        output::line("No gateway is running.");
        return Ok(());
    };
    let pid = gateway.pid;
    // The manager would restart a service that was merely signalled.
    if Service::runs_as(home, pid)
        && let Err(error) = Manager::NATIVE.stop()
    {
        output::note(format!("the service may start another gateway, locked: {error}"));
    }
    terminate(gateway).await?;
    if !LastBoot::read(home).is_some_and(|boot| boot.stopped_cleanly()) {
        return Err(CommandError::failed(format!(
            "the gateway (pid {pid}) has ended, and so has every session, but it did not finish writing its log. \
             The next unlock records that as a crash"
        )));
    }
    output::line(format!("Stopped the gateway (pid {pid}). Every session has ended."));
    Ok(())
}

/// Returns once the gateway's process has exited. It is killed if it does not stop in time.
pub async fn terminate(gateway: ProcessKey) -> Result<(), CommandError> {
    let pid = gateway.pid;
    let exit = match Exit::watch(gateway) {
        Ok(exit) => exit,
        Err(_) if !postern_os::is_alive(gateway) => return Ok(()),
        Err(error) => return Err(CommandError::failed(format!("cannot watch process {pid}: {error}"))),
    };
    send_signal(pid, Signal::TERM)?;
    // A suspended process handles no signal until it is continued.
    send_signal(pid, Signal::CONT)?;
    if tokio::time::timeout(STOP_TIMEOUT, exit.wait()).await.is_ok() {
        return Ok(());
    }
    output::note(format!(
        "the gateway (pid {pid}) has not stopped in {} s; killing it",
        STOP_TIMEOUT.as_secs()
    ));
    send_signal(pid, Signal::KILL)?;
    tokio::time::timeout(KILL_TIMEOUT, exit.wait()).await.map_err(|_| {
        CommandError::failed(format!(
            "the gateway (pid {pid}) was killed but has not exited; it is probably waiting for a disk that hangs"
        ))
    })
}

fn send_signal(pid: u32, signal: Signal) -> Result<(), CommandError> {
    let process = Pid::from_raw(pid.cast_signed()).ok_or(Errno::INVAL);
    match process.and_then(|process| kill_process(process, signal)) {
        Ok(()) | Err(Errno::SRCH) => Ok(()),
        Err(error) => Err(CommandError::failed(format!("cannot signal the gateway (pid {pid}): {error}"))),
    }
}
