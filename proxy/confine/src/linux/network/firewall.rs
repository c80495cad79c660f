//! The nftables rules that hand the sandbox's connections to the gateway.
//!
//! In the notation of `nft`, they are:
//!
//! ```text
//! table inet postern {
//!     set outside { type inet_service; }
//!     chain capture {
//!         type filter hook prerouting priority 0;
//!         meta l4proto tcp ip daddr != 127.0.0.0/8 tproxy ip to 127.0.0.1:PORT accept
//!         tcp dport @outside socket wildcard <= 1 accept
//!         tcp dport @outside tproxy ip to 127.0.0.1:PORT accept
//!         tcp dport @outside tproxy ip6 to [::1]:PORT accept
//!     }
//!     chain refuse {
//!         type filter hook output priority 0;
//!         meta l4proto != tcp ip daddr != 127.0.0.0/8 drop
//!     }
//! }
//! ```
//!
//! `tproxy` leaves the packet as it is, so the accepted socket's own address is the one that was dialled.
//! The rules are a convenience and not the barrier: the namespace has no interface that leads outside.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::OwnedFd;

use netlink_packet_core::{DefaultNla, NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE};
use netlink_packet_netfilter::nftables::{
    ChainAttribute, ChainMessage, Cmp, DataAttribute, Expressions, Hook, HookNumber, Immediate,
    InetHookNumber, ListAttribute, Lookup, Meta, MetaKey, NfTablesMessage, Operator, Payload, Register,
    RuleAttribute, RuleMessage, SetAttribute, SetElementAttribute, SetElementList, SetElementMessage,
    SetMessage, TableAttribute, TableMessage, Verdict, VerdictAttribute,
};
use netlink_packet_netfilter::none::ControlMessage;
use netlink_packet_netfilter::{NetfilterHeader, NetfilterMessage, NetfilterProtoFamily};
use postern_os::Netlink;
use rustix::net::netlink::NETFILTER;

const TABLE: &str = "postern";
const OUTSIDE_PORTS: &str = "outside";
const CAPTURE: &str = "capture";
const REFUSE: &str = "refuse";

/// The number by which `nft` knows that a set holds ports. The kernel only stores it.
const PORT_TYPE: u32 = 13;
/// A netlink attribute holds at most 64 KiB, and a port takes 16 bytes.
const PORTS_PER_MESSAGE: usize = 2048;

/// The sandbox's rules. The owner of its user namespace may change them from outside.
pub(super) struct Firewall {
    netlink: Netlink,
    outside_ports: BTreeSet<u16>,
}

