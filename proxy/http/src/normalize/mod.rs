//! What a client's bytes pass through before hyper parses them.
//!
//! curl and Go send `<`, `>`, `"` and backticks in a target as they were typed, and servers accept that.
//! hyper does not, and turns down a head that it cannot use before the gate has heard of it. So those
//! characters are percent-encoded here, and an unusable head is replaced by one that says what was wrong.
//!
//! Nothing here is judged or sent: both come from what hyper makes of the result.

mod http1;
mod http2;
mod stream;

use std::borrow::Cow;

use http::HeaderMap;
pub(crate) use http1::{Http1, may_begin_request};
pub(crate) use http2::Http2;
use percent_encoding::percent_encode_byte;
use postern_gate::refusal::RefusalReason;
pub(crate) use stream::NormalizedStream;

use crate::HEAD_TOO_LARGE;

/// The field that marks a replaced head. A client that sends it only has its own request refused.
const FAULT: &str = "postern-fault";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    TooLarge,
    Malformed,
    Framing,
}

impl Fault {
    fn name(self) -> &'static str {
        match self {
            Self::TooLarge => "size",
            Self::Malformed => "syntax",
            Self::Framing => "framing",
        }
    }
}

/// Why the head that these fields stand in for could not be used.
pub(crate) fn fault_in(fields: &HeaderMap) -> Option<RefusalReason> {
    Some(match fields.get(FAULT)? {
        name if name == Fault::TooLarge.name() => HEAD_TOO_LARGE,
        name if name == Fault::Framing.name() => RefusalReason::Ambiguous(
            "its Content-Length and Transfer-Encoding do not give its body one length".into(),
        ),
        _ => RefusalReason::Ambiguous(
            "it is not valid HTTP: look for a space in the target, or a folded or misspelt field".into(),
        ),
    })
}

/// Percent-encodes the visible characters that hyper does not take, and bytes that are not UTF-8.
fn escaped(target: &[u8]) -> Cow<'_, [u8]> {
    let query = target.iter().position(|byte| *byte == b'?').unwrap_or(target.len());
    let is_text = str::from_utf8(target).is_ok();
    let must_escape = |(index, byte): (usize, &u8)| match byte {
        b'<' | b'>' => true,
        b'`' => index < query,
        b'"' => index > query,
        _ => !is_text && !byte.is_ascii(),
    };
    if !target.iter().enumerate().any(must_escape) {
        return target.into();
    }
    let written = target.iter().enumerate().flat_map(|(index, byte)| match must_escape((index, byte)) {
        true => percent_encode_byte(*byte).as_bytes(),
        false => std::slice::from_ref(byte),
    });
    written.copied().collect()
}

/// Of a target that has been escaped.
fn check_target(target: &[u8]) -> Result<(), Fault> {
    match http::Uri::try_from(target) {
        Ok(_) => Ok(()),
        Err(_) if target.len() >= u16::MAX.into() => Err(Fault::TooLarge),
        Err(_) => Err(Fault::Malformed),
    }
}

/// What `mender` makes of a stream that arrives in these pieces.
pub(crate) fn mend_all(
    mut normalizer: impl stream::Normalizer,
    pieces: &[&[u8]],
) -> std::io::Result<Vec<u8>> {
    let (mut buffer, mut out) = (bytes::BytesMut::new(), Vec::new());
    for piece in pieces {
        buffer.extend_from_slice(piece);
        while let Some(bytes) = normalizer.normalize(&mut buffer)? {
            out.extend(bytes);
        }
    }
    Ok(out)
}

/// What `mender` makes of `input` when that arrives in pieces of random sizes.
#[cfg(test)]
fn in_pieces(
    normalizer: impl stream::Normalizer,
    mut input: &[u8],
    rng: &mut fastrand::Rng,
) -> std::io::Result<Vec<u8>> {
    let (mut pieces, longest) = (Vec::new(), input.len() / 8 + 1);
    while !input.is_empty() {
        let (piece, rest) = input.split_at(rng.usize(1..=input.len().min(longest)));
        pieces.push(piece);
        input = rest;
    }
    mend_all(normalizer, &pieces)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_what_hyper_would_turn_down_is_escaped() {
        for byte in (b'!'..=b'~').chain(0x80..=0xff) {
            for target in [&[b'/', byte][..], &[b'/', b'?', byte]] {
                assert_eq!(check_target(&escaped(target)), Ok(()));
                assert_eq!(escaped(target) == target, check_target(target).is_ok(), "{target:?}");
            }
        }
        assert_eq!(escaped("/é?q=é>1".as_bytes()), "/é?q=é%3E1".as_bytes());
    }
}
