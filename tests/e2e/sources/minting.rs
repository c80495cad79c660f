//! OAuth 2 and GitHub App tokens, which the gateway obtains and the agent never sees.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::*;
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::*;

/// A token endpoint that takes each refresh token once.
struct Issuer {
    origin: Origin,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    /// The `Authorization` and the form of each request.
    asked: Mutex<Vec<(String, HashMap<String, String>)>>,
    lifetime: AtomicU64,
    is_stalled: AtomicBool,
}

impl Issuer {
    fn start(lifetime: u64) -> Self {
        let state = Arc::new(State { lifetime: lifetime.into(), ..State::default() });
        let shared = state.clone();
        let origin = Origin::raw(move |head, mut stream| {
            let state = shared.clone();
            async move {
                let field = |name| {
                    head.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().to_owned()
                };
                let mut body = vec![0; field("content-length: ").parse().unwrap()];
                stream.read_exact(&mut body).await.unwrap();
                let (status, answer) = state.answer(field("authorization: "), &body);
                while state.is_stalled.load(Ordering::SeqCst) {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
                let response =
                    format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{answer}", answer.len());
                let _ = (stream.write_all(response.as_bytes()).await, stream.shutdown().await);
            }
        });
        Self { origin, state }
    }

    fn asked(&self) -> Vec<(String, HashMap<String, String>)> {
        self.state.asked.lock().unwrap().clone()
    }
}

impl State {
    fn answer(&self, authorization: String, body: &[u8]) -> (u16, String) {
        let form: HashMap<_, _> = form_urlencoded::parse(body).into_owned().collect();
        let mut asked = self.asked.lock().unwrap();
        let spent = |token: &&String| {
            token.contains("wrong")
                || asked.iter().any(|(_, earlier)| earlier.get("refresh_token") == Some(token))
        };
        let rejected = form.get("refresh_token").filter(spent).cloned();
        asked.push((authorization, form));
        let (access, lifetime) =
            (format!("access-token-{}", asked.len()), self.lifetime.load(Ordering::SeqCst));
        match rejected {
            Some(token) => (400, json!({ "error": "invalid_grant", "error_description": token }).to_string()),
            None => (200, json!({
                "access_token": access, "expires_in": lifetime, "refresh_token": format!("refresh-token-{}", asked.len()),
                "token": access, "expires_at": jiff::Timestamp::now() + Duration::from_secs(lifetime),
            }).to_string()),
        }
    }
}

fn with_oauth(issuer: &Issuer, options: &str, secret: &str) -> (Postern, Origin) {
    let (postern, origin) = (Postern::with(""), Origin::start());
    postern.apply("permit (principal, action, resource);");
    let (url, token_url) = (origin.url(""), issuer.origin.url("/token"));
    postern.add(
        "api",
        &format!("--url {url} --bearer --env API_TOKEN --token-url {token_url} --client-id my+app {options}"),
        secret,
    );
    (postern, origin)
}

#[test]
fn a_new_refresh_token_is_stored_before_its_access_token_is_used() {
    let issuer = Issuer::start(3600);
    let (postern, origin) = with_oauth(&issuer, "--oauth refresh-token", "refresh-token-0");
    let agent = postern.agent("");
    agent.curl(&origin.url("/hang"));
    until("the token's first use", || origin.open_streams() == 1);
    postern.restart(Signal::KILL);
    agent.curl(&origin.url("/")).reply().ok();
    assert_eq!(issuer.asked()[1].1["refresh_token"], "refresh-token-1");
}

#[test]
fn twenty_calls_share_one_refresh_whose_new_token_is_kept() {
    let issuer = Issuer::start(3600);
    let (postern, origin) = with_oauth(&issuer, "--oauth refresh-token", "refresh-token-0\r\n\r\n");
    let agent = postern.agent("");
    assert!(issuer.asked().is_empty());
    let echoes = agent
        .sh(&format!("curl -sSf --parallel --parallel-immediate '{}'; env", origin.url("/echo?[1-20]")))
        .ok();
    assert!(echoes.contains("Bearer **************") && !echoes.contains("-token-"), "{echoes}");
    assert!(
        origin.seen().len() == 20
            && origin.seen().iter().all(|seen| seen.header("authorization") == "Bearer access-token-1")
    );
    let (authorization, form) = &issuer.asked()[0];
    assert_eq!((issuer.asked().len(), authorization.as_str(), form["client_id"].as_str()), (1, "", "my+app"));

    // An apply keeps the access token. A crash or a lock does not, and the next refresh token has been kept.
    postern.apply("permit (principal, action, resource);\n");
    agent.curl(&origin.url("/")).reply().ok();
    postern.restart(Signal::KILL);
    agent.curl(&origin.url("/")).reply().ok();
    postern.cli("lock").ok();
    postern.person("unlock").ok();
    agent.curl(&origin.url("/")).reply().ok();
    let sent: Vec<_> = issuer.asked().into_iter().map(|(_, form)| form["refresh_token"].clone()).collect();
    assert_eq!(sent, ["refresh-token-0", "refresh-token-1", "refresh-token-2"]);
    assert_eq!(origin.last().header("authorization"), "Bearer access-token-3");

    let log = postern.log();
    let refreshed = *log.all("credential.refreshed").last().unwrap();
    assert_eq!(
        log.of_call(&refreshed["call_id"]).names()[1..4],
        ["credential.used", "call.dispatched", "credential.refreshed"]
    );
    assert!(refreshed["renewed"] == true && !log.text().contains("-token-"));
    postern.sh("! grep -r -e access-token- -e refresh-token- home diagnostics").ok();
}

#[test]
fn a_refresh_token_that_arrives_after_a_lock_is_not_lost() {
    let issuer = Issuer::start(3600);
    let (postern, origin) = with_oauth(&issuer, "--oauth refresh-token", "refresh-token-0\nclient/secret");
    let agent = postern.agent("");
    issuer.state.is_stalled.store(true, Ordering::SeqCst);
    let call = agent.curl(&origin.url("/"));
    until("the refresh", || issuer.asked().len() == 1);
    let mut locking = postern.command("lock").stdout(std::process::Stdio::null()).spawn().unwrap();
    assert_eq!(call.reply().refused("vault_locked")["delivery"], "RETRY_SAFE");
    until("the lock to wait", || postern.read("diagnostics").contains("once a token refresh has ended"));
    issuer.state.is_stalled.store(false, Ordering::SeqCst);
    assert!(locking.wait().unwrap().success());
    postern.person("unlock").ok();
    agent.curl(&origin.url("/")).reply().ok();
    let (authorization, form) = &issuer.asked()[1];
    assert_eq!(*authorization, basic("my%2Bapp:client%2Fsecret"));
    assert_eq!((form["refresh_token"].as_str(), origin.seen().len()), ("refresh-token-1", 1));
}

#[test]
fn rotating_a_refresh_token_keeps_the_client_secret() {
    let issuer = Issuer::start(3600);
    let (postern, origin) = with_oauth(&issuer, "--oauth refresh-token", "wrong-token\nclient-secret");
    postern.person_with("credential rotate api", "refresh-token-0").ok();
    postern.agent("").curl(&origin.url("/")).reply().ok();
    assert_eq!(issuer.asked()[0].0, basic("my%2Bapp:client-secret"));
}

#[test]
fn a_failed_refresh_sends_nothing_quotes_nothing_and_is_fixed_by_rotating() {
    let issuer = Issuer::start(3600);
    let (postern, origin) = with_oauth(&issuer, "--oauth refresh-token", "wrong-token");
    let agent = postern.agent("");
    let refusal = agent.curl(&origin.url("/")).reply().refused("upstream_failed");
    assert_has(&refusal.to_string(), &["invalid_grant", "credential rotate", "RETRY_SAFE"]);
    assert!(origin.seen().is_empty() && !refusal.to_string().contains("wrong-token"));
    postern.person_with("credential rotate api", "refresh-token-0").ok();
    agent.curl(&origin.url("/")).reply().ok();
    assert_eq!(
        postern.log().of_call(&refusal["call_id"]).names().last(),
        Some(&"call.failed_before_dispatch")
    );
}

#[test]
fn a_token_is_replaced_when_it_expires_or_the_server_rejects_it() {
    let issuer = Issuer::start(1);
    let (postern, origin) = with_oauth(
        &issuer,
        "--oauth client-credentials --secret-in-form --token-field 'scope=a b'",
        "client-secret",
    );
    let agent = postern.agent("");
    agent.curl(&origin.url("/")).reply().ok();
    issuer.state.lifetime.store(3600, Ordering::SeqCst);
    until("a second token", || {
        agent.curl(&origin.url("/")).reply().status == 200
            && origin.last().header("authorization") == "Bearer access-token-2"
    });
    let form = json!(issuer.asked()[1].1);
    assert_eq!(
        form,
        json!({ "grant_type": "client_credentials", "client_id": "my+app", "client_secret": "client-secret", "scope": "a b" })
    );

    let picky = Origin::raw(|head, mut stream| async move {
        let status = if head.contains("access-token-3") { 401 } else { 200 };
        let _ = (
            stream
                .write_all(
                    format!("HTTP/1.1 {status} X\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
                        .as_bytes(),
                )
                .await,
            stream.shutdown().await,
        );
    });
    let options = format!(
        "--url {} --bearer --oauth client-credentials --client-id c --token-url {}",
        picky.url(""),
        issuer.origin.url("/")
    );
    postern.add("picky", &options, "client-secret");
    assert_eq!(agent.curl(&picky.url("/")).reply().status, 401);
    until("a token that is taken", || agent.curl(&picky.url("/")).reply().status == 200);
    assert_eq!(issuer.asked().len(), 4);
}

#[test]
fn a_github_app_signs_for_an_installation_token() {
    let (issuer, postern, origin) = (Issuer::start(3600), Postern::with(""), Origin::start());
    postern
        .sh("openssl genrsa -traditional -out app.pem 2048 && openssl rsa -in app.pem -pubout -out app.pub")
        .ok();
    let add = format!(
        "credential add app --url {} --basic x-access-token --github-app 42 --installation 7 --token-url {}",
        origin.url(""),
        issuer.origin.url("/t")
    );
    postern.person_with(&add, postern.read("app.pub")).fails(1, "RSA private key");
    postern.person_with(&add, format!("\u{feff}{}\r\n", postern.read("app.pem").replace('\n', "\r\n"))).ok();
    postern.agent("--allow app").curl(&origin.url("/")).reply().ok();
    assert_eq!(origin.last().header("authorization"), basic("x-access-token:access-token-1"));

    let assertion = issuer.asked().remove(0).0;
    let (signed, signature) = assertion.strip_prefix("Bearer ").unwrap().rsplit_once('.').unwrap();
    postern.write("signed", signed);
    std::fs::write(postern.path("signature"), BASE64_URL_SAFE_NO_PAD.decode(signature).unwrap()).unwrap();
    postern.sh("openssl dgst -sha256 -verify app.pub -signature signature signed").ok();
    let claims: Value =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(signed.split_once('.').unwrap().1).unwrap())
            .unwrap();
    let (now, [from, to]) =
        (jiff::Timestamp::now().as_second(), ["iat", "exp"].map(|name| claims[name].as_i64().unwrap()));
    assert!(claims["iss"] == 42 && from < now && now < to && to - from <= 600, "{claims}");

    postern.person_with("credential add bot --github-app 42 --installation 7", postern.read("app.pem")).ok();
    assert_has(
        &postern.cli("credential list").ok(),
        &["github_app", "from https://api.github.com/app/installations/7/access_tokens", "GH_TOKEN"],
    );
}
