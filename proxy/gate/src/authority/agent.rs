//! What lets a person tell one running agent from others of the same program.

use std::collections::HashSet;

use jiff::Timestamp;
use postern_audit::Workspace;
use serde::{Deserialize, Serialize};

/// How cards and lists name a session's root. No decision depends on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentLabel {
    /// The program's name, with a number if a live session already had that name, as in `claude #2`.
    pub name: String,
    /// When the session made its first call.
    pub since: Timestamp,
    /// The terminal in which it was started, such as `pts/3`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terminal: Option<String>,
}

impl AgentLabel {
    /// Labels a new session of `program` with a name that none of the `live` sessions has.
    pub(super) fn new<'a>(
        program: &str,
        workspace: &Workspace,
        since: Timestamp,
        live: impl Iterator<Item = &'a Self>,
    ) -> Self {
        let taken: HashSet<_> = live.map(|label| label.name.as_str()).collect();
        let mut name = program.to_owned();
        let mut number = 1;
        while taken.contains(name.as_str()) {
            number += 1;
            name = format!("{program} #{number}");
        }
        Self { name, since, terminal: workspace.terminal.clone() }
    }
}
