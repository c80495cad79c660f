//! Reduces text to a canonical form in which all the escaped spellings of a secret are equal.
//!
//! Percent-encoding, backslash escapes and HTML character references are undone to any depth and in any
//! order, since the result of one escape may complete another. Line breaks and the zero bytes of UTF-16 are
//! dropped, and a space becomes `+`, as in a form. The secret is reduced in the same way, so it does not
//! matter if a part of it looks like an escape.

use std::collections::BTreeMap;
use std::sync::LazyLock;

/// The length of `&DiacriticalGrave;`, which is the longest escape.
const MAX_ESCAPE_LENGTH: usize = 18;

/// The names that HTML has for ASCII text.
const ASCII_ENTITIES: &str = "amp=& AMP=& lt=< LT=< gt=> GT=> quot=\" QUOT=\" apos=' sol=/ plus=+ equals== \
    lowbar=_ UnderBar=_ period=. ast=* midast=* bsol=\\ colon=: comma=, commat=@ dollar=$ excl=! fjlig=fj \
    grave=` DiacriticalGrave=` Hat=^ lbrace={ lcub={ rbrace=} rcub=} lbrack=[ lsqb=[ rbrack=] rsqb=] lpar=( \
    rpar=) num=# percnt=% quest=? semi=; verbar=| vert=| VerticalLine=| NewLine=\n";

/// The names that HTML has for U+00A0 to U+00FF, in order.
const LATIN1_ENTITIES: &str = "nbsp iexcl cent pound curren yen brvbar sect uml copy ordf laquo not shy reg \
    macr deg plusmn sup2 sup3 acute micro para middot cedil sup1 ordm raquo frac14 frac12 frac34 iquest \
    Agrave Aacute Acirc Atilde Auml Aring AElig Ccedil Egrave Eacute Ecirc Euml Igrave Iacute Icirc Iuml ETH \
    Ntilde Ograve Oacute Ocirc Otilde Ouml times Oslash Ugrave Uacute Ucirc Uuml Yacute THORN szlig agrave \
    aacute acirc atilde auml aring aelig ccedil egrave eacute ecirc euml igrave iacute icirc iuml eth ntilde \
    ograve oacute ocirc otilde ouml divide oslash ugrave uacute ucirc uuml yacute thorn yuml";

static ENTITIES: LazyLock<BTreeMap<&[u8], String>> = LazyLock::new(|| {
    let ascii = ASCII_ENTITIES.split(' ').filter_map(|entry| entry.split_once('='));
    let ascii = ascii.map(|(name, text)| (name.as_bytes(), text.to_owned()));
    let latin1 = LATIN1_ENTITIES.split(' ').zip('\u{a0}'..);
    ascii.chain(latin1.map(|(name, character)| (name.as_bytes(), character.to_string()))).collect()
});

pub(super) fn starts_escape(byte: u8) -> bool {
    matches!(byte, b'%' | b'\\' | b'&')
}

/// Whether the canonical form leaves this byte out.
pub(super) fn is_dropped(byte: u8) -> bool {
    matches!(byte, 0 | b'\r' | b'\n')
}

/// The first byte of what the escape at the start of `bytes` stands for. This is a shortcut for an escape
/// that is whole and has nothing inside it, and gives None for any other.
pub(super) fn first_byte_of_escape(bytes: &[u8]) -> Option<u8> {
    let length = match bytes {
        [b'%', ..] => 3,
        [b'\\', b'u', ..] => 6,
        [b'\\', b'x', ..] => 4,
        [b'\\', 0 | b'%' | b'&', ..] => return None,
        [b'\\', ..] => 2,
        _ => bytes.iter().take(MAX_ESCAPE_LENGTH).position(|byte| *byte == b';')? + 1,
    };
    let byte = match parse_escape(bytes.get(..length)?) {
        Escape::Byte(byte) => byte,
        Escape::Char(character) => character.encode_utf8(&mut [0; 4]).bytes().next()?,
        Escape::Text(text) => text.bytes().next()?,
        Escape::Incomplete | Escape::Invalid | Escape::Surrogate(_) => return None,
    };
    Some(if byte == b' ' { b'+' } else { byte })
}

/// The canonical form of a whole text.
pub(super) fn canonical(text: &[u8]) -> Vec<u8> {
    let mut unescaper = Unescaper::default();
    for byte in text {
        unescaper.push(*byte);
    }
    unescaper.text
}

