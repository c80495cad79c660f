//! All authority of one vault epoch: sessions, their grants, and the prompts that wait.
//!
//! This is a state machine without I/O. Time comes in as an argument and events go out through an
//! outbox. It is never saved: a lock or a restart drops it, and with it every grant.

mod authorize;
mod card;
mod history;
mod prompt;
mod repeat;
mod session;
mod waiting;
pub mod wording;

#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

pub use authorize::CallRequest;
pub(crate) use authorize::{CallContext, Permit, Step};
pub use card::{Card, CardDetails, OtherCall, Resume};
pub use history::History;
pub use history::{CallState, CallSummary};
use postern_audit::{EndReason, Event, LockCause, PresenceEvidence};
use postern_os::Moment;
use postern_types::{BootId, CredentialId, Host, ProcessKey, SessionId};
pub(crate) use prompt::DetachReason;
use prompt::Prompt;
pub use prompt::{Answer, CardAnswer};
pub use repeat::repeat_fingerprint;
use session::Session;
pub(crate) use session::SessionHandle;
pub use session::SessionView;

use crate::snapshot::ConfigSnapshot;

/// A pause shorter than this is the clocks' own noise.
const SLEEP: Duration = Duration::from_secs(1);

/// Which gateway, on which boot of the machine, in which epoch.
#[derive(Clone, Debug)]
pub struct EpochId {
    pub host_boot_id: String,
    pub boot_id: BootId,
    pub epoch: u64,
}

/// What one session approval covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum GrantTarget {
    Credential(CredentialId),
    /// Calls to this host that carry no credential.
    Host(Host),
}

pub struct AuthState {
    epoch_id: EpochId,
    snapshot: Arc<ConfigSnapshot>,
    now: Moment,
    unlocked_at: Moment,
    person_seen_at: Duration,
    sessions: HashMap<SessionId, Session>,
    /// A root, with the run that it is under.
    roots: HashMap<(ProcessKey, Option<ProcessKey>), SessionId>,
    /// Oldest first.
    prompts: Vec<Prompt>,
    /// The unspent `--allow`s of each run.
    allowances: HashMap<ProcessKey, HashMap<GrantTarget, PresenceEvidence>>,
    history: History,
    outbox: Vec<Event>,
}

impl AuthState {
    pub fn new(epoch_id: EpochId, snapshot: Arc<ConfigSnapshot>, history: History, now: Moment) -> Self {
        let (sessions, roots, prompts, allowances, outbox) = Default::default();
        Self {
            epoch_id,
            snapshot,

            now,
            unlocked_at: now,
            person_seen_at: now.elapsed,
            sessions,
            roots,
            prompts,
            allowances,
            history,
            outbox,
        }
    }

    pub fn snapshot(&self) -> &Arc<ConfigSnapshot> {
        &self.snapshot
    }

    pub fn epoch(&self) -> u64 {
        self.epoch_id.epoch
    }

    /// Moves the clock. Says so if this epoch must now end.
    #[must_use]
    pub fn advance_to(&mut self, now: Moment) -> Option<LockCause> {
        self.now = now;
        let idle_limit = Duration::from_secs(self.snapshot.settings.lock.idle_seconds.get().into());
        if now.asleep > self.unlocked_at.asleep + SLEEP {
            return Some(LockCause::Sleep);
        }
        if now.elapsed >= self.person_seen_at + idle_limit {
            return Some(LockCause::Idle);
        }
        self.expire_prompts();
        None
    }

    pub fn record_user_activity(&mut self) {
        self.person_seen_at = self.now.elapsed;
    }

    /// Puts new rules in force, and has every waiting and running call judged again.
    pub fn set_snapshot(&mut self, snapshot: Arc<ConfigSnapshot>) {
        self.snapshot = snapshot;
        self.withdraw_prompts_for_unusable_credentials();
        self.sessions.values().for_each(Session::wake);
    }

    pub fn allow(
        &mut self,
        run: ProcessKey,
        grant_targets: HashSet<GrantTarget>,
        evidence: &PresenceEvidence,
    ) {
        self.allowances
            .entry(run)
            .or_default()
            .extend(grant_targets.into_iter().map(|grant_target| (grant_target, evidence.clone())));
    }

    pub fn forget_run(&mut self, run: ProcessKey) {
        self.allowances.remove(&run);
    }

    /// Ends the epoch, and returns its last events.
    pub fn end(mut self, reason: EndReason) -> Vec<Event> {
        for id in self.sessions.keys().copied().collect::<Vec<_>>() {
            self.end_session(id, reason);
        }
        self.outbox
    }

    /// Notes an event and queues it for the log.
    pub fn emit(&mut self, event: Event) {
        self.history.apply(&event, self.epoch_id.boot_id, None);
        self.outbox.push(event);
    }

    pub fn take_events(&mut self) -> impl Iterator<Item = Event> {
        self.outbox.drain(..)
    }
}
