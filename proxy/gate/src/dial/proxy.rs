//! Talking to the upstream proxy. None of its words reach an agent unchecked: they may hold its password.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderValue, StatusCode};
use postern_types::{Host, Origin};
use postern_vault::Masker;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::refusal::RefusalReason;
use crate::snapshot::ConfigSnapshot;

const MAX_HEAD_BYTES: usize = 32 << 10;
const MAX_FIELDS: usize = 100;

fn wants_password(proxy: &Origin, has_sent_one: bool) -> RefusalReason {
    RefusalReason::Upstream(match has_sent_one {
        true => format!(
            "the upstream proxy {proxy} did not accept its password, which a person can change with `postern credential rotate`"
        ),
        false => format!(
            "the upstream proxy {proxy} wants a password, which a person can store with `postern credential add corp \
             --proxy {proxy} --basic USER`"
        ),
    })
}

/// If `host` lies behind the upstream proxy, asks that on `stream` to connect to it.
pub async fn connect_via_proxy(
    snapshot: &ConfigSnapshot,
    stream: &mut TcpStream,
    host: &Host,
    port: u16,
) -> Result<(), RefusalReason> {
    let Some(proxy) = snapshot.settings.network.proxy_for(host) else { return Ok(()) };
    let (target, authorization) = (format!("{}:{port}", host.in_url()), snapshot.secrets.for_proxy(proxy));
    let field = authorization.map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default();
    let failed = |what: &str| {
        RefusalReason::Upstream(format!("the upstream proxy {proxy} {what} when asked for {target}"))
    };
    let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{field}\r\n");
    stream.write_all(request.as_bytes()).await.map_err(|_| failed("closed the connection"))?;
    match read_status(stream).await.map_err(failed)? {
        200..300 => Ok(()),
        407 => Err(wants_password(proxy, authorization.is_some())),
        status => Err(failed(&format!("answered {status}"))),
    }
}

/// Reads byte by byte, since what follows the head may be the server's greeting.
async fn read_status(stream: &mut TcpStream) -> Result<u16, &'static str> {
    let mut head = Vec::new();
    for _ in 0..MAX_HEAD_BYTES {
        head.push(stream.read_u8().await.map_err(|_| "closed the connection")?);
        if head.ends_with(b"\n") {
            let mut fields = [httparse::EMPTY_HEADER; MAX_FIELDS];
            let mut response = httparse::Response::new(&mut fields);
            match (response.parse(&head), response.code) {
                (Ok(httparse::Status::Partial), _) => {}
                (Ok(_), Some(100..200)) => head.clear(),
                (Ok(_), Some(status)) => return Ok(status),
                _ => break,
            }
        }
    }
    Err("did not answer in HTTP")
}

/// An upstream proxy that is given plain requests whole, and so writes or rewrites their responses.
pub struct Forwarder {
    proxy: Origin,
    pub authorization: Option<HeaderValue>,
    /// For the field as it is sent, and for the password too.
    maskers: Option<(Masker, Masker)>,
}

impl Forwarder {
    pub fn to(host: &Host, snapshot: &ConfigSnapshot) -> Option<Self> {
        let proxy = snapshot.settings.network.proxy_for(host)?;
        let value = snapshot.secrets.for_proxy(proxy);
        let maskers = value.and_then(|value| {
            let token = value.rsplit(' ').next()?;
            let pair = String::from_utf8(BASE64_STANDARD.decode(token).ok()?).ok()?;
            Some((Masker::of([token]), Masker::of([token, pair.split_once(':')?.1])))
        });
        Some(Self {
            proxy: proxy.clone(),
            authorization: value.and_then(|value| value.parse().ok()),
            maskers,
        })
    }

    /// The masker for a response. A password may be a common word, and masking that in a download would
    /// spoil the download and give the password away.
    pub fn masker(&self, status: StatusCode) -> Result<Option<Masker>, RefusalReason> {
        if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            return Err(wants_password(&self.proxy, self.authorization.is_some()));
        }
        let is_error = status >= StatusCode::MULTIPLE_CHOICES;
        Ok(self.maskers.as_ref().map(|(field, both)| if is_error { both } else { field }.clone()))
    }
}
