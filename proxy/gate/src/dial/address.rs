//! Classifies addresses according to IANA's registries of special-purpose addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum AddressClass {
    Public,
    /// Such an address is allowed only for a host that a person has named.
    Private,
    /// Such an address is never allowed. It is link-local, where clouds serve a machine's own credentials, or it
    /// names no single host.
    Never,
}

pub(super) fn classify(address: IpAddr) -> AddressClass {
    match address.to_canonical() {
        IpAddr::V4(address) => classify_v4(address),
        IpAddr::V6(address) => classify_v6(address),
    }
}

fn classify_v4(address: Ipv4Addr) -> AddressClass {
    match address.octets() {
        // The last two are the metadata services of Alibaba Cloud and Azure.
        [0 | 224..=255, ..] | [169, 254, ..] | [100, 100, 100, 200] | [168, 63, 129, 16] => {
            AddressClass::Never
        }
        [10 | 127, ..] | [100, 64..=127, ..] | [172, 16..=31, ..] | [192, 168, ..] | [198, 18..=19, ..] => {
            AddressClass::Private
        }
        [192, 0, 0 | 2, _] | [192, 88, 99, _] | [198, 51, 100, _] | [203, 0, 113, _] => AddressClass::Private,
        _ => AddressClass::Public,
    }
}

fn classify_v6(address: Ipv6Addr) -> AddressClass {
    let embedded = |high: u16, low: u16| classify_v4(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)));
    match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 1] => AddressClass::Private,
        // The last two are the metadata services of AWS and Google Cloud.
        [0xfe80..=0xfebf | 0xff00..=0xffff, ..]
        | [0xfd00, 0xec2, ..]
        | [0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254] => AddressClass::Never,
        // On a network with only IPv6, NAT64 is how every public IPv4 server is reached.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] => embedded(high, low),
        [0, 0, 0, 0, 0 | 0xffff, 0, high, low]
        | [0x64, 0xff9b, 1, _, _, _, high, low]
        | [0x2002, high, low, ..] => embedded(high, low).max(AddressClass::Private),
        [0x2001, 0..=0x1ff | 0xdb8, ..] | [0x3fff, 0..=0xfff, ..] => AddressClass::Private,
        [0x2000..=0x3fff, ..] => AddressClass::Public,
        _ => AddressClass::Private,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_classed_however_they_are_wrapped() {
        for (expected, addresses) in [
            (
                AddressClass::Public,
                "8.8.8.8 100.63.255.255 100.128.0.0 172.32.0.1 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808",
            ),
            (
                AddressClass::Private,
                "127.0.0.1 10.1.2.3 172.31.0.1 192.168.0.1 100.64.0.1 198.18.0.1 ::1 fc00::1 fec0::1",
            ),
            (
                AddressClass::Private,
                "::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1:: 2002:808:808:: 2001::1 2001:db8::1",
            ),
            (
                AddressClass::Never,
                "169.254.169.254 0.0.0.0 0.1.2.3 224.0.0.1 255.255.255.255 100.100.100.200 :: fe80::1 ff02::1",
            ),
            (AddressClass::Never, "::ffff:169.254.169.254 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe:: fd00:ec2::254"),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(classify(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
