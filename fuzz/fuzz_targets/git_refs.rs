//! The refs of a push are plain, and do not depend on how much of the push has arrived.
#![no_main]

use postern_inspect::git::read_refs;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(Some(refs)) = read_refs("r", bytes) else { return };
    assert!(
        refs.iter()
            .all(|git| git.reference.starts_with("refs/") && !git.reference.contains([' ', '\n', '\0']))
    );
    for length in [bytes.len() / 3, bytes.len() / 2, bytes.len() - 1] {
        assert!(read_refs("r", &bytes[..length]).unwrap().is_none_or(|early| early == refs));
    }
});
