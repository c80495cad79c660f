//! Learning that the terminal has caught up with everything that was written to it.
//!
//! The cursor is moved to a few random places, and the terminal is asked for its position at each. A terminal
//! answers in order, so whatever the command has provoked arrives before these reports. The command cannot
//! provoke the same reports, because it does not know the places.

use std::ops::Range;

use super::tokens::{Token, Tokenizer};
use super::{Position, Size};

pub(super) const POSITION_QUERY: &str = "\x1b[6n";
/// The places lie in a corner that any usable window has, in case the terminal is smaller than it claims.
const CORNER: Position = Position { row: 8, column: 32 };
/// Each place holds eight random bits.
const PLACES: usize = 6;

pub(super) struct Handshake {
    places: [Position; PLACES],
    tokenizer: Tokenizer,
    input: Vec<u8>,
    /// Each report of a position, and where it is in `input`.
    reports: Vec<(Position, Range<usize>)>,
}

impl Handshake {
    pub fn new(size: Size) -> Self {
        let places = postern_types::random::<PLACES>().map(u16::from).map(|random| Position {
            row: 1 + (random / CORNER.column) % size.rows.get().min(CORNER.row),
            column: 1 + random % size.columns.get().min(CORNER.column),
        });
        Self { places, tokenizer: Tokenizer::default(), input: Vec::new(), reports: Vec::new() }
    }

    /// Returns what to send to the terminal. It moves the cursor.
    pub fn query(&self) -> String {
        self.places.iter().map(|place| place.movement() + POSITION_QUERY).collect()
    }

    /// Reads input up to the end of the terminal's answer. Returns what follows that, if the answer is complete.
    pub fn receive<'a>(&mut self, mut input: &'a [u8]) -> Option<&'a [u8]> {
        while let Some((&byte, rest)) = input.split_first() {
            input = rest;
            self.input.push(byte);
            let end = self.input.len();
            self.tokenizer.push(byte, |token, bytes| {
                if let Token::Csi([], &[row, column], 'R') = token {
                    self.reports.push((Position { row, column }, end - bytes.len()..end));
                }
            });
            if self
                .reports
                .last_chunk::<PLACES>()
                .is_some_and(|last| last.iter().map(|(at, _)| at).eq(&self.places))
            {
                return Some(input);
            }
        }
        None
    }

    /// Returns the position that the terminal reported first.
    pub fn first_report(&self) -> Option<Position> {
        self.reports.first().map(|(position, _)| *position)
    }

    /// Returns the input that came before the answer, which belongs to the command.
    pub fn take_input_before_answer(&mut self) -> Vec<u8> {
        self.take_input_without(PLACES)
    }

    /// Returns the input without any report of a position.
    pub fn take_input_without_reports(&mut self) -> Vec<u8> {
        self.take_input_without(self.reports.len())
    }

    fn take_input_without(&mut self, last_reports: usize) -> Vec<u8> {
        let mut input = std::mem::take(&mut self.input);
        for (_, range) in self.reports.drain(..).rev().take(last_reports) {
            input.drain(range);
        }
        input
    }
}
