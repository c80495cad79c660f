//! The latest failure of each credential's command, kept for a person to read.
//!
//! What a command writes to standard error may hold its secret in a form that no mask knows. An agent can read
//! refusals, the status and the gateway's diagnostics, so the text goes to none of them. It stays in memory until
//! the configuration changes or the vault is locked, and is given out only for proof of presence.

use std::collections::BTreeMap;

use jiff::Timestamp;
use parking_lot::Mutex;
use postern_types::CredentialId;
use postern_vault::Label;
use serde::{Deserialize, Serialize};

/// One failed run of a credential's command.
#[derive(Clone, Serialize, Deserialize)]
pub struct CommandFailure {
    pub label: Label,
    pub time: Timestamp,
    /// Postern's own words for how the command ended.
    pub reason: String,
    /// The start of what the command wrote to standard error, masked as far as is possible.
    pub stderr: String,
}

#[derive(Default)]
pub struct CommandFailures(Mutex<BTreeMap<CredentialId, CommandFailure>>);

impl CommandFailures {
    pub(crate) fn record(&self, credential: CredentialId, failure: CommandFailure) {
        self.0.lock().insert(credential, failure);
    }

    pub(crate) fn clear(&self, credential: CredentialId) {
        self.0.lock().remove(&credential);
    }

    /// Says which commands are failing, with nothing that they wrote.
    pub fn summary(&self) -> Option<String> {
        let labels: Vec<_> = self.0.lock().values().map(|failure| failure.label.to_string()).collect();
        if labels.is_empty() {
            return None;
        }
        Some(format!(
            "the command of {} gave no secret; `postern credential errors` says why",
            labels.join(" and of ")
        ))
    }

    /// This is only for a person who has proved presence.
    pub fn details(&self) -> Vec<CommandFailure> {
        self.0.lock().values().cloned().collect()
    }
}
