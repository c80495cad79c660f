//! Telling each gateway, the present one and every later one, which process is this run's command.

use std::convert::Infallible;
use std::time::Duration;

use postern_daemon::CommandError;
use postern_daemon::config::Home;
use postern_daemon::control::{Client, Operation, RunDetails};

/// How often a run looks for a gateway while it has none.
pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// What a gateway is told. An `--allow` is not part of it: no authority outlives a gateway.
pub(super) struct Announcement {
    pub home: Home,
    pub details: RunDetails,
    pub pid: u32,
}

impl Announcement {
    /// Returns the connection over which it was made, or nothing if no gateway is running.
    pub async fn make(&self) -> Result<Option<Client>, CommandError> {
        let Some(mut client) = Client::connect(&self.home).await? else { return Ok(None) };
        client.call::<()>(Operation::Announce(self.details.clone()), None).await?;
        client.call::<()>(Operation::Started { pid: self.pid }, None).await?;
        Ok(Some(client))
    }

    pub async fn repeat_to_each_gateway(self) -> Infallible {
        loop {
            if let Ok(Some(mut client)) = self.make().await {
                client.closed().await;
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }
}
