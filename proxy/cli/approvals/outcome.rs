//! The sentence that confirms an answer to a card.

use postern_audit::Scope;
use postern_daemon::{Answer, Card};

use crate::output;

/// Describes what `answer` has done.
pub fn describe(card: &Card, answer: Answer) -> String {
    let agent = &card.agent.name;
    let host = &card.host;
    match (answer, card.scope) {
        (Answer::Approve | Answer::Writes, Scope::Session) => {
            let access = card.access_granted_by(answer);
            let granted = access.map_or_else(|| "only the process".into(), |access| card.covered(access));
            let approved = format!("Approved {granted} for this session of {agent}");
            if card.waiting_calls <= 1 {
                format!("{approved}.")
            } else if answer == Answer::Approve && card.uncovered_calls > 0 {
                format!(
                    "{approved}. A new card asks about {}.",
                    output::count(card.uncovered_calls, "other call")
                )
            } else {
                format!("{approved}, with {}", card.describe_calls())
            }
        }
        (Answer::Approve | Answer::Writes | Answer::Once, _) if card.host_key.is_some() => {
            format!("Pinned the key of {host}.")
        }
        (Answer::Approve | Answer::Writes | Answer::Once, _) => {
            format!("Approved this one {}: {}", if card.opens_push { "push" } else { "call" }, card.call)
        }
        (Answer::Always, _) => format!("Approved, and added a rule: any approved agent may read {host}."),
        (Answer::Deny, _) => format!("Denied: {}", card.describe_calls()),
        (Answer::Never, _) => format!("Denied, and added a rule that forbids {host}."),
    }
}
