//! The browser's console: a page, and the control socket's operations over HTTP on loopback.
//!
//! The agent can reach this port too. It decides nothing about authority: it finds out which process is
//! asking, keeps other origins out, and hands each request to [`Connection`].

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
use postern_types::ProcessKey;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::operations::SignIn;
use crate::presence::passkey::RELYING_PARTY;
use crate::services::Services;

/// Pages that are signed in do not count.
const MAX_CONNECTIONS: usize = 256;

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
    /// Unset until somebody asks for the console. A new one each boot, so that no other program can have
    /// left a service worker at this origin.
    port: Mutex<Option<u16>>,
    /// By the digest of a page's token, with the browser's process. Each lasts as long as its page's stream.
    sign_ins: Mutex<HashMap<String, (ProcessKey, Arc<SignIn>)>>,
    services: Arc<Services>,
}

/// Both of localhost's addresses: whoever held the other could show the person a page of their own.
fn bind() -> io::Result<Vec<TcpListener>> {
    let attempts = (0..20).map(|_| {
        let v4 = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        match TcpListener::bind((Ipv6Addr::LOCALHOST, v4.local_addr()?.port())) {
            Ok(v6) => Ok(Some(vec![v4, v6])),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => Ok(None),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EADDRNOTAVAIL | libc::EAFNOSUPPORT)) => {
                Ok(Some(vec![v4]))
            }
            Err(error) => Err(error),
        }
    });
    attempts.filter_map(Result::transpose).next().unwrap_or(Err(io::ErrorKind::AddrInUse.into()))
}

impl Console {
    pub fn new(services: Arc<Services>) -> Self {
        Self { port: Mutex::default(), sign_ins: Mutex::default(), services }
    }

    fn origin(&self) -> Option<String> {
        self.port.lock().map(|port| format!("http://{RELYING_PARTY}:{port}"))
    }

    /// Returns the page's address.
    pub fn start(self: &Arc<Self>) -> Result<Option<String>, CommandError> {
        let mut port = self.port.lock();
        let listen = || {
            let (listeners, slots) = (bind()?, Arc::new(Semaphore::new(MAX_CONNECTIONS)));
            let port =
                listeners.first().map(TcpListener::local_addr).transpose()?.map(|address| address.port());
            if let Some(port) = port {
                self.services.gate.reserve_port(port);
            }
            for listener in listeners {
                listener.set_nonblocking(true)?;
                tokio::spawn(accept(
                    Arc::downgrade(self),
                    tokio::net::TcpListener::from_std(listener)?,
                    slots.clone(),
                ));
            }
            Ok::<_, io::Error>(port)
        };
        if port.is_none() {
            *port = listen()
                .map_err(|error| CommandError::failed(format!("cannot serve the console: {error}")))?;
        }
        drop(port);
        Ok(self.origin().map(|origin| origin + "/"))
    }
}

async fn accept(console: std::sync::Weak<Console>, listener: tokio::net::TcpListener, slots: Arc<Semaphore>) {
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let accepted = listener.accept().await;
        let Ok((ends, stream)) =
            accepted.and_then(|(stream, client)| Ok(((client, stream.local_addr()?), stream)))
        else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let Some(console) = console.upgrade() else { return };
        tokio::spawn(async move {
            let _ = stream.set_nodelay(true);
            let mut builder = hyper::server::conn::http1::Builder::new();
            builder
                .timer(TokioTimer::new())
                .header_read_timeout(Duration::from_secs(30))
                .max_buf_size(64 << 10);
            let slot = Arc::new(slot);
            let _ = builder
                .serve_connection(
                    TokioIo::new(stream),
                    service_fn(|request| respond(console.clone(), ends, slot.clone(), request)),
                )
                .with_upgrades()
                .await;
        });
    }
}

fn whole(status: StatusCode, kind: &'static str, text: &'static str) -> Response<Body> {
    let mut response = Response::new(Full::from(text).boxed());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

async fn respond(
    console: Arc<Console>,
    ends: (SocketAddr, SocketAddr),
    slot: Arc<OwnedSemaphorePermit>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let origin = console.origin().unwrap_or_default();
    let is = |name, wanted: &str| request.headers().get_all(name).iter().eq([wanted]);
    let refused = |status, why| whole(status, "text/plain; charset=utf-8", why);
    let mut response = match (request.method(), request.uri().path()) {
        // Another name would be that of a site which has pointed its DNS here.
        _ if !is(HOST, origin.trim_start_matches("http://")) => {
            refused(StatusCode::MISDIRECTED_REQUEST, "Use the address that `postern console` prints.\n")
        }
        (&Method::POST, _) | (&Method::GET, "/api") if !is(ORIGIN, &origin) => {
            refused(StatusCode::FORBIDDEN, "Only the console's own page may ask.\n")
        }
        (&Method::POST, "/api") => api::answer(console, ends, request),
        (&Method::GET, "/api") => websocket::accept(console, ends, slot, request)
            .unwrap_or_else(|| refused(StatusCode::BAD_REQUEST, "This is not a WebSocket handshake.\n")),
        (&Method::GET, path) if let Some((kind, text)) = assets::find(path) => {
            whole(StatusCode::OK, kind, text)
        }
        _ => refused(StatusCode::NOT_FOUND, "There is no such page.\n"),
    };
    response.headers_mut().extend(
        HEADERS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value))),
    );
    Ok(response)
}
