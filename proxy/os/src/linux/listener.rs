//! Which program listens at a loopback address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{fs, io};

use lru::LruCache;
use parking_lot::Mutex;
use postern_types::LocalService;

use super::process::all_pids;
use super::socket::holds_socket;
use super::socket_table::{SocketTable, TcpSocket};

const LOCALHOST: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
const REMEMBERED: NonZeroUsize = NonZeroUsize::MIN.saturating_add(63);

/// The process that last held each listening socket, which spares a search of all processes.
static HOLDERS: LazyLock<Mutex<LruCache<u64, u32>>> = LazyLock::new(|| Mutex::new(LruCache::new(REMEMBERED)));

/// Finds the service that a client of `dialled` means, and the address at which to reach it.
///
/// A client of `localhost` tries both of its addresses, so either stands for the other. A program that listens
/// at both is always reached at 127.0.0.1. This may search all processes, and so can block.
pub fn local_service(dialled: SocketAddr) -> io::Result<Option<(SocketAddr, LocalService)>> {
    let listeners = SocketTable::open()?.loopback_listeners()?;
    let addresses = if LOCALHOST.contains(&dialled.ip()) { &LOCALHOST[..] } else { &[dialled.ip()] };
    let mut found: Option<(SocketAddr, LocalService)> = None;
    for address in addresses.iter().map(|address| SocketAddr::new(*address, dialled.port())) {
        if found.is_some() && address != dialled {
            continue;
        }
        let exact = listeners.iter().find(|listener| listener.address == address);
        let Some(listener) = exact.or_else(|| listeners.iter().find(|listener| listener.accepts(address)))
        else {
            continue;
        };
        let path = program_of(listener)?.unwrap_or_default().to_string_lossy().into_owned();
        let service = LocalService { path, user: crate::unix::account_of(listener.user_id) };
        if found.as_ref().is_none_or(|(_, first)| *first != service) {
            found = Some((address, service));
        }
    }
    Ok(found)
}

/// Returns nothing for a program of another user, or one that forbids inspection.
fn program_of(listener: &TcpSocket) -> io::Result<Option<PathBuf>> {
    if ![0, listener.user_id].contains(&crate::user_id()) {
        return Ok(None);
    }
    let is_holder = |pid: &u32| holds_socket(*pid, listener.inode);
    let remembered = HOLDERS.lock().get(&listener.inode).copied();
    let holder = match remembered.filter(is_holder) {
        Some(pid) => Some(pid),
        None => all_pids()?.into_iter().find(is_holder),
    };
    let Some(pid) = holder else { return Ok(None) };
    HOLDERS.lock().put(listener.inode, pid);
    Ok(fs::read_link(format!("/proc/{pid}/exe")).ok())
}
