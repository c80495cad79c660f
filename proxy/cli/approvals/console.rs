//! The live console: one card at a time, answered with one key.

use std::io::Write;
use std::time::{Duration, Instant};

use crossterm::event::KeyCode;
use postern_daemon::control::{Operation, VaultState};
use postern_daemon::{Answer, Card, CardAnswer, CommandError, CommandErrorKind};
use postern_types::ApprovalId;

use super::card::{add_card, add_choices};
use super::outcome;
use super::screen::{Line, MIN_WIDTH, Page, Screen, Tone};
use crate::daemon_client::DaemonClient;
use crate::output;
use crate::presence::Presence;

const REFRESH_INTERVAL: Duration = Duration::from_millis(200);
/// A card takes no answer for this long after it appears, so it cannot catch a key meant for another. It is
/// longer than a key that is held down takes to start repeating.
const INPUT_DELAY: Duration = Duration::from_millis(700);
const BELL: &[u8] = b"\x07";

/// Whether the card in view takes an answer. A key press has no timestamp and may be read late, so this
/// advances only while no input is waiting.
#[derive(Clone, Copy, PartialEq)]
enum Readiness {
    New,
    Drawn(Instant),
    Ready,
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
    /// What the last answer did, or why it failed.
    last_outcome: Result<String, CommandError>,
}

