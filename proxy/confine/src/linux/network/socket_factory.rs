//! Sockets that belong to the sandbox's network, for use by `postern run` outside it.
//!
//! A socket stays in the namespace in which it was made. So the sandbox's init makes one on request, and
//! `postern run` connects it to one of the agent's servers.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};

const IPV4: u8 = 4;
const IPV6: u8 = 6;
const TIMEOUT: Duration = Duration::from_secs(5);

/// The end inside the sandbox.
pub(crate) struct SocketFactory {
    inside: UnixStream,
    /// With a copy of the other end, this one never reports a hang-up, on which the init's poll would spin.
    _outside: UnixStream,
}

impl SocketFactory {
    /// Also returns the descriptor from which a [`FactoryClient`] is made.
    pub(super) fn new() -> io::Result<(Self, OwnedFd)> {
        let (inside, outside) = UnixStream::pair()?;
        Ok((Self { inside, _outside: outside.try_clone()? }, outside.into()))
    }

    /// Answers the request that is waiting. If that fails, one connection to a server of the agent's is lost.
    pub fn answer(&self) {
        let mut family = [0];
        if (&self.inside).read_exact(&mut family).is_ok() {
            let domain = if family == [IPV4] { Domain::IPV4 } else { Domain::IPV6 };
            let socket = Socket::new(domain, Type::STREAM, None);
            let descriptors: Vec<_> = socket.iter().map(AsFd::as_fd).collect();
            let _ = postern_os::send_descriptors(&self.inside, &descriptors);
        }
    }
}

impl AsFd for SocketFactory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inside.as_fd()
    }
}

/// The end in `postern run`.
pub(super) struct FactoryClient(Mutex<UnixStream>);

impl FactoryClient {
    pub fn adopt(descriptor: OwnedFd) -> io::Result<Self> {
        let stream = UnixStream::from(descriptor);
        stream.set_read_timeout(Some(TIMEOUT))?;
        Ok(Self(Mutex::new(stream)))
    }

    /// Returns an unconnected TCP socket of the same family as `address`. It blocks until init has answered.
    pub fn socket_for(&self, address: SocketAddr) -> io::Result<std::net::TcpStream> {
        let mut stream = self.0.lock();
        stream.write_all(&[if address.is_ipv4() { IPV4 } else { IPV6 }])?;
        let socket = postern_os::receive_descriptors(&*stream)?.pop();
        Ok(socket.ok_or_else(|| io::Error::other("the sandbox could not make a socket"))?.into())
    }
}
