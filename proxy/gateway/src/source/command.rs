//! A secret that a command prints, such as a password manager's.

use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::time::Duration;

use postern_types::file;
use postern_vault::{AwsKey, Credential, Secret, SecretCommand};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use zeroize::Zeroizing;

use super::{MARGIN, Token, time_until};

/// Long enough for a person to unlock their password manager.
const PATIENCE: Duration = Duration::from_secs(120);
const KEPT: Duration = Duration::from_secs(15 * 60);
const MAX_OUTPUT_BYTES: u64 = 64 << 10;

/// Ends a command that is given up, with the rest of its pipeline.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}

/// The secret in what a command printed, and how long it lasts.
fn secret_in_output(output: &[u8], is_aws: bool) -> Result<(Secret, Duration), String> {
    let text = file::read_limited(output, MAX_OUTPUT_BYTES).and_then(|bytes| file::decode(&bytes));
    let text = Zeroizing::new(text.map_err(|error| format!("its output cannot be used: {error}"))?);
    let found = match is_aws {
        true => {
            AwsKey::parse(&text).and_then(|key| Ok((Secret::of_parts(&key)?, key.expiration.map(time_until))))
        }
        false => Secret::token(&text).map(|secret| (secret, None)),
    };
    let (secret, lifetime) = found.map_err(|error| format!("its output cannot be used: {error}"))?;
    Ok((secret, lifetime.unwrap_or(Duration::MAX).min(KEPT + MARGIN)))
}

/// What the command writes to standard error is dropped: it could hold the secret.
pub(super) async fn run(credential: &Credential, stored: &str) -> Result<Token, String> {
    let command: SecretCommand = serde_json::from_str(stored).map_err(|_| "the command cannot be read")?;
    let (secret, lifetime) = secret_from(&command, credential.signs(), Stdio::null()).await?;
    Ok(Token { secret, lifetime, renewed: false })
}

/// Runs the command as the gateway will, but lets its complaints be read.
pub async fn try_secret_command(command: &SecretCommand, is_aws: bool) -> Result<(), String> {
    secret_from(command, is_aws, Stdio::inherit()).await.map(drop)
}

async fn secret_from(
    command: &SecretCommand,
    is_aws: bool,
    errors: Stdio,
) -> Result<(Secret, Duration), String> {
    let running = async {
        // A socket, because another process of the user could open a pipe through /proc and read from it.
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let mut process = command.to_process();
        postern_os::detach(&mut process).stdin(Stdio::null()).stdout(OwnedFd::from(theirs)).stderr(errors);
        let mut child = tokio::process::Command::from(process).spawn()?;
        let mut unfinished = Group(child.id().and_then(|pid| Pid::from_raw(pid.cast_signed())));
        let (mut stream, mut output) =
            (tokio::net::UnixStream::from_std(ours)?.take(MAX_OUTPUT_BYTES + 1), Zeroizing::new(Vec::new()));
        // A password manager may leave a daemon behind that keeps the socket open, so the exit ends the output.
        let status = tokio::select! {
            status = child.wait() => Some(status?),
            read = stream.read_to_end(&mut output) => read.map(|_| None)?,
        };
        let mut rest = stream.into_inner().into_std()?;
        let _ = io::Read::read_to_end(&mut io::Read::take(&mut rest, MAX_OUTPUT_BYTES), &mut output);
        drop(rest);
        let status = match status {
            Some(status) => status,
            None => child.wait().await?,
        };
        unfinished.0 = None;
        Ok::<_, io::Error>((status, output))
    };
    let ran =
        tokio::time::timeout(PATIENCE, running).await.map_err(|_| "it did not end within two minutes")?;
    let (status, output) = ran.map_err(|error| format!("it could not be run ({error})"))?;
    if !status.success() && output.len() as u64 <= MAX_OUTPUT_BYTES {
        return Err(format!("it failed ({status})"));
    }
    secret_in_output(&output, is_aws)
}
