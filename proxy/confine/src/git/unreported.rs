//! Remembering the runs whose report nobody has read, because they were killed or their terminal was closed.
//!
//! Each run makes an empty file, locks it while it lasts, and removes it once it has reported.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use postern_types::file;

use crate::paths::entries;

pub(super) struct Marker {
    path: PathBuf,
    _lock: File,
    /// When the run started, by the clock that the file system uses.
    pub started: SystemTime,
}

impl Marker {
    pub fn create(folder: &Path) -> io::Result<Self> {
        file::create_private_folder(folder)?;
        let (lock, path) = tempfile::Builder::new().prefix("run-").tempfile_in(folder)?.keep()?;
        lock.lock()?;
        Ok(Self { path, started: lock.metadata()?.modified()?, _lock: lock })
    }

    /// Takes over the markers of the runs that have ended.
    pub fn left_in(folder: &Path) -> Vec<Self> {
        let take = |path: PathBuf| {
            let lock = File::open(&path).ok().filter(|file| file.try_lock().is_ok())?;
            Some(Self { path, started: lock.metadata().ok()?.modified().ok()?, _lock: lock })
        };
        entries(folder).into_iter().filter_map(|(path, _)| take(path)).collect()
    }

    pub fn remove(self) {
        if let Err(error) = fs::remove_file(&self.path) {
            tracing::debug!("cannot remove {}: {error}", self.path.display());
        }
    }
}
