//! The handle through which the gateway appends: a queue, and one thread that commits it in groups.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};
use postern_types::{BootId, CredentialId};
use tokio::sync::{oneshot, watch};

use crate::open::Destination;
use crate::writer::{Queued, Writer};
use crate::{
    CallDispatched, Checkpoint, Error, Event, Folder, LogKeys, Method, Mismatch, Projection, PublicKeys,
    Range, Reader, Segment, segment,
};

/// How long an event that nobody waits for may stay in memory, hoping to share a flush.
const LINGER: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_millis(250);
/// With so many events queued, new calls wait for the writer.
const BUSY: usize = 1024;
/// How many events are kept for later while the disk fails.
const MAX_BACKLOG: usize = 50_000;

/// Proof that a call's dispatch is on disk. Only the log makes one, and only one opens a secret.
#[derive(Debug)]
pub struct Receipt {
    credential_id: Option<CredentialId>,
}

impl Receipt {
    pub fn credential_id(&self) -> Option<CredentialId> {
        self.credential_id
    }
}

/// A dispatch that has its place in the order of events and is not yet durable.
#[must_use]
pub struct Pending {
    shared: Arc<Shared>,
    committed: oneshot::Receiver<Result<(), Error>>,
    credential_id: Option<CredentialId>,
}

impl Pending {
    pub async fn durable(self) -> Result<Receipt, Error> {
        // The calls that are ready to run go first, and then share this flush.
        tokio::task::yield_now().await;
        self.shared.urge(&mut self.shared.queue.lock());
        self.committed.await.map_err(|_| Error::Io("the log was closed".into()))??;
        Ok(Receipt { credential_id: self.credential_id })
    }
}

#[derive(Clone, Debug)]
pub struct Health {
    /// The last event that is on disk.
    pub last_seq: u64,
    pub checkpoint: Checkpoint,
    /// Why the last commit failed.
    pub failure: Option<Error>,
}

#[derive(Default)]
struct Queue {
    events: Vec<Queued>,
    waiters: Vec<oneshot::Sender<Result<(), Error>>>,
    /// A waiter has asked for the commit.
    is_urgent: bool,
    /// Otherwise the writer comes by soon enough unasked, and waking a thread is dear.
    is_asleep: bool,
    unrecorded: u64,
    closing: bool,
}

struct Shared {
    queue: Mutex<Queue>,
    wake: Condvar,
    /// Held for the whole of a commit, and always taken before `queue`.
    writer: Mutex<Writer>,
    health: watch::Sender<Health>,
}

/// The open log. [`Log::append`] and [`Log::dispatch`] never block; the other methods wait for the disk.
pub struct Log {
    shared: Arc<Shared>,
    folder: PathBuf,
    thread: Option<JoinHandle<()>>,
}

/// Another reader may have a file open for a moment.
fn patiently<T>(attempt: impl Fn() -> Result<T, Error>) -> Result<T, Error> {
    let give_up = Instant::now() + Duration::from_secs(5);
    loop {
        match attempt() {
            Err(Error::Busy(_)) if Instant::now() < give_up => std::thread::sleep(LINGER),
            result => return result,
        }
    }
}

impl Log {
    /// Opens the log in `folder`, without the power to sign or read. `anchor` is the vault's checkpoint.
    pub fn open(
        folder: &Path,
        public: PublicKeys,
        anchor: Checkpoint,
        boot_id: BootId,
    ) -> Result<Self, Error> {
        let writer = patiently(|| Writer::open(folder, public, anchor, boot_id))?;
        let health = Health { last_seq: writer.head.0, checkpoint: writer.checkpoint, failure: None };
        let shared = Arc::new(Shared {
            queue: Mutex::default(),
            wake: Condvar::new(),
            writer: Mutex::new(writer),
            health: watch::Sender::new(health),
        });
        let committer = shared.clone();
        let thread = std::thread::Builder::new().name("log".into()).spawn(move || committer.run())?;
        Ok(Self { shared, folder: folder.to_owned(), thread: Some(thread) })
    }

    /// Queues an event. It is on disk within 100 ms or, if the disk fails, once it recovers.
    pub fn append(&self, event: Event) {
        let mut queue = self.shared.queue.lock();
        if queue.events.len() >= MAX_BACKLOG && self.shared.health.borrow().failure.is_some() {
            queue.unrecorded += 1;
            return;
        }
        queue.events.push(Queued { time: Timestamp::now(), event, provisional: false });
        if queue.is_asleep {
            self.shared.wake.notify_one();
        }
    }

    /// Queues a call's dispatch, after the use of its credential if it has one, for the next commit.
    pub fn dispatch(&self, used: Option<Event>, dispatched: CallDispatched) -> Pending {
        let credential_id = match &used {
            Some(Event::CredentialUsed { credential_id, .. }) => Some(*credential_id),
            _ => None,
        };
        let (waiter, committed) = oneshot::channel();
        let events = used.into_iter().chain([Event::CallDispatched(dispatched.into())]);
        let mut queue = self.shared.queue.lock();
        if queue.is_asleep {
            self.shared.wake.notify_one();
        }
        queue.events.extend(events.map(|event| Queued { time: Timestamp::now(), event, provisional: true }));
        queue.waiters.push(waiter);
        Pending { shared: self.shared.clone(), committed, credential_id }
    }

