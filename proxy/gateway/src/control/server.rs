//! The gateway's end of the control socket.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use postern_types::ProcessKey;
use tokio::net::UnixStream;
use tokio_util::codec::{FramedRead, LinesCodec};

use super::{Connection, Line, MAX_REQUEST_BYTES, Reply, Socket};
use crate::gateway::Gateway;
use crate::identify::Peer;
use crate::slots::{SLOTS, Shares};
use crate::{Failure, http, ssh};

/// A command needs one or two. Each costs a descriptor, and may keep a thread waiting.
static CONNECTIONS: LazyLock<Shares<ProcessKey>> = LazyLock::new(|| Shares::new(16));

pub(crate) async fn serve(gateway: &Arc<Gateway>, socket: &Socket) -> Infallible {
    loop {
        match socket.accept().await {
            Ok(stream) => {
                tokio::spawn(serve_connection(gateway.clone(), stream));
            }
            Err(error) => {
                tracing::debug!("cannot accept a command's connection: {error}");
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }
}

pub(super) async fn serve_connection(gateway: Arc<Gateway>, stream: UnixStream) -> io::Result<()> {
    let peer = postern_os::peer_of(&stream)?;
    let _share = CONNECTIONS.of(peer).try_acquire_owned().map_err(io::Error::other)?;
    let (requests, replies) = stream.into_split();
    let requests = FramedRead::new(requests, LinesCodec::new_with_max_length(MAX_REQUEST_BYTES));
    let mut connection = Connection::new(gateway, peer, Line::Socket { requests, replies });
    while let Some(line) = connection.next_request().await {
        let reply = connection.answer_to(line.as_bytes()).await;
        let Some(destination) = connection.ssh.take() else {
            connection.send(&[reply]).await?;
            continue;
        };
        let peer = Peer::unix(peer);
        let _slot = match SLOTS.take(&connection.gateway, &peer).await {
            Ok(slot) => slot,
            Err(why) => {
                let refused = http::refuse(&connection.gateway, &peer, None, why).await;
                let words = format!("{} {}", refused.message(), refused.references());
                return connection.send(&[Reply::Failed(Failure::refused(words))]).await;
            }
        };
        connection.send(&[reply]).await?;
        let Line::Socket { requests, replies } = connection.line else { break };
        let stream = requests.into_inner().reunite(replies).map_err(io::Error::other)?;
        ssh::serve(connection.gateway, peer, destination, stream).await;
        break;
    }
    Ok(())
}
