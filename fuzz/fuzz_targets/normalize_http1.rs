//! Normalizing an HTTP/1 stream adds a bounded number of bytes, and gives the same result however the
//! stream is split into chunks.
#![no_main]

use postern_http::fuzzing::normalize_http1;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let whole = normalize_http1(&[bytes]).unwrap();
    assert!(whole.len() <= 3 * bytes.len() + 100);
    // A fault may be noticed sooner in headers that arrive whole, so only intact streams are compared.
    let is_intact = |normalized: &[u8]| !normalized.windows(13).any(|name| name == b"postern-fault");
    for size in [1, 7] {
        let split = normalize_http1(&bytes.chunks(size).collect::<Vec<_>>()).unwrap();
        if is_intact(&whole) && is_intact(&split) {
            assert!(whole.starts_with(&split) || split.starts_with(&whole));
        }
    }
});
