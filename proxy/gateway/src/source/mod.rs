//! Obtaining the secret that is sent from the one that is stored: from a token endpoint, or a command.
//!
//! This happens after a call's dispatch is on disk, so no stored secret leaves unrecorded.

mod command;
mod failures;
mod github;
mod oauth;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
pub use command::try_secret_command;
pub use failures::CommandFailure;
pub(crate) use failures::CommandFailures;
pub(crate) use github::check_key;
use http::header::{ACCEPT, USER_AGENT};
use http::{Request, StatusCode};
use http_body_util::Full;
use jiff::Timestamp;
use postern_audit::Event;
use postern_types::CallId;
use postern_vault::{Credential, Endpoint, Opened, Secret, Source, Turn};
use serde::de::DeserializeOwned;

use crate::config::{OpenedSecret, Rules};
use crate::gateway::Gateway;
use crate::network;
use crate::refusal::Refusal;

/// A token is given up this long before its end, or at half its life if that is later.
const MARGIN: Duration = Duration::from_secs(60);
/// Whatever the issuer says, so that adding it to a clock cannot overflow.
const LONGEST_LIFE: Duration = Duration::from_secs(24 * 3600);

struct Token {
    secret: Secret,
    lifetime: Duration,
    /// The stored secret has been replaced too.
    renewed: bool,
}

fn time_until(end: Timestamp) -> Duration {
    end.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}

/// The secret to put into an HTTP request. However many calls need a new one at once, it is obtained once.
pub(crate) async fn obtain(
    gateway: &Arc<Gateway>,
    rules: &Arc<Rules>,
    call_id: CallId,
    secret: Option<OpenedSecret>,
) -> Result<Opened, Refusal> {
    let (credential, stored) = match secret {
        Some(OpenedSecret::Token(token)) => return Ok(token),
        Some(OpenedSecret::TokenSource { credential, stored }) => (credential, stored),
        Some(OpenedSecret::SshKey(_)) | None => {
            return Err(Refusal::Forbidden("the credential has no secret for HTTP".into()));
        }
    };
    let obtaining = async {
        let known = || stored.obtained(postern_os::now().elapsed);
        if let Some(known) = known() {
            return known;
        }
        let turn = stored.turn().await;
        if let Some(known) = known() {
            return known;
        }
        // A task of its own, since a refresh token that has been sent must be followed up even if the call ends.
        let task = tokio::spawn(refresh(gateway.clone(), rules.clone(), credential.clone(), call_id, turn));
        task.await.map_err(|error| error.to_string())?
    };
    Box::pin(obtaining).await.map_err(|why| {
        let (label, source) = (&credential.label, credential.source());
        Refusal::Upstream(format!(
            "the credential {label} could not be refreshed from {source}: {}",
            rules.secrets.mask(&why)
        ))
    })
}

async fn refresh(
    gateway: Arc<Gateway>,
    rules: Arc<Rules>,
    credential: Arc<Credential>,
    call_id: CallId,
    turn: Turn,
) -> Result<Opened, String> {
    let (began, source, mut epoch) =
        (postern_os::now().elapsed, credential.source(), gateway.epoch.subscribe());
    let asking = async {
        match source {
            Source::Oauth(oauth) => oauth::request(&rules, oauth, &turn).await,
            Source::GithubApp { app_id, endpoint } => {
                github::request(&rules, app_id, endpoint, &turn.expose()).await
            }
            Source::Command { .. } => command::run(&rules, &credential, &turn.expose()).await,
            Source::Vault => Err("its secret is stored, and has no source to ask".into()),
        }
    };
    let mut token = tokio::select! {
        token = asking => token,
        _ = epoch.changed(), if !source.may_renew() => Err("the vault was locked".into()),
    };
    if source.may_renew()
        && let Err(failure) = gateway.save_renewals().await
    {
        token = Err(failure.message);
    }
    let Token { secret, lifetime, renewed } = match token {
        Ok(token) => token,
        Err(why) => {
            turn.fail(&why, postern_os::now().elapsed);
            return Err(why);
        }
    };
    let lifetime = lifetime.min(LONGEST_LIFE);
    let kept = lifetime.saturating_sub(MARGIN).max(lifetime / 2);
    gateway.record(Event::CredentialRefreshed {
        credential_id: credential.id,
        label: credential.label.to_string(),
        call_id,
        source: source.to_string(),
        kept_seconds: kept.as_secs(),
        renewed,
    });
    Ok(turn.keep(&credential, secret, began, kept))
}

/// Posts to a token endpoint. Errors quote nothing of its answer, which may hold a secret.
async fn post<T: DeserializeOwned>(
    rules: &Rules,
    endpoint: &Endpoint,
    request: http::request::Builder,
    body: String,
) -> Result<(StatusCode, T), String> {
    let request = request
        .method("POST")
        .uri(endpoint.path.as_str())
        .header(ACCEPT, "application/json")
        .header(USER_AGENT, "postern");
    let request: Request<_> =
        request.body(Full::new(Bytes::from(body))).map_err(|_| "the request would not be valid HTTP")?;
    let response =
        network::exchange(rules, &endpoint.origin, request).await.map_err(|refusal| refusal.to_string())?;
    let (status, body) = (response.status(), response.into_body());
    Ok((status, serde_json::from_slice(&body).map_err(|_| format!("it answered {status}, without a token"))?))
}
