//! Refusals in git's own protocol. When a POST fails with an HTTP status, git shows only the number.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use postern_gate::refusal::RefusedCall;
use postern_inspect::git_http::{self, Service};
use postern_types::text;

use crate::body::{RequestBody, ResponseBody};
use crate::facts;
use crate::request::RequestHead;

/// How long git may take to finish sending the pack of a refused push.
const PACK_TIMEOUT: Duration = Duration::from_secs(600);

/// Returns the service if the request is git's POST for a fetch or a push.
fn service_of(head: &RequestHead) -> Option<Service> {
    let media_type = facts::media_type(head)?;
    let matches_media_type =
        |service: &Service| service.usual_form().is_some_and(|(_, usual)| usual == media_type);
    [Service::Fetch, Service::Push].into_iter().find(matches_media_type)
}

fn printable_line(message: &str, limit: usize) -> String {
    text::shorten(&text::printable(message), limit).into_owned()
}

fn message(refused: &RefusedCall) -> String {
    format!("{} {}", printable_line(&refused.message(), 2000), refused.references())
}

fn answer_with(response: &mut Response<ResponseBody>, service: Service, answer: Vec<u8>) {
    let media_type = match service {
        Service::Push => "application/x-git-receive-pack-result",
        _ => "application/x-git-upload-pack-result",
    };
    *response.status_mut() = StatusCode::OK;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    *response.body_mut() = ResponseBody::Whole(Some(answer.into()));
}

/// Turns the gate's refusal of git's POST into an answer that makes git fail and print the reason.
pub(crate) async fn rewrite_refusal(
    response: &mut Response<ResponseBody>,
    refused: &RefusedCall,
    head: &RequestHead,
    body: &mut RequestBody,
) {
    match service_of(head) {
        None => {}
        Some(Service::Fetch) => {
            answer_with(response, Service::Fetch, git_http::failed_fetch(&message(refused)))
        }
        Some(service) => {
            let reason = printable_line(&format!("Postern: {}", refused.refusal), 300);
            let report = match facts::read_push(head, body, "").await {
                Ok((start, refs)) => git_http::rejected_push(&start, &refs, &reason, &message(refused)),
                Err(_) => Some(git_http::failed_push(&message(refused))),
            };
            // Git hangs if it is answered while it is still sending its pack.
            body.drain(PACK_TIMEOUT).await;
            if let Some(report) = report {
                answer_with(response, service, report);
            }
        }
    }
}

/// How to tell git that a POST which the gate admitted has failed on its way.
pub(crate) struct GitErrorFormat {
    service: Service,
    is_fully_sent: Box<dyn Fn() -> bool + Send + Sync>,
}

impl GitErrorFormat {
    /// Returns `None` if git would not understand the error, and might take the answer for success.
    pub async fn of(head: &RequestHead, body: &mut RequestBody) -> Option<Self> {
        let service = service_of(head)?;
        // This does not wait, because the refs were already read ahead for policy.
        if service == Service::Push
            && !git_http::offers(&facts::read_push(head, body, "").await.ok()?.0, "side-band")
        {
            return None;
        }
        Some(Self { service, is_fully_sent: Box::new(body.fully_sent_probe()) })
    }

    /// Rewrites the response in git's protocol. No ref is reported as rejected, since the push may have
    /// landed.
    pub fn rewrite_failure(&self, response: &mut Response<ResponseBody>, refused: &RefusedCall) {
        let encode =
            if self.service == Service::Push { git_http::failed_push } else { git_http::failed_fetch };
        if (self.is_fully_sent)() {
            answer_with(response, self.service, encode(&message(refused)));
        }
    }
}
