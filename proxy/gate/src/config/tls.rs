//! TLS towards servers. Verification cannot be switched off.

use std::sync::Arc;

use postern_types::{Origin, Scheme};
use rustls::CertificateError;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use crate::refusal::RefusalReason;

type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// The HTTP versions to offer. The client's own comes first, as it would without a proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AlpnPreference {
    Http1First,
    Http2First,
    Http1Only,
}

/// A TLS client for each [`AlpnPreference`]. All of them trust the same roots.
pub struct Tls {
    http1_first: TlsConnector,
    http2_first: TlsConnector,
    http1_only: TlsConnector,
}

impl Tls {
    pub(crate) fn trusting(roots: Vec<CertificateDer<'static>>) -> Result<Self, postern_certs::Error> {
        let config = postern_certs::client_config(roots)?;
        let offering = |protocols: &[&str]| {
            let mut config = config.clone();
            config.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().to_vec()).collect();
            TlsConnector::from(Arc::new(config))
        };
        Ok(Self {
            http1_first: offering(&["http/1.1", "h2"]),
            http2_first: offering(&["h2", "http/1.1"]),
            http1_only: offering(&["http/1.1"]),
        })
    }

    /// Starts TLS on `stream` if the origin's scheme requires it. Also returns whether the server chose HTTP/2.
    pub async fn secure(
        &self,
        stream: TcpStream,
        origin: &Origin,
        alpn: AlpnPreference,
    ) -> Result<(Stream, bool), RefusalReason> {
        if origin.scheme == Scheme::Http {
            return Ok((Either::Left(stream), false));
        }
        let host = &origin.host;
        let name = ServerName::try_from(host.to_string())
            .map_err(|_| RefusalReason::Upstream(format!("no certificate can name {host}")))?;
        let connector = match alpn {
            AlpnPreference::Http1First => &self.http1_first,
            AlpnPreference::Http2First => &self.http2_first,
            AlpnPreference::Http1Only => &self.http1_only,
        };
        let stream = connector.connect(name, stream).await.map_err(|error| {
            RefusalReason::Upstream(match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => format!(
                    "the certificate of {host} is not from a trusted root (a private root belongs under `extra_roots` \
                     in Postern's settings)"
                ),
                _ => format!("the TLS handshake with {host} failed: {error}"),
            })
        })?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok((Either::Right(stream.into()), is_http2))
    }
}
