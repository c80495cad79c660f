//! Limits on headers that the client side and the server side share.

use postern_gate::refusal::RefusalReason;

/// The most bytes that a request's target and headers may have together.
pub(crate) const MAX_HEADER_BYTES: usize = 64 << 10;
pub(crate) const MAX_HEADERS: usize = 200;

// The parsers accept more than a request may have. A response's headers may be larger, and the log can only
// name an oversized request that was parsed.
pub(crate) const PARSER_MAX_HEADER_BYTES: u32 = 4 * MAX_HEADER_BYTES as u32;
pub(crate) const PARSER_MAX_HEADERS: usize = 2 * MAX_HEADERS;

pub(crate) const HEADERS_TOO_LARGE: RefusalReason =
    RefusalReason::Limit("a request's head may have 64 KiB and 200 fields");
pub(crate) const INVALID_WITH_CREDENTIAL: RefusalReason =
    RefusalReason::Limit("with its credential, the request would not be valid HTTP");
