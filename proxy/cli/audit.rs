//! `postern audit`.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use jiff::Timestamp;
use postern_audit::{
    Checkpoint, Entry, Event, Evidence, Export, Filter, Folder, Identity, Outcome, Range, Report, Subject,
    TrustAnchors,
};
use postern_daemon::CommandError;
use postern_daemon::config::Home;
use postern_daemon::control::{Client, Operation, Pruned};
use postern_types::{Host, SessionId, file};
use postern_vault::{SealedVault, VaultHeader};

use crate::daemon_client::DaemonClient;
use crate::output::{self, count};
use crate::parse;
use crate::vault_age::VaultAge;

#[derive(Subcommand)]
pub enum AuditCommand {
    /// Print the timeline
    Log(LogArguments),
    /// Walk from a call to its authority, or from an approval, session or credential to its calls
    Trace {
        /// An id from the log, or a credential's label
        id: Subject,
    },
    /// Check the chain and its signatures; needs no passphrase
    Verify {
        /// A sealed export to check, in place of the local log
        file: Option<PathBuf>,
        /// The identity that the log must have
        #[arg(long, value_name = "HEX")]
        identity: Option<Identity>,
        /// A checkpoint that the log must contain: a file, or its JSON
        #[arg(long, value_name = "FILE")]
        checkpoint: Vec<String>,
    },
    /// Copy the log, still encrypted, into one file that verifies anywhere
    Export {
        #[arg(long, value_name = "FILE")]
        sealed: PathBuf,
    },
    /// Print the newest signed checkpoint, to keep elsewhere
    Checkpoint,
    /// Remove the log's files that are past the retention setting
    Prune {
        /// Remove those older than this instead
        #[arg(long, value_name = "TIME", value_parser = parse::time)]
        before: Option<Timestamp>,
        /// Also remove events that the collector refused for good, and so does not have
        #[arg(long)]
        include_refused: bool,
    },
}

#[derive(Args)]
pub struct LogArguments {
    /// From this time: 2h, 3d, 2026-01-31, "2026-01-31 14:00" or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    pub since: Option<Timestamp>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    pub until: Option<Timestamp>,
    /// Only events after this sequence number, to take up where a reader left off
    #[arg(long, value_name = "SEQ")]
    pub after: Option<u64>,
    /// Only this session's events
    #[arg(long, value_name = "ID")]
    pub session: Option<SessionId>,
    /// Only calls with this credential, by label or id, and changes to it
    #[arg(long, value_name = "LABEL")]
    pub credential: Option<String>,
    /// Only calls to this host, or to one below it
    #[arg(long)]
    pub host: Option<Host>,
    /// Only calls that ended so: completed, denied, failed or unknown
    #[arg(long)]
    pub outcome: Option<Outcome>,
    /// Go on printing events as they are written, until the vault is locked
    #[arg(long, short)]
    pub follow: bool,
}

pub async fn perform(
    daemon: &mut DaemonClient,
    command: AuditCommand,
    json: bool,
) -> Result<(), CommandError> {
    let home = daemon.home.clone();
    match command {
        AuditCommand::Log(arguments) => log(daemon, arguments, json).await,
        AuditCommand::Trace { id } => trace(daemon, id, json).await,
        AuditCommand::Verify { file, identity, checkpoint } => {
            locally(move || verify(&home, file.as_deref(), identity, &checkpoint, json)).await
        }
        AuditCommand::Export { sealed } => locally(move || export(&home, &sealed)).await,
        AuditCommand::Checkpoint => locally(move || checkpoint(&home)).await,
        AuditCommand::Prune { before, include_refused } => {
            let pruned: Pruned = daemon.call(Operation::Prune { before, include_refused }).await?;
            match (json, pruned.through_seq) {
                (true, _) => output::json(&pruned),
                (false, Some(seq)) => output::line(format!(
                    "Removed {}, with the events up to {seq}.",
                    count(pruned.files, "file")
                )),
                (false, None) => output::line("No whole file of the log is old enough to remove."),
            }
            Ok(())
        }
    }
}

/// Runs a check that reads the files itself, and so blocks.
async fn locally(
    work: impl FnOnce() -> Result<(), CommandError> + Send + 'static,
) -> Result<(), CommandError> {
    tokio::task::spawn_blocking(work).await.map_err(CommandError::failed)?
}

