//! The one file of the log that is being appended to.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use redb::Database;
use serde::Serialize;
use tempfile::NamedTempFile;

use crate::journal::{self, Commit, Journal};
use crate::named::is_in_place;
use crate::segment::{Header, META, RECORDS, View, builder, guarded, load, path_of};
use crate::{Checkpoint, Error, Record, Segment};

/// Where a commit is to go. Either way it takes one flush.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Destination {
    /// If that has room.
    Journal,
    /// With all that is in the journal.
    File,
}

pub(crate) struct OpenSegment {
    pub first_seq: u64,
    pub created: Timestamp,
    /// Of its records, in bytes.
    pub size: u64,
    path: PathBuf,
    /// None after a failure, when redb has to open the file again.
    database: Option<Arc<Database>>,
    /// A handle of our own, which keeps the contents within reach if the name is removed.
    file: File,
    /// None if the file was found here, or if its journal has failed.
    journal: Option<Journal>,
    /// The commits that are only in the journal.
    journalled: Vec<Commit>,
    /// Events are missing, and a damaged journal may be all that is left of them.
    pub spares_journal: bool,
}

impl OpenSegment {
    /// Made under another name and then renamed, so that a crash leaves no half-made file in the log.
    pub fn create(
        folder: &Path,
        first_seq: u64,
        header: Header,
        checkpoint: &Checkpoint,
    ) -> Result<Self, Error> {
        postern_types::file::create_private_folder(folder)?;
        let (path, draft) = (path_of(folder, first_seq), NamedTempFile::new_in(folder)?);
        let database = guarded(&path, || {
            let database = builder().create(draft.path())?;
            let transaction = database.begin_write()?;
            transaction.open_table(RECORDS)?;
            for (key, value) in [("header", json(&header)), ("checkpoint", json(checkpoint))] {
                transaction.open_table(META)?.insert(key, value.as_slice())?;
            }
            transaction.commit()?;
            Ok(database)
        })?;
        // One that belonged to an earlier file of this name must not pass for this one's.
        if !path.exists() {
            let _ = fs::remove_file(journal::path_beside(&path));
        }
        let file = draft
            .persist_noclobber(&path)
            .map_err(|error| Error::Io(format!("{}: {error}", path.display())))?;
        let journal = Journal::create(&path).ok();
        File::open(folder)?.sync_all()?;
        let (created, database) = (header.created, Some(database.into()));
        Ok(Self {
            first_seq,
            created,
            size: 0,
            path,
            database,
            file,
            journal,
            journalled: Vec::new(),
            spares_journal: false,
        })
    }

    /// Opens an existing file, repairing it after a crash, and returns what it holds.
    pub fn open(folder: &Path, first_seq: u64) -> Result<(Self, Segment), Error> {
        let path = path_of(folder, first_seq);
        let database = guarded(&path, || Ok(builder().open(&path)?))?;
        let (mut journalled, file) = (journal::read(&path)?, File::open(&path)?);
        let segment = load(&path, &database, &mut journalled, 0)?;
        let (created, size, database) =
            (segment.header.created, size_of_all(&segment.records), Some(database.into()));
        Ok((
            Self {
                first_seq,
                created,
                size,
                path,
                database,
                file,
                journal: None,
                journalled,
                spares_journal: false,
            },
            segment,
        ))
    }

    pub fn view(&self) -> Option<View> {
        Some(View { database: self.database.clone()?, journalled: self.journalled.clone() })
    }

    pub fn has_journalled(&self) -> bool {
        !self.journalled.is_empty()
    }

    /// Durable when it returns.
    pub fn commit(&mut self, commit: &Commit, to: Destination) -> Result<(), Error> {
        if to == Destination::Journal && self.database.is_some() && self.takes_in_journal(commit) {
            self.journalled.push(commit.clone());
        } else {
            self.commit_to_file(commit)?;
            self.journalled.clear();
            self.journal.iter_mut().for_each(Journal::rewind);
        }
        self.size += size_of_all(&commit.records);
        Ok(())
    }

    /// If the disk is what fails, the commit to the file will say so.
    fn takes_in_journal(&mut self, commit: &Commit) -> bool {
        let appended = self.journal.as_mut().map_or(Ok(false), |journal| journal.append(commit));
        self.journal.take_if(|_| appended.is_err());
        appended.unwrap_or(false) && is_in_place(&self.file, &self.path)
    }

    fn commit_to_file(&mut self, commit: &Commit) -> Result<(), Error> {
        let database = match self.database.take() {
            Some(database) => database,
            None => self.reopen()?.into(),
        };
        guarded(&self.path, || {
            let transaction = database.begin_write()?;
            let mut table = transaction.open_table(RECORDS)?;
            let records = self.journalled.iter().chain([commit]).flat_map(|commit| &commit.records);
            if let Some(first) = records.clone().next() {
                // A commit that reported failure may have landed all the same. Nothing relied on it.
                table.retain_in(first.seq.., |_, _| false)?;
            }
            for record in records {
                table.insert(
                    record.seq,
                    [&record.prev.0[..], &record.hash.0, &record.data].concat().as_slice(),
                )?;
            }
            drop(table);
            transaction.open_table(META)?.insert("checkpoint", json(&commit.checkpoint).as_slice())?;
            Ok(transaction.commit()?)
        })?;
        if !is_in_place(&self.file, &self.path) {
            return Err(Error::Io(format!("{} was removed or replaced while in use", self.path.display())));
        }
        self.database = Some(database);
        Ok(())
    }

    fn reopen(&mut self) -> Result<Database, Error> {
        if let (false, Some(folder)) = (is_in_place(&self.file, &self.path), self.path.parent()) {
            postern_types::file::create_private_folder(folder)?;
            let copy = NamedTempFile::new_in(folder)?;
            self.file.rewind()?;
            io::copy(&mut self.file, &mut copy.as_file())?;
            copy.as_file().sync_all()?;
            self.file = copy.persist(&self.path).map_err(io::Error::from)?;
            File::open(folder)?.sync_all()?;
        }
        guarded(&self.path, || Ok(builder().open(&self.path)?))
    }
}

impl Drop for OpenSegment {
    fn drop(&mut self) {
        if !self.has_journalled() && !self.spares_journal {
            let _ = fs::remove_file(journal::path_beside(&self.path));
        }
    }
}

fn size_of_all(records: &[Record]) -> u64 {
    records.iter().map(|record| 64 + record.data.len() as u64).sum()
}

fn json(value: &impl Serialize) -> Vec<u8> {
    // Headers and checkpoints are plain structs, which always serialise.
    serde_json::to_vec(value).unwrap_or_default()
}
