//! Only a Version 4 signature with the placeholder is made again, and no `Content-Range` is read as empty.
#![no_main]

use postern_http::fuzzing::parse_headers;

libfuzzer_sys::fuzz_target!(|value: &str| {
    let Some((is_signed, range)) = parse_headers(&[("authorization", value), ("content-range", value)])
    else {
        return;
    };
    assert!(!is_signed || value.starts_with("AWS4-HMAC-SHA256 ") && value.contains("KEY"));
    assert!(range.is_none_or(|range| range.start < range.end));
});
