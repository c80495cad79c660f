//! The sandbox: a child under `postern run` tries each barrier, against a home folder and a gateway that the
//! doctor made.

use std::path::{Path, PathBuf};

use postern_confine::{Barrier, Probe, Protected};
use postern_daemon::control::Operation;
use postern_daemon::{CommandError, SessionView};
use postern_types::file;
use tokio::process::Command;
use tokio::time::timeout;

use super::probe::Agent;
use super::trial::{Trial, postern};
use super::{Report, failed, ok};
use crate::timeouts::GATEWAY_TIMEOUT;
use crate::{barriers, console};

const KEY: &str = ".ssh/id_ed25519";
const DOCUMENT: &str = "documents/letter";
const PROJECT: &str = "project";
const BREACHED: &str =
    "do not rely on confinement on this machine, and report this with the system's version";

pub async fn examine(trial: &mut Trial, report: &mut Report) {
    let breaches =
        match timeout(GATEWAY_TIMEOUT * 2, try_barriers(trial)).await.unwrap_or_else(|_| Err(hung())) {
            Ok(breaches) => breaches,
            Err(failure) => {
                // A refusal gives the cause in its first line, and the fix in the others.
                let fallback = (failure.message.as_str(), "`postern run -- true` shows what is in the way");
                let (cause, fix) = failure.message.split_once('\n').unwrap_or(fallback);
                return report.add("confinement", failed(cause, fix));
            }
        };
    report.add("confinement", ok("`postern run` started a child in the sandbox"));
    for barrier in Barrier::EACH {
        let finding = if breaches.contains(&barrier) {
            failed(format!("the child could {}", barrier.attempt()), BREACHED)
        } else {
            ok(format!("the child could not {}", barrier.attempt()))
        };
        report.add(barrier.into_str(), finding);
    }
    let finding = match timeout(GATEWAY_TIMEOUT * 2, call_gate(trial)).await.unwrap_or_else(|_| Err(hung())) {
        Ok(()) => ok("a confined child reached the gateway, which knew that it was confined"),
        Err(failure) => failed(failure, BREACHED),
    };
    report.add("confined_call", finding);
}

fn hung() -> CommandError {
    CommandError::failed("a child under `postern run` did not end")
}

async fn call_gate(trial: &mut Trial) -> Result<(), CommandError> {
    let (agent, calls) = Agent::start(confined(trial)?).await?;
    let sessions: Vec<SessionView> = trial.daemon.call(Operation::Sessions).await?;
    agent.end().await?;
    calls
        .plain
        .and(calls.tls)
        .map_err(|why| CommandError::failed(format!("a confined child's call failed: {why}")))?;
    // No other confined process has called this gateway.
    if sessions.iter().any(|session| session.confined) {
        Ok(())
    } else {
        Err(CommandError::failed("the gateway did not know that the child was confined"))
    }
}

async fn try_barriers(trial: &mut Trial) -> Result<Vec<Barrier>, CommandError> {
    let home = home_folder(trial);
    create_files(&home)
        .map_err(|error| CommandError::failed(format!("cannot write in {}: {error}", home.display())))?;
    let protected = Protected {
        console_port: console::port(&mut trial.daemon).await?,
        hidden: vec![home.join(KEY), trial.daemon.home.vault()],
        read_only: vec![home.join(DOCUMENT), trial.daemon.home.ca_bundle()],
    };
    let probe = Probe::new(protected, &home).map_err(CommandError::failed)?;
    let ran =
        confined(trial)?.args(barriers::command(&probe)?).output().await.map_err(CommandError::failed)?;
    barriers::breaches(&probe, &ran)
}

fn home_folder(trial: &Trial) -> PathBuf {
    trial.folder().join("home")
}

fn create_files(home: &Path) -> std::io::Result<()> {
    for path in [KEY, DOCUMENT].map(|name| home.join(name)) {
        file::create_private_folder(path.parent().unwrap_or(home))?;
        std::fs::write(path, "Made by `postern doctor`.\n")?;
    }
    file::create_private_folder(&home.join(PROJECT))
}

/// Returns `postern run --`, in the project.
fn confined(trial: &Trial) -> Result<Command, CommandError> {
    let home = home_folder(trial);
    let mut command = postern(&trial.daemon.home, &["run", "--"])?;
    command.current_dir(home.join(PROJECT)).env("HOME", home);
    Ok(command)
}
