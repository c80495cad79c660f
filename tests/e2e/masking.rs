//! Every response from a host is masked for all of that host's secrets.

use std::sync::{Arc, Mutex};

use hyper::Response;
use tokio::io::AsyncWriteExt;

use crate::harness::*;

/// A server that shows every `Authorization` that it has been sent, in a field and in the body. It also
/// issues tokens.
fn request_history(speaks: Speaks, history: &Arc<Mutex<String>>) -> Origin {
    let history = history.clone();
    Origin::answering(speaks, "api.test", move |seen| {
        let mut history = history.lock().unwrap();
        if seen.target == "/token" {
            *history += &format!("[{}]", String::from_utf8_lossy(&seen.body));
            let number = history.len();
            let token = json!({ "access_token": format!("minted-{number}-token"), "refresh_token": "renewed-refresh" });
            return Response::new(whole(token.to_string()));
        }
        *history += &format!("[{}]", seen.header("authorization"));
        let response = Response::builder().header("x-history", &*history).header("set-cookie", "own=1");
        response.body(whole(history.clone())).unwrap()
    })
}

#[test]
fn a_host_never_shows_its_secrets_on_any_path_or_port_whichever_credential_is_sent() {
    let (postern, history) = (Postern::with(""), Arc::default());
    let (origin, plain) = (request_history(Speaks::Both, &history), request_history(Speaks::Plain, &history));
    postern.apply("permit (principal, action, resource);");
    postern.add("one", &format!("--url {} --bearer", origin.url("/one")), SECRET);
    postern.add("two", &format!("--url {} --bearer", origin.url("/two")), "second-secret");
    let agent = postern.agent("");
    agent.curl(&origin.url("/one")).reply().ok();
    agent.curl(&origin.url("/two")).reply().ok();
    let masked =
        format!("[Bearer {}][Bearer {}]", "*".repeat(SECRET.len()), "*".repeat("second-secret".len()));
    let check = |request: &str| {
        let reply = agent.curl(request).reply();
        assert!(reply.header("x-history").unwrap().starts_with(&masked), "{reply:?}");
        assert!(reply.body.starts_with(&masked), "{reply:?}");
        reply
    };
    check(&origin.url("/two"));
    check(&origin.url("/elsewhere"));
    check(&plain.url("/"));
    let own = check(&format!("--compressed -H 'Authorization: Bearer x' {}", origin.url("/one")));
    assert_has(origin.last().header("accept-encoding"), &["gzip"]);
    assert_eq!(own.header("set-cookie"), Some("own=1"), "the agent's own session is left alone");

    // The old secret may still work.
    postern.person_with("credential rotate one", "the-new-secret").ok();
    postern.person("credential disable two").ok();
    check(&origin.url("/elsewhere"));
    postern.person("credential remove two").ok();
    check(&origin.url("/elsewhere"));
}

#[test]
fn minted_tokens_and_refresh_tokens_are_masked_for_a_call_without_them() {
    let (postern, history) = (Postern::with(""), Arc::default());
    let origin = request_history(Speaks::Both, &history);
    postern.apply("permit (principal, action, resource);");
    let (url, token_url) = (origin.url("/v1"), origin.url("/token"));
    let options =
        format!("--url {url} --bearer --oauth refresh-token --token-url {token_url} --client-id app");
    postern.add("api", &options, "first-refresh");
    let agent = postern.agent("");
    agent.curl(&url).reply().ok();
    // The next token is obtained with the refresh token that came with the first.
    postern.person_with("credential rotate api", "renewed-refresh").ok();
    agent.curl(&url).reply().ok();
    assert_has(&history.lock().unwrap(), &["=first-refresh", "=renewed-refresh", "Bearer minted-"]);
    let shown = agent.curl(&origin.url("/elsewhere")).ok();
    assert!(
        shown.contains("Bearer ****") && !shown.contains("minted") && !shown.contains("-refresh"),
        "{shown}"
    );
}

#[test]
fn trailers_and_websocket_messages_are_masked_for_a_call_with_the_agents_own_credential() {
    let origin = Origin::raw(|head, mut stream| async move {
        let response = if head.contains("websocket") {
            assert!(!head.contains("permessage-deflate"));
            let switch = b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n";
            [switch, &[0x81, SECRET.len() as u8][..], SECRET.as_bytes()].concat()
        } else {
            let head =
                "HTTP/1.1 200 OK\r\nTrailer: x-last\r\nTransfer-Encoding: chunked\r\nConnection: close";
            format!("{head}\r\n\r\n2\r\nok\r\n0\r\nx-last: {SECRET}\r\n\r\n").into()
        };
        stream.write_all(&response).await.and(stream.shutdown().await)
    });
    let postern = Postern::with("");
    postern.add("api", &format!("--url {} --bearer", origin.url("")), SECRET);
    let (agent, stars) = (postern.agent("--allow api.test"), "*".repeat(SECRET.len()));
    let with_trailers = agent.curl(&format!("-u its:own -H 'TE: trailers' {}", origin.url("/"))).ok();
    assert_has(&with_trailers, &[&format!("x-last: {stars}")]);
    let script = format!(
        "c = connect('{}'); c.connect()\n\
         c.sock.sendall(b'GET / HTTP/1.1\\r\\nHost: api.test:{}\\r\\nAuthorization: Bearer x\\r\\nUpgrade: websocket\\r\\n\
         Connection: Upgrade\\r\\nSec-WebSocket-Extensions: permessage-deflate\\r\\n\\r\\n')\n\
         print(c.sock.makefile('rb').read())",
        origin.url(""),
        origin.port
    );
    assert_has(&agent.py(&script).ok(), &["HTTP/1.1 101", &stars]);
}
