//! Decrypting the log, from any point onwards and as it grows.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use postern_types::BootId;
use zstd::bulk::Decompressor;

use crate::attestation::AttestationChecker;
use crate::keys::DataKey;
use crate::prefilter::Prefilter;
use crate::{Entry, Error, Event, Folder, Hash, LogKeys, Projection, Range, Record};

/// What a reader may skip.
#[derive(Default)]
pub(crate) struct ReadFilter {
    /// The ids of the segments to skip, in ascending order.
    pub skipped: Vec<u64>,
    /// Events that do not match this are skipped.
    pub prefilter: Option<Prefilter>,
}

/// A position just after a record, with the data key that is current there.
#[derive(Clone)]
struct Position {
    segment_id: u64,
    next_seq: u64,
    key: Option<DataKey>,
}

/// A cursor that decrypts events in order, and marks those that no signature covers as unattested.
pub struct Reader {
    filter: ReadFilter,
    keys: Arc<LogKeys>,
    decompressor: Option<Decompressor<'static>>,
    attestation: AttestationChecker,
    /// The first event that has not been returned yet. Only an attested record moves it, so that a planted
    /// record cannot hide the real ones.
    next_seq: u64,
    /// The first event that has not been returned yet among the unattested records.
    next_unsigned_seq: u64,
    position: Option<Position>,
    /// The position after the last attested record. Once the reader has reached the end, it resumes from here.
    signed_position: Option<Position>,
    /// The unread records of the current segment, each with whether it is attested.
    pending: VecDeque<(Record, bool)>,
    unattested: Vec<Range>,
    /// When, and in which boot, the last readable event happened.
    last_readable: Option<(Timestamp, BootId)>,
}

impl Reader {
    /// Starts at event `first_seq`. Events in the `unattested` ranges are marked as such even if a signature
    /// follows them.
    pub fn new(keys: Arc<LogKeys>, first_seq: u64, unattested: Vec<Range>) -> Self {
        Self {
            filter: ReadFilter::default(),
            attestation: AttestationChecker::new(keys.public().identity),
            keys,
            decompressor: None,
            next_seq: first_seq,
            next_unsigned_seq: first_seq,
            position: None,
            signed_position: None,
            pending: VecDeque::new(),
            unattested,
            last_readable: None,
        }
    }

    pub(crate) fn with_filter(self, filter: ReadFilter) -> Self {
        Self { filter, ..self }
    }

    /// Treats the record with this hash, and the chain that leads to it, as signed.
    pub(crate) fn trust(&mut self, hash: Hash) {
        self.attestation.trust(hash);
    }

    /// Returns whether each of `records`, which must end the segment `segment_id`, is attested.
    pub(crate) fn check_attestation(
        &mut self,
        folder: &Folder<'_>,
        segment_id: u64,
        records: &[Record],
    ) -> Result<Vec<bool>, Error> {
        self.attestation.check_records(folder, segment_id, records)
    }

    /// Returns the last event that has been read from an attested record.
    pub fn signed_through(&self) -> u64 {
        self.next_seq.saturating_sub(1)
    }

    /// Returns the next unread events, all from one segment, or None at the present end of the log.
    pub fn next_batch(&mut self, folder: &Folder<'_>) -> Result<Option<Vec<Entry>>, Error> {
        self.next_events(folder, 8192)
    }

    /// Does the same as [`Self::next_batch`], and stops at the end of the record that gives it `wanted` events.
    pub(crate) fn next_events(
        &mut self,
        folder: &Folder<'_>,
        wanted: usize,
    ) -> Result<Option<Vec<Entry>>, Error> {
        let mut entries = Vec::new();
        while entries.is_empty() {
            if self.pending.is_empty() && !self.load(folder)? {
                self.position.clone_from(&self.signed_position);
                return Ok(None);
            }
            let Some(mut position) = self.position.take() else { return Ok(None) };
            while entries.len() < wanted
                && let Some((record, is_signed)) = self.pending.pop_front()
            {
                // A copy of what has been read already must not draw the reader away from the real file.
                let is_progress = record.seq >= self.next_seq
                    || self
                        .signed_position
                        .as_ref()
                        .is_none_or(|signed| signed.segment_id == position.segment_id);
                entries.extend(self.advance(&record, is_signed, &mut position.key));
                position.next_seq = record.seq + 1;
                if is_signed && is_progress {
                    self.signed_position = Some(position.clone());
                }
            }
            self.position = Some(position);
        }
        Ok(Some(entries))
    }

