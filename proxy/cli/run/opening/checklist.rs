//! The opening card's lines, what each key does to them, and how they fit the terminal. It does no I/O.

use std::ffi::OsString;
use std::ops::Range;
use std::time::Instant;

use crossterm::event::KeyCode;
use postern_daemon::control::RunDetails;
use postern_daemon::{Offer, OpeningCard, OpeningChoice};
use postern_types::GrantAccess;

use crate::approvals::readiness::Readiness;
use crate::approvals::screen::{Line, MIN_WIDTH, Page, Tone};

/// Names are padded to at most this width. A longer one is shown in full, and pushes the rest of its line along.
const MAX_NAME_COLUMN: usize = 28;

pub(super) enum Outcome {
    Start,
    StartWithout,
    Quit,
}

struct Row {
    offer: Offer,
    is_ticked: bool,
    /// What it allows while it is ticked.
    access: GrantAccess,
}

impl Row {
    fn new(offer: Offer) -> Self {
        let least = if offer.has_reads { GrantAccess::Read } else { GrantAccess::ReadWrite };
        Self { is_ticked: offer.access.is_some(), access: offer.access.unwrap_or(least), offer }
    }

    fn title(&self) -> String {
        let Offer { name, binding, .. } = &self.offer;
        if binding.is_some() { format!("credential {name}") } else { name.clone() }
    }

    fn chosen(&self) -> Option<GrantAccess> {
        self.is_ticked.then_some(self.access)
    }

    fn toggle_writes(&mut self) {
        let has_writes = self.chosen() == Some(GrantAccess::ReadWrite);
        self.access =
            if has_writes && self.offer.has_reads { GrantAccess::Read } else { GrantAccess::ReadWrite };
        self.is_ticked = true;
    }

    fn add_to(&self, page: &mut Page, has_cursor: bool, name_width: usize) {
        let label =
            format!("{:>7} [{}]", if has_cursor { ">" } else { "" }, if self.is_ticked { "x" } else { " " });
        let (access, tone) = match self.chosen() {
            Some(access @ GrantAccess::ReadWrite) => (access.to_string(), Tone::Strong),
            Some(access) => (access.to_string(), Tone::Plain),
            None if self.offer.purpose.is_empty() => (String::new(), Tone::Faint),
            None => ("struck out".into(), Tone::Faint),
        };
        let text = format!("{:name_width$}  {access:16}  {}", self.title(), self.offer.purpose);
        page.row(&label, tone, &text, usize::MAX);
    }
}

pub(super) struct Checklist {
    title: String,
    command: String,
    project: String,
    rows: Vec<Row>,
    /// How many of the rows were offered. Those after them have been listed at the person's request.
    offered_rows: usize,
    /// The credentials that are not listed yet.
    others: Vec<Offer>,
    cursor: usize,
    scroll: usize,
    /// Every offer has been on the screen.
    is_seen: bool,
    readiness: Readiness,
}

impl Checklist {
    pub fn new(card: OpeningCard, details: &RunDetails, command: &[OsString]) -> Self {
        let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
        Self {
            title: format!(
                "START {}?",
                details.agent_profile.as_deref().unwrap_or("this command").to_uppercase()
            ),
            command: words.join(" "),
            project: details.project.clone().unwrap_or_else(|| "unknown".into()),
            offered_rows: card.offers.len(),
            rows: card.offers.into_iter().map(Row::new).collect(),
            others: card.others,
            cursor: 0,
            scroll: 0,
            is_seen: false,
            readiness: Readiness::default(),
        }
    }

    /// Returns what has become of each offer, and each credential that has been added.
    pub fn choices(&self) -> Vec<OpeningChoice> {
        let rows =
            self.rows.iter().enumerate().filter(|(index, row)| *index < self.offered_rows || row.is_ticked);
        let choice = |(_, row): (_, &Row)| OpeningChoice {
            target: row.offer.target.clone(),
            offered: row.offer.access,
            chosen: row.chosen(),
        };
        rows.map(choice).collect()
    }

    pub fn names_with(&self, access: GrantAccess) -> Vec<&str> {
        self.rows
            .iter()
            .filter(|row| row.chosen() == Some(access))
            .map(|row| row.offer.name.as_str())
            .collect()
    }

    /// Notes that no input was waiting after the card was drawn at `drawn`. Returns whether that made it ready.
    pub fn note_idle_keyboard(&mut self, drawn: Instant) -> bool {
        self.readiness.note_idle_keyboard(drawn)
    }

