//! The commands that set up, run, lock and unlock the gateway.

use std::net::SocketAddr;

use postern_gateway::config::{Draft, Home};
use postern_gateway::control::{Operation, Status};
use postern_gateway::{Daemon, Failure};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::link::Link;
use crate::output::{self, count};
use crate::presence::ask_secret;

pub fn init(Link { home, presence, .. }: &mut Link) -> Result<(), Failure> {
    let applied = postern_gateway::init(home, || {
        let proof = presence.proof("Choose a passphrase (it cannot be recovered): ")?;
        if !proof.from_file && ask_secret("Once more: ")?.as_bytes() != proof.passphrase.as_bytes() {
            return Err(Failure::refused(
                "the two passphrases differ; nothing was set up, run `postern init` again",
            ));
        }
        Ok(proof)
    })?;
    output::line(format!("Created the vault, the CA and the log in {}.", home.state.display()));
    output::line(format!("Applied {} in {}.", applied.join(", "), home.config.display()));
    output::line("Next: postern credential add LABEL --url https://HOST --bearer --env VARIABLE");
    Ok(())
}

pub async fn serve(home: &Home, listen: Option<SocketAddr>) -> Result<(), Failure> {
    postern_os::forbid_tracing().map_err(Failure::unable)?;
    postern_os::raise_descriptor_limit().map_err(Failure::unable)?;
    // Only Postern's own diagnostics, and no variable to turn on more: libraries log headers.
    let own = Targets::new().with_target("postern", LevelFilter::INFO);
    let diagnostics = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(diagnostics).with(own).init();
    let daemon = Daemon::start(home, listen).await?;
    output::note(format!("listening on {}, locked; `postern unlock` lets calls through", daemon.address));
    daemon.run().await
}

pub async fn status(link: &mut Link, json: bool) -> Result<(), Failure> {
    let status: Status = link.running().await?.call(Operation::Status).await?;
    if json {
        output::json(&status);
        return Ok(());
    }
    output::line(format!("state      {}", status.state));
    output::line(format!("proxy      {} (pid {})", status.proxy, status.pid));
    output::line(format!("ca_bundle  {}", status.ca_bundle.display()));
    output::line(format!("sessions   {}, with {} waiting", status.sessions, count(status.waiting, "prompt")));
    for (name, problem) in status.problems() {
        output::line(format!("{name:10} FAILING: {problem}"));
    }
    Ok(())
}

pub async fn unlock(link: &mut Link, accept_rollback: bool) -> Result<(), Failure> {
    link.running().await?.call::<()>(Operation::Unlock { accept_rollback }).await?;
    output::line("Unlocked.");
    Ok(())
}

pub async fn lock(link: &mut Link) -> Result<(), Failure> {
    if link.connect().await? {
        link.call::<()>(Operation::Lock).await?;
        output::line("Locked. Every session has ended.");
    } else {
        output::line("No gateway is running, so nothing is unlocked.");
    }
    Ok(())
}

pub async fn apply(link: &mut Link) -> Result<(), Failure> {
    let Draft { changed, difference, digest } = link.call(Operation::Draft).await?;
    if changed.is_empty() {
        output::line("Nothing to apply: the files on disk are the ones in force.");
        return Ok(());
    }
    output::lines(&difference);
    link.close().await;
    if !link.presence.confirm(&format!("Apply these changes to {}?", count(changed.len(), "file")))? {
        return Err(Failure::refused("nothing was applied"));
    }
    link.call::<()>(Operation::Apply { digest }).await?;
    output::line(format!("Applied {}.", changed.join(", ")));
    Ok(())
}
