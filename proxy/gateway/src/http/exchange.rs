//! One request: through the gate, and on to the server.

use std::sync::Arc;

use http::header::{CONTENT_TYPE, EXPECT};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Body;
use postern_audit::Target;
use postern_vault::{Opened, Secrets};

use super::INTERNAL_HOST;
use super::body::{Download, Upload};
use super::credential::{self, Injection};
use super::delivery::{self, Line, Outgoing};
use super::listener::Client;
use super::refusal::Audience;
use super::request::{Head, Route};
use super::upgrade::Upgrade;
use super::{facts, git};
use crate::authority::{Description, repeat_fingerprint};
use crate::config::Rules;
use crate::gate::{self, Admitted, Leave, PREVIEW_BYTES, PREVIEW_PATIENCE, Protocol, Reached};
use crate::gateway::Gateway;
use crate::refusal::{Refusal, Refused};
use crate::source;

/// How many methods one request may name, its own and overrides.
const MAX_METHODS: usize = 3;

struct Exchange {
    head: Result<Head, Refusal>,
    body: Upload,
    injection: Option<Injection>,
}

impl Exchange {
    fn head(&self) -> Result<&Head, Refusal> {
        self.head.as_ref().map_err(Refusal::clone)
    }
}

/// Refuses what no policy can allow.
pub(super) fn check(head: &Head) -> Result<(), Refusal> {
    if head.methods.iter().any(|method| method == "TRACE" || method == "TRACK") {
        return Err(Refusal::Forbidden(
            "TRACE is never sent, since it exists to echo a request's headers".into(),
        ));
    }
    if head.methods.len() > MAX_METHODS {
        return Err(Refusal::Ambiguous("it names several methods".into()));
    }
    if head.origin.host.as_text() == INTERNAL_HOST {
        return Err(Refusal::Forbidden(format!("all that {INTERNAL_HOST} serves is GET /calls")));
    }
    Ok(())
}

impl Protocol for Exchange {
    type Connection = Line;

    fn target(&self, secrets: Option<&Secrets>) -> Option<Target> {
        self.head.as_ref().ok().map(|head| head.target(secrets))
    }

    async fn describe(&mut self, rules: &Rules) -> Result<Description, Refusal> {
        let head = self.head.as_ref().map_err(Refusal::clone)?;
        check(head)?;
        let choice = credential::choose(&rules.credentials, head)?;
        let credential = choice.injection.as_ref().map(|injection| injection.credential.clone());
        let shown = head.in_words();
        let readings = facts::readings(head, &mut self.body, rules, choice.foreign_credential).await?;
        let identity = (!head.is_idempotent())
            .then(|| format!("{:?} {shown}", credential.as_ref().map(|credential| credential.id)));
        let description = Description {
            target: head.target(Some(&rules.secrets)),
            host: head.origin.host.clone(),
            port: head.origin.port,
            fingerprint: repeat_fingerprint(identity, &readings, credential.as_deref(), &rules.secrets),
            part_of: None,
            readings,
            credential,
            shown,
        };
        self.injection = choice.injection;
        Ok(description)
    }

    async fn preview(&mut self) -> String {
        let (bytes, is_whole) = self.body.peek(PREVIEW_BYTES, PREVIEW_PATIENCE).await;
        gate::preview(&bytes, if is_whole { Some(bytes.len() as u64) } else { self.body.size_hint().exact() })
    }

    async fn connect(&mut self, leave: Leave<'_>) -> Result<Reached<Self::Connection>, Refusal> {
        delivery::connect(self.head()?, leave).await
    }
}

pub(super) async fn handle(
    client: Arc<Client>,
    route: Route,
    mut request: Request<Upload>,
) -> Response<Download> {
    let (audience, upgrade) = (Audience::of(&request), hyper::upgrade::on(&mut request));
    let waits_to_be_asked = request.headers().contains_key(EXPECT);
    let (parts, body) = request.into_parts();
    let mut exchange = Exchange { head: Head::parse(route, parts), body, injection: None };

    let asks_for_calls = |head: &Head| {
        head.method == Method::GET
            && head.path.as_str() == "/calls"
            && head.origin.host.as_text() == INTERNAL_HOST
    };
    let answered = if exchange.head.as_ref().is_ok_and(asks_for_calls) {
        Box::pin(list_calls(&client, &exchange)).await
    } else {
        match gate::admit(&client.gateway, &client.peer, &mut exchange).await {
            Ok(admitted) => {
                let failure = match (audience, &exchange.head) {
                    (Audience::Git, Ok(head)) => git::Failure::of(head, &mut exchange.body).await,
                    _ => None,
                };
                let upgrade = Upgrade::new(upgrade, client.clone());
                Box::pin(send(&client.gateway, admitted, exchange, upgrade)).await.or_else(|refused| {
                    let mut response = audience.tell(&refused);
                    failure.inspect(|failure| failure.reword(&mut response, &refused));
                    Ok(response)
                })
            }
            Err(refused) => {
                let mut response = audience.tell(&refused);
                if let (Audience::Git, Ok(head)) = (audience, &exchange.head) {
                    Box::pin(git::reword(&mut response, &refused, head, &mut exchange.body)).await;
                }
                if !waits_to_be_asked || exchange.body.was_asked_for() {
                    tokio::spawn(exchange.body.discard());
                }
                Ok(response)
            }
        }
    };
    answered.unwrap_or_else(|refused| audience.tell(&refused))
}

async fn list_calls(client: &Client, exchange: &Exchange) -> Result<Response<Download>, Refused> {
    let calls = gate::recent_calls(&client.gateway, &client.peer, exchange.target(None)).await?;
    let mut response =
        Response::new(Download::Whole(Some(format!("{}\n", serde_json::json!({ "calls": calls })).into())));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(response)
}

async fn send(
    gateway: &Arc<Gateway>,
    admitted: Admitted<Line>,
    exchange: Exchange,
    upgrade: Upgrade,
) -> Result<Response<Download>, Refused> {
    let Admitted { mut call, connection, secret, rules } = admitted;
    let (Exchange { head, mut body, injection, .. }, call_id) = (exchange, call.id());
    let mut head = head.map_err(|refusal| call.refuse_unsent(refusal))?;
    let injecting = async {
        let Some(injection) = injection else { return Ok(None) };
        let secret = source::obtain(gateway, &rules, call_id, secret).await?;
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
    let response = delivery::send(call, connection, rules, outgoing).await?;
    secret.filter(|_| response.status() == StatusCode::UNAUTHORIZED).inspect(Opened::was_rejected);
    Ok(response)
}
