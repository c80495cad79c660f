//! What policy is told about a request.

use std::time::Duration;

use async_compression::tokio::bufread::GzipDecoder;
use http::HeaderName;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use postern_gate::refusal::RefusalReason;
use postern_gate::snapshot::ConfigSnapshot;
use postern_inspect::git_http::{self, Service};
use postern_inspect::{EndpointKind, EndpointMatch, Endpoints, HttpFacts, MAX_BODY_BYTES, git, graphql, mcp};
use postern_policy::{Action, Content};
use postern_types::{Git, GitOperation, GraphqlOperation};
use tokio::io::AsyncReadExt;

use crate::body::Upload;
use crate::request::{Head, fields, value_of};

/// How long a client may take to send what is read ahead.
const TIMEOUT: Duration = Duration::from_secs(30);
/// Each reading holds the path, and each ref of a push has readings of its own.
const MAX_READING_BYTES: usize = 16 << 20;

/// A body that can be read ahead.
pub(crate) trait Ahead {
    /// At least `wanted` bytes if they come, and whether they are all.
    async fn start(&mut self, wanted: usize) -> (Vec<u8>, bool);
}

impl Ahead for Upload {
    async fn start(&mut self, wanted: usize) -> (Vec<u8>, bool) {
        let (bytes, is_whole) = self.peek(wanted, TIMEOUT).await;
        (bytes.into(), is_whole)
    }
}

/// What a request says in one protocol.
struct Finding {
    contents: Vec<Content>,
    is_declared: bool,
    only_reads: bool,
}

/// Each way in which the server may understand the request.
pub(crate) async fn interpretations(
    head: &Head,
    body: &mut Upload,
    snapshot: &ConfigSnapshot,
    foreign_credential: bool,
) -> Result<Vec<Action>, RefusalReason> {
    read(head, body, &snapshot.settings.endpoints, foreign_credential).await
}

pub(crate) async fn read(
    head: &Head,
    body: &mut impl Ahead,
    endpoints: &Endpoints,
    foreign_credential: bool,
) -> Result<Vec<Action>, RefusalReason> {
    let (methods, paths) = (&head.methods, head.path.interpretations());
    let mut request = Request { head, body };
    let classify = |kind| endpoints.classify(kind, &head.origin, &head.path);
    let findings = [
        request.as_git(classify(EndpointKind::Git)).await?,
        request.as_graphql(classify(EndpointKind::Graphql)).await,
        request.as_mcp(classify(EndpointKind::Mcp)).await,
    ];
    let findings: Vec<_> = findings.into_iter().flatten().collect();
    let is_declared = findings.iter().any(|finding| finding.is_declared);
    let may_post = findings.iter().any(|finding| finding.is_declared && finding.only_reads);
    // A WebSocket starts as a GET and can then carry anything.
    let read_only = !head.is_websocket
        && methods.iter().all(|method| is_safe(method) || method == "POST" && may_post)
        && findings.iter().all(|finding| finding.only_reads);
    let contents: Vec<_> = findings.into_iter().flat_map(|finding| finding.contents).collect();
    if contents.len() * methods.len() * paths.len() * 2 * head.path.as_str().len() > MAX_READING_BYTES {
        return Err(RefusalReason::Limit("a request with so long a path cannot ask for so many things"));
    }
    let shared =
        HttpFacts { scheme: head.origin.scheme, methods, paths: &paths, read_only, foreign_credential };
    Ok(shared.interpretations(contents, !is_declared))
}

fn is_safe(method: &str) -> bool {
    ["GET", "HEAD", "OPTIONS"].contains(&method)
}

/// All values of a header, in lower case.
fn header(head: &Head, name: HeaderName) -> String {
    let values: Vec<_> =
        head.headers.get_all(name).iter().map(|value| value.as_bytes().to_ascii_lowercase()).collect();
    String::from_utf8_lossy(&values.join(&b',')).into_owned()
}

/// The body's type. None if there are several, or if its text is not UTF-8.
pub(crate) fn media_type(head: &Head) -> Option<String> {
    let value = header(head, CONTENT_TYPE);
    let mut parts = value.split(';').map(str::trim);
    let name = parts.next().filter(|_| !value.contains(','))?;
    let is_utf8 = |part: &str| {
        !part.contains("charset") || ["charset=utf-8", "charset=utf8"].contains(&&*part.replace('"', ""))
    };
    parts.all(is_utf8).then(|| name.to_owned())
}

/// The start of the body as the server will decode it, and whether that is all. None for a coding other
/// than gzip.
async fn decoded(head: &Head, body: &mut impl Ahead, wanted: usize) -> Option<(Vec<u8>, bool)> {
    let (sent, is_whole) = body.start(wanted).await;
    match header(head, CONTENT_ENCODING).trim() {
        "" | "identity" => Some((sent, is_whole)),
        "gzip" | "x-gzip" => {
            let (mut decoder, mut plain) = (GzipDecoder::new(sent.as_slice()), Vec::new());
            decoder.multiple_members(true);
            let length = decoder.take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut plain).await;
            Some((plain, is_whole && length.is_ok_and(|length| length <= MAX_BODY_BYTES)))
        }
        _ => None,
    }
}

/// The start of a push, and the refs in it. The pack that follows them is not waited for.
pub(crate) async fn push(
    head: &Head,
    body: &mut impl Ahead,
    repository: &str,
) -> Result<(Vec<u8>, Vec<Git>), RefusalReason> {
    for wanted in [1 << 10, 1 << 15, git::MAX_COMMAND_BYTES] {
        let Some((start, is_whole)) = decoded(head, body, wanted).await else { break };
        match git::read_refs(repository, &start)? {
            Some(refs) => return Ok((start, refs)),
            None if is_whole && start.is_empty() => return Ok((start, Vec::new())),
            None if is_whole => break,
            None => {}
        }
    }
    Err(git::MALFORMED_PUSH.into())
}

