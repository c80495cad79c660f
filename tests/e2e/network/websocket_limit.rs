//! A connection counts against the limit for as long as it is open, also once it has left HTTP.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

#[test]
fn websockets_count_against_the_limit_on_connections() {
    // With no more than 256 descriptors to be had, one agent can have 44 connections.
    let postern = open_gate_unstarted("");
    postern.serve_through("prlimit --nofile=256:256", &[]);
    postern.person("unlock").ok();
    let origin = Origin::raw_speaking(Speaks::Plain, |_, mut stream| async move {
        stream.write_all(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\nopen").await?;
        stream.read_u8().await
    });
    let request =
        format!("GET {} HTTP/1.1\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n", origin.url("/"));
    let connect = || {
        let mut stream = send(&postern, &request);
        let head = read_through(&mut stream, "\r\n\r\n");
        if head.starts_with("HTTP/1.1 101") {
            read_through(&mut stream, "open");
            Ok(stream)
        } else {
            Err(head)
        }
    };
    let mut sockets: Vec<_> = (0..44).map(|_| connect().unwrap()).collect();
    assert_has(&connect().unwrap_err(), &["limit_exceeded"]);
    sockets.pop();
    eventually("room for a WebSocket", || connect().ok());
}
