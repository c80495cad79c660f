//! The daemon.
//!
//! Start reading at [`gate`]: every call takes that one path. `authority` holds sessions, grants and
//! prompts as a state machine without I/O; `http` and [`ssh`] turn protocols into calls; `admin` is what a
//! person can do, and [`control`] is how they ask for it.
#![forbid(unsafe_code)]

mod accept;
mod admin;
mod authority;
pub mod config;
mod console;
pub mod control;
mod daemon;
mod failure;
mod gate;
mod gateway;
mod home_watch;
mod http;
mod identify;
pub mod inspect;
mod last_boot;
mod network;
mod refusal;
mod slots;
mod source;
pub mod ssh;
mod telemetry;
mod threads;
mod warnings;

pub use admin::init;
pub use authority::{
    Answer, CallState, CallSummary, Card, CardAnswer, CardDetails, Resume, SessionView, wording,
};
pub use daemon::Daemon;
pub use failure::{Failure, FailureKind};
#[doc(hidden)]
pub use http::fuzzing;
pub use last_boot::LastBoot;
pub use source::{CommandFailure, try_secret_command};
