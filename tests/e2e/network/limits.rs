//! The limits on heads and connections.

use super::*;

#[test]
fn a_head_is_relayed_up_to_its_limits_and_refused_however_far_beyond() {
    let (postern, origin) = (
        open_gate(""),
        Origin::raw_speaking(Speaks::Plain, |_, mut stream| async move {
            tokio::io::AsyncWriteExt::write_all(&mut stream, b"HTTP/1.0 200 OK\r\n\r\nok").await
        }),
    );
    let get = |path: usize, fields: usize, size: usize| {
        let fields: String =
            (0..fields).map(|index| format!("X-{index}: {}\r\n", "v".repeat(size))).collect();
        read_all(send(
            &postern,
            format!("GET {}{} HTTP/1.0\r\n{fields}\r\n", origin.url("/?"), "p".repeat(path)),
        ))
    };
    for (path, fields, size) in [(65_000, 0, 0), (0, 200, 1), (0, 1, 65_000)] {
        assert!(get(path, fields, size).ends_with("ok"));
    }
    let beyond =
        [(66_000, 0, 0), (1 << 20, 0, 0), (0, 201, 1), (0, 5000, 1), (0, 1, 66_000), (0, 1, 4 << 20)];
    for (path, fields, size) in beyond {
        assert_eq!(refusal_in(&get(path, fields, size))["error"], "limit_exceeded", "{path} {fields} {size}");
    }
    assert_eq!(origin.connections(), 3);
    assert_eq!(postern.log().field("call.denied", "code"), vec!["limit_exceeded"; beyond.len()]);
}

#[test]
fn over_http2_a_head_has_the_same_limits_and_a_connection_256_streams() {
    let postern = open_gate("");
    let origin = Origin::speaking(Speaks::Http2, "api.test");
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let (mut client, _) = over_http2(&postern, origin.port).await;
        for (fields, size, is_refused) in
            [(201, 1, true), (2, 33_000, true), (9, 40_000, true), (1, 9000, false)]
        {
            let request = (0..fields).fold(hyper::Request::get(origin.url("/")), |request, index| {
                request.header(format!("x-{index}"), "v".repeat(size))
            });
            let response = client.send_request(request.body(()).unwrap(), true).unwrap().0.await.unwrap();
            let refusal = response.headers().get("postern-refusal").map(|code| code.to_str().unwrap());
            assert_eq!(refusal, is_refused.then_some("limit_exceeded"), "{fields} {size}");
        }
        assert_eq!(client.current_max_send_streams(), 256);
    });
    assert_eq!(origin.last().header("x-0").len(), 9000);
}

/// A gateway that starts with these limits on open files, as `SOFT:HARD`.
fn gate_under(limits: &str) -> Postern {
    let postern = open_gate_unstarted("");
    postern.serve_through(&format!("prlimit --nofile={limits}"), &[]);
    postern.person("unlock").ok();
    postern
}

/// npm may open a connection for each package, and launchd starts a job with this few descriptors.
#[test]
fn two_thousand_connections_work_in_a_gateway_that_was_started_with_256_descriptors() {
    allow_many_descriptors();
    let (postern, origin) = (gate_under("256:"), Origin::speaking(Speaks::Plain, "api.test"));
    let request = format!("GET {} HTTP/1.1\r\n\r\n", origin.url("/stream"));
    let streams: Vec<_> = (0..2000)
        .map(|_| {
            let mut stream = send(&postern, &request);
            assert!(read_through(&mut stream, "\r\n\r\n").starts_with("HTTP/1.1 200"));
            stream
        })
        .collect();
    assert_eq!(origin.open_streams(), streams.len());
}

#[test]
fn a_connection_beyond_the_limit_is_told_so_until_another_closes() {
    // With no more than 256 descriptors to be had, the limit is 56, of which one agent can have 44.
    let (postern, origin) = (gate_under("256:256"), Origin::speaking(Speaks::Plain, "api.test"));
    let get = || read_all(send(&postern, format!("GET {} HTTP/1.0\r\n\r\n", origin.url("/"))));
    let kept = |_| {
        let mut stream = send(&postern, format!("GET {} HTTP/1.1\r\n\r\n", origin.url("/")));
        read_through(&mut stream, "\r\n\r\nok");
        stream
    };
    let mut open: Vec<_> = (0..44).map(kept).collect();
    let refusal = refusal_in(&get());
    assert_eq!(postern.log().of_call(&refusal["call_id"]).one("call.denied")["code"], "limit_exceeded");
    open.pop();
    until("room for a connection", || get().ends_with("ok"));
}

#[test]
fn handshakes_that_stall_do_not_keep_further_calls_from_dialling() {
    let (postern, silent) = (open_gate(""), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("https://api.test:{}/[1-80]", silent.local_addr().unwrap().port());
    let agent = postern.agent("");
    let calls =
        agent.sh(&format!("curl -sS --http1.1 --parallel --parallel-immediate --parallel-max 80 '{url}'"));
    silent.set_nonblocking(true).unwrap();
    let _held: Vec<_> = (0..80).map(|_| eventually("a further dial", || silent.accept().ok())).collect();
    assert!(postern.log().all("call.failed_before_dispatch").is_empty() && !calls.is_done());
}
