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
use crate::operations::{Connection, Transport};
use crate::protocol::{MAX_REQUEST_BYTES, Operation, Reply, Request};

/// How long a page may take to send its request.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Answers a POST.
pub(super) fn answer(
    console: Arc<Console>,
    ends: (SocketAddr, SocketAddr),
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
    let mut frames = start(console, ends, token, body);
    let frames =
        futures_util::stream::poll_fn(move |context| frames.poll_recv(context).map(|frame| frame.map(Ok)));
    let mut response = Response::new(StreamBody::new(frames).boxed());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/jsonl"));
    response
}

/// Starts the operation that `request` names, and returns its replies. Dropping them tells it that the page has gone.
pub(super) fn start(
    console: Arc<Console>,
    ends: (SocketAddr, SocketAddr),
    token: Option<String>,
    request: impl Future<Output = Result<Bytes, CommandError>> + Send + 'static,
) -> mpsc::Receiver<Frame<Bytes>> {
    let (sender, frames) = mpsc::channel(4);
    tokio::spawn(async move {
        let transport = Transport::Page(sender.clone());
        let answer = async {
            let browser = tokio::select! {
                found = threads::BROWSERS.run(move || browser(ends)) => found.map_err(CommandError::failed)??,
                () = sender.closed() => return Err(CommandError::refused("the page has gone")),
            };
            let mut connection = Connection::new(console.services.clone(), browser, transport);
            connection.console_origin = console.origin();
            perform(&console, connection, token, &request.await?).await
        };
        let last =
            serde_json::to_string(&answer.await.map_or_else(Reply::Failed, Reply::Done)).unwrap_or_default();
        let _ = sender.send(Frame::data((last + "\n").into())).await;
    });
    frames
}

fn browser((client, server): (SocketAddr, SocketAddr)) -> Result<ProcessKey, CommandError> {
    let owner = postern_os::connection_owner(client, server).ok().and_then(|chain| chain.into_iter().next());
    owner.map(|process| process.instance.key).ok_or_else(|| {
        CommandError::refused(
            "the browser cannot be identified; it must run on this machine, as the user who runs Postern",
        )
    })
}

/// Whether a page may ask for it, and if so whether it must be signed in.
fn needs_sign_in(operation: &Operation) -> Option<bool> {
    use Operation::*;
    match operation {
        Unlock { accept_rollback: false } | OpenConsole => Some(false),
        Challenge(operation) => needs_sign_in(operation),
        Answer(_)
        | Revoke { .. }
        | Lock
        | Timeline { .. }
        | Tallies { .. }
        | Trace { .. }
        | Usage
        | EditCredential(_)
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

async fn perform(
    console: &Console,
    mut connection: Connection,
    token: Option<String>,
    request: &[u8],
) -> Result<Box<RawValue>, CommandError> {
    let epoch = console.services.gate.epoch();
    let sign_in = token.and_then(|token| console.sign_ins.lock().get(&sha256_hex(&token)).cloned());
    connection.console = sign_in
        .filter(|(browser, sign_in)| *browser == connection.peer && sign_in.epoch == epoch)
        .map(|(_, sign_in)| sign_in);

    let request: Request = serde_json::from_slice(request)
        .map_err(|_| CommandError::refused("a field has a value that cannot be used"))?;
    match needs_sign_in(&request.operation) {
        Some(true) if connection.console.is_none() => return Err(CommandError::refused("sign in first")),
        Some(_) => {}
        None => return Err(CommandError::refused("that is done on the command line")),
    }
    let is_signing_in = matches!(request.operation, Operation::OpenConsole);
    let done = connection.perform(Request { is_attended: false, ..request }).await?;
    let Some(sign_in) = connection.console.clone().filter(|_| is_signing_in) else { return Ok(done) };

    let token = hex::encode(random::<32>());
    console.sign_ins.lock().insert(sha256_hex(&token), (connection.peer, sign_in));
    let watching = async {
        connection
            .send(&[Reply::Item(serde_json::value::to_raw_value(&token).map_err(CommandError::failed)?)])
            .await
            .map_err(CommandError::failed)?;
        connection
            .perform(Request { operation: Operation::Watch, proof: None, signed: None, is_attended: false })
            .await
    };
    let ended = watching.await;
    console.sign_ins.lock().remove(&sha256_hex(&token));
    ended
}
