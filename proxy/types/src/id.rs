//! Random identifiers that link the log's events. An id names something and never grants anything.

use std::fmt;
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

/// Returns bytes from the system's secure random generator.
#[expect(clippy::expect_used, reason = "without randomness no key, nonce or id is safe to make")]
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system's random generator works");
    bytes
}

#[derive(Debug, thiserror::Error)]
#[error("not {what} id: it is `{prefix}` and 20 hexadecimal digits")]
pub struct IdError {
    what: &'static str,
    prefix: &'static str,
}

macro_rules! id {
    ($name:ident, $what:literal, $prefix:literal) => {
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr)]
        pub struct $name([u8; 10]);

        impl $name {
            pub fn random() -> Self {
                Self(random())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let mut digits = [0; 20];
                hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
                f.write_str($prefix)?;
                f.write_str(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = IdError;

            fn from_str(text: &str) -> Result<Self, IdError> {
                let bytes = text.strip_prefix($prefix).and_then(|digits| hex::FromHex::from_hex(digits).ok());
                bytes.map(Self).ok_or(IdError { what: $what, prefix: $prefix })
            }
        }
    };
}

id!(ApprovalId, "an approval", "apr_");
id!(BootId, "a boot", "boot_");
id!(CallId, "a call", "call_");
id!(CredentialId, "a credential", "cred_");
id!(LogId, "a log", "log_");
id!(PasskeyId, "a passkey", "key_");
id!(SessionId, "a session", "ses_");
