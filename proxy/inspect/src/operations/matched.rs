//! What a row or a model says about a request.

use postern_types::Operation;

/// An operation that a request may be.
pub(super) struct Match {
    pub operation: Operation,
    /// The server is known to take the request for this operation, so the request's method says nothing more.
    pub is_certain: bool,
}
