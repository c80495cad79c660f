//! Takes one request through the gate's pipeline and on to its server.

use std::sync::Arc;

use http::header::{COOKIE, EXPECT};
use http::{Method, Request, Response, StatusCode};
use hyper::body::Body;
use postern_audit::Target;
use postern_gate::attribution::CredentialLimit;
use postern_gate::authority::{CallRequest, repeat_fingerprint};
use postern_gate::dial::DialPermit;
use postern_gate::pipeline::{self, Admitted, Connected, PREVIEW_BYTES, PREVIEW_TIMEOUT, Protocol};
use postern_gate::refusal::{RefusalReason, RefusedCall};
use postern_gate::snapshot::ConfigSnapshot;
use postern_inspect::git_http;
use postern_vault::Secrets;
use postern_vault::minted::SessionSecrets;

use crate::adapter::{Adapter, Client};
use crate::body::{RequestBody, ResponseBody};
use crate::credential::{self, Choice, Injection};
use crate::delivery::{self, Outgoing, PooledConnection};
use crate::facts::Knowledge;
use crate::filter::ask_for_uncompressed_response;
use crate::mcp_servers::{self, McpServers, ToolListWatcher};
use crate::minted::{Capture, Carried, Issuance, MintedCall, cookies};
use crate::pool::Pool;
use crate::refusal::RefusalFormat;
use crate::request::{RequestHead, Route};
use crate::upgrade::Upgrade;
use crate::{facts, git, google_refresh};

/// The name at which the gateway itself answers, through the proxy.
const INTERNAL_HOST: &str = postern_types::Host::GATEWAY;
/// How many methods one request may name, counting its own method and any overrides.
const MAX_METHODS: usize = 3;

/// A request as the pipeline sees it. One that could not be parsed still goes through, so that it is logged.
struct Exchange {
    pool: Arc<Pool>,
    head: Result<RequestHead, RefusalReason>,
    body: RequestBody,
    credential_limit: CredentialLimit,
    injection: Injection,
    /// This is set once the caller's session is known.
    session: Option<Arc<SessionSecrets>>,
    minted: MintedCall,
    mcp_servers: Arc<McpServers>,
    asks_for_tools: bool,
}

impl Exchange {
    fn head(&self) -> Result<&RequestHead, RefusalReason> {
        self.head.as_ref().map_err(RefusalReason::clone)
    }
}

