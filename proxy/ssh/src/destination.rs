//! What `postern ssh-proxy` tells the gateway before the SSH connection begins.

use serde::{Deserialize, Serialize};

/// Where an SSH client wants to go, in its own words.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Destination {
    pub host: String,
    pub port: u16,
    /// The name that was typed, before the client's settings turned it into `host`.
    pub alias: String,
    pub options: ClientOptions,
}

/// What the client's own options ask for, and the gate overrides. They can only lead to a refusal.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClientOptions {
    /// The host is to be reached through another.
    pub jump: bool,
    /// The public halves of the only keys that are to log in. Empty if any will do.
    pub keys: Vec<String>,
}
