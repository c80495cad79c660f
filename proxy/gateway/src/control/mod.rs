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
mod views;

pub use client::Client;
pub(crate) use client::PATIENCE;
pub(crate) use connection::{Connection, Line, SignIn};
pub use protocol::{Operation, Status, VaultState};
pub(crate) use protocol::{Reply, Request};
pub(crate) use server::{bind, serve};

pub use crate::admin::{CredentialEdit, NewSecret, Proof, Pruned, Signed};
pub use crate::identify::RefusalCount;

const SOCKET: &str = "control.sock";
pub(crate) const MAX_REQUEST_BYTES: usize = 1 << 20;
