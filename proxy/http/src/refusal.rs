//! Refusals as HTTP, in the form that each client shows to its reader.

use http::header::{CACHE_CONTROL, CONTENT_TYPE, USER_AGENT};
use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode};
use hyper::ext::ReasonPhrase;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use postern_gate::refusal::{Delivery, RefusalReason, RefusedCall};
use postern_types::{Code, text};
use serde_json::json;

use crate::body::Download;
use crate::messages::GrpcMessages;

pub(crate) const REFUSAL: HeaderName = HeaderName::from_static("postern-refusal");
const GRPC_ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RefusalFormat {
    /// It shows only plain text.
    Git,
    /// It shows this header as well.
    Npm,
    /// Of a refused CONNECT, clients show no more than the status line.
    Connect,
    /// It shows only its own status and message, which are fields.
    Grpc,
    Other,
}

impl RefusalFormat {
    pub fn of<B>(request: &Request<B>) -> Self {
        let agent = request.headers().get(USER_AGENT).map(HeaderValue::as_bytes).unwrap_or_default();
        match () {
            () if request.method() == Method::CONNECT => Self::Connect,
            () if GrpcMessages::are_in(request.headers()) => Self::Grpc,
            () if agent.starts_with(b"git/") => Self::Git,
            () if agent.starts_with(b"npm/") => Self::Npm,
            () => Self::Other,
        }
    }

    pub fn render(self, refused: &RefusedCall) -> Response<Download> {
        let RefusedCall { refusal, delivery, .. } = refused;
        let (code, message) = (refusal.code(), refused.message());
        let describe = |between| format!("{}{between}{}", text::printable(&message), refused.references());
        let (content_type, body) = match self {
            Self::Git => ("text/plain; charset=utf-8", Some(describe("\n") + "\n")),
            Self::Grpc => ("application/grpc", None),
            _ => ("application/json", Some(as_json(refused))),
        };
        let mut response = Response::new(Download::Whole(body.map(Into::into)));
        *response.status_mut() = status(refusal);
        if self == Self::Connect {
            response.extensions_mut().insert(ReasonPhrase::from_static(code.into_str().as_bytes()));
        }
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        headers.insert(REFUSAL, HeaderValue::from_static(code.into_str()));
        let grpc = (self == Self::Grpc).then(|| {
            let message = utf8_percent_encode(&describe(" "), GRPC_ESCAPED).to_string();
            [("grpc-status", grpc_status(refused).to_string()), ("grpc-message", message)]
        });
        let notice = (self == Self::Npm).then_some(("npm-notice", message));
        // The model APIs' SDKs obey this. Only a server's failure before anything was sent is worth a retry.
        let no_retry = (code != Code::UpstreamFailed || *delivery == Delivery::StatusUnknown)
            .then(|| ("x-should-retry", "false".into()));
        for (name, value) in [("proxy-status", proxy_status(refusal))]
            .into_iter()
            .chain(notice)
            .chain(no_retry)
            .chain(grpc.into_iter().flatten())
        {
            headers.extend(
                value.try_into().ok().map(|value: HeaderValue| (HeaderName::from_static(name), value)),
            );
        }
        response
    }
}

fn status(refusal: &RefusalReason) -> StatusCode {
    match refusal {
        RefusalReason::Upstream(_) => StatusCode::BAD_GATEWAY,
        RefusalReason::UpstreamTimeout(_) => StatusCode::GATEWAY_TIMEOUT,
        // Never 401, which makes git erase its stored credential, nor 503, which agents retry in silence.
        _ => StatusCode::FORBIDDEN,
    }
}

fn grpc_status(refused: &RefusedCall) -> u8 {
    const UNKNOWN: u8 = 2;
    const PERMISSION_DENIED: u8 = 7;
    /// The one that clients retry.
    const UNAVAILABLE: u8 = 14;
    match (refused.delivery, refused.refusal.code()) {
        (Delivery::StatusUnknown, _) => UNKNOWN,
        (Delivery::RetrySafe, Code::UpstreamFailed) => UNAVAILABLE,
        (Delivery::RetrySafe, _) => PERMISSION_DENIED,
    }
}

/// RFC 9209.
fn proxy_status(refusal: &RefusalReason) -> String {
    let error = match refusal {
        RefusalReason::AddressBlocked { .. } => "destination_ip_prohibited",
        RefusalReason::Ambiguous(_) => "http_request_error",
        RefusalReason::AuditUnavailable(_) => "proxy_internal_error",
        RefusalReason::Upstream(_) => "destination_unavailable",
        RefusalReason::UpstreamTimeout(_) => "connection_timeout",
        _ => "http_request_denied",
    };
    format!("postern; error={error}; details=\"{}\"", refusal.code())
}

fn as_json(refused: &RefusedCall) -> String {
    let RefusedCall { refusal, call_id, delivery } = refused;
    let mut body = json!({ "error": refusal.code(), "message": refused.message(), "call_id": call_id, "delivery": delivery });
    if let Some(fields) = body.as_object_mut() {
        fields.extend(refusal.reauth().map(|reauth| ("reauth".into(), json!(reauth))));
        fields.extend(refusal.cause().map(|cause| ("cause".into(), json!(cause))));
    }
    format!("{}\n", text::printable_json(&body.to_string()))
}

/// A whole HTTP/1.1 response, for a connection on which no request could be read.
pub(crate) fn without_request(refused: &RefusedCall) -> String {
    let (refusal, body) = (&refused.refusal, as_json(refused));
    let (code, proxy_status, length) = (refusal.code(), proxy_status(refusal), body.len());
    let status = if code == Code::AmbiguousRequest { 400 } else { 403 };
    format!(
        "HTTP/1.1 {status} {code}\r\nPostern-Refusal: {code}\r\nProxy-Status: {proxy_status}\r\n\
         Content-Type: application/json\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}"
    )
}
