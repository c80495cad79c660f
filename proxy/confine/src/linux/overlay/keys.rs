//! Telling a key that the person has pressed for a page from typing, pastes and a terminal's replies.
//!
//! All of those come in bursts. So a key counts only if it is the whole of its burst.

use std::time::{Duration, Instant};

use super::tokens::{ESCAPE, Token, Tokenizer};

/// A burst ends after this long without input. Even slow typing has shorter gaps within a word.
const BURST_GAP: Duration = Duration::from_millis(400);
/// Ctrl-C, Ctrl-Z and Ctrl-\.
const SIGNAL_KEYS: [u8; 3] = [0x03, 0x1a, 0x1c];

/// A key that an overlay can get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Character(char),
    Enter,
    /// This also stands for a key such as Ctrl-C, which then goes on to the command.
    Escape,
    Tab,
    Up,
    Down,
    Left,
    Right,
}

pub(super) enum Input {
    /// A key that only moves the view. It counts at once, so that it can be held down.
    Movement(Key),
    /// A key that interrupts or suspends the command.
    Signal(u8),
    Stray,
}

#[derive(Default)]
pub(super) struct KeyReader {
    tokenizer: Tokenizer,
    /// The next character ends a sequence that began with `ESC O`, as an arrow key's does in application mode.
    is_after_single_shift: bool,
    burst: Option<Burst>,
}

struct Burst {
    last_input: Instant,
    /// The key, for as long as it is all that has arrived.
    only_key: Option<Key>,
}

impl KeyReader {
    /// Reads input. A key that could answer a page is kept for [`Self::take_lone_key`].
    pub fn read(&mut self, bytes: &[u8], now: Instant) -> Vec<Input> {
        let mut inputs = Vec::new();
        let mut keys = Vec::new();
        for &byte in bytes {
            if SIGNAL_KEYS.contains(&byte) {
                inputs.push(Input::Signal(byte));
                continue;
            }
            self.tokenizer.push(byte, |token, _| {
                let is_shifted = std::mem::take(&mut self.is_after_single_shift);
                match token {
                    Token::Escape([], b'O') => self.is_after_single_shift = true,
                    Token::Character(letter) if is_shifted => keys.push(arrow_key(letter)),
                    Token::Character(letter) => keys.push(Some(Key::Character(letter))),
                    Token::Csi([], [0], letter) => keys.push(arrow_key(letter)),
                    Token::Control(b'\t') => keys.push(Some(Key::Tab)),
                    Token::Control(b'\r') => keys.push(Some(Key::Enter)),
                    _ => keys.push(None),
                }
            });
        }
        if !self.tokenizer.unfinished().is_empty() {
            keys.push((bytes == [ESCAPE]).then_some(Key::Escape));
        }
        for key in keys {
            if let Some(key @ (Key::Tab | Key::Up | Key::Down | Key::Left | Key::Right)) = key {
                inputs.push(Input::Movement(key));
                continue;
            }
            let only_key = key.filter(|_| self.burst.is_none());
            if only_key.is_none() {
                inputs.push(Input::Stray);
            }
            self.burst = Some(Burst { last_input: now, only_key });
        }
        // An arrow or Ctrl-C begins no burst, but a key that it follows is not alone any more.
        if let Some(burst) = &mut self.burst
            && !inputs.is_empty()
        {
            burst.only_key = None;
        }
        inputs
    }

    /// Ends the burst if nothing has followed it, and returns its key if it had only one.
    pub fn take_lone_key(&mut self, now: Instant) -> Option<Key> {
        let key = self.burst.take_if(|burst| now - burst.last_input >= BURST_GAP)?.only_key;
        if key == Some(Key::Escape) {
            self.tokenizer = Tokenizer::default();
        }
        key
    }

    pub fn is_idle(&self) -> bool {
        self.burst.is_none()
    }
}

fn arrow_key(letter: char) -> Option<Key> {
    match letter {
        'A' => Some(Key::Up),
        'B' => Some(Key::Down),
        'C' => Some(Key::Right),
        'D' => Some(Key::Left),
        _ => None,
    }
}
