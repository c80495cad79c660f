//! Finds the few places at which an encoding can start, so that most bytes are never looked at one by one.
//!
//! Either an encoding begins with a long stretch that has no escape, or it has an escape early on. The first kind
//! is found by sampling: four bytes out of every stride are looked up among the encodings' own groups of four.
//! The second kind is found by going from escape to escape, and looking at what comes before each.
//! Both are skipped in a block that has no run of characters as long as an encoding, as in compressed data.

use std::ops::Range;
use std::sync::Arc;

use super::encodings::Encoding;
use super::unescape::{first_byte_of_escape, is_dropped, starts_escape};

/// A gram is a group of this many bytes in a row, which is the unit of sampling.
const GRAM_LENGTH: usize = 4;
/// How much of each encoding is sampled. More would lengthen the stride, and the search after each hit.
const MAX_SAMPLED: usize = 32;
/// How many bytes in a row are tested to tell whether they can be part of an encoding.
const PROBE_LENGTH: usize = 6;
const PROBES_PER_BLOCK: usize = 48;
/// Four characters take up no more than this in UTF-16 with a line break among them.
const MAX_GRAM_BYTES: usize = 14;
/// The most bytes that one character may take up. Twice escaped with `\u` and then in UTF-16, it has 72.
pub(super) const MAX_BYTES_PER_CHARACTER: usize = 128;
/// The most bytes that follow the start of an escape, when that is escaped again, before another starts.
const MAX_ESCAPE_TAIL: usize = 32;

/// A set of numbers below a power of two.
struct BitSet(Box<[u64]>);

impl BitSet {
    fn new(bits: u32) -> Self {
        Self(vec![0; 1 << (bits - 6)].into())
    }

    fn insert(&mut self, number: usize) {
        if let Some(word) = self.0.get_mut(number / 64) {
            *word |= 1 << (number % 64);
        }
    }

    fn contains(&self, number: usize) -> bool {
        self.0.get(number / 64).is_some_and(|word| word >> (number % 64) & 1 == 1)
    }
}

fn pair_index(first: u8, second: u8) -> usize {
    u16::from_be_bytes([first, second]).into()
}

/// A run of backslashes is read from its first one.
fn repeats_backslash(bytes: &[u8], index: usize) -> bool {
    bytes.get(..=index).is_some_and(|bytes| bytes.ends_with(br"\\"))
}

pub(super) struct Prefilter {
    /// The bytes that can be part of an encoding, escaped or not.
    alphabet: [bool; 256],
    /// The pairs of bytes with which an encoding can start.
    pairs: BitSet,
    /// Hashes of each four bytes in a row among the first `sampled_length` of an encoding.
    grams: BitSet,
    gram_bits: u32,
    sampled_length: usize,
}

impl Prefilter {
    /// No encoding may be shorter than `shortest`.
    pub fn new(encodings: &[Arc<Encoding>], shortest: usize) -> Self {
        let sampled_length = shortest.min(MAX_SAMPLED);
        // About one sample in a hundred is then a false hit.
        let gram_bits = (encodings.len() * sampled_length * 128).next_power_of_two().ilog2().clamp(12, 24);
        let mut filter = Self {
            alphabet: [false; 256],
            pairs: BitSet::new(16),
            grams: BitSet::new(gram_bits),
            gram_bits,
            sampled_length,
        };
        for byte in (0..=u8::MAX).filter(u8::is_ascii_alphanumeric).chain(*b"-_.~+/=%\\&#;\0\r\n") {
            filter.add_to_alphabet(byte);
        }
        for encoding in encodings {
            filter.insert(&encoding.text);
            filter.insert(&encoding.written);
        }
        for second in 0..=u8::MAX {
            for first in *b"%\\&" {
                filter.pairs.insert(pair_index(first, second));
            }
        }
        filter
    }

    fn insert(&mut self, text: &[u8]) {
        for byte in text {
            self.add_to_alphabet(*byte);
        }
        match *text {
            [first, second, ..] => {
                for second in [second, b'%', b'\\', b'&', 0, b'\r', b'\n'] {
                    self.pairs.insert(pair_index(first, second));
                }
            }
            [first] => {
                for second in 0..=u8::MAX {
                    self.pairs.insert(pair_index(first, second));
                }
            }
            [] => {}
        }
        for gram in text.get(..self.sampled_length).unwrap_or(text).array_windows() {
            self.grams.insert(self.hash(*gram));
        }
    }

    fn add_to_alphabet(&mut self, byte: u8) {
        if let Some(member) = self.alphabet.get_mut(usize::from(byte)) {
            *member = true;
        }
    }

    fn hash(&self, gram: [u8; GRAM_LENGTH]) -> usize {
        (u32::from_le_bytes(gram).wrapping_mul(0x9e37_79b1) >> (32 - self.gram_bits)) as usize
    }

    pub fn is_in_alphabet(&self, byte: u8) -> bool {
        self.alphabet.get(usize::from(byte)) == Some(&true)
    }

    /// Calls `found` for each place in `range` at which the next two bytes, or the last one, can start an encoding.
    pub fn each_start_in(&self, bytes: &[u8], range: Range<usize>, found: &mut impl FnMut(usize)) {
        for start in range {
            let Some(first) = bytes.get(start) else { return };
            if self.pairs.contains(pair_index(*first, bytes.get(start + 1).copied().unwrap_or(0)))
                && !repeats_backslash(bytes, start)
            {
                found(start);
            }
        }
    }

