//! Promise 5: what was judged is what is sent. And nothing is dialled for a call that is not allowed.

use crate::harness::*;

#[test]
fn no_spelling_of_a_path_escapes_a_rule_or_a_binding() {
    let (postern, origin) = (Postern::with(""), Origin::start());
    postern.add("api", &format!("--url {} --bearer", origin.url("/pub/")), SECRET);
    postern.apply(r#"@id("no-admin") forbid (principal, action == Action::"http", resource) when { context.path like "/admin*" };"#);
    let agent = postern.agent("--allow api --allow api.test");
    let get = |path: &str| agent.curl(&format!("--path-as-is '{}'", origin.url(path))).reply();
    for path in ["/pub/../x", "/pub/%2e%2e/x", "/pub/..;x/y", "/pub/..%2fx", "/pub/..\\x", "/pub/%00"] {
        get(path).refused("ambiguous_request");
    }
    for path in ["/admin", "/%61dmin", "//admin", "/%2Fadmin", "/;x/admin"] {
        get(path).refused("policy_denied");
    }
    assert_eq!(origin.connections(), 0);
    for (path, has_credential) in
        [("/public", false), ("/pub/@scope%2Fpkg", true), ("/pub/a%2fb//c%7E", true)]
    {
        get(path).ok();
        assert_eq!(
            (origin.last().target.as_str(), origin.last().header("authorization").is_empty()),
            (path, !has_credential)
        );
    }
    let log = postern.log();
    assert_eq!(log.field("call.requested", "path").last(), Some(&"/pub/a%2fb//c%7E"));
    assert_eq!(log.all("call.denied").last().unwrap()["policies"], json!(["no-admin"]));
}

#[test]
fn the_tunnel_the_handshake_and_the_request_must_name_one_host() {
    let (postern, origin) = Postern::with_api("");
    let (agent, port) = (postern.agent("--allow api --allow other.test"), origin.port);
    for version in ["--http1.1", "--http2"] {
        for host in [format!("other.test:{port}"), "api.test:1".into(), "api.test".into()] {
            agent
                .curl(&format!("{version} -H 'Host: {host}' {}", origin.url("/")))
                .reply()
                .refused("ambiguous_request");
        }
        let sni = format!(
            "{version} --connect-to other.test:{port}:api.test:{port} -H 'Host: api.test:{port}' https://other.test:{port}/"
        );
        agent.curl(&sni).reply().refused("ambiguous_request");
    }
    assert_eq!(origin.connections(), 0);
}

#[test]
fn a_host_has_one_spelling_and_matches_on_label_boundaries() {
    let (postern, origin) = Postern::with_api("[approval]\ntimeout_seconds = 0");
    postern.apply(r#"@reason("Not there.") forbid (principal, action, resource in Domain::"other.test");"#);
    let agent = postern.agent("--allow api");
    let send = |authority: &str| {
        let script = format!(
            "exec 3<>/dev/tcp/$(tr : / <address); printf 'GET https://{authority}/ HTTP/1.1\\r\\nConnection: close\\r\\n\\r\\n' >&3; cat <&3"
        );
        agent.sh(&script).reply()
    };
    for host in ["other.test", "OTHER.test.", "www.other.test"] {
        assert_has(text(&send(host).refused("policy_denied")["message"]), &["Not there."]);
    }
    send("xother.test").refused("approval_expired");
    for host in ["api.test@other.test", "2130706433", "0x7f.1", "127.1"] {
        send(host).refused("ambiguous_request");
    }
    send(&format!("API.Test.:{}", origin.port)).ok();
    assert_eq!(origin.last().header("host"), format!("api.test:{}", origin.port));
}

#[test]
fn an_overridden_method_is_judged_as_the_stricter_one() {
    let (postern, origin) = Postern::with_api("[approval]\ntimeout_seconds = 0");
    let agent = postern.agent("--allow api");
    for disguise in [
        "-H 'X-HTTP-Method-Override: DELETE'",
        "-d x -H 'X-Method-Override: delete'",
        "--url-query _method=DELETE",
        "-X delete",
    ] {
        agent.curl(&format!("--http1.1 {disguise} {}", origin.url("/"))).reply().refused("approval_expired");
    }
    assert_eq!(origin.connections(), 0);
    assert_eq!(postern.log().field("call.requested", "method")[..2], ["GET as DELETE", "POST as DELETE"]);
}

#[test]
fn an_upgrade_that_would_hide_requests_is_not_passed_on() {
    let (postern, origin) = (Postern::with(""), Origin::speaking(Speaks::Plain, "api.test"));
    postern
        .agent("--allow api.test")
        .curl(&format!("-H 'Connection: Upgrade' -H 'Upgrade: h2c' {}", origin.url("/")))
        .reply()
        .ok();
    assert_eq!(origin.last().header("upgrade"), "");
}

#[test]
fn private_addresses_need_a_name_in_the_settings_or_a_credential_and_postern_itself_is_out_of_reach() {
    let (postern, origin) = (Postern::with(""), Origin::speaking(Speaks::Both, "intranet.test"));
    let agent = postern.agent("--allow intranet.test --allow api.test");
    let refusal = agent.curl(&origin.url("/")).reply().refused("address_blocked");
    assert_has(text(&refusal["message"]), &["private_hosts"]);
    assert_eq!(origin.connections(), 0);
    postern.add("wiki", &format!("--url {} --bearer", origin.url("/elsewhere")), SECRET);
    agent.curl(&origin.url("/")).reply().ok();

    let (own_host, own_port) = postern
        .read("address")
        .split_once(':')
        .map(|(host, port)| (host.to_owned(), port.to_owned()))
        .unwrap();
    postern.write_settings(&format!(
        "[network]\nprivate_hosts = [\"api.test\"]\nhosts = {{ \"api.test\" = \"{own_host}\" }}"
    ));
    postern.person("apply").ok();
    let refusal = agent.curl(&format!("http://api.test:{own_port}/")).reply().refused("address_blocked");
    assert_has(text(&refusal["message"]), &["Postern's own", "Retrying will not help"]);
}

#[test]
fn nothing_is_dialled_for_a_call_that_waits_or_is_denied() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("");
    let call = agent.curl(&origin.url("/"));
    postern.deny();
    assert_eq!(call.reply().refused("approval_denied")["delivery"], "RETRY_SAFE");
    assert_eq!(origin.connections(), 0);
}

#[test]
fn a_policy_that_fails_to_evaluate_denies() {
    let (postern, origin) = Postern::with_api("");
    postern.apply(r#"@id("overflows") forbid (principal, action, resource) when { context.port * 9223372036854775807 < 0 };"#);
    let refusal = postern.agent("--allow api").curl(&origin.url("/")).reply().refused("policy_denied");
    assert_has(text(&refusal["message"]), &["policy overflows failed to evaluate"]);
    assert_eq!(origin.connections(), 0);
}

#[test]
fn an_applied_policy_holds_at_once_for_kept_connections_streams_and_prompts() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("--allow api");
    assert_eq!(
        agent.py(&format!("c = connect('{}'); print(ask(c, 'GET', '/'))", origin.url(""))).ok(),
        "200\n"
    );
    let (stream, waiting) =
        (agent.curl(&origin.url("/stream")), agent.curl(&format!("-X DELETE {}", origin.url("/"))));
    stream.wait_for("first");
    postern.card();

    postern.apply(r#"forbid (principal, action, resource in Domain::"unrelated.test");"#);
    assert!(!stream.is_done() && postern.cards().len() == 1);
    postern.apply("forbid (principal, action, resource);");
    assert_eq!(agent.py("print(ask(c, 'GET', '/'))").ok(), "403 policy_denied\n");
    assert_ne!(stream.wait().code, 0);
    waiting.reply().refused("policy_denied");
    assert!(postern.cards().is_empty());
}

#[test]
fn idle_connections_close_with_their_rules_although_a_stream_outlasts_those() {
    let (postern, origin) = Postern::with_api("");
    let (closed, has_closed) = std::sync::mpsc::channel();
    let kept = Origin::raw(move |_, mut stream| {
        let closed = closed.clone();
        async move {
            tokio::io::AsyncWriteExt::write_all(&mut stream, b"HTTP/1.1 204 No Content\r\n\r\n")
                .await
                .unwrap();
            let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
            closed.send(()).unwrap();
        }
    });
    let agent = postern.agent("--allow api --allow api.test");
    let stream = agent.curl(&origin.url("/stream"));
    stream.wait_for("first");
    assert_eq!(agent.curl(&kept.url("/")).reply().status, 204);
    assert!(has_closed.try_recv().is_err());
    postern.apply("// Changed.");
    until("the idle connection to close", || has_closed.try_recv().is_ok());
    assert!(!stream.is_done());
}
