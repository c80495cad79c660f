//! Reaching a server: resolve once, check the addresses, dial those very addresses, verify the peer.

mod address;
mod internal_client;
mod permit;
mod proxy;

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
pub use internal_client::exchange;
pub use permit::{DialPermit, OwnPorts};
use postern_os::privacy;
use postern_types::{Host, SessionId};
pub use proxy::{Forwarder, connect_via_proxy};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

use self::address::Reach;
use crate::config::Network;
use crate::limits::threads;
use crate::refusal::{Blocked, RefusalReason};

/// For resolving, dialling and the handshake together. Nothing limits how long a server then takes.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// For the look-up of a name that the upstream proxy will resolve for itself.
const LOOKUP_BESIDE_PROXY: Duration = Duration::from_secs(2);
/// How long one address is given before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

/// Notices a server that has vanished, and keeps a quiet call's path through any NAT open.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));

/// A connection, and the address that was dialled for it.
pub type Dialed = (TcpStream, SocketAddr);

/// For a host that another machine will resolve and dial. Only a literal address can be checked.
pub fn check_forward_target(host: &Host) -> Result<(), RefusalReason> {
    match host.address().filter(|address| address::reach(*address) == Reach::Never) {
        Some(address) => Err(RefusalReason::AddressBlocked { address, why: Blocked::Never }),
        None => Ok(()),
    }
}

/// Gives a step of reaching a server its deadline.
pub async fn with_connect_timeout<T>(
    what: &'static str,
    step: impl Future<Output = Result<T, RefusalReason>>,
) -> Result<T, RefusalReason> {
    tokio::time::timeout(CONNECT_TIMEOUT, step).await.unwrap_or(Err(RefusalReason::UpstreamTimeout(what)))
}

/// Connects to a host on a call's behalf, through the upstream proxy if there is one for it.
pub async fn dial(permit: DialPermit<'_>, host: &Host, port: u16) -> Result<Dialed, RefusalReason> {
    let (mut stream, address) = first_hop(permit, host, port).await?;
    connect_via_proxy(permit.snapshot, &mut stream, host, port).await?;
    Ok((stream, address))
}

/// Dials the host, or the upstream proxy in front of it.
pub async fn first_hop(permit: DialPermit<'_>, host: &Host, port: u16) -> Result<Dialed, RefusalReason> {
    dial_checked(
        &permit.snapshot.settings.network,
        host,
        port,
        permit.snapshot.may_be_private(host),
        permit.own_ports,
        Some(permit.session_id),
    )
    .await
}

async fn dial_checked(
    network: &Network,
    host: &Host,
    port: u16,
    may_be_private: bool,
    own: &OwnPorts,
    session: Option<SessionId>,
) -> Result<Dialed, RefusalReason> {
    let Some(proxy) = network.proxy_for(host) else {
        return happy_eyeballs(permitted(resolve(network, host, port, session).await?, may_be_private, own)?)
            .await;
    };
    // Many networks with a proxy resolve no outside name. Where this one does, the proxy may pick any of
    // the addresses, so all must pass.
    let seen_here = tokio::time::timeout(LOOKUP_BESIDE_PROXY, resolve(network, host, port, session)).await;
    for address in seen_here.ok().and_then(Result::ok).unwrap_or_default() {
        permitted(vec![address], may_be_private, own)?;
    }
    let dialling = async {
        happy_eyeballs(permitted(resolve(network, &proxy.host, proxy.port, session).await?, true, own)?).await
    };
    dialling.await.map_err(|why| {
        RefusalReason::Upstream(format!("the upstream proxy {proxy} cannot be reached: {why}"))
    })
}

async fn resolve(
    network: &Network,
    host: &Host,
    port: u16,
    session: Option<SessionId>,
) -> Result<Vec<SocketAddr>, RefusalReason> {
    if let Some(addresses) = network.addresses_of(host) {
        return Ok(addresses.into_iter().map(|address| (address, port).into()).collect());
    }
    let found = threads::look_up(host.to_string(), port, session).await;
    found.map_err(|_| RefusalReason::Upstream(format!("the name {host} could not be resolved")))
}

