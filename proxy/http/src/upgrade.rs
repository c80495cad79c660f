//! A client connection that leaves HTTP, after CONNECT or for a WebSocket.

use std::sync::Arc;

use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use postern_gate::refusal::RefusalReason;
use tokio::io::{ReadHalf, WriteHalf};

use crate::adapter::Client;

/// The task that served the connection ends with the upgrade, so this keeps the connection's slot instead.
/// It must live as long as the connection does.
pub(crate) struct Upgrade {
    pending: OnUpgrade,
    _client: Arc<Client>,
}

impl Upgrade {
    pub fn new(pending: OnUpgrade, client: Arc<Client>) -> Self {
        Self { pending, _client: client }
    }

    /// Waits until the client has been answered, and returns its connection. Call it once.
    pub async fn connection(
        &mut self,
    ) -> Result<(ReadHalf<TokioIo<Upgraded>>, WriteHalf<TokioIo<Upgraded>>), RefusalReason> {
        let upgraded = (&mut self.pending).await.map_err(|_| RefusalReason::ClientGone)?;
        Ok(tokio::io::split(TokioIo::new(upgraded)))
    }
}
