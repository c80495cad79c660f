//! `postern credential list`, `presets` and `errors`.

use postern_daemon::control::{Operation, Status, VaultState};
use postern_daemon::{CommandError, CommandFailure};
use postern_vault::{Credential, Source, presets};
use serde_json::json;

use crate::daemon_client::DaemonClient;
use crate::output;

pub fn list_presets(json: bool) -> Result<(), CommandError> {
    let mut credentials = Vec::new();
    for (name, preset) in presets::all() {
        credentials.push(preset.credential(name.parse().map_err(CommandError::failed)?)?);
    }
    if json {
        for preset in &credentials {
            output::json(
                &json!({ "name": preset.label, "sites": preset.sites(), "variables": variables(preset) }),
            );
        }
    } else {
        let row =
            |preset: &Credential| [preset.label.to_string(), variables(preset).join(" "), preset.binding()];
        output::table(["NAME", "VARIABLE", "SENT TO"], credentials.iter().map(row));
    }
    Ok(())
}

fn variables(credential: &Credential) -> Vec<String> {
    credential.variables().into_iter().map(|(variable, _)| variable.to_string()).collect()
}

pub async fn list_errors(daemon: &mut DaemonClient, json: bool) -> Result<(), CommandError> {
    // A lock discards the errors, so the passphrase could reveal nothing and is not asked for.
    let status: Status = daemon.running().await?.call(Operation::Status).await?;
    if status.state == VaultState::Locked {
        return Err(CommandError::locked());
    }
    let failures: Vec<CommandFailure> = daemon.call(Operation::CommandFailures).await?;
    if failures.is_empty() && !json {
        output::line("No credential's command is known to be failing.");
    }
    for failure in &failures {
        if json {
            output::json(failure);
            continue;
        }
        output::line(format!(
            "The command of {} ran at {:.0}, and {}.",
            failure.label, failure.time, failure.reason
        ));
        for line in failure.stderr.lines() {
            output::line(format!("    {line}"));
        }
    }
    Ok(())
}

pub async fn list_credentials(daemon: &mut DaemonClient, json: bool) -> Result<(), CommandError> {
    let credentials: Vec<Credential> = daemon.call(Operation::Credentials).await?;
    if json {
        for credential in &credentials {
            output::json(credential);
        }
    } else if credentials.is_empty() {
        output::line("There are no credentials; `postern credential add` adds one.");
    } else {
        let row = |credential: &Credential| {
            let source = format!("from {}", credential.source());
            let notes = [
                (credential.disabled.is_some(), "disabled"),
                (credential.per_call, "asks each call"),
                (credential.safe_to_repeat, "safe to repeat"),
                (!matches!(credential.source(), Source::Vault), &source),
            ];
            let notes: Vec<_> =
                notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect();
            [
                credential.label.to_string(),
                credential.kind().into(),
                credential.binding(),
                variables(credential).join(" "),
                notes.join(", "),
            ]
        };
        output::table(["LABEL", "KIND", "SENT TO", "VARIABLE", ""], credentials.iter().map(row));
    }
    Ok(())
}