/// The addresses that may be dialled, with the two families taking turns.
fn permitted(
    addresses: Vec<SocketAddr>,
    may_be_private: bool,
    own: &OwnPorts,
) -> Result<Vec<SocketAddr>, RefusalReason> {
    let (mut allowed, mut refusal) = (Vec::new(), None);
    for mut address in addresses {
        address.set_ip(address.ip().to_canonical());
        let why = match address::reach(address.ip()) {
            Reach::Never => Blocked::Never,
            _ if address.ip().is_loopback() && own.contains(address.port()) => Blocked::Own,
            Reach::Private if !may_be_private => Blocked::Private,
            Reach::Private | Reach::Public => {
                let turn = allowed
                    .iter()
                    .filter(|(_, other): &&(_, SocketAddr)| other.is_ipv4() == address.is_ipv4())
                    .count();
                allowed.push((turn, address));
                continue;
            }
        };
        refusal.get_or_insert(RefusalReason::AddressBlocked { address: address.ip(), why });
    }
    allowed.sort_by_key(|(turn, _)| *turn);
    match refusal {
        Some(refusal) if allowed.is_empty() => Err(refusal),
        _ => Ok(allowed.into_iter().map(|(_, address)| address).collect()),
    }
}

/// Why one address could not be dialled.
struct DialFailure {
    message: String,
    /// The message names a permission that may be missing, which says more than another address's error.
    has_advice: bool,
}

async fn connect(address: SocketAddr) -> Result<Dialed, DialFailure> {
    let stream = TcpStream::connect(address).await.and_then(|stream| {
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
        Ok(stream)
    });
    let advice = match address::reach(address.ip()) {
        Reach::Private => privacy::explain_private_connection(address, stream.as_ref().err()),
        Reach::Public | Reach::Never => None,
    };
    stream.map(|stream| (stream, address)).map_err(|error| {
        let mut message = format!("cannot connect to {address}: {error}");
        if let Some(advice) = &advice {
            message = format!("{message}; {advice}");
        }
        DialFailure { message, has_advice: advice.is_some() }
    })
}

pub async fn happy_eyeballs(addresses: Vec<SocketAddr>) -> Result<Dialed, RefusalReason> {
    let (mut untried, mut attempts) = (addresses.into_iter(), FuturesUnordered::new());
    let mut failure = DialFailure { message: "the host has no address".into(), has_advice: false };
    loop {
        attempts.extend(untried.next().map(connect));
        match tokio::time::timeout(HEAD_START, attempts.next()).await {
            Ok(Some(Ok(stream))) => return Ok(stream),
            Ok(Some(Err(latest))) if !failure.has_advice => failure = latest,
            Ok(None) => return Err(RefusalReason::Upstream(failure.message)),
            Ok(Some(Err(_))) | Err(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(addresses: &[&str], may_be_private: bool) -> Result<String, String> {
        let addresses = addresses.iter().map(|address| address.parse().unwrap()).collect();
        let own = OwnPorts::default();
        own.reserve(7677);
        let permitted = permitted(addresses, may_be_private, &own);
        permitted.map(|addresses| format!("{addresses:?}")).map_err(|refusal| refusal.to_string())
    }

    #[test]
    fn only_checked_addresses_are_dialled() {
        assert_eq!(check(&["10.0.0.1:443", "8.8.8.8:443"], false).unwrap(), "[8.8.8.8:443]");
        assert!(check(&["[::ffff:10.0.0.1]:443"], false).unwrap_err().contains("not a public one"));
        assert!(check(&["169.254.169.254:80"], true).unwrap_err().contains("never allowed"));
        assert!(check(&["[::ffff:127.0.0.1]:7677"], true).unwrap_err().contains("Postern's own"));
    }

    #[test]
    fn the_families_take_turns() {
        let order = check(&["[fd00::1]:1", "[fd00::2]:1", "10.0.0.1:1"], true).unwrap();
        assert_eq!(order, "[[fd00::1]:1, 10.0.0.1:1, [fd00::2]:1]");
    }
}
