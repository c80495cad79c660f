//! Asking Cedar no more than is needed: only about the rules whose scope fits, and each question once.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use cedar_policy::{AuthorizationError, Authorizer, Entities, PolicyId, PolicySet};
use lru::LruCache;
use parking_lot::Mutex;
use postern_types::Host;

use crate::compile::STACK_BYTES;
use crate::conditions::Read;
use crate::facts::Failure;
use crate::ladder::Rung;
use crate::rule::{Compiled, Reach};
use crate::value::Value;
use crate::{Action, Need, Question};

const REMEMBERED: NonZeroUsize = NonZeroUsize::MIN.saturating_add(8191);

/// A digest of the rules that fit a reading, and of each fact that they can see. Readings with the same
/// one get the same answers.
type Likeness = [u8; 32];

/// What Cedar says of one reading with one degree of approval. Rules are given by their index.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Answer {
    pub is_allowed: bool,
    pub deciding: Vec<usize>,
    /// The first rule that could not be evaluated.
    pub failed: Option<usize>,
}

impl Answer {
    pub fn of(response: &cedar_policy::Response) -> Result<Self, Failure> {
        fn indices<'a>(ids: impl Iterator<Item = &'a PolicyId>) -> Result<BTreeSet<usize>, Failure> {
            ids.map(|id| Ok(AsRef::<str>::as_ref(id).parse()?)).collect()
        }
        let errors = response.diagnostics().errors();
        let failed = errors.map(|AuthorizationError::PolicyEvaluationError(error)| error.policy_id());
        Ok(Self {
            is_allowed: response.decision() == cedar_policy::Decision::Allow,
            deciding: Vec::from_iter(indices(response.diagnostics().reason())?),
            failed: indices(failed)?.pop_first(),
        })
    }
}

type Answers = LruCache<(Likeness, Need, bool), Arc<Answer>>;

pub(crate) struct Engine {
    pub rules: Vec<Compiled>,
    by_reach: HashMap<Reach, Vec<usize>>,
    /// Each distinct one once, and which of them each rule has.
    reads: Vec<Read>,
    reads_by_rule: Vec<Vec<usize>>,
    answers: Mutex<Answers>,
}

impl Engine {
    pub fn new(rules: impl IntoIterator<Item = Compiled>) -> Self {
        let rules: Vec<_> = rules.into_iter().enumerate().map(|(index, rule)| rule.numbered(index)).collect();
        let mut by_reach = HashMap::<_, Vec<_>>::new();
        for (index, rule) in rules.iter().enumerate() {
            by_reach.entry(rule.reach.clone()).or_default().push(index);
        }
        let reads = Vec::from_iter(rules.iter().flat_map(|rule| rule.reads.clone()).collect::<BTreeSet<_>>());
        let numbers =
            |rule: &Compiled| rule.reads.iter().flat_map(|read| reads.binary_search(read)).collect();
        let reads_by_rule = rules.iter().map(numbers).collect();
        Self { rules, by_reach, reads, reads_by_rule, answers: LruCache::sparse(REMEMBERED).into() }
    }

    /// The rules whose scope has this host and action. Cedar would not look at another's conditions.
    pub fn fitting(&self, host: &Host, action: &Action) -> impl Iterator<Item = (usize, &Compiled)> {
        let domains = host.domains().map(|name| Reach::Domain(name.to_owned()));
        let reaches = [Reach::Anywhere, Reach::Host(host.to_string())].into_iter().chain(domains);
        let indices = reaches.filter_map(|reach| self.by_reach.get(&reach)).flatten();
        let rules = indices.filter_map(|index| Some((*index, self.rules.get(*index)?)));
        rules.filter(|(_, rule)| rule.actions.contains(&action.name()))
    }

    pub fn reading<'a>(
        &'a self,
        question: &'a Question<'a>,
        action: &'a Action,
    ) -> Result<Reading<'a>, Failure> {
        let (indices, rules): (Vec<_>, Vec<_>) = self.fitting(question.host, action).unzip();
        let facts = question.values(action);
        let seen = |read: &Read| {
            let value = read.path.iter().try_fold(&facts, |above, name| above.get(name));
            value.map(|value| [(!read.is_presence).then_some(value)])
        };
        let mut reads: Vec<usize> =
            indices.iter().filter_map(|index| self.reads_by_rule.get(*index)).flatten().copied().collect();
        reads.sort_unstable();
        reads.dedup();
        let seen: Vec<_> = reads.into_iter().filter_map(|index| self.reads.get(index)).map(seen).collect();
        let all = serde_json::to_vec(&(indices, action.name(), action.is_unreadable(), seen))?;
        let likeness = digest(&SHA256, &all).as_ref().try_into()?;
        Ok(Reading { engine: self, question, action, rules, facts, likeness, prepared: Rc::default() })
    }

    #[cfg(test)]
    pub fn remembered(&self) -> usize {
        self.answers.lock().len()
    }
}

/// One reading of a call, ready to be asked about.
pub(crate) struct Reading<'a> {
    engine: &'a Engine,
    question: &'a Question<'a>,
    action: &'a Action,
    rules: Vec<&'a Compiled>,
    facts: Value<'a>,
    pub likeness: Likeness,
    prepared: Rc<OnceCell<(PolicySet, Entities)>>,
}

impl Reading<'_> {
    /// Lets readings of one call, such as the refs of a push, build their set of policies only once.
    pub fn sharing_with(self, other: Option<&Self>) -> Self {
        let kind = |reading: &Self| (reading.action.name(), reading.action.is_unreadable());
        match other.filter(|other| kind(other) == kind(&self)) {
            Some(other) => Self { prepared: other.prepared.clone(), ..self },
            None => self,
        }
    }

    pub fn answer(&self, rung: Rung) -> Result<Arc<Answer>, Failure> {
        let key = (self.likeness, rung.need, rung.verified);
        if let Some(answer) = self.engine.answers.lock().get(&key) {
            return Ok(answer.clone());
        }
        let (set, entities) = self.prepared()?;
        let request = self.question.request(self.action, &self.facts, rung)?;
        let ask = || Answer::of(&Authorizer::new().is_authorized(&request, set, entities));
        // Cedar also gives up when this thread's stack runs short, which is no fault of the rule.
        let answer = Arc::new(match ask()? {
            Answer { failed: Some(_), .. } => stacker::grow(STACK_BYTES, ask)?,
            answer => answer,
        });
        self.engine.answers.lock().put(key, answer.clone());
        Ok(answer)
    }

    fn prepared(&self) -> Result<&(PolicySet, Entities), Failure> {
        if let Some(prepared) = self.prepared.get() {
            return Ok(prepared);
        }
        let policies = self.rules.iter().map(|rule| {
            rule.cautious.as_ref().filter(|_| self.action.is_unreadable()).unwrap_or(&rule.policy).clone()
        });
        let prepared = (PolicySet::from_policies(policies)?, self.question.entities()?);
        Ok(self.prepared.get_or_init(|| prepared))
    }
}
