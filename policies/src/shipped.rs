//! The policy text that Postern itself writes.

use postern_types::{Host, sha256_hex};

/// The policy that `postern init` starts with.
pub const SHIPPED: &str = include_str!("../default.cedar");

/// The SHA-256 digest of each earlier [`SHIPPED`] that was released.
const EARLIER_DIGESTS: [&str; 1] = ["977e8b407b1e3c7bfaf06b060e905daabed1c945d00ab40f77440bfc9366bc27"];

/// Whether `text` is exactly a default policy that an earlier version wrote.
pub fn is_earlier_shipped(text: &str) -> bool {
    EARLIER_DIGESTS.contains(&sha256_hex(text).as_str())
}

/// Returns the rule behind "always" on a card: any approved process may read `host` without a credential.
pub fn always_rule(host: &Host) -> String {
    // A host has no character that would need escaping in a Cedar string.
    format!(
        "permit (principal, action == Action::\"http\", resource == Host::\"{host}\")\n\
         when {{ context.approval.process && context.read_only }}\n\
         unless {{ context has credential || context.foreign_credential }};\n"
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
