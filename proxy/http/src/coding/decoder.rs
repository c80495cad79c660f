//! Undoes one content coding, in steps of bounded work.
//!
//! The name of a coding is often wrong, so the first bytes choose the format wherever they can.

use async_compression::codecs::{
    BrotliDecoder, DecodeV2, DeflateDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder,
};
use async_compression::core::util::{PartialBuffer, WriteBuffer};
use async_compression::zstd::DParameter;
use bytes::{Buf, Bytes, BytesMut};

use super::Withheld;

const OUTPUT_PER_STEP: usize = 64 << 10;
const INPUT_PER_STEP: usize = 16 << 10;
/// At a fault, the brotli decoder drops what it has decoded from the same input, so it gets little at a time.
const BROTLI_INPUT: usize = 8;
/// The 8 MiB that HTTP allows (RFC 9659). The library would let a server claim 128 MiB for each response.
const ZSTD_WINDOW_LOG: u32 = 23;
const MAGIC_LENGTH: usize = 4;
/// The magic numbers of xz, lzma, bzip2, compress, lz4, dcb and dcz. There is no decoder for them here.
const OTHER_FORMATS: [&[u8]; 7] =
    [b"\xfd7zX", b"\x5d\0\0", b"BZh", b"\x1f\x9d", b"\x04\x22\x4d\x18", b"\xffDCB", b"\x5e\x2a\x4d\x18"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    Gzip,
    Zlib,
    /// Raw deflate without the zlib wrapper, which is how some servers send `deflate`.
    Deflate,
    Brotli,
    Zstd,
}

impl Format {
    /// Returns `None` if the body is not compressed, whatever `coding` says.
    fn detect(coding: &str, start: [u8; MAGIC_LENGTH]) -> Result<Option<Self>, Withheld> {
        // The zlib header is defined in RFC 1950, section 2.2.
        let is_zlib = |method: u8, flags: u8| {
            method & 0x8f == 8 && flags & 0x20 == 0 && u16::from_be_bytes([method, flags]).is_multiple_of(31)
        };
        Ok(match (coding, start) {
            (_, [0x1f, 0x8b, 8, _]) => Some(Self::Gzip),
            (_, [0x28, 0xb5, 0x2f, 0xfd]) | ("zstd", [0x50..=0x5f, 0x2a, 0x4d, 0x18]) => Some(Self::Zstd),
            ("br", _) => Some(Self::Brotli),
            (_, [method, flags, ..]) if is_zlib(method, flags) => Some(Self::Zlib),
            ("deflate", _) => Some(Self::Deflate),
            ("gzip" | "x-gzip" | "zstd", _) => None,
            _ if OTHER_FORMATS.iter().any(|magic| start.starts_with(magic)) => {
                return Err(Withheld::Uncheckable);
            }
            _ => None,
        })
    }
}

/// A compressed stream that has shown no fault so far. It may have several members, one after another.
struct CompressedStream {
    format: Format,
    codec: Box<dyn DecodeV2 + Send>,
    /// This is all zeros between steps, so that the output before an error can be found in it.
    buffer: Vec<u8>,
    may_have_output: bool,
    is_between_members: bool,
    /// Whether the last byte that was taken completed a block or a member.
    is_at_block_end: bool,
}

impl CompressedStream {
    fn new(format: Format) -> Self {
        let codec: Box<dyn DecodeV2 + Send> = match format {
            Format::Gzip => Box::new(GzipDecoder::new()),
            Format::Zlib => Box::new(ZlibDecoder::new()),
            Format::Deflate => Box::new(DeflateDecoder::new()),
            Format::Brotli => Box::new(BrotliDecoder::new()),
            Format::Zstd => {
                Box::new(ZstdDecoder::new_with_params(&[DParameter::window_log_max(ZSTD_WINDOW_LOG)]))
            }
        };
        let buffer = vec![0; OUTPUT_PER_STEP];
        Self {
            format,
            codec,
            buffer,
            may_have_output: false,
            is_between_members: true,
            is_at_block_end: true,
        }
    }

