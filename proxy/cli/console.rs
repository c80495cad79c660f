//! `postern console`.

use std::process::{Command, Stdio};

use postern_daemon::CommandError;
use postern_daemon::control::Operation;

use crate::daemon_client::DaemonClient;
use crate::output;

const OPENER: &str = if cfg!(target_os = "macos") { "/usr/bin/open" } else { "xdg-open" };

/// Prints the console's address, and opens it in a browser unless `print_url` is set.
pub async fn open(daemon: &mut DaemonClient, print_url: bool) -> Result<(), CommandError> {
    daemon.start().await?;
    let url: String = daemon.call(Operation::ServeConsole).await?;
    output::line(&url);
    let mut opener = Command::new(OPENER);
    postern_os::detach(&mut opener)
        .arg(&url)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    if !print_url && let Err(error) = opener.spawn() {
        output::note(format!("open that address in a browser; {OPENER} cannot be run: {error}"));
    }
    Ok(())
}

/// Returns the console's port, and has the gateway serve it if it does not yet.
pub async fn port(daemon: &mut DaemonClient) -> Result<u16, CommandError> {
    let url: String = daemon.call(Operation::ServeConsole).await?;
    let port = url.parse::<hyper::Uri>().ok().and_then(|url| url.port_u16());
    port.ok_or_else(|| CommandError::failed(format!("the console's address {url} has no port")))
}
