//! Policy: plain Cedar, validated against Postern's schema and asked with rising approval.
#![forbid(unsafe_code)]

mod compile;
mod conditions;
mod content;
mod decide;
mod draft;
mod engine;
mod facts;
mod ladder;
mod lint;
mod rule;
mod value;

#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;

pub use compile::{MANAGED, Policies, Problem};
pub use content::{Content, Git, GitOperation, Graphql, GraphqlOperation, Mcp};
pub use decide::{Decision, Ruling};
pub use draft::Suggestion;
pub use facts::{Action, CredentialFacts, Question, SshKind};
pub use ladder::{Held, Need};
use postern_types::Host;
pub use rule::Rule;

pub const SCHEMA: &str = include_str!("../postern.cedarschema");

/// What `postern init` starts with.
pub const SHIPPED: &str = include_str!("../default.cedar");

/// The rule behind "always" on a card: any approved process may read `host` without a credential.
pub fn always_rule(host: &Host) -> String {
    // A host has no character that would need escaping in a Cedar string.
    format!(
        "permit (principal, action == Action::\"http\", resource == Host::\"{host}\")\n\
         when {{ context.approval.process && context.read_only && !(context has credential) }};\n"
    )
}

/// The rule behind "never" on a card.
pub fn never_rule(host: &Host) -> String {
    format!(
        "@reason(\"A person answered \\\"never\\\" for this host.\")\n\
         forbid (principal, action == Action::\"http\", resource == Host::\"{host}\")\n\
         unless {{ context has credential }};\n"
    )
}
