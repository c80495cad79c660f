//! Decrypting the log, from any point onwards and as it grows.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use postern_types::BootId;
use zstd::bulk::Decompressor;

use crate::keys::DataKey;
use crate::texts::Texts;
use crate::vouch::AttestationChecker;
use crate::{Entry, Error, Event, Folder, LogKeys, Projection, Range, Record};

/// What a reader may pass over.
#[derive(Default)]
pub(crate) struct Narrowing {
    /// Files, in order.
    pub skipped: Vec<u64>,
    /// Events without any of these.
    pub texts: Option<Texts>,
}

/// Just after some record.
#[derive(Clone)]
struct Place {
    file: u64,
    next_seq: u64,
    key: Option<DataKey>,
}

pub struct Reader {
    narrowing: Narrowing,
    keys: Arc<LogKeys>,
    decompressor: Option<Decompressor<'static>>,
    pub(crate) voucher: AttestationChecker,
    /// The first event not yet returned. Only a record that a signature stands behind moves it, so that
    /// a planted one cannot hide the real ones.
    next_seq: u64,
    /// The same, among the records that no signature stands behind.
    next_unsigned_seq: u64,
    place: Option<Place>,
    /// Where the last signed record was. Reading goes on from there once it has come to the end.
    signed_place: Option<Place>,
    /// The rest of the file, each record with whether a signature stands behind it.
    pending: VecDeque<(Record, bool)>,
    unattested: Vec<Range>,
    /// When, and in which boot, the last readable event happened.
    last: Option<(Timestamp, BootId)>,
}

impl Reader {
    /// `unattested` is what is in doubt even if a signature follows it.
    pub fn new(keys: Arc<LogKeys>, first_seq: u64, unattested: Vec<Range>) -> Self {
        Self {
            narrowing: Narrowing::default(),
            voucher: AttestationChecker::new(keys.public().identity),
            keys,
            decompressor: None,
            next_seq: first_seq,
            next_unsigned_seq: first_seq,
            place: None,
            signed_place: None,
            pending: VecDeque::new(),
            unattested,
            last: None,
        }
    }

    pub(crate) fn narrowed(self, narrowing: Narrowing) -> Self {
        Self { narrowing, ..self }
    }

    /// How far it has read by records that a signature stands behind.
    pub fn signed_through(&self) -> u64 {
        self.next_seq.saturating_sub(1)
    }

    /// The unread events of one file, or of part of one. None at the present end of the log.
    pub fn next_batch(&mut self, folder: &Folder<'_>) -> Result<Option<Vec<Entry>>, Error> {
        const BATCH: usize = 8192;
        let mut entries = Vec::new();
        while entries.is_empty() {
            if self.pending.is_empty() && !self.load(folder)? {
                self.place.clone_from(&self.signed_place);
                return Ok(None);
            }
            let Some(mut place) = self.place.take() else { return Ok(None) };
            while entries.len() < BATCH
                && let Some((record, is_signed)) = self.pending.pop_front()
            {
                // A copy of what has been read already must not draw the reader away from the real file.
                let leads_on = record.seq >= self.next_seq
                    || self.signed_place.as_ref().is_none_or(|signed| signed.file == place.file);
                entries.extend(self.advance(&record, is_signed, &mut place.key));
                place.next_seq = record.seq + 1;
                if is_signed && leads_on {
                    self.signed_place = Some(place.clone());
                }
            }
            self.place = Some(place);
        }
        Ok(Some(entries))
    }

    /// Takes up the next file that has anything more. False if there is none.
    fn load(&mut self, folder: &Folder<'_>) -> Result<bool, Error> {
        let names = folder.names()?;
        let start = match &self.place {
            Some(place) => names.partition_point(|name| *name < place.file),
            None => names.iter().rposition(|name| *name <= self.next_seq).unwrap_or(0),
        };
        for file in names.into_iter().skip(start) {
            if self.narrowing.skipped.binary_search(&file).is_ok() {
                continue;
            }
            let place = self.place.clone().filter(|place| place.file == file);
            let place = place.unwrap_or(Place { file, next_seq: 0, key: None });
            let records = folder.readable(file, place.next_seq)?;
            // A file that starts later than its name says would make the reader skip what lies between.
            let is_misnamed = place.next_seq == 0 && records.first().is_some_and(|first| first.seq > file);
            if !records.is_empty() {
                let verdicts = self
                    .voucher
                    .judge(folder, file, &records)?
                    .into_iter()
                    .map(|holds| holds && !is_misnamed);
                (self.place, self.pending) = (Some(place), records.into_iter().zip(verdicts).collect());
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

    /// Has `projection` learn every unread event that a signature vouches for.
    pub fn update(&mut self, folder: &Folder<'_>, projection: &mut dyn Projection) -> Result<(), Error> {
        self.each(folder, |entry| {
            if !entry.unattested {
                projection.apply(entry.seq, entry.time, entry.boot_id, &entry.event);
            }
        })
    }

    /// Those events of the next record that have not been returned yet. `key` is the data key so far.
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

    /// A record's events from `from` on.
    pub(crate) fn open(
        &mut self,
        record: &Record,
        is_signed: bool,
        key: Option<&DataKey>,
        from: u64,
    ) -> Vec<Entry> {
        let mut entries = record
            .entries_with(key, self.narrowing.texts.as_ref(), &mut self.decompressor)
            .unwrap_or_else(|| {
                let (time, boot_id) = self.last.unwrap_or((Timestamp::UNIX_EPOCH, BootId::random()));
                let last_seq = record.parts().map_or(record.seq, |parts| parts.last_seq);
                let event = Event::LogUnreadable { range: Range { first_seq: record.seq, last_seq } };
                vec![Entry { seq: record.seq.max(from), time, event, boot_id, unattested: true }]
            });
        entries.retain(|entry| entry.seq >= from);
        for entry in &mut entries {
            entry.unattested |= !is_signed || self.unattested.iter().any(|range| range.contains(entry.seq));
            self.last = Some((entry.time, entry.boot_id));
        }
        entries
    }
}

impl Folder<'_> {
    /// The last event of the longest run of whole files, from the oldest on, in which every event is
    /// older than `cutoff`. The newest file is never among them.
    pub fn last_seq_before(&self, keys: Arc<LogKeys>, cutoff: Timestamp) -> Result<Option<u64>, Error> {
        let (mut reader, mut first_kept) = (Reader::new(keys, 1, Vec::new()), u64::MAX);
        while let Some(entries) = reader.next_batch(self)? {
            if let Some(entry) = entries.iter().find(|entry| entry.time >= cutoff) {
                first_kept = entry.seq;
                break;
            }
        }
        Ok(self.names()?.into_iter().skip(1).rfind(|name| *name <= first_kept).map(|name| name - 1))
    }
}
