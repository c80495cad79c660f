//! Normalizes a client's bytes before hyper parses them.
//!
//! curl and Go send `<`, `>`, `"` and backticks in a target as they were typed, and servers accept that.
//! hyper does not, and it rejects a request that it cannot parse before the gate can log it. So those
//! characters are percent-encoded here, and an unusable request is replaced by one that says what was wrong.
//!
//! Policy and the server never see these bytes directly. Both get the request that hyper parses from them.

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

use crate::limits::HEADERS_TOO_LARGE;

/// The header that marks a replaced request. A client that sends it only has its own request refused.
const FAULT_HEADER: &str = "postern-fault";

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

/// If these headers belong to a replaced request, returns why the original could not be used.
pub(crate) fn fault_in(headers: &HeaderMap) -> Option<RefusalReason> {
    Some(match headers.get(FAULT_HEADER)? {
        name if name == Fault::TooLarge.name() => HEADERS_TOO_LARGE,
        name if name == Fault::Framing.name() => RefusalReason::Ambiguous(
            "its Content-Length and Transfer-Encoding do not give its body one length".into(),
        ),
        _ => RefusalReason::Ambiguous(
            "it is not valid HTTP: look for a space in the target, or a folded or misspelt field".into(),
        ),
    })
}

/// Percent-encodes the visible characters that hyper does not take, and bytes that are not UTF-8.
fn escape_target(target: &[u8]) -> Cow<'_, [u8]> {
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
    let written = target.iter().enumerate().flat_map(|(index, byte)| {
        if must_escape((index, byte)) {
            percent_encode_byte(*byte).as_bytes()
        } else {
            std::slice::from_ref(byte)
        }
    });
    written.copied().collect()
}

/// Checks that hyper will accept a target, which must already be escaped.
fn check_target(target: &[u8]) -> Result<(), Fault> {
    match http::Uri::try_from(target) {
        Ok(_) => Ok(()),
        Err(_) if target.len() >= u16::MAX.into() => Err(Fault::TooLarge),
        Err(_) => Err(Fault::Malformed),
    }
}

/// Normalizes a whole stream that arrives in these chunks.
pub(crate) fn normalize_all(
    mut normalizer: impl stream::Normalizer,
    chunks: &[&[u8]],
) -> std::io::Result<Vec<u8>> {
    let mut buffer = bytes::BytesMut::new();
    let mut out = Vec::new();
    for chunk in chunks {
        buffer.extend_from_slice(chunk);
        while let Some(bytes) = normalizer.normalize(&mut buffer)? {
            out.extend(bytes);
        }
    }
    Ok(out)
}

/// Normalizes `input` as if it arrived in chunks of random sizes.
#[cfg(test)]
fn normalize_in_random_chunks(
    normalizer: impl stream::Normalizer,
    mut input: &[u8],
    rng: &mut fastrand::Rng,
) -> std::io::Result<Vec<u8>> {
    let mut chunks = Vec::new();
    let longest = input.len() / 8 + 1;
    while !input.is_empty() {
        let (chunk, rest) = input.split_at(rng.usize(1..=input.len().min(longest)));
        chunks.push(chunk);
        input = rest;
    }
    normalize_all(normalizer, &chunks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_what_hyper_would_reject_is_escaped() {
        for byte in (b'!'..=b'~').chain(0x80..=0xff) {
            for target in [&[b'/', byte][..], &[b'/', b'?', byte]] {
                assert_eq!(check_target(&escape_target(target)), Ok(()));
                assert_eq!(escape_target(target) == target, check_target(target).is_ok(), "{target:?}");
            }
        }
        assert_eq!(escape_target("/é?q=é>1".as_bytes()), "/é?q=é%3E1".as_bytes());
    }
}
