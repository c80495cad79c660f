//! Following the log's links, from a call to its authority and from any authority to its calls.

use std::collections::HashSet;
use std::str::FromStr;

use postern_types::{ApprovalId, CallId, CredentialId, PasskeyId, SessionId};
use serde::{Deserialize, Serialize};

use crate::archive::Search;
use crate::index::Word;
use crate::{Archive, Cause, Entry, Error, Event, Reader};

/// What an event points at, besides its own call.
#[derive(Default)]
pub(crate) struct Links {
    pub sessions: [Option<SessionId>; 2],
    pub approvals: [Option<ApprovalId>; 2],
    pub credential: Option<CredentialId>,
    pub part_of: Option<CallId>,
}

impl Event {
    pub(crate) fn links(&self) -> Links {
        let mut links = Links { sessions: [self.session_id(), None], ..Links::default() };
        match self {
            Self::CallRequested(call) => {
                (links.credential, links.part_of) = (call.credential_id, call.part_of_call_id)
            }
            Self::CallDispatched(call) => {
                links.approvals = [call.authority.approval_id, call.authority.session_approval_id];
                links.credential = call.credential_id;
            }
            Self::CallDenied(call) => match call.cause {
                Some(Cause::SessionEnded { session_id }) => {
                    links.sessions = [self.session_id(), Some(session_id)]
                }
                Some(Cause::CredentialDisabled { credential_id, .. }) => {
                    links.credential = Some(credential_id)
                }
                Some(Cause::ApprovalDenied { approval_id } | Cause::ApprovalExpired { approval_id }) => {
                    links.approvals = [Some(approval_id), None]
                }
                None => {}
            },
            _ => {
                links.approvals = [self.approval().map(|approval| approval.approval_id), None];
                let changed = self.credential_change().map(|change| change.credential_id);
                links.credential = self.approval().and_then(|approval| approval.credential_id).or(changed);
            }
        }
        links
    }
}

/// Where a trace starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Subject {
    Call(CallId),
    Approval(ApprovalId),
    Session(SessionId),
    Credential(CredentialId),
    Label(String),
}

impl FromStr for Subject {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let id = (text.parse().map(Self::Call))
            .or_else(|_| text.parse().map(Self::Approval))
            .or_else(|_| text.parse().map(Self::Session))
            .or_else(|_| text.parse().map(Self::Credential));
        Ok(id.unwrap_or_else(|_| Self::Label(text.to_owned())))
    }
}

/// The calls that a subject leads to, and what they rest on.
#[derive(Default)]
pub struct Trace {
    calls: HashSet<CallId>,
    sessions: HashSet<SessionId>,
    approvals: HashSet<ApprovalId>,
    credentials: HashSet<CredentialId>,
    passkeys: HashSet<PasskeyId>,
    /// The `settings.applied` and `policy.reloaded` events that were in force for those calls.
    settings: HashSet<u64>,
}

/// A search for events that hold any of `ids`, and for the changes of policy between them.
fn with_rules(mut search: Search) -> Search {
    search.add(Word::rules(), "\"settings.applied\"");
    search.add(Word::rules(), "\"policy.reloaded\"");
    search
}

impl Archive<'_> {
    /// Also returns a reader that comes by every event which the trace includes.
    pub fn trace(&self, subject: &Subject) -> Result<(Trace, Reader), Error> {
        let (mut trace, mut ids) = (Trace::default(), Vec::new());
        match subject {
            Subject::Call(id) => ids.push(id.to_string()),
            Subject::Approval(id) => ids.push(id.to_string()),
            Subject::Session(id) => ids.push(id.to_string()),
            Subject::Credential(id) => ids.push(id.to_string()),
            Subject::Label(label) => self.each(Search::for_one(Word::own(label), label), |entry| {
                ids.extend(
                    entry
                        .event
                        .credential_change()
                        .filter(|change| change.label == *label)
                        .map(|change| change.credential_id.to_string()),
                );
            })?,
        }
        let is_linked = |event: &Event, links: &Links| match subject {
            Subject::Call(id) => event.call_id() == Some(*id) || links.part_of == Some(*id),
            Subject::Approval(id) => links.approvals.contains(&Some(*id)),
            Subject::Session(id) => links.sessions.contains(&Some(*id)),
            Subject::Credential(_) | Subject::Label(_) => {
                links.credential.is_some_and(|id| ids.contains(&id.to_string()))
            }
        };
        self.apply(&mut trace, Search::for_ids(&ids), &is_linked)?;
        // The other events of those calls do not name the subject, and may lead further.
        if trace.calls.iter().any(|id| *subject != Subject::Call(*id))
            && !matches!(subject, Subject::Session(_))
        {
            let search = Search::for_ids(&trace.calls);
            self.apply(&mut trace, search, &|_, _| false)?;
        }

        let mut approved = Search::default();
        trace.approvals.iter().for_each(|id| approved.add(Word::own(id), "\"passkey_id\""));
        self.each(approved, |entry| match entry.event {
            Event::ApprovalApproved { approval, evidence }
                if trace.approvals.contains(&approval.approval_id) =>
            {
                trace.passkeys.extend(evidence.passkey_id)
            }
            _ => {}
        })?;

        let mut search = with_rules(Search::for_ids(&trace.calls));
        trace.passkeys.iter().for_each(|id| search.add(Word::own(id), id));
        // Within a file, every call has these ids. What tells the few wanted events apart is their kind.
        trace.sessions.iter().for_each(|id| search.add(Word::own(id), "\"session."));
        trace.approvals.iter().for_each(|id| search.add(Word::own(id), "\"approval."));
        trace.credentials.iter().for_each(|id| search.add(Word::own(id), "\"generation\""));
        Ok((trace, self.reader(search, 1)?))
    }

    fn apply(
        &self,
        trace: &mut Trace,
        search: Search,
        is_linked: &dyn Fn(&Event, &Links) -> bool,
    ) -> Result<(), Error> {
        let (mut applied, mut reloaded) = (0, 0);
        self.each(with_rules(search), |Entry { seq, event, .. }| {
            let links = event.links();
            match event {
                Event::SettingsApplied { .. } => applied = seq,
                Event::PolicyReloaded { .. } => reloaded = seq,
                _ if is_linked(&event, &links)
                    || event.call_id().is_some_and(|id| trace.calls.contains(&id)) =>
                {
                    trace.calls.extend(event.call_id());
                    trace.approvals.extend(links.approvals.into_iter().flatten());
                    trace.sessions.extend(links.sessions.into_iter().flatten());
                    trace.credentials.extend(links.credential);
                    if matches!(event, Event::CallDispatched(_) | Event::CallDenied(_)) {
                        trace.settings.extend([applied, reloaded]);
                    }
                }
                _ => {}
            }
        })
    }
}

impl Trace {
    pub fn includes(&self, Entry { seq, event, .. }: &Entry) -> bool {
        if let Event::PasskeyEnrolled { passkey, .. } = event {
            return self.passkeys.contains(&passkey.passkey_id);
        }
        if let Some(approval) = event.approval() {
            return self.approvals.contains(&approval.approval_id);
        }
        if let Some(change) = event.credential_change() {
            return self.credentials.contains(&change.credential_id);
        }
        match (event.call_id(), event.session_id()) {
            (Some(call), _) => self.calls.contains(&call),
            (None, Some(session)) => self.sessions.contains(&session),
            (None, None) => self.settings.contains(seq),
        }
    }
}
