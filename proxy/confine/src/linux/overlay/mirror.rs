//! A copy of what the command has done to the terminal, from which its screen is restored after a page.
//!
//! A page is drawn on the alternate screen. So the terminal itself brings back the main screen and its history,
//! and only a command that uses the alternate screen too has its screen painted again from the copy.

use super::modes::{Modes, UNDO_RESET};
use super::tokens::{Token, Tokenizer};
use super::{Position, Size};

/// Cancels an unfinished sequence, and ends an unfinished string in a terminal that does not let it be cancelled.
const END_SEQUENCE: &str = "\x18\x1b\\";
const ENTER_ALTERNATE_SCREEN: &str = "\x1b[?1049h";
const LEAVE_ALTERNATE_SCREEN: &str = "\x1b[?1049l";
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
const NORMAL_INTENSITY: &str = "\x1b[22m";
const RELATIVE_ORIGIN: &str = "\x1b[?6h";
pub(super) const SAVE_CURSOR: &str = "\x1b7";
pub(super) const RESTORE_CURSOR: &str = "\x1b8";
/// What the line-drawing character set shows for the characters from `` ` `` to `~`.
const LINE_DRAWING: &str = "◆▒␉␌␍␊°±␤␋┘┐┌└┼⎺⎻─⎼⎽├┤┴┬│≤≥π≠£·";
/// A few bytes can ask for a character to be repeated so often that the emulator would hold up the person's keys.
const MAX_REPETITIONS: u16 = 1024;

pub(super) struct Mirror {
    tokenizer: Tokenizer,
    emulator: vt100::Parser,
    state: State,
    previous_byte: u8,
}

/// What the emulator does not tell.
#[derive(Clone, Default)]
struct State {
    modes: Modes,
    /// The first and the last row that scroll. Zero stands for the edge of the screen.
    margins: Option<(u16, u16)>,
    /// The cursor that the command has saved on the main screen. Switching screens overwrites it.
    saved_cursor: Option<SavedCursor>,
}

#[derive(Clone, Copy)]
struct SavedCursor {
    position: Position,
    times_restored: u8,
}

/// A request for the cursor's position, which the command has just completed.
pub(super) struct PositionQuery {
    pub length: usize,
    pub answer: Position,
}

/// The terminal as it was when a page covered it.
pub(super) struct Snapshot {
    screen: vt100::Screen,
    state: State,
}

impl Mirror {
    pub fn new(size: Size) -> Self {
        Self {
            tokenizer: Tokenizer::default(),
            emulator: vt100::Parser::new(size.rows, size.columns, 0),
            state: State::default(),
            previous_byte: 0,
        }
    }

    /// Tells the mirror where the cursor was before the command wrote anything.
    pub fn start_at(&mut self, position: Position) {
        self.emulator.process(position.movement().as_bytes());
    }

    pub fn resize(&mut self, size: Size) {
        self.state.resize(self.emulator.screen_mut(), size);
    }

    /// Reads output of the command's, and passes it to `on_piece` in pieces. A query is always the end of a piece.
    pub fn read(&mut self, mut output: &[u8], mut on_piece: impl FnMut(&[u8], Option<PositionQuery>)) {
        while let Some(&first) = output.first() {
            let text_length = self.plain_text_length(output);
            let (piece, rest) = output.split_at(text_length.max(1));
            if text_length == 0 {
                on_piece(piece, self.push(first));
            } else {
                self.previous_byte = 0;
                self.emulator.process(piece);
                on_piece(piece, None);
            }
            output = rest;
        }
    }

    /// Returns how much of `output` is text that sets no mode. Most output is, and it need not be tokenized.
    fn plain_text_length(&self, output: &[u8]) -> usize {
        if !self.tokenizer.unfinished().is_empty() || self.state.modes.draws_lines() {
            return 0;
        }
        output.iter().take_while(|byte| matches!(byte, b' '..=b'~' | b'\r' | b'\n')).count()
    }

