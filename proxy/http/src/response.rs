//! Relaying a response, for as long as its call has authority.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{FutureExt, TryStreamExt};
use http::header::{CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, SET_COOKIE, TRANSFER_ENCODING, UPGRADE};
use http::response::Parts;
use http::{HeaderValue, Response, StatusCode, Version};
use hyper::body::{Body, Frame, Incoming};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use postern_gate::pipeline::Call;
use postern_gate::pipeline::relay::{self, Side, Until};
use postern_gate::refusal::{RefusalReason, RefusedCall};
use postern_gate::snapshot::ConfigSnapshot;
use postern_types::text;
use postern_vault::Masker;
use tokio::sync::mpsc;

use crate::body::{Download, Uploading};
use crate::coding::{self, Checked, Withheld};
use crate::filter::{Frames, clean_head, frames_of, masked, masked_socket, unusable};
use crate::headers::{has_token, has_transfer_coding, remove_where};
use crate::messages::GrpcMessages;
use crate::pool::{Connection, Key, Pool};
use crate::ranges::UncheckedRange;
use crate::upgrade::Upgrade;

const REQUEST_IDS: [&str; 6] = [
    "x-request-id",
    "request-id",
    "x-github-request-id",
    "x-amzn-requestid",
    "x-amz-request-id",
    "x-slack-req-id",
];

/// A call whose request has been sent, with all that has to live as long as it does.
pub(crate) struct Relay {
    pub call: Call,
    pub connection: Connection,
    pub pool: Arc<Pool>,
    pub key: Key,
    pub snapshot: Arc<ConfigSnapshot>,
    pub uploading: Uploading,
}

fn why_cut(error: std::io::Error) -> RefusalReason {
    match error.downcast::<Withheld>() {
        Ok(withheld) => unusable(withheld),
        Err(_) => unusable("broke off, or could not be decoded"),
    }
}

impl Relay {
    pub async fn answer(
        mut self,
        mut response: Response<Incoming>,
        has_credential: bool,
        upgrade: Option<Upgrade>,
    ) -> Result<Response<Download>, RefusedCall> {
        let switched =
            (response.status() == StatusCode::SWITCHING_PROTOCOLS).then(|| hyper::upgrade::on(&mut response));
        let (mut head, body) = response.into_parts();
        self.call.observed.status = Some(head.status.as_u16());
        self.call.observed.response_ms = Some(self.call.elapsed_ms());
        let id = REQUEST_IDS.iter().find_map(|name| head.headers.get(*name)?.to_str().ok());
        self.call.observed.request_id =
            id.map(|id| text::shorten(&self.snapshot.secrets.mask(id), 128).into_owned());

        let is_websocket = has_token(&head.headers, UPGRADE, "websocket");
        let ends_with_connection = head.version < Version::HTTP_2
            && body.size_hint().exact().is_none()
            && !head.headers.contains_key(TRANSFER_ENCODING);
        if has_transfer_coding(&head.headers) {
            return Err(self.call.refuse(unusable("has a transfer coding other than chunked")));
        }
        if has_credential {
            // A session cookie is a credential too, which the agent would then hold.
            remove_where(&mut head.headers, |name| name == SET_COOKIE);
        }
        let host_masker = self.snapshot.secrets.masker_for(&self.key.origin.host);
        let is_error = head.status >= StatusCode::MULTIPLE_CHOICES;
        // For the upstream proxy's password, only what may be the proxy's own page is decoded.
        let may_hide_secret = host_masker.is_some() || is_error;
        // A 407 may also be the server's own, after it has had the request.
        let proxy_masker = match &self.connection.forwarder {
            Some(forwarder) => forwarder.masker(head.status).map_err(|refusal| self.call.refuse(refusal))?,
            None => None,
        };
        let mut masker = match (host_masker, proxy_masker) {
            (Some(host), Some(proxy)) => Some(host.union(&proxy)),
            (host, proxy) => host.or(proxy),
        };
        clean_head(&mut head, masker.as_mut());

        let body = match (switched, upgrade) {
            (Some(server), Some(client)) if is_websocket => {
                head.headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
                head.headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
                tokio::spawn(self.relay_socket(client, server, masker));
                Download::empty()
            }
            (Some(_), _) => {
                return Err(self.call.refuse(unusable("switches to a protocol that was not asked for")));
            }
            (None, _) if body.is_end_stream() => {
                self.call.observed.bytes_received = Some(0);
                self.finish();
                Download::empty()
            }
            (None, _) => {
                let mut length = body.size_hint().exact();
                let mut frames = frames_of(body, ends_with_connection);
                if let Some(masker) = masker {
                    let mut codings = coding::codings_in(&head.headers);
                    // AWS quotes a session token only in errors. Its objects may be in any format, and
                    // are fetched in many ranges, so one is checked only as far as it can be read as it is.
                    let is_stored_object = masker.has_only_signing_keys() && !is_error;
                    let is_partial = head.status == StatusCode::PARTIAL_CONTENT;
                    if !may_hide_secret
                        || is_stored_object && (is_partial || !coding::are_supported(&codings))
                    {
                        codings.clear();
                    }
                    if !codings.is_empty() {
                        if is_partial {
                            return Ok(self.withhold_range(head));
                        }
                        frames = Box::pin(self.check_codings(&mut head, frames, &codings, &masker)).await?;
                        length = length.filter(|_| head.headers.contains_key(CONTENT_ENCODING));
                    }
                    let grpc = GrpcMessages::are_in(&head.headers).then(Default::default);
                    frames = masked(frames, masker, grpc, head.headers.contains_key(CONTENT_ENCODING));
                }
                let (sender, receiver) = mpsc::channel(2);
                // A short body has come with its head. Relayed here, it also leaves with it, in one write.
                let mut relaying = Box::pin(self.relay_body(frames, length, sender));
                if relaying.as_mut().now_or_never().is_none() {
                    tokio::spawn(relaying);
                }
                Download::Streamed(receiver)
            }
        };
        Ok(Response::from_parts(head, body))
    }

