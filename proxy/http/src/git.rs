//! Refusals in git's own protocol. Of a POST that fails with an HTTP status, git shows only the number.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use http_body_util::BodyExt;
use postern_gate::refusal::RefusedCall;
use postern_inspect::git_http::{self, Service};
use postern_types::text;

use crate::body::{Download, Upload};
use crate::facts;
use crate::request::Head;

const PACK_PATIENCE: Duration = Duration::from_secs(600);

/// A fetch or a push, if it is git's POST for one.
fn service_of(head: &Head) -> Option<Service> {
    let media_type = facts::media_type(head)?;
    let is_it = |service: &Service| service.usual_form().is_some_and(|(_, usual)| usual == media_type);
    [Service::Fetch, Service::Push].into_iter().find(is_it)
}

fn line(words: &str, limit: usize) -> String {
    text::shorten(&text::printable(words), limit).into_owned()
}

fn message(refused: &RefusedCall) -> String {
    format!("{} {}", line(&refused.message(), 2000), refused.references())
}

fn answer_with(response: &mut Response<Download>, service: Service, answer: Vec<u8>) {
    let media_type = match service {
        Service::Push => "application/x-git-receive-pack-result",
        _ => "application/x-git-upload-pack-result",
    };
    *response.status_mut() = StatusCode::OK;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    *response.body_mut() = Download::Whole(Some(answer.into()));
}

/// Turns the gate's refusal of git's POST into an answer that makes git fail and print the reason.
pub(crate) async fn reword(
    response: &mut Response<Download>,
    refused: &RefusedCall,
    head: &Head,
    body: &mut Upload,
) {
    match service_of(head) {
        None => {}
        Some(Service::Fetch) => {
            answer_with(response, Service::Fetch, git_http::failed_fetch(&message(refused)))
        }
        Some(service) => {
            let reason = line(&format!("Postern: {}", refused.refusal), 300);
            let report = match facts::push(head, body, "").await {
                Ok((start, refs)) => git_http::rejected_push(&start, &refs, &reason, &message(refused)),
                Err(_) => Some(git_http::failed_push(&message(refused))),
            };
            // A git that is answered while it still sends its pack waits for ever.
            let rest = async { while let Some(Ok(_)) = body.frame().await {} };
            let _ = tokio::time::timeout(PACK_PATIENCE, rest).await;
            report.into_iter().for_each(|report| answer_with(response, service, report));
        }
    }
}

/// How to tell git that a POST which the gate admitted has failed on its way.
pub(crate) struct GitErrorFormat {
    service: Service,
    is_sent_whole: Box<dyn Fn() -> bool + Send + Sync>,
}

impl GitErrorFormat {
    /// None if git would not understand, and might take the answer for success.
    pub async fn of(head: &Head, body: &mut Upload) -> Option<Self> {
        let service = service_of(head)?;
        // The refs have been read ahead already, to be judged.
        if service == Service::Push
            && !git_http::offers(&facts::push(head, body, "").await.ok()?.0, "side-band")
        {
            return None;
        }
        Some(Self { service, is_sent_whole: Box::new(body.whole_probe()) })
    }

    /// No ref is reported as rejected, since the push may have landed.
    pub fn reword(&self, response: &mut Response<Download>, refused: &RefusedCall) {
        let words =
            if self.service == Service::Push { git_http::failed_push } else { git_http::failed_fetch };
        if (self.is_sent_whole)() {
            answer_with(response, self.service, words(&message(refused)));
        }
    }
}
