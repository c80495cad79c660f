//! The policy text that Postern itself writes.

use postern_types::Host;

/// The policy that `postern init` starts with.
pub const SHIPPED: &str = include_str!("../default.cedar");

/// Returns the rule behind "always" on a card: any approved process may read `host` without a credential.
pub fn always_rule(host: &Host) -> String {
    // A host has no character that would need escaping in a Cedar string.
    format!(
        "permit (principal, action == Action::\"http\", resource == Host::\"{host}\")\n\
         when {{ context.approval.process && context.read_only && !(context has credential) }};\n"
    )
}

/// Returns the rule behind "never" on a card: no call without a credential may go to `host`.
pub fn never_rule(host: &Host) -> String {
    format!(
        "@reason(\"A person answered \\\"never\\\" for this host.\")\n\
         forbid (principal, action == Action::\"http\", resource == Host::\"{host}\")\n\
         unless {{ context has credential }};\n"
    )
}
