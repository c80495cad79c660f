//! The live console: one card at a time, answered with one key.

use std::io::Write;
use std::time::{Duration, Instant};

use crossterm::event::KeyCode;
use postern_daemon::control::{Operation, VaultState};
use postern_daemon::{Answer, Card, CardAnswer, CommandError, CommandErrorKind};
use postern_types::ApprovalId;

use super::card::{add_card, add_choices};
use super::screen::{MIN_WIDTH, Page, Screen, Tone};
use crate::daemon_client::DaemonClient;
use crate::presence::Presence;

const REFRESH: Duration = Duration::from_millis(200);
/// A card takes no answer for this long after it appears, so it cannot catch a key meant for another. It is
/// longer than a key that is held down takes to start repeating.
const SETTLE: Duration = Duration::from_millis(700);

/// Whether the card in view takes an answer. A key has no time of its own and may be read late, so only finding
/// the keyboard empty moves this on.
#[derive(Clone, Copy, PartialEq)]
enum Readiness {
    New,
    Drawn(Instant),
    Settled,
}

struct Console {
    cards: Vec<Card>,
    /// The card in view. It stays there until it is answered or gone.
    shown: Option<ApprovalId>,
    readiness: Readiness,
    in_full: bool,
    scroll: usize,
    /// The terminal's columns and rows.
    size: (usize, usize),
    /// The part of the card that says what an approval lets through has been on the screen, to its last line.
    is_seen: bool,
    /// What the last answer did.
    said: Result<String, CommandError>,
}

pub async fn open(daemon: &mut DaemonClient) -> Result<(), CommandError> {
    if daemon.start().await?.state == VaultState::Locked {
        daemon.call::<()>(Operation::Unlock { accept_rollback: false }).await?;
    }
    daemon.call::<()>(Operation::OpenConsole).await?;
    // From here on, a card that wants a verified person has the passphrase typed afresh.
    daemon.presence = Presence::new(None);

    let mut console = Console {
        cards: Vec::new(),
        shown: None,
        readiness: Readiness::New,
        in_full: false,
        scroll: 0,
        size: Screen::size(),
        is_seen: false,
        said: Ok(String::new()),
    };
    let mut screen = Screen::take().map_err(CommandError::failed)?;
    loop {
        let cards = daemon.call(Operation::Cards).await.map_err(|failure| match failure.kind {
            CommandErrorKind::Refused => CommandError::refused(
                "the vault was locked, which closed this console; `postern approvals` opens both again",
            ),
            _ => failure,
        });
        console.update(cards?);
        console.resize(Screen::size());
        screen.draw(&console.page()).map_err(CommandError::failed)?;
        let drawn = Instant::now();
        if !screen.keys.are_waiting().map_err(CommandError::failed)? {
            match console.readiness {
                Readiness::New => console.readiness = Readiness::Drawn(drawn),
                Readiness::Drawn(first) if drawn - first >= SETTLE => {
                    console.readiness = Readiness::Settled;
                    continue;
                }
                _ => {}
            }
        }
        let (card, answer) = match screen.keys.next(REFRESH).map_err(CommandError::failed)? {
            Some(KeyCode::Char('q')) => return Ok(()),
            key => match key.and_then(|key| console.press(key)) {
                Some(answered) => answered,
                None => continue,
            },
        };
        let operation = Operation::Answer(CardAnswer {
            approval_id: card.approval_id,
            answer,
            revision: Some(card.revision),
        });
        let mut answered = daemon.client().await?.call(operation.clone(), None).await;
        if card.needs_verified
            && answered.as_ref().is_err_and(|failure| failure.kind == CommandErrorKind::NeedsProof)
        {
            drop(screen);
            crate::output::line(format!("To approve {}", card.describe_calls()));
            let proof = Presence::new(None).proof("Passphrase: ");
            screen = Screen::take().map_err(CommandError::failed)?;
            answered = async { daemon.client().await?.call(operation, Some(proof?)).await }.await;
        }
        console.said = answered.map(|card| super::answered(&card, answer));
    }
}

impl Console {
    fn position(&self) -> Option<usize> {
        self.cards.iter().position(|card| self.shown == Some(card.approval_id))
    }

    fn show(&mut self, index: usize) {
        self.shown = self.cards.get(index).map(|card| card.approval_id);
        self.in_full = false;
        self.start_over();
    }

    /// Shows the card from its top, and has it seen and settled anew.
    fn start_over(&mut self) {
        self.readiness = Readiness::New;
        self.scroll = 0;
        self.is_seen = false;
    }

