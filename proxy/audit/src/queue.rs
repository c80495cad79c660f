//! Group commit: events wait in a queue, and one thread writes all that are waiting with a single flush.

use std::time::Duration;

use jiff::Timestamp;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::{oneshot, watch};

use crate::active_segment::Destination;
use crate::writer::{Queued, Writer};
use crate::{Checkpoint, Error, Event};

/// How long an event that nobody waits for may stay in memory, hoping to share a flush.
const MAX_COMMIT_DELAY: Duration = Duration::from_millis(50);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// With so many events queued, new calls wait for the writer.
const BACKPRESSURE_THRESHOLD: usize = 1024;
/// How many events are kept for later while the disk fails.
const MAX_BACKLOG: usize = 50_000;

/// Resolves when the next commit has succeeded or failed.
pub(crate) type CommitResult = oneshot::Receiver<Result<(), Error>>;

/// The state of the log after its latest commit.
#[derive(Clone, Debug)]
pub struct Health {
    /// The last event that is on disk.
    pub last_seq: u64,
    pub checkpoint: Checkpoint,
    /// Why the last commit failed.
    pub failure: Option<Error>,
}

#[derive(Default)]
struct QueueState {
    events: Vec<Queued>,
    waiters: Vec<oneshot::Sender<Result<(), Error>>>,
    /// A waiter has asked for the commit.
    is_urgent: bool,
    /// The thread waits without a timeout and must be woken. At other times it is left alone, since waking it
    /// is costly.
    is_asleep: bool,
    /// How many calls were refused, and events dropped, while nothing could be written.
    unrecorded: u64,
    is_closing: bool,
}

pub(crate) struct CommitQueue {
    state: Mutex<QueueState>,
    wake: Condvar,
    /// This lock is held for the whole of a commit, and is always taken before `state`.
    writer: Mutex<Writer>,
    health: watch::Sender<Health>,
}

impl CommitQueue {
    pub fn new(writer: Writer) -> Self {
        let health = Health { last_seq: writer.head().seq, checkpoint: writer.checkpoint(), failure: None };
        Self {
            state: Mutex::default(),
            wake: Condvar::new(),
            writer: Mutex::new(writer),
            health: watch::Sender::new(health),
        }
    }

    /// Waits for any commit that is under way. No other commit starts while the guard lives.
    pub fn lock_writer(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock()
    }

    pub fn health(&self) -> watch::Receiver<Health> {
        self.health.subscribe()
    }

    fn is_failing(&self) -> bool {
        self.health.borrow().failure.is_some()
    }

    /// Queues an event that nobody waits for. It is retried if its commit fails.
    pub fn push(&self, event: Event) {
        let mut state = self.state.lock();
        if state.events.len() >= MAX_BACKLOG && self.is_failing() {
            state.unrecorded += 1;
            return;
        }
        state.events.push(Queued { time: Timestamp::now(), event, provisional: false });
        if state.is_asleep {
            self.wake.notify_one();
        }
    }

    /// Queues events that are dropped if the next commit fails.
    pub fn push_awaited(&self, events: impl Iterator<Item = Event>) -> CommitResult {
        let (waiter, committed) = oneshot::channel();
        let mut state = self.state.lock();
        if state.is_asleep {
            self.wake.notify_one();
        }
        state.events.extend(events.map(|event| Queued { time: Timestamp::now(), event, provisional: true }));
        state.waiters.push(waiter);
        committed
    }

    /// Requests a commit if many events are queued and the disk works.
    pub fn commit_if_behind(&self) -> Option<CommitResult> {
        let mut state = self.state.lock();
        if state.events.len() < BACKPRESSURE_THRESHOLD || self.is_failing() {
            return None;
        }
        let (waiter, committed) = oneshot::channel();
        state.waiters.push(waiter);
        self.mark_urgent(&mut state);
        Some(committed)
    }

    /// Fails while commits do, and counts one more call as unrecorded.
    pub fn check_writable(&self) -> Result<(), Error> {
        let Some(error) = self.health.borrow().failure.clone() else { return Ok(()) };
        self.state.lock().unrecorded += 1;
        Err(error)
    }

