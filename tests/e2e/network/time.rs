//! Long waits, with the gateway's clocks moved on.

use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;

use super::*;

#[test]
fn no_deadline_cuts_a_server_that_thinks_or_streams_for_an_hour() {
    let (arrived, go_on) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
    let shared = (arrived.clone(), go_on.clone());
    let origin = Origin::raw(move |head, mut stream| {
        let (arrived, go_on) = shared.clone();
        async move {
            let answer = b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nfirst last";
            let (early, late) = answer.split_at(if head.contains("/stream") { answer.len() - 5 } else { 0 });
            stream.write_all(early).await.unwrap();
            arrived.add_permits(1);
            go_on.acquire().await.unwrap().forget();
            stream.write_all(late).await.and(stream.shutdown().await)
        }
    });
    let http2 = Origin::speaking(Speaks::Http2, "api.test");
    let postern = Postern::initialised("");
    let clock = Clock::serve(&postern);
    let agent = postern.agent("--allow api.test");
    let calls =
        [("--http1.1", "/think"), ("--http2", "/think"), ("--http1.1", "/stream"), ("--http2", "/stream")]
            .map(|(version, path)| agent.curl(&format!("{version} {}", origin.url(path))));
    let quiet = agent.curl(&http2.url("/stream"));
    quiet.wait_for("first");
    until("the requests", || arrived.available_permits() == calls.len());

    clock.set_ahead(3600);
    go_on.add_permits(calls.len());
    for call in calls {
        assert_eq!(call.reply().ok(), "first last");
    }
    assert!(http2.open_streams() == 1 && !quiet.is_done());
}

#[test]
fn silent_clients_and_servers_are_given_up() {
    let mute = Origin::bare(Speaks::Plain, |stream| async move {
        let _open = stream;
        std::future::pending::<()>().await;
    });
    let postern = open_gate_unstarted("");
    let clock = Clock::serve(&postern);
    let connect = |port: u16, then: &str| {
        let mut stream = send(&postern, format!("CONNECT api.test:{port} HTTP/1.1\r\n\r\n{then}"));
        read_through(&mut stream, "\r\n\r\n");
        stream
    };
    let (idle, ahead_of_need) = (send(&postern, ""), connect(443, ""));
    let (handshake, waiting_for_greeting) = (connect(443, "\x16\x03\x01"), connect(mute.port, ""));
    let call = send(&postern, format!("GET https://api.test:{}/ HTTP/1.0\r\n\r\n", mute.port));
    until("the gateway to dial", || mute.connections() == 1);

    clock.set_ahead(60);
    assert_has(&read_all(call), &["504", "RETRY_SAFE"]);
    assert_has(&read_all(waiting_for_greeting), &["nothing was sent"]);
    assert_eq!(read_all(handshake), "");
    ahead_of_need.set_nonblocking(true).unwrap();
    assert_eq!(ahead_of_need.peek(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    clock.set_ahead(700);
    assert_eq!(read_all(idle), "");
}

#[test]
fn an_http2_client_is_sent_away_once_it_is_idle_and_dropped_if_it_does_not_go() {
    // Over HTTP/2 the server would be pinged, and the next jump of the clock could overtake its answer.
    let (postern, origin) = (open_gate_unstarted(""), Origin::speaking(Speaks::Http1, "api.test"));
    let (clock, runtime) = (Clock::serve(&postern), tokio::runtime::Runtime::new().unwrap());
    let [idle, streaming] = ["/", "/stream"].map(|path| {
        runtime.block_on(async {
            let (mut client, connection) = over_http2(&postern, origin.port).await;
            let request = hyper::Request::get(origin.url(path)).body(()).unwrap();
            let response = client.send_request(request, true).unwrap().0.await.unwrap();
            (connection, client, (path == "/stream").then_some(response))
        })
    });
    const SETTINGS_ACK: &[u8] = b"\0\0\0\x04\x01\0\0\0\0";
    const GOAWAY: &[u8] = b"\0\0\x08\x07\0\0\0\0\0";
    // One never greets. The other does, and then answers nothing.
    let deaf = [false, true].map(|greets| {
        let (mut stream, mut heard) = (runtime.block_on(for_http2(&postern, origin.port)), Vec::new());
        if greets {
            runtime
                .block_on(stream.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0"))
                .unwrap();
            while !heard.ends_with(SETTINGS_ACK) {
                heard.push(runtime.block_on(stream.read_u8()).unwrap());
            }
        }
        runtime.spawn(async move {
            let _ = stream.read_to_end(&mut heard).await;
            heard
        })
    });
    let mut ahead = 0;
    until("the idle connections to end", || {
        ahead += 700;
        clock.set_ahead(ahead);
        idle.0.is_finished() && deaf.iter().all(JoinHandle::is_finished)
    });
    let [_, heard] = deaf.map(|client| runtime.block_on(client).unwrap());
    assert!(heard.windows(GOAWAY.len()).any(|frame| frame == GOAWAY), "{}", heard.escape_ascii());
    assert!(runtime.block_on(streaming.1.clone().ready()).is_ok() && origin.open_streams() == 1);
}

#[test]
fn a_leaf_starts_in_the_past_and_is_replaced_after_a_long_sleep() {
    let postern = Postern::initialised("");
    let clock = Clock::serve(&postern);
    let is_valid = |seconds: i32| {
        let script = format!(
            "openssl s_client -proxy $(cat address) -connect api.test:443 -servername api.test </dev/null >leaf.pem
             openssl verify -partial_chain -trusted leaf.pem -attime $(($(date +%s) + {seconds})) leaf.pem"
        );
        postern.sh(&script).code == 0
    };
    let month = 30 * 86_400;
    assert!(is_valid(-300) && !is_valid(month));
    clock.set_ahead(month.cast_unsigned());
    assert!(is_valid(month));
}
