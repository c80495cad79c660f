//! Masking keeps the length, changes bytes only to `*`, and finds the secret as it is and percent-encoded,
//! whatever the secret and its neighbours are. The input is a secret, a line break, and any bytes.
#![no_main]

use postern_vault::{Masker, Secret};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(end) = bytes.iter().position(|byte| *byte == b'\n') else { return };
    let (Ok(start), around) = (str::from_utf8(&bytes[..end]), &bytes[end + 1..]) else { return };
    let secret = format!("{start}-QZQZ");
    if Secret::token(&secret).is_err() {
        return;
    }
    let masker = Masker::of([secret.as_str()]);
    let encoded: String = secret.bytes().map(|byte| format!("%{byte:02X}")).collect();
    for (form, last) in [(&secret, 4), (&encoded, 12)] {
        let text = [around, form.as_bytes(), around].concat();
        for size in [7, text.len()] {
            let (mut masker, mut masked) = (masker.clone(), Vec::new());
            for piece in text.chunks(size) {
                masked.extend_from_slice(&masker.push(piece));
            }
            masked.extend(masker.finish());
            assert!(
                masked.len() == text.len() && masked.iter().zip(&text).all(|(a, b)| a == b || *a == b'*')
            );
            let end = around.len() + form.len();
            assert!(masked[end - last..end].iter().all(|byte| *byte == b'*'));
        }
    }
});
