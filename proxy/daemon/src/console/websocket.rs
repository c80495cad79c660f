//! One operation from the page, over a WebSocket. The first message is the request, and the replies follow.
//!
//! A sign-in lasts as long as its page. Browsers open at most six HTTP/1.1 connections to a host, so six tabs that
//! each kept one would leave none for their buttons. WebSockets do not count against that limit.

use std::error::Error;
use std::future::ready;
use std::net::SocketAddr;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::{SinkExt, StreamExt};
use http::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::sync::OwnedSemaphorePermit;
use tokio_tungstenite::WebSocketStream;
use tungstenite::Message;
use tungstenite::protocol::{Role, WebSocketConfig};

use super::{Body, Console, api};
use crate::protocol::MAX_REQUEST_BYTES;

/// The constant of the opening handshake, from section 1.3 of RFC 6455.
const HANDSHAKE_GUID: &[u8] = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

/// Answers the opening handshake. None if `request` is not one.
pub(super) fn accept(
    console: Arc<Console>,
    addresses: (SocketAddr, SocketAddr),
    slot: Arc<OwnedSemaphorePermit>,
    request: Request<Incoming>,
) -> Option<Response<Body>> {
    let headers = request.headers();
    if !headers.get(UPGRADE)?.as_bytes().eq_ignore_ascii_case(b"websocket")
        || headers.get(SEC_WEBSOCKET_VERSION)? != "13"
    {
        return None;
    }
    let key = [headers.get(SEC_WEBSOCKET_KEY)?.as_bytes(), HANDSHAKE_GUID].concat();
    let response = Response::builder()
        .status(StatusCode::SWITCHING_PROTOCOLS)
        .header(CONNECTION, "upgrade")
        .header(UPGRADE, "websocket")
        .header(SEC_WEBSOCKET_ACCEPT, BASE64_STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &key)));
    let upgrade = hyper::upgrade::on(request);
    tokio::spawn(async move {
        if let Err(error) = serve(console, addresses, slot, upgrade).await {
            tracing::debug!("a WebSocket of the console failed: {error}");
        }
    });
    response.body(Body::default()).ok()
}

async fn serve(
    console: Arc<Console>,
    addresses: (SocketAddr, SocketAddr),
    slot: Arc<OwnedSemaphorePermit>,
    upgrade: OnUpgrade,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let limits = WebSocketConfig::default()
        .read_buffer_size(4096)
        .max_frame_size(Some(MAX_REQUEST_BYTES))
        .max_message_size(Some(MAX_REQUEST_BYTES));
    let mut socket =
        WebSocketStream::from_raw_socket(TokioIo::new(upgrade.await?), Role::Server, Some(limits)).await;
    let Some(request) = tokio::time::timeout(api::REQUEST_TIMEOUT, socket.next()).await? else {
        return Ok(());
    };
    let mut replies = api::start(console, addresses, None, ready(Ok(request?.into_data())));
    let mut slot = Some(slot);
    loop {
        tokio::select! {
            reply = replies.recv() => {
                let Some(lines) = reply.and_then(|frame| frame.into_data().ok()) else { break };
                socket.send(Message::Text(lines.try_into()?)).await?;
                // Only a page that has proved presence gets more than one reply, and its tabs are not limited.
                drop(slot.take());
            }
            received = socket.next() => {
                if !matches!(received, Some(Ok(Message::Ping(_) | Message::Pong(_)))) {
                    return Ok(());
                }
            }
        }
    }
    Ok(socket.close(None).await?)
}
