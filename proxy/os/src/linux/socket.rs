//! From a loopback connection to the process at its other end.

use std::collections::{HashSet, VecDeque};
use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::path::Path;

use parking_lot::Mutex;
use postern_types::ProcessKey;
use rustix::fs::{Dir, DirEntry};
use rustix::io::Errno;
use rustix::path::DecInt;
use rustix::process::Pid;
use tokio::net::UnixStream;

use super::process::{exit_descriptor, pids_in};
use super::socket_table::SocketTable;
use crate::owner::{self, SocketFd};
use crate::{Ancestor, Instance};

/// Whether the client still has its end open. Reading cannot tell while unread bytes are in the way.
pub fn connection_is_open(client: SocketAddr, server: SocketAddr) -> io::Result<bool> {
    SocketTable::open()?.connection_is_open(client, server)
}

/// The sockets that searches have lately passed over. A client that opens many connections at once is about to be
/// asked for these. An entry only says where to look first.
static PASSED_OVER: Mutex<VecDeque<SocketFd>> = Mutex::new(VecDeque::new());
const MAX_PASSED_OVER: usize = 64;

fn note_passed_over(held: SocketFd) {
    let mut passed_over = PASSED_OVER.lock();
    passed_over.retain(|other| other.descriptor != held.descriptor);
    passed_over.truncate(MAX_PASSED_OVER - 1);
    passed_over.push_front(held);
}

/// The open descriptors of one process.
struct Descriptors(File);

impl Descriptors {
    /// How far on each side of a hint to look.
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

    fn find_among(&self, socket: u64, numbers: impl Iterator<Item = u32>) -> Option<SocketFd> {
        let seen_at =
            PASSED_OVER.lock().iter().find(|held| held.socket == socket).map(|held| held.descriptor);
        for descriptor in seen_at.into_iter().chain(numbers) {
            match self.socket_at(descriptor) {
                Ok(Some(found)) if found == socket => return Some(SocketFd { descriptor, socket }),
                Ok(Some(other)) => note_passed_over(SocketFd { descriptor, socket: other }),
                Ok(None) | Err(_) => {}
            }
        }
        None
    }

    /// Looks at `near` and at the descriptors up to `reach` from it, the closest first.
    fn find_near(&self, socket: u64, near: u32, reach: u32) -> Option<SocketFd> {
        let numbers = (0..reach).flat_map(|step| [near.checked_sub(step), near.checked_add(step + 1)]);
        self.find_among(socket, numbers.flatten())
    }

    fn find(&self, socket: u64, near: Option<u32>) -> io::Result<Option<SocketFd>> {
        // If there are few descriptors, listing them all is as quick as guessing.
        let reach = |near| if near < 2 * Self::NEAR { 1 } else { Self::NEAR };
        match near.and_then(|near| self.find_near(socket, near, reach(near))) {
            Some(held) => Ok(Some(held)),
            // A new socket tends to have the highest number.
            None => Ok(self.find_among(socket, self.numbers()?.into_iter().rev())),
        }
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
    SocketTable::open()?.connection_owner(client, server, None)
}

/// Returns the one of `candidates`, all earlier answers of [`connection_owner`], that has opened a connection.
///
/// This never blocks and takes only a quick look, so `None` proves nothing. The answer holds only if that instance
/// is then found to be unchanged.
pub fn connection_owner_among(
    candidates: &[Instance],
    client: SocketAddr,
    server: SocketAddr,
) -> Option<Instance> {
    SocketTable::open().ok()?.connection_owner_among(candidates, client, server)
}

impl SocketTable {
    /// As [`connection_is_open`], in this table's network namespace.
    pub fn connection_is_open(&self, client: SocketAddr, server: SocketAddr) -> io::Result<bool> {
        Ok(self.client_socket(client, server)?.is_some())
    }

    /// As [`connection_owner`], in this table's network namespace. No ancestor above `top` is read.
    pub fn connection_owner(
        &self,
        client: SocketAddr,
        server: SocketAddr,
        top: Option<ProcessKey>,
    ) -> io::Result<Vec<Ancestor>> {
        let inode = self.own_client_socket(client, server)?;
        owner::find(|pid, near| Descriptors::of(pid)?.find(inode, near), newest_first, top)?
            .ok_or_else(|| io::Error::other("it has exited, or it forbids inspection through /proc"))
    }

    /// As [`connection_owner_among`], in this table's network namespace.
    pub fn connection_owner_among(
        &self,
        candidates: &[Instance],
        client: SocketAddr,
        server: SocketAddr,
    ) -> Option<Instance> {
        let inode = self.own_client_socket(client, server).ok()?;
        owner::find_among(candidates, |pid, near| {
            Descriptors::of(pid).ok()?.find_near(inode, near, Descriptors::NEAR)
        })
    }

    /// Returns the inode of the client's socket, which must be this user's.
    fn own_client_socket(&self, client: SocketAddr, server: SocketAddr) -> io::Result<u64> {
        match self.client_socket(client, server)? {
            Some(socket) if socket.user_id == crate::user_id() => Ok(socket.inode),
            Some(_) => Err(io::Error::other("it belongs to another user")),
            None => Err(io::Error::other("it has closed its connection")),
        }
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

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;
    use std::os::unix::net::UnixDatagram;

    use super::*;

    #[test]
    fn a_socket_that_was_passed_over_is_looked_for_there_first_and_is_not_taken_on_trust() {
        let socket = File::from(std::os::fd::OwnedFd::from(UnixDatagram::unbound().unwrap()));
        let inode = socket.metadata().unwrap().ino();
        let number = socket.as_raw_fd().cast_unsigned();
        let descriptors = Descriptors::of(std::process::id()).unwrap();
        let find = || descriptors.find_among(inode, std::iter::empty()).map(|held| held.descriptor);
        // The searches of other tests can push the entry out.
        let is_found = (0..100).any(|_| {
            assert!(descriptors.find_among(0, [number].into_iter()).is_none());
            find() == Some(number)
        });
        assert!(is_found);
        drop(socket);
        assert_eq!(find(), None);
    }
}
