//! Normalizes the header blocks of an HTTP/2 client. All other frames pass unchanged.
//!
//! A target may be entered in the connection's compression table, where a change of its length would
//! put the two ends out of step. So each block is decoded here, and passed on without compression.

use std::borrow::Cow;
use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use compcol::hpack::{HeaderField, HpackDecoder, HpackEncoder};

use super::stream::Normalizer;
use super::{FAULT_HEADER, Fault, check_target, escape_target};
use crate::io::consume;
use crate::limits::PARSER_MAX_HEADER_BYTES;

/// The most bytes that the frames of one header block may have together.
const MAX_BLOCK_BYTES: usize = 4 * PARSER_MAX_HEADER_BYTES as usize;
/// A block that decodes to more than this ends the connection, since it is not decoded to its end.
const MAX_DECODED_BYTES: usize = 2 * MAX_BLOCK_BYTES;

// These constants are from RFC 9113, sections 3.4, 4.1, 6.2 and 6.5.2.
const PREFACE_LENGTH: u64 = 24;
const FRAME_HEADER_LENGTH: usize = 9;
const MAX_PAYLOAD: usize = 16_384;
const TABLE_SIZE: usize = 4096;
const HEADER_OVERHEAD: usize = 32;
const HEADERS: u8 = 0x1;
const CONTINUATION: u8 = 0x9;
const END_STREAM: u8 = 0x1;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;
const PRIORITY_LENGTH: usize = 5;

pub(crate) struct Http2 {
    table: HpackDecoder,
    /// How many of the next bytes pass unchanged.
    passthrough_bytes: u64,
    unfinished: Option<HeaderBlock>,
}

struct HeaderBlock {
    stream: [u8; 4],
    flags: u8,
    encoded: Vec<u8>,
    /// The size of its frames so far. It includes their frame headers, so that empty frames count too.
    size: usize,
}

impl Default for Http2 {
    fn default() -> Self {
        let table = HpackDecoder::with_limits(TABLE_SIZE, MAX_DECODED_BYTES);
        Self { table, passthrough_bytes: PREFACE_LENGTH, unfinished: None }
    }
}

fn protocol_error() -> io::Error {
    io::ErrorKind::InvalidData.into()
}

/// Encodes fields as plain literals, none of which is entered in the compression table.
fn encode_uncompressed(mut fields: Vec<HeaderField>) -> Vec<u8> {
    for field in &mut fields {
        field.sensitive = true;
    }
    let mut encoder = HpackEncoder::new();
    encoder.set_huffman(false);
    encoder.encode(&fields)
}

/// Escapes the target among `fields`, and checks that hyper will accept them.
fn normalize_fields(fields: &mut [HeaderField]) -> Result<(), Fault> {
    for field in fields.iter_mut().filter(|field| field.name == b":path") {
        if let Cow::Owned(escaped) = escape_target(&field.value) {
            field.value = escaped;
        }
        check_target(&field.value)?;
    }
    let size: usize = fields.iter().map(|field| field.name.len() + field.value.len() + HEADER_OVERHEAD).sum();
    if size >= PARSER_MAX_HEADER_BYTES as usize { Err(Fault::TooLarge) } else { Ok(()) }
}

/// Returns the part of a HEADERS frame's payload that belongs to its block.
fn fragment(flags: u8, mut payload: &[u8]) -> Option<&[u8]> {
    if flags & PADDED != 0 {
        let (padding, rest) = payload.split_first()?;
        payload = rest.get(..rest.len().checked_sub((*padding).into())?)?;
    }
    payload.get(if flags & PRIORITY != 0 { PRIORITY_LENGTH } else { 0 }..)
}

impl HeaderBlock {
    fn into_frames(self) -> Bytes {
        let mut out = BytesMut::with_capacity(self.encoded.len() + FRAME_HEADER_LENGTH);
        let mut kind = HEADERS;
        let mut flags = self.flags & END_STREAM;
        let mut rest = self.encoded.as_slice();
        loop {
            let (payload, later) = rest.split_at(rest.len().min(MAX_PAYLOAD));
            out.put_uint(payload.len() as u64, 3);
            out.put_slice(&[kind, if later.is_empty() { flags | END_HEADERS } else { flags }]);
            out.put_slice(&self.stream);
            out.put_slice(payload);
            if later.is_empty() {
                return out.freeze();
            }
            kind = CONTINUATION;
            flags = 0;
            rest = later;
        }
    }
}

