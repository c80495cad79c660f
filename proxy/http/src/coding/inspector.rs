//! Decodes a body on the side, to tell how much of it can be passed on as it came.

use std::collections::VecDeque;

use postern_vault::Masker;

use super::Withheld;
use super::decoder::Decoder;

/// A point up to which the input decodes to no more than this much output.
#[derive(Clone, Copy)]
struct Mark {
    input: u64,
    output: u64,
}

/// Checks what one coding decodes to, and hands that to the inspector of the next coding.
pub(crate) struct Inspector {
    decoder: Decoder,
    masker: Masker,
    inner: Option<Box<Inspector>>,
    input: u64,
    output: u64,
    /// The counts when the decoder last needed more input.
    last_pause: Mark,
    /// The marks whose output is not yet known to be free of secrets.
    marks: VecDeque<Mark>,
    cleared: u64,
}

impl Inspector {
    /// `codings` are in the order of the header, so the last is undone first. Returns `None` if there
    /// are none.
    pub fn new(codings: &[String], masker: &Masker) -> Option<Self> {
        let (outermost, others) = codings.split_last()?;
        Some(Self {
            decoder: Decoder::new(outermost),
            masker: masker.clone(),
            inner: Self::new(others, masker).map(Box::new),
            input: 0,
            output: 0,
            last_pause: Mark { input: 0, output: 0 },
            marks: VecDeque::new(),
            cleared: 0,
        })
    }

    /// Takes more of the body, once [`Inspector::step`] has returned false.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.input += bytes.len() as u64;
        self.decoder.feed(bytes);
    }

    /// Does a bounded amount of work. Returns false if there was none left.
    pub fn step(&mut self) -> Result<bool, Withheld> {
        if let Some(inner) = &mut self.inner
            && inner.step()?
        {
            return Ok(true);
        }
        let Some(decoded) = self.decoder.step()? else {
            self.pause();
            return Ok(false);
        };
        self.output += decoded.len() as u64;
        self.masker.push(&decoded);
        if self.masker.has_found_secret() || self.decoder.is_broken() && self.masker.holds_likely_secret() {
            return Err(Withheld::Secret);
        }
        // A few bytes that happen to begin a secret must not delay a whole event. If the rest of the secret
        // follows, it is still found.
        self.masker.release();
        if let Some(inner) = &mut self.inner {
            inner.feed(&decoded);
        }
        Ok(true)
    }

    /// Notes that the decoder needs more input, and clears the input whose output has been checked.
    fn pause(&mut self) {
        let now = Mark { input: self.input, output: self.output };
        let mark = if self.decoder.has_caught_up() {
            Some(now)
        } else {
            // A block has come out, so it is the one in which the decoder paused the last time.
            (now.output > self.last_pause.output).then_some(Mark { input: self.last_pause.input, ..now })
        };
        self.last_pause = now;
        if let Some(mark) = mark {
            self.marks.pop_back_if(|last| last.output == mark.output);
            self.marks.push_back(mark);
        }
        let mut clean = self.output - self.masker.held() as u64;
        if let Some(inner) = &self.inner {
            clean = clean.min(inner.cleared);
        }
        while let Some(mark) = self.marks.pop_front_if(|mark| mark.output <= clean) {
            self.cleared = mark.input;
        }
    }

    /// How many bytes of the body are known to decode to no secret.
    pub fn cleared(&self) -> u64 {
        self.cleared
    }

    /// Clears the rest of a body that has ended, unless it breaks off inside what may be a secret.
    pub fn finish(&mut self) -> Result<(), Withheld> {
        if !self.decoder.finish() && self.masker.holds_likely_secret() {
            return Err(Withheld::Secret);
        }
        if let Some(inner) = &mut self.inner {
            inner.finish()?;
        }
        self.cleared = self.input;
        Ok(())
    }
}
