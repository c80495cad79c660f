//! Serves a range of a body that has a content coding, from a host that has secrets.
//!
//! A part of a compressed body cannot be decoded alone, so an agent could collect a secret in ranges. The
//! range is therefore taken from the whole body, which is fetched and checked in a call of its own. That call
//! is authorized and recorded like any other, and is dropped once it has got as far as the range's end.

use std::ops::Range;

use bytes::{Buf, Bytes};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, ETAG, IF_RANGE, LAST_MODIFIED, RANGE};
use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame};
use tokio::sync::mpsc;

use crate::body::{RequestBody, ResponseBody};
use crate::headers::remove_where;

/// Marks a response whose range has been left out, because it could not be checked.
#[derive(Clone, Copy)]
pub(crate) struct UncheckedRange;

/// If `request` asks for a range and can be repeated, returns the same request for the whole body.
pub(crate) fn for_whole_body(request: &Request<RequestBody>) -> Option<Request<RequestBody>> {
    if request.method() != Method::GET
        || !request.headers().contains_key(RANGE)
        || !request.body().is_end_stream()
    {
        return None;
    }
    let mut whole = Request::new(RequestBody::empty());
    *whole.uri_mut() = request.uri().clone();
    *whole.version_mut() = request.version();
    *whole.headers_mut() = request.headers().clone();
    remove_where(whole.headers_mut(), |name| name == RANGE || name == IF_RANGE);
    Some(whole)
}

/// Returns the bytes that a `Content-Range` names, and the length of the whole body if it is given.
pub(crate) fn content_range(headers: &HeaderMap) -> Option<(Range<u64>, Option<u64>)> {
    let (range, total) =
        headers.get(CONTENT_RANGE)?.to_str().ok()?.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    let range = first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?;
    (!range.is_empty()).then(|| (range, total.parse().ok()))
}

/// Fills `partial` with its range of `whole`. Where that cannot be done, as for several ranges or a body that
/// has changed or was masked, the client gets `whole`: a server may always ignore `Range`.
pub(crate) fn fill_from_whole(
    partial: Response<ResponseBody>,
    whole: Response<ResponseBody>,
) -> Response<ResponseBody> {
    let is_same = |name| partial.headers().get_all(name) == whole.headers().get_all(name);
    let length = whole.headers().get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
    match content_range(partial.headers()) {
        Some((range, total))
            if whole.status() == StatusCode::OK
                && [CONTENT_ENCODING, ETAG, LAST_MODIFIED].iter().all(is_same)
                && (total.is_none() || length.is_none() || total == length) =>
        {
            let (sender, receiver) = mpsc::channel(2);
            tokio::spawn(relay_range(whole.into_body(), range, sender));
            partial.map(|_| ResponseBody::Streamed(receiver))
        }
        _ => {
            tracing::debug!("answering a request for a range with the response for the whole body");
            whole
        }
    }
}

/// Returns early, which aborts the client's body, if `whole` fails or ends before the range does.
async fn relay_range(mut whole: ResponseBody, range: Range<u64>, client: mpsc::Sender<Option<Frame<Bytes>>>) {
    let mut offset = 0;
    while offset < range.end {
        let frame = tokio::select! {
            frame = whole.frame() => frame,
            () = client.closed() => return,
        };
        let Some(Ok(Ok(mut data))) = frame.map(|frame| frame.map(Frame::into_data)) else { return };
        let length = data.len() as u64;
        data.truncate((range.end - offset).min(length) as usize);
        data.advance(range.start.saturating_sub(offset).min(length) as usize);
        offset += length;
        if !data.is_empty() && client.send(Some(Frame::data(data))).await.is_err() {
            return;
        }
    }
    let _ = client.send(None).await;
}
