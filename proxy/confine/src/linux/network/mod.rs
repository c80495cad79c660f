//! The sandbox's network, which has no interface but loopback.
//!
//! Its sockets are made inside and passed out. The gateway accepts on the listeners, so every connection that
//! is not to one of the agent's own servers ends at the gate. `postern run` keeps copies for the next gateway,
//! answers DNS queries, and joins the two loopbacks.

mod firewall;
mod loopback;
mod names;
mod resolver;
mod routes;
mod socket_factory;

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;

pub use names::NameReader;
use postern_os::SocketTable;
pub(crate) use socket_factory::SocketFactory;
use socket2::{Domain, Socket, Type};

use self::firewall::Firewall;
use self::loopback::Loopback;
use self::names::NameWriter;
use self::socket_factory::FactoryClient;
use crate::{GatewaySockets, Plan};

/// It is a privileged port, so it is never one that the agent could have wanted.
const CAPTURE_PORT: u16 = 1;
const BACKLOG: i32 = 4096;

/// Sets up the network of a new namespace, while capabilities are still held in it. The descriptors are for
/// [`Network::adopt`], and the factory is for the sandbox's init to run.
pub(crate) fn create(proxy: SocketAddr) -> io::Result<(Vec<OwnedFd>, SocketFactory)> {
    routes::configure()?;
    let firewall = Firewall::install(CAPTURE_PORT).map_err(|error| {
        io::Error::other(format!(
            "cannot install the sandbox's firewall ({error}); the kernel needs the modules nf_tables, nft_socket \
             and nft_tproxy"
        ))
    })?;
    let (factory, factory_client) = SocketFactory::new()?;
    let mut descriptors = vec![
        listen(proxy, false)?,
        SocketTable::open()?.into(),
        SocketTable::open()?.into(),
        UdpSocket::bind((Plan::NAME_SERVER, 53))?.into(),
        firewall.into(),
        factory_client,
        listen((Ipv4Addr::LOCALHOST, CAPTURE_PORT).into(), true)?,
    ];
    // The machine may have no IPv6.
    descriptors.extend(listen((Ipv6Addr::LOCALHOST, CAPTURE_PORT).into(), true));
    Ok((descriptors, factory))
}

/// A transparent listener can be handed connections that were made to any address.
fn listen(address: SocketAddr, is_transparent: bool) -> io::Result<OwnedFd> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    match address {
        SocketAddr::V4(_) => socket.set_ip_transparent_v4(is_transparent)?,
        SocketAddr::V6(_) => socket.set_ip_transparent_v6(is_transparent)?,
    }
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// Takes the first descriptors, and leaves the listeners for captured connections, of which there may be two.
fn take_first<const N: usize>(descriptors: &mut Vec<OwnedFd>) -> io::Result<[OwnedFd; N]> {
    let first: Vec<_> = descriptors.drain(..N.min(descriptors.len())).collect();
    first.try_into().map_err(|_| io::Error::other("some of the sandbox's sockets are missing"))
}

/// The services that `postern run` provides to a sandbox.
pub struct Network {
    resolver: tokio::net::UdpSocket,
    names: NameWriter,
    loopback: Loopback,
}

impl Network {
    /// Takes over the sockets of a new sandbox, and sets apart those that are for the gateway. It must be
    /// called within a Tokio runtime, and before the command is released.
    pub fn adopt(mut descriptors: Vec<OwnedFd>, control: UnixListener) -> io::Result<(Self, Entrances)> {
        let [proxy, gateway_table, own_table, resolver, firewall, factory] = take_first(&mut descriptors)?;
        let proxy = TcpListener::from(proxy);
        let own_ports = [proxy.local_addr()?.port(), CAPTURE_PORT];
        let resolver = UdpSocket::from(resolver);
        resolver.set_nonblocking(true)?;
        control.set_nonblocking(true)?;
        let (names, names_file) = NameWriter::new()?;
        let loopback = Loopback::new(
            SocketTable::adopt(own_table)?,
            Firewall::adopt(firewall)?,
            FactoryClient::adopt(factory)?,
            own_ports,
        )?;
        let network = Self { resolver: tokio::net::UdpSocket::from_std(resolver)?, names, loopback };
        let listeners = [control.into(), proxy.into()].into_iter().chain(descriptors).collect();
        Ok((network, Entrances { tables: [gateway_table, names_file], listeners }))
    }

    /// Serves for as long as it is polled. `report` is given what the person must be told.
    pub async fn serve(self, report: impl Fn(String)) -> Infallible {
        tokio::select! {
            never = resolver::serve(self.resolver, self.names) => never,
            never = self.loopback.serve(report) => never,
        }
    }
}

/// The descriptors that `postern run` sends to each gateway.
pub struct Entrances {
    tables: [OwnedFd; 2],
    listeners: Vec<OwnedFd>,
}

impl Entrances {
    /// Returns them in the order that [`GatewaySockets::adopt`] expects.
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.tables.iter().chain(&self.listeners).map(AsFd::as_fd).collect()
    }

    /// Closes the connections that are waiting. While no gateway runs, a client then fails and does not hang.
    pub fn close_waiting_connections(&self) {
        for listener in &self.listeners {
            for _ in 0..BACKLOG {
                if rustix::net::accept(listener).is_err() {
                    break;
                }
            }
        }
    }
}

impl GatewaySockets {
    /// Takes over what [`Entrances::descriptors`] returned, and checks that each is of the expected kind.
    pub fn adopt(mut descriptors: Vec<OwnedFd>) -> io::Result<Self> {
        let [table, names, control, proxy] = take_first(&mut descriptors)?;
        for listener in [&control, &proxy].into_iter().chain(&descriptors) {
            if !rustix::net::sockopt::socket_acceptconn(listener)? {
                return Err(io::Error::other("one of the sandbox's sockets is not listening"));
            }
            rustix::io::ioctl_fionbio(listener, true)?;
        }
        Ok(Self {
            proxy: proxy.into(),
            capture: descriptors.into_iter().map(Into::into).collect(),
            control: control.into(),
            table: SocketTable::adopt(table)?,
            names: NameReader::adopt(names)?,
        })
    }
}
