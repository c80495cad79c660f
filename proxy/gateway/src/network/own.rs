//! Requests that the gateway makes for itself, to servers that a person has named.

use bytes::Bytes;
use http::header::HOST;
use http::{HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use postern_types::Origin;
use tokio_util::task::AbortOnDropHandle;

use super::{Offer, OwnPorts, dial_checked, in_time, onward};
use crate::config::Rules;
use crate::refusal::Refusal;

const MAX_RESPONSE_BYTES: usize = 1 << 20;

/// Sends `request`, whose target is a path, on a connection of its own.
pub(crate) async fn exchange(
    rules: &Rules,
    origin: &Origin,
    mut request: Request<Full<Bytes>>,
) -> Result<Response<Bytes>, Refusal> {
    let broke = |error: &dyn std::fmt::Display| {
        Refusal::Upstream(format!("the exchange with {origin} broke off ({error})"))
    };
    let exchanging = async {
        request
            .headers_mut()
            .insert(HOST, HeaderValue::try_from(origin.authority()).map_err(|error| broke(&error))?);
        let (mut stream, _) =
            dial_checked(&rules.settings.network, &origin.host, origin.port, true, OwnPorts::default(), None)
                .await?;
        onward(rules, &mut stream, &origin.host, origin.port).await?;
        let (stream, _) = rules.tls.secure(stream, origin, Offer::Http1Only).await?;
        let (mut sender, driver) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
            .await
            .map_err(|error| broke(&error))?;
        let _driver = AbortOnDropHandle::new(tokio::spawn(driver));
        let (head, body) = sender.send_request(request).await.map_err(|error| broke(&error))?.into_parts();
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await.map_err(|error| broke(&error))?;
        Ok(Response::from_parts(head, body.to_bytes()))
    };
    in_time("waiting for the server", exchanging).await
}
