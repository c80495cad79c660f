//! Bodies in both directions. Each streams with back-pressure, and ends in an error if it is cut.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use http_body_util::combinators::BoxBody;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

type Piece = io::Result<Frame<Bytes>>;

/// How much of a body is kept for a server that may yet decline the request.
const REPLAY_BYTES: usize = 1 << 20;

fn cut() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "the call was cut")
}

/// The request's body, on its way to the server.
pub(crate) struct Upload {
    source: BoxBody<Bytes, io::Error>,
    /// What has been read ahead, to be shown or judged.
    ahead: VecDeque<Piece>,
    /// While this is pending, the client is not asked for the body.
    hold: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
    was_asked_for: bool,
    replay: Option<Replay>,
    progress: Arc<Progress>,
    cut: Pin<Box<WaitForCancellationFutureOwned>>,
}

/// What has been sent so far, and where to hand the body when the connection lets go of it.
struct Replay {
    sent: VecDeque<Piece>,
    room: usize,
    owner: oneshot::Sender<Upload>,
}

#[derive(Default)]
struct Progress {
    bytes: AtomicU64,
    is_held: AtomicBool,
    is_whole: AtomicBool,
    finished: CancellationToken,
    cut: CancellationToken,
}

/// Watches an upload that is in the hands of a connection. Dropping it cuts the upload.
pub(crate) struct Uploading(Arc<Progress>);

impl Uploading {
    pub fn bytes(&self) -> u64 {
        self.0.bytes.load(Ordering::Relaxed)
    }

    /// Whether the server has yet to ask for the body.
    pub fn is_held(&self) -> bool {
        self.0.is_held.load(Ordering::Relaxed)
    }

    pub fn is_whole(&self) -> bool {
        self.0.is_whole.load(Ordering::Relaxed)
    }

    /// Whether no more will be sent, be the body whole or not.
    pub fn is_finished(&self) -> bool {
        self.0.finished.is_cancelled()
    }

    pub async fn finished(&self) {
        self.0.finished.cancelled().await;
    }

    pub fn cut(&self) {
        self.0.cut.cancel();
    }
}

impl Drop for Uploading {
    fn drop(&mut self) {
        self.cut();
    }
}

impl Upload {
    pub fn empty() -> Self {
        Self::of(BoxBody::default(), VecDeque::new())
    }

    pub fn new(source: Incoming) -> Self {
        Self::of(source.map_err(io::Error::other).boxed(), VecDeque::new())
    }

    fn of(source: BoxBody<Bytes, io::Error>, ahead: VecDeque<Piece>) -> Self {
        let progress = Arc::new(Progress::default());
        let cut = Box::pin(progress.cut.clone().cancelled_owned());
        Self { source, ahead, hold: None, was_asked_for: false, replay: None, progress, cut }
    }

    pub fn watch(&self) -> Uploading {
        self.note_if_whole(self.is_end_stream());
        Uploading(self.progress.clone())
    }

    /// Tells later whether all of the body has been passed on.
    pub fn whole_probe(&self) -> impl Fn() -> bool + use<> {
        let progress = self.progress.clone();
        move || progress.is_whole.load(Ordering::Relaxed)
    }

    fn note_if_whole(&self, is_whole: bool) {
        if is_whole {
            self.progress.is_whole.store(true, Ordering::Relaxed);
            self.progress.finished.cancel();
        }
    }

    /// Does not ask the client for the body before `asked` is done, unless it has sent some already.
    pub fn hold_until(&mut self, asked: impl Future<Output = ()> + Send + Sync + 'static) {
        if self.ahead.is_empty() && !self.is_end_stream() {
            self.progress.is_held.store(true, Ordering::Relaxed);
            self.hold = Some(Box::pin(asked));
        }
    }

    /// When this body is dropped, yields it again from its start, unless too much of it has been sent.
    pub fn keep_for_replay(&mut self) -> oneshot::Receiver<Self> {
        let (owner, returned) = oneshot::channel();
        self.replay = Some(Replay { sent: VecDeque::new(), room: REPLAY_BYTES, owner });
        returned
    }

    pub fn has_unknown_length(&self) -> bool {
        !self.is_end_stream() && self.size_hint().exact().is_none()
    }

    fn data_ahead(&self) -> impl Iterator<Item = &Bytes> {
        self.ahead.iter().filter_map(|piece| piece.as_ref().ok()?.data_ref())
    }

