//! The latest commits of one file, until they are moved into it.
//!
//! A commit in redb rewrites several pages of a tree. One here is a single write into room that is already
//! allocated, so the commits that calls wait for come here.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use postern_types::file;
use serde::{Deserialize, Serialize};

use crate::named::is_in_place;
use crate::{Checkpoint, Record};

const SIZE: usize = if cfg!(test) { 16 << 10 } else { 256 << 10 };

/// Records that became durable together, with the checkpoint that followed them.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Commit {
    pub records: Vec<Record>,
    pub checkpoint: Checkpoint,
}

pub(crate) fn path_beside(segment: &Path) -> PathBuf {
    segment.with_extension("journal")
}

/// The commits from the start, up to one that is torn or was never written. Some may be in the file already.
pub(crate) fn read(segment: &Path) -> io::Result<Vec<Commit>> {
    let bytes = match file::read_bytes(&path_beside(segment), SIZE as u64) {
        // What else stands under that name holds no commit. The vault's checkpoint shows if one is missing.
        Err(error) if error.kind() == io::ErrorKind::NotFound || error.raw_os_error().is_none() => {
            return Ok(Vec::new());
        }
        bytes => bytes?,
    };
    let commit = |line: &[u8]| {
        let (sum, json) = line.split_at_checked(2 * SHA256_OUTPUT_LEN)?;
        serde_json::from_slice(json).ok().filter(|_| sum == checksum(json).as_bytes())
    };
    Ok(bytes.split(|byte| *byte == b'\n').map_while(commit).collect())
}

fn checksum(json: &[u8]) -> String {
    hex::encode(digest(&SHA256, json))
}

pub(crate) struct Journal {
    path: PathBuf,
    file: File,
    used: usize,
}

impl Journal {
    /// The caller flushes the folder, and the first commit flushes the rest.
    pub fn create(segment: &Path) -> io::Result<Self> {
        let path = path_beside(segment);
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        // Written out, or each flush would have to allocate as well.
        file.write_all(&vec![0; SIZE]).inspect_err(|_| drop(std::fs::remove_file(&path)))?;
        Ok(Self { path, file, used: 0 })
    }

    /// True once the commit is durable, and false if there is no room for it.
    pub fn append(&mut self, commit: &Commit) -> io::Result<bool> {
        let json = serde_json::to_vec(commit)?;
        let line = [checksum(&json).as_bytes(), &json, b"\n"].concat();
        if self.used + line.len() > SIZE {
            return Ok(false);
        }
        self.file.write_all_at(&line, self.used as u64)?;
        self.file.sync_data()?;
        self.used += line.len();
        if is_in_place(&self.file, &self.path) { Ok(true) } else { Err(io::ErrorKind::NotFound.into()) }
    }

    /// All its commits are in the file now, and may be written over.
    pub fn rewind(&mut self) {
        self.used = 0;
    }
}
