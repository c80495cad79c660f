//! The configuration and host key of the gateway's SSH server.
//!
//! The host key exists only because the protocol demands one. It protects nothing, since the Unix socket says
//! who is at each end. It is kept outside the vault so that a locked gateway can still answer with a refusal.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use postern_gate::CommandError;
use postern_gate::config::Home;
use postern_types::{file, random};
use russh::keys::PrivateKey;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::{MethodKind, server};

/// The name under which clients know the gateway's host key.
pub const ALIAS: &str = "postern";
const MAX_CHANNELS: usize = 256;

/// The `known_hosts` file that lists the gateway's host key under [`ALIAS`].
pub fn known_hosts_path(home: &Home) -> PathBuf {
    home.ssh().join("known_hosts")
}

/// Loads or creates the host key, writes it to [`known_hosts_path`], and returns the server's configuration.
pub(crate) fn load(home: &Home) -> Result<Arc<server::Config>, CommandError> {
    let path = home.ssh().join("host-seed");
    let seed = file::read_text(&path, 64)
        .ok()
        .and_then(|text| hex::FromHex::from_hex(text).ok())
        .unwrap_or_else(|| {
            tracing::debug!("no SSH host key could be read, so a new one is generated");
            random()
        });
    let key = PrivateKey::from(Ed25519Keypair::from_seed(&seed));
    let line = format!("{ALIAS} {}\n", key.public_key().to_openssh().map_err(CommandError::failed)?);
    file::create_private_folder(&home.ssh()).map_err(CommandError::file("create", &home.ssh()))?;
    for (path, text) in [(path, hex::encode(seed)), (known_hosts_path(home), line)] {
        file::update(&path, &text).map_err(CommandError::file("write", &path))?;
    }
    let mut config = server::Config::default();
    config.server_id = russh::SshId::Standard(crate::eow::SERVER_ID.into());
    config.methods = [MethodKind::None].as_slice().into();
    config.auth_rejection_time = Duration::ZERO;
    config.keys = vec![key];
    config.max_channels = MAX_CHANNELS;
    // A command may be silent for as long as it likes.
    config.inactivity_timeout = None;
    Ok(config.into())
}
