//! The calls in the log, put together again as policy saw them.

use std::collections::HashMap;

use jiff::Timestamp;
use postern_audit::{CallRequested, Entry, Event, Target};
use postern_inspect::audit_facts;
use postern_policy::{Policies, PolicyRequest, RequiredApproval, Suggestion};
use postern_types::{CallId, Program, SessionId};

use crate::policy_input::{Explanation, PolicyInput, program_at};

/// When calls were requested. A session may have opened earlier, so the log is read from its start.
#[derive(Clone, Copy, Default)]
pub struct Period {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

pub struct PastCall {
    pub id: CallId,
    pub words: String,
    /// The approval under which it was sent, if it was.
    pub sent_under: Option<RequiredApproval>,
    /// The log's sentence on whether it was let through.
    pub fate: Option<String>,
    pub(crate) input: PolicyInput,
}

impl PastCall {
    pub fn explain(&self, policies: &Policies) -> Explanation {
        self.input.explain(self.words.clone(), policies)
    }

    /// Makes room for the call, if it was sent, with the approval that it needed then or needs now.
    pub fn add_to(&self, suggestion: &mut Suggestion, in_force: &Policies) {
        let Some(then) = self.sent_under else { return };
        // The suggestion has a rule of its own for repeats.
        let request = PolicyRequest { repeats_unknown_call: false, ..self.input.policy_request() };
        let now = in_force.requirement(&request).needs;
        let need = now.map_or(then, |now| if self.input.repeats_unknown_call { now } else { now.max(then) });
        suggestion.permit(&request, need, &self.input.masked);
    }
}

/// Takes the log's events in order, and yields each call once its fate is known.
#[derive(Default)]
pub struct CallHistory {
    period: Period,
    roots: HashMap<SessionId, Program>,
    open: HashMap<CallId, PastCall>,
    /// Calls without facts: refused before policy was asked, or unattested.
    pub skipped: usize,
}

impl CallHistory {
    pub fn of(period: Period) -> Self {
        Self { period, ..Self::default() }
    }

    pub fn push(&mut self, Entry { time, event, unattested, .. }: Entry) -> Option<PastCall> {
        let Period { since, until } = self.period;
        match &event {
            // Anyone can have written it, and a suggestion would turn it into a permit.
            _ if unattested => self.skipped += usize::from(matches!(event, Event::CallRequested(_))),
            Event::SessionOpened(opened) => {
                drop(self.roots.insert(opened.session_id, opened.process.program.clone()))
            }
            Event::CallRequested(_)
                if since.is_some_and(|it| time < it) || until.is_some_and(|it| time >= it) => {}
            Event::CallRequested(call) => match self.rebuild(call) {
                Some(past) => drop(self.open.insert(past.id, past)),
                None => self.skipped += 1,
            },
            Event::CallDispatched(call) => {
                let past = self.open.remove(&call.authority.call_id)?;
                let sent_under = Some(call.needed.parse().unwrap_or(RequiredApproval::CallVerified));
                return Some(PastCall { sent_under, fate: Some(event.to_string()), ..past });
            }
            _ => {
                let past = self.open.remove(&event.outcome().and(event.call_id())?)?;
                return Some(PastCall { fate: Some(event.to_string()), ..past });
            }
        }
        None
    }

    /// The calls that were still waiting when the log ended.
    pub fn rest(&mut self) -> impl Iterator<Item = PastCall> {
        self.open.drain().map(|(_, call)| call)
    }

    fn rebuild(&self, call: &CallRequested) -> Option<PastCall> {
        let (target, facts) = (call.target.as_ref()?, call.facts.as_ref()?);
        // The start of a session may have been pruned.
        let root = self.roots.get(&call.session_id?);
        let input = PolicyInput {
            root: root.cloned().unwrap_or_else(|| program_at("")),
            caller: call.caller.as_ref()?.program.clone(),
            host: target.host().clone(),
            port: match target {
                Target::Http { origin, .. } => origin.port,
                Target::Ssh { port, .. } | Target::Tunnel { port, .. } => *port,
            },
            credential: facts.credential.clone(),
            repeats_unknown_call: call.repeats_call_id.is_some(),
            interpretations: audit_facts::interpretations(target, facts)?,
            masked: facts.masked.iter().cloned().chain(root.is_none().then(|| "principal".into())).collect(),
        };
        Some(PastCall { id: call.call_id, words: target.to_string(), sent_under: None, fate: None, input })
    }
}
