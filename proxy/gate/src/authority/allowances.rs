//! Approvals that a person has given to a `postern run` in advance, and that no session has used yet.

use std::collections::HashMap;

use postern_audit::PresenceEvidence;
use postern_policy::RequiredApproval;
use postern_types::{GrantAccess, ProcessKey};

use super::GrantTarget;

pub(super) struct Allowance {
    pub target: GrantTarget,
    pub access: GrantAccess,
    pub evidence: PresenceEvidence,
}

impl Allowance {
    fn answers(&self, target: &GrantTarget, access: Option<GrantAccess>, need: RequiredApproval) -> bool {
        self.target == *target
            && Some(self.access) >= access
            && !need.is_per_call()
            && (self.evidence.method.is_verified() || !need.is_verified())
    }
}

/// The unused allowances of each run.
#[derive(Default)]
pub(super) struct Allowances(HashMap<ProcessKey, Vec<Allowance>>);

impl Allowances {
    /// Adds an allowance. One that the run already has for the same target is widened, and never narrowed.
    pub fn add(&mut self, run: ProcessKey, allowance: Allowance) {
        let allowances = self.0.entry(run).or_default();
        match allowances.iter_mut().find(|earlier| earlier.target == allowance.target) {
            Some(earlier) if earlier.access <= allowance.access => *earlier = allowance,
            Some(_) => {}
            None => allowances.push(allowance),
        }
    }

    /// Removes and returns the run's allowance for `target`, if it gives `access` and is strong enough for `need`.
    pub fn take(
        &mut self,
        run: ProcessKey,
        target: &GrantTarget,
        access: Option<GrantAccess>,
        need: RequiredApproval,
    ) -> Option<Allowance> {
        let allowances = self.0.get_mut(&run)?;
        let index = allowances.iter().position(|allowance| allowance.answers(target, access, need))?;
        Some(allowances.swap_remove(index))
    }

    pub fn has(&self, run: ProcessKey, target: &GrantTarget) -> bool {
        self.0
            .get(&run)
            .is_some_and(|allowances| allowances.iter().any(|allowance| allowance.target == *target))
    }

    pub fn forget_run(&mut self, run: ProcessKey) {
        self.0.remove(&run);
    }
}
