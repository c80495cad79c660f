//! Checks that an open file has not been removed or replaced. What is written to such a file is lost.

use std::fs::File;
use std::path::Path;

/// Whether `path` still leads to `file`. This does not ask for timestamps, because Linux would then write the
/// inode with the next flush as well.
#[cfg(target_os = "linux")]
pub(crate) fn path_refers_to(path: &Path, file: &File) -> bool {
    use rustix::fs::{AtFlags, CWD, Statx, StatxFlags, statx};
    let identity = |metadata: Statx| (metadata.stx_dev_major, metadata.stx_dev_minor, metadata.stx_ino);
    let at_path = statx(CWD, path, AtFlags::empty(), StatxFlags::INO).map(identity);
    at_path.is_ok() && at_path == statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::INO).map(identity)
}

/// Whether `path` still leads to `file`.
#[cfg(not(target_os = "linux"))]
pub(crate) fn path_refers_to(path: &Path, file: &File) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |metadata: std::fs::Metadata| (metadata.dev(), metadata.ino());
    let at_path = path.metadata().ok().map(identity);
    at_path.is_some() && at_path == file.metadata().ok().map(identity)
}
