//! The HTTP adapter's own parsers as plain functions over the pieces of a stream, for the targets in `fuzz/`.

use std::io;

use bytes::BytesMut;
use http::HeaderMap;
use postern_vault::Masker;
use tokio_util::codec::Decoder;

use crate::coding::Inspector;
use crate::messages::{GrpcMessages, SocketMasker};
use crate::normalize::{self, mend_all};
use crate::request::{Head, Route};

/// What hyper is given of an HTTP/1 client's bytes.
pub fn normalize_http1(pieces: &[&[u8]]) -> io::Result<Vec<u8>> {
    mend_all(normalize::Http1::default(), pieces)
}

/// What hyper is given of an HTTP/2 client's bytes.
pub fn normalize_http2(pieces: &[&[u8]]) -> io::Result<Vec<u8>> {
    mend_all(normalize::Http2::default(), pieces)
}

/// What the client is given of a WebSocket server's bytes.
pub fn mask_websocket(masker: Masker, pieces: &[&[u8]]) -> io::Result<Vec<u8>> {
    let mut socket = SocketMasker::new(masker);
    let (mut input, mut output) = (BytesMut::new(), Vec::new());
    for piece in pieces {
        input.extend_from_slice(piece);
        while let Some(bytes) = socket.decode(&mut input)? {
            output.extend(bytes);
        }
    }
    Ok(output)
}

/// What the client is given of a gRPC response's body.
pub fn mask_grpc(mut masker: Masker, pieces: &[&[u8]]) -> io::Result<Vec<u8>> {
    let (mut messages, mut output) = (GrpcMessages::default(), Vec::new());
    for piece in pieces {
        output.extend(messages.push(&mut masker, piece)?);
    }
    output.extend(masker.finish());
    Ok(output)
}

/// How many bytes of a body with these content codings the client is given.
pub fn clear_compressed(masker: &Masker, codings: &[String], pieces: &[&[u8]]) -> Option<u64> {
    let mut inspector = Inspector::new(codings, masker)?;
    let mut inspect = || {
        for piece in pieces {
            inspector.feed(piece);
            while inspector.step()? {}
        }
        inspector.finish()
    };
    let _withheld = inspect();
    Some(inspector.cleared())
}

/// Reads the fields of a request as those of a signed call to AWS, and those of a response as a range.
/// Returns whether the signature is one to make anew, and the range.
pub fn read_fields(fields: &[(&str, &str)]) -> Option<(bool, Option<std::ops::Range<u64>>)> {
    let mut headers = HeaderMap::new();
    for (name, value) in fields {
        headers.append(name.parse::<http::HeaderName>().ok()?, value.parse().ok()?);
    }
    let range = super::ranges::content_range(&headers).map(|(range, _)| range);
    let (mut parts, ()) = http::Request::get("https://s3.amazonaws.com/").body(()).ok()?.into_parts();
    parts.headers = headers;
    let head = Head::parse(Route::Proxy, parts).ok()?;
    Some((super::credential::signed_with("KEY", &head).is_some_and(|signing| signing.is_ok()), range))
}