pub async fn open(daemon: &mut DaemonClient) -> Result<(), CommandError> {
    if daemon.start().await?.state == VaultState::Locked {
        daemon.call::<()>(Operation::Unlock { accept_rollback: false }).await?;
    }
    daemon.call::<()>(Operation::OpenConsole).await?;
    // From here on, the passphrase must be typed again for each card that needs a verified person.
    daemon.presence = Presence::new(None);

    let mut console = Console::new();
    let mut screen = Screen::take().map_err(CommandError::failed)?;
    loop {
        console.update(fetch_cards(daemon).await?);
        console.resize(Screen::size());
        screen.draw(&console.page()).map_err(CommandError::failed)?;
        let drawn = Instant::now();
        if !screen.keys.are_waiting().map_err(CommandError::failed)? && console.note_idle_keyboard(drawn) {
            // Draw again at once, to show that the card now takes an answer.
            continue;
        }
        let Some(key) = screen.keys.next(REFRESH_INTERVAL).map_err(CommandError::failed)? else { continue };
        if key == KeyCode::Char('q') {
            return Ok(());
        }
        let Some((card, answer)) = console.press(key) else { continue };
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
        console.last_outcome = answered.map(|card| outcome::describe(&card, answer));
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

impl Console {
    fn new() -> Self {
        Self {
            cards: Vec::new(),
            shown: None,
            readiness: Readiness::New,
            in_full: false,
            scroll: 0,
            size: Screen::size(),
            is_seen: false,
            last_outcome: Ok(String::new()),
        }
    }

    /// Notes that no input was waiting after the card was drawn at `drawn`. Returns whether that made it ready.
    fn note_idle_keyboard(&mut self, drawn: Instant) -> bool {
        match self.readiness {
            Readiness::New => {
                self.readiness = Readiness::Drawn(drawn);
                false
            }
            Readiness::Drawn(first) if drawn - first >= INPUT_DELAY => {
                self.readiness = Readiness::Ready;
                true
            }
            Readiness::Drawn(_) | Readiness::Ready => false,
        }
    }

    /// Returns the index of the card in view.
    fn position(&self) -> Option<usize> {
        self.cards.iter().position(|card| self.shown == Some(card.approval_id))
    }

    fn show(&mut self, index: usize) {
        self.shown = self.cards.get(index).map(|card| card.approval_id);
        self.in_full = false;
        self.reset_view();
    }

    /// Scrolls to the top. The card must be seen again, and the input delay starts again.
    fn reset_view(&mut self) {
        self.readiness = Readiness::New;
        self.scroll = 0;
        self.is_seen = false;
    }

    fn resize(&mut self, size: (usize, usize)) {
        if size != self.size {
            self.size = size;
            self.reset_view();
        }
    }

    /// Returns a value that changes whenever the card in view does, apart from its countdown.
    fn version(&self) -> Option<(u64, bool)> {
        let card = self.cards.get(self.position()?)?;
        Some((card.revision, card.call_is_waiting))
    }

    fn update(&mut self, cards: Vec<Card>) {
        if self.cards.is_empty() && !cards.is_empty() {
            let _ = std::io::stdout().write_all(BELL);
        }
        let before = self.version();
        self.cards = cards;
        if self.position().is_none() {
            self.show(0);
        } else if self.version() != before {
            self.reset_view();
        }
    }

    /// Handles a key. Returns the card and the answer, if the key gives one.
    fn press(&mut self, key: KeyCode) -> Option<(Card, Answer)> {
        let index = self.position()?;
        match key {
            KeyCode::Tab | KeyCode::Right => self.show((index + 1) % self.cards.len()),
            KeyCode::Left => self.show((index + self.cards.len() - 1) % self.cards.len()),
            KeyCode::Down => self.scroll += 1,
            KeyCode::Up => self.scroll = self.scroll.saturating_sub(1),
            KeyCode::Char('r') => {
                self.in_full = !self.in_full;
                self.scroll = 0;
            }
            // A key that is held down keeps restarting the input delay.
            KeyCode::Char(_) if self.readiness != Readiness::Ready => self.readiness = Readiness::New,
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

    /// Returns the whole card, the footer, and how many of the card's lines must be seen before an approval.
    fn layout(&self) -> (Page, Page, usize) {
        let (columns, _) = self.size;
        let mut page = Page::new(columns);
        let mut footer = Page::new(columns);
        footer.gap();
        let mut required_lines = 0;
        if let Some(index) = self.position()
            && let Some(card) = self.cards.get(index)
        {
            required_lines = add_card(&mut page, card, self.in_full);
            add_choices(&mut footer, card);
            let review = if self.in_full { "r back to the card" } else { "r review in full" };
            let others = if self.cards.len() > 1 {
                format!(", Tab next ({} of {})", index + 1, self.cards.len())
            } else {
                String::new()
            };
            let wait = if self.readiness == Readiness::Ready { "" } else { "One moment" };
            footer.row(wait, Tone::Faint, &format!("{review}{others}, q quit"), 2);
        } else {
            page.banner(Tone::Faint, "Postern approvals: nothing is waiting", "q quits");
            if let Ok(outcome) = &self.last_outcome {
                footer.row("", Tone::Faint, outcome, 2);
            }
        }
        if let Err(error) = &self.last_outcome {
            footer.row("", Tone::Warning, &format!("Not done: {error}"), 2);
        }
        (page, footer, required_lines)
    }

    /// Fits the layout to the terminal, and notes whether the card has now been seen.
    fn page(&mut self) -> Page {
        let (columns, rows) = self.size;
        let (mut page, mut footer, required_lines) = self.layout();
        // The banner and the keys are always in view; what lies between them scrolls, one line at a time.
        let body_rows = rows.saturating_sub(footer.lines.len() + 1);
        if required_lines > 0 && (body_rows < 2 || columns < MIN_WIDTH) {
            self.scroll = 0;
            self.is_seen = false;
            return too_small(columns, rows);
        }
        let body_rows = body_rows.max(1);
        let hidden = page.lines.len().saturating_sub(body_rows);
        self.scroll = self.scroll.min(hidden);
        self.is_seen |= self.scroll + body_rows >= required_lines;
        page.lines.drain(1..=self.scroll);
        page.lines.truncate(body_rows);
        if self.scroll < hidden
            && let Some(gap) = footer.lines.first_mut()
        {
            let more = hidden - self.scroll;
            let hint = if self.is_seen {
                format!(" ↓ {more} more lines; scroll with the arrow keys")
            } else {
                format!(" ↓ Scroll down to approve: {more} more lines")
            };
            *gap = Line::unlabelled(Tone::Warning, hint);
        }
        page.lines.extend(footer.lines);
        page
    }
}

/// Returns the page that is shown in place of a card that does not fit.
fn too_small(columns: usize, rows: usize) -> Page {
    let mut page = Page::new(columns);
    let lines = textwrap::wrap("Too small to approve in. Enlarge this window; n denies.", columns);
    for line in lines.into_iter().take(rows.saturating_sub(1)) {
        page.lines.push(Line::unlabelled(Tone::Warning, line.into_owned()));
    }
    page
}
