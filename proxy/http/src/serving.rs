//! Serving the requests of one client connection, and closing it so that the last answer arrives.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use postern_audit::Target;
use postern_gate::attribution::Slot;
use postern_gate::pipeline;
use postern_gate::refusal::RefusalReason;
use tokio::io::AsyncWriteExt;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::timeout;

use crate::adapter::Client;
use crate::body::{Download, Upload};
use crate::normalize::{self, NormalizedStream};
use crate::request::Route;
use crate::{Io, PARSED_FIELDS, PARSED_HEAD_BYTES, exchange, ranges, refusal};

const MAX_STREAMS: u32 = 256;
const WINDOW: u32 = 256 << 10;
/// Longer than clients keep an idle connection, so that it is they who close it.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Answers one request that came by `route`.
pub(crate) async fn answer(
    client: Arc<Client>,
    route: Route,
    request: Request<Incoming>,
) -> Response<Download> {
    let request = request.map(Upload::new);
    let Some(fault) = normalize::fault_in(request.headers()) else {
        return match ranges::for_whole_body(&request) {
            Some(whole) => Box::pin(answer_range(client, route, request, whole)).await,
            None => exchange::handle(client, route, request).await,
        };
    };
    let is_malformed = matches!(fault, RefusalReason::Ambiguous(_));
    let mut response = exchange::handle(client, Route::Refused(fault), request).await;
    if is_malformed {
        *response.status_mut() = StatusCode::BAD_REQUEST;
    }
    response
}

/// Answers a request for a range, from the response to `whole` if the range cannot be checked alone.
async fn answer_range(
    client: Arc<Client>,
    route: Route,
    request: Request<Upload>,
    whole: Request<Upload>,
) -> Response<Download> {
    let partial = exchange::handle(client.clone(), route.clone(), request).await;
    if partial.extensions().get::<ranges::UncheckedRange>().is_none() {
        return partial;
    }
    ranges::cut_from(partial, exchange::handle(client, route, whole).await)
}

pub(crate) async fn http1<F>(
    client: &Client,
    stream: impl Io,
    handle: impl Fn(Request<Incoming>) -> F + Send + Unpin,
) where
    F: Future<Output = Response<Download>> + Send,
{
    // Boxed, or hyper would keep room for a call on every idle connection.
    let service = service_fn(move |request| Box::pin(handle(request)).map(Ok::<_, Infallible>));
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .auto_date_header(false)
        .preserve_header_case(true);
    builder.max_headers(PARSED_FIELDS).max_buf_size(PARSED_HEAD_BYTES as usize);
    let stream = TokioIo::new(NormalizedStream::<_, normalize::Http1>::new(stream));
    let mut connection = builder.serve_connection(stream, service).with_upgrades();
    // Each call has recorded its own end. What is left is a head that hyper has answered by itself.
    if (&mut connection).await.is_err_and(|error| error.is_parse()) {
        pipeline::refuse(
            client.gate(),
            &client.peer,
            None,
            RefusalReason::Ambiguous("it is not valid HTTP".into()),
        )
        .await;
    }
    if let Some(stream) = connection.into_parts().map(|parts| parts.io.into_inner()) {
        close(stream, b"").await;
    }
}

pub(crate) async fn http2(client: Arc<Client>, route: Route, stream: impl Io) {
    // Each stream may need a connection to a server. The slot of the client's connection covers one.
    let own = Arc::new(Semaphore::new(1));
    let streams = Streams::default();
    let service = service_fn(|request| {
        let (client, route, covered, open) =
            (client.clone(), route.clone(), Slot::among(&own), streams.open());
        async move {
            let slot = match covered {
                Some(slot) => Ok(slot),
                None => client.take_slot().await,
            };
            let route = slot.as_ref().map_or_else(|full| Route::Refused(full.clone()), |_| route);
            let holding_slot = move |error| {
                let _until_the_body_ends = (&slot, &open);
                error
            };
            let response = answer(client, route, request).await;
            Ok::<_, Infallible>(response.map(|body| body.map_err(holding_slot)))
        }
    });
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder
        .auto_date_header(false)
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(PARSED_HEAD_BYTES);
    // Room for every stream's window, or the unread bodies of waiting calls would stall the others.
    builder.initial_stream_window_size(WINDOW).initial_connection_window_size(MAX_STREAMS * WINDOW);
    let stream = TokioIo::new(NormalizedStream::<_, normalize::Http2>::new(stream));
    let mut connection = std::pin::pin!(builder.serve_connection(stream, service));
    // Each call has recorded its own end, and a client's error is nobody else's concern.
    tokio::select! {
        _ = &mut connection => return,
        () = streams.idle() => connection.as_mut().graceful_shutdown(),
    }
    // That ends it once the client answers, which one that is not reading never does.
    tokio::select! {
        _ = connection => {}
        () = streams.idle() => {}
    }
}

/// Those of one HTTP/2 connection. hyper has no timeout for one that has none.
#[derive(Default)]
struct Streams {
    open: watch::Sender<()>,
    opened: Notify,
}

impl Streams {
    /// A stream counts until this is dropped.
    fn open(&self) -> watch::Receiver<()> {
        self.opened.notify_one();
        self.open.subscribe()
    }

    async fn idle(&self) {
        while timeout(IDLE_TIMEOUT, self.opened.notified()).await.is_ok() {
            self.open.closed().await;
        }
    }
}

/// Refuses a connection on which no request can be read, and logs that.
pub(crate) async fn reject_connection(
    client: &Client,
    stream: impl Io,
    target: Option<Target>,
    why: RefusalReason,
) {
    let refused = pipeline::refuse(client.gate(), &client.peer, target, why).await;
    close(stream, refusal::without_request(&refused).as_bytes()).await;
}

/// Closing with bytes unread would reset the connection before the client has read its answer.
pub(crate) async fn close(mut stream: impl Io, last_words: &[u8]) {
    let closing = async {
        stream.write_all(last_words).await?;
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = timeout(CLOSE_TIMEOUT, closing).await;
}
