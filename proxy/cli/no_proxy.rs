//! The hosts that clients reach without the proxy.

use postern_types::Host;

/// The value of the `NO_PROXY` variable. It has no brackets or ranges, because httpx fails on them.
pub const NO_PROXY: &str = "localhost,127.0.0.1,::1,0.0.0.0";

/// Returns whether [`NO_PROXY`] lists `host`.
pub fn contains(host: &Host) -> bool {
    let host = host.to_string();
    NO_PROXY.split(',').any(|listed| listed == host)
}
