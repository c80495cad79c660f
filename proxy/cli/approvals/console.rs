//! The live console: one card at a time, answered with one key.

use std::io::Write;
use std::time::Instant;

use crossterm::event::KeyCode;
use postern_daemon::control::{Operation, VaultState};
use postern_daemon::{Card, CardAnswer, CommandError, CommandErrorKind};

use super::outcome;
use super::screen::Screen;
use super::viewer::{CardViewer, Placement, REFRESH_INTERVAL};
use crate::daemon_client::DaemonClient;
use crate::output;
use crate::presence::Presence;

const BELL: &[u8] = b"\x07";

pub async fn open(daemon: &mut DaemonClient) -> Result<(), CommandError> {
    if daemon.start().await?.state == VaultState::Locked {
        daemon.call::<()>(Operation::Unlock { accept_rollback: false }).await?;
    }
    daemon.call::<()>(Operation::OpenConsole).await?;
    // From here on, the passphrase must be typed again for each card that needs a verified person.
    daemon.presence = Presence::new(None);

    let mut viewer = CardViewer::new(Placement::OwnTerminal);
    let mut screen = Screen::take().map_err(CommandError::failed)?;
    loop {
        let cards = fetch_cards(daemon).await?;
        if !viewer.has_cards() && !cards.is_empty() {
            let _ = std::io::stdout().write_all(BELL);
        }
        viewer.update(cards);
        viewer.resize(Screen::size());
        screen.draw(&viewer.page()).map_err(CommandError::failed)?;
        let drawn = Instant::now();
        if !screen.keys.are_waiting().map_err(CommandError::failed)? && viewer.note_idle_keyboard(drawn) {
            // Draw again at once, to show that the card now takes an answer.
            continue;
        }
        let Some(key) = screen.keys.next(REFRESH_INTERVAL).map_err(CommandError::failed)? else { continue };
        if key == KeyCode::Char('q') {
            return Ok(());
        }
        let Some((card, answer)) = viewer.press(key) else { continue };
        let operation = Operation::Answer(CardAnswer {
            approval_id: card.approval_id,
            answer,
            revision: Some(card.revision),
        });
        let mut answered = daemon.client().await?.call(operation.clone(), None).await;
        if card.needs_verified
            && answered.as_ref().is_err_and(|error| error.kind == CommandErrorKind::NeedsProof)
        {
            drop(screen);
            output::line(format!("To approve {}", card.describe_calls()));
            let proof = Presence::new(None).proof("Passphrase: ");
            screen = Screen::take().map_err(CommandError::failed)?;
            answered = async { daemon.client().await?.call(operation, Some(proof?)).await }.await;
        }
        viewer.set_outcome(answered.map(|card| outcome::describe(&card, answer)));
    }
}

async fn fetch_cards(daemon: &mut DaemonClient) -> Result<Vec<Card>, CommandError> {
    daemon.call(Operation::Cards).await.map_err(|error| match error.kind {
        CommandErrorKind::Refused => CommandError::refused(
            "the vault was locked, which closed this console; `postern approvals` opens both again",
        ),
        _ => error,
    })
}
