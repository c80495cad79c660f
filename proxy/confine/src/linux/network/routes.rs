//! The sandbox's one interface, and the route that keeps every IPv4 packet on it.
//!
//! The layouts of the three requests are those of rtnetlink(7).

use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;

use netlink_packet_core::{
    DefaultNla, Emitable, NLM_F_ACK, NLM_F_CREATE, NetlinkDeserializable, NetlinkHeader, NetlinkSerializable,
};
use postern_os::Netlink;

use crate::Plan;

/// The loopback interface has this index in every network namespace.
const LOOPBACK: [u8; 4] = 1_u32.to_ne_bytes();
const IPV4: u8 = libc::AF_INET as u8;

/// Brings loopback up and makes every IPv4 address local, so that a connection to any of them reaches the
/// firewall. IPv6 gets no route, so only `::1` can be dialled.
pub(super) fn configure() -> io::Result<()> {
    Netlink::open(None)?.request([
        (bring_up_loopback(), NLM_F_ACK),
        (add_name_server_address(), NLM_F_ACK | NLM_F_CREATE),
        (add_local_default_route(), NLM_F_ACK | NLM_F_CREATE),
    ])?;
    Ok(())
}

/// `ip link set lo up`.
fn bring_up_loopback() -> Message {
    let (family_and_type, up) = ([0; 4], libc::IFF_UP.to_ne_bytes());
    Message::new(libc::RTM_SETLINK, &[family_and_type, LOOPBACK, up, up], &[])
}

/// `ip address add 127.0.0.53/32 dev lo scope host`. With no address but 127.0.0.1, glibc takes the machine to
/// have no IPv4, and `AI_ADDRCONFIG` finds nothing.
fn add_name_server_address() -> Message {
    let (prefix_length, flags) = (32, 0);
    let header = [[IPV4, prefix_length, flags, libc::RT_SCOPE_HOST], LOOPBACK];
    Message::new(libc::RTM_NEWADDR, &header, &[(libc::IFA_LOCAL, Plan::NAME_SERVER.octets())])
}

/// `ip route add local 0.0.0.0/0 dev lo table main src 127.0.0.1`. Clients get that source address, so that
/// replies to them are never captured.
fn add_local_default_route() -> Message {
    let (family_and_lengths, flags) = ([IPV4, 0, 0, 0], [0; 4]);
    let kind = [libc::RT_TABLE_MAIN, libc::RTPROT_STATIC, libc::RT_SCOPE_HOST, libc::RTN_LOCAL];
    let attributes = [(libc::RTA_OIF, LOOPBACK), (libc::RTA_PREFSRC, Ipv4Addr::LOCALHOST.octets())];
    Message::new(libc::RTM_NEWROUTE, &[family_and_lengths, kind, flags], &attributes)
}

struct Message {
    kind: u16,
    payload: Vec<u8>,
}

impl Message {
    fn new(kind: u16, header: &[[u8; 4]], attributes: &[(u16, [u8; 4])]) -> Self {
        let mut payload = header.concat();
        for (kind, value) in attributes {
            let attribute = DefaultNla::new(*kind, value.to_vec());
            let mut bytes = vec![0; attribute.buffer_len()];
            attribute.emit(&mut bytes);
            payload.append(&mut bytes);
        }
        Self { kind, payload }
    }
}

impl NetlinkSerializable for Message {
    fn message_type(&self) -> u16 {
        self.kind
    }

    fn buffer_len(&self) -> usize {
        self.payload.len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        buffer.copy_from_slice(&self.payload);
    }
}

impl NetlinkDeserializable for Message {
    type Error = Infallible;

    fn deserialize(header: &NetlinkHeader, payload: &[u8]) -> Result<Self, Infallible> {
        Ok(Self { kind: header.message_type, payload: payload.to_vec() })
    }
}
