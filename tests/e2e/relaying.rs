//! Tools work as they do without the gate.

use hyper::Version;
use tokio::io::AsyncWriteExt;

use crate::harness::*;

#[test]
fn each_http_version_reaches_each_other() {
    let postern = Postern::with("");
    let agent = postern.agent("--allow api.test");
    for (speaks, client, upstream) in [
        (Speaks::Http1, "--http1.1", Version::HTTP_11),
        (Speaks::Http1, "--http2", Version::HTTP_11),
        (Speaks::Http2, "--http1.1", Version::HTTP_2),
        (Speaks::Http2, "--http2", Version::HTTP_2),
        (Speaks::Http1, "--http1.0", Version::HTTP_11),
        (Speaks::Plain, "--http1.1", Version::HTTP_11),
        (Speaks::Plain, "--proxytunnel", Version::HTTP_11),
    ] {
        let origin = Origin::speaking(speaks, "api.test");
        let reply = agent
            .curl(&format!("{client} -H 'X-Mine: 1' -b 'a=1; b=2' -d hello {}", origin.url("/body?q=%20")))
            .reply();
        assert_eq!(reply.head.starts_with("HTTP/2"), client == "--http2", "{reply:?}");
        assert_eq!(reply.ok(), "hello");
        let seen = origin.last();
        assert_eq!(
            (seen.version, seen.target.as_str(), seen.header("x-mine"), seen.header("cookie")),
            (upstream, "/body?q=%20", "1", "a=1; b=2")
        );
        assert_eq!(seen.header("proxy-connection"), "");
    }
}

#[test]
fn an_https_url_sent_without_connect_gets_tls_and_its_credential() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("--allow api");
    let arguments = format!(
        "--noproxy '*' --request-target {} -H 'Host: api.test:{}' $HTTPS_PROXY",
        origin.url("/"),
        origin.port
    );
    agent.curl(&arguments).reply().ok();
    assert_eq!(origin.last().header("authorization"), format!("Bearer {SECRET}"));
}

#[test]
fn leaves_pass_the_strictest_checks_for_names_and_addresses() {
    let postern = Postern::with("");
    let agent = postern.agent("--allow api.test --allow 127.0.0.1 --allow ::1");
    for host in ["api.test", "127.0.0.1", "[::1]"] {
        let origin = Origin::speaking(Speaks::Both, host);
        agent.curl(&format!("--noproxy '' {}", origin.url("/"))).reply().ok();
    }
    let leaf = |host: &str| {
        let script = format!(
            "openssl s_client -proxy ${{HTTPS_PROXY#http://}} -connect {host}:443 -servername {host} </dev/null 2>/dev/null >leaf.pem
             openssl verify -x509_strict -purpose sslserver -verify_hostname {host} -CAfile home/ca.pem leaf.pem >&2 &&
             openssl x509 -in leaf.pem -checkend 86400 >&2 && ! openssl x509 -in leaf.pem -checkend 2592000 >&2 &&
             openssl x509 -in leaf.pem -noout -serial"
        );
        agent.sh(&script).ok()
    };
    let (one, other) = (leaf("api.test"), leaf("other.test"));
    assert!(one != other && !one.contains('-'), "{one} {other}");
    assert!(
        postern.read("home/ca-bundle.pem").matches("BEGIN CERTIFICATE").count() > 20,
        "the system's roots are in the bundle"
    );
}

#[test]
fn a_client_does_not_have_to_start_its_handshake_again() {
    let postern = Postern::with("");
    let agent = postern.agent("");
    for (curves, expected) in [("X25519:P-256:P-384", "X25519"), ("P-384:X25519", "secp384r1")] {
        let connect = "openssl s_client -proxy ${HTTPS_PROXY#http://} -connect api.test:443";
        let trace = agent.sh(&format!("{connect} -groups {curves} -msg </dev/null 2>&1")).ok();
        assert_eq!(trace.matches(", ClientHello").count(), 1, "{trace}");
        assert!(trace.lines().any(|line| line.contains("Temp Key") && line.contains(expected)), "{trace}");
    }
}

#[test]
fn large_bodies_stream_both_ways_in_bounded_memory() {
    let (postern, origin) = Postern::with_api("");
    let (agent, url) = (postern.agent("--allow api"), origin.url(&format!("/large?{}", size(64, 1024))));
    let direct = format!(
        "curl -s --cacert home/root.pem --resolve api.test:{}:127.0.0.1 {url} | sha256sum",
        origin.port
    );
    let expected = postern.sh(&direct).ok();
    let resident = || Usage::of(postern.gateway_pid()).memory;
    for version in ["--http1.1", "--http2"] {
        // One reader stalls while another gets the whole body. In that time, a gate without back-pressure
        // would take in the first one's too.
        let (before, requests) = (resident(), origin.request_count());
        postern.sh("rm -f resume; mkfifo resume").ok();
        let stalled = agent.sh(&format!("curl -sS {version} {url} | (read <resume; sha256sum)"));
        until("the stalled download to begin", || origin.request_count() > requests);
        assert_eq!(
            wait_without_timeout(&agent.sh(&format!("curl -sS {version} {url} | sha256sum"))),
            expected
        );
        assert!(resident() < before + (24 << 10), "{} KiB, from {before}", resident());
        postern.write("resume", "\n");
        assert_eq!(wait_without_timeout(&stalled), expected);

        let upload = format!(
            "head -c 20000000 /dev/urandom >sent; curl -sS {version} -T - {} <sent | cmp - sent",
            origin.url("/body")
        );
        agent.sh(&upload).ok();
    }
}

