//! The gateway's end of the control socket, and of the sockets that stand in for it in sandboxes.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use postern_confine::GatewaySockets;
use postern_gate::attribution::{Peer, SLOTS, Sandbox};
use postern_gate::limits::KeyedSemaphore;
use postern_gate::{CommandError, accept, pipeline};
use postern_ssh::Destination;
use postern_types::ProcessKey;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use crate::adapters::Adapters;
use crate::console::Console;
use crate::operations::{Connection, json};
use crate::protocol::{Operation, Reply, Request};
use crate::sandbox;
use crate::services::Services;

/// A command needs one or two. Each costs a descriptor, and may keep a thread waiting.
const MAX_CONNECTIONS_PER_PROCESS: usize = 16;

pub(crate) struct Server {
    connections: KeyedSemaphore<ProcessKey>,
    console: Arc<Console>,
    /// This is `None` in a gateway that was opened for one command.
    adapters: Option<Adapters>,
    services: Arc<Services>,
}

impl Server {
    pub fn new(services: Arc<Services>, adapters: Option<Adapters>) -> Self {
        let connections = KeyedSemaphore::new(MAX_CONNECTIONS_PER_PROCESS);
        Self { connections, console: Console::new(services.clone()).into(), adapters, services }
    }

    pub fn services(&self) -> &Arc<Services> {
        &self.services
    }

    /// Serves the connections to `listener`. `sandbox` is the one that the listener belongs to, if any.
    pub async fn serve(
        self: &Arc<Self>,
        listener: &UnixListener,
        sandbox: Option<Arc<Sandbox>>,
    ) -> Infallible {
        loop {
            let (stream, _) = accept::next(|| listener.accept()).await;
            tokio::spawn(self.clone().serve_connection(stream, sandbox.clone()));
        }
    }

    pub async fn serve_connection(
        self: Arc<Self>,
        stream: UnixStream,
        sandbox: Option<Arc<Sandbox>>,
    ) -> io::Result<()> {
        let peer = postern_os::peer_of(&stream)?;
        let _permit = self.connections.of(peer).try_acquire_owned().map_err(io::Error::other)?;
        let mut connection = Connection::from_socket(self.services.clone(), peer, stream, sandbox);
        // A sandbox that this connection hands over is served for as long as the connection lasts.
        let mut attached = None;
        while let Some(line) = connection.next_request().await {
            let result = match serde_json::from_str(&line) {
                Ok(Request { operation: Operation::Ssh(destination), .. }) => {
                    return self.serve_ssh(connection, destination).await;
                }
                Ok(Request { operation: Operation::Attach { pid }, .. }) => {
                    self.attach(&mut connection, pid, &mut attached).await.and_then(json)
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
        let peer = Peer::unix(connection.peer()).within(connection.sandbox().cloned());
        let slot = SLOTS.take(gate.attribution(), &peer).await;
        let _slot = match destination.check().and(slot) {
            Ok(slot) => slot,
            Err(reason) => {
                let refused = pipeline::refuse(gate, &peer, None, reason).await;
                let message = format!("{} {}", refused.message(), refused.references());
                return connection.send(&[Reply::<()>::Failed(CommandError::refused(message))]).await;
            }
        };
        connection.acknowledge().await?;
        if let Some(adapters) = &self.adapters {
            adapters.ssh.serve(peer, destination, connection.into_stream()?).await;
        }
        Ok(())
    }

    /// Takes over a sandbox's sockets, and puts the tasks that serve them into `attached`. Returns whether the
    /// sandbox's command, whose PID is `command`, counts as confined.
    async fn attach(
        self: &Arc<Self>,
        connection: &mut Connection,
        command: u32,
        attached: &mut Option<JoinSet<Infallible>>,
    ) -> Result<bool, CommandError> {
        let run = connection.peer();
        let is_run = self.services.gate.attribution().runs().contains(run);
        if !is_run || connection.sandbox().is_some() || attached.is_some() {
            return Err(CommandError::refused(
                "only a `postern run` outside any sandbox can hand over one sandbox",
            ));
        }
        let adapters =
            self.adapters.as_ref().ok_or_else(|| CommandError::failed("this gateway serves no proxy"))?;
        // The descriptors must not be sent earlier, or the reader of lines could drop them.
        connection.acknowledge().await.map_err(CommandError::failed)?;
        let sockets = connection.receive_descriptors().await.and_then(GatewaySockets::adopt);
        let GatewaySockets { proxy, capture, control, table, names } =
            sockets.map_err(CommandError::failed)?;

        let examining = self.services.blocking(move |services| {
            Sandbox::examine(services.gate.attribution(), run, command, table).map_err(CommandError::failed)
        });
        let sandbox = Arc::new(examining.await?);
        let control = UnixListener::from_std(control).map_err(CommandError::failed)?;
        let mut tasks =
            sandbox::serve(adapters, &sandbox, proxy, capture, names).map_err(CommandError::failed)?;
        tasks.spawn(self.clone().serve_sandbox_control(control, sandbox.clone()));
        *attached = Some(tasks);
        Ok(sandbox.is_confined())
    }

    /// The future is boxed, since its type would otherwise contain itself.
    fn serve_sandbox_control(
        self: Arc<Self>,
        listener: UnixListener,
        sandbox: Arc<Sandbox>,
    ) -> BoxFuture<'static, Infallible> {
        async move { self.serve(&listener, Some(sandbox)).await }.boxed()
    }
}
