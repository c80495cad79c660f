//! Processes, through `/proc` and pidfds.
//!
//! Not all of `/proc` answers at once. Following the `exe` or `cwd` link asks the file system behind it, and
//! `cmdline` is read from the process's memory, so a hung mount blocks them for good. Only [`ancestor`],
//! [`identify`] and [`working_folder`] touch those. `stat` comes from the kernel's own memory, and waits only
//! while the process is in the middle of an exec.

use std::fs::{self, File, ReadDir};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use postern_types::{Process, ProcessKey, Program};
use procfs::FromRead;
use procfs::process::{Stat, StatFlags};
use rustix::io::Errno;
use rustix::process::{self as sys, DumpableBehavior, Pid, PidfdFlags};

use super::image::{HIDDEN, image_of};
use crate::process::{MAX_ARGUMENT_BYTES, gone};
use crate::{Ancestor, Instance, Status};

/// Opens one of a process's files. A missing file alone proves no exit, since `hidepid` hides live processes.
pub(super) fn open(pid: u32, name: &str) -> io::Result<File> {
    File::open(format!("/proc/{pid}/{name}")).map_err(|error| {
        let is_unused = |pid| sys::test_kill_process(pid) == Err(Errno::SRCH);
        let pid = i32::try_from(pid).ok().and_then(Pid::from_raw);
        if error.kind() == io::ErrorKind::NotFound && pid.is_none_or(is_unused) { gone() } else { error }
    })
}

fn is_exiting(stat: &Stat) -> bool {
    StatFlags::from_bits_retain(stat.flags).contains(StatFlags::PF_EXITING) || matches!(stat.state, 'Z' | 'X')
}

pub(super) fn stat(pid: u32) -> io::Result<(ProcessKey, Stat)> {
    let mut buffer = [0; 2048];
    let length = open(pid, "stat")?.read(&mut buffer)?;
    let stat = Stat::from_read(buffer.split_at(length).0).map_err(io::Error::other)?;
    if is_exiting(&stat) && stat.num_threads <= 1 {
        return Err(gone());
    }
    Ok((ProcessKey { pid, start_time: stat.starttime }, stat))
}

pub(super) fn pids_in(listing: ReadDir) -> io::Result<Vec<u32>> {
    let mut pids = Vec::new();
    for entry in listing {
        if let Some(pid) = entry?.file_name().to_str().and_then(|name| name.parse().ok()) {
            pids.push(pid);
        }
    }
    Ok(pids)
}

pub(crate) fn all_pids() -> io::Result<Vec<u32>> {
    pids_in(fs::read_dir("/proc")?)
}

pub(crate) fn key_and_parent(pid: u32) -> io::Result<(ProcessKey, u32)> {
    let (key, stat) = stat(pid)?;
    Ok((key, stat.ppid.cast_unsigned()))
}

pub(crate) fn instance_and_parent(pid: u32) -> io::Result<(Instance, u32)> {
    let (key, stat) = stat(pid)?;
    // The first thread has given up its memory while others live on. That is most likely the start of an
    // exit, but may be an exec by another thread.
    if is_exiting(&stat) {
        return Err(io::Error::other("its main thread has ended"));
    }
    Ok((Instance { key, image: image_of(key, &stat)? }, stat.ppid.cast_unsigned()))
}

pub(crate) fn ancestor(pid: u32) -> io::Result<Ancestor> {
    let (key, stat) = stat(pid)?;
    let instance = Instance { key, image: image_of(key, &stat)? };
    let parent_pid = stat.ppid.cast_unsigned();
    let executable = fs::read_link(format!("/proc/{pid}/exe")).ok().map(|path| {
        // An upgrade deletes the file of a running program, which is still the same program.
        let deleted =
            path.to_str().and_then(|text| text.strip_suffix(" (deleted)")).filter(|_| !path.exists());
        deleted.map_or_else(|| path.clone(), PathBuf::from)
    });
    let mut bytes = Vec::with_capacity(MAX_ARGUMENT_BYTES);
    open(pid, "cmdline")?.take(MAX_ARGUMENT_BYTES as u64).read_to_end(&mut bytes)?;
    let arguments =
        String::from_utf8_lossy(&bytes).trim_end_matches('\0').split('\0').map(Into::into).collect();
    Ok(Ancestor { instance, parent_pid, executable, arguments })
}

/// The full identity of a process. Blocks while an executable is hashed for the first time.
pub fn identify(process: &Ancestor) -> io::Result<Process> {
    let key = process.instance.key;
    let file = File::open(format!("/proc/{}/exe", key.pid))?;
    let meta = file.metadata()?;
    // The path and the file were both read by PID, between two looks that found the same instance.
    let is_unchanged = process.instance.image != HIDDEN && process.instance.status()? == Status::Unchanged;
    let Some(path) = process.executable.as_ref().filter(|_| is_unchanged) else {
        return Err(io::Error::other("it exited or changed its executable while it was being identified"));
    };
    let sha256 = crate::digest::sha256(&file)?;
    let program = Program { path: path.to_string_lossy().into_owned(), sha256, ..Program::default() };
    Ok(Process { key, parent_pid: process.parent_pid, program, device: meta.dev(), inode: meta.ino() })
}

pub fn working_folder(pid: u32) -> io::Result<PathBuf> {
    fs::read_link(format!("/proc/{pid}/cwd"))
}

/// The name under `/dev` of the process's controlling terminal, if that is a pseudo-terminal or a virtual console.
pub fn terminal_of(pid: u32) -> Option<String> {
    const CONSOLE_MAJOR: i32 = 4;
    const PSEUDO_TERMINAL_MAJOR: i32 = 136;
    match stat(pid).ok()?.1.tty_nr() {
        (PSEUDO_TERMINAL_MAJOR, minor) => Some(format!("pts/{minor}")),
        (CONSOLE_MAJOR, minor @ 1..64) => Some(format!("tty{minor}")),
        _ => None,
    }
}

/// A descriptor that becomes readable when the process exits.
pub(crate) fn exit_descriptor(pid: Pid) -> io::Result<OwnedFd> {
    Ok(sys::pidfd_open(pid, PidfdFlags::empty())?)
}

/// Makes this process the parent of any descendant whose own parent exits. macOS has no such thing.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(sys::set_child_subreaper(Some(sys::getpid()))?)
}

/// Keeps debuggers, core dumps and readers of `/proc/PID/mem` of the same user out of this process.
pub fn forbid_tracing() -> io::Result<()> {
    sys::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let status = procfs::process::Status::from_file("/proc/self/status").map_err(io::Error::other)?;
    match status.tracerpid {
        0 => Ok(()),
        tracer => {
            Err(io::Error::other(format!("process {tracer} is tracing it, and could read its secrets")))
        }
    }
}
