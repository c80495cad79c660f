//! The commands that set up, run, lock and unlock the gateway.

use std::net::SocketAddr;

use postern_gateway::config::{Draft, Home};
use postern_gateway::control::{Client, Operation, Status};
use postern_gateway::{Daemon, Failure, FailureKind};
use postern_vault::{Passphrase, Sealed};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::link::{Link, with_wait_notice};
use crate::output::{self, count};
use crate::presence::ask_secret;

pub fn init(Link { home, presence, .. }: &mut Link) -> Result<(), Failure> {
    let applied = postern_gateway::init(home, || {
        let proof = presence.proof("Choose a passphrase (it cannot be recovered): ")?;
        if !proof.from_file && !Passphrase::new(&ask_secret("Once more: ")?).is_same_text(&proof.passphrase) {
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
    let unlock = Operation::Unlock { accept_rollback };
    match link.running().await?.call::<()>(unlock.clone()).await {
        Err(mismatch) if mismatch.kind == FailureKind::NeedsConsent => {
            output::lines(&format!("The vault and the log disagree: {mismatch}"));
            if !link.presence.confirm("Accept this, and unlock?")? {
                return Err(Failure::refused("nothing was accepted, and the vault stays locked"));
            }
            link.call::<()>(unlock).await.map_err(|failure| match failure.kind {
                FailureKind::NeedsConsent => Failure::refused(
                    "the files changed after this was shown, and nothing was accepted; run the command again",
                ),
                _ => failure,
            })?;
        }
        unlocked => unlocked?,
    }
    output::line("Unlocked.");
    Ok(())
}

pub async fn lock(link: &mut Link) -> Result<(), Failure> {
    let unconfirmed = |failure: Failure| match failure.kind {
        FailureKind::Unrecorded => failure,
        _ => Failure::unable(format!("THE VAULT MAY STILL BE UNLOCKED: {failure}")),
    };
    let connected = with_wait_notice(&link.home, Client::connect(&link.home)).await;
    let Some(mut client) = connected.map_err(unconfirmed)? else {
        // A folder without a vault may be the wrong one, and the person must not think that the right one is locked.
        Sealed::read(&link.home.vault())?;
        output::line("No gateway is running, so nothing is unlocked.");
        return Ok(());
    };
    client.call::<()>(Operation::Lock, None).await.map_err(unconfirmed)?;
    output::line("Locked. Every session has ended.");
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
