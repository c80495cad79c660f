//! Keeping a gateway within reach of commands, and noticing when its home is no longer its own.

use std::sync::Arc;
use std::time::Duration;

use postern_audit::LockCause;
use postern_gate::CommandError;
use postern_types::FileId;

use crate::control::{Server, Socket};
use crate::last_boot::LastBoot;
use crate::services::Services;

/// Writes do not wait for this: they are fenced from the moment that the home is lost.
const INTERVAL: Duration = Duration::from_millis(500);

enum Finding {
    Unchanged,
    NewSocket(Socket),
    HomeLost(&'static str),
}

/// Serves the control socket, and binds it again whenever its file is deleted or replaced. Returns only when
/// the home has been lost, with the reason for which the gateway must then stop.
pub(crate) async fn serve_while_at_home(server: Arc<Server>, mut socket: Socket) -> CommandError {
    let services = server.services();
    loop {
        let finding = tokio::select! {
            never = server.serve(socket.listener(), None) => match never {},
            finding = next_change(services, socket.id()) => finding,
        };
        match finding {
            Finding::Unchanged => {}
            Finding::NewSocket(new) => socket = new,
            Finding::HomeLost(loss) => {
                return CommandError::failed(format!(
                    "{} is no longer this gateway's home: {loss}. The gateway has locked and stopped, and has \
                     written nothing there since; `postern run` or `postern serve` starts a new one",
                    services.home().state.display()
                ));
            }
        }
    }
}

async fn next_change(services: &Arc<Services>, socket: FileId) -> Finding {
    let mut was_failing = false;
    loop {
        tokio::time::sleep(INTERVAL).await;
        match services.blocking(move |services| inspect(services, socket)).await {
            Ok(Finding::Unchanged) => was_failing = false,
            Ok(finding) => return finding,
            Err(error) => {
                if !was_failing {
                    tracing::error!(
                        "`postern lock` could not reach this gateway, so it locks itself: {error}"
                    );
                }
                was_failing = true;
                services.gate.end_epoch(LockCause::Fault);
            }
        }
    }
}

/// Fails if commands cannot reach the gateway, and that cannot be repaired.
fn inspect(services: &Services, socket: FileId) -> Result<Finding, CommandError> {
    let home = services.home();
    if let Some(loss) =
        services.gate.home_lock().loss().map_err(CommandError::file("examine", &home.state))?
    {
        return Ok(Finding::HomeLost(loss));
    }
    if LastBoot::live_process(home).is_none_or(|process| process.pid != std::process::id())
        && let Err(error) = LastBoot::write(home, &services.gate, false)
    {
        tracing::debug!("cannot restore the record of this gateway's process: {error}");
    }
    if Socket::id_in(home).is_ok_and(|found| found == socket) {
        return Ok(Finding::Unchanged);
    }
    let socket = Socket::bind(home)?;
    tracing::warn!("the control socket had been deleted or replaced, and was made again");
    Ok(Finding::NewSocket(socket))
}
