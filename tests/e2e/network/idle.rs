//! Servers close the connections that the gateway keeps, and no call may suffer from it.

use std::sync::mpsc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

const EMPTY_ANSWER: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

fn post(postern: &Postern, origin: &Origin) {
    let request = format!("POST {} HTTP/1.1\r\nContent-Length: 0\r\n\r\n", origin.url("/"));
    assert_has(&read_through(&mut send(postern, request), "\r\n\r\n"), &["HTTP/1.1 200"]);
}

#[test]
fn a_server_that_closes_idle_connections_causes_no_error_and_no_repeat() {
    let (closed, closes) = mpsc::channel();
    let origin = Origin::raw_speaking(Speaks::Plain, move |_, mut stream| {
        let closed = closed.clone();
        async move {
            stream.write_all(EMPTY_ANSWER).await.and(stream.shutdown().await).unwrap();
            let mut later = String::new();
            stream.read_to_string(&mut later).await.unwrap();
            closed.send(later).unwrap();
        }
    });
    let postern = open_gate("");
    for _ in 0..5 {
        post(&postern, &origin);
        assert_eq!(eventually("the gateway to close its end", || closes.try_recv().ok()), "");
    }
    assert_eq!(origin.connections(), 5);
}
