//! Single mounts and mount points.
//!
//! An earlier or a concurrent run may have put a symbolic link anywhere that it could write, so no path is
//! followed through one here.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use postern_os::sandbox::set_mount_attributes;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::mount::{MountFlags, MoveMountFlags, OpenTreeFlags, mount, move_mount, open_tree};

pub(super) const READ_ONLY: u64 = libc::MOUNT_ATTR_RDONLY;
pub(super) const NO_DEVICES: u64 = libc::MOUNT_ATTR_NODEV;

/// Returns the absolute `path` as if `base` were the root.
pub(super) fn below(base: impl AsRef<Path>, path: &Path) -> PathBuf {
    base.as_ref().components().chain(path.strip_prefix("/").unwrap_or(path).components()).collect()
}

/// Opens a file, a folder or a link itself, only to name it.
pub(super) fn open(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// A path for `descriptor` that needs no quoting among the options of a mount.
pub(super) fn name_of(descriptor: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd())
}

/// Shows `source` and all mounts below it at `target`.
pub(super) fn bind(source: &OwnedFd, target: &Path, attributes: u64) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(clone_tree(source, attributes)?, "", open(target)?, "", flags)?)
}

/// Returns a copy of the mounts at `source` that is not attached anywhere.
pub(super) fn clone_tree(source: &OwnedFd, attributes: u64) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    let tree = open_tree(source, "", flags)?;
    set_mount_attributes(tree.as_fd(), attributes | libc::MOUNT_ATTR_NOSUID, true)?;
    Ok(tree)
}

/// Mounts a new file system.
pub(super) fn create(kind: &str, target: &Path, flags: MountFlags, options: &str) -> io::Result<()> {
    let target = open(target)?;
    let options = std::ffi::CString::new(options)?;
    Ok(mount(kind, name_of(&target), kind, flags | MountFlags::NOSUID, &*options)?)
}

/// Makes the mount at `target` read-only, but not those below it.
pub(super) fn seal(target: &Path) -> io::Result<()> {
    set_mount_attributes(open(target)?.as_fd(), READ_ONLY, false)
}

/// Makes sure that `base` holds a folder or a file at the relative `path`, and removes whatever is in the way.
/// `base` must not show the person's real files. New folders take their modes from those below `model`.
pub(super) fn make_entry(base: &Path, path: &Path, is_folder: bool, model: &Path) -> io::Result<()> {
    let (mut current, mut model) = (base.to_owned(), model.to_owned());
    let mut names = path.iter().peekable();
    while let Some(name) = names.next() {
        current.push(name);
        model.push(name);
        let needs_folder = is_folder || names.peek().is_some();
        match fs::symlink_metadata(&current) {
            Ok(found) if found.is_dir() == needs_folder && !found.is_symlink() => continue,
            Ok(found) if found.is_dir() => fs::remove_dir_all(&current)?,
            Ok(_) => fs::remove_file(&current)?,
            Err(_) => {}
        }
        if needs_folder {
            fs::create_dir(&current)?;
            copy_mode(&model, &current)?;
        } else {
            File::create_new(&current)?;
        }
    }
    Ok(())
}

/// Gives `target` the permissions of `model`, if that exists and is of the same kind.
pub(super) fn copy_mode(model: &Path, target: &Path) -> io::Result<()> {
    match fs::symlink_metadata(model) {
        Ok(found) if found.file_type() == fs::symlink_metadata(target)?.file_type() => {
            fs::set_permissions(target, PermissionsExt::from_mode(found.permissions().mode() & 0o1777))
        }
        _ => Ok(()),
    }
}
