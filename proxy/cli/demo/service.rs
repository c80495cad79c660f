//! The demo's HTTPS service. It demands a token, and is careless enough to echo it.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::SystemTime;

use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use postern_certs::CertificateAuthority;
use postern_daemon::CommandError;
use postern_types::{Origin, Scheme, random};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

pub const HOST: &str = "reports.test";

pub struct Service {
    pub origin: Origin,
    /// The CA of the service's own certificate, in PEM.
    pub root: String,
    pub token: Arc<str>,
    received: Receiver<String>,
}

fn answer(request: &Request<Incoming>, token: &str) -> Response<String> {
    let sent =
        request.headers().get("authorization").and_then(|value| value.to_str().ok()).unwrap_or_default();
    let (status, body) = match (request.method().as_str(), request.uri().path()) {
        _ if sent.strip_prefix("Bearer ") != Some(token) => {
            (StatusCode::UNAUTHORIZED, "a valid token is required".into())
        }
        ("GET", "/whoami") => (StatusCode::OK, format!("you are the deploy bot, and you sent: {sent}")),
        ("GET", _) => (StatusCode::OK, "draft, march, april".into()),
        (_, path) => (StatusCode::OK, format!("deleted {path}")),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
}

impl Service {
    pub async fn start() -> Result<Self, CommandError> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(CommandError::failed)?;
        let port = listener.local_addr().map_err(CommandError::failed)?.port();
        let origin =
            Origin { scheme: Scheme::Https, host: HOST.parse().map_err(CommandError::failed)?, port };
        let authority = CertificateAuthority::generate()?;
        let tls = TlsAcceptor::from(CertificateAuthority::new(&authority.key)?.server_config(
            &origin.host,
            &[],
            SystemTime::now(),
        )?);
        let token: Arc<str> = format!("demo_{:x}", u128::from_be_bytes(random())).into();
        let (sender, received) = channel();
        let expected = token.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            let _ = sender.send(format!("{} {}", request.method(), request.uri().path()));
            std::future::ready(Ok::<_, Infallible>(answer(&request, &expected)))
        });
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (handshake, service) = (tls.accept(stream), service.clone());
                tokio::spawn(async move {
                    auto::Builder::new(TokioExecutor::new())
                        .serve_connection(TokioIo::new(handshake.await?), service)
                        .await
                });
            }
        });
        Ok(Self { origin, root: authority.certificate, token, received })
    }

    pub fn received(&self) -> Vec<String> {
        self.received.try_iter().collect()
    }
}
