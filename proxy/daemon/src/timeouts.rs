//! How long commands and gateways wait for each other.

use std::time::Duration;

/// How long another command, or a gateway that is starting, may keep the home to itself.
pub(crate) const HOME_BUSY_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a running gateway may take to answer at all, or to make its socket again.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(8);
pub(crate) const RETRY_INTERVAL: Duration = Duration::from_millis(25);
