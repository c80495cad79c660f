//! What a response passes through on its way to the agent: the cleaning of its head, and masking.

use std::borrow::Cow;
use std::error::Error;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use http::header::{CONTENT_LENGTH, SEC_WEBSOCKET_EXTENSIONS, TRANSFER_ENCODING};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Version};
use http_body_util::BodyStream;
use hyper::body::{Frame, Incoming};
use hyper::ext::ReasonPhrase;
use postern_gate::pipeline::relay::Pieces;
use postern_gate::refusal::RefusalReason;
use postern_vault::Masker;
use tokio::io::AsyncRead;
use tokio_util::codec::FramedRead;

use crate::headers::{remove_hop_by_hop, remove_where, tokens};
use crate::messages::{GrpcMessages, SocketMasker};

/// How long the last few bytes of a piece may be held back in case they begin the secret.
const QUIET: Duration = Duration::from_millis(250);

pub(crate) type Frames = BoxStream<'static, io::Result<Frame<Bytes>>>;

pub(crate) fn unusable(why: impl std::fmt::Display) -> RefusalReason {
    RefusalReason::Upstream(format!("the server's response {why}"))
}

/// Withdraws a request's offer of compressed WebSocket or gRPC messages, which cannot be checked for secrets.
pub(crate) fn ask_for_uncompressed_messages(headers: &mut HeaderMap) {
    remove_where(headers, |name| name == SEC_WEBSOCKET_EXTENSIONS);
    if let Some(accepted) = headers.get_mut("grpc-accept-encoding") {
        *accepted = HeaderValue::from_static("identity");
    }
}

pub(crate) fn clean_head(head: &mut Parts, masker: Option<&mut Masker>) {
    if head.headers.contains_key(TRANSFER_ENCODING) {
        remove_where(&mut head.headers, |name| name == CONTENT_LENGTH);
    }
    // A length that is repeated is given once (RFC 9110, section 8.6), or hyper would drop the connection.
    if let [first, _, ..] = tokens(&head.headers, CONTENT_LENGTH).as_slice()
        && let Ok(length) = first.parse()
    {
        head.headers.insert(CONTENT_LENGTH, length);
    }
    remove_hop_by_hop(&mut head.headers);
    // Only the gate may speak in the gate's name.
    remove_where(&mut head.headers, |name| name == super::refusal::REFUSAL);
    head.version = Version::HTTP_11;
    let Some(masker) = masker else { return };
    mask_fields(&mut head.headers, masker);
    if head
        .extensions
        .get::<ReasonPhrase>()
        .is_some_and(|reason| masker.mask_whole(&mut reason.as_bytes().to_vec()))
    {
        head.extensions.remove::<ReasonPhrase>();
    }
}

fn mask_fields(fields: &mut HeaderMap, masker: &mut Masker) {
    remove_where(fields, |name| masker.is_in_name(name.as_str()));
    for value in fields.values_mut() {
        let mut bytes = value.as_bytes().to_vec();
        if masker.mask_whole(&mut bytes) {
            *value = HeaderValue::from_bytes(&bytes).unwrap_or(HeaderValue::from_static("*"));
        }
    }
}

/// Where only the end of the connection ends the body, many servers send no TLS `close_notify`, and
/// clients accept that.
pub(crate) fn frames_of(body: Incoming, ends_with_connection: bool) -> Frames {
    let is_plain_close = |error: &hyper::Error| {
        error
            .source()
            .and_then(|cause| cause.downcast_ref::<io::Error>())
            .is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
    };
    let goes_on = move |frame: &hyper::Result<_>| {
        std::future::ready(!(ends_with_connection && frame.as_ref().is_err_and(is_plain_close)))
    };
    BodyStream::new(body).take_while(goes_on).map_err(io::Error::other).boxed()
}

pub(crate) fn masked_socket(server: impl AsyncRead + Send + 'static, masker: Masker) -> Pieces {
    let pieces = FramedRead::new(server, SocketMasker::new(masker)).filter_map(|piece| {
        std::future::ready(match piece {
            Ok(bytes) => Some(Ok(bytes.into())),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                Some(Err(unusable("has WebSocket frames that cannot be read")))
            }
            // A server may drop a WebSocket without closing it first.
            Err(_) => None,
        })
    });
    pieces.boxed()
}

/// Masks a body and its trailers. The pieces of a body that `is_compressed` may end in any byte, so they do
/// not wait for the server to go on.
pub(crate) fn masked(
    frames: Frames,
    masker: Masker,
    grpc: Option<GrpcMessages>,
    is_compressed: bool,
) -> Frames {
    let quiet = if is_compressed { Duration::ZERO } else { QUIET };
    let data = |bytes: Vec<u8>| Ok(Frame::data(Bytes::from(bytes)));
    let steps = futures_util::stream::unfold(Some((frames, masker, grpc)), move |state| async move {
        let (mut frames, mut masker, mut grpc) = state?;
        let next = match masker.can_release() {
            true => tokio::time::timeout(quiet, frames.next()).await,
            false => Ok(frames.next().await),
        };
        let (out, goes_on) = match next.map(|next| next.map(|frame| frame.map(Frame::into_data))) {
            Err(_quiet) => (vec![data(masker.release())], true),
            Ok(Some(Ok(Ok(piece)))) => match &mut grpc {
                Some(messages) => (vec![messages.push(&mut masker, &piece).and_then(data)], true),
                None => match masker.push(&piece) {
                    Cow::Borrowed(unchanged) => (vec![Ok(Frame::data(piece.slice_ref(unchanged)))], true),
                    Cow::Owned(bytes) => (vec![data(bytes)], true),
                },
            },
            Ok(Some(Ok(Err(mut trailers)))) => {
                if let Some(fields) = trailers.trailers_mut() {
                    mask_fields(fields, &mut masker);
                }
                (vec![data(masker.finish()), Ok(trailers)], false)
            }
            Ok(Some(Err(error))) => (vec![Err(error)], false),
            Ok(None) => (vec![data(masker.finish())], false),
        };
        Some((futures_util::stream::iter(out), goes_on.then_some((frames, masker, grpc))))
    });
    steps
        .flatten()
        .try_filter(|frame| std::future::ready(frame.data_ref().is_none_or(|data| !data.is_empty())))
        .boxed()
}
