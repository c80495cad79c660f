//! A compressed body arrives as it was sent, unless it holds a secret.

use std::sync::Arc;

use async_compression::tokio::write::{BrotliEncoder, GzipEncoder, ZstdEncoder};
use hyper::Response;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Semaphore;

use crate::harness::*;

/// Serves the test's files at `/CODING/NAME`, with an ETag and single ranges.
fn file_server(postern: &Postern) -> Origin {
    let folder = postern.path("");
    let origin = Origin::answering(Speaks::Both, "api.test", move |seen| {
        let (coding, name) = seen.target[1..].split_once('/').unwrap();
        let file = std::fs::read(folder.join(name)).unwrap();
        let response = Response::builder().header("content-encoding", coding).header("etag", "\"v1\"");
        let Some((first, last)) =
            seen.header("range").strip_prefix("bytes=").and_then(|range| range.split_once('-'))
        else {
            return response.body(whole(file)).unwrap();
        };
        let (first, last): (usize, usize) = (first.parse().unwrap(), last.parse().unwrap_or(file.len() - 1));
        let response =
            response.status(206).header("content-range", format!("bytes {first}-{last}/{}", file.len()));
        response.body(whole(file[first..=last].to_vec())).unwrap()
    });
    postern.add("api", &format!("--url {} --bearer", origin.url("")), SECRET);
    origin
}

#[test]
fn a_body_without_a_secret_arrives_byte_for_byte_whatever_its_coding_says() {
    let postern = Postern::with("");
    let origin = file_server(&postern);
    let files = "head -c 500000 /dev/urandom | base64 >plain; tar czf large.tgz plain; echo hi | gzip >small.gz
                 head -c 300000 large.tgz >short.gz; cat short.gz plain >corrupt.gz; cat small.gz plain >trailing.gz
                 printf x >tiny";
    postern.sh(files).ok();
    let agent = postern.agent("--allow api");
    for (index, path) in [
        "gzip/large.tgz",
        "gzip/small.gz",
        "gzip/short.gz",
        "gzip/corrupt.gz",
        "gzip/trailing.gz",
        "gzip/plain",
        "gzip/tiny",
        "gzip,gzip/small.gz",
        "br/plain",
        "deflate/plain",
        "zstd/large.tgz",
        "utf-8/plain",
    ]
    .into_iter()
    .enumerate()
    {
        let (coding, name) = path.split_once('/').unwrap();
        let (version, url) = (["--http1.1", "--http2"][index % 2], origin.url(&format!("/{path}")));
        let script =
            format!("curl -sS {version} --suppress-connect-headers -D - -o got {url} && cmp got {name}");
        let reply = agent.sh(&script).reply();
        let length = postern.path(name).metadata().unwrap().len().to_string();
        let fields = ["content-encoding", "content-length", "etag"].map(|name| reply.header(name));
        assert_eq!(fields, [coding, &length, "\"v1\""].map(Some), "{path}");
    }
}

#[test]
fn a_compressed_download_can_be_resumed_and_read_in_ranges() {
    let postern = Postern::with("");
    let origin = file_server(&postern);
    postern.sh("head -c 500000 /dev/urandom | base64 | gzip >large.gz").ok();
    let (agent, url) = (postern.agent("--allow api"), origin.url("/gzip/large.gz"));
    for version in ["--http1.1", "--http2"] {
        agent
            .sh(&format!(
                "head -c 300001 large.gz >got; curl -sS {version} -C - -o got {url} && cmp got large.gz"
            ))
            .ok();
    }
    let script = format!(
        "curl -sS -r 100-199 --suppress-connect-headers -D - -o got {url} && head -c 200 large.gz | tail -c 100 | cmp - got"
    );
    let reply = agent.sh(&script).reply();
    assert_eq!((reply.status, reply.header("content-length")), (206, Some("100")));
    assert!(reply.header("content-range").unwrap().starts_with("bytes 100-199/"));
    let log = postern.log_with(6, "call.completed");
    assert_eq!(log.all("credential.used").len(), origin.request_count(), "no request is sent unrecorded");
}

#[test]
fn a_compressed_secret_reaches_the_agent_neither_whole_nor_in_ranges() {
    let postern = Postern::with("");
    let origin = file_server(&postern);
    let files = format!(
        "head -c 500000 /dev/urandom | base64 >filler; echo '{SECRET}' | cat filler - filler | gzip >late.gz
         echo '[{SECRET}]' | gzip >early.gz"
    );
    postern.sh(&files).ok();
    let (agent, late) = (postern.agent("--allow api"), origin.url("/gzip/late.gz"));
    for resuming in ["", "-C -"] {
        assert_ne!(agent.sh(&format!("curl -sS {resuming} -o got {late}")).wait().code, 0);
        let readable = postern.sh("zcat <got").stdout;
        assert!(readable.len() > 100_000 && !readable.contains(&SECRET[..4]));
    }
    let log = postern.log_with(2, "call.outcome_unknown");
    assert_has(
        &log.field("call.outcome_unknown", "detail").concat(),
        &["holds a secret inside compressed data"],
    );

    for range in ["1-", "0-25"] {
        let reply = agent.curl(&format!("-r {range} {}", origin.url("/gzip/early.gz"))).reply();
        assert_eq!(reply.ok(), format!("[{}]\n", "*".repeat(SECRET.len())));
    }
}

#[test]
fn a_compressed_event_stream_flows_event_by_event_until_it_holds_a_secret() {
    let next_event = Arc::new(Semaphore::new(0));
    let permits = next_event.clone();
    let origin = Origin::raw(move |head, mut stream| {
        let permits = permits.clone();
        async move {
            let coding = head.split(['/', ' ']).nth(2).unwrap();
            let head = format!(
                "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Encoding: {coding}\r\n\r\n"
            );
            stream.write_all(head.as_bytes()).await?;
            let mut encoder: Box<dyn AsyncWrite + Send + Unpin> = match coding {
                "gzip" => Box::new(GzipEncoder::new(stream)),
                "br" => Box::new(BrotliEncoder::new(stream)),
                _ => Box::new(ZstdEncoder::new(stream)),
            };
            for data in ["first", "second", SECRET] {
                permits.acquire().await.unwrap().forget();
                encoder.write_all(format!("data: {data}\n\n").as_bytes()).await?;
                encoder.flush().await?;
            }
            std::future::pending::<std::io::Result<()>>().await
        }
    });
    let postern = Postern::with("");
    postern.add("api", &format!("--url {} --bearer", origin.url("")), SECRET);
    let agent = postern.agent("--allow api");
    for coding in ["gzip", "br", "zstd"] {
        let stream = agent.curl(&format!("--compressed {}/{coding}", origin.url("")));
        for expected in ["data: first\n\n", "data: second\n\n"] {
            next_event.add_permits(1);
            stream.wait_for(expected);
        }
        next_event.add_permits(1);
        let cut = stream.wait();
        assert!(cut.code != 0 && cut.stdout.ends_with("data: second\n\n"), "{cut:?}");
        assert_has(&cut.stdout.to_lowercase(), &[&format!("content-encoding: {coding}")]);
    }
}
