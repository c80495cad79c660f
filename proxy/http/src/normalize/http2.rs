//! Normalizes the header blocks of an HTTP/2 client. All other frames pass unchanged.
//!
//! A target may be entered in the connection's compression table, where a change of its length would
//! put the two ends out of step. So each block is decoded here, and passed on without compression.

use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use loona_hpack::encoder::encode_integer;

use super::stream::Normalizer;
use super::{FAULT_HEADER, Fault, check_target, escape_target};
use crate::io::consume;
use crate::limits::PARSER_MAX_HEADER_BYTES;

/// The most bytes that the frames of one header block may have together.
const MAX_BLOCK_BYTES: usize = 4 * PARSER_MAX_HEADER_BYTES as usize;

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
    table: loona_hpack::Decoder<'static>,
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
        let mut table = loona_hpack::Decoder::new();
        table.set_max_allowed_table_size(TABLE_SIZE);
        Self { table, passthrough_bytes: PREFACE_LENGTH, unfinished: None }
    }
}

fn protocol_error() -> io::Error {
    io::ErrorKind::InvalidData.into()
}

/// Appends a header as an HPACK literal that is not entered in the compression table.
fn put_header(out: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    out.push(0);
    for text in [name, value] {
        out.extend(encode_integer(text.len(), 7));
        out.extend_from_slice(text);
    }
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
        let mut out = Vec::new();
        let mut size = 0;
        let mut fault = None;
        let mut is_request = false;
        let decoded = self.table.decode_with_cb(encoded, |name, value| {
            is_request |= name.starts_with(b":");
            if fault.is_some() {
                return;
            }
            let is_target = *name == *b":path";
            let value = if is_target { escape_target(&value) } else { value };
            size += name.len() + value.len() + HEADER_OVERHEAD;
            put_header(&mut out, &name, &value);
            if is_target {
                fault = check_target(&value).err();
            }
            if size >= PARSER_MAX_HEADER_BYTES as usize {
                fault = Some(Fault::TooLarge);
            }
        });
        decoded.map_err(|_| protocol_error())?;
        match fault {
            None => {}
            Some(_) if !is_request => return Err(protocol_error()),
            Some(fault) => {
                tracing::debug!(?fault, "replacing an HTTP/2 request that hyper would reject");
                out.clear();
                for (name, value) in
                    [(":method", "GET"), (":scheme", "https"), (":path", "/"), (FAULT_HEADER, fault.name())]
                {
                    put_header(&mut out, name.as_bytes(), value.as_bytes());
                }
            }
        }
        Ok(out)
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
        let plain = b"\0\x05:path\x05/?%3E";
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
        let entry = [&b"\x82\x40\x01x"[..], &encode_integer(4000, 7), &[b'x'; 4000]].concat();
        let bomb = stream(&[frame(HEADERS, END_HEADERS, &[entry, vec![0x80 | 62; 10_000]].concat())]);
        assert!(
            normalize_in_random_chunks(Http2::default(), &bomb, &mut rng)
                .unwrap()
                .ends_with(b"postern-fault\x04size")
        );
    }
}
