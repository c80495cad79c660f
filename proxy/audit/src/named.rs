//! Whether an open file still has its name. A record in one that has lost it is not on disk in any useful sense.

use std::fs::File;
use std::path::Path;

/// Asks for no times: after each such question, Linux writes the inode with the next flush as well.
#[cfg(target_os = "linux")]
pub(crate) fn is_in_place(file: &File, path: &Path) -> bool {
    use rustix::fs::{AtFlags, CWD, Statx, StatxFlags, statx};
    let identity = |found: Statx| (found.stx_dev_major, found.stx_dev_minor, found.stx_ino);
    let named = statx(CWD, path, AtFlags::empty(), StatxFlags::INO).map(identity);
    named.is_ok() && named == statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::INO).map(identity)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn is_in_place(file: &File, path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |found: std::fs::Metadata| (found.dev(), found.ino());
    let named = path.metadata().ok().map(identity);
    named.is_some() && named == file.metadata().ok().map(identity)
}
