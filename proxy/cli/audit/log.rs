//! `postern audit log`.

use clap::Args;
use jiff::Timestamp;
use postern_audit::{Filter, Granularity, HostFilter, Outcome};
use postern_daemon::CommandError;
use postern_daemon::control::Operation;
use postern_types::{ApprovalId, Risk, SessionId};

use super::ensure_intact;
use super::lines::{CallLines, print_event};
use crate::daemon_client::DaemonClient;
use crate::{output, parse};

#[derive(Args)]
pub struct LogArguments {
    /// From this time: 2h, 3d, 2026-01-31, "2026-01-31 14:00" or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    since: Option<Timestamp>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    until: Option<Timestamp>,
    /// Only what comes after this sequence number, to take up where a reader left off
    #[arg(long, value_name = "SEQ")]
    after: Option<u64>,
    /// Only this session
    #[arg(long, value_name = "ID")]
    session: Option<SessionId>,
    /// Only the sessions whose task has these words, such as a ticket's number
    #[arg(long, value_name = "REF")]
    task: Option<String>,
    /// Only calls with this credential, by label or id, and changes to it
    #[arg(long, value_name = "LABEL")]
    credential: Option<String>,
    /// Only calls to this host, or to one below it; it may have a port, or be a URL
    #[arg(long)]
    host: Option<HostFilter>,
    /// Only calls with this HTTP method or SQL command, or SSH calls of this kind
    #[arg(long)]
    method: Option<String>,
    /// Only calls with this operation: dynamodb:DeleteTable, DeleteTable, dynamodb or 'dynamodb:Delete*'
    #[arg(long, value_name = "NAME")]
    operation: Option<String>,
    /// Only calls with one of these risks, separated by commas: read, write, secret or destructive
    #[arg(long, value_delimiter = ',')]
    risk: Option<Vec<Risk>>,
    /// Only calls that ended so: completed, denied, failed or unknown
    #[arg(long)]
    outcome: Option<Outcome>,
    /// Only calls that relied on this approval
    #[arg(long, value_name = "ID")]
    approval: Option<ApprovalId>,
    /// Only calls with this text in their path, their command, or the words for what they do
    #[arg(long, visible_alias = "search", allow_hyphen_values = true)]
    text: Option<String>,
    /// Print a line for each event, and not one for each call
    #[arg(long)]
    events: bool,
    /// Go on printing as the log grows, until the vault is locked
    #[arg(long, short)]
    follow: bool,
}

impl From<LogArguments> for Filter {
    fn from(arguments: LogArguments) -> Self {
        Self {
            after_seq: arguments.after,
            since: arguments.since,
            until: arguments.until,
            session: arguments.session,
            task: arguments.task,
            credential: arguments.credential,
            host: arguments.host,
            method: arguments.method,
            operation: arguments.operation,
            risk: arguments.risk,
            outcome: arguments.outcome,
            approval: arguments.approval,
            text: arguments.text,
        }
    }
}

pub(super) async fn print(
    daemon: &mut DaemonClient,
    arguments: LogArguments,
    json: bool,
) -> Result<(), CommandError> {
    let follow = arguments.follow;
    let granularity = if json || arguments.events { Granularity::Events } else { Granularity::Calls };
    let mut calls = CallLines::default();
    let mut has_matched = false;
    let on_entry = |text: &str| {
        has_matched = true;
        if json {
            output::json_text(text);
            return Ok(());
        }
        let entry = serde_json::from_str(text).map_err(CommandError::failed)?;
        match granularity {
            Granularity::Events => print_event(&entry, ""),
            Granularity::Calls => calls.push(entry),
        }
        Ok(())
    };
    let report =
        daemon.stream(Operation::Log { filter: arguments.into(), follow, granularity }, on_entry).await?;
    calls.finish();
    ensure_intact(&report)?;
    if follow {
        return Err(CommandError::refused(
            "the vault was locked; after an unlock, go on with --after and the last sequence number",
        ));
    }
    if !has_matched && !json {
        output::note("no event in the log matches");
    }
    Ok(())
}
