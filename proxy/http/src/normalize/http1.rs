//! Finding the heads in a stream of HTTP/1 requests. Bodies pass unchanged.

use std::borrow::Cow;
use std::io;
use std::mem::MaybeUninit;

use bytes::{Buf, Bytes, BytesMut};
use httparse::Status;

use super::stream::Normalizer;
use super::{FAULT, Fault, check_target, escaped};
use crate::messages::advance;
use crate::{PARSED_FIELDS, PARSED_HEAD_BYTES};

/// For the line of a chunk's size, and for a trailer.
const MAX_LINE: usize = 16 << 10;

/// What comes next in the stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Http1 {
    #[default]
    Head,
    /// The rest of a head, of which so many bytes have been looked at.
    Rest(usize),
    Body(u64),
    ChunkSize,
    /// With the line break after it.
    Chunk(u64),
    Trailers,
    /// Another protocol, or framing that hyper is left to judge.
    Unknown,
    /// What follows a head that was replaced.
    Dropped,
}

fn line_length(bytes: &[u8]) -> Option<usize> {
    bytes.iter().position(|byte| *byte == b'\n').map(|end| end + 1)
}

/// `bytes` with the target of their first line escaped, if that changes it.
fn mended(bytes: &[u8]) -> Option<Vec<u8>> {
    let line = bytes.get(..line_length(bytes).unwrap_or(bytes.len()))?;
    let method = line.split_inclusive(|byte| *byte == b' ').next()?;
    let target = line.get(method.len()..)?.split(|byte| *byte == b' ').next()?;
    let Cow::Owned(escaped) = escaped(target) else { return None };
    Some([method, &escaped, bytes.get(method.len() + target.len()..)?].concat())
}

/// Whether a connection that opens with `bytes` may be speaking HTTP/1.
pub(crate) fn may_begin_request(bytes: &[u8]) -> bool {
    let line = bytes.split_at(line_length(bytes).unwrap_or(bytes.len())).0;
    httparse::Request::new(&mut []).parse(mended(line).as_deref().unwrap_or(line)).is_ok()
}

/// What follows a head, by RFC 9112, section 6.3.
fn after(head: &httparse::Request) -> Result<Http1, Fault> {
    let values = |name: &'static str| {
        let fields = head.headers.iter().filter(move |field| field.name.eq_ignore_ascii_case(name));
        fields.map(|field| field.value)
    };
    let mut lengths = values("content-length").map(|value| {
        str::from_utf8(value).ok().filter(|digits| !digits.starts_with('+'))?.parse::<u64>().ok()
    });
    let body = match (values("transfer-encoding").next_back(), lengths.next()) {
        (None, None) => Http1::Head,
        (None, Some(Some(length))) if lengths.all(|other| other == Some(length)) => Http1::Body(length),
        (Some(codings), None)
            if head.version == Some(1) && codings.to_ascii_lowercase().ends_with(b"chunked") =>
        {
            Http1::ChunkSize
        }
        _ => return Err(Fault::Framing),
    };
    let is_websocket = values("upgrade").any(|value| {
        value.split(|byte| *byte == b',').any(|name| name.trim_ascii().eq_ignore_ascii_case(b"websocket"))
    });
    Ok(if is_websocket || head.method == Some("CONNECT") { Http1::Unknown } else { body })
}

/// The length of the head that `input` starts with, if it has all arrived, and what follows it.
fn head(input: &mut BytesMut) -> Result<Option<(usize, Http1)>, Fault> {
    input.advance(input.iter().take_while(|byte| b"\r\n".contains(byte)).count());
    let is_too_large = |length: usize| length >= PARSED_HEAD_BYTES as usize;
    if line_length(input).is_none() {
        return if is_too_large(input.len()) { Err(Fault::TooLarge) } else { Ok(None) };
    }
    if let Some(mended) = mended(input) {
        input.clear();
        input.extend_from_slice(&mended);
    }
    let mut fields = [const { MaybeUninit::uninit() }; PARSED_FIELDS];
    let mut head = httparse::Request::new(&mut []);
    match head.parse_with_uninit_headers(input, &mut fields) {
        Ok(Status::Complete(length)) if !is_too_large(length) => {
            check_target(head.path.unwrap_or_default().as_bytes())?;
            Ok(Some((length, after(&head)?)))
        }
        Ok(Status::Partial) if !is_too_large(input.len()) => Ok(None),
        Ok(_) | Err(httparse::Error::TooManyHeaders) => Err(Fault::TooLarge),
        Err(_) => Err(Fault::Malformed),
    }
}