    /// Waits for a commit if the writer is behind. A refusal waits for no flush of its own, so a flood of
    /// them would otherwise fill the memory, and delay a lock by the time that it takes to write them all.
    pub async fn wait_for_capacity(&self) {
        let committed = {
            let mut queue = self.shared.queue.lock();
            if queue.events.len() < BUSY || self.shared.health.borrow().failure.is_some() {
                return;
            }
            let (waiter, committed) = oneshot::channel();
            queue.waiters.push(waiter);
            self.shared.urge(&mut queue);
            committed
        };
        // A failure is for `check_writable` to report.
        let _ = committed.await;
    }

    /// Fails while the disk does, and counts the call that must then go unrecorded and unsent.
    pub fn check_writable(&self) -> Result<(), Error> {
        let failure = self.shared.health.borrow().failure.clone();
        failure.map_or(Ok(()), |error| {
            self.shared.queue.lock().unrecorded += 1;
            Err(error)
        })
    }

    pub fn health(&self) -> watch::Receiver<Health> {
        self.shared.health.subscribe()
    }

    /// Resolves if the writer has failed in a way that only a restart mends. Every commit fails from then on.
    pub async fn writer_failure(&self) -> Error {
        let mut health = self.health();
        // The channel stays open for as long as `self` lives.
        let _ = health.wait_for(|health| matches!(health.failure, Some(Error::WriterPanicked))).await;
        Error::WriterPanicked
    }

    /// Commits all that is queued.
    pub fn flush(&self) -> Result<(), Error> {
        self.shared.commit(&mut self.shared.writer.lock())
    }

    /// Makes what comes next start a file of its own.
    pub fn rotate_file(&self) -> Result<(), Error> {
        let mut writer = self.shared.writer.lock();
        self.shared.commit(&mut writer)?;
        writer.rotate_file();
        writer.finish_indexing();
        Ok(())
    }

    /// Holds the log against the vault's sealed checkpoint and generation, and follows its chain from
    /// the first event that will be relied on. Returns the generation that the log has signed for, and any disagreement.
    pub fn compare(
        &self,
        keys: &LogKeys,
        anchor: Checkpoint,
        generation: u64,
        relied_on_from: u64,
    ) -> Result<(u64, Option<Mismatch>), Error> {
        let signed_through = self.shared.health.borrow().checkpoint.seq;
        let breaks = self.folder().with_cache(keys).breaks_from(relied_on_from, signed_through)?;
        self.shared.writer.lock().compare(anchor, generation, breaks)
    }

    /// Starts signing. The first signature vouches for what this gateway wrote while locked, and marks
    /// for good what it found unsigned. `accepted` is a disagreement that a person has accepted.
    pub fn start_signing(
        &self,
        keys: Arc<LogKeys>,
        accepted: Option<(Mismatch, Method)>,
    ) -> Result<(), Error> {
        let mut writer = self.shared.writer.lock();
        self.shared.commit(&mut writer)?;
        let unattested = writer.not_vouched_for(accepted.as_ref().map(|(mismatch, _)| mismatch))?;
        let unattested = unattested.into_iter().map(|range| Event::LogUnattested { range });
        let accepted = accepted.map(|(mismatch, method)| Event::LogMismatchAccepted {
            description: mismatch.to_string(),
            losses: mismatch.losses,
            method,
        });
        let notes = unattested.chain(accepted);
        let notes: Vec<_> =
            notes.map(|event| Queued { time: Timestamp::now(), event, provisional: true }).collect();
        writer.set_signer(Some(keys));
        if !notes.is_empty() {
            writer.commit(&notes, Destination::File).inspect_err(|_| writer.set_signer(None))?;
            self.shared.publish(&writer, None);
        }
        writer.settle();
        Ok(())
    }

    /// The projection that was last saved, and the last event that it has learnt.
    pub fn saved_projection(&self, keys: &LogKeys) -> Option<(u64, Vec<u8>)> {
        self.shared.writer.lock().saved_projection(keys)
    }

    /// A reader for a log that has been attested. It trusts the present head, which may have no signature yet.
    pub fn reader(&self, keys: Arc<LogKeys>, from: u64) -> Result<Reader, Error> {
        let unattested = self.folder().with_cache(&keys).unattested_from(from, keys.public().identity)?;
        let mut reader = Reader::new(keys, from, unattested);
        reader.voucher.trust(self.shared.writer.lock().head.1);
        Ok(reader)
    }

    /// Keeps `projection` up to date until signing stops. `reader` stands where it has got to.
    pub fn project(&self, mut projection: Box<dyn Projection>, mut reader: Reader) -> Result<(), Error> {
        let mut writer = self.shared.writer.lock();
        let newest = segment::list(&self.folder)?.pop().and_then(|name| writer.view(name));
        let folder = Folder::new(&self.folder, |name, from| {
            segment::read(&segment::path_of(&self.folder, name), newest.clone(), from)
        });
        reader.update(&folder, &mut *projection)?;
        writer.projection = Some(projection);
        Ok(())
    }

