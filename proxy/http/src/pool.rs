//! Connections to servers, kept for the next call.
//!
//! This is not a library's pool because those connect and retry behind the caller's back, whereas the
//! gate must connect before it records, and must never repeat a request that may have left.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use postern_certs::ClientIdentity;
use postern_gate::attribution::SLOTS;
use postern_gate::config::AlpnPreference;
use postern_gate::dial::{self, Dialed, Forwarder};
use postern_gate::refusal::RefusalReason;
use postern_gate::snapshot::ConfigSnapshot;
use postern_types::{CredentialId, Origin, Scheme, SessionId};
use postern_vault::UnsealedSecret;
use tokio_util::task::AbortOnDropHandle;

use crate::body::RequestBody;
use crate::io::Io;
use crate::limits::{PARSER_MAX_HEADER_BYTES, PARSER_MAX_HEADERS};

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_IDLE_PER_ORIGIN: usize = 128;
const MAX_ORIGINS: usize = 256;
/// No server is expected to close an idle connection sooner than this.
const MIN_SERVER_IDLE_TIMEOUT: Duration = Duration::from_secs(1);
/// The time allowed for the record to be flushed and the request to arrive, before the server's idle timeout.
const REUSE_MARGIN: Duration = Duration::from_millis(400);
/// How long a pooled HTTP/1 connection may take to become ready for its next request.
const READY_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_STREAMS: usize = 100;
/// A download gets at most this much in each round trip. It is also what is held for a client that stops reading.
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
/// How long an HTTP/2 server may be silent during a call before it is pinged, and then before it is given up.
const PING_AFTER: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(60);
/// gRPC servers hang up on a client that pings more often than every five minutes.
const GRPC_PING_AFTER: Duration = Duration::from_secs(360);

/// Calls may use the same connection only if their keys are equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PoolKey {
    /// A connection is only reused under the settings with which its server was checked.
    pub snapshot_version: u64,
    pub origin: Origin,
    pub alpn: AlpnPreference,
    pub is_grpc: bool,
    /// An upstream proxy is given the request whole, since many allow CONNECT only to the port of HTTPS.
    pub may_be_forwarded: bool,
    /// This is set where authentication belongs to the connection, which then must not pass to another
    /// session.
    pub owner: Option<SessionId>,
    /// The client certificate with which the connection was made.
    pub certificate: Option<CredentialId>,
}

enum Sender {
    /// Dropping the handle closes the socket, whatever state the exchange is in.
    Http1(
        http1::SendRequest<RequestBody>,
        #[expect(dead_code, reason = "held for its drop")] AbortOnDropHandle<()>,
    ),
    /// The `Arc` counts the handles in use.
    Http2(http2::SendRequest<RequestBody>, Arc<Http2State>),
}

/// What the handles on one HTTP/2 connection have in common.
struct Http2State {
    /// How many streams the server allows at once.
    max_streams: AtomicUsize,
    /// When the server last answered.
    last_heard: Mutex<Duration>,
    /// A retired connection takes no further calls.
    is_retired: AtomicBool,
}

/// Retires a connection if it is dropped before the response has come. The connection may be dead, and a
/// client that has given up must not meet it again when it retries.
struct RetireOnDrop<'a>(Option<&'a Http2State>);

impl Drop for RetireOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(shared) = self.0 {
            tracing::debug!("retiring an HTTP/2 connection on which a request went unanswered");
            shared.is_retired.store(true, Ordering::Relaxed);
        }
    }
}

impl Sender {
    async fn http1_handshake(stream: impl Io) -> hyper::Result<Self> {
        let mut builder = http1::Builder::new();
        builder
            .preserve_header_case(true)
            .max_headers(PARSER_MAX_HEADERS)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true);
        let (sender, driver) = builder.handshake(TokioIo::new(stream)).await?;
        let driver = tokio::spawn(async {
            // An error also reaches the call that is using the connection, which records it.
            let _ = driver.with_upgrades().await;
        });
        Ok(Self::Http1(sender, AbortOnDropHandle::new(driver)))
    }

    async fn http2_handshake(stream: impl Io, is_grpc: bool) -> hyper::Result<Self> {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            // This is wide enough that streams whose clients have stopped reading cannot stall the others.
            .initial_connection_window_size(MAX_STREAMS as u32 * STREAM_WINDOW_BYTES)
            .max_header_list_size(PARSER_MAX_HEADER_BYTES)
            .timer(TokioTimer::new())
            .keep_alive_interval(if is_grpc { GRPC_PING_AFTER } else { PING_AFTER })
            .keep_alive_timeout(PING_TIMEOUT);
        let (sender, mut driver) = builder.handshake(TokioIo::new(stream)).await?;
        let shared = Arc::new(Http2State {
            max_streams: MAX_STREAMS.into(),
            last_heard: postern_os::now().elapsed.into(),
            is_retired: false.into(),
        });
        let weak = Arc::downgrade(&shared);
        tokio::spawn(std::future::poll_fn(move |context| {
            if let Some(shared) = weak.upgrade() {
                let max_streams = driver.current_max_send_streams().min(MAX_STREAMS);
                shared.max_streams.store(max_streams, Ordering::Relaxed);
            }
            driver.poll_unpin(context)
        }));
        Ok(Self::Http2(sender, shared))
    }
}

