//! One request: through the gate, and on to the server.

use std::sync::Arc;

use http::header::{CONTENT_TYPE, EXPECT};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Body;
use postern_audit::Target;
use postern_gate::authority::{CallRequest, repeat_fingerprint};
use postern_gate::dial::DialPermit;
use postern_gate::pipeline::{self, Admitted, Connected, PREVIEW_BYTES, PREVIEW_TIMEOUT, Protocol};
use postern_gate::refusal::{RefusalReason, RefusedCall};
use postern_gate::snapshot::ConfigSnapshot;
use postern_vault::{Secrets, UnsealedSecret};

use crate::adapter::{Adapter, Client};
use crate::body::{Download, Upload};
use crate::credential::{self, Injection};
use crate::delivery::{self, Outgoing, PooledConnection};
use crate::pool::Pool;
use crate::refusal::RefusalFormat;
use crate::request::{Head, Route};
use crate::upgrade::Upgrade;
use crate::{INTERNAL_HOST, facts, git};

/// How many methods one request may name, its own and overrides.
const MAX_METHODS: usize = 3;

struct Exchange {
    pool: Arc<Pool>,
    head: Result<Head, RefusalReason>,
    body: Upload,
    injection: Option<Injection>,
}

impl Exchange {
    fn head(&self) -> Result<&Head, RefusalReason> {
        self.head.as_ref().map_err(RefusalReason::clone)
    }
}

/// Refuses what no policy can allow.
pub(crate) fn check(head: &Head) -> Result<(), RefusalReason> {
    if head.methods.iter().any(|method| method == "TRACE" || method == "TRACK") {
        return Err(RefusalReason::Forbidden(
            "TRACE is never sent, since it exists to echo a request's headers".into(),
        ));
    }
    if head.methods.len() > MAX_METHODS {
        return Err(RefusalReason::Ambiguous("it names several methods".into()));
    }
    if head.origin.host.as_text() == INTERNAL_HOST {
        return Err(RefusalReason::Forbidden(format!("all that {INTERNAL_HOST} serves is GET /calls")));
    }
    Ok(())
}

impl Protocol for Exchange {
    type Connection = PooledConnection;

    fn target(&self, secrets: Option<&Secrets>) -> Option<Target> {
        self.head.as_ref().ok().map(|head| head.target(secrets))
    }

    async fn describe(&mut self, snapshot: &ConfigSnapshot) -> Result<CallRequest, RefusalReason> {
        let head = self.head.as_ref().map_err(RefusalReason::clone)?;
        check(head)?;
        let choice = credential::choose(&snapshot.credentials, head)?;
        let credential = choice.injection.as_ref().map(|injection| injection.credential.clone());
        let display = head.describe();
        let interpretations =
            facts::interpretations(head, &mut self.body, snapshot, choice.foreign_credential).await?;
        let identity = (!head.is_idempotent())
            .then(|| format!("{:?} {display}", credential.as_ref().map(|credential| credential.id)));
        let description = CallRequest {
            target: head.target(Some(&snapshot.secrets)),
            host: head.origin.host.clone(),
            port: head.origin.port,
            fingerprint: repeat_fingerprint(
                identity,
                &interpretations,
                credential.as_deref(),
                &snapshot.secrets,
            ),
            part_of: None,
            interpretations,
            credential,
            display,
        };
        self.injection = choice.injection;
        Ok(description)
    }

    async fn preview(&mut self) -> String {
        let (bytes, is_whole) = self.body.peek(PREVIEW_BYTES, PREVIEW_TIMEOUT).await;
        pipeline::preview(
            &bytes,
            if is_whole { Some(bytes.len() as u64) } else { self.body.size_hint().exact() },
        )
    }

    async fn connect(
        &mut self,
        permit: DialPermit<'_>,
    ) -> Result<Connected<Self::Connection>, RefusalReason> {
        delivery::connect(&self.pool, self.head()?, permit).await
    }
}

pub(crate) async fn handle(
    client: Arc<Client>,
    route: Route,
    mut request: Request<Upload>,
) -> Response<Download> {
    let (format, upgrade) = (RefusalFormat::of(&request), hyper::upgrade::on(&mut request));
    let waits_to_be_asked = request.headers().contains_key(EXPECT);
    let (parts, body) = request.into_parts();
    let mut exchange = Exchange {
        pool: client.adapter.pool().clone(),
        head: Head::parse(route, parts),
        body,
        injection: None,
    };

    let asks_for_calls = |head: &Head| {
        head.method == Method::GET
            && head.path.as_str() == "/calls"
            && head.origin.host.as_text() == INTERNAL_HOST
    };
    let answered = if exchange.head.as_ref().is_ok_and(asks_for_calls) {
        Box::pin(list_calls(&client, &exchange)).await
    } else {
        match pipeline::admit(client.gate(), &client.peer, &mut exchange).await {
            Ok(admitted) => {
                let failure = match (format, &exchange.head) {
                    (RefusalFormat::Git, Ok(head)) => git::GitErrorFormat::of(head, &mut exchange.body).await,
                    _ => None,
                };
                let upgrade = Upgrade::new(upgrade, client.clone());
                Box::pin(send(&client.adapter, admitted, exchange, upgrade)).await.or_else(|refused| {
                    let mut response = format.render(&refused);
                    failure.inspect(|failure| failure.reword(&mut response, &refused));
                    Ok(response)
                })
            }
            Err(refused) => {
                let mut response = format.render(&refused);
                if let (RefusalFormat::Git, Ok(head)) = (format, &exchange.head) {
                    Box::pin(git::reword(&mut response, &refused, head, &mut exchange.body)).await;
                }
                if !waits_to_be_asked || exchange.body.was_asked_for() {
                    tokio::spawn(exchange.body.discard());
                }
                Ok(response)
            }
        }
    };
    answered.unwrap_or_else(|refused| format.render(&refused))
}

async fn list_calls(client: &Client, exchange: &Exchange) -> Result<Response<Download>, RefusedCall> {
    let calls = pipeline::recent_calls(client.gate(), &client.peer, exchange.target(None)).await?;
    let mut response =
        Response::new(Download::Whole(Some(format!("{}\n", serde_json::json!({ "calls": calls })).into())));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(response)
}

async fn send(
    adapter: &Adapter,
    admitted: Admitted<PooledConnection>,
    exchange: Exchange,
    upgrade: Upgrade,
) -> Result<Response<Download>, RefusedCall> {
    let Admitted { mut call, connection, secret, snapshot } = admitted;
    let (Exchange { pool, head, mut body, injection, .. }, call_id) = (exchange, call.id());
    let mut head = head.map_err(|refusal| call.refuse_unsent(refusal))?;
    let injecting = async {
        let Some(injection) = injection else { return Ok(None) };
        let secret = adapter.tokens().obtain(&snapshot, call_id, secret).await?;
        injection.apply(&mut head, &mut body, &secret).await?;
        Ok(Some(secret))
    };
    let secret = match call.prepare(injecting).await {
        Ok(secret) => secret,
        Err(refused) => {
            tokio::spawn(body.discard());
            return Err(refused);
        }
    };
    let outgoing = Outgoing { head, body, has_credential: secret.is_some(), upgrade };
    let response = delivery::send(pool, call, connection, snapshot, outgoing).await?;
    secret.filter(|_| response.status() == StatusCode::UNAUTHORIZED).inspect(UnsealedSecret::was_rejected);
    Ok(response)
}