    /// Makes [`Self::run`] commit what is left and return.
    pub fn close(&self) {
        self.state.lock().is_closing = true;
        self.wake.notify_one();
    }

    /// Starts the next commit at once, if anyone is waiting for it.
    pub fn request_commit(&self) {
        self.mark_urgent(&mut self.state.lock());
    }

    fn mark_urgent(&self, state: &mut QueueState) {
        if !state.waiters.is_empty() && !std::mem::replace(&mut state.is_urgent, true) {
            self.wake.notify_one();
        }
    }

    /// Commits until the queue is closed. A failure is published through `health` and to each waiter.
    pub fn run(&self) {
        while let Some(destination) = self.wait_for_work() {
            let _ = self.commit_to(&mut self.writer.lock(), destination);
        }
        let _ = self.commit(&mut self.writer.lock());
    }

    /// Waits until a commit is due, and returns where it goes. Returns None once the log is closing.
    fn wait_for_work(&self) -> Option<Destination> {
        let mut state = self.state.lock();
        loop {
            let timeout = if self.is_failing() { RETRY_INTERVAL } else { MAX_COMMIT_DELAY };
            self.wake.wait_while_for(&mut state, |state| !state.is_urgent && !state.is_closing, timeout);
            let is_idle =
                |state: &mut QueueState| state.events.is_empty() && !state.is_closing && !self.is_failing();
            if !is_idle(&mut state) {
                break;
            }
            state.is_asleep = true;
            self.wake.wait_while(&mut state, is_idle);
            state.is_asleep = false;
        }
        if state.is_closing {
            return None;
        }
        Some(if state.is_urgent { Destination::Journal } else { Destination::File })
    }

    /// Commits all that is queued or in the journal to the segment's file.
    pub fn commit(&self, writer: &mut Writer) -> Result<(), Error> {
        self.commit_to(writer, Destination::File)
    }

    fn commit_to(&self, writer: &mut Writer, destination: Destination) -> Result<(), Error> {
        let failure = self.health.borrow().failure.clone();
        let (mut batch, waiters, unrecorded) = {
            let mut state = self.state.lock();
            state.is_urgent = false;
            let next = Vec::with_capacity(state.events.len().min(BACKPRESSURE_THRESHOLD));
            (std::mem::replace(&mut state.events, next), std::mem::take(&mut state.waiters), state.unrecorded)
        };
        if let Some(failure) = &failure {
            let event = Event::LogRecovered { cause: failure.to_string(), unrecorded };
            batch.push(Queued { time: Timestamp::now(), event, provisional: true });
        }
        if batch.is_empty() && (destination == Destination::Journal || !writer.has_journalled()) {
            return Ok(());
        }
        let result = writer.commit(&batch, destination);
        match &result {
            Ok(()) if failure.is_some() => self.state.lock().unrecorded -= unrecorded,
            Ok(()) => {}
            Err(error) => {
                batch.retain(|queued| !queued.provisional);
                self.state.lock().events.splice(..0, batch);
                if failure.is_none() {
                    tracing::error!("the log cannot be written, so calls are refused: {error}");
                }
            }
        }
        let cause = match &result {
            Ok(()) => None,
            Err(Error::WriterPanicked) => Some(Error::WriterPanicked),
            // The first error is the cause; later ones only follow from it.
            Err(error) => failure.or_else(|| Some(error.clone())),
        };
        self.publish(writer, cause);
        for waiter in waiters {
            let _ = waiter.send(result.clone());
        }
        result
    }

    pub fn publish(&self, writer: &Writer, failure: Option<Error>) {
        let is_failing = failure.is_some();
        self.health.send_replace(Health {
            last_seq: writer.head().seq,
            checkpoint: writer.checkpoint(),
            failure,
        });
        if is_failing {
            // This holds the queue's lock, so that the thread cannot miss the wake-up between its check and its
            // wait.
            let _state = self.state.lock();
            self.wake.notify_one();
        }
    }
}