    /// Calls `found` for at least each place at which a whole encoding starts, in no particular order.
    pub fn each_likely_start(&self, bytes: &[u8], found: &mut impl FnMut(usize)) {
        if self.sampled_length < GRAM_LENGTH {
            return self.each_start_in(bytes, 0..bytes.len(), found);
        }
        if self.sampled_length < 2 * PROBE_LENGTH {
            return self.search_block(bytes, 0..bytes.len(), found);
        }
        // An encoding that starts anywhere in a stride covers the probe that begins with the stride's last byte.
        let stride = self.sampled_length - PROBE_LENGTH + 1;
        for start in (0..bytes.len()).step_by(stride * PROBES_PER_BLOCK) {
            let block = start..bytes.len().min(start + stride * PROBES_PER_BLOCK);
            let mut probes = block.clone().step_by(stride);
            if probes.any(|first| self.is_probe_in_alphabet(bytes, first + stride - 1)) {
                self.search_block(bytes, block, found);
            }
        }
    }

    fn is_probe_in_alphabet(&self, bytes: &[u8], index: usize) -> bool {
        let Some(probe) = bytes.get(index..).and_then(<[u8]>::first_chunk::<PROBE_LENGTH>) else {
            return false;
        };
        // Testing all of them without a branch is faster than stopping at the first that fails.
        probe.iter().fold(*probe != [0; PROBE_LENGTH], |all, byte| all & self.is_in_alphabet(*byte))
    }

    /// Calls `found` for at least each place in `block` at which a whole encoding starts.
    fn search_block(&self, bytes: &[u8], block: Range<usize>, found: &mut impl FnMut(usize)) {
        let stride = self.sampled_length - GRAM_LENGTH + 1;
        let mut start = block.start;
        while start < block.end
            && let Some(rest) = bytes.get(start + stride - 1..)
            && let Some(gram) = rest.first_chunk()
        {
            if self.is_sample_in_encoding(*gram, rest) {
                self.each_start_in(bytes, start..start + stride, found);
            }
            start += stride;
        }

        let reach =
            bytes.get(block.start..bytes.len().min(block.end + self.sampled_bytes())).unwrap_or_default();
        for offset in memchr::memchr3_iter(b'%', b'\\', b'&', reach) {
            if let Some(starts) = self.starts_before_escape(bytes, block.start + offset) {
                self.each_start_in(bytes, starts, found);
            }
        }
    }

    /// The most bytes that the sampled part of an encoding takes up if it has no escape.
    fn sampled_bytes(&self) -> usize {
        2 * self.sampled_length + MAX_GRAM_BYTES
    }

    fn is_sample_in_encoding(&self, mut gram: [u8; GRAM_LENGTH], rest: &[u8]) -> bool {
        // Tests all four bytes at once for one below 0x0e, as those that are dropped are.
        let word = u32::from_le_bytes(gram);
        if word.wrapping_sub(0x0e0e_0e0e) & !word & 0x8080_8080 != 0 {
            if word == 0 {
                return false;
            }
            let mut kept = rest.iter().take(MAX_GRAM_BYTES).filter(|byte| !is_dropped(**byte));
            for slot in &mut gram {
                match kept.next() {
                    Some(byte) if self.is_in_alphabet(*byte) => *slot = *byte,
                    _ => return false,
                }
            }
        }
        self.grams.contains(self.hash(gram))
    }

    /// Returns where an encoding can start if its first escape is at `escape`.
    fn starts_before_escape(&self, bytes: &[u8], escape: usize) -> Option<Range<usize>> {
        let (before, rest) = bytes.split_at(escape);
        if !self.is_in_alphabet(*rest.get(1)?) || repeats_backslash(bytes, escape) {
            return None;
        }
        let end = match first_byte_of_escape(rest) {
            Some(byte) if !self.is_in_alphabet(byte) => return None,
            Some(byte) if !self.pairs.contains(pair_index(byte, 0)) => escape,
            _ => escape + 1,
        };
        let mut kept =
            before.iter().enumerate().rev().take(MAX_GRAM_BYTES).filter(|(_, byte)| !is_dropped(**byte));
        let mut gram = [0; GRAM_LENGTH];
        let mut start = escape;
        for slot in gram.iter_mut().rev() {
            match kept.next() {
                Some((index, byte)) if self.is_in_alphabet(*byte) && !starts_escape(*byte) => {
                    *slot = *byte;
                    start = index;
                }
                _ => return Some(start..end),
            }
        }
        if self.grams.contains(self.hash(gram)) {
            let earlier = before.iter().rev().take(self.sampled_bytes());
            start = escape - earlier.take_while(|byte| !starts_escape(**byte)).count();
        }
        Some(start..end)
    }

    /// The earliest place at which an encoding of up to `longest` characters can start and not end within `bytes`.
    /// This depends on the kinds of the bytes, and not on whether they are those of a secret.
    pub fn earliest_unfinished(&self, bytes: &[u8], longest: usize) -> usize {
        let earliest = bytes.len().saturating_sub(longest * MAX_BYTES_PER_CHARACTER);
        let mut allowance = longest + MAX_ESCAPE_TAIL;
        let mut following = None;
        for (index, byte) in bytes.iter().enumerate().skip(earliest).rev() {
            let is_escape = starts_escape(*byte);
            let decoded = if is_escape { first_byte_of_escape(bytes.split_at(index).1) } else { None };
            if allowance == 0
                || !self.is_in_alphabet(*byte)
                || decoded.is_some_and(|byte| !self.is_in_alphabet(byte))
            {
                return index + 1;
            }
            if is_escape {
                allowance += MAX_ESCAPE_TAIL;
            } else if !is_dropped(*byte) || following == Some(byte) {
                allowance -= 1;
            }
            following = Some(byte);
        }
        earliest
    }
}
