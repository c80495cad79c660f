//! Deciding whether the command or the overlay has the terminal, and routing the bytes accordingly.

use std::time::{Duration, Instant};

use super::handshake::{Handshake, POSITION_QUERY};
use super::keys::{Input, Key, KeyReader};
use super::mirror::{Mirror, RESTORE_CURSOR, SAVE_CURSOR, Snapshot};
use super::tokens::ESCAPE;
use super::{Overlay, Size};

/// A terminal that has not answered the first handshake in this time is taken to answer no queries at all.
const PROBE_TIMEOUT: Duration = Duration::from_millis(1500);
/// A page whose handshake has not been answered in this time is taken down for as long again.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// A page waits until the person has not typed for this long, but for no longer than the limit.
const TYPING_PAUSE: Duration = Duration::from_secs(1);
const TYPING_WAIT_LIMIT: Duration = Duration::from_secs(10);
/// Once this much of the command's output is held back, the command has to wait.
const MAX_HELD_BYTES: usize = 4 << 20;
/// Further queries are held back like other output, so that the answers cannot pile up.
const MAX_ANSWERED_QUERIES: usize = 64;
const BELL: u8 = 0x07;

pub(crate) struct Compositor {
    overlay: Box<dyn Overlay>,
    mirror: Mirror,
    size: Size,
    phase: Phase,
    /// Whether the terminal answered a handshake before the command could interfere with it.
    answers_handshakes: bool,
    /// A page that is wanted before this time waits.
    pause_ends: Instant,
    wanted_since: Option<Instant>,
    for_terminal: Vec<u8>,
    for_command: Vec<u8>,
}

enum Phase {
    /// Nothing has been written to the terminal yet.
    New,
    /// The first handshake is under way, and the command's output is not being read.
    Probing(Box<PendingHandshake>),
    Relaying,
    Covering(Box<Cover>),
}

struct PendingHandshake {
    handshake: Handshake,
    deadline: Instant,
}

struct Cover {
    snapshot: Snapshot,
    /// Until this is answered, the person has not seen the page, and input is for the command.
    pending: Option<PendingHandshake>,
    held_output: Vec<u8>,
    answered_queries: usize,
    keys: KeyReader,
    last_frame: Vec<u8>,
    /// Whether input has arrived since the last frame, which may therefore be out of date.
    has_new_input: bool,
}

impl Compositor {
    pub fn new(overlay: Box<dyn Overlay>, size: Size, now: Instant) -> Self {
        Self {
            overlay,
            mirror: Mirror::new(size),
            size,
            phase: Phase::New,
            answers_handshakes: false,
            pause_ends: now,
            wanted_since: None,
            for_terminal: Vec::new(),
            for_command: Vec::new(),
        }
    }

    pub fn is_covering(&self) -> bool {
        matches!(self.phase, Phase::Covering(_))
    }

    /// Returns whether the terminal still owes an answer, which would go to the person's shell if nobody read it.
    pub fn awaits_answer(&self, now: Instant) -> bool {
        match &self.phase {
            Phase::New | Phase::Relaying => false,
            Phase::Probing(pending) => now < pending.deadline,
            Phase::Covering(cover) => cover.pending.as_ref().is_some_and(|pending| now < pending.deadline),
        }
    }

    /// Returns whether more of the command's output may be read now.
    pub fn accepts_output(&self) -> bool {
        match &self.phase {
            Phase::New | Phase::Relaying => true,
            Phase::Probing(_) => false,
            Phase::Covering(cover) => cover.held_output.len() < MAX_HELD_BYTES,
        }
    }

