//! `postern credential`, and the passphrase that guards them all.

mod args;
mod import;
mod new;
mod rotate;
mod secret;

use std::path::Path;

use postern_daemon::control::{CredentialEdit, NewSecret, Operation, Status, VaultState};
use postern_daemon::{CommandError, CommandFailure};
use postern_os::has_no_new_privileges;
use postern_vault::{Access, Credential, Passphrase, Source, presets};

pub use self::args::CredentialCommand;
use self::secret::Piped;
use crate::daemon_client::DaemonClient;
use crate::presence::{ask_secret, read_secret_file};
use crate::service::NO_NEW_PRIVILEGES;
use crate::{no_proxy, output};

pub async fn perform(
    daemon: &mut DaemonClient,
    command: CredentialCommand,
    json: bool,
) -> Result<(), CommandError> {
    // Said now, rather than after a secret has been typed.
    if !matches!(command, CredentialCommand::Presets) {
        daemon.connect().await?;
    }
    let (edit, done) = match command {
        CredentialCommand::List => return list(daemon, json).await,
        CredentialCommand::Presets => return list_presets(json),
        CredentialCommand::Errors => return list_errors(daemon, json).await,
        CredentialCommand::Import { file } => return import::import(daemon, &file, json).await,
        CredentialCommand::Add(arguments) => {
            let credential = new::from_arguments(&arguments)?;
            let secret =
                secret::read(&credential, &arguments.secret, Piped::read(&arguments.secret)?).await?;
            secret.check(&credential)?;
            (CredentialEdit::Add { credential: credential.into(), secret, jump: arguments.jump }, "Added")
        }
        CredentialCommand::Rotate { label, secret: arguments } => {
            let certificate = secret::read_certificate(&arguments)?;
            let piped = Piped::read(&arguments)?;
            piped.check(&arguments)?;
            let mut credential = find(daemon, &label).await?;
            if let Access::Ssh(access) = &mut credential.access {
                access.certificate.clone_from(&certificate);
            }
            let secret = secret::read(&credential, &arguments, piped).await?;
            secret.check(&credential)?;
            (
                CredentialEdit::Rotate { name: label, secret, certificate, accept_loss: false },
                "Replaced the secret of",
            )
        }
        CredentialCommand::Pin { label, host_key } => (
            CredentialEdit::Pin { name: label, host_keys: new::parse_host_keys(&host_key)? },
            "Pinned the host key of",
        ),
        CredentialCommand::Disable { label } => (CredentialEdit::Disable { name: label }, "Disabled"),
        CredentialCommand::Enable { label } => (CredentialEdit::Enable { name: label }, "Enabled"),
        CredentialCommand::Remove { label } => (CredentialEdit::Remove { name: label }, "Removed"),
    };
    let is_new = matches!(edit, CredentialEdit::Add { .. });
    let is_generated = matches!(
        edit,
        CredentialEdit::Add { secret: NewSecret::GeneratedKey, .. }
            | CredentialEdit::Rotate { secret: NewSecret::GeneratedKey, .. }
    );
    if let CredentialEdit::Add { secret: NewSecret::Command(_), .. }
    | CredentialEdit::Rotate { secret: NewSecret::Command(_), .. } = edit
    {
        warn_of_restricted_gateway(daemon).await?;
    }
    let credential: Credential = rotate::send_with_consent(daemon, edit).await?;
    let mut report = format!("{done} {} for {}.\n", credential.label, credential.binding());
    report.extend(is_new.then(|| how_it_is_used(&credential)));
    match credential.ssh().filter(|_| is_generated) {
        _ if json => output::json(&credential),
        // The key alone is the output, so that it can be piped into `authorized_keys`.
        Some(access) => {
            output::note(report);
            output::line(format!("{} postern:{}", access.public_key, credential.label));
        }
        None => output::lines(&report),
    }
    Ok(())
}

/// A command that has just worked in this process can still fail in a gateway that has fewer privileges.
async fn warn_of_restricted_gateway(daemon: &mut DaemonClient) -> Result<(), CommandError> {
    let Status { pid, .. } = daemon.call(Operation::Status).await?;
    if has_no_new_privileges(pid) && !has_no_new_privileges(std::process::id()) {
        output::note(format!("the command worked here, but may fail in the gateway: {NO_NEW_PRIVILEGES}"));
    }
    Ok(())
}

async fn find(daemon: &mut DaemonClient, name: &str) -> Result<Credential, CommandError> {
    let credentials: Vec<Credential> = daemon.call(Operation::Credentials).await?;
    // While a person types the secret, the files are free for a gateway to start on.
    daemon.close().await;
    credentials
        .into_iter()
        .find(|credential| credential.is_named(name))
        .ok_or_else(|| postern_vault::Error::NoCredential(name.into()).into())
}

pub async fn change_passphrase(daemon: &mut DaemonClient, file: Option<&Path>) -> Result<(), CommandError> {
    daemon.call::<()>(Operation::CheckPassphrase).await?;
    daemon.close().await;
    let new = match file {
        Some(path) => read_secret_file(path)?,
        None if daemon.presence.has_file() => {
            return Err(CommandError::failed("give the new passphrase with --new-passphrase-file"));
        }
        None => ask_secret("New passphrase (it cannot be recovered): ")?,
    };
    if file.is_none() && !Passphrase::new(&ask_secret("Once more: ")?).is_same_text(&Passphrase::new(&new)) {
        return Err(CommandError::refused("the two passphrases differ; nothing was changed"));
    }
    daemon.call::<()>(Operation::ChangePassphrase { new: Passphrase::new(&new) }).await?;
    output::line("Changed the passphrase. Copies of the vault from before still open with the old one.");
    Ok(())
}

fn how_it_is_used(credential: &Credential) -> String {
    let mut text = String::new();
    for (variable, _) in credential.variables() {
        text += &format!("Under `postern run`, {variable} holds a placeholder for it.\n");
    }
    if credential.sites().iter().any(|site| no_proxy::contains(&site.origin.host)) {
        text += "Clients do not use a proxy for this host while it is in NO_PROXY, as it is under `postern run`.\n";
    }
    match credential.ssh().map(|access| access.host_keys.as_slice()) {
        Some([]) => text += "The host's key is not known, so the first call will show it to you.\n",
        Some(pinned) => text.extend(pinned.iter().map(|key| format!("The host's key must be {key}.\n"))),
        None => {}
    }
    text
}

fn list_presets(json: bool) -> Result<(), CommandError> {
    let all = presets::all().map(|(name, preset)| {
        Ok::<_, CommandError>(preset.credential(name.parse().map_err(CommandError::failed)?)?)
    });
    let all = all.collect::<Result<Vec<_>, _>>()?;
    if json {
        all.iter().for_each(|one| {
            output::json(
                &serde_json::json!({ "name": one.label, "sites": one.sites(), "variables": variables(one) }),
            )
        });
    } else {
        output::table(
            ["NAME", "VARIABLE", "SENT TO"],
            all.iter().map(|one| [one.label.to_string(), variables(one).join(" "), one.binding()]),
        );
    }
    Ok(())
}

fn variables(credential: &Credential) -> Vec<String> {
    credential.variables().into_iter().map(|(variable, _)| variable.to_string()).collect()
}

async fn list_errors(daemon: &mut DaemonClient, json: bool) -> Result<(), CommandError> {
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

async fn list(daemon: &mut DaemonClient, json: bool) -> Result<(), CommandError> {
    let credentials: Vec<Credential> = daemon.call(Operation::Credentials).await?;
    if json {
        credentials.iter().for_each(output::json);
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
            let notes: Vec<_> = notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect();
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
