//! The recent past, as a projection of the log's events. It words cards, warns of repeated calls and
//! remembers revocations. Nothing in it can grant anything.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use jiff::{SignedDuration, Timestamp};
use postern_audit::{
    Approval, CallOutcome, EndReason, Event, Observed, Projection, PromptReason, SessionOpened,
};
use postern_types::{ApprovalId, BootId, CallId, ProcessKey, SessionId, text};
use serde::{Deserialize, Serialize};
use serde_with::{As, Same, Seq};

use super::EpochId;
use crate::attribution::Caller;
use crate::refusal::reauth_after;

/// How long an ended session, or an unknown outcome, is remembered across an unlock.
const HORIZON: SignedDuration = SignedDuration::from_hours(7 * 24);
const MAX_ENDED_SESSIONS: usize = 1000;
/// Besides those that still bar a process.
const MAX_REVOKED_SESSIONS: usize = 1000;
const MAX_UNKNOWN: usize = 10_000;
const UNKNOWN_SLACK: usize = 1000;
const CALLS_PER_SESSION: usize = 50;
const PREDECESSORS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CallState {
    /// It did not leave.
    NotStarted,
    /// It is being judged or waits for a person, and has not left.
    Waiting,
    InFlight,
    Completed,
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallSummary {
    pub call_id: CallId,
    pub session_id: SessionId,
    pub time: Timestamp,
    /// As the log has it.
    pub call: String,
    pub state: CallState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
}

/// Where and when an event stands in the log. Unknown for one that is only now being written.
type Place = Option<(u64, Timestamp)>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SessionRecord {
    pub opened: SessionOpened,
    pub ended: Option<(EndReason, Timestamp)>,
    pub calls: VecDeque<CallSummary>,
    boot_id: BootId,
    seq: Option<u64>,
    is_followed: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct OpenCall {
    summary: CallSummary,
    fingerprint: Option<String>,
    /// The unknown call that it repeats.
    repeats: Option<CallId>,
    boot_id: BootId,
    seq: Option<u64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct History {
    sessions: HashMap<SessionId, SessionRecord>,
    /// In the order of ending.
    ended: VecDeque<SessionId>,
    open_calls: BTreeMap<CallId, OpenCall>,
    open_prompts: BTreeMap<ApprovalId, Approval>,
    /// By fingerprint.
    unknown: HashMap<String, OpenCall>,
    /// Revoked processes, which stay refused until they exit.
    #[serde(with = "As::<Seq<(Same, Same)>>")]
    revoked_processes: HashMap<ProcessKey, SessionId>,
    /// Runs that a session was revoked under. Whose child an orphan of theirs was cannot be known.
    #[serde(with = "As::<Seq<(Same, Same)>>")]
    revoked_runs: HashMap<ProcessKey, SessionId>,
    /// The gateway that unlocked last, until it locks.
    unlocked_in: Option<BootId>,
    /// A person has accepted a loss, and no unlock has finished since. It is learnt from the log, so that it
    /// still holds if the unlock that accepted the loss failed before it had closed what was open.
    #[serde(default)]
    has_lost_events: bool,
}

impl Projection for History {
    fn apply(&mut self, seq: u64, time: Timestamp, boot_id: BootId, event: &Event) {
        self.apply(event, boot_id, Some((seq, time)));
    }

    fn save(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }
}

impl History {
    pub fn apply(&mut self, event: &Event, boot_id: BootId, place: Place) {
        let (seq, time) = (place.map(|(seq, _)| seq), || place.map_or_else(Timestamp::now, |(_, time)| time));
        match event {
            Event::SessionOpened(opened) => {
                if let Some(previous) = opened.previous_session_id.and_then(|id| self.sessions.get_mut(&id)) {
                    previous.is_followed = true;
                }
                let record = SessionRecord {
                    opened: (**opened).clone(),
                    ended: None,
                    calls: VecDeque::new(),
                    boot_id,
                    seq,
                    is_followed: false,
                };
                self.sessions.insert(opened.session_id, record);
                self.forget_calls_out_of_reach(opened.session_id);
            }
            Event::VaultUnlocked { .. } => {
                self.unlocked_in = Some(boot_id);
                self.has_lost_events = false;
            }
            Event::LogMismatchAccepted { .. } => self.has_lost_events = true,
            Event::VaultLocked { .. } | Event::GatewayCrashed { .. } => self.unlocked_in = None,
            Event::SessionEnded { session_id, reason } => self.end_session(*session_id, *reason, time()),
            Event::SessionBarred { session_id, processes, run, exited } => {
                for process in exited {
                    self.revoked_processes.remove(process);
                    self.revoked_runs.remove(process);
                }
                self.revoked_processes.extend(processes.iter().map(|process| (*process, *session_id)));
                self.revoked_runs.extend(run.map(|run| (run, *session_id)));
                self.forget_oldest_revoked();
            }
            Event::ApprovalRequested { approval, .. } => {
                drop(self.open_prompts.insert(approval.approval_id, approval.clone()))
            }
            Event::CallRequested(call) => {
                let (Some(session_id), Some(target)) = (call.session_id, &call.target) else { return };
                let (call_id, shown) = (call.call_id, text::shorten(&target.to_string(), 300).into_owned());
                let summary = CallSummary {
                    call_id,
                    session_id,
                    time: time(),
                    call: shown,
                    state: CallState::Waiting,
                    status: None,
                };
                let (fingerprint, repeats) = (call.fingerprint.clone(), call.repeats_call_id);
                self.open_calls.insert(call_id, OpenCall { summary, fingerprint, repeats, boot_id, seq });
            }
            Event::CallDispatched(call) => self.dispatched(call.authority.call_id),
            Event::CallDenied(call) => self.end_call(call.call_id, CallState::NotStarted, None),
            Event::CallFailedBeforeDispatch(call) => self.end_call(call.call_id, CallState::NotStarted, None),
            Event::CallCompleted(call) => {
                self.end_call(call.call_id, CallState::Completed, call.observed.status)
            }
            Event::CallOutcomeUnknown(call) => {
                self.end_call(call.call_id, CallState::Unknown, call.observed.status)
            }
            answered => {
                drop(answered.approval().map(|approval| self.open_prompts.remove(&approval.approval_id)))
            }
        }
    }

    /// Of the session that `newest` has just pushed beyond [`PREDECESSORS`], unless a process in between may
    /// come back and follow its own session.
    fn forget_calls_out_of_reach(&mut self, newest: SessionId) {
        let has_exited =
            |record: &&SessionRecord| matches!(record.ended, Some((EndReason::ProcessExited, _)));
        let beyond = self.line_of(newest).skip(1).take_while(has_exited).nth(PREDECESSORS);
        if let Some(id) = beyond.map(|record| record.opened.session_id) {
            self.sessions.entry(id).and_modify(|record| record.calls = VecDeque::new());
        }
    }

    /// A session, and then those that it follows.
    fn line_of(&self, id: SessionId) -> impl Iterator<Item = &SessionRecord> {
        std::iter::successors(self.session(id), |record| self.session(record.opened.previous_session_id?))
    }

    pub(super) fn dispatched(&mut self, id: CallId) {
        self.open_calls.entry(id).and_modify(|call| call.summary.state = CallState::InFlight);
    }

    fn end_session(&mut self, id: SessionId, reason: EndReason, time: Timestamp) {
        let Some(record) = self.sessions.get_mut(&id).filter(|record| record.ended.is_none()) else { return };
        record.ended = Some((reason, time));
        // Revoked sessions have a limit of their own, since each is kept for as long as its processes may live.
        if reason != EndReason::Revoked {
            self.ended.push_back(id);
        }
        if self.ended.len() > MAX_ENDED_SESSIONS {
            self.ended.pop_front().map(|oldest| self.sessions.remove(&oldest));
        }
    }

    /// A session that still bars a process is always kept: the next unlock needs it to bar that process again.
    fn forget_oldest_revoked(&mut self) {
        let barring: HashSet<_> = self.revoked_processes.values().chain(self.revoked_runs.values()).collect();
        let mut revoked = Vec::new();
        for (id, record) in &self.sessions {
            if let Some((EndReason::Revoked, time)) = record.ended
                && !barring.contains(id)
            {
                revoked.push((time, *id));
            }
        }
        revoked.sort_unstable();
        for (_, id) in revoked.iter().rev().skip(MAX_REVOKED_SESSIONS) {
            self.sessions.remove(id);
        }
    }

    fn end_call(&mut self, id: CallId, state: CallState, status: Option<u16>) {
        let Some(mut call) = self.open_calls.remove(&id) else { return };
        (call.summary.state, call.summary.status) = (state, status);
        if let Some(SessionRecord { calls, .. }) = self.sessions.get_mut(&call.summary.session_id) {
            if calls.len() == CALLS_PER_SESSION {
                // Unknown outcomes are the ones worth keeping.
                calls.remove(calls.iter().position(|call| call.state != CallState::Unknown).unwrap_or(0));
            }
            calls.push_back(call.summary.clone());
        }
        let Some(fingerprint) = call.fingerprint.take() else { return };
        if state == CallState::Unknown {
            if self.unknown.len() >= MAX_UNKNOWN + UNKNOWN_SLACK {
                self.forget_oldest_unknown();
            }
            self.unknown.insert(fingerprint, call);
        } else if state == CallState::Completed
            && call.repeats.is_some()
            && call.repeats == self.unknown_like(&fingerprint)
        {
            // It was repeated knowingly, and this time there is an answer.
            self.unknown.remove(&fingerprint);
        }
    }

    /// Many at once, or cutting thousands of calls would search all that are kept for each.
    fn forget_oldest_unknown(&mut self) {
        let mut oldest_first: Vec<_> =
            self.unknown.iter().map(|(key, call)| (call.summary.time, key.clone())).collect();
        oldest_first.sort_unstable();
        oldest_first.iter().take(UNKNOWN_SLACK).for_each(|(_, key)| drop(self.unknown.remove(key)));
    }

    pub(super) fn unknown_like(&self, fingerprint: &str) -> Option<CallId> {
        self.unknown.get(fingerprint).map(|call| call.summary.call_id)
    }

    /// The events that a gateway which died did not get to write. If the log has lost events, a call
    /// without a dispatch may have had one, and a prompt without an answer likewise.
    pub fn recovery_events(&self, epoch_id: &EpochId, log_is_whole: bool) -> Vec<Event> {
        let log_is_whole = log_is_whole && !self.has_lost_events;
        let detail = if log_is_whole { "the gateway stopped abruptly" } else { "the log has lost events" };
        let calls = self.open_calls.values().filter(|call| call.boot_id != epoch_id.boot_id).map(
            |OpenCall { summary, .. }| {
                let (call_id, session_id, detail) =
                    (summary.call_id, summary.session_id, Some(detail.into()));
                let outcome = CallOutcome {
                    call_id,
                    session_id,
                    observed: Observed::default(),
                    duration_ms: None,
                    code: None,
                    detail,
                };
                match summary.state {
                    CallState::Waiting if log_is_whole => Event::CallFailedBeforeDispatch(outcome.into()),
                    _ => Event::CallOutcomeUnknown(outcome.into()),
                }
            },
        );
        let cause = if log_is_whole {
            EndReason::GatewayRestarted.to_string()
        } else {
            "the log has lost events, so it may have been answered".to_owned()
        };
        let prompts = self
            .open_prompts
            .values()
            .map(|approval| Event::ApprovalWithdrawn { approval: approval.clone(), cause: cause.clone() });
        let mut sessions: Vec<_> = self.sessions.values().filter(|record| record.ended.is_none()).collect();
        sessions.sort_by_key(|record| record.seq);
        let sessions = sessions.into_iter().map(|SessionRecord { opened, .. }| {
            let same_boot = opened.host_boot_id == epoch_id.host_boot_id;
            let reason = if same_boot { EndReason::GatewayRestarted } else { EndReason::HostRebooted };
            Event::SessionEnded { session_id: opened.session_id, reason }
        });
        let crashed = self.unlocked_in.filter(|boot_id| log_is_whole && *boot_id != epoch_id.boot_id);
        let crashed = crashed.map(|crashed_boot_id| Event::GatewayCrashed { crashed_boot_id });
        crashed.into_iter().chain(calls).chain(prompts).chain(sessions).collect()
    }

    /// Forgets what is old, and bars revoked processes again. `family` gives a process and its
    /// descendants, or nothing if it has exited. Returns the first event that is still remembered.
    pub fn prune(
        &mut self,
        epoch_id: &EpochId,
        now: Timestamp,
        family: impl Fn(ProcessKey) -> Vec<ProcessKey>,
    ) -> Option<u64> {
        let is_recent = |time: Timestamp| now.duration_since(time) < HORIZON;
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
        self.unknown.retain(|_, call| is_recent(call.summary.time));
        let calls = self.unknown.values().chain(self.open_calls.values()).filter_map(|call| call.seq);
        self.sessions.values().filter_map(|record| record.seq).chain(calls).min()
    }

    /// Every process and run that is barred.
    pub(super) fn barred_processes(&self) -> Vec<ProcessKey> {
        self.revoked_processes.keys().chain(self.revoked_runs.keys()).copied().collect()
    }

    pub(super) fn revocation_of(&self, caller: &Caller) -> Option<SessionId> {
        let as_orphan =
            caller.root.run.filter(|_| caller.is_adopted).and_then(|run| self.revoked_runs.get(&run));
        let mut processes = caller.lineage.iter().chain([&caller.root.instance.key]);
        processes.find_map(|process| self.revoked_processes.get(process)).or(as_orphan).copied()
    }

    /// The ended session that a new one follows: that of the same process, else of the same program on
    /// the same task, else in the same folder. With it, why the new one has to be approved afresh.
    pub(super) fn predecessor(
        &self,
        new: &SessionOpened,
        boot_id: BootId,
    ) -> Option<(SessionId, PromptReason)> {
        const SAME_PROCESS: u8 = 3;
        let closeness = |old: &SessionOpened| {
            let same = |old: &Option<String>, new: &Option<String>| old.is_some() && old == new;
            let same_program = old.process.program.path == new.process.program.path
                && old.claimed_script == new.claimed_script;
            match () {
                () if old.process.key == new.process.key && old.host_boot_id == new.host_boot_id => {
                    Some(SAME_PROCESS)
                }
                () if same_program && same(&old.work.task, &new.work.task) => Some(2),
                () if same_program && same(&old.work.folder, &new.work.folder) => Some(1),
                () => None,
            }
        };
        let candidates = self
            .sessions
            .values()
            .filter_map(|record| Some((closeness(&record.opened)?, record.ended?, record)));
        let candidates =
            candidates.filter(|(closeness, _, record)| *closeness == SAME_PROCESS || !record.is_followed);
        let (closeness, (reason, _), record) = candidates
            .max_by_key(|(closeness, (_, time), record)| (*closeness, !record.is_followed, *time))?;
        let reauth = match reauth_after(reason) {
            Some(PromptReason::VaultStateChanged) if record.boot_id != boot_id => {
                Some(PromptReason::GatewayRestarted)
            }
            reauth => reauth,
        };
        let is_same =
            closeness == SAME_PROCESS && record.opened.process.program.sha256 == new.process.program.sha256;
        Some((record.opened.session_id, reauth.filter(|_| is_same).unwrap_or(PromptReason::ProcessChanged)))
    }

    pub(super) fn sessions(&self) -> impl Iterator<Item = &SessionRecord> {
        self.sessions.values()
    }

    pub(super) fn session(&self, id: SessionId) -> Option<&SessionRecord> {
        self.sessions.get(&id)
    }

    /// The calls of a session and of the few that it follows, oldest first.
    pub(super) fn calls_up_to(&self, id: SessionId) -> Vec<CallSummary> {
        let line: Vec<_> = self.line_of(id).take(1 + PREDECESSORS).collect();
        let calls = line.into_iter().rev().flat_map(|record| {
            let open = self.open_calls.values().map(|call| &call.summary);
            record.calls.iter().chain(open.filter(|call| call.session_id == record.opened.session_id))
        });
        calls.cloned().collect()
    }
}
