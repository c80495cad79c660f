//! The gateway's end of the control socket.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use postern_gate::attribution::{Peer, SLOTS};
use postern_gate::limits::KeyedSemaphore;
use postern_gate::{CommandError, pipeline};
use postern_ssh::Destination;
use postern_types::ProcessKey;
use tokio::net::UnixStream;
use tokio_util::codec::{FramedRead, LinesCodec};

use super::socket::Socket;
use crate::console::Console;
use crate::operations::{Connection, Transport, json};
use crate::protocol::{MAX_REQUEST_BYTES, Operation, Reply, Request};
use crate::services::Services;

/// A command needs one or two. Each costs a descriptor, and may keep a thread waiting.
const MAX_CONNECTIONS_PER_PROCESS: usize = 16;
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct Server {
    connections: KeyedSemaphore<ProcessKey>,
    console: Arc<Console>,
    /// This is `None` in a gateway that was opened for one command.
    ssh: Option<postern_ssh::Adapter>,
    services: Arc<Services>,
}

impl Server {
    pub fn new(services: Arc<Services>, ssh: Option<postern_ssh::Adapter>) -> Self {
        let connections = KeyedSemaphore::new(MAX_CONNECTIONS_PER_PROCESS);
        Self { connections, console: Console::new(services.clone()).into(), ssh, services }
    }

    pub fn services(&self) -> &Arc<Services> {
        &self.services
    }

    pub async fn serve(self: &Arc<Self>, socket: &Socket) -> Infallible {
        loop {
            match socket.accept().await {
                Ok(stream) => {
                    tokio::spawn(self.clone().serve_connection(stream));
                }
                Err(error) => {
                    tracing::debug!("cannot accept a command's connection: {error}");
                    tokio::time::sleep(ACCEPT_RETRY_INTERVAL).await;
                }
            }
        }
    }

    pub async fn serve_connection(self: Arc<Self>, stream: UnixStream) -> io::Result<()> {
        let peer = postern_os::peer_of(&stream)?;
        let _permit = self.connections.of(peer).try_acquire_owned().map_err(io::Error::other)?;
        let (requests, replies) = stream.into_split();
        let requests = FramedRead::new(requests, LinesCodec::new_with_max_length(MAX_REQUEST_BYTES));
        let mut connection =
            Connection::new(self.services.clone(), peer, Transport::Socket { requests, replies });
        while let Some(line) = connection.next_request().await {
            let result = match serde_json::from_str(&line) {
                Ok(Request { operation: Operation::Ssh(destination), .. }) => {
                    return self.serve_ssh(connection, destination).await;
                }
                Ok(Request { operation: Operation::ServeConsole, .. }) => self.console.start().and_then(json),
                Ok(request) => connection.perform(request).await,
                // The parser's own message could quote a passphrase.
                Err(_) => Err(CommandError::failed(
                    "the gateway did not understand; if Postern was upgraded, restart the gateway",
                )),
            };
            connection.send(&[result.map_or_else(Reply::Failed, Reply::Done)]).await?;
        }
        Ok(())
    }

    /// Answers the request, and then hands the connection to the SSH adapter.
    async fn serve_ssh(&self, mut connection: Connection, destination: Destination) -> io::Result<()> {
        let gate = &self.services.gate;
        let peer = Peer::unix(connection.peer);
        let _slot = match SLOTS.take(gate.attribution(), &peer).await {
            Ok(slot) => slot,
            Err(reason) => {
                let refused = pipeline::refuse(gate, &peer, None, reason).await;
                let message = format!("{} {}", refused.message(), refused.references());
                return connection.send(&[Reply::Failed(CommandError::refused(message))]).await;
            }
        };
        connection.send(&[json(()).map_or_else(Reply::Failed, Reply::Done)]).await?;
        if let (Some(ssh), Transport::Socket { requests, replies }) = (&self.ssh, connection.transport) {
            let stream = requests.into_inner().reunite(replies).map_err(io::Error::other)?;
            ssh.serve(peer, destination, stream).await;
        }
        Ok(())
    }
}
