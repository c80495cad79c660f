//! What follows a CONNECT: relayed unread for a listed host, and else refused unless it is TLS or HTTP.

use std::io::Write;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

const LISTED: &str = r#"
[network]
private_hosts = ["api.test", "other.test"]
tunnel_hosts = ["api.test"]
extra_roots = ["root.pem"]
hosts = { "api.test" = "127.0.0.1", "other.test" = "127.0.0.1" }
"#;

/// It trusts the server's own root alone, as a client that pins does.
const PINNED: &str = "--cacert home/root.pem --capath /nonexistent";

#[test]
fn a_listed_host_is_relayed_unread_after_a_call_approval_and_gets_no_credential() {
    let (postern, origin) = Postern::with_api(LISTED);
    let agent = postern.agent("--allow api --allow api.test --allow other.test");
    let denied = agent.curl(&format!("-v {PINNED} {}", origin.url("/")));
    postern.deny();
    denied.wait().fails(56, "403 approval_denied");
    assert_eq!(origin.connections(), 0);

    let agent = postern.agent("--allow api --allow api.test --allow other.test");
    let call = agent.curl(&format!("{PINNED} --oauth2-bearer $API_TOKEN {}", origin.url("/private")));
    assert_eq!(postern.approve()["scope"], "call");
    call.reply().ok();
    assert!(origin.last().header("authorization").starts_with("Bearer postern_placeholder_"));
    let log = postern.log_with(1, "call.completed");
    let done = log.one("call.completed");
    let requested = log.of_call(&done["call_id"]).one("call.requested").clone();
    assert_eq!([&requested["channel"], &requested["host"]], ["tunnel", "api.test"]);
    assert_eq!(log.one("call.dispatched")["address"], format!("127.0.0.1:{}", origin.port));
    assert!(done["bytes_sent"].as_u64() > Some(0) && done["bytes_received"].as_u64() > Some(0));
    assert!(log.all("credential.used").is_empty());

    let other = Origin::speaking(Speaks::Both, "other.test");
    agent.curl(&format!("{PINNED} {}", other.url("/"))).wait().fails(60, "certificate");
}

#[test]
fn a_tunnel_is_cut_with_its_authority() {
    let (postern, origin) = (Postern::with(LISTED), Origin::start());
    postern.apply(r#"permit (principal, action == Action::"tunnel", resource);"#);
    for cut in ["revoke", "exit", "lock"] {
        let mut agent = postern.agent("");
        let stream = agent.curl(&format!("{PINNED} {}", origin.url("/stream")));
        stream.wait_for("first");
        match cut {
            "revoke" => drop(postern.cli(&format!("revoke {}", postern.session())).ok()),
            "exit" => drop(agent.exit()),
            _ => drop(postern.cli("lock").ok()),
        }
        until("the tunnel to be cut", || origin.open_streams() == 0);
        agent.exit();
    }
    postern.person("unlock").ok();
    let log = postern.log_with(2, "call.outcome_unknown");
    assert_eq!(log.field("call.outcome_unknown", "code"), ["session_revoked", "vault_locked"]);
}

#[test]
fn a_tunnel_carries_any_protocol_but_no_handshake_for_another_host() {
    let (arrived, arrivals) = std::sync::mpsc::channel();
    let origin = Origin::bare(Speaks::Plain, move |mut stream| {
        let arrived = arrived.clone();
        async move {
            let mut all = Vec::new();
            stream.write_all(b"220 ready\n").await?;
            let _ = stream.read_to_end(&mut all).await;
            arrived.send(all).unwrap();
            stream.write_all(b"221 bye\n").await
        }
    });
    let postern = Postern::with(LISTED);
    postern.apply(r#"permit (principal, action == Action::"tunnel", resource);"#);
    let through_tunnel = |bytes: &[u8]| {
        let mut stream = send(&postern, format!("CONNECT api.test:{} HTTP/1.1\r\n\r\n", origin.port));
        assert!(read_through(&mut stream, "220 ready\n").starts_with("HTTP/1.1 200"));
        stream.write_all(bytes).unwrap();
        stream.shutdown(std::net::Shutdown::Write).unwrap();
        (read_all(stream), arrivals.recv().unwrap())
    };
    // In records of a few bytes each, so that no one record holds the name.
    let hello = |name: &'static str| {
        let mut config = postern_certs::client_config(postern_certs::system_roots()).unwrap();
        config.max_fragment_size = Some(32);
        let (mut client, mut bytes) =
            (rustls::ClientConnection::new(config.into(), name.try_into().unwrap()).unwrap(), Vec::new());
        while client.wants_write() {
            client.write_tls(&mut bytes).unwrap();
        }
        bytes
    };
    for bytes in [b"QUIT\r\n".to_vec(), hello("api.test")] {
        assert_eq!(through_tunnel(&bytes), ("221 bye\n".into(), bytes));
    }
    let after_alert = [&[0x15, 3, 3, 0, 2, 1, 90][..], &hello("other.test")].concat();
    for bytes in [hello("other.test"), after_alert, hello("api.test")[..99].to_vec()] {
        assert_eq!(through_tunnel(&bytes), (String::new(), Vec::new()));
    }
    let log = postern.log_with(3, "call.failed_before_dispatch");
    assert_eq!(log.field("call.failed_before_dispatch", "code"), ["ambiguous_request"; 3]);
    assert_has(log.field("call.failed_before_dispatch", "detail")[0], &["names other.test"]);
}

#[test]
fn another_protocol_to_a_host_that_is_not_listed_is_refused_and_logged_but_an_idle_client_is_kept() {
    let (postern, origin) = (open_gate(""), Origin::speaking(Speaks::Plain, "api.test"));
    let connect = |port: u16, then: &str| {
        let mut stream = send(&postern, format!("CONNECT api.test:{port} HTTP/1.1\r\n\r\n{then}"));
        assert!(read_through(&mut stream, "\r\n\r\n").starts_with("HTTP/1.1 200"));
        stream
    };
    let mut idle = connect(origin.port, "");
    // The first waits for the server's greeting.
    let refusals = [connect(25, ""), connect(origin.port, "SSH-2.0-OpenSSH\r\n"), send(&postern, [5, 1, 0])]
        .map(|stream| refusal_in(&read_all(stream)));
    idle.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    assert!(read_all(idle).ends_with("ok"));

    assert_has(text(&refusals[0]["message"]), &["nothing was sent", "tunnel_hosts"]);
    let log = postern.log();
    for (refusal, port) in refusals.iter().zip([json!(25), json!(origin.port), Value::Null]) {
        let call = log.of_call(&refusal["call_id"]);
        assert_eq!(
            (text(&call.one("call.denied")["code"]), &call.one("call.denied")["port"]),
            ("ambiguous_request", &port)
        );
        assert_eq!(call.one("call.requested")["caller"]["pid"], std::process::id());
    }
    assert_eq!(origin.connections(), 1);
}