#[test]
fn events_and_trailers_are_passed_on_as_they_come() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("--allow api");
    for version in ["--http1.1", "--http2"] {
        let stream = agent.curl(&format!("{version} {}", origin.url("/stream")));
        stream.wait_for("data: first\n\n");
        stream.kill();
        until("the hang-up to reach the server", || origin.open_streams() == 0);
        assert_has(
            &agent.curl(&format!("{version} -H 'TE: trailers' {}", origin.url("/echo-in-pieces"))).ok(),
            &["x-echo: Bearer ****"],
        );
    }
}

#[test]
fn a_server_that_dies_midway_is_an_error_to_the_client_and_in_the_log() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("--allow api");
    for version in ["--http1.1", "--http2"] {
        let ran = agent.curl(&format!("{version} {}", origin.url("/die-midway"))).wait();
        // 52 if the break came with the head, so that neither was passed on.
        assert!([18, 52, 56, 92].contains(&ran.code), "{ran:?}");
    }
    let log = postern.log();
    assert_eq!(
        log.all("call.outcome_unknown").iter().map(|call| &call["status"]).collect::<Vec<_>>(),
        [200, 200]
    );
    assert!(log.all("call.completed").is_empty());
}

#[test]
fn a_body_that_ends_with_the_connection_arrives_whole() {
    let origin = Origin::raw(|_, mut stream| async move {
        stream
            .write_all(b"HTTP/1.0 200 Fine By Me\r\nX-MiXed: 1\r\n\r\nall of it")
            .await
            .and(stream.flush().await)
    });
    let postern = Postern::with("");
    let reply = postern.agent("--allow api.test").curl(&format!("--http1.1 {}", origin.url("/"))).reply();
    assert_has(&reply.head, &["200 Fine By Me", "X-MiXed: 1"]);
    assert_eq!(reply.ok(), "all of it");
}

#[test]
fn connections_to_a_server_are_reused_across_client_processes() {
    let (postern, origin) = Postern::with_api("");
    let agent = postern.agent("--allow api");
    for speaks in [Speaks::Http1, Speaks::Http2] {
        let origin = Origin::speaking(speaks, "api.test");
        postern.add(&format!("{speaks:?}"), &format!("--url {} --bearer", origin.url("")), SECRET);
        let calls = agent.sh(&format!("for i in $(seq 20); do curl -sSf {} || exit; done", origin.url("/")));
        postern.approve();
        calls.ok();
        assert!(
            origin.seen().len() == 20 && origin.connections() < 10,
            "{} connections",
            origin.connections()
        );
    }
    assert_eq!(origin.connections(), 0);
}

#[test]
fn a_post_that_a_kept_connection_took_is_not_sent_again() {
    let (postern, origin) = (Postern::with(""), Origin::speaking(Speaks::Http1, "api.test"));
    let script =
        format!("c = connect('{}'); ask(c, 'GET', '/'); print(ask(c, 'POST', '/die'))", origin.url(""));
    assert_eq!(postern.agent("--allow api.test").py(&script).ok(), "502 upstream_failed\n");
    assert_eq!(origin.requests(), ["GET /", "POST /die"]);
}

#[test]
fn git_prints_a_refusal_and_a_large_upload_gets_to_read_one() {
    let (postern, origin) = Postern::with_api("[approval]\ntimeout_seconds = 0");
    let agent = postern.agent("");
    agent
        .sh(&format!("git ls-remote {}", origin.url("/repo.git")))
        .wait()
        .fails(128, "remote: Postern did not send this request");
    let upload = format!(
        "c = connect('{}'); c.request('POST', '/', b'x' * 20_000_000); print(c.getresponse().status)",
        origin.url("")
    );
    assert_eq!(agent.py(&upload).ok(), "403\n");
}

#[test]
fn a_burst_of_http2_calls_shares_one_connection_or_dials_side_by_side() {
    let postern = Postern::with("");
    let servers = [Speaks::Http2, Speaks::Http1].map(|speaks| (speaks, Origin::speaking(speaks, "api.test")));
    for (speaks, origin) in &servers {
        postern.add(&format!("{speaks:?}"), &format!("--url {} --bearer", origin.url("")), SECRET);
    }
    let agent = postern.agent("--allow Http2 --allow Http1");
    for (speaks, origin) in &servers {
        agent
            .sh(&format!("curl -sSf --http2 --parallel --parallel-immediate '{}'", origin.url("/[1-40]")))
            .ok();
        assert_eq!(origin.request_count(), 40);
        // A call dials out of turn if it has waited for a second, as it may on a busy machine.
        assert!(
            *speaks == Speaks::Http1 || origin.connections() < 10,
            "{} connections",
            origin.connections()
        );
    }
}
