//! The proxy port: accepting connections, answering CONNECT, and ending TLS with the local CA.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::header::CONNECTION;
use http::{HeaderValue, Method, Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use postern_audit::Target;
use postern_gate::accept::{self, Accepted};
use postern_gate::attribution::{Peer, SLOTS};
use postern_gate::limits::warnings::warn;
use postern_gate::pipeline;
use postern_gate::refusal::RefusalReason;
use postern_types::{Host, Origin, Scheme};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_util::sync::CancellationToken;

use crate::adapter::{Adapter, Client};
use crate::body::Download;
use crate::request::Route;
use crate::serving::{self, IDLE_TIMEOUT, reject_connection};
use crate::{Io, normalize, refusal, tunnel};

/// How many connections may be open without a slot, while they ask for one or are turned away.
const MAX_UNSLOTTED: usize = 48;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
const TLS_HANDSHAKE: u8 = 0x16;

/// Accepts and serves connections to the proxy port.
pub async fn serve(adapter: Arc<Adapter>, listener: TcpListener) -> Infallible {
    let (slots, unslotted) = (&*SLOTS, Arc::new(Semaphore::new(MAX_UNSLOTTED)));
    let mut crowded = CancellationToken::new();
    loop {
        let Accepted { stream, client, server } = accept::next_tcp(&listener).await;
        let peer = Peer::tcp(client, server);
        let adapter = adapter.clone();
        if let Some(slot) = slots.common() {
            tokio::spawn(serve_connection(Client::new(adapter, peer, slot), stream));
            continue;
        }
        if unslotted.available_permits() == 0 {
            std::mem::take(&mut crowded).cancel();
        }
        let Ok(place) = unslotted.clone().acquire_owned().await else { continue };
        tokio::spawn(ask_for_slot(adapter, peer, stream, place, crowded.clone()));
    }
}

/// A client that is turned away is given time to read why, unless the doorway becomes `crowded`.
async fn ask_for_slot(
    adapter: Arc<Adapter>,
    peer: Peer,
    stream: impl Io,
    place: OwnedSemaphorePermit,
    crowded: CancellationToken,
) {
    match SLOTS.take(adapter.gate().attribution(), &peer).await {
        Ok(slot) => {
            drop(place);
            serve_connection(Client::new(adapter, peer, slot), stream).await;
        }
        Err(why) => {
            let answer = refusal::without_request(&pipeline::refuse(adapter.gate(), &peer, None, why).await);
            tokio::select! {
                biased;
                () = serving::close(stream, answer.as_bytes()) => {}
                () = crowded.cancelled() => {}
            }
        }
    }
}

enum Opening {
    Http,
    Tls,
    Other,
    Silent,
    Closed,
}

/// Looks at the first bytes without taking them.
async fn sniff(stream: &mut BufReader<impl Io>, patience: Duration) -> Opening {
    match timeout(patience, stream.fill_buf()).await {
        Err(_) => Opening::Silent,
        Ok(Err(_) | Ok([])) => Opening::Closed,
        Ok(Ok([TLS_HANDSHAKE, ..])) => Opening::Tls,
        Ok(Ok(bytes)) if normalize::may_begin_request(bytes) => Opening::Http,
        Ok(Ok(_)) => Opening::Other,
    }
}

async fn serve_connection(client: Arc<Client>, stream: impl Io) {
    let mut stream = BufReader::with_capacity(1024, stream);
    let why = match sniff(&mut stream, IDLE_TIMEOUT).await {
        Opening::Silent | Opening::Closed => return,
        Opening::Http => {
            return serving::http1(&client, stream, |request| handle_proxy_request(client.clone(), request))
                .await;
        }
        Opening::Tls => "the proxy port speaks plain HTTP, so HTTPS_PROXY must start with http://",
        Opening::Other => {
            "it is not HTTP/1.1, and this port is an HTTP proxy; `postern env` prints the settings for it"
        }
    };
    warn(format_args!("turned a connection away: {why}"));
    reject_connection(&client, stream, None, RefusalReason::Ambiguous(why.into())).await;
}

async fn handle_proxy_request(client: Arc<Client>, request: Request<Incoming>) -> Response<Download> {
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

async fn connect(client: Arc<Client>, mut request: Request<Incoming>) -> Response<Download> {
    let refusal = match (Host::with_port(&request.uri().to_string()), client.adapter.ca().get()) {
        (Ok((host, Some(port))), _) if tunnel::is_listed(client.gate(), &host) => {
            return tunnel::open(client, host, port, hyper::upgrade::on(&mut request)).await;
        }
        // The answer costs nothing: no name is looked up until a request inside the tunnel is allowed.
        (Ok((host, Some(port))), Some(_)) => {
            let upgrade = hyper::upgrade::on(&mut request);
            tokio::spawn(async move {
                if let Ok(stream) = upgrade.await {
                    let serving = serve_inside(client.clone(), TokioIo::new(stream), host, port);
                    tokio::join!(client.peer.prefetch_caller(client.gate().attribution()), serving);
                }
            });
            return Response::new(Download::empty());
        }
        (Ok((_, Some(_))), None) => RefusalReason::Locked { reauth: None },
        (Ok((_, None)), _) => RefusalReason::Ambiguous("CONNECT needs a host and a port".into()),
        (Err(error), _) => RefusalReason::Ambiguous(error.to_string()),
    };
    serving::answer(client, Route::Refused(refusal), request).await
}

/// How long a client may be silent after CONNECT before it is taken to be waiting for the server. Only the
/// port tells that apart from a client that has connected ahead of need.
fn patience_at(port: u16) -> Option<Duration> {
    match port {
        80 | 443 | 8080 | 8443 => None,
        // FTP, SSH, Telnet, SMTP, POP3, NNTP, IMAP, mail submission, MySQL, NATS and VNC.
        21 | 22 | 23 | 25 | 110 | 119 | 143 | 587 | 3306 | 4222 | 5900 => Some(Duration::from_secs(2)),
        _ => Some(Duration::from_secs(20)),
    }
}

/// Serves what follows a CONNECT to a host whose requests the gate reads.
async fn serve_inside(client: Arc<Client>, stream: impl Io, host: Host, port: u16) {
    let (mut stream, patience) = (BufReader::with_capacity(1024, stream), patience_at(port));
    let why = match sniff(&mut stream, patience.unwrap_or(IDLE_TIMEOUT)).await {
        Opening::Tls => return serve_tls(client, stream, host, port).await.unwrap_or_default(),
        Opening::Http => {
            let route = Route::Tunnel(Origin { scheme: Scheme::Http, host, port });
            return serve_http1(client, route, stream).await;
        }
        Opening::Other => "what was sent after CONNECT is neither TLS nor HTTP/1.1",
        Opening::Silent if patience.is_some() => {
            "nothing was sent after CONNECT, where TLS or HTTP/1.1 is expected"
        }
        Opening::Silent | Opening::Closed => return,
    };
    let why = format!(
        "{why}; for another protocol, the user can list {host} under `tunnel_hosts` in Postern's settings"
    );
    reject_connection(&client, stream, Some(Target::Tunnel { host, port }), RefusalReason::Ambiguous(why))
        .await;
}

async fn serve_http1(client: Arc<Client>, route: Route, stream: impl Io) {
    serving::http1(&client, stream, |request| serving::answer(client.clone(), route.clone(), request)).await;
}

async fn serve_tls(client: Arc<Client>, stream: impl Io, host: Host, port: u16) -> Option<()> {
    let handshake = async {
        let hello = LazyConfigAcceptor::new(Default::default(), stream).await?;
        // The leaf is for the name that the client expects, so that it can read why it is refused.
        let named = hello.client_hello().server_name().map_or(Ok(host.clone()), str::parse);
        let named = named.map_err(std::io::Error::other)?;
        let ca = client.adapter.ca().get().ok_or(std::io::ErrorKind::NotFound)?;
        let config = ca.server_config(&named, SystemTime::now()).map_err(std::io::Error::other)?;
        std::io::Result::Ok((Box::new(hello.into_stream(config).await?), named))
    };
    let hint = "does the client trust Postern's CA? `postern env` prints the variables for that. A client \
                that pins certificates needs the host under `tunnel_hosts`";
    let shaken = timeout(HANDSHAKE_TIMEOUT, Box::pin(handshake)).await.ok()?;
    let (stream, named) =
        shaken.inspect_err(|error| warn(format_args!("TLS for {host} failed ({error}); {hint}"))).ok()?;
    let route = match named == host {
        true => Route::Tunnel(Origin { scheme: Scheme::Https, host, port }),
        false => Route::Refused(tunnel::misnamed(&host, &named)),
    };
    match stream.get_ref().1.alpn_protocol() {
        Some(b"h2") => Box::pin(serving::http2(client, route, stream)).await,
        _ => serve_http1(client, route, stream).await,
    }
    Some(())
}
