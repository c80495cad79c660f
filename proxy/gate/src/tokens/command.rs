//! A secret that a command prints, such as a password manager's.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use postern_types::file;
use postern_vault::{AwsKey, Credential, InputMode, Secret, SecretCommand};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::time::timeout;
use zeroize::Zeroizing;

use super::{EXPIRY_MARGIN, Token, time_until};
use crate::snapshot::{CommandFailure, ConfigSnapshot};

/// This is long enough for a person to unlock their password manager.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);
const CACHE_DURATION: Duration = Duration::from_secs(15 * 60);
const MAX_OUTPUT_BYTES: u64 = 64 << 10;
const MAX_STDERR_BYTES: usize = 8 << 10;
/// How long standard error is awaited after a command has failed. A daemon that it left may keep that open.
const STDERR_TIMEOUT: Duration = Duration::from_millis(500);

/// Kills the process group of a command that is abandoned, so that the rest of its pipeline ends too.
struct ProcessGroupGuard(Option<Pid>);

impl Drop for ProcessGroupGuard {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

fn decode_output(output: &[u8]) -> Result<Zeroizing<String>, String> {
    let text = file::read_limited(output, MAX_OUTPUT_BYTES).and_then(|bytes| file::decode(&bytes));
    text.map(Zeroizing::new).map_err(unusable)
}

fn unusable(error: impl std::fmt::Display) -> String {
    format!("its output cannot be used: {error}")
}

/// Returns the secret in what a command printed, and how long it lasts.
fn parse_token(output: &[u8], is_aws: bool) -> Result<Token, String> {
    let text = decode_output(output)?;
    let found = if is_aws {
        AwsKey::parse(&text).and_then(|key| Ok((Secret::of_parts(&key)?, key.expiration.map(time_until))))
    } else {
        Secret::token(&text).map(|secret| (secret, None))
    };
    let (secret, lifetime) = found.map_err(unusable)?;
    Ok(Token {
        secret,
        lifetime: lifetime.unwrap_or(Duration::MAX).min(CACHE_DURATION + EXPIRY_MARGIN),
        renewed: false,
    })
}

/// Runs a credential's command. The error, which the agent hears, has nothing that the command wrote.
pub(super) async fn run(
    snapshot: &ConfigSnapshot,
    credential: &Credential,
    stored: &str,
) -> Result<Token, String> {
    let command: SecretCommand = serde_json::from_str(stored).map_err(|_| "the command cannot be read")?;
    let stderr = Arc::new(Mutex::new(Zeroizing::new(Vec::new())));
    let collected = stderr.clone();
    let collect_stderr = move |chunk: &[u8]| {
        let mut collected = collected.lock();
        let room = MAX_STDERR_BYTES - collected.len();
        collected.extend(chunk.iter().take(room));
    };
    let mut output = Zeroizing::new(Vec::new());
    let executed = execute(&command, &mut output, collect_stderr).await;
    let mut reason = match executed.and_then(|()| parse_token(&output, credential.signs())) {
        Ok(token) => {
            snapshot.command_failures.clear(credential.id);
            return Ok(token);
        }
        Err(reason) => reason,
    };
    if postern_os::has_no_new_privileges(std::process::id()) {
        reason += ", and the gateway runs with NoNewPrivileges, under which a setgid program such as `op` cannot work";
    }
    tracing::warn!("the command of the credential {} gave no secret: {reason}", credential.label);
    let stderr = snapshot.secrets.redact_command(&readable_stderr(&stderr.lock(), &output));
    let failure = CommandFailure {
        label: credential.label.clone(),
        time: Timestamp::now(),
        reason: reason.clone(),
        stderr,
    };
    snapshot.command_failures.record(credential.id, failure);
    Err(format!("{reason}; the user can read its error with `postern credential errors`"))
}

/// Returns standard error as text, with every line of the output masked, since that may be the secret.
fn readable_stderr(stderr: &[u8], output: &[u8]) -> Zeroizing<String> {
    const MIN_MASKED_LENGTH: usize = 4;
    let mut text = Zeroizing::new(String::from_utf8_lossy(stderr).into_owned());
    if stderr.len() == MAX_STDERR_BYTES {
        // A secret that the limit has cut in two would not be recognised.
        let end = text.rfind(char::is_whitespace).unwrap_or(0);
        text.replace_range(end.., "\n[the rest is left out]");
    }
    for line in String::from_utf8_lossy(output).lines().map(str::trim) {
        if line.len() >= MIN_MASKED_LENGTH {
            text = Zeroizing::new(text.replace(line, &"*".repeat(line.len())));
        }
    }
    text
}

/// Runs the command as the gateway will, but passes its standard error on to this process's own.
pub async fn try_secret_command(
    command: &SecretCommand,
    credential: &Credential,
    input_mode: InputMode,
) -> Result<(), String> {
    let mut output = Zeroizing::new(Vec::new());
    let pass_on = |chunk: &[u8]| {
        let _ = io::stderr().write_all(chunk);
    };
    execute(command, &mut output, pass_on).await?;
    parse_token(&output, credential.signs())?;
    match input_mode {
        InputMode::Pasted => {
            Secret::check_command_output(credential, &decode_output(&output)?).map_err(unusable)
        }
        InputMode::Verbatim => Ok(()),
    }
}

/// Commands write to a socket and not a pipe, because another process of the user could open a pipe through /proc
/// and read from it.
fn socket_pair() -> io::Result<(UnixStream, OwnedFd)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, theirs.into()))
}

