//! The SSH adapter: a server towards the agent and a client towards the target, with the gate between.
//!
//! Each channel is a call, and each call has a connection to the target of its own. So a call's record
//! covers its login, and cutting a call is closing its socket.
#![forbid(unsafe_code)]

mod call;
mod channel;
mod destination;
mod eow;
mod identity;
pub mod keys;
mod relay;
mod request;
mod server;
mod upstream;

pub use destination::{ClientOptions, Destination};
pub use identity::{ALIAS, known_hosts_path};
pub use request::Request;
pub use server::Adapter;