    fn push(&mut self, byte: u8) -> Option<PositionQuery> {
        // This is a C1 control in UTF-8. Some terminals begin a command with one, even inside another.
        if let (0xc2, 0x80..0xa0) = (std::mem::replace(&mut self.previous_byte, byte), byte) {
            self.state.modes.observe_ambiguous_output();
        }
        let mut query = None;
        self.tokenizer.push(byte, |token, bytes| {
            self.state.observe(token, bytes, self.emulator.screen());
            if let Token::Csi([], [6], 'n') = token {
                query = Some(PositionQuery {
                    length: bytes.len(),
                    answer: self.state.cursor(self.emulator.screen()),
                });
            }
            emulate(&mut self.emulator, token, bytes, &self.state.modes);
        });
        query
    }

    /// Returns the start of the sequence that the command is in the middle of. Covering the screen cancels it.
    pub fn unfinished_sequence(&self) -> &[u8] {
        self.tokenizer.unfinished()
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut state = self.state.clone();
        // Some terminals carry out a command when it is cancelled, and this one may set a colour.
        if self.unfinished_sequence().starts_with(b"\x1b]") {
            state.modes.observe_ambiguous_output();
        }
        Snapshot { screen: self.emulator.screen().clone(), state }
    }
}

/// Passes a token to the emulator, in a spelling that it knows.
fn emulate(emulator: &mut vt100::Parser, token: Token, bytes: &[u8], modes: &Modes) {
    let mut buffer = [0; 4];
    let bytes = match token {
        Token::Character(letter @ '`'..='~') if modes.draws_lines() => {
            let piece = LINE_DRAWING.chars().nth(letter as usize - '`' as usize).unwrap_or(letter);
            piece.encode_utf8(&mut buffer).as_bytes()
        }
        Token::Character(character) => character.encode_utf8(&mut buffer).as_bytes(),
        Token::Escape([], b'D') => b"\n",
        Token::Escape([], b'E') => b"\r\n",
        Token::Csi([], [0], 's') => SAVE_CURSOR.as_bytes(),
        Token::Csi([], [0], 'u') => RESTORE_CURSOR.as_bytes(),
        Token::Csi(b"?", [1047], 'h') => b"\x1b[?47h",
        Token::Csi(b"?", [1047], 'l') => b"\x1b[2J\x1b[?47l",
        Token::Csi([], [count, ..], 'b') if *count > MAX_REPETITIONS => return,
        Token::Osc(_) => return,
        Token::Control(_) | Token::Escape(..) | Token::Csi(..) => bytes,
    };
    emulator.process(bytes);
}

impl State {
    fn observe(&mut self, token: Token, bytes: &[u8], screen: &vt100::Screen) {
        self.modes.observe(token, bytes);
        match token {
            Token::Csi([], [top, rest @ ..], 'r') => {
                self.margins =
                    Some((*top, rest.first().copied().unwrap_or(0))).filter(|rows| *rows != (0, 0));
            }
            Token::Csi(b"!", _, 'p') | Token::Escape([], b'c') => {
                self.margins = None;
                self.saved_cursor = None;
            }
            Token::Escape([], b'7') | Token::Csi([], [0], 's') if !screen.alternate_screen() => {
                self.saved_cursor =
                    Some(SavedCursor { position: absolute_cursor(screen), times_restored: 0 });
            }
            Token::Escape([], b'8') | Token::Csi([], [0], 'u') if !screen.alternate_screen() => {
                if let Some(saved) = &mut self.saved_cursor {
                    saved.times_restored = saved.times_restored.saturating_add(1);
                }
            }
            _ => {}
        }
    }

    /// A terminal drops its margins when its size changes, and may move its text.
    fn resize(&mut self, screen: &mut vt100::Screen, size: Size) {
        if screen.size() != (size.rows, size.columns) {
            screen.set_size(size.rows, size.columns);
            self.margins = None;
            self.saved_cursor = None;
        }
    }

