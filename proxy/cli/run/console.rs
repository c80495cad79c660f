//! The run's own console: its connection to the gateway, which feeds the page over the agent's screen.

use std::convert::Infallible;
use std::time::Duration;

use postern_daemon::config::Home;
use postern_daemon::control::{Client, Operation, Status, VaultState};
use postern_daemon::{Card, CardAnswer, CommandError, CommandErrorKind};
use tokio::sync::mpsc::{Sender, UnboundedReceiver, channel, unbounded_channel};

use super::card_overlay::{CardOverlay, Update};
use crate::approvals::viewer::REFRESH_INTERVAL;

/// How often a console that has been closed looks whether the vault has been unlocked again.
const UNLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The overlay takes no updates while the run is in the background or its terminal is stalled.
const MAX_WAITING_UPDATES: usize = 4;

/// Starts a task that serves the returned overlay for as long as this process lives. `client` must be signed in.
pub(super) fn start(client: Client, home: Home) -> CardOverlay {
    let (updates, update_receiver) = channel(MAX_WAITING_UPDATES);
    let (answer_sender, answers) = unbounded_channel();
    tokio::spawn(async move {
        let Err(error) = relay_cards(client, &updates, answers).await;
        let reason = match error.kind {
            CommandErrorKind::Refused => "The vault was locked",
            _ => "The gateway has stopped",
        };
        let _ = updates.send(Update::Closed(reason)).await;
        while !is_unlocked(&home).await {
            tokio::time::sleep(UNLOCK_CHECK_INTERVAL).await;
        }
        let _ = updates.send(Update::Unlocked).await;
    });
    CardOverlay::new(update_receiver, answer_sender)
}

/// Passes cards one way and answers the other, until the sign-in has ended.
async fn relay_cards(
    mut client: Client,
    updates: &Sender<Update>,
    mut answers: UnboundedReceiver<CardAnswer>,
) -> Result<Infallible, CommandError> {
    loop {
        let outcome = tokio::select! {
            Some(answer) = answers.recv() => Some(client.call::<Card>(Operation::Answer(answer), None).await),
            () = tokio::time::sleep(REFRESH_INTERVAL) => None,
        };
        let cards: Vec<Card> = client.call(Operation::Cards, None).await?;
        let update = match outcome {
            Some(outcome) => Update::Answered(outcome.map(drop), cards),
            None => Update::Cards(cards),
        };
        let _ = updates.send(update).await;
    }
}

async fn is_unlocked(home: &Home) -> bool {
    let Ok(Some(mut client)) = Client::connect(home).await else { return false };
    client
        .call(Operation::Status, None)
        .await
        .is_ok_and(|status: Status| status.state == VaultState::Unlocked)
}
