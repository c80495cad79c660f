//! The opening card, which asks once for what a command will need before it starts.

mod checklist;

use std::ffi::OsString;
use std::io;
use std::time::Instant;

use postern_daemon::control::{Client, Operation, RunDetails};
use postern_daemon::{CommandError, OpeningCard};
use postern_types::{GrantAccess, Needs};

use self::checklist::{Checklist, Outcome};
use crate::approvals::screen::Screen;
use crate::approvals::viewer::REFRESH_INTERVAL;
use crate::output;

/// Shows the card, unless it would offer nothing, and gives the gateway the answer. Fails if the person quits.
pub(super) async fn ask(
    console: &mut Client,
    details: &RunDetails,
    command: &[OsString],
    needs: Needs,
) -> Result<(), CommandError> {
    let card: OpeningCard = console.call(Operation::OpeningCard(needs), None).await?;
    if card.offers.is_empty() {
        return Ok(());
    }
    let mut checklist = Checklist::new(card, details, command);
    match wait_for_answer(&mut checklist).map_err(CommandError::failed)? {
        Outcome::Quit => Err(CommandError::refused("nothing was allowed, and nothing was started")),
        Outcome::StartWithout => Ok(()),
        Outcome::Start => {
            console.call::<()>(Operation::AnswerOpeningCard(checklist.choices()), None).await?;
            for access in [GrantAccess::ReadWrite, GrantAccess::Read] {
                let names = checklist.names_with(access);
                if !names.is_empty() {
                    output::note(format!("allowed {access}: {}", names.join(", ")));
                }
            }
            Ok(())
        }
    }
}

fn wait_for_answer(checklist: &mut Checklist) -> io::Result<Outcome> {
    let mut screen = Screen::take()?;
    loop {
        screen.draw(&checklist.page(Screen::size()))?;
        let drawn = Instant::now();
        if !screen.keys.are_waiting()? && checklist.note_idle_keyboard(drawn) {
            // Draw again at once, to show that the card now takes an answer.
            continue;
        }
        if let Some(key) = screen.keys.next(REFRESH_INTERVAL)?
            && let Some(outcome) = checklist.press(key)
        {
            return Ok(outcome);
        }
    }
}