/// What the gateway found when it checked an event's passkey signature, if it did.
fn signature_holds(entry: &str) -> Option<bool> {
    serde_json::from_str::<serde_json::Value>(entry).ok()?.get("signature_holds")?.as_bool()
}

fn print_entry(text: &str, json: bool, in_full: bool) -> Result<(), CommandError> {
    if json {
        output::json_text(text);
        return Ok(());
    }
    let Entry { seq, time, event, unattested, .. }: Entry<Event> =
        serde_json::from_str(text).map_err(CommandError::failed)?;
    // The id that `audit trace` would take to go on from this line.
    let id = (event.approval().map(|approval| approval.approval_id.to_string()))
        .or(event.call_id().map(|id| id.to_string()))
        .or(event.session_id().map(|id| id.to_string()))
        .or(event.credential_change().map(|change| change.credential_id.to_string()));
    let session =
        event.session_id().filter(|_| in_full && event.call_id().is_some()).map(|id| format!(" [{id}]"));
    let signature = match signature_holds(text) {
        Some(true) => "; its signature for this very approval holds",
        Some(false) => "; ITS SIGNATURE DOES NOT HOLD",
        None => "",
    };
    let mark = if unattested { "[unattested] " } else { "" };
    output::line(format!(
        "{seq:>5}  {}  {:25}  {mark}{event}{signature}{}",
        output::local_time(time),
        id.unwrap_or_default(),
        session.unwrap_or_default()
    ));
    Ok(())
}

pub fn insist_intact(report: &Report) -> Result<(), CommandError> {
    match (report.first_bad_seq, &report.problem) {
        (Some(seq), Some(problem)) => {
            Err(CommandError::refused(format!("the log does not verify from event {seq} on: {problem}")))
        }
        _ => Ok(()),
    }
}

async fn log(daemon: &mut DaemonClient, arguments: LogArguments, json: bool) -> Result<(), CommandError> {
    let LogArguments { since, until, after, session, credential, host, outcome, follow } = arguments;
    let filter = Filter { after_seq: after, since, until, session, credential, host, outcome };
    insist_intact(
        &daemon.stream(Operation::Log { filter, follow }, |text| print_entry(text, json, false)).await?,
    )?;
    if follow {
        Err(CommandError::refused(
            "the vault was locked; after an unlock, go on with --after and the last sequence number",
        ))
    } else {
        Ok(())
    }
}

async fn trace(daemon: &mut DaemonClient, subject: Subject, json: bool) -> Result<(), CommandError> {
    let (mut found, spans_sessions) = (false, matches!(subject, Subject::Credential(_) | Subject::Label(_)));
    let mut is_forged = false;
    let each = |text: &str| {
        found = true;
        is_forged |= signature_holds(text) == Some(false);
        print_entry(text, json, spans_sessions)
    };
    insist_intact(&daemon.stream(Operation::Trace { subject }, each).await?)?;
    if is_forged {
        Err(CommandError::refused("a passkey's signature in this trace does not hold"))
    } else if found {
        Ok(())
    } else {
        Err(CommandError::refused("the log has no call, approval, session or credential of that name"))
    }
}

/// The log's folder. The file that a running gateway has open is asked of that gateway, still sealed.
fn local_log(home: &Home) -> Folder<'_> {
    Folder::new(&home.audit(), |name, from| {
        let fetched = tokio::runtime::Handle::current().block_on(async {
            let mut client = Client::connect(home)
                .await?
                .ok_or_else(|| CommandError::failed("another command is using it; try again"))?;
            client.call(Operation::Segment { name, from }, None).await
        });
        fetched.map_err(|failure| postern_audit::Error::Io(failure.message))
    })
}

