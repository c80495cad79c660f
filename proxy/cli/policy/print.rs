//! Output that `postern policy explain` and `postern policy test` share.

use postern_policy::Requirement;

use crate::output;

/// Prints the rules that decided a requirement, `forbid` rules first, and then any reason for a refusal.
pub fn print_rules(Requirement { permits, forbids, refusal, .. }: &Requirement) {
    for (effect, rules) in [("forbid", forbids), ("permit", permits)] {
        for rule in rules {
            let reason = rule.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            output::line(format!("  {effect} {} ({}:{}){reason}", rule.name, rule.file, rule.line));
        }
    }
    if let Some(reason) = refusal {
        output::line(format!("  {reason}"));
    }
}