    /// Loads the next segment that has unread records. Returns false if there is none.
    fn load(&mut self, folder: &Folder<'_>) -> Result<bool, Error> {
        let segment_ids = folder.segment_ids()?;
        let start = match &self.position {
            Some(position) => segment_ids.partition_point(|segment_id| *segment_id < position.segment_id),
            None => segment_ids.iter().rposition(|segment_id| *segment_id <= self.next_seq).unwrap_or(0),
        };
        for segment_id in segment_ids.into_iter().skip(start) {
            if self.filter.skipped.binary_search(&segment_id).is_ok() {
                continue;
            }
            let position = self.position.clone().filter(|position| position.segment_id == segment_id);
            let position = position.unwrap_or(Position { segment_id, next_seq: 0, key: None });
            let records = folder.well_formed_records(segment_id, position.next_seq)?;
            // A file that starts later than its name says would make the reader skip what lies between.
            let is_misnamed =
                position.next_seq == 0 && records.first().is_some_and(|first| first.seq > segment_id);
            if !records.is_empty() {
                let attested = self.check_attestation(folder, segment_id, &records)?;
                let attested = attested.into_iter().map(|is_attested| is_attested && !is_misnamed);
                self.pending = records.into_iter().zip(attested).collect();
                self.position = Some(position);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Visits every unread event.
    pub fn each(&mut self, folder: &Folder<'_>, mut visit: impl FnMut(Entry)) -> Result<(), Error> {
        while let Some(entries) = self.next_batch(folder)? {
            entries.into_iter().for_each(&mut visit);
        }
        Ok(())
    }

    /// Applies every unread, attested event to `projection`.
    pub fn catch_up(&mut self, folder: &Folder<'_>, projection: &mut dyn Projection) -> Result<(), Error> {
        self.each(folder, |entry| {
            if !entry.unattested {
                projection.apply(entry.seq, entry.time, entry.boot_id, &entry.event);
            }
        })
    }

    /// Returns the events of `record` that have not been returned yet. `key` is the current data key, which is
    /// replaced if the record carries a new one.
    pub(crate) fn advance(
        &mut self,
        record: &Record,
        is_signed: bool,
        key: &mut Option<DataKey>,
    ) -> Vec<Entry> {
        let Some(parts) = record.parts() else { return Vec::new() };
        if let Some(sealed) = parts.sealed_key {
            *key = self.keys.unseal(sealed);
        }
        let from = if is_signed { self.next_seq } else { self.next_seq.max(self.next_unsigned_seq) };
        if parts.last_seq < from {
            return Vec::new();
        }
        let next = if is_signed { &mut self.next_seq } else { &mut self.next_unsigned_seq };
        *next = parts.last_seq + 1;
        self.open(record, is_signed, key.as_ref(), from)
    }

    /// Decrypts a record's events from `from` on. A record that cannot be decrypted yields one `log.unreadable`
    /// event.
    pub(crate) fn open(
        &mut self,
        record: &Record,
        is_signed: bool,
        key: Option<&DataKey>,
        from: u64,
    ) -> Vec<Entry> {
        let mut entries = record
            .filtered_entries(key, self.filter.prefilter.as_ref(), &mut self.decompressor)
            .unwrap_or_else(|| {
                let (time, boot_id) = self.last_readable.unwrap_or((Timestamp::UNIX_EPOCH, BootId::random()));
                let last_seq = record.parts().map_or(record.seq, |parts| parts.last_seq);
                let event = Event::LogUnreadable { range: Range { first_seq: record.seq, last_seq } };
                vec![Entry { seq: record.seq.max(from), time, event, boot_id, unattested: true }]
            });
        entries.retain(|entry| entry.seq >= from);
        for entry in &mut entries {
            entry.unattested |= !is_signed || self.unattested.iter().any(|range| range.contains(entry.seq));
            self.last_readable = Some((entry.time, entry.boot_id));
        }
        entries
    }
}

impl Folder<'_> {
    /// The last event of the longest run of whole files, from the oldest on, in which every event is
    /// older than `cutoff`. The newest file is never among them.
    pub fn last_seq_before(&self, keys: Arc<LogKeys>, cutoff: Timestamp) -> Result<Option<u64>, Error> {
        let mut reader = Reader::new(keys, 1, Vec::new());
        let mut first_kept = u64::MAX;
        while let Some(entries) = reader.next_batch(self)? {
            if let Some(entry) = entries.iter().find(|entry| entry.time >= cutoff) {
                first_kept = entry.seq;
                break;
            }
        }
        Ok(self
            .segment_ids()?
            .into_iter()
            .skip(1)
            .rfind(|segment_id| *segment_id <= first_kept)
            .map(|segment_id| segment_id - 1))
    }
}
