//! The log on disk: a folder of redb files, each named after its first sequence number.

use std::fs::{self, File};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use postern_types::{LogId, format_version};
use redb::backends::FileBackend;
use redb::{Builder, Database, ReadableDatabase, ReadableTable, TableDefinition};
use serde::{Deserialize, Serialize};

use crate::cache::Cache;
use crate::index::{Span, Stamp};
use crate::{Checkpoint, Error, FORMAT, Hash, Identity, LogKeys, Record, journal};

/// From `seq` to `prev`, `hash` and `data`, joined.
pub(crate) const RECORDS: TableDefinition<u64, &[u8]> = TableDefinition::new("records");
/// `header`, `checkpoint` and [`JOURNAL_IN_USE`], as JSON.
pub(crate) const META: TableDefinition<&str, &[u8]> = TableDefinition::new("meta");
/// This key is in `meta` for as long as the file's journal may hold commits that the file lacks.
pub(crate) const JOURNAL_IN_USE: &str = "journal";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    pub format: u32,
    pub log_id: LogId,
    pub identity: Identity,
    pub created: Timestamp,
}

/// Some or all of one file's records, in memory.
#[derive(Debug, Serialize, Deserialize)]
pub struct Segment {
    pub(crate) header: Header,
    /// The newest that the log had when this file was last written.
    pub(crate) checkpoint: Checkpoint,
    pub(crate) records: Vec<Record>,
    /// Some of them came from its journal.
    #[serde(default)]
    pub(crate) has_journalled: bool,
    /// Its journal was in use and is now missing or damaged, so events may have followed these.
    #[serde(default)]
    pub(crate) journal_is_lost: bool,
}

/// Refuses a newer format before anything else in a header is interpreted.
pub(crate) fn check_format(header: &[u8]) -> Result<(), Error> {
    match format_version(header) {
        Ok(format) if format > FORMAT => Err(Error::Newer(format)),
        _ => Ok(()),
    }
}

pub(crate) fn path_of(folder: &Path, first_seq: u64) -> PathBuf {
    folder.join(format!("{first_seq:016}.redb"))
}

/// The first sequence number of each file, in order.
pub(crate) fn list(folder: &Path) -> Result<Vec<u64>, Error> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?.collect::<Result<Vec<_>, _>>()?,
    };
    let first_seq = |entry: &fs::DirEntry| {
        let seq = entry.file_name().to_str()?.strip_suffix(".redb")?.parse().ok()?;
        (entry.path() == path_of(folder, seq)).then_some(seq)
    };
    let mut names: Vec<u64> = entries.iter().filter_map(first_seq).collect();
    names.sort_unstable();
    Ok(names)
}

pub(crate) fn builder() -> Builder {
    let mut builder = Builder::new();
    // Small, so that memory stays flat and a reader sees what is on disk rather than what was written.
    builder.set_cache_size(256 << 10);
    builder
}

/// Runs `work` on a file that may have been tampered with, on which redb is allowed to panic.
pub(crate) fn guarded<T>(path: &Path, work: impl FnOnce() -> Result<T, redb::Error>) -> Result<T, Error> {
    let damaged = |cause: String| Error::Damaged { path: path.to_owned(), cause };
    match catch_unwind(AssertUnwindSafe(work)).map_err(|_| damaged("its pages cannot be followed".into()))? {
        Ok(value) => Ok(value),
        Err(redb::Error::DatabaseAlreadyOpen) => Err(Error::Busy(path.to_owned())),
        Err(redb::Error::Io(error)) if error.raw_os_error().is_some() => {
            Err(Error::Io(format!("{}: {error}", path.display())))
        }
        Err(error) => Err(damaged(error.to_string())),
    }
}

