//! The commands that answer prompts and end sessions.

pub mod card;
mod console;
pub mod screen;

use std::fs::OpenOptions;
use std::io::IsTerminal;

use postern_audit::Scope;
use postern_daemon::control::Operation;
use postern_daemon::{Answer, Card, CardAnswer, CommandError, SessionView};
use postern_types::{ApprovalId, SessionId};

use self::screen::{Page, Screen};
use crate::daemon_client::DaemonClient;
use crate::output;

pub async fn show(daemon: &mut DaemonClient, json: bool) -> Result<(), CommandError> {
    if !json && std::io::stdout().is_terminal() && std::io::stdin().is_terminal() {
        return console::open(daemon).await;
    }
    let proof = daemon.presence.has_file().then(|| daemon.presence.proof("")).transpose()?;
    let cards: Vec<Card> = daemon.running().await?.client().await?.call(Operation::Cards, proof).await?;
    if json {
        cards.iter().for_each(output::json);
    } else if cards.is_empty() {
        output::line("Nothing is waiting.");
    } else {
        let heading = ["ID", "SCOPE", "REASON", "AGENT", "CREDENTIAL", "WAITING", "CALL"];
        output::table(heading, cards.into_iter().flat_map(rows));
    }
    Ok(())
}

/// A card in the listing: its own row, and one below it for each other call that waits.
fn rows(card: Card) -> Vec<[String; 7]> {
    let unlisted = card.waiting_calls.saturating_sub(card.other_calls.len() + 1);
    let mut rows = vec![[
        card.approval_id.to_string(),
        card.scope.to_string(),
        card.reason.to_string(),
        format!("{} (pid {})", card.root.program.name(), card.root.key.pid),
        card.credential.unwrap_or_default(),
        card.waiting_calls.to_string(),
        if card.call_is_waiting { card.call } else { format!("(gave up) {}", card.call) },
    ]];
    for call in card.other_calls.into_iter().chain((unlisted > 0).then(|| format!("and {unlisted} more"))) {
        let mut row: [String; 7] = Default::default();
        row[6] = call;
        rows.push(row);
    }
    rows
}

pub async fn approve(
    daemon: &mut DaemonClient,
    id: ApprovalId,
    once: bool,
    always: bool,
) -> Result<(), CommandError> {
    let answer = if once {
        Answer::Once
    } else if always {
        Answer::Always
    } else {
        Answer::Approve
    };
    daemon.running().await?;
    let revision = if daemon.presence.has_file() { None } else { show_before_proof(daemon, id).await? };
    send(daemon, CardAnswer { approval_id: id, answer, revision }).await
}

/// Shows the card as it is now, since other calls may have joined it after it was listed. Returns its revision.
async fn show_before_proof(daemon: &mut DaemonClient, id: ApprovalId) -> Result<Option<u64>, CommandError> {
    let cards: Vec<Card> = daemon.call(Operation::Cards).await?;
    // The gateway says why a prompt is not there.
    let Some(card) = cards.iter().find(|card| card.approval_id == id) else { return Ok(None) };
    let mut page = Page::new(Screen::size().0);
    card::add_card(&mut page, card, false);
    // On the terminal that the passphrase is typed at, wherever the output goes.
    let shown = match OpenOptions::new().write(true).open("/dev/tty") {
        Ok(mut terminal) => page.write(&mut terminal, true),
        Err(_) => page.write(&mut std::io::stderr(), false),
    };
    shown.map_err(|error| CommandError::failed(format!("cannot show the card: {error}")))?;
    Ok(Some(card.revision))
}

pub async fn deny(daemon: &mut DaemonClient, id: ApprovalId, never: bool) -> Result<(), CommandError> {
    let answer = if never { Answer::Never } else { Answer::Deny };
    send(daemon.running().await?, CardAnswer { approval_id: id, answer, revision: None }).await
}

async fn send(daemon: &mut DaemonClient, given: CardAnswer) -> Result<(), CommandError> {
    let card = daemon.call(Operation::Answer(given)).await?;
    output::line(answered(&card, given.answer));
    Ok(())
}

/// What an answer has done.
fn answered(card: &Card, answer: Answer) -> String {
    let (agent, host) = (card.root.program.name(), &card.host);
    match (answer, card.scope) {
        (Answer::Approve, Scope::Session) if card.waiting_calls > 1 => {
            format!("Approved {} for this session of {agent}, with {}", card.covered(), card.describe_calls())
        }
        (Answer::Approve, Scope::Session) => {
            format!("Approved {} for this session of {agent}.", card.covered())
        }
        (Answer::Approve | Answer::Once, _) if card.host_key.is_some() => {
            format!("Pinned the key of {host}.")
        }
        (Answer::Approve | Answer::Once, _) => format!("Approved this one call: {}", card.call),
        (Answer::Always, _) => format!("Approved, and added a rule: any approved agent may read {host}."),
        (Answer::Deny, _) => format!("Denied: {}", card.describe_calls()),
        (Answer::Never, _) => format!("Denied, and added a rule that forbids {host}."),
    }
}

pub async fn sessions(daemon: &mut DaemonClient, json: bool) -> Result<(), CommandError> {
    let sessions: Vec<SessionView> = daemon.running().await?.call(Operation::Sessions).await?;
    if json {
        sessions.iter().for_each(output::json);
    } else if sessions.is_empty() {
        output::line("There is no live session.");
    } else {
        let row = |SessionView { session_id, process, work, approved, grants, .. }| {
            let grants = match (approved, grants.is_empty()) {
                (false, _) => "(not approved)".into(),
                (true, true) => "(the process only)".into(),
                (true, false) => grants.join(", "),
            };
            [
                session_id.to_string(),
                process.key.pid.to_string(),
                process.program.path,
                work.folder.unwrap_or_default(),
                grants,
            ]
        };
        output::table(["SESSION", "PID", "PROGRAM", "FOLDER", "GRANTS"], sessions.into_iter().map(row));
    }
    Ok(())
}

pub async fn revoke(daemon: &mut DaemonClient, session_id: SessionId) -> Result<(), CommandError> {
    daemon.running().await?.call::<()>(Operation::Revoke { session_id }).await?;
    output::line(format!("Revoked {session_id}. Its processes are refused until they exit."));
    Ok(())
}