impl Http2 {
    /// Decodes a header block, and encodes it again with its target escaped. An unusable request is replaced.
    fn rewrite_block(&mut self, encoded: &[u8]) -> io::Result<Vec<u8>> {
        let mut fields = self.table.decode(encoded).map_err(|error| {
            tracing::debug!("closing an HTTP/2 connection whose headers cannot be decoded: {error}");
            protocol_error()
        })?;
        if let Err(fault) = normalize_fields(&mut fields) {
            let is_request = fields.iter().any(|field| field.name.starts_with(b":"));
            if !is_request {
                return Err(protocol_error());
            }
            tracing::debug!(?fault, "replacing an HTTP/2 request that hyper would reject");
            fields = [(":method", "GET"), (":scheme", "https"), (":path", "/"), (FAULT_HEADER, fault.name())]
                .map(|(name, value)| HeaderField::new(name.as_bytes(), value.as_bytes()))
                .into();
        }
        Ok(encode_uncompressed(fields))
    }
}

impl Normalizer for Http2 {
    fn normalize(&mut self, input: &mut BytesMut) -> io::Result<Option<Bytes>> {
        while self.passthrough_bytes == 0 {
            let Some(&[a, b, c, kind, flags, ref stream @ ..]) = input.first_chunk::<FRAME_HEADER_LENGTH>()
            else {
                return Ok(None);
            };
            let stream = *stream;
            let size = FRAME_HEADER_LENGTH + u32::from_be_bytes([0, a, b, c]) as usize;
            if kind != HEADERS && self.unfinished.is_none() {
                self.passthrough_bytes = size as u64;
                break;
            }
            if size + self.unfinished.as_ref().map_or(0, |block| block.size) > MAX_BLOCK_BYTES {
                return Err(protocol_error());
            }
            let Some(payload) = input.get(FRAME_HEADER_LENGTH..size) else { return Ok(None) };
            let mut block = match self.unfinished.take() {
                None => HeaderBlock {
                    stream,
                    flags,
                    encoded: fragment(flags, payload).ok_or_else(protocol_error)?.into(),
                    size,
                },
                Some(mut block) if kind == CONTINUATION && stream == block.stream => {
                    block.encoded.extend_from_slice(payload);
                    HeaderBlock { size: block.size + size, ..block }
                }
                Some(_) => return Err(protocol_error()),
            };
            bytes::Buf::advance(input, size);
            if flags & END_HEADERS != 0 {
                block.encoded = self.rewrite_block(&block.encoded)?;
                return Ok(Some(block.into_frames()));
            }
            self.unfinished = Some(block);
        }
        let length = consume(&mut self.passthrough_bytes, input.len());
        Ok((length > 0).then(|| input.split_to(length).freeze()))
    }
}

#[cfg(test)]
mod tests {
    use super::super::normalize_in_random_chunks;
    use super::*;

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, 1], payload].concat()
    }

    fn stream(frames: &[Vec<u8>]) -> Vec<u8> {
        [vec![b'P'; PREFACE_LENGTH as usize], frames.concat()].concat()
    }

    #[test]
    fn a_target_is_escaped_also_when_it_comes_from_the_table() {
        // `:path: /?>` is entered in the table, and then named by its index.
        let sent = stream(&[
            frame(HEADERS, PADDED | PRIORITY, b"\x02\0\0\0\0\x10\x44\x03/\0\0"),
            frame(CONTINUATION, END_HEADERS, b"?>"),
            frame(0, END_STREAM, b"<data>"),
            frame(HEADERS, END_HEADERS | END_STREAM, &[0x80 | 62]),
        ]);
        let plain = b"\x14\x05/?%3E";
        let expected = stream(&[
            frame(HEADERS, END_HEADERS, plain),
            frame(0, END_STREAM, b"<data>"),
            frame(HEADERS, END_HEADERS | END_STREAM, plain),
        ]);
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..100 {
            assert_eq!(normalize_in_random_chunks(Http2::default(), &sent, &mut rng).unwrap(), expected);
        }
    }

    #[test]
    fn no_block_panics_or_grows_without_bound() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..2000 {
            let payload: Vec<_> = (0..rng.usize(..12)).map(|_| rng.u8(..)).collect();
            let sent = stream(&[frame(HEADERS, rng.u8(..) | END_HEADERS, &payload)]);
            assert!(
                normalize_in_random_chunks(Http2::default(), &sent, &mut rng).unwrap_or_default().len()
                    < 1000
            );
        }
        // An entry of 4,000 bytes is made, and then named again and again.
        let entry = [&b"\x82\x40\x01x\x7f\xa1\x1e"[..], &[b'x'; 4000]].concat();
        let mut normalize_bomb = |repeats| {
            let block = [entry.clone(), vec![0x80 | 62; repeats]].concat();
            normalize_in_random_chunks(
                Http2::default(),
                &stream(&[frame(HEADERS, END_HEADERS, &block)]),
                &mut rng,
            )
        };
        assert!(normalize_bomb(100).unwrap().ends_with(b"postern-fault\x04size"));
        assert!(normalize_bomb(10_000).is_err());
    }
}
