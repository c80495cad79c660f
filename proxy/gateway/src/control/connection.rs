//! Whoever is asking for operations: a command on the control socket, or a page of the browser's console.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures_util::StreamExt;
use hyper::body::Frame;
use postern_audit::{Method, Witness};
use postern_types::ProcessKey;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, LinesCodec};
use zeroize::Zeroizing;

use super::Reply;
use crate::Failure;
use crate::admin::witness;
use crate::gateway::Gateway;
use crate::ssh::Destination;

pub(crate) struct Connection {
    pub gateway: Arc<Gateway>,
    pub peer: ProcessKey,
    pub console: Option<Arc<SignIn>>,
    /// Set once the command has asked for the connection to carry SSH.
    pub ssh: Option<Destination>,
    pub line: Line,
    /// The mismatch of vault and log that this command was last told of. It can accept only that one.
    pub(super) shown_mismatch: String,
}

pub(crate) enum Line {
    Socket {
        requests: FramedRead<OwnedReadHalf, LinesCodec>,
        replies: OwnedWriteHalf,
    },
    /// The body of the response to one request.
    Page(mpsc::Sender<Frame<Bytes>>),
}

/// Presence that was proved once, and holds for one epoch.
pub(crate) struct SignIn {
    gateway: Arc<Gateway>,
    pub epoch: u64,
    opened_with: Method,
}

impl SignIn {
    pub fn click(&self) -> Witness {
        match self.opened_with {
            Method::PassphraseFile => {
                let proves =
                    "a key was pressed in a console that had been opened with a passphrase file".into();
                Witness { proves, ..witness(Method::Click) }
            }
            _ => witness(Method::Click),
        }
    }

    pub fn new(gateway: &Arc<Gateway>, epoch: u64, opened_with: Method) -> Self {
        gateway.consoles.fetch_add(1, Ordering::Relaxed);
        Self { gateway: gateway.clone(), epoch, opened_with }
    }
}

impl Drop for SignIn {
    fn drop(&mut self) {
        self.gateway.consoles.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Connection {
    pub fn new(gateway: Arc<Gateway>, peer: ProcessKey, line: Line) -> Self {
        Self { gateway, peer, console: None, ssh: None, line, shown_mismatch: String::new() }
    }

    pub(super) async fn next_request(&mut self) -> Option<Zeroizing<String>> {
        let Line::Socket { requests, .. } = &mut self.line else { return None };
        requests.next().await?.ok().map(Zeroizing::new)
    }

    pub(super) async fn answer_to(&mut self, request: &[u8]) -> Reply {
        match serde_json::from_slice(request) {
            Ok(request) => self.perform(request).await.map_or_else(Reply::Failed, Reply::Done),
            // The parser's own message could quote a passphrase.
            Err(_) => Reply::Failed(Failure::unable(
                "the gateway did not understand; if Postern was upgraded, restart the gateway",
            )),
        }
    }

    pub async fn send(&mut self, replies: &[Reply]) -> io::Result<()> {
        let mut lines = Vec::new();
        for reply in replies {
            serde_json::to_writer(&mut lines, reply)?;
            lines.push(b'\n');
        }
        match &mut self.line {
            Line::Socket { replies, .. } => replies.write_all(&lines).await,
            Line::Page(body) => {
                body.send(Frame::data(lines.into())).await.map_err(|_| io::ErrorKind::BrokenPipe.into())
            }
        }
    }

    /// Returns when the other side hangs up.
    pub async fn closed(&mut self) {
        match &mut self.line {
            Line::Socket { requests, .. } => while let Some(Ok(_)) = requests.next().await {},
            Line::Page(body) => body.closed().await,
        }
    }
}
