//! XChaCha20-Poly1305 as the vault, the log and its cache store it: a random nonce, then the ciphertext and its tag.

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};

use crate::random;

const NONCE_LENGTH: usize = 24;

/// Encrypts `plaintext` under a new nonce, and binds it to `associated_data`, which is not part of the result.
/// Returns None only if the plaintext is too long for the cipher, which takes about 256 GiB.
pub fn seal(key: &[u8; 32], plaintext: &[u8], associated_data: &[u8]) -> Option<Vec<u8>> {
    let nonce = random::<NONCE_LENGTH>();
    let payload = Payload { msg: plaintext, aad: associated_data };
    let ciphertext = XChaCha20Poly1305::new(key.into()).encrypt(&nonce.into(), payload).ok()?;
    Some([nonce.as_slice(), &ciphertext].concat())
}

/// Decrypts what [`seal`] made. Returns None if the key, the associated data or any byte is not the same.
pub fn open(key: &[u8; 32], sealed: &[u8], associated_data: &[u8]) -> Option<Vec<u8>> {
    let (nonce, ciphertext) = sealed.split_first_chunk::<NONCE_LENGTH>()?;
    let payload = Payload { msg: ciphertext, aad: associated_data };
    XChaCha20Poly1305::new(key.into()).decrypt(nonce.into(), payload).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_message_opens_only_unchanged_and_with_its_key_and_associated_data() {
        let key = [1; 32];
        let sealed = seal(&key, b"message", b"label").unwrap();
        assert_eq!(open(&key, &sealed, b"label").unwrap(), b"message");
        assert_ne!(seal(&key, b"message", b"label").unwrap(), sealed);
        assert_eq!(open(&[2; 32], &sealed, b"label"), None);
        assert_eq!(open(&key, &sealed, b"other"), None);
        for index in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[index] ^= 1;
            assert_eq!(open(&key, &changed, b"label"), None);
            assert_eq!(open(&key, &sealed[..index], b"label"), None);
        }
    }
}