/// What the bytes from the start of an escape amount to.
enum Escape {
    Incomplete,
    Invalid,
    Byte(u8),
    Char(char),
    Text(&'static str),
    /// A UTF-16 code unit that is half of a character.
    Surrogate(u16),
}

fn parse_number(digits: &[u8], radix: u32) -> Option<u32> {
    digits
        .iter()
        .try_fold(0u32, |sum, digit| sum.checked_mul(radix)?.checked_add(char::from(*digit).to_digit(radix)?))
}

fn parse_escape(bytes: &[u8]) -> Escape {
    let hex = |digits: &[u8], length: usize, complete: fn(u32) -> Escape| match parse_number(digits, 16) {
        Some(value) if digits.len() == length => complete(value),
        Some(_) if digits.len() < length => Escape::Incomplete,
        _ => Escape::Invalid,
    };
    let reference = |digits: &[u8], radix| {
        let character = parse_number(digits, radix).filter(|code| *code != 0).and_then(char::from_u32);
        character.map_or(Escape::Invalid, Escape::Char)
    };
    match bytes {
        [b'%', digits @ ..] | [b'\\', b'x', digits @ ..] => hex(digits, 2, |byte| Escape::Byte(byte as u8)),
        [b'\\', b'u', digits @ ..] => {
            hex(digits, 4, |unit| char::from_u32(unit).map_or(Escape::Surrogate(unit as u16), Escape::Char))
        }
        [b'\\'] | [b'&'] => Escape::Incomplete,
        [b'\\', b'n'] => Escape::Byte(b'\n'),
        [b'\\', b'r'] => Escape::Byte(b'\r'),
        [b'\\', byte] => Escape::Byte(*byte),
        [b'&', b'#', b'x' | b'X', digits @ .., b';'] => reference(digits, 16),
        [b'&', b'#', digits @ .., b';'] => reference(digits, 10),
        [b'&', name @ .., b';'] => ENTITIES.get(name).map_or(Escape::Invalid, |text| Escape::Text(text)),
        [b'&', b'#'] => Escape::Incomplete,
        [b'&', .., last] if last.is_ascii_alphanumeric() && bytes.len() < MAX_ESCAPE_LENGTH => {
            Escape::Incomplete
        }
        _ => Escape::Invalid,
    }
}

/// Builds the canonical form of a text, one byte at a time.
#[derive(Default)]
pub(super) struct Unescaper {
    text: Vec<u8>,
    /// How much of `text` is final. The rest is a chain of escapes that have begun.
    settled: usize,
    /// Whether the last byte of `text` came out of an escape.
    ends_with_decoded: bool,
    high_surrogate: Option<u16>,
    /// The greatest length of `text` since more of it was last settled.
    peak: usize,
    idle_bytes: usize,
}

impl Unescaper {
    /// Starts on a new text, and keeps the allocation.
    pub fn reset(&mut self) {
        self.text.clear();
        *self = Self { text: std::mem::take(&mut self.text), ..Self::default() };
    }

    /// The canonical form, if the text ends here.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// The part of the canonical form that no later byte can change.
    pub fn settled(&self) -> &[u8] {
        self.text.get(..self.settled).unwrap_or_default()
    }

    /// How many escapes have begun and not ended.
    pub fn open_escapes(&self) -> usize {
        self.text.iter().skip(self.settled).filter(|byte| starts_escape(**byte)).count()
    }

    /// How many of the latest bytes have neither settled any text nor taken an escape further than before.
    pub fn idle_bytes(&self) -> usize {
        self.idle_bytes
    }

    pub fn push(&mut self, byte: u8) {
        let settled = self.settled;
        self.append(byte, false);
        if self.settled > settled || self.text.len() > self.peak {
            self.peak = self.text.len();
            self.idle_bytes = 0;
        } else {
            self.idle_bytes += 1;
        }
    }

    fn append(&mut self, byte: u8, is_decoded: bool) {
        let has_open_escape = self.settled < self.text.len();
        match byte {
            _ if is_dropped(byte) => return,
            // Each further layer of JSON doubles a backslash. In `\u005c\u0075` the second one is no double.
            b'\\'
                if has_open_escape
                    && self.text.ends_with(b"\\")
                    && (is_decoded || !self.ends_with_decoded) =>
            {
                self.ends_with_decoded = is_decoded;
                return;
            }
            b' ' => self.text.push(b'+'),
            _ => self.text.push(byte),
        }
        self.ends_with_decoded = is_decoded;
        if starts_escape(byte) {
            return;
        }
        if has_open_escape {
            self.reduce();
        } else {
            self.settled = self.text.len();
        }
    }

    /// Replaces the innermost open escape if the last byte has completed it.
    fn reduce(&mut self) {
        let start = self.text.iter().rposition(|byte| starts_escape(*byte)).unwrap_or(self.settled);
        let mut buffer = [0; 4];
        let decoded: &[u8] = match parse_escape(self.text.get(start..).unwrap_or_default()) {
            Escape::Incomplete => return,
            Escape::Invalid => return self.settle(),
            Escape::Byte(byte) => &[byte],
            Escape::Char(character) => character.encode_utf8(&mut buffer).as_bytes(),
            Escape::Text(text) => text.as_bytes(),
            Escape::Surrogate(unit) => match self.combine_surrogates(unit) {
                Some(character) => character.encode_utf8(&mut buffer).as_bytes(),
                None => &[],
            },
        };
        self.text.truncate(start);
        for byte in decoded {
            self.append(*byte, true);
        }
    }

    fn combine_surrogates(&mut self, unit: u16) -> Option<char> {
        let high = self.high_surrogate.replace(unit)?;
        char::decode_utf16([high, unit]).next()?.ok()
    }

    /// Takes the open escapes as plain text. Backslashes are left out, as they are before a plain character.
    fn settle(&mut self) {
        let mut kept = self.settled;
        for index in self.settled..self.text.len() {
            if self.text.get(index) != Some(&b'\\') {
                self.text.swap(kept, index);
                kept += 1;
            }
        }
        self.text.truncate(kept);
        self.settled = kept;
    }
}
