//! A call with all of its facts, whether a person has described it or it comes from the log.

use postern_policy::{Action, Policies, PolicyRequest, Requirement};
use postern_types::{CredentialFacts, Host, Program};
use serde::Serialize;

/// All that policy is told about one call.
pub(crate) struct PolicyInput {
    pub root: Program,
    pub confined: bool,
    pub caller: Program,
    pub host: Host,
    pub port: u16,
    pub credential: Option<CredentialFacts>,
    pub repeats_unknown_call: bool,
    pub interpretations: Vec<Action>,
    /// The names of the facts that the log has masked, and that may therefore differ from what policy saw.
    pub masked: Vec<String>,
}

/// What a call needs, and why.
#[derive(Debug, Default, Serialize)]
pub struct Explanation {
    pub call: String,
    #[serde(flatten)]
    pub requirement: Requirement,
    pub credential: Option<CredentialFacts>,
    /// Facts that a rule looks at, and that the log has masked. With any, the decision may be wrong.
    pub masked: Vec<String>,
    /// What the rules saw, for each interpretation.
    pub facts: Vec<serde_json::Value>,
}

impl PolicyInput {
    pub fn policy_request(&self) -> PolicyRequest<'_> {
        PolicyRequest {
            root: &self.root,
            confined: self.confined,
            caller: &self.caller,
            host: &self.host,
            port: self.port,
            credential: self.credential.as_ref(),
            repeats_unknown_call: self.repeats_unknown_call,
            interpretations: &self.interpretations,
        }
    }

    /// The masked facts that some rule of `policies` looks at for this call.
    pub fn masked_for(&self, policies: &Policies) -> impl Iterator<Item = &String> {
        self.masked.iter().filter(|fact| policies.depends_on(&self.policy_request(), fact))
    }

    pub fn explain(&self, call: String, policies: &Policies) -> Explanation {
        let request = self.policy_request();
        Explanation {
            call,
            requirement: policies.requirement(&request),
            credential: self.credential.clone(),
            masked: self.masked_for(policies).cloned().collect(),
            facts: self.interpretations.iter().map(|action| request.facts(action)).collect(),
        }
    }
}

/// A program of which only the path is known.
pub(crate) fn program_at(path: &str) -> Program {
    Program { path: path.to_owned(), ..Program::default() }
}
