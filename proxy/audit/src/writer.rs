//! The head of the chain: turns events into records, and reconciles the log with the vault.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use postern_types::{BootId, file, random};
use zeroize::Zeroizing;
use zstd::bulk::Compressor;

use crate::cache::{self, Cache};
use crate::index::Indexer;
use crate::journal::{self, Commit};
use crate::keys::DataKey;
use crate::open::{Destination, OpenSegment};
use crate::record::Draft;
use crate::segment::{self, Header, View};
use crate::{
    Checkpoint, Entry, Error, Event, FORMAT, Hash, LogKeys, Loss, PublicKeys, Range, Record, Unreadable,
};

/// Of records. Small files keep crash repair and searches short, and daily ones let retention drop whole files.
const MAX_FILE_BYTES: u64 = if cfg!(test) { 256 << 10 } else { 4 << 20 };
const MAX_FILE_AGE: SignedDuration = SignedDuration::from_hours(24);
const MAX_EVENTS_IN_RECORD: usize = 256;
const USUAL_EVENT_BYTES: usize = 450;
/// How much of the log the key in memory could read.
const KEY_LIFETIME: Duration = Duration::from_secs(600);

const PROJECTION: &str = "projection";
/// What another version has saved may mean something else.
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A view of the log that is kept up to date as events are written, and saved now and then. With it, an
/// unlock reads only the end of the log.
pub trait Projection: Send {
    fn apply(&mut self, seq: u64, time: Timestamp, boot_id: BootId, event: &Event);
    fn save(&self) -> Vec<u8>;
}

pub(crate) struct Queued {
    pub time: Timestamp,
    pub event: Event,
    /// True only if this very commit succeeds. If it fails, the call is refused and the event dropped.
    pub provisional: bool,
}

/// How the log and the vault disagree about the past.
#[derive(Clone, Debug, Default)]
pub struct Mismatch {
    pub(crate) losses: Vec<Loss>,
    rewritten: bool,
    /// The vault's generation and the log's, when the vault is behind.
    older_vault: Option<(u64, u64)>,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lost = self.losses.iter().map(|loss| {
            let range = loss.range;
            if range.is_lost_journal() {
                format!("after event {}, {}", range.first_seq.saturating_sub(1), Unreadable::JournalLost)
            } else {
                format!("events {range} are missing from the log, which was cut or replaced by an older copy")
            }
        });
        let rewritten = self.rewritten.then(|| "the log is not the one that the vault last saw".to_owned());
        let older = self.older_vault.map(|(vault, log)| {
            format!("the vault is an older copy: it is at generation {vault}, and the log has seen {log}")
        });
        f.write_str(&lost.chain(rewritten).chain(older).collect::<Vec<_>>().join("; "))
    }
}

pub(crate) struct Writer {
    folder: PathBuf,
    public: PublicKeys,
    boot_id: BootId,
    /// None when the next commit is to start a file.
    file: Option<OpenSegment>,
    /// The last event's number and the last record's hash.
    pub head: (u64, Hash),
    /// The newest that is known to be signed by our identity.
    pub checkpoint: Checkpoint,
    /// Found in the newest file under some other signature.
    foreign_checkpoint: bool,
    /// Unsigned records that were there at the start, which this gateway cannot vouch for.
    inherited: Option<Range>,
    /// The numbers that were skipped at the start, because the newest file's journal was lost.
    lost_journal: Option<Loss>,
    /// A commit panicked, so the fields here may no longer describe the file. Every later commit fails.
    has_panicked: bool,
    /// Where this gateway's first record goes.
    first_own_seq: u64,
    pub generation: u64,
    key: Option<(DataKey, Instant)>,
    compressor: Compressor<'static>,
    signer: Option<Arc<LogKeys>>,
    /// For the open file, if this writer has seen all of it since the keys last went.
    indexer: Option<Indexer>,
    /// Reads the last file back, away from the calls that wait for a commit.
    indexing: Option<JoinHandle<()>>,
    pub projection: Option<Box<dyn Projection>>,
}