/// The records from `from` on. Leaves in `journal` the commits that the file itself lacks, and adds those.
pub(crate) fn load(
    path: &Path,
    database: &impl ReadableDatabase,
    journal: &mut journal::Contents,
    from: u64,
) -> Result<Segment, Error> {
    let (header, checkpoint, mut records, journal_is_lost) = guarded(path, || {
        let transaction = database.begin_read()?;
        let meta = transaction.open_table(META)?;
        let get =
            |key| meta.get(key).map(|value| value.map(|value| value.value().to_vec()).unwrap_or_default());
        let (table, mut records) = (transaction.open_table(RECORDS)?, Vec::new());
        let last = table.last()?.map(|(seq, _)| seq.value());
        journal.keep_after(last);
        let journal_is_lost = meta.get(JOURNAL_IN_USE)?.is_some() && journal.is_damaged(last);
        for row in table.range(from..)? {
            let (seq, value) = row?;
            records.push(from_row(seq.value(), value.value()));
        }
        Ok((get("header")?, get("checkpoint")?, records, journal_is_lost))
    })?;
    check_format(&header)?;
    let damaged =
        |_| Error::Damaged { path: path.to_owned(), cause: "its header or checkpoint is missing".into() };
    let header = serde_json::from_slice(&header).map_err(damaged)?;
    let mut checkpoint = serde_json::from_slice(&checkpoint).map_err(damaged)?;
    for commit in &journal.commits {
        records.extend(commit.records.iter().filter(|record| record.seq >= from).cloned());
        checkpoint = commit.checkpoint;
    }
    Ok(Segment { header, checkpoint, records, has_journalled: !journal.commits.is_empty(), journal_is_lost })
}

/// A row that is too short becomes a record without data, which then fails verification in its place.
fn from_row(seq: u64, value: &[u8]) -> Record {
    let (prev, rest) = value.split_first_chunk().unwrap_or((&[0; 32], &[]));
    let (hash, data) = rest.split_first_chunk().unwrap_or((&[0; 32], &[]));
    Record { seq, prev: Hash(*prev), hash: Hash(*hash), data: data.to_vec() }
}

/// The open file, as it can be read while commits go on.
#[derive(Clone)]
pub(crate) struct View {
    pub database: Arc<Database>,
    pub journal: journal::Contents,
}

/// Reads a file, through `open` if this process has it open, and never writes to it.
pub(crate) fn read(path: &Path, open: Option<View>, from: u64) -> Result<Segment, Error> {
    if let Some(View { database, mut journal }) = open {
        return load(path, &*database, &mut journal, from);
    }
    // First, since commits move from there into the file.
    let journal = &mut journal::Contents::read(path)?;
    let opened = guarded(path, || match builder().open_read_only(path) {
        Err(redb::DatabaseError::RepairAborted) => Ok(None),
        opened => Ok(Some(opened?)),
    })?;
    if let Some(database) = opened {
        return load(path, &database, journal, from);
    }
    // A crash left it in need of repair, which is done in a copy. That has no name, so a kill leaves nothing.
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut File::open(path)?, &mut copy)?;
    load(path, &guarded(path, || Ok(builder().create_with_backend(FileBackend::new(copy))?))?, journal, from)
}

/// Fetches records of the file that a gateway has open: its first sequence number, and where to start.
type Fetch<'a> = Box<dyn Fn(u64, u64) -> Result<Segment, Error> + Send + 'a>;

/// The log's folder, for reading.
pub struct Folder<'a> {
    pub(crate) path: PathBuf,
    fetch: Fetch<'a>,
    cache: Option<Cache>,
}

impl<'a> Folder<'a> {
    pub fn new(path: &Path, fetch: impl Fn(u64, u64) -> Result<Segment, Error> + Send + 'a) -> Self {
        Self { path: path.to_owned(), fetch: Box::new(fetch), cache: None }
    }

    /// Lets a check pass over the files that have been found sound before, and have not changed since.
    pub fn with_cache(self, keys: &LogKeys) -> Self {
        Self { cache: Some(Cache::new(&self.path, keys)), ..self }
    }

    pub(crate) fn known_span(&self, name: u64) -> Option<Span> {
        Stamp::of(&self.path, name)?.summary(self.cache.as_ref()?)?.span
    }

    pub(crate) fn names(&self) -> Result<Vec<u64>, Error> {
        list(&self.path)
    }

    /// The records that have a shape at all. Verification reports the rest, and a damaged file.
    pub(crate) fn readable(&self, name: u64, from: u64) -> Result<Vec<Record>, Error> {
        match self.read(name, from) {
            Err(Error::Damaged { .. }) => Ok(Vec::new()),
            segment => Ok(segment?.records.into_iter().filter(|record| record.parts().is_some()).collect()),
        }
    }

    pub(crate) fn read(&self, name: u64, from: u64) -> Result<Segment, Error> {
        match read(&path_of(&self.path, name), None, from) {
            Err(Error::Busy(_)) => (self.fetch)(name, from),
            read => read,
        }
    }
}