    /// Reads at least `wanted` bytes ahead, unless the body ends or `patience` runs out first. Returns
    /// them, and whether they are the whole body.
    pub async fn peek(&mut self, wanted: usize, patience: Duration) -> (Bytes, bool) {
        self.was_asked_for = true;
        // As one piece: each of many small ones would keep a whole read buffer alive.
        let mut data = Vec::new();
        self.data_ahead().for_each(|piece| data.extend_from_slice(piece));
        self.ahead.retain(|piece| !piece.as_ref().is_ok_and(Frame::is_data));
        let reading = async {
            while data.len() < wanted && !self.ahead.back().is_some_and(Result::is_err) {
                match self.source.frame().await {
                    None => return true,
                    Some(Ok(frame)) if frame.is_data() => {
                        data.extend_from_slice(&frame.into_data().unwrap_or_default())
                    }
                    Some(last) => self.ahead.push_back(last),
                }
            }
            false
        };
        let ended = tokio::time::timeout(patience, reading).await.unwrap_or(false);
        let data = Bytes::from(data);
        if !data.is_empty() {
            self.ahead.push_front(Ok(Frame::data(data.clone())));
        }
        (data, ended || self.source.is_end_stream())
    }

    /// Whether a client that waits to be asked for its body has been.
    pub fn was_asked_for(&self) -> bool {
        self.was_asked_for
    }

    /// Reads and drops the body of a refused request. Many clients read no answer before they have
    /// sent it all, and would otherwise see only a broken connection.
    pub async fn discard(mut self) {
        let reading = async { while let Some(Ok(_)) = self.source.frame().await {} };
        let _ = tokio::time::timeout(Duration::from_secs(10), reading).await;
    }
}

impl Replay {
    fn with(mut self, piece: &Piece) -> Option<Self> {
        let frame = piece.as_ref().ok().filter(|_| !self.owner.is_closed())?;
        self.room = self.room.checked_sub(frame.data_ref().map_or(0, Bytes::len) + size_of::<Piece>())?;
        let trailers = || frame.trailers_ref().cloned().map(Frame::trailers);
        self.sent.push_back(Ok(frame.data_ref().cloned().map(Frame::data).or_else(trailers)?));
        Some(self)
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Piece>> {
        if self.cut.as_mut().poll(context).is_ready() {
            return Poll::Ready(Some(Err(cut())));
        }
        if let Some(hold) = &mut self.hold {
            ready!(hold.as_mut().poll(context));
            self.hold = None;
            self.progress.is_held.store(false, Ordering::Relaxed);
        }
        let piece = match self.ahead.pop_front() {
            Some(piece) => Some(piece),
            None => ready!(Pin::new(&mut self.source).poll_frame(context)),
        };
        if let Some(piece) = &piece {
            self.replay = self.replay.take().and_then(|replay| replay.with(piece));
        }
        let data = piece.as_ref().and_then(|piece| piece.as_ref().ok()?.data_ref());
        self.progress.bytes.fetch_add(data.map_or(0, |data| data.len() as u64), Ordering::Relaxed);
        self.note_if_whole(piece.as_ref().is_none_or(|piece| {
            piece.as_ref().is_ok_and(|frame| frame.is_trailers() || self.is_end_stream())
        }));
        Poll::Ready(piece)
    }

    fn is_end_stream(&self) -> bool {
        self.ahead.is_empty() && self.source.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let ahead: u64 = self.data_ahead().map(|data| data.len() as u64).sum();
        self.source.size_hint().exact().map_or_else(SizeHint::new, |rest| SizeHint::with_exact(ahead + rest))
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.progress.finished.cancel();
        if let Some(Replay { mut sent, owner, .. }) = self.replay.take() {
            sent.append(&mut self.ahead);
            let _ = owner.send(Self::of(std::mem::take(&mut self.source), sent));
        }
    }
}

/// The response's body, on its way to the client.
pub(crate) enum Download {
    Whole(Option<Bytes>),
    /// `None` marks the end. A channel that closes without it has been cut.
    Streamed(mpsc::Receiver<Option<Frame<Bytes>>>),
}

impl Download {
    pub fn empty() -> Self {
        Self::Whole(None)
    }

    /// A body that fails before its first byte.
    pub fn cut() -> Self {
        Self::Streamed(mpsc::channel(1).1)
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Piece>> {
        Poll::Ready(match &mut *self {
            Self::Whole(bytes) => bytes.take().map(|bytes| Ok(Frame::data(bytes))),
            Self::Streamed(frames) => ready!(frames.poll_recv(context)).ok_or_else(cut).transpose(),
        })
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(None))
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, |bytes| bytes.len() as u64)),
            Self::Streamed(_) => SizeHint::new(),
        }
    }
}
