//! Desktop notifications for new cards.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use postern_gate::Gate;
use tokio::time::{sleep, timeout};

const MIN_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) async fn send_notifications(gate: Arc<Gate>) -> Infallible {
    loop {
        gate.prompt_raised().await;
        let notifying =
            postern_os::notify("An agent is waiting for approval", "Answer it in `postern approvals`.");
        // A failure is ignored, since a machine without a desktop has nowhere to show a notification.
        let _ = tokio::join!(timeout(MIN_INTERVAL, notifying), sleep(MIN_INTERVAL));
    }
}
