//! Searches of the log through its index, for a holder of the reading key.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::ControlFlow;
use std::sync::Arc;

use jiff::Timestamp;

use crate::cache::Cache;
use crate::index::{FileVersion, Indexer, Summary, Tally, TermHash, Terms};
use crate::prefilter::Prefilter;
use crate::reader::ReadFilter;
use crate::{Entry, Error, Filter, Folder, LogKeys, Range, Reader, Record, Selection};

/// With more terms than this, it is quicker to read everything.
const MAX_TERMS: usize = 1000;

/// Limits a read to the segments that may contain one of some terms, and within those to the events that
/// contain one of some texts. It may let other events through, but never leaves out one that matches.
#[derive(Default)]
pub(crate) struct Search {
    terms: Terms,
    texts: Vec<String>,
    is_everything: bool,
}

impl Search {
    pub fn everything() -> Self {
        Self { is_everything: true, ..Self::default() }
    }

    pub fn for_one(term: TermHash, text: impl Display) -> Self {
        let mut search = Self::default();
        search.add(term, text);
        search
    }

    pub fn for_ids(ids: impl IntoIterator<Item = impl Display>) -> Self {
        let mut search = Self::default();
        for id in ids.into_iter().take(MAX_TERMS + 1) {
            search.add(TermHash::id(&id), id);
        }
        search
    }

    pub fn add(&mut self, term: TermHash, text: impl Display) {
        self.is_everything |= self.texts.len() >= MAX_TERMS;
        if !self.is_everything {
            self.terms.insert(term);
            self.texts.push(text.to_string());
        }
    }

    fn prefilter(&self) -> Option<Prefilter> {
        if self.is_everything { None } else { Prefilter::new(&self.texts) }
    }
}

/// The log together with its reading key and its index.
pub struct Archive<'a> {
    folder: Folder<'a>,
    keys: Arc<LogKeys>,
    cache: Cache,
    unattested: Vec<Range>,
}

impl<'a> Archive<'a> {
    /// `unattested` lists the ranges that verification reported. It is needed because anyone can encrypt to the
    /// log.
    pub fn new(folder: Folder<'a>, keys: Arc<LogKeys>, unattested: Vec<Range>) -> Self {
        Self { cache: Cache::new(folder.path(), &keys), folder, keys, unattested }
    }

    fn reader_from(&self, seq: u64) -> Reader {
        Reader::new(self.keys.clone(), seq, self.unattested.clone())
    }

    /// Indexes a segment by reading all of it. The index is saved unless the segment is the newest, which still
    /// grows.
    fn index(&self, segment_id: u64, is_newest: bool) -> Result<(Summary, Terms), Error> {
        let mut version = FileVersion::of(self.folder.path(), segment_id);
        let mut indexer = Indexer::default();
        match self.folder.read(segment_id, 0) {
            Err(Error::Damaged { .. }) => indexer.mark_broken(),
            Err(error) => return Err(error),
            Ok(segment) => {
                if segment.has_journalled {
                    version = None;
                }
                let mut reader = self.reader_from(0);
                let mut key = None;
                for record in segment.records {
                    indexer.add_stored(&record);
                    for entry in reader.advance(&record, true, &mut key) {
                        indexer.add_event(entry.seq, entry.time, &entry.event);
                    }
                }
            }
        }
        let (summary, terms) = indexer.finish();
        if let Some(version) = version
            && !is_newest
        {
            version.save_index(&self.cache, &summary, &terms);
        }
        Ok((summary, terms))
    }

    fn summary(&self, segment_id: u64, is_newest: bool) -> Result<Summary, Error> {
        let version = FileVersion::of(self.folder.path(), segment_id);
        if let Some(summary) = version.and_then(|version| version.summary(&self.cache)) {
            return Ok(summary);
        }
        let (summary, _) = self.index(segment_id, is_newest)?;
        Ok(summary)
    }

