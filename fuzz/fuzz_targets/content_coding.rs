//! No compressed body makes its decoders panic or stall, or has more of it cleared than there is. The input
//! is the codings, a line break, and the body.
#![no_main]

use std::sync::LazyLock;

use postern_http::fuzzing::clear_compressed;
use postern_vault::Masker;

static MASKER: LazyLock<Masker> = LazyLock::new(|| Masker::of(["sk-9f/Zq+7x=Lm0Tt4Vb"]));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(end) = bytes.iter().position(|byte| *byte == b'\n') else { return };
    let codings: Vec<_> =
        String::from_utf8_lossy(&bytes[..end]).split(',').take(2).map(String::from).collect();
    // A longer body could decode to gigabytes.
    let body = &bytes[end + 1..bytes.len().min(end + 200)];
    for size in [1, 200] {
        let cleared = clear_compressed(&MASKER, &codings, &body.chunks(size).collect::<Vec<_>>());
        assert!(cleared.unwrap() <= body.len() as u64);
    }
});
