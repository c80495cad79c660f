//! Filtering never panics, and a token on a line of its own never survives it.
#![no_main]

use postern_confine::{filter_script, filter_settings};

const TOKEN: &str = "ghp_0123456789abcdefghijKLMN";

libfuzzer_sys::fuzz_target!(|text: &str| {
    if text.contains(TOKEN) {
        return;
    }
    assert!(!filter_settings(&format!("{text}\nname = {TOKEN}\n")).contains(TOKEN));
    assert!(!filter_script(&format!("export NAME={TOKEN}\n{text}")).contains(TOKEN));
});