    /// Whether a file other than the newest may hold something that `search` is for.
    fn may_contain(&self, segment_id: u64, search: &Search) -> Result<bool, Error> {
        if search.is_everything {
            return Ok(true);
        }
        let version = FileVersion::of(self.folder.path(), segment_id);
        if let Some(has_any) = version.and_then(|version| version.has_any(&self.cache, &search.terms)) {
            return Ok(has_any);
        }
        let (_, terms) = self.index(segment_id, false)?;
        Ok(!terms.is_disjoint(&search.terms))
    }

    pub(crate) fn reader(&self, search: Search, from: u64) -> Result<Reader, Error> {
        let segment_ids = self.folder.segment_ids()?;
        let mut skipped = Vec::new();
        for (segment_id, next) in segment_ids.iter().zip(segment_ids.iter().skip(1)) {
            if *next > from && !self.may_contain(*segment_id, &search)? {
                skipped.push(*segment_id);
            }
        }
        Ok(self.reader_from(from).with_filter(ReadFilter { skipped, prefilter: search.prefilter() }))
    }

    pub(crate) fn each(&self, search: Search, visit: impl FnMut(Entry)) -> Result<(), Error> {
        self.each_from(search, 1, visit)
    }

    pub(crate) fn each_from(&self, search: Search, from: u64, visit: impl FnMut(Entry)) -> Result<(), Error> {
        self.reader(search, from)?.each(&self.folder, visit)
    }

    /// Visits the events before `before`, the newest first.
    pub(crate) fn each_backwards(
        &self,
        search: &Search,
        before: u64,
        mut visit: impl FnMut(Entry) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let segment_ids = self.folder.segment_ids()?;
        let mut reader = self
            .reader_from(0)
            .with_filter(ReadFilter { skipped: Vec::new(), prefilter: search.prefilter() });
        for &segment_id in segment_ids.iter().rev().filter(|segment_id| **segment_id < before) {
            if Some(&segment_id) != segment_ids.last() && !self.may_contain(segment_id, search)? {
                continue;
            }
            let records = self.folder.well_formed_records(segment_id, 0)?;
            let attested = reader.check_attestation(&self.folder, segment_id, &records)?;
            let records: Vec<_> = records.iter().zip(attested).collect();
            // A record is opened with the key that the nearest one before it carries.
            let has_no_key = |record: &Record| record.parts().is_none_or(|parts| parts.sealed_key.is_none());
            for run in records.chunk_by(|_, (next, _)| has_no_key(next)).rev() {
                let key = run.first().and_then(|(first, _)| self.keys.unseal(first.parts()?.sealed_key?));
                for (record, is_signed) in run.iter().rev().filter(|(record, _)| record.seq < before) {
                    let entries = reader.open(record, *is_signed, key.as_ref(), 0).into_iter().rev();
                    if entries.filter(|entry| entry.seq < before).try_for_each(&mut visit).is_break() {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }

    /// Returns a reader that yields at least every event that a [`Selection`] with this filter needs.
    pub fn reader_for(&self, filter: &Filter) -> Result<Reader, Error> {
        let mut from = Selection::new(filter.clone()).first_seq();
        if filter.is_about_calls() {
            return Ok(self.reader_from(from));
        }
        let segment_ids = self.folder.segment_ids()?;
        if filter.since.is_some() {
            for (segment_id, next) in segment_ids.iter().zip(segment_ids.iter().skip(1)) {
                if self.summary(*segment_id, false)?.latest >= filter.since {
                    break;
                }
                from = from.max(*next);
            }
        }
        self.reader(filter.session.map_or_else(Search::everything, |id| Search::for_ids([id])), from)
    }

    /// Counts the calls that ended in each minute from `since` on. The keys are minutes since 1970.
    pub fn tallies(&self, since: Timestamp) -> Result<BTreeMap<i64, Tally>, Error> {
        let first_minute = since.as_second().div_euclid(60);
        let segment_ids = self.folder.segment_ids()?;
        let mut tallies = BTreeMap::<_, Tally>::new();
        for segment_id in &segment_ids {
            let summary = self.summary(*segment_id, Some(segment_id) == segment_ids.last())?;
            for (minute, tally) in summary.minutes.range(first_minute..) {
                *tallies.entry(*minute).or_default() += *tally;
            }
        }
        Ok(tallies)
    }
}
