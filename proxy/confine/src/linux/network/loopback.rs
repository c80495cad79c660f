//! Joins the sandbox's loopback to the person's, in both directions.
//!
//! The agent's servers are published outside under their own port. Connections from inside to a port on which
//! something listens outside are captured, so that the gateway can ask about them. The kernel announces no
//! new listener, so both sides are polled.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use postern_os::SocketTable;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;

use super::firewall::Firewall;
use super::socket_factory::FactoryClient;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Each costs `postern run` two descriptors.
const MAX_PUBLISHED_PORTS: usize = 128;
/// The kernel chooses ports from here up. Nobody means to open one of those in a browser.
const FIRST_EPHEMERAL_PORT: u16 = 32768;

/// One of the agent's servers, as long as it is published. Dropping it closes the listeners outside.
struct Published {
    inside: SocketAddr,
    acceptors: JoinSet<Infallible>,
}

pub(super) struct Loopback {
    inside: SocketTable,
    outside: SocketTable,
    firewall: Firewall,
    factory: Arc<FactoryClient>,
    /// Postern's own listeners inside, which are never published.
    own_ports: [u16; 2],
    published: BTreeMap<u16, Published>,
    /// The ports that could not be published, and that the person has been told about.
    reported: BTreeSet<u16>,
    /// The ephemeral ports that have been listened on outside, such as the console's. They are never published,
    /// so that the agent cannot answer a browser tab that an earlier gateway has left open.
    reserved: BTreeSet<u16>,
}

impl Loopback {
    /// The person's services are reachable as soon as this returns.
    pub fn new(
        inside: SocketTable,
        firewall: Firewall,
        factory: FactoryClient,
        own_ports: [u16; 2],
    ) -> io::Result<Self> {
        let mut loopback = Self {
            inside,
            outside: SocketTable::open()?,
            firewall,
            factory: Arc::new(factory),
            own_ports,
            published: BTreeMap::new(),
            reported: BTreeSet::new(),
            reserved: BTreeSet::new(),
        };
        loopback.capture_outside_ports()?;
        Ok(loopback)
    }

    /// `report` is given a sentence for the person when a server cannot be published.
    pub async fn serve(mut self, report: impl Fn(String)) -> Infallible {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            if let Err(error) =
                self.publish_servers(&report).await.and_then(|()| self.capture_outside_ports())
            {
                tracing::debug!("cannot bring the sandbox's loopback up to date: {error}");
            }
        }
    }

    fn capture_outside_ports(&mut self) -> io::Result<()> {
        let ports = self.outside.loopback_listeners()?.into_iter().map(|listener| listener.address.port());
        // The proxy's port is listened on outside too, and its packets need not pay for the rules.
        let is_foreign = |port: &u16| !self.published.contains_key(port) && !self.own_ports.contains(port);
        let ports: BTreeSet<u16> = ports.filter(is_foreign).collect();
        self.reserved.extend(ports.range(FIRST_EPHEMERAL_PORT..));
        self.firewall.set_outside_ports(ports)
    }

    async fn publish_servers(&mut self, report: &impl Fn(String)) -> io::Result<()> {
        let mut servers = BTreeMap::new();
        for listener in self.inside.loopback_listeners()? {
            if !self.own_ports.contains(&listener.address.port()) {
                servers.entry(listener.address.port()).or_insert(dialable(listener.address));
            }
        }
        let is_gone = |port: &u16, published: &mut Published| servers.get(port) != Some(&published.inside);
        for (_, mut published) in self.published.extract_if(.., is_gone).collect::<Vec<_>>() {
            // Until its listeners are closed, they would pass for a service of the person's.
            published.acceptors.shutdown().await;
        }
        for (port, inside) in servers {
            if self.published.contains_key(&port) || self.reserved.contains(&port) {
                continue;
            }
            match self.publish(inside) {
                Ok(published) => {
                    tracing::debug!("published the agent's server on port {port}");
                    self.published.insert(port, published);
                }
                Err(error) if port < FIRST_EPHEMERAL_PORT && self.reported.insert(port) => report(format!(
                    "the agent's server on port {port} cannot be opened from outside the sandbox: {error}"
                )),
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn publish(&self, inside: SocketAddr) -> io::Result<Published> {
        if self.published.len() >= MAX_PUBLISHED_PORTS {
            return Err(io::Error::other(format!("only {MAX_PUBLISHED_PORTS} of its servers are published")));
        }
        let mut acceptors = JoinSet::new();
        for listener in listen_on_localhost(inside.port())? {
            acceptors.spawn(accept(listener, inside, self.factory.clone()));
        }
        Ok(Published { inside, acceptors })
    }
}

/// A server that listens on all addresses is reached on loopback.
fn dialable(address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, address.port()).into(),
        _ => address,
    }
}

/// Listens on both addresses of `localhost`, and never on the machine's other addresses.
fn listen_on_localhost(port: u16) -> io::Result<Vec<TcpListener>> {
    let mut listeners = Vec::new();
    for address in [IpAddr::from(Ipv4Addr::LOCALHOST), IpAddr::from(Ipv6Addr::LOCALHOST)] {
        match std::net::TcpListener::bind((address, port)) {
            Ok(listener) => {
                listener.set_nonblocking(true)?;
                listeners.push(TcpListener::from_std(listener)?);
            }
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                return Err(io::Error::other("another program uses that port there"));
            }
            // The machine may have no IPv6.
            Err(_) if address.is_ipv6() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(listeners)
}

async fn accept(listener: TcpListener, server: SocketAddr, factory: Arc<FactoryClient>) -> Infallible {
    loop {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(POLL_INTERVAL).await;
            continue;
        };
        let factory = factory.clone();
        tokio::spawn(async move {
            if let Err(error) = relay(client, server, factory).await {
                tracing::debug!("a connection to the agent's server at {server} broke off: {error}");
            }
        });
    }
}

async fn relay(mut client: TcpStream, server: SocketAddr, factory: Arc<FactoryClient>) -> io::Result<()> {
    const BUFFER_BYTES: usize = 64 << 10;
    let socket = tokio::task::spawn_blocking(move || factory.socket_for(server)).await??;
    socket.set_nonblocking(true)?;
    let mut server = TcpSocket::from_std_stream(socket).connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER_BYTES, BUFFER_BYTES).await?;
    Ok(())
}
