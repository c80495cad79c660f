use async_compression::tokio::write::{BrotliEncoder, DeflateEncoder, GzipEncoder, ZlibEncoder, ZstdEncoder};
use tokio::io::AsyncWriteExt;

use super::*;
use crate::fuzzing::clear_compressed;

const SECRET: &str = "sk-9f/Zq+7x=Lm0Tt4Vb";
/// The name of each coding, and the format that is sent under it.
const FORMATS: [(&str, &str); 7] = [
    ("gzip", "gzip"),
    ("deflate", "zlib"),
    ("deflate", "deflate"),
    ("br", "brotli"),
    ("zstd", "zstd"),
    ("gzip", "zstd"),
    ("x-unknown", "gzip"),
];

/// Returns one chunk for each of `parts`, flushed as a server flushes an event, and then one that ends the
/// stream.
async fn compress(format: &str, parts: &[&[u8]]) -> Vec<Vec<u8>> {
    macro_rules! with {
        ($encoder:ident) => {{
            let mut encoder = $encoder::new(Vec::new());
            let mut chunks = Vec::new();
            for part in parts {
                encoder.write_all(part).await.unwrap();
                encoder.flush().await.unwrap();
                chunks.push(std::mem::take(encoder.get_mut()));
            }
            encoder.shutdown().await.unwrap();
            chunks.push(encoder.into_inner());
            chunks
        }};
    }
    match format {
        "gzip" => with!(GzipEncoder),
        "zlib" => with!(ZlibEncoder),
        "deflate" => with!(DeflateEncoder),
        "brotli" => with!(BrotliEncoder),
        _ => with!(ZstdEncoder),
    }
}

fn words(count: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(8);
    (0..count).flat_map(|_| format!("word{} ", rng.u16(..)).into_bytes()).collect()
}

fn cleared(codings: &str, body: &[u8], chunk_size: usize) -> usize {
    let codings: Vec<_> = codings.split(", ").map(String::from).collect();
    let chunks: Vec<_> = body.chunks(chunk_size).collect();
    clear_compressed(&Masker::of([SECRET]), &codings, &chunks).unwrap() as usize
}

#[tokio::test]
async fn each_event_is_cleared_as_soon_as_it_has_arrived() {
    let long = [words(20_000), b"\n\n".to_vec()].concat();
    for (coding, format) in FORMATS {
        let mut inspector = Inspector::new(&[coding.to_owned()], &Masker::of([SECRET])).unwrap();
        let events = compress(format, &[b"data: 1\n\n", b"data: task-9fold\n\n", &long, b"yes"]).await;
        let mut fed = 0;
        for event in events {
            inspector.feed(&event);
            while inspector.step().unwrap() {}
            fed += event.len() as u64;
            assert_eq!(inspector.cleared(), fed, "{format}");
        }
    }
}

#[tokio::test]
async fn nothing_is_cleared_of_a_block_with_the_start_of_a_secret() {
    let (start, end) = SECRET.as_bytes().split_at(9);
    for (coding, format) in FORMATS {
        let chunks = compress(format, &[&words(300), start, end, &words(10)]).await;
        for size in [1, 5, 64] {
            let cleared = cleared(coding, &chunks.concat(), size);
            // The allowance is for the header of the block, and for a prefix of the secret too short to
            // count.
            assert!(cleared <= chunks[0].len() + 6, "{format} {size} {cleared}");
        }
    }
}

#[tokio::test]
async fn a_zstd_block_is_not_cleared_before_it_is_whole() {
    let text = [&words(300)[..], SECRET.as_bytes(), &words(300)].concat();
    let body = compress("zstd", &[&text]).await.concat();
    assert_eq!(cleared("zstd", &body, 100), 0);
}

#[tokio::test]
async fn a_fault_after_a_secret_does_not_hide_it_and_a_fault_alone_withholds_nothing() {
    for (coding, format) in FORMATS {
        for (text, holds_secret) in [(format!("<{SECRET}>"), true), ("<harmless>".to_owned(), false)] {
            let chunks = compress(format, &[&words(50), &[text.as_bytes(), &words(20)].concat()]).await;
            let unended = chunks[..2].concat();
            let whole = chunks.concat();
            let mut wrong_end = whole.clone();
            *wrong_end.last_mut().unwrap() ^= 0xff;
            let faulty = [
                [&unended, &[0xff; 40][..]].concat(),
                [&whole, &b"trailing"[..]].concat(),
                unended,
                wrong_end,
            ];
            for body in faulty {
                let expected = if holds_secret { 0 } else { body.len() };
                assert_eq!(cleared(coding, &body, body.len()), expected, "{format} {text}");
            }
        }
    }
}

#[tokio::test]
async fn a_secret_is_found_in_a_later_member_and_under_any_of_several_codings() {
    let harmless = compress("gzip", &[b"harmless"]).await.concat();
    let once = compress("gzip", &[&[SECRET.as_bytes(), &words(50)].concat()]).await.concat();
    let twice = compress("zstd", &[&once]).await.concat();
    for (codings, body) in
        [("gzip", &[harmless, once.clone()].concat()), ("gzip, zstd", &twice), ("br, gzip", &once)]
    {
        assert_eq!(cleared(codings, body, body.len()), 0, "{codings}");
    }
}

#[test]
fn what_a_client_could_decode_and_the_gate_cannot_is_withheld() {
    let large_window = b"\x28\xb5\x2f\xfd\x00\x88\x02\x00\x10x";
    assert_eq!(cleared("zstd", large_window, 100), 0);
    assert_eq!(cleared("xz", b"\xfd7zXZ\0rest", 100), 0);
    assert_eq!(cleared("xz", b"plain text", 100), 10);
}
