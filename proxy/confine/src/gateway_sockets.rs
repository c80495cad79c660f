//! What `postern run` hands to a gateway, so that it can serve a sandbox with a network of its own.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use postern_os::SocketTable;

#[cfg(target_os = "linux")]
pub use crate::linux::NameReader;

/// The sockets of one sandbox. None of the listeners blocks.
pub struct GatewaySockets {
    /// The proxy's own address, for clients that follow the proxy variables.
    pub proxy: TcpListener,
    /// Connections to any other address. The local address of each is the one that was dialled.
    pub capture: Vec<TcpListener>,
    pub control: UnixListener,
    pub table: SocketTable,
    pub names: NameReader,
}

/// Only Linux gives a sandbox a network of its own, so elsewhere there is no value of this type.
#[cfg(not(target_os = "linux"))]
pub enum NameReader {}

#[cfg(not(target_os = "linux"))]
impl NameReader {
    pub fn host_at(&self, _address: std::net::IpAddr) -> postern_types::Host {
        match *self {}
    }
}

#[cfg(not(target_os = "linux"))]
impl GatewaySockets {
    pub fn adopt(_descriptors: Vec<std::os::fd::OwnedFd>) -> std::io::Result<Self> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}
