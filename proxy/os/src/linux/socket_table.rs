//! The kernel's table of TCP sockets in one network namespace, read through `sock_diag`.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use netlink_packet_core::NLM_F_DUMP;
use netlink_packet_sock_diag::SockDiagMessage;
use netlink_packet_sock_diag::constants::{AF_INET, AF_INET6, IPPROTO_TCP, TCP_ESTABLISHED};
use netlink_packet_sock_diag::inet::nlas::Nla;
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, SocketId, StateFlags};
use parking_lot::Mutex;
use rustix::net::netlink::SOCK_DIAG;

use super::netlink::Netlink;

/// A handle on the table. It can be passed to a process in another namespace.
pub struct SocketTable(Mutex<Netlink>);

/// One row of the table.
#[derive(Clone, Copy, Debug)]
pub struct TcpSocket {
    pub address: SocketAddr,
    pub user_id: u32,
    pub(super) inode: u64,
    state: u8,
    /// It is an IPv6 socket that takes IPv4 connections too.
    is_dual_stack: bool,
}

impl TcpSocket {
    /// Whether this listener takes a connection to `address`.
    pub fn accepts(&self, address: SocketAddr) -> bool {
        let has_family = self.address.is_ipv4() == address.is_ipv4() || self.is_dual_stack;
        let takes_any_address = self.address.ip().is_unspecified() && has_family;
        self.address == address || takes_any_address && self.address.port() == address.port()
    }
}

impl SocketTable {
    /// Opens the table of this thread's network namespace.
    pub fn open() -> io::Result<Self> {
        Ok(Self(Mutex::new(Netlink::open(Some(SOCK_DIAG))?)))
    }

    /// Takes over a table that another process has opened.
    pub fn adopt(descriptor: OwnedFd) -> io::Result<Self> {
        Ok(Self(Mutex::new(Netlink::adopt(descriptor, SOCK_DIAG)?)))
    }

    /// The client's end of a connection, if it is established. All four parts of the address must match.
    pub(super) fn client_socket(
        &self,
        client: SocketAddr,
        server: SocketAddr,
    ) -> io::Result<Option<TcpSocket>> {
        let id = SocketId {
            source_address: client.ip(),
            source_port: client.port(),
            destination_address: server.ip(),
            destination_port: server.port(),
            interface_id: 0,
            cookie: [0xff; 8],
        };
        // A dual-stack socket that dialled an IPv4 address is filed under IPv4.
        let family = if client.is_ipv4() { AF_INET } else { AF_INET6 };
        match self.query(family, StateFlags::ESTABLISHED, id, 0) {
            Ok(found) => {
                Ok(found.into_iter().find(|socket| socket.state == TCP_ESTABLISHED && socket.inode != 0))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The listening sockets that can be reached on loopback, those of IPv4 first.
    pub fn loopback_listeners(&self) -> io::Result<Vec<TcpSocket>> {
        let mut listeners = self.query(AF_INET, StateFlags::LISTEN, SocketId::new_v4(), NLM_F_DUMP)?;
        listeners.extend(self.query(AF_INET6, StateFlags::LISTEN, SocketId::new_v6(), NLM_F_DUMP)?);
        listeners.retain(|socket| socket.address.ip().is_loopback() || socket.address.ip().is_unspecified());
        Ok(listeners)
    }

    fn query(&self, family: u8, states: StateFlags, id: SocketId, flags: u16) -> io::Result<Vec<TcpSocket>> {
        let request = InetRequest {
            family,
            protocol: IPPROTO_TCP,
            extensions: ExtensionFlags::empty(),
            states,
            socket_id: id,
        };
        let answers = self.0.lock().request([(SockDiagMessage::InetRequest(request), flags)])?;
        let mut sockets = Vec::new();
        for answer in answers {
            if let SockDiagMessage::InetResponse(response) = answer {
                let is_dual_stack = response.nlas.iter().any(|nla| matches!(nla, Nla::SkV6Only(false)));
                let row = response.header;
                sockets.push(TcpSocket {
                    address: (row.socket_id.source_address.to_canonical(), row.socket_id.source_port).into(),
                    user_id: row.uid,
                    inode: row.inode.into(),
                    state: row.state,
                    is_dual_stack,
                });
            }
        }
        Ok(sockets)
    }
}

impl From<SocketTable> for OwnedFd {
    fn from(table: SocketTable) -> Self {
        table.0.into_inner().into()
    }
}