impl Writer {
    pub fn open(
        folder: &Path,
        public: PublicKeys,
        anchor: Checkpoint,
        boot_id: BootId,
    ) -> Result<Self, Error> {
        let newest = segment::list(folder)?.pop().map(|name| OpenSegment::open(folder, name)).transpose()?;
        let (file, segment) = newest.unzip();
        let mut writer = Self {
            folder: folder.to_owned(),
            public,
            boot_id,
            file,
            head: (anchor.seq, anchor.hash),
            checkpoint: anchor,
            foreign_checkpoint: false,
            inherited: None,
            lost_journal: None,
            has_panicked: false,
            first_own_seq: 0,
            generation: 0,
            key: None,
            compressor: Compressor::new(1)?,
            signer: None,
            indexer: None,
            indexing: None,
            projection: None,
        };
        if let Some(checkpoint) = segment.as_ref().map(|segment| segment.checkpoint) {
            writer.foreign_checkpoint = !public.identity.signed_checkpoint(&checkpoint);
            if !writer.foreign_checkpoint && checkpoint.seq > anchor.seq {
                (writer.checkpoint, writer.head) = (checkpoint, (checkpoint.seq, checkpoint.hash));
            }
        }
        let journal_is_lost = segment.as_ref().is_some_and(|segment| segment.journal_is_lost);
        let last = match segment.and_then(|mut segment| segment.records.pop()) {
            Some(last) => Some(last),
            None => writer.last_record_up_to(u64::MAX)?,
        };
        let parts = last.as_ref().and_then(Record::parts);
        writer.generation = parts.as_ref().map_or(0, |parts| parts.generation);
        match last.as_ref().zip(parts) {
            Some((last, parts)) if parts.last_seq >= writer.checkpoint.seq => {
                writer.head = (parts.last_seq, last.hash)
            }
            // Signed events are missing. Their numbers are not used again: the gap stays in sight.
            _ => {
                if let Some(file) = &mut writer.file {
                    file.spare_journal();
                }
                writer.rotate_file();
            }
        }
        writer.inherited = Some(Range { first_seq: writer.checkpoint.seq + 1, last_seq: writer.head.0 })
            .filter(|range| range.first_seq <= range.last_seq);
        if journal_is_lost {
            writer.skip_lost_journal(last.as_ref());
        }
        writer.first_own_seq = writer.head.0 + 1;
        Ok(writer)
    }

    /// Leaves a gap after the `last` record for whatever the journal held. The gap keeps the loss in sight of
    /// every verifier, and makes each unlock refuse until a person has accepted it.
    fn skip_lost_journal(&mut self, last: Option<&Record>) {
        let last_seq = last.and_then(Record::parts).map_or(0, |parts| parts.last_seq);
        tracing::error!("after event {last_seq}, {}", Unreadable::JournalLost);
        self.head.0 = self.head.0.max(last_seq + journal::SKIPPED_SEQS);
        self.lost_journal = Some(Loss {
            range: Range { first_seq: last_seq + 1, last_seq: self.head.0 },
            hash_before: last.map_or(Hash::default(), |record| record.hash),
        });
        self.rotate_file();
    }

    /// Makes the next commit start a new file, unless the open one has nothing in it yet.
    pub fn rotate_file(&mut self) {
        // Closed before it is stamped.
        let Some(name) =
            self.file.take_if(|file| file.first_seq != self.head.0 + 1).map(|file| file.first_seq)
        else {
            return;
        };
        if let (Some(indexer), Some(keys)) = (self.indexer.take(), &self.signer) {
            let (folder, cache) = (self.folder.clone(), Cache::new(&self.folder, keys));
            let keep = move || indexer.keep_if_true_of(&folder, name, &cache);
            self.finish_indexing();
            // Without an index, the first search makes one.
            self.indexing = std::thread::Builder::new().name("log-index".into()).spawn(keep).ok();
        }
        self.save_projection();
    }

    pub fn finish_indexing(&mut self) {
        let _ = self.indexing.take().map(JoinHandle::join);
    }

    fn save_projection(&self) {
        if let (Some(projection), Some(keys)) = (&self.projection, &self.signer) {
            let (seq, hash) = self.head;
            Cache::new(&self.folder, keys).write(
                PROJECTION,
                VERSION,
                &[&seq.to_be_bytes()[..], &hash.0, &projection.save()].concat(),
            );
        }
    }

    /// The saved projection, and the last event that it has learnt, if this log is the one that it is of.
    pub fn saved_projection(&self, keys: &LogKeys) -> Option<(u64, Vec<u8>)> {
        let saved = Cache::new(&self.folder, keys).read(PROJECTION, VERSION)?;
        let (seq, rest) = saved.split_first_chunk()?;
        let (seq, (hash, state)) = (u64::from_be_bytes(*seq), rest.split_first_chunk()?);
        self.last_record_up_to(seq)
            .ok()?
            .filter(|record| record.hash == Hash(*hash))
            .map(|_| (seq, state.to_vec()))
    }

    /// The data key goes with the signer, so that a locked gateway holds nothing that reads the past.
    pub fn set_signer(&mut self, signer: Option<Arc<LogKeys>>) {
        if signer.is_none() {
            self.finish_indexing();
            self.save_projection();
            (self.indexer, self.projection) = (None, None);
        }
        (self.signer, self.key) = (signer, None);
    }

    pub fn view(&self, name: u64) -> Option<View> {
        self.file.as_ref().filter(|file| file.first_seq == name)?.view()
    }

