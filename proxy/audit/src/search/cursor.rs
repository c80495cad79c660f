//! The matching events in the order of the log, a batch at a time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::catalog::TABLES_PER_BATCH;
use super::selection::Selection;
use super::table::{Table, period_ms};
use super::{Catalog, Conditions, Filter, Granularity, parallel};
use crate::{Archive, Entry, Error, Folder, LogKeys, Range, Reader};

const EVENTS_PER_BATCH: usize = 4096;
/// A batch this small fits into a socket's buffer, so its receiver can work while the next one is decrypted.
const STREAMED_EVENTS: usize = 128;
/// How many segments' events are decrypted at once, if there are few in each.
const EXCERPTS_PER_BATCH: usize = 16;

/// Some events of one table, which is named by its position in the catalog.
type Excerpt = (usize, Vec<u64>);

/// Finds, through the index, at least every event that a [`Selection`] needs.
struct IndexScan {
    keys: Arc<LogKeys>,
    unattested: Vec<Range>,
    catalog: Catalog,
    filter: Filter,
    granularity: Granularity,
    conditions: Conditions,
    /// A reader goes on after the last table, so the calls that are unfinished there may yet match.
    is_continued: bool,
    /// How many tables have been searched.
    searched: usize,
    /// The events of matching rows in the tables that have not been searched yet.
    ahead: BTreeMap<usize, Vec<u64>>,
    excerpts: VecDeque<Excerpt>,
}

impl IndexScan {
    /// Returns a table's wanted rows, and their events in its own segment.
    fn search(
        &self,
        archive: &Archive<'_>,
        position: usize,
        table: &Table,
    ) -> Result<(Vec<usize>, Vec<u64>), Error> {
        let after = self.filter.after_seq.unwrap_or(0);
        let period = period_ms(&self.filter);
        let mut rows = match self.granularity {
            Granularity::Events => table.rows_active_in(archive, &period)?,
            Granularity::Calls => table.rows_started_in(archive, &period)?,
        };
        if table.segment_id <= after {
            let mut is_late = vec![false; table.outline.rows];
            let own =
                if table.outline.last_seq > after { table.events_of(archive, &rows)? } else { Vec::new() };
            let later = table.sequels.iter().map(|sequel| (sequel.event.seq, sequel.row));
            for (_, row) in own.into_iter().chain(later).filter(|(seq, _)| *seq > after) {
                if let Some(is_late) = is_late.get_mut(row) {
                    *is_late = true;
                }
            }
            rows.retain(|row| is_late.get(*row) == Some(&true));
        }
        let mut rows = table.matching(archive, rows, &self.conditions)?;
        if self.is_continued {
            rows.extend(self.catalog.unfinished.iter().filter(|id| id.table == position).map(|id| id.row));
            rows.sort_unstable();
        }
        let seqs = table.events_of(archive, &rows)?.into_iter().map(|(seq, _)| seq).collect();
        Ok((rows, seqs))
    }

    /// Searches the next few tables. Returns false if there are none.
    fn search_more(&mut self, archive: &Archive<'_>) -> Result<bool, Error> {
        let batch: Vec<_> = self.catalog.tables.iter().skip(self.searched).take(TABLES_PER_BATCH).collect();
        let found = parallel::map(&batch, |(position, table)| self.search(archive, *position, table))?;
        for ((position, table), (rows, mut seqs)) in batch.iter().zip(found) {
            for sequel in table.sequels_of(&rows) {
                self.ahead.entry(sequel.table).or_default().push(sequel.event.seq);
            }
            seqs.extend(self.ahead.remove(position).unwrap_or_default());
            seqs.sort_unstable();
            seqs.dedup();
            self.excerpts.extend(seqs.chunks(EVENTS_PER_BATCH).map(|seqs| (*position, seqs.to_vec())));
        }
        self.searched += batch.len();
        Ok(!batch.is_empty())
    }

    fn next_batch(&mut self, folder: Folder<'_>) -> Result<Option<Vec<Entry>>, Error> {
        let archive = Archive::new(folder, self.keys.clone(), self.unattested.clone());
        if self.excerpts.is_empty() && !self.search_more(&archive)? {
            return Ok(None);
        }
        let mut batch = Vec::new();
        let mut events = 0;
        while events <= EVENTS_PER_BATCH
            && batch.len() < EXCERPTS_PER_BATCH
            && let Some((position, seqs)) = self.excerpts.pop_front()
        {
            events += seqs.len();
            batch.extend(self.catalog.tables.get(position).map(|(_, table)| (table, seqs)));
        }
        let entries = parallel::map(&batch, |(table, seqs)| table.read_events(&archive, seqs))?;
        Ok(Some(entries.into_iter().flatten().collect()))
    }
}

/// Yields events in batches. It holds the log's keys, so it must be dropped when the vault is locked.
pub struct Cursor {
    scan: Option<IndexScan>,
    /// This reads every event that comes after those of `scan`.
    reader: Option<Reader>,
    selection: Option<Selection>,
}

impl From<Reader> for Cursor {
    fn from(reader: Reader) -> Self {
        Self { scan: None, reader: Some(reader), selection: None }
    }
}

impl Cursor {
    /// Returns the next events, or None at the present end of the log. A batch may be empty.
    pub fn next_batch(&mut self, folder: Folder<'_>) -> Result<Option<Vec<Entry>>, Error> {
        let entries = match (&mut self.scan, &mut self.reader) {
            (Some(scan), _) => {
                let entries = scan.next_batch(folder)?;
                if entries.is_none() {
                    self.scan = None;
                }
                Some(entries.unwrap_or_default())
            }
            (None, Some(reader)) => reader.next_events(&folder, STREAMED_EVENTS)?,
            (None, None) => None,
        };
        let Some(selection) = &mut self.selection else { return Ok(entries) };
        Ok(entries.map(|entries| entries.into_iter().flat_map(|entry| selection.push(entry)).collect()))
    }
}

impl Archive<'_> {
    /// Returns a cursor over the events that `filter` selects. With `follow_from`, which must be a signed event near
    /// the end of the log, the cursor also yields the events that are written later.
    pub fn select(
        &self,
        filter: Filter,
        granularity: Granularity,
        follow_from: Option<u64>,
    ) -> Result<Cursor, Error> {
        let after_seq = filter.after_seq.filter(|_| granularity == Granularity::Events);
        if filter == (Filter { after_seq, ..Filter::default() }) {
            return Ok(self.reader_from(after_seq.map_or(1, |seq| seq.saturating_add(1))).into());
        }
        // The reader takes over at the start of a segment, so that it and the index share no event.
        let segment_ids = self.folder().segment_ids()?;
        let reader_start = follow_from.map(|seq| segment_ids.into_iter().rfind(|id| *id <= seq).unwrap_or(1));
        let catalog = Catalog::load(self, 0..=reader_start.map_or(u64::MAX, |seq| seq.saturating_sub(1)))?;
        let mut selection = Selection::new(filter.clone(), granularity);
        catalog.teach_tasks(selection.conditions_mut());
        let scan = IndexScan {
            keys: self.keys().clone(),
            unattested: self.unattested().to_vec(),
            conditions: catalog.conditions(&filter),
            catalog,
            filter,
            granularity,
            is_continued: reader_start.is_some(),
            searched: 0,
            ahead: BTreeMap::new(),
            excerpts: VecDeque::new(),
        };
        let reader = reader_start.map(|seq| self.reader_from(seq));
        Ok(Cursor { scan: Some(scan), reader, selection: Some(selection) })
    }
}
