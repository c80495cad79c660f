//! The values that every part of Postern must agree on.
//!
//! Each is parsed once, where it enters, so that policy, the person, the log and the wire cannot come
//! to read the same bytes differently.
#![forbid(unsafe_code)]

pub mod aead;
mod code;
pub mod file;
pub mod folder;
mod folder_lock;
mod host;
mod id;
mod path;
mod process;
pub mod text;

pub use code::Code;
pub use folder_lock::{FileId, FolderLock};
pub use host::{Host, HostError, Origin, Scheme};
pub use id::{ApprovalId, BootId, CallId, CredentialId, IdError, LogId, PasskeyId, SessionId, random};
pub use path::{PathError, RequestPath, origin_and_path};
pub use process::{Process, ProcessKey, Program, Signature, SignatureState};

/// Serialises a type as its `Display` text and reads it back through `FromStr`, so that a value from a
/// file or a socket passes the same checks as any other.
#[macro_export]
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

/// Declares an enum of fixed words, which are the same in JSON, on the command line and on screen.
#[macro_export]
macro_rules! words {
    ($(#[$meta:meta])* $vis:vis enum $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        $vis enum $name { $($(#[$doc])* #[serde(rename = $word)] $variant,)+ }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)+ }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(word: &str) -> Result<Self, String> {
                match word {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(format!("expected one of: {}", [$($word),+].join(", "))),
                }
            }
        }
    };
}