impl Firewall {
    /// Installs the rules in this thread's network namespace.
    pub fn install(capture_port: u16) -> io::Result<Self> {
        let is_tcp = compare_protocol(Operator::Equal);
        let is_outside_port = [is_tcp.clone(), destination_port_is_outside()].concat();
        let [capture, capture_ipv6] = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()]
            .map(|address| [hand_to(address, capture_port), verdict(libc::NF_ACCEPT)].concat());
        let set = vec![
            SetAttribute::Table(TABLE.into()),
            SetAttribute::Name(OUTSIDE_PORTS.into()),
            SetAttribute::KeyType(PORT_TYPE),
            SetAttribute::KeyLen(2),
            SetAttribute::Id(1),
        ];
        let mut firewall = Self { netlink: Netlink::open(Some(NETFILTER))?, outside_ports: BTreeSet::new() };
        firewall.commit(vec![
            NfTablesMessage::NewTable(TableMessage { attributes: vec![TableAttribute::Name(TABLE.into())] }),
            NfTablesMessage::NewSet(SetMessage { attributes: set }),
            chain(CAPTURE, InetHookNumber::PreRouting),
            rule(CAPTURE, [is_tcp, is_not_for_loopback(), capture.clone()]),
            // The agent's own server wins over one outside, from the moment that it listens.
            rule(CAPTURE, [is_outside_port.clone(), has_socket(), verdict(libc::NF_ACCEPT)]),
            rule(CAPTURE, [is_outside_port.clone(), capture]),
            rule(CAPTURE, [is_outside_port, capture_ipv6]),
            // Without this, the sandbox itself would answer a ping, and a datagram would vanish without an error.
            chain(REFUSE, InetHookNumber::LocalOut),
            rule(
                REFUSE,
                [compare_protocol(Operator::NotEqual), is_not_for_loopback(), verdict(libc::NF_DROP)],
            ),
        ])?;
        Ok(firewall)
    }

    /// Takes over rules that have just been installed by another process.
    pub fn adopt(descriptor: OwnedFd) -> io::Result<Self> {
        Ok(Self { netlink: Netlink::adopt(descriptor, NETFILTER)?, outside_ports: BTreeSet::new() })
    }

    /// Captures loopback connections to these ports. One to any other port that nothing listens on is refused,
    /// as a program that waits for its server to start expects.
    pub fn set_outside_ports(&mut self, ports: BTreeSet<u16>) -> io::Result<()> {
        let removed: Vec<_> = self.outside_ports.difference(&ports).copied().collect();
        let added: Vec<_> = ports.difference(&self.outside_ports).copied().collect();
        let removals = removed.chunks(PORTS_PER_MESSAGE).map(elements).map(NfTablesMessage::DeleteSetElement);
        let additions = added.chunks(PORTS_PER_MESSAGE).map(elements).map(NfTablesMessage::NewSetElement);
        let changes: Vec<_> = removals.chain(additions).collect();
        if !changes.is_empty() {
            self.commit(changes)?;
            self.outside_ports = ports;
        }
        Ok(())
    }

    /// Makes all the changes, or none.
    fn commit(&mut self, changes: Vec<NfTablesMessage>) -> io::Result<()> {
        let boundary = |control: ControlMessage| {
            let subsystem = libc::NFNL_SUBSYS_NFTABLES as u16;
            (
                NetfilterMessage::new(
                    NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, subsystem),
                    control,
                ),
                0,
            )
        };
        let mut batch = vec![boundary(ControlMessage::BatchBegin)];
        for change in changes {
            let flags = match change {
                NfTablesMessage::DeleteSetElement(_) => NLM_F_ACK,
                _ => NLM_F_ACK | NLM_F_CREATE | NLM_F_APPEND,
            };
            batch.push((
                NetfilterMessage::new(NetfilterHeader::new(NetfilterProtoFamily::Inet, 0, 0), change),
                flags,
            ));
        }
        batch.push(boundary(ControlMessage::BatchEnd));
        self.netlink.request(batch)?;
        Ok(())
    }
}

impl From<Firewall> for OwnedFd {
    fn from(firewall: Firewall) -> Self {
        firewall.netlink.into()
    }
}

fn chain(name: &str, hook: InetHookNumber) -> NfTablesMessage {
    let attributes = vec![
        ChainAttribute::Table(TABLE.into()),
        ChainAttribute::Name(name.into()),
        ChainAttribute::Type("filter".into()),
        ChainAttribute::Hook(vec![Hook::Number(HookNumber::Inet(hook)), Hook::Priority(0)]),
    ];
    NfTablesMessage::NewChain(ChainMessage { attributes })
}

fn rule<const N: usize>(chain: &str, parts: [Vec<Expressions>; N]) -> NfTablesMessage {
    let attributes = vec![
        RuleAttribute::Table(TABLE.into()),
        RuleAttribute::Chain(chain.into()),
        RuleAttribute::Expressions(parts.into_iter().flatten().map(Into::into).collect()),
    ];
    NfTablesMessage::NewRule(RuleMessage { attributes })
}

fn elements(ports: &[u16]) -> SetElementMessage {
    let element = |port: &u16| {
        ListAttribute::Element(vec![SetElementAttribute::Key(DataAttribute::Value(
            port.to_be_bytes().into(),
        ))])
    };
    let attributes = vec![
        SetElementList::Table(TABLE.into()),
        SetElementList::Set(OUTSIDE_PORTS.into()),
        SetElementList::Elements(ports.iter().map(element).collect()),
    ];
    SetElementMessage { attributes }
}

