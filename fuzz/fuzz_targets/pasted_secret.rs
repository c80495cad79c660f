//! No pasted text makes reading a secret or a `.env` file panic, and a plain token is always taken.
#![no_main]

use postern_vault::{Credential, InputMode, Place, Secret, dotenv};

libfuzzer_sys::fuzz_target!(|text: &str| {
    dotenv::parse(text);
    let is_plain = text.len() >= 4 && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'));
    for place in [Place::Bearer, Place::Basic { user: "me".into() }, Place::Aws] {
        let credential =
            Credential::for_urls("api".parse().unwrap(), &["https://a.test".into()], &place).unwrap();
        let secret = Secret::from_person(&credential, text, InputMode::Pasted);
        assert!(secret.is_ok() || !is_plain || place == Place::Aws);
    }
});