    /// Decodes some of `input` into the buffer, and returns how much it has written there.
    fn fill_buffer(&mut self, input: &mut BytesMut) -> std::io::Result<usize> {
        let mut output = WriteBuffer::new_initialized(&mut self.buffer);
        let stop = input.len().saturating_sub(INPUT_PER_STEP);
        while !output.has_no_spare_space() {
            if self.may_have_output {
                if self.format == Format::Zstd {
                    self.codec.decode(&mut PartialBuffer::new(&[][..]), &mut output)?;
                } else {
                    self.codec.flush(&mut output)?;
                }
                self.may_have_output = output.has_no_spare_space();
                continue;
            }
            if input.len() <= stop {
                break;
            }
            let length = match self.format {
                Format::Brotli => input.len().min(BROTLI_INPUT),
                // The last byte goes in alone, to show whether it completes a block.
                Format::Zstd => (input.len() - 1).clamp(1, INPUT_PER_STEP),
                _ => input.len().min(INPUT_PER_STEP),
            };
            let mut chunk = PartialBuffer::new(input.split_at(length).0);
            let written_before = output.written_len();
            let has_ended = self.codec.decode(&mut chunk, &mut output)?;
            let (taken, has_written) = (chunk.written_len(), output.written_len() > written_before);
            if taken == 0 && !has_written && (!has_ended || self.is_between_members) {
                return Err(std::io::ErrorKind::InvalidData.into());
            }
            input.advance(taken);
            self.is_at_block_end = has_ended || has_written;
            self.is_between_members = has_ended;
            self.may_have_output = !has_ended;
            if has_ended {
                self.codec.reinit()?;
                break;
            }
        }
        Ok(output.written_len())
    }
}

enum State {
    Detecting,
    Plain,
    Compressed(CompressedStream),
    /// No client can decode what follows, so it is dropped.
    Broken,
}

pub(super) struct Decoder {
    coding: String,
    input: BytesMut,
    state: State,
}

impl Decoder {
    pub fn new(coding: &str) -> Self {
        Self { coding: coding.to_owned(), input: BytesMut::new(), state: State::Detecting }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
    }

    /// Returns the next decoded bytes, which may be empty, or `None` if it needs more input.
    pub fn step(&mut self) -> Result<Option<Bytes>, Withheld> {
        if let (State::Detecting, Some(start)) = (&self.state, self.input.first_chunk()) {
            let format = Format::detect(&self.coding, *start)?;
            tracing::debug!(?format, "checking a response that has a content coding");
            self.state =
                format.map_or(State::Plain, |format| State::Compressed(CompressedStream::new(format)));
        }
        let stream = match &mut self.state {
            State::Compressed(stream) if stream.may_have_output || !self.input.is_empty() => stream,
            State::Plain if !self.input.is_empty() => return Ok(Some(self.input.split().freeze())),
            State::Broken => {
                self.input.clear();
                return Ok(None);
            }
            _ => return Ok(None),
        };
        match stream.fill_buffer(&mut self.input) {
            Ok(length) => {
                let written = stream.buffer.split_at_mut(length).0;
                let output = Bytes::copy_from_slice(written);
                written.fill(0);
                Ok(Some(output))
            }
            // The window is too large here, but a client could still decode it. Only the error's text
            // identifies this case.
            Err(error) if error.to_string().contains("too much memory") => Err(Withheld::Uncheckable),
            Err(error) => {
                tracing::debug!(%error, "a response's content coding is false or broken");
                // A client gets what was decoded before the fault, though the codec no longer says how much
                // that is.
                let mut output = std::mem::take(&mut stream.buffer);
                output.truncate(output.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1));
                self.state = State::Broken;
                Ok(Some(output.into()))
            }
        }
    }

    /// Whether all input so far has been turned into output. Call it once `step` asks for more input. zstd
    /// gives nothing of a block until it has all of it, although a part of the block can be read.
    pub fn has_caught_up(&self) -> bool {
        match &self.state {
            State::Detecting => self.input.is_empty(),
            State::Compressed(stream) => stream.format != Format::Zstd || stream.is_at_block_end,
            State::Plain | State::Broken => true,
        }
    }

    pub fn is_broken(&self) -> bool {
        matches!(self.state, State::Broken)
    }

    /// Returns whether the stream was complete. Call it once the input has ended and has all been decoded.
    pub fn finish(&mut self) -> bool {
        match &mut self.state {
            State::Compressed(stream) => {
                let mut output = WriteBuffer::new_initialized(&mut stream.buffer);
                stream.is_between_members || stream.codec.finish(&mut output).unwrap_or(false)
            }
            State::Detecting => self.input.is_empty(),
            State::Plain => true,
            State::Broken => false,
        }
    }
}