/// What the vault's clear header says of the log. An investigator may have the log alone.
fn vault_header(home: &Home) -> Result<Option<VaultHeader>, CommandError> {
    match SealedVault::read(&home.vault()) {
        Ok(sealed) => Ok(Some(sealed.public)),
        Err(error) if home.audit().exists() => {
            output::note(format!("going by the log alone, so a missing end would not show: {error}"));
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}

fn read_checkpoint(source: &String) -> Result<Checkpoint, CommandError> {
    let text = if source.trim_start().starts_with('{') {
        Ok(source.clone())
    } else {
        file::read_text(Path::new(source), 64 << 10)
    };
    let text =
        text.map_err(|error| CommandError::failed(format!("cannot read the checkpoint {source}: {error}")))?;
    serde_json::from_str(&text).map_err(|error| {
        CommandError::failed(format!("{source} is not what `postern audit checkpoint` prints: {error}"))
    })
}

fn verify(
    home: &Home,
    export: Option<&Path>,
    identity: Option<Identity>,
    checkpoints: &[String],
    json: bool,
) -> Result<(), CommandError> {
    let mut pins = TrustAnchors {
        identity,
        checkpoints: checkpoints.iter().map(read_checkpoint).collect::<Result<_, _>>()?,
    };
    let evidence: Box<dyn Evidence> = match export {
        Some(path) => Box::new(Export::new(path)),
        None => {
            let vault = vault_header(home)?;
            pins.identity = pins.identity.or(vault.as_ref().map(|vault| vault.log.identity));
            pins.checkpoints.extend(vault.map(|vault| vault.checkpoint));
            Box::new(local_log(home))
        }
    };
    let report = postern_audit::verify(&*evidence, &pins)?;
    let vault_age = if export.is_none() { VaultAge::of(home, &local_log(home), &report)? } else { None };
    let verdict = insist_intact(&report).and(vault_age.map_or(Ok(()), VaultAge::insist_current));
    if json {
        let mut fields = serde_json::json!(report);
        if let (Some(fields), Some(age)) = (fields.as_object_mut(), vault_age) {
            fields.insert("vault".into(), age.to_string().into());
        }
        output::json(&fields);
        return verdict;
    }
    let ranges = |ranges: &[Range]| ranges.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let lost: Vec<_> = report.lost.iter().map(describe_loss).collect();
    let is_pinned = pins.identity.is_some() || !pins.checkpoints.is_empty();
    let caveat = if is_pinned { "" } else { " (the file's own claim; pin it with --identity)" };
    let rows = [
        ("state", Some(format!("{}{}", report.state, vault_age.map_or("", VaultAge::caveat)))),
        (
            "sound",
            (report.first_seq <= report.last_seq)
                .then(|| format!("events {}-{}", report.first_seq, report.last_seq)),
        ),
        ("first_bad_seq", report.first_bad_seq.map(|seq| seq.to_string())),
        (
            "unattested",
            (!report.unattested.is_empty())
                .then(|| format!("{} (no signature vouches for them)", ranges(&report.unattested))),
        ),
        ("lost", (!lost.is_empty()).then(|| format!("{} (accepted by a person)", lost.join(", ")))),
        ("identity", report.identity.map(|identity| format!("{identity}{caveat}"))),
    ];
    rows.into_iter().filter_map(|(name, value)| Some(format!("{name:14} {}", value?))).for_each(output::line);
    verdict
}

fn describe_loss(range: &Range) -> String {
    if range.is_lost_journal() {
        format!("{range}, the numbers set aside for whatever a lost journal held")
    } else {
        range.to_string()
    }
}

fn export(home: &Home, path: &Path) -> Result<(), CommandError> {
    let failed =
        |error: std::io::Error| CommandError::failed(format!("cannot write {}: {error}", path.display()));
    let vault = vault_header(home)?.map(|vault| (vault.log, vault.checkpoint));
    // Under another name until it is whole, so that a failure spoils no earlier export.
    let draft = file::Draft::new(path).map_err(failed)?;
    let mut out = BufWriter::new(draft.as_file());
    let records = postern_audit::export(&local_log(home), vault, &mut out)?;
    out.flush().map_err(failed)?;
    drop(out);
    draft.persist().map_err(failed)?;
    output::line(format!("Wrote {} to {}.", count(records, "sealed record"), path.display()));
    Ok(())
}

fn checkpoint(home: &Home) -> Result<(), CommandError> {
    let VaultHeader { log, checkpoint, .. } = SealedVault::read(&home.vault())?.public;
    let report = postern_audit::verify(
        &local_log(home),
        &TrustAnchors { identity: Some(log.identity), checkpoints: vec![checkpoint] },
    )?;
    insist_intact(&report)?;
    let mut printed = serde_json::json!(report.checkpoint.unwrap_or(checkpoint));
    printed.as_object_mut().map(|fields| fields.insert("identity".into(), log.identity.to_string().into()));
    output::json(&printed);
    Ok(())
}
