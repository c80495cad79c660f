//! Taking a secret from a person: piped in, typed, or as a command that prints it.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use postern_gateway::Failure;
use postern_gateway::control::NewSecret;
use postern_gateway::ssh::keys;
use postern_types::file;
use postern_vault::{Credential, SecretCommand, Source, Variable};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use zeroize::Zeroizing;

use super::args::SecretArguments;
use crate::presence::{ask_secret, read_secret_file};

/// What a password manager's command needs to find its settings and its desktop app.
const USUAL_VARIABLES: [&str; 9] = [
    "DBUS_SESSION_BUS_ADDRESS",
    "HOME",
    "LANG",
    "LOGNAME",
    "PATH",
    "TMPDIR",
    "USER",
    "XDG_CONFIG_HOME",
    "XDG_RUNTIME_DIR",
];

pub fn read_certificate(arguments: &SecretArguments) -> Result<Option<String>, Failure> {
    let read = |path: &Path| {
        file::read_text(path, keys::MAX_KEY_BYTES)
            .map_err(|error| Failure::unable(format!("cannot read {}: {error}", path.display())))
    };
    arguments.certificate.as_deref().map(read).transpose()
}

pub async fn read(credential: &Credential, arguments: &SecretArguments) -> Result<NewSecret, Failure> {
    postern_os::forbid_tracing().map_err(Failure::unable)?;
    if arguments.generate {
        return Ok(NewSecret::GeneratedKey);
    }
    if let Some(line) = &arguments.command {
        return tried_command(line, &arguments.command_env, credential.signs()).await.map(NewSecret::Command);
    }
    if io::stdin().is_terminal() {
        return typed(credential).map(NewSecret::Text);
    }
    let text = file::read_limited(io::stdin(), keys::MAX_KEY_BYTES).and_then(|bytes| file::decode(&bytes));
    let text =
        Zeroizing::new(text.map_err(|error| Failure::refused(format!("cannot read the secret: {error}")))?);
    if credential.ssh().is_none() || !keys::needs_passphrase(&text) {
        return Ok(NewSecret::Text(text));
    }
    let passphrase = match &arguments.key_passphrase_file {
        Some(path) => read_secret_file(path)?,
        None => ask_secret("The key's own passphrase: ").map_err(|_| {
            Failure::refused(
                "the key has a passphrase: run this on a terminal, or give --key-passphrase-file",
            )
        })?,
    };
    keys::import(&text, Some(passphrase.trim_end_matches('\n'))).map(NewSecret::Text)
}

/// Asks for each part, and joins them as they would be piped in.
fn typed(credential: &Credential) -> Result<Zeroizing<String>, Failure> {
    let parts: &[(&str, &str)] = match credential.source() {
        source if credential.ssh().is_some() || matches!(source, Source::GithubApp { .. }) => {
            return Err(Failure::unable("give the private key on standard input, with `< FILE`"));
        }
        _ if credential.signs() => &[
            ("Access key id", "AWS_ACCESS_KEY_ID="),
            ("Secret access key", "AWS_SECRET_ACCESS_KEY="),
            ("Session token, if any,", "AWS_SESSION_TOKEN="),
        ],
        Source::Oauth(oauth) if oauth.refreshes => &[("Refresh token", ""), ("Client secret, if any,", "")],
        Source::Oauth(_) => &[("Client secret", "")],
        _ => &[("Secret", "")],
    };
    let mut text = Zeroizing::new(String::new());
    for (what, before) in parts {
        text.extend([
            *before,
            ask_secret(&format!("{what} for {} (not shown): ", credential.label))?.trim(),
            "\n",
        ]);
    }
    Ok(text)
}

/// Runs the command once, as the gateway will, but here where its complaints can be read.
async fn tried_command(line: &str, wanted: &[Variable], is_aws: bool) -> Result<SecretCommand, Failure> {
    let value = |name: &str| Some((name.to_owned(), Zeroizing::new(std::env::var(name).ok()?)));
    let wanted = wanted.iter().map(|name| {
        value(name.as_str()).ok_or_else(|| Failure::unable(format!("the variable {name} is not set")))
    });
    let environment =
        USUAL_VARIABLES.into_iter().filter_map(value).map(Ok).chain(wanted).collect::<Result<_, _>>()?;
    let command = SecretCommand { line: line.to_owned().into(), environment };

    let tried = unless_interrupted(postern_gateway::try_secret_command(&command, is_aws)).await;
    tried.map_err(Failure::unable)?.map_err(|why| {
        Failure::refused(format!(
            "the command was tried, and {why}. It runs in /, without a terminal, and with few variables; \
             --command-env adds one. Nothing was changed"
        ))
    })?;
    Ok(command)
}

/// A secret's command has a session of its own, so a signal that ended this process would leave it running.
async fn unless_interrupted<T>(trial: impl Future<Output = T>) -> io::Result<T> {
    let ending = [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|signal| !postern_os::ignores_signal(*signal));
    let (mut signals, is_over) = (Signals::new([0; 0])?, Arc::new(AtomicBool::new(false)));
    for signal in ending {
        signals.add_signal(signal)?;
        signal_hook::flag::register_conditional_default(signal, is_over.clone())?;
    }
    let listening = signals.handle();
    let outcome = tokio::select! {
        tried = trial => Ok(tried),
        _ = tokio::task::spawn_blocking(move || signals.forever().next()) => {
            Err(io::Error::other("interrupted; nothing was changed"))
        }
    };
    is_over.store(true, Ordering::SeqCst);
    listening.close();
    outcome
}
