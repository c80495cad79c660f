//! The gateway's end of the control socket.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use postern_gate::attribution::{Peer, SLOTS};
use postern_gate::limits::KeyedSemaphore;
use postern_gate::{CommandError, accept, pipeline};
use postern_ssh::Destination;
use postern_types::ProcessKey;
use tokio::net::UnixStream;

use super::socket::Socket;
use crate::console::Console;
use crate::operations::{Connection, json};
use crate::protocol::{Operation, Reply, Request};
use crate::services::Services;

/// A command needs one or two. Each costs a descriptor, and may keep a thread waiting.
const MAX_CONNECTIONS_PER_PROCESS: usize = 16;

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
            let stream = accept::next(|| socket.accept()).await;
            tokio::spawn(self.clone().serve_connection(stream));
        }
    }

    pub async fn serve_connection(self: Arc<Self>, stream: UnixStream) -> io::Result<()> {
        let peer = postern_os::peer_of(&stream)?;
        let _permit = self.connections.of(peer).try_acquire_owned().map_err(io::Error::other)?;

        let mut connection = Connection::from_socket(self.services.clone(), peer, stream);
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
        let peer = Peer::unix(connection.peer());
        let _slot = match SLOTS.take(gate.attribution(), &peer).await {
            Ok(slot) => slot,
            Err(reason) => {
                let refused = pipeline::refuse(gate, &peer, None, reason).await;
                let message = format!("{} {}", refused.message(), refused.references());
                return connection.send(&[Reply::Failed(CommandError::refused(message))]).await;
            }
        };
        connection.send(&[json(()).map_or_else(Reply::Failed, Reply::Done)]).await?;
        if let Some(ssh) = &self.ssh {
            ssh.serve(peer, destination, connection.into_stream()?).await;
        }
        Ok(())
    }
}
