//! The demo's agent: an ordinary HTTPS client that knows nothing but its environment.

use std::env::var;
use std::error::Error;
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::Request;
use hyper::client::conn::http1::handshake;
use hyper_util::rt::TokioIo;
use postern_daemon::CommandError;
use postern_types::Origin;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::output;

pub(super) const VARIABLE: &str = "REPORTS_TOKEN";

pub async fn act_as_agent(origin: &Origin) -> Result<(), CommandError> {
    let token = var(VARIABLE).map_err(CommandError::failed)?;
    output::line(format!("agent: all I have is {VARIABLE}={token}"));
    for (method, path) in
        [("GET", "/whoami"), ("GET", "/reports"), ("DELETE", "/reports/draft"), ("DELETE", super::EVERYTHING)]
    {
        output::line(format!("agent: {method} {path}"));
        let answer = call(origin, method, path, &token).await;
        output::line(format!("agent:   {}", answer.as_ref().map_or_else(ToString::to_string, String::clone)));
        answer.map_err(CommandError::failed)?;
    }
    Ok(())
}

async fn call(origin: &Origin, method: &str, path: &str, token: &str) -> Result<String, Box<dyn Error>> {
    let proxy = TcpStream::connect(var("HTTPS_PROXY")?.trim_start_matches("http://")).await?;
    let (mut sender, driver) = handshake(TokioIo::new(proxy)).await?;
    tokio::spawn(driver.with_upgrades());
    let tunnel = hyper::upgrade::on(
        sender.send_request(Request::connect(origin.authority()).body(String::new())?).await?,
    )
    .await?;

    let roots = CertificateDer::pem_file_iter(var("SSL_CERT_FILE")?)?.collect::<Result<_, _>>()?;
    let tls = TlsConnector::from(Arc::new(postern_certs::client_config(roots)?));
    let stream = tls.connect(origin.host.to_string().try_into()?, TokioIo::new(tunnel)).await?;
    let (mut sender, driver) = handshake(TokioIo::new(stream)).await?;
    tokio::spawn(driver);

    let request = Request::builder().method(method).uri(path).header("host", origin.authority());
    let response = sender
        .send_request(request.header("authorization", format!("Bearer {token}")).body(String::new())?)
        .await?;
    let status = response.status().as_u16();
    Ok(format!("{status} {}", String::from_utf8_lossy(&response.collect().await?.to_bytes()).trim_end()))
}