    /// Signs what is queued, if the disk allows, and gives up the key in any case.
    pub fn stop_signing(&self) -> Result<(), Error> {
        let mut writer = self.shared.writer.lock();
        let committed = self.shared.commit(&mut writer);
        writer.set_signer(None);
        committed
    }

    /// Records the change that brought the vault to `generation`, in one commit with that number.
    pub fn record_change(&self, generation: u64, event: Event) -> Result<(), Error> {
        self.record_change_with(generation, || self.append(event))
    }

    /// The same, for a caller that must itself `append` the event, in one step with its effect.
    pub fn record_change_with(&self, generation: u64, append: impl FnOnce()) -> Result<(), Error> {
        let mut writer = self.shared.writer.lock();
        writer.generation = generation;
        append();
        self.shared.commit(&mut writer)
    }

    /// Leaves a signed note, then removes the files that hold only events up to `through_seq`.
    /// `refused_by_collector` spans those of them that the collector refused for good.
    pub fn prune(
        &self,
        through_seq: u64,
        was_intact: bool,
        refused_by_collector: Option<Range>,
        method: Method,
    ) -> Result<usize, Error> {
        let mut writer = self.shared.writer.lock();
        self.append(Event::LogPruned { through_seq, was_intact, refused_by_collector, method });
        self.shared.commit(&mut writer)?;
        writer.remove_through(through_seq)
    }

    /// Sealed records of one file, which may be the open one.
    pub fn segment(&self, name: u64, from: u64) -> Result<Segment, Error> {
        patiently(|| {
            let open = self.shared.writer.lock().view(name);
            segment::read(&segment::path_of(&self.folder, name), open, from)
        })
    }

    pub fn folder(&self) -> Folder<'_> {
        Folder::new(&self.folder, |name, from| self.segment(name, from))
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.shared.queue.lock().closing = true;
        self.shared.wake.notify_one();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
        self.shared.writer.lock().finish_indexing();
    }
}

impl Shared {
    fn urge(&self, queue: &mut Queue) {
        if !queue.waiters.is_empty() && !std::mem::replace(&mut queue.is_urgent, true) {
            self.wake.notify_one();
        }
    }

    /// A failure is published through `health` and to each waiter.
    fn run(&self) {
        while let Some(to) = self.wait_for_work() {
            let _ = self.commit_to(&mut self.writer.lock(), to);
        }
        let _ = self.commit(&mut self.writer.lock());
    }

    /// Says where the next commit goes. None once the log is closing.
    fn wait_for_work(&self) -> Option<Destination> {
        let mut queue = self.queue.lock();
        let is_failing = || self.health.borrow().failure.is_some();
        loop {
            let patience = if is_failing() { RETRY } else { LINGER };
            self.wake.wait_while_for(&mut queue, |queue| !queue.is_urgent && !queue.closing, patience);
            let is_idle = |queue: &mut Queue| queue.events.is_empty() && !queue.closing && !is_failing();
            if !is_idle(&mut queue) {
                break;
            }
            queue.is_asleep = true;
            self.wake.wait_while(&mut queue, is_idle);
            queue.is_asleep = false;
        }
        (!queue.closing).then_some(if queue.is_urgent { Destination::Journal } else { Destination::File })
    }

    fn commit(&self, writer: &mut Writer) -> Result<(), Error> {
        self.commit_to(writer, Destination::File)
    }

    fn commit_to(&self, writer: &mut Writer, to: Destination) -> Result<(), Error> {
        let failure = self.health.borrow().failure.clone();
        let (mut batch, waiters, unrecorded) = {
            let mut queue = self.queue.lock();
            queue.is_urgent = false;
            let next = Vec::with_capacity(queue.events.len().min(BUSY));
            (std::mem::replace(&mut queue.events, next), std::mem::take(&mut queue.waiters), queue.unrecorded)
        };
        if let Some(failure) = &failure {
            let event = Event::LogRecovered { cause: failure.to_string(), unrecorded };
            batch.push(Queued { time: Timestamp::now(), event, provisional: true });
        }
        if batch.is_empty() && (to == Destination::Journal || !writer.has_journalled()) {
            return Ok(());
        }
        let result = writer.commit(&batch, to);
        match &result {
            Ok(()) if failure.is_some() => self.queue.lock().unrecorded -= unrecorded,
            Ok(()) => {}
            Err(error) => {
                batch.retain(|queued| !queued.provisional);
                self.queue.lock().events.splice(..0, batch);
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

    fn publish(&self, writer: &Writer, failure: Option<Error>) {
        let is_failing = failure.is_some();
        self.health.send_replace(Health { last_seq: writer.head.0, checkpoint: writer.checkpoint, failure });
        if is_failing {
            // Under the queue's lock, so that the thread cannot miss it between its check and its wait.
            let _queue = self.queue.lock();
            self.wake.notify_one();
        }
    }
}
