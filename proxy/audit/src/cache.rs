//! What has been worked out from the log, kept so that it need not be read again.
//!
//! It is sealed under a key that only the open vault gives, so it tells nothing and cannot be forged. Any
//! of it may be missing or deleted: that costs time and nothing else.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use postern_types::{aead, file};

use crate::LogKeys;
use crate::keys::DataKey;

const MAX_BYTES: u64 = 256 << 20;

pub(crate) struct Cache {
    folder: PathBuf,
    key: DataKey,
}

pub(crate) fn folder_beside(log: &Path) -> PathBuf {
    log.with_added_extension("cache")
}

impl Cache {
    pub fn new(log: &Path, keys: &LogKeys) -> Self {
        Self { folder: folder_beside(log), key: keys.cache_key.clone() }
    }

    /// `about` is whatever the contents are true of. They open only for the same.
    pub fn read(&self, name: &str, about: &str) -> Option<Vec<u8>> {
        self.open(&format!("{name} {about}"), &file::read_bytes(&self.folder.join(name), MAX_BYTES).ok()?)
    }

    pub fn write(&self, name: &str, about: &str, contents: &[u8]) {
        self.store(name, self.seal(&format!("{name} {about}"), contents));
    }

    /// Gives any one of the `count` pieces that [`Self::write_pieces`] was given, without reading the others.
    pub fn pieces(&self, name: &str, about: &str, count: usize) -> Option<impl Fn(usize) -> Option<Vec<u8>>> {
        let file = file::open_regular(&self.folder.join(name)).ok()?;
        let size = Some(file.metadata().ok()?.len()).filter(|size| *size <= MAX_BYTES)? as usize / count;
        Some(move |index| {
            let mut sealed = vec![0; size];
            file.read_exact_at(&mut sealed, (index * size) as u64).ok()?;
            self.open(&format!("{name} {about} {index}"), &sealed)
        })
    }

    /// They must be equally long.
    pub fn write_pieces(&self, name: &str, about: &str, pieces: &[Vec<u8>]) {
        let sealed =
            (0..).zip(pieces).map(|(index, piece)| self.seal(&format!("{name} {about} {index}"), piece));
        self.store(name, sealed.collect::<Option<Vec<_>>>().map(|sealed| sealed.concat()));
    }

    fn seal(&self, label: &str, contents: &[u8]) -> Option<Vec<u8>> {
        aead::seal(&self.key, contents, label.as_bytes())
    }

    fn open(&self, label: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        aead::open(&self.key, sealed, label.as_bytes())
    }

    /// Not flushed: what a crash has torn does not open.
    fn store(&self, name: &str, sealed: Option<Vec<u8>>) {
        let Some(sealed) = sealed else { return };
        let written = file::create_private_folder(&self.folder).and_then(|()| {
            let draft = tempfile::NamedTempFile::new_in(&self.folder)?;
            fs::write(draft.path(), sealed)?;
            Ok(draft.persist(self.folder.join(name))?)
        });
        if let Err(error) = written {
            tracing::debug!("cannot write to the log's cache: {error}");
        }
    }
}
