//! The limits that the parsers of request bodies share.

/// The largest body that is parsed as GraphQL or MCP.
pub const MAX_BODY_BYTES: usize = 1 << 20;
/// How many operations or messages one body may hold.
pub(crate) const MAX_BATCH: usize = 100;
/// How long the name of a field, method or tool may be.
pub(crate) const MAX_NAME_BYTES: usize = 256;