    pub fn has_journalled(&self) -> bool {
        self.file.as_ref().is_some_and(OpenSegment::has_journalled)
    }

    pub fn commit(&mut self, batch: &[Queued], to: Destination) -> Result<(), Error> {
        if self.has_panicked {
            return Err(Error::WriterPanicked);
        }
        let committed = catch_unwind(AssertUnwindSafe(|| self.try_commit(batch, to))).unwrap_or_else(|_| {
            self.has_panicked = true;
            // They may have learnt half of a commit, and must not be saved.
            self.indexer = None;
            self.projection = None;
            Err(Error::WriterPanicked)
        });
        if committed.is_err() {
            // The record that carried the key may be the one that was lost.
            self.key = None;
        }
        committed
    }

    fn try_commit(&mut self, batch: &[Queued], mut to: Destination) -> Result<(), Error> {
        let now = Timestamp::now();
        let is_full = |file: &OpenSegment| {
            file.size >= MAX_FILE_BYTES || now.duration_since(file.created).abs() >= MAX_FILE_AGE
        };
        if self.file.as_ref().is_some_and(is_full) {
            // After a failed commit the key is gone, and the same file must be written again to undo it.
            if self.key.is_none() || self.has_journalled() {
                to = Destination::File;
            } else {
                self.rotate_file();
            }
        }
        if self.file.is_none() {
            let PublicKeys { log_id, identity, .. } = self.public;
            let header = Header { format: FORMAT, log_id, identity, created: now };
            self.file = Some(OpenSegment::create(&self.folder, self.head.0 + 1, header, &self.checkpoint)?);
            // Each file can be read without the ones before it.
            (self.key, self.indexer) = (None, Some(Indexer::default()));
        }
        self.key.take_if(|(_, made)| made.elapsed() >= KEY_LIFETIME);

        let (mut head, mut records, mut batches) = (self.head, Vec::new(), Vec::new());
        let alike = batch.chunk_by(|one, next| !one.event.is_clear() && !next.event.is_clear());
        for events in alike.flat_map(|events| events.chunks(MAX_EVENTS_IN_RECORD)) {
            let record = self.record(head, events)?;
            head = (head.0 + events.len() as u64, record.hash);
            records.push(record);
            batches.push(events);
        }
        let checkpoint =
            self.signer.as_ref().map_or(self.checkpoint, |signer| signer.checkpoint(head.0, head.1));
        let commit = Commit { records, checkpoint };
        if let Some(file) = &mut self.file {
            file.commit(&commit, to)?;
            (self.head, self.checkpoint) = (head, checkpoint);
        }
        commit.records.iter().zip(batches).for_each(|(record, events)| self.apply(record, events));
        Ok(())
    }

    fn apply(&mut self, record: &Record, events: &[Queued]) {
        self.indexer
            .iter_mut()
            .for_each(|indexer| indexer.add_record(record, record.seq + events.len() as u64 - 1));
        for (seq, Queued { time, event, .. }) in (record.seq..).zip(events) {
            self.indexer.iter_mut().for_each(|indexer| indexer.add_event(seq, *time, event));
            self.projection
                .iter_mut()
                .for_each(|projection| projection.apply(seq, *time, self.boot_id, event));
        }
    }

    fn record(&mut self, (last_seq, prev): (u64, Hash), events: &[Queued]) -> Result<Record, Error> {
        let mut lines = Vec::with_capacity(events.len() * USUAL_EVENT_BYTES);
        for (seq, Queued { time, event, .. }) in (last_seq + 1..).zip(events) {
            let entry = Entry { seq, time: *time, event, boot_id: self.boot_id, unattested: false };
            serde_json::to_writer(&mut lines, &entry).map_err(|error| Error::Io(error.to_string()))?;
            lines.push(b'\n');
        }
        let key = if events.iter().all(|queued| queued.event.is_clear()) {
            None
        } else {
            let is_new = self.key.is_none();
            let (key, _) = self.key.get_or_insert_with(|| (Zeroizing::new(random()), Instant::now()));
            Some((&*key, is_new.then(|| self.public.seal(key)).transpose()?))
        };
        let (count, signer) = (events.len() as u32, self.signer.as_deref());
        Record::new(
            Draft { seq: last_seq + 1, prev, count, generation: self.generation, lines: &lines, key, signer },
            &mut self.compressor,
        )
    }

