//! The log for someone who has its reading key: verified, and searched through its index.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::ControlFlow;
use std::sync::Arc;

use jiff::Timestamp;

use crate::cache::Cache;
use crate::index::{Indexer, Stamp, Summary, Tally, Word, Words};
use crate::reader::Narrowing;
use crate::texts::Texts;
use crate::{Entry, Error, Filter, Folder, LogKeys, Range, Reader, Record, Selection};

/// With more than this to look for, it is quicker to read everything.
const MAX_TERMS: usize = 1000;

/// Narrows a reading to the files that may have one of some words, and there to the events that have one
/// of some texts. It never leaves out an event that has what was added.
#[derive(Default)]
pub(crate) struct Search {
    words: Words,
    texts: Vec<String>,
    is_everything: bool,
}

impl Search {
    pub fn everything() -> Self {
        Self { is_everything: true, ..Self::default() }
    }

    pub fn for_one(word: Word, text: impl Display) -> Self {
        let mut search = Self::default();
        search.add(word, text);
        search
    }

    pub fn for_ids(ids: impl IntoIterator<Item = impl Display>) -> Self {
        let mut search = Self::default();
        ids.into_iter().take(MAX_TERMS + 1).for_each(|id| search.add(Word::id(&id), id));
        search
    }

    pub fn add(&mut self, word: Word, text: impl Display) {
        self.is_everything |= self.texts.len() >= MAX_TERMS;
        if !self.is_everything {
            self.words.insert(word);
            self.texts.push(text.to_string());
        }
    }

    fn matcher(&self) -> Option<Texts> {
        Texts::new(&self.texts).filter(|_| !self.is_everything)
    }
}

pub struct Archive<'a> {
    folder: Folder<'a>,
    keys: Arc<LogKeys>,
    cache: Cache,
    unattested: Vec<Range>,
}

impl<'a> Archive<'a> {
    /// `unattested` is what verification has said: anyone can encrypt to the log.
    pub fn new(folder: Folder<'a>, keys: Arc<LogKeys>, unattested: Vec<Range>) -> Self {
        Self { cache: Cache::new(&folder.path, &keys), folder, keys, unattested }
    }

    fn reader_from(&self, seq: u64) -> Reader {
        Reader::new(self.keys.clone(), seq, self.unattested.clone())
    }

    /// Reads a file through, and keeps its index unless it is the newest, which still grows.
    fn index(&self, name: u64, is_newest: bool) -> Result<(Summary, Words), Error> {
        let (mut stamp, mut indexer) = (Stamp::of(&self.folder.path, name), Indexer::default());
        let (mut reader, mut key) = (self.reader_from(0), None);
        match self.folder.read(name, 0) {
            Err(Error::Damaged { .. }) => indexer.spoil(),
            segment => {
                let segment = segment?;
                stamp.take_if(|_| segment.has_journalled);
                for record in segment.records {
                    indexer.add_stored(&record);
                    reader
                        .advance(&record, true, &mut key)
                        .iter()
                        .for_each(|entry| indexer.add_event(entry.seq, entry.time, &entry.event));
                }
            }
        }
        let index = indexer.finish();
        stamp.filter(|_| !is_newest).inspect(|stamp| stamp.keep(&self.cache, &index));
        Ok(index)
    }

    fn summary(&self, name: u64, is_newest: bool) -> Result<Summary, Error> {
        let kept = Stamp::of(&self.folder.path, name).and_then(|stamp| stamp.summary(&self.cache));
        kept.map_or_else(|| self.index(name, is_newest).map(|(summary, _)| summary), Ok)
    }

    /// Whether a file other than the newest may hold something that `search` is for.
    fn may_hold(&self, name: u64, search: &Search) -> Result<bool, Error> {
        if search.is_everything {
            return Ok(true);
        }
        let kept =
            Stamp::of(&self.folder.path, name).and_then(|stamp| stamp.has_any(&self.cache, &search.words));
        kept.map_or_else(|| self.index(name, false).map(|(_, words)| !words.is_disjoint(&search.words)), Ok)
    }

    pub(crate) fn reader(&self, search: Search, from: u64) -> Result<Reader, Error> {
        let (names, mut skipped) = (self.folder.names()?, Vec::new());
        for (name, next) in names.iter().zip(names.iter().skip(1)) {
            if *next > from && !self.may_hold(*name, &search)? {
                skipped.push(*name);
            }
        }
        Ok(self.reader_from(from).narrowed(Narrowing { skipped, texts: search.matcher() }))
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
        let (names, texts) = (self.folder.names()?, search.matcher());
        let mut reader = self.reader_from(0).narrowed(Narrowing { skipped: Vec::new(), texts });
        for &name in names.iter().rev().filter(|name| **name < before) {
            if Some(&name) != names.last() && !self.may_hold(name, search)? {
                continue;
            }
            let records = self.folder.readable(name, 0)?;
            let records: Vec<_> =
                records.iter().zip(reader.voucher.judge(&self.folder, name, &records)?).collect();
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

    /// A reader that comes by every event which a [`Selection`] with this filter needs.
    pub fn reader_for(&self, filter: &Filter) -> Result<Reader, Error> {
        let mut from = Selection::new(filter.clone()).first_seq();
        if filter.is_about_calls() {
            return Ok(self.reader_from(from));
        }
        let names = self.folder.names()?;
        for (name, next) in names.iter().zip(names.iter().skip(1)).filter(|_| filter.since.is_some()) {
            if self.summary(*name, false)?.latest >= filter.since {
                break;
            }
            from = from.max(*next);
        }
        self.reader(filter.session.map_or_else(Search::everything, |id| Search::for_ids([id])), from)
    }

    /// How many calls ended in each minute from `since` on, by minutes since 1970.
    pub fn tallies(&self, since: Timestamp) -> Result<BTreeMap<i64, Tally>, Error> {
        let (names, mut all) = (self.folder.names()?, BTreeMap::<_, Tally>::new());
        for name in &names {
            let minutes = self
                .summary(*name, Some(name) == names.last())?
                .minutes
                .split_off(&since.as_second().div_euclid(60));
            minutes.into_iter().for_each(|(minute, tally)| *all.entry(minute).or_default() += tally);
        }
        Ok(all)
    }
}
