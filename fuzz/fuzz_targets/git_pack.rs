//! No pack proves a fast-forward to a commit that it does not hold, and one that is read in pieces ends the same way.
#![no_main]

use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use postern_inspect::git::{FastForwardCheck, read_refs};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let command = format!("0062{} {} refs/heads/a0000", "1".repeat(40), "2".repeat(40));
    let mut push = [command.as_bytes(), b"PACK\0\0\0\x02\0\0\0\x08"].concat();
    // Every second part is compressed, because a fuzzer would hardly ever guess a checksum.
    for (index, part) in bytes.split(|byte| *byte == b'|').enumerate() {
        if index % 2 == 0 {
            push.extend(part);
        } else {
            let mut encoder = ZlibEncoder::new(&mut push, Compression::default());
            encoder.write_all(part).unwrap();
            encoder.finish().unwrap();
        }
    }
    let new_check = || FastForwardCheck::new(read_refs("r", &push).unwrap().unwrap());
    let (mut at_once, mut in_pieces) = (new_check(), new_check());
    let wants_more =
        [push.len() / 2, push.len() - 1, push.len()].iter().all(|end| in_pieces.read(&push[..*end]));
    assert_eq!(at_once.read(&push), wants_more);
    assert!(at_once.finish()[0].may_rewrite && in_pieces.finish()[0].may_rewrite);
});
