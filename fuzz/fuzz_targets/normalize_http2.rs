//! Normalizing an HTTP/2 stream gives the same result however the stream is split into chunks.
#![no_main]

use postern_http::fuzzing::normalize_http2;

libfuzzer_sys::fuzz_target!(|frames: &[u8]| {
    let bytes = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", frames].concat();
    let whole = normalize_http2(&[&bytes]).ok();
    for size in [1, 7] {
        assert_eq!(normalize_http2(&bytes.chunks(size).collect::<Vec<_>>()).ok(), whole);
    }
});