/// Fills `output` with what the command prints, and gives each piece of its standard error to `on_stderr`.
async fn execute(
    command: &SecretCommand,
    output: &mut Vec<u8>,
    mut on_stderr: impl FnMut(&[u8]) + Send + 'static,
) -> Result<(), String> {
    let cannot_run = |error| format!("it could not be run ({error})");
    let (mut errors, stderr) = socket_pair().map_err(cannot_run)?;
    // This task lasts as long as any writer, so that a daemon which the command leaves gets no SIGPIPE.
    let reading_errors = tokio::spawn(async move {
        let mut buffer = Zeroizing::new([0; 4096]);
        while let Ok(length @ 1..) = errors.read(buffer.as_mut_slice()).await {
            on_stderr(buffer.split_at(length).0);
        }
    });
    let ended = timeout(COMMAND_TIMEOUT, wait_for_exit(command, output, stderr)).await;
    let status = ended.map_err(|_| "it did not end within two minutes")?.map_err(cannot_run)?;
    if !status.success() || output.is_empty() {
        let _ = timeout(STDERR_TIMEOUT, reading_errors).await;
    }
    // A command whose output was too long fails because the socket was closed, and the length is the cause.
    if !status.success() && output.len() as u64 <= MAX_OUTPUT_BYTES {
        return Err(format!("it failed ({status})"));
    }
    Ok(())
}

async fn wait_for_exit(
    command: &SecretCommand,
    output: &mut Vec<u8>,
    stderr: OwnedFd,
) -> io::Result<ExitStatus> {
    let (stream, stdout) = socket_pair()?;
    let mut process = command.to_process();
    postern_os::detach(&mut process).stdin(Stdio::null()).stdout(stdout).stderr(stderr);
    let mut child = tokio::process::Command::from(process).spawn()?;
    let mut unfinished = ProcessGroupGuard(child.id().and_then(|pid| Pid::from_raw(pid.cast_signed())));
    let mut stream = stream.take(MAX_OUTPUT_BYTES + 1);
    // A password manager may leave a daemon behind that keeps the socket open, so the exit ends the output.
    let status = tokio::select! {
        status = child.wait() => Some(status?),
        read = stream.read_to_end(output) => read.map(|_| None)?,
    };
    let mut rest = stream.into_inner().into_std()?;
    let _ = io::Read::read_to_end(&mut io::Read::take(&mut rest, MAX_OUTPUT_BYTES), output);
    drop(rest);
    let status = match status {
        Some(status) => status,
        None => child.wait().await?,
    };
    unfinished.0 = None;
    Ok(status)
}
