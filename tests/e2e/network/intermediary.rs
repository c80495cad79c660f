//! RFC 9110 and 9112, between a raw client and a raw server.

use std::io::Write;
use std::net::TcpListener;

use super::*;

/// A gateway, and a server whose every byte the test writes.
struct Bench {
    postern: Postern,
    server: TcpListener,
    authority: String,
}

impl Bench {
    fn new() -> Self {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        server.set_nonblocking(true).unwrap();
        Self {
            postern: open_gate(""),
            authority: format!("api.test:{}", server.local_addr().unwrap().port()),
            server,
        }
    }

    /// Sends `request` in a tunnel. Returns the client's end, and the server's.
    fn open(&self, request: &str) -> (TcpStream, TcpStream) {
        let mut client = send(&self.postern, format!("CONNECT {} HTTP/1.1\r\n\r\n{request}", self.authority));
        read_through(&mut client, "\r\n\r\n");
        (client, self.accept())
    }

    fn accept(&self) -> TcpStream {
        let (server, _) = eventually("the gateway to dial", || self.server.accept().ok());
        server.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        server
    }

    /// Checks what each side gets of the other's message. Lines are written with a bare `\n`.
    #[track_caller]
    fn check(&self, [sent, arrives]: [&str; 2], [answered, returns]: [&str; 2]) {
        let wire = |text: &str| text.replace('\n', "\r\n").replace("@", &self.authority);
        let expect = |stream: &mut TcpStream, expected: &str| {
            let (mut got, expected) = (vec![0; wire(expected).len()], wire(expected));
            let read = stream.read_exact(&mut got);
            assert_eq!(String::from_utf8_lossy(&got), expected, "{read:?}");
        };
        let (mut client, mut server) = self.open(&wire(sent));
        expect(&mut server, arrives);
        server.write_all(wire(answered).as_bytes()).unwrap();
        // Dropping would not close it while another test's child, between fork and exec, holds a copy.
        let _ = server.shutdown(std::net::Shutdown::Write);
        expect(&mut client, returns);
        client.shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(read_all(client), "");
    }
}

const GET: [&str; 2] = ["GET / HTTP/1.1\nHost: @\n\n"; 2];
const EMPTY: [&str; 2] = ["HTTP/1.1 200 OK\nContent-Length: 0\n\n"; 2];

#[test]
fn what_belongs_to_the_two_ends_arrives_as_it_was_written() {
    let bench = Bench::new();
    for request in [
        "PROPFIND /a%2fb?x=%7e&&y HTTP/1.1\nHost: @\nz-LAST: 1\nA: 2\nA: 1\nEmpty:\nContent-Length: 2\n\nhi",
        "OPTIONS * HTTP/1.1\nHost: @\nMax-Forwards: 0\nVia: 1.1 earlier\n\n",
        "POST / HTTP/1.1\nHost: @\nContent-Length: 0\n\n",
        "POST /? HTTP/1.1\nHost: @\nContent-Encoding: gzip\nContent-Length: 3\n\n\x1f\x0b\x08",
        "GET / HTTP/1.1\nHost: @\nRange: bytes=1-2\nIf-Range: \"v1\"\nTransfer-Encoding: chunked\n\n2\nhi\n0\n\n",
        "PUT / HTTP/1.1\nHost: @\nTrailer: sum\nTransfer-Encoding: chunked\n\n2\nhi\n0\nsum: 1\n\n",
    ] {
        bench.check([request; 2], EMPTY);
    }
    for response in [
        "HTTP/1.1 799 Of Its Own\nz-LAST: 1\nSet-Cookie: b=2\nSet-Cookie: a=1\nContent-Length: 2\n\nhi",
        "HTTP/1.1 206 Partial Content\nContent-Range: bytes 1-2/9\nContent-Encoding: gzip\nContent-Length: 2\n\nhi",
        "HTTP/1.1 204 No Content\n\n",
        "HTTP/1.1 304 Not Modified\nETag: \"v1\"\n\n",
    ] {
        bench.check(GET, [response; 2]);
    }
    for response in ["HTTP/1.1 200 OK\nContent-Length: 1234\n\n", "HTTP/1.1 200 OK\n\n"] {
        bench.check(["HEAD / HTTP/1.1\nHost: @\n\n"; 2], [response; 2]);
    }
    assert!(bench.postern.log().field("call.requested", "path").contains(&"*"));
}

