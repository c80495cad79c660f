//! Whatever stands in a journal, verification neither panics nor takes its records for signed ones.
#![no_main]

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use aws_lc_rs::digest::{SHA256, digest};
use postern_audit::{Error, Event, Folder, Log, LogKeys, TrustAnchors, verify};
use postern_types::{BootId, LogId};

/// A closed log with one signed event.
static LOG: LazyLock<(PathBuf, TrustAnchors)> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap().keep();
    let keys = Arc::new(LogKeys::from_seeds(LogId::random(), &[1; 32], &[2; 32]).unwrap());
    let log = Log::open(&folder, keys.public(), keys.first_checkpoint(), BootId::random()).unwrap();
    log.start_signing(keys.clone(), None).unwrap();
    log.append(Event::GatewayStopped {});
    log.flush().unwrap();
    let checkpoint = log.health().borrow().checkpoint;
    (folder, TrustAnchors { identity: Some(keys.public().identity), checkpoints: vec![checkpoint] })
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The fuzzer cannot guess a checksum, so each line that starts as JSON is given the right one.
    let mut journal = Vec::new();
    for line in bytes.split(|byte| *byte == b'\n') {
        if line.starts_with(b"{") {
            journal.extend(hex::encode(digest(&SHA256, line)).bytes());
        }
        journal.extend(line);
        journal.push(b'\n');
    }
    let (path, pins) = &*LOG;
    std::fs::write(path.join("0000000000000001.journal"), journal).unwrap();

    let folder = Folder::new(path, |_, _| Err(Error::Io("no gateway runs".into())));
    let report = verify(&folder, pins).unwrap();
    assert_eq!(report.checkpoint.map(|checkpoint| checkpoint.seq), Some(1));
    assert!(report.last_seq <= 1 || report.unattested.iter().any(|range| range.contains(report.last_seq)));
});
