//! Read access to the log's folder, whether or not a gateway is writing to it.

use std::path::{Path, PathBuf};

use crate::cache::Cache;
use crate::index::{FileVersion, Span};
use crate::segment;
use crate::{Error, LogKeys, Record, Segment};

/// Fetches records of the segment that a gateway has open. It takes the segment's id and the first `seq` to
/// return.
type Fetch<'a> = Box<dyn Fn(u64, u64) -> Result<Segment, Error> + Send + 'a>;

/// The log's folder, for reading.
pub struct Folder<'a> {
    path: PathBuf,
    fetch: Fetch<'a>,
    cache: Option<Cache>,
}

impl<'a> Folder<'a> {
    /// `fetch` is called for a segment that cannot be read directly because a gateway has it open.
    pub fn new(path: &Path, fetch: impl Fn(u64, u64) -> Result<Segment, Error> + Send + 'a) -> Self {
        Self { path: path.to_owned(), fetch: Box::new(fetch), cache: None }
    }

    /// Lets verification skip the segments that it has found intact before and that have not changed since.
    pub fn with_cache(self, keys: &LogKeys) -> Self {
        Self { cache: Some(Cache::new(&self.path, keys)), ..self }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the segment's span from the cache, if the segment was intact and has not changed since.
    pub(crate) fn cached_span(&self, segment_id: u64) -> Option<Span> {
        FileVersion::of(&self.path, segment_id)?.summary(self.cache.as_ref()?)?.span
    }

    pub(crate) fn segment_ids(&self) -> Result<Vec<u64>, Error> {
        segment::list(&self.path)
    }

    /// Returns the well-formed records from `from` on. Malformed records and damaged files are left for
    /// verification to report.
    pub(crate) fn well_formed_records(&self, segment_id: u64, from: u64) -> Result<Vec<Record>, Error> {
        match self.read(segment_id, from) {
            Err(Error::Damaged { .. }) => Ok(Vec::new()),
            segment => Ok(segment?.records.into_iter().filter(|record| record.parts().is_some()).collect()),
        }
    }

    pub(crate) fn read(&self, segment_id: u64, from: u64) -> Result<Segment, Error> {
        match segment::read(&segment::path_of(&self.path, segment_id), None, from) {
            Err(Error::Busy(_)) => (self.fetch)(segment_id, from),
            read => read,
        }
    }

    /// Returns the vault's generation in the last record that starts at or before event `seq`, if there is such
    /// a record. Records carry the generation in cleartext, so this needs no key.
    pub fn generation_at(&self, seq: u64) -> Result<Option<u64>, Error> {
        for segment_id in self.segment_ids()?.into_iter().rev().filter(|segment_id| *segment_id <= seq) {
            let records = self.well_formed_records(segment_id, 0)?;
            if let Some(parts) = records.iter().rfind(|record| record.seq <= seq).and_then(Record::parts) {
                return Ok(Some(parts.generation));
            }
        }
        Ok(None)
    }
}
