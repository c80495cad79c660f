//! No WebSocket or gRPC stream makes its parser panic, and a message after any others is masked.
#![no_main]

use std::sync::LazyLock;

use postern_http::fuzzing::{mask_grpc, mask_websocket};
use postern_vault::Masker;

const SECRET: &str = "sk-9f/Zq+7x=Lm0Tt4Vb";
static MASKER: LazyLock<Masker> = LazyLock::new(|| Masker::of([SECRET]));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let shows_secret = |output: &[u8]| output.windows(SECRET.len()).any(|part| part == SECRET.as_bytes());
    let stream = [bytes, &[0x81, SECRET.len() as u8], SECRET.as_bytes()].concat();
    for size in [1, 7, stream.len()] {
        let pieces: Vec<_> = stream.chunks(size).collect();
        if let Ok(output) = mask_grpc(MASKER.clone(), &pieces) {
            assert!(output.len() == stream.len() && !shows_secret(&output));
        }
        if let Ok(output) = mask_websocket(MASKER.clone(), &pieces) {
            // What the client is given is itself a stream of frames that can be read.
            assert!(mask_websocket(Masker::of([]), &[&output]).is_ok());
            assert!(!output.ends_with(&stream[bytes.len()..]));
        }
    }
});
