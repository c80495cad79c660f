//! The core of Postern, which knows no protocol.
//!
//! Start reading at [`pipeline`]: every call takes that one path. An adapter implements [`pipeline::Protocol`]
//! and hands each call to [`pipeline::admit`]. [`Gate`] holds the state that those calls share.
//!
//! Each module imports only those above it in this list:
//!
//! 1. `error`, [`refusal`], [`limits`] and [`accept`] depend on nothing else here.
//! 2. [`config`] reads settings and policy files, and [`snapshot`] holds what is in force.
//! 3. [`attribution`] finds the process behind a connection.
//! 4. [`authority`] holds sessions, grants and prompts, as a state machine without I/O.
//! 5. [`dial`] reaches servers.
//! 6. `state` defines [`Gate`].
//! 7. [`tokens`] obtains short-lived secrets, and [`pipeline`] admits calls.
#![forbid(unsafe_code)]

pub mod accept;
pub mod attribution;
pub mod authority;
pub mod config;
pub mod dial;
mod error;
pub mod limits;
pub mod pipeline;
pub mod refusal;
pub mod snapshot;
mod state;
pub mod tokens;

pub use error::{CommandError, CommandErrorKind};
pub use state::Gate;