impl Http1 {
    /// How many bytes of `input` can pass now, and what follows them.
    fn step(self, input: &mut BytesMut) -> Result<Option<(usize, Self)>, Fault> {
        Ok(match self {
            // Parsing it all again for each byte of a slow client would take quadratic time.
            Self::Rest(seen)
                if input.len() < PARSED_HEAD_BYTES as usize
                    && input.get(seen..).and_then(line_length).is_none() =>
            {
                None
            }
            Self::Head | Self::Rest(_) | Self::Body(0) => return head(input),
            Self::Body(mut left) => Some((advance(&mut left, input.len()), Self::Body(left))),
            Self::ChunkSize | Self::Chunk(0) => match httparse::parse_chunk_size(input) {
                Ok(Status::Complete((length, 0))) => Some((length, Self::Trailers)),
                Ok(Status::Complete((length, size))) => Some((length, Self::Chunk(size.saturating_add(2)))),
                Ok(Status::Partial) if input.len() < MAX_LINE => None,
                _ => Some((input.len(), Self::Unknown)),
            },
            Self::Chunk(mut left) => Some((advance(&mut left, input.len()), Self::Chunk(left))),
            Self::Trailers => match line_length(input) {
                Some(2) if input.starts_with(b"\r") => Some((2, Self::Head)),
                Some(length) if input.get(..length).is_some_and(|line| line.ends_with(b"\r\n")) => {
                    Some((length, Self::Trailers))
                }
                None if input.len() < MAX_LINE => None,
                _ => Some((input.len(), Self::Unknown)),
            },
            Self::Unknown => Some((input.len(), self)),
            Self::Dropped => {
                input.clear();
                None
            }
        })
    }
}

impl Normalizer for Http1 {
    fn is_done(&self) -> bool {
        *self == Self::Unknown
    }

    fn normalize(&mut self, input: &mut BytesMut) -> io::Result<Option<Bytes>> {
        if input.is_empty() {
            return Ok(None);
        }
        Ok(match self.step(input) {
            Ok(None) if matches!(self, Self::Head | Self::Rest(_) | Self::Body(0)) && !input.is_empty() => {
                *self = Self::Rest(input.len());
                None
            }
            Ok(step) => step.map(|(length, next)| {
                *self = next;
                input.split_to(length).freeze()
            }),
            Err(fault) => {
                *self = Self::Dropped;
                Some(
                    format!("GET / HTTP/1.1\r\n{FAULT}: {}\r\nConnection: close\r\n\r\n", fault.name())
                        .into(),
                )
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::in_pieces;
    use super::*;

    #[test]
    fn only_targets_change_however_the_stream_is_cut() {
        let inner = "GET /<in-a-body> HTTP/1.1\r\n\r\n";
        let stream = format!(
            "POST /@?a HTTP/1.1\r\nX: <>\r\nContent-Length: {0}\r\n\r\n{inner}\
             PUT /@ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{0:x};x=y\r\n{inner}\r\n0\r\nT: <\r\n\r\n\
             GET http://a.test/?@ HTTP/1.0\nContent-Length: 0\n\n\
             GET /@ HTTP/1.1\r\nUpgrade: WebSocket\r\n\r\n{inner}",
            inner.len()
        );
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let out = in_pieces(Http1::default(), stream.replace('@', ">").as_bytes(), &mut rng).unwrap();
            assert_eq!(String::from_utf8(out).unwrap(), stream.replace('@', "%3E"));
        }
    }
}
