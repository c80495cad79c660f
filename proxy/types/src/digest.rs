//! Digests as they are written in files and in the log.

use aws_lc_rs::digest::{SHA256, digest};

/// Returns the SHA-256 of `bytes` as 64 hexadecimal digits in lower case.
pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(digest(&SHA256, bytes.as_ref()))
}
