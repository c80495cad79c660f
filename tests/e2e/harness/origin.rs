//! Servers on loopback that remember what reached them.

use std::convert::Infallible;
use std::io;
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, SystemTime};

use futures_util::{FutureExt, StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::http::request::Parts;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use postern_certs::{CertificateAuthority, GeneratedAuthority};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::runtime::Runtime;
use tokio::task::{AbortHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
/// The CA of the test servers.
pub(super) static ROOT: LazyLock<GeneratedAuthority> =
    LazyLock::new(|| CertificateAuthority::generate().unwrap());

pub trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Speaks {
    Plain,
    Http1,
    Http2,
    Both,
}

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    /// Path and query.
    pub target: String,
    pub version: Version,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Seen {
    fn of(head: &Parts) -> Self {
        let mut headers = head.headers.clone();
        if let Some(authority) = head.uri.authority() {
            headers.insert("host", authority.as_str().parse().unwrap());
        }
        let target = head.uri.path_and_query().unwrap().to_string();
        Self { method: head.method.to_string(), target, version: head.version, headers, body: Vec::new() }
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

#[derive(Default)]
struct Memory {
    seen: Mutex<Vec<Seen>>,
    connections: AtomicUsize,
    open_streams: AtomicUsize,
}

pub struct Origin {
    base: String,
    pub port: u16,
    memory: Arc<Memory>,
    task: AbortHandle,
}

impl Origin {
    /// `https://api.test`, with the routes of [`respond`].
    pub fn start() -> Self {
        Self::speaking(Speaks::Both, "api.test")
    }

    pub fn speaking(speaks: Speaks, host: &str) -> Self {
        Self::listen(speaks, host, |stream, memory| async move {
            let service = service_fn(move |request| respond(request, memory.clone()));
            let _ = auto::Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(stream), service)
                .await;
        })
    }

    /// A server that reads each request whole, and then lets `answer` respond.
    pub fn answering(
        speaks: Speaks,
        host: &str,
        answer: impl Fn(Seen) -> Response<Body> + Clone + Send + Sync + 'static,
    ) -> Self {
        Self::listen(speaks, host, move |stream, memory| {
            let answer = answer.clone();
            let service = service_fn(move |request: Request<Incoming>| {
                let (answer, memory) = (answer.clone(), memory.clone());
                async move {
                    let (head, body) = request.into_parts();
                    let body = body.collect().await.map_err(io::Error::other)?.to_bytes().into();
                    let seen = Seen { body, ..Seen::of(&head) };
                    memory.seen.lock().unwrap().push(seen.clone());
                    tokio::task::spawn_blocking(move || answer(seen)).await.map_err(io::Error::other)
                }
            });
            async move {
                let server = auto::Builder::new(TokioExecutor::new());
                let _ = server.serve_connection(TokioIo::new(stream), service).await;
            }
        })
    }

    /// `https://api.test`, where `answer` is given the head of a connection's first request and writes
    /// whatever it likes.
    pub fn raw<F: Future + Send>(
        answer: impl Fn(String, BufReader<Box<dyn Io>>) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        Self::raw_speaking(Speaks::Http1, answer)
    }

    pub fn raw_speaking<F: Future + Send>(
        speaks: Speaks,
        answer: impl Fn(String, BufReader<Box<dyn Io>>) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        Self::listen(speaks, "api.test", move |stream, _| {
            let answer = answer.clone();
            async move {
                let (mut stream, mut head) = (BufReader::new(stream), String::new());
                while stream.read_line(&mut head).await.is_ok_and(|length| length > 2) {}
                answer(head, stream).await;
            }
        })
    }

    /// `api.test`, where `serve` is given each connection before anything has been read from it.
    pub fn bare<F: Future + Send>(
        speaks: Speaks,
        serve: impl Fn(Box<dyn Io>) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        Self::listen(speaks, "api.test", move |stream, _| serve(stream).map(drop))
    }

    fn listen<F>(
        speaks: Speaks,
        host: &str,
        serve: impl Fn(Box<dyn Io>, Arc<Memory>) -> F + Clone + Send + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + Send,
    {
        let listener = TcpListener::bind(if host == "[::1]" { "[::1]:0" } else { "127.0.0.1:0" }).unwrap();
        listener.set_nonblocking(true).unwrap();
        let (port, memory) = (listener.local_addr().unwrap().port(), Arc::<Memory>::default());
        let config = CertificateAuthority::new(&ROOT.key)
            .unwrap()
            .server_config(&host.parse().unwrap(), &[], SystemTime::now())
            .unwrap();
        let mut config = (*config).clone();
        config
            .alpn_protocols
            .retain(|protocol| speaks == Speaks::Both || (protocol == b"h2") == (speaks == Speaks::Http2));
        let (tls, shared) = (TlsAcceptor::from(Arc::new(config)), memory.clone());
        let task = RUNTIME.spawn(async move {
            let (listener, mut connections) =
                (tokio::net::TcpListener::from_std(listener).unwrap(), JoinSet::new());
            while let Ok((stream, _)) = listener.accept().await {
                shared.connections.fetch_add(1, Ordering::SeqCst);
                stream.set_nodelay(true).unwrap();
                let (tls, serve, memory) = (tls.clone(), serve.clone(), shared.clone());
                connections.spawn(async move {
                    let stream: Box<dyn Io> = if speaks == Speaks::Plain {
                        Box::new(stream)
                    } else {
                        Box::new(tls.accept(stream).await.ok()?)
                    };
                    serve(stream, memory).await;
                    Some(())
                });
            }
        });
        let scheme = if speaks == Speaks::Plain { "http" } else { "https" };
        Self { base: format!("{scheme}://{host}:{port}"), port, memory, task: task.abort_handle() }
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.base)
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.memory.seen.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn last(&self) -> Seen {
        self.seen().pop().expect("the server has had a request")
    }

    /// Method and target of each request.
    pub fn requests(&self) -> Vec<String> {
        self.memory
            .seen
            .lock()
            .unwrap()
            .iter()
            .map(|seen| format!("{} {}", seen.method, seen.target))
            .collect()
    }

    pub fn request_count(&self) -> usize {
        self.memory.seen.lock().unwrap().len()
    }

    pub fn connections(&self) -> usize {
        self.memory.connections.load(Ordering::SeqCst)
    }

    /// Responses of `/stream` and `/hang` that the other side has not hung up on.
    pub fn open_streams(&self) -> usize {
        self.memory.open_streams.load(Ordering::SeqCst)
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct OpenStream(Arc<Memory>);

impl OpenStream {
    fn new(memory: &Arc<Memory>) -> Self {
        memory.open_streams.fetch_add(1, Ordering::SeqCst);
        Self(memory.clone())
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.open_streams.fetch_sub(1, Ordering::SeqCst);
    }
}

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never: Infallible| match never {}).boxed_unsync()
}

/// Pieces with a pause before each, so that they travel apart.
fn paced(pieces: impl IntoIterator<Item = io::Result<Frame<Bytes>>, IntoIter: Send + 'static>) -> Body {
    StreamBody::new(stream::iter(pieces).then(|piece| async {
        tokio::time::sleep(Duration::from_millis(30)).await;
        piece
    }))
    .boxed_unsync()
}

async fn respond(request: Request<Incoming>, memory: Arc<Memory>) -> io::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let mut seen = Seen::of(&head);
    // Noted before its body has come, so that a request which is cut short counts too.
    let index = {
        let mut all = memory.seen.lock().unwrap();
        all.push(seen.clone());
        all.len() - 1
    };
    if head.uri.path() == "/duplex" {
        return Ok(Response::new(body.map_err(io::Error::other).boxed_unsync()));
    }
    seen.body = body.collect().await.map_err(io::Error::other)?.to_bytes().into();
    memory.seen.lock().unwrap()[index] = seen.clone();

    let data = |text: &str| Ok(Frame::data(Bytes::from(text.to_owned())));
    let sent = seen.header("authorization");
    let response = Response::builder().header("x-request-id", format!("req-{index}"));
    let response = match head.uri.path() {
        "/body" => response.body(whole(seen.body.clone())),
        "/echo" => {
            let response = response.header("x-echo", sent).header("set-cookie", "session=1");
            response.body(whole(format!("{} {:?}", seen.target, seen.headers)))
        }
        "/echo-in-pieces" => {
            let (start, end) = sent.split_at(sent.len() / 2 + 3);
            let trailers = HeaderMap::from_iter([("x-echo".parse().unwrap(), sent.parse().unwrap())]);
            response.header("trailer", "x-echo").body(paced(vec![
                data(start),
                data(end),
                Ok(Frame::trailers(trailers)),
            ]))
        }
        "/redirect" => response.status(302).header("location", head.uri.query().unwrap()).body(whole("")),
        "/large" => {
            let block = Bytes::from_iter((0..1 << 16).map(|index: u32| (index % 251) as u8));
            let blocks = stream::repeat_with(move || Ok(Frame::data(block.clone())));
            response.body(
                StreamBody::new(blocks.take(head.uri.query().unwrap().parse::<usize>().unwrap() * 16))
                    .boxed_unsync(),
            )
        }
        "/stream" => {
            let open = OpenStream::new(&memory);
            let silence = stream::pending().inspect(move |_| {
                let _held = &open;
            });
            response
                .body(StreamBody::new(stream::iter([data("data: first\n\n")]).chain(silence)).boxed_unsync())
        }
        "/ticks" => response.body(paced((0..).map(move |tick: u64| data(&format!("tick {tick}\n"))))),
        "/hang" => {
            let _open = OpenStream::new(&memory);
            std::future::pending().await
        }
        "/die" => return Err(io::Error::other("the server dies before it answers")),
        "/die-midway" => response.body(paced(vec![data("half"), Err(io::Error::other("the server dies"))])),
        _ => response.body(whole("ok")),
    };
    Ok(response.unwrap())
}
