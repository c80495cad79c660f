//! The proxy port: accepting connections, answering CONNECT, and terminating TLS with the local CA.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::header::CONNECTION;
use http::{HeaderValue, Method, Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use postern_audit::Target;
use postern_gate::BulkReader;
use postern_gate::attribution::Sandbox;
use postern_gate::limits::warnings::warn;
use postern_gate::refusal::RefusalReason;
use postern_types::{Host, Origin, Scheme};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;

use crate::accept::accept_clients;
use crate::adapter::{Adapter, Client};
use crate::body::ResponseBody;
use crate::io::Io;
use crate::request::Route;
use crate::serving::{self, IDLE_TIMEOUT, reject_connection};
use crate::{normalize, tunnel};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// The first byte of a TLS handshake record.
pub(crate) const TLS_HANDSHAKE: u8 = 0x16;
const SNIFF_BUFFER_BYTES: usize = 1024;

/// Serves the proxy port, or its counterpart in `sandbox`.
pub async fn serve(
    adapter: Arc<Adapter>,
    listener: TcpListener,
    sandbox: Option<Arc<Sandbox>>,
) -> Infallible {
    accept_clients(adapter, listener, sandbox, serve_connection).await
}

/// What the first bytes of a connection turned out to be.
enum Sniffed {
    Http,
    Tls,
    Other,
    Silent,
    Closed,
}

/// Waits up to `wait` for the first bytes, and classifies them without consuming them.
async fn sniff(stream: &mut BufReader<impl Io>, wait: Duration) -> Sniffed {
    match timeout(wait, stream.fill_buf()).await {
        Err(_) => Sniffed::Silent,
        Ok(Err(_) | Ok([])) => Sniffed::Closed,
        Ok(Ok([TLS_HANDSHAKE, ..])) => Sniffed::Tls,
        Ok(Ok(bytes)) if normalize::may_begin_request(bytes) => Sniffed::Http,
        Ok(Ok(_)) => Sniffed::Other,
    }
}

/// Whether these first bytes of a connection can begin PostgreSQL's protocol, with a short length and then version 3
/// or the code of a request for encryption or cancellation.
pub fn begins_postgres(bytes: &[u8]) -> bool {
    matches!(
        bytes,
        [0] | [0, 0] | [0, 0, _] | [0, 0, _, _] | [0, _, _, _, 0, 3, ..] | [0, 0, _, _, 0x04, 0xd2, ..]
    )
}

async fn serve_connection(client: Arc<Client>, stream: impl Io) {
    let mut stream = BufReader::with_capacity(SNIFF_BUFFER_BYTES, stream);
    let problem = match sniff(&mut stream, IDLE_TIMEOUT).await {
        Sniffed::Silent | Sniffed::Closed => return,
        Sniffed::Http => {
            return serving::http1(&client, stream, |request| handle_proxy_request(client.clone(), request))
                .await;
        }
        Sniffed::Other if begins_postgres(stream.buffer()) => {
            return client.serve_as_postgres(stream, None).await;
        }
        Sniffed::Tls => "the proxy port speaks plain HTTP, so HTTPS_PROXY must start with http://",
        Sniffed::Other => {
            "it is not HTTP/1.1, and this port is an HTTP proxy; `postern env` prints the settings for it"
        }
    };
    warn(format_args!("turned a connection away: {problem}"));
    reject_connection(&client, stream, None, RefusalReason::Ambiguous(problem.into())).await;
}

async fn handle_proxy_request(client: Arc<Client>, request: Request<Incoming>) -> Response<ResponseBody> {
    if request.method() != Method::CONNECT {
        return serving::answer(client, Route::Proxy, request).await;
    }
    let mut response = connect(client, request).await;
    if !response.status().is_success() {
        // What the client has sent ahead was meant for the tunnel, and must not be read as requests.
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

async fn connect(client: Arc<Client>, mut request: Request<Incoming>) -> Response<ResponseBody> {
    let refusal = match (Host::with_port(&request.uri().to_string()), client.adapter.ca().get()) {
        (Ok((host, Some(port))), _) if tunnel::is_tunnel_host(client.gate(), &host) => {
            return Box::pin(tunnel::open(client, host, port, hyper::upgrade::on(&mut request))).await;
        }
        // Accepting the CONNECT reveals nothing: no name is looked up until a request inside the tunnel is
        // allowed.
        (Ok((host, Some(port))), Some(_)) => {
            let upgrade = hyper::upgrade::on(&mut request);
            tokio::spawn(async move {
                if let Ok(stream) = upgrade.await {
                    serve_intercepted(client, TokioIo::new(stream), host, port).await;
                }
            });
            return Response::new(ResponseBody::empty());
        }
        (Ok((_, Some(_))), None) => RefusalReason::Locked { reauth: None },
        (Ok((_, None)), _) => RefusalReason::Ambiguous("CONNECT needs a host and a port".into()),
        (Err(error), _) => RefusalReason::Ambiguous(error.to_string()),
    };
    serving::answer(client, Route::Refused(refusal), request).await
}

/// Returns how long a client may be silent after CONNECT before it is assumed to be waiting for the server to
/// speak first. Only the port distinguishes that from a client that connected early, as web clients do.
fn silence_timeout_for(port: u16) -> Option<Duration> {
    match port {
        80 | 443 | 8080 | 8443 => None,
        // FTP, SSH, Telnet, SMTP, POP3, NNTP, IMAP, mail submission, MySQL, NATS and VNC.
        21 | 22 | 23 | 25 | 110 | 119 | 143 | 587 | 3306 | 4222 | 5900 => Some(Duration::from_secs(2)),
        _ => Some(Duration::from_secs(20)),
    }
}

/// Serves what follows a CONNECT to a host whose requests the gate reads.
pub(crate) async fn serve_intercepted(client: Arc<Client>, stream: impl Io, host: Host, port: u16) {
    let serving = sniff_and_serve(client.clone(), stream, host, port);
    tokio::join!(client.peer.prefetch_caller(client.gate().attribution()), serving);
}

async fn sniff_and_serve(client: Arc<Client>, stream: impl Io, host: Host, port: u16) {
    let mut stream = BufReader::with_capacity(SNIFF_BUFFER_BYTES, stream);
    let silence_timeout = silence_timeout_for(port);
    let sniffed = sniff(&mut stream, silence_timeout.unwrap_or(IDLE_TIMEOUT)).await;
    // An agent's own sandbox, such as Claude Code's, sends SSH through the proxy that it finds around it.
    if client.peer.is_in_sandbox() && stream.buffer().starts_with(b"SSH-") {
        return client.serve_as_ssh(stream, host, port).await;
    }
    let problem = match sniffed {
        Sniffed::Tls => return serve_tls(client, stream, host, port).await,
        Sniffed::Http => {
            let route = Route::Tunnel(Origin { scheme: Scheme::Http, host, port });
            return serve_http1(client, route, stream).await;
        }
        Sniffed::Other => "what was sent after CONNECT is neither TLS nor HTTP/1.1",
        Sniffed::Silent if silence_timeout.is_some() => {
            "nothing was sent after CONNECT, where TLS or HTTP/1.1 is expected"
        }
        Sniffed::Silent | Sniffed::Closed => return,
    };
    let problem = format!(
        "{problem}; for another protocol, the user can list {host} under `tunnel_hosts` in Postern's settings"
    );
    reject_connection(
        &client,
        stream,
        Some(Target::Tunnel { host, port, local_service: None }),
        RefusalReason::Ambiguous(problem),
    )
    .await;
}

async fn serve_http1(client: Arc<Client>, route: Route, stream: impl Io) {
    serving::http1(&client, stream, |request| serving::answer(client.clone(), route.clone(), request)).await;
}

async fn serve_tls(client: Arc<Client>, stream: impl Io, host: Host, port: u16) {
    let handshake = async {
        let hello = LazyConfigAcceptor::new(Default::default(), BulkReader::new(stream)).await?;
        // The certificate is for the name that the client expects, so that it can read why it is refused.
        let server_name = hello.client_hello().server_name().map_or(Ok(host.clone()), str::parse);
        let server_name = server_name.map_err(std::io::Error::other)?;
        let ca = client.adapter.ca().get().ok_or(std::io::ErrorKind::NotFound)?;
        let groups = hello.client_hello().named_groups().unwrap_or_default();
        let config =
            ca.server_config(&server_name, groups, SystemTime::now()).map_err(std::io::Error::other)?;
        std::io::Result::Ok((Box::new(hello.into_stream(config).await?), server_name))
    };
    let hint = "does the client trust Postern's CA? `postern env` prints the variables for that. A client \
                that pins certificates needs the host under `tunnel_hosts`";
    let (stream, server_name) = match timeout(HANDSHAKE_TIMEOUT, Box::pin(handshake)).await {
        Ok(Ok(established)) => established,
        Ok(Err(error)) => {
            warn(format_args!("TLS for {host} failed ({error}); {hint}"));
            return;
        }
        Err(_) => {
            tracing::debug!(%host, "the client's TLS handshake timed out");
            return;
        }
    };
    let route = if server_name == host {
        Route::Tunnel(Origin { scheme: Scheme::Https, host, port })
    } else {
        Route::Refused(tunnel::server_name_mismatch(&host, &server_name))
    };
    match stream.get_ref().1.alpn_protocol() {
        Some(b"h2") => Box::pin(serving::http2(client, route, stream)).await,
        _ => serve_http1(client, route, stream).await,
    }
}