    /// Returns the body in the form in which it can be passed on, and changes `head` to match.
    async fn check_codings(
        &mut self,
        head: &mut Parts,
        frames: Frames,
        codings: &[String],
        masker: &Masker,
    ) -> Result<Frames, RefusedCall> {
        let checking = coding::check(frames, codings, masker, coding::lookahead_time(&head.headers));
        match self.call.unless_interrupted(checking.map(|checked| checked.map_err(unusable))).await {
            Ok(Checked::Unchanged(frames)) => Ok(frames),
            Ok(Checked::Decoded(frames)) => {
                remove_where(&mut head.headers, |name| name == CONTENT_ENCODING || name == CONTENT_LENGTH);
                Ok(frames)
            }
            Err(refusal) => Err(self.call.refuse(refusal)),
        }
    }

    /// Ends the call without its body, which is to be cut from that of another: see [`super::ranges`].
    fn withhold_range(mut self, mut head: Parts) -> Response<Download> {
        tracing::debug!("withholding a range of a compressed body, which cannot be checked alone");
        self.call.observed.bytes_received = Some(0);
        self.call.complete_with(
            "a range of a compressed body cannot be checked for secrets, and was not passed on",
        );
        head.extensions.insert(UncheckedRange);
        Response::from_parts(head, Download::cut())
    }

    async fn relay_body(
        mut self,
        mut frames: Frames,
        length: Option<u64>,
        client: mpsc::Sender<Option<Frame<Bytes>>>,
    ) {
        let mut received = 0;
        // Returns the last frame unsent: the call is recorded before the client can see it end, and exit.
        let relaying = async {
            loop {
                let frame = tokio::select! {
                    frame = frames.try_next() => frame.map_err(why_cut)?,
                    () = client.closed() => return Err(RefusalReason::ClientGone),
                };
                received += frame.as_ref().and_then(Frame::data_ref).map_or(0, |data| data.len() as u64);
                match frame {
                    Some(frame) if frame.is_data() && Some(received) != length => {
                        client.send(Some(frame)).await.map_err(|_| RefusalReason::ClientGone)?;
                    }
                    Some(frame) if frame.is_data() => {
                        return Ok([Some(frame), frames.try_next().await.ok().flatten()]);
                    }
                    _ if length.is_some_and(|length| received < length) => return Err(unusable("broke off")),
                    trailers => return Ok([trailers, None]),
                }
            }
        };
        let relayed = self.call.unless_interrupted(relaying).await;
        self.call.observed.bytes_sent = Some(self.uploading.bytes());
        self.call.observed.bytes_received = Some(received);
        let last = match relayed {
            Ok(last) => last,
            Err(refusal) => return drop(self.call.refuse(refusal)),
        };
        self.finish();
        for frame in last.into_iter().flatten().map(Some).chain([None]) {
            let _ = client.send(frame).await;
        }
    }

    fn finish(mut self) {
        let is_turned_down = self.uploading.is_held() && self.call.observed.status >= Some(300);
        if self.uploading.is_finished() || is_turned_down {
            self.call.observed.bytes_sent = Some(self.uploading.bytes());
            if !self.uploading.is_whole() {
                return self
                    .call
                    .complete_with("the server answered, and the request's body was not sent whole");
            }
            self.call.complete();
            return self.pool.give_back(self.key, self.connection);
        }
        // A server may answer before it has read the whole request. The call lasts until it has.
        tokio::spawn(async move {
            let uploaded = self.call.unless_interrupted(self.uploading.finished().map(Ok)).await;
            self.call.observed.bytes_sent = Some(self.uploading.bytes());
            match uploaded {
                Ok(()) => self.finish(),
                Err(refusal) => drop(self.call.refuse(refusal)),
            }
        });
    }

    async fn relay_socket(self, mut client: Upgrade, server: OnUpgrade, masker: Option<Masker>) {
        let sides = async {
            let (from_client, to_client) = client.connection().await?;
            let server = server.await.map_err(|_| unusable("broke off"))?;
            let (from_server, to_server) = tokio::io::split(TokioIo::new(server));
            let from_server = match masker {
                Some(masker) => masked_socket(from_server, masker),
                None => relay::unchecked(from_server),
            };
            Ok((Side::new(relay::unchecked(from_client), to_client), Side::new(from_server, to_server)))
        };
        relay::run(self.call, Until::ServerCloses, sides).await;
    }
}
