//! What a row or a model says about a request.

use postern_types::Operation;

/// How sure it is that the server takes a request for an operation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Certainty {
    /// Someone only says so, and could say it of any request. The operation does not replace that of the method.
    Claimed,
    /// The request has the operation's shape. It is named after the operation, with at least its method's risk.
    Likely,
    /// The server is known to take it so, and the request's method says nothing more.
    Certain,
}

impl Certainty {
    /// Returns the certainty for a request that has an operation's shape.
    pub fn of_shape(is_known_server: bool) -> Self {
        if is_known_server { Self::Certain } else { Self::Likely }
    }
}

/// An operation that a request may be.
pub(super) struct Match {
    pub operation: Operation,
    pub certainty: Certainty,
}
