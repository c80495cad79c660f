//! A secret on its way into the vault.

use zeroize::Zeroizing;

use crate::Error;

/// Masking something shorter would garble ordinary responses.
const MIN_LENGTH: usize = 4;

/// A new secret. It has no `Debug`, `Display` or `Serialize`, and is wiped when dropped.
pub struct Secret(pub(crate) Zeroizing<String>);

impl Secret {
    /// The length of the longest token or password, in bytes.
    pub const MAX_LENGTH: u64 = 16 << 10;

    /// Wraps a private key, which the caller has parsed.
    pub fn key(text: Zeroizing<String>) -> Self {
        Self(text)
    }

    /// Wraps a secret that has several parts, which are stored as JSON.
    pub fn of_parts(parts: &impl serde::Serialize) -> Result<Self, Error> {
        serde_json::to_string(parts)
            .map(|json| Self(json.into()))
            .map_err(|_| Error::Invalid("the secret cannot be stored".into()))
    }

    /// Validates a token or password, and removes the whitespace around it, such as the newline from `echo`.
    pub fn token(text: &str) -> Result<Self, Error> {
        let token = text.trim();
        let problem = if token.is_empty() {
            "the secret is empty"
        } else if token.len() < MIN_LENGTH {
            "the secret is shorter than 4 characters"
        } else if token.len() as u64 > Self::MAX_LENGTH {
            "the secret is longer than 16 KiB"
        } else if token.contains(char::is_control) {
            "the secret has several lines or a control character; give the token alone"
        } else {
            return Ok(Self(Zeroizing::new(token.to_owned())));
        };
        Err(Error::Invalid(problem.into()))
    }
}
