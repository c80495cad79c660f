//! From a loopback connection to the process at its other end.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::path::Path;

use postern_types::ProcessKey;
use rustix::fs::{Dir, DirEntry};
use rustix::io::Errno;
use rustix::path::DecInt;
use rustix::process::Pid;
use tokio::net::UnixStream;

use super::process::{exit_descriptor, pids_in};
use super::socket_table::SocketTable;
use crate::Ancestor;
use crate::owner::{self, SocketFd};

/// Whether the client still has its end open. Reading cannot tell while unread bytes are in the way.
pub fn connection_is_open(client: SocketAddr, server: SocketAddr) -> io::Result<bool> {
    SocketTable::open()?.connection_is_open(client, server)
}

/// The open descriptors of one process.
struct Descriptors(File);

impl Descriptors {
    /// How far on each side of a hint to look. Below twice as many, listing them all is as quick.
    const NEAR: u32 = 32;

    fn of(pid: u32) -> io::Result<Self> {
        File::open(format!("/proc/{pid}/fd")).map(Self)
    }

    fn numbers(&self) -> io::Result<Vec<u32>> {
        let number = |entry: DirEntry| entry.file_name().to_str().ok()?.parse().ok();
        Dir::read_from(&self.0)?
            .filter_map(|entry| entry.map(number).map_err(Into::into).transpose())
            .collect()
    }

    /// The inode, if this is a socket.
    fn socket_at(&self, number: u32) -> io::Result<Option<u64>> {
        let mut target = [0; 40];
        let length = match rustix::fs::readlinkat_raw(&self.0, DecInt::new(number), &mut target[..]) {
            // It has been closed, or it is a file with a very long path.
            Err(Errno::NOENT | Errno::NAMETOOLONG) => return Ok(None),
            length => length?,
        };
        let inode = target.get(..length).and_then(|link| link.strip_prefix(b"socket:[")?.strip_suffix(b"]"));
        Ok(inode.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()))
    }

    fn find(&self, socket: u64, near: Option<u32>) -> io::Result<Option<SocketFd>> {
        let is_it = |number: &u32| self.socket_at(*number).is_ok_and(|found| found == Some(socket));
        let hinted = near.and_then(|near| {
            let reach = if near < 2 * Self::NEAR { 1 } else { Self::NEAR };
            (0..reach).flat_map(|step| [near - step, near + step + 1]).find(is_it)
        });
        // A new socket tends to have the highest number.
        let descriptor = match hinted {
            Some(descriptor) => Some(descriptor),
            None => self.numbers()?.into_iter().rfind(is_it),
        };
        Ok(descriptor.map(|descriptor| SocketFd { descriptor, socket }))
    }
}

pub(crate) fn sockets_of(pid: u32) -> io::Result<HashSet<u64>> {
    let descriptors = Descriptors::of(pid)?;
    descriptors
        .numbers()?
        .into_iter()
        .filter_map(|number| descriptors.socket_at(number).transpose())
        .collect()
}

pub(super) fn holds_socket(pid: u32, inode: u64) -> bool {
    Descriptors::of(pid)
        .and_then(|descriptors| descriptors.find(inode, None))
        .is_ok_and(|held| held.is_some())
}

fn newest_first() -> io::Result<impl Iterator<Item = u32>> {
    /// How many of the latest PIDs are tried before all processes are listed, which takes far longer.
    const LATEST: u32 = 16;
    let load = fs::read_to_string("/proc/loadavg")?;
    let newest: u32 = load.split_whitespace().last().and_then(|pid| pid.parse().ok()).unwrap_or(u32::MAX);
    // Threads take PIDs too, and must not pass for processes. Only a process has a pidfd.
    let is_process = |pid: &u32| {
        i32::try_from(*pid).ok().and_then(Pid::from_raw).is_some_and(|pid| exit_descriptor(pid).is_ok())
    };
    let latest = (newest.saturating_sub(LATEST)..=newest).rev().filter(is_process);
    let listing = fs::read_dir("/proc")?;
    let sorted = std::iter::once_with(move || {
        // If the listing breaks off, no owner is found and the call is refused.
        let mut pids = pids_in(listing).unwrap_or_default();
        pids.sort_unstable_by_key(|pid| newest.wrapping_sub(*pid));
        pids
    });
    Ok(latest.chain(sorted.flatten()))
}

/// The process that owns the client's end of a connection, followed by its ancestors.
pub fn connection_owner(client: SocketAddr, server: SocketAddr) -> io::Result<Vec<Ancestor>> {
    SocketTable::open()?.connection_owner(client, server)
}

impl SocketTable {
    /// As [`connection_is_open`], in this table's network namespace.
    pub fn connection_is_open(&self, client: SocketAddr, server: SocketAddr) -> io::Result<bool> {
        Ok(self.client_socket(client, server)?.is_some())
    }

    /// As [`connection_owner`], in this table's network namespace.
    pub fn connection_owner(&self, client: SocketAddr, server: SocketAddr) -> io::Result<Vec<Ancestor>> {
        let socket = self
            .client_socket(client, server)?
            .ok_or_else(|| io::Error::other("it has closed its connection"))?;
        if socket.user_id != crate::user_id() {
            return Err(io::Error::other("it belongs to another user"));
        }
        owner::find(|pid, near| Descriptors::of(pid)?.find(socket.inode, near), newest_first)?
            .ok_or_else(|| io::Error::other("it has exited, or it forbids inspection through /proc"))
    }
}

/// The process at the other end of a Unix socket, if it is this user's.
pub fn peer_of(stream: &UnixStream) -> io::Result<ProcessKey> {
    let peer = stream.peer_cred()?;
    let pid = peer.pid().filter(|_| peer.uid() == crate::user_id()).ok_or(io::ErrorKind::PermissionDenied)?;
    Ok(crate::instance(pid.cast_unsigned())?.key)
}

/// Calls `bind_or_connect` with a short name for the Unix socket `name` in `folder`. The kernel takes
/// at most 107 bytes, which a deep folder would exceed.
pub fn with_socket_path<T>(
    folder: &Path,
    name: &str,
    bind_or_connect: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    let folder = File::open(folder)?;
    bind_or_connect(Path::new(&format!("/proc/self/fd/{}/{name}", folder.as_raw_fd())))
}