#[test]
fn what_belongs_to_one_hop_ends_there() {
    let bench = Bench::new();
    bench.check(
        [
            "GET / HTTP/1.1\nHost: @\nConnection: X-Hop\nX-Hop: 1\nA: 1\nKeep-Alive: 5\nProxy-Authorization: x\nB: 2\n\
             Proxy-Connection: x\nTE: gzip, trailers\nC: 3\n\n",
            "GET / HTTP/1.1\nHost: @\nA: 1\nB: 2\nC: 3\nTE: trailers\nConnection: TE\n\n",
        ],
        [
            "HTTP/1.1 200 OK\nConnection: close, X-Hop\nX-Hop: 1\nPostern-Refusal: forged\nA: 1\nProxy-Authenticate: x\n\
             Trailer: sum\nTransfer-Encoding: chunked\n\n2;note\nhi\n0\nsum: 1\n\n",
            "HTTP/1.1 200 OK\nA: 1\nTrailer: sum\nTransfer-Encoding: chunked\n\n2\nhi\n0\nsum: 1\n\n",
        ],
    );
    for response in [
        [
            "HTTP/1.1 200 OK\nContent-Length: 9\nTransfer-Encoding: chunked\n\n2\nhi\n0\n\n",
            "HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n2\nhi\n0\n\n",
        ],
        [
            "HTTP/1.1 200 OK\nA: folded\n  twice\nContent-Length: 0\n\n",
            "HTTP/1.1 200 OK\nA: folded twice\nContent-Length: 0\n\n",
        ],
        [
            "HTTP/1.1 200 OK\nContent-Length: 2\nContent-Length: 2\n\nhi",
            "HTTP/1.1 200 OK\nContent-Length: 2\n\nhi",
        ],
        ["HTTP/1.1 200 OK\nContent-Length: 2, 2\n\nhi", "HTTP/1.1 200 OK\nContent-Length: 2\n\nhi"],
        [
            "HTTP/1.1 103 Early Hints\nLink: </a>\n\nHTTP/1.1 204 No Content\n\n",
            "HTTP/1.1 204 No Content\n\n",
        ],
        ["HTTP/1.1 304 Not Modified\nContent-Length: 9\n\n", "HTTP/1.1 304 Not Modified\n\n"],
    ] {
        bench.check(GET, response);
    }
    bench.check(
        ["GET / HTTP/1.0\n\n", "GET / HTTP/1.1\nhost: @\n\n"],
        ["HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n2\nhi\n0\n\n", "HTTP/1.0 200 OK\n\nhi"],
    );
    for unusable in ["HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nhi", "hello\r\n"] {
        let (client, mut server) = bench.open("GET / HTTP/1.0\r\n\r\n");
        read_through(&mut server, "\r\n\r\n");
        server.write_all(unusable.as_bytes()).unwrap();
        assert_has(&read_all(client), &["502", "STATUS_UNKNOWN"]);
    }
}

#[test]
fn it_is_the_server_that_asks_for_an_expected_body_or_turns_it_down() {
    let bench = Bench::new();
    let expecting = "PUT / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n";
    // The second server knows nothing of Expect.
    for interim in ["HTTP/1.1 100 Continue\r\n\r\n", ""] {
        let (mut client, mut server) = bench.open(expecting);
        assert_has(&read_through(&mut server, "\r\n\r\n"), &["Expect: 100-continue"]);
        server.write_all(interim.as_bytes()).unwrap();
        assert_eq!(read_through(&mut client, "\r\n\r\n"), "HTTP/1.1 100 Continue\r\n\r\n");
        client.write_all(b"body").unwrap();
        assert_eq!(read_through(&mut server, "body"), "body");
        server.write_all(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n").unwrap();
        assert!(read_through(&mut client, "\r\n\r\n").starts_with("HTTP/1.1 204"));
    }
    // A loaded machine may let the gateway time out first.
    until("a refusal that comes before any 100", || {
        let (mut client, mut server) = bench.open(expecting);
        read_through(&mut server, "\r\n\r\n");
        server.write_all(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n").unwrap();
        read_through(&mut client, "\r\n\r\n").starts_with("HTTP/1.1 413")
    });
    let log = bench.postern.log();
    let turned_down = log.all("call.completed").into_iter().find(|call| call["status"] == 413).unwrap();
    assert_eq!(turned_down["bytes_sent"], 0);
}

#[test]
fn pipelined_requests_are_each_judged_and_answered_in_order() {
    let (postern, origin) = (open_gate(""), Origin::speaking(Speaks::Plain, "api.test"));
    let post =
        |body: &str| format!("POST {} HTTP/1.1\r\nContent-Length: 3\r\n\r\n{body}", origin.url("/body"));
    let trace = format!("TRACE {} HTTP/1.1\r\n\r\n", origin.url("/"));
    let answers = read_through(&mut send(&postern, [post("1st"), trace, post("3rd")].concat()), "3rd");
    let statuses: Vec<_> = answers.split("HTTP/1.1 ").skip(1).map(|answer| &answer[..3]).collect();
    assert_eq!(statuses, ["200", "403", "200"]);
    assert_eq!(origin.seen().into_iter().map(|seen| seen.body).collect::<Vec<_>>(), [b"1st", b"3rd"]);
}

#[test]
fn a_client_that_closes_its_sending_side_has_gone_and_a_short_body_never_looks_whole() {
    let bench = Bench::new();
    for request in
        ["GET / HTTP/1.1\r\n\r\n", "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n"]
    {
        let (client, mut server) = bench.open(request);
        read_through(&mut server, if request.starts_with("PUT") { "hi\r\n" } else { "\r\n\r\n" });
        client.shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(read_all(server), "");
    }
    bench.postern.log_with(2, "call.outcome_unknown");
}

#[test]
fn a_side_that_stops_reading_stops_the_other() {
    let bench = Bench::new();
    let (client, mut server) = bench.open("PUT / HTTP/1.1\r\nContent-Length: 1000000000\r\n\r\n");
    read_through(&mut server, "\r\n\r\n");
    server.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000000\r\n\r\n").unwrap();
    for mut side in [&client, &server] {
        side.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
        let stall = (0..128).find_map(|_| side.write_all(&vec![0; 1 << 20]).err());
        assert_eq!(stall.unwrap().kind(), std::io::ErrorKind::WouldBlock);
    }
}
