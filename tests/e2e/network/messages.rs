//! Streams of messages: the secret is masked across their frames, and no message's end is held back.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tungstenite::protocol::{Role, WebSocket};
use tungstenite::{Bytes, Message};

use crate::harness::*;

const SWITCH: &[u8] =
    b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n";
/// It ends as the secret begins.
const CHANCE_ENDING: &str = "task-9fold";

fn frame(first: u8, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let payload = payload.as_ref();
    match u8::try_from(payload.len()) {
        Ok(length @ ..126) => [&[first, length], payload].concat(),
        _ => [&[first, 127][..], &(payload.len() as u64).to_be_bytes(), payload].concat(),
    }
}

/// Sends `frames` in the same write as the 101, and answers the client's `ping` with `pong`.
fn socket_server(frames: Vec<u8>) -> Origin {
    Origin::raw(move |head, mut stream| {
        let frames = frames.clone();
        async move {
            assert_has(&head, &[&format!("Bearer {SECRET}")]);
            stream.write_all(&[SWITCH, &frames].concat()).await?;
            stream.flush().await?;
            let mut ping = [0; 10];
            stream.read_exact(&mut ping).await?;
            assert!(ping.ends_with(b"ping"));
            stream.write_all(&frame(0x81, "pong")).await?;
            stream.shutdown().await
        }
    })
}

/// Reads until the chance ending, says `ping`, and reads the rest. Returns all that came after the 101.
fn listen_to(postern: &Postern, origin: &Origin) -> Vec<u8> {
    postern.add("api", &format!("--url {} --bearer", origin.url("")), SECRET);
    let script = format!(
        "c = connect('{}'); c.connect(); s = c.sock\n\
         s.sendall(b'GET /ws HTTP/1.1\\r\\nHost: api.test:{}\\r\\nUpgrade: websocket\\r\\nConnection: Upgrade\\r\\n\\r\\n')\n\
         got = b''\n\
         while more := s.recv(99999):\n \
          got += more\n \
          if got.endswith(b'{CHANCE_ENDING}'): s.sendall(b'\\x81\\x84\\0\\0\\0\\0ping')\n\
         s.close(); assert got.startswith(b'HTTP/1.1 101')\n\
         print(got.split(b'\\r\\n\\r\\n', 1)[1].hex())",
        origin.url(""),
        origin.port
    );
    hex::decode(postern.agent("--allow api").py(&script).ok().trim()).unwrap()
}

#[test]
fn a_websocket_is_masked_across_fragments_and_each_message_arrives_whole() {
    let (stars, mut frames, mut expected) = ("*".repeat(SECRET.len()), Vec::new(), Vec::new());
    for cut in 0..=SECRET.len() {
        let (start, end) = SECRET.split_at(cut);
        frames.extend([
            frame(0x01, format!("<{start}")),
            frame(0x8a, SECRET),
            frame(0, ""),
            frame(0x80, end),
        ]);
        expected.extend([Message::Pong(stars.clone().into()), Message::text(format!("<{stars}"))]);
    }
    frames.extend([frame(0x02, "")].into_iter().chain(SECRET.bytes().map(|byte| frame(0, [byte]))));
    frames.extend([frame(0x80, ""), frame(0x82, SECRET.repeat(9000)), frame(0x81, CHANCE_ENDING)]);
    expected.extend([stars.clone(), stars.repeat(9000)].map(|text| Message::Binary(Bytes::from(text))));
    expected.extend([CHANCE_ENDING, "pong"].map(Message::text));

    let postern = Postern::with("");
    let received = listen_to(&postern, &socket_server(frames.concat()));
    assert!(received.ends_with(&[frame(0x81, CHANCE_ENDING), frame(0x81, "pong")].concat()));
    let mut socket = WebSocket::from_raw_socket(std::io::Cursor::new(received), Role::Client, None);
    assert!(std::iter::from_fn(|| socket.read().ok()).eq(expected));
    assert_eq!(postern.log_with(1, "call.completed").one("call.completed")["status"], 101);
}

#[test]
fn a_websocket_whose_frames_are_compressed_is_cut() {
    let postern = Postern::with("");
    assert_eq!(listen_to(&postern, &socket_server(frame(0xc1, "deflated"))), b"");
    let log = postern.log_with(1, "call.outcome_unknown");
    assert_has(&log.field("call.outcome_unknown", "detail").concat(), &["cannot be read"]);
}

#[test]
fn a_grpc_message_is_not_held_back_and_a_compressed_one_is_cut() {
    let origin = Origin::raw(|head, mut stream| async move {
        let text = format!("{SECRET} {CHANCE_ENDING}");
        let prefix = [u8::from(head.contains("/compressed")), 0, 0, 0, text.len() as u8];
        let head = b"HTTP/1.1 200 OK\r\nContent-Type: application/grpc+proto\r\nContent-Length: 999\r\n\r\n";
        stream.write_all(&[&head[..], &prefix, text.as_bytes()].concat()).await?;
        stream.read_u8().await
    });
    let postern = Postern::with("");
    postern.add("api", &format!("--url {} --bearer", origin.url("")), SECRET);
    let agent = postern.agent("--allow api");
    agent.curl(&origin.url("/")).wait_for(&format!("{} {CHANCE_ENDING}", "*".repeat(SECRET.len())));
    let cut = agent.curl(&origin.url("/compressed")).wait();
    assert!(cut.code != 0 && !cut.stdout.contains("task"), "{cut:?}");
}

#[test]
fn a_grpc_call_is_refused_in_the_fields_that_its_client_shows() {
    let (postern, origin) = Postern::with_api("[approval]\ntimeout_seconds = 0");
    let call = format!("--http2 -H 'Content-Type: application/grpc' -d '' {}", origin.url("/die"));
    for (options, expected) in
        [("", (403, Some("7"), "RETRY_SAFE")), ("--allow api", (502, Some("2"), "STATUS_UNKNOWN"))]
    {
        let reply = postern.agent(options).curl(&call).reply();
        assert_eq!(
            (reply.status, reply.header("grpc-status"), reply.body.as_str()),
            (expected.0, expected.1, "")
        );
        assert_has(reply.header("grpc-message").unwrap(), &["go around Postern", expected.2]);
    }
}
