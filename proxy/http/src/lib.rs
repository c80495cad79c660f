//! The HTTP adapter: turns each request into a call for the gate, and relays the ones that it admits.
#![forbid(unsafe_code)]

mod adapter;
mod body;
mod coding;
mod credential;
mod delivery;
mod dry_run;
mod exchange;
mod facts;
mod filter;
#[doc(hidden)]
pub mod fuzzing;
mod git;
mod headers;
mod listener;
mod messages;
mod normalize;
mod pool;
mod ranges;
mod refusal;
mod request;
mod response;
mod serving;
mod tunnel;
mod upgrade;

pub use adapter::Adapter;
pub use dry_run::dry_run;
pub use listener::serve;
use postern_gate::refusal::RefusalReason;
use tokio::io::{AsyncRead, AsyncWrite};

trait Io: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Io for T {}

/// The name at which the gateway itself answers, through the proxy.
const INTERNAL_HOST: &str = "postern.internal";

/// A request's head may be this large, and have this many fields.
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_FIELDS: usize = 200;
const HEAD_TOO_LARGE: RefusalReason = RefusalReason::Limit("a request's head may have 64 KiB and 200 fields");
/// The parsers take more: a response's head may be larger, and the log names a request that could be parsed.
const PARSED_HEAD_BYTES: u32 = 4 * MAX_HEAD_BYTES as u32;
const PARSED_FIELDS: usize = 2 * MAX_FIELDS;