struct Request<'a, B> {
    head: &'a Head,
    body: &'a mut B,
}

impl<B: Ahead> Request<'_, B> {
    fn may_post(&self) -> bool {
        self.head.methods.iter().any(|method| method == "POST")
    }

    /// None unless all of it can be read as text.
    async fn whole_body(&mut self) -> Option<Vec<u8>> {
        media_type(self.head).filter(|_| !self.head.is_websocket)?;
        let (body, is_whole) = decoded(self.head, self.body, MAX_BODY_BYTES + 1).await?;
        (is_whole && body.len() <= MAX_BODY_BYTES).then_some(body)
    }

    async fn as_git(&mut self, endpoint_match: EndpointMatch) -> Result<Option<Finding>, RefusalReason> {
        let (head, claims_push) = (self.head, header(self.head, CONTENT_TYPE).contains("receive-pack"));
        // Otherwise it is about a file that has the name of a service.
        let is_meant = |(_, service): &(_, Service)| {
            !matches!(service, Service::Push | Service::Fetch | Service::Archive)
                || self.may_post()
                || claims_push
        };
        let mut services: Vec<_> =
            head.path.interpretations().into_iter().filter_map(git_http::service).filter(is_meant).collect();
        services.dedup();
        if claims_push && !services.iter().any(|(_, service)| *service == Service::Push) {
            return Err(RefusalReason::Ambiguous(
                "it is a git push, but not to a path that git would use".into(),
            ));
        }
        let is_declared = endpoint_match == EndpointMatch::Declared
            && services.iter().all(|(_, service)| self.is_usual(*service));
        let mut all = Vec::new();
        for (repository, service) in services {
            let operation = match service {
                Service::Push => {
                    let (_, refs) = push(head, self.body, &repository).await?;
                    if !refs.is_empty() {
                        all.extend(refs);
                        continue;
                    }
                    // Before a large push, git tries its credentials on one without refs.
                    GitOperation::Push
                }
                Service::Listing
                    if fields(head.query.as_deref())
                        .any(|(_, it)| value_of(it).to_lowercase().contains("receive")) =>
                {
                    GitOperation::Push
                }
                Service::Listing | Service::Fetch | Service::Archive => GitOperation::Fetch,
                Service::LfsBatch => git_http::lfs_operation(&self.whole_body().await.unwrap_or_default()),
                Service::LfsOther if self.head.methods.iter().all(|method| is_safe(method)) => {
                    GitOperation::Fetch
                }
                Service::LfsVerify | Service::LfsOther => GitOperation::Push,
            };
            all.push(git::before_refs(repository, operation));
        }
        let only_reads = all.iter().all(|git| git.operation == GitOperation::Fetch);
        let contents: Vec<_> = all.into_iter().map(Content::Git).collect();
        Ok((!contents.is_empty()).then_some(Finding { contents, is_declared, only_reads }))
    }

    /// Whether it is just as git sends it. A forge serves its API on the same host, and would act on a
    /// request that only ends like one of git's.
    fn is_usual(&self, service: Service) -> bool {
        let Some((end, usual_type)) = service.usual_form() else { return false };
        let is_as_usual = match self.head.query.as_deref() {
            None | Some("service=git-upload-pack" | "service=git-receive-pack")
                if service == Service::Listing =>
            {
                self.head.methods == ["GET"]
            }
            None => self.head.methods == ["POST"] && media_type(self.head).as_deref() == Some(usual_type),
            Some(_) => false,
        };
        is_as_usual && !self.head.is_websocket && self.head.path.as_str().ends_with(end)
    }

    async fn as_graphql(&mut self, endpoint_match: EndpointMatch) -> Option<Finding> {
        if endpoint_match == EndpointMatch::Unrelated {
            return None;
        }
        let (query, media_type) = (self.head.query.as_deref().unwrap_or_default(), media_type(self.head));
        let body = self.whole_body().await;
        let operations = body
            .zip(media_type)
            .and_then(|(body, media_type)| graphql::operations(query, &media_type, &body));
        let contents = match operations {
            Some(all) if !all.is_empty() => all.into_iter().map(|one| Content::Graphql(Some(one))).collect(),
            // A page about the API, or a preflight.
            Some(_) if self.head.methods.iter().all(|method| is_safe(method)) => return None,
            _ => vec![Content::Graphql(None)],
        };
        let is_query = |content: &Content| matches!(content, Content::Graphql(Some(one)) if one.operation == GraphqlOperation::Query);
        Some(Finding {
            only_reads: contents.iter().all(is_query),
            contents,
            is_declared: endpoint_match == EndpointMatch::Declared,
        })
    }

    async fn as_mcp(&mut self, endpoint_match: EndpointMatch) -> Option<Finding> {
        if endpoint_match == EndpointMatch::Unrelated {
            return None;
        }
        let body = self.whole_body().await;
        let is_empty = body.as_ref().is_some_and(Vec::is_empty);
        if is_empty && endpoint_match == EndpointMatch::Possible {
            return None;
        }
        let contents = match body.and_then(|body| mcp::messages(&body)) {
            Some(all) => all.into_iter().map(|one| Content::Mcp(Some(one))).collect(),
            None => vec![Content::Mcp(None)],
        };
        Some(Finding {
            contents,
            is_declared: endpoint_match == EndpointMatch::Declared,
            only_reads: is_empty && !self.may_post(),
        })
    }
}
