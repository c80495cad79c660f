//! All authority of one vault epoch: sessions, their grants, and the prompts that wait.
//!
//! This is a state machine without I/O. Time comes in as an argument and events go out through an
//! outbox. It is never saved: a lock or a restart drops it, and with it every grant.

mod card;
mod history;
mod judge;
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

pub use card::{Card, CardDetails, OtherCall, Resume};
pub(crate) use history::History;
pub use history::{CallState, CallSummary};
pub(crate) use judge::{Description, Judged, Permit, Step};
use postern_audit::{EndReason, Event, LockCause, Witness};
use postern_os::Moment;
use postern_types::{BootId, CredentialId, Host, ProcessKey, SessionId};
pub(crate) use prompt::Leaving;
use prompt::Prompt;
pub use prompt::{Answer, CardAnswer};
pub(crate) use repeat::repeat_fingerprint;
pub(crate) use session::Link;
use session::Session;
pub use session::SessionView;

use crate::config::Rules;

/// A pause shorter than this is the clocks' own noise.
const SLEEP: Duration = Duration::from_secs(1);

/// Which gateway, on which boot of the machine, in which epoch.
#[derive(Clone, Debug)]
pub(crate) struct Era {
    pub host_boot_id: String,
    pub boot_id: BootId,
    pub epoch: u64,
}

/// What one session approval covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Cover {
    Credential(CredentialId),
    /// Calls to this host that carry no credential.
    Host(Host),
}

pub(crate) struct Authority {
    era: Era,
    rules: Arc<Rules>,
    /// Counts the changes of `rules`.
    rules_version: u64,
    now: Moment,
    unlocked_at: Moment,
    person_seen_at: Duration,
    sessions: HashMap<SessionId, Session>,
    /// A root, with the run that it is under.
    roots: HashMap<(ProcessKey, Option<ProcessKey>), SessionId>,
    /// Oldest first.
    prompts: Vec<Prompt>,
    /// The unspent `--allow`s of each run.
    allowances: HashMap<ProcessKey, HashMap<Cover, Witness>>,
    history: History,
    outbox: Vec<Event>,
}

impl Authority {
    pub fn new(era: Era, rules: Arc<Rules>, history: History, now: Moment) -> Self {
        let (sessions, roots, prompts, allowances, outbox) = Default::default();
        Self {
            era,
            rules,
            rules_version: 0,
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

    pub fn rules(&self) -> &Arc<Rules> {
        &self.rules
    }

    pub fn epoch(&self) -> u64 {
        self.era.epoch
    }

    /// Moves the clock. Says so if this epoch must now end.
    #[must_use]
    pub fn advance_to(&mut self, now: Moment) -> Option<LockCause> {
        self.now = now;
        let idle_limit = Duration::from_secs(self.rules.settings.lock.idle_seconds.get().into());
        if now.asleep > self.unlocked_at.asleep + SLEEP {
            return Some(LockCause::Sleep);
        }
        if now.elapsed >= self.person_seen_at + idle_limit {
            return Some(LockCause::Idle);
        }
        self.expire_prompts();
        None
    }

    pub fn person_acted(&mut self) {
        self.person_seen_at = self.now.elapsed;
    }

    /// Puts new rules in force, and has every waiting and running call judged again.
    pub fn set_rules(&mut self, rules: Arc<Rules>) {
        std::mem::replace(&mut self.rules, rules).pool.retire();
        self.rules_version += 1;
        self.withdraw_prompts_for_unusable_credentials();
        self.sessions.values().for_each(Session::wake);
    }

    pub fn allow(&mut self, run: ProcessKey, covers: HashSet<Cover>, witness: &Witness) {
        self.allowances
            .entry(run)
            .or_default()
            .extend(covers.into_iter().map(|cover| (cover, witness.clone())));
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
        self.history.learn(&event, self.era.boot_id, None);
        self.outbox.push(event);
    }

    pub fn take_events(&mut self) -> impl Iterator<Item = Event> {
        self.outbox.drain(..)
    }
}
