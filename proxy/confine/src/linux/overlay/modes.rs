//! The modes, character sets and colours that the command has set, which a page must undo and then put back.
//!
//! What a page depends on is reset whether or not the command was seen to change it, because a terminal may read
//! a sequence differently. Colours are the exception: the person's shell may have set a theme that a reset loses.

use super::tokens::Token;

const SHIFT_OUT: u8 = 0x0e;
const SHIFT_IN: u8 = 0x0f;
const ORIGIN_MODE: u16 = 6;
const CURSOR_MODE: u16 = 25;
/// The private modes that are off while a page is shown. They hide or move what is drawn, or add to the input.
const PRIVATE_MODES_OFF: [u16; 14] = [
    ORIGIN_MODE,
    7, // Wrapping at the end of a line
    9, // Mouse reports
    CURSOR_MODE,
    69,   // Left and right margins
    1000, // Mouse reports
    1001,
    1002,
    1003,
    1004, // Focus reports
    2026, // Synchronised output, which freezes the screen
    2031, // Reports of the colour scheme
    2048, // Reports of the size
    9001, // Windows Terminal's encoding of keys
];
/// With this mode, which is on while a page is shown, a pasted letter is not taken for a key.
const BRACKETED_PASTE_MODE: u16 = 2004;
const KEYBOARD_LOCK_MODE: u16 = 2;
const INSERT_MODE: u16 = 4;

/// Removes the margins and the attributes, selects ASCII, and pushes plain keys onto kitty's stack of protocols.
const PLAIN_TEXT_AND_KEYS: &str = "\x1b[r\x1b[m\x1b(B\x0f\x1b[>0u";
/// Pops that protocol, and returns the modes that [`Modes::reset`] has not left at their defaults.
pub(super) const UNDO_RESET: &str = "\x1b[<u\x1b[m\x1b[?7h\x1b[?25h\x1b[?2004l";
const RESET_COLOURS: &str = "\x1b]104\x1b\\\x1b]105\x1b\\\x1b]110\x1b\\\x1b]111\x1b\\";

/// The operating system commands for titles, folders, links, notifications, the clipboard and the like.
const COMMANDS_WITHOUT_COLOUR: [u16; 14] = [0, 1, 2, 7, 8, 9, 22, 52, 66, 99, 133, 633, 777, 3008];
/// This is enough for a whole palette. The oldest setting is forgotten first.
const MAX_SETTINGS: usize = 512;
const MAX_DIGITS: usize = 4;

/// What a sequence sets. A later sequence with the same subject replaces it.
#[derive(Clone, PartialEq)]
enum Subject {
    PrivateMode(u16),
    Mode(u16),
    CharacterSet(u8),
    Shift,
    ModifiedKeys,
    Link,
    /// The sequence is its own subject, since it can set several colours.
    Colour(Vec<u8>),
}

#[derive(Clone, Default)]
pub(super) struct Modes {
    /// The sequences in force, in their order. That matters where modes exclude each other, as the mouse's do.
    settings: Vec<(Subject, Vec<u8>)>,
    is_origin_relative: bool,
    /// Whether the first and the second character set draw lines.
    draws_lines: [bool; 2],
    is_shifted_out: bool,
    may_have_changed_colours: bool,
}

impl Modes {
    /// Notes a token of the command's output. `bytes` is the token as it was written.
    pub fn observe(&mut self, token: Token, bytes: &[u8]) {
        match token {
            Token::Control(shift @ (SHIFT_OUT | SHIFT_IN)) => {
                self.is_shifted_out = shift == SHIFT_OUT;
                self.set(Subject::Shift, bytes.into());
            }
            Token::Escape(&[slot @ (b'(' | b')')], name) => {
                let [first, second] = &mut self.draws_lines;
                *(if slot == b'(' { first } else { second }) = name == b'0';
                self.set(Subject::CharacterSet(slot), vec![0x1b, slot, name]);
            }
            Token::Escape([], b'c') => {
                *self = Self { may_have_changed_colours: self.may_have_changed_colours, ..Self::default() }
            }
            // In another encoding than UTF-8, a byte within a character can begin a command.
            Token::Escape(b"%", _) => self.observe_ambiguous_output(),
            Token::Csi(b"!", _, 'p') => self.soft_reset(),
            Token::Csi(b"?", modes, action @ ('h' | 'l')) => {
                for &mode in modes {
                    if mode == ORIGIN_MODE {
                        self.is_origin_relative = action == 'h';
                    } else if PRIVATE_MODES_OFF.contains(&mode) || mode == BRACKETED_PASTE_MODE {
                        self.set(Subject::PrivateMode(mode), format!("\x1b[?{mode}{action}").into());
                    }
                }
            }
            Token::Csi([], modes, action @ ('h' | 'l')) => {
                for &mode in modes.iter().filter(|mode| [KEYBOARD_LOCK_MODE, INSERT_MODE].contains(mode)) {
                    self.set(Subject::Mode(mode), format!("\x1b[{mode}{action}").into());
                }
            }
            Token::Csi(b">", [4, rest @ ..], 'm') => {
                let level = rest.first().unwrap_or(&0);
                self.set(Subject::ModifiedKeys, format!("\x1b[>4;{level}m").into());
            }
            Token::Osc(parameters) => self.observe_command(parameters),
            _ => {}
        }
    }

