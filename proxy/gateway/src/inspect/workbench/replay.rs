//! What a draft would change for the calls in the log.

use std::collections::BTreeMap;

use postern_policy::{Need, Policies, Ruling};
use postern_types::{CallId, Host, words};
use serde::Serialize;

use super::PastCall;

const EXAMPLES: usize = 5;

words! {
    pub enum Change {
        NewlyDenied = "newly_denied",
        NewlyAllowed = "newly_allowed",
        AskedMore = "asked_more",
        AskedLess = "asked_less",
        /// No change shows, but a rule looks at a fact that the log has masked.
        Uncertain = "uncertain",
    }
}

/// What the calls of one group have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Likeness {
    pub change: Change,
    pub host: Host,
    pub before: &'static str,
    pub after: &'static str,
    /// The draft's rules that decide.
    pub rules: Vec<String>,
    /// Facts that a rule looks at, and that the log has masked. With any, the change may be another.
    pub masked: Vec<String>,
}

#[derive(Serialize)]
pub struct Example {
    pub call_id: CallId,
    pub call: String,
}

#[derive(Serialize)]
pub struct Group {
    #[serde(flatten)]
    pub likeness: Likeness,
    pub calls: usize,
    /// How many of them were sent at the time.
    pub sent: usize,
    /// The first few that differ.
    pub examples: Vec<Example>,
}

pub struct Replay<'a> {
    in_force: &'a Policies,
    draft: &'a Policies,
    groups: BTreeMap<Likeness, Group>,
    pub calls: usize,
    pub unchanged: usize,
}

impl<'a> Replay<'a> {
    pub fn new(in_force: &'a Policies, draft: &'a Policies) -> Self {
        Self { in_force, draft, groups: BTreeMap::new(), calls: 0, unchanged: 0 }
    }

    pub fn add(&mut self, PastCall { id, words, sent_under, situation, .. }: PastCall) {
        let question = situation.question();
        let (before, Ruling { needs: after, permits, forbids, refusal }) =
            (self.in_force.ruling(&question).needs, self.draft.ruling(&question));
        let mut masked: Vec<_> =
            situation.masked_for(self.in_force).chain(situation.masked_for(self.draft)).cloned().collect();
        masked.sort();
        masked.dedup();
        self.calls += 1;
        if before == after && masked.is_empty() {
            self.unchanged += 1;
            return;
        }
        let change = match (before, after) {
            _ if before == after => Change::Uncertain,
            (_, None) => Change::NewlyDenied,
            (None, _) => Change::NewlyAllowed,
            _ if before < after => Change::AskedMore,
            _ => Change::AskedLess,
        };
        let rules = forbids.into_iter().chain(permits).map(|rule| rule.name).chain(refusal).collect();
        let likeness = Likeness {
            change,
            host: situation.host,
            before: Need::word(before),
            after: Need::word(after),
            rules,
            masked,
        };
        let group = self.groups.entry(likeness.clone()).or_insert(Group {
            likeness,
            calls: 0,
            sent: 0,
            examples: Vec::new(),
        });
        group.calls += 1;
        group.sent += usize::from(sent_under.is_some());
        if group.examples.len() < EXAMPLES && group.examples.iter().all(|example| example.call != words) {
            group.examples.push(Example { call_id: id, call: words });
        }
    }

    pub fn groups(&self, change: Change) -> impl Iterator<Item = &Group> {
        self.groups.values().filter(move |group| group.likeness.change == change)
    }
}
