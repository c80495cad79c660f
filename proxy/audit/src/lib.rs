//! The evidence: one log of events, encrypted, chained and signed.
//!
//! [`Log`] appends and cannot read. [`verify`] checks and needs no key. [`Reader`] decrypts, with a key
//! that only the vault holds. `docs/log-format.md` specifies the bytes.
#![forbid(unsafe_code)]

mod archive;
mod cache;
mod call;
mod event;
mod export;
mod generation;
mod index;
mod journal;
mod keys;
mod log;
mod named;
mod open;
mod presence;
mod query;
mod reader;
mod record;
mod segment;
mod sentence;
mod texts;
mod timeline;
mod trace;
mod verify;
mod vouch;
mod writer;

#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub use archive::Archive;
pub use call::*;
pub use event::*;
pub use export::{Export, export};
pub use index::{Span, Tally};
pub use keys::{Checkpoint, Hash, Identity, LogKeys, PublicKeys};
pub use log::{Health, Log, Pending, Receipt};
pub use presence::*;
pub use query::{Filter, Outcome, Selection};
pub use reader::Reader;
pub use record::Record;
pub use segment::{Folder, Segment};
pub use timeline::{Page, Row};
pub use trace::{Subject, Trace};
pub use verify::{Evidence, Report, State, Stretch, TrustAnchors, Unreadable, verify};
pub use writer::{Mismatch, Projection};

/// The version of the log's files and of sealed exports.
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Kept as text: one failure is handed to every call that waited for the commit.
    #[error("{0}")]
    Io(String),
    #[error("{} is damaged ({cause})", path.display())]
    Damaged { path: PathBuf, cause: String },
    #[error("{} is open in another process", .0.display())]
    Busy(PathBuf),
    #[error("the log has format {0}, and this Postern reads up to format {FORMAT}; install a newer Postern")]
    Newer(u32),
    #[error("the log's writer failed with an internal error; restart the gateway, and report this as a bug")]
    WriterPanicked,
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Io(error.to_string())
    }
}
