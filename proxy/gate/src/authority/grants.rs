//! The session approvals that one session holds.

use std::collections::HashMap;

use postern_types::{ApprovalId, CredentialId, GrantAccess, Host};
use serde::{Deserialize, Serialize};

/// What one session approval covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GrantTarget {
    /// Calls that use this credential.
    Credential(CredentialId),
    /// Calls to this host that carry no stored credential.
    Host(Host),
    /// Tunnels from a sandbox to this host and port on the person's loopback.
    LocalService(Host, u16),
}

/// An approval that is in force.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grant {
    pub approval_id: ApprovalId,
    /// The person proved who they are, which a click does not.
    pub verified: bool,
}

impl Grant {
    /// Returns the `earlier` grant if it is at least as strong. A click must not undo a verified approval.
    pub fn or_stronger(self, earlier: Option<Self>) -> Self {
        earlier.filter(|earlier| earlier.verified || !self.verified).unwrap_or(self)
    }
}

/// Reads and writes are kept apart, so that a verified approval of reads does not vouch for writes.
struct TargetGrants {
    reads: Grant,
    writes: Option<Grant>,
}

/// A session's approvals, by what they cover. They are only ever added to.
#[derive(Default)]
pub(super) struct Grants(HashMap<GrantTarget, TargetGrants>);

impl Grants {
    pub fn add(&mut self, target: GrantTarget, access: GrantAccess, grant: Grant) {
        let held = self.0.entry(target).or_insert(TargetGrants { reads: grant, writes: None });
        held.reads = grant.or_stronger(Some(held.reads));
        if access == GrantAccess::ReadWrite {
            held.writes = Some(grant.or_stronger(held.writes));
        }
    }

    /// Returns the strongest approval that gives `access` to `target`.
    pub fn get(&self, target: &GrantTarget, access: GrantAccess) -> Option<Grant> {
        let held = self.0.get(target)?;
        match access {
            GrantAccess::Read => Some(held.reads),
            GrantAccess::ReadWrite => held.writes,
        }
    }

    /// Yields each target with the widest access that has been granted to it.
    pub fn iter(&self) -> impl Iterator<Item = (&GrantTarget, GrantAccess)> {
        self.0.iter().map(|(target, held)| {
            (target, if held.writes.is_some() { GrantAccess::ReadWrite } else { GrantAccess::Read })
        })
    }
}
