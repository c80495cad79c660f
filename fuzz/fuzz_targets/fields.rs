//! Only a Version 4 signature with the placeholder is made anew, and no `Content-Range` is read as empty.
#![no_main]

use postern_http::fuzzing::read_fields;

libfuzzer_sys::fuzz_target!(|value: &str| {
    let Some((is_signed, range)) = read_fields(&[("authorization", value), ("content-range", value)]) else {
        return;
    };
    assert!(!is_signed || value.starts_with("AWS4-HMAC-SHA256 ") && value.contains("KEY"));
    assert!(range.is_none_or(|range| range.start < range.end));
});
