//! One operation from the page. It is answered as on the control socket, with one JSON object a line.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Response};
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use postern_gate::CommandError;
use postern_gate::limits::threads;
use postern_types::{ProcessKey, random, sha256_hex};
use serde_json::value::RawValue;
use tokio::sync::mpsc;

use super::{Body, Console};
use crate::operations::Connection;
use crate::protocol::{MAX_REQUEST_BYTES, Operation, Reply, Request};

/// How long a page may take to send its request.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Answers a POST.
pub(super) fn answer(
    console: Arc<Console>,
    addresses: (SocketAddr, SocketAddr),
    request: http::Request<Incoming>,
) -> Response<Body> {
    let authorization = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let token = authorization.and_then(|value| value.strip_prefix("Bearer ")).map(str::to_owned);
    let body = async {
        let reading = Limited::new(request.into_body(), MAX_REQUEST_BYTES).collect();
        match tokio::time::timeout(REQUEST_TIMEOUT, reading).await {
            Ok(Ok(body)) => Ok(body.to_bytes()),
            _ => Err(CommandError::refused("a request may have 1 MiB, and take 30 s")),
        }
    };
    let mut frames = start(console, addresses, token, body);
    let frames =
        futures_util::stream::poll_fn(move |context| frames.poll_recv(context).map(|frame| frame.map(Ok)));
    let mut response = Response::new(StreamBody::new(frames).boxed());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/jsonl"));
    response
}

/// Starts the operation that `request` names, and returns its replies. Dropping them tells it that the page has gone.
pub(super) fn start(
    console: Arc<Console>,
    addresses: (SocketAddr, SocketAddr),
    token: Option<String>,
    request: impl Future<Output = Result<Bytes, CommandError>> + Send + 'static,
) -> mpsc::Receiver<Frame<Bytes>> {
    let (sender, frames) = mpsc::channel(4);
    tokio::spawn(async move {
        let answer = async {
            let browser = tokio::select! {
                found = threads::BROWSERS.run(move || identify_browser(addresses)) => found.map_err(CommandError::failed)??,
                () = sender.closed() => return Err(CommandError::refused("the page has gone")),
            };
            // A Seatbelt profile closes the console's port as it was at the start, and a later gateway has another.
            if console.services.gate.attribution().is_under_seatbelt(browser) {
                return Err(CommandError::refused("a confined agent cannot use the console"));
            }
            let request = request.await?;
            let sign_in = token.and_then(|token| console.find_sign_in(&token, browser));
            let connection = Connection::from_page(
                console.services.clone(),
                browser,
                sender.clone(),
                console.origin(),
                sign_in,
            );
            perform(&console, connection, &request).await
        };
        let last =
            serde_json::to_string(&answer.await.map_or_else(Reply::Failed, Reply::Done)).unwrap_or_default();
        let _ = sender.send(Frame::data((last + "\n").into())).await;
    });
    frames
}

fn identify_browser((client, server): (SocketAddr, SocketAddr)) -> Result<ProcessKey, CommandError> {
    let owner = postern_os::connection_owner(client, server).ok().and_then(|chain| chain.into_iter().next());
    owner.map(|process| process.instance.key).ok_or_else(|| {
        CommandError::refused(
            "the browser cannot be identified; it must run on this machine, as the user who runs Postern",
        )
    })
}

/// Returns whether a page must be signed in to ask for `operation`, or `None` if a page may never ask for it.
fn needs_sign_in(operation: &Operation) -> Option<bool> {
    use Operation::*;
    match operation {
        Unlock { accept_rollback: false } | OpenConsole => Some(false),
        Challenge(operation) => needs_sign_in(operation),
        Answer(_)
        | Revoke { .. }
        | Lock
        | Timeline { .. }
        | Chart { .. }
        | Summary { .. }
        | EndedSessions { .. }
        | Trace { .. }
        | Usage
        | EditCredential(_)
        | CheckCredential(_)
        | Policies
        | Draft
        | Apply { .. }
        | Explain { .. }
        | Passkeys
        | BeginEnrolment
        | Enrol { .. }
        | RemovePasskey { .. } => Some(true),
        _ => None,
    }
}

/// Performs one request. A sign-in then goes on as a stream of the live view, and lasts as long as that stream.
async fn perform(
    console: &Console,
    mut connection: Connection,
    request: &[u8],
) -> Result<Box<RawValue>, CommandError> {
    let request: Request = serde_json::from_slice(request)
        .map_err(|_| CommandError::refused("a field or the address has a value that cannot be used"))?;
    match needs_sign_in(&request.operation) {
        Some(true) if connection.sign_in().is_none() => return Err(CommandError::refused("sign in first")),
        Some(_) => {}
        None => return Err(CommandError::refused("that is done on the command line")),
    }
    let is_signing_in = matches!(request.operation, Operation::OpenConsole);
    let done = connection.perform(Request { is_attended: false, ..request }).await?;
    let Some(sign_in) = connection.sign_in().cloned().filter(|_| is_signing_in) else { return Ok(done) };

    let token = hex::encode(random::<32>());
    console.sign_ins.lock().insert(sha256_hex(&token), (connection.peer(), sign_in));
    let watching = async {
        connection.send(&[Reply::Item(&token)]).await.map_err(CommandError::failed)?;
        connection
            .perform(Request { operation: Operation::Watch, proof: None, signed: None, is_attended: false })
            .await
    };
    let ended = watching.await;
    console.sign_ins.lock().remove(&sha256_hex(&token));
    ended
}