    pub fn press(&mut self, key: KeyCode) -> Option<Outcome> {
        let row = self.rows.get_mut(self.cursor)?;
        match key {
            KeyCode::Down | KeyCode::Tab => self.cursor = (self.cursor + 1).min(self.rows.len() - 1),
            KeyCode::Up => self.cursor = self.cursor.saturating_sub(1),
            KeyCode::Esc | KeyCode::Char('q') => return Some(Outcome::Quit),
            // What is typed ahead for the agent must neither change the card nor answer it.
            _ if !self.readiness.is_ready() => self.readiness.restart(),
            KeyCode::Char('y') if self.is_seen => return Some(Outcome::Start),
            KeyCode::Char('n') => return Some(Outcome::StartWithout),
            KeyCode::Char(' ') => row.is_ticked = !row.is_ticked,
            KeyCode::Char('w') => row.toggle_writes(),
            KeyCode::Char('a') if !self.others.is_empty() && self.is_seen => {
                self.cursor = self.rows.len();
                self.rows.extend(self.others.drain(..).map(Row::new));
            }
            _ => self.readiness.restart(),
        }
        None
    }

    /// Fits the card to the terminal with the cursor in view, and notes whether every offer has now been seen.
    pub fn page(&mut self, (columns, terminal_rows): (usize, usize)) -> Page {
        let mut page = Page::new(columns);
        page.banner(Tone::SessionBanner, &self.title, "Postern");
        page.row("Command", Tone::Plain, &self.command, 1);
        page.row("Project", Tone::Plain, &self.project, 1);
        page.gap();
        let (list, spans) = self.list(columns);
        let footer = self.footer(columns);
        // One line is for the hint, and the last stays empty so that the terminal does not scroll.
        let height = terminal_rows.saturating_sub(page.lines.len() + footer.lines.len() + 2);
        let at_cursor = spans.get(self.cursor).cloned().unwrap_or_default();
        if columns < MIN_WIDTH || height < at_cursor.len() {
            self.is_seen = false;
            return Page::too_small(columns, terminal_rows, "q quits");
        }
        self.scroll = self.scroll.clamp(at_cursor.end.saturating_sub(height), at_cursor.start);
        let last_offer = spans.iter().take(self.offered_rows).next_back();
        self.is_seen |= last_offer.is_some_and(|span| span.end <= self.scroll + height);
        let hint = match list.lines.len().saturating_sub(self.scroll + height) {
            0 => String::new(),
            more if self.is_seen => format!(" ↓ {more} more lines"),
            more => format!(" ↓ Scroll down to approve: {more} more lines"),
        };
        page.lines.extend(list.lines.into_iter().skip(self.scroll).take(height));
        page.lines.push(Line::unlabelled(Tone::Warning, hint));
        page.lines.extend(footer.lines);
        page
    }

    /// Returns the lines of all rows, and which lines each row has. The row at the cursor also shows its binding.
    fn list(&self, columns: usize) -> (Page, Vec<Range<usize>>) {
        let longest = self.rows.iter().map(|row| row.title().len()).max().unwrap_or_default();
        let mut list = Page::new(columns);
        let mut spans = Vec::new();
        for (index, row) in self.rows.iter().enumerate() {
            let start = list.lines.len();
            row.add_to(&mut list, index == self.cursor, longest.min(MAX_NAME_COLUMN));
            if let Some(binding) = row.offer.binding.as_ref().filter(|_| index == self.cursor) {
                list.row("", Tone::Faint, &format!("for {binding}"), 3);
            }
            spans.push(start..list.lines.len());
        }
        (list, spans)
    }

    fn footer(&self, columns: usize) -> Page {
        let mut footer = Page::new(columns);
        footer.row("[y]", Tone::Plain, "start, and allow what is ticked until the command ends", 2);
        footer.row("[n]", Tone::Plain, "start, and ask for each thing when it is needed", 2);
        footer.row(
            "[Space]",
            Tone::Plain,
            "strike out or tick the marked line; the arrow keys move the mark",
            2,
        );
        footer.row("[w]", Tone::Plain, "allow its writes too, or only its reads", 2);
        if !self.others.is_empty() {
            footer.row("[a]", Tone::Plain, "add another credential", 2);
        }
        let wait = if self.readiness.is_ready() { "" } else { "One moment" };
        footer.row(wait, Tone::Faint, "Policy still applies to each call, q quit", 2);
        footer
    }
}
