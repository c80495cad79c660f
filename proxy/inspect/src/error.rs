//! The error that the parsers share.

/// Why a call cannot be put to policy, and must be refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The server might understand the call differently from the parser.
    #[error("{0}")]
    Ambiguous(&'static str),
    /// The call exceeds a limit, which the text states.
    #[error("{0}")]
    Limit(&'static str),
}
