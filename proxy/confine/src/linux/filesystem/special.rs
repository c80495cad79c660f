//! The sandbox's own /dev and /proc.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::{fs, io};

use rustix::fs::{Access, access};
use rustix::mount::MountFlags;

use super::mounts::{self, READ_ONLY};
use crate::paths::entries;

const DEVICES: [&str; 6] = ["full", "null", "random", "tty", "urandom", "zero"];
const LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

/// Fills an empty folder with the harmless devices of `real`, and with terminals of its own.
pub(super) fn fill_dev(real: &Path, folder: &Path) -> io::Result<()> {
    for name in DEVICES {
        fs::File::create_new(folder.join(name))?;
        // A device can still be written then, but root cannot change its mode.
        mounts::bind(&mounts::open(&real.join(name))?, &folder.join(name), READ_ONLY)?;
    }
    for (name, target) in LINKS {
        symlink(target, folder.join(name))?;
    }
    fs::create_dir(folder.join("shm"))?;
    fs::set_permissions(folder.join("shm"), PermissionsExt::from_mode(0o1777))?;
    fs::create_dir(folder.join("pts"))?;
    mounts::create("devpts", &folder.join("pts"), MountFlags::NOEXEC, "newinstance,ptmxmode=0666,mode=0620")
}

/// Makes the kernel's settings read-only for the real root, who could change them without any capability and,
/// through `core_pattern`, run a program outside.
///
/// Other users cannot, and are spared this: the kernel mounts no /proc for a nested sandbox once parts are covered.
pub(super) fn protect_proc(folder: &Path) -> io::Result<()> {
    if access(folder.join("sys/kernel/panic"), Access::WRITE_OK) == Err(rustix::io::Errno::ACCESS) {
        return Ok(());
    }
    for (path, kind) in entries(folder) {
        let is_process =
            path.file_name().is_some_and(|name| name.as_encoded_bytes().iter().all(u8::is_ascii_digit));
        if !is_process && !kind.is_symlink() {
            mounts::bind(&mounts::open(&path)?, &path, READ_ONLY)?;
        }
    }
    Ok(())
}