/// An HTTP/1 connection to a server, or one call's handle on an HTTP/2 connection.
pub(crate) struct Connection {
    sender: Sender,
    address: SocketAddr,
    forwarder: Option<Forwarder>,
}

impl Connection {
    /// Does the handshakes on a socket that has been dialled: the upstream proxy's, then TLS, then HTTP.
    pub async fn establish(
        (stream, address): Dialed,
        snapshot: &ConfigSnapshot,
        key: &PoolKey,
        certificate: Option<&UnsealedSecret>,
    ) -> Result<Self, RefusalReason> {
        let identity = certificate.map(|certificate| ClientIdentity::parse(certificate.expose())).transpose();
        let identity = identity.map_err(|error| RefusalReason::Incompatible(error.to_string()))?;
        let forwarder = key.may_be_forwarded.then(|| Forwarder::to(&key.origin.host, snapshot)).flatten();
        let stream = match forwarder {
            Some(_) => dial::secure_first_hop(snapshot, stream, &key.origin.host).await?,
            None => dial::connect_via_proxy(snapshot, stream, &key.origin.host, key.origin.port).await?,
        };
        let (stream, is_http2) =
            snapshot.tls.secure(stream, &key.origin, key.alpn, identity.as_ref()).await?;
        let sender = if is_http2 {
            Sender::http2_handshake(stream, key.is_grpc).await
        } else {
            Sender::http1_handshake(stream).await
        };
        let sender = sender
            .map_err(|error| RefusalReason::Upstream(format!("cannot talk to {}: {error}", key.origin)))?;
        tracing::debug!(origin = %key.origin, %address, is_http2, "opened a connection to a server");
        Ok(Self { sender, address, forwarder })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Returns the upstream proxy, if requests are forwarded to it rather than tunnelled through it.
    pub fn forwarder(&self) -> Option<&Forwarder> {
        self.forwarder.as_ref()
    }

    pub fn is_http2(&self) -> bool {
        matches!(self.sender, Sender::Http2(..))
    }

    fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender, _) => sender.is_closed(),
            Sender::Http2(sender, shared) => sender.is_closed() || shared.is_retired.load(Ordering::Relaxed),
        }
    }

    /// Returns another handle on an HTTP/2 connection, if the server allows it one more stream.
    fn share(&self) -> Option<Self> {
        match &self.sender {
            Sender::Http2(sender, shared)
                if Arc::strong_count(shared) <= shared.max_streams.load(Ordering::Relaxed) =>
            {
                Some(Self {
                    sender: Sender::Http2(sender.clone(), shared.clone()),
                    address: self.address,
                    forwarder: None,
                })
            }
            _ => None,
        }
    }

    async fn is_ready(&mut self) -> bool {
        match &mut self.sender {
            Sender::Http1(sender, _) => {
                matches!(tokio::time::timeout(READY_TIMEOUT, sender.ready()).await, Ok(Ok(())))
            }
            Sender::Http2(sender, _) => sender.ready().await.is_ok(),
        }
    }

    /// The error gives the request back if, and only if, none of it was written.
    pub async fn send(
        &mut self,
        request: Request<RequestBody>,
    ) -> Result<Response<Incoming>, Box<TrySendError<Request<RequestBody>>>> {
        match &mut self.sender {
            Sender::Http1(sender, _) => sender.try_send_request(request).await.map_err(Box::new),
            Sender::Http2(sender, shared) => {
                let mut guard = RetireOnDrop(Some(shared));
                let response = sender.try_send_request(request).await?;
                guard.0 = None;
                *shared.last_heard.lock() = postern_os::now().elapsed;
                Ok(response)
            }
        }
    }
}

#[derive(Default)]
struct IdleConnections {
    /// Each connection with the time of its last use. The most recently added one is last.
    connections: Vec<(Duration, Connection)>,
    /// The longest that this server has been seen to leave a connection open.
    max_idle_seen: Duration,
    /// The server's latest connection was not one that calls can share.
    speaks_http1: bool,
}

impl IdleConnections {
    fn evict_idle(&mut self, now: Duration) {
        for (used, connection) in &mut self.connections {
            if let Sender::Http2(_, shared) = &connection.sender {
                *used = *shared.last_heard.lock();
            }
            *used = now.min(*used);
        }
        self.connections.retain(|(used, connection)| !connection.is_closed() && now - *used < IDLE_TIMEOUT);
        let idle = self.connections.iter().map(|(used, _)| now - *used).max();
        self.max_idle_seen = self.max_idle_seen.max(idle.unwrap_or_default());
    }

