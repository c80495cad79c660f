//! Whoever is asking for operations: a command on the control socket, or a page of the browser's console.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use hyper::body::Frame;
use postern_audit::{Method, PresenceEvidence};
use postern_types::ProcessKey;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, LinesCodec};
use zeroize::Zeroizing;

use crate::presence::presence_evidence;
use crate::protocol::Reply;
use crate::services::{OpenConsole, Services};

pub(crate) struct Connection {
    pub services: Arc<Services>,
    pub peer: ProcessKey,
    pub console: Option<Arc<SignIn>>,
    /// The origin of the console's page, if that is who is asking.
    pub console_origin: Option<String>,
    pub transport: Transport,
    /// The mismatch of vault and log that this command was last told of. It can accept only that one.
    pub(super) shown_mismatch: String,
}

pub(crate) enum Transport {
    Socket {
        requests: FramedRead<OwnedReadHalf, LinesCodec>,
        replies: OwnedWriteHalf,
    },
    /// The body of the response to one request.
    Page(mpsc::Sender<Frame<Bytes>>),
}

/// Presence that was proved once, and holds for one epoch.
pub(crate) struct SignIn {
    _counted: OpenConsole,
    pub epoch: u64,
    opened_with: Method,
}

impl SignIn {
    pub fn click(&self) -> PresenceEvidence {
        match self.opened_with {
            Method::PassphraseFile => {
                let proves =
                    "a key was pressed in a console that had been opened with a passphrase file".into();
                PresenceEvidence { proves, ..presence_evidence(Method::Click) }
            }
            _ => presence_evidence(Method::Click),
        }
    }

    pub fn new(counted: OpenConsole, epoch: u64, opened_with: Method) -> Self {
        Self { _counted: counted, epoch, opened_with }
    }
}

impl Connection {
    pub fn new(services: Arc<Services>, peer: ProcessKey, transport: Transport) -> Self {
        Self { services, peer, console: None, console_origin: None, transport, shown_mismatch: String::new() }
    }

    pub async fn next_request(&mut self) -> Option<Zeroizing<String>> {
        let Transport::Socket { requests, .. } = &mut self.transport else { return None };
        requests.next().await?.ok().map(Zeroizing::new)
    }

    pub async fn send(&mut self, replies: &[Reply]) -> io::Result<()> {
        let mut lines = Vec::new();
        for reply in replies {
            serde_json::to_writer(&mut lines, reply)?;
            lines.push(b'\n');
        }
        match &mut self.transport {
            Transport::Socket { replies, .. } => replies.write_all(&lines).await,
            Transport::Page(body) => {
                body.send(Frame::data(lines.into())).await.map_err(|_| io::ErrorKind::BrokenPipe.into())
            }
        }
    }

    /// Returns when the other side hangs up.
    pub async fn closed(&mut self) {
        match &mut self.transport {
            Transport::Socket { requests, .. } => while let Some(Ok(_)) = requests.next().await {},
            Transport::Page(body) => body.closed().await,
        }
    }
}
