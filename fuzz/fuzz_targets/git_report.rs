//! A push is accepted only by a report that says `ok`, and however that report is cut into pieces.
#![no_main]

use postern_inspect::git::StatusReport;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut at_once, mut in_pieces) = (StatusReport::default(), StatusReport::default());
    at_once.read(bytes);
    for piece in bytes.chunks(3) {
        in_pieces.read(piece);
    }
    assert_eq!(at_once.accepts_all(), in_pieces.accepts_all());
    assert!(!at_once.accepts_all() || bytes.contains(&b'k'));
});
