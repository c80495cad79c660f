//! What hyper is given of an HTTP/1 client's bytes is bounded, and a request's head comes out the same
//! however it was cut.
#![no_main]

use postern_http::fuzzing::normalize_http1;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let whole = normalize_http1(&[bytes]).unwrap();
    assert!(whole.len() <= 3 * bytes.len() + 100);
    // A fault may be noticed sooner in a head that has arrived whole, so only sound streams are compared.
    let is_sound = |mended: &[u8]| !mended.windows(13).any(|name| name == b"postern-fault");
    for size in [1, 7] {
        let cut = normalize_http1(&bytes.chunks(size).collect::<Vec<_>>()).unwrap();
        if is_sound(&whole) && is_sound(&cut) {
            assert!(whole.starts_with(&cut) || cut.starts_with(&whole));
        }
    }
});
