//! A command's end of the control socket.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use postern_gate::CommandError;
use postern_gate::config::Home;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use zeroize::Zeroizing;

use super::socket;
use crate::protocol::{Operation, Proof, Reply, Request};
use crate::timeouts::{ANSWER_TIMEOUT, RETRY_INTERVAL};

/// After this long without an answer, the gateway is asked on a second connection whether it still works.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// No request waits for ever: it fails once the gateway stops answering, or at the operation's own limit.
pub struct Client {
    stream: BufReader<UnixStream>,
    /// The home of a gateway in another process. One in this process cannot be suspended by itself.
    remote_home: Option<Home>,
    /// The gateway may ask for a fingerprint where proof is missing.
    pub is_attended: bool,
}

/// How long a gateway that still answers may take over an operation, or between two items of its answer. It
/// could otherwise wait for ever for a disk that hangs.
fn time_limit(operation: &Operation) -> Duration {
    match operation {
        Operation::Watch | Operation::Log { follow: true, .. } => Duration::MAX,
        // These may read the whole log.
        Operation::Log { .. }
        | Operation::Summary { .. }
        | Operation::Trace { .. }
        | Operation::Prune { .. }
        | Operation::Unlock { .. } => Duration::from_mins(15),
        Operation::Lock | Operation::Revoke { .. } | Operation::Segment { .. } => Duration::from_mins(1),
        // Touch ID waits two minutes for a fingerprint.
        _ => Duration::from_mins(3),
    }
}

/// Waits for one step of an exchange with the gateway, whose process is `pid`.
async fn within<T>(
    limit: Duration,
    home: Option<&Home>,
    pid: Option<u32>,
    step: impl Future<Output = Result<T, CommandError>>,
) -> Result<T, CommandError> {
    tokio::select! {
        biased;
        done = step => done,
        error = until_unresponsive(home, pid) => Err(error),
        () = tokio::time::sleep(limit) => Err(CommandError::failed(format!(
            "the gateway has not finished in {} s, so it is not known whether it did what was asked. It is probably \
             waiting for a disk that hangs; `postern stop` ends it",
            limit.as_secs()
        ))),
    }
}

/// Returns only when the gateway no longer answers the simplest request, and says so.
async fn until_unresponsive(home: Option<&Home>, pid: Option<u32>) -> CommandError {
    let Some(home) = home else { return std::future::pending().await };
    loop {
        tokio::time::sleep(PROBE_INTERVAL).await;
        // One probe that fails proves nothing: a gateway that is stopping may still send its answer.
        let answered = async {
            while probe(home).await.is_none() {
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        };
        if tokio::time::timeout(ANSWER_TIMEOUT, answered).await.is_err() {
            return CommandError::unresponsive(
                pid,
                "does not answer, so it is not known whether it did what was asked",
            );
        }
    }
}

async fn probe(home: &Home) -> Option<()> {
    let mut client = Client::connect(home).await.ok()??;
    client.send(Operation::Status, None).await.ok()?;
    client.receive(&mut String::new()).await.ok()
}

fn lost() -> CommandError {
    CommandError::failed("the gateway stopped before it had answered")
}

fn not_understood(_: serde_json::Error) -> CommandError {
    CommandError::failed(
        "the gateway's answer was not understood; if Postern was upgraded, restart the gateway",
    )
}

impl Client {
    fn new(stream: UnixStream, remote_home: Option<Home>) -> Self {
        Self { stream: BufReader::new(stream), remote_home, is_attended: false }
    }

    /// Connects to the gateway. Returns `None` only if it is certain that none is running, and fails if the home
    /// is in use by a process that cannot be reached.
    pub async fn connect(home: &Home) -> Result<Option<Self>, CommandError> {
        Ok(socket::connect(home).await?.map(|stream| Self::new(stream, Some(home.clone()))))
    }

    /// Returns a client for a gateway in this process, which serves the other end of `stream`.
    pub(crate) fn in_process(stream: UnixStream) -> Self {
        Self::new(stream, None)
    }

    pub async fn call<T: DeserializeOwned>(
        &mut self,
        operation: Operation,
        proof: Option<Proof>,
    ) -> Result<T, CommandError> {
        self.stream(operation, proof, |_| Ok(())).await
    }

    /// Hands each item of the answer, as JSON text, to `each`.
    pub async fn stream<T: DeserializeOwned>(
        &mut self,
        operation: Operation,
        proof: Option<Proof>,
        each: impl FnMut(&str) -> Result<(), CommandError>,
    ) -> Result<T, CommandError> {
        let limit = time_limit(&operation);
        let home = self.remote_home.clone();
        let pid = socket::peer_pid(self.stream.get_ref());
        within(limit, home.as_ref(), pid, self.send(operation, proof)).await?;
        self.read_answer(limit, each).await
    }

    /// Hands a sandbox's sockets to the gateway, which serves them until this client is dropped. Returns whether
    /// the gateway takes the sandbox's command, the process `pid`, to be confined.
    pub async fn attach(&mut self, pid: u32, descriptors: &[BorrowedFd<'_>]) -> Result<bool, CommandError> {
        let operation = Operation::Attach { pid };
        let limit = time_limit(&operation);
        self.call::<()>(operation, None).await?;
        let socket = self.stream.get_ref();
        let sending =
            socket.async_io(Interest::WRITABLE, || postern_os::send_descriptors(socket, descriptors));
        sending.await.map_err(|_| lost())?;
        self.read_answer(limit, |_| Ok(())).await
    }

    async fn read_answer<T: DeserializeOwned>(
        &mut self,
        limit: Duration,
        mut each: impl FnMut(&str) -> Result<(), CommandError>,
    ) -> Result<T, CommandError> {
        let home = self.remote_home.clone();
        let pid = socket::peer_pid(self.stream.get_ref());
        let mut line = String::new();
        loop {
            within(limit, home.as_ref(), pid, self.receive(&mut line)).await?;
            match serde_json::from_str::<Reply<&RawValue>>(&line).map_err(not_understood)? {
                Reply::Item(item) => each(item.get())?,
                Reply::Done(value) => return serde_json::from_str(value.get()).map_err(not_understood),
                Reply::Failed(error) => return Err(error),
            }
        }
    }

    async fn send(&mut self, operation: Operation, proof: Option<Proof>) -> Result<(), CommandError> {
        let request = Request { operation, proof, signed: None, is_attended: self.is_attended };
        let mut line = Zeroizing::new(serde_json::to_vec(&request).map_err(CommandError::failed)?);
        line.push(b'\n');
        self.stream.write_all(&line).await.map_err(|_| lost())
    }

    /// Replaces `line` with the gateway's next one.
    async fn receive(&mut self, line: &mut String) -> Result<(), CommandError> {
        line.clear();
        match self.stream.read_line(line).await {
            Ok(0) | Err(_) => Err(lost()),
            Ok(_) => Ok(()),
        }
    }

    /// Returns the connection, for whatever protocol the last request has switched it to.
    pub fn into_stream(self) -> BufReader<UnixStream> {
        self.stream
    }

    /// Returns the connection as a plain socket, and what has been read from it beyond the last answer.
    pub fn into_socket(self) -> io::Result<(std::os::unix::net::UnixStream, Vec<u8>)> {
        let unread = self.stream.buffer().to_vec();
        let socket = self.stream.into_inner().into_std()?;
        socket.set_nonblocking(false).map(|()| (socket, unread))
    }

    /// Returns when the gateway has gone.
    pub async fn closed(&mut self) {
        let _ = self.stream.fill_buf().await;
    }
}
