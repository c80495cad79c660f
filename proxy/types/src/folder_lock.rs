//! An exclusive lock on a folder, which also fences this process's writes once the folder has gone.
//!
//! A lock stays with a folder when that is moved, but paths do not. Without the fence, a process would go
//! on writing into whatever has taken the folder's name. Every function of [`crate::file`] that changes the
//! disk asks [`check_write`] first, so no writer has to remember to.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use serde::{Deserialize, Serialize};

/// The locks that this process holds.
static LOCKS: Mutex<Vec<Weak<FolderLock>>> = Mutex::new(Vec::new());

/// Identifies a file or a folder, whatever its name is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    /// Identifies what `path` leads to now.
    pub fn of(path: &Path) -> io::Result<Self> {
        Ok(Self::from_metadata(&path.metadata()?))
    }

    /// Identifies a file that is open, whatever has happened to its name.
    pub fn of_open(file: &File) -> io::Result<Self> {
        Ok(Self::from_metadata(&file.metadata()?))
    }

    fn from_metadata(metadata: &std::fs::Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }
}

/// Says how the folder's contents have stopped being the holder's own, if they have.
type ContentsCheck = Box<dyn Fn() -> Option<&'static str> + Send + Sync>;

/// An exclusive lock on a folder. It is released when this is dropped, or when the process ends.
pub struct FolderLock {
    path: PathBuf,
    id: FileId,
    check_contents: ContentsCheck,
    /// How the folder was lost. A loss is final, since others may have used the folder meanwhile.
    loss: OnceLock<&'static str>,
    _folder: File,
}

impl FolderLock {
    /// Locks the folder, or returns `None` if it is locked already. `check_contents` says how the contents
    /// have stopped being this process's own, if they have, which counts as losing the folder.
    pub fn acquire(
        path: &Path,
        check_contents: impl Fn() -> Option<&'static str> + Send + Sync + 'static,
    ) -> io::Result<Option<Arc<Self>>> {
        let folder = File::open(path)?;
        if is_contended(folder.try_lock())? {
            return Ok(None);
        }
        let lock = Arc::new(Self {
            path: path.to_owned(),
            id: FileId::from_metadata(&folder.metadata()?),
            check_contents: Box::new(check_contents),
            loss: OnceLock::new(),
            _folder: folder,
        });
        let mut locks = LOCKS.lock().unwrap_or_else(PoisonError::into_inner);
        locks.retain(|lock| lock.strong_count() > 0);
        locks.push(Arc::downgrade(&lock));
        Ok(Some(lock))
    }

    /// Whether any process holds the lock on this folder.
    pub fn is_held(path: &Path) -> io::Result<bool> {
        match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            folder => is_contended(folder?.try_lock_shared()),
        }
    }

    /// Identifies the folder that is locked.
    pub fn id(&self) -> FileId {
        self.id
    }

    /// Says how the folder was lost, if it was. An error means that this cannot be told now.
    pub fn loss(&self) -> io::Result<Option<&'static str>> {
        if let Some(loss) = self.loss.get() {
            return Ok(Some(loss));
        }
        let loss = match FileId::of(&self.path) {
            Ok(id) if id == self.id => (self.check_contents)(),
            Ok(_) => Some("another folder has taken its place"),
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                Some("it was moved or deleted")
            }
            Err(error) => return Err(error),
        };
        Ok(loss.map(|loss| *self.loss.get_or_init(|| loss)))
    }
}

fn is_contended(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Fails if `path` is within a folder that this process has locked and then lost.
pub(crate) fn check_write(path: &Path) -> io::Result<()> {
    let locks: Vec<_> =
        LOCKS.lock().unwrap_or_else(PoisonError::into_inner).iter().filter_map(Weak::upgrade).collect();
    for lock in locks.iter().filter(|lock| path.starts_with(&lock.path)) {
        if let Some(loss) = lock.loss()? {
            let folder = lock.path.display();
            return Err(io::Error::other(format!("{folder} is no longer this process's own: {loss}")));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::file;

    #[test]
    fn nothing_is_written_under_the_name_of_a_lost_folder_even_if_it_comes_back() {
        let top = tempfile::tempdir().unwrap();
        let home = top.path().join("home");
        let moved = top.path().join("moved");
        fs::create_dir(&home).unwrap();
        let lock = FolderLock::acquire(&home, || None).unwrap().unwrap();
        assert!(FolderLock::is_held(&home).unwrap());
        assert!(FolderLock::acquire(&home, || None).unwrap().is_none());
        file::replace(&home.join("vault"), b"old").unwrap();

        fs::rename(&home, &moved).unwrap();
        fs::create_dir(&home).unwrap();
        fs::write(home.join("vault"), "new").unwrap();
        assert!(file::replace(&home.join("vault"), b"old").is_err());
        assert!(file::remove(&home.join("vault")).is_err());
        assert!(file::create_private_folder(&home.join("audit")).is_err());
        assert_eq!(fs::read(home.join("vault")).unwrap(), b"new");
        assert_eq!(fs::read_dir(&home).unwrap().count(), 1);

        fs::remove_dir_all(&home).unwrap();
        fs::rename(&moved, &home).unwrap();
        assert!(file::replace(&home.join("vault"), b"later").is_err());
        drop(lock);
        file::replace(&home.join("vault"), b"later").unwrap();
    }
}