    fn last_record_where(&self, seq: u64, fits: impl Fn(&Record) -> bool) -> Result<Option<Record>, Error> {
        for name in segment::list(&self.folder)?.into_iter().rev().filter(|name| *name <= seq) {
            let segment = segment::read(&segment::path_of(&self.folder, name), self.view(name), 0)?;
            if let Some(record) =
                segment.records.into_iter().rfind(|record| record.seq <= seq && fits(record))
            {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    fn last_record_up_to(&self, seq: u64) -> Result<Option<Record>, Error> {
        self.last_record_where(seq, |_| true)
    }

    fn first_seq_after(&self, seq: u64) -> Result<u64, Error> {
        let next_file = segment::list(&self.folder)?.into_iter().find(|name| *name > seq);
        Ok(next_file.unwrap_or(self.first_own_seq).max(seq + 1))
    }

    /// Holds the log against the vault's `anchor` and `generation`. Returns the generation that the log
    /// has signed for, and what does not fit, with the `breaks` that have been found in the chain.
    pub fn compare(
        &self,
        anchor: Checkpoint,
        generation: u64,
        (losses, is_broken): (Vec<Loss>, bool),
    ) -> Result<(u64, Option<Mismatch>), Error> {
        let mut mismatch =
            Mismatch { rewritten: self.foreign_checkpoint || is_broken, losses, older_vault: None };
        // The chain shows this gap only once a record follows it.
        if let Some(loss) = self.lost_journal.filter(|loss| !mismatch.losses.contains(loss)) {
            mismatch.losses.push(loss);
        }
        let mut logged_generation = 0;
        for checkpoint in [anchor, self.checkpoint] {
            let record = self.last_record_up_to(checkpoint.seq)?;
            let parts = record.as_ref().and_then(Record::parts);
            let hash = record.as_ref().map_or(Hash::default(), |record| record.hash);
            let last_seq = parts.as_ref().map_or(0, |parts| parts.last_seq);
            logged_generation = logged_generation.max(parts.map_or(0, |parts| parts.generation));
            if last_seq < checkpoint.seq {
                let range =
                    Range { first_seq: last_seq + 1, last_seq: self.first_seq_after(checkpoint.seq)? - 1 };
                mismatch.losses.retain(|loss| loss.range.first_seq != range.first_seq);
                mismatch.losses.push(Loss { range, hash_before: hash });
            } else if hash != checkpoint.hash || record.is_some_and(|record| !record.is_whole()) {
                mismatch.rewritten = true;
            }
        }
        mismatch.older_vault = (logged_generation > generation).then_some((generation, logged_generation));
        let found = mismatch.rewritten || mismatch.older_vault.is_some() || !mismatch.losses.is_empty();
        Ok((logged_generation, found.then_some(mismatch)))
    }

    /// The events that a first signature must disown: all that was found, if the log was rewritten.
    pub fn not_vouched_for(&self, accepted: Option<&Mismatch>) -> Result<Vec<Range>, Error> {
        let mut ranges = Vec::new();
        match accepted {
            Some(Mismatch { rewritten: true, .. }) => {
                ranges.push(Range { first_seq: 1, last_seq: self.first_own_seq - 1 })
            }
            _ => {
                // What vouched for the unsigned records before a loss, or disowned them, went with it.
                let mut inherited = self.inherited;
                for loss in accepted.iter().flat_map(|mismatch| &mismatch.losses) {
                    let last_seq = loss.range.first_seq - 1;
                    // The lost numbers themselves stand for no record that could be disowned.
                    if let Some(range) =
                        inherited.as_mut().filter(|range| range.contains(loss.range.last_seq))
                    {
                        range.first_seq = loss.range.last_seq + 1;
                    }
                    let signed =
                        self.last_record_where(last_seq, |record| record.is_signed_by(self.public.identity))?;
                    let first_seq =
                        signed.as_ref().and_then(Record::parts).map_or(1, |parts| parts.last_seq + 1);
                    ranges.push(Range { first_seq, last_seq });
                }
                // The unsigned end that was found just before a lost journal is among the ranges already.
                ranges.extend(inherited.filter(|range| !ranges.contains(range)));
            }
        }
        ranges.retain(|range| range.first_seq <= range.last_seq);
        Ok(ranges)
    }

    /// What was found at the start is now on record.
    pub fn settle(&mut self) {
        self.inherited = None;
        self.lost_journal = None;
        self.foreign_checkpoint = false;
    }

    /// Removes the files that hold only events up to `seq`, oldest first.
    pub fn remove_through(&mut self, seq: u64) -> Result<usize, Error> {
        self.finish_indexing();
        let names = segment::list(&self.folder)?;
        let old = names.iter().zip(names.iter().skip(1)).filter(|(_, next)| **next <= seq + 1);
        let removed = old.map(|(name, _)| {
            for kind in ["summary", "words"] {
                let _ = file::remove(&cache::folder_beside(&self.folder).join(format!("{name}.{kind}")));
            }
            let path = segment::path_of(&self.folder, *name);
            file::remove(&path).inspect(|()| drop(file::remove(&journal::path_beside(&path))))
        });
        Ok(removed.collect::<Result<Vec<()>, _>>()?.len())
    }
}