fn compare_protocol(operator: Operator) -> Vec<Expressions> {
    let load =
        Expressions::Meta(vec![Meta::Key(MetaKey::L4Proto), Meta::DestinationRegister(Register::Reg1)]);
    vec![load, compare(operator, libc::IPPROTO_TCP as u8)]
}

/// IPv6 has no route to any address but `::1`.
fn is_not_for_loopback() -> Vec<Expressions> {
    const DESTINATION_ADDRESS: u32 = 16;
    let load_family =
        Expressions::Meta(vec![Meta::Key(MetaKey::Nfproto), Meta::DestinationRegister(Register::Reg1)]);
    vec![
        load_family,
        compare(Operator::Equal, libc::NFPROTO_IPV4 as u8),
        load_bytes(libc::NFT_PAYLOAD_NETWORK_HEADER, DESTINATION_ADDRESS, 1),
        compare(Operator::NotEqual, 127),
    ]
}

fn destination_port_is_outside() -> Vec<Expressions> {
    const DESTINATION_PORT: u32 = 2;
    let lookup = vec![Lookup::Set(OUTSIDE_PORTS.into()), Lookup::SourceRegister(Register::Reg1)];
    vec![load_bytes(libc::NFT_PAYLOAD_TRANSPORT_HEADER, DESTINATION_PORT, 2), Expressions::Lookup(lookup)]
}

/// Loading any property of the packet's socket ends the rule if there is no such socket.
fn has_socket() -> Vec<Expressions> {
    const NFTA_SOCKET_KEY: u16 = 1;
    const NFTA_SOCKET_DREG: u16 = 2;
    const NFT_SOCKET_WILDCARD: i32 = 2;
    vec![expression("socket", &[(NFTA_SOCKET_KEY, NFT_SOCKET_WILDCARD), (NFTA_SOCKET_DREG, libc::NFT_REG_1)])]
}

/// Ends the rule for a packet of the other family.
fn hand_to(address: IpAddr, port: u16) -> Vec<Expressions> {
    const NFTA_TPROXY_FAMILY: u16 = 1;
    const NFTA_TPROXY_REG_ADDR: u16 = 2;
    const NFTA_TPROXY_REG_PORT: u16 = 3;
    let (family, address) = match address {
        IpAddr::V4(address) => (libc::NFPROTO_IPV4, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::NFPROTO_IPV6, address.octets().to_vec()),
    };
    let tproxy = [
        (NFTA_TPROXY_FAMILY, family),
        (NFTA_TPROXY_REG_ADDR, libc::NFT_REG_1),
        (NFTA_TPROXY_REG_PORT, libc::NFT_REG_2),
    ];
    vec![
        set_register(Register::Reg1, DataAttribute::Value(address)),
        set_register(Register::Reg2, DataAttribute::Value(port.to_be_bytes().into())),
        expression("tproxy", &tproxy),
    ]
}

fn verdict(code: i32) -> Vec<Expressions> {
    let verdict = vec![VerdictAttribute::Code(Verdict::Other(code.cast_unsigned()))];
    vec![set_register(Register::Verdict, DataAttribute::Verdict(verdict))]
}

fn load_bytes(header: i32, offset: u32, length: u32) -> Expressions {
    Expressions::Payload(vec![
        Payload::DestinationRegister(Register::Reg1),
        Payload::Base(header.cast_unsigned()),
        Payload::Offset(offset),
        Payload::Len(length),
    ])
}

fn compare(operator: Operator, byte: u8) -> Expressions {
    let value = DataAttribute::Value(vec![byte]);
    Expressions::Cmp(vec![Cmp::SourceRegister(Register::Reg1), Cmp::Op(operator), Cmp::Data(value)])
}

fn set_register(register: Register, data: DataAttribute) -> Expressions {
    Expressions::Immediate(vec![Immediate::DestinationRegister(register), Immediate::Data(data)])
}

/// Builds an expression that the library has no type for, from attributes that are all numbers.
fn expression(name: &str, attributes: &[(u16, i32)]) -> Expressions {
    let attributes =
        attributes.iter().map(|(kind, value)| DefaultNla::new(*kind, value.to_be_bytes().into()));
    Expressions::Other { expression_type: name.into(), attributes: attributes.collect() }
}
