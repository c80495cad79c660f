//! The made-up addresses that stand for host names inside the sandbox.
//!
//! The table is a file in memory with one fixed-size record for each address. `postern run` writes it and
//! the gateway reads it, so that an address keeps its meaning when the gateway restarts.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use postern_types::Host;
use rustix::fs::{MemfdFlags, fcntl_get_seals, memfd_create};

/// 198.18.0.0/15 is set aside for benchmarks (RFC 2544), so no real server is hidden by its use here.
const FIRST_ADDRESS: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
const MAX_NAMES: u32 = (1 << 17) - 2;
/// A name has at most 253 bytes, and the rest of its record is zeros.
const RECORD_BYTES: usize = 256;

fn offset_of(index: u32) -> u64 {
    u64::from(index) * RECORD_BYTES as u64
}

/// The resolver's end of the table.
pub(super) struct NameWriter {
    file: File,
    addresses: HashMap<Host, Ipv4Addr>,
}

impl NameWriter {
    /// Also returns the descriptor from which a [`NameReader`] is made.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let file = memfd_create("postern-names", MemfdFlags::CLOEXEC)?;
        Ok((Self { file: file.try_clone()?.into(), addresses: HashMap::new() }, file))
    }

    /// Returns the address that stands for `host`, which is the same for the whole run.
    pub fn address_of(&mut self, host: Host) -> io::Result<Ipv4Addr> {
        if let Some(address) = self.addresses.get(&host) {
            return Ok(*address);
        }
        let index = self.addresses.len() as u32;
        if index == MAX_NAMES {
            return Err(io::Error::other("the sandbox has looked up too many names"));
        }
        let mut record = host.to_string().into_bytes();
        record.resize(RECORD_BYTES, 0);
        self.file.write_all_at(&record, offset_of(index))?;
        let address = Ipv4Addr::from_bits(FIRST_ADDRESS + index);
        self.addresses.insert(host, address);
        Ok(address)
    }
}

/// The gateway's end of the table.
pub struct NameReader(File);

impl NameReader {
    /// Only a file in memory has seals. Reading any other could block for as long as its sender likes.
    pub(super) fn adopt(descriptor: OwnedFd) -> io::Result<Self> {
        fcntl_get_seals(&descriptor)?;
        Ok(Self(descriptor.into()))
    }

    /// Returns the name that `address` stands for, or else the address itself.
    pub fn host_at(&self, address: IpAddr) -> Host {
        self.name_at(address).unwrap_or_else(|| address.into())
    }

    fn name_at(&self, address: IpAddr) -> Option<Host> {
        let IpAddr::V4(address) = address else { return None };
        let index = address.to_bits().checked_sub(FIRST_ADDRESS).filter(|index| *index < MAX_NAMES)?;
        let mut record = [0; RECORD_BYTES];
        self.0.read_exact_at(&mut record, offset_of(index)).ok()?;
        str::from_utf8(&record).ok()?.trim_end_matches('\0').parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_keeps_its_name_and_any_other_address_stands_for_itself() {
        let (mut writer, descriptor) = NameWriter::new().unwrap();
        let reader = NameReader::adopt(descriptor).unwrap();
        let longest = format!("{}.test", vec!["a".repeat(61); 4].join("."));
        for name in ["api.example.com", &longest, "api.example.com"] {
            let address = writer.address_of(name.parse().unwrap()).unwrap();
            assert_eq!(reader.host_at(address.into()).to_string(), name);
        }
        for address in ["198.18.0.3", "198.18.0.0", "127.0.0.1", "::1"] {
            assert_eq!(reader.host_at(address.parse().unwrap()).to_string(), address);
        }
    }
}
