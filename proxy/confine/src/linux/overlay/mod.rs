//! Showing a page of Postern's over the command's screen, and reading keys that the command never sees.
//!
//! The command can write anything to the terminal beforehand, so nothing here trusts the terminal's state. While
//! a page is shown, the command's output is held back. The terminal is reset, and must then prove with a
//! handshake that it has caught up. Only after that does input count, and only a key that is pressed alone.
//!
//! Nothing in this module does any I/O. The relay passes in the bytes and the time, and sends what comes out.

mod compositor;
mod handshake;
mod keys;
mod mirror;
mod modes;
#[cfg(test)]
mod tests;
mod tokens;

use std::num::NonZeroU16;

pub(super) use compositor::Compositor;
pub use keys::Key;

/// A page that can take over the person's terminal for a while. Its methods must not block.
pub trait Overlay: Send {
    /// Returns whether the page wants the screen. This is asked several times a second.
    fn wants_screen(&mut self, is_shown: bool) -> bool;

    /// Returns the bytes that draw the whole page on a terminal of this size.
    fn draw(&mut self, columns: usize, rows: usize) -> Vec<u8>;

    /// Notes that the last drawing has been sent to the terminal, and that no input is waiting.
    fn note_idle_keyboard(&mut self);

    /// Notes input that is not a key for the page, such as typing or a paste. It has been discarded.
    fn note_stray_input(&mut self);

    /// Handles a key that the person has pressed by itself.
    fn press(&mut self, key: Key);

    /// Notes that the command cannot write any more until the page has gone.
    fn note_blocked_command(&mut self);
}

/// The size of a terminal, in characters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Size {
    rows: NonZeroU16,
    columns: NonZeroU16,
}

impl Size {
    /// A terminal that does not know its size reports zeros, and is taken to have the traditional one.
    pub fn new(rows: u16, columns: u16) -> Self {
        Self {
            rows: NonZeroU16::new(rows).unwrap_or(vt100::Parser::DEFAULT_ROWS),
            columns: NonZeroU16::new(columns).unwrap_or(vt100::Parser::DEFAULT_COLS),
        }
    }
}

/// A place on the screen. Both numbers start at 1, as they do in escape sequences.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Position {
    row: u16,
    column: u16,
}

impl Position {
    /// Returns the sequence that moves the cursor here.
    fn movement(self) -> String {
        format!("\x1b[{};{}H", self.row, self.column)
    }

    /// Returns the sequence with which a terminal reports that the cursor is here.
    fn report(self) -> String {
        format!("\x1b[{};{}R", self.row, self.column)
    }
}
