//! The control socket, over which every command talks to the gateway: one JSON object a line.
//!
//! The agent can connect to it as well. The kernel names the peer, and whatever widens authority needs
//! proof of presence.

mod client;
mod connection;
mod operations;
mod protocol;
mod reading;
mod server;
mod socket;
mod views;

pub use client::Client;
pub(crate) use connection::{Connection, Line, SignIn};
pub use protocol::{Operation, Status, VaultState};
pub(crate) use protocol::{Reply, Request};
pub(crate) use server::serve;
pub use socket::gateway_process;
pub(crate) use socket::{ANSWER_TIMEOUT, PATIENCE, RETRY_INTERVAL, Socket};

pub use crate::admin::{CredentialEdit, NewSecret, Proof, Pruned, Signed};
pub use crate::identify::RefusalCount;

pub(crate) const MAX_REQUEST_BYTES: usize = 1 << 20;
