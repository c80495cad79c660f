//! Splitting a terminal's input or output into characters and escape sequences.

pub(super) const ESCAPE: u8 = 0x1b;
const CANCEL: u8 = 0x18;
const SUBSTITUTE: u8 = 0x1a;
/// Only the start of a longer sequence, such as a large image, is remembered.
const MAX_SEQUENCE_BYTES: usize = 1 << 20;

/// One complete character or sequence. Device control and application strings yield none.
#[derive(Clone, Copy)]
pub(super) enum Token<'a> {
    Character(char),
    Control(u8),
    /// `ESC`, the intermediate bytes and a final byte.
    Escape(&'a [u8], u8),
    /// `ESC [`, the private and intermediate bytes, the parameters and a final character.
    Csi(&'a [u8], &'a [u16], char),
    /// `ESC ]` and the parameters.
    Osc(&'a [&'a [u8]]),
}

#[derive(Default)]
pub(super) struct Tokenizer {
    parser: vte::Parser,
    unfinished: Vec<u8>,
}

impl Tokenizer {
    /// Reads one byte, and passes each token that it completes to `on_token`, together with the token's bytes.
    pub fn push(&mut self, byte: u8, on_token: impl FnMut(Token, &[u8])) {
        if self.unfinished.len() < MAX_SEQUENCE_BYTES {
            self.unfinished.push(byte);
        }
        self.parser.advance(&mut Performer { bytes: &mut self.unfinished, on_token }, &[byte]);
        if byte == ESCAPE {
            self.unfinished.clear();
            self.unfinished.push(ESCAPE);
        }
    }

    /// Returns the bytes of the character or sequence that has begun and not ended.
    pub fn unfinished(&self) -> &[u8] {
        &self.unfinished
    }
}

struct Performer<'a, F> {
    bytes: &'a mut Vec<u8>,
    on_token: F,
}

impl<F: FnMut(Token, &[u8])> Performer<'_, F> {
    fn finish(&mut self, token: Token) {
        (self.on_token)(token, self.bytes);
        self.bytes.clear();
    }
}

impl<F: FnMut(Token, &[u8])> vte::Perform for Performer<'_, F> {
    fn print(&mut self, character: char) {
        self.finish(Token::Character(character));
    }

    fn execute(&mut self, byte: u8) {
        if matches!(byte, CANCEL | SUBSTITUTE) || !byte.is_ascii() {
            self.bytes.clear();
        } else {
            // Any other control takes effect in the middle of a sequence, which then goes on.
            self.bytes.pop();
        }
        (self.on_token)(Token::Control(byte), &[byte]);
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _is_overlong: bool, action: u8) {
        self.finish(Token::Escape(intermediates, action));
    }

    fn csi_dispatch(
        &mut self,
        parameters: &vte::Params,
        intermediates: &[u8],
        _is_overlong: bool,
        action: char,
    ) {
        let parameters: Vec<u16> = parameters.iter().filter_map(<[u16]>::first).copied().collect();
        self.finish(Token::Csi(intermediates, &parameters, action));
    }

    fn osc_dispatch(&mut self, parameters: &[&[u8]], _ends_with_bell: bool) {
        self.finish(Token::Osc(parameters));
    }
}
