//! Why a call cannot be judged.

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The server might understand the call differently from the parser.
    #[error("{0}")]
    Ambiguous(&'static str),
    /// The text states the limit.
    #[error("{0}")]
    Limit(&'static str),
}
