//! What each project has been granted lately. It is only ever offered again, and grants nothing by itself.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use postern_audit::{Approval, SessionOpened};
use postern_types::{CredentialId, GrantAccess, Host, SessionId};
use serde::{Deserialize, Serialize};

use crate::authority::GrantTarget;

/// A decision is forgotten once no session has repeated it for this long.
const RETENTION: SignedDuration = SignedDuration::from_hours(30 * 24);
const MAX_DECISIONS_PER_PROJECT: usize = 100;

/// The latest thing that a person decided about one credential, host or local service in a project.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::authority) struct Decision {
    pub target: GrantTarget,
    /// This is `None` if the target was struck out.
    pub access: Option<GrantAccess>,
    /// The agent that it was decided for, if that has a profile.
    pub agent: Option<String>,
    session_id: SessionId,
    time: Timestamp,
}

/// The decisions of each project, oldest first, by the project's folder.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Projects(HashMap<String, Vec<Decision>>);

impl Projects {
    pub fn note_struck_out(&mut self, session: &SessionOpened, time: Timestamp) {
        for struck in &session.struck_out {
            if let Some(target) = target_named(struck.credential_id, &struck.host, struck.local_port) {
                self.note(session, target, struck.kept, time);
            }
        }
    }

    /// An approval of one call, or of the process alone, is not remembered.
    pub fn note_approval(&mut self, session: &SessionOpened, approval: &Approval, time: Timestamp) {
        if approval.access.is_some()
            && let Some(target) = target_named(approval.credential_id, &approval.host, approval.local_port)
        {
            self.note(session, target, approval.access, time);
        }
    }

    fn note(
        &mut self,
        session: &SessionOpened,
        target: GrantTarget,
        access: Option<GrantAccess>,
        time: Timestamp,
    ) {
        let Some(project) = &session.project else { return };
        let decisions = self.0.entry(project.clone()).or_default();
        decisions.retain(|earlier| earlier.target != target);
        if decisions.len() >= MAX_DECISIONS_PER_PROJECT {
            decisions.remove(0);
        }
        let agent = session.agent_profile.clone();
        decisions.push(Decision { target, access, agent, session_id: session.session_id, time });
    }

    /// Forgets what a session was granted, because a person has taken it back.
    pub fn note_revocation(&mut self, id: SessionId) {
        self.retain(|decision| decision.session_id != id || decision.access.is_none());
    }

    pub fn forget_old(&mut self, now: Timestamp) {
        self.retain(|decision| now.duration_since(decision.time) < RETENTION);
    }

    fn retain(&mut self, should_keep: impl Fn(&Decision) -> bool) {
        self.0.retain(|_, decisions| {
            decisions.retain(&should_keep);
            !decisions.is_empty()
        });
    }

    pub fn decisions_in(&self, project: &str) -> &[Decision] {
        self.0.get(project).map_or(&[], Vec::as_slice)
    }
}

/// Returns the target that these fields of an event name.
fn target_named(
    credential: Option<CredentialId>,
    host: &Option<Host>,
    local_port: Option<u16>,
) -> Option<GrantTarget> {
    match (credential, host.clone(), local_port) {
        (Some(id), ..) => Some(GrantTarget::Credential(id)),
        (None, Some(host), Some(port)) => Some(GrantTarget::LocalService(host, port)),
        (None, host, _) => host.map(GrantTarget::Host),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decision_is_forgotten_after_thirty_days_and_a_project_with_its_last_one() {
        let day = |number: i64| Timestamp::UNIX_EPOCH + SignedDuration::from_hours(24 * number);
        let decision = |time| Decision {
            target: GrantTarget::Credential(CredentialId::random()),
            access: Some(GrantAccess::Read),
            agent: None,
            session_id: SessionId::random(),
            time,
        };
        let mut projects = Projects([("/shop".into(), vec![decision(day(0)), decision(day(10))])].into());
        projects.forget_old(day(29));
        assert_eq!(projects.decisions_in("/shop").len(), 2);
        projects.forget_old(day(30));
        assert_eq!(projects.decisions_in("/shop").len(), 1);
        projects.forget_old(day(40));
        assert!(projects.0.is_empty());
    }
}