    fn resize(&mut self, size: (usize, usize)) {
        if size != self.size {
            self.size = size;
            self.start_over();
        }
    }

    /// What differs whenever the card in view has changed, apart from its countdown.
    fn version(&self) -> Option<(u64, bool)> {
        let card = self.cards.get(self.position()?)?;
        Some((card.revision, card.call_is_waiting))
    }

    fn update(&mut self, cards: Vec<Card>) {
        if self.cards.is_empty() && !cards.is_empty() {
            let _ = std::io::stdout().write_all(b"\x07");
        }
        let before = self.version();
        self.cards = cards;
        if self.position().is_none() {
            self.show(0);
        } else if self.version() != before {
            self.start_over();
        }
    }

    /// The card and the answer, if the key gives one.
    fn press(&mut self, key: KeyCode) -> Option<(Card, Answer)> {
        let index = self.position()?;
        match key {
            KeyCode::Tab | KeyCode::Right => self.show((index + 1) % self.cards.len()),
            KeyCode::Left => self.show((index + self.cards.len() - 1) % self.cards.len()),
            KeyCode::Down => self.scroll += 1,
            KeyCode::Up => self.scroll = self.scroll.saturating_sub(1),
            KeyCode::Char('r') => (self.in_full, self.scroll) = (!self.in_full, 0),
            // A key that is held down keeps the card unsettled.
            KeyCode::Char(_) if self.readiness != Readiness::Settled => self.readiness = Readiness::New,
            KeyCode::Char(pressed) => {
                let card = self.cards.get(index)?;
                let (_, answer, _) = card.choices().into_iter().find(|(key, ..)| *key == pressed)?;
                if self.is_seen || answer.is_denial() {
                    return Some((card.clone(), answer));
                }
            }
            _ => {}
        }
        None
    }

    /// Lays the screen out, and notes whether the card has now been seen.
    fn page(&mut self) -> Page {
        let (columns, rows) = self.size;
        let (mut page, mut foot) = (Page::new(columns), Page::new(columns));
        foot.gap();
        let mut required = 0;
        match self.position().and_then(|index| Some((index, self.cards.get(index)?))) {
            None => {
                page.banner(Tone::Faint, "Postern approvals: nothing is waiting", "q quits");
                self.said.iter().for_each(|said| foot.row("", Tone::Faint, said, 2));
            }
            Some((index, card)) => {
                required = add_card(&mut page, card, self.in_full);
                add_choices(&mut foot, card);
                let review = if self.in_full { "r back to the card" } else { "r review in full" };
                let others = if self.cards.len() > 1 {
                    format!(", Tab next ({} of {})", index + 1, self.cards.len())
                } else {
                    String::new()
                };
                let wait = if self.readiness == Readiness::Settled { "" } else { "One moment" };
                foot.row(wait, Tone::Faint, &format!("{review}{others}, q quit"), 2);
            }
        }
        if let Err(failure) = &self.said {
            foot.row("", Tone::Warning, &format!("Not done: {failure}"), 2);
        }
        // The banner and the keys are always in view; what lies between them scrolls, one line at a time.
        let room = rows.saturating_sub(foot.lines.len() + 1);
        if required > 0 && (room < 2 || columns < MIN_WIDTH) {
            self.scroll = 0;
            self.is_seen = false;
            return too_small(columns, rows);
        }
        let room = room.max(1);
        let hidden = page.lines.len().saturating_sub(room);
        self.scroll = self.scroll.min(hidden);
        self.is_seen |= self.scroll + room >= required;
        page.lines.drain(1..=self.scroll);
        page.lines.truncate(room);
        if let Some(gap) = foot.lines.first_mut().filter(|_| self.scroll < hidden) {
            let more = hidden - self.scroll;
            let hint = if self.is_seen {
                format!(" ↓ {more} more lines; scroll with the arrow keys")
            } else {
                format!(" ↓ Scroll down to approve: {more} more lines")
            };
            *gap = (String::new(), Tone::Warning, hint);
        }
        page.lines.extend(foot.lines);
        page
    }
}

/// What a terminal shows in place of a card that does not fit.
fn too_small(columns: usize, rows: usize) -> Page {
    let mut page = Page::new(columns);
    let lines = textwrap::wrap("Too small to approve in. Enlarge this window; n denies.", columns);
    for line in lines.into_iter().take(rows.saturating_sub(1)) {
        page.lines.push((String::new(), Tone::Warning, line.into_owned()));
    }
    page
}
