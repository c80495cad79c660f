//! What an unlock does with the history: it closes what an earlier gateway left open, and forgets what is old.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use postern_audit::{CallOutcome, EndReason, Event, Observed};
use postern_types::{ProcessKey, SessionId};

use super::{CallState, CallSummary, History};
use crate::authority::EpochId;

/// How long an ended session, or an unknown outcome, is remembered across an unlock.
const RETENTION: SignedDuration = SignedDuration::from_hours(7 * 24);

/// Returns the last event of a call that was left open.
fn abandoned_call(call: &CallSummary, log_is_whole: bool) -> Event {
    let detail = if log_is_whole { "the gateway stopped abruptly" } else { "the log has lost events" };
    let outcome = CallOutcome {
        call_id: call.call_id,
        session_id: call.session_id,
        observed: Observed::default(),
        duration_ms: None,
        code: None,
        detail: Some(detail.into()),
    };
    match call.state {
        CallState::Waiting if log_is_whole => Event::CallFailedBeforeDispatch(outcome.into()),
        _ => Event::CallOutcomeUnknown(outcome.into()),
    }
}

impl History {
    /// Returns the events that a gateway which died did not get to write. If the log has lost events, a call
    /// without a dispatch record may have been sent, and a prompt without an answer may have been answered.
    pub fn recovery_events(&self, epoch_id: &EpochId, log_is_whole: bool) -> Vec<Event> {
        let log_is_whole = log_is_whole && !self.has_lost_events;
        let mut events = Vec::new();
        if log_is_whole
            && let Some(crashed_boot_id) = self.unlocked_in
            && crashed_boot_id != epoch_id.boot_id
        {
            events.push(Event::GatewayCrashed { crashed_boot_id });
        }
        for call in self.open_calls.values().filter(|call| call.boot_id != epoch_id.boot_id) {
            events.push(abandoned_call(&call.summary, log_is_whole));
        }

        let cause = if log_is_whole {
            EndReason::GatewayRestarted.to_string()
        } else {
            "the log has lost events, so it may have been answered".to_owned()
        };
        for approval in self.open_prompts.values() {
            events.push(Event::ApprovalWithdrawn { approval: approval.clone(), cause: cause.clone() });
        }

        let mut open_sessions: Vec<_> =
            self.sessions.values().filter(|record| record.ended.is_none()).collect();
        open_sessions.sort_by_key(|record| record.seq);
        for record in open_sessions {
            let is_same_boot = record.opened.host_boot_id == epoch_id.host_boot_id;
            let reason = if is_same_boot { EndReason::GatewayRestarted } else { EndReason::HostRebooted };
            events.push(Event::SessionEnded { session_id: record.opened.session_id, reason });
        }
        events
    }

    /// Forgets what is old, and bars revoked processes again. `family` gives a process and its
    /// descendants, or nothing if it has exited. Returns the number of the first event that is still remembered.
    pub fn prune(
        &mut self,
        epoch_id: &EpochId,
        now: Timestamp,
        family: impl Fn(ProcessKey) -> Vec<ProcessKey>,
    ) -> Option<u64> {
        let is_recent = |time: Timestamp| now.duration_since(time) < RETENTION;
        let is_of_this_boot = |id: &SessionId| {
            self.sessions.get(id).is_some_and(|record| record.opened.host_boot_id == epoch_id.host_boot_id)
        };
        let revoked_processes = self.revoked_processes.iter().filter(|(_, id)| is_of_this_boot(id));
        self.revoked_processes = revoked_processes
            .flat_map(|(process, id)| family(*process).into_iter().map(|living| (living, *id)))
            .collect();
        self.revoked_runs.retain(|run, id| is_of_this_boot(id) && !family(*run).is_empty());
        let still_barred: HashSet<_> =
            self.revoked_processes.values().chain(self.revoked_runs.values()).collect();
        self.sessions.retain(|id, record| {
            still_barred.contains(id) || record.ended.is_none_or(|(_, time)| is_recent(time))
        });
        self.projects.forget_old(now);
        self.unknown.retain(|_, call| is_recent(call.summary.time));
        let calls = self.unknown.values().chain(self.open_calls.values()).filter_map(|call| call.seq);
        self.sessions.values().filter_map(|record| record.seq).chain(calls).min()
    }
}
