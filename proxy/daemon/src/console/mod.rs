//! The browser's console: a page, and the control socket's operations over HTTP on loopback.
//!
//! The agent can reach this port too. It decides nothing about authority: it finds out which process is
//! asking, keeps other origins out, and hands each request to [`crate::operations`].

mod api;
mod assets;
mod websocket;

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST, ORIGIN};
use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use postern_gate::CommandError;
use postern_gate::accept::{self, Accepted};
use postern_types::{ProcessKey, sha256_hex};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::operations::SignIn;
use crate::presence::passkey::RELYING_PARTY;
use crate::services::Services;

/// Pages that are signed in do not count.
const MAX_CONNECTIONS: usize = 256;
const MAX_BIND_ATTEMPTS: usize = 20;

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

type Body = BoxBody<Bytes, Infallible>;

pub(crate) struct Console {
    /// This is unset until somebody asks for the console. Each gateway takes a new port, so that no other program
    /// can have left a service worker at this origin.
    port: Mutex<Option<u16>>,
    /// Maps the digest of a page's token to its browser and its sign-in. An entry lasts as long as the page's stream.
    sign_ins: Mutex<HashMap<String, (ProcessKey, Arc<SignIn>)>>,
    services: Arc<Services>,
}

/// Binds a free port on both of localhost's addresses, since whoever held the other one could show the person a
/// page of their own. Returns the port with its listeners.
fn bind() -> io::Result<(u16, Vec<TcpListener>)> {
    for _ in 0..MAX_BIND_ATTEMPTS {
        let v4 = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = v4.local_addr()?.port();
        match TcpListener::bind((Ipv6Addr::LOCALHOST, port)) {
            Ok(v6) => return Ok((port, vec![v4, v6])),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            Err(error) if matches!(error.raw_os_error(), Some(libc::EADDRNOTAVAIL | libc::EAFNOSUPPORT)) => {
                tracing::debug!("the console listens only on IPv4, since ::1 is not available");
                return Ok((port, vec![v4]));
            }
            Err(error) => return Err(error),
        }
    }
    Err(io::ErrorKind::AddrInUse.into())
}

impl Console {
    pub fn new(services: Arc<Services>) -> Self {
        Self { port: Mutex::default(), sign_ins: Mutex::default(), services }
    }

    fn origin(&self) -> Option<String> {
        self.port.lock().map(|port| format!("http://{RELYING_PARTY}:{port}"))
    }

    /// Starts serving, unless it has started already, and returns the page's address.
    pub fn start(self: &Arc<Self>) -> Result<Option<String>, CommandError> {
        let mut port = self.port.lock();
        if port.is_none() {
            let listening = self.listen();
            *port = Some(
                listening
                    .map_err(|error| CommandError::failed(format!("cannot serve the console: {error}")))?,
            );
        }
        drop(port);
        Ok(self.origin().map(|origin| origin + "/"))
    }

    fn listen(self: &Arc<Self>) -> io::Result<u16> {
        let (port, listeners) = bind()?;
        self.services.gate.reserve_port(port);
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        for listener in listeners {
            listener.set_nonblocking(true)?;
            let listener = tokio::net::TcpListener::from_std(listener)?;
            tokio::spawn(serve(Arc::downgrade(self), listener, slots.clone()));
        }
        Ok(port)
    }

    /// A token counts only in the browser that it was given to, and only until the next lock.
    fn find_sign_in(&self, token: &str, browser: ProcessKey) -> Option<Arc<SignIn>> {
        let (owner, sign_in) = self.sign_ins.lock().get(&sha256_hex(token)).cloned()?;
        (owner == browser && sign_in.epoch() == self.services.gate.epoch()).then_some(sign_in)
    }
}

async fn serve(console: std::sync::Weak<Console>, listener: tokio::net::TcpListener, slots: Arc<Semaphore>) {
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Accepted { stream, client, server } = accept::next_tcp(&listener).await;
        let addresses = (client, server);
        let Some(console) = console.upgrade() else { return };
        tokio::spawn(async move {
            let mut builder = hyper::server::conn::http1::Builder::new();
            builder
                .timer(TokioTimer::new())
                .header_read_timeout(Duration::from_secs(30))
                .max_buf_size(64 << 10);
            let slot = Arc::new(slot);
            let _ = builder
                .serve_connection(
                    TokioIo::new(stream),
                    service_fn(|request| respond(console.clone(), addresses, slot.clone(), request)),
                )
                .with_upgrades()
                .await;
        });
    }
}

fn text_response(status: StatusCode, kind: &'static str, text: &'static str) -> Response<Body> {
    let mut response = Response::new(Full::from(text).boxed());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

async fn respond(
    console: Arc<Console>,
    addresses: (SocketAddr, SocketAddr),
    slot: Arc<OwnedSemaphorePermit>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let origin = console.origin().unwrap_or_default();
    let is = |name, wanted: &str| request.headers().get_all(name).iter().eq([wanted]);
    let refused = |status, text| text_response(status, "text/plain; charset=utf-8", text);
    let mut response = match (request.method(), request.uri().path()) {
        // Another name would be that of a site which has pointed its DNS here.
        _ if !is(HOST, origin.trim_start_matches("http://")) => {
            refused(StatusCode::MISDIRECTED_REQUEST, "Use the address that `postern console` prints.\n")
        }
        (&Method::POST, _) | (&Method::GET, "/api") if !is(ORIGIN, &origin) => {
            refused(StatusCode::FORBIDDEN, "Only the console's own page may ask.\n")
        }
        (&Method::POST, "/api") => api::answer(console, addresses, request),
        (&Method::GET, "/api") => websocket::accept(console, addresses, slot, request)
            .unwrap_or_else(|| refused(StatusCode::BAD_REQUEST, "This is not a WebSocket handshake.\n")),
        (&Method::GET, path) if let Some((kind, text)) = assets::find(path) => {
            text_response(StatusCode::OK, kind, text)
        }
        _ => refused(StatusCode::NOT_FOUND, "There is no such page.\n"),
    };
    response.headers_mut().extend(
        HEADERS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value))),
    );
    Ok(response)
}
