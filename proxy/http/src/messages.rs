//! Masking in streams that are made of messages: WebSocket and gRPC.
//!
//! The end of a message is never held back, because its reader would wait for it.

use std::io::{self, Cursor};

use bytes::{Buf, BytesMut};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use postern_vault::Masker;
use tokio_util::codec::Decoder;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Data, OpCode};

const MAX_CONTROL_PAYLOAD: u64 = 125;
const GRPC_PREFIX: usize = 5;

/// The bytes cannot be checked for the secret.
fn unreadable() -> io::Error {
    io::ErrorKind::InvalidData.into()
}

/// How many of the `available` bytes belong to something of which `left` are to come.
pub(crate) fn advance(left: &mut u64, available: usize) -> usize {
    let taken = usize::try_from(*left).map_or(available, |left| left.min(available));
    *left -= taken as u64;
    taken
}

/// Masks what a WebSocket's server sends. It keeps no more of a message than the masker does.
///
/// Bytes that are held back at the end of a fragment move into the next one (RFC 6455, section 5.4,
/// lets an intermediary do that). A message in one frame stays in one frame.
pub(crate) struct SocketMasker {
    masker: Masker,
    /// The data frame that is being read: whether it ends its message, and how much of it is to come.
    reading: Option<(bool, u64)>,
    /// The opcode for the next data frame that is written.
    opcode: Data,
    held: u64,
}

impl SocketMasker {
    pub fn new(masker: Masker) -> Self {
        Self { masker, reading: None, opcode: Data::Continue, held: 0 }
    }

    fn write_header(&mut self, is_final: bool, length: u64, out: &mut Vec<u8>) -> io::Result<()> {
        let opcode = OpCode::Data(std::mem::replace(&mut self.opcode, Data::Continue));
        FrameHeader { is_final, opcode, ..Default::default() }.format(length, out).map_err(io::Error::other)
    }

    /// Reads a data frame's header, or a whole control frame. Returns whether enough had arrived.
    fn begin_frame(&mut self, input: &mut BytesMut, out: &mut Vec<u8>) -> io::Result<bool> {
        let mut cursor = Cursor::new(&**input);
        let Some((header, length)) = FrameHeader::parse(&mut cursor).map_err(|_| unreadable())? else {
            return Ok(false);
        };
        let start = cursor.position() as usize;
        if header.rsv1 || header.rsv2 || header.rsv3 || header.mask.is_some() {
            return Err(unreadable());
        }
        match header.opcode {
            OpCode::Control(_) if length > MAX_CONTROL_PAYLOAD => {
                return Err(unreadable());
            }
            OpCode::Control(_) => {
                let end = start + length as usize;
                let Some(payload) = input.get_mut(start..end) else { return Ok(false) };
                self.masker.mask_whole(payload);
                out.extend_from_slice(&input.split_to(end));
            }
            OpCode::Data(opcode) => {
                input.advance(start);
                if opcode != Data::Continue {
                    self.opcode = opcode;
                }
                if header.is_final {
                    self.write_header(true, length.saturating_add(self.held), out)?;
                }
                self.reading = Some((header.is_final, length));
            }
        }
        Ok(true)
    }
}

impl Decoder for SocketMasker {
    type Item = Vec<u8>;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Vec<u8>>> {
        let mut out = Vec::new();
        while self.reading.is_some() || self.begin_frame(input, &mut out)? {
            let Some((is_final, mut left)) = self.reading.take() else { continue };
            let piece = input.split_to(advance(&mut left, input.len()));
            let mut safe = self.masker.push(&piece).into_owned();
            if is_final && left == 0 {
                safe.extend(self.masker.finish());
            }
            self.held = self.held + piece.len() as u64 - safe.len() as u64;
            if !is_final && !safe.is_empty() {
                self.write_header(false, safe.len() as u64, &mut out)?;
            }
            out.extend(safe);
            if left > 0 {
                self.reading = Some((is_final, left));
                break;
            }
        }
        Ok((!out.is_empty()).then_some(out))
    }
}

/// Follows the length prefixes of a gRPC stream.
#[derive(Default)]
pub(crate) struct GrpcMessages {
    prefix: Vec<u8>,
    left: u64,
}

impl GrpcMessages {
    pub fn are_in(fields: &HeaderMap) -> bool {
        let content_type = fields.get(CONTENT_TYPE).map(HeaderValue::as_bytes).unwrap_or_default();
        let name = content_type.split(|byte| b"+;".contains(byte)).next().unwrap_or_default();
        name.eq_ignore_ascii_case(b"application/grpc") || name.eq_ignore_ascii_case(b"application/grpc-web")
    }

    /// As [`Masker::push`], but holds back nothing of a message that ends in `piece`.
    pub fn push(&mut self, masker: &mut Masker, piece: &[u8]) -> io::Result<Vec<u8>> {
        let (mut rest, mut after_last_end) = (piece, None);
        while let Some((byte, later)) = rest.split_first() {
            if self.left > 0 {
                rest = rest.split_at(advance(&mut self.left, rest.len())).1;
            } else {
                self.prefix.push(*byte);
                rest = later;
                let Ok([flags, length @ ..]) = <[u8; GRPC_PREFIX]>::try_from(self.prefix.as_slice()) else {
                    continue;
                };
                // It is compressed. The high bit marks the trailers of gRPC-Web.
                if flags & !0x80 == 1 {
                    return Err(unreadable());
                }
                self.prefix.clear();
                self.left = u32::from_be_bytes(length).into();
            }
            if self.left == 0 {
                after_last_end = Some(rest.len());
            }
        }
        let Some(after) = after_last_end else { return Ok(masker.push(piece).into_owned()) };
        let (whole, begun) = piece.split_at(piece.len() - after);
        Ok([masker.push(whole), masker.finish().into(), masker.push(begun)].concat())
    }
}
