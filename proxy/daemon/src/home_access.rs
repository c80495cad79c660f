//! Getting at a home: through the gateway that has it open, or by opening it.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use postern_gate::CommandError;
use postern_gate::config::Home;
use tokio::net::UnixStream;
use tokio::task::JoinHandle;

use crate::control::{Client, Server};
use crate::services::Services;
use crate::timeouts::{HOME_BUSY_TIMEOUT, RETRY_INTERVAL};

pub(crate) enum HomeAccess {
    /// A gateway in another process has the home.
    Connected(Client),
    /// This process now has the home.
    Opened(Arc<Services>),
}

/// Tries both ways until one works, since another process may be opening or closing the home just now.
pub(crate) async fn acquire(home: &Home) -> Result<HomeAccess, CommandError> {
    let began = Instant::now();
    while began.elapsed() < HOME_BUSY_TIMEOUT {
        if let Some(client) = Client::connect(home).await? {
            return Ok(HomeAccess::Connected(client));
        }
        if let Some(services) = Services::open(home)? {
            return Ok(HomeAccess::Opened(services));
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
    Err(CommandError::failed(format!(
        "another postern process has {} open and does not answer; end it",
        home.state.display()
    )))
}

/// Connects to the gateway. If none is running, it connects to one inside this process, which stays locked and
/// serves no proxy. That one has closed its files once the client is dropped and the returned task has ended.
pub async fn connect_or_open(
    home: &Home,
) -> Result<(Client, Option<JoinHandle<io::Result<()>>>), CommandError> {
    match acquire(home).await? {
        HomeAccess::Connected(client) => Ok((client, None)),
        HomeAccess::Opened(services) => {
            let (client_end, server_end) = UnixStream::pair().map_err(CommandError::failed)?;
            let server = Arc::new(Server::new(services, None));
            Ok((
                Client::in_process(client_end),
                Some(tokio::spawn(server.serve_connection(server_end, None))),
            ))
        }
    }
}
