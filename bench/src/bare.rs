//! The floor: hyper and rustls ending TLS, verifying the server and adding a header, with a pool of
//! connections to it. No attribution, policy, masking or log.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use http_body_util::Empty;
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use postern_certs::CertificateAuthority;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::Result;

struct Interceptor {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
    authorization: HeaderValue,
    pool: Mutex<Vec<SendRequest<Incoming>>>,
}

impl Interceptor {
    async fn dial(&self, port: u16) -> Result<SendRequest<Incoming>> {
        let stream = TcpStream::connect(("127.0.0.1", port)).await?;
        stream.set_nodelay(true)?;
        let (sender, driver) =
            handshake(TokioIo::new(self.connector.connect("localhost".try_into()?, stream).await?)).await?;
        tokio::spawn(driver);
        Ok(sender)
    }

    /// One client keeps one connection to the server, and gives it back when it leaves.
    async fn intercept(&self, connect: Request<Incoming>) -> Result<()> {
        let port = connect.uri().port_u16().ok_or("CONNECT without a port")?;
        let stream = self.acceptor.accept(TokioIo::new(hyper::upgrade::on(connect).await?)).await?;
        let kept = self.pool.lock().pop().filter(|sender| !sender.is_closed());
        let sender =
            tokio::sync::Mutex::new(if let Some(sender) = kept { sender } else { self.dial(port).await? });
        let forward = service_fn(|mut request: Request<Incoming>| async {
            request.headers_mut().insert(AUTHORIZATION, self.authorization.clone());
            let mut sender = sender.lock().await;
            sender.ready().await?;
            sender.send_request(request).await
        });
        let _ = Builder::new().serve_connection(TokioIo::new(stream), forward).await;
        self.pool.lock().push(sender.into_inner());
        Ok(())
    }
}

pub async fn serve(port: u16, root: &Path, ca: &Path, authorization: &str) -> Result<()> {
    let authority = CertificateAuthority::generate()?;
    std::fs::write(ca, &authority.certificate)?;
    let mut server = (*CertificateAuthority::new(&authority.key)?.server_config(
        &"localhost".parse()?,
        &[rustls::NamedGroup::X25519],
        SystemTime::now(),
    )?)
    .clone();
    server.alpn_protocols = vec![b"http/1.1".to_vec()];
    let interceptor: &'static _ = Box::leak(Box::new(Interceptor {
        acceptor: Arc::new(server).into(),
        connector: Arc::new(postern_certs::client_config(crate::roots(root)?)?).into(),
        authorization: authorization.try_into()?,
        pool: Mutex::default(),
    }));
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let answer = service_fn(move |connect| async move {
            tokio::spawn(interceptor.intercept(connect));
            Ok::<_, std::convert::Infallible>(Response::new(Empty::<Bytes>::new()))
        });
        tokio::spawn(Builder::new().serve_connection(TokioIo::new(stream), answer).with_upgrades());
    }
}