    /// Takes the bytes that are due to the terminal. They must be written before the next [`Self::advance`].
    pub fn take_for_terminal(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.for_terminal)
    }

    /// Takes the bytes that are due to the command.
    pub fn take_for_command(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.for_command)
    }

    /// Reads output of the command's.
    pub fn on_output(&mut self, output: &[u8]) {
        if matches!(self.phase, Phase::New) {
            // The command could now disturb a probe, so every page must have its handshake.
            self.answers_handshakes = true;
            self.phase = Phase::Relaying;
        }
        let Phase::Covering(cover) = &mut self.phase else {
            self.mirror.read(output, |_, _| {});
            return self.for_terminal.extend(output);
        };
        self.mirror.read(output, |piece, query| {
            cover.held_output.extend(piece);
            // Some programs fail if this query is not answered within a second or two.
            if let Some(query) = query
                && cover.answered_queries < MAX_ANSWERED_QUERIES
            {
                cover.answered_queries += 1;
                cover.held_output.truncate(cover.held_output.len().saturating_sub(query.length));
                self.for_command.extend(query.answer.report().bytes());
            }
        });
    }

    /// Reads input from the terminal.
    pub fn on_input(&mut self, input: &[u8], now: Instant) {
        match &mut self.phase {
            Phase::New | Phase::Relaying => {
                // Replies and mouse reports begin with an escape, and must not keep a page waiting.
                if input.first().is_some_and(|first| *first != ESCAPE) {
                    self.pause_ends = self.pause_ends.max(now + TYPING_PAUSE);
                }
                self.for_command.extend(input);
            }
            Phase::Probing(pending) => {
                let Some(rest) = pending.handshake.receive(input) else { return };
                self.answers_handshakes = true;
                if let Some(position) = pending.handshake.first_report() {
                    self.mirror.start_at(position);
                }
                self.release();
                self.on_input(rest, now);
            }
            Phase::Covering(cover) => {
                let mut input = input;
                if let Some(pending) = &mut cover.pending {
                    let Some(rest) = pending.handshake.receive(input) else { return };
                    self.for_command.extend(pending.handshake.take_input_before_answer());
                    cover.pending = None;
                    input = rest;
                }
                cover.has_new_input = true;
                for input in cover.keys.read(input, now) {
                    match input {
                        Input::Movement(key) => self.overlay.press(key),
                        Input::Stray => self.overlay.note_stray_input(),
                        Input::Signal(key) => {
                            self.overlay.press(Key::Escape);
                            self.for_command.push(key);
                        }
                    }
                }
            }
        }
    }

    /// Lets time pass. All the input that is waiting must have been given to [`Self::on_input`] just before.
    pub fn advance(&mut self, size: Size, now: Instant) {
        let is_resized = std::mem::replace(&mut self.size, size) != size;
        let awaits_answer = self.awaits_answer(now);
        match &mut self.phase {
            Phase::New => self.probe(now),
            Phase::Probing(_) if awaits_answer => {}
            Phase::Probing(_) => {
                tracing::debug!("the terminal does not report its cursor, so pages have no handshake");
                self.release();
            }
            Phase::Relaying => {
                self.mirror.resize(size);
                if self.is_time_to_cover(now) {
                    self.cover(now);
                }
            }
            Phase::Covering(cover) if cover.pending.is_some() && !awaits_answer => {
                tracing::debug!("the terminal has not answered a page's handshake");
                self.pause_ends = now + HANDSHAKE_TIMEOUT;
                self.release();
            }
            Phase::Covering(cover) => {
                if is_resized {
                    cover.last_frame.clear();
                }
                let has_new_input = std::mem::take(&mut cover.has_new_input);
                if let Some(key) = cover.keys.take_lone_key(now) {
                    self.overlay.press(key);
                } else if !awaits_answer && !has_new_input && cover.keys.is_idle() {
                    self.overlay.note_idle_keyboard();
                }
                if !self.accepts_output() {
                    self.overlay.note_blocked_command();
                }
                if self.overlay.wants_screen(true) {
                    self.draw();
                } else if !awaits_answer {
                    self.release();
                }
            }
        }
    }

    /// Learns where the cursor is, and whether the terminal answers handshakes.
    fn probe(&mut self, now: Instant) {
        let handshake = Handshake::new(self.size);
        self.for_terminal
            .extend([POSITION_QUERY, SAVE_CURSOR, &handshake.query(), RESTORE_CURSOR].concat().bytes());
        self.phase = Phase::Probing(PendingHandshake { handshake, deadline: now + PROBE_TIMEOUT }.into());
    }

    fn is_time_to_cover(&mut self, now: Instant) -> bool {
        if !self.overlay.wants_screen(false) {
            self.wanted_since = None;
            return false;
        }
        let wanted_since = *self.wanted_since.get_or_insert(now);
        now >= self.pause_ends || now - wanted_since >= TYPING_WAIT_LIMIT
    }

    fn cover(&mut self, now: Instant) {
        let snapshot = self.mirror.snapshot();
        self.for_terminal.extend(snapshot.cover().bytes().chain([BELL]));
        let mut pending = None;
        if self.answers_handshakes {
            let handshake = Handshake::new(self.size);
            self.for_terminal.extend(handshake.query().bytes());
            pending = Some(PendingHandshake { handshake, deadline: now + HANDSHAKE_TIMEOUT });
        }
        self.wanted_since = None;
        self.phase = Phase::Covering(Box::new(Cover {
            snapshot,
            pending,
            held_output: self.mirror.unfinished_sequence().to_vec(),
            answered_queries: 0,
            keys: KeyReader::default(),
            last_frame: Vec::new(),
            has_new_input: false,
        }));
        self.draw();
    }

    fn draw(&mut self) {
        let Phase::Covering(cover) = &mut self.phase else { return };
        let frame = self.overlay.draw(self.size.columns.get().into(), self.size.rows.get().into());
        if frame != cover.last_frame {
            self.for_terminal.extend(&frame);
            cover.last_frame = frame;
        }
    }

    /// Gives the terminal back to the command at once. A page that is still wanted is shown again later.
    pub fn release(&mut self) {
        match &mut self.phase {
            Phase::New | Phase::Relaying => return,
            Phase::Probing(pending) => {
                self.for_command.extend(pending.handshake.take_input_without_reports())
            }
            // The input of an unanswered handshake is dropped, since the person may have typed it at the page.
            Phase::Covering(cover) => {
                self.for_terminal.extend(cover.snapshot.restore(self.size));
                self.for_terminal.append(&mut cover.held_output);
            }
        }
        self.phase = Phase::Relaying;
    }
}
