//! Time limits that several commands share.

use std::time::Duration;

/// How long a command waits for a gateway to start, answer or stop.
pub const GATEWAY_TIMEOUT: Duration = Duration::from_secs(30);