/// Refuses what no policy can allow.
pub(crate) fn check_always_refused(head: &RequestHead) -> Result<(), RefusalReason> {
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

/// Chooses the stored credentials whose own secrets go into the request.
async fn choose_stored(
    snapshot: &ConfigSnapshot,
    limit: &CredentialLimit,
    session: &SessionSecrets,
    carried: &Carried,
    head: &RequestHead,
    body: &mut RequestBody,
) -> Result<Choice, RefusalReason> {
    let (head, login) = (carried.hide_in(head), carried.login());
    // A subscription that the run leaves out is guarded too.
    credential::refuse_login_requests(&snapshot.credentials, &head, body).await?;
    let limited = limit.narrow(&snapshot.credentials);
    let allowed = limited.as_ref().unwrap_or(&snapshot.credentials);
    let choice = credential::choose(allowed, session, &head, body, login.as_ref()).await?;
    if limited.is_some() && choice.foreign_credential {
        // The token may be the placeholder of a credential that is left out. The gate then refuses by its name.
        let among_all =
            Box::pin(credential::choose(&snapshot.credentials, session, &head, body, login.as_ref())).await?;
        if !among_all.foreign_credential {
            return Ok(among_all);
        }
    }
    Ok(choice)
}

impl Protocol for Exchange {
    type Connection = PooledConnection;

    fn target(&self, secrets: Option<&Secrets>) -> Option<Target> {
        self.head.as_ref().ok().map(|head| head.target(secrets))
    }

    fn limit_credentials(&mut self, limit: &CredentialLimit) {
        self.credential_limit = limit.clone();
    }

    fn set_session_secrets(&mut self, secrets: &Arc<SessionSecrets>) {
        self.session = Some(secrets.clone());
    }

    async fn describe(&mut self, snapshot: &ConfigSnapshot) -> Result<CallRequest, RefusalReason> {
        let head = self.head.as_ref().map_err(RefusalReason::clone)?;
        check_always_refused(head)?;
        let session = self.session.get_or_insert_default();
        let carried = Carried::find(session, snapshot, head, &mut self.body).await?;
        let choice =
            choose_stored(snapshot, &self.credential_limit, session, &carried, head, &mut self.body).await?;
        let mut credentials = choice.credentials;
        let withheld_credential = choice.withheld_credential.filter(|id| !carried.is_from(*id));
        carried.add_credentials(snapshot, &mut credentials);
        let registry = session.registry_of(&head.origin, &head.path);
        let credential_names: Vec<_> = credentials.iter().flat_map(|credential| credential.names()).collect();
        let display = head.describe();
        let mcp_origin = self.mcp_servers.at(&head.origin);
        let knowledge = Knowledge {
            endpoints: &snapshot.settings.endpoints,
            user_table: &snapshot.settings.operations,
            credential_names: &credential_names,
            mcp_origin: mcp_origin.as_deref(),
            issuance: Issuance {
                credentials: &credentials,
                carried: &carried,
                stored: &snapshot.credentials,
                registry: registry.as_ref(),
            },
        };
        let (interpretations, expected) =
            facts::interpretations(head, &mut self.body, knowledge, choice.foreign_credential).await?;
        self.asks_for_tools = mcp_servers::asks_for_tools(&interpretations);
        let identity = (!head.is_idempotent())
            .then(|| format!("{:?} {display}", credentials.first().map(|credential| credential.id)));
        let used = credentials.iter().filter(|credential| Some(credential.id) != withheld_credential);
        self.minted = MintedCall { credentials: used.cloned().collect(), carried, expected };
        let request = CallRequest {
            target: head.target(Some(&snapshot.secrets)),
            host: head.origin.host.clone(),
            port: head.origin.port,
            fingerprint: repeat_fingerprint(identity, &interpretations, &credentials, &snapshot.secrets),
            part_of: None,
            push_remote: facts::push_remote(head),
            fetch_remote: facts::fetch_remote(head),
            size: head.size_with(&self.body),
            interpretations,
            credentials,
            withheld_credential,
            display,
        };
        self.injection = choice.injection;
        Ok(request)
    }

    async fn preview(&mut self) -> String {
        let (bytes, is_whole) = self.body.peek(PREVIEW_BYTES, PREVIEW_TIMEOUT).await;
        // A card names the refs of a push, and its pack is not text. Only push options would add anything.
        if self.head().is_ok_and(|head| facts::push_remote(head).is_some())
            && !git_http::offers(&bytes, "push-options")
        {
            return String::new();
        }
        let length = if is_whole { Some(bytes.len() as u64) } else { self.body.size_hint().exact() };
        pipeline::preview(&bytes, length)
    }

    async fn connect(
        &mut self,
        permit: DialPermit<'_>,
    ) -> Result<Connected<Self::Connection>, RefusalReason> {
        delivery::connect(&self.pool, self.head()?, self.injection.certificate(), permit).await
    }
}

/// Answers one request, with either the server's response or a refusal.
pub(crate) async fn handle(
    client: Arc<Client>,
    route: Route,
    mut request: Request<RequestBody>,
) -> Response<ResponseBody> {
    let format = RefusalFormat::of(&request);
    let upgrade = hyper::upgrade::on(&mut request);
    let expects_continue = request.headers().contains_key(EXPECT);
    let (parts, body) = request.into_parts();
    let mut exchange = Exchange {
        pool: client.adapter.pool().clone(),
        head: RequestHead::parse(route, parts),
        body,
        credential_limit: CredentialLimit::default(),
        injection: Injection::default(),
        session: None,
        minted: MintedCall::default(),
        mcp_servers: client.adapter.mcp_servers().clone(),
        asks_for_tools: false,
    };

    if exchange.head.as_ref().is_ok_and(asks_for_call_list) {
        let listed = Box::pin(list_calls(&client, &exchange)).await;
        return listed.unwrap_or_else(|refused| format.render(&refused));
    }
    if exchange.head.as_ref().is_ok_and(google_refresh::is_token_request)
        && let Some(answer) = Box::pin(google_refresh::answer(client.gate(), &mut exchange.body)).await
    {
        return answer;
    }
    match pipeline::admit(client.gate(), &client.peer, &mut exchange).await {
        Ok(admitted) => {
            let git_format = match (format, &exchange.head) {
                (RefusalFormat::Git, Ok(head)) => git::GitErrorFormat::of(head, &mut exchange.body).await,
                _ => None,
            };
            let upgrade = Upgrade::new(upgrade, client.clone());
            match Box::pin(send(&client.adapter, admitted, exchange, upgrade)).await {
                Ok(response) => response,
                Err(refused) => {
                    let mut response = format.render(&refused);
                    if let Some(git_format) = git_format {
                        git_format.rewrite_failure(&mut response, &refused);
                    }
                    response
                }
            }
        }
        Err(refused) => {
            let mut response = format.render(&refused);
            if let (RefusalFormat::Git, Ok(head)) = (format, &exchange.head) {
                Box::pin(git::rewrite_refusal(&mut response, &refused, head, &mut exchange.body)).await;
            }
            // Reading the body would tell a client that still waits for `100 Continue` to send it.
            if !expects_continue || exchange.body.was_peeked() {
                tokio::spawn(exchange.body.discard());
            }
            response
        }
    }
}

fn asks_for_call_list(head: &RequestHead) -> bool {
    head.method == Method::GET
        && head.path.as_str() == "/calls"
        && head.origin.host.as_text() == INTERNAL_HOST
}

async fn list_calls(client: &Client, exchange: &Exchange) -> Result<Response<ResponseBody>, RefusedCall> {
    let calls = pipeline::recent_calls(client.gate(), &client.peer, exchange.target(None)).await?;
    Ok(ResponseBody::json(&serde_json::json!({ "calls": calls })))
}

/// Injects the credentials into an admitted request, and sends it.
async fn send(
    adapter: &Adapter,
    admitted: Admitted<PooledConnection>,
    exchange: Exchange,
    upgrade: Upgrade,
) -> Result<Response<ResponseBody>, RefusedCall> {
    let Admitted { mut call, connection, mut secrets, snapshot } = admitted;
    let Exchange {
        pool, head, mut body, mut injection, session, minted, mcp_servers, asks_for_tools, ..
    } = exchange;
    let MintedCall { credentials, carried, expected } = minted;
    let call_id = call.id();
    let mut head = head.map_err(|refusal| call.refuse_unsent(refusal))?;
    let tool_list = asks_for_tools.then(|| ToolListWatcher::new(mcp_servers, &mut head));
    let mut certificate = None;
    let injecting = async {
        let opened = carried.open(&secrets)?;
        if let Some(id) = injection.certificate() {
            certificate = Some(adapter.tokens().obtain(&snapshot, call_id, secrets.take(id)).await?);
        }
        let mut injected = Vec::new();
        for id in injection.credential_ids() {
            injected.push(adapter.tokens().obtain(&snapshot, call_id, secrets.take(id)).await?);
        }
        // A stored cookie gives the header a new value, which must not displace the client's jar.
        let jar = injection.writes_header(&COOKIE).then(|| cookies::take_minted(&mut head.headers));
        injection.insert(&mut head, &mut body, &injected)?;
        cookies::put_back(&mut head.headers, jar.unwrap_or_default());
        carried.swap(&opened, &mut head, &mut body).await?;
        if expected.is_some() {
            ask_for_uncompressed_response(&mut head.headers);
        }
        // A signature may cover anything that has been changed above.
        injection.sign(&mut head, &mut body, &injected).await?;
        carried.sign(&opened, &mut head, &mut body).await?;
        let capture = Capture::new(session.unwrap_or_default(), credentials, expected, opened, &head);
        Ok((injected, capture))
    };
    let (injected, capture) = match call.prepare(injecting).await {
        Ok(prepared) => prepared,
        Err(refused) => {
            tokio::spawn(body.discard());
            return Err(refused);
        }
    };
    carried.report_stray(&call, &head);
    credential::report_unreplaced(&call, &snapshot.credentials, &head, &mut body);
    let outgoing = Outgoing { head, body, certificate, capture, upgrade, tool_list };
    let response = delivery::send(pool, call, connection, snapshot, outgoing).await?;
    if response.status() == StatusCode::UNAUTHORIZED {
        for secret in injected {
            tracing::debug!(call = %call_id, credential = %secret.credential().label, "the server rejected the call");
            secret.was_rejected();
        }
    }
    Ok(response)
}
