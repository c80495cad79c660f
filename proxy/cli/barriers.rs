//! Running this binary as the probe of a sandbox, and reading what it found.

use std::ffi::OsString;
use std::process::Output;

use postern_confine::{Barrier, Probe, Targets};
use postern_daemon::CommandError;

use crate::{output, program};

/// `postern try-barriers`, which runs inside the sandbox.
pub fn attempt(targets: &str) -> Result<(), CommandError> {
    let targets: Targets = serde_json::from_str(targets).map_err(CommandError::failed)?;
    output::json(&targets.attempt());
    Ok(())
}

/// Returns the command that tries the probe's targets.
pub fn command(probe: &Probe) -> Result<[OsString; 3], CommandError> {
    let targets = serde_json::to_string(probe.targets()).map_err(CommandError::failed)?;
    Ok([program::path()?.into(), "try-barriers".into(), targets.into()])
}

/// Returns the barriers that did not hold, given the output of [`command`]. It fails if that did not run.
pub fn breaches(probe: &Probe, ran: &Output) -> Result<Vec<Barrier>, CommandError> {
    match serde_json::from_slice(&ran.stdout) {
        Ok(reported) if ran.status.success() => probe.breaches(reported).map_err(CommandError::failed),
        _ => Err(CommandError::failed(why_it_failed(ran))),
    }
}

/// Returns the last thing that a failed command said. `postern run` makes other remarks before a refusal.
pub fn why_it_failed(ran: &Output) -> String {
    let said = format!("\n{}", String::from_utf8_lossy(&ran.stderr));
    match said.rsplit("\npostern: ").next().unwrap_or_default().trim() {
        "" => format!("it gave no reason ({})", ran.status),
        reason => reason.to_owned(),
    }
}
