//! Filters over the timeline.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use postern_types::{ApprovalId, CallId, CredentialId, Host, SessionId};
use serde::{Deserialize, Serialize};

use crate::{Entry, Event};

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::Display, strum::EnumString, strum::VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[strum(parse_err_ty = String, parse_err_fn = postern_types::expected_one_of::<Outcome>)]
pub enum Outcome {
    Completed,
    Denied,
    Failed,
    Unknown,
}

impl Event {
    pub fn outcome(&self) -> Option<Outcome> {
        match self {
            Self::CallCompleted(_) => Some(Outcome::Completed),
            Self::CallDenied(_) => Some(Outcome::Denied),
            Self::CallFailedBeforeDispatch(_) => Some(Outcome::Failed),
            Self::CallOutcomeUnknown(_) => Some(Outcome::Unknown),
            _ => None,
        }
    }
}

/// Every condition that is given must hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Filter {
    pub after_seq: Option<u64>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub session: Option<SessionId>,
    /// An id or a label.
    pub credential: Option<String>,
    /// This host, or any below it.
    pub host: Option<Host>,
    pub outcome: Option<Outcome>,
}

impl Filter {
    pub(crate) fn is_about_calls(&self) -> bool {
        self.credential.is_some() || self.host.is_some() || self.outcome.is_some()
    }
}

/// Applies a [`Filter`] to events in the order of the log.
pub struct Selection {
    filter: Filter,
    credentials: HashSet<CredentialId>,
    /// The unfinished calls that match, with their events if these must wait for the outcome.
    calls: HashMap<CallId, Vec<Entry>>,
    /// Prompts that a matching call raised. They can outlive it.
    approvals: HashSet<ApprovalId>,
}

impl Selection {
    pub fn new(filter: Filter) -> Self {
        let credentials = filter.credential.iter().filter_map(|id| id.parse().ok()).collect();
        Self { filter, credentials, calls: HashMap::new(), approvals: HashSet::new() }
    }

    /// Where reading may start. Calls are matched by their first event, and labels by their addition.
    pub fn first_seq(&self) -> u64 {
        self.filter.after_seq.filter(|_| !self.filter.is_about_calls()).map_or(1, |seq| seq.saturating_add(1))
    }

    /// The events to show now that `entry` has been seen.
    pub fn push(&mut self, entry: Entry) -> Vec<Entry> {
        let mut shown = self.by_call(entry);
        let Filter { after_seq, since, until, session, .. } = self.filter;
        shown.retain(|entry| {
            after_seq.is_none_or(|seq| entry.seq > seq)
                && since.is_none_or(|time| entry.time >= time)
                && until.is_none_or(|time| entry.time < time)
                && session.is_none_or(|id| entry.event.session_id() == Some(id))
        });
        shown
    }

    fn by_call(&mut self, entry: Entry) -> Vec<Entry> {
        let Filter { credential, host, outcome, .. } = &self.filter;
        if !self.filter.is_about_calls() {
            return vec![entry];
        }
        let labelled = match &entry.event {
            Event::CredentialUsed { credential_id, label, .. } => Some((*credential_id, label)),
            // The event that added the credential may have been pruned.
            Event::CallRequested(call) => call
                .credential_id
                .zip(call.facts.as_ref().and_then(|facts| Some(&facts.credential.as_ref()?.label))),
            event => event.credential_change().map(|change| (change.credential_id, &change.label)),
        };
        self.credentials
            .extend(labelled.filter(|(_, label)| Some(*label) == credential.as_ref()).map(|(id, _)| id));
        if let Some(change) = entry.event.credential_change() {
            let wanted =
                self.credentials.contains(&change.credential_id) && host.is_none() && outcome.is_none();
            return Vec::from_iter(wanted.then_some(entry));
        }
        if let Event::CallRequested(call) = &entry.event {
            let reached = call.target.as_ref().map(|target| target.host());
            let is_below = |wanted: &Host, host: &Host| {
                host == wanted || host.domains().any(|name| name == wanted.to_string())
            };
            if host.as_ref().is_none_or(|wanted| reached.is_some_and(|host| is_below(wanted, host)))
                && (credential.is_none()
                    || call.credential_id.is_some_and(|id| self.credentials.contains(&id)))
            {
                self.calls.insert(call.call_id, Vec::new());
            }
        }
        let approval = entry.event.approval().map(|approval| approval.approval_id);
        let Some((id, held)) = entry.event.call_id().and_then(|id| Some((id, self.calls.get_mut(&id)?)))
        else {
            let wanted = outcome.is_none() && approval.is_some_and(|id| self.approvals.remove(&id));
            return Vec::from_iter(wanted.then_some(entry));
        };
        self.approvals.extend(approval);
        let ended = entry.event.outcome();
        held.push(entry);
        match (ended, outcome) {
            (None, None) => std::mem::take(held),
            (None, Some(_)) => Vec::new(),
            (Some(ended), wanted) => self
                .calls
                .remove(&id)
                .filter(|_| wanted.is_none_or(|wanted| wanted == ended))
                .unwrap_or_default(),
        }
    }
}
