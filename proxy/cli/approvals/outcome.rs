//! The sentence that confirms an answer to a card.

use postern_audit::Scope;
use postern_daemon::{Answer, Card};

/// Describes what `answer` has done.
pub fn describe(card: &Card, answer: Answer) -> String {
    let agent = card.root.program.name();
    let host = &card.host;
    match (answer, card.scope) {
        (Answer::Approve, Scope::Session) if card.waiting_calls > 1 => {
            format!("Approved {} for this session of {agent}, with {}", card.covered(), card.describe_calls())
        }
        (Answer::Approve, Scope::Session) => {
            format!("Approved {} for this session of {agent}.", card.covered())
        }
        (Answer::Approve | Answer::Once, _) if card.host_key.is_some() => {
            format!("Pinned the key of {host}.")
        }
        (Answer::Approve | Answer::Once, _) => format!("Approved this one call: {}", card.call),
        (Answer::Always, _) => format!("Approved, and added a rule: any approved agent may read {host}."),
        (Answer::Deny, _) => format!("Denied: {}", card.describe_calls()),
        (Answer::Never, _) => format!("Denied, and added a rule that forbids {host}."),
    }
}