    fn observe_command(&mut self, parameters: &[&[u8]]) {
        let number = parameters.first().and_then(|digits| parse_number(digits));
        let sequence = || [b"\x1b]".as_slice(), &parameters.join(&b';'), b"\x1b\\"].concat();
        match (number, parameters) {
            (Some(8), [_, _, b""]) => self.settings.retain(|(subject, _)| *subject != Subject::Link),
            (Some(8), _) => self.set(Subject::Link, sequence()),
            (Some(number), _) if COMMANDS_WITHOUT_COLOUR.contains(&number) => {}
            (Some(10..=19), [_, b"?"]) => {}
            (Some(4 | 5), [_, index, b"?"]) if parse_number(index).is_some() => {}
            (Some(4 | 5 | 10..=19 | 21 | 104 | 105 | 110..=119), _) => {
                self.may_have_changed_colours = true;
                // A query among the settings must not be answered a second time.
                if !parameters.iter().any(|parameter| parameter.ends_with(b"?")) {
                    self.set(Subject::Colour(sequence()), sequence());
                }
            }
            _ => self.may_have_changed_colours = true,
        }
    }

    /// Notes output that terminals read in different ways, and that may therefore have set anything.
    pub fn observe_ambiguous_output(&mut self) {
        self.may_have_changed_colours = true;
    }

    fn set(&mut self, subject: Subject, sequence: Vec<u8>) {
        self.settings.retain(|(earlier, _)| *earlier != subject);
        if self.settings.len() == MAX_SETTINGS {
            self.settings.remove(0);
        }
        self.settings.push((subject, sequence));
    }

    fn soft_reset(&mut self) {
        self.settings.retain(|(subject, _)| {
            !matches!(
                subject,
                Subject::PrivateMode(CURSOR_MODE)
                    | Subject::Mode(_)
                    | Subject::CharacterSet(_)
                    | Subject::Shift
            )
        });
        self.is_origin_relative = false;
        self.draws_lines = [false; 2];
        self.is_shifted_out = false;
    }

    /// Returns whether the cursor's position counts from the top margin.
    pub fn is_origin_relative(&self) -> bool {
        self.is_origin_relative
    }

    /// Returns whether letters are shown as pieces of lines.
    pub fn draws_lines(&self) -> bool {
        let [first, second] = self.draws_lines;
        if self.is_shifted_out { second } else { first }
    }

    /// Returns the sequences that prepare the terminal for a page. They move the cursor.
    pub fn reset(&self) -> String {
        let mut reset: String = PRIVATE_MODES_OFF.iter().map(|mode| format!("\x1b[?{mode}l")).collect();
        reset += &format!("\x1b[?{BRACKETED_PASTE_MODE}h\x1b[{KEYBOARD_LOCK_MODE}l\x1b[{INSERT_MODE}l");
        reset += PLAIN_TEXT_AND_KEYS;
        for (subject, _) in &self.settings {
            match subject {
                Subject::ModifiedKeys => reset += "\x1b[>4;0m",
                Subject::Link => reset += "\x1b]8;;\x1b\\",
                _ => {}
            }
        }
        if self.may_have_changed_colours {
            reset += RESET_COLOURS;
        }
        reset
    }

    /// Returns the sequences that set everything again, apart from the origin. They do not move the cursor.
    pub fn replay(&self) -> impl Iterator<Item = u8> {
        self.settings.iter().flat_map(|(_, sequence)| sequence).copied()
    }
}

/// The tokenizer keeps only the start of a long command. A number that is padded with zeros could push the rest out
/// of sight, so it counts as unknown.
fn parse_number(digits: &[u8]) -> Option<u16> {
    str::from_utf8(digits).ok().filter(|digits| digits.len() <= MAX_DIGITS)?.parse().ok()
}
