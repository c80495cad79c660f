//! A client that asks for operations: a command on the control socket, or a page of the browser's console.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use hyper::body::Frame;
use postern_audit::{Method, PresenceEvidence};
use postern_gate::CommandError;
use postern_gate::attribution::Sandbox;
use postern_gate::authority::AuthState;
use postern_types::ProcessKey;
use serde::Serialize;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, LinesCodec};
use zeroize::Zeroizing;

use crate::presence::presence_evidence;
use crate::protocol::{MAX_REQUEST_BYTES, Reply};
use crate::services::{OpenConsole, Services};

pub(crate) struct Connection {
    pub(super) services: Arc<Services>,
    pub(super) peer: ProcessKey,
    pub(super) sign_in: Option<Arc<SignIn>>,
    /// The origin of the console's page, if that is who is asking.
    pub(super) console_origin: Option<String>,
    /// The mismatch of vault and log that this command was last told of. It can accept only that one.
    pub(super) shown_mismatch: String,
    /// The sandbox from which the command has connected.
    sandbox: Option<Arc<Sandbox>>,
    transport: Transport,
}

enum Transport {
    Socket {
        requests: FramedRead<OwnedReadHalf, LinesCodec>,
        replies: OwnedWriteHalf,
    },
    /// The body of the response to one request.
    Page(mpsc::Sender<Frame<Bytes>>),
}

/// Presence that a console has proved once. It holds until the next lock.
pub(crate) struct SignIn {
    epoch: u64,
    opened_with: Method,
    scope: ConsoleScope,
}

/// What a console may see and answer.
pub(super) enum ConsoleScope {
    /// Every card, and all that a console may read.
    Everything { _counted: OpenConsole },
    /// Only the cards of the processes below this `postern run`.
    Run(ProcessKey),
}

impl SignIn {
    pub(super) fn new(scope: ConsoleScope, epoch: u64, opened_with: Method) -> Self {
        Self { epoch, opened_with, scope }
    }

    /// Returns the run to whose cards this console is limited, if it is.
    pub(super) fn run(&self) -> Option<ProcessKey> {
        match self.scope {
            ConsoleScope::Everything { .. } => None,
            ConsoleScope::Run(run) => Some(run),
        }
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Returns what the log says of a click or a key press in this console.
    pub(super) fn click_evidence(&self) -> PresenceEvidence {
        let mut evidence = presence_evidence(Method::Click);
        if self.opened_with == Method::PassphraseFile {
            evidence.proves =
                "a key was pressed in a console that had been opened with a passphrase file".into();
        }
        evidence
    }
}

impl Connection {
    fn new(services: Arc<Services>, peer: ProcessKey, transport: Transport) -> Self {
        Self {
            services,
            peer,
            sign_in: None,
            console_origin: None,
            shown_mismatch: String::new(),
            sandbox: None,
            transport,
        }
    }

    pub fn from_socket(
        services: Arc<Services>,
        peer: ProcessKey,
        stream: UnixStream,
        sandbox: Option<Arc<Sandbox>>,
    ) -> Self {
        let (requests, replies) = stream.into_split();
        let requests = FramedRead::new(requests, LinesCodec::new_with_max_length(MAX_REQUEST_BYTES));
        Self { sandbox, ..Self::new(services, peer, Transport::Socket { requests, replies }) }
    }

    /// The caller must have checked that `sign_in` was made by this `browser`, in the current epoch.
    pub fn from_page(
        services: Arc<Services>,
        browser: ProcessKey,
        replies: mpsc::Sender<Frame<Bytes>>,
        console_origin: Option<String>,
        sign_in: Option<Arc<SignIn>>,
    ) -> Self {
        Self { sign_in, console_origin, ..Self::new(services, browser, Transport::Page(replies)) }
    }

    pub fn peer(&self) -> ProcessKey {
        self.peer
    }

    pub fn sandbox(&self) -> Option<&Arc<Sandbox>> {
        self.sandbox.as_ref()
    }

    pub fn sign_in(&self) -> Option<&Arc<SignIn>> {
        self.sign_in.as_ref()
    }

    pub(super) fn is_page(&self) -> bool {
        matches!(self.transport, Transport::Page(_))
    }

    /// Runs `step` on the current authority, or fails because the vault is locked.
    pub(super) fn with_authority<T>(
        &self,
        step: impl FnOnce(&mut AuthState) -> T,
    ) -> Result<T, CommandError> {
        self.services.gate.with_authority(step).map_err(|_| CommandError::locked())
    }

    /// Returns the next line from the socket, or `None` once that has ended or failed.
    pub async fn next_request(&mut self) -> Option<Zeroizing<String>> {
        let Transport::Socket { requests, .. } = &mut self.transport else { return None };
        requests.next().await?.ok().map(Zeroizing::new)
    }

    pub async fn send(&mut self, replies: &[Reply<impl Serialize>]) -> io::Result<()> {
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

    /// Answers a request that has no result.
    pub async fn acknowledge(&mut self) -> io::Result<()> {
        self.send(&[Reply::Done(())]).await
    }

    pub async fn receive_descriptors(&self) -> io::Result<Vec<OwnedFd>> {
        let Transport::Socket { requests, .. } = &self.transport else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        let stream: &UnixStream = requests.get_ref().as_ref();
        stream.async_io(Interest::READABLE, || postern_os::receive_descriptors(stream)).await
    }

    /// Returns when the other side hangs up.
    pub(super) async fn closed(&mut self) {
        match &mut self.transport {
            Transport::Socket { requests, .. } => while let Some(Ok(_)) = requests.next().await {},
            Transport::Page(body) => body.closed().await,
        }
    }

    /// Gives the socket back, for a connection that goes on with another protocol.
    pub fn into_stream(self) -> io::Result<UnixStream> {
        match self.transport {
            Transport::Socket { requests, replies } => {
                requests.into_inner().reunite(replies).map_err(io::Error::other)
            }
            Transport::Page(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}