    /// Returns the cursor's position as the command would name it.
    fn cursor(&self, screen: &vt100::Screen) -> Position {
        let mut cursor = absolute_cursor(screen);
        if let Some((top, _)) = self.margins.filter(|_| self.modes.is_origin_relative()) {
            cursor.row = cursor.row.saturating_sub(top.max(1)) + 1;
        }
        cursor
    }
}

fn absolute_cursor(screen: &vt100::Screen) -> Position {
    let (row, column) = screen.cursor_position();
    Position { row: row + 1, column: column.saturating_add(1).min(screen.size().1.get()) }
}

impl Snapshot {
    /// Returns what turns the terminal into an empty screen with plain settings.
    pub fn cover(&self) -> String {
        let enter = if self.screen.alternate_screen() { "" } else { ENTER_ALTERNATE_SCREEN };
        [END_SEQUENCE, enter, &self.state.modes.reset(), CLEAR_SCREEN].concat()
    }

    /// Returns what undoes [`Self::cover`], on a terminal that now has this size.
    pub fn restore(&mut self, size: Size) -> Vec<u8> {
        self.state.resize(&mut self.screen, size);
        let screen =
            if self.screen.alternate_screen() { paint(&self.screen) } else { LEAVE_ALTERNATE_SCREEN.into() };
        let mut bytes = [UNDO_RESET.into(), screen, self.restore_cursor_and_margins().into()].concat();
        bytes.extend(self.state.modes.replay());
        bytes
    }

    /// The cursor is in its place already, but setting the margins or the origin moves it.
    fn restore_cursor_and_margins(&self) -> String {
        let is_alternate = self.screen.alternate_screen();
        let margins = self.state.margins.map(|(top, bottom)| match bottom {
            0 => format!("\x1b[{top}r"),
            _ => format!("\x1b[{top};{bottom}r"),
        });
        // A cursor that has been restored exactly once is taken to be done with.
        let saved = self.state.saved_cursor.filter(|saved| !is_alternate && saved.times_restored != 1);
        let is_origin_relative = self.state.modes.is_origin_relative();
        if saved.is_none() && !is_origin_relative {
            match &margins {
                None => return String::new(),
                // The terminal knows better than the copy where the cursor is on the main screen.
                Some(margins) if !is_alternate => return [SAVE_CURSOR, margins, RESTORE_CURSOR].concat(),
                Some(_) => {}
            }
        }
        let mut sequences = saved.map(|saved| saved.position.movement() + SAVE_CURSOR).unwrap_or_default();
        sequences.extend(margins);
        if is_origin_relative {
            sequences += RELATIVE_ORIGIN;
        }
        sequences + &self.state.cursor(&self.screen).movement()
    }
}

/// Returns what paints the screen, and leaves the cursor and the attributes as the command had them.
fn paint(screen: &vt100::Screen) -> Vec<u8> {
    let mut painting = Vec::new();
    let mut tokenizer = Tokenizer::default();
    for byte in screen.contents_formatted().into_bytes() {
        tokenizer.push(byte, |token, bytes| {
            // The emulator takes bold and faint to replace each other, but a terminal combines them.
            if matches!(token, Token::Csi([], attributes, 'm') if sets_intensity(attributes)) {
                painting.extend(NORMAL_INTENSITY.bytes());
            }
            painting.extend(bytes);
        });
    }
    painting
}

fn sets_intensity(attributes: &[u16]) -> bool {
    match attributes {
        [] => false,
        [1 | 2, ..] => true,
        // The numbers of an indexed or a direct colour are not attributes.
        [38 | 48, 5, _, rest @ ..] | [38 | 48, 2, _, _, _, rest @ ..] | [_, rest @ ..] => {
            sets_intensity(rest)
        }
    }
}
