//! Which card is in view, how it fits the terminal, and whether a key answers it. It does no I/O.

use std::time::{Duration, Instant};

use crossterm::event::KeyCode;
use postern_daemon::{Answer, Card, CommandError};
use postern_types::ApprovalId;

use super::card::{add_card, add_choices, add_denials};
use super::readiness::Readiness;
use super::screen::{Line, MIN_WIDTH, Page, Tone};

/// How often a console fetches the cards.
pub const REFRESH_INTERVAL: Duration = Duration::from_millis(200);
pub const REVIEW_KEY: char = 'r';

/// Where the cards are shown.
#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    OwnTerminal,
    /// In the terminal of a running agent, where the passphrase is never asked for.
    OverAgent,
}

pub struct CardViewer {
    placement: Placement,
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
    /// The last key was not one that the card offers.
    has_unknown_key: bool,
    /// What the last answer did, or why it failed.
    last_outcome: Result<String, CommandError>,
}

impl CardViewer {
    /// Returns a viewer without cards. It must be given its size before it is drawn.
    pub fn new(placement: Placement) -> Self {
        Self {
            placement,
            cards: Vec::new(),
            shown: None,
            readiness: Readiness::default(),
            in_full: false,
            scroll: 0,
            size: (0, 0),
            is_seen: false,
            has_unknown_key: false,
            last_outcome: Ok(String::new()),
        }
    }

    /// Notes that no input was waiting after the card was drawn at `drawn`. Returns whether that made it ready.
    pub fn note_idle_keyboard(&mut self, drawn: Instant) -> bool {
        self.readiness.note_idle_keyboard(drawn)
    }

    pub fn restart_input_delay(&mut self) {
        self.readiness.restart();
    }

    pub fn has_cards(&self) -> bool {
        !self.cards.is_empty()
    }

    /// Keeps what the last answer did, or why it failed, to be shown below the cards.
    pub fn set_outcome(&mut self, outcome: Result<String, CommandError>) {
        self.last_outcome = outcome;
    }

    /// Returns to the first card, as one that the person has not seen.
    #[cfg(target_os = "linux")]
    pub fn start_over(&mut self) {
        self.show(0);
        self.last_outcome = Ok(String::new());
    }

    /// Returns whether an approval of this card needs a passphrase that cannot be typed here.
    fn can_only_deny(&self, card: &Card) -> bool {
        card.needs_verified && self.placement == Placement::OverAgent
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
        self.readiness.restart();
        self.scroll = 0;
        self.is_seen = false;
        self.has_unknown_key = false;
    }

    pub fn resize(&mut self, size: (usize, usize)) {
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

    pub fn update(&mut self, cards: Vec<Card>) {
        let before = self.version();
        self.cards = cards;
        if self.position().is_none() {
            self.show(0);
        } else if self.version() != before {
            self.reset_view();
        }
    }

    /// Handles a key. Returns the card and the answer, if the key gives one.
    pub fn press(&mut self, key: KeyCode) -> Option<(Card, Answer)> {
        let index = self.position()?;
        self.has_unknown_key = false;
        match key {
            KeyCode::Tab | KeyCode::Right => self.show((index + 1) % self.cards.len()),
            KeyCode::Left => self.show((index + self.cards.len() - 1) % self.cards.len()),
            KeyCode::Down => self.scroll += 1,
            KeyCode::Up => self.scroll = self.scroll.saturating_sub(1),
            KeyCode::Char(REVIEW_KEY) => {
                self.in_full = !self.in_full;
                self.scroll = 0;
            }
            // A key that is held down keeps restarting the input delay.
            KeyCode::Char(_) if !self.readiness.is_ready() => self.restart_input_delay(),
            KeyCode::Char(pressed) => {
                let card = self.cards.get(index)?;
                let choice = card.choices().into_iter().find(|(key, ..)| *key == pressed);
                self.has_unknown_key = choice.is_none();
                let (_, answer, _) = choice?;
                if answer.is_denial() || (self.is_seen && !self.can_only_deny(card)) {
                    return Some((card.clone(), answer));
                }
            }
            _ => {}
        }
        None
    }

    /// Says why a key has no effect, if it has none.
    fn keyboard_status(&self) -> &'static str {
        if !self.readiness.is_ready() {
            "One moment"
        } else if self.has_unknown_key {
            "Unknown key"
        } else {
            ""
        }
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
            if self.can_only_deny(card) {
                add_denials(&mut footer, card);
            } else {
                add_choices(&mut footer, card);
            }
            let review = if self.in_full { "r back to the card" } else { "r review in full" };
            let others = if self.cards.len() > 1 {
                format!(", Tab next ({} of {})", index + 1, self.cards.len())
            } else {
                String::new()
            };
            let status = self.keyboard_status();
            if self.placement == Placement::OverAgent {
                footer.row(status, Tone::Faint, &format!("{review}{others}, q later"), 2);
                footer.row(
                    "",
                    Tone::Faint,
                    "Press one key by itself. Typing does not reach the agent now.",
                    2,
                );
            } else {
                footer.row(status, Tone::Faint, &format!("{review}{others}, q quit"), 2);
            }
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
    pub fn page(&mut self) -> Page {
        let (columns, rows) = self.size;
        let (mut page, mut footer, required_lines) = self.layout();
        // The banner and the keys are always in view; what lies between them scrolls, one line at a time.
        let body_rows = rows.saturating_sub(footer.lines.len() + 1);
        if required_lines > 0 && (body_rows < 2 || columns < MIN_WIDTH) {
            self.scroll = 0;
            self.is_seen = false;
            return Page::too_small(columns, rows, "n denies");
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
