//! What `postern ssh-proxy` tells the gateway before the SSH connection begins.

use postern_types::Host;
use serde::{Deserialize, Serialize};

/// Where an SSH client wants to go, as the client states it. Nothing here has been validated.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Destination {
    pub host: String,
    pub port: u16,
    /// The name that was typed, before the client's settings turned it into `host`.
    pub alias: String,
    pub options: ClientOptions,
}

impl Destination {
    /// Returns the destination of a client that has dialled this host and port itself, so that its options are unknown.
    pub fn dialled(host: &Host, port: u16) -> Self {
        Self { host: host.to_string(), port, alias: host.to_string(), options: ClientOptions::default() }
    }
}

/// The client's own options that the gate overrides. They can lead to a refusal, and never to more access.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClientOptions {
    /// Whether the client was told to reach the host through a jump host.
    pub jump: bool,
    /// The public keys that the client was told to log in with. The list is empty if any key will do.
    pub keys: Vec<String>,
}
