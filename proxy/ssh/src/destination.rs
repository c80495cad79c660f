//! What `postern ssh-proxy` tells the gateway before the SSH connection begins.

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

/// The client's own options that the gate overrides. They can lead to a refusal, and never to more access.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClientOptions {
    /// Whether the client was told to reach the host through a jump host.
    pub jump: bool,
    /// The public keys that the client was told to log in with. The list is empty if any key will do.
    pub keys: Vec<String>,
}