    /// A request that crosses the server's close on the wire has an unknown outcome. So a connection is
    /// reused only while it is well short of any timeout that the server may have.
    fn may_reuse_after(&self, idle: Duration) -> bool {
        idle + REUSE_MARGIN < self.max_idle_seen.max(MIN_SERVER_IDLE_TIMEOUT)
    }

    fn take(&mut self, now: Duration) -> Option<Connection> {
        // While calls follow each other closely, the latest connection will do, and the others need no look.
        let is_fresh = |(used, connection): &mut (Duration, Connection)| {
            !connection.is_http2() && now.saturating_sub(*used) + REUSE_MARGIN < MIN_SERVER_IDLE_TIMEOUT
        };
        if let Some((_, connection)) = self.connections.pop_if(is_fresh) {
            return Some(connection);
        }
        self.evict_idle(now);
        let is_safe = |used: Duration| self.may_reuse_after(now - used);
        let mut safe = self.connections.iter().rev().filter(|(used, _)| is_safe(*used));
        if let Some(shared) = safe.find_map(|(_, connection)| connection.share()) {
            return Some(shared);
        }
        let index = self
            .connections
            .iter()
            .rposition(|(used, connection)| is_safe(*used) && !connection.is_http2())?;
        Some(self.connections.remove(index).1)
    }
}

#[derive(Default)]
pub(crate) struct Pool {
    origins: Mutex<HashMap<PoolKey, IdleConnections>>,
    /// No connection of this snapshot, or of an earlier one, is kept any more.
    retired_version: AtomicU64,
}

impl Pool {
    /// Returns a connection that is safe to reuse and ready for a request, if there is one.
    pub async fn take(&self, key: &PoolKey) -> Option<Connection> {
        loop {
            let mut connection = self.origins.lock().get_mut(key)?.take(postern_os::now().elapsed)?;
            if connection.is_ready().await {
                return Some(connection);
            }
        }
    }

    /// Notes which protocol a new connection speaks. One with HTTP/2 is offered to other calls at once.
    pub fn share(&self, key: &PoolKey, connection: &Connection) {
        self.update(key.clone(), |idle| idle.speaks_http1 = !connection.is_http2());
        if let Some(handle) = connection.share() {
            self.keep(key.clone(), handle);
        }
    }

    /// Whether a new connection could serve many calls at once, as far as is known.
    pub fn may_be_shared(&self, key: &PoolKey) -> bool {
        key.alpn == AlpnPreference::Http2First
            && key.origin.scheme == Scheme::Https
            && !self.origins.lock().get(key).is_some_and(|idle| idle.speaks_http1)
    }

    /// Takes back a connection whose exchange has ended cleanly.
    pub fn give_back(&self, key: PoolKey, connection: Connection) {
        match &connection.sender {
            Sender::Http1(..) => self.keep(key, connection),
            Sender::Http2(_, shared) => *shared.last_heard.lock() = postern_os::now().elapsed,
        }
    }

    fn keep(&self, key: PoolKey, connection: Connection) {
        self.update(key, |IdleConnections { connections, .. }| {
            connections.push((postern_os::now().elapsed, connection));
            if connections.len() > MAX_IDLE_PER_ORIGIN {
                connections.remove(0);
            }
        });
    }

    /// Changes what is kept for `key`, unless the pool is full or the key's snapshot has been retired.
    fn update(&self, key: PoolKey, change: impl FnOnce(&mut IdleConnections)) {
        let mut origins = self.origins.lock();
        if key.snapshot_version <= self.retired_version.load(Ordering::Relaxed) {
            return;
        }
        let has_room = origins.values().map(|idle| idle.connections.len()).sum::<usize>() < SLOTS.idle;
        if has_room && (origins.len() < MAX_ORIGINS || origins.contains_key(&key)) {
            change(origins.entry(key).or_default());
        } else {
            tracing::debug!(origin = %key.origin, "the pool is full, so a connection is not kept");
        }
    }

    /// Closes the idle connections of snapshots up to `version`. Connections of those snapshots that are
    /// still in use are not taken back.
    pub fn retire_through(&self, version: u64) {
        let mut origins = self.origins.lock();
        self.retired_version.fetch_max(version, Ordering::Relaxed);
        origins.retain(|key, _| key.snapshot_version > version);
    }

    /// Closes what has been idle for too long.
    pub fn evict_idle(&self) {
        self.origins.lock().retain(|_, idle| {
            idle.evict_idle(postern_os::now().elapsed);
            !idle.connections.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_is_not_reused_when_its_server_may_be_about_to_close_it() {
        // Each case gives the longest idle time that the server has been seen to allow, in milliseconds.
        for (max_idle_seen, idle, expected) in
            [(0, 100, true), (0, 700, false), (990, 990, false), (5000, 4000, true), (5000, 4800, false)]
        {
            let connections = IdleConnections {
                max_idle_seen: Duration::from_millis(max_idle_seen),
                ..IdleConnections::default()
            };
            assert_eq!(
                connections.may_reuse_after(Duration::from_millis(idle)),
                expected,
                "{max_idle_seen} {idle}"
            );
        }
    }
}
